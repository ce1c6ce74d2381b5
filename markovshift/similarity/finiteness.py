"""Whether ρ_h is finite in several dimensions, or for laws known by their draws.

It is decided before any integral is taken. Where no rule applies the answer is "unknown".

- A target point further than h from the source's support makes ρ infinite. A bounded target
  that stays nearer than h makes it finite.
- A ball lies inside the slab of each coordinate, so ρ is at least that of any pair of marginals.
- One component of a mixture that gives a finite ρ is enough.
- For Gaussian laws, ρ is finite exactly when Σ_P − Σ_Q is positive semidefinite and the shift of
  the mean is nearer than h to its range.
- For independent coordinates, each needs some least radius, and h must exceed their norm.
- Otherwise the index of the two tails must be below 1 in every direction. The laws state their
  tails, or the target is followed along rays in the space of its scores, which needs no density.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.laws.base import Law
from markovshift.laws.masses import ORDERS
from markovshift.laws.pairs import End, all_round, climb, directions, farthest, same_law
from markovshift.laws.product import coordinates
from markovshift.laws.scores import DEEPEST_SCORE
from markovshift.laws.tails import Tail, apparent_tail, below, heaviest, index, limit_of
from markovshift.neighbors.metrics import Metric, reach
from markovshift.similarity.integrand import Integrand
from markovshift.similarity.line_integral import LineIntegral

_RUNGS = DEEPEST_SCORE * 2 ** (-np.arange(12)[::-1] / 3)  # the scores at which a ray is probed
_LAST = 5  # rungs that show where a ray leads
_LEVEL = 0.02  # a rate that grows as a smaller power of the score counts as bounded
_CHORDS = 2e-3  # the relative error of a curve's length, measured along its chords
_MARGIN = 1e-6  # a radius this close to a critical one, found by search, decides nothing


@dataclass(frozen=True)
class Finiteness:
    """The verdict on ρ_h(source, target) for any h. The target is not a mixture."""

    source: Law
    target: Law
    metric: Metric

    def __call__(self, h: float) -> bool | None:
        if self.target.simulated:
            return self._for_draws(h)
        if h == 0:
            return False
        if any(_counted(part.source) for part in self._parts):
            known = (part(h) for part in self._parts if not _counted(part.source))
            return self.by_draws(h) or any(known) or self._stays_out(h)
        if any(part._against_itself for part in self._parts):
            return True
        verdicts = [part._by_formula(h) for part in self._parts]
        if any(verdicts) or verdicts == [False]:
            return any(verdicts)
        if self._farthest[0] > h * (1 + _MARGIN) or self._a_marginal_diverges(h):
            return False
        covered = self._farthest[1] < h * (1 - _MARGIN)
        if self.target.bounded:
            return covered or None
        # A bounded component is of no help in the tails.
        tailed = [part for part in self._parts if not part.source.bounded]
        if not tailed or (len(tailed) == 1 and tailed[0]._diverges_in_tail(h)):
            return False
        verdicts = [part._by_tails for part in tailed]
        stated = True if any(verdicts) else (verdicts[0] if len(tailed) == 1 else None)
        if stated is False:
            return False
        # The directions that were asked for may have missed a ridge, which the scores follow.
        if covered and any(part._with_room for part in tailed):
            return True
        probed = self._by_rays(h)
        if probed is False:
            return None if stated else False
        return True if covered and (stated or probed) else None

    def by_draws(self, h: float) -> bool:
        """Whether ρ is finite because a component whose draws are counted reaches far enough."""
        return any(_counted(part.source) and part._narrower(h) for part in self._parts)

    @cached_property
    def _parts(self) -> list["Finiteness"]:
        return [Finiteness(law, self.target, self.metric) for law, _ in self.source.components()]

    @cached_property
    def _farthest(self) -> tuple[float, float]:
        return farthest(self.source, self.target, self.metric)

    def _by_formula(self, h: float) -> bool | None:
        if self.source.gaussian() and (moments := self.target.gaussian()):
            return h > self._gaussian_radius + 16 * EPS * (h + np.abs(moments[0]).max())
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
        both_gaussian = self.source.gaussian() and self.target.gaussian()
        in_tail = bool(both_gaussian) or self._farthest[1] == 0
        return self._against_itself is False or (in_tail and self._by_formula(h) is False)

    @cached_property
    def _least_radii(self) -> Floats:
        pairs = zip(coordinates(self.source) or (), coordinates(self.target) or (), strict=True)
        return np.array([_least_radius(source, target) for source, target in pairs])

    @cached_property
    def _gaussian_radius(self) -> float:
        """The least radius: how far the shift of the mean is from the range of Σ_P − Σ_Q."""
        source, target = self.source.gaussian(), self.target.gaussian()
        assert source
        assert target
        scale = np.sqrt(np.maximum(source[1].diagonal(), target[1].diagonal()))
        scale[scale == 0] = 1.0
        excess, axes = np.linalg.eigh((source[1] - target[1]) / np.outer(scale, scale))
        if excess[0] < -1e-13:
            return np.inf
        span = np.linalg.qr(scale[:, None] * axes[:, excess > 1e-13])[0]
        return _distance_to_span(target[0] - source[0], span, self.metric)

    def _a_marginal_diverges(self, h: float) -> bool:
        axes = range(self.target.dim)
        pairs = ((self.source.marginal(axis), self.target.marginal(axis)) for axis in axes)
        return any(p and q and _on_line(p, q, h) is False for p, q in pairs)

    @cached_property
    def _ends(self) -> list[End]:
        return all_round(self.source, self.target)

    @cached_property
    def _by_tails(self) -> bool | None:
        verdicts = [below(index(end.source, end.target, end.spread), 1) for end in self._ends]
        if None in verdicts and any(map(self._stays_level, self._ends)):
            return False
        return _every(verdicts or [None])

    @cached_property
    def _with_room(self) -> bool:
        """Whether the target would do with half its rate, and no ray goes further than that."""
        if not _every([below(index(*end[1:]), 0.5) for end in self._ends] or [None]):
            return False
        shape, rate, _, _ = heaviest([end.target for end in self._ends])
        x = self._trace(directions(self.target.n_scores), _RUNGS[[0, -1]])
        bulk, far = np.linalg.norm(x - x[:, 0].mean(axis=0), axis=2).max(axis=0)
        return bool(shape > 0 and rate * max(far - bulk, 0) ** shape < _RUNGS[-1] ** 2)

    def _stays_level(self, end: End) -> bool:
        """Whether two power tails are so matched that each octave adds as much as the last."""
        if end.source.shape or end.target.shape or end.spread < self.target.dim:
            return False
        log_t, (p, q) = end.path.rungs(self.source.log_density, self.target.log_density)
        slopes = np.diff(q - p) / np.diff(log_t) + end.spread
        return bool(slopes.size and (slopes > -end.path.noise).all())

    @cached_property
    def _against_itself(self) -> bool | None:
        """A law against itself is finite if it steepens for ever; None for two laws.

        The ball at the score r holds an arc along which r falls by h/speed, and with it the log
        density by h·r/speed. If that rate stays bounded even along the radius, every shell of
        width h adds about the same to ρ.
        """
        if not same_law(self.source, self.target):
            return None
        if self.target.bounded:
            return True
        if self._ends:
            slopes = [end.target.slope for end in self._ends]
            return _every([None if math.isnan(slope) else slope == math.inf for slope in slopes])
        return _every(
            [
                False if below(across, _LEVEL) else (along.value > 2 * along.error or None)
                for along, across in self.steepening
            ]
        )

    @cached_property
    def steepening(self) -> list[tuple[Estimate, Estimate]]:
        """For each ray, the power of r by which r/speed grows: along it, and along the radius."""
        fine = np.geomspace(_RUNGS[0], _RUNGS[-1], 64 * (len(_RUNGS) - 1) + 1)
        found = []
        for x in self._trace(directions(self.target.n_scores), fine):
            arcs = np.linalg.norm(np.diff(x, axis=0), axis=1).reshape(-1, 64).sum(axis=1)
            shells = np.abs(np.diff(np.linalg.norm(x[::64], axis=1)))
            found.append((_steepening(arcs), _steepening(shells)))
        return found

    def _trace(self, rays: Floats, scores: Floats) -> Floats:
        """The target's points along each ray, (rays, scores, dim); NaN where out of reach."""
        flat = (rays[:, None] * scores[:, None]).reshape(-1, rays.shape[1])
        with np.errstate(all="ignore"):
            x = self.target.from_scores(flat, np.random.default_rng(0))
        x = np.where((np.abs(x) < 1e100).all(axis=1, keepdims=True), x, np.nan)
        return x.reshape(len(rays), len(scores), -1)

    def _by_rays(self, h: float) -> bool | None:
        """The target's mass beyond the score r is exp(−r²/2), so 1/mass must grow more slowly."""

        def falls(rays: Floats, scores: Floats) -> Floats:
            """−log mass and its error, (2, rays, scores); NaN where it cannot be computed."""
            x = self._trace(rays / np.linalg.norm(rays, axis=1, keepdims=True), scores)
            found, held = np.full((2, *x.shape[:2]), np.nan), ~np.isnan(x[..., 0])
            if held.any():
                masses = self.source.masses(x[held], np.full((held.sum(), 1), h), self.metric, 0)
                found[:, held] = -masses.log[:, 0], np.minimum(masses.relative_error[:, 0], 1e100)
            return np.where(np.isfinite(found[0]) & (found[1] < 1), found, np.nan)

        rays = directions(self.target.n_scores)
        found = falls(rays, _RUNGS)
        if rays.shape[1] > 1 and (common := np.isfinite(found[0]).all(axis=0)).any():
            deepest = _RUNGS[common][-1:]
            worst = climb(lambda v: np.nan_to_num(falls(v, deepest)[0, :, 0]), rays, 0.3, 6)[0]
            found = np.hstack([found, falls(worst[None], _RUNGS)])
        return _every([_outrun(*ray, ties=rays.shape[1] == 1) for ray in found.swapaxes(0, 1)])

    def _for_draws(self, h: float) -> bool | None:
        """The verdict for a simulated target, whose draws miss its far tails."""
        if self._stays_out(h) is False or self._by_tails is False:
            return False
        if not any(part._narrower(h) for part in self._parts):
            return None
        x = self.target.cloud.points(0)
        return (
            None
            if not _counted(self.source) and self.source.distance(x, self.metric)[1].max() > h
            else True
        )

    def _stays_out(self, h: float) -> bool | None:
        """False if the target is seen further than h from where the source is known to be."""
        if self.target.simulated:
            x = self.target.cloud.points(0)
            if (self.source.distance(x, self.metric)[0] > reach(x, h, self.metric)).any():
                return False
        reached = self.target.reaches if self.target.simulated else self.target
        for law, _ in (
            reached.components() if reached and np.isfinite(self.source.box).any() else ()
        ):
            if not law.simulated and farthest(self.source, law, self.metric)[0] > h * (1 + _MARGIN):
                return False
        return None

    def _narrower(self, h: float) -> bool:
        """Whether, in every direction, the target ends in time or has an index below 1/2.

        That margin covers the error of a tail that is guessed from draws. It is also where
        1/mass keeps a finite variance, so that a mean over draws has an error to go by.
        """
        if self.source is self.target and all(q.bounded for _, q in self._outlooks):
            return True
        return all(
            p.end + h > q.end if q.bounded else not p.bounded and below(index(p, q, 1), 0.5)
            for p, q in self._outlooks
        )

    @cached_property
    def _outlooks(self) -> list[tuple[Tail, Tail]]:
        """The source's tail at its lightest and the target's at its heaviest, in each direction."""

        def outlook(law: Law, direction: Floats, lightest: bool) -> Tail:
            tail = (law.reaches or law).tail(direction)
            if tail.bounded or tail.shape < math.inf:
                return tail
            return apparent_tail(law.cloud.points(1) @ direction, lightest=lightest)

        spreads = [np.cov(law.cloud.points(0).T) for law in (self.source, self.target)]
        axes = np.vstack([np.linalg.eigh(np.atleast_2d(cov))[1].T for cov in spreads])
        every = np.unique(np.vstack([np.eye(self.target.dim), axes]), axis=0)
        return [
            (outlook(self.source, u, True), outlook(self.target, u, False))
            for u in np.vstack([every, -every])
        ]


