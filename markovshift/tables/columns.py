"""Which columns of a table are variables, and which only number, time, weigh or group its rows."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints
from markovshift.tables.clock import Sorted, as_counter, calendar, is_clock_name, is_named_like_time
from markovshift.tables.codes import FEW_LEVELS
from markovshift.tables.dates import YEARS
from markovshift.tables.frames import RUN_NAMES
from markovshift.tables.options import MAX_CELLS
from markovshift.tables.table import Table, counted, listing, name_key

_RUN_NAME = re.compile(rf"\.?(?:{'|'.join(RUN_NAMES)})(?:[ ._]?id|__)?")
_REMARKS_NAME = re.compile(r"(?:remark|comment)s?|notes")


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
    if table.matrix is not None:
        raise ValueError(f"{table.name} is a sparse matrix, not a table of rows")
    if asked:
        return list(dict.fromkeys(table.column(name) for name in asked))
    candidates = [name for name in table.columns if name not in (runs, response)]
    if table.in_memory:  # nobody takes a frame's index for one of its columns
        candidates = [name for name in candidates if table.roles.get(name) != "index"]
    rows = Sorted.by(run_numbers(table, runs))
    date = calendar(table)[0] if states else []
    reasons = {
        name: "time stamp" if name in date else _why_left_out(table, name, rows, states)
        for name in candidates
    }
    chosen = [name for name in candidates if not reasons[name]]
    kinds = ("number", "label") if states else ("number",)
    usable = [] if chosen else [name for name in candidates if table.kind(name) in kinds]
    if not chosen and (table.in_memory or not states):  # a lone counter is the variable
        chosen = [name for name in usable if name not in table.roles][: None if states else 1]
    by_reason: dict[str | None, list[str]] = {}
    for name in candidates:
        role = table.roles.get(name)
        expected = role == "weight" or (table.in_memory and role == "clock")
        if reasons[name] and name not in chosen and not expected:
            by_reason.setdefault(reasons[name], []).append(name)
    left_out = [f"{listing(names, 8)} ({why})" for why, names in by_reason.items()]
    if not chosen:
        found = f"but {', '.join(left_out)}" if left_out else "left"
        remedy = "; name one with --columns" if usable and not table.in_memory else ""
        what = "" if remedy else f"of {' or '.join(f'{kind}s' for kind in kinds)} "
        raise ValueError(f"{table.name}: there is no column {what}{found}{remedy}")
    if table.in_memory:
        for some in left_out:
            table.notice(f"left out {some}")
    elif left_out:
        table.notice(f"left out {', '.join(left_out)}; --columns chooses otherwise")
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
    if (declared := table.with_role("run")) and declared not in taken:
        return declared
    for name in table.columns:
        free = table.roles.get(name, "index") == "index" and name not in taken
        if free and _RUN_NAME.fullmatch(name_key(name)) and _divides(table, name):
            runs = counted(run_numbers(table, name).max() + 1, "run")
            table.notice(f"column {name!r} divides the rows into {runs}")
            return name
    return next(iter(_outer_levels(table)), None)


def _outer_levels(table: Table) -> list[str]:
    """The levels of a frame's index that name a run, as a panel's firm does before its year."""
    outer = [name for name, role in table.roles.items() if role == "index"][:-1]
    outer = [
        name
        for name in outer
        if table.kind(name) in ("number", "label")
        and not (is_named_like_time(name) or table.series[name].is_unique)
    ]
    date = calendar(table)[0] if outer else []
    # A firm's number moves on as its quarters start again, but is no year.
    if (
        date
        and table.kind(date[0]) == "number"
        and int(table.numbers_so_far(date[0])[0][0]) not in YEARS
    ):
        date = date[1:]
    return [name for name in outer if name not in date]


def _divides(table: Table, name: str) -> bool:
    """Whether the values come in blocks or in turn, or tell apart the rows of each time."""
    others = [other for other in table.columns if other != name]
    if all(table.roles.get(other) == "index" for other in others):
        return False
    codes = run_numbers(table, name, strict=False)
    runs = codes.max() + 1
    in_blocks = np.count_nonzero(np.diff(codes)) == runs - 1
    if in_blocks or (codes == np.arange(len(codes)) % runs).all():
        return bool(runs <= len(table) / 2)
    return any(
        table.cells.duplicated([clock]).mean() > 0.25
        and not table.cells.duplicated([name, clock]).any()
        for clock in filter(is_clock_name, others)
    )


def run_numbers(table: Table, name: str | None, strict: bool = True) -> Ints:
    """Each row's run, counted from 0 in order of appearance."""
    parts = (
        np.zeros(len(table), np.int64) if table.parts is None else table.parts[table.cells.index]
    )
    if name is None:
        return parts
    levels = _outer_levels(table)
    for key in levels if name in levels else [name]:
        codes = table.labels(key).codes.astype(np.int64)
        if strict and (codes < 0).any():
            place = table.place(int(codes.argmin()))
            raise ValueError(f"{table.name}, {place}: column {key!r} names no run; fill it in")
        codes = pd.Series(codes).where(codes >= 0).ffill().fillna(0).to_numpy(np.int64)
        parts = pd.factorize(parts * (codes.max() + 1) + codes)[0].astype(np.int64)
    return parts


def row_weights(table: Table, variables: Sequence[str]) -> Floats | None:
    """How many steps each row stands for, if a column that is not a variable says so."""
    name = table.with_role("weight")
    if name is None or name in variables:
        return None
    weights = table.numbers_so_far(name)[0]
    check_weights(weights, len(variables), lambda row: f"{table.name}, {table.place(row)}")
    if not table.in_memory:
        table.notice(f"each row counts as often as {name!r} says: {weights.sum():,.0f} steps")
    return weights


def check_weights(weights: Floats, width: int, place: Callable[[int], str]) -> None:
    """Refuse weights that count no steps, or more than fit in memory."""
    whole = (weights >= 0) & (weights < np.inf) & (weights == np.rint(weights))
    if not whole.all():
        raise ValueError(
            f"{place(row := int(whole.argmin()))}: weights must be whole numbers of steps, got "
            f"{weights[row]:g}. Importance weights and nested samples are not a chain: use the "
            "sampler's output from before it was reweighted"
        )
    if not 0 < np.minimum(weights, 2 * MAX_CELLS).sum() * width <= MAX_CELLS:
        raise ValueError(
            f"{place(int(weights.argmax()))}: the weights must add up to between 1 and "
            f"{MAX_CELLS // width:,} steps, the limit for {counted(width, 'column')}"
        )


def _why_left_out(table: Table, name: str, rows: Sorted, states: bool) -> str | None:
    role, kind = table.roles.get(name, "free"), table.kind(name)
    if role not in ("free", "variable") and (states or role != "clock"):
        return "time stamp" if role == "clock" else role
    if name.endswith("__"):
        return "sampler output"
    if kind == "number":
        return None if role == "variable" else as_counter(table, name, rows, states)
    if kind == "label" and states:
        if table.in_memory:
            return None
        if table.cells[name].nunique() > max(FEW_LEVELS, len(table) / 2):
            return "text that seldom repeats"
        sparse = len(table.columns) > 1 and table.labels(name).isna().mean() > 0.5
        return "remarks" if sparse or _REMARKS_NAME.fullmatch(name_key(name)) else None
    return {"time": "time stamp", "label": "text", "empty": "empty"}[kind]
