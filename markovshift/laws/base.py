"""What every probability law offers: draws, the masses of closed balls, and how it ends.

``from_scores`` turns independent standard normal scores into points, which gives draws and
quasi-Monte Carlo rules alike, however deep in the tails. ``masses`` gives log P(B(x, h)), with the
errors of whatever approximation it took. ``tail`` says where the support stops and how the density
falls. The last two have defaults, which work from the points and from ``log_density``.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats, Seed, as_points, check_count, check_number
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.laws.masses import MAX_EFFORT, Cloud, Masses, masses_by_density
from markovshift.laws.masses import SIGMAS as SIGMAS
from markovshift.laws.scores import DEEPEST_SCORE, log_normal_density, sobol, spread_scores, survey
from markovshift.laws.tails import Path, Tail, read_tail
from markovshift.neighbors.metrics import FiniteMetric, Metric, as_metric, reach

_ENDED = 0.01  # of a law's width: a support that extreme scores extend by less has ended


class Nodes(NamedTuple):
    """An integration rule: the mean of g under the law is about ``weights @ g(points)``."""

    points: Floats
    weights: Floats


class Law:
    """A probability law on R^d or on a finite metric space.

    A subclass sets ``dim`` and defines `from_scores`, and `log_density` if it has one. The rest
    follows, and `tail` and `masses` may be replaced where they are known better. A law that
    defines only `draw` is simulated: it gets the answers that draws can support. On the line,
    `UnivariateLaw` is far more accurate.

    Attributes
    ----------
    dim : int
        The number of coordinates of a point.
    n_scores : int
        How many normal scores make one point; by default ``dim``.
    metric : str, FiniteMetric or None
        The law's own metric. None means Euclidean, unless a call names another.

    References
    ----------
    Pathak, Ma and Wainwright (2022), arXiv 2202.02837, compare laws by the masses of their balls.

    Examples
    --------
    >>> class Banana(ms.Law):
    ...     dim = 2
    ...     def from_scores(self, scores, rng):
    ...         return np.c_[scores[:, 0], scores[:, 1] + scores[:, 0] ** 2]
    ...     def log_density(self, x):
    ...         return -(x[:, 0] ** 2 + (x[:, 1] - x[:, 0] ** 2) ** 2) / 2 - np.log(2 * np.pi)
    >>> Banana().ball_mass([[0, 0]], 0.1).round(3)
    array([0.005])
    >>> Banana().tail(np.array([1.0, 0.0])).shape
    4.0
    """

    dim: int
    metric: Metric | None = None
    copies: Any = None
    """The shrunken copies of itself that a self-similar law is made of."""
    reaches: "Law | None" = None
    """For a simulated law: one whose support lies within its own, and whose tails it nears."""

    @cached_property
    def simulated(self) -> bool:
        """Whether some part is known by its draws alone."""
        return type(self).from_scores is Law.from_scores

    @cached_property
    def n_scores(self) -> int:
        return 0 if self.simulated else self.dim

    @cached_property
    def noise(self) -> float:
        """The rounding of the log density and of exact log masses, relative to their size."""
        return EPS

    @cached_property
    def accuracy(self) -> float:
        """The relative error of the density in the bulk, where it is computed and not exact."""
        return 0.0

    def log_error(self, x: Floats) -> Floats:
        """The same at each of (m, d) points."""
        return np.full(len(x), self.accuracy)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw independent points.

        Parameters
        ----------
        n : int
        rng : int or Generator, optional

        Returns
        -------
        ndarray of shape (n, dim)
        """
        return self.draw(check_count("n", n), np.random.default_rng(rng))

    def ball_mass(
        self,
        x: ArrayLike,
        h: ArrayLike,
        *,
        metric: Any = None,
        log: bool = False,
        rtol: float = 0.01,
        return_error: bool = False,
    ) -> Any:
        """The mass of the closed balls B(x, h).

        Parameters
        ----------
        x, h, metric, log, rtol, return_error
            As for `markovshift.ball_mass`.

        Returns
        -------
        float or ndarray
            One row for each centre, shaped like ``h``.
        """
        points, radii = as_points("x", x, self.dim), as_radii(h)
        rtol = check_number("rtol", rtol, 0, np.inf, "(]")
        metric = common_metric([self], metric)
        values, errors = self._settled(points, radii.ravel(), metric, rtol)
        if log:
            self._check_underflow(points, radii.ravel(), metric, values)
        else:
            values = np.exp(values)
            errors = np.multiply(errors, values, out=errors, where=np.isfinite(errors))
        shape = (len(points),) * (np.ndim(x) > 0) + radii.shape
        value, error = (a.reshape(shape) if shape else a.item() for a in (values, errors))
        return Estimate(value, error) if return_error else value

    def _settled(self, x: Floats, h: Floats, metric: Metric, rtol: float) -> tuple[Floats, Floats]:
        """Raise the effort at the centres that need it."""
        logs, errors = np.empty((2, len(x), len(h)))
        rows = np.arange(len(x))
        for effort in range(MAX_EFFORT + 1 if h.size else 0):
            if not rows.size:
                break
            masses = self.masses(x[rows], np.tile(h, (len(rows), 1)), metric, effort)
            errors[rows] = masses.relative_error
            if masses.errors.size:
                # One ball's own estimate can be small by chance, so two efforts must agree too.
                with np.errstate(invalid="ignore"):
                    change = np.abs(masses.log - logs[rows]) if effort else np.inf
                errors[rows] = np.fmax(errors[rows], change)
            logs[rows] = masses.log
            rows = rows[~((errors[rows] <= rtol) & (errors[rows] < np.inf)).all(axis=1)]
        rows = rows[~(errors[rows] <= rtol).all(axis=1)]
        if rows.size:
            row = rows[0]
            column = np.argmin(errors[row] <= rtol)
            raise AccuracyError(
                f"the mass of the ball of radius {h[column]:g} around row {row} of x is about "
                f"{np.exp(logs[row, column]):.3g}, with a relative error of "
                f"{errors[row, column]:.2g}, above rtol={rtol:g}; pass a larger rtol to accept it"
            )
        return np.minimum(logs, 0.0), errors

    def _check_underflow(self, x: Floats, h: Floats, metric: Metric, logs: Floats) -> None:
        """A ball that reaches well into the support has a logarithm, and −∞ is not it."""
        rows, columns = np.nonzero(logs == -np.inf)
        if rows.size and (self.has_density or not self.simulated):
            lost = reach(x[rows], self.distance(x[rows], metric)[1], metric) < 0.999 * h[columns]
            if lost.any():
                raise AccuracyError(
                    f"the ball around row {rows[lost][0]} of x has a mass above 0, but "
                    f"{self!r} cannot give its logarithm so far out"
                )

    def nodes(self, size: int = 2048, rng: Seed = 0, *, depth: float = 1e-14) -> Nodes:
        """A randomised integration rule of about ``size`` points that reaches into the tails.

        It is exact for a finite law. On the line it takes one point from each quantile stratum,
        the strata shrinking geometrically to a tail mass of ``depth``. In more dimensions it is
        a scrambled Sobol' set, stretched outwards and reweighted.

        Parameters
        ----------
        size : int
        rng : int or Generator, optional
        depth : float

        Returns
        -------
        points, weights : ndarray of shapes (m, dim) and (m,)
        """
        size, depth = check_count("size", size, 8), check_number("depth", depth, 0, 1e-3, "(]")
        return self.rule(size, np.random.default_rng(rng), depth)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """`sample`, its arguments checked. The points may be a stationary path."""
        if type(self).from_scores is Law.from_scores:
            raise NotImplementedError(
                f"{type(self).__name__} must define from_scores(scores, rng) or draw(n, rng)"
            )
        return self.from_scores(rng.standard_normal((n, self.n_scores)), rng)

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        """`nodes`, its arguments checked."""
        if not self.n_scores:
            return Nodes(self.draw(size, rng), np.full(size, 1 / size))
        scores, log_density = spread_scores(self.n_scores, size, rng)
        kept = (np.abs(scores) <= -special.ndtri(depth)).all(axis=1)
        weights = np.exp(log_normal_density(scores) - log_density)
        return usable_nodes(self.from_scores(scores[kept], rng), weights[kept])

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Turn independent standard normal scores into points of the law.

        Parameters
        ----------
        scores : ndarray of shape (m, n_scores)
            They reach ±37, far beyond any draw.
        rng : Generator
            For whatever the scores leave to chance.

        Returns
        -------
        ndarray of shape (m, dim)
            NaN where a point is out of reach.
        """
        return self.draw(len(scores), rng)

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        """The balls around x (m, d) with radii h (m, r). ``effort`` refines what is inexact."""
        if self.has_density:
            found = masses_by_density(self.log_density, self.cloud, x, h, metric, effort)
        else:
            found = self.cloud.masses(x, h, metric, effort)
        return found._replace(unseen=np.where(self._beyond_box(x)[:, None] <= h, found.unseen, 0.0))

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        """A lower and an upper bound on each point's distance from the support."""
        upper = self.cloud.index(metric, 1).nearest(x, 1).radius
        lower = self._beyond_box(x)
        if (logs := self.log_density(x)) is not None:
            upper = np.where(logs > -np.inf, 0.0, upper)
            if upper.any() and self.bounded and not self.simulated:
                row = upper.argmax()  # the farthest point is the one that decides ρ
                lower[row] = max(lower[row], self._beyond(x[row], metric))
        return np.minimum(lower, upper), upper

    def _beyond(self, point: Floats, metric: Metric) -> float:
        """The distance from the half-space in which the support ends on the way to a point."""
        low, centre, high = self.quartile_points
        u = (point - centre) / (np.linalg.norm(point - centre) or 1.0)
        gap = u @ point - self._end(u) - _ENDED * np.linalg.norm(high - low)
        dual = {"manhattan": np.inf, "euclidean": 2}.get(str(metric), 1)
        return float(gap / np.linalg.norm(u, dual)) if gap > 0 else 0.0

    def _beyond_box(self, x: Floats) -> Floats:
        return np.maximum(self.box[0] - x, x - self.box[1]).max(axis=1).clip(0)

    @cached_property
    def cloud(self) -> Cloud:
        """The points on which masses are counted."""
        return Cloud(self._even_points, grows=not self.n_scores)

    def _even_points(self, size: int, rng: np.random.Generator) -> Floats:
        points = self.from_scores(special.ndtri(sobol(self.n_scores, size, rng)), rng)
        if np.shape(points) != (size, self.dim):
            raise ValueError(
                f"{type(self).__name__} must give {size} points as an array of shape "
                f"({size}, {self.dim}), got {np.shape(points)}"
            )
        return as_points("the law's points", points)

    def log_density(self, x: Floats) -> Floats | None:
        """The logarithm of the density, with its constant.

        Parameters
        ----------
        x : ndarray of shape (m, dim)

        Returns
        -------
        ndarray of shape (m,), or None
            −∞ outside the support. None if the law has no density, or does not know it.
        """
        return None

    @cached_property
    def has_density(self) -> bool:
        """Whether `log_density` answers."""
        return self.log_density(np.zeros((1, self.dim))) is not None

    def tail(self, direction: Floats) -> Tail:
        """Where the support ends along a unit vector, and how the density falls that way.

        By default the end is found from the points of extreme scores, and the fall is read from
        `log_density`. What a subclass states here is believed.

        Parameters
        ----------
        direction : ndarray of shape (dim,)

        Returns
        -------
        Tail
        """
        if (atoms := self.atoms()) is not None:
            return Tail(end=float((atoms.points @ direction).max()))
        if not self.simulated:
            inner, along = (points @ direction for points in self._surveyed[1:])
            if along.max() <= inner.max() + _ENDED * np.ptp(np.quantile(inner, [0.01, 0.99])):
                return Tail(end=self._end(direction))
        if not self.has_density:
            return Tail()
        path = self.ray(direction)
        log_t, logs = path.rungs(self.log_density)
        # A density that stops long before it would underflow has left the support.
        if not log_t.size or (log_t[-1] < np.log(1e6 * path.first) and logs[0, -1] > -500):
            return Tail(np.inf, np.inf)
        return read_tail(self.log_density, path)

    def _end(self, direction: Floats) -> float:
        """The furthest of the surveyed points, moved uphill: a rounded support bulges between."""
        from scipy.optimize import minimize

        along = self._surveyed[2] @ direction
        best, width = float(along.max()), float(np.ptp(along)) or 1.0

        def shortfall(scores: Floats) -> float:
            point = self.from_scores(scores[None].copy(), np.random.default_rng(0))[0]
            return (best - point @ direction) / width if np.isfinite(point).all() else 1.0

        start, options = self._surveyed[0][along.argmax()], {"ftol": 1e-14, "gtol": 1e-9}
        bounds = [(-DEEPEST_SCORE, DEEPEST_SCORE)] * self.n_scores
        with np.errstate(all="ignore"):
            found = minimize(shortfall, start, bounds=bounds, options={**options, "maxfun": 400})
        return best - width * min(float(found.fun), 0.0)

    def ray(self, direction: Floats) -> Path:
        """The way from the bulk to infinity along a unit vector."""
        low, centre, high = self.quartile_points
        return Path.outward(centre, direction, float(np.linalg.norm(high - low)))

    @cached_property
    def quartile_points(self) -> Floats:
        """The three quartiles of each coordinate, (3, d), from a few points."""
        points = self._even_points(1024, np.random.default_rng(0))
        return np.quantile(points, [0.25, 0.5, 0.75], axis=0)

    @cached_property
    def _surveyed(self) -> tuple[Floats, Floats, Floats]:
        """The scores that can be mapped, the points of the moderate ones, and those of all."""
        rng = np.random.default_rng(0)
        scores = survey(self.n_scores, rng)
        with np.errstate(all="ignore"):
            points = self.from_scores(scores, rng)
        finite = np.isfinite(points).all(axis=1)
        depth = np.abs(scores[finite]).max(axis=1)
        return scores[finite], points[finite][depth < 0.7 * depth.max()], points[finite]

    @cached_property
    def box(self) -> Floats:
        """The least and the largest of each coordinate, (2, d); infinite where not known."""
        axes = np.eye(self.dim)
        return np.array([[side * self.tail(side * axis).end for axis in axes] for side in (-1, 1)])

    @property
    def bounded(self) -> bool:
        """Whether the support is known to end in every direction."""
        return bool(np.isfinite(self.box).all())

    def atoms(self) -> Nodes | None:
        """The points and probabilities of a finite law; None for any other."""
        return None

    @property
    def discrete(self) -> bool:
        """Whether all the mass lies on atoms that keep a distance from each other."""
        return self.atoms() is not None

    def gaussian(self) -> tuple[Floats, Floats] | None:
        """The mean (d,) and the covariance (d, d) of a Gaussian law; None for any other."""
        return None

    def factors(self) -> list["Law"]:
        """The independent laws of successive coordinates, as far as this one is known to split."""
        return [self]

    def marginal(self, axis: int) -> "Law | None":
        """The law of one coordinate, where it is known exactly."""
        return None if self.intervals() is None else self

    def intervals(self) -> Floats | None:
        """The support as (k, 2) closed intervals, for a law on the line with exact masses."""
        return None

    def landmarks(self) -> Floats:
        """Where a law on the line has edges, atoms or its bulk: a quadrature must look there."""
        intervals = self.intervals()
        return np.empty(0) if intervals is None else np.unique(intervals[np.isfinite(intervals)])

    def components(self) -> list[tuple["Law", float]]:
        """The laws that this one mixes, with their weights."""
        return [(self, 1.0)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def usable_nodes(points: Floats, weights: Floats) -> Nodes:
    """Drop the nodes that lie beyond floating point, and make the weights sum to 1."""
    kept = np.isfinite(points).all(axis=1) & (weights > 0)
    return Nodes(points[kept], weights[kept] / weights[kept].sum())


def as_radii(h: ArrayLike) -> Floats:
    """Check one radius or an array of them."""
    radii = np.asarray(h)
    if radii.dtype.kind not in "iuf":
        raise ValueError(f"h must be a number or an array of numbers, got {h!r}")
    valid = np.isfinite(radii) & (radii >= 0)
    if not valid.all():
        raise ValueError(f"h must be finite and at least 0, got {radii[~valid].flat[0]}")
    return radii.astype(np.float64)


def as_probabilities(name: str, values: ArrayLike, *, normalize: bool = False) -> Floats:
    """Check weights that sum to 1, or with ``normalize`` to anything positive."""
    weights = as_points(name, values, 1)[:, 0]
    if (weights < 0).any():
        row = np.argmin(weights)
        raise ValueError(f"{name} must be at least 0, but row {row} holds {weights[row]}")
    total = weights.sum()
    if total == 0 or not (normalize or abs(total - 1) < 1e-6):
        raise ValueError(f"{name} must sum to {'more than 0' if normalize else 1}, got {total}")
    return weights / total


def common_metric(laws: Iterable[Law], metric: Any = None) -> Metric:
    """The metric that was asked for, else the laws' own, else the Euclidean one."""
    laws = list(laws)
    chosen = (own_metric(laws) or "euclidean") if metric is None else as_metric(metric)
    if isinstance(chosen, FiniteMetric):
        for law in laws:
            if law.atoms() is None and not law.simulated:
                raise ValueError(f"a finite metric needs laws on its states, got {law!r}")
    return chosen


def own_metric(laws: Iterable[Law]) -> Metric | None:
    """The one metric that some of the laws carry."""
    metrics = [law.metric for law in laws if law.metric is not None]
    for other in metrics[1:]:
        if other != metrics[0]:
            raise ValueError(
                f"the laws carry different metrics, {metrics[0]!r} and {other!r}; "
                "choose one with metric="
            )
    return metrics[0] if metrics else None
