"""The self-tuned fit: local polynomials and a trend over all rows, in shares that the folds set."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from markovshift._checks import Floats
from markovshift._compiled import thread_map
from markovshift.matrices.blas import one_blas_thread
from markovshift.neighbors.index import Balls
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.belief import ROUNDING, Validation
from markovshift.regression.blend import Blend, Mixed
from markovshift.regression.folds import Fold, in_time_order, make_folds
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import Frame, propose_frames
from markovshift.regression.screening import Units, spread_out, wild_rows, without_copies
from markovshift.regression.trend import Guess, Trend
from markovshift.regression.views import View, tiles

DEGREES = (0, 1, 2)

# The trend's share before the folds speak, and the squared disagreement of the two fits, in noise
# variances, at which they count as much. Chosen on the tuning cases of regression_accuracy.py.
_TREND_SHARE, _CONVICTION = 2 / 3, 32

# These bound the work.
_FEWEST_HELD, _MOST_HELD = 2**12, 2**15  # and between them a hundredth of the rows
_TREND_ROWS = 2**14  # besides the held-out ones
_PROBES = 256


class SelfTuned:
    """Tuned on construction. ``learn`` says whether the metric is too.

    A single degree gives local polynomials of that degree, and no trend.
    """

    @one_blas_thread()
    def __init__(self, given: Rows, degrees: tuple[int, ...], kernel: str, learn: bool) -> None:
        wild = wild_rows(given)
        self.degrees, self.wild_rows = degrees, given.places[wild]
        rows = without_copies(in_time_order(given.take(~wild)))
        self.units = Units.of(rows.y)
        self.rows = rows = replace(rows, y=(rows.y - self.units.centre) / self.units.scale)
        # What each wild row would add to the mean of y.
        self.wild_pulls = (given.y[wild] - self.units.centre) * given.mass[wild, None] / len(given)
        folds, margin = _held_out_folds(rows)
        self.held = np.concatenate([fold.test for fold in folds])
        frames = propose_frames(rows, learn)
        self.even_frame = frames[0]
        views = [view for frame in frames for view in View.all(rows, frame, degrees, kernel)]
        self.blend = Blend(rows, views, folds)
        self.held_out, self.trend_share = self.blend.held_out, np.zeros(rows.y.shape[1])
        self._trend: Trend | None = None
        if len(degrees) > 1 and rows.metric in NORMS:
            self._add_trend(frames, folds)

        curves = self.blend.curves
        self.degree = int(curves.groupby("degree").weight.sum().idxmax())
        self.validation = Validation(
            curves, int(curves.weight.argmax()), False, len(self.held), margin
        )

    @one_blas_thread()
    def mixed(self, Q: Floats, n_jobs: int | None) -> Mixed:
        """The fit at each point with y standardised, and what its error is made of."""

        def work(tile: Floats) -> Mixed:
            found = self.blend.at(tile)
            if self._trend is None:
                return found
            return found._replace(guess=self._shared(found.guess, self._trend.at(tile)))

        guesses, counts, radii = zip(*thread_map(work, tiles(Q), n_jobs), strict=True)
        guess = Guess(*np.concatenate(guesses, axis=1))
        return Mixed(guess, np.concatenate(counts), np.concatenate(radii))

    def finish(self, found: Mixed) -> Balls:
        """In the user's units."""
        count = np.maximum(np.round(found.count), 1).astype(np.int64)
        return Balls(count, self.units.restore(found.guess.value), found.radius)

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        return self.finish(self.mixed(Q, n_jobs))

    balls = estimate

    @cached_property
    @one_blas_thread()  # or its threads would restore each other's limits
    def relevance(self) -> Floats:
        """How much the fit moves when one column is taken from another row, as shares."""
        X, sources = self.rows.X[spread_out(len(self.rows), _PROBES)], self.rows.sources
        other = np.random.default_rng(0).permutation(X)
        base = self.mixed(X, 1).guess.value

        def effect(column: int) -> float:
            moved = self.mixed(np.where(sources == column, other, X), 1).guess.value
            return float(np.mean((moved - base) ** 2))

        effects = np.array(thread_map(effect, range(sources[-1] + 1), self.rows.n_jobs))
        return effects / effects.sum() if effects.sum() > ROUNDING else 0 * effects

    def _add_trend(self, frames: list[Frame], folds: list[Fold]) -> None:
        """Its share is that of least squares on the held-out rows, drawn toward a prior one."""
        rows, local = self.rows, self.held_out
        seen = np.union1d(self.held, spread_out(len(rows), _TREND_ROWS))
        mass, misses = rows.mass[self.held, None], rows.y[self.held] - local.value
        noise = np.mean(mass * misses**2, axis=0) + ROUNDING
        # Weights that are not precisions leave fewer rows' worth of information.
        uneven = max(1, np.mean((mass * misses) ** 2 / noise))
        folds = [Fold(train[seen], np.searchsorted(seen, test)) for train, test in folds]
        self._trend = Trend(rows.take(seen), frames, noise, uneven, folds)
        trend = Guess(*np.concatenate(self._trend.held_out, axis=1))
        apart = trend.value - local.value
        conviction = _CONVICTION * noise * self.blend.memory * uneven
        gain = np.sum(mass * apart * misses, 0) + conviction * _TREND_SHARE * len(seen) / len(rows)
        self.trend_share = np.clip(gain / (np.sum(mass * apart**2, 0) + conviction), 0, 1)
        self.held_out = self._shared(local, trend)

    def _shared(self, local: Guess, trend: Guess) -> Guess:
        share = self.trend_share
        value, variance, bias = (1 - share) * np.array(local) + share * np.array(trend)
        return Guess(value, variance, bias + share * (1 - share) * (trend.value - local.value) ** 2)


def _held_out_folds(rows: Rows) -> tuple[list[Fold], int]:
    if len(rows) == 1:
        return [Fold(np.ones(1, dtype=bool), np.zeros(1, dtype=np.int64))], 0
    folds, margin = make_folds(rows)
    drawn = np.zeros(len(rows), dtype=bool)
    drawn[spread_out(len(rows), min(max(_FEWEST_HELD, len(rows) // 100), _MOST_HELD))] = True
    return [Fold(train, test[drawn[test]]) for train, test in folds if drawn[test].any()], margin
