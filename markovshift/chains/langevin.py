"""Langevin's diffusion in discrete steps, with or without Metropolis' correction."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import EPS, Floats, check_count, check_number
from markovshift.chains.lockstep import DrivenChain, per_coordinate
from markovshift.chains.pairs import at_points, broadcasts
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.density import DensityLaw, log_values

if TYPE_CHECKING:
    from markovshift.chains.kernel import Kernel

# In spreads of a proposal. A central difference then errs by 1e-9 of a step at most, and rounding
# moves it by less.
_NUDGE = 2.0**-13


class Langevin(DrivenChain):
    """The proposal X + step·∇log p(X) + √(2·step)·Z, with or without Metropolis' correction.

    Adjusted, the chain is reversible and its invariant law is p. Unadjusted, it is neither, and its
    invariant law comes from quadrature in one or two dimensions, and from simulation above.

    Parameters
    ----------
    log_density : callable or law
        log p up to a constant, from (n, dim) to (n,); or a law with a density.
    step : float
        Kept as ``step_size``.
    gradient : callable, optional
        ∇log p, from (n, dim) to the same shape. By default, central differences.
    adjusted : bool
        Whether a proposal is accepted by Metropolis' rule, or always.
    dim : int
        A law brings its own.

    Notes
    -----
    The adjusted chain has gap 0 where the tails of p are heavier than exponential, or lighter than
    Gaussian: far out it then rejects nearly every proposal.

    References
    ----------
    Roberts, G. O. and Tweedie, R. L. (1996). Exponential convergence of Langevin distributions and
    their discrete approximations. *Bernoulli* 2, 341–363.

    Examples
    --------
    >>> chain = ms.Langevin(lambda x: -(x**2) / 2, step=0.1)
    >>> round(chain.pseudo_spectral_gap().value, 6)
    0.196282
    >>> round(chain.replace(adjusted=False).pseudo_spectral_gap().value, 6)
    0.19
    """

    def __init__(
        self,
        log_density: Any,
        step: float,
        *,
        gradient: Callable[[Floats], ArrayLike] | None = None,
        adjusted: bool = True,
        dim: int = 1,
    ) -> None:
        if not isinstance(adjusted, bool | np.bool_):
            raise ValueError(f"adjusted must be True or False, got {adjusted!r}")
        if not (gradient is None or callable(gradient)):
            raise TypeError(f"gradient must be a function of the state, got {gradient!r}")
        self.step_size, self.gradient, self.adjusted = (
            check_number("step", step, 0),
            gradient,
            bool(adjusted),
        )
        dim, self._spread = check_count("dim", dim, 1), math.sqrt(2 * self.step_size)
        is_function = callable(log_density) and not hasattr(log_density, "logpdf")
        law = None if is_function else as_law(log_density, "log_density")
        if law is not None and not (law.has_density and dim in (1, law.dim)):
            raise ValueError(
                f"log_density must be a function, or a law with a density in {dim} dimension(s), "
                f"got {law!r}"
            )
        self.log_density, self.dim = law or log_density, law.dim if law else dim
        self._log_p = partial(log_values, "log_density", law.log_density if law else log_density)
        self._law = law or (DensityLaw(log_density) if dim == 1 else None)
        self.initial_state = (
            self._defined_state() if self._law is None else self._law.sample(1, rng=0)[0]
        )

    @cached_property
    def is_reversible(self) -> bool:
        return self.adjusted or super().is_reversible

    @cached_property
    def stationary(self) -> Law:
        return self._known_law() or super().stationary

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        forward = self._log_normal(y - x - at_points(self._drift, x))
        if not self.adjusted:
            return forward
        gain = at_points(self._log_p, y) - at_points(self._log_p, x)
        return np.minimum(forward, gain + self._log_normal(x - y - at_points(self._drift, y)))

    def _kernel(self) -> "Kernel":
        return replace(super()._kernel(), stays=self.adjusted, reversible=self.adjusted or None)

    def _known_law(self) -> Law | None:
        return self._law if self.adjusted else None

    def _log_normal(self, shocks: Floats) -> Floats:
        squares = np.einsum("...j,...j->...", shocks, shocks)
        return (
            -squares / (4 * self.step_size) - self.dim * math.log(4 * math.pi * self.step_size) / 2
        )

    def _drift(self, x: Floats) -> Floats:
        if self.gradient is not None:
            return self.step_size * per_coordinate("gradient", self.gradient, x)
        slopes = np.empty_like(x)
        for j in range(self.dim):
            ends = np.stack([x, x])
            nudge = _NUDGE * self._spread + 2**12 * EPS * np.abs(x[:, j])
            ends[:, :, j] += np.array([[-1], [1]]) * nudge
            below, above = self._log_p(ends.reshape(-1, self.dim)).reshape(2, -1)
            slopes[:, j] = (above - below) / (ends[1, :, j] - ends[0, :, j])
        # At the very edge of the support a difference is infinite. Any drift keeps p invariant.
        return self.step_size * (
            np.where(np.isfinite(slopes), slopes, 0.0) if self.adjusted else slopes
        )

    def _noise(self, n: int, rng: Generator) -> Floats:
        shocks = self._spread * rng.standard_normal((n, self.dim))
        return np.hstack([shocks, rng.standard_exponential((n, 1))]) if self.adjusted else shocks

    def _update(self, x: Floats, noise: Floats) -> Floats:
        with np.errstate(all="ignore"):
            y = x + self._drift(x) + noise[:, : self.dim]
            if not self.adjusted:
                return y
            here, there = self._log_p(np.vstack([x, y])).reshape(2, -1)
            squares = np.square(noise[:, :-1]) - np.square(x - y - self._drift(y))
            gain = there - here + squares.sum(axis=1) / (4 * self.step_size)
        return np.where((gain > -noise[:, -1])[:, None], y, x)

    def _is_defined(self, x: Floats) -> bool:
        return bool(np.isfinite(self._log_p(x) + self._drift(x).sum(axis=1)).all())

    def _arguments(self) -> dict[str, Any]:
        return {"log_density": self.log_density, "step": self.step_size, **super()._arguments()}
