import math

import numpy as np
import pytest
from scipy import stats

import markovshift as ms


@pytest.mark.parametrize(
    ("source", "target", "constant", "local"),
    [
        (stats.expon(), stats.expon(scale=4), (1 / 5, 1 / 2), (1 / 4, 2 / 3)),
        (stats.expon(), stats.expon(), (1 / 2, 1 / 2), (2 / 3, 2 / 3)),
        (stats.expon(), stats.expon(scale=0.5), (2 / 3, 1 / 2), (2 / 3, 2 / 3)),
        (stats.pareto(3), stats.pareto(1), (1 / 5, 1 / 3), (1 / 4, 1 / 2)),
        (stats.pareto(1), stats.pareto(1), (1 / 3, 1 / 3), (1 / 2, 1 / 2)),
        (stats.pareto(1), stats.pareto(3), (3 / 5, 3 / 7), (2 / 3, 2 / 3)),
    ],
)
def test_the_knn_papers_examples(source, target, constant, local):
    found = ms.rates(source, target)
    assert found.constant_knn[:2] == pytest.approx(constant)
    assert found.local_knn[:2] == pytest.approx(local)
    assert found.local_knn.caveats == ()


def test_beta_lowers_the_cap():
    found = ms.rates(stats.expon(), stats.expon(), beta=0.25)
    assert found.constant_knn.source == found.local_knn.source == pytest.approx(1 / 3)


def test_k_for_one_and_two_samples():
    found, log = ms.rates(stats.pareto(1), stats.pareto(3)), math.log(10_100)
    assert found.k(10_000) == (math.ceil(math.log(1e4) ** 0.4 * 1e4**0.6), 0)
    expected = 0.25 * log**0.4 * 1e4**0.6, 0.25 * log ** (4 / 7) * 100 ** (3 / 7)
    assert found.k(10_000, 100, kappa=0.25) == tuple(map(math.ceil, expected))
    assert found.k(3, kappa=100) == (3, 0)
    assert found.constant_knn.order(10_000, 100) == pytest.approx(1 / (1e4**0.6 + 100 ** (3 / 7)))


def test_an_alpha_family():
    found = ms.rates(ms.CopulaAR1(stats.beta(5, 1), 0.5), stats.uniform())
    assert found.nadaraya_watson[:2] == pytest.approx((1 / 3, 2 / 3), abs=1e-4)
    assert found.nadaraya_watson.caveats == ()
    assert found.bandwidth(10**6) == pytest.approx(0.1, rel=1e-3)
    assert found.bandwidth(0, 1000) == pytest.approx(0.1, rel=1e-3)
    assert found.bandwidth(10**6, 1000) == pytest.approx(2000 ** (-1 / 3), rel=1e-3)
    assert "the source has a density that vanishes at 0" in repr(found)
    assert "the source's rows are dependent" in repr(found)


def test_the_bound_falls_at_the_rate_along_the_theorys_bandwidth():
    model = ms.ShiftModel(stats.beta(3, 1), stats.uniform(), np.sin, 0.5)
    found = ms.rates(model.source, model.target)
    bounds = [model.risk_bound(found.bandwidth(n), n, L=1, F=1) for n in (10**12, 10**14)]
    assert np.log10(bounds[0] / bounds[1]) / 2 == pytest.approx(
        found.nadaraya_watson.source, abs=0.01
    )


def test_an_infinite_rho_promises_no_rate_until_target_rows_come():
    found = ms.rates(stats.uniform(), stats.uniform(0, 2))
    assert found.nadaraya_watson.source == found.local_knn.source == 0
    assert found.bandwidth(10**6, 1000) == pytest.approx(0.1, rel=1e-3)
    with pytest.raises(ValueError, match="ρ is infinite for source rows alone"):
        found.bandwidth(10**6)


def test_gaussians_are_outside_the_knn_papers_assumptions():
    found = ms.rates(stats.norm(), stats.norm(1, 0.5))
    assert (found.alpha, found.target_dimension, found.density_ratio_exponent) == (1, 2, 4)
    assert len(found.constant_knn.caveats) == 2


def test_a_singular_target_has_no_knn_rate_but_a_k():
    circle = ms.Embedded(ms.IID(stats.uniform(0, 6.3)), lambda t: np.hstack([np.cos(t), np.sin(t)]))
    found = ms.rates(ms.AR1(0, dim=2), circle)
    assert np.isnan(found.local_knn[:2]).all()
    assert "needs densities" in found.local_knn.caveats[0]
    with pytest.warns(ms.Notice, match="gives no k"):
        assert found.k(0, 1000) == (0, math.ceil(math.log(1000) ** (1 / 3) * 100))


