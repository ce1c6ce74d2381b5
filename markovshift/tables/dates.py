"""Dates as numbers that rise with time: from text, from 20200131, or from a column for each part.

The parts of a date are known by how they move, as the wheels of a counter do. Each runs through a
calendar's cycle, and the next one moves on just when it starts again.
"""

import math
import re
import warnings
from collections.abc import Container, Iterator, Mapping
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from markovshift._checks import Floats, Ints
from markovshift.tables.cells import is_time

MOSTLY = 0.9  # the share of steps that makes a rule; working days, at 0.8, do not
SURE_ROWS = 100  # this many draws from 400 values all differ with probability 1e-6
YEARS = range(1500, 2500)
DAY = 86_400
_MONTH, _YEAR = range(28, 32), range(360, 367)  # in days
_CYCLES = {4, 12, 24, 48, 52, 53, 60, 24 * 60, *_MONTH, *_YEAR}
_UNGUESSED = ["ISO8601", "%YM%m", "%m/%Y", "%m-%Y"]
_UNGUESSED += [*(f"%{m}{x}%{y}" for m in "bB" for x in "- " for y in "yY")]
_CYCLE_NAMES = [
    "jan feb mar apr may jun jul aug sep oct nov dec",
    "mon tue wed thu fri sat sun",
    "q1 q2 q3 q4",
]
_PLACES = {name: i + 1 for names in _CYCLE_NAMES for i, name in enumerate(names.split())}
_TIME_OF_DAY = r"(?i)^(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*(?:([ap])m)?"


