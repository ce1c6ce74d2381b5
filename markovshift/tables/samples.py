"""From tables to what the estimators take: the runs of a chain, or points with their runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints
from markovshift.tables.clock import clock_breaks, with_holes
from markovshift.tables.columns import choose_columns, run_column, run_numbers, same_columns
from markovshift.tables.table import FEW_CODES, Table, listing, name_key

_LARGEST = 1e150


class CompleteRows(NamedTuple):
    """A table's complete rows, run after run."""

    values: Floats
    rows: Ints  # their positions in the table
    runs: Ints
    pieces: Ints  # a missing value, too, starts a new piece


def chain_runs(
    tables: Sequence[Table], asked: Sequence[str], runs: str | None, labels: bool
) -> list[pd.DataFrame]:
    """Each run's states, under the first table's column names, with NaN where one is missing."""
    dividers = [run_column(table, runs, asked) for table in tables]
    first = tables[0]
    names = choose_columns(first, asked, states=True, runs=dividers[0])
    matched = [same_columns(first, names, table) for table in tables]
    as_labels = [
        labels or _are_labels(list(zip(tables, twins, strict=True)))
        for twins in zip(*matched, strict=True)
    ]
    found = []
    for table, own, divider in zip(tables, matched, dividers, strict=True):
        words = [name for name, is_label in zip(own, as_labels, strict=True) if is_label]
        frame = table.frame(own, words)
        table.complete_rows(frame, "the trajectory is broken there")
        for name in words:
            _notice_near_twins(table, name, frame[name].cat.categories)
        if not asked:
            _notice_extra_columns(table, first, own)
        numbers = run_numbers(table, divider)
        breaks = clock_breaks(table, numbers, own if asked else ())
        groups = frame.set_axis(names, axis=1).groupby(numbers)
        found += [with_holes(run, breaks[run.index]) for _, run in groups]
    return found


def _notice_extra_columns(table: Table, first: Table, used: Sequence[str]) -> None:
    known = set(map(name_key, [*first.columns, *used]))
    extra = [name for name in table.columns if name_key(name) not in known]
    if extra and table.header and first.header:
        table.notice(f"left out {listing(extra, 8)}, which {first.name} lacks")


def _are_labels(columns: list[tuple[Table, str]]) -> bool:
    """One run may happen to visit only the states whose names are numbers."""
    numeric = [table.cells[name] for table, name in columns if table.kind(name) == "number"]
    return len(numeric) < len(columns) and all(cells.nunique() <= FEW_CODES for cells in numeric)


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
    steps = np.flatnonzero(table.complete_rows(frame, fate)[order])
    rows = order[steps]
    breaks = (np.diff(steps, prepend=steps[0]) > 1) | (np.diff(codes[rows], prepend=0) > 0)
    return CompleteRows(frame.to_numpy()[rows], rows, codes[rows], np.cumsum(breaks))
