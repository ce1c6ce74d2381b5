"""Singular laws: the image of a law under a map into a larger space.

The mass of a ball is the base's mass of the points that map into it. How that is found depends on
the map's shape. A face, which only adds constant coordinates, is a product, and an affine image of
a Gaussian law is Gaussian. A curve is cut at the ball's boundary by bisection. On any other
surface, quasi-random points are counted.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import Floats, check_finite
from markovshift.laws.base import Law, Masses, Nodes, usable_nodes
from markovshift.laws.cloud import CloudLaw, cloud_bounds
from markovshift.laws.convert import as_law
from markovshift.laws.curve import Curve
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import GaussianLaw, Normal, gaussian
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw, coordinates
from markovshift.laws.scores import DEEPEST_SCORE, sobol
from markovshift.laws.univariate import UnivariateLaw
from markovshift.neighbors.metrics import Metric

_STRETCHES = (3, 12)


class EmbeddedLaw(CloudLaw):
    """The law of ``embed(X)``, X being drawn from ``base``.

    Parameters
    ----------
    base : Law, chain or SciPy distribution
    embed : callable
        Maps points of shape (n, d) to shape (n, D).
    """

    def __init__(self, base: Any, embed: Callable[[Floats], ArrayLike]) -> None:
        if not callable(embed):
            raise TypeError(f"embed must be a function from (n, d) to (n, D) points, got {embed!r}")
        self.base, self.embed = as_law(base, "base"), embed
        self.n_scores, self.simulated = self.base.n_scores, self.base.simulated
        self.dim = self._call(self.base.sample(7, rng=0)).shape[1]

    def _call(self, points: Floats) -> Floats:
        images = np.asarray(self.embed(points.copy()), dtype=np.float64)
        if images.ndim not in (1, 2) or len(images) != len(points):
            raise ValueError(
                f"embed must map points of shape (n, d) to shape (n, D), "
                f"but it mapped {points.shape} to {images.shape}"
            )
        return images.reshape(len(points), -1)

    def image(self, points: Floats) -> Floats:
        """Map the base's points. Those that lie beyond floating point become NaN."""
        images = np.full((len(points), self.dim), np.nan)
        finite = np.isfinite(points).all(axis=1)
        if finite.any():
            with np.errstate(all="ignore"):
                images[finite] = self._call(points[finite])
        return images

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        points = self.image(self.base.draw(n, rng))
        check_finite("the result of embed", points)
        return points

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self.image(self.base.from_scores(scores, rng))

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        points, weights = self.base.rule(size, rng, depth)
        return usable_nodes(self.image(points), weights)

    def atoms(self) -> Nodes | None:
        return self._plain.atoms() if self._plain else None

    def components(self) -> list[tuple[Law, float]]:
        return self._pieces

    def marginal(self, axis: int) -> Law | None:
        return self._plain.marginal(axis) if self._plain else None

    def intervals(self) -> Floats | None:
        return self._plain.intervals() if self._plain else None

    def landmarks(self) -> Floats:
        return self._plain.landmarks() if self._plain else super().landmarks()

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        if known := self._plain or self._curve:
            return known.masses(x, h, metric, effort)
        return super().masses(x, h, metric, effort)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        return self._plain.distance(x, metric) if self._plain else super().distance(x, metric)

    def _bounds(self, x: Floats, metric: Metric, effort: int) -> tuple[Floats, Floats]:
        """Draws show only the bulk, but the support is also where the mass is faint."""
        if self.simulated:
            return super()._bounds(x, metric, effort)
        if self._curve:
            lower, upper = self._curve.distance(x, metric)
        else:
            outer = [cloud_bounds(self._outskirts(metric, far), x) for far in _STRETCHES]
            lower, upper = np.min([super()._bounds(x, metric, effort), *outer], axis=0)
        # An unbounded support goes on beyond the deepest score that can be mapped.
        beyond = (x < self._traced[0]) | (x > self._traced[1])
        return np.where(beyond.any(axis=1), 0.0, lower), upper

    def _outskirts(self, metric: Metric, stretch: int) -> Any:
        from markovshift.neighbors.index import build_index

        if (key := (metric, -stretch)) not in self._indexes:
            self._indexes[key] = build_index(self._stretched(stretch), metric=metric)
        return self._indexes[key]

    def _stretched(self, stretch: int) -> Floats:
        """Points whose normal scores are ``stretch`` times as large as usual."""
        rng = np.random.default_rng(stretch)
        scores = stretch * special.ndtri(sobol(self.n_scores, 2**14, rng))
        points = self.from_scores(scores.clip(-DEEPEST_SCORE, DEEPEST_SCORE), rng)
        return points[(np.abs(points) < 1e100).all(axis=1)]

    @cached_property
    def _traced(self) -> Floats:
        """The box in which the support was traced; infinite on a side where it has ended."""
        clouds = map(self._stretched, _STRETCHES)
        near, far = (np.array([cloud.min(axis=0), cloud.max(axis=0)]) for cloud in clouds)
        growing = np.abs(far - near) > 0.01 * np.abs(near - self._stretched(1).mean(axis=0))
        return np.where(growing, near, [[-np.inf], [np.inf]])

    @cached_property
    def _pieces(self) -> list[tuple[Law, float]]:
        return self._plain.components() if self._plain else [(self, 1.0)]

    @cached_property
    def _curve(self) -> Curve | None:
        if not isinstance(self.base, UnivariateLaw):
            return None
        rng = np.random.default_rng(0)
        return Curve(lambda scores: self.from_scores(scores[:, None], rng))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _plain(self) -> Law | None:
        """The same law without the map, where its values on the base's nodes show one."""
        if (atoms := self.base.atoms()) is not None:
            images = self.image(atoms.points)
            check_finite("the result of embed", images)
            return FiniteLaw(atoms.weights, images)
        if len(parts := self.base.components()) > 1:
            laws, weights = zip(*parts, strict=True)
            return Mixture([EmbeddedLaw(law, self.embed) for law in laws], weights)
        points = self.base.nodes(4096).points
        images = self.image(points)
        if not np.isfinite(images).all():
            return None
        return _as_gaussian(self.base, points, images) or _as_face(self.base, points, images)

    def cloud_part(self, size: int, rng: np.random.Generator) -> Floats:
        return self.from_scores(special.ndtri(sobol(self.n_scores, size, rng)), rng)

    def __repr__(self) -> str:
        return f"EmbeddedLaw({self.base!r}, {getattr(self.embed, '__name__', self.embed)})"


