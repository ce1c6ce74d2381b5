"""The self-tuned local polynomial, and the error bars that it gives all three estimators."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import markovshift as ms
from markovshift import LocalKNeighborsRegressor, LocalPolynomialRegressor, NadarayaWatsonRegressor
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import Map, _Process
from markovshift.regression.screening import wild_rows

KINDS = [LocalPolynomialRegressor, LocalKNeighborsRegressor, NadarayaWatsonRegressor]
GRID = np.linspace(-2, 2, 100)[:, None]


def wave(X):
    return np.sin(2 * X[:, 0])


def noisy(rng, n=600, dim=1, f=wave, sigma=0.3):
    X = ms.AR1(0.6, dim=dim).sample(n, rng=rng)
    return X, f(X) + rng.normal(0, sigma, n)


def risk(fit, Q=GRID, f=wave):
    return np.mean((fit.predict(Q) - f(Q)) ** 2)


def test_the_likelihoods_gradient_is_its_slope(rng):
    X, y, A = rng.normal(size=(150, 3)), rng.normal(size=(150, 2)), rng.normal(size=(3, 2))
    process, step = _Process(X, y, rng.uniform(0.5, 2, 150), np.eye(3)), rng.normal(size=(3, 2))
    by_signal, by_map = process._derivatives(process.solve(A, 2.0), A)
    down, up = (process.solve(A + t * step, 2 * np.exp(t)).cost for t in (-1e-5, 1e-5))
    assert (up - down) / 2e-5 == pytest.approx(by_signal + np.vdot(by_map, step), rel=1e-3)


def test_it_finds_an_oblique_direction_among_idle_columns(rng):
    def ridge(X):
        return np.sin(2 * X[:, 1] - 2 * X[:, 3])

    Q, risks = rng.normal(0.3, 0.7, (200, 6)), []
    for _ in range(3):
        X, y = noisy(rng, 800, 6, ridge)
        fit, told = LocalPolynomialRegressor().fit(X, y), X[:, [1]] - X[:, [3]]
        oracle = risk(LocalPolynomialRegressor().fit(told, y), Q[:, [1]] - Q[:, [3]])
        risks.append([risk(fit, Q, ridge), oracle])
    ours, oracle = np.mean(risks, axis=0)
    assert ours < 2 * oracle < risk(LocalKNeighborsRegressor().fit(X, y), Q, ridge) / 10
    np.testing.assert_allclose(fit.relevance_, [0, 0.5, 0, 0.5, 0, 0], atol=0.06)


@pytest.mark.parametrize(
    "ripple", [lambda X: np.sin(25 * X[:, 0]), lambda X: np.sin(8 * X[:, 0]) * np.sin(8 * X[:, 1])]
)
def test_a_quick_wave_beside_a_slope_is_not_taken_for_noise(ripple, rng):
    X, Q = rng.uniform(-1, 1, (2, 600, 4))
    y = ripple(X) + 2 * X[:, 2] + rng.normal(0, 0.2, 600)
    prediction, std = LocalPolynomialRegressor().fit(X, y).predict(Q, return_std=True)
    errors = prediction - ripple(Q) - 2 * Q[:, 2]
    assert np.mean(errors**2) < ripple(Q).var() / 8
    assert np.mean(np.abs(errors) < 1.96 * std) > 0.9


def test_what_the_centres_leave_out_is_the_variance_given_them(rng):
    X = rng.normal(size=(60, 2))
    process = _Process(X, X[:, :1], np.ones(60), np.eye(2), n_centres=8)
    r = np.sqrt(3) * cdist(process.points, process.points[60:])
    K = (1 + r + r**2 / 3) * np.exp(-r)
    left = 1 - np.trace(K[:60] @ np.linalg.solve(K[60:], K[:60].T)) / 60
    assert process.left_out(Map("", np.eye(2), 5, 0, 0)) == pytest.approx(5 * left, rel=1e-5)


def test_units_offsets_and_threads_change_nothing(rng):
    (X, y), Q = noisy(rng, 300, 2), rng.normal(size=(600, 2))
    expected = LocalPolynomialRegressor(n_jobs=1).fit(X, y).predict(Q)
    np.testing.assert_array_equal(LocalPolynomialRegressor(n_jobs=3).fit(X, y).predict(Q), expected)
    unit = np.array([1e-30, 1e3])
    moved = LocalPolynomialRegressor().fit(unit * (X + 1e4), 1e100 * (y + 5))
    np.testing.assert_allclose(moved.predict(unit * (Q + 1e4)) / 1e100 - 5, expected, atol=1e-3)


def test_a_trend_is_followed_and_a_wave_stays_tame(rng):
    line = LocalPolynomialRegressor().fit(*noisy(rng, f=lambda X: X[:, 0]))
    assert line.predict([[5.0]]) == pytest.approx(5, abs=0.5)
    fit = LocalPolynomialRegressor().fit(*noisy(rng))
    found, std = fit.predict([[0], [4], [10], [-1e3], [1e200]], return_std=True)
    assert np.abs(found).max() < 3
    assert std[0] < 0.1 < 0.3 < std[1:].min()


def test_categories_are_read_from_a_frame(rng):
    frame = pd.DataFrame({"x": rng.normal(size=400), "site": rng.choice(list("abc"), 400)})
    frame["idle"] = pd.Categorical(rng.integers(4, size=400))
    f = frame.x * frame.site.map({"a": 1.0, "b": -1.0, "c": 0.0})
    fit = LocalPolynomialRegressor().fit(frame, f + rng.normal(0, 0.2, 400))
    assert np.mean((fit.predict(frame[["site", "idle", "x"]]) - f) ** 2) < 0.005
    assert fit.relevance_[2] < 0.01 < fit.relevance_[:2].min()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [2, 3, 12])
def test_a_few_rows_or_a_constant_give_finite_answers(kind, n, rng):
    X, y = noisy(rng, n, 2)
    for rows, values in ((X, y), (0 * X, y), (X, 0 * y + 3)):
        fit = kind().fit(rows, values)
        assert np.isfinite([*fit.predict(X, return_std=True), *fit.predict_interval(X)]).all()
    np.testing.assert_allclose(fit.predict(X + 1), 3)
    assert fit.predict_interval(X[:0])[0].shape == (0,)


def test_wild_rows_are_named_and_left_out(rng):
    X, y = noisy(rng)
    y[[5, 100, 200, 300, 400]] = 1e4
    with pytest.warns(ms.Notice, match=r"rows \[5, 100, 200, 300, 400\]"):
        assert risk(LocalPolynomialRegressor().fit(X, y)) < 0.005


def test_rare_and_heavy_tailed_responses_are_not_wild(rng):
    X, noise = rng.normal(size=(1000, 5)), rng.normal(0, 0.1, 1000)
    rare, claims = np.arange(1000) % 100 == 0, np.zeros(1000)
    claims[rare] = [0.001, *range(1, 10)]
    peak = 1000 * (np.abs(X[:, 0] - 1) < 0.02)
    for y in (10 * rare + noise, claims, peak + noise, rng.pareto(1.5, 1000)):
        assert not wild_rows(Rows(X, y[:, None], "euclidean", 1)).any()
    assert (wild_rows(Rows(X[:, :1], (noise - 999 * rare)[:, None], "euclidean", 1)) == rare).all()


def test_a_column_that_never_varied_moves_only_the_error_bars(rng):
    X, y = noisy(rng, 200)
    fit = LocalPolynomialRegressor().fit(np.c_[X, np.full(200, 2011)], y)
    same, other = (fit.predict(np.c_[GRID, np.full(100, year)], True) for year in (2011, 2024))
    np.testing.assert_array_equal(other[0], same[0])
    np.testing.assert_allclose(other[1], np.hypot(same[1], y.std()), rtol=0.01)


def test_scattered_copies_do_not_leak_between_the_folds(rng):
    X, y = noisy(rng, 200)
    once = LocalPolynomialRegressor().fit(X, y).predict_interval(GRID)
    twice = LocalPolynomialRegressor().fit(np.tile(X, (2, 1)), np.tile(y, 2))
    np.testing.assert_allclose(twice.predict_interval(GRID), once)


def test_states_that_recur_without_noise_keep_their_own_values(rng):
    states, table = rng.integers(20, size=600), rng.normal(size=20)
    fit = LocalPolynomialRegressor().fit(states[:, None], table[states])
    np.testing.assert_allclose(fit.predict(np.arange(20)[:, None]), table, atol=0.05)


@pytest.mark.parametrize("seed", [11, 19, 20, 26, 38])
def test_a_straight_line_on_sticky_rows_has_error_bars(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=200)[np.maximum.accumulate(np.arange(200) * (rng.random(200) > 0.7))]
    fit = LocalPolynomialRegressor(1, k=40).fit(x[:, None], x + rng.normal(0, 0.5, 200))
    prediction, std = fit.predict([[0.0]], return_std=True)
    assert abs(prediction[0]) < 3 * std[0] < 1


def test_a_crowd_of_idle_columns_does_little_harm(rng):
    X, y = noisy(rng, 250, 60)
    assert risk(LocalPolynomialRegressor().fit(X, y), rng.normal(size=(200, 60))) < 0.03


def test_error_bars_allow_for_a_metric_with_many_parameters(rng):
    X = rng.normal(size=(600, 40))
    f = X.sum(axis=1) / 6
    y = f + rng.normal(0, 0.3, 600)
    fit = LocalPolynomialRegressor().fit(X[:300], y[:300])
    (prediction, std), (low, high) = fit.predict(X[300:], True), fit.predict_interval(X[300:])
    assert np.mean(np.abs(prediction - f[300:]) < 1.96 * std) > 0.85
    assert np.mean((low < y[300:]) & (y[300:] < high)) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("kind", KINDS)
def test_one_row_gives_no_bound(kind):
    fit = kind().fit([[0.0]], [3.0])
    assert np.ravel(fit.predict([[1.0]], return_std=True)).tolist() == [3, np.inf]
    assert np.ravel(fit.predict_interval([[1.0]])).tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("cells", [list("abc"), pd.date_range("2020", periods=3)])
def test_a_column_that_is_not_numbers_is_named(cells):
    with pytest.raises(ValueError, match="column 'when' of X"):
        LocalPolynomialRegressor(1, k=2).fit(pd.DataFrame({"x": 1.0, "when": cells}), [1, 2, 3])


def test_copies_of_a_row_do_not_narrow_the_error_bars(rng):
    X, y = noisy(rng, 300)
    once = LocalPolynomialRegressor().fit(X, y).predict(GRID, return_std=True)
    repeated = LocalPolynomialRegressor().fit(np.repeat(X, 5, axis=0), np.repeat(y, 5))
    np.testing.assert_allclose(repeated.predict(GRID, return_std=True), once)


@pytest.mark.parametrize("kind", KINDS)
def test_repeated_rows_sorted_by_y_are_tuned_as_well_as_in_any_order(kind, rng):
    X = rng.normal(size=(1500, 1)).round(1)
    y = wave(X) + rng.normal(0, 0.5, 1500)
    order = np.lexsort([y, X[:, 0]])
    assert risk(kind().fit(X[order], y[order]), X) < 1.5 * risk(kind().fit(X, y), X)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_favour_their_rows(kind, rng):
    X, y = noisy(rng)
    biased = rng.random(600) < 0.5
    assert risk(kind().fit(X, y + biased, sample_weight=np.where(biased, 1e-4, 0.7))) < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_a_masked_value_is_missing(kind):
    with pytest.raises(ValueError, match="row 1"):
        kind().fit(np.arange(3.0)[:, None], np.ma.array([1.0, 2, 3], mask=[0, 1, 0]))


@pytest.mark.parametrize(
    "estimator",
    [*(kind() for kind in KINDS), NadarayaWatsonRegressor(0.8), LocalPolynomialRegressor(1, k=5)],
    ids=repr,
)
def test_error_bars_cover_under_a_shift_with_uneven_heavy_noise(estimator, rng):
    Q, noise, found = rng.normal(1.2, 0.7, (200, 1)), stats.t(3), []
    for _ in range(3):
        X = ms.AR1(0.8).sample(1500, rng=rng)
        fit = estimator.fit(X, wave(X) + 0.2 * np.exp(X[:, 0] / 2) * noise.rvs(1500, rng))
        value, std = fit.predict(Q, return_std=True)
        low, high = noise.cdf((fit.predict_interval(Q) - wave(Q)) / (0.2 * np.exp(Q[:, 0] / 2)))
        found.append([np.mean(np.abs(value - wave(Q)) < 1.96 * std), np.mean(high - low)])
    covers_f, covers_y = np.mean(found, axis=0)
    assert covers_f > 0.9
    assert covers_y == pytest.approx(0.9, abs=0.03)


def test_noise_with_memory_widens_the_error_bars(rng):
    X, shocks = ms.AR1(0.98).sample(3000, rng=rng), ms.AR1(0.8).sample(3000, rng=rng)[:, 0]
    fits = (
        LocalPolynomialRegressor().fit(X, X[:, 0] + e) for e in (shocks, rng.permutation(shocks))
    )
    slow, quick = (fit.predict(GRID, return_std=True)[1].mean() for fit in fits)
    assert 2 < slow / quick < 4.5  # √((1 + φ)/(1 − φ)) is 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("precomputed", [False, True])
def test_error_bars_need_no_coordinates(kind, precomputed, rng):
    metric = ms.FiniteChain.from_graph(nx.cycle_graph(40), lazy=0.5).metric
    X = rng.integers(40, size=(400, 1))
    f = np.cos(np.pi * X[:, 0] / 20)
    if precomputed:
        metric, X = "precomputed", cdist(X, X)
    fit = kind(metric=metric).fit(X, np.column_stack([f, -f]) + rng.normal(0, 0.3, (400, 2)))
    (value, std), (low, high) = fit.predict(X, return_std=True), fit.predict_interval(X)
    assert np.mean(np.abs(value[:, 0] - f) < 1.96 * std[:, 0]) > 0.9
    assert np.mean(high - low) == pytest.approx(2 * 1.645 * 0.3, rel=0.15)
