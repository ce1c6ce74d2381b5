"""The geometry engine's front: counts and means of y over closed balls.

Every estimator is a mean over a closed ball, and they differ in the radius alone. The index
answers from stored partial sums and never lists a ball's rows. With the same queries, no bit of
an answer depends on the order of the training rows or on the number of threads.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Ints, as_points, check_finite, check_number
from markovshift.neighbors.line import LineSearch
from markovshift.neighbors.locations import merge_rows
from markovshift.neighbors.metrics import NORMS, FiniteMetric, as_metric, check_distances
from markovshift.neighbors.moments import KERNELS, Products, Request
from markovshift.neighbors.search import Search
from markovshift.neighbors.table_search import TableSearch
from markovshift.neighbors.tree_search import TreeSearch

# Between these, a squared distance neither overflows nor vanishes.
_LARGEST, _SMALLEST = 1e150, 1e-135


class Balls(NamedTuple):
    """The rows in each ball, the mean of each column of y (NaN if there are none), the radius."""

    count: Ints  # type: ignore[assignment]
    mean: Floats
    radius: Floats


class Index:
    """Training rows, arranged for exact queries. ``build_index`` makes one."""

    def __init__(
        self, X: Any, y: Any, metric: Any, n_jobs: int | None, rows: Any, weights: Any, columns: Any
    ) -> None:
        self.metric = as_metric(metric, precomputed=True)
        self.n_jobs = n_jobs
        self.width: int | None = None
        self._columns = columns
        # The chosen rows' copy is gone before the tree is built, which lowers the peak memory.
        locations = self._merge(
            *(part if rows is None or part is None else part[rows] for part in (X, y, weights))
        )
        self.n_locations = len(locations)
        self.dim = locations.shape[1] - self._n_sums
        self._search = self._choose_search(locations)

    def within(self, queries: ArrayLike, radius: ArrayLike) -> Balls:
        """The balls of one radius, or of one for each query."""
        points = self._as_points(queries)
        radii = _for_each("radius", radius, (len(points),), least=0)
        return self._balls(self._search.ball_sums(points, radii[:, None], self.n_jobs)[:, 0], radii)

    def profile(self, queries: ArrayLike, radii: ArrayLike) -> Balls:
        """The balls of many ascending radii, (r,) or (m, r), in one pass."""
        points = self._as_points(queries)
        ladder = _for_each("radii", radii, (len(points), np.shape(radii)[-1]), least=0)
        if ladder.shape[1] == 0 or (ladder[:, 1:] < ladder[:, :-1]).any():
            raise ValueError(f"radii must be one or more ascending numbers, got {radii!r}")
        return self._balls(self._search.ball_sums(points, ladder, self.n_jobs), ladder)

    def nearest(self, queries: ArrayLike, k: ArrayLike, distinct: bool = False) -> Balls:
        """The balls that reach the k-th nearest row, or distinct location, ties included."""
        points = self._as_points(queries)
        ranks = _for_each("k", k, (len(points),), least=1)
        search = self._distinct_search if distinct else self._search
        sums, radii = search.ranked_sums(points, ranks, 0.0, self.n_jobs)
        return self.within(queries, radii) if distinct else self._balls(sums, radii)

    def balanced(self, queries: ArrayLike, kappa: ArrayLike, beta: float) -> Balls:
        """The balls of the largest k with k·R_k^(2β) ≤ κ, and at least 1."""
        points = self._as_points(queries)
        limits = _for_each("kappa", kappa, (len(points),), least=0)
        power = check_number("beta", beta, 0, ends="[)")
        return self._balls(*self._search.ranked_sums(points, limits, power, self.n_jobs))

    def mass(self, queries: ArrayLike, balls: Balls) -> Floats:
        """The weight that these balls hold."""
        if self._n_sums == 1 + len(self.centre):
            return balls.count.astype(np.float64)
        radii = _plain(balls.radius[:, None])
        return self._search.ball_sums(self._as_points(queries), radii, self.n_jobs)[:, 0, 1]

    def moments(
        self,
        queries: ArrayLike,
        radii: Floats,
        products: Products,
        kernel: str = "uniform",
        *,
        centres: Floats | None = None,
        frames: Floats | None = None,
    ) -> Floats:
        """The sums (m, r, products) over the shells between the ascending ``radii`` (m, r).

        The offsets are ``frames @ (x - centres)``, by default from the query, and the responses
        are less ``self.centre``. Each row has its weight times the kernel of the whole ball.
        """
        points = self._as_points(queries)
        if centres is None:
            centres = points if self.metric in NORMS else points[:, :0]
        frames = np.empty((0, 0, 0)) if frames is None else frames
        arrays = _plain(radii), _plain(centres), _plain(frames)
        request = Request(*arrays, products.steps, KERNELS.index(kernel))
        n_products = 1 + len(self.centre) + len(products.steps)
        return self._search.moments(points, request, n_products, self.n_jobs)

    @cached_property
    def _distinct_search(self) -> Search:
        return self._search if self.n_locations == self.n_rows else self._search.unweighted()

    def _merge(self, X: ArrayLike, y: ArrayLike | None, weights: Floats | None) -> Floats:
        points = self._as_points(X)
        self.n_rows, self.width = points.shape
        if self.n_rows == 0:
            raise ValueError("X must have at least one row, got none")
        responses = _as_responses(y, self.n_rows)
        # The value nearest 0 in y's range: it removes an offset and can make no term larger.
        self.centre = np.array([min(max(0, y.min()), y.max()) for y in responses.T], np.float64)
        if self.metric == "precomputed":
            self.width = self.n_rows
            points = _first_copies(points)
        # A location's sums are its count, its weight if there are any, and its weighted y.
        self._n_sums = 1 + (weights is not None) + len(self.centre)
        if weights is None:
            return merge_rows(points, responses, self.centre, self.n_jobs)
        values = np.column_stack([weights, weights[:, None] * (responses - self.centre)])
        return merge_rows(points, values, np.zeros(values.shape[1]), self.n_jobs)

    def _choose_search(self, locations: Floats) -> Search:
        if isinstance(self.metric, FiniteMetric):
            return TableSearch(locations, self.metric)
        if self.metric == "precomputed":
            return TableSearch(locations, None)
        if self.dim == 1:
            return LineSearch(locations)
        search = TreeSearch.over(locations, self.dim, self.metric, self.n_jobs)
        size = np.nanmax(np.abs(search.tree.boxes[0]))
        if self.metric == "euclidean" and 0 < size < _SMALLEST:
            raise ValueError(f"X is too small to square: its largest value is {size:g}; rescale it")
        return search

    def _as_points(self, X: ArrayLike) -> Floats:
        if self.metric == "precomputed":
            points = np.ascontiguousarray(X, dtype=np.float64)
            if self._columns is not None:
                points = points.take(self._columns, axis=1)
            if points.ndim != 2 or self.width not in (None, points.shape[1]):
                raise ValueError(
                    f"X must have a distance to each training row, got shape {points.shape}"
                )
            check_distances("X", points)
        else:
            points = as_points("X", X, self.width)
        if isinstance(self.metric, FiniteMetric):
            self.metric.state_numbers("X", points)
        elif self.metric != "precomputed" and points.shape[1] > 1 and len(points):
            _check_size(points)
        return _plain(points)

    def _balls(self, sums: Floats, radii: Floats) -> Balls:
        first = self._n_sums - len(self.centre)
        with np.errstate(invalid="ignore"):
            mean = sums[..., first:] / sums[..., first - 1 : first] + self.centre
        return Balls(sums[..., 0].astype(np.int64), mean, radii)


def build_index(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    metric: Any = "euclidean",
    n_jobs: int | None = -1,
    rows: np.ndarray | None = None,
    weights: Floats | None = None,
    columns: Ints | None = None,
) -> Index:
    """Arrange the rows of X, with responses y of shape (n,) or (n, p), for queries.

    Under a finite metric X holds state numbers. Under ``"precomputed"`` it holds the distances
    between the training rows, and each query holds its distances to them, in these ``columns``
    if it holds others too. ``rows`` picks from the arrays. Positive ``weights`` enter the means,
    but not the ranks.
    """
    return Index(X, y, metric, n_jobs, rows, weights, columns)


def _plain(array: Floats) -> Floats:
    """C-ordered and writable: numba would compile every kernel anew for any other array."""
    return np.require(array, np.float64, ["C", "W", "E"])


def _check_size(points: Floats) -> None:
    if max(points.max(), -points.min()) > _LARGEST:
        row = np.argmax((np.abs(points) > _LARGEST).any(axis=1))
        raise ValueError(f"X must stay within ±{_LARGEST:g}, but row {row} is {points[row]}")


def _as_responses(y: ArrayLike | None, n_rows: int) -> Floats:
    responses = np.empty((n_rows, 0)) if y is None else np.asarray(y, dtype=np.float64)
    if responses.ndim not in (1, 2) or len(responses) != n_rows:
        raise ValueError(f"y must have X's {n_rows} rows, got shape {responses.shape}")
    check_finite("y", responses)
    return _plain(responses[:, None] if responses.ndim == 1 else responses)


def _for_each(name: str, value: ArrayLike, shape: tuple[int, ...], least: float) -> Floats:
    values = np.asarray(value, dtype=np.float64)
    if not (values >= least).all():
        raise ValueError(f"{name} must be at least {least}, got {values[~(values >= least)][0]}")
    return np.full(shape, values)


def _first_copies(distances: Floats) -> Floats:
    """Name each training row by the first that has the same distances, 0 between them included."""
    rows = np.arange(len(distances))
    if distances.shape[1] == len(rows):
        first = np.argmax(distances == 0, axis=1)
        for row in np.flatnonzero(first < rows):
            if distances[row, row] == 0 and np.array_equal(distances[row], distances[first[row]]):
                rows[row] = first[row]
    return rows[:, None].astype(np.float64)
