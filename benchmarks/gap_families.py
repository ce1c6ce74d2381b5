"""Families of chains, drawn at random from a seed, on which ``estimate_gap`` is tuned."""

import math
from itertools import accumulate

import numpy as np
from scipy import stats

from benchmarks import gap_models as models

SEED = 13


def between(rng, low, high):
    """A number whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def length(rng):
    return int(between(rng, 5_000, 60_000))


def metropolis_light_tails(rng):
    power, skew = rng.uniform(1.6, 5), between(rng, 1, 3)
    end = 20 ** (1 / power)
    model = models.metropolis(
        lambda x: -((x if x > 0 else -x * skew) ** power), between(rng, 0.2, 3), (-end / skew, end)
    )
    return model, length(rng)


def metropolis_exponential_tails(rng):
    core, lean = between(rng, 0.1, 2), rng.uniform(0, 0.5)  # a hyperbolic law
    ends = -25 / (1 + lean), 25 / (1 - lean)
    step = between(rng, 0.7, 5)
    model = models.metropolis(lambda x: lean * x - math.hypot(core, x), step, ends, 1 - lean)
    return model, length(rng)


def metropolis_heavy_tails(rng):
    power, spread = rng.uniform(2.5, 6), rng.uniform(0.5, 1)
    log_density = [
        lambda x: -power * math.log1p(abs(x) / power),
        lambda x: -math.log(x) - (math.log(x) / spread) ** 2 / 2 if x > 0 else -math.inf,
        lambda x: -math.log1p(abs(x) ** power),
    ][rng.integers(3)]
    return models.metropolis(log_density, between(rng, 0.7, 4), (-9, 9), 0), length(rng)


def metropolis_mixtures(rng):
    count = rng.integers(2, 4)
    centres = np.cumsum(rng.uniform(1.5, 4, count)) - 3
    parts = np.array([centres, rng.uniform(0.4, 1, count), rng.dirichlet([3] * count)]).T.tolist()

    def log_density(x):
        return math.log(
            sum(w / s * math.exp(-(((x - c) / s) ** 2) / 2) for c, s, w in parts) + 1e-300
        )

    ends = min(c - 6 * s for c, s, _ in parts), max(c + 6 * s for c, s, _ in parts)
    return models.metropolis(log_density, between(rng, 0.6, 4), ends), length(rng)


def metropolis_on_beta_laws(rng):
    a, b = between(rng, 1, 8), between(rng, 1, 8)

    def log_density(x):
        return (a - 1) * math.log(x) + (b - 1) * math.log(1 - x) if 0 < x < 1 else -math.inf

    step = stats.beta(a, b).std() * between(rng, 0.4, 5)
    return models.metropolis(log_density, step, (0, 1)), length(rng)


def metropolis_on_power_laws(rng):
    """The inverse gamma, Lomax and Fréchet laws."""
    power = rng.uniform(1.5, 6)
    inside = [
        lambda x: -(power + 1) * math.log(x) - power / x,
        lambda x: -(power + 1) * math.log1p(x / power),
        lambda x: -(power + 1) * math.log(x) - x**-power,
    ][rng.integers(3)]
    step = between(rng, 0.5, 3)
    model = models.metropolis(lambda x: inside(x) if x > 1e-9 else -math.inf, step, (0, 9), 0)
    return model, length(rng)


def visited(weights, rng):
    model = models.finite(weights)
    if rng.random() < 0.5:
        model = models.seen_through(model, lambda x, _: x.astype(str))
    return model, int(len(weights) * between(rng, 10, 1_000))


def sparse_matrices(rng):
    size = int(between(rng, 10, 150))
    return visited(models.sparse_weights(size, rng.integers(3, 9), rng), rng)


def dense_matrices(rng):
    size = int(between(rng, 5, 120))
    weights = rng.dirichlet(np.full(size, between(rng, 0.2, 3)), size)
    return visited(weights + rng.choice([0, between(rng, 0.1, 3)]) * np.eye(size), rng)


def queues(rng):
    size, servers, load = rng.integers(15, 80), rng.integers(1, 5), rng.uniform(0.4, 0.85)
    busy = np.minimum(np.arange(size), servers) / servers
    return models.finite(models.ladder_weights(np.full(size, load / 2), busy / 2)), length(rng)


def nonlinear_autoregressions(rng):
    a, b, c = rng.uniform(-0.8, 0.9), rng.uniform(-0.8, 0.9), rng.uniform(0.5, 2.5)
    mean = [
        lambda x: a * x if x > c - 1.5 else b * x,
        lambda x: a * x / 2 + c * math.sin(x),
        lambda x: (a + c * math.exp(-x * x / 2)) * x,
    ][rng.integers(3)]
    return models.autoregression(mean), length(rng)


def heteroscedastic_autoregressions(rng):
    slope, weight = rng.uniform(-0.6, 0.6), rng.uniform(0.15, 0.8)
    if rng.random() < 0.5:
        return models.arch(weight, slope), length(rng)
    model = models.autoregression(lambda x: slope * x, lambda x: 1 + weight * math.tanh(x - 0.5))
    return model, length(rng)


def interest_rates(rng):
    """The gamma autoregression, whose variance grows with its level. s is its slope."""
    slope, shape = 1 - between(rng, 0.02, 0.6), between(rng, 0.7, 8)

    def sample(n, rng):
        def move(x, _):
            return rng.gamma(shape + rng.poisson(slope * x))

        return np.array(
            list(accumulate(range(n - 1), move, initial=rng.gamma(shape) / (1 - slope)))
        )

    return models.Model(sample, lambda: 1 - slope**2), length(rng)


def hidden_components(rng):
    """Fewer columns than the chain has components, and perhaps noise."""
    slowest = 1 - between(rng, 0.005, 0.15)
    rates = [slowest, *rng.uniform(0, slowest**4, rng.integers(1, 4))]
    mixing = rng.uniform(0.5, 1.5, (len(rates), 1 + (len(rates) > 2 and rng.random() < 0.5)))
    return models.linear(rates, mixing, rng.choice([0, 0.5])), length(rng)


def hidden_regimes(rng):
    """A two-state chain that sets the mean or the spread of a noisy column."""
    a, b, shift = between(rng, 0.003, 0.05), between(rng, 0.003, 0.05), between(rng, 1, 6)
    view = [
        lambda x, rng: shift * x + rng.normal(size=len(x)),
        lambda x, rng: (1 + shift * x) * rng.normal(size=len(x)),
    ][rng.integers(2)]
    switch = models.finite(np.array([[1 - a, a], [b, 1 - b]]))
    return models.seen_through(switch, view), length(rng)


def many_columns(rng):
    size, slowest = int(between(rng, 2, 200)), 1 - between(rng, 0.02, 0.5)
    rates = slowest ** np.append(1, rng.uniform(1, rng.choice([1, 3, 30]), size - 1))
    mixing = [None, stats.ortho_group.rvs(size, random_state=rng), rng.normal(size=(size, size))]
    return models.linear(rates, mixing[rng.integers(3)]), int(between(rng, 4_000, 20_000))


def irreversible_vectors(rng):
    A = rng.normal(size=(size := rng.integers(2, 9), size))
    A *= rng.uniform(0.4, 0.97) / np.abs(np.linalg.eigvals(A)).max()
    return models.vector_autoregression(A), int(between(rng, 3_000, 20_000))


def expanding_maps(rng):
    factor = rng.choice([-1, 1]) * rng.integers(2, 8)
    return models.expanding_map(int(factor), between(rng, 0.001, 0.1)), length(rng)


def short_runs_from_anywhere(rng):
    size = rng.integers(8, 40)
    x = np.linspace(-1, 1, size)
    energy = rng.uniform(0.5, 2) * np.cos(rng.uniform(2, 7) * x) + rng.uniform(-1.5, 1.5) * x
    model = models.short_runs(models.grid_walk(energy), size, int(between(rng, 10, 200)))
    return model, int(between(rng, 20_000, 100_000))


def brief_runs(rng):
    """From 10 to 300 times the inverse of the gap."""
    rates = np.full(rng.integers(1, 4), 1 - between(rng, 0.005, 0.3))
    model = models.linear(rates ** np.arange(1, len(rates) + 1))
    return model, int(between(rng, 10, 300) / model.gap())


FAMILIES = [
    metropolis_light_tails,
    metropolis_exponential_tails,
    metropolis_heavy_tails,
    metropolis_mixtures,
    metropolis_on_beta_laws,
    metropolis_on_power_laws,
    sparse_matrices,
    dense_matrices,
    queues,
    nonlinear_autoregressions,
    heteroscedastic_autoregressions,
    interest_rates,
    hidden_components,
    hidden_regimes,
    many_columns,
    irreversible_vectors,
    expanding_maps,
    short_runs_from_anywhere,
    brief_runs,
]


def draw(family, number):
    """A run of the family's chain of that number, and the chain's gap."""
    rng = np.random.default_rng([SEED, number, *family.__name__.encode()])
    model, n = family(rng)
    return model.sample(n, rng), model.gap()
