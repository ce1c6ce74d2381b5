"""The one colour-blind-safe style, set on each axes and never on matplotlib's globals."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation, LogLocator, MaxNLocator, NullLocator

from markovshift._checks import check_choice
from markovshift.tables.atomic import replacing

# Okabe and Ito's palette. Markers and dashes repeat the distinction for print in grey.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
GREY = "#666666"
BAND_ALPHA = 0.18
PANEL_INCHES = (4.6, 3.6)
DPI = 160
FORMATS = (".png", ".pdf", ".svg")


def new_panels(
    columns: int = 1, rows: int = 1, inches: tuple[float, float] | None = None
) -> list[Axes]:
    """Styled axes on a new figure that pyplot does not know of, row by row."""
    size = inches or (PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows)
    figure = Figure(figsize=size, layout="constrained")
    return [styled(ax) for ax in figure.subplots(rows, columns, squeeze=False).flat]


def styled(ax: Axes | None) -> Axes:
    """The user's axes in the package's style, or new ones."""
    if ax is None:
        return new_panels()[0]
    ax.set_prop_cycle(color=COLORS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def log_ticks(axis: Axis) -> None:
    """Give a logarithmic axis at least two labelled ticks, however narrow its range becomes."""
    axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(_LogLabels())
    axis.set_minor_locator(NullLocator())


class _LogTicks(LogLocator):
    """The roundest numbers of which at least two are in view."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((vmin, vmax))
        if low <= 0 or high > 100 * low:
            ticks = np.asarray(super().tick_values(vmin, vmax))
            if low <= 0 or np.sum((low <= ticks) & (ticks <= high)) > 1:
                return ticks
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
        for steps, least in (([1], 3), ([1, 3], 4), ([1, 2, 5], 3)):
            ticks = np.outer(decades, steps).ravel()
            if len(ticks := ticks[(low <= ticks) & (ticks <= high)]) >= least:
                return ticks[:: -(-len(ticks) // 8)]
        ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))
        return ticks[ticks > 0]


class _LogLabels(LogFormatterSciNotation):
    """Powers of ten as such, and other ticks in full."""

    def format_ticks(self, values: Any) -> list[str]:
        powers = np.log10(values)
        if np.allclose(powers, np.round(powers), rtol=0, atol=1e-12):
            return [f"$\\mathdefault{{10^{{{power:z.0f}}}}}$" for power in powers]
        return [f"{value:,.12g}" for value in values]


def literal(text: object) -> str:
    """Users' text for a label: matplotlib would read a pair of ``$`` as mathematics."""
    return str(text).replace("$", r"\$")


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure to a file.

    Parameters
    ----------
    figure
        A matplotlib figure.
    path
        Its suffix chooses PNG, PDF or SVG.

    Returns
    -------
    None
        A file that is replaced keeps its permissions, and survives a failure.

    References
    ----------
    Hunter, "Matplotlib: a 2D graphics environment", Computing in Science & Engineering 9, 2007.

    Examples
    --------
    >>> import os, tempfile
    >>> figure = ms.plots.plot_result(ms.run({"source": ms.AR1(0.5)}, n_jobs=1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ms.plots.save_figure(figure, f"{folder}/gap.pdf")
    ...     os.listdir(folder)
    ['gap.pdf']
    """
    check_choice(f"the suffix of {path}", Path(path).suffix.lower(), FORMATS)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=DPI)
