"""The invariant law of an irreducible chain, each mass with a small relative error.

It is kept as log π, since a steep chain's masses pass the range of floats. Elimination gives it
wherever the factors fit in memory. The other large chains, random graphs for one, are iterated.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from markovshift._checks import Floats, Ints
from markovshift.errors import AccuracyError
from markovshift.matrices.elimination import eliminate, elimination_order
from markovshift.matrices.powers import MAX_DENSE_STATES
from markovshift.matrices.structure import Matrix, as_dense

_LOG_LEAST_FLOW = np.log(1e-290)  # a smaller one may have lost terms to underflow
_SETTLED, _ACCEPTED = 1e-13, 1e-8


def log_invariant(P: Matrix) -> Floats:
    """Unnormalised log π."""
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


def _by_iteration(P: csr_array) -> Floats:
    """Move two random laws on until they agree at every state, which shows that both settled."""
    from scipy.sparse.linalg import bicgstab

    moves = P - diags_array(P.diagonal())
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
