"""The top canonical correlation between g(X_t) and g(X_{t+k}), on all rows and on rows left out.

Fitted and scored on the same pairs, the correlation is too high. So the blocks are grouped into 5
folds, and the pair of functions is also fitted without each fold and scored on it, which is too
low. Two kinds of basis share that scheme: ``Combinations`` and ``Cells``.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.evidence import BLOCKS, at_least, replicated, standard_error
from markovshift.diagnostics.pairs import Pairs
from markovshift.diagnostics.runs import Runs
from markovshift.matrices.lanczos import leading_eigenpairs, random_direction

FOLDS = 5  # with more, the folds would agree on whichever of many equal columns is slowest by luck
FIT_OF_BLOCK = 1 + np.arange(BLOCKS) * FOLDS // BLOCKS  # which leaves it out; fit 0 is on them all
TRAINING = 1.0 * (np.arange(FOLDS + 1)[:, None] != FIT_OF_BLOCK)  # the blocks that each fit uses
DENSE = 150  # the order up to which LAPACK finds one singular vector faster than ARPACK
CHUNK = 2**16  # numbers made at a time, which stay in the cache
_REDUNDANT = 1e-10  # a function counts for nothing when the others leave only this share of it


class Fit(NamedTuple):
    """A correlation on all pairs, and the replicates of that on the pairs left out.

    ``weights`` combine the functions of the ``basis`` into the earlier and the later function.
    """

    fitted: float
    held_out: Floats
    basis: "Basis"
    weights: Floats

    @property
    def middle(self) -> float:
        """The two err by about as much. Where all is noise, any more would show on the folds."""
        return (self.fitted + max(float(self.held_out[0]), 0.0)) / 2

    @property
    def doubt(self) -> float:
        """How far above the middle the truth may be, for all that the two can tell."""
        return max(0.0, min(self.fitted - self.middle, float(self.held_out[0])))

    @property
    def cautious(self) -> Floats:
        """Less the fit's optimism: among many functions, noise alone scores that on the folds."""
        return self.held_out - abs(self.fitted - self.held_out[0])

    def is_like(self, other: "Fit") -> bool:
        """Whether both come from the same set of functions."""
        return type(self.basis) is type(other.basis) and self.weights.shape == other.weights.shape


class Basis(Protocol):
    """Nested sets of functions of the state."""

    @property
    def cheap(self) -> int:
        """How many of its parts are tried at every lag, whether or not they win at lag 1."""

    def fit(self, lags: Sequence[Pairs]) -> list[list[Fit]]:
        """For each lag, the best pair of functions in each set."""

    def needed(self, leader: Fit) -> "Basis | None":
        """What is worth trying at further lags, given the fit that stood at lag 1."""

    def evaluate(self, weights: Floats) -> Floats:
        """A combination of the functions, at every row."""

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        """How much of that combination's variance each of the user's columns carries."""


class Layer(NamedTuple):
    """Functions that ``make(series, out)`` writes, and the two columns behind each."""

    make: Callable[[Floats, Floats], Any]
    sources: Ints


