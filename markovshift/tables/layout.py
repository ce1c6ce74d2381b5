"""Where the table lies in a text, and how it is written, judged from its first lines.

The separator is the one under which most cells are numbers or times. The header is the row above
the data that has words where the data have numbers.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, takewhile
from statistics import median, mode
from typing import NamedTuple

from markovshift.tables.cells import decimal_votes, is_missing, is_number, is_time, is_word
from markovshift.tables.options import ReadOptions, check_shape

NO_SEPARATOR = "\x1f"  # for a table of one column
_SAMPLE_LINES = 300
_SAMPLE_COLUMNS = 500
_SAMPLE_CHARACTERS = 100_000
_SURE_COMMENT = re.compile(r"\s*(?:#+(?:[ =-]|$)|```)|\"?sep=.\"?$")
_TAGGED = re.compile(r"#(?!N/A|[A-Z/0]+[!?])\w")
_UNIT = re.compile(
    r"[\[(].*[\])]|(?!#|[Nn]/[Aa]$).*[/%°].*|units?|[kcmµ]?(?:m|g|s|W|Wh)|min|h|K|h?Pa|deg\w*|:?-+:?"
)


class Row(NamedTuple):
    """Stripped cells, and the lines that they come from, counted from 1."""

    cells: list[str]
    line: int
    last_line: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Layout(NamedTuple):
    """How to parse a text."""

    separator: str
    decimal: str | None  # None where the first lines do not tell
    names: list[str] | None  # as written
    first_line: int  # of the data
    width: int
    numeric: frozenset[int]  # the columns that start with numbers
    one_column: bool  # not counting empty ones
    stamped: bool  # each row has a time or a count
    padded: bool  # spaces stand between a separator and a quote
    remarks: list[str]  # on what was assumed


def split_cells(line: str, separator: str) -> list[str]:
    """The cells of a single line."""
    return next((row.cells for row in _rows([line], separator)), [])


def find_layout(text: str, options: ReadOptions) -> Layout:
    """Work out the layout of a text whose lines all end in a line feed."""
    lines = _first_lines(text, options.header or 0)
    shown = _without_comments(lines)
    if options.header:
        shown[: options.header] = ["\n"] * (options.header - 1) + [lines[options.header - 1]]
    separator = options.separator or _find_separator(shown, options.decimal)
    rows = _rows(shown, separator)
    if not rows:
        raise ValueError("it holds no data")
    check_shape(1, max(len(row.cells) for row in rows))
    remarks: list[str] = []
    if options.header is None:
        header, first_line = _find_header(rows, separator, remarks)
    else:
        header = rows[0] if options.header else None
        first_line = header.last_line + 1 if header else rows[0].line
    data = [row for row in rows if row.line >= first_line]
    if not data:
        raise ValueError("it has a header but no data")
    padded = any(f'{separator} "' in line for line in shown)
    names: list[str] | None
    if header:
        written = "".join(lines[header.line - 1 : header.last_line])
        written = re.sub(r"^#+ ", "", written)
        names = _split(written, separator, padded)
        names = ["", *names] if _lacks_row_name(names, data, separator) else names
    else:
        names = None if options.header == 0 else _commented_names(lines, data[0], separator)
    votes = decimal_votes({cell for row in data for cell in row.cells[:_SAMPLE_COLUMNS]})
    decimal = options.decimal or (next(iter(votes)) if len(votes) == 1 else None)
    width = len(names) if names else mode(len(row.cells) for row in data)
    return Layout(
        separator=separator,
        decimal=decimal,
        names=names,
        first_line=first_line,
        width=width,
        numeric=frozenset(_columns_of(data, is_number) & set(range(width))),
        one_column=all(len(row.filled) == 1 for row in ([header] if header else []) + data),
        stamped=_counts_up([row.cells[0] for row in data]) or bool(_columns_of(data, is_time)),
        padded=padded,
        remarks=remarks,
    )


def _first_lines(text: str, skipped: int) -> list[str]:
    lines: list[str] = []
    count = size = 0
    for found in re.finditer(r".*\n", text):
        lines.append(found[0])
        if len(lines) > skipped and found[0].strip() and not _SURE_COMMENT.match(found[0]):
            count, size = count + 1, size + len(found[0])
        if count >= _SAMPLE_LINES or (count >= 10 and size > _SAMPLE_CHARACTERS):
            break
    if len(lines) < skipped:
        raise ValueError(f"--header is {skipped}, but the last line is {len(lines)}")
    return lines


def _without_comments(lines: list[str]) -> list[str]:
    """The lines with comments blanked. Where most start like #12, those are data."""
    tagged = sum(_TAGGED.match(line) is not None for line in lines)
    plain = sum(bool(line.strip()) and not line.startswith("#") for line in lines)
    shown, quotes = [], 0
    for line in lines:
        comment = _SURE_COMMENT.match(line) or (_TAGGED.match(line) and tagged <= plain)
        shown.append("\n" if comment and quotes % 2 == 0 else line)
        quotes += shown[-1].count('"')
    return shown


