"""Simulating a finite chain with Walker's alias method: one random word and one look-up a step.

A row has equally likely slots. A slot keeps its own move with some probability and otherwise passes
to one other move, its alias.

Each step waits for the look-up before it, which leaves the processor idle. So step t takes its
randomness from t and a key alone, and several stretches of the path are walked side by side, each
from a guessed state. Each is then walked again from its true start, until it meets the guessed
walk, with which it agrees from there on. The result is the path that one walk would have made.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.matrices.structure import Matrix, as_sparse

_LANES = 12  # about as many cache misses as a core can have in flight


class AliasTable(NamedTuple):
    """Row i's slots begin at ``starts[i]``, and are two views of one array.

    Slot e moves to ``targets[4e + 2]`` if a draw of ``bits`` bits is below ``keep[2e]``, and else
    to ``targets[4e + 3]``.
    """

    starts: Any
    keep: Any
    targets: Any
    bits: np.uint64


def alias_table(P: Matrix) -> AliasTable:
    moves = as_sparse(P)
    bits = 64 - int(np.diff(moves.indptr).max()).bit_length()
    shares, aliases = moves.data.copy(), moves.indices.astype(np.int64)
    _share_out(moves.indptr.astype(np.int64), shares, aliases)
    keep = np.empty(2 * len(shares), np.uint64)
    targets = keep.view(np.uint32)
    keep[::2], targets[2::4], targets[3::4] = shares.clip(0, 1) * 2.0**bits, moves.indices, aliases
    return AliasTable(moves.indptr.astype(np.uint64), keep, targets, np.uint64(bits))


def walk(table: AliasTable, first: int, values: Any, n: int, rng: Generator) -> Any:
    """``values`` at each of n ≥ 1 states from ``first`` on. ``None`` gives their numbers."""
    path = np.empty(n, np.int64)
    path[0] = first
    _walk(*table, _key(rng), path.view(np.uint64))
    if values is None:
        return path
    if values.dtype.kind in "if" and values.nbytes == 8 * len(values):  # they fit in its place
        _look_up(values.ravel().view(np.int64).copy(), path)
        return path.view(values.dtype).reshape(n, *values.shape[1:])
    return values.take(path, axis=0)


def advance_walks(table: AliasTable, states: Ints, steps: int, rng: Generator) -> Ints:
    """Where independent walks from ``states`` stand after ``steps``."""
    ends = states.astype(np.int64)
    _advance(*table, _key(rng), ends.view(np.uint64), steps)
    return ends


def _key(rng: Generator) -> np.uint64:
    return rng.integers(2**64, dtype=np.uint64)


@kernel
def _share_out(starts: Ints, shares: Floats, aliases: Ints) -> None:
    """Vose's construction: a move below the average fills up its slot from one above."""
    stack = np.empty(len(shares), np.int64)  # the small from the left, the large from the right
    for row in range(len(starts) - 1):
        width = starts[row + 1] - starts[row]
        small, large = 0, width
        for entry in range(starts[row], starts[row + 1]):
            shares[entry] *= width
            if shares[entry] < 1:
                stack[small], small = entry, small + 1
            else:
                stack[large - 1], large = entry, large - 1
        while small > 0 and large < width:
            taker, giver = stack[small - 1], stack[large]
            aliases[taker] = aliases[giver]  # which is still the giver's own move
            shares[giver] -= 1 - shares[taker]
            if shares[giver] < 1:
                stack[small - 1], large = giver, large + 1
            else:
                small -= 1


@kernel(inline="always")
def _move(starts: Any, keep: Any, targets: Any, bits: Any, key: Any, t: Any, state: Any) -> Any:
    """The move at time t, by word t of SplitMix64 (Steele, Lea and Flood, 2014)."""
    word = key + np.uint64(t) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    one, start = np.uint64(1), starts[state]
    mask = (one << bits) - one
    place = ((word ^ word >> np.uint64(31)) & mask) * (starts[state + one] - start)
    slot = start + (place >> bits) << one
    # An index in place of a branch, which would be mispredicted every other step.
    return np.uint64(targets[(slot + one << one) + np.uint64(place & mask >= keep[slot])])


@kernel
def _walk(starts: Any, keep: Any, targets: Any, bits: Any, key: Any, path: Any) -> None:
    length, one = (len(path) - 1) // _LANES, np.uint64(1)
    for lane in range(_LANES):
        path[lane * length] = path[0]
    for step in range(length):
        for lane in range(_LANES):
            t = np.uint64(lane * length + step)
            path[t + one] = _move(starts, keep, targets, bits, key, t, path[t])
    for lane in range(1, _LANES + 1):  # the last holds what is left over, and has no guess
        state = path[lane * length]
        for row in range(lane * length, (lane + 1) * length if lane < _LANES else len(path) - 1):
            state = _move(starts, keep, targets, bits, key, row, state)
            if lane < _LANES and path[np.uint64(row) + one] == state:
                break
            path[np.uint64(row) + one] = state


@kernel
def _look_up(values: Ints, path: Ints) -> None:
    for t, state in enumerate(path):
        path[t] = values[np.uint64(state)]


@kernel
def _advance(
    starts: Any, keep: Any, targets: Any, bits: Any, key: Any, states: Any, steps: int
) -> None:
    for step in range(steps):
        for i, state in enumerate(states):
            states[i] = _move(starts, keep, targets, bits, key, step * len(states) + i, state)
