"""The held-out judges of ``estimate_gap``: families of chains, drawn at random from a seed.

They are run to report, never to tune. A family that prompts a change to the estimator moves to
``gap_families.py``, and one of a new design takes its place.
"""

import math

import numpy as np
from scipy import stats

from benchmarks import gap_models as models
from benchmarks.gap_families import between, length, visited
from benchmarks.gap_models import Model


def communities(rng):
    """A walk on a sparse directed graph, most of whose edges stay within a community."""
    size = int(between(rng, 15, 150))
    community = rng.integers(rng.integers(2, 6), size=size)
    chance = np.where(community == community[:, None], 20, between(rng, 0.5, 4)) / size
    return visited((rng.random((size, size)) < chance) * rng.exponential(size=chance.shape), rng)


def allele_counts(rng):
    """The Wright–Fisher chain with mutation."""
    size, (a, b) = int(between(rng, 10, 100)), rng.uniform(0.01, 0.1, 2)
    shares = np.linspace(a, 1 - b, size + 1)[:, None]
    return models.finite(stats.binom.pmf(np.arange(size + 1), size, shares)), length(rng)


def double_wells(rng):
    """X′ = a·tanh(X/b) + cX + Z."""
    a, b, c = rng.uniform(0.5, 1.6), between(rng, 0.2, 2), rng.uniform(-0.3, 0.5)
    return models.autoregression(lambda x: a * math.tanh(x / b) + c * x), length(rng)


def threshold_volatility(rng):
    """The spread depends on the size of the last value, more so below 0, and is bounded."""
    slope, up, down = rng.uniform(-0.5, 0.7), rng.uniform(0, 0.5), rng.uniform(0.4, 1.2)

    def scale(x):
        return 1 + 3 * math.tanh(abs(x) * (up if x > 0 else down) / 3)

    return models.autoregression(lambda x: slope * x, scale), length(rng)


def stochastic_volatility(rng):
    """Returns whose log spread is a hidden AR(1)."""
    strength, hidden = rng.uniform(0.4, 1.2), models.linear([1 - between(rng, 0.01, 0.15)])
    return models.seen_through(
        hidden, lambda x, rng: np.exp(strength * x) * rng.normal(size=x.shape)
    ), length(rng)


def hidden_counts(rng):
    """Poisson counts whose rate climbs and descends a hidden ladder."""
    size, base = rng.integers(2, 6), between(rng, 0.5, 5)
    ladder = models.ladder_weights(*between(rng, 0.01, 0.1) * rng.uniform(0.7, 1.3, (2, size)))
    return models.seen_through(
        models.finite(ladder), lambda x, rng: rng.poisson(base * (1 + 2 * x))
    ), length(rng)


def skewed_columns(rng):
    """From 1 to 200 columns, which neighbours share, each on a scale and with a skew of its own."""
    size, slowest = int(between(rng, 1, 201)), 1 - between(rng, 0.03, 0.4)
    rates = slowest * np.append(1, rng.uniform(-0.5, 1, size - 1) ** rng.choice([1, 5]))
    mixing = rng.uniform(0, 0.7) ** np.abs(np.arange(size) - np.arange(size)[:, None])
    skews, units = rng.uniform(0.1, 1.5, size), rng.lognormal(0, 5, size)
    model = models.linear(rng.permutation(rates), mixing)
    model = models.seen_through(model, lambda x, _: units * np.exp(skews * x))
    return model, int(between(rng, 4_000, 15_000))


def noisy_tents(rng):
    """X′ = max(0, h − a|X − h/a|) + Z, which stretches its range and folds it once."""
    height, slope = between(rng, 5, 40), rng.uniform(1.3, 2)
    model = models.autoregression(lambda x: max(0.0, height - abs(slope * x - height)))
    return model, length(rng)


def proposals_from_the_prior(rng):
    """A few chances with uniform priors, each seen in some trials."""
    trials = rng.integers(3, 16, size := rng.integers(1, 4))
    wins = rng.binomial(trials, rng.uniform(0.15, 0.85, size))
    posterior = stats.beta(1 + wins, 1 + trials - wins)
    return models.independence(
        lambda n, rng: rng.random((n, size)),
        lambda y: posterior.logpdf(y).sum(axis=1),
        posterior.pdf(wins / trials).prod(),
    ), length(rng)


def proposals_fitted_at_the_mode(rng):
    """The normal approximation to a law with an exponential tail, so the gap is 0."""
    shape = between(rng, 1, 12)
    log_density, curvature = [
        (lambda y: shape * (y - np.exp(y)), shape),
        (lambda y: -shape * np.log(np.cosh(y)), shape),
        (lambda y: shape * y - 3 * shape * np.log(2 + np.exp(y)), 2 * shape / 3),
    ][rng.integers(3)]
    return models.independence(
        lambda n, rng: rng.normal(size=n) / curvature**0.5,
        lambda y: log_density(y) + curvature * y**2 / 2,
        math.inf,
    ), length(rng)


