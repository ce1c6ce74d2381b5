"""Users' layouts, turned into runs of one chain.

Whatever comes in leaves as one table of the complete rows, run after run. The table is cut into
*pieces* wherever a run ends or a row is missing, and two rows are a pair only within a piece.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints, check_count
from markovshift.diagnostics.layouts import Table, column_names, stack_runs
from markovshift.errors import Notice
from markovshift.tables.table import listing

Labels: TypeAlias = tuple[Any, ...] | None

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


def read_runs(
    x: Any, *, chain_axis: int | None = None, discard: int = 0, weights: Any = None
) -> Runs:
    """Read any layout that ``estimate_gap`` takes. At least one transition must remain.

    A row is repeated as often as its entry of ``weights`` says, before ``discard`` is counted.
    """
    discard = check_count("discard", discard)
    table, lengths = stack_runs(x, chain_axis)
    if weights is not None:
        counts = stack_runs(weights, chain_axis and -1)[0]
        counts = np.ravel(counts).astype(np.float64)
        if len(counts) != len(table) or not ((counts >= 0) & (counts % 1 == 0)).all():
            raise ValueError("weights must be a whole number of steps for each row")
        rows = np.repeat(np.arange(len(table)), counts.astype(np.int64))
        table = table.take(rows, axis=0)
        lengths = np.diff(np.searchsorted(rows, np.cumsum(lengths)), prepend=0)
    if not len(table):
        raise ValueError("the trajectory is empty: it needs at least 2 steps")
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
        raise ValueError("there is no transition: no run has 2 complete rows, one after the other")
    return runs


def _encode(table: Table) -> tuple[Floats, tuple[str, ...], tuple[Labels, ...]]:
    """The table as floats with NaN for a missing cell, and its columns' names and labels."""
    names = column_names(table)
    numbers = isinstance(table, np.ndarray) and table.dtype.kind in "iuf" and table.size
    if numbers and not np.isnan(table[0]).any():  # so no column is empty
        return table.astype(np.float64, copy=False), tuple(names), (None,) * len(names)
    columns, left_out = [], defaultdict(list)
    for name, (_, column) in zip(names, pd.DataFrame(table).items(), strict=True):
        if reason := _why_left_out(name, column, names):
            left_out[reason].append(repr(name))
        else:
            columns.append((name, *_encode_column(name, column)))
    for reason, unused in left_out.items():
        warnings.warn(f"left out {listing(unused, 8)} ({reason})", Notice, stacklevel=4)
    if not columns:
        raise ValueError("the trajectory has no column of numbers or labels")
    kept, values, labels = zip(*columns, strict=True)
    return np.column_stack(values), kept, labels


def _why_left_out(name: str, column: pd.Series, names: Sequence[str]) -> str | None:
    if column.isna().all():
        return "empty"
    if name.endswith("__") and not all(other.endswith("__") for other in names):
        return "sampler output"
    elapsed = column.dtype.kind == "m" and column.is_monotonic_increasing
    is_time = pd.api.types.infer_dtype(column) in ("datetime64", "datetime", "date", "period")
    return "time stamps" if elapsed or is_time else None


def _encode_column(name: str, column: pd.Series) -> tuple[Floats, Labels]:
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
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
