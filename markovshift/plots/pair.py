"""The figure of a source and a target, and of where their ρ comes from."""

import math
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from markovshift._checks import Floats, Seed, check_count, check_number
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law, common_metric
from markovshift.neighbors.metrics import NORMS, Metric
from markovshift.plots.style import COLORS, DASHES, GREY, PANEL_INCHES, styled
from markovshift.similarity.arguments import as_pair
from markovshift.similarity.rho import rho

_NAMES = "source $P$", "target $Q$"
_RECIPROCAL = "$1/P(B(x, h))$"
_BARS, _STEPS = 60, 32  # and the points of a curve across each
_LARGEST_LOG = math.log(1e200)  # of a reciprocal that a logarithmic axis can still show


def plot_pair(
    source: Any,
    target: Any,
    h: float,
    *,
    metric: Any = None,
    n: int = 2000,
    rng: Seed = 0,
    ax: Axes | None = None,
) -> Figure:
    """Draw two laws, and beside them 1/P(B(x, h)) over the target, whose mean is ρ.

    Target points whose ball holds no source mass are marked with crosses. On the line, bars show
    the share that each stretch adds to the mean over the points drawn.

    Parameters
    ----------
    source, target : Law, chain, SciPy distribution or array of points
        In one, two or three coordinates.
    h : float
        The radius of the balls.
    metric : {"euclidean", "chebyshev", "manhattan"}, optional
        By default the laws' own, else Euclidean.
    n : int
        How many points are drawn from each law.
    rng : int or numpy.random.Generator
    ax : matplotlib.axes.Axes, optional
        Axes to draw 1/P(B(x, h)) on, in place of a new figure; 3D ones for three coordinates.

    Returns
    -------
    matplotlib.figure.Figure

    References
    ----------
    Pathak, Ma and Wainwright (2022), arXiv 2202.02837, define ρ.

    Examples
    --------
    >>> from scipy import stats
    >>> figure = ms.plots.plot_pair(stats.beta(4, 1), stats.uniform(), 0.1)
    >>> figure.axes[1].get_title()
    '$ρ_h$ = 334 at $h$ = 0.1'
    """
    laws, h = as_pair(source, target), check_number("h", h, 0)
    space, dim, generator = common_metric(laws, metric), laws[0].dim, np.random.default_rng(rng)
    if dim > 3:
        raise ValueError(f"plot_pair draws laws of one to three coordinates, got {dim}")
    if space not in NORMS:
        raise ValueError("plot_pair needs coordinates, but these laws have a finite metric")
    if ax is not None and (ax.name == "3d") != (dim == 3):
        raise ValueError("ax must have projection='3d' exactly when the laws have 3 coordinates")
    draws = [_points(law, check_count("n", n, 8), generator) for law in laws]
    panels = _new_panels(dim) if ax is None else [ax if dim == 3 else styled(ax)]
    if dim == 1:
        # Strata reach the thin ends of the target, where ρ is often made and draws are rare.
        x, weights = laws[1].nodes(n, generator, depth=1 / n**1.5)
        grid = _span(panels, draws, x, h)
        _draw_curve(panels[-1], x[:, 0], weights, _reciprocals(laws[0], x, h, space), grid)
        if ax is None:
            _draw_masses(panels[0], laws, grid, h)
    else:
        _draw_colours(panels[-1], draws[1], _reciprocals(laws[0], draws[1], h, space))
        if ax is None:
            _draw_points(panels[0], draws)
    for panel in panels:
        panel.set(**{f"{'xyz'[i]}label": f"$x_{i + 1}$" if dim > 1 else "$x$" for i in range(dim)})
        if dim > 1:
            panel.set_aspect("equal", adjustable="datalim")
    panels[-1].set_title(f"$ρ_h$ {_verdict(*laws, h, space)} at $h$ = {h:.3g}")
    return cast(Figure, panels[0].get_figure(root=True))


def _points(law: Law, n: int, rng: np.random.Generator) -> Floats:
    """Draws, or every point of a sample that has no more."""
    atoms = law.atoms()
    return atoms.points if atoms is not None and len(atoms.points) <= n else law.sample(n, rng)


def _new_panels(dim: int) -> list[Axes]:
    figure = Figure(figsize=(2.2 * PANEL_INCHES[0], 1.1 * PANEL_INCHES[1]), layout="constrained")
    panels = figure.subplots(1, 2, subplot_kw={"projection": "3d" if dim == 3 else None})
    panels[0].set_title("The two laws")
    return [ax if dim == 3 else styled(ax) for ax in panels]


