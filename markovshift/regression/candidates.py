"""The rules that are tried, and each one's errors on the held-out rows."""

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
_LARGEST_LOG = 690


class Candidates(NamedTuple):
    """One entry for each candidate, in order of family and then of parameter."""

    family: Ints
    parameter: Floats
    rung: np.ndarray
    """The rung that it picks for each held-out row; −1 for an empty ball."""

    def subset(self, chosen: np.ndarray) -> "Candidates":
        return Candidates(*(field[chosen] for field in self))


def list_candidates(held: HeldOut, families: Sequence[Family], min_k: int) -> Candidates:
    lowest = np.sum(held.ladder.count[:-1] < min_k, axis=0, dtype=np.int8)
    parts = []
    for i, (family, keys) in enumerate(zip(families, held.keys, strict=True)):
        levels = _levels(keys)
        rung = _highest_rungs(held.ladder.entries(keys), levels)
        rung = rung if family.may_be_empty else np.maximum(rung, lowest)
        parts.append((np.full(len(levels), i), np.exp(levels), rung))
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def residuals(held: HeldOut, rung: np.ndarray) -> Floats:
    """One candidate's errors, (rows, responses). An empty ball predicts 0."""
    return held.ladder.mean[rung, np.arange(len(rung))] * (rung >= 0)[:, None] - held.y


def _levels(keys: Floats) -> Floats:
    """Logarithms of parameters that span the keys, each between two of their quantiles."""
    values = np.sort(keys[np.abs(keys) < _LARGEST_LOG])
    if len(values) == 0:
        return np.zeros(1)
    marks = values[(_QUANTILES * (len(values) - 1)).astype(int)]
    marks = marks[np.r_[True, np.diff(marks) > 1e-4]]
    return np.r_[marks[0] - _BETWEEN, marks[:-1] + _BETWEEN * np.diff(marks), marks[-1] + _BETWEEN]


@kernel
def _highest_rungs(entries: Floats, levels: Floats) -> np.ndarray:
    rung = np.empty((len(levels), entries.shape[1]), dtype=np.int8)
    for row in range(entries.shape[1]):
        reached = 0
        for i in range(len(levels)):
            while reached < len(entries) and entries[reached, row] <= levels[i]:
                reached += 1
            rung[i, row] = reached - 1
    return rung
