"""What a measurement can ask for by the name of a parameter, and the task that supplies it.

A task's key is the digest of its function and of what that is given. Equal keys are computed once,
and a variable has no dimension along which its key stays the same.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from markovshift._checks import Floats
from markovshift.chains.base import Chain
from markovshift.chains.doeblin import IID
from markovshift.errors import DoesNotApply
from markovshift.experiments.estimators import Estimator
from markovshift.experiments.point import Point
from markovshift.experiments.schema import Measure, Transfer
from markovshift.experiments.trial import SOURCE, TARGET, Design, Repeat, Trial
from markovshift.tables.toml import within


class Drawn(NamedTuple):
    """An ingredient that differs between repeats: ``function(repeat, *arguments)``."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    data: tuple[Any, ...]
    """What it reads of the repeat."""


class Place:
    """One point of the grid, and one value along each of a variable's own axes."""

    def __init__(self, point: Point, measure: Measure, axes: Mapping[str, Any], builtin: bool):
        self.point, self.measure, self._axes, self._builtin = point, measure, axes, builtin
        self.settings, self.model = point.settings, point.model

    def estimator(self) -> Estimator:
        return self.point.estimator(self._axes["estimator"])

    def sizes(self) -> tuple[int, int]:
        if not any(self.point.sizes):
            raise DoesNotApply("there are no training rows")
        return self.point.sizes

    def trial(self) -> Drawn:
        estimator = self.estimator() if "estimator" in self._axes else None
        return self._from_fit(Trial, estimator, self._builtin)

    def own_bandwidth(self) -> float | Drawn:
        estimator = self.estimator()
        fixed = estimator.fixed_bandwidth
        return self._from_fit(_chosen_bandwidth, estimator) if fixed is None else fixed

    def h(self) -> float | Drawn:
        return self._axes["h"] if "h" in self._axes else self.own_bandwidth()

    def mean_h(self) -> float | Drawn:
        h = self.h()
        if "h" not in self._axes and self.estimator().theory != ("nadaraya_watson", 0):
            raise DoesNotApply("it is known for a local mean, not for a polynomial")
        return h

    def horizon(self) -> int:
        if not self.point.sizes[TARGET]:
            raise DoesNotApply("a horizon counts from the target's last row, and n_target is 0")
        return int(self._axes["horizon"])

    def state(self) -> Floats:
        with within("measure.points"):
            return self.model.target.sample(1, start=self._axes["point"], rng=0)[0]

    def gap(self, role: int) -> Drawn:
        point = self.point
        n = point.sizes[role] or self.measure.gap_steps
        if n < 2:
            name = ("source", "target")[role]
            raise DoesNotApply(f"the {name} gives no path: set n_{name} or measure.gap_steps")
        point.check_size(n)
        path = point.chains[role], point.starts[role], self.settings.seed
        return Drawn(Repeat.gap, (role, n), path)

    def training_laws(self) -> tuple[tuple[Any, int], ...]:
        """Each invariant law that gives rows, with its share in lowest terms."""
        sizes = self.point.sizes if any(self.point.sizes) else (1, 0)
        pairs = zip(self.point.laws, sizes, strict=True)
        return tuple((law, n // math.gcd(*sizes)) for law, n in pairs if n)

    def finite_model(self) -> Any:
        if any(chain.finite is None for chain in self.point.chains):
            raise ValueError("it needs finite chains")
        if _is_dependent(self.model.noise):
            raise DoesNotApply("it is known for independent noise only")
        return self.model

    def transfer(self) -> dict[str, float]:
        with within("transfer"):
            return dict(Transfer.read(self.settings.transfer))

    def _from_fit(self, function: Callable[..., Any], *arguments: Any) -> Drawn:
        self.sizes()
        return Drawn(function, arguments, design_of(self.point, self.measure))


def design_of(point: Point, measure: Measure) -> Design:
    """What the repeats at a point have in common."""
    settings, model = point.settings, point.model
    averaged = measure.average_noise and not _is_dependent(model.noise)
    return Design(model, point.sizes, settings.n_unlabelled, settings.seed, measure.nodes, averaged)


def _is_dependent(noise: Any) -> bool:
    return isinstance(getattr(noise, "chain", None), Chain) and not isinstance(noise.chain, IID)


def _chosen_bandwidth(repeat: Repeat, estimator: Estimator) -> float:
    fitted = repeat.fitted(estimator)
    chosen = getattr(fitted, "bandwidth_", fitted.bandwidth)
    if not isinstance(chosen, int | float):
        raise DoesNotApply(f"this {type(fitted).__name__} chose no single bandwidth")
    return chosen


class Ingredient(NamedTuple):
    """How it is had, the spec's sections that it comes from, and the axis that it adds."""

    at: Callable[[Place], Any]
    sections: tuple[str, ...] = ()
    axis: str | None = None


_LAWS = ("source", "target", "metric")
_SIZES = ("n_source", "n_target")
_MODEL = (*_LAWS, "source_start", "target_start", "regression")
_FITS = (*_MODEL, *_SIZES, "n_unlabelled", "estimators", "seed")

INGREDIENTS = {
    "trial": Ingredient(Place.trial, _FITS, "estimator"),
    "h": Ingredient(Place.h, (), "h"),
    "horizon": Ingredient(Place.horizon, (), "horizon"),
    "point": Ingredient(Place.state, (), "point"),
    "level": Ingredient(lambda at: at.measure.level),
    "n": Ingredient(lambda at: sum(at.sizes()), _SIZES),
    "sizes": Ingredient(Place.sizes, _SIZES),
    "model": Ingredient(lambda at: at.model, _MODEL),
    "source": Ingredient(lambda at: at.point.chains[SOURCE], ("source",)),
    "target": Ingredient(lambda at: at.point.chains[TARGET], ("target",)),
    "source_law": Ingredient(lambda at: at.point.laws[SOURCE], ("source",)),
    "target_law": Ingredient(lambda at: at.point.laws[TARGET], ("target",)),
    "training_laws": Ingredient(Place.training_laws, (*_LAWS, *_SIZES)),
    "source_gap": Ingredient(
        partial(Place.gap, role=SOURCE), ("source", "n_source", "source_start", "seed")
    ),
    "target_gap": Ingredient(
        partial(Place.gap, role=TARGET), ("target", "n_target", "target_start", "seed")
    ),
    "metric": Ingredient(lambda at: at.model.metric),
    "beta": Ingredient(lambda at: at.settings.regression.beta),
    "rates": Ingredient(lambda at: at.point.rates(at.settings.regression.beta), _LAWS),
    "exponents": Ingredient(lambda at: at.point.rates(1.0), _LAWS),
    "rtol": Ingredient(lambda at: at.measure.rtol),
    "holder": Ingredient(lambda at: at.point.holder_constants()),
    "transfer": Ingredient(Place.transfer, ("transfer",)),
    "theory": Ingredient(lambda at: at.estimator().theory, (), "estimator"),
    "sampled": Ingredient(
        lambda at: (
            at.point.sizes[SOURCE] > 0 or not any(at.point.sizes),
            at.point.sizes[TARGET] > 0,
        )
    ),
    "own_bandwidth": Ingredient(Place.own_bandwidth, ("estimators",), "estimator"),
    "mean_h": Ingredient(Place.mean_h, (), "h"),
    "finite_model": Ingredient(Place.finite_model, _MODEL),
}


def measure_in(repeat: Repeat, function: Callable[..., Any], builtin: bool, *given: Any) -> Any:
    """Call a measurement with its ingredients as they fall in this repeat."""
    values = [v.function(repeat, *v.arguments) if isinstance(v, Drawn) else v for v in given]
    if builtin:
        return function(*values)
    with repeat.seeded():
        return function(*values)
