"""Chains with their true gaps, from matrices and quadrature. Nothing here uses markovshift."""

import math
from bisect import bisect
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import optimize, signal, stats
from scipy.linalg import solve_discrete_lyapunov
from scipy.sparse.csgraph import connected_components

BURN_IN = 2_000
Z = np.linspace(-9, 9, 3601)  # nodes and weights for the mean over a standard normal
Z_WEIGHTS = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()


class Model(NamedTuple):
    """``sample(n, rng)`` gives a stationary run, and ``gap()`` the pseudo spectral gap."""

    sample: Callable
    gap: Callable[[], float]


def operator_gap(operator, essential=0.0):
    """The gap of P − Π in an orthonormal basis, with a spectrum that reaches ``essential``."""
    best, power, lag = 0.0, operator, 1
    radius = max(np.abs(np.linalg.eigvals(operator)).max(), essential)
    while (1 - radius ** (2 * lag)) / lag > best * (1 + 1e-4):
        norm = max(np.linalg.norm(power, 2), essential**lag)
        best, power, lag = max(best, (1 - norm**2) / lag), power @ operator, lag + 1
    return best


def invariant_law(P):
    """By elimination without subtraction, which keeps the masses of a far tail."""
    P = P.copy()
    for k in range(len(P) - 1, 0, -1):
        P[:k, k] /= P[k, :k].sum()
        P[:k, :k] += np.outer(P[:k, k], P[k, :k])
    law = np.ones(len(P))
    for k in range(1, len(P)):
        law[k] = law[:k] @ P[:k, k]
    return law / law.sum()


def matrix_gap(P, essential=0.0):
    root = np.sqrt(invariant_law(P))
    return operator_gap(root[:, None] * P / root - np.outer(root, root), essential)


def finite(weights):
    """The walk with these weights, on its largest communicating class."""
    classes = connected_components(weights > 0, connection="strong")[1]
    kept = classes == np.bincount(classes).argmax()
    P = weights[np.ix_(kept, kept)]
    P = P / P.sum(axis=1, keepdims=True)
    rows = np.cumsum(P, axis=1)[:, :-1].tolist()

    def sample(n, rng, start=None):
        start = rng.choice(len(P), p=invariant_law(P)) if start is None else start
        draws = rng.random(n - 1).tolist()
        return np.array(list(accumulate(draws, lambda i, u: bisect(rows[i], u), initial=start)))

    return Model(sample, cache(lambda: matrix_gap(P)))


def sparse_weights(size, successors, rng):
    weights = np.zeros((size, size))
    for row in weights:
        row[rng.choice(size, successors, replace=False)] = rng.dirichlet(np.ones(successors))
    return weights


def ladder_weights(up, down):
    """A birth–death chain with these chances at each state; a blocked move stays."""
    moves = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    return moves + np.diag(1 - moves.sum(axis=1))


def grid_walk(energy):
    """The Metropolis walk between neighbouring points of these energies."""
    rise = np.diff(energy)
    up, down = (np.minimum(1, np.exp(sign * rise)) / 2 for sign in (-1, 1))
    return finite(ladder_weights(np.append(up, 0), np.append(0, down)))


