"""What a table's clocks say of the order of its rows, and of absent rows.

A row that was deleted is a missing value like any other, so its neighbours are never joined. Rows
in another order than time's would look like independent draws, so they are refused.
"""

import shlex
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift.tables.clock import (
    COUNT_NAME,
    Sorted,
    calendar,
    clock_readings,
    differences,
    goes_back,
    is_index,
)
from markovshift.tables.dates import MOSTLY
from markovshift.tables.table import Table

_DISORDERED = 0.25  # the share of steps that go back


class OrderError(ValueError):
    """A clock shows that the rows are not the steps of their runs."""


class Order(NamedTuple):
    """What the clocks say of a table's rows."""

    breaks: NDArray[np.bool_]  # the rows that do not follow on from the one above in their run
    newest_first: bool


class _Clock(NamedTuple):
    """A column's steps within the runs, and which of them leave out a row or go back."""

    name: str
    steps: Floats
    jumps: NDArray[np.bool_]
    backwards: bool
    numbering: bool  # it only numbers the rows, and may have been made after they were shuffled

    @property
    def doubts(self) -> tuple[int, int, bool, int]:
        """Of two clocks, or two ways to read a date, the one that rises more steadily is better."""
        back, still = np.sum(~(self.steps >= 0)), np.sum(self.steps == 0)
        return int(back), int(still), self.numbering, int(self.jumps.sum())


def row_order(
    table: Table, runs: Ints, variables: Collection[str], weights: Floats | None = None
) -> Order:
    """Check the rows against every column but the ``variables``, with a notice of any break."""
    breaks = np.zeros(len(table), bool)
    order, same_run = by_run = Sorted.by(runs)
    rows = order[1:][same_run]
    best: dict[str, _Clock] = {}
    for name, times, numbering in clock_readings(table, by_run, variables):
        clock = _clock(table, name, times[order], same_run, numbering)
        if clock.steps.any() and (name not in best or clock.doubts < best[name].doubts):
            best[name] = clock
    clocks = sorted(best.values(), key=lambda clock: clock.doubts)
    if not clocks:
        return Order(breaks, False)
    main = next((clock for clock in clocks if not clock.numbering), clocks[0])
    if (main.steps < 0).sum() > _DISORDERED * len(rows):
        raise OrderError(_disorder(table, main, rows, several=bool(runs.any())))
    if np.isnan(main.steps).mean() > 0.5:
        table.notice(f"{_called(table, main)} cannot be read as times, so the order is not checked")
    elif all(np.mean(clock.steps == 0) >= 0.5 for clock in (main, clocks[0])):
        _check_shared_times(table, main, order, same_run)
    for clock in clocks:  # a logger's record number does not skip while it is off, but time does
        if clock is clocks[0] or (not clock.numbering and clock.doubts[0] <= main.doubts[0]):
            jumps = clock.jumps
            if weights is not None:  # the clock runs on while a row stays
                stays = np.maximum(weights[rows], weights[order[:-1][same_run]])
                jumps = jumps & ((clock.steps <= 0) | (clock.steps > stays) | clock.numbering)
            if (jumps & ~breaks[rows]).any():
                breaks[rows] |= jumps
                stacked = np.sum(clock.steps < 0) > 1 and not runs.any() and not table.in_memory
                table.notice(
                    f"{_called(table, clock)} jumps before {jumps.sum():,} of {len(table):,} rows "
                    f"(first on {table.place(rows[jumps].min())}); the trajectory is broken there"
                    + ("; if a column tells runs apart, name it with --runs" if stacked else "")
                )
    if newest_first := main.backwards and not main.numbering:
        table.notice(f"{_called(table, main)} runs backwards, so the last row is taken first")
    return Order(breaks, newest_first)


def _check_shared_times(
    table: Table, clock: _Clock, order: Ints, same_run: NDArray[np.bool_]
) -> None:
    """Several stations' rows for each day, read as one run, would look like independent draws."""
    moves = ~same_run
    moves[same_run] = clock.steps != 0
    moments = np.cumsum(np.r_[0, moves])
    most, date = 2 * np.bincount(moments).max(), calendar(table)[0]
    for name in table.columns:
        codes, levels = pd.factorize(table.cells[name].iloc[order])
        if name in date or table.kind(name) == "time" or len(levels) > min(most, len(table) / 4):
            continue
        if pd.Index(moments * (most + 1) + codes).is_unique:
            remedy = f"pass --runs {shlex.quote(name)}; if they are steps, pass --clock none"
            if table.in_memory:
                remedy = f"rename it to 'run'; if they are steps, drop {clock.name!r}"
            raise OrderError(
                f"{table.name}: rows share a value of {clock.name!r}, and {name!r} tells them "
                f"apart; if it names their runs, {remedy}"
            )
    table.notice(
        f"rows that share a value of {clock.name!r} are taken as successive steps; if they belong "
        f"to different runs, pass {'a list of runs' if table.in_memory else '--runs COLUMN'}"
    )


def _called(table: Table, clock: _Clock) -> str:
    return "the index" if table.roles.get(clock.name) == "index" else f"column {clock.name!r}"


def _disorder(table: Table, clock: _Clock, rows: Ints, several: bool) -> str:
    apart = "" if several else ", name the column that tells the runs apart with --runs"
    remedy = f"sort them by it{apart}, or pass --clock none if it is no clock"
    if table.in_memory:
        remedy = "sort them by it, pass a list of runs, or rename it if it is no clock"
        if table.roles.get(clock.name) == "index":
            remedy = "sort them by it, or drop it if it is no clock: .reset_index(drop=True)"
    return (
        f"{table.name}, {table.place(rows[np.argmax(clock.steps < 0)])}: {_called(table, clock)} "
        f"goes back and forth, so the rows are not in time order; {remedy}"
    )


def _clock(
    table: Table, name: str, times: Floats, same_run: NDArray[np.bool_], numbering: bool
) -> _Clock:
    """A long step is a jump only where the times lie on a grid, and not one of working days."""
    steps = differences(times)[same_run]
    counts = bool(COUNT_NAME.search(name)) or (numbering and is_index(table, name))
    if counts and numbering and not same_run.all() and len(pd.unique(times)) == len(times):
        # Another run's rows, which lie in between, are not absent.
        between = np.abs(np.diff(times.argsort().argsort()))[same_run] - 1
        steps = steps - np.sign(steps) * between * (times % 1 == 0).all()
    if backwards := goes_back(steps):
        steps = -steps
    jumps = steps < 0
    if (steps > 0).any():
        usual = np.quantile(steps[steps > 0], 0.05 if counts else 0.25, method="lower")
        with np.errstate(over="ignore", invalid="ignore"):
            ticks = steps / usual
            on_grid = np.mean(np.abs(ticks - np.rint(ticks))[steps > 0] < 0.25) >= MOSTLY
            weekdays = np.unique(np.rint((times - np.nanmin(times)) / usual) % 7)
        if np.mean(np.abs(ticks - 1) < 0.25) >= MOSTLY:
            jumps = (steps <= 0) | (ticks > 1.5)
        elif on_grid and (counts or np.isfinite(weekdays).sum() == 7 or len(steps) < 7):
            jumps |= ticks > 1.5
    return _Clock(name, steps, jumps, backwards, numbering)
