"""Laws on the line with a density.

The mass of [x − h, x + h] is a difference of two tail probabilities, taken on the side where both
are small and in log space. Where the two nearly cancel (a tiny h) or have underflowed (a far
tail), the density is integrated instead.
"""

import math
import warnings
from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import EPS, Floats, Ints
from markovshift.laws.base import Law, Masses, Nodes, usable_nodes
from markovshift.laws.quadrature import log_difference, log_integrals, log_of, log_rounding
from markovshift.laws.tabulated import DensityTable
from markovshift.laws.tails import Path, Tail, read_tail
from markovshift.neighbors.metrics import Metric

_BOOLE = np.array([7, 32, 12, 32, 7]) / 90
_SIMPSON = np.array([1, 0, 4, 0, 1]) / 6
_STENCIL = chebyshev.chebpts1(11)  # its last coefficient is 32⁻¹⁰ over a sixteenth of a power
_TO_POWERS = np.linalg.inv(np.vander(_STENCIL, increasing=True))
_TO_LAST = np.linalg.inv(chebyshev.chebvander(_STENCIL, len(_STENCIL) - 1))[-2:]
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_QUARTILES = np.array([0.25, 0.5, 0.75])
_BY_QUADRATURE = {"geninvgauss", "genhyperbolic", "skewnorm"}  # whose `cdf` calls `quad`
_NEWER_NAMES = {"sf": "ccdf", "logsf": "logccdf", "ppf": "icdf", "isf": "iccdf"}


class AtomlessLaw(Law):
    """A law on the line with a continuous distribution function, and perhaps no density."""

    dim = 1
    n_scores = 1
    support: tuple[float, float] = (-np.inf, np.inf)
    exact_tails: bool = False
    """Whether ``logcdf`` and ``logsf`` keep their relative accuracy at tiny probabilities."""

    @abstractmethod
    def cdf(self, x: ArrayLike) -> Floats: ...

    @abstractmethod
    def ppf(self, p: ArrayLike) -> Floats: ...

    def sf(self, x: ArrayLike) -> Floats:
        return 1 - self.cdf(x)

    def logcdf(self, x: ArrayLike) -> Floats:
        return log_of(self.cdf(x))

    def logsf(self, x: ArrayLike) -> Floats:
        return log_of(self.sf(x))

    def isf(self, p: ArrayLike) -> Floats:
        return self.ppf(1 - np.asarray(p))

    @cached_property
    def quartiles(self) -> Floats:
        return self.ppf(_QUARTILES)

    def from_tails(self, tail: Floats, upper: Any) -> Floats:
        """The points that have the mass ``tail`` above them where ``upper``, else below."""
        x = np.empty(tail.shape)
        x[upper], x[~upper] = self.isf(tail[upper]), self.ppf(tail[~upper])
        lost = np.isnan(x) & (tail < 1e-15)
        return np.where(lost, np.where(upper, self.support[1], self.support[0]), x)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return self.from_tails(special.ndtr(-np.abs(scores)), scores > 0)

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        tail, upper, weights = tail_strata(size, rng, depth)
        return usable_nodes(self.from_tails(tail, upper)[:, None], weights)


