"""Whether some stretches of the runs differ from the rest."""

from itertools import chain

import numpy as np
from scipy.special import chdtri, fdtri, stdtrit

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.evidence import BLOCKS, FALSE_ALARM
from markovshift.diagnostics.runs import Runs

_LOPSIDED = 10  # times the spread of all other batches, for the two that stand out most
_LOPSIDED_START = 3  # less for a run's first batch, the likeliest place


class Batches:
    """Means of the slow function, of each series and of its square, over parts of each run."""

    def __init__(self, runs: Runs, series: Floats, slow: Floats, gap: float) -> None:
        first_rows, lengths = runs.run_edges[:-1], np.diff(runs.run_edges)
        independent = min(BLOCKS, int(len(runs) / len(lengths) * gap / BLOCKS))
        in_half = max(2, independent // 2, -(-BLOCKS // 2 // len(lengths)))
        cuts = first_rows[:, None] + lengths[:, None] * np.arange(2 * in_half) // (2 * in_half)
        start = np.unique(cuts)
        self.sizes = np.diff(start, append=len(runs))
        self.runs = np.searchsorted(start, first_rows)
        self.halves = np.searchsorted(start, np.unique(cuts[:, ::in_half]))
        functions = chain([slow], (f for values in series for f in (values, values**2)))
        sums, squares = map(
            np.array, zip(*((np.add.reduceat(f, start), [f @ f]) for f in functions), strict=True)
        )
        mean = sums.sum(axis=1, keepdims=True) / len(runs)
        self.means = (sums / self.sizes - mean) / np.sqrt(
            (squares / len(runs) - mean**2).clip(1e-9)
        )
        self.squares = self.means**2 @ self.sizes
        self.chance = FALSE_ALARM / len(sums)

    def between(self, groups: Ints) -> Floats:
        """Each function's sum of squares between the groups that start at these batches."""
        totals = np.add.reduceat(self.means * self.sizes, groups, axis=1)
        return totals**2 @ (1 / np.add.reduceat(self.sizes, groups))

    def one_stands_out(self) -> bool:
        """Whether one stretch, which may straddle two batches, is unlike all the others."""
        if len(self.sizes) < BLOCKS:
            return False
        spread = (self.means - np.median(self.means, axis=1, keepdims=True)) ** 2 * self.sizes
        largest = np.array(
            [(spread[:, 1:] + spread[:, :-1]).max(axis=1), spread[:, self.runs].max(axis=1)]
        )
        rest = np.maximum(spread.sum(axis=1) - largest, len(self.sizes))  # independent draws'
        return bool((largest > [[_LOPSIDED], [_LOPSIDED_START]] * rest).any())

    def differ(self, groups: Ints, inflation: float) -> bool:
        """An analysis of variance between groups, for what that inflation does not explain."""
        freedom, spare, between = (
            len(groups) - 1,
            len(self.sizes) - len(groups),
            self.between(groups),
        )
        if freedom < 1 or spare < 4:
            return False
        critical = max(2.0, fdtri(freedom, spare, 1 - self.chance))
        significant = between / freedom > critical * (self.squares - between) / spare
        # Batches of walkers that interact are fewer than they seem, hence the floor.
        most = inflation * max(chdtri(freedom, self.chance), 2.5 * freedom)
        return bool((significant & (between > most)).any())


def start_away(runs: Runs, functions: list[Floats]) -> bool:
    """Whether the runs end elsewhere than they start, all in the same direction."""
    first, last = runs.run_edges[:-1], runs.run_edges[1:] - 1
    change = np.array([f[last] ** k - f[first] ** k for f in functions for k in (1, 2)])
    # A start that is missed biases the gap by about as many errors, so this test is a keen one.
    errors = stdtrit(len(first) - 1, 1 - 10 * FALSE_ALARM / len(change))
    margin = errors * change.std(axis=1, ddof=1) / len(first) ** 0.5
    return bool((np.abs(change.mean(axis=1)) > margin).any())
