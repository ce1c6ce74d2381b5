"""The nodes of a kernel in the plane: the points of a lattice that hold all but e^(−depth) of it.

The lattice is fitted to the kernel's Fisher information, so that a cell is about as wide as a step.
Its domain starts on the visited states and on those at which far starts end up, and grows until
its rim is negligible and its parts have joined. Each level has twice the nodes of the one before.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import ndimage

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.chains.discretisation import Discretisation
from markovshift.chains.kernel import Kernel, no_invariant_law
from markovshift.chains.lattice import REACH, Axis, Chart, Surface
from markovshift.chains.levels import Level, log_invariant
from markovshift.chains.plane_law import Balance, PlaneLaw
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.density import log_values
from markovshift.laws.piecewise import last_true
from markovshift.laws.tabulated import UNDERFLOWING

_DEPTH = 24.0  # −log of the mass that is left out
_NODES = (350, 1150)  # the fewest and the most of the first level
_MOST_NODES = 3400  # of a fourth level
_SPACING = 1.5  # in widths of a step, at which the first level errs by about 1e-4
_WIDEST = 3.2  # a spacing at which the third level still resolves a step
_UNRESOLVED = 0.25  # the error of a row's sum beyond which its peak lies between the nodes


class Plane(Discretisation):
    """A kernel in the plane, on lattices whose spacing each level divides by √2."""

    aim = 1e-5
    row_error = 1e-3
    directions = np.exp(2j * np.pi * np.arange(16) / 16).view(np.float64).reshape(-1, 2).round(15)

    def __init__(self, kernel: Kernel) -> None:
        if kernel.restarts is not None:
            raise AccuracyError("the plane has no nodes for atoms")
        super().__init__(kernel, self._means)
        self.walls = np.array([[self._wall(axis, side) for axis in (0, 1)] for side in (-1, 1)])
        self._check_returns()
        frame, seeds = self._frame(), np.vstack([kernel.states, self._returned()])
        z = np.linalg.solve(frame, (seeds - self.centre).T).T
        widths = np.ptp(np.quantile(z[: len(kernel.states)], [0.16, 0.84], axis=0), axis=0) / 2
        room = np.ptp(self.walls, axis=0) / np.diag(frame)
        area = np.prod(np.minimum(math.sqrt(2 * math.pi * _DEPTH) * widths, room))
        ranks = np.argsort(np.argsort(z[: len(kernel.states)], axis=0), axis=0)
        area *= math.sqrt(max(np.linalg.det(np.corrcoef(ranks.T)), 1e-3))
        spacing = float(np.clip(_SPACING, *np.sqrt(area / np.array([900, _NODES[0] * 1.5]))))
        for straight in 1e6 * widths, 2 * widths, widths:
            own = min(spacing, room.min() / 12)
            while own <= _WIDEST and own < 2.5 * spacing:
                bounds = (self.walls - self.centre) / np.diag(frame)
                axes = map(Axis, *bounds, [own] * 2, np.maximum(straight, 3 * own))
                self.chart = Chart(self.centre, frame, tuple(axes))
                if (nodes := self._settle(seeds)) == 0:
                    return
                if nodes > 3 * _NODES[1]:
                    break
                own *= max(1.2, math.sqrt(nodes / _NODES[1]))
        raise AccuracyError("a step is too short, or the tails too long, for a lattice")

    def stationary(self) -> Law:
        name = f"the invariant law of {self.kernel.name}"
        balance = None if self.stays else Balance(self.kernel, self.level(0))
        return self._law(name, lambda number: self.level(number).log_masses, balance)

    def _staying(self, state: Floats) -> float:
        return max(1 - float(self._rows(1, state[None]).sum()), 0.0)

    def _moved_law(self, state: Floats, steps: int, stay: float) -> Law:
        def log_masses(number: int) -> Floats:
            weights = self.weights_after(number, state, steps, stay)
            return np.log(weights / weights.sum() + 1e-300)

        return self._law(f"a later law of {self.kernel.name}", log_masses)

    def _law(
        self, name: str, log_masses: Callable[[int], Floats], balance: Balance | None = None
    ) -> PlaneLaw:
        """The law of the first level that agrees well with the one before, or else of the last."""
        coarse, number = None, 0
        while self.level(number):
            u, masses = self._nodes[number], log_masses(number)
            logs = masses - self.chart.points(u)[1] + number * math.log(2)
            fine = Surface(u, 2 ** (-number / 2), logs.clip(logs.max() - 200), 5)
            if coarse is not None:
                errors = np.abs(coarse(u) - logs).clip(max=1)
                if np.exp(masses) @ errors < 100 * self.aim:
                    break
            coarse, number = fine, number + 1
        # What is left out of the domain is missed most near its rim.
        errors += np.exp(0.75 * self.depth * (np.minimum(self._heights(u, logs), 1) - 1))
        spacing = 2 ** (-min(number, max(self._nodes)) / 2)
        return PlaneLaw(
            name, self.chart, self.walls, fine, Surface(u, spacing, errors, 1), u, masses, balance
        )

    def _heights(self, u: Floats, logs: Floats) -> Floats:
        """How far each node is below the top, as a share of the depth. A wall does not count."""
        heights = logs + self.chart.log_stretch(self.chart.points(u)[0])
        return (heights.max() - heights) / (self.depth - 2)

    @cached_property
    def least_move(self) -> float:  # type: ignore[override]
        """0 if some far start never moves. The nodes show any other state that is sticky."""
        if self.stays:
            draws = min(int(40 / np.median(1 - self.level(0).stay + 1e-9)), 10_000)
            for start in self._far_starts(np.array([1e3])):
                if (
                    self.kernel.draws(np.tile(start, (draws, 1))) == start
                ).all() and draws < 10_000:
                    return 0.0
        return 1.0

    def absolute_gap(self) -> Estimate:
        """A heavy tail adds spectrum that a matrix lacks, but that shows in its correlations."""
        value, error = super().absolute_gap()
        if self.chart.log_stretch(self.level(0).points).max() > 1:
            fall = np.diff([self.level(0).cut(0.95).log_correlation(lag) for lag in (2, 4)])[0]
            error += max(value + math.expm1(fall / 2), 0.0)
        return Estimate(value, error)

    def _wall(self, axis: int, side: int) -> float:
        """The level of a coordinate beyond which no state moves, if it is the same for all."""
        x = self.kernel.states[:: len(self.kernel.states) // 32]
        y = self.kernel.draws(x)

        def logs(at: Floats) -> Floats:
            return self.kernel.between(x, np.where(np.arange(2) == axis, at[:, None], y))

        far = y[:, axis] + side * 1e3 * self.scale[axis]
        edges = last_true(lambda at: logs(at) > -np.inf, y[:, axis], far, 64)
        edge = side * float((side * edges).max())
        shared = np.abs(edges - edge) < 1e-9 * self.scale[axis]
        sudden = logs(edges + (y[:, axis] - edges) / 100) > UNDERFLOWING
        if (shared & sudden).mean() < 0.25 or (logs(far) > -np.inf).any():
            return side * math.inf
        return edge * (abs(edge) > 1e-12 * self.scale[axis])

    def _frame(self) -> Floats:
        """A square root of the covariance of a state, given the states before and after it."""
        x, k = self.kernel.states, self.kernel.between
        y = self.kernel.draws(x)
        z = self.kernel.draws(y, seed=1)
        scores = []
        with np.errstate(invalid="ignore"):
            for nudge in np.diag(1e-5 * self.scale):
                scores.append(
                    [k(x, y + nudge) - k(x, y - nudge), k(y + nudge, z) - k(y - nudge, z)]
                )
        information = np.linalg.inv(np.cov((x / self.scale).T) + 1e-12 * np.eye(2)) / 2
        moved = (x != y).any(axis=1), (y != z).any(axis=1)
        for own, used in zip(np.transpose(scores, (1, 2, 0)) / 2e-5, moved, strict=True):
            own = own[used & np.isfinite(own).all(axis=1)]
            if len(own) > 10:  # A few huge scores stand at a jump or a wall.
                sizes = np.linalg.norm(own, axis=1, keepdims=True) + 1e-300
                own = own * np.minimum(1, 2 * np.quantile(sizes, 0.8) / sizes)
                information += own.T @ own / len(own)
        if np.isfinite(self.walls).any():
            information = np.diag(np.diag(information))
        return self.scale[:, None] * np.linalg.cholesky(np.linalg.inv(information))

    def _returned(self) -> Floats:
        """Where chains from far starts have come to rest, which may be in another mode."""
        if self.kernel.law is not None:
            return np.vstack([law.sample(20, rng=0) for law, _ in self.kernel.law.components()])
        starts = self._far_starts(np.array([4.0, 16.0, 64.0]))
        first = self.kernel.draws(starts, 150)
        second = self.kernel.draws(first, 150, seed=1)
        with np.errstate(all="ignore"):
            distances = np.linalg.norm(
                (np.array([first, second]) - self.centre) / self.scale, axis=2
            )
            return second[(np.abs(distances[1] - distances[0]) < 2) & (distances[1] < 200)]

    def _check_returns(self) -> None:
        """Refuse a chain that shows no drift back from afar, and whose paths keep spreading.

        Either alone is no fault: the first holds in a heavy tail, the second for a slow chain.
        """
        kernel = self.kernel
        if kernel.law is not None:
            return
        first = kernel.draws(self._far_starts(np.array([1e3, 2e3])), 100)
        with np.errstate(all="ignore"):
            before, after = (
                np.linalg.norm((x - self.centre) / self.scale, axis=1)
                for x in (first, kernel.draws(first, 200, seed=1))
            )
            falls = np.where(np.isfinite(after), before - after, -1.0)[~(after < 100)]
        if len(falls) <= len(first) / 4 or np.mean(falls > 0) >= 0.85:
            return
        # In 16 times the steps, a random walk goes 4 times as far.
        early = kernel.draws(np.tile(kernel.states[-1], (96, 1)), 200)
        near, far = (
            np.quantile(np.abs(x - kernel.states[-1]), 0.75, axis=0, method="lower")
            for x in (early, kernel.draws(early, 3000, seed=1))
        )
        if not (far < 2 * near).all():
            raise no_invariant_law(
                kernel.name, "its paths keep spreading, and it does not drift back from afar"
            )

    def _settle(self, seeds: Floats) -> int:
        """Find the first level and return 0, or else about how many nodes it would need."""
        cells = np.indices((2 * REACH + 1,) * 2) - REACH
        allowed = np.all(
            [
                (c >= a.span[0]) & (c <= a.span[1])
                for c, a in zip(cells, self.chart.axes, strict=True)
            ],
            axis=0,
        )
        seeded = np.zeros(allowed.shape, bool)
        seeded[tuple(np.rint(self.chart.coordinates(seeds)).astype(int).T + REACH)] = True
        kept, seen, self.depth, joined = seeded, seeded.copy(), _DEPTH, False
        for _ in range(40):
            tried = ndimage.binary_dilation(kept, iterations=3) & allowed
            if kept.sum() > _NODES[1] or tried.sum() > 2 * _NODES[1]:
                return int(tried.sum() * 1.2)
            u = cells[:, tried].T.astype(float)
            level = self._level(u, 0, search=True)
            depths = np.full(allowed.shape, np.inf)
            depths[tried] = level.depths[0] * self.depth
            kept = (depths < self.depth) | (seeded & ~joined)
            if (np.abs(cells[:, depths < self.depth]) == REACH).any():
                return 100 * _NODES[1]
            if (ndimage.binary_dilation(kept) & allowed & ~tried & ~seen).any():
                seen |= tried
                continue
            # The pass between two modes sets the gap, so the domain must reach well below it.
            labels = ndimage.label(depths < self.depth - _DEPTH / 2, np.ones((3, 3)))[0]
            joined = len(np.unique(labels[seeded & (labels > 0)])) == 1 or self.depth > 4 * _DEPTH
            if joined:
                self._nodes = {0: cells[:, depths < self.depth].T.astype(float)}
                self._depths = Surface(u, 1.0, depths[tried].clip(max=2 * self.depth), 1)
                return 0
            self.depth, seen = self.depth + _DEPTH / 2, tried
            kept = tried
        return 100 * _NODES[1]

    def _build(self, number: int) -> Level | None:
        if number:
            if len(self._nodes[0]) * 2**number > _MOST_NODES and number > 2:
                return None
            spacing, first = 2 ** (-number / 2), self._nodes[0]
            low, high = (
                np.rint((first.min(axis=0) - 1) / spacing),
                (first.max(axis=0) + 1) / spacing,
            )
            u = spacing * np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1).T
            spans = np.transpose([axis.span for axis in self.chart.axes])
            inside = ((u >= spans[0]) & (u <= spans[1])).all(axis=1)
            self._nodes[number] = u[inside & (self._depths(u) < self.depth)]
        return self._level(self._nodes[number], number)

    def _level(self, u: Floats, number: int, search: bool = False) -> Level:
        x, log_areas = self.chart.points(u)
        law, matrix, stay = self.kernel.law, np.empty((0, 0)), np.zeros(len(u))
        known = law is not None and law.has_density
        if not (known and search):
            matrix = self._moves(x, u, number)
            stay = (1 - matrix.sum(axis=1)).clip(0)
            matrix[np.diag_indices_from(matrix)] += stay
        root = int(np.abs(u - self.chart.coordinates(self.kernel.states[:1])).sum(axis=1).argmin())
        if law is not None and known:
            logs = log_values("the law", law.log_density, x) + log_areas
            logs -= np.logaddexp.reduce(logs)
        else:
            logs = log_invariant(matrix, root)
        order = np.argsort(logs)
        lighter = np.append(-np.inf, np.logaddexp.accumulate(logs[order]))
        depths = np.empty((2, len(u)))
        depths[:, order] = (-np.array([lighter[1:], lighter[:-1]]) / self.depth).clip(0, 1e4)
        home = np.arange(len(u)) if self.stays else np.full(len(u), order[-1])
        return Level(x, matrix, stay * self.stays, logs, depths, home)

    def _densities(self, starts: Floats, u: Floats, number: int) -> Floats:
        """The trapezoid rule's weight of each node, from each start."""
        x, log_areas = self.chart.points(u)
        rows = np.empty((len(starts), len(x)))
        for block in np.array_split(np.arange(len(starts)), 1 + rows.size // 2**15):
            logs = self.kernel.between(starts[block, None], x[None]) + log_areas
            rows[block] = np.exp((logs - number * math.log(2)).clip(-300, 300)) * (logs > -300)
        return rows

    def _moves(self, starts: Floats, u: Floats, number: int) -> Floats:
        """Rows that sum to 1, or to less where mass stays put."""
        rows = self._densities(starts, u, number)
        sums = rows.sum(axis=1)
        if not self.stays and (off := np.flatnonzero(np.abs(sums - 1) > _UNRESOLVED)).size:
            # Where the nodes are far apart, the peak is spread over those around where it lands.
            draws = self.kernel.draws(np.repeat(starts[off], 9, axis=0)).reshape(-1, 9, 2)
            landings = np.nan_to_num(np.median(draws, axis=1))
            at = self.chart.coordinates(landings)
            between = self.chart.log_stretch(landings) > 0.1
            for row, place in zip(off[between], at[between], strict=True):
                squares = np.square(u - place).sum(axis=1) * 2**number
                peak = np.exp((squares.min() - squares).clip(-100)) * (squares < squares.min() + 9)
                rows[row, peak > 0.1] = 0.0
                rows[row] += peak * max(1 - rows[row].sum(), 0) / peak.sum()
            lost = np.flatnonzero(rows.sum(axis=1) == 0)
            rows[lost, np.abs(u).sum(axis=1).argmin()] = 1.0
            sums = rows.sum(axis=1)
        return rows / (sums.clip(1) if self.stays else sums)[:, None]

    def _rows(self, number: int, starts: Floats) -> Floats:
        self.level(number)
        rows = self._densities(starts, self._nodes[number], number)
        sums = rows.sum(axis=1, keepdims=True)
        if self.stays:
            return rows / sums.clip(1)
        # A row that the domain holds sums to 1, but for the rule's own error.
        ends = self.kernel.draws(np.repeat(starts, 50, axis=0))
        held = self._depths(self.chart.coordinates(np.nan_to_num(ends))) < 0.8 * self.depth
        whole = held.reshape(-1, 50).all(axis=1, keepdims=True) & (sums > 0.5)
        return rows / np.where(whole, sums, sums.clip(1))

    def _far_starts(self, distances: Floats) -> Floats:
        x = self.centre + (distances[:, None, None] * self.directions * self.scale).reshape(-1, 2)
        return np.unique(x.clip(*(self.walls + np.outer([1, -1], 1e-9 * self.scale))), axis=0)

    def _means(self, start: Floats, moved: Floats, g: Callable[[Floats], Floats]) -> Estimate:
        low, middle, high = np.quantile(moved, [0.1, 0.5, 0.9], axis=0)
        cov = np.cov(moved.clip(3 * low - 2 * middle, 3 * high - 2 * middle).T)
        cov += np.diag(np.diag(cov) * 1e-12 + 1e-300)
        # The lattice is turned, so that its rows do not run along a jump of the density.
        frame = np.linalg.cholesky(cov) @ np.array(
            [[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]]
        )
        t = np.mgrid[-60:60, -60:60].reshape(2, -1).T / 24
        z = 1.5 * np.sinh(np.sinh(t))
        y = middle + z @ frame.T
        areas = np.prod(np.hypot(1.5, z) * np.cosh(t) / 24, axis=1) * abs(np.linalg.det(frame))
        weights = np.exp(self.kernel.between(start, y).clip(max=600)) * areas
        quarters = 4 * weights.reshape(60, 2, 60, 2).sum(axis=(0, 2))
        return Estimate(weights @ g(y), 2e-3 + 2 * float(np.ptp(quarters)))

    def _resolution(self, values: list[float]) -> Estimate:
        """The last value. A kink makes the changes fall slowly and unevenly."""
        changes = np.abs(np.diff(values))
        earlier = changes[-2] if len(changes) > 1 else 0.0
        earlier = min(earlier, abs(values[-1]) / 5 + 2 * changes[-1])  # beyond that it says nothing
        smooth = changes[-1] < self.aim * abs(values[-1]) / 10
        return Estimate(values[-1], float(2 * changes[-1] + earlier / (50 if smooth else 2)))
