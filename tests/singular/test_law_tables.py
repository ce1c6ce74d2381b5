"""Each singular law, written in TOML, is the law that Python builds."""

import tomllib

import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift.chains.embeddings import helix, swiss_roll, torus
from markovshift.chains.spec import law_from_table

SQUARE = ms.ProductLaw(stats.uniform(), stats.uniform())
ON_SQUARE = 'law = "embedded", base = { law = "product", laws = ["uniform", "uniform"] }, embed = '
TABLES = {
    'law = "self-similar", ratio = 0.25, offsets = [0, 1]': ms.SelfSimilarLaw(0.25, [0, 1]),
    'law = "sphere", dim = 2, radius = 3, center = [1, 2]': ms.SphereLaw(2, 3, [1, 2]),
    'law = "noisy", base = "uniform", sd = 0.1': ms.NoisyLaw(stats.uniform(), 0.1),
    'law = "multivariate_t", loc = [0, 1], df = 3': stats.multivariate_t([0, 1], df=3),
    'law = "dirichlet", alpha = [1, 2, 3]': stats.dirichlet([1, 2, 3]),
    'law = "uniform_direction", dim = 4': stats.uniform_direction(4),
    'law = "vonmises_fisher", mu = [0, 1], kappa = 5': stats.vonmises_fisher([0, 1], 5),
    'law = "embedded", base = "norm", embed = "helix"': ms.EmbeddedLaw(stats.norm(), helix),
    ON_SQUARE + '"swiss_roll"': ms.EmbeddedLaw(SQUARE, swiss_roll),
    ON_SQUARE + '{ name = "torus", major = 5 }': ms.EmbeddedLaw(SQUARE, lambda x: torus(x, 5)),
}


def read(text):
    return law_from_table(tomllib.loads(f"table = {{ {text} }}")["table"])


@pytest.mark.parametrize("text", TABLES)
def test_a_table_builds_its_law(text):
    expected = ms.as_law(TABLES[text]).sample(5, rng=0)
    np.testing.assert_allclose(read(text).sample(5, rng=0), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('law = "sphere", dim = 3, centre = 1', "center"),
        ('law = "dirichlet"', "alpha"),
        ('law = "embedded", base = "norm", embed = "torus"', "two coordinates"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
