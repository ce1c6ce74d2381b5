"""The nodes of a kernel on the line: its support, its kinks, its domain and its resolution.

The mesh starts on the states that a short path visits and on every place that the drift points to.
The kernel on it gives masses, and the mesh grows where its outer panels are not yet negligible, and
splits where rows or columns are not resolved. It first settles the bulk. If that can be resolved,
it goes on into the tails, as far as floating point and the budget allow.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.chains.kernel import (
    LEAST_LOG_MASS,
    Discretisation,
    Kernel,
    Level,
    log_invariant,
    no_invariant_law,
)
from markovshift.chains.line_laws import (
    Solution,
    invariant_law,
    later_law,
    next_law,
    reversible_law,
    rules_from,
)
from markovshift.chains.panels import ORDER, Mesh, Rules, dealias, roughness
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.piecewise import Piecewise, last_true
from markovshift.laws.quadrature import log_of
from markovshift.laws.tabulated import UNDERFLOWING, zoom
from markovshift.laws.tails import Tail

_RTOL = 1e-9  # of a row
_SEARCH_RTOL = 1e-5  # while the mesh is sought
_RESOLVED = 3e-9  # the error of a panel of the first level; the next halves it, and has none
_DEPTHS = (40.0, 160.0, -LEAST_LOG_MASS - 20)  # −log of the tail mass that is left out
_BULK_PANELS, _MOST_PANELS = 40, 96
_ALIASING = 0.02  # twice what is left of it where it matters most, under Cauchy noise
_MOST_NODES = 3300
_FARTHEST = 2.0**40  # widths of the bulk; a step of that width still has 12 bits there
_ADRIFT = 2.0**22  # widths; a law that is wider than this has not settled


class _Moves(NamedTuple):
    """The rows of a mesh's nodes."""

    matrix: Floats
    errors: Floats
    leaving: Floats
    """The mass that a row has outside the mesh, or that stays put."""


