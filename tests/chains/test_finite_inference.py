"""The tests of order and of reversibility: their statistics, exact p-values, levels and power."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import xlogy

from markovshift import FiniteChain, markov_order_test, reversibility_test
from markovshift.chains.families import cycle


def words(runs, length):
    return Counter(tuple(run[t : t + length]) for run in runs for t in range(len(run) - length + 1))


def order_statistic(runs, order):
    cells = words(runs, order + 2)

    def entropy(part):
        margin = Counter()
        for word, count in cells.items():
            margin[word[part]] += count
        return sum(xlogy(count, count) for count in margin.values())

    whole, head, tail, context = slice(None), slice(-1), slice(1, None), slice(1, -1)
    return 2 * (entropy(whole) - entropy(head) - entropy(tail) + entropy(context))


def test_the_rain(data):
    result = markov_order_test(pd.read_csv(data / "rain.csv")["rain"])
    statistic, pvalue = result
    assert (round(statistic, 3), result.df, round(pvalue, 4)) == (25.837, 12, 0.0113)
    assert "<td>25.84</td>" in result._repr_html_()


@pytest.mark.parametrize("order", [0, 1, 3])
def test_the_order_statistic_by_brute_force(order, rng):
    runs = [rng.integers(3, size=n) for n in (60, 2, 25, 5)]
    found = markov_order_test(runs, order, n_resamples=1)
    assert found.statistic == pytest.approx(order_statistic(runs, order))


def test_a_sparse_p_value_is_that_of_all_paths_with_the_same_counts():
    x = (0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 1)
    paths = ((0, *rest) for rest in itertools.product((0, 1), repeat=len(x) - 1))
    alike = [order_statistic([p], 1) for p in paths if words([p], 2) == words([x], 2)]
    exact = np.mean(np.array(alike) >= order_statistic([x], 1) - 1e-9)
    found = [markov_order_test(list(x), n_resamples=499, rng=s).pvalue for s in range(8)]
    assert np.mean(found) == pytest.approx(exact, rel=0.25)


def test_the_reversibility_statistic_against_a_general_optimiser(rng):
    x = rng.integers(4, size=3000)
    free = FiniteChain.fit(x)

    def deviance(logs):
        flows = np.exp(logs.reshape(4, 4) + logs.reshape(4, 4).T)
        ratios = free.transition_matrix * flows.sum(axis=1)[:, None] / flows
        return 2 * xlogy(free.counts, ratios).sum()

    found = reversibility_test(x)
    assert found.statistic == pytest.approx(minimize(deviance, np.zeros(16)).fun)
    assert (found.df, found.method) == (3, "chi-square")


@pytest.mark.parametrize("test", [markov_order_test, reversibility_test])
@pytest.mark.parametrize(("runs", "steps"), [(1, 150), (30, 5)])
def test_sparse_tables_hold_the_level(test, runs, steps, rng):
    weights = rng.exponential(size=(8, 8))
    chain = FiniteChain((weights + weights.T) / (weights + weights.T).sum(axis=1, keepdims=True))
    samples = (
        [chain.sample_states(steps, start=0, rng=rng) for _ in range(runs)] for _ in range(80)
    )
    pvalues = np.array([test(x, n_resamples=9, rng=rng).pvalue for x in samples])
    assert 0.03 < np.mean(pvalues <= 0.2) < 0.33


def test_sparse_tables_show_memory_and_currents(rng):
    steps = cycle(2, lazy=0.9).sample_states(400, rng=rng) * 2 - 1
    results = [
        markov_order_test(np.cumsum(steps) % 25, n_resamples=199),
        reversibility_test(cycle(25, forward=0.8).sample_states(400, rng=rng), n_resamples=199),
    ]
    assert [(result.method, result.pvalue <= 0.01) for result in results] == [
        ("permutation", 1)
    ] * 2


def test_what_shows_nothing_has_p_1():
    for x in [0, 1] * 50, [3] * 10, [0, 0, 1, 1, 2, 2, 3]:
        assert reversibility_test(x).pvalue == 1
    assert markov_order_test([3] * 10).pvalue == 1
    with pytest.raises(ValueError, match="a run of at least 3 states, but the longest has 2"):
        markov_order_test([0, 1, -1, 1, 0], unassigned=-1)


def test_a_lag_watches_every_so_many_steps(rng):
    x = rng.integers(3, size=900)
    for test in markov_order_test, reversibility_test:
        assert test(x, lag=3) == test(x[::3])
