"""What Metropolis reads off its target: the log density, a table of it, its tails and its poles."""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats
from markovshift.chains.scores import quantiles_at_scores
from markovshift.laws.base import Law
from markovshift.laws.gaussian import GaussianLaw, Normal
from markovshift.laws.product import ProductLaw
from markovshift.laws.univariate import UnivariateLaw

_SCORES = np.linspace(-7.35, 7.35, 99)  # to a tail mass of 1e-13
_DEPTH = 650.0  # log densities further below the peak are about to underflow
_STRAIGHTNESS = 2e-5
_MOST_POINTS = 60_000


class Factored(NamedTuple):
    """A law under which the coordinates of ``whitening @ (x − centre)`` are independent."""

    log_weight: float
    """That of the law in its mixture, times the Jacobian."""
    centre: Floats
    whitening: Floats
    coordinates: list[UnivariateLaw]


class Curve(NamedTuple):
    """A log density on the line, at points between which it is all but straight."""

    x: Floats
    log_density: Floats
    scores: Floats
    """Roughly the normal score of each point."""
    bulk: tuple[float, float]
    """Where the mass ends. An unbounded tail is traced as far again."""


def factored(law: Law) -> list[Factored] | None:
    """The law as a mixture of such parts, or ``None`` if it has no density that we can read."""
    if isinstance(law, UnivariateLaw):
        return [Factored(0.0, np.zeros(1), np.eye(1), [law])]
    parts = []
    for component, weight in law.components():
        blocks = component.laws if isinstance(component, ProductLaw) else (component,)
        centre, whitening = np.zeros(law.dim), np.eye(law.dim)
        coordinates: list[UnivariateLaw] = []
        for block, stop in zip(blocks, accumulate(block.dim for block in blocks), strict=True):
            own = slice(stop - block.dim, stop)
            if isinstance(block, UnivariateLaw):
                coordinates.append(block)
            elif isinstance(block, GaussianLaw) and block.n_scores == block.dim:
                centre[own], whitening[own, own] = block.mean, np.linalg.inv(block.root)
                coordinates += [_STANDARD] * block.dim
            else:
                return None
        log_weight = math.log(weight) + np.linalg.slogdet(whitening)[1]
        parts.append(Factored(log_weight, centre, whitening, coordinates))
    return parts


def log_density(parts: list[Factored], points: Floats) -> Floats:
    """log p at (n, d) points; −∞ where the law gives NaN."""
    total = np.full(len(points), -np.inf)
    with np.errstate(all="ignore"):
        for log_weight, centre, whitening, coordinates in parts:
            columns = whitening @ (points - centre).T
            logs = sum(law.logpdf(x) for law, x in zip(coordinates, columns, strict=True))
            total = np.logaddexp(total, log_weight + logs) if len(parts) > 1 else log_weight + logs
    return np.where(np.isnan(total), -np.inf, total)


def trace(law: UnivariateLaw) -> Curve:
    """Start from the quantiles of every component, and halve each interval that still bends."""
    seeds = [quantiles_at_scores(part, _SCORES) for part, _ in law.components()]  # type: ignore[arg-type]
    x = np.unique(seeds)
    x = x[(x > law.support[0]) & (x < law.support[1])]
    bulk = x[0], x[-1]
    further = np.concatenate(
        [[q[0] - 27 * (q[1] - q[0]), q[-1] + 27 * (q[-1] - q[-2])] for q in seeds]
    )
    x = np.union1d(x, further[(further > law.support[0]) & (further < law.support[1])])
    logs = law.logpdf(x)
    top = logs[np.isfinite(logs)].max()

    def bounded(logs: Floats) -> Floats:
        return np.fmax(logs, top - _DEPTH).clip(max=top + _DEPTH)

    logs, rough = bounded(logs), np.arange(len(x) - 1)
    for _ in range(40):
        middle = (x[rough] + x[rough + 1]) / 2
        new, left, right = bounded(law.logpdf(middle)), logs[rough], logs[rough + 1]
        bent = (np.abs(new - (left + right) / 2) > _STRAIGHTNESS) | (np.abs(right - left) > 0.2)
        bent &= (middle > x[rough]) & (middle < x[rough + 1])
        places = rough[bent] + 1
        x, logs = np.insert(x, places, middle[bent]), np.insert(logs, places, new[bent])
        places += np.arange(len(places))
        rough = np.column_stack([places - 1, places]).ravel()
        if not rough.size or len(x) > _MOST_POINTS:
            break
    scores = np.mean([np.interp(x, quantiles, _SCORES) for quantiles in seeds], axis=0)
    return Curve(x, logs, scores, bulk)


def tail_slope(law: UnivariateLaw, side: int) -> float:
    """The limit of |(log p)'| in the lower (−1) or upper (1) tail; NaN if the support ends."""
    if math.isfinite(law.support[side > 0]):
        return math.nan
    parts = [part for part, _ in law.components() if isinstance(part, UnivariateLaw)]
    if len(parts) > 1:
        return float(np.nanmin([tail_slope(part, side) for part in parts]))
    lower, median, upper = law.quartiles
    offsets = (upper - lower) * 2.0 ** np.arange(0, 200, 0.5)
    logs = law.logpdf(median + side * offsets)
    sound = np.logical_and.accumulate(np.isfinite(logs))
    if (
        not sound.all() and logs[sound].min(initial=0) > -750
    ):  # the log of a density that underflows
        sound &= logs > -700
    slopes = -np.diff(logs[sound]) / np.diff(offsets[sound])
    if len(slopes) < 3:
        return math.inf
    first, second, last = slopes[-3:]
    if abs(last - second) <= 1e-9 * abs(last):
        return max(float(last), 0.0)
    ratio = (last - second) / (second - first)
    if not 0 < ratio < 1:
        return math.inf if last > second else 0.0
    limit = last + (last - second) * ratio / (1 - ratio)  # Aitken's extrapolation
    return float(limit) if limit > last / 10 else 0.0


def has_pole(law: UnivariateLaw) -> bool:
    """Whether the density grows without bound toward an end of a component, or its median."""
    for part, _ in law.components():
        assert isinstance(part, UnivariateLaw)
        lower, median, upper = part.quartiles
        for place in filter(math.isfinite, (*part.support, median)):
            offset = max(1e-13 * (upper - lower), 4 * np.spacing(abs(place)))
            near, far = part.logpdf(place + offset * np.array([[-1, 1], [-1e3, 1e3]]))
            if np.fmax(*near) > np.fmax(*far) + 1e-3:
                return True
    return False


_STANDARD = Normal()
