"""The chains on which ``estimate_gap`` is judged. The list was fixed before any tuning."""

from typing import NamedTuple

import numpy as np
from scipy import stats

import markovshift as ms


class Case(NamedTuple):
    """A chain and a run length. ``gap`` is given where the chain cannot compute its own."""

    chain: object
    n: int
    kind: str = "continuous"  # or "finite", or "linear" where a least-squares fit knows the model
    gap: float | None = None


def rotated(rates):
    """A symmetric matrix with these eigenvalues, none of whose directions is a column."""
    rotation = stats.ortho_group.rvs(len(rates), random_state=0)
    return rotation @ np.diag(rates) @ rotation.T


def spiral():
    cos, sin = 0.95 * np.cos(0.7), 0.95 * np.sin(0.7)
    return [[cos, -sin, 0], [sin, cos, 0], [0, 0, 0.5]]


def helix(x):
    return np.column_stack([np.cos(2 * x), np.sin(2 * x), x])


def random_sign(x):
    return np.abs(x[:, :1]) * np.sign(x[:, 1:])


def two_clouds(x):
    return np.column_stack([16 * x[:, 0] + x[:, 1], x[:, 2]])


def walk(weights):
    return ms.FiniteChain(weights / weights.sum(axis=1, keepdims=True))


def ehrenfest(balls):
    down = np.arange(1, balls + 1)
    return walk(np.diag(down, -1) + np.diag(down[::-1], 1) + balls * np.eye(balls + 1))


def barbell(size):
    weights = np.kron(np.eye(2), np.ones((size, size)))
    weights[size - 1, size] = weights[size, size - 1] = 1
    return walk(weights)


def shift_register(bits):
    states = np.arange(2**bits)
    return walk(1.0 * (states[:, None] % 2 ** (bits - 1) == states // 2))


def lifted_cycle(size):
    forward = np.roll(np.eye(size), 1, axis=1)
    stay = np.eye(size)
    return walk(np.block([[(size - 1) * forward, stay], [stay, (size - 1) * forward.T]]))


def cases():
    noise = ms.AR1(0.0)
    switch = ms.FiniteChain([[0.998, 0.002], [0.003, 0.997]])
    wells = ms.Mixture([stats.norm(-2, 0.7), stats.norm(2, 0.7)], [0.6, 0.4])
    lazy_cycle = walk(np.eye(20) + np.roll(np.eye(20), 1, axis=1))
    return {
        "AR(1), φ = 0.316": Case(ms.AR1(0.1**0.5), 5_000, "linear"),
        "AR(1), φ = 0.9": Case(ms.AR1(0.9), 10_000, "linear"),
        "AR(1), φ = 0.999": Case(ms.AR1(0.999), 200_000, "linear"),
        "VAR(1), not normal": Case(ms.VAR1([[0.5, 4], [0, 0.5]]), 10_000, "linear"),
        "VAR(1), spiral": Case(ms.VAR1(spiral()), 20_000, "linear"),
        "VAR(1), rotated, 5": Case(ms.VAR1(rotated([0.95, 0.8, 0.6, 0.4, 0.2])), 20_000, "linear"),
        "VAR(1), rotated, 10": Case(ms.VAR1(rotated(np.linspace(0.98, 0.1, 10))), 30_000, "linear"),
        "Cauchy copula": Case(ms.CopulaAR1(stats.cauchy(), 0.97), 20_000),
        "four equal columns": Case(ms.AR1(0.9, dim=4), 20_000),
        "helix": Case(ms.Embedded(ms.AR1(0.99), helix), 30_000, gap=1 - 0.99**2),
        "random sign": Case(
            ms.Embedded(ms.Product(ms.AR1(0.99), noise), random_sign), 50_000, gap=1 - 0.99**4
        ),
        "sticky": Case(ms.DoeblinChain(0.05, stats.norm()), 20_000),
        "two clouds": Case(
            ms.Embedded(ms.Product(switch, noise, noise), two_clouds), 50_000, gap=1 - 0.995**2
        ),
        "Metropolis, two wells": Case(ms.Metropolis(wells, 1.0), 50_000),
        "two states": Case(switch, 50_000, "finite"),
        "Ehrenfest, 31 states": Case(ehrenfest(30), 20_000, "finite"),
        "barbell, 40 states": Case(barbell(20), 50_000, "finite"),
        "lazy cycle, 20 states": Case(lazy_cycle, 20_000, "finite"),
        "lifted cycle, 30 states": Case(lifted_cycle(15), 20_000, "finite"),
        "shift register, 32 states": Case(shift_register(5), 10_000, "finite"),
    }
