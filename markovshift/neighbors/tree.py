"""A k-d tree in flat arrays, each of whose nodes knows the box and the sums of its children.

A *block* is WIDTH entries that one vector instruction handles together: a node's children or a
leaf's locations. The nodes come first, root to bottom, then the leaves. Unused lanes have NaN
coordinates, which fail every comparison.

Searches compare *keys*, which grow with the distance: its square for the Euclidean norm, and
the distance itself for the others. A box's keys come from the same operations as a point's, so
rounding can never put a point outside the bounds of its box.
"""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks, inlined, kernel, spliced
from markovshift.neighbors.lanes import (
    WIDTH,
    add_square,
    fetch_ahead,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    prefetch,
    splat,
    total,
    unsigned_range,
    where,
)
from markovshift.neighbors.metrics import NORMS
from markovshift.neighbors.pages import fresh
from markovshift.neighbors.spatial_order import spatial_order

EUCLIDEAN, CHEBYSHEV, MANHATTAN = range(len(NORMS))
MAX_PENDING = 16 * WIDTH  # blocks on a depth-first stack: under WIDTH for each level

_BLOCKS_PER_TASK = 2048
_NOTHING = np.empty((0, 0, WIDTH))


class Tree(NamedTuple):
    """The blocks, and what a search may know beforehand of some queries' keys."""

    norm: int
    points: Floats  # (leaves, d, WIDTH)
    sums: Floats  # (nodes + leaves, 1 + p, WIDTH)
    boxes: Floats  # (nodes, 2d, WIDTH): the lower and the upper end on each axis
    first_child: Ints  # (nodes,)
    spans: Floats  # (nodes,) a key below which a ball will hardly hold a whole child
    bounds: Floats = _NOTHING  # (nodes, queries, WIDTH): each child's least key, from ``screen``
    table: Floats = _NOTHING  # (queries, leaves, WIDTH): the keys, where no norm gives them


def build_tree(locations: Floats, dim: int, norm: int, n_jobs: int | None) -> Tree:
    """A tree over merged rows. Those that are equal in ``dim`` columns keep their order."""
    order = spatial_order(locations, dim, n_jobs)
    sizes = [math.ceil(len(order) / WIDTH)]
    while len(sizes) == 1 or sizes[0] > 1:
        sizes.insert(0, math.ceil(sizes[0] / WIDTH))
    starts = [0, *accumulate(sizes)]
    n_nodes = starts[-2]
    tree = Tree(
        norm,
        points=aligned_empty(sizes[-1], dim),
        sums=aligned_empty(starts[-1], locations.shape[1] - dim),
        boxes=aligned_empty(n_nodes, 2 * dim),
        first_child=np.concatenate([np.arange(*ends, WIDTH) for ends in pairwise(starts[1:])]),
        spans=np.empty(n_nodes),
    )
    in_blocks(
        lambda a, b: _fill_leaves(tree, locations, order, a, b), sizes[-1], n_jobs, _BLOCKS_PER_TASK
    )
    _fill_nodes(tree)
    return tree


def unweighted_tree(tree: Tree) -> Tree:
    """The same tree with each location counted once, and no y."""
    counts = np.sign(tree.sums[:, :1])
    counted_once = tree._replace(sums=counts, boxes=tree.boxes.copy(), spans=tree.spans.copy())
    _fill_nodes(counted_once)
    return counted_once


def aligned_empty(blocks: int, rows: int) -> Floats:
    """An array (blocks, rows, WIDTH) whose vectors do not straddle cache lines."""
    return fresh((blocks, rows, WIDTH), aligned=True)


@kernel(_nrt=False)
def _fill_leaves(tree: Tree, locations: Floats, order: Ints, start: int, stop: int) -> None:
    dim, n_nodes = tree.points.shape[1], len(tree.boxes)
    for i in range(start * WIDTH, stop * WIDTH):
        leaf, lane, used = i // WIDTH, i % WIDTH, i < len(order)
        fetch_ahead(locations, order, i)
        for j in range(dim):
            tree.points[leaf, j, lane] = locations[order[i], j] if used else np.nan
        for j in range(tree.sums.shape[1]):
            tree.sums[n_nodes + leaf, j, lane] = locations[order[i], dim + j] if used else 0.0


