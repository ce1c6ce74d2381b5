"""How a law ends: where its support stops, and how fast its density falls on the way.

Let t be the distance from the bulk in a tail, or the reciprocal of the distance to a point that is
approached. Then −log p is about rate·t^shape, or rate·log t where the shape is 0. The two numbers
are read from the log density along a ladder of t, as far out as floating point allows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats


class Tail(NamedTuple):
    """The end of a law in one direction: −log p ≈ rate·t^shape at a distance t from the bulk.

    Attributes
    ----------
    shape, rate : float
        A shape of 0 stands for rate·log t, so that p ≈ t^(−rate). NaN is not known.
    end : float
        A bound on ``direction @ x`` over the support. Where it is finite, t is the reciprocal of
        the distance to it, so a density with a pole there has a negative rate.
    error : float
        The relative error of the shape and the rate.

    Examples
    --------
    >>> normal, exponential, cauchy = ms.Tail(2, 0.5), ms.Tail(1, 1.0), ms.Tail(0, 2.0)
    >>> normal.slope, exponential.slope, cauchy.slope
    (inf, 1.0, 0.0)
    >>> ms.Tail(end=1.0).bounded
    True
    """

    shape: float = math.nan
    rate: float = math.nan
    end: float = math.inf
    error: float = 0.0

    @property
    def bounded(self) -> bool:
        """Whether the support is known to end."""
        return self.end < math.inf

    @property
    def slope(self) -> float:
        """The limit of |(log p)′|; NaN where the support ends or the tail is not known."""
        if self.bounded or math.isnan(self.shape):
            return math.nan
        if abs(self.shape - 1) <= self.error:
            return self.rate
        return math.inf if self.shape > 1 else 0.0


def heaviest(tails: list[Tail]) -> Tail:
    """The tail of a mixture of laws with these."""
    end = max(tail.end for tail in tails)
    outer = [tail for tail in tails if tail.end == end]
    return Tail(end=end) if any(math.isnan(tail.shape) for tail in outer) else min(outer)


def read_tail(log_density: Callable[[Floats], Floats], t: Floats) -> Tail:
    """The shape and the rate of ``log_density(t)``, on a geometric ladder of t."""
    logs = log_density(t)
    sound = np.logical_and.accumulate(np.isfinite(logs))
    if not sound.all() and logs[sound].min(initial=0) > -750:  # the log of what underflows
        sound &= logs > -700
    t, falls = t[sound], -np.diff(logs[sound])
    if len(falls) < 3:
        return Tail(math.inf, math.inf)
    step = math.log(t[1] / t[0])
    growth = np.diff(falls[-3:])
    if abs(growth[-1]) <= 1e-3 * max(abs(falls[-1]), step):
        return Tail(0.0, float(falls[-1] / step), error=1e-3)
    shape = round(math.log(abs(growth[1] / growth[0])) / step, 3)
    if shape <= 0:
        return Tail(0.0, math.inf)
    return Tail(shape, float(falls[-1] / (t[-1] ** shape - t[-2] ** shape)), error=1e-3)
