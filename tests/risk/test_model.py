import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pytest
from scipy import special, stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import markovshift as ms

A = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]]
B = [[0.2, 0.3, 0.5], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8]]
VALUES = {0: 1, 1: 2, 2: 4}
ZERO = DummyRegressor(strategy="constant", constant=0).fit([[0]], [0])


def first(X):
    return X[:, 0]


def finite_model(**options):
    return ms.ShiftModel(ms.FiniteChain(A), ms.FiniteChain(B), VALUES, 0.5, **options)


def gaussian_model(f=np.sin, sigma=0.5, **options):
    return ms.ShiftModel(ms.AR1(0.9), ms.AR1(0.5, mean=1, sd=0.5), f, sigma, **options)


@pytest.mark.parametrize(
    ("h", "risk", "effective", "bound"),
    [(0.5, 0.34373024966842, 1.971693976, 17), (1, 0.83061455661839, 1.153990153, 17.526193255)],
)
def test_reference_values(h, risk, effective, bound):
    model = finite_model()
    assert model.exact_risk(h, 5, 2) == pytest.approx(risk, rel=1e-11)
    assert model.effective_rho(h, 5, 2) == pytest.approx(effective, rel=1e-9)
    assert model.risk_bound(h, 5, 2, L=2, F=4) == pytest.approx(bound, rel=1e-9)


def test_rho_is_that_of_the_mixture():
    source, target = np.array([3, 3, 2]) / 8, np.array([8, 11, 53]) / 72
    expected = np.sum(target / ((5 * source + 2 * target) / 7))
    assert finite_model().rho([0.5, 2], 5, 2) == pytest.approx([expected, 1])


@pytest.mark.parametrize("noise", [None, stats.expon()])
def test_simulation_agrees_with_the_exact_risk(noise):
    chains, sigma = (ms.FiniteChain(A), ms.FiniteChain(B)), {0: 2.0, 1: 0.1, 2: 1.0}
    model = ms.ShiftModel(*chains, VALUES, sigma, source_start=0, noise=noise)
    regressor, risks, smoothed = ms.NadarayaWatsonRegressor(1.0, empty="zero"), [], []
    for seed in range(500):
        X, y, _ = model.sample(3, 1, rng=seed)
        risks.append(model.risk(regressor.fit(X, y)))
        smoothed.append(model.quick_risk(regressor, X_train=X))
    for values in risks, smoothed:
        assert np.mean(values) == pytest.approx(
            model.exact_risk(1, 3, 1), abs=3 * stats.sem(values)
        )
    assert np.std(smoothed) < np.std(risks)


def test_a_sample_is_the_two_paths_with_their_responses():
    model = gaussian_model(sigma=0, target_start=7.0)
    X, y, domain = model.sample(30, 4, rng=1)
    assert np.array_equal(X[:30], model.source.sample(30, rng=1))
    assert X[30] == 7
    assert np.array_equal(y, np.sin(X[:, 0]))
    assert list(domain) == [1] * 30 + [-1] * 4
    assert model.sample(0, 2).X.shape == (2, 1)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).sample(30, 4, rng=1).y, y)


@pytest.mark.parametrize("noise", [stats.expon(3, 9), stats.t(3), stats.bernoulli(0.1), [1, 2, 6]])
def test_noise_is_standardised_and_scaled_by_sigma(noise):
    model = gaussian_model(sigma=lambda X: 1 + X**2, noise=noise)
    moments = (noise.mean(), noise.std()) if hasattr(noise, "std") else (3, np.std(noise))
    assert (model.noise.mean, model.noise.sd) == pytest.approx(moments, rel=1e-4, abs=1e-4)
    X, y = model.sample_source(50_000, rng=0)
    residuals = (y - np.sin(X[:, 0])) / (1 + X[:, 0] ** 2)
    assert residuals.mean() == pytest.approx(0, abs=0.02)
    assert residuals.std() == pytest.approx(1, abs=0.05)


def test_the_risk_of_a_step_function_matches_its_closed_form():
    model = gaussian_model(f=first)
    X, y, _ = model.sample(300, rng=0)
    fitted = ms.NadarayaWatsonRegressor(0.1, empty="zero").fit(X, y)
    edges = np.sort(np.r_[-9, X[:, 0] - 0.1, X[:, 0] + 0.1, 9])
    offset, z = 1 - fitted.predict((edges[1:] + edges[:-1])[:, None] / 2), (edges - 1) / 0.5
    mass, density = np.diff(stats.norm.cdf(z)), stats.norm.pdf(z)
    exact = np.sum(
        offset**2 * mass - offset * np.diff(density) + 0.25 * (mass - np.diff(z * density))
    )
    value, error = model.risk(fitted, return_error=True)
    assert abs(value - exact) <= error <= 1e-3 * value
    quick = [model.quick_risk(fitted, rng=seed) for seed in range(30)]
    assert np.mean(quick) == pytest.approx(exact, abs=3 * stats.sem(quick))


