"""How kernels are compiled, cached and spread over threads."""

import gc
import hashlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event

T = TypeVar("T")
R = TypeVar("R")

INTERPRETED: bool = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
"""Whether kernels run as plain Python, for a debugger: ``NUMBA_DISABLE_JIT=1``."""

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_HIDDEN: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}
_BLOCKS_PER_THREAD = 4  # so that one slow block does not leave the other threads idle


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first call, without the GIL, and cache on disk where something is writable."""
    if function is None:
        return partial(kernel, **options)
    if INTERPRETED:
        return np.errstate(all="ignore")(function)  # as compiled arithmetic is
    # numba's cache watches a kernel's own file only, and would miss an edit to one that it calls.
    function.__qualname__ += f"_{_stamp(function.__module__)}"
    compiled = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel: it allocates nothing, costs no call, and Python cannot call it."""
    if INTERPRETED:
        return function
    part = numba.njit(forceinline=True, **_OPTIONS, **_HIDDEN)(function)
    # numba would compile it again for each constant that a caller passes.
    typed = part.get_call_template
    part.get_call_template = lambda args, kws: typed(tuple(map(numba.types.unliteral, args)), kws)
    return part


def spliced(function: Callable[..., Any]) -> Any:
    """A part with one caller. It is compiled as the caller's own text, and so only once."""
    return numba.njit(inline="always")(function)


class _WhileCompiling(event.Listener):
    """Rests the garbage collector, which would take an eighth of the time, and tells someone who
    waits at a terminal why: once, and from one worker of a pool."""

    told = False
    paused_for: Any = None

    def on_start(self, started: Any) -> None:
        if not str(started.data["dispatcher"].py_func.__module__).startswith("markovshift."):
            return
        if gc.isenabled():
            gc.disable()
            self.paused_for = started.data
        speaker = multiprocessing.current_process().name.endswith(("MainProcess", "-1"))
        if speaker and not self.told and sys.stderr and sys.stderr.isatty():
            self.told = True
            print("markovshift: compiling on first use; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        if ended.data is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _WhileCompiling())


@cache
def _stamp(module: str) -> str:
    """A digest of a module's source and of the package's modules that it takes functions from."""
    namespace = vars(sys.modules[module])
    imported = {getattr(value, "__module__", None) for value in namespace.values()} - {module}
    ours = sorted(name for name in imported if name and name.startswith("markovshift."))
    source = Path(namespace["__file__"]).read_bytes()
    return hashlib.sha256(source + "".join(map(_stamp, ours)).encode()).hexdigest()[:8]


def thread_count(n_jobs: int | None) -> int:
    """Read ``n_jobs`` as scikit-learn does. All cores means ``NUMBA_NUM_THREADS``, if set."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, (int, Integral)) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a whole number other than 0, or None, got {n_jobs!r}")
    cores: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


class _Offer:
    """Work that an idle thread may take up, until it is withdrawn."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work
        self.busy = Lock()

    def take(self) -> None:
        with self.busy:
            if self.work:
                self.work()

    def withdraw(self) -> None:
        """Wait for the thread that took it, if any, and let go of the work's arrays."""
        with self.busy:
            self.work = None


class _Pool:
    """Threads that wait between calls, as many as any one call has asked for.

    A ``ThreadPoolExecutor`` would start another whenever one is slow to wake, and would refuse
    work once the main thread has ended.
    """

    def __init__(self) -> None:
        self.offers: SimpleQueue[_Offer] = SimpleQueue()
        self.size = 0

    def post(self, offers: list[_Offer]) -> None:
        with suppress(RuntimeError):  # the system gives no more threads, and the caller needs none
            while self.size < len(offers):
                Thread(target=self._serve, name=f"markovshift_{self.size}", daemon=True).start()
                self.size += 1
        for offer in offers[: self.size]:
            self.offers.put(offer)

    def _serve(self) -> None:
        while True:
            self.offers.get().take()


@cache
def _pool(process: int) -> _Pool:
    """A forked process has none of its parent's threads."""
    return _Pool()


def thread_map(work: Callable[[T], R], items: Iterable[T], n_jobs: int | None = -1) -> list[R]:
    """Map on this thread and on idle ones, which may come late or never."""
    tasks = list(items)
    threads = min(thread_count(n_jobs), len(tasks))
    if threads <= 1:
        return [work(task) for task in tasks]
    waiting, results, errors = enumerate(tasks), {}, []

    def take_tasks() -> None:
        try:
            for i, task in waiting:
                results[i] = work(task)
        except BaseException as error:
            errors.append(error)
            list(waiting)  # leave the others nothing to start

    offers = [_Offer(take_tasks) for _ in range(threads - 1)]
    try:
        _pool(os.getpid()).post(offers)
        take_tasks()
    finally:
        list(waiting)  # Ctrl-C may come before this thread has begun
        for offer in offers:
            offer.withdraw()
    if errors:
        raise errors[0]
    return [results[i] for i in range(len(tasks))]


def divide_and_conquer(divide: Callable[[T], list[T]], whole: T, n_jobs: int | None) -> None:
    """Call ``divide`` on the whole, and on all the parts that it returns, until there are none."""
    parts = [whole]
    while parts:
        parts = [part for more in thread_map(divide, parts, n_jobs) for part in more]


def in_blocks(
    work: Callable[[int, int], R], size: int, n_jobs: int | None = -1, grain: int = 1
) -> list[R]:
    """Call ``work(start, stop)`` over ``range(size)``, in blocks no shorter than ``grain``."""
    threads = thread_count(n_jobs)
    blocks = max(1, min(_BLOCKS_PER_THREAD * threads, size // grain)) if threads > 1 else 1
    return thread_map(
        lambda i: work(size * i // blocks, size * (i + 1) // blocks), range(blocks), n_jobs
    )
