"""Random chains, written as a user would write them, whose answers are known in closed form."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, linalg, special, stats

import markovshift as ms


class Case(NamedTuple):
    """A chain and its truths. Laws are those of the first coordinate; ``None`` is not known."""

    chain: ms.Chain
    gap: float | None
    reversible: bool | None
    cdf: Callable
    after: Callable | None = None
    """Maps a state and a number of steps to the distribution function then."""
    mixing: float | None = math.inf
    doeblin: float | None = 0.0


class Written(ms.Chain):
    def __init__(self, move, density, initial_state):
        self.move, self.density, self.initial_state = move, density, initial_state

    def step(self, state, rng):
        return self.move(state, rng)

    def log_transition_density(self, x, y):
        return self.density(x, y)

    def __repr__(self):
        return "Written()"


class Warp(NamedTuple):
    """A rising map, its inverse, and the log of the inverse's slope."""

    to: Callable
    back: Callable
    log_slope: Callable


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def normal(y, mean, sd):
    return -(((y - mean) / sd) ** 2) / 2 - np.log(sd) - math.log(2 * math.pi) / 2


def placed(rng):
    scale = log_uniform(rng, 1e-8, 1e8)
    centre = scale * rng.choice([-1, 1]) * log_uniform(rng, 1, 1e5)
    return Warp(
        lambda z: centre + scale * z,
        lambda x: (x - centre) / scale,
        lambda x: 0 * x - np.log(scale),
    )


def smooth(rng):
    c = rng.uniform(0.3, 1.2)
    return [
        Warp(
            lambda z: np.sinh(c * z),
            lambda x: np.arcsinh(x) / c,
            lambda x: -np.log(c * np.hypot(1, x)),
        ),
        Warp(lambda z: np.exp(c * z), lambda x: np.log(x) / c, lambda x: -np.log(c * x)),
        Warp(
            lambda z: special.expit(c * z),
            lambda x: special.logit(x) / c,
            lambda x: -np.log(c * x * (1 - x)),
        ),
        Warp(
            lambda z: np.arcsinh(c * z), lambda x: np.sinh(x) / c, lambda x: np.log(np.cosh(x) / c)
        ),
    ][rng.integers(4)]


def kinked(rng):
    at, slope = rng.uniform(-1, 1), log_uniform(rng, 0.2, 5)
    return Warp(
        lambda z: np.where(z > at, at + slope * (z - at), z),
        lambda x: np.where(x > at, at + (x - at) / slope, x),
        lambda x: np.where(x > at, -np.log(slope), 0.0),
    )


def warped(case, warp):
    """The same chain in other units: all but its laws is unchanged."""
    base = case.chain

    def density(x, y):
        logs = np.ravel(base.density(warp.back(x), warp.back(y))) + warp.log_slope(y).sum(axis=1)
        return np.where(np.isnan(logs), -np.inf, logs)

    def seen(cdf):
        return lambda x: cdf(warp.back(x))

    start = warp.to(np.array(base.initial_state, float))
    return case._replace(
        chain=Written(lambda x, rng: warp.to(base.move(warp.back(x), rng)), density, start),
        cdf=seen(case.cdf),
        after=case.after and (lambda x, k: seen(case.after(warp.back(x), k))),
    )


def gaussian_after(phi, mean=0.0, sd=1.0):
    return lambda x, k: (
        stats.norm(mean + phi**k * (x[0] - mean), sd * math.sqrt(1 - phi ** (2 * k))).cdf
    )


def ar(rng, phi=None):
    phi = rng.uniform(-0.9, 0.97) if phi is None else phi
    sd = math.sqrt(1 - phi**2)
    chain = Written(
        lambda x, rng: phi * x + sd * rng.standard_normal(),
        lambda x, y: normal(y, phi * x, sd),
        0.0,
    )
    return Case(chain, 1 - phi**2, True, special.ndtr, gaussian_after(phi))


