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
from markovshift.diagnostics.blocks import Moments
from markovshift.diagnostics.small_algebra import (
    bilinear,
    cholesky,
    solve_back,
    solve_rows,
    top_singular_pair,
)

_REDUNDANT = 1e-9  # a function is dropped when the earlier ones leave only this share of it


class Pair(NamedTuple):
    """A correlation, each block's influence on it, and the weights of the earlier function.

    ``patchiness`` is the squared relative error of that function's variance: near 0 where all
    blocks share the variance, and near 1/m where it comes from m visits to a rare region.
    """

    correlation: float
    patchiness: float
    influence: Floats
    weights: Floats


def canonical_pairs(
    moments: Moments, squares: Floats, constant: int, sizes: Ints, *, held_out: bool
) -> list[Pair]:
    """Fit the bases made of the first ``sizes`` functions, which must span the constant.

    A size of −q means the best single function among the first q. ``squares`` holds each
    function's sum of squares, and ``constant`` is the position of the function 1.
    """
    values, patchiness, *arrays = _score(*moments, squares * _REDUNDANT, sizes, constant, held_out)
    return list(map(Pair, values.tolist(), patchiness.tolist(), *arrays))


@kernel
def _score(
    before: Floats,
    across: Floats,
    after: Floats,
    floor: Floats,
    sizes: Ints,
    constant: int,
    held_out: bool,
) -> tuple[Floats, Floats, Floats, Floats]:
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
            sums[level, 0, b] = bilinear(u, before[b], u)
            sums[level, 1, b] = bilinear(u, across[b], v)
            sums[level, 2, b] = bilinear(v, after[b], v)
    correlation, patchiness = np.zeros(levels), np.zeros(levels)
    influence = np.zeros((levels, blocks))
    for level in range(levels):
        correlation[level] = _pool(sums[level], influence[level])
        variance = max(sums[level, 0].sum(), 1e-300)
        for b in range(blocks):
            fair_share = before[b, constant, constant] / max(xx[constant, constant], 1.0)
            patchiness[level] += (sums[level, 0, b] / variance - fair_share) ** 2
    return correlation, patchiness, influence, left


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
    upper_x, upper_y = cholesky(xx, floor, p), cholesky(yy, floor, p)
    transposed = solve_rows(upper_y, solve_rows(upper_x, covariance).T.copy())
    for level, size in enumerate(sizes):
        if size < 0:
            _best_single(xx, xy, yy, floor[:-size], constant, left[level], right[level])
        else:
            top_singular_pair(transposed, right[level, :size], left[level, :size])
            solve_back(upper_x, left[level, :size])
            solve_back(upper_y, right[level, :size])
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
