"""How far a point lies from what the rows could test."""

from collections.abc import Sequence

import numpy as np

from markovshift._checks import EPS, Floats
from markovshift.neighbors.index import build_index
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import FARTHEST, Frame
from markovshift.regression.screening import Units, spread_out

_PROBES = 256
_WIDE = 0.9  # the quantile of the gaps between rows, past which a point is out of their reach


class Extent:
    """Of rows whose standardised y has this ``noise`` variance, seen in each of the ``frames``.

    Without coordinates there are no directions, and every point counts as tested.
    """

    def __init__(self, rows: Rows, frames: Sequence[Frame], noise: float) -> None:
        self._sources, self._clouds = rows.sources, []
        if rows.metric not in NORMS:
            return
        self._clouds = [_Cloud(rows.X, frame) for frame in frames]
        centre, scale = Units.of(rows.X)
        self._units = Units(centre, np.where(np.ptp(rows.X, axis=0) > 0, scale, np.inf))
        Z = (rows.X - centre) / self._units.scale
        values, vectors = np.linalg.eigh(Z.T @ Z)
        # A slope that no row tests keeps a prior variance of 1/d.
        self._whiten = vectors * np.sqrt(len(Z) / (values + noise * rows.dim + Z.size * EPS))

    def leverage(self, Q: Floats) -> Floats:
        """That of a linear regression, over its mean. It grows where no row could test a slope."""
        if not self._clouds:
            return np.ones(len(Q))
        Z = ((Q - self._units.centre) / self._units.scale).clip(-FARTHEST, FARTHEST) @ self._whiten
        return (1 + np.sum(Z**2, axis=1)) / (1 + Z.shape[1])

    def unseen(self, Q: Floats) -> np.ndarray:
        """Whether a point has a new value in a constant column, or a new level of a category."""
        if not self._clouds:
            return np.zeros(len(Q), dtype=bool)
        unseen = ((self._units.centre != Q) & np.isinf(self._units.scale)).any(axis=1)
        for column in np.flatnonzero(np.bincount(self._sources) > 1):
            unseen |= ~Q[:, self._sources == column].any(axis=1)  # a new level has no flag set
        return np.asarray(unseen)

    def beyond(self, Q: Floats) -> Floats:
        """From 0 among the rows to 1 far past them, or far off a surface that holds them."""
        gaps = np.max([np.zeros(len(Q)), *(cloud.gap(Q) for cloud in self._clouds)], axis=0)
        return np.asarray(-np.expm1(-(gaps**2)))


class _Cloud:
    """The rows in one frame."""

    def __init__(self, X: Floats, frame: Frame) -> None:
        Z = frame.place(X)
        self._frame, self._index = frame, build_index(Z, n_jobs=1)
        gaps = self._index.nearest(Z[spread_out(len(Z), _PROBES)], 2, distinct=True).radius
        self._reach, self._spread = np.quantile(gaps, _WIDE), np.linalg.norm(Z.std(axis=0)) or 1

    def gap(self, Q: Floats) -> Floats:
        """How far each point is out of their reach, as a share of their spread."""
        distance = self._index.nearest(self._frame.place(Q), 1).radius
        return np.asarray(np.maximum(distance - self._reach, 0) / self._spread)
