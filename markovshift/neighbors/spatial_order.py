"""An order of the rows in which every aligned run of WIDTH·2^j of them is a k-d tree cell."""

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel, thread_count, thread_map
from markovshift.neighbors.lanes import WIDTH

_ROWS_PER_TASK = 8192
_SAMPLE = 32


def spatial_order(rows: Floats, dim: int, n_jobs: int | None) -> Ints:
    """Order ``rows`` by their first ``dim`` columns. Threads take the cells, once there are some."""
    order = np.arange(len(rows))
    keys = np.empty(len(rows))
    threads = thread_count(n_jobs)
    task_size = max(_ROWS_PER_TASK, len(rows) // (4 * threads)) if threads > 1 else len(rows)

    def divide(cell: tuple[int, int]) -> list[tuple[int, int]]:
        start, stop = cell
        if stop - start <= task_size:
            return [cell]
        middle = _halve(rows, dim, order, keys, start, stop)
        return [(start, middle), (middle, stop)]

    cells = [(0, len(rows))]
    while any(stop - start > task_size for start, stop in cells):
        cells = [half for halves in thread_map(divide, cells, n_jobs) for half in halves]
    thread_map(lambda cell: _halve_fully(rows, dim, order, keys, *cell), cells, n_jobs)
    return order


@kernel(_nrt=False)
def _halve_fully(rows: Floats, dim: int, order: Ints, keys: Floats, first: int, last: int) -> None:
    """Depth first, with no stack: a cell is as long as its start's lowest set bit."""
    for start in range(first, last, WIDTH):
        offset = start - first
        stop = min(start + (offset & -offset), last) if offset else last
        while stop - start > WIDTH:
            stop = _halve(rows, dim, order, keys, start, stop)


@kernel(_nrt=False)
def _halve(rows: Floats, dim: int, order: Ints, keys: Floats, start: int, stop: int) -> int:
    """Split a cell along its widest axis, the lower part getting a power of two of its rows."""
    axis = _widest_axis(rows, dim, order, start, stop)
    for i in range(start, stop):
        keys[i] = rows[order[i], axis]
    lower = WIDTH
    while 2 * lower < stop - start:
        lower *= 2
    _select(keys, order, start, stop, start + lower)
    return start + lower


@inlined
def _widest_axis(rows: Floats, dim: int, order: Ints, start: int, stop: int) -> int:
    step = max(2, (stop - start) // _SAMPLE)
    widest, axis = -1.0, 0
    for j in range(dim):
        origin = rows[order[start], j]
        count = first = second = 0.0
        for i in range(start + 1, stop, step):
            offset = rows[order[i], j] - origin
            count += 1
            first += offset
            second += offset * offset
        spread = second - first * first / (count + 1)
        if spread > widest:
            widest, axis = spread, j
    return axis


@inlined
def _select(keys: Floats, order: Ints, start: int, stop: int, cut: int) -> None:
    """Quickselect: leave no key before ``cut`` above a key from ``cut`` on."""
    while start < cut < stop:
        quarter = (stop - start) >> 2
        a, b, c = keys[start + quarter], keys[(start + stop) >> 1], keys[stop - 1 - quarter]
        pivot = max(min(a, b), min(max(a, b), c))
        middle = _partition(keys, order, start, stop, pivot)
        if middle == start:
            # The pivot is the least key, so its copies are in their final place.
            middle = _partition(keys, order, start, stop, np.nextafter(pivot, np.inf))
            start = middle
        elif middle <= cut:
            start = middle
        else:
            stop = middle


@inlined
def _partition(keys: Floats, order: Ints, start: int, stop: int, pivot: float) -> int:
    """Move the keys below the pivot to the front, without branches, and return their end."""
    end = np.uint64(start)
    for i in range(np.uint64(start), np.uint64(stop)):
        key, row = keys[i], order[i]
        keys[i], order[i] = keys[end], order[end]
        keys[end], order[end] = key, row
        end += np.uint64(key < pivot)
    return np.int64(end)
