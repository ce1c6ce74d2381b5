"""Parsing delimited text: pandas' C parser, told the layout and given only the rows of data."""

import io
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
from pandas.api.types import is_numeric_dtype

from markovshift.tables.cells import MISSING_LABELS, is_missing
from markovshift.tables.dialect import Layout, find_layout
from markovshift.tables.options import ReadOptions, check_shape
from markovshift.tables.rows import split_cells
from markovshift.tables.table import Table, skipping, unique_names

Misfit: TypeAlias = Callable[[int, str], str]  # the message for a row and its fault

_FEW_EMPTY_ROWS = 0.02
# Before 3.1, pandas reads to the last bit only on request, and then takes a point for any mark.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACTLY = {"float_precision": "round_trip"} if _OLD_PANDAS else {}


class Line(NamedTuple):
    """How many lines come before a line, and the characters that it spans."""

    offset: int
    start: int
    end: int


class Body(NamedTuple):
    """The text of the data, without the lines that are no rows."""

    text: str
    first_line: int
    removed: list[int]  # the numbers of those lines, ascending

    def place(self, row: int, separator: str, spanning: bool) -> str:
        """The line on which a row starts. ``spanning`` says that a cell may hold a line break."""
        offset = row
        if spanning:
            cell = rf'(?: *"(?:[^"]|"")*+")?[^\n{separator}]*+'
            records = re.finditer(rf"{cell}(?:[{separator}]{cell})*+\n", self.text)
            starts = (found.start() for i, found in enumerate(records) if i == row)
            offset = self.text.count("\n", 0, next(starts, len(self.text)))
        line = self.first_line + offset
        for removed in self.removed:
            line += removed <= line
        return f"line {line}"


def parse_text(name: str, text: str, options: ReadOptions, verbatim: bool) -> Table:
    """Read a table from ``plain_lines``. ``verbatim`` keeps numbers, too, as they were written."""
    text = _without_last(text, options.skip_last)
    layout = find_layout(text, options)
    body = _cut_body(text, layout, verbatim)
    lines = body.text.count("\n")
    check_shape(lines, layout.width)
    locate = partial(body.place, separator=layout.separator, spanning=True)

    def misfit(row: int, fault: str) -> str:
        place = locate(row)
        return (
            f"{place} {fault}{skipping(place, row, lines, layout.header_line, options.skip_last)}"
        )

    try:
        cells = _parse(body.text, layout, verbatim)
    except pd.errors.ParserError as error:
        raise ValueError(_explain(str(error), layout, misfit)) from None
    if len(cells) == lines:  # so the text need not be kept
        locate = partial(body._replace(text="").place, separator="", spanning=False)
    _check_row_lengths(cells, layout, misfit)
    names = layout.names or [""] * layout.width
    kept = [i for i, cell in enumerate(names) if cell.strip() or not _is_empty(cells[i]).all()]
    header = [names[i] for i in kept] if layout.names else None
    cells = cells[kept].set_axis(unique_names(header, len(kept)), axis=1)
    dialect = layout.separator, layout.decimal, layout.header_line
    table = Table(name, cells, header, locate, *dialect, options=options)
    for remark in layout.remarks:
        table.notice(remark)
    return table


def _is_empty(column: pd.Series) -> pd.Series:
    """Which cells hold nothing at all."""
    return column.isna() if is_numeric_dtype(column) else column.isna() | column.isin(["", " "])


def plain_lines(text: str) -> str:
    """The text with a line feed, and nothing else, at the end of every line."""
    if "\r" in text:  # Python's csv module writes \r\r\n on Windows
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if not text.endswith("\n"):
        text = text.rstrip("\x1a") + "\n"  # DOS's end-of-file mark
    if "\0" in text:
        # Fixed-width exports pad a cell with NULs. The parser would cut a cell short at any other.
        order = "le" if text.index("\0") % 2 else "be"
        text = re.sub(r'\0+(?=[,;|"\t\n])', "", text)
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise ValueError(
                f"line {line} holds a NUL byte, so it is binary, damaged, or UTF-16 without a "
                f"byte-order mark; save it as CSV in UTF-8, or pass --encoding utf-16-{order}"
            )
    return text


def _without_last(text: str, rows: int) -> str:
    end = len(text)
    while rows and end:
        start = text.rfind("\n", 0, end - 1) + 1
        rows -= text[start:end].strip(" \t\n,;")[:1] not in ("", "#")
        end = start
    return text[:end]


def _cut_body(text: str, layout: Layout, verbatim: bool) -> Body:
    """Take out comments and empty lines, but for those that stand for missing values."""
    begin, stop = _span_of_data(text, layout)
    lines = text.count("\n", begin, stop)
    found = _odd_lines(text, begin, stop, layout)
    spare = found["comment"]
    if layout.one_column:
        spare += _double_spacing(found["blank"] + found["bare"], lines)
    else:
        spare += found["blank"]
        # A spreadsheet's empty row is written like a step at which every value is missing.
        few = len(found["bare"]) <= max(2, _FEW_EMPTY_ROWS * lines)
        spare += found["bare"] if (few or layout.stamped) and not verbatim else []
    spare.sort()
    starts = [begin, *(line.end for line in spare)]
    ends = [*(line.start for line in spare), stop]
    kept = "".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    return Body(kept, layout.first_line, [layout.first_line + line.offset for line in spare])


