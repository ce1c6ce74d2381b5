"""Collecting cells as they finish, and laying them out as a dataset."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from markovshift import __version__
from markovshift.experiments.plan import Absent, Layout, Plan, left_out
from markovshift.experiments.results import FORMAT_VERSION
from markovshift.experiments.schema import dimension_name
from markovshift.experiments.store import Cell
from markovshift.experiments.sweep import as_coordinate

_FAILED = "cells failed, and their errors are in"
_LONG_NAMES = {
    "n_source": "source sample size",
    "n_target": "target sample size",
    "n_unlabelled": "unlabelled target rows",
    "h": "radius h",
}


class Results:
    """One array of values for each task, filled in as its cells arrive."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._values = {key: np.full(self.repeats(key), np.nan) for key in plan.random}
        self._missing = {key: np.ones(self.repeats(key), bool) for key in plan.random}
        self._failures: dict[str, dict[int, str]] = {}
        self._reasons: dict[str, dict[str, None]] = {}
        self.notices = dict(plan.notices)
        self.total = sum(map(len, self._values.values()))
        self.done = 0

    def repeats(self, key: str) -> int:
        """How many cells a task has."""
        return self._plan.spec.document.repeats if self._plan.random[key] else 1

    def missing(self, key: str) -> np.ndarray:
        """Which of a task's cells have not arrived."""
        return self._missing[key]

    def add(self, cells: Iterable[Cell]) -> None:
        """Take in finished or failed cells."""
        for cell in cells:
            self._values[cell.key][cell.repeat] = cell.value
            self._missing[cell.key][cell.repeat] = False
            self.notices.update(dict.fromkeys(cell.notices))
            name, reason = self._plan.origins[cell.key].variable, cell.reason
            if cell.out_of_reach and name in self._plan.extras:
                self.notices[left_out(name, cell.failure)] = None
                reason = cell.failure
            elif cell.failure:
                self._failures.setdefault(cell.key, {})[cell.repeat] = cell.failure
                reason = _FAILED
            if reason:
                self._reasons.setdefault(cell.key, {})[reason] = None
            self.done += 1

    def failure_summary(self) -> list[str]:
        """A sentence for each variable with failed cells."""
        sentences = []
        for name, layout in self._plan.layouts.items():
            keys = dict.fromkeys(layout.entries.flat)
            errors = [e for key in keys for e in self._failures.get(key, {}).values()]
            if errors:
                sentences.append(
                    f"{len(errors):,} cell(s) of {name} failed and are NaN; their errors are in "
                    f"{name}_failure. The first: {errors[0]}"
                )
        return sentences

    def dataset(self) -> xr.Dataset:
        """The result so far."""
        spec = self._plan.spec
        variables = {}
        for name, layout in self._plan.layouts.items():
            variables[name] = self._variable(layout, self._numbers, layout.long_name)
            if any(entry in self._failures for entry in layout.entries.flat):
                why = f"why a cell of {name} failed"
                variables[f"{name}_failure"] = self._variable(layout, self._errors, why)
        if "rate" in variables and len(self._plan.theories) == 1:
            ((beta, dim, families),) = self._plan.theories
            variables["rate"].attrs.update(beta=beta, dimension=dim, families=families)
        attributes = {
            "format_version": FORMAT_VERSION,
            "markovshift_version": __version__,
            "name": spec.name,
            "description": spec.document.description,
            "spec": spec.text,
            "settings_digest": self._plan.digest,
            "failed_cells": sum(map(len, self._failures.values())),
        }
        used = {dim for variable in variables.values() for dim in variable.dims}
        result = xr.Dataset(variables, self._coordinates(used), attributes)
        for name, layout in self._plan.layouts.items():
            if why := self._why_nan(layout, result).replace(_FAILED, f"{_FAILED} {name}_failure"):
                result[name].attrs["why_nan"] = why
        return result

    def _why_nan(self, layout: Layout, result: xr.Dataset) -> str:
        """A line for each reason, after the settings at which it holds."""
        places: dict[str, list[tuple[int, ...]]] = {}
        for index, entry in np.ndenumerate(layout.entries):
            reasons = [entry.reason] if isinstance(entry, Absent) else self._reasons.get(entry, ())
            for reason in sorted(reasons):
                places.setdefault(" ".join(reason.split()), []).append(index)
        lines = []
        for reason, indices in places.items():
            along = [sorted(set(column)) for column in zip(*indices, strict=True)]
            where = [
                f"{dim} = {', '.join(map(str, result[dim].values[own]))}"
                for dim, own in zip(layout.dims, along, strict=True)
                if len(own) < result.sizes[dim]
            ]
            some = ["some settings"] * (len(indices) < math.prod(map(len, along)))
            lines.append(f"at {' and '.join(where + some)}: {reason}" if where + some else reason)
        return "\n".join(lines)

    def _variable(self, layout: Layout, cells: Any, long_name: str) -> xr.Variable:
        width = self._plan.spec.document.repeats if layout.random else 1
        rows = [np.broadcast_to(cells(entry), width) for entry in layout.entries.flat]
        data = np.reshape(rows, (*layout.entries.shape, width))
        variable = xr.Variable((*layout.dims, "repeat"), data, {"long_name": long_name})
        return variable if layout.random else variable.isel(repeat=0)

    def _numbers(self, entry: Any) -> Any:
        if isinstance(entry, Absent):
            return np.nan
        return self._values[entry] if isinstance(entry, str) else entry

    def _errors(self, entry: Any) -> np.ndarray:
        errors = np.full(np.size(self._numbers(entry)), "", dtype=object)
        for repeat, error in self._failures.get(entry, {}).items():
            errors[repeat] = error
        return errors

    def _coordinates(self, used: set[Any]) -> dict[str, Any]:
        spec = self._plan.spec
        axes: dict[str, Any] = {**self._plan.axes, "repeat": range(spec.document.repeats)}
        axes["estimator"] = np.array(axes["estimator"], object)
        axes["point"] = as_coordinate(self._plan.axes["point"])
        coordinates = {
            axis: _coordinate(axis, np.asarray(values), axis)
            for axis, values in axes.items()
            if axis in used
        }
        for dimension in spec.dimensions:
            along = {key: as_coordinate(values) for key, values in dimension.settings.items()}
            for key, values in along.items():
                coordinates[dimension_name(key)] = _coordinate(dimension.name, values, key)
            same = [key for key, v in along.items() if np.array_equal(v, dimension.coordinate)]
            title = " = ".join(same)
            # Several long paths would overflow a legend, and the user has named their group.
            if not same or (len(same) > 1 and len(title) > 30):
                title = dimension.name
            coordinates[dimension.name] = _coordinate(dimension.name, dimension.coordinate, title)
        return coordinates


def _coordinate(dim: str, values: np.ndarray, title: str) -> xr.Variable:
    return xr.Variable(dim, values, {"long_name": _LONG_NAMES.get(title, title)})
