"""Self-similar laws, such as Cantor's and Sierpiński's.

Each copy of the law has a box that holds it, and is made of smaller copies. A ball's mass is found
by following the copies that cross its boundary, so a tiny h costs little more than a large one. On
the line, separate copies leave two at each level, and the mass is exact. Overlapping ones leave
ever more, so there the distribution function is also tabulated, for the balls that a grid resolves.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats, Ints, as_points, check_number
from markovshift._compiled import kernel
from markovshift.laws.base import Law, as_probabilities
from markovshift.laws.cells import (
    LOOSE,
    capacity_at,
    extended,
    finished,
    seeds_for,
    thin,
    thinned_masses,
    tolerance_at,
)
from markovshift.laws.copies import Copies
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.masses import ORDERS, SIGMAS, Masses
from markovshift.laws.quadrature import log_of
from markovshift.laws.tails import Tail
from markovshift.laws.univariate import AtomlessLaw, invert_tail
from markovshift.neighbors.metrics import SLACK, Metric

_CDF_ERROR = 1e-6  # where copies overlap; separate ones leave none
_CDF_EFFORT = 3  # the least whose standard error is well below that
_DRAW_ERROR = 1e-4  # the same for a chain's steps: it would take 1e8 of them to show it
_GRIDS = 2**18, 100_003, 60_013  # cells of a table, and of two unrelated ones that show its error
_FEWEST_CELLS = 4  # in a radius; on less, tables may agree by all missing the same detail


class SelfSimilarLaw(Law):
    """The law of X = ratio·X + offsets[J], where J is drawn from ``probabilities``.

    Parameters
    ----------
    ratio : float
        By how much each copy is shrunk, in (0, 1).
    offsets : array of shape (m,) or (m, d)
        Where the copies lie. They may overlap, which is slower.
    probabilities : array of shape (m,), optional
        The copies' masses, by default equal. A copy of mass 0 is left out, and if one copy is
        left the result is a `FiniteLaw` on its fixed point.

    Notes
    -----
    On the line the law also has ``cdf``, ``sf``, ``logcdf``, ``logsf``, ``ppf`` and ``isf``. They
    are exact, or where the copies overlap, right to within a probability of 1e-6.

    References
    ----------
    J. E. Hutchinson, Fractals and self similarity, Indiana Univ. Math. J. 30 (1981), 713–747.

    Examples
    --------
    >>> cantor = ms.SelfSimilarLaw(1 / 3, [0, 2 / 3])
    >>> print(round(cantor.ball_mass(0, 3.0**-20) * 2**20, 9), cantor.cdf(0.25).round(9))
    1.0 0.333333333
    >>> gasket = ms.SelfSimilarLaw(1 / 2, [[0, 0], [1 / 2, 0], [1 / 4, 3**0.5 / 4]])
    >>> gasket.sample(1000, rng=0).shape
    (1000, 2)
    """

    copies: Copies
    ratio: float
    offsets: Floats
    probabilities: Floats

    def __new__(
        cls, ratio: float, offsets: ArrayLike, probabilities: ArrayLike | None = None
    ) -> Any:
        ratio, offsets = check_number("ratio", ratio, 0, 1), as_points("offsets", offsets).copy()
        if not len(offsets):
            raise ValueError("offsets must place at least one copy")
        if probabilities is None:
            probabilities = np.full(len(offsets), 1 / len(offsets))
        shares = as_probabilities("probabilities", probabilities)
        if len(shares) != len(offsets):
            raise ValueError(f"there are {len(offsets)} offsets but {len(shares)} probabilities")
        places, which = np.unique(offsets[shares > 0], axis=0, return_inverse=True)
        if len(places) == 1:
            return FiniteLaw([1.0], places / (1 - ratio))
        self = super().__new__(SelfSimilarOnLine if places.shape[1] == 1 else SelfSimilarLaw)
        self.ratio, self.offsets, self.probabilities = ratio, offsets, shares
        merged = np.bincount(which.ravel(), shares[shares > 0]).astype(np.float64)
        self.copies = Copies(ratio, places, merged)
        self.dim, self.n_scores = places.shape[1], 1
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.ratio, self.offsets, self.probabilities

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self.copies.corner + self.copies.walk(special.ndtr(scores[:, 0]), rng)

    def tail(self, direction: Floats) -> Tail:
        return Tail(end=float((self.copies.offsets @ direction).max() / (1 - self.ratio)))

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        copies, tolerance = self.copies, tolerance_at(effort)
        if self.dim == 1:  # where a boundary crosses so few copies that accuracy is cheap
            tolerance = 0.0 if copies.separate else tolerance_at(2 * effort)
        found = _masses(
            np.repeat(x, h.shape[1], axis=0),
            h.flatten(),
            seeds_for(h.size, effort),
            *self._geometry(metric),
            copies.probabilities,
            tolerance,
            capacity_at(effort),
        )
        return thinned_masses(found, h.shape)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        lower, upper = _distances(np.array(x, order="C"), *self._geometry(metric), capacity_at(0))
        return lower, upper

    def _geometry(self, metric: Metric) -> tuple[Any, ...]:
        copies = self.copies
        return copies.ratio, copies.corner, copies.shifts, copies.widths, ORDERS[metric]

    def __repr__(self) -> str:
        if len(self.offsets) > 8:
            return f"SelfSimilarLaw({self.ratio:.4g}, <{len(self.offsets)} copies>, dim={self.dim})"
        offsets = self.offsets[:, 0] if self.dim == 1 else self.offsets
        lists = (str(values.round(4).tolist()) for values in (offsets, self.probabilities))
        return f"SelfSimilarLaw({self.ratio:.4g}, {', '.join(lists)})"


class SelfSimilarOnLine(SelfSimilarLaw, AtomlessLaw):
    """What `SelfSimilarLaw` returns on the line: no atoms, and as a rule no density."""

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        low, high = self.copies.offsets[[0, -1], 0] / (1 - self.ratio)
        return float(low), float(high)

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        return self._read_or_search(x, h, effort, np.inf)

    def _read_or_search(self, x: Floats, h: Floats, effort: int, atol: float) -> Masses:
        """A mass is read from the tables where they agree, to within ``atol`` at the most."""
        if self.copies.separate:
            return super().masses(x, h, "euclidean", effort)
        mass, errors = self._tabulated(x - h, x + h)
        finest = _FEWEST_CELLS * self.copies.widths[0] / _GRIDS[0]
        read = (errors < np.minimum(mass * tolerance_at(effort) / 8, atol)) & (h > finest)
        # A radius below 0 is not searched.
        log, found, _ = super().masses(x, np.where(read, -1.0, h), "euclidean", effort)
        errors = np.divide(errors, SIGMAS * mass, out=np.zeros(h.shape), where=read)
        return Masses(np.where(read, log_of(mass), log), np.concatenate([found, [errors]]))

    def _tabulated(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The finest table's masses of intervals, and how far the others are from them."""
        masses = np.array([np.interp(high, *t) - np.interp(low, *t) for t in self._tables])
        return masses[0].clip(0), np.ptp(masses, axis=0) + 64 * EPS

    @cached_property
    def _tables(self) -> list[tuple[Floats, Floats]]:
        return [self.copies.tabulate(cells) for cells in _GRIDS]

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        return (self._beyond_box(x),) * 2 if self.copies.gapless else super().distance(x, metric)

    def logcdf(self, x: ArrayLike) -> Floats:
        return self._log_mass_from(self.support[0], np.subtract(x, self.support[0]))

    def logsf(self, x: ArrayLike) -> Floats:
        return self._log_mass_from(self.support[1], np.subtract(self.support[1], x))

    def cdf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logsf(x))

    def _log_mass_from(self, end: float, reach: Floats) -> Floats:
        radii = np.nan_to_num(reach).clip(0, 2 * self.copies.widths[0])
        ball = np.array([[end]]), radii.reshape(1, -1)
        logs = self._read_or_search(*ball, _CDF_EFFORT, _CDF_ERROR / 4).log
        return np.where(np.isnan(reach), np.nan, logs.reshape(radii.shape).clip(max=0))[()]

    def ppf(self, p: ArrayLike) -> Floats:
        return self._quantiles(p, upper=False)

    def isf(self, p: ArrayLike) -> Floats:
        return self._quantiles(p, upper=True)

    def from_tails(self, tail: Floats, upper: Any) -> Floats:
        x = np.empty(tail.shape)
        for side in False, True:
            x[upper == side] = self._quantiles(tail[upper == side], side, _DRAW_ERROR)
        return x

    def _quantiles(self, tail: ArrayLike, upper: bool, error: float = _CDF_ERROR) -> Floats:
        p, (low, high) = np.asarray(tail, dtype=np.float64), self.support
        start, stop = (high, low) if upper else (low, high)
        inner, x = (p > 0) & (p < 1), np.select([p == 0, p == 1], [start, stop], np.nan)
        if not self.copies.separate:
            x[inner] = np.interp(1 - p[inner] if upper else p[inner], *self._tables[0][::-1])
            inner &= self._tabulated(np.full(x.shape, low), x)[1] > error / 4
            # Each pass over the table moves mass by up to a cell, which later passes shrink.
            reach = 2 * (high - low) / _GRIDS[0] / (1 - self.ratio)
            log_tail, near = self.logsf if upper else self.logcdf, x[inner]
            root = invert_tail(log_tail, near - reach, near + reach, p[inner], error / 4)
            x[inner] = np.where(np.isnan(root), near, root)
        elif upper:
            x[inner] = high - self._mirrored.walk(p[inner])[:, 0]
        else:
            x[inner] = low + self.copies.walk(p[inner])[:, 0]
        return x.clip(low, high)[()]

    @cached_property
    def _mirrored(self) -> Copies:
        return Copies(self.ratio, -self.copies.offsets[::-1], self.copies.probabilities[::-1])


