"""ρ_h on a grid of 50 bandwidths, beside SciPy's adaptive quadrature of the same integral."""

import numpy as np
from scipy import integrate, stats

from benchmarks.harness import best_time, publish, table
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw
from markovshift.similarity.rho import effective_rho, rho

RADII = np.geomspace(1e-3, 1, 50)
GOAL = 0.5

# A source of (distribution, weight) pairs, a target, and cuts that span all of the integrand.
PAIRS = {
    "N(0, 1) to N(1, 0.5²)": ([(stats.norm(), 1)], stats.norm(1, 0.5), [-5, 1, 8]),
    "Beta(4, 1) to U(0, 1)": ([(stats.beta(4, 1), 1)], stats.uniform(), [0, 1]),
    "Exp(1) to Exp(2)": ([(stats.expon(), 1)], stats.expon(scale=0.5), [0, 5, 40]),
    "Pareto(1) to Pareto(4)": ([(stats.pareto(1), 1)], stats.pareto(4), 10.0 ** np.arange(7)),
    "t(3) to N(0, 1)": ([(stats.t(3), 1)], stats.norm(), [-12, 0, 12]),
    "μ_n of Gamma(2) and Gamma(3) to the latter": (
        [(stats.gamma(2), 0.99), (stats.gamma(3, scale=0.5), 0.01)],
        stats.gamma(3, scale=0.5),
        [0, 5, 45],
    ),
}


def by_quad(source, target, cuts, h):
    """What one writes by hand. It is told the kinks and the range, and tests no divergence."""
    medians = [dist.median() for dist, _ in source]

    def integrand(x):
        mass = sum(
            weight * (d.sf(x - h) - d.sf(x + h) if x > median else d.cdf(x + h) - d.cdf(x - h))
            for (d, weight), median in zip(source, medians, strict=True)
        )
        return target.pdf(x) / mass

    kinks = np.add.outer([dist.support() for dist, _ in source], [-h, h]).ravel()
    points = [x for x in (*cuts, *kinks) if cuts[0] < x < cuts[-1]]
    return integrate.quad(integrand, cuts[0], cuts[-1], points=points, epsrel=1e-8, limit=200)[0]


def on_the_line(name, source, target, cuts):
    law = Mixture(*zip(*source, strict=True))
    ours, values = best_time(lambda: rho(law, target, RADII))
    theirs, checks = best_time(lambda: [by_quad(source, target, cuts, h) for h in RADII], repeats=1)
    difference = np.abs(values / checks - 1).max()
    assert difference < 1e-7, (name, difference)
    return {
        "laws": name,
        "seconds": ours,
        "goal met": "yes" if ours < GOAL else "no",
        "`quad`, seconds": theirs,
        "ratio": theirs / ours,
        "largest relative difference": f"{difference:.0e}",
    }


def in_space():
    cube = ProductLaw(stats.uniform(), stats.beta(0.5, 1), stats.beta(0.5, 1))
    face = EmbeddedLaw(stats.uniform(), lambda u: np.c_[u, 0 * u, 0 * u])
    circle = EmbeddedLaw(stats.uniform(0, 2 * np.pi), lambda a: np.c_[np.cos(a), np.sin(a), 0 * a])
    normal = stats.multivariate_normal(np.zeros(3))
    pairs = {
        "U × Beta(½, 1)² to its edge": (cube, face),
        "U × Beta(½, 1)² to itself": (cube, cube),
        "N(0, I₃) to a circle": (normal, circle),
        "N(0, I₃) to itself": (normal, normal),
        "a circle to itself": (circle, circle),
    }
    for name, pair in pairs.items():
        seconds, (value, error) = best_time(lambda pair=pair: rho(*pair, 0.1, return_error=True))
        yield {"laws": name, "seconds": seconds, "ρ": value, "error": f"{error / value:.2%}"}


def slow_corners():
    pairs = {
        "Zipf(2) to Zipf(4)": (stats.zipf(2), stats.zipf(4)),
        "Zipf(2) to Pareto(4)": (stats.zipf(2), stats.pareto(4)),
        "Poisson(10⁶) to N(10⁶, 500²)": (stats.poisson(1e6), stats.norm(1e6, 500)),
        "normal inverse Gaussian to N(0, 1)": (stats.norminvgauss(1.25, 0.5), stats.norm()),
    }
    for name, pair in pairs.items():
        radii = np.geomspace(0.6, 100, 20)
        seconds, _ = best_time(lambda pair=pair, h=radii: effective_rho(*pair, h, 1e6), repeats=1)
        yield {"laws": name, "seconds": seconds}


def main():
    publish(
        "similarity",
        "The similarity ρ_h of two laws",
        f"`rho` on 50 bandwidths from 0.001 to 1, with its test of divergence. The goal is under "
        f"{GOAL} s. The peer is `scipy.integrate.quad` at the same tolerance, given the kinks and "
        "the range of integration. Both run on one core.",
        table([on_the_line(name, *pair) for name, pair in PAIRS.items()]),
        "In three dimensions, for the one bandwidth 0.1, with the error that `rho` reports:",
        table(list(in_space())),
        "`effective_rho` at n = 10⁶, on 20 bandwidths from 0.6 to 100, for laws whose tails SciPy "
        "sums or integrates point by point:",
        table(list(slow_corners())),
    )


if __name__ == "__main__":
    main()
