"""The [sweep] table: its dimensions, and the settings at one point of the grid."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats.distributions import rv_frozen
from sklearn.base import BaseEstimator, clone

from markovshift._checks import check_choice
from markovshift.chains.base import Chain
from markovshift.experiments.schema import Settings, dimension_name
from markovshift.laws.convert import as_law

_MAX_DIMENSIONS = 24  # with a variable's own axes, within the 32 that NetCDF allows


@dataclass(frozen=True)
class Dimension:
    """One axis of the grid: the settings that move along it together, and its coordinate."""

    name: str
    settings: dict[str, list[Any]]
    coordinate: np.ndarray

    def __len__(self) -> int:
        return len(self.coordinate)

    def touches(self, sections: Container[str]) -> bool:
        """Whether it sets anything in these top-level keys of the spec."""
        return any(key.split(".")[0] in sections for key in self.settings)


def read_sweep(table: Mapping[str, Any]) -> list[Dimension]:
    """A dimension for each key, and one for each table under ``together``."""
    dimensions = []
    for key, values in _dotted(table, leave="together"):
        if key != "together":
            dimensions.append(_dimension(dimension_name(key), {key: values}))
            continue
        if not isinstance(values, Mapping) or not all(
            isinstance(group, Mapping) for group in values.values()
        ):
            raise ValueError("settings swept in lockstep need a name: [sweep.together.NAME]")
        for name, group in values.items():
            dimensions.append(_dimension(dimension_name(name), dict(_dotted(group))))
    if twice := repeated(key for dimension in dimensions for key in dimension.settings):
        raise ValueError(f"sweep: {twice[0]} is swept twice")
    if len(dimensions) > _MAX_DIMENSIONS:
        raise ValueError(f"sweep: at most {_MAX_DIMENSIONS} dimensions, got {len(dimensions)}")
    return dimensions


def repeated(values: Iterable[Any]) -> list[Any]:
    """The values that occur more than once."""
    return [value for value, count in Counter(values).items() if count > 1]


def _dotted(table: Mapping[str, Any], leave: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted ``source.phi`` as a table within a table."""
    for key, value in table.items():
        if isinstance(value, Mapping) and key != leave:
            yield from ((f"{key}.{inner}", item) for inner, item in _dotted(value))
        else:
            yield key, value


def _dimension(name: str, table: dict[str, Any]) -> Dimension:
    columns = {key: _values(key, values) for key, values in table.items()}
    lengths = {key: len(values) for key, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"sweep.together.{name}: the lists must be equally long, got {lengths}")
    labels = columns.pop("labels", None)
    if not columns:
        raise ValueError(f"sweep: {name} sweeps no setting")
    for key in columns:
        check_choice(f"sweep: the setting {key!r}", key.split(".")[0], Settings.model_fields)
    rows = list(zip(*(as_coordinate(values).tolist() for values in columns.values()), strict=True))
    for values in [labels] if labels else [*columns.values(), rows]:
        coordinate = as_coordinate(values)
        if len(set(coordinate)) == len(coordinate):
            return Dimension(name, columns, coordinate)
    raise ValueError(
        f"sweep: {name} holds the same value twice, among {', '.join(map(str, coordinate))}. "
        "To tell them apart, give a list `labels` beside them in [sweep.together.NAME]"
    )


def _values(key: str, values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple | range) or len(values) == 0:
        raise ValueError(f"sweep: {key} must be a list of at least one value, got {values!r}")
    return list(values)


def as_coordinate(values: list[Any]) -> np.ndarray:
    """Numbers where they all are and a float holds them exactly, and otherwise text."""
    numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    if numbers and all(abs(value) < 2**53 for value in values):
        whole = all(float(value).is_integer() for value in values)
        return np.array(values, dtype=np.int64 if whole else np.float64)
    return np.array([label(value) for value in values], dtype=object)


def label(value: Any) -> str:
    """A setting as text that is the same in every run, and so without a memory address."""
    if isinstance(value, Mapping):
        return " ".join(f"{key}={label(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"({', '.join(map(label, value))})"
    if isinstance(value, rv_frozen):
        return repr(as_law(value))
    return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def with_setting(owner: Any, key: str, value: Any) -> Any:
    """A copy of a table, list, chain or estimator in which the dotted ``key`` has this value."""
    name, _, rest = key.partition(".")

    def changed(old: Any) -> Any:
        return with_setting({} if old is None else old, rest, value) if rest else value

    if isinstance(owner, Mapping):
        return {**owner, name: changed(owner.get(name))}
    if isinstance(owner, list) and name.isdecimal() and int(name) < len(owner):
        return [changed(item) if i == int(name) else item for i, item in enumerate(owner)]
    if isinstance(owner, BaseEstimator):
        return clone(owner).set_params(**{key.replace(".", "__"): value})
    if isinstance(owner, Chain) and not rest:
        return owner.replace(**{name: value})
    raise ValueError(
        f"sweep: {key!r} cannot be set within {label(owner)}; sweep a list of whole values instead"
    )
