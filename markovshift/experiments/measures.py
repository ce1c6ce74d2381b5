"""The variables that a result can hold. Each is a function that returns a number.

Its parameters name what it needs, among the `ingredients`. From those alone follow the key under
which its cells are stored and the dimensions that it has. The user's own are written the same way.
"""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from markovshift._checks import Floats
from markovshift.chains.base import Chain
from markovshift.errors import DoesNotApply, Notice
from markovshift.experiments.estimators import last_step
from markovshift.experiments.trial import Trial
from markovshift.gap import Gap
from markovshift.laws.base import Law
from markovshift.laws.mixture import Mixture
from markovshift.risk.exponents import transfer_bound as bound_from_kernels
from markovshift.risk.model import ShiftModel
from markovshift.risk.rates import Rate, Rates
from markovshift.similarity import rho as similarity

Sizes = tuple[int, int]
Shares = tuple[tuple[Law, int], ...]

_RTOL = 0.05  # of one repeat's prediction error; the repeats differ by far more


class Variable(NamedTuple):
    """A measurement, and the ingredient that each of its parameters is given."""

    function: Callable[..., Any]
    long_name: str
    needs: tuple[str, ...]


VARIABLES: dict[str, Variable] = {}


def parameters_needed(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of the parameters that have no default."""
    if isinstance(function, np.ufunc):  # older NumPy gives these no signature
        return ("x",) * function.nin
    parameters = inspect.signature(function).parameters.values()
    return tuple(p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD)


def _variable(long_name: str, **renamed: str) -> Callable[[Callable[..., Any]], Any]:
    """Register a measurement. One that speaks of a ``{role}`` stands for one of each chain."""

    def register(function: Callable[..., Any]) -> Any:
        for role in ("source", "target"):
            needs = (renamed.get(n, n).replace("role", role) for n in parameters_needed(function))
            name = function.__name__.replace("role", role)
            VARIABLES[name] = Variable(function, long_name.format(role=role), tuple(needs))
        return function

    return register


# Of a fit


@_variable("risk under the target's invariant law")
def risk(trial: Trial) -> float:
    return trial.risk()


@_variable("prediction error")
def prediction_error(trial: Trial, horizon: int) -> float:
    last = trial.X[-1]
    return trial.model.prediction_error(trial.fitted, last, horizon, rtol=_RTOL, rng=trial.rng)


@_variable("bandwidth")
def bandwidth(own_bandwidth: float) -> float:
    return own_bandwidth


@_variable("squared bias")
def squared_bias(trial: Trial) -> float:
    """Two independent errors at x have the squared bias there as their mean product."""
    return trial.mean(lambda X: trial.error(X) * trial.twin.error(X))


@_variable("variance")
def variance(trial: Trial) -> float:
    return trial.mean(lambda X: (trial.error(X) - trial.twin.error(X)) ** 2 / 2)


@_variable("risk at a point")
def risk_at(trial: Trial, point: Floats) -> float:
    return trial.error(point[None]).item() ** 2


@_variable("largest error")
def max_error(trial: Trial) -> float:
    law = trial.model.target.stationary
    atoms = law.atoms()
    points = atoms.points[atoms.weights > 0] if atoms else law.sample(trial.nodes, trial.rng)
    return float(np.abs(trial.error(points)).max())


@_variable("coverage of f by the error bars")
def coverage(trial: Trial, level: float) -> float:
    return trial.mean(lambda X: np.abs(trial.error(X)) <= _half_width(trial, X, level))


@_variable("width of the error bars")
def width(trial: Trial, level: float) -> float:
    return trial.mean(lambda X: 2 * _half_width(trial, X, level))


@_variable("coverage of a new response")
def prediction_coverage(trial: Trial, level: float) -> float:
    model, rng = trial.model, trial.rng

    def covers(X: Floats) -> Any:
        noise = model.noise.draw(len(X), rng) if model.noise else rng.standard_normal(len(X))
        y = model.truth(X) + np.sqrt(model.variance(X)) * noise
        low, high = _interval(trial, X, level)
        return (low <= y) & (y <= high)

    return trial.mean(covers)


@_variable("width of the prediction interval")
def prediction_width(trial: Trial, level: float) -> float:
    return trial.mean(lambda X: np.diff(_interval(trial, X, level), axis=0)[0])


@_variable("seconds to fit")
def fit_time(trial: Trial) -> float:
    """A second fit is timed, as the first may have to load or compile its code."""
    _, fit = trial.fitted, trial.fitter()
    start = time.perf_counter()
    fit()
    return time.perf_counter() - start


def _half_width(trial: Trial, X: Floats, level: float) -> Floats:
    final = last_step(trial.fitted)
    if "return_std" not in inspect.signature(final.predict).parameters:
        raise DoesNotApply(f"{type(final).__name__}.predict takes no return_std")
    return ndtri((1 + level) / 2) * np.ravel(trial.fitted.predict(X, return_std=True)[1])


def _interval(trial: Trial, X: Floats, level: float) -> Floats:
    if not hasattr(trial.fitted, "predict_interval"):
        raise DoesNotApply(f"{type(trial.fitted).__name__} has no predict_interval")
    return np.reshape(trial.fitted.predict_interval(X, level=level), (2, len(X)))


REPLACEABLE = VARIABLES.keys() - {"risk", "prediction_error", "bandwidth"}
"""The names that a user's measurement may take over, as no table or figure gives them a meaning."""


# Of a chain


@_variable("pseudo spectral gap of the {role}")
def gap_role(role: Chain) -> float:
    gap = role.pseudo_spectral_gap()
    if gap.method == "estimated" and not gap.reliable:
        warnings.warn(f"the gap of {role!r} is only an estimate: {gap}", Notice, stacklevel=2)
    return gap.value


@_variable("estimated gap of the {role}")
def gap_role_estimate(role_gap: Gap) -> float:
    return role_gap.value


@_variable("lower end of the 95% interval for the {role}'s gap")
def gap_role_low(role_gap: Gap) -> float:
    return role_gap.low


@_variable("upper end of the 95% interval for the {role}'s gap")
def gap_role_high(role_gap: Gap) -> float:
    return role_gap.high


@_variable("coverage of the 95% interval for the {role}'s gap")
def gap_role_covered(role_gap: Gap, role: Chain) -> bool:
    return role_gap.low <= role.pseudo_spectral_gap().value <= role_gap.high


@_variable("whether the {role}'s estimated gap is free of flags")
def gap_role_reliable(role_gap: Gap) -> bool:
    return role_gap.reliable


# Of a radius


@_variable("similarity ρ")
def rho(h: float, training_laws: Shares, target_law: Law, metric: Any, rtol: Any) -> float:
    return similarity.rho(_mixed(training_laws), target_law, h, metric=metric, rtol=rtol)


@_variable("effective similarity")
def effective_rho(
    h: float, n: int, training_laws: Shares, target_law: Law, metric: Any, rtol: Any
) -> float:
    law = _mixed(training_laws)
    return similarity.effective_rho(law, target_law, h, n, metric=metric, rtol=rtol)


@_variable("bound on ρ from the kernels")
def transfer_bound(h: float, target_law: Law, metric: Any, transfer: Mapping[str, float]) -> float:
    own = similarity.rho(target_law, target_law, h, metric=metric)
    return bound_from_kernels(own, h, **transfer)


@_variable("exact Nadaraya–Watson risk", h="mean_h", model="finite_model")
def exact_risk(h: float, model: ShiftModel, sizes: Sizes) -> float:
    return model.exact_risk(h, *sizes)


@_variable("bound on the Nadaraya–Watson risk", h="mean_h")
def risk_bound(h: float, model: ShiftModel, sizes: Sizes, holder: Mapping[str, Any]) -> float:
    return model.risk_bound(h, *sizes, **holder)


@_variable("bound on the prediction error", h="mean_h")
def prediction_error_bound(
    h: float, horizon: int, model: ShiftModel, sizes: Sizes, holder: Mapping[str, Any]
) -> float:
    return model.prediction_error_bound(h, *sizes, horizon=horizon, **holder)


def _mixed(laws: Shares) -> Law:
    return Mixture(*zip(*laws, strict=True))


# Of the two laws


@_variable("exponent α")
def alpha(exponents: Rates) -> float:
    return _explained(exponents.alpha, lambda: exponents.nadaraya_watson)


@_variable("density ratio exponent g")
def density_ratio_exponent(exponents: Rates) -> float:
    return _explained(exponents.density_ratio_exponent, lambda: exponents.local_knn)


@_variable("rate in theory")
def rate(rates: Rates, theory: tuple[str, int], sampled: tuple[bool, bool]) -> float:
    """Where both samples grow together, the faster of their rates wins."""
    found = _rate_of(rates, *theory)
    used = [value for value, rows in zip(found[:2], sampled, strict=True) if rows]
    return _explained(float(np.max(used)), lambda: found)


@_variable("order of the risk in theory")
def order(rates: Rates, theory: tuple[str, int], sizes: Sizes) -> float:
    found = _rate_of(rates, *theory)
    return _explained(found.order(*sizes), lambda: found)


def _rate_of(rates: Rates, family: str, degree: int) -> Rate:
    if family == "nadaraya_watson":
        return rates.polynomial(degree)
    if degree and rates.beta > 1:
        raise DoesNotApply("the theory of k-NN is of local means, and stops at β = 1")
    return rates.constant_knn if family == "constant_knn" else rates.local_knn


def _explained(value: float, rate: Callable[[], Rate]) -> float:
    if math.isnan(value):
        raise DoesNotApply("; ".join(rate().caveats))
    return value


def default_variables(has_estimators: bool, has_radii: bool, size_swept: bool) -> list[str]:
    """What is recorded where a spec does not say."""
    names = ["risk", "bandwidth", *["rate"] * size_swept] * has_estimators
    for chain in ("source", "target"):
        names += [f"gap_{chain}{end}" for end in ("", "_estimate", "_low", "_high", "_reliable")]
    return names + ["rho", "effective_rho"] * (has_estimators or has_radii)
