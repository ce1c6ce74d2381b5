"""The ball that the balance rule picks, k-NN's included, in the tree.

Queries come in spatial order, so the last radius brackets the next. What lies inside the bracket
is added whole, what lies beyond it is skipped, and only the shell between is kept for selection.
Each answer is checked against its bracket, so a bad guess costs time and never accuracy.
"""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, spliced
from markovshift.neighbors.ball_search import Tally, add_entries, clear, new_tally, tally_balls
from markovshift.neighbors.lanes import (
    bit_count,
    first_bit,
    highest,
    load,
    maximum,
    splat,
    store,
    total,
    where,
)
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.shell import NOT_FOUND, Rule, Shell, drop_beyond, overshoot, select
from markovshift.neighbors.tree import (
    MAX_PENDING,
    Tree,
    aligned_empty,
    count_roots,
    distance_of,
    farthest_keys,
    key_of,
    leaf_keys,
    nearest_keys,
)

RUN = 256  # queries that share guesses; fixed, so that the threads' shares change no rounding

_SHELL_LEAVES = 4096  # a fuller shell is narrowed by counting, so that it never holds the ball
_FEW_ROWS = 128  # too few for an inner bound to save anything
_NO_INNER = -1.0
_ROUGH = 0.3  # the share of rows too many that a bound found on the way may hold
_SPREAD = 3.0  # the bracket's half-width, in recent relative changes of the key


class Workspace(NamedTuple):
    """One thread's working memory."""

    tally: Tally
    shell: Shell
    pending: Ints  # (MAX_PENDING,) blocks to open, the nearest on top
    pending_keys: Floats  # (MAX_PENDING,) the least key in each


class Query(NamedTuple):
    points: Floats
    row: int
    magnitude: float
    rule: Rule