def _split(line: str, separator: str, padded: bool) -> list[str]:
    if separator == " ":
        return split_cells(line, separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=padded))


def _rows(lines: Sequence[str], separator: str) -> list[Row]:
    """The rows that hold anything."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        rows.append(Row([cell.strip() for cell in cells], line, reader.line_num))
        line = reader.line_num + 1
    return [row for row in rows if row.filled]


def _lower_half(rows: list[Row]) -> list[Row]:
    """Rows that are surely data, however long the title."""
    return rows[len(rows) // 2 :]


def _find_separator(lines: list[str], decimal: str | None) -> str:
    scores = dict(_separator_scores(lines))
    best = max(scores, key=scores.__getitem__, default=NO_SEPARATOR)
    if best in ", " and _is_one_column(lines, best, scores[best], decimal):
        return NO_SEPARATOR
    return best


def _separator_scores(lines: list[str]) -> Iterator[tuple[str, float]]:
    """The share of cells that are not words, for each separator that splits most rows."""
    for separator in "\t;|, ":
        try:
            rows = _lower_half(_rows(lines, separator))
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
    rows = _rows(lines, separator)
    data = _lower_half(rows)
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
    if len(rows) == width or _counts_up([row.cells[0] for row in rows]):
        return False
    raise ValueError(
        f"line {rows[0].line}, {lines[rows[0].line - 1].strip()!r}, may be one number or "
        f"{width}; pass --decimal comma for one, or --separator comma for {width}"
    )


def _counts_up(cells: list[str]) -> bool:
    whole = len(cells) > 1 and all(cell.isdecimal() for cell in cells)
    return whole and all(float(b) == float(a) + 1 for a, b in pairwise(cells))


def _columns_of(rows: list[Row], test: Callable[[str], bool]) -> set[int]:
    """The columns in which most of the values pass the test."""
    balance: Counter[int] = Counter()
    for row in rows:
        for column, cell in enumerate(row.cells):
            if not is_missing(cell):
                balance[column] += 1 if test(cell) else -1
    return {column for column, surplus in balance.items() if surplus > 0}


def _find_header(rows: list[Row], separator: str, remarks: list[str]) -> tuple[Row | None, int]:
    """The header, if there is one, and the first line of the data."""
    data = _lower_half(rows)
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
    below = rows[rows.index(header) + 1 : -1] if _columns_of(data, is_number) else []
    for row in takewhile(_is_units, below[:2]):
        remarks.append(f"line {row.line} is read as units, and left out")
        first_line = row.last_line + 1
    return header, first_line


def _rows_above_data(rows: list[Row], width: int) -> list[Row]:
    data = _lower_half(rows)
    typed = _columns_of(data, lambda cell: not is_word(cell))
    seen = Counter(cell for row in rows for cell in enumerate(row.cells))
    lengths = {len(row.cells) for row in data}
    if len(rows) == 1 and all(map(is_word, rows[0].filled)):
        return rows

    def is_above(row: Row) -> bool:
        if len(row.filled) <= width / 2 or (_is_title(row) and len(row.cells) not in lengths):
            return True
        if not typed:  # labels recur, and names do not
            return any(seen[cell] == 1 for cell in enumerate(row.cells))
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
        return bool(cells) and _counts_up([other.cells[0] for other in below])
    # Short fractions may be a grid that starts at 0.
    long = len(names) > 2 or any(len(cell) > 8 for cell in cells)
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
    return _counts_up(first) or (len(set(first)) == len(first) and all(map(is_word, first)))


def _commented_names(lines: list[str], first: Row, separator: str) -> list[str] | None:
    """``numpy.savetxt`` writes the names as a comment."""
    comment = lines[first.line - 2].strip() if first.line > 1 else ""
    names = split_cells(comment.lstrip("# "), separator) if comment.startswith("#") else []
    fits = len(names) == len(first.cells) and all(is_word(name) for name in names if name)
    return names if fits and any(names) else None
