"""The exponent α with which ρ_h grows as h shrinks, and the bound from a kernel transfer exponent.

α does not depend on the norm, so it adds up over independent coordinates and is unchanged by a
linear map. That settles Gaussian laws and splits products. What is left is read from ρ itself,
along a ladder of ever smaller radii.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, check_number
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law, as_radii, common_metric
from markovshift.laws.pairs import paired_factors, whitened
from markovshift.laws.product import ProductLaw
from markovshift.laws.sampled import SampleLaw
from markovshift.neighbors.metrics import NORMS, Metric
from markovshift.risk.limits import limit_of
from markovshift.samples.slope import Exponent, fit_alpha
from markovshift.similarity.arguments import as_pair, shaped
from markovshift.similarity.rho import rho

_LADDER_ON_LINE = 10.0 ** -np.arange(1, 10)
_LADDER_IN_SPACE = 4.0 ** -np.arange(1, 7)
_DRAWS = (200_000, 20_000)  # of a source and of a target that are known by their draws alone
_AT_ZERO = (0.0, 0.0)


def alpha(source: Any, target: Any, *, metric: Any = None) -> Exponent:
    """The least α with ρ_h(source, target) ≤ C·h^(−α) for small h, up to logarithms.

    Parameters
    ----------
    source, target : law, chain, SciPy distribution or array of points
        From laws α is a limit, and infinite where ρ is. From samples, each in time order, it is
        a slope over the radii that they resolve: ground that no row reached can only raise it.
    metric : str, FiniteMetric or square array, optional

    Returns
    -------
    Exponent
        With ``value``, ``low``, ``high`` and ``h_range``.

    Raises
    ------
    AccuracyError
        Where the slopes do not settle, or the samples resolve no range of h.
    """
    laws = as_pair(source, target)
    space = common_metric(laws, metric)
    if any(law.simulated or isinstance(law, SampleLaw) for law in laws):
        return _from_samples(*laws, space)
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
    if source.atoms() is not None:
        return _exactly(0.0 if rho(source, target, 0.0, metric=metric) < math.inf else math.inf)
    if moments := whitened(target, source):
        # An axis on which the laws agree costs 2: ρ then reaches out to |x| of order 1/h.
        means, variances = moments
        same = np.where((variances == 1) & (means == 0), 2.0, np.inf)
        return _exactly(float(np.where(variances < 1, 1.0, same).sum()))
    if pairs := paired_factors(source, target):
        return _added([_from_laws(*pair, metric) for pair in pairs])
    # A product's mass in a cube is exact and quick.
    cubes = isinstance(source, ProductLaw) and metric in NORMS
    return _from_ladder(source, target, "chebyshev" if cubes else metric)


def _exactly(value: float) -> Exponent:
    return Exponent(value, value, value, _AT_ZERO, "laws")


def _added(parts: list[Exponent]) -> Exponent:
    value, low, high = np.sum(
        [(part.value, part.low, part.high) for part in parts], axis=0
    ).tolist()
    return Exponent(value, low, high, max(part.h_range for part in parts), "laws")


def _from_ladder(source: Law, target: Law, metric: Metric) -> Exponent:
    on_line = source.intervals() is not None and target.intervals() is not None
    ladder, rtol = (_LADDER_ON_LINE, 1e-5) if on_line else (_LADDER_IN_SPACE, 0.01)
    radii = _length(source, target) * ladder
    logs, errors, trouble = [], [], "its log-log slope does not settle"
    for h in radii.tolist():
        try:
            value, error = rho(source, target, h, metric=metric, rtol=rtol, return_error=True)
        except AccuracyError as failure:
            trouble = str(failure)
            break
        if math.isinf(value):
            return Exponent(math.inf, math.inf, math.inf, (h, h), "laws")
        logs.append(math.log(value))
        errors.append(error / value)
    step = math.log(radii[0] / radii[1])
    found = limit_of(np.diff(logs) / step, max(1e-6, sum(errors[-2:]) / step / 2))
    if found is None:
        raise AccuracyError(
            f"α cannot be read from ρ between {source!r} and {target!r}: {trouble}. "
            "Two samples give the slope over the radii that they resolve"
        )
    value, low, high = (max(0.0, round(float(end), 6)) for end in found)
    return Exponent(value, low, high, (float(radii[len(logs) - 1]), float(radii[0])), "laws")


def _length(*laws: Law) -> float:
    """The smallest interquartile range of any coordinate that varies."""
    quartiles = [np.quantile(law.sample(501, rng=0), [0.25, 0.75], axis=0) for law in laws]
    widths = np.concatenate([high - low for low, high in quartiles])
    return float(widths[widths > 0].min()) if widths.any() else 1.0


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
