import math
import warnings

import numpy as np
import pytest
from scipy import integrate, linalg, stats

from markovshift import AccuracyError, DensityLaw, FiniteChain, Metropolis, Mixture, as_law
from markovshift.laws.product import ProductLaw
from markovshift.laws.univariate import ScipyLaw

NORMAL = stats.norm()
PLANE = stats.multivariate_normal([1, -1], [[2, 0.9], [0.9, 1]])
STUDENT = stats.multivariate_t([1, 0], [[2, 0.5], [0.5, 1]], df=3)


def modes(distance, sd=1.0):
    return Mixture([stats.norm(-distance, sd), stats.norm(distance, sd)], [1, 1])


def on_a_grid(law, step, low, high, size=700):
    """The kernel among equally spaced points, and their masses."""
    x = low + (np.arange(size) + 0.5) * (high - low) / size
    p = as_law(law).pdf(x)
    P = stats.norm.pdf(x[:, None], x, step) * (x[1] - x[0]) * np.minimum(1, p / p[:, None])
    return P + np.diag(1 - P.sum(axis=1)), p / p.sum()


def step_by_step(logpdf, start, step, n, seed):
    """The textbook loop, on the same random numbers as one block of the chain."""
    rng, path = np.random.default_rng(seed), [np.atleast_1d(start).astype(float)]
    jumps = step * rng.standard_normal((n - 1, len(path[0])))
    for jump, slack in zip(jumps, rng.standard_exponential(n - 1), strict=True):
        accepted = logpdf(path[-1] + jump) > logpdf(path[-1]) - slack
        path.append(path[-1] + jump if accepted else path[-1])
    return np.array(path)


@pytest.mark.parametrize(
    ("law", "logpdf", "start", "step"),
    [
        (stats.gamma(0.5), stats.gamma(0.5).logpdf, 1.0, 1.0),
        (stats.cauchy(), stats.cauchy.logpdf, 0.0, 5.0),
        (NORMAL, NORMAL.logpdf, 60.0, 0.03),  # far beyond the table
        (PLANE, PLANE.logpdf, [0, 0], 1.0),
        (STUDENT, STUDENT.logpdf, [0, 0], 2.0),  # which has no table
        (
            Mixture([PLANE, ProductLaw(stats.expon(), stats.uniform())], [1, 3]),
            lambda x: math.log(PLANE.pdf(x) + 3 * stats.expon.pdf(x[0]) * (0 <= x[1] <= 1)),
            [0, 0],
            1.0,
        ),
    ],
)
def test_path_is_exactly_that_of_the_textbook_loop(law, logpdf, start, step):
    path = Metropolis(law, step).sample(1500, start=start, rng=3)
    np.testing.assert_array_equal(path, step_by_step(logpdf, start, step, 1500, 3))


def test_a_wrong_table_changes_no_state():
    right, misled = Metropolis(NORMAL, 2.0), Metropolis(NORMAL, 2.0)
    misled._table.logs[:] = 0
    np.testing.assert_array_equal(misled.sample(9000, rng=0), right.sample(9000, rng=0))


def test_a_long_path_takes_few_calls_to_the_density():
    class Counted(ScipyLaw):
        calls = 0

        def logpdf(self, x):
            self.calls += 1
            return super().logpdf(x)

    law = Counted(stats.gamma(3))
    path = Metropolis(law, 3.0).sample(10**6, rng=0)
    assert law.calls < 300
    assert stats.kstest(path[::100, 0], law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("law", "step", "low", "high"),
    [
        (NORMAL, 0.2, -7, 7),
        (NORMAL, 2.4, -7, 7),
        (NORMAL, 30, -6, 6),
        (modes(3), 1, -9, 9),
        (stats.uniform(), 0.3, 0, 1),
        (stats.beta(2, 5), 0.2, 0, 1),
    ],
)
def test_gap_is_that_of_a_fine_grid(law, step, low, high):
    def grid_gap(size):
        P, p = on_a_grid(law, step, low, high, size)
        return 1 - linalg.eigvalsh(np.sqrt(p[:, None] / p) * P)[-2]

    expected = (4 * grid_gap(800) - grid_gap(400)) / 3
    chain = Metropolis(law, step)
    gap = chain.pseudo_spectral_gap()
    assert chain.absolute_spectral_gap() == pytest.approx(expected, rel=1e-4)
    assert gap.low * (1 - 2e-5) <= expected * (2 - expected) <= gap.high * (1 + 2e-5)
    assert gap.high - gap.low < 1e-3 * gap.value
    assert (gap.method, gap.lag) == ("quadrature", 1)
    assert chain.correlations(3) == pytest.approx((1 - expected) ** 3, rel=1e-3)


