"""The figure of a pair shows the numbers that make ρ."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import markovshift as ms
from markovshift.plots import plot_pair


def test_on_the_line_the_curve_is_the_reciprocal_mass():
    _, ax, bars = plot_pair(stats.beta(4, 1), stats.uniform(), 0.1).axes
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, 1 / ((x + 0.1).clip(max=1) ** 4 - (x - 0.1).clip(0) ** 4))
    assert sum(bar.get_height() for bar in bars.patches) == pytest.approx(1)


def test_heavy_tails_get_a_logarithmic_axis():
    assert plot_pair(stats.t(2), stats.cauchy(), 0.5, n=200).axes[0].get_xscale() == "asinh"


def test_every_row_of_a_sample_is_coloured_or_crossed():
    ax = Figure().subplots()
    plot_pair([[0, 0], [0, 0], [0, 0], [1, 0]], [[0, 0], [1, 0], [5, 5]], 0.1, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), [4 / 3, 4])
    assert ax.lines[0].get_xydata().tolist() == [[5, 5]]
    assert "= ∞" in ax.get_title()


def test_three_coordinates_are_drawn_and_more_are_refused(tmp_path):
    figure = plot_pair(ms.SphereLaw(3), ms.SphereLaw(3), 0.1, n=50)
    ms.plots.save_figure(figure, tmp_path / "pair.png")
    assert "= 400" in figure.axes[1].get_title()
    with pytest.raises(ValueError, match="one to three coordinates, got 4"):
        plot_pair(ms.SphereLaw(4), ms.SphereLaw(4), 0.1)
    with pytest.raises(ValueError, match="projection='3d'"):
        plot_pair(ms.SphereLaw(3), ms.SphereLaw(3), 0.1, ax=Figure().subplots())
