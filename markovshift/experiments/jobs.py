"""Doing tasks. A job is some tasks that share their data, over some repeats."""

import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from markovshift.errors import DoesNotApply
from markovshift.experiments.reads import watching
from markovshift.experiments.store import Cell
from markovshift.tables.printable import printable

_LARGE_BLOCK = 2**25 - 2**14  # bytes; glibc learns from no block above 32 MiB
_SLICE_SECONDS = 0.4  # a job reports back about this often, which bounds what a kill can lose
_NO_REASON = "the measurement returned NaN"
# Warnings, imports and NumPy's global seed belong to the process, so its threads take turns.
ONE_JOB = threading.RLock()


class Task(NamedTuple):
    """A call that gives a number, and the digest of all that the number depends on.

    A random task is called once in each repeat, with that repeat's data before its arguments.
    """

    key: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    random: bool = False
    watched: bool = False
    """Whether it runs the user's code, whose files are then noted."""


class Job(NamedTuple):
    """Tasks to do in each of these repeats. ``data(repeat)`` makes what they share."""

    tasks: tuple[Task, ...]
    repeats: Sequence[int] = (0,)
    data: Callable[[int], Any] | None = None
    suspect: bool = False
    """Whether a worker has died while it held this job."""

    def failed(self, reason: str) -> list[Cell]:
        """All its cells, as failures."""
        return [
            Cell(task.key, r, math.nan, [], reason) for r in self.repeats for task in self.tasks
        ]

    def singly(self) -> list["Job"]:
        """One suspect job for each cell."""
        return [Job((task,), (r,), self.data, True) for r in self.repeats for task in self.tasks]

    def after(self, cells: list[Cell]) -> list["Job"]:
        """What is left to do, in two halves so that an idle worker can take one."""
        left = self.repeats[len(cells) // len(self.tasks) :]
        halves = left[: len(left) // 2], left[len(left) // 2 :]
        return [self._replace(repeats=half) for half in halves if half]


def perform(job: Job) -> list[Cell]:
    """Do whole repeats, in order, until the job or its slice of time ends."""
    cells: list[Cell] = []
    deadline = time.monotonic() + _SLICE_SECONDS
    # Once it has freed a large block, glibc keeps each repeat's memory for the next.
    np.empty(_LARGE_BLOCK, np.uint8)
    # One thread, in a worker or not: a sum must not depend on how it was shared out.
    with ONE_JOB, _thread_pools(len(sys.modules)).limit(limits=1):
        for repeat in job.repeats:
            shared = (job.data(repeat),) if job.data else ()
            # A task may rest on data or a fit that an earlier one made, and so on its files.
            with watching(any(task.watched for task in job.tasks)) as reads:
                cells += [_attempt(t, repeat, shared)._replace(reads=reads()) for t in job.tasks]
            if time.monotonic() > deadline:
                break
    return cells


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding the libraries takes longer than a small job, and a new one comes with an import."""
    return ThreadpoolController()


def _attempt(task: Task, repeat: int, shared: tuple[Any, ...]) -> Cell:
    with _own_warnings() as notices:
        try:
            value = _number(task.function(*shared, *task.arguments))
        except DoesNotApply as absent:
            return Cell(task.key, repeat, math.nan, [], reason=printable(str(absent)) or _NO_REASON)
        except (Exception, SystemExit) as error:
            return Cell(task.key, repeat, math.nan, [], describe(error))
    return Cell(task.key, repeat, value, sorted(notices), reason=_NO_REASON * math.isnan(value))


def _number(value: Any) -> float:
    found = np.asarray(value)
    if found.size != 1 or (found.dtype.kind not in "biuf" and not isinstance(value, Real)):
        got = f"an array of shape {found.shape}" if found.size != 1 else repr(value)
        raise TypeError(f"a measurement must return one real number, got {got}")
    return float(found.item())


@contextmanager
def _own_warnings() -> Iterator[set[str]]:
    """Collect this thread's warnings, and let those of any other pass."""
    notices: set[str] = set()
    thread = threading.get_ident()

    def collect(message: Any, *arguments: Any) -> None:
        if threading.get_ident() == thread:
            notices.add(str(message))
        else:
            show(message, *arguments)

    with warnings.catch_warnings(action="always"):
        show, warnings.showwarning = warnings.showwarning, collect  # type: ignore[assignment]
        yield notices


def describe(error: BaseException) -> str:
    """An error as it is recorded."""
    return printable(f"{type(error).__name__}: {error}")
