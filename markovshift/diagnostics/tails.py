"""The rate at which a chain forgets where it is in a tail, which no basis reaches.

Give each row a depth e, minus the log of the share of the rows that lie further out. Where the
chain moves alike at all depths, as a random walk does on an exponential tail, exp(e/2) is the
slowest function there, and a basis comes within 1/log² n of it at best. Its rate 1 − s is

    λ = Σ (cosh(Δe/2) − 1) over the pairs whose mean depth is beyond u, per row beyond u.

What λ does further out is told by the tail's *width*, the mean distance beyond a point. A light
tail narrows, and is harmless. An exponential one keeps its width, and λ sets the gap. A heavier one
widens for ever, and a chain that *walks* there, with jumps that do not grow, has a gap of 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.canonical import CHUNK
from markovshift.diagnostics.evidence import (
    BLOCKS,
    CLEAR,
    FALSE_ALARM,
    HINT,
    at_least,
    errors_at,
    replicated,
    significance,
    standard_error,
)
from markovshift.diagnostics.pairs import Pairs
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_VISITS

_SHARES = np.array([0.5, 0.1, 0.03])  # of the rows: the outer half, a tail, and its far part
_SIDES = np.array([[1, 0], [0, 1], [0.5, 0.5]])  # how much of a share lies below, and above
_DEPTHS, _STEP = -np.log(_SHARES[1:, None]), math.log(_SHARES[1] / _SHARES[2])
_BULK = 0.2  # what the nearness of the bulk can add to a log rate, however long the run
_HARMLESS = 0.5  # a log rate to be expected further out. A normal tail's is above it
_HEAVY = 0.125  # the growth of the log width from a tail to its far part, for Student's t(5)
_RULED_OUT = errors_at(0.02)  # below that, by which such a tail escapes one time in a hundred
_WALKS = math.log(1.5)  # the most by which a walk's log jumps grow from the outer half outwards
_ENOUGH = 2**15  # pairs


class Series(NamedTuple):
    name: str
    values: Floats
    scores: Floats
    order: Ints


class Tail(NamedTuple):
    """What a tail says of the gap, in factors on the slow function's rate.

    The rate ``falls`` with depth if that is clear, and ``may_fall`` if the run leaves it open.
    """

    series: Series
    factor: float
    least_factor: float
    falls: bool
    may_fall: bool


@np.errstate(all="ignore")  # what is not a number is a sign of nothing
def find_tails(series: Series, pairs: Pairs, rate: Floats, among: int, errors: float) -> list[Tail]:
    """The tails that may matter, beside a slow function with these replicates of 1 − s.

    The series is one ``among`` so many, and an interval reaches so many ``errors``.
    """
    count, sides = int(np.count_nonzero(pairs.weights)), _open_sides(series)
    visits, luck = count * rate[0] * _SHARES, -float(ndtri(0.5 / max(1, among)))
    # A glance shows most tails to be harmless. The second look skips only pairs that repeat others.
    glance = math.isqrt(count) // 16 | 1
    look = min(count // _ENOUGH, int(0.25 / (rate[0] + 1e-9))) | 1
    for stride in sorted({max(glance, look), look}, reverse=True):
        if not len(sides) or visits[1] < FEW_VISITS / 2:
            return []
        thinned = Pairs(pairs.lag, *(part[:, ::stride] for part in pairs[1:]))
        draws = count * min(rate[0], 1 / stride)
        near, far = _log_rates(series, sides, thinned, draws) - np.log(rate)
        widening, last, walks = _widenings(series, sides, thinned)
        # A run that missed the long excursions seems precise, so the errors follow the visits.
        near, last = at_least(near, (2 / visits[1]) ** 0.5), at_least(last, (2 * visits[2]) ** -0.5)
        # The log rate to expect further out. Jumps that grow make up for a width that does.
        outlook = near - widening
        outlook = np.where((walks | (outlook > far)[:, 0])[:, None], outlook, far)
        doubt = significance(np.array([_HARMLESS - outlook, widening + _HEAVY])) - luck
        sides = sides[(doubt[0] > -HINT) | (walks & (doubt[1] > -HINT))]

    outlook = outlook[:, 0] + luck * standard_error(outlook)
    may_fall = walks & ((outlook < 0) | (doubt[1] > 0)) & (significance(_HEAVY - last) < _RULED_OUT)
    falls = (far[:, 0] < 0) & (significance(near - far - _BULK / 2) > CLEAR + luck)
    mean, error = (near + far) / 2, standard_error(near)
    stands = significance(-mean) - luck > np.where(may_fall, HINT, CLEAR)
    value = np.where(stands, np.maximum(mean, near - _BULK / 2)[:, 0], np.inf)
    # The margin sets in as the outlook comes down to the slow function's rate.
    margin = ((_HARMLESS - outlook) / _BULK).clip(0, 1) * (_BULK + errors * error / 2)
    factors = np.nan_to_num(np.exp([value, near[:, 0] + luck * error - margin]), nan=np.inf)
    return [Tail(series, *each) for each in zip(*factors, falls, may_fall, strict=True)]


def _open_sides(series: Series) -> Floats:
    """A most extreme value that comes back in a quarter of the blocks is the last that there is."""
    scores, enough, ended = series.scores, BLOCKS // 4, []
    for rows in (series.order[:enough], series.order[: -enough - 1 : -1]):
        tied = np.flatnonzero(scores == scores[rows[0]]) if np.ptp(scores[rows]) == 0 else rows[:1]
        blocks = np.bincount(np.int64(BLOCKS) * tied // len(scores))
        ended.append(np.count_nonzero(blocks) >= enough)
    return _SIDES[~np.array([*ended, all(ended)])]


def _log_rates(series: Series, sides: Floats, pairs: Pairs, draws: float) -> Floats:
    """The replicates of log λ in each tail and in its far part, from so many effective draws."""
    offsets = (0.5 - _DEPTHS / _STEP).astype(np.float32)[..., None, None]

    def beyond(depth: Floats) -> Floats:  # a soft threshold gives a lattice its fair share
        return np.clip(depth / _STEP + offsets, 0, 1)

    sums, parts = np.zeros((4, 2, len(sides), BLOCKS)), np.float32(sides.T[:, None, :, None, None])
    for blocks, rows, real in pairs.chunks(CHUNK // 32):
        below = ndtr(series.scores[rows][:, None]).astype(np.float32)
        shares = (np.array([below, 1 - below]) + 0.1 / len(series.order)) / parts
        now, later = -np.log(np.minimum(*shares))
        inside, terms = beyond(now) * real, (np.cosh((later - now) / 2) - 1) * real
        factors = (
            (inside, real),
            (inside, now),
            (inside, later < math.log(2)),
            (beyond((now + later) / 2), terms),
        )
        sums[..., blocks] += [np.vecdot(*each) for each in factors]
    inside, depth, escapes, terms = replicated(sums)
    # Without a block the rows would be ranked anew, so that the mean depth beyond u is 1 again.
    depth /= inside
    rates = terms / (1 + depth - depth[..., :1]) ** 2
    # A short run lacks the longest jumps, from twice the depth, but shows those to the inner half.
    short = draws * _SHARES[1:, None, None] ** 2 < FEW_VISITS / 2
    return np.log(np.maximum(rates, 2 * escapes * short) / inside)


def _widenings(series: Series, sides: Floats, pairs: Pairs) -> tuple[Floats, Floats, Any]:
    """The replicates of each tail's two widenings, and whether the chain walks there."""
    places = (len(series.order) * sides.T[:, None] * _SHARES[:, None]).astype(np.int64)
    low, high = series.values[series.order[[places[0], -1 - places[1]]]][..., None, None]
    low[:, sides[:, 0] == 0], high[:, sides[:, 1] == 0] = -np.inf, np.inf
    sums = np.zeros((4, len(_SHARES), len(sides), BLOCKS))
    for blocks, rows, real in pairs.chunks(CHUNK // 32):
        now, later = series.values[rows]
        excess = np.maximum(low - now, now - high)
        inside = (np.sign(excess) + 1) * real  # a value on the threshold counts half
        sums[..., blocks] += [
            np.vecdot(inside, f) for f in (real, excess, abs(later - now), later != now)
        ]
    inside, excess, jumps, moves = replicated(sums)
    growth = np.log(jumps / moves / (jumps / moves)[0])
    # A sampler rejects fewer of its long jumps in a tail, so they seem to grow by its rejections.
    growth -= growth.clip(0, 1 - (moves / inside)[1])
    walks = growth[2, :, 0] < _WALKS
    half, near, far = np.log(excess / inside) - growth * walks[:, None]  # a walk's width in jumps
    return far - half, far - near, walks


def longest_stay(series: Floats, runs: Runs, rate: float, lag: int) -> int:
    """The longest stay in a tail of these scores that this rate of forgetting rules out, or 0.

    A chain in a set of mass p is still there k steps on with a chance of at most
    s_k + (1 − s_k)p, in the long run. That holds for sets too rare for any other measure.
    """
    longest, edges = 0, -ndtri([0.1, 0.03, 0.01, 0.003])
    for scores in (each for one in series for each in (one, -one)):
        rows = np.flatnonzero(scores > edges[0])
        for edge in edges:
            rows = rows[scores[rows] > edge]
            ends = np.flatnonzero((rows[1:] > rows[:-1] + 1) | ~runs.joined[rows[:-1]])
            stay = int(np.diff(np.concatenate([[-1], ends, [len(rows) - 1]])).max())
            if (1 - rate) ** (stay // lag) > FALSE_ALARM:  # and deeper ones are shorter
                break
            leaving = rate * (1 - len(rows) / len(runs))
            visits = max(len(rows) * leaving / lag, 1)
            if visits * (1 - leaving) ** max(stay // lag - 1, 0) < FALSE_ALARM / len(series):
                longest = max(longest, stay)
    return longest
