"""1 − λ₂ of a reversible chain, with a small relative error however small it is.

It is one over the largest eigenvalue of the pseudo-inverse of I − P, and a largest eigenvalue is
always well determined. Elimination without subtractions applies that inverse accurately. The
solutions are pinned at the heaviest state, which keeps them within a factor n of their final size.
"""

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array
from scipy.sparse.linalg import SuperLU, splu

from markovshift._checks import EPS, Floats, Ints
from markovshift._estimate import Estimate
from markovshift.matrices.elimination import eliminate
from markovshift.matrices.lanczos import Operator, deflate, largest_eigenvalue
from markovshift.matrices.structure import Matrix, restrict

_LEAST_PIVOT = 1e-290
_RTOL = 1e-12
_STEPS = 150


def laplacian_gap(P: Matrix, log_masses: Floats, order: Ints) -> tuple[float, float]:
    """1 − λ₂ and its error, for P reversible under these masses. 0 where P is reducible."""
    heaviest = np.argmax(log_masses)
    order = np.r_[order[order != heaviest], heaviest]
    factors = eliminate(P, order)
    unit = factors.pivots[:-1].min()  # scales the inverse, whose square may overflow
    if not unit > _LEAST_PIVOT:
        return 0.0, 0.0
    root = np.exp((log_masses - log_masses[heaviest]) / 2)
    root /= np.linalg.norm(root)
    solve = factors.grounded(log_masses / 2).solve
    gap, error = _nearest_eigenvalue(lambda x: unit * solve(x), root, 0.0)
    gap, error = gap * unit, error * unit
    if error > max(_RTOL * gap, 16 * EPS):
        return _sharpen(restrict(csr_array(P), order), root[order], gap, error)
    return gap, error


def shifted_factors(M: csr_array, shift: float) -> SuperLU:
    """SuperLU's factors of shift·I − M, in the order given and pivoting on the diagonal."""
    shifted = csc_array(shift * eye_array(M.shape[0]) - M)
    return splu(shifted, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _nearest_eigenvalue(solve: Operator, root: Floats, shift: float) -> tuple[float, float]:
    """The least eigenvalue of M on the vectors orthogonal to root, from (M − shift)⁻¹."""

    def settled(ritz: Estimate) -> bool:
        return ritz.error <= _RTOL * ritz.value * (1 + shift * ritz.value)

    value, error = largest_eigenvalue(
        lambda x: deflate(solve(deflate(x, root)), root), len(root), _STEPS, settled
    )
    return shift + 1 / value, error / value / (value + error)


def _sharpen(P: csr_array, root: Floats, gap: float, error: float) -> tuple[float, float]:
    """Spread a crowded edge, such as a long queue's, by inverting at shifts just below it."""
    symmetric = P.sqrt().multiply(P.T.sqrt())
    for _ in range(12):
        shift = gap - 2 * error
        factors = shifted_factors(symmetric, 1 - shift)
        if np.count_nonzero(factors.U.diagonal() < 0) > 1:  # by Sylvester, we passed the edge
            error *= 4
            continue
        gap, error = _nearest_eigenvalue(factors.solve, root, shift)
        if error <= max(_RTOL * gap, EPS):
            break
    return gap, error + 4 * EPS
