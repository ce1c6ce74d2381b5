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

# Validation can barely tell these apart on the source, and yet they differ where it is sparse.
# β = 2 suits a smooth f, and a constant k is the safe choice for a flat one.
BALANCE_PRIOR = {0.0: 0.8, 0.5: 0.1, 1.0: 0.4, 2.0: 1.0, 4.0: 0.5}


@dataclass(frozen=True)
class BalanceFamily:
    """β = 0 is a constant k."""

    beta: float
    n: int
    may_be_empty = False

    @property
    def label(self) -> str:
        return f"balance, β = {self.beta:g}" if self.beta else "constant k"

    @property
    def prior(self) -> float:
        return BALANCE_PRIOR.get(self.beta, 1.0)

    def keys(self, ladder: Ladder, sample: Sample, Q: Floats) -> Floats:
        return np.log(ladder.k) + (2 * self.beta * np.log(ladder.radius) if self.beta else 0)

    def rule(self, parameter: float) -> Rule:
        if self.beta:
            return Balance(parameter, self.beta)
        return Constant(min(max(1, round(parameter)), self.n))


@dataclass(frozen=True)
class DensityFamily:
    template: Density
    prior = 1.0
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
    label = "fixed radius"
    prior = 1.0

    def keys(self, ladder: Ladder, sample: Sample, Q: Floats) -> Floats:
        return np.log(ladder.radius)

    def rule(self, parameter: float) -> Rule:
        return Bandwidth(parameter)


Family: TypeAlias = BalanceFamily | DensityFamily | BandwidthFamily
