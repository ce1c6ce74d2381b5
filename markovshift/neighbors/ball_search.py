"""The sums over balls of given radii.

Many queries walk the tree together, so that each block comes from memory once for all that reach
it. A child that lies wholly inside a ball is added from its stored sums, and is not opened.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, spliced
from markovshift.neighbors.lanes import first_bit, load, total, unsigned_range, where
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.tree import (
    MAX_PENDING,
    Tree,
    farthest_keys,
    fetch_leaf,
    key_of,
    leaf_keys,
    nearest_keys,
)

_PARTY = 2048  # queries that walk together; more would push their own rows out of the cache


class Walk(NamedTuple):
    """One thread's working memory. A party's members are numbered from 0."""

    rows: Ints  # (party,) each member's row among the queries
    limits: Floats  # (party,) each member's key
    sums: Floats  # (party, 1 + p)
    pending: Ints  # (MAX_PENDING, 2) a block, and where its visitors start
    visitors: NDArray[np.uint32]  # the members that wait at each pending block, one list on another
    opened: NDArray[np.uint32]  # (2, party) a node's visitors, and the children that each must open


def new_walk(tree: Tree, n_queries: int) -> Walk:
    party = max(1, min(n_queries, _PARTY))
    return Walk(
        np.empty(party, dtype=np.int64),
        np.empty(party),
        np.empty((party, tree.sums.shape[1])),
        np.empty((MAX_PENDING, 2), dtype=np.int64),
        np.empty(MAX_PENDING * party, dtype=np.uint32),
        np.empty((2, party), dtype=np.uint32),
    )


@kernel(_nrt=False)
def sum_balls(
    tree: Tree,
    queries: Floats,
    magnitudes: Floats,
    order: Ints,
    radii: Floats,
    sums: Floats,
    walk: Walk,
) -> int:
    """Fill ``sums`` for the queries in ``order``; return how many visits blocks were paid."""
    visits = 0
    for first in range(0, len(order), len(walk.rows)):
        party = min(len(walk.rows), len(order) - first)
        for r in range(radii.shape[1]):
            for member in range(party):
                i = walk.rows[member] = order[first + member]
                walk.limits[member] = key_of(forgiving(radii[i, r], magnitudes[i]), tree.norm)
                walk.visitors[member] = member
                for j in range(sums.shape[2]):
                    walk.sums[member, j] = 0.0
            visits += _walk(tree, queries, party, walk)
            for member in range(party):
                for j in range(sums.shape[2]):
                    sums[walk.rows[member], r, j] = walk.sums[member, j]
    return visits


@spliced
def _walk(tree: Tree, queries: Floats, stop: int, walk: Walk) -> int:
    """Depth first, so the order of a ball's terms does not depend on who walks with it."""
    walk.pending[0, 0] = walk.pending[0, 1] = 0
    top, visits = 1, 0
    while top:
        top -= 1
        block, start = walk.pending[top, 0], walk.pending[top, 1]
        visits += stop - start
        if block < len(tree.boxes):
            children = _visit_node(tree, block, queries, start, stop, walk)
            top, stop = _send_on(tree.first_child[block], children, start, stop - start, top, walk)
            continue
        fetch_leaf(tree, block - 1)
        for place in unsigned_range(start, stop):
            member = walk.visitors[place]
            keys = leaf_keys(tree, block, queries, walk.rows[member])
            if keys <= walk.limits[member]:
                _add_entries(tree, block, keys, member, walk)
        stop = start
    return visits


@spliced
def _visit_node(tree: Tree, node: int, queries: Floats, start: int, stop: int, walk: Walk) -> int:
    """Note the children that each visitor's sphere cuts, and return all of them."""
    children = 0
    for visitor in unsigned_range(0, stop - start):
        member = walk.visitors[np.uint64(start) + visitor]
        i, limit = walk.rows[member], walk.limits[member]
        cut = nearest_keys(tree, node, queries, i) <= limit
        if limit > tree.spans[node]:
            far = farthest_keys(tree, node, queries, i)
            cut &= ~(far <= limit)
            _add_entries(tree, node, far, member, walk)
        walk.opened[0, visitor], walk.opened[1, visitor] = member, cut
        children |= cut
    return children


@spliced
def _send_on(
    first_child: int, children: int, start: int, visitors: int, top: int, walk: Walk
) -> tuple[int, int]:
    """List each child's visitors from ``start`` on; return the new ends of both stacks."""
    end = np.uint64(start)
    while children:
        lane = first_bit(children)
        children &= children - 1
        walk.pending[top, 0], walk.pending[top, 1] = first_child + lane, end
        top += 1
        for visitor in unsigned_range(0, visitors):
            walk.visitors[end] = walk.opened[0, visitor]
            end += np.uint64(np.int64(walk.opened[1, visitor]) >> lane & 1)
    return top, int(np.int64(end))


@inlined
def _add_entries(tree: Tree, block: int, keys: Any, member: int, walk: Walk) -> None:
    # Comparing again for each column is quicker than keeping the bits, on narrow vectors.
    for j in unsigned_range(0, tree.sums.shape[1]):
        entries = where(keys <= walk.limits[member], load(tree.sums, (block, j, 0)), 0.0)
        walk.sums[member, j] += total(entries)