@pytest.mark.parametrize(
    ("law", "expected"), [(stats.norm(1e3, 2), 1e-12 / 4), (stats.uniform(), math.pi**2 * 1e-12)]
)
def test_a_tiny_step_gives_the_gap_of_the_diffusion(law, expected):
    gap = Metropolis(law, 1e-6).pseudo_spectral_gap()
    assert gap.value == pytest.approx(expected, rel=2e-5, abs=0)


def test_a_narrow_law_far_from_0_has_no_pole():
    gap = Metropolis(stats.norm(1e6, 1e-3), 2.4e-3).pseudo_spectral_gap()
    assert gap.value == pytest.approx(Metropolis(NORMAL, 2.4).pseudo_spectral_gap().value, rel=1e-5)


def test_a_law_of_any_width_builds_without_a_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Metropolis(stats.laplace(0, 1e297), 1)
        Metropolis(stats.pareto(0.045), 1).sample(100, start=2.0, rng=0)


def test_rejections_cap_the_gap():
    acceptance_at_the_mode = 1 / math.sqrt(1 + 1000**2)
    gap = Metropolis(NORMAL, 1000).absolute_spectral_gap()
    assert gap == pytest.approx(acceptance_at_the_mode, rel=1e-4)

    acceptance_at_zero = integrate.quad(lambda z: stats.norm.pdf(z, 0, 5) * math.exp(-z), 0, 99)[0]
    gap = Metropolis(stats.expon(), 5).absolute_spectral_gap()
    assert gap == pytest.approx(acceptance_at_zero, rel=1e-5)


def test_an_exponential_tail_caps_the_gap():
    # The function e^(x/2), far out in the tail, which no bounded grid holds.
    ceiling = integrate.quad(lambda z: NORMAL.pdf(z) * math.expm1(-z / 2) ** 2, 0, 40)[0]
    gap = Metropolis(stats.laplace(), 1).pseudo_spectral_gap()
    assert (gap.value, gap.high) == pytest.approx([ceiling * (2 - ceiling)] * 2, rel=1e-9)
    assert 0.98 * gap.value < gap.low < gap.value


def test_far_modes_keep_the_digits_of_their_gap():
    # Two flat modes, each mixed long before the chain jumps 10 steps across the hole.
    flow = integrate.dblquad(lambda x, y: NORMAL.pdf(10 + x + y), 0, 1, 0, 1, epsabs=0)[0]
    law = Mixture([stats.uniform(), stats.uniform(11)], [1, 1])
    assert Metropolis(law, 1).absolute_spectral_gap() == pytest.approx(2 * flow, rel=1e-3, abs=0)


def test_a_deep_valley_keeps_the_digits_of_its_gap():
    def grid_gap(size):  # a finite chain's gap is found without subtraction
        return FiniteChain(on_a_grid(modes(12), 1, -19, 19, size)[0]).absolute_spectral_gap()

    expected = (4 * grid_gap(800) - grid_gap(400)) / 3
    assert Metropolis(modes(12), 1).absolute_spectral_gap() == pytest.approx(
        expected, rel=2e-3, abs=0
    )


def test_a_well_with_next_to_no_mass_sets_the_gap():
    law = DensityLaw(lambda x: np.logaddexp(-(x**2) / 2, -150 - (x - 25) ** 2 / 2))
    mixed = Mixture([NORMAL, stats.norm(25)], [1, math.exp(-150)])
    gap = Metropolis(law, 1).absolute_spectral_gap()
    assert gap == pytest.approx(Metropolis(mixed, 1).absolute_spectral_gap(), rel=1e-5, abs=0)
    assert gap < 1e-5


