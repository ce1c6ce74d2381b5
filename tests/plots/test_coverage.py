import numpy as np
from matplotlib.figure import Figure

from markovshift.plots import plot_coverage, save_figure
from markovshift.samples.report import coverage


def test_the_figure_shows_the_reports_curves(rng, tmp_path):
    report = coverage(*rng.random((2, 1500, 2)))
    figure = plot_coverage(report)
    similarity, uncovered = figure.axes
    assert np.array_equal(similarity.lines[0].get_xydata().T, [report.h, report.rho])
    assert np.array_equal(similarity.lines[1].get_ydata(), report.own_rho)
    assert np.array_equal(uncovered.lines[0].get_ydata(), report.uncovered)
    x, y = np.log(similarity.lines[-1].get_xydata().T)
    assert np.isclose(np.diff(y) / np.diff(x), -report.alpha.value)
    save_figure(figure, tmp_path / "coverage.png")


def test_a_given_axes_is_used(rng):
    figure = Figure()
    report = coverage(rng.random(50), 3 + rng.random(50), [0, 0.5, 1])
    assert plot_coverage(report, figure.subplots()) is figure
    assert len(figure.axes) == 1
    assert list(figure.axes[0].lines[0].get_xdata()) == [0.5, 1]
