"""The rules that are tried, and each one's loss on the held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.regression.families import Family
from markovshift.regression.held_out import HeldOut

# The few rows with the lowest keys are the rare states, which may need a rule to themselves.
_QUANTILES = np.r_[0, 1e-4, 1e-3, 4e-3, 0.016, np.linspace(0, 1, 25)[1:]]
_BETWEEN = np.sqrt(2) - 1  # irrational, so that no parameter lands on a key of a lattice
_SAME_KEY = 1e-4
_LARGEST_LOG = 690


class Candidates(NamedTuple):
    """One entry for each candidate, in order of family and then of parameter."""

    family: Ints
    parameter: Floats
    loss: Floats
    """A column for each of the held-out rows' sets of weights."""
    neighbors: Floats
    """The geometric mean of the counts, under the last set."""


def score_candidates(held: HeldOut, families: Sequence[Family], min_k: int) -> Candidates:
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
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def _levels(keys: Floats) -> Floats:
    """Logarithms of parameters that span the keys, each between two of their quantiles."""
    values = np.sort(keys, axis=None)
    values = values[slice(*np.searchsorted(values, [-_LARGEST_LOG, _LARGEST_LOG]))]
    if len(values) == 0:
        return np.zeros(1)
    marks = values[(_QUANTILES * (len(values) - 1)).astype(int)]
    marks = marks[np.r_[True, np.diff(marks) > _SAME_KEY]]
    return np.r_[marks[0] - _BETWEEN, marks[:-1] + _BETWEEN * np.diff(marks), marks[-1] + _BETWEEN]


@kernel
def _totals(keys: Floats, spaced: np.ndarray, levels: Floats, floor: Ints, gains: Floats) -> Floats:
    """For each level, the sum of the gains (quantity, rung, row) of every rung that it reaches.

    A rung also stands for the balls down to halfway from the rung below, if there are any.
    """
    totals = np.zeros((len(gains), len(levels) + 1))
    first = np.zeros(len(floor), dtype=np.int64)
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
    for i in range(1, len(levels)):
        for j in range(len(gains)):
            totals[j, i] += totals[j, i - 1]
    return totals[:, :-1]
