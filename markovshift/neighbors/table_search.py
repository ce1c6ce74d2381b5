"""Searches where distances are looked up: on a finite space, or in a precomputed array."""

import math
from collections.abc import Callable

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks
from markovshift.neighbors.lanes import WIDTH
from markovshift.neighbors.metrics import FiniteMetric
from markovshift.neighbors.search import Search
from markovshift.neighbors.tree import CHEBYSHEV, build_tree
from markovshift.neighbors.tree_search import BlockSearch, Work

_TILE_DISTANCES = 2**19
_FARTHEST = np.finfo(np.float64).max / 4


class TableSearch(BlockSearch):
    """Each location names a column of the distances, which ``metric`` or else the queries hold."""

    def __init__(self, locations: Floats, metric: FiniteMetric | None) -> None:
        self.ties: list[tuple[slice, int]] = []
        if metric is None:
            locations, self.ties = _in_order_of_sums(locations)
        self.columns, self.metric = locations[:, 0].astype(np.int64), metric
        sums = locations[:, 1:]
        self.n_rows = float(sums[:, 0].sum())
        # With every location and query at 0, a search opens each leaf and takes no child whole.
        self.tree = build_tree(np.column_stack([np.zeros(len(sums)), sums]), 1, CHEBYSHEV, 1)
        self.tree.spans[:] = np.inf

    def unweighted(self) -> Search:
        return TableSearch(np.column_stack([self.columns, np.ones(len(self.columns))]), self.metric)

    def ball_sums(self, queries: Floats, radii: Floats, n_jobs: int | None) -> Floats:
        first, repeats = self._distinct(queries, radii)
        return super().ball_sums(queries[first], radii[first], n_jobs)[repeats]

    def ranked_sums(
        self, queries: Floats, kappa: Floats, beta: float, n_jobs: int | None
    ) -> tuple[Floats, Floats]:
        first, repeats = self._distinct(queries, kappa[:, None])
        sums, radii = super().ranked_sums(queries[first], kappa[first], beta, n_jobs)
        return sums[repeats], np.where(radii < _FARTHEST, radii, np.inf)[repeats]

    def _distinct(self, queries: Floats, settings: Floats) -> tuple[Ints | slice, Ints | slice]:
        """A chain revisits its states, and each needs answering once for each setting."""
        if self.metric is None:
            return slice(None), slice(None)
        asked = np.hstack([queries, settings])
        order = np.lexsort(asked.T[::-1])
        asked = asked[order]
        new = (asked != np.roll(asked, 1, axis=0)).any(axis=1)
        new[:1] = True
        repeats = np.empty_like(order)
        repeats[order] = np.cumsum(new) - 1
        return order[new], repeats

    def _spread(
        self, work: Work, queries: Floats, radii_of: Callable[[Ints], Floats], n_jobs: int | None
    ) -> None:
        width = self.metric.n_states if self.metric else queries.shape[1]
        tile = max(1, _TILE_DISTANCES // width)

        def block(start: int, stop: int) -> None:
            for first in range(start * tile, stop * tile, tile):
                rows = slice(first, first + tile)
                table = self.metric.rows(queries[rows]) if self.metric else queries[rows]
                keys = np.full((len(table), len(self.tree.points) * WIDTH), np.nan)
                # The kernels keep infinity to mean "no bound", so the unreachable come just short.
                np.minimum(table[:, self.columns], _FARTHEST, out=keys[:, : len(self.columns)])
                for part, length in self.ties:
                    keys[:, part].reshape(len(table), -1, length).sort()
                tree = self.tree._replace(table=keys.reshape(len(table), -1, WIDTH))
                zeros = np.zeros(len(table))
                work(tree, zeros[:, None], zeros, np.arange(len(table)), rows)

        in_blocks(block, math.ceil(len(queries) / tile), n_jobs)


def _in_order_of_sums(locations: Floats) -> tuple[Floats, list[tuple[slice, int]]]:
    """Row numbers are no order to add in; the sums themselves are one.

    Locations with equal sums can stand in for each other, so each query takes such a run in the
    order of its own distances. Runs of one length lie together: return where, and that length.
    """
    _, kinds, counts = np.unique(locations[:, 1:], axis=0, return_inverse=True, return_counts=True)
    order = np.lexsort([kinds, counts[kinds]])
    lengths, starts, sizes = np.unique(counts[kinds[order]], return_index=True, return_counts=True)
    parts = map(slice, starts, starts + sizes)
    return locations[order], [tie for tie in zip(parts, lengths, strict=True) if tie[1] > 1]
