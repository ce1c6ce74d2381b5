"""Spheres and SciPy's multivariate laws, against closed forms and SciPy's own draws."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import markovshift as ms
from markovshift.laws.masses import ORDERS

SPHERE = ms.SphereLaw(3)
TILTED = stats.multivariate_t([1, 0], [[2, 0.5], [0.5, 1]], df=3)


def test_reference_values():
    np.testing.assert_allclose(ms.rho(SPHERE, SPHERE, [1e-9, 0.1, 2, 3]), [4e18, 400, 1, 1])
    assert ms.rho(stats.multivariate_normal([0, 0, 0]), SPHERE, 0.1) == pytest.approx(6211.5067)
    mass = ms.ball_mass(stats.multivariate_t([0, 0], df=3), [0, 0], 0.5)
    assert mass == pytest.approx(0.1131363789, rel=1e-9)


def test_spheres_far_off_in_many_coordinates_and_about_one_centre():
    far, many = ms.SphereLaw(3, 2, 1e6), ms.SphereLaw(10)
    assert ms.rho(far, far, 1e-3) == pytest.approx(16e6, rel=1e-6)
    assert ms.rho(many, many, 0.1) == pytest.approx(1 / special.betainc(4.5, 4.5, 0.0025))
    assert ms.alpha(many, many).value == pytest.approx(9)
    outer = ms.rho(SPHERE, ms.SphereLaw(3, 1.1), [0.05, 0.2])
    np.testing.assert_allclose(outer, [np.inf, 4 * 1.1 / (0.2**2 - 0.1**2)])


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize(
    "dist",
    [
        stats.uniform_direction(3),
        stats.vonmises_fisher([0.6, 0.8], 2),
        stats.vonmises_fisher([0, 0.6, 0.8], 8),
        stats.dirichlet([0.4, 2]),
        stats.dirichlet([0.5, 2, 1, 3]),
        stats.multivariate_t([5, -5, 0], 0.1, df=1),
    ],
)
def test_masses_and_draws_match_scipys_draws(dist, metric):
    theirs, law = dist.rvs(100_000, random_state=0), ms.as_law(dist)
    x, h = theirs[:3] + 0.02, 0.45
    mass = ms.ball_mass(dist, x, h, metric=metric, rtol=0.03)
    for draws in theirs, law.from_scores(*scores_for(law)):
        counted = (np.linalg.norm(draws - x[:, None], ORDERS[metric], axis=2) <= h).mean(axis=1)
        assert (np.abs(mass - counted) < 0.02 * mass + 4 * np.sqrt(mass / len(draws))).all()


def scores_for(law):
    rng = np.random.default_rng(0)
    return rng.standard_normal((10_000, law.n_scores)), rng


def test_a_student_ball_far_out_and_one_of_a_tilted_shape():
    for dist, x in (stats.multivariate_t([0, 0], df=2.5), [3e5, 4e5]), (TILTED, [9, -4]):

        def ring(r, angle, dist=dist, x=x):
            return r * dist.pdf(np.stack([x[0] + r * np.cos(angle), x[1] + r * np.sin(angle)], -1))

        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        expected = integrate.fixed_quad(lambda r: ring(r, angles[:, None]), 0, 2, n=12)[0]  # noqa: B023
        assert ms.ball_mass(dist, x, 2) == pytest.approx(2 * np.pi * expected.mean(), rel=0.01)


def test_rho_for_small_balls_is_the_mean_of_the_density_ratio():
    tilted = ms.rho(stats.vonmises_fisher([0, 0, 1], 3), stats.uniform_direction(3), 0.01)
    assert tilted == pytest.approx(4e4 * (np.sinh(3) / 3) ** 2, rel=0.01)
    flat = ms.rho(stats.dirichlet([1, 1, 1]), stats.dirichlet([2, 3, 4]), 1e-4)
    assert flat == pytest.approx(3**0.5 / 2 / (np.pi * 1e-8), rel=0.01)


def test_heavy_tails_in_the_plane_have_their_exponents():
    lighter = stats.multivariate_t([0, 0], df=8)
    assert ms.density_ratio_exponent(TILTED, lighter) == pytest.approx(8 / (3 + 2))
    assert ms.pseudo_moment_order(TILTED) == pytest.approx(3)
    assert ms.rho(TILTED, TILTED, 0.5) == np.inf
    theory = ms.rates(lighter, stats.multivariate_t([0, 0], df=3), beta=1)
    assert theory.local_knn.source == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ms.SphereLaw(0), "dim must be"),
        (lambda: ms.SphereLaw(3, -1), "radius must be"),
        (lambda: ms.SphereLaw(3, 1, [0, 0]), "a number or 3 of them"),
        (lambda: ms.as_law(stats.wishart(3, np.eye(2))), "or multivariate_normal, multivariate_t"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
