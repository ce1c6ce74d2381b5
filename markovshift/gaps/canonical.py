"""The top canonical correlation between g(X_t) and g(X_{t+k}), scored on blocks left out.

With UᵀU and VᵀV the moments before and after, and C the cross-covariance, the correlation is the
largest singular value of K = U⁻ᵀCV⁻¹. U and V are triangular, so the first q functions of a basis
have the leading q × q corner of the same K, and one factorisation serves all nested bases.

Fitted and scored on the same rows, the correlation is too high. Fitted without a block and scored
on it, it is too low. The truth lies between them.
"""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.gaps.blocks import Moments

_REDUNDANT = 1e-9  # a function is dropped when the earlier ones leave only this share of it
_CONVERGED = 1e-7
_REORDER = {"reassoc", "contract"}  # lets sums use vector instructions


class Pairs(NamedTuple):
    """For each nested basis: the correlation, each block's influence on it, and the function."""

    correlation: Floats
    influence: Floats
    weights: Floats


def canonical_pairs(
    moments: Moments, squares: Floats, constant: int, sizes: Ints, *, held_out: bool
) -> Pairs:
    """Fit the bases made of the first ``sizes`` functions, which must span the constant.

    A size of −q means the best single function among the first q. ``squares`` holds each
    function's sum of squares, and ``constant`` is the position of the function 1.
    """
    return Pairs(*_score(*moments, squares * _REDUNDANT, sizes, constant, held_out))


@kernel
def _score(
    before: Floats,
    across: Floats,
    after: Floats,
    floor: Floats,
    sizes: Ints,
    constant: int,
    held_out: bool,
) -> tuple[Floats, Floats, Floats]:
    blocks, levels = len(before), len(sizes)
    xx, xy, yy = _total(before), _total(across), _total(after)
    sums = np.zeros((levels, 3, blocks))
    left = right = np.zeros((levels, len(floor)))
    for b in range(blocks):
        if held_out:
            left, right = _fit(
                xx - before[b], xy - across[b], yy - after[b], floor, sizes, constant
            )
        elif b == 0:
            left, right = _fit(xx, xy, yy, floor, sizes, constant)
        for level in range(levels):
            u, v = left[level], right[level]
            sums[level, 0, b] = _form(u, before[b], u)
            sums[level, 1, b] = _form(u, across[b], v)
            sums[level, 2, b] = _form(v, after[b], v)
    correlation, influence = np.zeros(levels), np.zeros((levels, blocks))
    for level in range(levels):
        correlation[level] = _pool(sums[level], influence[level])
    return correlation, influence, left


@kernel
def _total(moments: Floats) -> Floats:
    total = moments[0].copy()
    for b in range(1, len(moments)):
        total += moments[b]
    return total


@kernel
def _pool(sums: Floats, influence: Floats) -> float:
    """The correlation from the blocks' sums of u², uv and v². Fills in their influences on it."""
    uu, uv, vv = sums[0].sum(), sums[1].sum(), sums[2].sum()
    if uu <= 0 or vv <= 0:
        return 0.0
    scale = np.sqrt(uu * vv)
    r = uv / scale
    for b in range(len(influence)):
        influence[b] = sums[1, b] / scale - r / 2 * (sums[0, b] / uu + sums[2, b] / vv)
    return min(1.0, max(-1.0, r))


