"""SciPy's discrete distributions, which live on points one unit apart."""

from functools import cached_property

import numpy as np
from scipy import special

from markovshift._checks import Floats
from markovshift.laws.base import Law, Masses, Nodes, usable_nodes
from markovshift.laws.quadrature import log_difference, log_sums
from markovshift.laws.univariate import ScipyLaw
from markovshift.neighbors.metrics import Metric, reach

_MAX_TERMS = 256  # of a ball's sum, from each end
_LISTED = 2000  # atoms on each side of the median that are named as landmarks
_DEEPEST = 7.5  # normal score; SciPy's search for a discrete quantile fails further out


class LatticeLaw(Law):
    """A discrete SciPy distribution with more atoms, or smaller ones, than a table can hold."""

    dim = 1

    def __init__(self, dist: object) -> None:
        self.adapter = ScipyLaw(dist)
        self.support = self.adapter.support

    @cached_property
    def median(self) -> float:
        return float(self.adapter.quartiles[1])

    def logpmf(self, x: Floats) -> Floats:
        return self.adapter.evaluate("logpmf", x)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return self.adapter.draw(n, rng)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        points = self.adapter.from_scores(np.clip(scores, -_DEEPEST, _DEEPEST), rng)
        return np.where(np.abs(scores) <= _DEEPEST, points, np.nan)

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        """The listed atoms, and beyond them one atom out of each of ever longer ranges."""
        points, counts = [self.listed()], [np.ones(len(self.listed()))]
        rest = 1 - np.exp(self.logpmf(points[0])).sum()
        for side, end in zip((-1, 1), self.support, strict=True) if rest > 1e-12 else ():
            edges = self._ranges(side, abs(end - self.median), size, depth)
            counts.append(np.diff(edges))
            points.append(
                self.median + side * np.ceil(edges[1:] - counts[-1] * rng.random(len(counts[-1])))
            )
        atoms = np.concatenate(points)
        return usable_nodes(atoms[:, None], np.exp(self.logpmf(atoms)) * np.concatenate(counts))

    def _ranges(self, side: int, room: float, size: int, depth: float) -> Floats:
        """Whole distances from the median, out to where far less than ``depth`` is left."""
        if room <= _LISTED:
            return np.empty(0)
        probes = np.geomspace(_LISTED, min(room, 1e150), 512).round()
        held = self.logpmf(self.median + side * probes) + np.log(probes) > np.log(depth) - 15
        last = probes[min(np.flatnonzero(held).max(initial=0) + 1, len(probes) - 1)]
        return np.unique(np.geomspace(_LISTED, last, size).round())

    def listed(self) -> Floats:
        """The atoms nearest to the median."""
        points = self.median + np.arange(-_LISTED, _LISTED + 1.0)
        return points[(points >= self.support[0]) & (points <= self.support[1])]

    def intervals(self) -> Floats:
        """The listed atoms, and whatever lies beyond them as if it had no gaps."""
        points = self.listed()
        intervals = np.column_stack([points, points])
        intervals[0, 0], intervals[-1, 1] = self.support
        return intervals

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        nearest = np.clip(self.median + np.round(x[:, 0] - self.median), *self.support)
        gap = np.abs(x[:, 0] - nearest)
        return gap, gap

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        radii = np.minimum(reach(x, h, metric), h + 0.25)
        first = np.maximum(self.median + np.ceil(x - radii - self.median), self.support[0]).ravel()
        last = np.minimum(self.median + np.floor(x + radii - self.median), self.support[1]).ravel()
        logs = self._sum_ends(first, last)
        wide = np.flatnonzero(last - first >= 2 * _MAX_TERMS)
        if wide.size:
            # Where the tails underflow, the terms fall so fast that the ends are the whole sum.
            logs[wide] = np.fmax(logs[wide], self._sum_range(first[wide], last[wide]))
        return Masses.exact(logs.reshape(h.shape))

    def _sum_range(self, first: Floats, last: Floats) -> Floats:
        """A geometric series where the terms are one: SciPy may add up a whole far tail."""
        count = last - first + 1
        start, middle, end = self.logpmf(np.array([first, first + count // 3, last]))
        with np.errstate(all="ignore"):
            rate = (end - start) / (count - 1)
            series = special.exprel(-np.abs(rate) * count) / special.exprel(-np.abs(rate))
            logs = np.maximum(start, end) + np.log(count * series)
            bent = ~(np.abs(start + rate * (count // 3) - middle) < 1e-9)
        logs[bent] = log_difference(*self.adapter.log_tails(first[bent] - 1, last[bent]))
        return logs

    def _sum_ends(self, first: Floats, last: Floats) -> Floats:
        """Sum the probabilities from ``first`` to ``last``, without the middle of a long range."""
        counts = np.clip(last - first + 1, 0, 2 * _MAX_TERMS).astype(np.int64)
        balls = np.repeat(np.arange(len(first)), counts)
        steps = np.arange(len(balls)) - (np.cumsum(counts) - counts)[balls]
        points = np.where(
            steps < _MAX_TERMS, first[balls] + steps, last[balls] - (steps - _MAX_TERMS)
        )
        return log_sums(self.logpmf(points), balls, len(first))

    def __repr__(self) -> str:
        return repr(self.adapter)
