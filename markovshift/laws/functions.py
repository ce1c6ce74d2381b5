"""The one check of what a user's function of the state returns."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats


def evaluate(name: str, f: Callable[[Floats], ArrayLike], X: Floats) -> Floats:
    """Return f(X) as finite numbers of shape (n,). Nothing is broadcast."""
    # A copy, so that a function which works in place cannot move the points.
    values = np.asarray(f(X.copy()))
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must return real numbers, got {values.dtype}")
    if values.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(
            f"{name} must map points of shape (n, d) to shape (n,) or (n, 1), "
            f"but it mapped {X.shape} to {values.shape}"
        )
    values = values.astype(np.float64).ravel()
    finite = np.isfinite(values)
    if not finite.all():
        row = np.argmin(finite)
        raise ValueError(f"{name} must be finite, but it is {values[row]} at {X[row].tolist()}")
    return values
