"""From ŝ_k at each lag to the gap and its interval.

At each lag the simplest basis is kept unless a richer one clearly wins on the blocks left out.
Any basis gives too low an s_k, and rows left out lower it further, so they bound the gap from
above. The bound from below comes from the fit on all rows, of the richest basis that shows promise.

The lag doubles until the correlation sinks into the noise. A Markov chain has s_L ≤ s_k^⌊L/k⌋, so
a long lag that clearly breaks this shows memory which lag k missed, and then gives s_k instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from markovshift._checks import Floats
from markovshift.diagnostics.canonical import BLOCKS, Basis, Blocks, Cells, Fit, standard_error
from markovshift.gap import Correlations, search_lags

# Standard errors. Evidence that is clear moves the value; a hint only lowers the interval's end.
CLEAR = 3.0
HINT = 2.0
_PROMISE = 1.0

FALSE_ALARM = 1e-3  # the chance that noise passes a test, over all the functions that it watches
RANK_BIAS = 15  # about what n·γ gains from a short run's mean and rough ranks
_SMALL_BASIS = 6  # functions, so few that their fit has little optimism
# A pair's coarse end has at least 4 cells a column, and 4 equal cells lose 14% of a normal score's
# variance. That takes half as much off the correlation s, or 0.14·s(1 − s) at s = 1/2.
_LOST_IN_CELLS = 0.14
_ALMOST_ONE = 1 - 1e-12  # a correlation above this is 1, but for rounding


def quantile(level: float, blocks: int = BLOCKS) -> float:
    """Standard errors in each half of an interval.

    Half of the error rate is kept for what the blocks do not show: the choice of basis and lag.
    """
    return float(stdtrit(blocks - 1, 1 - (1 - level) / 4))


@dataclass(eq=False)
class Correlation:
    """ŝ at one lag: on rows left out, on all rows, and the most that any promising basis gave."""

    lag: int
    held_out: float
    fitted: float
    ceiling: float
    error: float
    pairs: int
    influence: Floats = field(default_factory=lambda: np.zeros(BLOCKS))
    basis: int = 0
    level: int = 0
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    counted: bool = False

    @property
    def optimism(self) -> float:
        return max(0.0, self.fitted - self.held_out)

    @cached_property
    def value(self) -> float:
        """Midway between the held-out correlation and the fitted one.

        Where many functions are equally slow the held-out one is right, so the value stays within
        a standard error of it. A count matrix's does not, once it stands clear of the noise.
        """
        if self.held_out > _ALMOST_ONE:
            return 1.0
        top, room = self.fitted, self.error
        if self.counted:
            top, room = max(top, self.ceiling), max(room, self.held_out - CLEAR * room)
        value = max(0.0, self.held_out + min(max(0.0, top - self.held_out) / 2, room))
        return min(value, top) if self.counted else value

    @cached_property
    def cautious(self) -> float:
        """Lower by the optimism again: among many functions, noise alone scores well on folds."""
        return min(self.held_out, self.fitted) - self.optimism

    def band(self, errors: float) -> tuple[float, float]:
        """From below the held-out correlation to above the ceiling, on the atanh scale."""
        if self.held_out > _ALMOST_ONE:
            return 1.0, 1.0
        lower, upper = max(self.held_out, 0.0), min(max(self.ceiling, self.value), _ALMOST_ONE)
        margin = errors * self.error / (1 - lower**2)
        bias = RANK_BIAS / 2 * self.lag / self.pairs * lower / (1 - lower**2)
        return (
            max(0.0, math.tanh(math.atanh(lower) - margin)),
            math.tanh(math.atanh(upper) + margin + bias),
        )

    def gap(self, lag: int, correlation: float | None = None) -> float:
        """(1 − s_k²)/k at k = ``lag``, from ŝ or another value at this lag, which may be longer."""
        s = self.value if correlation is None else correlation
        return (1 - s ** (2 / (self.lag // lag))) / lag


class GapFit(NamedTuple):
    """A gap with its interval.

    It rests on ``source``, and would rest on ``own`` but for hidden memory. ``reach`` is the
    longest lag whose whole band lies above what the gap's own lag explains.
    """

    value: float
    low: float
    high: float
    lag: int
    source: Correlation
    own: Correlation
    reach: int


class Correlogram:
    """ŝ_k, measured at the lags that matter.

    ``echo`` is a lag at which some correlation comes back, and its size: a season, which
    doubling from lag 1 may step over.
    """

    def __init__(
        self, bases: Sequence[Basis], blocks: Blocks, level: float, echo: tuple[int, float] = (1, 0)
    ) -> None:
        self.bases, self.blocks = bases, blocks
        self.errors = quantile(level, blocks.count)
        self.clear = float(stdtrit(blocks.count - 1, 1 - FALSE_ALARM / 2 / len(blocks.runs.names)))
        self.levels = [len(basis.sizes) for basis in bases]  # how many of each are still tried
        self.measured: dict[int, Correlation] = {}
        self._excesses: dict[int, list[tuple[Correlation, float]]] = {}
        self.doublings = [self.at(1), *self._double(2)]
        self.long_lags = list(self.doublings)
        season, size = echo
        if any(found.lag < season and found.value < size for found in self.doublings):
            self.long_lags += self._double(season)

    def at(self, lag: int) -> Correlation:
        if lag not in self.measured:
            self.measured[lag] = self._measure(lag)
        return self.measured[lag]

    def band(self, found: Correlation) -> tuple[float, float]:
        """The interval for s at a lag. It reaches 0 unless noise is ruled out."""
        low, high = found.band(self.errors)
        return low if self._is_clear(found) else 0.0, high

    def table(self) -> Correlations:
        measured = [self.at(lag) for lag in sorted(self.measured)]
        rows = np.array([(found.value, *self.band(found)) for found in measured])
        return Correlations(np.array(sorted(self.measured)), *rows.T)

    def estimate(self) -> GapFit:
        lag = search_lags(self._decay, max_lag=self._last_drop(), rtol=1e-3, budget=24).lag
        source, own = self._source(lag), self.at(lag)
        high, low = (source.gap(lag, s) for s in self.band(source))
        if source is own:  # a lag nearby may be the best one after all
            near = [found for found in self.measured.values() if found.lag <= 2 * lag]
            high = max(found.gap(found.lag, self.band(found)[0]) for found in near)
            if own.counted:
                low = max(found.gap(found.lag, self.band(found)[1]) for found in near)
        if source is not own or self._hints(lag, CLEAR):
            low = min(low, self.gap_of_slope(lag, -self.errors))
        low = min([low, *(found.gap(lag) for found in self._hints(lag, HINT))])
        value = own.gap(lag)
        if source is not own:
            value = min(source.gap(lag), self.gap_of_slope(lag, 1))
        lasting = [f.lag for f in self.long_lags if self.band(f)[0] > own.value ** (f.lag // lag)]
        return GapFit(value, low, high, lag, source, own, max(lasting, default=1))

    def least_gap(self, lag: int) -> float:
        """The low end where memory is presumed: what any lag clear of the noise leaves open."""
        clear = [found for found in self._hints(lag, -math.inf) if self._is_clear(found)]
        return min(found.gap(lag, self.band(found)[1]) for found in [self.at(lag), *clear])

    def gap_of_slope(self, lag: int, errors: float) -> float:
        """The gap that the last slope of log ŝ gives, moved by so many of its standard errors.

        Noise in what is observed scales ŝ down at every lag, but leaves that slope as it is.
        """
        last = self._source(lag)
        for found in self.doublings:
            if found.cautious <= CLEAR * found.error:
                break
            last = max(last, found, key=lambda found: found.lag)
        earlier = self.at(max(lag, last.lag // 4))
        if earlier is last or earlier.value < last.value / 2:  # a season has no slope
            return math.inf
        error = standard_error(last.influence / last.value - earlier.influence / earlier.value)
        fall = math.log(earlier.value / last.value) + errors * error
        return -math.expm1(-2 * lag * max(fall, 0.0) / (last.lag - earlier.lag)) / lag

    def _is_clear(self, found: Correlation) -> bool:
        # Hardly any function of a large basis is missed by luck, so its optimism is no warning.
        score = found.held_out if found.held_out > 2 * self.clear * found.error else found.cautious
        return score > self.clear * found.error

    def _measure(self, lag: int) -> Correlation:
        pairs = self.blocks.pairs(lag, thin=not any(isinstance(b, Cells) for b in self.bases))
        first, promising = self.measured.get(1), [basis.cheap for basis in self.bases]
        leader, place, ceiling = None, (0, 0), 0.0
        for number, (basis, levels) in enumerate(zip(self.bases, self.levels, strict=True)):
            for level, fit in enumerate(basis.fit(pairs, levels) if levels else []):
                lead = math.inf if leader is None else _lead(fit, leader)
                # A basis that won at lag 1 has proved itself; dropping it would fake a fall in ŝ.
                proved = first is not None and (first.basis, first.level) == (number, level)
                if lead > (0 if proved else CLEAR):
                    leader, place = fit, (number, level)
                    promising[number] = max(promising[number], level + 1)
                unchecked = isinstance(basis, Cells) and basis.arbitrary
                if lead > _PROMISE or fit is leader or basis.sizes[level] <= _SMALL_BASIS:
                    ceiling = max(ceiling, _most(fit) if unchecked else fit.fitted)
                elif unchecked:
                    ceiling = max(ceiling, _most(fit))
        assert leader is not None
        if first is None:
            self.levels = promising
        # Blocks can agree by chance, so the error is at least that of independent normal pairs, and
        # that of a rate found from as few visits as the function's variance comes from.
        r, count = abs(leader.held_out), max(1, self.blocks.count_pairs(lag))
        least = (1 - r * r) / math.sqrt(count), r * (1 - r) * math.sqrt(leader.patchiness / 2)
        error = max(standard_error(leader.influence), *least)
        counted = isinstance(won := self.bases[place[0]], Cells) and won.now is won.later
        if isinstance(won, Cells) and not counted:
            ceiling += _LOST_IN_CELLS * ceiling * (1 - ceiling)
        scores = leader.held_out, leader.fitted, ceiling, error
        return Correlation(lag, *scores, count, leader.influence, *place, leader.weights, counted)

    def _double(self, lag: int) -> list[Correlation]:
        """The lag, doubled until two in a row are noise or the data run out."""
        found: list[Correlation] = []
        fewest = self.blocks.count_pairs(1) / 4
        while lag <= self.blocks.duration and self.blocks.count_pairs(lag) >= fewest:
            found.append(self.at(lag))
            if [last.held_out <= CLEAR * last.error for last in found[-2:]] == [True, True]:
                break
            lag *= 2
        return found

    def _last_drop(self) -> int:
        """The longest lag that may win: only a faster than geometric fall can beat lag 1."""
        last, best = 1, self._decay(1)
        for before, after in pairwise(self.doublings):
            may_win = self._decay(after.lag) / (before.lag + 1) > best
            excesses = (_excess(after.value, after, short) for short in (before, self.at(1)))
            if may_win and min(excesses) < -CLEAR:
                last, best = after.lag, max(best, self._decay(after.lag) / after.lag)
        return last

    def _decay(self, lag: int) -> float:
        return lag * self._source(lag).gap(lag)

    def _source(self, lag: int) -> Correlation:
        """The correlation that says most about s at this lag: its own, or a longer lag's."""
        source = own = self.at(lag)
        for found in sorted(self._longer(lag, self.clear), key=lambda found: found.lag):
            # A longer lag is noisier, so it must add to what the last one showed.
            grows = source is own or _excess(found.value, found, source) > HINT
            if grows and self._is_clear(found):
                source = found
        return source

    def _longer(self, lag: int, errors: float) -> list[Correlation]:
        """The correlations that exceed what this lag's explains by so many standard errors."""
        if lag not in self._excesses:
            longer = (found for found in self.long_lags if found.lag >= 2 * lag)
            self._excesses[lag] = [(f, _excess(f.cautious, f, self.at(lag))) for f in longer]
        return [found for found, excess in self._excesses[lag] if excess > errors]

    def _hints(self, lag: int, errors: float) -> list[Correlation]:
        """Those of them that stand above the noise. Further out, a weak sign is only noise."""
        return [f for f in self._longer(lag, errors) if f.cautious > CLEAR * f.error]


