"""The local polynomial with fixed parameters, against least squares done row by row."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from markovshift import LocalKNeighborsRegressor, LocalPolynomialRegressor, NadarayaWatsonRegressor

SHAPES = {
    "uniform": lambda u: 1 + 0 * u,
    "epanechnikov": lambda u: 1 - u**2,
    "tricube": lambda u: (1 - u**3) ** 3,
}
degrees = pytest.mark.parametrize("degree", [0, 1, 2])


def shares(X, Q, degree, radii, kernel="uniform", weights=1.0, metric="euclidean"):
    """Each row's share in the least-squares fit at each query."""
    axes = range(X.shape[1])
    terms = [t for p in range(degree + 1) for t in combinations_with_replacement(axes, p)]
    found = []
    for q, apart, h in zip(Q, cdist(Q, X, metric), np.broadcast_to(radii, len(Q)), strict=True):
        root = np.sqrt(weights * SHAPES[kernel](np.minimum(apart / h, 1)) * (apart <= h))
        Z = np.column_stack([((X - q) / h)[:, term].prod(axis=1) for term in terms])
        found.append(np.linalg.pinv(Z * root[:, None])[0] * root)
    return np.array(found)


@degrees
@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize(("dim", "offset"), [(1, 0), (1, 1e9), (2, 1e9), (3, 0)])
def test_it_is_least_squares_on_the_ball(degree, kernel, dim, offset, rng):
    X, Q = offset + rng.normal(size=(500, dim)), offset + rng.uniform(-1, 1, (15, dim))
    y, w = rng.normal(size=(500, 2)), rng.uniform(0.2, 3, 500)
    for ball, radii in (({"bandwidth": 1.2}, 1.2), ({"k": 40}, np.sort(cdist(Q, X))[:, 39])):
        fit = LocalPolynomialRegressor(degree, kernel=kernel, **ball).fit(X, y, sample_weight=w)
        expected = shares(X, Q, degree, radii, kernel, w) @ y
        np.testing.assert_allclose(fit.predict(Q), expected, atol=1e-8)


def test_a_named_metric_shapes_the_ball(rng):
    X, y, Q = rng.normal(size=(300, 2)), rng.normal(size=300), rng.uniform(-1, 1, (9, 2))
    fit = LocalPolynomialRegressor(1, bandwidth=0.8, metric="chebyshev").fit(X, y)
    np.testing.assert_allclose(fit.predict(Q), shares(X, Q, 1, 0.8, metric="chebyshev") @ y)


def test_degree_zero_is_the_papers_estimators(rng):
    X, y, Q = rng.normal(size=(300, 2)).round(1), rng.normal(size=300), rng.normal(0, 2, (50, 2))
    for own, theirs in (
        (LocalPolynomialRegressor(0, k=7), LocalKNeighborsRegressor(k=7)),
        (LocalPolynomialRegressor(0, bandwidth=0.3), NadarayaWatsonRegressor(0.3)),
    ):
        np.testing.assert_array_equal(own.fit(X, y).estimate(Q), theirs.fit(X, y).estimate(Q))


@degrees
@pytest.mark.parametrize("offset", [0, 1e6])
def test_rows_on_a_line_give_the_fit_along_it(degree, offset, rng):
    t, y, along = rng.normal(size=(60, 1)), rng.normal(size=60), np.array([[0.6, 0.8]])
    s = np.array([[-0.5], [0.3], [4.0]])
    fit = LocalPolynomialRegressor(degree, k=60).fit(offset + t @ along, y)
    expected = np.polyval(np.polyfit(t[:, 0], y, degree), s[:, 0])
    for aside in (0, 2):
        Q = offset + s @ along + aside * np.array([0.8, -0.6])
        np.testing.assert_allclose(fit.predict(Q), expected, atol=1e-6)


@degrees
@pytest.mark.parametrize("kernel", SHAPES)
def test_rows_at_one_point_give_their_mean(degree, kernel):
    fit = LocalPolynomialRegressor(degree, k=2, kernel=kernel).fit([[0.1, 7]] * 3, [1, 2, 6])
    np.testing.assert_allclose(fit.predict([[0.1, 7], [5, -3]]), 3)


def test_two_states_give_a_line_and_no_bend():
    fit = LocalPolynomialRegressor(2, k=4).fit([[0], [0], [1], [1]], [0, 2, 3, 5])
    np.testing.assert_allclose(fit.predict([[0.5], [3]]), [2.5, 10])


@degrees
@pytest.mark.parametrize("kernel", ["uniform", "tricube"])
def test_the_expected_error_is_bias_squared_plus_variance(degree, kernel, rng):
    X, Q, noise = rng.normal(size=(200, 2)), rng.uniform(-1, 1, (9, 2)), rng.uniform(0, 2, 200)
    f, f_new, a = np.sin(X[:, 0]), np.sin(Q[:, 0]), shares(X, Q, degree, 1.1, kernel)
    estimator = LocalPolynomialRegressor(degree, bandwidth=1.1, kernel=kernel)
    found = estimator.expected_error(X, f, noise, Q, f_new)
    np.testing.assert_allclose(found, (a @ f - f_new) ** 2 + a**2 @ noise)


@degrees
def test_the_degree_of_a_fixed_ball_is_validated(degree, rng):
    X = rng.normal(size=(300, 1))
    assert LocalPolynomialRegressor(k=50).fit(X, X[:, 0] ** degree).degree_ == degree


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"degree": 3}, "degree must be 0, 1, 2"),
        ({"k": 3, "bandwidth": 1}, "not both"),
        ({"kernel": "gaussian"}, "kernel must be"),
        ({"degree": 1, "metric": "precomputed"}, "needs coordinates"),
    ],
)
def test_bad_parameters_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        LocalPolynomialRegressor(**given).fit(1 - np.eye(4), np.arange(4))
