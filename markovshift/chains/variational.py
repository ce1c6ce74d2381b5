"""The absolute gap of a reversible kernel on the line, by Rayleigh and Ritz's method.

For a stationary step from X to Y, the two ends of the spectrum are

    1 − λ_max = inf ½ E (g(Y) − g(X))² / Var g,    1 + λ_min = inf ½ E (g(Y) + g(X))² / E g².

We take g to be continuous, and a polynomial on each panel. So the panels need only follow g and the
invariant density, and a step may be far narrower than a panel, or far wider than the law. g is a
sum of ramps, each of which climbs from 0 to 1 across one panel, and of bumps. A function that is
constant on each of two far modes then has no rounding error there, and a gap of 1e-200 keeps its
digits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg

from markovshift._checks import Floats, Ints
from markovshift._estimate import Estimate
from markovshift.chains.levels import LEAST_LOG_MASS
from markovshift.chains.panels import ORDER, ROOTS, Mesh, roughness
from markovshift.chains.terrain import RTOL, Terrain
from markovshift.errors import AccuracyError
from markovshift.laws.piecewise import Function

_DEGREE = (ORDER - 1) // 2  # whose square a row's weights integrate exactly
_DEPTH = 120.0  # −log of the tail mass on which g is constant; an exponential tail then errs by 1%
_STEEPEST = 24.0  # a fall of log p across a panel, under which its nodes still see every g
_MOST_PANELS = 140  # before the last halving
_ROUNDS = 12
_RIVAL = 1.5  # times the first gap, above which the other end of the spectrum cannot win
_RIDGE = 1e-13  # ramps in a valley that the chain jumps over are equal to rounding error
_SMALLEST = 1e-250  # a smaller gap rests on flows that underflow
_BUMPS = legendre.legval(ROOTS, legendre.legint(np.eye(_DEGREE)[:, 1:], lbnd=-1)).T


class _Basis(NamedTuple):
    """Functions at the nodes, a column for each, from left to right."""

    values: Floats
    panel: Ints
    degree: Ints
    """0 for a jump at the start of the panel, and 1 for its ramp."""


class _Solved(NamedTuple):
    """The least ratio on a mesh."""

    gap: float
    beyond: float
    """What deeper tails could take from it."""
    bias: float
    """The share of it that halving does not show: from `_RIDGE`, and from a pole at a wall."""
    errors: Floats
    """Roughly the share of it that each panel could still change."""


class _Forms(NamedTuple):
    """The two quadratic forms at one end of the spectrum, and the functions that they are of."""

    energy: Floats
    variance: Floats
    values: Floats


def variational_gap(terrain: Terrain, log_p: Function, stays: bool, aim: float) -> Estimate:
    """``log_p`` is the invariant log density, up to a constant."""
    mesh = _following(terrain, log_p)
    first = _Problem(terrain, log_p, stays, mesh)
    ends = {sign: first.solve(sign) for sign in (-1, 1)}

    def refined(sign: int) -> Estimate:
        problem, last, found = first, math.inf, ends[sign]
        for _ in range(_ROUNDS):
            rough = found.errors > max(aim / 100, found.errors.max() / 1000)
            enough = aim * (1 if len(problem.mesh) < _MOST_PANELS / 3 else 100)
            settled = abs(last - found.gap) <= enough * found.gap + found.beyond / 10
            if settled or not rough.any() or len(problem.mesh) + rough.sum() > _MOST_PANELS:
                break
            problem = problem.split(rough)
            last, found = found.gap, problem.solve(sign)
        fine = problem.split(slice(None)).solve(sign)
        error = 2 * abs(found.gap - fine.gap) + fine.beyond + fine.gap * (RTOL + 2 * fine.bias)
        return Estimate(fine.gap, error + _SMALLEST)

    least = min(found.gap for found in ends.values())
    if least == 0:
        return Estimate(0.0, _SMALLEST)
    return min(refined(sign) for sign, found in ends.items() if found.gap < _RIVAL * least)


def _heights(terrain: Terrain, log_p: Function, mesh: Mesh) -> tuple[Floats, Floats]:
    """The log masses of the nodes; log p on that scale there and at each panel's ends."""
    nodes, inset = mesh.nodes.reshape(-1, ORDER), (mesh.high - mesh.low) * 1e-9
    x = np.c_[mesh.low + inset, nodes, mesh.high - inset]
    at_wall = np.isin(np.c_[mesh.low, mesh.high], terrain.intervals)
    x[:, [0, -1]] = np.where(at_wall, nodes[:, [0, -1]], x[:, [0, -1]])
    logs = log_p(x.ravel()).reshape(x.shape)
    masses = logs[:, 1:-1].ravel() + mesh.log_weights
    total = np.logaddexp.reduce(masses)
    return masses - total, logs - total


