"""Whether an integral converges at an end, and what lies beyond the last octave.

Cut the approach to an end (infinity, or an edge) into octaves of the distance t. The k-th octave
holds about t·f(t), and the integral converges when the logarithm of that falls with k for good.
So the decision is made on its slope, as far out as floating point can tell that slope from
rounding: at 10¹⁵⁰ if need be, long after any quadrature would have stopped.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markovshift._checks import Floats
from markovshift.shift.integrand import UNDECIDED, LogIntegral

OCTAVES = np.r_[0:64, 64:481:16].astype(np.float64)
"""Where a tail is probed."""
BLOCK = 9
"""The octaves from which the rest is extrapolated."""

_FLAT = 1e-6  # a slope this small counts as 0, which is the logarithmic divergence
_NEGLIGIBLE = 32.0  # in the logarithm


@dataclass(frozen=True)
class Approach:
    """log(t·f(t)) at the first of `OCTAVES` on the way to an end, and its rounding errors."""

    logs: Floats
    rounding: Floats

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

    def converges(self) -> bool | None:
        """None where the slope is still on its way to changing sign."""
        slopes, noise = self._slopes
        if len(slopes) < 3:
            return None
        slope, (before, trend) = slopes[-1], np.diff(slopes[-3:])
        if abs(slope) < _FLAT:
            return False
        if abs(trend) <= 8 * noise[-2:].sum():
            return bool(slope < 0)
        cut_short = self.size < min(20, len(self.logs))
        if (trend > 0) == (slope > 0):
            return None if cut_short and slope > 0 and trend < before else bool(slope < 0)
        ratio = trend / before if before else np.inf
        if cut_short or not 0 < ratio < 1:
            return None
        drift = trend * ratio / (1 - ratio)
        if ratio < 0.75 or abs(drift) < abs(slope) / 4:
            return bool(slope + drift < -_FLAT)
        return None

    def negligible_from(self) -> int | None:
        """The octave beyond which nothing is left, if the probes get that far."""
        end = len(self._slopes[0]) + 1
        vanishes = self.size < len(self.logs) and self.logs[self.size] == -np.inf
        if end >= self.size and vanishes:
            end = self.size + 1
        logs = self.logs[:end]
        if not logs.max() > -np.inf:
            return 0 if vanishes else None
        last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)[-1]
        return int(OCTAVES[last + 1]) if last + 1 < end else None

    def power_law_from(self, limit: int) -> int | None:
        """An octave up to ``limit``, with little rounding, where the slope is the final one."""
        slopes, noise = self._slopes
        quiet = np.flatnonzero(noise[:limit] < 1e-10)
        if quiet.size > BLOCK and abs(slopes[quiet[-1]] - slopes[-1]) < 1e-3 * abs(slopes[-1]):
            return int(quiet[-1]) + 1
        return None


def extrapolate(logs: Floats) -> LogIntegral:
    """The sum of a series of octaves that starts with these, by Wynn's ε algorithm.

    Near a power law the octaves are a sum of geometric sequences, which it removes one by one.
    """
    if not np.isfinite(logs).all():
        fades = not np.isnan(logs).any() and logs[-1] == -np.inf
        return LogIntegral(float(np.logaddexp.reduce(logs)), 0.0) if fades else UNDECIDED
    terms = np.exp(logs - logs.max())
    previous, column = np.zeros(len(terms) + 1), np.cumsum(terms)
    best, error = (
        column[-1],
        terms[-1] / (1 - terms[-1] / terms[-2]) if logs[-1] < logs[-2] else np.inf,
    )
    with np.errstate(all="ignore"):
        while len(column) >= 5:
            for _ in range(2):
                previous, column = column, previous[1:-1] + 1 / np.diff(column)
            change = np.abs(np.diff(column[-3:])).sum()
            if change < error and column[-1] >= terms.sum():
                best, error = column[-1], change
    return LogIntegral(float(logs.max() + np.log(best)), float(error / best))
