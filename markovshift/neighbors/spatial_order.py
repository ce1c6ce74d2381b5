"""An order of the rows in which every aligned run of WIDTH·2^j of them is a k-d tree cell."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift._compiled import divide_and_conquer, kernel, spliced, thread_count
from markovshift.neighbors.lanes import (
    WIDTH,
    bit_count,
    highest,
    list_lanes,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    unsigned_range,
    where,
)
from markovshift.neighbors.pages import fresh

_ROWS_PER_TASK = 32768  # fewer are ordered before another thread has woken and fetched them
_SAMPLE = 32
_LEAST_STEP = 1 / 16  # of the interval: interpolation alone creeps where the counts are skewed


class _Room(NamedTuple):
    """One thread's working memory, for a cell's rows."""

    keys: Floats  # their coordinates on the axis of the split, padded with NaN
    lower: Ints  # for each WIDTH of them, the lanes that go to the lower part
    places: NDArray[np.uint32]  # where each row of the new order stands in the old
    order: Ints


def spatial_order(rows: Floats, dim: int, n_jobs: int | None) -> Ints:
    """Order ``rows`` by their first ``dim`` columns. Threads take the cells as they appear."""
    order = np.arange(len(rows))
    threads = thread_count(n_jobs)
    task_size = max(_ROWS_PER_TASK, len(rows) // (2 * threads)) if threads > 1 else len(rows)

    def divide(cell: Ints) -> list[Ints]:
        """Split a large cell once, and return its parts. Order a small one fully."""
        keys = fresh(len(cell) + WIDTH, aligned=True)
        lower = np.empty(len(keys) // WIDTH, dtype=np.int64)
        room = _Room(keys, lower, fresh(len(keys), np.uint32), keys.view(np.int64))
        size = len(cell) - 1 if len(cell) > task_size else WIDTH
        middle = _split_down_to(size, rows, dim, cell, room)
        return [cell[:middle], cell[middle:]] if len(cell) > task_size else []

    divide_and_conquer(divide, order, n_jobs)
    return order


@kernel(_nrt=False)
def _split_down_to(size: int, rows: Floats, dim: int, order: Ints, room: _Room) -> int:
    """Split cells until none is above ``size``, and return where the second one starts.

    It goes depth first, with no stack: a cell is as long as its start's lowest set bit.
    """
    start = second = 0
    while start < len(order):
        stop = min(start + (start & -start), len(order)) if start else len(order)
        while stop - start > size:
            stop = start + _halve(rows, dim, order[start:stop], room)
        start, second = stop, second or stop
    return second


@spliced
def _halve(rows: Floats, dim: int, cell: Ints, room: _Room) -> int:
    """Split a cell along its widest axis, the lower part getting a power of two of its rows."""
    axis = _widest_axis(rows, dim, cell)
    for i in unsigned_range(0, len(cell)):
        room.keys[i] = rows[np.uint64(cell[i]), axis]
    store(room.keys, (len(cell),), splat(np.nan))
    lower = WIDTH
    while 2 * lower < len(cell):
        lower *= 2
    cut, ties = _cut(room.keys, len(cell), lower)
    _partition(cell, cut, ties, room)
    return lower


@spliced
def _widest_axis(rows: Floats, dim: int, cell: Ints) -> np.uint64:
    """By the mean distance between sampled rows, which an outlier sways less than a variance."""
    step = np.uint64(max(2, len(cell) // _SAMPLE))
    widest, axis = -1.0, np.uint64(0)
    for j in unsigned_range(0, dim):
        last = rows[cell[0], j]
        spread = 0.0
        for i in range(np.uint64(1), np.uint64(len(cell)), step):
            value = rows[np.uint64(cell[i]), j]
            spread += abs(value - last)
            last = value
        if spread > widest:
            widest, axis = spread, j
    return axis


@spliced
def _cut(keys: Floats, size: int, wanted: int) -> tuple[float, int]:
    """A key and a number of its ties that, with the keys below it, make ``wanted`` rows.

    Counting sixteen keys at a time is cheaper than moving them, as quickselect would.
    """
    low, last, high = -np.inf, np.inf, np.inf  # no key lies above ``last`` and below ``high``
    fewer, more = 0, size  # how many keys lie below each
    stalled = True
    while True:
        if stalled:
            low, last = _extremes_within(keys, size, low, high)
            if low == last:
                return low, wanted - fewer
        share = min(max((wanted - fewer) / (more - fewer), _LEAST_STEP), 1 - _LEAST_STEP)
        trial = low + share * (last - low)
        trial = trial if low < trial < last else last
        count = 0
        for i in range(0, size, WIDTH):
            count += bit_count(load(keys, (i,)) < trial)
        if count == wanted:
            return trial, 0
        stalled = (count == fewer) | (count == more)
        if count < wanted:
            low, fewer = trial, count
        else:
            last, high, more = trial, trial, count


@spliced
def _extremes_within(keys: Floats, size: int, low: float, high: float) -> tuple[float, float]:
    least, most = splat(np.inf), splat(-np.inf)
    for i in range(0, size, WIDTH):
        some = load(keys, (i,))
        least = minimum(where(some < low, np.inf, some), least)
        most = maximum(where(some < high, some, -np.inf), most)
    return lowest(least), highest(most)


@spliced
def _partition(cell: Ints, cut: float, ties: int, room: _Room) -> None:
    """Each part keeps its order, so that its rows are read in sequence."""
    blocks = (len(cell) + WIDTH - 1) // WIDTH
    for b in unsigned_range(0, blocks):
        keys = load(room.keys, (np.int64(b) * WIDTH,))
        lower = keys < cut
        tied = (keys <= cut) & ~lower if ties else 0
        while tied and ties:
            lower |= tied & -tied
            tied &= tied - 1
            ties -= 1
        room.lower[b] = lower
    size = 0
    for flip in (0, -1):
        for b in unsigned_range(0, blocks):
            size = list_lanes(room.places, size, np.int64(b) * WIDTH, room.lower[b] ^ flip)
    for i in unsigned_range(0, len(cell)):
        room.order[i] = cell[room.places[i]]
    for i in unsigned_range(0, len(cell)):
        cell[i] = room.order[i]
