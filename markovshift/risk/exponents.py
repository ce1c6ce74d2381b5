"""The exponent α with which ρ_h grows as h shrinks, and the bound from a kernel transfer exponent.

α does not depend on the norm, so it adds up over independent coordinates and is unchanged by a
linear map. That settles Gaussian laws and splits products, and the tails settle it for a law
against itself or a narrower one. What is left is read from ρ, along a ladder of ever smaller radii.
Where ρ wobbles about its power, as for a self-similar law, the slope is fitted over many periods.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, check_number
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law, as_radii, common_metric
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.mixture import Mixture
from markovshift.laws.pairs import all_round, paired_factors, same_law, whitened
from markovshift.laws.sampled import SampleLaw
from markovshift.laws.tails import RESOLVED, UNRESOLVED, Tail, limit_of
from markovshift.neighbors.metrics import NORMS, Metric
from markovshift.risk.density_exponents import check_positive, density_ratio_exponent
from markovshift.risk.fractal_exponents import fractal_exponent, is_curved_fractal
from markovshift.samples.slope import Exponent, fit_alpha
from markovshift.similarity.arguments import as_pair, shaped
from markovshift.similarity.finiteness import Finiteness
from markovshift.similarity.rho import rho

_LADDER_ON_LINE = 10.0 ** -np.arange(1, 10)
_LADDER_IN_SPACE = 4.0 ** -np.arange(1, 7)
_WOBBLING = (-7.0, -23.0)  # the range of log h in a fit, in units of the laws' width
_FINEST_STEP = 0.25  # of log h; four to a period, if that is at least 1
_RTOL_WOBBLING = 0.2  # which moves a slope over that range by a few hundredths at the most
_DRAWS = (200_000, 20_000)  # of a source and of a target that are known by their draws alone
_FEW = 8  # components
_AT_ZERO = (0.0, 0.0)


def alpha(source: Any, target: Any, *, metric: Any = None) -> Exponent:
    """The least α with ρ_h(source, target) ≤ C·h^(−α) for small h, up to logarithms.

    Parameters
    ----------
    source, target : law, chain, SciPy distribution or array of points
        From laws α is a limit, and infinite where ρ is. From samples, each in time order, it is
        a slope over the radii that they resolve, and NaN where that is only a lower bound.
    metric : str, FiniteMetric or square array, optional

    Returns
    -------
    Exponent
        With ``value``, ``low``, ``high`` and ``h_range``.

    Raises
    ------
    AccuracyError
        Where the slopes do not settle, the samples resolve no range of h, or α depends on the
        tails of a law that is known only by its draws.

    References
    ----------
    Pathak, Ma and Wainwright (2022), arXiv 2202.02837, define the α-families.

    Examples
    --------
    >>> from scipy import stats
    >>> ms.alpha(stats.beta(4, 1), stats.uniform()).value
    3.0
    >>> ms.alpha(stats.norm(), stats.norm(1)).value
    inf
    """
    laws = as_pair(source, target)
    space = common_metric(laws, metric)
    if any(isinstance(law, SampleLaw) for law in laws):
        return _from_samples(*laws, space)
    if any(law.simulated for law in laws):
        return _from_draws(*laws, space)
    return _from_laws(*laws, space)


def transfer_bound(
    own_rho: ArrayLike,
    h: ArrayLike,
    *,
    exponent: float,
    epsilon: float,
    c: float = 1.0,
    diameter: float = 1.0,
) -> Any:
    """(Δ/h)^g·ρ_h(π^Q, π^Q)/(ε·c), a bound on ρ_h(π^P, π^Q) from the two kernels alone.

    It holds if P^m(x, ·) ≥ εν for all x, and ν(B(x, h)) ≥ c·(h/Δ)^g·Q^m'(y, B(x, h)) for all x, y
    and h ≤ Δ, for some numbers of steps m and m'. Beyond Δ every ρ is 1, and h counts as Δ.

    Parameters
    ----------
    own_rho, h
        The target's own ρ at each radius, and the radii.
    exponent, epsilon, c, diameter
        g, ε, c and the space's diameter Δ.

    Returns
    -------
    float or ndarray
        Shaped like ``h``.

    References
    ----------
    Trottner (2023), arXiv 2307.08517, defines the kernel transfer exponent.

    Examples
    --------
    >>> round(ms.transfer_bound(5, 0.5, exponent=2, epsilon=0.5, c=0.1, diameter=2))
    1600
    """
    own, radii = np.asarray(own_rho, dtype=np.float64), as_radii(h)
    if own.shape != radii.shape or not (own >= 1 - 1e-6).all():
        raise ValueError(f"own_rho must hold a ρ, at least 1, for each h; got {own_rho!r}")
    power = check_number("exponent", exponent, 0, ends="[)")
    constant = check_number("epsilon", epsilon, 0, 1, "(]") * check_number("c", c, 0, 1, "(]")
    with np.errstate(divide="ignore", over="ignore"):
        bound = (
            np.maximum(check_number("diameter", diameter, 0) / radii, 1) ** power * own / constant
        )
    return shaped(bound, h)


def _from_laws(source: Law, target: Law, metric: Metric) -> Exponent:
    if all(law.discrete for law, _ in source.components()):
        return _exactly(0.0 if rho(source, target, 0.0, metric=metric) < math.inf else math.inf)
    if (known := fractal_exponent(source, target)) is not None:
        return _exactly(known)
    if moments := whitened(target, source):
        # An axis on which the laws agree costs 2: ρ then reaches out to |x| of order 1/h.
        means, variances = moments
        same = np.where((variances == 1) & (means == 0), 2.0, np.inf)
        return _exactly(float(np.where(variances < 1, 1.0, same).sum()))
    if pairs := paired_factors(source, target):
        return _added([_from_laws(*pair, metric) for pair in pairs])
    if same_law(source, target) and (
        found := _against_itself(target) or _along_curve(target, metric)
    ):
        return found
    if _integrable_ratio(source, target, metric):
        return _exactly(float(target.dim))
    # α does not depend on a mixture's weights, and a tiny one would hide its part from the ladder.
    if len(parts := _parts(target)) > 1:
        return max((_from_laws(source, law, metric) for law in parts), key=lambda e: e.value)
    if len(parts := _parts(source)) > 1:
        source = Mixture(parts, np.ones(len(parts)))
    # A product's mass in a cube is exact and quick.
    cubes = len(source.factors()) > 1 and metric in NORMS
    return _from_ladder(source, target, "chebyshev" if cubes else metric)


def _parts(law: Law) -> list[Law]:
    """A mixture's components. Many of them stand for an infinite series, whose weights matter."""
    parts = [part for part, _ in law.components()]
    return parts if len(parts) <= _FEW else [law]


