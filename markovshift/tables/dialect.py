"""How a text is written, judged from its first lines: its separator, decimal mark and layout.

The separator is the one under which most cells are numbers or times.
"""

import csv
import re
from collections.abc import Iterator
from itertools import takewhile
from statistics import median, mode
from typing import NamedTuple

from markovshift.tables.cells import decimal_votes, is_number, is_time, is_word
from markovshift.tables.header import below_units, commented_names, find_header, written_names
from markovshift.tables.options import MAX_COLUMNS, ReadOptions, check_shape
from markovshift.tables.rows import (
    SAMPLE_COLUMNS,
    columns_of,
    counts_up,
    first_lines,
    lower_half,
    split_rows,
    without_comments,
)

NO_SEPARATOR = "\x1f"  # for a table of one column


class Layout(NamedTuple):
    """How to parse a text."""

    separator: str
    decimal: str | None  # None where the first lines do not tell
    names: list[str] | None  # as written
    header_line: int  # 0 if there is none
    first_line: int  # of the data
    width: int
    numeric: frozenset[int]  # the columns that start with numbers
    one_column: bool  # not counting empty ones
    stamped: bool  # each row has a time or a count
    padded: bool  # spaces stand between a separator and a quote
    remarks: list[str]  # on what was assumed


def find_layout(text: str, options: ReadOptions) -> Layout:
    """Work out the layout of a text whose lines all end in a line feed."""
    skipped = max(options.header or 0, options.skip)
    lines = first_lines(text, skipped)
    shown = without_comments(["\n"] * skipped + lines[skipped:])
    if options.header:
        shown[options.header - 1] = lines[options.header - 1]
    _check_width(shown, options.separator)
    separator = options.separator or _find_separator(shown, options.decimal)
    rows = split_rows(shown, separator)
    if not rows:
        raise ValueError("it holds no data")
    remarks: list[str] = []
    if options.header is None:
        header, first_line = find_header(rows, separator, remarks)
    else:
        header, first_line = rows[0] if options.header else None, rows[0].line
    if header:
        first_line = max(below_units(rows, header, remarks), options.skip + 1)
    data = [row for row in rows if row.line >= first_line]
    if not data:
        raise ValueError("it has a header but no data")
    padded = any(f'{separator} "' in line for line in shown)
    names, header_line = None, 0
    if header:
        names = written_names(lines[header.line - 1 : header.last_line], data, separator, padded)
        header_line = header.line
    elif options.header is None:
        names, header_line = commented_names(lines, data[0], separator)
    votes = decimal_votes({cell for row in data for cell in row.cells[:SAMPLE_COLUMNS]})
    decimal = options.decimal or (next(iter(votes)) if len(votes) == 1 else None)
    width = len(names) if names else mode(len(row.cells) for row in data)
    return Layout(
        separator=separator,
        decimal=decimal,
        names=names,
        header_line=header_line,
        first_line=first_line,
        width=width,
        numeric=frozenset(columns_of(data, is_number) & set(range(width))),
        one_column=all(len(row.filled) == 1 for row in ([header] if header else []) + data),
        stamped=counts_up([row.cells[0] for row in data]) or bool(columns_of(data, is_time)),
        padded=padded,
        remarks=remarks,
    )


def _check_width(lines: list[str], separator: str | None) -> None:
    """Count the cells before any is looked at, which takes a thousand times as long."""
    for line in lines:
        if len(line) >= MAX_COLUMNS:
            bare = re.sub(r'"[^"]*"', "q", line).strip()
            mark = separator or next((mark for mark in "\t;|," if mark in bare), " ")
            check_shape(1, len(bare.split()) if mark == " " else bare.count(mark) + 1)


def _find_separator(lines: list[str], decimal: str | None) -> str:
    scores = dict(_separator_scores(lines))
    best = max(scores, key=scores.__getitem__, default=NO_SEPARATOR)
    if best == " ":  # "2020-01-01 10:00 CET,5" splits well at its spaces, but its header does not
        best = next((mark for mark in scores if _splits_like_header(lines, mark)), best)
    if best in ", " and _is_one_column(lines, best, scores[best], decimal):
        return NO_SEPARATOR
    return best


def _splits_like_header(lines: list[str], separator: str) -> bool:
    """Whether the first row is words, and every row has as many cells as it has."""
    first, *others = split_rows(lines, separator)
    alike = all(len(row.cells) == len(first.cells) for row in others)
    return alike and all(map(is_word, first.filled))


def _separator_scores(lines: list[str]) -> Iterator[tuple[str, float]]:
    """The share of cells that are not words, for each separator that splits most rows."""
    for separator in "\t;|, ":
        try:
            rows = lower_half(split_rows(lines, separator))
        except csv.Error:  # a cell of impossible length
            continue
        widths = [len(row.cells) for row in rows]
        if not rows or median(widths) < 2:
            continue
        cells = [cell for row in rows for cell in row.filled]
        score = 1 - sum(map(is_word, cells)) / len(cells)
        # Spaces are common inside cells, so they must make a regular table with numbers in it.
        if separator != " " or (score > 0 and widths.count(mode(widths)) > 0.8 * len(widths)):
            yield separator, score


def _is_one_column(lines: list[str], separator: str, score: float, decimal: str | None) -> bool:
    """Whether the commas or spaces lie inside the cells, as in 1,5 or in "state 2"."""
    rows = split_rows(lines, separator)
    data = lower_half(rows)
    width = mode(len(row.cells) for row in data)
    above = list(takewhile(lambda row: not any(map(is_number, row.cells)), rows))
    if above and len(above[-1].cells) >= width:
        return False
    wholes = [lines[row.line - 1].strip() for row in data]
    if sum(map(is_word, wholes)) > len(wholes) / 2:
        return separator == " " and score < 0.9 and bool(above) and len(above[-1].cells) == 1
    if above or any(map(is_time, wholes)):
        return True
    if separator == " " or any(
        not row.cells[0] or is_word(lines[row.line - 1].strip()) for row in rows
    ):
        return False
    if decimal:
        return decimal == ","
    if any(re.fullmatch(r"-0,\d+|.*,0\d+|[^,]+", whole) for whole in wholes):
        return True
    if len(rows) == width or counts_up([row.cells[0] for row in rows]):
        return False
    raise ValueError(
        f"line {rows[0].line}, {lines[rows[0].line - 1].strip()!r}, may be one number or "
        f"{width}; pass --decimal comma for one, or --separator comma for {width}"
    )
