"""Checks on the files that a command will write and read, made before any work."""

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
_NOT_CSV = (
    *FIGURE_SUFFIXES,
    ".xlsx",
    ".xls",
    ".ods",
    ".parquet",
    ".npy",
    ".nc",
    ".json",
    ".zip",
    ".tar",
)


def check_output(
    path: Path | None, inputs: Iterable[str | Path], suffixes: Sequence[str] | None = None
) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs.

    Without ``suffixes`` the output is CSV, under any name that does not promise something else.
    """
    if path is None:
        return
    for source in inputs:
        if _identity(source) is not None and _identity(source) == _identity(path):
            raise ValueError(f"{path} would overwrite the input {source}; choose another name")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file in it")
    suffix = path.suffix.lower()
    if suffix not in suffixes if suffixes else suffix in _NOT_CSV:
        allowed = ", ".join(suffixes or (".csv", ".tsv", ".csv.gz"))
        raise ValueError(
            f"{path}: cannot write that kind of file; end the name in one of {allowed}"
        )
    if not path.exists() and not path.resolve().parent.is_dir():
        raise ValueError(f"{path}: there is no folder {path.parent}; make it first")
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise ValueError(f"{path}: you may not write there; choose another place")


def check_distinct(inputs: Sequence[str]) -> None:
    """Refuse a file that is given twice: its steps would count as new evidence."""
    seen: dict[object, str] = {}
    for source in inputs:
        identity = _identity(source) or source
        if identity in seen:
            raise ValueError(f"{seen[identity]} and {source} are the same file; give it once")
        seen[identity] = source


def check_one_stream(inputs: Sequence[str]) -> None:
    """Standard input can be read once."""
    if inputs.count("-") > 1:
        raise ValueError("only one input can be standard input (-); put the other in a file")


def _identity(path: str | Path) -> object:
    """What all the links to a regular file share. ``-`` is the file behind standard input."""
    try:
        status = os.fstat(0) if path == "-" else Path(path).stat()
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_ino:
        return status.st_dev, status.st_ino
    # Some network drives number no file.
    return None if path == "-" else os.path.normcase(os.path.realpath(path))
