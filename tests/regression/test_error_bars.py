"""Error bars where the rows say less than they seem to."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import markovshift as ms
from markovshift import LocalKNeighborsRegressor, LocalPolynomialRegressor, NadarayaWatsonRegressor


def covered(fit, Q, f):
    prediction, std = fit.predict(Q, return_std=True)
    return np.mean(np.abs(prediction - f) <= 1.96 * std)


@pytest.mark.parametrize(
    "kind", [LocalPolynomialRegressor, LocalKNeighborsRegressor, NadarayaWatsonRegressor]
)
def test_a_report_is_the_separate_answers(kind, rng):
    X = rng.normal(size=(80, 1))
    fit = kind().fit(X, X[:, 0] + rng.normal(size=80))
    apart = *fit.estimate(X), fit.predict(X, return_std=True)[1], *fit.predict_interval(X, 0.8)
    np.testing.assert_array_equal(fit.report(X, 0.8), apart)


def test_either_of_two_columns_that_agreed_may_be_the_cause(rng):
    x, Q = rng.normal(size=200), rng.normal(size=(100, 2))
    fit = LocalPolynomialRegressor().fit(np.c_[x, x], x + rng.normal(0, 0.1, 200))
    assert min(covered(fit, Q, Q[:, 0]), covered(fit, Q, Q[:, 1])) > 0.9
    assert fit.predict([[0.5, 0.5]], return_std=True)[1] < 0.05


def test_a_line_may_turn_past_the_rows(rng):
    X, Q = rng.random((300, 1)), np.linspace(1.1, 3, 50)[:, None]
    fit = LocalPolynomialRegressor().fit(X, X[:, 0] + rng.normal(0, 0.02, 300))
    assert covered(fit, Q, 1) == 1


def test_the_middle_of_a_ring_of_rows_is_unknown(rng):
    angle = rng.uniform(0, 2 * np.pi, 200)
    X = np.c_[np.cos(angle), np.sin(angle)]
    y = X[:, 0] + rng.normal(0, 0.05, 200)
    on, off = LocalPolynomialRegressor().fit(X, y).predict([[0, 1], [0, 0]], return_std=True)[1]
    assert on < 0.03 < y.std() / 2 < off


def test_each_level_of_a_category_has_few_rows(rng):
    X = pd.DataFrame({"x": rng.normal(size=400), "site": rng.integers(25, size=400)})
    f = np.sin(X.x) + rng.normal(0, 0.5, 25)[X.site]
    X = X.astype({"site": str})
    fit = LocalPolynomialRegressor().fit(X[:250], f[:250] + rng.normal(0, 0.3, 250))
    assert covered(fit, X[250:], f[250:]) > 0.9


def test_uneven_weights_leave_few_rows(rng):
    X, w = rng.normal(size=(400, 1)), rng.lognormal(0, 3, 400)
    fit = LocalPolynomialRegressor().fit(X, X[:, 0] + rng.normal(size=400), sample_weight=w)
    assert covered(fit, X, X[:, 0]) > 0.9


def test_uneven_weights_do_not_widen_the_law_of_the_noise(rng):
    found = []
    for _ in range(8):
        X, w = rng.normal(size=(400, 1)), rng.lognormal(0, 2, 400)
        fit = LocalPolynomialRegressor().fit(X, X[:, 0] + rng.normal(size=400), sample_weight=w)
        low, high = stats.norm(X[:, 0]).cdf(fit.predict_interval(X))
        found.append(np.mean(high - low))
    assert np.mean(found) == pytest.approx(0.9, abs=0.03)


def test_a_dozen_rows_give_wide_enough_bars(rng):
    Q, found = rng.normal(0.5, 1, (50, 1)), []
    for _ in range(20):
        X = rng.normal(size=(12, 1))
        fit = LocalPolynomialRegressor().fit(X, np.sin(X[:, 0]) + rng.normal(0, 0.5, 12))
        low, high = stats.norm(np.sin(Q[:, 0]), 0.5).cdf(fit.predict_interval(Q))
        found.append([covered(fit, Q, np.sin(Q[:, 0])), np.mean(high - low)])
    assert (np.mean(found, axis=0) > [0.9, 0.87]).all()


def test_an_interval_follows_skewed_noise_whose_scale_varies(rng):
    def law(X):
        scale = 0.2 * np.exp(np.tanh(X[:, 1]))
        return stats.expon(np.sin(X[:, 0]) - scale, scale)

    Q, found = rng.normal(0.7, 0.7, (200, 2)), []
    for _ in range(3):
        X = rng.normal(size=(1000, 2))
        fit = LocalPolynomialRegressor().fit(X, law(X).rvs(random_state=rng))
        low, high = law(Q).cdf(fit.predict_interval(Q))
        found.append(np.mean(high - low))
    assert np.mean(found) == pytest.approx(0.9, abs=0.03)


def test_std_holds_whether_wild_rows_are_faults_or_real(rng):
    X, jumps = rng.normal(size=(300, 1)), 300 * (np.arange(300) % 100 == 0)
    with pytest.warns(ms.Notice, match="std allows"):
        fit = LocalPolynomialRegressor().fit(X, jumps + rng.normal(size=300))
    assert covered(fit, X, 0) == covered(fit, X, jumps.mean()) == 1
    low, high = stats.norm.cdf(fit.predict_interval(X))
    assert 0.99 * np.mean(high - low) == pytest.approx(0.9, abs=0.03)
