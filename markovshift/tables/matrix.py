"""A transition matrix in a table, its states named along the top, down the side, both or neither.

The table's shape says which: the numbers themselves must make a square.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from markovshift._checks import Floats
from markovshift.tables.cells import FRACTION, is_number, read_number
from markovshift.tables.table import Table, as_text, name_key


def read_matrix(table: Table) -> Any:
    """A frame with the states as index and columns, or a sparse matrix. No sum is checked."""
    if table.matrix is not None:
        return table.matrix
    table, top = _split_top(table)
    size = len(table)
    if top and len(table.columns) == size + 2 and _ends_in_margin(table):
        table.notice(f"column {table.columns[-1]!r} is no state, and is left out")
        table, top = replace(table, cells=table.cells.iloc[:, :-1], header=top[:-1]), top[:-1]
    if not size or len(table.columns) not in (size, size + 1):
        raise ValueError(
            f"{table.name}: a transition matrix is square, but this has {size:,} rows and "
            f"{len(table.columns):,} columns; for a trajectory, leave out --matrix"
        )
    names, side = list(table.columns), None
    if len(names) > size:
        at_right = table.kind(names[0]) == "number" and table.kind(names[-1]) == "label"
        place = -1 if at_right else 0
        side = [as_text(cell) for cell in table.cells[names.pop(place)]]
        top = top and (top[:-1] if at_right else top[1:])
    values = np.column_stack([_probabilities(table, name) for name in names])
    return pd.DataFrame(values, index=_side_names(side, top), columns=top or side)


def _ends_in_margin(table: Table) -> bool:
    """Whether the last column holds the rows' totals, or remarks."""
    *entries, last = (table.numbers_so_far(name)[0] for name in table.columns[1:])
    return bool(np.isnan(last).all() or np.allclose(last, np.sum(entries, axis=0), rtol=0.01))


def _side_names(side: list[str] | None, top: list[str] | None) -> list[str] | None:
    """The rows' states, spelled as along the top. Where no name is shared, the order decides."""
    if side is None or top is None or set(side) == set(top):
        return side or top
    spelling = {_state_key(name): name for name in top}
    rows = [spelling.get(_state_key(name), name) for name in side]
    return rows if set(rows) & set(top) else top


def _state_key(name: str) -> object:
    number = read_number(name, ".")
    return name_key(name) if number is None else number


def looks_like_matrix(table: Table) -> bool:
    """Whether the table is a square whose rows or columns are shares, or are named alike."""
    if table.matrix is not None:
        return True
    if abs(len(table) - len(table.columns)) > 1:
        return False
    try:
        matrix = read_matrix(table)
    except ValueError:
        return False
    if len(matrix) < 2 or (matrix < -1e-9).any(axis=None):  # beyond round-off
        return False
    sums = [matrix.sum(axis=axis).median() for axis in (0, 1)]
    shares = any(abs(total / whole - 1) < 0.1 for total in sums for whole in (1, 100))
    return shares or set(map(as_text, table.cells.iloc[:, 0])) <= set(table.columns)


def _split_top(table: Table) -> tuple[Table, list[str] | None]:
    """The rows of numbers, and the names above them. Numbers as names can mislead the reader."""
    rows, columns = table.cells.shape
    if table.header is not None:
        names = [name.strip() for name in table.header]
        if columns != rows + 1 or not all(map(_is_probability, names)):
            return table, names
        first = pd.DataFrame([names], columns=table.columns, index=[-1])
        return replace(table, cells=pd.concat([first, table.cells.astype(object)])), None
    first_row = [as_text(cell) for cell in table.cells.head(1).astype(object).iloc[0]]
    if rows == columns + 1 or (rows == columns and _is_corner(table, first_row)):
        return table.take(slice(1, None)), first_row
    return table, None


def _is_corner(table: Table, first_row: list[str]) -> bool:
    """Whether the first cell stands above the side's names, rather than being a faulty entry."""
    side = set(map(as_text, table.cells.iloc[1:, 0]))
    return not _is_probability(first_row[0]) and side == set(first_row[1:])


def _is_probability(text: str) -> bool:
    return is_number(text) or FRACTION.fullmatch(text) is not None


def _probabilities(table: Table, name: str) -> Floats:
    values, unread = table.numbers_so_far(name)
    values = values.copy()
    for row in np.flatnonzero(~np.isfinite(values)):
        cell = as_text(table.cells[name].iloc[row])
        if not (fraction := FRACTION.fullmatch(cell)):
            found = repr(cell) if unread[row] or read_number(cell, ".") else "a missing value"
            raise ValueError(
                f"{table.name}, {table.place(int(row))}: {found} in column {name!r} is not a "
                "probability; write a number, such as 0"
            )
        values[row] = int(fraction[1]) / int(fraction[2])
    return values
