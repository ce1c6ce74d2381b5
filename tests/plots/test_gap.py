import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import markovshift as ms
from markovshift.plots.gap import plot_gap
from markovshift.plots.style import save_figure


def test_an_estimate_shows_its_trace_slow_function_and_correlations():
    x = ms.AR1(0.9).sample(100_000, rng=0)
    gap = ms.estimate_gap(x)
    trace, slow, correlations = plot_gap(gap).axes
    drawn = trace.lines[0].get_ydata()
    assert len(drawn) < 5000
    assert (drawn.min(), drawn.max()) == (x.min(), x.max())
    assert slow.lines[0].get_ydata().max() == gap.slow_function.max()
    np.testing.assert_array_equal(correlations.lines[0].get_data(), gap.correlations[:2])


def test_holes_stay_open_and_users_text_stays_text(tmp_path, rng):
    labels = rng.choice(np.array([r"$\bad$", "b"], dtype=object), 300)
    labels[100:120] = None
    figure = plot_gap(ms.estimate_gap([pd.Series(labels, name=r"$\worse$")] * 6))
    assert np.isnan(figure.axes[0].lines[0].get_ydata()).sum() == 1
    assert figure.axes[0].get_title() == "Trace of the first 4 of 6 runs"
    save_figure(figure, tmp_path / "gap.png")


def test_a_chain_shows_its_exact_correlations_on_the_given_axes():
    ax = Figure().subplots()
    assert plot_gap(ms.AR1(0.8), ax) is ax.figure
    lags, values = ax.lines[0].get_data()
    np.testing.assert_allclose(values, 0.8**lags)


def test_a_stuck_run_is_drawn_with_its_flag():
    assert "stuck" in plot_gap(ms.estimate_gap(np.ones(50))).axes[2].get_title()


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="pass the chain"):
        plot_gap(ms.AR1(0.8).pseudo_spectral_gap())
    with pytest.raises(ValueError, match="one axes, or three"):
        plot_gap(ms.AR1(0.8), Figure().subplots(2))
    with pytest.raises(TypeError, match="got ndarray"):
        plot_gap(np.ones(5))
