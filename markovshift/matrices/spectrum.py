"""The absolute gap, 1 − λ*, of a closed class and of the transient states.

A normal matrix has λ* = s_1. Any other needs its eigenvalues, which bring two dangers. A modulus
close to 1 hides the gap's digits, so it is read off a power of P that has begun to mix. And the
eigenvalues of a non-normal matrix may be ill-conditioned, so they are found twice, the second time
with noise added, and the difference is the error.
"""

import math

import numpy as np
from scipy.sparse import csr_array, diags_array

from markovshift._checks import EPS, Floats, Ints
from markovshift._estimate import Estimate
from markovshift.matrices.blas import numpy_threads_only
from markovshift.matrices.elimination import eliminate, elimination_order
from markovshift.matrices.irreducible import RTOL, Irreducible
from markovshift.matrices.lanczos import Operator, largest_eigenvalue, random_direction
from markovshift.matrices.laplacian import shifted_factors
from markovshift.matrices.projection import Model, is_slow, project, repeated
from markovshift.matrices.structure import as_dense, rescale, restrict, rows_of, with_data

_NOISE = 2e-15
_ARNOLDI_STATES = 400


def closed_gap(chain: Irreducible) -> Estimate:
    """1 − λ* of an irreducible chain."""
    if chain.period > 1 or chain.is_normal:
        log, error = chain.correlation(1)
        return Estimate(-math.expm1(log) + 0.0, min(error * math.exp(-max(log, -700)), error**0.5))
    if (merged := _merge_twins(chain.P)).shape != chain.P.shape:
        return closed_gap(Irreducible(merged))
    if not chain.is_large:
        gap = _from_powers(chain)
        return (
            gap if gap.error <= 1e3 * RTOL * gap.value else min(gap, _rebalanced(chain), key=_error)
        )
    if is_slow(chain):
        value, error, _ = project(chain, Model.slowest_mode)
        return Estimate(value, error + 4 * EPS)
    A, root = chain.balanced, chain.root
    radii = [_arnoldi_radius(repeated(M, root, 32), chain.size) for M in (A, A.T)]
    return _gap_from_radii(radii, 32)


def _error(gap: Estimate) -> float:
    return gap.error


def _merge_twins(P: Floats | csr_array) -> Floats | csr_array:
    """Merge states with equal rows. Only eigenvalues 0 go, and those are often ill-conditioned."""
    for _ in range(min(P.shape[0], 200)):
        n = P.shape[0]
        moves = csr_array(P)
        _, kept, group = np.unique(
            moves @ random_direction(n), return_index=True, return_inverse=True
        )
        if len(kept) == n or (moves != moves[kept[group]]).nnz:
            break
        into = csr_array((np.ones(n), (np.arange(n), group)))
        P = (moves[kept] @ into).sorted_indices()
    return P


def _from_powers(chain: Irreducible) -> Estimate:
    """Read λ* off the first square whose spectral radius stands clear of 1."""

    def deviation(level: int) -> Floats:
        balanced = rescale(chain.powers.square(level), chain.log_masses / 2)
        return balanced - np.outer(chain.root, chain.root)

    def has_decayed(B: Floats) -> bool:
        norm = largest_eigenvalue(lambda x: B @ (B.T @ x), len(B), 12, lambda ritz: False)
        return norm.value < 0.7

    level = next((level for level in range(1000) if has_decayed(deviation(level))), 1000)
    radius = _radius(deviation(level))
    while level > 0 and radius < 0.3:  # the norm lagged behind the radius
        level -= min(level, 1 + int(math.log2(-math.log(max(radius, 1e-300)))))
        radius = _radius(deviation(level))
    return _gap_from_radii([radius, _radius(_with_noise(deviation(level)))], 2**level)


def _rebalanced(chain: Irreducible) -> Estimate:
    """Try again on the similar matrix of least Frobenius norm, which is the nearest to normal.

    Its scaling x minimises Σ A_ij² exp(2x_i − 2x_j). Newton's steps solve a Laplacian system.
    """
    A = as_dense(chain.balanced)
    for _ in range(30):
        weights = A**2 - np.diag(A.diagonal() ** 2)
        links = weights + weights.T
        laplacian = np.diag(links.sum(axis=1) * (1 + 1e-12) + 1e-300) - links
        step = np.linalg.solve(laplacian, weights.sum(axis=0) - weights.sum(axis=1)) / 2
        longest = np.abs(step[:, None] - step)[weights > 1e-8].max(initial=0)
        A = rescale(A, step / max(1, longest))
        if longest < 1e-6:
            break
    radii = []
    for M in A, _with_noise(A):
        eigenvalues = np.linalg.eigvals(M)
        radii.append(np.abs(np.delete(eigenvalues, np.argmin(np.abs(eigenvalues - 1)))).max())
    return Estimate(*np.add(_gap_from_radii(radii, 1), (0, _NOISE)))


