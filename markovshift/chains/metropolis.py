"""Random-walk Metropolis: propose x + step·Z, and accept it with probability min(1, p(y)/p(x)).

A call to a SciPy density costs a thousand times what a step does. So a compiled loop runs a block
of steps ahead on a table of log p, and one call to the true density then checks each decision of
the block. The path is kept up to the first wrong one, which is put right. The result is exactly
the chain of the true density, whatever the table's errors: they cost only time. A law that has no
such table is asked for every state that the next few steps might reach.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import erfcx

from markovshift._checks import Floats, Ints, check_count, check_number
from markovshift._compiled import inlined, kernel
from markovshift.chains.base import TOLERANCE, Chain, Distance
from markovshift.chains.densities import Curve, factored, is_periodic, log_density, trace
from markovshift.chains.pairs import at_points, broadcasts
from markovshift.errors import AccuracyError
from markovshift.gap import Gap
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.density import log_values
from markovshift.laws.scores import log_normal_density
from markovshift.laws.univariate import UnivariateLaw

if TYPE_CHECKING:
    from markovshift.chains.kernel import Kernel

_BLOCK = 8192
_AHEAD = 7  # steps whose 2⁷ possible states are evaluated in one call
_FEW_STEPS = 50  # not worth making the table for


class _Table(NamedTuple):
    """The target's parts, and the log density of each of their coordinates, as flat arrays."""

    log_weights: Floats
    centres: Floats
    whitenings: Floats
    spans: Ints
    """For each part and coordinate, where its curve starts and stops in ``x`` and ``logs``."""
    supports: Floats
    x: Floats
    logs: Floats


