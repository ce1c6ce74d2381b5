"""The laws of a kernel on the line, from masses on its nodes to a density with tails.

Where the nodes resolve the kernel, the invariant density is the mixture Σ π_i k(x_i, ·). Elsewhere
the masses are right only on average. The log density is then made to solve

    p(y)·(the chance of moving from y) = ∫ p(x) k(x, y) dx

at each node, by Newton's method. Its logarithm is smooth, so this needs no panels as narrow as a
step, and it also carries the law on into the tails. Beyond those, a tail keeps its fitted form.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import EPS, Floats, Ints
from markovshift.chains.computed_law import DEEP, ComputedLaw, fit_tail
from markovshift.chains.kernel import Kernel
from markovshift.chains.levels import LEAST_LOG_MASS
from markovshift.chains.panels import ORDER, Mesh, integrate, smoothed
from markovshift.chains.terrain import Terrain
from markovshift.errors import AccuracyError
from markovshift.laws.density import TabulatedLaw
from markovshift.laws.piecewise import Function, Piecewise
from markovshift.laws.quadrature import log_of
from markovshift.laws.tabulated import DensityTable

_RTOL = 1e-8
_DAMPING = 1e-4  # slower modes, such as the shares of far wells, keep the matrix's masses
_FAR = 1e6  # widths, at which a power tail has its final form
_GRADED = 160  # panels that follow log p to within 1e-12 of two singular ends
_MOST_STRIDES = 200_000


class Solution(NamedTuple):
    """Masses on the nodes of a mesh."""

    mesh: Mesh
    masses: Floats
    smooth: bool
    """Whether the nodes resolve the kernel, and nothing stays put."""


def invariant_law(
    terrain: Terrain, solutions: list[Solution], stays: bool, is_slow: Callable[[], bool]
) -> ComputedLaw:
    """The finer solution's law, with its difference from the coarser as the error.

    The balance of a slow chain keeps some of its guess, so its two guesses must be independent.
    """
    kernel, support, homes = terrain.kernel, terrain.support, terrain.homes
    balance = partial(_balanced, terrain, stays)
    smooth = solutions[0].smooth
    if smooth:
        meshes = [solution.mesh for solution in solutions]
        logs = [log_of(masses) - mesh.log_weights for mesh, masses, _ in solutions]
    else:
        meshes = _meshes_for_logs(solutions, support)
        logs = []
        for mesh, (own, masses, _) in zip(meshes, solutions, strict=True):
            if logs and not is_slow():
                logs.append(balance(mesh, meshes[0].interpolant(logs[0])(mesh.nodes)))
            else:
                logs.append(
                    balance(mesh, own.interpolant(smoothed(own, masses))(mesh.nodes), plain=2)
                )
    (coarse, fine), panels = meshes, len(meshes[1])
    inner = _sound_range(fine, logs[1], support)
    for _ in range(8):
        try:
            wider = _carried_on(balance, coarse, logs[0], support, homes)
        except AccuracyError:
            break
        if wider is None:
            break
        added = wider[0][(wider[0].high <= coarse.low[0]) | (wider[0].low >= coarse.high[-1])]
        coarse, logs[0] = wider
        known = fine.interpolant(logs[1])
        edges = np.r_[fine.edges, added.edges, added.low / 2 + added.high / 2]
        fine = Mesh(np.unique(edges)[:-1], np.unique(edges)[1:])
        outer = (fine.nodes < inner[0]) | (fine.nodes > inner[1])
        logs[1] = np.where(outer, coarse.interpolant(logs[0])(fine.nodes), known(fine.nodes))
    if len(fine) > panels:
        logs[1] = balance(fine, logs[1], outer)

    def function(solution: Solution, nodal: Piecewise, y: Floats) -> Floats:
        values = nodal(y)
        if smooth and (near := (y >= inner[0]) & (y <= inner[1])).any():
            values[near] = _mixed(kernel, solution.mesh.nodes, solution.masses, y[near])
        return values

    rough, best = (
        partial(function, solution, mesh.interpolant(own))
        for solution, mesh, own in zip(solutions, (coarse, fine), logs, strict=True)
    )
    errors = _errors(fine, logs[1], rough(fine.nodes), support)
    if not smooth:
        errors = _held_to(errors, best, solutions[0].mesh, solutions[1])
    fitted = Piecewise.fit(
        best, fine.edges, 1e-11, most=3 * len(fine) + _GRADED, floor=LEAST_LOG_MASS
    )
    return ComputedLaw(f"the invariant law of {kernel.name}", fitted, errors, support, homes)


def detailed_balance(terrain: Terrain) -> Function:
    """log p of a reversible kernel, from p(y)/p(x) = k(x, y)/k(y, x), however short a step.

    It goes in one stride from the bulk, or by short ones where a long step has the density 0. It
    raises where two ways to a point disagree.
    """
    home, other = np.quantile(terrain.kernel.states, [0.25, 0.75], method="lower")

    def rise(x: Floats, y: Floats) -> Floats:
        return terrain.log_k(x, y) - terrain.log_k(y, x)

    def by_strides(y: Floats, stride: float) -> Floats:
        places = np.trunc((y - home) / stride)
        first, last = min(places.min(), 0), max(places.max(), 0)
        if not last - first < _MOST_STRIDES:
            return np.full(len(y), np.nan)
        stones = home + stride * np.arange(first, last + 1)
        logs = np.append(0, np.cumsum(rise(stones[:-1], stones[1:])))
        own = (places - first).astype(int)
        return logs[own] - logs[-int(first)] + rise(stones[own], y)

    def log_p(y: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            one, two = rise(home, y), rise(home, other) + rise(other, y)
            rounding = 100 * EPS * np.abs([terrain.log_k(x, y) for x in (home, other)]).sum(axis=0)
            if not np.isfinite(one + two).all():
                one, two = (by_strides(y, share * terrain.step) for share in (0.5, 0.7))
                rounding = np.zeros(len(y))
            if not (np.abs(one - two) <= _RTOL * (1 + np.abs(one)) + rounding).all():
                raise AccuracyError("detailed balance does not give the density everywhere")
        return one

    return log_p


def reversible_law(terrain: Terrain, mesh: Mesh) -> ComputedLaw:
    """The law that detailed balance gives on a mesh that covers it, and beyond where it can."""
    log_p = detailed_balance(terrain)
    further = terrain.homes + np.outer([1.5, 2.3, 3.5], mesh.edges[[0, -1]] - terrain.homes)
    with suppress(AccuracyError):
        wider = terrain.mesh(np.append(mesh.edges, further[:, np.isinf(terrain.support)]))
        log_p(np.append(wider.nodes, further[:, np.isinf(terrain.support)]))
        mesh = wider
    total = np.logaddexp.reduce(log_p(mesh.nodes) + mesh.log_weights)
    most = 3 * len(mesh) + _GRADED
    fitted = Piecewise.fit(
        lambda y: log_p(y) - total, mesh.edges, _RTOL / 100, most=most, floor=LEAST_LOG_MASS
    )
    errors = Piecewise(mesh.edges[[0, -1]], np.array([[_RTOL]]))
    name = f"the invariant law of {terrain.kernel.name}"
    return ComputedLaw(name, fitted, errors, terrain.support, terrain.homes)


def _meshes_for_logs(solutions: list[Solution], support: tuple[float, float]) -> list[Mesh]:
    """Without the outer panel of a tail, and graded toward an end, where log p may be singular."""
    coarse, masses, _ = solutions[0]
    limits, added, top = coarse.edges[[0, -1]], [], masses.argmax()
    far = _FAR * np.exp(coarse.log_weights[top]) / masses[top]
    reached = coarse.edges[np.abs(coarse.edges - coarse.nodes[top]) < far][[0, -1]]
    for i, inner in (0, coarse.high[0]), (-1, coarse.low[-1]):
        if limits[i] != support[i]:
            limits[i] = np.clip(inner, *reached)
        elif masses.reshape(-1, ORDER)[i].sum() > 1e-8:
            added += (limits[i] + (inner - limits[i]) * 5.0 ** -np.arange(1, 8)).tolist()
    meshes = []
    for mesh, _, _ in solutions:
        kept = mesh[(mesh.low >= limits[0]) & (mesh.high <= limits[1])]
        meshes.append(kept.split(np.array(added)))
        added += [a / 2 + b / 2 for a, b in pairwise(sorted(added)) if b - a < np.ptp(limits) / 3]
    return meshes


def next_law(kernel: Kernel, state: Floats) -> TabulatedLaw:
    """The law of a step from ``state``, given that it moves."""
    try:
        return TabulatedLaw(
            DensityTable(partial(_from_state, kernel, state), (-math.inf, math.inf))
        )
    except ValueError as error:
        raise AccuracyError(str(error)) from None


def _from_state(kernel: Kernel, state: Floats, y: Floats) -> Floats:
    return kernel.between(state, y[:, None])


def later_law(terrain: Terrain, coarse: Solution, fine: Solution, earlier: Floats) -> ComputedLaw:
    """The law with these masses. ``earlier`` are the finer masses one step before."""
    kernel, support = terrain.kernel, terrain.support
    total = fine.masses.sum()
    if fine.smooth:
        mesh = coarse.mesh
        best = partial(_mixed, kernel, fine.mesh.nodes, earlier)
        logs, rough = best(mesh.nodes), log_of(coarse.masses) - mesh.log_weights
        fitted = Piecewise.fit(best, mesh.edges, 1e-10, most=3 * len(mesh) + _GRADED, floor=-100)
    else:
        mesh = fine.mesh
        logs = smoothed(mesh, fine.masses / total)
        rough = coarse.mesh.interpolant(smoothed(coarse.mesh, coarse.masses / total))(mesh.nodes)
        fitted = mesh.interpolant(logs)
    errors = _errors(mesh, logs, rough, support)
    mode = mesh.nodes[np.argmax(logs)]
    return ComputedLaw(f"a later law of {kernel.name}", fitted, errors, support, np.full(2, mode))


def _mixed(kernel: Kernel, x: Floats, masses: Floats, y: Floats) -> Floats:
    """log Σ masses·k(x, y)."""
    x, logs = x[masses > 0], np.log(masses[masses > 0])
    sums = []
    for ends in np.array_split(y, 1 + len(x) * len(y) // 2**17):
        terms = kernel.between(x[None, :, None], ends[:, None, None]) + logs
        top = terms.max(axis=1).clip(-1e300)
        sums.append(
            top + log_of(np.exp((terms - top[:, None]).clip(-100)).sum(axis=1) * (top > -1e300))
        )
    return np.concatenate(sums)


def _cut_off(mesh: Mesh, logs: Floats, support: tuple[float, float]) -> Floats:
    """How much each panel may feel the end of the mesh: the last panel's share of its tail."""
    masses = np.logaddexp.reduce((logs + mesh.log_weights).reshape(-1, ORDER), axis=1)
    shares = np.zeros(len(mesh))
    for step, edge, end in zip((1, -1), (mesh.low[0], mesh.high[-1]), support, strict=True):
        if edge != end:
            inward = np.maximum(masses[::step], LEAST_LOG_MASS)
            last = (
                logs.reshape(-1, ORDER)[::step, ::step][0, 3]
                + np.log(mesh.high - mesh.low)[::step][0]
            )
            beyond = np.append(inward[0], np.logaddexp.accumulate(inward)[:-1])
            shares += np.exp((min(last, inward[0]) - beyond).clip(max=0))[::step]
            shares[::step][0] = 1.0
    return shares


