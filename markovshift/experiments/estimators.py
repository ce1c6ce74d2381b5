"""From an [estimators.NAME] table, a regressor or a function of n, to what is fitted at one point.

A regressor is anything with ``fit`` and ``predict``. What else it is given or asked for follows
from its signatures and its parameters, and not from its class.
"""

import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.pipeline import Pipeline

from markovshift._checks import check_choice, check_number
from markovshift.chains.importing import import_function, import_kind, is_reference
from markovshift.errors import DoesNotApply, Notice
from markovshift.experiments.schema import Positive, StrictTable
from markovshift.neighbors.metrics import as_metric
from markovshift.regression.local_knn import LocalKNeighborsRegressor
from markovshift.regression.local_polynomial import LocalPolynomialRegressor
from markovshift.regression.nadaraya_watson import NadarayaWatsonRegressor
from markovshift.tables.toml import check_arguments, check_keys, within

KINDS: dict[str, Any] = {
    "nadaraya-watson": NadarayaWatsonRegressor,
    "local-knn": LocalKNeighborsRegressor,
    "local-polynomial": LocalPolynomialRegressor,
}
THEORY = "theory"
_WEIGHTS = ("none", "oracle", "estimated")
_ROLES = ["source", "target"]
_COUNTS = ("k", "density_k", "degree")
_LENGTHS = ("bandwidth", "kappa", "beta")
_MAX_CANDIDATES = 1000
_HIGHEST_DEGREE = 2  # that a local polynomial chooses by itself
Exponent = Annotated[float, Field(ge=-10, le=10)]


class Estimator(NamedTuple):
    """Unfitted regressors, of which each repeat keeps the one with the least risk."""

    candidates: tuple[Any, ...]
    weights: str = "none"
    clip: float = math.inf

    @property
    def theory(self) -> tuple[str, int]:
        """Which of the theory's rates is this estimator's, and the degree of its local fit."""
        first = self.candidates[0]
        if self.weights != "none":
            raise DoesNotApply("the theory is of unweighted estimators")
        if not isinstance(first, tuple(KINDS.values())):
            raise DoesNotApply(f"the theory is of local estimators, not of {type(first).__name__}")
        given = parameters_of(first)
        degree = max(_degree(parameters_of(candidate)) for candidate in self.candidates)
        if given.get("rule") == "constant" or isinstance(given.get("k"), Real | tuple):
            return "constant_knn", degree
        return "local_knn" if "rule" in given else "nadaraya_watson", degree

    @property
    def fixed_bandwidth(self) -> float | None:
        """The bandwidth; None if it is known only after the fit."""
        first, *others = self.candidates
        given = parameters_of(first)
        if "bandwidth" not in given or isinstance(given.get("k"), Real):
            raise DoesNotApply(f"this {type(first).__name__} has no bandwidth")
        fixed = isinstance(given["bandwidth"], Real) and not others
        return float(given["bandwidth"]) if fixed else None


class Context(NamedTuple):
    """What an estimator's table may refer to at one point of the grid."""

    sizes: tuple[int, int]
    metric: Any
    folder: Path | None
    once: Callable[..., Any]
    theory: Callable[..., float]
    """``theory(key, degree, side, scale)``: the theory's ``"bandwidth"`` or ``"k"``."""


class Schedule(StrictTable):
    """scale · n^power · (log n)^log_power. ``power = "theory"`` is the theory's choice."""

    scale: Positive = 1.0
    power: Exponent
    log_power: Exponent = 0.0
    whole: bool = False


def is_schedule(value: Any) -> bool:
    """Whether a value is written as ``"theory"`` or as a schedule's table."""
    if isinstance(value, Mapping):
        return not Schedule.model_fields.keys().isdisjoint(value)
    return isinstance(value, str) and value == THEORY


def scheduled(value: Any, n: int, theory: Callable[[float], float], whole: bool = False) -> float:
    """A schedule's value at size n. ``whole`` says whether it is a count, if the table does not."""
    table = {"whole": whole, **({"power": THEORY} if isinstance(value, str) else value)}
    by_theory = table.get("power") == THEORY
    schedule = Schedule.read({**table, "power": 0} if by_theory else table)
    n = max(n, 1)
    factor = schedule.scale * max(1.0, math.log(n)) ** schedule.log_power
    number = theory(factor) if by_theory else float(factor * n**schedule.power)
    return max(1, _rounded_up(number)) if schedule.whole else number


def build_estimator(entry: Any, context: Context) -> Estimator:
    """Resolve every schedule, function of n and grid at this point's sample sizes."""
    given = dict(entry) if isinstance(entry, Mapping) else {"kind": entry}
    kind = _kind(given.pop("kind", None), context)
    weights, clip = _weighting(given)
    build: Callable[..., Any]
    if isinstance(kind, type):
        check_arguments(given, kind)
        build, given = kind, _defaults(kind, context) | given
    elif callable(kind) and not hasattr(kind, "fit"):
        check_arguments(given, kind, skip=1)
        build = partial(_call, kind, sum(context.sizes))
    else:
        own = parameters_of(_checked(kind))
        check_keys(given, own)
        build = partial(_changed, kind)
        given = {key: v for key, v in own.items() if _follows_n(kind, key, v)} | given
        _note_other_metric(kind, given, context)
    candidates = tuple(_prepared(build(**choice)) for choice in _choices(kind, given, context))
    if weights != "none" and not fit_keyword(candidates[0], "sample_weight"):
        name = type(candidates[0]).__name__
        raise ValueError(f"weights need a fit that takes sample_weight, and {name}'s does not")
    return Estimator(candidates, weights, clip)


