"""From a log density on the line, known up to a constant, to its tails and quantiles.

Three functions are fitted in turn: the log density, the normal score Φ⁻¹(F(x)), which holds both
tails with their relative accuracy, and the inverse of that. The tables stop where the mass
underflows. Beyond them a tail is nearly exponential in the logarithm of the distance, so
Gauss–Laguerre's rule sums it.
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.laguerre import laggauss
from scipy import special

from markovshift._checks import Floats, Ints
from markovshift.errors import AccuracyError
from markovshift.laws.piecewise import Function, Piecewise, last_true
from markovshift.laws.quadrature import LOG_TINY, log_integrals, log_of

UNDERFLOWING = -600.0
"""A log density that falls to −∞ from below this has left floating point, not its support."""

_TOLERANCE = 1e-13
_DEPTH = -660.0  # a log mass well above that of subnormal numbers, which are noisy
_MOST_ERROR = 1e-6  # of the total mass
_FARTHEST = 1e100  # squares and cubes of it do not overflow
_PROBES = 2.0 ** np.arange(-100, 100, 1 / 32)
_MOST_MODES = 64
_LAGUERRE = laggauss(8)


class _End(NamedTuple):
    """One end of the support, approached as u → ∞: the log of a distance, or of its reciprocal."""

    log_density: Function
    side: int
    origin: float
    """The end itself where it is finite, else a point of the bulk."""
    sign: int
    """−1 where the end is finite, else 1."""

    @property
    def last(self) -> float:
        """The largest u at which floating point still tells x from the end."""
        if self.sign > 0:
            return math.log(_FARTHEST)
        return -math.log(max(2.0**-30 * abs(self.origin), 1e-290))

    def point(self, u: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self.origin + self.side * self.sign * np.exp(self.sign * u)

    def coordinate(self, x: Floats) -> Floats:
        return self.sign * log_of((self.side * self.sign * (x - self.origin)).clip(0))

    def height(self, u: Floats) -> Floats:
        """The log density of u, carried on straight past the last."""
        inner = np.append(np.minimum(u, self.last), [self.last - 1, self.last])
        logs = self.log_density(self.point(inner)) + self.sign * inner
        with np.errstate(invalid="ignore"):
            return logs[:-2] + np.where(u > self.last, (u - self.last) * (logs[-1] - logs[-2]), 0)

    def rate(self, u: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return (self.height(u) - self.height(u + 1e-3)) / 1e-3

    def log_beyond(self, u: Floats) -> Floats:
        """The log mass between each u and the end."""
        (nodes, weights), rate = _LAGUERRE, self.rate(u)
        usable = (rate > 0) & (rate < np.inf)
        rate = np.where(usable, rate, 1.0)
        logs = self.height((u[:, None] + nodes / rate[:, None]).ravel()).reshape(len(u), -1)
        logs = np.where(usable[:, None], logs, -np.inf) + nodes + np.log(weights)
        return np.logaddexp.reduce(logs, axis=1) - np.log(rate)


class DensityTable:
    """The distribution of a log density that maps flat arrays, and is −∞ outside its support.

    Parameters
    ----------
    log_density, support
        The support is narrowed to where the density is positive.
    marks
        Points that cover the bulk and every mode. By default they are searched for.
    """

    def __init__(
        self, log_density: Function, support: tuple[float, float], marks: Floats | None = None
    ) -> None:
        self.log_density = log_density
        if marks is None:
            marks, support = _survey(log_density, support)
        self.support = support
        centre = float(marks[np.argmax(log_density(marks))])
        self._ends = [
            _End(log_density, side, *((end, -1) if math.isfinite(end) else (centre, 1)))
            for side, end in zip((-1, 1), support, strict=True)
        ]
        edges, top = self._first_edges(marks, centre)
        self._logs = Piecewise.fit(log_density, edges, _TOLERANCE, floor=top + _DEPTH - 20)
        self.edges = edges = self._logs.edges
        pairs = zip(self._ends, (edges[:1], edges[-1:]), strict=True)
        outside = [end.log_beyond(end.coordinate(edge)) for end, edge in pairs]
        masses = self._log_masses(edges[:-1], edges[1:])
        self._below = np.logaddexp.accumulate(np.append(outside[0], masses))
        self._above = np.logaddexp.accumulate(np.append(outside[1], masses[::-1]))[::-1]
        self.log_total = float(np.logaddexp(self._below[-1], outside[1][0]))
        self.error = float(np.exp(masses - self.log_total) @ np.minimum(self._logs.errors, 1))
        if not self.error < _MOST_ERROR:
            place = edges[np.argmax(masses + log_of(np.asarray(self._logs.errors)))]
            raise AccuracyError(
                f"the density cannot be integrated near {place:.6g}: it is noisy there, or has a "
                "pole. Put a pole at an end of the support, with a Mixture for its two sides"
            )

    def _first_edges(self, marks: Floats, centre: float) -> tuple[Floats, float]:
        """The marks and ladders toward both ends, as far as there is mass; and the top log mass."""
        (low, high), rungs = self.support, 2.0 ** np.arange(-332, 333)
        around = centre + np.append(-rungs, rungs)
        heights = self.log_density(around.clip(low, high)) + np.log(np.tile(rungs, 2))
        heights[(around <= low) | (around >= high) | (around == centre)] = -np.inf
        rungs = rungs[max(0, np.argmax(heights) % len(rungs) - 2) :]
        edges = [marks, centre - rungs, centre + rungs]
        for end in self._ends:
            if end.sign < 0:
                room = max(abs(end.origin - centre), rungs[0])
                edges.append(end.point(np.arange(end.last, -math.log(room), -math.log(4))))
        x = np.unique(np.concatenate(edges))
        first, last = (end.point(np.array(end.last)) for end in self._ends)
        x = x[(x >= first) & (x <= last)]
        masses = self.log_density(x) + np.log(np.gradient(x))
        for end in self._ends:
            u = np.array([end.last - 1])
            if end.height(u)[0] > masses.max() + LOG_TINY and not end.rate(u)[0] > 1e-3:
                toward = end.origin if end.sign < 0 else end.side * math.inf
                raise ValueError(
                    f"the density must have a finite integral, but has none toward {toward:g}"
                )
        held = np.flatnonzero(masses > masses.max() + LOG_TINY)
        return x[max(held[0] - 1, 0) : held[-1] + 2], float(masses.max())

    def _log_masses(self, low: Floats, high: Floats) -> Floats:
        spacing = np.spacing(np.maximum(np.abs(low), np.abs(high)))
        grain = 100 * spacing / (high - low + spacing)

        def log_f(x: Floats, panel: Ints) -> tuple[Floats, Floats]:
            logs = self._logs(x)
            return logs, 1e-15 * np.abs(logs) + grain[panel]

        return log_integrals(log_f, low, high, 1e-10)[0]

    def _exact_scores(self, x: Floats) -> Floats:
        panel = np.searchsorted(self.edges[1:-1], x, side="right")
        upper = self._above[panel + 1] < self._below[panel]
        low, high = np.where(upper, [x, self.edges[panel + 1]], [self.edges[panel], x])
        rest = np.where(upper, self._above[panel + 1], self._below[panel])
        tail = np.logaddexp(rest, self._log_masses(low, high)) - self.log_total
        # Past the median of a panel that holds nearly all the mass, the other side is the smaller.
        if (far := tail > -0.1).any():
            rest = np.where(upper, self._below[panel], self._above[panel + 1])[far]
            ends = np.where(upper, self.edges[panel], self.edges[panel + 1])[far]
            mass = self._log_masses(np.minimum(x[far], ends), np.maximum(x[far], ends))
            tail[far], upper[far] = np.logaddexp(rest, mass) - self.log_total, ~upper[far]
        return np.where(upper, -1, 1) * special.ndtri_exp(np.minimum(tail, 0))

    @cached_property
    def _scores(self) -> Piecewise:
        """Φ⁻¹(F(x)), as far out as the tables go."""
        least = np.minimum(self._below, self._above) - self.log_total
        held = np.convolve(least > _DEPTH, np.ones(3), "same") > 0
        edges = self.edges[held & (least > -np.inf)]
        return Piecewise.fit(
            self._exact_scores, edges, _TOLERANCE + self.error, most=4 * len(edges) + 400
        )

    @cached_property
    def _quantiles(self) -> Piecewise:
        x = self._scores.edges
        z = np.maximum.accumulate(self._scores(x))

        def invert(scores: Floats) -> Floats:
            after = np.searchsorted(z[1:-1], scores) + 1
            return last_true(lambda at: self._scores(at) < scores, x[after - 1], x[after], 52)

        slack = 10 * (_TOLERANCE + self.error)
        return Piecewise.fit(invert, z[np.append(True, np.diff(z) > slack)], 0.0, slack=slack)

    def log_tail(self, x: Floats, side: int) -> Floats:
        """The log mass below (``side`` −1) or above (1) each point of a flat array."""
        logs = special.log_ndtr(-side * self._scores(x))
        for end, edge in zip(self._ends, self._scores.edges[[0, -1]], strict=True):
            if (far := end.side * (x - edge) > 0).any():
                u = end.coordinate(x[far])
                beyond = np.full(len(u), -np.inf)
                if (inside := u < np.inf).any():
                    beyond[inside] = end.log_beyond(u[inside]) - self.log_total
                logs[far] = beyond if end.side == side else np.log1p(-np.exp(beyond))
        return logs

    def quantiles(self, scores: Floats) -> Floats:
        """The points that have these normal scores."""
        x = self._quantiles(scores)
        for end, i in zip(self._ends, (0, -1), strict=True):
            if (far := end.side * (scores - self._quantiles.edges[i]) > 0).any():
                u = end.coordinate(self._scores.edges[[i]])
                start = special.log_ndtr(-end.side * self._quantiles.edges[i])
                fall = start - special.log_ndtr(-end.side * scores[far])
                x[far] = end.point(u + fall / np.fmin(end.rate(u), 1e300))
        return x.clip(*self.support)

    def intervals(self) -> Floats:
        """The support, without the holes in which the density is 0."""
        empty = self._logs.coefficients[0] == -np.inf
        bounds = np.flatnonzero(np.diff(np.r_[True, empty, True])).reshape(-1, 2)
        cuts = [self.support[0]]
        for before, after in pairwise(self.edges[bounds]):
            inner = before[1:] - (before[1] - before[0]) / 256
            if self.log_density(inner)[0] - self.log_total > UNDERFLOWING:
                cuts += [before[1], after[0]]
        return np.reshape([*cuts, self.support[1]], (-1, 2))


def _survey(
    log_density: Function, support: tuple[float, float]
) -> tuple[Floats, tuple[float, float]]:
    """The modes, and the support with any end that the density itself shows."""
    low, high = support
    probes = [origin + side * _PROBES for origin in {0.0, low, high} for side in (-1, 1)]
    x = np.unique(np.concatenate([[0.0], *probes]))
    if math.isfinite(high - low):
        x = np.union1d(x, np.linspace(low, high, 4097))
    x = x[(x > low) & (x < high)]
    logs = log_density(x)
    if not (held := np.flatnonzero(logs > -np.inf)).size:
        raise ValueError(
            f"log_density must be finite somewhere, but is not at any of {len(x):,} points in "
            f"({low:g}, {high:g}); if it is narrow, say where it is with support"
        )
    beside = np.r_[-np.inf, logs, -np.inf]
    peaks = np.flatnonzero((logs > beside[:-2]) & (logs >= beside[2:]))
    peaks = peaks[np.argsort(-logs[peaks] - np.log(np.gradient(x))[peaks])[:_MOST_MODES]]
    modes = zoom(log_density, x[(peaks - 1).clip(0)], x[(peaks + 1).clip(max=len(x) - 1)], x[peaks])
    sound = modes[log_density(modes) > logs.max() + UNDERFLOWING]
    ends = list(support)
    for i, (inside, outside) in enumerate([(held[0], held[0] - 1), (held[-1], held[-1] + 1)]):
        if 0 <= outside < len(x):
            edge = last_true(lambda at: log_density(at) > -np.inf, x[[inside]], x[[outside]])
            top = sound[np.argmin(np.abs(sound - edge))]
            before, peak = log_density(np.array([edge[0] + (top - edge[0]) / 64, top]))
            if min(before - peak, before if peak > UNDERFLOWING / 2 else 0) > UNDERFLOWING:
                ends[i] = 0.0 if abs(edge[0]) <= _PROBES[0] else float(edge[0])
    return modes, (ends[0], ends[1])


def zoom(f: Function, low: Floats, high: Floats, best: Floats, rounds: int = 18) -> Floats:
    """A local maximum in each bracket, no lower than at ``best``."""
    rows = np.arange(len(low))
    for _ in range(rounds):
        x = np.hstack(
            [np.linspace(low, best, 9, axis=1)[:, :-1], np.linspace(best, high, 9, axis=1)]
        )
        values = f(x.ravel()).reshape(x.shape)
        place = np.where(values[:, 8] >= values.max(axis=1), 8, values.argmax(axis=1))
        low, best, high = (x[rows, (place + step).clip(0, 16)] for step in (-1, 0, 1))
    return best
