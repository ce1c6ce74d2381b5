"""From ŝ_k at each lag to the gap and its interval.

At each lag the simplest basis is kept unless a richer one clearly wins on the blocks left out.
The lag doubles until the correlation sinks into the noise. A Markov chain has s_L ≤ s_k^⌊L/k⌋, so
a long lag that clearly breaks this shows memory which lag k missed, and then gives s_k instead.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from markovshift._checks import Floats
from markovshift.diagnostics.basis import Basis
from markovshift.diagnostics.blocks import Blocks, PairMoments
from markovshift.diagnostics.canonical import Pair, canonical_pairs
from markovshift.gap import search_lags

# Thresholds, in standard errors.
_RICHER_WINS = 3.0
_ABOVE_NOISE = 2.5
_SUDDEN_DROP = 2.5
_MEMORY_GROWS = 2.0
_MEMORY_HINTED = 2.5

_SMALL_BASIS = 6  # functions, so few that their fit has little optimism
_FALSE_MEMORY = 1e-3  # the chance that noise passes for a correlation at a lag, in any column
_ALMOST_ONE = 1 - 1e-12  # a correlation above this is 1, but for rounding


class Correlation(NamedTuple):
    """ŝ at one lag, on the blocks left out and on all rows, and where its function came from."""

    lag: int
    held_out: float
    influence: Floats
    error: float
    pairs: int
    visits: float
    fitted: float
    basis: int
    level: int
    weights: Floats
    rival: float = 0.0
    """The best fit of a small basis, which may have lost only for want of data."""

    @property
    def optimism(self) -> float:
        return max(0.0, self.fitted - self.held_out)

    @property
    def value(self) -> float:
        """Midway between the two, but at most one standard error above the held-out one."""
        if self.held_out > _ALMOST_ONE:
            return 1.0
        return max(0.0, self.held_out + min(self.optimism / 2, self.error))

    @property
    def cautious(self) -> float:
        """Lower by the optimism again: among many functions, noise alone scores well on folds."""
        return min(self.held_out, self.fitted) - self.optimism

    def band(self, errors: float) -> tuple[float, float]:
        """An interval on the atanh scale, which allows for the bias on either side."""
        if self.held_out > _ALMOST_ONE:
            return 1.0, 1.0
        held_out = max(self.held_out, 0.0)
        # The influences leave out the noise of the ranks and of the choice of basis. It grows, and
        # blocks share their errors, as the independent visits become few.
        shortness = 12 / max(12, self.visits)
        margin = errors * (1.1 + 0.4 * shortness) * self.error / (1 - held_out**2)
        lower = max(0.0, held_out - min(self.optimism / 2, self.error))
        upper = min(max(self.value, self.held_out + self.optimism / 2, self.rival), _ALMOST_ONE)
        return max(0.0, math.tanh(math.atanh(lower) - margin)), math.tanh(
            math.atanh(upper) + margin + 0.1 * shortness
        )


class GapFit(NamedTuple):
    """A gap with its interval.

    It rests on ``source``, and would be ``uncorrected`` but for hidden memory. ``reach`` is the
    longest lag whose whole band lies above what the gap's own lag explains.
    """

    value: float
    low: float
    high: float
    lag: int
    source: Correlation
    uncorrected: float
    reach: int


def standard_error(influence: Floats) -> float:
    return math.sqrt(influence @ influence * len(influence) / (len(influence) - 1))


class Correlogram:
    """ŝ_k, measured at the lags that matter.

    ``echo`` is a lag at which some correlation comes back, and its size: a season, which
    doubling from lag 1 may step over.
    """

    def __init__(
        self, bases: Sequence[Basis], blocks: Blocks, level: float, echo: tuple[int, float] = (1, 0)
    ) -> None:
        self.bases, self.blocks = bases, blocks
        self.moments = [PairMoments(basis.products, blocks) for basis in bases]
        freedom, columns = blocks.spans.n_blocks - 1, max(1, -int(bases[0].sizes[0]) - 2)
        self.errors = float(stdtrit(freedom, (1 + level) / 2))
        self.clear = float(stdtrit(freedom, 1 - _FALSE_MEMORY / 2 / columns))
        self.measured: dict[int, Correlation] = {}
        self.sources: dict[int, Correlation] = {}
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

    def estimate(self) -> GapFit:
        lag = search_lags(self._decay, max_lag=self._last_drop(), rtol=1e-3, budget=24).lag
        source = self._source(lag)
        high, low = (_gap(s, source.lag, lag) for s in self.band(source))
        if source.lag != lag:
            low = min(low, self._slowest_decay(source, lag))
        # Memory too faint to move the value still moves the interval's safe end.
        low = min([low, *(_gap(f.value, f.lag, lag) for f in self._hints(lag, _MEMORY_HINTED))])
        value, uncorrected = (_gap(found.value, found.lag, lag) for found in (source, self.at(lag)))
        own = self.at(lag).value
        lasting = [f.lag for f in self.long_lags if self.band(f)[0] > own ** (f.lag // lag)]
        reach = max(lasting, default=1)
        return GapFit(value, low, high, lag, source, uncorrected, reach)

    def least_gap(self, lag: int) -> float:
        """The low end where memory is presumed: what any lag clear of the noise leaves open."""
        clear = [self.at(lag), *self._hints(lag, -math.inf)]
        return min(_gap(self.band(found)[1], found.lag, lag) for found in clear)

    def _is_clear(self, found: Correlation) -> bool:
        return found.cautious > self.clear * found.error

    def _measure(self, lag: int) -> Correlation:
        leader: tuple[Pair, Pair] | None = None  # on all rows, and on the folds
        best, first = None, self.measured.get(1)
        pairs, small = max(1, self.blocks.count_pairs(lag)), 0.0
        for number, (basis, moments) in enumerate(zip(self.bases, self.moments, strict=True)):
            score = partial(canonical_pairs, moments.at(lag), moments.squares, basis.constant)
            for level, fit in enumerate(score(basis.sizes, held_out=False)):
                if 0 < basis.sizes[level] <= _SMALL_BASIS:
                    small = max(small, fit.correlation)
                # A basis that won at lag 1 has proved itself; dropping it would fake a fall in ŝ.
                proved = first is not None and (first.basis, first.level) == (number, level)
                errors = 0.0 if proved else _RICHER_WINS
                noise = 2 * math.sqrt(abs(basis.sizes[level])) * standard_error(fit.influence)
                may_win = not leader or (fit.correlation > noise and _wins(fit, leader[0], errors))
                if not (may_win or proved):
                    continue  # hopeless even on the rows that it was fitted to
                (folds,) = score(basis.sizes[level : level + 1], held_out=True)
                if not leader or _wins(folds, leader[1], errors):
                    leader = fit, folds
                    best = _correlation(lag, pairs, fit, folds, number, level)
        assert best is not None
        return best._replace(rival=small)

    def _double(self, lag: int) -> list[Correlation]:
        """The lag, doubled until two in a row are noise or the data run out."""
        found: list[Correlation] = []
        fewest = self.blocks.count_pairs(1) / 4
        while lag <= self.blocks.duration and self.blocks.count_pairs(lag) >= fewest:
            found.append(self.at(lag))
            if [last.held_out <= _ABOVE_NOISE * last.error for last in found[-2:]] == [True, True]:
                break
            lag *= 2
        return found

    def _last_drop(self) -> int:
        """The longest lag that may win: only a faster than geometric fall can beat lag 1."""
        last, best = 1, self._decay(1)
        for before, after in pairwise(self.doublings):
            may_win = self._decay(after.lag) / (before.lag + 1) > best
            excesses = (_excess(after.value, after, short) for short in (before, self.at(1)))
            if may_win and min(excesses) < -_SUDDEN_DROP:
                last, best = after.lag, max(best, self._decay(after.lag) / after.lag)
        return last

    def _decay(self, lag: int) -> float:
        source = self._source(lag)
        return lag * _gap(source.value, source.lag, lag)

    def _source(self, lag: int) -> Correlation:
        """The correlation that says most about s at this lag: its own, or a longer lag's."""
        if lag not in self.sources:
            source = own = self.at(lag)
            for found in sorted(self._longer(lag, self.clear), key=lambda found: found.lag):
                # A longer lag is noisier, so it must add to what the last one showed.
                if source is own or _excess(found.value, found, source) > _MEMORY_GROWS:
                    source = found
            self.sources[lag] = source
        return self.sources[lag]

    def _longer(self, lag: int, errors: float) -> list[Correlation]:
        """The correlations, clear of the noise, that exceed what this lag's explains."""
        return [
            found
            for found in self.long_lags
            if found.lag >= 2 * lag
            and self._is_clear(found)
            and _excess(found.cautious, found, self.at(lag)) > errors
        ]

    def _hints(self, lag: int, errors: float) -> list[Correlation]:
        """Those of them that this lag half explains. Further out, a weak sign is only noise."""
        own = self.at(lag).value
        return [f for f in self._longer(lag, errors) if f.value < 2 * own ** (f.lag // lag)]

    def _slowest_decay(self, source: Correlation, lag: int) -> float:
        """The least gap that the slope of log ŝ allows, noise having only scaled ŝ down."""
        earlier = self.at(max(1, source.lag // 4))
        if earlier.value < source.value / 2:  # a season, between whose lags there is no slope
            return math.inf
        error = standard_error(source.influence / source.value - earlier.influence / earlier.value)
        fall = math.log(earlier.value / source.value) - self.errors * error
        return -math.expm1(-2 * lag * max(fall, 0.0) / (source.lag - earlier.lag)) / lag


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


def _gap(correlation: float, measured_lag: int, lag: int) -> float:
    """(1 − s_k²)/k at k = ``lag``, from the correlation at that lag or a longer one."""
    return (1 - correlation ** (2 / (measured_lag // lag))) / lag


def _correlation(
    lag: int, pairs: int, fit: Pair, folds: Pair, basis: int, level: int
) -> Correlation:
    # Blocks can agree by chance, so the error is at least that of independent normal pairs, and
    # that of a rate found from as few visits as the function's variance comes from.
    r = abs(folds.correlation)
    least = max((1 - r * r) / math.sqrt(pairs), r * (1 - r) * math.sqrt(folds.patchiness / 2))
    error = max(standard_error(folds.influence), least)
    held_out = folds.correlation, folds.influence, error
    visits = min(pairs * (1 - r * r) / (4 * lag), 1 / max(folds.patchiness, 1e-300))
    return Correlation(lag, *held_out, pairs, visits, fit.correlation, basis, level, fit.weights)


def _wins(pair: Pair, rival: Pair, errors: float) -> bool:
    """A function that lives on a few visits must also be slower than luck could make those."""
    margin = errors * standard_error(pair.influence - rival.influence)
    luck = math.exp(errors * math.sqrt(max(0.0, pair.patchiness - rival.patchiness) / 2))
    slower = luck * (1 - pair.correlation) < 1 - rival.correlation
    return slower and pair.correlation - rival.correlation > margin + 1e-12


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
