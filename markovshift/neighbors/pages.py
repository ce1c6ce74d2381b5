"""Empty arrays that are quick to fill and to read."""

import math
from typing import Any

import numpy as np

_CACHE_LINE = 64
_HUGE_PAGE = 2**21


def fresh(shape: int | tuple[int, ...], dtype: Any = np.float64, aligned: bool = False) -> Any:
    """An empty array, on huge pages if it is large. ``aligned``, it starts on a cache line.

    Touching small pages for the first time would take a third of a build. NumPy asks for huge
    ones from 4 MiB up, and gets them only for whole, aligned stretches.
    """
    size = np.dtype(dtype).itemsize * (math.prod(shape) if isinstance(shape, tuple) else shape)
    large = size > _HUGE_PAGE // 4
    if not (large or aligned):
        return np.empty(shape, dtype)
    unit = _HUGE_PAGE if large else _CACHE_LINE
    room = np.empty(size + 2 * unit, dtype=np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % unit)
