"""The fits from blocks' sums, against plain NumPy on the listed pairs."""

import numpy as np
import pytest
from scipy.linalg import orth
from scipy.signal import lfilter
from scipy.stats import norm, rankdata, sem

from markovshift.diagnostics import canonical
from markovshift.diagnostics.basis import smooth_basis
from markovshift.diagnostics.evidence import replicated, standard_error
from markovshift.diagnostics.pairs import Blocks
from markovshift.diagnostics.runs import read_runs
from markovshift.diagnostics.scores import column_scores, ranked
from markovshift.diagnostics.states import States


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


def functions_of(basis):
    return basis.evaluate(np.eye(basis.sizes[-1]))[1:].T


@pytest.mark.parametrize("kind", ["combinations", "cells", "sparse cells"])
@pytest.mark.parametrize("in_time", [False, True])
def test_correlations_are_those_of_a_direct_fit(kind, in_time, monkeypatch):
    runs = holed_runs(in_time + 1, "cells" in kind)
    if "cells" in kind:
        basis = States(runs).bases(cheap=True)[0]
        sets = [(top_pair, np.eye(basis.count)[basis.of_row])]
    else:
        functions = functions_of(basis := smooth_basis(column_scores(runs), runs))
        sets = [(best_single, functions[:, : basis.singles])]
        sets += [(top_pair, functions[:, : size - 1]) for size in basis.sizes[1:]]
    monkeypatch.setattr(canonical, "DENSE", 2 if kind == "sparse cells" else 150)
    lags = [Blocks(runs, in_time).pairs(lag) for lag in (1, 5, 30)]
    for pairs, fits in zip(lags, basis.fit(lags), strict=True):
        lag, rows, block = pairs.lag, pairs.first[pairs.weights], pairs.weights.nonzero()[0]
        assert sorted(rows) == [t for t in range(len(runs) - lag) if runs.joined[t : t + lag].all()]
        for fit, (direct, functions) in zip(fits, sets, strict=True):
            X, Y = functions[rows], functions[rows + lag]
            assert fit.fitted == pytest.approx(direct(X, Y)[0], abs=1e-5)
            u, v = np.empty((2, len(rows)))
            for out in (block // 4 == fold for fold in range(5)):
                _, before, after = direct(X[~out], Y[~out])
                u[out], v[out] = before(X[out]), after(Y[out])
            assert fit.held_out[0] == pytest.approx(u @ v / np.sqrt((u @ u) * (v @ v)), abs=1e-3)


def test_a_weight_counts_a_pair_so_many_times(rng):
    runs = holed_runs(0, False)
    pairs = Blocks(runs, weights=1.0 * rng.integers(3, size=len(runs))).pairs(1)
    functions = functions_of(basis := smooth_basis(column_scores(runs), runs))
    rows = pairs.first.repeat(pairs.weights.astype(int).ravel())
    expected = top_pair(functions[rows], functions[rows + 1])[0]
    assert basis.fit([pairs])[0][-1].fitted == pytest.approx(expected, abs=1e-5)


def test_the_jackknife_gives_a_mean_its_usual_error(rng):
    sums = rng.normal(size=20)
    means = replicated(sums) / replicated(np.ones(20))
    assert (means[0], standard_error(means)) == pytest.approx((sums.mean(), sem(sums)))


@pytest.mark.parametrize("n", [1, 2, 500, 501])
def test_normal_scores_follow_the_ranks_of_any_numbers(n, rng):
    close = 1 + rng.integers(-99, 99, n) * 2.0**-52  # apart in their last bits alone
    odd = rng.choice([-np.inf, -1e300, -5e-324, -0.0, 0.0, 5e-324, np.inf], n)
    values = np.array([rng.standard_cauchy(n).round(), rng.normal(size=n), close, -close, odd])
    scores, orders = ranked(values, n)
    np.testing.assert_allclose(scores, norm.ppf((rankdata(values, axis=1) - 0.5) / n), atol=1e-12)
    np.testing.assert_array_equal(np.take_along_axis(values, orders, 1), np.sort(values))
