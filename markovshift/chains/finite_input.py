"""Checking a user's transition matrix, its labels and its points."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from markovshift._checks import EPS, Floats, as_points
from markovshift.errors import Notice
from markovshift.matrices.powers import MAX_DENSE_STATES
from markovshift.matrices.structure import Matrix, rows_of

_NOTICED, _REFUSED = 1e-3, 0.02  # how far a row's sum may be from 1
_ROUNDING = 1e-12
_SHOWN = 6


def read_matrix(P: Any, states: Iterable[Hashable] | None) -> tuple[Matrix, tuple[Hashable, ...]]:
    """A private copy of P whose rows sum to 1, and the states' labels."""
    if hasattr(P, "columns") and hasattr(P, "iloc"):
        P, states = _read_frame(P, states)
    matrix = _as_matrix(P)
    labels = _as_labels(states, matrix.shape[0])
    _check_entries(matrix, labels)
    sums = _checked_sums(matrix, labels)
    sums[np.abs(sums - 1) <= 4 * EPS] = 1  # a valid matrix comes back digit for digit
    if isinstance(matrix, np.ndarray):
        matrix = matrix / sums[:, None]
    else:
        matrix.data /= sums[rows_of(matrix)]
    return matrix, labels


def read_points(points: ArrayLike | None, labels: Sequence[Hashable]) -> Floats:
    """One distinct point per state, by default 0, 1, …."""
    if points is None:
        return np.arange(len(labels), dtype=np.float64)[:, None]
    placed = as_points("points", points) + 0.0  # a copy, without −0
    if len(placed) != len(labels):
        raise ValueError(f"points must have one row per state, {len(labels)}, got {len(placed)}")
    _, firsts, group = np.unique(placed, axis=0, return_index=True, return_inverse=True)
    if len(firsts) < len(placed):
        twin = int(np.argmax(firsts[group] != np.arange(len(placed))))
        raise ValueError(
            f"points must be distinct, but the states {labels[firsts[group[twin]]]!r} and "
            f"{labels[twin]!r} are both at {placed[twin].tolist()}; Embedded can map them together"
        )
    return placed


def listed(items: Sequence[Any]) -> str:
    """The first few items, and how many there are if some are left out."""
    shown = ", ".join(map(repr, items[:_SHOWN]))
    return shown if len(items) <= _SHOWN else f"{shown}, … ({len(items):,} in all)"


def _read_frame(frame: Any, states: Any) -> tuple[Any, Any]:
    """Match the columns to the rows by label, since a table's two orders need not agree."""
    rows, columns = frame.index.tolist(), frame.columns.tolist()
    if len(rows) != len(columns):
        raise ValueError(
            f"P must be square, got {len(rows)} rows and the columns {listed(columns)}; "
            "a column of row labels belongs in the index"
        )
    # A CSV file's header is read as text even where its index is read as numbers.
    names = {str(label): place for place, label in enumerate(columns)}
    counted = list(range(len(rows)))
    if set(rows) == set(columns) and len(set(rows)) == len(rows):
        frame = frame.iloc[:, frame.columns.get_indexer(frame.index)]
    elif set(map(str, rows)) == set(names) and len(names) == len(rows):
        frame = frame.iloc[:, [names[str(label)] for label in rows]]
    elif rows == counted:
        rows = columns
    elif columns != counted and len(set(rows)) == len(rows):
        raise ValueError(
            f"P must have the same labels on its rows and columns, but the rows are "
            f"{listed(rows)} and the columns {listed(columns)}"
        )
    if states is None:
        return frame, rows
    states = _as_labels(states, len(rows))
    if set(states) != set(rows) or rows == counted == columns:
        return frame, states
    order = [rows.index(state) for state in states]
    return frame.iloc[order, order], states


def _as_matrix(P: Any) -> Matrix:
    shape = (len(P),) if isinstance(P, list | tuple) else getattr(P, "shape", ())
    if not shape:
        raise TypeError(
            f"P must be a square array, a sparse matrix or a DataFrame, got {type(P).__name__}"
        )
    if not issparse(P) and shape[0] > MAX_DENSE_STATES:
        raise ValueError(
            f"P has {shape[0]:,} rows, and a dense matrix may have at most {MAX_DENSE_STATES:,}: "
            "pass a scipy.sparse matrix"
        )
    try:
        if np.iscomplexobj(P):
            raise ValueError("it is complex")
        matrix = (
            csr_array(P, dtype=np.float64, copy=True)
            if issparse(P)
            else np.ascontiguousarray(P, np.float64)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"P must be a square matrix of probabilities: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(f"P must be square, with at least one state, got shape {matrix.shape}")
    if not isinstance(matrix, np.ndarray):
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def _as_labels(states: Any, size: int) -> tuple[Hashable, ...]:
    if states is None:
        return tuple(range(size))
    try:
        labels = tuple(
            state.item() if isinstance(state, np.number | np.str_ | np.bool_) else state
            for state in states
        )
        counts = Counter(labels)
    except TypeError:
        raise TypeError(f"states must be a sequence of hashable labels, got {states!r}") from None
    if len(labels) != size:
        raise ValueError(f"states must have one label per row of P, {size}, got {len(labels)}")
    if len(counts) < size:
        label, count = counts.most_common(1)[0]
        raise ValueError(f"states must be distinct, but {label!r} occurs {count} times")
    return labels


def _check_entries(matrix: Matrix, labels: Sequence[Hashable]) -> None:
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if values.min(initial=0) >= 0 and values.max(initial=0) < np.inf:
        return
    entries = csr_array(matrix).tocoo()
    bad = np.argmin((entries.data >= 0) & (entries.data < np.inf))
    raise ValueError(
        f"P must hold probabilities from 0 to 1, but row {labels[entries.row[bad]]!r} has "
        f"{entries.data[bad]} in column {labels[entries.col[bad]]!r}"
    )


def _checked_sums(matrix: Matrix, labels: Sequence[Hashable]) -> Floats:
    sums = matrix.sum(axis=1)
    off = np.abs(sums - 1) - _ROUNDING
    row = int(np.argmax(off))
    finding = f"row {labels[row]!r} of P sums to {sums[row]:.6g}"
    columns_off = np.abs(matrix.sum(axis=0) - 1).max() if off[row] > _NOTICED else np.inf
    transposed = "Its columns sum to 1: if a column is the state left, pass the transpose"
    if off[row] > _REFUSED:
        remedy = transposed if columns_off <= _REFUSED + _ROUNDING else "Divide each row by its sum"
        if sums[row] == 0 and remedy != transposed:
            remedy = "An absorbing state has a 1 on the diagonal"
        raise ValueError(f"{finding}, but each row must sum to 1, to within {_REFUSED}. {remedy}")
    if off[row] > _NOTICED:
        hint = f". {transposed}" if columns_off < _NOTICED else ""
        warnings.warn(f"{finding}, so each row was divided by its sum{hint}", Notice, stacklevel=4)
    return sums
