"""Ball masses counted on a large cloud of points, for laws that offer nothing better.

The cloud is made of independent parts. Their counts differ by chance, which measures the error.
"""

from functools import cached_property
from typing import Any

import numpy as np

from markovshift._checks import Floats
from markovshift.laws.base import SIGMAS, Law, Masses
from markovshift.laws.finite import ball_profile
from markovshift.laws.quadrature import log_of
from markovshift.neighbors.metrics import Metric

_PARTS = 8
_PART_SIZES = (2**12, 2**14, 2**16, 2**17, 2**18)  # by effort
_CROWD = 32  # points whose spread shows how fine the cloud is around a place


class CloudLaw(Law):
    """A law whose masses and support are read off its own points."""

    def cloud_part(self, size: int, rng: np.random.Generator) -> Floats:
        """Equally weighted points, independent of the other parts."""
        return self.draw(size, rng)

    @cached_property
    def _indexes(self) -> dict[tuple[Metric, int], Any]:
        return {}

    def _index(self, metric: Metric, effort: int) -> Any:
        from markovshift.neighbors.index import build_index

        if (metric, effort) not in self._indexes:
            size = _PART_SIZES[effort]
            parts = [
                self.cloud_part(size, rng) for rng in np.random.default_rng(effort).spawn(_PARTS)
            ]
            membership = np.repeat(np.eye(_PARTS), size, axis=0)
            self._indexes[metric, effort] = build_index(np.vstack(parts), membership, metric=metric)
        return self._indexes[metric, effort]

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        index = self._index(metric, effort)
        count, shares = ball_profile(index, x, h)
        errors = np.nan_to_num(_PARTS * shares - 1) / np.sqrt(_PARTS * (_PARTS - 1))
        unseen = np.zeros(h.shape)
        rows = np.flatnonzero((count == 0).any(axis=1))
        if rows.size:
            nearest = self._bounds(x[rows], metric, effort)[0]
            in_doubt = (count[rows] == 0) & (h[rows] > nearest[:, None])
            unseen[rows] = in_doubt * SIGMAS / index.n_rows
        return Masses(log_of(count / index.n_rows), np.moveaxis(errors, -1, 0), unseen)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        lower, upper = self._bounds(x, metric, 0)
        # No run of draws shows that a place is never visited.
        return np.zeros(len(x)) if self.simulated else lower, upper

    def _bounds(self, x: Floats, metric: Metric, effort: int) -> tuple[Floats, Floats]:
        return cloud_bounds(self._index(metric, effort), x)


def cloud_bounds(index: Any, x: Floats) -> tuple[Floats, Floats]:
    """The support is no further than the nearest point, nor much nearer if others crowd it."""
    nearest, crowd = (index.nearest(x, k).radius for k in (1, _CROWD))
    with np.errstate(invalid="ignore"):
        return np.fmax(nearest - 2 * (crowd - nearest), 0.0), nearest
