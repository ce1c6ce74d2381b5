"""An irreducible chain as an operator on L²(π), and its maximal correlations s_k.

With D = diag(π), the *balanced* matrix A = D^½ P D^−½ has entries in [0, 1] however steep π is, and
s_k is the norm of A^k on the vectors orthogonal to √π. An ordinary eigensolver finds s_k² to about
1e-15, which is not enough where 1 − s_k² is small. That is also the gap of the reversible chain
P^k P*^k, k steps forward and k back, and ``laplacian_gap`` finds it to a small relative error.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_array, csr_array
from scipy.sparse.csgraph import connected_components

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.matrices.elimination import elimination_order, log_invariant
from markovshift.matrices.lanczos import Operator, deflate, largest_eigenvalue, random_direction
from markovshift.matrices.laplacian import laplacian_gap
from markovshift.matrices.powers import Powers
from markovshift.matrices.structure import (
    Matrix,
    as_dense,
    as_sparse,
    detailed_balance,
    period,
    rescale,
    rows_of,
    with_data,
)

RTOL = 1e-10
"""The relative error below which a result counts as exact."""

_SMALL_STATES = 120  # up to here a full eigendecomposition beats Lanczos
_SPARSE_STATES = 250  # up to here sparse matrices cost more than they save
_LARGE_STATES = 2_000  # above this a sparse chain is made dense only as a last resort
_SMALL_DECAY = 1e-4
_LANCZOS_WORK = 8e9
_FEW_STEPS = 12


class Correlation(NamedTuple):
    """log s_k, which keeps the digits of both s_k and 1 − s_k, and the error of 1 − s_k²."""

    log: float
    error: float = 0.0

    @property
    def decay(self) -> float:
        """1 − s_k²."""
        return -math.expm1(2 * self.log) + 0.0


class Irreducible:
    """The invariant law and the correlations of an irreducible transition matrix."""

    leak: Floats | None = None
    """For a class that is not closed, each state's probability of leaving it."""

    def __init__(self, P: Matrix, *, densely: bool = False) -> None:
        self.size = P.shape[0]
        if densely or self.size <= _SPARSE_STATES:
            P = as_dense(P)
        elif isinstance(P, np.ndarray) and not P[0].all() and (P != 0).mean() < 0.02:
            P = as_sparse(P)
        self.P = P
        self.is_large = not isinstance(P, np.ndarray) and self.size > _LARGE_STATES
        self._correlations: dict[int, Correlation] = {}

    @cached_property
    def period(self) -> int:
        return period(self.P)

    @property
    def is_reversible(self) -> bool:
        return self._reversing_masses is not None

    @cached_property
    def _reversing_masses(self) -> Floats | None:
        return detailed_balance(self.P)

    @cached_property
    def log_masses(self) -> Floats:
        """log π."""
        logs = log_invariant(self.P) if self._reversing_masses is None else self._reversing_masses
        logs = logs - logs.max()
        return logs - np.log(np.exp(logs).sum())

    @cached_property
    def root(self) -> Floats:
        """√π, the unit vector that the balanced matrix and its transpose both fix."""
        return np.exp(self.log_masses / 2)

    @cached_property
    def balanced(self) -> Matrix:
        if not self.is_reversible:
            return rescale(self.P, self.log_masses / 2)
        if isinstance(self.P, np.ndarray):
            return np.sqrt(self.P) * np.sqrt(self.P.T)
        return with_data(self.P, np.sqrt(self.P.data) * np.sqrt(csr_array(self.P.T).data))

    @cached_property
    def reversal(self) -> Matrix:
        """P*, the chain run backward in time: π_i P*_ij = π_j P_ji."""
        if self.is_reversible:
            return self.P
        back = csr_array(self.P.T)
        logs = np.log(back.data) + self.log_masses[back.indices] - self.log_masses[rows_of(back)]
        return with_data(back, np.exp(logs))

    @cached_property
    def alternating(self) -> csr_array:
        """The chain that moves by P and P* in turn. Its eigenvalues are ± P's singular values."""
        forth, back = csr_array(self.P), csr_array(self.reversal)
        return block_array([[None, forth], [back, None]], format="csr")

    @cached_property
    def powers(self) -> Powers:
        return Powers(as_dense(self.P))

    @cached_property
    def is_normal(self) -> bool:
        """Whether PP* = P*P, entry by entry, as for any walk on a cycle. Then s_k = s_1^k."""
        if self.is_reversible:
            return True
        A, x = self.balanced, random_direction(self.size)
        if np.linalg.norm(A @ (A.T @ x) - A.T @ (A @ x)) > 1e-11:
            return False
        if not isinstance(A, np.ndarray) and np.sum(np.diff(A.indptr) ** 2.0) > 1e8:
            return False  # the products would not fit, and the general search is right too
        one, other = A @ A.T, A.T @ A
        return bool((abs(one - other) - 1e-11 * one).max() <= 0)

    def correlation(self, lag: int) -> Correlation:
        """s_k at a lag of at least 1."""
        if self.size == 1 or self.period > 1:
            return Correlation(-math.inf if self.size == 1 else 0.0)
        if lag > 1 and self.is_normal:
            log, error = self.correlation(1)
            return Correlation(lag * log, lag * error)
        if lag not in self._correlations:
            sparse = self.is_large or (lag == 1 and not isinstance(self.P, np.ndarray))
            self._correlations[lag] = (self._sparse if sparse else self._dense)(lag)
        return self._correlations[lag]

    def decay_bound(self, lag: int, enough: float) -> float:
        """At least 1 − s_k², as any Ritz value gives: from a few steps, or fewer if ``enough``."""
        if lag in self._correlations or self.size <= _SMALL_STATES:
            return self.correlation(lag).decay

        def settled(ritz: Estimate) -> bool:
            wins = lag == 1 and ritz.value + ritz.error < 0.5  # no longer lag gives more than 1/2
            return wins or 1 - ritz.value < enough

        apply = self._there_and_back([self.balanced] * lag)
        ritz = largest_eigenvalue(apply, self.size, _FEW_STEPS, settled)
        return min(1 - ritz.value + 8 * lag * EPS, 1.0)

    def _dense(self, lag: int) -> Correlation:
        if self.size > _SMALL_STATES and (found := self._dense_by_lanczos(lag)):
            return found
        A = self.balanced if lag == 1 else rescale(self.powers.power(lag), self.log_masses / 2)
        A = as_dense(A)
        # A longer lag decays no less, so a shorter one may already show that this one is small.
        if not any(k > lag and c.decay < _SMALL_DECAY for k, c in self._correlations.items()):
            deviation = A - np.outer(self.root, self.root)
            square = np.linalg.eigvalsh(deviation @ deviation.T)[-1]
            if square < 1 - _SMALL_DECAY:
                return _from_square(Estimate(square, 0.0))
        there_and_back = rescale(A @ A.T, -self.log_masses / 2)
        # Only masses beyond the range of floats lose a move, and it leads to a far heavier state.
        lost = 1 - there_and_back.sum(axis=1)
        there_and_back[:, np.argmax(self.log_masses)] += np.where(lost > 1e-9, lost, 0)
        decay, error = laplacian_gap(there_and_back, self.log_masses, np.arange(self.size))
        return Correlation(math.log1p(-decay) / 2, error)

    def _dense_by_lanczos(self, lag: int) -> Correlation | None:
        sparse = not isinstance(self.P, np.ndarray)
        if lag == 1 or (sparse and lag * (3 * self.P.size + 20_000) < self.size**2):
            ritz = self._lanczos([self.balanced] * lag, self.size // 2)
        elif self.root.min() > 1e-140:
            factors = self.powers.factors(lag)
            ritz = self._lanczos(factors, self.size // (2 + len(factors)), self.root)
        else:
            return None
        return _from_square(ritz) if _is_exact(ritz) else None

    def _sparse(self, lag: int) -> Correlation:
        factors = [self.balanced] * lag
        most = max(4, int(_LANCZOS_WORK / (2 * lag * self.P.size + 8 * self.size)))
        if lag == 1:
            ritz = self._lanczos(factors, min(most, 100))
            if _is_exact(ritz):
                return _from_square(ritz)
            if found := self._sparse_by_elimination():
                return found
        ritz = self._lanczos(factors, min(most, 10_000), patient=True)
        return _from_square(ritz._replace(error=ritz.error + 8 * lag * EPS))

    def _sparse_by_elimination(self) -> Correlation | None:
        """1 − s_1 is the gap of the chain that alternates P and P*, which is as sparse as P."""
        # Holding probabilities of at least p keep every eigenvalue above 2p − 1.
        if self.is_reversible and (holding := self.P.diagonal().min()) > 0:
            if (order := elimination_order(self.P)) is None:
                return None
            gap, error = laplacian_gap(self.P, self.log_masses, order)
            if gap < min(2 * holding, 1):
                return Correlation(math.log1p(-gap), 2 * error)
        alternating = self.alternating
        if connected_components(alternating)[0] > 1:
            return Correlation(0.0)
        if (order := elimination_order(alternating)) is None:
            return None
        gap, error = laplacian_gap(alternating, np.tile(self.log_masses, 2), order)
        return Correlation(math.log1p(-gap) if gap < 1 else -math.inf, 2 * error)

    def _lanczos(
        self, factors: list[Matrix], steps: int, scale: Floats | None = None, patient: bool = False
    ) -> Estimate:
        """The squared norm of a product of matrices, which ``scale`` balances if they are not."""

        def settled(ritz: Estimate) -> bool:
            too_small = not patient and 1 - ritz.value < _SMALL_DECAY
            return too_small or ritz.error <= max(_tolerance(ritz), 4 * EPS * ritz.value, 1e-30)

        return largest_eigenvalue(self._there_and_back(factors, scale), self.size, steps, settled)

    def _there_and_back(self, factors: list[Matrix], scale: Floats | None = None) -> Operator:
        transposes = [factor.T for factor in factors]

        def apply(x: Floats) -> Floats:
            x = x if scale is None else x / scale
            for factor in factors:
                x = factor @ x
            x = deflate(x, self.root) if scale is None else deflate(x * scale, self.root) * scale
            for factor in transposes:
                x = factor @ x
            return x if scale is None else x / scale

        return apply


def _tolerance(ritz: Estimate) -> float:
    return RTOL / 2 * min(ritz.value, 1 - ritz.value)


def _is_exact(ritz: Estimate) -> bool:
    return 1 - ritz.value >= _SMALL_DECAY and ritz.error <= max(_tolerance(ritz), 1e-30)


def _from_square(ritz: Estimate) -> Correlation:
    square = min(ritz.value, 1.0)
    return Correlation(math.log(square) / 2 if square > 0 else -math.inf, ritz.error)
