"""Searches in one dimension: a sorted array under a binary tree of partial sums.

A ball is an interval, found by bisection and added up from O(log n) partial sums that all lie
inside it. A running sum would be quicker, but one huge y would spoil every later ball.
"""

from collections.abc import Callable

import numpy as np

from markovshift._checks import Floats
from markovshift._compiled import in_blocks, inlined, kernel
from markovshift.neighbors.balance import excess
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.search import Search

_GRAIN = 4096
_CACHED_LOCATIONS = 4096  # beyond this, sorting the queries pays for itself in cache hits


class LineSearch(Search):
    """Searches over merged rows in ascending order."""

    def __init__(self, locations: Floats) -> None:
        self.x = locations[:, 0].copy()
        counts = locations[:, 1]
        repeated = counts.max() > 1
        self.ranked = np.repeat(self.x, counts.astype(np.int64)) if repeated else self.x
        self.partial_sums = np.empty((2 * len(locations), locations.shape[1] - 1))
        _add_pairs(locations, self.partial_sums)

    def ball_sums(self, queries: Floats, radii: Floats, n_jobs: int | None) -> Floats:
        sums = np.empty((*radii.shape, self.partial_sums.shape[1]))
        self._spread(
            lambda x, order, start: _balls(
                self.x, self.partial_sums, x, order, radii[start:], sums[start:]
            ),
            queries,
            n_jobs,
        )
        return sums

    def ranked_sums(
        self, queries: Floats, kappa: Floats, beta: float, n_jobs: int | None
    ) -> tuple[Floats, Floats]:
        sums = np.empty((len(queries), 1, self.partial_sums.shape[1]))
        radii = np.empty((len(queries), 1))

        def work(x: Floats, order: Floats, start: int) -> None:
            _ranked_radii(self.ranked, x, order, kappa[start:], beta, radii[start:])
            _balls(self.x, self.partial_sums, x, order, radii[start:], sums[start:])

        self._spread(work, queries, n_jobs)
        return sums[:, 0], radii[:, 0]

    def unweighted(self) -> Search:
        return LineSearch(np.column_stack([self.x, np.ones(len(self.x))]))

    def _spread(self, work: Callable[..., None], queries: Floats, n_jobs: int | None) -> None:
        def block(start: int, stop: int) -> None:
            x = queries[start:stop, 0]
            work(x, np.argsort(x) if len(self.x) > _CACHED_LOCATIONS else np.arange(len(x)), start)

        in_blocks(block, len(queries), n_jobs, _GRAIN)


@kernel(_nrt=False)
def _add_pairs(locations: Floats, partial_sums: Floats) -> None:
    """Row n + i holds location i, and row i < n the sum of rows 2i and 2i + 1."""
    n = len(locations)
    for j in range(partial_sums.shape[1]):
        partial_sums[0, j] = 0.0
    for i in range(2 * n - 1, 0, -1):
        for j in range(partial_sums.shape[1]):
            if i >= n:
                partial_sums[i, j] = locations[i - n, 1 + j]
            else:
                partial_sums[i, j] = partial_sums[2 * i, j] + partial_sums[2 * i + 1, j]


@kernel(_nrt=False)
def _balls(
    x: Floats, partial_sums: Floats, queries: Floats, order: Floats, radii: Floats, sums: Floats
) -> None:
    for i in order:
        for r in range(radii.shape[1]):
            start, stop = _interval(x, queries[i], forgiving(radii[i, r], abs(queries[i])))
            for j in range(partial_sums.shape[1]):
                sums[i, r, j] = _interval_sum(partial_sums, j, start + len(x), stop + len(x))


@inlined
def _interval(x: Floats, query: float, reach: float) -> tuple[int, int]:
    """Bisect for both ends at once, on the distances themselves and without branches."""
    start = stop = 0
    size = len(x)
    while size > 1:
        half = size >> 1
        start += half * (query - x[start + half - 1] > reach)
        stop += half * (x[stop + half - 1] - query <= reach)
        size -= half
    return start + (query - x[start] > reach), stop + (x[stop] - query <= reach)


@inlined
def _interval_sum(partial_sums: Floats, column: int, start: int, stop: int) -> float:
    left = right = 0.0
    while start < stop:
        # Row 0 holds zeros, which stand in for a branch.
        left += partial_sums[start * (start & 1), column]
        right += partial_sums[(stop - 1) * (stop & 1), column]
        start = (start + 1) >> 1
        stop >>= 1
    return left + right


@kernel(_nrt=False)
def _ranked_radii(
    ranked: Floats, queries: Floats, order: Floats, kappa: Floats, beta: float, radii: Floats
) -> None:
    """Bisect on k. The k nearest rows are a window, and windows nest as k grows."""
    n = len(ranked)
    for i in order:
        query = queries[i]
        k = 1 if beta > 0 else int(max(1.0, min(kappa[i], n)))
        start, radius = _window(ranked, query, k, 0, n - k)
        too_many = n + 1 if beta > 0 else k + 1
        earliest = 0
        while too_many - k > 1:
            trial = (k + too_many) >> 1
            first = max(earliest, start + k - trial)
            place, distance = _window(ranked, query, trial, first, min(start, n - trial))
            if excess(float(trial), distance, kappa[i], beta) <= 0:
                k, start, radius = trial, place, distance
            else:
                too_many, earliest = trial, place
        radii[i, 0] = radius


@inlined
def _window(ranked: Floats, query: float, k: int, first: int, last: int) -> tuple[int, float]:
    """Where the k nearest rows start, known to lie in [first, last], and the k-th distance."""
    size = last - first + 1
    while size > 1:
        half = size >> 1
        at = first + half - 1
        first += half * (query - ranked[at] > ranked[at + k] - query)
        size -= half
    return first, max(abs(query - ranked[first]), abs(ranked[first + k - 1] - query))
