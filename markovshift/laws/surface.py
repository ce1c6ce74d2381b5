"""Ball masses on a curve or a surface: the image of normal scores under a map.

The space of scores is halved again and again into cells, and on each the map is replaced by a
quadratic patch whose misfit is measured. A search uses a patch as soon as the misfit is small
beside the radius. Where none is yet, it asks for the cell to be halved, so the mesh grows only
where the balls lie, at any h and far into the tails, and no result depends on earlier ones.
"""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from markovshift._checks import EPS, Floats, Ints
from markovshift.laws.base import Law
from markovshift.laws.cells import capacity_at, seeds_for, thinned_masses, tolerance_at
from markovshift.laws.masses import ORDERS, Masses
from markovshift.laws.scores import DEEPEST_SCORE
from markovshift.laws.surface_search import NOISE, Mesh, log_cells, search_balls, search_nearest
from markovshift.neighbors.metrics import Metric, reach

MOST_SCORES = 3
"""Beyond this many parameters a mesh is too large, and points are counted instead."""

_FIRST_LEVELS = 10  # always built; a feature between their samples can go unseen
_MOST_NUMBERS = 2**24  # held by a mesh
_FARTHEST_SCORE, _FARTHEST_POINT = 1e6, 1e100
_BALLS = 2048  # searched at once

# Along each axis a patch meets the map at three samples, and is checked at the two between them.
_SAMPLES = np.array([0.0, 0.21, 0.5, 0.79, 1.0])
_TO_NET = np.array([[1, 0, 0, 0, 0], [-0.5, 0, 2, 0, -0.5], [0, 0, 0, 0, 1]])
_TO_FIT = np.c_[(1 - _SAMPLES) ** 2, 2 * _SAMPLES * (1 - _SAMPLES), _SAMPLES**2] @ _TO_NET


