"""Integrals of ball masses over a law on the line, for many radii at once.

The integrand has a kink wherever x ± h meets an edge or an atom, so the line is cut there, and
along a ladder of octaves into each tail. It is singular where the target's density is, and, for
ρ, where the ball only just touches the source's support. Those ends, and tails that fall like a
power, are extrapolated from their last octaves; everything else is adaptive quadrature.

The laws' tails say whether the integral converges. Where they are alike, the octaves do. The k-th
holds about t·f(t), and the integral converges when the logarithm of that falls with k for good. So
the decision is made on its slope, as far out as floating point can tell that slope from rounding.
"""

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

_OCTAVES = np.r_[0:64, 64:481:16].astype(np.float64)
"""Where a tail is probed."""
_BLOCK = 11
"""The octaves from which the rest is extrapolated."""

_FLAT = 1e-6  # a slope this small counts as 0, which is the logarithmic divergence
_NEGLIGIBLE = 32.0  # in the logarithm
_LIMIT = 40  # octaves that are integrated before a power law is extrapolated
_DEPTH = -230.0  # log of the tail mass beyond which a user's function is not called


@dataclass(frozen=True)
class _Approach:
    """log(t·f(t)) at the first of `_OCTAVES` on the way to an end, and its rounding errors."""

    logs: Floats
    rounding: Floats
    beyond: float = np.nan
    """An upper bound on the first of the logarithms that could not be computed."""

    @cached_property
    def size(self) -> int:
        """How many probes come before the first that overflowed or underflowed."""
        return int(np.argmin(np.r_[np.isfinite(self.logs), False]))

    @cached_property
    def _slopes(self) -> tuple[Floats, Floats]:
        """The slopes and their errors, up to the last that stands clear of rounding."""
        logs, rounding = self.logs[: self.size], self.rounding[: self.size]
        steps = np.diff(_OCTAVES[: self.size])
        slopes, noise = np.diff(logs) / steps, (rounding[1:] + rounding[:-1]) / steps
        clear = np.flatnonzero((noise < 0.01 * _FLAT) | (np.abs(slopes) > 1e4 * noise))
        end = clear[-1] + 1 if clear.size else 0
        return slopes[:end], noise[:end]

    @property
    def resolved(self) -> int:
        """How many probes tell something."""
        return min(len(self._slopes[0]) + 1, self.size)

    @property
    def slope(self) -> float:
        return float(self._slopes[0][-1])

    def converges(self) -> bool | None:
        """None where the slope is still on its way to changing sign."""
        slopes, noise = self._slopes
        if len(slopes) < 3:
            return None
        if abs(self.slope) < _FLAT:
            return False
        trends = np.diff(slopes)
        # The last change of slope that rounding does not explain shows where it is heading.
        seen = np.flatnonzero(np.abs(trends[1:]) > 8 * (noise[2:] + noise[1:-1]))
        if not seen.size:
            return self.slope < 0
        slope, trend, before = slopes[seen[-1] + 2], trends[seen[-1] + 1], trends[seen[-1]]
        cut_short = self.size < min(20, len(self.logs)) and seen[-1] == len(trends) - 2
        if (trend > 0) == (self.slope > 0):
            return None if cut_short and 0 < trend < before else self.slope < 0
        ratio = trend / before if before else np.inf
        if cut_short or ratio >= 1:
            return None
        drift = trend * ratio / (1 - ratio)
        if ratio < 0.75 or abs(drift) < abs(slope) / 4:
            return bool(slope + drift < -_FLAT)
        return None

    def negligible_from(self) -> int | None:
        """The octave beyond which nothing is left, if the probes get that far."""
        logs = self.logs[: self.resolved]
        faded = logs.size and logs[-1] < logs.max() - _NEGLIGIBLE
        if self.resolved == self.size and not (faded or np.isnan(self.beyond)):
            logs = np.r_[logs, self.beyond]
        if not logs.size:
            return 0 if (self.logs == -np.inf).all() else None
        last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)[-1]
        if last + 1 < len(logs) or (self.logs[last + 1 :][:1] == -np.inf).any():
            return int(_OCTAVES[last + 1])
        return None

    def power_law_from(self, limit: int, least: float) -> int | None:
        """An octave up to ``limit``, with little rounding, where the slope is the final one."""
        slopes, noise = self._slopes
        quiet = np.flatnonzero(noise[:limit] < max(1e-10, 1e3 * least))
        if quiet.size > _BLOCK and abs(slopes[quiet[-1]] - slopes[-1]) < 0.02 * abs(slopes[-1]):
            return int(quiet[-1]) + 1
        return None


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
        return centre, 2.0 ** np.round(np.log2(max((high - low) / 2, EPS * abs(centre), 1e-100)))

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
        direction = np.array([float(side)])
        ours, theirs = self.integrand.laws[0].tail(direction), self.target.tail(direction)
        known = below(index(ours, theirs, 1), 1) if self.integrand.reciprocal else None
        if theirs.slope == np.inf and any(same_law(law, self.target) for law in self._alike):
            known = True  # a ball holds ever more than 2h times the density at its centre
        if known is False:
            for plan in plans:
                plan.settle(False)
            return
        # Whole numbers end at 2⁵³.
        bits = 50 if self._discrete else 40 if self._phases.size else 0
        distances = step * 2.0 ** _OCTAVES[: max(4, bits - int(np.log2(step))) if bits else None]
        approaches = self._probe(np.array([plan.h for plan in plans]), side, distances)
        for plan, approach in zip(plans, approaches, strict=True):
            cut, power = approach.negligible_from(), approach.power_law_from(_LIMIT, self._noise)
            converges = known or approach.converges()
            if converges is False and self.integrand.reciprocal and theirs.slope == np.inf:
                last = distances[max(0, approach.resolved - 2) : approach.resolved]
                hazard = -np.diff(self._log_density(centre + side * last)) / np.diff(last)
                # In a tail that steepens for ever, a ball comes to hold far more than 2h times
                # the density, which may yet end a slow rise beyond the last probe.
                converges = None if approach.slope < 100 and hazard[0] * plan.h < 10 else False
            if converges is False and self._computed and self.integrand.reciprocal:
                # Two tails that tie within their errors may part only by those errors.
                last = approach.resolved - 1
                doubt = self._doubt(centre + side * distances[[last]], np.array([plan.h]))[0]
                converges = False if doubt < max(1, approach.logs[last]) else None
            if self.integrand.reciprocal or cut is None or converges is False:
                plan.settle(converges)
            if power is not None and (cut is None or cut > _LIMIT):
                cut = power - _BLOCK
                plan.ends.append(centre + side * step * 2.0 ** np.arange(cut, power + 1))
            reach = np.nan if cut is None else step * 2.0**cut
            if cut is None and known and 0 < approach.size < len(distances) and not self._discrete:
                # The densities underflow first. The rest follows from equal steps up to there.
                grid = np.linspace(0, distances[approach.size], 257)
                rounding = self._log_f(centre + side * grid, np.full(len(grid), plan.h))[1]
                sound = (rounding < 1e-10) & (self._log_density(centre + side * grid) > -np.inf)
                reach = grid[np.flatnonzero(sound).max(initial=2) - 1] / 4
                plan.ends.append(centre + side * reach * np.linspace(1, 4, _BLOCK + 1))
            if np.isnan(reach):
                plan.settle(None)
            else:
                setattr(plan, "low" if side < 0 else "high", centre + side * reach)

    def _probe(self, radii: Floats, side: int, distances: Floats) -> list[_Approach]:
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
        return list(map(_Approach, logs, rounding, beyond))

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
        ladder = step * 2.0 ** np.arange(min(octaves, _OCTAVES[-1]))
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
            distances = start * 0.5 ** np.arange(_BLOCK + 1)
            edges = point + side * distances
            if touching:
                near = distances / 4
                logs = self._log_f(point + side * near, np.full(len(near), plan.h))[0]
                plan.settle(_Approach(logs + np.log(near), EPS * size / near).converges())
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
            logs = quadrature(octaves, radii[[i for i, _ in ends]].repeat(_BLOCK), 3 * rtol, None)[
                0
            ]
            for (i, _), series in zip(ends, logs.reshape(-1, _BLOCK), strict=True):
                parts[i].append(_extrapolate(series))
        return [add_integrals(part) for part in parts]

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


