"""Contiguous blocks of rows, and each block's moments of the pairs (X_t, X_{t+k}).

A pair belongs to the block of its first row. With the moments kept by block, leaving a block out
is a subtraction, and the spread between the blocks gives a standard error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.runs import Runs

BLOCKS = 20


class Spans(NamedTuple):
    """Ranges of rows, each within one piece and one block, sorted by block."""

    start: Ints
    stop: Ints
    block: Ints
    n_blocks: int


class Blocks(NamedTuple):
    """The spans that tile the rows, where each one's piece ends, and a block's length in time."""

    spans: Spans
    piece_end: Ints
    duration: int

    def paired_until(self, lag: int) -> Ints:
        """In each span, the end of the rows that have a partner ``lag`` steps on."""
        return np.maximum(self.spans.start, np.minimum(self.spans.stop, self.piece_end - lag))

    def count_pairs(self, lag: int) -> int:
        return int((self.paired_until(lag) - self.spans.start).sum())


class Moments(NamedTuple):
    """Sums of g(X_t)g(X_t)ᵀ, g(X_t)g(X_{t+k})ᵀ and g(X_{t+k})g(X_{t+k})ᵀ, shape (blocks, p, p)."""

    before: Floats
    across: Floats
    after: Floats


def blocks_in_sequence(runs: Runs) -> Blocks:
    """Cut the runs, laid end to end. That suits one run, or runs that are independent."""
    count = min(BLOCKS, max(2, len(runs) // 3))
    cuts = len(runs) * np.arange(count) // count
    start = np.union1d(cuts, runs.edges[:-1])
    block = np.searchsorted(cuts, start, side="right") - 1
    return _blocks(runs, start, block, count, len(runs) // count)


def blocks_in_time(runs: Runs) -> Blocks:
    """Cut all runs at the same steps, so that walkers which interact share their blocks."""
    first = int(runs.step.min())
    duration = int(runs.step.max()) + 1 - first
    block = (runs.step - first) * BLOCKS // duration
    start = np.union1d(np.flatnonzero(np.diff(block)) + 1, runs.edges[:-1])
    return _blocks(runs, start, block[start], BLOCKS, duration // BLOCKS)


def _blocks(runs: Runs, start: Ints, block: Ints, count: int, duration: int) -> Blocks:
    stop = np.append(start[1:], len(runs))
    piece_end = runs.edges[np.searchsorted(runs.edges, stop)]
    order = np.argsort(block, kind="stable")
    return Blocks(Spans(start[order], stop[order], block[order], count), piece_end[order], duration)


class PairMoments:
    """The moments at any lag, for one pass over the rows.

    ``products(spans, lag)`` sums g(X_t)g(X_{t+lag})ᵀ over the spans' rows, by block. The two
    moments at lag 0 differ from the blocks' own only by the rows at the spans' ends.
    """

    def __init__(self, products: Callable[[Spans, int], Floats], blocks: Blocks) -> None:
        self.products, self.blocks = products, blocks
        self.own = products(blocks.spans, 0)
        self.squares: Floats = np.einsum("bii->i", self.own)

    def at(self, lag: int) -> Moments:
        start, stop, block, count = self.blocks.spans
        end = self.blocks.paired_until(lag)

        def over(first: Ints, last: Ints, shift: int = 0) -> Floats:
            return self.products(Spans(first, last, block, count), shift)

        before = self.own - over(end, stop)
        after = over(np.maximum(end, start + lag), end + lag)
        after += before
        after -= over(start, np.minimum(start + lag, end))
        return Moments(before, over(start, end, lag), after)
