"""The likelihood of reversible matrices, given transition counts: its maximum and its posterior.

A reversible matrix is P_ij = x_ij/x_i, with symmetric flows x. With s_ij = c_ij + c_ji, the most
likely flows are x_ij = s_ij/(r_i + r_j), where u = log r maximises

    Σ c_ij log σ(u_i − u_j),    σ(d) = 1/(1 + exp(−d)).

That is Bradley and Terry's model of paired comparisons. It is concave, and its Hessian is a graph's
Laplacian, so Newton's method takes a few steps however slowly the chain mixes.

Under the prior Π 1/x_ij (Trendelkamp-Schroer, Wu, Paul and Noé, 2015), the same sum is the log
density of u, and given u the flows are independent gammas of shape s_ij and rate r_i + r_j.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg
from scipy.special import expit

from markovshift._checks import Floats, Ints
from markovshift.errors import AccuracyError
from markovshift.matrices.elimination import eliminate, elimination_order
from markovshift.matrices.lanczos import Operator
from markovshift.matrices.powers import MAX_DENSE_STATES
from markovshift.matrices.structure import Matrix, as_dense, rows_of, with_data

_SMALL_STATES = 250  # up to here sparse factors cost more than they save
_LONGEST_STEP = 2.0  # in u_i − u_j: beyond it the curvature of log σ has changed too much
_SKETCHES = 200  # random solves that give a variance to 10%, and so a standard error to 5%
_MOVES_PER_DRAW = 2
_BURN_IN = 10


def gammas(shapes: Floats, rng: Generator) -> Floats:
    """Gamma variables that never underflow to 0, which would cut a link."""
    return np.maximum(rng.standard_gamma(shapes), 1e-100)


class ReversibleLikelihood:
    """Every move of ``counts`` must lie within a communicating class."""

    def __init__(self, counts: csr_array) -> None:
        self.size, self.totals = counts.shape[0], counts.sum(axis=1)
        paired = csr_array(counts + 1j * counts.T)  # c_ij and c_ji in one entry
        self.both = with_data(paired, paired.data.real + paired.data.imag)
        self.rows, self.columns = rows_of(paired), paired.indices
        upper = self.rows < self.columns
        self.tails, self.heads = self.rows[upper], self.columns[upper].astype(np.int64)
        self.forth, self.back = paired.data.real[upper], paired.data.imag[upper]
        # u is fixed only up to a constant on each class, so one state of each is tied to 0.
        labels = connected_components(self.both, directed=False)[1]
        self.tied = np.unique(labels, return_index=True)[1]

    @cached_property
    def mode(self) -> Floats:
        """The most likely u."""
        u, length = np.zeros(self.size), math.inf
        solve = self._inverse_hessian(u)
        for _ in range(500):
            step = solve(self._score(u))
            previous, length = length, np.abs(step[self.tails] - step[self.heads]).max(initial=0)
            u += step / max(1, length / _LONGEST_STEP)
            if length < 1e-13 or 1e-8 > length > previous / 2:  # or rounding has taken over
                return u
            if length > min(0.3, previous / 3):
                solve = self._inverse_hessian(u)
        raise AccuracyError("the reversible fit did not converge: the states are too weakly linked")

    def matrix(self) -> csr_array:
        return self._matrix(self.both.data, self.mode)

    def standard_errors(self) -> csr_array:
        """By the inverse of Fisher's information.

        Var log P_ij = 1/s_ij − 1/c_i + σ(u_j − u_i)² Var(u_i − u_j), and s_ii counts c_ii once.
        """
        i, j, u = self.rows, self.columns, self.mode
        solve = self._inverse_hessian(u)
        if self.size <= MAX_DENSE_STATES:
            inverse = np.array([solve(column) for column in np.eye(self.size)])
            spread = inverse[i, i] + inverse[j, j] - 2 * inverse[i, j]
        else:
            rng, root = np.random.default_rng(0), np.sqrt(self._curvature(u))
            errors = (solve(self._momentum(root, rng)) for _ in range(_SKETCHES))
            spread = sum((error[i] - error[j]) ** 2 for error in errors) / _SKETCHES
        variance = (1 + (i == j)) / self.both.data - 1 / self.totals[i]
        variance += expit(u[j] - u[i]) ** 2 * spread
        return with_data(self.both, self.matrix().data * np.sqrt(np.maximum(variance, 0)))

    def draws(self, n: int, rng: Generator) -> Iterator[csr_array]:
        """Matrices from the posterior, one after the other but nearly independent."""
        edge = np.minimum(self.rows, self.columns) * self.size + np.maximum(self.rows, self.columns)
        _, firsts, mirrored = np.unique(edge, return_index=True, return_inverse=True)
        loops = 1 + (self.rows == self.columns)
        shapes = (self.both.data / loops)[firsts]
        for _, u in zip(range(n), self._walk(rng), strict=False):
            yield self._matrix(gammas(shapes, rng)[mirrored] * loops, u)

    def _walk(self, rng: Generator) -> Iterator[Floats]:
        """Hamiltonian Monte Carlo on u, with the Hessian at the mode for its mass.

        Were the law normal, a quarter of a turn would lead to an independent draw.
        """
        solve, root = self._inverse_hessian(self.mode), np.sqrt(self._curvature(self.mode))
        u = self.mode + solve(self._momentum(root, rng))
        steps = 1 + math.ceil(self.size**0.25)  # which keeps the error of the energy near constant

        def move() -> bool:
            nonlocal u
            momentum, proposal = self._momentum(root, rng), u.copy()
            energy = momentum @ solve(momentum) / 2 - self._log_density(u)
            time = math.pi / 2 / steps * rng.uniform(0.8, 1.2)
            for step in range(steps):
                momentum += (time if step else time / 2) * self._score(proposal)
                proposal += time * solve(momentum)
            momentum += time / 2 * self._score(proposal)
            gain = momentum @ solve(momentum) / 2 - self._log_density(proposal) - energy
            if accepted := bool(gain < rng.exponential()):
                u = proposal
            return accepted

        while np.mean([move() for _ in range(_BURN_IN)]) < 0.7:
            steps *= 2
        while True:
            for _ in range(_MOVES_PER_DRAW):
                move()
            yield u

    def _matrix(self, weights: Floats, u: Floats) -> csr_array:
        flows = weights * expit(u[self.rows] - u[self.columns])
        return with_data(self.both, flows / np.bincount(self.rows, flows)[self.rows])

    def _log_density(self, u: Floats) -> float:
        d = u[self.tails] - u[self.heads]
        return -float(self.forth @ np.logaddexp(0, -d) + self.back @ np.logaddexp(0, d))

    def _score(self, u: Floats) -> Floats:
        d = u[self.tails] - u[self.heads]
        return self._net(self.forth * expit(-d) - self.back * expit(d))

    def _curvature(self, u: Floats) -> Floats:
        d = u[self.tails] - u[self.heads]
        return (self.forth + self.back) * expit(d) * expit(-d)

    def _momentum(self, root_curvature: Floats, rng: Generator) -> Floats:
        """A normal vector whose covariance is the Hessian."""
        return self._net(root_curvature * rng.standard_normal(len(root_curvature)))

    def _net(self, flows: Floats) -> Floats:
        leaving = np.bincount(self.tails, flows, self.size)
        return 1.0 * leaving - np.bincount(self.heads, flows, self.size)

    @cached_property
    def _order(self) -> Ints | None:
        return np.arange(self.size) if self.size <= _SMALL_STATES else elimination_order(self.both)

    def _inverse_hessian(self, u: Floats) -> Operator:
        d = u[self.rows] - u[self.columns]
        links: Matrix = with_data(self.both, self.both.data * expit(d) * expit(-d))
        degrees, ties = links.sum(axis=1), np.zeros(self.size)
        ties[self.tied] = degrees[self.tied] + 1
        if self.size <= _SMALL_STATES:
            links = as_dense(links)
            np.fill_diagonal(links, 0)
            return np.linalg.inv(np.diag(links.sum(axis=1) + ties) - links).dot
        if self._order is not None:
            return eliminate(links, self._order, ties).solve
        hessian = csr_array(diags_array(degrees + ties) - links)
        scaling = diags_array(1 / hessian.diagonal())
        return lambda b: cg(hessian, b, rtol=1e-10, M=scaling)[0]
