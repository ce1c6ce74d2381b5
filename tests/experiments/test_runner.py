"""What a result holds, and that its numbers follow the settings alone."""

import tomllib
from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import markovshift as ms

TWO_SAMPLES = """
description = "Does slow mixing hurt?"
seed = 0
repeats = 2
source = { kind = "ar1", phi = 0.9 }
target = { kind = "ar1", phi = 0.5, mean = 1.0, sd = 0.5 }
regression = { function = "sine", sigma = 0.5 }
estimators.nw = { kind = "nadaraya-watson", bandwidth = 0.2 }
estimators.local = { kind = "local-knn" }

[sweep]
n_source = [300, 1000]
n_target = [0, 100]
"source.phi" = [0.0, 0.9]
"""

TARGET_ON_A_CIRCLE = """
[target]
kind = "embedded"
embed = "circle"
base = { kind = "copula-ar1", phi = 0.5, marginal = { law = "uniform", scale = 6.283185307 } }

[estimators.fixed]
kind = "local-knn"
rule = "constant"
k = { source = { scale = 0.25, power = 0.2, log_power = 0.8 }, target = "theory" }

[sweep.together.n]
n_source = [100, 1000]
n_target = [100, 1000]

[measure]
variables = ["rho", "risk", "risk_bound"]
h = [0.01, 0.1, 1.0]

[figure]
x = "n"
y = "risk"
hue = "estimator"
"""


def run(spec, **options):
    return ms.run(spec, n_jobs=1, **options)


def test_each_variable_has_only_the_dimensions_that_it_depends_on(computed):
    result, cells = computed(tomllib.loads(TWO_SAMPLES))
    dims = {name: set(values.dims) for name, values in result.items()}
    assert dims["risk"] == {"estimator", "repeat", "n_source", "n_target", "source_phi"}
    assert dims["gap_source"] == {"source_phi"}
    assert dims["gap_target"] == set()
    assert dims["gap_source_estimate"] == {"source_phi", "n_source", "repeat"}
    assert dims["gap_target_estimate"] == {"n_target", "repeat"}
    assert dims["bandwidth"] == {"estimator"}
    assert dims["rho"] == dims["effective_rho"] == {"estimator", "n_source", "n_target"}
    # Risks; estimated gaps with their ends and flags; true gaps; ρ for three mixtures; effective ρ.
    # And each estimator's rate, with and without target rows.
    assert cells == 32 + 4 * (8 + 2) + 3 + 3 + 4 + 4
    assert all(values.attrs["long_name"] for values in result.values())
    assert result.gap_source.values == pytest.approx([1, 0.19])
    assert result.gap_target_estimate.sel(n_target=0).isnull().all()
    expected = ms.rho(
        ms.Mixture([stats.norm(), stats.norm(1, 0.5)], [0.75, 0.25]), stats.norm(1, 0.5), 0.2
    )
    assert result.rho.sel(estimator="nw", n_source=300, n_target=100) == pytest.approx(expected)
    assert result.rho.sel(estimator="local").isnull().all()


def test_a_spec_with_one_chain_lockstep_sizes_and_radii():
    result = run(tomllib.loads(TARGET_ON_A_CIRCLE))
    assert result.attrs["failed_cells"] == 0
    assert result.risk.dims == ("n", "estimator", "repeat")
    assert result.n_target.values.tolist() == [100, 1000]
    # A ball of radius h holds an arc of 4·arcsin(h/2).
    assert result.rho.values == pytest.approx(
        np.pi / (2 * np.arcsin(result.h.values / 2)), rel=0.02
    )
    assert (result.risk_bound > 0).all()


def test_the_risk_is_that_of_a_closed_form():
    """One ball holds all of n independent rows: the risk is Var f + (Var f + σ²)/n."""
    spec = {
        "repeats": 400,
        "n_source": 5,
        "source": stats.uniform(),
        "regression": {"function": "linear", "sigma": 0.5},
        "estimators": {"mean": {"kind": "nadaraya-watson", "bandwidth": 2}},
    }
    for average_noise in (False, True):
        measure = {"variables": "risk", "average_noise": average_noise, "nodes": 128}
        risk = run({**spec, "measure": measure}).risk
        assert abs(risk.mean() - (1 / 12 + (1 / 12 + 0.25) / 5)) < 4 * risk.std() / 20


