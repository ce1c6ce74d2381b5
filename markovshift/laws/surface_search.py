"""The compiled searches through a mesh of quadratic patches.

A patch is held as its net of 3^k control points, whose convex hull holds it. The nets of its two
halves are averages of those points (de Casteljau's rule), so once a patch fits well enough, a
search splits it as often as it needs with no call of the map.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel
from markovshift.laws.cells import LOOSE, extended, finished, thin

NOISE = 1e-10
"""The most that rounding in a map is taken to move a point, as a share of its magnitude."""

_MOST_LEVELS = 400
_TYPICAL = 0.25  # of the bound on a patch's misfit, which changes sign across the patch

# A cell in a search is one row: these three, then its scores' two bounds, then its net less x.
_NODE, _LOG, _MISFIT, _BOUNDS = range(4)
_PATCH = -1  # as the node of a part of a patch, which the mesh does not hold


class Mesh(NamedTuple):
    """A binary tree of cells in the space of scores, the root first."""

    bounds: Floats
    """The lowest and the highest scores, (n, 2, k)."""
    log: Floats
    nets: Floats
    boxes: Floats
    """The corners of a box that holds the cell's image, (n, 2, D)."""
    misfits: Floats
    rough: Any
    """Whether the misfit is more than rounding."""
    axes: Ints
    """The score along which the patch fits worst."""
    children: Ints
    """The first of the two halves; −1 until they are made."""


@inlined
def _log_tail(z: float) -> float:
    if z < 35:
        return math.log(math.erfc(z / math.sqrt(2)) / 2)
    return -z * z / 2 - math.log(z * math.sqrt(2 * math.pi)) - (1 - 2.5 / (z * z)) / (z * z)


@inlined
def _log_between(low: float, high: float) -> float:
    """The standard normal log mass of an interval."""
    centre, width = abs(low + high) / 2, high - low
    if width <= 0:
        return -np.inf
    if width * (1 + centre) < 0.1:
        bend = width * width * (centre * centre - 1) / 24
        return math.log(width / math.sqrt(2 * math.pi)) - centre * centre / 2 + bend
    near, far = _log_tail(centre - width / 2), _log_tail(centre + width / 2)
    return near + math.log(-math.expm1(far - near))


@kernel
def log_cells(bounds: Floats) -> Floats:
    """The log mass of each cell of scores."""
    logs = np.zeros(len(bounds))
    for cell in range(len(bounds)):
        for axis in range(bounds.shape[2]):
            logs[cell] += _log_between(bounds[cell, 0, axis], bounds[cell, 1, axis])
    return logs


