"""What a transition matrix shows without any solving: classes, period and detailed balance."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, issparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, dijkstra

from markovshift._checks import EPS, Floats, Ints

Matrix: TypeAlias = Floats | csr_array
"""Dense, or sparse with sorted indices and no stored zero."""

Mask: TypeAlias = NDArray[np.bool_]

_BALANCE_RTOL = 1e-12  # the rounding that a matrix made from energies or weights may carry
_LARGEST_EXPONENT = 700.0


class Classes(NamedTuple):
    """Each state's communicating class, numbered by first state, and which classes are closed."""

    labels: Ints
    closed: Mask

    def members(self) -> list[Ints]:
        """The states of each class."""
        ends = np.cumsum(np.bincount(self.labels))
        return np.split(np.argsort(self.labels, kind="stable"), ends[:-1])


def as_dense(P: Matrix) -> Floats:
    return P if isinstance(P, np.ndarray) else P.toarray()


def as_sparse(P: Matrix) -> csr_array:
    """Several times faster than SciPy's own conversion of a dense matrix."""
    if not isinstance(P, np.ndarray):
        return csr_array(P)
    cells, (height, width) = np.flatnonzero(P != 0), P.shape
    starts = np.searchsorted(cells, width * np.arange(height + 1)).astype(np.int32)
    return csr_array((P.take(cells), (cells % width).astype(np.int32), starts), shape=P.shape)


def rows_of(P: csr_array) -> Ints:
    """The row of each stored entry."""
    return np.repeat(np.arange(P.shape[0]), np.diff(P.indptr))


def with_data(P: csr_array, data: Floats) -> csr_array:
    """Other values in the places of P's entries."""
    return csr_array((data, P.indices, P.indptr), shape=P.shape)


def row_shares(weights: csr_array) -> csr_array:
    """Each row divided by its sum."""
    rows = rows_of(weights)
    return with_data(weights, weights.data / np.bincount(rows, weights.data)[rows])


def plus_diagonal(P: Matrix, diagonal: Floats) -> Matrix:
    return P + (np.diag(diagonal) if isinstance(P, np.ndarray) else diags_array(diagonal))


def without_diagonal(P: Matrix) -> Matrix:
    return plus_diagonal(P, -P.diagonal())


def restrict(P: Matrix, states: Ints) -> Matrix:
    """The rows and columns of these states, in this order."""
    if isinstance(P, np.ndarray):
        return P.take(states, axis=0).take(states, axis=1)
    return P[states][:, states].sorted_indices()


def rescale(M: Matrix, log_scale: Floats) -> Matrix:
    """The similar matrix with entries M_ij·w_i/w_j, from log w, which may lie beyond floats."""
    if not isinstance(M, np.ndarray):
        exponents = log_scale[rows_of(M)] - log_scale[M.indices]
        return with_data(M, M.data * np.exp(np.minimum(exponents, _LARGEST_EXPONENT)))
    if np.ptp(log_scale) < _LARGEST_EXPONENT:
        scale = np.exp(log_scale - log_scale.max())
        scaled = M / scale
        scaled *= scale[:, None]
        return scaled
    return M * np.exp(np.minimum(log_scale[:, None] - log_scale, _LARGEST_EXPONENT))


def communicating_classes(P: Matrix) -> Classes:
    if isinstance(P, np.ndarray) and P[0].all() and P[:, 0].all():
        return Classes(np.zeros(len(P), np.int64), np.ones(1, bool))
    moves = as_sparse(P)  # given a dense array, SciPy would take a rate of 1e-9 for no edge
    count, labels = connected_components(moves, connection="strong")
    firsts = np.unique(labels, return_index=True)[1]
    labels = np.argsort(np.argsort(firsts))[labels]
    left, entered = labels[rows_of(moves)], labels[moves.indices]
    return Classes(labels, np.bincount(left[left != entered], minlength=count) == 0)


def leading_to(P: Matrix, targets: Mask, avoided: Mask) -> Mask:
    """The states with a path to ``targets`` that meets none of ``avoided``; the targets too."""
    if isinstance(P, np.ndarray) and (direct := P @ targets > 0)[~avoided & ~targets].all():
        return targets | direct & ~avoided
    back = csr_array((diags_array(1.0 * ~avoided) @ as_sparse(P)).T)
    steps = dijkstra(back, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
    return np.isfinite(steps)


def period(P: Matrix) -> int:
    """The period of an irreducible chain: the gcd of what each move saves on a shortest path."""
    if P.diagonal().any():
        return 1
    moves = as_sparse(P)
    depth = dijkstra(moves, indices=0, unweighted=True).astype(np.int64)
    return int(np.gcd.reduce(depth[rows_of(moves)] + 1 - depth[moves.indices]))


def detailed_balance(P: Matrix) -> Floats | None:
    """Unnormalised log π with π_i P_ij = π_j P_ji, or None if the irreducible P has no such π.

    A spanning tree fixes π, and every other edge must then balance *relative to its own flow*,
    so a one-way current of 1e-300 counts as much as one of 1.
    """
    if not issparse(P) and (
        ((P[0] > 0) != (P[:, 0] > 0)).any() or _has_unbalanced_triangle(P[:8, :8])
    ):
        return None
    forth = as_sparse(P)
    back = csr_array(forth.T)
    if not (np.array_equal(forth.indptr, back.indptr) and (forth.indices == back.indices).all()):
        return None
    rows, columns = rows_of(forth), forth.indices
    # Mantissas and exponents are kept apart, so that no product leaves the range of floats.
    (top, top_power), (bottom, bottom_power) = np.frexp(back.data), np.frexp(forth.data)
    ratio, ratio_power = top / bottom, top_power - bottom_power  # π_row / π_column
    parent = np.maximum(breadth_first_order(forth, 0)[1], 0)
    to_parent = (columns == parent[rows]) & (rows > 0)
    mass, power, depth = _multiply_to_root(parent, ratio[to_parent], ratio_power[to_parent])
    excess_power = np.clip(power[rows] - power[columns] - ratio_power, -8, 8)
    excess = np.ldexp(mass[rows] / mass[columns] / ratio, excess_power) - 1
    if (np.abs(excess) > _BALANCE_RTOL + 4 * EPS * (depth[rows] + depth[columns])).any():
        return None
    return np.log(mass) + (power - power.max()) * np.log(2)


def _has_unbalanced_triangle(corner: Floats) -> bool:
    """Kolmogorov's criterion on a few triangles, which settles most dense matrices at once."""
    loops = corner[0][:, None] * corner * corner[:, 0]
    return bool((loops > 1.001 * loops.T + 1e-290).any())


def _multiply_to_root(parent: Ints, ratio: Floats, power: Ints) -> tuple[Floats, Ints, Ints]:
    """Products of ratio·2^power from each state up to state 0, and their numbers of factors."""
    mass, power = np.r_[1.0, ratio], np.r_[0, power].astype(np.int64)
    depth = np.r_[0, np.ones(len(ratio), np.int64)]
    while parent.any():
        mass, carried = np.frexp(mass * mass[parent])
        power, depth = power + power[parent] + carried, depth + depth[parent]
        parent = parent[parent]
    return mass, power, depth
