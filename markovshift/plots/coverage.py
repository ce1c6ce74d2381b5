"""The figure of a coverage report: ρ against h, and the share of empty balls."""

from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from markovshift.plots.style import COLORS, DASHES, GREY, MARKERS, log_ticks, new_panels, styled

if TYPE_CHECKING:
    from markovshift.samples.report import Coverage


def plot_coverage(report: "Coverage", ax: Axes | None = None) -> Figure:
    """Draw ρ beside the target's own and, on a new figure, the share of uncovered rows too.

    Parameters
    ----------
    report
        What `markovshift.coverage` returns.
    ax
        Axes to draw ρ on, in place of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    References
    ----------
    Pathak, Ma and Wainwright (2022), A new similarity measure for covariate shift with
    applications to nonparametric regression, arXiv 2202.02837, define ρ.

    Examples
    --------
    >>> report = ms.coverage(ms.AR1(0.5).sample(2000, rng=0), ms.AR1(0.5).sample(500, rng=1))
    >>> len(ms.plots.plot_coverage(report).axes)
    2
    """
    panels = new_panels(2) if ax is None else [styled(ax)]
    _draw_similarity(panels[0], report)
    if ax is None:
        _draw_uncovered(panels[1], report)
    unit = "" if report.scale is None else ", in spreads of the source"
    for panel in panels:
        panel.set(xscale="log", xlabel=f"radius $h${unit}")
        log_ticks(panel.xaxis)
    return cast(Figure, panels[0].get_figure(root=True))


def _draw_similarity(ax: Axes, report: "Coverage") -> None:
    shown = report.h > 0
    curves = {"source for the target": report.rho, "target for itself": report.own_rho}
    for i, (label, rho) in enumerate(curves.items()):
        style = MARKERS[i] + DASHES[i]
        ax.plot(report.h[shown], rho[shown], style, color=COLORS[i], markersize=4, label=label)
    ceiling = "ceiling: every ball empty"
    ax.axhline(report.n_source, color=GREY, linestyle=":", linewidth=1, label=ceiling)
    if report.alpha and report.alpha.slope is not None:
        ends = np.array(report.alpha.h_range)
        middle = np.sqrt(ends.prod())
        level = np.interp(np.log(middle), np.log(report.h[shown]), np.log(report.rho[shown]))
        line = 1.6 * np.exp(level) * (ends / middle) ** -report.alpha.slope
        unresolved = np.isnan(report.alpha.value)
        claim = f"≥ {report.alpha.low:.2f}" if unresolved else f"= {report.alpha.value:.2f}"
        ax.plot(ends, line, color="black", linewidth=1, label=rf"$\alpha$ {claim}")
    ax.set(yscale="log", ylabel=r"empirical $\rho_h$ (lower is better)", title="Similarity")
    log_ticks(ax.yaxis)
    ax.legend(frameon=False, fontsize="small")


def _draw_uncovered(ax: Axes, report: "Coverage") -> None:
    shown = report.h > 0
    ax.plot(report.h[shown], report.uncovered[shown], marker=MARKERS[0], markersize=4)
    if report.radius > 0:
        label = f"verdict's radius: {report.uncovered_share:.1%} uncovered"
        ax.vlines(report.radius, 0, 1, color=GREY, linestyle="--", linewidth=1, label=label)
        ax.legend(frameon=False, fontsize="small", loc="upper right")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_yticks(np.linspace(0, 1, 6))
    part = "The target" if report.uncovered_share > 0.5 else "Part of the target"
    title = "The target is covered" if report.covered else f"{part} is not covered"
    ax.set(ylim=(-0.03, 1.15), ylabel="target rows with an empty ball", title=title)
