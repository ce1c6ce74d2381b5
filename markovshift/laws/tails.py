"""How a law ends: where its support stops, and how fast its density falls on the way.

Let t be the distance from the bulk in a tail, or the reciprocal of the distance to a point that is
approached. Then −log p is about rate·t^shape, or rate·log t where the shape is 0. A law states the
two numbers, or they are read from its log density, as far out as floating point allows.

Every question of convergence then compares two tails. Out to t the target has a mass of about
q·t^k left, k being the number of directions in which its mass spreads, and −1 toward a point. So
∫ q/p converges when the *index*, the limit of log p over log(q·t^k), is below 1.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from markovshift._checks import Floats
from markovshift._estimate import Estimate

UNRESOLVED = Estimate(math.nan, math.inf)
RESOLVED = 0.05
"""The largest relative error with which an exponent is still given."""

SLOW_BIAS = 8.0
"""A fit's bias that falls as 1/t is up to this many times its change between two long windows."""

_STEADY = 0.98  # steps that shrink by less than this ratio do not add up to a finite limit
_PROBES, _RUNGS = 129, 7
_FARTHEST = 2.0**200  # in widths of the bulk; the fifth power of that is still a float
_FAINT, _UNDERFLOW = -690.0, -800.0  # the log of a float loses its digits between these
_NOISE = 1e-7  # of a slope that is read from exact logarithms
_LEVELS = np.array([1.8, 1.8 * math.sqrt(2), 3.6])  # normal scores; 1 draw in 6,000 passes the last


class Tail(NamedTuple):
    """The end of a law in one direction: −log p ≈ rate·t^shape at a distance t from the bulk.

    Parameters
    ----------
    shape, rate : float
        A shape of 0 stands for rate·log t, so that p ≈ t^(−rate). Then an infinite rate falls
        faster than every power, and an infinite shape faster than every exp(−t^s). NaN is not
        known.
    end : float
        A bound on ``direction @ x`` over the support. Where it is finite, t is the reciprocal of
        the distance to it, so a density with a pole there has a negative rate.
    error : float
        The relative error of the shape and the rate; for a power below 1, the absolute one.

    References
    ----------
    N. H. Bingham, C. M. Goldie and J. L. Teugels, *Regular Variation*, Cambridge, 1987.

    Examples
    --------
    >>> normal, exponential, cauchy = ms.Tail(2, 0.5), ms.Tail(1, 1.0), ms.Tail(0, 2.0)
    >>> normal.slope, exponential.slope, cauchy.slope
    (inf, 1.0, 0.0)
    >>> ms.Tail(end=1.0).bounded
    True
    """

    shape: float = math.nan
    rate: float = math.nan
    end: float = math.inf
    error: float = 0.0

    @property
    def bounded(self) -> bool:
        """Whether the support is known to end."""
        return self.end < math.inf

    @property
    def slope(self) -> float:
        """The limit of |(log p)′|; NaN where the support ends or the tail is not known."""
        if self.bounded or math.isnan(self.shape):
            return math.nan
        if abs(self.shape - 1) <= self.error:
            return self.rate
        return math.inf if self.shape > 1 else 0.0

    def to_the(self, power: float) -> "Tail":
        """The tail of a power of the density."""
        return self._replace(rate=self.rate * power)


