"""Keeping NumPy's and SciPy's BLAS threads out of each other's way.

Their wheels each bring a BLAS whose idle threads spin. In a loop that alternates between the two,
each waits for the cores that the other holds, and runs up to 30 times slower than on one thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import scipy.linalg
from threadpoolctl import ThreadpoolController


@contextmanager
def numpy_threads_only() -> Iterator[None]:
    """Hold SciPy's own BLAS to one thread. NumPy's, which does the large products, keeps all."""
    with _scipy_blas().limit(limits=1):
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small matrices, whose idle BLAS threads would spin on the cores that ours need."""
    with _pools().limit(limits=1, user_api="blas"):
        yield


_pools = cache(ThreadpoolController)


@cache
def _scipy_blas() -> ThreadpoolController:
    pools = _pools()
    home = str(Path(scipy.__file__).resolve().parent)  # also the start of "scipy.libs"
    paths = [pool["filepath"] for pool in pools.info()]
    return pools.select(filepath=[path for path in paths if path.startswith(home)])
