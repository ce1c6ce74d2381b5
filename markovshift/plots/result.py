"""An experiment's figure, drawn from the result alone."""

import math
import string
import textwrap
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from markovshift.experiments.figure import read_figure, selected
from markovshift.plots.panel import PanelPlot, Wording
from markovshift.plots.style import literal, new_panels, styled

_MAX_PANELS = 24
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
    parts = []
    for number, panel in enumerate(panels):
        data = selected(result, panel)
        for value in data[panel.column].values if panel.column else [None]:
            part = data.sel({panel.column: [value]}) if panel.column else data
            title = [panel.title, panel.column and words.setting(panel.column, value)]
            parts.append((number, panel, part, ": ".join(filter(None, title))))
    if ax is None and len(parts) > _MAX_PANELS:
        raise ValueError(f"figure: {len(parts)} panels are too many; select at most {_MAX_PANELS}")
    axes = [styled(ax)] if ax is not None else _grid(len(parts), table.per_row)
    firsts: dict[int, Axes] = {}
    for letter, own, (number, panel, part, title) in zip(
        string.ascii_lowercase, axes, parts, strict=False
    ):
        PanelPlot(own, part, panel, words).draw()
        if firsts.setdefault(number, own) is not own:
            own.sharey(firsts[number])
            own.autoscale(axis="y")
        title = (
            f"({letter}) {title}" if len(axes) > 1 else title or result.attrs.get("description", "")
        )
        own.set_title(literal(textwrap.fill(title, _TITLE_WIDTH)), loc="left", fontsize=10.5)
    drawn = axes[0].figure
    return drawn if isinstance(drawn, Figure) else drawn.figure


def _grid(count: int, per_row: int) -> list[Axes]:
    rows = math.ceil(count / per_row)
    axes = new_panels(math.ceil(count / rows), rows)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]