@kernel
def _masses(
    x: Floats,
    h: Floats,
    seeds: Ints,
    ratio: float,
    corner: Floats,
    shifts: Floats,
    widths: Floats,
    order: float,
    probabilities: Floats,
    tolerance: float,
    capacity: int,
) -> Floats:
    """Each ball's log mass and relative variance. A copy is its corner, measured from x."""
    (branches, dim), found = shifts.shape, np.zeros((len(h), 3))
    room = branches * (capacity + 2)
    cells, children = np.empty((room, dim)), np.empty((room, dim))
    weights, child_weights = np.empty(room), np.empty(room)
    for ball in range(len(h)):
        state, magnitude = seeds[ball], 0.0
        for axis in range(dim):
            cells[0, axis] = corner[axis] - x[ball, axis]
            magnitude = max(magnitude, abs(x[ball, axis]))
        # A sliver of rounding can hold much mass, so each box is trimmed by that much.
        slack = min(SLACK * (magnitude + h[ball]), h[ball] / 1024)
        radius, inside, log_unit, scale = h[ball] + slack, 0.0, 0.0, 1.0
        count, weights[0] = int(radius > 0), 1.0
        while count:
            kept, doubt = 0, 0.0
            for cell in range(count):
                for branch in range(branches if weights[cell] else 0):
                    near = far = 0.0
                    for axis in range(dim):
                        low = cells[cell, axis] + scale * shifts[branch, axis]
                        children[kept, axis], width = low, scale * ratio * widths[axis]
                        trim = min(2 * slack, width / 2)
                        low, high = low + trim, low + (width - trim)
                        near = extended(near, min(max(low, -high, 0.0), 2 * radius) / radius, order)
                        far = extended(far, min(max(-low, high), 2 * radius) / radius, order)
                    weight = weights[cell] * probabilities[branch]
                    if far <= 1:
                        inside += weight
                    elif near <= 1:
                        child_weights[kept], kept, doubt = weight, kept + 1, doubt + weight
            cells, children, weights, child_weights = children, cells, child_weights, weights
            count, scale = kept, scale * ratio
            if inside == 0 and doubt > 0:  # or the weights would underflow
                log_unit += math.log(doubt)
                for cell in range(count):
                    weights[cell] /= doubt
            variance, state = thin(weights, count, inside, tolerance, capacity, state)
            found[ball, 1] += variance
        found[ball, 0] = log_unit + math.log(inside) if inside else -np.inf
    return found


