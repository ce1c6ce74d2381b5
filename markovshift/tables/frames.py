"""Frames and xarray datasets as tables, whether they come from a file or from Python."""

import math
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from markovshift.tables.arrays import column_names, entry_names
from markovshift.tables.options import check_shape
from markovshift.tables.table import Role, Table, unique_names

RUN_NAMES = ("chain", "walker", "run", "trajectory")
_TIME_DIMENSIONS = ("draw", "time", "step")
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal"}


def frame_table(name: str, frame: pd.DataFrame, **known: Any) -> Table:
    """The table of a frame. An index that may tell of order or holes becomes its first columns."""
    named = column_names(frame)
    labels = list(named or [""] * frame.shape[1])
    columns: list[tuple[str, Any, Role | None]] = []
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        for level, label in enumerate(frame.index.names):
            if label is None or str(label) not in labels:
                values = pd.Series(frame.index.get_level_values(level))
                # In a file a named index is a column like any other, as it is in CSV.
                hidden = label is None or known.get("in_memory")
                text = "" if label is None else str(label)
                columns.append((text, values, "index" if hidden else None))
    frame = frame.reset_index(drop=True)
    if not columns and all(dtype.kind in "iuf" for dtype in frame.dtypes):
        cells = frame.set_axis(unique_names(labels, len(labels)), axis=1)
        return Table(name, cells, labels if named else None, **known)
    for label, (_, column) in zip(labels, frame.items(), strict=True):
        columns += _unnested(label, column)
    header = [label for label, _, _ in columns]
    plain: dict[str, pd.Series] = {}
    roles: dict[str, Role] = {}
    for key, (_, column, role) in zip(unique_names(header, len(header)), columns, strict=True):
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        elif column.dtype.kind == "m":
            role = role or ("clock" if column.is_monotonic_increasing else None)
            column = column.dt.total_seconds()
        elif column.dtype == object and infer_dtype(column) in _NUMBER_KINDS:
            column = pd.to_numeric(column)
        plain[key] = column
        if role:
            roles[key] = role
    return Table(name, pd.DataFrame(plain), header if any(header) else None, roles=roles, **known)


def _unnested(name: str, column: pd.Series) -> list[tuple[str, pd.Series, Role | None]]:
    """A column for each field of a struct, and for each entry of lists of one length."""
    filled = column.dropna() if column.dtype == object else column[:0]
    if filled.empty or not isinstance(first := filled.iloc[0], list | dict | np.ndarray):
        return [(name, column, None)]
    if not all(isinstance(cell, type(first)) and len(cell) == len(first) for cell in filled):
        return [(name, column.map(str), "nested")]
    check_shape(len(column), len(first))
    fields = pd.DataFrame([c if isinstance(c, dict) else list(c) for c in filled], filled.index)
    pattern = "{}.{}" if isinstance(first, dict) else "{}[{}]"
    return [
        found
        for key, entries in fields.reindex(column.index).items()
        for found in _unnested(pattern.format(name, key), entries)
    ]


def dataset_table(name: str, dataset: Any, time: str, **known: Any) -> Table:
    """xarray's variables along ``time``, and along the runs if there are any, a row to a step."""
    runs = [dim for dim in RUN_NAMES if dim in dataset.sizes and dim != time]
    # Beside ArviZ's draws, any dimension but the chain belongs to a parameter.
    dims = [*(dim for dim in runs[:1] if time != "draw" or dim in RUN_NAMES[:2]), time]
    sizes = {dim: dataset.sizes[dim] for dim in dims}
    rows = math.prod(sizes.values())
    bounds = dataset[time].attrs.get("bounds")
    variables = {
        key: array
        for key, array in dataset.data_vars.items()
        if time in array.dims and key != bounds
    }
    widths = [math.prod(n for d, n in v.sizes.items() if d not in dims) for v in variables.values()]
    if not known.get("in_memory"):
        check_shape(rows, sum(widths))
    grids = np.meshgrid(*(dataset[dim].to_numpy() for dim in dims), indexing="ij")
    places = {
        dim: grid.ravel()
        for dim, grid in zip(dims, grids, strict=True)
        if dim != time or dim in dataset.coords
    }
    frames = [pd.DataFrame(places, index=range(rows))]
    for (key, array), width in zip(variables.items(), widths, strict=True):
        others = [dim for dim in array.dims if dim not in dims]
        values = array.variable.set_dims(sizes | {dim: array.sizes[dim] for dim in others}).values
        names = entry_names(key, [array[dim].to_numpy() for dim in others])
        frames.append(pd.DataFrame(values.reshape(rows, width), columns=names))
    table = frame_table(name, pd.concat(frames, axis=1), **known)
    roles: dict[str, Role] = dict.fromkeys(table.columns if time == "draw" else (), "variable")
    if time in places:
        roles[time] = "clock" if time in _TIME_DIMENSIONS or _is_dated(dataset[time]) else "index"
    return table.declare(roles | dict.fromkeys(dims[:-1], "run"))


def _is_dated(coordinate: Any) -> bool:
    return coordinate.dtype.kind in "mM" or " since " in str(coordinate.attrs.get("units"))


def time_dimension(dataset: Any) -> str | None:
    """The dimension that is named as time, or else holds dates."""
    named = [dim for dim in _TIME_DIMENSIONS if dim in dataset.sizes]
    return next(iter(named or [dim for dim in dataset.sizes if _is_dated(dataset[dim])]), None)
