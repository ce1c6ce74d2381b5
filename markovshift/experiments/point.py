"""One point of the grid, its tables turned into chains, functions and estimators."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from markovshift._checks import check_choice
from markovshift.chains.base import Chain
from markovshift.chains.doeblin import IID
from markovshift.chains.importing import import_function
from markovshift.chains.spec import chain_from_table, law_from_table
from markovshift.experiments.estimators import Estimator, build_estimator
from markovshift.experiments.fingerprint import Fingerprints
from markovshift.experiments.functions import FUNCTIONS, NamedFunction
from markovshift.experiments.schedules import is_schedule, scheduled
from markovshift.experiments.schema import Settings, check_keys
from markovshift.experiments.spec import within
from markovshift.risk.model import ShiftModel
from markovshift.risk.rates import rates

MAX_NUMBERS = 200_000_000
"""Most coordinates in one training sample."""


class Parts:
    """What the points of a grid share: each chain, function or model is built once."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.fingerprint = Fingerprints()
        self._built: dict[str, Any] = {}

    def once(self, build: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """``build(*arguments, **options)``, or what it gave for equal ones before."""
        key = self.fingerprint(build, *arguments, *options, *options.values())
        if key not in self._built:
            self._built[key] = build(*arguments, **options)
        return self._built[key]


class Point:
    """The model, the sample sizes and the estimators at one point. Building it checks them."""

    def __init__(self, settings: Settings, parts: Parts) -> None:
        self.settings = settings
        self.sizes = settings.n_source, settings.n_target
        self._parts = parts
        self.chains = self._chains()
        if (numbers := sum(self.sizes) * self.chains[0].dim) > MAX_NUMBERS:
            raise ValueError(
                f"a sample of {sum(self.sizes):,} rows is too large: it holds {numbers:,} numbers, "
                f"and the limit is {MAX_NUMBERS:,}"
            )
        self.starts = self._start("source_start"), self._start("target_start")
        with within("regression.function"):
            self.function = self._function(settings.regression.function)
        self.model: ShiftModel = self._model()
        self.estimators: dict[str, Estimator] = {}
        for name, entry in settings.estimators.items():
            with within(f"estimators.{name}"):
                self.estimators[name] = build_estimator(entry, self)

    def imported(self, reference: str) -> Any:
        """What ``"module:name"`` names, looked for beside the spec first."""
        return self._parts.once(import_function, reference, self._parts.folder)

    @cached_property
    def laws(self) -> tuple[Any, Any]:
        """The invariant laws, which are all that ρ and the rates depend on."""
        return self.chains[0].stationary, self.chains[1].stationary

    @cached_property
    def rates(self) -> Any:
        """The theory for the two laws."""
        beta, metric = self.settings.regression.beta, self.settings.metric
        return self._parts.once(rates, *self.laws, beta=beta, metric=metric)

    def theory_bandwidth(self, scale: float) -> float:
        """The theory's bandwidth at these sizes."""
        return float(scale * self.rates.bandwidth(*self._some_rows()))

    def theory_k(self, scale: float, side: int | None) -> float:
        """The theory's constant k for one sample, or for both pooled."""
        pair = self.rates.k(*self._some_rows(), kappa=scale)
        return float(sum(pair) if side is None else pair[side])

    def holder_constants(self) -> dict[str, Any]:
        """L, β and F for the bounds: as given, or those of a named function."""
        regression = self.settings.regression
        known = isinstance(self.function, NamedFunction)
        L, F = regression.L, regression.F
        if L is None and known and regression.beta == 1 and isinstance(self.model.metric, str):
            L = self.function.L
        if L is None:
            raise ValueError("it needs regression.L, the Hölder constant of the function")
        if F is None:
            F = self.function.F if known else math.inf
        return {"L": L, "beta": regression.beta, "F": F}

    def _some_rows(self) -> tuple[int, int]:
        return self.sizes if any(self.sizes) else (1, 0)

    def _chains(self) -> tuple[Chain, Chain]:
        """A chain that is left out, or is given as the other's name, is the other one."""
        given = {"source": self.settings.source, "target": self.settings.target}
        built = {}
        for role, entry in given.items():
            if entry is not None and not (isinstance(entry, str) and entry in given):
                with within(role):
                    built[role] = self._parts.once(_chain, entry, self._parts.folder)
        if not built:
            raise ValueError("the spec needs a [source] or a [target] table")
        either = next(iter(built.values()))
        return built.get("source", either), built.get("target", either)

    def _start(self, key: str) -> Any:
        start = getattr(self.settings, key)
        if isinstance(start, str) and start == "stationary":
            return None
        with within(key):
            start = self._law(start)
            chain = self.chains[key == "target_start"]
            if start is not None or type(chain).step is not Chain.step:
                self._parts.once(_try_out, chain, start)
        return start

    def _law(self, entry: Any) -> Any:
        if not isinstance(entry, Mapping):
            return entry
        return self._parts.once(law_from_table, entry, folder=self._parts.folder)

    def _function(self, entry: Any) -> Any:
        if isinstance(entry, str):
            entry = {"kind": entry}
        if isinstance(entry, list | tuple):
            return _by_state(entry, self.chains[0])
        if not isinstance(entry, Mapping):
            return entry
        if "kind" not in entry:  # TOML's keys are text, even for numbered states
            states = {str(state): state for state in getattr(self.chains[0].finite, "states", ())}
            return {states.get(key, key): value for key, value in entry.items()}
        kind = entry["kind"]
        given = {
            key: scheduled(value, sum(self.sizes), self.theory_bandwidth)
            if is_schedule(value)
            else value
            for key, value in entry.items()
            if key != "kind"
        }
        if callable(kind) or ":" in str(kind):
            function = kind if callable(kind) else self.imported(kind)
            return _with_keywords(function, given)
        named = FUNCTIONS[check_choice("it (unless 'module:function')", kind, FUNCTIONS)]
        check_keys(given, [field.name for field in fields(named)])
        return self._parts.once(named, **given)

    def _model(self) -> Any:
        regression = self.settings.regression
        with within("regression.sigma"):
            sigma = self._function(regression.sigma)
        with within("regression.noise"):
            noise = regression.noise
            noise = self._law({"law": noise} if isinstance(noise, str) else noise)
        return self._parts.once(
            ShiftModel,
            *self.chains,
            self.function,
            sigma,
            source_start=self.starts[0],
            target_start=self.starts[1],
            metric=self.settings.metric,
            noise=noise,
        )


def _chain(entry: Any, folder: Path | None) -> Chain:
    if isinstance(entry, str):
        entry = {"chain": entry}
    if isinstance(entry, Mapping):
        return chain_from_table(entry, folder=folder)
    return entry if isinstance(entry, Chain) else IID(entry)


def _try_out(chain: Chain, start: Any) -> None:
    """A few steps show a bad start or a user's faulty ``step``, without waiting for a pilot run."""
    start = chain.initial_state if start is None else start
    one, other = (chain.sample(32, start=start, rng=0) for _ in range(2))
    if (one != other).any():
        raise ValueError(
            f"{chain!r} gave two paths from one seed, so no result could be reproduced; its step "
            "must draw from the rng that it is given, as in rvs(random_state=rng)"
        )


def _by_state(values: Any, chain: Chain) -> dict[Any, Any]:
    states = getattr(chain.finite, "states", ())
    if len(states) != len(values):
        raise ValueError(
            f"a list needs a finite chain and a value for each state: got {len(values)} values "
            f"and {len(states)} states"
        )
    return dict(zip(states, values, strict=True))


def _with_keywords(function: Any, keywords: dict[str, Any]) -> Any:
    """The user's function, with the spec's other keys as its keyword arguments."""
    if not keywords:
        return function
    inspect.signature(function).bind(None, **keywords)
    return partial(function, **keywords)
