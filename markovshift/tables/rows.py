"""A text's first lines as rows of cells: the sample from which its layout is judged."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from markovshift.tables.cells import is_missing
from markovshift.tables.options import MAX_PREAMBLE

SAMPLE_COLUMNS = 500
_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 100_000
_SURE_COMMENT = re.compile(r"\s*(?:#+(?:[ =-]|$)|```)|\"?sep=.\"?$")
_TAGGED = re.compile(r"#(?!N/A|[A-Z/0]+[!?])\w")


class Row(NamedTuple):
    """Stripped cells, and the lines that they come from, counted from 1."""

    cells: list[str]
    line: int
    last_line: int
    quoted: bool  # its first cell is

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def first_lines(text: str, skipped: int) -> list[str]:
    """Enough lines to judge by, beyond those that are ``skipped``."""
    lines: list[str] = []
    count = size = 0
    for found in re.finditer(r".*\n", text):
        lines.append(found[0])
        if len(lines) > skipped and found[0].strip() and not _SURE_COMMENT.match(found[0]):
            count, size = count + 1, size + len(found[0])
        if count >= _SAMPLE_LINES or (count >= 10 and size > _SAMPLE_CHARACTERS):
            break
        if len(lines) - skipped - count > MAX_PREAMBLE:
            raise ValueError(
                f"it starts with more than {MAX_PREAMBLE:,} blank lines and comments, the limit; "
                "remove them"
            )
    if len(lines) < skipped:
        raise ValueError(f"--header or --skip is {skipped}, but the last line is {len(lines)}")
    return lines


def without_comments(lines: list[str]) -> list[str]:
    """The lines with comments blanked. Where most start like #12, those are data."""
    tagged = sum(_TAGGED.match(line) is not None for line in lines)
    plain = sum(bool(line.strip()) and not line.startswith("#") for line in lines)
    shown, quotes = [], 0
    for line in lines:
        comment = _SURE_COMMENT.match(line) or (_TAGGED.match(line) and tagged <= plain)
        shown.append("\n" if comment and quotes % 2 == 0 else line)
        quotes += shown[-1].count('"')
    return shown


def split_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """The rows that hold anything."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        quoted = lines[line - 1].startswith('"')
        rows.append(Row([cell.strip() for cell in cells], line, reader.line_num, quoted))
        line = reader.line_num + 1
    return [row for row in rows if row.filled]


def split_cells(line: str, separator: str) -> list[str]:
    """The cells of a single line."""
    return next((row.cells for row in split_rows([line], separator)), [])


def lower_half(rows: list[Row]) -> list[Row]:
    """Rows that are surely data, however long the title."""
    return rows[len(rows) // 2 :]


def columns_of(rows: list[Row], test: Callable[[str], bool]) -> set[int]:
    """The columns in which most of the values pass the test."""
    balance: Counter[int] = Counter()
    for row in rows:
        for column, cell in enumerate(row.cells):
            if not is_missing(cell):
                balance[column] += 1 if test(cell) else -1
    return {column for column, surplus in balance.items() if surplus > 0}


def counts_up(cells: list[str]) -> bool:
    """Whether each cell is one more than the last."""
    whole = len(cells) > 1 and all(cell.isdecimal() for cell in cells)
    return whole and all(float(b) == float(a) + 1 for a, b in pairwise(cells))
