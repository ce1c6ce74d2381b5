"""Error bars for any of the estimators, from a self-tuned local polynomial on the same rows.

That *reference* has a variance at each point, which holds its Taylor remainder, and its candidates
disagree where it is unsure. Another estimator's mean square error is the reference's plus the
square of their difference. The noise's scale is a second local fit, to the held-out residuals,
and its shape is that of the scaled residuals nearest to the point.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from markovshift._checks import EPS, Floats
from markovshift.neighbors.index import Balls, Index
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.blend import DEGREES, Blend, Mixed
from markovshift.regression.inputs import Rows
from markovshift.regression.views import tiles

_MISSES = 100  # expected among the residuals that set an interval: its level is then good to 1/10
_ROWS_PER_COLUMN = 30  # with fewer, a metric for the noise's scale would fit the noise itself
_LEVELS = ndtr(np.linspace(-4, 4, 41))  # at which the residuals' local distribution is kept
_WINDOWS, _WINDOW_ROWS = 8, 512  # successive rows in which the noise's memory is measured


class Fitted(Protocol):
    """A fitted estimator without scikit-learn's dress."""

    def balls(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The count and the radius at each point."""

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The same, with the prediction in the place of the mean."""


class _Scale:
    """The standard deviation of some values at the reference's held-out rows, as a function."""

    def __init__(self, reference: Blend, values: Floats) -> None:
        rows = replace(reference.rows.take(reference.held), y=np.abs(values), weights=None)
        self._fit = Blend(rows, (0, 1), "uniform", learn=len(rows) >= _ROWS_PER_COLUMN * rows.dim)
        fitted = self._fit.estimate(rows.X, rows.n_jobs).mean
        # A line may fall through 0, where the noise does not.
        self._floor = np.maximum(np.quantile(fitted, 0.01, axis=0), rows.y.mean(axis=0) / 100) + EPS
        fitted = np.maximum(fitted, self._floor)
        self._factor = np.sqrt(np.mean((values / fitted) ** 2, axis=0)) + EPS
        self.held = self._factor * fitted

    def at(self, Q: Floats, n_jobs: int | None) -> Floats:
        return self._factor * np.maximum(self._fit.estimate(Q, n_jobs).mean, self._floor)


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """Nothing is computed until it is asked for."""

    rows: Rows
    fitted: Fitted

    def with_std(self, Q: Floats, n_jobs: int | None) -> tuple[Floats, Floats]:
        """The predictions, and their root mean square distances from f."""
        prediction, found = self._both(Q, n_jobs)
        if len(self._reference.rows) == 1:  # one row shows nothing of the noise
            return prediction, np.full_like(prediction, np.inf)
        units, noise = self._reference.units, self._unit_noise.at(Q, n_jobs)
        error = units.scale * np.sqrt(np.maximum(self._error(found, noise), self._slip * noise**2))
        return prediction, np.hypot(error, prediction - units.restore(found.value))

    def interval(self, Q: Floats, level: float, n_jobs: int | None) -> tuple[Floats, Floats]:
        """Bounds on a new y, stretched if need be to hold the prediction."""
        prediction, found = self._both(Q, n_jobs)
        if len(self._reference.rows) == 1:
            return np.full_like(prediction, -np.inf), np.full_like(prediction, np.inf)
        noise = self._noise.at(Q, n_jobs)
        ends = np.concatenate([self._quantiles(tile, level) for tile in tiles(Q)], axis=1)
        slip = self._slip * noise**2
        width = np.sqrt(noise**2 + slip + np.maximum(self._error(found, noise), slip))
        low, high = self._reference.units.restore(found.value + ends * width)
        return np.fmin(low, prediction), np.fmax(high, prediction)

    def _both(self, Q: Floats, n_jobs: int | None) -> tuple[Floats, Mixed]:
        found, sources = self._reference.mixed(Q, n_jobs), self.rows.sources
        unseen = self._reference.frame.blind(Q)
        for column in np.flatnonzero(np.bincount(sources) > 1):
            unseen |= ~Q[:, sources == column].any(axis=1)  # a new level has no flag set
        found.spread[unseen] += 1  # such a point may hold any y
        if self.fitted is self._reference:
            return self._reference.units.restore(found.value), found
        return self.fitted.estimate(Q, n_jobs).mean, found

    def _error(self, found: Mixed, noise: Floats) -> Floats:
        """The reference's mean square error.

        A variance far above the noise's is mostly remainder, which quiet rows do not make less.
        """
        v, typical = found.variance[:, None], np.mean(self._noise.held**2, axis=0)
        local = noise**2 * (self._inflation + v)
        return v * np.maximum(local, (noise**2 + v * typical)) / (1 + v) + found.spread

    def _quantiles(self, Q: Floats, level: float) -> Floats:
        """The two ends (2, m, p) of the scaled residuals near each point."""
        marks, index = self._shape
        k = min(math.ceil(_MISSES / (1 - level)), index.n_rows)
        below = index.nearest(self._reference.frame.place(Q), k).mean.reshape(len(Q), *marks.shape)
        tail = (1 - level) / 2
        ends = [
            [np.interp([tail, 1 - tail], *pair) for pair in zip(own, marks, strict=True)]
            for own in below
        ]
        return np.reshape(ends, (len(Q), len(marks), 2)).transpose(2, 0, 1)

    @cached_property
    def _shape(self) -> tuple[Floats, Index]:
        """Quantiles (p, levels) of the scaled residuals, and an index of which lie below each."""
        noise = self._noise.held
        scores = self._residuals / np.sqrt(noise**2 + self._error(self._reference.held_out, noise))
        marks = np.quantile(scores, _LEVELS, axis=0, method="weibull").T
        below = (scores[:, :, None] <= marks).reshape(len(scores), -1)
        return marks, self._reference.index_held(below.astype(np.float64), weighted=False)

    @cached_property
    def _reference(self) -> Blend:
        if isinstance(self.fitted, Blend):
            return self.fitted
        return Blend(self.rows, DEGREES, "uniform", learn=True)

    @cached_property
    def _slip(self) -> float:
        """The metric's p parameters saw the held-out rows too, which the local fits cannot tell.

        As in a regression, they take p/(n − p) of the residuals' variance, and add it to the error.
        """
        p = self._reference.n_parameters
        return p / max(len(self._reference.rows) - p, 1)

    @cached_property
    def _residuals(self) -> Floats:
        return self._reference.rows.y[self._reference.held] - self._reference.held_out.value

    @cached_property
    def _noise(self) -> _Scale:
        share = 1 / np.sqrt(1 + self._reference.held_out.variance)  # the rest is the fit's error
        return _Scale(self._reference, self._residuals * share[:, None])

    @cached_property
    def _unit_noise(self) -> _Scale:
        """σ√w, in whose square a weighted fit's variance is measured, whatever the weights mean."""
        mass = self._reference.rows.mass[self._reference.held]
        if np.ptp(mass) == 0:
            return self._noise
        share = np.sqrt(mass / (1 + mass * self._reference.held_out.variance))
        return _Scale(self._reference, self._residuals * share[:, None])

    @cached_property
    def _inflation(self) -> float:
        """What noise with memory does to a variance: successive rows count if they share a ball."""
        reference, rows = self._reference, self._reference.rows
        starts = np.linspace(0, max(0, len(rows) - _WINDOW_ROWS), _WINDOWS).astype(np.int64)
        rows = rows.take(np.unique(starts[:, None] + np.arange(min(_WINDOW_ROWS, len(rows)))))
        found = reference.mixed(rows.X, rows.n_jobs)
        z = (rows.y - found.value) / self._noise.at(rows.X, rows.n_jobs)
        Z = reference.frame.place(rows.X) if rows.metric in NORMS else rows.X[:, :0]
        total = 1.0
        for lag in range(1, min(_WINDOW_ROWS, len(z)) // 2):
            apart = np.sum((Z[lag:] - Z[:-lag]) ** 2, axis=1) / (found.radius[lag:] ** 2 + EPS)
            products = np.sum(z[lag:] * z[:-lag], axis=1) / (np.sum(z**2) + EPS)
            if products.sum() <= 0:
                break
            total += 2 * float(products @ np.exp(-apart / 2))
        return max(1.0, total)