@kernel(fastmath=_REORDER)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel(fastmath=_REORDER)
def _add(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def _form(u: Floats, matrix: Floats, v: Floats) -> float:
    total = 0.0
    for i in range(len(u)):
        if u[i] != 0:
            total += u[i] * _dot(matrix[i], v)
    return total


@kernel
def _fit(
    xx: Floats, xy: Floats, yy: Floats, floor: Floats, sizes: Ints, constant: int
) -> tuple[Floats, Floats]:
    """Each basis's pair of functions as weights, with mean 0 and sum of squares 1."""
    left, right = np.zeros((len(sizes), len(floor))), np.zeros((len(sizes), len(floor)))
    count, p = xy[constant, constant], max(sizes.max(), 0)
    if count < 2:
        return left, right
    covariance = np.empty((p, p))
    for i in range(p):
        for j in range(p):
            covariance[i, j] = xy[i, j] - xy[i, constant] * xy[constant, j] / count
    upper_x, upper_y = _cholesky(xx, floor, p), _cholesky(yy, floor, p)
    transposed = _solve_rows(upper_y, _solve_rows(upper_x, covariance).T.copy())
    for level, size in enumerate(sizes):
        if size < 0:
            _best_single(xx, xy, yy, floor[:-size], constant, left[level], right[level])
        else:
            _top_singular_pair(transposed, right[level, :size], left[level, :size])
            _solve_back(upper_x, left[level, :size])
            _solve_back(upper_y, right[level, :size])
    return left, right


@kernel
def _best_single(
    xx: Floats, xy: Floats, yy: Floats, floor: Floats, constant: int, left: Floats, right: Floats
) -> None:
    count, best = xy[constant, constant], 0.0
    for j in range(len(floor)):
        mean_x, mean_y = xy[j, constant] / count, xy[constant, j] / count
        spread_x, spread_y = xx[j, j] - count * mean_x**2, yy[j, j] - count * mean_y**2
        if min(spread_x, spread_y) <= floor[j]:
            continue
        r = (xy[j, j] - count * mean_x * mean_y) / np.sqrt(spread_x * spread_y)
        if abs(r) > best:
            best = abs(r)
            left[:], right[:] = 0.0, 0.0
            left[j], right[j] = 1 / np.sqrt(spread_x), np.sign(r) / np.sqrt(spread_y)
            left[constant], right[constant] = -mean_x * left[j], -mean_y * right[j]


@kernel
def _cholesky(moment: Floats, floor: Floats, p: int) -> Floats:
    """U with UᵀU = moment, and a row of zeros for each redundant function.

    Zeros are skipped here and below, so indicators, whose moments are diagonal, cost p².
    """
    upper = moment[:p, :p].copy()
    for j in range(p):
        scale = 1 / np.sqrt(upper[j, j]) if upper[j, j] > max(floor[j], 0.0) else 0.0
        for i in range(j, p):
            upper[j, i] *= scale
        for i in range(j + 1, p):
            if upper[j, i] != 0:
                _add(upper[i][i:], -upper[j, i], upper[j][i:])
    return upper


@kernel
def _solve_rows(upper: Floats, rows: Floats) -> Floats:
    """U⁻ᵀ·rows, in place."""
    for j in range(len(upper)):
        scale = 1 / upper[j, j] if upper[j, j] > 0 else 0.0
        for i in range(len(upper)):
            rows[j, i] *= scale
        for i in range(j + 1, len(upper)):
            if upper[j, i] != 0:
                _add(rows[i], -upper[j, i], rows[j])
    return rows


@kernel
def _solve_back(upper: Floats, vector: Floats) -> None:
    """U⁻¹·vector, in place, for the leading corner of U."""
    for j in range(len(vector) - 1, -1, -1):
        rest = vector[j] - _dot(vector[j + 1 :], upper[j][j + 1 :])
        vector[j] = rest / upper[j, j] if upper[j, j] > 0 else 0.0


@kernel
def _top_singular_pair(matrix: Floats, left: Floats, right: Floats) -> None:
    """Lanczos on MᵀM, for the leading corner M of ``matrix``. Leaves zeros where M is 0."""
    size = len(right)
    vectors, diagonal, beside = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    residual = np.zeros(size)
    for i in range(size):  # a fixed start in the row space, with no symmetry
        _add(residual, np.cos(1.0 + i * i), matrix[i])
    norm = np.sqrt(_dot(residual, residual))
    if norm < 1e-12:
        return
    checkpoint = 6
    for step in range(size):
        _add(vectors[step], 1 / norm, residual)
        residual[:] = 0.0
        for i in range(size):
            _add(residual, _dot(vectors[step], matrix[i]), matrix[i])
        diagonal[step] = _dot(residual, vectors[step])
        for _ in range(2):  # once is not enough when the residual is small
            for earlier in range(step + 1):
                _add(residual, -_dot(residual, vectors[earlier]), vectors[earlier])
        beside[step] = norm = np.sqrt(_dot(residual, residual))
        exhausted = step + 1 == size or norm <= 1e-10 * diagonal[0]
        if exhausted or step + 1 == checkpoint:
            checkpoint += checkpoint // 2
            value, mixture = _top_of_tridiagonal(diagonal[: step + 1], beside)
            if exhausted or norm * abs(mixture[step]) <= _CONVERGED * value:
                for earlier in range(step + 1):
                    _add(right, mixture[earlier], vectors[earlier])
                for i in range(size):
                    left[i] = _dot(right, matrix[i]) / np.sqrt(value)
                return


@kernel
def _top_of_tridiagonal(diagonal: Floats, beside: Floats) -> tuple[float, Floats]:
    size = len(diagonal)
    matrix = np.zeros((size, size))
    for i in range(size):
        matrix[i, i] = diagonal[i]
        if i:
            matrix[i, i - 1] = matrix[i - 1, i] = beside[i - 1]
    values, vectors = np.linalg.eigh(matrix)
    return values[-1], vectors[:, -1]
