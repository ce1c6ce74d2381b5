"""What the user's code reads when it is called: the files that it opens, and what it names.

A recomputed cell shows only a change that it happens to meet; a file's digest shows every change.
Python's audit hook tells which files a cell opens. It hears nothing of a compiled library, a cached
file or the environment, so those are looked for by the names that the code holds.
"""

import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from markovshift.chains.importing import is_library

Reads = tuple[tuple[str, str], ...]
"""Each one's name, and the digest of its content, or `WRITTEN`."""

WRITTEN = "written"

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_COMPILED = (".pyc", ".nbi", ".nbc")
_LARGEST_NAMED = 2**26  # bytes; a larger file, which may not be read at all, is known by its date
_written: ContextVar[dict[str, bool] | None] = ContextVar("opened files", default=None)


@contextmanager
def watching(active: bool) -> Iterator[Callable[[], Reads]]:
    """Yield a function that lists the files which the block has opened so far."""
    if active:
        _listen()
    opened: dict[str, bool] = {}

    def reads() -> Reads:
        names = filter(_is_data, list(opened))
        found = ((name, WRITTEN if opened[name] else _digest(name)) for name in names)
        return tuple((name, digest) for name, digest in found if digest)

    token = _written.set(opened if active else None)
    try:
        yield reads
    finally:
        _written.reset(token)


def have_changed(reads: Iterable[tuple[str, str]]) -> bool:
    """A file that is not here, such as one on a cluster's worker, says nothing."""
    return any(digest != WRITTEN and _digest(name) not in ("", digest) for name, digest in reads)


def named(code: frozenset[Any], texts: frozenset[str]) -> Reads:
    """The environment variables among the texts, and the files whose names end in one of them.

    So ``f"{folder}/site_{i}.h5"`` names every ``.h5`` file in the working folder, in the code's
    own, and in any folder that a text names from those.
    """
    homes = {Path(own.co_filename).parent for own in code if isinstance(own, CodeType)}
    paths = {part for text in texts for part in (text, text.rpartition("/")[0])}
    places = {home / os.path.expanduser(path) for home in {Path(), *homes} for path in paths}  # noqa: PTH111
    endings, versions = {Path(text).name for text in texts}, defaultdict(list)
    for file in {file for place in places for file in _files_in(place)}:
        name = file.name
        for ending in endings & {name, *(name[i:] for i in range(name.rfind(".") + 1))}:
            if os.path.isfile(file) and _is_data(str(file)):  # noqa: PTH113
                versions[ending].append((name, _version(file)))
    found = [(ending, repr(sorted(own))) for ending, own in versions.items()]
    if texts & {"environ", "getenv"}:
        found += [(f"${name}", os.environ[name]) for name in texts & os.environ.keys() - {"_"}]
    return tuple((name, _hashed(content)) for name, content in sorted(found))


def differ(then: Reads, now: Reads, written: Iterable[str]) -> bool:
    """Whether what the code names has changed. A file that it writes is no input."""
    changed = {name for name, _ in {*map(tuple, then)} ^ {*now}}
    return any(not any(file.endswith(name) for file in written) for name in changed)


def _files_in(folder: Path) -> list[Path]:
    try:
        return [file for file in folder.resolve().iterdir() if file.suffix != ".py"]
    except (OSError, ValueError, RuntimeError):  # most texts name no folder
        return []


def _version(file: Path) -> str:
    status = file.stat()
    return _digest(str(file)) if status.st_size < _LARGEST_NAMED else str(status.st_mtime_ns)


def _hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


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
