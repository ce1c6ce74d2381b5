"""The similarity ρ_h(P, Q) = ∫ dQ(x) / P(B(x, h)), and other integrals of ball masses.

The integral is linear in Q, so a mixed target is taken one component at a time: an exact sum
over a finite law, quadrature on the line, and quasi-Monte Carlo otherwise. Whether ρ is finite is
settled first, from supports and tails, because any of those rules would return a number anyway.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import EPS, Floats, check_number
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError, Notice
from markovshift.laws.base import Law, as_radii, common_metric
from markovshift.laws.finite import check_same_places
from markovshift.laws.lattice import LatticeLaw
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import coordinates
from markovshift.laws.quadrature import log_of
from markovshift.laws.univariate import UnivariateLaw
from markovshift.similarity.arguments import as_pair
from markovshift.similarity.finiteness import Finiteness
from markovshift.similarity.integrand import (
    DIVERGENT,
    UNDECIDED,
    Integrand,
    add_integrals,
)
from markovshift.similarity.line_integral import LineIntegral
from markovshift.similarity.space_integral import SpaceIntegral, sum_over_atoms

_RTOL_LINE, _RTOL_SPACE = 1e-8, 0.01
_REMEDY = "a chain's log_transition_density, or a law's log_density and from_scores,"
_FEW = 8  # more normal components than this are quicker to integrate as one smooth density
_RTOL_DRAWN = 0.1  # beyond it, balls that no draw fell in may carry ρ
_RTOL_ROUGH = 1e-3  # on the line, for a function that may oscillate all along a heavy tail


def rho(
    source: Any,
    target: Any,
    h: ArrayLike,
    *,
    metric: Any = None,
    rtol: float | None = None,
    log: bool = False,
    return_error: bool = False,
) -> Any:
    """The similarity ρ_h = ∫ d target(x) / source(B(x, h)), with 1/0 = ∞.

    Parameters
    ----------
    source, target : Law, chain, SciPy distribution or array of points
    h : float or array
        The radii of the closed balls.
    metric : {"euclidean", "chebyshev", "manhattan"}, FiniteMetric or square array, optional
        By default the laws' own, else Euclidean.
    rtol : float, optional
        The relative error allowed: by default 1e-8 on the line, and 0.01 in more dimensions
        or for a law that is a fractal, simulated, or computed from a kernel.
        Where draws fall short of that default, up to 0.1 is returned with a `Notice`.
    log : bool
        Return log ρ, which cannot overflow.
    return_error : bool
        Return ``(value, error)``, the error being absolute.

    Returns
    -------
    float or ndarray
        Shaped like ``h``; ``inf`` where the integral diverges.

    Raises
    ------
    AccuracyError
        Where ``rtol`` is out of reach, or divergence can be neither shown nor ruled out.

    References
    ----------
    Pathak, Ma and Wainwright (2022), *A new similarity measure for covariate shift with
    applications to nonparametric regression*, arXiv 2202.02837. Trottner (2023), *Covariate shift
    in nonparametric regression with Markovian design*, arXiv 2307.08517.

    Examples
    --------
    >>> from scipy import stats
    >>> round(ms.rho(stats.norm(), stats.norm(0.25), 0.5), 6)
    20.462246
    >>> ms.rho(stats.norm(), stats.norm(1), 0.5)
    inf
    """
    laws, target, metric = _check_laws([source], target, metric)
    return _report("rho", Integrand(laws, metric), target, h, rtol, log, return_error)


def effective_rho(
    source: Any,
    target: Any,
    h: ArrayLike,
    n: float,
    *,
    metric: Any = None,
    rtol: float | None = None,
    return_error: bool = False,
) -> Any:
    """The effective similarity ρ_{h,n} = ∫ d target(x) / (1/n + source(B(x, h))).

    It is at most min(n, ρ_h), and rises to ρ_h with the sample size.

    Parameters
    ----------
    source, target, h, metric, return_error
        As for `rho`.
    n : float
        The sample size.
    rtol : float, optional
        As for `rho`. By default a simulated law gets the accuracy that two million draws allow,
        with a `Notice` if that is worse than 1%.

    Returns
    -------
    float or ndarray
        Shaped like ``h``, and always finite.

    References
    ----------
    As for `rho`; this form is derived here.

    Examples
    --------
    >>> from scipy import stats
    >>> round(ms.effective_rho(stats.norm(), stats.norm(1), 0.5, n=1000), 3)
    18.176
    """
    laws, target, metric = _check_laws([source], target, metric)
    size = check_number("n", n, 0)
    integrand = Integrand(laws, metric, lambda x, logs: -np.logaddexp(logs[0], -math.log(size)))
    return _report("effective_rho", integrand, target, h, rtol, False, return_error, most=size)


def integrate_masses(
    laws: Sequence[Any],
    target: Any,
    h: ArrayLike,
    g: Callable[[Floats, Any], Floats],
    *,
    metric: Any = None,
    rtol: float | None = None,
    return_error: bool = False,
) -> Any:
    """The integral over the target of ``g(x, masses)``, which is finite and at least 0.

    ``g`` maps points (m, d) and the masses of their balls under each of ``laws``, (len(laws), m),
    to (m,). The other parameters and the result are those of `rho`.
    """
    laws, target, metric = _check_laws(laws, target, metric)
    integrand = Integrand(laws, metric, lambda x, logs: log_of(g(x, np.exp(logs))), reads_x=True)
    return _report("the integral", integrand, target, h, rtol, False, return_error)


def _check_laws(sources: Sequence[Any], target: Any, metric: Any) -> tuple[list[Law], Law, Any]:
    first, target = as_pair(sources[0], target)
    laws = [first, *(as_pair(law, target)[0] for law in sources[1:])]
    for law in laws:
        for (ours, _), (theirs, _) in product(law.components(), target.components()):
            check_same_places(ours, theirs)
    return laws, target, common_metric([*laws, target], metric)


def _report(
    name: str,
    integrand: Integrand,
    target: Law,
    h: ArrayLike,
    rtol: float | None,
    log: bool,
    return_error: bool,
    most: float = math.inf,
) -> Any:
    """Integrate, refuse what is not settled, and shape the result like ``h``."""
    radii = as_radii(h)
    laws = [*integrand.laws, target]
    lenient = rtol is None and any(law.simulated for law in laws)
    # A bounded integral is known to within its error, however few the draws, and ρ is not.
    tolerated = _RTOL_DRAWN if integrand.reciprocal else math.inf
    rtol = check_number("rtol", _default_rtol(integrand, laws) if rtol is None else rtol, 0, 1)
    distinct, places = np.unique(radii.ravel(), return_inverse=True)
    results = _integrate(integrand, target, distinct, rtol)
    for radius, result in zip(distinct, results, strict=True):
        if math.isnan(result.value) or (integrand.reciprocal and result.error > 1):
            raise AccuracyError(f"{name} at h={radius:g} {_why_unsettled(integrand, target)}")
        _check_accuracy(f"{name} at h={radius:g}", result, tolerated if lenient else rtol, log)
    worst = max((result.error for result in results), default=0.0)
    if lenient and worst > rtol and not return_error:
        message = (
            f"{name} has a relative error of up to {worst:.2g}, as a law is known only by its "
            f"draws; return_error=True gives each error, and {_REMEDY} removes it"
        )
        warnings.warn(message, Notice, stacklevel=3)
    values, errors = np.reshape(results, (-1, 2))[places].T
    errors = np.where(np.isfinite(values), np.maximum(errors, 8 * EPS), 0.0)
    if not log:
        values = np.minimum(np.exp(values), most)
        errors *= np.where(errors > 0, values, 0.0)
    value, error = (a.reshape(radii.shape) if radii.ndim else a.item() for a in (values, errors))
    return Estimate(value, error) if return_error else value


def _default_rtol(integrand: Integrand, laws: list[Law]) -> float:
    if any(law.intervals() is None or law.accuracy for law in laws):
        return _RTOL_SPACE
    return _RTOL_ROUGH if integrand.reads_x else _RTOL_LINE


def _why_unsettled(integrand: Integrand, target: Law) -> str:
    if not integrand.reciprocal:
        return "cannot be computed: the laws cannot be followed far enough into the target's tails"
    if simulated := [law for law in (*integrand.laws, target) if law.simulated]:
        return (
            f"may be infinite: {simulated[0]!r} is known only by its draws, which settle it only "
            "for a target that is bounded or much narrower than the source. "
            f"{_REMEDY.capitalize()} gives its tails; effective_rho is always finite"
        )
    return (
        "may be infinite: the laws' supports and tails, as far as they can be computed, do not "
        "settle it, or h is so small that rounding, or too few points in a ball, hides the balls' "
        "masses; effective_rho is always finite"
    )


def _check_accuracy(subject: str, result: Estimate, rtol: float, log: bool) -> None:
    if math.isinf(result.value):
        return
    overflows = result.value > math.log(np.finfo(np.float64).max)
    size = f"exp({result.value:.6g})" if overflows else f"{math.exp(result.value):.6g}"
    if not result.error <= rtol:
        raise AccuracyError(
            f"{subject} is about {size}, but its relative error of {result.error:.2g} is above "
            f"rtol={rtol:g}; pass a larger rtol to accept it"
        )
    if overflows and not log:
        raise AccuracyError(f"{subject} is finite but overflows: it is {size}; pass log=True")


def _integrate(integrand: Integrand, target: Law, radii: Floats, rtol: float) -> list[Estimate]:
    parts = [
        [
            Estimate(log + math.log(weight), error)
            for log, error in _over(integrand, law, radii, rtol)
        ]
        for law, weight in _pieces(integrand, target)
    ]
    return [add_integrals(terms) for terms in zip(*parts, strict=True)]


def _pieces(integrand: Integrand, target: Law) -> list[tuple[Law, float]]:
    """The target's components, with a crowd of Gaussian laws taken as one.

    They must overlap: the probes of a tail would step over a narrow one that lies far out. In
    several dimensions, whether ρ is finite is known for each component only.
    """
    parts = dict(target.components())
    eligible = parts if target.dim == 1 or not integrand.reciprocal else {}
    moments = {law: found for law in eligible if (found := law.gaussian())}
    widths = {law: math.sqrt(np.linalg.norm(cov, 2)) for law, (_, cov) in moments.items()}
    if len(widths) > _FEW:
        typical = sorted(widths, key=widths.__getitem__)[len(widths) // 2]
        crowd = [
            law
            for law, width in widths.items()
            if width > widths[typical] / 4
            and np.linalg.norm(moments[law][0] - moments[typical][0]) < 8 * widths[typical]
        ]
        weights = [parts.pop(law) for law in crowd]
        parts[Mixture(crowd, weights)] = sum(weights)
    return list(parts.items())


def _over(integrand: Integrand, target: Law, radii: Floats, rtol: float) -> list[Estimate]:
    """The integrals over a law taken whole."""
    if (atoms := target.atoms()) is not None:
        return sum_over_atoms(integrand, atoms, radii, rtol)
    exact = all(law.intervals() is not None for law in integrand.laws)
    if exact and isinstance(target, UnivariateLaw | LatticeLaw):
        return LineIntegral(integrand, target)(radii, rtol)
    integral = SpaceIntegral(integrand, target)
    if not integrand.reciprocal:
        return [integral(h, rtol) for h in radii]
    source = integrand.laws[0]
    sources, targets = coordinates(source), coordinates(target)
    if integrand.metric == "chebyshev" and sources and targets:
        return _by_coordinate(sources, targets, radii, rtol)
    finite = Finiteness(source, target, integrand.metric)
    failed = {False: DIVERGENT, None: UNDECIDED}
    reaching = SpaceIntegral(replace(integrand, never_empty=True), target)
    return [
        failed.get(finite(h)) or (reaching if finite.by_draws(h) else integral)(h, rtol)
        for h in radii
    ]


def _by_coordinate(
    sources: list[Law], targets: list[Law], radii: Floats, rtol: float
) -> list[Estimate]:
    """A Chebyshev ball is a product, and with independent coordinates so is ρ."""
    factors = [
        _integrate(Integrand([source], "chebyshev"), target, radii, min(rtol, _RTOL_LINE))
        for source, target in zip(sources, targets, strict=True)
    ]
    return [
        DIVERGENT if DIVERGENT in terms else Estimate(*np.sum(terms, axis=0))
        for terms in zip(*factors, strict=True)
    ]
