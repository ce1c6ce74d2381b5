import math

import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift.laws.product import ProductLaw
from markovshift.risk.density_exponents import (
    density_faults,
    density_ratio_exponent,
    pseudo_moment_order,
)

INF = math.inf


@pytest.mark.parametrize(
    ("source", "target", "g"),
    [
        (stats.expon(scale=1 / 4), stats.expon(), 0.25),
        (stats.expon(), stats.expon(scale=1 / 2), 2),
        (stats.pareto(3), stats.pareto(1), 1 / 4),
        (stats.pareto(1), stats.pareto(3), 3 / 2),
        (stats.pareto(1, loc=1e6, scale=1e-3), stats.pareto(1, loc=1e6, scale=1e-3), 1 / 2),
        (stats.norm(), stats.norm(1, 0.5), 4),
        (stats.t(5), stats.cauchy(3, 10), 1 / 6),
        (stats.laplace(), stats.logistic(2, 3), 1 / 3),
        (stats.gamma(1.5), stats.gamma(4, scale=2), 1 / 2),
        (stats.gamma(9), stats.expon(), 1 / 8),
        (stats.beta(4, 1), stats.uniform(), 1 / 3),
        (stats.beta(2, 6), stats.beta(3, 2), 2 / 5),
        (stats.dgamma(3, loc=0.3), stats.uniform(-1, 2), 1 / 2),
        (stats.uniform(), stats.beta(0.5, 0.5), INF),
        (stats.beta(0.5, 1), stats.uniform(), INF),
        (stats.norm(), stats.uniform(), INF),
        (stats.laplace(), stats.norm(), INF),
        (stats.cauchy(), stats.expon(), INF),
        (stats.norm(), stats.laplace(), 0),
        (stats.expon(), stats.pareto(2), 0),
        (stats.lognorm(1), stats.uniform(), 0),
        (stats.uniform(), stats.uniform(0, 1.001), 0),
        (ms.Mixture([stats.uniform(0, 1), stats.uniform(2, 1)], [1, 1]), stats.uniform(0, 3), 0),
        (ms.Mixture([stats.norm(), stats.cauchy()], [1, 1e-3]), stats.cauchy(), 1 / 2),
        (ms.AR1(0, dim=2), stats.multivariate_normal([0, 1], [[1, 0.6], [0.6, 1]]), 1 / 1.6),
        (
            ProductLaw(stats.expon(), stats.pareto(1)),
            ProductLaw(stats.expon(), stats.pareto(1)),
            0.5,
        ),
    ],
)
def test_density_ratio_exponent(source, target, g):
    assert density_ratio_exponent(source, target) == pytest.approx(g, rel=1e-4)


def test_a_slowly_settling_exponent():
    found = density_ratio_exponent(stats.lognorm(1), stats.lognorm(2, scale=5))
    assert found == pytest.approx(1 / 4, rel=0.01)


@pytest.mark.parametrize(
    ("law", "order"),
    [
        (stats.pareto(0.5), 0.5),
        (stats.pareto(3), 3),
        (stats.t(30), 30),
        (stats.invgamma(2.5), 2.5),
        (stats.expon(), INF),
        (stats.norm(), INF),
        (stats.lognorm(2), INF),
        (stats.weibull_min(0.3), INF),
        (stats.beta(0.5, 3), INF),
        (ms.VAR1(np.array([[0.5, 4], [0, 0.5]])), INF),
        # The integral of q^t converges for t > 1/4, and t = d/(r + d).
        (ProductLaw(stats.pareto(3), stats.norm()), 6),
    ],
)
def test_pseudo_moment_order(law, order):
    assert pseudo_moment_order(law) == pytest.approx(order, rel=1e-4)


@pytest.mark.parametrize(
    ("law", "faults"),
    [
        (stats.uniform(), []),
        (stats.expon(), []),
        (stats.pareto(1), []),
        (stats.logistic(), []),
        (stats.laplace(), []),
        (stats.norm(), ["has tails lighter than exponential"]),
        (stats.gumbel_r(), ["has tails lighter than exponential"]),
        (
            stats.beta(3, 0.5),
            ["has a density that vanishes at 0", "has a density that is unbounded at 1"],
        ),
        (stats.dgamma(2, loc=1), ["has a density that vanishes at 1"]),
    ],
)
def test_the_papers_assumptions(law, faults):
    assert density_faults(ms.as_law(law)) == faults


def test_a_law_without_a_density_is_refused():
    with pytest.raises(ValueError, match="needs densities"):
        density_ratio_exponent(stats.norm(), stats.poisson(1))