def _as_face(base: Law, points: Floats, images: Floats) -> Law | None:
    """The product with constants, where the map only inserts those among the coordinates."""
    free = np.flatnonzero(np.ptp(images, axis=0) > 0)
    if not np.array_equal(images[:, free], points):
        return None
    factors: list[Law] = [FiniteLaw([1.0], [value]) for value in images[0]]
    if free[-1] - free[0] == base.dim - 1:
        factors[free[0] : free[-1] + 1] = [base]
    elif (own := coordinates(base)) is not None:
        for axis, law in zip(free, own, strict=True):
            factors[axis] = law
    else:
        return None
    return ProductLaw(*factors) if factors[1:] else base


def _as_gaussian(base: Law, points: Floats, images: Floats) -> Law | None:
    """The Gaussian image, where the base is Gaussian and the map affine."""
    if not isinstance(base, Normal | GaussianLaw):
        return None
    root = np.array([[base.sd]]) if isinstance(base, Normal) else base.root
    design = np.c_[np.ones(len(points)), (points - base.mean) @ np.linalg.pinv(root).T]
    # Measured from one image, a constant coordinate comes out exactly constant.
    fit = np.linalg.lstsq(design, images - images[0])[0]
    size = np.abs(images).max(axis=0)
    if (np.abs(design @ fit + images[0] - images) > 1e-13 * size).any():
        return None
    fit[np.abs(fit) < 1e-14 * size] = 0.0
    return gaussian(images[0] + fit[0], fit[1:].T @ fit[1:])
