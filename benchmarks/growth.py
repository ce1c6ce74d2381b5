"""Time and peak memory when each feature's input grows tenfold."""

from benchmarks.harness import measure_process, publish, table

DATA = "X = rng.normal(size=(n, {d})); y = X[:, 0] + rng.normal(size=n); Q = X[: n // 10] + 0.1"
PATH = "x = ms.AR1(0.9).sample(n, rng=0)"
RING = (
    "from scipy.sparse import diags_array\n"
    "P = diags_array([.5, .3, .2, .3, .2], offsets=[0, 1, -1, 1 - n, n - 1], shape=(n, n))"
)
RADIUS = "ms.NadarayaWatsonRegressor(n ** -0.2).fit(X, y).predict(Q)"
NEAREST = "ms.LocalKNeighborsRegressor('constant', k=100).fit(X, y).predict(Q)"
SIMILARITY = "ms.empirical_rho(X, Q, np.geomspace(0.001, 0.05, 16))"
WORKS = [
    ("Nadaraya–Watson, d = 1", 10**6, DATA.format(d=1), RADIUS),
    ("Nadaraya–Watson, d = 3", 10**6, DATA.format(d=3), RADIUS),
    ("100-NN, d = 3", 10**6, DATA.format(d=3), NEAREST),
    ("empirical ρ, d = 2", 10**6, DATA.format(d=2), SIMILARITY),
    ("coverage, d = 10", 5000, DATA.format(d=10), "ms.coverage(X, X[::-1] + 0.1)"),
    ("self-tuned k-NN, d = 10", 5000, DATA.format(d=10), "ms.LocalKNeighborsRegressor().fit(X, y)"),
    ("AR(1) simulation", 10**7, "", PATH),
    ("estimate_gap", 10**6, PATH, "ms.estimate_gap(x)"),
    ("exact gap, sparse ring", 10**4, RING, "ms.FiniteChain(P).pseudo_spectral_gap()"),
]


def measure(size, data, work):
    """A small run comes first, so that neither imports nor compilation are timed."""
    start = "import numpy as np, markovshift as ms; rng = np.random.default_rng(0)"
    return measure_process(f"{start}\nn = 6000\n{data}\n{work}\nn = {size}\n{data}", work)


def main():
    rows = []
    for name, size, data, work in WORKS:
        (seconds, memory), (more_seconds, more_memory) = (
            measure(n, data, work) for n in (size, 10 * size)
        )
        rows.append(
            {"work": name, "n": size, "s": seconds, "MB": memory}
            | {"s at 10n": more_seconds, "MB at 10n": more_memory}
            | {"time ×": more_seconds / seconds, "memory ×": more_memory / memory}
        )
    publish(
        "growth",
        "Growth",
        "Each size runs in a new process, whose peak resident memory includes the libraries and "
        "the data. The neighbour rows answer n/10 queries. The larger size leaves the processor's "
        "caches and pays for fresh memory. Goal: memory linear "
        "in the input, and under 2,000 MB for a fit on ten million points in three dimensions.",
        table(rows),
    )


if __name__ == "__main__":
    main()
