"""The theory for chains that are known by a transition density, or by their steps alone."""

import math
import warnings

import numpy as np
import pytest
from scipy import special
from scipy.stats import cauchy, norm, t, uniform

import markovshift as ms
from markovshift.laws.sampled import SimulatedLaw

TANH, ARCH = ms.load_chain("tanh-ar"), ms.load_chain("arch")
NARROW = norm(1, 0.5)
DRAWN = SimulatedLaw(lambda n, rng: rng.standard_normal((n, 1)), 1)


@pytest.mark.parametrize(
    ("chain", "values"),
    [
        (TANH, [25.01197139, 25.46028974]),
        (ms.load_chain("threshold-ar"), [47.90734031, 50.45020898]),
        (ms.load_chain("double-well"), [44.46362834, 46.29550150]),
    ],
)
def test_reference_values(chain, values):
    assert [ms.rho(chain, law, 0.1) for law in (NARROW, uniform(0, 2))] == pytest.approx(values)


def test_rho_against_itself_lies_within_its_error_of_a_plain_discretisation():
    x, y, h = np.arange(-12, 12, 0.1), np.arange(-200, 200, 0.25), 0.1
    means = 1.5 * np.tanh(x)
    masses = np.linalg.matrix_power(0.1 * norm.pdf(x - means[:, None]), 256)[0]
    apart = np.abs(y[:, None] - means)
    inner, outer = special.log_ndtr([h - apart, -h - apart])
    balls = special.logsumexp(inner + np.log(-np.expm1(outer - inner)), b=masses, axis=1)
    exact = 0.25 * np.exp(special.logsumexp(norm.logpdf(apart), b=masses, axis=1) - balls).sum()
    value, error = ms.rho(TANH, TANH, h, return_error=True)
    assert abs(value - exact) < error < 1e-3 * exact


def test_exponents_follow_from_the_computed_tails():
    assert [ms.alpha(TANH, law).value for law in (NARROW, t(3))] == [1, math.inf]
    assert ms.alpha(TANH, TANH).value == pytest.approx(2, abs=1e-3)
    assert ms.density_ratio_exponent(TANH, NARROW) == pytest.approx(4, abs=1e-3)
    assert ms.pseudo_moment_order(ARCH) == pytest.approx(4.7303, abs=1e-4)
    assert ms.density_ratio_exponent(ARCH, t(3)) == pytest.approx(3 / 5.7303, abs=1e-4)
    assert ms.rho(ARCH, ARCH, 0.1) == ms.alpha(ARCH, ARCH).value == math.inf


def test_tails_of_one_variance_are_decided_by_their_shift():
    """Both are Gaussian of variance 1, and the target lies 1.5 further out."""
    assert np.isinf(ms.rho(TANH, norm(3), [0.1, 1, 2])).tolist() == [True, True, False]
    assert ms.alpha(TANH, norm(3)).value == math.inf


def test_a_warm_start_is_judged_by_the_tails():
    def bound(start):
        model = ms.ShiftModel(TANH, NARROW, np.sin, 0.5, source_start=start)
        return model.risk_bound(0.1, 100_000, L=1, F=1) - 0.01

    # A uniform start's density ratio is largest where the invariant density is least.
    least = TANH.stationary.pdf(np.linspace(0, 1, 101)).min()
    assert bound(uniform()) == pytest.approx(bound(None) / least, rel=0.01)
    with pytest.raises(ValueError, match="does not hold"):
        bound(t(6))


def test_draws_settle_a_bounded_or_much_narrower_target():
    for target in uniform(), norm(0, 0.5):
        assert ms.rho(DRAWN, target, 0.5) == pytest.approx(ms.rho(norm(), target, 0.5), rel=0.01)
    found = ms.alpha(DRAWN, uniform())
    assert found.low <= 1 <= found.high


@pytest.mark.parametrize("target", [DRAWN, norm(1), t(3)])
def test_draws_give_no_exponent_that_depends_on_the_tails(target):
    with pytest.raises(ms.AccuracyError, match="log_transition_density"):
        ms.alpha(DRAWN, target)


def test_effective_rho_gives_what_the_draws_allow():
    arguments = cauchy(), 0.01, 1e7
    with pytest.warns(ms.Notice, match="known only by its draws"):
        ms.effective_rho(DRAWN, *arguments)
    with warnings.catch_warnings(action="error"):
        value, error = ms.effective_rho(DRAWN, *arguments, return_error=True)
    assert abs(value - ms.effective_rho(norm(), *arguments)) < error


def test_rho_says_so_where_the_draws_fall_a_little_short():
    target = uniform(2, 1)
    with pytest.warns(ms.Notice, match="known only by its draws"):
        assert ms.rho(DRAWN, target, 0.1) == pytest.approx(ms.rho(norm(), target, 0.1), rel=0.05)
    with pytest.raises(ms.AccuracyError):
        ms.rho(DRAWN, uniform(4, 0.5), 0.01)
