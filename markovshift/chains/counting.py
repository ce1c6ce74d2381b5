"""From trajectories to a table of transition counts, and to the states that end a history."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pandas.api.typing import SeriesGroupBy
from scipy.sparse import csr_array

from markovshift._checks import Ints, check_memory
from markovshift.chains.finite_states import chosen, listed, state_mask
from markovshift.diagnostics.runs import Runs, read_runs, runs_of
from markovshift.errors import Notice
from markovshift.matrices.structure import Mask
from markovshift.tables.arrays import as_frame
from markovshift.tables.frames import frame_table
from markovshift.tables.samples import chain_steps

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
        runs = _read(x, **layout)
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
    elif states[:2] == (-1, 0) and len(states) > 2 and all(type(s) is int for s in states):
        message = "−1 was taken as a state; if it marks steps without one, give it as `unassigned`"
        warnings.warn(message, Notice, stacklevel=3)
    return x._replace(codes=codes, states=states)


def _read(x: Any, runs: Any = None, columns: Any = None, **layout: Any) -> Runs:
    is_chosen = columns is not None or isinstance(x, Runs)
    if isinstance(x, str) and x.isalnum():
        x = list(x)
    elif isinstance(x, SeriesGroupBy):
        x = [history for _, history in x]
    elif runs is not None or columns is not None:
        if (frame := as_frame(x)) is None:
            raise TypeError(f"runs and columns name columns of a frame, got {type(x).__name__}")
        table = frame_table("x", frame, in_memory=True, locate="row {}".format)
        asked = [] if columns is None else [str(name) for name in np.atleast_1d(columns)]
        x = runs_of(chain_steps([table], asked, None if runs is None else str(runs)))
    found = read_runs(x, **layout)
    if not is_chosen:
        refuse_a_counter(found, "`columns`")
    return found


def refuse_a_counter(runs: Runs, option: str) -> None:
    """A column such as the year would make every step a state of its own."""
    if len(runs.names) == 1:
        return
    rises = (runs.values[1:] > runs.values[:-1])[runs.joined].all(axis=0)
    if rises.any():
        raise ValueError(
            f"the column {runs.names[rises.argmax()]!r} rises at every step, so it is no part of "
            f"a state. Choose the state's columns with {option}"
        )


def _numbered(x: Any) -> Paths | None:
    """Long arrays of small integers need no reading, which would take longer than the fit."""
    runs = x if isinstance(x, list) and x else [x]
    if not all(
        type(run) is np.ndarray and run.ndim == 1 and run.dtype.kind == "i" and len(run) > len(runs)
        for run in runs
    ):
        return None
    steps = np.asarray(np.concatenate(runs) if len(runs) > 1 else runs[0], np.int64)
    if int(steps.max()) - (least := int(steps.min())) > len(steps):
        return None
    steps = steps - least if least else steps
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
        visited = codes
        # Runs of unequal lengths may be cut some steps after they end, which biases a longer lag.
        if lag > 1 and np.ptp(np.diff(edges)):
            visited = codes[np.union1d(np.flatnonzero(np.diff(codes)), ends)]  # each stay once
        visits = np.bincount(visited + 1, minlength=size + 1)[1:]
        final = np.bincount(codes[ends] + 1, minlength=size + 1)[1:]
        stops = _seeming_absorbing(states, visits, visits == final, len(ends) / len(codes))
    else:
        stops = state_mask("absorbing", () if absorbing is None else absorbing, states)
    if lag >= np.diff(edges).max():
        raise ValueError(f"there is no transition: no run has two states {lag:,} steps apart")
    tails = np.minimum(np.diff(edges), lag)
    unpaired = np.repeat(edges[1:] - np.cumsum(tails), tails) + np.arange(tails.sum())
    if lag > 1 and stops.any():
        early, absorptions = _early_absorptions(codes, unpaired, ends, stops, lag)
        counts = _tally(codes, lag, np.r_[unpaired, np.flatnonzero(early)], size) + absorptions
    else:
        counts = _tally(codes, lag, unpaired, size)
    if not counts.nnz:
        raise ValueError(f"there is no transition: no two steps {lag:,} apart are both assigned")
    return counts, stops


def _tally(codes: Ints, lag: int, skipped: Ints, size: int) -> csr_array:
    """The counts of the pairs without a −1, but for those that start in a ``skipped`` row."""
    keys = codes * (size + 1)
    keys[:-lag] += codes[lag:]
    keys += size + 2
    keys[skipped] = 0
    if size**2 <= 4 * len(keys):
        tally = np.bincount(keys)
        cells = np.flatnonzero(tally)
        tally = tally[cells]
    else:
        cells, tally = np.unique(keys, return_counts=True)
    return csr_array((tally, np.divmod(cells, size + 1)), shape=(size + 1, size + 1))[1:, 1:]


def _early_absorptions(
    codes: Ints, unpaired: Ints, ends: Ints, stops: Mask, lag: int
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
    lost = np.roll(codes, -lag) < 0
    lost[unpaired] = True
    lost &= alive & ~early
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
