"""Where jobs run: in this process, in local worker processes or on a dask cluster.

When a worker dies, its job is tried again cell by cell. Each new worker is a pool of its own, so a
second death names its cell, which is recorded as failed.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import psutil
from joblib.externals.loky import ProcessPoolExecutor

from markovshift import __version__
from markovshift.errors import Notice
from markovshift.experiments.jobs import Job, describe, perform
from markovshift.experiments.packing import pack, perform_packed
from markovshift.experiments.store import Cell

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"


class _LocalWorkers:
    """Processes that start when there is work for them, and again after a death."""

    deaths: type[Exception] = BrokenExecutor

    def __init__(self, count: int, may_fork: bool) -> None:
        self.capacity = count
        self._idle: list[Any] = []
        self._busy: dict[Future[Any], Any] = {}
        # A fork has nothing to import, but would inherit the locks that other threads hold.
        # Those of our own kernels hold none between calls.
        threads = [t for t in threading.enumerate() if not t.name.startswith("markovshift_")]
        if may_fork and sys.platform == "linux" and len(threads) == 1:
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
        future: Future[Any] = pool.submit(perform_packed, payload, __version__)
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
        future: Future[Any] = self._executor.submit(perform_packed, payload, __version__)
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
            return pack(job, self._modules, self._folders)
        except Exception as error:
            message = "some cells are computed in this process alone, as no worker can get them"
            warnings.warn(f"{message}: {error}", Notice, stacklevel=2)
            return None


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


def _prepare_worker(parent: int) -> None:
    """Keep to one thread, leave Ctrl-C to the parent, and do not outlive it."""
    numba.config.NUMBA_NUM_THREADS = 1  # type: ignore[attr-defined]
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