def _span_of_data(text: str, layout: Layout) -> tuple[int, int]:
    """From the first row to the end of the last that holds anything. Nothing is copied."""
    begin, last = 0, len(text) - 1
    for _ in range(layout.first_line - 1):
        begin = text.index("\n", begin) + 1
    while last > begin and text[last] in f" \t\n{layout.separator}":
        last -= 1
    return begin, text.index("\n", last) + 1


def _odd_lines(text: str, begin: int, stop: int, layout: Layout) -> dict[str, list[Line]]:
    """The comments, the blank lines and those of bare separators, outside quoted cells."""
    found: dict[str, list[Line]] = {"comment": [], "blank": [], "bare": []}
    offset = quotes = 0
    seen = begin
    odd = re.compile(rf'\n(?= *(?:#|```)|(?:""|[ \t{layout.separator}])*+\n)')
    for match in odd.finditer(text, max(begin - 1, 0), stop):
        start = match.end()
        offset += text.count("\n", seen, start)
        quotes += text.count('"', seen, start)
        seen = start
        line = Line(offset, start, text.index("\n", start) + 1)
        content = text[start : line.end].strip(" \n")
        if quotes % 2:
            continue
        if not content.startswith(("#", "`")):
            is_bare = layout.separator in content or '"' in content
            found["bare" if is_bare else "blank"].append(line)
        elif _is_comment(content, layout):
            found["comment"].append(line)
            quotes -= content.count('"')
    return found


def _is_comment(line: str, layout: Layout) -> bool:
    """A row may start with #N/A, or with a label such as #12."""
    cells = split_cells(line, layout.separator)
    if is_missing(cells[0]):
        return False
    is_row = re.match(r"#\w", line) and len(cells) == layout.width and 0 not in layout.numeric
    return not is_row


def _double_spacing(blanks: list[Line], lines: int) -> list[Line]:
    """Every other line, if all of those are blank."""
    for parity in (0, 1):
        spacing = [blank for blank in blanks if blank.offset % 2 == parity]
        if len(spacing) == len(range(parity, lines, 2)) > 1:
            return spacing
    return []


def _parse(body: str, layout: Layout, verbatim: bool) -> pd.DataFrame:
    """The cells, and one more column that catches what overflows a row."""
    undecided = layout.separator != "," and not layout.decimal  # 1.234 may mean 1234
    doubtful = (undecided or (_OLD_PANDAS and layout.decimal == ",")) and "." in body
    numeric = set() if verbatim or doubtful else set(layout.numeric)
    columns = range(layout.width + 1)
    source = f"{layout.separator.join(map(str, columns))}\n{body}".encode()
    # Between spaces, only an empty last cell reveals a short row.
    strict = layout.width - 1 if layout.separator == " " else None
    # pandas prepares these anew for each column.
    holes = [label for label in MISSING_LABELS if label[:1] in body]

    def parse(numeric: set[int], **more: Any) -> pd.DataFrame:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            return pd.read_csv(
                io.BytesIO(source),
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal or ".",
                dtype={str(i): object for i in columns if i not in numeric},
                na_values={str(i): [""] if i == strict else holes for i in numeric},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=layout.padded,
                index_col=False,
                **_EXACTLY,
                **more,
            ).rename(columns=int)

    cells = parse(numeric)
    if mixed := [
        i for i, kind in enumerate(cells.dtypes) if i in numeric and kind.kind not in "iuf"
    ]:
        cells[mixed] = parse(set(), usecols=mixed)
    return cells


def _check_row_lengths(cells: pd.DataFrame, layout: Layout, misfit: Misfit) -> None:
    if (long := ~_is_empty(cells[layout.width])).any():
        raise ValueError(misfit(int(long.argmax()), _too_long(layout)))
    spaced = layout.separator == " " and layout.width > 1
    if spaced and (short := _is_empty(cells[layout.width - 1])).any():
        fault = f"has fewer than {layout.width} cells, and spaces do not show which is missing"
        raise ValueError(misfit(int(short.argmax()), f"{fault}; write NA in its place"))


def _too_long(layout: Layout) -> str:
    return (
        f"has more than the table's {layout.width} cells; put quotes around a cell that holds the "
        "separator, or name the right one with --separator"
    )


def _explain(complaint: str, layout: Layout, misfit: Misfit) -> str:
    if found := re.search(r"fields in line (\d+)", complaint):
        return misfit(int(found[1]) - 2, _too_long(layout))
    if found := re.search(r"EOF inside string starting at row (\d+)", complaint):
        return misfit(int(found[1]) - 1, "opens a quote that is never closed")
    return complaint.strip()
