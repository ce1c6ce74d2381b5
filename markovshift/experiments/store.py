"""Finished cells, kept in one SQLite file beside the results.

A cell is filed under the digest of its settings, so the file is shared by every experiment in the
folder. SQLite makes each write atomic and lets several runs write at once, and its lock serves the
whole folder.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from markovshift.errors import AccuracyError
from markovshift.experiments.reads import Reads

FILE_NAME = "cells.sqlite"
_LOCK_WAIT_SECONDS = 120
_ROUNDING = 1e-10


class Cell(NamedTuple):
    """What one task gave in one repeat: its value and notices, or why it failed or has none."""

    key: str
    repeat: int
    value: float
    notices: list[str]
    failure: str = ""
    reason: str = ""
    reads: Reads = ()
    named: Reads = ()

    @property
    def out_of_reach(self) -> bool:
        """Whether its number was refused as inaccurate, as it would be again."""
        return self.failure.startswith(f"{AccuracyError.__name__}:")

    def repeats(self, stored: "Cell") -> bool:
        """Whether it came out as the stored one did, but for another processor's rounding."""
        neither = math.isnan(self.value) and math.isnan(stored.value)
        same = neither or math.isclose(self.value, stored.value, rel_tol=_ROUNDING)
        return same and bool(self.failure) == bool(stored.failure)


class Store:
    """Reads and writes cells. One that may do better in the next run is not kept."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        with self.locked():  # so that a folder without locks fails before any work
            connection.execute(
                "CREATE TABLE IF NOT EXISTS cells "
                "(key TEXT, repeat INTEGER, content TEXT, PRIMARY KEY (key, repeat)) WITHOUT ROWID"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from writing to the folder."""
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def forget(self, keys: Iterable[str]) -> None:
        """Drop every cell of these tasks."""
        with self._connection:
            self._connection.executemany("DELETE FROM cells WHERE key = ?", zip(keys))

    def read(self, key: str, repeats: int) -> list[Cell]:
        """The finished cells among a task's first ``repeats``."""
        rows = self._connection.execute(
            "SELECT repeat, content FROM cells WHERE key = ? AND repeat < ?", (key, repeats)
        )
        return [Cell(key, repeat, *json.loads(content)) for repeat, content in rows]

    def write(self, cells: Iterable[Cell]) -> None:
        """Keep all of these cells or none."""
        rows = [
            (cell.key, cell.repeat, json.dumps(cell[2:]))
            for cell in cells
            if not cell.failure or cell.out_of_reach
        ]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO cells VALUES (?, ?, ?)", rows)


@contextmanager
def open_store(folder: Path | None) -> Iterator[Store]:
    """The folder's store, or without a folder a temporary one."""
    path = "" if folder is None else folder / FILE_NAME
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS)) as connection:
            yield Store(connection)
    except sqlite3.OperationalError as error:
        raise OSError(
            f"{path} cannot be written ({error}). The finished cells are safe: "
            "make room, or choose a folder that can be written and locked, and run again"
        ) from None
    except sqlite3.DatabaseError as error:
        raise OSError(f"{path} is damaged ({error}). Delete it to compute its cells anew") from None
