"""Users' layouts, turned into runs of one chain.

Whatever comes in leaves as one table of the complete rows, run after run. The table is cut into
*pieces* wherever a run ends or a row is missing, and two rows are a pair only within a piece.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints, check_count
from markovshift.errors import Notice

Table: TypeAlias = NDArray[Any] | pd.DataFrame
Labels: TypeAlias = tuple[Any, ...] | None

_SPELLINGS = (
    "pass one run as an array of shape (steps, columns), several runs as a list of such arrays, "
    "or give chain_axis: 0 for (chains, steps, ...) and 1 for emcee's (steps, walkers, ...)"
)
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs of one chain.

    Attributes
    ----------
    values
        The complete rows, shape (n, d). A column of labels holds positions in its ``labels``.
    names, labels
        For each column, its name, and its labels or ``None`` where it holds numbers.
    run, step
        For each row, its run and its place in that run as it was given.
    """

    values: Floats
    names: tuple[str, ...]
    labels: tuple[Labels, ...]
    run: Ints
    step: Ints

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def joined(self) -> NDArray[np.bool_]:
        """Whether the chain went from row t to row t + 1, for each t but the last."""
        return (np.diff(self.step) == 1) & (self.run[1:] == self.run[:-1])

    @cached_property
    def moved(self) -> NDArray[np.bool_]:
        """Whether row t + 1 differs from row t."""
        return (self.values[1:] != self.values[:-1]).any(axis=1)

    @cached_property
    def run_edges(self) -> Ints:
        """The first row of each run that has any, and then the number of rows."""
        return np.append(
            self.edges[:-1][np.diff(self.run[self.edges[:-1]], prepend=-1) != 0], len(self)
        )

    @cached_property
    def edges(self) -> Ints:
        """Piece i is the rows from ``edges[i]`` up to ``edges[i + 1]``."""
        return np.concatenate([[0], np.flatnonzero(~self.joined) + 1, [len(self)]])

    @cached_property
    def codes(self) -> Ints:
        """Each row's state, numbered from 0 in sorted order; a state is a whole row."""
        codes = pd.factorize(self.values[:, 0], sort=True)[0]
        for column in self.values.T[1:]:
            more, distinct = pd.factorize(column, sort=True)
            codes = pd.factorize(codes * len(distinct) + more, sort=True)[0]
        return codes.astype(np.int64, copy=False)

    def state(self, row: int) -> Any:
        """A row as the user would name it: a label, a number, or a tuple of them."""
        cells = [
            labels[int(value)] if labels else int(value) if value.is_integer() else value
            for value, labels in zip(self.values[row].tolist(), self.labels, strict=True)
        ]
        return cells[0] if len(cells) == 1 else tuple(cells)

    def states(self) -> list[Any]:
        """The state that each of the ``codes`` stands for."""
        return [self.state(row) for row in np.unique(self.codes, return_index=True)[1]]


