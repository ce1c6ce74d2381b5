"""Which columns of a table are variables, and which only number, time or group its rows.

A rising column is not thereby a counter: a sorted covariate rises too. It must also be named as
one, or count in steps of one, or lie where Unix times lie.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints
from markovshift.tables.table import Table, counted, listing, name_key

_ID_NAME = re.compile(r"unnamed: \d+|index|idx|(?:\w+[ ._])?id|row(?:[ ._]?(?:name|number))?s?|#")
_CLOCK_NAME = re.compile(
    r"\.?(?:(?:date|unix|wall|elapsed)[ ._]?)?"
    r"(?:time(?:[ ._]?(?:stamp|step))?|date|datum|zeit|elapsed|epoch|step|iter(?:ation)?|draw"
    r"|instant|frame|sample|obs(?:ervation)?|record|(?-i:t))"
    r"(?:[ ._]*[\[(]?(?:[mnpµ]?s|sec|seconds|min|h|days|utc|no|number|index)[\])]?)?",
    re.I,
)
# These name good covariates too, but a state that hardly ever turns back is a clock.
_TIME_WORD = re.compile(
    r"(?<![a-z])(?:time|date|elapsed|(?:year|yr|week|day|hour|minute|second|sec)s?)(?![a-z])", re.I
)
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_RUN_NAME = re.compile(r"\.?(?:chain|run|walker|trajectory)(?:[ ._]?id|__)?")
_REMARKS_NAME = re.compile(r"(?:remark|comment)s?|notes")
_MOSTLY = 0.9
_LONG_COUNT = 200  # no age, dose or year counts on for this long
_FEW_LABELS = 20


def choose_columns(
    table: Table,
    asked: Sequence[str] = (),
    *,
    states: bool,
    runs: str | None = None,
    response: str | None = None,
) -> list[str]:
    """The columns that were ``asked`` for, or else the variables, with a notice of the rest.

    The ``states`` of a chain may be labels, and never rise by equal steps. Covariates are
    numbers, and may lie on a grid.
    """
    if asked:
        return list(dict.fromkeys(table.column(name) for name in asked))
    candidates = [name for name in table.columns if name not in (runs, response)]
    order = np.argsort(run_numbers(table, runs), kind="stable") if runs else slice(None)
    reasons = {name: _why_left_out(table, name, order, states) for name in candidates}
    chosen = [name for name in candidates if not reasons[name]]
    if not chosen and not states:  # a lone counter is the covariate
        chosen = [name for name in candidates if table.kind(name) == "number"][:1]
    by_reason: dict[str | None, list[str]] = {}
    for name in candidates:
        if reasons[name] and name not in chosen[:1]:
            by_reason.setdefault(reasons[name], []).append(name)
    left_out = ", ".join(f"{listing(names, 8)} ({why})" for why, names in by_reason.items())
    if not chosen:
        found = f"but {left_out}" if left_out else "left"
        raise ValueError(f"{table.name}: there is no column {found}; name one with --columns")
    if left_out:
        table.notice(f"left out {left_out}; --columns chooses otherwise")
    return chosen


def same_columns(
    first: Table, names: Sequence[str], other: Table, absent: str | None = None
) -> list[str]:
    """The columns of ``other`` that match these of ``first``: by name, or else by position.

    Without names, ``other`` has all the columns, or all but ``absent``, or these alone.
    """
    if other is first:
        return list(names)
    if first.header and other.header:
        found = [other.find(name) for name in names]
        if None in found:
            lacked = other.lacks(names[found.index(None)])
            raise ValueError(f"{lacked}; choose columns that {first.name} has too with --columns")
        return [name for name in found if name]
    everything, wanted = first.columns, set(names)
    for layout in (
        everything,
        [name for name in everything if name != absent],
        [name for name in everything if name in wanted],
    ):
        if len(layout) == len(other.columns):
            other.notice(f"its columns are matched to those of {first.name} by position")
            twins = dict(zip(layout, other.columns, strict=True))
            return [twins[name] for name in names]
    raise ValueError(
        f"{other.name} has {len(other.columns)} columns and {first.name} has "
        f"{len(first.columns)}, and they cannot be matched by name; give both a header"
    )


def run_column(table: Table, asked: str | None, variables: Sequence[str] = ()) -> str | None:
    """The column that says which run a row belongs to: as ``asked``, or named like ``chain``."""
    if asked:
        return table.column(asked)
    taken = {table.find(name) for name in variables}
    for name in table.columns:
        if _RUN_NAME.fullmatch(name_key(name)) and name not in taken and len(table.columns) > 1:
            codes = run_numbers(table, name)
            runs = codes.max() + 1
            in_blocks = np.count_nonzero(np.diff(codes)) == runs - 1
            in_turn = (codes == np.arange(len(codes)) % runs).all()
            if (in_blocks or in_turn) and runs <= len(table) / 2:
                table.notice(f"column {name!r} divides the rows into {counted(runs, 'run')}")
                return name
    return None


def run_numbers(table: Table, name: str | None) -> Ints:
    """Each row's run, counted from 0 in order of appearance."""
    if name is None:
        return np.zeros(len(table), np.int64)
    codes = pd.factorize(table.labels(name))[0].astype(np.int64)
    if (codes < 0).any():
        place = table.place(int(codes.argmin()))
        raise ValueError(f"{table.name}, {place}: column {name!r} names no run; fill it in")
    return codes


