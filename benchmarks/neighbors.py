"""Nadaraya–Watson and constant k-NN, fit and predict, beside the fastest peer in each cell."""

import itertools
import time
import warnings

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor

import markovshift as ms
from benchmarks.harness import best_time, geometric_mean, publish, table

SIZES = (2_000, 20_000, 200_000, 1_000_000)
DATA = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(2, size=shape),
    "tied": lambda rng, shape: np.round(4 * rng.normal(size=shape)),
}
NEIGHBORS_LISTED = 4_000_000  # for a peer at one time, so that its lists fit in memory
TRIAL_QUERIES = (40, 200)


def problem(kind, n, dim, queries):
    rng = np.random.default_rng([n, dim])
    X, Q = np.split(DATA[kind](rng, (n + queries, dim)), [n])
    y = np.sin(X[:, 0]) + 0.5 * rng.normal(size=n)
    k = round(n ** (2 / (2 + dim)))
    fitted = ms.LocalKNeighborsRegressor("constant", k=k).fit(X, y)
    # Just above the median distance, so that no peer must decide a tie on the sphere.
    h = float(np.median(fitted.neighborhoods(Q).radius)) * (1 + 1e-6) + 1e-6
    return X, y, Q, k, h


def scipy_tree(X):
    return cKDTree(X, leafsize=32, balanced_tree=False, compact_nodes=False)


def knn_peers(X, y, k):
    """Each peer is a function that fits, and returns the function that predicts."""

    def from_tree(tree, **options):
        return lambda Q: y[tree.query(Q, k, **options)[1].reshape(len(Q), k)].mean(axis=1)

    peers = {
        "cKDTree": lambda: from_tree(scipy_tree(X), workers=-1),
        "pykdtree": lambda: from_tree(KDTree(X)),
    }
    return peers | scikit_peers(X, y, lambda **options: KNeighborsRegressor(k, **options))


def radius_peers(X, y, h):
    def from_pairs(tree):
        def predict(Q):
            pairs = cKDTree(Q).sparse_distance_matrix(tree, h, output_type="ndarray")
            return mean_by_row(pairs["i"], y[pairs["j"]], len(Q))

        return predict

    def from_lists(tree):
        def predict(Q):
            lists = tree.query_ball_point(Q, h, workers=-1, return_sorted=False)
            rows = np.repeat(np.arange(len(Q)), [len(found) for found in lists])
            found = np.fromiter(itertools.chain.from_iterable(lists), np.intp, len(rows))
            return mean_by_row(rows, y[found], len(Q))

        return predict

    peers = {
        "cKDTree pairs": lambda: from_pairs(scipy_tree(X)),
        "cKDTree lists": lambda: from_lists(scipy_tree(X)),
    }
    return peers | scikit_peers(X, y, lambda **options: RadiusNeighborsRegressor(h, **options))


def scikit_peers(X, y, regressor):
    return {
        f"scikit-learn {algorithm}": lambda algorithm=algorithm: (
            regressor(algorithm=algorithm, n_jobs=-1).fit(X, y).predict
        )
        for algorithm in ("kd_tree", "brute")
    }


def mean_by_row(rows, values, size):
    with np.errstate(invalid="ignore"):
        return np.bincount(rows, values, size) / np.bincount(rows, minlength=size)


