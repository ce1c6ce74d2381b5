"""Python's arrays and frames, of any library, as pandas frames, as numbers, or as ``groups``.

A cell that is masked, null, NA or None is missing, and comes out as NaN.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints


class Numbers(NamedTuple):
    """Floats in the shape that they were given in, and their columns' names if they have any."""

    values: Floats
    names: tuple[str, ...] | None


def as_frame(x: Any) -> pd.DataFrame | None:
    """A frame or series of pandas, polars or the like, or a structured array; else None."""
    if isinstance(x, pd.DataFrame | pd.Series | pd.Categorical | pd.Index):
        return pd.DataFrame(x)
    if isinstance(x, np.ndarray):
        names = x.dtype.names if x.ndim == 1 else None
        return pd.DataFrame(spread({name: as_array(x[name]) for name in names})) if names else None
    if isinstance(x, list | tuple | dict):
        return None
    import narwhals as nw

    found = nw.from_native(x, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if not isinstance(found, nw.DataFrame | nw.Series):
        return None
    columns: dict[Any, Any] = {}
    for column in [found] if isinstance(found, nw.Series) else found.iter_columns():
        values = column.to_numpy()  # to_pandas would need pyarrow
        labels = column.dtype in (nw.Categorical, nw.Enum)
        columns[column.name or 0] = pd.Categorical(values) if labels else values
    return pd.DataFrame(spread(columns))


def spread(variables: dict[Any, Any]) -> dict[Any, Any]:
    """A column for each entry of each array of shape (rows, ...)."""
    columns = {}
    for name, array in variables.items():
        if array.ndim == 1:
            columns[name] = array
        else:
            names = entry_names(name, map(range, array.shape[1:]))
            columns |= zip(names, array.reshape(len(array), len(names)).T, strict=True)
    return columns


def entry_names(name: Any, axes: Iterable[Iterable[Any]]) -> list[str]:
    """The entries of a variable with these labels along its axes, as in ``beta[0, left]``."""
    return [f"{name}[{', '.join(map(str, at))}]" if at else str(name) for at in product(*axes)]


def as_array(x: Any) -> NDArray[Any]:
    """An array of numbers or labels, with NaN or None where a cell is missing."""
    if isinstance(x, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in x):
        x = np.ma.stack(x)
    if np.ma.is_masked(x):
        return np.ma.filled(x.astype(np.float64 if x.dtype.kind in "iuf" else object), np.nan)
    array = np.asarray(x)
    if array.dtype.kind == "U" and (array == "nan").any():  # np.array(["a", np.nan]) spells it so
        return np.where(array == "nan", np.array(None), array)
    return array


def fits_floats(values: Any) -> bool:
    """Whether an array or column is numbers that floats keep apart, as they do not hashes."""
    if values.dtype.kind in "iu" and len(values := values[~pd.isna(values)]):
        return bool(values.min() >= -(2**53) and values.max() <= 2**53)
    return values.dtype.kind in "iuf"


def as_numbers(
    name: str, x: Any, columns: Sequence[str] | None = None, *, whose: str = "the"
) -> Numbers:
    """Any array, series or frame as floats. Infinities and NaN are left for the caller to judge.

    Parameters
    ----------
    name
        What messages call ``x``.
    columns
        The names of the data that ``x`` goes with. If ``x`` has names too, they must be the same,
        and its columns are put in this order. Otherwise positions count.
    whose
        What messages call that data, as in "the source's".
    """
    frame = as_frame(x)
    if frame is None:
        return Numbers(_floats(name, x), None)
    if not isinstance(x, np.ndarray) and len(getattr(x, "shape", ())) == 1:
        return Numbers(_floats(name, frame.iloc[:, 0]), None)
    names = column_names(frame)
    if names is not None and columns is not None and names != tuple(columns):
        if sorted(names) != sorted(columns) or len(set(names)) < len(names):
            raise ValueError(f"{name} must have {whose} columns {list(columns)}, got {list(names)}")
        frame, names = frame.iloc[:, [names.index(column) for column in columns]], tuple(columns)
    values = np.empty(frame.shape)
    for place, (label, column) in enumerate(frame.items()):
        values[:, place] = _floats(f"column {label!r} of {name}", column)
    return Numbers(values, names)


def column_names(frame: pd.DataFrame) -> tuple[str, ...] | None:
    """The names, unless they are only pandas' 0, 1, …."""
    given = frame.columns.tolist()
    return None if given == list(range(len(given))) else tuple(map(str, given))


def _floats(name: str, x: Any) -> Floats:
    try:
        array = as_array(x)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


def group_codes(groups: Any, n: int, name: str = "groups") -> Ints:
    """Each of n rows' trajectory, numbered from 0 by first appearance. None is one trajectory.

    A missing label is refused: it does not say which rows follow one another.
    """
    if groups is None:
        return np.zeros(n, np.int64)
    frame = as_frame(groups)
    if frame is not None and frame.shape[1] == 1:
        labels = frame.iloc[:, 0]
    else:  # NumPy would turn a list's 1 and "1" into one label
        labels = as_array(groups) if hasattr(groups, "dtype") else np.asarray(groups, dtype=object)
    if labels.ndim != 1:
        raise ValueError(f"{name} must have shape ({n},), one entry per row, got {labels.shape}")
    if len(labels) != n:
        raise ValueError(
            f"{name} has {len(labels)} rows but X has {n}: row {min(len(labels), n)} is the "
            "first without a partner, and there must be one entry per row"
        )
    codes = pd.factorize(labels)[0].astype(np.int64, copy=False)
    if (codes < 0).any():
        raise ValueError(f"{name} must label every row, but row {codes.argmin()} is missing")
    return codes


def by_group(groups: Any, n: int, name: str = "groups") -> tuple[Ints, Ints]:
    """The order that brings each trajectory's rows together, and their trajectories in it."""
    codes = group_codes(groups, n, name)
    order = np.argsort(codes, kind="stable")
    return order, codes[order]
