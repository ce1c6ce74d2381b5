"""A chain's transition density, and what it shows without any nodes: its faults, its symmetry."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from scipy import special

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.laws.base import Law, Nodes

Means: TypeAlias = Callable[[Floats, Floats, Callable[[Floats], Floats]], Estimate]
"""Maps a start, draws from there, and a g of several columns to ∫ k(start, y) g(y) dy."""

FALSE_ALARM = 1e-9
"""The chance that a test on draws finds a fault where there is none."""

_CHECKED_STATES, _CHECKED_DRAWS = 16, 600
_BURN_IN = (2_000, 8_000, 32_000, 128_000)
_NEVER = 60.0  # a move whose log density is this far below the usual is as good as impossible


@dataclass(frozen=True, eq=False)
class Kernel:
    """What the discretiser needs of a chain, and whatever else the chain knows."""

    name: str
    between: Callable[[Floats, Floats], Floats]
    """log k, finite or −∞, for starts and ends that broadcast, with coordinates last."""
    advance: Callable[[Floats, int, Generator], Floats]
    states: Floats
    """Some that the chain visits, (n, d)."""
    law: Law | None = None
    """The invariant law."""
    restarts: Nodes | None = None
    """Points to which every state moves with these probabilities."""
    stays: bool | None = None
    """Whether some mass stays put. A chain that says so vouches for its density."""
    reversible: bool | None = None
    tail_gap: float | None = None
    """The largest absolute gap that its tails allow."""

    @cached_property
    def centre(self) -> Floats:
        return np.median(self.states, axis=0)

    @cached_property
    def scale(self) -> Floats:
        """The width of the bulk in each coordinate."""
        steps = np.fmax.reduce(np.abs(self.draws(self.states[:64]) - self.states[:64]))
        return _spread(self.states, 1.35 * np.where(steps > 0, steps, 1.0)) / 1.35

    def draws(self, x: Floats, steps: int = 1, seed: int = 0) -> Floats:
        """Each row moved on; NaN for one that the chain refuses, or that overflows."""
        with np.errstate(all="ignore"), suppress(ValueError, ArithmeticError):
            return self.advance(x, steps, np.random.default_rng(seed))
        if len(x) == 1 or (x == x[0]).all():
            return np.full(x.shape, np.nan)
        halves = np.array_split(x, 2)
        return np.vstack(
            [self.draws(part, steps, 2 * seed + i + 1) for i, part in enumerate(halves)]
        )

    @property
    def restart_chance(self) -> float:
        return 0.0 if self.restarts is None else float(self.restarts.weights.sum())


def no_invariant_law(name: str, reason: str) -> ValueError:
    return ValueError(f"{name} has no invariant law: {reason}. To simulate it, pass a start")


def visited_states(name: str, sample: Callable[..., Floats], start: Any) -> Floats:
    """The end of a path, which is carried on while it travels in one direction."""
    for length in _BURN_IN:
        try:
            with np.errstate(all="ignore"):
                path = sample(length, start=start)
        except (ValueError, OverflowError) as error:
            if isinstance(error, ValueError) and "the path of" not in str(error):
                raise
            raise no_invariant_law(name, "a path overflows, or becomes NaN") from error
        start, states = path[-1], path[length // 2 :: length // _BURN_IN[0]]
        if np.abs(states).max() > 1e150:
            raise no_invariant_law(name, "a path runs off to infinity")
        travel = np.abs(states[-1] - states[0])
        if (travel <= np.abs(np.diff(states[::50], axis=0)).sum(axis=0) * 0.9).all():
            break
    return states


def check_density(kernel: Kernel, means: Means) -> bool:
    """Refuse a density that holds more than all the mass, or that the chain's steps belie.

    Return whether some mass stays put.
    """
    if kernel.stays is not None:
        return kernel.stays
    stays, rng = False, np.random.default_rng(1)  # not the seed of the states
    order = np.argsort(kernel.states[:, 0])
    starts = kernel.states[order[np.linspace(0, len(order) - 1, _CHECKED_STATES).astype(int)]]
    limit, excess, variance = -special.ndtri(FALSE_ALARM / 1000), [], []
    for start in starts:
        ends = kernel.advance(np.tile(start, (_CHECKED_DRAWS, 1)), 1, rng)
        atoms = (
            start[None] if kernel.restarts is None else np.vstack([start, kernel.restarts.points])
        )
        moved = ends[~(ends[:, None] == atoms).all(axis=2).any(axis=1)]
        ruler = moved if len(moved) > 20 else kernel.states
        g = partial(_features, np.median(ruler, axis=0), _spread(ruler, kernel.scale))
        expected, error = means(start, ruler, g)
        if expected[0] > 1 + error:
            raise ValueError(
                f"the transition density of {kernel.name} must integrate to at most 1, but "
                f"from {start.tolist()} it integrates to {expected[0]:.6g}"
            )
        missing = 1 - kernel.restart_chance - expected[0]
        stays |= bool(error < missing < 1e-3) or bool((ends == start).all(axis=1).any())
        seen = g(moved)
        excess.append(seen.sum(axis=0) / len(ends) - expected)
        spread = np.square(seen).sum(axis=0) / len(ends) - (seen.sum(axis=0) / len(ends)) ** 2
        variance.append((spread + np.abs(excess[-1]) + 4 / len(ends)) / len(ends))
    # Each state is tested alone, and all together for a small error that they share.
    excesses = np.abs(np.vstack([excess, np.mean(excess, axis=0)])) - error
    scores = excesses / np.sqrt(np.vstack([variance, np.mean(variance, axis=0) / len(starts)]))
    if scores.max() > limit:
        worst = int(scores[:-1].max(axis=1).argmax())
        what = "chance of moving" if scores[:, 0].max() > limit else "law of the next state"
        raise ValueError(
            f"the transition density of {kernel.name} disagrees with its step about the "
            f"{what}, by {scores.max():.0f} standard errors, most from "
            f"{starts[worst].tolist()}. Check its constant, its scale, and that x is the "
            "start and y the end"
        )
    return stays


def is_reversible(kernel: Kernel, nodes: Floats) -> bool:
    """Whether log k(x, y) − log k(y, x) is some g(y) − g(x), which is then log π.

    That tests every cycle through a few hundred states, also one that winds round a circle.
    """
    if kernel.restarts is not None:
        return False
    x = np.vstack([a[np.linspace(0, len(a) - 1, 64).astype(int)] for a in (kernel.states, nodes)])
    points = [x]
    for seed in 0, 1:
        moved = kernel.draws(points[-1], seed=seed)
        points.append(np.where(np.isnan(moved), x, moved))
    every, starts = np.vstack(points), np.flatnonzero((points[1] != x).any(axis=1))
    logs = kernel.between(every[:, None], every[None])
    there, back = logs[starts, starts + len(x)], logs[starts + len(x), starts]
    if (back < there - np.where(starts < 64, _NEVER, 1e300)).any():
        return False
    linked = np.minimum(logs, logs.T) > np.median(there if there.size else logs) - _NEVER
    logs = np.where(linked, logs, 0.0)
    laplacian = np.diag(linked.sum(axis=1) + 1e-11) - linked
    g = np.linalg.solve(laplacian, (logs.T - logs).sum(axis=1))
    misfit = np.abs(logs - logs.T + g[:, None] - g)[linked].max(initial=0)
    return bool(misfit < 1e-6 + 1e4 * EPS * np.abs(kernel.centre / kernel.scale).max())


def check_balance(kernel: Kernel, law: Law) -> None:
    """Refuse a law that a reversible kernel does not keep."""
    x, y = kernel.states, kernel.draws(kernel.states)
    flows: Any = [(law.log_density(a), kernel.between(a, b)) for a, b in ((x, y), (y, x))]
    with np.errstate(invalid="ignore"):
        misfit = np.nan_to_num(np.abs(np.subtract(*np.sum(flows, axis=1))))
    if misfit.max() > 1e-3 + 100 * law.accuracy:
        row = misfit.argmax()
        raise ValueError(
            f"`stationary` is not the invariant law of {kernel.name}: the chain is reversible, but "
            f"under {law!r} the flow from {x[row].tolist()} to {y[row].tolist()} is not that back"
        )


def _spread(points: Floats, otherwise: Floats) -> Floats:
    low, high = np.quantile(points, [0.25, 0.75], axis=0)
    return np.where(high > low, high - low, otherwise)


def _features(centre: Floats, spread: Floats, y: Floats) -> Floats:
    """1, and smooth functions in [−1, 1] that tell a law's place, width, shape and correlation."""
    z = (y - centre) / spread
    bumps = [np.exp(-np.square(z.clip(-99, 99) * factor)) for factor in (0.3, 0.8, 2)]
    odd = np.tanh(z)
    return np.hstack([np.ones((len(z), 1)), odd, odd * bumps[1], *bumps, odd[:, :1] * odd[:, 1:]])
