import math

import numpy as np
import pytest
from scipy import integrate, stats

import markovshift as ms
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.product import ProductLaw
from markovshift.risk.warmth import warmth

INF = math.inf
SOURCE, TARGET = ms.AR1(0.9), ms.AR1(0.5, mean=1, sd=0.5)
MODEL = ms.ShiftModel(SOURCE, TARGET, np.sin, 0.5)


def first(X):
    return X[:, 0]


def random_case(rng):
    """Two finite chains, lazy or not, with any start, and the least constants that f allows."""
    size, beta = rng.integers(2, 6), rng.choice([0.3, 1])
    points, f = np.sort(rng.random(size)), rng.normal(size=size)
    chains, starts = [], {}
    for role in "source", "target":
        moves, lazy = rng.dirichlet(np.full(size, 0.5), size), rng.choice([0, 0.9, 0.999])
        chains.append(ms.FiniteChain(lazy * np.eye(size) + (1 - lazy) * moves, points=points))
        options = [None, int(rng.integers(size)), FiniteLaw(rng.dirichlet(np.ones(size)), points)]
        starts[f"{role}_start"] = options[rng.integers(3)]
    L = np.max(np.abs(f[:, None] - f) / (np.abs(points[:, None] - points) + np.eye(size)) ** beta)
    sigma = dict(enumerate(rng.random(size) * rng.choice([0, 1, 10])))
    model = ms.ShiftModel(*chains, dict(enumerate(f)), sigma, **starts)
    return model, {"L": L, "beta": beta, "F": rng.choice([np.abs(f).max(), INF])}


@pytest.mark.parametrize("seed", range(60))
def test_the_bound_is_never_below_the_exact_risk(seed):
    rng = np.random.default_rng(seed)
    model, constants = random_case(rng)
    h = np.array([0, rng.random() / 2])
    for sizes in (1, 0), (0, 30), (3000, 3), (10**6, 10**4):
        assert (model.exact_risk(h, *sizes) <= model.risk_bound(h, *sizes, **constants)).all()


@pytest.mark.parametrize("F", [1, INF])
def test_the_bound_matches_its_formula(F):
    f, h = (np.sin, 0.2) if F == 1 else (lambda x: x, 0.2)

    def integrand(x):
        m_P = 5000 * np.diff(stats.norm.cdf([x - h, x + h]))[0]
        m_Q = 40 * np.diff(stats.norm.cdf([x - h, x + h], 1, 0.5))[0]
        total = 1 + m_P + m_Q
        middle = 1 / total + ((4 / 0.19 - 1) * m_P + (4 / 0.75 - 1) * m_Q) / total**2
        return max(0.5, 1 if F == 1 else x**2) * min(1, middle) * stats.norm.pdf(x, 1, 0.5)

    expected = h**2 + integrate.quad(integrand, -3, 5, limit=200)[0]
    model = ms.ShiftModel(SOURCE, TARGET, f, 0.5)
    assert model.risk_bound(h, 5000, 40, L=1, F=F) == pytest.approx(expected, rel=1e-5)


def test_simulated_risks_lie_below_the_bound():
    regressor = ms.NadarayaWatsonRegressor(0.05, empty="zero")
    samples = (MODEL.sample(2000, rng=seed).X for seed in range(30))
    risk = np.mean([MODEL.quick_risk(regressor, X_train=X, rng=0) for X in samples])
    assert risk < MODEL.risk_bound(0.05, 2000, L=1, F=1) < 1


def test_an_unbounded_f_without_a_second_moment_has_no_finite_bound():
    model = ms.ShiftModel(stats.cauchy(), stats.cauchy(), first, 0.5)
    assert model.risk_bound(0.1, 1000, L=1, F=INF) == INF
    with pytest.raises(ValueError, match="infinite mean"):
        model.best_bandwidth(1000, L=1, F=INF)


def test_a_gap_that_is_only_bounded_enters_by_its_low_end():
    class Uncertain(ms.AR1):
        def pseudo_spectral_gap(self):
            return ms.Gap(0.75, 0.19, 0.9, 1, "estimated")

    model = ms.ShiftModel(Uncertain(0.5), TARGET, np.sin, 0.5)
    assert model.risk_bound(0.2, 5000, L=1, F=1) == pytest.approx(
        MODEL.risk_bound(0.2, 5000, L=1, F=1)
    )


def test_a_periodic_chain_adds_nothing_but_takes_nothing_away():
    flip, coin = ms.FiniteChain([[0, 1], [1, 0]]), ms.FiniteChain([[0.5, 0.5], [0.5, 0.5]])
    model = ms.ShiftModel(flip, coin, {0: 1, 1: 1}, 0.5)
    assert model.risk_bound(0.5, 1000, L=0, F=1) == pytest.approx(1, rel=1e-12)
    assert model.risk_bound(0.5, 1000, 200, L=0, F=1) == model.risk_bound(0.5, 0, 200, L=0, F=1)


