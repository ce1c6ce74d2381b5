"""A function of a point and of its ball masses, which is to be integrated over the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.laws.base import SIGMAS, Law, Masses
from markovshift.laws.gaussian import Normal
from markovshift.laws.quadrature import LOG_TINY, log_of
from markovshift.neighbors.metrics import Metric, reach

_NUDGE = 1e-4  # of a log mass, for a difference quotient


LogIntegral = Estimate
DIVERGENT, UNDECIDED = Estimate(np.inf, 0.0), Estimate(np.nan, np.inf)
"""An integral is an `Estimate` of its logarithm, so its error is relative. NaN is not settled."""


@dataclass(frozen=True)
class Integrand:
    """g(x, P_1(B(x, h)), P_2(B(x, h)), …), in logarithms.

    Without a ``log_g`` it is ρ's own: 1 / P(B(x, h)) for a single law, to a ``power``.
    """

    laws: Sequence[Law]
    metric: Metric
    log_g: Callable[[Floats, Floats], Floats] | None = None
    reads_x: bool = False
    power: int = 1

    @property
    def reciprocal(self) -> bool:
        return self.log_g is None

    def masses(self, x: Floats, h: Floats, effort: int) -> list[Masses]:
        return [law.masses(x, h[:, None], self.metric, effort) for law in self.laws]

    def at(self, x: Floats, h: Floats, logs: Floats) -> Floats:
        """log g, given the log masses (laws, m). It is NaN where a mass has underflowed."""
        if self.log_g is not None:
            return self.log_g(x, logs)
        values = -self.power * logs[0]
        empty = np.flatnonzero(values == np.inf)
        if empty.size:
            gap = self.laws[0].distance(x[empty], self.metric)[0]
            values[empty[reach(x[empty], gap, self.metric) < h[empty]]] = np.nan
        return values

    def weighted(self, x: Floats, h: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
        """log(weight · g) from exact masses, and the rounding error of that logarithm."""
        values, rounding = log_weights.copy(), np.zeros(len(x))
        held = log_weights > -np.inf
        if held.any():
            x, h = x[held], h[held]
            log_g = self.at(x, h, np.array([mass.log[:, 0] for mass in self.masses(x, h, 0)]))
            with np.errstate(invalid="ignore"):
                values[held] += log_g
            rounding[held] = _rounding(log_weights[held]) + _rounding(-log_g, log_of(h))
        return values, rounding

    def over_normal(self, target: Normal, x: Floats, h: Floats) -> tuple[Floats, Floats]:
        """`weighted` for ρ by a normal density, which a normal source cancels exactly."""
        density, parts = target.logpdf(x), []
        for law, weight in self.laws[0].components():
            if isinstance(law, Normal):
                with np.errstate(over="ignore", invalid="ignore"):
                    log, rounding = law.log_mass_over(target, x, h)
            else:
                log = law.masses(x[:, None], h[:, None], self.metric, 0).log[:, 0]
                log, rounding = log - density, _rounding(log, log_of(h)) + _rounding(density)
            parts.append((log + np.log(weight), rounding))
        logs, roundings = np.array(parts).swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            total = np.logaddexp.reduce(logs)
        if self.power > 1 or (total == -np.inf).any():
            return self.weighted(x[:, None], h, density)
        return -total, np.where(logs > total - 30, roundings, 0.0).max(axis=0)

    def summed(self, x: Floats, h: float, log_weights: Floats, effort: int) -> tuple[Floats, float]:
        """log(weight · g) from any masses, and the relative error that they leave in the sum."""
        radii = np.full(len(x), h)
        masses = self.masses(x, radii, effort)
        logs = np.array([mass.log[:, 0] for mass in masses])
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


def _rounding(logs: Floats, log_width: Floats | float = 0.0) -> Floats:
    """The error of log densities or masses, which may be the logs of subnormal numbers."""
    with np.errstate(all="ignore"):
        room = np.minimum(logs, logs - log_width) - LOG_TINY
        return 4 * EPS * (1 + np.abs(logs)) + np.where(room > -2, np.exp(-room), 0.0)


def add_integrals(parts: Sequence[LogIntegral]) -> LogIntegral:
    """The sum. One divergent part settles it, whatever the others are."""
    logs, errors = np.array(parts).T
    if (logs == np.inf).any():
        return DIVERGENT
    if np.isnan(logs).any():
        return UNDECIDED
    total = float(np.logaddexp.reduce(logs))
    if total == -np.inf:
        return LogIntegral(total, 0.0)
    shares = np.exp(logs - total)
    return LogIntegral(total, float(errors[shares > 0] @ shares[shares > 0]))
