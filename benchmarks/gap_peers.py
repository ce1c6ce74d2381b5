"""Other ways to estimate a gap: a count matrix, a fitted VAR(1), and a cross-validated VAMP."""

import numpy as np
from scipy.cluster.vq import vq
from scipy.linalg import solve_discrete_lyapunov
from scipy.sparse import csr_array, issparse
from sklearn.cluster import KMeans

from markovshift.gap import search_lags

FOLDS = 5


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


def k_means_cells(x, count):
    """Centres from about 5,000 of the rows, which changes the cells little and the time much."""
    fit = KMeans(count, n_init=1, random_state=0).fit(x[:: max(1, len(x) // 5_000)])
    return vq(x, fit.cluster_centers_)[0]


def model_gap(x):
    """The gap of the VAR(1) that least squares fits."""
    design = np.column_stack([x[:-1], np.ones(len(x) - 1)])
    weights = np.linalg.lstsq(design, x[1:])[0]
    A, noise = weights[:-1].T, np.atleast_2d(np.cov((x[1:] - design @ weights).T))
    root = np.linalg.cholesky(solve_discrete_lyapunov(A, noise))
    return gap_of_operator(np.linalg.solve(root, A @ root))


def vamp_gap(x, *partitions):
    """The gap of the Koopman matrix on the basis with the best held-out VAMP score of rank 1.

    The bases are the columns, the columns and their squares, and each partition's indicators.
    """
    z, rows = (x - x.mean(axis=0)) / x.std(axis=0), np.arange(len(x))
    bases = [np.c_[np.ones(len(x)), z], np.c_[np.ones(len(x)), z, z**2]]
    bases += [csr_array((np.ones(len(x)), (rows, cells))) for cells in partitions]
    best = max(map(_moments, bases), key=_held_out_score)
    now, cross, _ = _covariances(best.sum(axis=0))
    return gap_of_operator(_whitener(now).T @ cross @ _whitener(now))


def _moments(basis):
    """For each fold, the sums of products of 1, the functions now, and the functions later."""
    folds = []
    for rows in np.array_split(np.arange(basis.shape[0] - 1), FOLDS):
        parts = [np.ones((len(rows), 1)), basis[rows], basis[rows + 1]]
        products = [[a.T @ b for b in parts] for a in parts]
        folds.append(np.block([[m.toarray() if issparse(m) else m for m in r] for r in products]))
    return np.array(folds)


def _covariances(sums):
    means, size = sums[0, 1:] / sums[0, 0], len(sums) // 2
    both = sums[1:, 1:] / sums[0, 0] - np.outer(means, means)
    return both[:size, :size], both[:size, size:], both[size:, size:]


def _whitener(covariance):
    values, vectors = np.linalg.eigh(covariance)
    return vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])


def _held_out_score(folds):
    score = 0.0
    for fold in folds:
        now, cross, later = _covariances(folds.sum(axis=0) - fold)
        left, right = _whitener(now), _whitener(later)
        u, _, v = np.linalg.svd(left.T @ cross @ right)
        f, g, (now, cross, later) = left @ u[:, 0], right @ v[0], _covariances(fold)
        score += (f @ cross @ g) ** 2 / max((f @ now @ f) * (g @ later @ g), 1e-12)
    return score
