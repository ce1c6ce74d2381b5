"""An experiment's figure, drawn from the result alone."""

import math
import string
import textwrap
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from markovshift.experiments.figure import read_figure, selected
from markovshift.experiments.schema import Panel
from markovshift.plots.panel import PanelPlot, Wording
from markovshift.plots.style import literal, new_panels, styled

_TITLE_WIDTH = 46


def plot_result(result: xr.Dataset, ax: Axes | None = None, **figure: Any) -> Figure:
    """Draw a result as its spec's [figure] table says.

    Markers are means over the repeats, and bands or bars their 95% intervals. Lines without
    markers are the theory.

    Parameters
    ----------
    result
        What ``run`` returned, or a saved result.
    ax
        Axes for the first panel; the others are then left out.
    **figure
        The keys of a [figure] table, such as ``x``, ``y`` and ``hue``, to draw that instead.
    """
    table, panels = read_figure(result, figure)
    words = Wording(result, table.labels)
    rows = [_row(result, panel, words) for panel in panels]
    if ax is not None:
        rows = [rows[0][:1]]
    count = sum(map(len, rows))
    axes = [styled(ax)] if ax is not None else _grid(count, table.per_row)
    unused = iter(axes)
    for panel, row in zip(panels, rows, strict=False):
        _draw_row([next(unused) for _ in row], [data for data, _ in row], panel, words)
    titles = [title for row in rows for _, title in row]
    for letter, own, title in zip(string.ascii_lowercase, axes, titles, strict=False):
        title = f"({letter}) {title}" if count > 1 else title or result.attrs.get("description", "")
        own.set_title(literal(textwrap.fill(title, _TITLE_WIDTH)), loc="left", fontsize=10.5)
    drawn = axes[0].figure
    return drawn if isinstance(drawn, Figure) else drawn.figure


def _row(result: xr.Dataset, panel: Panel, words: Wording) -> list[tuple[xr.Dataset, str]]:
    """The data and the title of each plot that a panel stands for."""
    data = selected(result, panel)
    if panel.column is None:
        return [(data, panel.title or "")]
    prefix = f"{panel.title}: " if panel.title else ""
    return [
        (data.sel({panel.column: [value]}), prefix + words.setting(panel.column, value))
        for value in data[panel.column].values.tolist()
    ]


def _draw_row(axes: list[Axes], parts: list[xr.Dataset], panel: Panel, words: Wording) -> None:
    """The plots of one panel share their vertical axis."""
    plots = [PanelPlot(ax, data, panel, words) for ax, data in zip(axes, parts, strict=True)]
    for ax in axes[1:]:
        ax.sharey(axes[0])
    for plot in plots:
        plot.draw()
    plots[0].scale_heights([height for plot in plots for height in plot.heights])


def _grid(count: int, per_row: int) -> list[Axes]:
    rows = math.ceil(count / per_row)
    axes = new_panels(math.ceil(count / rows), rows)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]
