"""The usual figures for each column: mean, Monte Carlo error, effective sample sizes and R-hat.

They follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), as Stan and ArviZ do, with each
run split in two. Runs of unequal length count by their lengths.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtri

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import indicators, ranked, standardised

FIGURES = "mean", "sd", "mcse", "ess_bulk", "ess_tail", "r_hat"
_BLOM = 3 / 8
_BATCHES = 2048  # the means of so many batches give a variance to 8%


class Halves:
    """The two halves of each run of at least four rows, without an odd run's middle row."""

    def __init__(self, edges: Ints) -> None:
        half = np.diff(edges) // 2
        starts = np.column_stack([edges[:-1], edges[1:] - half])[half >= 2].ravel()
        self.lengths = np.repeat(half[half >= 2], 2)
        self.first = np.cumsum(self.lengths) - self.lengths
        self.rows = np.repeat(starts - self.first, self.lengths) + np.arange(self.lengths.sum())

    def r_hat(self, values: Floats) -> float:
        """The larger of the R-hats of the ranks and of the ranked distances from the median."""
        values = values[self.rows]
        with np.errstate(invalid="ignore"):  # an infinite value at an infinite median
            folded = np.nan_to_num(np.abs(values - np.median(values)))
        place, spread = map(self._ratio, ranked([values, folded], len(values), _BLOM)[0])
        return float(np.fmax(place, spread))

    def _ratio(self, values: Floats) -> float:
        """The plain R-hat of values that are already in halves."""
        _, within, total = self._variances(values)
        return (
            math.sqrt(total / within) if within > 1e-20 else math.inf if total > 1e-20 else math.nan
        )

    def sample_size(self, values: Floats) -> float:
        """The effective sample size for the mean of values that are already in halves."""
        n = len(values)
        if values.min() == values.max():
            return n
        centred, within, total = self._variances(values)
        sums = np.zeros(self.lengths.max())
        octave = np.log2(self.lengths).astype(np.int64)  # halves of like length share a transform
        for group in (octave == size for size in np.unique(octave)):
            filled = np.arange(self.lengths[group].max()) < self.lengths[group, None]
            padded = np.zeros(filled.shape)
            padded[filled] = centred[np.repeat(group, self.lengths)]
            sums[: filled.shape[1]] += _lagged_sums(padded).sum(axis=0)
        correlations = 1 - (within - sums / n) / total
        correlations[0] = 1
        return n / max(float(_integrated(correlations[None])[0]), 1 / math.log10(n))

    def _variances(self, values: Floats) -> tuple[Floats, float, float]:
        """The values less their halves' means, the variance within the halves, and in all."""
        n, count = len(values), len(self.lengths)
        means = np.add.reduceat(values, self.first) / self.lengths
        centred = values - np.repeat(means, self.lengths)
        between = self.lengths @ (means - values.mean()) ** 2 / n * count / (count - 1)
        squares = float(centred @ centred)
        return centred, squares / (n - count), squares / n + float(between)


def summarise(runs: Runs) -> pd.DataFrame:
    """A row for each column. Labels have no mean, and get the worst figures of their indicators."""
    halves, rows = Halves(runs.run_edges), []
    for values, labels in zip(runs.values.T, runs.labels, strict=True):
        if labels is None or all(isinstance(label, bool | np.bool_) for label in labels):
            numbers = values if labels is None else np.array(labels, float)[values.astype(np.int64)]
            rows.append(_figures(numbers, halves))
        else:
            each = pd.DataFrame([_figures(one, halves) for one in indicators(values)])
            rows.append({"ess_bulk": each["ess_bulk"].min(), "r_hat": each["r_hat"].max()})
    return pd.DataFrame(rows, index=list(runs.names), columns=FIGURES, dtype=np.float64)


def _figures(values: Floats, halves: Halves) -> dict[str, float]:
    finite = np.isfinite(values).all()
    unit = 2.0 ** (math.frexp(np.abs(values).max())[1] - 1) if finite else 1.0  # squares overflow
    values = values / unit
    figures = dict.fromkeys(FIGURES, math.nan)
    with np.errstate(invalid="ignore"):
        figures |= {"mean": unit * values.mean(), "sd": unit * values.std(ddof=1)}
    if len(halves.rows):
        split = values[halves.rows]
        # The quantile's lower neighbour splits the rows as the quantile does, and is never NaN.
        cuts = np.quantile(values, [0.05, 0.95], method="lower")
        figures["ess_bulk"] = halves.sample_size(ranked([split], len(split), _BLOM)[0][0])
        figures["ess_tail"] = min(halves.sample_size(1.0 * (split <= cut)) for cut in cuts)
        figures["r_hat"] = halves.r_hat(values)
        if finite:
            figures["mcse"] = figures["sd"] / math.sqrt(halves.sample_size(standardised(split)))
    return figures


def largest_inflation(singles: list[Floats], several: Floats) -> float:
    """The most by which dependence is seen to multiply the variance of a standardised series' mean.

    What the largest of ``several`` owes to chance is taken off.
    """
    series = [*singles, *several]
    luck = -ndtri(0.5 / len(several)) * (np.arange(len(series)) >= len(singles))
    n = len(series[0])
    steps = -(-n // _BATCHES)
    means = np.array(
        [values[: n - n % steps].reshape(-1, steps) @ np.ones(steps) for values in series]
    )
    sums = _lagged_sums(means - means.mean(axis=1, keepdims=True))
    times = _integrated(sums / (sums[:, :1] + 1e-300)).clip(0)
    variances = np.array([v @ v / n for v in series]) - (means.mean(axis=1) / steps) ** 2 + 1e-12
    errors = np.sqrt((10 * times + 2) / means.shape[1])  # of a sum over 2.5 times, by Sokal's rule
    inflations = times * sums[:, 0] / (n - n % steps) / variances
    return float((inflations / (1 + luck * errors)).max())


def _lagged_sums(rows: Floats) -> Floats:
    """Σ x_t·x_{t+k} along each row, for every k."""
    spectrum = np.fft.rfft(rows, 1 << (2 * rows.shape[1] - 1).bit_length())
    return np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:, : rows.shape[1]]


def _integrated(correlations: Floats) -> Floats:
    """1 + 2Σρ_k for each row, by Geyer's initial monotone sequence."""
    last = max((correlations.shape[1] - 3) // 2, 0)
    even = correlations[:, 0 : 2 * last + 1 : 2]
    twos = even + correlations[:, 1 : 2 * last + 2 : 2]
    counted = np.logical_and.accumulate(twos > 0, axis=1) & (np.arange(last + 1) < last)
    end = np.arange(len(even)), counted.sum(axis=1)
    rest = np.where(twos[end] >= 0, even[end], even[end].clip(0))
    return 2 * (np.minimum.accumulate(twos, axis=1) * counted).sum(axis=1) - 1 + rest
