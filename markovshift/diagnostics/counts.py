"""The gap of the matrix that a table of transition counts gives, and its interval.

The invariant law is the matrix's own, so the runs may start anywhere. With no rows to leave out,
the counts C are redrawn as C + E, where E has their sampling variance. A pair of functions fitted
to C + E is scored on C − E, which is uncorrelated with it, and that is the held-out correlation.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.csgraph import connected_components

from markovshift._checks import Floats, check_number
from markovshift.diagnostics.canonical import BLOCKS, DENSE, top_of_operator, top_singular
from markovshift.diagnostics.correlation import Correlation, GapFit, quantile
from markovshift.diagnostics.flags import count_advice, flagged
from markovshift.gap import Gap, Peak, search_lags

_LONGEST_SPARSE_LAG = 64  # a sparse power costs a product for each step


def count_gap(counts: Any, *, level: float = 0.95, states: Sequence[Any] | None = None) -> Gap:
    """The gap per step of the counts, whose ``states`` are named in any advice."""
    table = csr_array(counts, dtype=np.float64, copy=True)
    table.eliminate_zeros()
    found = fit_counts(table, check_number("level", level, 0, 1))
    names = range(table.shape[0]) if states is None else states
    return flagged(found, count_advice(table, found, names), table.sum(), level)


def fit_counts(counts: csr_array, level: float) -> GapFit:
    """The gap and its interval, within the communicating class that has the most moves."""
    matrix, errors = CountMatrix(counts), quantile(level)
    value, lag, _ = matrix.peak()
    rng, table = np.random.default_rng(0), matrix.counts
    noisy = (rng.gamma(table.data) + table.data / 1000 for _ in range(BLOCKS))  # never 0
    draws = [CountMatrix(csr_array((d, table.indices, table.indptr), table.shape)) for d in noisy]
    # Noise slows the matrix at short lags most, so an earlier lag may be the best one after all.
    found = {k: _correlation(matrix, draws, k) for k in {1, lag // 2 or 1, lag - 1 or 1, lag}}
    high = max(one.gap(k, one.band(errors)[0]) for k, one in found.items())
    own = found[lag]
    return GapFit(value, own.gap(lag, own.band(errors)[1]), max(high, value), lag, own, own, 1)


def _correlation(matrix: "CountMatrix", draws: list["CountMatrix"], lag: int) -> Correlation:
    fitted, pairs = matrix.top(lag)[0], max(1, round(matrix.counts.sum()))
    values, f, g = map(np.array, zip(*(draw.top(lag) for draw in draws), strict=True))
    held_out = min(fitted, float(np.mean(2 * matrix.score(f, g, lag) - values)))
    error = max(float(values.std(ddof=1)), (1 - fitted**2) / math.sqrt(pairs))
    return Correlation(lag, held_out, fitted, fitted, error, pairs)


class CountMatrix:
    """The most likely matrix P on the main class of the counts, as √π·P/√π."""

    def __init__(self, counts: csr_array) -> None:
        classes, moves = connected_components(counts, connection="strong")[1], counts.tocoo()
        inner = moves.data * (classes[moves.row] == classes[moves.col])
        main = classes == np.bincount(classes[moves.row], inner, minlength=1).argmax()
        self.counts = counts if main.all() else counts[main][:, main]
        self.size = self.counts.shape[0]
        self.dense = self.size <= DENSE

    @cached_property
    def _steps(self) -> Any:
        totals = np.maximum(self.counts.sum(axis=1), 1e-300)
        return (
            self.counts.toarray() / totals[:, None]
            if self.dense
            else diags_array(1 / totals) @ self.counts
        )

    @cached_property
    def _root(self) -> Floats:
        """√π, from the visits by inverse iteration, whose matrix keeps every mass positive."""
        law = self.counts.sum(axis=1) + 1e-300
        if self.dense:
            inverse = np.linalg.inv((1 + 1e-13) * np.eye(self.size) - self._steps.T)
            law = inverse @ (inverse @ law)
        else:
            from scipy.sparse.linalg import splu  # only large inputs need it

            solve = splu(((1 + 1e-13) * eye_array(self.size) - self._steps.T).tocsc()).solve
            law = solve(solve(law))
        return np.sqrt(np.maximum(law / law.sum(), 1e-300))

    @cached_property
    def _operator(self) -> Any:
        root = self._root
        if self.dense:
            return root[:, None] * self._steps / root - np.outer(root, root)
        return diags_array(root) @ self._steps @ diags_array(1 / root)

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

    def score(self, f: Floats, g: Floats, lag: int) -> Floats:
        """The correlation of each row of ``f`` now with that of ``g`` later."""
        u, v = ((rows - rows @ self._root[:, None] ** 2) * self._root for rows in (f, g))
        norms = np.maximum(np.linalg.norm(u, axis=1) * np.linalg.norm(v, axis=1), 1e-300)
        steps = (
            [np.linalg.matrix_power(self._operator, lag)] if self.dense else [self._operator] * lag
        )
        for step in steps:
            u = u @ step
        return np.vecdot(u, v) / norms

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