def slow(rng):
    return ar(rng, rng.choice([1, 1, -1]) * (1 - log_uniform(rng, 1e-5, 1e-2)))


def other_noise(rng):
    """The law is found from the product of the noise's characteristic functions."""
    phi, kind = rng.uniform(-0.8, 0.8), rng.integers(3)
    noise, transform = [
        (stats.laplace(), lambda t: 1 / (1 + t**2)),
        (stats.uniform(-1, 2), lambda t: np.sinc(t / np.pi)),
        (stats.t(3), lambda t: (1 + 3**0.5 * abs(t)) * np.exp(-(3**0.5) * abs(t))),
    ][kind]
    t = np.linspace(1e-9, 400, 40_001)
    weights = np.prod([transform(t * phi**k) for k in range(80)], axis=0) / t

    def cdf(x):
        return 0.5 + integrate.simpson(np.sin(np.multiply.outer(x, t)) * weights, x=t) / np.pi

    chain = ms.NonlinearAR(lambda x: phi * x, noise=noise)
    return Case(chain, None, False, cdf, None, *((None, None) if kind == 1 else ()))


def lazy(rng, base=None):
    stay, case = rng.uniform(0.05, 0.95), base or ar(rng, rng.uniform(0, 0.95))
    chain = Written(
        lambda x, rng: x if rng.random() < stay else case.chain.move(x, rng),
        lambda x, y: math.log(1 - stay) + case.chain.density(x, y),
        case.chain.initial_state,
    )
    second = stay + (1 - stay) * math.sqrt(1 - case.gap)
    return Case(chain, 1 - second**2, True, case.cdf)


def folded(rng):
    phi = rng.uniform(0.3, 0.97)
    sd = math.sqrt(1 - phi**2)
    chain = Written(
        lambda x, rng: abs(phi * x + sd * rng.standard_normal()),
        lambda x, y: np.where(
            y >= 0, np.logaddexp(normal(y, phi * x, sd), normal(-y, phi * x, sd)), -np.inf
        ),
        1.0,
    )
    return Case(chain, 1 - phi**4, True, stats.halfnorm.cdf)


def _on_unit_interval(move, images, sd):
    def density(x, y):
        logs = special.logsumexp(normal(images(y), x, sd), axis=1)
        return np.where((y[:, 0] >= 0) & (y[:, 0] <= 1), logs, -np.inf)

    return Written(move, density, 0.5)


def _heat_mixing(rate):
    """The mixing time of a walk from a wall, whose k-th cosine decays at rate·k² a step."""
    y, k = (np.arange(4000) + 0.5) / 4000, np.arange(1, 200)
    cosines, t = np.cos(np.pi * np.outer(y, k)), 1
    while np.abs(cosines @ np.exp(-rate * t * k**2)).mean() > 0.25:
        t += 1
    return t


def reflected(rng):
    sd, shifts = log_uniform(rng, 0.04, 0.4), np.array([-2, 0, 2, 4])
    chain = _on_unit_interval(
        lambda x, rng: 1 - abs((x + sd * rng.standard_normal()) % 2 - 1),
        lambda y: np.hstack([shifts + y, shifts - y]),
        sd,
    )
    rate = (np.pi * sd) ** 2 / 2
    doeblin = 4 * (special.ndtr(-0.5 / sd) - special.ndtr(-1.5 / sd))
    return Case(
        chain, -math.expm1(-2 * rate), True, stats.uniform.cdf, None, _heat_mixing(rate), doeblin
    )


def rotating(rng):
    sd, turn = log_uniform(rng, 0.03, 0.25), rng.uniform(0.05, 0.4)
    chain = _on_unit_interval(
        lambda x, rng: (x + turn + sd * rng.standard_normal()) % 1,
        lambda y: y - turn + np.arange(-2, 4),
        sd,
    )
    rate = 2 * (np.pi * sd) ** 2
    return Case(
        chain, -math.expm1(-2 * rate), False, stats.uniform.cdf, None, _heat_mixing(rate), None
    )


