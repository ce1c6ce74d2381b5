"""What Metropolis reads off its target: the log density, and a table of it."""

import math
from itertools import accumulate
from typing import Any, NamedTuple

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
_STANDARD = Normal()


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
    total: Any = np.full(len(points), -np.inf)
    with np.errstate(all="ignore"):
        for log_weight, centre, whitening, coordinates in parts:
            columns = whitening @ (points - centre).T
            logs = sum(law.logpdf(x) for law, x in zip(coordinates, columns, strict=True))
            total = np.logaddexp(total, log_weight + logs) if len(parts) > 1 else log_weight + logs
    return np.where(np.isnan(total), -np.inf, total)


def is_periodic(law: UnivariateLaw) -> bool:
    """Whether the density fails to fall, as SciPy's of an angle does: a walk would never settle."""
    lower, median, upper = law.quartiles
    with np.errstate(all="ignore"):
        far = law.logpdf(median + (upper - lower) * np.geomspace(1e12, 1e13, 32))
        return bool((far + np.log(upper - lower) > -15).any())


def trace(law: UnivariateLaw) -> Curve:
    """Start from the quantiles of every component, and refine."""
    x = np.unique([quantiles_at_scores(part, _SCORES) for part in _components(law)])
    return Curve(*_refined(law, x[(x > law.support[0]) & (x < law.support[1])]))


def _refined(law: UnivariateLaw, x: Floats) -> tuple[Floats, Floats]:
    """Halve each interval over which the log density bends or changes much."""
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
    return x, logs


def _components(law: UnivariateLaw) -> list[UnivariateLaw]:
    return [part for part, _ in law.components() if isinstance(part, UnivariateLaw)]
