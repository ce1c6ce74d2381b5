"""The variables that a result can hold, and the task that gives each at one point of the grid.

A task's key is the digest of exactly what its number depends on. Equal keys are computed once,
and a variable has no dimension along which its key stays the same.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from markovshift.errors import Notice
from markovshift.experiments.estimators import Estimator
from markovshift.experiments.fingerprint import Fingerprints
from markovshift.experiments.jobs import Task
from markovshift.experiments.point import Point
from markovshift.experiments.schema import Measure, Transfer
from markovshift.experiments.spec import within
from markovshift.experiments.trial import SOURCE, TARGET, Design, Trial
from markovshift.risk.exponents import transfer_bound
from markovshift.similarity.rho import rho

Entry: TypeAlias = Task | float
"""A task, or a number that needs no work: NaN where the variable does not apply."""


class Planner:
    """Makes the entries of one point."""

    def __init__(self, point: Point, measure: Measure, fingerprint: Fingerprints) -> None:
        self._point = point
        self._model = point.model
        self._measure = measure
        self._key = fingerprint
        self.design = Design(
            point.model, point.sizes, point.settings.seed, measure.nodes, measure.average_noise
        )

    def estimator(self, name: str) -> Estimator:
        return self._point.estimators[name]

    def risk(self, estimator: str) -> Entry:
        return self._on_fit(Trial.risk, estimator)

    def prediction_error(self, estimator: str, horizon: int) -> Entry:
        if not self._point.sizes[TARGET]:
            return math.nan
        return self._on_fit(Trial.prediction_error, estimator, horizon)

    def bandwidth(self, estimator: str) -> Entry:
        chosen = self.estimator(estimator)
        if not chosen.has_bandwidth:
            return math.nan
        h = chosen.fixed_bandwidth
        return self._on_fit(Trial.bandwidth, estimator) if h is None else h

    def at_radius(
        self, name: str, h: float | None = None, estimator: str = "", **axes: Any
    ) -> Entry:
        """A function of the radius, at ``h`` or else at an estimator's bandwidth."""
        radius = self.bandwidth(estimator) if h is None else h
        if not isinstance(radius, Task) and math.isnan(radius):
            return math.nan
        function, arguments, depends = getattr(self, f"_{name}")(**axes)
        without_rows = not any(self._point.sizes) and name not in ("rho", "transfer_bound")
        if function is None or without_rows:
            return math.nan
        if isinstance(radius, Task):
            key = self._key(name, radius.key, *depends)
            chosen = self.estimator(estimator)
            return Task(key, Trial.at_bandwidth, (chosen, function, *arguments), random=True)
        return Task(self._key(name, radius, *depends), function, (radius, *arguments))

    def gap(self, role: int) -> Entry:
        chain = self._point.chains[role]
        return Task(self._key("gap", chain), _true_gap, (chain,))

    def gap_estimate(self, role: int, field: str) -> Entry:
        point = self._point
        n = point.sizes[role] or self._measure.gap_steps
        if n < 2:
            return math.nan
        path = point.chains[role], point.starts[role], point.settings.seed, role, n
        return Task(self._key("gap estimate", field, *path), Trial.gap, (role, n, field), True)

    def exponent(self, name: str) -> Entry:
        return Task(self._key(name, *self._geometry()), getattr, (self._point.rates, name))

    def rate(self, estimator: str) -> Entry:
        family = self.estimator(estimator).family
        if family is None:
            return math.nan
        n_source, n_target = self._point.sizes
        arguments = family, n_source > 0 or n_target == 0, n_target > 0
        key = self._key("rate", *self._geometry(), self._point.settings.regression.beta, *arguments)
        return Task(key, _rate, (self._point.rates, *arguments))

    def order(self, estimator: str) -> Entry:
        family, sizes = self.estimator(estimator).family, self._point.sizes
        if family is None or not any(sizes):
            return math.nan
        key = self._key(
            "order", *self._geometry(), self._point.settings.regression.beta, family, sizes
        )
        return Task(key, _order, (self._point.rates, family, *sizes))

    def _on_fit(self, function: Callable[..., float], name: str, *arguments: Any) -> Entry:
        if not any(self._point.sizes):
            return math.nan
        estimator = self.estimator(name)
        key = self._key(function, *self.design, estimator.candidates, *arguments)
        return Task(key, function, (estimator, *arguments), random=True)

    def _geometry(self) -> tuple[Any, ...]:
        return *self._point.laws, self._model.metric

    def _of_mixture(self, function: Any, sizes: tuple[int, int]) -> tuple[Any, ...]:
        source, *rest = self._geometry()
        rtol = self._measure.rtol
        depends = source if sizes[SOURCE] else None, *rest, sizes, rtol
        return partial(function, rtol=rtol), sizes, depends

    # Each of these gives a function of h, its other arguments, and what its value depends on.

    def _rho(self) -> tuple[Any, ...]:
        n_source, n_target = self._point.sizes
        unit = math.gcd(n_source, n_target)
        shares = (n_source // unit, n_target // unit) if unit else (1, 0)
        return self._of_mixture(self._model.rho, shares)

    def _effective_rho(self) -> tuple[Any, ...]:
        return self._of_mixture(self._model.effective_rho, self._point.sizes)

    def _exact_risk(self) -> tuple[Any, ...]:
        if any(chain.finite is None for chain in self._point.chains):
            raise ValueError("it needs finite chains")
        return self._model.exact_risk, self._point.sizes, (self._model, self._point.sizes)

    def _risk_bound(self) -> tuple[Any, ...]:
        constants = self._point.holder_constants()
        sizes = self._point.sizes
        return partial(self._model.risk_bound, **constants), sizes, (self._model, sizes, constants)

    def _prediction_error_bound(self, horizon: int) -> tuple[Any, ...]:
        options = {"horizon": horizon, **self._point.holder_constants()}
        sizes = self._point.sizes
        bound = partial(self._model.prediction_error_bound, **options)
        return bound if sizes[TARGET] else None, sizes, (self._model, sizes, options)

    def _transfer_bound(self) -> tuple[Any, ...]:
        with within("transfer"):
            constants = dict(Transfer.read(self._point.settings.transfer))
        arguments = self._point.laws[TARGET], self._model.metric, constants
        return _kernel_bound, arguments, arguments


def _true_gap(chain: Any) -> float:
    gap = chain.pseudo_spectral_gap()
    if gap.method == "estimated" and not gap.reliable:
        warnings.warn(f"the gap of {chain!r} is only an estimate: {gap}", Notice, stacklevel=2)
    return float(gap.value)


def _rate(rates: Any, family: str, with_source: bool, with_target: bool) -> float:
    """Where both samples grow together, the faster of their rates wins."""
    rate = getattr(rates, family)
    used = [rate.source] * with_source + [rate.target] * with_target
    return float(max((value for value in used if not math.isnan(value)), default=math.nan))


def _order(rates: Any, family: str, n_source: int, n_target: int) -> float:
    return float(getattr(rates, family).order(n_source, n_target))


def _kernel_bound(h: float, law: Any, metric: Any, constants: dict[str, float]) -> float:
    return float(transfer_bound(rho(law, law, h, metric=metric), h, **constants))


class Variable(NamedTuple):
    """``axes`` are its dimensions beside the sweep's; ``sections``, the settings that it reads."""

    long_name: str
    entry: Callable[..., Entry]
    axes: tuple[str, ...]
    sections: tuple[str, ...]


_LAWS = ("source", "target", "metric")
_SIZES = ("n_source", "n_target")
_MODEL = (*_LAWS, *_SIZES, "source_start", "target_start", "regression")
_FITS = (*_MODEL, "estimators", "seed")


def _of_radius(
    name: str, long_name: str, sections: tuple[str, ...], *axes: str
) -> dict[str, Variable]:
    entry = partial(Planner.at_radius, name=name)
    return {name: Variable(long_name, entry, ("h", *axes), sections)}


def _of_gaps(role: int, chain: str) -> dict[str, Variable]:
    estimates = {
        "estimate": ("value", f"estimated gap of the {chain}"),
        "low": ("low", f"lower end of the 95% interval for the {chain}'s gap"),
        "high": ("high", f"upper end of the 95% interval for the {chain}'s gap"),
        "covered": ("covered", f"coverage of the 95% interval for the {chain}'s gap"),
        "reliable": ("reliable", f"whether the {chain}'s estimated gap is free of flags"),
    }
    exact = partial(Planner.gap, role=role)
    found = {f"gap_{chain}": Variable(f"pseudo spectral gap of the {chain}", exact, (), (chain,))}
    sections = (chain, f"n_{chain}", f"{chain}_start", "seed")
    for suffix, (field, long_name) in estimates.items():
        entry = partial(Planner.gap_estimate, role=role, field=field)
        found[f"gap_{chain}_{suffix}"] = Variable(long_name, entry, (), sections)
    return found


def _of_laws(name: str, long_name: str) -> dict[str, Variable]:
    return {name: Variable(long_name, partial(Planner.exponent, name=name), (), _LAWS)}


VARIABLES = {
    "risk": Variable("risk under the target's invariant law", Planner.risk, ("estimator",), _FITS),
    "prediction_error": Variable(
        "prediction error", Planner.prediction_error, ("estimator", "horizon"), _FITS
    ),
    "bandwidth": Variable("bandwidth", Planner.bandwidth, ("estimator",), ("estimators",)),
    **_of_gaps(SOURCE, "source"),
    **_of_gaps(TARGET, "target"),
    **_of_radius("rho", "similarity ρ", (*_LAWS, *_SIZES)),
    **_of_radius("effective_rho", "effective similarity", (*_LAWS, *_SIZES)),
    **_of_radius("transfer_bound", "bound on ρ from the kernels", ("target", "transfer")),
    **_of_radius("exact_risk", "exact Nadaraya–Watson risk", _MODEL),
    **_of_radius("risk_bound", "bound on the Nadaraya–Watson risk", _MODEL),
    **_of_radius("prediction_error_bound", "bound on the prediction error", _MODEL, "horizon"),
    **_of_laws("alpha", "exponent α"),
    **_of_laws("density_ratio_exponent", "density ratio exponent g"),
    "rate": Variable("rate in theory", Planner.rate, ("estimator",), _LAWS),
    "order": Variable("order of the risk in theory", Planner.order, ("estimator",), _LAWS + _SIZES),
}


def default_variables(has_estimators: bool, has_radii: bool) -> list[str]:
    """What is recorded where a spec does not say."""
    names = ["risk", "bandwidth"] * has_estimators
    for chain in ("source", "target"):
        names += [f"gap_{chain}{end}" for end in ("", "_estimate", "_low", "_high", "_reliable")]
    return names + ["rho", "effective_rho"] * (has_estimators or has_radii)