def independence(rng):
    """The gap of an independence sampler is the least ratio of proposal to target (Liu, 1996)."""
    wide, mean = rng.uniform(1.3, 4), rng.uniform(-1, 1)

    def weight(x):
        return normal(x, 0, 1) - normal(x, mean, wide)

    def move(x, rng):
        y = rng.normal(mean, wide, 1)
        return y if np.log(rng.random()) < weight(y) - weight(x) else x

    chain = Written(
        move, lambda x, y: normal(y, mean, wide) + np.minimum(weight(y) - weight(x), 0), 0.0
    )
    least = math.exp(-weight(-mean / (wide**2 - 1)))
    mixing = math.ceil(math.log(0.25) / math.log1p(-least))
    return Case(chain, least * (2 - least), True, special.ndtr, None, mixing, least)


def jacobi(rng):
    """The beta–binomial Gibbs sampler (Diaconis, Khare and Saloff-Coste, 2008)."""
    n, a, b = int(rng.integers(1, 8)), log_uniform(rng, 0.5, 5), log_uniform(rng, 0.5, 5)
    k = np.arange(n + 1)

    def move(x, rng):
        heads = rng.binomial(n, x)
        return rng.beta(a + heads, b + n - heads)

    def density(x, y):
        terms = np.log(special.comb(n, k)) - special.betaln(a + k, b + n - k)
        terms = terms + special.xlogy(k, x) + special.xlog1py(n - k, -x)
        terms += (a + k - 1) * np.log(y) + (b + n - k - 1) * np.log1p(-y)
        return np.where((y[:, 0] > 0) & (y[:, 0] < 1), np.logaddexp.reduce(terms, axis=1), -np.inf)

    def after(x, steps):
        counts = stats.betabinom.pmf(k, n, a + k[:, None], b + n - k[:, None])
        weights = stats.binom.pmf(k, n, x[0]) @ np.linalg.matrix_power(counts, steps - 1)
        return lambda y: stats.beta.cdf(y[..., None], a + k, b + n - k) @ weights

    grid, law = np.linspace(0, 1, 4001), stats.beta(a, b)
    mixing = next(
        t
        for t in range(1, 200)
        if max(np.abs(after([end], t)(grid) - law.cdf(grid)).max() for end in (0, 1)) <= 0.25
    )
    doeblin = 1 - np.abs(after([0], 1)(grid) - after([1], 1)(grid)).max()
    return Case(
        Written(move, density, 0.5),
        1 - (n / (n + a + b)) ** 2,
        True,
        law.cdf,
        after,
        mixing,
        doeblin,
    )


def laguerre(rng):
    """The autoregressive gamma process, or Cox–Ingersoll–Ross seen at even times."""
    shape, phi = log_uniform(rng, 0.5, 8), rng.uniform(0.2, 0.95)

    def density(x, y):
        u, v = phi * x / (1 - phi), y / (1 - phi)
        logs = (shape - 1) / 2 * np.log(v / u) - (np.sqrt(u) - np.sqrt(v)) ** 2 - np.log1p(-phi)
        return np.where(y > 0, logs + np.log(special.ive(shape - 1, 2 * np.sqrt(u * v))), -np.inf)

    def after(x, k):
        return stats.ncx2(2 * shape, 2 * phi**k * x[0] / (1 - phi**k), scale=(1 - phi**k) / 2).cdf

    chain = Written(
        lambda x, rng: (1 - phi) * rng.gamma(shape + rng.poisson(phi * x / (1 - phi))), density, 1.0
    )
    return Case(chain, 1 - phi**2, True, stats.gamma(shape).cdf, after)


