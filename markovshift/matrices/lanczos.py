"""The largest eigenvalue of a symmetric operator, with a bound on its error."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dstemr

from markovshift._checks import Floats
from markovshift._estimate import Estimate

Operator: TypeAlias = Callable[[Floats], Floats]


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


@lru_cache(maxsize=4)
def random_direction(size: int) -> Floats:
    """A unit vector that is the same on every call, so that results repeat."""
    direction = np.random.default_rng(0).standard_normal(size)
    direction /= np.linalg.norm(direction)
    direction.flags.writeable = False
    return direction


def deflate(x: Floats, root: Floats) -> Floats:
    """x without its part along the unit vector ``root``."""
    return daxpy(root, x.copy(), a=-root.dot(x))
