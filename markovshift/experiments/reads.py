"""The files that the user's code reads while cells are computed, as Python's audit hook tells them.

A recomputed cell shows only a change that it happens to meet; a file's digest shows every change.
Compiled libraries that open files by themselves are not heard.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from markovshift.chains.importing import is_library

Reads = tuple[tuple[str, str], ...]
"""Each file's name, and the digest of its content."""

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_COMPILED = (".pyc", ".nbi", ".nbc")
_written: ContextVar[dict[str, bool] | None] = ContextVar("opened files", default=None)


@contextmanager
def watching(active: bool) -> Iterator[Callable[[], Reads]]:
    """Yield a function that lists the files which the block has read so far, and not written."""
    if active:
        _listen()
    opened: dict[str, bool] = {}

    def reads() -> Reads:
        names = [name for name, written in opened.items() if not written and _is_data(name)]
        return tuple((name, digest) for name in names if (digest := _digest(name)))

    token = _written.set(opened if active else None)
    try:
        yield reads
    finally:
        _written.reset(token)


def have_changed(reads: Iterable[tuple[str, str]]) -> bool:
    """A file that is not here, such as one on a cluster's worker, says nothing."""
    return any(_digest(name) not in ("", digest) for name, digest in reads)


@cache
def _listen() -> None:
    """A hook cannot be removed, so it is added once, and only when there is code to watch."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _written.get()) is not None:
            file, _, flags = arguments
            if isinstance(file, str | bytes | os.PathLike):
                name = os.fsdecode(file)
                opened[name] = opened.get(name, False) or bool(flags & (os.O_WRONLY | os.O_RDWR))

    sys.addaudithook(hear)


def _is_data(name: str) -> bool:
    return not (name.endswith(_COMPILED) or name.startswith(_PACKAGE) or is_library(name))


def _digest(name: str) -> str:
    """Empty for what has no size: a missing file, a pipe, or the kernel's live tables."""
    with suppress(OSError, ValueError):
        if (status := Path(name).stat()).st_size:
            return _content(
                name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            )
    return ""


@lru_cache(maxsize=4096)
def _content(name: str, *version: int) -> str:
    with Path(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
