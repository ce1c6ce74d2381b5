"""The laws that a TOML table can name as its ``law``. Entries are as in `kinds`."""

import inspect
from functools import partial
from typing import Any

from markovshift._checks import check_number, suggestion
from markovshift.chains.kinds import Kind
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import Normal, gaussian
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw


def _normal(loc: float = 0, scale: float = 1) -> Law:
    return Normal(check_number("loc", loc), check_number("scale", scale, 0))


def _finite(probabilities: Any, points: Any = None, states: Any = None) -> Law:
    return FiniteLaw(probabilities, points, states=states)


# The Gaussian laws are built directly, which spares a command the import of scipy.stats.
LAWS: dict[str, Kind] = {
    "norm": (_normal, {}),
    "multivariate_normal": (gaussian, {}),
    "finite": (_finite, {}),
    "mixture": (lambda laws, weights: Mixture(laws, weights), {"laws": "laws"}),
    "product": (lambda laws: ProductLaw(*laws), {"laws": "laws"}),
}


def scipy_kind(name: str) -> Kind:
    """One of SciPy's families on the line."""
    from scipy import stats

    families = stats.rv_continuous | stats.rv_discrete
    family = getattr(stats, name, None)
    if not isinstance(family, families):
        names = [*LAWS, *(key for key, item in vars(stats).items() if isinstance(item, families))]
        raise ValueError(
            f"law must be a name in scipy.stats or one of {', '.join(LAWS)}, "
            f"got {name!r}{suggestion(name, names)}"
        )

    def build(**arguments: Any) -> Law:
        return as_law(family(**{key: check_number(key, v) for key, v in arguments.items()}))

    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    shapes = [keyword(shape) for shape in (family.shapes or "").replace(",", " ").split()]
    scale = [keyword("scale", default=1)] * isinstance(family, stats.rv_continuous)
    build.__signature__ = inspect.Signature([*shapes, keyword("loc", default=0), *scale])  # type: ignore[attr-defined]
    return build, {}
