"""One repeat at one point: the data, drawn once, and all that is measured on them.

Each random stream is seeded by the spec's seed, its role, its length and the repeat, and by
nothing else. So a path does not change with the estimators or the rest of the grid, and chains of
different parameters are driven by the same random numbers, which sharpens their comparison.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from markovshift._checks import Floats
from markovshift.diagnostics.estimate import estimate_gap
from markovshift.experiments.estimators import KINDS, Estimator, parameters_named
from markovshift.gap import Gap
from markovshift.regression.base import BallRegressor
from markovshift.risk.model import ShiftModel

SOURCE, TARGET, _NODES, _FIT, _FUTURE = range(5)
_RTOL = 0.05  # of one repeat's prediction error; the repeats differ by far more


class Design(NamedTuple):
    """What a trial's data and its measured risk depend on, beside the repeat."""

    model: ShiftModel
    sizes: tuple[int, int]
    seed: int
    nodes: int
    average_noise: bool


class Choice(NamedTuple):
    """An estimator's best candidate, and its risk."""

    regressor: Any
    risk: float


class Trial:
    """The measurements of one repeat. They share the samples and the fits."""

    def __init__(self, design: Design, repeat: int) -> None:
        self._design = design
        self._model = design.model
        self._repeat = repeat
        self._samples: dict[int, tuple[Floats, Floats]] = {}
        self._gaps: dict[int, Gap] = {}
        self._choices: dict[int, Choice] = {}

    def risk(self, estimator: Estimator) -> float:
        """The squared error under the target's invariant law."""
        return self._choice(estimator).risk

    def prediction_error(self, estimator: Estimator, horizon: int) -> float:
        """The squared error where the target chain is, ``horizon`` steps after its last row."""
        fitted = self._fitted(estimator)
        last = self._rows[0][-1]
        rng = self._rng(_FUTURE, *self._design.sizes)
        return float(self._model.prediction_error(fitted, last, horizon, rtol=_RTOL, rng=rng))

    def bandwidth(self, estimator: Estimator) -> float:
        """The bandwidth that was chosen from the data."""
        return float(self._fitted(estimator).bandwidth_)

    def at_bandwidth(self, estimator: Estimator, function: Any, *arguments: Any) -> float:
        """``function(h, *arguments)`` at the bandwidth that was chosen."""
        return float(function(self.bandwidth(estimator), *arguments))

    def gap(self, role: int, n: int, field: str) -> float:
        """A field of the gap estimated from a chain's path, or whether it covers the true gap."""
        model = self._model
        chain = (model.source, model.target)[role]
        start = (model.source_start, model.target_start)[role]
        if role not in self._gaps:
            # The model draws the path before the noise, so this is the training path.
            path = (
                self._samples[role][0]
                if role in self._samples
                else chain.sample(n, start=start, rng=self._rng(role, n))
            )
            self._gaps[role] = estimate_gap(path)
        gap = self._gaps[role]
        if field != "covered":
            return float(getattr(gap, field))
        return float(gap.low <= chain.pseudo_spectral_gap().value <= gap.high)

    def _rng(self, role: int, *lengths: int) -> np.random.Generator:
        key = (role, *lengths, self._repeat)
        return np.random.default_rng(np.random.SeedSequence(self._design.seed, spawn_key=key))

    @cached_property
    def _rows(self) -> tuple[Floats, Floats, Any]:
        sizes = self._design.sizes
        for role, draw in enumerate((self._model.sample_source, self._model.sample_target)):
            if sizes[role]:
                self._samples[role] = draw(sizes[role], self._rng(role, sizes[role]))
        X, y = zip(*self._samples.values(), strict=True)
        return np.concatenate(X), np.concatenate(y), np.repeat([1, -1], sizes)

    def _choice(self, estimator: Estimator) -> Choice:
        if id(estimator) not in self._choices:
            assessed = map(self._assess, estimator.candidates)
            self._choices[id(estimator)] = min(assessed, key=lambda choice: choice.risk)
        return self._choices[id(estimator)]

    def _fitted(self, estimator: Estimator) -> Any:
        choice = self._choice(estimator)
        if any(choice.regressor is candidate for candidate in estimator.candidates):
            choice = self._choices[id(estimator)] = choice._replace(
                regressor=self._fit(choice.regressor)
            )
        return choice.regressor

    def _assess(self, candidate: Any) -> Choice:
        design = self._design
        nodes: dict[str, Any] = {"size": design.nodes, "rng": self._rng(_NODES, *design.sizes)}
        fixed = isinstance(candidate, BallRegressor) and not candidate.needs_tuning()
        if design.average_noise and fixed:
            X, _, domain = self._rows
            risk = self._model.quick_risk(candidate, X_train=X, sample_domain=domain, **nodes)
        else:
            candidate = self._fit(candidate)
            risk = self._model.quick_risk(candidate, **nodes)
        return Choice(candidate, risk)

    def _fit(self, candidate: Any) -> Any:
        X, y, domain = self._rows
        if type(candidate) in KINDS.values():  # ours draw nothing and change nothing given to them
            return copy(candidate).fit(X, y, sample_domain=domain)
        regressor = clone(candidate)
        seed = int(self._rng(_FIT, *self._design.sizes).integers(2**32))
        states = parameters_named("random_state", regressor)
        regressor.set_params(**{key: seed for key, state in states.items() if state is None})
        # Copies, as the next estimator must see the same data.
        keywords = dict.fromkeys(_domain_keyword(regressor), domain.copy())
        with _global_seed(seed):
            regressor.fit(X.copy(), y.copy(), **keywords)
        return regressor


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """For draws that no parameter seeds, such as a search's shuffled folds."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def _domain_keyword(regressor: Any) -> list[str]:
    """The keyword by which ``fit`` takes ``sample_domain``, if it does."""
    if isinstance(regressor, Pipeline):
        name, last = regressor.steps[-1]
        return [f"{name}__{keyword}" for keyword in _domain_keyword(last)]
    return ["sample_domain"] if has_fit_parameter(regressor, "sample_domain") else []
