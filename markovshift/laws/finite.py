"""Laws on finitely many points, whose ball masses are exact sums."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import Floats, as_points
from markovshift.laws.base import Law, Masses, Nodes, as_probabilities
from markovshift.laws.masses import ball_profile
from markovshift.laws.quadrature import log_of
from markovshift.neighbors.metrics import Metric, as_metric, distances, reach

_BLOCK = 2**20  # distances that are quicker to list than to index


class FiniteLaw(Law):
    """A law on finitely many points.

    Parameters
    ----------
    probabilities : array of shape (n,)
    points : array of shape (n,) or (n, d), optional
        Where the states lie, by default at 0, 1, ….
    states : sequence, optional
        Their labels.
    metric : str, FiniteMetric or square array, optional
        The law's own metric. Under a finite metric the points are state numbers.

    References
    ----------
    Trottner (2023), arXiv 2307.08517, treats covariate shift between chains on finite state spaces.

    Examples
    --------
    >>> law = ms.FiniteLaw([0.5, 0.25, 0.25], points=[0, 1, 5])
    >>> law.ball_mass(0.5, [0.4, 0.5, 5])
    array([0.  , 0.75, 1.  ])
    >>> round(ms.rho(law, law, 0.5), 9)
    3.0
    """

    n_scores = 1

    def __init__(
        self,
        probabilities: ArrayLike,
        points: ArrayLike | None = None,
        *,
        states: Iterable[Hashable] | None = None,
        metric: Any = None,
    ) -> None:
        self.probabilities = as_probabilities("probabilities", probabilities)
        size = len(self.probabilities)
        self.points = as_points("points", np.arange(size) if points is None else points).copy()
        self.states = None if states is None else tuple(states)
        for name, values in ("points", self.points), ("states", self.states):
            if values is not None and len(values) != size:
                raise ValueError(f"there are {size} probabilities but {len(values)} {name}")
        self.dim = self.points.shape[1]
        self.metric = None if metric is None else as_metric(metric)
        self.probabilities.flags.writeable = self.points.flags.writeable = False

    @cached_property
    def _atoms(self) -> Nodes:
        held = self.probabilities > 0
        return Nodes(self.points[held], self.probabilities[held])

    @cached_property
    def _indexes(self) -> dict[Metric, Any]:
        return {}

    def index(self, metric: Metric) -> Any:
        """The engine's index of the atoms, with their probabilities as the response."""
        from markovshift.neighbors.index import build_index

        if metric not in self._indexes:
            self._indexes[metric] = build_index(*self._atoms, metric=metric)
        return self._indexes[metric]

    def atoms(self) -> Nodes:
        return self._atoms

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        return self._atoms

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self._atoms.points[choose(self._atoms.weights, scores[:, 0])]

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        points, weights = self._atoms
        if h.size * len(weights) <= _BLOCK:
            inside = distances(x, points, metric)[:, None, :] <= reach(x, h, metric)[:, :, None]
            return Masses.exact(log_of(inside @ weights))
        count, mean = ball_profile(self.index(metric), x, h)
        return Masses.exact(log_of(np.where(count > 0, count * mean[..., 0], 0.0)))

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        points = self._atoms.points
        if len(x) * len(points) <= _BLOCK:
            gap = distances(x, points, metric).min(axis=1)
        else:
            gap = self.index(metric).nearest(x, 1).radius
        return gap, gap

    def intervals(self) -> Floats | None:
        return np.repeat(self._atoms.points, 2, axis=1) if self.dim == 1 else None

    def marginal(self, axis: int) -> Law:
        return FiniteLaw(self.probabilities, self.points[:, axis])

    def __repr__(self) -> str:
        if len(self.points) > 8:
            return f"{type(self).__name__}({len(self.points):,} points, dim={self.dim})"
        places = self.states or (self.points[:, 0] if self.dim == 1 else self.points).tolist()
        pairs = (f"{place!r}: {p:.4g}" for place, p in zip(places, self.probabilities, strict=True))
        return f"{type(self).__name__}({', '.join(pairs)})"


def check_same_places(source: Law, target: Law) -> None:
    """Refuse two laws whose named states were numbered apart, so that they share no space."""
    ours, theirs = tables = _places(source), _places(target)
    if all(list(table) == list(range(len(table))) for table in tables):
        return
    for state, point in ours.items():
        if theirs.get(state, point) != point:
            raise ValueError(
                f"the state {state!r} lies at {point} in the source but at "
                f"{theirs[state]} in the target; list the states in one order, or give points"
            )
    # Unnamed states go by position, so they clash only with labels that are other numbers.
    numbered = all(list(table.values()) == [[i] for i in range(len(table))] for table in tables)
    unnamed = any(list(table) == list(range(len(table))) for table in tables)
    for i, (state, other) in enumerate(zip(ours, theirs, strict=False) if numbered else ()):
        if state != other and (not unnamed or isinstance(state, Real) == isinstance(other, Real)):
            raise ValueError(
                f"the source's state {state!r} and the target's {other!r} both lie at {i}; give "
                "each state its own point, as in chain.replace(points=...), or the same label"
            )


def _places(law: Law) -> dict[Hashable, list[float]]:
    if isinstance(law, FiniteLaw) and law.states is not None:
        return dict(zip(law.states, law.points.tolist(), strict=True))
    return {}


def choose(weights: Floats, scores: Floats) -> Any:
    """The category that each normal score falls in."""
    return np.searchsorted(np.cumsum(weights)[:-1], special.ndtr(scores), side="right")
