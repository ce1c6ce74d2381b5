"""What a table's counter or time stamps say about its rows: their order, and which are absent.

A row that was deleted is a missing value like any other, so its neighbours are never joined. Rows
in another order than time's would look like independent draws, so they are refused.
"""

import re
import warnings
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from markovshift._checks import Floats, Ints
from markovshift.tables.columns import is_clock_name
from markovshift.tables.table import Table

_COUNT_NAME = re.compile("step|iter|draw|frame", re.I)
_REGULAR = 0.9  # the share of equal steps at which the others are holes, unlike a weekend
_DISORDERED = 0.25  # the share of steps that go back


class _Clock(NamedTuple):
    """A column's steps within the runs, and which of them leave out a row or go back."""

    name: str
    steps: Floats
    jumps: NDArray[np.bool_]


def clock_breaks(table: Table, runs: Ints, variables: Collection[str]) -> NDArray[np.bool_]:
    """Which rows do not follow on from the one before them in their run, with a notice."""
    order = np.argsort(runs, kind="stable")
    same_run = np.diff(runs[order]) == 0
    rows, breaks = order[1:][same_run], np.zeros(len(table), bool)
    clocks = [
        _clock(table, name, np.diff(times[order])[same_run])
        for name in table.columns
        if name not in variables
        for times in _readings(table, name)
    ]
    if not (ticking := [clock for clock in clocks if clock.steps.any()]):
        return breaks
    name, steps, jumps = min(ticking, key=partial(_doubts, table))
    if (steps < 0).sum() > _DISORDERED * len(steps):
        raise ValueError(
            f"{table.name}, {table.place(rows[np.argmax(steps < 0)])}: column {name!r} goes back "
            "and forth, so the rows are not in time order; sort them by it, name the column "
            "that tells the runs apart with --runs, or remove it if it is no clock"
        )
    if np.mean(steps == 0) >= 0.5 and list(map(table.kind, table.columns)).count("time") < 2:
        table.notice(
            f"rows that share a value of {name!r} are taken as successive steps; "
            "if they belong to different runs, pass --runs COLUMN"
        )
    if jumps.any():
        breaks[rows] = jumps
        table.notice(
            f"column {name!r} jumps before {breaks.sum():,} of {len(table):,} rows (first on "
            f"{table.place(int(breaks.argmax()))}); the trajectory is broken there"
        )
    return breaks


def with_holes(frame: pd.DataFrame, breaks: NDArray[np.bool_]) -> pd.DataFrame:
    """The frame with a row of missing values before each row that is marked."""
    if not breaks.any():
        return frame
    places = np.arange(len(frame)) + np.cumsum(breaks)
    return frame.set_axis(places).reindex(range(places[-1] + 1))


def _doubts(table: Table, clock: _Clock) -> tuple[int, int, bool, int]:
    """Of two clocks, or two ways to read a date, the one that rises most steadily is believed."""
    back, still = np.sum(~(clock.steps >= 0)), np.sum(clock.steps == 0)
    return int(back), int(still), not table.written[clock.name], int(clock.jumps.sum())


def _readings(table: Table, name: str) -> Iterator[Floats]:
    """The times that a column may hold: none unless it is a clock, and two for 01/02/2020."""
    kind = table.kind(name)
    if kind == "number" and (is_clock_name(name) or not table.written[name]):
        values = table.numbers_so_far(name)[0]
        if np.isfinite(values).all() and _keeps_time(values, named=is_clock_name(name)):
            yield values
            if (digits := len(f"{values[0]:.0f}")) in (6, 8, 10, 12, 14):  # such as 20200131
                texts = pd.Series(values).map("{:.0f}".format)
                yield _read_dates(texts, "%Y%m%d%H%M%S"[: digits - 2])
    elif kind == "time" and table.cells[name].dtype.kind in "mM":
        yield _seconds(table.cells[name])
    elif kind == "time":
        texts = table.cells[name].astype(str).str.strip()
        for spelling in _spellings(texts.iloc[len(texts) // 2]):
            yield _read_dates(texts, spelling)


def _keeps_time(values: Floats, *, named: bool) -> bool:
    """A reaction time or a step size is no clock: one runs one way, or is a shuffled count."""
    steps = _forward(np.diff(values))
    one_way = np.sum(steps > 0) >= _REGULAR * np.count_nonzero(steps)
    return bool(one_way or (named and (np.diff(np.sort(values)) == 1).all()))


def _spellings(date: str) -> list[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that only one order of day and month fits
        guesses = [guess_datetime_format(date, dayfirst=first) for first in (False, True)]
    found = [guess for guess in dict.fromkeys(guesses) if guess]
    return ["ISO8601"] if found and found[0].startswith("%Y-%m-%d") else found


def _read_dates(texts: pd.Series, spelling: str) -> Floats:
    return _seconds(pd.to_datetime(texts, format=spelling, errors="coerce", utc=True))


def _seconds(times: pd.Series) -> Floats:
    return (times - times.min()).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _forward(steps: Floats) -> Floats:
    """A file may have its newest row first."""
    return -steps if (steps < 0).sum() > (steps > 0).sum() else steps


def _clock(table: Table, name: str, steps: Floats) -> _Clock:
    """A long step is a jump only where the column counts by one, or ticks evenly."""
    steps = _forward(steps)
    usual = np.quantile(steps[steps > 0], 0.25, method="lower") if (steps > 0).any() else np.inf
    counts = usual == 1 and (not table.written[name] or bool(_COUNT_NAME.search(name)))
    even = np.sum(np.abs(steps - usual) < usual / 4) >= _REGULAR * len(steps)
    return _Clock(name, steps, (steps < 0) | ((steps > 1.5 * usual) & (counts or even)))
