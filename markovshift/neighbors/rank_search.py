"""The ball that the balance rule picks, k-NN's included, in the tree.

Queries come in spatial order, so the latest radii bracket the next. What lies inside the bracket
is added whole, what lies beyond it is skipped, and only the shell between is kept for selection.
Each answer is checked against its bracket, so a bad guess costs time and never accuracy.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, spliced
from markovshift.neighbors.guesses import new_memory, recall, remember
from markovshift.neighbors.lanes import (
    WIDTH,
    bit_count,
    first_bit,
    list_lanes,
    load,
    splat,
    store,
    total,
    unsigned_range,
    where,
)
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.shell import NOT_FOUND, Rule, Shell, drop_beyond, overshoot, select
from markovshift.neighbors.tree import (
    MAX_PENDING,
    Tree,
    aligned_empty,
    distance_of,
    farthest_keys,
    key_of,
    leaf_keys,
    nearest_keys,
)

RUN = 256  # queries that share guesses; fixed, so that the threads' shares change no rounding

_ROOM = 16384  # a fuller shell is narrowed by counting, so that it never holds the ball
_MOST_COUNTS = 64
_BLOCK_COST = 4  # of reading a block, in rows that a shell handles in that time
_FEW_ROWS = 64  # too few for an inner bound to save anything
_FEW_COLUMNS = 4  # adding this many vectors of zeros is quicker than a branch around them
_NO_INNER = -1.0
_ROUGH = 0.3  # the share of rows too many that a bound found on the way may hold
_SPREAD = 2.3  # the bracket's half-width, in recent relative errors of the guess


class Workspace(NamedTuple):
    """One thread's working memory."""

    memory: Floats  # the latest queries and their keys
    inner: Floats  # (1,) the inner key
    blocks_read: Ints  # (1,) for this query
    inside: Floats  # (1, 1 + p, WIDTH) the sums up to it, still spread over the lanes
    shell: Shell
    pending: Ints  # (MAX_PENDING,) nodes to open, the nearest on top
    pending_keys: Floats  # (MAX_PENDING,) the least key in each
    listed: NDArray[np.uint32]  # the leaves to read under one node, or the shell's part of a ball
    keys: Floats  # (WIDTH²,) the keys under one node
    between: Ints  # (WIDTH,) for each leaf read, the lanes that belong in the shell


class Query(NamedTuple):
    points: Floats
    row: int
    magnitude: float
    rule: Rule


class Bounds(NamedTuple):
    """Keys that are known to hold too few rows and enough, and how many they hold."""

    low: float
    fewer: float
    high: float
    more: float


def new_workspace(tree: Tree) -> Workspace:
    # Only ties at the boundary can fill the shell; the pages that it does not use stay unmapped.
    capacity = (len(tree.points) + 1) * WIDTH
    return Workspace(
        memory=new_memory(tree.points.shape[1]),
        inner=np.empty(1),
        blocks_read=np.empty(1, dtype=np.int64),
        inside=aligned_empty(1, tree.sums.shape[1]),
        shell=Shell(np.empty(capacity), np.empty(capacity), np.empty(capacity, dtype=np.uint32)),
        pending=np.empty(MAX_PENDING, dtype=np.int64),
        pending_keys=np.empty(MAX_PENDING),
        listed=np.empty(capacity, dtype=np.uint32),
        keys=aligned_empty(1, WIDTH).ravel(),
        between=np.empty(WIDTH, dtype=np.int64),
    )


@kernel(_nrt=False)
def sum_ranked(
    tree: Tree,
    queries: Floats,
    magnitudes: Floats,
    order: Ints,
    kappa: Floats,
    beta: float,
    n_rows: float,
    sums: Floats,
    radii: Floats,
    work: Workspace,
) -> None:
    """Fill ``sums`` and ``radii`` for the queries in ``order``."""
    key = count = drift = 0.0
    size = 0
    for position, i in enumerate(order):
        turn = position % RUN
        if turn == 0:
            key, drift, size = 0.0, 0.2, 0
        guess = recall(work.memory, queries, i) if turn else 0.0
        # ``drift`` is a running mean of the guesses' relative errors, with wild ones clipped.
        spread = 1.001 + _SPREAD * drift
        inner = guess / spread if count >= _FEW_ROWS and key > 0 else _NO_INNER
        query = Query(queries, i, magnitudes[i], Rule(kappa[i], beta, tree.norm))
        key, size = _settle(tree, query, n_rows, inner, guess, spread, _grown(size), work)
        if key > 0 and guess > 0:
            drift += 0.15 * (min(abs(key - guess) / min(key, guess), 4 * drift + 0.01) - drift)
        # A key of 0, on a much repeated row, says nothing of the scale.
        remember(work.memory, turn, queries, i, key if key > 0 else guess)
        _sum_ball(tree, size, _forgiving_key(key, query), sums, i, work)
        count, radii[i] = sums[i, 0], distance_of(key, tree.norm)


