"""What is done to the rows before any tuning: common units, no wild responses, no copies."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.inputs import Rows

_REMOTE = 3  # ranges of all the other values, between them and a remote one
_WILD = 20  # a tail thin enough to have a mean leaves such a gap less than once in 20 samples
_SURE_RANGE = 3  # values that must stand clear of the lowest for their range to be a yardstick
_MOST_VISITS = 10  # on average; an x that comes back more often is a state, and no copy
_RARE = 0.02  # more remote values than this share are a part of the response's law
_SURE_COPIES = 60  # if so many repeats of x all repeat y, under 5% of them draw new noise (at 95%)


class Units(NamedTuple):
    """Each column's mean and standard deviation, so that no column's unit matters."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, y: Floats) -> "Units":
        # Dividing by the range first keeps the squares from overflowing or vanishing.
        width = np.ptp(y, axis=0)
        shrunk = (y - y[0]) / np.where(width > 0, width, 1)
        centre = y[0] + width * shrunk.mean(axis=0)
        return cls(centre, np.where(width > 0, width * shrunk.std(axis=0), 1))

    def restore(self, standard: Floats) -> Floats:
        """Standardised values in the original units."""
        return self.centre + self.scale * standard

    def square(self, differences: Floats) -> Floats:
        """The mean square over the last axis, each response in its own standard deviations."""
        squares = ((differences[..., j] / scale) ** 2 for j, scale in enumerate(self.scale))
        return sum(squares, np.zeros(differences.shape[:-1])) / len(self.scale)


def changes(values: Floats) -> np.ndarray:
    """Whether each row differs from the one before it. The first does."""
    columns = values.reshape(len(values), -1).T
    return np.r_[True, np.logical_or.reduce([column[1:] != column[:-1] for column in columns])]


def label_rows(values: Floats) -> Ints:
    """A number for each distinct row, in order of appearance."""
    keys = pd.util.hash_pandas_object(pd.DataFrame(values + 0.0), index=False)  # −0 is 0
    return pd.factorize(keys.to_numpy())[0].astype(np.int64, copy=False)


def spread_out(n: int, size: int) -> Ints:
    """One row from each of ``size`` stretches: a fixed stride could lock onto a daily cycle."""
    cuts = np.arange(min(n, size) + 1) * n // min(n, size)
    return np.random.default_rng(0).integers(cuts[:-1], cuts[1:])


def remote_responses(y: Floats, gap: float = _REMOTE) -> np.ndarray:
    """The rows whose y lies far beyond all but a few others, so that its square drowns theirs."""
    remote = np.zeros(len(y), dtype=bool)
    few = min(max(3, int(_RARE * len(y))), (len(y) - 2) // 4)
    for column in y.T if few > 0 else ():
        rising = np.sort(column)
        for sign, ordered in ((1, rising), (-1, -rising[::-1])):
            tail, end = ordered[-1 - few :], ordered[few]
            sure = ordered[-few - _SURE_RANGE : -_SURE_RANGE] > end
            beyond = tail[1:][(np.diff(tail) / gap > tail[:-1] - end) & sure]
            remote |= sign * column >= beyond.min(initial=np.inf)
    return remote


def wild_rows(rows: Rows) -> np.ndarray:
    """The responses too remote for a heavy tail, and which x does not explain.

    A peak of f is told by a remote neighbour or by a stretch of one column that is mostly remote,
    and a steep tail by an x beyond the others.
    """
    wild = remote_responses(rows.y, _WILD)
    if not wild.any():
        return wild
    Q = rows.X[wild]
    alone = np.ones(len(Q), dtype=bool)
    if rows.metric in NORMS:
        others = rows.X[~wild]
        alone = ((others.min(axis=0) <= Q) & (others.max(axis=0) >= Q)).all(axis=1)
        among = np.sum((Q.min(axis=0) <= others) & (others <= Q.max(axis=0)), axis=0)
        alone &= len(Q) < _SURE_RANGE or among.min() >= len(Q)
        units = Units.of(rows.X)
        rows = replace(rows, X=(rows.X - units.centre) / units.scale)
    flags = replace(rows, y=wild[:, None].astype(np.float64), weights=None)
    near = flags.index().nearest(rows.X[wild], 3, distinct=True)
    wild[wild] = alone & (near.mean[:, 0] <= 0.5) | (near.radius == np.inf)
    return wild


def without_copies(rows: Rows) -> Rows:
    """Merge each row that repeats the one before it, response and all, into a weight.

    A sampler that stays put repeats its y, and the copy holds no new information. So where every
    repeat of x is such a copy, the merged row counts once. So do the scattered copies of a
    resampled or twice-joined table, which would leak between the folds.
    """
    if rows.groups is not None:
        rows = rows.take(np.argsort(rows.groups, kind="stable"))
    rows = _without_stays(rows)
    if rows.precomputed:
        return rows
    labels = label_rows(rows.X)
    first = changes(np.maximum.accumulate(labels))
    few_visits = first.sum() + _SURE_COPIES <= len(rows) <= _MOST_VISITS * first.sum()
    if not (few_visits and (rows.y == rows.y[first][labels]).all()):
        return rows
    return replace(rows.take(first), weights=np.bincount(labels, rows.mass) / np.bincount(labels))


def _without_stays(rows: Rows) -> Rows:
    moved = changes(rows.X)
    fresh = moved | changes(rows.y)
    if fresh.all():
        return rows
    stay, merged = np.cumsum(fresh) - 1, rows.take(fresh)
    weights = np.bincount(stay, rows.weights).astype(np.float64)
    if (fresh == moved).all() and np.sum(~fresh) >= _SURE_COPIES:
        weights /= np.bincount(stay)
    return replace(merged, weights=weights)
