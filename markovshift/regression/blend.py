"""The self-tuned local polynomial: an average over metrics, degrees and reaches.

Every candidate is scored on the folds. Its weight at a point falls with its held-out loss, over
all the rows and over those nearest to the point.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from markovshift._checks import Floats
from markovshift._compiled import thread_map
from markovshift.neighbors.index import Balls
from markovshift.neighbors.lanes import WIDTH
from markovshift.regression.belief import ROUNDING, TEMPERATURE, Validation
from markovshift.regression.folds import Fold, in_time_order, make_folds
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import propose_frames
from markovshift.regression.screening import Units, spread_out, wild_rows, without_copies
from markovshift.regression.views import Fits, View

_TILE = 512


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
        folds, margin = (
            make_folds(rows) if len(rows) > 1 else ([Fold(np.ones(1, bool), np.zeros(1, int))], 0)
        )
        drawn = np.zeros(len(rows), dtype=bool)
        drawn[spread_out(len(rows), min(max(4096, len(rows) // 32), 2**15))] = True
        self.folds = folds = [Fold(a, b[drawn[b]]) for a, b in folds if drawn[b].any()]
        self.held = np.concatenate([fold.test for fold in folds])
        self.views, parts = [], []
        for finest in self._finest(degrees, kernel, learn):
            for view in finest.with_coarser():
                self.views.append(view)
                parts.append(Fits.joined(thread_map(view.held_out, folds, rows.n_jobs)))
        fits = Fits.joined(parts, axis=1)
        mass = rows.mass[self.held]
        losses = np.mean((fits.value - rows.y[self.held, None]) ** 2, axis=2)
        mean = np.average(losses, 0, mass)
        self.weights = softmax(
            -(mean - mean.min())
            * mass.sum() ** 2
            / np.sum(mass**2)
            / (TEMPERATURE * max(mean.min(), ROUNDING))
        )
        self.held_out = self._mix(fits)
        labels = [f"{v.name}, degree {p}" for v in self.views for p in v.degrees]
        curves = {
            "family": np.repeat(labels, WIDTH),
            "parameter": np.concatenate([v.lengths.ravel() for v in self.views]),
            "neighbors": np.median(fits.count, axis=0),
            "loss": mean,
            "weight": self.weights,
        }
        chosen = int(np.argmax(self.weights))
        self.validation = Validation(pd.DataFrame(curves), chosen, False, len(self.held), margin)
        self.degree = degrees[chosen // WIDTH % len(degrees)]

    def _finest(self, degrees: tuple[int, ...], kernel: str, learn: bool) -> Iterator[View]:
        for found in propose_frames(self.rows, learn):
            yield View.finest(self.rows, found, degrees, kernel)

    def _mix(self, fits: Fits) -> Mixed:
        w = np.broadcast_to(self.weights, fits.count.shape)
        value = np.einsum("ic,icp->ip", w, fits.value)
        spread = np.einsum("ic,icp->ip", w, (fits.value - value[:, None]) ** 2)
        return Mixed(value, spread, *(np.sum(w * field, axis=1) for field in fits[1:]))

    def mixed(self, Q: Floats, n_jobs: int | None) -> Mixed:
        def work(tile: Floats) -> Mixed:
            return self._mix(Fits.joined([view.fit(tile) for view in self.views], axis=1))

        tiles = np.array_split(Q, len(Q) // _TILE + 1)
        return Mixed(*map(np.concatenate, zip(*thread_map(work, tiles, n_jobs), strict=True)))

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        found = self.mixed(Q, n_jobs)
        count = np.ceil(found.count).astype(np.int64)
        return Balls(count, self.units.centre + self.units.scale * found.value, found.radius)

    balls = estimate

    @cached_property
    def relevance(self) -> Floats:
        """How much the fit moves when one column is taken from another row, as shares."""
        X = self.rows.X[spread_out(len(self.rows), 256)]
        other = np.random.default_rng(0).permutation(X)
        base, origins = self.mixed(X, 1).value, self.rows.sources
        moved = [np.where(origins == j, other, X) for j in range(origins[-1] + 1)]
        effects = np.array([np.mean((self.mixed(Q, 1).value - base) ** 2) for Q in moved])
        return effects / effects.sum() if effects.sum() > ROUNDING else 0 * effects
