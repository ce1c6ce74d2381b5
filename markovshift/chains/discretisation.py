"""What `line` and `plane` share: the law after some steps, and the worst start's distance.

The worst start may lie beyond all nodes, so further starts are tried, as far out as floats go.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.chains.kernel import FALSE_ALARM, Kernel, Means, check_density, is_reversible
from markovshift.chains.levels import Levels
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.mixture import Mixture
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.powers import Powers

_Power: TypeAlias = Callable[[int], Floats]

_FAN = 400  # paths from a far start, which show a shift of half their spread
_STRAY = 0.01  # of a step; the nodes miss the extreme start by less
_FAR = np.append(4.0 ** np.arange(1, 9), [1e9, 1e100])  # starts, in widths of the bulk


class Discretisation(Levels):
    """A kernel's laws and mixing, on nodes that are found from the kernel itself."""

    row_error = 1e-6
    """The most mass that the nodes may miss of a step."""
    directions: Floats
    """In which far starts are tried, a row for each."""
    walls: Floats
    """The least and the largest value of each coordinate, (2, d)."""
    least_move: float
    """The least chance of leaving a state. No absolute gap exceeds it."""

    def __init__(self, kernel: Kernel, means: Means) -> None:
        super().__init__()
        self.kernel, self.centre, self.scale = kernel, kernel.centre, kernel.scale
        self.stays = check_density(kernel, means)
        self._powers: dict[int, tuple[_Power, Floats]] = {}

    @abstractmethod
    def _rows(self, number: int, starts: Floats) -> Floats:
        """The chance of a move from each start to each state of a level."""

    @abstractmethod
    def _far_starts(self, distances: Floats) -> Floats:
        """States of the support: on its edges, and that many widths from the bulk."""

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

    @cached_property
    def ceiling(self) -> Estimate:
        return Estimate(self.least_move, self.rounding * self.least_move * self.stays)

    @cached_property
    def is_reversible(self) -> bool:
        if self.kernel.reversible is not None:
            return self.kernel.reversible
        return is_reversible(self.kernel, self._bulk())

    def _bulk(self) -> Floats:
        """Nodes that cover the invariant law."""
        level = self.level(0)
        return level.points[level.log_masses > -30]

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
        power, stay = self._from_anywhere(number)
        after, kept = power(steps).copy(), stay**steps
        after[np.diag_indices_from(after)] -= kept
        return after[:, : len(self.level(number).points)].clip(0), kept

    def _from_anywhere(self, number: int) -> tuple[_Power, Floats]:
        """A level with further starts. What does not reach its states from one is as far again."""
        if number not in self._powers:
            level, rows = self.level(number), self._rows(number, self._starts)
            lost = (1 - rows.sum(axis=1)).clip(0)
            lost[lost < self.row_error] = 0.0
            self._powers[number] = (
                _powers_of(_with_starts(level.matrix, rows, lost)),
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
        is_worst = most > 1 - 1e-9 or all(
            self._alike(near, far, box) or self._like_nodes(np.array([near, far]))
            for near, far in self._ends
        )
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
        limit = -special.ndtri(FALSE_ALARM) * math.sqrt((1 / len(one) + 1 / len(other)) / 3)
        return bool((np.abs(order) < limit).all())

    def _like_nodes(self, starts: Floats) -> bool:
        """Whether these starts move only as some nodes do, as under a periodic mean."""
        level, rows = self.level(0), self._rows(0, starts)
        moves = level.matrix - np.diag(level.stay)
        beyond = np.abs(rows - rows.clip(moves.min(axis=0), moves.max(axis=0))).sum(axis=1)
        return bool((beyond + np.abs(1 - rows.sum(axis=1)) < _STRAY).all())

    def weights_after(self, number: int, state: Floats, steps: int, stay: float = 0.0) -> Floats:
        """The mass on each state of a level some steps after ``state``, if it has moved."""
        row = self._rows(number, state[None])
        if abs(row.sum() + stay - 1) > self.row_error:
            raise AccuracyError("the state lies beyond the nodes")
        matrix = _with_starts(self.level(number).matrix, row, np.array([stay]))
        return Analysis(matrix).law_after(len(matrix) - 1, steps)[:-1]


def _powers_of(matrix: Floats) -> _Power:
    """k ↦ P^k for k ≥ 1. A bisection adds one bit to a recent k, which then costs one product."""
    squares = Powers(matrix)

    @lru_cache(maxsize=3)
    def power(k: int) -> Floats:
        bit = k & -k
        square = squares.square(bit.bit_length() - 1)
        return square if k == bit else power(k - bit) @ square

    return power


def _with_starts(matrix: Floats, rows: Floats, stay: Floats) -> Floats:
    """A matrix with further states, to which nothing returns."""
    return np.block([[matrix, np.zeros((len(matrix), len(rows)))], [rows, np.diag(stay)]])


def _within(points: Floats, low: Floats, high: Floats) -> Any:
    return ((points >= low) & (points <= high)).all(axis=1)