def test_a_number_that_quadrature_cannot_pin_down_is_refused():
    # The slowest function lives on a shoulder of the tail, at a mass of about 1e-40.
    law = DensityLaw(lambda x: np.maximum(-(x**2) / 2, -80 - (x / 25) ** 2))
    chain = Metropolis(law, 1)
    gap = chain.pseudo_spectral_gap()
    assert gap.low < 0.95 * gap.value < gap.high
    with pytest.raises(AccuracyError, match="only an interval"):
        chain.absolute_spectral_gap()


@pytest.mark.parametrize(
    "law",
    [
        stats.t(30),
        stats.pareto(3),
        stats.lognorm(0.1),
        stats.weibull_min(0.99),
        stats.beta(0.9, 2),
        stats.dweibull(0.9),
        Mixture([NORMAL, stats.cauchy()], [1e6, 1]),
        ProductLaw(NORMAL, stats.t(5)),
        STUDENT,
    ],
)
def test_a_heavy_tail_or_a_pole_leaves_no_gap(law):
    chain = Metropolis(law, 1)
    assert chain.pseudo_spectral_gap().high == chain.absolute_spectral_gap() == 0
    assert chain.mixing_time() == math.inf


@pytest.mark.parametrize(
    ("law", "slopes"),
    [
        (stats.gumbel_r(scale=2), (math.inf, 0.5)),
        (stats.gennorm(1.01), (math.inf, math.inf)),
        (stats.hypsecant(), (1, 1)),
        (stats.invgauss(1), (math.nan, 0.5)),
        (stats.norminvgauss(1, 0.5), (1.5, 0.5)),
    ],
)
def test_tail_slopes(law, slopes):
    found = [as_law(law).tail(np.array([side])).slope for side in (-1.0, 1.0)]
    assert found == pytest.approx(slopes, rel=1e-4, nan_ok=True)


def test_only_a_bounded_target_is_uniformly_ergodic():
    assert Metropolis(NORMAL, 1).mixing_time() == math.inf
    assert Metropolis(NORMAL, 1).doeblin_constant(10) == 0

    chain, (P, p) = Metropolis(stats.uniform(), 0.15), on_a_grid(stats.uniform(), 0.15, 0, 1)
    powers = [P]
    while np.abs(powers[-1] - p).sum(axis=1).max() / 2 > 0.25:
        powers.append(powers[-1] @ P)
    assert chain.mixing_time() == len(powers)
    assert chain.doeblin_constant(8) == pytest.approx(powers[7].min(axis=0).sum(), rel=5e-3)


def test_in_the_plane_the_gap_comes_from_quadrature():
    chain = Metropolis(stats.multivariate_normal([0, 0]), 0.5)
    gap = chain.pseudo_spectral_gap()
    # A coordinate's lag-one correlation bounds s_1 from below, and nearly attains it.
    path = chain.sample(400_000, rng=1)[:, 0]
    assert gap.method == "quadrature"
    assert gap.value == pytest.approx(1 - np.corrcoef(path[1:], path[:-1])[0, 1] ** 2, rel=0.1)


def test_an_estimate_does_not_miss_a_second_mode(monkeypatch):
    monkeypatch.setattr("markovshift.chains.base._PILOT_LENGTHS", (50_000, 100_000))
    far = Mixture([stats.multivariate_normal([m, 0, 0]) for m in (-20, 20)], [1, 1])
    gap = Metropolis(far, 1).pseudo_spectral_gap()
    assert not gap.reliable
    assert gap.value < 1e-3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Metropolis(NORMAL, 0), r"step must be a number in \(0, inf\), got 0"),
        (lambda: Metropolis(stats.poisson(2), 1), "law must have a density"),
        (lambda: Metropolis(stats.vonmises(1), 1), "periodic"),
        (lambda: Metropolis(stats.expon(), 1).sample(100, start=-1), r"positive density.*\[-1.0\]"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
