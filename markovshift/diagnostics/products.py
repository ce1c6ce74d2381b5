"""The pass over the rows that sums g(X_t)g(X_{t+k})ᵀ, where nearly all the time goes.

The functions g are never stored. They are made from the series a few rows at a time, so memory
does not grow with the basis, and the work stays in the cache.
"""

from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks, kernel
from markovshift.diagnostics.blocks import Spans

_CHUNK = 256
_TILE = 4
_WORTH_THREADS = 3e7  # multiplications


class Recipe(NamedTuple):
    """The functions after 1 and the series: products of two series, then ramps along one."""

    factors: Ints
    ramped: Ints
    ramp_ends: Floats


def sum_products(series: Floats, recipe: Recipe, spans: Spans, lag: int) -> Floats:
    """The sums by block, shape (blocks, p, p). One thread sums a block, in the rows' order."""
    p = 1 + len(series) + len(recipe.factors) + len(recipe.ramped)
    sums = np.zeros((spans.n_blocks, p, p))
    if float((spans.stop - spans.start).sum()) * p * p <= _WORTH_THREADS:
        _sum_spans(series, *recipe, spans.start, spans.stop, spans.block, lag, sums)
        return sums

    def work(first_block: int, last_block: int) -> None:
        own = slice(*spans.block.searchsorted([first_block, last_block]))
        _sum_spans(series, *recipe, spans.start[own], spans.stop[own], spans.block[own], lag, sums)

    in_blocks(work, spans.n_blocks, n_jobs=-1)
    return sums


@kernel
def _expand(
    series: Floats, factors: Ints, ramped: Ints, ramp_ends: Floats, rows: Ints, shift: int
) -> Floats:
    """All the functions at ``rows + shift``, a row each, padded with zeros to whole tiles."""
    p = 1 + len(series) + len(factors) + len(ramped)
    out = np.empty((p + -p % _TILE, len(rows)))
    out[p:] = 0.0
    out[0] = 1.0
    for j in range(len(series)):
        source, target = series[j][shift:], out[1 + j]
        for t in range(len(rows)):
            target[t] = source[np.uint64(rows[t])]
    for j in range(len(factors)):
        first, second = out[1 + factors[j, 0]], out[1 + factors[j, 1]]
        target = out[1 + len(series) + j]
        for t in range(len(rows)):
            target[t] = first[t] * second[t]
    for j in range(len(ramped)):
        source, target = out[1 + ramped[j]], out[1 + len(series) + len(factors) + j]
        low, slope = ramp_ends[j, 0], 1 / (ramp_ends[j, 1] - ramp_ends[j, 0])
        for t in range(len(rows)):
            target[t] = min(1.0, max(0.0, (source[t] - low) * slope))
    return out


@kernel(fastmath={"reassoc", "contract"})
def _add_products(total: Floats, now: Floats, later: Floats) -> None:
    """total += now·laterᵀ, eight sums at a time: twice as fast as BLAS on so few functions."""
    p = len(total)
    for j in range(0, p, _TILE):
        y0, y1, y2, y3 = later[j], later[j + 1], later[j + 2], later[j + 3]
        for i in range(0, p, 2):
            x0, x1 = now[i], now[i + 1]
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for t in range(len(x0)):
                a0, b0 = a0 + x0[t] * y0[t], b0 + x1[t] * y0[t]
                a1, b1 = a1 + x0[t] * y1[t], b1 + x1[t] * y1[t]
                a2, b2 = a2 + x0[t] * y2[t], b2 + x1[t] * y2[t]
                a3, b3 = a3 + x0[t] * y3[t], b3 + x1[t] * y3[t]
            upper, lower = (a0, a1, a2, a3), (b0, b1, b2, b3)
            for k in range(min(_TILE, p - j)):
                total[i, j + k] += upper[k]
                if i + 1 < p:
                    total[i + 1, j + k] += lower[k]


@kernel
def _sum_spans(
    series: Floats,
    factors: Ints,
    ramped: Ints,
    ramp_ends: Floats,
    start: Ints,
    stop: Ints,
    block: Ints,
    lag: int,
    sums: Floats,
) -> None:
    rows, filled = np.empty(_CHUNK, np.int64), 0
    no_shift = np.int64(0)  # a literal 0 would compile _expand a second time
    for i in range(len(start)):
        last_of_block = i + 1 == len(start) or block[i + 1] != block[i]
        row = start[i]
        while row < stop[i] or (last_of_block and filled):
            taken = min(stop[i] - row, _CHUNK - filled)
            for t in range(taken):
                rows[filled + t] = row + t
            row, filled = row + taken, filled + taken
            if filled == _CHUNK or last_of_block:
                now = later = _expand(series, factors, ramped, ramp_ends, rows[:filled], no_shift)
                if lag:
                    later = _expand(series, factors, ramped, ramp_ends, rows[:filled], lag)
                _add_products(sums[block[i]], now, later)
                filled = 0


@kernel
def combine(
    series: Floats, factors: Ints, ramped: Ints, ramp_ends: Floats, weights: Floats
) -> Floats:
    """The weighted sum of the functions at every row."""
    out = np.zeros(series.shape[1])
    rows = np.arange(_CHUNK)
    for start in range(0, len(out), _CHUNK):
        target = out[start : start + _CHUNK]
        functions = _expand(series, factors, ramped, ramp_ends, rows[: len(target)], start)
        for j in range(len(weights)):
            for t in range(len(target)):
                target[t] += weights[j] * functions[j, t]
    return out
