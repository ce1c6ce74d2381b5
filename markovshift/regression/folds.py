"""Folds that respect time.

The trajectories are laid end to end and cut into contiguous blocks. A block is validated against
all other rows but those of its own trajectory within a margin of it. With at least as many
trajectories as blocks, and none longer than two blocks, the cuts fall between trajectories. Source
and target rows are cut apart, so that each fold holds its share of both.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.memory import dependence_margin


class Fold(NamedTuple):
    train: Any
    """A boolean per row."""
    test: Ints


def check_length(name: str, values: Any, n: int) -> None:
    if len(values) != n:
        raise ValueError(
            f"{name} has {len(values)} rows but X has {n}: row {min(len(values), n)} is the "
            "first without a partner"
        )


def group_codes(groups: Any, n: int) -> Ints:
    """Number the trajectories by their first rows, so that their names do not matter."""
    labels = np.asarray(groups, dtype=None if hasattr(groups, "dtype") else object)
    if labels.ndim != 1:
        raise ValueError(f"groups must have shape ({n},), a label per row, got {labels.shape}")
    check_length("groups", labels, n)
    codes = pd.factorize(labels)[0]
    if codes.min() < 0:
        raise ValueError(f"groups must label every row, but row {codes.argmin()} is missing")
    return codes


def auto_margin(X: Floats, groups: Ints | None, n_folds: int) -> int:
    """⌈5/γ⌉ steps for the estimated gap γ, and at most half a block."""
    half_block = len(X) // (2 * n_folds)
    return half_block and min(dependence_margin(X, groups), half_block)


def blocked_folds(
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
