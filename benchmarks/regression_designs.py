"""The designs on which the self-tuned estimator is measured. Fixed before any tuning.

Each draws 4,000 source rows with y = f(X) + σ·noise. They are simulated here, in NumPy, so that
the list does not move with the package's own chains.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

ROWS = 4000


class Design(NamedTuple):
    source: Callable
    target: Callable
    f: Callable
    sigma: float = 0.5
    repeats_y: bool = False
    """A repeated state repeats its response too, as in a sampler's output."""

    def sample(self, rng, n=ROWS):
        X = self.source(n, rng)
        noise = rng.standard_normal(n)
        if self.repeats_y:
            noise = noise[np.r_[0, np.cumsum(np.diff(X, axis=0).any(axis=1))]]
        return X, self.f(X) + self.sigma * noise


def ar1(phi=0.0, mean=0.0, sd=1.0, dim=1):
    def draw(n, rng):
        shocks = rng.standard_normal((n, dim))
        shocks[1:] *= np.sqrt(1 - phi**2)
        return mean + sd * lfilter([1], [1, -phi], shocks, axis=0)

    return draw


def copula(quantile, phi=0.0, dim=1):
    return lambda n, rng: quantile(ndtr(ar1(phi, dim=dim)(n, rng)))


def exponential(rate, phi=0.0, dim=1):
    return copula(lambda u: -np.log1p(-u) / rate, phi, dim)


def pareto(shape, phi=0.0):
    return copula(lambda u: (1 - u) ** (-1 / shape), phi)


def beta(a, phi=0.0, dim=1):
    return copula(lambda u: u ** (1 / a), phi, dim)


def sticky(law, epsilon):
    return lambda n, rng: law(n + 1, rng)[np.cumsum(rng.random(n) < epsilon)]


def metropolis(step):
    def draw(n, rng):
        x, path = rng.standard_normal(), []
        for move, slack in zip(rng.normal(0, step, n), rng.exponential(size=n), strict=True):
            x += move * ((x + move) ** 2 - x**2 < 2 * slack)
            path.append(x)
        return np.array(path)[:, None]

    return draw


def birth_death(states, up):
    def draw(n, rng):
        x, path = 0, []
        for move in np.where(rng.random(n) < up, 1, -1):
            x = min(max(x + move, 0), states - 1)
            path.append(x)
        return np.array(path, dtype=float)[:, None]

    return draw


def any_state(states):
    return lambda n, rng: rng.integers(states, size=(n, 1)).astype(float)


def circle(n, rng):
    angle = rng.uniform(0, 2 * np.pi, n)
    return 2 * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])


def face(n, rng):
    return np.column_stack([rng.random(n), np.zeros((n, 2))])


def sine(frequency=1.0, height=1.0):
    return lambda X: height * np.sin(frequency * X.sum(axis=1) / np.sqrt(X.shape[1]))


def kink(X):
    return 2 * np.abs(X[:, 0] - 0.3)


def waves(X):
    return np.sin(2 * X[:, 0]) + np.cos(X[:, 1:].sum(axis=1))


def step(X):
    return 1.0 * (X[:, 0] > 1.5) + 0.3 * X[:, 0]


DESIGNS = {
    "exponential 2 → 1": Design(exponential(2), exponential(1), sine()),
    "exponential 1 → 1/2, φ = 0.9": Design(exponential(1, 0.9), exponential(0.5), sine(2)),
    "exponential 2 → 1, d = 2": Design(exponential(2, 0.5, 2), exponential(1, dim=2), sine()),
    "Pareto 3 → 2": Design(pareto(3), pareto(2), sine()),
    "Pareto 1 → 1": Design(pareto(1, 0.5), pareto(1), sine()),
    "Gaussian mean shift, φ = 0.9": Design(ar1(0.9), ar1(mean=2, sd=0.5), sine(2)),
    "Gaussian widening, φ = 0.99": Design(ar1(0.99), ar1(sd=1.5), sine(2)),
    "Gaussian mean shift, a jump in f": Design(ar1(0.5), ar1(mean=1.5), step),
    "Gaussian mean shift, d = 2": Design(ar1(0.7, dim=2), ar1(mean=1, dim=2), waves),
    "Gaussian mean shift, d = 3": Design(ar1(0.5, dim=3), ar1(mean=1, sd=0.7, dim=3), sine()),
    "Beta(4, 1) → uniform, a kink in f": Design(beta(4, 0.5), beta(1), kink, 0.3),
    "Beta(3, 1) → uniform, d = 2": Design(beta(3, 0.5, 2), beta(1, dim=2), sine(6)),
    "sticky, repeated rows": Design(sticky(ar1(), 0.1), ar1(mean=1), sine(2), repeats_y=True),
    "sticky, fresh noise": Design(sticky(exponential(1), 0.05), exponential(0.5), sine()),
    "Metropolis, repeated rows": Design(metropolis(2.5), ar1(mean=1.5), sine(2), repeats_y=True),
    "birth–death on 30 states": Design(birth_death(30, 0.45), any_state(30), sine(0.4)),
    "birth–death on 10 states, rough f": Design(birth_death(10, 0.35), any_state(10), sine(2)),
    "circle in a Gaussian, d = 3": Design(ar1(0.5, dim=3), circle, waves),
    "face of a cube, d = 3": Design(beta(0.5, 0.5, 3), face, sine(8)),
    "no shift, uniform": Design(beta(1), beta(1), sine(6)),
    "no shift, Gaussian, d = 2": Design(ar1(0.8, dim=2), ar1(dim=2), waves),
    "nearly flat f, exponential 2 → 1": Design(exponential(2), exponential(1), sine(1, 0.05)),
    "nearly flat f, Gaussian, d = 2": Design(ar1(0.8, dim=2), ar1(mean=1, dim=2), sine(1, 0.1)),
}

# Added once the tuner's constants were set, to show how it does on what it was not tuned on:
# unbounded f, much less and much more noise, more dimensions, a target that is not in a tail.
LATER_DESIGNS = {
    "linear f, Gaussian widening": Design(ar1(0.5), ar1(sd=2), lambda X: X[:, 0]),
    "linear f, exponential 2 → 1": Design(exponential(2, 0.8), exponential(1), lambda X: X[:, 0]),
    "quadratic f, d = 2": Design(
        ar1(0.5, dim=2), ar1(mean=1, dim=2), lambda X: np.sum(X**2, 1) / 2
    ),
    "logarithm, Pareto 2 → 1": Design(pareto(2), pareto(1), lambda X: np.log(X[:, 0])),
    "little noise": Design(ar1(0.8), ar1(mean=1.5), sine(2), 0.02),
    "much noise": Design(ar1(0.8), ar1(mean=1.5), lambda X: np.tanh(X[:, 0]), 2.0),
    "narrow central target": Design(ar1(0.8), ar1(sd=0.3), sine(3)),
    "Gaussian mean shift, d = 5": Design(ar1(0.5, dim=5), ar1(mean=0.5, dim=5), sine()),
    "constant f": Design(ar1(0.8), ar1(mean=1.5), sine(0)),
}
