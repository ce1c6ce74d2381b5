"""The unit of work: some tasks that share their data, over some repeats."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from markovshift.experiments.store import Cell
from markovshift.tables.printable import printable

_SLICE_SECONDS = 0.4  # a job reports back about this often, which bounds what a kill can lose


class Task(NamedTuple):
    """A call that gives a number, and the digest of all that the number depends on.

    A random task is called once in each repeat, with that repeat's trial before its arguments.
    """

    key: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    random: bool = False


class Job(NamedTuple):
    """Tasks to do in each of these repeats. ``trial(repeat)`` makes the data that they share."""

    tasks: tuple[Task, ...]
    repeats: Sequence[int] = (0,)
    trial: Callable[[int], Any] | None = None
    suspect: bool = False
    """Whether a worker has died while it held this job."""

    def failed(self, reason: str) -> list[Cell]:
        """All its cells, as failures."""
        return [
            Cell(task.key, r, math.nan, [], reason) for r in self.repeats for task in self.tasks
        ]

    def singly(self) -> list["Job"]:
        """One suspect job for each cell."""
        return [Job((task,), (r,), self.trial, True) for r in self.repeats for task in self.tasks]

    def after(self, cells: list[Cell]) -> list["Job"]:
        """What is left to do, in two halves so that an idle worker can take one."""
        left = self.repeats[len(cells) // len(self.tasks) :]
        halves = left[: len(left) // 2], left[len(left) // 2 :]
        return [self._replace(repeats=half) for half in halves if half]


def perform(job: Job) -> list[Cell]:
    """Do whole repeats, in order, until the job or its slice of time ends."""
    cells: list[Cell] = []
    deadline = time.monotonic() + _SLICE_SECONDS
    # One thread, in a worker or not: a sum must not depend on how it was shared out.
    with threadpool_limits(1):
        for repeat in job.repeats:
            shared = (job.trial(repeat),) if job.trial else ()
            cells += [_attempt(task, repeat, shared) for task in job.tasks]
            if time.monotonic() > deadline:
                break
    return cells


def _attempt(task: Task, repeat: int, shared: tuple[Any, ...]) -> Cell:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = float(task.function(*shared, *task.arguments))
        except (Exception, SystemExit) as error:
            return Cell(task.key, repeat, math.nan, [], describe(error))
    return Cell(task.key, repeat, value, sorted({str(warning.message) for warning in caught}))


def describe(error: BaseException) -> str:
    """An error as it is recorded."""
    return printable(f"{type(error).__name__}: {error}")
