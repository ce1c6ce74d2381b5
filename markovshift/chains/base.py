"""What every Markov chain offers, and what is estimated where a subclass does not say.

A chain need only say how it moves. Its invariant law and its pseudo spectral gap then come from
one long pilot path. Whatever a path cannot show (a supremum over all starts, say) raises
``NotImplementedError`` unless the subclass supplies it.
"""

import inspect
import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Seed, as_points, check_count
from markovshift.errors import AccuracyError
from markovshift.gaps.result import Gap

if TYPE_CHECKING:
    from markovshift.laws.base import Law
    from markovshift.neighbors.metrics import Metric

_PILOT_LENGTHS = (100_000, 400_000, 1_600_000)
_PILOT_RELAXATIONS = 2_000  # n·gap at which a pilot path pins the gap to about a tenth


class Chain:
    """A Markov chain on points of ``dim`` coordinates. Immutable and picklable.

    To add a chain, set ``initial_state`` and write ``step``. Override any other member that
    you know exactly.

    Attributes
    ----------
    initial_state
        Any state: the pilot path starts there.
    metric
        The chain's own distance between states; ``None`` means Euclidean.
    """

    initial_state: Any = None
    metric: "Metric | None" = None

    @cached_property
    def dim(self) -> int:
        """The number of coordinates of a state."""
        if self.initial_state is None:
            raise TypeError(f"{type(self).__name__} must set initial_state, such as 0.0")
        return int(np.size(self.initial_state))

    def step(self, state: Floats, rng: Generator) -> ArrayLike:
        """Draw the state that follows ``state``, an array of shape (dim,)."""
        if type(self)._path is Chain._path:
            raise TypeError(f"{type(self).__name__} must define step(self, state, rng)")
        return self.sample(2, start=state, rng=rng)[1]

    def sample(self, n: int, *, start: Any = None, rng: Seed = None) -> Floats:
        """Simulate ``n`` consecutive states, the first of which is the start.

        Parameters
        ----------
        n
            The number of states.
        start
            A state, or a law to draw it from. By default the invariant law.
        rng
            Anything that ``numpy.random.default_rng`` takes.

        Returns
        -------
        ndarray of shape (n, dim)
        """
        n = check_count("n", n)
        rng = np.random.default_rng(rng)
        if n == 0:
            return np.empty((0, self.dim))
        return self._path(self._first_state(start, rng), n, rng)

    def advance(self, states: ArrayLike, steps: int, rng: Seed = None) -> Floats:
        """Move each row of ``states`` on by ``steps``, independently of the others."""
        points = as_points("states", states, self.dim)
        steps = check_count("steps", steps)
        if steps == 0 or len(points) == 0:
            return points.copy()
        return self._advance(points, steps, np.random.default_rng(rng))

    @cached_property
    def stationary(self) -> "Law":
        """The invariant law."""
        from markovshift.laws.sampled import SampleLaw

        path, gap = self._pilot
        if doubts := sorted(gap.flags & {"too-short", "stuck", "runs-disagree"}):
            raise AccuracyError(
                f"the invariant law of {self!r} cannot be estimated: a path of {len(path):,} steps "
                f"is flagged {' and '.join(doubts)}. Define `stationary`, or pass a start"
            )
        return SampleLaw(path)

    @cached_property
    def is_reversible(self) -> bool:
        """Whether the stationary chain looks the same backward in time."""
        self._unknown("is_reversible")

    def pseudo_spectral_gap(self) -> Gap:
        """The maximum over k ≥ 1 of (1 − s_k²)/k, with its lag, interval and method."""
        return self._pilot[1]

    def absolute_spectral_gap(self) -> float:
        """One minus the spectral radius of P − Π."""
        self._unknown("absolute_spectral_gap")

    def correlations(self, lags: ArrayLike) -> Floats:
        """s_k at each lag: the largest correlation between any g(X_0) and any g'(X_k)."""
        steps = [check_count("lags", lag) for lag in np.ravel(lags)]
        logs = [self._log_correlation(lag) if lag else 0.0 for lag in steps]
        return np.exp(np.reshape(logs, np.shape(lags)))

    def mixing_time(self) -> float:
        """The least t with d(t) ≤ 1/4; ``inf`` where the chain is not uniformly ergodic."""
        self._unknown("mixing_time")

    def distance_to_stationarity(self, t: int) -> float:
        """d(t), the total variation distance after t steps from the worst start, or a bound."""
        check_count("t", t)
        return 1.0

    def doeblin_constant(self, m: int = 1) -> float:
        """The largest ε such that P^m(x, ·) ≥ εν for every x and some law ν; 0 if there is none."""
        self._unknown("doeblin_constant")

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        """n ≥ 1 states from ``first`` on. The built-in chains replace this by a compiled loop."""
        path = np.empty((n, self.dim))
        path[0] = first
        for t in range(1, n):
            state = self.step(path[t - 1].copy(), rng)
            if state is None or np.size(state) != self.dim:
                raise ValueError(f"step must return {self.dim} number(s), got {state!r}")
            path[t] = state
        return as_points(f"the path of {self!r}", path)

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        return np.array([self._path(state, steps + 1, rng)[-1] for state in states])

    def _log_correlation(self, lag: int) -> float:
        """log s_k for k ≥ 1. The logarithm keeps both a tiny s_k and a tiny 1 − s_k accurate."""
        if type(self).correlations is Chain.correlations:
            self._unknown("correlations")
        correlation = float(self.correlations([lag])[0])
        return math.log(correlation) if correlation > 0 else -math.inf

    def _first_state(self, start: Any, rng: Generator) -> Floats:
        if start is None:
            start = self.stationary
        if not isinstance(start, int | float | str | list | tuple) and np.ndim(start) == 0:
            from markovshift.laws.convert import as_law

            if not isinstance(start, np.generic | np.ndarray):
                start = as_law(start).sample(1, rng)
        if np.size(start) != self.dim:
            raise ValueError(
                f"start must be a law or one state of {self.dim} coordinate(s), got {start!r}"
            )
        return as_points("start", np.reshape(start, (1, -1)))[0]

    @cached_property
    def _pilot(self) -> tuple[Floats, Gap]:
        """A seeded path past its burn-in, and its gap; lengthened while the chain looks slow."""
        from markovshift.gaps.estimate import estimate_gap

        rng = np.random.default_rng(0)
        path = self.sample(1, start=self.initial_state, rng=rng)
        for length in _PILOT_LENGTHS:
            path = np.vstack([path, self._path(path[-1], length - len(path) + 1, rng)[1:]])
            settled = path[length // 10 :]
            gap = estimate_gap(settled)
            if gap.value * length >= _PILOT_RELAXATIONS or "periodic" in gap.flags:
                break
        return settled, gap

    def _unknown(self, member: str) -> NoReturn:
        raise NotImplementedError(
            f"{member} is not known for {self!r}, and a simulated path cannot show it. "
            "If you know it, define it in a subclass"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"a chain is immutable: make a new one with another {name}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a chain is immutable: {name} cannot be deleted")

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        shown = (f"{name}={_brief(vars(self)[name])}" for name in names if name in vars(self))
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 16 else f"<array of shape {value.shape}>"
    return getattr(value, "__name__", None) or repr(value)
