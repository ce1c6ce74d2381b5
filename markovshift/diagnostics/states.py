"""The basis for labels: the indicator of each state, which gives the count-matrix estimator.

A state seen only a few times would lend the fit a function that is slow by chance, so it is merged
into its commonest neighbour in time. That keeps it on the right side of any bottleneck.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.diagnostics.basis import FEW_VISITS, MOST_FUNCTIONS
from markovshift.diagnostics.blocks import Spans
from markovshift.diagnostics.runs import Runs
from markovshift.errors import AccuracyError, Notice
from markovshift.gap import Gap


@dataclass(frozen=True, eq=False)
class StateBasis:
    """The indicators of the merged states, then the constant, which keeps the moments sparse.

    ``moves`` counts the transitions between those states, and ``rare_share`` is the share of the
    rows whose own state was seen too seldom.
    """

    codes: Ints
    moves: csr_array
    rare_share: float

    @property
    def constant(self) -> int:
        return int(self.moves.shape[0])

    @property
    def sizes(self) -> Ints:
        return np.array([self.constant])

    def products(self, spans: Spans, lag: int) -> Floats:
        return _count_pairs(self.codes, self.constant, *spans, lag)

    def evaluate(self, weights: Floats) -> Floats:
        return weights[self.codes] + weights[-1]

    def markov_gap(self) -> Gap | None:
        """The exact gap of the count matrix, unless it lacks a row or is out of reach."""
        from markovshift.matrices.analysis import Analysis  # few runs need it

        counts = self.moves.toarray()
        with suppress(AccuracyError):
            if counts.any(axis=1).all():
                return Analysis(counts / counts.sum(axis=1, keepdims=True)).gap
        return None

    def contributions(self, weights: Floats, moment: Floats, runs: Runs) -> Floats:
        if len(runs.names) == 1:
            return np.ones(1)
        function = self.evaluate(weights)
        function -= function.mean()
        levels = (np.unique(column, return_inverse=True)[1] for column in runs.values.T)
        return np.array([(np.bincount(v, function) ** 2 / np.bincount(v)).sum() for v in levels])


def state_basis(runs: Runs) -> StateBasis:
    """Merge the rare states, and the rarest of the others where there are too many."""
    visits = np.bincount(runs.codes)
    enough = min(FEW_VISITS, len(runs) // 50)
    if (visits >= FEW_VISITS).sum() > MOST_FUNCTIONS:
        warnings.warn(
            f"the {len(visits):,} states were merged with their neighbours in time into "
            f"at most {MOST_FUNCTIONS}; FiniteChain.fit keeps them apart",
            Notice,
            stacklevel=4,
        )
    pairs = runs.codes[:-1][runs.joined], runs.codes[1:][runs.joined]
    moves = coo_array((np.ones(len(pairs[0])), pairs), shape=(len(visits),) * 2).tocsr()
    merged = np.arange(len(visits))
    while True:
        groups = _merge_once(moves, np.bincount(merged, visits), enough)
        if groups.max() + 1 == moves.shape[0]:
            return StateBasis(merged[runs.codes], moves, visits[visits < enough].sum() / len(runs))
        joiner = csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
        merged, moves = groups[merged], csr_array(joiner.T @ moves @ joiner)


def _merge_once(moves: csr_array, visits: Ints, enough: int) -> Ints:
    """Each state's group, after every rare one has joined its commonest neighbour."""
    count = len(visits)
    place = np.argsort(np.argsort(-visits, kind="stable"))
    rare = ((visits < enough) | (place >= MOST_FUNCTIONS)) & (place >= 2)
    if not rare.any():
        return np.arange(count)
    links = coo_array(moves + moves.T)
    wanted = rare[links.row] & (links.row != links.col)
    state, neighbor = links.row[wanted], links.col[wanted]
    if not len(state):  # what is left are states that no run enters or leaves
        return np.minimum(place, MOST_FUNCTIONS - 1)
    order = np.lexsort((place[neighbor], -links.data[wanted], state))
    best = order[np.unique(state[order], return_index=True)[1]]
    joins = coo_array((np.ones(len(best)), (state[best], neighbor[best])), shape=(count, count))
    return connected_components(joins, directed=False)[1].astype(np.int64)


@kernel
def _count_pairs(
    codes: Ints, states: int, start: Ints, stop: Ints, block: Ints, n_blocks: int, lag: int
) -> Floats:
    counts = np.zeros((n_blocks, states + 1, states + 1))
    for i in range(len(start)):
        table = counts[block[i]]
        for t in range(start[i], stop[i]):
            table[codes[t], codes[t + lag]] += 1
            table[codes[t], states] += 1
            table[states, codes[t + lag]] += 1
        table[states, states] += stop[i] - start[i]
    return counts
