"""Equal rows merged into weighted locations, in an order that the rows' own order cannot change.

Everything built on the locations is deterministic, so shuffling the rows changes no bit of any
result.
"""

import math
from itertools import pairwise

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import (
    divide_and_conquer,
    in_blocks,
    kernel,
    spliced,
    thread_count,
    thread_map,
)
from markovshift.neighbors.lanes import fetch_ahead
from markovshift.neighbors.pages import fresh

_ROWS_PER_THREAD = 20_000
_LIMB = 2.0**31
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def merge_rows(X: Floats, y: Floats, centre: Floats, n_jobs: int | None) -> Floats:
    """One row per distinct row of X: its coordinates, its count and its sums of y − centre.

    They come in ascending order where d = 1, and otherwise in that of a hash.
    """
    keys, rows = _sorted_keys(X, n_jobs)
    threads = max(1, min(thread_count(n_jobs), len(X) // _ROWS_PER_THREAD))
    edges = [*np.searchsorted(keys, keys[len(X) * np.arange(threads) // threads]), len(X)]
    pieces = [slice(*ends) for ends in pairwise(edges)]
    merged = fresh((len(X), X.shape[1] + 1 + y.shape[1]))
    counts = thread_map(lambda p: _merge(X, y, centre, keys[p], rows[p], merged[p]), pieces, n_jobs)
    size = 0
    for piece, count in zip(pieces, counts, strict=True):
        # Flat slices move within their array without a copy.
        merged[size : size + count].ravel()[:] = merged[piece][:count].ravel()
        size += count
    return merged[:size]


def _sorted_keys(X: Floats, n_jobs: int | None) -> tuple[Floats, Ints]:
    """Each row's value, or its hash where d > 1, ascending; and the rows in that order.

    A row's number rides in the low bits of its key, as a sort is far quicker than an argsort.
    """
    low = 2 ** len(X).bit_length() - 1
    tags, rows = fresh((2, len(X)), np.int64)
    in_blocks(lambda a, b: _tag(X, low, a, b, tags), len(X), n_jobs, _ROWS_PER_THREAD)
    keys = tags.view(np.float64)
    _sort(keys, n_jobs)

    def untag(start: int, stop: int) -> None:
        part = slice(start, stop)
        np.bitwise_and(tags[part], low, out=rows[part])
        if X.shape[1] > 1:
            tags[part] ^= rows[part]
        else:
            X[:, 0].take(rows[part], out=keys[part], mode="clip")

    in_blocks(untag, len(X), n_jobs, 4 * _ROWS_PER_THREAD)
    if X.shape[1] == 1 and (keys[1:] < keys[:-1]).any():  # some differ in those low bits alone
        order = np.argsort(keys, kind="stable")
        return keys[order], rows[order]
    return keys, rows


def _sort(keys: Floats, n_jobs: int | None) -> None:
    """In place, in as many parts as there are threads."""
    largest = max(2 * _ROWS_PER_THREAD, len(keys) // thread_count(n_jobs) + 1)

    def divide(part: Floats) -> list[Floats]:
        if len(part) <= largest:
            part.sort()
            return []
        part.partition(len(part) // 2)
        return np.split(part, [len(part) // 2])

    divide_and_conquer(divide, keys, n_jobs)


@kernel(_nrt=False)
def _tag(X: Floats, low: int, start: int, stop: int, tags: Ints) -> None:
    for i in range(start, stop):
        # Taken from the first row, an offset uses up no bits; halved, no difference overflows.
        value = np.float64(X[i, 0] / 2 - X[0, 0] / 2)
        key = _hash(X, i) if X.shape[1] > 1 else value.view(np.int64)
        tags[i] = key & ~low | i


@spliced
def _hash(X: Floats, i: int) -> np.int64:
    """The bits of a positive, finite float. No column's mixing waits for another's."""
    state = np.uint64(0)
    for j in range(X.shape[1]):
        # Adding 0 turns −0.0 into 0.0.
        word = np.float64(X[i, j] + 0.0).view(np.uint64) + np.uint64(j + 1) * _GOLDEN
        word = (word ^ (word >> np.uint64(32))) * _GOLDEN
        word = (word ^ (word >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        state += word ^ (word >> np.uint64(32))
    return np.int64(state >> np.uint64(2))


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