def read_runs(x: Any, *, chain_axis: int | None = None, discard: int = 0) -> Runs:
    """Read any layout that ``estimate_gap`` takes. At least one transition must remain."""
    discard = check_count("discard", discard)
    table, lengths = _stack(x, chain_axis)
    if not len(table):
        raise ValueError("x is empty: a trajectory needs at least 2 steps")
    if discard and discard >= lengths.max() - 1:
        raise ValueError(
            f"discard={discard} leaves no transition: the longest run has {lengths.max()} steps"
        )
    values, names, labels = _encode(table)
    run = np.repeat(np.arange(len(lengths)), lengths)
    step = np.arange(len(run)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    kept = ~np.isnan(values).any(axis=1) & (step >= discard)
    if not kept.all():
        values, run, step = values[kept], run[kept], step[kept]
    runs = Runs(values, names, labels, run, step)
    if not runs.joined.any():
        raise ValueError("x holds no transition: no run has 2 complete rows, one after the other")
    return runs


def _stack(x: Any, chain_axis: int | None) -> tuple[Table, Ints]:
    """All runs in one table, and their lengths."""
    x = getattr(x, "posterior", x) if not isinstance(x, pd.DataFrame | pd.Series) else x
    if hasattr(x, "get_chain") and chain_axis is None:  # an emcee sampler or backend
        return _stack_array(x.get_chain(), 1)
    if hasattr(x, "dims") and hasattr(x, "coords"):
        _refuse_chain_axis(chain_axis, "an xarray object, whose dimensions have names")
        return _stack_xarray(x)
    if isinstance(x, pd.DataFrame | pd.Series) and chain_axis is None:
        return _stack_frame(pd.DataFrame(x))
    if hasattr(x, "__array__"):
        return _stack_array(x, chain_axis)
    if isinstance(x, str | bytes | Mapping | set | frozenset) or not isinstance(x, Iterable):
        raise TypeError(
            "x must be an array, a sequence, a Series, a DataFrame, a list of runs or an xarray "
            f"object, got {type(x).__name__}"
        )
    _refuse_chain_axis(chain_axis, "a list, whose items are the runs or the steps")
    return _stack_list(list(x))


def _refuse_chain_axis(chain_axis: int | None, what: str) -> None:
    if chain_axis is not None:
        raise ValueError(f"chain_axis={chain_axis!r} is for arrays, but x is {what}")


def _as_array(x: Any) -> NDArray[Any]:
    if isinstance(x, np.ma.MaskedArray):
        numbers = x.dtype.kind in "iuf"
        return np.ma.filled(x.astype(np.float64 if numbers else object), np.nan)
    return np.asarray(x)


def _stack_array(x: Any, chain_axis: int | None) -> tuple[Table, Ints]:
    if isinstance(x, pd.Categorical | pd.CategoricalIndex):
        return _stack_frame(pd.DataFrame({"x": x}))
    array = _as_array(x)
    if chain_axis is None:
        if array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] > len(array) > 0):
            raise ValueError(f"x has shape {array.shape}, which is ambiguous: {_SPELLINGS}")
        array = array[None]
    elif array.ndim < 2 or chain_axis not in range(-array.ndim, array.ndim):
        raise ValueError(
            f"chain_axis must be an axis of x other than time, got {chain_axis!r} "
            f"for shape {array.shape}"
        )
    else:
        array = np.moveaxis(array, chain_axis, 0)
    runs, steps, *rest = array.shape
    return array.reshape(runs * steps, int(np.prod(rest))), np.full(runs, steps)


def _stack_frame(frame: pd.DataFrame) -> tuple[Table, Ints]:
    """One run, or ArviZ's long form, where ``chain`` and ``draw`` say where a row belongs."""
    places = ["chain", "draw"]
    if set(places) <= set(frame.index.names):
        frame = frame.reset_index(places)
    if not set(places) <= set(frame.columns):
        return frame, np.array([len(frame)])
    frame = frame.sort_values(places)
    return frame.drop(columns=places), frame.groupby("chain", dropna=False).size().to_numpy()


def _stack_xarray(x: Any) -> tuple[Table, Ints]:
    variables = dict(x.data_vars) if hasattr(x, "data_vars") else {x.name or "x": x}
    variables = {name: array for name, array in variables.items() if "draw" in array.dims}
    if not variables:
        raise ValueError(
            f"x must have the dimensions 'chain' and 'draw', got {tuple(x.dims)}; rename them"
        )
    runs, steps = x.sizes.get("chain", 1), x.sizes["draw"]
    frames = []
    for name, array in variables.items():
        array = array if "chain" in array.dims else array.expand_dims(chain=runs)
        array = array.transpose("chain", "draw", ...)
        axes = [array[dimension].to_numpy() for dimension in array.dims[2:]]
        cells = pd.MultiIndex.from_product(axes) if axes else [()]
        names = [f"{name}[{', '.join(map(str, cell))}]" if cell else name for cell in cells]
        frames.append(pd.DataFrame(array.to_numpy().reshape(-1, len(names)), columns=names))
    return pd.concat(frames, axis=1), np.full(runs, steps)


