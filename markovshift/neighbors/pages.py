"""Empty arrays that are quick to fill and to read."""

import math
from typing import Any

import numpy as np

_CACHE_LINE = 64
_HUGE_PAGE = 2**21


def fresh(shape: int | tuple[int, ...], dtype: Any = np.float64) -> Any:
    """An empty array that starts on a cache line, or on a huge page if it fills a fair part of one.

    Touching small pages for the first time would take a third of a build. NumPy asks for huge
    ones from 4 MiB up, and gets them only for whole, aligned stretches.
    """
    size = np.dtype(dtype).itemsize * (math.prod(shape) if isinstance(shape, tuple) else shape)
    unit = _HUGE_PAGE if size > _HUGE_PAGE // 4 else _CACHE_LINE
    room = np.empty(size + 2 * unit, dtype=np.uint8)
    skip = -room.ctypes.data % unit
    return room[skip : skip + size].view(dtype).reshape(shape)
