"""Chains that are known by their transition density: quadrature, paths and prediction error."""

import math
import time

import numpy as np
from scipy import stats

import markovshift as ms
from benchmarks.harness import best_time, publish, table

RADII = np.geomspace(0.01, 1, 20)
SHEAR = np.array([[0.5, 1.0], [0.0, 0.5]])


def mean(x):
    return 1.5 * np.tanh(x)


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def quadrature_rows():
    target = stats.norm(1, 0.5)
    ms.rho(ms.NonlinearAR(np.sin), target, RADII)  # loads the libraries
    cases = [
        ("`tanh-ar`", ms.load_chain("tanh-ar"), 0.3971333993),
        ("`threshold-ar`", ms.load_chain("threshold-ar"), 0.5162862749),
        ("`double-well`", ms.load_chain("double-well"), 0.0237866079),
        ("`langevin-normal`", ms.load_chain("langevin-normal"), 0.196282),
        ("`arch`", ms.load_chain("arch"), 0.73904),
        ("`tanh-ar` in the plane", ms.NonlinearAR(mean, dim=2), 0.3971333993),
        ("`threshold-ar` in the plane", ms.load_chain("threshold-ar", dim=2), 0.5162862749),
        (
            "a linear shear in the plane",
            ms.NonlinearAR(lambda x: x @ SHEAR.T, dim=2),
            ms.VAR1(SHEAR).pseudo_spectral_gap().value,
        ),
    ]
    for name, chain, truth in cases:
        seconds, gap = timed(chain.pseudo_spectral_gap)
        more = timed(lambda c=chain: ms.rho(c, target, RADII))[0] if chain.dim == 1 else ""
        yield {
            "chain": name,
            "gap (s)": seconds,
            "then the law and 20 ρ (s)": more,
            "distance from the reference": f"{abs(gap.value - truth):.0e}",
            "width of the interval": f"{gap.high - gap.low:.0e}",
        }


def by_loop(n, rng):
    path, x = np.empty(n), 0.0
    for t in range(n):
        path[t] = x = mean(x) + rng.standard_normal()
    return path


def by_paths(model, fitted, horizon, n, rng):
    """The mean squared error at the ends of n paths from 2, and three standard errors."""
    x = np.full((n, 1), 2.0)
    for _ in range(horizon):
        x = mean(x) + rng.standard_normal((n, 1))
    errors = (fitted.predict(x) - model.truth(x)) ** 2
    return errors.mean(), 3 * errors.std() / math.sqrt(n)


def row(task, peer, ours, theirs, goal):
    return {
        "task": task,
        "peer": peer,
        "ours (ms)": 1e3 * ours,
        "peer (ms)": 1e3 * theirs,
        "ratio": theirs / ours,
        "goal": f"{goal}×, {'met' if theirs / ours >= goal else 'missed'}",
    }


def peer_rows():
    chain, rng = ms.NonlinearAR(mean), np.random.default_rng(0)
    ours, path = best_time(lambda: chain.sample(10**6, start=0.0, rng=rng))
    theirs, looped = best_time(lambda: by_loop(10**6, rng))
    assert abs(path.var() / looped.var() - 1) < 0.02
    yield row("a million steps", "a Python loop", ours, theirs, 20)

    model = ms.ShiftModel(ms.AR1(0.5, sd=2), chain, np.sin, 0.5)
    fitted = ms.NadarayaWatsonRegressor(0.2).fit(*model.sample(5000, rng=0)[:2])
    model.prediction_error(fitted, 2.0, [1, 10])
    for horizon in 1, 10:
        ours, (value, error) = best_time(
            lambda k=horizon: model.prediction_error(fitted, 2.0, k, return_error=True)
        )
        pilot = by_paths(model, fitted, horizon, 10**5, rng)
        n = round(10**5 * (pilot[1] / (0.01 * value)) ** 2)
        theirs, peer = best_time(lambda k=horizon, n=n: by_paths(model, fitted, k, n, rng))
        assert abs(value - peer[0]) < 2 * (error + peer[1])
        yield row(f"`prediction_error`, horizon {horizon}", f"{n:,} NumPy paths", ours, theirs, 1)


def main():
    publish(
        "kernel",
        "Chains from a transition density",
        "Each chain is new, so the times include finding its nodes. The goals are about half a "
        "second on the line for both columns together, and seconds in the plane. The references "
        "of `langevin-normal` and `arch` have six and five decimals.",
        table(list(quadrature_rows())),
        "The chain below is X′ = 1.5 tanh X + Z, written with NumPy functions. NumPy takes as many "
        "paths as it needs for an error of 1%, which is the default `rtol`. Our times leave out "
        "the first call, which finds the nodes.",
        table(list(peer_rows())),
    )


if __name__ == "__main__":
    main()
