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
    # Rung 0 is the empty ball, so the ladder's own rungs count from 1.
    errors = np.vstack([held.empty_error, ladder.error])
    log_counts = np.vstack([np.zeros(len(held.empty_error)), np.log(ladder.count)])
    lowest = 1 + np.sum(ladder.count[:-1] < min_k, axis=0)
    parts = []
    for i, (family, keys) in enumerate(zip(families, held.keys, strict=True)):
        levels = _levels(keys)
        floor = 0 * lowest if family.may_be_empty else lowest
        sums = _weighted_sums(ladder.entries(keys), levels, floor, errors, log_counts, held.weights)
        parts.append((np.full(len(levels), i), np.exp(levels), sums[:-1].T, np.exp(sums[-1])))
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def _levels(keys: Floats) -> Floats:
    """Logarithms of parameters that span the keys, each between two of their quantiles."""
    values = np.sort(keys[np.abs(keys) < _LARGEST_LOG])
    if len(values) == 0:
        return np.zeros(1)
    marks = values[(_QUANTILES * (len(values) - 1)).astype(int)]
    marks = marks[np.r_[True, np.diff(marks) > _SAME_KEY]]
    return np.r_[marks[0] - _BETWEEN, marks[:-1] + _BETWEEN * np.diff(marks), marks[-1] + _BETWEEN]


@kernel
def _weighted_sums(
    entries: Floats, levels: Floats, floor: Ints, errors: Floats, logs: Floats, weights: Floats
) -> Floats:
    """At each level, the errors of the rungs reached under each set of weights, then the logs."""
    sums = np.zeros((len(weights) + 1, len(levels)))
    for row in range(len(floor)):
        rung = floor[row]
        for i in range(len(levels)):
            while rung < len(entries) and entries[rung, row] <= levels[i]:
                rung += 1
            for j in range(len(weights)):
                sums[j, i] += weights[j, row] * errors[rung, row]
            sums[-1, i] += weights[-1, row] * logs[rung, row]
    return sums
