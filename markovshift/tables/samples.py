"""From tables to what the estimators take: the runs of a chain, or points with their runs."""

import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift.errors import Notice
from markovshift.tables.arrays import fits_floats
from markovshift.tables.codes import FEW_LEVELS
from markovshift.tables.columns import (
    choose_columns,
    row_weights,
    run_column,
    run_numbers,
    same_columns,
)
from markovshift.tables.order import OrderError, row_order
from markovshift.tables.programs import is_weight_name
from markovshift.tables.table import Table, listing, name_key

_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """The rows of a table that are complete in the columns ``names``, run after run."""

    table: Table
    names: Sequence[str]
    values: Floats
    rows: Ints  # their positions in the table
    row_runs: Ints  # the run of every row of the table

    @property
    def runs(self) -> Ints:
        return self.row_runs[self.rows]

    @cached_property
    def pieces(self) -> Ints:
        """Like ``runs``, but a missing value or a jump of the clock starts a new piece too."""
        weights = self.table.with_role("weight")
        counts = self.table.numbers_so_far(weights)[0] if weights else None
        try:
            jumps = row_order(self.table, self.row_runs, self.names, counts).breaks
        except OrderError as error:  # the points themselves are still a sample
            warnings.warn(f"{error}. Until then, its gap means nothing", Notice, stacklevel=2)
            jumps = np.zeros(len(self.table), bool)
        lost = np.ones(len(self.table), bool) if counts is None else counts > 0
        lost[self.rows] = False
        order = np.argsort(self.row_runs, kind="stable")
        pieces = np.empty_like(order)
        pieces[order] = np.cumsum((lost | jumps)[order]) + self.row_runs[order]
        return pd.factorize(pieces[self.rows])[0]


class Steps(NamedTuple):
    """The rows of a chain, run after run and in time order, with NaN where a state is missing."""

    states: pd.DataFrame | NDArray[Any]
    runs: Ints
    breaks: NDArray[np.bool_]  # the rows that have absent ones before them
    weights: Floats | None


def chain_steps(
    tables: Sequence[Table],
    asked: Sequence[str] = (),
    runs: str | None = None,
    labels: bool = False,
) -> Steps:
    """The states that the tables hold, under the first table's column names."""
    for table in tables:
        if table.no_chain:
            raise ValueError(f"{table.name}: {table.no_chain}")
    dividers = [run_column(table, runs, asked) for table in tables]
    first = tables[0]
    names = choose_columns(first, asked, states=True, runs=dividers[0])
    matched = [same_columns(first, names, table) for table in tables]
    as_labels = [
        labels or (not first.in_memory and _are_labels(list(zip(tables, twins, strict=True))))
        for twins in zip(*matched, strict=True)
    ]
    frames, found, start = [], [], 0
    for table, own, divider in zip(tables, matched, dividers, strict=True):
        numbers, weights = run_numbers(table, divider), row_weights(table, own)
        breaks, newest_first = row_order(
            table, numbers, own if asked or len(own) == 1 else (), weights
        )
        order = np.argsort(numbers, kind="stable")
        breaks = breaks[order]
        if newest_first:
            flip = np.lexsort((-order, numbers[order]))
            order, breaks = order[flip], np.roll(breaks, -1)[flip]
        frame = table.cells[own] if table.in_memory else _parsed(table, own, as_labels)
        if not asked and weights is None:
            _check_for_weights(table, own)
        if not asked:
            _notice_extra_columns(table, first, own)
        in_place = (order[1:] > order[:-1]).all()
        frames.append((frame if in_place else frame.iloc[order]).set_axis(names, axis=1))
        counts = np.ones(len(order)) if weights is None else weights[order]
        found.append((start + numbers[order], breaks, counts))
        start += numbers.max() + 1
    run, breaks, counts = map(np.concatenate, zip(*found, strict=True))
    states = pd.concat(frames, ignore_index=True)
    return Steps(states, run, breaks, None if (counts == 1).all() else counts)


