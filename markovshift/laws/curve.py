"""Ball masses on a curve, by bisection.

The parameter is the base's normal score. Arcs are nested in a binary tree, each with a ball that
holds it. An arc inside B(x, h) counts whole, one outside is dropped, and the others are halved,
past the tree's leaves, until what is in doubt is negligible. So a tiny h costs little more than
a large one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.laws.base import SIGMAS, Masses
from markovshift.laws.convolution import ORDERS
from markovshift.laws.gaussian import Normal
from markovshift.laws.quadrature import log_sums
from markovshift.laws.scores import DEEPEST_SCORE
from markovshift.neighbors.metrics import Metric, reach

_LEVELS = 14
_MAX_HALVINGS = 45
_MAX_ARCS = 2048  # in doubt for one ball; more means that the curve runs along its boundary
_BALLS = 4096  # handled at once
_LOOSE = 1e-4  # of a lower bound on a distance


class _Arcs(NamedTuple):
    """Arcs that may cross the boundary of a ball."""

    ball: Ints
    low: Floats
    high: Floats


class Curve:
    """The law of ``trace(Z)`` for a standard normal Z; ``trace`` maps (m,) to (m, D)."""

    def __init__(self, trace: Callable[[Floats], Floats]) -> None:
        self.trace = trace
        # Fine in the bulk, and out to the deepest score that can be mapped.
        scores = np.sinh(np.linspace(-1, 1, 2**_LEVELS + 1) * np.arcsinh(DEEPEST_SCORE))
        usable = scores[(np.abs(trace(scores)) < 1e100).all(axis=1)]
        start, stop = 0.999 * np.arcsinh(usable[[0, -1]])
        self.scores = np.sinh(np.linspace(start, stop, len(scores)))
        self.points = points = trace(self.scores)
        # A leaf's box is padded for the bulge between its two ends.
        bulge = np.abs(
            trace((self.scores[:-1] + self.scores[1:]) / 2) - (points[:-1] + points[1:]) / 2
        )
        low = np.minimum(points[:-1], points[1:]) - 2 * bulge
        high = np.maximum(points[:-1], points[1:]) + 2 * bulge
        self.boxes = [(low, high)]
        for _ in range(_LEVELS):
            low, high = np.minimum(low[::2], low[1::2]), np.maximum(high[::2], high[1::2])
            self.boxes.insert(0, (low, high))

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        centres, radii = np.repeat(x, h.shape[1], axis=0), reach(x, h, metric).ravel()
        blocks = [
            self._masses(
                centres[i : i + _BALLS], radii[i : i + _BALLS], metric, 10.0 ** (-3 - effort)
            )
            for i in range(0, len(radii), _BALLS)
        ]
        log, error = np.concatenate(blocks, axis=1)
        return Masses(log.reshape(h.shape), error.reshape(1, *h.shape) / SIGMAS)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        """Bounds on the distance to the curve, as far as it can be traced."""
        order, rows = ORDERS[metric], np.arange(len(x))
        lower, upper = np.full((2, len(x)), np.inf)
        balls, nodes, best = rows, np.zeros(len(x), np.int64), np.zeros(len(x), np.int64)
        for level, (low, high) in enumerate(self.boxes):
            vertices = ((2 * nodes + 1) << (_LEVELS - level)) // 2
            apart = np.linalg.norm(self.points[vertices] - x[balls], order, axis=1)
            np.minimum.at(upper, balls, apart)
            best[balls[apart == upper[balls]]] = vertices[apart == upper[balls]]
            outside = np.maximum(low[nodes] - x[balls], x[balls] - high[nodes]).clip(0)
            nearest = np.linalg.norm(outside, order, axis=1)
            open_ = (nearest < (1 - _LOOSE) * upper[balls]) & (level < _LEVELS)
            np.minimum.at(lower, balls[~open_], nearest[~open_])
            balls, nodes = np.tile(balls[open_], 2), np.r_[2 * nodes[open_], 2 * nodes[open_] + 1]
        # The vertices may be far apart, so close in on the nearest place between them.
        centre, step = self.scores[best], self.scores[-1] - self.scores[-2]
        for _ in range(_MAX_HALVINGS // 2):
            trials = centre[:, None] + step * np.linspace(-1, 1, 9)
            offsets = self.trace(trials.ravel()).reshape(*trials.shape, -1) - x[:, None]
            apart = np.nan_to_num(np.linalg.norm(offsets, order, axis=2), nan=np.inf)
            centre, step = trials[rows, apart.argmin(axis=1)], step / 4
            upper = np.minimum(upper, apart.min(axis=1))
        return np.minimum(lower, upper), upper

    def _masses(self, x: Floats, h: Floats, metric: Metric, rtol: float) -> Floats:
        size = len(h)
        inside, doubt = np.full((2, size), -np.inf)

        def sort_out(arcs: _Arcs, low: Floats, high: Floats) -> Ints:
            """Count the arcs whose boxes lie inside, and return those that are in doubt."""
            below, above = low - x[arcs.ball], x[arcs.ball] - high
            nearest = np.linalg.norm(np.maximum(below, above).clip(0), ORDERS[metric], axis=1)
            whole = np.linalg.norm(np.minimum(below, above), ORDERS[metric], axis=1) <= h[arcs.ball]
            inside[:] = np.logaddexp(inside, _log_mass(_pick(arcs, whole), size))
            return np.flatnonzero(~whole & (nearest <= h[arcs.ball]))

        balls, nodes = np.arange(size), np.zeros(size, np.int64)
        for level, (low, high) in enumerate(self.boxes):
            span = 2 ** (_LEVELS - level)
            arcs = _Arcs(balls, self.scores[nodes * span], self.scores[(nodes + 1) * span])
            open_ = sort_out(arcs, low[nodes], high[nodes])
            balls, nodes = np.tile(balls[open_], 2), np.r_[2 * nodes[open_], 2 * nodes[open_] + 1]
        arcs = _pick(arcs, open_)
        for halving in range(_MAX_HALVINGS + 1):
            pending = _log_mass(arcs, size)
            done = (pending < inside + np.log(rtol)) | (halving == _MAX_HALVINGS)
            done |= np.bincount(arcs.ball, minlength=size) > _MAX_ARCS
            doubt[done] = np.maximum(doubt, pending - np.log(2))[done]
            ball, low, high = _pick(arcs, ~done[arcs.ball])
            if not ball.size:
                break
            middle = (low + high) / 2
            arcs = _Arcs(np.tile(ball, 2), np.r_[low, middle], np.r_[middle, high])
            first, centre, last = np.split(self.trace(np.r_[low, middle, high]), 3)
            bulge = np.tile(np.abs(centre - (first + last) / 2), (2, 1))
            ends = np.array([np.r_[first, centre], np.r_[centre, last]])
            arcs = _pick(arcs, sort_out(arcs, ends.min(axis=0) - bulge, ends.max(axis=0) + bulge))
        log = np.logaddexp(inside, doubt)
        return np.array([log, np.exp(doubt - np.where(log > -np.inf, log, 0.0))])


def _pick(arcs: _Arcs, rows: Ints) -> _Arcs:
    return _Arcs(*(field[rows] for field in arcs))  # type: ignore[arg-type]


def _log_mass(arcs: _Arcs, size: int) -> Floats:
    """The log mass of each ball's arcs."""
    logs = _STANDARD.log_mass((arcs.low + arcs.high) / 2, (arcs.high - arcs.low) / 2)
    return log_sums(logs, arcs.ball, size)


_STANDARD = Normal()
