"""One-parameter families of rules.

In each, a row's ball is the largest rung of its ladder whose *key* is at most the logarithm of
the parameter. The key is log(k R^{2β}) for the balance rule and log R for a bandwidth.
"""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from markovshift._checks import Floats
from markovshift.regression.ladder import Ladder
from markovshift.regression.rules import Balance, Bandwidth, Constant, Density, Rule
from markovshift.regression.sample import Sample


@dataclass(frozen=True)
class BalanceFamily:
    """β = 0 is a constant k."""

    beta: float
    may_be_empty = False

    @property
    def label(self) -> str:
        return f"balance, β = {self.beta:g}" if self.beta else "constant k"

    def keys(self, ladder: Ladder, sample: Sample, Q: Floats) -> Floats:
        return np.log(ladder.k) + (2 * self.beta * np.log(ladder.radius) if self.beta else 0)

    def rule(self, parameter: float) -> Rule:
        return Balance(parameter, self.beta) if self.beta else Constant(max(1, round(parameter)))


@dataclass(frozen=True)
class DensityFamily:
    template: Density
    may_be_empty = False

    @property
    def label(self) -> str:
        return f"density, β = {self.template.beta:g}"

    def keys(self, ladder: Ladder, sample: Sample, Q: Floats) -> Floats:
        pilot = sample.nearest(Q, min(self.template.ell, sample.size), distinct=True)
        keys = np.log(ladder.k) - np.log(self.template.k_per_kappa(pilot, sample.dim))
        keys = np.where(ladder.k <= math.ceil(self.template.log_size), -np.inf, keys)
        return np.where(pilot.radius > 0, keys, np.inf)

    def rule(self, parameter: float) -> Rule:
        return replace(self.template, kappa=parameter)


@dataclass(frozen=True)
class BandwidthFamily:
    may_be_empty: bool
    """Whether an empty ball predicts 0; otherwise it is scored by the nearest row."""
    label = "bandwidth"

    def keys(self, ladder: Ladder, sample: Sample, Q: Floats) -> Floats:
        return np.log(ladder.radius)

    def rule(self, parameter: float) -> Rule:
        return Bandwidth(parameter)


Family: TypeAlias = BalanceFamily | DensityFamily | BandwidthFamily
