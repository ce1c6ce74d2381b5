"""How well one sample covers another: the report behind ``markovshift shift``.

A target row is *uncovered* when no source row lies within a radius that suffices for the source
itself. That radius is the larger of two: the one at which a typical ball holds √n source rows, and
the one within which nearly every source row finds a row from another stretch of time. The source
covers the target unless the target has clearly more uncovered rows than the source has.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Ints
from markovshift._display import html_table
from markovshift.diagnostics.estimate import estimate_gap
from markovshift.diagnostics.memory import dependence_margin
from markovshift.diagnostics.runs import Runs
from markovshift.gap import Gap
from markovshift.neighbors.index import Index, build_index
from markovshift.neighbors.metrics import FiniteMetric, Metric, as_metric, reach
from markovshift.samples.empirical import (
    as_sample,
    cross_profile,
    own_profile,
    radii_of,
    time_windows,
)
from markovshift.samples.scaling import is_constant, source_spread
from markovshift.samples.slope import Exponent, fit_alpha, spread_rows
from markovshift.tables.arrays import by_group, group_codes

TOLERATED = 0.05
"""The share of uncovered target rows, above the source's own, that still counts as covered."""

_NEGLIGIBLE = 0.002  # an excess that the verdict does not remark on
_RADII = 16
_WORST = 10
_FOLDS = 8
_PROBES = 512
_CURVE_ROWS = 20_000  # of the target, from which the curves of ρ are drawn
# In many dimensions a large ball costs a pass through the source, so ρ averages over fewer rows.
_AVERAGED_VALUES, _FEWEST_AVERAGED = 60_000, 5_000


@dataclass(frozen=True, eq=False, repr=False)
class Coverage:
    """How well a source sample covers a target sample. Distances are in the units of ``scale``.

    Attributes
    ----------
    h, rho, own_rho, uncovered
        For each radius: the empirical ρ of the source for the target, that of the target for
        itself, and the share of target rows whose ball holds no source row.
    alpha
        The fitted exponent; ``None`` where no range of h is resolved or most rows are uncovered.
    radius, uncovered_share, own_share
        What the verdict rests on: a radius, and the shares of the target's and of the source's
        own rows that have no source row within it.
    distance
        From each target row to the nearest source row.
    culprit
        The column that carries most of the uncovered rows' distance, if one does.
    scale
        What each column was divided by, or ``None``.
    """

    h: Floats
    rho: Floats
    own_rho: Floats
    uncovered: Floats
    alpha: Exponent | None
    radius: float
    uncovered_share: float
    own_share: float
    distance: Floats
    culprit: str | None
    scale: Floats | None
    n_source: int
    source_gap: Gap
    target_gap: Gap

    @property
    def covered(self) -> bool:
        """Whether the source covers the target."""
        return self.uncovered_share <= TOLERATED + min(self.own_share, TOLERATED)

    @property
    def worst_rows(self) -> Ints:
        """The positions of up to ten target rows that lie farthest from the source."""
        rows = np.argsort(-self.distance, kind="stable")[:_WORST]
        return rows[self.distance[rows] > 0]

    @property
    def verdict(self) -> str:
        """One sentence on whether the source covers the target."""
        within = f"within {self.radius:.2g}" + (" spreads" if self.scale is not None else "")
        within = within if self.radius else "at the same point"
        if self.uncovered_share == 0:
            return f"The source covers the target: every target row has a source row {within}."
        facts = (
            f"{_percent(self.uncovered_share)} of the target's rows have no source row {within}, "
            f"against {_percent(self.own_share)} of the source's own"
        )
        farthest = f"the farthest is {self.distance.max():.2g} away"
        if self.covered and self.uncovered_share <= self.own_share + _NEGLIGIBLE:
            return f"The source covers the target: {facts}; {farthest}."
        if self.covered:
            return f"The source covers the target but for a few rows: {facts}; {farthest}."
        cause = f"; they lie apart mostly in {self.culprit}" if self.culprit else ""
        part = "the target" if self.uncovered_share > 0.5 else "part of the target"
        return f"The source does not cover {part}: {facts}{cause}."

    def to_dict(self) -> dict[str, Any]:
        """The report for JSON, without the distance of every row; an infinity is ``None``."""
        curves = ("h", "rho", "own_rho", "uncovered", "worst_rows")
        scalars = ("radius", "uncovered_share", "own_share", "covered", "culprit", "verdict")
        worst = self.distance[self.worst_rows].tolist()
        return {
            **{name: getattr(self, name).tolist() for name in curves},
            "worst_distances": [None if math.isinf(far) else far for far in worst],
            "alpha": self.alpha and self.alpha.to_dict(),
            "scale": None if self.scale is None else self.scale.tolist(),
            "n_source": self.n_source,
            "n_target": len(self.distance),
            "source_gap": self.source_gap.to_dict(),
            "target_gap": self.target_gap.to_dict(),
            **{name: getattr(self, name) for name in scalars},
        }

    def __repr__(self) -> str:
        return f"<Coverage: {self.verdict}>"

    def _repr_html_(self) -> str:
        rows = [
            ("rows", self.n_source, len(self.distance)),
            ("uncovered", _percent(self.own_share), _percent(self.uncovered_share)),
            ("estimated gap", *(_brief(gap) for gap in (self.source_gap, self.target_gap))),
        ]
        return html_table("Coverage", rows, ["", "source", "target"], str(self).splitlines())

    def __str__(self) -> str:
        return f"{self.alpha or 'α: the samples resolve no range of h'}\n{self.verdict}"


