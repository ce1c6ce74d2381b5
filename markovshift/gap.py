"""The one result type of every gap, and the one search over lags behind it.

The gap is the maximum over k ≥ 1 of g(k)/k, with g(k) = 1 − s_k². Three facts bound the lags that
have not been tried:

- g never falls, so a lag between a and b gives at most g(b)/(a + 1);
- s_k ≥ λ*^k, so a lag above a gives at most (1 − λ*^(2(a + 1)))/(a + 1);
- s_b ≤ s_k·s_(b−k), so g(k) falls short of g(b) by at least what b − k steps are known to take off.

The search doubles the lag until no longer one can win, climbs to the top of the best peak, and
then splits whichever range of lags has the highest bound. A very slow chain has a peak so flat
that ruling out every lag would take about 1/√gap evaluations; the search then stops at its budget
and reports the highest bound that is left.

The gap γ and its lag k give back s_k = √(1 − kγ). No correlation between two functions of the
state, mk steps apart, exceeds s_k^m. Summing that bound over the lags gives the relaxation time
k/(1 − s_k), and from it the most that dependence can inflate the variance of a mean.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from markovshift._checks import Floats, Ints, check_count
from markovshift._display import html_table

if TYPE_CHECKING:
    import pandas as pd

Method = Literal["exact", "quadrature", "estimated"]

_LONGEST_LAG = 2**1000  # ends the doubling on a chain that never mixes


class Correlations(NamedTuple):
    """s_k, the largest correlation between functions of states k steps apart, with its band."""

    lags: Ints
    values: Floats
    low: Floats
    high: Floats


class Trace(NamedTuple):
    """The rows that an estimate used: each one's run and step, and its slowest column's value."""

    run: Ints
    step: Ints
    values: Floats
    name: str
    labels: tuple[Any, ...] | None
    """Where the column holds labels, ``values`` are positions in this tuple."""


@dataclass(frozen=True)
class Gap:
    """A pseudo spectral gap, max over k of (1 − s_k²)/k.

    Attributes
    ----------
    value, low, high
        The gap and its interval.
    lag
        The smallest k that attains the maximum.
    method
        ``"exact"``, ``"quadrature"`` or ``"estimated"``.
    advice
        For each flag, a sentence that says what it means and what to do.
    level, n_steps
        An estimate's confidence level, and the number of rows that it used.
    columns
        Each column's share of the slow function, largest first. The shares sum to 1, or are
        all 0 where nothing moves.
    correlations
        ŝ_k at the lags that were measured, before any correction for hidden memory.
    slow_function
        The function of the state that forgets most slowly, at each row of ``trace``, with mean 0
        and variance 1.
    trace
        The rows used, run after run, without the discarded and the missing ones.

    References
    ----------
    Paulin, D. (2015). Concentration inequalities for Markov chains by Marton couplings and
    spectral methods. Electronic Journal of Probability 20.

    Examples
    --------
    >>> gap = ms.AR1(phi=0.9).pseudo_spectral_gap()
    >>> print(gap)
    pseudo spectral gap 0.19 at lag 1 (exact); relaxation time 10 steps
    >>> round(gap.effective_sample_size(19_000))
    1000
    """

    value: float
    low: float
    high: float
    lag: int
    method: Method
    advice: Mapping[str, str] = field(default_factory=dict, hash=False)
    level: float | None = None
    n_steps: int | None = None
    columns: Mapping[str, float] = field(default_factory=dict, compare=False)
    correlations: Correlations | None = field(default=None, compare=False)
    slow_function: Floats | None = field(default=None, compare=False)
    trace: Trace | None = field(default=None, compare=False)
    _seen_inflation: float | None = field(default=None, compare=False)
    _summarise: "Callable[[], pd.DataFrame] | None" = field(default=None, compare=False)

    @cached_property
    def summary(self) -> "pd.DataFrame | None":
        """A row for each column of an estimate's input, computed when it is first asked for.

        The figures are ``mean``, ``sd``, the mean's Monte Carlo standard error ``mcse``, and the
        rank-normalised ``ess_bulk``, ``ess_tail`` and ``r_hat`` that Stan and ArviZ report. It is
        ``None`` for a gap that came from no trajectory.
        """
        return self._summarise() if self._summarise else None

    @property
    def flags(self) -> frozenset[str]:
        """What the reader should know before using the value."""
        return frozenset(self.advice)

    @property
    def reliable(self) -> bool:
        """No flag but ``"hidden-memory"``, for which the value is already corrected."""
        return self.flags <= {"hidden-memory"}

    @property
    def relaxation_time(self) -> float:
        """k/(1 − s_k) steps at the gap's lag: 1/γ* for a reversible chain, ``inf`` at gap 0."""
        if self.value <= 0:
            return math.inf
        # This form of k/(1 − s_k) keeps a gap of 1e-17.
        return (1 + math.sqrt(max(0.0, 1 - self.lag * self.value))) / self.value

    @property
    def variance_inflation(self) -> float:
        """The most by which dependence multiplies the variance of a mean, of any function.

        It is twice the relaxation time, less 1, unless a column's own mean clearly varies more.
        """
        return max(2 * self.relaxation_time - 1, self._seen_inflation or 0)

    def effective_sample_size(self, n: int | None = None) -> float:
        """The number of independent draws that ``n`` steps are worth, for the worst function.

        Parameters
        ----------
        n
            By default the number of rows that the estimate used.

        Returns
        -------
        float
            ``n`` over the ``variance_inflation``.
        """
        steps = self.n_steps if n is None else check_count("n", n)
        if steps is None:
            raise ValueError("n, the number of steps, is needed: this gap came from no trajectory")
        return steps / self.variance_inflation

    def to_dict(self) -> dict[str, Any]:
        """Everything but the values by row, ready for JSON: what is not finite is ``None``."""
        fields: dict[str, Any] = {
            "value": float(self.value),
            "low": float(self.low),
            "high": float(self.high),
            "lag": int(self.lag),
            "method": self.method,
            "flags": sorted(self.flags),
            "reliable": self.reliable,
            "advice": dict(self.advice),
            "relaxation_time": _finite(self.relaxation_time),
        }
        if self.n_steps is not None:
            fields["level"] = self.level
            fields["n_steps"] = self.n_steps
            fields["effective_sample_size"] = self.effective_sample_size()
            fields["columns"] = dict(self.columns)
        if self.correlations is not None:
            lists = self.correlations._asdict().items()
            fields["correlations"] = {name: values.tolist() for name, values in lists}
        if self.summary is not None:
            fields["summary"] = {
                column: {name: _finite(figure) for name, figure in row.items()}
                for column, row in self.summary.iterrows()
            }
        return fields

    def __str__(self) -> str:
        sentences = [f"  {flag}: {sentence}" for flag, sentence in self.advice.items()]
        return "\n".join([self._headline(), *sentences])

    def __repr__(self) -> str:
        flags = f", flags={sorted(self.flags)}" if self.flags else ""
        return (
            f"Gap(value={self.value:.6g}, low={self.low:.6g}, high={self.high:.6g}, "
            f"lag={self.lag}, method={self.method!r}{flags})"
        )

    def _repr_html_(self) -> str:
        rows: list[tuple[str, Any]] = [("value", float(self.value)), ("lag", self.lag)]
        if self.low != self.high:
            name = f"{100 * self.level:g}% interval" if self.level else "bounds"
            rows.insert(1, (name, f"{self.low:.4g} to {self.high:.4g}"))
        if not self.reliable:
            rows.append(("reliable", "no"))
        elif self.value > 0:
            rows.append(("relaxation time", f"{_rounded(self.relaxation_time)} steps"))
            if self.n_steps is not None:
                worth = f"{_rounded(self.effective_sample_size())} of {self.n_steps:,}"
                rows.append(("worst-case ESS", worth))
        if slowest := slowest_columns(self):
            rows.append(("slowest columns", slowest))
        notes = [f"{flag}: {sentence}" for flag, sentence in self.advice.items()]
        return html_table(f"Pseudo spectral gap ({self.method})", rows, notes=notes)

    def _headline(self) -> str:
        digits = 3 if self.method == "estimated" else 6
        value, low, high = (f"{end:.{digits}g}" for end in (self.value, self.low, self.high))
        notes: list[str] = [self.method]
        if self.method == "exact" and self.low == self.value and low != high:
            notes = [f"a lower bound; at most {high}"]
        elif low != high:
            kind = f"{100 * self.level:g}% interval" if self.level else "from"
            notes.append(f"{kind} {low} to {high}")
        line = f"pseudo spectral gap {value} at lag {self.lag} ({', '.join(notes)})"
        if not self.reliable:
            return f"{line}; not reliable" if self.method == "estimated" else line
        if self.value > 0:
            line += f"; relaxation time {_rounded(self.relaxation_time)} steps"
        if self.n_steps is not None:
            line += f"; worst-case ESS {_rounded(self.effective_sample_size())} of {self.n_steps:,}"
        return line


