"""The time scales of chains fitted at several lags. They level off once the model is Markov."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from markovshift._checks import Floats, Seed, check_count, check_number
from markovshift.chains.counting import read_paths
from markovshift.chains.finite import FiniteChain
from markovshift.plots.style import BAND_ALPHA, COLORS, GREY, MARKERS, log_ticks, styled

_LONGEST_LAG = 4096


def plot_timescales(
    x: Any,
    lags: Iterable[int] | None = None,
    k: int = 3,
    *,
    level: float = 0.95,
    n_draws: int = 40,
    rng: Seed = 0,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """Draw the longest time scales of ``FiniteChain.fit(x, lag=lag)`` against the lag.

    A Markov chain has the same time scales at every lag. Where they rise, the states hide some
    memory: fit at a lag from which they are level. One in the grey area is shorter than its lag,
    and says little.

    Parameters
    ----------
    x
        One run of states or several, as for ``FiniteChain.fit``.
    lags
        By default 1, 2, 4, …, until the lag passes the longest time scale or the data run short.
    k
        The number of time scales.
    level, n_draws, rng
        For the bands, which are ``FiniteChain.timescale_intervals``. With 0 draws there are none.
    ax
        Where to draw; by default on a new figure.
    **options
        For ``FiniteChain.fit``, such as ``reversible`` or ``unassigned``.

    Returns
    -------
    Figure

    References
    ----------
    Swope, Pitera and Suits (2004), Describing protein folding kinetics by molecular dynamics
    simulations. 1. Theory, *Journal of Physical Chemistry B* 108.

    Examples
    --------
    >>> x = ms.FiniteChain([[0.99, 0.01], [0.02, 0.98]]).sample_states(20_000, rng=0)
    >>> figure = ms.plots.plot_timescales(x, lags=[1, 2, 5, 10])
    """
    k, level = check_count("k", k, 1), check_number("level", level, 0, 1)
    n_draws, rng = check_count("n_draws", n_draws), np.random.default_rng(rng)
    layout = {
        name: options.pop(name) for name in set(options) - {"reversible", "absorbing", "trim"}
    }
    x, options = read_paths(x, **layout), {**options, "unassigned": ()}
    if lags is None:
        chains = _doubling(x, options)
    else:
        chosen = sorted({check_count("lags", lag, 1) for lag in lags})
        chains = [FiniteChain.fit(x, lag=lag, **options) for lag in chosen]
    if not chains or (k := min(k, *(chain.n_states - 1 for chain in chains))) == 0:
        raise ValueError("there is no time scale to draw: it takes a lag, and at least two states")
    ax = styled(ax)
    steps = np.array([chain.lag for chain in chains])
    times = _drawable([chain.timescales(k) for chain in chains])
    for i, curve in enumerate(times.T):
        color, marker = COLORS[i % len(COLORS)], MARKERS[i % len(MARKERS)]
        ax.plot(steps, curve, color=color, marker=marker, ms=4, lw=1.4, label=f"$t_{{{i + 1}}}$")
    if n_draws:
        ends = np.array([c.timescale_intervals(k, level, n_draws=n_draws, rng=rng) for c in chains])
        ax.update_datalim([(steps[0], end) for end in _drawable(ends).ravel() if end > steps[0]])
    ax.set(xscale="log", xlabel="Lag (steps)", ylabel="Time scale (steps)")
    ax.update_datalim([(steps[0], steps[0] / 2), (steps[0], 2 * steps[0])])
    ax.set_yscale("log")
    ax.autoscale_view()
    across, (bottom, top) = ax.get_xlim(), ax.get_ylim()
    if n_draws:  # a band that reaches 0 or infinity runs off the axes
        bands = ends.clip(bottom, top).transpose(1, 2, 0)
        for line, (low, high) in zip(ax.lines[-k:], bands, strict=True):
            ax.fill_between(steps, low, high, color=line.get_color(), alpha=BAND_ALPHA, lw=0)
    ax.fill_between(across, bottom, across, color=GREY, alpha=0.15, lw=0, zorder=0)
    ax.set(xlim=across, ylim=(bottom, top))
    ticks = steps[:: -(-len(steps) // 8)]
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_xticks([], minor=True)
    log_ticks(ax.yaxis)
    ax.legend(frameon=False, fontsize="small", loc="lower right", ncols=min(k, 4))
    return cast(Figure, ax.get_figure(root=True))


def _doubling(x: Any, options: dict[str, Any]) -> list[FiniteChain]:
    chains = [FiniteChain.fit(x, **options)]
    while (last := chains[-1]).n_states > 1 and last.lag < _LONGEST_LAG:
        if last.lag > max(2, last.timescales(1)[0]):
            break
        try:
            chain = FiniteChain.fit(x, lag=2 * last.lag, **options)
        except ValueError:  # the runs are too short for this lag
            break
        chains.append(chain)
    return chains


def _drawable(times: Any) -> Floats:
    """A logarithmic axis has no place for 0 or infinity."""
    times = np.array(times)
    return np.where((times > 0) & (times < np.inf), times, np.nan)
