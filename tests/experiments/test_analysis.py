import numpy as np
import pytest
import xarray as xr
from scipy import stats

import markovshift as ms
from markovshift.experiments.analysis import mean_with_interval, tidy

N = np.array([100, 1000, 10_000, 100_000])


def result_of(risk, dims=("n_source", "repeat"), n=N):
    return xr.Dataset({"risk": (dims, risk)}, {"n_source": n})


def test_a_power_law_is_recovered_along_every_other_dimension():
    risk = 3 * N ** -np.array([[0.5], [0.8]])
    fit = ms.fit_rate(result_of(risk, ("estimator", "n_source")), "n_source")
    assert fit.rate.values == pytest.approx([0.5, 0.8])
    assert fit.slope.values == pytest.approx([-0.5, -0.8])
    assert fit.constant.values == pytest.approx([3, 3])


def test_without_repeats_the_error_is_that_of_least_squares(rng):
    risk = N**-0.5 * rng.lognormal(size=4)
    fit = ms.fit_rate(result_of(risk, "n_source").risk, "n_source")
    line = stats.linregress(np.log(N), np.log(risk))
    assert (fit.slope, fit.standard_error) == pytest.approx((line.slope, line.stderr))


@pytest.mark.parametrize("quantile", [None, 0.5])
def test_the_standard_error_is_the_spread_over_experiments(rng, quantile):
    """The points of a repeat share a factor, as those of a sweep over a chain's parameter do."""
    noise = rng.lognormal(0, 0.3, (200, 4, 30)) * rng.lognormal(0, 0.3, (200, 1, 30))
    result = result_of(N[:, None] ** -0.5 * noise, ("experiment", "n_source", "repeat"))
    fit = ms.fit_rate(result, "n_source", quantile=quantile)
    assert fit.rate.mean() == pytest.approx(0.5, abs=0.005)
    assert fit.standard_error.mean() == pytest.approx(float(fit.rate.std()), rel=0.2)


def test_a_quantile_ignores_a_rare_disaster():
    risk = np.tile(N[:, None] ** -0.5, 9)
    risk[0, 0] = 1000
    assert ms.fit_rate(result_of(risk), "n_source", quantile=0.5).rate == pytest.approx(0.5)
    assert ms.fit_rate(result_of(risk), "n_source").rate > 1


def test_a_rate_over_a_variable_and_past_a_zero():
    result = result_of(np.array([[7.0], [0.1], [0.01]]), n=[0, 10, 100])
    result["gap"] = ("n_source", [np.nan, 0.1, 0.001])
    assert ms.fit_rate(result, "n_source").rate == pytest.approx(1)
    assert ms.fit_rate(result, "gap").slope == pytest.approx(0.5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_failed_cell_is_not_averaged_away(bad):
    risk = np.tile(N[:, None] ** -0.5, 3)
    risk[1, 1] = bad
    assert ms.fit_rate(result_of(risk), "n_source").rate.isnull()
    assert not np.isfinite(mean_with_interval(result_of(risk).risk).value[1])


def test_what_cannot_be_fitted_is_refused():
    result = result_of(np.ones((4, 2)))
    with pytest.raises(ValueError, match="did you mean 'n_source'"):
        ms.fit_rate(result, "n_sorce")
    with pytest.raises(ValueError, match="two positive values"):
        ms.fit_rate(result.isel(n_source=[0]), "n_source")


def test_the_band_covers_the_mean(rng):
    band = mean_with_interval(xr.DataArray(rng.normal(size=(400, 40)), dims=("x", "repeat")))
    assert 0.9 < ((band.low < 0) & (band.high > 0)).mean() < 0.98


def test_a_tidy_table_has_a_row_for_each_number(spec):
    spec["measure"]["variables"] = ["risk", "gap_source", "gap_target"]
    result = ms.run(spec, n_jobs=1)
    table = tidy(result)
    assert table.variable.value_counts().to_dict() == {"risk": 12, "gap_source": 2, "gap_target": 1}
    row = table.query("n_source == 300 and source_phi == 0.9 and repeat == 2")
    assert row.value.item() == result.risk.sel(n_source=300, source_phi=0.9, repeat=2).item()
    assert table.query("variable == 'gap_source'").n_source.isna().all()