def _parsed(table: Table, names: Sequence[str], as_labels: Sequence[bool]) -> pd.DataFrame:
    words = [name for name, is_label in zip(names, as_labels, strict=True) if is_label]
    frame = table.frame(names, words)
    table.complete_rows(frame, "the trajectory is broken there")
    for name in words:
        _notice_near_twins(table, name, frame[name].cat.categories)
    return frame


def _check_for_weights(table: Table, states: Sequence[str]) -> None:
    """A row for each accepted move, read as a row for each step, would seem to mix at once."""
    for name in states if len(states) > 1 else ():
        unnamed = table.header is None and not table.in_memory and name == table.columns[0]
        if name in table.roles or not (unnamed or is_weight_name(name)):
            continue
        counts = table.numbers_so_far(name)[0]
        if counts.min() != 1 or not 1 < counts.max() < np.inf or (counts % 1).any():
            continue
        # Each further step at a state is less likely than the last; allow 3 standard errors.
        often = np.unique(counts, return_counts=True)[1]
        if often.max() - often[0] > 3 * np.sqrt(often.max() + often[0]):
            continue
        # Without names, it takes a sampler's layout too: rare long stays, then a log density.
        if unnamed and not (
            len(states) > 2
            and 10 * often[-1] < often[0]
            and (table.numbers_so_far(states[1])[0] % 1 > 0).any()
        ):
            table.notice("column 1 is taken as a state; if it counts steps, pass --weights 1")
            continue
        called = "1" if unnamed else shlex.quote(name)
        remedy = f"--weights {called}; if it is a state, name it in --columns"
        if table.in_memory:
            remedy = f"weights={name!r}; if it is a state, rename it"
        raise ValueError(f"{table.name}: {name!r} may count each row's steps; if so, pass {remedy}")


def _notice_extra_columns(table: Table, first: Table, used: Sequence[str]) -> None:
    known = set(map(name_key, [*first.columns, *used]))
    extra = [name for name in table.columns if name_key(name) not in known]
    if extra and table.header and first.header:
        table.notice(f"left out {listing(extra, 8)}, which {first.name} lacks")


def _are_labels(columns: list[tuple[Table, str]]) -> bool:
    """One run may happen to visit only the states whose names are numbers."""
    numeric = [table.series[name] for table, name in columns if table.kind(name) == "number"]
    if any(cells.dtype.kind in "iu" and not fits_floats(cells) for cells in numeric):
        return True
    return len(numeric) < len(columns) and all(cells.nunique() <= FEW_LEVELS for cells in numeric)


def _notice_near_twins(table: Table, name: str, labels: Sequence[str]) -> None:
    """Case can matter, as between alleles, so such labels are not merged."""
    seen: dict[str, str] = {}
    for label in labels:
        if (twin := seen.setdefault(name_key(label).rstrip("."), label)) != label:
            table.notice(f"{twin!r} and {label!r} in column {name!r} count as different states")
            return


def complete_sample(
    table: Table, names: Sequence[str], runs: str | None, fate: str
) -> CompleteRows:
    """The rows that have a number in each of these columns. The others meet their ``fate``."""
    frame = table.frame(names)
    if len(huge := np.argwhere(frame.abs() > _LARGEST)):
        row, column = huge[0]
        raise ValueError(
            f"{table.name}, {table.place(row)}: {frame.iat[row, column]:g} in column "
            f"{frame.columns[column]!r} is too large to square; change the column's unit"
        )
    codes = run_numbers(table, runs)
    order = np.argsort(codes, kind="stable")
    if (weights := row_weights(table, names)) is not None:
        order = np.repeat(order, weights[order].astype(np.int64))
    rows = order[table.complete_rows(frame, fate)[order]]
    return CompleteRows(table, names, frame.to_numpy()[rows], rows, codes)
