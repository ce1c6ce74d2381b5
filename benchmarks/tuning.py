"""The time and memory of a self-tuned fit, beside a grid search's."""

from functools import partial

import numpy as np

from benchmarks.harness import best_time, measure_process, publish, table
from benchmarks.regression_designs import Design, ar1, sine
from benchmarks.regression_peers import grid_search
from markovshift import LocalKNeighborsRegressor

CELLS = [(4_000, 1), (4_000, 2), (4_000, 3), (4_000, 8), (30_000, 1), (30_000, 3), (200_000, 2)]
LARGE = """
import numpy as np
from markovshift import AR1, LocalKNeighborsRegressor
X = AR1(0.9, dim=3).sample({n}, rng=0)
y = np.sin(X[:, 0]) + np.random.default_rng(1).normal(0, 0.5, len(X))
domain = np.where(np.arange(len(X)) < len(X) - 10_000, 1, -1)
X[domain < 0] += 1
y[domain < 0] = np.nan
LocalKNeighborsRegressor().fit(X[:1000], y[:1000])
"""


def compare(n, dim):
    design = Design(ar1(0.9, dim=dim), ar1(mean=1, sd=0.7, dim=dim), sine(2))
    rng = np.random.default_rng(0)
    (X, y), Q = design.sample(rng, n), design.target(10_000, rng)
    ours, peer = LocalKNeighborsRegressor(), grid_search(11, n_jobs=-1)
    ours.fit(X[:2000], y[:2000]).predict(Q[:100])
    fit, peer_fit = (best_time(partial(model.fit, X, y))[0] for model in (ours, peer))
    best = peer.best_estimator_.set_params(n_jobs=-1)
    times, answers = zip(
        *(best_time(partial(m.predict, Q), 0.3) for m in (ours, best)), strict=True
    )
    risk, peer_risk = (np.mean((answer - design.f(Q)) ** 2) for answer in answers)
    assert risk < 1.5 * peer_risk
    return {
        "n": n,
        "d": dim,
        "fit, s": fit,
        "peer's fit, s": peer_fit,
        "fit, times faster": peer_fit / fit,
        "predict, times faster": times[1] / times[0],
        "risk, times lower": peer_risk / risk,
    }


def growth(n):
    work = "LocalKNeighborsRegressor().fit(X, y, sample_domain=domain)"
    seconds, megabytes = measure_process(LARGE.format(n=n), work)
    return {"n": n, "fit, s": seconds, "peak memory, MB": round(megabytes)}


def main():
    warm = np.arange(2000.0)
    grid_search(11, n_jobs=-1).fit(warm[:, None], warm)  # starts the peer's worker processes
    publish(
        "tuning",
        "Speed of a self-tuned fit",
        "`LocalKNeighborsRegressor().fit` against `GridSearchCV(KNeighborsRegressor)` with five "
        "folds and k = 1, 2, 4, … 1,024, both on all cores. The rows are an AR(1) chain "
        "with φ = 0.9, and the 10,000 predictions are at a shifted target. Goal: a fit that is "
        "10 times faster.",
        table([compare(*cell) for cell in CELLS]),
        "In three dimensions, the last 10,000 rows being unlabelled target rows. The memory is the "
        "whole process's, X and y included. Goal: under 2 GB at ten million rows.",
        table([growth(n) for n in (100_000, 1_000_000, 10_000_000)]),
    )


if __name__ == "__main__":
    main()
