import numpy as np
import pytest

import markovshift as ms
from markovshift.chains.catalogue import catalogue, chain_table

STEPS = 300_000


def test_the_catalogue_is_listed_with_descriptions():
    listed = catalogue()
    assert len(listed) >= 16
    assert all(text == chain_table(name)["description"] != "" for name, text in listed.items())


@pytest.mark.parametrize("name", catalogue())
def test_a_path_has_the_invariant_law_and_the_gap(name):
    chain = ms.load_chain(name)
    path, gap = chain.sample(STEPS, rng=0), chain.pseudo_spectral_gap()

    # The share of the path in a ball is within 4 worst-case standard errors of the ball's mass.
    balls = chain.stationary.sample(6, rng=1)
    for centre, radius in zip(balls, np.ptp(balls) * np.linspace(0.07, 0.43, 6), strict=True):
        mass, error = ms.ball_mass(chain, [centre], radius, metric="euclidean", return_error=True)
        share = np.mean(np.linalg.norm(path - centre, axis=1) <= radius)
        deviation = np.sqrt(mass * (1 - mass) * gap.variance_inflation / STEPS)
        assert abs(share - mass) <= 4 * deviation + error + 1e-12

    seen = ms.estimate_gap(path, level=0.999)
    assert seen.low <= gap.high
    assert gap.low <= seen.high
    assert seen.value == pytest.approx(gap.value, rel=0.15)
    assert gap.value >= 1 / (2 * chain.mixing_time())
    if chain.is_reversible:
        assert gap.value == pytest.approx(1 - (1 - chain.absolute_spectral_gap()) ** 2)
