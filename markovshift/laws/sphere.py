"""Laws on a sphere: the uniform one, and that of von Mises and Fisher.

A Euclidean ball meets a sphere in a cap. Its share of the sphere is an incomplete beta function,
and its mass under a tilted law is one integral over the angle from the cap's pole.
"""

import math
from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats, Ints, as_points, check_count, check_number
from markovshift.laws.base import Law
from markovshift.laws.density import DensityLaw
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import log_bessel
from markovshift.laws.masses import Masses
from markovshift.laws.quadrature import log_integrals, log_of
from markovshift.laws.surface import MOST_SCORES, Surface
from markovshift.laws.tails import Tail
from markovshift.neighbors.metrics import Metric, reach

_MOST_COORDINATES = 10**6


class _OnSphere(Law):
    """What does not depend on how the mass is spread over the sphere."""

    radius: float
    center: Floats

    @abstractmethod
    def _log_caps(self, offsets: Floats, heights: Floats) -> Floats:
        """The caps about the directions of ``offsets`` (m, d), of heights (m, r) in diameters."""

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        if metric != "euclidean":
            masses = self._surface.masses if self._surface else super().masses
            return masses(x, h, metric, effort)
        offsets = x - self.center
        lengths, gaps = np.linalg.norm(offsets, axis=1, keepdims=True), self._gaps(x)[:, None]
        with np.errstate(all="ignore"):
            heights = (h - gaps) / (2 * lengths) * (h + gaps) / (2 * self.radius)
        whole = lengths + self.radius <= reach(x, h, metric)
        heights = np.where(whole, 1.0, np.nan_to_num(heights).clip(0, 1))
        return Masses.exact(self._log_caps(offsets, heights))

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        if metric != "euclidean" and self._surface:
            return self._surface.distance(x, metric)
        gaps, root = self._gaps(x), math.sqrt(self.dim)
        least, most = {"chebyshev": (1 / root, 1), "manhattan": (1, root)}.get(str(metric), (1, 1))
        return least * gaps, most * gaps

    def _gaps(self, x: Floats) -> Floats:
        gaps = np.abs(np.linalg.norm(x - self.center, axis=1) - self.radius)
        return np.where(gaps > reach(x, self.radius, "euclidean") - self.radius, gaps, 0.0)

    def tail(self, direction: Floats) -> Tail:
        return Tail(end=float(direction @ self.center) + self.radius)

    @cached_property
    def _surface(self) -> Surface | None:
        return Surface(self) if self.n_scores <= MOST_SCORES else None


class SphereLaw(_OnSphere):
    """The uniform law on a sphere, whose Euclidean ball masses are exact.

    Parameters
    ----------
    dim : int
        The number of coordinates: 2 gives a circle, and 1 a `FiniteLaw` on two points.
    radius : float
        Above 0.
    center : float or array of shape (dim,)
        A number stands for every coordinate.

    References
    ----------
    S. Li, Concise formulas for the area and volume of a hyperspherical cap, Asian Journal of
    Mathematics and Statistics 4 (2011), 66–70.

    Examples
    --------
    >>> sphere = ms.SphereLaw(3)
    >>> round(ms.rho(sphere, sphere, 0.1), 6)  # 4 / h²
    400.0
    """

    def __new__(cls, dim: int, radius: float = 1, center: ArrayLike = 0) -> Any:
        dim, radius = check_count("dim", dim, 1), check_number("radius", radius, 0)
        check_number("dim", dim, 1, _MOST_COORDINATES, "[]")
        middle = as_points("center", center).ravel()
        if len(middle) not in (1, dim):
            raise ValueError(f"center must be a number or {dim} of them, got {len(middle)}")
        if dim == 1:
            return FiniteLaw([0.5, 0.5], middle + np.array([-radius, radius]))
        self = super().__new__(cls)
        self.dim, self.radius, self.center = dim, radius, middle + np.zeros(dim)
        self.n_scores = _scores_of_direction(dim)
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.dim, self.radius, self.center

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self.center + self.radius * _directions(scores, self.dim)

    def _log_caps(self, offsets: Floats, heights: Floats) -> Floats:
        return log_cap_share(self.dim, heights)

    def __repr__(self) -> str:
        center = self.center.tolist() if np.ptp(self.center) else f"{self.center[0]:g}"
        return f"SphereLaw({self.dim}, radius={self.radius:g}, center={center})"


