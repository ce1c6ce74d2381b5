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

from scipy.special import stdtrit

from markovshift._checks import Floats
from markovshift.gaps.basis import Basis
from markovshift.gaps.blocks import Blocks, PairMoments
from markovshift.gaps.canonical import canonical_pairs
from markovshift.gaps.search import search_lags

# Thresholds, in standard errors.
_RICHER_WINS = 3.0
_ABOVE_NOISE = 2.5
_SUDDEN_DROP = 2.5
_FALSE_MEMORY = 1e-3  # the chance that noise passes for memory at a lag, over all columns
_ALMOST_ONE = 1 - 1e-12  # a correlation above this is 1, but for rounding


class Correlation(NamedTuple):
    """ŝ at one lag: on the blocks left out, with their influences on it, and on all rows."""

    lag: int
    held_out: float
    influence: Floats
    error: float
    fitted: float
    basis: int
    level: int
    weights: Floats

    @property
    def value(self) -> float:
        """Midway between the two, but at most one standard error above the held-out one."""
        if self.held_out > _ALMOST_ONE:
            return 1.0
        return max(0.0, self.held_out + min((self.fitted - self.held_out) / 2, self.error))

    @property
    def cautious(self) -> float:
        """Less the fit's optimism: among many functions, noise alone scores well on the folds."""
        return self.held_out - max(0.0, self.fitted - self.held_out)

    def band(self, errors: float) -> tuple[float, float]:
        """An interval on the atanh scale, which allows for the bias of either side."""
        if self.held_out > _ALMOST_ONE:
            return 1.0, 1.0
        held_out = max(self.held_out, -_ALMOST_ONE)
        middle = min(max(self.value, (held_out + self.fitted) / 2), _ALMOST_ONE)
        margin = errors * self.error / (1 - held_out**2)
        low = math.tanh(math.atanh(min(held_out, self.value)) - margin)
        return max(0.0, low), math.tanh(math.atanh(middle) + margin)


class Estimate(NamedTuple):
    """A gap with its interval; ``source`` is the correlation that it rests on."""

    value: float
    low: float
    high: float
    lag: int
    source: Correlation
    uncorrected: float

    @property
    def hidden_memory(self) -> bool:
        return self.source.lag != self.lag


def standard_error(influence: Floats) -> float:
    return math.sqrt(influence @ influence * len(influence) / (len(influence) - 1))


