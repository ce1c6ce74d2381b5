"""Chains that sample these laws, and a user's chain as the source of a curved target."""

import numpy as np
import pytest
from scipy import stats

import markovshift as ms


def test_metropolis_samples_a_multivariate_t():
    dist = stats.multivariate_t([1, 0], [[2, 0.5], [0.5, 1]], df=5)
    chain = ms.Metropolis(dist, 2.5)
    inside = np.linalg.norm(chain.sample(40_000, rng=0) - [1, 0], axis=1) <= 1.5
    assert inside.mean() == pytest.approx(ms.ball_mass(dist, [1, 0], 1.5)[0], abs=0.02)
    assert chain.pseudo_spectral_gap().value == 0


def test_a_curved_target_under_a_chain_in_the_plane():
    # The chain's law is Gaussian, which it does not know.
    chain, target = ms.NonlinearAR(lambda x: 0.6 * x, 0.8, dim=2), ms.SphereLaw(2, 1, [0.5, 0])
    expected = ms.rho(stats.multivariate_normal([0, 0]), target, [0.02, 0.3])
    np.testing.assert_allclose(ms.rho(chain, target, [0.02, 0.3]), expected, rtol=0.01)
    assert ms.alpha(chain, target).value == pytest.approx(2, abs=0.02)