def slowest_columns(gap: Gap, most: int = 5) -> str:
    """The columns that carry the slow function, with their shares, if there is a choice."""
    slow = [f"{name} ({share:.0%})" for name, share in gap.columns.items() if share >= 0.005]
    return ", ".join(slow[:most]) if len(gap.columns) > 1 else ""


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e9 else f"{number:.3g}"


class Peak(NamedTuple):
    """The best (1 − s_k²)/k found, its lag, and a value that no lag exceeds."""

    value: float
    lag: int
    high: float


def search_lags(
    decay: Callable[[int], float],
    *,
    max_lag: int | None = None,
    absolute_gap: float = 1.0,
    rtol: float = 1e-12,
    budget: int = 2000,
) -> Peak:
    """Maximise ``decay(k) / k`` over the lags k ≥ 1.

    Parameters
    ----------
    decay
        Gives 1 − s_k² at a lag, which is a Python int. It is called once per lag at most.
    max_lag
        The longest lag that counts.
    absolute_gap
        1 − λ*, or any number above it. It spares a slow chain most evaluations. Without it only
        the first fact is used, so ``decay`` may be an estimate that belongs to no chain.
    rtol
        The relative accuracy of ``decay``. Closer values are ties, and the smaller lag wins.
    budget
        The number of evaluations after which no more are spent on lowering ``high``.

    Returns
    -------
    Peak
        ``high`` equals ``value`` where every other lag was ruled out.
    """
    search = _Search(decay, absolute_gap, rtol)
    unseen = search.double(max_lag)
    search.climb()
    while search.ranges and len(search.lags) < budget:
        _, a, b = heapq.heappop(search.ranges)
        if search.is_open(a, b):
            search.split(a, b)
            search.climb()
    left = [-bound for bound, a, b in search.ranges if search.is_open(a, b)]
    value = search.rate(search.best)
    lag = next(k for k in search.lags if search.rate(k) >= value * (1 - rtol))
    return Peak(value, lag, max(value, unseen, *left))