def _extrapolate(logs: Floats) -> Estimate:
    """The sum of a series of octaves that starts with these, by Wynn's ε algorithm.

    Near a power law the octaves are a sum of geometric sequences, which it removes one by one.
    """
    if not np.isfinite(logs).all():
        fades = not np.isnan(logs).any() and logs[-1] == -np.inf
        return Estimate(float(np.logaddexp.reduce(logs)), 0.0) if fades else UNDECIDED
    terms = np.exp(logs - logs.max())
    previous, column = np.zeros(len(terms) + 1), np.cumsum(terms)
    best, error = column[-1], np.inf
    if logs[-1] < logs[-2]:
        error = terms[-1] / -np.expm1(logs[-1] - logs[-2])
    with np.errstate(all="ignore"):
        while len(column) >= 5:
            for _ in range(2):
                previous, column = column, previous[1:-1] + 1 / np.diff(column)
            # Later octaves are nearer to the power law, but carry more rounding.
            steps = np.abs(np.diff(column))
            for estimate, change in zip(column[2:], steps[1:] + steps[:-1], strict=True):
                if change < error and estimate >= terms.sum():
                    best, error = estimate, change
    return Estimate(float(logs.max() + np.log(best)), float(error / best))


def _slack(x: Floats | float, h: float) -> Floats:
    """How far rounding may have moved x ± h."""
    return 4 * EPS * (np.where(np.isfinite(x), np.abs(x), 0.0) + h)
