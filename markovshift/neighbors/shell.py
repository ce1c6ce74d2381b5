"""The leaves that a ball's unknown boundary may pass through, and selection among their keys.

Selection never moves a key. It counts the rows up to a trial key, sixteen at a time, and closes
in on the last one that the balance rule admits.
"""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined
from markovshift.neighbors.balance import excess
from markovshift.neighbors.lanes import (
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    total,
    where,
)
from markovshift.neighbors.tree import Tree, distance_of

NOT_FOUND = -1.0

_LEAST_STEP = 1 / 16  # of the interval: interpolation alone creeps where the counts are skewed


class Shell(NamedTuple):
    """Leaves with rows between an inner and an outer key. The other rows' keys are NaN."""

    keys: Floats  # (capacity, 1, WIDTH)
    leaves: Ints  # (capacity,)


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
    tree: Tree,
    shell: Shell,
    size: int,
    rule: Rule,
    held: float,
    inner: float,
    trial: float,
    slack: float,
) -> tuple[float, float]:
    """The last key that the rule admits, and a key beyond which more rows could not move it.

    ``held`` rows lie at or below ``inner``, and the first value is NOT_FOUND if the rule stops
    among them. With ``slack`` above 0, only the second value is wanted, and it may hold that
    share of rows too many.
    """
    low, high, bound = max(inner, 0.0), np.inf, np.inf
    under, over = overshoot(rule, held + 1, low), np.inf
    found = held == 0
    last_side = 0
    while True:
        count, below, above = _count_to(tree, shell, size, trial)
        count += held
        next_row = overshoot(rule, count + 1, above)
        if above < np.inf and (next_row <= 0 or count == 0):
            low, under, found = above, next_row, True
            over *= 0.5 if last_side < 0 else 1.0
            last_side = -1
        else:
            if below < 0:
                return NOT_FOUND, bound
            bound = below if overshoot(rule, count + 1, below) > 0 else above
            high, over = below, overshoot(rule, count, below)
            if over <= slack * rule.kappa:
                return high, bound
            under *= 0.5 if last_side > 0 else 1.0
            last_side = 1
        if low >= high:
            return (high if found else NOT_FOUND), bound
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
def _count_to(tree: Tree, shell: Shell, size: int, trial: float) -> tuple[float, float, float]:
    """The rows up to a key, and the nearest keys on each side of it."""
    count, below, above = splat(0.0), splat(-1.0), splat(np.inf)
    for s in range(size):
        keys = load(shell.keys, (s, 0, 0))
        inside = keys <= trial
        count = where(inside, count + load(tree.sums, (shell.leaves[s], 0, 0)), count)
        below = where(inside, maximum(keys, below), below)
        above = where(inside, above, minimum(keys, above))
    return total(count), highest(below), lowest(above)


@inlined
def drop_beyond(shell: Shell, size: int, outer: float) -> int:
    """Keep the leaves that have a key up to ``outer``, and return how many they are."""
    kept = 0
    for s in range(size):
        keys = load(shell.keys, (s, 0, 0))
        inside = keys <= outer
        store(shell.keys, (kept, 0, 0), where(inside, keys, np.nan))
        shell.leaves[kept] = shell.leaves[s]
        kept += inside != 0
    return kept
