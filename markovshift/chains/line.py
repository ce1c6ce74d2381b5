"""The nodes of a kernel on the line: its domain and its resolution.

The mesh starts on the states that a short path visits and on every place that the drift points to.
The kernel on it gives masses, and the mesh grows where its outer panels are not yet negligible, and
splits where rows or columns are not resolved. It first settles the bulk. If that can be resolved,
it goes on into the tails, as far as floating point and the budget allow.
"""

import math
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.chains.ceilings import least_move, power_tail_gap, walk_gap
from markovshift.chains.discretisation import Discretisation
from markovshift.chains.kernel import Kernel, check_balance, no_invariant_law
from markovshift.chains.levels import CUTS, LEAST_LOG_MASS, LOOSEST, Level, image_of, log_invariant
from markovshift.chains.line_laws import (
    Solution,
    detailed_balance,
    invariant_law,
    later_law,
    next_law,
    reversible_law,
)
from markovshift.chains.panels import ORDER, Mesh, dealias, roughness
from markovshift.chains.terrain import ADRIFT, FARTHEST, RTOL, Terrain
from markovshift.chains.variational import variational_gap
from markovshift.errors import AccuracyError
from markovshift.gap import decay_at_rate
from markovshift.laws.base import Law
from markovshift.laws.quadrature import log_of
from markovshift.laws.tails import Tail

