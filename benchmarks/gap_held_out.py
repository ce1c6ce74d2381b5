"""The held-out judges of ``estimate_gap``: families of chains, drawn at random from a seed.

They are run to report, never to tune. A family that prompts a change to the estimator moves to
``gap_families.py``, and one of a new design takes its place.
"""

import math
from itertools import accumulate

import numpy as np
from scipy import stats

from benchmarks import gap_models as models
from benchmarks.gap_families import between, length, visited
from benchmarks.gap_models import Model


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
    """A standard normal law, with wider proposals. s is 1 − 1/(the largest density ratio)."""
    width, centre = between(rng, 1.3, 8), rng.uniform(0, 1)

    def sample(n, rng):
        y = np.append(rng.normal(), rng.normal(centre, width, n - 1))
        ratios = (((y - centre) / width) ** 2 / 2 - y**2 / 2).tolist()
        slack = rng.exponential(size=n).tolist()
        kept = accumulate(range(n), lambda i, j: j if ratios[j] > ratios[i] - slack[j] else i)
        return y[list(kept)]

    largest = width * math.exp(centre**2 / (width**2 - 1) / 2)
    return Model(sample, lambda: 1 - (1 - 1 / largest) ** 2), length(rng)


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
    return Model(sample, lambda: 1 - (1 - rate) ** 2), length(rng)


def communities(rng):
    """A walk on a sparse directed graph, most of whose edges stay within a community."""
    size = int(between(rng, 15, 150))
    community = rng.integers(rng.integers(2, 6), size=size)
    chance = np.where(community == community[:, None], 20, between(rng, 0.5, 4)) / size
    return visited((rng.random((size, size)) < chance) * rng.exponential(size=chance.shape), rng)


def words(rng):
    """A dense matrix whose states are as unevenly visited as words are."""
    size = int(between(rng, 8, 120))
    usage = np.arange(1, size + 1) ** -rng.uniform(0.3, 1.1)
    return visited(usage * rng.lognormal(0, rng.uniform(0.5, 2), (size, size)), rng)


def allele_counts(rng):
    """The Wright–Fisher chain with mutation."""
    size, (a, b) = int(between(rng, 10, 100)), rng.uniform(0.01, 0.1, 2)
    shares = np.linspace(a, 1 - b, size + 1)[:, None]
    return models.finite(stats.binom.pmf(np.arange(size + 1), size, shares)), length(rng)


def double_wells(rng):
    """X′ = a·tanh(X/b) + cX + Z."""
    a, b, c = rng.uniform(0.5, 1.6), between(rng, 0.2, 2), rng.uniform(-0.3, 0.5)
    return models.autoregression(lambda x: a * math.tanh(x / b) + c * x), length(rng)


def thinned_counts(rng):
    """Each of a crowd stays with some chance, which is s, and a Poisson number arrive."""
    stay, mean = 1 - between(rng, 0.02, 0.7), between(rng, 1, 50)

    def sample(n, rng):
        arrivals = rng.poisson(mean * (1 - stay), n - 1).tolist()
        path = accumulate(arrivals, lambda x, new: rng.binomial(x, stay) + new, initial=int(mean))
        return np.array(list(path))

    return Model(sample, lambda: 1 - stay**2), length(rng)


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


def sums_of_switches(rng):
    """The total load of a few machines that switch on and off, each at a pace of its own."""
    slowest = between(rng, 0.005, 0.06)
    paces = slowest * np.append(1, rng.uniform(2, 8, rng.integers(1, 4)))
    loads, noise = rng.uniform(0.7, 1.4, len(paces)), between(rng, 0.05, 0.5)

    def sample(n, rng):
        flips = rng.random((n, len(paces))) < paces
        on = (flips.cumsum(axis=0) + rng.integers(2, size=len(paces))) % 2
        return on @ loads + noise * rng.normal(size=n)

    return Model(sample, lambda: 1 - (1 - 2 * slowest) ** 2), int(between(rng, 1_000, 30_000))


def skewed_columns(rng):
    """From 1 to 200 columns, which neighbours share, each on a scale and with a skew of its own."""
    size, slowest = int(between(rng, 1, 201)), 1 - between(rng, 0.03, 0.4)
    rates = slowest * np.append(1, rng.uniform(-0.5, 1, size - 1) ** rng.choice([1, 5]))
    mixing = rng.uniform(0, 0.7) ** np.abs(np.arange(size) - np.arange(size)[:, None])
    skews, units = rng.uniform(0.1, 1.5, size), rng.lognormal(0, 5, size)
    model = models.linear(rng.permutation(rates), mixing)
    model = models.seen_through(model, lambda x, _: units * np.exp(skews * x))
    return model, int(between(rng, 4_000, 15_000))


def angles(rng):
    """A drifting walk round a circle, recorded as an angle or as a point."""
    drift, spread = rng.uniform(0, 2), between(rng, 0.15, 1)
    view = [lambda t: t % math.tau, lambda t: np.column_stack([np.cos(t), np.sin(t)])]
    seen = view[rng.integers(2)]

    def sample(n, rng):
        return seen(np.cumsum(rng.normal(drift, spread, n)))

    return Model(sample, lambda: 1 - math.exp(-(spread**2))), length(rng)


def noisy_logistic_maps(rng):
    """The chaotic map, scaled so that the noise has spread 1, and held within its interval."""
    height, size = rng.uniform(3.7, 4), 1 / between(rng, 0.02, 0.15)

    def mean(x):
        return height * max(0.0, x * (1 - x / size))

    return models.autoregression(mean), length(rng)


def short_runs_from_one_state(rng):
    size = int(rng.integers(5, 30))
    weights = models.sparse_weights(size, 4, rng) + between(rng, 1, 20) * np.eye(size)
    model, steps = models.finite(weights), int(between(rng, 15, 150))

    def sample(n, rng):
        return [model.sample(steps, rng, 0) for _ in range(n // steps)]

    return Model(sample, model.gap), length(rng)


def four_brief_runs(rng):
    """As a sampler is often run: four chains of 100 to 1,000 draws, with a few columns."""
    rates = (1 - between(rng, 0.02, 0.8)) * rng.uniform(0.3, 1, size := rng.integers(2, 12))
    model = models.linear(rates, rng.normal(size=(size, size)))

    def sample(n, rng):
        return [model.sample(n // 4, rng) for _ in range(4)]

    return Model(sample, model.gap), int(between(rng, 400, 4_000))


# The whole state is seen, the runs are stationary, and no tail is slow.
HEALTHY = [
    metropolis_on_chi_laws,
    independence_samplers,
    gibbs_samplers,
    communities,
    words,
    allele_counts,
    double_wells,
    thinned_counts,
    threshold_volatility,
    skewed_columns,
    angles,
    four_brief_runs,
]
FAMILIES = [
    *HEALTHY,
    metropolis_on_log_gamma_laws,
    metropolis_on_ratio_laws,
    stochastic_volatility,
    hidden_counts,
    sums_of_switches,
    noisy_logistic_maps,
    short_runs_from_one_state,
]