def _against_itself(law: Law) -> Exponent | None:
    """ρ counts the balls out to where log p falls by 1 across one: t^(shape − 1) ≈ 1/h."""
    if law.dim == 1 and law.has_density:
        tails = [tail for side in (-1.0, 1.0) if not (tail := law.tail(np.array([side]))).bounded]
    else:
        tails = [end.target for end in all_round(law, law)]
        if not tails or np.ptp([tail.shape for tail in tails]) > max(tail.error for tail in tails):
            return None
    if any(math.isnan(tail.slope) for tail in tails):
        return None
    if any(tail.slope < math.inf for tail in tails):
        return _exactly(math.inf)
    shape, _, _, error = min(tails, default=Tail(math.inf))
    value = law.dim / (1 - 1 / shape)
    return _within(value, value * error / (shape - 1), _AT_ZERO)


def _integrable_ratio(source: Law, target: Law, metric: Metric) -> bool:
    """Whether the target's mean of 1/p is safely finite. ρ is then that over a ball's volume."""
    whole_and_bounded = len(target.components()) == 1 and target.bounded
    if not source.has_density or not (target.has_density or whole_and_bounded):
        return False
    try:
        if not target.has_density:
            check_positive(source, target)
            if not np.isfinite(np.array(source.log_density(target.sample(64, rng=0)))).all():
                return False
        elif density_ratio_exponent(source, target) <= 1 + RESOLVED:
            return False
    except AccuracyError:
        return False
    h = _length(source, target) * _LADDER_IN_SPACE[-1]
    parts = [law for law, _ in target.components() if law.dim > 1 and not law.discrete]
    return all(Finiteness(source, law, metric)(h) for law in parts)


