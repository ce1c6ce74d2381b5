"""Whatever can stand for a law: a chain, a SciPy distribution or a sample."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift.laws.base import Law
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import Normal, gaussian
from markovshift.laws.lattice import LatticeLaw
from markovshift.laws.sampled import SampleLaw
from markovshift.laws.univariate import ScipyLaw

_MAX_TABLE = 100_000  # atoms of a discrete distribution that are worth listing


def as_law(law: Any, name: str = "law") -> Law:
    """Return the `Law` that an object stands for.

    Parameters
    ----------
    law : Law, chain, SciPy distribution or array
        A chain stands for its invariant law, and an array of shape (n,) or (n, d) for the
        empirical law of its rows. A SciPy distribution may be frozen or of the newer kind,
        continuous or discrete, or a ``multivariate_normal``.
    name : str
        What an error calls the argument.
    """
    if isinstance(law, Law):
        return law
    if isinstance(law, list | tuple) or (hasattr(law, "__array__") and np.ndim(law) > 0):
        return SampleLaw(law)
    if "stationary" in dir(law) and not isinstance(law, type):
        return as_law(law.stationary, name)
    kinds = {kind.__name__ for kind in type(law).__mro__}
    if "multivariate_normal_frozen" in kinds:
        return gaussian(law.mean, law.cov)
    if "rv_generic" in kinds:
        if law.numargs:
            raise TypeError(f"{name} needs its parameters, as in {law.name}({law.shapes})")
        return as_law(law(), name)
    if "Mixture" in kinds and hasattr(law, "components"):
        from markovshift.laws.mixture import Mixture  # which converts its own parts

        return Mixture(law.components, law.weights)
    if kinds & {"rv_discrete_frozen", "DiscreteDistribution"}:
        return _discrete(law)
    if kinds & {"rv_frozen", "_ProbabilityDistribution"}:
        return _continuous(law, kinds)
    raise TypeError(
        f"{name} must be a law, a chain, a SciPy distribution on the line, a "
        f"multivariate_normal or an array of points, got {law!r}"
    )


def _continuous(dist: Any, kinds: set[str]) -> Law:
    law = ScipyLaw(dist)
    if "Normal" in kinds:
        return Normal(np.asarray(dist.mean()).item(), np.asarray(dist.standard_deviation()).item())
    if type(getattr(dist, "dist", None)).__name__ == "norm_gen":
        return Normal(np.asarray(dist.mean()).item(), np.asarray(dist.std()).item())
    return law


def _discrete(dist: Any) -> Law:
    law = LatticeLaw(dist)
    low, high = law.support
    table = getattr(dist, "dist", None)
    if table is not None and hasattr(table, "xk"):
        return FiniteLaw(table.pk, table.xk + (low - table.xk[0]))
    if high - low < _MAX_TABLE:
        points = np.linspace(low, high, round(high - low) + 1)
        logs = law.logpmf(points)
        # An atom that underflowed would pass for a gap in the support.
        if logs.min() > -700:
            return FiniteLaw(np.exp(logs), points)
    return law


def ball_mass(
    law: Any,
    x: ArrayLike,
    h: ArrayLike,
    *,
    metric: Any = None,
    log: bool = False,
    rtol: float = 0.01,
    return_error: bool = False,
) -> Any:
    """The probability of the closed ball B(x, h).

    Parameters
    ----------
    law : Law, chain, SciPy distribution or array of points
    x : float or array of shape (m,) or (m, d)
        The centres.
    h : float or array
        The radii. Each centre takes every radius.
    metric : {"euclidean", "chebyshev", "manhattan"}, FiniteMetric or square array, optional
        By default the law's own, else Euclidean.
    log : bool
        Return the logarithm, which stays accurate where the mass underflows.
    rtol : float
        The relative error allowed where masses are approximate. On the line and for finite laws
        they are exact.
    return_error : bool
        Return ``(value, error)``.

    Returns
    -------
    float or ndarray
        Of shape (m,) followed by that of ``h``. A scalar ``x`` adds no axis.

    Raises
    ------
    AccuracyError
        Where ``rtol`` is out of reach.
    """
    return as_law(law).ball_mass(x, h, metric=metric, log=log, rtol=rtol, return_error=return_error)