@dataclass(frozen=True, eq=False)
class Combinations:
    """Linear combinations of the constant and of the functions in the first few ``layers``.

    With LLᵀ and MMᵀ the covariances now and later, and C the cross-covariance, the correlation is
    the largest singular value of L⁻¹CM⁻ᵀ. L and M are triangular, so the first functions have the
    leading corner of the same matrix, and one factorisation serves all the sets.

    The simplest set of all is the best one of the first ``singles`` functions, paired with itself.
    ``series`` has the shape (1, q, n), or a version for each fit if they were found from the rows.
    """

    series: Floats
    layers: tuple[Layer, ...]
    singles: int = 0
    cheap: int = 0

    @cached_property
    def sizes(self) -> list[int]:
        """The number of functions before each layer, the constant among them, and in all."""
        return list(accumulate((len(layer.sources) for layer in self.layers), initial=1))

    def functions(self, series: Floats, memory: Floats) -> Floats:
        """At some rows of the series, in memory that is reused, since fresh memory is slow."""
        out = memory[: self.sizes[-1] * series[0].size].reshape(-1, *series.shape[1:])
        out[0] = 1
        for layer, (start, end) in zip(self.layers, pairwise(self.sizes), strict=True):
            layer.make(series, out[start:end])
        return out

    def moments(self, lags: Sequence[Pairs]) -> Floats:
        """Sums of products by lag, version and block. Each function comes twice: now, and later."""
        size, chunk = 2 * self.sizes[-1], max(CHUNK // 2 // self.sizes[-1], 1024)
        sums = np.zeros((len(lags), len(self.series), BLOCKS, size, size))
        memory = np.empty(size * chunk)
        for pairs, totals in zip(lags, sums, strict=True):
            for blocks, rows, weights in pairs.chunks(chunk):
                for series, total in zip(self.series, totals, strict=True):
                    both = self.functions(series.take(rows, axis=1), memory).reshape(size, -1)
                    if weights.dtype == bool:
                        both[:, (~weights).ravel().nonzero()[0]] = 0
                    else:
                        both *= np.sqrt(weights.ravel())
                    both = both.reshape(size, *weights.shape).swapaxes(0, 1)
                    total[blocks] += both @ both.mT
        return sums

    def fit(self, lags: Sequence[Pairs]) -> list[list[Fit]]:
        moments, size = self.moments(lags), 2 * self.sizes[-1]
        totals = TRAINING[:, None] @ moments.reshape(*moments.shape[:3], -1)
        sizes, fitted, weights = self._best_pairs(totals.reshape(len(lags), -1, size, size))
        interleaved = (weights[..., None] * np.eye(2)[:, None]).reshape(*weights.shape[:-1], size)
        pair = interleaved[:, :, FIT_OF_BLOCK]
        left_out = moments[:, FIT_OF_BLOCK % len(self.series), np.arange(BLOCKS)]
        held_out = _pooled(pair @ left_out @ pair.mT, left_out[..., 0, 0])
        sets = list(zip(sizes, fitted[..., 0], held_out, weights[:, :, 0], strict=True))
        return [
            [Fit(s[k], r[k], self, w[k, :, :q]) for q, s, r, w in sets] for k in range(len(lags))
        ]

    def _best_pairs(self, sums: Floats) -> tuple[list[int], Floats, Floats]:
        """The sets' sizes, their correlations by lag and fit, and the weights at both ends."""
        sums /= np.maximum(sums[..., :1, :1], 1e-300)
        means = sums[..., 0, :].reshape(*sums.shape[:2], -1, 2).mT
        sums = sums - sums[..., :1] * sums[..., :1, :]
        own, cross = np.array([sums[..., 2::2, 2::2], sums[..., 3::2, 3::2]]), sums[..., 2::2, 3::2]
        own += _REDUNDANT * (own + 1) * np.eye(own.shape[-1])
        whiten = np.linalg.inv(np.linalg.cholesky(own))
        whitened = whiten[0] @ cross @ whiten[1].mT
        found = (
            [(self.singles + 1, *_best_single(own, cross, self.singles))] if self.singles else []
        )
        for q in (size - 1 for size in self.sizes[1:] if size > 2 or not self.singles):
            values, *ends = top_singular(whitened[..., :q, :q])
            found += [
                (q + 1, values, (np.array(ends)[..., None, :] @ whiten[..., :q, :])[..., 0, :])
            ]
        sizes, fitted, slopes = map(np.array, zip(*found, strict=True))
        slopes = slopes.transpose(0, 2, 3, 1, 4)
        constants = -np.vecdot(slopes, means[..., 1:])[..., None]
        return sizes.tolist(), fitted, np.concatenate([constants, slopes], axis=-1)

    def needed(self, leader: Fit) -> "Combinations | None":
        depth = max(self.cheap, self._depth(leader.weights) if leader.basis is self else 0)
        return replace(self, layers=self.layers[:depth]) if depth else None

    def evaluate(self, weights: Floats, stride: int = 1) -> Floats:
        basis = replace(self, layers=self.layers[: self._depth(weights)])
        size, n = weights.shape[-1], self.series.shape[-1]
        values, step = np.empty((*weights.shape[:-1], -(-n // stride))), max(CHUNK // size, 1024)
        memory = np.empty(basis.sizes[-1] * step)
        for start in range(0, values.shape[-1], step):
            series = self.series[0, :, ::stride][:, start : start + step]
            values[..., start : start + step] = weights @ basis.functions(series, memory)[:size]
        return values

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        sources = np.concatenate([layer.sources for layer in self.layers])[: len(weights) - 1]
        involved = (sources == np.arange(len(runs.names))[:, None, None]).any(axis=2)
        parts = np.insert(involved * weights[1:], 0, 0, axis=1)
        return self.evaluate(parts, len(runs) // 2**13 | 1).var(axis=1)

    def _depth(self, weights: Floats) -> int:
        return bisect_left(self.sizes, weights.shape[-1])


def _best_single(own: Floats, cross: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest correlation that one function has with itself, and its weights at both ends."""
    spreads = np.sqrt(own.diagonal(0, -2, -1))
    each = cross.diagonal(0, -2, -1) / spreads[0] / spreads[1]
    sizes = np.abs(each[..., :count])
    weights = (np.arange(each.shape[-1]) == sizes.argmax(axis=-1)[..., None]) / spreads
    weights[1] *= np.sign(each)
    return sizes.max(axis=-1), weights


@dataclass(frozen=True, eq=False)
class Cells:
    """The indicators of the cell that each row is in, whose fit is that of the count matrix."""

    of_row: Ints
    count: int
    cheap: bool

    def fit(self, lags: Sequence[Pairs]) -> list[list[Fit]]:
        return [[self._fit(pairs)] for pairs in lags]

    def _fit(self, pairs: Pairs) -> Fit:
        size, keys = self.count, self.of_row[pairs.first] * self.count + self.of_row[pairs.second]
        small = size**2 * BLOCKS <= keys.size
        places, seen = (keys.ravel(), np.arange(size**2)) if small else pd.factorize(keys.ravel())
        by_block = zip(places.reshape(keys.shape), pairs.weights, strict=True)
        counts = np.array([np.bincount(*block, len(seen)) for block in by_block])
        i, j = np.divmod(seen, size)
        fitted, weights = _table_pairs(i, j, TRAINING @ counts, size)
        pair = np.stack([weights[:, 0, i], weights[:, 1, j]], axis=1)[FIT_OF_BLOCK]
        held_out = _pooled(pair * counts[:, None] @ pair.mT, counts.sum(axis=1))
        return Fit(fitted[0], held_out, self, weights[0])

    def needed(self, leader: Fit) -> "Cells | None":
        return self if self.cheap or leader.basis is self else None

    def evaluate(self, weights: Floats) -> Floats:
        return weights[..., self.of_row]

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        function = self.evaluate(weights)
        function -= function.mean()
        levels = (pd.factorize(column)[0] for column in runs.values.T)
        return np.array([(np.bincount(of, function) ** 2 / np.bincount(of)).sum() for of in levels])


def _table_pairs(i: Ints, j: Ints, counts: Floats, size: int) -> tuple[Floats, Floats]:
    """For each table, the top correlation of functions of its rows and columns, and the two."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    roots = np.sqrt([[np.bincount(end, table, size) for end in (i, j)] for table in shares])
    scales = (roots > 0) / np.maximum(roots, 1e-100)
    entries = shares * scales[:, 0, i] * scales[:, 1, j]
    if size > DENSE:
        tables = (csr_array((table, (i, j)), (size, size)) for table in entries)
        values, left, right = map(np.array, zip(*map(top_of_operator, tables, roots), strict=True))
    else:
        matrices = -roots[:, 0, :, None] * roots[:, 1, None]
        matrices[:, i, j] += entries
        values, left, right = top_singular(matrices)
    return values, np.stack([left, right], axis=1) * scales


def _pooled(products: Floats, counts: Floats) -> Floats:
    """The replicates of the correlation of u and v, from each block's 2 × 2 sums of products.

    u and v have variance 1 where they were fitted. If they hardly vary elsewhere, they score 0.
    The error is at least that of independent normal pairs. And if their variance comes from m
    visits to a rare region, 1 − r is known to 1/√(2m) at best.
    """
    (uu, uv), (_, vv) = replicated(np.moveaxis(products, (-2, -1), (0, 1)))
    pairs = replicated(counts) + 1e-300
    r = (np.minimum(uu, vv) > pairs / BLOCKS) * (uv / np.sqrt(uu * vv + 1e-300)).clip(-1, 1)
    size, patchiness = (
        np.abs(r[..., 0]),
        standard_error(uu / (uu[..., :1] + 1e-300) - pairs / pairs[..., :1]),
    )
    independent = (1 + size) / np.sqrt(pairs[..., 0] + 1)
    return at_least(r, (1 - size) * np.maximum(independent, size * patchiness / 2**0.5))


def top_singular(matrices: Floats) -> tuple[Floats, Floats, Floats]:
    """The largest singular value of each square matrix, and its left and right vectors."""
    if matrices.shape[-1] > DENSE and matrices.ndim > 2:
        each = map(top_singular if matrices.ndim > 3 else top_of_operator, matrices)
        values, left, right = map(np.array, zip(*each, strict=True))
        return values, left, right
    left = np.linalg.eigh(matrices @ matrices.mT)[1][..., -1]
    right = (left[..., None, :] @ matrices)[..., 0, :]
    values = np.sqrt(np.vecdot(right, right))
    return values, left, right / np.maximum(values, 1e-300)[..., None]


def top_of_operator(matrix: Any, known: Any = None, power: int = 1) -> tuple[float, Floats, Floats]:
    """The same for a power of one large matrix, leaving out a ``known`` pair of vectors."""
    transposed, start = matrix.T, random_direction(matrix.shape[0])

    def apply(factor: Any, vector: Floats, side: int) -> Floats:
        for _ in range(power):
            vector = factor @ vector
        return vector if known is None else vector - known[side] * (known[side] @ vector)

    def shifted(x: Floats) -> Floats:  # so that the top eigenvalue, 1 + s², is never tiny
        return x + apply(matrix, apply(transposed, x, 1), 0)

    left = leading_eigenpairs(shifted, start, 1, True, 1e-6, 10 * len(start))[1][:, 0]
    right = apply(transposed, left, 1)
    value = float(np.linalg.norm(right))
    return value, left, right / max(value, 1e-300)
