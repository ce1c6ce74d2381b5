"""The pseudo spectral gap of the chain behind some trajectories.

s_k is the largest correlation between any g(X_t) and any g'(X_{t+k}). Over a finite basis of
functions that is a canonical correlation, which a trajectory can estimate:

1. ``runs`` reads the trajectories, and ``basis`` chooses the functions;
2. ``canonical`` fits the best pair, and scores it on blocks left out;
3. ``correlation`` repeats that over the lags, and gives the gap and its interval;
4. ``counts``, ``tails``, ``time_scales`` and ``summary`` add what those correlations may miss;
5. ``flags`` looks for what would make the result mislead.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from markovshift._checks import Floats, check_number
from markovshift.diagnostics import basis, flags
from markovshift.diagnostics.basis import Scores, States, normal_scores, standardised
from markovshift.diagnostics.canonical import BLOCKS, Basis, Blocks, Cells
from markovshift.diagnostics.correlation import HINT, Correlogram, GapFit, find_echo
from markovshift.diagnostics.counts import CountMatrix, fit_counts
from markovshift.diagnostics.runs import Runs, read_runs
from markovshift.diagnostics.summary import largest_inflation, summarise
from markovshift.diagnostics.tails import find_tails
from markovshift.diagnostics.time_scales import gap_left_open
from markovshift.gap import Correlations, Gap, Trace

_ENSEMBLE = 6  # the fewest runs that are likely to be an ensemble's walkers
_VISITS = 5  # to each distinct row on average, before numbers may be the names of states
_UNKNOWN_SHARE = 0.05  # of the steps, in states so rare that about as many were never seen
_SAMPLING_ERROR = 1.25  # the factor by which a column's own ESS may fall below the gap's


def estimate_gap(
    x: Any,
    *,
    level: float = 0.95,
    discrete: bool | None = None,
    chain_axis: int | None = None,
    discard: int = 0,
    weights: Any = None,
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
        categoricals are labels, and so are numbers that recur, unless their order says enough.
    chain_axis
        The axis of an array that counts the runs: 0 for (chains, steps, ...), and 1 for emcee's
        (steps, walkers, ...). Runs of equal length need not be independent.
    discard
        The number of steps to drop from the start of each run.
    weights
        The whole number of steps that each row stands for, where a sampler stores a rejected
        move as a count: laid out as ``x`` is, without its columns, or the name of a column.

    Returns
    -------
    Gap
        The value and its interval, the flags, ŝ_k by lag, the slow function, the columns that
        carry it, and a ``summary`` of each column. The same input always gives the same result.

    References
    ----------
    Paulin, D. (2015). Concentration inequalities for Markov chains by Marton couplings and
    spectral methods. Electronic Journal of Probability 20.

    Wu, H. and Noé, F. (2020). Variational approach for learning Markov processes from time series
    data. Journal of Nonlinear Science 30.

    Examples
    --------
    >>> gap = ms.estimate_gap(ms.AR1(phi=0.9).sample(50_000, rng=0))
    >>> gap.reliable, gap.low < 1 - 0.9**2 < gap.high
    (True, True)
    >>> list(gap.summary)
    ['mean', 'sd', 'mcse', 'ess_bulk', 'ess_tail', 'r_hat']
    """
    level = check_number("level", level, 0, 1)
    if not isinstance(discrete, bool | np.bool_ | None):
        raise ValueError(f"discrete must be True, False or None, got {discrete!r}")
    runs = read_runs(x, chain_axis=chain_axis, discard=discard, weights=weights)
    if not runs.moved.any():
        unknown = Correlations(np.array([1]), np.ones(1), np.zeros(1), np.ones(1))
        gap = Gap(0.0, 0.0, 1.0, 1, "estimated", {"stuck": flags.NEVER_MOVES}, level)
        return _described(gap, runs, unknown, np.zeros(len(runs)), np.zeros(len(runs.names)))

    scores = basis.column_scores(runs)
    states, labels = _states(runs, scores, discrete)
    measure = partial(_measure, runs, level=level, echo=find_echo(scores.values))
    if states and labels:
        correlogram, found = measure(lambda _: states.bases(arbitrary=True))
    else:
        correlogram, found = _measure_numbers(scores, runs, states, measure)
    slow = _slow_functions(correlogram, found)
    brief = flags.are_brief(runs, found.value)
    away = brief and flags.start_away(runs, [slow[0], *scores.values[:3]])
    if states and labels:
        found = _by_count_matrix(found, states, level, brief=brief, away=away)
    elif away:
        found = _at_equilibrium(found, correlogram, scores, level)

    advice = {"unresolved": _unresolved(correlogram, found, states if labels else None)}
    inflation = None
    if not away:
        found, inflation = _with_columns(found, correlogram, runs, scores, slow[0])
        found, advice["slow-tail"] = _with_tails(found, correlogram, scores, slow[0], labels)
        found = found._replace(low=min(found.low, gap_left_open(slow[0], runs)))
    checks = flags.Checks(runs, found, scores, slow, states if labels else None, away)
    if (checked := checks.advice()).get("too-short"):
        del advice["unresolved"]  # which any short run is
    advice = checked | advice
    gap = flags.flagged(found._replace(value=checks.value), advice, runs.joined.sum(), level)
    carried = correlogram.bases[found.source.basis].contributions(found.source.weights, runs)
    gap = replace(gap, _seen_inflation=inflation)
    return _described(gap, runs, correlogram.table(), slow[0], carried)