def _with_noise(M: Floats) -> Floats:
    return M.T + np.random.default_rng(0).normal(scale=_NOISE / math.sqrt(len(M)), size=M.shape)


def _gap_from_radii(radii: list[float], lag: int) -> Estimate:
    if np.isnan(radii).any():
        return Estimate(0.5, 0.5)
    gaps = [-math.expm1(math.log(radius) / lag) if radius > 0 else 1.0 for radius in radii]
    return Estimate(max(gaps[0], 0.0), abs(gaps[0] - gaps[1]))


def _radius(B: Floats) -> float:
    if len(B) > _ARNOLDI_STATES:
        radius = _arnoldi_radius(lambda x: B @ (B @ (B @ (B @ x))), len(B), restarts=4) ** (1 / 4)
        if not math.isnan(radius):
            return radius
    return float(np.abs(np.linalg.eigvals(B)).max())


def _arnoldi_radius(apply: Operator, size: int, restarts: int = 15) -> float:
    """The spectral radius, or NaN where ARPACK does not converge."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

    start = apply(random_direction(size))
    scale = np.linalg.norm(apply(start)) / (np.linalg.norm(start) + 1e-300)
    if scale == 0:
        return 0.0
    operator = LinearOperator((size, size), lambda x: apply(x) / scale, dtype=np.float64)
    try:
        values = eigs(
            operator, 2, v0=start, ncv=40, maxiter=restarts, tol=1e-11, return_eigenvectors=False
        )
    except ArpackError:
        return math.nan
    return float(scale * np.abs(values).max())


@numpy_threads_only()
def transient_gap(P: csr_array, states: Ints, labels: Ints) -> Estimate:
    """1 − the largest Perron root among the classes of these transient states."""
    rows = rows_of(P)
    inside = labels[rows] == labels[P.indices]
    leak = with_data(P, P.data * ~inside).sum(axis=1)[states]
    moves = with_data(P, P.data * (inside & (rows != P.indices))).copy()
    moves.eliminate_zeros()
    moves = restrict(moves, states)
    classes = np.unique(labels[states], return_inverse=True)[1]
    order = elimination_order(moves)
    low, high = _bracket(moves, leak, classes, order)
    if order is not None and high - low > RTOL * low:
        low, high = _bisect(restrict(moves, order), leak[order], low, high)
    return Estimate((low + high) / 2, (high - low) / 2)


def _bracket(
    moves: csr_array, leak: Floats, classes: Ints, order: Ints | None
) -> tuple[float, float]:
    """For any x > 0, a class's rate lies between the least and the largest (x − Px)/x on it.

    Noda's iteration shifts to the least and inverts. The matrix is rescaled so that x stays at 1,
    which leaves a leak of at least 0 and so no subtraction in the elimination.
    """

    def least_largest() -> float:
        largest = np.full(classes.max() + 1, -np.inf)
        np.maximum.at(largest, classes, leak)
        return float(largest.min())

    low = 0.0
    for step in range(3000 if order is None else 20):
        least = leak.min()
        low, leak = low + least, leak - least
        if (order is not None or step % 100 == 0) and least_largest() <= RTOL * low / 100:
            break
        if order is None:  # a lazy step in place of the inverse
            x = 1 - leak / 2
            leak = (x * leak + moves @ leak / 2 - moves.sum(axis=1) * leak / 2) / x
        else:
            margin = 1e-13 * low + 1e-150  # keeps the shifted matrix regular
            x = eliminate(moves, order, leak + margin).solve(np.ones(len(leak)))
            low, leak = low - margin, 1 / x
        moves = rescale(moves, -np.log(x))
    return low + leak.min(), low + least_largest()


def _bisect(moves: csr_array, leak: Floats, low: float, high: float) -> tuple[float, float]:
    """A shift lies below every rate exactly when all the pivots of I − P − shift are positive."""
    negated = csr_array(moves - diags_array(moves.sum(axis=1) + leak))
    while high - low > max(RTOL * low / 100, 4 * EPS):
        shift = (low + high) / 2
        try:
            below = (shifted_factors(negated, -shift).U.diagonal() > 0).all()
        except RuntimeError:  # exactly singular
            below = False
        low, high = (shift, high) if below else (low, shift)
    return low, high
