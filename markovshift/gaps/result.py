"""The one result type of every gap, exact or estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Method = Literal["exact", "quadrature", "estimated"]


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
    """

    value: float
    low: float
    high: float
    lag: int
    method: Method
    advice: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def flags(self) -> frozenset[str]:
        """What the reader should know before using the value."""
        return frozenset(self.advice)

    @property
    def reliable(self) -> bool:
        """No flag but ``"hidden-memory"``, for which the value is already corrected."""
        return self.flags <= {"hidden-memory"}
