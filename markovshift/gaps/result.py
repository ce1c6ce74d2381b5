"""The one result type of every gap, exact or estimated.

The gap γ and its lag k give back s_k = √(1 − kγ). No correlation between two functions of the
state, mk steps apart, exceeds s_k^m. Summing that bound over the lags gives the relaxation time
k/(1 − s_k), and from it the most that dependence can inflate the variance of a mean.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from markovshift._checks import Floats, Ints, check_count

Method = Literal["exact", "quadrature", "estimated"]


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
        """The most by which dependence multiplies the variance of a mean, of any function."""
        return 2 * self.relaxation_time - 1

    def effective_sample_size(self, n: int | None = None) -> float:
        """The number of independent draws that ``n`` steps are worth, for the worst function.

        Parameters
        ----------
        n
            By default the number of rows that the estimate used.
        """
        steps = self.n_steps if n is None else check_count("n", n)
        if steps is None:
            raise ValueError("n, the number of steps, is needed: this gap came from no trajectory")
        return steps / self.variance_inflation

    def to_dict(self) -> dict[str, Any]:
        """Everything but the values by row, ready for JSON: an infinite time is ``None``."""
        time = self.relaxation_time
        fields: dict[str, Any] = {
            "value": float(self.value),
            "low": float(self.low),
            "high": float(self.high),
            "lag": int(self.lag),
            "method": self.method,
            "flags": sorted(self.flags),
            "reliable": self.reliable,
            "advice": dict(self.advice),
            "relaxation_time": float(time) if math.isfinite(time) else None,
        }
        if self.n_steps is not None:
            fields["level"] = self.level
            fields["n_steps"] = self.n_steps
            fields["effective_sample_size"] = self.effective_sample_size()
            fields["columns"] = dict(self.columns)
        if self.correlations is not None:
            lists = self.correlations._asdict().items()
            fields["correlations"] = {name: values.tolist() for name, values in lists}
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


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e9 else f"{number:.3g}"
