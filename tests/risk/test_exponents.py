import math

import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift.laws.product import ProductLaw
from markovshift.risk.exponents import transfer_bound

INF = math.inf
UNIFORM = stats.uniform()


def on_face(X):
    return np.pad(X, ((0, 0), (0, 2)))


def on_circle(X):
    return np.column_stack([np.cos(2 * np.pi * X), np.sin(2 * np.pi * X), 0 * X])


def cube(a, phi=0.5):
    return ms.Product(*(ms.CopulaAR1(law, phi) for law in [UNIFORM, *[stats.beta(a, 1)] * 2]))


FACE = ms.Embedded(ms.CopulaAR1(UNIFORM, 0.5), on_face)
CIRCLE = ms.Embedded(ms.CopulaAR1(UNIFORM, 0.5), on_circle)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        *[(stats.beta(a, 1), UNIFORM, max(1, a - 1)) for a in (0.5, 1, 1.5, 2, 2.5, 3, 5)],
        (stats.beta(4, 1, loc=1e3, scale=50), stats.uniform(1e3, 50), 3),
        (stats.expon(), stats.expon(scale=0.5), 1),
        (stats.pareto(1), stats.pareto(3), 1),
        (ms.AR1(0.9), ms.AR1(0.5, mean=1, sd=0.5), 1),
        (stats.norm(), stats.norm(), 2),
        (ms.Mixture([stats.norm(), UNIFORM], [1, 1]), stats.norm(), 2),
        (stats.poisson(3), stats.binom(4, 0.5), 0),
        (stats.beta(3, 1), stats.bernoulli(0.5), 3),
        (ProductLaw(stats.beta(4, 1), UNIFORM), ProductLaw(UNIFORM, UNIFORM), 4),
        (ms.AR1(0, dim=2), stats.multivariate_normal([1, 0], [[0.5, 0.2], [0.2, 0.5]]), 2),
        *[(cube(a), FACE, 1 + 2 * a) for a in (0.25, 0.5, 1)],
        (cube(0.25), cube(0.25), 3),
        (FACE, FACE, 1),
        (ms.AR1(0.5, dim=3), CIRCLE, 3),
        (CIRCLE, CIRCLE, 1),
    ],
)
def test_alpha_from_laws(source, target, expected):
    found = ms.alpha(source, target)
    assert float(found) == pytest.approx(expected, abs=0.02)
    assert found.low - 1e-5 <= expected <= found.high + 1e-5
    assert found.high - found.low < 0.15


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (stats.norm(), stats.norm(1, 1)),
        (stats.norm(), stats.norm(0.001, 1)),
        (stats.norm(), stats.norm(0, 1.02)),
        (stats.expon(), stats.expon()),
        (stats.pareto(1), stats.pareto(1)),
        (UNIFORM, stats.uniform(0, 1.0001)),
        (stats.lognorm(1), UNIFORM),
        (stats.binom(4, 0.5), stats.binom(5, 0.5)),
        (stats.binom(4, 0.5), UNIFORM),
        (FACE, cube(1)),
    ],
)
def test_alpha_is_infinite_where_rho_is_or_outgrows_every_power(source, target):
    found = ms.alpha(source, target)
    assert found.value == INF
    assert "∞" in str(found)
    assert found.to_dict()["value"] is None


def test_a_singular_target_is_easier_than_the_source_itself():
    h = 0.01
    assert ms.rho(cube(0.25), FACE, h, metric="chebyshev") < 0.01 * ms.rho(
        cube(0.25), cube(0.25), h, metric="chebyshev"
    )


@pytest.mark.parametrize(
    ("source", "target", "expected", "width"),
    [
        (ms.CopulaAR1(UNIFORM, 0.95), ms.CopulaAR1(UNIFORM, 0.95), 1, 0.3),
        (ms.CopulaAR1(stats.beta(3, 1), 0.5), ms.CopulaAR1(UNIFORM, 0.5), 2, 3),
        (cube(0.25), FACE, 1.5, 0.5),
        (cube(1), cube(1), 3, 0.8),
    ],
)
def test_the_interval_from_samples_holds_alpha(source, target, expected, width):
    found = [
        ms.alpha(source.sample(4000, rng=seed), target.sample(2000, rng=100 + seed))
        for seed in range(20)
    ]
    assert sum(each.low <= expected <= each.high for each in found) >= 18
    assert np.median([each.high - each.low for each in found]) < width
    assert np.median([each.value for each in found]) == pytest.approx(expected, abs=0.2)


