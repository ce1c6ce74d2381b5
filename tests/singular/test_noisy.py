"""Blurred laws, against the mean of noncentral chi-squared masses over the unblurred law."""

import numpy as np
import pytest
from scipy import special, stats

import markovshift as ms

CIRCLE, MIDDLES = ms.SphereLaw(2), (np.arange(2**14) + 0.5) / 2**14
ON_CIRCLE = np.c_[np.cos(2 * np.pi * MIDDLES), np.sin(2 * np.pi * MIDDLES)]
CANTOR = ms.SelfSimilarLaw(1 / 3, [0, 2 / 3], [0.25, 0.75])
PARABOLA = ms.EmbeddedLaw(stats.uniform(), lambda u: np.c_[u, u**2, 0 * u])


@pytest.mark.parametrize("sd", [0.003, 0.3])
@pytest.mark.parametrize(
    ("base", "points"),
    [
        (CIRCLE, ON_CIRCLE),
        (ms.SphereLaw(2, 1, 1e6), 1e6 + ON_CIRCLE),
        (stats.beta(0.5, 1), MIDDLES[:, None] ** 2),
        (CANTOR, CANTOR.ppf(MIDDLES)[:, None]),
        (PARABOLA, PARABOLA.image(MIDDLES[:, None])),
        (ON_CIRCLE[::100], ON_CIRCLE[::100]),
    ],
)
def test_masses_and_densities(base, points, sd):
    law, dim = ms.NoisyLaw(base, sd), points.shape[1]
    x, h = points[-len(points) // 3] + sd * np.array([[0], [2]]), sd * np.array([0.01, 1, 20])
    squares = np.square((points - x[:, None]) / sd).sum(axis=2)
    expected = special.chndtr(np.c_[h / sd] ** 2, dim, squares[:, None].clip(max=1e4)).mean(axis=2)
    np.testing.assert_allclose(law.ball_mass(x, h), expected, rtol=0.01)
    density = np.exp(-squares / 2).mean(axis=1) / (2 * np.pi * sd**2) ** (dim / 2)
    np.testing.assert_allclose(np.exp(law.log_density(x)), density, rtol=0.03)


def test_far_from_the_circle_the_log_mass_is_right():
    # The radius has Rice's law, and so small a ball holds the density times its area.
    log_density = -(49**2) / 0.02 + np.log(special.i0e(50 / 0.01) / (2 * np.pi * 0.01))
    mass = ms.NoisyLaw(CIRCLE, 0.1).ball_mass([50, 0], 1e-7, log=True)
    assert mass == pytest.approx(log_density + np.log(np.pi * 1e-14), abs=0.01)


def test_rho_is_finite_where_the_source_is_the_wider():
    wide, narrow = ms.NoisyLaw(CIRCLE, 0.1), ms.NoisyLaw(CIRCLE, 0.05)
    radii = stats.rice(20, scale=0.05).ppf(MIDDLES[32::64])
    squares = np.square(ON_CIRCLE[::32] - np.c_[radii, 0 * radii][:, None]).sum(axis=2)
    expected = np.mean(1 / special.chndtr(1, 2, squares / 0.01).mean(axis=1))
    assert ms.rho(wide, narrow, 0.1) == pytest.approx(expected, rel=0.01)
    assert ms.rho(narrow, wide, 0.1) == ms.rho(CIRCLE, narrow, 0.5) == np.inf
    assert ms.alpha(narrow, CIRCLE).value == pytest.approx(2, abs=0.01)
    assert ms.alpha(narrow, narrow).value == pytest.approx(4)


def test_plain_laws_stay_plain():
    assert ms.NoisyLaw(CIRCLE, 0) is CIRCLE
    assert ms.NoisyLaw(stats.norm(1, 3), 4).gaussian()[1] == 25
    assert ms.NoisyLaw([-1, 1], 2).cdf(0.5) == pytest.approx(stats.norm([-1, 1], 2).cdf(0.5).mean())
    with pytest.raises(ValueError, match="sd must be"):
        ms.NoisyLaw(CIRCLE, -1)


def test_alpha_sees_a_thin_blur_and_a_light_component():
    assert ms.alpha(ms.NoisyLaw(CIRCLE, 1e-4), CIRCLE).value == pytest.approx(2, abs=0.01)
    mostly_plane = ms.Mixture([stats.multivariate_normal([0, 0]), CIRCLE], [1e6, 1])
    assert ms.alpha(mostly_plane, CIRCLE).value == pytest.approx(1, abs=0.01)
