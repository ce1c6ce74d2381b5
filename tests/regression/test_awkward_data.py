"""Small inputs on which neighbour regressors tend to go wrong."""

import multiprocessing
import tracemalloc

import numpy as np
import pytest

from markovshift import LocalKNeighborsRegressor, NadarayaWatsonRegressor

FIXED = [
    NadarayaWatsonRegressor(0.4),
    LocalKNeighborsRegressor(k=7),
    LocalKNeighborsRegressor(k=(7, 3)),
    LocalKNeighborsRegressor(kappa=2.0),
    LocalKNeighborsRegressor("density", kappa=0.3),
]
dimensions = pytest.mark.parametrize("dim", [1, 3])


def on_an_axis(x, dim):
    return np.column_stack([x, np.zeros((len(x), dim - 1))])


def tied_rows(rng, dim, n=3000):
    return np.round(rng.normal(size=(n, dim)), 1), rng.normal(size=n), rng.choice([-1, 1], n)


@dimensions
def test_equal_rows_are_all_averaged_in_any_order(dim, rng):
    for y in (np.arange(100), rng.permutation(100)):
        fit = LocalKNeighborsRegressor(k=5).fit(np.ones((100, dim)), y)
        assert fit.predict(np.ones((1, dim))) == [49.5]


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "manhattan"])
@dimensions
def test_a_ball_of_the_reported_radius_holds_k_rows(dim, metric, rng):
    X, Q = 1e3 + rng.normal(size=(300, dim)), 1e3 + rng.normal(size=(20, dim))
    balls = LocalKNeighborsRegressor(k=9, metric=metric).fit(X, X[:, 0]).neighborhoods(Q)
    for query, h in zip(Q, balls.radius, strict=True):
        fit = NadarayaWatsonRegressor(h, metric=metric).fit(X, X[:, 0])
        assert fit.neighborhoods([query]).count == [9]


@dimensions
def test_time_stamps_as_covariates(dim):
    fit = NadarayaWatsonRegressor(1).fit(on_an_axis(1.7e9 + np.arange(10), dim), np.arange(10))
    prediction, count, _ = fit.estimate(on_an_axis([1.7e9 + 4], dim))
    assert (prediction, count) == (4, 3)


@dimensions
def test_a_decimal_grid_keeps_both_neighbours(dim):
    X = on_an_axis(0.1 * np.arange(100), dim)
    assert set(NadarayaWatsonRegressor(0.1).fit(X, X[:, 0]).neighborhoods(X).count[1:-1]) == {3}


@pytest.mark.parametrize("estimator", FIXED)
@dimensions
def test_an_offset_in_y_costs_only_its_own_rounding(estimator, dim, rng):
    X, y, domain = tied_rows(rng, dim)
    y = (1e9 + y) - 1e9
    plain = estimator.fit(X, y, sample_domain=domain).predict(X)
    shifted = estimator.fit(X, 1e9 + y, sample_domain=domain).predict(X)
    assert np.abs(shifted - 1e9 - plain).max() <= 3 * np.spacing(1e9)


@pytest.mark.parametrize("estimator", FIXED)
@dimensions
def test_one_enormous_y_spoils_only_its_own_balls(estimator, dim, rng):
    X, y, domain = tied_rows(rng, dim)
    X[0], Q = -50, X[1:200]
    clean = estimator.fit(X, y, sample_domain=domain).predict(Q)
    y[0] = 1e300
    np.testing.assert_allclose(
        estimator.fit(X, y, sample_domain=domain).predict(Q), clean, 0, 1e-13
    )


@pytest.mark.parametrize("estimator", FIXED)
@dimensions
def test_no_bit_depends_on_row_order_or_threads(estimator, dim, rng):
    X, y, domain = tied_rows(rng, dim)
    Q, order = rng.normal(size=(9000, dim)), rng.permutation(len(X))
    first = estimator.set_params(n_jobs=1).fit(X, y, sample_domain=domain).estimate(Q)
    estimator.set_params(n_jobs=3).fit(X[order], y[order], sample_domain=domain[order])
    np.testing.assert_array_equal(estimator.estimate(Q), first)


@pytest.mark.parametrize(("empty", "value"), [("nearest", 2.5), ("zero", 0), ("nan", np.nan)])
def test_integer_y_and_an_empty_ball_give_a_float(empty, value):
    found = NadarayaWatsonRegressor(1, empty=empty).fit([[0], [1], [1]], [1, 2, 3]).predict([[9]])
    np.testing.assert_array_equal(found, np.array([value], dtype=float), strict=True)


@dimensions
def test_many_identical_rows_become_one_location(dim, rng):
    X = np.vstack([np.zeros((300_000, dim)), 1 + rng.random((100, dim))])
    y = np.r_[np.tile([0, 1], 150_000), np.full(100, 9)]
    fit = LocalKNeighborsRegressor(k=5).fit(X, y)
    prediction, count, _ = fit.estimate(X[:50_000])
    assert (set(prediction), set(count)) == ({0.5}, {300_000})
    assert fit._fitted.indexes[0].n_locations == 101


@dimensions
def test_memory_does_not_grow_with_the_ball(dim, rng):
    X, Q = rng.random((1_000_000, dim)), rng.random((100_000, dim))
    fit = NadarayaWatsonRegressor(2).fit(X, X[:, 0])
    fit.predict(Q[:100])
    tracemalloc.start()
    prediction, count, _ = fit.estimate(Q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(count) == {1_000_000}
    np.testing.assert_allclose(prediction, X[:, 0].mean())
    assert peak < 200 * len(Q)


@pytest.mark.parametrize("kappa", [0.25, 1.0, "auto"])
def test_the_density_rule_on_ten_states_gives_each_its_own_mean(kappa, rng):
    X, f = rng.integers(10, size=(5000, 1)), np.arange(10) ** 2 % 7
    fit = LocalKNeighborsRegressor("density", kappa=kappa).fit(
        X, f[X[:, 0]] + rng.normal(size=5000)
    )
    for nudge in (0, 1e-9):
        np.testing.assert_allclose(fit.predict(np.arange(10)[:, None] + nudge), f, 0, 0.2)


def test_the_density_rule_on_one_location():
    fit = LocalKNeighborsRegressor("density", kappa=1).fit(np.ones((4, 1)), [1, 2, 3, 6])
    np.testing.assert_array_equal(fit.predict([[1], [5]]), 3)


def test_float32_is_read_as_it_stands(rng):
    X = rng.normal(size=(200, 2)).astype(np.float32)
    narrow, wide = (
        NadarayaWatsonRegressor(0.5).fit(Z, Z[:, 0]).predict(Z) for Z in (X, X.astype(float))
    )
    np.testing.assert_array_equal(narrow, wide, strict=True)


def test_later_edits_to_the_training_arrays_change_nothing():
    X, y = np.arange(5.0)[:, None], np.arange(5.0)
    fit = LocalKNeighborsRegressor(k=1).fit(X, y)
    X[:], y[:] = 0, 0
    assert fit.predict([[3]]) == [3]


def tuned_prediction():
    X = np.random.default_rng(0).normal(size=(500, 1))
    return LocalKNeighborsRegressor(n_jobs=2).fit(X, X[:, 0]).predict(X[:3])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fit_works_after_a_fork():
    before = tuned_prediction()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(tuned_prediction).get(60), before)
