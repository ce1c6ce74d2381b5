"""The self-tuned local polynomial: an average over metrics, degrees and reaches.

Every candidate is scored on the folds. Its weight at a point falls with its held-out loss over all
the rows and over those nearest to the point, and with its own variance there. So degree and reach
change from place to place, and beyond the data the weight passes to the steadier fits.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from markovshift._checks import Floats, Ints
from markovshift._compiled import thread_map
from markovshift.neighbors.index import Balls, Index
from markovshift.regression.belief import ROUNDING, TEMPERATURE, Validation
from markovshift.regression.folds import Fold, in_time_order, make_folds
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import propose_frames
from markovshift.regression.screening import Units, spread_out, wild_rows, without_copies
from markovshift.regression.views import Fits, View, tiles

DEGREES = (0, 1, 2, 4)  # that are averaged, unless one is named

# These were chosen on the tuning cases of benchmarks/regression_accuracy.py.
_NEAREST = (16, 64, 256)  # held-out rows whose losses count at a point, each ring less
_FAR = 0.25  # what every row's loss counts besides
_CAUTION = 2  # the power of its variance that divides a candidate's weight

_BATCHES = 40  # whose sums show the residuals' memory to about a fifth
_NEGLIGIBLE = 0.01  # a view with less of the weight is not worth its time
_FEWEST_HELD, _MOST_HELD = 2**12, 2**15  # and between them a hundredth of the rows
_PROBES = 256


class Mixed(NamedTuple):
    """The average at some points, with y standardised."""

    value: Floats  # (m, p)
    spread: Floats  # (m, p): the candidates' variance about it
    variance: Floats  # (m,): their own, in units of the noise's
    count: Floats  # type: ignore[assignment]
    radius: Floats


class Blend:
    """Tuned on construction. ``learn`` says whether the metric is too."""

    def __init__(self, given: Rows, degrees: tuple[int, ...], kernel: str, learn: bool) -> None:
        wild = wild_rows(given)
        self.wild_rows = given.places[wild]
        rows = without_copies(in_time_order(given.take(~wild)))
        self.units = Units.of(rows.y)
        self.rows = rows = replace(rows, y=(rows.y - self.units.centre) / self.units.scale)
        folds, margin = _held_out_folds(rows)
        self.held = np.concatenate([fold.test for fold in folds])
        frames = propose_frames(rows, learn)
        views = [view for frame in frames for view in View.all(rows, frame, degrees, kernel)]
        parts = [Fits.joined(thread_map(view.held_out, folds, rows.n_jobs)) for view in views]
        fits = self._judge(views, parts)
        curves = pd.concat(map(View.candidates, views), ignore_index=True).assign(
            neighbors=np.median(fits.count, axis=0),
            loss=self._loss,
            weight=_weights(fits, self._held_merit(fits)).mean(axis=0),
        )
        shares = curves.weight.to_numpy().reshape(len(views), -1).sum(axis=1)
        self.n_parameters = float(shares @ [view.frame.n_parameters for view in views])
        kept = np.flatnonzero(shares >= min(_NEGLIGIBLE, shares.max()))
        fits = self._judge([views[i] for i in kept], [parts[i] for i in kept])
        self._level = np.concatenate([views[i].candidates().degree == 0 for i in kept])
        self.held_out = self._mix(fits, self._held_merit(fits))

        self.degree = int(curves.groupby("degree").weight.sum().idxmax())
        chosen = int(curves.weight.argmax())
        self.validation = Validation(curves, chosen, False, len(self.held), margin)

    def mixed(self, Q: Floats, n_jobs: int | None) -> Mixed:
        """The average at each point, and what its error is made of."""

        def work(tile: Floats) -> Mixed:
            fits = Fits.joined([view.fit(tile) for view in self._views], axis=1)
            return self._mix(fits, self._merit(tile))

        return Mixed(*map(np.concatenate, zip(*thread_map(work, tiles(Q), n_jobs), strict=True)))

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        found = self.mixed(Q, n_jobs)
        count = np.maximum(np.round(found.count), 1).astype(np.int64)
        return Balls(count, self.units.restore(found.value), found.radius)

    balls = estimate

    def index_held(self, values: Floats, weighted: bool = True) -> Index:
        """The held-out rows with these values for y, in the coordinates of ``self.frame``."""
        rows = (self.rows if weighted else replace(self.rows, weights=None)).take(self.held)
        return replace(rows, X=self.frame.place(rows.X), y=values, n_jobs=1).index()

    @cached_property
    def relevance(self) -> Floats:
        """How much the fit moves when one column is taken from another row, as shares."""
        X, sources = self.rows.X[spread_out(len(self.rows), _PROBES)], self.rows.sources
        other = np.random.default_rng(0).permutation(X)
        base = self.mixed(X, 1).value

        def effect(column: int) -> float:
            moved = self.mixed(np.where(sources == column, other, X), 1).value
            return float(np.mean((moved - base) ** 2))

        effects = np.array(thread_map(effect, range(sources[-1] + 1), self.rows.n_jobs))
        return effects / effects.sum() if effects.sum() > ROUNDING else 0 * effects

    def _judge(self, views: list[View], parts: list[Fits]) -> Fits:
        """Take these views as the candidates, given their held-out fits."""
        fits, y, mass = (
            Fits.joined(parts, axis=1),
            self.rows.y[self.held],
            self.rows.mass[self.held],
        )
        losses = self._losses(fits, slice(None))
        self._views, self._loss = views, np.average(losses, 0, mass)
        best = int(self._loss.argmin())
        self.frame = views[best * len(views) // len(self._loss)].frame
        self._near = self.index_held(losses)
        n_effective = mass.sum() ** 2 / np.sum(mass**2)
        self._overall = _FAR * n_effective * _excess(self._loss)
        self._temperature = TEMPERATURE * _memory(fits.value[:, best] - y)
        return fits

    def _losses(self, fits: Fits, among: slice | Ints) -> Floats:
        return np.mean((fits.value[among] - self.rows.y[self.held[among], None]) ** 2, axis=2)

    def _merit(self, Q: Floats, own: Floats | float = 0.0) -> Floats:
        """Log weights from the losses, less each point's ``own`` if it is a held-out row."""
        excess, Z = self._overall, self.frame.place(Q)
        for k in _NEAREST:
            balls = self._near.nearest(Z, min(k, self._near.n_rows))
            total = balls.mean * self._near.mass(Z, balls)[:, None] - own
            excess = excess + balls.count[:, None] * _excess(total)
        return -excess / self._temperature

    def _held_merit(self, fits: Fits) -> Floats:
        mass = np.ones(len(self.rows)) if self.rows.weights is None else self.rows.weights

        def work(tile: Ints) -> Floats:
            own = self._losses(fits, tile) * mass[self.held[tile], None]
            return self._merit(self.rows.X[self.held[tile]], own)

        return np.vstack(thread_map(work, tiles(np.arange(len(self.held))), self.rows.n_jobs))

    def _mix(self, fits: Fits, merit: Floats) -> Mixed:
        """The weighted average, drawn to the local mean as its error nears the spread of y."""
        weights = _weights(fits, merit)
        value = np.einsum("ic,icp->ip", weights, fits.value)
        spread = np.einsum("ic,icp->ip", weights, (fits.value - value[:, None]) ** 2)
        found = Mixed(value, spread, *(np.sum(weights * field, axis=1) for field in fits[1:]))
        if not self._level.any():
            return found
        shares = softmax(merit[:, self._level], axis=1)
        mean = np.einsum("ic,icp->ip", shares, fits.value[:, self._level])
        error = self._loss.min() * found.variance[:, None] + spread
        return found._replace(value=mean + (value - mean) / (1 + error))


def _weights(fits: Fits, merit: Floats) -> Floats:
    return softmax(merit - _CAUTION * np.log(fits.variance), axis=1)


def _held_out_folds(rows: Rows) -> tuple[list[Fold], int]:
    if len(rows) == 1:
        return [Fold(np.ones(1, dtype=bool), np.zeros(1, dtype=np.int64))], 0
    folds, margin = make_folds(rows)
    drawn = np.zeros(len(rows), dtype=bool)
    drawn[spread_out(len(rows), min(max(_FEWEST_HELD, len(rows) // 100), _MOST_HELD))] = True
    return [Fold(train, test[drawn[test]]) for train, test in folds if drawn[test].any()], margin


def _excess(losses: Floats) -> Floats:
    """Each loss above the least, as a share of it."""
    least = np.maximum(losses.min(axis=-1, keepdims=True), 0)
    return (losses - least) / (least + ROUNDING)


def _memory(residuals: Floats) -> float:
    """How many successive residuals hold the information of one."""
    starts = np.unique(np.arange(_BATCHES) * len(residuals) // _BATCHES)
    sums = np.add.reduceat(residuals, starts)
    return max(1.0, float(np.sum(sums**2) / (np.sum(residuals**2) + ROUNDING)))