@spliced
def _settle(
    tree: Tree,
    query: Query,
    n_rows: float,
    inner: float,
    guess: float,
    spread: float,
    patience: int,
    work: Workspace,
) -> tuple[float, int]:
    """Find a bracket that holds the ball's edge; return the edge's key and the shell's size.

    A bracket that misses is widened. One whose shell overflows is first narrowed by *counts*:
    walks with ``inner`` = ``outer``, which keep no shell. No count can split tied rows, so the
    counting ends once it has cost as much as a shell of the remaining rows would.
    """
    work.blocks_read[0] = 0
    outer = _forgiving_key(guess * spread, query)
    room, counts_left = _ROOM, 0
    known = Bounds(0.0, 0.0, np.inf, n_rows)
    while True:
        size = _gather(tree, query, inner, outer, patience, room, work)
        held = total(load(work.inside, (0, 0, 0)))
        if size > room:  # count up to one of the shell's keys, and lift the limit on its size
            inner = outer = work.shell.keys[room // 2]
            room, counts_left, spread = 2 * len(work.shell.keys), _MOST_COUNTS, 1.1
            continue
        spread = min(spread * spread, 1e30)
        if counts_left:
            known = _learn(known, query.rule, held, inner, n_rows)
            affordable = max(_ROOM, _BLOCK_COST * work.blocks_read[0])
            counts_left = counts_left - 1 if known.more - known.fewer > affordable else 0
            inner = outer = _next_count(known, spread)
            if not counts_left:
                inner = known.low if known.low > 0 else _NO_INNER
                outer = _forgiving_key(known.high, query)
            continue
        start = guess if inner < guess < outer else np.inf
        key, bound, count = select(work.shell, size, query.rule, held, inner, start, 0.0)
        short = bound == np.inf and _wants_more(query.rule, count, outer, n_rows)
        # The edge lies beyond the bracket, or before it, or in it.
        if short or _forgiving_key(max(key, 0.0), query) > outer:
            outer = outer * spread if guess > 0 and outer > 0 else np.inf
        elif key == NOT_FOUND:
            lower = inner - 2 * (outer - inner)
            inner = lower if 0 < lower < inner else _NO_INNER
        else:
            return key, size


@spliced
def _gather(
    tree: Tree, query: Query, inner: float, outer: float, patience: int, room: int, work: Workspace
) -> int:
    """Add up the rows up to ``inner`` and keep those up to ``outer``, the nearest nodes first.

    Whenever the shell has grown to ``patience``, ``outer`` is pulled in to what its rows already
    prove. Return its size, or ``room`` + 1 as soon as it will not fit in ``room``.
    """
    for j in range(tree.sums.shape[1]):
        store(work.inside, (0, j, 0), splat(0.0))
    work.inner[0], work.pending[0], work.pending_keys[0] = inner, 0, 0.0
    size, top = 0, 1
    while top:
        top -= 1
        node = work.pending[top]
        if work.pending_keys[top] > outer:
            continue
        if size >= min(patience, room):
            held = total(load(work.inside, (0, 0, 0)))
            bound = select(work.shell, size, query.rule, held, inner, np.inf, _ROUGH)[1]
            outer = min(outer, _forgiving_key(bound, query))
            size = drop_beyond(work.shell, size, outer)
            if 2 * size > room:
                return room + 1
            patience = _grown(size)
        near = nearest_keys(tree, node, query.points, query.row)
        cut = near <= outer
        if inner > tree.spans[node]:
            far = farthest_keys(tree, node, query.points, query.row)
            cut &= ~(far <= inner)
            _add_inside(tree, node, far, work)
        work.blocks_read[0] += bit_count(cut)
        first = tree.first_child[node]
        if first < len(tree.boxes):
            top = _push_in_order(first, cut, near, top, work)
        else:
            size = _read_leaves(tree, first, cut, query, inner, outer, size, work)
    return size


@spliced
def _push_in_order(first: int, cut: int, near: Any, top: int, work: Workspace) -> int:
    left = cut
    while left:
        lane = first_bit(left)
        left &= left - 1
        key = near[lane]
        # Under this child go those that are farther, and those as near in a later lane.
        place = top + bit_count(cut & (near > key) | left & ~(near < key))
        work.pending[place], work.pending_keys[place] = first + lane, key
    return top + bit_count(cut)


@spliced
def _read_leaves(
    tree: Tree,
    first: int,
    cut: int,
    query: Query,
    inner: float,
    outer: float,
    size: int,
    work: Workspace,
) -> int:
    """Read a node's ``cut`` leaves, and return the shell's new size. No branch depends on a key."""
    shell, start = work.shell, size
    leaves = list_lanes(work.listed, 0, 0, cut)
    for s in unsigned_range(0, leaves):
        lane = np.int64(work.listed[s])
        keys = leaf_keys(tree, first + lane, query.points, query.row)
        if inner >= 0:
            _add_inside(tree, first + lane, keys, work)
            keys = where(keys <= inner, np.nan, keys)
        store(work.keys, (lane * WIDTH,), keys)
        work.between[s] = keys <= outer
    # Apart, as a store whose address waits for a key would hold up the next leaf's loads.
    for s in unsigned_range(0, leaves):
        block = first + np.int64(work.listed[s])
        size = list_lanes(shell.places, size, block * WIDTH, work.between[s])
    for s in unsigned_range(start, size):
        place = shell.places[s]
        shell.keys[s] = work.keys[np.uint64(place - first * WIDTH)]
        shell.counts[s] = _entry(tree, place, 0)
    return size


@inlined
def _add_inside(tree: Tree, block: int, keys: Any, work: Workspace) -> None:
    if tree.sums.shape[1] > _FEW_COLUMNS and not keys <= work.inner[0]:
        return
    for j in unsigned_range(0, tree.sums.shape[1]):
        entries = where(keys <= work.inner[0], load(tree.sums, (block, j, 0)), 0.0)
        store(work.inside, (0, j, 0), load(work.inside, (0, j, 0)) + entries)


@spliced
def _sum_ball(tree: Tree, size: int, limit: float, sums: Floats, i: int, work: Workspace) -> None:
    """Row i of ``sums``: what lay inside the bracket, and the shell up to ``limit``."""
    shell, kept = work.shell, 0
    counts = load(work.inside, (0, 0, 0))
    for s in range(0, size, WIDTH):
        keys = load(shell.keys, (s,))
        counts = counts + where(keys <= limit, load(shell.counts, (s,)), 0.0)
        kept = list_lanes(work.listed, kept, s, keys <= limit)
    sums[i, 0] = total(counts)
    for j in range(1, sums.shape[1]):
        found = total(load(work.inside, (0, j, 0)))
        for s in unsigned_range(0, kept):
            found += _entry(tree, shell.places[work.listed[s]], j)
        sums[i, j] = found


@inlined
def _entry(tree: Tree, place: int, column: int) -> float:
    width = np.uint64(WIDTH)
    return tree.sums[place // width, np.uint64(column), place % width]


@spliced
def _learn(known: Bounds, rule: Rule, count: float, key: float, n_rows: float) -> Bounds:
    if _wants_more(rule, count, key, n_rows):
        return Bounds(key, count, known.high, known.more)
    return Bounds(known.low, known.fewer, key, count)


@spliced
def _next_count(known: Bounds, spread: float) -> float:
    """Gallop until the edge is bracketed, then bisect."""
    if known.high == np.inf:
        return known.low * spread
    return np.sqrt(known.low) * np.sqrt(known.high) if known.low > 0 else known.high / spread


@inlined
def _grown(size: int) -> int:
    """The size at which a shell is worth selecting from again."""
    return size + size // 3 + WIDTH // 2


@inlined
def _wants_more(rule: Rule, count: float, key: float, n_rows: float) -> bool:
    """Could the rule admit a row beyond ``key``, with ``count`` rows before it?"""
    admits = count == 0 or overshoot(rule, count + 1, key) <= 0
    return admits and count < n_rows and key < np.inf


@inlined
def _forgiving_key(key: float, query: Query) -> float:
    norm = query.rule.norm
    return key_of(forgiving(distance_of(key, norm), query.magnitude), norm)
