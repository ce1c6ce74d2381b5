import math

import numpy as np
import pytest
from scipy import special, stats

import markovshift as ms
from markovshift.laws.product import ProductLaw
from markovshift.laws.sampled import SimulatedLaw
from markovshift.risk.expectation import expectation, quick_expectation


def square(X):
    return X[:, 0] ** 2


@pytest.mark.parametrize(
    ("law", "g", "mean"),
    [
        (stats.pareto(3), square, 3),
        (stats.pareto(2.1), square, 21),
        (stats.pareto(2.01), square, 201),
        (stats.t(2.2), square, 11),
        (stats.lognorm(4), square, math.exp(32)),
        (stats.expon(), lambda X: np.exp(0.9 * X[:, 0]), 10),
        (stats.uniform(), lambda X: X[:, 0] ** -0.8, 5),
        (stats.norm(), lambda X: 1.0 * (X[:, 0] > 5.5), stats.norm.sf(5.5)),
        (stats.cauchy(), lambda X: np.sin(X[:, 0]) ** 2, (1 - math.exp(-2)) / 2),
        (stats.pareto(0.1), lambda X: 1.0 * (X[:, 0] > 1e10), 0.1),
        (stats.norm(0, 1e40), square, 1e80),
        (stats.beta(1, 0.5), lambda X: -np.log1p(-X[:, 0]), 2),
        (stats.poisson(3), square, 12),
        (stats.zipf(5), square, special.zeta(3) / special.zeta(5)),
        (ProductLaw(stats.pareto(2.5), stats.norm()), square, 5),
        (ms.AR1(0, dim=10), lambda X: X.sum(axis=1) ** 2, 10),
        (SimulatedLaw(lambda n, rng: rng.random(n), 1), square, 1 / 3),
        (stats.norm(), lambda X: 0 * X[:, 0], 0),
    ],
)
def test_finite_means_lie_within_their_error(law, g, mean):
    value, error = expectation(ms.as_law(law), g, "it", 0.01, 0)
    assert error <= 0.01 * value
    assert abs(value - mean) <= max(error, 5e-4 * mean)


@pytest.mark.parametrize(
    ("law", "g"),
    [
        (stats.pareto(0.3), square),
        (stats.pareto(2), square),
        (stats.cauchy(), lambda X: 1e-12 * square(X) + 1),
        (stats.t(2), lambda X: (X[:, 0] - 30) ** 2),
        (stats.expon(), lambda X: np.exp(X[:, 0])),
        (stats.uniform(), lambda X: 1 / X[:, 0]),
        (ProductLaw(stats.norm(), stats.cauchy()), lambda X: X[:, 1] ** 2),
        (ms.Mixture([stats.norm(), stats.poisson(1), stats.cauchy()], [1, 1, 1e-3]), square),
    ],
)
def test_infinite_means_are_infinite(law, g):
    assert expectation(ms.as_law(law), g, "it", 0.01, 0).value == math.inf
    assert quick_expectation(ms.as_law(law), g, "it", 2048, 0) == math.inf


@pytest.mark.parametrize(
    ("law", "g"), [(stats.lognorm(8), square), (stats.norm(), lambda X: X[:, 0] ** -2)]
)
def test_what_cannot_be_settled_raises(law, g):
    with pytest.raises(ms.AccuracyError, match="the risk is"):
        expectation(ms.as_law(law), g, "the risk", 0.01, 0)


def test_the_quick_form_is_unbiased_even_on_a_comb():
    def comb(X):
        return 1.0 * (X[:, 0] * 1000 % 1 < 0.1)

    law = ms.as_law(stats.uniform())
    values = [quick_expectation(law, comb, "it", 64, seed) for seed in range(500)]
    assert np.mean(values) == pytest.approx(0.1, abs=3 * stats.sem(values))
