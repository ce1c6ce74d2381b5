"""The tuner's folds as a scikit-learn cross-validator."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from markovshift._checks import Ints, as_points, check_count
from markovshift.regression.base import is_auto
from markovshift.regression.folds import auto_margin, blocked_folds, check_length, group_codes


class BlockedKFold(BaseCrossValidator):
    """Contiguous blocks of time, each with a margin that is neither trained on nor tested.

    Shuffled folds leak on dependent rows: where a sampler repeats a row, its copy is in training.

    Parameters
    ----------
    n_splits : int
        The number of blocks.
    margin : int or "auto"
        The steps left out on each side of a block, within its own trajectory. ``"auto"`` is
        ⌈5/γ⌉ for the gap γ estimated from X, and at most half a block.

    Examples
    --------
    >>> [train.tolist() for train, test in BlockedKFold(3, margin=1).split(np.zeros((6, 1)))]
    [[3, 4, 5], [0, 5], [0, 1, 2]]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, margin: int | str = "auto") -> None:
        self.n_splits = check_count("n_splits", n_splits, 2)
        self.margin = margin if is_auto(margin) else check_count("margin", margin)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of blocks."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield the training and the test rows of each fold.

        ``groups`` names each row's trajectory. With at least ``n_splits`` trajectories, none
        longer than two blocks, each is kept whole. A row whose ``y`` is NaN is an unlabelled
        target row: it is in every training set and no test set.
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
            margin = auto_margin(as_points("X", X)[rows], runs, self.n_splits)
        for train, test in blocked_folds(n, [(rows, margin)], codes, self.n_splits):
            if not train.any():
                raise ValueError(f"margin={margin} leaves none of the {len(rows)} rows to train on")
            yield np.flatnonzero(train | unlabelled), np.sort(test)


def _unlabelled(y: Any, n: int) -> np.ndarray:
    values = np.zeros(n) if y is None else np.asarray(y)
    check_length("y", values, n)
    if values.dtype.kind != "f":
        return np.zeros(n, dtype=bool)
    return np.asarray(np.isnan(values.reshape(n, -1)).all(axis=1))
