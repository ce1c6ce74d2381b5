"""Gaussian elimination of I − P that never subtracts (Grassmann, Taksar and Heyman, 1985).

Eliminating a state leaves the chain watched on the other states. Its pivot, 1 − P_ii, is formed as
the sum of the rates out of the state, plus its *leak*, the rate of leaving the matrix altogether.
Every entry of the factors then has a small relative error, however nearly the chain falls apart.
P's diagonal is never read.

The factors give the invariant law, which is kept as log π, since a steep chain's masses pass the
range of floats. A chain that mixes at once is iterated instead, and so is one whose factors would
not fit in memory, such as a random graph.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dtrsm
from scipy.sparse import csc_array, csr_array, diags_array

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.errors import AccuracyError
from markovshift.matrices.blas import numpy_threads_only
from markovshift.matrices.powers import MAX_DENSE_STATES
from markovshift.matrices.structure import (
    Matrix,
    as_dense,
    rescale,
    restrict,
    with_data,
    without_diagonal,
)

_BLOCK = 96  # below this a compiled loop beats calls to BLAS
_MOST_FILL = 30_000_000
_MOST_WORK = 8e9
_CHEAP_WORK = 2e8
_LOG_LEAST_FLOW = np.log(1e-290)  # a smaller one may have lost terms to underflow
_SETTLED, _ACCEPTED = 1e-13, 1e-8


class DenseFactors(NamedTuple):
    """L and U of I − P in one array, as LAPACK packs them, with the states in ``order``."""

    order: Ints
    packed: Floats

    @property
    def pivots(self) -> Floats:
        return self.packed.diagonal()

    def rescaled(self, log_scale: Floats, pinned: bool) -> "DenseFactors":
        """The factors of the rescaled matrix. ``pinned`` solutions are 0 at the last state."""
        packed = rescale(self.packed, log_scale[self.order])
        if pinned:
            packed[-1, -1] = np.inf
        return DenseFactors(self.order, packed)

    def solve(self, b: Floats) -> Floats:
        x = np.empty(len(b))
        y = solve_triangular(
            self.packed, b[self.order], lower=True, unit_diagonal=True, check_finite=False
        )
        x[self.order] = solve_triangular(self.packed, y, check_finite=False)
        return x

    def log_masses(self) -> Floats:
        """Unnormalised log π in the order of elimination, from πL = (0, …, 0, 1)."""
        last = np.r_[np.zeros(len(self.order) - 1), 1.0]
        masses = solve_triangular(
            self.packed, last, trans=1, lower=True, unit_diagonal=True, check_finite=False
        )
        with np.errstate(divide="ignore"):
            return np.log(masses)


class SparseFactors(NamedTuple):
    """I − P = (I − lower)(diag(pivots) − upper), with the states in ``order``."""

    order: Ints
    lower: csr_array
    upper: csr_array
    pivots: Floats
    in_logs: bool

    def rescaled(self, log_scale: Floats, pinned: bool) -> "SparseFactors":
        """The factors of the rescaled matrix. ``pinned`` solutions are 0 at the last state."""
        lower, upper = (rescale(part, log_scale[self.order]) for part in (self.lower, self.upper))
        pivots = np.r_[self.pivots[:-1], np.inf] if pinned else self.pivots
        return self._replace(lower=lower, upper=upper, pivots=pivots)

    def solve(self, b: Floats) -> Floats:
        x = np.empty(len(b))
        x[self.order] = (_substitute_logs if self.in_logs else _substitute)(
            _arrays(self.lower), _arrays(self.upper), self.pivots, b[self.order]
        )
        return x

    def log_masses(self) -> Floats:
        """Unnormalised log π in the order of elimination."""
        with np.errstate(divide="ignore"):
            logs = self.lower.data if self.in_logs else np.log(self.lower.data)
        return _log_masses(*_arrays(with_data(self.lower, logs)))


def elimination_order(P: Matrix) -> Ints | None:
    """An order that keeps the factors sparse, or None where they would be too large."""
    if isinstance(P, np.ndarray):
        return np.arange(len(P))
    links = _links(P)
    order, work = _ordered(links, "COLAMD")
    # Minimum degree finds better orders, but takes minutes on a graph that has no good one.
    if work > _CHEAP_WORK and (work < math.inf or is_thin(links)):
        order, work = min((order, work), _ordered(links, "MMD_AT_PLUS_A"), key=lambda o: o[1])
    return order if work <= _MOST_WORK else None


def eliminate(
    P: Matrix, order: Ints, leak: Floats | None = None, *, in_logs: bool = False
) -> DenseFactors | SparseFactors:
    """Factorise I − P. ``in_logs`` is slower, cannot underflow, and solves for log x from log b."""
    leak = np.zeros(len(order)) if leak is None else leak[order]
    if isinstance(P, np.ndarray) and not in_logs:
        packed = -P if (np.diff(order) == 1).all() else -restrict(P, order)
        # A zero pivot is for the caller to find.
        with np.errstate(all="ignore"), numpy_threads_only():
            _eliminate_blocks(packed, -leak)
        return DenseFactors(order, packed)
    P = restrict(csr_array(P), order)
    upper = csr_array(_fill(_links(P), 2 * _MOST_FILL).T)
    lower = csr_array(upper.T)  # transposing twice sorts the indices
    lower, upper = (with_data(part, np.empty(part.nnz)) for part in (lower, upper))
    if in_logs:
        with np.errstate(divide="ignore"):
            P, leak = with_data(P, np.log(P.data)), np.log(leak)
    pivots = _eliminate_rows(_arrays(P), _arrays(lower), _arrays(upper), leak, in_logs)
    return SparseFactors(order, lower, upper, pivots, in_logs)


def log_invariant(P: Matrix) -> Floats:
    """Unnormalised log π."""
    if P.shape[0] > _BLOCK and (masses := _by_steps(P)) is not None:
        return np.log(masses)
    order = elimination_order(P)
    if order is None:
        return _by_iteration(P) if P.shape[0] > MAX_DENSE_STATES else log_invariant(as_dense(P))
    factors = eliminate(P, order)
    logs = factors.log_masses()
    with np.errstate(divide="ignore", invalid="ignore"):
        flows = logs[:-1] - logs.max() + np.log(factors.pivots[:-1])
    if not (flows > _LOG_LEAST_FLOW).all():
        order = _order_for_logs(P)
        logs = eliminate(P, order, in_logs=True).log_masses()
    return logs[np.argsort(order)]


def _order_for_logs(P: Matrix) -> Ints:
    order = elimination_order(csr_array(P))
    if order is None:
        raise AccuracyError(
            "the invariant masses of this non-reversible chain span more than 290 orders of "
            f"magnitude, which is out of reach with {P.shape[0]:,} densely linked states"
        )
    return order


def _by_steps(P: Matrix) -> Floats | None:
    """π of a chain that mixes so fast that two random laws soon agree at every state."""
    laws, back = np.random.default_rng(0).exponential(size=(2, P.shape[0])), P.T
    previous, mismatch = np.inf, 1e300
    while 0 < mismatch < previous / 2:
        for law in laws:
            law[:] = back @ (back @ (back @ (back @ law)))
            law /= law.sum()
        if not np.log(laws.min() + 1e-300) > _LOG_LEAST_FLOW:
            return None
        previous, mismatch = mismatch, np.abs(laws[0] / laws[1] - 1).max()
    return laws.mean(axis=0) if mismatch <= _SETTLED else None


def _by_iteration(P: csr_array) -> Floats:
    """Move two random laws on until they agree at every state, which shows that both settled."""
    from scipy.sparse.linalg import bicgstab

    moves = without_diagonal(P)
    rates = moves.sum(axis=1)
    # The flow π·rates is invariant for the chain of jumps, which no sticky state slows down.
    jumps = csr_array((diags_array(1 / rates) @ moves).T)
    balance = csr_array(diags_array(np.ones(len(rates))) - jumps)
    flows, mismatch = _settle(jumps, np.random.default_rng(0).exponential(size=(2, len(rates))), 5)
    for _ in range(3):
        if mismatch <= 1e3 * _SETTLED:
            break
        for flow in flows:
            floor = 2e-16 * np.linalg.norm(flow)
            flow -= bicgstab(balance, balance @ flow, rtol=1e-13, atol=floor, maxiter=1500)[0]
        flows, mismatch = _settle(jumps, np.abs(flows), 25)
    if not mismatch <= _ACCEPTED:
        raise AccuracyError(
            f"the invariant law of this {len(rates):,}-state non-reversible chain is out of reach: "
            "it is too densely linked to factorise, and mixes too slowly to iterate (two "
            f"solutions still differ by a relative {mismatch:.1g})"
        )
    return np.log(flows.mean(axis=0)) - np.log(rates)


def _settle(jumps: csr_array, flows: Floats, rounds: int) -> tuple[Floats, float]:
    """Lazy steps, while they help. They subtract nothing, so they mend the smallest masses."""
    mismatch = np.inf
    for _ in range(rounds):
        for flow in flows:
            for _ in range(40):
                flow += 4 * (jumps @ flow)
            flow /= flow.sum()
        with np.errstate(divide="ignore", invalid="ignore"):
            previous, mismatch = mismatch, float(np.abs(flows[0] / flows[1] - 1).max())
        if mismatch <= _SETTLED or _ACCEPTED > mismatch > previous / 2:
            break
    return flows, mismatch


def _eliminate_blocks(M: Floats, outside: Floats) -> None:
    """Factorise M in place. ``outside`` holds each row's sum beyond M, which is at most 0."""
    if len(M) <= _BLOCK:
        M[:] = _eliminate_block(np.ascontiguousarray(M), outside)
        return
    half = len(M) // 2
    head = M[:half, :half].copy()
    _eliminate_blocks(head, outside[:half] + M[:half, half:].sum(axis=1))
    # BLAS sees the transposes.
    beside = np.column_stack([M[:half, half:], outside[:half]])
    upper = dtrsm(1.0, head.T, beside.T, side=1, diag=1, overwrite_b=True).T
    lower = dtrsm(1.0, head.T, M[half:, :half].T, lower=1).T
    M[:half, :half], M[:half, half:], M[half:, :half] = head, upper[:, :-1], lower
    update = lower @ upper
    M[half:, half:] -= update[:, :-1]
    _eliminate_blocks(M[half:, half:], outside[half:] - update[:, -1])


