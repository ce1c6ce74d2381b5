"""One point of the grid, its tables turned into chains, functions and estimators."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from markovshift._checks import Floats, check_choice
from markovshift.chains.base import Chain
from markovshift.chains.catalogue import builtin_files
from markovshift.chains.doeblin import IID
from markovshift.chains.importing import import_function
from markovshift.chains.spec import chain_from_table, law_from_table
from markovshift.errors import DoesNotApply
from markovshift.experiments.estimators import (
    Context,
    Estimator,
    build_estimator,
    is_schedule,
    scheduled,
)
from markovshift.experiments.fingerprint import Fingerprints
from markovshift.experiments.functions import FUNCTIONS, Holder, NamedFunction
from markovshift.experiments.schema import Settings
from markovshift.experiments.weights import check_oracle
from markovshift.laws.base import Law
from markovshift.risk.model import ShiftModel
from markovshift.risk.rates import Rates, rates
from markovshift.tables.toml import check_arguments, within

MAX_NUMBERS = 200_000_000
"""Most coordinates in one sample."""
_PROBE_STEPS = 1024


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

    def function(self, kind: Any, keywords: Mapping[str, Any]) -> Any:
        """The user's function or its ``"module:name"``, with a table's other keys as keywords."""
        function = kind if callable(kind) else self.once(import_function, kind, self.folder)
        if not keywords:
            return function
        inspect.signature(function).bind_partial(**keywords)
        return self.once(partial, function, **keywords)


class Point:
    """The model, the sample sizes and the estimators at one point. Building it checks them."""

    def __init__(self, settings: Settings, parts: Parts) -> None:
        self.settings = settings
        self.sizes = settings.n_source, settings.n_target
        self._parts = parts
        self.chains = self._chains()
        self.check_size(sum(self.sizes) + settings.n_unlabelled)
        self.starts = self._start("source_start"), self._start("target_start")
        with within("regression.function"):
            self.function = self._function(settings.regression.function)
        self.model: ShiftModel = self._model()
        self._estimators: dict[str, Estimator | DoesNotApply] = {}
        for name, entry in settings.estimators.items():
            with within(f"estimators.{name}"):
                self._estimators[name] = self._estimator(entry)

    def check_size(self, rows: int) -> None:
        """Refuse a sample that is too large."""
        if (numbers := rows * self.chains[0].dim) > MAX_NUMBERS:
            raise ValueError(
                f"a sample of {rows:,} rows is too large: it holds {numbers:,} numbers, "
                f"and the limit is {MAX_NUMBERS:,}"
            )

    def estimator(self, name: str) -> Estimator:
        """The estimator of this name, unless it cannot be had at this point."""
        found = self._estimators[name]
        if isinstance(found, DoesNotApply):
            raise DoesNotApply(str(found))
        return found

    @cached_property
    def laws(self) -> tuple[Law, Law]:
        """The invariant laws, which are all that ρ and the rates depend on."""
        laws = self.chains[0].stationary, self.chains[1].stationary
        for law in laws:
            if not law.simulated:  # a simulated law holds its chain, which has been observed
                self._parts.fingerprint.observe(law, partial(_nodes, law))
        return laws

    def rates(self, beta: float) -> Rates:
        """The theory for the two laws."""
        found: Rates = self._parts.once(rates, *self.laws, beta=beta, metric=self.settings.metric)
        self._parts.fingerprint(found)  # before it has remembered anything
        return found

    def holder_constants(self) -> dict[str, Any]:
        """L, β and F for the bounds: as given, or those of a named function."""
        regression, function = self.settings.regression, self.function
        known = isinstance(function, NamedFunction)
        L, beta, F = regression.L, min(regression.beta, 1.0), regression.F
        if L is None and known and beta == function.exponent and isinstance(self.model.metric, str):
            L = function.L
        if L is None:
            raise ValueError("it needs regression.L, the Hölder constant of the function")
        if F is None:
            F = function.F if known else math.inf
        return {"L": L, "beta": beta, "F": F}

    def _theory(self, key: str, degree: int | None, side: int | None, scale: float) -> float:
        """The theory's bandwidth at these sizes, or its k for one sample or for both pooled."""
        if key not in ("bandwidth", "k"):
            raise ValueError("the theory gives no value for this; give a number or a power of n")
        theory = self.rates(self.settings.regression.beta)
        sizes = self.sizes if any(self.sizes) else (1, 0)
        if key == "k":
            pair = theory.k(*sizes, kappa=scale)
            return float(sum(pair) if side is None else pair[side])
        try:
            return float(scale * theory.bandwidth(*sizes, degree=degree))
        except ValueError as error:
            raise DoesNotApply(str(error)) from None

    def _estimator(self, entry: Any) -> Estimator | DoesNotApply:
        parts = self._parts
        context = Context(self.sizes, self.model.metric, parts.folder, parts.once, self._theory)
        try:
            estimator = build_estimator(entry, context)
            if estimator.weights == "oracle" and self.sizes[0]:
                parts.once(check_oracle, *self.laws, bool(self.sizes[1]))
            if estimator.weights == "estimated" and not self.settings.n_unlabelled:
                raise DoesNotApply("estimated weights need target rows: set n_unlabelled")
        except ValueError as error:
            cause = error if isinstance(error, DoesNotApply) else error.__cause__
            if not isinstance(cause, DoesNotApply):
                raise
            return cause
        return estimator

    def _chains(self) -> tuple[Chain, Chain]:
        """A chain that is left out, or is given as the other's name, is the other one."""
        given = {"source": self.settings.source, "target": self.settings.target}
        built = {}
        for role, entry in given.items():
            if entry is not None and not (isinstance(entry, str) and entry in given):
                with within(role):
                    built[role] = self._chain(entry)
        if not built:
            raise ValueError("the spec needs a [source] or a [target] table")
        either = next(iter(built.values()))
        return built.get("source", either), built.get("target", either)

    def _chain(self, entry: Any) -> Chain:
        chain = entry
        if isinstance(entry, str | Mapping):
            table = {"chain": entry} if isinstance(entry, str) else entry
            chain = self._parts.once(chain_from_table, table, folder=self._parts.folder)
        elif not isinstance(entry, Chain):
            chain = self._parts.once(IID, entry)
        self._parts.fingerprint.observe(chain, partial(_path, chain))
        return chain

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

    def _noise(self, entry: Any) -> Any:
        if isinstance(entry, str):
            is_chain = entry in builtin_files("chains") or entry.endswith(".toml")
            entry = {"chain" if is_chain else "law": entry}
        tabled = isinstance(entry, Mapping) and not {"kind", "chain"}.isdisjoint(entry)
        return self._chain(entry) if tabled or isinstance(entry, Chain) else self._law(entry)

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
        kind, bandwidth = entry["kind"], partial(self._theory, "bandwidth", None, None)
        given = {
            key: scheduled(value, sum(self.sizes), bandwidth) if is_schedule(value) else value
            for key, value in entry.items()
            if key != "kind"
        }
        if callable(kind) or ":" in str(kind):
            return self._parts.function(kind, given)
        named = FUNCTIONS[check_choice("it (unless 'module:function')", kind, FUNCTIONS)]
        check_arguments(given, named)
        if named is Holder:
            given.setdefault("beta", self.settings.regression.beta)
        return self._parts.once(named, **given)

    def _model(self) -> Any:
        regression = self.settings.regression
        with within("regression.sigma"):
            sigma = self._function(regression.sigma)
        with within("regression.noise"):
            noise = self._noise(regression.noise)
        model = self._parts.once(
            ShiftModel,
            *self.chains,
            self.function,
            sigma,
            source_start=self.starts[0],
            target_start=self.starts[1],
            metric=self.settings.metric,
            noise=noise,
        )
        probes = [
            partial(_values, function, points, chain)
            for function in (model.f, model.sigma)
            for chain in self.chains
            for points in (_path, _landmarks)
            if callable(function)
        ]
        draws = zip((model.sample_source, model.sample_target), self.starts, strict=True)
        probes += [partial(_rows, draw) for draw, start in draws if start is not None]
        self._parts.fingerprint.observe(model, *probes)
        return model