class Metropolis(Chain):
    """Random-walk Metropolis with a Gaussian proposal. It is reversible.

    Parameters
    ----------
    law : law
        The target: any law with a density.
    step : float
        The proposal's standard deviation in each coordinate. It is kept as ``step_size``.

    References
    ----------
    Metropolis, N., Rosenbluth, A. W., Rosenbluth, M. N., Teller, A. H. and Teller, E. (1953).
    Equation of state calculations by fast computing machines. *J. Chem. Phys.* 21, 1087–1092.

    Examples
    --------
    >>> from scipy import stats
    >>> round(ms.Metropolis(stats.norm(), 2.4).pseudo_spectral_gap().value, 4)
    0.5752
    >>> ms.Metropolis(stats.t(5), 2.4).pseudo_spectral_gap().value
    0.0
    """

    is_reversible = True

    def __init__(self, law: Any, step: float) -> None:
        self.law = as_law(law)
        self.step_size = check_number("step", step, 0)
        self.dim = self.law.dim
        if not self.law.has_density:
            raise ValueError(f"law must have a density, got {self.law!r}")
        self._parts = factored(self.law) or []
        self._log_p = (
            partial(log_density, self._parts)
            if self._parts
            else partial(log_values, "law", self.law.log_density)
        )
        if any(map(is_periodic, set(self._coordinates))):
            raise ValueError(f"law must have a density on the line, but {self.law!r} is periodic")

    @cached_property
    def stationary(self) -> Law:
        return self.law

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        spread = self.step_size
        proposal = log_normal_density((y - x) / spread) - self.dim * math.log(spread)
        here, there = at_points(self._log_p, x), at_points(self._log_p, y)
        with np.errstate(invalid="ignore"):
            return np.where(there > -np.inf, proposal + np.minimum(there - here, 0), -np.inf)

    def absolute_spectral_gap(self) -> float:
        gap = self._gap
        if gap.method != "estimated" and gap.high - gap.low > 2 * TOLERANCE * gap.value + 1e-200:
            raise AccuracyError(f"quadrature gives only an interval for {self!r}: {gap}")
        if not gap.reliable:
            raise AccuracyError(f"the gap of {self!r} cannot be estimated: {gap}")
        return gap.value / (1 + math.sqrt(1 - gap.value))

    def doeblin_constant(self, m: int = 1) -> float:
        steps = check_count("m", m, 1)
        return 0.0 if self._can_linger else super().doeblin_constant(steps)

    @cached_property
    def _gap(self) -> Gap:
        # A heavy tail or a pole in one coordinate is one of the whole law, and no path shows it.
        if 0 in self._slopes or any(law.poles for law in self._coordinates):
            return Gap(0.0, 0.0, 0.0, 1, "quadrature")
        with suppress(NotImplementedError, AccuracyError):
            return self._solved("the gap").gap(reversible=True)
        return self._pilot[1]

    @cached_property
    def _slopes(self) -> list[float]:
        """The limit of |(log p)′| at each end of each coordinate; NaN where the support ends."""
        laws: list[Law] = [*dict.fromkeys(self._coordinates)] or [self.law]
        return [
            law.tail(side * axis).slope
            for law in laws
            for axis in np.eye(law.dim)
            for side in (-1, 1)
        ]

    def _kernel(self) -> "Kernel":
        gaps = [_tail_gap(self.step_size * slope) for slope in self._slopes]
        return replace(super()._kernel(), stays=True, reversible=True, tail_gap=min(gaps))

    def _log_correlation(self, lag: int) -> float:
        gap = self.absolute_spectral_gap()
        return lag * (math.log1p(-gap) if gap < 1 else -math.inf)

    def _distance(self, t: int) -> Distance:
        if self._can_linger:
            return Distance(1.0, 1.0, 1.0)
        return super()._distance(t)

    @cached_property
    def _can_linger(self) -> bool:
        """Whether a start can be as far out, or as close to a pole, as one likes."""
        return not self.law.bounded or any(law.poles for law in self._coordinates)

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        if n <= _FEW_STEPS:
            return super()._path(first, n, rng)
        path = np.empty((n, self.dim))
        path[0], level = first, self._levels(first[None])[0]
        for start in range(1, n, _BLOCK):
            rows = path[start - 1 : start + _BLOCK]
            jumps = self.step_size * rng.standard_normal((len(rows) - 1, self.dim))
            fill = self._fill if self._parts else self._fill_by_tree
            level = fill(rows, level, jumps, rng.standard_exponential(len(jumps)))
        return path

    def _fill(self, rows: Floats, level: float, jumps: Floats, slack: Floats) -> float:
        """Move on from ``rows[0]``, where log p is ``level``; return it at the last row.

        A proposal is accepted where log p falls by less than ``slack``, which is −log U.
        """
        done, ahead = 0, len(jumps)
        while done < len(jumps):
            part, stretch = slice(done, done + ahead), rows[done : done + ahead + 1]
            proposals, guesses = _run_ahead(stretch, jumps[part], slack[part], self._table)
            truth = self._log_p(proposals)
            kept, level = _check(stretch, level, proposals, truth, slack[part], guesses)
            done, ahead = done + kept, 4 * kept + 64
        return level

    def _fill_by_tree(self, rows: Floats, level: float, jumps: Floats, slack: Floats) -> float:
        """`_fill` without a table. The bits of a state's number say which jumps were accepted."""
        for first in range(0, len(jumps), _AHEAD):
            states, place = rows[first : first + 1], 0
            for jump in jumps[first : first + _AHEAD]:
                states = np.concatenate([states, states + jump])
            levels = self._log_p(states).tolist()
            for bit, own in enumerate(slack[first : first + _AHEAD].tolist()):
                if levels[place + 2**bit] > level - own:
                    place += 2**bit
                    level = levels[place]
                rows[first + bit + 1] = states[place]
        return level

    def step(self, state: Floats, rng: Generator) -> Floats:
        return self.advance(np.reshape(state, (1, -1)), 1, rng)[0]

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        if steps > max(_FEW_STEPS, 2 * len(states)):
            return super()._advance(states, steps, rng)
        states, levels = states.copy(), self._levels(states)
        for _ in range(steps):
            proposals = states + self.step_size * rng.standard_normal(states.shape)
            proposed = self._log_p(proposals)
            accepted = proposed > levels - rng.standard_exponential(len(states))
            states[accepted], levels[accepted] = proposals[accepted], proposed[accepted]
        return states

    def _levels(self, states: Floats) -> Floats:
        levels = self._log_p(states)
        if (levels == -np.inf).any():
            raise ValueError(
                f"a state must have a positive density under {self.law!r}, "
                f"got {states[np.argmin(levels)].tolist()}"
            )
        return levels

    @cached_property
    def _coordinates(self) -> list[UnivariateLaw]:
        return [law for part in self._parts for law in part.coordinates]

    @cached_property
    def _curves(self) -> dict[UnivariateLaw, Curve]:
        return {law: trace(law) for law in dict.fromkeys(self._coordinates)}

    @cached_property
    def _table(self) -> _Table:
        stops = np.cumsum([len(curve.x) for curve in self._curves.values()])
        spans = dict(zip(self._curves, zip([0, *stops[:-1]], stops, strict=True), strict=True))
        shape = (len(self._parts), self.dim, 2)
        return _Table(
            np.array([part.log_weight for part in self._parts]),
            np.array([part.centre for part in self._parts]),
            np.array([part.whitening for part in self._parts]),
            np.reshape([spans[law] for law in self._coordinates], shape),
            np.reshape([law.support for law in self._coordinates], shape).astype(np.float64),
            np.concatenate([curve.x for curve in self._curves.values()]),
            np.concatenate([curve.log_density for curve in self._curves.values()]),
        )

    def _arguments(self) -> dict[str, Any]:
        return {"law": self.law, "step": self.step_size}


