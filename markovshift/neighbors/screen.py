"""A lower bound on each query's least key under each node, for where boxes prune little.

In many dimensions a query would pull the whole tree through the cache. Here each leaf is read once
for a tile of queries, in single precision, and a squared distance is taken as ‖p‖² + ‖q‖² − 2p·q:
a quarter of the work. All that rounding could add is taken off again. So the bound only spares a
search the leaves that cannot matter, and the search decides the rest in double precision.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats
from markovshift._compiled import inlined, kernel, spliced
from markovshift.neighbors.lanes import (
    WIDE_VECTORS,
    WIDTH,
    add_product,
    load,
    lowest,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    unsigned_range,
)
from markovshift.neighbors.tree import EUCLIDEAN, MANHATTAN, Tree, key_of

TILE = 4 * WIDTH  # queries that share one pass over the leaves

_ZERO = np.float32(0)
_EPS = float(np.finfo(np.float32).eps)
_RANGE = 2.0**100  # between this and its inverse, a key neither overflows nor loses digits


class Screen(NamedTuple):
    """One thread's working memory. Coordinates are from a nearby location, times ``scale``."""

    scale: float
    tile: Floats  # (d, TILE) the queries as given
    queries: NDArray[np.float32]  # (d, TILE)
    query_terms: NDArray[np.float32]  # (TILE,) what each adds to a bound
    points: NDArray[np.float32]  # (d, WIDTH) one leaf
    point_terms: NDArray[np.float32]  # (WIDTH,)
    least: NDArray[np.float32]  # (TILE,)


def new_screen(tree: Tree) -> Screen:
    dim, exponent = tree.points.shape[1], math.frexp(np.nanmax(np.abs(tree.boxes[0])))[1]
    shapes = (dim, TILE), TILE, (dim, WIDTH), WIDTH, TILE
    singles = (np.empty(shape, np.float32) for shape in shapes)
    return Screen(2.0 ** -max(exponent, -500), np.zeros((dim, TILE)), *singles)


@kernel(_nrt=False)
def screen(tree: Tree, queries: Floats, room: Screen) -> None:
    """Fill ``tree.bounds`` for the queries."""
    for first in range(0, len(queries), TILE):
        _bound_leaves(tree, queries[first : first + TILE], first, room)
    end = len(tree.boxes)
    for node in range(_first_bottom_node(tree) - 1, -1, -1):
        first = tree.first_child[node]
        for child in range(first, min(first + WIDTH, end)):
            for i in range(len(queries)):
                used = minimum(load(tree.bounds, (child, i, 0)), splat(np.inf))
                tree.bounds[node, i, child - first] = lowest(used)
        end = first


@inlined
def _first_bottom_node(tree: Tree) -> int:
    return len(tree.boxes) - math.ceil(len(tree.points) / WIDTH)


@spliced
def _bound_leaves(tree: Tree, queries: Floats, first: int, room: Screen) -> None:
    """For one tile, whose bounds start at row ``first``."""
    for i in range(len(queries)):
        for j in range(queries.shape[1]):
            room.tile[j, i] = queries[i, j]
    unit = 1 / key_of(room.scale, tree.norm)
    factor = -2.0 if tree.norm == EUCLIDEAN else 1.0
    bottom = _first_bottom_node(tree)
    for leaf in range(len(tree.points)):
        node, lane = leaf // WIDTH, leaf % WIDTH
        # About a centre among a node's own rows, no offset or distant cluster costs digits.
        centre = tree.points[node * WIDTH]
        if lane == 0:
            _convert(
                room.tile, centre, room.scale, factor, tree.norm, room.queries, room.query_terms
            )
        _convert(
            tree.points[leaf], centre, room.scale, 1.0, tree.norm, room.points, room.point_terms
        )
        _find_least(tree, leaf, room)
        for i in range(len(queries)):
            bound = room.least[i] + room.query_terms[i]
            tree.bounds[bottom + node, first + i, lane] = bound * unit if bound > 0 else 0.0


@inlined
def _convert(
    points: Floats, centre: Floats, scale: float, factor: float, norm: int, out: Any, terms: Any
) -> None:
    """Round points (d, m), and find their own terms: ‖p‖² if wanted, less the rounding's bound."""
    slack = 2 * (len(points) + 4) * _EPS
    for first in range(0, points.shape[1], WIDTH):
        sizes = splat(_ZERO)
        for j in range(len(points)):
            store(out, (j, first), (load(points, (j, first)) - centre[j, 0]) * (scale * factor))
            x = load(out, (j, first))
            sizes = add_product(sizes, x, x) if norm == EUCLIDEAN else _step(sizes, x, _ZERO, norm)
        store(terms, (first,), sizes)
    share = ((norm == EUCLIDEAN) - slack) / factor**2
    for i in range(len(terms)):
        terms[i] = -np.inf if terms[i] > _RANGE else terms[i] * share - 1 / _RANGE


@inlined
def _find_least(tree: Tree, leaf: int, room: Screen) -> None:
    """Over one leaf, with as many sums in flight as the vector registers can hold."""
    zero, far, norm = splat(_ZERO), splat(np.float32(np.inf)), tree.norm
    for part in range(0, TILE, WIDTH):
        store(room.least, (part,), far)
    for part in range(0, TILE, 2 * WIDTH if WIDE_VECTORS else WIDTH):
        for lane in range(0, WIDTH, 4):
            sums = more = (zero, zero, zero, zero)
            for j in unsigned_range(0, len(room.points)):
                four = room.points[j, np.uint64(lane) :]
                sums = _advance(sums, load(room.queries, (j, part)), four, norm)
                if WIDE_VECTORS:
                    more = _advance(more, load(room.queries, (j, part + WIDTH)), four, norm)
            _keep_least(sums, part, lane, room)
            if WIDE_VECTORS:
                _keep_least(more, part + WIDTH, lane, room)
            for j in range((part + lane) // 4, 2 * len(room.points), WIDTH):
                prefetch(tree.points, (leaf + 1, j // 2, j % 2 * WIDTH // 2))


@inlined
def _keep_least(sums: Any, part: int, lane: int, room: Screen) -> None:
    least = load(room.least, (part,))
    for s in range(4):
        least = minimum(sums[s] + room.point_terms[lane + s], least)
    store(room.least, (part,), least)


@inlined
def _advance(sums: Any, queries: Any, coordinates: Any, norm: int) -> Any:
    return (
        _step(sums[0], queries, coordinates[0], norm),
        _step(sums[1], queries, coordinates[1], norm),
        _step(sums[2], queries, coordinates[2], norm),
        _step(sums[3], queries, coordinates[3], norm),
    )


@inlined
def _step(sums: Any, queries: Any, coordinate: Any, norm: int) -> Any:
    if norm == EUCLIDEAN:
        return add_product(sums, queries, splat(coordinate))
    size = maximum(queries - coordinate, coordinate - queries)
    return sums + size if norm == MANHATTAN else maximum(sums, size)
