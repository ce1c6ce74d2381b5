import math

import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift import AR1, IID, DoeblinChain, FiniteChain
from markovshift.laws.finite import FiniteLaw

R = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]])


def by_definition(P, lags=60):
    """π, s_k and d(t) of a matrix, by plain linear algebra."""
    pi = np.linalg.matrix_power(P, 4096)[0]
    powers = [np.linalg.matrix_power(P, k) - pi for k in range(1, lags + 1)]
    s = np.array([np.linalg.norm(np.sqrt(pi[:, None] / pi) * M, 2) for M in powers])
    return pi, s, np.array([np.abs(M).sum(axis=1).max() / 2 for M in powers])


def test_independent_draws():
    for law in stats.cauchy(), stats.poisson(2), stats.multivariate_normal([0, 0]):
        chain = IID(law)
        assert chain.pseudo_spectral_gap() == ms.Gap(1, 1, 1, 1, "exact")
        assert chain.absolute_spectral_gap() == chain.mixing_time() == chain.doeblin_constant() == 1
        assert chain.correlations([0, 1]).tolist() == [1, 0]
        assert chain.is_reversible


@pytest.mark.parametrize("epsilon", [0.75, 0.5, 0.1, 1e-12])
def test_staying_put(epsilon):
    chain = DoeblinChain(epsilon, stats.uniform())
    gap = chain.pseudo_spectral_gap()
    assert gap.value == pytest.approx(2 * epsilon - epsilon**2, rel=1e-14, abs=0)
    assert (gap.low, gap.method) == (gap.high, "exact")
    assert chain.absolute_spectral_gap() == epsilon
    assert chain.doeblin_constant() == pytest.approx(epsilon, rel=1e-14, abs=0)
    assert chain.mixing_time() == math.ceil(math.log(0.25) / math.log1p(-epsilon) - 1e-9)
    repeats = np.diff(chain.sample(20_000, rng=0)[:, 0]) == 0
    assert repeats.mean() == pytest.approx(1 - epsilon, abs=0.015)


def test_staying_put_on_a_finite_law_is_its_matrix():
    p = np.array([0.3, 0.3, 0.4])
    chain = DoeblinChain(0.05, FiniteLaw(p, [2, 4, 8]))
    P = 0.05 * p + 0.95 * np.eye(3)
    distances = by_definition(P)[2]
    assert chain.finite.transition_matrix == pytest.approx(P)
    assert chain.distance_to_stationarity(5) == pytest.approx(distances[4])
    assert chain.mixing_time() == 1 + np.argmax(distances <= 0.25)
    assert IID([1, 1, 2, 2, 2]).finite.transition_matrix[0] == pytest.approx([0.4, 0.6])


def test_a_single_point_is_mixed_from_the_start():
    chain = DoeblinChain(0.1, FiniteLaw([1.0]))
    assert (chain.pseudo_spectral_gap().value, chain.mixing_time()) == (1, 0)


@pytest.mark.parametrize(
    "regeneration",
    [
        FiniteLaw([0, 0.25, 0.75], [10, 20, 30]),
        FiniteLaw([0.75, 0.25], states=["c", "b"]),
        [30, 20, 30, 30],
    ],
)
def test_a_finite_residual_is_exact(regeneration):
    residual = FiniteChain(R, states=["a", "b", "c"], points=[10, 20, 30])
    chain, P = DoeblinChain(0.1, regeneration, residual), 0.9 * R + [0, 0.025, 0.075]
    pi, s, distances = by_definition(P)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.method) == (pytest.approx(((1 - s**2) / range(1, 61)).max()), "exact")
    assert chain.stationary.probabilities == pytest.approx(pi)
    assert chain.correlations([1, 2, 3]) == pytest.approx(s[:3])
    assert chain.mixing_time() == 1 + np.argmax(distances <= 0.25)
    assert chain.doeblin_constant() == pytest.approx(P.min(axis=0).sum())
    assert not chain.is_reversible


def test_an_invariant_regeneration_scales_every_correlation():
    chain = DoeblinChain(0.1, stats.norm(1, 2), AR1(-0.9, 1, 2))
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.method) == (pytest.approx(1 - 0.81**2), "exact")
    assert (chain.absolute_spectral_gap(), chain.mixing_time()) == (pytest.approx(0.19), 14)
    assert chain.is_reversible

    shear = ms.VAR1([[0.5, 4], [0, 0.5]])
    lags = np.arange(1, 30)
    rates = (1 - (0.99**lags * shear.correlations(lags)) ** 2) / lags
    gap = DoeblinChain(0.01, shear, shear).pseudo_spectral_gap()
    assert (gap.value, gap.lag, gap.method) == (pytest.approx(rates.max()), 3, "exact")


def test_invariance_is_seen_in_large_and_in_embedded_chains():
    ring, walk = ms.load_chain("circle"), ms.load_chain("cycle", n_states=5000)
    for law, residual in (ring, ring), (FiniteLaw(np.full(5000, 2e-4)), walk):
        gap = DoeblinChain(0.1, law, residual).pseudo_spectral_gap()
        s = 0.5 if residual is ring else math.cos(math.pi / 5000) ** 2
        assert (gap.value, gap.method) == (pytest.approx(1 - (0.9 * s) ** 2, rel=1e-10), "exact")


