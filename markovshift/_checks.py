"""Argument checks. Each error names the argument, its value and what is allowed."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import psutil
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Seed: TypeAlias = Any
"""Anything that ``numpy.random.default_rng`` takes."""

EPS = float(np.finfo(np.float64).eps)
_MEMORY = psutil.virtual_memory().total


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "()"
) -> float:
    """Return ``value`` as a float. ``ends`` is one of ``"()"``, ``"[)"``, ``"(]"``, ``"[]"``."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return number
    raise ValueError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value!r}"
    )


def check_count(name: str, value: Any, minimum: int = 0) -> int:
    """Return ``value`` as an int. A whole float such as ``1e5`` will do."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, int | float) and not isinstance(value, bool):
        whole = isinstance(value, int) or value.is_integer()
        if whole and value >= minimum:
            return int(value)
    raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")


def check_memory(name: str, n_bytes: float) -> None:
    """Refuse, before anything is allocated, what this machine cannot hold."""
    if n_bytes > _MEMORY:
        raise ValueError(
            f"{name} would take {n_bytes / 1e9:,.1f} GB, and the limit is this machine's memory, "
            f"{_MEMORY / 1e9:,.1f} GB"
        )


def check_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """Return ``value`` if it is one of ``choices``, else name them and the nearest."""
    allowed = list(choices)
    if isinstance(value, str) and value in allowed:
        return value
    listed = ", ".join(map(repr, allowed))
    raise ValueError(f"{name} must be one of {listed}, got {value!r}{suggestion(value, allowed)}")


def suggestion(word: Any, choices: Iterable[str]) -> str:
    """A clause that names the choice nearest to a mistyped word, or nothing."""
    nearest = get_close_matches(str(word), list(choices), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def check_finite(name: str, values: Floats) -> None:
    """Name the first row that holds a NaN or an infinity."""
    finite = np.isfinite(values)
    if not finite.all():
        place = tuple(np.argwhere(~finite)[0])
        found = "NaN" if np.isnan(values[place]) else "infinity"
        raise ValueError(f"{name} must be finite, but row {place[0]} holds {found}")


def as_points(name: str, x: ArrayLike, dim: int | None = None) -> Floats:
    """Return finite float64 points of shape (n, d).

    A flat array is n points on the line, or one point where ``dim`` is its length and above 1.
    A masked value is missing, like NaN.
    """
    try:
        x = np.ma.filled(x.astype(np.float64), np.nan) if isinstance(x, np.ma.MaskedArray) else x
        points = np.atleast_1d(np.asarray(x, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    shape = points.shape
    if points.ndim == 1:
        points = points[None, :] if dim == len(points) else points[:, None]
    if points.ndim != 2 or points.shape[1] == 0 or dim not in (None, points.shape[1]):
        raise ValueError(f"{name} must have shape (n, {dim or 'd'}), got {shape}")
    check_finite(name, points)
    return np.ascontiguousarray(points)
