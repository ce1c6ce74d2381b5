"""Telling the column names from titles, units and data.

The header is the row above the data that has words where the data have numbers. Where the data are
all labels, it is a row whose words never come again.
"""

import csv
import re
from collections import Counter
from itertools import pairwise, takewhile
from statistics import mode

from markovshift.tables.cells import is_missing, is_number, is_time, is_word
from markovshift.tables.rows import (
    Row,
    columns_of,
    counts_up,
    lower_half,
    split_cells,
)

_UNIT = re.compile(
    r"[\[(].*[\])]|(?!#|[Nn]/[Aa]$|\W?[\d.]+(?!/)).*[/%°].*|units?|[kcmµ]?(?:m|g|s|W|Wh)|min|h|K|h?Pa|deg\w*|:?-+:?"
)


def find_header(rows: list[Row], separator: str, remarks: list[str]) -> tuple[Row | None, int]:
    """The header, if there is one, and the first line of the data."""
    data = lower_half(rows)
    width = mode(len(row.filled) for row in data)
    above = _rows_above_data(rows, width)
    candidates = [row for row in above if _could_name(row, data, separator)]
    if not candidates:
        first = rows[len(above)]
        _refuse_narrow_header(above, first, separator)
        first = next((row for row in above if not _is_title(row)), first)
        if _numbers_its_columns(first, rows[rows.index(first) + 1 :]):
            remarks.append(f"line {first.line} is read as column names (--header 0 keeps it)")
            return first, first.last_line + 1
        return None, first.line
    # What a blank line sets apart from a later candidate is a title.
    for earlier, later in list(pairwise(candidates)):
        apart = later.line > earlier.last_line + 1
        if apart and len(later.filled) >= len(earlier.filled) and not _is_units(later):
            candidates = candidates[candidates.index(later) :]
    header = max(candidates, key=_likeness_to_names)
    first_line = header.last_line + 1
    below = rows[rows.index(header) + 1 : -1] if columns_of(data, is_number) else []
    for row in takewhile(_is_units, below[:2]):
        remarks.append(f"line {row.line} is read as units, and left out")
        first_line = row.last_line + 1
    return header, first_line


def written_names(lines: list[str], data: list[Row], separator: str, padded: bool) -> list[str]:
    """The header's cells as they were written, spaces and all."""
    text = re.sub(r"^#+ ", "", "".join(lines))
    if separator == " ":
        names = split_cells(text, separator)
    else:
        names = next(csv.reader([text], delimiter=separator, skipinitialspace=padded))
    return ["", *names] if _lacks_row_name(names, data, separator) else names


def commented_names(lines: list[str], first: Row, separator: str) -> list[str] | None:
    """``numpy.savetxt`` writes the names as a comment."""
    comment = lines[first.line - 2].strip() if first.line > 1 else ""
    names = split_cells(comment.lstrip("# "), separator) if comment.startswith("#") else []
    fits = len(names) == len(first.cells) and all(is_word(name) for name in names if name)
    return names if fits and any(names) else None


def _rows_above_data(rows: list[Row], width: int) -> list[Row]:
    data = lower_half(rows)
    typed = columns_of(data, lambda cell: not is_word(cell))
    seen = Counter(cell for row in rows for cell in enumerate(row.cells))
    lengths = {len(row.cells) for row in data}
    if len(rows) == 1 and all(map(is_word, rows[0].filled)):
        return rows

    def is_above(row: Row) -> bool:
        if len(row.filled) <= width / 2 or (_is_title(row) and len(row.cells) not in lengths):
            return True
        rarest = min(seen[cell] for cell in enumerate(row.cells))
        if not typed or rarest > 2:  # labels recur, and names do not
            return rarest == 1
        cells = [row.cells[i] for i in typed if i < len(row.cells) and row.cells[i]]
        return 2 * sum(map(is_word, cells)) >= len(cells)

    above = list(takewhile(is_above, rows[:-1]))
    return above if typed else above[:5]


def _could_name(row: Row, data: list[Row], separator: str) -> bool:
    width = mode(len(other.cells) for other in data)
    filled = mode(len(other.filled) for other in data)
    if separator == " " and len(row.cells) > width:
        return False
    fits = len(row.cells) >= min(width, filled) or _lacks_row_name(row.cells, data, separator)
    return fits and 2 * len(row.filled) >= filled and any(map(is_word, row.cells))


def _likeness_to_names(row: Row) -> tuple[int, bool]:
    names = {cell for cell in row.filled if is_word(cell)}
    return len(names), len(row.filled) > 1 or " " not in row.filled[0]


def _is_units(row: Row) -> bool:
    units = sum(_UNIT.fullmatch(cell) is not None for cell in row.filled)
    has_data = any(is_number(cell) or is_time(cell) for cell in row.cells)
    return 2 * units >= len(row.filled) and not has_data


def _is_title(row: Row) -> bool:
    return is_word(row.filled[0])


def _numbers_its_columns(row: Row, below: list[Row]) -> bool:
    """Whether the row is 0, 1, 2 … over fractions, as pandas names an array's columns."""
    corner = int(not is_number(row.cells[0]))
    names = row.cells[corner:]
    if names not in ([str(i + start) for i in range(len(names))] for start in (0, 1)):
        return False
    cells = [cell for other in below for cell in other.cells[corner:] if not is_missing(cell)]
    if corner and not row.cells[0]:
        return bool(cells) and counts_up([other.cells[0] for other in below])
    # Short fractions may be a grid that starts at 0.
    long = (
        len(names) > 2
        or (len(names) == 2 and len(below) > 20)
        or any(len(cell) > 8 for cell in cells)
    )
    return bool(cells) and long and all("." in cell or "e" in cell for cell in cells)


def _refuse_narrow_header(above: list[Row], first: Row, separator: str) -> None:
    if above and separator != " " and _is_title(last := above[-1]) and len(last.filled) > 1:
        raise ValueError(
            f"line {last.line} has {len(last.filled)} names, but line {first.line} has "
            f"{len(first.cells)} cells; name every column, and put quotes around numbers that "
            "hold the separator"
        )


def _lacks_row_name(names: list[str], data: list[Row], separator: str) -> bool:
    """R writes no name above its row names. Between commas, the extra cell may be decimals."""
    if separator == "," or any(len(row.cells) != len(names) + 1 for row in data):
        return False
    if not any(row.cells[-1] for row in data):
        return False
    first = [row.cells[0] for row in data]
    return counts_up(first) or (len(set(first)) == len(first) and all(map(is_word, first)))
