"""Reading a spec: a built-in's name, a TOML file, or the same tables built in Python."""

import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tomli_w

from markovshift._checks import suggestion
from markovshift.experiments.builtin import builtin_paths
from markovshift.experiments.schema import Document, Settings
from markovshift.experiments.sweep import Dimension, label, read_sweep, with_setting

SpecLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

MAX_GRID = 100_000
"""Most combinations of swept values, estimators, radii and horizons."""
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


@contextmanager
def within(place: object) -> Iterator[None]:
    """Say where in the spec an error arose."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place}: {error}") from None


def load_spec(source: SpecLike) -> Spec:
    """Read a spec, and check its keys and its size."""
    if isinstance(source, Mapping):
        return _checked(source, "experiment", tomli_w.dumps(_plain(source)), None)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"an experiment is a name, a path or a dict, got {source!r}")
    path = _find(source)
    with within(source):
        text = path.read_text(encoding="utf-8-sig")
        return _checked(tomllib.loads(text), path.stem, text, path.resolve().parent)


def _find(source: str | os.PathLike[str]) -> Path:
    builtin = builtin_paths()
    if source in builtin:
        return builtin[str(source)]
    if Path(source).is_file():
        return Path(source)
    hint = suggestion(source, builtin) or f". Those are: {', '.join(builtin)}"
    raise ValueError(f"{source} is neither a file nor a built-in experiment{hint}")


def _checked(table: Mapping[str, Any], name: str, text: str, folder: Path | None) -> Spec:
    document = Document.read(table)
    fixed = {key: value for key, value in table.items() if key in Settings.model_fields}
    function = document.regression.function
    if isinstance(function, str) or callable(function):  # so that its parameters can be swept
        fixed = with_setting(fixed, "regression.function", {"kind": function})
    name = document.name if "name" in table else name
    spec = Spec(name, text, folder, document, read_sweep(document.sweep), fixed)
    _check_size(spec)
    return spec


def _check_size(spec: Spec) -> None:
    measure = spec.document.measure
    per_point = max(len(spec.document.estimators) * len(measure.horizon), len(measure.h), 1)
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
