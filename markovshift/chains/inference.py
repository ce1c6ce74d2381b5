"""Tests of a finite chain's model: its order, and its reversibility.

Both statistics are likelihood ratios, G. Their χ² laws hold only where the table of counts is well
filled. Elsewhere the p-value comes from rearranging the data in ways that leave their probability
the same under every chain of the null hypothesis, which holds the level however sparse the table.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.special import chdtrc, xlogy

from markovshift._checks import Ints, Seed, check_count
from markovshift._display import html_table
from markovshift.chains.counting import Paths, read_paths
from markovshift.chains.finite_permutations import (
    joined_runs,
    permutation_pvalue,
    random_walks,
    reversed_loops,
)
from markovshift.matrices.reversible import ReversibleLikelihood
from markovshift.matrices.structure import Mask, communicating_classes, row_shares, rows_of

_LEAST_EXPECTED = 5  # Cochran's rule for a cell of a χ² test
_MOST_EXCESS = 0.1  # of G's mean over χ²'s, in standard deviations: a level of 5% stays below 6%
_WORK = 2e7  # rows to rearrange by default, which takes about a second
_PIVOTS = 16


@dataclass(frozen=True)
class ChainTest:
    """The result of a test. It unpacks as ``statistic, pvalue``.

    Attributes
    ----------
    statistic
        G, twice the logarithm of the likelihood ratio.
    pvalue
        The chance of so large a G under the null hypothesis.
    df
        The number of parameters that the null hypothesis removes, among the moves that were seen.
    method
        ``"chi-square"``, or ``"permutation"`` where the counts are too few for that.
    null
        The null hypothesis, in words.
    """

    statistic: float
    pvalue: float
    df: int
    method: Literal["chi-square", "permutation"]
    null: str

    def __iter__(self) -> Any:
        return iter((self.statistic, self.pvalue))

    def __str__(self) -> str:
        return (
            f"{self.null}: p = {self.pvalue:.3g} "
            f"(G = {self.statistic:.5g}, df = {self.df:,}, {self.method})"
        )

    def _repr_html_(self) -> str:
        rows = ("G", self.statistic), ("df", self.df), (f"p ({self.method})", self.pvalue)
        return html_table(f"Test of {self.null}", rows)


def markov_order_test(
    x: Any,
    order: int = 1,
    *,
    lag: int = 1,
    unassigned: Any = None,
    n_resamples: int | None = None,
    rng: Seed = 0,
    **layout: Any,
) -> ChainTest:
    """Test whether the last ``order`` states say all that ``order + 1`` do about the next.

    Parameters
    ----------
    x
        One run of states or several, as for ``FiniteChain.fit``.
    order
        The order under the null hypothesis: 1 for a Markov chain, 0 for independent draws.
    lag
        Test the chain watched at every ``lag``-th step. The other steps are not used.
    unassigned
        A label, or several, that marks steps without a state. They break a run.
    n_resamples
        The most rearrangements to try where the table is sparse. The p-value is never below
        1/(n_resamples + 1). By default 1,999, falling to 99 for long data.
    rng
        Seeds the rearrangements. By default the same data give the same result.
    **layout
        As for ``FiniteChain.fit``.

    Returns
    -------
    ChainTest
        With ``statistic``, ``pvalue``, ``df`` and ``method``. A small p-value shows longer memory.

    References
    ----------
    Anderson and Goodman (1957), Statistical inference about Markov chains, *Annals of Mathematical
    Statistics* 28. Besag and Mondal (2013), Exact goodness-of-fit tests for Markov chains,
    *Biometrics* 69.

    Examples
    --------
    >>> x = ms.FiniteChain([[0.9, 0.1], [0.3, 0.7]]).sample_states(2000, rng=0)
    >>> ms.markov_order_test(x, order=0).pvalue < 1e-9
    True
    >>> print(ms.markov_order_test("aabb" * 20))
    order 1 against 2: p = 3.39e-24 (G = 108.08, df = 2, chi-square)
    """
    order = check_count("order", order)
    codes, last = _stretches(read_paths(x, unassigned, **layout), lag, order + 2)
    words = _Words(codes, last, order)
    given = np.arange(len(words.last))
    statistic = words.statistic(given)
    df, is_full = words.freedom()
    null = f"order {order} against {order + 1}"
    if is_full:
        return ChainTest(statistic, _chi_square(statistic, df), df, "chi-square", null)
    steps = [partial(words.shuffled, within_runs=True)]
    if last.sum() > 1:
        steps.append(partial(words.shuffled, within_runs=False))
    pvalue = permutation_pvalue(given, steps, words.statistic, _most(n_resamples, len(codes)), rng)
    return ChainTest(statistic, pvalue, df, "permutation", null)


def reversibility_test(
    x: Any,
    *,
    lag: int = 1,
    unassigned: Any = None,
    n_resamples: int | None = None,
    rng: Seed = 0,
    **layout: Any,
) -> ChainTest:
    """Test whether a Markov chain is reversible: whether each cycle is as likely both ways round.

    The runs need not be stationary. Only moves within a communicating class are evidence, so a
    chain without a cycle of three or more states, such as any on two states, has p = 1.

    Parameters
    ----------
    x, lag, unassigned, n_resamples, rng, **layout
        As for ``markov_order_test``.

    Returns
    -------
    ChainTest
        With ``statistic``, ``pvalue``, ``df`` and ``method``. A small p-value shows a current.

    References
    ----------
    Besag and Clifford (1989), Generalized Monte Carlo significance tests, *Biometrika* 76.

    Examples
    --------
    >>> wheel = ms.FiniteChain([[0.2, 0.5, 0.3], [0.3, 0.2, 0.5], [0.5, 0.3, 0.2]])
    >>> ms.reversibility_test(wheel.sample_states(2000, rng=0)).pvalue < 1e-9
    True
    """
    codes, last = _stretches(read_paths(x, unassigned, **layout), lag, 2)
    classes = communicating_classes(_moves(codes, last)).labels
    last[:-1] |= classes[codes[:-1]] != classes[codes[1:]]
    counts = _moves(codes, last)
    likelihood = ReversibleLikelihood(counts)
    df = len(likelihood.tails) - likelihood.size + len(likelihood.tied)
    if df == 0:
        return ChainTest(0.0, 1.0, 0, "chi-square", "reversibility")
    P = likelihood.matrix()
    ratios = row_shares(counts).data / P[rows_of(counts), counts.indices]
    statistic = max(0.0, 2 * float(counts.data @ np.log(ratios)))
    expected = (P.data * likelihood.totals[likelihood.rows])[likelihood.rows != likelihood.columns]
    # A pair of cells that expect e each is a fair coin tossed 2e times, with an excess of 1/(4e).
    if _is_full(expected.min(), np.sum(1 / expected) / 8, df):
        return ChainTest(statistic, _chi_square(statistic, df), df, "chi-square", "reversibility")
    codes, last = joined_runs(codes, last)
    rng = np.random.default_rng(rng)
    visits = np.bincount(codes)
    # Half the pivots are likely states, and half any, so that no far corner keeps its current.
    weights = (visits > 1) * (visits / len(codes) + 1 / len(visits))
    count = min(_PIVOTS, np.count_nonzero(weights))
    pivots = rng.choice(len(visits), count, replace=False, p=weights / weights.sum())
    steps = [partial(reversed_loops, last=last, pivot=pivot) for pivot in pivots]

    def varying_part(codes: Ints) -> float:
        """Reversing a loop changes no row's total, nor the likelihood of any reversible chain."""
        return _log_sum((codes[:-1] * len(visits) + codes[1:])[~last[:-1]])

    pvalue = permutation_pvalue(codes, steps, varying_part, _most(n_resamples, len(codes)), rng)
    return ChainTest(statistic, pvalue, df, "permutation", "reversibility")


