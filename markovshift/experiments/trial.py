"""One repeat at one point: the data, drawn once, and each estimator fitted to them.

Each random stream is seeded by the spec's seed, its role, its length and the repeat, and by
nothing else. So a path does not change with the estimators or the rest of the grid, and chains of
different parameters are driven by the same random numbers, which sharpens their comparison.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from markovshift._checks import Floats, Ints, as_points
from markovshift.diagnostics.estimate import estimate_gap
from markovshift.errors import DoesNotApply
from markovshift.experiments.estimators import KINDS, Estimator, fit_keyword, parameters_named
from markovshift.experiments.weights import estimated_weights, oracle_weights
from markovshift.gap import Gap
from markovshift.laws.functions import evaluate
from markovshift.risk.expectation import quick_expectation
from markovshift.risk.model import ShiftModel

SOURCE, TARGET, _NODES, _FIT, _MEASURE, _UNLABELLED = range(6)


class Design(NamedTuple):
    """What a trial's data and its measured risk depend on, beside the repeat."""

    model: ShiftModel
    sizes: tuple[int, int]
    n_unlabelled: int
    seed: int
    nodes: int
    average_noise: bool


class Repeat:
    """What the measurements of one repeat share: the samples, the fits and the estimated gaps."""

    def __init__(self, design: Design, *number: int) -> None:
        self.design = design
        self._number = number
        self._samples: dict[int, tuple[Floats, Floats]] = {}
        self._gaps: dict[int, Gap] = {}
        self._weights: dict[str, Floats] = {}
        self._chosen: dict[int, Any] = {}
        self._fits: dict[int, Any] = {}
        self._risks: dict[int, float] = {}

    def rng(self, role: int, *lengths: int) -> np.random.Generator:
        """A stream from its start. By default its lengths are both sample sizes."""
        key = (role, *(lengths or self.design.sizes), *self._number)
        return np.random.default_rng(np.random.SeedSequence(self.design.seed, spawn_key=key))

    @cached_property
    def rows(self) -> tuple[Floats, Floats, Ints]:
        """The labelled rows, the source's first, and their ``sample_domain``."""
        model, sizes = self.design.model, self.design.sizes
        for role, draw in enumerate((model.sample_source, model.sample_target)):
            if sizes[role]:
                self._samples[role] = draw(sizes[role], self.rng(role, sizes[role]))
        X, y = zip(*self._samples.values(), strict=True)
        return np.concatenate(X), np.concatenate(y), np.repeat([1, -1], sizes)

    @cached_property
    def unlabelled(self) -> Floats:
        """A path of the target's own, apart from its labelled rows."""
        model, n = self.design.model, self.design.n_unlabelled
        return model.target.sample(n, start=model.target_start, rng=self.rng(_UNLABELLED, n))

    @cached_property
    def twin(self) -> "Repeat":
        """The same design with independent data."""
        return Repeat(self.design, *self._number, 1)

    def gap(self, role: int, n: int) -> Gap:
        """The gap estimated from a chain's path."""
        if role not in self._gaps:
            model = self.design.model
            chain = (model.source, model.target)[role]
            start = (model.source_start, model.target_start)[role]
            # The model draws the path before the noise, so this is the training path.
            drawn = self._samples.get(role)
            path = drawn[0] if drawn else chain.sample(n, start=start, rng=self.rng(role, n))
            self._gaps[role] = estimate_gap(path)
        return self._gaps[role]

    def weights(self, estimator: Estimator) -> Floats | None:
        """The importance weights of the labelled rows, if the estimator takes any."""
        kind, model = estimator.weights, self.design.model
        if kind == "none":
            return None
        if kind not in self._weights:
            X = self.rows[0]
            self._weights[kind] = (
                oracle_weights(
                    X, model.source.stationary, model.target.stationary, self.design.sizes
                )
                if kind == "oracle"
                else estimated_weights(X, self.unlabelled, model.metric)
            )
        return np.minimum(self._weights[kind], estimator.clip)

    def risk(self, estimator: Estimator) -> float:
        """The risk of the estimator's best candidate."""
        if id(estimator) not in self._risks:
            assessed = ((*self._assess(own, estimator), own) for own in estimator.candidates)
            risk, fitted, self._chosen[id(estimator)] = min(assessed, key=lambda found: found[0])
            self._risks[id(estimator)] = risk
            self._fits.setdefault(id(estimator), fitted)
        return self._risks[id(estimator)]

    def candidate(self, estimator: Estimator) -> Any:
        """The unfitted regressor that stands for the estimator in this repeat."""
        if len(estimator.candidates) == 1:
            return estimator.candidates[0]
        self.risk(estimator)
        return self._chosen[id(estimator)]

    def fitted(self, estimator: Estimator) -> Any:
        """`candidate`, fitted."""
        candidate = self.candidate(estimator)
        if self._fits.get(id(estimator)) is None:
            self._fits[id(estimator)] = self.fitter(candidate, estimator)()
        return self._fits[id(estimator)]

    def fitter(self, candidate: Any, estimator: Estimator) -> Callable[[], Any]:
        """A call that fits a copy of the candidate, with all that it needs made ready."""
        X, y, domain = self.rows
        weights = self.weights(estimator)
        keywords: dict[str, Any] = {}
        if keyword := fit_keyword(candidate, "sample_domain"):
            if m := self.design.n_unlabelled:
                X, y = np.vstack([X, self.unlabelled]), np.append(y, np.full(m, np.nan))
                domain = np.append(domain, np.full(m, -1))
                weights = weights if weights is None else np.append(weights, np.ones(m))
            keywords[keyword] = domain.copy()
        if weights is not None:
            keywords[str(fit_keyword(candidate, "sample_weight"))] = weights
        if type(candidate) in KINDS.values():  # ours draw nothing and change nothing given to them
            return lambda: copy(candidate).fit(X, y, **keywords)
        regressor, seed = clone(candidate, safe=False), int(self.rng(_FIT).integers(2**32))
        states = parameters_named("random_state", regressor)
        if unseeded := [key for key, state in states.items() if state is None]:
            regressor.set_params(**dict.fromkeys(unseeded, seed))
        X, y = X.copy(), y.copy()  # the next estimator must see the same data

        def fit() -> Any:
            with _global_seed(seed):
                regressor.fit(X, y, **keywords)
            return regressor

        return fit

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """For the user's measurement, which may draw from NumPy's global state."""
        with _global_seed(int(self.rng(_MEASURE).integers(2**32))):
            yield

    def _assess(self, candidate: Any, estimator: Estimator) -> tuple[float, Any]:
        design, model = self.design, self.design.model
        nodes: dict[str, Any] = {"size": design.nodes, "rng": self.rng(_NODES)}
        linear = hasattr(candidate, "expected_error") and not candidate.needs_tuning()
        if design.average_noise and linear and estimator.weights == "none":
            X, _, domain = self.rows
            return model.quick_risk(candidate, X_train=X, sample_domain=domain, **nodes), None
        only = len(estimator.candidates) == 1
        fitted = self.fitted(estimator) if only else self.fitter(candidate, estimator)()
        return model.quick_risk(fitted, **nodes), fitted


