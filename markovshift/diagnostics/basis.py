"""The functions g of a numeric state among which the slow one is sought.

They are built on each column's normal scores, Φ⁻¹ of the rank, so that units and tails do not
matter. The bases are nested: the best single function; all columns; the squares and products of
the slowest columns; and ramps along those columns, which span the piecewise-linear functions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel, thread_map
from markovshift.diagnostics.blocks import Spans
from markovshift.diagnostics.products import Recipe, combine, sum_products
from markovshift.diagnostics.runs import Runs

MOST_FUNCTIONS = 512
FEW_VISITS = 20
_MOST_LEVELS = 32  # indicators for a column of labels that stands beside other columns
_FEW_COLUMNS = 12
_QUADRATIC_COLUMNS = 5
_RAMPED_COLUMNS = 3
_ROWS_WORTH_THREADS = 20_000
_BARRIER = 5  # how much less often than is usual the level between two modes is crossed
_MOVES_FOR_RAMPS = 200
_RAMPS = {1: 13, 2: 9, 3: 8}  # per column, by the number of columns that get them


class Basis(Protocol):
    """Nested sets of functions; see ``canonical_pairs`` for ``sizes`` and ``constant``."""

    @property
    def sizes(self) -> Ints: ...

    @property
    def constant(self) -> int: ...

    def products(self, spans: Spans, lag: int) -> Floats:
        """The sum of g(X_t)g(X_{t+lag})ᵀ over the spans' rows, by block."""

    def evaluate(self, weights: Floats) -> Floats:
        """A combination of the functions, at every row."""

    def contributions(self, weights: Floats, moment: Floats, runs: Runs) -> Floats:
        """How much of that combination's variance each of the user's columns carries."""


class Scores(NamedTuple):
    """Standardised series of shape (q, n), and the user's column that each comes from."""

    values: Floats
    column: Ints


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """The constant, the series, and what the recipe makes of them."""

    scores: Scores
    recipe: Recipe
    sizes: Ints
    constant: int = 0

    def products(self, spans: Spans, lag: int) -> Floats:
        return sum_products(self.scores.values, self.recipe, spans, lag)

    def evaluate(self, weights: Floats) -> Floats:
        return combine(self.scores.values, *self.recipe, weights)

    def contributions(self, weights: Floats, moment: Floats, runs: Runs) -> Floats:
        series = np.arange(len(self.scores.column))
        sources = [
            self.scores.column[np.concatenate([series, factor, self.recipe.ramped])]
            for factor in self.recipe.factors.T
        ]
        columns = np.arange(len(runs.names))[:, None]
        parts = weights[1:] * ((sources[0] == columns) | (sources[1] == columns))
        covariance = moment[1:, 1:] - np.outer(moment[0, 1:], moment[0, 1:]) / moment[0, 0]
        return np.maximum(((parts @ covariance) * parts).sum(axis=1), 0)


def normal_scores(values: Floats, untied: Callable[[], Floats] | None = None) -> Floats:
    """Φ⁻¹ of the ranks, with ties at their mean rank, standardised.

    ``untied`` gives the sorted scores of distinct values, which many columns can share.
    """
    order = np.argsort(values)
    scores = values[order]
    distinct = scores[1:] != scores[:-1]
    if untied and distinct.all():
        scores[order] = untied()
    else:
        edges = np.flatnonzero(np.concatenate([[True], distinct, [True]]))
        by_value = ndtri((edges[:-1] + edges[1:]) / (2 * len(values)))
        scores[order] = standardised(np.repeat(by_value, np.diff(edges)))
    return scores


def standardised(values: Floats) -> Floats:
    centred = values - values.mean()
    centred /= np.sqrt(np.einsum("i,i", centred, centred) / len(values)) or 1.0
    return centred


def column_scores(runs: Runs) -> Scores:
    """Normal scores of the numbers and indicators of the labels, without constant columns."""
    n = len(runs)
    untied = cache(lambda: standardised(ndtri((np.arange(n) + 0.5) / n)))

    def series_of(j: int) -> list[Floats]:
        values = np.ascontiguousarray(runs.values[:, j])
        if values.min() == values.max():
            return []
        if runs.labels[j] is None:
            return [normal_scores(values, untied)]
        counts = np.bincount(values.astype(np.int64))
        commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        levels = commonest[: max(1, int((counts[commonest] >= FEW_VISITS).sum()))]
        return [standardised(1.0 * (values == level)) for level in levels]

    columns = np.arange(len(runs.names))
    made = thread_map(series_of, columns.tolist(), -1 if n >= _ROWS_WORTH_THREADS else 1)
    series = np.array(list(chain.from_iterable(made))).reshape(-1, n)
    return Scores(series, np.repeat(columns, list(map(len, made))))


