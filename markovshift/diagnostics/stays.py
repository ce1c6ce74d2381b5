"""How long a sampler holds the states that it is slowest to leave, which no basis singles out.

If some states of vanishing mass are held for L steps on average, then s_k ≥ (1 − 1/L)^k. So the
stays are ranked by their states alone, and each gets a depth t, minus the log of its rank. Among
the deepest, L is fitted as c·exp(βt). If it grows into a tail, nothing bounds it, and the gap may
be 0. Given their states the stays are independent and geometric, which gives the standard errors.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammainccinv

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.canonical import FOLDS
from markovshift.diagnostics.evidence import CLEAR, FALSE_ALARM, HINT
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_COLUMNS, FEW_VISITS, Scores, distinct

_LEVELS_OFF = 0.05  # a β that a wall gives. Normal proposals 3% too narrow give more
_RARE = 0.01  # of the rows. A state's mass loosens the bound on the gap by the same share
_LONGEST = np.array([1, 4, FEW_VISITS])  # stays, which are held against the next longest


class Stays(NamedTuple):
    """The mean stay at a column's stickiest states: what is ``seen``, and the ``most`` it may be.

    Neither is less than the relaxation time. The stays may ``grow`` into a tail, and the longest
    may ``outlast`` what their states explain.
    """

    name: str
    seen: float
    most: float
    longest: int
    grow: bool
    outlast: bool


def find_stays(runs: Runs, scores: Scores, relaxation: float) -> Iterator[Stays]:
    """For each set of columns that move together, and often do not."""
    groups = defaultdict(list)
    for place in list(scores.orders)[:FEW_COLUMNS]:
        held = ~distinct(scores.values[place]) & runs.joined
        if np.count_nonzero(held) >= FEW_VISITS:
            groups[held.tobytes()].append(place)
    for key, places in groups.items():
        first, lengths = _rare_stays(np.frombuffer(key, bool), scores, places[0])
        if len(first) < 4 * FEW_VISITS:
            continue
        seen, most, grow = relaxation, relaxation, False
        for deepest, in_tail in _deepest(scores.values[np.array(places)[:, None], first], lengths):
            mean, reach, grows = _fitted(lengths[deepest], relaxation)
            seen, most, grow = max(seen, mean), max(most, mean, reach), grow or (grows and in_tail)
        top = -np.sort(-lengths)[: FEW_VISITS + 1]
        excess = np.cumsum(top)[_LONGEST - 1] - _LONGEST * top[_LONGEST]
        allowed = most * gammainccinv(_LONGEST, FALSE_ALARM / len(groups) / len(_LONGEST))
        name = runs.names[scores.column[places[0]]]
        yield Stays(name, seen, most, int(top[0]), grow, bool((excess > allowed).any()))


def _rare_stays(held: Any, scores: Scores, place: int) -> tuple[Ints, Ints]:
    """The first row and the length of each stay at a value that seldom comes back."""
    first = np.flatnonzero(np.append(True, ~held))
    lengths, order = np.diff(first, append=len(held) + 1), scores.orders[place]
    edges = np.flatnonzero(np.r_[True, distinct(scores.values[place, order]), True])
    ties = np.empty_like(order)
    ties[order] = np.repeat(np.diff(edges), np.diff(edges))
    # An extreme value that comes back is a whole tail, which was clipped or rounded to it.
    extreme = np.isin(scores.values[place, first], scores.values[place, order[[0, -1]]])
    rare = ties[first] - lengths < np.where(extreme, 1, _RARE * len(order))
    return first[rare], lengths[rare]


def _deepest(z: Floats, lengths: Ints) -> Iterator[tuple[Ints, bool]]:
    """Sets of stays, deepest first, and whether they lie in a tail.

    They are ranked by how far out their scores are, and by the length that other folds predict.
    """
    if len(z) > 1:  # with the principal axes, since the slow direction need not be a column
        variances, axes = np.linalg.eigh(z * lengths @ z.T / lengths.sum())
        z = np.concatenate([z, (axes / np.sqrt(variances.clip(1e-6))).T @ z])
    count, radius = len(lengths), np.abs(z).max(axis=0)
    terms = np.concatenate([z, z * z, np.log([lengths])])
    folds = np.array_split(terms - terms.mean(axis=1, keepdims=True), FOLDS, axis=1)
    sums = np.array([fold[:-1] @ fold.T for fold in folds])
    sums = sums.sum(axis=0) - sums
    slopes = np.linalg.solve(sums[..., :-1] + np.eye(len(terms) - 1), sums[..., -1:])[..., 0]
    predicted = np.concatenate([b @ fold[:-1] for b, fold in zip(slopes, folds, strict=True)])
    many = min(count // 4, 8 * math.isqrt(count))  # a longer run looks both deeper and closer
    for index in (radius, predicted):
        order = np.argpartition(-index, many)[:many]
        order = order[np.argsort(-index[order])]
        in_tail = lengths @ (radius < radius[order[:FEW_VISITS]].mean()) > 0.75 * lengths.sum()
        yield from ((order[:size], in_tail) for size in (many, many // 8) if size >= FEW_VISITS)


def _fitted(lengths: Ints, relaxation: float) -> tuple[float, float, bool]:
    """The mean if it is clearly above the relaxation time, and the deepest stay's if it may be.

    The stays grow if they would outlast that time in a run that went twice as deep.
    """
    count, mean = len(lengths), float(lengths.mean())
    depths = -np.log(np.arange(count) + 0.5)
    depths -= depths.mean()
    error = math.sqrt((1 - 1 / mean) / count)  # of the log of the mean, and of β
    tilt = max(0.0, depths @ lengths / count / mean)  # β/(1 − β)
    rise = tilt / (1 + tilt) * depths[0]
    lead, deep_error = math.log(mean / relaxation), error * math.hypot(1, depths[0])
    hinted = lead + rise > CLEAR * error + HINT * deep_error
    return (
        mean * (lead > CLEAR * error),
        mean * math.exp(rise + HINT * deep_error) * hinted,
        tilt > _LEVELS_OFF + CLEAR * error and lead + 2 * rise > 0,
    )
