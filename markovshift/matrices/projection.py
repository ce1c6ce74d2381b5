"""Long lags of a large sparse chain, from a small model of its slow part.

A^k cannot be applied step by step when k is a million. But only the slow functions outlive such a
lag, and they span a space of small dimension. The balanced matrix A is projected on a basis of that
space, and the basis is enlarged, from the functions that decide the answer, until the answer stops
changing. The error that is reported is a multiple of the last change: an estimate, not a proof.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import block_array, csr_array

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.matrices.elimination import elimination_order
from markovshift.matrices.irreducible import Irreducible
from markovshift.matrices.lanczos import Operator, deflate, random_direction
from markovshift.matrices.laplacian import shifted_factors
from markovshift.matrices.structure import restrict

_MOST_VECTORS = 260
_DEPTH = 3  # how often a round applies each filter
_RTOL = 1e-7
_SAFETY = 30  # at short lags the answer creeps, and was seen up to 11 last changes from the truth
_PROBE_STEPS = 256
_SHIFT = 1 + 1e-11  # just outside the spectrum, so that the shifted matrices are regular


class Model:
    """The projected chain, kept as I − A so that slow rates keep their digits."""

    def __init__(self, generator: Floats) -> None:
        self._losses = [generator]  # I − A^(2^level)

    def slowest_modes(self, count: int = 1, skipped: int = 0) -> tuple[Floats, Floats]:
        """The least values of 1 − |λ|, and a mixture of their eigenvectors.

        The first ``skipped`` vectors of the basis span modes that are known, and are left out.
        """
        rates, vectors = np.linalg.eig(self._losses[0][skipped:, skipped:])
        slowest = np.argsort(decays_of(rates))[:count]
        mixture = vectors[:, slowest] @ np.exp(1j * np.arange(len(slowest)))
        return decays_of(rates[slowest]), np.r_[np.zeros(skipped), mixture.real + mixture.imag]

    def slowest_function(self, lag: int) -> tuple[float, Floats]:
        """1 − s_k², and the function that attains it."""
        while len(self._losses) < lag.bit_length():
            self._losses.append(2 * self._losses[-1] - self._losses[-1] @ self._losses[-1])
        loss, *others = (part for level, part in enumerate(self._losses) if lag >> level & 1)
        for part in others:
            loss = loss + part - loss @ part
        decays, vectors = eigh(loss + loss.T - loss.T @ loss, subset_by_index=(0, 0))
        return float(np.clip(decays[0], 0, 1)), vectors[:, 0]


def decays_of(rates: Any) -> Floats:
    """1 − |λ| from 1 − λ, without cancellation."""
    return np.clip((2 * rates.real - np.abs(rates) ** 2) / (1 + np.abs(1 - rates)), 0, 1)


def is_slow(chain: Irreducible) -> bool:
    """Whether the lags that matter may be too long to take step by step."""
    # A lone slow mode may start small by chance, so what counts is its rate and not its size.
    x = _survivors(chain)
    later = repeated(chain.balanced, chain.root, 64)(x)
    return bool(np.linalg.norm(later) > 0.5 * np.linalg.norm(x) > 1e-10)


def _survivors(chain: Irreducible) -> Floats:
    """What is left of white noise after a few hundred steps."""
    return repeated(chain.balanced, chain.root, _PROBE_STEPS)(random_direction(chain.size))


def repeated(A: csr_array, root: Floats, steps: int) -> Operator:
    """A^steps on the vectors orthogonal to root."""

    def apply(x: Floats) -> Floats:
        for step in range(steps):
            x = A @ (x if step % 4 else deflate(x, root))
        return deflate(x, root)

    return apply


def project(
    chain: Irreducible, measure: Callable[[Model], tuple[Any, Floats]], known: Floats | None = None
) -> tuple[Estimate, Model]:
    """Enlarge the model until ``measure``, which also names its deciding function, settles.

    The basis begins with the orthonormal rows of ``known``.
    """
    filters = _filters(chain)
    basis = _Basis(chain)
    if known is not None:
        basis.extend(known)
    seed = random_direction(chain.size)
    values: list[Any] = []
    while len(values) < 12 and basis.size + len(filters) * (_DEPTH + 1) <= _MOST_VECTORS:
        for apply in filters:
            basis.extend(_filtered(apply, seed, chain.root))
        model = Model(basis.generator())
        value, function = measure(model)
        values.append(value)
        seed = function @ basis.vectors
        if len(values) > 2 and np.all(np.ptp(values[-3:], axis=0) <= _RTOL * value):
            break
    if len(values) < 3:
        raise AccuracyError(f"so many slow modes of {chain.size:,} states are out of reach")
    _check_for_hidden_rotation(chain, model)
    return Estimate(value, _SAFETY * np.ptp(values[-3:], axis=0)), model


def _filters(chain: Irreducible) -> list[Operator]:
    """Operators that favour slow functions."""
    A, root = chain.balanced, chain.root
    filters = [repeated(M, root, steps) for steps in (1, 8, 64) for M in (A, A.T)]
    order = elimination_order(A)
    if order is None:
        return [*filters, repeated(A, root, 256), repeated(A.T, root, 256)]
    back = np.argsort(order)
    solve = shifted_factors(restrict(A, order), _SHIFT).solve
    filters += [lambda x: solve(x[order])[back], lambda x: solve(x[order], "T")[back]]
    # The inverse finds the eigenvalues near 1. One near the rest of the unit circle also loses
    # little in one step, so it is among the slow functions of AᵀA.
    doubled = block_array([[None, A], [A.T, None]], format="csr")
    if (pairs := elimination_order(doubled)) is not None:
        second = np.argsort(pairs)[chain.size :]
        solve_both = shifted_factors(restrict(doubled, pairs), _SHIFT).solve
        filters.insert(0, lambda x: solve_both(np.r_[0 * x, x][pairs])[second])
    return filters


class _Basis:
    """Orthonormal rows that are orthogonal to √π."""

    def __init__(self, chain: Irreducible) -> None:
        self.chain, self.size = chain, 0
        self._rows = np.empty((_MOST_VECTORS, chain.size))
        self._generator = np.empty((_MOST_VECTORS, _MOST_VECTORS))

    @property
    def vectors(self) -> Floats:
        return self._rows[: self.size]

    def generator(self) -> Floats:
        return self._generator[: self.size, : self.size].copy()

    def extend(self, block: Floats) -> None:
        for _ in range(2):  # the second pass removes what rounding left of the first
            block = block - (block @ self.vectors.T) @ self.vectors
            block -= np.outer(block @ self.chain.root, self.chain.root)
            sizes, mix = np.linalg.eigh(block @ block.T)
            new = sizes > max(1e-24, 1e-14 * sizes.max(initial=0))
            block = (mix[:, new] / np.sqrt(sizes[new])).T @ block
        added = slice(self.size, self.size + len(block))
        self._rows[added], self.size = block, added.stop
        A, columns = self.chain.balanced, np.ascontiguousarray(block.T)
        self._generator[: self.size, added] = self.vectors @ (columns - A @ columns)
        self._generator[added, : self.size] = (self.vectors @ (columns - A.T @ columns)).T


def _filtered(apply: Operator, seed: Floats, root: Floats) -> Floats:
    """Orthonormal rows that span the seed and its first few images."""
    rows = [seed / np.linalg.norm(seed)]
    for _ in range(_DEPTH):
        x = deflate(apply(rows[-1]), root)
        for row in rows * 2:
            x = deflate(x, row)
        if not np.linalg.norm(x) > 1e-200:
            break
        rows.append(x / np.linalg.norm(x))
    return np.array(rows)


def _check_for_hidden_rotation(chain: Irreducible, model: Model) -> None:
    """Refuse a chain whose slow functions circle quickly and cannot be told apart at lag 1."""
    x = _survivors(chain)
    circles = np.linalg.norm(x - chain.balanced @ x) > 0.3 * np.linalg.norm(x)
    if circles and chain.correlation(1).decay < 0.01 * model.slowest_modes()[0][0]:
        raise AccuracyError(
            f"the gap of this {chain.size:,}-state chain is out of reach: it is slow, nearly "
            "periodic and far from reversible. Its lazy version is within reach"
        )
