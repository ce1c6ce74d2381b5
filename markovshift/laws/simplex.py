"""Dirichlet's law, on the simplex of points whose coordinates are positive and sum to 1.

Each coordinate takes a Beta share of what the earlier ones left. For a ball's mass, each is drawn
inside the interval that still lets the point reach the ball, and weighted by the chance of that
(Genz's method). So the poles and zeros of the density at the faces cost no accuracy.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats
from markovshift.laws.base import Law
from markovshift.laws.masses import ORDERS, Masses, remaining_radius
from markovshift.laws.quadrature import log_of
from markovshift.laws.scores import sobol
from markovshift.laws.tails import Tail
from markovshift.laws.univariate import ScipyLaw
from markovshift.neighbors.metrics import Metric

_REPLICATES = 8
_BLOCK = 2**17  # points held at once


class DirichletLaw(Law):
    """The law in ``len(alpha)`` coordinates, as SciPy draws it, so it has no density there."""

    def __init__(self, alpha: ArrayLike) -> None:
        self.alpha = np.array(alpha, dtype=np.float64)
        if len(self.alpha) < 2 or not np.isfinite(self.alpha).all():
            raise ValueError(f"a dirichlet needs two or more finite alpha, got {self.alpha}")
        self.dim, self.n_scores = len(self.alpha), len(self.alpha) - 1
        self._shares = list(zip(self.alpha, np.cumsum(self.alpha[::-1])[-2::-1], strict=False))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.dirichlet(self.alpha, n)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        points = np.ones((len(scores), self.dim))
        for i, (a, b) in enumerate(self._shares):
            upper, tail = scores[:, i] > 0, special.ndtr(-np.abs(scores[:, i]))
            # SciPy finds no quantile at some tails below 1e-100, where it is 0 but for rounding.
            end = np.nan_to_num(special.betaincinv(*_facing(a, b, upper), tail))
            points[:, i + 1] = points[:, i] * np.where(upper, end, 1 - end)
            points[:, i] *= np.where(upper, 1 - end, end)
        return points

    def tail(self, direction: Floats) -> Tail:
        return Tail(end=float(direction.max()))

    def marginal(self, axis: int) -> Law:
        from scipy import stats

        return ScipyLaw(stats.beta(self.alpha[axis], np.delete(self.alpha, axis).sum()))

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        """The Euclidean projection is the nearest point under the other two norms too."""
        levels = (np.sort(x)[:, ::-1].cumsum(axis=1) - 1) / np.arange(1, self.dim + 1)
        excess = np.minimum(x, levels.max(axis=1, keepdims=True))
        gaps = np.linalg.norm(excess, ORDERS[metric], axis=1)
        gaps[gaps < 4 * self.dim * EPS] = 0.0
        return gaps, gaps

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        rng, free = np.random.default_rng(effort), self.dim - 2
        rule = sobol(free, 4**effort * 2 ** min(free + 1, 5) if free else 1, rng)
        rule = np.floor(rule * len(rule)) / len(rule)  # even steps suit a periodic integrand
        centres, radii = np.repeat(x, h.shape[1], axis=0), h.ravel()
        logs, step = np.empty((h.size, _REPLICATES)), max(1, _BLOCK // _REPLICATES // len(rule))
        for rows in (slice(start, start + step) for start in range(0, h.size, step)):
            u = (rule + rng.random((len(radii[rows]), _REPLICATES, 1, free))) % 1
            logs[rows] = self._log_chances(centres[rows], radii[rows], metric, u)
        found = Masses.mean_of(logs.T.reshape(_REPLICATES, *h.shape))
        missed = (found.log == -np.inf) & (self.distance(x, metric)[0][:, None] < h)
        return found._replace(unseen=missed * EPS**2)

    def _log_chances(self, x: Floats, h: Floats, metric: Metric, u: Floats) -> Floats:
        """One estimate for each ball and replicate, from uniforms (m, replicates, n, dim − 2)."""
        # Fewer points go near an interval's ends, where the ball narrows to nothing.
        weights, u = (np.pi / 2 * np.sin(np.pi * u)).prod(axis=-1), np.sin(np.pi * u / 2) ** 2
        x, left = x.T[:, :, None, None], h[:, None, None]
        stick, owed, log = np.ones(left.shape), 1 - x.sum(axis=0), log_of(weights)
        for i, (a, b) in enumerate(self._shares):
            with np.errstate(all="ignore"):
                ends = (x[i] + _leeway(owed, left, self.dim - 1 - i, metric)) / stick
            ends = np.nan_to_num(ends).clip(0, 1)
            upper = ends[0] > a / (a + b)
            tails = special.betainc(*_facing(a, b, upper), np.where(upper, 1 - ends[::-1], ends))
            chance = np.maximum(tails[1] - tails[0], 0.0)
            log = log + log_of(chance)
            if i < self.dim - 2:
                end = special.betaincinv(*_facing(a, b, upper), tails[0] + chance * u[..., i])
                taken = stick * np.fmin(np.fmax(np.where(upper, 1 - end, end), ends[0]), ends[1])
                stick, owed = stick - taken, owed - (taken - x[i])
                left = remaining_radius(left, np.abs(taken - x[i]), metric)
        return special.logsumexp(log, axis=-1) - np.log(weights.shape[-1])

    def __repr__(self) -> str:
        return f"dirichlet({self.alpha.tolist()})"


def _facing(a: float, b: float, upper: ArrayLike) -> tuple[Floats, Floats]:
    """The parameters of a Beta share or, for its upper tail, of 1 minus that share."""
    return np.where(upper, b, a), np.where(upper, a, b)


def _leeway(total: Floats, radius: Floats, others: int, metric: Metric) -> Floats:
    """The range of one coordinate of a vector that has this sum, and a norm within ``radius``."""
    if metric == "chebyshev":
        low, high = total - others * radius, total + others * radius
        return np.array([np.maximum(low, -radius), np.minimum(high, radius)])
    if metric == "manhattan":
        middle, half = total / 2, np.where(np.abs(total) <= radius, radius / 2, 0.0)
    else:
        middle = total / (others + 1)
        half = np.sqrt(np.maximum(radius**2 - total * middle, 0.0) * others / (others + 1))
    return np.array([middle - half, middle + half])
