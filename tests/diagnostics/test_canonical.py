"""The fits from blocks' sums, against plain NumPy on the listed pairs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import orth
from scipy.signal import lfilter
from scipy.stats import norm, rankdata

from markovshift.diagnostics import canonical
from markovshift.diagnostics.basis import States, column_scores, normal_scores, smooth_bases
from markovshift.diagnostics.canonical import Blocks
from markovshift.diagnostics.runs import read_runs


def holed_runs(seed, labels):
    rng = np.random.default_rng(seed)
    x = lfilter([1], [1, -0.9], rng.normal(size=(3, 700, 1 if labels else 2)), axis=1)
    x = x.round() if labels else x
    x[rng.random(x.shape) < 0.01] = np.nan
    return read_runs(x, chain_axis=0)


def top_pair(X, Y):
    """The top canonical correlation, and its two functions, of variance 1, for new rows."""
    means = X.mean(axis=0), Y.mean(axis=0)
    bases = [orth(A - mean, rcond=1e-7) for A, mean in zip((X, Y), means, strict=True)]
    left, values, right = np.linalg.svd(bases[0].T @ bases[1])
    a = np.linalg.lstsq(X - means[0], bases[0] @ left[:, 0], rcond=1e-7)[0] * len(X) ** 0.5
    b = np.linalg.lstsq(Y - means[1], bases[1] @ right[0], rcond=1e-7)[0] * len(X) ** 0.5
    return values[0], lambda A: (A - means[0]) @ a, lambda A: (A - means[1]) @ b


def best_single(X, Y):
    j = np.argmax([abs(np.corrcoef(x, y)[0, 1]) for x, y in zip(X.T, Y.T, strict=True)])
    value, before, after = top_pair(X[:, [j]], Y[:, [j]])
    return value, lambda A: before(A[:, [j]]), lambda A: after(A[:, [j]])


@pytest.mark.parametrize("kind", ["singles", "combinations", "cells", "sparse cells"])
@pytest.mark.parametrize("cut", [Blocks.in_sequence, Blocks.in_time])
@pytest.mark.parametrize("lag", [1, 5, 30])
def test_correlations_are_those_of_a_direct_fit(kind, cut, lag, monkeypatch):
    runs = holed_runs(lag, "cells" in kind)
    if "cells" in kind:
        basis = States(runs).bases(arbitrary=True)[0]
        sets = [np.eye(basis.sizes[0])[basis.now]]
    else:
        basis = smooth_bases(column_scores(runs), runs)[kind == "combinations"]
        sets = [basis.values[1 : None if kind == "singles" else size].T for size in basis.sizes]
    monkeypatch.setattr(canonical, "DENSE", 2 if kind == "sparse cells" else 150)
    blocks, direct = cut(runs), best_single if kind == "singles" else top_pair
    rows = np.array([t for t in range(len(runs) - lag) if runs.joined[t : t + lag].all()])
    np.testing.assert_array_equal(np.sort(blocks.pairs(lag).first), rows)
    for fit, functions in zip(basis.fit(blocks.pairs(lag), len(sets)), sets, strict=True):
        X, Y = functions[rows], functions[rows + lag]
        assert fit.fitted == pytest.approx(direct(X, Y)[0], abs=1e-6)
        u, v = np.empty((2, len(rows)))
        for out in (blocks.of_row[rows] // 4 == fold for fold in range(5)):
            _, before, after = direct(X[~out], Y[~out])
            u[out], v[out] = before(X[out]), after(Y[out])
        assert fit.held_out == pytest.approx(u @ v / np.sqrt((u @ u) * (v @ v)), abs=1e-4)


def test_a_weight_counts_a_pair_so_many_times(rng):
    runs = holed_runs(0, False)
    counts = rng.integers(3, size=len(runs))
    pairs = replace(Blocks.in_sequence(runs), weights=1.0 * counts).pairs(1)
    basis, rows = (
        smooth_bases(column_scores(runs), runs)[1],
        pairs.first.repeat(counts[pairs.first]),
    )
    expected = top_pair(basis.values[1:, rows].T, basis.values[1:, rows + 1].T)[0]
    assert basis.fit(pairs, 3)[-1].fitted == pytest.approx(expected, abs=1e-6)


def test_normal_scores_give_ties_their_mean_rank(rng):
    values = np.array([rng.standard_cauchy(500).round(), rng.random(500)])
    expected = norm.ppf((rankdata(values, axis=1) - 0.5) / 500)
    np.testing.assert_allclose(normal_scores(values), expected, atol=1e-12)
