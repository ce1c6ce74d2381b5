"""The bottleneck of an irreducible chain: the best cut along its slowest function.

The conductance of a set S is the flow out of it, Σ π_i P_ij over i in S and j outside, divided by
the lesser of π(S) and 1 − π(S). It is the same for P and for the reversible chain (P + P*)/2. With
f the slowest eigenfunction of the latter and γ = 1 − λ₂, the least conductance Φ among the sets
{f ≤ t} satisfies Cheeger's inequalities, Φ²/2 ≤ γ ≤ 2Φ.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, triu

from markovshift._checks import Floats, Ints
from markovshift.matrices.blas import numpy_threads_only
from markovshift.matrices.elimination import elimination_order
from markovshift.matrices.irreducible import Irreducible
from markovshift.matrices.laplacian import Inverse
from markovshift.matrices.spectrum import modes_by_steps
from markovshift.matrices.structure import Mask, Matrix, plus_diagonal


class Cut(NamedTuple):
    """The states on the lighter side, their conductance, and 1 − λ₂ of (P + P*)/2."""

    inside: Mask
    conductance: float
    gap: float


@numpy_threads_only()
def sweep_cut(chain: Irreducible) -> Cut:
    P = chain.P if chain.is_reversible else (chain.P + chain.reversal) / 2
    gap, vector = _slowest_mode(P, chain)
    # f = vector/√π may pass the range of floats, so it is ordered by its sign and its logarithm.
    sizes = np.log(np.abs(vector) + 1e-320) - chain.log_masses / 2
    order = np.lexsort((np.sign(vector) * sizes, np.sign(vector)))
    place, masses = np.argsort(order), chain.log_masses[order]
    edges = triu(coo_array(P), 1)
    lows, highs = np.sort([place[edges.row], place[edges.col]], axis=0)
    logs = chain.log_masses[edges.row] + np.log(edges.data)
    flows = _log_range_sums(lows, highs, logs, chain.size - 1)
    below = np.logaddexp.accumulate(masses)[:-1]
    above = np.logaddexp.accumulate(masses[::-1])[::-1][1:]
    conductances = flows - np.minimum(below, above)
    best = np.argmin(conductances)
    return Cut(
        (place <= best) == (below[best] <= above[best]), float(np.exp(conductances[best])), gap
    )


def _slowest_mode(P: Matrix, chain: Irreducible) -> tuple[float, Floats]:
    order = elimination_order(P)
    if order is None:
        A = chain.balanced
        lazy = plus_diagonal((A + A.T) / 4, np.full(chain.size, 0.5))
        rates, vectors = modes_by_steps(lazy, chain.root, 1, True)
        return 2 * float(rates.min()), vectors[1 + np.argmin(rates)]
    inverse = Inverse(P, chain.log_masses, order)
    rates, vectors = inverse.modes(1, True)
    vector = vectors[1 + np.argmin(rates)]
    # An eigensolver leaves noise of one size everywhere, which swamps f on the lightest states.
    # Each accurate solve divides it by the ratio of their rates to the gap.
    for _ in range(30):
        vector = inverse.apply(inverse.root, vector)
        vector /= np.linalg.norm(vector)
    return float(rates.min()), vector


def _log_range_sums(starts: Ints, stops: Ints, logs: Floats, size: int) -> Floats:
    """At each t < size, the log of the sum of the terms with start ≤ t < stop.

    A running sum would subtract each term again, and lose a tiny flow among large ones. Here each
    range is split into aligned blocks of 1, 2, 4, … places.
    """
    sums = np.full(size, -np.inf)
    for level in range(size.bit_length()):
        blocks = np.full((size >> level) + 1, -np.inf)
        first, last = starts % 2 == 1, stops % 2 == 1
        np.logaddexp.at(
            blocks, np.r_[starts[first], stops[last] - 1], np.r_[logs[first], logs[last]]
        )
        sums = np.logaddexp(sums, blocks[np.arange(size) >> level])
        starts, stops = (starts + 1) // 2, stops // 2
        left = starts < stops
        starts, stops, logs = starts[left], stops[left], logs[left]
    return sums
