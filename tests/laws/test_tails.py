import math

import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift.laws.tails import Tail, apparent_tail, index, limit_of

STEPS = np.arange(3.0, 8.0)


@pytest.mark.parametrize(
    "correction", [0 * STEPS, 0.3**STEPS, -(0.8**STEPS), 1 / STEPS, -2 / STEPS]
)
def test_power_and_logarithmic_corrections_are_taken_out(correction):
    found = limit_of(2 + correction, 1e-9)
    assert found.value == pytest.approx(2)
    assert abs(found.value - 2) <= found.error


@pytest.mark.parametrize("slopes", [STEPS, 2**STEPS])
def test_slopes_that_keep_rising_are_infinite(slopes):
    assert limit_of(slopes, 1e-9).value == math.inf


@pytest.mark.parametrize("slopes", [[1.0], [1.0, 2.0], [1.0, 2.0, 1.0, 2.0], [9.0, 8.0, 7.0, 6.0]])
def test_slopes_that_do_not_settle_give_nothing(slopes):
    assert limit_of(np.array(slopes), 1e-9).error >= 1


def test_a_limit_survives_the_rounding_that_follows_it():
    found = limit_of(np.array([2.99, 2.999999, 3.0, 3.0001, 3.008, 2.97, 2.96]), 1e-6)
    assert found == pytest.approx((3.0, 0.04))


UP, DOWN = np.ones(1), -np.ones(1)


@pytest.mark.parametrize(
    ("dist", "direction", "shape", "rate"),
    [
        (stats.halfnorm(3, 2), UP, 2, 1 / 8),
        (stats.gennorm(1.3, 5, 2), DOWN, 1.3, 2**-1.3),
        (stats.weibull_min(0.4), UP, 0.4, 1),
        (stats.gamma(30, scale=1e-6), UP, 1, 1e6),
        (stats.laplace_asymmetric(2), DOWN, 1, 0.5),
        (stats.norminvgauss(1.25, 0.5), UP, 1, 0.75),
        (stats.skewnorm(4), DOWN, 2, 8.5),
        (stats.rice(1), UP, 2, 0.5),
        (stats.t(2.7, 1e6), DOWN, 0, 3.7),
        (stats.levy(), UP, 0, 1.5),
        (stats.f(5, 8), UP, 0, 5),
        (stats.lognorm(1), UP, 0, math.inf),
        (stats.gumbel_r(), DOWN, math.inf, math.inf),
        (ms.Mixture([stats.norm(), stats.t(9)], [1e9, 1]), UP, 0, 10),
        # Toward an edge, t is the reciprocal of the distance.
        (stats.beta(2.5, 0.3), DOWN, 0, 1.5),
        (stats.beta(2.5, 0.3), UP, 0, -0.7),
        (stats.uniform(7, 1e-3), UP, 0, 0),
        (stats.levy(), DOWN, 1, 0.5),
    ],
)
def test_tails_on_the_line_match_their_closed_forms(dist, direction, shape, rate):
    law = ms.as_law(dist)
    tail = law.tail(direction)
    assert tail[:2] == pytest.approx((shape, rate), rel=max(tail.error, 1e-6))
    assert tail.error < 0.01
    assert tail.end == max(direction * law.support)


class Stretched(ms.Law):
    """A Gaussian law that does not say so."""

    dim = 2

    def __init__(self, *sds):
        self.sds = np.array(sds)

    def from_scores(self, scores, rng):
        return scores * self.sds

    def log_density(self, x):
        return stats.norm.logpdf(x, scale=self.sds).sum(axis=1)


class Disc(ms.Law):
    dim = 2

    def from_scores(self, scores, rng):
        u, v = stats.norm.cdf(scores).T
        return np.sqrt(u)[:, None] * np.c_[np.cos(2 * np.pi * v), np.sin(2 * np.pi * v)]


@pytest.mark.parametrize(
    "law",
    [
        Stretched(1, 2),
        stats.multivariate_normal([3, 0], [1, 4]),
        ms.ProductLaw(stats.gennorm(2, scale=2**0.5), stats.norm(0, 2)),
    ],
)
def test_a_tail_in_the_plane_depends_on_the_direction(law):
    tail = ms.as_law(law).tail(np.array([0.6, -0.8]))
    assert tail[:3] == pytest.approx((2, (0.36 + 0.64 / 4) / 2, math.inf), rel=1e-5)


def test_a_support_is_found_from_the_points_alone():
    assert Disc().bounded
    assert not Stretched(1, 2).bounded
    assert Disc().tail(np.array([0.6, 0.8])).end == pytest.approx(1, abs=0.01)


def test_a_users_law_gets_the_whole_theory():
    wide, narrow = Stretched(1, 2), Stretched(0.5, 0.5)
    known = [stats.multivariate_normal([0, 0], law.sds**2) for law in (wide, narrow)]
    assert ms.rho(wide, narrow, 0.3) == pytest.approx(ms.rho(*known, 0.3), rel=0.02)
    assert ms.rho(narrow, wide, 0.3) == ms.rho(Disc(), wide, 0.3) == math.inf
    assert [ms.alpha(wide, law).value for law in (narrow, wide)] == [2, 4]
    assert ms.density_ratio_exponent(wide, narrow) == pytest.approx(4, rel=1e-4)
    assert ms.pseudo_moment_order(wide) == math.inf
    bounds = [
        ms.ShiftModel(p, q, lambda x: np.sin(x[:, 0]), 0.5, source_start=q).risk_bound(
            0.3, 10_000, L=1, F=1
        )
        for p, q in ((wide, narrow), known)
    ]
    assert bounds[0] == pytest.approx(bounds[1], rel=0.02)


class Wavy(ms.DensityLaw):
    """Its power swings between 3.7 and 4.3 for ever."""

    def __init__(self):
        def log_density(x):
            return -(4 + 0.3 * np.sin(6 * np.log1p(np.log1p(x)))) * np.log1p(x)

        super().__init__(log_density, (0, math.inf))


def test_an_unresolved_tail_gives_no_exponent_until_the_law_states_it():
    with pytest.raises(ms.AccuracyError, match="state it in a subclass's `tail`"):
        ms.pseudo_moment_order(Wavy())

    class Stated(Wavy):
        def tail(self, direction):
            return ms.Tail(0, 3.7) if direction[0] > 0 else super().tail(direction)

    assert ms.pseudo_moment_order(Stated()) == pytest.approx(2.7)


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        (Tail(2, 0.5), Tail(2, 2), 0.25),
        (Tail(1, 9), Tail(2, 0.1), 0),
        (Tail(2, 0.1), Tail(0, 99), math.inf),
        (Tail(0, 2), Tail(0, 5), 0.5),
        (Tail(0, 2), Tail(0, math.inf), 0),
        (Tail(), Tail(2, 1), math.nan),
        (Tail(1.99, 1, error=0.01), Tail(2, 1), math.nan),
    ],
)
def test_the_index_compares_two_tails(p, q, expected):
    assert index(p, q, 1).value == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("dist", "shape"), [(stats.norm(), 2), (stats.laplace(), 1), (stats.t(2), 0)]
)
def test_draws_suggest_the_kind_of_tail(dist, shape):
    draws = dist.rvs(200_000, random_state=0)
    assert apparent_tail(draws, lightest=False).shape == shape
    assert apparent_tail(draws, lightest=True).shape >= shape
    assert apparent_tail(dist.cdf(draws), lightest=False).bounded
