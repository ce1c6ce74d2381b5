"""A result's figure as a short table."""

import pandas as pd
import xarray as xr

from markovshift.experiments.analysis import fit_rate, mean_over_repeats
from markovshift.experiments.figure import read_figure, selected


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
    widest = set(result[panels[0].y[0]].dims) | {"estimator"}
    names = [name for panel in panels for name in (*panel.y, *panel.theory)]
    columns = {}
    for name in (name for name in names if set(result[name].dims) <= widest):
        columns |= _by_estimator(name, mean_over_repeats(result[name]))
        reliable = name.replace("_estimate", "_reliable")
        if reliable != name and reliable in result:
            share = 1 - mean_over_repeats(result[reliable])
            columns["flagged"] = xr.apply_ufunc("{:.0%}".format, share, vectorize=True)
    return _frame(columns)


def _by_estimator(name: str, values: xr.DataArray) -> dict[str, xr.DataArray]:
    if "estimator" not in values.dims:
        return {name: values}
    found = {label: values.sel(estimator=label) for label in values.estimator.values}
    found = {label: own for label, own in found.items() if own.notnull().any()} or found
    return {f"{name}[{label}]" if len(found) > 1 else name: own for label, own in found.items()}


def _frame(columns: dict[str, xr.DataArray]) -> pd.DataFrame:
    data = xr.Dataset({name: values.reset_coords(drop=True) for name, values in columns.items()})
    return data.expand_dims("row").to_dataframe().reset_index().drop(columns="row")
