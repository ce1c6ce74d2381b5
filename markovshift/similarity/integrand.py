"""A function of a point and of its ball masses, which is to be integrated over the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from markovshift._checks import Floats
from markovshift._estimate import Estimate
from markovshift.laws.base import Law
from markovshift.laws.masses import SIGMAS, Masses
from markovshift.laws.quadrature import log_of, log_rounding
from markovshift.neighbors.metrics import Metric, reach

_NUDGE = 1e-4  # of a log mass, for a difference quotient


LogIntegral = Estimate
DIVERGENT, UNDECIDED = Estimate(np.inf, 0.0), Estimate(np.nan, np.inf)
"""An integral is an `Estimate` of its logarithm, so its error is relative. NaN is not settled."""


@dataclass(frozen=True)
class Integrand:
    """g(x, P_1(B(x, h)), P_2(B(x, h)), …), in logarithms.

    Without a ``log_g`` it is ρ's own: 1 / P(B(x, h)) for a single law. If that law's draws
    are counted and ρ is known to be finite, a ball is ``never_empty``, although no draw fell in it.
    """

    laws: Sequence[Law]
    metric: Metric
    log_g: Callable[[Floats, Floats], Floats] | None = None
    reads_x: bool = False
    never_empty: bool = False

    @property
    def reciprocal(self) -> bool:
        return self.log_g is None

    def masses(self, x: Floats, h: Floats, effort: int) -> list[Masses]:
        return [law.masses(x, h[:, None], self.metric, effort) for law in self.laws]

    def at(self, x: Floats, h: Floats, logs: Floats) -> Floats:
        """log g, given the log masses (laws, m). It is NaN where a mass has underflowed."""
        if self.log_g is not None:
            return self.log_g(x, logs)
        values = -logs[0]
        empty = np.flatnonzero(values == np.inf)
        if empty.size:
            gap = self.laws[0].distance(x[empty], self.metric)[0]
            values[empty[reach(x[empty], gap, self.metric) < h[empty]]] = np.nan
        return values

    def weighted(
        self, x: Floats, h: Floats, log_weights: Floats, noise: float
    ) -> tuple[Floats, Floats]:
        """log(weight · g) from exact masses, and the rounding error of that logarithm."""
        values, rounding = log_weights.copy(), np.zeros(len(x))
        held = log_weights > -np.inf
        if held.any():
            x, h = x[held], h[held]
            log_g = self.at(x, h, np.array([mass.log[:, 0] for mass in self.masses(x, h, 0)]))
            with np.errstate(invalid="ignore"):
                values[held] += log_g
            rounding[held] = log_rounding(log_weights[held], noise) + log_rounding(
                -log_g, noise, log_of(h)
            )
        return values, rounding

    def summed(self, x: Floats, h: float, log_weights: Floats, effort: int) -> tuple[Floats, float]:
        """log(weight · g) from any masses, and the relative error that they leave in the sum."""
        radii = np.full(len(x), h)
        masses = self.masses(x, radii, effort)
        logs = np.array([mass.log[:, 0] for mass in masses])
        if self.never_empty:
            # A tenth of what the ball could hold, so that most of its term counts as error.
            logs[0] = np.logaddexp(logs[0], log_of(np.ravel(masses[0].unseen) / 10))
        log_g = self.at(x, radii, logs)
        terms = log_weights + log_g
        total = np.logaddexp.reduce(terms) if not np.isnan(terms).any() else np.nan
        if not np.isfinite(total):
            doubted = np.isnan(total) or any(np.any(mass.unseen) for mass in masses)
            return terms, np.inf if doubted else 0.0
        shares, error = np.exp(terms - total), 0.0
        for i, mass in enumerate(masses):
            moved = logs.copy()
            if mass.errors.size:
                moved[i] = logs[i] - _NUDGE
                change = np.exp(log_weights + self.at(x, radii, moved) - total) - shares
                deviations = mass.errors[:, :, 0]
                # Noise in a mass also biases its reciprocal, by its variance.
                bias = np.abs(change) @ np.square(deviations).sum(axis=0)
                error += (SIGMAS * np.linalg.norm(deviations @ change) + bias) / _NUDGE
            if np.any(mass.unseen):
                moved[i] = np.logaddexp(logs[i], log_of(np.ravel(mass.unseen)))
                change = np.exp(log_weights + self.at(x, radii, moved) - total) - shares
                error += np.abs(change).sum()
        return terms, float(error)


def add_integrals(parts: Sequence[Estimate]) -> Estimate:
    """The sum. One divergent part settles it, whatever the others are."""
    logs, errors = np.array(parts).T
    if (logs == np.inf).any():
        return DIVERGENT
    if np.isnan(logs).any():
        return UNDECIDED
    total = float(np.logaddexp.reduce(logs))
    if total == -np.inf:
        return Estimate(total, 0.0)
    shares = np.exp(logs - total)
    return Estimate(total, float(errors[shares > 0] @ shares[shares > 0]))
