"""The sums over balls of given radii.

Many queries walk the tree together, so that each block comes from memory once for all that reach
it. A child that lies wholly inside a ball is added from its stored sums. It is opened only for the
smaller balls of that query, all of which share its keys.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, spliced
from markovshift.neighbors.lanes import WIDTH, first_bit, load, splat, total, unsigned_range, where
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

_BALLS = 4096  # that walk together; more would push their own sums out of the cache
_NO_BALL = -1.0
_ONE = np.uint64(1)


class Walk(NamedTuple):
    """One thread's working memory, for a party of queries with r radii each.

    A query's balls are numbered upward, after a place that holds no ball. A block's *visitor* is
    the largest of a query's balls that must open it.
    """

    rows: Ints  # (party·(1 + r),) each ball's query
    limits: Floats  # each ball's key
    sums: Floats  # (party·(1 + r), 1 + p)
    pending: Ints  # (MAX_PENDING, 2) a block, and where its visitors start
    visitors: NDArray[np.uint32]  # those of each pending block, one list on another
    notes: NDArray[np.uint32]  # (2, party·r) balls at a node, and the children that each visits


def new_walk(tree: Tree, n_queries: int, n_radii: int) -> Walk:
    party = max(1, min(n_queries, _BALLS // (1 + n_radii)))
    places = party * (1 + n_radii)
    return Walk(
        np.empty(places, dtype=np.int64),
        np.full(places, _NO_BALL),
        np.empty((places, tree.sums.shape[1])),
        np.empty((MAX_PENDING, 2), dtype=np.int64),
        np.empty(MAX_PENDING * party, dtype=np.uint32),
        np.empty((2, places), dtype=np.uint32),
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
    visits, places = 0, 1 + radii.shape[1]
    for first in range(0, len(order), len(walk.rows) // places):
        party = min(len(walk.rows) // places, len(order) - first)
        for member in range(party):
            i = order[first + member]
            for r in range(radii.shape[1]):
                ball = walk.visitors[member] = member * places + 1 + r
                walk.rows[ball] = i
                walk.limits[ball] = key_of(forgiving(radii[i, r], magnitudes[i]), tree.norm)
                for j in range(sums.shape[2]):
                    walk.sums[ball, j] = 0.0
        visits += _walk(tree, queries, party, walk)
        for member in range(party):
            for r in range(radii.shape[1]):
                for j in range(sums.shape[2]):
                    sums[order[first + member], r, j] = walk.sums[member * places + 1 + r, j]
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
            notes, children = _visit_node(tree, block, queries, start, stop, walk)
            top, stop = _send_on(tree.first_child[block], children, notes, start, top, walk)
            continue
        fetch_leaf(tree, block - 1)
        for place in unsigned_range(start, stop):
            ball = np.uint64(walk.visitors[place])
            keys = leaf_keys(tree, block, queries, walk.rows[ball])
            while walk.limits[ball] != _NO_BALL and keys <= walk.limits[ball]:
                _add_entries(tree, block, keys, ball, walk)
                ball -= _ONE
        stop = start
    return visits


@spliced
def _visit_node(
    tree: Tree, node: int, queries: Floats, start: int, stop: int, walk: Walk
) -> tuple[Any, int]:
    """Note who visits which children; return the number of notes, and all those children."""
    notes, children = np.uint64(0), 0
    for place in unsigned_range(start, stop):
        ball = np.uint64(walk.visitors[place])
        i = walk.rows[ball]
        near, far = nearest_keys(tree, node, queries, i), splat(np.inf)
        if walk.limits[ball] > tree.spans[node]:
            far = farthest_keys(tree, node, queries, i)
        left = (1 << WIDTH) - 1
        while left and walk.limits[ball] != _NO_BALL:
            cut, left = left & (near <= walk.limits[ball]), 0
            if walk.limits[ball] > tree.spans[node]:
                left = far <= walk.limits[ball]
                _add_entries(tree, node, far, ball, walk)
            walk.notes[0, notes], walk.notes[1, notes] = ball, cut & ~left
            children |= cut & ~left
            notes, ball = notes + _ONE, ball - _ONE
    return notes, children


@spliced
def _send_on(
    first_child: int, children: int, notes: int, start: int, top: int, walk: Walk
) -> tuple[int, int]:
    """List each child's visitors from ``start`` on; return the new ends of both stacks."""
    end = np.uint64(start)
    while children:
        lane = first_bit(children)
        children &= children - 1
        walk.pending[top, 0], walk.pending[top, 1] = first_child + lane, end
        top += 1
        for note in range(notes):
            walk.visitors[end] = walk.notes[0, note]
            end += np.uint64(np.int64(walk.notes[1, note]) >> lane & 1)
    return top, int(np.int64(end))


@inlined
def _add_entries(tree: Tree, block: int, keys: Any, ball: np.uint64, walk: Walk) -> None:
    # Comparing again for each column is quicker than keeping the bits, on narrow vectors.
    for j in unsigned_range(0, tree.sums.shape[1]):
        entries = where(keys <= walk.limits[ball], load(tree.sums, (block, j, 0)), 0.0)
        walk.sums[ball, j] += total(entries)