def new_workspace(tree: Tree) -> Workspace:
    # Only ties at the boundary can fill the shell; the pages that it does not use stay unmapped.
    capacity = len(tree.sums) - len(tree.boxes)
    return Workspace(
        new_tally(tree, 1),
        Shell(aligned_empty(capacity, 1), np.empty(capacity, dtype=np.int64)),
        np.empty(MAX_PENDING, dtype=np.int64),
        np.empty(MAX_PENDING),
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
        if position % RUN == 0:
            key, drift, size = 0.0, 0.2, 0
        spread = 1.001 + _SPREAD * drift
        inner, outer = _NO_INNER, np.inf
        if key > 0:
            outer = key * spread
            inner = key / spread if count >= _FEW_ROWS else _NO_INNER
        query = Query(queries, i, magnitudes[i], Rule(kappa[i], beta, tree.norm))
        last = key
        key, size = _settle(tree, query, n_rows, inner, outer, last, size + 1, work)
        if last > 0:
            drift += 0.15 * (min(abs(key - last) / min(key, last), 4 * drift + 0.01) - drift)
        for j in range(sums.shape[1]):
            sums[i, j] = total(load(work.tally.sums, (0, j, 0)))
        count, radii[i] = sums[i, 0], distance_of(key, tree.norm)


@spliced
def _settle(
    tree: Tree,
    query: Query,
    n_rows: float,
    inner: float,
    outer: float,
    trial: float,
    patience: int,
    work: Workspace,
) -> tuple[float, int]:
    """Leave the ball's sums in the tally; return its key and the size of the shell."""
    room = _SHELL_LEAVES
    while True:
        size = _gather(tree, query, inner, outer, patience, room, work)
        if size > room:
            sample = highest(maximum(load(work.shell.keys, (room // 2, 0, 0)), splat(0.0)))
            inner, outer = _narrow(tree, query, n_rows, sample, work.tally)
            room = len(work.shell.leaves)
            continue
        start = trial if inner < trial < outer else np.inf
        key = select(tree, work.shell, size, query.rule, _count(work.tally), inner, start, 0.0)[0]
        limit = _forgiving_key(max(key, 0.0), query)
        for s in range(size):
            inside = load(work.shell.keys, (s, 0, 0)) <= limit
            add_entries(work.tally.sums, 0, tree, work.shell.leaves[s], inside)
        count = _count(work.tally)
        if count == 0 or limit > outer or _wants_more(query.rule, count, outer, n_rows):
            outer = np.inf
            patience = 1
        elif key == NOT_FOUND:
            lower = inner - 2 * (outer - inner)
            inner = lower if 0 < lower < inner else _NO_INNER
        else:
            return key, size


@spliced
def _gather(
    tree: Tree, query: Query, inner: float, outer: float, patience: int, room: int, work: Workspace
) -> int:
    """Tally the rows up to ``inner`` and keep those up to ``outer``, nearest first.

    Whenever the shell has grown to ``patience`` leaves, ``outer`` is pulled in to what its rows
    already prove. Return its size, or ``room`` + 1 as soon as it will not fit in ``room``.
    """
    shell = work.shell
    clear(work.tally.sums, 0)
    size = 0
    for root in range(count_roots(tree)):
        work.pending[0], work.pending_keys[0] = root, 0.0
        top = 1
        while top:
            top -= 1
            block = work.pending[top]
            if work.pending_keys[top] > outer:
                continue
            if block < len(tree.boxes):
                top = _open_node(tree, block, query, inner, outer, top, work)
                continue
            keys = leaf_keys(tree, block, query.points, query.row)
            inside = keys <= inner
            add_entries(work.tally.sums, 0, tree, block, inside)
            between = (keys <= outer) & ~inside
            store(shell.keys, (size, 0, 0), where(between, keys, np.nan))
            shell.leaves[size] = block
            size += between != 0
            if size >= patience or size > room:
                held = _count(work.tally)
                bound = select(tree, shell, size, query.rule, held, inner, np.inf, _ROUGH)[1]
                outer = min(outer, _forgiving_key(bound, query))
                size = drop_beyond(shell, size, outer)
                if 2 * size > room < len(shell.leaves):
                    return room + 1
                patience = size + size // 2 + 2
    return size


@spliced
def _open_node(
    tree: Tree, node: int, query: Query, inner: float, outer: float, top: int, work: Workspace
) -> int:
    near = nearest_keys(tree, node, query.points, query.row)
    cut = near <= outer
    if near <= inner:
        whole = farthest_keys(tree, node, query.points, query.row) <= inner
        add_entries(work.tally.sums, 0, tree, node, whole)
        cut &= ~whole
    left = cut
    while left:
        lane = first_bit(left)
        left &= left - 1
        key = near[lane]
        # Under this child go those that are farther, and those as near in a later lane.
        place = top + bit_count(cut & (near > key) | left & (near <= key) & ~(near < key))
        work.pending[place], work.pending_keys[place] = tree.first_child[node] + lane, key
    return top + bit_count(cut)


@spliced
def _narrow(
    tree: Tree, query: Query, n_rows: float, key: float, tally: Tally
) -> tuple[float, float]:
    """A bracket with few rows in it, by counting balls: gallop from ``key``, then bisect."""
    inner, outer, factor = 0.0, np.inf, 1.25
    fewer, more = 0.0, n_rows
    for _ in range(64):
        tally.limits[0] = key
        tally_balls(tree, query.points, query.row, tally)
        count = _count(tally)
        if count == 0 or _wants_more(query.rule, count, key, n_rows):
            inner, fewer = key, count
        else:
            outer, more = key, count
        if 0 < inner < outer < np.inf:
            if more - fewer <= _SHELL_LEAVES:
                break
            key = np.sqrt(inner) * np.sqrt(outer)
        else:
            key = key * factor if outer == np.inf else key / factor
            factor = min(factor * factor, 1e6)
    return (inner if inner > 0 else _NO_INNER), _forgiving_key(outer, query)


@inlined
def _wants_more(rule: Rule, count: float, key: float, n_rows: float) -> bool:
    """Could the rule admit a row beyond ``key``, with ``count`` rows before it?"""
    return count < n_rows and key < np.inf and overshoot(rule, count + 1, key) <= 0


@inlined
def _forgiving_key(key: float, query: Query) -> float:
    norm = query.rule.norm
    return key_of(forgiving(distance_of(key, norm), query.magnitude), norm)


@inlined
def _count(tally: Tally) -> float:
    return total(load(tally.sums, (0, 0, 0)))
