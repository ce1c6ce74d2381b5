"""The validation curves of a self-tuned regressor."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from markovshift.plots.style import DASHES, styled

_HEADROOM = 0.5  # losses are shown up to this much above the best, relatively


def plot_validation(fitted: Any, ax: Axes | None = None) -> Figure:
    """Held-out error against the size of the balls, with a curve for each family of rules.

    Parameters
    ----------
    fitted
        A regressor that tuned itself, or its ``validation_``.
    ax : Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.figure.Figure

    References
    ----------
    Racine (2000), Consistent cross-validatory model-selection for dependent data: hv-block
    cross-validation, *Journal of Econometrics* 99.

    Examples
    --------
    >>> X = ms.AR1(0.5).sample(200, rng=0)
    >>> fit = ms.NadarayaWatsonRegressor().fit(X, np.sin(X[:, 0]))
    >>> ms.plots.plot_validation(fit).axes[0].get_xlabel()
    'Typical number of neighbours'
    """
    validation = getattr(fitted, "validation_", fitted)
    if not hasattr(validation, "curves"):
        raise ValueError(f"{fitted!r} has no validation curves: fit it with a parameter 'auto'")
    ax = styled(ax)
    curves, chosen = validation.curves, validation.curves.iloc[validation.chosen]
    for (family, curve), dashes in zip(curves.groupby("family", sort=False), cycle(DASHES)):
        if "degree" in curve:  # a polynomial reaches each size at several resolutions
            curve = curve.loc[curve.groupby(np.round(2 * np.log1p(curve.neighbors))).loss.idxmin()]
        ax.plot(curve.neighbors, curve.loss, linestyle=dashes, linewidth=1.4, label=family)
    ax.plot(chosen.neighbors, chosen.loss, "o", color="black", markersize=5, label="chosen")
    best, top = curves.loss.min(), max(curves.loss.min() * (1 + _HEADROOM), 1.1 * chosen.loss)
    if 0 < top < curves.loss.max():
        ax.set_ylim(best - 0.05 * (top - best), top)
    ax.set_xscale("log")
    ax.set_xlabel("Typical number of neighbours" + " at the target" * validation.aimed)
    ax.set_ylabel("Held-out squared error / variance of $y$")
    if "degree" in curves:  # so many curves leave no room among them
        ax.legend(
            frameon=False, fontsize="x-small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2
        )
    else:
        ax.legend(frameon=False, fontsize="small", loc="upper center")
    return ax.get_figure(root=True)  # type: ignore[return-value]
