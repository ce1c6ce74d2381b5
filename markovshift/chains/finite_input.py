"""What a user gives a finite chain: a matrix, labels, points, and ways to name states."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse

from markovshift._checks import EPS, Floats, Ints, as_points, suggestion
from markovshift.errors import Notice
from markovshift.laws.base import as_probabilities
from markovshift.laws.convert import as_law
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


class Places:
    """Finds a state's number from its label or its point."""

    def __init__(self, states: tuple[Hashable, ...], points: Floats) -> None:
        self.states, self.points = states, points
        self._by_label = {label: number for number, label in enumerate(states)}
        self._kinds = set(map(type, states))

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The labels as a flat array, of numbers or text where they are all of one such kind."""
        if self._kinds in ({int}, {float}, {str}, {bool}):
            return np.array(self.states)
        return np.fromiter(self.states, object, len(self.states))

    @cached_property
    def _sorted(self) -> tuple[NDArray[Any], Ints]:
        keys = _keys(self.points)
        order = np.argsort(keys)
        return keys[order], order

    def numbers(self, name: str, points: Floats) -> Ints:
        """The state at each point. Rounding is forgiven, as in 0.1 + 0.2 for 0.3."""
        keys, order = self._sorted
        numbers = order[np.minimum(np.searchsorted(keys, _keys(points)), len(order) - 1)]
        for row in np.flatnonzero((self.points[numbers] != points).any(axis=1)):
            misses = np.abs(self.points - points[row]).max(axis=1)
            numbers[row] = np.argmin(misses)
            if misses.min() > 1e-14 * np.abs(points[row]).max():
                known = self.points[:, 0] if self.points.shape[1] == 1 else self.points
                raise ValueError(
                    f"{name} must lie on the chain's points, {listed(known.tolist())}, "
                    f"but holds {points[row].tolist()}"
                )
        return numbers

    def probabilities(self, start: Any) -> Floats:
        """The vector over the states that a start stands for."""
        size, dim = self.points.shape
        is_array = isinstance(start, Number | np.ndarray | list | tuple)
        numbers: Any
        weights: Any = [1.0]
        self._check_unambiguous(start)
        if self._is_label(start):
            numbers = [self._number(start)]
        elif isinstance(start, Mapping) or hasattr(start, "iloc"):
            numbers = [self._number(label) for label in start.keys()]  # noqa: SIM118
            weights = as_probabilities("start", [weight for _, weight in start.items()])
        elif not is_array:
            numbers, weights = self._atoms(start)
        elif np.size(start) == dim:
            numbers = self.numbers("start", as_points("start", np.reshape(start, (1, dim))))
        elif np.shape(start) == (size,):
            return as_probabilities("start", start)
        else:
            raise ValueError(
                f"start must be a state, a point of {dim} coordinate(s), a law or "
                f"{size} probabilities, got {start!r}"
            )
        return np.bincount(numbers, weights, size).astype(np.float64)

    def _check_unambiguous(self, start: Any) -> None:
        """A float may come from the data, as a label, or from a simulated path, as a point."""
        if isinstance(start, np.ndarray) and start.ndim == 0:
            start = float(start)
        if not isinstance(start, float | np.floating) or self.points.shape[1] > 1:
            return
        named, placed = self._by_label.get(start), np.flatnonzero(self.points[:, 0] == start)
        if named is not None and placed.size and named not in placed:
            raise ValueError(
                f"start={start:g} is both the label of one state and the point of the state "
                f"{self.states[placed[0]]!r}; write {{{self.states[named]!r}: 1}} for the label "
                f"or [{start:g}] for the point"
            )

    def _is_label(self, start: Any) -> bool:
        """A number is a label only if the labels are numbers of its kind; else it is a point."""
        if isinstance(start, float | np.floating):
            return float in self._kinds
        if isinstance(start, int | np.integer):
            return bool(self._kinds & {int, float, bool})
        if isinstance(start, tuple):
            return tuple in self._kinds
        return isinstance(start, str) or (isinstance(start, Hashable) and start in self._by_label)

    def _number(self, label: Hashable) -> int:
        if label not in self._by_label:
            hint = suggestion(label, [state for state in self.states if isinstance(state, str)])
            raise ValueError(
                f"start must be one of the states {listed(self.states)}, got {label!r}{hint}"
            )
        return self._by_label[label]

    def _atoms(self, start: Any) -> tuple[Any, Floats]:
        law: Any = as_law(start, "start")
        labels = getattr(law, "states", None)
        # Another chain's law may list the same labels in another order.
        if labels and labels != tuple(range(len(labels))) and set(labels) <= set(self.states):
            return [self._number(label) for label in labels], law.probabilities
        atoms = law.atoms()
        if atoms is None or law.dim != self.points.shape[1]:
            raise ValueError(f"start must be a law on the chain's points, got {law!r}")
        return self.numbers("start", atoms.points), atoms.weights


def _keys(points: Floats) -> NDArray[Any]:
    """One sortable item per row."""
    if points.shape[1] == 1:
        return points[:, 0]
    return np.ascontiguousarray(points + 0.0).view(f"V{8 * points.shape[1]}")[:, 0]
