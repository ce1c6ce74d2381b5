"""How queries reach the tree's kernels, spread across threads."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks
from markovshift.neighbors.ball_search import new_walk, sum_balls
from markovshift.neighbors.lanes import WIDTH
from markovshift.neighbors.metrics import NORMS, magnitudes
from markovshift.neighbors.moments import Request, new_room, sum_moments
from markovshift.neighbors.rank_search import RUN, new_workspace, sum_ranked
from markovshift.neighbors.screen import TILE, new_screen, screen
from markovshift.neighbors.search import Search
from markovshift.neighbors.spatial_order import spatial_order
from markovshift.neighbors.tree import Tree, build_tree, unweighted_tree

Work: TypeAlias = Callable[[Tree, Floats, Floats, Ints, slice], None]
"""Answers the queries ``order`` among ``rows``: work(tree, queries, magnitudes, order, rows)."""

_CACHED_BYTES = 2**17
_BOUNDS = 2**17  # the screen's bounds at one time, if more than a tile's
_PROBES = 3
_LEAST_DIM_TO_SCAN = 12


class BlockSearch(Search):
    """A search that runs the tree's kernels. A subclass says how the queries reach them."""

    n_rows: float
    tree: Tree

    @abstractmethod
    def _spread(
        self, work: Work, queries: Floats, radii_of: Callable[[Ints], Floats], n_jobs: int | None
    ) -> None:
        """Run ``work`` over all queries; ``radii_of(rows)`` shows how large a few balls are."""

    def ball_sums(self, queries: Floats, radii: Floats, n_jobs: int | None) -> Floats:
        sums = np.empty((*radii.shape, self.tree.sums.shape[1]))

        def work(tree: Tree, points: Floats, sizes: Floats, order: Ints, rows: slice) -> None:
            walk = new_walk(tree, len(order), radii.shape[1])
            sum_balls(tree, points, sizes, order, radii[rows], sums[rows], walk)

        self._spread(work, queries, lambda rows: radii[rows], n_jobs)
        return sums

    def ranked_sums(
        self, queries: Floats, kappa: Floats, beta: float, n_jobs: int | None
    ) -> tuple[Floats, Floats]:
        sums = np.empty((len(queries), self.tree.sums.shape[1]))
        radii = np.empty(len(queries))

        def work(tree: Tree, points: Floats, sizes: Floats, order: Ints, rows: slice) -> None:
            rule = kappa[rows], beta, self.n_rows
            results = sums[rows], radii[rows]
            sum_ranked(tree, points, sizes, order, *rule, *results, new_workspace(tree))

        def radii_of(rows: Ints) -> Floats:
            return self.ranked_sums(queries[rows], kappa[rows], beta, 1)[1][:, None]

        self._spread(work, queries, radii_of, n_jobs)
        return sums, radii

    def moments(
        self, queries: Floats, request: Request, n_products: int, n_jobs: int | None
    ) -> Floats:
        sums = np.empty((*request.radii.shape, n_products))

        def work(tree: Tree, points: Floats, sizes: Floats, order: Ints, rows: slice) -> None:
            radii, centres, frames, steps, kernel = request
            own = Request(radii[rows], centres[rows], frames[rows], steps, kernel)
            sum_moments(tree, points, sizes, order, own, sums[rows], new_room(own, n_products))

        self._spread(work, queries, lambda rows: request.radii[rows], n_jobs)
        return sums


class TreeSearch(BlockSearch):
    """Searches under a norm. Where the tree would prune little, tiles of queries scan it."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.n_rows = float(tree.sums[0, 0].sum())

    @classmethod
    def over(cls, locations: Floats, dim: int, norm: str, n_jobs: int | None) -> "TreeSearch":
        return cls(build_tree(locations, dim, NORMS.index(norm), n_jobs))

    def unweighted(self) -> Search:
        return TreeSearch(unweighted_tree(self.tree))

    def _spread(
        self, work: Work, queries: Floats, radii_of: Callable[[Ints], Floats], n_jobs: int | None
    ) -> None:
        sizes = magnitudes(queries, NORMS[self.tree.norm])
        if self._prunes_little(queries, sizes, radii_of):
            self._scan(work, queries, sizes, n_jobs)
            return
        order = spatial_order(queries, queries.shape[1], n_jobs)
        in_blocks(
            lambda a, b: work(self.tree, queries, sizes, order[a * RUN : b * RUN], slice(None)),
            math.ceil(len(order) / RUN),
            n_jobs,
            grain=2,
        )

    def _prunes_little(
        self, queries: Floats, sizes: Floats, radii_of: Callable[[Ints], Floats]
    ) -> bool:
        """Would a typical query pull much of the tree through the cache?"""
        tree = self.tree
        small = tree.points.nbytes < _CACHED_BYTES or len(queries) < TILE // 2
        if small or queries.shape[1] < _LEAST_DIM_TO_SCAN:
            return False
        rows = np.linspace(0, len(queries) - 1, _PROBES).astype(np.int64)
        radii = radii_of(rows)[:, -1:].copy()
        unused = np.empty((*radii.shape, tree.sums.shape[1]))
        walk = new_walk(tree, _PROBES, 1)
        probes = queries[rows], sizes[rows], np.arange(_PROBES)
        return bool(sum_balls(tree, *probes, radii, unused, walk) > _PROBES * len(tree.points) / 3)

    def _scan(self, work: Work, queries: Floats, sizes: Floats, n_jobs: int | None) -> None:
        """The shares of queries are fixed, so that the threads' number changes no rounding."""
        nodes = len(self.tree.boxes)
        share = TILE * min(max(1, _BOUNDS // (TILE * nodes * WIDTH)), RUN // TILE)

        def block(start: int, stop: int) -> None:
            tree = self.tree._replace(bounds=np.full((nodes, share, WIDTH), np.nan))
            room = new_screen(tree)
            for first in range(start * share, stop * share, share):
                rows = slice(first, first + share)
                screen(tree, queries[rows], room)
                work(tree, queries[rows], sizes[rows], np.arange(len(sizes[rows])), rows)

        in_blocks(block, math.ceil(len(queries) / share), n_jobs)
