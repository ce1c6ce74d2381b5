"""Whether ρ_h is finite in several dimensions, decided before any integral is taken.

Each rule below is a proof in one direction; where none applies the answer is "unknown".

- A target point further than h from the source's support makes ρ infinite. A bounded target
  that stays nearer than h makes it finite.
- A ball lies inside the slab of each coordinate, so ρ is at least that of any pair of marginals.
- One component of a mixture that gives a finite ρ is enough.
- For Gaussian laws, ρ is finite exactly when Σ_P − Σ_Q is positive semidefinite and the shift of
  the mean is nearer than h to its range.
- For independent coordinates, each needs some least radius, and h must exceed their norm.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from markovshift._checks import EPS, Floats
from markovshift.laws.base import Law
from markovshift.laws.convolution import ORDERS
from markovshift.laws.gaussian import GaussianLaw, Normal
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import coordinates
from markovshift.laws.scores import sobol
from markovshift.laws.support import farthest, is_bounded
from markovshift.neighbors.metrics import Metric, reach
from markovshift.similarity.integrand import Integrand
from markovshift.similarity.line_integral import LineIntegral
from markovshift.similarity.octaves import OCTAVES, Approach

_MARGIN = 1e-6  # a radius this close to a critical one, found by search, decides nothing


@dataclass(frozen=True)
class Finiteness:
    """The verdict on ρ_h(source, target) for any h. The target is not a mixture."""

    source: Law
    target: Law
    metric: Metric

    def __call__(self, h: float) -> bool | None:
        if self.target.simulated:
            return self._by_simulation(h)
        if h == 0:
            return False
        if self._bounded and any(law is self.target for law, _ in self.source.components()):
            return True
        verdicts = [part._by_formula(h) for part in self._parts]
        if any(verdicts) or verdicts == [False]:
            return any(verdicts)
        if self._farthest[0] > h * (1 + _MARGIN) or self._a_marginal_diverges(h):
            return False
        if self._bounded:
            return True if self._farthest[1] < h * (1 - _MARGIN) else None
        if any(part._by_comparison(h) for part in self._parts):
            return True
        # A bounded component is of no help in the tails.
        tailed = [part for part in self._parts if not is_bounded(part.source)]
        if not tailed or (len(tailed) == 1 and tailed[0]._diverges_in_tail(h)):
            return False
        return False if self._a_direction_diverges(tailed, h) else self._along_curve(h)

    @cached_property
    def _parts(self) -> list["Finiteness"]:
        return [Finiteness(law, self.target, self.metric) for law, _ in self.source.components()]

    @cached_property
    def _bounded(self) -> bool:
        return is_bounded(self.target)

    @cached_property
    def _farthest(self) -> tuple[float, float]:
        return farthest(self.source, self.target, self.metric)

    def _by_formula(self, h: float) -> bool | None:
        if isinstance(self.source, GaussianLaw) and isinstance(self.target, GaussianLaw):
            return h > self._gaussian_radius + 16 * EPS * (h + np.abs(self.target.mean).max())
        sources, targets = coordinates(self.source), coordinates(self.target)
        if sources is None or targets is None:
            return None
        share = h / np.linalg.norm(np.ones(len(sources)), ORDERS[self.metric])
        if all(_on_line(p, q, share) for p, q in zip(sources, targets, strict=True)):
            return True
        low, high = np.linalg.norm(self._least_radii, ORDERS[self.metric], axis=0)
        return None if low * (1 - _MARGIN) <= h <= high * (1 + _MARGIN) else bool(h > high)

    def _diverges_in_tail(self, h: float) -> bool:
        """Whether this component fails far out, where bounded ones cannot fill in for it."""
        both_gaussian = isinstance(self.source, GaussianLaw) and isinstance(
            self.target, GaussianLaw
        )
        return (both_gaussian or self._farthest[1] == 0) and self._by_formula(h) is False

    @cached_property
    def _least_radii(self) -> Floats:
        pairs = zip(coordinates(self.source) or (), coordinates(self.target) or (), strict=True)
        return np.array([_least_radius(source, target) for source, target in pairs])

    @cached_property
    def _gaussian_radius(self) -> float:
        """The least radius: how far the shift of the mean is from the range of Σ_P − Σ_Q."""
        source, target = self.source, self.target
        assert isinstance(source, GaussianLaw)
        assert isinstance(target, GaussianLaw)
        scale = np.sqrt(np.maximum(source.cov.diagonal(), target.cov.diagonal()))
        scale[scale == 0] = 1.0
        excess, axes = np.linalg.eigh((source.cov - target.cov) / np.outer(scale, scale))
        if excess[0] < -1e-13:
            return np.inf
        span = np.linalg.qr(scale[:, None] * axes[:, excess > 1e-13])[0]
        return _distance_to_span(target.mean - source.mean, span, self.metric)

    def _a_marginal_diverges(self, h: float) -> bool:
        axes = range(self.target.dim)
        pairs = ((self.source.marginal(axis), self.target.marginal(axis)) for axis in axes)
        return any(p and q and _on_line(p, q, h) is False for p, q in pairs)

    def _by_comparison(self, h: float) -> bool:
        """A sufficient condition that needs only the target's marginals.

        The ball holds a cube, whose mass is a product over independent coordinates, and Hölder's
        inequality parts the factors. A correlated Gaussian dominates its narrowest spherical one.
        """
        dim, source = self.target.dim, self.source
        sources = coordinates(source)
        if sources is None and isinstance(source, GaussianLaw) and source.n_scores == dim:
            sd = np.linalg.svd(source.root, compute_uv=False).min()
            sources = [Normal(mean, sd) for mean in source.mean]
        targets = [self.target.marginal(axis) for axis in range(dim)]
        if sources is None or None in targets:
            return False
        share = h / np.linalg.norm(np.ones(dim), ORDERS[self.metric])
        power = 1 if coordinates(self.target) else dim
        return all(
            q and _on_line(p, q, share, power) for p, q in zip(sources, targets, strict=True)
        )

    def _a_direction_diverges(self, parts: list["Finiteness"], h: float) -> bool:
        """Project Gaussian laws on the directions in which the target is likeliest to escape."""
        target = self.target
        laws = [part.source for part in parts if isinstance(part.source, GaussianLaw)]
        if len(laws) < len(parts) or not isinstance(target, GaussianLaw):
            return False
        dual = {1.0: np.inf, 2.0: 2.0, np.inf: 1.0}[ORDERS[self.metric]]
        directions = [v for law in laws for v in np.linalg.eigh(law.cov - target.cov)[1].T]
        for v in directions + [target.mean - law.mean for law in laws]:
            variances = [v @ law.cov @ v for law in [target, *laws]]
            if min(variances) > 0:
                means = [v @ law.mean for law in [target, *laws]]
                own, *others = map(Normal, means, np.sqrt(variances))
                radius = h * float(np.linalg.norm(v, dual))
                if _on_line(Mixture(others, np.ones(len(others))), own, radius) is False:
                    return True
        return False

    def _along_curve(self, h: float) -> bool | None:
        """Follow a target that has a single parameter into its two tails."""
        if self.target.n_scores != 1 or self.source.simulated:
            return None
        verdicts = []
        for scores in 2.0 ** OCTAVES[:30], -(2.0 ** OCTAVES[:30]):
            x = self.target.from_scores(scores[:, None], np.random.default_rng(0))
            size = int(np.argmin(np.r_[(np.abs(x) < 1e100).all(axis=1), False]))
            masses = self.source.masses(x[:size], np.full((size, 1), h), self.metric, 1)
            logs, rounding = np.full((2, len(scores)), np.nan)
            logs[:size] = np.log(np.abs(scores[:size])) - scores[:size] ** 2 / 2 - masses.log[:, 0]
            rounding[:size] = 8 * EPS * np.abs(masses.log[:, 0]) + masses.relative_error[:, 0]
            approach = Approach(logs, rounding)
            last = slice(max(0, approach.resolved - 3), approach.resolved)
            arcs = np.linalg.norm(np.diff(x[last], axis=0), ORDERS[self.metric], axis=1)
            with np.errstate(divide="ignore"):
                verdicts.append(approach.converges_under(np.diff(scores[last] ** 2 / 2) / arcs, h))
        if False in verdicts:
            return False
        return True if all(verdicts) and self._farthest[1] < h * (1 - _MARGIN) else None

    def _by_simulation(self, h: float) -> bool | None:
        """Draws miss the far tails, where a law that the target is known to reach has a say."""
        reached = getattr(self.target, "reaches", None)
        parts = reached.components() if reached and not self.source.simulated else []
        outer = [Finiteness(self.source, law, self.metric) for law, _ in parts]
        if any(part._farthest[0] > h * (1 + _MARGIN) for part in outer):
            return False
        verdict = self._by_draws(h)
        return None if verdict and any(part(h) is False for part in outer) else verdict

    @cached_property
    def _draws(self) -> Floats:
        rng = np.random.default_rng(0)
        return self.target.from_scores(special.ndtri(sobol(self.target.n_scores, 2**15, rng)), rng)

    def _by_draws(self, h: float) -> bool | None:
        """For a simulated target: finite if the largest 1 / mass have a plainly light tail.

        Their mean log excess is Hill's estimate of the tail index, which is 1 at divergence.
        """
        x = self._draws
        logs = self.source.masses(x, np.full((len(x), 1), h), self.metric, 1).log[:, 0]
        empty = x[logs == -np.inf]
        if len(empty):
            beyond = self.source.distance(empty, self.metric)[0] > reach(empty, h, self.metric)
            return False if beyond.any() else None
        largest = np.sort(-logs)[-100:]
        return True if np.mean(largest - largest[0]) < 0.45 else None


def _on_line(source: Law, target: Law, h: float, power: int = 1) -> bool | None:
    """Whether the integral of a power of 1 / mass is finite, for laws on the line."""
    verdicts: list[bool | None] = []
    for law, _ in target.components():
        if (atoms := law.atoms()) is not None:
            masses = source.masses(atoms.points, np.full(atoms.points.shape, h), "euclidean", 0)
            verdicts.append(bool(np.isfinite(masses.log).all()))
        else:
            integral = LineIntegral(Integrand([source], "euclidean", power=power), law)  # type: ignore[arg-type]
            verdicts.append(integral.converges(h))
    return False if False in verdicts else (all(verdicts) or None)


def _least_radius(source: Law, target: Law) -> tuple[float, float]:
    """Bounds on the radius above which ρ is finite, by bisection of its logarithm."""
    scale = np.abs(np.r_[source.landmarks(), target.landmarks()]).max()
    scale += np.ptp(target.from_scores(np.array([[-1.0], [1.0]]), np.random.default_rng(0)))
    low, high = 1e-9 * (scale or 1.0), 1e3 * (scale or 1.0)
    if _on_line(source, target, low):
        return 0.0, low
    if not (verdict := _on_line(source, target, high)):
        return (high if verdict is False else 0.0), np.inf
    known = 0.0
    while high > low * (1 + _MARGIN):
        middle = float(np.sqrt(low * high))
        verdict = _on_line(source, target, middle)
        low, high = (low, middle) if verdict else (middle, high)
        known = middle if verdict is False else known
    return known, high


def _distance_to_span(point: Floats, span: Floats, metric: Metric) -> float:
    """The distance from a point to the span of orthonormal columns."""
    from scipy.optimize import linprog

    residual = point - span @ (span.T @ point)
    size = float(np.linalg.norm(residual, ORDERS[metric]))
    if metric == "euclidean" or span.shape[1] == 0 or size == 0:
        return size
    # Minimise the bounds on |residual − span·c|: one for all coordinates, or one for each.
    bounds = np.ones((len(point), 1)) if metric == "chebyshev" else np.eye(len(point))
    cost = np.r_[np.zeros(span.shape[1]), np.ones(bounds.shape[1])]
    rows, limits = np.block([[span, -bounds], [-span, -bounds]]), np.r_[residual, -residual] / size
    return size * float(linprog(cost, rows, limits, bounds=(None, None)).fun)
