"""Aim the validation at the target: each target row spreads a unit over its √n nearest rows.

This needs no density ratio, so it serves a singular target, and one beyond the source's range.
"""

import math

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks
from markovshift.neighbors.metrics import distances, reach
from markovshift.regression.sample import IndexedRows, Rows

_MOST_TARGETS = 400
_MOST_ROWS = 500_000
_TILE = 256


def target_weights(rows: Rows, usable: np.ndarray) -> Floats | None:
    """A weight for each row, 0 but on the usable ones and summing to 1; None with no target."""
    if rows.in_target is None or not rows.in_target.any():
        return None
    pool = np.zeros(len(usable), dtype=bool)
    pool[_at_most(np.flatnonzero(usable), _MOST_ROWS)] = True
    sample, members = IndexedRows(rows, pool), np.flatnonzero(pool)
    Q = rows.X[_at_most(np.flatnonzero(rows.in_target), _MOST_TARGETS)]
    count, _, radius = sample.nearest(Q, math.isqrt(sample.size))
    limit = reach(Q, radius, rows.metric)[:, None]
    weights = np.zeros(len(usable))

    def weigh(start: int, stop: int) -> None:
        for first in range(start * _TILE, stop * _TILE, _TILE):
            tile = members[first : first + _TILE]
            apart = Q[:, tile] if rows.precomputed else distances(Q, rows.X[tile], rows.metric)
            weights[tile] = np.einsum("i,ij->j", 1 / count, apart <= limit)

    in_blocks(weigh, math.ceil(len(members) / _TILE), rows.n_jobs, grain=4)
    return weights / weights.sum()


def _at_most(numbers: Ints, size: int) -> Ints:
    """One from each of ``size`` stretches: a fixed stride could lock onto a daily cycle."""
    if len(numbers) <= size:
        return numbers
    cuts = np.arange(size + 1) * len(numbers) // size
    return numbers[np.random.default_rng(0).integers(cuts[:-1], cuts[1:])]