def _following(terrain: Terrain, log_p: Function) -> Mesh:
    """A mesh that reaches `_DEPTH`, with no steep panel before that."""
    mesh, rungs = terrain.first_mesh(), 1
    if len(terrain.intervals) > 1:  # what crosses a hole starts within a few steps of it
        ladder = terrain.step * 4.0 ** np.arange(24)
        ladder = ladder[ladder < np.ptp(terrain.intervals, axis=1).min() / 2]
        walls = terrain.intervals.ravel()[1:-1, None]
        mesh = terrain.mesh(np.r_[mesh.edges, np.ravel([walls - ladder, walls + ladder])])
    while True:
        masses, logs = _heights(terrain, log_p, mesh)
        depths = terrain.tail_depths(mesh, masses)[0].reshape(-1, ORDER)
        logs = (logs + np.log(mesh.high - mesh.low)[:, None]).clip(LEAST_LOG_MASS)
        held = depths.min(axis=1) < _DEPTH
        steep = held & (np.ptp(logs, axis=1) > _STEEPEST)
        added = terrain.extension(mesh, depths[[0, -1], [0, -1]] < _DEPTH, rungs)
        if not steep.any() and not added.size:
            return mesh[np.convolve(held, np.ones(3))[1:-1] > 0]
        wider = terrain.mesh(np.r_[mesh.edges, terrain.cuts(mesh[steep], graded=True), added])
        if held.sum() > _MOST_PANELS or np.array_equal(wider.edges, mesh.edges):
            raise AccuracyError("no mesh follows the invariant density")
        mesh, rungs = wider, rungs + bool(added.size)


