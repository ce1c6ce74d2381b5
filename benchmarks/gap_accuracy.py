"""The error, coverage and false alarms of ``estimate_gap``, beside the count matrix's error."""

import sys

import numpy as np
from joblib import Parallel, delayed
from scipy.cluster.vq import vq
from scipy.linalg import solve_discrete_lyapunov
from sklearn.cluster import KMeans

import markovshift as ms
from benchmarks.gap_chains import cases
from benchmarks.harness import geometric_mean, publish, table
from markovshift.gap import search_lags

FIRST_SEED = 2_000_000  # the constants were tuned on seeds below 1,000
REPEATS = 100
CELLS = 100


def count_matrix_gap(cells):
    """The gap of the maximum likelihood transition matrix."""
    _, cells = np.unique(cells, return_inverse=True)
    size = cells.max() + 1
    # Closing the path into a loop leaves no state without a row, and makes π the visit shares.
    counts = np.bincount(cells * size + np.roll(cells, -1), minlength=size**2).reshape(size, size)
    root = np.sqrt(counts.sum(axis=1) / len(cells))
    return gap_of_operator(counts / len(cells) / np.outer(root, root) - np.outer(root, root))


def gap_of_operator(matrix):
    """The gap of P − Π, written in an orthonormal basis."""

    def decay(lag):
        return 1 - np.linalg.norm(np.linalg.matrix_power(matrix, lag), 2) ** 2

    absolute_gap = max(1e-12, 1 - np.abs(np.linalg.eigvals(matrix)).max())
    return search_lags(decay, absolute_gap=absolute_gap, max_lag=1024, rtol=1e-4, budget=20).value


def k_means_cells(x):
    """Centres from about 5,000 of the rows, which changes the cells little and the time much."""
    fit = KMeans(CELLS, n_init=1, random_state=0).fit(x[:: max(1, len(x) // 5_000)])
    return vq(x, fit.cluster_centers_)[0]


def model_gap(x):
    """The gap of the VAR(1) that least squares fits."""
    design = np.column_stack([x[:-1], np.ones(len(x) - 1)])
    weights = np.linalg.lstsq(design, x[1:])[0]
    A, noise = weights[:-1].T, np.atleast_2d(np.cov((x[1:] - design @ weights).T))
    root = np.linalg.cholesky(solve_discrete_lyapunov(A, noise))
    return gap_of_operator(np.linalg.solve(root, A @ root))


def one_run(case, seed):
    x = case.chain.sample(case.n, rng=seed)
    gap = ms.estimate_gap(x)
    counted = count_matrix_gap(x[:, 0] if case.kind == "finite" else k_means_cells(x))
    modelled = model_gap(x) if case.kind == "linear" else np.nan
    return gap.value, counted, modelled, gap.low, gap.high, gap.reliable


def summary(name, case, runs):
    truth = case.gap or case.chain.pseudo_spectral_gap().value
    *estimates, low, high, reliable = np.array(runs).T
    ours, counted, modelled = np.sqrt(np.mean((np.array(estimates) / truth - 1) ** 2, axis=1))
    return {
        "chain": name,
        "d": case.chain.dim,
        "n": case.n,
        "gap": truth,
        "bias": np.mean(estimates[0]) / truth - 1,
        "RMSE": ours,
        "count matrix ÷ ours": counted / ours,
        "ours ÷ model fit": ours / modelled if case.kind == "linear" else "",
        "coverage": np.mean((low <= truth * (1 + 1e-9)) & (truth <= high * (1 + 1e-9))),
        "width in RMSEs": np.median(high - low) / truth / ours,
        "unreliable": 1 - np.mean(reliable),
    }


def verdicts(rows):
    def column(name):
        return [row[name] for row in rows if row[name] != ""]

    gains, coverage = column("count matrix ÷ ours"), column("coverage")
    lines = [
        ("count matrix ÷ ours, geometric mean", "at least 2", geometric_mean(gains)),
        ("ours ÷ count matrix, worst chain", "at most 1.25", 1 / min(gains)),
        ("ours ÷ model fit, worst chain", "at most 1.25", max(column("ours ÷ model fit"))),
        ("coverage, overall", "at least 0.93", np.mean(coverage)),
        ("coverage, worst chain", "at least 0.85", min(coverage)),
        ("width in RMSEs, median chain", "at most 6", np.median(column("width in RMSEs"))),
        ("runs called unreliable", "below 0.05", np.mean(column("unreliable"))),
    ]
    return [dict(zip(("figure", "goal", "measured"), line, strict=True)) for line in lines]


def main(repeats=REPEATS):
    rows = []
    with Parallel(n_jobs=-1) as pool:
        for number, (name, case) in enumerate(cases().items()):
            seeds = [(FIRST_SEED + repeat, number) for repeat in range(repeats)]
            rows.append(summary(name, case, pool(delayed(one_run)(case, seed) for seed in seeds)))
    publish(
        "gap_accuracy",
        "Accuracy of the estimated gap",
        f"{repeats} stationary runs of each chain in `benchmarks/gap_chains.py`, on seeds that "
        "played no part in tuning. Bias and RMSE are relative to the true gap. The count matrix is "
        f"the maximum likelihood matrix on {CELLS} k-means cells, or on a finite chain's own "
        "states; the model fit is least squares on an AR(1) or VAR(1). The interval is the 95% "
        "one, and its width is the median.",
        table(verdicts(rows)),
        table(rows),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
