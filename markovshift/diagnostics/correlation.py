"""From ŝ_k at each lag to the gap and its interval.

Any basis gives too low an s_k, and rows left out lower it further, so they bound the gap from
above. The bound from below comes from the fits on all rows.

The lag doubles until the correlation sinks into the noise. A Markov chain has s_L ≤ s_k^⌊L/k⌋, so
a long lag that clearly breaks this shows memory which lag k missed, and then gives s_k instead.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import Floats
from markovshift.diagnostics import evidence
from markovshift.diagnostics.canonical import Basis, Cells, Combinations, Fit
from markovshift.diagnostics.evidence import CLEAR, errors_at, significance, standard_error
from markovshift.diagnostics.pairs import Blocks
from markovshift.gap import Correlations, search_lags

RANK_BIAS = 15  # about what n·γ gains from a short run's mean and rough ranks
_ALMOST_ONE = 1 - 1e-12  # a correlation above this is 1, but for rounding

# A run must rule out a second time scale, which has half of the variance and is much slower.
_SLOWER = 1 / 5  # its gap over the other's
_SIGNAL = 0.11  # the standard errors by which it shows, per √(n·γ)
_RULED_OUT = errors_at(0.2)  # below that, by which it escapes one time in ten


class GapFit(NamedTuple):
    value: float
    low: float
    high: float
    lag: int


def gap_of(correlation: float, lag: int) -> float:
    return (1 - correlation**2) / lag


def band(least: float, most: float, margin: float, pairs: float) -> tuple[float, float]:
    """From a margin below the ``least`` to one above the ``most``, on the atanh scale."""
    if least > _ALMOST_ONE:
        return 1.0, 1.0
    least = max(least, 0.0)
    low = math.atanh(least) - margin / (1 - least**2)
    high = math.atanh(min(max(most, least), _ALMOST_ONE))
    high += (margin + RANK_BIAS / 2 / pairs * least) / (1 - least**2)
    return max(0.0, math.tanh(low)), math.tanh(high)


class Correlation(NamedTuple):
    """ŝ at one lag: the fit that stands, its value and band, and whether it is more than noise."""

    lag: int
    pairs: int
    fit: Fit
    value: float
    low: float
    high: float
    clear: bool

    @property
    def replicates(self) -> Floats:
        return self.fit.held_out + (self.value - self.fit.held_out[0])

    def gap(self, lag: int, correlation: float | None = None) -> float:
        """The gap at this lag or a shorter one, from the value or from another correlation."""
        s = self.value if correlation is None else correlation
        return gap_of(s ** (1 / (self.lag // lag)), lag)

    def excess(self, short: "Correlation") -> Floats:
        """The replicates of what a shorter lag's correlation does not explain of this one."""
        power, r2 = self.lag // short.lag, min(short.value**2, 1 - 1e-6)
        variance = (1 + r2) * (1 - r2**power) / (1 - r2) - 2 * power * r2**power
        variance -= power**2 * r2 ** (power - 1) * (1 - r2)  # an AR(1)'s, by Bartlett's formula
        excess = self.replicates - short.replicates.clip(0, 1) ** power
        return evidence.at_least(excess, math.sqrt(max(variance, 0.0) / self.pairs))