def decay_at_rate(absolute_gap: float, lag: int) -> float:
    """1 − λ*^(2·lag), accurate for a tiny gap: the decay of a reversible chain."""
    return 1.0 if absolute_gap >= 1 else -math.expm1(2 * lag * math.log1p(-absolute_gap))


class _Search:
    """The lags tried so far, and a heap of the ranges between them by their bounds."""

    def __init__(self, decay: Callable[[int], float], absolute_gap: float, rtol: float) -> None:
        self.decay, self.absolute_gap, self.rtol = decay, absolute_gap, rtol
        self.decays: dict[int, float] = {}
        self.lags: list[int] = []
        self.ranges: list[tuple[float, int, int]] = []
        self.best = 1
        self.visit(1)

    def rate(self, lag: int) -> float:
        return self.decays[lag] / lag

    def visit(self, lag: int) -> None:
        decay = float(self.decay(lag))
        if math.isnan(decay):
            raise ValueError(f"decay must give 1 − s_k², but gave NaN at lag {lag}")
        self.decays[lag] = min(max(decay, 0.0), 1.0)
        insort(self.lags, lag)
        if self.rate(lag) > self.rate(self.best):
            self.best = lag

    def ceiling(self, lag: int) -> float:
        """The most that this lag or any longer one can give."""
        return decay_at_rate(self.absolute_gap, lag) / lag

    def may_win_from(self, lag: int) -> bool:
        return self.ceiling(lag) > self.rate(self.best) * (1 + self.rtol)

    def range_bound(self, a: int, b: int) -> float:
        """The most that a lag between a and b can give, from the decay at b."""
        if self.absolute_gap >= 1 or self.decays[b] > 0.99:
            return self.decays[b] / (a + 1)
        # j steps hold at least (j − m + 1)/m stretches of m steps, and the doubling tried each m.
        stretches = (2**level for level in range((b - a).bit_length()))
        taken = min((b - a - m) / m * math.log1p(-min(self.decays[m], 0.99)) for m in stretches)
        return -math.expm1(math.log1p(-self.decays[b]) - taken) / (a + 1)

    def add_range(self, a: int, b: int) -> None:
        if b - a > 1:
            bound = min(self.range_bound(a, b), self.ceiling(a + 1))
            heapq.heappush(self.ranges, (-bound, a, b))

    def is_open(self, a: int, b: int) -> bool:
        """Whether no lag between a and b was tried, and one of them may win or tie."""
        untried = self.lags[bisect_left(self.lags, a) + 1] == b and b - a > 1
        may_tie = self.range_bound(a, b) >= self.rate(self.best) * (1 - self.rtol)
        return untried and may_tie and self.decays[b] > 0 and self.may_win_from(a + 1)

    def split(self, a: int, b: int) -> None:
        middle = (a + b) // 2
        self.visit(middle)
        self.add_range(a, middle)
        self.add_range(middle, b)

    def double(self, max_lag: int | None) -> float:
        """Double the lag while that can help. Return a bound on the lags that were out of reach."""
        lag, last = 1, _LONGEST_LAG if max_lag is None else max_lag
        while lag < last and self.may_win_from(lag + 1):
            previous, lag = lag, min(2 * lag, last)
            self.visit(lag)
            self.add_range(previous, lag)
        return self.ceiling(lag + 1) if lag == _LONGEST_LAG else 0.0

    def climb(self) -> None:
        """Narrow the ranges on both sides of the best lag until they are closed or flat."""
        while True:
            place = bisect_left(self.lags, self.best)
            near = self.lags[max(place - 1, 0) : place + 2]
            sides = [side for side in pairwise(near) if self.is_open(*side)]
            flat = min(map(self.rate, near)) >= self.rate(self.best) * (1 - self.rtol)
            if flat or not sides:
                return
            self.split(*max(sides, key=lambda side: side[1] - side[0]))
