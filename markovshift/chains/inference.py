"""Tests of a finite chain's model: its order, and its reversibility.

Both statistics are likelihood ratios, G. Their χ² laws hold only where the table of counts is well
filled. Elsewhere the p-value comes from rearranging the data in ways that leave their probability
the same under every chain of the null hypothesis, which holds the level however sparse the table.

A rearrangement is a sequence of steps, each of which is reversible. The data are taken through the
steps once, and each replicate goes from there through the same steps backward. Data and replicates
are then exchangeable, whether or not the steps mix well (Besag and Clifford, 1989).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.special import chdtrc, xlogy

from markovshift._checks import Ints, Seed, check_count
from markovshift._compiled import kernel
from markovshift._display import html_table
from markovshift.chains.counting import Paths, read_paths
from markovshift.matrices.reversible import ReversibleLikelihood
from markovshift.matrices.structure import Mask, communicating_classes, row_shares, rows_of

T = TypeVar("T")

_LEAST_EXPECTED = 5  # Cochran's rule for a cell of a χ² test
_MOST_EXCESS = 0.1  # of G's mean over χ²'s, in standard deviations: a level of 5% stays below 6%
_ENOUGH = 50  # replicates at or beyond the data, which give the p-value to a seventh of itself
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
    pvalue = _rank(given, steps, words.statistic, _most(n_resamples, len(codes)), rng)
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
    codes, last = _joined(codes, last)
    rng = np.random.default_rng(rng)
    visits = np.bincount(codes)
    # Half the pivots are likely states, and half any, so that no far corner keeps its current.
    weights = (visits > 1) * (visits / len(codes) + 1 / len(visits))
    count = min(_PIVOTS, np.count_nonzero(weights))
    pivots = rng.choice(len(visits), count, replace=False, p=weights / weights.sum())
    steps = [partial(_reversed_loops, last=last, pivot=pivot) for pivot in pivots]

    def varying_part(codes: Ints) -> float:
        """Reversing a loop changes no row's total, nor the likelihood of any reversible chain."""
        return _log_sum((codes[:-1] * len(visits) + codes[1:])[~last[:-1]])

    pvalue = _rank(codes, steps, varying_part, _most(n_resamples, len(codes)), rng)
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


def _rank(
    data: T,
    steps: Sequence[Callable[..., T]],
    statistic: Callable[[T], float],
    most: int,
    rng: Seed,
) -> float:
    """The share of the replicates that reach the data's statistic. It stops once that is clear."""
    rng, observed, reached = np.random.default_rng(rng), statistic(data), 0
    for step in steps:
        data = step(data, rng=rng)
    for tried in range(1, most + 1):
        replicate = data
        for step in reversed(steps):
            replicate = step(replicate, rng=rng)
        reached += statistic(replicate) >= observed - 1e-9 - 1e-12 * abs(observed)  # ties count
        if reached == _ENOUGH:
            return reached / tried
    return (reached + 1) / (most + 1)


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
        return rows[_random_walks(vertices, last, firsts, within_runs, rng)]

    def _pairs(self, rows: Ints) -> tuple[Ints, Ints]:
        words = ~self.last[rows]
        both = words[:-1] & words[1:]
        return rows[:-1][both], rows[1:][both]


@kernel
def _random_walks(vertices: Ints, last: Mask, firsts: Ints, cyclic: bool, rng: Generator) -> Ints:
    """A uniform choice among the ways to walk every row once, from the same first vertices.

    Row t leads from ``vertices[t]`` to ``vertices[t + 1]``, or ends a walk. Each vertex's exits are
    put in a random order. On a graph with cycles no walk gets stuck exactly when the last exits
    form trees towards the ends (Kandel and others, 1996); Wilson's algorithm draws those.
    """
    size = vertices.max() + 1
    starts = np.zeros(size + 1, np.int64)
    for vertex in vertices:
        starts[vertex + 1] += 1
    for vertex in range(size):
        starts[vertex + 1] += starts[vertex]
    exits, cursor = np.empty(len(vertices), np.int64), starts.copy()
    final, in_tree = np.zeros(size, np.int64), np.zeros(size, np.bool_)
    for row, vertex in enumerate(vertices):
        exits[cursor[vertex]] = row
        if last[row]:
            final[vertex], in_tree[vertex] = cursor[vertex], True
        cursor[vertex] += 1
    for first in range(size if cyclic else 0):
        vertex = first
        while not in_tree[vertex]:
            final[vertex] = starts[vertex] + int(rng.random() * (cursor[vertex] - starts[vertex]))
            vertex = vertices[exits[final[vertex]] + 1]
        vertex = first
        while not in_tree[vertex]:
            in_tree[vertex], vertex = True, vertices[exits[final[vertex]] + 1]
    for vertex in range(size):
        start, stop = starts[vertex], starts[vertex + 1]
        for place in range(stop - 1, start, -1):
            other = start + int(rng.random() * (place - start + 1))
            if cyclic and place == stop - 1:
                other = final[vertex]
            exits[place], exits[other] = exits[other], exits[place]
    rows, run, vertex = np.empty(len(vertices), np.int64), 0, vertices[0]
    for t in range(len(rows)):
        row = rows[t] = exits[starts[vertex]]
        starts[vertex] += 1
        run += int(last[row])
        vertex = vertices[firsts[run % len(firsts)] if last[row] else row + 1]
    return rows


def _joined(codes: Ints, last: Mask) -> tuple[Ints, Mask]:
    """The same moves in fewer runs: a short one holds few loops, so each goes on with another."""
    ends = np.flatnonzero(last)
    starts = np.r_[0, ends[:-1] + 1]
    tails, heads = codes[starts].tolist(), codes[ends].tolist()
    waiting = defaultdict(list)
    for run, state in enumerate(tails):
        waiting[state].append(run)
    surplus = np.bincount(tails, minlength=codes.max() + 1)
    surplus -= np.bincount(heads, minlength=len(surplus))
    runs: list[int] = []
    opens = []
    for state in [*np.repeat(np.arange(len(surplus)), np.maximum(surplus, 0)).tolist(), *waiting]:
        opens.append(len(runs))
        while waiting[state]:
            runs.append(waiting[state].pop())
            state = heads[runs[-1]]
    is_first = np.isin(np.arange(len(runs)), opens)
    begins = starts[runs] + ~is_first  # a run that goes on does not repeat the shared state
    lengths = ends[runs] + 1 - begins
    offsets = np.cumsum(lengths) - lengths
    rows = np.repeat(begins - offsets, lengths) + np.arange(lengths.sum())
    return codes[rows], np.isin(np.arange(len(rows)), (offsets[is_first] - 1) % len(rows))


@kernel
def _reversed_loops(codes: Ints, last: Mask, pivot: int, rng: Generator) -> Ints:
    """Toss a coin for each stretch between two visits of the pivot, and reverse it on heads."""
    result, previous = codes.copy(), -1
    for t in range(len(codes)):
        if codes[t] == pivot:
            if 0 <= previous < t - 2 and rng.random() < 0.5:
                for step in range(1, t - previous):
                    result[previous + step] = codes[t - step]
            previous = t
        if last[t]:
            previous = -1
    return result
