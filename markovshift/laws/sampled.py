"""Laws that are given by points: a sample at hand, or a way to draw more."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, as_points, check_count
from markovshift.laws.base import Law
from markovshift.laws.finite import FiniteLaw
from markovshift.neighbors.metrics import as_metric


class SampleLaw(FiniteLaw):
    """The empirical law of a sample: equal mass on each row."""

    def __init__(self, points: ArrayLike, *, metric: Any = None) -> None:
        points = as_points("the sample", points)
        if not len(points):
            raise ValueError("the sample must have at least one row")
        super().__init__(np.full(len(points), 1 / len(points)), points, metric=metric)


class SimulatedLaw(Law):
    """A law known only through its draws. Its ball masses carry a Monte Carlo error.

    Parameters
    ----------
    draw : callable
        ``draw(n, rng)`` returns n points. They may depend on each other, as a stationary path
        does, provided that separate calls are independent.
    dim : int
    reaches : Law, optional
        A law whose support lies within this one's, and whose tails this one's come close to.
    """

    def __init__(
        self,
        draw: Callable[[int, np.random.Generator], ArrayLike],
        dim: int,
        *,
        metric: Any = None,
        reaches: Law | None = None,
    ) -> None:
        self.simulate, self.reaches = draw, reaches
        self.dim = check_count("dim", dim, 1)
        self.metric = None if metric is None else as_metric(metric)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        if n == 0:
            return np.empty((0, self.dim))
        points = as_points("the simulated points", self.simulate(n, rng), self.dim)
        if len(points) != n:
            raise ValueError(f"draw({n}, rng) must return {n} points, got {len(points)}")
        return points

    def __repr__(self) -> str:
        return f"SimulatedLaw(dim={self.dim})"
