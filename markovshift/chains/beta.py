"""The Beta chain on [0, 1]: from x, the next state is Beta(1 + a + x, 1).

Beta(c, 1) has the distribution function y^c. So after any number of steps the law is a mixture of
powers, Σ_i w_i y^(1 + a + x_i), over the nodes x_i of a quadrature rule. In u = y^(1 + a) the
kernel is a power of u, so a hundred tanh-sinh nodes give it to rounding error. The chain offers
them to the discretiser, which spares it the search for nodes.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import Floats, check_count, check_number
from markovshift._compiled import kernel
from markovshift.chains.base import Chain, Distance
from markovshift.chains.pairs import broadcasts
from markovshift.laws.quadrature import log_of
from markovshift.laws.univariate import UnivariateLaw

if TYPE_CHECKING:
    from markovshift.chains.levels import OwnNodes

_SPACINGS = (1 / 8, 1 / 16)  # of the tanh-sinh rule, on each level
_FORGOTTEN = 64  # each step keeps at most a quarter of the distance from the invariant law


class BetaChain(Chain):
    """The chain on [0, 1] that moves from x to Beta(1 + a + x, 1). It is not reversible.

    Parameters
    ----------
    a : float
        At least 0. The invariant law has a mass of about h^(1 + a) within h of 0.

    References
    ----------
    Meyn, S. P. and Tweedie, R. L. (2009). *Markov Chains and Stochastic Stability*, chapter 16.

    Examples
    --------
    >>> chain = ms.BetaChain(0)
    >>> round(chain.pseudo_spectral_gap().value, 6), chain.mixing_time()
    (0.969519, 1)
    """

    is_reversible = False
    _is_smooth = True

    def __init__(self, a: float) -> None:
        self.a = check_number("a", a, 0, math.inf, "[)")
        self.dim = 1

    @cached_property
    def stationary(self) -> "PowerMixture":
        return self._powers_after(1.0, _FORGOTTEN)

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        power, end = self.a + x[..., 0], y[..., 0]
        logs = np.log1p(power) + special.xlogy(power, end.clip(0, 1))
        return np.where((end > 0) & (end <= 1), logs, -np.inf)

    def doeblin_constant(self, m: int = 1) -> float:
        # The density at any y is unimodal in the start, so it is least from 0 or from 1.
        steps = check_count("m", m, 1)
        return 1 - self._powers_after(0.0, steps).distance_from(self._powers_after(1.0, steps))

    def _spectrum(self, member: str) -> "OwnNodes":
        return self._nodes

    @cached_property
    def _nodes(self) -> "OwnNodes":
        from markovshift.chains.levels import OwnNodes

        return OwnNodes(self.log_transition_density, self._rule)

    def _rule(self, level: int) -> tuple[Floats, Floats]:
        """The nodes, and the logs of their weights up to a constant."""
        t = np.arange(-3.25, 3.26, _SPACINGS[level])
        log_u = -np.logaddexp(0, -np.pi * np.sinh(t))
        nodes = np.exp(log_u / (1 + self.a))
        # The density's factor y^a is taken out as it is put in, with y rounded, however large a is.
        return nodes[:, None], np.log(np.cosh(t) * -np.expm1(log_u)) + log_u - self.a * np.log(
            nodes
        )

    def _distance(self, t: int) -> Distance:
        if t == 0:
            return Distance(1.0, 1.0, 1.0)
        worst = max(self._powers_after(end, t).distance_from(self.stationary) for end in (0.0, 1.0))
        return Distance(worst, worst)

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        path = np.empty((n, 1))
        path[0] = _in_unit_interval(first)
        _run(path[:, 0], 1 + self.a, rng)
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        states = _in_unit_interval(states)
        for _ in range(min(steps, _FORGOTTEN)):
            states = np.exp(-rng.standard_exponential(states.shape) / (1 + self.a + states))
        return states

    def _law_after(self, state: Floats, steps: int) -> "PowerMixture":
        return self._powers_after(_in_unit_interval(state)[0], steps)

    def _powers_after(self, x: float, steps: int) -> "PowerMixture":
        if steps == 1:
            return PowerMixture(np.array([1 + self.a + x]), np.ones(1))
        nodes = self._rule(1)[0]
        rows = self._nodes.rows(1, np.vstack([[x], nodes]))
        weights = rows[0] @ np.linalg.matrix_power(rows[1:], min(steps, _FORGOTTEN) - 2)
        return PowerMixture(1 + self.a + nodes[:, 0], weights / weights.sum())


class PowerMixture(UnivariateLaw):
    """The law on [0, 1] with the distribution function Σ_i weights[i]·y^powers[i]."""

    support = (0.0, 1.0)
    exact_tails = True

    def __init__(self, powers: Floats, weights: Floats) -> None:
        self.powers, self.weights = powers, weights

    def logpdf(self, x: ArrayLike) -> Floats:
        x = np.asarray(x, dtype=np.float64)
        log_x = np.log(x.clip(np.finfo(float).smallest_subnormal, 1))
        log_cdf, slope = self._at(log_x)
        return np.where((x <= 0) | (x > 1), -np.inf, log_cdf + np.log(slope) - log_x)

    def logcdf(self, x: ArrayLike) -> Floats:
        return self._at(log_of(np.clip(x, 0.0, 1.0)))[0]

    def cdf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Floats:
        return np.abs(np.expm1(self.logcdf(x)))

    def ppf(self, p: ArrayLike) -> Floats:
        """Newton's method. log F is convex in log x, with a slope that at most doubles."""
        level = np.maximum(log_of(np.asarray(p, dtype=np.float64)), -1e3)
        log_x = level / (self.weights @ self.powers)
        for _ in range(6):
            log_cdf, slope = self._at(log_x)
            log_x = log_x - (log_cdf - level) / slope
        return np.where(np.equal(p, 0), 0.0, np.exp(log_x))

    def draw(self, n: int, rng: Generator) -> Floats:
        powers = rng.choice(self.powers, (n, 1), p=self.weights)
        return np.exp(-rng.standard_exponential((n, 1)) / powers)

    def distance_from(self, other: "PowerMixture") -> float:
        """The total variation distance from a law whose density crosses this one's once."""
        from scipy.optimize import minimize_scalar

        def closeness(u: float) -> float:
            x = u ** (1 / self.powers[0])
            return -abs(float(self.cdf(x) - other.cdf(x)))

        return -float(minimize_scalar(closeness, bounds=(0, 1), options={"xatol": 1e-9}).fun)

    def _at(self, log_x: Floats) -> tuple[Floats, Floats]:
        """log F, and its slope in log x."""
        both = _log_cdf_and_slope(np.array(log_x, np.float64).ravel(), self.powers, self.weights)
        return both[0].reshape(np.shape(log_x)), both[1].reshape(np.shape(log_x))

    def __repr__(self) -> str:
        return f"PowerMixture(powers from {self.powers[0]:.4g} to {self.powers[-1]:.4g})"


def _in_unit_interval(states: Floats) -> Floats:
    outside = states[(states < 0) | (states > 1)]
    if outside.size:
        raise ValueError(f"a state of the Beta chain must lie in [0, 1], got {outside[0]:g}")
    return states


@kernel
def _run(path: Floats, offset: float, rng: Generator) -> None:
    for t in range(1, len(path)):
        path[t] = math.exp(-rng.standard_exponential() / (offset + path[t - 1]))


@kernel
def _log_cdf_and_slope(log_x: Floats, powers: Floats, weights: Floats) -> Floats:
    """The least power is factored out, so that nothing underflows near 0 or cancels near 1."""
    result = np.empty((2, len(log_x)))
    for row in range(len(log_x)):
        near_one = log_x[row] > -0.5
        total = tilted = 0.0
        for i in range(len(powers)):
            exponent = (powers[i] - powers[0]) * max(log_x[row], -1e4)
            term = math.expm1(exponent) if near_one else math.exp(exponent)
            total += weights[i] * term
            tilted += weights[i] * powers[i] * (term + near_one)
        rest = math.log1p(total) if near_one else math.log(total)
        result[0, row] = powers[0] * log_x[row] + rest
        result[1, row] = tilted / (total + near_one)
    return result
