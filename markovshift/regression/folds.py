"""Folds that respect time.

The trajectories are laid end to end and cut into contiguous blocks. A block is validated against
all other rows but those of its own trajectory within a margin of it. With at least as many
trajectories as blocks, and none longer than two blocks, the cuts fall between trajectories. Source
and target rows are cut apart, so that each fold holds its share of both.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator

from markovshift._checks import Floats, Ints, check_count
from markovshift.diagnostics.memory import dependence_margin
from markovshift.regression.inputs import Rows, check_length, is_auto
from markovshift.regression.screening import Units, changes
from markovshift.tables.arrays import as_array, as_frame, group_codes

FOLDS = 10
MANY_ROWS = 50_000  # above this there are half as many folds

_LANDMARKS = 3  # coordinates that stand for a row of distances, or for a sparse one


class Fold(NamedTuple):
    train: Any
    """A boolean per row."""
    test: Ints


class BlockedKFold(BaseCrossValidator):
    """Contiguous blocks of time, each with a margin that is neither trained on nor tested.

    Shuffled folds leak on dependent rows: where a sampler repeats a row, its copy is in training.

    Parameters
    ----------
    n_splits : int
        The number of blocks.
    margin : int or "auto"
        The steps left out on each side of a block, within its own trajectory. ``"auto"`` is
        ⌈5/γ⌉ for the gap γ estimated from X, and at most half a block. X may hold text,
        missing values or sparse rows.

    References
    ----------
    Racine (2000), Consistent cross-validatory model-selection for dependent data: hv-block
    cross-validation, *Journal of Econometrics* 99.

    Examples
    --------
    >>> [train.tolist() for train, test in BlockedKFold(3, margin=1).split(np.zeros((6, 1)))]
    [[3, 4, 5], [0, 5], [0, 1, 2]]
    """

    __metadata_request__split: ClassVar = {"groups": True}  # scikit-learn's documented hook

    def __init__(self, n_splits: int = 5, *, margin: int | str = "auto") -> None:
        self.n_splits = check_count("n_splits", n_splits, 2)
        self.margin = margin if is_auto(margin) else check_count("margin", margin)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of blocks.

        Parameters
        ----------
        X, y, groups
            Ignored.

        Returns
        -------
        int
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the training and the test rows of each fold.

        Parameters
        ----------
        X : array, frame or sparse matrix
            The rows, in time order.
        y : array, optional
            A row whose y is NaN is unlabelled: it is in every training set and no test set.
        groups : array, optional
            Each row's trajectory. With at least ``n_splits`` of them, none longer than two blocks,
            each is kept whole.

        Yields
        ------
        train, test : arrays of row numbers
        """
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        unlabelled = _unlabelled(y, n)
        rows = np.flatnonzero(~unlabelled)
        if len(rows) < self.n_splits:
            raise ValueError(f"n_splits={self.n_splits} is more than the {len(rows)} labelled rows")
        codes = None if groups is None else group_codes(groups, n)
        margin: Any = self.margin
        if is_auto(margin):
            runs = None if codes is None else codes[rows]
            margin = _auto_margin(_as_states(X)[rows], runs, self.n_splits)
        for train, test in _blocked_folds(n, [(rows, margin)], codes, self.n_splits):
            if not train.any():
                raise ValueError(f"margin={margin} leaves none of the {len(rows)} rows to train on")
            yield np.flatnonzero(train | unlabelled), np.sort(test)


def _unlabelled(y: Any, n: int) -> np.ndarray:
    values = np.zeros(n) if y is None else as_array(y)
    check_length("y", values, n)
    if values.dtype.kind != "f":
        return np.zeros(n, dtype=bool)
    return np.asarray(np.isnan(values.reshape(n, -1)).all(axis=1))


def _as_states(X: Any) -> Floats:
    """Numbers that change when the rows do: codes for text, and a filler for what is missing."""
    if sparse.issparse(X):
        mixes = np.random.default_rng(0).normal(size=(X.shape[1], _LANDMARKS))
        return np.nan_to_num(np.asarray(X @ mixes), posinf=0, neginf=0)
    frame = as_frame(X)
    if frame is None:
        cells = as_array(X) if hasattr(X, "shape") else np.array(X, dtype=object)
        frame = pd.DataFrame(cells.reshape(len(cells), -1)).infer_objects()
    columns = []
    for _, column in frame.items():
        if column.dtype.kind in "biuf":
            values = column.astype(np.float64).replace([np.inf, -np.inf], np.nan)
            columns.append(values.fillna(values.median()).fillna(0).to_numpy())
        elif column.dtype.kind not in "mM":  # a clock is no part of the state
            codes = pd.factorize(column.astype(str))[0]
            # Numbered by first appearance, texts that seldom recur would rise like a clock.
            columns.append(np.random.default_rng(0).random(len(codes) + 1)[codes])
    return np.column_stack(columns or [np.zeros(len(frame))])


