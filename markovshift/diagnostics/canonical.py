"""The top canonical correlation between g(X_t) and g(X_{t+k}), on all rows and on rows left out.

The rows are cut into 20 contiguous blocks, and the blocks into 5 folds. A pair belongs to the block
of its first row. Fitted and scored on the same pairs, the correlation is too high. Fitted without
a fold and scored on it, it is too low. The spread between the blocks gives its standard error.

Three kinds of basis share that scheme: ``Singles``, ``Combinations`` and ``Cells``.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.runs import Runs

BLOCKS = 20
FOLDS = 5  # with more, the folds would agree on whichever of many equal columns is slowest by luck
DENSE = 150  # the order up to which LAPACK finds one singular vector faster than ARPACK
_REDUNDANT = 1e-10  # a function counts for nothing when the others leave only this share of it
_CHUNK = 2**17  # numbers copied at a time, which stay in the cache
_ENOUGH_PAIRS = 2**14  # pairs k apart overlap, so beyond this many only one in k/2 is used
_UNEVEN = (1 + 5**0.5) / 4  # makes that stride irrational, so that it falls in step with no cycle


class Pairs(NamedTuple):
    """The first rows of the pairs at a lag, block after block, and those rows' weights."""

    lag: int
    first: Ints
    edges: Ints
    weights: Floats | None
    moments: dict[Any, dict[int, Floats]]
    """Those that each basis has summed over these pairs, by its size."""

    @property
    def fit_of_block(self) -> Ints:
        """The fit that leaves each block out. Fit 0 is on all the blocks."""
        return _fit_of_block(len(self.edges) - 1)

    @property
    def training(self) -> Floats:
        """Which blocks each fit uses."""
        return _training(len(self.edges) - 1)

    def chunks(self, values: Floats) -> Iterator[tuple[int, Floats]]:
        """A few pairs at a time: their block, and the functions now above the functions later."""
        width = max(512, _CHUNK // len(values))
        edges = self.edges.tolist()
        for block in range(len(edges) - 1):
            for start in range(edges[block], edges[block + 1], width):
                rows = self.first[start : min(start + width, edges[block + 1])]
                a, b = int(rows[0]), int(rows[-1]) + 1
                if b - a == len(rows):
                    ends = values[:, a:b], values[:, a + self.lag : b + self.lag]
                else:
                    ends = values.take(rows, axis=1), values.take(rows + self.lag, axis=1)
                both = np.concatenate(ends, dtype=np.float64)
                yield block, both if self.weights is None else both * np.sqrt(self.weights[rows])


@cache
def _fit_of_block(count: int) -> Ints:
    return 1 + np.arange(count) * FOLDS // count


@cache
def _training(count: int) -> Floats:
    return 1.0 * (np.arange(FOLDS + 1)[:, None] != _fit_of_block(count))


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each row's block, a block's length in time, and the weight of the pairs from each row."""

    runs: Runs
    of_row: Any
    count: int
    duration: int
    weights: Floats | None = None

    @classmethod
    def in_sequence(cls, runs: Runs) -> "Blocks":
        """Cut the runs, laid end to end. That suits one run, or runs that are independent."""
        n = len(runs)
        count = min(BLOCKS, max(2, n // 3))
        sizes = np.diff(n * np.arange(count + 1) // count)
        return cls(runs, np.repeat(np.arange(count, dtype=np.int8), sizes), count, n // count)

    @classmethod
    def in_time(cls, runs: Runs) -> "Blocks":
        """Cut all runs at the same steps, so that walkers which interact share their blocks."""
        step = runs.step - runs.step.min()
        duration = int(step.max()) + 1
        return cls(runs, (step * BLOCKS // duration).astype(np.int8), BLOCKS, duration // BLOCKS)

    @property
    def fit_of_row(self) -> Ints:
        return _fit_of_block(self.count)[self.of_row]

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        """The rows by block, and how many rows follow each in its piece."""
        rows, edges = np.argsort(self.of_row, kind="stable"), self.runs.edges
        return rows, np.repeat(edges[1:] - 1, np.diff(edges))[rows] - rows

    def count_pairs(self, lag: int) -> int:
        return int(np.maximum(np.diff(self.runs.edges) - lag, 0).sum())

    def pairs(self, lag: int, *, thin: bool = False) -> Pairs:
        rows, room = self._sorted
        stride = min(lag / 2, self.count_pairs(lag) / _ENOUGH_PAIRS)
        if thin and stride >= 2:
            kept = np.arange(0, len(rows) - 1, stride * _UNEVEN).astype(np.int64)
            rows, room = rows[kept], room[kept]
        first = rows[room >= lag]
        edges = np.searchsorted(self.of_row[first], np.arange(self.count + 1, dtype=np.int8))
        return Pairs(lag, first, edges, self.weights, {})


class Fit(NamedTuple):
    """A correlation on all pairs and on those left out, and each block's influence on the latter.

    ``patchiness`` is the squared relative error of the function's variance: near 0 where all blocks
    share the variance, and near 1/m where it comes from m visits to a rare region. ``weights``
    make the earlier function of the pair.
    """

    fitted: float
    held_out: float
    influence: Floats
    patchiness: float
    weights: Floats


class Basis(Protocol):
    """Nested sets of functions of the state. The first ``cheap`` are tried at every lag."""

    @property
    def sizes(self) -> tuple[int, ...]: ...

    @property
    def cheap(self) -> int: ...

    def fit(self, pairs: Pairs, levels: int) -> list[Fit]:
        """The best pair of functions in each of the first few sets."""

    def evaluate(self, weights: Floats) -> Floats:
        """A combination of the functions, at every row."""

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        """How much of that combination's variance each of the user's columns carries."""


@dataclass(frozen=True, eq=False)
class Combinations:
    """Linear combinations of the rows of ``values``, of which the first is the constant.

    With LLᵀ and MMᵀ the covariances now and later, and C the cross-covariance, the correlation is
    the largest singular value of L⁻¹CM⁻ᵀ. L and M are triangular, so the first q functions have the
    leading corner of the same matrix, and one factorisation serves all the ``sizes``.

    ``sources`` names the two columns, perhaps the same, that each other function is made from.
    """

    values: Floats
    sources: Ints
    sizes: tuple[int, ...]
    cheap: int = 0

    def moments(self, pairs: Pairs, size: int) -> Floats:
        """Sums of products by block, shape (versions, blocks, 2·size, 2·size)."""
        if size not in (kept := pairs.moments.setdefault(self, {})):
            sums = kept[size] = np.zeros((1, len(pairs.edges) - 1, 2 * size, 2 * size))
            for block, both in pairs.chunks(self.values[:size]):
                sums[0, block] += both @ both.T
        return kept[size]

    def fit(self, pairs: Pairs, levels: int) -> list[Fit]:
        p = self.sizes[levels - 1]
        moments, out = self.moments(pairs, p), pairs.fit_of_block
        totals = pairs.training[:, None] @ moments.reshape(*moments.shape[:2], -1)
        totals = totals.reshape(-1, 2 * p, 2 * p)
        left_out = moments[0] if len(moments) == 1 else moments[out, np.arange(len(out))]
        counts = np.maximum(totals[:, 0, :1], 1e-300)
        means = totals[:, 0] / counts
        ridge = _REDUNDANT * (totals[0].diagonal() + 1)
        totals += np.diag(ridge) - totals[:, 0, :, None] * means[:, None]
        own = np.stack([totals[:, 1:p, 1:p], totals[:, p + 1 :, p + 1 :]])
        now, later = np.linalg.inv(np.linalg.cholesky(own))
        whitened = now @ totals[:, 1:p, p + 1 :] @ later.mT
        fits = []
        for size in self.sizes[:levels]:
            q = size - 1
            values, u, v = top_singular(whitened[:, :q, :q])
            pair = np.zeros((FOLDS + 1, 2, 2 * p))
            pair[:, :1, 1:size] = u[:, None] @ now[:, :q, :q]
            pair[:, 1:, p + 1 : p + size] = v[:, None] @ later[:, :q, :q]
            pair[:, :, 0] = -np.vecdot(pair, means[:, None])
            sums = pair[out] @ left_out @ pair[out].mT * counts[out, :, None]
            scores = sums[:, 0, 0], sums[:, 0, 1], sums[:, 1, 1], left_out[:, 0, 0]
            fits.append(_pooled(values[0], *scores, pair[0, 0, :size]))
        return fits

    def evaluate(self, weights: Floats) -> Floats:
        combined = weights.astype(self.values.dtype) @ self.values[: len(weights)]
        return combined.astype(np.float64, copy=False)

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        used = np.flatnonzero(weights[1:])
        sample = self.values[:, :: len(runs) // _ENOUGH_PAIRS | 1][1 + used]
        centred = sample - sample.mean(axis=1, keepdims=True)
        columns = np.arange(len(runs.names))[:, None, None]
        parts = weights[1 + used] * (self.sources[used] == columns).any(axis=2)
        return np.maximum(np.vecdot(parts @ (centred @ centred.T), parts), 0)


@dataclass(frozen=True, eq=False)
class Singles(Combinations):
    """The best single function among the rows of ``values``, paired with itself.

    If they are the first functions ``within`` a larger basis, its sums serve for both.
    """

    within: Combinations | None = None

    def _sums(self, pairs: Pairs) -> Floats:
        """Of x, y, x², y² and xy by block, for each function x now and y later."""
        p = len(self.values)
        if self.within:
            size = self.within.sizes[self.within.cheap - 1]
            x, y = np.arange(p), size + np.arange(p)
            rows, columns = np.array([[0 * x, 0 * x, x, y, x], [x, y, x, y, y]]).reshape(2, -1)
            return self.within.moments(pairs, size)[0][:, rows, columns]
        sums = np.zeros((len(pairs.edges) - 1, 5 * p))
        for block, both in pairs.chunks(self.values):
            parts = both @ both[0], np.vecdot(both, both), np.vecdot(both[:p], both[p:])
            sums[block] += np.concatenate(parts)
        return sums

    def fit(self, pairs: Pairs, levels: int) -> list[Fit]:
        p, out, sums = len(self.values), pairs.fit_of_block, self._sums(pairs)
        totals = (pairs.training @ sums).reshape(-1, 5, p)
        x, y, xx, yy, xy = (totals / np.maximum(totals[:, :1, :1], 1e-300)).transpose(1, 0, 2)
        sx, sy = (np.sqrt(mm - m * m + _REDUNDANT * (mm + 1)) for m, mm in ((x, xx), (y, yy)))
        r = (xy - x * y) / (sx * sy)
        best = 1 + np.abs(r[:, 1:]).argmax(axis=1)
        a, b, sx, sy, sign = (each[out, best[out]] for each in (x, y, sx, sy, np.sign(r)))
        n, (x, y, xx, yy, xy) = sums[:, 0], sums.reshape(-1, 5, p)[range(len(out)), :, best[out]].T
        uu, vv = (xx - 2 * a * x + a * a * n) / sx**2, (yy - 2 * b * y + b * b * n) / sy**2
        uv = sign * (xy - b * x - a * y + a * b * n) / (sx * sy)
        return [_pooled(abs(r[0, best[0]]), uu, uv, vv, n, 1.0 * (np.arange(p) == best[0]))]


@dataclass(frozen=True, eq=False)
class Cells:
    """The indicators of the cells that each row is in, as the earlier and as the later of a pair.

    For labels the cells are the states, and the fit is that of the count matrix. Where the cells
    are ``arbitrary``, no simpler basis can vouch for them, so their own fit bounds the correlation.
    """

    now: Ints
    later: Ints
    columns: tuple[int, ...]
    arbitrary: bool = False
    cheap: int = 1

    @cached_property
    def shape(self) -> tuple[int, int]:
        return int(self.now.max()) + 1, int(self.later.max()) + 1

    @property
    def sizes(self) -> tuple[int, ...]:
        return (max(self.shape),)

    def fit(self, pairs: Pairs, levels: int) -> list[Fit]:
        out, (height, width) = pairs.fit_of_block, self.shape
        keys = self.now[pairs.first] * width + self.later[pairs.first + pairs.lag]
        small = height * width * len(out) <= len(keys)
        keys, seen = (keys, np.arange(height * width)) if small else pd.factorize(keys)
        keys += np.repeat(np.arange(len(out)) * len(seen), np.diff(pairs.edges))
        weights = None if pairs.weights is None else pairs.weights[pairs.first]
        counts = np.bincount(keys, weights, len(out) * len(seen)).reshape(len(out), -1)
        i, j = np.divmod(seen, width)
        fits = [_table_pair(i, j, total, self.shape) for total in pairs.training @ counts]
        values, f, g = map(np.array, zip(*fits, strict=True))
        u, v = f[:, i], g[:, j]
        uu, uv, vv = (np.vecdot(counts, terms[out]) for terms in (u * u, u * v, v * v))
        return [_pooled(values[0], uu, uv, vv, counts.sum(axis=1), f[0])]

    def evaluate(self, weights: Floats) -> Floats:
        return weights[self.now]

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        function = self.evaluate(weights)
        function -= function.mean()
        carried = np.zeros(len(runs.names))
        for j in self.columns:
            levels = pd.factorize(runs.values[:, j])[0]
            carried[j] = (np.bincount(levels, function) ** 2 / np.bincount(levels)).sum()
        return carried


def top_singular(matrices: Floats) -> tuple[Floats, Floats, Floats]:
    """The largest singular value of each matrix, and its left and right vectors."""
    if matrices.shape[-2] > matrices.shape[-1]:
        values, right, left = top_singular(matrices.mT)
        return values, left, right
    if matrices.shape[-2] > DENSE and matrices.ndim == 3:
        values, left, right = map(np.array, zip(*map(top_of_operator, matrices), strict=True))
        return values, left, right
    left = np.linalg.eigh(matrices @ matrices.mT)[1][..., -1]
    right = (left[..., None, :] @ matrices)[..., 0, :]
    values = np.linalg.norm(right, axis=-1)
    return values, left, right / np.maximum(values, 1e-300)[..., None]


def top_of_operator(
    matrix: Any, known: tuple[Floats, Floats] | None = None, power: int = 1
) -> tuple[float, Floats, Floats]:
    """The same for a power of one large matrix, leaving out a ``known`` pair of vectors."""
    from scipy.sparse.linalg import LinearOperator, eigsh  # only large inputs need it

    transposed, size = matrix.T, matrix.shape[0]

    def apply(factor: Any, vector: Floats, side: int) -> Floats:
        for _ in range(power):
            vector = factor @ vector
        return vector if known is None else vector - known[side] * (known[side] @ vector)

    # The shift keeps the operator from being 0, and the top eigenvalue, 2 − s², from being tiny.
    shifted = LinearOperator(
        (size, size), lambda x: x + apply(matrix, apply(transposed, x, 1), 0), dtype=np.float64
    )
    start = np.random.default_rng(0).normal(size=size)
    left = eigsh(shifted, 1, v0=start, tol=1e-6, ncv=min(size, 40))[1][:, 0]
    right = apply(transposed, left, 1)
    value = float(np.linalg.norm(right))
    return value, left, right / max(value, 1e-300)


def standard_error(influence: Floats) -> float:
    return math.sqrt(influence @ influence * len(influence) / (len(influence) - 1))


def _table_pair(
    i: Ints, j: Ints, counts: Floats, shape: tuple[int, int]
) -> tuple[float, Floats, Floats]:
    """The largest correlation between functions of a table's rows and columns, and the two."""
    shares = counts / max(counts.sum(), 1e-300)
    rows = np.sqrt(np.bincount(i, shares, shape[0]))
    columns = np.sqrt(np.bincount(j, shares, shape[1]))
    by_row, by_column = ((root > 0) / np.maximum(root, 1e-100) for root in (rows, columns))
    entries = shares * by_row[i] * by_column[j]
    if min(shape) > DENSE:
        value, u, v = top_of_operator(csr_array((entries, (i, j)), shape), (rows, columns))
        return value, u * by_row, v * by_column
    matrix = -np.outer(rows, columns)
    matrix[i, j] += entries
    values, u, v = top_singular(matrix)
    return float(values), u * by_row, v * by_column


def _pooled(
    fitted: float, uu: Floats, uv: Floats, vv: Floats, counts: Floats, weights: Floats
) -> Fit:
    """The fit, from each block's number of pairs and its sums of u², uv and v².

    u and v have variance 1 where they were fitted. If they hardly vary elsewhere, they score 0.
    """
    fitted, now, later = min(float(fitted), 1.0), float(uu.sum()), float(vv.sum())
    if min(now, later) <= counts.sum() / BLOCKS:
        return Fit(fitted, 0.0, np.zeros(len(uu)), 0.0, weights)
    uu, uv, vv = uu / now, uv / math.sqrt(now * later), vv / later
    r = min(1.0, max(-1.0, float(uv.sum())))
    unfair = uu - counts / counts.sum()
    return Fit(fitted, r, uv - r * (uu + vv) / 2, float(unfair @ unfair), weights)
