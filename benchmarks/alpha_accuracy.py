"""How often α from two samples is resolved, and how often its interval then misses."""

import math

import numpy as np
from scipy import special, stats

import markovshift as ms
from benchmarks.harness import publish, table

PAIRS = 60


def normal_tails(rng):
    sd = rng.choice([1, rng.uniform(0.2, 0.7), rng.uniform(1, 1.3)])
    mean, dim = rng.choice([0, rng.uniform(0, 1)]), rng.integers(1, 3)
    each = 1 if sd < 1 else 2 if (mean, sd) == (0, 1) else math.inf
    return [stats.norm()] * dim, [stats.norm(mean, sd)] * dim, each * dim


def exponential_tails(rng):
    rate = rng.choice([1, rng.uniform(0.7, 1), rng.uniform(2, 5)])
    return [stats.expon()], [stats.expon(scale=1 / rate)], 1 if rate > 1 else math.inf


def vanishing_edge(rng):
    a, b = rng.uniform(1, 4), rng.choice([1, rng.uniform(1, 3)])
    return [stats.beta(a, 1)], [stats.beta(b, 1)], max(1, a - b)


def cubes(rng):
    dim = rng.integers(1, 4)
    return [stats.uniform()] * dim, [stats.uniform(0, rng.choice([1, 0.6]))] * dim, dim


def power_tails(rng):
    source = rng.uniform(1, 5)
    target = source + rng.choice([0, rng.uniform(0, 0.9), rng.uniform(4, 20)])
    return [stats.t(source)], [stats.t(target)], 1 if target > source + 1 else math.inf


def stretched_tails(rng):
    """A generalised normal law against itself has α = b/(b − 1)."""
    b, scale = rng.uniform(1.3, 4), rng.choice([1, rng.uniform(0.3, 0.7)])
    return [stats.gennorm(b)], [stats.gennorm(b, 0, scale)], 1 if scale < 1 else b / (b - 1)


def skewed_laws(rng):
    shape, scale = rng.uniform(1, 4), rng.choice([1, rng.uniform(0.2, 0.5)])
    return [stats.gamma(shape)], [stats.gamma(shape, 0, scale)], 1 if scale < 1 else math.inf


def bounded_in_unbounded(rng):
    source = [stats.logistic(), stats.laplace(), stats.cauchy()][rng.integers(3)]
    low, width, dim = rng.uniform(-2, 0), rng.uniform(0.5, 3), rng.integers(1, 3)
    targets = [stats.triang(rng.random(), low, width), stats.arcsine(low, width)]
    return [source] * dim, [targets[rng.integers(2)]] * dim, dim


def one_bad_coordinate(rng):
    target = rng.choice([1, 0.3])
    pair = [stats.uniform(), stats.logistic()], [stats.uniform(), stats.logistic(0, target)]
    return *pair, 2 if target < 1 else math.inf


TUNING = [normal_tails, exponential_tails, vanishing_edge, cubes]
HELD_OUT = [power_tails, stretched_tails, skewed_laws, bounded_in_unbounded, one_bad_coordinate]


def path(laws, phi, n, rng):
    scores = ms.AR1(phi, dim=len(laws)).sample(n, rng=rng)
    return np.column_stack(
        [law.ppf(u) for law, u in zip(laws, special.ndtr(scores).T, strict=True)]
    )


def trial(family, rng):
    source, target, truth = family(rng)
    phi, (n, m) = rng.choice([0, 0.5, 0.9]), (10 ** rng.uniform(3.3, 4.5, 2)).astype(int)
    try:
        found = ms.alpha(path(source, phi, n, rng), path(target, phi, m, rng))
    except ms.AccuracyError:
        return truth, 0.0, math.inf
    return truth, found.low, found.high


def judge(family, seed):
    rng = np.random.default_rng(seed)
    truth, low, high = np.array([trial(family, rng) for _ in range(PAIRS)]).T
    resolved = np.isfinite(high)
    return {
        "family": family.__name__.replace("_", " "),
        "finite α": int(np.isfinite(truth).sum()),
        "resolved": int(resolved.sum()),
        "median width": float(np.median((high - low)[resolved])),
        "truth above the interval": int((truth > high).sum()),
        "truth below it": int((truth < low).sum()),
    }


def main():
    publish(
        "alpha_accuracy",
        "α from two samples",
        f"Each family draws {PAIRS} pairs of laws whose α has a closed form. A pair is observed as "
        "two copula autoregressions, with φ of 0, 0.5 or 0.9 and 2,000 to 30,000 rows each. The "
        "counts are of pairs. An unresolved α has a lower end only.",
        "## Held-out families",
        table([judge(family, 1) for family in HELD_OUT]),
        "## Families used for tuning",
        table([judge(family, 0) for family in TUNING]),
    )


if __name__ == "__main__":
    main()
