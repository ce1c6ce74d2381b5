"""A second set of random problems on which the method was chosen, with other shapes and chains."""

import numpy as np
from scipy.special import expit, j0, ndtr

from benchmarks.regression_designs import Design, ar1, sticky


def _direction(dim, rng):
    direction = rng.normal(size=dim)
    return direction / np.linalg.norm(direction)


def _along(Z, rng):
    return Z @ _direction(Z.shape[1], rng)


def _from_centre(Z, rng):
    return np.linalg.norm(Z - rng.normal(0, 0.5, Z.shape[1]), axis=1)


def _quadratic(Z, rng):
    bend = rng.normal(size=(Z.shape[1],) * 2)
    return 0.3 * np.sum(Z @ bend * Z, axis=1) + _along(Z, rng)


def _lacunary(Z, rng):
    """Hölder continuous with an exponent between 1/2 and 1, and no smoother."""
    u, power = _along(Z, rng), rng.uniform(0.5, 1)
    return sum(2 ** (-power * j) * np.cos(2**j * u + rng.uniform(0, 7)) for j in range(7))


def _boxes(Z, rng):
    cuts = [Z[:, rng.integers(Z.shape[1], size=2)] > rng.normal(0, 0.6, 2) for _ in range(4)]
    return sum(rng.normal() * cut.all(axis=1) for cut in cuts)


def _pairs(Z, rng):
    waves = np.sin(Z * rng.uniform(0.6, 1.6, Z.shape[1]) + rng.uniform(0, 7, Z.shape[1]))
    return np.sum(waves * (1 + 0.7 * np.roll(waves, 1, axis=1)), axis=1)


def _layers(Z, rng):
    hidden = np.tanh(Z @ rng.normal(size=(Z.shape[1], 6)) / Z.shape[1] ** 0.5 + rng.normal(size=6))
    return np.tanh(hidden @ rng.normal(0, 0.7, (6, 4))) @ rng.normal(size=4)


def _saturation(Z, rng):
    doses = np.exp(Z * rng.uniform(0.5, 1.2, Z.shape[1]))
    return np.prod(doses / (doses + rng.uniform(0.3, 2, Z.shape[1])), axis=1)


def _switch(Z, rng):
    share = expit(3 * _along(Z, rng))
    return share * np.sin(2 * _along(Z, rng)) + (1 - share) * 0.5 * _along(Z, rng)


SHAPES = {
    "plane": _along,
    "quadratic": _quadratic,
    "Bessel": lambda Z, rng: j0(rng.uniform(1.5, 3) * _from_centre(Z, rng)),
    "lacunary": _lacunary,
    "boxes": _boxes,
    "pairs": _pairs,
    "layers": _layers,
    "saturation": _saturation,
    "switch": _switch,
    "growth": lambda Z, rng: np.exp(rng.uniform(0.3, 0.7) * _along(Z, rng)),
    "Runge": lambda Z, rng: 1 / (1 + rng.uniform(1, 6) * _from_centre(Z, rng) ** 2 / Z.shape[1]),
    "power curve": lambda Z, rng: np.clip(0.4 * _along(Z, rng) + rng.uniform(0.5, 0.9), 0, 1) ** 3,
    "largest": lambda Z, rng: np.max([_along(Z, rng) + rng.normal(0, 0.5) for _ in range(3)], 0),
    "logarithms": lambda Z, rng: np.log1p((Z - rng.normal()) ** 2) @ rng.normal(size=Z.shape[1]),
    "damped": lambda Z, rng: np.cos(3 * _along(Z, rng)) * np.exp(-0.3 * _from_centre(Z, rng)),
    "triangle": lambda Z, rng: np.arcsin(np.sin(rng.uniform(1, 2) * _along(Z, rng) + 1)),
}


def _source(kind, dim, rng):
    """A chain whose columns have about mean 0 and variance 1."""
    if kind == "correlated":
        mix = np.linalg.cholesky(rng.uniform(0.4, 0.8) ** np.abs(np.c_[:dim] - np.r_[:dim]))
        return lambda n, rng: ar1(0.7, dim=dim)(n, rng) @ mix.T
    if kind == "regimes":
        centres = rng.normal(0, 0.7, (4, dim))
        regime = sticky(lambda n, rng: centres[rng.integers(4, size=n)], 0.05)
        return lambda n, rng: regime(n, rng) + ar1(0.3, sd=0.7, dim=dim)(n, rng)
    if kind == "volatile":
        return lambda n, rng: ar1(0.4, dim=dim)(n, rng) * np.exp(ar1(0.95, -0.1, 0.3)(n, rng))
    if kind == "lopsided":
        return lambda n, rng: 3.5 * ndtr(ar1(0.8, dim=dim)(n, rng)) ** 2 - 1.2
    return sticky(ar1(0.5, dim=dim), rng.uniform(0.2, 0.5))


def _target(kind, source, dim, rng):
    toward, across = _direction(dim, rng), _direction(dim, rng)

    def tail(n, rng):
        pool = source(10 * n, rng)
        return pool[np.argsort(pool @ toward)[-n:]]

    return {
        "tail": tail,
        "moved": lambda n, rng: source(10 * n, rng)[::10] + toward,
        "box": lambda n, rng: rng.uniform(-2, 2, (n, dim)),
        "segment": lambda n, rng: 0.7 * across + rng.uniform(-1.5, 2.5, (n, 1)) * toward,
    }[kind]


def draw_families(shapes, source_of, target_of, chains, aims, sizes, seed):
    """For three problems of each shape: a name, a design and a number of rows."""

    def draw(shape, rng):
        dim = int(rng.choice([1, 1, 2, 2, 3, 3, 4, 6, 8, 10]))
        active = rng.permutation(dim)[: rng.integers((min(dim, 3) + 1) // 2, min(dim, 6) + 1)]
        chain, aim, own_seed = rng.choice(chains), rng.choice(aims), rng.integers(2**32)
        source = source_of(chain, dim, rng)

        def raw(X):
            return shapes[shape](X[:, active], np.random.default_rng(own_seed))

        height = raw(source(4000, rng)).std()
        sigma, n = rng.choice([0.05, 0.15, 0.4, 1.0]), int(rng.choice(sizes))
        name = f"{shape}, {len(active)} of {dim}, {chain}, {aim}, σ = {sigma:g}, n = {n}"
        target = target_of(aim, source, dim, rng)
        design = Design(source, target, lambda X: raw(X) / height, sigma, chain == "repeated")
        return name, design, n

    return [draw(shape, np.random.default_rng([seed, i])) for i, shape in enumerate([*shapes] * 3)]


def second_families():
    chains = ["correlated", "regimes", "volatile", "lopsided", "sticky", "repeated"]
    aims = ["tail", "moved", "box", "segment"]
    return draw_families(SHAPES, _source, _target, chains, aims, [400, 800, 1500], seed=3)
