"""The gap of the matrix that a table of transition counts gives, and its interval.

The invariant law is the matrix's own, so the runs may start anywhere. The standard error is that of
the delta method, each row being multinomial. With no rows to leave out, the counts C are redrawn as
C + E, where E has their sampling variance. A pair of functions fitted to C + E is scored on C − E,
which is uncorrelated with it, and that is the held-out correlation. No redrawing leaves out a move
that was seen, so the gap's upper end also discounts what rare moves add to their own score.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from markovshift._checks import Floats, check_number
from markovshift.diagnostics.canonical import DENSE, top_of_operator, top_singular
from markovshift.diagnostics.correlation import GapFit, band, gap_of
from markovshift.diagnostics.evidence import half_width
from markovshift.diagnostics.flags import count_advice, flagged
from markovshift.gap import Gap, Peak, search_lags
from markovshift.matrices.structure import rescale, row_shares, rows_of

_LONGEST_SPARSE_LAG = 64  # a sparse power costs a product for each step
_RARE = 2  # sightings of a move, so few that a resample would lack it more than a tenth of the time
_DRAWS = 4  # they measure only the optimism, which hardly varies where it is large


def count_gap(
    counts: Any, *, level: float = 0.95, states: Sequence[Any] | None = None, lag: int | None = None
) -> Gap:
    """The gap per step of the counts, whose ``states`` are named in any advice."""
    table = csr_array(counts, dtype=np.float64, copy=True)
    table.eliminate_zeros()
    found = fit_counts(table, half_width(check_number("level", level, 0, 1)), lag)
    names = range(table.shape[0]) if states is None else states
    return flagged(found, count_advice(table, found, names), table.sum(), level)


def fit_counts(counts: csr_array, errors: float, lag: int | None = None) -> GapFit:
    """The gap and an interval of so many ``errors``, within the class that has the most moves.

    The best ``lag`` is searched for, unless it is known.
    """
    matrix = CountMatrix(counts)
    lag = lag or matrix.peak().lag
    rng, table = np.random.default_rng(0), matrix.counts
    noisy = (rng.gamma(table.data) + table.data / 1000 for _ in range(_DRAWS))  # never 0
    draws = [CountMatrix(csr_array((d, table.indices, table.indptr), table.shape)) for d in noisy]
    # Noise slows the matrix at short lags most, so an earlier lag may be the best one after all.
    # Its s_k is at least the ⌊lag/k⌋-th root of s_lag.
    found = {
        k: _correlation(matrix, draws, k, errors) for k in {1, lag // 2 or 1, lag - 1 or 1, lag}
    }
    fitted, least, most = found[lag]
    high = max(gap_of(max(low, least ** (1 / (lag // k))), k) for k, (_, low, _) in found.items())
    value = round(1 - fitted**2, 14) / lag
    return GapFit(value, gap_of(most, lag), max(high, value), lag)


def _correlation(
    matrix: "CountMatrix", draws: list["CountMatrix"], lag: int, errors: float
) -> tuple[float, float, float]:
    """ŝ and its band."""
    (fitted, now, later), pairs = matrix.top(lag), max(1, round(matrix.counts.sum()))
    scores = []
    for draw in draws:
        value, f, g = draw.top(lag)
        luck = draw.score(now, later, lag) - fitted  # what E adds to any pair's score: 0 on average
        scores.append(2 * matrix.score(f, g, lag) - value + luck)
    error = max(matrix.error(fitted, now, later, lag), (1 - fitted**2) / math.sqrt(pairs))
    held_out, margin = min(fitted, float(np.mean(scores))), errors * error
    doubted = held_out - fitted * matrix.leverage(now, later)
    low, high = (band(least, fitted, margin, pairs / lag) for least in (doubted, held_out))
    return fitted, low[0], high[1]


class CountMatrix:
    """The most likely matrix P on the main class of the counts, as √π·P/√π."""

    def __init__(self, counts: csr_array) -> None:
        classes, moves = connected_components(counts, connection="strong")[1], counts.tocoo()
        inner = moves.data * (classes[moves.row] == classes[moves.col])
        main = classes == np.bincount(classes[moves.row], inner, minlength=1).argmax()
        self.counts = counts if main.all() else counts[main][:, main].sorted_indices()
        self.size = self.counts.shape[0]
        self.dense = self.size <= DENSE

    @cached_property
    def _steps(self) -> Any:
        return row_shares(self.counts).toarray() if self.dense else row_shares(self.counts)

    @cached_property
    def _inverse(self) -> Floats:
        """Of I − P, made regular. It has no negative entry, and its rows are nearly ∝ π."""
        return np.linalg.inv((1 + 1e-13) * np.eye(self.size) - self._steps)

    @cached_property
    def _root(self) -> Floats:
        """√π. A small matrix does without compiled code."""
        if self.dense:
            law = (self.counts.sum(axis=1) + 1e-300) @ self._inverse @ self._inverse
        else:
            from markovshift.matrices.elimination import log_invariant

            logs = log_invariant(self._steps)
            law = np.exp(logs - logs.max())
        return np.sqrt(np.maximum(law / law.sum(), 1e-300))

    @cached_property
    def _operator(self) -> Any:
        scaled = rescale(self._steps, np.log(self._root))
        return scaled - np.outer(self._root, self._root) if self.dense else scaled

    def top(self, lag: int) -> tuple[float, Floats, Floats]:
        """s at this lag, and the two functions that attain it."""
        if self.size < 2:
            return 1.0, np.zeros(1), np.zeros(1)
        value: Any
        if self.dense:
            value, u, v = top_singular(np.linalg.matrix_power(self._operator, lag))
        else:
            value, u, v = top_of_operator(self._operator, (self._root, self._root), lag)
        return min(float(value), 1.0), u / self._root, v / self._root

    def score(self, f: Floats, g: Floats, lag: int) -> float:
        """The correlation of ``f`` now with ``g`` later."""
        u, v = ((values - values @ self._root**2) * self._root for values in (f, g))
        norms = max(math.sqrt((u @ u) * (v @ v)), 1e-300)
        steps = (
            [np.linalg.matrix_power(self._operator, lag)] if self.dense else [self._operator] * lag
        )
        for step in steps:
            v = step @ v
        return float(u @ v / norms)

    def leverage(self, f: Floats, g: Floats) -> float:
        """The share of the variances of f and g that rare moves set.

        A move is one of c that leave its state, so it sets 1/c of f there; and likewise for g.
        """
        if self.size < 2:
            return 0.0
        rare, total = self.counts.data * (self.counts.data <= _RARE), 0.0
        for values, states in (f, rows_of(self.counts)), (g, self.counts.indices):
            shares = np.bincount(states, rare) / np.bincount(states, self.counts.data).clip(1) ** 2
            total += float((values * self._root) ** 2 @ shares)
        return total

    def error(self, value: float, f: Floats, g: Floats, lag: int) -> float:
        """The standard error of what ``top`` gave, from its slope in each entry of P.

        An entry acts at each of the steps between f and g, and through π on their variances.
        """
        if self.size < 2:
            return 0.0
        A, root, n = self._operator, self._root, self.size
        i, j = rows_of(self.counts), self.counts.indices
        u, v, imbalance = f * root, g * root, value * (f**2 - g**2) / 2
        if self.dense:
            block = np.block([[A.T, np.outer(u, v)], [0 * A, A.T]])
            direct = np.linalg.matrix_power(block, lag)[i, n + j]
            totals = self._inverse @ (imbalance - imbalance @ root**2)
        else:
            from markovshift.matrices.passage import sums_until

            before, after = (
                accumulate([M] * (lag - 1), _step, initial=x) for M, x in [(A.T, u), (A, v)]
            )
            direct = sum(x[i] * y[j] for x, y in zip(before, reversed(list(after)), strict=True))
            totals = sums_until(self._steps, np.arange(n) == root.argmax(), imbalance)
        slopes, shares = (
            root[i] / root[j] * direct + root[i] ** 2 * totals[j],
            row_shares(self.counts).data,
        )
        slopes -= np.bincount(i, shares * slopes)[i]
        return math.sqrt(np.sum((shares * slopes) ** 2 / self.counts.data))

    def peak(self) -> Peak:
        radius = np.abs(np.linalg.eigvals(self._operator)).max() if self.dense else 0.0
        if self.size < 2 or radius > 1 - 1e-12:
            return Peak(0.0, 1, 0.0)
        return search_lags(
            lambda lag: round(1 - self.top(lag)[0] ** 2, 14),
            absolute_gap=1 - radius,
            max_lag=None if self.dense else _LONGEST_SPARSE_LAG,
            rtol=1e-6,
            budget=24,
        )


def _step(x: Floats, M: csr_array) -> Floats:
    return M @ x
