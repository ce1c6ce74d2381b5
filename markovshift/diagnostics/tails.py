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
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.diagnostics.basis import FEW_VISITS
from markovshift.diagnostics.canonical import Pairs
from markovshift.diagnostics.correlation import CLEAR, FALSE_ALARM, HINT
from markovshift.diagnostics.runs import Runs

_START = math.log(10)  # a tail is the outer tenth
_STEP = 1.2  # between the depths at which the rate is measured
_BIAS = 0.06  # what the nearness of the bulk can add to a log rate, however long the run
_HEAVY = 0.24  # the fall of log λ over the first step, for a random walk on Student's t(5)
_LIGHT = 0.3  # its rise over the first step, on a normal law
_POWER = 0.05  # the least growth of a tail's log width with depth that counts: a power of 20
_IN_STEP = 0.75  # jumps that grow as this power of the distance, or faster, keep up with a tail
_ALWAYS_MOVES = 0.9  # of its steps in a tail. A sampler rejects more than the rest
_LONGER_JUMPS = 1.9  # a random walk's in a tail, where long ones are more often accepted
_LEANS = 1.3  # standard errors of a fall, where a random walk on a wide tail makes one likely
_RULED_OUT = 2.5  # standard errors by which a rate must escape that fall
_GLANCE, _HARMLESS = 2**12, 1.2  # pairs that show a log rate too high to fall to the basis's
_ENDED = 5  # of the blocks. Seen in so many, the most extreme value is the last that there is
_EDGE = -float(ndtri(math.exp(-_START)))  # the normal score at which a tail starts
_OUTER = -float(ndtri(math.exp(_STEP / 2 - _START)))  # and at which its soft threshold does


class Tail(NamedTuple):
    """A tail of one of several series, and the log of its rate over the basis's, at each depth.

    It is ``wide`` if the values spread further there than a normal law's, and the chain ``walks``
    there if its jumps do not grow in step. It ``outgrows`` a sampler whose jumps fall behind a
    power law. ``luck`` is the lead that the slowest of so many tails has by chance.
    """

    series: int
    log_rates: list[Estimate]
    luck: float
    wide: bool = True
    walks: bool = True
    outgrows: bool = False

    @property
    def log_rate(self) -> float:
        """That of the outer tenth, unless it is seen to rise further out."""
        near, *far = self.log_rates[:2]
        return max([near.value, *(rate.value - rate.error for rate in far)])

    @property
    def lead(self) -> float:
        """By how many standard errors it is slower than the basis's function, beyond doubt.

        A sampler on a normal law seems a little slower in the outer tenth than it is.
        """
        doubt = 0 if self.wide else HINT
        return -self.log_rate / self.log_rates[0].error - self.luck - doubt

    def least(self, errors: float) -> float:
        """A lower bound on the log rate. A run that missed the long excursions adds one error.

        That one is all that counts where the tail is not likely to be the slowest.
        """
        if self.lead <= -HINT * self.walks:
            return self.log_rates[0].value + (self.luck - 1) * self.log_rates[0].error
        return max(
            rate.value - (errors + 1) * max(rate.error, _BIAS) for rate in self.log_rates[:2]
        )

    def rise(self, end: int) -> Estimate:
        """The change of the log rate out to a depth, whose pairs are among the outer tenth's."""
        if end >= len(self.log_rates):
            return Estimate(0.0, math.inf)
        near, far = self.log_rates[0], self.log_rates[end]
        error = math.sqrt(max(far.error**2 - near.error**2, near.error**2))
        return Estimate(far.value - near.value, error)

    @property
    def level(self) -> bool:
        """Whether the rate rises by less than half as much as in a normal tail."""
        rise = self.rise(1)
        return rise.value + self.luck * min(rise.error, 1) < _LIGHT / 2

    @property
    def fall(self) -> float:
        """By how many standard errors the rate falls with depth, to that of the basis or below."""
        ends = [end for end, rate in enumerate(self.log_rates) if rate.value < rate.error]
        falls = (-rise.value / max(rise.error, _BIAS) for rise in map(self.rise, ends))
        return max(falls, default=0.0) - self.luck

    @property
    def falls(self) -> bool:
        """Whether that is beyond doubt."""
        return self.fall > CLEAR + (not self.walks)

    @property
    def may_fall(self) -> bool:
        """Whether it is slowest or seems to fall, and the run leaves room for a power tail."""
        suspect = (self.lead > 0 or self.fall > _LEANS) if self.walks else self.lead > CLEAR
        rise = self.rise(1)
        suspect |= self.outgrows and self.level
        return suspect and rise.value - _RULED_OUT * rise.error < -_HEAVY


def find_tails(series: list[tuple[Floats, Floats]], pairs: Pairs, rate: float) -> Iterator[Tail]:
    """The tails that may be slower than ``rate``, of series given as scores and as values."""
    depths = np.arange(_START, math.log(max(len(pairs.first) * rate / FEW_VISITS, 1)), _STEP)
    luck = -float(ndtri(0.5 / max(1, len(series))))
    for number, (scores, values) in enumerate(series if len(depths) else []):
        if len(pairs.first) > 2 * _GLANCE and _is_fast(scores, pairs, rate):
            continue
        n, outer = len(scores), np.abs(scores) > _OUTER
        kept = np.flatnonzero((outer[: -pairs.lag] | outer[pairs.lag :])[pairs.first])
        rows = pairs.first[kept] + np.array([[0], [pairs.lag]])
        ends = scores[rows]
        ended = [
            abs(end) <= _OUTER  # so common a value leaves no tail on its side
            or len(np.unique(np.searchsorted(pairs.edges, kept[ends[0] == end], "right"))) >= _ENDED
            for end in (scores.min(), scores.max())
        ]
        shares = ndtr(ends)
        for side in (side for side, shut in enumerate([*ended, all(ended)]) if not shut):
            tail = Tail(number, _log_rates(_depth(shares, side, n), depths, rate), luck)
            if tail.log_rates and (tail.lead > -HINT or tail.fall > _LEANS or tail.level):
                usable = tail.log_rates[: _usable(_depth(ndtr(scores), side, n), depths)]
                if usable:
                    shape = _shape(scores, values, side, pairs, usable[0].error)
                    outgrows = side < 2 and tail.level
                    outgrows = outgrows and _outgrows(values if side else -values, pairs)
                    yield Tail(number, usable, luck, *shape, outgrows)


