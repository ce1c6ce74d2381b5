"""The one reader of users' files. A format is known by its first bytes, not by its name."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from bs4.dammit import UnicodeDammit

from markovshift.errors import Notice
from markovshift.tables import formats, programs
from markovshift.tables.dialect import find_layout
from markovshift.tables.options import MAX_COLUMNS, MAX_LINE, ReadOptions, check_bytes, check_shape
from markovshift.tables.table import Table
from markovshift.tables.text import parse_text, plain_lines

STANDARD_INPUT = "-"
_HELD = 2**27  # bytes kept in memory before the whole is known to be within the limits
_WORKBOOK = b"PK\x03\x04"
_PACKED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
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
        A file in one of the ``formats``, packed or not; ``"-"`` is standard input.
    options
        What the user has said about the file.
    verbatim
        Keep every row, and numbers as they were written, for a table that will be written back.
    """
    name = "standard input" if path == STANDARD_INPUT else os.fspath(path)
    options = options or ReadOptions()
    try:
        table = _parse(name, _read_bytes(path, options), options, verbatim)
        if path != STANDARD_INPUT:
            table = programs.with_companion(table, Path(path))
    except MemoryError:
        raise
    except ValueError as error:
        raise ValueError(
            f"{'' if str(error).startswith(name + ',') else name + ': '}{error}"
        ) from None
    except csv.Error as error:
        raise ValueError(f"{name}: it is not a table ({error}); is a quote left open?") from None
    except Exception as error:  # each format's library has its own errors for a damaged file
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{name}: it is damaged or cut short ({error!r})") from error
    if table.cells.empty:
        raise ValueError(f"{name}: it holds no data")
    table = programs.with_weights(table)
    if verbatim:  # each row is written back once
        return table.declare(
            {name: "sampler output" for name in [table.with_role("weight")] if name}
        )
    if options.weights:
        table = table.declare({table.column(options.weights): "weight"})
    if options.clock not in (None, "none"):
        table = table.declare({table.column(str(options.clock)): "clock"})
    return without_summary(table)


def _read_bytes(path: str | os.PathLike[str], options: ReadOptions) -> bytes:
    """A large file is measured first and read again, so that a refusal takes little memory."""
    with ExitStack() as stack:
        stream: IO[bytes] = sys.stdin.buffer
        if path != STANDARD_INPUT:
            check_bytes(Path(path).stat().st_size)
            stream = stack.enter_context(Path(path).open("rb"))
        if not stream.seekable() or stream.tell():
            piped, stream = stream, stack.enter_context(SpooledTemporaryFile(_HELD))
            for chunk in _measured(piped, options):
                stream.write(chunk)
            stream.seek(0)
        start = stream.read(8)
        stream.seek(0)
        for signature, unpack in _PACKED.items():
            if start.startswith(signature):
                stream = stack.enter_context(unpack(stream))
        if len(data := stream.read(_HELD)) < _HELD:
            deque(_measured(io.BytesIO(data), options), maxlen=0)
            return data
        del data
        stream.seek(0)
        size = sum(map(len, _measured(stream, options)))
        stream.seek(0)
        return stream.read(size)


def _measured(stream: IO[bytes], options: ReadOptions) -> Iterator[bytes]:
    """The chunks of a stream, until it is seen to be beyond a limit."""
    first = chunk = stream.read(MAX_LINE)
    is_text = not first.startswith((*formats.BINARY, *_PACKED, _WORKBOOK))
    size = lines = width = 0
    while chunk:
        check_bytes(size := size + len(chunk))
        if is_text and len(chunk) == MAX_LINE:
            if b"\n" not in chunk and b"\r" not in chunk:
                raise ValueError(
                    f"it has a line of more than {MAX_LINE:,} bytes, the limit; a table has one "
                    f"row per step, and at most {MAX_COLUMNS:,} columns"
                )
            lines += chunk.count(b"\n")
            if size > _HELD:
                width = width or _width(first, options)
                check_shape(lines, width)
        yield chunk
        chunk = stream.read(MAX_LINE)


def _width(start: bytes, options: ReadOptions) -> int:
    with suppress(ValueError, csv.Error):  # the whole text will show what is wrong
        return find_layout(plain_lines(start.decode("latin-1")), options).width
    return 1


def _parse(name: str, data: bytes, options: ReadOptions, verbatim: bool) -> Table:
    if not data:
        raise ValueError("it is empty")
    native = replace(options, decimal=None)  # only text has a decimal mark to be told
    for signature, reader in formats.BINARY.items():
        if data.startswith(signature):
            return reader(name, data, native)
    if data.startswith(_WORKBOOK):
        text = plain_lines(formats.workbook_as_text(name, data, options.sheet))
        table = parse_text(name, text, replace(options, separator="\t", decimal="."), verbatim)
        return replace(table, separator=",", options=native)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is an old or encrypted Excel file; save it as .xlsx or CSV")
    text = plain_lines(_decode(name, data, options.encoding))
    if _MARKUP.match(text):
        raise ValueError("it is JSON, HTML or XML, not a table; save the data as CSV")
    return programs.read_text(name, text, options, verbatim)


def _decode(name: str, data: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise ValueError(f"it is not {encoding} ({error}); give another --encoding") from None
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if (
        not str(decoded.original_encoding).startswith("utf")
        or decoded.contains_replacement_characters
    ):
        message = f"{name}: it is not UTF-8; if its letters come out wrong, pass --encoding NAME"
        warnings.warn(message, Notice, stacklevel=2)
    return decoded.unicode_markup or ""


def without_summary(table: Table) -> Table:
    """The table without a spreadsheet's closing rows of totals or means."""
    if len(table) < 3 or len(table.columns) < 2:
        return table
    for name, cell in table.cells.iloc[-1].items():
        if _SUMMARY.fullmatch(str(cell)) and (table.cells[name] == cell).sum() == 1:
            table.notice(f"{table.place(-1)} is a summary ({cell!r}), and is not used")
            return without_summary(table.take(slice(-1)))
    return table
