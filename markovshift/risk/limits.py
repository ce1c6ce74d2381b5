"""The limit of a sequence of local slopes, with an interval.

An exponent is the limit of a log-log slope along a geometric ladder. A correction by a power
makes the slopes converge geometrically, and Aitken's extrapolation is then exact. A logarithmic
factor makes them converge as 1/j, and a rational one is. The steps show which of the two it is.
"""

import math
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats

_STEADY = 0.98  # steps that shrink by less than this ratio do not add up to a finite limit


class Limit(NamedTuple):
    """A limit and the interval that holds it."""

    value: float
    low: float
    high: float


def limit_of(slopes: Floats, noise: float) -> Limit | None:
    """Where ``slopes``, each known to within ``noise``, lead; ``None`` if they do not say."""
    if len(slopes) < 2:
        return None
    last, steps = float(slopes[-1]), np.diff(slopes[-4:])
    if abs(steps[-1]) <= 2 * noise:
        return Limit(last, last - 3 * noise, last + 3 * noise)
    if len(steps) < 3:
        step = abs(float(steps[-1]))
        return Limit(last, last - step, last + step) if step < abs(steps[0]) / 10 else None
    if not (steps * steps[-1] > 0).all():
        return _wavering(slopes, noise)
    ratios = steps[1:] / steps[:-1]
    if ratios[-1] >= _STEADY:
        unbounded = ratios[0] >= _STEADY and steps[-1] > 0.01 * abs(last)
        return Limit(math.inf, last, math.inf) if unbounded else None
    geometric = last + float(steps[-1] * ratios[-1] / (1 - ratios[-1]))
    rational = last + 2 * float(steps[-1] / (1 - ratios[-1])) - float(steps[-1])
    # Steps of c/j have the ratios (j − 1)/(j + 1), so each ratio foretells the next.
    foretold = (1 + ratios[0]) / (3 - ratios[0]) if ratios[0] < 1 else math.inf
    value = rational if abs(ratios[1] - foretold) < abs(ratios[1] - ratios[0]) else geometric
    slack = noise + abs(value - last) / 2
    return Limit(value, min(last, value - slack), max(last, value + slack))


def _wavering(slopes: Floats, noise: float) -> Limit | None:
    """Slopes that turn back: their swings die down, or rounding shakes what had settled."""
    steps, last = np.abs(np.diff(slopes)), float(slopes[-1])
    calmest = float(slopes[steps.argmin() + 1])
    if steps.min() <= 10 * noise and np.abs(slopes[-4:] - calmest).max() < 0.02 * abs(calmest):
        return Limit(calmest, *np.sort([calmest, *slopes[-4:]])[[0, -1]].tolist())
    step = float(steps[-1])
    return Limit(last, last - step, last + step) if step < steps[-2] / 2 else None
