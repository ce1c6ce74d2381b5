"""From a spec to its tasks, all checked before any work starts."""

import itertools
import json
import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import check_choice
from markovshift.errors import AccuracyError
from markovshift.experiments.jobs import Task
from markovshift.experiments.point import Parts, Point
from markovshift.experiments.spec import Spec, within
from markovshift.experiments.sweep import dimension_name
from markovshift.experiments.trial import Trial
from markovshift.experiments.variables import VARIABLES, Entry, Planner, default_variables


class Group(NamedTuple):
    """Tasks that share each repeat's data, or one task that needs none."""

    tasks: tuple[Task, ...]
    trial: Any = None


class Layout(NamedTuple):
    """A variable's dimensions but ``repeat``, and at each place a task's key or a number."""

    dims: tuple[str, ...]
    entries: np.ndarray
    random: bool


def left_out(name: str, reason: str) -> str:
    """The notice for a default variable that cannot be had."""
    return f"{name} is NaN where it is out of reach: {reason}"


class Plan:
    """Every distinct task of a spec, and where its numbers go."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.groups: list[Group] = []
        self.random: dict[str, bool] = {}
        self._parts = Parts(spec.folder)
        self.modules = self._parts.fingerprint.modules
        self.first = Point(spec.at((0,) * len(spec.shape)), self._parts)
        self.axes = self._axes()
        self._variables = self._chosen()
        unasked = spec.document.measure.variables is None
        self._extras = set(self._variables) - {"risk"} if unasked else set()
        self.extras: dict[str, str] = {}
        """The variable of each task that is done by default, and whose absence is no failure."""
        self.notices: dict[str, None] = {}
        self._entries = {
            name: np.empty(spec.shape + tuple(len(self.axes[axis]) for axis in axes), dtype=object)
            for name, axes in self._variables.items()
        }
        self.theories: set[tuple[float, int, str]] = set()
        for index in np.ndindex(spec.shape):
            self._add(index)
        # Risks first: an integral over a simulated law may take far longer than they do.
        self.groups.sort(key=lambda group: group.trial is None)
        self.layouts = {name: self._layout(name) for name in self._variables}
        self._check_names()

    @cached_property
    def digest(self) -> str:
        """Equal for two specs that give the same numbers in the same places."""
        layouts = [(name, v.dims, v.entries.tolist()) for name, v in sorted(self.layouts.items())]
        labels = [dimension.coordinate.tolist() for dimension in self.spec.dimensions]
        repeats = self.spec.document.repeats
        return self._parts.fingerprint(layouts, labels, self.axes, repeats)

    def _axes(self) -> dict[str, list[Any]]:
        measure = self.spec.document.measure
        axes: dict[str, list[Any]] = {
            "estimator": list(self.first.estimators),
            "h": measure.h,
            "horizon": measure.horizon,
        }
        for name, values in axes.items():
            if len(set(values)) < len(values):
                raise ValueError(f"measure.{name} holds the same value twice: {values}")
        return axes

    def _chosen(self) -> dict[str, tuple[str, ...]]:
        """The variables to record, with their axes. Without radii, the bandwidths serve."""
        names = self.spec.document.measure.variables
        if names is None:
            names = default_variables(bool(self.axes["estimator"]), bool(self.axes["h"]))
        if not names:
            raise ValueError("measure.variables is empty")
        chosen = {}
        for name in names:
            axes = VARIABLES[check_choice("each of measure.variables", name, VARIABLES)].axes
            if "h" in axes and not self.axes["h"]:
                axes = ("estimator", *axes[1:])
            if "estimator" in axes and not self.axes["estimator"]:
                radii = " or measure.h" if "h" in VARIABLES[name].axes else ""
                raise ValueError(f"{name} needs an [estimators.NAME] table{radii}")
            chosen[name] = axes
        return chosen

    def _add(self, index: tuple[int, ...]) -> None:
        point = Point(self.spec.at(index), self._parts)
        if list(point.estimators) != self.axes["estimator"]:
            raise ValueError("sweep: the estimators must have the same names at every point")
        families = json.dumps({name: own.family for name, own in point.estimators.items()})
        self.theories.add((point.settings.regression.beta, point.chains[0].dim, families))
        planner = Planner(point, self.spec.document.measure, self._parts.fingerprint)
        shared = []
        for name, axes in self._variables.items():
            for place, values in self._places(axes):
                entry = self._entry(name, planner, values)
                if isinstance(entry, Task) and entry.key not in self.random:
                    self.random[entry.key] = entry.random
                    if entry.random:
                        shared.append(entry)
                    else:
                        self.groups.append(Group((entry,)))
                self._entries[name][index + place] = getattr(entry, "key", entry)
        if shared:
            self.groups.append(Group(tuple(shared), partial(Trial, planner.design)))

    def _entry(self, name: str, planner: Planner, values: dict[str, Any]) -> Entry:
        try:
            with within(name):
                entry = VARIABLES[name].entry(planner, **values)
        except (AccuracyError, ValueError) as error:
            if name not in self._extras:
                raise
            self.notices[left_out(name, str(error).removeprefix(f"{name}: "))] = None
            return math.nan
        if isinstance(entry, Task) and name in self._extras:
            self.extras[entry.key] = name
        return entry

    def _places(self, axes: tuple[str, ...]) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
        for pairs in itertools.product(*(enumerate(self.axes[axis]) for axis in axes)):
            values = {axis: value for axis, (_, value) in zip(axes, pairs, strict=True)}
            yield tuple(i for i, _ in pairs), values

    def _layout(self, name: str) -> Layout:
        """Drop each swept dimension along which nothing changes."""
        entries = self._entries.pop(name)
        text = entries.astype(str)
        kept = []
        for axis, dimension in enumerate(self.spec.dimensions):
            if len(dimension) == 1:
                kept.append(dimension.touches(VARIABLES[name].sections))
            else:
                kept.append(bool((text != text.take([0], axis)).any()))
        entries = entries[(*(slice(None) if keep else 0 for keep in kept), ...)]
        swept = [d.name for d, keep in zip(self.spec.dimensions, kept, strict=True) if keep]
        random = any(self.random.get(entry, False) for entry in entries.flat)
        return Layout((*swept, *self._variables[name]), entries, random)

    def _check_names(self) -> None:
        names = [*self.layouts, "repeat", *{a for axes in self._variables.values() for a in axes}]
        for dimension in self.spec.dimensions:
            names += {dimension.name, *map(dimension_name, dimension.settings)}
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"sweep: the result would have two things named {min(twice)!r}")
        if "risk" in self.layouts and not self.layouts["risk"].random:
            raise ValueError("there are no rows to fit: set or sweep n_source or n_target")
