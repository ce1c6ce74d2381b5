"""The risk bound of the Nadaraya–Watson estimator with the uniform kernel.

Given the states, the error at x is at most L²h^(2β) + max(2σ², f(x)²)/(1 + N), N being the count
in B(x, h). A stationary chain R adds m_R = n_R·π^R(B) to N's mean m, and at most (4/γ_R − 1)·m_R to
its variance. Expanding 1/(1 + N) around m then gives

    E 1/(1 + N) ≤ 1/(1 + m) + Σ_R (4/γ_R − 1)·m_R / (1 + m)².

A start whose density is at most W multiplies this by W. For a density of norm W in L^p, with 1/p +
1/p' = 1, Paulin's Bernstein inequality gives (2 + 77·W·p'/γ_R)/m_R once n_R ≥ 1/γ_R. Each holds for
the count of any subset of the chains, and so for N: the bound takes the least of them, and of 1.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats, check_number
from markovshift.chains.base import Chain
from markovshift.errors import Notice
from markovshift.laws.base import MAX_EFFORT, Law
from markovshift.neighbors.metrics import Metric, distances
from markovshift.risk.expectation import expectation
from markovshift.risk.warmth import STATIONARY, Warmth, warmth
from markovshift.similarity.rho import integrate_masses

_ROUNDING = 1e-9
_PAIRED_POINTS = 1024  # of each law, among which L is checked
_SEARCH_NODES = 1024
_MOST_STEPS = 256  # distances of a finite space that are all tried as h


class Contribution(NamedTuple):
    """One chain's part in the training sample; ``gap`` is a lower bound for its γ_ps."""

    law: Law
    n: int
    gap: float
    warmth: Warmth


def contribution(
    name: str, chain: Chain, start: Any, n: int, W: float | None, p: float
) -> Contribution:
    """A chain's part, with the low end of its gap and the start's norm, given or computed."""
    if W is None:
        norms = warmth(name, chain, start)
    else:
        norms = {check_number("p", p, 1, ends="(]"): check_number("W", W, 1, ends="[)")}
    return Contribution(chain.stationary, n, chain.pseudo_spectral_gap().low, norms)


def largest_variance(
    variance: Callable[[Floats], Floats], chains: tuple[Contribution, ...], sigma_max: float | None
) -> float:
    """The supremum of σ² where training rows can lie: as given, or as a fine grid shows it."""
    seen = float(max(variance(chain.law.nodes(2**13).points).max() for chain in chains))
    if sigma_max is None:
        return seen
    return check_number("sigma_max", sigma_max, math.sqrt(seen) * (1 - _ROUNDING), ends="[)") ** 2