def short_runs_from_one_state(rng):
    size = int(rng.integers(5, 30))
    weights = models.sparse_weights(size, 4, rng) + between(rng, 1, 20) * np.eye(size)
    model, steps = models.finite(weights), int(between(rng, 15, 150))

    def sample(n, rng):
        return [model.sample(steps, rng, 0) for _ in range(n // steps)]

    return Model(sample, model.gap), length(rng)


def metropolis_on_lopsided_laws(rng):
    """The skew normal, Weibull's law with a light tail, and von Mises' on one turn."""
    skew, shape, tight = rng.uniform(1, 6), rng.uniform(1.7, 4), between(rng, 1, 8)
    log_density, ends = [
        (lambda x: math.log(math.erfc(-skew * x) + 1e-300) - x * x / 2, (-3 / skew - 1, 7)),
        (lambda x: (shape - 1) * math.log(x) - x**shape if x > 0 else -math.inf, (0, 6)),
        (lambda x: tight * math.cos(x) if abs(x) < math.pi else -math.inf, (-math.pi, math.pi)),
    ][rng.integers(3)]
    return models.metropolis(log_density, between(rng, 0.25, 2.5), ends), length(rng)


def metropolis_on_waiting_times(rng):
    """The inverse Gaussian law, whose tail is exponential."""
    slope, near = between(rng, 0.5, 2), between(rng, 0.5, 4)

    def log_density(x):
        return -1.5 * math.log(x) - near / x - slope * x if x > 0 else -math.inf

    step = between(rng, 0.7, 4) / slope
    return models.metropolis(log_density, step, (0, 30 / slope), slope), length(rng)


def metropolis_on_stretched_laws(rng):
    """Tails heavier than exponential: a stretched one, Pearson's fourth, and the log-Laplace."""
    power, stretch, lean = rng.uniform(2.5, 6), rng.uniform(0.45, 0.75), rng.uniform(0, 3)
    log_density = [
        lambda x: -((1 + 4 * x * x) ** (stretch / 2)),
        lambda x: lean * math.atan(x / 2) - (power + 1) / 2 * math.log1p(x * x / 4),
        lambda x: -math.log(x) - power * abs(math.log(x / 2)) if x > 0 else -math.inf,
    ][rng.integers(3)]
    return models.metropolis(log_density, between(rng, 0.7, 4), (-9, 9), 0), length(rng)


def parallel_samplers(rng):
    """Four runs, in which each of a few normal columns has a sampler and a step of its own."""
    steps = [between(rng, 0.5, 5) for _ in range(rng.integers(2, 5))]
    parts = [models.metropolis(lambda x: -x * x / 2, step, (-7, 7)) for step in steps]

    def sample(n, rng):
        return [np.column_stack([part.sample(n // 4, rng) for part in parts]) for _ in range(4)]

    return Model(sample, lambda: min(part.gap() for part in parts)), length(rng)


def small_worlds(rng):
    """A walk that drifts round a ring, with a few shortcuts."""
    size = int(between(rng, 10, 120))
    ring = sum(rng.exponential(size=(size, 1)) * np.roll(np.eye(size), k, 1) for k in range(-1, 3))
    return visited(ring + between(rng, 0.1, 2) * models.sparse_weights(size, 1, rng), rng)


def turning_slopes(rng):
    """X′ = a·cos(bX)·X + Z, whose slope changes sign from place to place."""
    a, b = rng.uniform(0.5, 0.95), between(rng, 0.2, 2)
    return models.autoregression(lambda x: a * math.cos(b * x) * x), length(rng)


def absolute_volatility(rng):
    """X′ = aX + (1 + b|X|)·Z, whose tails are powers."""
    a, b = rng.uniform(-0.5, 0.5), rng.uniform(0.4, 0.85)
    return models.autoregression(lambda x: a * x, lambda x: 1 + b * abs(x), (a, b)), length(rng)


def ratings(rng):
    """A hidden AR(1) that is recorded, with an error, as one of a few grades."""
    hidden = models.linear([1 - between(rng, 0.01, 0.2)], noise=rng.uniform(0, 0.7))
    cuts = np.sort(rng.uniform(-1.3, 1.3, rng.integers(1, 6)))
    return models.seen_through(hidden, lambda x, _: np.digitize(x, cuts)), length(rng)


# The whole state is seen, the runs are stationary, and no tail is slow.
HEALTHY = [
    metropolis_on_lopsided_laws,
    parallel_samplers,
    small_worlds,
    turning_slopes,
    communities,
    allele_counts,
    double_wells,
    threshold_volatility,
    skewed_columns,
    proposals_from_the_prior,
]
FAMILIES = [
    *HEALTHY,
    metropolis_on_waiting_times,
    metropolis_on_stretched_laws,
    absolute_volatility,
    ratings,
    stochastic_volatility,
    hidden_counts,
    noisy_tents,
    proposals_fitted_at_the_mode,
    short_runs_from_one_state,
]