class Line(Discretisation):
    """A kernel on the line, on Gauss–Legendre panels that each level halves."""

    directions = np.array([[-1.0], [1.0]])

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.middle, self.width = float(self.centre[0]), float(self.scale[0])
        known = None if kernel.law is None or not kernel.law.has_density else kernel.law.intervals()
        self.law: Any = None if known is None else kernel.law
        self.intervals = np.array([self._support()]) if known is None else known
        self.support = float(self.intervals.min()), float(self.intervals.max())
        self.walls = np.array(self.support)[:, None]
        self.check()
        self.homes = self._attractors()
        self.meshes: list[Mesh] = []
        self.resolved = self.aliased = False
        mesh = self._first_mesh()
        for depth in _DEPTHS:
            mesh, resolved = self._settled(mesh, depth)
            if resolved or not self.meshes:
                self.meshes, self.resolved = [mesh], resolved
            if not resolved:
                break

    def log_k(self, x: Floats, y: Floats) -> Floats:
        return self.kernel.between(x[..., None], y[..., None])

    def stationary(self) -> Law:
        return self._invariant

    @cached_property
    def _invariant(self) -> Law:
        if self.kernel.restarts is not None:
            raise AccuracyError("the invariant law has atoms")
        solutions = [
            self._solution(number, np.exp(self.level(number).log_masses)) for number in (0, 1)
        ]
        try:
            return invariant_law(self.kernel, solutions, self.support, self.homes, self.stays)
        except AccuracyError:
            if not self.is_reversible:
                raise
        return reversible_law(self.kernel, self.meshes[1], self.support, self.homes)

    def _staying(self, state: Floats) -> float:
        return 1 - float(np.nan_to_num(self._moving(state)[0]))

    def _moved_law(self, state: Floats, steps: int, stay: float) -> Law:
        if steps == 1:
            return next_law(self.kernel, state)
        weights = [self.weights_after(number, state, steps, stay) for number in (0, 1)]
        earlier = self.weights_after(1, state, steps - 1, stay)
        coarse, fine = self._solution(0, weights[0]), self._solution(1, weights[1])
        return later_law(self.kernel, coarse, fine, earlier, self.support)

    @cached_property
    def least_move(self) -> float:
        if not self.stays:
            return 1.0
        x = self.meshes[0].nodes
        level = self.level(0)
        best = int(np.argmax(np.where(level.depths[1] < 0.9, level.stay, 0)[: len(x)]))
        inside = np.nextafter(self.support, self.middle)
        around = np.r_[inside[0], x, inside[1]].clip(self.meshes[0].low[0], self.meshes[0].high[-1])

        def staying(at: Floats) -> Floats:
            return np.nan_to_num(-self._moving(at), nan=-1.0)

        stickiest = zoom(staying, around[[best]], around[[best + 2]], x[[best]], rounds=5)
        starts = np.append(stickiest, self._far_starts(np.geomspace(4, 4096, 6)))
        return min(1.0, self.kernel.restart_chance - float(staying(starts).max()))

    @cached_property
    def ceiling(self) -> Estimate:
        sides = [side for side, end in zip((-1, 1), self.support, strict=True) if math.isinf(end)]
        return min([Estimate(self.least_move), *map(self._walk_gap, sides)])

    def absolute_gap(self) -> Estimate:
        """In a power tail of mass x^(−κ), the function |x|^(κ/2) is slow, and just not in L².

        That puts E |X'/x|^(κ/2) in the spectrum, although no matrix that is cut off has it there.
        """
        found, sides = super().absolute_gap(), np.array([-1.0, 1.0])
        heavy = np.abs(self.meshes[0].edges[[0, -1]] - self.middle) > 1e3 * self.width
        growth, error = np.zeros((2, 2)), 0.0
        for i in np.flatnonzero(heavy & (found.value > 0)):
            tail = (self.law or self._invariant).tail(sides[[i]])
            if tail.shape == 0 and tail.rate < math.inf:
                start = self.middle + sides[[i]] * self.width * 1e7

                def g(y: Floats, power: float = (tail.rate - 1) / 2) -> Floats:
                    ratios = ((y - self.middle) * sides / (self.width * 1e7)).clip(0, 1e6)
                    return np.hstack([ratios**power, np.ones_like(y)])

                moved = self.kernel.draws(np.tile(start, (64, 1)))
                *growth[i], mass = self._means(start, moved, g).value
                growth[i, i] += self.stays * (1 - self.kernel.restart_chance - mass)
                error = max(error, tail.error * tail.rate)
        radius = float(np.abs(np.linalg.eigvals(growth)).max())
        return min(found, Estimate(max(1 - radius, 0.0), error * radius * (1 - radius) + 1e-7))

    def _walk_gap(self, side: int) -> Estimate:
        """Where the steps stay bounded far out, and log p falls with the slope λ, the function
        e^(λx/2) is slow there. Its gap is 1 − E e^(λ·step/2), which is 0 in a heavier tail."""
        starts = self.middle + side * self.width * np.array([1e3, 1e7])
        ends = self.kernel.draws(np.repeat(starts, 64)[:, None]).reshape(2, -1)
        near, far = np.median(np.abs(ends - starts[:, None]), axis=1)
        moved = ends[1][ends[1] != starts[1]]
        if not (far < 10 * near + self.width / 100 and len(moved) > 8 and self.least_move > 0):
            return Estimate(1.0)
        if self.kernel.restarts is not None:
            return Estimate(1.0)
        # Twice the depth lies twice as far out in an exponential tail, and much further in a power.
        depths, distances = (
            self.level(0).depths[0],
            side * (self.meshes[0].nodes - self.homes.mean()),
        )
        half, whole = (distances[depths < share].max() for share in (0.45, 0.9))
        heavy = self.law is None and whole > 8 * half > 0
        tail = Tail(0.0) if heavy else (self.law or self._invariant).tail(np.array([float(side)]))
        if not tail.slope < math.inf:
            return Estimate(1.0)

        def lost(y: Floats) -> Floats:
            steps = side * (y - starts[1])
            local = np.abs(steps) < 1e5 * self.width
            return np.where(local, -np.expm1((tail.slope * steps / 2).clip(max=600)), 1.0)

        gap = float(self._means(starts[1:], moved[:, None], lost).value[0])
        gap *= gap > 1e-12
        return Estimate(gap, gap * (3 * tail.error + 1e-5))

    def _moving(self, x: Floats) -> Floats:
        """The mass of the density from each start; NaN where the formula gives none at all."""
        logs = self._rules(x, self._whole, _RTOL).log_totals
        return np.where(logs > -np.inf, np.exp(logs), np.nan)

    def _rules(self, x: Floats, mesh: Mesh, rtol: float) -> Rules:
        return rules_from(self.kernel, x, mesh, rtol)

    @cached_property
    def _whole(self) -> Mesh:
        """A few panels that cover the support, for rows that are integrated adaptively."""
        rungs = self.width * 8.0 ** np.arange(15)
        return self._mesh(np.r_[self.middle, self.middle - rungs, self.middle + rungs])

    def _mesh(self, edges: Floats) -> Mesh:
        """The panels between these edges that lie in the support."""
        ends = self.intervals[(self.intervals > edges.min()) & (self.intervals < edges.max())]
        edges = edges[
            np.abs(edges[:, None] - ends).min(axis=1, initial=np.inf) > 1e-14 * np.abs(edges)
        ]
        edges = np.union1d(edges, ends)
        middles = edges[:-1, None] / 2 + edges[1:, None] / 2
        inside = ((middles > self.intervals[:, 0]) & (middles < self.intervals[:, 1])).any(axis=1)
        return Mesh(edges[:-1], edges[1:])[inside]

    def _support(self) -> tuple[float, float]:
        """The least interval that holds the visited states and every move from within it."""
        ends, best = np.array([self.kernel.states.min(), self.kernel.states.max()]), np.zeros(2)

        def image(ends: Floats, spacing: float) -> Floats:
            low, high = ends.clip(
                self.middle - _ADRIFT * self.width, self.middle + _ADRIFT * self.width
            )
            t = np.arcsinh((np.array([low, high]) - self.middle) / self.width)
            grid = np.append(
                np.linspace(t[0], t[1], 33), best[:, None] + spacing * np.linspace(-1, 1, 9)
            )
            grid = grid.clip(t[0] + 1e-13 * np.ptp(t), t[1] - 1e-13 * np.ptp(t))
            x = self.middle + self.width * np.sinh(grid)
            reach = np.array(
                [
                    self._reach(x, side) if np.isfinite(end) else np.full(len(x), np.inf)
                    for side, end in zip((-1, 1), ends, strict=True)
                ]
            )
            best[:] = grid[reach.argmax(axis=1)]
            found = np.array([-1, 1]) * reach.max(axis=1)
            return np.where(
                np.abs(found - self.middle) < _ADRIFT * self.width / 64, found, [-np.inf, np.inf]
            )

        # Steffensen's method, on two steps at a time since the ends may swap.
        for attempt in range(8):
            seen = [ends]
            for step in range(4):
                seen.append(image(seen[-1], 0.3 * 0.25 ** (4 * attempt + step)))
                with np.errstate(invalid="ignore"):
                    moving = np.abs(seen[-1] - seen[-2]) > 1e-11 * self.width + 8 * EPS * np.abs(
                        seen[-1]
                    )
                if np.isinf(seen[-1]).all() or (step and not moving.any()):
                    low, high = np.where(np.abs(seen[-1]) < 1e-9 * self.width, 0.0, seen[-1])
                    return self._tidied(low, high)
            with np.errstate(all="ignore"):
                last = seen[4] - seen[2]
                ratio = last / (seen[2] - seen[0])
                ahead = np.where(
                    ratio < 1 - 1e-6, last * ratio / (1 - ratio), 8 * (seen[4] - self.middle)
                )
            ends = np.where(np.isfinite(ahead) & moving & (ratio > 0), seen[4] + ahead, seen[4])
        return -math.inf if moving[0] else ends[0], math.inf if moving[1] else ends[1]

    def _tidied(self, low: float, high: float) -> tuple[float, float]:
        states = self.kernel.states
        # A strict inequality in the density puts an end one rounding short of a round number.
        ends = np.array([min(low, states.min()), max(high, states.max())])
        rounded = [float(f"{end:.10g}") for end in ends]
        low, high = np.where(
            np.isclose(rounded, ends, rtol=4 * EPS, atol=0), rounded, ends
        ).tolist()
        return low, high

    def _reach(self, x: Floats, side: int) -> Floats:
        """``side`` times the farthest state to which each x can move."""
        drawn = self.kernel.draws(x[:, None])
        ladder = drawn + side * np.append(0, self.width * 2.0 ** np.arange(-4, 32))
        held = self.log_k(x[:, None], np.nan_to_num(ladder)) > -np.inf
        usable = held.any(axis=1) & np.isfinite(drawn[:, 0])
        if held[usable, -1].any():
            return np.full(len(x), np.inf)
        rows, last = np.arange(len(x)), (held.shape[1] - 1 - held[:, ::-1].argmax(axis=1)) * usable
        ladder = np.nan_to_num(ladder)
        edge = last_true(
            lambda y: self.log_k(x, y) > -np.inf, ladder[rows, last], ladder[rows, last + 1], 56
        )
        at, before = (self.log_k(x, edge + share * (ladder[:, 0] - edge)) for share in (0, 1e-9))
        with np.errstate(invalid="ignore"):
            underflowed = (at < UNDERFLOWING) & (np.abs(at - before) < 1)
        wall = (side * edge)[usable & ~underflowed].max(initial=-np.inf)
        underflowed &= side * edge > wall + 1e-9 * self.width
        return np.where(usable, np.where(underflowed, np.inf, side * edge), -np.inf)

    def _attractors(self) -> Floats:
        """The outermost places toward which the chain drifts from both sides."""
        if self.law is not None:
            medians = [float(part.ppf(0.5)) for part, _ in self.law.components()]
            return np.array([min(medians), max(medians)])

        def drift(x: Floats) -> Floats:
            signs = self._rules(x, self._whole, 1e-7).mean(lambda row, y: np.sign(y - x[row, None]))
            return np.where(np.abs(signs) > 1e-6, signs, 0.0)

        x = self.middle + self.width * np.sinh(np.linspace(-9, 9, 73))
        x = x[(x > self.support[0]) & (x < self.support[1])]
        signs = drift(x)
        x, signs = x[signs != 0], signs[signs != 0]
        turns = np.flatnonzero((signs[:-1] > 0) & (signs[1:] < 0))
        if not turns.size:
            return np.full(2, self.middle)
        low, high = x[turns[[0, -1]]], x[turns[[0, -1]] + 1]
        rounds = math.ceil(math.log2(max((high - low).max() / self.width, 1)))
        return last_true(lambda at: drift(at) > 0, low, high, rounds)

    def _breaks(self) -> Floats:
        """Where the density has a kink or a jump in one argument, whatever the other is."""
        anchors = np.unique(np.quantile(self.kernel.states, [0.02, 0.3, 0.45, 0.55, 0.7, 0.98]))
        span = (self.homes + np.array([-40, 40]) * self.width).clip(*self.support)
        found = []
        for flipped in False, True:
            places = []
            for anchor in anchors:

                def f(t: Floats, other: Any = anchor, flipped: bool = flipped) -> Floats:
                    return self.log_k(t, other) if flipped else self.log_k(other, t)

                edges = Piecewise.fit(f, np.linspace(span[0], span[1], 12), 1e-11, most=600).edges
                widths = np.r_[np.inf, np.diff(edges), np.inf]
                least = (widths[1:-1] < 0.9 * widths[:-2]) & (widths[1:-1] < 1.1 * widths[2:])
                places.append(edges[1:][least & (widths[1:-1] < 1e-5 * self.width)])
            x = np.sort(np.concatenate(places))
            found.append(x[:-1][np.diff(x) < 1e-6 * self.width])
        x = np.sort(np.concatenate(found))
        x = x[np.diff(x, prepend=-np.inf) > 1e-4 * self.width]
        return x[np.abs(x[:, None] - self.intervals.ravel()).min(axis=1) > 1e-4 * self.width][
            : _BULK_PANELS // 2
        ]

    def _first_mesh(self) -> Mesh:
        fixed = self._breaks()
        if self.law is not None:
            scores = np.array([[-8.0], [-4.5], [-2.0], [0.0], [2.0], [4.5], [8.0]])
            parts = [
                part.from_scores(scores, np.random.default_rng(0))
                for part, _ in self.law.components()
            ]
            edges = np.ravel(parts).clip(
                self.middle - 4096 * self.width, self.middle + 4096 * self.width
            )
            edges = np.append(edges, np.ravel(parts)[3::7])
        else:
            edges = np.ravel(
                np.unique(self.homes)[:, None] + self.width * np.array([-8, -4, -2, 0, 2, 4, 8])
            )
        if self.kernel.restarts is not None:
            edges = np.r_[
                edges,
                self.kernel.restarts.points.min() - self.width,
                self.kernel.restarts.points.max() + self.width,
            ]
        edges = np.unique(edges[np.isfinite(edges)])
        near = (
            np.abs(edges[:, None] - np.append(fixed, self.intervals)).min(axis=1) < self.width / 20
        )
        near |= np.diff(edges, prepend=-np.inf) < self.width * 1e-3
        ends = self.intervals[
            np.abs(self.intervals - self.intervals.clip(edges[0], edges[-1])) < self.width
        ]
        return self._mesh(
            np.r_[edges[~near], fixed, ends, edges[[0, -1]].clip(*self.support)[~near[[0, -1]]]]
        )

    def _settled(self, mesh: Mesh, depth: float) -> tuple[Mesh, bool]:
        """A mesh that reaches ``depth``, and whether it resolves the kernel."""
        rungs = 1
        for _ in range(100):
            moves = self._moves(mesh, _SEARCH_RTOL)
            level = self._level(mesh, moves)
            masses = level.log_masses[: len(mesh.nodes)]
            depths = self._tail_depths(mesh, masses)[0].reshape(-1, ORDER)
            inner = depths.min(axis=1)
            self._check_settles(mesh, masses, moves.leaving)
            # The outer panel is mostly beyond the depth, so that the one before it is sound.
            shallow = depths[:, ORDER // 2] < depth
            added = self._extension(mesh, shallow[[0, -1]], rungs)
            rungs += bool(added.size)
            first, last = np.flatnonzero(shallow)[[0, -1]]
            kept = np.abs(np.arange(len(mesh)) - (first + last) / 2) <= (last - first) / 2 + 1
            errors = self._errors(mesh, moves, masses, depth) * kept
            reach = np.arcsinh(np.abs(mesh[kept].edges[[0, -1]] - self.homes) / self.width).sum()
            budget = _BULK_PANELS + reach / math.log(4) if depth == _DEPTHS[0] else _MOST_PANELS
            # What carries the most mass is split first.
            shares = np.logaddexp.reduce(masses.reshape(-1, ORDER), axis=1) + inner.clip(max=600)
            priority = errors * np.exp(shares.clip(max=0) - inner.clip(max=600) / 4)
            wanted = np.flatnonzero(errors > _RESOLVED)
            wanted = wanted[np.argsort(-priority[wanted])]
            room = max(0, int(budget) - int(kept.sum()))
            if len(wanted) > room and depth > _DEPTHS[0]:
                return mesh, False
            chosen = wanted[: room if len(wanted) <= room or room < 6 else room // 2]
            edges = np.r_[mesh[kept].edges, self._cuts(mesh[chosen], graded=True), added]
            if not added.size and not chosen.size:
                return mesh[kept], not wanted.size
            mesh = self._mesh(edges)
        raise AccuracyError("no mesh settles")

    def _extension(self, mesh: Mesh, shallow: Any, rungs: int) -> Floats:
        """Edges further out, on the sides whose tails are not yet negligible."""
        added = []
        for side, edge, home, end in zip(
            (-1, 1), mesh.edges[[0, -1]], self.homes, self.support, strict=True
        ):
            distance = max(abs(edge - home), self.width)
            if shallow[(side + 1) // 2] and edge != end and distance < _FARTHEST * self.width / 2:
                ladder = distance * (
                    2.0 ** np.arange(1, 2) if rungs < 3 else 4.0 ** np.arange(1, rungs)
                )
                added.append(
                    (home + side * ladder.clip(max=_FARTHEST * self.width)).clip(*self.support)
                )
        return np.concatenate([np.empty(0), *added])

    def _check_settles(self, mesh: Mesh, log_masses: Floats, leaving: Floats) -> None:
        distance, masses = np.abs(mesh.nodes - self.middle) / self.width, np.exp(log_masses)
        if masses[distance > _ADRIFT].sum() > 0.1:
            raise no_invariant_law(
                self.kernel.name, "however wide the domain, its mass moves to the edge"
            )
        leak = 0.0 if self.stays else float(masses @ leaving[: len(masses)])
        if (
            distance.max() > _FARTHEST / 4
            and 100 * leak > masses[distance > _FARTHEST**0.5].sum() + 1e-280
        ):
            raise no_invariant_law(
                self.kernel.name, f"it escapes to infinity, with a chance of {leak:.2g} a step"
            )

    def _errors(self, mesh: Mesh, moves: _Moves, log_masses: Floats, depth: float) -> Floats:
        """The worst relative error that each panel leaves in a row or in a column."""
        n = len(log_masses)
        held = (self._tail_depths(mesh, log_masses)[0] < depth) & (log_masses > LEAST_LOG_MASS)
        masses = np.exp(log_masses)
        arriving = (masses[:, None] * moves.matrix[:n, :n][:, held]).T
        arriving /= arriving.sum(axis=1, keepdims=True) + 1e-300
        # Gauss's rule is exact to twice the degree of the interpolant.
        columns = roughness(arriving).max(axis=0, initial=0).clip(max=1) ** 2
        return np.maximum(moves.errors[:n][held].max(axis=0, initial=0), columns / 10)

    def _cuts(self, mesh: Mesh, graded: bool = False) -> Floats:
        """The middle of each panel, in the log of the distance where it lies far out."""
        home = self.homes[np.abs(mesh.low[:, None] - self.homes).argmin(axis=1)]
        t = np.arcsinh((np.array([mesh.low, mesh.high]) - home) / self.width)
        shares = np.where(
            np.ptp(t, axis=0) > 0.1,
            (np.sinh(t.mean(axis=0)) - np.sinh(t[0])) / (np.ptp(np.sinh(t), axis=0) + 1e-300),
            0.5,
        )
        widths = mesh.high - mesh.low
        cuts = [mesh.low + shares * widths]
        if graded:  # a density is often singular at an end of its support
            small = widths < self.width / 4
            for end, side in (mesh.low, 1), (mesh.high, -1):
                at = np.isin(end, self.intervals) & small
                cuts[0][at] = (end + side * widths / 5)[at]
        return np.concatenate(cuts)

    def _moves(self, mesh: Mesh, rtol: float, starts: Floats | None = None) -> _Moves:
        restarts = self.kernel.restarts
        if own := starts is None:
            starts = mesh.nodes if restarts is None else np.append(mesh.nodes, restarts.points)
        rows, errors = [], []
        for x in np.array_split(starts, 1 + len(starts) * len(mesh) // 12_000):
            rules = self._rules(x, mesh, rtol)
            weights, totals = (
                rules.positive(),
                np.exp(rules.log_totals.clip(max=1)),
            )
            short = totals < 1 - self.kernel.restart_chance - 1e-3
            if short.any() and not self.stays:  # a narrow peak may hide under a broad part
                again = rules_from(self.kernel, x[short], mesh, rtol, draws=32)
                weights[short] = again.positive()
                totals[short] = np.exp(again.log_totals.clip(max=1))
            wrong = (totals > 1 + 1e-3 + 100 * rtol) & (np.abs(x - self.middle) < 1e3 * self.width)
            if wrong.any() and (self.law is None or np.isfinite(self.law.logpdf(x[wrong])).any()):
                raise ValueError(
                    f"the transition density of {self.kernel.name} must integrate to at most 1, "
                    f"but from {x[wrong][0]:g} it integrates to {totals[wrong][0]:.6g} or more"
                )
            rows.append(weights * totals.clip(max=1 - self.kernel.restart_chance)[:, None])
            errors.append(rules.errors)
        matrix = np.vstack(rows)
        if own and rtol == _RTOL and not self.resolved:
            far = np.abs(mesh.nodes - mesh.nodes.clip(*self.homes)) > 20 * self.width
            self.aliased |= dealias(matrix[: len(mesh.nodes)], mesh, far)
        if restarts is not None:
            matrix = np.hstack([matrix, np.tile(restarts.weights, (len(matrix), 1))])
        leaving = (1 - matrix.sum(axis=1)).clip(0)
        if not self.stays:  # what is missing by the rule's own error has not left
            noise = 100 * rtol + (100 * EPS * np.abs(starts) / self.width).clip(max=0.5)
            matrix[leaving < noise] /= 1 - leaving[leaving < noise, None]
            leaving[leaving < noise] = 0.0
        return _Moves(matrix, np.vstack(errors), leaving)

    def _level(self, mesh: Mesh, moves: _Moves) -> Level:
        restarts, n, matrix = self.kernel.restarts, len(mesh.nodes), moves.matrix.copy()
        x = mesh.nodes if restarts is None else np.append(mesh.nodes, restarts.points)
        homes = np.searchsorted(mesh.nodes, self.homes).clip(max=n - 1)
        home = np.arange(len(x)) if self.stays else homes[(x > self.homes.mean()) * 1]
        matrix[np.arange(len(x)), home] += moves.leaving
        if self.law is None:
            logs = log_invariant(matrix, int(homes[0]))
        else:
            logs = self.law.logpdf(x) + mesh.log_weights
            logs -= np.logaddexp.reduce(logs)
        depths = np.zeros((2, len(x)))
        depths[:, :n] = self._tail_depths(mesh, logs[:n])
        for side, edge, end in zip((-1, 1), mesh.edges[[0, -1]], self.support, strict=True):
            own = np.flatnonzero(side * (mesh.nodes - self.homes.mean()) > 0)
            # The last nodes of a domain that was cut feel its edge.
            most = depths[0, own[::side][-4:]].min(initial=-LEAST_LOG_MASS)
            depths[:, own] = 0.0 if edge == end else depths[:, own].clip(max=1e4) / max(most, 1.0)
        stay = moves.leaving * self.stays * (np.arange(len(x)) < n)
        return Level(x[:, None], matrix, stay, logs, depths, home)

    def _tail_depths(self, mesh: Mesh, log_masses: Floats) -> Floats:
        """−log of the mass beyond each node, with it and without; 0 between the attractors."""
        depths = np.zeros((2, len(log_masses)))
        for side, home in zip((-1, 1), self.homes, strict=True):
            outward = np.flatnonzero(side * (mesh.nodes - home) > 0)[::side]
            tails = np.append(np.logaddexp.accumulate(log_masses[outward[::-1]])[::-1], -np.inf)
            depths[:, outward] = max(tails[0], LEAST_LOG_MASS) - np.array([tails[:-1], tails[1:]])
        return depths

    def _build(self, number: int) -> Level | None:
        if number:
            self.level(number - 1)
            coarser = self.meshes[number - 1]
            if number > 1 and 2 * len(coarser.nodes) > _MOST_NODES / (1 if number == 2 else 2):
                return None
            self.meshes.append(self._mesh(np.append(coarser.edges, self._cuts(coarser))))
        return self._level(self.meshes[number], self._moves(self.meshes[number], _RTOL))

    def _overlap(self, number: int, rows: Floats) -> float:
        """The least of smooth densities has kinks, so it is taken between the nodes too."""
        mesh, least = self.meshes[number], rows.min(axis=0)
        if not self.resolved or self.stays or self.kernel.restarts is not None:
            return float(least.sum())
        held = (least > 0).reshape(-1, ORDER).all(axis=1)
        fine = mesh[held]
        for _ in range(3):
            fine = fine.split(fine.low / 2 + fine.high / 2)
        logs = np.full(len(fine.nodes), np.inf)
        for row in rows[np.unique(rows.argmin(axis=0)[held.repeat(ORDER)])]:
            logs = np.minimum(logs, mesh.interpolant(log_of(row) - mesh.log_weights)(fine.nodes))
        return float(np.exp(logs + fine.log_weights).sum() + least[~held.repeat(ORDER)].sum())

    def _solution(self, number: int, masses: Floats) -> Solution:
        return Solution(self.meshes[number], masses, self.resolved and not self.stays)

    def _rows(self, number: int, starts: Floats) -> Floats:
        self.level(number)
        return self._moves(self.meshes[number], _RTOL, starts[:, 0]).matrix

    def _far_starts(self, distances: Floats) -> Floats:
        x = np.append(
            self.homes[0] - self.width * distances, self.homes[1] + self.width * distances
        )
        x = np.append(
            x,
            self.intervals
            + np.array([1, -1])
            * (1e-12 * self.width + 4 * EPS * np.abs(self.intervals.clip(-1e300, 1e300))),
        )
        inside = ((x[:, None] > self.intervals[:, 0]) & (x[:, None] < self.intervals[:, 1])).any(
            axis=1
        )
        return x[inside, None]

    def _means(self, start: Floats, moved: Floats, g: Callable[[Floats], Floats]) -> Estimate:
        rungs = np.ptp(np.quantile(moved, [0.25, 0.75])) * 4.0 ** np.arange(-1, 22)
        edges = np.median(moved) + np.r_[0, rungs, -rungs]
        mesh = Mesh(*np.lib.stride_tricks.sliding_window_view(np.unique(edges), 2).T)
        rules = self._rules(start, mesh, _RTOL)
        points = np.append(mesh.nodes, rules.start[:, None] + rules.offsets)
        weights = np.append(rules.on_nodes, rules.weights) * np.exp(rules.log_totals.clip(max=600))
        return Estimate(weights @ g(points[:, None]), 1e-4)

    @cached_property
    def _has_open_wall(self) -> bool:
        """Whether an end of the support is a tail in disguise, as 0 is for a population.

        No nodes reach far into it, so an answer that they have not settled may be anything lower.
        """
        return bool((np.isfinite(self.support) & self._receding).any())

    def _resolution(self, values: list[float]) -> Estimate:
        """Richardson's extrapolation where the changes fall as h² does, else the last value."""
        change = abs(values[-1] - values[-2])
        if change > 100 * self.aim * values[-1] and self._has_open_wall:
            return Estimate(values[-1], values[-1] + 2 * change)
        if self.aliased and change > 100 * self.aim * values[-1]:
            return Estimate(values[-1], 2 * change + _ALIASING * values[-1])
        if len(values) == 2:
            return Estimate(values[1], 2 * change)
        earlier, last = np.diff(values[-3:]).tolist()
        if 3 * abs(last) < abs(earlier) < 5.5 * abs(last) and last * earlier > 0:
            return Estimate(values[-1] + last / 3, abs(last - earlier / 4) + abs(last) / 3)
        # Changes that barely shrink add up to much more than the last.
        ratio = last / earlier if last * earlier > 0 and abs(last) < 1.2 * abs(earlier) else 0.0
        return Estimate(values[-1], 2 * abs(last) / (1 - min(ratio, 0.97)) + abs(earlier) / 4)