def _is_fast(scores: Floats, pairs: Pairs, rate: float) -> bool:
    """Whether a sample of the pairs shows that no tail needs a closer look."""
    rows = pairs.first[:: len(pairs.first) // _GLANCE | 1] + np.array([[0], [pairs.lag]])
    shares, start = ndtr(scores[rows]), np.array([_START])
    rates = (_log_rates(_depth(shares, side, len(scores)), start, 1) for side in range(3))
    return all(near and near[0].value > math.log(rate) + _HARMLESS for near in rates)


def _shape(
    scores: Floats, values: Floats, side: int, pairs: Pairs, error: float
) -> tuple[bool, bool]:
    """Whether a tail is wide, and whether the chain walks there. A rate goes as a width squared."""

    def width(rows: Any) -> float:
        centred = scores[rows] - scores[rows].sum() / max(1, rows.sum())
        return float(centred @ values[rows] / (centred @ centred))

    with np.errstate(all="ignore"):  # a width that is not a number is no sign of a light tail
        inner = np.abs(scores) <= _EDGE
        tails = [[scores < -_EDGE], [scores > _EDGE], [scores < -_EDGE, scores > _EDGE]][side]
        ratio = np.max([width(rows) for rows in tails]) / np.float64(width(inner))
        jumps = np.abs(values[pairs.first + pairs.lag] - values[pairs.first])
        far = np.any(tails, axis=0)[pairs.first]
        sizes = [jumps[rows].sum() / np.count_nonzero(jumps[rows]) for rows in (far, ~far)]
        wide = not 2 * np.log(ratio) <= CLEAR * error
        return wide, wide and not sizes[0] / sizes[1] > min(ratio, _LONGER_JUMPS)


def _outgrows(values: Floats, pairs: Pairs) -> bool:
    """Whether the upper tail widens as a power's does, and a sampler's jumps do not keep up.

    Such a sampler slows down in the end, even if its jumps are still long for the bulk.
    """
    now, later = values[pairs.first], values[pairs.first + pairs.lag]
    middle, start, between, deep = np.quantile(now, [0.5, 0.9, 0.97, 0.99], method="lower")
    now, later = now[now > start], later[now > start]
    moved, far = now != later, now > deep
    near = moved & (now <= between)
    if not (near.any() and (moved & far).any()) or moved.mean() > _ALWAYS_MOVES:
        return False
    with np.errstate(all="ignore"):  # infinite values are no sign of anything
        widening = np.log((now[far] - deep).mean() / (now - start).mean()) / _START
        jumps, distances = (
            np.log(sizes[moved & far].mean() / sizes[near].mean())
            for sizes in (np.abs(later - now), now - middle)
        )
    return bool(widening > _POWER and jumps < _IN_STEP * distances)


def _depth(shares: Floats, side: int, n: int) -> Floats:
    """In the lower tail, the upper tail, or both folded together."""
    beyond = shares if side == 0 else 1 - shares if side == 1 else 1 - np.abs(2 * shares - 1)
    return -np.log(np.maximum(beyond, 0.5 / n))


def _beyond(depth: Floats, level: float) -> Floats:
    """A soft threshold, which gives values on a lattice their fair share."""
    return np.minimum(np.maximum(depth / _STEP + (0.5 - level / _STEP), 0), 1)


def _log_rates(ends: Floats, levels: Floats, rate: float) -> list[Estimate]:
    """log(λ/rate) beyond each level. ``rate`` also says how many visits the rows stand for."""
    found = []
    for level in levels:
        ends = ends.compress(np.maximum(ends[0], ends[1]) > level - _STEP / 2, axis=1)
        rows = _beyond(ends, level).sum() / 2
        counted = _beyond((ends[0] + ends[1]) / 2, level) * (np.cosh((ends[1] - ends[0]) / 2) - 1)
        if not (total := counted.sum()) or rows * rate < FEW_VISITS:
            break
        # The ranks err as the drift of a walk seen for that long does; a few long jumps add to it.
        variance = 2 / math.sqrt(rows * rate * total) + counted @ counted / total**2
        found.append(Estimate(math.log(total / rows / rate), math.sqrt(variance)))
    return found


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
        for sign in (1, -1):
            rows = np.flatnonzero(scores > _EDGE if sign > 0 else scores < -_EDGE)
            for share in (0.1, 0.03, 0.01, 0.003):
                rows = rows[sign * scores[rows] > -ndtri(share)]
                ends = np.flatnonzero((np.diff(rows) > 1) | ~runs.joined[rows[:-1]])
                stay = int(np.diff(np.concatenate([[-1], ends, [len(rows) - 1]])).max())
                if stay * rate < lag:  # no longer than the mean stay, and deeper ones are shorter
                    break
                leaving = rate * (1 - len(rows) / len(runs))
                visits = max(len(rows) * leaving / lag, 1)
                if visits * (1 - leaving) ** max(stay // lag - 1, 0) < FALSE_ALARM / len(series):
                    longest = max(longest, stay)
    return longest
