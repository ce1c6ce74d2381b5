"""The exponents of the local k-NN paper, and its assumptions on a density.

∫ q/p^g diverges, if at all, where p vanishes: in a tail, at an edge or at a zero inside. At a
distance t from such a place (or out to t, in a tail) the target's mass goes as q·t, so the integral
converges there when 1/g exceeds the slope of log p against log(q·t). The slopes are followed along
a ladder toward each place, in log space, far beyond any quantile.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.gaussian import GaussianLaw, Normal
from markovshift.laws.pairs import factors, lies_within, paired_factors, whitened
from markovshift.laws.univariate import UnivariateLaw, merge_intervals
from markovshift.risk.limits import Limit, limit_of
from markovshift.similarity.arguments import as_pair

_OUTWARD = 2.0 ** np.arange(-1, 400, 0.125)
_INWARD = 2.0 ** -np.arange(3, 36, 0.25)
_RUNGS = 5
_FAINT, _UNDERFLOW = -690.0, -800.0
_FLAT = 1e-4
_MOST_TURNS = 8


class _Ladder(NamedTuple):
    """Points that lead to ``end``, and their distance t from it, or from the bulk in a tail."""

    end: float
    x: Floats
    t: Floats


def density_ratio_exponent(source: Any, target: Any) -> float:
    """The supremum of the g with ∫ q/p^g < ∞; 0 where the target leaves the source's support.

    The laws need densities: on the line, Gaussian, or products of those.
    """
    p, q = as_pair(source, target)
    if moments := whitened(q, p):
        return float(1 / moments[1].max())
    if pairs := paired_factors(p, q):
        return min(density_ratio_exponent(*pair) for pair in pairs)
    p, q = _with_density(p), _with_density(q)
    if not lies_within(q, p):
        return 0.0
    limits = [_slope(p, q, ladder) for ladder in _ladders(q, _turns(p, q, -1))]
    steepest = max((limit.value for limit in limits if limit.low > _FLAT), default=0.0)
    return float(f"{1 / steepest:.7g}") if steepest else math.inf


def pseudo_moment_order(target: Any) -> float:
    """The supremum of the r with ∫ q^(d/(r + d)) < ∞: a Pareto law's shape, or ``inf``."""
    law, steepest = as_law(target, "target"), 1.0
    for factor in factors(law):
        if isinstance(factor, GaussianLaw) and factor.n_scores == factor.dim:
            continue
        q = _with_density(factor)
        limits = [_slope(q, q, ladder) for ladder in _ladders(q, []) if math.isinf(ladder.end)]
        steepest = max([steepest, *(limit.value for limit in limits if limit.low > 1 + _FLAT)])
    return float(f"{law.dim / (steepest - 1):.7g}") if steepest > 1 else math.inf


def density_faults(law: Law) -> list[str]:
    """How a law breaks the paper's assumptions: a bounded density, and P(B(x, r)) ≍ p(x)·r^d."""
    faults = []
    for factor in factors(law):
        if isinstance(factor, Normal | GaussianLaw):
            faults.append("has tails lighter than exponential")
        elif isinstance(factor, UnivariateLaw):
            turns = [*_turns(factor, factor, -1), *_turns(factor, factor, 1)]
            faults += [_fault(factor, ladder) for ladder in _ladders(factor, turns)]
    return list(dict.fromkeys(filter(None, faults)))


def _with_density(law: Law) -> UnivariateLaw:
    if not isinstance(law, UnivariateLaw):
        raise ValueError(
            f"this exponent needs densities (on the line, Gaussian, or a product), got {law!r}"
        )
    return law


def _fault(law: UnivariateLaw, ladder: _Ladder) -> str:
    try:
        t, logs = _rungs(ladder, law)
    except AccuracyError:
        return f"has a density that drops abruptly toward {ladder.end:g}"
    if math.isinf(ladder.end):
        decay = -np.diff(logs) / np.diff(t)
        return "has tails lighter than exponential" if decay[-1] > 1.02 * decay[-2] else ""
    power = (logs[-1] - logs[-2]) / math.log(t[-1] / t[-2])
    change = "vanishes" if power > 0 else "is unbounded"
    return f"has a density that {change} at {round(ladder.end, 12):g}" if abs(power) > 1e-3 else ""


def _slope(p: UnivariateLaw, q: UnivariateLaw, ladder: _Ladder) -> Limit:
    t, log_p, log_q = _rungs(ladder, p, q)
    slopes = np.diff(log_p) / np.diff(log_q + np.log(t))
    if np.abs(slopes[-2:]).max() < _FLAT or (slopes[-2:] < 0).all():
        return Limit(0.0, 0.0, 0.0)
    if (found := limit_of(slopes, 1e-6 * max(1.0, min(abs(slopes))))) is None:
        raise AccuracyError(
            f"the densities of {p!r} and {q!r} follow no power toward {ladder.end:g}"
        )
    return found


def _rungs(ladder: _Ladder, *laws: UnivariateLaw) -> tuple[Floats, ...]:
    """t and each log density at a few evenly spaced rungs, as far as all can be computed."""
    logs = np.array([law.logpdf(ladder.x) for law in laws])
    # A density that SciPy computes before its logarithm loses its digits as it underflows.
    least = np.min(logs, axis=1, keepdims=True, where=np.isfinite(logs), initial=0)
    faint = (logs < _FAINT) & (least > _UNDERFLOW) & ~np.isfinite(logs[:, -1:])
    usable = np.flatnonzero((np.isfinite(logs) & ~faint).all(axis=0))
    if len(usable) < 2 * _RUNGS:
        raise AccuracyError(f"the density of {laws[0]!r} cannot be followed toward {ladder.end:g}")
    rungs = usable[:: -(len(usable) // (2 * _RUNGS))][_RUNGS - 1 :: -1]
    return ladder.t[rungs], *logs[:, rungs]


def _ladders(law: UnivariateLaw, inside: list[float]) -> Iterator[_Ladder]:
    """Toward each end of the law's support, and each of some points inside from both sides."""
    first, middle, third = law.quartiles
    for low, high in merge_intervals(law.intervals()).tolist():
        width = min(third - first, high - low)
        turns = [(x, side) for x in inside if low < x < high for side in (-1, 1)]
        for end, side in [(low, 1), (high, -1), *turns]:
            if math.isinf(end):
                yield _Ladder(end, middle - side * width * _OUTWARD, width * _OUTWARD)
            else:
                x = end + side * width * _INWARD
                t = np.abs(x - end)
                resolved = t > 1e3 * np.spacing(abs(end))
                yield _Ladder(end, x[resolved], t[resolved])


def _turns(law: UnivariateLaw, over: UnivariateLaw, sign: int) -> list[float]:
    """The sharpest peaks (``sign`` 1) or dips (−1) of a density, within the bulk of ``over``."""
    grid = np.unique(over.nodes(4096, depth=1e-6).points)
    heights = np.nan_to_num(sign * law.logpdf(grid), posinf=1e300, neginf=-1e300)
    rise = np.minimum(heights[1:-1] - heights[:-2], heights[1:-1] - heights[2:])
    turns = []
    for i in np.argsort(-rise)[: min(_MOST_TURNS, np.sum(rise > 1e-9))]:
        near = grid[i : i + 3]
        for _ in range(16):
            zoomed = np.linspace(near[0], near[-1], 33)
            best = np.clip(np.argmax(sign * law.logpdf(zoomed)), 1, 31)
            near = zoomed[best - 1 : best + 2]
        turns.append(float(near[1]))
    return turns
