"""Integrals of ball masses in several dimensions, by adaptive quasi-Monte Carlo.

Draws from the target would miss most of ρ: for a Gaussian law against itself the integrand is
still large 1/h standard deviations out. So the points are placed in the space of the target's
normal scores, under a Student law that is first moved and stretched until it covers the
integrand. Independent scramblings of one Sobol' rule measure the error. An integrand that outlasts
the target's quantiles is followed in the target's own space, by its density. Where a law is a
fractal, the integrand is rough at every scale down to h, and the points come from `Cylinders`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.laws.base import Law, Nodes
from markovshift.laws.masses import MAX_EFFORT, SIGMAS
from markovshift.laws.scores import log_normal_density, spread_scores
from markovshift.similarity.cylinders import Cylinders
from markovshift.similarity.integrand import UNDECIDED, Integrand

_REPLICATES = 8
_SIMULATED_SIZES = 2**10, 2**18  # of one replicate, at first and at most
_CYLINDER_SIZES = 2**10, 2**17
_MAX_MOVES = 60


def sum_over_atoms(
    integrand: Integrand, atoms: Nodes, radii: Floats, rtol: float
) -> list[Estimate]:
    """The integrals over a finite law, exact where the masses are."""
    if not radii.size or any(law.atoms() is None for law in integrand.laws):
        return [_refined_sum(integrand, atoms, h, rtol) for h in radii]
    # Finite laws give all radii in one pass, which on a graph finds each path once.
    x, h = atoms.points, np.tile(radii, (len(atoms.points), 1))
    logs = np.array([law.masses(x, h, integrand.metric, 0).log for law in integrand.laws])
    values = [integrand.at(x, h[:, i], logs[..., i]) for i in range(len(radii))]
    return [Estimate(float(logsumexp(np.log(atoms.weights) + v)), 0.0) for v in values]


def _refined_sum(integrand: Integrand, atoms: Nodes, h: float, rtol: float) -> Estimate:
    for effort in range(1, MAX_EFFORT + 1):
        terms, error = integrand.summed(atoms.points, h, np.log(atoms.weights), effort)
        if error <= rtol / 2:
            break
    if (terms == np.inf).any():
        return Estimate(np.inf, 0.0)
    return UNDECIDED if np.isnan(terms).any() else Estimate(float(logsumexp(terms)), error)


class _Rule(NamedTuple):
    """Scores, their points and their log importance weights."""

    scores: Floats
    points: Floats
    weights: Floats


class SpaceIntegral:
    """The integral of ``integrand`` over ``target``, at radii where it is known to be finite."""

    def __init__(self, integrand: Integrand, target: Law) -> None:
        self.integrand, self.target = integrand, target
        self._unmoved: dict[tuple[int, int], _Rule] = {}
        self._cylinders = Cylinders.of(integrand, target)

    def __call__(self, h: float, rtol: float, *, by_density: bool = False) -> Estimate:
        dim = 0 if self._cylinders else self.target.dim if by_density else self.target.n_scores
        self.h, self.centre, self.stretch = h, np.zeros(dim), np.eye(dim)
        self.moved = self.by_density = by_density
        size, largest = _SIMULATED_SIZES if self.target.simulated else (2 ** min(4 + dim, 8), 2**15)
        if self._cylinders:
            size, largest = _CYLINDER_SIZES
        if dim and not self._adapt(4 * size):
            return UNDECIDED
        effort = 0
        while True:
            log, sampling, masses, lost = self._estimate(size, effort)
            if lost > rtol / 10 and self.target.has_density:
                return self(h, rtol, by_density=True)
            masses += lost
            if sampling + masses <= 0.9 * rtol:
                break
            # More points cost less than more effort, and average out the masses' noise too.
            if effort < MAX_EFFORT and masses > (0.65 * rtol if size < largest else sampling):
                effort += 1
            elif size < largest and masses < rtol + sampling:
                size = min(largest, size * (2 if sampling < 1.2 * rtol else 4))
                if dim and sampling > 5 * rtol:
                    self._adapt(size)
            else:
                break
        return Estimate(log, sampling + masses)

    def _place(self, size: int, seed: int) -> _Rule:
        """One scrambling. Radii share those of the unmoved rule, as draws may be slow."""
        if not self.moved and (size, seed) in self._unmoved:
            return self._unmoved[size, seed]
        rng = np.random.default_rng([size, seed])
        spread, log_density = spread_scores(len(self.centre), size, rng)
        scores = self.centre + spread @ self.stretch.T
        if self.by_density:
            low, middle, high = self.target.quartile_points
            x = middle + (high - low) * scores
            heights = np.array(self.target.log_density(x)) + np.log(high - low).sum()
        else:
            x, heights = self.target.from_scores(scores, rng), log_normal_density(scores)
        rule = _Rule(scores, x, heights - log_density + np.linalg.slogdet(self.stretch)[1])
        if not self.moved:
            self._unmoved[size, seed] = rule
        return rule

    def _replicates(self, size: int) -> _Rule:
        """Independent rules, one after another."""
        if self._cylinders:
            x, weights = self._cylinders.rule(self.h, size, _REPLICATES)
            return _Rule(np.empty((len(x), 0)), x, weights)
        placed = zip(*(self._place(size, seed) for seed in range(_REPLICATES)), strict=True)
        return _Rule(*map(np.concatenate, placed))

    def _terms(self, x: Floats, weights: Floats, effort: int) -> tuple[Floats, float]:
        kept = (np.abs(x) < 1e150).all(axis=1)
        kept &= weights > (-np.inf if self.integrand.reciprocal else -230)
        terms = np.full(len(x), -np.inf)
        terms[kept], error = self.integrand.summed(x[kept], self.h, weights[kept], effort)
        return terms, error

    def _adapt(self, size: int) -> bool:
        """Move the rule to the integrand's mean and covariance, in cautious steps."""
        for move in range(_MAX_MOVES):
            scores, x, weights = self._place(size, _REPLICATES + move)
            terms = self._terms(x, weights, 0)[0]
            terms[~(terms < np.inf)] = -np.inf
            if terms.max() == -np.inf or _efficiency(terms) > 0.7:
                return True
            power = 1.0
            while power > 1e-12 and _efficiency(power * terms) < 0.1:
                power /= 2
            shares = np.exp(power * (terms - terms.max()))
            mean = np.average(scores, axis=0, weights=shares)
            cov = np.atleast_2d(np.cov(scores.T, aweights=shares, ddof=0))
            # A share of the old shape keeps a noisy covariance from collapsing.
            variances, axes = np.linalg.eigh(0.8 * cov + 0.1 * self.stretch @ self.stretch.T)
            stretch = (axes * np.sqrt(variances.clip(1e-6))) @ axes.T
            growth = np.linalg.norm(np.linalg.solve(self.stretch, stretch), 2)
            shift = np.abs(np.linalg.solve(self.stretch, mean - self.centre)).max()
            self.centre, self.stretch, self.moved = mean, stretch, True
            if power == 1 and growth < 1.1 and shift < 0.3:
                return True
            if np.abs(mean).max() > 1e6:  # rounding would swamp the integrand
                break
        return False

    def _estimate(self, size: int, effort: int) -> tuple[float, float, float, float]:
        """The log integral, and its relative errors: of the rule, of the masses, and beyond it."""
        scores, x, weights = self._replicates(size)
        terms, error = self._terms(x, weights, effort)
        if not terms.max() < np.inf:
            return np.nan, 0.0, np.inf, 0.0
        if terms.max() == -np.inf:
            return -np.inf, 0.0, error, 0.0
        values = np.exp(terms - terms.max()).reshape(_REPLICATES, -1)
        means = values.mean(axis=1)
        if not (self.moved or self._cylinders):
            # The weights should average 1; dividing by them makes a constant exact.
            means /= np.exp(weights).reshape(_REPLICATES, -1).mean(axis=1)
        sampling = SIGMAS * means.std(ddof=1) / np.sqrt(_REPLICATES) / means.mean()
        lost = values.ravel()[self._near_the_limit(scores)].sum() / values.sum()
        return float(terms.max() + np.log(means.mean())), float(sampling), error, float(lost)

    def _near_the_limit(self, scores: Floats) -> Floats:
        """The scores just short of where quantiles overflow: what lies beyond them is lost."""
        far = np.flatnonzero((np.abs(scores) > 6).any(axis=1) & (not self.by_density))
        if far.size:
            beyond = self.target.from_scores(1.25 * scores[far], np.random.default_rng(0))
            far = far[~(np.abs(beyond) < 1e150).all(axis=1)]
        return far  # type: ignore[return-value]


def _efficiency(log_terms: Floats) -> float:
    """The effective number of points, as a share of them all."""
    terms = np.exp(log_terms - log_terms.max())
    return float(terms.mean() ** 2 / np.mean(terms**2))
