"""Nested balls around each held-out row, of about 1, √2, 2, … training rows.

Every rule picks one of these rungs for each row, so one pass scores all the candidates.
"""

import math
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.regression.sample import Sample


class Units(NamedTuple):
    """Each response's mean and standard deviation, so that no column's unit matters."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, y: Floats) -> "Units":
        # Dividing by the range first keeps the squares from overflowing or vanishing.
        width = np.ptp(y, axis=0)
        shrunk = (y - y[0]) / np.where(width > 0, width, 1)
        centre = y[0] + width * shrunk.mean(axis=0)
        return cls(centre, np.where(width > 0, width * shrunk.std(axis=0), 1))

    def square(self, differences: Floats) -> Floats:
        scaled = differences / self.scale
        return np.einsum("ij,ij->i", scaled, scaled) / len(self.scale)


class Ladder(NamedTuple):
    """Each field has a row per rung and a column per held-out row."""

    k: Ints
    """The rank that was asked for. With its ties, the ball holds ``count`` rows."""
    count: Ints  # type: ignore[assignment]
    radius: Floats
    error: Floats
    """The square of the ball's mean less the row's y, averaged over the scaled responses."""
    swing: Floats
    """The same, from the mean of all rows instead."""

    def entries(self, keys: Floats) -> Floats:
        """The least key at which each rung stands for the rule's own ball.

        That is halfway up from the rung below, unless no ball lies between the two.
        """
        spaced = (self.k[1:] > self.count[:-1] + 1) & np.isfinite(keys[:-1])
        with np.errstate(invalid="ignore"):
            return np.vstack([keys[:1], np.where(spaced, (keys[:-1] + keys[1:]) / 2, keys[1:])])

    def dimension(self) -> float:
        """How fast counts grow with the radius, as a power between 1 and 4."""
        low, high = len(self.k) // 4, len(self.k) // 2
        with np.errstate(divide="ignore", invalid="ignore"):
            powers = np.log(self.count[high] / self.count[low]) / np.log(
                self.radius[high] / self.radius[low]
            )
        return float(np.clip(np.median(np.nan_to_num(powers)), 1, 4))


def rung_ranks(n: int, dim: int) -> Ints:
    """1, 2, 3, 4, 6, 8, 11, … n.

    Off the line large balls are slow, so the steps widen well above n^(4/(4+d)), the order of
    the best k for a smooth f.
    """
    fine = n if dim == 1 else max(64, 2 * n ** (4 / (4 + dim)))
    powers = [0.0]
    while (k := 2 ** powers[-1]) < n:
        powers.append(powers[-1] + (0.5 if k < fine else 1 if k < 4 * fine else 2))
    return np.unique([min(round(math.pow(2, power)), n) for power in powers])


def climb(sample: Sample, Q: Floats, y: Floats, ranks: Ints, units: Units) -> Ladder:
    """Where ties overshoot a rank, the next rung takes just the next tied group."""
    rungs, count = [], np.zeros(len(Q), dtype=np.int64)
    for rank in ranks:
        k = np.minimum(np.maximum(rank, count + 1), sample.size)
        count, mean, radius = sample.nearest(Q, k)
        rungs.append((k, count, radius, units.square(mean - y), units.square(mean - units.centre)))
    return Ladder(*map(np.array, zip(*rungs, strict=True)))