class Correlogram:
    """ŝ_k, measured at the lags that matter.

    The gap is attained at ``lag``. Its ``source`` is the correlation there, which is ``own``, or
    one at a longer lag. ``echo`` is a lag at which some correlation comes back, and its size: a
    season, which doubling from lag 1 may step over.
    """

    def __init__(
        self, bases: Sequence[Basis], blocks: Blocks, level: float, echo: tuple[int, float] = (1, 0)
    ) -> None:
        self.bases, self.blocks, self.errors = bases, blocks, evidence.half_width(level)
        self.measured: dict[int, Correlation] = {}
        self._sources: dict[int, tuple[Correlation, list[Correlation]]] = {}
        self._long = self._doublings = [self.at(1), *self._double(2)]
        season, size = echo
        if any(found.lag < season and found.value < size for found in self._doublings):
            self._long = sorted(self._long + self._double(season), key=lambda found: found.lag)
        self.lag = search_lags(self._decay, max_lag=self._last_drop(), rtol=1e-3, budget=24).lag
        self.own, (self.source, self._rivals) = self.at(self.lag), self._source(self.lag)

    def at(self, lag: int) -> Correlation:
        if lag not in self.measured:
            self._measure([lag])
        return self.measured[lag]

    def table(self) -> Correlations:
        rows = [(lag, f.value, f.low, f.high) for lag, f in sorted(self.measured.items())]
        return Correlations(*map(np.array, zip(*rows, strict=True)))

    def estimate(self) -> GapFit:
        lag, source = self.lag, self.source
        value, low, high = (source.gap(lag, s) for s in (source.value, source.high, source.low))
        low = min(low, self._gap_left_open(), *(rival.gap(lag) for rival in self._rivals))
        if source is self.own:  # a lag nearby may be the best one after all
            high = max(gap_of(f.low, f.lag) for f in self.measured.values() if f.lag <= 2 * lag)
            return GapFit(value, low, high, lag)
        value = min(value, self.gap_of_slope(evidence.HINT))
        # The further memory has moved the value, the further a fainter part may move it.
        beyond = value * max(_SLOWER, (value / max(self.own.gap(lag), 1e-300)) ** 3)
        return GapFit(value, min(low, beyond, self.gap_of_slope(-self.errors)), high, lag)

    def reach(self) -> int:
        """The longest lag whose whole band lies above what the gap's own lag explains."""
        lasting = (f.lag for f in self._long if f.low > self.own.value ** (f.lag // self.lag))
        return max(lasting, default=1)

    def gap_of_slope(self, errors: float) -> float:
        """The gap that the last slope of log ŝ gives, moved by so many of its standard errors.

        Noise in what is observed scales ŝ down at every lag, but leaves that slope as it is.
        """
        seen = takewhile(lambda f: significance(f.fit.cautious) > CLEAR, self._doublings)
        last = max([self.source, *seen], key=lambda found: found.lag)
        earlier = self.at(max(self.lag, last.lag // 4))
        if earlier is last or earlier.value < last.value / 2:  # a season has no slope
            return math.inf
        falls = np.log(earlier.replicates.clip(1e-9) / last.replicates.clip(1e-9))
        fall = max(falls[0] + errors * standard_error(falls), 0.0) / (last.lag - earlier.lag)
        return gap_of(math.exp(-self.lag * fall), self.lag)

    def _gap_left_open(self) -> float:
        """That of a second time scale, or 1 if the lags that would show one rule it out."""
        first, *longer = self._doublings
        telling = [f for f in longer if first.clear and first.value**f.lag > 0.01]
        expected = _SIGNAL * math.sqrt(first.pairs * first.gap(1))
        excess: Any = sum(found.excess(first) / found.lag**0.5 for found in telling)
        if not telling or significance(excess) <= expected - _RULED_OUT:
            return 1.0
        return _SLOWER * min(found.gap(1) for found in telling)

    def _measure(self, lags: Sequence[int]) -> None:
        thin = not any(isinstance(basis, Cells) for basis in self.bases)
        pairs = [self.blocks.pairs(lag, thin=thin) for lag in lags]
        for lag, *found in zip(lags, *(basis.fit(pairs) for basis in self.bases), strict=True):
            fits = [fit for some in found for fit in some]
            if lag > 1:  # the basis that won at lag 1 has a start; dropping it would fake a fall
                proved = filter(self.at(1).fit.is_like, fits)
                fits.insert(0, max([fits[0], *proved], key=lambda fit: fit.held_out[0]))
            self.measured[lag] = self._summed_up(lag, fits)
        if lags == [1]:
            self.bases = [kept for basis in self.bases if (kept := basis.needed(self.at(1).fit))]

    def _summed_up(self, lag: int, fits: list[Fit]) -> Correlation:
        leader, rivals = evidence.choose(fits, _gain)
        # No simpler basis can vouch for the states of labels, or for twins.
        finest = [f for f in fits if f.basis.cheap and not isinstance(f.basis, Combinations)]
        held_out, pairs = float(leader.held_out[0]), max(1, self.blocks.count(lag))
        error = max(float(standard_error(leader.held_out)), (1 - held_out**2) / math.sqrt(pairs))
        # The value is midway to the fits, but near the noise the held-out correlation is right.
        top = max([leader.fitted, *(fit.middle + fit.doubt for fit in finest)])
        value = min(top, (top + held_out) / 2, held_out + max(error, held_out - CLEAR * error))
        value = 1.0 if value > _ALMOST_ONE else max(value, 0.0)
        margin = self.errors * error
        rivals += [leader, *finest]
        doubted = (fit.middle + math.hypot(fit.doubt, margin) - margin for fit in rivals)
        # A fit that shows nothing on the folds is all noise, however high it is.
        most = max(value, *doubted, *(min(fit.middle, 2 * fit.held_out[0]) for fit in fits))
        low, high = band(held_out, most, margin, pairs / lag)

        # Noise at this lag is as large as the correlations before it make it (Bartlett).
        square = min(self.at(1).value ** 2, _ALMOST_ONE) if lag > 1 else 0
        bartlett = math.sqrt((2 * (1 - square**lag) / (1 - square) - 1) / pairs)
        noise = errors_at(evidence.FALSE_ALARM / len(self.blocks.runs.names)) * max(error, bartlett)
        clear = max(leader.cautious[0], held_out - noise) > noise
        return Correlation(lag, pairs, leader, value, low * clear, high, clear)

    def _double(self, lag: int) -> list[Correlation]:
        """The lag, doubled until two in a row are noise or the data run out."""
        blocks, last, found = self.blocks, self.at(1), list[Correlation]()
        lags = [lag << i for i in range((blocks.duration // lag).bit_length())]
        for lag in takewhile(lambda lag: 4 * blocks.count(lag) >= blocks.count(1), lags):
            if lag not in self.measured:  # with all that the last one's decay calls for, at once
                noise = CLEAR / math.sqrt(last.pairs * max(last.gap(last.lag), 1e-9))
                left = [k for k in lags if k >= lag]
                seen = sum(last.value ** (k / last.lag) > noise for k in left)
                self._measure(left[: seen + 1 + (last.clear or not found)])
            found.append(last := self.measured[lag])
            if len(found) > 1 and not (last.clear or found[-2].clear):
                break
        return found

    def _source(self, lag: int) -> tuple[Correlation, list[Correlation]]:
        """The correlation that says most about s at this lag, and those that hint at more."""

        def gain(long: Correlation, short: Correlation) -> Floats:
            return long.excess(short) - (long.value - long.fit.cautious[0])

        if lag not in self._sources:
            longer = (found for found in self._long if found.lag >= 2 * lag and found.clear)
            self._sources[lag] = evidence.choose([self.at(lag), *longer], gain)
        return self._sources[lag]

    def _decay(self, lag: int) -> float:
        return lag * self._source(lag)[0].gap(lag)

    def _last_drop(self) -> int:
        """The longest lag that may win: only a faster than geometric fall can beat lag 1."""
        last, best = 1, self._decay(1)
        for before, after in pairwise(self._doublings):
            falls = (significance(after.excess(short)) < -CLEAR for short in (self.at(1), before))
            needed = best * (before.lag + 1)  # of the decay, for a lag between the two to win
            if 1 - after.value**2 > needed and any(falls) and self._decay(after.lag) > needed:
                last, best = after.lag, max(best, self._decay(after.lag) / after.lag)
        return last


def _gain(fit: Fit, leader: Fit) -> Floats:
    """On the atanh scale, or a function that is slow by a few long stays would seem precise."""
    new, old = np.arctanh(np.clip([fit.held_out, leader.held_out], -_ALMOST_ONE, _ALMOST_ONE))
    return new - old


def find_echo(series: Floats, longest: int = 400) -> tuple[int, float]:
    """The lag at which an autocorrelation most clearly rises again, and its size less the noise."""
    series = series[:3, : 2**13 - longest]
    n, size = series.shape[1], 1 << (series.shape[1] + longest - 1).bit_length()
    spectrum = np.fft.rfft(series - series.mean(axis=1, keepdims=True), size)
    sums = np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:, : n // 19 + 1]
    sizes = np.abs(sums) / (sums[:, :1] + 1e-300)
    noise = np.sqrt((2 * np.cumsum(sizes**2, axis=1) - 2 * sizes**2 + 1) / n)  # Bartlett's
    rise = sizes - 4 * noise - np.minimum.accumulate(sizes, axis=1)
    row, lag = np.unravel_index(rise.argmax(), rise.shape)
    return (int(lag), float((sizes - noise)[row, lag])) if rise[row, lag] > 0 else (1, 0.0)