def _sound_range(mesh: Mesh, logs: Floats, support: tuple[float, float]) -> tuple[float, float]:
    shares = _cut_off(mesh, logs, support)
    sound = mesh[shares <= max(1e-9, math.sqrt(shares.min()))]
    return sound.low[0], sound.high[-1]


def _errors(mesh: Mesh, logs: Floats, rough: Floats, support: tuple[float, float]) -> Piecewise:
    """The error of log p on each panel, as a step function."""
    with np.errstate(invalid="ignore"):
        errors = (
            np.nan_to_num(np.abs(logs - rough), nan=1.0).clip(max=1).reshape(-1, ORDER).max(axis=1)
        )
    errors += _RTOL / 10 * (logs.max() - logs).clip(max=1e3).reshape(-1, ORDER).min(axis=1)
    cut = _cut_off(mesh, logs, support)
    errors = np.where(cut > max(1e-7, math.sqrt(cut.min())), 1.0, errors + cut)
    steps = mesh.interpolant(np.repeat(errors, ORDER))
    return Piecewise(steps.edges, steps.coefficients[:1].clip(0))


def _held_to(errors: Piecewise, log_density: Function, coarse: Mesh, fine: Solution) -> Piecewise:
    """Distrust a panel whose mass is far from the matrix's: the balance missed a narrow peak."""
    panel = np.searchsorted(coarse.high, fine.mesh.nodes)
    own = np.exp((log_density(fine.mesh.nodes) + fine.mesh.log_weights).clip(max=0))
    own, theirs = (np.bincount(panel, masses) + 1e-12 for masses in (own, fine.masses))
    wrong = np.append(np.abs(np.log(own / theirs)) > 0.25, False)
    panel = np.searchsorted(coarse.high, errors.edges[:-1] / 2 + errors.edges[1:] / 2)
    return errors._replace(coefficients=np.where(wrong[panel], 1.0, errors.coefficients))