@kernel(fastmath={"reassoc", "contract"})
def _eliminate_block(M: Floats, outside: Floats) -> Floats:
    for k in range(len(M)):
        row = M[k, k + 1 :]
        M[k, k] = -(row.sum() + outside[k])
        for i in range(k + 1, len(M)):
            factor = M[i, k] = M[i, k] / M[k, k]
            outside[i] -= factor * outside[k]
            other = M[i, k + 1 :]
            for j in range(len(row)):
                other[j] -= factor * row[j]
    return M


def _links(P: csr_array) -> csr_array:
    """A 1 or a 2 wherever P moves in either direction."""
    moves = with_data(P, np.ones(P.nnz))
    return csr_array(moves + moves.T)


def _ordered(links: csr_array, method: str) -> tuple[Ints, float]:
    """One of SuperLU's orders, which only a factorisation hands out, and the work it takes."""
    from scipy.sparse.linalg import spilu

    dominant = csc_array(links + diags_array(100 * links.sum(axis=0) + 1))
    options = {"SymmetricMode": True}
    sketch = spilu(dominant, 1, 1, permc_spec=method, diag_pivot_thresh=0, options=options)
    order = np.argsort(sketch.perm_c)
    fill = _fill(restrict(links, order), _MOST_FILL)
    return order, math.inf if fill is None else float(np.sum(np.bincount(fill.indices) ** 2.0))


