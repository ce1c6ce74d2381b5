"""Equal rows merged into weighted locations, in an order that the rows' own order cannot change.

Everything built on the locations is deterministic, so shuffling the rows changes no bit of any
result.
"""

import math
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import in_blocks, kernel, spliced, thread_count, thread_map
from markovshift.neighbors.lanes import fetch_ahead

Piece: TypeAlias = tuple[Floats, Ints]
"""One thread's ascending keys, and their rows. Equal keys are in the same piece."""

_ROWS_PER_THREAD = 20_000
_LIMB = 2.0**31


def merge_rows(X: Floats, y: Floats, centre: Floats, n_jobs: int | None) -> Floats:
    """One row per distinct row of X: its coordinates, its count and its sums of y − centre.

    They come in ascending order where d = 1, and otherwise in that of a hash.
    """
    pieces = _sorted_by_value(X[:, 0], n_jobs) if X.shape[1] == 1 else _sorted_by_hash(X, n_jobs)
    merged = np.empty((len(X), X.shape[1] + 1 + y.shape[1]))
    starts = np.cumsum([0, *(len(rows) for _, rows in pieces)])

    def merge(i: int) -> int:
        return _merge(X, y, centre, *pieces[i], merged[starts[i] :])

    size = 0
    for start, count in zip(starts, thread_map(merge, range(len(pieces)), n_jobs), strict=False):
        # Flat slices move within their array without a copy.
        merged[size : size + count].ravel()[:] = merged[start : start + count].ravel()
        size += count
    return merged[:size]


def _sorted_by_value(keys: Floats, n_jobs: int | None) -> list[Piece]:
    def sort(rows: Ints | None) -> Piece:
        rows = np.argsort(keys) if rows is None else rows[np.argsort(keys[rows])]
        return keys[rows], rows

    count = _piece_count(len(keys), n_jobs)
    if count == 1:
        return [sort(None)]
    sample = np.sort(keys[:: len(keys) // (256 * count)])
    cuts = pairwise([-np.inf, *sample[len(sample) * np.arange(1, count) // count], np.inf])
    return thread_map(lambda c: sort(np.flatnonzero((keys >= c[0]) & (keys < c[1]))), cuts, n_jobs)


def _sorted_by_hash(X: Floats, n_jobs: int | None) -> list[Piece]:
    """A row's number rides in the low bits of its hash: a sort is far quicker than an argsort."""
    bits = max(len(X).bit_length(), 11)  # what is left of the hash is exact as a float
    tags = np.empty(len(X), dtype=np.int64)
    in_blocks(lambda a, b: _tag(X, bits, a, b, tags), len(X), n_jobs, _ROWS_PER_THREAD)
    tags.sort()
    count = _piece_count(len(X), n_jobs)
    firsts = np.searchsorted(tags, tags[len(X) * np.arange(1, count) // count] >> bits << bits)
    return thread_map(
        lambda piece: ((piece >> bits).astype(np.float64), piece & (2**bits - 1)),
        np.split(tags, firsts),
        n_jobs,
    )


def _piece_count(size: int, n_jobs: int | None) -> int:
    return max(1, min(thread_count(n_jobs), size // _ROWS_PER_THREAD))


@kernel(_nrt=False)
def _tag(X: Floats, bits: int, start: int, stop: int, tags: Ints) -> None:
    for i in range(start, stop):
        state = np.uint64(0)
        for j in range(X.shape[1]):
            # Adding 0 turns −0.0 into 0.0.
            state ^= np.float64(X[i, j] + 0.0).view(np.uint64)
            state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        tags[i] = np.int64(state) >> bits << bits | i


@kernel(_nrt=False)
def _merge(X: Floats, y: Floats, centre: Floats, keys: Floats, rows: Ints, out: Floats) -> int:
    """Merge ``rows``, whose ``keys`` ascend, into ``out``; return how many locations there are."""
    dim = X.shape[1]
    size = start = 0
    while start < len(rows):
        fetch_ahead(X, rows, start)
        fetch_ahead(y, rows, start)
        stop = start + 1
        while stop < len(rows) and keys[stop] == keys[start]:
            stop += 1
        if stop > start + 1 and dim > 1:
            stop = _bring_least_forward(X, rows, start, stop)
        for j in range(dim):
            out[size, j] = X[rows[start], j]
        out[size, dim] = stop - start
        for j in range(y.shape[1]):
            out[size, dim + 1 + j] = _orderless_sum(y, j, centre[j], rows, start, stop)
        size += 1
        start = stop
    return size


@spliced
def _bring_least_forward(X: Floats, rows: Ints, start: int, stop: int) -> int:
    """Different rows may share a hash: put the copies of the least first, and return their end."""
    end = start + 1
    for i in range(start + 1, stop):
        j = 0
        while j < X.shape[1] and X[rows[i], j] == X[rows[start], j]:
            j += 1
        if j < X.shape[1]:
            if X[rows[i], j] > X[rows[start], j]:
                continue
            end = start
        rows[i], rows[end] = rows[end], rows[i]
        end += 1
    return end


@spliced
def _orderless_sum(
    y: Floats, column: int, centre: float, rows: Ints, start: int, stop: int
) -> float:
    """Add in fixed point, 62 bits below the largest term, where addition is associative."""
    if stop == start + 1:
        return y[rows[start], column] - centre
    largest = 2.0**-900
    for i in range(start, stop):
        largest = max(largest, abs(y[rows[i], column] - centre))
    scale = math.ldexp(_LIMB, -math.frexp(largest)[1])
    high = low = 0
    for i in range(start, stop):
        term = (y[rows[i], column] - centre) * scale
        high += int(term)
        low += int((term - int(term)) * _LIMB)
    return (high + low / _LIMB) / scale
