"""A second, slower time scale that may hide behind the slow function.

The next value of a Markov chain's slowest function depends on the present one alone. If it is the
sum of a fast and a slow part, a fading sum of its past predicts it too. That regression pools the
evidence of all the lags, and the run must use it to rule the slow part out.
"""

import math

import numpy as np

from markovshift._checks import Floats
from markovshift.diagnostics.correlation import CLEAR
from markovshift.diagnostics.runs import Runs

_FADING = 0.7  # of the function's own rate: where two parts of equal variance show best
_SIGNAL = 0.11  # standard errors per √(n·γ), where half of the variance is five times slower
_RULED_OUT = 1.28  # standard errors below that, by which such a part escapes one time in ten
_SLOWER = 0.45  # the slow part's gap over that of the one time scale that stands for both


def gap_left_open(slow: Floats, runs: Runs) -> float:
    """The gap of a slower part of a standardised function, or 1 if the run rules one out."""
    first = np.flatnonzero(runs.joined)
    now, later = slow[first], slow[first + 1]
    correlation = float(now @ later) / max(len(first), 1)
    if not CLEAR / math.sqrt(max(len(first), 1)) < abs(correlation) < 1:
        return 1.0
    fading = math.copysign(abs(correlation) ** _FADING, correlation)
    design = np.array([now, _fading_sum(slow, fading)[first]])
    inverse = np.linalg.pinv(design @ design.T, hermitian=True)
    weights = inverse @ (design @ later)
    error = np.linalg.norm((inverse[1] @ design) * (later - weights @ design))
    expected = _SIGNAL * math.sqrt(len(first) * (1 - correlation**2))
    if np.sign(fading) * weights[1] <= (expected - _RULED_OUT) * error:
        return 1.0
    # The value and the sum move on together by this matrix.
    root = np.abs(np.linalg.eigvals(np.diag([0, fading]) + weights)).max()
    return _SLOWER * max(0.0, 1 - float(root) ** 2)


def _fading_sum(values: Floats, fading: float) -> Floats:
    """Σ fading^j·x_{t−j}, by doubling. What it carries over from another run predicts nothing."""
    sums, lag = values.copy(), 1
    while abs(fading) > 1e-3 and lag < len(sums):
        sums[lag:] += fading * sums[:-lag]
        fading, lag = fading**2, 2 * lag
    return sums