def _states(runs: Runs, scores: Scores, discrete: bool | None) -> tuple[States | None, bool]:
    """The distinct rows, if the chain comes back to them, and whether they are mere labels."""
    if discrete is not None or (len(runs.labels) == 1 and runs.labels[0]):
        return (States(runs), True) if discrete is None or discrete else (None, False)
    moves = runs.moved & runs.joined
    # A sticky chain also has few values, but never comes back to one.
    most = max(min(4, len(runs) - 1), min(len(runs) // _VISITS, int(moves.sum()) // 2))
    numbers = runs.values[:1000, [labels is None for labels in runs.labels]]
    if not (numbers == np.round(numbers)).all():  # so they were measured, and perhaps rounded
        most = min(most, basis.MOST_COLUMNS)
    if (
        len(np.unique(runs.values[: 2 * most + 2, 0])) > most
        or (count := runs.codes.max() + 1) > most
    ):
        return None, False
    if count <= 4 or len(runs) >= 10 * count**2:
        return States(runs), True
    # Numbers are more than names if a move's end depends on where in their order it starts.
    first = np.flatnonzero(moves)
    order = max(abs(np.mean(z[first] * z[first + 1])) for z in standardised(scores.values))
    states, names = States(runs), bool(order < 0.5 and (numbers == np.round(numbers)).all())
    # Several columns of counts make many rare rows, which only their numbers can relate.
    return states, names and (numbers.shape[1] < 2 or states.unknown_share <= _UNKNOWN_SHARE)


def _measure_numbers(
    scores: Scores, runs: Runs, states: States | None, measure: Callable[..., Any]
) -> tuple[Correlogram, GapFit]:
    """With the smooth bases, and again with finer ones if those show more."""
    smooth, linear = basis.smooth_bases(scores, runs), basis.linear_bases(scores, runs)
    exact = states.bases(arbitrary=False) if states else []

    def bases(blocks: Blocks) -> list[Basis]:
        wide = len(scores.values) > basis.FEW_COLUMNS
        return [*smooth, *([basis.spread_basis(scores, blocks)] if wide else []), *linear, *exact]

    correlogram, found = measure(bases)
    lags = {1, max(1, found.lag - 1), found.lag}
    seen = {lag: correlogram.at(lag).ceiling for lag in sorted(lags)}
    if finer := basis.finer_bases(scores, correlogram.blocks, seen):
        refined = measure(lambda blocks: [*bases(blocks), *finer])
        if any(refined[0].at(lag).basis >= len(correlogram.bases) for lag in lags):
            return refined
    return correlogram, found


def _measure(
    runs: Runs, bases: Callable[[Blocks], list[Basis]], level: float, echo: tuple[int, float]
) -> tuple[Correlogram, GapFit]:
    """Runs of one length may be walkers that interact, so their blocks are stretches of time.

    Where those are too brief to be independent, the runs are cut end to end as well, and the
    interval holds both.
    """
    ends = runs.step[runs.run_edges[1:] - 1] - runs.step.min() + 1
    in_time = None
    if len(ends) > 1 and ends.min() >= max(2 * BLOCKS, 0.9 * ends.max()):
        correlogram = Correlogram(bases(blocks := Blocks.in_time(runs)), blocks, level, echo)
        in_time = correlogram.estimate()
        if len(ends) >= _ENSEMBLE:  # a walker's moves depend on the others, so it is not Markov
            in_time = in_time._replace(low=min(in_time.low, correlogram.least_gap(in_time.lag)))
        if ends.max() * in_time.value >= 2 * flags.RESOLVED:
            return correlogram, in_time
    correlogram = Correlogram(bases(blocks := Blocks.in_sequence(runs)), blocks, level, echo)
    found = correlogram.estimate()
    if in_time:
        high = min(max(found.high, in_time.high), 1 / found.lag)
        found = found._replace(low=min(found.low, in_time.low), high=high)
    return correlogram, found


def _slow_functions(correlogram: Correlogram, found: GapFit) -> list[Floats]:
    """The gap's own, and that of the richest basis that won, which best shows an odd stretch."""
    richest = max(correlogram.doublings, key=lambda source: (source.basis, source.level))
    sources = [found.source] if richest is found.source else [found.source, richest]
    return [standardised(correlogram.bases[s.basis].evaluate(s.weights)) for s in sources]


def _by_count_matrix(
    found: GapFit, states: States, level: float, *, brief: bool, away: bool
) -> GapFit:
    """What the count matrix adds, where the labels are a Markov chain.

    Its invariant law does not depend on how brief runs start. And beyond lag 1 its powers are less
    noisy than counts at the lag itself, though biased where s_k is near 0.
    """
    markov = found.source is found.own
    if away or (brief and markov):
        counted = fit_counts(states.between(states.groups[-1]), level)
        low = counted.low if away and markov else min(counted.low, found.low)
        high = counted.high if away else max(counted.high, found.high)
        own = replace(found.source, lag=counted.lag)
        return GapFit(counted.value, low, high, counted.lag, own, own, 1)
    if markov and found.lag > 1 and found.own.band(1)[0] > 0 and found.high < 1 / found.lag:
        value, lag, _ = CountMatrix(states.between(states.groups[-1])).peak()
        if found.low < value < found.high:
            own = replace(found.own, lag=lag)
            return GapFit(value, found.low, min(found.high, 1 / lag), lag, own, own, found.reach)
    return found


def _at_equilibrium(
    found: GapFit, correlogram: Correlogram, scores: Scores, level: float
) -> GapFit:
    """Measured again, with each pair weighted as the invariant law would weigh it."""
    blocks = correlogram.blocks
    weights = basis.invariant_weights(basis.smooth_bases(scores, blocks.runs)[-1], blocks)
    weighted = Correlogram(correlogram.bases, replace(blocks, weights=weights), level).estimate()
    return weighted._replace(high=max(found.high, weighted.high))


def _unresolved(correlogram: Correlogram, found: GapFit, states: States | None) -> str:
    """Whether the finest basis that the rows allow is still too coarse."""
    if states:
        return (states.unknown_share > _UNKNOWN_SHARE) * (
            f"{states.unknown_share:.0%} of the steps are in states seen too seldom to tell where "
            "they lead. "
            f"Run about {10 * len(states.visits) + 2 * len(states.runs):,} steps or more."
        )
    last = correlogram.bases[-1]
    near = map(correlogram.at, range(max(1, found.lag - 2), found.lag + 1))
    finest = isinstance(last, Cells) and last.now is not last.later
    return (finest and any(correlogram.bases[one.basis] is last for one in near)) * (
        "The correlation still grows at the finest detail that this many rows can show, so the gap "
        "may be 0. A chain does so if it stretches or shrinks its state with little or no noise."
    )


def _with_columns(
    found: GapFit, correlogram: Correlogram, runs: Runs, scores: Scores, slow: Floats
) -> tuple[GapFit, float | None]:
    """No gap allows a mean to vary more than its inflation. One that does shows faint memory."""
    whole = [slow]
    numbers = runs.values[:, [labels is None for labels in runs.labels]]
    if numbers.shape[1] > 1 and np.isfinite(unit := np.abs(numbers).max()):
        whole.append(numbers @ np.full(numbers.shape[1], 1 / max(unit, 1e-300)))
    seen = max(
        largest_inflation(series) for series in [*([one] for one in whole), list(scores.values)]
    )
    if seen <= _SAMPLING_ERROR * Gap(*found[:4], "estimated").variance_inflation:
        return found, None
    rate = min(1.0, 2 * found.lag / (seen + 1))
    low = min(
        found.low,
        rate * (2 - rate) / found.lag,
        correlogram.gap_of_slope(found.lag, -correlogram.errors),
    )
    return found._replace(low=low), seen


def _with_tails(
    found: GapFit, correlogram: Correlogram, scores: Scores, slow: Floats, labels: bool
) -> tuple[GapFit, str]:
    """The gap that the slowest tail allows, and a sentence if it may allow none."""
    runs, lag = correlogram.blocks.runs, found.lag
    numeric = [i for i, j in enumerate(scores.column) if runs.labels[j] is None]
    numeric = numeric[: 4 * basis.FEW_COLUMNS]
    series = [(scores.values[i], runs.values[:, scores.column[i]]) for i in numeric]
    names = [f"column {runs.names[j]!r}" for j in scores.column[numeric]] + ["the slow function"]
    if labels or (found.source.basis and len(scores.values) > 1):
        series.append((normal_scores(slow), slow))
    rate = 1 - found.own.fitted

    def gap(log_ratio: float) -> float:
        return (1 - max(0.0, 1 - rate * math.exp(log_ratio)) ** 2) / lag

    tails = list(find_tails(series, correlogram.blocks.pairs(lag), rate))
    if tail := max(tails, key=lambda tail: tail.lead, default=None):
        found = found._replace(low=min(found.low, gap(tail.least(correlogram.errors))))
        if tail.lead > HINT:
            found = found._replace(value=min(found.value, gap(tail.log_rate)))
    doubted = [tail for tail in tails if tail.falls or tail.may_fall]
    if tail := max(doubted, key=lambda tail: tail.falls, default=None):  # at a tie, a column
        sentence = flags.FALLING_TAIL if tail.falls else flags.UNSETTLED_TAIL
        if np.median(np.abs(series[tail.series][0][runs.run_edges[:-1]])) > HINT:
            sentence = flags.FAR_START
        return found, sentence.format(names[tail.series])
    return found, ""


def _described(
    gap: Gap, runs: Runs, correlations: Correlations, slow: Floats, contributions: Floats
) -> Gap:
    """Add what is slow, signed so that it ends above its mean where its main column is largest."""
    shares = contributions / (contributions.sum() or 1.0)
    order = np.argsort(-shares, kind="stable")
    main = order[0]
    # The summary is made later, by when the caller may have changed the array.
    kept = Runs(runs.values.copy(), runs.names, runs.labels, runs.run, runs.step)
    values = kept.values[:, main]
    return replace(
        gap,
        n_steps=len(runs),
        columns={runs.names[j]: float(shares[j]) for j in order},
        correlations=correlations,
        slow_function=-slow if slow[values.argmax()] < 0 else slow,
        trace=Trace(runs.run, runs.step, values, runs.names[main], runs.labels[main]),
        _summarise=partial(summarise, kept),
    )
