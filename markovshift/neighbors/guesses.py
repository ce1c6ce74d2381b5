"""A guess at a query's answer, from those of the nearest queries that were answered just before."""

from typing import Any

import numpy as np

from markovshift._checks import Floats
from markovshift._compiled import inlined, spliced
from markovshift.neighbors.lanes import WIDTH, add_square, load, lowest, minimum, splat, total

_REMEMBERED = 2 * WIDTH
_TINY = 1e-300


def new_memory(dim: int) -> Floats:
    """Room for the latest queries: a row for each coordinate, and one for the answers."""
    return np.empty((dim + 1, _REMEMBERED))


@spliced
def remember(memory: Floats, turn: int, queries: Floats, i: int, answer: float) -> None:
    """Note query i's answer in place of the oldest, or at turn 0 in place of all."""
    slot = turn % _REMEMBERED
    for place in range(slot, slot + 1 if turn else _REMEMBERED):
        for j in range(queries.shape[1]):
            memory[j, place] = queries[i, j]
        memory[-1, place] = answer


@spliced
def recall(memory: Floats, queries: Floats, i: int) -> float:
    """The mean of the answers, weighted by the inverse eighth power of their distance."""
    first = second = splat(_TINY)
    for j in range(queries.shape[1]):
        first = add_square(first, load(memory, (j, 0)) - queries[i, j])
        second = add_square(second, load(memory, (j, WIDTH)) - queries[i, j])
    nearest = lowest(minimum(first, second))
    first, second = _fourth_power(nearest / first), _fourth_power(nearest / second)
    row = queries.shape[1]
    answers = first * load(memory, (row, 0)) + second * load(memory, (row, WIDTH))
    return total(answers) / total(first + second)


@inlined
def _fourth_power(lanes: Any) -> Any:
    return (lanes * lanes) * (lanes * lanes)
