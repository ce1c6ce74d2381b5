"""The moduli of the eigenvalues, as *decays* 1 − |λ|. The least is the absolute gap.

The spectrum is the union of those of the communicating classes. A normal matrix has singular values
for moduli. Any other needs its eigenvalues, which bring two dangers. A modulus close to 1 hides the
decay's digits, so it is read off a power of P that has begun to mix, or off the inverse of I − P.
And the eigenvalues of a non-normal matrix may be ill-conditioned, so they are found twice, the
second time with noise added or from another start, and the difference is the error.
"""

import math
from contextlib import suppress
from copy import copy
from functools import cached_property, reduce
from operator import matmul

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array, kron
from scipy.sparse.csgraph import dijkstra

from markovshift._checks import EPS, Floats, Ints
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.matrices.blas import numpy_threads_only
from markovshift.matrices.elimination import eliminate, elimination_order
from markovshift.matrices.irreducible import RTOL, Irreducible
from markovshift.matrices.lanczos import (
    SPAN,
    Modes,
    Transform,
    largest_eigenvalue,
    leading_eigenpairs,
    random_direction,
    slowest_modes,
)
from markovshift.matrices.laplacian import Inverse, shifted_factors
from markovshift.matrices.powers import MAX_DENSE_STATES, Powers
from markovshift.matrices.projection import Model, decays_of, is_slow, project, repeated
from markovshift.matrices.structure import (
    Classes,
    Matrix,
    as_dense,
    period,
    plus_diagonal,
    rescale,
    restrict,
    rows_of,
    with_data,
)

_NOISE = 2e-15
_ARNOLDI_STATES = 400
_FEW = 20  # states for each mode that is wanted, below which it is quicker to find them all
_STRIDE = 31  # steps taken at once; a prime, so that no short rotation looks like standing still


def closed_gap(chain: Irreducible) -> Estimate:
    """1 − λ* of an irreducible chain."""
    if chain.period > 1 or chain.is_normal:
        log, error = chain.correlation(1)
        return Estimate(-math.expm1(log) + 0.0, min(error * math.exp(-max(log, -700)), error**0.5))
    (decay,), (error,) = _aperiodic_decays(chain, 1)
    return Estimate(float(decay), float(error))


@numpy_threads_only()
def slowest_decays(P: Matrix, classes: Classes, closed: Irreducible, count: int) -> Estimate:
    """The ``count`` least decays, without that of one eigenvalue 1.

    ``closed`` is the chain itself, with what is known of it, if it is irreducible.
    """
    if len(classes.closed) == 1:
        return _class_decays(closed, closed.P, count)
    P, members = csr_array(P), classes.members()
    leak = _leak(P, classes.labels)
    bounds = np.full(len(members), np.inf)  # no class decays more slowly than its least leak
    np.minimum.at(bounds, classes.labels, leak)
    found = _least(count, Estimate(np.zeros(classes.closed.sum() - 1)))
    for number in np.argsort(bounds):
        if bounds[number] >= found.value[-1]:
            break
        states = members[number]
        if len(states) == 1:
            found = _least(count, found, Estimate(leak[states][leak[states] > 0]))
            continue
        inside = restrict(P, states)
        chain = Irreducible(inside) if classes.closed[number] else _Leaking(inside, leak[states])
        found = _least(count, found, _class_decays(chain, inside, count))
    return found


def modes_by_steps(
    A: Matrix, root: Floats, count: int, symmetric: bool, stride: int = _STRIDE
) -> Modes:
    """The modes of largest modulus, and their decays, where A cannot be inverted."""

    def transform(found: Modes) -> Transform:
        resolution = min(1e-3, max(stride * found.rates.max(initial=0) / 100, 1e-13))
        return Transform(
            repeated(A, found.vectors, stride), lambda v: _per_step(v, stride), resolution
        )

    return slowest_modes(transform, root, count, symmetric)


class _Leaking(Irreducible):
    """A transient class. It is balanced by the masses that it would have if its leak stayed put."""

    leak: Floats

    def __init__(self, inside: Matrix, leak: Floats) -> None:
        super().__init__(plus_diagonal(inside, leak))
        self.inside, self.leak, self.root = inside, leak, np.zeros(self.size)
        self.is_normal = self.is_reversible
        self.balanced = plus_diagonal(self.balanced, -leak)

    @cached_property
    def powers(self) -> Powers:
        """Of the matrix with one more state, which takes the leak."""
        rows = np.column_stack([as_dense(self.inside), self.leak])
        return Powers(np.r_[rows, np.eye(1, self.size + 1, self.size)])


def _least(count: int, *parts: Estimate) -> Estimate:
    """The least decays in several lists. Eigenvalues that are missing are 0."""
    spare = Estimate(np.ones(count))
    values, errors = np.hstack([np.broadcast_arrays(*part) for part in (*parts, spare)])
    least = np.argsort(values, kind="stable")[:count]
    return Estimate(values[least], errors[least])


