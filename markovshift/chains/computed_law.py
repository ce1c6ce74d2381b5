"""A law on the line whose log density was computed: its errors, and its tails beyond the nodes."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import EPS, Floats
from markovshift.chains.levels import LEAST_LOG_MASS
from markovshift.errors import AccuracyError
from markovshift.laws.base import Masses
from markovshift.laws.density import TabulatedLaw
from markovshift.laws.piecewise import Function, Piecewise
from markovshift.laws.tabulated import DensityTable
from markovshift.laws.tails import SLOW_BIAS, Tail, simplest
from markovshift.neighbors.metrics import Metric

DEEP = 400.0
"""−log of a tail mass to which a law is carried."""

_TRUSTED = 0.02  # the largest error of log p that is still better than the fitted tail
_MOST_ERROR = 1e-3  # in total variation; beyond it, simulation does as well
_LOG_SQUARED = -1.0  # stands among the powers for log² t, as in a lognormal tail
_FORMS = (0.0,), (_LOG_SQUARED, 0.0), (1.0, 0.0), (2.0, 1.0, 0.0)  # the simplest first
_EXACT = 1e-7  # a misfit that leaves no room for another shape


class _Form(NamedTuple):
    """A fit of a tail, with its largest relative residual and the error of its leading term."""

    powers: tuple[float, ...]
    coefficients: Floats
    misfit: float
    error: float


class FittedTail(NamedTuple):
    """log p from the last point at which it is known on, as a sum of a few powers and a log."""

    origin: float
    """A point of the bulk, or the end of the support."""
    last: float
    at_last: float
    powers: tuple[float, ...]
    coefficients: Floats
    tail: Tail

    def fall(self, x: Floats) -> Floats:
        """Infinite where it overflows: held at the largest float, it would read as a flat tail."""
        with np.errstate(over="ignore", invalid="ignore"):
            falls = _terms(self.ratios(x), self.powers) @ self.coefficients
        return np.where(np.isfinite(falls), falls, np.inf)

    def ratios(self, x: Floats) -> Floats:
        """The distance t of `Tail`, over that of the last point."""
        with np.errstate(divide="ignore", over="ignore"):
            ratios = np.abs((x - self.origin) / (self.last - self.origin))
            return (1 / ratios if self.tail.bounded else ratios).clip(max=1e300)


def _terms(t: Floats, powers: ArrayLike) -> Floats:
    """(…, k) powers give (…, len(t), k)."""
    logs, p = np.log(t)[:, None], np.asarray(powers)[..., None, :]
    return np.where(p > 0, np.expm1(p * logs), np.where(p == 0, logs, logs**2))


def fit_tail(
    log_density: Function | Piecewise, home: float, last: float, end: float, width: float
) -> FittedTail:
    """The simplest form that fits a log density on its way from ``home`` to ``last``."""
    bounded, side = math.isfinite(end), math.copysign(1, last - home)
    origin = end if bounded else home
    distance = abs(last - origin)
    span = max(2.0, math.sqrt(abs(end - home) / distance if bounded else distance / width))
    at_last = float(log_density(np.array([last]))[0])
    span = min(span, max(4.0, span ** min(DEEP / 8 / (1 + abs(at_last)), 1)))
    if bounded:  # the window stops at home
        span = min(span, max(abs(end - home) / distance, 1.01))

    @cache
    def fallen(reach: float) -> tuple[Floats, Floats]:
        t = np.geomspace(1 / reach, 1, 60)
        logs = log_density(origin + (last - origin) * (1 / t if bounded else t))
        if (held := logs > -np.inf).sum() < len(t) / 4:
            raise AccuracyError("the density is 0 on most of the way into a tail")
        return t[held], at_last - logs[held]

    def fitted(powers: ArrayLike, reach: float) -> tuple[Floats, Floats]:
        """The coefficients and the misfit, for one form or for a row of powers for each."""
        (t, falls), first = fallen(reach), np.asarray(powers)[..., 0]
        terms = np.insert(_terms(t, powers), 0, 1.0, axis=-1)
        coefficients = np.linalg.pinv(terms, rtol=len(t) * EPS) @ falls
        residuals = np.abs((terms @ coefficients[..., None])[..., 0] - falls)
        misfit = residuals.max(axis=-1) / (np.ptp(falls) + 1) + 1e-9
        leading = coefficients[..., 1] * np.ptp(terms[..., 1], axis=-1) / (np.ptp(falls) + 1)
        leads = (first == 0) | (leading > np.where(first > 0, 0.2, 0.01))
        return coefficients[..., 1:], np.where(leads, misfit, np.inf)

    def judged(powers: tuple[float, ...], doubt: float = 0.0) -> _Form:
        (coefficients, misfit), outer = fitted(powers, span), fitted(powers, math.sqrt(span))[0]
        change = abs(outer[0] - coefficients[0]) / max(abs(coefficients[0]), bounded, 1e-300)
        error = (SLOW_BIAS if powers[0] > 0 else 3) * change + 3 * float(misfit) + doubt
        return _Form(powers, coefficients, float(misfit), error)

    def of_any_shape(lower: int) -> _Form:
        """With that many lower powers, such as a shift of the origin adds."""

        def powers(shapes: Floats) -> Floats:
            """A power too small to tell from the logarithm repeats it, which adds nothing."""
            lowered = shapes[:, None] - np.arange(1, lower + 1)
            return np.c_[shapes, lowered * (lowered > 0.1), np.zeros(len(shapes))]

        def best_on(reach: float) -> float:
            return _best_shape(lambda shapes: fitted(powers(shapes), reach)[1])

        whole, outer = best_on(span), best_on(math.sqrt(span))
        doubt = SLOW_BIAS * abs(whole - outer) + 1e-3
        best = powers(np.array([simplest(outer, doubt)]))[0].tolist()
        return judged(tuple(dict.fromkeys(best)), doubt / outer)

    forms = [judged(powers) for powers in _FORMS[: 2 if bounded else None]]
    if not bounded and min(form.misfit for form in forms) > _EXACT:
        forms += [of_any_shape(lower) for lower in range(3)]
    closest = min(forms, key=lambda form: form.misfit)
    forms = [form for form in forms if form.misfit <= 20 * closest.misfit]
    least = min(form.error for form in forms)
    powers, coefficients, _, error = next(form for form in forms if form.error <= 3 * least + 0.01)
    if powers[0] > 0 and closest.error < 1:  # a wrong form may yet be steady from window to window
        error = max(error, 2 * abs(closest.powers[0] / powers[0] - 1))
    shape, rate = powers[0], float(coefficients[0] / distance ** max(powers[0], 0))
    if shape == _LOG_SQUARED:
        shape, rate = 0.0, math.inf
    tail = Tail(shape, rate, side * end + 0.0, float(error))
    return FittedTail(origin, last, at_last, powers, coefficients, tail)


def _best_shape(misfit: Callable[[Floats], Floats]) -> float:
    """The least of a misfit that may have several dips, on ever finer grids."""
    shape = 2.0
    for spacing, count in (0.2, 14), (0.04, 4), (0.008, 3), (0.0016, 3), (0.0003, 3):
        shapes = shape * np.exp(spacing * np.arange(-count, count + 1))
        shape = float(shapes[misfit(shapes).argmin()])
    return shape


class ComputedLaw(TabulatedLaw):
    """A law on the line whose log density is known to within an error, and fitted far out."""

    def __init__(
        self,
        name: str,
        logs: Piecewise,
        errors: Piecewise,
        support: tuple[float, float],
        homes: Floats,
    ) -> None:
        middles = logs.edges[:-1] / 2 + logs.edges[1:] / 2
        heights = logs(middles) + np.log(np.diff(logs.edges))
        masses = np.exp(heights - heights.max())
        doubts = errors(middles) + logs.errors
        self.accuracy = float(masses @ doubts.clip(max=1) / masses.sum()) + 1e-11
        if not self.accuracy < _MOST_ERROR:
            raise AccuracyError(f"quadrature gives {name} only to {self.accuracy:.2g}")
        quartiles = np.interp([0.25, 0.75], np.cumsum(masses) / masses.sum(), logs.edges[1:])
        # Where panels crowd toward an end, log p is singular, and no polynomial reaches it.
        ends = np.array(support).clip(-1e300, 1e300)
        sizes = np.diff(logs.edges)
        gaps = np.abs(middles[:, None] - ends) - 1e-9 * np.abs(ends)
        crowded = (gaps.min(axis=1) < sizes) & (sizes < 1e-3 * sizes[masses.argmax()])
        sound = np.flatnonzero((doubts < _TRUSTED) & (heights > LEAST_LOG_MASS) & ~crowded)
        self.name, self._logs, self._errors = name, logs, errors
        lasts = logs.edges[[sound[0], sound[-1] + 1]]
        width = min(np.ptp(quartiles) + np.diff(logs.edges)[masses.argmax()] / 4, np.ptp(lasts))
        self._tails = {
            side: fit_tail(logs, home, np.nextafter(last, home), end, width)
            for side, home, last, end in zip((-1, 1), homes, lasts, support, strict=True)
            if last != end
        }
        marks = logs.edges[sound[0] : sound[-1] + 2]
        super().__init__(
            DensityTable(
                self._log_density, support, marks[(marks > support[0]) & (marks < support[1])]
            )
        )

    def _log_density(self, x: Floats) -> Floats:
        logs = self._logs(x)
        for side, tail in self._tails.items():
            if (far := side * (x - tail.last) > 0).any():
                logs[far] = tail.at_last - tail.fall(x[far])
        return logs

    def log_error(self, x: Floats) -> Floats:
        x = x[:, 0]
        errors = self._errors(x)
        for side, tail in self._tails.items():
            if (far := side * (x - tail.last) > 0).any():
                at_last = self._errors(np.array([tail.last]))
                growth = np.abs(tail.fall(x[far])) + np.log(tail.ratios(x[far]))
                errors[far] = at_last + tail.tail.error * growth
        return errors + self.accuracy

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        logs = super().masses(x, h, metric, effort).log
        nearest = np.clip(self.quartiles[1], x - h, x + h).reshape(-1, 1)
        errors = self.log_error(nearest).reshape(h.shape) / 3
        return Masses(logs, np.where(logs > -np.inf, errors, 0.0)[None])

    def tail(self, direction: Floats) -> Tail:
        fitted = self._tails.get(int(direction[0]))
        return super().tail(direction) if fitted is None else fitted.tail

    def __repr__(self) -> str:
        return f"<{self.name}>"
