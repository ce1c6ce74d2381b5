"""Paths and laws of a chain that starts afresh from ν with probability ε at each step."""

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from markovshift._checks import Floats, Ints
from markovshift.chains.autoregressive import AR1, VAR1
from markovshift.chains.base import Chain, Distance
from markovshift.chains.finite_parts import identity_matrix
from markovshift.gap import Gap
from markovshift.laws.base import Law
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import GaussianLaw, Normal, gaussian
from markovshift.laws.mixture import Mixture
from markovshift.laws.pairs import paired_factors
from markovshift.laws.product import ProductLaw
from markovshift.laws.sampled import SimulatedLaw
from markovshift.laws.univariate import UnivariateLaw

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain
    from markovshift.neighbors.metrics import Metric

_MOST_TERMS = 400  # of a Gaussian mixture that is worth summing
_NEGLIGIBLE = 1e-17


class Stay(Chain):
    """The chain that never moves, with ``law`` as its invariant law."""

    is_reversible = True

    def __init__(self, law: Law, metric: "Metric | None" = None) -> None:
        self.stationary, self.dim, self.metric = law, law.dim, metric

    @cached_property
    def table(self) -> FiniteLaw | None:
        """A finite law's distinct atoms."""
        law, atoms = self.stationary, self.stationary.atoms()
        if atoms is None:
            return None
        points, places = np.unique(atoms.points, axis=0, return_inverse=True)
        if isinstance(law, FiniteLaw) and len(points) == len(law.points):
            return law
        return FiniteLaw(np.bincount(places.ravel(), atoms.weights), points)

    @cached_property
    def finite(self) -> "FiniteChain | None":
        return None if self.table is None else identity_matrix(self.table, self.metric)

    def absolute_spectral_gap(self) -> float:
        return float(self._least_mass == 1)

    def doeblin_constant(self, m: int = 1) -> float:
        return self.absolute_spectral_gap()

    def _log_correlation(self, lag: int) -> float:
        return -math.inf if self._least_mass == 1 else 0.0

    def _distance(self, t: int) -> Distance:
        return Distance(1 - self._least_mass, 1 - self._least_mass, float(self.table is None))

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        return np.tile(first, (n, 1))

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        return states.copy()

    def _law_after(self, state: Floats, steps: int) -> Law:
        return self.law_after(state, 0)

    @cached_property
    def _gap(self) -> Gap:
        gap = self.absolute_spectral_gap()
        return Gap(gap, gap, gap, 1, "exact")

    @cached_property
    def _least_mass(self) -> float:
        return 0.0 if self.table is None else float(self.table.probabilities.min())


