"""Chains that are analysed from their transition density, against closed forms."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import tanhsinh
from scipy.special import beta

import markovshift as ms
from markovshift import NonlinearAR
from markovshift.chains.computed_law import fit_tail
from markovshift.chains.lockstep import lockstep_path

UP = np.ones(1)


class Own(ms.Chain):
    def __init__(self, move, density, start=0.5):
        self.move, self.density, self.initial_state = move, density, start

    def step(self, state, rng):
        return self.move(state, rng)

    def log_transition_density(self, x, y):
        return self.density(x, y)


def normal(z, sd=1.0):
    return (-((z / sd) ** 2) / 2 - math.log(sd * math.sqrt(2 * math.pi))).sum(axis=1)


def halving(x, rng):
    return x / 2 + rng.standard_normal(len(x))


@pytest.mark.parametrize(
    ("name", "gap", "absolute", "variance", "rhos", "rtol"),
    [
        ("tanh-ar", 0.3971333993, 0.2285661358, 2.2976977906, (25.01197139, 25.46028974), 1e-8),
        ("threshold-ar", 0.5162862749, 0.3052641387, 1.7840659697, (47.9073403, 50.450209), 1e-8),
        ("double-well", 0.0237866079, 0.0119674351, 5.0206072223, (44.4636283, 46.2955015), 1e-8),
        ("langevin-normal", 0.196282, 0.103497, 1, (), 5e-6),
        # The spectral radius is E (Z²/2)^(κ/4) for κ = 4.7303, a little above the 1/2 of x².
        ("arch", 0.73904, 1 - math.gamma(1.68258) / math.sqrt(math.pi), 2, (), 5e-5),
    ],
)
def test_reference_values(name, gap, absolute, variance, rhos, rtol):
    chain = ms.load_chain(name)
    found, law = chain.pseudo_spectral_gap(), chain.stationary
    assert (found.value, found.lag) == (pytest.approx(gap, rel=rtol), 1)
    assert found.method == "quadrature"
    assert found.high - found.low < 3 * rtol
    assert found.low - rtol / 10 < gap < found.high + rtol / 10
    assert chain.absolute_spectral_gap() == pytest.approx(absolute, rel=rtol)
    first, second = (tanhsinh(lambda x, k=k: x**k * law.pdf(x), -np.inf, np.inf) for k in (1, 2))
    assert second.integral - first.integral**2 == pytest.approx(variance, rel=1e-7)
    for target, rho in zip((stats.norm(1, 0.5), stats.uniform(0, 2)), rhos, strict=False):
        assert ms.rho(chain, target, 0.1) == pytest.approx(rho, rel=rtol)
    assert chain.is_reversible == (name == "langevin-normal")
    if name == "arch":
        assert law.tail(UP)[:2] == pytest.approx((0, 5.7303), rel=1e-4)


@pytest.mark.parametrize(
    ("phi", "mean", "sd"), [(-0.6, 0, 1), (0.8, 1e6, 1), (0.8, 0, 1e-9), (0.999, 0, 1)]
)
def test_any_place_scale_and_speed(phi, mean, sd):
    chain = NonlinearAR(lambda x: mean + phi * (x - mean), sd * math.sqrt(1 - phi**2))
    gap = chain.pseudo_spectral_gap()
    assert gap.low <= 1 - phi**2 <= gap.high < gap.low * 1.001
    p = np.array([1e-9, 0.01, 0.7])
    assert chain.stationary.cdf(stats.norm(mean, sd).ppf(p)) == pytest.approx(p, rel=1e-6, abs=0)
    assert chain.stationary.tail(UP)[:2] == pytest.approx((2, 0.5 / sd**2), rel=1e-4)
    assert (chain.mixing_time(), chain.doeblin_constant()) == (math.inf, 0)


def test_mass_that_stays_put():
    chain = Own(
        lambda x, rng: x if rng.random() < 0.7 else 0.6 * x + 0.8 * rng.standard_normal(),
        lambda x, y: math.log(0.3) + normal(y - 0.6 * x, 0.8),
    )
    assert chain.correlations([1, 3]) == pytest.approx([0.88, 0.88**3], rel=1e-8)
    assert chain.stationary.cdf(-2) == pytest.approx(stats.norm.cdf(-2), rel=1e-7)
    moved = 0.42 * stats.norm(0.6, 0.8).cdf([0.9, 1.1]) + 0.09 * stats.norm(
        0.36, math.sqrt(1 - 0.36**2)
    ).cdf([0.9, 1.1])
    mass = chain.law_after(1.0, 2).ball_mass(1.0, 0.1)
    assert mass == pytest.approx(0.49 + np.diff(moved)[0], rel=1e-4)


def test_a_density_that_vanishes_at_the_end_of_its_support():
    chain = Own(
        lambda x, rng: rng.gamma(2 + rng.poisson(x)) / 2,
        lambda x, y: math.log(4) + stats.ncx2.logpdf(4 * y, 4, 2 * x),
    )
    assert chain.pseudo_spectral_gap().value == pytest.approx(0.75, rel=1e-8)
    law = chain.stationary
    assert law.support == (0, math.inf)
    assert law.cdf([1e-4, 1, 20]) == pytest.approx(stats.gamma(2).cdf([1e-4, 1, 20]), rel=1e-6)
    assert [law.tail(-UP)[:2], law.tail(UP)[:2]] == pytest.approx(
        np.array([(0, 1), (1, 1)]), abs=1e-3
    )


def test_a_polynomial_kernel_on_an_interval():
    def density(x, y):
        k = np.arange(6)
        terms = stats.binom.pmf(k, 5, x) * y ** (1 + k) * (1 - y) ** (7 - k) / beta(2 + k, 8 - k)
        return np.log(terms.sum(axis=1) * ((y > 0) & (y < 1))[:, 0])

    chain = Own(lambda x, rng: rng.beta(2 + (k := rng.binomial(5, x)), 8 - k), density)
    law, x = chain.stationary, np.array([1e-5, 0.3, 0.9])
    assert (chain.absolute_spectral_gap(), law.support) == (pytest.approx(0.5), (0, 1))
    assert law.cdf(x) == pytest.approx(stats.beta(2, 3).cdf(x), rel=1e-8, abs=0)
    assert [law.tail(-UP).rate, law.tail(UP).rate] == pytest.approx([1, 2], rel=1e-3)


def test_a_lognormal_tail_is_told_from_a_power():
    chain = Own(
        lambda x, rng: x**0.6 * np.exp(0.8 * rng.standard_normal()),
        lambda x, y: normal(np.log(y / x**0.6), 0.8) - np.log(y[:, 0]),
    )
    assert chain.stationary.tail(UP)[:2] == chain.stationary.tail(-UP)[:2] == (0, math.inf)


def test_a_reflected_walk_is_as_slow_as_its_tail():
    chain = Own(
        lambda x, rng: abs(x - 0.5 + rng.standard_normal()),
        lambda x, y: np.logaddexp(normal(y - x + 0.5), normal(y + x - 0.5)) + np.log(y[:, 0] >= 0),
    )
    assert chain.absolute_spectral_gap() == pytest.approx(-math.expm1(-1 / 8), rel=1e-3)


def test_a_stable_autoregression_has_the_correlations_of_its_tail():
    # For a stable law of index α, s_k² = φ^(kα) (Bryc, Dembo and Kagan, 2005).
    gap = NonlinearAR(lambda x: x / 2, noise=stats.cauchy()).pseudo_spectral_gap()
    assert gap.low <= 0.5 <= gap.high < 0.6


def test_a_start_needs_no_invariant_law():
    chain, rng = NonlinearAR(lambda x: 50 + x / 2, dim=3), np.random.default_rng(0)
    starts = np.ravel([chain.sample(1, rng=rng) for _ in range(200)])
    assert stats.kstest(starts, stats.norm(100, math.sqrt(4 / 3)).cdf).pvalue > 1e-3
    assert "stationary" not in vars(chain)


def test_mixing_of_a_bounded_mean_is_that_of_a_fine_grid():
    chain, x = ms.load_chain("tanh-ar"), np.linspace(-12, 12, 1201)
    P = stats.norm.pdf(x, 1.5 * np.tanh(x[:, None])) * 0.02
    pi, third = np.linalg.matrix_power(P, 128)[0], P @ P @ P
    worst = np.abs(third - pi).sum(axis=1).max() / 2
    assert chain.distance_to_stationarity(3) == pytest.approx(worst, rel=5e-3)
    assert chain.mixing_time() == 4
    assert chain.doeblin_constant() == pytest.approx(2 * stats.norm.sf(1.5), rel=5e-3)
    assert chain.law_after(2.0, 3).pdf(x[400:800]) == pytest.approx(50 * third[700, 400:800])
    copy = pickle.loads(pickle.dumps(chain))
    assert copy.stationary.cdf(1.0) == chain.stationary.cdf(1.0)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (Own(halving, lambda x, y: 0.5 + normal(y - x / 2)), "at most 1"),
        (Own(halving, lambda x, y: normal(y - x / 2) - 0.5), "chance of moving"),
        (Own(halving, lambda x, y: normal(x - y / 2) - math.log(2)), "disagrees with its step"),
        (Own(halving, lambda x, y: normal(y - x / 2, 1.2), [0, 0]), "disagrees with its step"),
        (NonlinearAR(lambda x: x), "no invariant law"),
        (NonlinearAR(lambda x: 1.1 * x), "no invariant law"),
    ],
)
def test_a_wrong_density_is_refused(chain, message):
    with pytest.raises(ValueError, match=message):
        chain.pseudo_spectral_gap()


def test_a_gibbs_sampler_in_the_plane():
    sd = math.sqrt(0.19)

    def sweep(x, rng):
        first = 0.9 * x[1] + sd * rng.standard_normal()
        return [first, 0.9 * first + sd * rng.standard_normal()]

    chain = Own(sweep, lambda x, y: normal(y - 0.9 * np.c_[x[:, 1], y[:, 0]], sd), [0, 0])
    exact, gap = ms.load_chain("gibbs"), chain.pseudo_spectral_gap()
    assert gap.low <= exact.pseudo_spectral_gap().value <= gap.high < gap.low + 1e-4
    assert (gap.lag, chain.is_reversible, chain.mixing_time()) == (2, False, math.inf)
    assert chain.absolute_spectral_gap() == pytest.approx(0.19, rel=1e-5)
    draws = chain.stationary.sample(50_000, rng=0)
    assert np.cov(draws.T) == pytest.approx(np.array([[1, 0.9], [0.9, 1]]), abs=0.02)
    x = np.array([[0, 0], [1, -1], [3, 3]])
    for ours, theirs in (chain, exact), (chain.law_after([1, 1], 3), exact.law_after([1, 1], 3)):
        assert ms.ball_mass(ours, x, 0.3) == pytest.approx(ms.ball_mass(theirs, x, 0.3), rel=0.01)
    for target in ms.load_chain("circle"), stats.multivariate_normal([0.5, 0], 0.03):
        assert ms.rho(chain, target, 0.2) == pytest.approx(ms.rho(exact, target, 0.2), rel=0.02)


def test_a_tail_in_the_plane_is_within_its_error():
    chain = NonlinearAR(np.sin, dim=2)
    for direction in [1.0, 0.0], [-0.6, 0.8]:
        tail = chain.stationary.tail(np.array(direction))
        assert tail.shape == 2
        assert abs(tail.rate / 0.5 - 1) < tail.error < 0.01
    assert ms.density_ratio_exponent(chain, stats.multivariate_normal([0, 0], 0.25)) == 4


def test_a_tail_that_changes_course_beyond_the_nodes_is_doubted():
    law = NonlinearAR(lambda x: x * (0.3 + 0.6 * np.exp(-x * x / 4)), dim=2).stationary
    tail = law.tail(np.array([1.0, 0.0]))
    assert abs(tail.rate / 0.455 - 1) < tail.error


def test_a_box_in_the_plane():
    chain = Own(
        lambda x, rng: rng.random(2) ** (1 / (1 + x)),
        lambda x, y: (np.log1p(x) + x * np.log(y) + np.log(y <= 1)).sum(axis=1),
        [0.5, 0.5],
    )
    assert chain.pseudo_spectral_gap().value == pytest.approx(0.969519, abs=1e-6)
    assert chain.stationary.box == pytest.approx(np.array([[0, 0], [1, 1]]))
    assert chain.doeblin_constant() == pytest.approx(0.75**2, rel=0.01)


def test_above_two_dimensions_the_chain_is_simulated():
    gap = NonlinearAR(lambda x: x / 2, dim=3).pseudo_spectral_gap()
    assert gap.method == "estimated"
    assert gap.value == pytest.approx(0.75, rel=0.03)


@pytest.mark.parametrize(
    "mean", [lambda x: 1.5 * np.tanh(x), lambda x: 0.9999 * x, lambda x: 2 * np.sin(3 * x)]
)
def test_lockstep_runners_give_the_path_of_the_plain_loop(mean):
    noise = np.random.default_rng(0).standard_normal((5000, 1))
    path = lockstep_path(lambda x, z: mean(x) + z, np.ones(1), noise)
    assert path[0] == 1
    assert np.abs(path[1:] - mean(path[:-1]) - noise).max() < 1e-8


def lognormal(mean, sd):
    """The chain whose logarithm moves from z to N(mean(z), sd²)."""

    def density(x, y):
        logs = normal(np.log(y) - mean(np.log(x)), sd) - np.log(y[:, 0])
        return np.where(y[:, 0] > 0, logs, -np.inf)

    return Own(lambda x, rng: np.exp(mean(np.log(x)) + sd * rng.standard_normal()), density)


def test_a_start_close_to_a_wall_or_far_out_can_take_any_time_to_return():
    chain = lognormal(lambda z: 0.3 * z, 0.5)
    assert (chain.mixing_time(), chain.doeblin_constant()) == (math.inf, 0)


def test_a_periodic_mean_has_its_worst_starts_among_the_nodes():
    chain = ms.NonlinearAR(np.sin)
    assert chain.mixing_time() == 2
    assert chain.doeblin_constant() == pytest.approx(2 * stats.norm.cdf(-1), rel=5e-4)


def test_a_doubly_exponential_tail_is_lighter_than_any_gaussian_one():
    chain, target = (
        ms.NonlinearAR(lambda x: 2 * np.cos(x), 0.5, stats.gumbel_r()),
        stats.norm(1, 0.2),
    )
    assert ms.rho(chain, target, 0.1) == ms.alpha(chain, target).value == math.inf
    assert ms.density_ratio_exponent(chain, target) == 0
    assert chain.stationary.logpdf(np.array([-1e40])) == -math.inf
    with pytest.raises(ms.AccuracyError, match="no power"):
        ms.density_ratio_exponent(chain, stats.gennorm(20))


def test_a_mixing_time_is_refused_where_floats_hold_no_worst_start():
    with pytest.raises(ms.AccuracyError, match="worst start"):
        lognormal(lambda z: 0.01 * z, 0.5).mixing_time()


def test_the_gap_of_a_population_that_crashes_may_be_0():
    # Its logarithm has a lognormal left tail, from which it returns by bounded steps.
    assert lognormal(lambda z: z + 1 - np.exp(z), 0.4).pseudo_spectral_gap().low == 0


def test_a_slow_drift_round_a_circle_is_not_reversible():
    def density(x, y):
        logs = normal((y - x - 0.02 + 0.5) % 1 - 0.5, 0.03)
        return np.where((y[:, 0] >= 0) & (y[:, 0] <= 1), logs, -np.inf)

    assert not Own(lambda x, rng: (x + rng.normal(0.02, 0.03)) % 1, density).is_reversible


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_reversibility_does_not_depend_on_the_units(scale):
    assert NonlinearAR(lambda x: x / 2, scale).is_reversible
    assert not NonlinearAR(lambda x: scale * np.tanh(x / scale), scale).is_reversible


def test_a_tiny_doeblin_constant_keeps_its_digits():
    chain = NonlinearAR(lambda x: np.clip(x / 2, -8, 8))
    assert chain.doeblin_constant() == pytest.approx(2 * stats.norm.sf(8), rel=5e-3, abs=0)


def test_a_walk_in_one_coordinate_has_no_invariant_law():
    with pytest.raises(ValueError, match="no invariant law"):
        NonlinearAR(lambda x: x * [1, 0.5], dim=2).pseudo_spectral_gap()


def test_a_slow_chain_that_is_not_reversible_nearly_attains_its_bound():
    chain = NonlinearAR(lambda x: 6 * np.tanh(x))
    gap = chain.pseudo_spectral_gap()
    at_lag = -math.expm1(2 * math.log(chain.correlations(gap.lag))) / gap.lag
    assert gap.lag > 100
    assert gap.low <= at_lag <= 2 * chain.absolute_spectral_gap() < gap.low * 1.001


def test_a_very_slow_reversible_chain_has_its_law():
    law = NonlinearAR(lambda x: 0.99996 * x, math.sqrt(1 - 0.99996**2)).stationary
    x = np.array([-6.0, 0.0, 2.0])
    assert law.logpdf(x) == pytest.approx(stats.norm.logpdf(x), abs=1e-6)
    assert law.tail(UP)[:2] == pytest.approx((2, 0.5), rel=1e-4)


def test_an_interval_holds_a_gap_that_is_its_ceiling():
    gap = Own(
        lambda x, rng: x if rng.random() < 0.3 else rng.standard_normal(1),
        lambda x, y: math.log(0.7) + normal(y),
    ).pseudo_spectral_gap()
    assert gap.low < 0.91 < gap.high < gap.low + 1e-8


@pytest.mark.parametrize("phi", [-0.9997, 0.99999])
def test_a_step_far_narrower_than_the_nodes(phi):
    chain = NonlinearAR(lambda x: phi * x)
    gap = chain.pseudo_spectral_gap()
    assert gap.low <= 1 - phi**2 <= gap.high < gap.low * 1.001
    assert chain.correlations(10_000) == pytest.approx(abs(phi) ** 10_000, rel=1e-5)


def test_coarse_far_nodes_do_not_hide_the_best_lag():
    # So many small shocks are all but Gaussian, and x itself has the correlation φ.
    gap = NonlinearAR(lambda x: -0.9997 * x, noise=stats.logistic()).pseudo_spectral_gap()
    assert gap.low <= 1 - 0.9997**2 <= gap.high < 1.01 * gap.low


def test_a_stated_law_that_is_not_invariant_is_refused():
    class Stated(Own):
        stationary = stats.norm()

    with pytest.raises(ValueError, match="not the invariant law"):
        Stated(halving, lambda x, y: normal(y - x / 2)).pseudo_spectral_gap()


def test_a_written_sampler_with_short_bounded_steps():
    def move(x, rng):
        y = x + rng.uniform(-0.02, 0.02)
        return y if -rng.exponential() < (x * x - y * y) / 2 else x

    def density(x, y):
        return np.where(abs(y - x) < 0.02, math.log(25) + np.minimum(x * x - y * y, 0) / 2, -np.inf)

    # Twice the Dirichlet form of x, to the first order in the chance of a rejection.
    chain, gap = Own(move, density), 0.02**2 / 3 * (1 - 0.015 / math.sqrt(2 * math.pi))
    assert chain.pseudo_spectral_gap().value == pytest.approx(gap, rel=2e-4)
    assert chain.stationary.cdf(-3) == pytest.approx(stats.norm.cdf(-3), rel=1e-6)


@pytest.mark.parametrize("origin", [-0.3, 0.0, 0.5])
@pytest.mark.parametrize(
    ("fall", "last", "shape", "rate"),
    [
        (lambda x: x**4 / 4, 7, 4, 1 / 4),
        (lambda x: x**4 / 4 - x**2, 7, 4, 1 / 4),
        (lambda x: x**3 / 3 + x, 12, 3, 1 / 3),
        (lambda x: x**1.5, 70, 1.5, 1),
        (lambda x: x + np.sqrt(x), 570, 1, 1),
    ],
)
def test_a_fitted_tail_is_within_its_error_from_any_origin(fall, last, shape, rate, origin):
    tail = fit_tail(lambda x: -fall(x), origin, last, math.inf, 1.0).tail
    assert tail.shape == shape
    assert abs(tail.rate / rate - 1) <= tail.error < 0.03


def test_a_jump_of_the_density_gets_an_exact_edge():
    def back(x):
        return np.where(x > 0.37, 0.37 + (x - 0.37) / 4.7, x)

    def move(x, rng):
        z = 0.3 * back(x) + rng.standard_normal()
        return np.maximum(z, 0.37 + 4.7 * (z - 0.37))

    def density(x, y):
        return normal(back(y) - 0.3 * back(x)) - math.log(4.7) * (y[:, 0] > 0.37)

    chain = Own(move, density)
    gap = chain.pseudo_spectral_gap()
    assert chain._quadrature.terrain.breaks == pytest.approx([0.37], abs=1e-13)
    assert gap.low <= 0.91 <= gap.high < gap.low + 1e-8


def test_a_log_density_that_overflows_is_no_wall():
    chain = Own(
        lambda x, rng: np.arcsinh(np.sinh(x) / 2 + rng.standard_normal()),
        lambda x, y: normal(np.sinh(y) - np.sinh(x) / 2) + np.log(np.cosh(y[:, 0])),
    )
    law, exact = chain.stationary, stats.norm(0, math.sqrt(4 / 3))
    assert law.support == (-math.inf, math.inf)
    assert law.cdf(-2.5) == pytest.approx(exact.cdf(-math.sinh(2.5)), rel=1e-6)


def test_a_flat_density_is_followed_close_to_its_wall():
    assert fit_tail(np.zeros_like, 0.5, 1e-20, 0.0, 1.0).tail[:3] == (0, 0, 0)


def test_a_pole_that_floats_cannot_follow_counts_in_the_error():
    class Refreshed(Own):
        stationary = stats.beta(1, 0.4)

    def density(x, y):  # x less its mean has the variance for its eigenvalue
        return Refreshed.stationary.logpdf(y) + np.log1p((x - 5 / 7) * (y - 5 / 7))

    def move(x, rng):
        y = rng.beta(1, 0.4, 64)
        return y[np.argmax(1.6 * rng.random(64) < 1 + (x - 5 / 7) * (y - 5 / 7))]

    gap = Refreshed(move, density).pseudo_spectral_gap()
    assert gap.low <= 1 - Refreshed.stationary.var() ** 2 <= gap.high < gap.low + 1e-3


def test_a_density_that_underflows_is_no_sticky_state():
    # SciPy's Laplace density is 0 beyond 745. Far out, a step has mean −0.3 and variance 0.6.
    gap = ms.Langevin(stats.laplace(), 0.3).absolute_spectral_gap()
    assert gap == pytest.approx(-math.expm1(-0.3 / 4), rel=5e-3)