def _kind(kind: Any, context: Context) -> Any:
    if is_reference(kind):
        return context.once(import_kind, kind, context.folder, "regressor", _is_regressor)
    if kind is None or isinstance(kind, str):
        return KINDS[check_choice("kind (unless 'module:Class')", kind, KINDS)]
    return kind


def _is_regressor(kind: type) -> bool:
    """scikit-learn's other classes with ``predict`` include one that writes a cache to disk."""
    if kind.__module__.partition(".")[0] == "sklearn":
        return issubclass(kind, RegressorMixin)
    return hasattr(kind, "fit") and hasattr(kind, "predict")


def _weighting(given: dict[str, Any]) -> tuple[str, float]:
    """Take the importance weights out of a table. Other ``weights`` are the regressor's own."""
    weights = given.get("weights")
    if not (isinstance(weights, str) and weights in _WEIGHTS):
        return "none", math.inf
    del given["weights"]
    clip = check_number("clip", given.pop("clip", math.inf), 0, math.inf, "(]")
    return weights, math.inf if weights == "none" else clip


def _defaults(kind: type, context: Context) -> dict[str, Any]:
    """The bounds are about the experiment's metric, and an estimate of 0 on an empty ball."""
    if not issubclass(kind, tuple(KINDS.values())):
        return {}
    defaults = {"empty": "zero"} if issubclass(kind, NadarayaWatsonRegressor) else {}
    defaults |= {} if context.metric == "euclidean" else {"metric": context.metric}
    return {key: v for key, v in defaults.items() if key in inspect.signature(kind).parameters}


def _note_other_metric(regressor: Any, given: Mapping[str, Any], context: Context) -> None:
    if isinstance(regressor, tuple(KINDS.values())) and "metric" not in given:
        metric = parameters_of(regressor)["metric"]
        learnt = isinstance(metric, str) and metric == "auto"
        if as_metric("euclidean" if learnt else metric) != context.metric:
            message = f"{regressor!r} keeps its own metric, while ρ and the bounds use the spec's"
            warnings.warn(message, Notice, stacklevel=2)


def _call(function: Callable[..., Any], n: int, /, **keywords: Any) -> Any:
    """The user's function of n, whose faults are those of the spec."""
    try:
        return function(n, **keywords)
    except Exception as error:
        name = getattr(function, "__name__", "the function")
        raise ValueError(f"{name}({n}) raised {type(error).__name__}: {error}") from error


def _changed(regressor: Any, /, **changes: Any) -> Any:
    return clone(regressor).set_params(**changes) if changes else regressor


def _choices(kind: Any, given: Mapping[str, Any], context: Context) -> list[dict[str, Any]]:
    """Each combination of the ``best_of`` lists, with every parameter's value."""
    grids = {}
    for key, value in given.items():
        with within(key):
            grids[key] = _options(value)
    if (size := math.prod(map(len, grids.values()))) > _MAX_CANDIDATES:
        raise ValueError(f"best_of gives {size:,} candidates; the limit is {_MAX_CANDIDATES:,}")
    choices = [dict(zip(grids, row, strict=True)) for row in itertools.product(*grids.values())]
    for choice in choices:
        for key in sorted(choice, key=lambda key: key != "degree"):  # the theory's h needs it
            degree = _degree(_standing(kind) | choice)
            with within(key):
                choice[key] = _resolved(kind, key, choice[key], context, degree)
    return choices


def _options(value: Any) -> list[Any]:
    if not (isinstance(value, Mapping) and "best_of" in value):
        return [value]
    check_keys(value, ["best_of"])
    if not hasattr(value["best_of"], "__iter__") or not (options := list(value["best_of"])):
        raise ValueError(f"best_of must be a list of values, got {value['best_of']!r}")
    return options


def _degree(parameters: Mapping[str, Any]) -> int:
    degree = parameters.get("degree", 0)
    return int(degree) if isinstance(degree, Integral) else _HIGHEST_DEGREE


