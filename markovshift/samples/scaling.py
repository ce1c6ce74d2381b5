"""The unit in which each column is measured, so that no column's own unit decides a distance."""

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats


def source_spread(X_source: Floats, X_target: Floats) -> Floats:
    """What to divide each column by: the source's standard deviation, without gross outliers.

    One placeholder such as −9999 would otherwise shrink its column to nothing. A column that is
    constant in the source takes the typical distance of the target's other values from it, or 1.
    """
    return np.array([_spread(*columns) for columns in zip(X_source.T, X_target.T, strict=True)])


def is_constant(column: Floats) -> bool:
    """Whether the values differ by rounding at most."""
    return not _differ(column, column[0]).any()


def _spread(source: Floats, target: Floats) -> float:
    if is_constant(source):
        others = target[_differ(target, source[0])]
        return (
            float(np.median(np.abs(others - source[0]))) if len(others) else abs(source[0]) or 1.0
        )
    low, high = np.quantile(source, [0.01, 0.99], method="nearest")
    if high > low:
        source = source.clip(low - 2 * (high - low), high + 2 * (high - low))
    width = np.ptp(source)  # so that no square overflows or vanishes
    return float(np.std((source - source[0]) / width) * width)


def _differ(values: Floats, value: float) -> NDArray[np.bool_]:
    return np.abs(values - value) > 4 * np.spacing(abs(value))
