"""A chain with a transition density is a matrix on quadrature nodes.

`line` and `plane` choose the nodes. Here the matrix, which is that of a finite chain, answers for
the kernel. An answer has two errors. That of the nodes shows when they are made finer. That of
the domain shows when its tails are cut shorter: where the answer is the edge of a continuous
spectrum, as under power tails, it converges only as 1/T² in the log T of the mass that is cut, and
is extrapolated.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from markovshift._checks import EPS, Floats, Ints
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.gap import Gap, decay_at_rate
from markovshift.laws.base import Law, Nodes
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.mixture import Mixture
from markovshift.laws.piecewise import last_true
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.elimination import eliminate
from markovshift.matrices.powers import Powers

LEAST_LOG_MASS = -640.0
"""Of a node that is kept. The flows of a lighter one would underflow."""

_CUTS = 0.95 * 2.0 ** (-np.arange(4) / 2)  # shares of the domain's depth
_ROUNDING = 1e-10  # relative, of an answer
_FALSE_ALARM = 1e-9  # the chance that a right density is said to disagree with its step
_CHECKED_STATES, _CHECKED_DRAWS = 16, 600
_BURN_IN = (2_000, 8_000, 32_000, 128_000)
_FAR = np.append(4.0 ** np.arange(1, 9), [1e9, 1e100])  # starts, in widths of the bulk


class Kernel(NamedTuple):
    """What the discretiser needs of a chain."""

    name: str
    log_density: Callable[[Floats, Floats], Floats]
    """Maps (n, d) starts and (n, d) ends to (n,). It is finite or −∞."""
    advance: Callable[[Floats, int, Generator], Floats]
    states: Floats
    """Some that the chain visits, (n, d)."""
    law: Law | None = None
    """The invariant law, if it is known."""
    restarts: Nodes | None = None
    """Points to which every state moves with these probabilities."""

    def between(self, x: Floats, y: Floats) -> Floats:
        """log k for starts and ends that broadcast, with the coordinates on their last axis."""
        x, y = np.broadcast_arrays(x, y)
        starts, ends = (np.array(a, order="C").reshape(-1, a.shape[-1]) for a in (x, y))
        return self.log_density(starts, ends).reshape(x.shape[:-1])

    def draws(self, x: Floats, steps: int = 1, seed: int = 0) -> Floats:
        """Each row moved on; NaN for one that the chain refuses, or that overflows."""
        with np.errstate(all="ignore"), suppress(ValueError, ArithmeticError):
            return self.advance(x, steps, np.random.default_rng(seed))
        if len(x) == 1 or (x == x[0]).all():
            return np.full(x.shape, np.nan)
        halves = np.array_split(x, 2)
        return np.vstack(
            [self.draws(part, steps, 2 * seed + i + 1) for i, part in enumerate(halves)]
        )

    @property
    def restart_chance(self) -> float:
        return 0.0 if self.restarts is None else float(self.restarts.weights.sum())


def no_invariant_law(name: str, reason: str) -> ValueError:
    return ValueError(f"{name} has no invariant law: {reason}. To simulate it, pass a start")


def visited_states(name: str, sample: Callable[..., Floats], start: Any) -> Floats:
    """The end of a path, which is carried on while it travels in one direction."""
    for length in _BURN_IN:
        try:
            with np.errstate(all="ignore"):
                path = sample(length, start=start)
        except (ValueError, OverflowError) as error:
            if isinstance(error, ValueError) and "the path of" not in str(error):
                raise
            raise no_invariant_law(name, "a path overflows, or becomes NaN") from error
        start, states = path[-1], path[length // 2 :: length // _BURN_IN[0]]
        if np.abs(states).max() > 1e150:
            raise no_invariant_law(name, "a path runs off to infinity")
        travel = np.abs(states[-1] - states[0])
        if (travel <= np.abs(np.diff(states[::50], axis=0)).sum(axis=0) * 0.9).all():
            break
    return states


@dataclass(frozen=True, eq=False)
class Level:
    """A kernel on one set of nodes. Any atoms at which it restarts follow them."""

    points: Floats
    matrix: Floats
    stay: Floats
    """The part of the diagonal that does not move at all."""
    log_masses: Floats
    depths: Floats
    """How far into the tails each state's cell starts and ends, (2, n), as shares of the domain."""
    home: Ints
    """Where a state's moves go if they would leave the domain."""

    @cached_property
    def _cut(self) -> dict[float, Analysis]:
        return {}

    def cut(self, depth: float) -> Analysis:
        """The finite chain on the states up to a share of the domain's depth."""
        if depth not in self._cut:
            inner, outer = self.depths
            share = ((depth - inner) / (outer - inner + 1e-12)).clip(0, 1)
            share[self.log_masses < LEAST_LOG_MASS] = 0.0
            kept = np.flatnonzero(share > 1e-6)
            rows = self.matrix[kept]
            matrix = rows[:, kept] * share[kept]
            home = np.searchsorted(kept, self.home[kept]).clip(max=len(kept) - 1)
            matrix[np.arange(len(kept)), home] += rows @ (1 - share)
            self._cut[depth] = Analysis(matrix / matrix.sum(axis=1, keepdims=True))
        return self._cut[depth]


