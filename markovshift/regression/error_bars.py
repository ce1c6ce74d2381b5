"""Error bars for any of the estimators, from a self-tuned fit on the same rows.

That *reference* has a variance and a squared bias at each point, given what it tuned. The tuning
adds an error of its own, and weights and noise with memory make the rows count for less. Another
estimator's mean square error is the reference's plus the square of their difference.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri, stdtrit

from markovshift._checks import EPS, Floats
from markovshift.matrices.blas import one_blas_thread
from markovshift.neighbors.index import Balls, Index
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.extent import Extent
from markovshift.regression.inputs import Rows
from markovshift.regression.noise import Noise
from markovshift.regression.screening import spread_out
from markovshift.regression.self_tuned import DEGREES, SelfTuned
from markovshift.regression.trend import Guess

_ALWAYS_TUNED = 2  # parameters besides the metric's: the signal's size and the smoothness
_NEARBY = 200  # residuals, whose mean square is good to a tenth
_WINDOWS, _WINDOW_ROWS = 8, 512  # successive rows in which the noise's memory is measured


class Fitted(Protocol):
    """A fitted estimator without scikit-learn's dress."""

    def balls(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The count and the radius at each point."""

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The same, with the prediction in the place of the mean."""


class Bars(NamedTuple):
    """An estimate with its root mean square distance from f, and any bounds on a new y."""

    balls: Balls
    std: Floats
    ends: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """Nothing is computed until it is asked for."""

    rows: Rows
    fitted: Fitted

    @one_blas_thread()
    def at(self, Q: Floats, level: float | None, n_jobs: int | None) -> Bars:
        """The interval lies about the reference, and is stretched to hold the prediction."""
        reference = self._reference
        found, units = reference.mixed(Q, n_jobs), reference.units
        centre = reference.finish(found)
        own = centre if self.fitted is reference else self.fitted.estimate(Q, n_jobs)
        if len(reference.rows) == 1:  # one row shows nothing of the noise
            unbounded = np.full_like(own.mean, np.inf)
            return Bars(own, unbounded, (-unbounded, unbounded))
        sd = self._noise.at(Q, found.guess)
        error = self._error(Q, found.guess, sd, self._slip * self._extent.leverage(Q)[:, None])
        beyond = self._extent.beyond(Q)[:, None]
        error += np.maximum(beyond, self._extent.unseen(Q)[:, None])  # there f may be any y
        # Two margins, which would make an interval overshoot its level: the fits may share as much
        # bias as they differ by, and the trend that they follow beyond the rows may end.
        margin = found.guess.bias + beyond * found.guess.value**2
        uneven = float(np.mean(reference.rows.mass**2))
        std = units.scale * np.sqrt(error + margin) * self._student(0.025, uneven)
        # If the wild rows are real, f is off by their pull on the mean, itself known only roughly.
        pulls = reference.wild_pulls
        for term in (own.mean - centre.mean, pulls.sum(axis=0), np.hypot.reduce(pulls, initial=0)):
            std = np.hypot(std, term)
        if level is None:
            return Bars(own, std, ())
        # The wild rows fall outside any interval, and leave the others fewer misses.
        tail = max(1 - level - len(reference.wild_rows) / len(self.rows), (1 - level) / 10) / 2
        # The held-out residuals hold the usual error already, so only the excess is added.
        excess = np.maximum(error - self._usual_error * sd**2, 0)
        ends = self._noise.ends(Q, sd, excess, tail)
        # Every residual counts alike in the noise's law, whatever its weight in the fit.
        low, high = units.restore(found.guess.value + ends * self._student(tail, 1))
        return Bars(own, std, (np.fmin(low, own.mean), np.fmax(high, own.mean)))

    def _error(self, Q: Floats, guess: Guess, sd: Floats, tuning: Floats | float) -> Floats:
        """The reference's mean square error, with y standardised and ``tuning`` in noise units."""
        weight, power, redundancy = self._nearby(Q)
        v = guess.variance * weight + tuning
        # However redundant the rows, their mean is no noisier than one of them.
        v *= redundancy * (1 + v) / (1 + redundancy * v)
        return v * power * sd**2 + guess.bias

    @cached_property
    def _slip(self) -> float:
        """The p tuned parameters saw the held-out rows too, which the fits cannot tell.

        As in a regression, they take p/(n − p) of the residuals' variance, and add it to the error.
        """
        p = self._reference.blend.n_parameters + _ALWAYS_TUNED
        return float(min(p / max(len(self._reference.rows) - p, 1), 1 / self._noise.typical.mean()))

    @cached_property
    def _usual_error(self) -> Floats:
        """What the held-out residuals hold besides the noise, over the noise's variance."""
        reference = self._reference
        some = spread_out(len(reference.held), _NEARBY)
        X = reference.rows.X[reference.held[some]]
        guess = Guess(*(field[some] for field in reference.held_out))
        sd = self._noise.at(X, guess)
        return np.median(self._error(X, guess, sd, 0) / sd**2, axis=0) - self._slip

    def _nearby(self, Q: Floats) -> tuple[Floats, Floats, Floats]:
        """The rows' mean weight, their scaled noise's mean square, and how many count as one.

        With weights w and noise ε a mean has the variance Σw²ε²/(Σw)², whatever the weights mean.
        """
        overall, index = self._weighted_squares
        balls = index.nearest(self._reference.blend.frame.place(Q), min(_NEARBY, index.n_rows))
        weight, once, twice = np.split((balls.mean + overall) / 2, 3, axis=1)
        return weight, once / weight, self._memory * np.maximum(twice / (once * weight), 1)

    @cached_property
    def _weighted_squares(self) -> tuple[Floats, Index]:
        w = self._reference.rows.mass[self._reference.held, None]
        squares = self._noise.scores**2 + EPS
        values = np.hstack([w + 0 * squares, w * squares, w**2 * squares])
        return values.mean(axis=0), self._reference.blend.index_held(values, weighted=False)

    def _student(self, tail: float, uneven: float) -> Floats:
        """Student's quantile over the normal one, since few rows leave the noise's scale unsure."""
        reference = self._reference
        n = len(reference.rows) / uneven / self._memory
        spare = n / (1 + np.median(reference.held_out.variance, axis=0))
        freedom = np.maximum(spare - 1 - reference.blend.n_parameters, 2)
        return np.asarray(stdtrit(freedom, tail) / ndtri(tail))

    @cached_property
    def _reference(self) -> SelfTuned:
        if isinstance(self.fitted, SelfTuned) and self.fitted.degrees == DEGREES:
            return self.fitted
        return SelfTuned(self.rows, DEGREES, "uniform", learn=True)

    @cached_property
    def _noise(self) -> Noise:
        return Noise(self._reference)

    @cached_property
    def _extent(self) -> Extent:
        frames = self._reference.even_frame, self._reference.blend.frame
        return Extent(self._reference.rows, frames, self._noise.typical.mean())

    @cached_property
    def _memory(self) -> float:
        """What noise with memory does to a variance: successive rows count if they share a ball."""
        reference, rows = self._reference, self._reference.rows
        if len(reference.held) == len(rows):
            rows, z = rows.take(reference.held), self._noise.scores
        else:
            starts = np.linspace(0, len(rows) - _WINDOW_ROWS, _WINDOWS).astype(np.int64)
            rows = rows.take(np.unique(starts[:, None] + np.arange(_WINDOW_ROWS)))
            guess = reference.mixed(rows.X, rows.n_jobs).guess
            z = (rows.y - guess.value) / self._noise.at(rows.X, guess)
        Z = reference.blend.frame.place(rows.X) if rows.metric in NORMS else rows.X[:, :0]
        total = 1.0
        for lag in range(1, min(_WINDOW_ROWS, len(z)) // 2):
            apart = np.sum((Z[lag:] - Z[:-lag]) ** 2, axis=1) / (reference.blend.radius**2 + EPS)
            products = np.sum(z[lag:] * z[:-lag], axis=1) / (np.sum(z**2) + EPS)
            if products.sum() <= 0:
                break
            total += 2 * float(products @ np.exp(-apart / 2))
        return max(1.0, total)
