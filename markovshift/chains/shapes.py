"""The functions that a TOML file can name as a ``mean``, ``scale`` or ``log_density``."""

from collections.abc import Callable

import numpy as np

from markovshift._checks import Floats, check_number


def linear(x: Floats, slope: float = 0.0, intercept: float = 0.0) -> Floats:
    """intercept + slope·x."""
    return check_number("intercept", intercept) + check_number("slope", slope) * x


def tanh(x: Floats, gain: float = 1.0) -> Floats:
    """gain·tanh x."""
    return check_number("gain", gain) * np.tanh(x)


def threshold(x: Floats, above: float, below: float, at: float = 0.0) -> Floats:
    """A line through (at, at), with one slope above that point and another below."""
    offset = x - check_number("at", at)
    slope = np.where(offset > 0, check_number("above", above), check_number("below", below))
    return at + slope * offset


def arch(x: Floats, alpha: float, omega: float = 1.0) -> Floats:
    """√(omega + alpha·x²)."""
    weight = check_number("alpha", alpha, 0, ends="[)")
    return np.sqrt(check_number("omega", omega, 0) + weight * x**2)


def double_well(x: Floats, separation: float = 2.0) -> Floats:
    """−x²/2 + log cosh(separation·x), summed over the coordinates: modes near ±separation."""
    tilt = check_number("separation", separation) * x
    return (np.logaddexp(tilt, -tilt) - x**2 / 2).sum(axis=1)


POTENTIALS: dict[str, Callable[..., Floats]] = {"double-well": double_well}
SHAPES: dict[str, Callable[..., Floats]] = {
    "linear": linear,
    "tanh": tanh,
    "threshold": threshold,
    "arch": arch,
}
