"""Adaptive quadrature of many positive functions at once, in log space.

Each panel takes a Clenshaw–Curtis rule and is halved until its last Chebyshev coefficients are
negligible. The rule has nodes at both ends, so no kink or jump can hide beside an edge.

A sum over whole numbers is taken the same way, with nodes on them and the polynomials that are
orthogonal there. So a smooth sum of 10¹² terms costs what an integral does.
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
    log_f: LogIntegrand,
    low: Floats,
    high: Floats,
    rtol: float,
    groups: Ints | None = None,
    *,
    discrete: bool = False,
) -> tuple[Floats, Floats]:
    """The logarithms of each panel's integral and of its error.

    A panel is refined until its errors are below ``rtol`` times the sum over its group, by
    default the panel alone. If ``discrete``, it is the sum over low, low + 1, …, high − 1.
    """
    size = len(low)
    groups = np.arange(size) if groups is None else groups
    panels = np.arange(size)
    values, errors = np.full((2, size), -np.inf)
    for halvings in range(_MAX_HALVINGS + 1):
        if not panels.size:
            break
        value, error, noise = _apply_rule(log_f, low, high, panels, discrete)
        totals = log_sums(np.r_[values, value], np.r_[groups, groups[panels]], groups.max() + 1)
        with np.errstate(invalid="ignore"):
            split = (error > totals[groups[panels]] + np.log(rtol)) & (error > noise)
        split &= (halvings < _MAX_HALVINGS) & (np.bincount(panels)[panels] < _MAX_GROWTH)
        split &= high - low > 8 * EPS * np.abs(high)
        with np.errstate(invalid="ignore"):
            values = np.logaddexp(values, log_sums(value[~split], panels[~split], size))
            errors = np.logaddexp(errors, log_sums(error[~split], panels[~split], size))
        low, high, panels = low[split], high[split], np.tile(panels[split], 2)
        middle = low + ((high - low) // 2 if discrete else (high - low) / 2)
        low, high = np.r_[low, middle], np.r_[middle, high]
    return values, errors


def log_periodic_integrals(
    log_f: LogIntegrand, low: Floats, high: Floats, jumps: Floats, rtol: float, groups: Ints | None
) -> tuple[Floats, Floats]:
    """`log_integrals` for a function that jumps at ``jumps`` (panels, k) plus any whole number.

    Its integrals over successive unit cells change smoothly, so they are summed as a sequence.
    """

    def cells(starts: Floats, lengths: Floats, panel: Ints) -> tuple[Floats, Floats]:
        inner = np.sort((jumps[panel] - starts[:, None]) % 1)
        cuts = np.minimum(np.c_[0 * starts, inner, lengths], lengths[:, None])
        cell, piece = np.nonzero(np.diff(cuts))
        first, width = cuts[cell, piece], np.diff(cuts)[cell, piece]
        # Far out, rounding would carry the end nodes across the jumps.
        inset = np.minimum(32 * EPS * np.abs(starts[cell]), width / 4)

        def inside(offset: Floats, i: Ints) -> tuple[Floats, Floats]:
            x = starts[cell[i]] + (first[i] + offset.clip(inset[i], width[i] - inset[i]))
            return log_f(x, panel[cell[i]])

        value, error = log_integrals(inside, np.zeros(len(width)), width, rtol, cell)
        return log_sums(value, cell, len(starts)), log_sums(error, cell, len(starts))

    def terms(offset: Floats, panel: Ints) -> tuple[Floats, Floats]:
        value, error = cells(low[panel] + offset, np.ones(len(panel)), panel)
        with np.errstate(invalid="ignore"):
            return value, np.exp(error - value)

    whole = np.floor(high - low)
    long = np.flatnonzero(whole)
    found = np.array(cells(low + whole, high - low - whole, np.arange(len(low))))
    owners = None if groups is None else groups[long]
    sums = log_integrals(
        lambda offset, i: terms(offset, long[i]),
        np.zeros(len(long)),
        whole[long],
        rtol,
        owners,
        discrete=True,
    )
    with np.errstate(invalid="ignore"):
        found[:, long] = np.logaddexp(found[:, long], sums)
    return found[0], found[1]


def _apply_rule(
    log_f: LogIntegrand, low: Floats, high: Floats, panels: Ints, discrete: bool
) -> tuple[Floats, Floats, Floats]:
    """Logarithms of the integral, of its error, and of the error that rounding explains."""
    if discrete:
        offsets, weights, checks = _lattice_rules(np.round(high - low))
    else:
        offsets, weights = np.outer(high - low, _NODES), _WEIGHTS
        checks = np.asarray(_TO_COEFFICIENTS[-4:], dtype=np.float64)
    points = low[:, None] + offsets
    flat = log_f(points.ravel(), np.repeat(panels, len(_NODES)))
    logs, rounding = (array.reshape(points.shape) for array in flat)
    with np.errstate(all="ignore"):
        peak = logs.max(axis=1)
        heights = np.exp(logs - np.where(np.isfinite(peak), peak, 0.0)[:, None])
        scale = peak + np.log(high - low)
        tail = np.abs(np.vecdot(heights[:, None], checks)).max(axis=1)
        noise = np.where(heights > 0, heights * rounding, 0.0).max(axis=1)
        value = np.where(
            np.isfinite(peak), scale + np.log(np.abs(np.vecdot(heights, weights))), peak
        )
        return value, scale + np.log(tail), scale + np.log(noise)


def _lattice_rules(lengths: Floats) -> tuple[Floats, Floats, Floats]:
    """For runs of so many terms: the nodes, and rows for the mean and for the last coefficients."""
    distinct, which = np.unique(lengths, return_inverse=True)
    n, steps = np.maximum(distinct, _DEGREE + 1)[:, None], np.arange(_DEGREE + 1)
    offsets = steps + np.round((_ROOTS + 1) / 2 * (n - _DEGREE - 1))
    # Gram's polynomials, by their recurrence; each has a mean square of 1 over the run.
    x, links = (
        (2 * offsets + 1) / n - 1,
        np.sqrt(steps**2 * (1 - (steps / n) ** 2) / np.abs(4 * steps**2 - 1)),
    )
    polynomials = [np.zeros(x.shape), np.ones(x.shape)]
    for k in range(_DEGREE):
        polynomials.append(
            (x * polynomials[-1] - links[:, [k]] * polynomials[-2]) / links[:, [k + 1]]
        )
    rows = np.linalg.inv(np.stack(polynomials[1:], axis=-1))
    listed = distinct <= _DEGREE + 1
    rows[listed] = 0.0
    rows[listed, 0] = (steps < distinct[listed, None]) / distinct[listed, None]
    return np.minimum(offsets, distinct[:, None] - 1)[which], rows[which, 0], rows[which, -4:]


def log_rounding(logs: Floats, noise: float, log_width: Floats | float = 0.0) -> Floats:
    """The error of log densities or masses, which may be the logs of subnormal numbers."""
    with np.errstate(all="ignore"):
        room = np.minimum(logs, logs - log_width) - LOG_TINY
        return 4 * noise * (1 + np.abs(logs)) + np.where(room > -2, np.exp(-room), 0.0)


def roughness(logs: Floats) -> float:
    """Three standard deviations of the noise on evenly spaced values of a smooth function."""
    differences = np.diff(logs[np.isfinite(logs)], 6)
    # A sixth difference multiplies the variance by C(12, 6), and a median withstands a kink.
    return (
        float(3 * 1.5 * np.median(np.abs(differences)) / np.sqrt(924)) if differences.size else 0.0
    )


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
