"""From trajectories to counts, and from counts to a matrix with its errors.

The likelihood of a transition matrix is Π P_ij^c_ij, so the counts c_ij are all that a fit keeps.
Its maximum is c_ij/c_i. Under the prior Π 1/P_ij, which allows only the moves that were seen, the
rows are independent Dirichlet vectors with that mean.
"""

import dataclasses
import warnings
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array, diags_array

from markovshift._checks import Ints, check_memory
from markovshift.chains.finite_input import chosen, listed, state_mask
from markovshift.diagnostics.counts import count_gap
from markovshift.diagnostics.runs import read_runs
from markovshift.errors import Notice
from markovshift.gap import Gap
from markovshift.matrices.reversible import ReversibleLikelihood, gammas
from markovshift.matrices.structure import (
    Mask,
    communicating_classes,
    restrict,
    row_shares,
    rows_of,
    with_data,
)

_FALSE_ENDING = 0.1  # the chance, on a handful of steps, that an ordinary state seems absorbing


class Paths(NamedTuple):
    """Unbroken stretches of numbered states, end to end. An unassigned step is −1."""

    codes: Ints
    edges: Ints
    """Stretch i runs from ``edges[i]`` up to ``edges[i + 1]``."""
    states: tuple[Hashable, ...]


def read_paths(x: Any, unassigned: Any = None, **layout: Any) -> Paths:
    """Read any layout of runs, one word whose letters are the states, or paths already read."""
    if not layout:
        x = _numbered(x) or x
    if not isinstance(x, Paths):
        runs = read_runs(list(x) if isinstance(x, str) and x.isalnum() else x, **layout)
        x = Paths(runs.codes, runs.edges, tuple(runs.states()))
    codes, states = x.codes, x.states
    if len(states) > max(len(codes) / 2, 20) and any(
        isinstance(part, float) for state in states[:20] for part in _parts(state)
    ):
        raise ValueError(
            f"the {len(codes):,} steps take {len(states):,} different values, which are not the "
            "states of a finite chain. Bin or cluster them first, or estimate only their gap"
        )
    if unassigned is not None:
        kept = ~state_mask("unassigned", unassigned, states, strict=False)
        codes = np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1][codes]
        states = chosen(states, kept)
        if not states:
            raise ValueError("every step is unassigned")
    elif states[0] == -1 and all(type(state) is int for state in states) and states[-1] > 1:
        message = "−1 was taken as a state; if it marks steps without one, give it as `unassigned`"
        warnings.warn(message, Notice, stacklevel=3)
    return x._replace(codes=codes, states=states)


def _numbered(x: Any) -> Paths | None:
    """Long arrays of small integers need no reading, which would take longer than the fit."""
    runs = x if isinstance(x, list) and x else [x]
    if not all(
        type(run) is np.ndarray and run.ndim == 1 and run.dtype.kind == "i" and len(run) > len(runs)
        for run in runs
    ):
        return None
    steps = np.concatenate(runs, dtype=np.int64)
    if int(steps.max()) - (least := int(steps.min())) > len(steps):
        return None
    steps -= least
    seen, edges = np.bincount(steps) > 0, np.cumsum([0, *map(len, runs)])
    codes = steps if seen.all() else (np.cumsum(seen) - 1)[steps]
    return Paths(codes, edges, tuple((np.flatnonzero(seen) + least).tolist()))


def _parts(state: Hashable) -> tuple[Any, ...]:
    return state if isinstance(state, tuple) else (state,)


def count_moves(paths: Paths, lag: int, absorbing: Any) -> tuple[csr_array, Mask]:
    """The counts of all pairs of steps ``lag`` apart, and the states that end a history."""
    codes, edges, states = paths
    ends, size = edges[1:] - 1, len(states)
    if absorbing is None and len(ends) > 1:
        visits = np.bincount(codes + 1, minlength=size + 1)[1:]
        final = np.bincount(codes[ends] + 1, minlength=size + 1)[1:]
        stops = _seeming_absorbing(states, visits, visits == final, len(ends) / len(codes))
    else:
        stops = state_mask("absorbing", () if absorbing is None else absorbing, states)
    if lag >= np.diff(edges).max():
        raise ValueError(f"there is no transition: no run has two states {lag:,} steps apart")
    tails = np.minimum(np.diff(edges), lag)
    later = np.roll(codes, -lag)  # the last rows of a stretch have no partner in it
    later[np.repeat(edges[1:] - np.cumsum(tails), tails) + np.arange(tails.sum())] = -1
    if lag > 1 and stops.any():
        early, absorptions = _early_absorptions(codes, later, ends, stops, lag)
        counts = _tally(codes[~early], later[~early], size) + absorptions
    else:
        counts = _tally(codes, later, size)
    if not counts.nnz:
        raise ValueError(f"there is no transition: no two steps {lag:,} apart are both assigned")
    return counts, stops


