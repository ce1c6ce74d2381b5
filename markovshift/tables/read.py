"""The one reader of users' tables. A format is known by its first bytes, not by its name."""

import csv
import gzip
import io
import math
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

import pandas as pd
from bs4.dammit import UnicodeDammit

from markovshift.tables import binary
from markovshift.tables.options import MAX_BYTES, ReadOptions, check_bytes
from markovshift.tables.table import Table, unique_names
from markovshift.tables.text import parse_text

STANDARD_INPUT = "-"
_CHUNK = 2**24
_FRAME_READERS: dict[bytes, Callable[[bytes], pd.DataFrame]] = {
    b"\x93NUMPY": binary.read_npy,
    b"PAR1\x15": binary.read_parquet,
    b"\x89HDF": binary.read_netcdf,
    b"CDF\x01": binary.read_netcdf,
    b"CDF\x02": binary.read_netcdf,
}
_MARKUP = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{]|<(?:!doctype|html|\?xml))', re.I)
_SUMMARY = re.compile(r"\s*(?:(?:grand )?totals?|summe?|mean|average|gesamt):?\s*", re.I)


def read_table(
    path: str | os.PathLike[str], options: ReadOptions | None = None, *, verbatim: bool = False
) -> Table:
    """Read a table as people save it.

    Parameters
    ----------
    path
        Delimited text, .xlsx, .npy, .parquet or netCDF, gzipped or not; ``"-"`` is standard input.
    options
        What the user has said about the file.
    verbatim
        Keep every row, and numbers as they were written, for a table that will be written back.
    """
    name = "standard input" if path == STANDARD_INPUT else os.fspath(path)
    try:
        table = _parse(name, _read_bytes(path), options or ReadOptions(), verbatim)
    except MemoryError:
        raise
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    except csv.Error as error:
        raise ValueError(f"{name}: it is not a table ({error}); is a quote left open?") from None
    except Exception as error:  # each format's library has its own errors for a damaged file
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{name}: it is damaged or cut short ({error!r})") from error
    if table.cells.empty:
        raise ValueError(f"{name}: it holds no data")
    return table if verbatim else without_summary(table)


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    if path == STANDARD_INPUT:
        data = _read_within_limit(sys.stdin.buffer)
    else:
        check_bytes(Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            data = _read_within_limit(file)
    if data.startswith(b"\x1f\x8b"):
        return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(data)))
    return data


def _read_within_limit(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while content.tell() <= MAX_BYTES and (chunk := stream.read(_CHUNK)):
        content.write(chunk)
    check_bytes(content.tell())
    return content.getvalue()


def _parse(name: str, data: bytes, options: ReadOptions, verbatim: bool) -> Table:
    if not data:
        raise ValueError("it is empty")
    native = replace(options, decimal=None)  # only text has a decimal mark to be told
    for signature, reader in _FRAME_READERS.items():
        if data.startswith(signature):
            return _from_frame(name, reader(data), native)
    if data.startswith(b"PK\x03\x04"):
        text = binary.workbook_as_text(name, data, options.sheet)
        table = parse_text(name, text, replace(options, separator="\t", decimal="."), verbatim)
        return replace(table, separator=",", options=native)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is an old or encrypted Excel file; save it as .xlsx or CSV")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if _MARKUP.match(text):
        raise ValueError("it is JSON, HTML or XML, not a table; save the data as CSV")
    table = parse_text(name, text, options, verbatim)
    return _without_warm_up(table, text)


def _from_frame(name: str, frame: pd.DataFrame, options: ReadOptions) -> Table:
    named = not isinstance(frame.columns, pd.RangeIndex)
    header = [str(column) for column in frame.columns] if named else None
    cells = frame.set_axis(unique_names(header, frame.shape[1]), axis=1)
    return Table(name, cells, header, options=options)


def _without_warm_up(table: Table, text: str) -> Table:
    """Stan records in its opening comments whether it saved its warm-up, and how much."""
    if "lp__" not in table.cells:
        return table
    settings = dict(re.findall(r"#\s*(\w+)\s*=\s*(\w+)", text[: text.index("lp__")]))
    if settings.get("save_warmup") not in ("1", "true") or "fixed_param" in settings.values():
        return table
    steps = int(settings.get("num_warmup", settings.get("warmup", 0)))
    rows = math.ceil(steps / max(1, int(settings.get("thin", 1))))
    if rows >= len(table):
        raise ValueError(f"all its {len(table):,} draws are warm-up; let the sampler finish")
    if rows:
        table.notice(f"{rows:,} warm-up draws are left out")
    return table.take(slice(rows, None))


def without_summary(table: Table) -> Table:
    """The table without a spreadsheet's closing rows of totals or means."""
    if len(table) < 3 or len(table.columns) < 2:
        return table
    for name, cell in table.cells.iloc[-1].items():
        if _SUMMARY.fullmatch(str(cell)) and (table.cells[name] == cell).sum() == 1:
            table.notice(f"{table.place(-1)} is a summary ({cell!r}), and is not used")
            return without_summary(table.take(slice(-1)))
    return table
