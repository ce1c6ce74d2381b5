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


def metropolis_on_chi_laws(rng):
    """The length of a normal vector, stored as it is or squared."""
    freedom, power = between(rng, 1.5, 20), rng.integers(1, 3)

    def log_density(x):
        return (freedom - 1) * math.log(x) - x * x / 2 if x > 0 else -math.inf

    model = models.metropolis(log_density, between(rng, 0.3, 3), (0, freedom**0.5 + 6))
    return models.seen_through(model, lambda x, _: x**power), length(rng)


def metropolis_on_log_gamma_laws(rng):
    """One tail is exponential, and the other far lighter."""
    shape = between(rng, 0.5, 5)
    step, ends = between(rng, 0.7, 4) / shape**0.5, (-25 / shape, 4)
    return models.metropolis(lambda x: shape * x - math.exp(x), step, ends, shape), length(rng)


def metropolis_on_ratio_laws(rng):
    """Laws with a power tail: the beta prime, Burr's, and a normal on one side of Student's t."""
    power, shape = rng.uniform(1.5, 6), between(rng, 1, 4)

    def beta_prime(x):
        return (shape - 1) * math.log(x) - (shape + power) * math.log1p(x * shape / power)

    def burr(x):
        return (shape - 1) * math.log(x) - (power / shape + 1) * math.log1p(x**shape)

    def two_piece(x):
        return -((x - 5) ** 2) / 2 if x < 5 else -(power + 1) / 2 * math.log1p((x - 5) ** 2 / power)

    inside, step = [beta_prime, burr, two_piece][rng.integers(3)], between(rng, 0.5, 3)
    model = models.metropolis(lambda x: inside(x) if x > 1e-9 else -math.inf, step, (0, 9), 0)
    return model, length(rng)


def independence_samplers(rng):
    return models.normal_proposals(between(rng, 1.3, 8), rng.uniform(0, 1)), length(rng)


def wide_proposals_in_several_columns(rng):
    return models.normal_proposals(rng.uniform(1.1, 1.5), 0, rng.integers(2, 8)), length(rng)


def narrow_proposals(rng):
    width, centre = rng.uniform(0.5, 0.92), rng.uniform(0, 0.5)
    return models.normal_proposals(width, centre, rng.integers(1, 4)), length(rng)


def noisy_likelihoods(rng):
    return models.noisy_likelihood(rng.uniform(0.8, 2)), length(rng)


def gibbs_samplers(rng):
    """Each step redraws one column of a normal vector, chosen at random."""
    size = int(rng.integers(2, 9))
    covariance = stats.wishart.rvs(size + 6, np.eye(size), random_state=rng)
    precision = np.linalg.inv(covariance)
    spread, slopes = precision.diagonal() ** -0.5, precision / precision.diagonal()[:, None]

    def sample(n, rng):
        x, path = rng.multivariate_normal(np.zeros(size), covariance), np.empty((n, size))
        for t, (j, z) in enumerate(
            zip(rng.integers(size, size=n), rng.normal(size=n), strict=True)
        ):
            x[j] += spread[j] * z - slopes[j] @ x
            path[t] = x
        return path

    rate = np.linalg.eigvals(slopes).real.min() / size
    return models.Model(sample, lambda: 1 - (1 - rate) ** 2), length(rng)


def words(rng):
    """A dense matrix whose states are as unevenly visited as words are."""
    size = int(between(rng, 8, 120))
    usage = np.arange(1, size + 1) ** -rng.uniform(0.3, 1.1)
    return visited(usage * rng.lognormal(0, rng.uniform(0.5, 2), (size, size)), rng)


def thinned_counts(rng):
    """Each of a crowd stays with some chance, which is s, and a Poisson number arrive."""
    stay, mean = 1 - between(rng, 0.02, 0.7), between(rng, 1, 50)

    def sample(n, rng):
        arrivals = rng.poisson(mean * (1 - stay), n - 1).tolist()
        path = accumulate(arrivals, lambda x, new: rng.binomial(x, stay) + new, initial=int(mean))
        return np.array(list(path))

    return models.Model(sample, lambda: 1 - stay**2), length(rng)


def sums_of_switches(rng):
    """The total load of a few machines that switch on and off, each at a pace of its own."""
    slowest = between(rng, 0.005, 0.06)
    paces = slowest * np.append(1, rng.uniform(2, 8, rng.integers(1, 4)))
    loads, noise = rng.uniform(0.7, 1.4, len(paces)), between(rng, 0.05, 0.5)

    def sample(n, rng):
        flips = rng.random((n, len(paces))) < paces
        on = (flips.cumsum(axis=0) + rng.integers(2, size=len(paces))) % 2
        return on @ loads + noise * rng.normal(size=n)

    return models.Model(sample, lambda: 1 - (1 - 2 * slowest) ** 2), int(
        between(rng, 1_000, 30_000)
    )


def angles(rng):
    """A drifting walk round a circle, recorded as an angle or as a point."""
    drift, spread = rng.uniform(0, 2), between(rng, 0.15, 1)
    view = [lambda t: t % math.tau, lambda t: np.column_stack([np.cos(t), np.sin(t)])]
    seen = view[rng.integers(2)]

    def sample(n, rng):
        return seen(np.cumsum(rng.normal(drift, spread, n)))

    return models.Model(sample, lambda: 1 - math.exp(-(spread**2))), length(rng)


def four_brief_runs(rng):
    """As a sampler is often run: four chains of 100 to 1,000 draws, with a few columns."""
    rates = (1 - between(rng, 0.02, 0.8)) * rng.uniform(0.3, 1, size := rng.integers(2, 12))
    model = models.linear(rates, rng.normal(size=(size, size)))

    def sample(n, rng):
        return [model.sample(n // 4, rng) for _ in range(4)]

    return models.Model(sample, model.gap), int(between(rng, 400, 4_000))


def noisy_logistic_maps(rng):
    """The chaotic map, scaled so that the noise has spread 1, and held within its interval."""
    height, size = rng.uniform(3.7, 4), 1 / between(rng, 0.02, 0.15)

    def mean(x):
        return height * max(0.0, x * (1 - x / size))

    return models.autoregression(mean), length(rng)


def noisy_waves(rng):
    """X′ = a·sin(X/b + c) + Z, which folds its range over several times."""
    a, slope, c = between(rng, 3, 12), rng.uniform(1.8, 4), rng.uniform(0, math.pi)
    return models.autoregression(lambda x: a * math.sin(slope * x / a + c)), length(rng)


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
    metropolis_on_chi_laws,
    metropolis_on_log_gamma_laws,
    metropolis_on_ratio_laws,
    independence_samplers,
    wide_proposals_in_several_columns,
    narrow_proposals,
    noisy_likelihoods,
    gibbs_samplers,
    words,
    thinned_counts,
    sums_of_switches,
    angles,
    four_brief_runs,
    noisy_logistic_maps,
    noisy_waves,
]


def draw(family, number):
    """A run of the family's chain of that number, and the chain's gap."""
    rng = np.random.default_rng([SEED, number, *family.__name__.encode()])
    model, n = family(rng)
    return model.sample(n, rng), model.gap()