def _class_decays(chain: Irreducible, inside: Matrix, count: int) -> Estimate:
    """With period d each modulus comes d times, once for each root of an eigenvalue of P^d."""
    leak, d = chain.leak, period(inside)
    if d == 1 or (leak is not None and not chain.is_large):
        return _aperiodic_decays(chain, count)
    turning = Estimate(np.zeros(d - 1 if leak is None else 0))
    if len(turning.value) >= count:
        return _least(count, turning)
    inside = csr_array(inside)
    phase = np.flatnonzero(dijkstra(inside, indices=0, unweighted=True) % d == 0)
    cycle = reduce(matmul, [inside] * (d - 1), inside[phase])[:, phase].sorted_indices()
    if leak is None:
        chain = Irreducible(cycle)
    else:
        chain = _Leaking(
            cycle, reduce(lambda lost, _: leak + inside @ lost, range(d - 1), leak)[phase]
        )
    decays, errors = _aperiodic_decays(chain, -(-count // d))
    with np.errstate(divide="ignore"):
        value, low = (-np.expm1(np.log1p(-end) / d) for end in (decays, decays - errors))
    return _least(count, turning, Estimate(value.repeat(d), (value - low).repeat(d)))


def _aperiodic_decays(chain: Irreducible, count: int) -> Estimate:
    closed = chain.leak is None
    if closed and not chain.is_normal and (merged := _merge_twins(chain.P)).shape != chain.P.shape:
        return _aperiodic_decays(Irreducible(merged), count)
    wanted = min(count, chain.size - closed)
    if wanted == 0:
        return _least(count)
    is_sparse = chain.is_large or (chain.is_normal and not isinstance(chain.P, np.ndarray))
    if is_sparse and (wanted <= chain.size // _FEW or chain.size > MAX_DENSE_STATES):
        try:
            return _least(
                count, (_normal_decays if chain.is_normal else _general_decays)(chain, wanted)
            )
        except AccuracyError:
            if chain.size > MAX_DENSE_STATES:
                raise
    found = _from_powers(chain, wanted)
    if not (chain.is_reversible or np.all(found.error <= 1e3 * RTOL * found.value)):
        other = _rebalanced(chain, wanted)
        found = Estimate(*np.where(other.error < found.error, other, found))
    return _least(count, found)


def _normal_decays(chain: Irreducible, count: int) -> Estimate:
    """Of a sparse chain whose moduli are singular values."""
    leak = chain.leak
    if (order := elimination_order(chain.P)) is not None:
        # Holding probabilities of at least p keep every eigenvalue above 2p − 1.
        if chain.is_reversible and (holding := chain.balanced.diagonal().min()) > 0:
            rates = Inverse(chain.P, chain.log_masses, order, leak).modes(count, True).rates
            if np.sort(rates.real)[count - 1] < min(2 * holding, 1):
                return Estimate(rates.real)
        both, masses = chain.alternating, np.tile(chain.log_masses, 2)
        if isinstance(chain, _Leaking):
            both, leak = (
                plus_diagonal(_doubled(chain.inside), np.tile(chain.leak, 2)),
                np.tile(chain.leak, 2),
            )
        if (order := elimination_order(both)) is not None:
            return Estimate(Inverse(both, masses, order, leak).modes(count, True).rates.real)
    return Estimate(
        modes_by_steps(chain.balanced, _root(chain), count, chain.is_reversible).rates, 4 * EPS
    )


def _doubled(P: Matrix) -> csr_array:
    return csr_array(kron([[0, 1], [1, 0]], csr_array(P), format="csr"))


def _root(chain: Irreducible) -> Floats:
    return chain.root if chain.leak is None else np.empty((0, chain.size))


def _general_decays(chain: Irreducible, count: int) -> Estimate:
    """Of a large sparse chain that is not normal."""
    A, root = chain.balanced, _root(chain)
    slow = is_slow(chain)
    order = elimination_order(chain.P) if slow else None
    if slow and count == 1 and chain.leak is None:
        (value, error), _ = project(chain, Model.slowest_modes)
        if order is None or 1e3 * RTOL * value >= 4 * EPS:
            return Estimate(value, error + 4 * EPS)
    if order is None:
        right, left = (modes_by_steps(M, root, count, False).rates for M in (A, A.T))
        return _compared(count, right, left, 4 * EPS)
    inverse = Inverse(chain.P, chain.log_masses, order, chain.leak)
    modes = [copy(inverse).modes(count, False, seed) for seed in range(2)]
    near = _compared(count, decays_of(modes[0].rates), decays_of(modes[1].rates))
    # The inverse finds the eigenvalues nearest to 1. One that circles may be slower, yet farther.
    known = modes[0].vectors[len(np.atleast_2d(root)) :]

    def measure(model: Model) -> tuple[Floats, Floats]:
        far, function = model.slowest_modes(count, len(known))
        return _least(count, near, Estimate(far)).value, function

    (values, errors), _ = project(chain, measure, known)
    return Estimate(values, errors + np.where(np.isin(values, near.value), near.error, 4 * EPS))


def _compared(count: int, first: Floats, second: Floats, rounding: float = 0.0) -> Estimate:
    """The least decays of one attempt, with their distances from those of another."""
    first, second = np.sort(first)[:count], np.sort(second)[:count]
    return Estimate(first, np.abs(first - second) + rounding)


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


def _from_powers(chain: Irreducible, count: int) -> Estimate:
    """Read each modulus off a square of P in which it stands clear of both 1 and 0."""

    def deviation(level: int) -> Floats:
        square = chain.powers.square(level)[: chain.size, : chain.size]
        return rescale(square, chain.log_masses / 2) - np.outer(chain.root, chain.root)

    def has_decayed(B: Floats) -> bool:
        norm = largest_eigenvalue(lambda x: B @ (B.T @ x), len(B), 12, lambda ritz: False)
        return norm.value < 0.7

    if chain.is_reversible or chain.size <= _ARNOLDI_STATES:  # where P itself may well do
        found = _read_off(deviation(0), count, 0, chain.is_reversible)
        if np.all(found.error + _NOISE <= RTOL * found.value):
            return found
    level = next((level for level in range(1000) if has_decayed(deviation(level))), 1000)
    found, done = Estimate(np.empty(count), np.empty(count)), 0
    while done < count:
        B = deviation(level)
        moduli = _moduli(B, count, chain.is_reversible)
        clear = count if level == 0 else int(np.sum(moduli >= 0.3))
        if clear > done:
            read = _read_off(B, clear, level, chain.is_reversible, moduli)
            found.value[done:clear], found.error[done:clear] = (part[done:] for part in read)
            done = clear
        if done < count:
            level -= min(level, 1 + int(math.log2(-math.log(max(moduli[done], 1e-300)))))
    return found


def _read_off(
    B: Floats, count: int, level: int, symmetric: bool, moduli: Floats | None = None
) -> Estimate:
    """The decays of P from B, its square at this level, whose ``moduli`` may be known."""
    first = _moduli(B, count, symmetric) if moduli is None else moduli
    second = first if symmetric else _moduli(_with_noise(B), count, False)
    return _compared(count, _per_step(first, 2.0**level), _per_step(second, 2.0**level))


def _rebalanced(chain: Irreducible, count: int) -> Estimate:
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

    def decays(M: Floats) -> Floats:
        eigenvalues = np.linalg.eigvals(M)
        if chain.leak is None:
            eigenvalues = np.delete(eigenvalues, np.argmin(np.abs(eigenvalues - 1)))
        return _per_step(eigenvalues, 1)

    return _compared(count, decays(A), decays(_with_noise(A)), _NOISE)


def _with_noise(M: Floats) -> Floats:
    return M.T + np.random.default_rng(0).normal(scale=_NOISE / math.sqrt(len(M)), size=M.shape)


def _per_step(eigenvalues: ArrayLike, steps: float) -> Floats:
    """The decays of P from the eigenvalues of P^steps."""
    with np.errstate(divide="ignore"):
        return np.abs(np.expm1(np.log(np.minimum(np.abs(eigenvalues), 1)) / steps))


def _moduli(B: Floats, count: int, symmetric: bool) -> Floats:
    """The largest moduli, in falling order. One within rounding of 0 is 0."""
    if count == 1 and len(B) > _ARNOLDI_STATES:
        start = random_direction(len(B))
        values, _ = leading_eigenpairs(lambda x: B @ (B @ (B @ (B @ x))), start, 2, False, 1e-11, 4)
        if len(values) == 2:
            return np.abs(values).max(keepdims=True) ** (1 / 4)
    elif len(B) > max(_ARNOLDI_STATES, _FEW * count):
        with suppress(AccuracyError):
            decays = np.sort(modes_by_steps(B, np.empty((0, len(B))), count, symmetric, 1).rates)
            if len(decays) >= count and decays[count - 1] < 1 - 1 / SPAN:
                return 1 - decays[:count]
    moduli = -np.sort(-np.abs((np.linalg.eigvalsh if symmetric else np.linalg.eigvals)(B)))[:count]
    return np.where(moduli > _NOISE, moduli, 0)


def _leak(P: csr_array, labels: Ints) -> Floats:
    """Each state's probability of leaving its class."""
    return with_data(P, P.data * (labels[rows_of(P)] != labels[P.indices])).sum(axis=1)


@numpy_threads_only()
def transient_gap(P: csr_array, states: Ints, labels: Ints) -> Estimate:
    """1 − the largest Perron root among the classes of these transient states."""
    rows = rows_of(P)
    inside = labels[rows] == labels[P.indices]
    leak = _leak(P, labels)[states]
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
