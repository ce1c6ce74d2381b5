"""Rearrangements of a finite chain's runs that a null hypothesis finds equally likely.

A rearrangement is a sequence of steps, each of which is reversible. The data are taken through the
steps once, and each replicate goes from there through the same steps backward. Data and replicates
are then exchangeable, whether or not the steps mix well (Besag and Clifford, 1989).
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from markovshift._checks import Ints, Seed
from markovshift._compiled import kernel
from markovshift.matrices.structure import Mask

T = TypeVar("T")
_ENOUGH = 50  # replicates at or beyond the data, which give the p-value to a seventh of itself


def permutation_pvalue(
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


@kernel
def random_walks(vertices: Ints, last: Mask, firsts: Ints, cyclic: bool, rng: Generator) -> Ints:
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


def joined_runs(codes: Ints, last: Mask) -> tuple[Ints, Mask]:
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
def reversed_loops(codes: Ints, last: Mask, pivot: int, rng: Generator) -> Ints:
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
