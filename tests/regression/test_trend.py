"""The fit over all rows that the self-tuned polynomial is averaged with."""

import numpy as np
import pytest

from markovshift import LocalPolynomialRegressor
from markovshift.regression.folds import Fold
from markovshift.regression.inputs import Rows
from markovshift.regression.trend import Trend, _process, _rough


def test_a_process_is_exact_at_its_centres_and_owns_up_to_the_rest(rng):
    X = rng.normal(size=(30, 2))
    features, missed = _process(X, np.asarray, _rough, 30)(np.vstack([X, [[50, 50]]]))
    r = np.sqrt(3) * np.linalg.norm(X[:, None] - X, axis=2)
    np.testing.assert_allclose((features.T @ features)[:30, :30], (1 + r + r**2 / 3) / np.exp(r))
    np.testing.assert_allclose(missed, [0] * 30 + [1], atol=1e-9)


def test_a_clear_plane_is_weighted_least_squares_on_each_fold(rng):
    X, w = rng.integers(2, size=(200, 3)).astype(float), rng.uniform(0.2, 3, 200)
    y = X @ [1, -1, 0.5] + rng.normal(0, 0.01, 200)
    train, test = np.arange(200) >= 60, np.arange(40)
    rows = Rows(X, y[:, None], "euclidean", 1, weights=w)
    trend = Trend(rows, (), np.ones(1), folds=[Fold(train, test)])
    A = np.column_stack([np.ones(200), X])
    for found, mass in ((trend.at(X[test]), rows.mass), (trend.held_out[0], rows.mass * train)):
        inverse = np.linalg.inv(A.T * mass @ A)
        np.testing.assert_allclose(found.value[:, 0], A[test] @ inverse @ A.T @ (mass * y), 0, 1e-4)
        np.testing.assert_allclose(found.variance[:, 0], np.diag(A @ inverse @ A.T)[test], 1e-3)


def test_a_sum_of_curves_is_learnt_where_no_rows_lie_together(rng):
    X, Q = rng.uniform(-2, 2, (300, 6)), rng.choice([-1.5, 1.5], (100, 6))
    fit = LocalPolynomialRegressor().fit(X, np.sin(2 * X).sum(axis=1) + rng.normal(0, 0.1, 300))
    # Least squares on the 60 terms of six cubic splines would have a risk of 0.002.
    assert np.mean((fit.predict(Q) - np.sin(2 * Q).sum(axis=1)) ** 2) < 0.005
    assert fit.trend_share_ == pytest.approx(1, abs=0.1)


def test_a_jump_or_a_named_degree_is_left_to_the_local_fits(rng):
    X = rng.uniform(-1, 1, (600, 1))
    y = np.floor(2 * X[:, 0]) + rng.normal(0, 0.05, 600)
    assert LocalPolynomialRegressor().fit(X, y).trend_share_ < 0.5
    assert LocalPolynomialRegressor(1).fit(X, y).trend_share_ == 0
