"""A fitted estimator without scikit-learn's dress: samples, and the rules for their balls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.neighbors.index import Balls
from markovshift.regression.rules import Companion, Rule
from markovshift.regression.sample import IndexedRows


class Neighborhoods(NamedTuple):
    """For each point, the number of rows averaged and the radius of their closed ball."""

    count: Ints  # type: ignore[assignment]
    radius: Floats


class Prediction(NamedTuple):
    """Predictions with their neighbourhoods."""

    prediction: Floats
    count: Ints  # type: ignore[assignment]
    radius: Floats


@dataclass(frozen=True)
class LocalMean:
    """The mean of y over one ball in each sample, averaged with the means of further rules."""

    samples: Sequence[IndexedRows]
    rules: Sequence[Rule]
    """One for each sample."""
    companions: Sequence[Companion] = ()
    """Further rules for the one sample, each with the same weight as its own."""
    empty_value: float = np.nan

    def balls(self, Q: Floats) -> Balls:
        """The rows of every sample's ball taken together, with the largest radius."""
        parts = [rule.balls(s, Q) for s, rule in zip(self.samples, self.rules, strict=True)]
        if len(parts) == 1:
            parts[0].mean[parts[0].count == 0] = self.empty_value
            return parts[0]
        count = np.sum([part.count for part in parts], axis=0)
        mean = np.sum([part.mean * (part.count / count)[:, None] for part in parts], axis=0)
        return Balls(count, mean, np.max([part.radius for part in parts], axis=0))

    def estimate(self, Q: Floats) -> Prediction:
        count, central, radius = self.balls(Q)
        if not self.companions:
            return Prediction(central, count, radius)
        (sample,) = self.samples
        closest = sample.nearest(Q, 1).radius
        departure = sum(rule.balls(sample, Q, closest).mean - central for rule in self.companions)
        return Prediction(central + departure / (1 + len(self.companions)), count, radius)
