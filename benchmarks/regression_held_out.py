"""Problems that played no part in choosing the method. They are run only to report.

No shape of f, source or kind of target here occurs among the tuning families.
"""

import numpy as np
from scipy.special import airy, erf, ndtr

from benchmarks.regression_designs import ar1, sticky
from benchmarks.regression_shapes import draw_families


def _along(Z, rng):
    direction = rng.normal(size=Z.shape[1])
    return Z @ direction / np.linalg.norm(direction)


def _away(Z, rng):
    """The root mean square distance from a random point."""
    return np.sqrt(np.mean((Z - rng.normal(0, 0.7, Z.shape[1])) ** 2, axis=1))


def _cubic(Z, rng):
    return _along(Z, rng) * (1 + 0.4 * _along(Z, rng) * (1 + 0.4 * _along(Z, rng)))


def _cells(Z, rng):
    return rng.normal(size=5)[np.argmin([_away(Z, rng) for _ in range(5)], axis=0)]


def _broken_lines(Z, rng):
    return sum(np.interp(z, np.linspace(-3, 3, 7), rng.normal(size=7).cumsum()) for z in Z.T)


def _brownian(Z, rng):
    return np.interp(_along(Z, rng), np.linspace(-6, 6, 600), rng.normal(size=600).cumsum())


def _resonance(Z, rng):
    return 1 / np.hypot(1 - np.exp(0.6 * _along(Z, rng)), 0.5 + 0.2 * np.tanh(_along(Z, rng)))


def _valley(Z, rng):
    return np.log1p((Z[:, 0] - 0.5 * Z[:, -1] ** 2) ** 2 + 0.3 * _away(Z, rng) ** 2)


SHAPES = {
    "cubic": _cubic,
    "cells": _cells,
    "broken lines": _broken_lines,
    "Brownian": _brownian,
    "resonance": _resonance,
    "valley": _valley,
    "Airy": lambda Z, rng: airy(np.minimum(rng.uniform(1, 2.5) * _along(Z, rng) - 1, 9))[0],
    "sinc": lambda Z, rng: np.sinc(rng.uniform(0.7, 2) * _away(Z, rng)),
    "cone": _away,
    "stairs": lambda Z, rng: np.floor(rng.uniform(0.7, 1.5) * _along(Z, rng)),
    "Gompertz": lambda Z, rng: np.exp(-np.exp(-rng.uniform(0.7, 2) * _along(Z, rng))),
    "ratio": lambda Z, rng: (1 + _along(Z, rng)) / (1 + 0.5 * _along(Z, rng) ** 2),
    "bends": lambda Z, rng: np.arcsinh(Z + rng.normal()) @ rng.normal(size=Z.shape[1]),
    "gates": lambda Z, rng: erf(_along(Z, rng) + 0.5) * erf(2 * _along(Z, rng) - 0.5),
    "beats": lambda Z, rng: np.cos(rng.uniform(2, 5) * Z[:, 0]) * np.cos(0.7 * _along(Z, rng)),
    "wells": lambda Z, rng: sum(rng.normal() / np.cosh(3 * _away(Z, rng)) for _ in range(3)),
}


def _source(kind, dim, rng):
    """A chain whose columns have about mean 0 and variance 1."""
    plain, loadings = ar1(0.6, dim=dim), rng.uniform(-0.8, 0.8, dim)

    def cycle(n, rng):
        return np.sin(np.c_[:n] / (9 + 5 * loadings) + 9 * loadings) + 0.7 * plain(n, rng)

    def factor(n, rng):
        return loadings * ar1(0.9)(n, rng) + np.sqrt(1 - loadings**2) * plain(n, rng)

    def two_modes(n, rng):
        return 0.75 * np.sign(ar1(0.9, dim=dim)(n, rng)) + 0.65 * plain(n, rng)

    def skewed(n, rng):
        return 1.7 * np.exp(0.5 * plain(n, rng)) - 1.9

    def bounded(n, rng):
        return 2.1 * np.cos(np.pi * ndtr(plain(n, rng))) * ndtr(plain(n, rng)) ** 0.5

    moving = {"cycle": cycle, "factor": factor, "two modes": two_modes, "skewed": skewed}
    return moving.get(kind) or sticky(bounded, rng.uniform(0.25, 0.6))


def _target(kind, source, dim, rng):
    toward, across = np.linalg.qr(rng.normal(size=(dim, dim)))[0][[0, -1]]

    def rim(n, rng):
        pool = source(5 * n, rng)
        return pool[np.argsort(np.sum(pool**2, axis=1))[-n:]]

    def tilted(n, rng):
        pool = source(20 * n, rng)
        return pool[np.argsort(pool @ toward + rng.gumbel(size=len(pool)))[-n:]]

    def parabola(n, rng):
        t = rng.uniform(-1.3, 1.3, (n, 1))
        return t * toward + (t**2 - 0.5) * across

    def spot(n, rng):
        return 1.4 * toward + rng.laplace(0, 0.3, (n, dim))

    return {"rim": rim, "tilted": tilted, "parabola": parabola, "spot": spot}[kind]


def held_out_families():
    chains = ["cycle", "factor", "two modes", "skewed", "sticky", "repeated"]
    aims = ["rim", "tilted", "parabola", "spot"]
    return draw_families(SHAPES, _source, _target, chains, aims, [400, 800, 1200], seed=4)