def make_folds(rows: Rows) -> tuple[list[Fold], int]:
    """The folds on which an estimator tunes itself, and the widest margin in them."""
    n_folds = FOLDS if len(rows) <= MANY_ROWS else FOLDS // 2
    parts = []
    for side in _sides(rows):
        groups = None if rows.groups is None else rows.groups[side]
        parts.append((side, _auto_margin(_coordinates(rows, side), groups, n_folds)))
    folds = _blocked_folds(len(rows), parts, rows.groups, n_folds)
    return [fold for fold in folds if len(fold.test)], max(margin for _, margin in parts)


def in_time_order(rows: Rows) -> Rows:
    """Shuffle the rows whose order is not time's, keeping a row's copies together.

    Blocks of a sorted table would only test extrapolation, and a few rows show no order at all.
    The shuffle starts from their values, so the order given leaves no trace.
    """
    order = np.arange(len(rows))
    for side in _sides(rows) if rows.groups is None else ():
        X, y = _coordinates(rows, side), rows.y[side]
        fresh = changes(X) | changes(y)
        if fresh.sum() <= 2 * FOLDS or _is_sorted_table(X, y, fresh):
            ranked = np.lexsort([*y.T, *X.T])
            copy_of = np.cumsum(changes(X[ranked]) | changes(y[ranked])) - 1
            places = np.random.default_rng(0).permutation(copy_of[-1] + 1)[copy_of]
            order[side] = side[ranked[np.argsort(places, kind="stable")]]
    return rows.take(order) if (np.diff(order) < 0).any() else rows


def _sides(rows: Rows) -> list[Ints]:
    if rows.in_target is None or len(rows) <= FOLDS:
        return [np.arange(len(rows))]
    return [np.flatnonzero(side) for side in (~rows.in_target, rows.in_target) if side.any()]


def _coordinates(rows: Rows, side: Ints) -> Floats:
    if rows.precomputed:
        return rows.X[np.ix_(side, rows.places[side[:: -(-len(side) // _LANDMARKS)]])]
    return rows.X if len(side) == len(rows) else rows.X[side]


def _is_sorted_table(X: Floats, y: Floats, fresh: np.ndarray) -> bool:
    """Was y a key of the sort, or were independent rows sorted by a column of X?

    Successive differences of independent noise have correlation −1/2. Noise with memory, which
    would leak between shuffled folds, brings that toward 0.
    """
    keys = [column for column in X.T if _is_monotone(np.diff(column))]
    if not keys:
        return any(_is_monotone(np.diff(column)) for column in y.T)
    steps = np.diff(y[fresh], axis=0) / Units.of(y).scale
    for moved in (changes(X), *map(changes, keys)):
        tied = steps[~moved[fresh][1:]]
        if len(tied) > 2 * FOLDS and any(map(_is_monotone, tied.T)):
            return True
    leeway = 0.03 + 2 / np.sqrt(len(steps))
    return bool(np.sum(steps[1:] * steps[:-1]) < (leeway - 0.5) * np.sum(steps**2))


def _is_monotone(steps: Floats) -> bool:
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _auto_margin(X: Floats, groups: Ints | None, n_folds: int) -> int:
    """⌈5/γ⌉ steps for the estimated gap γ, and at most half a block."""
    half_block = len(X) // (2 * n_folds)
    return half_block and min(dependence_margin(X, groups), half_block)


def _blocked_folds(
    n: int, parts: list[tuple[Ints, int]], groups: Ints | None, n_folds: int
) -> Iterator[Fold]:
    """Folds over n rows. Each of ``parts`` is the row numbers of a domain, and their margin."""
    layouts = [(*_lay_out(rows, groups, n_folds), margin) for rows, margin in parts]
    for i in range(n_folds):
        train, tests = np.zeros(n, dtype=bool), []
        for rows, cuts, ends, margin in layouts:
            start, stop = cuts[i : i + 2]
            low = max(start - margin, ends[np.searchsorted(ends, start, side="right") - 1])
            high = min(stop + margin, ends[np.searchsorted(ends, stop)])
            if start == stop:
                low = high
            train[rows[:low]] = train[rows[high:]] = True
            tests.append(rows[start:stop])
        yield Fold(train, np.concatenate(tests))


def _lay_out(rows: Ints, groups: Ints | None, n_folds: int) -> tuple[Ints, Ints, Ints]:
    """The rows trajectory by trajectory, where blocks are cut, and where trajectories end."""
    cuts = np.arange(n_folds + 1) * len(rows) // n_folds
    if groups is None:
        return rows, cuts, cuts[[0, -1]]
    rows = rows[np.argsort(groups[rows], kind="stable")]
    ends = np.r_[0, np.flatnonzero(np.diff(groups[rows])) + 1, len(rows)]
    if len(ends) > n_folds and np.diff(ends).max() <= 2 * len(rows) / n_folds:
        closest = np.round(np.interp(cuts, ends, np.arange(len(ends)))).astype(np.int64)
        # Each block keeps one trajectory for itself, and the rest are shared out by size.
        own = np.arange(n_folds + 1)
        cuts = ends[own + np.minimum(np.maximum.accumulate(closest - own), len(ends) - len(own))]
    return rows, cuts, ends
