"""The pseudo spectral gap of the chain behind some trajectories.

s_k is the largest correlation between any g(X_t) and any g'(X_{t+k}). Over a finite basis of
functions that is a canonical correlation, which a trajectory can estimate:

1. ``layouts`` and ``trajectories`` read the runs, and ``basis`` and ``states`` choose functions;
2. ``blocks`` sums their moments, and ``canonical`` scores the best pair on blocks left out;
3. ``correlations`` repeats that over the lags, and hands ŝ_k to the search;
4. ``flags`` looks for what would make the result mislead.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from markovshift._checks import Floats, check_number
from markovshift.diagnostics.basis import (
    MOST_FUNCTIONS,
    Basis,
    column_scores,
    normal_scores,
    raw_basis,
    smooth_basis,
    standardised,
)
from markovshift.diagnostics.blocks import BLOCKS, blocks_in_sequence, blocks_in_time
from markovshift.diagnostics.correlations import Correlogram, GapFit, find_echo
from markovshift.diagnostics.flags import NEVER_MOVES, RESOLVED, diagnose
from markovshift.diagnostics.runs import Runs, read_runs
from markovshift.diagnostics.states import StateBasis, state_basis
from markovshift.errors import Notice
from markovshift.gap import Correlations, Gap, Trace

_ENSEMBLE = 6  # the fewest runs that are likely to be an ensemble's walkers


def estimate_gap(
    x: Any,
    *,
    level: float = 0.95,
    discrete: bool | None = None,
    chain_axis: int | None = None,
    discard: int = 0,
) -> Gap:
    """Estimate the pseudo spectral gap, per stored step, from one or more runs of a chain.

    Parameters
    ----------
    x
        One trajectory (an array with time first, a flat sequence, a Series or a DataFrame); a
        list of arrays, Series or DataFrames that are runs of one chain; an xarray object with
        ``chain`` and ``draw`` dimensions, or ArviZ data with such a ``posterior``; or an emcee
        sampler. A row with a missing value breaks its run in two.
    level
        The confidence level of the interval.
    discrete
        Whether each distinct row is a state of its own. By default text, booleans and
        categoricals are labels, and so are numbers with few enough values to be well visited.
    chain_axis
        The axis of an array that counts the runs: 0 for (chains, steps, ...), and 1 for emcee's
        (steps, walkers, ...). Runs of equal length need not be independent.
    discard
        The number of steps to drop from the start of each run.

    Returns
    -------
    Gap
        The value and its interval, the flags, ŝ_k by lag, the slow function and the columns that
        carry it. The same input always gives the same result.

    Examples
    --------
    >>> import markovshift as ms
    >>> gap = ms.estimate_gap(ms.AR1(phi=0.9).sample(50_000, rng=0))
    >>> gap.reliable, round(gap.value, 1)
    (True, 0.2)
    """
    level = check_number("level", level, 0, 1)
    if not isinstance(discrete, bool | np.bool_ | None):
        raise ValueError(f"discrete must be True, False or None, got {discrete!r}")
    runs = read_runs(x, chain_axis=chain_axis, discard=discard)
    if not runs.moved.any():
        unknown = Correlations(np.array([1]), np.ones(1), np.zeros(1), np.ones(1))
        gap = Gap(
            0.0, 0.0, 1.0, 1, "estimated", {"stuck": NEVER_MOVES}, level, correlations=unknown
        )
        return _described(gap, runs, np.zeros(len(runs)), np.zeros(len(runs.names)))
    bases, series, states = _choose_bases(runs, discrete)
    correlogram, found = _measure(runs, bases, level, find_echo(series))
    if states:
        found = _sharpened(found, states)
    # One stretch unlike the rest shows best in the richest basis that won, at whichever lag.
    richest = max(correlogram.doublings, key=lambda source: (source.basis, source.level))
    sources = [found.source] if richest is found.source else [found.source, richest]
    slow = [standardised(bases[source.basis].evaluate(source.weights)) for source in sources]
    gap = diagnose(runs, found, series, slow, states)
    basis, weights = bases[found.source.basis], found.source.weights
    moment = correlogram.moments[found.source.basis].own.sum(axis=0)
    gap = replace(gap, level=level, correlations=_correlations(correlogram))
    return _described(gap, runs, slow[0], basis.contributions(weights, moment, runs))


def _choose_bases(
    runs: Runs, discrete: bool | None
) -> tuple[list[Basis], Floats, StateBasis | None]:
    """The bases, simplest first; the series to watch; and the states, if they are all there is."""
    count = _count_states(runs) if discrete is None else None
    one_label = len(runs.labels) == 1 and runs.labels[0] is not None
    well_visited = count is not None and len(runs) >= count * 10 * max(count, 2)
    handful = count is not None and count <= 4 and count < len(runs)
    if discrete or (discrete is None and (one_label or well_visited or handful)):
        states = state_basis(runs)
        return [states], normal_scores(runs.codes.astype(np.float64))[None], states
    scores = column_scores(runs)
    smooth = smooth_basis(scores, runs)
    combined, varying = (len(np.unique(some.column)) for some in (smooth.scores, scores))
    if combined < varying:
        warnings.warn(
            f"only the slowest {combined:,} of the {varying:,} columns are combined, so a slow "
            "function that is spread thinly over all of them would be missed",
            Notice,
            stacklevel=3,
        )
    bases: list[Basis | None] = [smooth, raw_basis(scores, runs)]
    # A sticky chain also has few values, but never comes back to one.
    if count is not None and np.count_nonzero(runs.moved) >= 3 * count and len(runs) >= 10 * count:
        bases.append(state_basis(runs))
    return [basis for basis in bases if basis], scores.values, None


def _count_states(runs: Runs) -> int | None:
    """The number of distinct rows, or ``None`` where they are too many to be labels."""
    if len(np.unique(runs.values[: 4 * MOST_FUNCTIONS, 0])) > MOST_FUNCTIONS:
        return None
    count = int(runs.codes.max()) + 1
    return count if count <= MOST_FUNCTIONS else None


def _measure(
    runs: Runs, bases: list[Basis], level: float, echo: tuple[int, float]
) -> tuple[Correlogram, GapFit]:
    """Runs of one length may be walkers that interact, so their blocks are stretches of time.

    Where those are too brief to be independent, the runs are cut end to end as well, and the
    interval holds both.
    """
    ends = runs.step[runs.run_edges[1:] - 1] - runs.step.min() + 1
    in_time = None
    if len(ends) > 1 and ends.min() >= max(2 * BLOCKS, 0.9 * ends.max()):
        correlogram = Correlogram(bases, blocks_in_time(runs), level, echo)
        in_time = correlogram.estimate()
        if len(ends) >= _ENSEMBLE:  # a walker's moves depend on the others, so it is not Markov
            in_time = in_time._replace(low=min(in_time.low, correlogram.least_gap(in_time.lag)))
        if ends.max() * in_time.value >= 2 * RESOLVED:
            return correlogram, in_time
    correlogram = Correlogram(bases, blocks_in_sequence(runs), level, echo)
    found = correlogram.estimate()
    if in_time:
        high = min(max(found.high, in_time.high), 1 / found.lag)
        found = found._replace(low=min(found.low, in_time.low), high=high)
    return correlogram, found


def _sharpened(found: GapFit, states: StateBasis) -> GapFit:
    """Beyond lag 1, powers of the count matrix are less noisy than counts at the lag itself.

    They presume a Markov chain, and are biased where s_k is near 0, so they must pass both tests.
    """
    if found.source.lag == found.lag > 1 and found.high < 1 / found.lag:
        gap = states.markov_gap()
        if gap and found.low < gap.value < found.high:
            high = min(found.high, 1 / gap.lag)
            return found._replace(value=gap.value, high=high, lag=gap.lag, uncorrected=gap.value)
    return found


def _correlations(correlogram: Correlogram) -> Correlations:
    lags = sorted(correlogram.measured)
    measured = [correlogram.at(lag) for lag in lags]
    low, high = np.array([correlogram.band(found) for found in measured]).T
    return Correlations(np.array(lags), np.array([found.value for found in measured]), low, high)


def _described(gap: Gap, runs: Runs, slow: Floats, contributions: Floats) -> Gap:
    """Add what is slow, signed so that it ends above its mean where its main column is largest."""
    shares = contributions / (contributions.sum() or 1.0)
    order = np.argsort(-shares, kind="stable")
    main = order[0]
    values = runs.values[:, main].copy()
    return replace(
        gap,
        n_steps=len(runs),
        columns={runs.names[j]: float(shares[j]) for j in order},
        slow_function=-slow if slow[values.argmax()] < 0 else slow,
        trace=Trace(runs.run, runs.step, values, runs.names[main], runs.labels[main]),
    )
