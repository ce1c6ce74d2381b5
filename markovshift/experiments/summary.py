"""A result's figure as a short table."""

import numpy as np
import pandas as pd
import xarray as xr

from markovshift.experiments.analysis import fit_rate, mean_over_repeats
from markovshift.experiments.figure import read_figure, selected

FLAGGED = "*"
"""Follows a mean of estimated gaps of which any was flagged."""
_FEW_ROWS = 12
_MAX_SIDE_BY_SIDE = 4  # more estimators than this get a row each


def summary_table(result: xr.Dataset) -> pd.DataFrame:
    """The fitted rates if the figure shows them, and otherwise the means of what it draws."""
    _, panels = read_figure(result, {})
    for panel in panels:
        if panel.rate_over:
            data = selected(result, panel)
            fit = fit_rate(data, panel.rate_over, variable=panel.y[0])
            columns = {"fitted rate": fit.rate, "standard error": fit.standard_error}
            if "rate" in data:
                columns["theory"] = data.rate.isel({panel.rate_over: -1}, missing_dims="ignore")
            return _frame(columns)
    first, *others = panels
    widest = set(result[first.y[0]].dims) | {"estimator"}
    names = [*first.y, *first.theory, *(name for p in others for name in (p.y[0], *p.theory))]
    columns = {}
    for name in (name for name in names if set(result[name].dims) <= widest):
        columns |= _by_estimator(name, _means(result, name))
    return _thinned(_frame(columns), first.x)


def _means(result: xr.Dataset, name: str) -> xr.DataArray:
    means = mean_over_repeats(result[name])
    reliable = name.replace("_estimate", "_reliable")
    if reliable == name or reliable not in result:
        return means
    flagged = mean_over_repeats(result[reliable]) < 1
    marked = xr.apply_ufunc(f"{{:.4g}}{FLAGGED}".format, means, vectorize=True)
    return means.astype(object).where(~flagged, marked)


def _thinned(table: pd.DataFrame, x: str | None) -> pd.DataFrame:
    """Of a long table, the two ends and the middle of each curve."""
    if len(table) <= _FEW_ROWS or x not in table or table[x].dtype.kind not in "iuf":
        return table
    values = np.unique(table[x])
    return table[table[x].isin(values[[0, len(values) // 2, -1]])]


def _by_estimator(name: str, values: xr.DataArray) -> dict[str, xr.DataArray]:
    if "estimator" not in values.dims:
        return {name: values}
    found = {label: values.sel(estimator=label) for label in values.estimator.values}
    found = {label: own for label, own in found.items() if own.notnull().any()} or found
    if len(found) > _MAX_SIDE_BY_SIDE:
        return {name: values}
    return {f"{name}[{label}]" if len(found) > 1 else name: own for label, own in found.items()}


def _frame(columns: dict[str, xr.DataArray]) -> pd.DataFrame:
    data = xr.Dataset({name: values.reset_coords(drop=True) for name, values in columns.items()})
    return data.expand_dims("row").to_dataframe().reset_index().drop(columns="row")
