"""Numbers that stand for a missing value, such as −200 among readings near 3."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats

FEW_LEVELS = 20  # this many distinct numbers may be the names of states, and more are readings
_NINES = re.compile(r"-9+(?:\.9+)?|9{2,}(?:\.9+)?|-9{3,}\.\d+")
_MOST_CODES = 3  # at one end of a column


def among(values: Floats, codes: Sequence[float]) -> NDArray[np.bool_]:
    """Which values are one of the codes, as typed or as single precision holds it."""
    with np.errstate(over="ignore"):
        single = np.array(codes, np.float32)
    return np.isin(values, [*codes, *single[np.isfinite(single)]])


class Code(NamedTuple):
    value: float
    sure: bool  # enough to refuse it


def find_code(values: Floats, usable: NDArray[np.bool_]) -> Code | None:
    """A value that stands for no reading at all, if there is one.

    It recurs beyond an empty stretch at one end of the others. Measurements with a heavy tail
    leave such stretches too, but do not return to the same value; a sampler that is stuck there
    stays once. So a value that returns needs a stretch as wide as the nearer half of the others,
    or a sign that none of them has. Otherwise, or among a few levels such as 0, 1, 10 and 100, it
    needs a much wider one, unless it is all nines.
    """
    distinct, counts = np.unique(values[usable] / 64, return_counts=True)  # so nothing overflows
    many = len(distinct) > FEW_LEVELS
    found = []
    for ordered, times in ((distinct, counts), (distinct[::-1], counts[::-1])):
        # Other codes, or wild values, may lie between a code and the readings.
        for outside in range(1, min(_MOST_CODES if many else 1, len(distinct) - 2) + 1):
            rest, last = ordered[outside:], ordered[outside - 1]
            middle = (rest[len(rest) // 2] + rest[(len(rest) - 1) // 2]) / 2
            half, stretch = abs(middle - rest[0]), abs(rest[0] - last)
            signed = last < 0 <= rest[0] and stretch > half / len(rest) * 20
            if stretch <= half and not signed:
                continue
            for value, count in zip(64 * ordered[:outside], times, strict=False):
                stays = np.count_nonzero(np.diff(np.flatnonzero(values == value)) > 1) + 1
                nines = bool(_NINES.fullmatch(f"{value:g}")) and stretch > 2 * half
                remote = stretch > 20 * half and times[outside:].sum() >= 10
                if nines or (count > 1 and (remote or (many and stays > 2))):
                    sure = count > 1 and value != 0 and (nines or stays > 1 or value % 1 == 0)
                    found.append(Code(float(value), bool(sure)))
    return max(found, key=lambda code: code.sure, default=None)
