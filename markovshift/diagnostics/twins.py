"""Correlations with functions finer than any basis, which a chain that stretches its state has.

Such a chain carries a fine function into a smooth one, and one that shrinks its state does the
reverse. The fine function need not be fitted. Two rows that are next to each other in rank, but far
apart in time, are *twins*: almost the same state, with independent futures and pasts. The top
correlation between smooth functions of where two twins are k steps later, or earlier, is s_k².
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.canonical import Combinations, Fit
from markovshift.diagnostics.evidence import CLEAR, at_least, significance
from markovshift.diagnostics.pairs import Blocks, Pairs
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_COLUMNS, FEW_VISITS, Scores, standardised

_ROUGH = 0.1  # of a function's variance, which the smooth end may miss; more in several columns
_GLANCE = 2**12  # twins, which show whether they explain a twentieth of what a basis leaves


@dataclass(frozen=True, eq=False)
class Twins:
    """Rows that are near in the ``series``, followed forwards if ``end`` is 1, or back if it is 0.

    With a ``coarseness`` of 2 they are twice as far apart as they need be.
    """

    smooth: Combinations
    scores: Scores
    blocks: Blocks
    series: tuple[int, ...]
    end: int
    coarseness: int = 1
    cheap = True

    @cached_property
    def order(self) -> Ints:
        """Along the last series, within strips across the others."""
        if len(self.series) == 1:
            return self.scores.orders[self.series[0]]
        *across, keys = ndtr(self.scores.values[list(self.series)])
        strips = math.ceil(len(keys) ** (1 / len(self.series)) / self.coarseness)
        for power, shares in enumerate(across):
            keys += np.floor(shares * strips) * strips**power
        return np.argsort(keys)

    @cached_property
    def _twin(self) -> Ints:
        twin = np.empty_like(self.order)
        twin[self.order] = np.roll(self.order, -(self.coarseness ** len(self.series)))
        return twin

    def are_twins(self, rows: Ints, others: Ints, lag: int, end: int) -> Any:
        """Equal values are left out: they may be one stay, or a copy."""
        starts, values = np.array([rows, others]) - lag * (1 - end), self.scores.values
        real = ((self.blocks.ahead.take(starts, mode="clip") >= lag) & (starts >= 0)).all(axis=0)
        differ = values[self.series[-1]][rows] != values[self.series[-1]][others]
        return real & differ & (np.abs(rows - others) > self.blocks.duration)

    def fit(self, lags: Sequence[Pairs]) -> list[list[Fit]]:
        return [[self._root(square)] for square in self._squares(lags)]

    def _squares(self, lags: Sequence[Pairs]) -> list[Fit]:
        return [fits[-1] for fits in self.smooth.fit([self._followed(pairs) for pairs in lags])]

    def _followed(self, pairs: Pairs) -> Pairs:
        rows, ends = (pairs.first, pairs.second) if self.end else (pairs.second, pairs.first)
        others = self._twin[rows]
        weights = pairs.weights * self.are_twins(rows, others, pairs.lag, self.end)
        return Pairs(pairs.lag, ends, (others + ends - rows).clip(0, len(self._twin) - 1), weights)

    def _root(self, square: Fit) -> Fit:
        """The root of a figure that is lost in the noise would pass for a correlation."""
        held_out = np.sqrt(square.held_out.clip(0))
        if significance(square.held_out) < CLEAR:
            held_out = at_least(held_out, held_out[0])
        rough = _ROUGH * len(self.series) ** 2 * square.fitted * (1 - square.fitted)
        middle = math.sqrt(min(square.middle + rough / 2, 1))
        return Fit(min(2 * middle - held_out[0], 1), held_out, self, square.weights)

    def is_too_coarse(self, lag: int) -> bool:
        """Whether twins that are twice as far apart show clearly less.

        Over several steps in several columns, the slow pair may also be fine at both ends.
        """
        pairs, coarser = [self.blocks.pairs(lag)], replace(self, coarseness=2)
        gain = self._squares(pairs)[0].held_out - coarser._squares(pairs)[0].held_out
        return bool(significance(gain) > CLEAR) or (lag > 1 and len(self.series) > 1)

    def needed(self, leader: Fit) -> "Twins":
        return self

    def evaluate(self, weights: Floats) -> Floats:
        return self.smooth.evaluate(weights)

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        return self.smooth.contributions(weights, runs)


def find_twins(
    smooth: Combinations, scores: Scores, blocks: Blocks, lag: int, best: Fit
) -> list[Twins]:
    """The twins that agree most on what the ``best`` fit at a lag fails to predict, if any do.

    They are near in one column, or in the two or three slowest together. A later lag that needs
    knots is itself a sign of stretching, so there the slowest column's twins are tried anyway.
    """
    n, numbers = len(blocks.runs), [place for place in scores.orders if place < FEW_COLUMNS]
    grids = [(i,) for i in numbers] + [tuple(numbers[:k]) for k in (2, 3) if k <= len(numbers)]
    functions, stride = best.basis.evaluate(best.weights), n // (_GLANCE * lag**2) + 1
    stretches = lag > 1 and best.weights.shape[-1] > smooth.sizes[2]
    found = [Twins(smooth, scores, blocks, g, end) for g in grids[:stretches] for end in (0, 1)]
    most = best.fitted**2
    for grid in grids:
        twins = Twins(smooth, scores, blocks, grid, 0)
        rows = np.array([twins.order[:-1:stride], twins.order[1::stride]], np.int64)
        for end in (0, 1):
            here = rows.compress(twins.are_twins(rows[0], rows[1], lag, end), axis=1)
            if (count := here.shape[1]) < 10 * FEW_VISITS:
                continue
            # The fit's own pair of functions, and the column with itself.
            own, there = scores.values[grid[0]], here + lag * (2 * end - 1)
            ends = [[functions[1 - end][here], own[here]], [functions[end][there], own[there]]]
            known, left = standardised(np.array(ends))
            slope = np.vecdot(known, left).sum(axis=1) / (2 * count)
            left -= slope[:, None, None] * known
            shared = left[:, 0] * left[:, 1]
            gains = (shared.sum(axis=1) - CLEAR * np.sqrt(np.vecdot(shared, shared))) / count
            if (square := ((slope**2 + gains) * (gains > 0)).max()) > most:
                found, most = [replace(twins, end=end)], square
    return found