def _counted(law: Law) -> bool:
    """Whether a law's masses are known only where its draws fall."""
    return law.simulated and not law.has_density


def _every(verdicts: list[bool | None]) -> bool | None:
    """A sum of integrals is infinite if one is, and finite if all are."""
    return False if False in verdicts else (all(verdicts) or None)


def _computed(values: Floats) -> Floats:
    """The rungs before the first whose value could not be computed."""
    return values[: int(np.argmax(np.r_[np.isnan(values), True]))]


def _steepening(lengths: Floats) -> Estimate:
    """The power of r by which r²/2 gains more per unit of length, from the rungs' lengths."""
    lengths = _computed(lengths)
    if not lengths[-1:].all():
        return Estimate(math.inf)

    def powers(rungs: int) -> Floats:
        edges = np.arange(len(lengths), -1, -rungs)[::-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = np.diff(_RUNGS[edges] ** 2) / np.diff(np.r_[0, np.cumsum(lengths)][edges])
            return np.diff(np.log(rates)) / (rungs * math.log(_RUNGS[1] / _RUNGS[0]))

    last, octaves = powers(1)[1 - _LAST :], powers(3)
    if len(last) > 2 and last.max() < _LEVEL:
        return Estimate(0.0)
    if len(octaves) > 1 and np.ptp(np.sign(np.diff(powers(1)[-2 * _LAST + 2 :]))) == 2:
        # A curve that winds makes the powers swing, and whole octaves even that out.
        return Estimate(float(octaves[-1]), 2 * abs(float(octaves[-1] - octaves[-2])))
    return limit_of(last, _CHORDS * float(np.abs(last).min(initial=1.0)))


def _outrun(falls: Floats, errors: Floats, *, ties: bool) -> bool | None:
    """Whether r²/2 outruns the fall of the log mass along a ray.

    A tie is settled only if ``ties``, since between two rays it may go the other way.
    """
    if (size := len(falls := _computed(falls))) < _LAST:
        return None
    r, error = _RUNGS[size - _LAST : size], 1e-9 + errors[size - _LAST : size].max()
    every = np.diff(falls) / np.diff(_RUNGS[:size] ** 2 / 2)
    gains, ratios = np.diff(r**2) / 2, every[1 - _LAST :]
    verdict = below(limit_of(ratios, error / gains[-1]), 1)
    if not verdict and ratios.max() < 0.5:
        # Small ratios lead past 1 only if they rise all along; a ray may also pass by the bulk.
        if (np.diff(every[2 - 2 * _LAST :], prepend=0) > _CHORDS * ratios[0]).all():
            return verdict if ratios[-1] > 1.25 * ratios[0] else None
        return bool(ratios[-1] <= 1.01 * ratios[:-1].max() + error / gains[0]) or None
    if verdict is None:
        verdict = below(limit_of((ratios - 1) * gains / np.diff(r), error / np.diff(r)[-1]), 0)
        return verdict if ties or not verdict else None
    return verdict


def _on_line(source: Law, target: Law, h: float) -> bool | None:
    """The verdict for laws on the line."""
    if source.intervals() is None or target.intervals() is None:
        return None
    verdicts: list[bool | None] = []
    for law, _ in target.components():
        if (atoms := law.atoms()) is not None:
            masses = source.masses(atoms.points, np.full(atoms.points.shape, h), "euclidean", 0)
            verdicts.append(bool(np.isfinite(masses.log).all()))
        else:
            verdicts.append(LineIntegral(Integrand([source], "euclidean"), law).converges(h))  # type: ignore[arg-type]
    return _every(verdicts)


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
