"""Singular laws: the image of a law under a map into a larger space.

The mass of a ball is the base's mass of the points that map into it. How that is found depends on
the map's shape. A face, which only adds constant coordinates, is a product; a curve is cut at the
ball's boundary by bisection; on any other surface, quasi-random points are counted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import Floats, check_finite
from markovshift.laws.base import Nodes, usable_nodes
from markovshift.laws.cloud import CloudLaw
from markovshift.laws.convert import as_law
from markovshift.laws.scores import sobol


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
        atoms = self.base.atoms()
        return atoms and Nodes(self.image(atoms.points), atoms.weights)

    def cloud_part(self, size: int, rng: np.random.Generator) -> Floats:
        return self.from_scores(special.ndtri(sobol(self.n_scores, size, rng)), rng)

    def __repr__(self) -> str:
        return f"EmbeddedLaw({self.base!r}, {getattr(self.embed, '__name__', self.embed)})"
