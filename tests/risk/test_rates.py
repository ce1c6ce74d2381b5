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


def test_a_periodic_chain_is_named():
    flip = ms.FiniteChain([[0, 1], [1, 0]])
    assert "the source chain has no gap" in ms.rates(flip, flip).nadaraya_watson.caveats[0]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"beta must be a number in \(0, 1\]"):
        ms.rates(stats.norm(), stats.norm(), beta=2)
    with pytest.raises(ValueError, match="must share a space"):
        ms.rates(ms.AR1(0, dim=2), stats.norm())
