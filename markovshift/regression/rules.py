"""The rules that give each point x its ball. They differ only in the radius.

===========  ==================================================================
Bandwidth    h
Constant     R_k(x), the distance to the k-th nearest row
Density      R_k(x) with k = max(⌈κ λ^{1-e} (n p̂(x))^e⌉, ⌈λ⌉), e = 2β/(2β+d)
Balance      R_k(x) with the largest k such that k R_k(x)^{2β} ≤ κ, at least 1
===========  ==================================================================

The density estimate is p̂(x) = ℓ / (n R_ℓ(x)^d). Chains repeat states, and on a repeated state R_ℓ
would be 0. So R_ℓ is the distance to the ℓ-th nearest *distinct* location, and ℓ the number of
rows within it. Without ties nothing changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, as_points, check_count
from markovshift.neighbors.index import Balls, Index, build_index
from markovshift.neighbors.metrics import as_metric
from markovshift.regression.inputs import check_points
from markovshift.tables.arrays import as_numbers


@dataclass(frozen=True)
class Bandwidth:
    h: float
    min_k: int = 0

    def balls(self, index: Index, Q: Floats) -> Balls:
        return widened(index.within(Q, self.h), index, Q, self.min_k)


@dataclass(frozen=True)
class Constant:
    k: int

    def balls(self, index: Index, Q: Floats) -> Balls:
        return index.nearest(Q, min(self.k, index.n_rows))


@dataclass(frozen=True)
class Density:
    kappa: float
    beta: float
    ell: int
    log_size: float
    """λ, from the size of both samples together."""

    def balls(self, index: Index, Q: Floats) -> Balls:
        pilot = self.pilot(index, Q)
        with np.errstate(over="ignore"):
            wanted = np.ceil(self.kappa * self.k_per_kappa(pilot, index.dim))
        k = np.where(pilot.radius > 0, np.maximum(wanted, math.ceil(self.log_size)), pilot.count)
        return index.nearest(Q, np.minimum(k, index.n_rows).astype(np.int64))

    def pilot(self, index: Index, Q: Floats) -> Balls:
        """The balls of the density estimate."""
        return index.nearest(Q, min(self.ell, index.n_rows), distinct=True)

    def k_per_kappa(self, pilot: Balls, dim: int) -> Floats:
        """λ^{1-e} (n p̂)^e, with the powers taken apart so that R^d cannot overflow."""
        e = 2 * self.beta / (2 * self.beta + dim)
        with np.errstate(divide="ignore", over="ignore"):
            return self.log_size ** (1 - e) * pilot.count**e / pilot.radius ** (dim * e)


@dataclass(frozen=True)
class Balance:
    kappa: float
    beta: float
    min_k: int = 1

    def balls(self, index: Index, Q: Floats) -> Balls:
        return widened(index.balanced(Q, self.kappa, self.beta), index, Q, self.min_k)


@dataclass(frozen=True)
class Companion:
    """A balance rule in an average, with the limit κ + slack·R_1(x)^{2β} in place of κ.

    Far from the data the balance rule falls to k = 1, though the bias is then set by R_1 whatever
    k is. The slack lets in the rows that are not much farther than the nearest.
    """

    kappa: float
    beta: float
    slack: float
    min_k: int

    def balls(self, index: Index, Q: Floats, closest: Floats) -> Balls:
        with np.errstate(over="ignore"):
            allowance = self.slack * closest ** (2 * self.beta) if self.slack else 0
        return widened(index.balanced(Q, self.kappa + allowance, self.beta), index, Q, self.min_k)


Rule: TypeAlias = Bandwidth | Constant | Density | Balance


def widened(balls: Balls, index: Index, Q: Floats, min_k: int) -> Balls:
    """Grow each ball that holds fewer than ``min_k`` rows until it holds that many."""
    short = np.flatnonzero(balls.count < min_k)
    if len(short):
        for field, wider in zip(balls, index.nearest(Q[short], min_k), strict=True):
            field[short] = wider
    return balls


@dataclass(frozen=True)
class LocalMean:
    """The mean of y over one ball in each sample, averaged with the means of further rules."""

    indexes: Sequence[Index]
    rules: Sequence[Rule]
    """One for each sample."""
    companions: Sequence[Companion] = ()
    """Further rules for the one sample, each with the same weight as its own."""
    empty_value: float = np.nan

    def balls(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The rows of every sample's ball taken together, with the largest radius."""
        for index in self.indexes:
            index.n_jobs = n_jobs
        parts = [rule.balls(index, Q) for index, rule in zip(self.indexes, self.rules, strict=True)]
        if len(parts) == 1:
            parts[0].mean[parts[0].count == 0] = self.empty_value
            return parts[0]
        masses = [index.mass(Q, part) for index, part in zip(self.indexes, parts, strict=True)]
        shares = masses / np.sum(masses, axis=0)
        count, means, radii = map(np.array, zip(*parts, strict=True))
        return Balls(
            count.sum(axis=0), np.sum(means * shares[..., None], axis=0), radii.max(axis=0)
        )

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The central balls, with the average of all the rules' means."""
        central = self.balls(Q, n_jobs)
        if not self.companions:
            return central
        (index,) = self.indexes
        closest = index.nearest(Q, 1).radius
        departure = sum(
            rule.balls(index, Q, closest).mean - central.mean for rule in self.companions
        )
        return central._replace(mean=central.mean + departure / (1 + len(self.companions)))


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
        Where to estimate. Frames are matched by their columns' names. For
        ``metric="precomputed"``, the (m, n) distances to the sample.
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

    References
    ----------
    Loftsgaarden and Quesenberry (1965), A nonparametric estimate of a multivariate density
    function, *Annals of Mathematical Statistics* 36.

    Examples
    --------
    >>> ms.knn_density([0.0, 1.0, 2.0, 4.0], [0.0, 4.0], k=2)
    array([0.5 , 0.25])
    """
    space = as_metric(metric, precomputed=True)
    sample = as_numbers("X", X)
    points = as_points("X", sample.values)
    check_points(points, space)
    n, dim = points.shape
    if n == 0:
        raise ValueError("X must have at least one row")
    new = as_numbers("X_new", X_new, sample.names, whose="X's").values
    queries = as_points("X_new", new, n if space == "precomputed" else dim)
    ell = math.ceil(log_size(n)) if k is None else check_count("k", k, 1)
    balls = build_index(points, metric=space, n_jobs=n_jobs).nearest(queries, ell, distinct=True)
    with np.errstate(divide="ignore", over="ignore"):
        power = 1 if space == "precomputed" else dim
        log_density = np.log(balls.count / n) - power * np.log(balls.radius)
        return log_density if log else np.exp(log_density)