class Surface:
    """The mesh of a law whose ``from_scores`` is piecewise smooth."""

    def __init__(self, law: Law) -> None:
        self.law = law
        n_scores = self.n_scores = law.n_scores
        self.trace = partial(law.from_scores, rng=np.random.default_rng(0))
        self._grid = np.stack(np.meshgrid(*[_SAMPLES] * n_scores, indexing="ij"), axis=-1)
        self._to_net = reduce(np.kron, [_TO_NET] * n_scores)
        self._first = self._first_levels()
        self._start_again()
        self._most = _MOST_NUMBERS // sum(field[0].size for field in self.mesh)

    def _start_again(self) -> None:
        self.mesh = Mesh._make(field.copy() for field in self._first)
        self._size = len(self.mesh.log)

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        tolerance = tolerance_at(effort)
        # A boundary crosses a curve in so few places that accuracy is cheap there.
        aims = (tolerance**2, tolerance**3) if self.n_scores == 1 else (tolerance, tolerance / 16)
        balls = np.repeat(x, h.shape[1], axis=0), reach(x, h, metric).ravel()
        rows = *balls, seeds_for(h.size, effort)
        found = self._search(search_balls, rows, ORDERS[metric], *aims, capacity_at(effort))
        point = h.ravel() == 0
        found[~point, 2] += balls[1][~point] / h.ravel()[~point] - 1
        found[point, 2] = 0.0
        found[point & (found[:, 0] < np.log(NOISE))] = -np.inf, 0.0, 0.0
        return thinned_masses(found, h.shape)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        rows = (np.array(x, order="C"),)
        floor = self._spread * NOISE ** (1 / self.n_scores)
        found = self._search(search_nearest, rows, ORDERS[metric], floor, capacity_at(1))
        # An unbounded support goes on beyond the deepest score that can be mapped.
        beyond = np.array([x < self._traced[0], x > self._traced[1]]).any(axis=(0, 2))
        return np.where(beyond, 0.0, found[:, 0]), found[:, 1]

    @cached_property
    def _traced(self) -> Floats:
        """The box in which the support was traced; infinite on a side where it has ended."""
        mesh = self._first
        points = mesh.nets[mesh.log > -np.inf].reshape(-1, 3**self.n_scores, self.law.dim)[:, 0]
        ended = np.isfinite(self.law.box)
        return np.where(ended, [[-np.inf], [np.inf]], [points.min(axis=0), points.max(axis=0)])

    def _search(self, search: Callable[..., Floats], rows: tuple[Any, ...], *aims: Any) -> Floats:
        """Run a search, halving the cells that it asks for, until no row is left waiting."""
        found = np.empty((len(rows[0]), 3))
        for start in range(0, len(found), _BALLS):
            if self._size >= self._most:
                self._start_again()
            waiting = np.arange(start, min(start + _BALLS, len(found)))
            while waiting.size:
                wanted, room = np.zeros(self._size, bool), self._most - self._size
                own = (column[waiting] for column in rows)
                found[waiting] = search(self.mesh, wanted, room <= 0, *own, *aims)
                waiting = waiting[np.isnan(found[waiting, 0])]
                self._halve(np.flatnonzero(wanted)[:room])
        return found

    def _halve(self, cells: Ints) -> None:
        for start in range(0, len(cells), _BALLS):
            parents = cells[start : start + _BALLS]
            halves = self._fit(_halves(self.mesh.bounds[parents], self.mesh.axes[parents]))
            first, self._size = self._size, self._size + len(halves.log)
            if self._size > len(self.mesh.log):
                self.mesh = Mesh(*(np.resize(f, (2 * self._size, *f.shape[1:])) for f in self.mesh))
            for field, new in zip(self.mesh, halves, strict=True):
                field[first : self._size] = new
            self.mesh.children[parents] = np.arange(first, self._size, 2)

    def _fit(self, bounds: Floats) -> Mesh:
        """The patches of cells (n, 2, k). One that cannot be mapped, or is a jump, has no mass."""
        n, k, (low, high) = len(bounds), self.n_scores, bounds.swapaxes(0, 1)
        scores = low[:, None] + (high - low)[:, None] * self._grid.reshape(-1, k)
        points = self.trace(scores.reshape(-1, k)).reshape(*scores.shape[:2], -1)
        resolution = EPS * (1 + np.abs(bounds).max(axis=1)) / (high - low)
        sound = (np.abs(points) < _FARTHEST_POINT).all(axis=(1, 2)) & (resolution < 0.1).all(axis=1)
        points[~sound] = 0.0
        offsets = points - points[:, :1]
        misfits = np.empty((k, n, points.shape[2]))
        for axis in range(k):
            lines = np.moveaxis(offsets.reshape(n, 5**axis, 5, -1), 2, -1)
            errors = np.abs(lines.reshape(-1, 5) @ (_TO_FIT - np.eye(5)).T[:, 1::2])
            misfits[axis] = np.maximum(*errors.T).reshape(n, -1, points.shape[2]).max(axis=1)
        nets, pads = points[:, :1] + self._to_net @ offsets, 2 * misfits.sum(axis=0)
        boxes = np.stack([nets.min(axis=1) - pads, nets.max(axis=1) + pads], axis=1)
        boxes[~sound] = [[np.inf], [-np.inf]]
        misfit, size = pads.max(axis=1), np.abs(points).max(axis=(1, 2))
        # Halving cannot cure the rounding of the points, or that of the scores behind them.
        steps = np.abs(offsets).max(axis=(1, 2)) * (resolution * (1 + np.abs(high))).sum(axis=1)
        rough = misfit > np.minimum(32 * (EPS * size + steps), NOISE * size)
        log = np.where(sound, log_cells(bounds), -np.inf)
        axes, childless = misfits.max(axis=2).argmax(axis=0), np.full(n, -1)
        return Mesh(bounds, log, nets.reshape(n, -1), boxes, misfit, rough, axes, childless)

    def _first_levels(self) -> Mesh:
        """A complete tree, in which a cell is no better than its halves have shown it to be."""
        levels = [self._limits()[None]]
        for level in range(_FIRST_LEVELS):
            levels.append(_halves(levels[-1], np.full(2**level, level % self.n_scores)))
        mesh = self._fit(np.vstack(levels))
        leaves = slice(2**_FIRST_LEVELS - 1, None)
        if np.exp(mesh.log[leaves]).sum() < 1 - 1e-6:
            raise ValueError("the result of embed must be finite, but it is not on part of the law")
        bulk = mesh.boxes[leaves][(np.abs(mesh.bounds[leaves]) < 2).all(axis=(1, 2))]
        self._spread = float(np.ptp(np.median(bulk, axis=1), axis=0).max()) if len(bulk) else 0.0
        for level in reversed(range(_FIRST_LEVELS)):
            cells = np.arange(2**level - 1, 2 ** (level + 1) - 1)
            halves, lost = 2 * cells + np.array([[1], [2]]), mesh.log[cells] == -np.inf
            mesh.children[cells], mesh.log[cells] = halves[0], np.logaddexp(*mesh.log[halves])
            mesh.boxes[cells, 0] = mesh.boxes[halves, 0].min(axis=0)
            mesh.boxes[cells, 1] = mesh.boxes[halves, 1].max(axis=0)
            own = np.where(lost, np.inf, mesh.misfits[cells])
            mesh.misfits[cells] = np.maximum(own, mesh.misfits[halves].max(axis=0))
            mesh.rough[cells] |= lost | mesh.rough[halves].any(axis=0)
        return mesh

    def _limits(self) -> Floats:
        """How far each score is followed: while it can be mapped, and the image still spreads."""
        ladder = np.sinh(np.linspace(0.1, np.arcsinh(_FARTHEST_SCORE), 2048))
        limits = np.empty((2, self.n_scores))
        for side, axis in np.ndindex(limits.shape):
            scores = np.full((len(ladder), self.n_scores), 0.1)
            scores[:, axis] = ladder if side else -ladder
            points = self.trace(scores)
            mapped = (np.abs(points) < _FARTHEST_POINT).all(axis=1)
            count = max(1, int(np.argmin(np.r_[mapped, False])))
            shallow = min(count, int(np.searchsorted(ladder, DEEPEST_SCORE)))
            spreads = np.ptp(points[:count], axis=0) > 2 * np.ptp(points[:shallow], axis=0)
            limits[side, axis] = scores[(count if spreads.any() else shallow) - 1, axis]
        # Off centre, so that no sample falls on 0, where a map such as x / ‖x‖ has no value.
        return limits * [[1 - 1e-3 / np.pi], [1.0]]


def _halves(bounds: Floats, axes: Ints) -> Floats:
    """Each cell's two halves, cut so that cells widen in proportion to their depth in a tail."""
    rows, halves = np.arange(len(bounds)), bounds[:, None].repeat(2, axis=1)
    middle = np.sinh(np.arcsinh(bounds[rows, :, axes]).mean(axis=1))
    halves[rows, 0, 1, axes] = halves[rows, 1, 0, axes] = middle
    return halves.reshape(-1, *bounds.shape[1:])
