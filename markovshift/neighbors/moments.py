"""The sums that a polynomial fit needs: of w·u^α and w·y·u^α over the shells of a ball.

The offsets u are taken from a centre near the ball, row by row, since moments about a distant
centre would cancel. Each product is an earlier one times a coordinate, so it costs one
multiplication for sixteen rows.
"""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import inlined, kernel
from markovshift.neighbors.lanes import (
    WIDTH,
    bit_count,
    first_bit,
    load,
    splat,
    square_root,
    store,
    total,
    unsigned_range,
    where,
)
from markovshift.neighbors.metrics import forgiving
from markovshift.neighbors.tree import (
    EUCLIDEAN,
    MAX_PENDING,
    Tree,
    aligned_empty,
    key_of,
    leaf_keys,
    nearest_keys,
)

SHAPES = ("uniform", "epanechnikov", "tricube")
KERNELS = (*SHAPES, *(f"{shape}²" for shape in SHAPES))  # a variance needs the square
_UNIFORM, _TRICUBE = 0, 2
_COPY_COST = 4  # of one number, in products of one lane

Terms: TypeAlias = tuple[tuple[int, ...], ...]
"""Monomials, each as its axes in ascending order: () is 1, and (0, 0, 2) is u₀²u₂."""


class Products(NamedTuple):
    """The products to sum. The first 1 + p are the weight and the weighted responses."""

    steps: Ints  # for each further one, the earlier product and the axis that it multiplies
    gram: Ints  # (terms + p, terms): which is the product of a term with a term or a response


class Request(NamedTuple):
    """What to sum for m queries."""

    radii: Floats  # (m, shells), ascending
    centres: Floats  # (m, d)
    frames: Floats  # (m, d, d) matrices that map the offsets, or none
    steps: Ints
    kernel: int


class Room(NamedTuple):
    """One thread's working memory."""

    waiting: Floats  # (shells, 1 + p + d, WIDTH) rows that have yet to fill a block
    filled: Ints  # (shells,)
    limits: Floats  # (shells,) the keys of the radii
    block: Floats  # (2, 1 + p + d, WIDTH) a leaf's weighted values and offsets, and a spare
    products: Floats  # (1, products, WIDTH)
    sums: Floats  # (shells, products, WIDTH)
    pending: Ints  # (MAX_PENDING,)


@lru_cache(64)
def list_products(terms: Terms, n_responses: int) -> Products:
    """The products in the normal equations of these terms."""
    places = {(value, ()): value for value in range(1 + n_responses)}
    steps: list[tuple[int, int]] = []

    def place(value: int, axes: Any) -> int:
        if (value, axes) not in places:
            steps.append((place(value, axes[:-1]), axes[-1]))
            places[value, axes] = len(places)
        return places[value, axes]

    gram = [[place(0, tuple(sorted(a + b))) for b in terms] for a in terms]
    gram += [[place(1 + j, b) for b in terms] for j in range(n_responses)]
    return Products(np.array(steps, dtype=np.int64).reshape(-1, 2), np.array(gram))


def new_room(request: Request, n_products: int) -> Room:
    shells, width = request.radii.shape[1], n_products - len(request.steps)
    width += request.centres.shape[1]
    waiting = aligned_empty(shells, width)
    waiting[:] = 0
    return Room(
        waiting,
        np.zeros(shells, dtype=np.int64),
        np.empty(shells),
        aligned_empty(2, width),
        aligned_empty(1, n_products),
        aligned_empty(shells, n_products),
        np.empty(MAX_PENDING, dtype=np.int64),
    )


@kernel(_nrt=False)
def sum_moments(
    tree: Tree,
    queries: Floats,
    magnitudes: Floats,
    order: Ints,
    request: Request,
    moments: Floats,
    work: Room,
) -> None:
    """Fill ``moments`` (m, shells, products) for the queries in ``order``."""
    _, shells, n_products = moments.shape
    for i in order:
        for shell in range(shells):
            for t in range(n_products):
                store(work.sums, (shell, t, 0), splat(0.0))
            work.limits[shell] = key_of(
                forgiving(request.radii[i, shell], magnitudes[i]), tree.norm
            )
        limit = work.limits[shells - 1]
        work.pending[0], size = 0, 1
        while size:
            size -= 1
            block = work.pending[size]
            if block >= len(tree.boxes):
                keys = leaf_keys(tree, block, queries, i)
                inside = keys <= limit
                if inside:
                    _read_leaf(tree, block, keys, inside, magnitudes[i], request, i, work)
                    _add_leaf(keys, inside, request.steps, work)
                continue
            touched = nearest_keys(tree, block, queries, i) <= limit
            while touched:
                work.pending[size] = tree.first_child[block] + first_bit(touched)
                touched &= touched - 1
                size += 1
        for shell in range(shells):
            if work.filled[shell]:
                _add_block(
                    work.waiting, shell, shell, (1 << work.filled[shell]) - 1, request.steps, work
                )
                work.filled[shell] = 0
            for t in range(n_products):
                moments[i, shell, t] = total(load(work.sums, (shell, t, 0)))