class VonMisesFisherLaw(_OnSphere):
    """The law on the unit sphere with a density in proportion to exp(kappa · mu @ x)."""

    def __init__(self, mu: ArrayLike, kappa: float) -> None:
        self.mu, self.kappa = np.array(mu, dtype=np.float64), check_number("kappa", kappa, 0)
        self.dim, self.radius, self.center = len(self.mu), 1.0, np.zeros(len(self.mu))
        self.n_scores = 1 + _scores_of_direction(self.dim - 1)

    @cached_property
    def _angle(self) -> Law:
        """The law of the angle from mu, which on a circle has a sign."""
        log_density = partial(_log_polar_density, self.dim, self.kappa)
        return DensityLaw(log_density, (-math.pi if self.dim == 2 else 0.0, math.pi))

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        angles = self._angle.from_scores(scores[:, :1], rng)
        across = _directions(scores[:, 1:], self.dim - 1) @ np.linalg.svd([self.mu])[2][1:]
        return np.cos(angles) * self.mu + np.sin(angles) * across

    def _log_caps(self, offsets: Floats, heights: Floats) -> Floats:
        along, kappa, half = offsets @ self.mu, self.kappa, self.dim / 2
        across = np.linalg.norm(offsets - along[:, None] * self.mu, axis=1)
        poles, rims = np.arctan2(across, along).repeat(heights.shape[1]), heights.ravel()
        rims = 2 * np.arcsin(np.sqrt(rims))

        def log_rings(angle: Floats, panel: Ints) -> tuple[Floats, Floats]:
            pole = poles[panel % len(poles)]
            logs = _log_polar_density(self.dim, 0.0, angle[:, None])
            logs -= 2 * kappa * np.sin((angle - pole) / 2) ** 2
            logs += log_bessel(half - 1.5, kappa * np.sin(angle) * np.sin(pole))
            return logs, 8 * EPS * np.abs(logs)

        # The ring through mu is the heaviest, and as the end of a panel it cannot be missed.
        peaks = np.minimum(poles, rims)
        logs = log_integrals(log_rings, np.r_[0 * rims, peaks], np.r_[peaks, rims], 1e-10)[0]
        total = log_bessel(half - 1, np.array([kappa])) + math.log(2 * math.pi) / 2
        return np.logaddexp(*logs.reshape(2, *heights.shape)) - total

    def __repr__(self) -> str:
        return f"vonmises_fisher({self.mu.round(4).tolist()}, {self.kappa:g})"


def log_cap_share(dim: int, heights: Floats) -> Floats:
    """The log share of a sphere in ``dim`` coordinates that lies in caps of these heights.

    A height is in diameters, so it is sin²(θ/2) for a cap that reaches the angle θ from its pole.
    """
    a = (dim - 1) / 2
    logs = log_of(special.betainc(a, a, heights))
    faint = (logs < -600) & (heights > 0)
    s = heights[faint]
    series = np.log(special.hyp2f1(2 * a, 1, a + 1, s) / a)
    logs[faint] = a * (np.log(s) + np.log1p(-s)) - special.betaln(a, a) + series
    return logs


def _log_polar_density(dim: int, kappa: float, angles: Floats) -> Floats:
    angle = angles[:, 0]
    return special.xlogy(dim - 2, np.abs(np.sin(angle))) - 2 * kappa * np.sin(angle / 2) ** 2


def _scores_of_direction(dim: int) -> int:
    return dim - 1 if dim <= 3 else dim


def _directions(scores: Floats, dim: int) -> Floats:
    """Uniform unit vectors: from angles where those are simple, else by normalising."""
    if dim > 3:
        return scores / np.linalg.norm(scores, axis=1, keepdims=True)
    if dim == 1:
        return np.ones((len(scores), 1))
    angles = 2 * np.pi * special.ndtr(scores[:, :1])
    circle = np.hstack([np.cos(angles), np.sin(angles)])
    if dim == 2:
        return circle
    below, above = special.ndtr(scores[:, 1:]), special.ndtr(-scores[:, 1:])
    return np.hstack([2 * np.sqrt(below * above) * circle, below - above])
