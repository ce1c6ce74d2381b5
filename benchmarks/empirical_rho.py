"""The empirical ρ on 16 radii, beside SciPy's ball counts."""

from functools import partial

import numpy as np
from scipy.spatial import cKDTree

import markovshift as ms
from benchmarks.harness import best_time, geometric_mean, publish, table

GOAL = 10
CASES = [(20_000, dim, "Gaussian") for dim in (1, 2, 3, 5, 8)] + [
    (20_000, 3, "heavy-tailed"),
    (20_000, 3, "tied"),
    (200_000, 1, "Gaussian"),
    (200_000, 3, "Gaussian"),
]
TARGET_ROWS = 5_000
PEER_LEAVES = (16, 64, 256)


def draw(kind, n, dim, rng):
    if kind == "heavy-tailed":
        return rng.standard_t(2, (n, dim))
    if kind == "tied":
        return ms.DoeblinChain(0.1, ms.AR1(0, dim=dim)).sample(n, rng=rng)
    return rng.standard_normal((n, dim))


def ladder(train, target):
    """From where the median ball holds 10 rows to where it holds a tenth of them."""
    ends = cKDTree(train).query(target[:200], [10, len(train) // 10])[0]
    return np.geomspace(*np.median(ends, axis=0), 16)


def peer(train, target, radii, leafsize):
    tree = cKDTree(train, leafsize)
    # Neighbouring queries share cache lines.
    target = target[cKDTree(target).indices]
    counts = [tree.query_ball_point(target, h, return_length=True, workers=-1) for h in radii]
    return len(train) * np.mean(1 / (1 + np.array(counts)), axis=1)


def measure(n, dim, kind):
    rng = np.random.default_rng(0)
    train, target = draw(kind, n, dim, rng), 0.5 + 0.8 * draw(kind, TARGET_ROWS, dim, rng)
    radii = ladder(train, target)
    ours = partial(ms.empirical_rho, train, target, radii)
    ours()
    seconds, found = best_time(ours)
    trials = [best_time(partial(peer, train, target, radii, leaf)) for leaf in PEER_LEAVES]
    peer_seconds, expected = min(trials, key=lambda trial: trial[0])
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    times = {"markovshift (s)": seconds, "cKDTree (s)": peer_seconds}
    return {"n": n, "d": dim, "data": kind, **times, "ratio": peer_seconds / seconds}


def main():
    rows = [measure(*case) for case in CASES]
    ratios = [row["ratio"] for row in rows]
    publish(
        "empirical_rho",
        "Empirical ρ on 16 radii",
        f"n training rows and {TARGET_ROWS:,} target rows, with radii from where the median ball "
        "holds 10 rows to where it holds n/10. Both sides build their tree and use all cores. "
        "cKDTree counts without listing, on queries in spatial order, at the best of three leaf "
        "sizes. The answers agree to 1e-10.",
        f"Goal: {GOAL} times faster. Measured: {geometric_mean(ratios):.1f} times as a geometric "
        f"mean, and {min(ratios):.1f} times in the worst row.",
        table(rows),
    )


if __name__ == "__main__":
    main()
