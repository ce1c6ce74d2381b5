"""A gap's evidence: the trace, the slow function along it, and s_k against the lag."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from markovshift._checks import Floats, Ints
from markovshift.chains.base import Chain
from markovshift.gap import Correlations, Gap, Trace
from markovshift.plots.style import BAND_ALPHA, COLORS, GREY, literal, new_panels, styled

_MOST_RUNS = 4
_MOST_POINTS = 4000
_MOST_LABELS = 12
_MEANS = 200


def plot_gap(gap: Gap | Chain, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Draw an estimate's trace, slow function and ŝ_k, or a chain's exact s_k.

    Parameters
    ----------
    gap
        A result of ``estimate_gap``, or a chain. An exact ``Gap`` holds no s_k: pass its chain.
    ax
        One axes, which gets s_k alone, or three for an estimate's three panels.

    Returns
    -------
    Figure
        The figure that holds the axes.

    References
    ----------
    Paulin, D. (2015). Concentration inequalities for Markov chains by Marton couplings and
    spectral methods. Electronic Journal of Probability 20.

    Examples
    --------
    >>> gap = ms.estimate_gap(ms.AR1(phi=0.9).sample(5_000, rng=0))
    >>> len(ms.plots.plot_gap(gap).axes)
    3
    """
    gap, correlations = _gap_and_correlations(gap)
    if ax is None:
        panels = new_panels(3 if gap.trace else 1)
    else:
        panels = [styled(one) for one in np.ravel(np.array(ax, dtype=object))]
    if len(panels) == 3 and gap.trace and gap.slow_function is not None:
        _draw_trace(panels[0], gap.trace)
        _draw_slow_function(panels[1], gap.trace, gap.slow_function, _carriers(gap))
    elif len(panels) != 1:
        raise ValueError(f"ax must be one axes, or three for an estimate, got {len(panels)}")
    _draw_correlations(panels[-1], gap, correlations)
    for panel in panels:
        panel.title.set_fontsize("medium")
    figure = panels[0].get_figure(root=True)
    assert figure is not None
    return figure


def _gap_and_correlations(subject: Gap | Chain) -> tuple[Gap, Correlations]:
    if not isinstance(subject, Gap | Chain):
        raise TypeError(f"gap must be a Gap or a chain, got {type(subject).__name__}")
    gap = subject if isinstance(subject, Gap) else subject.pseudo_spectral_gap()
    if gap.correlations is not None:
        return gap, gap.correlations
    if isinstance(subject, Gap):
        raise ValueError("this gap holds no correlations to draw: pass the chain that it came from")
    longest = min(max(5 * gap.relaxation_time, 10), 1e12) if gap.value else 50
    lags = np.union1d(np.geomspace(1, longest, 24).round().astype(np.int64), [gap.lag])
    values = np.asarray(subject.correlations(lags))
    return gap, Correlations(lags, values, values, values)


def _draw_trace(ax: Axes, trace: Trace) -> None:
    shown, runs = _draw_runs(ax, trace, trace.values)
    title = "Trace" if shown == runs else f"Trace of the first {shown} of {runs:,} runs"
    ax.set(ylabel=literal(trace.name), title=title)
    if trace.labels and len(trace.labels) <= _MOST_LABELS:
        ax.set_yticks(range(len(trace.labels)), map(literal, trace.labels))
    if shown > 1:
        ax.margins(y=0.16)
        legend = ax.legend(ncols=shown, frameon=False, fontsize="small", loc="upper center")
        for line in legend.get_lines():
            line.set(linewidth=2, alpha=1)


def _draw_slow_function(ax: Axes, trace: Trace, values: Floats, title: str) -> None:
    _, runs = _draw_runs(ax, trace, values)
    ax.set(ylabel="slow function", title=title)
    if runs == 1 and len(values) > _MOST_POINTS:  # the line is a solid band by now
        width = len(values) // _MEANS
        means = (v[: width * _MEANS].reshape(-1, width).mean(axis=1) for v in (trace.step, values))
        ax.lines[-1].set(color=COLORS[5], label="each step")
        ax.plot(*means, color=COLORS[-1], linewidth=0.7, label=f"mean of {width:,} steps")
        ax.margins(y=0.12)
        ax.legend(ncols=2, frameon=False, fontsize="small", loc="upper center")


def _draw_runs(ax: Axes, trace: Trace, values: Floats) -> tuple[int, int]:
    """The first few runs against their steps. Returns how many are shown, of how many."""
    edges = np.flatnonzero(np.diff(trace.run, prepend=-1, append=-1))
    shown = min(len(edges) - 1, _MOST_RUNS)
    for start, stop in pairwise(edges[: shown + 1]):
        line = _outline(trace.step[start:stop], values[start:stop])
        label = f"run {trace.run[start]}"
        ax.plot(*line, linewidth=0.6, alpha=1 if shown == 1 else 0.7, label=label)
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return shown, len(edges) - 1


def _outline(steps: Ints, values: Floats) -> tuple[Floats, Floats]:
    """A line with its holes left open. A long one keeps each stretch's least and greatest value."""
    width = max(1, 2 * len(steps) // _MOST_POINTS)
    first = np.arange(0, len(steps), width)
    extremes = [bound.reduceat(values, first) for bound in (np.minimum, np.maximum)]
    x, y = np.repeat(1.0 * steps[first], 2), np.column_stack(extremes).ravel()
    holes = 2 * (np.flatnonzero(np.diff(steps[first]) >= 2 * width) + 1)
    return np.insert(x, holes, np.nan), np.insert(y, holes, np.nan)


def _carriers(gap: Gap) -> str:
    main = [(name, share) for name, share in gap.columns.items() if share >= 0.05][:3]
    if len(gap.columns) == 1 or not main:
        return "Slow function"
    return "Carried by " + ", ".join(f"{literal(name)[:20]} {share:.0%}" for name, share in main)


def _draw_correlations(ax: Axes, gap: Gap, correlations: Correlations) -> None:
    lags, values, low, high = correlations
    estimated = gap.method == "estimated"
    symbol = r"$\hat s_k$" if estimated else "$s_k$"
    label = f"{symbol} and its {100 * gap.level:g}% band" if gap.level else symbol
    ax.fill_between(lags, low, high, color=COLORS[0], alpha=BAND_ALPHA, linewidth=0)
    ax.plot(lags, values, color=COLORS[0], marker="o", markersize=3.5, label=label)
    # At the multiples of the gap's lag, s_k is at most this.
    grid = np.geomspace(gap.lag, max(lags[-1], gap.lag), 200)
    bound = max(0.0, 1 - gap.lag * gap.value) ** (grid / gap.lag / 2)
    ax.plot(grid, bound, color=GREY, linestyle="--", linewidth=1, label="decay that the gap gives")
    title = rf"$\gamma_\mathrm{{ps}}$ = {gap.value:.3g} at lag {gap.lag}"
    if estimated:
        title += f" ({gap.low:.3g} to {gap.high:.3g})"
    if gap.flags:
        title += "\n" + ", ".join(sorted(gap.flags))
    ax.set(xscale="log", xlabel="lag $k$", ylabel="largest correlation", title=title)
    ax.set_ylim(-0.03, 1.03)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.xaxis.set_minor_formatter(StrMethodFormatter("{x:g}") if lags[-1] < 10 else NullFormatter())
    ax.legend(frameon=False, fontsize="small")