class UnivariateLaw(AtomlessLaw):
    """A continuous law on the line, with SciPy's elementwise methods.

    A subclass defines ``logpdf``, ``cdf`` and ``ppf``, which map arrays of any shape, and gets
    ball masses and ρ to about eight digits. It may also define ``sf``, ``logcdf``, ``logsf`` and
    ``isf``, where it can do better in the tails. From a density alone, use `DensityLaw`.

    Attributes
    ----------
    support : pair of floats
        Where the density is positive; by default the whole line.
    exact_tails : bool
        Set it if ``logcdf`` and ``logsf`` keep their relative accuracy at tiny probabilities.
        Otherwise the density is integrated there.

    References
    ----------
    L. Devroye, *Non-Uniform Random Variate Generation*, Springer, 1986, chapter II, for draws by
    inversion of the distribution function.

    Examples
    --------
    >>> class Lomax(ms.UnivariateLaw):
    ...     support = (0, np.inf)
    ...     def logpdf(self, x):
    ...         return np.where(x >= 0, np.log(3) - 4 * np.log1p(np.abs(x)), -np.inf)
    ...     def cdf(self, x):
    ...         return 1 - (1 + np.maximum(x, 0)) ** -3.0
    ...     def ppf(self, p):
    ...         return (1 - p) ** (-1 / 3) - 1
    >>> Lomax().ball_mass(0, 1)
    0.875
    >>> ms.pseudo_moment_order(Lomax())
    3.0
    """

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Floats: ...

    def pdf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logpdf(x))

    def log_density(self, x: Floats) -> Floats:
        return self.logpdf(x[:, 0])

    def tail(self, direction: Floats) -> Tail:
        side = float(direction[0])
        if math.isinf(end := self.support[side > 0]):
            return read_tail(self.log_density, self.ray(direction))
        return self.toward(end, side)._replace(end=side * end)

    def ray(self, direction: Floats) -> Path:
        return Path.outward(self.quartiles[1], direction, float(np.ptp(self.quartiles)))

    def toward(self, point: float, side: float) -> Tail:
        """How the density behaves as x rises (``side`` 1) or falls (−1) to a point."""
        return read_tail(self.log_density, Path.toward(point, side, float(np.ptp(self.quartiles))))

    def along(self, path: Path) -> Tail:
        """How the density behaves on a path to a point; as `tail` says where the support ends."""
        if path.origin[0] == self.support[bool(path.direction[0] < 0)]:
            return self.tail(-path.direction)
        return read_tail(self.log_density, path)

    @cached_property
    def poles(self) -> list[tuple[float, int]]:
        """Where the density grows without bound, and on which side of that point."""
        poles = []
        for point in np.unique(self.landmarks()).tolist():
            t = max(2.0**-30 * abs(point), 2.0**-200 * np.ptp(self.quartiles))
            for side in -1, 1:
                near, far, farther = self.logpdf(point + side * t * np.array([1, 2, 4])).tolist()
                # A power falls alike each time the distance doubles, and a smooth density faster.
                is_power = near - far > max(1e-4, (far - farther) / 1.5) and far > -np.inf
                if is_power and near > -np.log(np.ptp(self.quartiles)) - 10:
                    poles.append((point, side))
        return poles

    def intervals(self) -> Floats:
        return np.array([self.support], dtype=np.float64)

    def landmarks(self) -> Floats:
        return np.r_[super().landmarks(), self.quartiles[1]]

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        gap = distance_to_intervals(x[:, 0], self.intervals())
        return gap, gap

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        centres = np.broadcast_to(x, h.shape).ravel()
        return Masses.exact(self.log_mass(centres, h.ravel()).reshape(h.shape))

    def log_tails(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Two log tail probabilities, the larger first, that differ by the mass of (low, high]."""
        upper = low > self.quartiles[1]
        logs = np.empty((2, len(low)))
        if upper.any():
            logs[:, upper] = self.logsf(np.stack([low[upper], high[upper]]))
        if not upper.all():
            logs[:, ~upper] = self.logcdf(np.stack([high[~upper], low[~upper]]))
        return logs[0], logs[1]

    def log_mass(self, x: Floats, h: Floats) -> Floats:
        """log P([x − h, x + h]) for flat arrays of one length."""
        larger, smaller = self.log_tails(x - h, x + h)
        logs = log_difference(larger, smaller)
        # Offsets from x keep an h that is lost in x ± h.
        low, high = np.maximum(-h, self.support[0] - x), np.minimum(h, self.support[1] - x)
        logs[high <= low] = -np.inf
        floor = -np.inf if self.exact_tails else np.log(1e-5)
        sound = logs > np.maximum(larger + np.log(0.01), floor)
        sound &= EPS * np.abs(x) < 1e-11 * h * np.clip(-larger, 1, 1e100)
        underflowed = (smaller == -np.inf) | (smaller > -746)
        sound &= ~((larger < -660) & underflowed)
        rows = np.flatnonzero(~sound & (high > low))
        if rows.size:
            integral, settled = self._integrate_density(x[rows], low[rows], high[rows])
            better = settled | (~(logs[rows] > -np.inf) & (integral < np.inf))
            logs[rows[better]] = integral[better]
        return logs

    def log_mass_over(self, other: Any, x: Floats, h: Floats) -> tuple[Floats, Floats]:
        """log(P(B(x, h)) / q(x)) and its rounding, for a law ``other`` with the same density q.

        Far out the two logarithms are huge, and their difference is lost. But the slope of
        log q is not, if it is taken over a wide stencil, and the ratio follows from that.
        """
        heights = self.logpdf(x)
        logs, rounding = np.full(len(x), np.nan), 2 * log_rounding(heights, self.noise, log_of(h))
        reach = np.abs(x - self.quartiles[1]) / 16
        far = np.flatnonzero((heights < -1e3) & (heights > -np.inf) & (4 * h < reach))
        with np.errstate(all="ignore"):
            rises = self.logpdf(x[far, None] + reach[far, None] * _STENCIL) - heights[far, None]
            smooth = np.abs(rises @ _TO_LAST.T).max(axis=1, initial=0) < 4 * rounding[far]
            far, powers = far[smooth], rises[smooth] @ _TO_POWERS[1:].T
            # The mass lies where the density is within e⁴⁰ of that at the ball's inner edge.
            radius = (h[far] / reach[far])[:, None]
            span = np.minimum(radius, 20 / np.abs(powers[:, :1]))
            s = np.sign(powers[:, :1]) * (radius - span + span * _ROOTS)
            gains = s * np.polynomial.polynomial.polyval(s, powers.T[..., None], tensor=False)
            logs[far] = special.logsumexp(gains, b=_WEIGHTS * span * reach[far, None], axis=1)
            rounding[far] = 1e3 * self.noise * (1 + np.abs(gains).max(axis=1, initial=0))
            near = np.isnan(logs)
            logs[near] = self.log_mass(x[near], h[near]) - heights[near]
        return logs, rounding

    def _integrate_density(self, x: Floats, low: Floats, high: Floats) -> tuple[Floats, Any]:
        """The log mass of [x + low, x + high], and whether it converged."""
        width = high - low
        offsets = low[:, None] + width[:, None] * np.linspace(1e-12, 1 - 1e-12, 5)
        logs = self.logpdf(x[:, None] + offsets)
        with np.errstate(all="ignore"):
            heights = np.exp(logs - logs[:, 2:3])
            mean = heights @ _BOOLE
            integral = logs[:, 2] + np.log(mean) + np.log(width)
            settled = np.abs(heights @ _SIMPSON / mean - 1) < 1e-10 + EPS * np.abs(logs[:, 2])
        rows = np.flatnonzero(~settled)

        def log_density(offset: Floats, panel: Ints) -> tuple[Floats, Floats]:
            centre, span = x[rows[panel]], width[rows[panel]]
            values = self.logpdf(centre + offset)
            return values, 4 * (self.noise * (1 + np.abs(values)) + EPS * np.abs(centre) / span)

        if rows.size:
            integral[rows], error = log_integrals(log_density, low[rows], high[rows], 1e-11)
            settled[rows] = error < integral[rows] + np.log(1e-9)
        return integral, settled


class ScipyLaw(UnivariateLaw):
    """The one adapter for SciPy's distributions on the line, frozen or of the newer kind."""

    def __init__(self, dist: Any) -> None:
        self.dist = dist
        low, high = dist.support()
        if np.size(low) != 1 or np.isnan(low):
            raise ValueError(f"a SciPy distribution must have valid scalar parameters, got {self}")
        self.support = (np.asarray(low, float).item(), np.asarray(high, float).item())

    def log_tails(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        self._check_on_line()
        return super().log_tails(low, high)

    def _check_on_line(self) -> None:
        if getattr(getattr(self.dist, "dist", None), "name", None) == "vonmises":
            raise ValueError("SciPy's vonmises repeats its density for ever; use vonmises_line")

    def evaluate(self, method: str, values: ArrayLike) -> Floats:
        """Call a method by its frozen distribution's name. Tails overflow by design."""
        name = method if hasattr(self.dist, method) else _NEWER_NAMES[method]
        values = np.asarray(values, dtype=np.float64)
        if not values.size:
            return values
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return np.asarray(getattr(self.dist, name)(values), dtype=np.float64)

    def logpdf(self, x: ArrayLike) -> Floats:
        return self.evaluate("logpdf", x)

    def _lacks(self, method: str) -> bool:
        """Whether the family leaves a method to SciPy, which then works point by point."""
        from scipy.stats import rv_continuous

        family = type(getattr(self.dist, "dist", None))
        return getattr(family, f"_{method}", None) is getattr(rv_continuous, f"_{method}")

    @cached_property
    def _table(self) -> DensityTable | None:
        """Tails and quantiles from the density, where SciPy's own are slow and lose digits."""
        name = getattr(getattr(self.dist, "dist", None), "name", None)
        if not (self._lacks("cdf") or name in _BY_QUADRATURE):
            return None
        return DensityTable(self._sound_logpdf, self.support, self.evaluate("ppf", _QUARTILES))

    def _sound_logpdf(self, x: Floats) -> Floats:
        logs = self.logpdf(x)
        return np.where(logs < np.inf, logs, -np.inf)

    def cdf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logcdf(x)) if self._table else self.evaluate("cdf", x)

    def sf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logsf(x)) if self._table else self.evaluate("sf", x)

    def logcdf(self, x: ArrayLike) -> Floats:
        return self._log_tail("cdf", x)

    def logsf(self, x: ArrayLike) -> Floats:
        return self._log_tail("sf", x)

    def _log_tail(self, method: str, x: ArrayLike) -> Floats:
        """SciPy's own logarithms are slow, so they serve only where the plain one loses digits."""
        x = np.asarray(x, dtype=np.float64)
        if self._table:
            return self._table.log_tail(x.ravel(), 1 if method == "sf" else -1).reshape(x.shape)
        tail = self.evaluate(method, x)
        logs = np.array(log_of(tail.clip(0, 1)))
        extreme = (
            ~((tail > 1e-280) & (tail < 0.9999)) & (x > self.support[0]) & (x < self.support[1])
        )
        if not self._lacks(f"log{method}"):
            logs[extreme] = self.evaluate(f"log{method}", x[extreme])
        elif (most := extreme & (tail > 0.5)).any():
            rest = self.evaluate("sf" if method == "cdf" else "cdf", x[most])
            logs[most] = np.log1p(-rest.clip(0, 0.5))
        return logs

    def ppf(self, p: ArrayLike) -> Floats:
        return self._quantiles("ppf", np.asarray(p, dtype=np.float64))

    def isf(self, p: ArrayLike) -> Floats:
        return self._quantiles("isf", np.asarray(p, dtype=np.float64))

    def _quantiles(self, method: str, p: Floats) -> Floats:
        """Where a family has no formula, SciPy would search for one quantile at a time."""
        if self._table:
            scores = special.ndtri(p.ravel()) * (1 if method == "ppf" else -1)
            return self._table.quantiles(scores).reshape(p.shape)
        if not self._lacks("ppf") or p.size <= len(_QUARTILES):
            return self.evaluate(method, p)
        self._check_on_line()
        first, middle, third = self.quartiles
        steps = (third - first) * 2.0 ** np.arange(-60, 300, 0.5)
        log_tail, side = (self.logcdf, 1) if method == "ppf" else (self.logsf, -1)
        grid = (middle + side * np.r_[-steps[::-1], steps]).clip(*self.support)
        # Far out a formula may fail, so the table is made monotone from the bulk outwards.
        outer, inner = np.split(np.nan_to_num(log_tail(grid), nan=0), 2)
        logs = np.r_[np.minimum.accumulate(outer[::-1])[::-1], np.maximum.accumulate(inner)]
        after = np.searchsorted(logs, log_of(p)).clip(1, len(grid) - 1)
        low, high = np.sort([grid[after - 1], grid[after]], axis=0)
        x = invert_tail(log_tail, low, high, p)
        missed = (np.isnan(x) & (p > 1e-15)) | (p == 0) | (p == 1)
        x[missed] = self.evaluate(method, p[missed])
        return x

    @cached_property
    def exact_tails(self) -> bool:  # type: ignore[override]
        """A tail that SciPy computes as 1 minus the rest is a multiple of 1's last bits."""
        small = np.array([1.1e-6, 1.3e-6, 1.7e-6])
        tails = np.stack([self.cdf(self.ppf(small)), self.sf(self.isf(small))])
        return bool((tails * 2.0**56 % 1 > 0).any(axis=1).all())

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        if hasattr(self.dist, "rvs"):
            values = self.dist.rvs(size=n, random_state=rng)
        else:
            values = self.dist.sample(n, rng=rng)
        return np.asarray(values, dtype=np.float64).reshape(n, 1)

    def intervals(self) -> Floats:
        bins = getattr(getattr(self.dist, "dist", None), "_hbins", None)
        if bins is None:
            return super().intervals()
        # A histogram, whose empty bins are gaps; stretched by its loc and scale.
        edges = (
            bins
            if (bins[0], bins[-1]) == self.support
            else np.interp(bins, bins[[0, -1]], self.support)
        )
        cells = np.column_stack([edges[:-1], edges[1:]]).astype(np.float64)
        return cells[self.logpdf(cells.mean(axis=1)) > -np.inf]

    def __repr__(self) -> str:
        if not hasattr(self.dist, "kwds"):
            return " ".join(str(self.dist).split())
        arguments = [*map(str, self.dist.args), *(f"{k}={v}" for k, v in self.dist.kwds.items())]
        return f"{self.dist.dist.name}({', '.join(arguments)})"


