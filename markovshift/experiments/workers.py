"""Jobs, and where they run: in this process, in local worker processes or on a dask cluster.

A job is some tasks that share their data, over some repeats. When a worker dies, its job is tried
again cell by cell. Each new worker is a pool of its own, so a second death names its cell, which is
recorded as failed.
"""

import dis
import gc
import io
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from functools import lru_cache
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numba
import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor
from numpy.lib.npyio import NpzFile
from threadpoolctl import ThreadpoolController

from markovshift import __version__
from markovshift.chains.base import Chain
from markovshift.chains.importing import is_library, late_imports
from markovshift.errors import DoesNotApply, Notice
from markovshift.experiments.fingerprint import python_function_of
from markovshift.experiments.reads import watching
from markovshift.experiments.store import Cell
from markovshift.laws.base import Law
from markovshift.tables.printable import printable

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"
_LARGE_BLOCK = 2**25 - 2**14  # bytes; glibc learns from no block above 32 MiB
_KEPT = 8  # chains and laws in a worker: those of the last two points
_SLICE_SECONDS = 0.4  # a job reports back about this often, which bounds what a kill can lose
_NO_REASON = "the measurement returned NaN"
# Warnings, imports and NumPy's global seed belong to the process, so its threads take turns.
_ONE_JOB = threading.RLock()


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
    with _ONE_JOB, _thread_pools(len(sys.modules)).limit(limits=1):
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


class _LocalWorkers:
    """Processes that start when there is work for them, and again after a death."""

    deaths: type[Exception] = BrokenExecutor

    def __init__(self, count: int, may_fork: bool) -> None:
        self.capacity = count
        self._idle: list[Any] = []
        self._busy: dict[Future[Any], Any] = {}
        # A fork has nothing to import, but would inherit the locks that other threads hold.
        if may_fork and sys.platform == "linux" and threading.active_count() == 1:
            pool = _pool(count, context=multiprocessing.get_context("fork"))
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pool.submit(int)  # forks all of them now; Python would warn of a library's threads
            self._idle = [pool] * count

    def submit(self, payload: bytes) -> Future[Any]:
        while self._idle:
            pool = self._idle.pop()
            try:
                return self._send(pool, payload)
            except BrokenExecutor:
                pool.shutdown(kill_workers=True)
        return self._send(_pool(1, env=_ONE_THREAD), payload)

    def _send(self, pool: Any, payload: bytes) -> Future[Any]:
        future: Future[Any] = pool.submit(_perform_remotely, payload, __version__)
        self._busy[future] = pool
        return future

    def release(self, future: Future[Any]) -> None:
        self._idle.append(self._busy.pop(future))

    def close(self) -> None:
        for pool in {*self._idle, *self._busy.values()}:
            pool.shutdown(kill_workers=True)


def _pool(count: int, **options: Any) -> Any:
    return ProcessPoolExecutor(
        count, initializer=_prepare_worker, initargs=(os.getpid(),), **options
    )


class _Cluster:
    """A dask client. Its scheduler moves a lost worker's jobs to the others."""

    def __init__(self, client: Any) -> None:
        from distributed import KilledWorker

        self.deaths: type[Exception] = KilledWorker
        self._client = client
        self._executor = client.get_executor(pure=False)

    @property
    def capacity(self) -> int:
        """Two jobs a thread hide the network's delay. Workers may join at any time."""
        return 2 * max(1, sum(self._client.nthreads().values()))

    def submit(self, payload: bytes) -> Future[Any]:
        future: Future[Any] = self._executor.submit(_perform_remotely, payload, __version__)
        return future

    def release(self, future: Future[Any]) -> None:
        """A cluster's workers are not ours to track."""

    def close(self) -> None:
        self._executor.shutdown(wait=False)


