"""An experiment's figure, drawn from the result alone."""

import math
import string
import textwrap
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, ScaledTranslation

from markovshift.experiments.figure import Wording, read_figure, selected
from markovshift.experiments.results import OWN_FIGURE, figure_path, figures_set_aside
from markovshift.experiments.schema import FigureTable, Panel
from markovshift.plots.panel import LEGEND, Legends, PanelPlot
from markovshift.plots.style import DPI, MARKERS, PANEL_INCHES, literal, new_panels, styled
from markovshift.tables.atomic import replacing

_TITLE_POINTS, _PRINT_POINTS = 10.5, 8
_LETTERS = 121  # in an inch, at a size of one point
_LEAST_INCHES = 2.2  # of a panel that is still legible in print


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
        The keys of a [figure] table. ``size``, ``tex``, ``labels`` and ``per_row`` change the
        looks of the spec's figure; any other, such as ``x``, ``y`` or ``hue``, draws a new one.

    Returns
    -------
    matplotlib.figure.Figure

    References
    ----------
    Okabe and Ito, "Color universal design", for the colours.

    Examples
    --------
    >>> spec = {"source": {"kind": "ar1"}, "sweep": {"source.phi": [0.0, 0.5, 0.9]}}
    >>> result, labels = ms.run(spec, n_jobs=1), {"source_phi": "$a_1$"}
    >>> drawn = ms.plots.plot_result(result, size="one-column", tex=True, labels=labels)
    >>> float(drawn.get_figwidth())
    3.4
    """
    table, panels = read_figure(result, figure)
    words = Wording(result, table.labels, literal, str if table.tex else literal)
    rows = [_row(result, panel, words) for panel in panels]
    if ax is not None:
        rows = [rows[0][:1]]
    count = sum(map(len, rows))
    axes, inches = ([styled(ax)], None) if ax is not None else _grid(count, table)
    unused, legends = iter(axes), Legends()
    for panel, row in zip(panels, rows, strict=False):
        own = [PanelPlot(next(unused), data, panel, words, legends) for data, _ in row]
        _draw_row(own)
    # A figure for a paper has a caption, and needs no description above it.
    description = "" if table.size else literal(result.attrs.get("description", ""))
    titles = [title for row in rows for _, title in row]
    for letter, own_axes, title in zip(string.ascii_lowercase, axes, titles, strict=False):
        title = f"({letter}) {title}" if count > 1 else title or description
        _finish(own_axes, title, inches)
    drawn = axes[0].figure
    drawn = drawn if isinstance(drawn, Figure) else drawn.figure
    if ax is None:
        _uncover(drawn, may_grow=not (table.size and table.size[1]))
    return drawn


def save_own_figure(figure: Figure, result_file: Path) -> Path:
    """Write the figure that goes with a result's file, over no file but an earlier such figure."""
    path = figure_path(result_file)
    earlier = figures_set_aside(result_file)
    with replacing(path, like=earlier[-1] if earlier else result_file) as draft:
        figure.savefig(draft, dpi=DPI, metadata=OWN_FIGURE)
    return path


def _row(result: xr.Dataset, panel: Panel, words: Wording) -> list[tuple[xr.Dataset, str]]:
    """The data and the title of each plot that a panel stands for."""
    data, title = selected(result, panel.select), words.written(panel.title or "")
    if panel.column is None:
        return [(data, title)]
    prefix = f"{title}: " if title else ""
    return [
        (data.sel({panel.column: [value]}), prefix + words.setting(panel.column, value))
        for value in data[panel.column].values.tolist()
    ]


def _draw_row(plots: list[PanelPlot]) -> None:
    """The plots of one panel share their vertical axis."""
    for plot in plots[1:]:
        plot.ax.sharey(plots[0].ax)
    for plot in plots:
        plot.draw()
    plots[0].scale_heights([height for plot in plots for height in plot.heights])


def _grid(count: int, table: FigureTable) -> tuple[list[Axes], float | None]:
    """The axes, and the width of each where the figure has a given size."""
    per_row, inches = table.per_row, None
    if table.size and "per_row" not in table.model_fields_set:
        per_row = max(1, int(table.size[0] // _LEAST_INCHES))
    rows = math.ceil(count / per_row)
    columns = math.ceil(count / rows)
    if table.size:
        width, height = table.size
        tall = min(max(0.8 * width / columns, _LEAST_INCHES), PANEL_INCHES[1])
        inches = width, height or rows * tall
    axes = new_panels(columns, rows, inches)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count], inches[0] / columns if inches else None


def _uncover(figure: Figure, may_grow: bool) -> None:
    """Move below its panel each legend that hides a measurement even in its best place."""
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    added: dict[float, float] = {}
    for ax in figure.axes:
        if (legend := ax.get_legend()) is None:
            continue
        box, texts = legend.get_window_extent(), legend.get_texts()
        if not any(_crosses(line, box) for line in ax.lines if line.get_marker() in MARKERS):
            continue
        depth = (ax.bbox.y0 - ax.xaxis.label.get_window_extent().y0) / figure.dpi
        below = ax.transAxes + ScaledTranslation(0, -depth, figure.dpi_scale_trans)
        entry = box.width / len({round(text.get_window_extent().x0) for text in texts})
        moved = ax.legend(
            list(filter(None, legend.legend_handles)),
            [text.get_text() for text in texts],
            **LEGEND | {"fontsize": texts[0].get_fontsize(), "loc": "upper center"},
            ncols=max(1, int(ax.bbox.width // entry)),
            bbox_to_anchor=(0.5, 0),
            bbox_transform=below,
        )
        row = round(ax.bbox.y0)
        added[row] = max(added.get(row, 0), moved.get_window_extent().height / figure.dpi)
    figure.set_figheight(figure.get_figheight() + may_grow * sum(added.values()))


def _crosses(line: Line2D, box: Bbox) -> bool:
    path = line.get_transform().transform_path(line.get_path())
    joined = line.get_linestyle() != "None" and path.intersects_bbox(box, filled=False)
    return joined or bool(box.count_contains(path.vertices))


def _finish(ax: Axes, title: str, inches: float | None) -> None:
    """Set the title. A panel that will be printed ``inches`` wide gets a journal's type."""
    points = _PRINT_POINTS if inches else _TITLE_POINTS
    letters = 1 + int(_LETTERS * (max(0.0, (inches or PANEL_INCHES[0]) - 0.6)) / points)
    # A formula is not broken across lines.
    text = title if "$" in title.replace(r"\$", "") else textwrap.fill(title, letters)
    ax.set_title(text, loc="left", fontsize=points)
    if inches:
        ax.tick_params(labelsize=points - 1)
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_fontsize(points)
        for label in legend.get_texts() if (legend := ax.get_legend()) else ():
            label.set_fontsize(points - 1)