class ScipyStudent(ScipyLaw):
    """SciPy's own density spends most of its time working out its constant again at every point."""

    def logpdf(self, x: ArrayLike) -> Floats:
        df, centre, spread, top = self._shape
        with np.errstate(over="ignore"):
            return top - (df + 1) / 2 * np.log1p(np.square(np.subtract(x, centre) / spread))

    @cached_property
    def _shape(self) -> tuple[float, ...]:
        given = {
            "loc": 0,
            "scale": 1,
            **dict(zip(("df", "loc", "scale"), self.dist.args, strict=False)),
        }
        df, centre, scale = (
            np.asarray((given | self.dist.kwds)[name], float).item()
            for name in ("df", "loc", "scale")
        )
        return df, centre, scale * math.sqrt(df), self.evaluate("logpdf", centre).item()


def invert_tail(log_tail: Any, low: Floats, high: Floats, p: ArrayLike, rtol: float = 0) -> Floats:
    """Where a tail has the mass p, between ``low`` and ``high``; NaN if it has not."""
    from scipy.optimize.elementwise import find_root

    def excess(x: Floats, level: Floats) -> Floats:
        return np.maximum(log_tail(x) - level, -1e3)

    with np.errstate(all="ignore"):
        return find_root(excess, (low, high), args=(np.log(p),), tolerances={"fatol": rtol}).x


