"""Where jobs run: in this process, in local worker processes or on a dask cluster.

Each local worker is a pool of its own, so a death costs one job and names it. That job is tried
again cell by cell, and a cell that kills a second worker is recorded as failed.
"""

import io
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import closing, contextmanager
from functools import lru_cache
from types import ModuleType
from typing import Any

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

from markovshift import __version__
from markovshift.chains.base import Chain
from markovshift.experiments.jobs import Job, describe, perform
from markovshift.experiments.store import Cell

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
# glibc would hand each repeat's arrays back to the system, and fault them in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_KEPT_CHAINS = 4


class _LocalWorkers:
    """Processes that start when there is work for them, and again after a death."""

    deaths: type[Exception] = BrokenExecutor

    def __init__(self, count: int) -> None:
        self.capacity = count
        self._idle: list[Any] = []
        self._busy: dict[Future[Any], Any] = {}

    def submit(self, payload: bytes) -> Future[Any]:
        while self._idle:
            pool = self._idle.pop()
            try:
                return self._send(pool, payload)
            except BrokenExecutor:
                pool.shutdown()
        pool = ProcessPoolExecutor(
            1, initializer=_prepare_worker, initargs=(os.getpid(),), env=_ONE_THREAD | _KEEP_MEMORY
        )
        return self._send(pool, payload)

    def _send(self, pool: Any, payload: bytes) -> Future[Any]:
        future: Future[Any] = pool.submit(_perform_remotely, payload, __version__)
        self._busy[future] = pool
        return future

    def release(self, future: Future[Any]) -> None:
        self._idle.append(self._busy.pop(future))

    def close(self) -> None:
        for pool in [*self._idle, *self._busy.values()]:
            pool.shutdown(kill_workers=True)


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


def complete(
    jobs: Iterable[Job], processes: int, client: Any, modules: Iterable[ModuleType]
) -> Generator[list[Cell], None, None]:
    """Yield cells as they finish. The user's own ``modules`` travel to workers as code."""
    again: deque[Job] = deque()
    waiting = iter(jobs)

    def take() -> Job | None:
        return again.popleft() if again else next(waiting, None)

    if client is None and processes == 1:
        while job := take():
            cells = perform(job)
            again.extend(job.after(cells))
            yield cells
        return

    workers = _LocalWorkers(processes) if client is None else _Cluster(client)
    running: dict[Future[Any], Job] = {}
    with closing(workers), _sent_as_code(modules):
        while True:
            capacity = workers.capacity
            while len(running) < capacity and (job := take()):
                running[workers.submit(_pickled(job))] = job
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                workers.release(future)
                cells, left = _outcome(running.pop(future), future, workers.deaths)
                again.extend(left)
                yield cells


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
    """Packs each chain apart, so that a worker knows it again."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Chain):
            return _kept_chain, (cloudpickle.dumps(value),)
        return super().reducer_override(value)


@lru_cache(maxsize=_KEPT_CHAINS)
def _kept_chain(packed: bytes) -> Any:
    """A chain remembers what it has worked out, which for a simulated law is millions of steps."""
    return pickle.loads(packed)


def _pickled(job: Job) -> bytes:
    packed = io.BytesIO()
    try:
        _JobPickler(packed).dump(job)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"the spec cannot be sent to a worker ({error}); run it with one job"
        ) from None
    return packed.getvalue()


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
    return perform(pickle.loads(payload))


def _prepare_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
