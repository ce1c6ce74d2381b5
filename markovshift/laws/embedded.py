"""Singular laws: the image of a law under a map into a larger space.

The mass of a ball is the base's mass of the points that map into it. How that is found depends on
the map's shape. A face, which only adds constant coordinates, is a product, and an affine image of
a Gaussian or a self-similar law is one again. Any other map of up to three parameters gets a mesh.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, check_finite
from markovshift.laws.base import Law, Nodes, usable_nodes
from markovshift.laws.convert import as_law
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import gaussian
from markovshift.laws.masses import Masses
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw, coordinates
from markovshift.laws.self_similar import SelfSimilarLaw
from markovshift.laws.surface import MOST_SCORES, Surface
from markovshift.laws.tails import Tail
from markovshift.neighbors.metrics import Metric


class EmbeddedLaw(Law):
    """The law of ``embed(X)``, X being drawn from ``base``.

    Parameters
    ----------
    base : Law, chain or SciPy distribution
        The law of the parameters. With up to three, ball masses come from a mesh that is refined
        where the balls lie; with more they are counted on draws.
    embed : callable
        Maps points of shape (n, d) to shape (n, D). It should be piecewise smooth.

    References
    ----------
    P. J. Bickel and B. Li, Local polynomial regression on unknown manifolds, IMS Lecture Notes–
    Monograph Series 54 (2007), 177–186.

    Examples
    --------
    >>> from scipy import stats
    >>> def bowl(x):
    ...     return np.c_[x, (x**2).sum(axis=1)]
    >>> law = ms.EmbeddedLaw(ms.ProductLaw(stats.uniform(-1, 2), stats.uniform(-1, 2)), bowl)
    >>> (law.ball_mass([0, 0, 0], 0.01, rtol=1e-3) / (np.pi * 0.01**2)).round(2)  # the density
    array([0.25])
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

    def gaussian(self) -> tuple[Floats, Floats] | None:
        return self._plain.gaussian() if self._plain else None

    def factors(self) -> list[Law]:
        return self._plain.factors() if self._plain else [self]

    def marginal(self, axis: int) -> Law | None:
        return self._plain.marginal(axis) if self._plain else None

    def intervals(self) -> Floats | None:
        return self._plain.intervals() if self._plain else None

    def landmarks(self) -> Floats:
        return self._plain.landmarks() if self._plain else super().landmarks()

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        known = self._plain or self._surface
        return (known.masses if known else super().masses)(x, h, metric, effort)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        known = self._plain or self._surface
        return known.distance(x, metric) if known else super().distance(x, metric)

    def log_density(self, x: Floats) -> Floats | None:
        return self._plain.log_density(x) if self._plain else None

    def tail(self, direction: Floats) -> Tail:
        return self._plain.tail(direction) if self._plain else super().tail(direction)

    @cached_property
    def _pieces(self) -> list[tuple[Law, float]]:
        return self._plain.components() if self._plain else [(self, 1.0)]

    @cached_property
    def _surface(self) -> Surface | None:
        return Surface(self) if self.n_scores <= MOST_SCORES and not self.simulated else None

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
        forms = (form(self.base, points, images) for form in (_as_gaussian, _as_copies, _as_face))
        return next(filter(None, forms), None)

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
    if (moments := base.gaussian()) is None:
        return None
    fit = _affine_fit(points - moments[0], images)
    return None if fit is None else gaussian(fit[0], fit[1:].T @ moments[1] @ fit[1:])


def _as_copies(base: Law, points: Floats, images: Floats) -> Law | None:
    """The self-similar image, where the base is self-similar and the map affine."""
    if (copies := base.copies) is None:
        return None
    if (fit := _affine_fit(points - copies.corner, images)) is None:
        return None
    offsets = (1 - copies.ratio) * fit[0] + copies.shifts @ fit[1:]
    return SelfSimilarLaw(copies.ratio, offsets, copies.probabilities)


def _affine_fit(points: Floats, images: Floats) -> Floats | None:
    """The constant and then the matrix of a map that is affine to within rounding."""
    units = np.r_[1.0, np.where(points.any(axis=0), np.abs(points).mean(axis=0), 1.0)]
    design = np.c_[np.ones(len(points)), points] / units
    # Measured from one image, a constant coordinate comes out exactly constant.
    fit = np.linalg.lstsq(design, images - images[0])[0]
    size = np.abs(images).max(axis=0)
    if (np.abs(design @ fit + images[0] - images) > 1e-13 * size).any():
        return None
    fit[np.abs(fit) < 1e-14 * size] = 0.0
    fit[0] += images[0]
    return fit / units[:, None]
