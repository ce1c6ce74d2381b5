"""The end of an integral on the line, as a series: whether it converges, and to what.

The k-th octave on the way to an end holds about t·f(t), and the integral converges when the
logarithm of that falls with k for good. So the decision is made on its slope, as far out as
floating point can tell that slope from rounding.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.similarity.integrand import UNDECIDED

OCTAVES = np.r_[0:64, 64:481:16].astype(np.float64)
"""Where a tail is probed."""
BLOCK = 11
"""The octaves from which the rest is extrapolated."""

_FLAT = 1e-6  # a slope this small counts as 0, which is the logarithmic divergence
_NEGLIGIBLE = 32.0  # in the logarithm


@dataclass(frozen=True)
class Approach:
    """log(t·f(t)) at the first of `OCTAVES` on the way to an end, and its rounding errors."""

    logs: Floats
    rounding: Floats
    beyond: float = np.nan
    """An upper bound on the first of the logarithms that could not be computed."""

    @cached_property
    def size(self) -> int:
        """How many probes come before the first that overflowed or underflowed."""
        return int(np.argmin(np.r_[np.isfinite(self.logs), False]))

    @cached_property
    def _slopes(self) -> tuple[Floats, Floats]:
        """The slopes and their errors, up to the last that stands clear of rounding."""
        logs, rounding = self.logs[: self.size], self.rounding[: self.size]
        steps = np.diff(OCTAVES[: self.size])
        slopes, noise = np.diff(logs) / steps, (rounding[1:] + rounding[:-1]) / steps
        clear = np.flatnonzero((noise < 0.01 * _FLAT) | (np.abs(slopes) > 1e4 * noise))
        end = clear[-1] + 1 if clear.size else 0
        return slopes[:end], noise[:end]

    @property
    def resolved(self) -> int:
        """How many probes tell something."""
        return min(len(self._slopes[0]) + 1, self.size)

    @property
    def slope(self) -> float:
        return float(self._slopes[0][-1])

    def converges(self) -> bool | None:
        """None where the slope is still on its way to changing sign."""
        slopes, noise = self._slopes
        if len(slopes) < 3:
            return None
        if abs(self.slope) < _FLAT:
            return False
        trends = np.diff(slopes)
        # The last change of slope that rounding does not explain shows where it is heading.
        seen = np.flatnonzero(np.abs(trends[1:]) > 8 * (noise[2:] + noise[1:-1]))
        if not seen.size:
            return self.slope < 0
        slope, trend, before = slopes[seen[-1] + 2], trends[seen[-1] + 1], trends[seen[-1]]
        cut_short = self.size < min(20, len(self.logs)) and seen[-1] == len(trends) - 2
        if (trend > 0) == (self.slope > 0):
            return None if cut_short and 0 < trend < before else self.slope < 0
        ratio = trend / before if before else np.inf
        if cut_short or ratio >= 1:
            return None
        drift = trend * ratio / (1 - ratio)
        if ratio < 0.75 or abs(drift) < abs(slope) / 4:
            return bool(slope + drift < -_FLAT)
        return None

    def negligible_from(self) -> int | None:
        """The octave beyond which nothing is left, if the probes get that far."""
        logs = self.logs[: self.resolved]
        faded = logs.size and logs[-1] < logs.max() - _NEGLIGIBLE
        if self.resolved == self.size and not (faded or np.isnan(self.beyond)):
            logs = np.r_[logs, self.beyond]
        if not logs.size:
            return 0 if (self.logs == -np.inf).all() else None
        last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)[-1]
        if last + 1 < len(logs) or (self.logs[last + 1 :][:1] == -np.inf).any():
            return int(OCTAVES[last + 1])
        return None

    def power_law_from(self, limit: int, least: float) -> int | None:
        """An octave up to ``limit``, with little rounding, where the slope is the final one."""
        slopes, noise = self._slopes
        quiet = np.flatnonzero(noise[:limit] < max(1e-10, 1e3 * least))
        if quiet.size > BLOCK and abs(slopes[quiet[-1]] - slopes[-1]) < 0.02 * abs(slopes[-1]):
            return int(quiet[-1]) + 1
        return None


def sum_series(logs: Floats) -> Estimate:
    """The sum of a series of octaves that starts with these, by Wynn's ε algorithm.

    Near a power law the octaves are a sum of geometric sequences, which it removes one by one.
    """
    if not np.isfinite(logs).all():
        fades = not np.isnan(logs).any() and logs[-1] == -np.inf
        return Estimate(float(np.logaddexp.reduce(logs)), 0.0) if fades else UNDECIDED
    terms = np.exp(logs - logs.max())
    previous, column = np.zeros(len(terms) + 1), np.cumsum(terms)
    best, error = column[-1], np.inf
    if logs[-1] < logs[-2]:
        error = terms[-1] / -np.expm1(logs[-1] - logs[-2])
    with np.errstate(all="ignore"):
        while len(column) >= 5:
            for _ in range(2):
                previous, column = column, previous[1:-1] + 1 / np.diff(column)
            # Later octaves are nearer to the power law, but carry more rounding.
            steps = np.abs(np.diff(column))
            for estimate, change in zip(column[2:], steps[1:] + steps[:-1], strict=True):
                if change < error and estimate >= terms.sum():
                    best, error = estimate, change
    return Estimate(float(logs.max() + np.log(best)), float(error / best))