def check_reachable(regeneration: Law, residual: Chain) -> None:
    """Refuse a law that draws states which the residual chain does not have."""
    points, weights = regeneration.nodes(16)
    try:
        residual.advance(points[weights > 1e-13][:: 1 + len(points) // 64], 1, rng=0)
    except ValueError as error:
        raise ValueError(f"regeneration must draw states of the residual chain: {error}") from None


def has_light_tails(regeneration: Law, residual: Chain) -> bool:
    """Whether ν leaves the residual chain its eigenvalues: their functions must stay in L².

    The square of the slowest grows as −log p does under the residual's invariant law.
    """
    if regeneration.simulated or not residual._is_smooth:
        return False

    def is_light(direction: Floats) -> bool:
        ours, theirs = regeneration.tail(direction), residual.stationary.tail(direction)
        if ours.bounded:
            return ours.end < theirs.end or theirs.shape == 0
        if ours.shape > 0:
            return math.isfinite(theirs.shape)
        return ours.shape == 0 and ours.rate * (1 - ours.error) - residual.dim > theirs.shape

    return all(is_light(side * axis) for axis in np.eye(residual.dim) for side in (-1, 1))


def fill_between(path: Floats, starts: Ints, residual: Chain, rng: Generator) -> None:
    """Run the residual chain from each row in ``starts`` up to the next.

    The stretches move together, a step a call, while they outnumber the steps that are left. The
    last few then run alone, a stretch a call. So n steps take about √n calls at most.
    """
    rows, stops = starts, np.append(starts[1:], len(path))
    while True:
        unfinished = rows + 1 < stops
        rows, stops = rows[unfinished], stops[unfinished]
        if len(rows) <= (stops - rows).max(initial=0):
            break
        path[rows + 1] = residual.advance(path[rows], 1, rng)
        rows = rows + 1
    for row, stop in zip(rows, stops, strict=True):
        path[row:stop] = residual._path(path[row], stop - row, rng)


def advance_each(chain: Chain, states: Floats, steps: Ints, rng: Generator) -> Floats:
    """Move each row by its own number of steps, one binary digit at a time."""
    states = states.copy()
    for bit in range(int(steps.max(initial=0)).bit_length()):
        moving = (steps >> bit) & 1 == 1
        states[moving] = chain.advance(states[moving], 1 << bit, rng)
    return states


def law_by_draws(epsilon: float, regeneration: Law, residual: Chain) -> Law:
    """The invariant law ε Σ_j (1 − ε)^j νR^j, known by its exact draws."""
    moved = partial(_draw_moved, epsilon, regeneration, residual)
    reaches = residual.stationary if residual._is_smooth else None
    later = SimulatedLaw(moved, residual.dim, metric=residual.metric, reaches=reaches)
    return Mixture([regeneration, later], [epsilon, 1 - epsilon])


def agree(first: Law, second: Law) -> bool:
    """Whether two laws agree to rounding error. ``False`` also where that cannot be told."""
    if first is second:
        return True
    if isinstance(first, UnivariateLaw) and isinstance(second, UnivariateLaw):
        tails = np.geomspace(1e-12, 0.5, 100)
        low, high = first.ppf(tails), first.isf(tails)
        return _close(first.cdf(low), second.cdf(low)) and _close(first.sf(high), second.sf(high))
    if isinstance(first, FiniteLaw) and isinstance(second, FiniteLaw):
        same_points = np.array_equal(first.points, second.points)
        return same_points and _close(first.probabilities, second.probabilities)
    if isinstance(first, ProductLaw) or isinstance(second, ProductLaw):
        pairs = paired_factors(first, second)
        return bool(pairs) and all(agree(*pair) for pair in pairs)
    if isinstance(first, GaussianLaw) and isinstance(second, GaussianLaw):
        sds = np.sqrt(first.cov.diagonal())
        same_mean = (np.abs(first.mean - second.mean) <= 1e-12 * sds).all()
        same_cov = (np.abs(first.cov - second.cov) <= 1e-12 * np.outer(sds, sds)).all()
        return bool(same_mean and same_cov)
    return False


def _close(first: Floats, second: Floats) -> bool:
    return np.allclose(first, second, rtol=1e-10, atol=0)


def _draw_moved(
    epsilon: float, regeneration: Law, residual: Chain, n: int, rng: Generator
) -> Floats:
    """The invariant law, given that the last step was no regeneration."""
    return advance_each(residual, regeneration.sample(n, rng), rng.geometric(epsilon, n), rng)


def gaussian_sum(epsilon: float, regeneration: Law, residual: Chain) -> Law | None:
    """The invariant law, where it is a sum of a few hundred Gaussian laws."""
    if not isinstance(residual, AR1 | VAR1) or (starts := _gaussian_parts(regeneration)) is None:
        return None
    laws: list[Law] = []
    weights: list[float] = []
    for age in range(_MOST_TERMS // len(starts)):
        power, noise = residual.moments_after(age)
        older = (1 - epsilon) ** age
        if min(older, np.abs(power).max()) < _NEGLIGIBLE:
            return Mixture([*laws, residual.stationary], [*weights, older])
        for weight, mean, cov in starts:
            centre = residual.mean + power @ (mean - residual.mean)
            laws.append(gaussian(centre, power @ cov @ power.T + noise))
            weights.append(weight * epsilon * older)
    return None


def _gaussian_parts(law: Law) -> list[tuple[float, Floats, Floats]] | None:
    """Weights, means and covariances, an atom being a Gaussian law with no variance."""
    parts = []
    for part, weight in law.components():
        if isinstance(part, Normal):
            parts.append((weight, np.array([part.mean]), np.array([[part.sd**2]])))
        elif isinstance(part, GaussianLaw):
            parts.append((weight, part.mean, part.cov))
        elif (atoms := part.atoms()) and len(atoms.weights) < math.sqrt(_MOST_TERMS):
            none = np.zeros((law.dim, law.dim))
            parts += [(weight * mass, point, none) for point, mass in zip(*atoms, strict=True)]
        else:
            return None
    return parts
