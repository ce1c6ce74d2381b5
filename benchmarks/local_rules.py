"""The density and balance rules beside a cKDTree query to the largest k, then NumPy."""

import numpy as np

import markovshift as ms
from benchmarks.harness import best_time, geometric_mean, publish, table
from benchmarks.neighbors import in_batches, problem, scipy_tree


def density_ranks(distances, n, dim, kappa):
    floor = int(np.ceil(np.log(n)))
    n_density = floor / distances[:, floor - 1] ** dim
    k = np.ceil(kappa * np.log(n) ** (dim / (2 + dim)) * n_density ** (2 / (2 + dim)))
    return np.clip(k, floor, n).astype(int)


def balance_ranks(distances, n, dim, kappa):
    ranks = np.arange(1, distances.shape[1] + 1)
    return np.maximum(1, (ranks * distances**2 <= kappa).sum(axis=1))


def cell(rule, ranks, n, dim):
    X, y, Q, k, h = problem("Gaussian", n, dim, min(n, 10_000))
    kappa = k * h**2 if rule == "balance" else 1.0
    ours = ms.LocalKNeighborsRegressor(rule, kappa=kappa)
    largest = int(ours.fit(X, y).neighborhoods(Q).count.max())

    def peer():
        tree = scipy_tree(X)

        def predict(batch):
            distances, rows = tree.query(batch, largest, workers=-1)
            counts = ranks(distances, n, dim, kappa)
            return np.cumsum(y[rows], axis=1)[np.arange(len(batch)), counts - 1] / counts

        return in_batches(predict, Q, largest)

    seconds, prediction = best_time(lambda: ours.fit(X, y).predict(Q))
    peer_seconds, expected = best_time(peer)
    np.testing.assert_allclose(prediction, expected, atol=1e-9)
    row = {"rule": rule, "d": dim, "n": n, "largest k": largest}
    return row | {"ms": 1000 * seconds, "×": peer_seconds / seconds}


def main():
    rows = [
        cell(rule, ranks, n, dim)
        for rule, ranks in [("density", density_ranks), ("balance", balance_ranks)]
        for dim in (1, 2, 3, 5)
        for n in (2_000, 20_000, 200_000)
    ]
    ratios = [row["×"] for row in rows]
    publish(
        "local_rules",
        "Local k-NN",
        "`fit` and `predict` on min(n, 10,000) Gaussian queries, with κ = 1 for the density rule "
        "and, for the balance rule, the κ that gives the median query n^(2/(2+d)) neighbours. The "
        "peer is told the largest k, queries a cKDTree to it on all cores and applies the rule in "
        "NumPy. The predictions must agree. × is the peer's time over ours.",
        f"Goal: 10×. Measured: {geometric_mean(ratios):.3g}× as a geometric mean, and "
        f"{min(ratios):.3g}× in the worst cell.",
        table(rows),
    )


if __name__ == "__main__":
    main()
