"""The [figure] table, with all that it leaves open settled from the result's dimensions."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from markovshift._checks import check_choice
from markovshift.experiments.analysis import fit_rate, mean_with_interval
from markovshift.experiments.schema import FigureTable, Panel, dimension_name
from markovshift.tables.toml import parse_toml, within

_FIRST_SHOWN = ("risk", "prediction_error", "rho", "gap_source_estimate", "gap_target_estimate")
_FIRST_ACROSS = ("horizon", "h", "n", "n_source", "n_target")
_MAX_COLUMNS = 6
_MAX_MARKERS = 2  # more curves of one colour are hard to follow, and get a panel each
_MAX_PANELS = 24
_LOOKS = ("labels", "tex", "size", "per_row")  # the keys that leave the panels as they are


class Wording:
    """What things are called: the spec's own ``labels``, else a ``long_name``, else the name.

    ``written`` escapes the text of the [figure] table, and ``plain`` all other text.
    """

    def __init__(
        self,
        result: xr.Dataset,
        labels: Mapping[str, str],
        plain: Callable[[str], str],
        written: Callable[[str], str],
    ) -> None:
        self._result, self._labels = result, labels
        self.plain, self.written = plain, written

    def name(self, name: str) -> str:
        return self._called(name, self._result[name].attrs.get("long_name", name))

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return self._called(value, value)
        return f"{value:,}" if isinstance(value, int | np.integer) else f"{value:.10g}"

    def setting(self, dim: str, value: Any) -> str:
        """A label speaks for itself; a number needs its dimension."""
        told = self.value(value)
        return told if isinstance(value, str) else f"{self.name(dim)} = {told}"

    def _called(self, key: str, otherwise: str) -> str:
        return self.written(self._labels[key]) if key in self._labels else self.plain(otherwise)


def spec_of(result: xr.Dataset) -> dict[str, Any]:
    """The spec that a result holds, as plain tables."""
    with within("the result's spec"):
        return parse_toml(str(result.attrs.get("spec", "")))


def read_figure(result: xr.Dataset, changes: Mapping[str, Any]) -> tuple[FigureTable, list[Panel]]:
    """A result's figure and its panels, which ``changes`` to more than its looks replace."""
    with within("figure"):
        table = dict(spec_of(result).get("figure", {}))
        if changes.keys() - _LOOKS:
            table = {key: value for key, value in table.items() if key in _LOOKS}
        figure = FigureTable.read({**table, **changes})
        if figure.tex:
            _check_formulas(figure)
        panels = [_settled(result, panel) for panel in figure.each_panel()]
        count = sum(selected(result, p.select).sizes[p.column] if p.column else 1 for p in panels)
        if count > _MAX_PANELS:
            raise ValueError(f"{count} panels are too many; select at most {_MAX_PANELS}")
    return figure, panels


def _check_formulas(figure: FigureTable) -> None:
    """A formula that cannot be drawn must not wait for the end of the run to say so."""
    from matplotlib.mathtext import MathTextParser

    texts = list(figure.labels.values())
    for panel in figure.each_panel():
        texts += [panel.title or "", panel.ylabel or "", panel.mark.label if panel.mark else ""]
    for text in filter(None, texts):
        with within(repr(text)):
            if "$" in text:
                MathTextParser("path").parse(text.replace("\n", " "))


def _settled(result: xr.Dataset, panel: Panel) -> Panel:
    panel = _named(result, panel)
    data = selected(result, panel.select)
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
    """x is a sample size if one is swept, and colour tells the estimators, or the longest rest."""
    several = [dim for dim in spare if data.sizes[dim] > 1]
    x = panel.x or next((d for d in (*_FIRST_ACROSS, *several) if d in several), None)
    x = x or next(iter(spare), None)
    rest = [dim for dim in several if dim != x]
    rest.sort(key=lambda dim: (dim != "estimator", -data.sizes[dim]))
    hue = panel.hue or (rest.pop(0) if rest else None)
    column = panel.column
    marked = math.prod(data.sizes[dim] for dim in rest)
    if column is None and marked > _MAX_MARKERS:
        column = next((dim for dim in rest if data.sizes[dim] <= _MAX_COLUMNS), None)
    return {"x": x, "hue": hue, "column": column}


def selected(result: xr.Dataset, select: Mapping[str, Any]) -> xr.Dataset:
    """The part of a result at some values of its dimensions. A number may be given as text."""
    for key, wanted in select.items():
        dim = check_choice("select", dimension_name(key), map(str, result.dims))
        held = result[dim].values.tolist()
        values = list(wanted) if isinstance(wanted, list | tuple | np.ndarray) else [wanted]
        if result[dim].dtype.kind in "iuf":
            with suppress(ValueError, TypeError):
                values = list(map(float, values))
        if not values or any(value not in held for value in values):
            raise ValueError(f"select: {key} must be among {held}, got {wanted!r}")
        result = result.isel({dim: list(dict.fromkeys(map(held.index, values)))})
    return result


def measured(data: xr.Dataset, panel: Panel, name: str) -> xr.Dataset:
    """What a panel draws for one variable: ``value``, within ``low`` and ``high``."""
    if panel.rate_over is None:
        return mean_with_interval(data[name])
    fit = fit_rate(data, panel.rate_over, variable=name)
    margin = 1.96 * fit.standard_error.fillna(0)
    return xr.Dataset({"value": fit.rate, "low": fit.rate - margin, "high": fit.rate + margin})
