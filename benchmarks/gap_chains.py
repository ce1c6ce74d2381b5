"""The chains on which ``estimate_gap`` is tuned. ``gap_held_out.py`` has the held-out ones."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

import markovshift as ms
from benchmarks import gap_models as models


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
    """Long runs of chains whose slow function a modest basis holds."""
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


def hard_cases():
    """Chains whose slow function is easily missed, each with a run length."""
    rng = np.random.default_rng(0)
    sparse = models.finite(models.sparse_weights(100, 5, rng))
    points = np.linspace(-1.5, 1.5, 30)
    wells = models.grid_walk(2.5 * (points**2 - 1) ** 2 + 0.8 * points)
    ladder = models.finite(models.ladder_weights(np.full(20, 0.3), np.full(20, 0.5)))
    laplace = models.metropolis(lambda x: -abs(x), 2.5, (-25, 25), 1)
    logistic = models.metropolis(lambda x: -2 * math.log(math.cosh(x / 2)), 2, (-25, 25), 1)
    return {
        "Metropolis, normal": (models.metropolis(lambda x: -x * x / 2, 2.4, (-7, 7)), 20_000),
        "Metropolis, Laplace": (laplace, 20_000),
        "Metropolis, exponential": (models.gamma(1, 1.5), 20_000),
        "Metropolis, logistic": (logistic, 20_000),
        "Metropolis, Gamma(3)": (models.gamma(3, 4), 20_000),
        "Metropolis, t(3)": (models.student(3, 2.5), 20_000),
        "Metropolis, t(5)": (models.student(5, 2.5), 20_000),
        "birth–death": (ladder, 20_000),
        "ARCH": (models.arch(0.5), 50_000),
        "five successors": (sparse, 1_000),
        "dense, 70 states": (models.finite(rng.random((70, 70))), 2_000),
        "binary digits": (models.digits(2), 20_000),
        "tripling map": (models.expanding_map(3, 0.005), 100_000),
        "two wells, short runs": (models.short_runs(wells, 30, 50), 100_000),
        "two time scales": (models.linear([0.9, 0.6], np.ones((2, 1))), 1_000),
        "fifty equal columns": (models.linear([0.9] * 50), 5_000),
    }
