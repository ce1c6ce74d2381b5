"""Chains on finitely many states, where every gap is exact."""

import dataclasses
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, eye_array

from markovshift._checks import Floats, Seed, check_choice, check_count, check_number
from markovshift.chains.base import Chain
from markovshift.chains.finite_input import Places, listed, read_matrix, read_points
from markovshift.chains.walks import AliasTable, advance_walks, alias_table, walk
from markovshift.errors import AccuracyError
from markovshift.gap import Gap
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.structure import Matrix, as_dense
from markovshift.neighbors.metrics import FiniteMetric, as_metric

if TYPE_CHECKING:
    import networkx as nx

    from markovshift.laws.finite import FiniteLaw

_BUILT_DENSE = 2_000  # a matrix that the package builds is dense up to this many states


class CommunicatingClass(NamedTuple):
    """States that all lead to each other. The chain never leaves a closed class."""

    states: tuple[Hashable, ...]
    closed: bool


class FiniteChain(Chain):
    """A Markov chain given by its transition matrix.

    Parameters
    ----------
    P : array, sparse matrix or DataFrame
        Row i is the law of the state that follows state i. Rows within 0.02 of summing to 1 are
        renormalised. A dense matrix may have 5,000 states.
    states : sequence, optional
        The states' labels: by default a DataFrame's, else 0, 1, ….
    points : array of shape (n_states,) or (n_states, d), optional
        Where the states lie, by default at 0, 1, …. ``sample`` returns these.
    metric : str, FiniteMetric or square array, optional
        The distance between states, by default the Euclidean one between their points.

    Attributes
    ----------
    transition_matrix : ndarray or scipy.sparse.csr_array
        Dense, unless it was given sparse or was built with more than 2,000 states.
    states : tuple
    points : ndarray of shape (n_states, dim)
    """

    def __init__(
        self,
        P: Any,
        *,
        states: Iterable[Hashable] | None = None,
        points: ArrayLike | None = None,
        metric: Any = None,
    ) -> None:
        self.transition_matrix, self.states = read_matrix(P, states)
        self.points = read_points(points, self.states)
        self.metric = None if metric is None else as_metric(metric)
        if isinstance(self.metric, FiniteMetric):
            self.metric.state_numbers("points", self.points)
        self._freeze()

    @classmethod
    def built(cls, P: Matrix, **placement: Any) -> "FiniteChain":
        """A chain from a matrix that was computed: dense if it is small, else left as it is."""
        return cls(as_dense(P) if P.shape[0] <= _BUILT_DENSE else P, **placement)

    @classmethod
    def fit(
        cls,
        trajectories: Any,
        *,
        reversible: bool = False,
        chain_axis: int | None = None,
        discard: int = 0,
    ) -> "FiniteChain":
        """The maximum likelihood chain, on the states that were seen, in sorted order.

        Parameters
        ----------
        trajectories, chain_axis, discard
            One run or several, as for ``estimate_gap``. A missing value breaks a run.
        reversible
            Maximise over the reversible chains only.
        """
        from markovshift.chains.fitting import fit_matrix

        P, states = fit_matrix(trajectories, reversible, chain_axis, discard)
        return cls.built(P, states=states)

    @classmethod
    def from_graph(
        cls, G: Any, *, weight: str | None = "weight", length: str | None = None, lazy: float = 0
    ) -> "FiniteChain":
        """The random walk on a networkx graph, whose metric is the shortest path.

        Parameters
        ----------
        G
            Directed or not. The states are its nodes, in its order.
        weight
            The edge attribute that moves are proportional to; 1 where an edge lacks it.
        length
            The edge attribute that distances add up, ignoring direction. By default, hops.
        lazy
            The probability of staying put instead of moving.
        """
        from markovshift.chains.graphs import read_graph

        P, nodes, metric = read_graph(G, weight, length)
        return cls.built(
            _held(P, check_number("lazy", lazy, 0, 1, "[)")), states=nodes, metric=metric
        )

    def to_graph(self) -> "nx.DiGraph":
        """A directed graph on the states, whose edges' ``weight`` is the probability."""
        from markovshift.chains.graphs import write_graph

        return write_graph(self.transition_matrix, self.states)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.states)

    @cached_property
    def dim(self) -> int:
        return self.points.shape[1]

    @cached_property
    def finite(self) -> "FiniteChain":
        return self

    @cached_property
    def classes(self) -> tuple[CommunicatingClass, ...]:
        """The communicating classes, in the order of their first states."""
        classes = self._analysis.classes
        return tuple(
            CommunicatingClass(tuple(self.states[i] for i in members), bool(closed))
            for members, closed in zip(classes.members(), classes.closed, strict=True)
        )

    @property
    def transient_states(self) -> tuple[Hashable, ...]:
        """The states outside every closed class."""
        return tuple(self.states[i] for i in np.flatnonzero(self._analysis.transient))

    @property
    def period(self) -> int:
        """The period of the closed class; of several, the least common multiple."""
        return self._analysis.period

    @cached_property
    def is_reversible(self) -> bool:
        """Whether every flow within a closed class equals its reverse, to a relative 1e-12."""
        return all(chain.is_reversible for chain in self._analysis.closed_classes)

    @cached_property
    def stationary(self) -> "FiniteLaw":
        """The invariant law. A chain with several closed classes has no single one, and raises."""
        return self._law(np.exp(self.log_stationary))

    @property
    def log_stationary(self) -> Floats:
        """The logarithms of the invariant masses, which hold those too small for a float."""
        if not self._analysis.has_one_closed_class:
            closed = [f"{{{listed(states)}}}" for states, closed in self.classes if closed]
            raise ValueError(
                f"the chain has no single invariant law, since it has {len(closed):,} closed "
                f"classes: {', '.join(closed[:4])}{', …' * (len(closed) > 4)}. "
                "To simulate it, pass a start"
            )
        return self._analysis.log_masses.copy()

    def pseudo_spectral_gap(self) -> Gap:
        """The gap of the closed class: 0 if it is periodic, or if there are several."""
        return dataclasses.replace(self._analysis.gap, advice=self._advice())

    def absolute_spectral_gap(self) -> float:
        """One minus the spectral radius of P − Π, transient states included."""
        return self._analysis.absolute_gap

    def mixing_time(self) -> float:
        """The least t with d(t) ≤ 1/4, from any start; for up to 5,000 states."""
        return self._analysis.mixing_time

    def distance_to_stationarity(self, t: int) -> float:
        """d(t), from the worst start. Above 5,000 states, an upper bound from the gap."""
        return self._analysis.distance_to_stationarity(check_count("t", t))

    def doeblin_constant(self, m: int = 1) -> float:
        return self._analysis.doeblin_constant(check_count("m", m, 1))

    def reversed(self) -> "FiniteChain":
        """The chain run backward in time, P*_ij = π_j P_ji / π_i."""
        return self.replace(P=self._reversal())

    def lazy(self, holding: float = 0.5) -> "FiniteChain":
        """The chain that stays put with probability ``holding`` and otherwise moves as this one."""
        return self.replace(
            P=_held(self.transition_matrix, check_number("holding", holding, 0, 1, "[)"))
        )

    def reversibilized(self, kind: str = "additive") -> "FiniteChain":
        """A reversible chain with the same invariant law: (P + P*)/2, or PP* if multiplicative."""
        additive = check_choice("kind", kind, ("additive", "multiplicative")) == "additive"
        P, reversal = self.transition_matrix, self._reversal()
        return self.replace(P=(P + reversal) / 2 if additive else P @ reversal)

    def sample_states(self, n: int, *, start: Any = None, rng: Seed = None) -> NDArray[Any]:
        """The labels of the path that ``sample`` gives with the same arguments, shape (n,)."""
        n, rng = check_count("n", n), np.random.default_rng(rng)
        labels = self._places.labels
        if n == 0:
            return labels[:0].copy()
        first = self._draw_start(start, rng)
        if labels.dtype == np.int64:
            return walk(self._table, first, labels, n, rng)
        return labels[walk(self._table, first, np.arange(self.n_states), n, rng)]

    def start_probabilities(self, start: Any = None) -> Floats:
        """The law of the first state, as a vector over the states.

        Parameters
        ----------
        start
            ``None`` for the invariant law; a state's label; its point, as a float or an array; a
            vector of probabilities; a mapping from labels to probabilities; or a law on the points.
        """
        if start is not None:
            return self._places.probabilities(start)
        masses, recurrent = self.stationary.probabilities, np.flatnonzero(~self._analysis.transient)
        if len(recurrent) == 1 < self.n_states:
            absorbing = self.states[recurrent[0]]
            raise ValueError(
                f"start is needed: the invariant law sits on the absorbing state {absorbing!r}, "
                f"so a stationary path would never move. Pass one of {listed(self.states)}"
            )
        return masses

    def _draw_start(self, start: Any, rng: Generator) -> int:
        cumulative = np.cumsum(self.start_probabilities(start))
        return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))

    def _first_state(self, start: Any, rng: Generator) -> Floats:
        return self.points[self._draw_start(start, rng)]

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        state = self._places.numbers("start", first[None])[0]
        if self.dim == 1:
            return walk(self._table, state, self.points[:, 0], n, rng)[:, None]
        return self.points[walk(self._table, state, np.arange(self.n_states), n, rng)]

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        numbers = self._places.numbers("states", states)
        return self.points[advance_walks(self._table, numbers, steps, rng)]

    def _law_after(self, point: Floats, steps: int) -> "FiniteLaw":
        state = self._places.numbers("state", point[None])[0]
        return self._law(self._analysis.law_after(state, steps))

    def _law(self, probabilities: Floats) -> "FiniteLaw":
        from markovshift.laws.finite import FiniteLaw

        return FiniteLaw(probabilities, self.points, states=self.states, metric=self.metric)

    def _log_correlation(self, lag: int) -> float:
        return self._analysis.log_correlation(lag)

    def _advice(self) -> dict[str, str]:
        advice, transient = {}, self.transient_states
        if not self._analysis.has_one_closed_class:
            count = self._analysis.classes.closed.sum()
            advice["stuck"] = f"The chain never leaves any of its {count:,} closed classes."
        if self.period > 1:
            advice["periodic"] = f"The chain has period {self.period}; its lazy version mixes."
        if transient:
            try:
                whole = f"whose absolute gap is {self.absolute_spectral_gap():.4g}"
            except AccuracyError:
                whole = "which may be slower"
            advice["transient-states"] = (
                f"The states {listed(transient)} are transient. The value describes only what "
                f"follows them, not the whole matrix, {whole}."
            )
        return advice

    def _reversal(self) -> Matrix:
        if len(self._analysis.classes.closed) > 1:
            raise ValueError(
                "time reversal needs an irreducible chain, but this one has the classes "
                f"{listed([members.states[:3] for members in self.classes])}"
            )
        reversal = self._analysis.closed_classes[0].reversal
        return as_dense(reversal) if self._is_dense else csr_array(reversal)

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.transition_matrix, np.ndarray)

    def _arguments(self) -> dict[str, Any]:
        return {"P": self.transition_matrix, **super()._arguments()}

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(self.transition_matrix)

    @cached_property
    def _table(self) -> AliasTable:
        return alias_table(self.transition_matrix)

    @cached_property
    def _places(self) -> Places:
        return Places(self.states, self.points)

    def _freeze(self) -> None:
        P = self.transition_matrix
        for array in self.points, P if isinstance(P, np.ndarray) else P.data:
            array.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        """The caches may be a hundred times the size of the chain, so they stay behind."""
        settings = "transition_matrix", "states", "points", "metric"
        return {name: vars(self)[name] for name in settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._freeze()

    def __repr__(self) -> str:
        if self.n_states <= 4:
            content = repr(
                [[float(f"{p:.4g}") for p in row] for row in as_dense(self.transition_matrix)]
            )
        else:
            content = f"<{self.n_states:,} states>"
        named = self.states != tuple(range(self.n_states))
        return f"FiniteChain({content}{f', states=[{listed(self.states)}]' * named})"


def _held(P: Matrix, holding: float) -> Matrix:
    identity = np.eye(len(P)) if isinstance(P, np.ndarray) else eye_array(P.shape[0], format="csr")
    return holding * identity + (1 - holding) * P
