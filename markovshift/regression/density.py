"""The ℓ-nearest-neighbour density estimate, p̂(x) = ℓ / (n R_ℓ(x)^d).

Chains repeat states, and on a repeated state R_ℓ would be 0. So R_ℓ is the distance to the ℓ-th
nearest *distinct* location, and ℓ the number of rows within it. Without ties nothing changes.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, as_points, check_count
from markovshift.neighbors.index import build_index
from markovshift.neighbors.metrics import as_metric
from markovshift.regression.sample import check_rows


def log_size(n: int) -> float:
    """λ = max(1, log n), which sets the default ℓ and the density rule's least k."""
    return max(1.0, math.log(n))


def knn_density(
    X: ArrayLike,
    X_new: ArrayLike,
    k: int | None = None,
    *,
    metric: object = "euclidean",
    log: bool = False,
    n_jobs: int | None = -1,
) -> Floats:
    """Estimate the density of the rows of ``X`` as the density rule does.

    The formula is the local k-NN paper's, ℓ / (n R_ℓ^d). It leaves out the volume of the unit
    ball (2 on the line, π in the Euclidean plane): divide by that for a probability density.

    Parameters
    ----------
    X : array of shape (n, d)
        The sample.
    X_new : array of shape (m, d)
        Where to estimate; for ``metric="precomputed"``, the (m, n) distances to the sample.
    k : int, optional
        ℓ, the number of distinct locations in each ball. By default ⌈log n⌉.
    metric : str, array or finite metric
        As for the regressors. Where it has no coordinates, d is 1.
    log : bool
        Return the logarithm, which cannot overflow.
    n_jobs : int
        Threads; -1 for all cores.

    Returns
    -------
    array of shape (m,)
        Infinite where the ball's radius is 0.
    """
    space = as_metric(metric, precomputed=True)
    points = as_points("X", X)
    check_rows(points, space)
    n, dim = points.shape
    if n == 0:
        raise ValueError("X must have at least one row")
    queries = as_points("X_new", X_new, n if space == "precomputed" else dim)
    ell = math.ceil(log_size(n)) if k is None else check_count("k", k, 1)
    balls = build_index(points, metric=space, n_jobs=n_jobs).nearest(queries, ell, distinct=True)
    with np.errstate(divide="ignore", over="ignore"):
        power = 1 if space == "precomputed" else dim
        log_density = np.log(balls.count / n) - power * np.log(balls.radius)
        return log_density if log else np.exp(log_density)