def _span(panels: list[Axes], draws: list[Floats], x: Floats, h: float) -> Floats:
    """Set the horizontal axes, logarithmic far out for heavy tails; points evenly along them."""
    ends = np.r_[np.quantile(draws[0], [0.005, 0.995]), x.min() - h, x.max() + h]
    low, high = ends.min(), ends.max()
    bulk = np.abs(np.quantile(np.vstack(draws), [0.1, 0.9])).max() + h
    for ax in panels:
        if high - low > _BARS * bulk:
            ax.set_xscale("asinh", linear_width=bulk, subs=None)
        ax.set_xlim(low, high)
    scale = panels[0].xaxis.get_transform()
    start, stop = scale.transform([low, high])
    return scale.inverted().transform(np.linspace(start, stop, _STEPS * _BARS + 1))


def _verdict(source: Law, target: Law, h: float, metric: Metric) -> str:
    try:
        log = rho(source, target, h, metric=metric, log=True)
    except AccuracyError:
        return "is not settled"
    if log == math.inf:
        return "= ∞"
    return f"= {math.exp(log):.3g}" if log < _LARGEST_LOG else f"= exp({log:.4g})"


def _log_masses(law: Law, x: Floats, h: float, metric: Metric) -> Floats:
    """To within a percent or so, which is finer than the eye reads a logarithmic scale."""
    return law.masses(x, np.full((len(x), 1), h), metric, 1).log[:, 0]


def _reciprocals(source: Law, x: Floats, h: float, metric: Metric) -> Floats:
    logs = _log_masses(source, x, h, metric)
    return np.where(logs > -np.inf, np.exp(np.minimum(-logs, _LARGEST_LOG)), np.inf)


def _draw_masses(ax: Axes, laws: tuple[Law, Law], grid: Floats, h: float) -> None:
    """Ball masses, since a singular law has no density to draw."""
    for i, law in enumerate(laws):
        x = np.sort(np.r_[grid, law.sample(len(grid), rng=0)[:, 0].clip(grid[0], grid[-1])])
        masses = np.exp(_log_masses(law, x[:, None], h, "euclidean"))
        ax.plot(x, masses, DASHES[i], color=COLORS[i], linewidth=1.2, label=_NAMES[i])
    ax.set(ylabel="mass of the ball $B(x, h)$", ylim=(0, None))
    ax.legend(frameon=False, fontsize="small")


def _draw_points(ax: Any, draws: list[Floats]) -> None:
    for i, points in enumerate(draws):
        ax.scatter(*points.T, s=5, color=COLORS[i], alpha=0.5, linewidths=0, label=_NAMES[i])
    ax.legend(fontsize="small", framealpha=0.95, markerscale=3, loc="upper right")


def _draw_curve(ax: Axes, x: Floats, weights: Floats, values: Floats, grid: Floats) -> None:
    held = values < np.inf
    ax.plot(x[held], values[held], ".", color=COLORS[1], markersize=3)
    ax.set(yscale="log", ylabel=f"{_RECIPROCAL} over the target")
    if not held.all():
        _mark_empty(ax, x[~held], np.full_like(x[~held], 0.98), transform=ax.get_xaxis_transform())
        return
    bars, shares = ax.twinx(), weights * values / (weights @ values)
    bars.hist(x, grid[::_STEPS].tolist(), weights=shares, color=GREY, alpha=0.25)
    bars.set_ylabel("share of the mean (bars)", color=GREY)
    bars.yaxis.set_major_formatter(PercentFormatter(1))
    bars.spines["top"].set_visible(False)


def _draw_colours(ax: Any, points: Floats, values: Floats) -> None:
    held = values < np.inf
    if held.any():
        order = np.argsort(values)[: held.sum()]  # the largest lie on top
        low, high = values[order[[0, -1]]]
        # A scale narrower than this would paint the masses' errors.
        widening = max(1.0, math.sqrt(2 * low / high))
        scale = LogNorm(low / widening, high * widening)
        dots = ax.scatter(*points[order].T, c=values[order], s=7, linewidths=0, norm=scale, alpha=1)
        pad = 0.12 if ax.name == "3d" else 0.03
        ax.figure.colorbar(dots, ax=ax, label=f"{_RECIPROCAL} over the target", pad=pad)
    if not held.all():
        _mark_empty(ax, *points[~held].T)


def _mark_empty(ax: Any, *coordinates: Floats, **options: Any) -> None:
    label = "no source mass within $h$"
    ax.plot(*coordinates, "x", color=COLORS[3], markersize=4, label=label, **options)
    ax.legend(fontsize="small", framealpha=0.95)
