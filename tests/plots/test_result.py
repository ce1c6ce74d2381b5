import io

import matplotlib
import numpy as np
import pytest
import tomli_w
import xarray as xr
from matplotlib.figure import Figure

from markovshift.plots import plot_result
from markovshift.plots.style import COLORS, log_ticks

N = np.array([1000, 10, 100])


@pytest.fixture
def result(rng):
    risk = rng.uniform(0.9, 1.1, (3, 2, 2, 2, 5)) / N[:, None, None, None, None]
    return xr.Dataset(
        {
            "risk": (("n_source", "n_target", "phi", "estimator", "repeat"), risk),
            "bound": ("n_source", 10 / N),
            "rate": ("estimator", [1.0, 0.5]),
        },
        {"n_source": N, "n_target": [0, 5], "phi": [0.1, 0.2], "estimator": ["a", "b"]},
    )


def measured_lines(figure):
    return [line for ax in figure.axes for line in ax.lines if line.get_marker() != "None"]


def test_nothing_is_averaged_but_the_repeats(result):
    figure = plot_result(result)
    drawn = np.array([line.get_ydata() for line in measured_lines(figure)])
    means = result.risk.sortby("n_source").mean("repeat").values.reshape(3, -1).T
    assert sorted(drawn.tolist()) == sorted(means.tolist())
    for ax in figure.axes:
        looks = {(line.get_color(), line.get_marker()) for line in ax.lines}
        assert len(looks) == len(ax.lines) == len(ax.collections) == 4
        assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


def test_the_theory_is_drawn_beside_the_measurement(result):
    one = {"n_target": 0, "phi": 0.1, "estimator": "b"}
    _, slope, bound = plot_result(result, theory="bound", slopes=True, select=one).axes[0].lines
    assert bound.get_ydata() == pytest.approx([1, 0.1, 0.01])
    assert np.diff(np.log10(slope.get_ydata())) == pytest.approx([-0.5, -0.5])


def test_a_panel_of_rates(result):
    figure = plot_result(result, x="phi", rate_over="n_source")
    assert np.allclose([line.get_ydata() for line in measured_lines(figure)], 1, atol=0.05)


def test_a_zero_on_a_wide_axis_and_an_infinite_value_are_not_hidden(result):
    result = result.assign_coords(n_source=[1000, 0, 10])
    result["bound"][0] = np.inf
    (ax,) = plot_result(result, y="bound").axes
    assert ax.get_xscale() == "symlog"
    assert "infinite" in ax.get_legend().get_texts()[0].get_text()


def test_users_text_stays_text(result):
    text = r"costs $5, or $\frac{"
    result = result.assign_coords(estimator=[text, "_b"]).sel(n_target=[0], phi=[0.1])
    result.attrs = {
        "description": text,
        "spec": tomli_w.dumps({"figure": {"labels": {"risk": text}}}),
    }
    for changes, count in (({}, 3), ({"x": "estimator"}, 3)):
        page = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            plot_result(result, **changes).savefig(page, format="svg")
        assert page.getvalue().count(f">{text}<") == count
        assert ">_b<" in page.getvalue()


def test_it_draws_on_the_users_axes_and_leaves_the_settings_alone(result):
    before = dict(matplotlib.rcParams)
    figure = Figure()
    assert plot_result(result, figure.subplots(), select={"n_target": 0}) is figure
    assert len(measured_lines(figure)) == 4
    assert dict(matplotlib.rcParams) == before


def test_a_mistyped_dimension_is_named(result):
    with pytest.raises(ValueError, match="did you mean 'phi'"):
        plot_result(result, hue="phy")


@pytest.mark.parametrize("draw", ["line", "band"])
def test_the_legend_shows_the_measurements_as_they_are_drawn(result, draw):
    one = {"n_target": 0, "phi": 0.1}
    for select in (one, {**one, "estimator": "a"}):
        (ax,) = plot_result(result, select=select, draw=draw, theory="bound").axes
        key, line = ax.get_legend().legend_handles[0], ax.lines[0]
        assert (key.get_marker(), key.get_linestyle()) == (line.get_marker(), line.get_linestyle())