@kernel(_nrt=False)
def _fill_nodes(tree: Tree) -> None:
    n_nodes = len(tree.boxes)
    end = len(tree.sums)
    for node in range(n_nodes - 1, -1, -1):
        for lane in range(WIDTH):
            child = tree.first_child[node] + lane
            for j in range(tree.sums.shape[1]):
                tree.sums[node, j, lane] = (
                    total(load(tree.sums, (child, j, 0))) if child < end else 0
                )
            for j in range(tree.points.shape[1]):
                low, high = _extent(tree, child, j) if child < end else (np.nan, np.nan)
                tree.boxes[node, 2 * j, lane] = low
                tree.boxes[node, 2 * j + 1, lane] = high
        end = tree.first_child[node]
        diagonals = splat(0.0)
        for j in range(tree.points.shape[1]):
            lows, highs = _ends(tree, node, j)
            diagonals = _extend(diagonals, highs - lows, tree.norm)
        tree.spans[node] = lowest(minimum(diagonals, splat(np.inf)))


@spliced
def _extent(tree: Tree, block: int, axis: int) -> tuple[float, float]:
    if block < len(tree.boxes):
        low, high = _ends(tree, block, axis)
    else:
        low = high = load(tree.points, (block - len(tree.boxes), axis, 0))
    used = low <= high
    return lowest(where(used, low, np.inf)), highest(where(used, high, -np.inf))


@inlined
def key_of(distance: float, norm: int) -> float:
    return distance * distance if norm == EUCLIDEAN else distance


@inlined
def distance_of(key: float, norm: int) -> float:
    return math.sqrt(key) if norm == EUCLIDEAN else key


@inlined
def leaf_keys(tree: Tree, block: int, queries: Floats, i: int) -> Any:
    """The keys from query i to a leaf's locations."""
    leaf = block - len(tree.boxes)
    if len(tree.table):
        return load(tree.table, (i, leaf, 0))
    keys = splat(0.0)
    for j in unsigned_range(0, queries.shape[1]):
        offset = load(tree.points, (leaf, j, 0)) - queries[np.uint64(i), j]
        keys = _extend(keys, offset, tree.norm)
    return keys


@inlined
def nearest_keys(tree: Tree, node: int, queries: Floats, i: int) -> Any:
    """The least key that each child's box allows, or that its locations are known to allow."""
    if len(tree.bounds):
        return load(tree.bounds, (node, i, 0))
    keys = splat(0.0)
    for j in unsigned_range(0, queries.shape[1]):
        low, high = _ends(tree, node, j)
        coordinate = splat(queries[np.uint64(i), j])
        keys = _extend(keys, minimum(maximum(coordinate, low), high) - coordinate, tree.norm)
    return keys


@inlined
def farthest_keys(tree: Tree, node: int, queries: Floats, i: int) -> Any:
    """The greatest key that each child's box allows."""
    keys = splat(0.0)
    for j in unsigned_range(0, queries.shape[1]):
        low, high = _ends(tree, node, j)
        coordinate = queries[np.uint64(i), j]
        keys = _extend(keys, minimum(low - coordinate, coordinate - high), tree.norm)
    return keys


@inlined
def fetch_leaf(tree: Tree, block: int) -> None:
    """Start fetching the head of a leaf that will be read shortly. The rest follows by itself."""
    for half in (0, WIDTH // 2):
        for row in range(2):
            prefetch(tree.points, (block - len(tree.boxes), row, half))
            prefetch(tree.sums, (block, row, half))


@inlined
def _ends(tree: Tree, node: int, axis: int) -> tuple[Any, Any]:
    row = 2 * np.int64(axis)
    return load(tree.boxes, (node, row, 0)), load(tree.boxes, (node, row + 1, 0))


@inlined
def _extend(keys: Any, offset: Any, norm: int) -> Any:
    if norm == EUCLIDEAN:
        return add_square(keys, offset)
    size = maximum(0.0 - offset, offset)
    return keys + size if norm == MANHATTAN else maximum(keys, size)
