"""Rows that recur, as the states of a finite chain."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from markovshift._checks import Ints
from markovshift.diagnostics.basis import MOST_COLUMNS
from markovshift.diagnostics.canonical import Cells
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_VISITS, Scores, standardised

UNKNOWN_SHARE = 0.05  # of the steps, in states so rare that about as many were never seen
_SELDOM = 3  # visits. Two states seen less often can be perfectly correlated by chance
_VISITS = 5  # to each distinct row on average, before numbers may be the names of states


@dataclass(frozen=True, eq=False)
class States:
    """Each distinct row as a state.

    A state seen only a few times would lend the fit a function that is slow by chance, so it is
    merged into its commonest neighbour in time. That keeps it on the right side of any bottleneck.
    """

    runs: Runs

    @cached_property
    def visits(self) -> Ints:
        return np.bincount(self.runs.codes)

    @cached_property
    def moves(self) -> csr_array:
        codes, joined = self.runs.codes, self.runs.joined
        ends = codes[:-1][joined], codes[1:][joined]
        return coo_array((np.ones(len(ends[0])), ends), shape=(len(self.visits),) * 2).tocsr()

    @cached_property
    def groups(self) -> list[Ints]:
        """Each state's group: among well visited groups, and among nearly all the states."""
        enough = min(FEW_VISITS, len(self.runs) // 50)
        coarse, fine = (self._merged(least) for least in (enough, min(enough, _SELDOM)))
        return [coarse, fine] if fine.max() > coarse.max() else [coarse]

    @property
    def unknown_share(self) -> float:
        """The share of the rows whose state is too rare even for the finer groups."""
        return float(self.visits[self.visits < _SELDOM].sum() / len(self.runs))

    def bases(self, *, cheap: bool) -> list[Cells]:
        return [Cells(groups[self.runs.codes], groups.max() + 1, cheap) for groups in self.groups]

    def name_in_group(self, group: int) -> Any:
        """A state of one of the well visited groups."""
        return self.runs.state(int(np.argmax(self.groups[0][self.runs.codes] == group)))

    def between(self, groups: Ints) -> csr_array:
        """The counts of the moves between groups."""
        joiner = csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
        return csr_array(joiner.T @ self.moves @ joiner)

    def _merged(self, enough: int) -> Ints:
        groups = np.arange(len(self.visits))
        while True:
            visits = np.bincount(groups, self.visits)
            place = np.argsort(np.argsort(-visits, kind="stable"))
            rare = (visits < enough) & (place >= 2)
            if not rare.any():
                return groups
            moves = self.between(groups)
            links = coo_array(moves + moves.T)
            wanted = rare[links.row] & (links.row != links.col)
            state, neighbor = links.row[wanted], links.col[wanted]
            if not len(state):  # what is left are states that no run enters or leaves
                return groups
            order = np.lexsort((place[neighbor], -links.data[wanted], state))
            best = order[np.unique(state[order], return_index=True)[1]]
            joins = coo_array((np.ones(len(best)), (state[best], neighbor[best])), moves.shape)
            groups = connected_components(joins, directed=False)[1].astype(np.int64)[groups]


def find_states(runs: Runs, scores: Scores, discrete: bool | None) -> tuple[States | None, bool]:
    """The distinct rows, if the chain comes back to them, and whether they are mere labels."""
    if discrete is not None or (len(runs.labels) == 1 and runs.labels[0]):
        return (States(runs), True) if discrete is None or discrete else (None, False)
    moves = runs.moved & runs.joined
    # A sticky chain also has few values, but never comes back to one.
    most = max(min(4, len(runs) - 1), min(len(runs) // _VISITS, int(moves.sum()) // 2))
    numbers = runs.values[:1000, [labels is None for labels in runs.labels]]
    if not (numbers == np.round(numbers)).all():  # so they were measured, and perhaps rounded
        most = min(most, MOST_COLUMNS)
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
    return states, names and (numbers.shape[1] < 2 or states.unknown_share <= UNKNOWN_SHARE)
