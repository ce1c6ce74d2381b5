"""Curves and surfaces, against areas, lengths and counted draws."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

import markovshift as ms
from markovshift.chains.embeddings import circle, helix, swiss_roll, torus

TURN, SQUARE = stats.uniform(0, 2 * np.pi), ms.ProductLaw(stats.uniform(), stats.uniform())
TORUS = ms.EmbeddedLaw(ms.ProductLaw(TURN, TURN), torus)
SHEET = ms.ProductLaw(stats.uniform(1.5 * np.pi, 3 * np.pi), stats.uniform(0, 21))
ROLL = ms.EmbeddedLaw(SHEET, swiss_roll)


def test_a_surface_against_itself_counts_the_discs_in_its_area():
    assert ms.rho(TORUS, TORUS, 0.06) == pytest.approx(8 * np.pi**2 / (np.pi * 0.06**2), rel=0.01)
    length = integrate.quad(lambda t: np.hypot(1, t), 1.5 * np.pi, 4.5 * np.pi)[0]
    assert ms.rho(ROLL, ROLL, 0.01) == pytest.approx(21 * length / (np.pi * 1e-4), rel=0.01)


def test_alpha_of_the_swiss_roll():
    assert ms.alpha(ROLL, ROLL).value == pytest.approx(2, abs=0.01)
    assert ms.alpha(stats.multivariate_normal([0, 0, 0], 100), ROLL).value == pytest.approx(3, 0.01)


def test_a_mapped_sphere_agrees_with_the_exact_one():
    def wrap(u):
        return 1e4 + np.c_[np.sqrt(1 - u[:, 1:] ** 2) * circle(u[:, :1]), u[:, 1]]

    mapped = ms.EmbeddedLaw(ms.ProductLaw(TURN, stats.uniform(-1, 2)), wrap)
    exact = ms.SphereLaw(3, center=1e4)
    x, h = 1e4 + np.array([[0, 0, 1], [1, 0, 0], [0.6, 0, -0.8]]), [1e-3, 0.3, 1.9]
    np.testing.assert_allclose(mapped.ball_mass(x, h), exact.ball_mass(x, h), rtol=0.01)
    assert ms.rho(mapped, ms.SphereLaw(3, 1.1, 1e4), 0.2) == pytest.approx(4.4 / 0.03, rel=0.01)


@pytest.mark.parametrize(
    "embed",
    [
        lambda x: np.c_[x, np.hypot(*(x - 0.5).T)],
        lambda x: np.c_[x, x.sum(axis=1) > 0.9],
        lambda x: np.c_[x, 0.1 * np.sin(30 * x).prod(axis=1)],
        lambda x: (x - 0.5) ** 2,
        lambda x: x.clip(0.3, 0.7),
    ],
    ids=["cone", "step", "ripples", "fold", "clipped"],
)
def test_masses_match_counted_draws(embed):
    draws = embed(np.random.default_rng(0).random((200_000, 2)))
    counted = [np.mean(np.linalg.norm(draws - x, axis=1) <= 0.2) for x in draws[:3]]
    np.testing.assert_allclose(
        ms.EmbeddedLaw(SQUARE, embed).ball_mass(draws[:3], 0.2), counted, 0.04
    )


def test_a_ball_below_the_rounding_of_its_centre_is_refused():
    with pytest.raises(ms.AccuracyError, match="relative error"):
        ms.EmbeddedLaw(stats.norm(), np.exp).ball_mass(1e16, 0.3, log=True)


def test_unbounded_laws_against_themselves_are_decided():
    spiral = ms.EmbeddedLaw(stats.norm(), helix)
    straight = ms.rho(stats.norm(), stats.norm(), 0.05 / np.hypot(1, 1 / (2 * np.pi)))
    assert ms.rho(spiral, spiral, 0.05) == pytest.approx(straight, rel=0.01)
    parabola = ms.EmbeddedLaw(stats.norm(), lambda x: np.c_[x, x**2])
    assert ms.rho(parabola, parabola, 0.1) == np.inf
    assert ms.alpha(stats.gennorm(1.5), stats.gennorm(1.5)).value == pytest.approx(3)


def test_a_bent_cantor_set_keeps_its_rho():
    bent = ms.EmbeddedLaw(ms.SelfSimilarLaw(1 / 3, [0, 2 / 3]), circle)
    assert ms.rho(bent, bent, 2 * np.sin(3.0**-5 / 2)) == pytest.approx(2**5, rel=0.01)


def test_a_mass_does_not_depend_on_earlier_calls():
    x = TORUS.sample(3, rng=0)
    before = pickle.loads(pickle.dumps(TORUS)).ball_mass(x, 0.1)
    TORUS.ball_mass(x, 0.003)
    np.testing.assert_array_equal(TORUS.ball_mass(x, 0.1), before)
