"""The one colour-blind-safe style, set on each axes and never on matplotlib's globals."""

import os
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from markovshift._checks import check_choice
from markovshift.tables.atomic import replacing

# Okabe and Ito's palette. Markers and dashes repeat the distinction for print in grey.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
GREY = "#666666"
BAND_ALPHA = 0.18
PANEL_INCHES = (4.6, 3.6)
FORMATS = (".png", ".pdf", ".svg")


def new_panels(columns: int = 1, rows: int = 1) -> list[Axes]:
    """Styled axes on a new figure that pyplot does not know of, row by row."""
    size = (PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows)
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


def literal(text: object) -> str:
    """Users' text for a label: matplotlib would read a pair of ``$`` as mathematics."""
    return str(text).replace("$", r"\$")


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a PNG, PDF or SVG, by the path's suffix."""
    check_choice(f"the suffix of {path}", Path(path).suffix.lower(), FORMATS)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=160)