def log_invariant(matrix: Floats, root: int) -> Floats:
    """log π, −∞ where it underflows. A negligible leak to ``root`` makes it unique."""
    leaky = matrix.copy()
    leaky[:, root] += 1e-300
    order = np.argsort(-np.abs(np.arange(len(matrix)) - root), kind="stable")
    logs = np.empty(len(matrix))
    logs[order] = eliminate(leaky, order).log_masses()
    return logs - np.logaddexp.reduce(logs)


class Discretisation(ABC):
    """A kernel's invariant law, gaps and mixing, from ever finer levels."""

    aim = 1e-6
    """The relative change between two levels below which no third is made."""
    row_error = 1e-6
    """The most mass that the nodes may miss of a step."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._levels: dict[int, Level | None] = {}
        self._powers: dict[int, tuple[Powers, Floats]] = {}
        self._decays: dict[int, Estimate] = {}
        low, self.centre, high = np.quantile(kernel.states, [0.25, 0.5, 0.75], axis=0)
        steps = np.abs(kernel.draws(kernel.states[:64]) - kernel.states[:64])
        self.scale = np.where(high > low, (high - low) / 1.35, np.fmax.reduce(steps))
        self.scale[~(self.scale > 0)] = 1.0
        self.stays = False
        """Whether some mass stays put."""

    @abstractmethod
    def _build(self, number: int) -> Level | None:
        """The level after ``number`` refinements; None, from the third, if it is too large."""

    @abstractmethod
    def _rows(self, number: int, starts: Floats) -> Floats:
        """The chance of a move from each start to each state of a level."""

    @abstractmethod
    def _far_starts(self, distances: Floats) -> Floats:
        """States of the support: on its edges, and that many widths from the bulk."""

    @abstractmethod
    def _means(self, start: Floats, moved: Floats, g: Callable[[Floats], Floats]) -> Estimate:
        """∫ k(start, y) g(y) dy for a g of several columns. ``moved`` are draws from there."""

    @abstractmethod
    def _resolution(self, values: list[float]) -> Estimate:
        """The limit of the levels' answers."""

    @abstractmethod
    def stationary(self) -> Law:
        """The invariant law."""

    @abstractmethod
    def _staying(self, state: Floats) -> float:
        """The chance that a state does not move."""

    @abstractmethod
    def _moved_law(self, state: Floats, steps: int, stay: float) -> Law:
        """The law some steps after a state, given that it has moved."""

    def law_after(self, state: Floats, steps: int) -> Law:
        """The law some steps after a state."""
        if self.kernel.restarts is not None:
            raise AccuracyError("the law has atoms")
        stay = self._staying(state) if self.stays else 0.0
        stay *= stay > 1e-8
        still, kept = FiniteLaw([1.0], state[None]), stay**steps
        if kept > 1 - 1e-8:
            return still
        law = self._moved_law(state, steps, stay)
        return Mixture([law, still], [1 - kept, kept]) if kept > EPS else law

    def level(self, number: int) -> Any:
        if number not in self._levels:
            self._levels[number] = self._build(number)
        return self._levels[number]

    @cached_property
    def least_move(self) -> float:
        """The least chance of leaving a state. No absolute gap exceeds it."""
        return 1 - float(self.level(0).stay.max())

    @cached_property
    def ceiling(self) -> Estimate:
        """A bound on the absolute gap from states that no nodes reach."""
        return Estimate(self.least_move)

    def check(self) -> None:
        """Refuse a density that holds more than all the mass, or that the chain's steps belie."""
        kernel, rng = self.kernel, np.random.default_rng(1)  # not the seed of the states
        order = np.argsort(kernel.states[:, 0])
        starts = kernel.states[order[np.linspace(0, len(order) - 1, _CHECKED_STATES).astype(int)]]
        limit, excess, variance = -special.ndtri(_FALSE_ALARM / 1000), [], []
        for start in starts:
            ends = kernel.advance(np.tile(start, (_CHECKED_DRAWS, 1)), 1, rng)
            atoms = (
                start[None]
                if kernel.restarts is None
                else np.vstack([start, kernel.restarts.points])
            )
            moved = ends[~(ends[:, None] == atoms).all(axis=2).any(axis=1)]
            ruler = moved if len(moved) > 20 else kernel.states
            g = partial(_features, np.median(ruler, axis=0), _spread(ruler, self.scale))
            expected, error = self._means(start, ruler, g)
            if expected[0] > 1 + error:
                raise ValueError(
                    f"the transition density of {kernel.name} must integrate to at most 1, but "
                    f"from {start.tolist()} it integrates to {expected[0]:.6g}"
                )
            missing = 1 - kernel.restart_chance - expected[0]
            self.stays |= bool(error < missing < 1e-3) or bool((ends == start).all(axis=1).any())
            seen = g(moved)
            excess.append(seen.sum(axis=0) / len(ends) - expected)
            spread = np.square(seen).sum(axis=0) / len(ends) - (seen.sum(axis=0) / len(ends)) ** 2
            variance.append((spread + np.abs(excess[-1]) + 4 / len(ends)) / len(ends))
        # Each state is tested alone, and all together for a small error that they share.
        excesses = np.abs(np.vstack([excess, np.mean(excess, axis=0)])) - error
        scores = excesses / np.sqrt(np.vstack([variance, np.mean(variance, axis=0) / len(starts)]))
        if scores.max() > limit:
            worst = int(scores[:-1].max(axis=1).argmax())
            what = "chance of moving" if scores[:, 0].max() > limit else "law of the next state"
            raise ValueError(
                f"the transition density of {kernel.name} disagrees with its step about the "
                f"{what}, by {scores.max():.0f} standard errors, most from "
                f"{starts[worst].tolist()}. Check its constant, its scale, and that x is the "
                "start and y the end"
            )

    @cached_property
    def is_reversible(self) -> bool:
        """Kolmogorov's criterion: each cycle of three states is as likely in both directions."""
        level, k = self.level(0), self.kernel.log_density
        x = level.points[level.log_masses > -30]
        x = np.resize(x, (max(len(x), 600), x.shape[1]))
        y = self.kernel.draws(x)
        z = self.kernel.draws(np.where(np.isnan(y), x, y), seed=1)
        moved = (np.abs(y - x).sum(axis=1) > 0) & (np.abs(z - y).sum(axis=1) > 0)
        x, y, z = x[moved], y[moved], z[moved]
        there, back = k(x, y), k(y, x)
        forward, backward = there + k(y, z) + k(z, x), back + k(z, y) + k(x, z)
        if self.kernel.restarts is not None or ((there > -np.inf) != (back > -np.inf)).any():
            return False
        closed = np.maximum(forward, backward) > -100  # a user's density may underflow further out
        return bool(np.allclose(forward[closed], backward[closed], rtol=1e-8, atol=1e-7))

    def gap(self, reversible: bool) -> Gap:
        """The pseudo spectral gap."""
        lag, unsearched = 1, 0.0
        if not reversible and sum(self.ceiling) > 0:
            rough = self.level(0).cut(_CUTS[1]).gap
            lag, unsearched = rough.lag, rough.high - rough.value
        value, error = (part / lag for part in self.decay(lag))
        ceiling = decay_at_rate(min(sum(self.ceiling), 1), lag) / lag
        high = min(value + error + unsearched, ceiling if lag == 1 else 1.0)
        return Gap(value, max(value - error, 0.0), high, lag, "quadrature")

    def decay(self, lag: int) -> Estimate:
        """1 − s_k². A long lag takes many products of matrices, and aims lower."""
        if lag not in self._decays:
            self._decays[lag] = self._below(
                partial(decay_at_rate, lag=lag),
                lambda chain: -math.expm1(2 * chain.log_correlation(lag)),
                self.aim * math.sqrt(lag),
            )
        return self._decays[lag]

    def correlation(self, lag: int) -> Estimate:
        """s_k, for where it is too small to be read from `decay`."""
        value, error = self._limit(lambda chain: math.exp(chain.log_correlation(lag)), self.aim)
        return Estimate(max(value, (1 - self.ceiling.value) ** lag), error)

    def absolute_gap(self) -> Estimate:
        """1 − λ*."""
        return self._below(float, lambda chain: chain.absolute_gap, self.aim)

    def _below(
        self, cap: Callable[[float], float], measure: Callable[[Analysis], float], aim: float
    ) -> Estimate:
        """A limit, under what ``cap`` makes of the ceiling."""
        signs = np.array([-1, 0, 1])
        caps = list(map(cap, (self.ceiling.value + signs * self.ceiling.error).clip(0, 1)))
        value, error = self._limit(measure, aim) if caps[-1] > 0 else (0.0, 0.0)
        low, value, high = (value + signs * error).clip(0, caps).tolist()
        return Estimate(value, max(value - low, high - value))

    def _limit(self, measure: Callable[[Analysis], float], aim: float) -> Estimate:
        """The kernel's value of something that a finite chain computes."""
        first = self.level(0)
        by_depth = [measure(first.cut(depth)) for depth in _CUTS[:2]]
        beyond = Estimate(0.0, abs(by_depth[0] - by_depth[1]))
        if beyond.error > aim * by_depth[0]:
            beyond = _extrapolate(by_depth + [measure(first.cut(depth)) for depth in _CUTS[2:]])
        value, error = self._refined(lambda number: measure(self.level(number).cut(_CUTS[0])), aim)
        return Estimate(value + beyond.value, error + beyond.error + _ROUNDING * value)

    def _refined(self, measure: Callable[[int], float], aim: float) -> Estimate:
        values = [measure(0), measure(1)]
        while abs(values[-1] - values[-2]) > aim * values[-1] and self.level(len(values)):
            values.append(measure(len(values)))
        return self._resolution(values)

    def distance(self, t: int) -> tuple[Estimate, float]:
        """d(t), and the mass that the worst start keeps away from the invariant law."""
        lingering = max(float(self._from_anywhere(0)[1].max()), 1 - self.least_move)
        if t == 0 or lingering > 1 - 1e-9:
            return Estimate(1.0), 1.0

        def worst(number: int) -> float:
            spread, kept = self._after(number, t)
            return float(
                (np.abs(spread - np.exp(self.level(number).log_masses)).sum(axis=1) + kept).max()
                / 2
            )

        return self._rough(worst), lingering**t

    def doeblin_constant(self, m: int) -> Estimate:
        if self.distance(1)[1] == 1:
            return Estimate(0.0)
        return self._rough(lambda number: float(self._after(number, m)[0].min(axis=0).sum()))

    def _rough(self, measure: Callable[[int], float]) -> Estimate:
        """The limit of an integral with kinks between the nodes, which settles unevenly."""
        value, error = self._refined(measure, 1e-3)
        return Estimate(value, error + 2e-4 * value + 1e-12)

    def _after(self, number: int, steps: int) -> tuple[Floats, Floats]:
        """From every start: the mass on each state of a level, and what has not arrived."""
        powers, stay = self._from_anywhere(number)
        after, kept = powers.power(steps).copy(), stay**steps
        after[np.diag_indices_from(after)] -= kept
        return after[:, : len(self.level(number).points)].clip(0), kept

    def _from_anywhere(self, number: int) -> tuple[Powers, Floats]:
        """A level with further starts. What does not reach its states from one is as far again."""
        if number not in self._powers:
            level, starts = self.level(number), self._far_starts(_FAR)
            starts = starts[np.isfinite(self.kernel.draws(starts)).all(axis=1)]
            rows = self._rows(number, starts)
            lost = (1 - rows.sum(axis=1)).clip(0)
            lost[lost < self.row_error] = 0.0
            self._check_far(starts, lost, level.points)
            self._powers[number] = (
                Powers(with_starts(level.matrix, rows, lost)),
                np.append(level.stay, lost),
            )
        return self._powers[number]

    def _check_far(self, starts: Floats, lost: Floats, points: Floats) -> None:
        """Some start must really keep that much mass from the bulk, and not just for one step."""
        if self.stays or not lost.any():
            return
        worst = starts[np.flatnonzero(lost >= lost.max() - 1e-6)]
        farthest = worst[np.abs(worst - self.centre).max(axis=1).argmax()]
        later = self.kernel.draws(np.tile(farthest, (200, 1)), 3)
        inside = ((later >= points.min(axis=0)) & (later <= points.max(axis=0))).all(axis=1)
        if 1 - inside.mean() < lost.max() ** 3 / 2 - 0.05:
            raise AccuracyError(
                "far starts take several steps to return, so the worst is not known"
            )

    def weights_after(self, number: int, state: Floats, steps: int, stay: float = 0.0) -> Floats:
        """The mass on each state of a level some steps after ``state``, if it has moved."""
        row = self._rows(number, state[None])
        if abs(row.sum() + stay - 1) > self.row_error:
            raise AccuracyError("the state lies beyond the nodes")
        matrix = with_starts(self.level(number).matrix, row, np.array([stay]))
        return Analysis(matrix).law_after(len(matrix) - 1, steps)[:-1]