_SEARCH_RTOL = 1e-5  # of a row, while the mesh is sought
_RESOLVED = 3e-9  # the error of a panel of the first level; the next halves it, and has none
_DEPTHS = (40.0, 160.0, -LEAST_LOG_MASS - 20)  # −log of the tail mass that is left out
_BULK_PANELS, _MOST_PANELS = 40, 96
_ALIASING = 0.02  # twice what is left of it where it matters most, under Cauchy noise
_MOST_NODES = 3300
_HEAVY = 1e3  # widths that only a heavy tail reaches, which then needs long strides
_QUICK = 0.01  # a gap that is far above the damping of the balance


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
        self.terrain = Terrain(kernel)
        super().__init__(kernel, self.terrain.means)
        self.walls = np.array(self.terrain.support)[:, None]
        self.resolved = self.aliased = False
        if self.terrain.law is None:
            self.meshes  # noqa: B018, since the search shows whether there is an invariant law

    @cached_property
    def meshes(self) -> list[Mesh]:
        """That of each level so far."""
        mesh, self.resolved = self._settled(self.terrain.first_mesh(), _DEPTHS[0])
        for depth in _DEPTHS[1:] * self.resolved:
            deeper, resolved = self._settled(mesh, depth)
            if not resolved:
                break
            mesh = deeper
        return [mesh]

    def stationary(self) -> Law:
        return self._invariant

    @cached_property
    def _invariant(self) -> Law:
        if self.kernel.restarts is not None:
            raise AccuracyError("the invariant law has atoms")
        if (self.stays or not self.resolved) and self.is_reversible:
            with suppress(AccuracyError):
                return reversible_law(self.terrain, self.meshes[0])
        solutions = [
            self._solution(number, np.exp(self.level(number).log_masses)) for number in (0, 1)
        ]
        return invariant_law(self.terrain, solutions, self.stays, self._is_slow)

    def _is_slow(self) -> bool:
        with suppress(AccuracyError):
            return self.level(0).cut(CUTS[1]).log_correlation(1) > -_QUICK
        return True

    def _staying(self, state: Floats) -> float:
        return 1 - float(np.nan_to_num(self.terrain.moving(state)[0]))

    def _moved_law(self, state: Floats, steps: int, stay: float) -> Law:
        if steps == 1:
            return next_law(self.kernel, state)
        weights = [self.weights_after(number, state, steps, stay) for number in (0, 1)]
        earlier = self.weights_after(1, state, steps - 1, stay)
        coarse, fine = self._solution(0, weights[0]), self._solution(1, weights[1])
        return later_law(self.terrain, coarse, fine, earlier)

    def _bulk(self) -> Floats:
        if self.terrain.law is None:
            return super()._bulk()
        nodes = self.terrain.first_mesh().nodes
        return nodes[self.terrain.log_p(nodes) > -np.inf, None]

    def _far_starts(self, distances: Floats) -> Floats:
        return self.terrain.far_starts(distances)

    @cached_property
    def least_move(self) -> float:  # type: ignore[override]
        if not self.stays:
            return 1.0
        terrain = self.terrain  # a known law needs no search for a mesh that covers it
        return least_move(terrain, self.meshes[0] if terrain.law is None else terrain.first_mesh())

    @cached_property
    def ceiling(self) -> Estimate:
        gaps = [super().ceiling]
        if self.kernel.tail_gap is not None:
            gaps.append(Estimate(self.kernel.tail_gap))
        elif self.least_move > 0 and self.kernel.restarts is None:
            gaps += [walk_gap(self.terrain, side, self._walk_tail) for side in (-1, 1)]
        return min(gaps)

    def _tail(self, side: int) -> Tail:
        return (self.terrain.law or self._invariant).tail(np.array([float(side)]))

    def _walk_tail(self, side: int) -> Tail:
        """Twice the depth lies twice as far out in an exponential tail, much further in a power."""
        if self.terrain.law is None:
            distances = side * (self.meshes[0].nodes - self.terrain.homes.mean())
            depths = self.level(0).depths[0]
            half, whole = (distances[depths < share].max() for share in (0.45, 0.9))
            if whole > 8 * half > 0:
                return Tail(0.0)
        return self._tail(side)

    def absolute_gap(self) -> Estimate:
        if self._variational is not None:
            return self._capped(float, lambda: self._variational)
        found = super().absolute_gap()
        if found.value == 0:
            return found
        return min(found, power_tail_gap(self.terrain, self.meshes[0], self._tail, self.stays))

    def decay(self, lag: int) -> Estimate:
        if self._variational is None:
            return super().decay(lag)
        return image_of(partial(decay_at_rate, lag=lag), self.absolute_gap())

    @cached_property
    def _variational(self) -> Estimate | None:
        """A reversible kernel's absolute gap, unless nodes that resolve it are found already."""
        terrain = self.terrain
        if (terrain.law is None and self.resolved) or not self.is_reversible:
            return None
        if terrain.law is not None and self.kernel.reversible is None:
            check_balance(self.kernel, terrain.law)
        if sum(self.ceiling) == 0:
            return Estimate(0.0)
        with suppress(AccuracyError):
            log_p = detailed_balance(terrain) if terrain.law is None else terrain.log_p
            found = variational_gap(terrain, log_p, self.stays, self.aim)
            if terrain.law is not None or found.error <= LOOSEST * found.value:
                return found
        return None

    def _settled(self, mesh: Mesh, depth: float) -> tuple[Mesh, bool]:
        """A mesh that reaches ``depth``, and whether it resolves the kernel."""
        terrain = self.terrain
        rungs = 5 if np.ptp(mesh.edges) > _HEAVY * terrain.width + np.ptp(terrain.homes) else 1
        for _ in range(100):
            moves = self._moves(mesh, _SEARCH_RTOL)
            level = self._level(mesh, moves)
            masses = level.log_masses[: len(mesh.nodes)]
            depths = terrain.tail_depths(mesh, masses)[0].reshape(-1, ORDER)
            inner = depths.min(axis=1)
            self._check_settles(mesh, masses, moves.leaving)
            # The outer panel is mostly beyond the depth, so that the one before it is sound.
            shallow = depths[:, ORDER // 2] < depth
            added = terrain.extension(mesh, shallow[[0, -1]], rungs)
            rungs += bool(added.size)
            first, last = np.flatnonzero(shallow)[[0, -1]]
            kept = np.abs(np.arange(len(mesh)) - (first + last) / 2) <= (last - first) / 2 + 1
            errors = self._errors(mesh, moves, masses, depth) * kept
            errors /= (inner / _DEPTHS[0]).clip(1, 20) ** 2  # as log p grows, so may its error
            reach = np.arcsinh(np.abs(mesh[kept].edges[[0, -1]] - terrain.homes) / terrain.width)
            budget = (
                _BULK_PANELS + reach.sum() / math.log(4) if depth == _DEPTHS[0] else _MOST_PANELS
            )
            # What carries the most mass is split first.
            shares = np.logaddexp.reduce(masses.reshape(-1, ORDER), axis=1) + inner.clip(max=600)
            priority = errors * np.exp(shares.clip(max=0) - inner.clip(max=600) / 4)
            wanted = np.flatnonzero(errors > _RESOLVED)
            wanted = wanted[np.argsort(-priority[wanted])]
            room = max(0, int(budget) - int(kept.sum()))
            if len(wanted) > room and depth > _DEPTHS[0]:
                return mesh, False
            chosen = wanted[: room if len(wanted) <= room or room < 6 else room // 2]
            edges = np.r_[mesh[kept].edges, terrain.cuts(mesh[chosen], graded=True), added]
            if not added.size and not chosen.size:
                return mesh[kept], not wanted.size
            mesh = terrain.mesh(edges)
        raise AccuracyError("no mesh settles")

    def _check_settles(self, mesh: Mesh, log_masses: Floats, leaving: Floats) -> None:
        terrain = self.terrain
        distance, masses = np.abs(mesh.nodes - terrain.middle) / terrain.width, np.exp(log_masses)
        if masses[distance > ADRIFT].sum() > 0.1:
            raise no_invariant_law(
                self.kernel.name, "however wide the domain, its mass moves to the edge"
            )
        leak = 0.0 if self.stays else float(masses @ leaving[: len(masses)])
        if (
            distance.max() > FARTHEST / 4
            and 100 * leak > masses[distance > FARTHEST**0.5].sum() + 1e-280
        ):
            raise no_invariant_law(
                self.kernel.name, f"it escapes to infinity, with a chance of {leak:.2g} a step"
            )

    def _errors(self, mesh: Mesh, moves: _Moves, log_masses: Floats, depth: float) -> Floats:
        """The worst relative error that each panel leaves in a row or in a column."""
        n = len(log_masses)
        depths = self.terrain.tail_depths(mesh, log_masses)[0]
        held = (depths < depth) & (log_masses > LEAST_LOG_MASS)
        masses = np.exp(log_masses)
        arriving = (masses[:, None] * moves.matrix[:n, :n][:, held]).T
        arriving /= arriving.sum(axis=1, keepdims=True) + 1e-300
        # Gauss's rule is exact to twice the degree of the interpolant.
        columns = roughness(arriving).max(axis=0, initial=0).clip(max=1) ** 2
        return np.maximum(moves.errors[:n][held].max(axis=0, initial=0), columns / 10)

    def _moves(self, mesh: Mesh, rtol: float, starts: Floats | None = None) -> _Moves:
        terrain, restarts = self.terrain, self.kernel.restarts
        if own := starts is None:
            starts = mesh.nodes if restarts is None else np.append(mesh.nodes, restarts.points)
        rows, errors = [], []
        for x in np.array_split(starts, 1 + len(starts) * len(mesh) // 12_000):
            rules = terrain.rules(x, mesh, rtol)
            weights, totals = rules.positive(), np.exp(rules.log_totals.clip(max=1))
            short = totals < 1 - self.kernel.restart_chance - 1e-3
            if short.any() and not self.stays:  # a narrow peak may hide under a broad part
                again = terrain.rules(x[short], mesh, rtol, draws=32)
                weights[short] = again.positive()
                totals[short] = np.exp(again.log_totals.clip(max=1))
            near = np.abs(x - terrain.middle) < 1e3 * terrain.width
            wrong, law = near & (totals > 1 + 1e-3 + 100 * rtol), terrain.law
            if wrong.any() and (law is None or np.isfinite(law.logpdf(x[wrong])).any()):
                raise ValueError(
                    f"the transition density of {self.kernel.name} must integrate to at most 1, "
                    f"but from {x[wrong][0]:g} it integrates to {totals[wrong][0]:.6g} or more"
                )
            rows.append(weights * totals.clip(max=1 - self.kernel.restart_chance)[:, None])
            errors.append(rules.errors)
        matrix = np.vstack(rows)
        if own and rtol == RTOL and not self.resolved:
            far = np.abs(mesh.nodes - mesh.nodes.clip(*terrain.homes)) > 20 * terrain.width
            self.aliased |= dealias(matrix[: len(mesh.nodes)], mesh, far)
        if restarts is not None:
            matrix = np.hstack([matrix, np.tile(restarts.weights, (len(matrix), 1))])
        leaving = (1 - matrix.sum(axis=1)).clip(0)
        if not self.stays:  # what is missing by the rule's own error has not left
            noise = 100 * rtol + (100 * EPS * np.abs(starts) / terrain.width).clip(max=0.5)
            matrix[leaving < noise] /= 1 - leaving[leaving < noise, None]
            leaving[leaving < noise] = 0.0
        return _Moves(matrix, np.vstack(errors), leaving)

    def _level(self, mesh: Mesh, moves: _Moves) -> Level:
        terrain = self.terrain
        restarts, n, matrix = self.kernel.restarts, len(mesh.nodes), moves.matrix.copy()
        x = mesh.nodes if restarts is None else np.append(mesh.nodes, restarts.points)
        homes = np.searchsorted(mesh.nodes, terrain.homes).clip(max=n - 1)
        home = np.arange(len(x)) if self.stays else homes[(x > terrain.homes.mean()) * 1]
        matrix[np.arange(len(x)), home] += moves.leaving
        if terrain.law is None:
            logs = log_invariant(matrix, int(homes[0]))
        else:
            logs = terrain.log_p(x) + mesh.log_weights
            logs -= np.logaddexp.reduce(logs)
        depths = np.zeros((2, len(x)))
        depths[:, :n] = terrain.tail_depths(mesh, logs[:n])
        for side, edge, end in zip((-1, 1), mesh.edges[[0, -1]], terrain.support, strict=True):
            own = np.flatnonzero(side * (mesh.nodes - terrain.homes.mean()) > 0)
            # The last nodes of a domain that was cut feel its edge.
            most = depths[0, own[::side][-4:]].min(initial=-LEAST_LOG_MASS)
            depths[:, own] = 0.0 if edge == end else depths[:, own].clip(max=1e4) / max(most, 1.0)
        stay = moves.leaving * self.stays * (np.arange(len(x)) < n)
        return Level(x[:, None], matrix, stay, logs, depths, home)

    def _build(self, number: int) -> Level | None:
        if number:
            masses = self.level(number - 1).log_masses
            coarser = self.meshes[number - 1]
            if number > 1 and 2 * len(coarser.nodes) > _MOST_NODES / (1 if number == 2 else 2):
                return None
            depths = self.terrain.tail_depths(coarser, masses[: len(coarser.nodes)])
            # Far panels that resolve the kernel are many, and their errors known to be negligible.
            halved = (depths[0].reshape(-1, ORDER).min(axis=1) < _DEPTHS[0]) | (not self.resolved)
            self.meshes.append(coarser.split(self.terrain.cuts(coarser[halved])))
        return self._level(self.meshes[number], self._moves(self.meshes[number], RTOL))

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
        return self._moves(self.meshes[number], RTOL, starts[:, 0]).matrix

    @cached_property
    def _has_open_wall(self) -> bool:
        """Whether an end of the support is a tail in disguise, as 0 is for a population.

        No nodes reach far into it, so an answer that they have not settled may be anything lower.
        """
        return bool((np.isfinite(self.terrain.support) & self._receding).any())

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
        return Estimate(
            values[-1],
            2 * abs(last) / (1 - min(ratio, 0.97)) + abs(earlier) / (50 if self.resolved else 4),
        )