def _tail_gap(slope: float) -> float:
    """½ E (1 − e^(−slope·|Z|/2))²: the gap of e^(λx/2), far out where log p falls by λ a step."""
    if math.isnan(slope):
        return 1.0
    if slope < 1e-3:  # the closed form cancels
        return slope**2 / 8 * (1 - slope * math.sqrt(2 / math.pi) + 7 * slope**2 / 16)
    return float(1 - 2 * erfcx(slope / math.sqrt(8)) + erfcx(slope / math.sqrt(2))) / 2


@kernel
def _run_ahead(rows: Floats, jumps: Floats, slack: Floats, table: _Table) -> tuple[Floats, Any]:
    """Fill ``rows[1:]`` by the table's density. Return the proposals, and which were accepted."""
    proposals, accepted = np.empty_like(jumps), np.empty(len(jumps), np.bool_)
    level = _tabulated(rows, 0, table)
    for t in range(len(jumps)):
        for j in range(jumps.shape[1]):
            proposals[t, j] = rows[t, j] + jumps[t, j]
        proposed = _tabulated(proposals, t, table)
        accepted[t] = proposed > level - slack[t]
        if accepted[t]:
            level = proposed
        for j in range(jumps.shape[1]):
            rows[t + 1, j] = proposals[t, j] if accepted[t] else rows[t, j]
    return proposals, accepted


@kernel
def _check(
    rows: Floats, level: float, proposals: Floats, truth: Floats, slack: Floats, guesses: Any
) -> tuple[int, float]:
    """Redo the decisions by the true density. Return how many steps now stand, and log p there."""
    for t in range(len(truth)):
        accepted = truth[t] > level - slack[t]
        if accepted:
            level = truth[t]
        if accepted != guesses[t]:
            for j in range(rows.shape[1]):
                rows[t + 1, j] = proposals[t, j] if accepted else rows[t, j]
            return t + 1, level
    return len(truth), level


@inlined
def _tabulated(points: Floats, row: int, table: _Table) -> float:
    """log p at one row, by linear interpolation, and extrapolation beyond the curves."""
    total = -np.inf
    for part in range(len(table.log_weights)):
        log = table.log_weights[part]
        for i in range(points.shape[1]):
            z = 0.0
            for j in range(points.shape[1]):
                z += table.whitenings[part, i, j] * (points[row, j] - table.centres[part, j])
            if z < table.supports[part, i, 0] or z > table.supports[part, i, 1]:
                log = -np.inf
            low, size = (
                table.spans[part, i, 0],
                table.spans[part, i, 1] - table.spans[part, i, 0] - 1,
            )
            while size > 1:
                half = size // 2
                low += half * (table.x[low + half] <= z)
                size -= half
            share = (z - table.x[low]) / (table.x[low + 1] - table.x[low])
            log += table.logs[low] + share * (table.logs[low + 1] - table.logs[low])
        total = log if part == 0 else np.logaddexp(total, log)
    return total