def coverage(
    X_source: ArrayLike,
    X_target: ArrayLike,
    h: ArrayLike | None = None,
    *,
    scale: bool = True,
    metric: Any = "euclidean",
    columns: Sequence[str] | None = None,
    source_groups: ArrayLike | None = None,
    target_groups: ArrayLike | None = None,
) -> Coverage:
    """Report how well the rows of one sample cover those of another.

    Parameters
    ----------
    X_source, X_target
        Finite points, each in time order. Two DataFrames are matched by their columns' names.
    h
        The radii of the curves; by default 16 that span the samples. The verdict ignores them.
    scale
        Divide each column by the source's spread first. A finite metric is never scaled.
    metric
        A norm's name, or the metric of a finite space.
    columns
        The columns' names, for the verdict.
    source_groups, target_groups
        The trajectory of each row.

    Returns
    -------
    Coverage
        With ``covered``, the sentence ``verdict``, the curves of ρ, and each row's ``distance``.

    References
    ----------
    Pathak, Ma and Wainwright, "A new similarity measure for covariate shift with applications to
    nonparametric regression", ICML 2022, for ρ_h and α.

    Examples
    --------
    >>> source = ms.AR1(0.5).sample(2000, rng=0)
    >>> target = ms.AR1(0.5, sd=0.5).sample(500, rng=1)
    >>> ms.coverage(source, target).covered, ms.coverage(source, target + 5).covered
    (True, False)
    """
    source, target, names = _read(X_source, X_target, columns)
    source_runs = group_codes(source_groups, len(source), "source_groups")
    target_runs = group_codes(target_groups, len(target), "target_groups")
    space = as_metric(metric)
    units = _units(source, target) if scale and not isinstance(space, FiniteMetric) else None
    gaps = _gap(source, source_runs, names, space), _gap(target, target_runs, names, space)
    if units is not None:
        source, target = source / units, target / units
    index = build_index(source, source, metric=space)
    nearest = index.nearest(target, 1)
    radius, own_share = _sufficient_radius(index, source, source_runs, space)
    beyond = nearest.radius > reach(target, radius, space)
    radii = _default_radii(index, target, nearest.radius, radius) if h is None else radii_of(h)
    rows = spread_rows(np.arange(len(target)), _CURVE_ROWS)
    shown, runs = target[rows], target_runs[rows]
    margin = min(dependence_margin(shown, runs), len(shown) // 4)
    in_order = source[by_group(source_runs, len(source))[0]]
    averaged = spread_rows(shown, max(_AVERAGED_VALUES // shown.shape[1], _FEWEST_AVERAGED))
    return Coverage(
        h=radii,
        rho=cross_profile(source, averaged, radii, space).rho,
        own_rho=own_profile(shown, radii, space, runs, margin).rho,
        uncovered=np.array([np.mean(nearest.radius > reach(target, r, space)) for r in radii]),
        alpha=fit_alpha(in_order, averaged, space) if beyond.mean() <= 0.5 else None,
        radius=radius,
        uncovered_share=float(beyond.mean()),
        own_share=own_share,
        distance=nearest.radius,
        culprit=_culprit((target - nearest.mean)[beyond], names),
        scale=units,
        n_source=len(source),
        source_gap=gaps[0],
        target_gap=gaps[1],
    )


def _read(
    X_source: Any, X_target: Any, columns: Sequence[str] | None
) -> tuple[Floats, Floats, list[str]]:
    source = as_sample("X_source", X_source)
    dim, given = source.values.shape[1], source.names if columns is None else columns
    names = [f"column {i}" for i in range(dim)] if given is None else list(map(str, given))
    if len(names) != dim:
        raise ValueError(f"columns must hold {dim} names, got {names}")
    return source.values, as_sample("X_target", X_target, source).values, names


def _units(source: Floats, target: Floats) -> Floats:
    """Where the source never varies, any other value lies beyond every radius of the verdict."""
    constant = np.array([is_constant(column) for column in source.T])
    return source_spread(source, target) / np.where(constant, 10 * math.sqrt(len(constant)), 1)


def _gap(X: Floats, groups: Ints, names: list[str], metric: Metric) -> Gap:
    if len(np.unique(groups)) == len(X):
        advice = {"too-short": "No row follows another, so nothing shows how the chain moves."}
        return Gap(0.0, 0.0, 1.0, 1, "estimated", advice)
    runs = Runs.from_points(X, groups, names)
    return estimate_gap(runs, discrete=isinstance(metric, FiniteMetric) or None)


def _sufficient_radius(
    index: Index, source: Floats, groups: Ints, metric: Metric
) -> tuple[float, float]:
    """The radius of the verdict, and the share of the source's own rows that it leaves out."""
    probes = spread_rows(source, _PROBES)

    def typical(k: int, distinct: bool = False) -> float:
        radii = index.nearest(probes, max(k, 1), distinct).radius
        return float(np.median(radii[np.isfinite(radii)])) if np.isfinite(radii).any() else 0.0

    rows, own = _held_out_distances(source, groups, metric)
    median, high = (
        np.quantile(own[np.isfinite(own)], [0.5, 0.9]) if np.isfinite(own).any() else (0, 0)
    )
    # A source that drifts covers itself badly, which must not excuse a target far away.
    radius = min(
        max(2 * high - median, typical(math.isqrt(len(source)))), typical(len(source) // 4)
    )
    if not isinstance(metric, FiniteMetric):
        # Between rounded values lies covered ground, but a whole step away is a new value.
        radius = max(radius, 0.9 * typical(2, distinct=True))
    return float(radius), float(np.mean(own > reach(rows, radius, metric))) if len(own) else 0.0


def _held_out_distances(X: Floats, groups: Ints, metric: Metric) -> tuple[Floats, Floats]:
    """Some rows, and how far each is from the nearest row of another stretch of time."""
    order, run = by_group(groups, len(X))
    X, rows, found = X[order], [X[:0]], [np.empty(0)]
    margin = min(dependence_margin(X, run), len(X) // 10)
    for block, window in time_windows(run, margin, _FOLDS):
        if len(others := np.delete(X, window, axis=0)):
            rows.append(spread_rows(X[block], _PROBES))
            found.append(build_index(others, metric=metric).nearest(rows[-1], 1).radius)
    return np.vstack(rows), np.concatenate(found)


def _default_radii(index: Index, target: Floats, distance: Floats, radius: float) -> Floats:
    """From where balls are nearly empty to where they hold half the source."""
    probes = spread_rows(target, _PROBES)
    lengths = [
        radius / 4,
        np.median(index.nearest(probes, 2, distinct=True).radius),
        np.median(index.nearest(probes, index.n_rows // 2 + 1).radius),
        np.quantile(distance, 0.99, method="higher"),
    ]
    usable = [float(length) for length in lengths if 0 < length < math.inf] or [1.0]
    return np.geomspace(min(min(usable), max(usable) / 10), 1.25 * max(usable), _RADII)


def _culprit(offsets: Floats, names: list[str]) -> str | None:
    """``offsets`` lead from the nearest source row to each uncovered target row."""
    if len(names) == 1 or len(offsets) == 0:
        return None
    shares = offsets**2 / np.maximum((offsets**2).sum(axis=1, keepdims=True), np.finfo(float).tiny)
    carried = shares.mean(axis=0)
    return names[carried.argmax()] if carried.max() > max(0.5, 1.3 / len(names)) else None


def _brief(gap: Gap) -> str:
    return f"{gap.value:.3g}" + ("" if gap.reliable else " (not reliable)")


def _percent(share: float) -> str:
    """Never 0% or 100% by rounding."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.0%}" if share in (0, 1) or 0.1 <= share <= 0.99 else f"{share:.1%}"
