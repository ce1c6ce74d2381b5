"""From transition counts to a matrix, with its errors, its posterior and its intervals.

The likelihood of a transition matrix is Π P_ij^c_ij, so the counts c_ij are all that a fit keeps.
Its maximum is c_ij/c_i. Under the prior Π 1/P_ij, which allows only the moves that were seen, the
rows are independent Dirichlet vectors with that mean.
"""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array, diags_array

from markovshift._checks import Floats
from markovshift.chains.finite_input import dense_if_small
from markovshift.chains.finite_states import chosen, listed
from markovshift.diagnostics.counts import count_gap
from markovshift.errors import Notice
from markovshift.gap import Gap
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.reversible import ReversibleLikelihood, gammas
from markovshift.matrices.structure import (
    Mask,
    communicating_classes,
    restrict,
    row_shares,
    rows_of,
    with_data,
)

# With this share of the draws on one side of the fit, their mean is half a standard deviation off.
_ONE_SIDED = 0.7


def fit_counts(
    counts: csr_array,
    states: tuple[Hashable, ...],
    stops: Mask,
    lag: int,
    reversible: bool,
    trim: bool,
) -> tuple["Fit", tuple[Hashable, ...]]:
    """Check that the counts fix every row. Return the fit and the states that it keeps."""
    if (left := stops & (counts.sum(axis=1) > counts.diagonal())).any():
        raise ValueError(
            f"the state {listed(chosen(states, left))} is given as absorbing, but it is left in "
            "the data. Cut each history where it first gets there"
        )
    if trim:
        labels = communicating_classes(counts).labels
        inner = counts.data * (labels[rows_of(counts)] == labels[counts.indices])
        kept = labels == np.argmax(np.bincount(labels[rows_of(counts)], inner))
        kept |= stops & (kept @ counts > 0)
        if not kept.all():
            dropped = f"the state {listed(chosen(states, ~kept))} was trimmed"
            warnings.warn(f"{dropped}, as outside the largest class", Notice, stacklevel=3)
        counts, stops = restrict(counts, np.flatnonzero(kept)), stops[kept]
        states = chosen(states, kept)
    if (unknown := (counts.sum(axis=1) == 0) & ~stops).any():
        layouts = (
            ". Each row of several columns was taken as one state: for a panel, name its `runs` "
            "and the state's `columns`; if each row is a history, pass chain_axis=0; if the table "
            "holds counts, use from_counts"
        )
        raise ValueError(
            f"the trajectories are too short: the state {listed(chosen(states, unknown))} is never "
            "left, or seen only at the end of a run, so its row is unknown. Record more steps, "
            "drop it with `trim`, or give it as `absorbing` if it ends a history"
            + layouts
            * isinstance(states[0], tuple)
        )
    if reversible and len(communicating_classes(counts).closed) > 1:
        raise ValueError(
            "reversible=True needs trajectories in which every state leads to every other; keep "
            "the largest such class with `trim`, or fit without it and see the result's classes"
        )
    return Fit(counts, lag, reversible), states


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """Counts of pairs ``lag`` steps apart. A row without any is that of an absorbing state."""

    counts: csr_array
    lag: int
    reversible: bool
    _gaps: dict[Hashable, Gap] = dataclasses.field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """The caches stay behind."""
        return Fit, (self.counts, self.lag, self.reversible)

    @cached_property
    def _complete(self) -> csr_array:
        empty = np.diff(self.counts.indptr) == 0
        return (
            csr_array(self.counts + diags_array(1.0 * empty)) if empty.any() else 1.0 * self.counts
        )

    @cached_property
    def _effective(self) -> csr_array:
        """Overlapping pairs repeat each move up to ``lag`` times; distinct moves are distinct."""
        counts = self._complete
        share = np.clip(np.diff(counts.indptr) / counts.sum(axis=1), 1 / self.lag, 1)
        return with_data(counts, counts.data * share[rows_of(counts)])

    def matrix(self) -> csr_array:
        counts = self._complete
        return ReversibleLikelihood(counts).matrix() if self.reversible else row_shares(counts)

    @cached_property
    def standard_errors(self) -> csr_array:
        if self.reversible:
            return ReversibleLikelihood(self._effective).standard_errors()
        P, totals = row_shares(self._complete), self._effective.sum(axis=1)
        return with_data(P, np.sqrt(P.data * (1 - P.data) / totals[rows_of(P)]))

    def draws(self, n: int, rng: Generator) -> Iterator[csr_array]:
        """Matrices from the posterior."""
        counts = self._effective
        if self.reversible:
            return ReversibleLikelihood(counts).draws(n, rng)
        return (row_shares(with_data(counts, gammas(counts.data, rng))) for _ in range(n))

    def timescale_intervals(self, times: Floats, level: float, n: int, rng: Generator) -> Floats:
        """Around the fitted ``times``, in the chain's own steps, from n draws.

        Noise spreads similar eigenvalues apart, so the largest is too large in the fit, and more so
        in the posterior, whose draws hold √2 times the fit's noise. A largest eigenvalue is convex
        in the noise, so the first step is at most 1/(√2 − 1) times the second, which can be seen.
        The posterior's interval for 1 − |λ| is stretched back over both steps.
        """
        drawn = [Analysis(dense_if_small(P)).timescales(len(times)) for P in self.draws(n, rng)]
        with np.errstate(divide="ignore"):
            fitted, decays = -np.expm1(-1 / times), -np.expm1(-1 / np.array(drawn))
            tails = [(1 - level) / 2, (1 + level) / 2]
            slow, fast = np.quantile(decays, tails, axis=0, method="weibull")
            stretch = (fitted / np.maximum(decays.mean(axis=0), 1e-300)) ** (2 + np.sqrt(2))
            fast = np.clip(fast * np.maximum(stretch, 1), fitted, 1)
            slow = np.minimum(slow * np.minimum(stretch, 1), fitted)
            return 1 / np.abs(np.log1p(-np.column_stack([fast, slow])))

    def gap(self, exact: Gap, states: tuple[Hashable, ...], level: float) -> Gap:
        """The gap of the fitted matrix, with the interval that the counts allow."""
        if (key := (level, states)) not in self._gaps:
            self._gaps[key] = count_gap(self._effective, level=level, states=states, lag=exact.lag)
        found = self._gaps[key]
        return dataclasses.replace(
            found,
            value=exact.value,
            low=min(found.low, exact.low),
            high=max(found.high, exact.value),
            advice={**found.advice, **exact.advice},
        )


