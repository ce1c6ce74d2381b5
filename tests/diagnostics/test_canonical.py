"""The compiled moments and canonical pairs, against plain NumPy on the listed pairs."""

import numpy as np
import pytest
from scipy.linalg import orth
from scipy.signal import lfilter
from scipy.stats import norm, rankdata, zscore

from markovshift.diagnostics.basis import column_scores, normal_scores, smooth_basis
from markovshift.diagnostics.blocks import PairMoments, blocks_in_sequence, blocks_in_time
from markovshift.diagnostics.canonical import canonical_pairs
from markovshift.diagnostics.runs import read_runs
from markovshift.diagnostics.states import state_basis


def setting(seed, labels, cut):
    rng = np.random.default_rng(seed)
    x = lfilter([1], [1, -0.9], rng.normal(size=(3, 700, 1 if labels else 2)), axis=1)
    x = x.round() if labels else x
    x[rng.random(x.shape) < 0.01] = np.nan
    runs = read_runs(x, chain_axis=0)
    basis = state_basis(runs) if labels else smooth_basis(column_scores(runs), runs)
    blocks = cut(runs)
    moments = PairMoments(basis.products, blocks)
    if labels:
        functions = np.column_stack([np.eye(basis.constant)[basis.codes], np.ones(len(runs))])
    else:
        functions = np.column_stack([basis.evaluate(w) for w in np.eye(len(moments.squares))])
    block = np.full(len(runs), -1)
    for start, stop, number in zip(*blocks.spans[:3], strict=True):
        block[start:stop] = number
    return runs, basis, moments, functions, block


def first_rows(runs, lag):
    return np.array([t for t in range(len(runs) - lag) if runs.joined[t : t + lag].all()])


def top_pair(X, Y):
    """The top canonical correlation, and its two functions for new rows."""
    bases = [orth(A - A.mean(axis=0), rcond=1e-7) for A in (X, Y)]
    left, values, right = np.linalg.svd(bases[0].T @ bases[1])
    a = np.linalg.lstsq(X - X.mean(axis=0), bases[0] @ left[:, 0], rcond=1e-7)[0]
    b = np.linalg.lstsq(Y - Y.mean(axis=0), bases[1] @ right[0], rcond=1e-7)[0]
    return values[0], lambda A: (A - X.mean(axis=0)) @ a, lambda A: (A - Y.mean(axis=0)) @ b


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("cut", [blocks_in_sequence, blocks_in_time])
@pytest.mark.parametrize("lag", [1, 7, 60])
def test_moments_are_sums_over_each_blocks_pairs(labels, cut, lag):
    runs, _, moments, functions, block = setting(lag, labels, cut)
    rows, found = first_rows(runs, lag), moments.at(lag)
    assert block.min() == 0
    for b in range(20):
        X, Y = (functions[rows[block[rows] == b] + shift] for shift in (0, lag))
        for ours, theirs in zip(found, (X.T @ X, X.T @ Y, Y.T @ Y), strict=True):
            np.testing.assert_allclose(ours[b], theirs, atol=1e-9)


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("lag", [1, 5, 30])
def test_correlations_are_those_of_a_direct_fit(labels, lag):
    runs, basis, moments, functions, block = setting(lag, labels, blocks_in_sequence)
    rows, sizes = first_rows(runs, lag), basis.sizes[basis.sizes > 0]
    arguments = moments.at(lag), moments.squares, basis.constant, sizes
    fitted, held_out = (canonical_pairs(*arguments, held_out=h) for h in (False, True))
    for level, size in enumerate(sizes):
        X, Y = functions[rows, :size], functions[rows + lag, :size]
        assert fitted[level].correlation == pytest.approx(top_pair(X, Y)[0], abs=1e-8)
        u, v = np.empty((2, len(rows)))
        for out in (block[rows] == b for b in range(20)):
            _, before, after = top_pair(X[~out], Y[~out])
            u[out], v[out] = before(X[out]), after(Y[out])
        assert held_out[level].correlation == pytest.approx(
            u @ v / np.sqrt((u @ u) * (v @ v)), abs=1e-4
        )


def test_normal_scores_give_ties_their_mean_rank(rng):
    values = rng.standard_cauchy(500).round()
    expected = zscore(norm.ppf((rankdata(values) - 0.5) / 500))
    np.testing.assert_allclose(normal_scores(values), expected, atol=1e-12)