@pytest.mark.parametrize("regressor", [LinearRegression(), DecisionTreeRegressor()])
@pytest.mark.parametrize("shape", [0.3, 2])
def test_an_infinite_risk_is_infinite(regressor, shape):
    model = ms.ShiftModel(stats.uniform(1, 3), stats.pareto(shape), first, 0.5)
    fitted = regressor.fit(*model.sample_source(50, rng=0))
    assert model.risk(fitted) == model.quick_risk(fitted, rng=0) == math.inf


def test_the_risk_in_several_dimensions():
    model = ms.ShiftModel(ms.AR1(0, dim=3), ms.AR1(0, mean=1, sd=2, dim=3), first, 1)
    fitted = LinearRegression().fit(*model.sample_source(20, rng=0))
    slope = fitted.coef_ - [1, 0, 0]
    exact = (fitted.intercept_ + slope.sum()) ** 2 + 4 * slope @ slope
    assert model.risk(fitted) == pytest.approx(exact, rel=1e-3)


def test_a_nan_prediction_is_an_error():
    model = gaussian_model()
    fitted = ms.NadarayaWatsonRegressor(0.2, empty="nan").fit(*model.sample_source(500, rng=0))
    with pytest.raises(ValueError, match="the prediction must be finite, but it is nan at"):
        model.risk(fitted)


def test_prediction_error_of_an_autoregression():
    horizon = np.array([1, 3, 60])
    mean, variance = 1 + 2 * 0.5**horizon, 0.25 * (1 - 0.25**horizon)
    found = gaussian_model(f=first).prediction_error(ZERO, 3.0, horizon)
    assert found == pytest.approx(mean**2 + variance, rel=1e-4)


def test_prediction_error_of_a_chain_known_by_simulation():
    model = ms.ShiftModel(ms.BetaChain(0), ms.BetaChain(0), first, 0.5)
    assert model.prediction_error(ZERO, 0.5, 1) == pytest.approx(1.5 / 3.5, rel=0.01)


def test_prediction_error_of_a_labelled_chain_takes_a_label_or_a_row():
    chain = ms.FiniteChain(B, states="abc", points=[5, 0, 1])
    model = ms.ShiftModel(chain, chain, {"a": 1, "b": 2, "c": 4}, 0.5)
    exact = np.linalg.matrix_power(B, 2)[1] @ [1, 4, 16]
    assert model.prediction_error(ZERO, "b", 2) == pytest.approx(exact)
    assert model.prediction_error(ZERO, chain.points[1], 2) == pytest.approx(exact)


def test_the_mean_prediction_error_is_below_its_bound():
    chain = ms.FiniteChain([[0.6, 0.4], [0.3, 0.7]])
    model = ms.ShiftModel(chain, chain, {0: 1, 1: -1}, 0)
    horizon, total = np.array([1, 2, 30]), 0
    for path in itertools.product([0, 1], repeat=4):
        X = np.array(path, dtype=float)[:, None]
        steps = chain.transition_matrix[path[:-1], path[1:]]
        fitted = ms.NadarayaWatsonRegressor(0.1, empty="zero").fit(X, model.truth(X))
        chance = chain.stationary.probabilities[path[0]] * steps.prod()
        total += chance * model.prediction_error(fitted, X[-1], horizon)
    assert total[-1] == pytest.approx(model.exact_risk(0.1, 0, 4))
    assert (total <= model.prediction_error_bound(0.1, 0, 4, horizon=horizon, L=2, F=1)).all()
    large = model.prediction_error_bound(0.1, 0, 500, horizon=horizon, L=2, F=1)
    assert large == pytest.approx(model.risk_bound(0.1, 0, 500, L=2, F=1) + 4 / 7 * 0.3**horizon)


