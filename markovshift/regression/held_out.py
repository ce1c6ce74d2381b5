"""The validation pass: hold out each block of time, and climb a ladder around its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import thread_map
from markovshift.regression.families import Family
from markovshift.regression.folds import Fold, auto_margin, blocked_folds
from markovshift.regression.ladder import Ladder, Units, climb, rung_ranks
from markovshift.regression.sample import IndexedRows, Rows
from markovshift.regression.target_weights import target_weights

_FOLDS = 10
_MANY_ROWS = 50_000  # above this there are half as many folds, taken one at a time
_MOST_HELD = 2**17
_WILD = 3  # at most this many values on each side, this many ranges beyond all the others
_LANDMARKS = 3


class HeldOut(NamedTuple):
    ladder: Ladder
    empty_error: Floats
    """The error of predicting 0, where a ball may be empty."""
    spread: Floats
    """The error of predicting the mean of all rows."""
    pilots: Floats
    """A row for each family."""
    weights: Floats
    """A set that makes the rows stand for the whole sample, and one for the target if any."""
    share: float
    """Of the rows, the share that was held out."""
    margin: int


def hold_out(rows: Rows, families: Sequence[Family]) -> HeldOut | None:
    """None where there are too few rows to hold one out."""
    usable = _without_wild_values(rows.y, rows.labelled)
    n = int(usable.sum())
    if n < 2:
        return None
    units = Units.of(rows.y[usable])
    drawn, drawn_weights = _draw(rows, usable)
    ranks = rung_ranks(n, rows.X.shape[1] if not rows.precomputed else 1)
    fold_rows = rows if n > _MANY_ROWS else replace(rows, n_jobs=1)

    def validate(fold: Fold) -> tuple[Ints, Ladder, list[Floats]]:
        sample, Q = IndexedRows(fold_rows, fold.train), rows.X[fold.test]
        ladder = climb(fold_rows, fold, sample, ranks, units)
        return fold.test, ladder, [family.pilot(sample, Q) for family in families]

    folds, margin = _folds(rows, usable)
    wanted = (Fold(train, test[drawn[test]]) for train, test in folds)
    parts = thread_map(
        validate,
        [fold for fold in wanted if len(fold.test)],
        1 if n > _MANY_ROWS else rows.n_jobs,
    )
    tests, ladders, pilots = zip(*parts, strict=True)
    held = np.concatenate(tests)
    weights = drawn_weights.take(np.searchsorted(np.flatnonzero(drawn), held), axis=1)
    return HeldOut(
        Ladder(*map(np.hstack, zip(*ladders, strict=True))),
        units.square(rows.y[held]) if families[0].may_be_empty else np.zeros(len(held)),
        units.square(rows.y[held] - units.centre),
        np.hstack(pilots),
        weights / weights.sum(axis=1, keepdims=True),
        len(held) / n,
        margin,
    )


def _draw(rows: Rows, usable: np.ndarray) -> tuple[np.ndarray, Floats]:
    """Which rows to hold out, and their weights: for the whole sample, then for any target."""
    aimed = target_weights(rows, usable)
    chance = _chances(usable, aimed, _budget(rows, int(usable.sum())))
    drawn = np.random.default_rng(0).random(len(usable), dtype=np.float32) < chance
    wanted = [np.ones(drawn.sum())] + ([] if aimed is None else [aimed[drawn]])
    return drawn, np.array(wanted) / chance[drawn]


def _without_wild_values(y: Floats, labelled: np.ndarray) -> np.ndarray:
    """Leave out a stray enormous y, whose square would drown every other row's."""
    usable = labelled.copy()
    for column in y.T:
        values = column[labelled]
        trim = min(_WILD, (len(values) - 2) // 4)
        if trim > 0:
            low, high = np.partition(values, (trim, -1 - trim))[[trim, -1 - trim]]
            usable &= np.abs(column - np.clip(column, low, high)) <= _WILD * (high - low)
    return usable


def _budget(rows: Rows, n: int) -> float:
    """How many rows to hold out. Off the line, a ladder costs about n^(1 - 1/d) a row."""
    dim = 1 if rows.precomputed else rows.X.shape[1]
    affordable = np.inf if dim == 1 else min(400 * n ** (1 / dim), _MOST_HELD / 4)
    return max(min(_MOST_HELD, affordable), 4096)


def _chances(usable: np.ndarray, aimed: Floats | None, budget: float) -> Floats:
    """Each row's chance of being held out: even, and higher where the target needs the row."""
    even = budget / usable.sum()
    if aimed is None or even >= 1:
        return np.broadcast_to(min(even, 1.0), len(usable))
    return np.minimum((even + budget * aimed) / 2, 1)


def _folds(rows: Rows, usable: np.ndarray) -> tuple[Iterator[Fold], int]:
    """The folds, and the widest margin in them."""
    n = usable.sum()
    n_folds = _FOLDS if n <= _MANY_ROWS else _FOLDS // 2
    together = rows.in_target is None or n <= n_folds
    sides = [usable] if together else [~rows.in_target, rows.in_target]
    numbers = [np.flatnonzero(usable & side) for side in sides]
    parts = [_in_time_order(rows, part, n_folds) for part in numbers if len(part)]
    return blocked_folds(len(usable), parts, rows.groups, n_folds), max(m for _, m in parts)


def _in_time_order(rows: Rows, numbers: Ints, n_folds: int) -> tuple[Ints, int]:
    """One domain's rows in the order to cut them, and the margin to leave around a block."""
    if rows.precomputed:
        X = rows.X[np.ix_(numbers, numbers[:: -(-len(numbers) // _LANDMARKS)])]
    else:
        X = rows.X if len(numbers) == len(rows.X) else rows.X[numbers]
    if rows.groups is None and _is_sorted_table(X, rows.y[numbers]):
        return np.concatenate([numbers[i::n_folds] for i in range(n_folds)]), 0
    groups = None if rows.groups is None else rows.groups[numbers]
    return numbers, auto_margin(X, groups, n_folds)


def _is_sorted_table(X: Floats, y: Floats) -> bool:
    """Were independent rows sorted by a column? Blocks of them would only test extrapolation.

    Successive differences of independent noise have correlation −1/2. Noise with memory, which
    would leak between interleaved folds, brings that toward 0.
    """
    if len(y) < 4 or not any(_is_monotone(column) for column in X.T):
        return False
    steps = np.diff(y, axis=0) / Units.of(y).scale
    leeway = 0.03 + 2 / np.sqrt(len(y))
    return bool(np.sum(steps[1:] * steps[:-1]) < (leeway - 0.5) * np.sum(steps**2))


def _is_monotone(x: Floats) -> bool:
    return bool(x[0] != x[-1] and ((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all()))
