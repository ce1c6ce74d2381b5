"""From an [estimators.NAME] table, or a scikit-learn regressor, to what is fitted at one point."""

import inspect
import itertools
import math
import warnings
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn.base import BaseEstimator, ClassifierMixin, clone

from markovshift._checks import check_choice
from markovshift.chains.importing import import_kind
from markovshift.errors import Notice
from markovshift.experiments.schedules import Schedule, is_schedule, scheduled
from markovshift.experiments.schema import check_keys
from markovshift.experiments.spec import within
from markovshift.neighbors.metrics import as_metric
from markovshift.regression.base import BallRegressor
from markovshift.regression.local_knn import LocalKNeighborsRegressor
from markovshift.regression.nadaraya_watson import NadarayaWatsonRegressor

if TYPE_CHECKING:
    from markovshift.experiments.point import Point

KINDS = {"nadaraya-watson": NadarayaWatsonRegressor, "local-knn": LocalKNeighborsRegressor}
_ROLES = ["source", "target"]
_COUNTS = ("k", "density_k")
_MAX_CANDIDATES = 1000


class Estimator(NamedTuple):
    """Unfitted regressors, of which each repeat keeps the one with the least risk."""

    candidates: tuple[Any, ...]

    @property
    def has_bandwidth(self) -> bool:
        """Whether it is Nadaraya–Watson."""
        return isinstance(self.candidates[0], NadarayaWatsonRegressor)

    @property
    def fixed_bandwidth(self) -> float | None:
        """The bandwidth, if it is known before the data are."""
        first, *others = self.candidates
        return None if others or first.needs_tuning() else float(first.bandwidth)

    @property
    def family(self) -> str | None:
        """Which of the theory's rates is this estimator's."""
        first = self.candidates[0]
        if self.has_bandwidth:
            return "nadaraya_watson"
        if not isinstance(first, LocalKNeighborsRegressor):
            return None
        constant = first.rule == "constant" or not isinstance(first.k, str)
        return "constant_knn" if constant else "local_knn"


def build_estimator(entry: Any, point: "Point") -> Estimator:
    """Resolve every schedule and grid at this point's sample sizes."""
    if not isinstance(entry, Mapping):
        regressor = _prepared(entry)
        if (
            isinstance(regressor, BallRegressor)
            and as_metric(regressor.metric) != point.model.metric
        ):
            message = f"{entry!r} keeps its own metric, while ρ and the bounds use the experiment's"
            warnings.warn(message, Notice, stacklevel=2)
        return Estimator((regressor,))
    kind = _class(entry.get("kind"), point)
    given = {key: value for key, value in entry.items() if key != "kind"}
    parameters = inspect.signature(kind).parameters
    if all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
        check_keys(given, list(parameters))
    if issubclass(kind, BallRegressor):
        # The bounds and the exact risk are about the estimator that gives 0 on an empty ball.
        defaults = {"metric": point.model.metric, "empty": "zero"}
        given = {key: value for key, value in defaults.items() if key in parameters} | given
    grids = {}
    for key, value in given.items():
        with within(key):
            grids[key] = [_resolved(kind, key, option, point) for option in _options(value)]
    if (size := math.prod(map(len, grids.values()))) > _MAX_CANDIDATES:
        raise ValueError(f"best_of gives {size:,} candidates; the limit is {_MAX_CANDIDATES:,}")
    choices = (dict(zip(grids, row, strict=True)) for row in itertools.product(*grids.values()))
    return Estimator(tuple(_prepared(kind(**choice)) for choice in choices))


def _class(kind: Any, point: "Point") -> Any:
    if isinstance(kind, type):
        return kind
    if isinstance(kind, str) and ":" in kind:
        return import_kind(kind, point._parts.folder, "regressor", lambda c: hasattr(c, "predict"))
    return KINDS[check_choice("kind (unless 'module:Class')", kind, KINDS)]


def _options(value: Any) -> list[Any]:
    if not (isinstance(value, Mapping) and "best_of" in value):
        return [value]
    check_keys(value, ["best_of"])
    if not hasattr(value["best_of"], "__iter__") or not (options := list(value["best_of"])):
        raise ValueError(f"best_of must be a list of values, got {value['best_of']!r}")
    return options


def _resolved(kind: Any, key: str, value: Any, point: "Point", side: int | None = None) -> Any:
    """A parameter's value. ``side`` is 0 or 1 within a (source, target) pair."""
    if isinstance(value, Mapping) and not value.keys().isdisjoint(_ROLES) and side is None:
        check_keys(value, _ROLES)
        if len(value) < len(_ROLES):
            raise ValueError("a pair needs both a source and a target value")
        return tuple(_resolved(kind, key, value[role], point, i) for i, role in enumerate(_ROLES))
    if is_schedule(value):
        n = sum(point.sizes) if side is None else point.sizes[side]
        theory = {"bandwidth": point.theory_bandwidth, "k": lambda c: point.theory_k(c, side)}
        return scheduled(value, n, theory.get(key), _is_count(kind, key))
    if isinstance(value, Mapping) and key in ("bandwidth", "k", "kappa"):
        check_keys(value, ["best_of", *Schedule.model_fields, *_ROLES])
    if key in ("bandwidth", "kappa", "beta"):
        return float(value) if type(value) is int else value
    default = getattr(inspect.signature(kind).parameters.get(key), "default", None)
    whole = key in _COUNTS or type(default) is int
    return int(value) if whole and isinstance(value, float) and value.is_integer() else value


def _is_count(kind: Any, key: str) -> bool:
    """A whole default does not say so: KernelRidge has ``alpha=1``."""
    rules = getattr(kind, "_parameter_constraints", {}).get(key, ())
    types = {getattr(rule, "type", rule) for rule in rules}
    return key in _COUNTS or (Integral in types and Real not in types)


def _prepared(regressor: Any) -> Any:
    """A checked copy that keeps to one core, as each worker has one."""
    can_fit = all(hasattr(regressor, method) for method in ("fit", "predict", "get_params"))
    if not can_fit or isinstance(regressor, type | ClassifierMixin):
        raise TypeError(f"it must be a table or a scikit-learn regressor, got {regressor!r}")
    copy = clone(regressor)
    copy.set_params(**dict.fromkeys(parameters_named("n_jobs", copy), 1))
    for part in (copy, *copy.get_params().values()):  # a pipeline's steps too
        if isinstance(part, BallRegressor):
            part.check_parameters()
        elif isinstance(part, BaseEstimator) and hasattr(part, "_parameter_constraints"):
            part._validate_params()
    return copy


def parameters_named(name: str, regressor: Any) -> dict[str, Any]:
    """A regressor's parameters of this name, those of its steps and parts included."""
    return {k: v for k, v in regressor.get_params().items() if k.split("__")[-1] == name}