def test_numbers_do_not_depend_on_the_rest_of_the_spec(spec):
    small = run(spec).risk
    spec["repeats"] = 5
    spec["sweep"] = {
        "source": {"phi": [0.9, 0.3, 0]},
        "n_source": [3e2, 50, 1e2],
        "n_target": [9, 0],
    }
    spec["estimators"] = {"first": {"kind": "local-knn", "k": 3}, **spec["estimators"]}
    spec["measure"]["variables"] = ["gap_source_estimate", "risk"]
    large = run(spec).risk.sel(n_target=0, drop=True)
    xr.testing.assert_equal(large.sel(small.coords).transpose(*small.dims), small)
    assert len(np.unique(small)) == small.size
    assert (run({**spec, "seed": 4}).risk.sel(n_target=0) != large).all()


def test_python_objects_give_the_numbers_of_their_tables(spec):
    objects = {
        **spec,
        "source": ms.AR1(0.5),
        "target": ms.AR1(0.5, mean=1, sd=0.5),
        "regression": {"function": np.sin, "sigma": lambda X: np.full(len(X), 0.5)},
        "estimators": {"nw": ms.NadarayaWatsonRegressor(0.3, empty="zero")},
    }
    xr.testing.assert_allclose(run(objects).risk, run(spec).risk, rtol=1e-12)


class Vandal(BaseEstimator):
    def fit(self, X, y):
        X[:], y[:] = 0, 0
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_estimators_see_the_same_data(spec):
    spec["estimators"] = {
        "ours": {"kind": "local-knn", "k": 7},
        "vandal": Vandal(),
        "theirs": KNeighborsRegressor(7),
        "named": {"kind": "sklearn.neighbors:KNeighborsRegressor", "n_neighbors": 7.0},
    }
    risk = run(spec).risk
    for name in ("theirs", "named"):
        np.testing.assert_allclose(risk.sel(estimator=name), risk.sel(estimator="ours"))


def test_a_pipeline_is_told_which_rows_are_the_targets(spec):
    pair = ms.LocalKNeighborsRegressor(k=(5, 2))
    spec.update(
        n_target=20, estimators={"a": pair, "b": make_pipeline(FunctionTransformer(), pair)}
    )
    risk = run(spec).risk
    np.testing.assert_array_equal(risk.sel(estimator="a"), risk.sel(estimator="b"))


def test_a_random_estimator_is_seeded_and_can_be_swept(spec):
    spec.update(n_source=50, estimators={"trees": ExtraTreesRegressor(2)})
    spec["sweep"] = {"estimators.trees.max_depth": [1, 4]}
    first = run(spec).risk
    xr.testing.assert_equal(first, run(spec).risk)
    assert (first[0] != first[1]).all()


def test_sweeping_one_estimator_does_not_refit_another(spec, computed):
    spec["estimators"]["knn"] = {"kind": "local-knn", "k": 5}
    spec.update(n_source=100, sweep={"estimators.nw.bandwidth": [0.1, 0.2, 0.3]})
    result, cells = computed(spec)
    assert cells == (3 + 1) * spec["repeats"]
    assert result.risk.sel(estimators_nw_bandwidth=0.3).notnull().all()


def test_each_way_to_give_a_bandwidth(spec):
    grid = [0.05, 0.3, 2.0]
    ways = {f"h{i}": h for i, h in enumerate(grid)} | {
        "power": {"scale": 2, "power": -0.5, "log_power": 1},
        "theory": "theory",
        "best": {"best_of": grid},
        "auto": "auto",
    }
    spec.update(source=stats.uniform(), target=stats.uniform(), n_source=1000, sweep={})
    spec["estimators"] = {k: {"kind": "nadaraya-watson", "bandwidth": h} for k, h in ways.items()}
    spec["measure"]["variables"] = ["risk", "bandwidth", "rho"]
    result = run(spec)
    h = result.bandwidth
    assert h.sel(estimator="power")[0] == pytest.approx(2 * np.log(1000) / np.sqrt(1000))
    assert h.sel(estimator="theory")[0] == pytest.approx(0.1, rel=0.05)
    fixed = result.risk.values[:3]
    np.testing.assert_array_equal(result.risk.sel(estimator="best"), fixed.min(axis=0))
    np.testing.assert_array_equal(h.sel(estimator="best"), np.take(grid, fixed.argmin(axis=0)))
    tuned = h.sel(estimator="auto").values
    expected = ms.rho(stats.uniform(), stats.uniform(), tuned)
    assert result.rho.sel(estimator="auto").values == pytest.approx(expected)