class Drift:
    """Warns when the draws from a posterior lie to one side of the fit, once all n have been asked.

    The fit then lies further still from the truth, as `Fit.timescale_intervals` explains.
    """

    def __init__(self, fitted: Analysis, n: int) -> None:
        self._fitted, self._n = fitted, n
        self._seen: dict[str, dict[int, float]] = {}

    def note(self, name: str, measure: Callable[[Analysis], Any], draw: int, value: Any) -> None:
        """Take one draw's value of a quantity, or the first of its values."""
        seen = self._seen.setdefault(name, {})
        if draw in seen or not np.size(value):
            return
        seen[draw] = np.ravel(value)[0]
        if len(seen) < self._n:
            return
        values, own = np.array([*seen.values()]), np.ravel(measure(self._fitted))[0]
        apart = ~np.isclose(values, own, rtol=1e-9, atol=0)
        most = max(np.sum(apart & (values > own)), np.sum(apart & (values < own)))
        if most > max(_ONE_SIDED * self._n, self._n / 2 + np.sqrt(self._n)):  # 2 standard errors
            warnings.warn(
                f"noise biases the {name}: {most:,} of {self._n:,} draws lie on one side of the "
                "fit's, so their quantiles are no interval for it. Use the fitted chain's "
                "timescale_intervals() or pseudo_spectral_gap()",
                Notice,
                stacklevel=4,
            )