def _resolved(
    kind: Any, key: str, value: Any, context: Context, degree: int, side: int | None = None
) -> Any:
    """A parameter's value. ``side`` is 0 or 1 within a (source, target) pair."""
    if isinstance(value, Mapping) and not value.keys().isdisjoint(_ROLES) and side is None:
        check_keys(value, _ROLES)
        if len(value) < len(_ROLES):
            raise ValueError("a pair needs both a source and a target value")
        parts = enumerate(value[role] for role in _ROLES)
        return tuple(_resolved(kind, key, part, context, degree, i) for i, part in parts)
    n = sum(context.sizes) if side is None else context.sizes[side]
    if is_schedule(value):
        theory = partial(context.theory, key, degree, side)
        return scheduled(value, n, theory, _is_count(kind, key))
    if is_reference(value):
        value = context.once(import_function, value, context.folder)
    if _follows_n(kind, key, value):
        value = _call(value, max(n, 1))
        if isinstance(value, Real) and _is_count(kind, key):
            return _rounded_up(float(value))
    if isinstance(value, Mapping) and key in (*_LENGTHS, *_COUNTS):
        check_keys(value, ["best_of", *Schedule.model_fields, *_ROLES])
    if key in _LENGTHS:
        return float(value) if type(value) is int else value
    whole = isinstance(value, float) and value.is_integer()
    return (
        int(value) if whole and (key in _COUNTS or type(_standing(kind).get(key)) is int) else value
    )


def _rounded_up(number: float) -> int:
    return math.ceil(round(number, 9))  # 1000^(1/3) is 10, whichever way it is rounded


def _follows_n(kind: Any, key: str, value: Any) -> bool:
    """Whether a value is a function of n, and not one that the regressor is to call.

    It is if it calls its one argument ``n``, or stands where only numbers can.
    """
    if not (inspect.isroutine(value) or isinstance(value, partial) or hasattr(value, "nin")):
        return False
    try:
        first = next(iter(inspect.signature(value).parameters), "")
    except ValueError:  # one written in C
        first = ""
    (owner, name), types = _owner(kind, key), _declared_types(kind, key)
    default = _standing(owner, defaults=True).get(name)
    numeric = name in _COUNTS + _LENGTHS or isinstance(default, Real) or {Integral, Real} & types
    return first == "n" or (bool(numeric) and callable not in types)


def _is_count(kind: Any, key: str) -> bool:
    """A whole default does not say so: KernelRidge has ``alpha=1``."""
    types = _declared_types(kind, key)
    return _owner(kind, key)[1] in _COUNTS or (Integral in types and Real not in types)


def _declared_types(kind: Any, key: str) -> set[Any]:
    owner, name = _owner(kind, key)
    rules = getattr(owner, "_parameter_constraints", {}).get(name, ())
    return {getattr(rule, "type", rule) for rule in rules}


def _owner(kind: Any, key: str) -> tuple[Any, str]:
    """The step to which a parameter such as ``ridge__alpha`` belongs, and its name there."""
    step, _, name = key.rpartition("__")
    return (kind if isinstance(kind, type) else parameters_of(kind).get(step, kind)), name


def _standing(kind: Any, defaults: bool = False) -> dict[str, Any]:
    """A regressor's parameters, or the defaults of a class or a function."""
    if hasattr(kind, "get_params") and not isinstance(kind, type):
        return _standing(type(kind)) if defaults else parameters_of(kind)
    return {name: p.default for name, p in inspect.signature(kind).parameters.items()}


def _checked(regressor: Any) -> Any:
    can_fit = hasattr(regressor, "fit") and hasattr(regressor, "predict")
    if not can_fit or isinstance(regressor, type | ClassifierMixin):
        raise TypeError(
            "it must be a table or a scikit-learn regressor, another object with fit and predict, "
            f"or a function of n that returns one; got {regressor!r}"
        )
    return regressor


def _prepared(regressor: Any) -> Any:
    """A checked copy that keeps to one core, as each worker has one."""
    copy = clone(_checked(regressor), safe=False)
    if jobs := parameters_named("n_jobs", copy):
        copy.set_params(**dict.fromkeys(jobs, 1))
    for part in (copy, *parameters_of(copy).values()):  # a pipeline's steps too
        if isinstance(part, type):
            continue
        if hasattr(part, "check_parameters"):
            part.check_parameters()
        elif isinstance(part, BaseEstimator) and hasattr(part, "_parameter_constraints"):
            part._validate_params()
    return copy


def parameters_of(regressor: Any) -> dict[str, Any]:
    """A regressor's parameters, those of its steps and parts included."""
    return regressor.get_params() if hasattr(regressor, "get_params") else {}


def parameters_named(name: str, regressor: Any) -> dict[str, Any]:
    """Those of `parameters_of` that have this name."""
    return {k: v for k, v in parameters_of(regressor).items() if k.split("__")[-1] == name}


def last_step(regressor: Any) -> Any:
    """What predicts at the end of a pipeline, or else the regressor itself."""
    return last_step(regressor.steps[-1][1]) if isinstance(regressor, Pipeline) else regressor


def fit_keyword(regressor: Any, name: str) -> str | None:
    """The keyword by which ``fit`` takes ``sample_domain`` or ``sample_weight``, if it does."""
    if isinstance(regressor, Pipeline):
        step, last = regressor.steps[-1]
        return (inner := fit_keyword(last, name)) and f"{step}__{inner}"
    parameters = inspect.signature(regressor.fit).parameters
    if name in parameters:
        return name
    # A search or a wrapper hands its keywords on; but not the domain, as it would then be given
    # the unlabelled rows to score on.
    passes_on = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    wrapped = getattr(regressor, "estimator", getattr(regressor, "regressor", None))
    if passes_on and name == "sample_weight":
        return name if wrapped is None else fit_keyword(wrapped, name)
    return None
