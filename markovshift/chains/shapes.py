"""The functions of the state that a TOML file can name as a ``mean`` or a ``scale``."""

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


SHAPES: dict[str, Callable[..., Floats]] = {
    "linear": linear,
    "tanh": tanh,
    "threshold": threshold,
    "arch": arch,
}
