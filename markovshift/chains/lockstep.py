"""A long path of X' = update(X, noise), where ``update`` is quick only on whole arrays.

The noise is drawn first. Then many runners start at even distances along it, from a guess, and all
step together. Each runs on into the stretch of the next, and overwrites it, until it meets the
states that are already there: the same noise has then made both forget their starts. What is left
is the path of the plain loop, to 1e-10 of a step, at a few thousand calls for a million steps.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import EPS, Floats
from markovshift.chains.base import Chain

_PATIENCE = 8  # stretches after which runners that have not met are thinned out
_SHORTEST = 32
_TRIALS = 32
_MET = 1e-10  # of a step; a gradient by differences is about this noisy


class DrivenChain(Chain, ABC):
    """A chain whose step is a function of the state and of noise that does not depend on it."""

    @abstractmethod
    def _noise(self, n: int, rng: Generator) -> Floats:
        """The noise of n steps, a row for each."""

    @abstractmethod
    def _update(self, x: Floats, noise: Floats) -> Floats:
        """The state that follows each row."""

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        path = lockstep_path(self._update, first, self._noise(n - 1, rng))
        if not np.isfinite(path).all():
            t = int(np.isfinite(path).all(axis=1).argmin())
            raise ValueError(
                f"the path of {self!r} is not finite from step {t:,} on, "
                f"after {path[t - 1].tolist()}"
            )
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        if steps > 1000 * len(states):
            return super()._advance(states, steps, rng)
        for _ in range(steps):
            states = self._update(states, self._noise(len(states), rng))
        return states

    def _first_state(self, start: Any, rng: Generator) -> Floats:
        if start is None and self._known_law() is None and self._meeting_time:
            return self._advance(self.initial_state[None], 4 * self._meeting_time, rng)[0]
        return super()._first_state(start, rng)

    @cached_property
    def _meeting_time(self) -> int | None:
        """The steps after which shared noise has joined starts near and far, in every trial.

        Four times as many give a stationary state to about `_TRIALS`⁻⁴, with no invariant law.
        """
        rng, origin = np.random.default_rng(0), np.tile(self.initial_state, (_TRIALS, 1))
        with np.errstate(all="ignore"), suppress(ValueError, ArithmeticError):
            ends = self._advance(origin, 1, rng)
            step = np.quantile(np.abs(ends - np.median(ends, axis=0)), 0.9, axis=0)
            offsets = np.outer([-1, 1], 8.0 ** np.arange(5)).reshape(-1, 1, 1)
            signs = rng.choice([-1, 1], (len(offsets), *origin.shape)) if self.dim > 1 else 1
            states = np.vstack([origin[None], origin + offsets * signs * step])
            for t in range(1, 257):
                noise = np.tile(self._noise(_TRIALS, rng), (len(states), 1))
                states = self._update(states.reshape(-1, self.dim), noise).reshape(states.shape)
                if t % 8 == 0 and (np.ptp(states, axis=0) < 1e-3 * step).all():
                    return t
        return None

    def _defined_state(self) -> Floats:
        """The origin, or else the simplest state at which the user's functions are finite."""
        for level in 0.0, 1.0, 0.5, -1.0, 10.0, -10.0, 1e3, -1e3:
            state = np.full((2, self.dim), level)
            with np.errstate(all="ignore"):
                if self._is_defined(state):
                    return state[0]
        raise ValueError(f"the functions of {self!r} must be finite at 0, 0.5, ±1, ±10 or ±1000")

    def _is_defined(self, x: Floats) -> bool:
        moved = self._update(x, self._noise(len(x), np.random.default_rng(0)))
        return bool(np.isfinite(moved).all() and (moved != x).any())


def per_coordinate(
    name: str, f: Callable[[Floats], ArrayLike], x: Floats, shared: bool = False
) -> Floats:
    """f at (n, d) states, as (n, d); or as (n, 1) where one number may be ``shared`` by all."""
    values = np.asarray(f(x.copy()), dtype=np.float64)
    if values.shape == x.shape:
        return values
    if (shared or x.shape[1] == 1) and values.shape in ((len(x),), (len(x), 1)):
        return values.reshape(-1, 1)
    allowed = "(n, d) or (n,)" if shared or x.shape[1] == 1 else "(n, d)"
    raise ValueError(
        f"{name} must map states of shape (n, d) to shape {allowed}, "
        f"but it mapped {x.shape} to {values.shape}"
    )


def lockstep_path(
    update: Callable[[Floats, Floats], Floats], first: Floats, noise: Floats
) -> Floats:
    """``first``, and a state for each row of ``noise``."""
    n = len(noise)
    path, done = np.empty((n + 1, len(first))), 0
    path[0], stretch = first, max(_SHORTEST, math.isqrt(n) // 2)
    with np.errstate(all="ignore"):  # a guess may lead where the chain never goes
        while n - done >= 4 * stretch:
            done += _race(update, path[done:], noise[done:], stretch)
            stretch *= 2 * _PATIENCE
        for t in range(done, n):
            path[t + 1] = update(path[t : t + 1].copy(), noise[t : t + 1])[0]
    return path


def _race(
    update: Callable[[Floats, Floats], Floats], path: Floats, noise: Floats, stretch: int
) -> int:
    """Fill ``path[1:]``, and return the number of steps that are right."""
    n, runners = len(noise), len(noise) // stretch
    states = np.tile(path[0], (runners, 1))
    shocks = noise[: runners * stretch].reshape(runners, stretch, -1)
    rows = path[1 : 1 + runners * stretch].reshape(runners, stretch, -1)
    path[1 + runners * stretch :] = np.nan
    for t in range(stretch):
        rows[:, t] = states = update(states, shocks[:, t])
    moves = np.abs(rows[:, -1] - rows[:, -2])
    grain = _MET * np.quantile(np.nan_to_num(moves), 0.9, axis=0, method="lower")
    places, steps = stretch * np.arange(1, runners + 1), stretch
    while True:
        if places[-1] == n:
            places, states = places[:-1], states[:-1]
        if not places.size:
            return n
        if steps >= _PATIENCE * stretch and 2 * len(places) > runners:
            return int(places[0])
        before, states = states, update(states, noise[places])
        places, steps = places + 1, steps + 1
        if steps % 4 == 0:
            met = np.abs(states - path[places]) <= grain + EPS * np.abs(states)
            apart = ~met.all(axis=1) | (states == before).all(axis=1)  # a repeat must stay exact
            places, states = places[apart], states[apart]
            if not places.size:
                return n
        path[places] = states