def _path(chain: Chain) -> Floats:
    """Where the invariant law would need a pilot run, it starts from the initial state."""
    return chain.sample(_PROBE_STEPS, start=chain.initial_state, rng=0)


def _rows(draw: Callable[[int, int], Any]) -> Floats:
    """A given start may lie where no other probe goes."""
    return np.column_stack(draw(_PROBE_STEPS, 0))


def _nodes(law: Law) -> Floats:
    return np.column_stack(law.nodes(_PROBE_STEPS))


def _landmarks(chain: Chain) -> Floats:
    """Every state of a finite chain, and otherwise points that reach far into the tails."""
    if chain.finite is not None:
        return chain.finite.points.copy()
    known = chain.initial_state is None
    return chain.stationary.nodes(_PROBE_STEPS).points.copy() if known else _path(chain)


def _values(function: Any, points: Callable[[Chain], Floats], chain: Chain) -> Any:
    return function(points(chain))


def _try_out(chain: Chain, start: Any) -> None:
    """A few steps show a bad start or a user's faulty ``step``, without waiting for a pilot run."""
    start = chain.initial_state if start is None else start
    try:
        one, other = (chain.sample(32, start=start, rng=0) for _ in range(2))
    except (ValueError, TypeError, ArithmeticError):
        raise
    except Exception as error:
        raise ValueError(f"{chain!r} raised {type(error).__name__}: {error}") from error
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
