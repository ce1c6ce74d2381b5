"""Adaptive quadrature of many positive functions at once, in log space.

Each panel takes a Clenshaw–Curtis rule and is halved until its last Chebyshev coefficients are
negligible. The rule has nodes at both ends, so no kink or jump can hide beside an edge.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.polynomial import chebyshev

from markovshift._checks import EPS, Floats, Ints

LOG_TINY = -744.5  # of the least positive float

LogIntegrand: TypeAlias = Callable[[Floats, Ints], tuple[Floats, Floats]]
"""Maps points and the panel of each to log f, and to the rounding error of that logarithm."""

_DEGREE = 20
_MAX_HALVINGS = 50
_MAX_GROWTH = 400  # panels in work per first panel; more is noise, which halving cannot cure

_ROOTS = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_ROOTS, _DEGREE))
_WEIGHTS = chebyshev.chebval(1, chebyshev.chebint(_TO_COEFFICIENTS, lbnd=-1)) / 2
# The end nodes stand just inside, on the right side of a jump at a known edge.
_NODES = np.clip((_ROOTS + 1) / 2, 1e-10, 1 - 1e-10)


def log_integrals(
    log_f: LogIntegrand, low: Floats, high: Floats, rtol: float, groups: Ints | None = None
) -> tuple[Floats, Floats]:
    """The logarithms of each panel's integral and of its error.

    A panel is refined until its errors are below ``rtol`` times the sum over its group, by
    default the panel alone.
    """
    size = len(low)
    groups = np.arange(size) if groups is None else groups
    panels = np.arange(size)
    values, errors = np.full((2, size), -np.inf)
    for halvings in range(_MAX_HALVINGS + 1):
        if not panels.size:
            break
        value, error, noise = _apply_rule(log_f, low, high, panels)
        totals = log_sums(np.r_[values, value], np.r_[groups, groups[panels]], groups.max() + 1)
        with np.errstate(invalid="ignore"):
            split = (error > totals[groups[panels]] + np.log(rtol)) & (error > noise)
        split &= (halvings < _MAX_HALVINGS) & (np.bincount(panels)[panels] < _MAX_GROWTH)
        split &= high - low > 8 * EPS * np.abs(high)
        with np.errstate(invalid="ignore"):
            values = np.logaddexp(values, log_sums(value[~split], panels[~split], size))
            errors = np.logaddexp(errors, log_sums(error[~split], panels[~split], size))
        low, high, panels = low[split], high[split], np.tile(panels[split], 2)
        middle = low + (high - low) / 2
        low, high = np.r_[low, middle], np.r_[middle, high]
    return values, errors


def _apply_rule(
    log_f: LogIntegrand, low: Floats, high: Floats, panels: Ints
) -> tuple[Floats, Floats, Floats]:
    """Logarithms of the integral, of its error, and of the error that rounding explains."""
    points = low[:, None] + (high - low)[:, None] * _NODES
    flat = log_f(points.ravel(), np.repeat(panels, len(_NODES)))
    logs, rounding = (array.reshape(points.shape) for array in flat)
    with np.errstate(all="ignore"):
        peak = logs.max(axis=1)
        heights = np.exp(logs - np.where(np.isfinite(peak), peak, 0.0)[:, None])
        scale = peak + np.log(high - low)
        tail = np.abs(heights @ _TO_COEFFICIENTS[-4:].T).max(axis=1)
        noise = np.where(heights > 0, heights * rounding, 0.0).max(axis=1)
        value = np.where(np.isfinite(peak), scale + np.log(heights @ _WEIGHTS), peak)
        return value, scale + np.log(tail), scale + np.log(noise)


def log_sums(logs: Floats, groups: Ints, size: int) -> Floats:
    """The logarithm of the sum of exp(logs) in each of ``size`` groups."""
    peak = np.full(size, -np.inf)
    with np.errstate(all="ignore"):
        np.maximum.at(peak, groups, logs)
        shift = np.where(np.isfinite(peak), peak, 0.0)
        return shift + np.log(np.bincount(groups, np.exp(logs - shift[groups]), size))


def log_difference(larger: Floats, smaller: Floats) -> Floats:
    """log(exp(larger) − exp(smaller))."""
    with np.errstate(all="ignore"):
        return np.where(larger <= smaller, -np.inf, larger + np.log(-np.expm1(smaller - larger)))


def log_of(values: Floats) -> Floats:
    """The logarithm, −∞ at 0 without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)