def with_starts(matrix: Floats, rows: Floats, stay: Floats) -> Floats:
    """A matrix with further states, to which nothing returns."""
    return np.block([[matrix, np.zeros((len(matrix), len(rows)))], [rows, np.diag(stay)]])


def _spread(points: Floats, otherwise: Floats) -> Floats:
    low, high = np.quantile(points, [0.25, 0.75], axis=0)
    return np.where(high > low, high - low, otherwise)


def _features(centre: Floats, spread: Floats, y: Floats) -> Floats:
    """1, and smooth functions in [−1, 1] that tell a law's place, width, shape and correlation."""
    z = (y - centre) / spread
    bumps = [np.exp(-np.square(z.clip(-99, 99) * factor)) for factor in (0.3, 0.8, 2)]
    odd = np.tanh(z)
    return np.hstack([np.ones((len(z), 1)), odd, odd * bumps[1], *bumps, odd[:, :1] * odd[:, 1:]])


def _extrapolate(values: list[float]) -> Estimate:
    """What is left to add to the first of the answers at `_CUTS`, if they go as a + b/(T + c)²."""

    def limit(first: int) -> float:
        (deep, middle, shallow), depths = values[first : first + 3], _CUTS[first : first + 3]
        near, far = deep - middle, middle - shallow
        if not (
            near * far > 0
            and abs(near) < abs(far) * (depths[0] - depths[1]) / (depths[1] - depths[2])
        ):
            return math.nan

        def too_fast(offset: Floats) -> Any:
            terms = (depths + offset) ** -2.0
            return (terms[0] - terms[1]) / (terms[1] - terms[2]) < near / far

        terms = (depths + last_true(too_fast, -depths[2:], np.array([1e3]))) ** -2.0
        return float(deep - near * terms[0] / (terms[0] - terms[1]))

    best, rough, step = limit(0), limit(1), values[0] - values[1]
    if math.isnan(best + rough):
        return Estimate(0.0, 4 * abs(step) + abs(values[1] - values[2]))
    # A fall that is faster than that law's leaves nothing to add, and the error must cover it.
    faster = abs(step) < abs(values[1] - values[2]) / 3
    return Estimate(
        best - values[0], abs(best - rough) + abs(best - values[0]) * (1 if faster else 0.02)
    )
