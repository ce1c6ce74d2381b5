"""The masses of balls with their errors, and two ways to get them from any law.

Its draws can be counted, which serves wide balls. Its density can be integrated over the ball,
which serves small ones and those far out. Both take independent replicates, whose spread is the
error.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from markovshift._checks import Floats
from markovshift.laws.quadrature import log_of
from markovshift.laws.scores import sobol
from markovshift.neighbors.metrics import Metric

MAX_EFFORT = 4
SIGMAS = 3.0
"""A reported error is this many standard errors."""
ORDERS: dict[Metric, float] = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": np.inf}

_REPLICATES = 8
_DRAWS = (2**12, 2**14, 2**16, 2**17, 2**18)  # in one replicate, by effort
_CROWD = 32  # points whose spread shows how fast a cloud thins out around a place
_BLOCK = 2**18  # densities held at once


class Masses(NamedTuple):
    """The masses of m × r balls, and how far off they may be."""

    log: Floats
    """Their logarithms, (m, r)."""
    errors: Floats
    """Independent relative standard errors, (k, m, r). They keep their signs, so that an
    integral over the balls can tell errors that add up from those that cancel."""
    unseen: Floats | float = 0.0
    """The mass that a ball could hold although no simulated point fell in it."""

    @classmethod
    def exact(cls, log: Floats) -> "Masses":
        return cls(log, np.zeros((0, *log.shape)))

    @classmethod
    def mean_of(cls, logs: Floats) -> "Masses":
        """The mean of independent replicates, whose logarithms are (k, m, r)."""
        k = len(logs)
        log = np.logaddexp.reduce(logs, axis=0) - math.log(k)
        with np.errstate(invalid="ignore"):
            return cls(log, np.nan_to_num(np.expm1(logs - log)) / math.sqrt(k * (k - 1)))

    @property
    def relative_error(self) -> Floats:
        spread = SIGMAS * np.sqrt(np.square(self.errors).sum(axis=0))
        with np.errstate(all="ignore"):
            return spread + np.where(self.unseen > 0, self.unseen / np.exp(self.log), 0.0)


class Cloud:
    """Many equally weighted points of a law. Each call of ``draw(n, rng)`` is independent.

    If it ``grows``, each effort adds to the points of the one before. That suits draws, which may
    be dear, and not a quasi-random set, which is even only as a whole.
    """

    def __init__(self, draw: Callable[[int, np.random.Generator], Floats], grows: bool) -> None:
        self._draw, self._grows = draw, grows
        self._points: dict[int, Floats] = {}
        self._indexes: dict[tuple[Metric, int], Any] = {}

    def points(self, effort: int) -> Floats:
        if effort not in self._points:
            streams = np.random.default_rng(effort).spawn(_REPLICATES)
            kept = np.split(self.points(effort - 1), _REPLICATES) if self._grows and effort else []
            more = _DRAWS[effort] - (len(kept[0]) if kept else 0)
            self._points[effort] = np.vstack(
                [
                    part
                    for i, rng in enumerate(streams)
                    for part in (*kept[i : i + 1], self._draw(more, rng))
                ]
            )
        return self._points[effort]

    def index(self, metric: Metric, effort: int) -> Any:
        from markovshift.neighbors.index import build_index  # which loads the compiler

        if (metric, effort) not in self._indexes:
            replicate = np.repeat(np.eye(_REPLICATES), _DRAWS[effort], axis=0)
            self._indexes[metric, effort] = build_index(
                self.points(effort), replicate, metric=metric
            )
        return self._indexes[metric, effort]

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        index = self.index(metric, effort)
        count, shares = ball_profile(index, x, h)
        counts = np.where(count > 0, count * np.moveaxis(shares, -1, 0), 0.0)
        unseen = np.zeros(h.shape)
        if (rows := np.flatnonzero((count == 0).any(axis=1))).size:
            # An empty ball may hold a few draws' worth, and less the further it is from them all.
            nearest, crowd = (index.nearest(x[rows], k).radius[:, None] for k in (1, _CROWD))
            with np.errstate(all="ignore"):
                fading = (
                    np.nan_to_num(1 + (nearest - h[rows]) / (crowd - nearest), nan=np.inf) ** -2
                )
            unseen[rows] = np.where(count[rows] == 0, SIGMAS / index.n_rows * fading, 0.0)
        return Masses.mean_of(log_of(counts / _DRAWS[effort]))._replace(unseen=unseen)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cloud, (self._draw, self._grows)


def masses_by_density(
    log_density: Callable[[Floats], Any],
    cloud: Cloud,
    x: Floats,
    h: Floats,
    metric: Metric,
    effort: int,
) -> Masses:
    """The density's integral over each ball, or the count where that is the better estimate."""
    rng = np.random.default_rng(effort)
    uniforms = np.vstack([sobol(x.shape[1], 16 * 4**effort, rng) for _ in range(_REPLICATES)])
    centres, radii = np.repeat(x, h.shape[1], axis=0), h.ravel()
    step = max(1, _BLOCK // len(uniforms))
    with np.errstate(all="ignore"):
        blocks = [
            _integrate(log_density, centres[i : i + step], radii[i : i + step], metric, uniforms)
            for i in range(0, len(radii), step)
        ]
    integral = Masses.mean_of(np.hstack(blocks).reshape(_REPLICATES, *h.shape))
    counted = cloud.masses(x, h, metric, effort)
    size = len(cloud.points(effort))
    # The rule may miss a peak that is far narrower than the ball, where the draws cannot.
    seen, noise = np.exp(counted.log), np.sqrt(np.exp(counted.log) * -np.expm1(counted.log) / size)
    missed = np.exp(integral.log) < seen - 2 * SIGMAS * noise - 1 / size
    count = missed | ((seen * size > _CROWD) & (SIGMAS * noise < integral.relative_error * seen))
    return Masses(
        np.where(count, counted.log, integral.log),
        np.where(count, counted.errors, integral.errors),
        np.where(integral.log == -np.inf, counted.unseen, 0.0),
    )


def _integrate(
    log_density: Callable[[Floats], Any], x: Floats, h: Floats, metric: Metric, uniforms: Floats
) -> Floats:
    """Each replicate's log integral. The coordinates are drawn in turn, tilted uphill."""
    (size, dim), identity = x.shape, np.eye(x.shape[1])

    def heights(offsets: Floats) -> Floats:
        logs = log_density((x[:, None] + offsets).reshape(-1, dim)).reshape(size, -1)
        return np.where(np.isnan(logs), -np.inf, logs)

    steps = h[:, None, None] * identity / 2
    slopes = np.nan_to_num((heights(steps) - heights(-steps)) / h[:, None], posinf=0, neginf=0)
    # A reflection that keeps the ball turns the first axis as far uphill as it can.
    uphill = identity[np.abs(slopes).argmax(axis=1)]
    if metric == "euclidean":
        uphill = np.where(slopes.any(axis=1, keepdims=True), slopes, uphill)
        uphill = uphill / np.abs(uphill).max(axis=1, keepdims=True)
    normal = identity[0] + uphill / np.linalg.norm(uphill, axis=1, keepdims=True) * np.where(
        uphill[:, :1] < 0, -1, 1
    )
    frames = (
        identity - 2 * normal[:, :, None] * normal[:, None] / (normal**2).sum(axis=1)[:, None, None]
    )
    tilts = np.einsum("mij,mj->mi", frames, slopes) * (1 if metric == "chebyshev" else identity[0])
    left = h[:, None] + np.zeros(len(uniforms))
    offsets = np.empty((*left.shape, dim))
    logs: Floats = np.zeros(left.shape)
    for axis, u in enumerate(uniforms.T):
        tilt = tilts[:, axis, None]
        drop = np.maximum(2 * np.abs(tilt) * left, 1e-100)
        fall = -np.log1p(u * np.expm1(-drop))
        offsets[..., axis] = np.copysign(left, tilt) * (1 - 2 * fall / drop)
        logs += fall + np.log(2 * left * special.exprel(-drop))
        left = remaining_radius(left, np.abs(offsets[..., axis]), metric)
    logs = (logs + heights(offsets @ frames)).reshape(size, _REPLICATES, -1)
    return (
        special.logsumexp(np.where(np.isnan(logs), -np.inf, logs), axis=2) - math.log(logs.shape[2])
    ).T


def mix_masses(parts: Sequence[Masses], log_weights: Sequence[Floats | float]) -> Masses:
    """The masses under a weighted sum of laws."""
    logs = [part.log + log_weight for part, log_weight in zip(parts, log_weights, strict=True)]
    total = np.logaddexp.reduce(logs, axis=0)
    shares = np.exp(logs - np.where(total > -np.inf, total, 0.0))
    errors = [part.errors * share for part, share in zip(parts, shares, strict=True)]
    unseen = sum(part.unseen * np.exp(w) for part, w in zip(parts, log_weights, strict=True))
    return Masses(total, np.concatenate(errors), unseen)


def remaining_radius(h: Floats, used: Floats, metric: Metric) -> Floats:
    """What is left of h for the other coordinates, after some took the distance ``used``."""
    if metric == "chebyshev":
        return h + np.zeros_like(used)
    left = np.maximum(h - used, 0.0)
    return left if metric == "manhattan" else np.sqrt(left) * np.sqrt(h + used)


def ball_profile(index: Any, x: Floats, h: Floats) -> tuple[Any, Floats]:
    """The engine's counts (m, r) and means (m, r, p) for radii in any order."""
    order = np.argsort(h, axis=1)
    count, mean = index.profile(x, np.take_along_axis(h, order, axis=1))[:2]
    rows, back = np.arange(len(x))[:, None], np.argsort(order, axis=1)
    return count[rows, back], mean[rows, back]
