"""Reading a spec: a built-in's name, a TOML file, or the same tables built in Python."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tomli_w

from markovshift._checks import suggestion
from markovshift.chains.catalogue import builtin_files
from markovshift.experiments.schema import Document, Settings
from markovshift.experiments.sweep import Dimension, label, read_sweep, with_setting
from markovshift.tables.toml import check_depth, parse_toml, read_text, within

SpecLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

MAX_GRID = 100_000
"""Most combinations of swept values, estimators or radii, and horizons or points."""
MAX_CELLS = 10_000_000
"""Most cells of one variable: those combinations times the repeats."""


@dataclass(frozen=True)
class Spec:
    """An experiment as written, its shape checked. ``folder`` holds the files that it names."""

    name: str
    text: str
    folder: Path | None
    document: Document
    dimensions: list[Dimension]
    fixed: Mapping[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of the grid along each swept dimension."""
        return tuple(map(len, self.dimensions))

    def at(self, index: tuple[int, ...]) -> Settings:
        """The settings at one point of the grid."""
        changes = {
            key: values[i]
            for dimension, i in zip(self.dimensions, index, strict=True)
            for key, values in dimension.settings.items()
        }
        table = self.fixed
        for key in sorted(changes, key=len):  # a whole table before a key within it
            table = with_setting(table, key, changes[key])
        return Settings.read(table)


def load_spec(source: SpecLike) -> Spec:
    """Read a spec, and check its keys and its size."""
    if isinstance(source, Mapping):
        check_depth([source])
        return _checked(source, "experiment", tomli_w.dumps(_plain(source)), None)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"an experiment is a name, a path or a dict, got {source!r}")
    path = _find(source)
    with within(source):
        text = read_text(path)
        return _checked(parse_toml(text), path.stem, text, path.resolve().parent)


def _find(source: str | os.PathLike[str]) -> Path:
    builtin = builtin_files("experiments")
    if source in builtin:
        return builtin[str(source)]
    if Path(source).is_file():
        return Path(source)
    hint = suggestion(source, builtin) or f". Those are: {', '.join(builtin)}"
    raise ValueError(f"{source} is neither a file nor a built-in experiment{hint}")


def _checked(table: Mapping[str, Any], name: str, text: str, folder: Path | None) -> Spec:
    document = Document.read(table)
    fixed = {key: value for key, value in table.items() if key in Settings.model_fields}
    # A bare name or function becomes a table, so that its parameters can be swept.
    if _is_bare(function := document.regression.function):
        fixed = with_setting(fixed, "regression.function", {"kind": function})
    entries = document.estimators.items()
    fixed["estimators"] = {key: {"kind": e} if _is_bare(e) else e for key, e in entries}
    name = document.name if "name" in table else name
    spec = Spec(name, text, folder, document, read_sweep(document.sweep), fixed)
    _check_size(spec)
    return spec


def _is_bare(entry: Any) -> bool:
    return isinstance(entry, str) or callable(entry)


def _check_size(spec: Spec) -> None:
    measure = spec.document.measure
    lines = max(len(spec.document.estimators), len(measure.h), 1)
    per_point = lines * max(len(measure.horizon), len(measure.points), 1)
    grid = math.prod(spec.shape) * per_point
    cells = grid * spec.document.repeats
    if grid > MAX_GRID or cells > MAX_CELLS:
        raise ValueError(
            f"the experiment is too large: {grid:,} combinations of settings and estimators, and "
            f"with the repeats {cells:,} cells. The limits are {MAX_GRID:,} and {MAX_CELLS:,}; "
            "split the sweep into several specs"
        )


def _plain(value: Any) -> Any:
    """A spec built in Python as TOML can hold it: an object is described, not stored."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, bool | int | float | str):
        return value
    return f"<{label(value)}>"
