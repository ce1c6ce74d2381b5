import pickle

import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from markovshift.errors import AccuracyError
from markovshift.laws.convert import as_law, ball_mass
from markovshift.laws.gaussian import Normal
from markovshift.laws.mixture import Mixture
from markovshift.laws.univariate import UnivariateLaw


class Triangle(UnivariateLaw):
    """The density 2x on [0, 1], with no more than a subclass must give."""

    support = (0.0, 1.0)

    def logpdf(self, x):
        return stats.beta.logpdf(x, 2, 1)

    def cdf(self, x):
        return np.clip(x, 0, 1) ** 2

    def ppf(self, p):
        return np.sqrt(p)


SURVIVAL = {
    "normal": (Normal(), lambda x: mp.ncdf(-x), [0, 1, 8, 40, 1e3]),
    "gamma": (stats.gamma(3), lambda x: mp.gammainc(3, max(x, 0)) / 2, [0, 2, 50, 730, 5e3]),
    "pareto": (stats.pareto(2), lambda x: max(x, 1) ** mp.mpf(-2), [1, 3, 1e6, 1e20]),
    "cauchy": (stats.cauchy(), lambda x: 0.5 - mp.atan(x) / mp.pi, [-1e9, 0, 1e30]),
    "laplace": (
        stats.laplace(),
        lambda x: (1 - mp.sign(x) * -mp.expm1(-abs(x))) / 2,
        [0, 1e-7, 90],
    ),
    "pole": (stats.beta(0.25, 1), lambda x: 1 - mp.root(min(max(x, 0), 1), 4), [0, 1e-9, 0.5, 1]),
    "subclass": (Triangle(), lambda x: 1 - min(max(x, 0), 1) ** 2, [0, 0.5, 1 - 1e-9, 1]),
    "newer": (stats.Uniform(a=0, b=2), lambda x: 1 - mp.mpf(min(max(x, 0), 2)) / 2, [0, 1, 2]),
}


@pytest.mark.parametrize("name", SURVIVAL)
def test_log_masses_match_mpmath_in_far_tails_and_for_tiny_radii(name):
    law, survival, centres = SURVIVAL[name]
    radii = [1e-15, 1e-9, 1e-5, 1e-2, 0.5, 30]
    with mp.workdps(150):
        exact = [
            [float(mp.log(survival(mp.mpf(x) - h) - survival(mp.mpf(x) + h))) for h in radii]
            for x in centres
        ]
    logs = ball_mass(law, centres, radii, log=True)
    np.testing.assert_allclose(logs, exact, rtol=1e-14, atol=2e-10)


def test_a_logarithm_that_scipy_cannot_give_is_refused():
    assert ball_mass(stats.rice(1), 1e3, 1) == 0
    with pytest.raises(AccuracyError, match="above 0"):
        ball_mass(stats.rice(1), 1e3, 1, log=True)
    assert ball_mass(stats.expon(), -2, 1, log=True) == -np.inf


@pytest.mark.parametrize("h", [0, 0.5, 1, 2.5, 400])
@pytest.mark.parametrize(
    "dist", [stats.poisson(3), stats.geom(0.002, loc=-1), stats.binom(2000, 0.5), stats.dlaplace(1)]
)
def test_discrete_masses_are_sums_over_closed_balls(dist, h):
    atoms, centres = np.arange(-500, 4000), np.array([0, 2, 2.5, 1000, 1990])
    inside = np.abs(atoms - centres[:, None]) <= h
    exact = logsumexp(np.where(inside, dist.logpmf(atoms), -np.inf), axis=1)
    np.testing.assert_allclose(ball_mass(dist, centres, h), np.exp(exact), atol=1e-300)
    known = np.isfinite(exact)
    np.testing.assert_allclose(
        ball_mass(dist, centres[known], h, log=True), exact[known], atol=1e-9
    )


def test_nodes_reach_the_tails_and_integrate_a_heavy_one():
    law = as_law(stats.pareto(1.5))
    points, weights = law.nodes()
    assert weights.sum() == pytest.approx(1)
    assert law.sf(points.max()) < 1e-14
    assert weights @ points[:, 0] == pytest.approx(3, rel=1e-3)
    assert law.sf(law.nodes(depth=1e-100).points.max()) < 1e-100
    np.testing.assert_array_equal(points, law.nodes().points)


def test_a_mixture_on_the_line_has_quantiles_and_survives_pickling():
    law = pickle.loads(pickle.dumps(Mixture([stats.norm(-3), stats.expon()], [100, 300])))
    levels = np.array([1e-200, 1e-9, 0.25, 0.6])
    np.testing.assert_allclose(law.cdf(law.ppf(levels)), levels, rtol=1e-9)
    np.testing.assert_allclose(law.sf(law.isf(levels)), levels, rtol=1e-9)
    assert law.pdf(1.0) == pytest.approx(stats.norm.pdf(4) / 4 + 0.75 / np.e)
    assert stats.kstest(law.sample(5000, rng=0)[:, 0], law.cdf).pvalue > 0.01


def test_quantiles_without_a_formula_hold_in_the_tails():
    law, tails = as_law(stats.foldnorm(0, scale=2)), np.geomspace(1e-100, 0.9, 30)
    assert law.isf(tails) == pytest.approx(stats.halfnorm(scale=2).isf(tails), rel=1e-9)
    levels = np.array([0, 1e-6, 0.1, 0.5, 0.9, 1])
    assert law.ppf(levels) == pytest.approx(stats.halfnorm(scale=2).ppf(levels), rel=1e-9)


def test_a_family_whose_tails_scipy_integrates_is_tabulated():
    dist = stats.norminvgauss(0.1, 0.09)
    law, x = as_law(dist), np.linspace(1499, 1501, 2001)
    assert law.ball_mass(1500, 1) == pytest.approx(np.trapezoid(dist.pdf(x), x), rel=1e-8)
    assert law.sf(law.isf([1e-30, 0.3])) == pytest.approx([1e-30, 0.3], rel=1e-8, abs=0)
