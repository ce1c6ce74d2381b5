"""The law of the noise at each x, from a fit's held-out residuals.

The logarithm of its scale is a sum of curves: in each column, and in the fit itself, as for counts.
Its shape is that of the scaled residuals nearest to the point.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from markovshift._checks import EPS, Floats
from markovshift.neighbors.index import Index
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import FARTHEST
from markovshift.regression.screening import spread_out
from markovshift.regression.self_tuned import SelfTuned
from markovshift.regression.trend import Guess, Trend
from markovshift.regression.views import tiles

_LANDMARKS = 8  # rows, whose distances stand for coordinates where there are none
_STEPS = 2  # of Fisher's scoring, which reach a thirtieth of the typical scale
_MISSES = 100  # expected among the residuals that set an interval: its level is then good to 1/10
_LEVELS = ndtr(np.linspace(-4, 4, 41))  # at which the scaled residuals are cut into bins
_HALVINGS = 12  # which find a quantile to a thousandth of the scale


class Noise:
    """Fitted on construction, in the units of the standardised y."""

    def __init__(self, fit: SelfTuned) -> None:
        self._fit, held, guess = fit, fit.rows.take(fit.held), fit.held_out
        # The rest of a residual is the fit's own error.
        residuals = (held.y - guess.value) / np.sqrt(1 + guess.variance)
        own = np.abs(residuals) + EPS
        sizes, X = own / own.mean(axis=0), self._columns(held.X, guess.value)
        sources = held.sources if held.metric in NORMS else np.zeros(1, dtype=np.int64)
        origins = np.r_[sources, sources[-1] + 1 + np.arange(X.shape[1] - len(sources))]
        logs = np.zeros_like(sizes)
        for _ in range(_STEPS):
            # Cube roots of the sizes are nearly normal, even where the noise has heavy tails.
            working = logs + 3 * np.cbrt(sizes / np.exp(logs)) - 3
            rows = Rows(X, working, "euclidean", 1, origins=origins)
            self._trend = Trend(rows, (), working.var(axis=0))
            logs = self._trend.at(X).value
        self._factor = np.sqrt(np.mean((own / np.exp(logs)) ** 2, axis=0))
        sd = self._factor * np.exp(logs)
        self.scores, self.typical = residuals / sd, np.mean(sd**2, axis=0)
        self._usual = np.sqrt(1 + np.median(guess.variance, axis=0))

    def at(self, Q: Floats, guess: Guess) -> Floats:
        """The standard deviation at points where the fit has this value and variance."""
        logs, v = self._trend.at(self._columns(Q, guess.value)).value, guess.variance
        squares = (self._factor * np.exp(logs)) ** 2
        # A few rows may be quiet by chance, so they are joined by one of the typical noise.
        return np.sqrt(np.maximum(squares, (squares + v * self.typical) / (1 + v)))

    def ends(self, Q: Floats, sd: Floats, error: Floats, tail: float) -> Floats:
        """The quantiles (2, m, p) of the noise plus a normal error of this variance.

        The error blurs the noise's law, which matters at a sharp edge.
        """
        means, variances, index = self._bins
        k, ends = min(math.ceil(_MISSES / 2 / tail), index.n_rows), []
        blur = error / sd**2
        for tile in tiles(np.arange(len(Q))):
            shares = index.nearest(self._fit.blend.frame.place(Q[tile]), k).mean
            shares = shares.reshape(len(tile), *means.shape)
            spreads = np.sqrt(variances + blur[tile, :, None]) + EPS
            low = _quantile(shares, means, spreads, tail)
            ends.append([low, -_quantile(shares, -means, spreads, tail)])
        return np.concatenate(ends, axis=1) * sd

    @cached_property
    def _bins(self) -> tuple[Floats, Floats, Index]:
        """The means and variances (p, bins) of the binned scores, and an index of their bins."""
        scores = self.scores * self._usual
        marks = np.quantile(scores, _LEVELS, axis=0, method="weibull").T
        places = np.sum(scores[:, :, None] > marks[:, 1:-1], axis=2)
        flags = places[:, :, None] == np.arange(len(_LEVELS) - 1)
        means = np.einsum("ip,ipb->pb", scores, flags) / np.maximum(flags.sum(axis=0), 1)
        squares = np.einsum("ipb,ipb->pb", (scores[:, :, None] - means) ** 2, flags)
        variances = squares / np.maximum(flags.sum(axis=0), 1)
        values = flags.reshape(len(flags), -1).astype(np.float64)
        return means, variances, self._fit.blend.index_held(values, weighted=False)

    def _columns(self, X: Floats, value: Floats) -> Floats:
        if self._fit.rows.metric in NORMS:
            return np.hstack([X, value])
        distances = [np.minimum(row.nearest(X, 1).radius, FARTHEST) for row in self._landmarks]
        return np.column_stack([*distances, value])

    @cached_property
    def _landmarks(self) -> list[Index]:
        rows = self._fit.rows
        return [rows.take(i).index() for i in spread_out(len(rows), _LANDMARKS)[:, None]]


def _quantile(shares: Floats, means: Floats, sds: Floats, chance: float) -> Floats:
    """Of a mixture of normal laws along the last axis, by bisection on an arcsinh scale."""
    own = np.arcsinh(means + ndtri(chance) * sds)
    low, high = own.min(axis=-1), own.max(axis=-1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        below = np.sum(shares * ndtr((np.sinh(middle)[..., None] - means) / sds), axis=-1) < chance
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.asarray(np.sinh(low))