def short_runs(model, states, length):
    """Runs of a finite chain from uniform starts, which need not be its invariant law."""

    def sample(n, rng):
        return [
            model.sample(length, rng, start) for start in rng.integers(states, size=n // length)
        ]

    return Model(sample, model.gap)


def metropolis(log_density, step, ends, tail_slope=math.inf):
    """A random-walk sampler. ``ends`` hold the law; far out, log p falls at ``tail_slope``."""

    def sample(n, rng):
        x = min(max(0.5, ends[0] + 0.1), ends[1] - 0.1)
        height, path = log_density(x), []
        jumps, slacks = step * rng.normal(size=n + BURN_IN), rng.exponential(size=n + BURN_IN)
        for jump, slack in zip(jumps.tolist(), slacks.tolist(), strict=True):
            if (proposed := log_density(x + jump)) > height - slack:
                x, height = x + jump, proposed
            path.append(x)
        return np.array(path[BURN_IN:])

    def gap(nodes=600):
        if tail_slope == 0:
            return 0.0
        width = (ends[1] - ends[0]) / nodes
        x = ends[0] + width * (np.arange(nodes) + 0.5)
        heights = np.array([log_density(point) for point in x])
        proposal = width * stats.norm.pdf(x[:, None] - x, scale=step)
        rise = heights - heights[:, None]
        symmetric = proposal * np.exp(-np.abs(rise) / 2)
        symmetric += np.diag(1 - (proposal * np.exp(np.minimum(rise, 0))).sum(axis=1))
        # In an exponential tail the walk is the same everywhere, and p^(−1/2) is an eigenfunction.
        fall = min(tail_slope, 1e3) * step * np.abs(Z)
        essential = 1 - Z_WEIGHTS @ (1 - np.exp(-fall / 2)) ** 2 / 2
        return 1 - max(np.linalg.eigvalsh(symmetric)[-2], essential) ** 2

    return Model(sample, cache(gap))


def independence(propose, log_ratio, largest):
    """A sampler whose proposals ignore the state. s is 1 − 1/(the ``largest`` density ratio)."""

    def sample(n, rng):
        y = propose(n + BURN_IN, rng)
        ratios, slack = log_ratio(y).tolist(), rng.exponential(size=len(y)).tolist()
        kept = accumulate(range(len(y)), lambda i, j: j if ratios[j] > ratios[i] - slack[j] else i)
        return y[list(kept)[BURN_IN:]]

    return Model(sample, lambda: 1 - (1 - 1 / largest) ** 2)


def normal_proposals(width, centre=0.0, size=1):
    """Independent proposals for so many standard normal columns."""
    return independence(
        lambda n, rng: rng.normal(centre, width, (n, size)),
        lambda y: (((y - centre) / width) ** 2 - y**2).sum(axis=1) / 2,
        (width * math.exp(centre**2 / (width**2 - 1) / 2)) ** size if width > 1 else math.inf,
    )


def noisy_likelihood(noise):
    """A pseudo-marginal sampler of a normal law. Its log-normal weights make the gap 0."""

    def move(state, draws):
        x = state[0] + 2.4 * draws[0]
        height = noise * draws[1] - x * x / 2
        return (x, height) if height > state[1] - draws[2] else state

    def sample(n, rng):
        draws = np.column_stack([rng.normal(size=(n, 2)), rng.exponential(size=n)]).tolist()
        return np.array(list(accumulate(draws, move, initial=(0.0, 0.0))))[1:, 0]

    return Model(sample, lambda: 0.0)


def student(freedom, step):
    return metropolis(lambda x: -(freedom + 1) / 2 * math.log1p(x * x / freedom), step, (-9, 9), 0)


def gamma(shape, step):
    def log_density(x):
        return (shape - 1) * math.log(x) - x if x > 0 else -math.inf

    return metropolis(log_density, step, (0, 40 + 3 * shape), 1)


def autoregression(mean, scale=lambda x: 1.0, far=None):
    """X′ = mean(X) + scale(X)·Z. ``far = (a, b)`` says that far out X′ = (a + bZ)·X."""

    def sample(n, rng):
        noise = rng.normal(size=n + BURN_IN).tolist()
        path = accumulate(noise, lambda x, z: mean(x) + scale(x) * z, initial=0.0)
        return np.array(list(path)[-n:])

    def gap():
        essential = 0.0
        if far:  # the tail has the power κ with E|a + bZ|^κ = 1, and |x|^(κ/2) is an eigenfunction
            factor = np.abs(far[0] + far[1] * Z)
            power = optimize.brentq(lambda p: Z_WEIGHTS @ factor**p - 1, 0.01, 60)
            essential = Z_WEIGHTS @ factor ** (power / 2)
            t = np.linspace(-6, 6, 200)
            x, widths = np.sinh(t), np.cosh(t)
        else:
            path = sample(5_000, np.random.default_rng(0))
            x = np.linspace(path.min() - 3 * path.std(), path.max() + 3 * path.std(), 200)
            for _ in range(3):  # a well that this path never entered counts too
                reached = [mean(point) for point in x]
                x = np.linspace(min(x[0], min(reached) - 4), max(x[-1], max(reached) + 4), 200)
            widths = 1.0
        means, scales = (np.array([f(point) for point in x])[:, None] for f in (mean, scale))
        kernel = stats.norm.pdf(x, means, scales) * widths + 1e-280  # no node is out of reach
        return matrix_gap(kernel / kernel.sum(axis=1, keepdims=True), essential)

    return Model(sample, cache(gap))


def arch(weight, slope=0.0):
    far = slope, math.sqrt(weight)
    return autoregression(lambda x: slope * x, lambda x: math.sqrt(1 + weight * x * x), far)


def expanding_map(factor, noise):
    """X′ = factor·X + noise·Z mod 1, whose slowest function is the longest wave."""

    def sample(n, rng):
        kicks = (noise * rng.normal(size=n - 1)).tolist()
        path = accumulate(kicks, lambda x, kick: (factor * x + kick) % 1, initial=rng.random())
        return np.array(list(path))

    lags = np.arange(1, 30)
    variances = noise**2 * (float(factor) ** (2 * lags) - 1) / (factor**2 - 1)
    return Model(sample, lambda: ((1 - np.exp(-4 * np.pi**2 * variances)) / lags).max())


def digits(base):
    """X′ = (X + a random digit)/base. The past can be read off the present, so the gap is 0."""

    def sample(n, rng):
        return signal.lfilter([1 / base], [1, -1 / base], rng.integers(base, size=n + 60))[60:]

    return Model(sample, lambda: 0.0)


def linear(rates, mixing=None, noise=0.0):
    """Independent AR(1) chains of variance 1, seen through a matrix and white noise."""
    rates = np.asarray(rates, float)

    def sample(n, rng):
        shocks = rng.normal(size=(len(rates), n))
        shocks[:, 1:] *= np.sqrt(1 - rates[:, None] ** 2)
        paths = [signal.lfilter([1], [1, -r], e) for r, e in zip(rates, shocks, strict=True)]
        seen = np.transpose(paths) if mixing is None else np.transpose(paths) @ mixing
        return seen + noise * rng.normal(size=seen.shape) if noise else seen

    return Model(sample, lambda: 1 - np.abs(rates).max() ** 2)


def vector_autoregression(A):
    root = np.linalg.cholesky(solve_discrete_lyapunov(A, np.eye(len(A))))

    def sample(n, rng):
        shocks, start = rng.normal(size=(n - 1, len(A))), root @ rng.normal(size=len(A))
        return np.array(list(accumulate(shocks, lambda x, z: A @ x + z, initial=start)))

    return Model(sample, cache(lambda: operator_gap(np.linalg.solve(root, A @ root))))


def seen_through(model, view):
    """The same chain as ``view(path, rng)`` shows it."""
    return Model(lambda n, rng: view(model.sample(n, rng), rng), model.gap)
