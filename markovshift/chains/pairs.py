"""A transition density at every pair of some starts and some ends.

A user's density takes one pair a row. One that `broadcasts` does the work that belongs to a start,
or to an end, only once for each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from markovshift._checks import Floats

Density: TypeAlias = Callable[[Floats, Floats], Floats]
F = TypeVar("F", bound=Callable[..., Floats])


def broadcasts(density: F) -> F:
    """Mark a log density that takes any starts and ends, with coordinates on their last axis."""
    vars(density)["broadcasts"] = True
    return density


def at_points(f: Callable[[Floats], Any], x: Floats) -> Floats:
    """A function of (n, d) points, for points of any shape."""
    values = f(x.reshape(-1, x.shape[-1]))
    return values.reshape(x.shape[:-1] + values.shape[1:])


def between(density: Density) -> Density:
    """The same log density for arrays that broadcast, with −∞ for whatever is not finite."""
    return partial(_between, density)


def _between(density: Density, x: Floats, y: Floats) -> Floats:
    from markovshift.laws.density import log_values

    *shape, dim = np.broadcast_shapes(x.shape, y.shape)
    if 0 in shape or not getattr(density, "broadcasts", False):
        x, y = (a.reshape(-1, dim) for a in np.broadcast_arrays(x, y))
        return log_values("log_transition_density", density, x, y).reshape(shape)
    with np.errstate(all="ignore"):
        logs = density(x, y)
    return np.where(logs < np.inf, logs, -np.inf)