def test_a_bounded_start_density_multiplies_the_second_term():
    chain, sizes = ms.CopulaAR1(stats.uniform(), 0.5), (0.1, 10**5)
    cold, warm = (
        ms.ShiftModel(chain, chain, first, 0.5, source_start=start)
        for start in (None, stats.uniform(0, 0.25))
    )
    second = cold.risk_bound(*sizes, L=1, F=1) - 0.01
    assert warm.risk_bound(*sizes, L=1, F=1) == pytest.approx(0.01 + 4 * second)
    assert cold.risk_bound(*sizes, L=1, F=1, W=(4, 1)) == pytest.approx(0.01 + 4 * second)


def test_a_finite_p_uses_bernsteins_inequality():
    coin = ms.FiniteChain([[0.5, 0.5], [0.5, 0.5]])
    model = ms.ShiftModel(coin, coin, {0: 1, 1: 1}, 0)
    found = model.risk_bound(0, 10**5, L=0, F=1, W=(3, 1), p=2)
    assert found == pytest.approx((2 + 77 * 3 * 2) / 50_000)


@pytest.mark.parametrize(
    ("law", "start", "largest"),
    [
        (stats.norm(), stats.norm(1, 0.5), INF),
        (stats.norm(), stats.norm(1, 1), 4),
        (stats.norm(), stats.norm(0, 1.3), 2),
        (stats.laplace(), stats.norm(2), INF),
        (stats.expon(), stats.expon(scale=1.5), 2),
        (stats.uniform(), stats.beta(0.6, 1), 2),
    ],
)
def test_warmth_matches_quadrature(law, start, largest):
    found = warmth("start", ms.IID(law), start)
    assert max(found) == largest
    low, high = np.clip(start.support(), -200, 200)
    square = integrate.quad(
        lambda x: np.exp(2 * start.logpdf(x) - law.logpdf(x)), low, high, points=[0.5], limit=200
    )
    assert (
        found[2] == pytest.approx(math.sqrt(square[0]), rel=2e-3) if 2 in found else largest == INF
    )
    if largest == INF:
        grid = np.linspace(-9, 9, 10**5)
        assert found[INF] == pytest.approx(
            np.exp(start.logpdf(grid) - law.logpdf(grid)).max(), rel=1e-3
        )


def test_warmth_multiplies_over_coordinates():
    chain = ms.Product(ms.IID(stats.uniform()), ms.AR1(0.5))
    start = ProductLaw(stats.uniform(0, 0.5), stats.norm(0, 0.25))
    assert warmth("start", chain, start)[INF] == pytest.approx(8)


@pytest.mark.parametrize(
    ("chain", "start"),
    [
        (ms.AR1(0.5), 0.0),
        (ms.AR1(0.5, dim=2), [0.0, 0.0]),
        (ms.AR1(0.5), stats.bernoulli(0.5)),
        (ms.AR1(0.5), stats.cauchy()),
        (ms.IID(stats.uniform()), stats.uniform(0, 1.01)),
        (ms.FiniteChain([[0.5, 0.5], [0, 1]]), 0),
    ],
)
def test_a_start_that_is_not_warm_is_refused_where_it_matters(chain, start):
    model = ms.ShiftModel(chain, chain, lambda X: np.sin(X[:, 0]), 0.5, target_start=start)
    with pytest.raises(ValueError, match="does not hold from target_start"):
        model.risk_bound(0.5, 100, 1, L=1, F=1)
    assert model.risk_bound(0.5, 100, L=1, F=1) <= 1.25


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"L": 1, "F": 0.9}, r"F=0.9 must bound \|f\|"),
        ({"L": 0.9, "F": 1}, "not Hölder with L=0.9"),
        ({"L": 1, "F": 1, "beta": 2}, "beta must be"),
        ({"L": 1, "F": 1, "sigma_max": 0.4}, "sigma_max must be"),
        ({"L": 1, "F": 1, "W": 2}, "W must be a pair"),
        ({"L": 1, "F": 1, "W": (0.5, 1)}, "W must be a number"),
    ],
)
def test_false_constants_are_refused(constants, message):
    with pytest.raises(ValueError, match=message):
        MODEL.risk_bound(0.2, 100, **constants)


@pytest.mark.parametrize(("n", "beta"), [(2000, 1), (10**7, 1), (10**6, 0.5)])
def test_the_best_bandwidth_beats_a_fine_grid(n, beta):
    constants = {"L": 1.3, "beta": beta, "F": 1}
    best = MODEL.risk_bound(MODEL.best_bandwidth(n, **constants), n, **constants)
    assert best <= MODEL.risk_bound(np.geomspace(1e-3, 2, 80), n, **constants).min() * (1 + 1e-4)


def test_the_best_bandwidth_of_a_finite_space_is_one_of_its_distances():
    chain = ms.IID(FiniteLaw(np.full(40, 1 / 40), np.arange(40) / 40))
    model = ms.ShiftModel(chain, chain, first, 0.5)
    grid = np.arange(400) / 400
    expected = grid[model.risk_bound(grid, 1000, L=1, F=1).argmin()]
    assert model.best_bandwidth(1000, L=1, F=1) == pytest.approx(expected)


def test_a_bound_that_says_nothing_is_named():
    with pytest.warns(ms.Notice, match="too few"):
        assert MODEL.best_bandwidth(5, L=1, F=1) == 0
