"""The laws behind other objects: chains, SciPy's distributions and samples."""

from collections.abc import Callable
from typing import Any

import numpy as np

from markovshift.laws.base import Law
from markovshift.laws.elliptical import StudentLaw
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import Normal, gaussian
from markovshift.laws.lattice import LatticeLaw
from markovshift.laws.sampled import SampleLaw
from markovshift.laws.simplex import DirichletLaw
from markovshift.laws.sphere import SphereLaw, VonMisesFisherLaw
from markovshift.laws.univariate import ScipyLaw, ScipyStudent

_MAX_TABLE = 100_000  # atoms of a discrete distribution that are worth listing


def as_parts(law: Any, name: str = "law") -> list[tuple[Law, float]]:
    """The law that an object stands for, with the weight 1; for SciPy's mixture, its parts."""
    if "stationary" in dir(law) and not (isinstance(law, Law | type) or hasattr(law, "__array__")):
        return as_parts(law.stationary, name)
    if "Mixture" in _kinds(law) and not isinstance(law, Law):
        pairs = zip(law.components, law.weights, strict=True)
        return [(_whole(part, name), float(weight)) for part, weight in pairs]
    return [(_whole(law, name), 1.0)]


def _kinds(value: Any) -> set[str]:
    """The names of an object's classes. SciPy exports few of its own, and is slow to import."""
    return {kind.__name__ for kind in type(value).__mro__}


def _whole(law: Any, name: str) -> Law:
    if isinstance(law, Law):
        return law
    if isinstance(law, list | tuple) or (hasattr(law, "__array__") and np.ndim(law) > 0):
        return SampleLaw(law)
    kinds = _kinds(law)
    if kinds & {"rv_continuous", "rv_discrete"}:
        if law.numargs:
            raise TypeError(f"{name} needs its parameters, as in {law.name}({law.shapes})")
        return _whole(law(), name)
    if kinds & {"rv_discrete_frozen", "DiscreteDistribution"}:
        return _discrete(law)
    if kinds & {"rv_continuous_frozen", "ContinuousDistribution"}:
        return _continuous(law, kinds)
    for family, adapt in _MULTIVARIATE.items():
        if f"{family}_frozen" in kinds:
            return adapt(law)
    raise TypeError(
        f"{name} must be a law, a chain, an array of points, or a SciPy distribution with its "
        f"parameters: one on the line, or {', '.join(_MULTIVARIATE)}; got {law!r}"
    )


def _continuous(dist: Any, kinds: set[str]) -> Law:
    law = ScipyLaw(dist)
    if "Normal" in kinds:
        return Normal(np.asarray(dist.mean()).item(), np.asarray(dist.standard_deviation()).item())
    if "norm_gen" in _kinds(getattr(dist, "dist", None)):
        return Normal(np.asarray(dist.mean()).item(), np.asarray(dist.std()).item())
    if "t_gen" in _kinds(getattr(dist, "dist", None)) and dist.stats("k") != 0:  # not yet normal
        return ScipyStudent(dist)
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


def _student(dist: Any) -> Law:
    law = StudentLaw(dist.loc, dist.shape, dist.df)
    return law if law.dim > 1 else law.marginal(0)


_MULTIVARIATE: dict[str, Callable[[Any], Law]] = {
    "multivariate_normal": lambda dist: gaussian(dist.mean, dist.cov),
    "multivariate_t": _student,
    "dirichlet": lambda dist: DirichletLaw(dist.alpha),
    "uniform_direction": lambda dist: SphereLaw(dist.dim),
    "vonmises_fisher": lambda dist: VonMisesFisherLaw(dist.mu, dist.kappa),
}
