"""Quasi-random points in the space of normal scores."""

import math

import numpy as np
from scipy import special

from markovshift._checks import Floats

DEEPEST_SCORE = 37.0  # its tail mass, 6e-300, is near the smallest float


def sobol(dim: int, size: int, rng: np.random.Generator) -> Floats:
    """Scrambled Sobol' points strictly inside the unit cube; ``size`` rises to a power of 2."""
    from scipy.stats import qmc

    if dim == 0:
        return np.empty((size, 0))
    power = math.ceil(math.log2(size))
    return qmc.Sobol(dim, bits=30, rng=rng).random_base2(power) + 2.0**-31


def spread_scores(dim: int, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Points with Student coordinates, which reach further than normal ones; their log density."""
    freedom = max(4, dim)  # or the importance weights would degenerate as the dimension grows
    scores = special.stdtrit(freedom, sobol(dim, size, rng))
    constant = -special.betaln(0.5, freedom / 2) - math.log(freedom) / 2
    log_density = constant - (freedom + 1) / 2 * np.log1p(scores**2 / freedom)
    return scores, log_density.sum(axis=1)


def survey(dim: int, rng: np.random.Generator) -> Floats:
    """Scores that cover the bulk, the edges and the corners."""
    bulk = special.ndtri(sobol(dim, 2**12, rng))
    few = bulk[:512]
    scores = np.vstack([bulk, 3 * few, 12 * few, DEEPEST_SCORE * np.sign(few)])
    return scores.clip(-DEEPEST_SCORE, DEEPEST_SCORE)


def log_normal_density(scores: Floats) -> Floats:
    """The standard normal log density of each row."""
    return -0.5 * (
        np.einsum("...j,...j->...", scores, scores) + scores.shape[-1] * math.log(2 * math.pi)
    )
