"""Ball masses in several dimensions, and on finite spaces."""

import pickle

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from markovshift.errors import AccuracyError
from markovshift.laws.convert import as_law, ball_mass
from markovshift.laws.convolution import ORDERS
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import GaussianLaw, Normal
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw
from markovshift.laws.sampled import SimulatedLaw

UNIT = stats.uniform()
COV = [[1, 0.6, 0], [0.6, 1, -0.3], [0, -0.3, 0.5]]


def circle(t):
    return np.c_[np.cos(t), np.sin(t)]


def saddle(t):
    return np.c_[t, t[:, 0] * t[:, 1]]


LAWS = {
    "spherical": GaussianLaw([0, 1, 0], 0.5 * np.eye(3)),
    "diagonal": GaussianLaw([0, 1], np.diag([1, 0.01])),
    "correlated": GaussianLaw([0, 1, 0], COV),
    "degenerate": GaussianLaw([0, 1], [[1, 2], [2, 4]]),
    "poles": ProductLaw(UNIT, stats.beta(0.25, 1), stats.beta(0.25, 1)),
    "blocks": ProductLaw(GaussianLaw([0, 0], np.eye(2)), stats.expon()),
    "half discrete": ProductLaw(stats.binom(3, 0.4), Normal(), UNIT),
    "lattice": ProductLaw(stats.poisson(1), UNIT),
    "all discrete": ProductLaw(stats.binom(3, 0.4), stats.bernoulli(0.2)),
    "face": EmbeddedLaw(ProductLaw(UNIT, stats.expon()), lambda t: np.insert(t, 1, 2.0, axis=1)),
    "wound curve": EmbeddedLaw(Normal(0, 3), circle),
    "broken curve": EmbeddedLaw(UNIT, lambda t: np.c_[t, np.floor(3 * t) / 2]),
    "surface": EmbeddedLaw(ProductLaw(UNIT, UNIT), saddle),
    "mixture": Mixture([GaussianLaw([0, 0], np.eye(2)), EmbeddedLaw(UNIT, circle)], [3, 1]),
    "simulated": SimulatedLaw(lambda n, rng: rng.random((n, 2)), 2),
}


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize("name", LAWS)
def test_masses_match_plain_monte_carlo(name, metric):
    law, radii = LAWS[name], np.array([1.3, 0.6])
    draws, centres = law.sample(200_000, rng=1), law.sample(3, rng=2) + 0.05
    gaps = np.linalg.norm(draws - centres[:, None], ORDERS[metric], axis=2)
    shares = (gaps[..., None] <= radii).mean(axis=1)
    mass, error = ball_mass(law, centres, radii, metric=metric, return_error=True)
    assert (error <= 0.01 * mass).all()
    assert (np.abs(mass - shares) <= error + 4 * np.sqrt(mass / len(draws))).all()


@pytest.mark.parametrize("name", LAWS)
def test_nodes_give_the_mean_of_the_draws(name):
    law = LAWS[name]
    points, weights = law.nodes(8192)
    assert weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(weights @ points, law.sample(200_000, 1).mean(axis=0), atol=0.015)
    assert law.sample(0).shape == (0, law.dim)


@pytest.mark.parametrize("offset", [0, 1, 12, 300])
@pytest.mark.parametrize("h", [1e-9, 0.1, 3])
def test_spherical_gaussian_matches_its_closed_form_in_three_dimensions(offset, h):
    with mp.workdps(150):
        a, r = mp.mpf(offset) + mp.mpf(10) ** -40, mp.mpf(h)
        mass = mp.ncdf(r - a) - mp.ncdf(-r - a) - (mp.npdf(r - a) - mp.npdf(r + a)) / a
        exact = float(mp.log(mass))
    law = stats.multivariate_normal(np.zeros(3))
    assert ball_mass(law, [0, offset, 0], h, log=True)[0] == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize(
    ("metric", "volume"), [("euclidean", 4 * np.pi / 3), ("manhattan", 4 / 3), ("chebyshev", 8)]
)
def test_a_tiny_ball_far_out_holds_its_volume_times_the_density(metric, volume):
    dist, x, h = stats.multivariate_normal(np.zeros(3), COV), [30, -20, 10], 1e-8
    log = ball_mass(dist, x, h, metric=metric, log=True)[0]
    assert log == pytest.approx(dist.logpdf(x) + np.log(volume * h**3), abs=0.01)


def test_a_ball_that_barely_reaches_a_square_holds_a_thin_segment():
    depth = 1e-6
    angle = 2 * np.arccos(1 - depth)
    mass = ball_mass(ProductLaw(UNIT, UNIT), [2 - depth, 0.5], 1)[0]
    assert mass == pytest.approx((angle - np.sin(angle)) / 2, rel=0.01)


def test_a_circle_is_resolved_at_any_radius():
    law, h = EmbeddedLaw(stats.uniform(0, 2 * np.pi), circle), np.array([1e-8, 1e-3, 1, 2])
    masses = ball_mass(pickle.loads(pickle.dumps(law)), circle(np.array([0.0, 2.0])), h)
    np.testing.assert_allclose(masses, np.tile(2 * np.arcsin(h / 2) / np.pi, (2, 1)), rtol=1e-3)


def test_a_simulated_mass_that_is_too_rare_is_refused():
    law = SimulatedLaw(lambda n, rng: rng.standard_normal(n), 1)
    with pytest.raises(AccuracyError, match="rtol"):
        ball_mass(law, 4.5, 0.1)


@pytest.mark.parametrize("size", [100, 3000])
def test_finite_laws_forgive_rounding_and_keep_tiny_probabilities(size):
    weights = 0.8 ** np.arange(size)
    weights /= weights.sum()
    points = 0.1 * np.arange(size)
    masses = ball_mass(FiniteLaw(weights, points), points, 0.1)
    np.testing.assert_allclose(masses, np.convolve(weights, np.ones(3), "same"), rtol=1e-12)


def test_a_finite_law_uses_its_own_metric_unless_told_otherwise():
    law = FiniteLaw([0.2, 0.3, 0.5], metric=[[0, 5, 1], [5, 0, 5], [1, 5, 0]])
    assert ball_mass(law, 0, 1) == pytest.approx(0.7)
    assert ball_mass(law, 0, 1, metric="euclidean") == pytest.approx(0.5)
    with pytest.raises(ValueError, match="finite metric needs laws on its states"):
        ball_mass(as_law(UNIT), 0, 1, metric=law.metric)
