"""Nonlinear autoregressions: X' = mean(X) + scale(X)·ε."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import Floats, check_count, check_number
from markovshift.chains.base import Chain
from markovshift.chains.lockstep import DrivenChain, per_coordinate
from markovshift.chains.pairs import at_points, broadcasts
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.gaussian import Normal, gaussian


class NonlinearAR(DrivenChain):
    """X' = mean(X) + scale(X)·ε, with independent noise in each coordinate.

    In one or two dimensions, its invariant law, gaps and mixing come from quadrature of its
    transition density. Above two, or where the noise has no density, they come from simulation.

    Parameters
    ----------
    mean : callable
        Maps states of shape (n, dim) to the same shape, or on the line to (n,).
    scale : float or callable
        Above 0. A function gives one number for each state, or one for each coordinate.
    noise : law, optional
        The law of ε on the line, used as given. By default it is standard normal.
    dim : int

    References
    ----------
    Tong, H. (1990). *Non-linear Time Series: A Dynamical System Approach*. Oxford.

    Examples
    --------
    >>> chain = ms.NonlinearAR(lambda x: 1.5 * np.tanh(x))
    >>> round(chain.pseudo_spectral_gap().value, 8), round(chain.absolute_spectral_gap(), 8)
    (0.3971334, 0.22856614)
    >>> chain.sample(1000, rng=0).shape
    (1000, 1)
    """

    def __init__(
        self,
        mean: Callable[[Floats], ArrayLike],
        scale: float | Callable[[Floats], ArrayLike] = 1.0,
        noise: Any = None,
        dim: int = 1,
    ) -> None:
        if not callable(mean):
            raise TypeError(f"mean must be a function of the state, got {mean!r}")
        self.mean, self.dim = mean, check_count("dim", dim, 1)
        self.scale = scale if callable(scale) else check_number("scale", scale, 0)
        if isinstance(noise, Chain) and noise.pseudo_spectral_gap().low < 1:
            raise ValueError(f"noise must be a law, as its draws are independent; got {noise!r}")
        self.noise = None if noise is None else as_law(noise, "noise")
        self._law = self.noise or Normal()
        if self._law.dim != 1:
            raise ValueError(f"noise must be a law on the line, got {self._law.dim} dimensions")
        self.initial_state = self._defined_state()

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        if not self._law.has_density:
            self._unknown("log_transition_density", "its noise has no density")
        scale = at_points(self._scale, x) if callable(self.scale) else self.scale
        shocks = (y - at_points(partial(per_coordinate, "mean", self.mean), x)) / scale
        logs: Any = self._law.log_density(shocks.reshape(-1, 1))
        logs = logs.reshape(shocks.shape) - np.log(scale)
        return logs[..., 0] if self.dim == 1 else logs @ np.ones(self.dim)

    def _scale(self, x: Floats) -> Any:
        if not callable(self.scale):
            return self.scale
        scale = per_coordinate("scale", self.scale, x, shared=True)
        if (scale < 0).any():
            row = np.argmax((scale < 0).any(axis=1))
            raise ValueError(
                f"scale must be above 0, but it is {scale[row].min():g} at {x[row].tolist()}"
            )
        return scale

    def _noise(self, n: int, rng: Generator) -> Floats:
        if self.noise is None:
            return rng.standard_normal((n, self.dim))
        return self.noise.sample(n * self.dim, rng).reshape(n, self.dim)

    def _update(self, x: Floats, noise: Floats) -> Floats:
        return self._scale(x) * noise + per_coordinate("mean", self.mean, x)

    def _law_after(self, state: Floats, steps: int) -> Law:
        if steps > 1 or not isinstance(self._law, Normal):
            return super()._law_after(state, steps)
        mean = self._update(state[None], np.full((1, self.dim), self._law.mean))[0]
        sds = self._law.sd * np.ravel(self._scale(state[None])) * np.ones(self.dim)
        return gaussian(mean, np.diag(sds**2))