def _along_curve(law: Law, metric: Metric) -> Exponent | None:
    """The same for an unbounded curve, on which that fall grows as a power of the score."""
    if law.n_scores > 1 or law.dim == 1 or law.bounded:
        return None
    power, error = min(along for along, _ in Finiteness(law, law, metric).steepening)
    return _within(2 / power, 2 * error / power**2, _AT_ZERO) if 0 < power < 2 else None


def _within(value: float, error: float, h_range: tuple[float, float]) -> Exponent | None:
    """The exponent, if it is resolved."""
    if not error <= 2 * RESOLVED * max(1.0, value):
        return None
    value, low, high = (max(0.0, round(float(value + side * error), 6)) for side in (0, -1, 1))
    return Exponent(value, low, high, h_range, "laws")


def _exactly(value: float) -> Exponent:
    return Exponent(value, value, value, _AT_ZERO, "laws")


def _added(parts: list[Exponent]) -> Exponent:
    value, low, high = np.sum(
        [(part.value, part.low, part.high) for part in parts], axis=0
    ).tolist()
    return Exponent(value, low, high, max(part.h_range for part in parts), "laws")


def _from_ladder(source: Law, target: Law, metric: Metric) -> Exponent:
    laws, unit = (source, target), _length(source, target)
    on_line = all(law.intervals() is not None for law in laws)
    rtol = min(max(1e-5, 100 * max(law.accuracy for law in laws)), 0.01) if on_line else 0.01
    trouble = "its log-log slope does not settle"

    def descend(radii: Floats, rtol: float) -> tuple[Floats, Floats, Floats]:
        """The radii down to the first that fails or diverges, log ρ there, and its errors."""
        nonlocal trouble
        found: list[Estimate] = []
        for h in radii.tolist():
            try:
                found.append(rho(*laws, h, metric=metric, rtol=rtol, log=True, return_error=True))
            except AccuracyError as failure:
                trouble = str(failure)
                break
            if found[-1].value == math.inf:
                break
        logs, errors = np.reshape(found, (-1, 2)).T
        return radii[: len(found)], logs, errors

    if any(is_curved_fractal(law) for law, _ in source.components()):
        raise AccuracyError(
            f"α cannot be read from ρ under {source!r}, a curved fractal. It is known between "
            "self-similar laws on the same copies, under one map that neither folds nor pinches "
            "them. Two samples give the slope over the radii that they resolve"
        )
    periods = _periods(*laws)
    found, wobbles = UNRESOLVED, bool(periods)
    if not periods:
        ladder = _LADDER_ON_LINE if on_line else _LADDER_IN_SPACE
        radii, logs, errors = descend(unit * ladder, rtol)
        if len(logs) > 1 and logs[-1] < math.inf:
            step = math.log(radii[0] / radii[1])
            slopes, noise = np.diff(logs) / step, max(1e-6, errors[-2:].sum() / step / 2)
            found, turns = limit_of(slopes, noise), np.diff(slopes)
            restless = on_line and found.error > 0.01 and (np.abs(turns) > 10 * noise).all()
            wobbles = bool(restless) and len(set(np.sign(turns[-4:]))) > 1
    if wobbles:
        # In steps of one whole period ρ does not wobble at all.
        step = max(periods) * math.ceil(1 / max(periods)) if len(periods) == 1 else _FINEST_STEP
        ladder = np.exp(np.arange(_WOBBLING[0], _WOBBLING[1], -step))
        radii, logs, errors = descend(unit * ladder, rtol if on_line else _RTOL_WOBBLING)
        found = _mean_slope(radii, logs, errors)
    if (logs == math.inf).any():
        return Exponent(math.inf, math.inf, math.inf, (float(radii[-1]),) * 2, "laws")
    if radii.size and (resolved := _within(*found, (float(radii[-1]), float(radii[0])))):
        return resolved
    raise AccuracyError(
        f"α cannot be read from ρ between {source!r} and {target!r}: {trouble}. "
        "Two samples give the slope over the radii that they resolve"
    )


