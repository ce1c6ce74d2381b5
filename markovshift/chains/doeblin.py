"""Chains that regenerate: P = εν + (1 − ε)R. Independent draws are the case ε = 1.

Two copies that regenerate together agree from then on, so P^k − Π = (1 − ε)^k (R^k − 1⊗πR^k).
Where ν is invariant for R, every measure of dependence is therefore R's times (1 − ε)^k. Where it
is not, s_k is a norm on L²(π) and no longer R's own. It then comes from the matrix of a finite
chain, from quadrature in one or two dimensions, or else from a pilot path.
The gap is at least ε in any case.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Seed, check_count, check_number
from markovshift.chains.base import Chain, Distance, check_chain
from markovshift.chains.composite import Embedded
from markovshift.chains.finite_parts import regenerating_matrix
from markovshift.chains.forwarding import ForwardingChain
from markovshift.chains.metropolis import Metropolis
from markovshift.chains.pairs import at_points, between, broadcasts
from markovshift.chains.regeneration import (
    Stay,
    advance_each,
    agree,
    check_reachable,
    fill_between,
    gaussian_sum,
    has_light_tails,
    law_by_draws,
)
from markovshift.errors import AccuracyError
from markovshift.gap import Gap
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.mixture import Mixture

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain
    from markovshift.chains.kernel import Kernel

_MOST_ATOMS = 200


class DoeblinChain(ForwardingChain):
    """With probability ``epsilon`` draw afresh from ``regeneration``; else move by ``residual``.

    Parameters
    ----------
    epsilon : float
        In (0, 1].
    regeneration : law
        A law on the residual chain's states.
    residual : Chain, optional
        ``None`` stays put, so that the invariant law is ``regeneration`` and the gap is
        1 − (1 − ε)².

    References
    ----------
    Meyn, S. P. and Tweedie, R. L. (2009). *Markov Chains and Stochastic Stability*. Cambridge.

    Examples
    --------
    >>> chain = ms.DoeblinChain(0.5, ms.AR1(0.5), residual=ms.AR1(0.5))
    >>> chain.pseudo_spectral_gap().value, chain.mixing_time()
    (0.9375, 2)
    """

    def __init__(self, epsilon: float, regeneration: Any, residual: Chain | None = None) -> None:
        self.epsilon = check_number("epsilon", epsilon, 0, 1, "(]")
        self.regeneration = as_law(regeneration, "regeneration")
        self.residual = None if residual is None else check_chain("residual", residual)
        self.dim = self.regeneration.dim
        if residual is not None and residual.dim != self.dim:
            raise ValueError(
                f"regeneration and residual must have the same dimension, got {self.dim} "
                f"and {residual.dim}"
            )
        self._twin = _form(self.epsilon, self.regeneration, residual)
        self.metric = self._twin.metric

    @cached_property
    def stationary(self) -> Law:
        return self._twin.stationary

    @cached_property
    def finite(self) -> "FiniteChain | None":
        return self._twin.finite

    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        return self._twin.log_transition_density(x, y)

    def sample(self, n: int, *, start: Any = None, rng: Seed = None) -> Floats:
        return self._twin.sample(n, start=start, rng=rng)

    def advance(self, states: ArrayLike, steps: int, rng: Seed = None) -> Floats:
        return self._twin.advance(states, steps, rng)

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        return self._twin._path(first, n, rng)

    def _law_after(self, state: Floats, steps: int) -> Law:
        return self._twin.law_after(state, steps)


class IID(DoeblinChain):
    """Independent draws from ``law``: a chain whose gap is 1.

    Parameters
    ----------
    law : law

    References
    ----------
    Paulin, D. (2015). Concentration inequalities for Markov chains by Marton couplings and
    spectral methods. *Electronic Journal of Probability* 20, no. 79.

    Examples
    --------
    >>> from scipy import stats
    >>> ms.IID(stats.expon()).sample(5, rng=0).shape
    (5, 1)
    """

    def __init__(self, law: Any) -> None:
        self.law = as_law(law)
        super().__init__(1.0, self.law)


def _form(epsilon: float, regeneration: Law, residual: Chain | None) -> Chain:
    """The simplest chain that does the same."""
    if residual is None or epsilon == 1:
        metric = (residual and residual.metric) or regeneration.metric
        return _Balanced(epsilon, regeneration, Stay(regeneration, metric))
    if isinstance(residual, DoeblinChain) and isinstance(inner := residual._twin, _Regenerating):
        later = (1 - epsilon) * inner.epsilon
        either = inner.regeneration
        if not agree(regeneration, either):
            either = Mixture([regeneration, either], [epsilon, later])
        rate = 1.0 if inner.epsilon == 1 else epsilon + later
        return _form(rate, either, None if isinstance(inner.residual, Stay) else inner.residual)
    if (matrix := regenerating_matrix(epsilon, regeneration, residual.finite)) is not None:
        return matrix
    if isinstance(residual, Embedded) and regeneration is residual.stationary:
        base = DoeblinChain(epsilon, residual.chain, residual.chain)  # needs no inverse of the map
        return residual.replace(chain=base)
    check_reachable(regeneration, residual)
    own = vars(residual).get("stationary") or residual._known_law()
    balanced = own is not None and agree(regeneration, as_law(own))
    return (_Balanced if balanced else _Shifted)(epsilon, regeneration, residual)


class _Regenerating(Chain):
    """What holds whether or not ν is invariant for R."""

    def __init__(self, epsilon: float, regeneration: Law, residual: Chain) -> None:
        self.epsilon, self.regeneration, self.residual = epsilon, regeneration, residual
        self.dim, self.metric = residual.dim, residual.metric

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        if not self.regeneration.has_density:
            self._unknown("log_transition_density", "its regeneration law has no density")
        fresh = math.log(self.epsilon) + at_points(self.regeneration.log_density, y)
        return np.logaddexp(fresh, self._log_residual(x, y))

    @broadcasts
    def _log_residual(self, x: Floats, y: Floats) -> Floats:
        if isinstance(self.residual, Stay):
            return np.full(np.broadcast_shapes(x.shape, y.shape)[:-1], -np.inf)
        return self._log_kept(1) + between(self.residual.log_transition_density)(x, y)

    def doeblin_constant(self, m: int = 1) -> float:
        log_kept = self._log_kept(check_count("m", m, 1))
        return -math.expm1(log_kept) + math.exp(log_kept) * self.residual.doeblin_constant(m)

    def absolute_spectral_gap(self) -> float:
        return self.epsilon + (1 - self.epsilon) * self.residual.absolute_spectral_gap()

    def _distance(self, t: int) -> Distance:
        kept = math.exp(self._log_kept(t))
        return Distance(*(kept * part for part in self.residual._distance(t)))

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        if self.epsilon == 1:
            return np.vstack([first, self.regeneration.sample(n - 1, rng)])
        starts = np.append(0, 1 + np.flatnonzero(rng.random(n - 1) < self.epsilon))
        fresh = np.vstack([first, self.regeneration.sample(len(starts) - 1, rng)])
        path = np.repeat(fresh, np.diff(starts, append=n), axis=0)
        if not isinstance(self.residual, Stay):
            fill_between(path, starts, self.residual, rng)
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        ages = rng.geometric(self.epsilon, len(states)) - 1  # since the last regeneration
        states = states.copy()
        states[ages < steps] = self.regeneration.sample(int(np.sum(ages < steps)), rng)
        return advance_each(self.residual, states, np.minimum(ages, steps), rng)

    def _log_kept(self, steps: int) -> float:
        """The log of the chance that none of that many steps regenerates."""
        if self.epsilon == 1:
            return -math.inf if steps else 0.0
        return steps * math.log1p(-self.epsilon)

    def __repr__(self) -> str:
        return f"DoeblinChain({self.epsilon!r}, {self.regeneration!r}, {self.residual!r})"


class _Balanced(_Regenerating):
    """ν is invariant for R, and so for the whole chain."""

    @cached_property
    def stationary(self) -> Law:
        return self.regeneration

    @cached_property
    def finite(self) -> "FiniteChain | None":
        if not isinstance(self.residual, Stay) or self.residual.table is None:
            return None
        return regenerating_matrix(self.epsilon, self.residual.table, self.residual.finite)

    @cached_property
    def is_reversible(self) -> bool:
        return self.residual.is_reversible

    @cached_property
    def _gap(self) -> Gap:
        own = self.residual.pseudo_spectral_gap()
        if own.lag == 1:  # then lag 1 is the best here too
            least = self.epsilon * (2 - self.epsilon)
            value, low, high = (least + (1 - least) * end for end in (own.value, own.low, own.high))
            return Gap(value, low, high, 1, own.method, own.advice, own.level)
        gap, error = super()._gap, own.high - own.low
        if gap.method == "estimated":
            return gap
        low, high = max(gap.low - error, self.epsilon), min(gap.high + error, 1.0)
        return Gap(gap.value, low, high, gap.lag, own.method, own.advice)

    def _log_correlation(self, lag: int) -> float:
        return self._log_kept(lag) + self.residual._log_correlation(lag)

    def _law_after(self, state: Floats, steps: int) -> Law:
        if self.epsilon == 1:
            return self.regeneration
        log_kept = self._log_kept(steps)
        laws = [self.residual.law_after(state, steps), self.regeneration]
        return Mixture(laws, [math.exp(log_kept), -math.expm1(log_kept)])


class _Shifted(_Regenerating):
    """ν is not known to be invariant for R."""

    @cached_property
    def stationary(self) -> Law:
        is_solved = self._drawn_law.simulated and self.regeneration.has_density
        if is_solved and self._quadrature is not None:
            with suppress(AccuracyError):
                return self._quadrature.stationary()
        return self._drawn_law

    @cached_property
    def _drawn_law(self) -> Law:
        """The invariant law in a form whose draws are exact, and need no quadrature."""
        parts = self.epsilon, self.regeneration, self.residual
        return gaussian_sum(*parts) or law_by_draws(*parts)

    @cached_property
    def is_reversible(self) -> bool:
        if not (self.residual._is_smooth or isinstance(self.residual, Metropolis)):
            return self._solved("is_reversible").is_reversible
        # Regenerating unbalances a flux of rank two, which only a kernel without memory can offset.
        return self.residual.absolute_spectral_gap() == 1 and self.residual.mixing_time() == 1

    def absolute_spectral_gap(self) -> float:
        # A kernel with a smooth density has the same eigenvalues on L²(π) as on its own space. A
        # heavy-tailed ν, or the atom of a rejection, may add spectrum.
        if has_light_tails(self.regeneration, self.residual):
            return super().absolute_spectral_gap()
        try:
            return Chain.absolute_spectral_gap(self)
        except (NotImplementedError, AccuracyError):
            least = -math.expm1(self._log_kept(1) / 2)
            self._unknown("absolute_spectral_gap", f"it is at least {least:.3g}")

    @cached_property
    def _gap(self) -> Gap:
        # The slowest function may live where no path goes, so an estimate's low end is only ε.
        gap = super()._gap
        gap = replace(gap, low=0.0) if gap.method == "estimated" else gap
        value, low, high = (max(end, self.epsilon) for end in (gap.value, gap.low, gap.high))
        return replace(gap, value=value, low=low, high=high)

    def _distance(self, t: int) -> Distance:
        if t == 0 and self.residual.finite is None:
            return Distance(1.0, 1.0)
        if self.residual._distance(t).singular == 1:
            return super()._distance(t)
        if (found := Chain._distance(self, t))[:2] != (0, 1):
            return found
        # The distance between two starts of R lies between its d(t) and twice that.
        low, high, _ = super()._distance(t)
        return Distance(low / 2, min(2 * high, math.exp(self._log_kept(t))))

    def _first_state(self, start: Any, rng: Generator) -> Floats:
        return super()._first_state(self._drawn_law if start is None else start, rng)

    def _kernel(self) -> "Kernel":
        from markovshift.chains.kernel import Kernel

        rng, atoms = np.random.default_rng(0), self.regeneration.atoms()
        if atoms is not None and len(atoms.weights) > _MOST_ATOMS:
            raise NotImplementedError
        step = self.log_transition_density if atoms is None else self._log_residual
        fresh = self.regeneration.sample(1000, rng)
        step(fresh[:1], fresh[:1])
        ages = (rng.geometric(self.epsilon, 1000) - 1).clip(max=1000) * (np.arange(1000) % 8 > 0)
        states = advance_each(self.residual, fresh, ages, rng)
        restarts = atoms and atoms._replace(weights=self.epsilon * atoms.weights)
        stays = False if self.residual._is_smooth else None
        return Kernel(repr(self), between(step), self._advance, states, None, restarts, stays)

    def _known_law(self) -> None:
        return None

    @property
    def _pilot_start(self) -> Floats:
        return self._first_state(None, np.random.default_rng(0))
