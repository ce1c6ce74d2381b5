"""The built-in experiments, at reduced sizes, against the theory."""

import tomllib
from functools import cache

import numpy as np
import pytest

import markovshift as ms
from markovshift.chains.catalogue import builtin_files
from markovshift.cli.terminal import print_table
from markovshift.experiments.summary import summary

WIDE = [1000, 10_000, 100_000]
REDUCED = {
    "quickstart": (8, {"n_source": [1000, 10_000]}),
    "alpha-family": (3, {"n_source": WIDE}),
    "singular-target": (2, {"n_source": [1000, 30_000]}),
    "finite-chain": (100, {"n_source": [5, 150]}),
    "reversibility": (40, {"n_source": [100, 200]}),
    "kernel-transfer": (1, {}),
    "warm-start": (60, {"n_source": [10, 20]}),
    "prediction-error": (5, {}),
    "exponential-tails": (3, {"n_source": [1000, 50_000]}),
    "pareto-tails": (3, {"n_source": [1000, 50_000]}),
    "two-sample": (3, {"n_source": [100, 30_000], "n_target": [0, 100, 30_000]}),
    "gap-estimators": (2, {"n_source": [30_000]}),
    "smoothness": (1, {"n_source": [1000, 20_000], "regression.beta": [0.5, 3]}),
    "reweighting": (3, {"n_source": [100, 300], "source.phi": [0.0]}),
    "cantor-weights": (1, {"n_source": [1000, 10_000]}),
    "near-manifold": (1, {"n_target": [100, 300], "together": {"w": {"target.law.sd": [0]}}}),
    "infinite-rho": (1, {"n_source": [1000, 10_000]}),
    "nonlinear-source": (3, {"n_source": [1000, 50_000], "target.law.df": [2, 6]}),
}


@cache
def reduced(name):
    spec = tomllib.loads(builtin_files("experiments")[name].read_text(encoding="utf-8"))
    spec["repeats"], sizes = REDUCED[name]
    spec["sweep"].update(sizes)
    spec["measure"]["nodes"] = 1024
    return ms.run(spec, n_jobs=1)


@pytest.mark.parametrize("name", builtin_files("experiments"))
def test_it_runs_and_is_drawn_and_summarised(name, capsys):
    result = reduced(name)
    assert result.attrs["failed_cells"] == 0
    assert all(ax.lines and ax.get_xlabel() for ax in ms.plots.plot_result(result).axes)
    table = summary(result).table
    print_table(list(table), table.itertuples(index=False))
    assert len(table) > 1
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 100


def test_slow_mixing_costs_at_small_sizes_only():
    result = reduced("quickstart").sel(estimator="nw")
    risk = result.risk.mean("repeat")
    assert risk.sel(source_phi=0).values == pytest.approx([4.7e-3, 7.0e-4], rel=0.3)
    assert risk.sel(source_phi=0.999, n_source=1000) > 10 * risk.sel(source_phi=0, n_source=1000)
    assert risk.sel(source_phi=0.99, n_source=10_000) < 2 * risk.sel(source_phi=0, n_source=10_000)
    assert (risk < result.risk_bound).all()
    assert result.gap_target_estimate.mean() == pytest.approx(0.75, abs=0.02)
    assert result.rho.dims == ("n_source",)


@pytest.mark.parametrize(
    ("name", "part", "expected"),
    [
        ("alpha-family", {}, [2 / 3, 1 / 2, 1 / 3]),
        ("singular-target", {"place": "edge"}, [4 / 7, 1 / 2, 2 / 5]),
        ("singular-target", {"place": "itself"}, [2 / 5] * 3),
        ("exponential-tails", {"g": 1, "draws": "independent"}, [1 / 2, 2 / 3, 2 / 3]),
        ("exponential-tails", {"g": 1, "draws": "markov"}, [1 / 2, 2 / 3, 2 / 3]),
        ("nonlinear-source", {"target_law_df": 6}, [2 / 3, 3 / 5, 2 / 3]),
        ("smoothness", {"regression_beta": 0.5}, [1 / 2] * 3),
        ("smoothness", {"regression_beta": 3}, [2 / 3, 4 / 5, 6 / 7]),
        ("pareto-tails", {"shapes": "(1, 3)", "draws": "independent"}, [3 / 5, 2 / 3, 2 / 3]),
    ],
)
def test_the_fitted_rate_is_the_theorys(name, part, expected):
    result = reduced(name).sel(part)
    assert result.rate.values.ravel() == pytest.approx(expected, abs=0.01)
    assert ms.fit_rate(result, "n_source").rate.values.ravel() == pytest.approx(expected, abs=0.08)


def test_two_samples_that_grow_together_have_the_faster_rate():
    result = reduced("two-sample").sel(estimator="constant")
    small, large = (result.risk.sel(n_source=n, n_target=n).mean() for n in (100, 30_000))
    assert result.rate.values == pytest.approx([1 / 5, 1 / 3, 1 / 3], abs=0.01)
    assert np.log(small / large) / np.log(300) == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize("name", ["finite-chain", "reversibility", "warm-start"])
def test_the_simulated_risk_is_the_exact_one_and_below_the_bound(name):
    result = reduced(name)
    error = result.risk.std("repeat") / np.sqrt(result.sizes["repeat"])
    assert (abs(result.risk.mean("repeat") - result.exact_risk) < 4 * error).all()
    assert (result.exact_risk < result.risk_bound).all()


def test_the_finite_chains_values_are_those_of_enumeration():
    result = reduced("finite-chain").sel(n_source=5, estimator="nw")
    assert result.exact_risk.values == pytest.approx([0.34373024966842, 0.83061455661839])
    assert result.effective_rho.values == pytest.approx([1.971693976, 1.153990153])
    assert result.risk_bound.values == pytest.approx([17, 17.526193255])


def test_the_kernels_bound_the_similarity():
    result = reduced("kernel-transfer")
    assert (result.rho < result.transfer_bound).all()


def test_the_prediction_error_of_a_sticky_chain_relaxes_to_the_risk():
    """The chain is still at its last state with probability (1 − ε)^j, and else drawn anew."""
    result = reduced("prediction-error")
    stays = (1 - result.target_epsilon) ** (result.horizon - 1)
    expected = result.risk + stays * (result.prediction_error.sel(horizon=1) - result.risk)
    assert (abs(result.prediction_error - expected) < 0.1 * (result.risk + expected)).all()


def test_weights_mend_a_wrong_model():
    risk = reduced("reweighting").risk.sel(n_source=300).mean("repeat")
    plain, *weighted = risk.sel(estimator=["line", "line-oracle", "line-estimated"]).values.ravel()
    assert max(weighted) < plain / 3


def test_long_paths_give_the_gap():
    result = reduced("gap-estimators")
    assert (abs(result.gap_source_estimate.mean("repeat") / result.gap_source - 1) < 0.25).all()
