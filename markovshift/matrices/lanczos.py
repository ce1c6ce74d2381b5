"""The largest eigenvalues of an operator that is known only by its action.

One number comes from Lanczos's recurrence, with a bound on its error. Several, their eigenvectors,
and those of an operator that is not symmetric come from ARPACK.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import orth
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dstemr
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs, eigsh

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError

Operator: TypeAlias = Callable[[Floats], Floats]

SPAN = 1e4
"""An eigenvalue this many times smaller than its operator's largest still has twelve digits."""

_ARPACK_VECTORS = 40


class Modes(NamedTuple):
    """Values of 1 − λ, which may be complex, and orthonormal rows that span their eigenvectors."""

    rates: Any
    vectors: Floats


class Transform(NamedTuple):
    """An operator that favours the slow modes, and the map from its eigenvalues to their rates.

    Eigenvalues within a relative ``resolution`` of each other need not be told apart.
    """

    apply: Operator
    rates: Callable[[Any], Any]
    resolution: float


def largest_eigenvalue(
    apply: Operator, size: int, steps: int, settled: Callable[[Estimate], bool]
) -> Estimate:
    """Run Lanczos's recurrence until ``settled`` or for ``steps``.

    It keeps three vectors. They lose their orthogonality, which repeats eigenvalues that have
    converged but does not move the largest. Unlike ARPACK it never restarts, so it is quicker on
    the crowded edge of a large graph's spectrum, and it says how far it got.
    """
    previous, current = np.zeros(size), random_direction(size)
    diagonal, beside = np.empty(steps), np.zeros(steps + 1)
    error, next_check = math.inf, 2
    for step in range(1, steps + 1):
        following = daxpy(previous, apply(current), a=-beside[step - 1])
        diagonal[step - 1] = following.dot(current)
        following = daxpy(current, following, a=-diagonal[step - 1])
        beside[step] = math.sqrt(following.dot(following))
        exhausted = beside[step] <= 1e-13 * abs(diagonal[0])
        if step in (next_check, steps) or exhausted:
            # The last pair of the tridiagonal matrix. dstemr overwrites its second argument.
            _, values, vectors, _ = dstemr(
                diagonal[:step], beside[1 : step + 1].copy(), 2, 0, 0, step, step
            )
            error = min(error, beside[step] * abs(vectors[-1, 0]))
            ritz = Estimate(float(values[0]), float(error))
            if exhausted or settled(ritz):
                break
            next_check = step + 3 + step // 8
        previous, current = current, following / beside[step]
    return ritz


def leading_eigenpairs(
    apply: Operator,
    start: Floats,
    count: int,
    symmetric: bool = False,
    tolerance: float = 1e-13,
    restarts: int = 15,
) -> tuple[Any, Any]:
    """Those of the ``count`` eigenvalues of largest modulus that converge, and their columns."""
    size, vectors = len(start), max(_ARPACK_VECTORS, 2 * count + 2)
    if size <= 2 * vectors:
        matrix = np.column_stack([apply(column) for column in np.eye(size)])
        values, columns = (np.linalg.eigh if symmetric else np.linalg.eig)(matrix)
        largest = np.argsort(-np.abs(values))[:count]
        return values[largest], columns[:, largest]
    scale = growth(apply, size)  # ARPACK's tolerance is absolute for small eigenvalues
    if scale == 0:
        return np.zeros(1), start[:, None]
    operator = LinearOperator((size, size), lambda x: apply(x) / scale, dtype=np.float64)
    try:
        values, columns = (eigsh if symmetric else eigs)(
            operator, count, v0=apply(start) / scale, ncv=vectors, maxiter=restarts, tol=tolerance
        )
    except ArpackError as error:
        return scale * getattr(error, "eigenvalues", np.empty(0)), getattr(error, "eigenvectors", 0)
    return scale * values, columns


def slowest_modes(
    transform: Callable[[Modes], Transform],
    root: Floats,
    count: int,
    symmetric: bool,
    seed: int = 0,
) -> Modes:
    """At least ``count`` modes beside ``root``, which comes first among the vectors.

    Each round works on what is orthogonal to the modes found so far, from a new start. That finds
    the copies of a multiple eigenvalue, and lets each round suit the size of its eigenvalues.
    """
    found, rng = Modes(np.empty(0), np.atleast_2d(root)), np.random.default_rng(seed)
    size: int = found.vectors.shape[1]
    while len(found.vectors) < size:
        apply, rates_of, resolution = transform(found)
        start, missing = deflate(rng.standard_normal(size), found.vectors), count - len(found.rates)
        if missing <= 0:
            rest = leading_eigenpairs(apply, start, 1, symmetric, resolution)[0]
            last = np.sort(np.abs(found.rates))[count - 1]
            if len(rest) and (rest[0] == 0 or abs(rates_of(rest[0])) >= last * (1 - 1e-9)):
                break
        values, columns = leading_eigenpairs(apply, start, max(missing, 1), symmetric)
        if not len(values):
            raise AccuracyError(
                f"the slow modes of this {size:,}-state chain are out of reach: its eigenvalues "
                f"after the first {len(found.rates) + 1} are too crowded or too ill-conditioned"
            )
        columns = columns[:, np.abs(values) >= np.abs(values).max() / SPAN]
        parts = [deflate(part, found.vectors) for part in np.r_[columns.real.T, columns.imag.T]]
        new = orth(np.transpose(parts), 1e-10).T
        values = np.linalg.eigvals(new @ np.transpose([apply(row) for row in new]))
        found = Modes(np.r_[found.rates, rates_of(values)], np.r_[found.vectors, new])
    return found


def growth(apply: Operator, size: int) -> float:
    """Roughly the modulus of the largest eigenvalue."""
    x = apply(random_direction(size))
    length = np.linalg.norm(x)
    return float(np.linalg.norm(apply(x / length))) if length else 0.0


@lru_cache(maxsize=4)
def random_direction(size: int) -> Floats:
    """A unit vector that is the same on every call, so that results repeat."""
    direction = np.random.default_rng(0).standard_normal(size)
    direction /= np.linalg.norm(direction)
    direction.flags.writeable = False
    return direction


def deflate(x: Floats, root: Floats) -> Floats:
    """x without its part along the unit vector ``root``, or along several orthonormal rows."""
    if root.ndim == 2:
        return x - (root @ x) @ root
    return daxpy(root, x.copy(), a=-root.dot(x))