def is_clock_name(name: str) -> bool:
    """Whether a column of this name is likely to count or time the steps."""
    return _CLOCK_NAME.fullmatch(name) is not None


def _why_left_out(table: Table, name: str, order: Ints | slice, states: bool) -> str | None:
    if name.endswith("__"):
        return "sampler output"
    kind = table.kind(name)
    if kind == "number" and states and _is_calendar_part(table, name):
        return "time stamp"
    if kind == "number":
        values = table.numbers_so_far(name)[0][order]
        return _as_counter(table, name, values[np.isfinite(values)], states)
    if kind == "label" and states:
        distinct = table.cells[name].nunique()
        if distinct > max(_FEW_LABELS, len(table) / 2):
            return "text that seldom repeats"
        sparse = len(table.columns) > 1 and table.labels(name).isna().mean() > 0.5
        return "remarks" if sparse or _REMARKS_NAME.fullmatch(name_key(name)) else None
    return {"time": "time stamp", "label": "text", "empty": "empty"}[kind]


def _is_calendar_part(table: Table, name: str) -> bool:
    """Whether a date is spread over columns, as year, month and day, and this is one of them."""
    return name_key(name) in _CALENDAR and {"year", "month"} <= set(map(name_key, table.columns))


def _as_counter(table: Table, name: str, values: Floats, states: bool) -> str | None:
    if len(values) < 3:
        return None
    with np.errstate(over="ignore"):
        steps = np.diff(values)
    whole = bool((values == np.rint(values)).all())
    unnamed = not table.written[name]
    is_id = whole and (unnamed or bool(_ID_NAME.fullmatch(name_key(name))))
    if is_id and len(pd.unique(values)) == len(values):
        return "row counter"
    if (steps < 0).sum() > (steps > 0).sum():  # newest first
        values, steps = values[::-1], -steps[::-1]
    if (steps < 0).sum() > (1 - _MOSTLY) * (steps > 0).sum() or not steps.any():
        return None
    if is_id or is_clock_name(name) or (states and _TIME_WORD.search(name)):
        return "row counter" if np.median(steps) == 1 else "time stamp"
    if (steps <= 0).any() or (not states and re.fullmatch(r"x_?\d*", name)):
        return None
    if (
        whole
        and (steps == 1).mean() >= _MOSTLY
        and (values[0] in (0, 1) or len(steps) > _LONG_COUNT)
    ):
        return "row counter"
    if any(values[0] / unit >= 1e9 and values[-1] / unit < 2.5e9 for unit in (1, 1e3, 1e6, 1e9)):
        return "time stamp"
    even = np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() >= _MOSTLY
    return "time stamp" if states and even else None
