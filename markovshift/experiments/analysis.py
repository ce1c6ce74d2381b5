"""What is read off a result: means with their errors, fitted rates, comparisons, a tidy table."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from markovshift._checks import Floats, check_choice, check_number
from markovshift.experiments.schema import dimension_name

NO_RATE = "No rate is fitted to a curve with a value that is not positive and finite."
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

    References
    ----------
    Efron and Tibshirani, *An Introduction to the Bootstrap*, 1993.

    Examples
    --------
    >>> import xarray as xr
    >>> n = np.array([100, 400, 1600])
    >>> risk = xr.DataArray(3 / np.sqrt(n), coords={"n_source": n})
    >>> round(ms.fit_rate(risk, "n_source").rate.item(), 6)
    0.5
    """
    y = _variable(result, variable)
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


def compare(
    result: xr.Dataset | xr.DataArray, baseline: str | None = None, *, variable: str = "risk"
) -> xr.Dataset:
    """Compare each estimator with one of them, repeat by repeat.

    All see the same data in a repeat, so their difference is known far better than either mean.

    Parameters
    ----------
    result
        An experiment's result, or one of its variables.
    baseline
        An estimator's name; by default the first.
    variable
        The variable to compare.

    Returns
    -------
    xarray.Dataset
        For each other estimator, over the other dimensions: the mean ``difference`` from the
        baseline and its ``standard_error``; the ``ratio`` of the means; the share of repeats in
        which it is ``lower``, a tie counting half; and the two-sided ``pvalue`` of a paired t test.
        All are NaN where a repeat failed.

    References
    ----------
    Student, "The probable error of a mean", Biometrika 6, 1908.

    Examples
    --------
    >>> import xarray as xr
    >>> risk = xr.DataArray([[3, 5, 10], [2, 3, 7]], {"estimator": ["a", "b"], "repeat": range(3)})
    >>> found = ms.compare(risk)
    >>> found.difference.item(), round(found.standard_error.item(), 3)
    (-2.0, 0.577)
    """
    values = _with_repeats(_variable(result, variable))
    names = values["estimator"].values.tolist() if "estimator" in values.dims else []
    if len(names) < 2:
        raise ValueError(f"a comparison needs two estimators, and {values.name} has {len(names)}")
    baseline = check_choice("baseline", names[0] if baseline is None else baseline, names)
    base = values.sel(estimator=baseline, drop=True)
    others = values.sel(estimator=[name for name in names if name != baseline])
    with np.errstate(divide="ignore", invalid="ignore"):
        differences = others - base
        mean, error = mean_over_repeats(differences), standard_error(differences)
        t = (mean / error).where((mean != 0) | (error != 0), 0)
        found = {
            "difference": mean,
            "standard_error": error,
            "ratio": mean_over_repeats(others) / mean_over_repeats(base),
            "lower": mean_over_repeats((1 - np.sign(differences)) / 2),
            "pvalue": t.copy(data=2 * stdtr(values.sizes["repeat"] - 1, -np.abs(t.values))),
        }
    return xr.Dataset(
        {k: v.drop_attrs(deep=False) for k, v in found.items()}, attrs={"baseline": baseline}
    )


def sizes_swept(values: xr.DataArray) -> list[str]:
    """The sample sizes along which a rate can be fitted to a variable."""
    sizes = (values[name] for name in ("n_source", "n_target") if name in values.coords)
    return [str(n.name) for n in sizes if n.ndim and len(np.unique(n.values[n.values > 0])) > 1]


def theory_beside(result: xr.Dataset, over: str, name: str = "rate") -> xr.DataArray:
    """The theory for a rate fitted over a size: its value at the largest."""
    x = result[over]
    return result[name].isel(
        {x.dims[0]: int(np.argmax(x.values))}, drop=True, missing_dims="ignore"
    )


def why_nan(*variables: xr.DataArray) -> list[str]:
    """A sentence for each reason why some of the variables lack numbers."""
    lacking: dict[str, list[str]] = {}
    for values in variables:
        if values.dtype.kind == "f" and values.isnull().any():
            reasons = values.attrs.get("why_nan", "it does not apply, or a cell failed")
            for reason in reasons.splitlines():
                lacking.setdefault(reason, []).append(str(values.name))
    return [
        f"No {', '.join(names)}{' ' if reason.startswith('at ') else ': '}{reason}."
        for reason, names in lacking.items()
    ]


def _variable(result: xr.Dataset | xr.DataArray, name: str) -> xr.DataArray:
    if isinstance(result, xr.DataArray):
        return result
    return result[check_choice("variable", name, map(str, result.data_vars))]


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


def standard_error(values: xr.DataArray) -> xr.DataArray:
    """That of `mean_over_repeats`; NaN with one repeat."""
    values = _with_repeats(values)
    repeats = values.sizes["repeat"]
    with np.errstate(invalid="ignore"):
        return values.std("repeat", skipna=False) / np.sqrt(repeats - 1 or np.nan)


def mean_with_interval(values: xr.DataArray) -> xr.Dataset:
    """The mean over the repeats, ``value``, and its 95% bootstrap interval, ``low`` to ``high``."""
    values = _with_repeats(values).transpose(..., "repeat")
    mean = mean_over_repeats(values)
    if values.sizes["repeat"] == 1:
        return xr.Dataset({"value": mean, "low": mean, "high": mean})
    means = list(_resampled(values.values, np.mean))
    low, high = np.quantile(means, [0.025, 0.975], axis=0, method="nearest")
    return xr.Dataset({"value": mean, "low": mean.copy(data=low), "high": mean.copy(data=high)})


def as_frame(data: xr.Dataset, dims: Iterable[Hashable] | None = None) -> pd.DataFrame:
    """A row for each place along the dimensions, of which there may be none."""
    order = ["_row", *(data.dims if dims is None else dims)]
    return data.expand_dims("_row").to_dataframe(order).reset_index().drop(columns="_row")


def tidy(result: xr.Dataset) -> pd.DataFrame:
    """One row for each number: ``variable``, a column for each setting, ``value``.

    A setting on which a variable does not depend is left empty. If any cell failed, the column
    ``failure`` holds the errors.

    Parameters
    ----------
    result
        What `run` returned, or a saved result.

    Returns
    -------
    pandas.DataFrame

    References
    ----------
    Wickham, "Tidy data", Journal of Statistical Software 59, 2014.

    Examples
    --------
    >>> spec = {"source": {"kind": "ar1"}, "sweep": {"source.phi": [0.5, 0.9]}}
    >>> ms.tidy(ms.run(spec, n_jobs=1)[["gap_source"]])
         variable  source_phi  value
    0  gap_source         0.5   0.75
    1  gap_source         0.9   0.19
    """
    frames = []
    for name, values in result.data_vars.items():
        if str(name).endswith("_failure"):
            continue
        columns = {"value": values}
        if f"{name}_failure" in result:
            columns["failure"] = result[f"{name}_failure"]
        frame = as_frame(xr.Dataset(columns), values.dims).assign(variable=name)
        whole = frame.select_dtypes("integer").columns
        frames.append(frame.astype(dict.fromkeys(whole, "Int64")))
    table = pd.concat(frames, ignore_index=True)
    order = ["variable", *result.coords, "value", "failure"]
    return table[[column for column in order if column in table]]
