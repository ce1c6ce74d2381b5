"""The sums over balls of given radii, all of a query's radii in one pass through the tree.

A child that lies wholly inside a ball is added from its stored sums. It is opened only for the
radii whose sphere passes through its box.
"""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, spliced
from markovshift.neighbors.lanes import first_bit, load, splat, store, total, where
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.tree import (
    MAX_PENDING,
    Tree,
    aligned_empty,
    count_roots,
    farthest_keys,
    key_of,
    leaf_keys,
    nearest_keys,
)


class Tally(NamedTuple):
    """One thread's working memory for balls of r radii."""

    limits: Floats  # (r,) the balls' ascending keys
    sums: Floats  # (r, 1 + p, WIDTH) each ball's sums, still spread over the lanes
    pending: Ints  # (MAX_PENDING, 3) a block, and the range of the radii that cut it


def new_tally(tree: Tree, n_radii: int) -> Tally:
    return Tally(
        np.empty(n_radii),
        aligned_empty(n_radii, tree.sums.shape[1]),
        np.empty((MAX_PENDING, 3), dtype=np.int64),
    )


@kernel(_nrt=False)
def sum_balls(
    tree: Tree,
    queries: Floats,
    magnitudes: Floats,
    order: Ints,
    radii: Floats,
    sums: Floats,
    tally: Tally,
) -> int:
    """Fill ``sums`` for the queries in ``order``; return how many blocks were opened."""
    opened = 0
    for i in order:
        for r in range(radii.shape[1]):
            tally.limits[r] = key_of(forgiving(radii[i, r], magnitudes[i]), tree.norm)
        opened += tally_balls(tree, queries, i, tally)
        for r in range(radii.shape[1]):
            for j in range(sums.shape[2]):
                sums[i, r, j] = total(load(tally.sums, (r, j, 0)))
    return opened


@inlined
def tally_balls(tree: Tree, queries: Floats, i: int, tally: Tally) -> int:
    """Fill ``tally.sums`` for query i and ``tally.limits``; return how many blocks were opened."""
    limits, pending = tally.limits, tally.pending
    for r in range(len(limits)):
        clear(tally.sums, r)
    opened = 0
    for root in range(count_roots(tree)):
        pending[0, 0], pending[0, 1], pending[0, 2] = root, 0, len(limits)
        size = 1
        while size:
            size -= 1
            opened += 1
            block, first, last = pending[size, 0], pending[size, 1], pending[size, 2]
            if block < len(tree.boxes):
                size = _open_node(tree, block, queries, i, tally, first, last, size)
                continue
            keys = leaf_keys(tree, block, queries, i)
            for r in range(first, last):
                add_entries(tally.sums, r, tree, block, keys <= limits[r])
    return opened


@spliced
def _open_node(
    tree: Tree, node: int, queries: Floats, i: int, tally: Tally, first: int, last: int, size: int
) -> int:
    near = nearest_keys(tree, node, queries, i)
    if not near <= tally.limits[last - 1]:
        return size
    far = farthest_keys(tree, node, queries, i)
    cut = 0
    missed = partial = splat(float(first))
    for r in range(first, last):
        touched, whole = near <= tally.limits[r], far <= tally.limits[r]
        add_entries(tally.sums, r, tree, node, whole)
        cut |= touched & ~whole
        missed = where(touched, missed, missed + 1.0)
        partial = where(whole, partial, partial + 1.0)
    while cut:
        lane = first_bit(cut)
        cut &= cut - 1
        tally.pending[size, 0] = tree.first_child[node] + lane
        tally.pending[size, 1] = int(missed[lane])
        tally.pending[size, 2] = int(partial[lane])
        size += 1
    return size


@inlined
def clear(sums: Floats, ball: int) -> None:
    for j in range(sums.shape[1]):
        store(sums, (ball, j, 0), splat(0.0))


@inlined
def add_entries(sums: Floats, ball: int, tree: Tree, block: int, chosen: int) -> None:
    """Add a block's chosen entries to a ball's sums."""
    if chosen:
        for j in range(sums.shape[1]):
            entries = where(chosen, load(tree.sums, (block, j, 0)), 0.0)
            store(sums, (ball, j, 0), load(sums, (ball, j, 0)) + entries)
