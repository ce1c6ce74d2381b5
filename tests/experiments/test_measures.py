"""Each measurement against a closed form, and the user's own."""

import re
import time

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import markovshift as ms
from markovshift.errors import DoesNotApply
from markovshift.experiments.functions import Holder
from markovshift.experiments.summary import summary


def run(spec):
    return ms.run(spec, n_jobs=1)


def uniform_line(estimator, repeats=1, **measure):
    """f(x) = x on five independent uniform rows, with σ = 0.5."""
    return {
        "repeats": repeats,
        "n_source": 5,
        "source": stats.uniform(),
        "regression": {"function": "linear", "sigma": 0.5},
        "estimators": {"e": estimator},
        "measure": measure,
    }


def test_bias_variance_and_the_risk_at_points_of_the_plain_mean():
    names = ["squared_bias", "variance", "risk_at"]
    mean = ms.NadarayaWatsonRegressor(2.0)
    result = run(uniform_line(mean, 300, variables=names, points=[0.5, 0], nodes=64))
    variance = (1 / 12 + 0.25) / 5
    for name, expected in zip(names, [1 / 12, variance, [variance, variance + 0.25]], strict=True):
        values = result[name].squeeze()
        assert (abs(values.mean("repeat") - expected) < 4 * values.std("repeat") / 300**0.5).all()
    assert result.point.values.tolist() == [0.5, 0]


class Zero(BaseEstimator):
    def fit(self, X, y):
        time.sleep(0.01)
        self.fitted_ = True
        return self

    def predict(self, X, return_std=False):
        return (np.zeros(len(X)), np.full(len(X), 0.25)) if return_std else np.zeros(len(X))

    def predict_interval(self, X, level):
        return np.full(len(X), -level), np.full(len(X), level)


def test_the_largest_error_the_error_bars_and_the_time():
    names = ["max_error", "coverage", "width", "prediction_coverage", "prediction_width"]
    spec = uniform_line(Zero(), variables=[*names, "fit_time"], level=0.9, nodes=20_000)
    spec["estimators"]["piped"] = make_pipeline(FunctionTransformer(), Zero())
    result = run(spec).squeeze()
    half, x = 0.25 * stats.norm.ppf(0.95), np.linspace(0, 1, 1001)
    covered = np.mean(stats.norm.cdf(0.9, x, 0.5) - stats.norm.cdf(-0.9, x, 0.5))
    found = [result[name].sel(estimator="e").item() for name in names]
    assert found == pytest.approx([1, half, 2 * half, covered, 1.8], abs=0.012)
    assert result.coverage.sel(estimator="piped") == found[1]
    assert (result.fit_time >= 0.01).all()


def test_points_may_be_labels_or_have_several_coordinates(spec):
    spec.update(source=ms.AR1(0.5, dim=2), target=None, sweep={}, n_source=30, repeats=1)
    spec["regression"] = {"function": "linear"}
    spec["estimators"] = {"zero": Zero()}
    spec["measure"] = {"variables": "risk_at", "points": [[2, 5], [3, 0]]}
    assert run(spec).risk_at.sel(point=["(2, 5)", "(3, 0)"]).values.ravel().tolist() == [4, 9]
    spec["source"] = ms.FiniteChain([[0.5, 0.5], [0.2, 0.8]], states=["dry", "wet"])
    spec["measure"]["points"] = ["wet", "dry"]
    assert run(spec).risk_at.values.ravel().tolist() == [1, 0]


def test_a_users_measurement_is_written_as_a_built_in_one(spec, computed):
    def own_risk(t):
        return t.mean(lambda X: (t.fitted.predict(X) - t.model.truth(X)) ** 2)

    spec["measure"]["custom"] = {
        "own_risk": own_risk,
        "rows": lambda trial: len(trial.X) + len(trial.y),
        "centre": lambda trial: trial.mean(lambda X: X - 2),
        "theory": lambda n, source, power=-1: n**power * source.phi,
        "max_error": {"kind": lambda trial, by: by, "by": 3},
    }
    result, _ = computed(spec)
    np.testing.assert_allclose(result.own_risk, result.risk, rtol=1e-12)
    assert (result.rows == 2 * result.n_source).all()
    np.testing.assert_allclose(result.centre, -1, atol=0.01)
    assert result.theory.dims == ("n_source", "source_phi")
    assert (result.max_error == 3).all()
    spec["measure"]["custom"]["rows"] = lambda trial: 0
    with pytest.warns(ms.Notice, match="earlier result"):
        assert computed(spec)[1] == 12


