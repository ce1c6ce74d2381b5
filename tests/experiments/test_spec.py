"""A bad spec is refused, by its place, before any work."""

import pytest
from scipy import stats

import markovshift as ms
from markovshift.experiments.sweep import with_setting

FAULTS = [
    ("repeets", 3, "unknown key 'repeets'; did you mean 'repeats'"),
    ("repeats", 0, "repeats: .*greater than or equal to 1"),
    ("seed", -1, "seed: .*at least 0"),
    ("name", "../elsewhere", "name: "),
    ("source.fi", 0.1, "source: .*'fi'"),
    ("source.kind", "ar", "source: .*'ar1'"),
    ("regression.sigmaa", 1, "regression: unknown key 'sigmaa'; did you mean 'sigma'"),
    ("regression.sigma", -1, "sigma"),
    ("regression.function", "sin", "regression.function: .*did you mean 'sine'"),
    ("regression.function", "no_such_module:f", "no_such_module"),
    ("regression.function", {"kind": "sine", "freq": 2}, "did you mean 'frequency'"),
    ("regression.function", [1, 2], "a list needs a finite chain"),
    (
        "estimators.nw.bandwith",
        1,
        "estimators.nw: unknown key 'bandwith'; did you mean 'bandwidth'",
    ),
    ("estimators.nw.bandwidth", -1, "estimators.nw: bandwidth"),
    ("estimators.nw.bandwidth", {"scale": 1}, "bandwidth: power: it is missing"),
    ("estimators.nw.bandwidth", {"scale": 1, "powr": 1}, "did you mean 'power'"),
    ("estimators.nw.bandwidth", {"best_off": [1]}, "did you mean 'best_of'"),
    ("estimators.nw.bandwidth", {"best_of": []}, "best_of must be a list"),
    ("estimators.nw.kind", "nadaraya", "did you mean 'nadaraya-watson'"),
    ("estimators.knn", {"kind": "local-knn", "kappa": "theory"}, "the theory gives no value"),
    ("estimators.knn", {"kind": "local-knn", "k": {"source": 3}}, "both a source and a target"),
    ("estimators.knn", 3, "estimators.knn: it must be a table or a scikit-learn regressor"),
    ("estimators", {}, r"risk needs an \[estimators.NAME\] table"),
    ("measure.variables", ["riks"], "did you mean 'risk'"),
    ("measure.variables", ["exact_risk"], "exact_risk: it needs finite chains"),
    ("measure.variables", ["transfer_bound"], "transfer: exponent: it is missing"),
    ("measure.h", [0.1, 0.1], "same value twice"),
    ("figure.x", "n_sorce", "figure: x must be .*did you mean 'n_source'"),
    ("figure.y", "rho", "figure: each variable drawn must be one of 'risk'"),
    ("figure.select", {"n_source": 7}, r"among \[100, 300\]"),
    ("sweep", {}, "no rows to fit"),
    ("sweep", {"n_sorce": [1]}, "did you mean 'n_source'"),
    ("sweep", {"n_source": []}, "at least one value"),
    ("sweep", {"n_source": 10}, "must be a list"),
    ("sweep", {"n_source": [10, 10.5]}, "n_source: .*whole number"),
    ("sweep", {"n_source": [1000, 1e3]}, "same value twice"),
    ("sweep", {"n_source": [10], "source.phi": [0.5, 1.5]}, "source: phi .*1.5"),
    ("sweep", {"n_source": [10], "together": {"n": {"n_source": [1]}}}, "swept twice"),
    ("sweep", {"together": {"n_source": [1]}}, "need a name"),
    ("sweep", {"together": {"n": {"n_source": [1], "n_target": [1, 2]}}}, "equally long"),
    ("sweep", {"together": {"risk": {"n_source": [1]}}}, "two things named 'risk'"),
    ("sweep", {"n_source": [10**12]}, "1,000,000,000,000 rows is too large"),
    ("repeats", 10**9, "too large: .* 4,000,000,000 cells"),
    ("sweep", {k: range(1, 1001) for k in ("n_source", "n_target", "seed")}, "1,000,000,000 comb"),
]


@pytest.mark.parametrize(("key", "value", "message"), FAULTS)
def test_a_fault_is_named_and_nothing_is_written(spec, tmp_path, key, value, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ms.run(with_setting(spec, key, value), out=tmp_path / "out", n_jobs=1)
    assert not (tmp_path / "out").exists()


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(ValueError, match="did you mean 'quickstart'"):
        ms.run("quikstart")
    (tmp_path / "broken.toml").write_text("seed = 0\nrepeats = = 3\n")
    with pytest.raises(ValueError, match=r"broken\.toml: .*line 2"):
        ms.run(tmp_path / "broken.toml")


def test_whole_tables_and_lockstep_settings_get_readable_coordinates():
    chains = [{"kind": "ar1", "phi": 0.5}, {"kind": "ar1", "phi": 0.9}]
    spec = {"measure": {"variables": "gap_source"}, "sweep": {"source": chains}}
    result = ms.run(spec, n_jobs=1)
    assert result.gap_source.sel(source="kind=ar1 phi=0.9") == pytest.approx(0.19)
    spec["sweep"] = {"together": {"speed": {"source": chains, "labels": ["fast", "slow"]}}}
    assert ms.run(spec, n_jobs=1).gap_source.sel(speed="fast") == pytest.approx(0.75)


def test_a_chain_that_ignores_its_rng_is_refused(spec):
    class Unseeded(ms.Chain):
        stationary = ms.as_law(stats.norm())

        def step(self, state, rng):
            return stats.norm.rvs()

    with pytest.raises(ValueError, match="two paths from one seed"):
        ms.run(spec | {"source": Unseeded(), "sweep": {"n_source": [50]}}, n_jobs=1)
