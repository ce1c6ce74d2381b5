"""Integrals of ball masses in several dimensions, by adaptive quasi-Monte Carlo.

Draws from the target would miss most of ρ: for a Gaussian law against itself the integrand is
still large 1/h standard deviations out. So the points are placed in the space of the target's
normal scores, under a Student law that is first moved and stretched until it covers the
integrand. Independent scramblings of one Sobol' rule measure the error.
"""

import numpy as np
from scipy.special import logsumexp

from markovshift._checks import Floats
from markovshift.laws.base import MAX_EFFORT, SIGMAS, Law, Nodes
from markovshift.laws.scores import log_normal_density, spread_scores
from markovshift.shift.integrand import UNDECIDED, Integrand, LogIntegral

_REPLICATES = 8
_MAX_SIZE = 2**15  # of one replicate
_MAX_MOVES = 60


def sum_over_atoms(integrand: Integrand, atoms: Nodes, h: float, rtol: float) -> LogIntegral:
    """The integral over a finite law, exact where the masses are."""
    for effort in range(1, MAX_EFFORT + 1):
        terms, error = integrand.summed(atoms.points, h, np.log(atoms.weights), effort)
        if error <= rtol / 2:
            break
    if (terms == np.inf).any():
        return LogIntegral(np.inf, 0.0)
    return UNDECIDED if np.isnan(terms).any() else LogIntegral(float(logsumexp(terms)), error)


class SpaceIntegral:
    """The integral of ``integrand`` at radius ``h`` over ``target``, known to be finite."""

    def __init__(self, integrand: Integrand, target: Law, h: float) -> None:
        self.integrand, self.target, self.h = integrand, target, h
        self.rng = np.random.default_rng(0)
        self.centre, self.stretch = np.zeros(target.n_scores), np.eye(target.n_scores)
        self.moved = False

    def __call__(self, rtol: float) -> LogIntegral:
        size, effort = 2 ** min(4 + self.target.n_scores, 8), 0
        if self.target.simulated:
            size = 2**10
        if self.target.n_scores and not self._adapt(4 * size):
            return UNDECIDED
        while True:
            log, sampling, masses = self._estimate(size, effort)
            grow = sampling > 0.5 * rtol and size < _MAX_SIZE
            refine = masses > 0.4 * rtol and effort < MAX_EFFORT
            if refine:
                effort += 1
            elif grow and masses < rtol:
                size = min(_MAX_SIZE, size * (2 if sampling < rtol else 4))
            else:
                return LogIntegral(log, sampling + masses)

    def _place(self, size: int) -> tuple[Floats, Floats, Floats]:
        """Scores, their points and their log importance weights."""
        spread, log_density = spread_scores(self.target.n_scores, size, self.rng)
        scores = self.centre + spread @ self.stretch.T
        weights = log_normal_density(scores) - log_density + np.linalg.slogdet(self.stretch)[1]
        return scores, self.target.from_scores(scores, self.rng), weights

    def _terms(self, x: Floats, weights: Floats, effort: int) -> tuple[Floats, float]:
        kept = (np.abs(x) < 1e150).all(axis=1)
        if not self.integrand.reciprocal:
            kept &= weights > -230
        terms = np.full(len(x), -np.inf)
        terms[kept], error = self.integrand.summed(x[kept], self.h, weights[kept], effort)
        return terms, error

    def _adapt(self, size: int) -> bool:
        """Move the rule to the integrand's mean and covariance, in cautious steps."""
        for _ in range(_MAX_MOVES):
            scores, x, weights = self._place(size)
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
            stretch = np.linalg.cholesky(0.8 * cov + 0.1 * self.stretch @ self.stretch.T)
            growth = np.linalg.norm(np.linalg.solve(self.stretch, stretch), 2)
            self.centre, self.stretch, self.moved = mean, stretch, True
            if power == 1 and growth < 1.25:
                return True
        return False

    def _estimate(self, size: int, effort: int) -> tuple[float, float, float]:
        """The log integral, and its relative errors from the rule and from the masses."""
        placed = zip(*(self._place(size) for _ in range(_REPLICATES)), strict=True)
        scores, x, weights = (np.concatenate(part) for part in placed)
        terms, error = self._terms(x, weights, effort)
        if not terms.max() < np.inf:
            return np.nan, 0.0, np.inf
        if terms.max() == -np.inf:
            return -np.inf, 0.0, error
        values = np.exp(terms - terms.max()).reshape(_REPLICATES, -1)
        means = values.mean(axis=1)
        if not self.moved:
            # The weights should average 1; dividing by them makes a constant exact.
            means /= np.exp(weights).reshape(_REPLICATES, -1).mean(axis=1)
        sampling = SIGMAS * means.std(ddof=1) / np.sqrt(_REPLICATES) / means.mean()
        lost = values.ravel()[self._near_the_limit(scores)].sum() / values.sum()
        return float(terms.max() + np.log(means.mean())), float(sampling), error + float(lost)

    def _near_the_limit(self, scores: Floats) -> Floats:
        """The scores just short of where quantiles overflow: what lies beyond them is lost."""
        far = np.flatnonzero((np.abs(scores) > 6).any(axis=1))
        if far.size:
            beyond = self.target.from_scores(1.25 * scores[far], self.rng)
            far = far[~(np.abs(beyond) < 1e150).all(axis=1)]
        return far  # type: ignore[return-value]


def _efficiency(log_terms: Floats) -> float:
    """The effective number of points, as a share of them all."""
    terms = np.exp(log_terms - log_terms.max())
    return float(terms.mean() ** 2 / np.mean(terms**2))