def tail_strata(size: int, rng: np.random.Generator, depth: float) -> tuple[Floats, Any, Floats]:
    """One random tail probability in each stratum, whether it is an upper one, and its weight."""
    count = size // 4
    edges = np.r_[0, np.geomspace(depth, 0.02, count), np.linspace(0.02, 0.5, count + 1)[1:]]
    low, width = np.r_[edges[:-1], edges[-2::-1]], np.r_[np.diff(edges), np.diff(edges)[::-1]]
    tail = low + width * (1 - rng.random(len(low)))
    return tail, np.arange(len(low)) >= 2 * count, width


def merge_intervals(intervals: Floats) -> Floats:
    """The same union, as sorted and disjoint intervals."""
    low, high = intervals[np.argsort(intervals[:, 0])].T
    high = np.maximum.accumulate(high)
    apart = low[1:] > high[:-1]
    return np.column_stack([low[np.r_[True, apart]], high[np.r_[apart, True]]])


def distance_to_intervals(x: Floats, intervals: Floats) -> Floats:
    """Each x's distance from a union of closed intervals."""
    low, high = merge_intervals(intervals).T
    after = np.searchsorted(low, x, side="right")
    with np.errstate(invalid="ignore"):
        gaps = np.fmin(x - np.r_[-np.inf, high][after], np.r_[low, np.inf][after] - x)
    return np.fmax(gaps, 0.0)
