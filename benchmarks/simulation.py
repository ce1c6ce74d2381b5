"""Simulating AR(1) and VAR(1) beside SciPy and statsmodels, and every other generator alone."""

import math
from functools import partial

import numba
import numpy as np
from scipy import signal
from statsmodels.tsa.arima_process import arma_generate_sample
from statsmodels.tsa.vector_ar.util import varsim

import markovshift as ms
from benchmarks.harness import best_time, publish, table
from markovshift.chains.catalogue import catalogue

PHI = 0.9
NOISE = math.sqrt(1 - PHI**2)


@numba.njit
def draw(out, rng):
    for i in range(len(out)):
        out[i] = rng.standard_normal()


def by_lfilter(n, dim, rng):
    shocks = rng.standard_normal((dim, n))
    shocks[:, 0] /= NOISE  # a stationary start
    return signal.lfilter([NOISE], [1, -PHI], shocks).T


def by_arma(n, rng):
    return arma_generate_sample([1, -PHI], [1], n, NOISE, rng.standard_normal)[:, None]


def check_coefficients(path, A):
    """Least squares on the path must give back A, and the noise's variance must be as asked."""
    fitted, squares = np.linalg.lstsq(path[:-1], path[1:])[:2]
    assert np.abs(fitted.T - A).max() < 6 / math.sqrt(len(path))
    return squares / len(path)


def compare(name, chain, A, n, peer_name, peer, goal):
    rng = np.random.default_rng(0)
    calls = max(1, 20_000 // n)
    seconds, variances = [], []
    for simulate in lambda: chain.sample(n, rng=rng), lambda: peer(rng):
        simulate()
        time, paths = best_time(lambda simulate=simulate: [simulate() for _ in range(calls)])
        seconds.append(time / calls)
        variances.append(check_coefficients(paths[0], A))
    assert np.allclose(*variances, rtol=10 / math.sqrt(n))
    ratio = seconds[1] / seconds[0]
    noise = best_time(lambda: draw(np.empty(n * chain.dim), rng))[0]
    return {
        "chain": name,
        "steps": n,
        "peer": peer_name,
        "ours (ms)": 1e3 * seconds[0],
        "peer (ms)": 1e3 * seconds[1],
        "the noise alone (ms)": 1e3 * noise,
        "ratio": ratio,
        "goal": f"{goal}×, {'met' if ratio >= goal else 'missed'}",
    }


def ar1_rows():
    for dim, sizes in (1, (1_000, 100_000, 10_000_000)), (5, (1_000_000,)):
        chain, A = ms.AR1(PHI, dim=dim), PHI * np.eye(dim)
        for n in sizes:
            peer = partial(by_lfilter, n, dim)
            yield compare(f"AR(1), d = {dim}", chain, A, n, "`lfilter`", peer, 1)
    name, chain, n = "AR(1), d = 1", ms.AR1(PHI), 100_000
    yield compare(name, chain, PHI, n, "`arma_generate_sample`", partial(by_arma, n), 10)


def var1_rows():
    for dim, n in (2, 1_000), (2, 100_000), (5, 100_000), (20, 100_000), (50, 100_000):
        A = np.random.default_rng(dim).standard_normal((dim, dim))
        A *= PHI / np.abs(np.linalg.eigvals(A)).max()

        def peer(rng, A=A, dim=dim, n=n):
            return varsim(A[None], None, np.eye(dim), n, None, int(rng.integers(2**31)))

        yield compare(f"VAR(1), d = {dim}", ms.VAR1(A), A, n, "`varsim`", peer, 10)


def catalogue_rows():
    for name in catalogue():
        chain = ms.load_chain(name)
        chain.sample(1000, rng=0)
        seconds = best_time(lambda chain=chain: chain.sample(10**6, rng=0), budget=0.5)[0]
        yield {"chain": f"`{name}`", "ms per million steps": 1e3 * seconds}


def main():
    draw(np.empty(1), np.random.default_rng(0))
    publish(
        "simulation",
        "Simulating chains",
        "Both sides draw their own noise from NumPy, on one thread, and least squares on each path "
        "must give back the coefficients. The goal is to be no slower than SciPy's `lfilter`, and "
        "10 times faster than statsmodels, whose `arma_generate_sample` is itself a call "
        "to `lfilter`. The ratio is the peer's time over ours. No simulation can be faster than "
        "its noise alone, which is timed as a compiled loop that only draws and stores it.",
        table([*ar1_rows(), *var1_rows()]),
        "## Every chain of the catalogue",
        table(list(catalogue_rows())),
    )


if __name__ == "__main__":
    main()