class Trial:
    """One estimator in one repeat of an experiment: what a measurement is given.

    Parameters
    ----------
    repeat, estimator, shared
        The repeat's data, the estimator, and whether arrays are given without a copy. `run`
        supplies them: you never make a trial yourself.

    Attributes
    ----------
    fitted
        The fitted regressor; of a ``best_of`` list, the best.
    model : ShiftModel
        The chains, the regression function (``truth``) and the noise.
    X, y, domain : ndarray
        The labelled rows, the source's first; ``domain`` is 1 for those and −1 for the target's.
    X_unlabelled : ndarray
        The target's rows without responses.
    weights : ndarray or None
        The importance weights with which the labelled rows were fitted.
    rng : numpy.random.Generator
        Seeded by the repeat. It starts afresh, and alike, for each measurement and estimator.
    nodes : int
        The spec's number of integration points.
    twin : Trial
        The same estimator on independent data of the same design.

    References
    ----------
    Morris, White and Crowther, "Using simulation studies to evaluate statistical methods",
    Statistics in Medicine 38, 2019.

    Examples
    --------
    >>> def absolute_error(trial):
    ...     return trial.mean(lambda X: abs(trial.error(X)))
    >>> spec = {
    ...     "source": ms.AR1(0.5),
    ...     "n_source": 500,
    ...     "repeats": 2,
    ...     "estimators": {"nw": ms.NadarayaWatsonRegressor(0.3)},
    ...     "measure": {"variables": ["risk"], "custom": {"mae": absolute_error}},
    ... }
    >>> result = ms.run(spec, n_jobs=1)
    >>> bool((result.mae**2 < result.risk).all())
    True
    """

    def __init__(self, repeat: Repeat, estimator: Estimator | None, shared: bool) -> None:
        self._repeat, self._given = repeat, estimator
        # The user's measurement gets copies, so that nothing it does can change another's number.
        self._shared = shared
        self.model = repeat.design.model
        self.nodes = repeat.design.nodes

    @cached_property
    def fitted(self) -> Any:
        return self._own(self._repeat.fitted(self._estimator))

    @cached_property
    def X(self) -> Floats:
        return self._own(self._repeat.rows[0])

    @cached_property
    def y(self) -> Floats:
        return self._own(self._repeat.rows[1])

    @cached_property
    def domain(self) -> Ints:
        return self._own(self._repeat.rows[2])

    @cached_property
    def X_unlabelled(self) -> Floats:
        return self._own(self._repeat.unlabelled)

    @cached_property
    def weights(self) -> Floats | None:
        return self._repeat.weights(self._estimator)

    @cached_property
    def rng(self) -> np.random.Generator:
        return self._repeat.rng(_MEASURE)

    @cached_property
    def twin(self) -> "Trial":
        return Trial(self._repeat.twin, self._given, self._shared)

    def risk(self) -> float:
        """The squared error under the target's invariant law: the variable ``risk``.

        Returns
        -------
        float
        """
        return self._repeat.risk(self._estimator)

    def error(self, X: ArrayLike) -> Floats:
        """f̂ − f at some states.

        Parameters
        ----------
        X : array of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        points = as_points("X", X, self.model.target.dim)
        return evaluate("the prediction", self.fitted.predict, points) - self.model.truth(points)

    def mean(self, function: Callable[[Floats], ArrayLike]) -> float:
        """The mean of a function of the state under the target's law, on the nodes of the risk.

        Parameters
        ----------
        function : callable
            From (m, d) to (m,).

        Returns
        -------
        float
        """

        def part(sign: int) -> float:
            def values(X: Floats) -> Floats:
                found = evaluate("the function", function, X)
                signs.update(np.unique(np.sign(found)))
                return np.maximum(sign * found, 0)

            law, rng = self.model.target.stationary, self._repeat.rng(_NODES)
            return quick_expectation(law, values, "the mean", self.nodes, rng)

        signs: set[float] = set()
        return part(1) - (part(-1) if -1 in signs else 0)

    def fitter(self) -> Callable[[], Any]:
        """Make ready to do the fit again.

        Returns
        -------
        callable
            It takes no argument, fits, and returns the new regressor.
        """
        return self._repeat.fitter(self._repeat.candidate(self._estimator), self._estimator)

    @property
    def _estimator(self) -> Estimator:
        if self._given is None:
            raise DoesNotApply("the spec has no estimator")
        return self._given

    def _own(self, value: Any) -> Any:
        return value if self._shared else deepcopy(value)


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """For draws that no parameter seeds, such as a search's shuffled folds."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
