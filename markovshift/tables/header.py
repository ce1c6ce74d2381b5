"""What stands above the data: a title, the columns' names and their units.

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
    SAMPLE_COLUMNS,
    Row,
    columns_of,
    counts_up,
    lower_half,
    split_cells,
)

_FORMAT_ROWS = 20  # fewer may have been typed
_DECIMAL = re.compile(r"[+-]?\d++[.,]?(\d*)(?:[eE][+-]?\d+)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|(?!#|[Nn]/[Aa]$|\W?[\d.]+(?!/)).*[/%°].*|units?|[kcmµ]?(?:m|g|s|W|Wh)|min|h|K|h?Pa|deg\w*|:?-+:?"
)


def find_header(rows: list[Row], separator: str, remarks: list[str]) -> tuple[Row | None, int]:
    """The header, if there is one, and the first line of the data."""
    data = lower_half(rows)
    width = mode(len(row.filled) for row in data)
    if separator == " ":
        rows = _below_prose(rows, width)
    above = _rows_above_data(rows, width)
    candidates = [row for row in above if _could_name(row, data, separator)]
    if not candidates:
        first = _below_title(rows, above, separator)
        if _numbers_its_columns(first, below := rows[rows.index(first) + 1 :]):
            remarks.append(f"line {first.line} is read as column names (--header 0 keeps it)")
            return first, first.last_line + 1
        if _is_unlike(first, below):
            first = below[0]
        if any(is_number(cell) for row in rows[: rows.index(first)] for cell in row.cells):
            remarks.append(f"what stands above line {first.line} is a title (--header 0 keeps it)")
        return None, first.line
    # What a blank line sets apart from a later candidate is a title.
    for earlier, later in list(pairwise(candidates)):
        apart = later.line > earlier.last_line + 1
        if apart and len(later.filled) >= len(earlier.filled) and not _is_units(later):
            candidates = candidates[candidates.index(later) :]
    header = max(candidates, key=lambda row: _likeness_to_names(row, data))
    return header, header.last_line + 1


def _below_prose(rows: list[Row], width: int) -> list[Row]:
    """A log's table starts at the names under its last sentence. No row of it stands above them."""
    upper = rows[: len(rows) // 2]
    start = max((i + 1 for i, row in enumerate(upper) if len(row.cells) > width), default=0)
    names = rows[start].cells
    named = len(set(names)) == width and all(map(is_word, names)) and not _is_units(rows[start])
    return rows[start:] if named and all(map(_has_words, rows[:start])) else rows


def _has_words(row: Row) -> bool:
    return any(map(is_word, row.cells))


def _below_title(rows: list[Row], above: list[Row], separator: str) -> Row:
    """The first row of a table without names. A title may go on with a site's coordinates."""
    first, data = rows[len(above)], lower_half(rows)
    width, numeric = mode(len(row.cells) for row in data), columns_of(data, is_number)
    names = above[-1].filled if above and separator != " " else []
    if 1 < len(names) >= len(first.cells) / 2 and all(map(is_word, names)):
        raise ValueError(
            f"line {above[-1].line} has {len(names)} names, but line {first.line} has "
            f"{len(first.cells)} cells; name every column, and put quotes around numbers that "
            f"hold the separator, or pass --skip {above[-1].last_line} if that line is a title"
        )

    def is_title(row: Row) -> bool:
        wordy = any(is_word(cell) for i, cell in enumerate(row.cells) if i in numeric or i >= width)
        misfit = len(row.cells) != width
        if row in above:
            return wordy or _is_title(row) or (misfit and separator == " ")
        if misfit and separator == " ":
            return wordy or len(row.cells) < width
        return wordy and (misfit or bool(above))

    return next((row for row in rows[: len(rows) // 2] if not is_title(row)), None) or max(
        first, data[0], key=lambda row: row.line
    )


def _is_unlike(row: Row, below: list[Row]) -> bool:
    """Whether a row of numbers is written otherwise than those below, in most columns of fractions.

    A program that pads to fixed decimals does so on every row. Elsewhere a number must be both
    shorter than usual, and further from the others than they are from each other.
    """
    verdicts = []
    for column in zip(row.cells[:SAMPLE_COLUMNS], *(other.cells for other in below), strict=False):
        own, *others = found = [_DECIMAL.fullmatch(cell) for cell in column]
        places = [len(other[1]) for other in others if other]
        if own and len(places) >= _FORMAT_ROWS and mode(places):
            value, *values = (float(cell[0].replace(",", ".")) for cell in found if cell)
            low, high = min(values), max(values)
            padded = len(set(places)) == 1 and any(o and o[1].endswith("0") for o in others)
            remote = len(own[1]) < mode(places) and not 2 * low - high <= value <= 2 * high - low
            verdicts.append(remote or (padded and len(own[1]) != places[0]))
    return 2 * sum(verdicts) > len(verdicts)


def below_units(rows: list[Row], header: Row, remarks: list[str]) -> int:
    """The line after the names and after any rows of units, instruments or the like."""
    below = rows[rows.index(header) + 1 :]
    data = lower_half(below)
    numeric = columns_of(data, is_number)
    typed = numeric | columns_of(data, is_time)

    def describes(row: Row) -> bool:
        cells = [cell for i, cell in enumerate(row.cells) if i in typed and not is_missing(cell)]
        words = sum(map(is_word, cells))
        # A lone word above a lone column of numbers may as well be a slip. 1 is a unit, too.
        wordy = len(typed) > 1 and words + cells.count("1") == len(cells) < 2 * words
        return wordy or _is_units(row)

    units = list(takewhile(describes, below[:-1] if numeric else []))
    if len(units) == 1:
        remarks.append(f"line {units[0].line} is read as units, and left out")
    elif units:
        remarks.append(f"lines {units[0].line} to {units[-1].line} are read as units, and left out")
    return [header, *units][-1].last_line + 1


def written_names(lines: list[str], data: list[Row], separator: str, padded: bool) -> list[str]:
    """The header's cells as they were written, spaces and all."""
    text = re.sub(r'^#+(?:\s+|(?="))', "", "".join(lines))
    if separator == " ":
        names = split_cells(text, separator)
    else:
        names = next(csv.reader([text], delimiter=separator, skipinitialspace=padded))
    return ["", *names] if _lacks_row_name(names, data, separator) else names


def commented_names(lines: list[str], first: Row, separator: str) -> tuple[list[str] | None, int]:
    """Names in a comment, as ``numpy.savetxt`` writes them, and their line.

    Units may follow them. So may settings, unless spaces separate the names, as in any sentence.
    """

    def names_on(line: int) -> list[str] | None:
        comment = lines[line - 1].strip()
        names = split_cells(comment.lstrip("#").strip(), separator) if comment[:1] == "#" else []
        worded = all(is_word(name) or not name for name in names)
        return names if len(names) == len(first.cells) and worded and any(names) else None

    found: tuple[list[str] | None, int] = None, 0
    for line in range(first.line - 1, 0, -1):
        if (names := names_on(line)) is None:
            break
        found = names, line
        if len(set(names)) == len(names) and not any(map(_UNIT.fullmatch, names)):
            break
    if not found[0] and separator in "\t;|" and (names := names_on(1)):
        return names, 1
    return found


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
    return fits and 2 * len(row.filled) >= filled and _has_words(row)


def _likeness_to_names(row: Row, data: list[Row]) -> tuple[bool, int, bool]:
    names = {cell for cell in row.filled if is_word(cell)}
    fits = len(row.filled) <= max(len(other.cells) for other in data)
    return fits, len(names), len(row.filled) > 1 or " " not in row.filled[0]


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


def _lacks_row_name(names: list[str], data: list[Row], separator: str) -> bool:
    """R writes no name above its row names. Unquoted, a cell after a comma may be decimals."""
    first = [row.cells[0] for row in data]
    if any(len(row.cells) != len(names) + 1 for row in data) or len(set(first)) < len(first):
        return False
    if not any(row.cells[-1] for row in data):
        return False
    if all(row.quoted for row in data) and all(cell.isdecimal() or is_word(cell) for cell in first):
        return True
    return separator != "," and (counts_up(first) or all(map(is_word, first)))