def _periods(*laws: Law) -> set[float]:
    """The periods in log h of the self-similar laws that these mix, multiply or map."""
    periods = set()
    for law in laws:
        if law.copies:
            periods.add(-math.log(law.copies.ratio))
        elif isinstance(law, EmbeddedLaw):
            periods |= _periods(law.base)
        else:
            parts = [*law.factors(), *(part for part, _ in law.components())]
            periods |= _periods(*(part for part in parts if part is not law))
    return periods


def _mean_slope(radii: Floats, logs: Floats, errors: Floats) -> Estimate:
    """The mean of the slopes under a smooth window, in which a wobble cancels.

    A logarithmic factor makes the two halves of the range differ, by over half of what it adds.
    """
    if len(logs) < 7 or logs[-1] == math.inf:
        return UNRESOLVED
    slopes = -np.diff(logs) / np.diff(np.log(radii))
    whole, first, second = (
        float(np.average(part, weights=np.hanning(len(part) + 2)[1:-1]))
        for part in (slopes, *np.array_split(slopes, 2))
    )
    noise = 2 * float(errors.max()) / math.log(radii[0] / radii[-1])
    return Estimate(whole, 2 * abs(first - second) + max(noise, 1e-6))


def _length(*laws: Law) -> float:
    """The smallest scale of any component: an interquartile range, or that of a light tail."""
    widths = []
    for law in (part for whole in laws for part in _parts(whole)):
        widths += np.ptp(np.quantile(law.sample(501, rng=0), [0.25, 0.75], axis=0), axis=0).tolist()
        if law.has_density and 1 < (tail := law.tail(np.eye(law.dim)[0])).shape < math.inf:
            widths += [] if tail.bounded else [2 * tail.rate ** (-1 / tail.shape)]
    return min((width for width in widths if width > 0), default=1.0)


def _from_draws(source: Law, target: Law, metric: Metric) -> Exponent:
    """A slope is α only if ρ stays finite as h shrinks, which draws show for few targets."""
    h = _length(source, target) * _LADDER_IN_SPACE[3]
    verdicts = [
        Finiteness(source, law, metric)(h) for law, _ in target.components() if law.atoms() is None
    ]
    if False in verdicts:
        return Exponent(math.inf, math.inf, math.inf, (h, h), "laws")
    found = None if None in verdicts else _from_samples(source, target, metric)
    if found is None or math.isnan(found.value):
        raise AccuracyError(
            f"α depends on where {source if source.simulated else target!r} has no draws, and may "
            "be infinite. Draws settle it only for a target that is bounded or much narrower than "
            "the source; a chain's log_transition_density gives its tails"
        )
    return found


def _from_samples(source: Law, target: Law, metric: Metric) -> Exponent:
    rng = np.random.default_rng(0)
    samples: list[Floats] = [
        law.points if isinstance(law, SampleLaw) else law.sample(n, rng)
        for law, n in zip((source, target), _DRAWS, strict=True)
    ]
    if np.array_equal(samples[0], samples[1]):
        # Or each row would find itself and its neighbours in time.
        samples = np.array_split(samples[0], 2)
    if (found := fit_alpha(samples[0], samples[1], metric)) is None:
        raise AccuracyError(
            f"samples of {len(samples[0]):,} and {len(samples[1]):,} rows resolve no range of h: "
            "at every small radius, nearly empty balls carry ρ. α may be infinite"
        )
    return found