def _tally(now: Ints, later: Ints, size: int) -> csr_array:
    """The counts of the pairs without a −1."""
    keys = now * (size + 1)
    keys += later
    keys += size + 2
    if size**2 <= 4 * len(keys):
        tally = np.bincount(keys)
        cells = np.flatnonzero(tally)
        tally = tally[cells]
    else:
        cells, tally = np.unique(keys, return_counts=True)
    return csr_array((tally, np.divmod(cells, size + 1)), shape=(size + 1, size + 1))[1:, 1:]


def _early_absorptions(
    codes: Ints, later: Ints, ends: Ints, stops: Mask, lag: int
) -> tuple[Mask, csr_array]:
    """The rows that are absorbed in less than ``lag`` steps, and what they count for.

    Such a row is known to be there still after ``lag``, whereas one that goes on may be lost from
    sight first. To be fair, an absorption counts for the chance that a row which went on from then
    would have been seen, as Kaplan and Meier estimate it among the rows of the same state.
    """
    rows, size = np.arange(len(codes)), len(stops)
    stopped = np.r_[stops, False][codes]
    exits = np.union1d(ends, rows[stopped])
    leaves = exits[np.searchsorted(exits, rows)]
    alive, waits = (codes >= 0) & ~stopped, leaves - rows
    early = alive & (waits < lag) & stopped[leaves]
    lost = alive & ~early & (later < 0)
    check_memory(f"following {size:,} states for {lag:,} steps", 40 * size * lag)
    cells = codes * lag + np.minimum(waits, lag - 1)
    absorbed, censored = (
        np.bincount(cells[which], minlength=size * lag).reshape(size, lag)
        for which in (early, lost)
    )
    in_sight = np.bincount(codes[alive], minlength=size)[:, None] + censored
    in_sight -= (absorbed + censored).cumsum(axis=1)
    seen = (1 - censored / np.maximum(in_sight, 1))[:, ::-1].cumprod(axis=1)[:, ::-1]
    weights = seen.ravel()[cells[early]]
    return early, csr_array((weights, (codes[early], codes[leaves[early]])), shape=(size, size))


def absorbing_rows(counts: csr_array, states: Sequence[Hashable], absorbing: Any) -> Mask:
    """The states that end a history, from a bare table. At most half of all steps are last ones."""
    if absorbing is not None:
        return state_mask("absorbing", absorbing, states)
    return _seeming_absorbing(states, counts.sum(axis=0), counts.sum(axis=1) == 0, 0.5)


def _seeming_absorbing(states: Sequence[Hashable], visits: Any, final: Mask, share: float) -> Mask:
    """The states whose every visit ends a run, too often for chance if this share of steps do."""
    as_rare = np.searchsorted(np.sort(visits), visits, side="right")
    stops = final & (visits > 1) & (as_rare * share**visits < _FALSE_ENDING)
    if stops.any():
        warnings.warn(
            f"the state {listed(chosen(states, stops))} ends every run that reaches it, so it was "
            "taken as absorbing; give it as `absorbing` to say so",
            Notice,
            stacklevel=4,
        )
    return stops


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
        raise ValueError(
            f"the trajectories are too short: the state {listed(chosen(states, unknown))} is never "
            "left, or seen only at the end of a run, so its row is unknown. Record more steps, "
            "drop it with `trim`, or give it as `absorbing` if it ends a history"
            + ". Each row of several columns was taken as one state"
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
        return csr_array(self.counts + diags_array(1.0 * (self.counts.sum(axis=1) == 0)))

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
