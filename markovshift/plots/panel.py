"""One panel of an experiment's figure: the measured curves, and the theory beside them.

Colour tells the ``hue`` dimension. Markers tell the variable and every other dimension, so that
nothing is averaged but the repeats.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from markovshift._checks import Floats
from markovshift.experiments.analysis import mean_over_repeats, theory_beside
from markovshift.experiments.figure import Wording, measured
from markovshift.experiments.schema import Panel
from markovshift.plots.style import BAND_ALPHA, COLORS, GREY, MARKERS, log_ticks

LEGEND: Any = {"fontsize": 8, "edgecolor": "none", "labelspacing": 0.3, "columnspacing": 1}
_THEORY_DASHES = ((0, (4, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)))
_LOG_SPAN = 8  # an axis is logarithmic where its values span this factor
_MAX_LEGEND = 10
_INTERVAL = "95% interval"
_EXPONENTS = ("alpha", "density_ratio_exponent")


class Legends:
    """What the legends of one figure have said so far."""

    def __init__(self) -> None:
        self._said: list[Any] = []

    def repeats(self, key: Any) -> bool:
        """Whether this has been asked about before."""
        self._said.append(key)
        return key in self._said[:-1]


class PanelPlot:
    """Draws one panel on its axes."""

    def __init__(
        self, ax: Axes, data: xr.Dataset, panel: Panel, words: Wording, legends: Legends
    ) -> None:
        self._legends = legends
        self.ax, self._data, self._panel, self._words = ax, data, panel, words
        x = data[panel.x] if panel.x else xr.DataArray("")
        self._x = x if x.ndim else x.expand_dims("position")
        self._along = self._x.dims[0]
        self._labelled = x.dtype.kind not in "iuf"
        self._hues = data[panel.hue].values.tolist() if panel.hue else []
        self._positions: Floats = np.array(range(x.size) if self._labelled else self._x, float)
        self._order = np.argsort(self._positions)
        self._legend: dict[str, Any] = {}
        self._colors: dict[str, dict[str, Any]] = {}
        self._styles: dict[str, int] = {}
        self.heights: list[float] = []

    def draw(self) -> None:
        panel = self._panel
        for name in panel.y:
            self._measurement(name)
        for number, name in enumerate(panel.theory):
            self._theory(name, _THEORY_DASHES[number % len(_THEORY_DASHES)])
        if panel.mark:
            self._marks()
        if panel.level is not None:
            self.ax.axhline(panel.level, color=GREY, linestyle=_THEORY_DASHES[0], linewidth=1.1)
        self._axes()
        self._key()

    def _curves(self, values: xr.Dataset) -> Iterator[tuple[dict[str, Any], xr.Dataset]]:
        """Each curve that has a value, with its place along the other dimensions."""
        dims = [str(dim) for dim in values.dims if dim != self._along]
        values = values.broadcast_like(self._x).isel({self._along: self._order})
        for place in itertools.product(*(values[dim].values.tolist() for dim in dims)):
            where = dict(zip(dims, place, strict=True))
            if (curve := values.sel(where))["value"].notnull().any():
                yield where, curve

    def _color(self, where: Mapping[str, Any], otherwise: Any) -> Any:
        hue = self._panel.hue or ""
        if hue not in where:
            return otherwise
        place = self._hues.index(where[hue])
        many = len(self._hues) > len(COLORS)
        color = colormaps["viridis"](0.9 * place / len(self._hues)) if many else COLORS[place]
        self._colors.setdefault(self._words.setting(hue, where[hue]), {"color": color})
        return color

    def _measurement(self, name: str) -> None:
        panel, ax = self._panel, self.ax
        apart = self._labelled or len(self._positions) == 1 or panel.x in self._data.data_vars
        kind = panel.draw or (
            "bars" if apart or panel.rate_over else "band" if panel.slopes else "line"
        )
        curves = list(self._curves(measured(self._data, panel, name)))
        for place, (where, curve) in enumerate(curves):
            x = self._positions[self._order]
            if self._labelled:  # side by side, so that no bar hides another
                x = x + 0.4 * (place - (len(curves) - 1) / 2) / len(curves)
            color = self._color(where, "black")
            value, low, high = (self._finite(curve[part]) for part in ("value", "low", "high"))
            ax.plot(x, value, color=color, zorder=3, **self._look(name, where, kind == "line"))
            if kind != "bars":
                ax.fill_between(x, low, high, color=color, alpha=BAND_ALPHA, linewidth=0)
            else:
                ax.vlines(x, low, high, color=color, linewidth=1.2)
            self.heights += value.tolist()
            if (high > low).any() and not self._legends.repeats(_INTERVAL):
                bar = Line2D([], [], color=GREY, marker="|", markersize=8, linestyle="")
                band = Patch(color=GREY, alpha=2 * BAND_ALPHA, linewidth=0)
                self._legend[_INTERVAL] = bar if kind == "bars" else band
            if panel.slopes:
                self._slope(x, value, where, color)

    def _look(self, name: str, where: Mapping[str, Any], joined: bool) -> dict[str, Any]:
        """A marker for all that colour does not tell, or else to repeat it for print in grey."""
        told = [dim for dim in where if dim != self._panel.hue and self._data.sizes[dim] > 1]
        parts = [self._words.name(name)] * (len(self._panel.y) > 1)
        label = ", ".join(parts + [self._words.setting(dim, where[dim]) for dim in told])
        number = self._styles.setdefault(label, len(self._styles))
        hue = self._panel.hue or ""
        shape = self._hues.index(where[hue]) if hue in where and not label else number
        look: dict[str, Any] = {
            "marker": MARKERS[shape % len(MARKERS)],
            "markersize": 4.5,
            "markerfacecolor": "white" if number % 2 else None,
            "linewidth": 1.3,
            "linestyle": "-" if joined else "",
        }
        if label:
            self._legend.setdefault(label, Line2D([], [], color="black", **look))
        elif hue in where:
            entry = self._colors[self._words.setting(hue, where[hue])]
            entry.update(marker=look["marker"], linestyle=look["linestyle"])
        elif self._panel.theory:  # the theory is named, and so must be what lies beside it
            said = "fitted rate" if self._panel.rate_over else self._words.name(name)
            self._legend.setdefault(said, Line2D([], [], color="black", **look))
        return look

    def _finite(self, values: xr.DataArray) -> Floats:
        if np.isinf(values).any():
            self._legend["infinite values are not drawn"] = Line2D([], [], linestyle="")
        return np.where(np.isfinite(values), values, np.nan)

    def _slope(self, x: Floats, y: Floats, where: Mapping[str, Any], color: Any) -> None:
        """The theory gives a slope but no constant, so the line goes through the curve's centre."""
        rates = self._data["rate"]
        rate = float(rates.sel({dim: v for dim, v in where.items() if dim in rates.dims}).max())
        usable = (x > 0) & (y > 0)
        if usable.any() and np.isfinite(rate):
            x, y = x[usable], y[usable]
            height = np.exp(np.mean(np.log(y) + rate * np.log(x)))
            self._theory_line(x, height * x**-rate, "slope in theory", color, _THEORY_DASHES[0])

    def _theory(self, name: str, dashes: Any) -> None:
        over = self._panel.rate_over
        values = mean_over_repeats(
            theory_beside(self._data, over, name) if over else self._data[name]
        )
        for where, curve in self._curves(xr.Dataset({"value": values})):
            x, y = self._positions[self._order], self._finite(curve["value"])
            if "families" in values.attrs and self._panel.x in _EXPONENTS:
                x, y = self._rate_curve(where, x, y)
            self._theory_line(x, y, self._words.name(name), self._color(where, "black"), dashes)

    def _rate_curve(self, where: Mapping[str, Any], x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The whole curve behind the rates, where it is a function of x and passes through them."""
        from markovshift.risk import rates

        known = self._data["rate"].attrs
        beta, dim = known["beta"], known["dimension"]
        wide = np.linspace(x[0] / 2, 1.1 * x[-1], 200)
        by_alpha = partial(rates.nadaraya_watson_rate, beta=beta)
        by_ratio = partial(rates.effective_rate, beta=beta, dim=dim)
        formulas = {
            "nadaraya_watson": by_alpha if self._panel.x == "alpha" else by_ratio,
            "constant_knn": partial(rates.constant_knn_rate, beta=beta, dim=dim),
            "local_knn": partial(rates.local_knn_rate, beta=beta, dim=dim),
        }
        formula = formulas.get(json.loads(known["families"])[where["estimator"]])
        return (wide, formula(wide)) if formula and np.allclose(formula(x), y) else (x, y)

    def _theory_line(self, x: Floats, y: Floats, label: str, color: Any, dashes: Any) -> None:
        look: dict[str, Any] = {"linestyle": dashes, "linewidth": 1.1}
        if self._labelled or len(x) == 1:
            look = {"linestyle": "", "marker": "_", "markersize": 16}
        self.ax.plot(x, y, color=color, **look)
        self.heights += y.tolist()
        self._legend.setdefault(label, Line2D([], [], color=GREY, **look))

    def _marks(self) -> None:
        mark = self._panel.mark
        assert mark is not None
        look: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}
        for where, curve in self._curves(xr.Dataset({"value": mark.at / self._data[mark.over]})):
            x = float(curve["value"].mean())
            if self._positions.min() <= x <= self._positions.max():
                self.ax.axvline(x, color=self._color(where, GREY), zorder=1, **look)
                label = (
                    self._words.written(mark.label)
                    or f"{mark.at:g} / {self._words.name(mark.over)}"
                )
                self._legend.setdefault(label, Line2D([], [], color=GREY, **look))

    def _axes(self) -> None:
        panel, ax, words = self._panel, self.ax, self._words
        if self._labelled:
            ax.set_xticks(self._positions, [words.value(v) for v in self._x.values])
            ax.tick_params(axis="x", labelsize=8)
            ax.set_xlim(-0.5, len(self._positions) - 0.5)
        else:
            self._scale(ax.xaxis, panel.xscale, self._positions)
        shown = "fitted rate" if panel.rate_over else words.name(panel.y[0])
        ax.set_xlabel(words.name(panel.x) if panel.x else "")
        ax.set_ylabel(words.written(panel.ylabel) if panel.ylabel else shown)

    def scale_heights(self, heights: list[float]) -> None:
        """Set the vertical scale to suit these values: its own, and its neighbours' in a row."""
        self._scale(self.ax.yaxis, self._panel.yscale, heights)

    def _scale(self, axis: Axis, asked: str | None, values: Any) -> None:
        asked = asked or ("linear" if self._panel.rate_over else None)
        scale, options = (asked, {}) if asked else _suited_scale(values)
        (self.ax.set_xscale if axis is self.ax.xaxis else self.ax.set_yscale)(scale, **options)
        if scale == "log":
            log_ticks(axis)

    def _key(self) -> None:
        """The colours, then the markers and lines; but not what an earlier panel has named."""
        colors = list(self._colors.items())
        colors = colors[:: len(colors) // _MAX_LEGEND + 1]  # many lie on a scale: a few will do
        entries = {label: Line2D([], [], markersize=4.5, **look) for label, look in colors}
        if self._legends.repeats([(label, look["color"]) for label, look in colors]):
            entries = {}
        for label, handle in sorted(self._legend.items(), key=lambda item: item[0] == _INTERVAL):
            marker = handle.get_marker() if isinstance(handle, Line2D) else None
            if not self._legends.repeats((label, marker, handle.get_linestyle())):
                entries[label] = handle
        if entries:
            wide = len(entries) > 5 and max(map(len, entries)) < 16
            self.ax.legend(entries.values(), entries, ncols=1 + wide, **LEGEND)


def _suited_scale(values: Any) -> tuple[str, dict[str, float]]:
    """Logarithmic for a wide range, and linear up to the least value where 0 is among them."""
    known = np.asarray(values, dtype=float)
    known = known[np.isfinite(known)]
    positive = known[known > 0]
    if not positive.size or known.min() < 0 or known.max() < _LOG_SPAN * positive.min():
        return "linear", {}
    return ("log", {}) if known.min() else ("symlog", {"linthresh": positive.min()})
