"""Checks of an estimate against the means over batches of rows.

A gap γ allows the mean of m steps, of any function, a variance of at most 4/(γm) times the
function's own. Batches or runs that differ by more than that contradict the estimate, however it
was reached.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, fdtri, stdtrit

from markovshift._checks import Floats
from markovshift.diagnostics.basis import standardised
from markovshift.diagnostics.blocks import BLOCKS
from markovshift.diagnostics.runs import Runs

_FALSE_ALARM = 1e-3  # of each check, over all the functions that it watches
_LOPSIDED = 10  # times the spread of all other batches, for the two that stand out most
_LOPSIDED_START = 3  # less for a run's first batch, the likeliest place


class Batches:
    """Means of the slow functions, of each series and of its square, over parts of each run."""

    def __init__(self, runs: Runs, series: Floats, slow: list[Floats], gap: float) -> None:
        first_rows, self.lengths = runs.run_edges[:-1], np.diff(runs.run_edges)
        independent = min(BLOCKS, int(self.lengths.mean() * gap / 20))
        parts = max(4, independent, -(-BLOCKS // len(self.lengths)))
        start = np.unique(first_rows[:, None] + self.lengths[:, None] * np.arange(parts) // parts)
        self.sizes = np.diff(start, append=len(runs))
        self.first = np.searchsorted(start, first_rows)
        sums = [np.add.reduceat(function, start) for function in slow]
        for values in series:
            sums += [np.add.reduceat(v, start) for v in (values, standardised(values * values))]
        self.means = np.array(sums) / self.sizes
        self.squares = self.means**2 @ self.sizes
        self.chance = _FALSE_ALARM / len(sums)

    def largest_gap(self) -> float:
        """The gap that the spread between the batches leaves room for."""
        return 4 * (len(self.sizes) - 1) / max(float(self.squares.max()), 1e-300)

    def drift(self, inflation: float) -> bool:
        """Whether the batches differ by more than that variance inflation allows."""
        return bool(self._exceeds(self.squares, len(self.sizes), inflation).any())

    def excursion(self) -> bool:
        """Whether one stretch, which may straddle two batches, is unlike all the others."""
        if len(self.sizes) < BLOCKS:
            return False
        centred = self.means - np.median(self.means, axis=1, keepdims=True)
        spread = centred**2 * self.sizes
        anywhere = (spread[:, 1:] + spread[:, :-1]).max(axis=1)
        at_start = spread[:, self.first].max(axis=1)
        for largest, times in ((anywhere, _LOPSIDED), (at_start, _LOPSIDED_START)):
            rest = np.maximum(spread.sum(axis=1) - largest, len(self.sizes))  # independent draws'
            if (largest > times * rest).any():
                return True
        return False

    def runs_differ(self, inflation: float) -> bool:
        """An analysis of variance, for what that variance inflation does not explain."""
        runs, spare = len(self.lengths), len(self.sizes) - len(self.lengths)
        if runs < 2 or spare < 4:
            return False
        totals = np.add.reduceat(self.means * self.sizes, self.first, axis=1)
        between = (totals**2 / self.lengths).sum(axis=1)
        within = (self.squares - between) / spare
        critical = max(2.0, fdtri(runs - 1, spare, 1 - self.chance))
        significant = between / (runs - 1) > critical * within
        return bool((significant & self._exceeds(between, runs, max(1.0, inflation))).any())

    def runs_trend(self) -> bool:
        """Whether the runs end elsewhere than they start, all in the same direction."""
        runs = len(self.lengths)
        if runs < 4:
            return False
        last = np.append(self.first[1:], len(self.sizes)) - 1
        change = self.means[:, last] - self.means[:, self.first]
        noise = stdtrit(runs - 1, 1 - self.chance / 2) * change.std(axis=1, ddof=1) / runs**0.5
        return bool((np.abs(change.mean(axis=1)) > np.maximum(noise, 0.25)).any())

    def _exceeds(self, squares: Floats, groups: int, inflation: float) -> NDArray[np.bool_]:
        # Batches of walkers that interact are fewer than they seem, hence the floor.
        freedom = max(1, groups - 1)
        return squares > inflation * max(chdtri(freedom, self.chance), 2.5 * freedom)
