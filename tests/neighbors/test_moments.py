import numpy as np
import pytest
from scipy.spatial.distance import cdist

from markovshift.neighbors.index import build_index
from markovshift.neighbors.moments import list_products

SHAPES = {
    "uniform": lambda u: 1 + 0 * u,
    "epanechnikov": lambda u: 1 - u**2,
    "tricube": lambda u: (1 - u**3) ** 3,
}


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize(
    ("dim", "metric"), [(1, "euclidean"), (2, "chebyshev"), (3, "euclidean"), (14, "euclidean")]
)
def test_the_shells_hold_the_sums_that_brute_force_finds(dim, metric, kernel, rng):
    X, Q = rng.normal(size=(1500, dim)).round(2), rng.normal(size=(40, dim))
    y, w = rng.normal(size=1500), rng.uniform(0.5, 2, 1500)
    apart = cdist(Q, X, metric)
    radii = np.quantile(apart, [0.01, 0.2, 0.5], axis=1).T + 1e-9
    terms = ((), (0,), (0, dim - 1))
    products = list_products(terms, 1)
    found = build_index(X, y, metric=metric, weights=w).moments(Q, radii, products, kernel)
    for q, own, r, sums in zip(Q, apart, radii, found.cumsum(axis=1), strict=True):
        Z = np.column_stack([(X - q)[:, term].prod(axis=1) for term in terms])
        for radius, inner in zip(r, sums, strict=True):
            weights = w * SHAPES[kernel](own / r[-1]) * (own <= radius)
            expected = (np.column_stack([Z, y]).T * weights) @ Z
            np.testing.assert_allclose(inner[products.gram], expected, atol=1e-9)


@pytest.mark.parametrize("dim", [1, 2])
def test_weights_enter_the_mean_and_the_mass_but_not_the_rank(dim, rng):
    X, y, w = rng.normal(size=(200, dim)), rng.normal(size=200), rng.uniform(0.1, 9, 200)
    index, near = build_index(X, y, weights=w), np.argsort(cdist(X[:9], X), axis=1)[:, :5]
    balls = index.nearest(X[:9], 5)
    np.testing.assert_allclose(balls.mean[:, 0], np.average(y[near], 1, w[near]))
    np.testing.assert_allclose(index.mass(X[:9], balls), w[near].sum(axis=1))
