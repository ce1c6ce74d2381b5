"""Simulating a finite chain with Walker's alias method: one uniform and one look-up a step.

Each row's m moves share m equal slots. A slot keeps its own move with some probability and
otherwise passes to one other move, its alias.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel

# A slot is read whole, so its parts lie side by side: a large table costs one cache miss a step.
_SLOT = np.dtype([("keep", np.float64), ("own", np.uint32), ("alias", np.uint32)])


class AliasTable(NamedTuple):
    """The slots of all rows. Row i has those from ``starts[i]`` up to ``starts[i + 1]``."""

    starts: Ints
    slots: Any


def alias_table(P: Floats | csr_array) -> AliasTable:
    moves = csr_array(P)
    table = AliasTable(moves.indptr.astype(np.uint64), np.empty(moves.nnz, _SLOT))
    table.slots["own"] = table.slots["alias"] = moves.indices
    _share_out(moves.indptr.astype(np.int64), moves.data.copy(), table.slots)
    return table


def walk(table: AliasTable, first: int, values: Any, n: int, rng: Generator) -> Any:
    """``values`` at each of n ≥ 1 consecutive states from ``first`` on."""
    path = np.empty(n, values.dtype)
    _walk(*table, np.uint64(first), values, path, rng)
    return path


def advance_walks(table: AliasTable, states: Ints, steps: int, rng: Generator) -> Ints:
    """Where independent walks from ``states`` stand after ``steps``."""
    ends = states.astype(np.uint64)
    _advance(*table, ends, steps, rng)
    return ends.astype(np.int64)


@kernel
def _share_out(starts: Ints, shares: Floats, slots: Any) -> None:
    """Vose's construction: each move below the average takes the rest of its slot from one above."""
    stack = np.empty(np.diff(starts).max(), np.int64)  # the small from the left, the large right
    for row in range(len(starts) - 1):
        width = starts[row + 1] - starts[row]
        small, large = 0, width
        for entry in range(starts[row], starts[row + 1]):
            shares[entry] *= width
            slots[entry].keep = 1.0
            if shares[entry] < 1:
                stack[small], small = entry, small + 1
            else:
                stack[large - 1], large = entry, large - 1
        while small > 0 and large < width:
            taker, giver = stack[small - 1], stack[large]
            slots[taker].keep, slots[taker].alias = shares[taker], slots[giver].own
            shares[giver] -= 1 - shares[taker]
            if shares[giver] < 1:
                stack[small - 1], large = giver, large + 1
            else:
                small -= 1


@kernel(inline="always")
def _step(starts: Ints, slots: Any, state: Any, uniform: float) -> Any:
    start = starts[state]
    place = uniform * np.int64(starts[state + np.uint64(1)] - start)
    whole = np.int64(place)
    slot = slots[start + np.uint64(whole)]
    # Arithmetic in place of a branch, which would be mispredicted every other step.
    own, alias = np.int64(slot.own), np.int64(slot.alias)
    return np.uint64(alias + ((own - alias) & -np.int64(place - whole < slot.keep)))


@kernel
def _walk(starts: Ints, slots: Any, state: Any, values: Any, path: Any, rng: Generator) -> None:
    path[0] = values[state]
    for t in range(1, len(path)):
        state = _step(starts, slots, state, rng.random())
        path[t] = values[state]


@kernel
def _advance(starts: Ints, slots: Any, states: Ints, steps: int, rng: Generator) -> None:
    for _ in range(steps):
        for i in range(len(states)):
            states[i] = _step(starts, slots, states[i], rng.random())
