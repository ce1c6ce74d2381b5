"""What is read off a result: means with intervals, fitted rates, and a tidy table."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from markovshift._checks import Floats, check_choice, check_number
from markovshift.experiments.sweep import dimension_name

_RESAMPLES = 1000


def fit_rate(
    result: xr.Dataset | xr.DataArray,
    over: str,
    *,
    quantile: float | None = None,
    variable: str = "risk",
) -> xr.Dataset:
    """Fit risk ≈ constant · x^(−rate) by least squares on log–log axes.

    Parameters
    ----------
    result
        An experiment's result, or one of its variables.
    over
        x: a dimension, or a coordinate or variable that has one dimension, such as
        ``"n_source"`` or ``"gap_source"``. Points with x ≤ 0 are left out.
    quantile
        Fit to this quantile over the repeats instead of their mean.
    variable
        The variable to fit.

    Returns
    -------
    xarray.Dataset
        ``rate``, ``slope`` (its negative), ``constant`` and ``standard_error``, over the other
        dimensions; NaN for a curve with a failed cell or a value that is not positive and finite.
        The standard error comes from resampling whole repeats, so it does not cover a curve's
        bend. Without repeats it comes from the residuals.
    """
    y = result
    if isinstance(result, xr.Dataset):
        y = result[check_choice("variable", variable, map(str, result.data_vars))]
    assert isinstance(y, xr.DataArray)
    x = _abscissa(result, y, over)
    (dim,) = x.dims
    usable = np.flatnonzero(np.isfinite(x.values) & (x.values > 0))
    log_x = np.log(x.values[usable].astype(float))
    if len(set(log_x)) < 2:
        raise ValueError(f"a rate needs two positive values of {over}, got {x.values.tolist()}")
    statistic: Callable[..., Floats] = np.mean
    if quantile is not None:
        statistic = partial(np.quantile, q=check_number("quantile", quantile, 0, 1, "[]"))
    y = _with_repeats(y).isel({dim: usable}).transpose(..., dim, "repeat")
    with np.errstate(divide="ignore", invalid="ignore"):
        slope, intercept, error = _line(log_x, statistic(y.values, axis=-1))
        if (repeats := y.sizes["repeat"]) > 1:
            slopes = [_line(log_x, again)[0] for again in _resampled(y.values, statistic)]
            error = np.std(slopes, axis=0) * np.sqrt(repeats / (repeats - 1))
    fitted = {
        "rate": (-slope, f"fitted rate in {over}"),
        "slope": (slope, "slope on log–log axes"),
        "constant": (np.exp(intercept), f"fitted value at {over} = 1"),
        "standard_error": (error, "standard error of the rate"),
    }
    rest = y.isel({dim: 0, "repeat": 0}, drop=True)
    return xr.Dataset(
        {name: (rest.dims, data, {"long_name": title}) for name, (data, title) in fitted.items()},
        rest.coords,
    )


def _abscissa(result: xr.Dataset | xr.DataArray, y: xr.DataArray, over: str) -> xr.DataArray:
    known = result.variables if isinstance(result, xr.Dataset) else result.coords
    usable = [
        str(name)
        for name, values in known.items()
        if values.ndim == 1 and values.dims[0] in set(y.dims) - {"repeat"}
        if values.dtype.kind in "iuf"
    ]
    return result[check_choice("over", dimension_name(str(over)), usable)]


def _line(log_x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The slope of log y on log x along the last axis, the intercept, and the slope's error."""
    log_y = np.log(np.where(np.isfinite(y) & (y > 0), y, np.nan))
    centred = log_x - log_x.mean()
    slope = log_y @ centred / (centred @ centred)
    intercept = log_y.mean(axis=-1) - slope * log_x.mean()
    residuals = log_y - intercept[..., None] - slope[..., None] * log_x
    variance = (residuals**2).sum(axis=-1) / (len(log_x) - 2 or np.nan)
    return slope, intercept, np.sqrt(variance / (centred @ centred))


def _with_repeats(values: xr.DataArray) -> xr.DataArray:
    return values if "repeat" in values.dims else values.expand_dims("repeat")


def _resampled(values: Floats, statistic: Callable[..., Floats]) -> Iterator[Floats]:
    """The bootstrap over the last axis. Whole repeats are drawn, as their cells share numbers."""
    rng = np.random.default_rng(0)
    size = values.shape[-1]
    for _ in range(_RESAMPLES):
        yield statistic(values[..., rng.integers(size, size=size)], axis=-1)


def mean_over_repeats(values: xr.DataArray) -> xr.DataArray:
    """NaN where any repeat failed: those that are left need not be typical."""
    return _with_repeats(values).mean("repeat", skipna=False, keep_attrs=True)


def mean_with_interval(values: xr.DataArray) -> xr.Dataset:
    """The mean over the repeats, ``value``, and its 95% bootstrap interval, ``low`` to ``high``."""
    values = _with_repeats(values).transpose(..., "repeat")
    mean = mean_over_repeats(values)
    if values.sizes["repeat"] == 1:
        return xr.Dataset({"value": mean, "low": mean, "high": mean})
    means = list(_resampled(values.values, np.mean))
    low, high = np.quantile(means, [0.025, 0.975], axis=0, method="nearest")
    return xr.Dataset({"value": mean, "low": mean.copy(data=low), "high": mean.copy(data=high)})


def tidy(result: xr.Dataset) -> pd.DataFrame:
    """One row for each number: ``variable``, a column for each setting, ``value``.

    A setting on which a variable does not depend is left empty. If any cell failed, the column
    ``failure`` holds the errors.
    """
    frames = []
    for name, values in result.data_vars.items():
        if str(name).endswith("_failure"):
            continue
        columns = {"value": values}
        if f"{name}_failure" in result:
            columns["failure"] = result[f"{name}_failure"]
        data = xr.Dataset(columns).expand_dims(variable=[name])
        frame = data.to_dataframe(["variable", *values.dims]).reset_index()
        whole = frame.select_dtypes("integer").columns
        frames.append(frame.astype(dict.fromkeys(whole, "Int64")))
    table = pd.concat(frames, ignore_index=True)
    order = ["variable", *result.coords, "value", "failure"]
    return table[[column for column in order if column in table]]
