"""The rate at which a chain forgets where it is in a tail, which no basis reaches.

Give each row a depth e, minus the log of the share of the rows that lie further out. Where the
chain moves alike at all depths, as a random walk does on an exponential tail, exp(e/2) is the
slowest function there, and a basis comes within 1/log² n of it at best. Its rate 1 − s is

    λ = Σ (cosh(Δe/2) − 1) over the pairs whose mean depth is beyond u, per row beyond u.

On a light tail λ rises with u and the tail is harmless. On an exponential one it levels off, and
sets the gap. On a heavier one it falls for ever, and the gap is 0.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.diagnostics.basis import FEW_VISITS
from markovshift.diagnostics.canonical import Pairs
from markovshift.diagnostics.correlation import CLEAR, FALSE_ALARM
from markovshift.diagnostics.runs import Runs

_START = math.log(10)  # a tail is the outer tenth
_STEP = 1.2  # between the depths at which the rate is measured
_BIAS = 0.06  # what the nearness of the bulk can add to a log rate, however long the run
_HEAVY = 0.24  # the fall of log λ over the first step, for a random walk on Student's t(5)
_RULED_OUT = 1.5  # standard errors: such a tail passes for an exponential one 7% of the time
_SLOWER = 0.1  # the chance that a column's tail seems slower than the basis's function, at a tie


class Tail(NamedTuple):
    """The slowest tail: its series, the log of its rate at each depth, and what they show."""

    series: int
    log_rates: list[Estimate]
    lead: float = 0.0
    """By how many standard errors it is slower than the basis's function."""
    slower: bool = False
    """Whether that is more than the slowest of so many tails would show by chance."""

    @property
    def log_rate(self) -> float:
        """That of the outer tenth, unless it is seen to rise further out."""
        near, *far = self.log_rates[:2]
        return max([near.value, *(rate.value - rate.error for rate in far)])

    def least_rate(self, errors: float) -> float:
        """A lower bound, unless it ``falls``."""
        return math.exp(
            max(rate.value - errors * max(rate.error, _BIAS) for rate in self.log_rates[:2])
        )

    def rise(self, start: int = 0, end: int = 1) -> Estimate:
        """The change of the log rate between two depths. The deeper pairs are among the others."""
        if end >= len(self.log_rates):
            return Estimate(0.0, math.inf)
        near, far = self.log_rates[start], self.log_rates[end]
        error = math.sqrt(max(far.error**2 - near.error**2, near.error**2, _BIAS**2))
        return Estimate(far.value - near.value, error)

    @property
    def falls(self) -> bool:
        """Whether the rate is seen to fall with depth."""
        rises = (self.rise(i, j) for j in range(len(self.log_rates)) for i in range(j))
        return any(rise.value < -CLEAR * rise.error for rise in rises)

    @property
    def levels_off(self) -> bool:
        """Whether the run rules out the fall that a power tail shows."""
        rise = self.rise()
        return not self.falls and rise.value - _RULED_OUT * rise.error > -_HEAVY


def slowest_tail(series: list[Floats], pairs: Pairs, rate: float) -> Tail | None:
    """Among these normal scores, the tail that is most surely slower than ``rate``, if any is."""
    first = pairs.first
    deepest = math.log(max(len(first) * rate / FEW_VISITS, 1))
    depths = np.arange(_START, deepest, _STEP)
    found, least = None, float(ndtri(0.5 / max(1, len(series))))
    for number, scores in enumerate(series if len(depths) else []):
        n, now, later = len(scores), scores[first], scores[first + pairs.lag]
        outer = np.maximum(np.abs(now), np.abs(later)) > -ndtri(math.exp(_STEP / 2 - _START))
        shares = ndtr(np.array([now[outer], later[outer]]))
        for side in range(3):
            ends = _depth(shares, side, n)
            rates = _log_rates(ends, depths, rate)
            near = next(rates, None)
            if near is None or near.value - math.log(rate) >= least * near.error:
                continue
            usable = _usable(_depth(ndtr(scores), side, n), depths)
            tail = Tail(number, [near, *rates][:usable])
            if usable and (excess := (tail.log_rate - math.log(rate)) / near.error) < least:
                slower = bool(excess < ndtri(_SLOWER / len(series)))
                found, least = tail._replace(lead=-excess, slower=slower), excess
    return found


def _depth(shares: Floats, side: int, n: int) -> Floats:
    """In the lower tail, the upper tail, or both folded together."""
    beyond = shares if side == 0 else 1 - shares if side == 1 else 1 - np.abs(2 * shares - 1)
    return -np.log(np.maximum(beyond, 0.5 / n))


def _beyond(depth: Floats, level: float) -> Floats:
    """A soft threshold, which gives values on a lattice their fair share."""
    return np.clip((depth - level) / _STEP + 0.5, 0, 1)


def _log_rates(ends: Floats, levels: Floats, rate: float) -> Iterator[Estimate]:
    """log λ beyond each level. ``rate`` says how many visits the rows there stand for."""
    middle, terms = (ends[0] + ends[1]) / 2, np.cosh((ends[1] - ends[0]) / 2) - 1
    for level in levels:
        rows, counted = _beyond(ends, level).sum() / 2, _beyond(middle, level) * terms
        if not (total := counted.sum()) or rows * rate < FEW_VISITS:
            return
        # The ranks err as the drift of a walk seen for that long does; a few long jumps add to it.
        variance = 2 / math.sqrt(rows * rate * total) + counted @ counted / total**2
        yield Estimate(math.log(total / rows), math.sqrt(variance))


def _usable(depth: Floats, levels: Floats) -> int:
    """At how many of the levels independent rows would show a rate of 1, as they should.

    Further out the run or the states end too soon for the longest jumps to be counted.
    """
    counts = np.bincount((10 * depth).astype(np.int64))
    grid, shares = (np.arange(len(counts)) + 0.5) / 10, counts / len(depth)
    middle, terms = (grid[:, None] + grid) / 2, np.cosh((grid[:, None] - grid) / 2) - 1
    fair = [
        shares @ (_beyond(middle, level) * terms) @ shares >= shares @ _beyond(grid, level)
        for level in levels
    ]
    return [*fair, False].index(False)


def longest_stay(series: Floats, runs: Runs, rate: float, lag: int) -> int:
    """The longest stay in a tail that this rate of forgetting rules out, or 0.

    A chain in a set of mass p is still there k steps on with a chance of at most
    s_k + (1 − s_k)p, in the long run. That holds for sets too rare for any other measure.
    """
    longest = 0
    for scores in series:
        for side in (scores, -scores):
            rows = np.flatnonzero(side > -ndtri(0.1))
            for share in (0.1, 0.03, 0.01, 0.003):
                rows = rows[side[rows] > -ndtri(share)]
                ends = np.flatnonzero((np.diff(rows) > 1) | ~runs.joined[rows[:-1]])
                stay = int(np.diff(np.concatenate([[-1], ends, [len(rows) - 1]])).max())
                leaving = rate * (1 - len(rows) / len(runs))
                visits = max(len(rows) * leaving / lag, 1)
                if visits * (1 - leaving) ** max(stay // lag - 1, 0) < FALSE_ALARM / len(series):
                    longest = max(longest, stay)
    return longest
