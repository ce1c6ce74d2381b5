"""Simulating a finite chain with Walker's alias method: one uniform and one look-up a step.

A row has equally likely slots. A slot keeps its own move with some probability and otherwise passes
to one other move, its alias. Each step waits for the one before, so speed is a matter of latency:

- in a table that fits the cache, all rows are padded to one width, so that the slot's place in
  the row is known before the state is;
- in a larger one, a state draws its next several moves at once, so that the cache misses overlap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel

_SLOT = np.dtype([("keep", np.float64), ("own", np.uint32), ("alias", np.uint32)])
_CACHED_SLOTS = 2**15
_BATCH = 32


class AliasTable(NamedTuple):
    """Row i's slots begin at ``starts[i]``. ``width`` is their number, or 0 if it varies."""

    starts: Ints
    slots: Any
    width: int


def alias_table(P: Floats | csr_array) -> AliasTable:
    moves = csr_array(P)
    starts, targets, shares = moves.indptr.astype(np.int64), moves.indices, moves.data.copy()
    width = int(np.diff(starts).max())
    if width * moves.shape[0] <= _CACHED_SLOTS:
        entries, ends = starts[:-1, None] + np.arange(width), starts[1:, None]
        held = np.minimum(entries, ends - 1)
        targets, shares = targets[held].ravel(), (shares[held] * (entries < ends)).ravel()
        starts = width * np.arange(len(starts))
    else:
        width = 0
    slots = np.empty(len(shares), _SLOT)
    slots["own"] = slots["alias"] = targets
    _share_out(starts, shares, slots)
    return AliasTable(starts, slots, width)


def walk(table: AliasTable, first: int, values: Any, n: int, rng: Generator) -> Any:
    """``values`` at each of n ≥ 1 consecutive states from ``first`` on."""
    path = np.empty(n, values.dtype)
    path[0] = values[first]
    if table.width:
        _walk_evenly(table.slots, table.width, np.uint64(first), values, path, rng)
    else:
        _walk_in_batches(table.starts, table.slots, np.uint64(first), values, path, rng)
    return path


def advance_walks(table: AliasTable, states: Ints, steps: int, rng: Generator) -> Ints:
    """Where independent walks from ``states`` stand after ``steps``."""
    ends = states.astype(np.int64)
    _advance(table.starts, table.slots, ends, steps, rng)
    return ends


@kernel
def _share_out(starts: Ints, shares: Floats, slots: Any) -> None:
    """Vose's construction: a move below the average fills up its slot from one above."""
    stack = np.empty(np.diff(starts).max(), np.int64)  # the small from the left, the large right
    for row in range(len(starts) - 1):
        width = starts[row + 1] - starts[row]
        small, large = 0, width
        for entry in range(starts[row], starts[row + 1]):
            shares[entry] *= width
            slots[entry]["keep"] = 1.0
            if shares[entry] < 1:
                stack[small], small = entry, small + 1
            else:
                stack[large - 1], large = entry, large - 1
        while small > 0 and large < width:
            taker, giver = stack[small - 1], stack[large]
            slots[taker]["keep"], slots[taker]["alias"] = shares[taker], slots[giver]["own"]
            shares[giver] -= 1 - shares[taker]
            if shares[giver] < 1:
                stack[small - 1], large = giver, large + 1
            else:
                small -= 1


@kernel(inline="always")
def _move(slots: Any, start: Any, width: int, uniform: float) -> Any:
    place = uniform * width
    whole = np.int64(place)
    slot = slots[np.uint64(start) + np.uint64(whole)]
    # Arithmetic in place of a branch, which would be mispredicted every other step.
    own, alias = np.int64(slot["own"]), np.int64(slot["alias"])
    return np.uint64(alias + ((own - alias) & -np.int64(place - whole < slot["keep"])))


@kernel
def _walk_evenly(
    slots: Any, width: int, state: Any, values: Any, path: Any, rng: Generator
) -> None:
    for t in range(1, len(path)):
        state = _move(slots, state * np.uint64(width), width, rng.random())
        path[t] = values[state]


@kernel
def _walk_in_batches(
    starts: Ints, slots: Any, state: Any, values: Any, path: Any, rng: Generator
) -> None:
    """A state's batches double, so that a short path draws few moves that it never makes."""
    drawn, uniforms = np.empty((len(values), _BATCH), np.uint32), np.empty(_BATCH)
    left, batch = np.zeros(len(values), np.uint8), np.ones(len(values), np.uint8)
    for t in range(1, len(path)):
        if left[state] == 0:
            start, count = starts[state], batch[state]
            width = starts[state + np.uint64(1)] - start
            for i in range(count):
                uniforms[i] = rng.random()
            for i in range(count):
                drawn[state, i] = _move(slots, start, width, uniforms[i])
            left[state], batch[state] = count, min(2 * count, _BATCH)
        left[state] -= 1
        state = np.uint64(drawn[state, left[state]])
        path[t] = values[state]


@kernel
def _advance(starts: Ints, slots: Any, states: Ints, steps: int, rng: Generator) -> None:
    for _ in range(steps):
        for i, state in enumerate(states):
            states[i] = _move(slots, starts[state], starts[state + 1] - starts[state], rng.random())
