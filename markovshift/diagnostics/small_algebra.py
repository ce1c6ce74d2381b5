"""Linear algebra for the hundreds of small fits in one estimate.

LAPACK would spend most of its time on calls, and would refuse a redundant function. Rows are
passed by number, because a slice costs more than the arithmetic on it.
"""

import numpy as np

from markovshift._checks import Floats
from markovshift._compiled import kernel

_CONVERGED = 1e-4  # of s² or of 1 − s², whichever is less
_REORDER = {"reassoc", "contract"}  # lets sums use vector instructions


@kernel(fastmath=_REORDER)
def _dot(vector: Floats, matrix: Floats, row: int) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * matrix[row, i]
    return total


@kernel(fastmath=_REORDER)
def _add(target: Floats, factor: float, matrix: Floats, row: int) -> None:
    for i in range(len(target)):
        target[i] += factor * matrix[row, i]


@kernel
def _norm(vector: Floats) -> float:
    total = 0.0
    for value in vector:
        total += value * value
    return np.sqrt(total)


@kernel
def bilinear(u: Floats, matrix: Floats, v: Floats) -> float:
    """uᵀ·matrix·v."""
    total = 0.0
    for i in range(len(u)):
        if u[i] != 0:
            total += u[i] * _dot(v, matrix, i)
    return total


@kernel(fastmath=_REORDER)
def _eliminate(upper: Floats, rows: Floats, i: int, first: int) -> None:
    """From column ``first`` on, take upper[j, i] times each earlier row j from row i.

    Zeros are skipped, so that indicators, whose moments are diagonal, cost p² in all.
    """
    start, stop = np.uint64(first), np.uint64(len(upper))  # no check for a negative index
    for j in range(0, i - 3, 4):  # four rows at a time quarter the stores
        a, b, c, d = upper[j, i], upper[j + 1, i], upper[j + 2, i], upper[j + 3, i]
        if a or b or c or d:
            for k in range(start, stop):
                pair = a * rows[j, k] + b * rows[j + 1, k]
                rows[i, k] -= pair + c * rows[j + 2, k] + d * rows[j + 3, k]
    for j in range(i - i % 4, i):
        a = upper[j, i]
        for k in range(start, stop):
            rows[i, k] -= a * rows[j, k]


@kernel
def cholesky(moment: Floats, floor: Floats, p: int) -> Floats:
    """U with UᵀU = the leading p × p corner, and a row of zeros for each redundant function."""
    upper = moment[:p, :p].copy()
    for i in range(p):
        _eliminate(upper, upper, i, i)
        scale = 1 / np.sqrt(upper[i, i]) if upper[i, i] > max(floor[i], 0.0) else 0.0
        for k in range(p):
            upper[i, k] = upper[i, k] * scale if k >= i else 0.0
    return upper


@kernel
def solve_rows(upper: Floats, rows: Floats) -> Floats:
    """U⁻ᵀ·rows, in place."""
    for i in range(len(upper)):
        _eliminate(upper, rows, i, np.int64(0))
        scale = 1 / upper[i, i] if upper[i, i] > 0 else 0.0
        for k in range(len(upper)):
            rows[i, k] *= scale
    return rows


@kernel
def solve_back(upper: Floats, vector: Floats) -> None:
    """U⁻¹·vector, in place, for the leading corner of U."""
    for i in range(len(vector) - 1, -1, -1):
        value, vector[i] = vector[i], 0.0
        vector[i] = (value - _dot(vector, upper, i)) / upper[i, i] if upper[i, i] > 0 else 0.0


@kernel
def top_singular_pair(matrix: Floats, left: Floats, right: Floats) -> None:
    """Lanczos on MᵀM, for the leading corner M of ``matrix``. Leaves zeros where M is 0."""
    size = len(right)
    vectors, diagonal, beside = np.empty((size, size)), np.zeros(size), np.zeros(size)
    residual, latest = np.zeros(size), np.empty(size)
    for i in range(size):  # a fixed start in the row space, with no symmetry
        _add(residual, (i * i * 0.6180339887 + 0.3) % 1 - 0.5, matrix, i)
    norm, checkpoint = _norm(residual), 6
    if norm < 1e-12:
        return
    for step in range(size):
        for i in range(size):
            vectors[step, i] = latest[i] = residual[i] / norm
            residual[i] = 0.0
        for i in range(size):
            _add(residual, _dot(latest, matrix, i), matrix, i)
        diagonal[step] = _dot(residual, vectors, step)
        for _ in range(2):  # once is not enough when the residual is small
            for earlier in range(step + 1):
                _add(residual, -_dot(residual, vectors, earlier), vectors, earlier)
        beside[step] = norm = _norm(residual)
        exhausted = step + 1 == size or norm <= 1e-10 * diagonal[0]
        if exhausted or step + 1 == checkpoint:
            checkpoint += checkpoint // 2
            value, mixture = _top_of_tridiagonal(diagonal[: step + 1], beside)
            if exhausted or norm * abs(mixture[step]) <= _CONVERGED * min(value, 1 + 1e-8 - value):
                for earlier in range(step + 1):
                    _add(right, mixture[earlier], vectors, earlier)
                for i in range(size):
                    left[i] = _dot(right, matrix, i) / np.sqrt(value)
                return


@kernel
def _top_of_tridiagonal(diagonal: Floats, beside: Floats) -> tuple[float, Floats]:
    """Bisect for the top eigenvalue, then iterate on the inverse: far cheaper than all of them."""
    size = len(diagonal)
    pivots, vector = np.empty(size), np.ones(size)
    low, high = 0.0, 0.0
    for i in range(size):
        high = max(high, 1.001 * diagonal[i] + 2 * beside[i] + 2 * beside[max(i - 1, 0)])
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if _is_above(middle, diagonal, beside, pivots) else (middle, high)
    _is_above(high * (1 + 1e-13), diagonal, beside, pivots)
    for _ in range(2):
        for i in range(1, size):
            vector[i] += vector[i - 1] * beside[i - 1] / pivots[i - 1]
        vector[size - 1] /= pivots[size - 1]
        for i in range(size - 2, -1, -1):
            vector[i] = (vector[i] + beside[i] * vector[i + 1]) / pivots[i]
        norm = _norm(vector)
        for i in range(size):
            vector[i] /= norm
    return high, vector


@kernel
def _is_above(shift: float, diagonal: Floats, beside: Floats, pivots: Floats) -> bool:
    """Whether shift·I − T is positive definite. Fills in the pivots that show it."""
    for i in range(len(diagonal)):
        pivots[i] = shift - diagonal[i] - (beside[i - 1] ** 2 / pivots[i - 1] if i else 0.0)
        if pivots[i] <= 0:
            return False
    return True
