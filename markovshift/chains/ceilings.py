"""Bounds on the absolute gap of a kernel on the line, from spectrum that no matrix has.

A state that is hard to leave, and a tail from which the chain returns at a steady pace, each add a
continuous part to the spectrum. A matrix on a bounded mesh at best creeps toward its edge.
"""

import math
from collections.abc import Callable

import numpy as np

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.chains.panels import Mesh
from markovshift.chains.terrain import Terrain
from markovshift.laws.tabulated import zoom
from markovshift.laws.tails import Tail

_FAR = 1e7  # widths of the bulk, at which a step has its final form and still has its digits


def least_move(terrain: Terrain, mesh: Mesh) -> float:
    """The least chance of leaving a state."""

    def staying(at: Floats) -> Floats:
        return np.nan_to_num(-terrain.moving(at), nan=-1.0)

    inside = np.nextafter(terrain.support, terrain.middle).clip(mesh.low[0], mesh.high[-1])
    x = np.r_[inside[0], mesh.nodes[1::3], inside[1]]
    best = 1 + np.argmax(staying(x[1:-1]), keepdims=True)
    stickiest = zoom(staying, x[best - 1], x[best + 1], x[best], rounds=6)
    starts = np.append(stickiest, terrain.far_starts(np.geomspace(4, 4096, 6)))
    return min(1.0, terrain.kernel.restart_chance - float(staying(starts).max()))


def walk_gap(terrain: Terrain, side: int, tail_at: Callable[[int], Tail]) -> Estimate:
    """Where the steps stay bounded far out, and log p falls with the slope λ, the function
    e^(λx/2) is slow there. Its gap is 1 − E e^(λ·step/2), which is 0 in a heavier tail."""
    if math.isfinite(terrain.support[side > 0]):
        return Estimate(1.0)
    starts = terrain.middle + side * terrain.width * np.array([1e3, _FAR])
    ends = terrain.kernel.draws(np.repeat(starts, 64)[:, None]).reshape(2, -1)
    near, far = np.median(np.abs(ends - starts[:, None]), axis=1)
    moved = ends[1][ends[1] != starts[1]]
    walks = far < 10 * near + terrain.width / 100 and len(moved) > 8
    if not (walks and (tail := tail_at(side)).slope < math.inf):
        return Estimate(1.0)

    def lost(y: Floats) -> Floats:
        steps = side * (y - starts[1])
        local = np.abs(steps) < _FAR / 100 * terrain.width
        return np.where(local, -np.expm1((tail.slope * steps / 2).clip(max=600)), 1.0)

    gap = float(terrain.means(starts[1:], moved[:, None], lost).value[0])
    gap *= gap > 1e-12
    return Estimate(gap, gap * (3 * tail.error + 1e-5))


def power_tail_gap(
    terrain: Terrain, mesh: Mesh, tail_at: Callable[[int], Tail], stays: bool
) -> Estimate:
    """In a power tail of mass x^(−κ), the function |x|^(κ/2) is slow, and just not in L².

    That puts E |X'/x|^(κ/2) in the spectrum.
    """
    kernel, sides, far = terrain.kernel, np.array([-1, 1]), _FAR * terrain.width
    growth, error = np.zeros((2, 2)), 0.0
    for i in np.flatnonzero(np.abs(mesh.edges[[0, -1]] - terrain.middle) > 1e3 * terrain.width):
        tail = tail_at(sides[i])
        if tail.shape == 0 and tail.rate < math.inf:
            start = terrain.middle + sides[[i]] * far

            def g(y: Floats, power: float = (tail.rate - 1) / 2) -> Floats:
                ratios = ((y - terrain.middle) * sides / far).clip(0, 1e6)
                return np.hstack([ratios**power, np.ones_like(y)])

            *growth[i], mass = terrain.means(start, kernel.draws(np.tile(start, (64, 1))), g).value
            growth[i, i] += stays * (1 - kernel.restart_chance - mass)
            error = max(error, tail.error * tail.rate)
    radius = float(np.abs(np.linalg.eigvals(growth)).max())
    return Estimate(max(1 - radius, 0.0), error * radius * (1 - radius) + 1e-7)