def smooth_basis(scores: Scores, runs: Runs, *, rich: bool = True) -> SmoothBasis:
    """The nested bases. Unless ``rich``, they stop at a few columns and their squares."""
    count, n = scores.values.shape
    if count > 1:
        most = min(MOST_FUNCTIONS, max(_FEW_COLUMNS, n // 8)) if rich else _FEW_COLUMNS
        slowest = np.argsort(-_slowness(scores.values), kind="stable")[:most]
        scores = Scores(scores.values[slowest], scores.column[slowest])
        count = len(slowest)
    few = range(min(count, _QUADRATIC_COLUMNS))
    factors = [(i, i) for i in few] + [(i, j) for i in few for j in range(i) if rich]
    numeric = [i for i in range(count) if rich and runs.labels[scores.column[i]] is None]
    # With few moves, ramps would single out the longest stays and take them for modes.
    ramped = numeric[:_RAMPED_COLUMNS] if np.count_nonzero(runs.moved) >= _MOVES_FOR_RAMPS else []
    knots = {i: _knots(scores.values[i], runs, _RAMPS[len(ramped)]) for i in ramped}
    ramps = [(i, *ends) for i in ramped for ends in pairwise(knots[i])]
    table = np.array(ramps).reshape(-1, 3)
    recipe = Recipe(np.array(factors), table[:, 0].astype(np.int64), table[:, 1:].copy())
    sizes = [-(1 + count + len(few))] + [1 + count] * (count > 1)
    if rich:
        quadratic = 1 + count + len(factors)
        sizes += [quadratic] + [quadratic + len(ramps)] * bool(ramps)
    return SmoothBasis(scores, recipe, np.array(sizes))


def raw_basis(scores: Scores, runs: Runs) -> SmoothBasis | None:
    """The columns as they are, where some nearly coincide: ranks would blur their difference."""
    columns = np.array([j for j in scores.column if runs.labels[j] is None], dtype=np.int64)
    if not 2 <= len(columns) <= min(MOST_FUNCTIONS, len(runs) // 8):
        return None
    spread = np.linalg.eigvalsh(scores.values @ scores.values.T / len(runs))
    if not ((spread > 1e-12) & (spread < 0.02)).any() or not np.isfinite(runs.values).all():
        return None
    values = np.array([standardised(v / np.abs(v).max()) for v in runs.values.T[columns]])
    nothing = Recipe(np.empty((0, 2), np.int64), np.empty(0, np.int64), np.empty((0, 2)))
    return SmoothBasis(Scores(values, columns), nothing, np.array([1 + len(columns)]))


def _slowness(series: Floats) -> Floats:
    """Each series' larger autocorrelation at lag 1, of itself or of its square."""
    pairs = ((values, standardised(values * values)) for values in series)
    return np.array([max(abs(np.einsum("i,i", v[1:], v[:-1])) for v in pair) for pair in pairs])


def _knots(scores: Floats, runs: Runs, ramps: int) -> Floats:
    """Knots that crowd where the chain seldom crosses, since a slow function is steep there."""
    cells = int(np.clip(len(scores) // 2, 2, 2**15))
    shares = np.arange(1, cells) / cells
    ordered = np.sort(scores[:: max(1, len(scores) // 2**20) | 1])
    levels = ordered[(shares * len(ordered)).astype(np.int64)]
    crossings = _count_crossings(scores, runs.joined, levels)
    steepness = shares * (1 - shares) / (crossings + 1)
    rise, wanted = np.cumsum(steepness), (np.arange(ramps + 1) + 0.5) / (ramps + 1)
    knots = levels[np.searchsorted(rise, wanted * rise[-1])]
    if steepness.max() > _BARRIER * steepness.mean():  # two modes: a step fits between them
        barrier = levels[steepness.argmax()]
        knots = np.append(knots, [barrier, barrier + 1e-12])
    return np.unique(knots)


@kernel
def _count_crossings(scores: Floats, joined: Floats, levels: Floats) -> Ints:
    """How many transitions go from at most each level to above it, or back."""
    changes = np.zeros(len(levels) + 1, np.int64)
    # A table by score says where to start looking, which spares a bisection at every row.
    slots = 4 * len(levels)
    scale = slots / (levels[-1] - levels[0] + 1e-9)
    first = np.zeros(slots + 1, np.int64)
    for level in levels:
        first[min(slots - 1, int((level - levels[0]) * scale)) + 1] += 1
    first = np.cumsum(first)
    previous = 0
    for t in range(len(scores)):
        cell = first[int(min(slots - 1.0, max(0.0, (scores[t] - levels[0]) * scale)))]
        while cell < len(levels) and levels[cell] < scores[t]:
            cell += 1
        if t and joined[t - 1]:
            changes[min(cell, previous)] += 1
            changes[max(cell, previous)] -= 1
        previous = cell
    return np.cumsum(changes)[:-1]