class Path(NamedTuple):
    """A way to an end of a law: the points origin + direction·t^power, for t in a range."""

    origin: Floats
    direction: Floats
    power: int
    first: float
    last: float
    noise: float = _NOISE

    @classmethod
    def outward(cls, centre: Any, direction: Floats, width: float) -> "Path":
        """From the middle of a bulk of this width to infinity."""
        return cls(np.atleast_1d(centre), direction, 1, width, width * _FARTHEST)

    @classmethod
    def toward(cls, point: float, side: float, width: float) -> "Path":
        """Up (``side`` 1) or down (−1) to a point on the line, while rounding leaves a distance."""
        grain = float(np.spacing(abs(point) + width))
        nearest = max(1e3 * grain, min(2**22 * grain, width / 2**20))
        noise = max(_NOISE, 4 * grain / nearest)
        return cls(np.array([point]), np.array([-side]), -1, 8 / width, 1 / nearest, noise)

    def points(self, t: Floats) -> Floats:
        return self.origin + self.direction * t[:, None] ** self.power

    def rungs(self, *log_densities: Callable[[Floats], Any]) -> tuple[Floats, Floats]:
        """Evenly spaced log t, and each log density there, over the far half of what is sound."""
        last = self.last
        for _ in range(3):
            t = np.geomspace(self.first, last, _PROBES)
            with np.errstate(all="ignore"):
                logs = np.array([log_density(self.points(t)) for log_density in log_densities])
            sound = np.all([self._sound(t, row) for row in logs], axis=0)
            end = int(np.flatnonzero(sound).max(initial=0))
            if end >= _PROBES - 2:
                break
            last = t[end + 1]
        rungs = end - end // (2 * _RUNGS - 2) * np.arange(_RUNGS)[::-1]
        if rungs[0] == end or t[end] < 3 * self.first or not sound[rungs].all():
            rungs = rungs[:0]
        return np.log(t[rungs]), logs[:, rungs]

    def _sound(self, t: Floats, logs: Floats) -> Any:
        sound = np.isfinite(logs)
        # A density that is computed before its logarithm loses its digits as it underflows.
        if not sound[-1] and logs[sound].min(initial=0) > _UNDERFLOW:
            sound &= logs > _FAINT
        if self.power > 0 and sound.any():
            # No mass comes back for good from below rounding: that is a formula breaking down.
            mass = np.where(sound, logs + np.log(t), np.nan)
            mass[: np.nanargmax(mass[: _PROBES // 8 + int(sound.argmax())])] = np.nan
            kept = np.flatnonzero(mass <= np.fmin.accumulate(mass) + 36)
            sound[kept[-1] + 1 :] = False
        return sound


def read_tail(log_density: Callable[[Floats], Any], path: Path) -> Tail:
    """The shape and the rate of a log density along a path."""
    log_t, logs = path.rungs(log_density)
    if not log_t.size:
        return Tail()
    step = log_t[1] - log_t[0]
    powers = -np.diff(logs[0]) / step
    # Second differences are blind to a power, and show what falls faster.
    growth = np.diff(powers)
    if (growth <= 10 * path.noise).any() or growth[-1] < _STEADY * growth[-2]:
        rate, error = limit_of(powers, path.noise * max(1.0, abs(powers[-1])))
        if not math.isfinite(rate) or (path.power > 0 and rate + error < 1):
            return Tail()
        return Tail(0.0, simplest(rate, error), error=error / max(1.0, abs(rate)))
    shape, error = limit_of(np.diff(np.log(growth)) / step, path.noise)
    if not math.isfinite(shape):
        return Tail(shape, shape)
    if shape <= error:
        return Tail(0.0, math.inf, error=error)
    shape = simplest(shape, error)
    log_rates = np.log(growth * step) - shape * log_t[:-2] - 2 * np.log(np.expm1(shape * step))
    log_rate, slack = limit_of(log_rates, path.noise)
    if not slack < 1 or math.isinf(log_rate):
        return Tail(shape, error=error / shape)
    return Tail(shape, math.exp(log_rate), error=max(slack, error / shape))


def apparent_tail(values: Floats, *, lightest: bool) -> Tail:
    """What draws suggest of their upper tail: that it ends, or is Gaussian, exponential or a power.

    The quantiles of a Gaussian tail are linear in the normal score. They bend by 1.35 between
    `_LEVELS` for an exponential one, and by under 0.6 toward an edge at which the density is at
    most cubic. The bend is known to about 0.06 from 100,000 draws, so where in doubt the answer
    is the ``lightest`` tail that fits, or else the heaviest.
    """
    middle, near, between, far = np.quantile(values, special.ndtr(np.r_[0, _LEVELS]))
    inner, outer = between - near, far - between
    bend = outer / (math.sqrt(2) * inner) if inner else 0.0
    if bend < 0.75:
        return Tail(end=float(values.max() + (0 if lightest else 2 * (values.max() - far))))
    fall = float(-np.diff(special.log_ndtr(-_LEVELS))[1])
    if bend < (1.6 if lightest else 1.17):
        return Tail(2.0, float((_LEVELS[2] - _LEVELS[1]) / outer) ** 2 / 2)
    if bend < 1.6 or lightest:
        return Tail(1.0, fall / outer)
    return Tail(0.0, 1 + fall / math.log((far - middle) / (between - middle)))


def heaviest(tails: list[Tail]) -> Tail:
    """The tail of a mixture of laws with these."""
    end = max(tail.end for tail in tails)
    outer = [tail for tail in tails if tail.end == end]
    if any(math.isnan(tail.shape) for tail in outer):
        return Tail(end=end)
    # A rate that is not known might be the least.
    return min(outer, key=lambda tail: (tail.shape, np.nan_to_num(tail.rate, nan=-np.inf)))


def index(p: Tail, q: Tail, spread: int) -> Estimate:
    """The limit of log p over log(q·t^spread); `UNRESOLVED` where the tails do not give it."""
    for light, heavy, value in (p, q, math.inf), (q, p, 0.0):
        if light.shape / (1 + light.error) > heavy.shape + heavy.error * (heavy.shape or 1):
            return Estimate(value)
    if p.shape != q.shape or math.isnan(p.rate - q.rate):
        return UNRESOLVED
    if math.isinf(p.rate) or math.isinf(q.rate):
        return Estimate(math.inf if p.rate > q.rate else 0.0)
    if p.shape > 0:
        return Estimate(p.rate / q.rate, p.rate / q.rate * (p.error + q.error))
    ours, theirs = (tail.error * max(1.0, abs(tail.rate)) for tail in (p, q))
    if (room := q.rate - spread) <= theirs:  # a power of a density need not be integrable
        return Estimate(math.inf) if p.rate - ours > room + theirs else UNRESOLVED
    if p is q:  # the two errors are one, and mostly cancel
        return Estimate(p.rate / room, abs(spread) * theirs / room**2)
    return Estimate(p.rate / room, (ours + abs(p.rate) / room * theirs) / room)


def below(estimate: Estimate, bound: float) -> bool | None:
    """Whether a number is below a bound; None if it is too near to tell, or not known."""
    value, error = estimate
    return bool(value < bound) if abs(value - bound) > error else None


def limit_of(slopes: Floats, noise: float) -> Estimate:
    """Where slopes along a geometric ladder lead, each known to within ``noise``.

    A correction by a power makes them converge geometrically, and Aitken's extrapolation is then
    exact. A logarithmic factor makes them converge as 1/j, and a rational one is. The steps show
    which of the two it is.
    """
    if len(slopes) < 2:
        return UNRESOLVED
    last, steps = float(slopes[-1]), np.diff(slopes[-4:])
    if abs(steps[-1]) <= 2 * noise:
        return Estimate(last, 3 * noise)
    if len(steps) < 3:
        step = abs(float(steps[-1]))
        return Estimate(last, step) if step < abs(steps[0]) / 10 else UNRESOLVED
    if not (steps * steps[-1] > 0).all():
        return _wavering(slopes, noise)
    ratios = steps[1:] / steps[:-1]
    if ratios[-1] >= _STEADY:
        unbounded = ratios[0] >= _STEADY and steps[-1] > 0.01 * abs(last)
        return Estimate(math.inf) if unbounded else UNRESOLVED
    value = _extrapolate(slopes[-4:])
    error = abs(value - last)
    if len(slopes) > 4 and abs(earlier := _extrapolate(slopes[-5:-1]) - value) < error / 10:
        error = max(error / 8, 10 * abs(earlier))  # the slopes before foretold the same limit
    return Estimate(value, noise + error)


def _extrapolate(slopes: Floats) -> float:
    """The limit of four slopes whose steps shrink."""
    steps = np.diff(slopes)
    with np.errstate(all="ignore"):
        before, ratio = steps[1:] / steps[:-1]
        # Steps of c/j have the ratios (j − 1)/(j + 1), so each ratio foretells the next.
        rational = before < 1 and abs(ratio - (1 + before) / (3 - before)) < abs(ratio - before)
        return float(slopes[-1] + steps[-1] * (ratio + rational) / (1 - ratio))


def _wavering(slopes: Floats, noise: float) -> Estimate:
    """Slopes that turn back: rounding shakes what had settled, or they swing about their limit."""
    steps = np.abs(np.diff(slopes))
    calmest = float(slopes[steps.argmin() + 1])
    strayed = float(np.abs(slopes[-4:] - calmest).max())
    if steps.min() <= 10 * noise and strayed < 0.02 * abs(calmest):
        return Estimate(calmest, strayed)
    if steps[-1] < steps[-2] / 2 < steps[-3] / 4:
        return Estimate(float(slopes[-1]), float(steps[-1]))
    return Estimate(float(slopes.mean()), float(np.ptp(slopes)))


def simplest(value: float, error: float) -> float:
    """The plain fraction within the error, so that equal tails are equal; else the known digits."""
    if not math.isfinite(value + error):
        return value
    for denominator in 2, 12:
        near = float(Fraction(value).limit_denominator(denominator))
        if abs(near - value) <= error < 0.1 / denominator:
            return near
    return round(value, 2 - math.ceil(math.log10(max(error, _NOISE * abs(value)))))