def test_a_graph_brings_its_own_metric():
    ring = ms.FiniteChain.from_graph(nx.cycle_graph(12), lazy=0.5)
    model = ms.ShiftModel(ring, ring, lambda X: np.cos(X * np.pi / 6), 0.5)
    assert model.rho(1, 100) == pytest.approx(4)
    assert model.exact_risk(1, 5000) < model.risk_bound(1, 5000, L=0.5, F=1) < 1


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: gaussian_model(f=lambda X: 1.0).sample(5), ValueError, r"mapped \(5, 1\) to \(\)"),
        (lambda: gaussian_model(f=3), TypeError, "f must be a function"),
        (lambda: gaussian_model(f=VALUES), TypeError, "finite chains only"),
        (lambda: gaussian_model(sigma=-1), ValueError, "sigma must be a number in"),
        (lambda: gaussian_model(sigma=first).sample(99, rng=0), ValueError, "at least 0"),
        (lambda: gaussian_model(noise=stats.t(2)), ValueError, "finite variance"),
        (lambda: gaussian_model(source_start=[0, 1]), ValueError, "start must be one state"),
        (lambda: gaussian_model().sample(0), ValueError, "at least 1"),
        (lambda: gaussian_model().exact_risk(1, 5), ValueError, "needs finite chains"),
        (lambda: gaussian_model().risk(np.sin), TypeError, "fitted regressor"),
        (lambda: gaussian_model().prediction_error(ZERO, 0, 0), ValueError, "horizon must be"),
        (lambda: gaussian_model().prediction_error(ZERO, None, 1), ValueError, "last_state"),
        (lambda: gaussian_model().quick_risk(ZERO, X_train=[0]), TypeError, "markovshift's"),
        (lambda: ms.ShiftModel(ms.AR1(0), ms.AR1(0, dim=2), first, 1), ValueError, "share a space"),
        (lambda: ms.ShiftModel(*[ms.FiniteChain(A)] * 2, {0: 1}, 1), ValueError, "the state 1"),
        (lambda: finite_model().truth([0.5]), ValueError, r"no state at \[0.5\]"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_states_listed_in_two_orders_are_refused():
    chains = ms.FiniteChain(A, states="abc"), ms.FiniteChain(B, states="cba")
    with pytest.raises(ValueError, match="the state 'a' lies at"):
        ms.ShiftModel(*chains, first, 1)


def test_the_states_of_a_discrete_distribution_are_its_values():
    law = stats.binom(2, 0.5, loc=1)
    model = ms.ShiftModel(law, law, {0: 9, 1: 1, 2: 2, 3: 4}, 0, source_start=1)
    assert list(model.truth([1, 2, 3])) == [1, 2, 4]
    assert model.sample(1).X[0] == 1
    assert model.exact_risk(0, 1) == pytest.approx(0.5 * 2**2 + 0.25 * 4**2)


@pytest.mark.parametrize(
    ("target", "centre", "expected"),
    [
        (stats.zipf(3.5), 0, special.zeta(1.5) / special.zeta(3.5)),
        (stats.zipf(3), 0, math.inf),
        (stats.geom(1e-4), 1e4, (1 - 1e-4) * 1e8),
        (stats.poisson(1e8), 1e8, 1e8),
    ],
)
def test_the_risk_under_a_wide_discrete_target(target, centre, expected):
    constant = DummyRegressor().fit([[0]], [centre])
    model = ms.ShiftModel(target, target, lambda X: X, 0.5)
    assert model.risk(constant) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("ours", "theirs"), [("abc", "abd"), ([0, 1, 2], [0, 1, 5])])
def test_different_states_are_not_taken_for_one(ours, theirs):
    source, target = (ms.FiniteChain.fit(list(states) * 3) for states in (ours, theirs))
    with pytest.raises(ValueError, match="both lie at 2"):
        ms.rho(source, target, 0)
    with pytest.raises(ValueError, match="both lie at 2"):
        ms.ShiftModel(source, target, np.sin, 0.5)
    assert ms.rho(source, target.replace(points=[0, 1, 5]), 0) == math.inf


def test_a_chain_gives_dependent_noise():
    model = gaussian_model(sigma=2.0, noise=ms.AR1(0.9, mean=3, sd=5))
    X, y, _ = model.sample(100_000, rng=0)
    noise = (y - model.truth(X)) / 2
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.05)
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(0.9, abs=0.01)


def test_formulas_for_independent_noise_allow_for_dependence_or_refuse():
    chain = ms.FiniteChain([[0.5, 0.5], [0.25, 0.75]])
    dependent = ms.ShiftModel(chain, chain, np.sin, 1.0, noise=ms.AR1(0.9))
    with pytest.raises(ValueError, match="exact_risk needs independent noise"):
        dependent.exact_risk(0.5, 10)
    with pytest.raises(ValueError, match="needs independent noise"):
        dependent.quick_risk(ms.NadarayaWatsonRegressor(0.5), X_train=[0.0, 1.0])
    louder = ms.ShiftModel(chain, chain, np.sin, 19**0.5)  # (1 + φ)/(1 − φ)
    bounds = [model.risk_bound(0.5, 10_000, L=1, F=1) for model in (dependent, louder)]
    assert bounds[0] == pytest.approx(bounds[1])
