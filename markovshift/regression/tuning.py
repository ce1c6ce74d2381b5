"""How the two papers' estimators choose a rule, or an average of five.

Each block of time is held out, and every candidate is scored on the ladders around its rows. All
candidates start with the same weight. A single rule is the median of the final weights, and its
companions in an average are the other quintiles' midpoints.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks, kernel, thread_map
from markovshift.neighbors.metrics import distances, reach
from markovshift.regression.belief import ROUNDING, TEMPERATURE, Validation
from markovshift.regression.folds import MANY_ROWS, Fold, in_time_order, make_folds
from markovshift.regression.inputs import Rows
from markovshift.regression.ladder import BalanceFamily, Family, Ladder, climb, rung_ranks
from markovshift.regression.rules import Balance, Companion, Constant, Rule
from markovshift.regression.screening import Units, remote_responses, spread_out

# These bound the work, and no result depends on them but through the rows that are sampled.
_MOST_HELD = 2**17
_MOST_TARGETS = 400
_MOST_ROWS = 500_000
_TILE = 256

_LEVELS = 30  # parameters tried in each family
_BETWEEN = np.sqrt(2) - 1  # irrational, so that no parameter lands on a key of a lattice
_SAME_KEY = 1e-4
_LARGEST_LOG = 690
# The quantiles of the family and of its parameter: a Latin square about the median.
_SEATS = ((0.1, 0.7), (0.3, 0.1), (0.7, 0.9), (0.9, 0.3))
# Far from the data, the bias is set by the nearest row. A companion may take k·R^{2β} up to this
# many times the nearest's own: the usual number of rows for a mean to have settled.
_SLACK = 30.0


class Tuned(NamedTuple):
    rule: Rule
    companions: list[Companion]
    validation: Validation | None


class _HeldOut(NamedTuple):
    ladder: Ladder
    empty_error: Floats
    """The error of predicting 0, where a ball may be empty."""
    spread: Floats
    """The error of predicting the mean of all rows."""
    pilots: Floats
    """A row for each family."""
    weights: Floats
    """A set that makes the rows stand for the whole sample, and one for the target if any."""
    margin: int


class _Candidates(NamedTuple):
    """One entry for each candidate, in order of family and then of parameter."""

    family: Ints
    parameter: Floats
    loss: Floats
    """A column for each of the held-out rows' sets of weights."""
    neighbors: Floats
    """The geometric mean of the counts, under the last set."""


def tune(rows: Rows, families: Sequence[Family], average: bool = False) -> Tuned:
    """Choose among the families' rules. Only balance families can be averaged."""
    rows = in_time_order(rows.take(~remote_responses(rows.y)))
    if len(rows) < 2:
        return Tuned(families[0].rule(1.0), [], None)
    held = _hold_out(rows, families)
    ratio = _noise_to_signal(held) if average else 0.0
    # Two values of f differ by 2 Var f in mean square: with fewer rows, noise outweighs any bias.
    min_k = max(1, math.ceil(ratio / 2))
    candidates = _score(held, families, min_k)
    weights = _weigh(held, candidates)
    central = _quantile(candidates, weights, 0.5, 0.5)
    companions = []
    for seat in _SEATS if average else ():
        pick = _quantile(candidates, weights, *seat)
        family, kappa = families[candidates.family[pick]], float(candidates.parameter[pick])
        assert isinstance(family, BalanceFamily)
        # The folds see the source, and the target may want another size. So the radius is scaled
        # by the root of the seat's quantile over the median's: κ goes as R^{2β+2} in a plane.
        # It stops at the largest rule that the folds have not ruled out.
        largest = candidates.parameter[_quantile(candidates, weights, seat[0], 1.0)]
        kappa = min(kappa * (2 * seat[1]) ** (family.beta + 1), float(largest))
        slack = _SLACK * min(1, 2 * ratio) if family.beta else 0.0
        companions.append(
            Companion(kappa if family.beta else max(1, round(kappa)), family.beta, slack, min_k)
        )
    curves = {
        "family": [families[i].label for i in candidates.family],
        "parameter": candidates.parameter,
        "neighbors": candidates.neighbors,
        "loss": candidates.loss[:, -1],
        "weight": weights,
    }
    n_sets, n_held_out = held.weights.shape
    report = Validation(pd.DataFrame(curves), central, n_sets > 1, n_held_out, held.margin)
    rule = families[candidates.family[central]].rule(float(candidates.parameter[central]))
    return Tuned(_at_least(rule, min_k), companions, report)


