"""Integrals of ball masses over a law on the line, for many radii at once.

The integrand has a kink wherever x ± h meets an edge or an atom, so the line is cut there, and
along a ladder of octaves into each tail. It is singular where the target's density is, and, for
ρ, where the ball only just touches the source's support. Those ends, and tails that fall like a
power, are extrapolated from their last octaves; everything else is adaptive quadrature.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from markovshift._checks import EPS, Floats, Ints
from markovshift.laws.gaussian import Normal
from markovshift.laws.lattice import LatticeLaw
from markovshift.laws.quadrature import LOG_TINY, log_difference, log_integrals, log_sums
from markovshift.laws.univariate import UnivariateLaw, distance_to_intervals, merge_intervals
from markovshift.similarity.integrand import (
    DIVERGENT,
    UNDECIDED,
    Integrand,
    LogIntegral,
    add_integrals,
)
from markovshift.similarity.octaves import BLOCK, OCTAVES, Approach, extrapolate

_DEPTH = -230.0  # log of the tail mass beyond which a user's function is not called
_SUMMED_OCTAVES = 22  # of a discrete target


@dataclass
class _Plan:
    """How the line is cut for one radius."""

    h: float
    low: float
    high: float
    cuts: Floats = field(default_factory=lambda: np.empty(0))
    ends: list[Floats] = field(default_factory=list)
    """The edges of octaves that are summed by extrapolation, in the order of approach."""
    holes: list[Floats] = field(default_factory=list)
    """What those sums cover."""
    verdict: LogIntegral | None = None

    def settle(self, converges: bool | None) -> None:
        if not converges and self.verdict is not DIVERGENT:
            self.verdict = UNDECIDED if converges is None else DIVERGENT


@dataclass(frozen=True)
class LineIntegral:
    """The integral of ``integrand``, whose laws have exact masses, over ``target``."""

    integrand: Integrand
    target: UnivariateLaw | LatticeLaw

    def __call__(self, radii: Floats, rtol: float) -> list[LogIntegral]:
        plans = self._plans(radii)
        open_plans = [plan for plan in plans if plan.verdict is None]
        if isinstance(self.target, LatticeLaw):
            values = [self._sum(plan) for plan in open_plans]
        elif self._stepwise:
            values = [self._sum_steps(plan.h) for plan in open_plans]
        else:
            values = self._integrate(open_plans, rtol) if open_plans else []
        results = iter(values)
        return [plan.verdict or next(results) for plan in plans]

    def converges(self, h: float) -> bool | None:
        verdict = self._plans(np.array([h]))[0].verdict
        return None if verdict is UNDECIDED else verdict is None

    def _plans(self, radii: Floats) -> list[_Plan]:
        """Decide divergence, and where the integral is finite, how to take it."""
        plans = [_Plan(h, *self.target.support) for h in radii]
        if self.integrand.reciprocal:
            for plan in plans:
                plan.settle(self._covered(plan.h))
        if self._stepwise:
            return plans
        for side, edge in zip((-1, 1), self.target.support, strict=True):
            if np.isinf(edge):
                self._plan_tail([plan for plan in plans if plan.verdict is not DIVERGENT], side)
        if isinstance(self.target, UnivariateLaw):
            for plan in plans:
                if plan.verdict is not DIVERGENT:
                    self._plan_edges(plan)
        return plans

    @cached_property
    def _stepwise(self) -> bool:
        """Whether the integrand is constant between cuts."""
        finite = all(law.atoms() is not None for law in self.integrand.laws)
        return finite and not self.integrand.reads_x and isinstance(self.target, UnivariateLaw)

    @cached_property
    def _ladder(self) -> tuple[float, float]:
        """The centre and the first step of the octaves."""
        if isinstance(self.target, LatticeLaw):
            return self.target.median, 1.0
        low, centre, high = self.target.quartiles
        return centre, max((high - low) / 2, EPS * abs(centre), 1e-100)

    @cached_property
    def _landmarks(self) -> Floats:
        return np.unique(np.concatenate([law.landmarks() for law in self.integrand.laws]))

    @cached_property
    def _source(self) -> Floats:
        return merge_intervals(np.vstack([law.intervals() for law in self.integrand.laws]))  # type: ignore[misc]

    @cached_property
    def _support(self) -> Floats:
        return merge_intervals(self.target.intervals())

    def _log_density(self, x: Floats) -> Floats:
        target = self.target
        return target.logpmf(x) if isinstance(target, LatticeLaw) else target.logpdf(x)

    def _log_f(self, x: Floats, h: Floats) -> tuple[Floats, Floats]:
        """The log of the density times the integrand, and its rounding error."""
        if self.integrand.reciprocal and isinstance(self.target, Normal):
            return self.integrand.over_normal(self.target, x, h)
        return self.integrand.weighted(x[:, None], h, self._log_density(x))

    def _covered(self, h: float) -> bool:
        """Whether the target's support lies within h of the source's."""
        if h == 0 and isinstance(self.target, UnivariateLaw):
            return False
        slack = _slack(self._source, h)
        near = merge_intervals(self._source + np.array([-1, 1]) * (h + slack))
        if isinstance(self.target, LatticeLaw):
            points = np.r_[self.target.listed(), self.target.support]
            low = high = points
        else:
            low, high = self._support.T
        holder = np.searchsorted(near[:, 0], low, side="right") - 1
        return bool((holder >= 0).all() and (high <= near[holder, 1]).all())

    def _plan_tail(self, plans: list[_Plan], side: int) -> None:
        """Cut a tail where it is negligible, or extrapolate it."""
        centre, step = self._ladder
        discrete = isinstance(self.target, LatticeLaw)
        limit = 17 if discrete else 40
        distances = step * 2.0 ** (OCTAVES[:50] if discrete else OCTAVES)
        approaches = self._probe(np.array([plan.h for plan in plans]), side, distances)
        for plan, approach in zip(plans, approaches, strict=True):
            cut, power = approach.negligible_from(), approach.power_law_from(limit)
            converges = approach.converges()
            if converges is False and self.integrand.reciprocal and not discrete and plan.h:
                last = distances[max(0, approach.resolved - 4) : approach.resolved]
                hazards = -np.diff(self._log_density(centre + side * last)) / np.diff(last)
                converges = approach.converges_under(hazards, plan.h)
            if self.integrand.reciprocal or cut is None or converges is False:
                plan.settle(converges)
            if power is not None and (cut is None or cut > limit):
                cut = power - BLOCK
                plan.ends.append(centre + side * step * 2.0 ** np.arange(cut, power + 1))
            if cut is None or (discrete and cut > _SUMMED_OCTAVES):
                plan.settle(None)
            else:
                setattr(plan, "low" if side < 0 else "high", centre + side * step * 2.0**cut)

    def _probe(self, radii: Floats, side: int, distances: Floats) -> list[Approach]:
        """The tail's octaves, for each radius."""
        x = self._ladder[0] + side * distances
        density, lengths = self._log_density(x), np.log(distances)
        floor = _DEPTH - lengths if self.integrand.reads_x else -np.inf
        size = int(np.argmin(np.r_[density > floor, False]))
        if self.integrand.reads_x:
            # Deep in the tail a user's function may overflow, so it keeps its last value there.
            x = x[np.minimum(np.arange(len(x)), max(0, size - 1))]
        points, h = np.tile(x, len(radii)), np.repeat(radii, len(x))
        if self.integrand.reciprocal and isinstance(self.target, Normal):
            probes = self._log_f(points, h)
        else:
            # A density that has underflowed is still known to be below the least float.
            known = np.where(density > -np.inf, density, LOG_TINY)
            probes = self.integrand.weighted(points[:, None], h, np.tile(known, len(radii)))
        logs, rounding = (probe.reshape(-1, len(x)) for probe in probes)
        beyond = logs[:, size] + lengths[size] if size < len(x) else np.full(len(radii), np.nan)
        logs = np.where(np.arange(len(x)) < size, logs + lengths, np.nan)
        return list(map(Approach, logs, rounding, beyond))

    @cached_property
    def _poles(self) -> list[tuple[float, int]]:
        """Where, and from which side, the target's density grows without bound."""
        poles = []
        for point in self.target.landmarks():
            t = max(2.0**-30 * abs(point), 2.0**-200 * self._ladder[1])
            for side in -1, 1:
                near, far = self._log_density(point + side * np.array([t, 2 * t]))
                if far > -np.inf and near - far > 0.01 and near > -np.log(self._ladder[1]) - 10:
                    poles.append((float(point), side))
        return poles

    def _touches(self, h: float) -> list[tuple[float, int]]:
        """Where, and from which side, the target meets balls whose mass shrinks to 0."""
        if not self.integrand.reciprocal:
            return []
        low, high = self._source[self._source[:, 0] < self._source[:, 1]].T
        touches = []
        for side, points in (1, low - h), (-1, high + h):
            points = points[np.isfinite(points)]
            slack = 2 * _slack(points, h)
            alone = distance_to_intervals(points, self._source) >= h - slack
            met = distance_to_intervals(points + side * 2 * slack, self._support) == 0
            touches += [(float(point), side) for point in points[alone & met]]
        return touches

    def _plan_edges(self, plan: _Plan) -> None:
        """Cut the line, and leave the surroundings of each singular point to extrapolation."""
        centre, step = self._ladder
        octaves = np.ceil(np.log2(max(centre - plan.low, plan.high - centre, step) / step))
        ladder = step * 2.0 ** np.arange(min(octaves, OCTAVES[-1]))
        marks = np.r_[self._landmarks - plan.h, self._landmarks + plan.h, self.target.landmarks()]
        plan.cuts = np.r_[marks, centre - ladder, centre + ladder, plan.low, plan.high]
        touches = self._touches(plan.h)
        poles = [
            (point, side)
            for point, side in self._poles
            if not any(s == side and abs(p - point) <= 4 * _slack(p, plan.h) for p, s in touches)
        ]
        for point, side in touches + poles:
            touching = (point, side) in touches
            size = abs(point) + plan.h * touching
            gaps = np.abs(marks - point)
            room = gaps[gaps > 4 * _slack(size, 0)].min(initial=step)
            deep = max(2.0**-12 * size, 2.0**-60 * room)
            start = 2.0 ** np.floor(np.log2(min(room / 2, deep)))
            distances = start * 0.5 ** np.arange(BLOCK + 1)
            edges = point + side * distances
            if touching:
                near = distances / 4
                logs = self._log_f(point + side * near, np.full(len(near), plan.h))[0]
                plan.settle(Approach(logs + np.log(near), EPS * size / near).converges())
            plan.ends.append(edges)
            plan.holes.append(np.sort([point - side * 4 * _slack(size, 0), edges[0]]))
            outwards = start * 4.0 ** np.arange(np.log2(room / start) // 2 + 1)
            plan.cuts = np.r_[plan.cuts, point + side * outwards]

    def _panels(self, plan: _Plan) -> Floats:
        cuts = np.unique(plan.cuts.clip(plan.low, plan.high))
        middles = cuts[:-1] + np.diff(cuts) / 2
        kept = distance_to_intervals(middles, self._support) == 0
        if plan.holes:
            kept &= distance_to_intervals(middles, np.array(plan.holes)) > 0
        return np.column_stack([cuts[:-1], cuts[1:]])[kept]

    def _integrate(self, plans: list[_Plan], rtol: float) -> list[LogIntegral]:
        radii = np.array([plan.h for plan in plans])
        bodies = [self._panels(plan) for plan in plans]
        owners = np.repeat(np.arange(len(plans)), [len(body) for body in bodies])
        panels = self._quadrature(np.vstack(bodies), radii[owners], min(rtol, 1e-8) / 30, owners)
        values, errors = (log_sums(logs, owners, len(plans)) for logs in panels)
        with np.errstate(invalid="ignore"):
            parts = [
                [LogIntegral(*pair)] for pair in zip(values, np.exp(errors - values), strict=True)
            ]
        ends = [(i, edges) for i, plan in enumerate(plans) for edges in plan.ends]
        if ends:
            octaves = np.vstack([np.sort(np.c_[edges[:-1], edges[1:]]) for _, edges in ends])
            logs = self._quadrature(octaves, radii[[i for i, _ in ends]].repeat(BLOCK), 1e-9)[0]
            for (i, _), series in zip(ends, logs.reshape(-1, BLOCK), strict=True):
                parts[i].append(extrapolate(series))
        return [add_integrals(part) for part in parts]

    def _quadrature(
        self, panels: Floats, radii: Floats, rtol: float, groups: Ints | None = None
    ) -> tuple[Floats, Floats]:
        low, high = panels.T
        return log_integrals(lambda x, panel: self._log_f(x, radii[panel]), low, high, rtol, groups)

    def _sum(self, plan: _Plan) -> LogIntegral:
        """Add up a discrete target's terms."""

        def log_sum(first: float, last: float) -> float:
            x = np.linspace(first, last, round(abs(last - first)) + 1)
            terms = self._log_f(x, np.full(len(x), plan.h))[0]
            return float(log_sums(terms, np.zeros(len(x), np.int64), 1)[0])

        if plan.high - plan.low > 2.0 ** (_SUMMED_OCTAVES + 1):
            return UNDECIDED
        parts = [LogIntegral(log_sum(plan.low, plan.high), 0.0)]
        for edges in plan.ends:
            firsts = edges[:-1] + np.sign(edges[1] - edges[0])
            parts.append(extrapolate(np.array(list(map(log_sum, firsts, edges[1:])))))
        return add_integrals(parts)

    def _sum_steps(self, h: float) -> LogIntegral:
        """Weigh each step of the integrand by the target's mass there."""
        assert isinstance(self.target, UnivariateLaw)
        cuts = np.unique(np.r_[self._landmarks - h, self._landmarks + h])
        beyond = 1 + np.abs(cuts).max()
        middles = np.r_[cuts[0] - beyond, cuts[:-1] + np.diff(cuts) / 2, cuts[-1] + beyond]
        weights = log_difference(*self.target.log_tails(np.r_[-np.inf, cuts], np.r_[cuts, np.inf]))
        if self.integrand.reciprocal:
            # The supports were compared already: what lies outside is a sliver of rounding.
            gaps = distance_to_intervals(middles, self._source)
            weights[gaps > h] = -np.inf
        terms = self.integrand.weighted(middles[:, None], np.full(len(middles), h), weights)[0]
        return LogIntegral(float(log_sums(terms, np.zeros(len(terms), np.int64), 1)[0]), 0.0)


def _slack(x: Floats | float, h: float) -> Floats:
    """How far rounding may have moved x ± h."""
    return 4 * EPS * (np.where(np.isfinite(x), np.abs(x), 0.0) + h)