def test_nested_regenerations_are_one():
    chain = DoeblinChain(0.5, stats.uniform(), DoeblinChain(0.2, stats.uniform(5)))
    assert chain.pseudo_spectral_gap().value == pytest.approx(1 - 0.4**2)
    assert ms.ball_mass(chain, 5.5, 1) == pytest.approx(0.1 / 0.6)
    assert DoeblinChain(0.3, stats.uniform(), IID(stats.norm())).mixing_time() == 1


@pytest.mark.parametrize(
    ("mean", "sd", "phi"),
    [(2, 0.5, 0.8), (0.1, 1, 0.8), (0, 1.5, 0.8), (9, 0.2, -0.8), (7, 0.2, 0.8)],
)
def test_quadrature_agrees_with_a_spectral_method(mean, sd, phi):
    # The trapezoid rule is accurate to rounding for these smooth densities.
    x = np.linspace(-12, 12, 481)
    P = 0.2 * stats.norm.pdf(x, mean, sd) + 0.8 * stats.norm.pdf(x, phi * x[:, None], 0.6)
    P /= P.sum(axis=1, keepdims=True)
    pi, s, _ = by_definition(P, lags=8)
    expected = ((1 - s**2) / range(1, 9)).max()

    chain = DoeblinChain(0.2, stats.norm(mean, sd), AR1(phi))
    gap = chain.pseudo_spectral_gap()
    assert gap.method == "quadrature"
    assert gap.low <= expected <= gap.high < gap.low + 1e-3
    assert gap.value == pytest.approx(expected, rel=1e-5)
    assert chain.correlations([1, 4]) == pytest.approx(s[[0, 3]], rel=1e-4)
    second = np.sort(np.abs(np.linalg.eigvals(P)))[-2]
    assert chain.absolute_spectral_gap() == pytest.approx(1 - second, rel=1e-5)
    assert chain.stationary.pdf(x[80:-80]) == pytest.approx(20 * pi[80:-80], rel=1e-6, abs=0)
    assert (chain.mixing_time(), chain.is_reversible) == (7, False)
    assert chain.doeblin_constant(2) == pytest.approx(0.36)


@pytest.mark.parametrize(
    ("regeneration", "residual"),
    [
        (stats.uniform(0, 0.5), ms.BetaChain(0)),
        (stats.uniform(), ms.CopulaAR1(stats.beta(2, 1), 0.7)),
        (stats.norm(1, 0.7), ms.Metropolis(stats.norm(), 1.5)),
        (FiniteLaw([1.0], [1.0]), AR1(0.7)),
    ],
)
def test_quadrature_agrees_with_a_path(regeneration, residual):
    chain = DoeblinChain(0.3, regeneration, residual)
    gap, seen = chain.pseudo_spectral_gap(), ms.estimate_gap(chain.sample(200_000, rng=0))
    assert gap.method == "quadrature"
    assert 0.3 <= gap.low <= gap.high < gap.low * 1.02
    assert gap.value < seen.high
    assert gap.value == pytest.approx(seen.value, rel=0.1)


def test_a_law_without_closed_form_has_ball_masses():
    chain = DoeblinChain(0.3, stats.uniform(2), AR1(0.5))
    inside = np.abs(chain.sample(400_000, rng=0) - [0, 2.5]) <= 0.4
    assert ms.ball_mass(chain, [0, 2.5], 0.4) == pytest.approx(inside.mean(axis=0), rel=0.02)


def test_where_no_mesh_will_do_the_gap_is_estimated_and_only_epsilon_is_promised():
    chain = DoeblinChain(0.3, stats.multivariate_t([0, 0, 0]), AR1(0.5, dim=3))
    gap = chain.pseudo_spectral_gap()
    assert (gap.method, gap.low) == ("estimated", 0.3)
    with pytest.raises(NotImplementedError, match=r"at least 0\.163"):
        chain.absolute_spectral_gap()


def test_a_narrow_step_is_found_under_a_heavy_regeneration_law():
    # The law is Cauchy's far out, where a share (1 − ε)φ of the mass has just made a step.
    gap = DoeblinChain(0.3, stats.cauchy(), AR1(0.5)).pseudo_spectral_gap()
    assert gap.method == "quadrature"
    assert 0.5 < gap.low < gap.high
    assert gap.low <= 1 - 0.7**2 * 0.5


@pytest.mark.parametrize("epsilon", [0.5, 0.01, 1e-4])
def test_every_step_is_a_regeneration_or_a_move_of_the_residual(epsilon):
    path = DoeblinChain(epsilon, FiniteLaw([1.0], [9.0]), AR1(0.9)).sample(200_000, rng=0)[:, 0]
    fresh = path[1:] == 9
    assert stats.binomtest(fresh.sum(), len(fresh), epsilon).pvalue > 1e-3
    shocks = (path[1:] - 0.9 * path[:-1])[~fresh] / math.sqrt(0.19)
    assert stats.kstest(shocks, "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, stats.norm()), r"epsilon must be a number in \(0, 1\], got 0"),
        ((0.1, stats.norm(), AR1(0.5, dim=2)), "same dimension, got 1 and 2"),
        ((0.1, stats.norm(), ms.BetaChain(0)), "must draw states of the residual"),
        ((0.1, stats.norm(), FiniteChain(R)), "must draw states of the residual"),
        ((0.1, [7], FiniteChain(R)), r"residual.*holds \[7.0\]"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        DoeblinChain(*arguments)


def test_a_seeded_path_is_kept():
    path = DoeblinChain(0.2, stats.uniform(1, 2), AR1(0.8)).sample(30, rng=3)
    assert path[[0, 29], 0] == pytest.approx([-0.11940417, -0.44236666])