def test_the_corner_without_rows_is_empty_and_no_failure(spec):
    spec["sweep"] = {"n_source": [0, 50], "n_target": [0, 50]}
    result = run(spec)
    assert result.attrs["failed_cells"] == 0
    empty = result.risk.isnull().all(["estimator", "repeat"])
    assert empty.values.tolist() == [[True, False], [False, False]]


class Sticky(ms.Chain):
    initial_state = 0.0

    def __init__(self, stay):
        self.stay = stay

    def step(self, state, rng):
        return state if rng.random() < self.stay else rng.random()


def test_a_users_own_chain_runs_with_the_default_variables(spec):
    del spec["target"], spec["measure"]
    spec.update(source=Sticky(0), n_source=200, sweep={"source.stay": [0.5]})
    result = run(spec)
    assert result.attrs["failed_cells"] == 0
    assert result.gap_source.item() == pytest.approx(0.75, abs=0.03)
    assert result.rho.item() == pytest.approx(1 / 0.6 - 1 + 2 * np.log(2), rel=0.02)


class FailsWhenLarge(KNeighborsRegressor):
    def fit(self, X, y):
        if len(X) > 200:
            raise RuntimeError("too many rows")
        return super().fit(X, y)


def test_a_failing_cell_is_recorded_while_the_rest_go_on(spec, computed, tmp_path):
    spec["estimators"]["frail"] = FailsWhenLarge()
    with pytest.warns(ms.Notice, match="6 cell.* of risk failed.*too many rows"):
        computed(spec)
    result = xr.load_dataset(tmp_path / "experiment.nc")
    assert result.attrs["failed_cells"] == result.risk.isnull().sum() == 6
    failed = result.risk_failure.sel(estimator="frail", n_source=300)
    assert (failed == "RuntimeError: too many rows").all()
    with pytest.warns(ms.Notice, match="failed"):
        assert computed(spec)[1] == 6


def test_a_graph_with_named_states_is_measured_in_its_own_metric():
    """State numbers put "a" and "d" three apart, and the ring puts them side by side."""
    edges = [["a", "b"], ["b", "c"], ["c", "d"], ["d", "a"]]
    spec = {
        "repeats": 1,
        "n_source": 20_000,
        "source": {"kind": "graph", "edges": edges, "lazy": 0.5},
        "source_start": "c",
        "regression": {"function": {"a": 3, "b": 0, "c": 0, "d": 0}, "sigma": 0},
        "estimators": {"nw": {"kind": "nadaraya-watson", "bandwidth": 1}},
        "measure": {"variables": ["risk", "exact_risk", "rho"]},
    }
    result = run(spec)
    assert result.rho.item() == pytest.approx(4 / 3)
    assert [result.risk.item(), result.exact_risk.item()] == pytest.approx([1.5, 1.5], rel=0.03)
    with pytest.warns(ms.Notice, match="keeps its own metric"):
        run({**spec, "estimators": {"nw": ms.NadarayaWatsonRegressor(1)}})


def test_a_users_function_takes_swept_keywords(spec):
    def scaled(X, factor):
        return factor * np.sin(X)

    spec["regression"] = {"function": scaled, "sigma": 0}
    spec["sweep"] = {"n_source": [100], "regression.function.factor": [1, 3]}
    risk = run(spec).risk
    np.testing.assert_allclose(risk[:, 1], 9 * risk[:, 0])


class Shrunk(BaseEstimator):
    def __init__(self, level=1):
        self.level = level

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.full(len(X), float(self.level))


@pytest.mark.parametrize(
    ("kind", "key", "schedule", "value"),
    [
        (KernelRidge, "alpha", {"power": -0.5}, 0.1),
        (Shrunk, "level", {"power": -0.5}, 0.1),
        (Shrunk, "level", {"power": 0.25, "whole": True}, 4),
        (KNeighborsRegressor, "n_neighbors", {"power": 0.25}, 4),
        (ExtraTreesRegressor, "max_depth", {"power": 0.25}, 4),
    ],
)
def test_a_schedule_is_rounded_for_a_count_only(spec, kind, key, schedule, value):
    spec.update(n_source=100, sweep={}, repeats=1)
    spec["estimators"] = {"scheduled": {"kind": kind, key: schedule}, "plain": kind(**{key: value})}
    scheduled, plain = run(spec).risk.values
    assert scheduled == pytest.approx(plain, rel=1e-12)


