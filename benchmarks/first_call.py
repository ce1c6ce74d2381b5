"""What a new environment pays for compiling, as whole processes."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import publish, table

ROWS = (
    "X = ms.AR1(0.8, dim={d}).sample(5000, rng=0); y = np.sin(X).sum(axis=1)\n"
    "y += np.random.default_rng(1).normal(size=5000)\n"
)
FIT = ROWS + "ms.{}.fit(X, y).predict(X + 0.1)"
WORKS = [
    ("`estimate_gap`, 100,000 steps", 2, "ms.estimate_gap(np.load('path.npy'))"),
    ("Nadaraya–Watson, h given, d = 1", 4, FIT.format("NadarayaWatsonRegressor(0.3)", d=1)),
    ("Nadaraya–Watson, h given, d = 3", 4, FIT.format("NadarayaWatsonRegressor(0.5)", d=3)),
    ("self-tuned k-NN, d = 1", 4, FIT.format("LocalKNeighborsRegressor()", d=1)),
    ("self-tuned k-NN, d = 3", 4, FIT.format("LocalKNeighborsRegressor()", d=3)),
    ("self-tuned local polynomial, d = 3", 4, FIT.format("LocalPolynomialRegressor()", d=3)),
    (
        "a fitted finite chain's gap",
        "",
        "ms.FiniteChain.fit(np.load('path.npy') > 0).pseudo_spectral_gap()",
    ),
    ("the quickstart", "", "from markovshift.cli.main import main; main()"),
]


def seconds(work, cache):
    """In a new folder, so that no stored result is found."""
    with tempfile.TemporaryDirectory() as folder:

        def run(code, *arguments, **variables):
            words = [sys.executable, "-c", f"import numpy as np, markovshift as ms\n{code}"]
            options = {"cwd": folder, "capture_output": True, "check": True}
            subprocess.run([*words, *arguments], env=os.environ | variables, **options)

        run("np.save('path.npy', ms.AR1(0.9).sample(100_000, rng=0))")
        start = time.perf_counter()
        run(work, "run", "quickstart", NUMBA_CACHE_DIR=cache)
        return time.perf_counter() - start


def main():
    rows = []
    for name, goal, work in WORKS:
        with tempfile.TemporaryDirectory() as cache:
            first, later = seconds(work, cache), seconds(work, cache)
        rows.append(
            {"work": name, "first s": first, "later s": later, "×": first / later, "goal ×": goal}
        )
    publish(
        "first_call",
        "The first call",
        "Each row times a whole process twice: with an empty compiler cache, and with the cache "
        "that the first left. The fits have 5,000 rows and predict as many.",
        table(rows),
    )


if __name__ == "__main__":
    main()