def _balanced(
    terrain: Terrain, stays: bool, mesh: Mesh, logs: Floats, free: Any = None, plain: int = 0
) -> Floats:
    """The log density at the nodes that the kernel keeps, from a guess. Only ``free`` ones move."""
    logs, whole, support = logs.copy(), free is None, terrain.support
    moving = (logs > -np.inf) & (True if free is None else free)
    # Where a tail is cut off, the last panel stands in for what would come back from beyond.
    moving[:ORDER] &= mesh.low[0] == support[0]
    moving[-ORDER:] &= mesh.high[-1] == support[1]
    nodes = np.flatnonzero(moving)
    y = mesh.nodes[nodes]
    log_moving = np.zeros(len(y))
    if stays:
        span = np.ptp(mesh.edges) * 4.0 ** np.arange(8)
        edges = np.unique(
            np.r_[mesh.edges[::4], mesh.low[0] - span, mesh.high[-1] + span].clip(*support)
        )
        log_moving = terrain.rules(y, Mesh(edges[:-1], edges[1:]), _RTOL).log_totals
    size = math.inf
    # ``plain`` steps first: they smooth a noisy guess, and move no mass between far wells.
    for attempt in range(-plain, 8):
        density = mesh.interpolant(logs)

        def arriving(ends: Floats, row: Ints, x: Floats, density: Piecewise = density) -> Floats:
            return density(x.ravel()).reshape(x.shape) + terrain.log_k(x, ends[row, None])

        parts = [
            integrate(partial(arriving, ends), mesh, ends[:, None], _RTOL if attempt >= 0 else 1e-6)
            for ends in np.array_split(y, 1 + len(y) * len(mesh) // 12_000)
        ]
        residual = np.concatenate([part.log_totals for part in parts]) - log_moving - logs[nodes]
        change: Any = np.nan_to_num(residual, nan=0.0, posinf=0.0, neginf=0.0)
        if attempt >= 0:
            # A residual that has stopped falling is noise, which a slow chain would amplify.
            before, size = size, np.abs(change).max()
            if before / 4 < size < _DAMPING:
                break
            slopes = np.vstack([part.interpolated() for part in parts])[:, nodes]
            change = np.linalg.solve((1 + _DAMPING) * np.eye(len(y)) - slopes, change)
        logs[nodes] += change.clip(-20, 20)
        if whole:
            logs -= np.logaddexp.reduce(logs + mesh.log_weights)
        # Newton's next change would be about the square of this one.
        weights = np.exp(logs[nodes] / 8 - logs[nodes].max() / 8) if whole else 1.0
        if attempt >= 0 and (np.abs(change - np.median(change) * whole) * weights).max() < 1e-4:
            break
    return logs


def _carried_on(
    balance: partial[Floats], mesh: Mesh, logs: Floats, support: tuple[float, float], homes: Floats
) -> tuple[Mesh, Floats] | None:
    """The mesh and the log density half as far again into each tail that is not yet deep."""
    inner, density = _sound_range(mesh, logs, support), mesh.interpolant(logs)
    width = np.exp(-logs.max())
    edges, tails = [mesh.edges], {}
    for side, home, last, edge, end in zip(
        (-1, 1), homes, inner, mesh.edges[[0, -1]], support, strict=True
    ):
        heavy = abs(edge - home) > 1e4 * width
        if math.isinf(end) and not heavy and density(np.array([last]))[0] - logs.max() > -DEEP:
            fitted = fit_tail(density, home, last, end, width)
            if fitted.powers != (0.0,):  # a power has its final form already
                tails[side] = fitted
                edges.append(home + (edge - home) * np.array([1.25, 1.6]))
    if not tails:
        return None
    cuts = np.unique(np.concatenate(edges))
    wider = Mesh(cuts[:-1], cuts[1:])
    guess, free = density(wider.nodes), np.zeros(len(wider.nodes), bool)
    for side, tail in tails.items():
        far = side * (wider.nodes - tail.last) > 0
        guess[far], free[far] = tail.at_last - tail.fall(wider.nodes[far]), True
    return wider, balance(wider, guess, free)
