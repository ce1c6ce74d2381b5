"""Which columns count or time a table's rows.

A rising column is not thereby a clock: a sorted covariate rises too. It must also be named as one,
tick evenly, or hold dates.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift.tables.dates import (
    DAY,
    MOSTLY,
    SURE_ROWS,
    YEARS,
    are_alike,
    date_parts,
    falls,
    named_parts,
    packed_dates,
)
from markovshift.tables.table import Table, name_key

_INDEX_NAME = re.compile(r"unnamed: \d+|index|__index_level_\d+__")
_ID_NAME = re.compile(r"idx|(?:\w+[ ._])?id|row(?:[ ._]?(?:name|number))?s?|#")
_CLOCK_NAME = re.compile(
    r"\.?(?:(?:date|unix|wall|elapsed)[ ._]?)?"
    r"(?:time(?:[ ._]?(?:stamp|step))?|date|datum|zeit|elapsed|epoch|step|iter(?:ation)?|draw"
    r"|instant|frame|sample|obs(?:ervation)?|record|(?-i:t))"
    r"(?:[ ._]*[\[(]?(?:[fmnpuµ]?s|sec|seconds|min|h|days|utc|no|number|index)[\])]?|__)?",
    re.I,
)
COUNT_NAME = re.compile("step|iter|draw|frame", re.I)
# These name good covariates too, but a state that hardly ever turns back is a clock.
_TIME_WORD = re.compile(
    r"(?<![a-z])(?:time|date|elapsed|(?:year|yr|week|day|hour|minute|second|sec)s?)(?![a-z])", re.I
)
_LONG_COUNT = 200  # no age, dose or year counts on for this long
_SURE_TIES = 14  # where this many are expected, there is none with probability 1e-6


class Sorted(NamedTuple):
    """The rows run after run, and whether each but the first is in the run of the one before."""

    order: Ints
    same_run: NDArray[np.bool_]

    @classmethod
    def by(cls, runs: Ints) -> "Sorted":
        order = np.argsort(runs, kind="stable")
        return cls(order, np.diff(runs[order]) == 0)

    def steps(self, column: Floats) -> tuple[Floats, Floats]:
        """The finite values and their steps, of which those between two runs are the usual one."""
        known = np.flatnonzero(np.isfinite(values := column[self.order]))
        steps = differences(values := values[known])
        if not self.same_run.all():
            within = np.diff(np.cumsum(np.r_[0, ~self.same_run])[known]) == 0
            steps[~within] = np.median(steps[within]) if within.any() else 0
        return values, steps


def is_clock_name(name: str) -> bool:
    """Whether a column of this name is likely to count or time the steps."""
    return _CLOCK_NAME.fullmatch(name) is not None


def is_named_like_time(name: str) -> bool:
    """Whether the name is a clock's, or holds a word such as year."""
    return is_clock_name(name) or _TIME_WORD.search(name) is not None


