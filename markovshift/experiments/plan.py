"""From a spec to its tasks, all checked before any work starts."""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import check_choice
from markovshift.errors import AccuracyError, DoesNotApply
from markovshift.experiments.ingredients import INGREDIENTS, Drawn, Place, design_of, measure_in
from markovshift.experiments.jobs import Task
from markovshift.experiments.measures import (
    REPLACEABLE,
    VARIABLES,
    Variable,
    bandwidth,
    default_variables,
    fit_time,
    parameters_needed,
)
from markovshift.experiments.point import Parts, Point
from markovshift.experiments.reads import Reads, named
from markovshift.experiments.schema import dimension_name
from markovshift.experiments.spec import Spec
from markovshift.experiments.sweep import label, repeated
from markovshift.experiments.trial import Repeat
from markovshift.tables.toml import within

_AXES = ("estimator", "h", "horizon", "point")


@dataclass(frozen=True)
class Absent:
    """Why a variable has no number at some place."""

    reason: str

    def __str__(self) -> str:
        return "nan"  # a dimension is not kept for the sake of its reasons alone


class Group(NamedTuple):
    """Tasks that share each repeat's data, or one task that needs none."""

    tasks: tuple[Task, ...]
    repeat: Any = None
    rows: int = 0


class Layout(NamedTuple):
    """A variable's dimensions but ``repeat``; at each place a task's key, a number or `Absent`."""

    dims: tuple[str, ...]
    entries: np.ndarray
    random: bool
    long_name: str


class Origin(NamedTuple):
    """What a task's stored cells must be checked against."""

    variable: str
    code: frozenset[Any]
    """All of the user's code that it runs."""
    unprobed: bool
    """Whether some of that is a measurement or an estimator, whose answers are not in the key."""
    timed: bool
    named: Reads
    """The files and environment variables that the code names."""


def left_out(name: str, reason: str) -> str:
    """The notice for a default variable that cannot be had."""
    return f"{name} is NaN where it is out of reach: {reason}"


