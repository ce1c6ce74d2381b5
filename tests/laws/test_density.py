import pickle

import numpy as np
import pytest
from scipy import stats

import markovshift as ms

WHOLE = (-np.inf, np.inf)
LEVELS = np.array([1e-200, 1e-30, 1e-7, 0.01, 0.3, 0.5])


@pytest.mark.parametrize(
    ("truth", "support"),
    [
        (stats.norm(), WHOLE),
        (stats.norm(1e4, 1e-2), WHOLE),
        (stats.norm(0, 1e-9), WHOLE),
        (stats.laplace(0.3, 1e7), WHOLE),
        (stats.cauchy(5), WHOLE),
        (stats.gumbel_r(), WHOLE),
        (stats.gamma(0.3), (0, np.inf)),
        (stats.gamma(4), WHOLE),
        (stats.lognorm(2), WHOLE),
        (stats.pareto(0.5), WHOLE),
        (stats.beta(2, 0.4), (0, 1)),
        (stats.uniform(2.2, 0.5), WHOLE),
        (stats.triang(0.3), (0, 1)),
    ],
)
def test_tails_and_quantiles_are_scipys(truth, support):
    law = ms.DensityLaw(lambda x: truth.logpdf(x) + 17, support)
    assert law.support == pytest.approx(truth.support(), rel=1e-15)
    spread = truth.ppf(0.75) - truth.ppf(0.25)
    for tail, quantile in ("cdf", "ppf"), ("sf", "isf"):
        with np.errstate(over="ignore"):
            x = getattr(truth, quantile)(LEVELS)
        room = np.abs(x[:, None].clip(-1e300, 1e300) - truth.support()).min(axis=1)
        sound = (room > 1e-6 * np.abs(x)) & (np.abs(x) < 1e90)
        x, levels = x[sound], LEVELS[sound]
        assert getattr(law, tail)(x) == pytest.approx(levels, rel=1e-7, abs=0)
        assert getattr(law, quantile)(levels) == pytest.approx(x, rel=1e-7, abs=1e-8 * spread)
        assert law.logpdf(x) == pytest.approx(truth.logpdf(x), abs=1e-7)
    assert law.ppf([0, 1]).tolist() == list(law.support)
    assert stats.kstest(law.sample(2000, rng=0)[:, 0], truth.cdf).pvalue > 1e-3


def test_far_beyond_the_table_a_tail_keeps_its_logarithm():
    law, x = ms.DensityLaw(lambda x: -(x**2) / 2), np.array([30, 50, 1e3, 1e6])
    assert law.logsf(x) == pytest.approx(stats.norm.logsf(x), rel=1e-10)
    assert ms.rho(law, stats.norm(0.25), 0.5) == pytest.approx(20.462246068, rel=1e-8)
    assert ms.rho(law, stats.norm(1), 0.5) == np.inf


def test_far_modes_holes_and_formulas_that_overflow():
    far = ms.DensityLaw(lambda x: np.log(stats.norm.pdf(x) + 3 * stats.norm.pdf(x, 700, 2)))
    assert far.cdf([0, 300, 700]) == pytest.approx([0.125, 0.25, 0.625], rel=1e-10)
    assert far.intervals().tolist() == [list(WHOLE)]
    wells = ms.DensityLaw(lambda x: -(x**2) / 2 + np.log(np.cosh(2 * x)))
    assert wells.sf(2) == pytest.approx((0.5 + stats.norm.sf(4)) / 2, rel=1e-10)
    assert wells.support == WHOLE
    holed = ms.DensityLaw(lambda x: np.where(np.abs(x - 0.1) > 1, 0, -np.inf), (-2, 3))
    assert holed.intervals() == pytest.approx(np.array([[-2, -0.9], [1.1, 3]]))
    assert holed.ppf([0.2, 0.5]) == pytest.approx([-1.4, 1.5])


def test_it_survives_pickling():
    law = ms.DensityLaw(np.negative, (0, np.inf))
    assert pickle.loads(pickle.dumps(law)).sf(2.0) == pytest.approx(np.exp(-2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda x: 0 * x,), "finite integral.*toward -inf"),
        ((lambda x: -np.log1p(x), (0, np.inf)), "finite integral.*toward inf"),
        ((lambda x: -np.log(x), (0, 1)), "finite integral.*toward 0"),
        ((lambda x: np.nan * x,), "finite somewhere"),
        ((lambda x: 0.0,), r"must map points of shape \(n, d\)"),
        ((np.negative, (1, 0)), "upper end of support"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ms.DensityLaw(*arguments)
