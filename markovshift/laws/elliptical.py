"""Student's law in several dimensions, whose density falls as a power in every direction.

Where its shape is spherical, a Euclidean ball holds a cap of each sphere about the centre, and the
mass is one integral over their radius.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats, Ints, check_number
from markovshift.laws.base import Law
from markovshift.laws.covariance import check_covariance, is_singular
from markovshift.laws.masses import Masses
from markovshift.laws.quadrature import log_integrals, log_of
from markovshift.laws.sphere import log_cap_share
from markovshift.laws.tails import Tail
from markovshift.laws.univariate import ScipyLaw
from markovshift.neighbors.metrics import Metric


class StudentLaw(Law):
    """The law of loc + Z / √(χ²/df), where Z is Gaussian with the covariance ``shape``."""

    def __init__(self, loc: ArrayLike, shape: ArrayLike, df: float) -> None:
        self.loc, self.df = np.array(loc, dtype=np.float64), check_number("df", df, 0)
        self.dim = self.n_scores = len(self.loc)
        self.shape = check_covariance(shape, self.dim)
        if is_singular(self.shape):
            raise ValueError(
                "a multivariate_t must have a shape of full rank; for one on a subspace, map a "
                "smaller one there with EmbeddedLaw"
            )
        self._root = np.linalg.cholesky(self.shape)
        self._whitening = np.linalg.inv(self._root)
        self._log_peak = -special.betaln(self.df / 2, self.dim / 2) + math.lgamma(self.dim / 2)
        self._log_peak -= self.dim / 2 * math.log(self.df * math.pi)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        normal = rng.standard_normal((n, self.dim)) @ self._root.T
        return self.loc + normal / np.sqrt(rng.chisquare(self.df, (n, 1)) / self.df)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Keep each direction, and match the quantile of the length."""
        squares, a, b = np.square(scores).sum(axis=1), self.dim / 2, self.df / 2
        inner, beyond = squares < self.dim, special.gammaincc(a, squares / 2)
        near = special.betaincinv(a, b, special.gammainc(a, squares[inner] / 2))
        far, odds = special.betaincinv(b, a, beyond[~inner]), np.empty(len(scores))
        with np.errstate(all="ignore"):
            odds[inner], odds[~inner] = near / (1 - near), (1 - far) / far
            odds[(beyond < 1e-300) | (odds > 1e300)] = np.nan
            stretch = np.where(squares > 0, np.sqrt(self.df * odds / squares), 0.0)
        return self.loc + stretch[:, None] * scores @ self._root.T

    def log_density(self, x: Floats) -> Floats:
        lengths = np.hypot.reduce((x - self.loc) @ self._whitening.T, axis=1)
        return self._log_standard(lengths) - np.log(self._root.diagonal()).sum()

    def _log_standard(self, lengths: Floats) -> Floats:
        spread = np.logaddexp(0, 2 * log_of(lengths) - math.log(self.df))
        return self._log_peak - (self.df + self.dim) / 2 * spread

    def tail(self, direction: Floats) -> Tail:
        return Tail(0.0, self.df + self.dim)

    def marginal(self, axis: int) -> Law:
        from scipy import stats

        return ScipyLaw(stats.t(self.df, self.loc[axis], math.sqrt(self.shape[axis, axis])))

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        return np.zeros(len(x)), np.zeros(len(x))

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        variance = self.shape[0, 0]
        if metric != "euclidean" or np.any(self.shape != variance * np.eye(self.dim)):
            return super().masses(x, h, metric, effort)
        offsets = np.hypot.reduce(x - self.loc, axis=1).repeat(h.shape[1])
        logs = self._log_spherical(offsets / math.sqrt(variance), h.ravel() / math.sqrt(variance))
        return Masses.exact(logs.reshape(h.shape))

    def _log_spherical(self, offsets: Floats, radii: Floats) -> Floats:
        """The spheres wholly inside the ball, and then the shell of those that it cuts."""
        half = self.dim / 2
        middle, width = np.maximum(offsets, radii), np.minimum(offsets, radii)
        core = np.square(radii - width) / self.df
        small = special.betainc(half, self.df / 2, core / (1 + core))
        logs = log_of(
            np.where(core < 1, small, special.betaincc(self.df / 2, half, 1 / (1 + core)))
        )
        cut = np.flatnonzero(width > 0)

        def log_shell(angle: Floats, panel: Ints) -> tuple[Floats, Floats]:
            # The radius runs as a cosine, which takes the roots out of the shell's two ends.
            rows = cut[panel]
            out, back = (2 * width[rows] * f(angle / 2) ** 2 for f in (np.sin, np.cos))
            radius = middle[rows] - width[rows] + out
            heights = back / (2 * offsets[rows]) * (2 * (radii - width)[rows] + out) / (2 * radius)
            values = self._log_standard(radius) + (self.dim - 1) * np.log(radius)
            values += log_cap_share(self.dim, heights.clip(0, 1))
            return values + np.log(width[rows] * np.sin(angle)), 8 * EPS * np.abs(values)

        shell = log_integrals(log_shell, np.zeros(len(cut)), np.full(len(cut), np.pi), 1e-9)[0]
        area = math.log(2) + half * math.log(math.pi) - math.lgamma(half)
        logs[cut] = np.logaddexp(logs[cut], shell + area)
        return logs

    def __repr__(self) -> str:
        return f"multivariate_t(dim={self.dim}, df={self.df:g})"