def _stretches(paths: Paths, lag: int, shortest: int) -> tuple[Ints, Mask]:
    """The states of the unbroken stretches of at least this length, and which rows end one."""
    codes, last = paths.codes, np.zeros(len(paths.codes), bool)
    last[paths.edges[1:] - 1] = True
    if check_count("lag", lag, 1) > 1:
        piece = np.cumsum(last) - last
        watched = (np.arange(len(codes)) - paths.edges[piece]) % lag == 0
        codes, last = codes[watched], np.diff(piece[watched], append=-1) != 0
    last |= np.r_[codes[1:] < 0, True] | (codes < 0)
    lengths = np.diff(np.flatnonzero(last), prepend=-1)
    if lengths.max() < shortest:
        raise ValueError(
            f"the test needs a run of at least {shortest} states, but the longest has "
            f"{lengths.max()}"
        )
    kept = np.repeat(lengths >= shortest, lengths)
    return codes[kept], last[kept]


def _moves(codes: Ints, last: Mask) -> csr_array:
    moved, size = ~last[:-1], codes.max() + 1
    return csr_array((np.ones(moved.sum()), (codes[:-1][moved], codes[1:][moved])), (size, size))


def _is_full(least_expected: float, excess: float, df: int) -> bool:
    """Whether χ² will do, for a G whose mean exceeds ``df`` by about ``excess``."""
    return df == 0 or (
        least_expected >= _LEAST_EXPECTED and excess <= _MOST_EXCESS * math.sqrt(2 * df)
    )


