"""Metrics, and the one test of whether a point lies in a closed ball.

A point belongs to B(x, h) when its distance is at most h + 4·eps·(‖x‖∞ + h). The slack is the
rounding that coordinates of x's size already carry: on the grid 0.1·(0…99), a bare comparison
with h = 0.1 would give most points only one of their two neighbours.
"""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike

from markovshift._checks import EPS, Floats, Ints, check_choice

NORMS = ("euclidean", "chebyshev", "manhattan")
SLACK = 4 * EPS


class FiniteMetric(ABC):
    """The distances of a finite space, whose points are the state numbers 0, 1, …."""

    n_states: int

    @abstractmethod
    def rows(self, states: ArrayLike) -> Floats:
        """The distance from each of ``states`` to every state, (m, n_states)."""

    def state_numbers(self, name: str, points: ArrayLike) -> Ints:
        """Read (m,) or (m, 1) points as states, naming the first row that is not one."""
        values = np.asarray(points)
        if values.ndim > 1 and values.shape[1:] != (1,):
            raise ValueError(
                f"{name} must hold one column of state numbers under a finite metric, "
                f"got shape {values.shape}"
            )
        values = values.ravel()
        valid = (values >= 0) & (values < self.n_states) & (values == np.floor(values))
        if not valid.all():
            row = int(np.argmin(valid))
            raise ValueError(
                f"{name} must hold state numbers from 0 to {self.n_states - 1}, "
                f"but row {row} holds {values[row]}"
            )
        return values.astype(np.int64)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_states} states)"

    def __hash__(self) -> int:
        return hash((type(self), self.n_states))


class MatrixMetric(FiniteMetric):
    """A finite metric given by its square array of distances."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = np.array(matrix, dtype=np.float64)
        if self.matrix.ndim != 2 or len(self.matrix) != self.matrix.shape[1]:
            raise ValueError(f"metric must be a square array, got shape {self.matrix.shape}")
        check_distances("metric", self.matrix)
        if self.matrix.diagonal().any():
            state = np.flatnonzero(self.matrix.diagonal())[0]
            raise ValueError(
                f"metric must put each state at distance 0 from itself, "
                f"but row {state} has {self.matrix[state, state]}"
            )
        self.matrix.flags.writeable = False
        self.n_states = len(self.matrix)

    def rows(self, states: ArrayLike) -> Floats:
        return self.matrix[self.state_numbers("states", states)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixMetric) and np.array_equal(self.matrix, other.matrix)

    __hash__ = FiniteMetric.__hash__


class GraphMetric(FiniteMetric):
    """Shortest paths along edges of the given lengths, in either direction.

    Only the rows that are asked for are computed, so a large graph needs no dense matrix.
    """

    def __init__(self, lengths: Any) -> None:
        from scipy.sparse import csr_array

        self.lengths = csr_array(lengths, dtype=np.float64, copy=True)
        self.n_states = self.lengths.shape[0]
        if not (self.lengths.data >= 0).all():
            raise ValueError(f"edge lengths must be at least 0, got {self.lengths.data.min()}")

    def rows(self, states: ArrayLike) -> Floats:
        from scipy.sparse.csgraph import dijkstra

        starts, repeats = np.unique(self.state_numbers("states", states), return_inverse=True)
        return dijkstra(self.lengths, directed=False, indices=starts)[repeats]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, GraphMetric)
            and self.n_states == other.n_states
            and (self.lengths != other.lengths).nnz == 0
        )

    __hash__ = FiniteMetric.__hash__


Metric: TypeAlias = str | FiniteMetric


def as_metric(metric: Any, *, precomputed: bool = False) -> Metric:
    """Check a metric's name, or wrap a square array of distances."""
    if isinstance(metric, FiniteMetric):
        return metric
    if isinstance(metric, str) or np.ndim(metric) == 0:
        return check_choice("metric", metric, NORMS + ("precomputed",) * precomputed)
    return MatrixMetric(metric)


def check_distances(name: str, table: Floats) -> None:
    """Name the first row of a table of distances that holds a negative one or a NaN."""
    valid = table >= 0
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise ValueError(
            f"Negative values in data or NaN: {name} must hold distances, "
            f"but row {row} holds {table[row, column]}"
        )


def distances(A: Floats, B: Floats, metric: Metric) -> Floats:
    """All distances between two small sets of points, (len(A), len(B))."""
    if isinstance(metric, FiniteMetric):
        return metric.rows(A)[:, metric.state_numbers("points", B)]
    if A.shape[1] == 1:
        return np.abs(A - B.T)
    from scipy.spatial.distance import cdist

    return cdist(A, B, "cityblock" if metric == "manhattan" else metric)


def magnitudes(x: Floats, metric: Metric) -> Floats:
    """‖x‖∞ of each point, or 0 where x holds no coordinates that could carry rounding."""
    if metric not in NORMS:
        return np.zeros(len(x))
    # NumPy is slow to reduce along a short last axis.
    return np.abs(x.T, order="C").max(axis=0)


@register_jitable
def forgiving(h: Any, magnitude: Any) -> Any:
    """The largest distance that counts as ``h`` from a centre of this magnitude."""
    return h + SLACK * (magnitude + h)


def reach(x: Floats, h: ArrayLike, metric: Metric) -> Floats:
    """The largest distance that lies in B(x, h), for x (m, d) and h scalar, (m,) or (m, r)."""
    radii = np.asarray(h, dtype=np.float64)
    magnitude = magnitudes(x, metric)
    return forgiving(radii, magnitude[:, None] if radii.ndim == 2 else magnitude)
