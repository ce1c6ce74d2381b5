"""Fractals, against closed forms and against sums over all their copies."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import cKDTree

import markovshift as ms
from markovshift.laws.masses import ORDERS

THIRDS = [0, 2 / 3]
TRIANGLE = [[0, 0], [1 / 2, 0], [1 / 4, 3**0.5 / 4]]
CANTOR, GASKET = ms.SelfSimilarLaw(1 / 3, THIRDS), ms.SelfSimilarLaw(1 / 2, TRIANGLE)
P, Q = (ms.SelfSimilarLaw(1 / 3, THIRDS, p) for p in ([0.8, 0.2], [0.3, 0.7]))


def listed(law, levels):
    """The centres of mass of all the copies at a level, and their masses."""
    points, weights = [law.probabilities @ law.offsets / (1 - law.ratio)], np.ones(1)
    for _ in range(levels):
        points = np.vstack([law.ratio * np.array(points) + offset for offset in law.offsets])
        weights = np.outer(law.probabilities, weights).ravel()
    return ms.FiniteLaw(weights, points)


def test_reference_values_for_mutually_singular_laws():
    assert ms.rho(P, Q, 3.0**-4) == pytest.approx(225.468994, rel=1e-8)
    assert ms.alpha(P, Q).value == pytest.approx(1.2329606, abs=1e-7)


@pytest.mark.parametrize(
    ("ratio", "offsets", "p", "q"),
    [
        (1 / 3, THIRDS, [0.999, 0.001], [0.95, 0.05]),
        (1 / 5, [0, 0.4, 0.8], [0.5, 0.1, 0.4], [0.2, 0.8, 0]),
        (1 / 4, [[0, 0], [0.75, 0], [0, 0.75], [0.75, 0.75]], [0.1, 0.2, 0.3, 0.4], [0.25] * 4),
    ],
)
def test_rho_at_the_scales_of_the_copies_is_a_power(ratio, offsets, p, q):
    source, target = (ms.SelfSimilarLaw(ratio, offsets, weights) for weights in (p, q))
    k, growth = np.array([1, 3, 14]), np.sum(np.divide(q, p))
    found = ms.rho(source, target, ratio**k, metric="chebyshev")
    np.testing.assert_allclose(found, growth**k, rtol=1e-9)
    assert ms.alpha(source, target).value == pytest.approx(np.log(growth) / -np.log(ratio))


def test_masses_on_the_line_are_exact_at_any_radius():
    k = np.array([1, 20, 600])
    np.testing.assert_allclose(ms.ball_mass(P, 0, 3.0**-k, log=True), k * np.log(0.8))
    # The ball ends where a heavy copy starts, and rounding must not let any of that in.
    assert ms.ball_mass(P, 0, 2 / 3) == pytest.approx(0.8, rel=1e-14)
    assert ms.ball_mass(Q, 1, 3.0**-20) == pytest.approx(0.7**20, rel=1e-12)
    assert ms.ball_mass(CANTOR, 0.5, [0, 0.1, 1 / 6]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize(
    ("law", "levels"),
    [
        (ms.SelfSimilarLaw(0.5, TRIANGLE, [0.6, 0.3, 0.1]), 11),
        (ms.SelfSimilarLaw(0.4, [5, -1, 2], [0.2, 0.5, 0.3]), 10),
        (ms.SelfSimilarLaw(0.65, [0, 1], [0.4, 0.6]), 17),
    ],
)
def test_masses_and_distances_match_the_listed_copies(law, levels, metric):
    x, h, atoms = law.sample(5, rng=0) + 0.013, [0.07, 0.3], listed(law, levels)
    gaps = np.linalg.norm(atoms.points - x[:, None], ORDERS[metric], axis=2)
    expected = (gaps[:, None] <= np.c_[h]) @ atoms.probabilities
    np.testing.assert_allclose(ms.ball_mass(law, x, h, metric=metric, rtol=2e-3), expected, 0.02)
    np.testing.assert_allclose(law.distance(x, metric), [gaps.min(axis=1)] * 2, atol=2e-3)


def test_halves_make_the_uniform_laws():
    line = ms.SelfSimilarLaw(0.5, [0, 0.5])
    assert ms.rho(line, line, 0.1, rtol=1e-4) == pytest.approx(5.386294361, rel=1e-4)
    square = ms.SelfSimilarLaw(0.5, [[0, 0], [0, 0.5], [0.5, 0], [0.5, 0.5]])
    mass, error = ms.ball_mass(square, [0.3, 0.6], [1e-9, 0.2], rtol=1e-3, return_error=True)
    assert (np.abs(mass - np.pi * np.array([1e-18, 0.04])) <= 1.5 * error).all()


@pytest.mark.parametrize(
    ("source", "target", "h"),
    [
        (P, Q, 0.02),
        (ms.SelfSimilarLaw(0.5, [0, 0.5], [0.7, 0.3]), Q, 0.004),
        (stats.beta(3, 1), P, 0.01),
    ],
)
def test_rho_between_the_scales_matches_a_sum(source, target, h):
    atoms = listed(target, 16)
    expected = atoms.probabilities @ (1 / ms.ball_mass(source, atoms.points, h))
    assert ms.rho(source, target, h) == pytest.approx(expected, rel=0.005)
    expected = atoms.probabilities @ (1 / (0.01 + ms.ball_mass(source, atoms.points, h)))
    assert ms.effective_rho(source, target, h, 100) == pytest.approx(expected, rel=0.005)


def test_rho_on_the_gasket_matches_counting():
    target = ms.SelfSimilarLaw(0.5, TRIANGLE, [0.2, 0.3, 0.5])
    tree = cKDTree(listed(GASKET, 10).points)
    counts = tree.query_ball_point(target.sample(4000, rng=0), 0.04, return_length=True)
    assert ms.rho(GASKET, target, 0.04) == pytest.approx(np.mean(tree.n / counts), rel=0.02)


def test_a_fractal_source_covers_a_density_only_across_its_gaps():
    assert ms.rho(CANTOR, stats.uniform(), 0.16) == np.inf
    x = (np.arange(10**5) + 0.5) / 10**5
    expected = np.mean(1 / (CANTOR.cdf(x + 0.2) - CANTOR.cdf(x - 0.2)))
    assert ms.rho(CANTOR, stats.uniform(), 0.2) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (stats.uniform(), CANTOR, 1),
        (stats.beta(3, 1), CANTOR, 3 - np.log(2) / np.log(3)),
        (stats.multivariate_normal([0, 0]), GASKET, 2),
        (GASKET, GASKET, np.log2(3)),
        (CANTOR, stats.uniform(), np.inf),
        (CANTOR, ms.SelfSimilarLaw(0.25, [0, 0.75]), np.inf),
        (ms.SelfSimilarLaw(0.5, [0, 0.5], [0.8, 0.2]), stats.uniform(), np.log2(3.125)),
        (P, ms.SelfSimilarLaw(1 / 9, [0, 8 / 9]), np.log(0.5 / 0.64 + 0.5 / 0.04) / np.log(9)),
        (P, ms.SelfSimilarLaw(1 / 3, THIRDS, [0, 1]), np.log(5) / np.log(3)),
        (ms.Mixture([P, Q], [9, 1]), Q, np.log(2) / np.log(3)),
        (ms.Mixture([stats.uniform(), P], [1, 9]), Q, 1),
    ],
)
def test_alpha_is_not_thrown_by_the_wobble(source, target, expected):
    assert ms.alpha(source, target).value == pytest.approx(expected, abs=0.01)


def test_alpha_under_a_mixture_is_the_growth_of_the_sum_over_words():
    # Neither part alone gives this α, and nor does the mean of their weights.
    weights, q = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0.5, 0.5])
    source = ms.Mixture([ms.SelfSimilarLaw(1 / 3, THIRDS, p) for p in weights], [1, 5])

    def log_sum(k):
        lefts = np.arange(k + 1)
        masses = np.logaddexp.reduce(np.log(weights) @ [lefts, k - lefts])
        return np.logaddexp.reduce(stats.binom.logpmf(lefts, k, q[0]) - masses)

    growth = (log_sum(40_000) - log_sum(20_000)) / 20_000
    assert ms.alpha(source, CANTOR).value == pytest.approx(growth / np.log(3), abs=1e-4)


def test_alpha_between_unrelated_ratios_holds_the_truth():
    found = ms.alpha(ms.SelfSimilarLaw(0.5, [0, 0.5], [0.8, 0.2]), Q)
    # The right end, which both laws reach, carries ρ.
    assert found.low <= np.log2(5) + np.log(0.7) / np.log(3) <= found.high < found.low + 0.1


def test_alpha_of_curved_fractals():
    def ring(x):
        return np.c_[np.cos(2 * np.pi * x), np.sin(2 * np.pi * x)]

    for embed in ring, np.square:
        images = (ms.EmbeddedLaw(law, embed) for law in (P, Q))
        assert ms.alpha(*images).value == pytest.approx(1.2329606)
    for embed in np.sqrt, lambda x: (x - 0.5) ** 2:  # a cusp and a fold, which may change α
        with pytest.raises(ms.AccuracyError, match="neither folds nor pinches"):
            ms.alpha(*(ms.EmbeddedLaw(law, embed) for law in (P, Q)))


def test_overlapping_copies_meet_the_stated_accuracy():
    # With the golden ratio g, F(1 − g) = F(g)/2, and by symmetry the two add up to 1.
    golden = (5**0.5 - 1) / 2
    law = ms.SelfSimilarLaw(golden, [0, 1 - golden])
    np.testing.assert_allclose(law.cdf([1 - golden, golden]), [1 / 3, 2 / 3], rtol=0, atol=1e-6)
    np.testing.assert_allclose(law.ppf([1 / 3, 2 / 3]), [1 - golden, golden], rtol=0, atol=1e-6)


def test_distribution_function_and_quantiles():
    x = [-1, 0.25, 1 / 3, 0.5, 2 / 3, 2, np.nan]
    np.testing.assert_allclose(CANTOR.cdf(x), [0, 1 / 3, 0.5, 0.5, 0.5, 1, np.nan], atol=1e-10)
    np.testing.assert_allclose(CANTOR.ppf([0, 1 / 3, 0.5, 1, 2]), [0, 0.25, 1 / 3, 1, np.nan])
    u = np.random.default_rng(0).random(50)
    for ratio in 0.25, 0.3, 0.55:  # the last two overlap
        law = ms.SelfSimilarLaw(ratio, [4, -1, 1], [0.3, 0.3, 0.4])
        np.testing.assert_allclose(law.cdf(law.ppf(u)), u, atol=1e-6)
        np.testing.assert_allclose(law.sf(law.isf(u)), u, atol=1e-6)
        assert stats.kstest(law.sample(2000, rng=0)[:, 0], law.cdf).pvalue > 0.01


def test_overlapping_copies_make_a_trapezoid():
    # The even and the odd binary digits of this law are two uniform laws.
    law, width = ms.SelfSimilarLaw(0.5**0.5, [0, 1]), 2 + 2**0.5
    exact, u = stats.trapezoid(2**0.5 / width, 2 / width, 0, width), [1e-4, 0.3, 0.99]
    np.testing.assert_allclose(law.ppf(u), exact.ppf(u), rtol=1e-5)
    x, h = [0.001, 1, 3.4], [1e-5, 0.01, 1]
    np.testing.assert_allclose(law.ball_mass(x, h), ms.ball_mass(exact, x, h), rtol=0.01)
    assert ms.rho(law, law, 0.3) == pytest.approx(ms.rho(exact, exact, 0.3), rel=0.01)
    assert ms.alpha(law, law).value == 1


def test_chains_on_the_cantor_set_have_known_gaps():
    chains = {ms.CopulaAR1(P, 0.5): 0.75, ms.IID(P): 1, ms.DoeblinChain(0.5, P): 0.75}
    for chain, gap in chains.items():
        path = chain.sample(5000, start=0.25, rng=0)
        assert chain.pseudo_spectral_gap().value == pytest.approx(gap)
        assert np.mean(path < 0.5) == pytest.approx(0.8, abs=0.03)
        assert P.distance(path, "euclidean")[1].max() < 1e-13
        assert ms.rho(chain, Q, 1 / 9) == pytest.approx(3.875**2)


def test_an_affine_image_is_self_similar():
    source, target = (ms.EmbeddedLaw(law, lambda x: 1 + x * [0.6, 0.8]) for law in (P, Q))
    assert ms.rho(source, target, 3.0**-4) == pytest.approx(225.468994, rel=1e-6)


def test_it_pickles_and_prints():
    assert (
        repr(pickle.loads(pickle.dumps(P))) == "SelfSimilarLaw(0.3333, [0.0, 0.6667], [0.8, 0.2])"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, THIRDS), "ratio must be"),
        ((0.5, []), "at least one copy"),
        ((0.5, [0, np.nan]), "offsets must be finite"),
        ((0.5, THIRDS, [1]), "2 offsets but 1 probabilities"),
        ((0.5, THIRDS, [0.5, 0.6]), "sum to 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ms.SelfSimilarLaw(*arguments)
