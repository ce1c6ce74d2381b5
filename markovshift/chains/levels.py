"""A chain with a transition density is a matrix on quadrature nodes, and has its gaps.

An answer has two errors. That of the nodes shows when they are made finer. That of the domain
shows when its tails are cut shorter: where the answer is the edge of a continuous spectrum, as
under power tails, it converges only as 1/T² in the log T of the mass that is cut, and is
extrapolated.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.gap import Gap, decay_at_rate
from markovshift.laws.piecewise import last_true
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.elimination import eliminate
from markovshift.matrices.laplacian import Inverse
from markovshift.matrices.structure import as_dense

LEAST_LOG_MASS = -640.0
"""Of a node that is kept. The flows of a lighter one would underflow."""

LOOSEST = 5e-3
"""A relative error that is worth a finer level, whatever the aim."""

CUTS = 0.95 * 2.0 ** (-np.arange(4) / 2)
"""Shares of the domain's depth."""

_LONG_LAG = 32  # beyond which products of matrices cost more than an eigenvalue
_SLOW = 1e-3  # a value of 1 − s_1² below which the search over lags takes many products
_UNRESOLVED = (
    "No nodes gave even the order of this gap, so its value means nothing. Simulate the chain, "
    "and pass the path to estimate_gap."
)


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


class Levels(ABC):
    """A kernel's gaps and correlations, from ever finer levels."""

    aim = 1e-6
    """The relative change between two levels below which no third is made."""
    rounding = 1e-9
    """The relative error of a row, which no answer escapes."""
    resolved = True
    """Whether the nodes are closer than a step is wide."""

    def __init__(self) -> None:
        self._levels: dict[int, Level | None] = {}
        self._decays: dict[int, Estimate] = {}

    @abstractmethod
    def _build(self, number: int) -> Level | None:
        """The level after ``number`` refinements; None, from the third, if it is too large."""

    def _resolution(self, values: list[float]) -> Estimate:
        """The limit of the levels' answers."""
        return Estimate(values[-1], abs(values[-1] - values[-2]))

    @cached_property
    def ceiling(self) -> Estimate:
        """A bound on the absolute gap from states that no nodes reach."""
        return Estimate(1.0)

    def level(self, number: int) -> Any:
        if number not in self._levels:
            self._levels[number] = self._build(number)
        return self._levels[number]

    def gap(self, reversible: bool) -> Gap:
        """The pseudo spectral gap."""
        lag, unsearched, share = 1, 0.0, 0.0
        if not reversible and sum(self.ceiling) > 0:
            rough = self.level(0).cut(CUTS[1])
            lag, share = _nearly_bound(rough)
            if share < 1 - LOOSEST:
                lag, unsearched = rough.gap.lag, rough.gap.high - rough.gap.value
        if share < 1 - LOOSEST:
            value, error = (part / lag for part in self.decay(lag))
        else:
            aim = self.aim * math.sqrt(lag)
            most, error = self._below(partial(decay_at_rate, lag=1), _slow_bound, aim)
            value, error = share * most, error + abs(1 - share) * most
        ceiling = decay_at_rate(min(sum(self.ceiling), 1), lag) / lag
        high, advice = value + error + unsearched, {}
        if lag > 1 and self._hides_first_lag():  # s_k ≤ s_1^k bounds what that lag could give
            high = 1 - max(1 - lag * high, 0) ** (1 / lag)
        if 0 < 10 * value < error:  # such nodes bound nothing from above either
            high, advice = 1.0, {"unresolved": _UNRESOLVED}
        high = min(high, ceiling if lag == 1 else 1.0, 1.0)
        return Gap(value, max(value - error, 0.0), high, lag, "quadrature", advice)

    def _hides_first_lag(self) -> bool:
        """Whether coarse far nodes may make one step look more telling than it is."""
        if self.resolved:
            return False
        deep, near = (self.level(0).cut(depth).log_correlation(1) for depth in CUTS[[1, -1]])
        return bool(deep > near / 2)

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
        return self._capped(cap, partial(self._limit, measure, aim))

    def _capped(self, cap: Callable[[float], float], limit: Callable[[], Any]) -> Estimate:
        """A limit, under what ``cap`` makes of the ceiling."""
        signs = np.array([-1, 0, 1])
        caps = list(map(cap, (self.ceiling.value + signs * self.ceiling.error).clip(0, 1)))
        value, error = limit() if caps[-1] > 0 else (0.0, 0.0)
        low, value, high = (value + signs * error).clip(0, caps).tolist()
        return Estimate(value, max(value - low, high - value))

    def _limit(self, measure: Callable[[Analysis], float], aim: float) -> Estimate:
        """The kernel's value of something that a finite chain computes."""
        first = self.level(0)
        by_depth = [measure(first.cut(depth)) for depth in CUTS[:2]]
        beyond = Estimate(0.0, abs(by_depth[0] - by_depth[1]))
        if beyond.error > aim * by_depth[0]:
            beyond = _extrapolate(by_depth + [measure(first.cut(depth)) for depth in CUTS[2:]])
        value, error = self._refined(lambda number: measure(self.level(number).cut(CUTS[0])), aim)
        return Estimate(value + beyond.value, error + beyond.error + self.rounding * value)

    def _refined(self, measure: Callable[[int], float], aim: float) -> Estimate:
        """The limit of the levels."""
        values = [measure(0), measure(1)]
        while True:
            found, change = self._resolution(values), abs(values[-1] - values[-2])
            settled = change <= aim * values[-1] and found.error <= LOOSEST * found.value
            if settled or not self.level(len(values)):
                return found
            values.append(measure(len(values)))


