"""Error bars for any of the estimators, from a self-tuned local polynomial on the same rows.

That *reference* has a variance at each point, which holds its Taylor remainder, and its candidates
disagree where it is unsure. Another estimator's mean square error is the reference's plus the
square of their difference. The noise's scale is a second local fit, to the held-out residuals,
and its shape is that of the scaled residuals nearest to the point.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from markovshift._checks import Floats
from markovshift.regression.blend import Blend, Mixed
from markovshift.regression.inputs import Rows


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """Nothing is computed until it is asked for."""

    rows: Rows
    fitted: object

    def std(self, Q: Floats, prediction: Floats, n_jobs: int | None) -> Floats:
        """The root mean square distance of each prediction from f."""
        found, units = self._reference.mixed(Q, n_jobs), self._reference.units
        error = np.sqrt(self._scale(Q, n_jobs) ** 2 * found.variance[:, None] + found.spread)
        return np.hypot(units.scale * error, prediction - units.centre - units.scale * found.value)

    def interval(
        self, Q: Floats, prediction: Floats, level: float, n_jobs: int | None
    ) -> tuple[Floats, Floats]:
        """Bounds on a new y, stretched if need be to hold the prediction."""
        found, units = self._reference.mixed(Q, n_jobs), self._reference.units
        width = self._width(found, self._scale(Q, n_jobs))
        held = self._reference.rows.X[self._reference.held]
        scores = self._residuals / self._width(self._reference.held_out, self._scale(held, n_jobs))
        ends = np.quantile(scores, [(1 - level) / 2, (1 + level) / 2], axis=0)
        low, high = units.centre + units.scale * (found.value + ends[:, None] * width)
        return np.fmin(low, prediction), np.fmax(high, prediction)

    def _width(self, found: Mixed, scale: Floats) -> Floats:
        return np.sqrt(scale**2 * (1 + found.variance[:, None]) + found.spread) + 1e-300

    @cached_property
    def _reference(self) -> Blend:
        if isinstance(self.fitted, Blend):
            return self.fitted
        return Blend(self.rows, (0, 1, 2), "uniform", learn=True)

    @cached_property
    def _residuals(self) -> Floats:
        return self._reference.rows.y[self._reference.held] - self._reference.held_out.value

    @cached_property
    def _noise(self) -> Blend:
        rows = self._reference.rows.take(self._reference.held)
        return Blend(replace(rows, y=np.abs(self._residuals)), (0,), "uniform", learn=True)

    def _scale(self, Q: Floats, n_jobs: int | None) -> Floats:
        return np.sqrt(np.pi / 2) * self._noise.estimate(Q, n_jobs).mean
