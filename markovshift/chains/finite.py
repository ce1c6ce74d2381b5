"""Chains on finitely many states.

This class is a front. Its algebra is in ``matrices``, and its statistics are in ``fitting``.
Fitting and graphs need pandas and networkx, which are slow to load, so they are imported on use.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, eye_array

from markovshift._checks import Floats, Seed, check_choice, check_count, check_number
from markovshift.chains import finite_questions
from markovshift.chains.base import Chain
from markovshift.chains.finite_display import as_html, as_text
from markovshift.chains.finite_input import dense_if_small, read_counts, read_matrix, read_rates
from markovshift.chains.finite_questions import Bottleneck
from markovshift.chains.finite_states import Places, chosen, listed, read_points
from markovshift.chains.walks import AliasTable, advance_walks, alias_table, walk
from markovshift.gap import Gap
from markovshift.laws.finite import FiniteLaw
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.powers import exponential
from markovshift.matrices.structure import Matrix, as_dense
from markovshift.neighbors.metrics import FiniteMetric, as_metric

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from markovshift.chains.fitting import Drift, Fit


class CommunicatingClass(NamedTuple):
    """States that all lead to each other. The chain never leaves a closed class."""

    states: tuple[Hashable, ...]
    closed: bool


class FiniteChain(Chain):
    """A Markov chain given by its transition matrix.

    Parameters
    ----------
    P : array, sparse matrix or DataFrame
        Row i is the law of the state that follows state i. Rows within 2% of summing to 1, or
        all to 100, are renormalised. A dense matrix may have 5,000 states.
    states : sequence, optional
        The states' labels: by default a DataFrame's, else 0, 1, ….
    points : array of shape (n_states,) or (n_states, d), optional
        Where the states lie, by default at 0, 1, …. ``sample`` returns these.
    metric : str, FiniteMetric or square array, optional
        The distance between states, by default the Euclidean one between their points.
    lag : int
        The steps of the data that one step of the chain stands for. It scales ``timescales`` only.

    Attributes
    ----------
    transition_matrix : ndarray or scipy.sparse.csr_array
        Dense, unless it was given sparse or was built with more than 2,000 states.
    states : tuple
    points : ndarray of shape (n_states, dim)

    References
    ----------
    Levin and Peres (2017), *Markov Chains and Mixing Times*, second edition. Grassmann, Taksar and
    Heyman (1985), Regenerative analysis and steady state distributions for Markov chains,
    *Operations Research* 33.

    Examples
    --------
    >>> chain = ms.FiniteChain([[0.9, 0.1], [0.3, 0.7]], states=["dry", "wet"])
    >>> chain.stationary.probabilities
    array([0.75, 0.25])
    >>> round(chain.pseudo_spectral_gap().value, 6)
    0.64
    """

    _fit: "Fit | None" = None
    _drift: "Drift | None" = None

    def __init__(
        self,
        P: Any,
        *,
        states: Iterable[Hashable] | None = None,
        points: ArrayLike | None = None,
        metric: Any = None,
        lag: int = 1,
    ) -> None:
        self.lag = check_count("lag", lag, 1)
        self.transition_matrix, self.states = read_matrix(P, states)
        self.points = read_points(points, self.states)
        self.metric = None if metric is None else as_metric(metric)
        if isinstance(self.metric, FiniteMetric):
            self.metric.state_numbers("points", self.points)
        self._freeze()

    @classmethod
    def fit(
        cls,
        x: Any,
        *,
        lag: int = 1,
        reversible: bool = False,
        absorbing: Any = None,
        unassigned: Any = None,
        trim: bool = False,
        **layout: Any,
    ) -> "FiniteChain":
        """The maximum likelihood chain, on the states that were seen, in sorted order.

        Parameters
        ----------
        x
            One run of states or several, as for ``estimate_gap``. A missing value breaks a run.
        lag
            Count all pairs this many steps apart. One step of the result is ``lag`` of the data.
        reversible
            Maximise over the reversible chains only.
        absorbing
            A label, or several, of states that end a history. By default a state is taken as one,
            with a ``Notice``, if every visit ends a run and that is too often for chance.
        unassigned
            A label, or several, that marks steps without a state, such as −1.
        trim
            Keep only the communicating class with the most moves, and absorbing states it reaches.
        **layout
            ``chain_axis``, ``discard`` and ``weights``, as for ``estimate_gap``. For a panel in a
            frame, ``runs`` names the column that tells histories apart, and ``columns`` the state.

        Returns
        -------
        FiniteChain
            With ``counts``, ``standard_errors`` and a ``posterior``. Its gap is an estimate.

        References
        ----------
        Prinz and others (2011), Markov models of molecular kinetics: generation and validation,
        *Journal of Chemical Physics* 134.

        Examples
        --------
        >>> ms.FiniteChain.fit(list("aabbabaabba")).counts
        array([[2, 3],
               [3, 2]])
        """
        from markovshift.chains.counting import count_moves, read_paths
        from markovshift.chains.fitting import fit_counts

        lag, paths = check_count("lag", lag, 1), read_paths(x, unassigned, **layout)
        counts, stops = count_moves(paths, lag, absorbing)
        return cls._fitted(*fit_counts(counts, paths.states, stops, lag, reversible, trim))

    @classmethod
    def from_counts(
        cls,
        C: Any,
        *,
        states: Iterable[Hashable] | None = None,
        lag: int = 1,
        reversible: bool = False,
        absorbing: Any = None,
        trim: bool = False,
    ) -> "FiniteChain":
        """The maximum likelihood chain, from a table of transition counts.

        Parameters
        ----------
        C : array, sparse matrix or DataFrame
            ``C[i, j]`` moves were seen from state i to state j.
        states
            The states' labels: by default a DataFrame's, else 0, 1, ….
        lag
            The counts are of all pairs this many steps apart, which overlap.
        reversible, absorbing, trim
            As for ``fit``.

        Returns
        -------
        FiniteChain
            The same as ``fit`` gives for data with these counts.

        Examples
        --------
        >>> ms.FiniteChain.from_counts([[90, 10], [20, 80]]).standard_errors
        array([[0.03, 0.03],
               [0.04, 0.04]])
        """
        from markovshift.chains.counting import absorbing_rows
        from markovshift.chains.fitting import fit_counts

        lag, (counts, labels) = check_count("lag", lag, 1), read_counts(C, states)
        stops = absorbing_rows(counts, labels, absorbing)
        return cls._fitted(*fit_counts(counts, labels, stops, lag, reversible, trim))

    @classmethod
    def _fitted(cls, fit: "Fit", states: tuple[Hashable, ...]) -> "FiniteChain":
        chain = cls(dense_if_small(fit.matrix()), states=states, lag=fit.lag)
        chain._fit = fit
        return chain

    @classmethod
    def from_generator(
        cls, Q: Any, dt: float = 1, *, states: Iterable[Hashable] | None = None, **placement: Any
    ) -> "FiniteChain":
        """A chain in continuous time, watched every ``dt``: its matrix is exp(Q·dt).

        Parameters
        ----------
        Q : array, sparse matrix or DataFrame
            ``Q[i, j]`` is the rate from state i to state j. Rows sum to 0, or the diagonal is 0.
        dt
            The length of a step. ``timescales() * dt`` are those of the rates. Hitting times and
            committors miss the visits between two looks, so they need a ``dt`` short beside a stay.
        states, **placement
            The labels, and ``points`` and ``metric``, as for ``FiniteChain``.

        Returns
        -------
        FiniteChain

        Examples
        --------
        >>> ms.FiniteChain.from_generator([[-1, 1], [3, -3]], dt=0.1).timescales(1)
        array([2.5])
        """
        dt, (rates, labels) = check_number("dt", dt, 0), read_rates(Q, states)
        return cls(exponential(rates * dt), states=labels, **placement)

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

        Returns
        -------
        FiniteChain

        Examples
        --------
        >>> import networkx as nx
        >>> ms.FiniteChain.from_graph(nx.path_graph(3)).stationary.probabilities
        array([0.25, 0.5 , 0.25])
        """
        from markovshift.chains.graphs import read_graph

        P, nodes, metric = read_graph(G, weight, length)
        P = _held(P, check_number("lazy", lazy, 0, 1, "[)"))
        return cls(dense_if_small(P), states=nodes, metric=metric)

    def to_graph(self) -> "nx.DiGraph":
        """A directed graph on the states, whose edges' ``weight`` is the probability.

        Returns
        -------
        networkx.DiGraph
        """
        from markovshift.chains.graphs import write_graph

        return write_graph(self.transition_matrix, self.states)

    @property
    def counts(self) -> Matrix | None:
        """The transitions that the chain was fitted to, laid out as its matrix; else ``None``."""
        return None if self._fit is None else self._laid_out(self._fit.counts.copy())

    @property
    def standard_errors(self) -> Matrix:
        """Of a fitted chain's entries, laid out as its matrix. A move never seen has 0."""
        return self._laid_out(self._fit_for("standard errors").standard_errors.copy())

    def posterior(self, n: int, rng: Seed = None) -> list["FiniteChain"]:
        """Draw chains that a fitted chain's counts allow, to give anything its uncertainty.

        They make only the moves that were seen, and are reversible if the fit was asked to be. For
        the gap and the time scales use their own intervals, as noise can make every draw too slow.
        If you ask each draw for them, a ``Notice`` says whether that shows.

        Parameters
        ----------
        n
            The number of chains.
        rng
            Anything that ``numpy.random.default_rng`` takes.

        Returns
        -------
        list of FiniteChain

        References
        ----------
        Trendelkamp-Schroer, Wu, Paul and Noé (2015), Estimation and uncertainty of reversible
        Markov models, *Journal of Chemical Physics* 143.

        Examples
        --------
        >>> fitted = ms.FiniteChain.from_counts([[900, 100], [200, 800]])
        >>> times = [chain.hitting_times(1)[0] for chain in fitted.posterior(1000, rng=0)]
        >>> np.quantile(times, [0.025, 0.975]).round()
        array([ 8., 12.])
        """
        from markovshift.chains.fitting import Drift

        fit, n = self._fit_for("a posterior"), check_count("n", n)
        drift, state = Drift(self._analysis, n), {**self.__getstate__(), "_fit": None}
        chains = []
        for P in fit.draws(n, np.random.default_rng(rng)):  # these matrices need no checks
            chains.append(chain := object.__new__(type(self)))
            chain.__setstate__({**state, "transition_matrix": self._laid_out(P), "_drift": drift})
        return chains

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
        return chosen(self.states, self._analysis.transient)

    @property
    def period(self) -> int:
        """The period of the closed class; of several, the least common multiple."""
        return self._analysis.period

    @cached_property
    def is_reversible(self) -> bool:
        """Whether every flow within a closed class equals its reverse, to a relative 1e-12."""
        return all(chain.is_reversible for chain in self._analysis.closed_classes)

    @cached_property
    def stationary(self) -> FiniteLaw:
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

    def pseudo_spectral_gap(self, level: float = 0.95) -> Gap:
        """The gap of the closed class: 0 if it is periodic, or if there are several.

        Parameters
        ----------
        level
            The confidence of a fitted chain's interval.

        Returns
        -------
        Gap
            Exact, unless the chain was fitted.
        """
        level = check_number("level", level, 0, 1)
        self._spectral("gap", lambda chain: chain.gap.value)
        advice = finite_questions.gap_advice(self._analysis, self.states)
        gap = dataclasses.replace(self._analysis.gap, advice=advice)
        return gap if self._fit is None else self._fit.gap(gap, self.states, level)

    def absolute_spectral_gap(self) -> float:
        """One minus the spectral radius of P − Π, transient states included.

        Returns
        -------
        float
        """
        return float(self._spectral("absolute gap", lambda chain: chain.absolute_gap))

    def mixing_time(self) -> float:
        """The least t with d(t) ≤ 1/4, from any start; for up to 5,000 states.

        Returns
        -------
        int or float
            ``inf`` for a chain that does not mix.
        """
        return self._analysis.mixing_time

    def distance_to_stationarity(self, t: int) -> float:
        """d(t), from the worst start. Above 5,000 states, an upper bound from the gap.

        Parameters
        ----------
        t
            The number of steps.

        Returns
        -------
        float
        """
        return self._analysis.distance_to_stationarity(check_count("t", t))

    def doeblin_constant(self, m: int = 1) -> float:
        """The largest ε for which every row of P^m is at least ε times one law.

        Parameters
        ----------
        m
            The number of steps.

        Returns
        -------
        float
        """
        return self._analysis.doeblin_constant(check_count("m", m, 1))

    def hitting_times(self, targets: Any) -> Floats:
        """The mean number of the chain's own steps, each of ``lag``, to reach a set of states.

        Parameters
        ----------
        targets
            A label, or several.

        Returns
        -------
        ndarray of shape (n_states,)
            From each state: 0 on the targets, and ``inf`` where they may never be reached.

        Examples
        --------
        >>> ms.FiniteChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]]).hitting_times([2])
        array([4., 2., 0.])
        """
        return finite_questions.hitting_times(self.transition_matrix, self.states, targets)

    def committor(self, start: Any, end: Any) -> Floats:
        """The probability of reaching the set ``end`` before the set ``start``.

        Parameters
        ----------
        start, end
            A label, or several. The two sets share no state.

        Returns
        -------
        ndarray of shape (n_states,)
            From each state: 0 on ``start`` and 1 on ``end``. The backward committor is
            ``chain.reversed().committor(end, start)``.

        References
        ----------
        Metzner, Schütte and Vanden-Eijnden (2009), Transition path theory for Markov jump
        processes, *Multiscale Modeling and Simulation* 7.

        Examples
        --------
        >>> ms.FiniteChain([[0, 1, 0], [0.6, 0.2, 0.2], [0, 1, 0]]).committor(0, 2)
        array([0.  , 0.25, 1.  ])
        """
        return finite_questions.committor(self.transition_matrix, self.states, start, end)

    def absorption_probabilities(self) -> "pd.DataFrame":
        """The probability of ending in each closed class.

        Returns
        -------
        DataFrame
            A row for each state, and a column for each closed class, named by its first state.

        Examples
        --------
        >>> P = [[1, 0, 0], [0.6, 0, 0.4], [0, 0, 1]]
        >>> ruin = ms.FiniteChain(P, states=["out", "on", "won"])
        >>> ruin.absorption_probabilities().loc["on"].to_dict()
        {'out': 0.6, 'won': 0.4}
        """
        return finite_questions.absorption(self._analysis, self.states)

    def timescales(self, k: int | None = None) -> Floats:
        """The longest relaxation times, −lag/log|λ|, in steps of the data.

        Parameters
        ----------
        k
            How many: at most, and by default, ``n_states − 1``. The invariant law's λ = 1 is left
            out. Any other eigenvalue of modulus 1 gives ``inf``.

        Returns
        -------
        ndarray of shape (k,)
            In falling order. A multiple eigenvalue, or a complex pair, appears that many times.

        Examples
        --------
        >>> ms.FiniteChain([[0.99, 0.01], [0.01, 0.99]]).timescales(1).round(1)
        array([49.5])
        """
        count = self.n_states - 1 if k is None else min(check_count("k", k, 1), self.n_states - 1)
        return self.lag * self._spectral(
            "longest time scale", lambda chain: chain.timescales(count)
        )

    def timescale_intervals(
        self, k: int = 3, level: float = 0.95, *, n_draws: int = 100, rng: Seed = 0
    ) -> Floats:
        """Intervals for a fitted chain's ``timescales(k)``, which allow for their bias.

        Parameters
        ----------
        k, level
            How many time scales, and the confidence of each interval.
        n_draws, rng
            The draws from the posterior. There are at least the 2/(1 − level) that the level needs.

        Returns
        -------
        ndarray of shape (k, 2)
            The low and the high end of each, in steps of the data.

        Examples
        --------
        >>> ms.FiniteChain.from_counts([[990, 10], [10, 990]]).timescale_intervals().round(-1)
        array([[30., 90.]])
        """
        fit, level = self._fit_for("intervals"), check_number("level", level, 0, 1)
        n = max(check_count("n_draws", n_draws, 1), round(2 / (1 - level)))
        times = self.timescales(k) / self.lag
        return self.lag * fit.timescale_intervals(times, level, n, np.random.default_rng(rng))

    def bottleneck(self) -> Bottleneck:
        """The two sets that the slowest function separates, with their conductance.

        Returns
        -------
        Bottleneck
            The sets ``inside`` and ``outside``, the ``conductance``, and Cheeger's bounds ``low``
            and ``high`` on the ``gap``. No level set of that function has a lower conductance.

        References
        ----------
        Sinclair and Jerrum (1989), Approximate counting, uniform generation and rapidly mixing
        Markov chains, *Information and Computation* 82.

        Examples
        --------
        >>> cut = ms.load_chain("barbell", clique=4, path=0).bottleneck()
        >>> sorted([cut.inside, cut.outside]), round(1 / cut.conductance)
        ([(0, 1, 2, 3), (4, 5, 6, 7)], 13)
        """
        return finite_questions.bottleneck(self._analysis, self.states, self.log_stationary)

    def replace(self, **changes: Any) -> Self:
        """A new chain with some arguments changed. A fit stays one unless ``P`` or ``lag`` is.

        Parameters
        ----------
        **changes
            Arguments of ``FiniteChain``.

        Returns
        -------
        FiniteChain
        """
        chain = super().replace(**changes)
        if self._fit is not None and not {"P", "lag"} & set(changes):
            chain._fit = self._fit
        return chain

    def reversed(self) -> "FiniteChain":
        """The chain run backward in time, P*_ij = π_j P_ji / π_i.

        Returns
        -------
        FiniteChain
        """
        return self.replace(P=self._reversal())

    def lazy(self, holding: float = 0.5) -> "FiniteChain":
        """The chain that sometimes stays put, and otherwise moves as this one.

        Parameters
        ----------
        holding
            The probability of staying put.

        Returns
        -------
        FiniteChain
        """
        return self.replace(
            P=_held(self.transition_matrix, check_number("holding", holding, 0, 1, "[)"))
        )

    def reversibilized(self, kind: str = "additive") -> "FiniteChain":
        """A reversible chain with the same invariant law.

        Parameters
        ----------
        kind
            ``"additive"`` for (P + P*)/2, or ``"multiplicative"`` for PP*.

        Returns
        -------
        FiniteChain
        """
        additive = check_choice("kind", kind, ("additive", "multiplicative")) == "additive"
        P, reversal = self.transition_matrix, self._reversal()
        return self.replace(P=(P + reversal) / 2 if additive else P @ reversal)

    def sample_states(self, n: int, *, start: Any = None, rng: Seed = None) -> NDArray[Any]:
        """The labels of the path that ``sample`` gives with the same arguments.

        Parameters
        ----------
        n
            The number of states.
        start
            As for ``start_probabilities``.
        rng
            Anything that ``numpy.random.default_rng`` takes.

        Returns
        -------
        ndarray of shape (n,)
        """
        n, rng = self._check_length(n), np.random.default_rng(rng)
        labels = self._places.labels
        if n == 0:
            return labels[:0].copy()
        values = None if self._places.are_numbered else labels
        return walk(self._table, self._draw_start(start, rng), values, n, rng)

    def start_probabilities(self, start: Any = None) -> Floats:
        """The law of the first state, as a vector over the states.

        Parameters
        ----------
        start
            ``None`` for the invariant law; a state's label; its point, as a float or an array; a
            vector of probabilities; a mapping from labels to probabilities; or a law on the points.

        Returns
        -------
        ndarray of shape (n_states,)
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
        return walk(self._table, state, self.points, n, rng)

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        numbers = self._places.numbers("states", states)
        return self.points[advance_walks(self._table, numbers, steps, rng)]

    def _law_after(self, point: Floats, steps: int) -> FiniteLaw:
        state = self._places.numbers("state", point[None])[0]
        return self._law(self._analysis.law_after(state, steps))

    def _law(self, probabilities: Floats) -> FiniteLaw:
        return FiniteLaw(probabilities, self.points, states=self.states, metric=self.metric)

    def _log_correlation(self, lag: int) -> float:
        return self._analysis.log_correlation(lag)

    def _reversal(self) -> Matrix:
        if len(self._analysis.classes.closed) > 1:
            raise ValueError(
                "time reversal needs an irreducible chain, but this one has the classes "
                f"{listed([members.states[:3] for members in self.classes])}"
            )
        return self._laid_out(self._analysis.closed_classes[0].reversal)

    def _laid_out(self, M: Matrix) -> Matrix:
        return as_dense(M) if isinstance(self.transition_matrix, np.ndarray) else csr_array(M)

    def _fit_for(self, purpose: str) -> "Fit":
        if self._fit is None:
            raise ValueError(
                f"only a fitted chain has {purpose}, and this one was given by its matrix; "
                "use FiniteChain.fit or FiniteChain.from_counts"
            )
        return self._fit

    def _spectral(self, name: str, measure: Callable[[Analysis], Any]) -> Any:
        """A quantity that noise biases, which is watched over the draws from one posterior."""
        value = measure(self._analysis)
        if self._drift is not None:
            self._drift.note(name, measure, id(self), value)
        return value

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
        settings = "transition_matrix", "states", "points", "metric", "lag", "_fit"
        return {name: getattr(self, name) for name in settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._freeze()

    def __repr__(self) -> str:
        return as_text(self.transition_matrix, self.states, self.lag, self._fit)

    def _repr_html_(self) -> str:
        return as_html(self.transition_matrix, self.states, self.lag, self._fit)


def _held(P: Matrix, holding: float) -> Matrix:
    identity = np.eye(len(P)) if isinstance(P, np.ndarray) else eye_array(P.shape[0], format="csr")
    return holding * identity + (1 - holding) * P