def slice_sampler(rng):
    """On an exponential law its absolute gap is 1/2 (Natarovskii, Rudolf and Sprungk, 2021)."""
    rate = log_uniform(rng, 1e-3, 1e3)

    def density(x, y):
        far = rate * np.maximum(x, y)  # e^t·E₁(t) is U(1, 1, t), which is near 1/(t + 1) far out
        scaled = np.where(far < 500, np.exp(far) * special.exp1(far), (1 + far**-2) / (far + 1))
        return np.where(y > 0, rate * x - far + np.log(rate * scaled), -np.inf)

    chain = Written(lambda x, rng: rng.uniform(0, x + rng.exponential() / rate), density, 1 / rate)
    return Case(chain, 0.75, True, stats.expon(scale=1 / rate).cdf)


def student(rng):
    """A normal variable and its precision, in turn. The slowest function is |x|^min(ν/2, 2)."""
    df = log_uniform(rng, 1, 10)
    chain = Written(
        lambda x, rng: np.sqrt((df + x * x) / (df + 1)) * rng.standard_t(df + 1),
        lambda x, y: (
            -(df / 2 + 1) * np.log1p(y * y / (df + x * x))
            - np.log(df + x * x) / 2
            - special.betaln(0.5, (df + 1) / 2)
        ),
        0.0,
    )
    second = special.beta((df + 2) / 4, (df + 2) / 4) / special.beta(0.5, (df + 1) / 2)
    return Case(chain, 1 - (second if df < 4 else 1 / (df - 1)) ** 2, True, stats.t(df).cdf)


def refreshed(rng):
    """Steps far narrower than the law, and now and then a fresh draw from it."""
    chance, case = log_uniform(rng, 1e-5, 0.1), ar(rng, 1 - log_uniform(rng, 1e-5, 1e-2))
    chain = Written(
        lambda x, rng: rng.standard_normal(1) if rng.random() < chance else case.chain.move(x, rng),
        lambda x, y: np.logaddexp(
            math.log(chance) + normal(y, 0, 1), math.log1p(-chance) + case.chain.density(x, y)
        ),
        0.0,
    )
    mixing = math.ceil(math.log(0.25) / math.log1p(-chance))
    gap = 1 - (1 - chance) ** 2 * (1 - case.gap)
    return Case(chain, gap, True, special.ndtr, None, mixing, chance)


def two_modes(rng):
    """Gibbs sampling of a normal mixture and its label: a kernel of rank two."""
    apart, share = rng.uniform(2, 14), rng.uniform(0.1, 0.9)

    def odds(x):
        return special.logit(share) + apart * x - apart**2 / 2

    def density(x, y):
        return np.logaddexp(
            special.log_expit(odds(x)) + normal(y, apart, 1),
            special.log_expit(-odds(x)) + normal(y, 0, 1),
        )

    chain = Written(
        lambda x, rng: apart * (rng.random() < special.expit(odds(x))) + rng.standard_normal(),
        density,
        0.0,
    )
    x = np.linspace(-12, 26, 4001)
    switch = np.trapezoid(special.expit(odds(x)) * stats.norm.pdf(x), x) / share
    return Case(
        chain,
        switch * (2 - switch),
        True,
        lambda x: share * special.ndtr(x - apart) + (1 - share) * special.ndtr(x),
        None,
        None,
        2 * special.ndtr(-apart / 2),
    )


def langevin(rng):
    """Unadjusted steps on a Gaussian are an autoregression."""
    sd = log_uniform(rng, 1e-4, 1e4)
    mean, step = sd * rng.uniform(-300, 300), log_uniform(rng, 0.01, 1.5)
    chain = ms.Langevin(lambda x: -(((x - mean) / sd) ** 2) / 2, step * sd**2, adjusted=False)
    wider = sd / math.sqrt(1 - step / 2)
    after = gaussian_after(1 - step, mean, wider)
    return Case(chain, step * (2 - step), True, stats.norm(mean, wider).cdf, after)


def from_file(rng):
    phi, scale = rng.uniform(-0.95, 0.99), log_uniform(rng, 1e-6, 1e6)
    mean, sd = scale * rng.uniform(-1e4, 1e4), scale / math.sqrt(1 - phi**2)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "chain.toml").write_text(
            f'kind = "nonlinear-ar"\nscale = {scale}\n'
            f'mean = {{ name = "linear", slope = {phi}, intercept = {mean * (1 - phi)} }}\n'
        )
        chain = ms.load_chain(file)
    return Case(chain, 1 - phi**2, True, stats.norm(mean, sd).cdf, gaussian_after(phi, mean, sd))


