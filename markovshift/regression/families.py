"""One-parameter families of rules.

In each, a row's ball is the largest rung of its ladder whose *key* is at most the logarithm of
the parameter. The key is log(k R^{2β}) for the balance rule and log R for a bandwidth.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from markovshift._checks import Floats
from markovshift.regression.ladder import Ladder
from markovshift.regression.rules import Balance, Bandwidth, Constant, Density, Rule
from markovshift.regression.sample import IndexedRows

# Validation can barely tell these apart on the source, and yet they differ where it is sparse.
# β = 2 suits a smooth f, and a constant k is the safe choice for a flat one.
BALANCE_PRIOR = {0.0: 0.8, 0.5: 0.1, 1.0: 0.4, 2.0: 1.0, 4.0: 0.5}


class Family(ABC):
    prior = 1.0
    may_be_empty = False
    """Whether a ball may be empty and predict 0, rather than grow to the nearest row."""

    @property
    @abstractmethod
    def label(self) -> str:
        """Its name in a legend."""

    @abstractmethod
    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        """The key of every rung, which never falls from one rung to the next."""

    @abstractmethod
    def rule(self, parameter: float) -> Rule:
        """The member with this k, κ or h."""

    def pilot(self, sample: IndexedRows, Q: Floats) -> Floats:
        """A number for each held-out row, where the keys need more than the ladder."""
        return np.zeros(len(Q))


class BalanceFamily(Family):
    """β = 0 is a constant k, which is at most n."""

    def __init__(self, beta: float, n: int) -> None:
        self.beta, self.n = beta, n
        self.prior = BALANCE_PRIOR.get(beta, 1.0)

    @property
    def label(self) -> str:
        return f"balance, β = {self.beta:g}" if self.beta else "constant k"

    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        return 2 * self.beta * ladder.log_radius + ladder.log_k if self.beta else ladder.log_k

    def rule(self, parameter: float) -> Rule:
        if self.beta:
            return Balance(parameter, self.beta)
        return Constant(min(max(1, round(parameter)), self.n))


class DensityFamily(Family):
    def __init__(self, template: Density) -> None:
        self.template = template

    @property
    def label(self) -> str:
        return f"density, β = {self.template.beta:g}"

    def pilot(self, sample: IndexedRows, Q: Floats) -> Floats:
        """The logarithm of k/κ; −∞ where the rule keeps to the rows at distance 0."""
        balls = self.template.pilot(sample, Q)
        with np.errstate(divide="ignore"):
            return np.log(np.where(balls.radius, self.template.k_per_kappa(balls, sample.dim), 0))

    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        always = ladder.log_k < math.log(math.ceil(self.template.log_size) + 0.5)
        return np.where(always & np.isfinite(pilot), -np.inf, ladder.log_k - pilot)

    def rule(self, parameter: float) -> Rule:
        return replace(self.template, kappa=parameter)


class BandwidthFamily(Family):
    def __init__(self, may_be_empty: bool) -> None:
        self.may_be_empty = may_be_empty

    @property
    def label(self) -> str:
        return "fixed radius"

    def keys(self, ladder: Ladder, pilot: Floats) -> Floats:
        return ladder.log_radius

    def rule(self, parameter: float) -> Rule:
        return Bandwidth(parameter)
