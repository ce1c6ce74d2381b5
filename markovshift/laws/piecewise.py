"""A function on the line as Chebyshev series on panels, which are halved until they fit it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import chebyshev

from markovshift._checks import EPS, Floats

Function: TypeAlias = Callable[[Floats], Floats]

_DEGREE = 14
_MOST_PANELS = 20_000  # more is noise, which halving cannot cure
# The end nodes stand just inside, on the right side of a jump at an edge.
_ROOTS = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE) * (1 - 1e-10)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_ROOTS, _DEGREE))
_BLOCK = 2**13  # points at a time, which then stay in the cache


class Piecewise(NamedTuple):
    """Polynomials between ``edges``. A panel on which the function is not finite gives −∞."""

    edges: Floats
    coefficients: Floats
    """Of the Chebyshev series, (degree + 1, panels)."""
    errors: Floats | float = 0.0

    def __call__(self, x: Floats) -> Floats:
        """The values at flat ``x``; beyond the edges, the value at the nearer one."""
        values = np.empty(len(x))
        for start in range(0, len(x), _BLOCK):
            own = x[start : start + _BLOCK].clip(self.edges[0], self.edges[-1])
            panel = np.searchsorted(self.edges[1:-1], own, side="right")
            low = self.edges[panel]
            twice = 4 * (own - low) / (self.edges[panel + 1] - low) - 2
            later, last = 0.0, 0.0
            for row in self.coefficients[:0:-1]:  # Clenshaw's recurrence
                later, last = row[panel] + twice * later - last, later
            values[start : start + _BLOCK] = self.coefficients[0, panel] + twice * later / 2 - last
        return values

    @classmethod
    def fit(
        cls,
        f: Function,
        edges: Floats,
        tolerance: float,
        *,
        slack: float = 0.0,
        floor: float = -np.inf,
        most: int = _MOST_PANELS,
    ) -> "Piecewise":
        """Fit ``f`` to within ``tolerance``, or to within what moving x by ``slack`` changes.

        Where f is a log density, a panel with a log mass below ``floor`` is left as it is.
        """
        low, high, done, count = edges[:-1], edges[1:], [], 0
        while low.size:
            width = high - low
            values = f((low[:, None] + width[:, None] * (_ROOTS + 1) / 2).ravel())
            values = values.reshape(len(low), -1)
            finite: Any = np.isfinite(values)
            whole, top = finite.all(axis=1), np.where(finite, values, -np.inf).max(axis=1)
            values = np.where(whole[:, None], values, 0.0)
            coefficients = values @ _TO_COEFFICIENTS.T
            error = np.abs(coefficients[:, -3:]).max(axis=1)
            grain = 4 * EPS * np.maximum(np.abs(low), np.abs(high)) + 1e-300
            noise = 16 * EPS * np.abs(values).max(axis=1)
            noise += np.ptp(values, axis=1) * (slack + grain) / width
            split = np.where(whole, error > tolerance + noise, finite.any(axis=1))
            split &= (width > grain) & (count + len(low) < most)
            if floor > -np.inf:
                split &= top + np.log(width) > floor
            coefficients[~whole, 0] = -np.inf
            done.append((low[~split], coefficients[~split], error[~split]))
            count += len(done[-1][0])
            middle = low[split] + width[split] / 2
            low, high = np.append(low[split], middle), np.append(middle, high[split])
        low, coefficients, errors = map(np.concatenate, zip(*done, strict=True))
        order = np.argsort(low)
        return cls(np.append(low[order], edges[-1]), coefficients[order].T.copy(), errors[order])


def last_true(
    holds: Callable[[Floats], Any], inside: Floats, outside: Floats, rounds: int = 60
) -> Floats:
    """Bisect between points where something holds and points where it does not."""
    for _ in range(rounds):
        middle = inside + (outside - inside) / 2
        held = holds(middle)
        inside, outside = np.where(held, middle, inside), np.where(held, outside, middle)
    return inside
