"""A result's figure as a short table for the terminal, and all that the table leaves out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from markovshift.experiments.analysis import (
    NO_RATE,
    as_frame,
    fit_rate,
    mean_over_repeats,
    theory_beside,
    why_nan,
)
from markovshift.experiments.figure import read_figure, selected, spec_of

_FLAGGED = "*"
_FEW_ROWS = 12
_MAX_ROWS = 24
_MAX_SIDE_BY_SIDE = 4  # more estimators than this get a row each


class Summary(NamedTuple):
    """The table, and sentences on what it marks, leaves out or lacks."""

    table: pd.DataFrame
    notes: list[str]


def summary(result: xr.Dataset) -> Summary:
    """The fitted rates if the figure shows them, and otherwise the means of what it draws."""
    _, panels = read_figure(result, {})
    first, *others = panels
    notes = []
    if panel := next((panel for panel in panels if panel.rate_over), None):
        over, data = str(panel.rate_over), selected(result, panel.select)
        fit = fit_rate(data, over, variable=panel.y[0])
        names = [panel.y[0], "rate"]
        columns = {"fitted rate": fit.rate, "standard error": fit.standard_error}
        whole = table = _frame(
            columns | ({"theory": theory_beside(data, over)} if "rate" in data else {})
        )
        notes.append(
            f"The rates of {panel.y[0]} are fitted over {over} = {_listed(data[over].values)}."
        )
        if fit.rate.isnull().any():
            notes.append(NO_RATE)
    else:
        widest = set(result[first.y[0]].dims) | {"estimator"}
        drawn = [*first.y, *first.theory, *(name for p in others for name in (p.y[0], *p.theory))]
        own = [n for n in spec_of(result).get("measure", {}).get("custom", ()) if n in result]
        names = [name for name in (*drawn, *own) if set(result[name].dims) <= widest]
        columns = _side_by_side({name: _means(result, name) for name in names})
        whole = _frame(columns)
        table = _thinned(whole, first.x)
    table = table.head(_MAX_ROWS)
    if any(str(cell).endswith(_FLAGGED) for cell in table[list(columns)].values.flat):
        notes.append(f"{_FLAGGED} some of these estimates are flagged, as from too short a path")
    notes += _left_out(result, names, table, len(whole))
    return Summary(table, notes + why_nan(*result.values()))


def _left_out(result: xr.Dataset, names: list[str], table: pd.DataFrame, rows: int) -> list[str]:
    parts = [f"{rows - len(table):,} of {rows:,} rows"] * (len(table) < rows)
    for dim in (str(dim) for dim in result.dims if dim in table):
        if hidden := [value for value in result[dim].values if value not in set(table[dim])]:
            parts.append(f"{dim} = {_listed(hidden)}")
    if rest := [str(name) for name in result if name not in names]:
        parts.append(f"the variables {', '.join(rest)}")
    return [f"Not shown, but in the result: {'; '.join(parts)}."] if parts else []


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def _means(result: xr.Dataset, name: str) -> xr.DataArray:
    means = mean_over_repeats(result[name])
    reliable = name.replace("_estimate", "_reliable")
    if reliable == name or reliable not in result:
        return means
    flagged = mean_over_repeats(result[reliable]) < 1
    marked = xr.apply_ufunc(f"{{:.4g}}{_FLAGGED}".format, means, vectorize=True)
    return means.astype(object).where(~flagged, marked)


def _thinned(table: pd.DataFrame, x: str | None) -> pd.DataFrame:
    """Of a long table, the two ends and the middle of each curve, or as many of those as fit."""
    if len(table) <= _FEW_ROWS or x not in table or table[x].dtype.kind not in "iuf":
        return table
    values = np.unique(table[x])
    parts = [table[table[x].isin(values[at])] for at in ([0, len(values) // 2, -1], [0, -1], [-1])]
    return next((part for part in parts if len(part) <= _MAX_ROWS), parts[-1])


def _side_by_side(means: dict[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """A column for each estimator that has numbers, unless some variable has too many."""
    columns: dict[str, xr.DataArray] = {}
    for name, values in means.items():
        labels = values.estimator.values if "estimator" in values.dims else ()
        found = {label: values.sel(estimator=label) for label in labels} or {"": values}
        found = {label: own for label, own in found.items() if own.notnull().any()} or found
        if len(found) > _MAX_SIDE_BY_SIDE:
            return means
        columns |= {f"{name}[{label}]" if len(found) > 1 else name: v for label, v in found.items()}
    return columns


def _frame(columns: dict[str, xr.DataArray]) -> pd.DataFrame:
    data = xr.Dataset({name: values.reset_coords(drop=True) for name, values in columns.items()})
    return as_frame(data)