@inlined
def _load(mesh: Mesh, x: Floats, cell: Floats) -> None:
    """Turn a cell of the mesh into a patch."""
    node, k, dim = int(cell[_NODE]), mesh.bounds.shape[2], len(x)
    cell[_NODE], cell[_MISFIT] = _PATCH, mesh.misfits[node]
    for i in range(2 * k):
        cell[_BOUNDS + i] = mesh.bounds[node, i // k, i % k]
    for i in range(mesh.nets.shape[1]):
        cell[_BOUNDS + 2 * k + i] = mesh.nets[node, i] - x[i % dim]


@inlined
def _split(mesh: Mesh, dim: int, cell: Floats, left: Floats, right: Floats) -> None:
    """A cell's two halves: the mesh's, or those of a patch across its longest side."""
    if cell[_NODE] != _PATCH:
        first = mesh.children[int(cell[_NODE])]
        left[_NODE], left[_LOG] = first, mesh.log[first]
        right[_NODE], right[_LOG] = first + 1, mesh.log[first + 1]
        return
    k, size = mesh.bounds.shape[2], mesh.nets.shape[1]
    net, axis, step, longest, stride = _BOUNDS + 2 * k, 0, 0, -1.0, size
    for candidate in range(k):
        stride, length = stride // 3, 0.0
        for block in range(net, net + size, 3 * stride):
            for i in range(block, block + 2 * stride):
                length += abs(cell[i + stride] - cell[i])
        if length > longest:
            axis, step, longest = candidate, stride, length
    for block in range(net, net + size, 3 * step):
        for i in range(block, block + step):
            start, control, stop = cell[i], cell[i + step], cell[i + 2 * step]
            left[i], left[i + step] = start, (start + control) / 2
            right[i + step], right[i + 2 * step] = (control + stop) / 2, stop
            left[i + 2 * step] = right[i] = (left[i + step] + right[i + step]) / 2
    for i in range(net):
        left[i] = right[i] = cell[i]
    low, high = cell[_BOUNDS + axis], cell[_BOUNDS + k + axis]
    left[_BOUNDS + k + axis] = right[_BOUNDS + axis] = middle = (low + high) / 2
    lower, upper = _log_between(low, middle), _log_between(middle, high)
    whole = max(lower, upper) + math.log1p(math.exp(-abs(lower - upper)))
    left[_LOG] += lower - whole
    right[_LOG] += upper - whole


@inlined
def _reach(mesh: Mesh, x: Floats, cell: Floats, order: float) -> tuple[float, float]:
    """Bounds on the distances from x to a cell's points."""
    dim, near, far = len(x), 0.0, 0.0
    if cell[_NODE] != _PATCH:
        node = int(cell[_NODE])
        for axis in range(dim):
            low, high = mesh.boxes[node, 0, axis] - x[axis], mesh.boxes[node, 1, axis] - x[axis]
            near = extended(near, max(low, -high, 0.0), order)
            far = extended(far, max(-low, high), order)
        return finished(near, order), finished(far, order)
    net = _BOUNDS + 2 * mesh.bounds.shape[2]
    middle, along, length = net + (len(cell) - net - dim) // 2, np.inf, 0.0
    for point in range(net, len(cell), dim):
        total = dot = 0.0
        for axis in range(dim):
            total = extended(total, abs(cell[point + axis]), order)
            dot += cell[point + axis] * cell[middle + axis]
        far, along = max(far, total), min(along, dot)
        length = total if point == middle else length
    if order == 2:  # no point is nearer than its shadow on the line to the middle one
        return (along / math.sqrt(length) if along > 0 else 0.0), math.sqrt(far)
    for axis in range(dim):
        low, high = np.inf, -np.inf
        for point in range(net + axis, len(cell), dim):
            low, high = min(low, cell[point]), max(high, cell[point])
        near = extended(near, max(low, -high, 0.0), order)
    return near, far


@inlined
def _prepare(mesh: Mesh, wanted: Any, full: bool, x: Floats, cell: Floats, flat: float) -> bool:
    """Make a cell ready to split, or ask for its halves and say that it is not."""
    node = int(cell[_NODE])
    if node != _PATCH:
        childless = mesh.children[node] < 0
        if mesh.misfits[node] <= flat or not mesh.rough[node] or (childless and full):
            _load(mesh, x, cell)
        elif childless:
            wanted[node] = True
            return False
    return True


@inlined
def _move(source: Floats, target: Floats) -> None:
    for i in range(_BOUNDS if source[_NODE] != _PATCH else len(source)):
        target[i] = source[i]


@kernel
def search_balls(
    mesh: Mesh,
    wanted: Any,
    full: bool,
    x: Floats,
    h: Floats,
    seeds: Ints,
    order: float,
    tolerance: float,
    flatness: float,
    capacity: int,
) -> Floats:
    """Each ball's log mass, relative variance and relative bias; NaN if it waits for cells."""
    room, columns = 2 * capacity + 8, _BOUNDS + mesh.bounds[0].size + mesh.nets.shape[1]
    cells, halves, weights = np.empty((room, columns)), np.empty((room, columns)), np.empty(room)
    found, dim = np.zeros((len(h), 3)), x.shape[1]
    for ball in range(len(h)):
        centre, radius, state = x[ball], h[ball], seeds[ball]
        rounding = 0.0
        for axis in range(dim):
            rounding = max(rounding, NOISE * abs(centre[axis]))
        cells[0, _NODE], cells[0, _LOG], count = 0, 0.0, 1
        # Sums are in units of exp(unit). A misfit moves the boundary, across the mass ``moved``.
        unit, inside, moved, ready = -np.inf, 0.0, 0.0, True
        for _ in range(_MOST_LEVELS):
            for i in range(count):
                ready &= _prepare(mesh, wanted, full, centre, cells[i], flatness * h[ball])
                if cells[i, _NODE] == _PATCH:
                    radius = max(radius, 2 * min(cells[i, _MISFIT], rounding))
            if not (ready and count):
                break
            top = unit + math.log(inside) if inside else -np.inf
            for i in range(count):
                _split(mesh, dim, cells[i], halves[2 * i], halves[2 * i + 1])
            for i in range(2 * count):
                near, far = _reach(mesh, centre, halves[i], order)
                if near > radius or not halves[i, _LOG] > -np.inf:
                    halves[i, _LOG] = -np.inf
                top = max(top, halves[i, _LOG])
                weights[i] = far - near if far > radius else 0.0
            if top == -np.inf:
                break
            change, doubt, crossed = math.exp(unit - top) if inside else 0.0, 0.0, 0.0
            unit, inside, moved = top, inside * change, moved * change
            for i in range(2 * count):
                weight, depth = math.exp(halves[i, _LOG] - unit), weights[i]
                if depth == 0:
                    inside, weights[i], halves[i, _LOG] = inside + weight, 0.0, -np.inf
                    continue
                weights[i], doubt = weight, doubt + weight
                if halves[i, _NODE] == _PATCH and weight:
                    crossed += weight * min(1.0, _TYPICAL * halves[i, _MISFIT] / depth)
            moved = crossed if doubt > inside else max(moved, crossed)
            variance, state = thin(weights, 2 * count, inside, tolerance, capacity, state)
            found[ball, 1] += variance
            kept = 0
            for i in range(2 * count):
                if weights[i]:
                    halves[i, _LOG] = unit + math.log(weights[i])
                # A cell whose weight underflows may yet be all that the ball holds.
                faint = -np.inf < halves[i, _LOG] < unit - 700 and not inside
                if weights[i] or (faint and 2 * count <= capacity):
                    _move(halves[i], cells[kept])
                    kept += 1
            count = kept
        if not ready:
            found[ball, 0] = np.nan
        elif inside:
            found[ball, 0], found[ball, 2] = unit + math.log(inside), moved / inside
            found[ball, 2] += radius / h[ball] - 1  # where rounding made the ball wider
        else:
            found[ball, 0] = -np.inf
    return found


@kernel
def search_nearest(
    mesh: Mesh, wanted: Any, full: bool, x: Floats, order: float, floor: float, capacity: int
) -> Floats:
    """Bounds on each distance, by branch and bound to within ``floor``; NaN if it waits."""
    net, dim = _BOUNDS + mesh.bounds[0].size, x.shape[1]
    cells = np.empty((capacity, net + mesh.nets.shape[1]))
    halves, nears = np.empty((2 * capacity, cells.shape[1])), np.empty(2 * capacity)
    found = np.zeros((len(x), 3))
    for row in range(len(x)):
        centre, lower, upper, ready = x[row], np.inf, np.inf, True
        cells[0, _NODE], cells[0, _LOG], nears[0], count = 0, 0.0, 0.0, 1
        for _ in range(_MOST_LEVELS):
            for i in range(count):
                flat = max(floor, LOOSE * nears[i]) / 4
                ready &= _prepare(mesh, wanted, full, centre, cells[i], flat)
            if not (ready and count):
                break
            for i in range(count):
                _split(mesh, dim, cells[i], halves[2 * i], halves[2 * i + 1])
            for i in range(2 * count):
                near, far = _reach(mesh, centre, halves[i], order)
                misfit = halves[i, _MISFIT] if halves[i, _NODE] == _PATCH else 0.0
                nears[i] = np.inf
                if halves[i, _LOG] > -np.inf:
                    upper = min(upper, far + misfit)
                    nears[i] = max(near - misfit, 0.0)
                    if far - near <= misfit:  # splitting would tell no more
                        lower, nears[i] = min(lower, nears[i]), np.inf
            kept = 0
            for i in range(2 * count):
                if nears[i] < (1 - LOOSE) * upper - floor and kept < capacity:
                    _move(halves[i], cells[kept])
                    nears[kept], kept = nears[i], kept + 1
                else:
                    lower = min(lower, nears[i])
            count = kept
        found[row, 0], found[row, 1] = (0.0 if count else lower) if ready else np.nan, upper
    return found