def calendar(table: Table) -> tuple[list[str], Floats | None]:
    """The columns over which a date is spread, and the times that they spell together."""
    if len(table.columns) < 2 or len(table) < 3:
        return [], None
    # One row rules out most columns, of which there may be thousands.
    sample = table.cells.iloc[len(table) // 2]
    parts, dated = {}, []
    for name, cell in sample.items():
        fraction = isinstance(cell, float) and not cell.is_integer()
        if fraction or table.roles.get(name, "index") != "index":
            continue
        if COUNT_NAME.search(name) or name == "t" or _ID_NAME.fullmatch(name_key(name)):
            continue
        if (kind := table.kind(name)) == "time":
            dated.append(name)
        elif kind == "number":
            parts[name] = table.numbers_so_far(name)[0]
        elif kind == "label":
            parts[name] = named_parts(table.labels(name))
    stamps = {name: min((times for times, _ in table.times(name)), key=falls) for name in dated[:1]}
    return date_parts(parts, stamps)


def as_counter(table: Table, name: str, rows: Sorted, states: bool) -> str | None:
    """What a column of numbers is, if a row counter or a time stamp."""
    values, steps = rows.steps(table.numbers_so_far(name)[0])
    if len(values) < 3:
        return None
    whole = bool((values == np.rint(values)).all())
    is_id = whole and (is_index(table, name) or bool(_ID_NAME.fullmatch(name_key(name))))
    if is_id and len(pd.unique(values)) == len(values):
        return "row counter"
    if states and whole and packed_dates(values) is not None:
        return "time stamp"
    if goes_back(steps):
        values, steps = values[::-1], -steps[::-1]
    if not (_one_way(steps) or (states and _counts_on(name, steps))) or not steps.any():
        return None
    if is_id or is_clock_name(name) or (states and _tells_time(name, values, steps)):
        return "row counter" if np.median(steps) == 1 else "time stamp"
    if states and whole and values.min() in YEARS and values.max() in YEARS and _stay_alike(steps):
        return "time stamp"
    if not states and re.fullmatch(r"x_?\d*", name):
        return None
    rising = bool((steps > 0).all())
    counts = whole and (steps == 1).mean() >= MOSTLY
    if rising and counts and (values[0] in (0, 1) or len(steps) > _LONG_COUNT):
        return "row counter"
    if rising and _are_unix_times(values):
        return "time stamp"
    return "time stamp" if states and _ticks(values, steps, whole) else None


def _tells_time(name: str, values: Floats, steps: Floats) -> bool:
    """Whether a rising column is named for time, as ``days_since_rain`` is not."""
    return bool(
        _TIME_WORD.fullmatch(name) or (_TIME_WORD.search(name) and not _is_age(values, steps))
    )


def _counts_on(name: str, steps: Floats) -> bool:
    """Whether a column named as time mostly goes up by one, as in a panel of short runs."""
    named = is_clock_name(name) or _TIME_WORD.fullmatch(name)
    return bool(named and len(steps) >= SURE_ROWS and np.mean(steps == 1) > 0.5)


def _is_age(values: Floats, steps: Floats) -> bool:
    """Whether the column starts again from the bottom at random, and soon, as runs do not."""
    lives = np.diff(np.flatnonzero((steps < 0) & (values[1:] <= values.min() + np.median(steps))))
    return bool(len(lives) and lives.min() < min(SURE_ROWS, lives.max() / 2))


def _stay_alike(steps: Floats) -> bool:
    """Whether the values stay about equally long, as years do and a stuck chain does not."""
    stays = np.diff(np.flatnonzero(steps))
    return bool(len(stays) > 1 and np.median(stays) > 1 and are_alike(stays))


def _ticks(values: Floats, steps: Floats, whole: bool) -> bool:
    """Whether the column rises evenly. A count that halts or starts again at random is a state."""
    usual, lengths = np.median(steps), np.diff(np.flatnonzero(steps <= 0), prepend=-1)
    uneven = len(lengths) and (lengths.min() < SURE_ROWS or (usual == 1 and np.ptp(lengths)))
    if (whole and uneven) or _is_age(values, steps):
        return False
    if usual > 0 and (np.abs(steps - usual) <= 0.01 * usual).mean() >= MOSTLY:
        return True
    # Rounding makes the steps uneven, but leaves the values on a line.
    line = np.linspace(values[0], values[-1], len(values))
    return len(values) >= SURE_ROWS and bool(np.abs(values - line).max() < line[1] - line[0])


def _are_unix_times(values: Floats) -> bool:
    return any(values.min() / u >= 1e9 and values.max() / u < 2.5e9 for u in (1, 1e3, 1e6, 1e9))


def is_index(table: Table, name: str) -> bool:
    """Whether the column is what pandas or R writes of a frame's index."""
    unnamed = not table.written[name] or table.roles.get(name) == "index"
    return unnamed or _INDEX_NAME.fullmatch(name_key(name)) is not None


def differences(values: Floats) -> Floats:
    """The steps from value to value, which do not overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.clip(np.diff(values), -1e300, 1e300)


def goes_back(steps: Floats) -> bool:
    """Whether more steps fall than rise."""
    return bool(np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0))


def _one_way(steps: Floats) -> bool:
    fewer, more = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
    return bool(fewer <= (1 - MOSTLY) * more)


def clock_readings(
    table: Table, rows: Sorted, variables: Collection[str]
) -> Iterator[tuple[str, Floats, bool]]:
    """The times that each column may hold: none unless it is a clock, and two for 01/02/2020."""
    if table.options.clock == "none":
        return
    names = [name for name in table.columns if name not in variables]
    if table.options.clock:
        names = [table.column(table.options.clock)]
        if table.kind(names[0]) not in ("number", "time"):
            raise ValueError(f"{table.name}: --clock {names[0]} holds neither numbers nor times")
    elif (date := calendar(table))[1] is not None and set(date[0]) <= set(names):
        yield date[0][0], date[1], False
        names = [name for name in names if name not in date[0] or is_clock_name(name)]
    for name in names:
        role = table.roles.get(name)
        if role not in (None, "index", "clock"):
            continue
        if (kind := table.kind(name)) == "time":
            for times, of_day in table.times(name):
                values, steps = rows.steps(times)
                sure = role == "clock" or not of_day or _one_way(steps)
                if sure or _is_shuffled_clock(table, name, values % DAY, rows):
                    yield name, times, False
        elif kind == "number":
            values = table.numbers_so_far(name)[0]
            if (dates := packed_dates(values)) is not None:
                yield name, dates, False
            elif role == "clock" or _keeps_time(table, name, rows):
                yield name, values, role != "clock" and not is_named_like_time(name)


def _keeps_time(table: Table, name: str, rows: Sorted) -> bool:
    """A reaction time or a step size is no clock: one runs one way, or is a shuffled count."""
    named = is_clock_name(name) or is_index(table, name)
    values, steps = rows.steps(table.numbers_so_far(name)[0])
    if len(values) < 2:
        return False
    if not named and not _tells_time(name, values, steps):
        return _one_way(steps) and as_counter(table, name, rows, states=True) is not None
    if len(values) < MOSTLY * len(table):
        return False
    if _one_way(steps) or _counts_on(name, steps) or (named and _are_unix_times(values)):
        return True
    return _is_shuffled_clock(table, name, values, rows)


def _is_shuffled_clock(table: Table, name: str, values: Floats, rows: Sorted) -> bool:
    """Whether the values repeat too seldom, or lie too evenly, to be draws of a variable."""
    named = is_clock_name(name) or is_index(table, name)
    if len(values) < 2:
        return False
    distinct, codes, copies = np.unique(values, return_inverse=True, return_counts=True)
    if len(values) == len(table):  # a variable would repeat within runs as it does between them
        runs = np.cumsum(np.r_[0, ~rows.same_run])
        ties = _pairs(copies) * _pairs(np.bincount(runs)) / _pairs(np.array(len(values)))
        if ties > _SURE_TIES and pd.Index(runs * len(distinct) + codes).is_unique:
            return True
    if copies.max() > max(np.sum(~rows.same_run) + 1, np.median(copies)) or len(distinct) < 3:
        return False
    if named and _TIME_WORD.search(name) and _spread_evenly(distinct):
        return True
    # Draws of a variable that filled a quarter of a grid would coincide, and a count's do not.
    gaps = differences(distinct)
    filled = np.mean(gaps / 1.2 < gaps.min())
    exact = named and copies.max() == 1 and (gaps == 1).all()
    return bool(exact or (len(distinct) >= SURE_ROWS and filled >= 0.25))


def _pairs(sizes: Ints) -> float:
    return float(np.sum(sizes * (sizes - 1) / 2))


def _spread_evenly(times: Floats) -> bool:
    """Whether sorted values pass Kolmogorov's test of a uniform law at the level 0.001."""
    shares = (times / 2 - times[0] / 2) / (times[-1] / 2 - times[0] / 2)
    distance = np.abs(shares - np.linspace(0, 1, len(times))).max()
    return bool(len(times) >= SURE_ROWS and distance < 1.95 / np.sqrt(len(times)))