def _chi_square(statistic: float, df: int) -> float:
    return float(chdtrc(df, statistic)) if df else 1.0


def _most(n_resamples: int | None, rows: int) -> int:
    if n_resamples is None:
        return int(np.clip(_WORK / rows // 100, 1, 20)) * 100 - 1
    return check_count("n_resamples", n_resamples, 1)


def _log_sum(keys: Ints) -> float:
    """Σ c log c, over the counts c of the distinct keys."""
    is_dense = keys.max() <= 4 * len(keys)
    counts = np.bincount(keys) if is_dense else np.unique(keys, return_counts=True)[1]
    counts = counts[counts > 1]
    return float(xlogy(counts, counts).sum())


class _Words:
    """The runs as walks on a graph, whose vertices are the *contexts* of ``order`` states.

    A row is the edge that leaves a context, a *word* of one more state, or else the end of a run.
    An arrangement is an order of the rows in which each starts where the one before it leads.
    """

    def __init__(self, codes: Ints, last: Mask, order: int) -> None:
        ends = np.flatnonzero(last) + 1
        padded = np.insert(codes + 1, ends, 0)  # the 0 after each run completes its last word
        stops = ends + np.arange(len(ends))
        places = np.arange(len(padded))
        rows = places[stops[np.searchsorted(stops, places)] - places >= order]
        self.last = padded[rows + order] == 0
        self.context = self.word = np.zeros(len(rows), np.int64)
        for ahead in range(order + 1):
            self.context = self.word
            self.word = pd.factorize(self.word * (padded.max() + 1) + padded[rows + ahead])[0]
        self.following = padded[rows + order] - 1
        self.size = int(codes.max()) + 1

    def statistic(self, rows: Ints) -> float:
        """G for the independence, in each context, of the states before and after it."""
        before, after = self._pairs(rows)
        cells = _log_sum(self.word[before] * self.size + self.following[after])
        margins = _log_sum(self.word[before]) + _log_sum(self.word[after])
        return max(0.0, 2 * (cells - margins + _log_sum(self.context[after])))

    def freedom(self) -> tuple[int, bool]:
        """The degrees of freedom, and whether χ² will do. The excess is Williams's (1976)."""
        before, after = self._pairs(np.arange(len(self.last)))
        contexts = np.unique(self.context[after], return_inverse=True)[1]
        totals = np.bincount(contexts)
        df, least, excess = np.ones(len(totals)), 1.0 / totals, 1 / (6 * totals)
        for words in self.word[before], self.word[after]:
            counts, owner = np.bincount(words), np.zeros(words.max() + 1, np.int64)
            owner[words] = contexts
            counts, owner, smallest = counts[counts > 0], owner[counts > 0], totals.copy()
            np.minimum.at(smallest, owner, counts)
            df, least = df * (np.bincount(owner) - 1), least * smallest
            excess = excess * (totals * np.bincount(owner, 1 / counts) - 1)
        total = int(df.sum())
        return total, _is_full(least[df > 0].min(initial=np.inf), excess.sum(), total)

    def shuffled(self, rows: Ints, rng: Generator, within_runs: bool) -> Ints:
        """Rearrange each run by itself, or swap the futures of runs in one context at one time."""
        last = self.last[rows]
        firsts = np.flatnonzero(np.r_[True, last[:-1]])
        vertices = self.context[rows]
        if len(firsts) > 1:
            run = np.cumsum(last) - last
            group = run if within_runs else np.arange(len(rows)) - firsts[run]
            vertices = pd.factorize(group * len(rows) + vertices)[0]
        return rows[random_walks(vertices, last, firsts, within_runs, rng)]

    def _pairs(self, rows: Ints) -> tuple[Ints, Ints]:
        words = ~self.last[rows]
        both = words[:-1] & words[1:]
        return rows[:-1][both], rows[1:][both]