def test_no_measurement_changes_anothers_number(spec):
    def vandal(trial):
        trial.X[:], trial.y[:] = 0, 0
        trial.fitted.fit(trial.X, trial.y)
        return trial.rng.random() + np.random.random()  # noqa: NPY002

    def witness(trial):
        return trial.rng.random() + trial.y.sum() + trial.fitted.predict([[1.0]]).item()

    spec["measure"].update(variables=["vandal", "witness", "risk"])
    spec["measure"]["custom"] = {"vandal": vandal, "witness": witness}
    both, again = run(spec), run(spec)
    spec["measure"].update(variables=["risk"], custom={"witness": witness})
    assert both[["risk", "witness"]].equals(run(spec))
    assert both.equals(again)
    assert len(np.unique(both.vandal.isel(source_phi=0))) == 6


@pytest.mark.parametrize(
    ("custom", "message"),
    [
        ({"risk": len}, "already has"),
        ({"n_source": len}, "two things named"),
        ({"a/b": len}, "letters, digits"),
        ({"own": 3}, "module:function"),
        ({"own": lambda trial, horizn: 0}, "did you mean 'horizon'"),
        ({"own": lambda trial, point: 0}, "needs measure.points"),
    ],
)
def test_a_bad_measurement_is_refused(spec, custom, message):
    spec["measure"]["custom"] = custom
    with pytest.raises(ValueError, match=message):
        run(spec)


@pytest.mark.parametrize("returned", [None, "1", [1, 2], 1j])
def test_what_is_no_number_fails(spec, returned):
    spec["measure"]["custom"] = {"own": lambda trial: returned}
    with pytest.warns(ms.Notice, match="must return one real number"):
        assert run(spec).own.isnull().all()


def test_every_nan_is_explained_in_the_result_and_the_summary(spec, computed, tmp_path):
    def depth(trial):
        if not hasattr(trial.fitted, "get_depth"):
            raise DoesNotApply("it is no tree")
        return trial.fitted.get_depth()

    spec.update(source=stats.uniform(), target=stats.uniform(), repeats=1)
    spec["sweep"] = {"n_source": [0, 50], "n_target": [0, 20]}
    spec["estimators"]["tree"] = DecisionTreeRegressor()
    names = ["risk", "rate", "order", "bandwidth", "rho", "prediction_error", "coverage"]
    spec["measure"]["variables"] = [*names, "risk_bound", "gap_target_estimate"]
    spec["measure"]["custom"] = {"depth": depth, "mute": lambda trial: np.nan}
    first, _ = computed(spec)
    assert computed(spec)[0].identical(first)
    result = ms.open_result(tmp_path / "experiment.nc")
    assert result.attrs["failed_cells"] == 0
    assert all(values.isnull().any() and values.why_nan for values in result.values())
    assert result.risk.why_nan == "at n_source = 0 and n_target = 0: there are no training rows"
    assert "it is no tree" in result.depth.why_nan
    notes = "\n".join(summary(result).notes)
    assert "No rate, order at estimator = tree: the theory is of local estimators, not of" in notes
    assert all(re.search(rf"^No (\w+, )*{name}\b", notes, re.MULTILINE) for name in result)


def test_an_unresolved_exponent_gives_no_rate_and_no_bandwidth(spec, monkeypatch):
    def unresolved(*laws, **options):
        raise ms.AccuracyError("the samples do not reach far enough")

    monkeypatch.setitem(ms.rates.__globals__, "alpha", unresolved)
    spec.update(source=ms.load_chain("circle"), target=None, sweep={"n_source": [30]})
    spec["measure"]["variables"] = ["rate", "alpha", "order"]
    for values in run(spec).values():
        assert values.isnull().all()
        assert "do not reach far enough" in values.why_nan
    spec["estimators"]["nw"]["bandwidth"] = "theory"
    with pytest.raises(ValueError, match=r"estimators\.nw: .*no bandwidth.*do not reach"):
        run(spec)


@pytest.mark.parametrize("beta", [0.3, 0.8, 1.0, 1.5, 2.5])
def test_the_holder_function_has_its_smoothness_and_no_more(beta, rng):
    f, x = Holder(beta=beta, frequency=3), rng.random((4000, 1))
    steps = 2.0 ** -np.arange(6, 13)
    third = [f(x + 2 * h) - 3 * f(x + h) + 3 * f(x) - f(x - h) for h in steps]
    slope = np.polyfit(np.log(steps), np.log(np.std(third, axis=1)), 1)[0]
    assert slope == pytest.approx(beta, abs=0.05)
    for h in (1e-6, 1e-3, 0.3):
        assert np.abs(f(x + h) - f(x)).max() <= f.L * h ** min(beta, 1)
    assert np.abs(f(x)).max() <= f.F