class Workers:
    """Does jobs. The user's own ``modules``, from these ``folders``, travel with them as code.

    ``may_fork`` says that the jobs run only the libraries that we know. Others may not survive it.
    """

    def __init__(
        self,
        processes: int,
        client: Any = None,
        modules: Iterable[ModuleType] = (),
        folders: Iterable[Path] = (),
        may_fork: bool = False,
    ) -> None:
        self._modules, self._folders = list(modules), list(folders)
        self._pool: _Cluster | _LocalWorkers | None = None
        if client is not None:
            self._pool = _Cluster(client)
        elif processes > 1:
            self._pool = _LocalWorkers(processes, may_fork)

    def complete(self, jobs: Iterable[Job]) -> Generator[list[Cell], None, None]:
        """Yield cells as they finish."""
        again: deque[Job] = deque()
        waiting, pool = iter(jobs), self._pool
        running: dict[Future[Any], Job] = {}
        finished: list[Cell] = []
        while True:
            capacity = pool.capacity if pool else 1
            while len(running) < capacity and (
                job := again.popleft() if again else next(waiting, None)
            ):
                if pool and (payload := self._packed(job)):
                    running[pool.submit(payload)] = job
                else:
                    cells = perform(job)
                    again.extend(job.after(cells))
                    yield cells
            if finished:  # only once the workers have more to do, as saving waits for the disk
                yield finished
                finished = []
            if not (pool and running):
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool.release(future)
                cells, left = _outcome(running.pop(future), future, pool.deaths)
                again.extend(left)
                finished += cells

    def close(self) -> None:
        """End the local workers."""
        if self._pool:
            self._pool.close()

    def _packed(self, job: Job) -> bytes | None:
        """The job for a worker; None if it holds what exists in this process alone."""
        try:
            with _ONE_JOB, _sent_as_code(self._modules):
                sent = _JobPickler.dumps((self._modules, job))
        except Exception as error:
            message = (
                f"some cells are computed in this process alone, as no worker can get them: {error}"
            )
            warnings.warn(message, Notice, stacklevel=2)
            return None
        return pickle.dumps(([str(folder) for folder in self._folders], sent))


def _outcome(
    job: Job, future: Future[Any], deaths: type[Exception]
) -> tuple[list[Cell], list[Job]]:
    """A finished job's cells, and the jobs that it leaves."""
    if future.cancelled():
        raise OSError("the cluster was lost. The same command resumes from the finished cells")
    error = future.exception()
    if error is None:
        return future.result(), job.after(future.result())
    if not isinstance(error, deaths):
        return job.failed(describe(error)), []
    if job.suspect:
        return job.failed("its worker died twice: a crash, or too little memory"), []
    return [], job.singly()


class _JobPickler(cloudpickle.Pickler):
    """Packs each chain and law apart, so that a worker knows it again."""

    apart = True

    @classmethod
    def dumps(cls, value: Any, apart: bool = True) -> bytes:
        packed = io.BytesIO()
        pickler = cls(packed)
        pickler.apart = apart
        pickler.dump(value)
        return packed.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if self.apart and isinstance(value, Chain | Law):
            return _kept, (self.dumps(value, apart=False),)
        if isinstance(value, NpzFile) and value.zip is not None:
            return _loaded, (_saved(value),)
        if isinstance(value, np.ufunc) and (inner := python_function_of(value)):
            return np.frompyfunc, (inner, value.nin, value.nout)
        if isinstance(value, FunctionType) and _finds_names_late(value.__code__):
            raise pickle.PicklingError(f"{value.__name__} looks up its globals only when it runs")
        return super().reducer_override(value)


@lru_cache(maxsize=_KEPT)
def _kept(packed: bytes) -> Any:
    """It remembers what it has worked out, which for a simulated law is millions of steps."""
    return pickle.loads(packed)


def _saved(archive: Any) -> bytes:
    content = io.BytesIO()
    np.savez(content, **archive)
    return content.getvalue()


def _loaded(content: bytes) -> Any:
    return np.load(io.BytesIO(content))


def _finds_names_late(code: CodeType) -> bool:
    """cloudpickle sends the globals that bytecode names, and not those in a string for ``eval``."""
    if is_library(code.co_filename):
        return False
    loaded = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return bool(loaded & {"eval", "exec", "globals"}) or any(map(_finds_names_late, inner))


@contextmanager
def _sent_as_code(modules: Iterable[ModuleType]) -> Iterator[None]:
    """A worker may lack the user's files, or hold an older import of them."""
    before = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in before]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _perform_remotely(payload: bytes, version: str) -> list[Cell]:
    if version != __version__:
        raise ImportError(f"a worker has markovshift {__version__}, and this run has {version}")
    folders, sent = pickle.loads(payload)
    with _ONE_JOB:
        modules, job = pickle.loads(sent)
        with late_imports(map(Path, folders), modules):
            return perform(job)


def _prepare_worker(parent: int) -> None:
    """Keep to one thread, leave Ctrl-C to the parent, and do not outlive it."""
    numba.config.NUMBA_NUM_THREADS = 1
    gc.freeze()  # a search for garbage would copy a fork's shared memory
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(pid: int) -> None:
    """On Windows an orphan keeps its parent's number, so the process itself is watched."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
