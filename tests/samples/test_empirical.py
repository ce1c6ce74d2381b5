import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import markovshift as ms

NORMS = {"euclidean": "euclidean", "chebyshev": "chebyshev", "manhattan": "cityblock"}


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("dim", [1, 3])
def test_two_samples_match_the_definition(rng, metric, dim):
    train, target = rng.normal(size=(300, dim)), rng.normal(0.5, size=(120, dim))
    train[100:150] = train[99]
    h = np.array([[0.9, 0.1], [0.0, 0.9]])
    counts = (cdist(target, train, NORMS[metric])[..., None, None] <= h).sum(axis=1)
    expected = 300 * (1 / (1 + counts)).mean(axis=0)
    assert ms.empirical_rho(train, target, h, metric=metric) == pytest.approx(expected, rel=1e-12)
    assert isinstance(ms.empirical_rho(train, target, 0.9), float)


@pytest.mark.parametrize("margin", [0, 3, 40])
def test_own_similarity_leaves_out_neighbours_in_time_of_the_same_trajectory(rng, margin):
    X, groups = rng.random((200, 2)), rng.choice(["a", "b", "c"], 200)
    step = np.array([np.sum(groups[:i] == groups[i]) for i in range(200)])
    kept = (groups[:, None] != groups) | (np.abs(step[:, None] - step) > margin)
    mass = ((cdist(X, X) <= 0.2) & kept).sum(axis=1) / kept.sum(axis=1)
    found = ms.empirical_rho(X, None, 0.2, groups=groups, margin=margin)
    assert found == pytest.approx(np.mean(1 / (1 / 200 + mass)), rel=1e-12)


def test_own_similarity_of_a_sticky_chain_is_that_of_an_independent_run():
    chain = ms.DoeblinChain(0.02, stats.uniform())
    X, other = chain.sample(20_000, rng=0), chain.sample(20_000, rng=1)
    truth = ms.empirical_rho(X, other, 1e-3)
    assert ms.empirical_rho(X, None, 1e-3) == pytest.approx(truth, rel=0.2)
    assert ms.empirical_rho(X, X, 1e-3) < truth / 10


def test_a_sample_too_short_for_its_memory_says_so(rng):
    with pytest.warns(ms.Notice, match="too few"):
        ms.empirical_rho(rng.normal(size=400).cumsum(), None, 1.0)


def test_a_large_sample_approaches_the_closed_form(rng):
    X, truth = rng.random(50_000), 1 / 0.2 - 1 + 2 * np.log(2)
    assert ms.empirical_rho(X, rng.random(50_000), 0.1) == pytest.approx(truth, rel=0.01)
    assert ms.empirical_rho(X, None, 0.1) == pytest.approx(truth, rel=0.01)


def test_it_is_finite_where_rho_is_not(rng):
    assert ms.empirical_rho(rng.random(70), 5 + rng.random(9), 0.1) == 70


def test_rounding_does_not_empty_a_ball():
    grid = 0.1 * np.arange(100)
    assert ms.empirical_rho(grid, grid[1:-1], 0.1) == pytest.approx(100 / 4)


def test_a_finite_metric():
    metric = np.array([[0, 5, 1], [5, 0, 5], [1, 5, 0]])
    assert ms.empirical_rho([0, 0, 1], [2, 1], 1, metric=metric) == pytest.approx(3 * 5 / 12)


@pytest.mark.parametrize("own", [False, True])
def test_the_error_matches_the_spread_between_dependent_samples(own):
    source = ms.CopulaAR1(stats.beta(1.5, 1), 0.9)
    target = ms.CopulaAR1(stats.uniform(0.2, 0.8), 0.9)
    found = []
    for seed in range(24):
        X, other = source.sample(4000, rng=seed), target.sample(2000, rng=99 + seed)
        found.append(ms.empirical_rho(X, None if own else other, 0.1, return_error=True))
    values, errors = np.array(found).T
    assert 0.7 < np.sqrt(np.mean(errors**2)) / values.std() < 2


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([0.0, np.nan], [0.0], 1), {}, "X_train must be finite, but row 1"),
        (([0.0], [], 1), {}, "X_target must have at least one row"),
        ((np.ones((3, 2)), np.ones((3, 3)), 1), {}, r"X_target must have shape \(n, 2\)"),
        (([0.0], [0.0], -1), {}, "h must be finite and at least 0"),
        (([0.0], [0.0], []), {}, "at least one radius"),
        (([0.0, 1.0], None, 1), {"groups": [0]}, "one entry per row"),
        (([0.0], [0.0], 1), {"margin": 2}, "own similarity only"),
        (([0.0, 1.0], [0.0], 1), {"return_error": True}, "at least 2 rows"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        ms.empirical_rho(*arguments, **options)


@pytest.mark.parametrize(
    "similarity",
    [
        lambda source, target: ms.empirical_rho(source, target, 0.2),
        lambda source, target: ms.effective_rho(source, target, 0.2, 100),
        lambda source, target: ms.ShiftModel(source, target, np.sin, 1).effective_rho(0.2, 100),
        lambda source, target: ms.alpha(source, target).value,
    ],
)
def test_dataframes_are_matched_by_name(rng, similarity):
    source, target = (
        pd.DataFrame(rng.random((2000, 2)) + np.array([0, 5]), columns=["a", "b"]) for _ in "st"
    )
    assert similarity(source, target[["b", "a"]]) == similarity(source.values, target.values)
    with pytest.raises(ValueError, match=r"the source's columns \['a', 'b'\]"):
        similarity(source, target.rename(columns={"b": "c"}))
