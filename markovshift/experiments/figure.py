"""The [figure] table, with all that it leaves open settled from the result's dimensions."""

import tomllib
from collections.abc import Mapping
from typing import Any

import xarray as xr

from markovshift._checks import check_choice
from markovshift.experiments.analysis import fit_rate, mean_with_interval
from markovshift.experiments.schema import FigureTable, Panel
from markovshift.experiments.spec import within
from markovshift.experiments.sweep import dimension_name

_FIRST_SHOWN = ("risk", "prediction_error", "rho", "gap_source_estimate", "gap_target_estimate")
_FIRST_ACROSS = ("horizon", "h", "n", "n_source", "n_target")
_MAX_COLUMNS = 6
_MAX_PANELS = 24


def read_figure(result: xr.Dataset, changes: Mapping[str, Any]) -> tuple[FigureTable, list[Panel]]:
    """The figure in a result's spec and its panels. ``changes`` describe one panel instead."""
    table = tomllib.loads(result.attrs.get("spec", "")).get("figure", {})
    with within("figure"):
        if changes:
            table = {"labels": table.get("labels", {}), **changes}
        figure = FigureTable.read(table)
        panels = [_settled(result, panel) for panel in figure.each_panel()]
        count = sum(selected(result, p).sizes[p.column] if p.column else 1 for p in panels)
        if count > _MAX_PANELS:
            raise ValueError(f"{count} panels are too many; select at most {_MAX_PANELS}")
    return figure, panels


def _settled(result: xr.Dataset, panel: Panel) -> Panel:
    panel = _named(result, panel)
    data = selected(result, panel)
    across = data[panel.x].dims if panel.x else ()
    if len(across) > 1 or "repeat" in across:
        raise ValueError(f"x must have one dimension, and not repeat, but {panel.x} has {across}")
    taken = [dim for dim in (*across, panel.hue, panel.column, panel.rate_over) if dim]
    if len(set(taken)) < len(taken):
        raise ValueError(f"x, hue, column and rate_over must be different dimensions, got {taken}")
    if panel.rate_over:
        for name in panel.y:
            fit_rate(data[name].isel(repeat=0, missing_dims="ignore"), panel.rate_over)
    spare = [str(dim) for dim in data[panel.y].dims if dim not in ("repeat", *taken)]
    return panel.model_copy(update=_roles(data, panel, spare))


def _named(result: xr.Dataset, panel: Panel) -> Panel:
    """The panel with a ``y``, and with every name checked against the result."""
    numeric = [str(name) for name, values in result.items() if values.dtype.kind == "f"]
    if not numeric:
        raise ValueError("the result has no variable to draw")
    shown = (name for name in (*_FIRST_SHOWN, *numeric) if name in numeric)
    y = panel.y or [next((name for name in shown if result[name].notnull().any()), numeric[0])]
    for name in (*y, *panel.theory, *["rate"] * panel.slopes):
        check_choice("each variable drawn", name, numeric)
    if panel.mark:
        check_choice("mark.over", panel.mark.over, numeric)
    dims = [str(dim) for dim in result.dims if dim != "repeat"]
    allowed = {
        "x": [*map(str, result.coords), *numeric],
        "hue": dims,
        "column": dims,
        "rate_over": dims,
    }
    given = {key: name for key in allowed if (name := getattr(panel, key)) is not None}
    names = {
        key: check_choice(key, dimension_name(name), allowed[key]) for key, name in given.items()
    }
    return panel.model_copy(update={"y": y, **names})


def _roles(data: xr.Dataset, panel: Panel, spare: list[str]) -> dict[str, str | None]:
    """x is a sample size if one is swept, colour tells the longest other dimension, and so on."""
    several = [dim for dim in spare if data.sizes[dim] > 1]
    x = panel.x or next((d for d in (*_FIRST_ACROSS, *several) if d in several), None)
    x = x or next(iter(spare), None)
    rest = [dim for dim in several if dim != x]
    rest.sort(key=lambda dim: (dim == "estimator", -data.sizes[dim]))
    hue = panel.hue or (rest.pop(0) if rest else None)
    column = panel.column
    if column is None and len(rest) > 1 and data.sizes[rest[0]] <= _MAX_COLUMNS:
        column = rest[0]
    return {"x": x, "hue": hue, "column": column}


def selected(result: xr.Dataset, panel: Panel) -> xr.Dataset:
    """The part of a result that a panel shows."""
    for key, wanted in panel.select.items():
        dim = check_choice("select", dimension_name(key), map(str, result.dims))
        held = result[dim].values.tolist()
        values = wanted if isinstance(wanted, list) else [wanted]
        if not values or any(value not in held for value in values):
            raise ValueError(f"select: {key} must be among {held}, got {wanted!r}")
        result = result.sel({dim: values})
    return result


def measured(data: xr.Dataset, panel: Panel, name: str) -> xr.Dataset:
    """What a panel draws for one variable: ``value``, within ``low`` and ``high``."""
    if panel.rate_over is None:
        return mean_with_interval(data[name])
    fit = fit_rate(data, panel.rate_over, variable=name)
    margin = 1.96 * fit.standard_error.fillna(0)
    return xr.Dataset({"value": fit.rate, "low": fit.rate - margin, "high": fit.rate + margin})