def written_times(column: pd.Series) -> Iterator[tuple[Floats, bool]]:
    """The seconds under each way to read a column of times, and whether they lack a date."""
    if column.dtype.kind == "M":
        yield _seconds(column), False
        return
    texts = pd.Series([str(cell).strip() for cell in column.tolist()], dtype=object)
    sample = [text for text in texts.iloc[:: 1 + len(texts) // 1000] if is_time(text)]
    example = sample[len(sample) // 2] if sample else next(filter(is_time, texts))
    if re.match(_TIME_OF_DAY, example):
        codes, distinct = pd.factorize(texts)
        parts = pd.Series(distinct).str.replace(",", ".").str.extract(_TIME_OF_DAY)
        hours, minutes, seconds = (parts[i].astype(float) for i in range(3))
        hours = hours.where(parts[3].isna(), hours % 12 + 12 * parts[3].isin(["p", "P"]))
        times = (3600 * hours + 60 * minutes + seconds.fillna(0)).to_numpy()[codes]
        known = np.isfinite(times)
        times[known] = np.unwrap(times[known], period=DAY)
        yield times, True
        return
    for spelling in _spellings(example) or _UNGUESSED:
        yield _read(texts, spelling), False


def _spellings(date: str) -> list[str]:
    """pandas guesses no two-digit year, so each number that may be one is tried with four."""
    date = re.sub(r"(?i)\d+(:[\d:.]+\s*)[ap]m", r"11\1AM", date)  # nor any afternoon
    examples = [date]
    if short := not re.search(r"(?<![\d.,:+])\d{4}(?!\d)|\.\d{4}(?!\d)(?!$)|^[\d.]*\d{4}", date):
        years = re.finditer(r"^\d\d(?=[-/.])|(?<=[-/. ])\d\d(?=$|[T ,])", date)
        examples = [f"{date[: year.start()]}20{date[year.start() :]}" for year in years]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that only one order of day and month fits
        guesses = [
            guess_datetime_format(text, first) for text in examples for first in (False, True)
        ]
    found = [guess for guess in dict.fromkeys(guesses) if guess and not guess.startswith("%Y-%d")]
    if short:
        return [guess.replace("%Y", "%y") for guess in found]
    return (
        ["ISO8601"] if found and found[0].startswith("%Y-%m-%d") and "%Z" not in found[0] else found
    )


def _read(texts: pd.Series, spelling: str) -> Floats:
    return _seconds(pd.to_datetime(texts, format=spelling, errors="coerce", utc=True))


def _seconds(times: pd.Series) -> Floats:
    ticks = times.to_numpy("datetime64[us]")
    known = ticks[~np.isnat(ticks)]
    return (
        (ticks - known[0]) / np.timedelta64(1, "s") if len(known) else np.full(len(ticks), np.nan)
    )


def packed_dates(values: Floats) -> Floats | None:
    """The seconds, if every number is a date such as 200131, 20200131 or 202001312359."""
    found = _with_century(values)
    if found is None and 10_101 <= values[0] < 10**6 and np.ptp(values // 100) > 0:
        return _with_century(values + 10**6 * np.where(values < 690_000, 20, 19))  # as %y does
    return found


def _with_century(values: Floats) -> Floats | None:
    digits = len(f"{values[0]:.0f}")
    if digits not in (6, 8, 10, 12, 14) or values[0] // 10 ** (digits - 4) not in YEARS:
        return None
    if not ((values >= 10 ** (digits - 1)) & (values < 10**digits)).all() or (values % 1).any():
        return None
    fields = [values // 10**place % 100 for place in range(digits - 6, -1, -2)]
    fields += [np.ones(1), *np.zeros((3, 1))][len(fields) - 1 :]
    month, day, *clock = fields
    bounds = zip([month - 1, day - 1, *clock], (11, 30, 24, 59, 60), strict=True)
    if not all(((part >= 0) & (part <= top)).all() for part, top in bounds):
        return None
    if len(np.unique(values)) <= 12:  # a few levels can pass by chance
        return None
    days = _days(12 * (values // 10 ** (digits - 4)) + month - 1) + day
    return DAY * days + 3600 * clock[0] + 60 * clock[1] + clock[2]


def _days(months: Floats) -> Floats:
    """The day on which each month starts, with months counted from January of the year 0."""
    return (months.astype(np.int64) - 12 * 1970).astype("M8[M]").astype("M8[D]").astype(np.float64)


def falls(times: Floats) -> int:
    """How many steps go back, or cannot be read."""
    return int(np.sum(~(np.diff(times) >= 0)))


def named_parts(labels: pd.Categorical) -> Floats:
    """Months, weekdays and quarters as numbers, and NaN for any other label."""
    places = [_PLACES.get(label[:3].lower(), np.nan) for label in labels.categories]
    return np.array([*places, np.nan])[labels.codes]


def date_parts(
    columns: Mapping[str, Floats], stamps: Mapping[str, Floats]
) -> tuple[list[str], Floats | None]:
    """The columns that are parts of a date, the largest first, and the times that they spell.

    Beside ``stamps``, which are whole dates, the parts only repeat or refine them.
    """
    whole = {
        name: values
        for name, values in columns.items()
        if values.min() >= 0 and values.max() < 10_000 and not (values % 1).any()
    }
    days = {name: seconds / DAY for name, seconds in stamps.items() if not (seconds % DAY).any()}
    for order in (slice(None), slice(None, None, -1)):
        names, times = _in_order({n: values[order] for n, values in (whole | days).items()}, days)
        if times is not None:
            return list(dict.fromkeys(names + _in_step(whole, times[order]))), times[order]
    if stamps:
        return _in_step(whole, next(iter(stamps.values()))), None
    return _out_of_order(whole)


def _in_step(whole: dict[str, Floats], times: Floats) -> list[str]:
    """The wheels that start again at even intervals, as a state that goes round does not."""
    if not whole:
        return []
    backwards = np.sum(np.diff(times) < 0) > np.sum(np.diff(times) > 0)
    order = np.lexsort((np.arange(len(times)) * (-1 if backwards else 1), times))
    names = []
    for name, values in whole.items():
        wheel = _wheel(values[order], _CYCLES | {5, 6, 7})
        refines = np.diff(values[order])[np.diff(times[order]) == 0].any()
        turns = np.diff(times[order][1:][np.diff(values[order]) < 0])
        if wheel and (wheel[1] >= 24 or not refines) and (not len(turns) or are_alike(turns)):
            names.append(name)
    return names


def are_alike(spans: Floats | Ints) -> bool:
    """Whether they are a calendar's: months differ by a tenth, and absent rows join some."""
    usual = np.median(spans)
    return bool(np.mean(np.abs(spans - usual) <= usual / 10) >= 0.75)


def _in_order(whole: dict[str, Floats], dates: Container[str]) -> tuple[list[str], Floats | None]:
    wheels = {name: found for name in whole if (found := _wheel(whole[name]))}
    if not wheels:
        return [], None
    steps = {name: np.diff(values) for name, values in whole.items()}

    def carries(name: str, other: str) -> bool:
        """Whether the other column moves on just when this wheel starts again."""
        if wheels[name][1] < 24 and (other in wheels or other in dates):
            return False  # only a year has so few parts, so these are stations or the like
        turns, moves = steps[name] < 0, steps[other]
        together = np.sum(turns & (moves != 0)) >= MOSTLY * np.sum(turns | (moves != 0))
        return bool(together and (other in wheels or np.sum(moves > 0) > np.sum(moves < 0)))

    def chain(name: str, below: tuple[str, ...] = ()) -> tuple[str, ...]:
        parts = (name, *below)
        if len(parts) == 6:  # from the year to the second
            return parts
        others = [other for other in whole if other not in parts] if name in wheels else []
        # A weekday moves on at midnight too, but it is the date that tells the days apart.
        larger = sorted(filter(partial(carries, name), others), key=lambda n: falls(whole[n]))
        return max([parts, *(chain(other, parts) for other in larger[:2])], key=len)

    chains = [found for found in map(chain, wheels) if len(found) > 1]
    if not chains:
        return [], None
    parts = max(chains, key=lambda found: (np.count_nonzero(steps[found[-1]]), len(found)))
    years = [name for name in whole if not steps[name].any() and whole[name][0] in YEARS]
    times = whole[parts[0]]
    for larger, name in pairwise(parts):
        position, cycle = wheels[name]
        if cycle in _MONTH:
            if larger == parts[0]:  # the month is the largest part that moves
                times = times - 1 + (12 * whole[years[0]] if years else 0)
            times, cycle = _days(times), 1
        elif cycle in _YEAR:
            times, cycle = _days(12 * times), 1
        elif len(parts) == 2 and cycle <= 12 and times.min() <= 1:
            cycle *= 2  # these may as well be subjects and their visits, so leave a hole
        times = times * cycle + position
    return [*parts, *sum(chains, ()), *years], times


def _wheel(values: Floats, cycles: set[int] = _CYCLES) -> tuple[Floats, float] | None:
    """The place in the cycle and its length, if the column rises through one and starts again."""
    if values.max() > _YEAR[-1] and (values % 100 < 60).all():  # hours and minutes, as in 2350
        values = values // 100 * 60 + values % 100
    steps = np.diff(values)
    rises, drops = steps[steps > 0], -steps[steps < 0]
    if drops.tolist() == [11] and not len(rises):  # December, and then January
        return values - 1, 12
    # An age starts again too, but from anywhere.
    if not len(drops) or len(rises) < len(drops) or np.median(drops) < 0.7 * np.ptp(values):
        return None
    span = np.ptp(values) + rises.min()  # of a long cycle, the very ends may be absent
    fits = [cycle for cycle in cycles if 0.97 * cycle <= span <= cycle and values.max() <= cycle]
    return (values - values.min(), min(fits)) if fits else None


def _out_of_order(whole: dict[str, Floats]) -> tuple[list[str], Floats | None]:
    """Neighbours that fill much of a calendar and never name one day twice, as no states do."""
    names, rows = list(whole), max(map(len, whole.values()), default=0)
    if rows < SURE_ROWS:
        return [], None
    levels = [len(pd.unique(whole[name])) for name in names]
    for start, stop in (
        (i, i + width) for width in (2, 3, 4, 5) for i in range(len(names) - width + 1)
    ):
        if rows <= math.prod(levels[start:stop]) <= 4 * rows and max(levels[start:stop]) < rows:
            parts = np.array([whole[name] for name in names[start:stop]])
            times = np.unique(parts, axis=1, return_inverse=True)[1].ravel().astype(np.float64)
            if (
                times.max() == rows - 1
                and (np.mean(np.diff(parts) < 0, axis=1) > 0.1)[parts.std(axis=1) > 0].all()
            ):
                return names[start:stop], times
    return [], None
