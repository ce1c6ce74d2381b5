"""Slow directions across any number of columns, in a time that is linear in that number.

Each fit finds its own directions, so that every fold is scored on some that were found without it.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.basis import ROWS_PER_COLUMN, as_they_are
from markovshift.diagnostics.canonical import FOLDS, TRAINING, Combinations
from markovshift.diagnostics.pairs import Blocks
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_VISITS, Scores

_SOLVED_COLUMNS = 128  # beyond so many, least squares finds noisier directions than an iteration
_BATCHES = 8, 64  # steps that are averaged in the search for a direction
_DIRECTIONS, _ITERATIONS = 4, 12  # for each of those


@dataclass(frozen=True, eq=False)
class Spread(Combinations):
    """``directions`` are those of the fit on all rows, and ``column`` names their entries."""

    directions: Floats = field(kw_only=True)
    column: Ints = field(kw_only=True)

    def contributions(self, weights: Floats, runs: Runs) -> Floats:
        entries = weights[1:] @ self.directions[: len(weights) - 1]
        return np.bincount(self.column, entries**2, len(runs.names)).astype(np.float64)


def spread_basis(scores: Scores, blocks: Blocks) -> Spread:
    """The slowest column; the directions in which a batch of steps is most like the next; and more.

    Averaging over a batch removes what is fast, so a slow function shows however thinly it is
    spread. Where the columns are too many for least squares, the slowest combination comes last.
    """
    series = scores.values.astype(np.float32)
    series -= series.mean(axis=1, keepdims=True)
    count, n = series.shape
    kept = np.zeros((FOLDS + 1, n), np.float32)
    kept[:, blocks.rows] = TRAINING[..., None]
    persistence = kept[:, 1:] @ (series[:, 1:] * series[:, :-1]).T / (kept @ (series**2).T + 1)
    column = 1.0 * (np.abs(persistence).argmax(axis=1)[:, None, None] == np.arange(count))

    batches = [steps for steps in _BATCHES if n >= FEW_VISITS * steps]
    wide = count > min(_SOLVED_COLUMNS, n // ROWS_PER_COLUMN) or not batches
    found = [_lasting(series, kept[:, None], steps) for steps in [1] * wide + batches]
    stages = [column, np.concatenate(found, axis=1)]
    stages += [_slowest(stages[1], series, kept[:, None])] if wide else []
    directions, edges = (
        np.concatenate(stages, axis=1),
        np.cumsum([0, *(s.shape[1] for s in stages)]),
    )
    layers = tuple(as_they_are(np.zeros(b - a, np.int64), a) for a, b in pairwise(edges))
    along = _times(directions, series)
    return Spread(along, layers, cheap=2, directions=directions[0], column=scores.column)


def _lasting(series: Any, kept: Any, steps: int) -> Floats:
    """For each fit, the leading directions of the covariance between one batch and the next."""
    count, end = len(series), series.shape[1] // steps * steps
    whole = series[:, :end].reshape(count, -1, steps)
    means = series if steps == 1 else whole @ np.ones(steps, np.float32)
    kept = kept[..., :end:steps] * kept[..., steps - 1 :: steps]
    directions = np.random.default_rng(0).normal(size=(FOLDS + 1, _DIRECTIONS, count))
    for _ in range(_ITERATIONS):
        beside = _neighbours(_times(directions, means) * kept) * kept
        directions = np.linalg.qr(_times(beside, means.T).mT)[0].mT
    return directions


def _slowest(directions: Floats, series: Any, kept: Any) -> Floats:
    """For each fit, the combination with the largest autocorrelation, by LOBPCG from these."""
    along = (_times(directions, series) * kept).astype(np.float64)
    for _ in range(2 * _ITERATIONS):
        own = along @ along.mT
        whiten = np.linalg.inv(
            np.linalg.cholesky(own + (1e-6 * own + 1e-20) * np.eye(own.shape[1]))
        )
        values, vectors = np.linalg.eigh(whiten @ along @ _neighbours(along).mT @ whiten.mT)
        best = vectors[:, None, :, -1] @ whiten
        mix = np.concatenate([best, best * (np.arange(own.shape[1]) > 0)], axis=1)  # and its step
        directions, along = mix @ directions, mix @ along
        residual = (_neighbours(along[:, :1]) - values[:, -1:, None] * along[:, :1]) * kept
        gradient = _times(residual, series.T)
        directions = np.concatenate([directions, gradient], axis=1)
        along = np.concatenate([along, _times(gradient, series) * kept], axis=1)
    return directions[:, :1] * len(series.T) ** 0.5


def _times(stack: Floats, matrix: Any) -> Floats:
    """A stack of rows times a matrix, in one pass over it and in its precision."""
    rows = stack.reshape(-1, stack.shape[-1]).astype(matrix.dtype, copy=False)
    return (rows @ matrix).reshape(*stack.shape[:-1], -1)


def _neighbours(along: Floats) -> Floats:
    """The sum of the values one step before and one after."""
    beside = np.zeros_like(along)
    beside[..., 1:] = along[..., :-1]
    beside[..., :-1] += along[..., 1:]
    return beside