def in_batches(predict, Q, k):
    batches = np.array_split(Q, max(1, len(Q) * k // NEIGHBORS_LISTED))
    return np.concatenate([predict(batch) for batch in batches])


def expected_time(fit, Q):
    """A peer's time for all the queries, from a trial on a few."""
    fitting, predict = best_time(fit, repeats=1)
    few, more = (
        best_time(lambda size=size: predict(Q[:size]), 0.05, 3)[0] for size in TRIAL_QUERIES
    )
    return fitting + few + max(more - few, 0) * len(Q) / (TRIAL_QUERIES[1] - TRIAL_QUERIES[0])


def race(ours, peers, X, y, Q, k, comparable):
    """Time in full every peer whose trial leaves it a chance of being the fastest."""
    ours.fit(X[:99], y[:99]).predict(Q[:9])
    time.sleep(0.1)  # a peer's OpenMP threads spin for a while after its work
    seconds, prediction = best_time(lambda: ours.fit(X, y).predict(Q), budget=0.4, repeats=15)
    expected = {name: expected_time(fit, Q) for name, fit in peers.items()}
    times = {}
    for name in sorted(peers, key=expected.get):
        if expected[name] < 2 * min(times.values(), default=np.inf) + 0.1:
            fit = peers[name]
            times[name], theirs = best_time(lambda fit=fit: in_batches(fit(), Q, k), 0.2, 15)
            np.testing.assert_allclose(theirs[comparable], prediction[comparable], atol=1e-9)
    fastest = min(times, key=times.get)
    return times[fastest] / seconds, fastest, seconds


def estimators(k, h):
    return (
        ms.NadarayaWatsonRegressor(h, empty="nan"),
        ms.LocalKNeighborsRegressor("constant", k=k),
    )


def cell(kind, n, dim, queries, only=""):
    X, y, Q, k, h = problem(kind, n, dim, min(n, queries))
    radius, knn = estimators(k, h)
    # The peers drop tied neighbours arbitrarily, so k-NN is compared where there are none.
    untied = knn.fit(X, y).neighborhoods(Q).count == k
    row = {"data": kind, "d": dim, "n": n, "k": k}
    for label, ours, peers, comparable in [
        ("N–W", radius, radius_peers(X, y, h), slice(None)),
        ("k-NN", knn, knn_peers(X, y, k), untied),
    ]:
        peers = {name: fit for name, fit in peers.items() if only in name}
        ratio, peer, seconds = race(ours, peers, X, y, Q, k, comparable)
        row |= {f"{label} ms": 1000 * seconds, f"{label} peer": peer, f"{label} ×": ratio}
    print(*row.values(), flush=True)
    return row


def ratios(rows):
    return [row[column] for row in rows for column in ("N–W ×", "k-NN ×")]


def main():
    low = [cell(kind, n, d, 10_000) for kind in DATA for d in (1, 2, 3, 5, 8) for n in SIZES]
    high = [cell(kind, n, d, 2_000) for kind in DATA for d in (20, 50) for n in SIZES[:3]]
    scikit = [cell("Gaussian", 200_000, d, 10_000, only="scikit-learn") for d in (1, 3)]
    large, small = ([row for row in low if (row["n"] >= 20_000) == side] for side in (True, False))
    summary = [
        ("d ≤ 8, geometric mean", 20, geometric_mean(ratios(low))),
        ("d from 2 to 8, geometric mean", 10, geometric_mean(ratios(r for r in low if r["d"] > 1))),
        ("d ≤ 8, worst cell from n = 20,000", 2, min(ratios(large))),
        ("d ≤ 8, worst cell at n = 2,000", 1, min(ratios(small))),
        ("d = 20 and 50, worst cell", 1.5, min(ratios(high))),
    ]
    publish(
        "neighbors",
        "Nadaraya–Watson and constant k-NN",
        "Each cell times `fit` and `predict` on min(n, 10,000) queries, or 2,000 for d ≥ 20, with "
        "k = n^(2/(2+d)) and h the median k-th distance. The data are standard normal, Student's t "
        "with 2 degrees of freedom, or normal rounded to quarters. The peer is the fastest of "
        "scikit-learn (tree and brute force), SciPy's cKDTree and pykdtree (k-NN only), on all "
        "cores, and its predictions must agree with ours wherever no neighbours tie. × is the "
        "peer's time over ours.",
        table([dict(zip(("cells", "goal ×", "measured ×"), row, strict=True)) for row in summary]),
        "## Beside scikit-learn alone",
        table(scikit),
        "## Every cell",
        table(low + high),
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "One or more samples have no neighbors")
    main()
