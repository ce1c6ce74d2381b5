"""Nested balls around each held-out row, of about 1, √2, 2, … training rows.

Every rule picks one of these rungs for each row, so one pass scores all the candidates. In each
one-parameter *family* of rules, it is the largest rung whose *key* is at most the logarithm of the
parameter: log(k R^{2β}) for the balance rule, and log R for a bandwidth.

The rungs are searched by rank. But the outer ones need only be spaced about right, so off the line
their radii are guessed from thinned samples and summed in one search, which is quicker.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.neighbors.index import Index
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.folds import Fold
from markovshift.regression.inputs import Rows
from markovshift.regression.rules import Balance, Bandwidth, Constant, Density, Rule
from markovshift.regression.screening import Units

_LAST_EXACT = 8
_THINNING = 19
_FEW_QUERIES = 2048  # so few that a call for each rank would be mostly overhead
_FINITE = (1e-305, 1e305)


class Ladder(NamedTuple):
    """Each field has a row per rung and a column per held-out row."""

    log_k: Floats
    """k is the rank that was asked for. With its ties, the ball holds ``count`` rows."""
    count: Ints  # type: ignore[assignment]
    log_radius: Floats
    spaced: np.ndarray
    """Whether other balls lie between this rung and the next. The last row is unused."""
    error: Floats
    """The square of the ball's mean less the row's y, averaged over the scaled responses."""
    swing: Floats
    """The same, from the mean of all rows instead."""


def rung_ranks(n: int, dim: int) -> Ints:
    """1, 2, 3, 4, 6, 8, 11, … beyond n.

    Above one dimension large balls are slow, so the steps widen well past n^(4/(4+d)), the order
    of the best k for a smooth f.
    """
    fine = n if dim == 1 else max(64, 2 * n ** (4 / (4 + dim)))
    powers = [0.0]
    while (k := 2 ** powers[-1]) < 1.5 * n:
        powers.append(powers[-1] + max(0.5, math.floor(math.log(k / fine, 4)) + 1))
    return np.unique(np.round(np.exp2(powers)).astype(np.int64))


def climb(rows: Rows, fold: Fold, index: Index, ranks: Ints, units: Units) -> Ladder:
    """The ladder around each test row of a fold, whose training rows are in ``index``."""
    Q, y = rows.X[fold.test], rows.y[fold.test]
    on_line = rows.metric in NORMS and index.dim == 1
    guessed = (ranks > _LAST_EXACT) & (not on_line)
    parts = list(_by_rank(index, Q, ranks[~guessed]))
    if guessed.any():
        samples = [index, *_thinned(rows, fold.train)]
        outer = index.profile(Q, _outer_radii(samples, Q, parts[-1][-1][-1], ranks[guessed]))
        parts.append([field.swapaxes(0, 1) for field in (outer.count, *outer)])
    k, count, mean, radius = map(np.concatenate, zip(*parts, strict=True))
    spaced = np.roll(k, -1, axis=0) > count + 1
    error, swing = units.square(mean - y), units.square(mean - units.centre)
    with np.errstate(divide="ignore"):
        return Ladder(np.log(k), count, np.log(radius), spaced, error, swing)


def _by_rank(index: Index, Q: Floats, ranks: Ints) -> Iterator[list[np.ndarray]]:
    """k, count, mean and radius. Past repeated rows, a rung takes just the next tied group."""
    at_once = index.n_locations == index.n_rows and len(Q) <= _FEW_QUERIES
    count = np.zeros(len(Q), dtype=np.int64)
    for batch in np.array_split(ranks, 1 if at_once else len(ranks)):
        k = np.minimum(np.maximum(batch[:, None], count + 1), index.n_rows)
        balls = index.nearest(np.tile(Q, (len(batch), 1)), k.ravel())
        count = balls.count
        yield [k, *(field.reshape(*k.shape, *field.shape[1:]) for field in balls)]


def _thinned(rows: Rows, chosen: np.ndarray) -> Iterator[Index]:
    """Every 19th of the chosen rows, every 19th of those, and so on down to a handful."""
    kept = np.flatnonzero(chosen)
    while len(kept := kept[::_THINNING]) > _LAST_EXACT:
        yield rows.index(kept)


def _outer_radii(samples: list[Index], Q: Floats, least: Floats, ranks: Ints) -> Floats:
    """Radii (m, r) that hold roughly these ranks: R_k among every s-th row is about R_{sk}."""
    k, n = _LAST_EXACT, samples[0].n_rows
    known = [least, *(sample.nearest(Q, k).radius for sample in samples[1:])]
    with np.errstate(over="ignore"):
        known.append(2 * samples[-1].nearest(Q, samples[-1].n_rows).radius)
    marks = [k * _THINNING**i for i in range(len(samples))] + [2 * max(n, k)]
    place = np.interp(np.log(ranks), np.log(marks), np.arange(len(marks)))
    shares = np.maximum(0, 1 - np.abs(place - np.arange(len(marks))[:, None]))
    logs = np.log(np.clip(np.maximum.accumulate(known), *_FINITE))
    # The nudge keeps a radius off the distances of a lattice, where rounding would decide.
    radii = np.exp(np.einsum("am,ar->mr", logs, shares) + 1e-7)
    return np.maximum.accumulate(np.maximum(radii, least[:, None]), axis=1)


class Family(ABC):
    may_be_empty = False
    """Whether a ball may be empty and predict 0, rather than grow to the nearest row."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Its name in a legend."""

    @abstractmethod
    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        """The key of every rung, which never falls from one rung to the next."""

    @abstractmethod
    def rule(self, parameter: float) -> Rule:
        """The member with this k, κ or h."""

    def pilot(self, index: Index, Q: Floats) -> Floats:
        """A number for each held-out row, where the keys need more than the ladder."""
        return np.zeros(len(Q))


class BalanceFamily(Family):
    """β = 0 is a constant k, which is at most n."""

    def __init__(self, beta: float, n: int) -> None:
        self.beta, self.n = beta, n

    @property
    def label(self) -> str:
        return f"balance, β = {self.beta:g}" if self.beta else "constant k"

    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        return 2 * self.beta * ladder.log_radius + ladder.log_k if self.beta else ladder.log_k

    def rule(self, parameter: float) -> Rule:
        if self.beta:
            return Balance(parameter, self.beta)
        return Constant(min(max(1, round(parameter)), self.n))


class DensityFamily(Family):
    def __init__(self, template: Density) -> None:
        self.template = template

    @property
    def label(self) -> str:
        return f"density, β = {self.template.beta:g}"

    def pilot(self, index: Index, Q: Floats) -> Floats:
        """The logarithm of k/κ; −∞ where the rule keeps to the rows at distance 0."""
        balls = self.template.pilot(index, Q)
        with np.errstate(divide="ignore"):
            return np.log(np.where(balls.radius, self.template.k_per_kappa(balls, index.dim), 0))

    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        always = ladder.log_k < math.log(math.ceil(self.template.log_size) + 0.5)
        return np.where(always & np.isfinite(pilot), -np.inf, ladder.log_k - pilot)

    def rule(self, parameter: float) -> Rule:
        return replace(self.template, kappa=parameter)


class BandwidthFamily(Family):
    def __init__(self, may_be_empty: bool) -> None:
        self.may_be_empty = may_be_empty

    @property
    def label(self) -> str:
        return "fixed radius"

    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        return ladder.log_radius

    def rule(self, parameter: float) -> Rule:
        return Bandwidth(parameter)
