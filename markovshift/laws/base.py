"""What every probability law offers: draws, the masses of closed balls, and an integration rule.

A law is described by two maps. ``from_scores`` turns independent standard normal scores into
points, which gives draws and quasi-Monte Carlo rules alike, however deep in the tails. ``masses``
gives log P(B(x, h)), with the errors of whatever approximation it took.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Seed, as_points, check_count, check_number
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.laws.scores import log_normal_density, spread_scores, survey
from markovshift.laws.tails import Tail, read_tail
from markovshift.neighbors.metrics import FiniteMetric, Metric, as_metric, reach

MAX_EFFORT = 4
SIGMAS = 3.0
"""A reported error is this many standard errors."""


class Nodes(NamedTuple):
    """An integration rule: the mean of g under the law is about ``weights @ g(points)``."""

    points: Floats
    weights: Floats


class Copies(NamedTuple):
    """X has the law of ratio·X + offsets[J], with J drawn from ``probabilities``."""

    ratio: float
    offsets: Floats
    probabilities: Floats


class Masses(NamedTuple):
    """The masses of m × r balls, and how far off they may be."""

    log: Floats
    """Their logarithms, (m, r)."""
    errors: Floats
    """Independent relative standard errors, (k, m, r). They keep their signs, so that an
    integral over the balls can tell errors that add up from those that cancel."""
    unseen: Floats | float = 0.0
    """The mass that a ball could hold although no simulated point fell in it."""

    @classmethod
    def exact(cls, log: Floats) -> "Masses":
        return cls(log, np.zeros((0, *log.shape)))

    @property
    def relative_error(self) -> Floats:
        spread = SIGMAS * np.sqrt(np.square(self.errors).sum(axis=0))
        with np.errstate(all="ignore"):
            return spread + np.where(self.unseen > 0, self.unseen / np.exp(self.log), 0.0)


class Law(ABC):
    """A probability law on R^d or on a finite metric space.

    Attributes
    ----------
    dim : int
        The number of coordinates of a point.
    metric : str, FiniteMetric or None
        The law's own metric. None means Euclidean, unless a call names another.
    """

    dim: int
    metric: Metric | None = None
    n_scores: int = 1
    """How many normal scores make one point."""
    simulated: bool = False
    """Whether some part is known by its draws alone, so that its tails and support are not."""

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw ``n`` independent points, as an array of shape (n, dim)."""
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
        """The mass of the closed balls B(x, h). See `markovshift.ball_mass`."""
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
        if rows.size and not self.simulated:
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
        """
        size, depth = check_count("size", size, 8), check_number("depth", depth, 0, 1e-3, "(]")
        return self.rule(size, np.random.default_rng(rng), depth)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """`sample`, its arguments checked."""
        return self.from_scores(rng.standard_normal((n, self.n_scores)), rng)

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        """`nodes`, its arguments checked."""
        from scipy.special import ndtri

        scores, log_density = spread_scores(self.n_scores, size, rng)
        kept = (np.abs(scores) <= -ndtri(depth)).all(axis=1)
        weights = np.exp(log_normal_density(scores) - log_density)
        return usable_nodes(self.from_scores(scores[kept], rng), weights[kept])

    @abstractmethod
    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Map (m, n_scores) normal scores to points; to NaN where a tail is out of reach."""

    @abstractmethod
    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        """The balls around x (m, d) with radii h (m, r). ``effort`` refines what is inexact."""

    @abstractmethod
    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        """A lower and an upper bound on each point's distance from the support."""

    def log_density(self, x: Floats) -> Floats | None:
        """log p at (m, d) points; None for a law that has no density, or does not know it."""
        return None

    @cached_property
    def has_density(self) -> bool:
        """Whether `log_density` answers."""
        return self.log_density(np.zeros((1, self.dim))) is not None

    def tail(self, direction: Floats) -> Tail:
        """Where the support ends along a unit vector (d,), and how the density falls there."""
        if (atoms := self.atoms()) is not None:
            return Tail(end=float((atoms.points @ direction).max()))
        if self.simulated:
            return Tail()
        rng = np.random.default_rng(0)
        scores = survey(self.n_scores, rng)
        points = self.from_scores(scores, rng)
        finite = np.isfinite(points).all(axis=1)
        depth, along = np.abs(scores[finite]).max(axis=1), points[finite] @ direction
        inner = along[depth < 0.7 * depth.max()]
        if along.max() <= inner.max() + 0.01 * np.ptp(inner):
            return Tail(end=float(along.max()))
        if not self.has_density:
            return Tail()
        low, centre, high = np.quantile(points[:1024], [0.25, 0.5, 0.75], axis=0)
        ladder = np.linalg.norm(high - low) * 2.0 ** np.arange(0, 200, 0.5)
        return read_tail(lambda t: self.log_density(centre + t[:, None] * direction), ladder)  # type: ignore[arg-type, return-value]

    @cached_property
    def bounded(self) -> bool:
        """Whether the support is known to end in every direction."""
        return all(self.tail(side * axis).bounded for axis in np.eye(self.dim) for side in (-1, 1))

    def integrate(self, integrand: Any, radii: Floats, rtol: float) -> list[Estimate] | None:
        """The log integral over this law at each radius, if it has a rule of its own for that."""
        return None

    def atoms(self) -> Nodes | None:
        """The points and probabilities of a finite law; None for any other."""
        return None

    def copies(self) -> Copies | None:
        """The shrunken copies of itself that a self-similar law is made of."""
        return None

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
