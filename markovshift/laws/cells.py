"""What the searches through a law's nested cells share.

A cell inside a ball counts whole, one outside is dropped, and the others are split. Their number
would grow without end along the ball's boundary, so cells too light to matter one by one are
thinned at random, and those that remain carry the weight of the rest. That has no bias, and its
variance is known as it goes.
"""

import math

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined
from markovshift.laws.masses import SIGMAS, Masses

LOOSE = 1e-4
"""The relative gap left between the two bounds on a distance."""

_MODULUS, _MULTIPLIER = 2**31 - 1, 48271  # the Park–Miller generator
_SIGNS = 16  # independent patterns of signs, which show an integral that the errors cancel


def tolerance_at(effort: int) -> float:
    """The relative standard error that a search aims for."""
    return 0.02 / 8**effort


def capacity_at(effort: int) -> int:
    """The most cells that one ball keeps in doubt."""
    return 2 ** (10 + 2 * effort)


def seeds_for(size: int, effort: int) -> Ints:
    """A state of the generator for each ball."""
    return np.random.default_rng(effort).integers(1, _MODULUS, size)


def thinned_masses(found: Floats, shape: tuple[int, ...]) -> Masses:
    """From each ball's log mass, its relative variance, and a bound on its relative bias."""
    log, variance, bias = found.T.reshape(3, *shape)
    if not (variance.any() or bias.any()):
        return Masses.exact(log)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGNS, *shape))
    return Masses(log, np.concatenate([signs * np.sqrt(variance / _SIGNS), [bias / SIGMAS]]))


@inlined
def extended(total: float, side: float, order: float) -> float:
    """A norm's running total, after one more coordinate."""
    if order == 2:
        return total + side * side
    return total + side if order == 1 else max(total, side)


@inlined
def finished(total: float, order: float) -> float:
    """The norm, from its running total."""
    return math.sqrt(total) if order == 2 else total


@inlined
def thin(
    weights: Floats, count: int, inside: float, tolerance: float, most: int, state: int
) -> tuple[float, int]:
    """Resample the light cells in place, one to a stratum; the relative variance that it adds.

    About ``most`` cells are left at the most. Also returns the generator's new state.
    """
    doubt = 0.0
    for i in range(count):
        doubt += weights[i]
    allowed = tolerance * inside
    light = allowed * allowed / max(doubt, allowed) if allowed > 0 else 0.0
    if count > most:
        light = max(light, doubt / most)
    variance, passed, strata, pick = 0.0, 0.0, 0, -1.0
    for i in range(count):
        if 0 < weights[i] < light:
            share = weights[i] / light
            variance += share * (1 - share)
            passed, weights[i] = passed + share, 0.0
            while pick < passed:
                weights[i] += light if strata else 0.0
                state = state * _MULTIPLIER % _MODULUS
                pick, strata = strata + state / _MODULUS, strata + 1
    # About half of a cell in doubt lies inside.
    return variance * (light / max(doubt, 2 * inside)) ** 2 if variance else 0.0, state