def test_a_search_over_shuffled_folds_is_seeded(spec):
    grid = {"n_neighbors": range(3, 20, 2)}
    search = GridSearchCV(KNeighborsRegressor(), grid, cv=KFold(2, shuffle=True))
    spec.update(n_source=60, sweep={}, repeats=5, estimators={"search": search})
    before = np.random.get_state()  # noqa: NPY002
    xr.testing.assert_equal(run(spec).risk, run(spec).risk)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_a_default_variable_out_of_reach_is_a_notice_and_is_not_tried_again(spec, computed):
    spec.update(source=Sticky(0.5), target=stats.uniform(), n_source=200, sweep={})
    spec["measure"] = {"rtol": 1e-6}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("markovshift.laws.masses._DRAWS", (64,) * 5)
        with pytest.warns(ms.Notice, match="rho is NaN where it is out of reach.*rtol=1e-06"):
            result, _ = computed(spec)
    assert result.attrs["failed_cells"] == 0
    assert result.risk.notnull().all()
    assert result.effective_rho.isnull().all()
    spec["measure"]["variables"] = ["effective_rho"]
    with pytest.warns(ms.Notice, match="effective_rho failed"):
        asked, cells = computed({**spec, "name": "asked"})
    assert (asked.attrs["failed_cells"], cells) == (1, 0)


def test_a_source_without_one_invariant_law_still_gives_its_risks(spec):
    spec.update(source=ms.FiniteChain(np.eye(2)), source_start=0, n_source=9, sweep={})
    spec.update(target=ms.FiniteChain(np.full((2, 2), 0.5)), measure={})
    spec["regression"] = {"function": [1, 3], "sigma": 0}
    with pytest.warns(ms.Notice, match="rho is NaN"):
        assert run(spec).risk.values == pytest.approx(4.5)


def test_one_row_has_no_gap_and_is_no_failure(spec):
    result = run({**spec, "n_target": 1, "measure": {}})
    assert result.attrs["failed_cells"] == 0
    assert result.gap_target_estimate.isnull().all()


def test_a_table_gives_the_function_on_numbered_states():
    result = run(
        tomllib.loads("""
        n_source = 5
        n_target = 2
        source = { kind = "finite", matrix = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]] }
        target = { kind = "finite", matrix = [[0.2, 0.3, 0.5], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8]] }
        regression = { function = { 2 = 4, 0 = 1, 1 = 2 }, L = 2, F = 4 }
        measure = { variables = ["exact_risk", "risk_bound"], h = [0.5, 1] }
        """)
    )
    assert result.exact_risk.values == pytest.approx([0.34373024966842, 0.83061455661839])
    assert result.risk_bound.values == pytest.approx([17, 17.526193255])


def test_swept_objects_have_labels_without_addresses(spec):
    spec.update(n_source=20, repeats=1)
    spec["sweep"] = {"source": [stats.t(3), stats.t(5)], "regression.sigma": [partial(np.abs)]}
    spec["regression"]["function"] = partial(lambda X: X)
    result = run(spec)
    assert result.source.values.tolist() == ["t(3)", "t(5)"]
    assert "0x" not in result.attrs["spec"]


def test_a_classifier_or_a_bad_step_is_refused_before_any_work(spec):
    with pytest.raises(TypeError, match="regressor"):
        run({**spec, "estimators": {"a": LogisticRegression()}})
    with pytest.raises(TypeError, match=r"estimators\.a: The 'alpha'"):
        run({**spec, "estimators": {"a": make_pipeline(KernelRidge(alpha=-1))}})


def test_a_lockstep_group_of_long_paths_goes_by_its_own_name(spec):
    together = {"estimators.nw.bandwidth": [0.2, 0.4], "regression.sigma": [0.2, 0.4]}
    result = ms.run(spec | {"n_source": 50, "sweep": {"together": {"s": together}}}, n_jobs=1)
    assert result["s"].long_name == "s"
