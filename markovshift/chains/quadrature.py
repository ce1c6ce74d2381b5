"""A kernel on the line as finite chains on ever finer cells, and the limit of their answers.

The cells are evenly spaced in the normal score of the kernel's invariant law. An answer on cells
of width h is off by about c·h², so two meshes extrapolate to h = 0 (Richardson), and a third shows
how far to trust that. A fourth, with shorter tails, shows what cutting the tails costs.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from markovshift._checks import Floats
from markovshift.chains.base import TOLERANCE, Distance
from markovshift.chains.scores import normal_scores, quantiles_at_scores
from markovshift.errors import AccuracyError
from markovshift.gap import Gap
from markovshift.laws.base import Law
from markovshift.laws.scores import DEEPEST_SCORE
from markovshift.laws.univariate import UnivariateLaw

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain

_DEPTH = 7.0  # in normal scores: a tail mass of 1e-12
_SHORTER_DEPTH = 5.5
_CELLS = 140
_MOST_ATOMS = 200
_RESOLVED = 0.6  # the largest share of a step's moves that one cell of the coarsest mesh may take


class Approximation(NamedTuple):
    """A number and a bound on its error."""

    value: float
    error: float

    def checked(self, name: str) -> float:
        """The value, if it is accurate enough to go without its error."""
        if self.error > TOLERANCE * abs(self.value) + 1e-300:
            raise AccuracyError(
                f"quadrature gives {name} only as {self.value:.4g} ± {self.error:.2g}"
            )
        return self.value


def extrapolate(values: Sequence[float], shorter: float) -> Approximation:
    """The limit of the answers on cells of width h, h/2 and h/4.

    ``shorter`` is the answer on the first mesh with shorter tails. The error covers convergence
    of first order too, as at a jump of a density.
    """
    coarse, middle, fine = values
    rough, best = middle + (middle - coarse) / 3, fine + (fine - middle) / 3
    error = 2 * abs(best - rough) + abs(fine - middle) / 10 + abs(shorter - coarse) / 2
    return Approximation(best, error + 1e-7)


class CellChains(NamedTuple):
    """One kernel on three meshes, and on the first with shorter tails."""

    meshes: list["FiniteChain"]
    shorter: "FiniteChain"

    def limit(self, measure: Callable[["FiniteChain"], float]) -> Approximation:
        """The kernel's value of something that a finite chain can compute."""
        return extrapolate([measure(chain) for chain in self.meshes], measure(self.shorter))

    def gap(self) -> Gap:
        """The pseudo spectral gap."""
        value, error = self.limit(lambda chain: chain.pseudo_spectral_gap().value)
        low, value, high = np.clip([value - error, value, value + error], 0, 1).tolist()
        return Gap(value, low, high, self.meshes[-1].pseudo_spectral_gap().lag, "quadrature")

    def distance(self, t: int) -> Distance:
        """Bounds on d(t)."""
        if t == 0:
            return Distance(1.0, 1.0)
        value, error = self.limit(lambda chain: chain.distance_to_stationarity(t))
        return Distance(max(value - error, 0.0), min(value + error, 1.0))


def discretise(
    kernel: Any, epsilon: float = 0.0, regeneration: Law | None = None
) -> CellChains | None:
    """The chain that regenerates with probability ``epsilon``, and else moves by ``kernel``.

    ``None`` unless the kernel has ``_cell_moves(x, edges)``, the chance that a step from each x
    moves into each cell, and the cells are narrow enough to resolve that step.
    """
    if kernel.dim != 1 or not hasattr(kernel, "_cell_moves"):
        return None
    marks = _landmarks(kernel.stationary, regeneration)
    if marks is None:
        return None
    flips = getattr(kernel, "phi", 0) < 0
    low, high = _extent(*marks, _DEPTH, flips)
    scores = np.union1d(np.linspace(low, high, _CELLS + 1), marks[0])
    low, high = _extent(*marks, _SHORTER_DEPTH, flips)
    inner = scores[(scores >= low) & (scores <= high)]
    meshes = [_refined(scores, parts) for parts in (1, 2, 4)] + [inner]
    edges = [np.unique(quantiles_at_scores(kernel.stationary, mesh)) for mesh in meshes]
    moves = kernel._cell_moves(_middles(edges[0]), edges[0])
    if (moves.max(axis=1) > _RESOLVED * moves.sum(axis=1)).any():
        return None
    *chains, shorter = (_on_cells(kernel, cuts, epsilon, regeneration) for cuts in edges)
    return CellChains(chains, shorter)


def _landmarks(invariant: UnivariateLaw, regeneration: Law | None) -> tuple[Floats, Floats] | None:
    """Where the chain restarts, as scores of the kernel's law and as scores of their own.

    ``None`` for a regeneration law that no mesh holds.
    """
    if regeneration is None:
        points = own = np.empty(0)
    elif isinstance(regeneration, UnivariateLaw):
        own = np.linspace(-_DEPTH, _DEPTH, 29)
        points = quantiles_at_scores(regeneration, own)
    elif (atoms := regeneration.atoms()) and len(atoms.weights) <= _MOST_ATOMS:
        points, own = atoms.points.ravel(), np.zeros(len(atoms.weights))
    else:
        return None
    inside = ~np.isin(points, invariant.support)
    scores = normal_scores(invariant, points[inside])
    return (scores, own[inside]) if (np.abs(scores) < DEEPEST_SCORE - 1).all() else None


def _extent(scores: Floats, own: Floats, depth: float, flips: bool) -> tuple[float, float]:
    """The scores that restarts and the Gaussian steps after them reach, down to this depth."""
    likely = np.abs(own) <= depth
    reach = np.copysign(np.sqrt(scores**2 + (depth**2 - own**2).clip(0)), scores)[likely]
    reach = np.append(reach, -reach) if flips else reach
    return reach.min(initial=-depth), reach.max(initial=depth)


def _on_cells(kernel: Any, edges: Floats, epsilon: float, regeneration: Any) -> "FiniteChain":
    """A state for each cell, and one for each atom. What moves into no cell stays where it is."""
    from markovshift.chains.finite import FiniteChain

    starts = _middles(edges)
    cells, fresh = len(starts), np.zeros(len(starts))
    if regeneration is not None and (atoms := regeneration.atoms()):
        starts, fresh = np.append(starts, atoms.points), np.append(fresh, atoms.weights)
    elif regeneration is not None:
        below, above = regeneration.cdf(edges), regeneration.sf(edges)
        fresh = np.where(below[1:] < 0.5, np.diff(below), -np.diff(above)).clip(0)
        fresh /= fresh.sum()
    matrix = np.zeros((len(starts), len(starts)))
    matrix[:, :cells] = kernel._cell_moves(starts, edges).clip(0)
    matrix[np.diag_indices_from(matrix)] += (1 - matrix.sum(axis=1)).clip(0)
    return FiniteChain(epsilon * fresh + (1 - epsilon) * matrix)


def _refined(points: Floats, parts: int) -> Floats:
    places = np.arange(len(points))
    return np.interp(np.arange(parts * places[-1] + 1) / parts, places, points)


def _middles(edges: Floats) -> Floats:
    return (edges[:-1] + edges[1:]) / 2
