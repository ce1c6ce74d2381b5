"""Everything exact about one transition matrix: its invariant law, gaps and mixing.

The matrix is split into communicating classes. The invariant law and the correlations s_k are those
of the one closed class; the absolute gap and the mixing time also count the transient states.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.gap import Gap, Peak, search_lags
from markovshift.matrices.blas import numpy_threads_only
from markovshift.matrices.irreducible import RTOL, Correlation, Irreducible
from markovshift.matrices.powers import MAX_DENSE_STATES, Powers, mixing_time, worst_distance
from markovshift.matrices.projection import Model, is_slow, project
from markovshift.matrices.spectrum import closed_gap, slowest_decays, transient_gap
from markovshift.matrices.structure import (
    Classes,
    Matrix,
    as_dense,
    communicating_classes,
    restrict,
)

T = TypeVar("T")

_SHORT_LAGS = 32
_WIDEST_INTERVAL = 1e-2  # relative; a Gap shows its error
_WIDEST_FLOAT = 1e-4  # relative; a bare number cannot
_MOST_WORK = 2e10
_MOST_MODES = 100


class Analysis:
    """Lazy, cached facts about a valid transition matrix."""

    def __init__(self, P: Matrix) -> None:
        self.P, self.size = P, P.shape[0]

    @cached_property
    def classes(self) -> Classes:
        return communicating_classes(self.P)

    @cached_property
    def transient(self) -> NDArray[np.bool_]:
        """Whether each state is transient."""
        return ~self.classes.closed[self.classes.labels]

    @cached_property
    def closed_classes(self) -> list[Irreducible]:
        """The chain on each closed class. One absorbing state stands for all of them."""
        if len(self.classes.closed) == 1:
            return [Irreducible(self.P)]
        pairs = zip(self.classes.members(), self.classes.closed, strict=True)
        larger = [states for states, closed in pairs if closed and len(states) > 1]
        return [Irreducible(restrict(self.P, s)) for s in larger] or [Irreducible(np.ones((1, 1)))]

    @property
    def has_one_closed_class(self) -> bool:
        return bool(self.classes.closed.sum() == 1)

    @property
    def period(self) -> int:
        return math.lcm(*(chain.period for chain in self.closed_classes))

    @property
    def mixes(self) -> bool:
        return self.has_one_closed_class and self.period == 1

    @cached_property
    def log_masses(self) -> Floats:
        """log π, for a chain with one closed class."""
        logs = np.full(self.size, -np.inf)
        logs[~self.transient] = self.closed_classes[0].log_masses
        return logs

    def log_correlation(self, lag: int) -> float:
        """log s_k, for k ≥ 1."""
        return self._on_closed_class(partial(_log_correlation, lag=lag)) if self.mixes else 0.0

    @cached_property
    def gap(self) -> Gap:
        """The pseudo spectral gap, without any advice."""
        return self._on_closed_class(_gap) if self.mixes else Gap(0.0, 0.0, 0.0, 1, "exact")

    @cached_property
    def absolute_gap(self) -> float:
        if not self.mixes:
            return 0.0
        others = []
        if self.transient.any():
            states = np.flatnonzero(self.transient)
            others.append(transient_gap(csr_array(self.P), states, self.classes.labels))
        return self._on_closed_class(lambda chain: _least([closed_gap(chain), *others]))

    def timescales(self, count: int) -> Floats:
        """The ``count`` longest of −1/log|λ|, leaving out one eigenvalue 1."""
        if count == 0:
            return np.empty(0)
        if self.size > MAX_DENSE_STATES and count > _MOST_MODES:
            self._too_large(f"a list of more than {_MOST_MODES} time scales")
        decays, errors = slowest_decays(self.P, self.classes, self.closed_classes[0], count)
        for place, found in enumerate(zip(decays, errors, strict=True)):
            _require(f"1 − |λ| for time scale {place + 1}", Estimate(*found), _WIDEST_FLOAT)
        with np.errstate(divide="ignore"):
            return 1 / np.abs(np.log1p(-decays))

    @numpy_threads_only()
    def _on_closed_class(self, compute: Callable[[Irreducible], T]) -> T:
        """Where the sparse methods fall short and the dense matrix fits, use that."""
        chain = self.closed_classes[0]
        try:
            return compute(chain)
        except AccuracyError:
            if not chain.is_large or chain.size > MAX_DENSE_STATES:
                raise
        self.closed_classes[0] = Irreducible(chain.P, densely=True)
        return compute(self.closed_classes[0])

    @cached_property
    def mixing_time(self) -> float:
        if not self.mixes:
            return math.inf
        return mixing_time(self._powers("the mixing time"), np.exp(self.log_masses))

    def distance_to_stationarity(self, t: int) -> float:
        """d(t), or on a large chain the bound s_t/(2√(least mass))."""
        if not self.has_one_closed_class or (self.size > MAX_DENSE_STATES and self.transient.any()):
            return 1.0
        if self.size <= MAX_DENSE_STATES:
            return worst_distance(self._powers("d(t)").power(t), np.exp(self.log_masses))
        low, lag = self.gap.low, self.gap.lag
        log_correlation = t // lag * math.log1p(-min(lag * low, 1 - EPS)) / 2
        return math.exp(min(0.0, log_correlation - self.log_masses.min() / 2 - math.log(2)))

    def law_after(self, state: int, steps: int) -> Floats:
        """A row of P^steps."""
        law = np.eye(1, self.size, state)[0]
        if steps <= self.size or (
            self.size > MAX_DENSE_STATES and steps * self.P.size < _MOST_WORK
        ):
            for _ in range(steps):
                law = law @ self.P
            return law
        return reduce(np.matmul, self._powers(f"the law after {steps:,} steps").factors(steps), law)

    def doeblin_constant(self, m: int) -> float:
        """The sum of the least entries of the columns of P^m."""
        if m == 1 or self.size <= MAX_DENSE_STATES:
            power = self.P if m == 1 else self._powers("the Doeblin constant").power(m)
            return min(1.0, float(power.min(axis=0).sum()))
        reached = np.eye(1, self.size)[0]
        for _ in range(min(m, int(_MOST_WORK / self.P.size / 10))):
            reached = (reached @ self.P > 0) * 1.0
        if m * self.P.size * max(10, reached.sum()) > _MOST_WORK:
            self._too_large(f"the Doeblin constant of {m} steps")
        total = 0.0
        for state in np.flatnonzero(reached).tolist():  # any other column holds a 0
            column = np.eye(1, self.size, state)[0]
            for _ in range(m):
                column = self.P @ column
            total += column.min()
        return min(1.0, float(total))

    def _powers(self, purpose: str) -> Powers:
        if self.size > MAX_DENSE_STATES:
            self._too_large(purpose)
        return self.closed_classes[0].powers if len(self.classes.closed) == 1 else self._all_powers

    @cached_property
    def _all_powers(self) -> Powers:
        return Powers(as_dense(self.P))

    def _too_large(self, purpose: str) -> None:
        raise NotImplementedError(
            f"{purpose} needs a dense matrix, and is computed for up to "
            f"{MAX_DENSE_STATES:,} states; this chain has {self.size:,}"
        )


def _log_correlation(chain: Irreducible, lag: int) -> float:
    if lag > 1 and _needs_projection(chain):
        (decay, error), _ = project(chain, partial(Model.slowest_function, lag=lag))
        found = Correlation(math.log1p(-decay) / 2 if decay < 1 else -math.inf, error)
    else:
        found = chain.correlation(lag)
    # A lag at which nothing has decayed yet can only be known to within rounding.
    _require(f"1 − s_k² at lag {lag}", Estimate(found.decay, found.error), 1e-3, 1e-12)
    return found.log


def _gap(chain: Irreducible) -> Gap:
    (value, lag, high), error = _projected_peak(chain) if _needs_projection(chain) else _peak(chain)
    _require("the pseudo spectral gap", Estimate(value, error), _WIDEST_INTERVAL)
    low, high = (
        value if abs(end - value) <= RTOL * value else end
        for end in (value - error, max(high, value + error))
    )
    return Gap(value, low, high, lag, "exact")


def _least(gaps: list[Estimate]) -> float:
    value = min(gap.value for gap in gaps)
    error = max(gap.error for gap in gaps if gap.value - gap.error <= value)
    _require("the absolute spectral gap", Estimate(value, error), _WIDEST_FLOAT)
    return min(float(value), 1.0)


def _needs_projection(chain: Irreducible) -> bool:
    return chain.is_large and not chain.is_normal and is_slow(chain)


def _peak(chain: Irreducible) -> tuple[Peak, float]:
    """The search on the chain's own correlations, and the error at its lag."""

    def decay(lag: int) -> float:
        return chain.correlation(lag).decay

    if chain.is_normal:
        return Peak(decay(1), 1, decay(1)), chain.correlation(1).error
    if peak := _short_peak(chain):
        return peak, chain.correlation(peak.lag).error / peak.lag
    ceiling = 1.0
    if not chain.is_large and decay(_SHORT_LAGS) < 0.5:
        gap, error = closed_gap(chain)
        ceiling = gap + error if error <= _WIDEST_FLOAT * gap else 1.0
    budget = 400 if chain.size <= 200 else 80 if chain.size <= 1000 else 48
    peak = search_lags(decay, absolute_gap=ceiling, rtol=RTOL, budget=budget)
    return peak, chain.correlation(peak.lag).error / peak.lag


