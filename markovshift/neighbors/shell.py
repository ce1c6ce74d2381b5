"""The locations that a ball's unknown boundary may pass among, and selection among their keys.

Selection never moves a key. It counts the rows up to a trial key, sixteen at a time, and closes
in on the last one that the balance rule admits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats
from markovshift._compiled import inlined
from markovshift.neighbors.balance import excess
from markovshift.neighbors.lanes import (
    WIDTH,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    total,
    unsigned_range,
    where,
)
from markovshift.neighbors.tree import distance_of

NOT_FOUND = -1.0

_LEAST_STEP = 1 / 16  # of the interval: interpolation alone creeps where the counts are skewed


class Shell(NamedTuple):
    """The locations between an inner and an outer key. Each array has WIDTH places to spare."""

    keys: Floats
    counts: Floats
    places: NDArray[np.uint32]  # WIDTH times the block, plus the lane


class Rule(NamedTuple):
    """The balance rule, read on keys."""

    kappa: float
    beta: float
    norm: int


@inlined
def overshoot(rule: Rule, rank: float, key: float) -> float:
    """At most 0 where the rule admits the row of this rank and key."""
    return excess(rank, distance_of(key, rule.norm) if rule.beta else 0.0, rule.kappa, rule.beta)


@inlined
def select(
    shell: Shell,
    size: int,
    rule: Rule,
    held: float,
    inner: float,
    trial: float,
    slack: float,
) -> tuple[float, float, float]:
    """The last key that the rule admits, a key beyond which more rows could not move it, and, if
    that is infinite, all the rows that there are.

    ``held`` rows lie at or below ``inner``, and the first value is NOT_FOUND if the rule stops
    among them. With ``slack`` above 0, only the second value is wanted, and it may hold that
    share of rows too many.
    """
    store(shell.keys, (size,), splat(np.nan))
    # False position on the overshoot, ``under`` at ``low`` and ``over`` at ``high``. When one end
    # moves twice running, the other's value is halved, so that it cannot stay put for long.
    low, high, bound = max(inner, 0.0), np.inf, np.inf
    under, over = overshoot(rule, held + 1, low), np.inf
    found = held == 0
    last_side = 0
    while True:
        count, below, above = _count_to(shell, size, trial)
        count += held
        next_row = overshoot(rule, count + 1, above)
        if above < np.inf and (next_row <= 0 or count == 0):
            low, under, found = above, next_row, True
            over *= 0.5 if last_side < 0 else 1.0
            last_side = -1
        else:
            if below < 0:
                return NOT_FOUND, bound, count
            bound = below if overshoot(rule, count + 1, below) > 0 else above
            high, over = below, overshoot(rule, count, below)
            if over <= slack * rule.kappa:
                return high, bound, count
            under *= 0.5 if last_side > 0 else 1.0
            last_side = 1
        if low >= high:
            return (high if found else NOT_FOUND), bound, count
        trial = _next_trial(low, high, under, over)


@inlined
def _next_trial(low: float, high: float, under: float, over: float) -> float:
    if high == np.inf:
        return high
    share = min(under, 0.0) / (min(under, 0.0) - over)
    share = min(share, 1 - _LEAST_STEP) if share > _LEAST_STEP else _LEAST_STEP
    trial = low + share * (high - low)
    return trial if trial < high else low


@inlined
def _count_to(shell: Shell, size: int, trial: float) -> tuple[float, float, float]:
    """The rows up to a key, and the nearest keys on each side of it."""
    count, below, above = splat(0.0), splat(0.0), splat(np.inf)
    for s in range(0, size, WIDTH):
        keys = load(shell.keys, (s,))
        inside = keys <= trial
        count = count + where(inside, load(shell.counts, (s,)), 0.0)
        below = maximum(where(inside, keys, 0.0), below)
    # Apart, as three running vectors are more than narrow registers hold.
    for s in range(0, size, WIDTH):
        keys = load(shell.keys, (s,))
        above = minimum(where(keys > trial, keys, np.inf), above)
    rows = total(count)
    return rows, highest(below) if rows else -1.0, lowest(above)


@inlined
def drop_beyond(shell: Shell, size: int, outer: float) -> int:
    """Keep the locations up to ``outer``, and return how many they are."""
    kept = np.uint64(0)
    for s in unsigned_range(0, size):
        key = shell.keys[kept] = shell.keys[s]
        shell.counts[kept], shell.places[kept] = shell.counts[s], shell.places[s]
        kept += np.uint64(key <= outer)
    return int(np.int64(kept))
