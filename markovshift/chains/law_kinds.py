"""The laws that a TOML table can name as its ``law``. Entries are as in `kinds`."""

import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any

from markovshift._checks import check_number, suggestion
from markovshift.chains.embeddings import EMBEDDINGS
from markovshift.chains.kinds import Kind
from markovshift.chains.shapes import SHAPES
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.density import DensityLaw
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import Normal, gaussian
from markovshift.laws.mixture import Mixture
from markovshift.laws.noisy import NoisyLaw
from markovshift.laws.product import ProductLaw
from markovshift.laws.self_similar import SelfSimilarLaw
from markovshift.laws.sphere import SphereLaw


def _normal(loc: float = 0, scale: float = 1) -> Law:
    return Normal(check_number("loc", loc), check_number("scale", scale, 0))


def _finite(probabilities: Any, points: Any = None, states: Any = None) -> Law:
    return FiniteLaw(probabilities, points, states=states)


def _multivariate(name: str, *required: str, **defaults: Any) -> Kind:
    """One of SciPy's families in several dimensions, with its keys."""

    def build(**arguments: Any) -> Law:
        from scipy import stats

        return as_law(getattr(stats, name)(**arguments))

    return _with_keys(build, required, defaults)


def _with_keys(build: Any, required: Iterable[str], defaults: dict[str, Any]) -> Kind:
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    optional = [keyword(key, default=value) for key, value in defaults.items()]
    build.__signature__ = inspect.Signature([*map(keyword, required), *optional])
    return build, {}


# The Gaussian laws are built directly, which spares a command the import of scipy.stats.
LAWS: dict[str, Kind] = {
    "norm": (_normal, {}),
    "multivariate_normal": (gaussian, {}),
    "finite": (_finite, {}),
    "mixture": (lambda laws, weights: Mixture(laws, weights), {"laws": "laws"}),
    "product": (lambda laws: ProductLaw(*laws), {"laws": "laws"}),
    "density": (DensityLaw, {"log_density": SHAPES}),
    "embedded": (EmbeddedLaw, {"base": "law", "embed": EMBEDDINGS}),
    "noisy": (lambda base, sd: NoisyLaw(base, sd), {"base": "law"}),
    "self-similar": (SelfSimilarLaw, {}),
    "self_similar": (SelfSimilarLaw, {}),  # as SciPy would spell it
    "sphere": (SphereLaw, {}),
    "multivariate_t": _multivariate("multivariate_t", loc=None, shape=1, df=1),
    "dirichlet": _multivariate("dirichlet", "alpha"),
    "uniform_direction": _multivariate("uniform_direction", "dim"),
    "vonmises_fisher": _multivariate("vonmises_fisher", "mu", kappa=1),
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

    scale = {"scale": 1} if isinstance(family, stats.rv_continuous) else {}
    return _with_keys(build, (family.shapes or "").replace(",", " ").split(), {"loc": 0, **scale})