@dataclass(frozen=True)
class RiskBound:
    """The bound as a function of h. ``F`` is infinite to keep f(x)² under the integral."""

    chains: tuple[Contribution, ...]
    target: Law
    truth: Callable[[Floats], Floats]
    variance: float
    L: float
    beta: float
    F: float
    metric: Metric

    def __post_init__(self) -> None:
        """Refuse an F or an L that f is seen to break."""
        check_number("L", self.L, 0, ends="[)")
        check_number("beta", self.beta, 0, 1, "(]")
        check_number("F", self.F, 0, ends="[]")
        targets = self.target.nodes(_PAIRED_POINTS).points
        sizes = np.abs(self.truth(targets))
        if sizes.max() > self.F * (1 + _ROUNDING):
            raise ValueError(
                f"F={self.F:g} must bound |f|, which is {sizes.max():.10g} at "
                f"{targets[sizes.argmax()].tolist()}; pass F=inf for an unbounded f"
            )
        for chain in self.chains:
            self._check_smoothness(
                _thinned(targets), _thinned(chain.law.nodes(_PAIRED_POINTS, 1).points)
            )

    def _check_smoothness(self, A: Floats, B: Floats) -> None:
        apart, f_A, f_B = distances(A, B, self.metric), self.truth(A)[:, None], self.truth(B)
        rounding = _ROUNDING * (np.abs(f_A) + np.abs(f_B) + self.L * np.median(apart) ** self.beta)
        excess = np.abs(f_A - f_B) - self.L * apart**self.beta * (1 + _ROUNDING) - rounding
        if excess.max() > 0:
            i, j = np.unravel_index(excess.argmax(), excess.shape)
            raise ValueError(
                f"f is not Hölder with L={self.L:g} and beta={self.beta:g}: it changes by "
                f"{abs(f_A[i, 0] - f_B[j]):.6g} from {A[i].tolist()} to {B[j].tolist()}, "
                f"a distance of {apart[i, j]:.6g}"
            )

    def __call__(self, h: Floats) -> Floats:
        if math.isinf(self.worst_case()):
            return np.full(h.shape, np.inf)

        def term(x: Floats, masses: Floats) -> Floats:
            return self._weight(x) * inverse_count(self.chains, masses)

        laws = [chain.law for chain in self.chains]
        on_line = all(law.intervals() is not None for law in (*laws, self.target))
        rtol = 1e-5 if on_line else None
        value, error = integrate_masses(
            laws, self.target, h, term, metric=self.metric, rtol=rtol, return_error=True
        )
        return self.bias(h) + value + error

    def bias(self, h: Floats) -> Floats:
        return self.L**2 * h ** (2 * self.beta)

    def worst_case(self) -> float:
        """The second term where every ball is empty."""
        if math.isfinite(self.F):
            return max(2 * self.variance, self.F**2)
        return expectation(self.target, self._weight, "the mean of f²", 0.01, 0).value

    def _weight(self, x: Floats) -> Floats:
        size = np.full(len(x), self.F) if math.isfinite(self.F) else self.truth(x)
        with np.errstate(over="ignore"):
            return np.maximum(2 * self.variance, size**2)

    def minimiser(self) -> float:
        """The h at which the bound is least."""
        worst = self.worst_case()
        if math.isinf(worst) or self.L == 0:
            reason = "L is 0" if self.L == 0 else "f² has an infinite mean under the target"
            raise ValueError(f"no bandwidth minimises the bound, because {reason}")
        widest = (worst / self.L**2) ** (1 / (2 * self.beta))
        if (steps := self._steps(widest)) is not None:
            return float(steps[self(steps).argmin()])
        n = sum(chain.n for chain in self.chains)
        # At the second of these the squared bias is a hundredth of the least second term.
        grid = widest * np.r_[0, np.geomspace(0.01 / (1 + n), 1, 25) ** (1 / (2 * self.beta))]
        values = self._on_fixed_nodes(grid)
        if (best := values.argmin()) == 0 and values[0] >= 0.99 * worst:
            message = f"{n:,} rows are too few for the bound to say anything, so it is least at h=0"
            warnings.warn(message, Notice, stacklevel=3)
        for _ in range(3 if best else 0):
            grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 9)
            best = self._on_fixed_nodes(grid).argmin()
        return float(grid[best])

    def _on_fixed_nodes(self, h: Floats) -> Floats:
        """The bound, cheaply, for the search: its error varies smoothly with h, and so cancels."""
        x, weights = self.target.nodes(_SEARCH_NODES)
        radii, laws = np.tile(h, (len(x), 1)), [chain.law for chain in self.chains]
        masses = {
            law: law.masses(x, radii, self.metric, MAX_EFFORT - 1 if law.simulated else 1).log
            for law in set(laws)
        }
        counts = inverse_count(self.chains, np.exp([masses[law] for law in laws]))
        return self.bias(h) + (weights * self._weight(x)) @ counts

    def _steps(self, widest: float) -> Floats | None:
        """On a small finite space the second term changes at the distances between states only."""
        tables = [law.atoms() for law in (self.target, *(chain.law for chain in self.chains))]
        points = [table.points for table in tables if table is not None]
        if len(points) < len(tables) or max(map(len, points)) > _PAIRED_POINTS:
            return None
        steps = np.union1d(0, distances(points[0], np.vstack(points[1:]), self.metric))
        return steps[steps <= widest] if np.sum(steps <= widest) <= _MOST_STEPS else None


def inverse_count(chains: tuple[Contribution, ...], masses: Floats) -> Floats:
    """A bound on E 1/(1 + N), from the ball's mass under each chain's invariant law."""
    counts = [(chain, chain.n * mass) for chain, mass in zip(chains, masses, strict=True)]
    mixing = [(chain, m) for chain, m in counts if chain.gap > 0]
    bounded = [(chain, m) for chain, m in mixing if math.inf in chain.warmth]
    total = 1 + sum(m for _, m in bounded)
    spread = sum((4 / chain.gap - 1) * m for chain, m in bounded)
    factor = math.prod(chain.warmth[math.inf] for chain, _ in bounded)
    least = np.minimum(np.ones_like(masses[0]), factor * (1 / total + spread / total**2))
    for chain, m in mixing:
        if chain.warmth != STATIONARY and chain.n * chain.gap >= 1:
            cost = 2 + 77 * min(W / (1 - 1 / p) for p, W in chain.warmth.items()) / chain.gap
            least = np.minimum(least, cost / np.maximum(m, cost))
    return least


def _thinned(points: Floats) -> Floats:
    return points[:: -(-len(points) // _PAIRED_POINTS)]