@kernel
def _distances(
    x: Floats,
    ratio: float,
    corner: Floats,
    shifts: Floats,
    widths: Floats,
    order: float,
    capacity: int,
) -> Floats:
    """Branch and bound: no point of a copy is nearer than its box, and one point is known."""
    (branches, dim), bounds = shifts.shape, np.empty((2, len(x)))
    cells, children = np.empty((capacity + 1, dim)), np.empty((capacity + 1, dim))
    for row in range(len(x)):
        rounding = 0.0
        for axis in range(dim):
            cells[0, axis] = corner[axis] - x[row, axis]
            rounding = max(rounding, 16 * EPS * (abs(x[row, axis]) + widths[axis]))
        lower, upper, count, scale = np.inf, np.inf, 1, 1.0
        while count:
            kept = 0
            for cell in range(count):
                for branch in range(branches):
                    near = known = 0.0
                    for axis in range(dim):
                        low = cells[cell, axis] + scale * shifts[branch, axis]
                        children[kept, axis], high = low, low + scale * ratio * widths[axis]
                        fixed = low + scale * ratio * shifts[0, axis] / (1 - ratio)
                        near = extended(near, max(low, -high, 0.0), order)
                        known = extended(known, abs(fixed), order)
                    near, upper = finished(near, order), min(upper, finished(known, order))
                    if near < (1 - LOOSE) * upper - rounding and kept < capacity:
                        kept += 1
                    else:
                        lower = min(lower, near)
            cells, children, count, scale = children, cells, kept, scale * ratio
        bounds[0, row], bounds[1, row] = max(lower - rounding, 0.0), upper
    return bounds