def find_echo(series: Floats, longest: int = 400) -> tuple[int, float]:
    """The lag at which an autocorrelation most clearly rises again, and its size less the noise."""
    series = series[:3, : 20 * longest]
    n, size = series.shape[1], 1 << (series.shape[1] + longest).bit_length()
    spectrum = np.fft.rfft(series - series.mean(axis=1, keepdims=True), size)
    sums = np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:, : n // 20 + 1]
    sizes = np.abs(sums) / (sums[:, :1] + 1e-300)
    noise = np.sqrt((2 * np.cumsum(sizes**2, axis=1) - 2 * sizes**2 + 1) / n)  # Bartlett's
    rise = sizes - 4 * noise - np.minimum.accumulate(sizes, axis=1)
    row, lag = np.unravel_index(rise.argmax(), rise.shape)
    return (int(lag), float((sizes - noise)[row, lag])) if rise[row, lag] > 0 else (1, 0.0)


def _most(fit: Fit) -> float:
    """The fit on all rows, or half of it if it is all noise: any more would show on the folds."""
    if fit.held_out > HINT * standard_error(fit.influence):
        return fit.fitted
    return (fit.fitted + max(fit.held_out, 0)) / 2


def _lead(fit: Fit, rival: Fit) -> float:
    """By how many standard errors one held-out correlation beats another.

    A function that lives on a few visits must also be slower than luck could make those.
    """
    gain = fit.held_out - rival.held_out
    if gain <= 1 - _ALMOST_ONE:
        return -math.inf
    slower = math.log((1 - rival.held_out) / max(1 - fit.held_out, 1e-300))
    luck = math.sqrt(max(fit.patchiness - rival.patchiness, 1e-300) / 2)
    return min(gain / max(standard_error(fit.influence - rival.influence), 1e-300), slower / luck)


def _excess(value: float, long: Correlation, short: Correlation) -> float:
    """By how many standard errors a value at the long lag exceeds the power of the short one."""
    power = long.lag // short.lag
    slope = power * short.value ** (power - 1)
    error = standard_error(long.influence - slope * short.influence)
    # Blocks can agree by chance, so the error is at least an AR(1)'s, by Bartlett's formula.
    r2 = min(short.value**2, 1 - 1e-6)
    variance = (1 + r2) * (1 - r2**power) / (1 - r2) - 2 * power * r2**power
    variance -= power**2 * r2 ** (power - 1) * (1 - r2)
    least = math.sqrt(max(variance, 0.0) / long.pairs)
    return (value - short.value**power) / max(error, least, 1e-12)
