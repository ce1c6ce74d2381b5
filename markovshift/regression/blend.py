"""An average of local polynomials over metrics, degrees and reaches.

Every candidate is scored on the folds. Its weight at a point falls with its held-out loss over all
the rows and over those nearest to the point, and with its own variance there. So degree and reach
change from place to place, and beyond the data the weight passes to the steadier fits.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from markovshift._checks import Floats, Ints
from markovshift._compiled import thread_map
from markovshift.neighbors.index import Index
from markovshift.regression.belief import ROUNDING, TEMPERATURE
from markovshift.regression.folds import Fold
from markovshift.regression.inputs import Rows
from markovshift.regression.trend import Guess
from markovshift.regression.views import Fits, View, tiles

# These were chosen on the tuning cases of benchmarks/regression_accuracy.py.
_NEAREST = (16, 64, 256)  # held-out rows whose losses count at a point, each ring less
_FAR = 0.25  # what every row's loss counts besides
_CAUTION = 2  # the power of its variance that divides a candidate's weight

_BATCHES = 40  # whose sums show the residuals' memory to about a fifth
_NEGLIGIBLE = 0.01  # a view with less of the weight is not worth its time


class Mixed(NamedTuple):
    """An estimate at some points, with the rows that it rests on."""

    guess: Guess
    count: Floats  # type: ignore[assignment]
    radius: Floats


class Blend:
    """Weighted on construction. The rows' y is standardised."""

    def __init__(self, rows: Rows, views: Sequence[View], folds: Sequence[Fold]) -> None:
        self._held = rows.take(np.concatenate([fold.test for fold in folds]))
        parts = [Fits.joined(thread_map(view.held_out, folds, rows.n_jobs)) for view in views]
        fits = self._judge(views, parts)
        weights = self._held_weights(fits)
        self.held_out, _, radii = _mix(fits, weights)
        self.radius = float(np.median(radii))
        self.curves = pd.concat(map(View.candidates, views), ignore_index=True).assign(
            neighbors=np.median(fits.count, axis=0), loss=self._loss, weight=weights.mean(axis=0)
        )
        shares = self.curves.weight.to_numpy().reshape(len(views), -1).sum(axis=1)
        self.n_parameters = float(shares @ [view.frame.n_parameters for view in views])
        kept = np.flatnonzero(shares >= min(_NEGLIGIBLE, shares.max())).tolist()
        self._judge([views[i] for i in kept], [parts[i] for i in kept])

    def at(self, Q: Floats) -> Mixed:
        """The average at a tile of points. Its bias is the candidates' variance about it."""
        fits = Fits.joined([view.fit(Q) for view in self._views], axis=1)
        return _mix(fits, self._weights(Q, fits.variance))

    def index_held(self, values: Floats, weighted: bool = True) -> Index:
        """The held-out rows with these values for y, in the coordinates of ``self.frame``."""
        rows = self._held if weighted else replace(self._held, weights=None)
        return replace(rows, X=self.frame.place(rows.X), y=values, n_jobs=1).index()

    def _judge(self, views: Sequence[View], parts: Sequence[Fits]) -> Fits:
        """Take these views as the candidates, given their held-out fits."""
        fits, mass = Fits.joined(parts, axis=1), self._held.mass
        losses = self._losses(fits, slice(None))
        self._views, self._loss = views, np.average(losses, 0, mass)
        best = int(self._loss.argmin())
        self.frame = views[best * len(views) // len(self._loss)].frame
        self._near = self.index_held(losses)
        n_effective = mass.sum() ** 2 / np.sum(mass**2)
        self._overall = _FAR * n_effective * _excess(self._loss)
        self.memory = _memory(fits.value[:, best] - self._held.y)
        return fits

    def _losses(self, fits: Fits, among: slice | Ints) -> Floats:
        return np.mean((fits.value[among] - self._held.y[among, None]) ** 2, axis=2)

    def _weights(self, Q: Floats, variance: Floats, own: Floats | float = 0.0) -> Floats:
        """From the losses, less each point's ``own`` if it is a held-out row."""
        excess, Z = self._overall, self.frame.place(Q)
        for k in _NEAREST:
            balls = self._near.nearest(Z, min(k, self._near.n_rows))
            total = balls.mean * self._near.mass(Z, balls)[:, None] - own
            excess = excess + balls.count[:, None] * _excess(total)
        return softmax(-excess / (TEMPERATURE * self.memory) - _CAUTION * np.log(variance), axis=1)

    def _held_weights(self, fits: Fits) -> Floats:
        held = self._held
        mass = np.ones(len(held)) if held.weights is None else held.weights

        def work(tile: Ints) -> Floats:
            own = self._losses(fits, tile) * mass[tile, None]
            return self._weights(held.X[tile], fits.variance[tile], own)

        return np.vstack(thread_map(work, tiles(np.arange(len(held))), held.n_jobs))


def _mix(fits: Fits, weights: Floats) -> Mixed:
    value = np.einsum("ic,icp->ip", weights, fits.value)
    spread = np.einsum("ic,icp->ip", weights, (fits.value - value[:, None]) ** 2)
    variance, count, radius = (np.einsum("ic,ic->i", weights, field) for field in fits[1:])
    return Mixed(Guess(value, variance[:, None] + 0 * value, spread), count, radius)


def _excess(losses: Floats) -> Floats:
    """Each loss above the least, as a share of it."""
    least = np.maximum(losses.min(axis=-1, keepdims=True), 0)
    return (losses - least) / (least + ROUNDING)


def _memory(residuals: Floats) -> float:
    """How many successive residuals hold the information of one."""
    starts = np.unique(np.arange(_BATCHES) * len(residuals) // _BATCHES)
    sums = np.add.reduceat(residuals, starts)
    return max(1.0, float(np.sum(sums**2) / (np.sum(residuals**2) + ROUNDING)))