class _Problem:
    """A kernel's flows among the nodes of a mesh."""

    def __init__(self, terrain: Terrain, log_p: Function, stays: bool, mesh: Mesh) -> None:
        self.terrain, self.log_p, self.stays, self.mesh = terrain, log_p, stays, mesh
        log_masses, logs = _heights(terrain, log_p, mesh)
        self.masses = np.exp(log_masses) * (log_masses > LEAST_LOG_MASS)
        self.moves, live = np.zeros((len(log_masses),) * 2), np.flatnonzero(self.masses)
        for part in np.array_split(live, 1 + len(live) * len(mesh) // 24_000):
            rules = terrain.rules(mesh.nodes[part], mesh)
            moving = np.exp(rules.log_totals.clip(max=0)) if stays else np.ones(len(part))
            self.moves[part] = rules.interpolated() * moving[:, None]
        depths = terrain.tail_depths(mesh, log_masses)[0].reshape(-1, ORDER).min(axis=1)
        held = (depths < _DEPTH) & self.masses.reshape(-1, ORDER).all(axis=1)
        self.basis = _basis(mesh, _jumps(mesh, logs, self.moves), held)
        is_cut = (mesh.low[0], mesh.high[-1]) != terrain.support or not held.all()
        self.depths = depths[self.basis.panel] * is_cut
        np.fill_diagonal(self.moves, 0.0)  # it would only add rounding
        self.flows = self.masses[:, None] * self.moves / 2
        self.flows += self.flows.T

    def split(self, panels: Any) -> "_Problem":
        cuts = self.terrain.cuts(self.mesh[panels], graded=not isinstance(panels, slice))
        return _Problem(self.terrain, self.log_p, self.stays, self.mesh.split(cuts))

    def solve(self, sign: int) -> _Solved:
        """At the end of the spectrum whose form has this sign."""
        energy, variance, values = self._differences() if sign < 0 else self._sums()
        gap, weights = _least_ratio(energy, variance)
        if gap < _SMALLEST:
            return _Solved(0.0, 0.0, 0.0, np.zeros(len(self.mesh)))
        g, roots, shares = values @ weights, np.sqrt(self.masses), weights**2 * np.diag(energy)
        changes = g + sign * g[:, None]
        changes *= np.abs(changes) > 1e-13 * np.abs(g)  # rounding would swamp a tiny gap
        integrands = (
            (self.moves * np.square(roots[:, None] * changes)).sum(axis=1) / 2,
            gap * np.square(roots * (g - self.masses @ g)),
            self.masses,
        )
        rough = np.array([roughness(own) for own in integrands])
        at_wall = np.isin(np.c_[self.mesh.low, self.mesh.high], self.terrain.intervals).any(axis=1)
        errors, bias = np.square(rough).sum(axis=0), _RIDGE * shares.sum() + rough[2] @ at_wall
        top = np.flatnonzero(self.basis.degree == _DEGREE)
        errors[self.basis.panel[top]] += shares[top]

        gaps, depths = [gap], np.append(self.depths, 0.0)[: len(energy)]
        for kept in (depths <= depths.max() / 2, depths <= depths.max() / 4):
            is_idle = shares[~kept].sum() < RTOL
            gaps.append(
                gap if is_idle else _least_ratio(energy[kept][:, kept], variance[kept][:, kept])[0]
            )
        # As 1/T² in the depth, the changes would fall by 4. Slower ones add up to more.
        near, far = np.abs(np.diff(np.minimum(gaps, 1))).tolist()
        ratio = min(max(near / (far + _SMALLEST), 1 / 3), 0.9)
        return _Solved(min(gap, 1.0), near * ratio / (1 - ratio), bias, errors)

    def _differences(self) -> _Forms:
        """Each entry is a sum of terms of its own size: a ramp is 0 on one side, 1 on the other."""
        rising, masses, ramps = self.basis.values, self.masses, self.basis.degree < 2
        falling = ramps - rising
        arriving = self.flows @ rising
        pulls = rising * self.flows.sum(axis=1)[:, None] - arriving  # Σ_j flows_ij (g_i − g_j)
        pulls[:, ramps] = rising[:, ramps] * (self.flows @ falling[:, ramps])
        pulls[:, ramps] -= (falling * arriving)[:, ramps]
        below, above = masses @ falling, masses @ rising
        variance = np.outer(below, above) - (masses[:, None] * falling).T @ rising
        values = np.where(above > 0.5, -falling, rising)
        return _Forms(_mirrored(-falling.T @ pulls), _mirrored(variance), values)

    def _sums(self) -> _Forms:
        """These need the constant too, so the ramps give way to their differences, or tents."""
        values = np.c_[self.basis.values, np.ones(len(self.masses))]
        order = np.append(-1, np.flatnonzero(self.basis.degree < 2))
        values[:, order[:-1]] -= values[:, order[1:]]
        own = self.flows.sum(axis=1) + 2 * self.masses * (1 - self.moves.sum(axis=1))
        energy = values.T @ (own[:, None] * values + self.flows @ values)
        return _Forms(energy, values.T @ (self.masses[:, None] * values), values)


def _jumps(mesh: Mesh, logs: Floats, rows: Floats) -> Floats:
    """Whether g may jump at the start of each panel: over a hole, or with the density.

    The nodes on both sides must then see the edge, or the jump would cost nothing.
    """
    jumps = np.r_[False, mesh.low[1:] > mesh.high[:-1]]
    with np.errstate(invalid="ignore"):
        for panel in 1 + np.flatnonzero(np.abs(logs[1:, 0] - logs[:-1, -1]) > 1e-4):
            near = rows[panel * ORDER + np.array([-3, 2])]
            beyond = near[:, panel * ORDER :].sum(axis=1) / near.sum(axis=1)
            jumps[panel] |= (np.abs(beyond - 0.5) < 0.499).all()
    return jumps


def _basis(mesh: Mesh, jumps: Floats, held: Floats) -> _Basis:
    """On a panel that is not ``held``, g is constant."""
    panel, degree = np.nonzero(np.c_[jumps, np.repeat(held[:, None], _DEGREE, axis=1)])
    shapes = np.c_[np.ones(ORDER), (ROOTS + 1) / 2, _BUMPS]
    values = np.zeros((len(mesh), ORDER, len(panel)))
    values += ((np.arange(len(mesh))[:, None] > panel) & (degree < 2))[:, None]
    values[panel, :, np.arange(len(panel))] = shapes.T[degree]
    return _Basis(values.reshape(-1, len(panel)), panel, degree)


def _mirrored(upper: Floats) -> Floats:
    return np.triu(upper) + np.triu(upper, 1).T


def _least_ratio(energy: Floats, variance: Floats) -> tuple[float, Floats]:
    """The least ratio of two forms, and the weights that attain it with an energy of 1."""
    sizes, weights = np.diag(energy), np.zeros(len(energy))
    if (sizes < _SMALLEST * np.diag(variance)).any():
        return 0.0, weights
    kept = sizes > 0
    scale = sizes[kept] ** -0.5
    energy, variance = (scale[:, None] * form[kept][:, kept] * scale for form in (energy, variance))
    energy[np.diag_indices_from(energy)] += _RIDGE
    try:
        (largest,), vector = linalg.eigh(variance, energy, subset_by_index=[len(scale) - 1] * 2)
    except linalg.LinAlgError:
        raise AccuracyError("rounding hides the energy of some function") from None
    weights[kept] = scale * vector[:, 0]
    return 1 / largest, weights