@pytest.mark.parametrize(
    ("source", "target", "beta", "expected"),
    [
        (stats.expon(), stats.expon(scale=2), 1, 0.4),
        (stats.pareto(2), stats.pareto(1), 0.5, 1 / 4),
        (stats.norm(), stats.norm(), 1, 2 / 3),  # α = 2 alone would give 1/2
        (stats.beta(5, 1), stats.uniform(), 0.25, 1 / 6),  # and α = 4 alone 1/9
    ],
)
def test_the_effective_rho_falls_at_the_rate_along_the_bandwidth(source, target, beta, expected):
    found, sizes = ms.rates(source, target, beta=beta), (10**14, 10**18)
    assert found.nadaraya_watson.source == pytest.approx(expected, abs=1e-3)
    radii = [found.bandwidth(n) for n in sizes]
    variances = [ms.effective_rho(source, target, found.bandwidth(n), n) / n for n in sizes]
    assert np.log10(variances[0] / variances[1]) / 4 == pytest.approx(expected, abs=0.02)
    assert 2 * beta * np.log10(radii[0] / radii[1]) / 4 == pytest.approx(expected, abs=1e-3)


def test_laws_without_densities_get_their_rate_from_the_bound():
    # Geometric laws have a mass m of the source on a share m^g of the target, here with g = 1/2.
    found = ms.rates(stats.geom(0.75), stats.geom(0.5)).nadaraya_watson
    assert found.source == pytest.approx(0.5, abs=0.02)
    assert "read off the bound" in found.caveats[0]


def test_only_a_polynomial_of_high_enough_degree_gains_from_beta_above_one():
    found = ms.rates(stats.uniform(), stats.uniform(), beta=3)
    assert [found.polynomial(p).source for p in range(4)] == pytest.approx(
        [2 / 3, 4 / 5, 6 / 7, 6 / 7], abs=1e-4
    )
    assert found.local_polynomial == found.polynomial(2)
    assert found.local_knn.source == found.constant_knn.source == pytest.approx(2 / 3)
    assert "each ball's rows fix the polynomial" in found.local_polynomial.caveats[0]
    assert found.bandwidth(10**7) == pytest.approx(0.1, rel=1e-3)
    assert found.bandwidth(10**3, degree=0) == pytest.approx(0.1, rel=1e-3)
    assert found.nadaraya_watson.minimax[0] == "no: another estimator reaches 0.857"
    assert "<td>0.8571</td>" in found._repr_html_()


@pytest.mark.parametrize(
    ("source", "target", "family", "verdicts"),
    [
        (stats.beta(4, 1), stats.uniform(), "nadaraya_watson", ("yes over the α", "yes, by Stone")),
        (stats.pareto(1), stats.pareto(3), "local_knn", ("yes, by Stone", "as r₀ ≥ 2β")),
        (stats.pareto(1), stats.pareto(1), "local_knn", ("not known", "below r₀ = 2β")),
        (stats.pareto(1), stats.pareto(1), "constant_knn", ("reaches 0.500", "reaches 0.500")),
    ],
)
def test_each_rate_says_whether_it_is_minimax(source, target, family, verdicts):
    found = getattr(ms.rates(source, target), family).minimax
    assert [part in said for part, said in zip(verdicts, found, strict=True)] == [True, True], found


def test_an_unresolved_exponent_gives_no_rate_and_no_bandwidth(rng):
    found = ms.rates(*rng.normal(size=(2, 4000)))
    assert np.isnan([found.alpha, *found.nadaraya_watson[:2]]).all()
    with pytest.raises(ValueError, match=r"no bandwidth: α is at least .* unresolved"):
        found.bandwidth(1000)


def test_an_exponent_from_samples_promises_no_more_than_the_minimax_rate(rng):
    found = [ms.rates(*rng.random((2, 4000))).nadaraya_watson.source for _ in range(5)]
    assert 0.64 < min(found) <= max(found) <= 2 / 3


def test_a_periodic_chain_is_named():
    flip = ms.FiniteChain([[0, 1], [1, 0]])
    assert "the source chain has no gap" in ms.rates(flip, flip).nadaraya_watson.caveats[0]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"beta must be a number in \(0, inf\)"):
        ms.rates(stats.norm(), stats.norm(), beta=0)
    with pytest.raises(ValueError, match="must share a space"):
        ms.rates(ms.AR1(0, dim=2), stats.norm())
