"""The rules that give each point x its ball. They differ only in the radius.

===========  ==================================================================
Bandwidth    h
Constant     R_k(x), the distance to the k-th nearest row
Density      R_k(x) with k = max(⌈κ λ^{1-e} (n p̂(x))^e⌉, ⌈λ⌉), e = 2β/(2β+d)
Balance      R_k(x) with the largest k such that k R_k(x)^{2β} ≤ κ, at least 1
===========  ==================================================================
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from markovshift._checks import Floats
from markovshift.neighbors.index import Balls
from markovshift.regression.sample import IndexedRows


@dataclass(frozen=True)
class Bandwidth:
    h: float
    min_k: int = 0

    def balls(self, sample: IndexedRows, Q: Floats) -> Balls:
        return widened(sample.within(Q, self.h), sample, Q, self.min_k)


@dataclass(frozen=True)
class Constant:
    k: int

    def balls(self, sample: IndexedRows, Q: Floats) -> Balls:
        return sample.nearest(Q, min(self.k, sample.size))


@dataclass(frozen=True)
class Density:
    kappa: float
    beta: float
    ell: int
    log_size: float
    """λ, from the size of both samples together."""

    def balls(self, sample: IndexedRows, Q: Floats) -> Balls:
        pilot = self.pilot(sample, Q)
        with np.errstate(over="ignore"):
            wanted = np.ceil(self.kappa * self.k_per_kappa(pilot, sample.dim))
        k = np.where(pilot.radius > 0, np.maximum(wanted, math.ceil(self.log_size)), pilot.count)
        return sample.nearest(Q, np.minimum(k, sample.size).astype(np.int64))

    def pilot(self, sample: IndexedRows, Q: Floats) -> Balls:
        """The balls of the density estimate."""
        return sample.nearest(Q, min(self.ell, sample.size), distinct=True)

    def k_per_kappa(self, pilot: Balls, dim: int) -> Floats:
        """λ^{1-e} (n p̂)^e, with the powers taken apart so that R^d cannot overflow."""
        e = 2 * self.beta / (2 * self.beta + dim)
        with np.errstate(divide="ignore", over="ignore"):
            return self.log_size ** (1 - e) * pilot.count**e / pilot.radius ** (dim * e)


@dataclass(frozen=True)
class Balance:
    kappa: float
    beta: float
    min_k: int = 1

    def balls(self, sample: IndexedRows, Q: Floats) -> Balls:
        return widened(sample.balanced(Q, self.kappa, self.beta), sample, Q, self.min_k)


@dataclass(frozen=True)
class Companion:
    """A balance rule in an average, with the limit κ + slack·R_1(x)^{2β} in place of κ.

    Far from the data the balance rule falls to k = 1, though the bias is then set by R_1 whatever
    k is. The slack lets in the rows that are not much farther than the nearest.
    """

    kappa: float
    beta: float
    slack: float
    min_k: int

    def balls(self, sample: IndexedRows, Q: Floats, closest: Floats) -> Balls:
        with np.errstate(over="ignore"):
            allowance = self.slack * closest ** (2 * self.beta) if self.slack else 0
        return widened(sample.balanced(Q, self.kappa + allowance, self.beta), sample, Q, self.min_k)


Rule: TypeAlias = Bandwidth | Constant | Density | Balance


def widened(balls: Balls, sample: IndexedRows, Q: Floats, min_k: int) -> Balls:
    """Grow each ball that holds fewer than ``min_k`` rows until it holds that many."""
    short = np.flatnonzero(balls.count < min_k)
    if len(short):
        for field, wider in zip(balls, sample.nearest(Q[short], min_k), strict=True):
            field[short] = wider
    return balls
