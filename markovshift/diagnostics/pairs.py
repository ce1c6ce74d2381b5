"""The pairs of rows that lie a lag apart, laid out with one line for each block of the rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.evidence import BLOCKS
from markovshift.diagnostics.runs import Runs

_ENOUGH = 2**13  # pairs k apart overlap, so beyond this many only one in about k/2 is used
_UNEVEN = (1 + 5**0.5) / 4  # makes that stride irrational, so that it falls in step with no cycle


class Pairs(NamedTuple):
    """Arrays of shape (blocks, m): the two rows of each pair, and its weight, 0 if it is none."""

    lag: int
    first: Ints
    second: Ints
    weights: Any

    def chunks(self, size: int) -> Iterator[tuple[slice, Ints, Any]]:
        """About so many pairs at a time: their blocks, both rows stacked, and their weights."""
        length = self.first.shape[1]
        together = max(1, size // length)
        for block in range(0, BLOCKS, together):
            for start in range(0, length, size):
                part = slice(block, block + together), slice(start, start + size)
                yield (
                    part[0],
                    np.array([self.first[part], self.second[part]], int),
                    self.weights[part],
                )


@dataclass(frozen=True, eq=False)
class Blocks:
    """A pair belongs to the block of its first row, and has that row's weight.

    The blocks cut the runs laid end to end, or all of them at the same steps if ``in_time``, so
    that walkers which interact share their blocks.
    """

    runs: Runs
    in_time: bool = False
    weights: Floats | None = None

    @cached_property
    def duration(self) -> int:
        """The number of steps that a block lasts."""
        return (int(np.ptp(self.runs.step)) + 1 if self.in_time else len(self.runs)) // BLOCKS

    @cached_property
    def rows(self) -> Ints:
        """Shape (blocks, m). Short blocks are filled up with the last row, which starts no pair."""
        n, step = len(self.runs), self.runs.step
        edges = np.array([[n * block // BLOCKS] for block in range(BLOCKS + 1)], np.int32)
        rows: Any = edges[:-1] + np.arange(-(-n // BLOCKS), dtype=np.int32)
        rows[rows >= edges[1:]] = n - 1
        if self.in_time:
            return np.argsort((step - step.min()) * BLOCKS // (np.ptp(step) + 1), stable=True)[rows]
        return rows

    @cached_property
    def ahead(self) -> Any:
        """How many rows follow each in its piece."""
        edges = self.runs.edges.astype(np.int32)
        return np.repeat(edges[1:] - 1, np.diff(edges)) - np.arange(edges[-1], dtype=np.int32)

    @cached_property
    def _room(self) -> Any:
        return self.ahead[self.rows]

    @cached_property
    def _lengths(self) -> Counter[int]:
        return Counter(np.diff(self.runs.edges).tolist())

    def count(self, lag: int) -> int:
        return sum(times * max(length - lag, 0) for length, times in self._lengths.items())

    def pairs(self, lag: int, *, thin: bool = False) -> Pairs:
        first, room, stride = self.rows, self._room, min(lag / 2, self.count(lag) / _ENOUGH)
        if thin and stride >= 2:
            kept = np.arange(0, first.shape[1] - 1, stride * _UNEVEN).astype(np.int64)
            first, room = first.take(kept, axis=1), room.take(kept, axis=1)
        real, second = room >= lag, first + lag
        np.minimum(second, len(self.runs) - 1, out=second)
        weights = real if self.weights is None else real * self.weights[first]
        return Pairs(lag, first, second, weights)
