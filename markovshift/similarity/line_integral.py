"""Integrals of ball masses over a law on the line, for many radii at once.

The integrand has a kink wherever x ± h meets an edge or an atom, so the line is cut there, and
along a ladder of octaves into each tail. It is singular where the target's density is, and, for
ρ, where the ball only just touches the source's support. Those ends, and tails that fall like a
power, are extrapolated from their last octaves; everything else is adaptive quadrature.

The laws' tails say whether the integral converges. Where they are alike, the octaves do.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from markovshift._checks import EPS, Floats, Ints
from markovshift._estimate import Estimate
from markovshift.laws.base import Law
from markovshift.laws.lattice import LatticeLaw
from markovshift.laws.pairs import same_law
from markovshift.laws.quadrature import (
    LOG_TINY,
    log_difference,
    log_integrals,
    log_of,
    log_periodic_integrals,
    log_rounding,
    log_sums,
)
from markovshift.laws.tails import below, index
from markovshift.laws.univariate import UnivariateLaw, distance_to_intervals, merge_intervals
from markovshift.similarity.integrand import DIVERGENT, UNDECIDED, Integrand, add_integrals
from markovshift.similarity.octaves import BLOCK, OCTAVES, Approach, sum_series

_LIMIT = 40  # octaves that are integrated before a power law is extrapolated
_POLE_ROUNDING = 2e-9  # of the last octave before a pole, at 2⁻²³ of its place
_SOARING = 50.0  # a rise by 1e22 counts as divergent, as for a Gaussian shift within 1e-11 of h
_DEPTH = -230.0  # log of the tail mass beyond which a user's function is not called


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
    poles: dict[float, float] = field(default_factory=dict)
    """By the first edge of its octaves, each pole of the density alone."""
    verdict: Estimate | None = None

    def settle(self, converges: bool | None) -> None:
        if not converges and self.verdict is not DIVERGENT:
            self.verdict = UNDECIDED if converges is None else DIVERGENT


@dataclass(frozen=True)
class LineIntegral:
    """The integral of ``integrand``, whose laws have exact masses, over ``target``."""

    integrand: Integrand
    target: UnivariateLaw | LatticeLaw

    def __call__(self, radii: Floats, rtol: float) -> list[Estimate]:
        plans = self._plans(radii)
        open_plans = [plan for plan in plans if plan.verdict is None]
        if self._stepwise:
            values = [self._sum_steps(plan.h) for plan in open_plans]
        else:
            values = (
                self._integrate(open_plans, min(rtol, 1e-8) / 30, self._log_f) if open_plans else []
            )
            if values and self._computed:
                doubts = self._integrate(open_plans, 0.1, self._log_doubt)
                with np.errstate(invalid="ignore"):
                    values = [
                        Estimate(log, error + np.nan_to_num(np.exp(doubt.value - log), nan=np.inf))
                        for (log, error), doubt in zip(values, doubts, strict=True)
                    ]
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
        for plan in plans:
            if plan.verdict is not DIVERGENT:
                self._plan_edges(plan)
        return plans

    @cached_property
    def _discrete(self) -> bool:
        return not self.target.has_density

    @cached_property
    def _computed(self) -> bool:
        return any(law.accuracy for law in (self.target, *self.integrand.laws))

    @cached_property
    def _noise(self) -> float:
        return max(law.noise for law in (self.target, *self.integrand.laws))

    @cached_property
    def _stepwise(self) -> bool:
        """Whether the integrand is constant between cuts."""
        finite = all(law.atoms() is not None for law in self.integrand.laws)
        return finite and not self.integrand.reads_x and not self._discrete

    @cached_property
    def _ladder(self) -> tuple[float, float]:
        """The centre and the first step of the octaves."""
        if isinstance(self.target, LatticeLaw):
            return self.target.mode, self.target.width
        low, centre, high = self.target.quartiles
        # A power of 2 makes the far octaves meet a lattice at one phase.
        return centre, 2.0 ** round(math.log2(max((high - low) / 2, EPS * abs(centre), 1e-100)))

    @cached_property
    def _parts(self) -> list[tuple[Law, float]]:
        return [part for law in self.integrand.laws for part in law.components()]

    @cached_property
    def _landmarks(self) -> Floats:
        marks = [
            np.r_[part.support, part.mode] if isinstance(part, LatticeLaw) else part.landmarks()
            for part, _ in self._parts
        ]
        return np.unique(np.concatenate(marks))

    @cached_property
    def _phases(self) -> Floats:
        """An atom of each lattice whose masses jump at every unit, under a target's density."""
        modes = [part.mode % 1 for part, _ in self._parts if isinstance(part, LatticeLaw)]
        return np.unique([] if self._discrete else modes)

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
        density = self._log_density(x)
        if not self._alike:
            return self.integrand.weighted(x[:, None], h, density, self._noise)
        parts = []
        for law, weight in self.integrand.laws[0].components():
            with np.errstate(all="ignore"):
                if law in self._alike:
                    log, rounding = law.log_mass_over(self.target, x, h)  # type: ignore[attr-defined]
                else:
                    log = law.masses(x[:, None], h[:, None], "euclidean", 0).log[:, 0]
                    rounding = log_rounding(log, law.noise, log_of(h)) + log_rounding(
                        density, self._noise
                    )
                    log = log - density
            parts.append((log + np.log(weight), rounding))
        logs, roundings = np.array(parts).swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            total = np.logaddexp.reduce(logs)
        values, rounding = -total, np.where(logs > total - 30, roundings, 0.0).max(axis=0)
        lost = ~np.isfinite(total)
        values[lost], rounding[lost] = self.integrand.weighted(
            x[lost, None], h[lost], density[lost], self._noise
        )
        return values, rounding

    @cached_property
    def _alike(self) -> list[Law]:
        """The source's components whose masses cancel the target's density exactly, in ρ."""
        if not self.integrand.reciprocal or self._discrete:
            return []
        return [
            law
            for law, _ in self.integrand.laws[0].components()
            if (type(law) is type(self.target) and law.gaussian()) or same_law(law, self.target)
        ]

    def _doubt(self, x: Floats, h: Floats) -> Floats:
        """The error that laws which are computed leave in `_log_f`."""
        own = self.target.log_error(x[:, None])
        with np.errstate(all="ignore"):
            # Against the target itself only the error's change across a ball counts.
            heights = self._log_density(np.array([x - h, x, x + h, 0 * x + self._ladder[0]]))
            change = np.abs(heights[2] - heights[0]) / np.abs(heights[3] - heights[1]).clip(1)
            parts, doubts = [], []
            for law, weight in self._parts:
                masses = law.masses(x[:, None], h[:, None], self.integrand.metric, 0)
                apart = own + np.maximum(masses.relative_error[:, 0], law.accuracy)
                alike = law is self.target and self.integrand.reciprocal
                doubts.append(law.accuracy + own * np.fmin(change, 2) if alike else apart)
                parts.append(masses.log[:, 0] + np.log(weight))
            shares = np.nan_to_num(special.softmax(parts, axis=0), nan=1.0)
            return np.nan_to_num(shares * doubts).sum(axis=0).clip(max=1e100)

    def _log_doubt(self, x: Floats, h: Floats) -> tuple[Floats, Floats]:
        logs, rounding = self._log_f(x, h)
        return logs + log_of(self._doubt(x, h)), rounding

    def _covered(self, h: float) -> bool:
        """Whether the target's support lies within h of the source's."""
        if h == 0 and not self._discrete:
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
        if (known := self._by_tails(side)) is False:
            for plan in plans:
                plan.settle(False)
            return
        # Whole numbers end at 2⁵³, and their fractions sooner.
        bits = 50 if self._discrete else 40 if self._phases.size else 0
        distances = step * 2.0 ** OCTAVES[: max(4, bits - int(np.log2(step))) if bits else None]
        approaches = self._probe(np.array([plan.h for plan in plans]), side, distances)
        for plan, approach in zip(plans, approaches, strict=True):
            cut, power = approach.negligible_from(), approach.power_law_from(_LIMIT, self._noise)
            converges = known or approach.converges()
            if converges is False and self._may_turn(approach, side, distances, plan.h):
                converges = None
            if known is None and self._soars(approach, side, distances, plan.h):
                converges = False
            if self.integrand.reciprocal or cut is None or converges is False:
                plan.settle(converges)
            if power is not None and (cut is None or cut > _LIMIT):
                edges = step * 2.0 ** np.arange(power - BLOCK, power + 1)
            elif cut is not None:
                edges = step * 2.0 ** np.array([cut])
            elif known and 0 < approach.size < len(distances) and not self._discrete:
                edges = self._before_underflow(side, distances[approach.size], plan.h)
            else:
                plan.settle(None)
                continue
            setattr(plan, "low" if side < 0 else "high", centre + side * edges[0])
            plan.ends += [centre + side * edges] if len(edges) > 1 else []

    def _by_tails(self, side: int) -> bool | None:
        """Whether ρ converges on one side, as far as the laws' tails say."""
        if not self.integrand.reciprocal:
            return None
        direction = np.array([float(side)])
        ours, theirs = self.integrand.laws[0].tail(direction), self.target.tail(direction)
        if theirs.slope == np.inf and any(same_law(law, self.target) for law in self._alike):
            return True  # a ball holds ever more than 2h times the density at its centre
        return below(index(ours, theirs, 1), 1)

    def _soars(self, approach: Approach, side: int, distances: Floats, h: float) -> bool:
        """Whether ρ's octaves rise out of sight, even at the far end of a computed law's error."""
        if not (self._computed and self.integrand.reciprocal):
            return False
        x = self._ladder[0] + side * distances[: approach.resolved]
        least = approach.logs[: len(x)] - self._doubt(x, np.full(len(x), h))
        return bool(least.size and (least > least[0] + _SOARING).any())

    def _may_turn(self, approach: Approach, side: int, distances: Floats, h: float) -> bool:
        """Whether ρ's octaves, which rise as far as they were probed, may yet fall."""
        if not self.integrand.reciprocal:
            return False
        last = distances[max(0, approach.resolved - 2) : approach.resolved]
        x, rise = self._ladder[0] + side * last, approach.logs[approach.resolved - 1]
        if self._computed and self._doubt(x[-1:], np.array([h]))[0] > max(1, rise):
            return True
        # In a tail that steepens for ever, a ball comes to hold far more than 2h times the density.
        if self.target.tail(np.array([float(side)])).slope != np.inf:
            return False
        hazard = -np.diff(self._log_density(x)) / np.diff(last)
        return bool(approach.slope < 100 and hazard[0] * h < 10)

    def _before_underflow(self, side: int, lost: float, h: float) -> Floats:
        """Equal steps up to where the densities lose their digits, from which the rest follows."""
        distances = np.linspace(0, lost, 257)
        x = self._ladder[0] + side * distances
        sound = (self._log_f(x, np.full(len(x), h))[1] < 1e-10) & (self._log_density(x) > -np.inf)
        return distances[np.flatnonzero(sound).max(initial=2) - 1] * np.linspace(0.25, 1, BLOCK + 1)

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
        # A density that has underflowed is still known to be below the least float.
        known = np.tile(np.where(density == -np.inf, LOG_TINY, density), len(radii))
        probes = np.array(self.integrand.weighted(points[:, None], h, known, self._noise))
        if self._alike:
            held = np.tile(density > -np.inf, len(radii))
            probes[:, held] = self._log_f(points[held], h[held])
        logs, rounding = (probe.reshape(-1, len(x)) for probe in probes)
        beyond = logs[:, size] + lengths[size] if size < len(x) else np.full(len(radii), np.nan)
        logs = np.where(np.arange(len(x)) < size, logs + lengths, np.nan)
        return list(map(Approach, logs, rounding, beyond))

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
        if isinstance(self.target, LatticeLaw):
            # A panel starts at an atom and stops before one. Those beside a mark stand alone.
            atoms = centre + np.round(plan.cuts - centre)
            plan.cuts, plan.high = np.r_[atoms, atoms + 1], plan.high + 1
            plan.ends = [edges + (edges > centre) for edges in plan.ends]
            return
        touches = self._touches(plan.h)
        poles = [
            (point, side)
            for point, side in self.target.poles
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
            elif self.integrand.reciprocal:
                plan.poles[edges[0]] = point
            plan.ends.append(edges)
            plan.holes.append(np.sort([point - side * 4 * _slack(size, 0), edges[0]]))
            outwards = start * 4.0 ** np.arange(np.log2(room / start) // 2 + 1)
            plan.cuts = np.r_[plan.cuts, point + side * outwards]

    def _panels(self, plan: _Plan) -> Floats:
        cuts = np.unique(plan.cuts.clip(plan.low, plan.high))
        middles = cuts[:-1] + np.diff(cuts) / 2
        kept = (distance_to_intervals(middles, self._support) == 0) | self._discrete
        if plan.holes:
            kept &= distance_to_intervals(middles, np.array(plan.holes)) > 0
        return np.column_stack([cuts[:-1], cuts[1:]])[kept]

    def _integrate(
        self, plans: list[_Plan], rtol: float, log_f: Callable[..., tuple[Floats, Floats]]
    ) -> list[Estimate]:
        def quadrature(
            panels: Floats, h: Floats, rtol: float, groups: Ints | None
        ) -> tuple[Floats, Floats]:
            low, high = panels.T

            def f(x: Floats, panel: Ints) -> tuple[Floats, Floats]:
                return log_f(x, h[panel])

            if self._phases.size:
                jumps = np.hstack([self._phases + side * h[:, None] for side in (-1, 1)])
                return log_periodic_integrals(f, low, high, jumps, rtol, groups)
            return log_integrals(f, low, high, rtol, groups, discrete=self._discrete)

        radii = np.array([plan.h for plan in plans])
        bodies = [self._panels(plan) for plan in plans]
        owners = np.repeat(np.arange(len(plans)), [len(body) for body in bodies])
        panels = quadrature(np.vstack(bodies), radii[owners], rtol, owners)
        values, errors = (log_sums(logs, owners, len(plans)) for logs in panels)
        with np.errstate(invalid="ignore"):
            parts = [
                [Estimate(*pair)] for pair in zip(values, np.exp(errors - values), strict=True)
            ]
        ends = [(i, edges) for i, plan in enumerate(plans) for edges in plan.ends]
        if ends:
            octaves = np.vstack([np.sort(np.c_[edges[:-1], edges[1:]]) for _, edges in ends])
            logs = quadrature(octaves, radii[[i for i, _ in ends]].repeat(BLOCK), 3 * rtol, None)[0]
            for (i, edges), series in zip(ends, logs.reshape(-1, BLOCK), strict=True):
                found = [sum_series(series)]
                pole = plans[i].poles.get(edges[0])
                if pole is not None and found[0].error > _POLE_ROUNDING and not self._computed:
                    found.append(self._sum_to_pole(series, edges[-1], pole, plans[i].h))
                parts[i].append(min(found, key=lambda estimate: estimate.error))
        return [add_integrals(part) for part in parts]

    def _sum_to_pole(self, series: Floats, edge: float, pole: float, h: float) -> Estimate:
        """The octaves, and then ever finer steps that are weighed by the target's own masses.

        Rounding spoils the density near a pole other than 0, but not those.
        """
        assert isinstance(self.target, UnivariateLaw)
        sums = []
        for count in 1024, 512:
            cuts = np.unique(pole + (edge - pole) * np.linspace(0, 1, count) ** 4)
            weights = log_difference(*self.target.log_tails(cuts[:-1], cuts[1:]))
            middles = (cuts[:-1] + np.diff(cuts) / 2)[:, None]
            terms = self.integrand.weighted(middles, np.full(len(weights), h), weights, EPS)[0]
            sums.append(float(np.logaddexp.reduce(np.r_[series, terms])))
        # A tail that is 1 minus the rest has an absolute error, which counts beside a small mass.
        rounding = _POLE_ROUNDING + EPS * float(np.exp(-np.logaddexp.reduce(weights)))
        error = abs(sums[0] - sums[1]) + rounding
        return Estimate(sums[0], error) if math.isfinite(error) else UNDECIDED

    def _sum_steps(self, h: float) -> Estimate:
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
        terms = self.integrand.weighted(middles[:, None], np.full(len(middles), h), weights, EPS)[0]
        return Estimate(float(log_sums(terms, np.zeros(len(terms), np.int64), 1)[0]), 0.0)


def _slack(x: Floats | float, h: float) -> Floats:
    """How far rounding may have moved x ± h."""
    return 4 * EPS * (np.where(np.isfinite(x), np.abs(x), 0.0) + h)
