"""Writing a table as CSV, so that text stays text and numbers keep their last bit."""

import gzip
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from markovshift.errors import Notice
from markovshift.tables.atomic import replacing
from markovshift.tables.printable import printable

# A spreadsheet runs a cell that starts with one of = + - @, unless it is a number or a bare sign.
_HARMLESS = r"[\d.,'’\s]*(?:[ed][+-]?\d+)?\s*%?|-+|inf(?:inity)?|nan"
_FORMULA = re.compile(rf"\s*(?:[=@]|[+-](?!(?:{_HARMLESS})\s*\Z))", re.I)


def write_table(
    frame: pd.DataFrame, path: Path | None = None, *, separator: str = ",", decimal: str = "."
) -> None:
    """Write UTF-8 CSV, without the index, to ``path`` or else to standard output.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. A name ending in
    ``.tsv`` means tabs, and one in ``.gz`` is compressed.
    """
    frame = _without_formulas(frame)
    path = None if path == Path("-") else path
    if path is not None and ".tsv" in path.suffixes:
        separator = "\t"
    options = {"index": False, "sep": separator, "decimal": decimal, "lineterminator": "\n"}
    if path is None and sys.stdout.isatty():
        sys.stdout.write(printable(frame.to_csv(**options)))
    elif path is None:
        sys.stdout.flush()
        frame.to_csv(sys.stdout.buffer, **options)
    elif path.exists() and not path.is_file():  # a pipe or a device is not ours to replace
        frame.to_csv(path, **options)
    elif path.suffix.lower() == ".gz":  # gzip records a name, which must not be the draft's
        with (
            replacing(path) as draft,
            draft.open("wb") as file,
            gzip.GzipFile(path.stem, "wb", fileobj=file, mtime=0) as packed,
        ):
            frame.to_csv(packed, **options)
    else:
        with replacing(path) as draft:
            frame.to_csv(draft, **options)


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    marked = _as_text(frame.columns)
    safe = frame.rename(columns=marked)
    for place, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column) and (found := _as_text(column.unique())):
            safe.isetitem(place, column.astype(object).replace(found))
            marked |= found
    if marked:
        warnings.warn(
            f"an apostrophe was put before text such as {next(iter(marked))!r}, "
            "which a spreadsheet would run as a formula",
            Notice,
            stacklevel=3,
        )
    return safe


def _as_text(cells: Iterable[object]) -> dict[str, str]:
    return {cell: f"'{cell}" for cell in cells if isinstance(cell, str) and _FORMULA.match(cell)}
