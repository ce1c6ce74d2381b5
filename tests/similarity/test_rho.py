"""ρ on the line and on finite spaces."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.stats import beta, expon, norm, pareto, uniform

from markovshift.errors import AccuracyError
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import Normal
from markovshift.laws.mixture import Mixture
from markovshift.similarity.rho import effective_rho, integrate_masses, rho

GAPPED = Mixture([uniform(), uniform(1.2)], [1, 1])
HISTOGRAM = stats.rv_histogram(([1, 0, 2], [0, 1, 1.5, 3]), density=False)


@pytest.mark.parametrize(
    ("source", "target", "h", "value"),
    [
        (uniform(), uniform(), 0.1, 5.386294361),
        (norm(), norm(), 0.5, 10.418712936),
        (norm(), norm(1, 0.5), 0.5, 5.415833797),
        (norm(), norm(0.25), 0.5, 20.462246068),
        (norm(), norm(1), 0.5, np.inf),
        (expon(), expon(), [1e-3, 0.5, 100], [np.inf] * 3),
        (expon(), expon(scale=0.5), 0.5, 2.443860575),
        (beta(4, 1), uniform(), [0.1, 0.01, 0.001], [334.437325, 334982.166, 334988303.0]),
    ],
)
def test_reference_values(source, target, h, value):
    np.testing.assert_allclose(rho(source, target, h), value, rtol=2e-9)


def test_reference_values_on_three_states():
    source, target = FiniteLaw([3 / 8, 3 / 8, 1 / 4]), FiniteLaw([1 / 9, 11 / 72, 53 / 72])
    values = effective_rho(Mixture([source, target], [5, 2]), target, [0.5, 1], 7)
    np.testing.assert_allclose(values, [1.971693976, 1.153990153], rtol=1e-9)


def normal_tail(x):
    return mp.ncdf(-x)


def uniform_tail(x):
    return 1 - min(max(x, 0), 1)


def decades(last):
    return [mp.mpf(10) ** (k / 2) for k in range(2 * last + 1)]


# The source, its survival function, the target, its density, h, and the cuts for mpmath.
QUADRATURES = {
    "nearly critical": (
        norm(), lambda x: mp.ncdf(-x), norm(0.499), lambda x: mp.npdf(x, 0.499), 0.5,
        [-80, -20, -5, 0, *decades(5)],
    ),
    "far peak": (
        norm(), normal_tail, norm(3, 0.98), lambda x: mp.npdf(x, 3, 0.98), 0.1, range(20, 140, 10),
    ),
    "kinks": (
        stats.laplace(0.3), lambda x: (1 + mp.sign(x - 0.3) * mp.expm1(-abs(x - 0.3))) / 2,
        stats.triang(0.37), lambda x: 2 * min(x / 0.37, (1 - x) / (1 - mp.mpf(0.37))), 0.11,
        [0, 0.19, 0.37, 0.41, 1],
    ),
    "power tail": (
        pareto(1), lambda x: 1 / max(x, 1), pareto(3), lambda x: 3 / x**4, 0.5,
        [1, 1.5, *decades(13)[1:]],
    ),
    "mixture with atoms": (
        Mixture([norm(), stats.bernoulli(0.5)], [1, 1]),
        lambda x: (normal_tail(x) + (x < 0) / 2 + (x < 1) / 2) / 2,
        uniform(-1, 3), lambda x: mp.mpf(1) / 3, 0.25, [-1, -0.25, 0.25, 0.75, 1.25, 2],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", QUADRATURES)
def test_quadrature_matches_mpmath(name):
    source, tail, target, density, h, cuts = QUADRATURES[name]

    def mass(x):
        # The normal law is symmetric, and its lower tail would cancel.
        x = abs(x) if name == "nearly critical" else x
        return tail(x - h) - tail(x + h)

    with mp.workdps(30):
        exact = mp.quad(lambda x: density(x) / mass(x), list(cuts), method="gauss-legendre")
    value, error = rho(source, target, h, return_error=True)
    assert value == pytest.approx(float(exact), rel=1e-9)
    assert error < 1e-8 * value


@pytest.mark.parametrize("b", [1.05, 1.5, 3])
def test_a_target_that_fades_where_the_ball_leaves_the_source(b):
    """Beta(1, b) on [0, 1.25] against U(0, 1) at h = 1/4, in terms of t = 1.25 − x."""
    with mp.workdps(30):
        pieces = 0.5 ** (b - 1) / (b - 1) + 2 * (1 - 0.5**b) / b
        pieces += mp.quad(lambda t: t ** (b - 1) / (1.5 - t), [1, 1.25])
    exact = float(pieces) * b / 1.25**b
    assert rho(uniform(), beta(1, b, scale=1.25), 0.25) == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize("a", [0.1, 0.5])
def test_a_target_with_poles_at_both_ends(a):
    """With x = u^(1/a) the pole is gone; both ends contribute alike."""

    def smooth(u):
        x = u ** (1 / mp.mpf(a))
        return (1 - x) ** (a - 1) / (uniform_tail(x - 0.1) - uniform_tail(x + 0.1))

    exact = 2 * mp.quad(smooth, [0, 0.1**a, 0.5**a]) / a / mp.beta(a, a)
    assert rho(uniform(), beta(a, a), 0.1) == pytest.approx(float(exact), rel=1e-8)


def test_closed_forms_for_tiny_radii_and_slow_tails():
    h = np.geomspace(1e-12, 0.4, 12)
    np.testing.assert_allclose(rho(uniform(), uniform(), h), 0.5 / h - 1 + np.log(4), rtol=1e-8)
    # Far out the integrand is x / (2 sinh hx).
    assert rho(norm(), norm(), 1e-7) == pytest.approx(np.pi**2 / 4e-14, rel=1e-8)
    # Beyond 1 + h it is a·x^(−a−1)·(x² − h²) / 2h, which barely converges.
    a, h = 2.01, 0.5
    near = mp.quad(lambda x: a * x ** (-a - 1) / (1 - 1 / (x + h)), [1, 1 + h])
    far = (a * (1 + h) ** (2 - a) / (a - 2) - h**2 * (1 + h) ** -a) / (2 * h)
    assert rho(pareto(1), pareto(a), h) == pytest.approx(float(near + far), rel=1e-8)


@pytest.mark.parametrize(
    ("source", "target", "h", "finite"),
    [
        (norm(), norm(0.5 - 1e-6), 0.5, True),
        (norm(), norm(0.5), 0.5, False),
        (norm(), norm(-0.5 - 1e-9), 0.5, False),
        (norm(), norm(0, 1.02), 50, False),
        (norm(), norm(0, 1 + 1e-9), 5, False),
        (norm(), stats.t(100), 1, False),
        (stats.t(100), norm(), 1e-3, True),
        (Mixture([norm(), norm(1)], [1e9, 1]), norm(1), 0.01, True),
        (Mixture([norm(), uniform()], [1, 1]), norm(1), 0.5, False),
        (norm(), Mixture([norm(), norm(0, 1.01)], [1, 1e-30]), 0.5, False),
        (expon(), expon(scale=0.999), 0.5, True),
        (expon(), expon(scale=1.001), 0.5, False),
        (stats.gamma(2.05), expon(), 0.5, True),
        (stats.gamma(2), expon(), 0.5, False),
        (pareto(1), pareto(1), 0.5, False),
        (pareto(1), pareto(2), 0.5, False),
        (pareto(1), pareto(1.99), 0.5, False),
        (stats.cauchy(), stats.t(2), 0.5, False),
        (stats.lognorm(1), stats.lognorm(0.99), 0.5, True),
        (stats.lognorm(1), stats.lognorm(1), 0.5, False),
        (stats.weibull_min(1.5), stats.weibull_min(1.5), 0.5, True),
        (uniform(), norm(0.5, 1e-3), 100, False),
        (uniform(), uniform(0, 1.1), 0.0999, False),
        (uniform(), uniform(0, 1.1), 0.1, False),
        (uniform(), uniform(0, 1.1), 0.1 + 1e-7, True),
        (beta(0.5, 1), uniform(-0.1), 0.1, True),
        (beta(2, 1), beta(2, 1, -0.1), 0.1, False),
        (GAPPED, uniform(0, 2.2), 0.09, False),
        (GAPPED, uniform(0, 2.2), 0.1, False),
        (GAPPED, uniform(0, 2.2), 0.101, True),
        (GAPPED, GAPPED, 0.01, True),
        (HISTOGRAM, uniform(0, 3), 0.25, False),
        (HISTOGRAM, uniform(0, 3), 0.251, True),
        (stats.poisson(3), uniform(0, 5), 0.499, False),
        (stats.poisson(3), uniform(0, 5), 0.5, True),
        (stats.poisson(3), stats.poisson(3), 0.5, False),
        (stats.poisson(3), stats.poisson(3), 3, True),
        (stats.zipf(2), stats.zipf(3), 0.5, False),
        (norm(), stats.poisson(1), 0.5, False),
        (norm(), norm(), 0, False),
    ],
)
def test_divergence_in_close_cases(source, target, h, finite):
    assert np.isfinite(rho(source, target, h)) == finite
    assert 0 < effective_rho(source, target, h, 1000) <= min(1000, rho(source, target, h))


@pytest.mark.parametrize(
    ("source", "target", "value"),
    [
        (stats.poisson(3), stats.poisson(2), 3 * np.e),
        (stats.geom(0.3), stats.geom(0.5), 35 / 6),
        (stats.zipf(2), stats.zipf(4), 2.5),
        (stats.binom(2000, 0.5), stats.binom(2000, 0.5), 2001),
        ([0, 0.8, 1.6], uniform(0, 1.6), 3),
    ],
)
def test_discrete_laws_have_closed_forms(source, target, value):
    assert rho(source, target, 0.4) == pytest.approx(value, rel=1e-9)


def test_finite_laws_match_a_brute_force_sum_under_any_metric(rng):
    p, q = rng.dirichlet(np.ones(30), 2)
    places = rng.random((30, 2))
    gaps = np.abs(places[:, None] - places).sum(axis=2)
    h = np.array([gaps[0, 1], 0, 0.3])
    exact = [q @ (1 / ((gaps <= radius) @ p)) for radius in h]
    np.testing.assert_allclose(rho(FiniteLaw(p, metric=gaps), FiniteLaw(q), h), exact)
    placed = FiniteLaw(p, places), FiniteLaw(q, places)
    np.testing.assert_allclose(rho(*placed, h, metric="manhattan"), exact)
    assert rho(FiniteLaw([1, 0]), FiniteLaw([0.5, 0.5]), [0.5, 1]).tolist() == [np.inf, 1]


def test_named_states_in_another_order_are_refused():
    with pytest.raises(ValueError, match="one order"):
        rho(FiniteLaw([0.1, 0.9], states="ab"), FiniteLaw([0.1, 0.9], states="ba"), 0.5)


@pytest.mark.parametrize("seed", range(8))
def test_effective_rho_matches_plain_monte_carlo(seed):
    rng = np.random.default_rng(seed)
    families = [norm, stats.cauchy, expon, uniform, stats.laplace, stats.gumbel_r]
    source, target = (families[i](rng.normal(), rng.uniform(0.5, 2)) for i in rng.choice(6, 2))
    h, x = rng.uniform(0.05, 1), target.rvs(100_000, random_state=rng)
    with np.errstate(over="ignore"):
        terms = 1 / (0.01 + source.cdf(x + h) - source.cdf(x - h))
    error = 4 * terms.std() / np.sqrt(len(x)) + 1e-3
    assert effective_rho(source, target, h, 100) == pytest.approx(terms.mean(), abs=error)


@pytest.mark.parametrize("unit", [1e-17, 1e17])
def test_rho_has_no_unit(unit):
    value = rho(beta(4, 1, scale=unit), uniform(0, unit), 0.1 * unit)
    assert value == pytest.approx(334.437325, rel=1e-8)


def test_effective_rho_rises_to_rho():
    values = [effective_rho(norm(), norm(1, 0.5), 0.5, n) for n in (1, 1e3, 1e15)]
    assert values == sorted(values)
    assert values[-1] == pytest.approx(5.415833797, rel=1e-9)


def test_what_cannot_be_settled_is_refused():
    with pytest.raises(AccuracyError, match="may be infinite"):
        rho(norm(), stats.halfnorm(), 1e-9)  # finite, but only beyond rounding
    with pytest.raises(AccuracyError, match="larger rtol"):
        rho(norm(), norm(0.5 - 1e-10), 0.5)
    assert rho(norm(), norm(0.5 - 1e-10), 0.5, rtol=1e-4) == pytest.approx(1e20, rel=1e-4)
    with pytest.raises(AccuracyError, match="log=True"):
        rho(norm(), [50.0], 1)
    assert rho(norm(), [50.0], 1, log=True) == pytest.approx(-norm.logsf(49))


def test_the_result_is_shaped_like_h():
    assert isinstance(rho(norm(), norm(), 1), float)
    assert rho(norm(), norm(), []).shape == (0,)
    value, error = rho(norm(), norm(1), [[2, 0.5], [0.5, 2]], return_error=True)
    assert np.isinf(value).tolist() == (error == 0).tolist() == [[False, True], [True, False]]


def test_other_integrals_of_masses_follow_an_unbounded_function_into_the_tail():
    def square(x, masses):
        return x[:, 0] ** 2

    assert integrate_masses([norm()], stats.t(3), 1, square) == pytest.approx(3, rel=1e-8)
    assert integrate_masses([norm()], stats.t(2), 1, square) == np.inf
    # The mean mass is the chance that two independent points lie within h.
    mean = integrate_masses([uniform(), norm()], norm(), 1, lambda x, masses: masses[1])
    assert mean == pytest.approx(2 * norm.cdf(2**-0.5) - 1, rel=1e-8)


def test_a_target_of_many_normal_components_is_the_mean_of_its_parts():
    parts = [norm(mean, sd) for mean in (-3, 0, 0.1, 7) for sd in (1e-4, 0.1, 1)]
    source, target = norm(0, 2), Mixture(parts, np.ones(12))
    exact = np.mean([rho(source, part, 0.1) for part in parts])
    assert rho(source, target, 0.1) == pytest.approx(exact, rel=1e-8)
    assert rho(source, Mixture([target, norm(0, 2.02)], [1, 1e-30]), 0.1) == np.inf


@pytest.mark.parametrize("outlier", [Normal(1000, 1), Normal(50, 0.1), Normal(0, 1e4)])
def test_no_component_of_a_large_mixture_is_lost(outlier):
    laws = [*(Normal(i / 10, 1) for i in range(20)), outlier]
    target = Mixture(laws, np.ones(len(laws)))
    for similarity in (
        lambda law: rho(stats.cauchy(), law, 0.1),
        lambda law: effective_rho(norm(), law, 0.1, 1000),
    ):
        assert similarity(target) == pytest.approx(np.mean([*map(similarity, laws)]), rel=1e-7)


@pytest.mark.parametrize("shape", [2.2, 3])
def test_a_lattice_under_a_power_tail_matches_a_sum_over_its_cells(shape):
    """The ball of radius 0.6 holds k alone within 0.4 of it, and k and k + 1 between them."""

    def cell(k):
        alone = (k - 0.4) ** -shape - (k + 0.4) ** -shape
        between = (k + 0.4) ** -shape - (k + 0.6) ** -shape
        return alone * k**2 + between / (k**-2 + (k + 1) ** -2)

    with mp.workdps(30):
        first = cell(mp.mpf(1)) - (0.6**-shape - 1)  # the target starts at 1
        # Far out a cell holds 0.9·shape·k^(1 − shape), whose sum is known.
        rest = mp.fsum(cell(k) - 0.9 * shape * k ** (1 - shape) for k in mp.arange(2, 3000))
        far = 0.9 * shape * (mp.zeta(shape - 1) - 1)
        exact = float(mp.zeta(2) * (first + rest + far))
    assert rho(stats.zipf(2), pareto(shape), 0.6) == pytest.approx(exact, rel=1e-6)


def test_wide_balls_of_a_lattice_match_plain_sums():
    k = np.arange(1, 200_001)
    below = np.r_[0, np.cumsum(stats.zipf(1.5).pmf(np.arange(1, 200_051)))]
    exact = stats.zipf(5).pmf(k) @ (1 / (below[k + 50] - below[(k - 51).clip(0)]))
    assert rho(stats.zipf(1.5), stats.zipf(5), 50) == pytest.approx(exact, rel=1e-9)


def test_a_wide_poisson_law_is_nearly_normal():
    wide = stats.poisson(1e8)
    exact = effective_rho(norm(), norm(), 1, 100)
    assert effective_rho(wide, wide, 1e4, 100) == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize(
    ("law", "same"),
    [
        (stats.rice(0), stats.rayleigh()),  # whose density underflows before ρ is complete
        (stats.gennorm(2, scale=2**0.5), norm()),
        (stats.weibull_max(3), stats.weibull_min(3)),  # whose log density overflows
        (stats.skewnorm(0), norm()),  # whose tails are tabulated
    ],
)
def test_one_law_under_two_names_has_one_rho(law, same):
    assert rho(law, law, [0.3, 1]) == pytest.approx(rho(same, same, [0.3, 1]), rel=1e-8)


def test_poles_of_a_high_order_are_not_refused():
    h, law = 1e-3, beta(0.1, 0.1)
    # Within h of an end the ball holds h + x; integrate that by parts.
    edge = law.cdf(h) / (2 * h) + quad(lambda u: law.cdf(h * u) / (h * (1 + u) ** 2), 0, 1)[0]
    exact = 2 * edge + (1 - 2 * law.cdf(h)) / (2 * h)
    assert rho(uniform(), law, h) == pytest.approx(exact, rel=1e-8)
