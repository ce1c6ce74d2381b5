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
_ROUNDING = 1e-9  # relative, of an answer: no row is integrated more closely
_LOOSEST = 5e-3  # relative: an error that is worth a finer level, whatever the aim
_FALSE_ALARM = 1e-9  # the chance that a right density is said to disagree with its step
_CHECKED_STATES, _CHECKED_DRAWS = 16, 600
_FAN = 400  # paths from a far start, which show a shift of half their spread
_BURN_IN = (2_000, 8_000, 32_000, 128_000)
_FAR = np.append(4.0 ** np.arange(1, 9), [1e9, 1e100])  # starts, in widths of the bulk
_NEVER = 60.0  # a move whose log density is this far below the usual is as good as impossible
_EIGEN_NODES = 1200  # beyond which an eigenvalue of the next level would take a minute
_LONG_LAG = 32  # beyond which products of matrices cost more than an eigenvalue
_UNRESOLVED = (
    "No nodes gave even the order of this gap, so its value means nothing. Simulate the chain, "
    "and pass the path to estimate_gap."
)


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
    directions: Floats
    """In which far starts are tried, a row for each."""
    walls: Floats
    """The least and the largest value of each coordinate, (2, d)."""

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
        """Whether log k(x, y) − log k(y, x) is some g(y) − g(x), which is then log π.

        That tests every cycle through a few hundred states, also one that winds round a circle.
        """
        if self.kernel.restarts is not None:
            return False
        level, visited = self.level(0), self.kernel.states
        nodes = level.points[level.log_masses > -30]
        x = np.vstack([a[np.linspace(0, len(a) - 1, 64).astype(int)] for a in (visited, nodes)])
        points = [x]
        for seed in 0, 1:
            moved = self.kernel.draws(points[-1], seed=seed)
            points.append(np.where(np.isnan(moved), x, moved))
        every, starts = np.vstack(points), np.flatnonzero((points[1] != x).any(axis=1))
        logs = self.kernel.between(every[:, None], every[None])
        there, back = logs[starts, starts + len(x)], logs[starts + len(x), starts]
        if (back < there - np.where(starts < 64, _NEVER, 1e300)).any():
            return False
        linked = np.minimum(logs, logs.T) > np.median(there if there.size else logs) - _NEVER
        logs = np.where(linked, logs, 0.0)
        laplacian = np.diag(linked.sum(axis=1) + 1e-11) - linked
        g = np.linalg.solve(laplacian, (logs.T - logs).sum(axis=1))
        misfit = np.abs(logs - logs.T + g[:, None] - g)[linked].max(initial=0)
        return bool(misfit < 1e-6 + 1e4 * EPS * np.abs(self.centre / self.scale).max())

    def gap(self, reversible: bool) -> Gap:
        """The pseudo spectral gap."""
        lag, unsearched, share = 1, 0.0, 0.0
        if not reversible and sum(self.ceiling) > 0:
            rough = self.level(0).cut(_CUTS[1])
            lag, unsearched = rough.gap.lag, rough.gap.high - rough.gap.value
            if lag > _LONG_LAG:
                with suppress(AccuracyError):
                    share = rough.gap.value / decay_at_rate(rough.absolute_gap, 1)
        if share > 1 - _LOOSEST:  # a slow chain all but attains the bound 1 − λ*²
            bound = partial(decay_at_rate, lag=1)
            aim = self.aim * math.sqrt(lag)
            most, error = self._below(
                bound, lambda chain: bound(chain.absolute_gap), aim, _EIGEN_NODES
            )
            value, error = share * most, error + abs(1 - share) * most
        else:
            value, error = (part / lag for part in self.decay(lag))
        ceiling = decay_at_rate(min(sum(self.ceiling), 1), lag) / lag
        high, advice = value + error + unsearched, {}
        if 0 < 10 * value < error:  # such nodes bound nothing from above either
            high, advice = 1.0, {"unresolved": _UNRESOLVED}
        high = min(high, ceiling * (1 + _ROUNDING) if lag == 1 else 1.0, 1.0)
        return Gap(value, max(value - error, 0.0), high, lag, "quadrature", advice)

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
        self,
        cap: Callable[[float], float],
        measure: Callable[[Analysis], float],
        aim: float,
        size: float = math.inf,
    ) -> Estimate:
        """A limit, under what ``cap`` makes of the ceiling."""
        signs = np.array([-1, 0, 1])
        caps = list(map(cap, (self.ceiling.value + signs * self.ceiling.error).clip(0, 1)))
        value, error = self._limit(measure, aim, size) if caps[-1] > 0 else (0.0, 0.0)
        low, value, high = (value + signs * error).clip(0, caps).tolist()
        return Estimate(value, max(value - low, high - value))

    def _limit(
        self, measure: Callable[[Analysis], float], aim: float, size: float = math.inf
    ) -> Estimate:
        """The kernel's value of something that a finite chain computes."""
        first = self.level(0)
        by_depth = [measure(first.cut(depth)) for depth in _CUTS[:2]]
        beyond = Estimate(0.0, abs(by_depth[0] - by_depth[1]))
        if beyond.error > aim * by_depth[0]:
            beyond = _extrapolate(by_depth + [measure(first.cut(depth)) for depth in _CUTS[2:]])
        value, error = self._refined(
            lambda number: measure(self.level(number).cut(_CUTS[0])), aim, size
        )
        return Estimate(value + beyond.value, error + beyond.error + _ROUNDING * value)

    def _refined(
        self, measure: Callable[[int], float], aim: float, size: float = math.inf
    ) -> Estimate:
        """The limit of the levels. One of more than ``size`` nodes is the last."""
        values = [measure(0), measure(1)]
        while True:
            found, change = self._resolution(values), abs(values[-1] - values[-2])
            settled = change <= aim * values[-1] and found.error <= _LOOSEST * found.value
            is_last = len(self.level(len(values) - 1).points) > size
            if settled or is_last or not self.level(len(values)):
                return found
            values.append(measure(len(values)))

    def distance(self, t: int) -> tuple[Estimate, float]:
        """d(t), and the mass that the worst start keeps away from the invariant law."""
        if t == 0 or self._lingering > 1 - 1e-9:
            return Estimate(1.0), 1.0
        if math.isnan(self._lingering):
            raise AccuracyError(
                f"the worst start of {self.kernel.name} is not known: the farthest that can be "
                "tried return, but more slowly than nearer ones"
            )

        def worst(number: int) -> float:
            spread, kept = self._after(number, t)
            return float(
                (np.abs(spread - np.exp(self.level(number).log_masses)).sum(axis=1) + kept).max()
                / 2
            )

        value, error = self._rough(worst)
        return Estimate(value, error + 1e-12), self._lingering**t

    def doeblin_constant(self, m: int) -> Estimate:
        if self.distance(1)[1] == 1:
            return Estimate(0.0)
        return self._rough(lambda number: self._overlap(number, self._after(number, m)[0]))

    def _overlap(self, number: int, rows: Floats) -> float:
        """The mass that all these laws on a level's states have in common."""
        return float(rows.min(axis=0).sum())

    def _rough(self, measure: Callable[[int], float]) -> Estimate:
        """The limit of an integral with kinks between the nodes, which settles unevenly."""
        value, error = self._refined(measure, 1e-3)
        return Estimate(value, error + 2e-4 * value)

    def _after(self, number: int, steps: int) -> tuple[Floats, Floats]:
        """From every start: the mass on each state of a level, and what has not arrived."""
        powers, stay = self._from_anywhere(number)
        after, kept = powers.power(steps).copy(), stay**steps
        after[np.diag_indices_from(after)] -= kept
        return after[:, : len(self.level(number).points)].clip(0), kept

    def _from_anywhere(self, number: int) -> tuple[Powers, Floats]:
        """A level with further starts. What does not reach its states from one is as far again."""
        if number not in self._powers:
            level, rows = self.level(number), self._rows(number, self._starts)
            lost = (1 - rows.sum(axis=1)).clip(0)
            lost[lost < self.row_error] = 0.0
            self._powers[number] = (
                Powers(with_starts(level.matrix, rows, lost)),
                np.append(level.stay, lost),
            )
        return self._powers[number]

    @cached_property
    def _starts(self) -> Floats:
        starts = self._far_starts(_FAR)
        return starts[np.isfinite(self.kernel.draws(starts)).all(axis=1)]

    @cached_property
    def _lingering(self) -> float:
        """The most mass that a start keeps from the bulk, step after step; NaN if not known."""
        if self.least_move == 0 or any(self._receding):
            return 1.0
        level, stay = self.level(0), self._from_anywhere(0)[1]
        lost, box = stay[len(level.points) :], (level.points.min(axis=0), level.points.max(axis=0))
        if lost.any() and not self.stays:  # it must be lost for more than one step
            worst = self._starts[lost >= lost.max() - 1e-6]
            later = self._fan(worst[np.abs(worst - self.centre).max(axis=1).argmax()], 3)
            if 1 - _within(later, *box).mean() < lost.max() ** 3 / 2 - 0.05:
                return math.nan
        most = max(float(stay.max()), 1 - self.least_move)
        is_worst = most > 1 - 1e-9 or all(self._alike(near, far, box) for near, far in self._ends)
        return most if is_worst else math.nan

    @cached_property
    def _ends(self) -> Floats:
        """In each direction, a start far out or close to the wall, and one much more so."""
        distances = _FAR[-2:, None]
        inset = self.scale / distances
        inset = inset + 4 * EPS * np.abs(self.walls.clip(-1e300, 1e300))[:, None]
        x = self.centre + distances * self.directions[:, None] * self.scale
        return x.clip(self.walls[0] + inset[0], self.walls[1] - inset[1])

    @cached_property
    def _receding(self) -> list[bool]:
        return [self._recedes(*pair) for pair in self._ends]

    def _fan(self, start: Floats, steps: int) -> Floats:
        return self.kernel.draws(np.tile(start, (_FAN, 1)), steps)

    def _recedes(self, nearer: Floats, farther: Floats) -> bool:
        """Whether a start can be put so far out that any given number of steps does not return.

        The farther has no way into the bulk, and its paths keep clear of those from the nearer
        for longer than a chain can pass the difference on from one end or coordinate to the next.
        """
        into_bulk = self.kernel.between(farther, self.kernel.states) + np.log(self.scale).sum()
        if self.kernel.restarts is not None or into_bulk.max() > math.log(1e-9):
            return False
        one, other = (
            np.quantile(self._fan(x, len(x) + 1), [0.05, 0.95], axis=0, method="lower")
            for x in (nearer, farther)
        )
        return bool(((one[0] > other[1]) | (other[0] > one[1])).any())

    def _alike(self, nearer: Floats, farther: Floats, box: tuple[Floats, Floats]) -> bool:
        """Whether two starts land alike among the nodes, so that none beyond them is worse."""
        fans = [(self._fan(x, 1), x) for x in (nearer, farther)]
        one, other = (y[_within(y, *box) & (y != x).any(axis=1)] for y, x in fans)
        if min(len(one), len(other)) < _FAN / 10:
            return True
        order = np.sign(one[:, None] - other).mean(axis=(0, 1))  # Mann and Whitney's statistic
        limit = -special.ndtri(_FALSE_ALARM) * math.sqrt((1 / len(one) + 1 / len(other)) / 3)
        return bool((np.abs(order) < limit).all())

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


def _within(points: Floats, low: Floats, high: Floats) -> Any:
    return ((points >= low) & (points <= high)).all(axis=1)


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