def is_thin(links: csr_array) -> bool:
    """Whether the graph is long and thin, as a mesh is and an expander is not."""
    from scipy.sparse.csgraph import dijkstra

    depth = dijkstra(links, directed=False, indices=0, unweighted=True)
    return bool(depth[np.isfinite(depth)].max() > 30)


def _fill(links: csr_array, limit: int) -> csr_array:
    """Where the lower factor has entries, or None if there are more than ``limit``."""
    n = links.shape[0]
    indptr, indices = np.zeros(n + 1, np.int32), np.empty(min(limit, n * n) + n, np.int32)
    if not _trace_fill(
        links.indptr.astype(np.int32), links.indices.astype(np.int32), indptr, indices
    ):
        return None
    return csr_array((np.ones(indptr[-1], bool), indices[: indptr[-1]], indptr), shape=(n, n))


@kernel
def _trace_fill(starts: Ints, linked: Ints, indptr: Ints, indices: Ints) -> bool:
    """Row i reaches every ancestor, in the elimination tree, of the states that it links to."""
    n, size = len(starts) - 1, 0
    parent, seen = np.full(n, n), np.arange(n)
    for i in range(n):
        if size + n > len(indices):
            return False
        for entry in range(starts[i], starts[i + 1]):
            k = np.int64(linked[entry])
            while k < i and seen[k] != i:
                seen[k], indices[size], parent[k] = i, k, min(parent[k], i)
                size, k = size + 1, parent[k]
        indptr[i + 1] = size
    return True