def _hold_out(rows: Rows, families: Sequence[Family]) -> _HeldOut:
    units, ranks = Units.of(rows.y), rung_ranks(len(rows), rows.dim)
    drawn, drawn_weights = _draw(rows)
    many = len(rows) > MANY_ROWS  # then one fold at a time, on all threads, to save memory
    fold_rows = rows if many else replace(rows, n_jobs=1)

    def validate(fold: Fold) -> tuple[Ints, Ladder, list[Floats]]:
        index, Q = fold_rows.index(fold.train), rows.X[fold.test]
        ladder = climb(fold_rows, fold, index, ranks, units)
        return fold.test, ladder, [family.pilot(index, Q) for family in families]

    folds, margin = make_folds(rows)
    folds = [Fold(train, test[drawn[test]]) for train, test in folds if drawn[test].any()]
    tests, ladders, pilots = zip(
        *thread_map(validate, folds, 1 if many else rows.n_jobs), strict=True
    )
    held = np.concatenate(tests)
    weights = drawn_weights.take(np.searchsorted(np.flatnonzero(drawn), held), axis=1)
    return _HeldOut(
        Ladder(*map(np.hstack, zip(*ladders, strict=True))),
        units.square(rows.y[held]) if families[0].may_be_empty else np.zeros(len(held)),
        units.square(rows.y[held] - units.centre),
        np.hstack(pilots),
        weights / weights.sum(axis=1, keepdims=True),
        margin,
    )


def _draw(rows: Rows) -> tuple[np.ndarray, Floats]:
    """Which rows to hold out, and their weights: for the whole sample, then for any target."""
    n, aimed = len(rows), _target_weights(rows)
    # Off the line, a ladder costs about n^(1 - 1/d) a row.
    affordable = np.inf if rows.dim == 1 else min(400 * n ** (1 / rows.dim), _MOST_HELD / 4)
    even = max(min(_MOST_HELD, affordable), 4096) / n
    chance = np.broadcast_to(min(even, 1.0), n)
    if aimed is not None and even < 1:
        chance = np.minimum(even * (1 + n * aimed) / 2, 1)
    drawn = np.random.default_rng(0).random(n, dtype=np.float32) < chance
    wanted = [np.ones(drawn.sum())] + ([] if aimed is None else [aimed[drawn]])
    return drawn, np.array(wanted) * rows.take(drawn).mass / chance[drawn]


def _target_weights(rows: Rows) -> Floats | None:
    """Each target row spreads a unit over its √n nearest rows.

    This needs no density ratio, so it serves a singular target, and one beyond the source's range.
    """
    if rows.target is None:
        return None
    members, Q = (
        spread_out(len(rows), _MOST_ROWS),
        rows.target[spread_out(len(rows.target), _MOST_TARGETS)],
    )
    count, _, radius = rows.index(members).nearest(Q, math.isqrt(len(members)))
    limit = reach(Q, radius, rows.metric)[:, None]
    weights = np.zeros(len(rows))
    columns = rows.places if rows.precomputed else None

    def weigh(start: int, stop: int) -> None:
        for first in range(start * _TILE, stop * _TILE, _TILE):
            tile = members[first : first + _TILE]
            apart = (
                distances(Q, rows.X[tile], rows.metric) if columns is None else Q[:, columns[tile]]
            )
            weights[tile] = np.einsum("i,ij->j", 1 / count, apart <= limit)

    in_blocks(weigh, math.ceil(len(members) / _TILE), rows.n_jobs, grain=4)
    return weights / weights.sum()


def _noise_to_signal(held: _HeldOut) -> float:
    """σ² over the variance of f, or over half its largest clear swing if that is more."""
    ladder, weights = held.ladder, held.weights[0]
    noise = float(np.min(np.sum(ladder.error * weights, axis=1)))
    if noise < ROUNDING:
        return 0.0
    # Noise alone takes none of N Gaussian means beyond √(2 log N) standard errors.
    clear, gaussian = 2 * math.log(ladder.count.size), ladder.count >= math.log(len(weights))
    swing = np.sqrt(ladder.swing[gaussian]) - np.sqrt(clear * noise / ladder.count[gaussian])
    variance = np.sum(held.spread * weights) - noise
    return noise / float(max(variance, swing.max(initial=0) ** 2 / 2, noise / ladder.count.max()))


