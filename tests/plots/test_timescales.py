import numpy as np
import pytest

from markovshift import FiniteChain
from markovshift.plots import plot_timescales

CHAIN = FiniteChain([[0.95, 0.05], [0.1, 0.9]])


def test_a_markov_chain_has_level_time_scales():
    (ax,) = plot_timescales(CHAIN.sample_states(100_000, rng=0)).axes
    ((lags, times),) = (line.get_data() for line in ax.lines)
    assert lags.tolist() == [1, 2, 4, 8]
    assert times == pytest.approx(-1 / np.log(0.85), rel=0.1)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() < times.min() <= times.max() < band.max()


def test_noisy_labels_make_them_rise(rng):
    x = CHAIN.sample_states(50_000, rng=rng) ^ (rng.random(50_000) < 0.1)
    x[::50] = -1
    (ax,) = plot_timescales(x, [4, 1, 2], n_draws=0, unassigned=-1, reversible=True).axes
    assert (np.diff(ax.lines[0].get_ydata()) > 0.3).all()


def test_one_state_has_none():
    with pytest.raises(ValueError, match="no time scale"):
        plot_timescales([1] * 20)
