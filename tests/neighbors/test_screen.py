"""The single-precision screen may only ever understate a distance."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from markovshift.neighbors.index import build_index
from markovshift.neighbors.metrics import NORMS
from markovshift.neighbors.screen import TILE, new_screen, screen

KEYS = {"euclidean": "sqeuclidean", "chebyshev": "chebyshev", "manhattan": "cityblock"}
CHANGES = {
    "none": lambda X, rng: X,
    "offset": lambda X, rng: X + 1e9,
    "huge": lambda X, rng: X * 1e140,
    "tiny": lambda X, rng: X * 1e-130,
    "ties": lambda X, rng: np.sign(X) * (X > 1),
    "clusters": lambda X, rng: X + 1e7 * rng.integers(3, size=(len(X), 1)),
    "outliers": lambda X, rng: X * 10.0 ** rng.choice([0, 0, 0, 20, 45], size=(len(X), 1)),
    "far queries": lambda X, rng: np.vstack([X[:50] * 10.0 ** np.arange(50)[:, None], X[50:]]),
}


def bounds_and_truth(X, Q, norm):
    tree = build_index(X, metric=norm)._search.tree
    tree = tree._replace(bounds=np.full((len(tree.boxes), TILE, 16), np.nan))
    screen(tree, Q, new_screen(tree))
    keys = np.array([cdist(leaf.T, Q, KEYS[norm]) for leaf in tree.points])
    least = np.where(np.isnan(tree.points[:, 0, :, None]), np.inf, keys).min(axis=1)
    bottom = tree.bounds[-len(least) // 16 :, : len(Q)]
    return bottom.transpose(0, 2, 1).reshape(-1, len(Q))[: len(least)], least


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_bound_is_never_above_the_least_key(change, norm, rng):
    Q, X = np.split(CHANGES[change](rng.normal(size=(1061, 23)), rng), [50])
    bounds, least = bounds_and_truth(X, np.vstack([Q, X[:9], X[:5] * (1 + 1e-9)]), norm)
    assert (bounds <= least).all()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("change", ["none", "offset", "huge", "tiny"])
def test_a_bound_is_close_in_any_unit(change, norm, rng):
    Q, X = np.split(CHANGES[change](rng.normal(size=(1061, 23)), rng), [50])
    bounds, least = bounds_and_truth(X, Q, norm)
    np.testing.assert_allclose(bounds, least, rtol=1e-3)
