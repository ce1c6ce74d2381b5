"""The eigenvalues of I − P nearest to 0, with a small relative error however small they are.

They are the largest eigenvalues of its inverse, and a largest eigenvalue is always well determined.
Elimination without subtractions applies that inverse accurately. The solutions are pinned at the
heaviest state, which keeps them within a factor n of their final size.
"""

from functools import partial

import numpy as np
from scipy.sparse import csc_array, csr_array, diags_array, eye_array
from scipy.sparse.linalg import SuperLU, splu

from markovshift._checks import EPS, Floats, Ints
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.matrices.elimination import eliminate
from markovshift.matrices.lanczos import (
    SPAN,
    Modes,
    Transform,
    deflate,
    growth,
    largest_eigenvalue,
    slowest_modes,
)
from markovshift.matrices.structure import Matrix, restrict

_LEAST_PIVOT = 1e-290
_RTOL = 1e-12
_STEPS = 150


def laplacian_gap(P: Matrix, log_masses: Floats, order: Ints) -> Estimate:
    """1 − λ₂, for P reversible under these masses. 0 where P is reducible."""
    inverse = Inverse(P, log_masses, order)
    return Estimate(0.0) if inverse.is_singular else inverse.nearest(inverse.root)


def shifted_factors(M: csr_array, shift: float) -> SuperLU:
    """SuperLU's factors of shift·I − M, in the order given and pivoting on the diagonal."""
    shifted = csc_array(shift * eye_array(M.shape[0]) - M)
    return splu(shifted, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


class Inverse:
    """``unit``·(I − A − ``shift``)⁻¹, with A the balanced form of P less its ``leak``.

    The shift follows the eigenvalues that are wanted. The unit keeps squares from overflowing.
    """

    def __init__(
        self, P: Matrix, log_masses: Floats, order: Ints, leak: Floats | None = None
    ) -> None:
        heaviest = np.argmax(log_masses)
        self.P, self.log_masses, self.is_closed = P, log_masses, leak is None
        self.order = np.r_[order[order != heaviest], heaviest]
        self.leak = np.zeros(len(order)) if leak is None else leak
        root = np.exp((log_masses - log_masses[heaviest]) / 2)
        self.root = root / np.linalg.norm(root) if self.is_closed else np.empty((0, len(root)))
        self._shift_below(0.0)

    @property
    def is_singular(self) -> bool:
        return not self.unit > _LEAST_PIVOT

    def apply(self, known: Floats, x: Floats) -> Floats:
        """The inverse on the vectors orthogonal to ``known``."""
        return deflate(self.unit * self._solve(deflate(x, known)), known)

    def nearest(self, known: Floats, resolved: float = 0.0) -> Estimate:
        """The least eigenvalue of a reversible chain, apart from those of ``known``.

        A crowded edge, such as a long queue's, is spread by inverting at shifts just below it,
        until the error is negligible, or is the share ``resolved`` of the distance to the shift.
        """

        def tolerance(distance: float) -> float:
            return max(_RTOL * (self.shift + distance), resolved * distance)

        def settled(ritz: Estimate) -> bool:
            return ritz.error <= ritz.value * (
                tolerance(self.unit / ritz.value) * ritz.value / self.unit
            )

        for _ in range(12):
            apply = partial(self.apply, known)
            value, error = largest_eigenvalue(apply, len(self.order), _STEPS, settled)
            gap, error = self.shift + self.unit / value, error / value / (value + error) * self.unit
            if error <= max(tolerance(gap - self.shift), EPS if self.shift > 0 else 16 * EPS):
                break
            margin = 2 * error
            while not self._shift_within(gap - margin, len(np.atleast_2d(known))):
                margin *= 4
        return Estimate(gap, error + 4 * EPS * (self.shift > 0))

    def modes(self, count: int, symmetric: bool, seed: int = 0) -> Modes:
        """At least ``count`` eigenvalues nearest to 0, and the space of their eigenvectors."""
        if self.is_singular:
            raise AccuracyError(
                f"this chain has a time scale beyond {1 / _LEAST_PIVOT:.0e} steps, which is out of "
                "the reach of floats"
            )
        return slowest_modes(
            partial(self._transform, count, symmetric), self.root, count, symmetric, seed
        )

    def _transform(self, count: int, symmetric: bool, found: Modes) -> Transform:
        apply = partial(self.apply, found.vectors)
        # What was found may be so much slower that its rounding swamps the rest: shift away.
        while 0 < len(found.rates) < count:
            distance = self.unit / max(growth(apply, len(self.order)), EPS**2)
            if distance <= SPAN * np.abs(found.rates - self.shift).min():
                break
            self._shift_below(-distance / SPAN**0.5)
        if symmetric and len(found.rates) < count:
            self.nearest(found.vectors, resolved=1e-4)
        return Transform(apply, lambda values: self.shift + self.unit / values, 1e-3)

    def _shift_below(self, shift: float) -> None:
        """A shift of at most 0 only adds to the leak, so nothing is subtracted."""
        pinned = self.is_closed and shift == 0
        factors = eliminate(self.P, self.order, self.leak - shift)
        self.shift, self.unit = shift, factors.pivots[: -1 if pinned else None].min()
        if not self.is_singular:
            self._solve = factors.rescaled(self.log_masses / 2, pinned).solve

    def _shift_within(self, shift: float, below: int) -> bool:
        """Take this shift, unless more than ``below`` eigenvalues lie under it (by Sylvester)."""
        P = csr_array(restrict(self.P, self.order))
        balanced = P.sqrt().multiply(P.T.sqrt()) - diags_array(self.leak[self.order])
        factors, back = shifted_factors(balanced, 1 - shift), np.argsort(self.order)
        if np.count_nonzero(factors.U.diagonal() < 0) > below:
            return False
        self.shift, self.unit = shift, 1.0
        self._solve = lambda b: factors.solve(b[self.order])[back]
        return True