@inlined
def _read_leaf(
    tree: Tree,
    block: int,
    keys: Any,
    inside: int,
    magnitude: float,
    request: Request,
    i: int,
    work: Room,
) -> None:
    """Put a leaf's values, times the kernel, and its offsets in the room's block."""
    dim, leaf = request.centres.shape[1], block - len(tree.boxes)
    n_values = work.block.shape[1] - dim
    weight = splat(1.0)
    squared, shape = divmod(request.kernel, len(SHAPES))
    if shape != _UNIFORM:
        radius = request.radii[i, -1]
        share = keys * (1 / key_of(radius, tree.norm))
        square = share if tree.norm == EUCLIDEAN else share * share
        if shape == _TRICUBE:
            weight = 1.0 - square * (square_root(square) if tree.norm == EUCLIDEAN else share)
            weight = weight * weight * weight
        else:
            weight = 1.0 - square
        # A row on the sphere has no weight, whichever way its distance was rounded.
        rim = key_of(2 * radius - forgiving(radius, magnitude), tree.norm)
        weight = where(keys > rim, 0.0, weight * weight if squared else weight)
    for j in range(n_values):
        values = load(tree.sums, (block, tree.sums.shape[1] - n_values + j, 0))
        store(work.block, (0, j, 0), weight * values)
    mapped = int(len(request.frames) > 0)
    for j in range(dim):
        offsets = where(inside, load(tree.points, (leaf, j, 0)) - request.centres[i, j], 0.0)
        store(work.block, (mapped, n_values + j, 0), offsets)
    for j in range(dim * mapped):
        offsets = splat(0.0)
        for axis in range(dim):
            offsets = (
                offsets + load(work.block, (1, n_values + axis, 0)) * request.frames[i, j, axis]
            )
        store(work.block, (0, n_values + j, 0), offsets)


@inlined
def _add_leaf(keys: Any, inside: int, steps: Ints, work: Room) -> None:
    """Rows that would leave a block mostly empty wait with their shell's until they fill one."""
    for shell in range(len(work.filled)):
        own = inside & (keys <= work.limits[shell])
        inside &= ~own
        if bit_count(own) * _COPY_COST * work.block.shape[1] > (WIDTH - bit_count(own)) * len(
            steps
        ):
            _add_block(work.block, 0, shell, own, steps, work)
            own = 0
        while own:
            lane, place = np.uint64(first_bit(own)), np.uint64(work.filled[shell])
            own &= own - 1
            for j in range(work.block.shape[1]):
                work.waiting[shell, j, place] = work.block[0, j, lane]
            work.filled[shell] += 1
            if work.filled[shell] == WIDTH:
                _add_block(work.waiting, shell, shell, (1 << WIDTH) - 1, steps, work)
                work.filled[shell] = 0
        if not inside:
            return


@inlined
def _add_block(rows: Floats, source: int, shell: int, used: int, steps: Ints, work: Room) -> None:
    """An unused lane has finite offsets, so a value of 0 makes all its products 0."""
    products, sums = work.products, work.sums
    n_values = sums.shape[1] - len(steps)
    for t in unsigned_range(0, n_values):
        product = where(used, load(rows, (source, t, 0)), 0.0)
        store(products, (0, t, 0), product)
        store(sums, (shell, t, 0), load(sums, (shell, t, 0)) + product)
    for step in unsigned_range(0, len(steps)):
        t, parent, axis = np.uint64(n_values) + step, steps[step, 0], n_values + steps[step, 1]
        product = load(products, (0, parent, 0)) * load(rows, (source, axis, 0))
        store(products, (0, t, 0), product)
        store(sums, (shell, t, 0), load(sums, (shell, t, 0)) + product)