def test_a_sample_that_never_exhausts_its_tails_gives_a_lower_bound(rng):
    found = [ms.alpha(*rng.normal(size=(2, 4000))) for _ in range(20)]
    assert sum(each.low <= 2 <= each.high for each in found) >= 15


def test_a_sample_against_itself_does_not_find_its_own_rows():
    X = ms.DoeblinChain(0.05, UNIFORM).sample(40_000, rng=0)
    found = ms.alpha(X, X)
    assert found == ms.alpha(X[:20_000], X[20_000:])
    assert found.low <= 1 <= found.high


def test_samples_of_a_few_states(rng):
    assert ms.alpha(*rng.integers(5, size=(2, 500))).value == 0


def test_samples_that_resolve_nothing_raise(rng):
    with pytest.raises(ms.AccuracyError, match="resolve no range of h"):
        ms.alpha(rng.random(2000), 2 * rng.random(2000))


@pytest.mark.parametrize(("a", "b"), [(0, 0), (2, 0), (0, 2), (1, 1.5)])
def test_the_transfer_bound_holds_for_beta_chains(a, b):
    source, target, h = ms.BetaChain(a), ms.BetaChain(b), np.geomspace(1e-3, 2, 6)
    constants = {
        "exponent": max(0, 1 + a - b),
        "epsilon": source.doeblin_constant(),
        "c": min(1 + b, 2 + a) / (2 + b),
    }
    assert (
        ms.rho(source, target, h) <= transfer_bound(ms.rho(target, target, h), h, **constants)
    ).all()


def test_the_transfer_bound_by_hand():
    assert transfer_bound(5, 0.5, exponent=2, epsilon=0.5, c=0.1, diameter=2) == pytest.approx(1600)
    with pytest.raises(ValueError, match="own_rho must hold a ρ"):
        transfer_bound([5, 6], 0.5, exponent=2, epsilon=0.5)


def test_alpha_is_read_before_rounding_spoils_the_far_tail():
    # On the left the restarting chain's density is φ(x)/|x|, which adds 1 to a normal law's 2.
    found = ms.alpha(ms.load_chain("doeblin-restart"), stats.norm())
    assert found.value == pytest.approx(3, abs=1e-4)
    assert found.low <= 3 <= found.high
    assert ms.alpha(stats.halfnorm(), stats.halfnorm()).value == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (stats.gennorm(1.5), 3),
        (stats.gennorm(3), 1.5),
        (stats.gennorm(1), np.inf),
        (stats.gompertz(1), 1),
        (stats.poisson(1e4), np.inf),
    ],
)
def test_alpha_of_a_law_against_itself_follows_from_its_tails(law, expected):
    assert ms.alpha(law, law).value == pytest.approx(expected, rel=1e-5)
    if expected < np.inf and law.dist.name == "gennorm":
        slope = np.diff(ms.rho(law, law, [1e-5, 1e-6], log=True))[0] / np.log(10)
        assert slope == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (ms.NoisyLaw(ms.SphereLaw(2), 1e-4), ms.SphereLaw(2), 2),
        (ms.Mixture([ms.NoisyLaw(ms.SphereLaw(2), 1e-4), [[0, 0]]], [1, 1]), ms.SphereLaw(2), 2),
        (
            ms.Mixture([ms.SphereLaw(3), stats.multivariate_normal([0] * 3)], [1, 1e6]),
            ms.SphereLaw(3),
            2,
        ),
        (
            ms.Mixture([UNIFORM, stats.beta(4, 1)], [1e-30, 1]),
            ms.Mixture([UNIFORM, [0.5]], [1, 1]),
            1,
        ),
        (stats.beta(4, 1), ms.Mixture([UNIFORM, [0.5]], [1e-30, 1]), 3),
    ],
)
def test_alpha_is_the_limit_below_every_scale_and_weight(source, target, expected):
    assert ms.alpha(source, target).value == pytest.approx(expected, abs=0.03)