class Plan:
    """Every distinct task of a spec, and where its numbers go."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.groups: list[Group] = []
        self.random: dict[str, bool] = {}
        self.origins: dict[str, Origin] = {}
        self.notices: dict[str, None] = {}
        self.theories: set[tuple[float, int, str]] = set()
        self._measure = spec.document.measure
        self._parts = Parts(spec.folder)
        self.fingerprint = self._parts.fingerprint
        self._named = cache(named)
        self.axes = self._axes()
        self._variables = self._chosen()
        self._own_axes = {name: self._axes_of(name) for name in self._variables}
        asked = {"risk", *self._measure.custom, *(self._measure.variables or ())}
        self.extras = self._variables.keys() - asked
        """The variables that are recorded by default, and whose absence is no failure."""
        self._entries = {
            name: np.empty(spec.shape + tuple(len(self.axes[axis]) for axis in axes), dtype=object)
            for name, axes in self._own_axes.items()
        }
        self._nowhere: dict[str, str] = dict.fromkeys(self.axes["estimator"], "")
        for index in np.ndindex(spec.shape):
            self._add(index)
        for name, reason in self._nowhere.items():
            raise ValueError(f"estimators.{name}: {reason}")
        # Risks first: an integral over a simulated law may take far longer than they do.
        self.groups.sort(key=lambda group: group.repeat is None)
        self.layouts = {name: self._layout(name) for name in self._variables}
        self._check_names()

    @cached_property
    def digest(self) -> str:
        """Equal for two specs that give the same numbers in the same places."""
        layouts = [
            (n, v.dims, _as_text(v.entries).tolist()) for n, v in sorted(self.layouts.items())
        ]
        labels = [dimension.coordinate.tolist() for dimension in self.spec.dimensions]
        return self.fingerprint(layouts, labels, self.axes, self.spec.document.repeats)

    def _axes(self) -> dict[str, list[Any]]:
        measure, first = self._measure, self.spec.at((0,) * len(self.spec.shape))
        lists = {name: getattr(measure, name) for name in ("h", "horizon", "points")}
        for name, values in lists.items():
            if repeated(map(label, values)):
                raise ValueError(f"measure.{name} holds the same value twice: {values}")
        return dict(zip(_AXES, (list(first.estimators), *lists.values()), strict=True))

    def _chosen(self) -> dict[str, Variable]:
        """The variables to record: those listed or the default ones, and all of the user's own."""
        custom = {}
        for name, entry in self._measure.custom.items():
            with within(f"measure.custom.{name}"):
                custom[name] = self._custom(name, entry)
        names = self._measure.variables
        if names is None:
            swept = any(
                len(d) > 1 and d.touches(("n_source", "n_target")) for d in self.spec.dimensions
            )
            names = default_variables(bool(self.axes["estimator"]), bool(self.axes["h"]), swept)
        if not names and not custom:
            raise ValueError("measure.variables is empty")
        known = VARIABLES | custom
        return {
            n: known[check_choice("each of measure.variables", n, known)] for n in names
        } | custom

    def _custom(self, name: str, entry: Any) -> Variable:
        if name in VARIABLES.keys() - REPLACEABLE or name in (*_AXES, "repeat"):
            raise ValueError("the result already has something of this name; choose another")
        if not name.replace("-", "_").isidentifier() or name.endswith("_failure"):
            raise ValueError("a name has letters, digits and _, and does not end in _failure")
        keywords = dict(entry) if isinstance(entry, Mapping) else {"kind": entry}
        function = self._parts.function(keywords.pop("kind", None), keywords)
        needs = list(parameters_needed(function)) or ["trial"]
        if needs[0] not in INGREDIENTS:  # the first parameter may have any name
            needs[0] = "trial"
        for need in needs:
            check_choice("each further parameter without a default", need, INGREDIENTS)
        return Variable(function, name, tuple(needs))

    def _axes_of(self, name: str) -> tuple[str, ...]:
        """Without radii, the estimators' bandwidths serve."""
        needs = self._variables[name].needs
        wanted = {INGREDIENTS[need].axis for need in needs}
        if name in self._measure.custom and "trial" in needs and not self.axes["estimator"]:
            wanted.remove("estimator")  # it may look at the data alone
        radii = " or measure.h" if "h" in wanted else ""
        if radii and not self.axes["h"]:
            wanted = wanted - {"h"} | {"estimator"}
        sources = {"estimator": f"an [estimators.NAME] table{radii}", "point": "measure.points"}
        for axis in _AXES:
            if axis in wanted and not self.axes[axis]:
                raise ValueError(f"{name} needs {sources.get(axis, f'measure.{axis}')}")
        return tuple(axis for axis in _AXES if axis in wanted)

    def _add(self, index: tuple[int, ...]) -> None:
        point = Point(self.spec.at(index), self._parts)
        self._note_estimators(point)
        shared: list[Task] = []
        for name, axes in self._own_axes.items():
            for place, values in self._places(axes):
                entry = self._entry(name, point, values)
                if isinstance(entry, Task) and entry.key not in self.random:
                    self.random[entry.key] = entry.random
                    if entry.random:
                        shared.append(entry)
                    else:
                        self.groups.append(Group((entry,)))
                self._entries[name][index + place] = getattr(entry, "key", entry)
        if shared:
            repeat = partial(Repeat, design_of(point, self._measure))
            self.groups.append(Group(tuple(shared), repeat, sum(point.sizes)))

    def _note_estimators(self, point: Point) -> None:
        """Which estimators can be had here, and which of the theory's curves are theirs."""
        if list(point.settings.estimators) != self.axes["estimator"]:
            raise ValueError("sweep: the estimators must have the same names at every point")
        families = dict.fromkeys(self.axes["estimator"], "")
        for name in families:
            try:
                estimator = point.estimator(name)
            except DoesNotApply as error:
                if name in self._nowhere:
                    self._nowhere[name] = str(error)
                continue
            self._nowhere.pop(name, None)
            with suppress(DoesNotApply):
                families[name] = estimator.theory[0]
        beta = point.settings.regression.beta
        self.theories.add((beta, point.chains[0].dim, json.dumps(families)))

    def _entry(self, name: str, point: Point, values: dict[str, Any]) -> Task | Absent | float:
        variable, builtin = self._variables[name], name not in self._measure.custom
        place = Place(point, self._measure, values, builtin)
        try:
            given = [INGREDIENTS[need].at(place) for need in variable.needs]
        except DoesNotApply as error:
            return Absent(str(error))
        except (AccuracyError, ValueError) as error:
            if name not in self.extras:
                with within(name):
                    raise
            self.notices[left_out(name, str(error))] = None
            return Absent(str(error))
        drawn = [value for value in given if isinstance(value, Drawn)]
        if variable.function is bandwidth and not drawn:
            return float(given[0])
        # Apart, as the digest of a chain, a law or a model is worked out once.
        parts = [part for value in given for part in _flat(value)]
        key = self.fingerprint(variable.function, *parts)
        if key not in self.origins:
            code = self.fingerprint.users_code
            fitted = [part for value in drawn for part in _flat(value.arguments)]
            unprobed = bool(code(variable.function, *fitted))
            timed = variable.function is fit_time
            own = code(variable.function, *parts)
            names = (
                self._named(own, self.fingerprint.texts(variable.function, *parts)) if own else ()
            )
            self.origins[key] = Origin(name, own, unprobed, timed, names)
        watched = bool(self.origins[key].code)
        if drawn:
            arguments = variable.function, builtin, *given
            return Task(key, measure_in, arguments, random=True, watched=watched)
        return Task(key, variable.function, tuple(given), watched=watched)

    def _places(self, axes: tuple[str, ...]) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
        for pairs in itertools.product(*(enumerate(self.axes[axis]) for axis in axes)):
            values = {axis: value for axis, (_, value) in zip(axes, pairs, strict=True)}
            yield tuple(i for i, _ in pairs), values

    def _layout(self, name: str) -> Layout:
        """Drop each swept dimension along which nothing changes."""
        variable, entries = self._variables[name], self._entries.pop(name)
        sections = {section for need in variable.needs for section in INGREDIENTS[need].sections}
        text = _as_text(entries)
        kept = [
            dimension.touches(sections)
            if len(dimension) == 1
            else bool((text != text.take([0], axis)).any())
            for axis, dimension in enumerate(self.spec.dimensions)
        ]
        entries = entries[(*(slice(None) if keep else 0 for keep in kept), ...)]
        swept = [d.name for d, keep in zip(self.spec.dimensions, kept, strict=True) if keep]
        random = any(self.random.get(entry, False) for entry in entries.flat)
        return Layout((*swept, *self._own_axes[name]), entries, random, variable.long_name)

    def _check_names(self) -> None:
        names = [*self.layouts, "repeat", *{a for axes in self._own_axes.values() for a in axes}]
        for dimension in self.spec.dimensions:
            names += {dimension.name, *map(dimension_name, dimension.settings)}
        if twice := repeated(names):
            raise ValueError(f"sweep: the result would have two things named {twice[0]!r}")
        if unsafe := [name for name in names if not name.isprintable() or not name.strip()]:
            raise ValueError(f"sweep: {unsafe[0]!r} cannot name a dimension")
        if "risk" in self.layouts and not self.layouts["risk"].random:
            raise ValueError("there are no rows to fit: set or sweep n_source or n_target")


def _flat(value: Any) -> Iterator[Any]:
    """What nested tuples hold, each tuple after its length."""
    if isinstance(value, tuple):
        yield len(value)
        for item in value:
            yield from _flat(item)
    else:
        yield value


def _as_text(entries: np.ndarray) -> np.ndarray:
    return np.reshape([str(entry) for entry in entries.flat], entries.shape)