def _arrays(M: csr_array) -> tuple[Ints, Ints, Floats]:
    """Unsigned indices spare the compiled loops a test for negative ones."""
    indptr, indices = (
        a.astype(np.int32, copy=False).view(np.uint32) for a in (M.indptr, M.indices)
    )
    return indptr, indices, M.data


@kernel
def _eliminate_rows(P: tuple, lower: tuple, upper: tuple, leak: Floats, in_logs: bool) -> Floats:
    (starts, columns, rates), (l_starts, l_columns, l_data) = P, lower
    u_starts, u_columns, u_data = upper
    zero = -np.inf if in_logs else 0.0
    row, pivots = np.full(len(leak), zero), np.empty(len(leak))
    for i in range(len(leak)):
        for entry in range(starts[i], starts[i + 1]):
            row[columns[entry]] = rates[entry]
        for entry in range(l_starts[i], l_starts[i + 1]):
            k = l_columns[entry]
            factor = l_data[entry] = row[k] - pivots[k] if in_logs else row[k] / pivots[k]
            row[k] = zero
            targets, onward = u_columns[u_starts[k] : u_starts[k + 1]], u_data[u_starts[k] :]
            if in_logs:
                leak[i] = np.logaddexp(leak[i], factor + leak[k])
                for j in range(len(targets)):
                    row[targets[j]] = np.logaddexp(row[targets[j]], factor + onward[j])
            elif factor:
                leak[i] += factor * leak[k]
                for j in range(len(targets)):
                    row[targets[j]] += factor * onward[j]
        row[i], pivots[i] = zero, leak[i]
        for entry in range(u_starts[i], u_starts[i + 1]):
            rate = u_data[entry] = row[u_columns[entry]]
            pivots[i] = np.logaddexp(pivots[i], rate) if in_logs else pivots[i] + rate
            row[u_columns[entry]] = zero
    return pivots


@kernel
def _substitute(lower: tuple, upper: tuple, pivots: Floats, x: Floats) -> Floats:
    for i in range(len(x)):
        x[i] += _row_times(lower, i, x)
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] + _row_times(upper, i, x)) / pivots[i]
    return x


@kernel
def _substitute_logs(lower: tuple, upper: tuple, pivots: Floats, x: Floats) -> Floats:
    for i in range(len(x)):
        for entry in range(lower[0][i], lower[0][i + 1]):
            x[i] = np.logaddexp(x[i], lower[2][entry] + x[lower[1][entry]])
    for i in range(len(x) - 1, -1, -1):
        for entry in range(upper[0][i], upper[0][i + 1]):
            x[i] = np.logaddexp(x[i], upper[2][entry] + x[upper[1][entry]])
        x[i] -= pivots[i]
    return x


@kernel(inline="always")
def _row_times(M: tuple, i: int, x: Floats) -> float:
    starts, columns, data = M
    total = 0.0
    for entry in range(starts[i], starts[i + 1]):
        total += data[entry] * x[columns[entry]]
    return total


@kernel
def _log_masses(starts: Ints, columns: Ints, log_lower: Floats) -> Floats:
    logs = np.full(len(starts) - 1, -np.inf)
    logs[-1] = 0.0
    for i in range(len(logs) - 1, 0, -1):
        for entry in range(starts[i], starts[i + 1]):
            logs[columns[entry]] = np.logaddexp(logs[columns[entry]], logs[i] + log_lower[entry])
    return logs