class OwnNodes(Levels):
    """For a chain that offers a rule which integrates each of its steps to rounding error.

    ``rule`` maps the number of a level to its nodes, (n, d), and the logs of their weights.
    """

    rounding = 1e-14

    def __init__(
        self,
        between: Callable[[Floats, Floats], Floats],
        rule: Callable[[int], tuple[Floats, Floats]],
    ) -> None:
        super().__init__()
        self.between, self.rule = between, rule

    def rows(self, number: int, starts: Floats) -> Floats:
        """The chance of a move from each start to each node."""
        nodes, log_weights = self.rule(number)
        rows = np.exp(self.between(starts[:, None], nodes[None]) + log_weights)
        return rows / rows.sum(axis=1, keepdims=True)

    def correlation(self, lag: int) -> Estimate:
        """A power of P − Π keeps the digits of an s_k that is below rounding error."""
        level = self.level(1)
        root = np.exp(level.log_masses / 2)
        deviation = root[:, None] * (level.matrix / root - root)
        return Estimate(float(np.linalg.norm(np.linalg.matrix_power(deviation, lag), 2)))

    def _build(self, number: int) -> Level | None:
        if number > 1:
            return None
        nodes = self.rule(number)[0]
        matrix, n = self.rows(number, nodes), len(nodes)
        masses = log_invariant(matrix, n // 2)
        return Level(nodes, matrix, np.zeros(n), masses, np.zeros((2, n)), np.arange(n))


def image_of(rising: Callable[[float], float], gap: Estimate) -> Estimate:
    """A rising function of a gap."""
    low, value, high = (rising(min(max(gap.value + s * gap.error, 0), 1)) for s in (-1, 0, 1))
    return Estimate(value, max(value - low, high - value))


def _slow_bound(chain: Analysis) -> float:
    """1 − |λ|² for the eigenvalue nearest to 1. No lag gives a pseudo spectral gap above that."""
    if not chain.mixes:
        return 0.0
    P = as_dense(chain.closed_classes[0].P)
    log_masses = log_invariant(P, int(P.sum(axis=0).argmax()))
    rate = Inverse(P, log_masses, np.arange(len(P))).modes(1, False).rates[0]
    return float(2 * rate.real - abs(rate) ** 2)


def _nearly_bound(chain: Analysis) -> tuple[int, float]:
    """For a slow chain, the best power of 2 as a lag, and the share of that bound that it gives."""

    def decay(lag: int) -> float:
        return -math.expm1(2 * chain.log_correlation(lag))

    with suppress(AccuracyError):
        if 0 < decay(1) < _SLOW and (bound := _slow_bound(chain)) > 0:
            lag, share = 1, decay(1) / bound
            while share < 1 - _SLOW / 100 and (more := decay(2 * lag) / (2 * lag * bound)) > share:
                lag, share = 2 * lag, more
            return lag, share * (lag > _LONG_LAG)
    return 1, 0.0


def _extrapolate(values: list[float]) -> Estimate:
    """What is left to add to the first of the answers at `CUTS`, if they go as a + b/(T + c)²."""

    def limit(first: int) -> float:
        (deep, middle, shallow), depths = values[first : first + 3], CUTS[first : first + 3]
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
        best - values[0], abs(best - rough) + abs(best - values[0]) * (1 if faster else 0.1)
    )
