import math

import numpy as np
import pytest

from markovshift.gap import decay_at_rate, search_lags


def counted(decay):
    calls = []
    return calls, lambda k: (calls.append(k), decay(k))[1]


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_brute_force_on_any_rising_sequence(seed):
    rng = np.random.default_rng(seed)
    jumps = rng.exponential(size=300) ** 4 * (rng.random(300) < rng.uniform(0.05, 1))
    decays = np.cumsum(jumps) / jumps.sum()
    calls, decay = counted(lambda k: decays[min(k, 300) - 1])
    rates = decays / np.arange(1, 301)
    assert search_lags(decay) == (rates.max(), rates.argmax() + 1, rates.max())
    assert len(calls) == len(set(calls))


def test_the_smallest_of_tied_lags_wins():
    decays = {1: 0.0, 2: 0.1, 3: 0.375, 4: 0.375, 5: 0.4, 6: 0.4, 7: 0.4}
    assert search_lags(lambda k: decays.get(k, 1.0)) == (0.125, 3, 0.125)


def test_a_distant_step_is_found_in_few_evaluations():
    calls, decay = counted(lambda k: float(k >= 123_456_789))
    assert search_lags(decay) == (1 / 123_456_789, 123_456_789, 1 / 123_456_789)
    assert len(calls) < 100


def test_a_reversible_chain_takes_one_evaluation_however_slow():
    calls, decay = counted(lambda k: decay_at_rate(1e-15, k))
    peak = search_lags(decay, absolute_gap=1e-15)
    assert peak == (pytest.approx(2e-15, rel=1e-14, abs=0), 1, peak.value)
    assert calls == [1]


def test_a_flat_peak_is_climbed_and_what_is_unproved_shows():
    def decay(k):  # the peak of (1 − e^(−x))/(x + 1) is at e^x = x + 2
        return -math.expm1(-max(k * 1e-9 - 1, 0))

    peak = search_lags(decay, budget=300)
    assert peak.value == pytest.approx(1e-9 / 3.146193220620583, rel=1e-11, abs=0)
    assert peak.lag == pytest.approx(2.146193220620583e9, rel=1e-5)
    assert peak.value < peak.high < peak.value * 1.001


def test_max_lag_is_the_last_lag_tried():
    calls, decay = counted(lambda k: min(1.0, (k / 100) ** 2))
    assert search_lags(decay, max_lag=37).lag == max(calls) == 37


def test_a_chain_that_never_mixes_ends_at_zero():
    peak = search_lags(lambda k: 0.0)
    assert (peak.value, peak.lag) == (0, 1)
    assert peak.high < 1e-300


def test_nan_is_refused():
    with pytest.raises(ValueError, match="NaN at lag 1"):
        search_lags(lambda k: math.nan)
