"""An order of the rows in which every aligned run of WIDTH·2^j of them is a k-d tree cell."""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, spliced, thread_count, thread_map
from markovshift.neighbors.lanes import (
    WIDTH,
    bit_count,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    where,
)

_ROWS_PER_TASK = 8192
_SAMPLE = 32
_LEAST_STEP = 1 / 16  # of the interval: interpolation alone creeps where the counts are skewed


class _Cells(NamedTuple):
    rows: Floats
    dim: int
    order: Ints
    spare: Ints
    keys: Floats  # each row's coordinate on its cell's axis, padded with NaN


def spatial_order(rows: Floats, dim: int, n_jobs: int | None) -> Ints:
    """Order ``rows`` by their first ``dim`` columns. Threads take the cells as they appear."""
    n = len(rows)
    cells = _Cells(rows, dim, np.arange(n), np.empty(n, dtype=np.int64), np.empty(n + WIDTH))
    cells.keys[n:] = np.nan
    threads = thread_count(n_jobs)
    task_size = max(_ROWS_PER_TASK, n // (4 * threads)) if threads > 1 else n

    def divide(task: tuple[int, int]) -> list[tuple[int, int]]:
        start, stop = task
        if stop - start <= task_size:
            return [task]
        middle = _halve(cells, start, stop)
        return [(start, middle), (middle, stop)]

    tasks = [(0, n)]
    while any(stop - start > task_size for start, stop in tasks):
        tasks = [half for halves in thread_map(divide, tasks, n_jobs) for half in halves]
    thread_map(lambda task: _halve_fully(cells, *task), tasks, n_jobs)
    return cells.order


@kernel(_nrt=False)
def _halve_fully(cells: _Cells, first: int, last: int) -> None:
    """Depth first, with no stack: a cell is as long as its start's lowest set bit."""
    for start in range(first, last, WIDTH):
        offset = start - first
        stop = min(start + (offset & -offset), last) if offset else last
        while stop - start > WIDTH:
            stop = _halve(cells, start, stop)


@kernel(_nrt=False)
def _halve(cells: _Cells, start: int, stop: int) -> int:
    """Split a cell along its widest axis, the lower part getting a power of two of its rows."""
    axis = _widest_axis(cells, start, stop)
    for i in _unsigned_range(start, stop):
        cells.keys[i] = cells.rows[np.uint64(cells.order[i]), np.uint64(axis)]
    lower = WIDTH
    while 2 * lower < stop - start:
        lower *= 2
    cut, ties = _cut(cells.keys, start, stop, lower)
    _partition(cells, start, stop, cut, ties)
    return start + lower


@spliced
def _widest_axis(cells: _Cells, start: int, stop: int) -> np.int64:
    """By the mean distance between sampled rows, which an outlier sways less than a variance."""
    rows, order = cells.rows, cells.order
    step = np.uint64(max(2, (stop - start) // _SAMPLE))
    widest, axis = -1.0, np.int64(0)
    for j in _unsigned_range(0, cells.dim):
        last = rows[order[start], j]
        spread = 0.0
        for i in range(np.uint64(start + 1), np.uint64(stop), step):
            value = rows[np.uint64(order[i]), j]
            spread += abs(value - last)
            last = value
        if spread > widest:
            widest, axis = spread, np.int64(j)
    return axis


@spliced
def _cut(keys: Floats, start: int, stop: int, wanted: int) -> tuple[float, int]:
    """A key and a number of its ties that, with the keys below it, make ``wanted`` rows.

    Counting sixteen keys at a time is cheaper than moving them, as quickselect would.
    """
    least, most = splat(np.inf), splat(-np.inf)
    for i in range(start, stop, WIDTH):
        least, most = minimum(load(keys, (i,)), least), maximum(load(keys, (i,)), most)
    low, high = lowest(least), highest(most)
    fewer, more = 0, stop - start
    while low < high:
        share = min(max((wanted - fewer) / (more - fewer), _LEAST_STEP), 1 - _LEAST_STEP)
        trial = low + share * (high - low)
        count, below, above = 0, splat(-np.inf), splat(np.inf)
        for i in range(start, stop, WIDTH):
            some = load(keys, (i,))
            inside = some <= (trial if trial < high else low)
            count += bit_count(inside)
            below = where(inside, maximum(some, below), below)
            above = where(inside, above, minimum(some, above))
        if count > wanted:
            high, more = highest(below), count
        else:
            low, fewer = lowest(above), count
        if count == wanted:
            break
    return low, wanted - fewer


@spliced
def _partition(cells: _Cells, start: int, stop: int, cut: float, ties: int) -> None:
    """Without branches, and keeping each part's order so that its rows are read in sequence."""
    lower = upper = np.uint64(start)
    for i in _unsigned_range(start, stop):
        row, key = cells.order[i], cells.keys[i]
        goes_lower = key < cut
        if ties > 0 and key == cut:
            goes_lower = True
            ties -= 1
        cells.order[lower] = cells.spare[upper] = row
        lower += np.uint64(goes_lower)
        upper += np.uint64(not goes_lower)
    for i in _unsigned_range(start, upper):
        cells.order[lower + i - np.uint64(start)] = cells.spare[i]


@inlined
def _unsigned_range(start: int, stop: int) -> range:
    """numba checks every signed index for a negative one."""
    return range(np.uint64(start), np.uint64(stop))
