"""Where and when a chain first leaves a set of states.

Each question is a system (I − Q)x = b, with Q the moves inside the set and b ≥ 0. Elimination
solves it without a subtraction, so each entry of x has a small relative error. Which entries are
0, 1 or infinite is read off the graph.
"""

from contextlib import suppress

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import bicgstab

from markovshift._checks import Floats
from markovshift.errors import AccuracyError
from markovshift.matrices.blas import numpy_threads_only
from markovshift.matrices.elimination import eliminate, elimination_order, is_thin
from markovshift.matrices.powers import MAX_DENSE_STATES
from markovshift.matrices.structure import (
    Mask,
    Matrix,
    as_dense,
    leading_to,
    rescale,
    restrict,
    rows_of,
    without_diagonal,
)

# What is lost at each step, to underflow or to iteration, is multiplied by the mean time inside.
_LONGEST_IN_FLOATS = 1e100
_LONGEST_ITERATED = 1e14
_RTOL = 1e-11
_ALWAYS_FACTORISED = 1_000
_SHRINK = 1e-6  # the relative residual of one round of iteration
_ROUNDS = 60  # enough to shrink an entry from 1 to the least float


def hitting_times(P: Matrix, targets: Mask) -> tuple[Floats, Mask]:
    """The mean number of steps to the targets, and the states that may never get there."""
    lost = ~leading_to(P, targets, targets & False)
    if lost.any():
        lost = leading_to(P, lost, targets)
    times, inside = np.where(lost, np.inf, 0.0), ~(lost | targets)
    times[inside] = _solve(P, inside, np.empty((len(targets), 0)))[0]
    return times, lost


def exit_probabilities(P: Matrix, stops: Mask, goals: Floats) -> Floats:
    """The probability that the first of ``stops`` lies in each goal, a column of 0s and 1s."""
    wanted = goals.sum(axis=1) > 0
    inside = leading_to(P, wanted, stops & ~wanted) & ~stops
    probabilities = goals.copy()
    probabilities[inside] = np.minimum(_solve(P, inside, P @ goals)[1:].T, 1)
    return probabilities


def sums_until(P: Matrix, stops: Mask, values: Floats) -> Floats:
    """The mean sum of the values on the way to ``stops``, which the chain is sure to reach."""
    sums, parts = np.zeros(len(stops)), np.column_stack([values, -values]).clip(0)
    _, gains, losses = _solve(P, ~stops, parts)
    sums[~stops] = gains - losses
    return sums


@numpy_threads_only()
def _solve(P: Matrix, inside: Mask, sources: Floats) -> Floats:
    """The mean times inside, then (I − Q)⁻¹ times each column of ``sources``, as rows.

    The chain must be sure to leave ``inside``.
    """
    states = np.flatnonzero(inside)
    sides = np.r_[np.ones((1, len(states))), sources[states].T]
    if not len(states):
        return sides
    Q, leak = restrict(P, states), (P @ ~inside)[states]

    def iterated() -> Floats:
        times = _by_iteration(Q, leak, sides[0])
        return np.array([times, *(_by_iteration(Q, leak, b, times.max()) for b in sides[1:])])

    if not isinstance(Q, np.ndarray) and len(states) > _ALWAYS_FACTORISED and not is_thin(Q):
        with suppress(AccuracyError):  # its factors would be nearly full
            return iterated()
    order = elimination_order(Q)
    if order is None and len(states) > MAX_DENSE_STATES:
        return iterated()
    if order is None:
        Q, order = as_dense(Q), np.arange(len(states))
    factors = eliminate(Q, order, leak)
    if factors.pivots.min() > 1 / _LONGEST_IN_FLOATS:
        x = np.array([factors.solve(b) for b in sides])
        if x[0].max() < _LONGEST_IN_FLOATS:
            return x
    factors = eliminate(Q, order, leak, in_logs=True)
    with np.errstate(divide="ignore", over="ignore"):
        return np.exp([factors.solve(np.log(b)) for b in sides])


def _by_iteration(Q: csr_array, leak: Floats, b: Floats, time: float = 0) -> Floats:
    """Refine x by relative corrections, until none is left. ``time`` bounds the mean time inside.

    The residual is made of differences between neighbours, which stay exact where x is huge and
    nearly constant, as it is on a set that is seldom left.
    """
    moves = without_diagonal(Q)
    rates = moves.sum(axis=1) + leak
    jumps, leak, b = csr_array(diags_array(1 / rates) @ moves), leak / rates, b / rates
    rows, reached = rows_of(jumps), leading_to(jumps, b > 0, b < 0)
    x = reached * b.max()
    for _ in range(_ROUNDS):
        residual = (
            b - leak * x - np.bincount(rows, jumps.data * (x[rows] - x[jumps.indices]), len(x))
        )
        scale = np.maximum(x, 1e-300)
        system = eye_array(len(x)) - rescale(jumps, -np.log(scale))
        size = np.abs(residual / scale).max()
        if size == 0:
            return x
        change, failed = bicgstab(system, residual / scale / size, rtol=_SHRINK, maxiter=2000)
        x = np.maximum(x + scale * change * size, _SHRINK * x) * reached
        if not x.max() * rates.max() < _LONGEST_ITERATED:
            break
        unresolved = _SHRINK * size * time * rates.max()
        if not failed and max(np.abs(change).max() * size, unresolved / 1e4) <= _RTOL:
            return x
        for _ in range(10):  # these steps subtract nothing, so they mend the smallest entries
            x = b + jumps @ x
    raise AccuracyError(
        f"the first passage through these {len(x):,} states is out of reach: they are too densely "
        "linked to factorise, and are left too slowly to iterate"
    )
