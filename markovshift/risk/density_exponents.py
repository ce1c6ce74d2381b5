"""The exponents of the local k-NN paper, and its assumptions on a density.

∫ q/p^g diverges, if at all, where p vanishes: in a tail, at an edge or at a zero inside. It
converges there when 1/g exceeds the index of the two laws' tails, so g is the reciprocal of the
largest index. r₀ comes from the index of the target against itself.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.pairs import (
    End,
    climb,
    end_along,
    ends,
    index_at,
    lies_within,
    paired_factors,
    whitened,
)
from markovshift.laws.scores import DEEPEST_SCORE, survey
from markovshift.laws.tails import RESOLVED, simplest
from markovshift.similarity.arguments import as_pair


def density_ratio_exponent(source: Any, target: Any) -> float:
    """The supremum g of the exponents with ∫ q/p^g < ∞, for the densities p and q.

    Parameters
    ----------
    source, target : law, chain or SciPy distribution
        Each with a density.

    Returns
    -------
    float
        0 where the target leaves the source's support, and ``inf`` where every g will do.

    Raises
    ------
    AccuracyError
        Where the densities follow no power of each other, as far as they can be computed.

    References
    ----------
    *Transfer Learning under Covariate Shift: Local k-Nearest Neighbours Regression with
    Heavy-Tailed Design.*

    Examples
    --------
    >>> from scipy import stats
    >>> ms.density_ratio_exponent(stats.pareto(1), stats.pareto(3))
    1.5
    """
    p, q = as_pair(source, target)
    if moments := whitened(q, p):
        return float(1 / moments[1].max())
    if pairs := paired_factors(p, q):
        return min(density_ratio_exponent(*pair) for pair in pairs)
    _check_densities(p, q)
    if not lies_within(q, p):
        return 0.0
    places = list(ends(p, q))
    largest = _largest_index(places, p, q, 0.0)
    if q.dim > 1 and 0 < largest.value < math.inf:
        start = max(places, key=lambda end: index_at(end, p, q).value)
        if start.target.shape:
            largest = max(largest, _between_directions(p, q, start))
    if largest.value < math.inf and (p.intervals() is None or q.intervals() is None):
        check_positive(p, q)
    return _over(1, largest)


def pseudo_moment_order(target: Any) -> float:
    """The supremum r₀ of the orders r with ∫ q^(d/(r + d)) < ∞, for a density q on R^d.

    Parameters
    ----------
    target : law, chain or SciPy distribution

    Returns
    -------
    float
        A Pareto law's shape, a Student law's degrees of freedom, and ``inf`` for a tail that
        falls faster than every power.

    References
    ----------
    As for `density_ratio_exponent`.

    Examples
    --------
    >>> from scipy import stats
    >>> ms.pseudo_moment_order(stats.t(3))
    3.0
    """
    law, largest = as_law(target, "target"), Estimate(1.0)
    for q in law.factors():
        _check_densities(q)
        places = [end for end in ends(q, q) if end.spread > 0]
        heavy = [end for end in places if not (end.target.shape > 0 or end.target.rate == math.inf)]
        largest = max(largest, _largest_index(heavy, q, q, 1.0))
    return _over(law.dim, Estimate(largest.value - 1, largest.error))


def density_faults(law: Law) -> list[str]:
    """How a law breaks the paper's assumptions: a bounded density, and P(B(x, r)) ≍ p(x)·r^d."""
    factors = [factor for factor in law.factors() if factor.has_density]
    faults = (_fault(end) for factor in factors for end in ends(factor, factor, peaks=True))
    return list(dict.fromkeys(filter(None, faults)))


def _fault(end: End) -> str:
    shape, rate, _, error = end.target
    if end.spread > 0:
        return "has tails lighter than exponential" if end.target.slope == math.inf else ""
    if math.isnan(shape):
        return f"has a density that follows no power toward {end.place}"
    if shape == 0 and abs(rate) <= max(error, 1e-3):
        return ""
    return f"has a density that {'is unbounded' if rate < 0 else 'vanishes'} at {end.place}"


def _check_densities(*laws: Law) -> None:
    for law in laws:
        if not law.has_density:
            remedy = (
                "; a chain has one if it defines log_transition_density" if law.simulated else ""
            )
            raise ValueError(f"this exponent needs densities, and {law!r} gives none{remedy}")


def _over(numerator: int, found: Estimate) -> float:
    """A quotient, to the digits that the divisor's error leaves."""
    if not found.value:
        return math.inf
    return simplest(value := numerator / found.value, value * (found.error / found.value + 1e-9))


def _largest_index(places: list[End], p: Law, q: Law, least: float) -> Estimate:
    """The largest index, or ``least``. One that is in doubt is refused if it might be larger."""
    found = [index_at(end, p, q) for end in places]
    best = max([Estimate(least), *(each for each in found if each.value > least + each.error)])
    largest = best.value
    ceiling = largest + RESOLVED * (largest - least or 0.2)
    for end, (value, error) in zip(places, found, strict=True):
        if largest < math.inf and not value + error <= ceiling:
            raise AccuracyError(_unresolved(p, q, end, Estimate(value, error)))
    return best


def _unresolved(p: Law, q: Law, end: End, found: Estimate) -> str:
    laws = f"density of {q!r} follows" if p is q else f"densities of {p!r} and {q!r} follow"
    seen = (
        f" (the slope is {found.value:.3g} ± {found.error:.2g})" if found.error < math.inf else ""
    )
    return (
        f"as far as can be computed, the {laws} no power toward {end.place}{seen}. "
        "If you know the tail, state it in a subclass's `tail`"
    )


def _between_directions(p: Law, q: Law, start: End) -> Estimate:
    """The largest index near the direction of an end: rates, unlike powers, vary with it."""
    from scipy.optimize import minimize

    def along(vector: Floats) -> Estimate:
        return _largest_index([end_along(p, q, vector / np.linalg.norm(vector))], p, q, 0.0)

    simplex = start.path.direction + 0.2 * np.eye(q.dim + 1, q.dim)
    options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-6}
    found = minimize(lambda v: -along(v).value, simplex[-1], method="Nelder-Mead", options=options)
    return along(found.x)


def check_positive(p: Law, q: Law) -> None:
    """Rays miss the places where p vanishes inside the target's support, or at an edge of it."""
    rng = np.random.default_rng(0)
    if q.simulated:
        raise AccuracyError(f"g needs more of {q!r} than its draws; define its `from_scores`")
    depth = DEEPEST_SCORE if q.bounded else 5.0

    def falls(limit: float, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = np.array(p.log_density(q.from_scores(scores.clip(-limit, limit), rng)))
        return np.where(np.isnan(logs), -np.inf, -logs)

    scores = survey(q.n_scores, rng).clip(-depth, depth)
    # Toward a zero the fall goes on however small the steps become. Tails would hide it.
    for starts in scores[np.abs(scores).max(axis=1) < 2], scores:
        within = partial(falls, np.abs(starts).max())
        coarse, fine = (climb(within, starts, 0.5, rounds)[1] for rounds in (20, 50))
        if not fine < coarse + 1:
            raise AccuracyError(
                f"the density of {p!r} vanishes where {q!r} has mass. In several dimensions g "
                "is then found only for independent coordinates: write both as a ProductLaw"
            )
