from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from markovshift.laws.convert import as_law, ball_mass
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.functions import evaluate
from markovshift.laws.gaussian import GaussianLaw
from markovshift.laws.mixture import Mixture

HALF = stats.norm.cdf(0.5) - stats.norm.cdf(-0.5)


@pytest.mark.parametrize(
    ("law", "mass"),
    [
        (stats.norm(1, 2), HALF),
        (stats.Normal(mu=1, sigma=2), HALF),
        (2 * stats.Normal() + 1, HALF),
        (stats.multivariate_normal(1, 4), HALF),
        (SimpleNamespace(stationary=stats.norm(1, 2)), HALF),
        (stats.expon, 1 - np.exp(-2)),
        (
            stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=5, b=6)], weights=[0.3, 0.7]),
            0.3,
        ),
        (stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]), density=False), 0.25),
        (stats.binom(3, 0.5), 7 / 8),
        (stats.rv_discrete(values=([0, 2, 7], [0.1, 0.2, 0.7])), 0.3),
        ([0, 1, 1, 5], 0.75),
        (pd.DataFrame({"x": [0, 1, 1, 5]}), 0.75),
    ],
)
def test_everything_that_stands_for_a_law(law, mass):
    assert ball_mass(law, 1, 1) == pytest.approx(mass, rel=1e-12)
    draws = as_law(law).sample(4000, rng=0)
    assert np.mean(np.abs(draws - 1) <= 1) == pytest.approx(mass, abs=0.03)
    np.testing.assert_array_equal(draws, as_law(law).sample(4000, rng=0))


def test_the_result_has_an_axis_for_the_centres_and_those_of_the_radii():
    assert isinstance(ball_mass(stats.norm(), 0, 1), float)
    assert ball_mass(stats.norm(), [0, 1], 1).shape == (2,)
    assert ball_mass(stats.norm(), [0, 1], [1, 2]).shape == (2, 2)
    assert ball_mass(stats.norm(), [], [1, 2]).shape == (0, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: as_law("norm"), TypeError, "must be a law"),
        (lambda: as_law(stats.beta), TypeError, "needs its parameters"),
        (lambda: as_law(stats.beta(-1, 1)), ValueError, "valid scalar parameters"),
        (lambda: as_law(stats.norm([0, 1])), ValueError, "valid scalar parameters"),
        (lambda: as_law([0, np.nan]), ValueError, "row 1"),
        (lambda: ball_mass(stats.vonmises(1), 0, 1), ValueError, "vonmises_line"),
        (lambda: ball_mass(stats.norm(), 0, -1), ValueError, "h must be"),
        (lambda: ball_mass(stats.norm(), 0, 1, metric="euclid"), ValueError, "did you mean"),
        (lambda: FiniteLaw([0.5, 0.6]), ValueError, "sum to 1"),
        (lambda: GaussianLaw([0, 0], [[1, 2], [2, 1]]), ValueError, "semi-definite"),
        (lambda: Mixture([stats.norm()], [1, 1]), ValueError, "1 laws but 2 weights"),
        (lambda: Mixture([[0], [[0, 0]]], [1, 1]), ValueError, "one dimension"),
        (lambda: EmbeddedLaw(stats.norm(), np.transpose), ValueError, "embed must map"),
        (lambda: evaluate("f", np.sin, np.zeros((3, 2))), ValueError, r"\(3, 2\) to \(3, 2\)"),
        (lambda: evaluate("f", lambda x: 1.0, np.zeros((3, 1))), ValueError, "f must map"),
        (lambda: evaluate("f", lambda x: x + np.inf, np.zeros((3, 1))), ValueError, "finite"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
