"""Users' layouts, turned into runs of one chain.

Whatever comes in leaves as one table of the complete rows, run after run. The table is cut into
*pieces* wherever a run ends or a row is missing, and two rows are a pair only within a piece.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints, check_count
from markovshift.diagnostics.layouts import read_steps, state_names
from markovshift.tables.arrays import by_group, fits_floats
from markovshift.tables.samples import Steps

Labels: TypeAlias = tuple[Any, ...] | None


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

    @classmethod
    def from_points(
        cls, points: Floats, groups: Any = None, names: Sequence[str] | None = None
    ) -> "Runs":
        """Runs from numbers of shape (n, d) that are all state, whatever they are called.

        ``groups`` labels each row's run, and a row with NaN breaks its run.
        """
        order, run = by_group(groups, len(points))
        runs = runs_of(Steps(points[order], run, np.zeros(len(run), bool), None))
        return runs if names is None else replace(runs, names=tuple(names))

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
        rows = np.empty(self.codes.max() + 1, np.int64)
        rows[self.codes] = np.arange(len(self))
        return [self.state(row) for row in rows]


def read_runs(
    x: Any, *, chain_axis: int | None = None, discard: int = 0, weights: Any = None
) -> Runs:
    """Read any layout that ``estimate_gap`` takes, or ``Runs``. One transition must remain.

    ``weights`` is the number of steps that each row stands for, or the name of a column that holds
    them. A row is repeated that often before ``discard`` is counted.
    """
    discard = check_count("discard", discard)
    if isinstance(x, Runs) and (weights is not None or chain_axis is not None):
        raise ValueError("weights and chain_axis do not apply to runs that are read already")
    runs = x if isinstance(x, Runs) else runs_of(read_steps(x, chain_axis, weights))
    if discard and len(runs):
        if discard >= (last := runs.step.max()):
            raise ValueError(
                f"discard={discard} leaves no transition: the longest run has {last + 1} steps"
            )
        runs = _only(runs, runs.step >= discard)
    if not runs.joined.any():
        raise ValueError("there is no transition: no run has 2 complete rows, one after the other")
    return runs


def runs_of(steps: Steps) -> Runs:
    """The complete rows as numbers, each as often as its weight says."""
    states, run, breaks, weights = steps
    labels: tuple[Labels, ...] = (None,) * states.shape[1]
    if isinstance(states, np.ndarray):
        values = states.astype(np.float64, copy=False)
    elif all(dtype.kind == "f" for dtype in states.dtypes):
        values = np.ascontiguousarray(states.to_numpy(np.float64, na_value=np.nan))
    else:
        columns, labels = zip(*(_encode_column(*item) for item in states.items()), strict=True)
        values = np.column_stack(columns)
    holes = np.cumsum(breaks) if breaks.any() else None
    if weights is not None:
        rows = np.repeat(np.arange(len(run)), weights.astype(np.int64))
        values, run, holes = values[rows], run[rows], None if holes is None else holes[rows]
    step = np.arange(len(run)) if holes is None else np.arange(len(run)) + holes
    starts = np.flatnonzero(np.r_[True, run[1:] != run[:-1]])
    step -= np.repeat(step[starts], np.diff(starts, append=len(run)))
    runs = Runs(values, state_names(states), labels, run, step)
    missing = np.isnan(values)
    return _only(runs, np.asarray(~missing.any(axis=1))) if missing.any() else runs


def _only(runs: Runs, kept: NDArray[np.bool_]) -> Runs:
    return replace(runs, values=runs.values[kept], run=runs.run[kept], step=runs.step[kept])


def _encode_column(name: str, column: pd.Series) -> tuple[Floats, Labels]:
    if pd.api.types.infer_dtype(column) == "complex":
        raise TypeError(f"column {name!r} is complex: pass its two parts as two columns")
    if fits_floats(column):
        return column.to_numpy(np.float64, na_value=np.nan), None
    codes, labels = pd.factorize(column, sort=True)
    words = [label for label in labels if isinstance(label, str)]
    if words and any(isinstance(label, float) for label in labels):
        raise ValueError(
            f"column {name!r} mixes numbers with text such as {words[0]!r}: "
            "write NaN for a missing value"
        )
    return np.where(codes < 0, np.nan, codes), tuple(labels.tolist())