class Correlogram:
    """ŝ_k, measured at the lags that matter."""

    def __init__(self, bases: Sequence[Basis], blocks: Blocks, level: float) -> None:
        self.bases, self.blocks = bases, blocks
        self.moments = [PairMoments(basis.products, blocks) for basis in bases]
        self.errors = float(stdtrit(blocks.spans.n_blocks - 1, (1 + level) / 2))
        columns = max(1, -int(bases[0].sizes[0]) - 2)
        self.clear = float(stdtrit(blocks.spans.n_blocks - 1, 1 - _FALSE_MEMORY / 2 / columns))
        self.measured: dict[int, Correlation] = {}
        self.doublings = self._double()

    def at(self, lag: int) -> Correlation:
        if lag not in self.measured:
            self.measured[lag] = self._measure(lag)
        return self.measured[lag]

    def estimate(self) -> Estimate:
        peak = search_lags(self._decay, max_lag=self._last_drop(), rtol=1e-3, budget=24)
        lag, source = peak.lag, self._source(peak.lag)
        low, high = (_gap(s, source.lag, lag) for s in reversed(source.band(self.errors)))
        if source.lag != lag:
            low = min(low, self._slowest_decay(source, lag))
        value = _gap(source.value, source.lag, lag)
        uncorrected = max(_gap(found.value, k, k) for k, found in self.measured.items())
        return Estimate(value, min(low, value), max(high, value), lag, source, uncorrected)

    def _measure(self, lag: int) -> Correlation:
        best, first = None, self.measured.get(1)
        for number, (basis, pairs) in enumerate(zip(self.bases, self.moments, strict=True)):
            score = partial(canonical_pairs, pairs.at(lag), pairs.squares, basis.constant)
            fit = score(basis.sizes, held_out=False)
            for level, (fitted, influence, weights) in enumerate(zip(*fit, strict=True)):
                # A basis that won at lag 1 has proved itself; dropping it would fake a fall in ŝ.
                proved = first is not None and (first.basis, first.level) == (number, level)
                errors = 0.0 if proved else _RICHER_WINS
                if best and not _wins(fitted, influence, best, errors / 2):
                    continue  # it loses even on the rows that it was fitted to
                folds = score(basis.sizes[level : level + 1], held_out=True)
                held_out, influence = float(folds.correlation[0]), folds.influence[0]
                if not best or _wins(held_out, influence, best, errors):
                    scores = (held_out, influence, standard_error(influence), float(fitted))
                    best = Correlation(lag, *scores, number, level, weights)
        assert best is not None
        return best

    def _double(self) -> list[Correlation]:
        """Lags 1, 2, 4, … until two in a row are noise, or the data run out."""
        found, fewest = [self.at(1)], self.blocks.count_pairs(1) / 4
        while True:
            lag = 2 * found[-1].lag
            sunk = len(found) > 2 and not any(_stands(last, _ABOVE_NOISE) for last in found[-2:])
            if sunk or lag > self.blocks.duration or self.blocks.count_pairs(lag) < fewest:
                return found
            found.append(self.at(lag))

    def _last_drop(self) -> int:
        """The longest lag that may win: only a faster than geometric fall can beat lag 1."""
        last, best = 1, self._decay(1)
        for before, after in pairwise(self.doublings):
            may_win = self._decay(after.lag) / (before.lag + 1) > best
            excesses = (_excess(after, short, after.value) for short in (before, self.at(1)))
            if may_win and min(excesses) < -_SUDDEN_DROP:
                last, best = after.lag, max(best, self._decay(after.lag) / after.lag)
        return last

    def _decay(self, lag: int) -> float:
        source = self._source(lag)
        return lag * _gap(source.value, source.lag, lag)

    def _source(self, lag: int) -> Correlation:
        """The correlation that says most about s at this lag: its own, or a longer lag's."""
        own = self.at(lag)
        longer = [
            found
            for found in self.doublings
            if found.lag >= 2 * lag
            and found.cautious > self.clear * found.error
            and _excess(found, own, found.cautious) > self.clear
        ]
        return max([own, *longer], key=lambda found: found.band(1)[0] ** (1 / (found.lag // lag)))

    def _slowest_decay(self, source: Correlation, lag: int) -> float:
        """The least gap that the slope of log ŝ allows, noise having only scaled ŝ down."""
        earlier = self.at(max(1, source.lag // 4))
        if earlier.value <= source.value:
            return 0.0
        error = standard_error(source.influence / source.value - earlier.influence / earlier.value)
        fall = math.log(earlier.value / source.value) - self.errors * error
        return -math.expm1(-2 * lag * max(fall, 0.0) / (source.lag - earlier.lag)) / lag


def _gap(correlation: float, measured_lag: int, lag: int) -> float:
    """(1 − s_k²)/k at k = ``lag``, from the correlation at that lag or a longer one."""
    return (1 - correlation ** (2 / (measured_lag // lag))) / lag


def _stands(found: Correlation, errors: float) -> bool:
    return found.held_out > errors * found.error


def _wins(correlation: float, influence: Floats, rival: Correlation, errors: float) -> bool:
    margin = errors * standard_error(influence - rival.influence)
    return correlation - rival.held_out > margin + 1e-12


def _excess(long: Correlation, short: Correlation, value: float) -> float:
    """By how many standard errors the long lag exceeds the power of the short one."""
    power = long.lag // short.lag
    slope = power * short.value ** (power - 1)
    error = standard_error(long.influence - slope * short.influence)
    return (value - short.value**power) / (error + 1e-12)
