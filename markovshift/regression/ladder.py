"""Nested balls around each held-out row, of about 1, √2, 2, … training rows.

Every rule picks one of these rungs for each row, so one pass scores all the candidates. The rungs
are searched by rank. But the outer ones need only be spaced about right, so off the line their
radii are guessed from thinned samples and summed in one search, which is several times quicker.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.folds import Fold
from markovshift.regression.sample import IndexedRows, Rows

_LAST_EXACT = 8
_THINNING = 19
_FEW_QUERIES = 2048  # so few that a call for each rank would be mostly overhead
_FINITE = (1e-305, 1e305)


class Units(NamedTuple):
    """Each response's mean and standard deviation, so that no column's unit matters."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, y: Floats) -> "Units":
        # Dividing by the range first keeps the squares from overflowing or vanishing.
        width = np.ptp(y, axis=0)
        shrunk = (y - y[0]) / np.where(width > 0, width, 1)
        centre = y[0] + width * shrunk.mean(axis=0)
        return cls(centre, np.where(width > 0, width * shrunk.std(axis=0), 1))

    def square(self, differences: Floats) -> Floats:
        """The mean square over the last axis, each response in its own standard deviations."""
        squares = ((differences[..., j] / scale) ** 2 for j, scale in enumerate(self.scale))
        return sum(squares, np.zeros(differences.shape[:-1])) / len(self.scale)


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

    def dimension(self) -> float:
        """How fast counts grow with the radius, as a power between 1 and 4."""
        low, high = len(self.count) // 4, len(self.count) // 2
        growth = np.log(self.count[high] / self.count[low])
        with np.errstate(divide="ignore", invalid="ignore"):
            powers = growth / (self.log_radius[high] - self.log_radius[low])
        return float(np.median(np.clip(np.nan_to_num(powers), 1, 4)))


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


def climb(rows: Rows, fold: Fold, sample: IndexedRows, ranks: Ints, units: Units) -> Ladder:
    """The ladder around each test row of a fold, whose training rows are ``sample``."""
    Q, y = rows.X[fold.test], rows.y[fold.test]
    on_line = rows.metric in NORMS and sample.dim == 1
    guessed = (ranks > _LAST_EXACT) & (not on_line)
    parts = list(_by_rank(sample, Q, ranks[~guessed]))
    if guessed.any():
        samples = [sample, *_thinned(rows, fold.train)]
        outer = sample.profile(Q, _outer_radii(samples, Q, parts[-1][-1][-1], ranks[guessed]))
        parts.append([field.swapaxes(0, 1) for field in (outer.count, *outer)])
    k, count, mean, radius = map(np.concatenate, zip(*parts, strict=True))
    spaced = np.roll(k, -1, axis=0) > count + 1
    error, swing = units.square(mean - y), units.square(mean - units.centre)
    with np.errstate(divide="ignore"):
        return Ladder(np.log(k), count, np.log(radius), spaced, error, swing)


def _by_rank(sample: IndexedRows, Q: Floats, ranks: Ints) -> Iterator[list[np.ndarray]]:
    """k, count, mean and radius. Past repeated rows, a rung takes just the next tied group."""
    at_once = sample.index.n_locations == sample.size and len(Q) <= _FEW_QUERIES
    count = np.zeros(len(Q), dtype=np.int64)
    for batch in np.array_split(ranks, 1 if at_once else len(ranks)):
        k = np.minimum(np.maximum(batch[:, None], count + 1), sample.size)
        balls = sample.nearest(np.tile(Q, (len(batch), 1)), k.ravel())
        count = balls.count
        yield [k, *(field.reshape(*k.shape, *field.shape[1:]) for field in balls)]


def _thinned(rows: Rows, chosen: np.ndarray) -> Iterator[IndexedRows]:
    """Every 19th of the chosen rows, every 19th of those, and so on down to a handful."""
    kept = np.flatnonzero(chosen)
    while len(kept := kept[::_THINNING]) > _LAST_EXACT:
        chosen = np.zeros(len(chosen), dtype=bool)
        chosen[kept] = True
        yield IndexedRows(rows, chosen)


def _outer_radii(samples: list[IndexedRows], Q: Floats, least: Floats, ranks: Ints) -> Floats:
    """Radii (m, r) that hold roughly these ranks: R_k among every s-th row is about R_{sk}."""
    k, n = _LAST_EXACT, samples[0].size
    known = [least, *(sample.nearest(Q, k).radius for sample in samples[1:])]
    with np.errstate(over="ignore"):
        known.append(2 * samples[-1].nearest(Q, samples[-1].size).radius)
    marks = [k * _THINNING**i for i in range(len(samples))] + [2 * max(n, k)]
    place = np.interp(np.log(ranks), np.log(marks), np.arange(len(marks)))
    shares = np.maximum(0, 1 - np.abs(place - np.arange(len(marks))[:, None]))
    logs = np.log(np.clip(np.maximum.accumulate(known), *_FINITE))
    # The nudge keeps a radius off the distances of a lattice, where rounding would decide.
    radii = np.exp(np.einsum("am,ar->mr", logs, shares) + 1e-7)
    return np.maximum.accumulate(np.maximum(radii, least[:, None]), axis=1)