def _short_peak(chain: Irreducible) -> Peak | None:
    """The peak, if no long lag can win. A lag that a rough bound rules out is not computed."""
    bounds: dict[int, float] = {}
    exact: dict[int, float] = {}

    def decay(lag: int) -> float:
        if lag not in bounds:
            best = max((value / k for k, value in (bounds | exact).items()), default=0)
            bounds[lag] = chain.decay_bound(lag, lag * best * 0.9)
        return exact.get(lag, bounds[lag])

    while True:
        peak = search_lags(decay, max_lag=_SHORT_LAGS, rtol=RTOL, budget=_SHORT_LAGS // 2)
        if peak.value < 1 / _SHORT_LAGS or peak.high > peak.value:
            return None
        if peak.lag in exact:
            return peak
        exact[peak.lag] = chain.correlation(peak.lag).decay


def _projected_peak(chain: Irreducible) -> tuple[Peak, float]:
    def search(model: Model, budget: int) -> Peak:
        return search_lags(
            lambda lag: model.slowest_function(lag)[0],
            absolute_gap=float(model.slowest_modes()[0][0]),
            rtol=1e-9,
            budget=budget,
        )

    def measure(model: Model) -> tuple[float, Floats]:
        peak = search(model, 0)
        return peak.value, model.slowest_function(peak.lag)[1]

    (_, error), model = project(chain, measure)
    peak = search(model, 150)
    error = float(error) + 4 * EPS
    return peak._replace(high=peak.high + error), error


def _require(what: str, found: Estimate, rtol: float, atol: float = 0.0) -> None:
    value, error = found
    if not error <= rtol * value + atol:
        raise AccuracyError(
            f"{what} of this chain is out of reach: it lies somewhere around "
            f"{max(value - error, 0):.5g} to {min(value + error, 1):.5g}"
        )