def var(rng, symmetric=False):
    A = rng.standard_normal((2, 2))
    A = A @ A.T if symmetric else A
    A *= rng.uniform(0.3, 0.85) / np.abs(np.linalg.eigvals(A)).max()
    root = np.linalg.cholesky(linalg.solve_discrete_lyapunov(A, np.eye(2)))
    whitened = np.linalg.solve(root, A @ root)
    gap = max(
        (1 - np.linalg.norm(np.linalg.matrix_power(whitened, k), 2) ** 2) / k for k in range(1, 99)
    )
    chain = Written(
        lambda x, rng: A @ x + rng.standard_normal(2),
        lambda x, y: normal(y, x @ A.T, 1).sum(axis=1),
        [0.0, 0.0],
    )
    return Case(chain, gap, symmetric, stats.norm(0, root[0, 0]).cdf)


def gibbs(rng):
    """A sweep over two correlated normal coordinates."""
    r = rng.uniform(0.2, 0.93)
    sd = math.sqrt(1 - r**2)

    def move(x, rng):
        first = rng.normal(r * x[1], sd)
        return first, rng.normal(r * first, sd)

    chain = Written(
        move,
        lambda x, y: normal(y[:, 0], r * x[:, 1], sd) + normal(y[:, 1], r * y[:, 0], sd),
        [0.0, 0.0],
    )
    return Case(chain, max((1 - r ** (4 * k - 2)) / k for k in range(1, 99)), False, special.ndtr)


def pair(first, second):
    """Two reversible chains side by side."""
    one, other = first.chain, second.chain
    chain = Written(
        lambda x, rng: np.append(one.move(x[:1], rng), other.move(x[1:], rng)),
        lambda x, y: (
            np.ravel(one.density(x[:, :1], y[:, :1])) + np.ravel(other.density(x[:, 1:], y[:, 1:]))
        ),
        [one.initial_state, other.initial_state],
    )
    return Case(chain, min(first.gap, second.gap), True, first.cdf)


FAMILIES: dict[str, Callable[[Any], Case]] = {
    "smooth image of AR(1)": lambda rng: warped(ar(rng), smooth(rng)),
    "kinked image of AR(1)": lambda rng: warped(ar(rng), kinked(rng)),
    "far centre, any scale": lambda rng: warped(
        rng.choice([ar, folded, two_modes])(rng), placed(rng)
    ),
    "very slow AR(1)": slow,
    "Laplace, uniform or Student noise": other_noise,
    "lazy AR(1)": lazy,
    "AR(1) reflected at 0": folded,
    "walk between two walls": reflected,
    "drift round a circle": rotating,
    "independence sampler": independence,
    "Jacobi kernel": jacobi,
    "Laguerre kernel": laguerre,
    "two modes": two_modes,
    "unadjusted `Langevin`": langevin,
    "`nonlinear-ar` file": from_file,
    "plane: VAR(1), far centre, any scale": lambda rng: warped(var(rng), placed(rng)),
    "plane: smooth image of VAR(1)": lambda rng: warped(var(rng), smooth(rng)),
    "plane: kinked image of VAR(1)": lambda rng: warped(var(rng), kinked(rng)),
    "plane: lazy VAR(1)": lambda rng: lazy(rng, var(rng, symmetric=True)),
    "plane: Gibbs sweep": gibbs,
    "plane: two modes by a half-line": lambda rng: pair(two_modes(rng), folded(rng)),
    "slice sampler": slice_sampler,
    "Student law by Gibbs sampling": student,
    "narrow steps, rare fresh draws": refreshed,
    "image of a very slow AR(1)": lambda rng: warped(slow(rng), rng.choice([smooth, kinked])(rng)),
}