def _score(held: _HeldOut, families: Sequence[Family], min_k: int) -> _Candidates:
    ladder = held.ladder
    # What each rung adds to the one below, starting from the empty ball.
    error = np.diff(ladder.error, axis=0, prepend=held.empty_error[None])
    log_count = np.diff(np.log(ladder.count), axis=0, prepend=0)
    gains = np.array([*(error * w for w in held.weights), log_count * held.weights[-1]])
    empty_loss = np.sum(held.empty_error * held.weights, axis=1)
    lowest = 1 + np.sum(ladder.count[:-1] < min_k, axis=0)
    parts = []
    for i, family in enumerate(families):
        keys = family.keys(ladder, held.pilots[i])
        levels = _levels(keys)
        floor = 0 * lowest if family.may_be_empty else lowest
        totals = _totals(keys, ladder.spaced, levels, floor, gains)
        loss = np.maximum(empty_loss + totals[:-1].T, 0)
        parts.append((np.full(len(levels), i), np.exp(levels), loss, np.exp(totals[-1])))
    return _Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def _levels(keys: Floats) -> Floats:
    """Logarithms of parameters that span the keys, each between two of their quantiles."""
    values = np.sort(keys, axis=None)
    values = values[slice(*np.searchsorted(values, [-_LARGEST_LOG, _LARGEST_LOG]))]
    if len(values) == 0:
        return np.zeros(1)
    # Denser at the low end: the rare states, whose keys are least, may need a rule to themselves.
    marks = values[(np.linspace(0, 1, _LEVELS) ** 2 * (len(values) - 1)).astype(int)]
    marks = marks[np.r_[True, np.diff(marks) > _SAME_KEY]]
    return np.r_[marks[0] - _BETWEEN, marks[:-1] + _BETWEEN * np.diff(marks), marks[-1] + _BETWEEN]


def _totals(keys: Floats, spaced: np.ndarray, levels: Floats, floor: Ints, gains: Floats) -> Floats:
    """For each level, the sum of the gains (quantity, rung, row) of every rung that it reaches.

    A rung also stands for the balls down to halfway from the rung below, if there are any.
    """
    totals = np.zeros((len(gains), len(levels) + 1))
    _add_gains(keys, spaced, levels, floor, gains, np.zeros(len(floor), dtype=np.int64), totals)
    return totals[:, :-1].cumsum(axis=1)


@kernel(_nrt=False)
def _add_gains(
    keys: Floats,
    spaced: np.ndarray,
    levels: Floats,
    floor: Ints,
    gains: Floats,
    first: Ints,
    totals: Floats,
) -> None:
    """Add each gain at the ``first`` level that reaches its rung."""
    for rung in range(len(keys)):
        for row in range(len(floor)):
            entry, below = keys[rung, row], 0
            if rung > 0 and spaced[rung - 1, row] and keys[rung - 1, row] > -np.inf:
                entry = (entry + keys[rung - 1, row]) / 2
            for i in range(len(levels)):
                below += levels[i] < entry
            first[row] = max(first[row], below * (rung >= floor[row]))
        for j in range(len(gains)):
            for row in range(len(floor)):
                totals[j, first[row]] += gains[j, rung, row]


def _weigh(held: _HeldOut, candidates: _Candidates) -> Floats:
    """The verdict of all the rows, unless those near the target show it to be a case apart."""
    loss, best = candidates.loss.T, candidates.loss.min(axis=0)[:, None]
    excess = (loss - best) / np.maximum(best * np.sum(held.weights**2, axis=1)[:, None], ROUNDING)
    overall, near = softmax(-excess / TEMPERATURE, axis=1)[[0, -1]]
    if len(excess) == 1:
        return overall
    likelihood = -excess[1] / 2  # Gaussian
    alike = logsumexp(likelihood - excess[0] / TEMPERATURE) - logsumexp(-excess[0] / TEMPERATURE)
    apart = expit(logsumexp(likelihood) - math.log(len(near)) - alike)
    return apart * near + (1 - apart) * overall


def _quantile(candidates: _Candidates, weights: Floats, of_family: float, within: float) -> int:
    family = np.searchsorted(np.cumsum(np.bincount(candidates.family, weights)), of_family)
    own = np.cumsum(weights * (candidates.family == family))
    # Equal weights would put the quantile on an edge, for rounding to decide.
    return int(np.searchsorted(own, (within - 1e-6) * own[-1]))


def _at_least(rule: Rule, min_k: int) -> Rule:
    if isinstance(rule, Constant):
        return Constant(max(rule.k, min_k))
    return replace(rule, min_k=min_k) if isinstance(rule, Balance) else rule
