"""Compiling on an idle core, while the command imports its libraries on another.

Most experiments fit on the line. In a new environment every worker would compile those kernels for
itself, which takes as long as the imports; this way they find them in the cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Nothing waits for it or depends on it, and it ends with the block."""
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", __name__]  # -P: import nothing from the working folder
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    from markovshift.neighbors.index import build_index

    index = build_index([0.0, 1.0], [0.0, 1.0], n_jobs=1)
    index.within([0.0, 1.0], 1.0)
    index.nearest([0.0, 1.0], 1)
