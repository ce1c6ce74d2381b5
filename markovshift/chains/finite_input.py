"""A user's table of probabilities, counts or rates, as a checked matrix with its states' labels."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from markovshift._checks import EPS, Floats
from markovshift.chains.finite_states import (
    listed,
    read_labels,
)
from markovshift.errors import Notice
from markovshift.matrices.powers import MAX_DENSE_STATES
from markovshift.matrices.structure import Matrix, as_dense, rows_of, without_diagonal

_NOTICED, _REFUSED = 1e-3, 0.02  # how far a row's sum may be from 1
_ROUNDING = 1e-12
_SINGLE_ROUNDING = 1e-6  # what a few operations in single precision leave
_BUILT_DENSE = 2_000


def read_matrix(P: Any, states: Iterable[Hashable] | None) -> tuple[Matrix, tuple[Hashable, ...]]:
    """A private copy of P whose rows sum to 1, and the states' labels."""
    matrix, labels = _read_square("P", P, states)
    _check_entries("P must hold probabilities from 0 to 1", matrix, labels)
    sums = _checked_sums(matrix, labels)
    sums[np.abs(sums - 1) <= 4 * EPS] = 1  # a valid matrix comes back digit for digit
    if isinstance(matrix, np.ndarray):
        matrix /= sums[:, None]
    else:
        matrix.data /= sums[rows_of(matrix)]
    return matrix, labels


def dense_if_small(P: Matrix) -> Matrix:
    """The layout of a matrix that the package builds."""
    return as_dense(P) if P.shape[0] <= _BUILT_DENSE else P


def read_counts(
    C: Any, states: Iterable[Hashable] | None
) -> tuple[csr_array, tuple[Hashable, ...]]:
    """A table of counts, which are integers if they are whole, and the states' labels."""
    if hasattr(C, "columns") and hasattr(C, "iloc"):
        C = _squared(C)
    matrix, labels = _read_square("C", C, states)
    _check_entries("C must hold counts of at least 0", matrix, labels)
    counts = csr_array(matrix)
    if not counts.nnz:
        raise ValueError("C holds no transition")
    if (counts.data % 1 == 0).all() and counts.data.sum() < 2**62:
        return counts.astype(np.int64), labels
    if any(np.abs(counts.sum(axis=1) / whole - 1).max() <= _REFUSED for whole in (1, 100)):
        raise ValueError("C must hold counts, but its rows are shares; pass it to FiniteChain")
    return counts, labels


def _squared(crosstab: Any) -> Any:
    """A crosstab has no row for a state that is never left, nor a column for one never entered."""
    rows, columns = crosstab.index, crosstab.columns
    if "All" in rows[-1:] and "All" in columns[-1:]:  # pandas' margins
        inner = crosstab.iloc[:-1, :-1]
        if crosstab.iloc[-1, -1] == inner.sum().sum():
            return _squared(inner)
    by_name = {str(label): label for label in rows}  # a file's header is read as text
    columns = [by_name.get(str(label), label) for label in columns]
    if set(rows) == set(columns) or set(rows).isdisjoint(columns):
        return crosstab
    labels = columns if set(rows) < set(columns) else list(dict.fromkeys([*rows, *columns]))
    return crosstab.set_axis(columns, axis=1).reindex(labels, columns=labels, fill_value=0)


def read_rates(Q: Any, states: Iterable[Hashable] | None) -> tuple[Matrix, tuple[Hashable, ...]]:
    """The rates of a generator off its diagonal, and the states' labels."""
    matrix, labels = _read_square("Q", Q, states)
    if len(labels) > MAX_DENSE_STATES:
        raise ValueError(
            f"Q has {len(labels):,} states, but exp(Q·dt) is dense and may have at most "
            f"{MAX_DENSE_STATES:,}. For a short dt, FiniteChain(I + Q·dt) is sparse, and has the "
            "same invariant law and committors"
        )
    diagonal = matrix.diagonal()
    if not np.isfinite(diagonal).all():
        raise ValueError(
            f"Q must be finite, but its diagonal holds {diagonal[~np.isfinite(diagonal)][0]}"
        )
    rates = without_diagonal(matrix)
    _check_entries("Q must hold rates of at least 0 off its diagonal", rates, labels)
    if not diagonal.any():  # the rates alone
        return rates, labels
    exits = rates.sum(axis=1)
    scale = np.maximum(exits, np.abs(diagonal)) + _ROUNDING * np.abs(diagonal).max()
    off, turned = (np.abs(diagonal + sums) / scale for sums in (exits, rates.sum(axis=0)))
    row = int(np.argmax(off))
    finding = f"row {labels[row]!r} of Q sums to {diagonal[row] + exits[row]:.6g}"
    if off[row] > _REFUSED:
        remedy = "The diagonal holds minus the rate of leaving, or all zeros"
        if turned.max() <= _REFUSED:
            remedy = "Its columns sum to 0: if a column is the state left, pass the transpose"
        raise ValueError(f"{finding}, but each row must sum to 0. {remedy}")
    if off[row] > _NOTICED:
        warnings.warn(f"{finding}, so its diagonal was taken from the rates", Notice, stacklevel=3)
    return rates, labels


