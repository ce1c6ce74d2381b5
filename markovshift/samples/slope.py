"""The exponent α of ρ_h ≍ h^(−α), fitted to two samples.

A sample resolves a window of h only. Below it, ρ is carried by nearly empty balls and levels off at
n; above it, a ball holds much of the sample and ρ levels off at 1. α is the log-log slope over the
lowest part of the window, corrected for the curve's bend where that stands clear of the noise. Its
interval allows for the sampling error, the bend, and the flattening that empty balls already cause.

The slope is α only if the samples have seen all of the ground that carries ρ. Ground that no row
reached can only raise α, so where there are signs of it the slope is a lower bound, and α is NaN.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from markovshift._checks import Floats
from markovshift._display import html_table
from markovshift.neighbors.index import build_index
from markovshift.neighbors.metrics import Metric
from markovshift.samples.empirical import (
    STRETCHES,
    Profile,
    counts_elsewhere,
    cross_profile,
    jackknife_error,
)

_SATURATED = (0.15, 0.3, 0.65)  # each serves where the one before leaves no window
_LEAST_RHO = 6.0
_FILLING = 0.85
_SPAN = (1.5, 6.0)  # the least and the largest ratio of the window's ends
_FEW = 8  # so few rows in a ball are barely a count, and so few locations look discrete
_FRINGE_SHARE = 0.1  # of ρ; more on the last rows of a tail, and as much again lies beyond them
_PROBES = 512


@dataclass(frozen=True)
class Exponent:
    """The α of an α-family, ρ_h ≍ h^(−α) as h → 0. ``float()`` gives its value.

    Attributes
    ----------
    value, low, high
        The exponent and its interval; from samples, a 95% one. Where samples give only a lower
        bound, ``value`` is NaN and ``high`` is infinite.
    h_range
        The radii that it was read from; (0, 0) for a closed form.
    method
        ``"laws"`` or ``"samples"``.
    slope
        From samples, the log-log slope of ρ over ``h_range``, whether or not it is α.
    """

    value: float
    low: float
    high: float
    h_range: tuple[float, float]
    method: Literal["laws", "samples"]
    slope: float | None = field(default=None, repr=False)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        first, last = self.h_range
        if math.isinf(self.value):
            return "α = ∞: for small h, ρ is infinite or outgrows every power of 1/h"
        if last == 0:
            return (
                f"α = {self.value:g}" if self.value else "α = 0: the source has every target state"
            )
        if math.isnan(self.value):
            return (
                f"α is at least {self.low:.2f}, and unresolved: at h = {first:.3g} to {last:.3g}, "
                "ρ is carried by thin tails that go on beyond the samples. Give the laws, or a "
                "chain's log_transition_density"
            )
        high = "∞" if math.isinf(self.high) else f"{self.high:.2f}"
        return (
            f"α = {self.value:.2f} ({self.low:.2f} to {high}), "
            f"from {self.method} at h = {first:.3g} to {last:.3g}"
        )

    def _repr_html_(self) -> str:
        row = ("α", self.value, self.low, self.high, self.method)
        return html_table("Exponent of ρ", [row], ["", "value", "low", "high", "from"], [str(self)])

    def to_dict(self) -> dict[str, Any]:
        """The fields, for JSON: an infinity or NaN is ``None``."""
        numbers = {"value": self.value, "low": self.low, "high": self.high}
        finite = {name: end if math.isfinite(end) else None for name, end in numbers.items()}
        return {**finite, "h_range": list(self.h_range), "method": self.method}


def fit_alpha(source: Floats, target: Floats, metric: Metric) -> Exponent | None:
    """α from two samples, or ``None`` where they resolve no range of h."""
    if min(len(source), len(target)) < STRETCHES:
        return None
    if (window := _window(source, target, metric)) is not None:
        radii = np.geomspace(*window, 7)
        found = cross_profile(source, target, radii, metric, errors=True)
        slope, low, high = _slope(found, radii, len(source))
        if _source_runs_out(found, radii) or _target_runs_out(found, radii, source, target, metric):
            return Exponent(math.nan, low, math.inf, window, "samples", slope)
        return Exponent(slope, low, high, window, "samples", slope)
    at_zero = cross_profile(source, target, np.zeros(1), metric)
    if at_zero.saturation[0] <= _SATURATED[0] and not at_zero.uncovered[0]:
        return Exponent(0.0, 0.0, 0.0, (0.0, 0.0), "samples")
    return None


def _window(source: Floats, target: Floats, metric: Metric) -> tuple[float, float] | None:
    index, probes = build_index(source, metric=metric), spread_rows(target, _PROBES)
    smallest = np.median(index.nearest(probes, _FEW, distinct=True).radius)
    largest = np.median(index.nearest(probes, len(source) // 2).radius)
    if not 0 < smallest < largest < math.inf:
        return None
    radii = np.geomspace(smallest, largest, 32)
    found = cross_profile(source, target, radii, metric)
    end = np.sum(found.rho >= _LEAST_RHO)
    for tolerated in _SATURATED:
        unresolved = np.flatnonzero(found.saturation[:end] > tolerated)
        usable = radii[unresolved.max(initial=-1) + 1 : end]
        if len(usable) and usable[-1] >= _SPAN[0] * usable[0]:
            return float(usable[0]), float(min(usable[-1], _SPAN[1] * usable[0]))
    return None


def _slope(found: Profile, radii: Floats, n: int) -> tuple[float, float, float]:
    """The log-log slope of ρ, and its interval."""
    # An edge of the support bends log ρ in proportion to h, which the second fit takes out.
    design = np.column_stack([-np.log(radii), np.ones(len(radii)), radii / radii[-1]])
    fits = np.column_stack([np.linalg.pinv(design[:, :terms])[0] for terms in (2, 3)])
    slopes = np.log(found.rho) @ fits
    errors = jackknife_error(tuple(np.log(rho) @ fits for rho in found.without))
    margins = special.stdtrit(STRETCHES - 1, 0.975) * errors
    bend = float(slopes[1] - slopes[0])
    trust = 1 - (margins[1] / bend) ** 2 if abs(bend) > margins[1] else 0.0
    margins[1] += abs(bend) / 4
    # The share of ρ that empty balls carry is its elasticity in n, and the slope falls short by it.
    flattening = float(np.mean(n * found.uncovered / found.rho))
    low = (slopes - margins).min() if trust else slopes[0] - margins[0]
    high = (slopes + margins).max() / (1 - flattening)
    value = max(0.0, float(slopes[0] + trust * bend))
    return value, max(0.0, float(low)), max(value, float(high))


def _source_runs_out(found: Profile, radii: Floats) -> bool:
    """Whether nearly empty balls carry ρ. Where h is resolved, they fill up as fast as ρ falls."""
    curves = np.log(np.column_stack([found.saturation, found.rho]))
    filling, falling = np.polyfit(-np.log(radii), curves, 1)[0]
    return bool(filling < _FILLING * falling or found.saturation.max() > 1.5 * _SATURATED[0])


def _target_runs_out(
    found: Profile, radii: Floats, source: Floats, target: Floats, metric: Metric
) -> bool:
    """Whether the target's fringe carries ρ: rows that its other stretches of time barely reach.

    A typical ball here holds 4√m of the m rows. That grows, so an edge or a corner of the support
    soon has more than a few, and is a shrinking share, so a tail always has a fringe.
    """
    rank = min(4 * math.isqrt(len(target)), len(target) // 2)
    typical = build_index(target, metric=metric).nearest(spread_rows(target, _PROBES), rank)
    fringe = target[counts_elsewhere(target, float(np.median(typical.radius)), metric) <= _FEW]
    if len(fringe) == 0:
        return False
    carried = cross_profile(source, fringe, radii, metric).rho * len(fringe) / len(target)
    return bool((carried > _FRINGE_SHARE * found.rho).any())


def spread_rows(X: NDArray[Any], most: int) -> NDArray[Any]:
    """At most ``most`` rows, from all over the sample and in step with no cycle in it."""
    if len(X) <= most:
        return X
    return X[np.sort(np.random.default_rng(0).choice(len(X), most, replace=False))]