def _stack_list(items: list[Any]) -> tuple[Table, Ints]:
    kinds = set(map(type, items))
    if any(issubclass(kind, list | tuple | range) for kind in kinds):
        items = _runs_of_text(items)
    elif all(issubclass(kind, np.generic) or not hasattr(kind, "__array__") for kind in kinds):
        return _stack_frame(pd.DataFrame({"x": pd.Series(items, dtype=object)}))
    tables = [_as_table(item, number) for number, item in enumerate(items)]
    lengths = np.array([len(table) for table in tables])
    expected = _column_set(tables[0])
    for number, table in enumerate(tables):
        if _column_set(table) != expected:
            raise ValueError(
                f"runs of one chain must have the same columns, but run 0 has "
                f"{_column_names(tables[0])} and run {number} has {_column_names(table)}"
            )
    if all(isinstance(table, np.ndarray) and table.dtype.kind in "iuf" for table in tables):
        return np.concatenate(tables), lengths
    frames = [pd.DataFrame(table) for table in tables if len(table)] or [pd.DataFrame()]
    if tables[0].shape[1] == 1:
        frames = [frame.set_axis(_column_names(tables[0]), axis=1) for frame in frames]
    joined = pd.concat(frames, ignore_index=True)
    return joined if isinstance(tables[0], pd.DataFrame) else joined.to_numpy(), lengths


def _runs_of_text(items: list[Any]) -> list[NDArray[Any]]:
    """Nested lists are runs only where they hold text and cannot be the rows of a table."""
    if all(isinstance(item, list | tuple) for item in items):
        runs = [pd.Series(item, dtype=object).to_numpy() for item in items]
        sizes = {len(run) for run in runs}
        text = pd.api.types.infer_dtype(np.concatenate(runs)) == "string"
        if text and (len(sizes) > 1 or len(runs) < max(sizes)):
            return runs
    raise ValueError(
        "x is a nested list, whose items could be rows or runs: pass np.array(x) for the rows "
        "of one run, or [np.array(run) for run in x] for several runs"
    )


def _as_table(item: Any, number: int) -> Table:
    if isinstance(item, pd.DataFrame | pd.Series | pd.Categorical):
        return pd.DataFrame(item)
    array = _as_array(item)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"run {number} must have shape (steps,) or (steps, columns), got {array.shape}"
        )
    return array[:, None] if array.ndim == 1 else array


def _column_names(table: Table) -> list[str]:
    given = table.columns.tolist() if isinstance(table, pd.DataFrame) else []
    if given != list(range(len(given))):
        return [str(name) for name in given]
    return ["x"] if table.shape[1] == 1 else [f"x[{j}]" for j in range(table.shape[1])]


def _column_set(table: Table) -> Sequence[str]:
    """What must agree between runs. A lone column needs no name to be matched."""
    return sorted(_column_names(table)) if table.shape[1] > 1 else ["x"] * table.shape[1]


def _encode(table: Table) -> tuple[Floats, tuple[str, ...], tuple[Labels, ...]]:
    """The table as floats with NaN for a missing cell, and its columns' names and labels."""
    names = _column_names(table)
    numbers = isinstance(table, np.ndarray) and table.dtype.kind in "iuf" and table.size
    if numbers and not np.isnan(table[0]).any():  # so no column is empty
        return table.astype(np.float64, copy=False), tuple(names), (None,) * len(names)
    columns = []
    for name, (_, column) in zip(names, pd.DataFrame(table).items(), strict=True):
        if column.dtype.kind == "M" or column.isna().all():
            reason = "holds time stamps" if column.dtype.kind == "M" else "is empty"
            warnings.warn(f"column {name!r} {reason}, so it is left out", Notice, stacklevel=4)
        else:
            columns.append((name, *_encode_column(name, column)))
    if not columns:
        raise ValueError("x has no column of numbers or labels")
    kept, values, labels = zip(*columns, strict=True)
    return np.column_stack(values), kept, labels


def _encode_column(name: str, column: pd.Series) -> tuple[Floats, Labels]:
    kind = pd.api.types.infer_dtype(column)
    if kind == "complex":
        raise TypeError(f"column {name!r} is complex: pass its two parts as two columns")
    if kind in _NUMBER_KINDS:
        return pd.to_numeric(column).to_numpy(np.float64, na_value=np.nan), None
    codes, labels = pd.factorize(column, sort=True)
    words = [label for label in labels if isinstance(label, str)]
    if words and any(isinstance(label, float) for label in labels):
        raise ValueError(
            f"column {name!r} mixes numbers with text such as {words[0]!r}: "
            "write NaN for a missing value"
        )
    return np.where(codes < 0, np.nan, codes), tuple(labels.tolist())