def _read_square(name: str, table: Any, states: Any) -> tuple[Matrix, tuple[Hashable, ...]]:
    if hasattr(table, "columns") and hasattr(table, "iloc"):
        table, states = _read_frame(name, table, states)
    matrix = _as_matrix(name, table)
    return matrix, read_labels(states, matrix.shape[0])


def _read_frame(name: str, frame: Any, states: Any) -> tuple[Any, Any]:
    """Match the columns to the rows by label, since a table's two orders need not agree."""
    rows, columns = frame.index.tolist(), frame.columns.tolist()
    if len(rows) != len(columns):
        remedy = "a column of row labels belongs in the index"
        if set(rows) < set(columns):
            absent = [label for label in columns if label not in rows]
            remedy = f"add a row for {listed(absent)}, even if absorbing, or drop the column"
        raise ValueError(
            f"{name} must be square, got {len(rows)} rows and the columns {listed(columns)}; "
            + remedy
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
            f"{name} must have the same labels on its rows and columns, but the rows are "
            f"{listed(rows)} and the columns {listed(columns)}"
        )
    if states is None:
        return frame, rows
    states = read_labels(states, len(rows))
    if set(states) != set(rows) or rows == counted == columns:
        return frame, states
    order = [rows.index(state) for state in states]
    return frame.iloc[order, order], states


def _as_matrix(name: str, P: Any) -> Matrix:
    """A private copy."""
    shape = (len(P),) if isinstance(P, list | tuple) else getattr(P, "shape", ())
    if not shape:
        raise TypeError(
            f"{name} must be a square array, a sparse matrix or a DataFrame, got {type(P).__name__}"
        )
    if not issparse(P) and shape[0] > MAX_DENSE_STATES:
        raise ValueError(
            f"{name} has {shape[0]:,} rows, and a dense matrix may have at most "
            f"{MAX_DENSE_STATES:,}: pass a scipy.sparse matrix"
        )
    try:
        if np.iscomplexobj(P):
            raise ValueError("it is complex")
        matrix = (
            csr_array(P, dtype=np.float64, copy=True)
            if issparse(P)
            else np.array(P, np.float64, order="C", ndmin=1)
        )
    except (TypeError, ValueError) as error:
        content = "probabilities" if name == "P" else "numbers"
        raise ValueError(f"{name} must be a square matrix of {content}: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(
            f"{name} must be square, with at least one state, got shape {matrix.shape}"
        )
    if not isinstance(matrix, np.ndarray):
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def _check_entries(rule: str, matrix: Matrix, labels: Sequence[Hashable]) -> None:
    """Refuse what is negative or not finite, but take as 0 what rounding left of a difference."""
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if values.min(initial=0) >= 0 and values.max(initial=0) < np.inf:
        return
    entries = csr_array(matrix).tocoo()
    sizes = np.bincount(entries.row, np.nan_to_num(entries.data, posinf=0, neginf=0).clip(0))
    sizes += _SINGLE_ROUNDING * sizes.max() + 1e-300  # a row of rates may hold nothing else
    shortfall = np.where(np.isfinite(entries.data), -entries.data / sizes[entries.row], np.inf)
    worst = np.argmax(np.minimum(shortfall, 1))
    finding = (
        f"row {labels[entries.row[worst]]!r} has {entries.data[worst]} in column "
        f"{labels[entries.col[worst]]!r}"
    )
    if shortfall[worst] > _SINGLE_ROUNDING:
        if np.isnan(entries.data[worst]):
            finding += ". If an empty cell means none, fill it with 0"
        elif rule[0] == "P" and (entries.row == entries.col)[shortfall > 0].all():
            finding += ". For rates, use from_generator"
        raise ValueError(f"{rule}, but {finding}")
    if shortfall[worst] > _ROUNDING:
        warnings.warn(f"{finding}, which was taken as a rounded 0", Notice, stacklevel=4)
    np.maximum(values, 0, out=values)
    if not isinstance(matrix, np.ndarray):
        matrix.eliminate_zeros()


def _checked_sums(matrix: Matrix, labels: Sequence[Hashable]) -> Floats:
    sums = matrix.sum(axis=1)
    whole = 100 if abs(sums.mean() / 100 - 1) < 0.5 else 1
    off = np.abs(sums / whole - 1) - _ROUNDING
    row = int(np.argmax(off))
    finding = f"row {labels[row]!r} of P sums to {sums[row]:.6g}"
    columns_off = np.abs(matrix.sum(axis=0) / whole - 1).max() if off[row] > _NOTICED else np.inf
    transposed = f"Its columns sum to {whole}: if a column is the state left, pass the transpose"
    if off[row] > _REFUSED:
        remedy = "Divide each row by its sum, or fit counts with from_counts"
        if columns_off <= _REFUSED + _ROUNDING:
            remedy = transposed
        elif sums[row] == 0:
            remedy = f"An absorbing state has a {whole} on the diagonal"
        rule = f"each row must sum to {whole}, to within {_REFUSED * whole:g}"
        raise ValueError(f"{finding}, but {rule}. {remedy}")
    notes = ["the rows of P sum to 100, so it was read as percentages"] * (whole == 100)
    if off[row] > _NOTICED:
        hint = f". {transposed}" if columns_off < _NOTICED else ""
        notes.append(f"{finding}, so each row was divided by its sum{hint}")
    if notes:
        warnings.warn("; ".join(notes), Notice, stacklevel=4)
    return sums
