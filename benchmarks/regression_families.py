"""The random problems on which the method was chosen: a source, a target, f and a noise level."""

import numpy as np
from scipy import stats
from scipy.special import expit, ndtr

from benchmarks.regression_designs import Design, ar1, sticky


def _wave(Z, rng):
    return np.sin(rng.uniform(1, 3) * _ridge(Z, rng) + rng.uniform(0, 6))


def _field(Z, rng, freedom=30):
    """A draw from a Matérn process, which is rough where ``freedom`` is small."""
    spectrum = rng.normal(size=(Z.shape[1], 60)) / np.sqrt(rng.chisquare(freedom, 60) / freedom)
    return np.cos(Z @ spectrum * rng.uniform(0.5, 1.3) + rng.uniform(0, 7, 60)).sum(axis=1)


def _additive(Z, rng):
    shapes = np.sin, np.tanh, np.abs, lambda z: z, lambda z: np.exp(-z * z)
    return sum(
        rng.uniform(0.3, 1) * shapes[rng.integers(5)](rng.uniform(0.7, 2) * z + rng.normal())
        for z in Z.T
    )


def _chirp(Z, rng):
    return np.sin(rng.uniform(6, 14) * expit(2 * _ridge(Z, rng) - 1))


def _friedman(Z, rng):
    u = ndtr(Z[:, rng.permutation(5) % Z.shape[1]]).T
    return 2 * np.sin(np.pi * u[0] * u[1]) + 4 * (u[2] - 0.5) ** 2 + 2 * u[3] + u[4]


def _bumps(Z, rng):
    centres, widths = rng.normal(0.4, 0.8, (4, Z.shape[1])), rng.uniform(0.2, 1, 4)
    squares = ((Z[:, None] - centres) ** 2).mean(axis=2)
    return np.exp(-squares / (2 * widths**2)) @ rng.normal(size=4)


def _network(Z, rng):
    return sum(rng.normal() * np.maximum(_ridge(Z, rng) + rng.normal(), 0) for _ in range(4))


def _ridge(Z, rng):
    direction = rng.normal(size=Z.shape[1])
    return Z @ direction / np.linalg.norm(direction)


SHAPES = {
    "wave": _wave,
    "smooth field": _field,
    "rough field": lambda Z, rng: _field(Z, rng, 2),
    "additive": _additive,
    "chirp": _chirp,
    "kink": lambda Z, rng: np.abs(_ridge(Z, rng) - rng.uniform(-1, 1)),
    "jump": lambda Z, rng: (_ridge(Z, rng) > rng.uniform(0, 1)) + 0.3 * np.tanh(_ridge(Z, rng)),
    "product": lambda Z, rng: np.tanh(_ridge(Z, rng)) * _ridge(Z, rng) + 0.5 * _ridge(Z, rng),
}
MORE_SHAPES = {
    "Friedman": _friedman,
    "bumps": _bumps,
    "network": _network,
    "ripple": lambda Z, rng: np.cos(rng.uniform(1, 2.5) * np.linalg.norm(Z - 0.3, axis=1)),
    "cusp": lambda Z, rng: np.sqrt(np.abs(_ridge(Z, rng) - rng.uniform(-1, 1))),
    "sigmoid": lambda Z, rng: expit(rng.uniform(2, 6) * (_ridge(Z, rng) - rng.uniform(0, 1))),
    "trend and wave": lambda Z, rng: _ridge(Z, rng) + 0.4 * np.sin(4 * Z[:, 0]),
    "softplus": lambda Z, rng: np.logaddexp(0, 2 * _ridge(Z, rng)),
}
MARGINS = {
    "normal": lambda z: z,
    "exponential": lambda z: -stats.norm.logsf(z) - 1,
    "Student": lambda z: stats.t.ppf(ndtr(z), 5) / 1.3,
    "uniform": lambda z: 4 * ndtr(z) - 2,
}


def _target(kind, dim, rng):
    """A law on the source's normal scores."""
    shift = rng.normal(size=dim)
    shift *= rng.uniform(1, 2) / np.linalg.norm(shift)
    if kind == "shifted":
        return ar1(mean=shift, sd=rng.uniform(0.5, 0.9), dim=dim)
    if kind == "wider":
        return ar1(sd=rng.uniform(1.1, 1.4), dim=dim)
    axes = np.linalg.qr(rng.normal(size=(dim, dim)))[0][:2]

    def curve(n, rng):
        angle = rng.uniform(0, 2 * np.pi, n)
        return shift / 2 + 1.5 * np.column_stack([np.cos(angle), np.sin(angle)])[:, :dim] @ axes

    return curve


def draw_family(shape, function, rng):
    """A name, a design and a number of rows."""
    dim = rng.choice([1, 1, 2, 2, 3, 4, 5, 7, 10])
    active = rng.permutation(dim)[: rng.integers(1, min(dim, 5) + 1)]
    margin, aim = rng.choice(list(MARGINS)), rng.choice(["shifted", "wider", "curve"])
    memory = rng.choice(["AR", "AR", "AR", "sticky", "repeated"])
    scores = ar1(rng.choice([0, 0.5, 0.9]), dim=dim)
    if memory != "AR":
        scores = sticky(ar1(dim=dim), rng.uniform(0.15, 0.5))
    aimed, seed = _target(aim, dim, rng), rng.integers(2**32)
    units = 10 ** rng.uniform(-1, 1, dim) if rng.random() < 0.3 else np.ones(dim)

    def law(draw):
        return lambda n, rng: units * MARGINS[margin](draw(n, rng))

    def raw(X):
        return function((X / units)[:, active], np.random.default_rng(seed))

    height = raw(law(scores)(4000, rng)).std()
    sigma, n = rng.choice([0.05, 0.2, 0.5, 1.0]), rng.choice([600, 1000, 1500])
    name = f"{shape}, {len(active)} of {dim} {margin}, {memory}, {aim}, σ = {sigma:g}, n = {n}"
    design = Design(law(scores), law(aimed), lambda X: raw(X) / height, sigma, memory == "repeated")
    return name, design, int(n)


def families(shapes, count, seed):
    """The shapes take turns, and all else is drawn."""
    kinds = list(shapes.items())
    return [
        draw_family(*kinds[i % len(kinds)], np.random.default_rng([seed, i])) for i in range(count)
    ]


def tuning_families():
    return families(SHAPES, 40, seed=1) + families(SHAPES | MORE_SHAPES, 48, seed=2)
