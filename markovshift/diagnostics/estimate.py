"""The pseudo spectral gap of the chain behind some trajectories.

s_k is the largest correlation between any g(X_t) and any g'(X_{t+k}). Over a finite basis of
functions that is a canonical correlation, which a trajectory can estimate:

1. ``runs`` reads the trajectories, and ``scores`` ranks them;
2. ``basis``, ``spread``, ``states`` and ``twins`` supply functions, and ``canonical`` fits them;
3. ``correlation`` repeats that over the lags, and gives the gap and its interval;
4. ``counts``, ``tails``, ``stays`` and ``summary`` add what those correlations may miss;
5. ``stretches`` and ``flags`` look for what would make the result mislead.

``evidence`` has the standard error that they share, and the rule by which they choose.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from markovshift._checks import Floats, check_number
from markovshift.diagnostics import flags
from markovshift.diagnostics.basis import invariant_weights, linear_bases, smooth_basis
from markovshift.diagnostics.canonical import Basis
from markovshift.diagnostics.correlation import Correlogram, GapFit, find_echo, gap_of
from markovshift.diagnostics.counts import CountMatrix, fit_counts
from markovshift.diagnostics.evidence import BLOCKS
from markovshift.diagnostics.pairs import Blocks
from markovshift.diagnostics.runs import Runs, read_runs
from markovshift.diagnostics.scores import FEW_COLUMNS, Scores, column_scores, ranked, standardised
from markovshift.diagnostics.spread import spread_basis
from markovshift.diagnostics.states import States, find_states
from markovshift.diagnostics.stays import Stays, find_stays
from markovshift.diagnostics.stretches import start_away
from markovshift.diagnostics.summary import largest_inflation, summarise
from markovshift.diagnostics.tails import Series, Tail, find_tails
from markovshift.diagnostics.twins import find_twins
from markovshift.gap import Correlations, Gap, Trace

_ENSEMBLE = 6  # the fewest runs that are likely to be an ensemble's walkers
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

    scores = column_scores(runs)
    states, are_labels = find_states(runs, scores, discrete)
    labels = states if are_labels else None
    for blocks in _ways_to_cut(runs):
        correlogram = _correlogram(blocks, scores, states, are_labels, level)
        found = correlogram.estimate()
        if blocks.duration * BLOCKS * found.value >= 2 * flags.RESOLVED:
            break
    fit = correlogram.source.fit
    slow = standardised(fit.basis.evaluate(fit.weights[0]))
    brief = flags.are_brief(runs, found.value)
    away = brief and start_away(runs, [slow, *scores.values[:3]])
    inflation: float | None = None
    tails: list[Tail] = []
    if not away:
        found, inflation = _with_means(found, correlogram, scores, slow)
        found, tails = _with_tails(found, correlogram, scores, slow, are_labels)
    found, stays = (found, []) if labels else _with_stays(found, runs, scores)
    if labels:
        found = _by_count_matrix(found, correlogram, labels, brief=brief, away=away)
    elif away:  # measured again, with each pair weighted as the invariant law would weigh it
        smooth = smooth_basis(scores, runs)
        weighted = replace(blocks, weights=invariant_weights(smooth, blocks))
        again = Correlogram([smooth], weighted, level).estimate()
        found = again._replace(high=max(found.high, again.high))

    checks = flags.Checks(found, correlogram, scores, slow, labels, away, inflation)
    gap = flags.flagged(found, checks.advice(tails, stays), checks.steps, level)
    carried = fit.basis.contributions(fit.weights[0], runs) if runs.names[1:] else np.ones(1)
    gap = replace(gap, _seen_inflation=inflation)
    return _described(gap, runs, correlogram.table(), slow, carried)


def _ways_to_cut(runs: Runs) -> Iterator[Blocks]:
    """Runs of one length may be walkers that interact, so their blocks are stretches of time.

    Where those prove too brief, the runs are laid end to end.
    """
    ends = runs.step[runs.run_edges[1:] - 1] - runs.step.min() + 1
    if len(ends) > 1 and ends.min() >= max(2 * flags.RESOLVED, 0.9 * ends.max()):
        yield Blocks(runs, in_time=True)
    yield Blocks(runs)


def _correlogram(
    blocks: Blocks, scores: Scores, states: States | None, are_labels: bool, level: float
) -> Correlogram:
    """ŝ_k from the bases that suit the rows, simplest first."""
    runs, cells = blocks.runs, states.bases(cheap=are_labels) if states else []
    measure = partial(Correlogram, blocks=blocks, level=level, echo=find_echo(scores.values))
    if are_labels:
        return measure(cells)
    wide = [spread_basis(scores, blocks)] if len(scores.values) > FEW_COLUMNS else []
    smooth = smooth_basis(scores, runs)
    bases: list[Basis] = [*wide, smooth, *linear_bases(scores, runs), *cells]
    correlogram = measure(bases)
    for lag in sorted({1, correlogram.lag}):
        if twins := find_twins(smooth, scores, blocks, lag, correlogram.at(lag).fit):
            return measure([*bases, *twins])
    return correlogram


def _by_count_matrix(
    found: GapFit, correlogram: Correlogram, states: States, *, brief: bool, away: bool
) -> GapFit:
    """What the count matrix adds, where the labels are a Markov chain.

    Its invariant law does not depend on how brief runs start. And beyond lag 1 its powers are less
    noisy than counts at the lag itself, though biased where s_k is near 0.
    """
    markov = correlogram.source is correlogram.own
    if away or (brief and markov):
        counted = fit_counts(states.between(states.groups[-1]), correlogram.errors)
        low = counted.low if away and markov else min(counted.low, found.low)
        high = counted.high if away else max(counted.high, found.high)
        return counted._replace(low=low, high=high)
    if markov and found.lag > 1 and found.high < 1 / found.lag:
        value, lag, _ = CountMatrix(states.between(states.groups[-1])).peak()
        if found.low < value < found.high:
            return GapFit(value, found.low, min(found.high, 1 / lag), lag)
    return found


def _with_means(
    found: GapFit, correlogram: Correlogram, scores: Scores, slow: Floats
) -> tuple[GapFit, float | None]:
    """No gap allows a mean to vary more than its inflation. One that does shows faint memory."""
    blocks, runs, whole = correlogram.blocks, correlogram.blocks.runs, [slow]
    if len(scores.orders) > 1 and np.isfinite(unit := max(runs.values.max(), -runs.values.min())):
        whole.append(standardised(runs.values @ [(of is None) / unit for of in runs.labels]))
    seen, value, low = largest_inflation(whole, scores.values), found.value, found.low
    if varies := seen > _SAMPLING_ERROR * Gap(*found, "estimated").variance_inflation:
        allowed = gap_of(max(0.0, 1 - 2 * found.lag / (seen + 1)), found.lag)
        value, low = min(value, 4 * allowed), min(low, allowed)  # `seen` is rough
    # Nor is a walker Markov by itself, since its moves depend on the others.
    if varies or (blocks.in_time and len(runs.run_edges) > _ENSEMBLE):
        low = min(low, correlogram.gap_of_slope(-correlogram.errors))
    return found._replace(value=value, low=low), seen if varies else None


def _with_tails(
    found: GapFit, correlogram: Correlogram, scores: Scores, slow: Floats, are_labels: bool
) -> tuple[GapFit, list[Tail]]:
    """The gap that the slowest tail allows, of a column or of the slow function."""
    runs, own, series = correlogram.blocks.runs, correlogram.own, []
    for i, order in list(scores.orders.items())[:FEW_COLUMNS]:
        j = scores.column[i]
        series += [Series(f"column {runs.names[j]!r}", runs.values[:, j], scores.values[i], order)]
    if are_labels or (len(scores.values) > 1 and np.count_nonzero(own.fit.weights[0, 1:]) > 1):
        (values,), (order,) = ranked([slow], len(slow))
        series += [Series("the slow function", values, values, order)]
    pairs, rate, among = correlogram.blocks.pairs(own.lag), 1 - own.replicates, len(scores.orders)
    tails = [t for one in series for t in find_tails(one, pairs, rate, among, correlogram.errors)]
    for tail in tails:
        value, low = (gap_of(max(0.0, 1 - rate[0] * factor), own.lag) for factor in tail[1:3])
        found = found._replace(value=min(found.value, value), low=min(found.low, low))
    return found, tails


def _with_stays(found: GapFit, runs: Runs, scores: Scores) -> tuple[GapFit, list[Stays]]:
    """The gap that the longest stays allow."""
    relaxation = (1 + (1 - found.value) ** 0.5) / max(found.value, 1e-12)  # if it were reversible
    stays = list(find_stays(runs, scores, relaxation))
    for each in (each for each in stays if each.most > relaxation):
        value, low = (gap_of(1 - 1 / length, 1) for length in (each.seen, each.most))
        found = found._replace(value=min(found.value, value), low=min(found.low, low))
    return found, stays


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
        slow_function=np.negative(slow, out=slow) if slow[values.argmax()] < 0 else slow,
        trace=Trace(runs.run, runs.step, values, runs.names[main], runs.labels[main]),
        _summarise=partial(summarise, kept),
    )
