"""The validation pass: nested balls around each held-out row, of about 1, √2, 2, … rows.

Every rule picks one of these rungs for each row, so one pass scores all candidates.
"""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.regression.sample import Sample


class Ladder(NamedTuple):
    """Each field has shape (rungs, rows)."""

    k: Ints
    """The rank that was asked for; the ball also holds its ties."""
    radius: Floats
    error: Floats
    """The squared error of the ball's mean, averaged over the responses."""


def ranks(n: int) -> Ints:
    """1, 2, 3, 4, 6, 8, 11, … up to n."""
    powers = np.round(2 ** np.arange(0, np.log2(n) + 0.5, 0.5))
    return np.unique(np.minimum(powers, n).astype(np.int64))


def climb(sample: Sample, Q: Floats, y: Floats, rungs: Ints) -> Ladder:
    """Where ties overshoot a rung, the next takes the next tied group, and so is exact."""
    shape = (len(rungs), len(Q))
    ladder = Ladder(np.empty(shape, dtype=np.int64), np.empty(shape), np.empty(shape))
    count = np.zeros(len(Q), dtype=np.int64)
    for j, rung in enumerate(rungs):
        ladder.k[j] = np.minimum(np.maximum(rung, count + 1), sample.size)
        count, mean, ladder.radius[j] = sample.nearest(Q, ladder.k[j])
        ladder.error[j] = np.mean((mean - y) ** 2, axis=1)
    return ladder
