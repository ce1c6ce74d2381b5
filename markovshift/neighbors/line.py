"""Searches in one dimension: a sorted array under a binary tree of partial sums.

A ball is an interval, found by bisection and added up from O(log n) partial sums that all lie
inside it. A running sum would be quicker, but one huge y would spoil every later ball.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks, inlined, kernel, thread_count
from markovshift.neighbors.balance import excess
from markovshift.neighbors.lanes import WIDTH, bit_count, fetch_ahead, load
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.moments import Request
from markovshift.neighbors.pages import fresh
from markovshift.neighbors.search import Search
from markovshift.neighbors.tree_search import TreeSearch

_GRAIN = 4096
_FEW_LOCATIONS = 256  # with more, sorting the queries pays for itself


class Line(NamedTuple):
    x: Floats  # the locations, ascending
    before: Floats  # how many rows come before each, and all of them at the end
    partial_sums: Floats  # row n + i holds location i's sums of y; row i < n, rows 2i and 2i + 1


class LineSearch(Search):
    """Searches over merged rows in ascending order."""

    def __init__(self, locations: Floats) -> None:
        n, width = locations.shape
        self.line = Line(fresh(n), fresh(n + 1), fresh((2 * n, width - 2)))
        _fill(self.line, locations)
        x = self.line.x
        self.ranked = x if self.line.before[n] == n else np.repeat(x, locations[:, 1].astype(int))

    def ball_sums(self, queries: Floats, radii: Floats, n_jobs: int | None) -> Floats:
        return self._sums(queries, radii, n_jobs, lambda x, order, rows: None)

    def ranked_sums(
        self, queries: Floats, kappa: Floats, beta: float, n_jobs: int | None
    ) -> tuple[Floats, Floats]:
        radii = np.empty((len(queries), 1))

        def find_radii(x: Floats, order: Ints, rows: slice) -> None:
            _ranked_radii(self.ranked, x, order, kappa[rows], beta, radii[rows])

        return self._sums(queries, radii, n_jobs, find_radii)[:, 0], radii[:, 0]

    def moments(
        self, queries: Floats, request: Request, n_products: int, n_jobs: int | None
    ) -> Floats:
        return self._as_tree.moments(queries, request, n_products, n_jobs)

    @cached_property
    def _as_tree(self) -> TreeSearch:
        x, before, partial_sums = self.line
        locations = np.column_stack([x, np.diff(before), partial_sums[len(x) :]])
        return TreeSearch.over(locations, 1, "chebyshev", 1)

    def unweighted(self) -> Search:
        return LineSearch(np.column_stack([self.line.x, np.ones(len(self.line.x))]))

    def _sums(
        self, queries: Floats, radii: Floats, n_jobs: int | None, prepare: Callable[..., None]
    ) -> Floats:
        sums = np.empty((*radii.shape, 1 + self.line.partial_sums.shape[1]))

        def block(start: int, stop: int) -> None:
            rows = slice(start, stop)
            x = queries[rows].ravel()
            order = np.argsort(x) if len(self.line.x) > _FEW_LOCATIONS else np.arange(len(x))
            prepare(x, order, rows)
            last_ends = np.zeros((radii.shape[1], 2), dtype=np.int64)
            _balls(self.line, x, order, radii[rows], sums[rows], last_ends)

        in_blocks(block, len(queries), n_jobs, max(_GRAIN, len(queries) // thread_count(n_jobs)))
        return sums


@kernel(_nrt=False)
def _fill(line: Line, locations: Floats) -> None:
    n, sums = len(locations), line.partial_sums
    line.before[0] = 0.0
    for i in range(n):
        line.x[i] = locations[i, 0]
        line.before[i + 1] = line.before[i] + locations[i, 1]
        for j in range(sums.shape[1]):
            sums[n + i, j] = locations[i, 2 + j]
    for i in range(n - 1, -1, -1):
        for j in range(sums.shape[1]):
            sums[i, j] = sums[2 * i, j] + sums[2 * i + 1, j] if i else 0.0


@kernel(_nrt=False)
def _balls(
    line: Line, queries: Floats, order: Ints, radii: Floats, sums: Floats, last_ends: Ints
) -> None:
    n = len(line.x)
    for position, i in enumerate(order):
        fetch_ahead(radii, order, position)
        for r in range(radii.shape[1]):
            reach = forgiving(radii[i, r], abs(queries[i]))
            start, stop = _interval(line.x, queries[i], reach, last_ends[r, 0], last_ends[r, 1])
            last_ends[r, 0], last_ends[r, 1] = start, stop
            sums[i, r, 0] = line.before[stop] - line.before[start]
            for j in range(line.partial_sums.shape[1]):
                sums[i, r, 1 + j] = _interval_sum(line.partial_sums, j, start + n, stop + n)


@inlined
def _interval(x: Floats, query: float, reach: float, start: int, stop: int) -> tuple[int, int]:
    """A ball's ends, by the distances themselves. They are often near the last query's."""
    if len(x) >= WIDTH:
        start = min(max(start - 2, 0), len(x) - WIDTH)
        stop = min(max(stop - 2, 0), len(x) - WIDTH)
        left_of = bit_count(query - load(x, (start,)) > reach)
        not_right_of = bit_count(load(x, (stop,)) - query <= reach)
        if _is_settled(x, start, left_of) and _is_settled(x, stop, not_right_of):
            return start + left_of, stop + not_right_of
    start = stop = 0
    size = len(x)
    while size > 1:
        half = size >> 1
        start += half * (query - x[start + half - 1] > reach)
        stop += half * (x[stop + half - 1] - query <= reach)
        size -= half
    return start + (query - x[start] > reach), stop + (x[stop] - query <= reach)


@inlined
def _is_settled(x: Floats, first: int, passed: int) -> bool:
    """Does the end lie among these WIDTH locations, ``passed`` of which come before it?"""
    return (passed > 0 or first == 0) and (passed < WIDTH or first + WIDTH == len(x))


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
    ranked: Floats, queries: Floats, order: Ints, kappa: Floats, beta: float, radii: Floats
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
            last = min(start, n - trial, earliest + too_many - trial)
            place, distance = _window(ranked, query, trial, first, last)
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
