"""Powers of a dense transition matrix by repeated squaring, and what is read off them.

Squaring only adds and multiplies non-negative numbers, and each square's rows are renormalised.
So a rate of 1e-15 keeps its digits after 1e15 steps, where the plain product would have none left.
"""

import math
from functools import reduce

import numpy as np

from markovshift._checks import Floats
from markovshift.matrices.structure import Matrix, plus_diagonal

MAX_DENSE_STATES = 5_000
_KEPT_BYTES = 1.5e9
_TERMS = 12  # of the series for exp, at an eighth of a jump: the next is below 1e-21


class Powers:
    """P^k for any k, from the squares P, P², P⁴, …, which are kept."""

    def __init__(self, P: Floats) -> None:
        self._squares = {0: P}

    def square(self, level: int) -> Floats:
        """P to the power 2^level."""
        if level not in self._squares:
            known = max(kept for kept in self._squares if kept < level)
            for below in range(known, level):
                square = self._squares[below] @ self._squares[below]
                square /= square.sum(axis=1, keepdims=True)
                self._make_room(square.nbytes)
                self._squares[below + 1] = square
        return self._squares[level]

    def factors(self, k: int) -> list[Floats]:
        """The squares whose product is P^k."""
        return [self.square(level) for level in range(k.bit_length()) if k >> level & 1]

    def power(self, k: int) -> Floats:
        return reduce(np.matmul, self.factors(k)) if k else np.eye(len(self._squares[0]))

    def _make_room(self, size: int) -> None:
        """Forget the oldest square that is quick to make again."""
        spare = [level for level in self._squares if level % 8]
        if len(spare) * size > _KEPT_BYTES:
            del self._squares[spare[0]]


def exponential(rates: Matrix) -> Floats:
    """exp(Q), from the entries of Q off its diagonal, with a small relative error in each entry.

    Adding the fastest rate to the diagonal leaves nothing negative, so the series for a short time
    subtracts nothing. There are at least as many short times as states, so a path across all of
    them needs few jumps in any one.
    """
    size, exits = rates.shape[0], rates.sum(axis=1)
    level = math.ceil(math.log2(max(8 * exits.max(), size)))
    jumps = plus_diagonal(rates, exits.max() - exits) * 2.0**-level
    short = identity = np.eye(size)
    for term in range(_TERMS, 0, -1):
        short = identity + jumps @ short / term
    return Powers(short / short.sum(axis=1, keepdims=True)).square(level)


def worst_distance(power: Floats, invariant: Floats) -> float:
    """The largest total variation distance between a row and the invariant law."""
    return min(1.0, float(np.abs(power - invariant).sum(axis=1).max() / 2))


def mixing_time(powers: Powers, invariant: Floats) -> float:
    """The least t with d(t) ≤ 1/4, found bit by bit, since d never rises."""

    def mixed(power: Floats) -> bool:
        return worst_distance(power, invariant) <= 0.25 + 4e-16  # a tie counts, rounded or not

    if invariant.min() >= 0.75:
        return 0
    levels = next((level for level in range(1024) if mixed(powers.square(level))), None)
    if levels is None:
        return np.inf
    unmixed, power = 0, None
    for level in reversed(range(levels)):
        longer = powers.square(level) if power is None else power @ powers.square(level)
        if not mixed(longer):
            unmixed, power = unmixed + 2**level, longer
    return unmixed + 1
