"""The exact risk of Nadaraya–Watson with the uniform kernel, on a finite space.

Fix a state x and its ball B. Over the training states, let N count those in B, S sum f − f(x) over
them, and T sum σ². The error at x is E[(S² + T)/N²; N ≥ 1] + f(x)²·P(N = 0), an empty ball
predicting 0. Since 1/N² = ∫ s·e^(−sN) ds, it is enough to know E[e^(−sN)·(1, S, S² + T)] for each
s. Those three are matrices over (first state, next state) that compose when two stretches of path
are joined, so n steps take log n squarings, and two independent chains join in the same way.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats, check_count, check_number
from markovshift.chains.finite import FiniteChain
from markovshift.laws.base import own_metric
from markovshift.matrices.structure import as_dense
from markovshift.neighbors.metrics import Metric, as_metric, distances, reach

Function = Callable[[Floats], Floats]

_STEP = 0.25  # in log s; the trapezoidal rule's error is then near 1e-14
_BLOCK = 2**16  # matrix entries handled at once
_MOST_STATES = 2_000
_MOST_WORK = 2e13


class _Moments(NamedTuple):
    """E[e^(−sN)·g; next state] from each first state, for g = 1, S and S² + T."""

    mass: Floats
    total: Floats
    square: Floats

    def then(self, later: "_Moments") -> "_Moments":
        return _Moments(
            self.mass @ later.mass,
            self.total @ later.mass + self.mass @ later.total,
            self.square @ later.mass + 2 * (self.total @ later.total) + self.mass @ later.square,
        )


class _Sample(NamedTuple):
    """One chain's share of the training rows."""

    P: Floats
    start: Floats
    n: int
    points: Floats
    f: Floats
    variance: Floats


def exact_risk(
    source: FiniteChain,
    target: FiniteChain,
    f: Function,
    variance: Function,
    h: float,
    n_source: int,
    n_target: int = 0,
    *,
    source_start: Any = None,
    target_start: Any = None,
    metric: Metric | None = None,
) -> float:
    """E ∫ (f̂ − f)² dπ^Q, where f̂ is the mean over the ball of radius h, and 0 if that is empty.

    Parameters
    ----------
    source, target
        Independent chains on one space. Their points need not be the same.
    f, variance
        The regression function and the noise's variance; each maps (m, d) points to (m,).
    h
        The radius.
    n_source, n_target
        The numbers of consecutive states. The cost grows as their logarithm.
    source_start, target_start
        A state or a law; by default the invariant one.
    metric
        By default the chains' own, else Euclidean.
    """
    h = check_number("h", h, 0, math.inf, "[]")
    sizes = check_count("n_source", n_source), check_count("n_target", n_target)
    if source.dim != target.dim:
        raise ValueError(f"source has {source.dim} coordinate(s) but target has {target.dim}")
    chains: Any = source, target
    metric = as_metric((own_metric(chains) or "euclidean") if metric is None else metric)
    centres, masses = target.stationary.atoms()
    rates, weights = _quadrature(max(sum(sizes), 1))
    parts = zip(chains, (source_start, target_start), sizes, strict=True)
    samples = [_sample(*part, f, variance, len(centres) * len(rates)) for part in parts if part[2]]
    errors = []
    for centre, truth in zip(centres[:, None], f(centres), strict=True):
        ones = np.ones((len(rates), 1, 1))
        moments = _Moments(ones, 0 * ones, 0 * ones)
        for sample in samples:
            inside = distances(centre, sample.points, metric)[0] <= reach(centre, h, metric)
            moments = moments.then(_path_moments(sample, inside, truth, rates))
        errors.append(weights @ moments.square[:-1, 0, 0] + truth**2 * moments.mass[-1, 0, 0])
    return float(masses @ errors)


def _sample(
    chain: FiniteChain, start: Any, n: int, f: Function, variance: Function, cases: int
) -> _Sample:
    size = chain.n_states
    squarings = max(0, (n // size).bit_length())
    if (
        size > _MOST_STATES
        or 12 * cases * size**2 * (size * squarings + 8 * min(n, size)) > _MOST_WORK
    ):
        raise ValueError(
            f"exact_risk would take too long with {size:,} states and {n:,} steps: it reaches "
            "about 150 states at any n. Average the risk of simulated fits instead"
        )
    P, points = as_dense(chain.transition_matrix), chain.points
    return _Sample(P, chain.start_probabilities(start), n, points, f(points), variance(points))


def _quadrature(n: int) -> tuple[Floats, Floats]:
    """Nodes s and weights w with Σ w·e^(−sN) = 1/N² for N = 1, …, n; and a last node at infinity.

    With s = exp(t − e^(−t))/n the integrand dies doubly exponentially at both ends.
    """
    t = np.arange(-3, math.log(42 * n) + _STEP, _STEP)
    rates = np.exp(t - np.exp(-t)) / n
    return np.r_[rates, np.inf], _STEP * rates**2 * (1 + np.exp(-t))


def _path_moments(sample: _Sample, inside: Any, truth: float, rates: Floats) -> _Moments:
    """The moments of a whole path at each rate, as 1 × 1 matrices."""
    step = max(1, _BLOCK // sample.P.size)
    blocks = [
        _at_rates(sample, inside, truth, rates[first : first + step, None, None])
        for first in range(0, len(rates), step)
    ]
    return _Moments(*map(np.concatenate, zip(*blocks, strict=True)))


def _at_rates(sample: _Sample, inside: Any, truth: float, rates: Floats) -> _Moments:
    exponents = np.where(inside[:, None], -rates, 0.0)
    shift = (inside * (sample.f - truth))[:, None]
    mass = np.exp(exponents) * sample.P
    stretch = _Moments(mass, shift * mass, (shift**2 + (inside * sample.variance)[:, None]) * mass)
    lost = -np.expm1(exponents)  # 1 − the rows' sums, which they would round away for a small s
    start = np.broadcast_to(sample.start, (len(rates), 1, len(inside)))
    path, remaining = _Moments(start, 0 * start, 0 * start), sample.n
    # Near the end, moving one row on many times is cheaper than squaring the matrices.
    while remaining > max(1, len(inside) // 8) and stretch.mass.max() > 1e-150:
        if remaining % 2:
            path = path.then(stretch)
        lost, stretch, remaining = lost + stretch.mass @ lost, stretch.then(stretch), remaining // 2
        # Left alone, the rounding of the rows' sums would double with each squaring.
        kept = stretch.mass.sum(axis=2, keepdims=True)
        whole = kept + lost
        lost, stretch = lost / whole, _Moments(*(part / whole for part in stretch))
    for _ in range(min(remaining, len(inside) + 2)):
        path = path.then(stretch)
    return _Moments(*(part.sum(axis=2, keepdims=True) for part in path))