def test_estimators_are_told_by_colour(result):
    lines = measured_lines(plot_result(result.sel(n_target=[0]).reindex(phi=[0.1, 0.2, 0.3])))
    for line in lines:
        is_a = np.isin(line.get_ydata(), result.risk.sel(estimator="a").mean("repeat")).all()
        assert (line.get_color() == COLORS[0]) == is_a
    assert len(lines) == 4


def test_tex_is_for_the_figures_own_text_and_is_checked_at_once(result):
    result = result.assign_coords(estimator=["$a$", "b"]).sel(n_target=[0], phi=[0.1])
    (ax,) = plot_result(result, tex=True, labels={"risk": r"$\|\hat f - f\|^2$"}).axes
    assert ax.get_ylabel() == r"$\|\hat f - f\|^2$"
    assert ax.get_legend().get_texts()[0].get_text() == r"\$a\$"
    with pytest.raises(ValueError, match="nonsense"):
        plot_result(result, tex=True, title=r"$\nonsense$")


@pytest.mark.parametrize(
    ("size", "width", "columns"), [("one-column", 3.4, 1), ("two-column", 7, 2), ((5, 4), 5, 2)]
)
def test_a_size_keeps_the_specs_panels(result, size, width, columns):
    panels = [{"y": "risk", "select": {"phi": 0.1}}, {"y": "bound"}]
    result.attrs["spec"] = tomli_w.dumps({"figure": {"panels": panels}})
    figure = plot_result(result, size=size)
    assert (figure.get_figwidth(), len(figure.axes)) == (width, 2)
    assert figure.axes[0].get_gridspec().ncols == columns


def test_a_log_axis_of_any_range_has_two_distinct_labels(rng):
    ax = Figure(figsize=(2, 1)).subplots()
    ax.set_yscale("log")
    log_ticks(ax.yaxis)
    for low, decades in zip(
        10 ** rng.uniform(-12, 9, 300), np.geomspace(1e-4, 30, 300), strict=True
    ):
        ax.set_ylim(low, high := low * 10**decades)
        shown = [t.get_text() for t in ax.get_yticklabels() if low <= t.get_position()[1] <= high]
        assert 2 <= len(set(shown) - {""}) == len(shown) <= 9


@pytest.mark.parametrize(("draw", "moved"), [("line", True), ("band", False)])
def test_a_legend_avoids_the_lines_between_markers_too(draw, moved):
    """The markers lie on the edges alone, and the lines between them fill the panel."""
    heights = np.linspace(1, 2, 25)
    risk = ("n_source", "level", "estimator"), np.tile(heights[:, None], (2, 1, 1))
    result = xr.Dataset({"risk": risk}, {"n_source": [1, 2], "level": heights, "estimator": ["a"]})
    figure = plot_result(result, hue="level", draw=draw)
    figure.draw_without_rendering()
    (ax,) = figure.axes
    assert (ax.get_legend().get_window_extent().y1 < ax.bbox.y0) == moved


@pytest.mark.parametrize(("size", "grows"), [("one-column", True), ((3.4, 2.7), False)])
def test_a_figure_grows_for_its_legend_unless_its_height_is_given(crowded, size, grows):
    assert (plot_result(crowded, size=size).get_figheight() > 3) == grows


@pytest.fixture
def crowded(rng):
    risk = ("n_source", "estimator"), rng.uniform(1, 2, (40, 4))
    names = [f"estimator number {i}" for i in range(4)]
    return xr.Dataset({"risk": risk}, {"n_source": range(40), "estimator": names})


def test_a_legend_that_would_hide_a_measurement_goes_below(crowded):
    figure = plot_result(crowded, size="one-column")
    figure.draw_without_rendering()
    (ax,) = figure.axes
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(crowded.estimator)
