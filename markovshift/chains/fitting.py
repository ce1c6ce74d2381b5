"""Maximum likelihood transition matrices from trajectories."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from markovshift.chains.finite_input import listed
from markovshift.diagnostics.runs import read_runs
from markovshift.errors import AccuracyError
from markovshift.matrices.structure import communicating_classes, rows_of, with_data

_MOST_ITERATIONS = 1_000_000


def fit_matrix(
    trajectories: Any, reversible: bool, chain_axis: int | None, discard: int
) -> tuple[csr_array, list[Hashable]]:
    """The matrix and its states, in sorted order."""
    runs = read_runs(trajectories, chain_axis=chain_axis, discard=discard)
    states = runs.states()
    moves = runs.codes[:-1][runs.joined], runs.codes[1:][runs.joined]
    counts = csr_array((np.ones(len(moves[0])), moves), shape=(len(states),) * 2)
    totals = counts.sum(axis=1)
    if not totals.all():
        unknown = [states[place] for place in np.flatnonzero(totals == 0)]
        raise ValueError(
            f"the trajectories are too short: the state {listed(unknown)} is seen only at the end "
            "of a run and never left, so its row is unknown. Record more steps, or drop those"
        )
    weights = _symmetric_flows(counts) if reversible else counts
    return with_data(weights, weights.data / weights.sum(axis=1)[rows_of(weights)]), states


def _symmetric_flows(counts: csr_array) -> csr_array:
    """The most likely flows x_ij = x_ji: the fixed point of (c_ij + c_ji)/(c_i/x_i + c_j/x_j)."""
    if len(communicating_classes(counts).closed) > 1:
        raise ValueError(
            "reversible=True needs trajectories in which every state leads to every other; "
            "fit without it, and see the result's classes"
        )
    both = csr_array(counts + counts.T)
    rows, totals = rows_of(both), counts.sum(axis=1)
    ratios = np.ones(len(totals))  # c_i/x_i
    for _ in range(_MOST_ITERATIONS):
        flows = both.data / (ratios[rows] + ratios[both.indices])
        previous, ratios = ratios, totals / np.bincount(rows, flows)
        if np.abs(ratios / previous - 1).max() < 1e-13:
            return with_data(both, flows)
        ratios = (ratios + previous) / 2  # a periodic chain would oscillate
    raise AccuracyError("the reversible fit did not converge: the states are too weakly linked")
