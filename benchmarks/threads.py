"""How the engine's work scales with the number of threads."""

import os
import sys

import numpy as np

import markovshift as ms
from benchmarks.harness import best_time, publish, table

ROWS, QUERIES = 4_000_000, 1_000_000


def works(dim):
    rng = np.random.default_rng(dim)
    X, y, Q = rng.normal(size=(ROWS, dim)), rng.normal(size=ROWS), rng.normal(size=(QUERIES, dim))
    radius = ms.NadarayaWatsonRegressor(0.1).fit(X, y)
    knn = ms.LocalKNeighborsRegressor("constant", k=200).fit(X, y)
    yield "fit", lambda jobs: knn.set_params(n_jobs=jobs).fit(X, y).predict(Q[:9])
    yield "predict, h = 0.1", lambda jobs: radius.set_params(n_jobs=jobs).predict(Q)
    yield "predict, k = 200", lambda jobs: knn.set_params(n_jobs=jobs).predict(Q)


def main(page="threads"):
    counts = [count for count in (2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    rows = []
    for dim in (1, 3):
        for name, work in works(dim):
            work(-1)
            single, expected = best_time(lambda work=work: work(1), budget=4)
            row = {"work": name, "d": dim, "1 thread, s": single}
            for count in counts:
                seconds, result = best_time(lambda work=work, count=count: work(count), budget=3)
                np.testing.assert_array_equal(result, expected)
                row[f"{count} threads ×"] = single / seconds
            rows.append(row)
    publish(
        page,
        "Threads",
        f"{ROWS:,} Gaussian rows and {QUERIES:,} queries. × is the speed over one thread's, and "
        "the predictions must be the same to the last bit. Goal: 1.7× on two cores.",
        table(rows),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
