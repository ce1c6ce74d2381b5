"""Gaussian laws.

With equal variances, a Euclidean ball's mass is a noncentral χ² probability. Otherwise the
coordinates are made independent, by a rotation where the norm allows one, and convolved. What
remains, correlated coordinates under the other two norms, takes Genz's method: each coordinate is
drawn inside what is left of the ball, given the earlier ones, and weighted by the chance of that.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats, Ints, as_points, check_number
from markovshift.laws.base import Law, Masses
from markovshift.laws.convolution import product_masses
from markovshift.laws.covariance import check_covariance
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.masses import ORDERS, remaining_radius
from markovshift.laws.quadrature import log_integrals, log_of
from markovshift.laws.scores import log_normal_density, sobol
from markovshift.laws.tails import Tail
from markovshift.laws.univariate import UnivariateLaw
from markovshift.neighbors.metrics import Metric

_REPLICATES = 8
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(10)


class Normal(UnivariateLaw):
    """The normal law on the line."""

    exact_tails = True
    noise = EPS

    def __init__(self, mean: float = 0.0, sd: float = 1.0) -> None:
        self.mean, self.sd = check_number("mean", mean), check_number("sd", sd, 0)

    def _scores(self, x: ArrayLike) -> Floats:
        return (np.asarray(x, dtype=np.float64) - self.mean) / self.sd

    def logpdf(self, x: ArrayLike) -> Floats:
        with np.errstate(over="ignore"):
            return -0.5 * self._scores(x) ** 2 - math.log(self.sd * math.sqrt(2 * math.pi))

    def cdf(self, x: ArrayLike) -> Floats:
        return special.ndtr(self._scores(x))

    def sf(self, x: ArrayLike) -> Floats:
        return special.ndtr(-self._scores(x))

    def logcdf(self, x: ArrayLike) -> Floats:
        return special.log_ndtr(self._scores(x))

    def logsf(self, x: ArrayLike) -> Floats:
        return special.log_ndtr(-self._scores(x))

    def ppf(self, p: ArrayLike) -> Floats:
        return self.mean + self.sd * special.ndtri(p)

    def isf(self, p: ArrayLike) -> Floats:
        return self.mean - self.sd * special.ndtri(p)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self.mean + self.sd * scores

    def tail(self, direction: Floats) -> Tail:
        return Tail(2.0, 0.5 / self.sd**2)

    def gaussian(self) -> tuple[Floats, Floats]:
        return np.array([self.mean]), np.array([[self.sd**2]])

    def log_mass_over(self, other: "Normal", x: Floats, h: Floats) -> tuple[Floats, Floats]:
        """Far out two normal logarithms are near −x²/2. Here that term cancels in the algebra."""
        own, theirs = self._scores(x), other._scores(x)
        apart = theirs * (other.sd - self.sd) / self.sd + (other.mean - self.mean) / self.sd
        densities = -apart * (own + theirs) / 2 + math.log(other.sd)
        gain = _log_mass_over_density(np.abs(own), h / self.sd)
        return densities + gain, 4 * EPS * (1 + np.abs(densities) + np.abs(gain))

    def __repr__(self) -> str:
        return f"Normal(mean={self.mean:g}, sd={self.sd:g})"


class GaussianLaw(Law):
    """The Gaussian law with a given mean and covariance, which may be singular."""

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        self.mean = as_points("mean", mean, 1)[:, 0].copy()
        self.dim = len(self.mean)
        cov = check_covariance(cov, self.dim)
        self.cov = (cov + cov.T) / 2
        variances, self._axes = np.linalg.eigh(self.cov)
        self.independent = not np.any(self.cov - np.diag(self.cov.diagonal()))
        if self.independent:
            variances, self._axes = self.cov.diagonal().clip(0), np.eye(self.dim)
        else:
            variances[variances < 8 * EPS * variances[-1]] = 0.0
        self._sds = np.sqrt(variances)
        self.root = (self._axes * self._sds)[:, self._sds > 0]
        self.n_scores = self.root.shape[1]

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self.mean + scores @ self.root.T

    def log_density(self, x: Floats) -> Floats | None:
        if self.n_scores < self.dim:
            return None
        with np.errstate(over="ignore"):
            scores = (x - self.mean) @ self._axes / self._sds
            return log_normal_density(scores) - np.log(self._sds).sum()

    def tail(self, direction: Floats) -> Tail:
        if not np.any(direction @ self.root):
            return Tail(end=float(direction @ self.mean))
        if self.n_scores < self.dim:
            return Tail()
        return Tail(2.0, float(np.sum((direction @ self._axes / self._sds) ** 2) / 2))

    def gaussian(self) -> tuple[Floats, Floats]:
        return self.mean, self.cov

    def factors(self) -> list[Law]:
        return [self.marginal(axis) for axis in range(self.dim)] if self.independent else [self]

    def marginal(self, axis: int) -> Law:
        return gaussian(self.mean[axis], self.cov[axis, axis])

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        flat = self._axes[:, self._sds == 0]
        offset = (x - self.mean) @ flat @ flat.T
        offset[np.abs(offset) < 64 * EPS * np.abs(x).max(axis=1, keepdims=True)] = 0.0
        upper = np.linalg.norm(offset, ORDERS[metric], axis=1)
        if self.independent or metric == "euclidean":
            return upper, upper
        return np.linalg.norm(offset, axis=1) / math.sqrt(self.dim), upper

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        centred, sd = x - self.mean, self._sds.max()
        if metric == "euclidean" and 0 < sd * (1 - 1e-13) <= self._sds.min():
            offset = np.linalg.norm(centred, axis=1, keepdims=True) + np.zeros(h.shape)
            return Masses.exact(log_spherical_mass(self.dim, offset / sd, h / sd))
        if metric == "euclidean" or self.independent:
            factors = [gaussian(0.0, sd**2) for sd in self._sds]
            return product_masses(factors, centred @ self._axes, h, metric, effort)
        draws = sobol(self.dim, 8 * 4**effort, np.random.default_rng(effort))
        shifts = np.random.default_rng(effort).random((_REPLICATES, self.dim))
        centres, radii = np.repeat(centred, h.shape[1], axis=0), h.ravel()
        # Folding a shifted rule makes the integrand periodic, which sharpens it.
        rules = [np.abs(2 * ((draws + shift) % 1) - 1) for shift in shifts]
        logs = np.array([self._genz(centres, radii, metric, rule) for rule in rules])
        return Masses.mean_of(logs.reshape(-1, *h.shape))

    @cached_property
    def _triangle(self) -> Floats:
        """A Cholesky factor, with a thin positive diagonal where the covariance is singular."""
        sds = np.maximum(self._sds, 1e-9 * self._sds.max())
        lower = np.linalg.qr((self._axes * sds).T).R.T
        return lower * np.sign(lower.diagonal())

    def _genz(self, x: Floats, h: Floats, metric: Metric, uniforms: Floats) -> Floats:
        step = max(1, 2**17 // len(uniforms))
        blocks = [slice(start, start + step) for start in range(0, len(h), step)]
        return np.concatenate([self._genz_block(x[b], h[b], metric, uniforms) for b in blocks])

    def _genz_block(self, x: Floats, h: Floats, metric: Metric, uniforms: Floats) -> Floats:
        shape, standard = (len(x), len(uniforms)), Normal()
        left, log = h[:, None] + np.zeros(shape), np.zeros(shape)
        scores = np.zeros((*shape, self.dim))
        for i, row in enumerate(self._triangle):
            centre, radius = (x[:, i, None] - scores @ row) / row[i], left / row[i]
            inside = standard.log_mass(centre.ravel(), radius.ravel()).reshape(shape)
            if i == self.dim - 1:
                log += inside
                break
            scores[..., i], weight = _draw_between(centre, radius, inside, uniforms[:, i])
            log += weight
            left = remaining_radius(left, np.abs(scores[..., i] - centre) * row[i], metric)
        return special.logsumexp(log, axis=1) - math.log(len(uniforms))

    def __repr__(self) -> str:
        if self.dim > 4:
            return f"GaussianLaw(dim={self.dim})"
        mean, cov = (
            " ".join(np.array2string(a, precision=4, separator=", ").split())
            for a in (self.mean, self.cov)
        )
        return f"GaussianLaw(mean={mean}, cov={cov})"


def gaussian(mean: ArrayLike, cov: ArrayLike) -> Law:
    """The Gaussian law of any dimension, as the class that suits it."""
    if not np.any(cov):
        return FiniteLaw([1.0], np.reshape(mean, (1, -1)))
    if np.size(mean) > 1:
        return GaussianLaw(mean, cov)
    variance = check_number("cov", np.asarray(cov).item(), 0)
    return Normal(np.asarray(mean).item(), math.sqrt(variance))


def _draw_between(
    centre: Floats, radius: Floats, inside: Floats, u: Floats
) -> tuple[Floats, Floats]:
    """Normal scores within ``radius`` of ``centre``, whose log mass is ``inside``; log weights.

    Half are spread evenly, since in a tail the later coordinates may favour the unlikely end.
    """
    # Both halves run from the far end inwards, where the tail probabilities are accurate.
    side, far, share = np.copysign(1.0, centre), np.abs(centre) + radius, np.abs(2 * u - 1)
    tail = np.logaddexp(special.log_ndtr(-far), inside + log_of(share))
    normal = (-special.ndtri_exp(np.minimum(tail, -EPS))).clip(far - 2 * radius, far)
    drawn = np.where(u < 0.5, normal, far - 2 * radius * share)
    even = -Normal().logpdf(drawn) - log_of(2 * radius)
    return side * drawn, math.log(2) - np.logaddexp(-inside, even)


def _log_mass_over_density(z: Floats, h: Floats) -> Floats:
    """log ∫ exp(−z·s − s²/2) ds over [−h, h], for z ≥ 0: by Gauss's rule, or by Mills' ratio."""
    small = h * (z + h) < 1
    far = ~small & (z > h)
    wide, logs = ~small & ~far, np.empty(len(z))
    s = h[small, None] * _ROOTS
    logs[small] = log_of(h[small] * (np.exp(-z[small, None] * s - s**2 / 2) @ _WEIGHTS))
    logs[wide] = Normal().log_mass(z[wide], h[wide]) - Normal().logpdf(z[wide])
    z, h = z[far], h[far]
    inner, outer = special.erfcx(np.array([z - h, z + h]) / math.sqrt(2)) * math.sqrt(math.pi / 2)
    logs[far] = h * (z - h / 2) + np.log(inner - np.exp(-2 * z * h) * outer)
    return logs


def log_spherical_mass(dim: int, offset: Floats, radius: Floats) -> Floats:
    """log P(‖Z − x‖ ≤ radius) for a standard normal Z and ‖x‖ = offset."""
    logs = np.full(offset.shape, -np.inf)
    near = (offset < 1e3) & (offset - radius < 9)
    logs[near] = log_of(special.chndtr(radius[near] ** 2, dim, offset[near] ** 2))
    faint = ~(logs > -15) & (radius > 0)
    distance, order = offset[faint], dim / 2 - 1

    def log_density(r: Floats, panel: Ints) -> tuple[Floats, Floats]:
        a = distance[panel]
        values = (dim - 1) * log_of(r) - (r - a) ** 2 / 2 + log_bessel(order, a * r)
        return values, 8 * EPS * np.abs(values)

    logs[faint] = log_integrals(log_density, np.zeros(len(distance)), radius[faint], 1e-10)[0]
    return logs


def log_bessel(order: float, z: Floats) -> Floats:
    """log(I_order(z)·exp(−z) / z^order), from 0 to beyond the reach of SciPy's function."""
    small, large = z < 1 + order, z > 1e8
    middle = ~small & ~large
    logs = np.empty(z.shape)
    constant = order * math.log(2) + math.lgamma(order + 1)
    logs[small] = np.log(special.hyp0f1(order + 1, z[small] ** 2 / 4)) - z[small] - constant
    logs[middle] = log_of(special.ive(order, z[middle])) - order * np.log(z[middle])
    logs[large] = -(order + 0.5) * np.log(z[large]) - math.log(2 * math.pi) / 2
    return logs
