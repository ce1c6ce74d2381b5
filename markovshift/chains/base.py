"""What every Markov chain offers, and what is estimated where a subclass does not say.

A chain need only say how it moves. Its invariant law and its pseudo spectral gap then come from
a long pilot path, and whatever a path cannot show (a supremum over all starts, say) raises
``NotImplementedError``. If it also gives its transition density, in one or two dimensions, then
everything comes from quadrature.

The built-in chains fill in four hooks: ``_path`` and ``_advance`` to move quickly,
``_log_correlation`` for s_k, from which the gap follows, and ``_distance`` for d(t), from which
the mixing time follows.
"""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Seed, as_points, check_count, check_finite, check_memory
from markovshift._estimate import Estimate
from markovshift.chains.pairs import between
from markovshift.errors import AccuracyError
from markovshift.gap import Gap, search_lags

if TYPE_CHECKING:
    from markovshift.chains.discretisation import Discretisation
    from markovshift.chains.kernel import Kernel
    from markovshift.chains.levels import Levels
    from markovshift.laws.base import Law
    from markovshift.neighbors.metrics import Metric

TOLERANCE = 0.01
"""The largest relative error bound with which a quadrature's result is given as a plain number."""

MOST_STATES = 4096
"""Up to which a chain of finite parts is written out as a dense matrix."""

_PILOT_LENGTHS = (100_000, 400_000, 1_600_000)
_PILOT_RELAXATIONS = 2_000  # n·gap at which a pilot pins the gap to about a tenth
_PILOT_RUNS = 8  # where stationary starts can be drawn: one run may never leave its first mode
_THINNING_STEPS = 20_000
_MIXED = 0.25 * (1 + 1e-15)  # so that a d(t) of exactly 1/4 counts, however it is rounded
_NEVER = 2**1000  # a mixing time beyond this counts as infinite


class Distance(NamedTuple):
    """Bounds on d(t). ``singular`` is mass that the worst start keeps where π has none."""

    low: float
    high: float
    singular: float = 0.0


class Chain:
    """A Markov chain on points of ``dim`` coordinates. Immutable and picklable.

    To add a chain, set ``initial_state`` and write ``step``. Write `log_transition_density` too if
    you can, and override any other member that you know exactly.

    Attributes
    ----------
    initial_state
        Any state: the pilot path starts there. Not needed where ``stationary`` is given.
    metric
        The chain's own distance between states; ``None`` means Euclidean.

    References
    ----------
    Paulin, D. (2015). Concentration inequalities for Markov chains by Marton couplings and
    spectral methods. *Electronic Journal of Probability* 20, no. 79.

    Examples
    --------
    >>> class Halving(ms.Chain):
    ...     initial_state = 0.0
    ...     def step(self, state, rng):
    ...         return state / 2 + rng.standard_normal()
    ...     def log_transition_density(self, x, y):
    ...         return -((y - x / 2) ** 2 + np.log(2 * np.pi)) / 2
    >>> round(Halving().pseudo_spectral_gap().value, 8)
    0.75
    """

    initial_state: Any = None
    metric: "Metric | None" = None
    _is_smooth = False
    """Whether it mixes by a smooth density, with only eigenvalues for a spectrum."""

    @cached_property
    def dim(self) -> int:
        """The number of coordinates of a state."""
        if self.initial_state is not None:
            return int(np.size(self.initial_state))
        return len(self._first_state(None, np.random.default_rng(0)))

    @cached_property
    def finite(self) -> Any:
        """The same chain as a ``FiniteChain``, where it has one of manageable size."""
        return None

    def step(self, state: Floats, rng: Generator) -> ArrayLike:
        """Draw the state that follows ``state``.

        Parameters
        ----------
        state : ndarray of shape (dim,)
        rng : numpy.random.Generator

        Returns
        -------
        array of shape (dim,)
        """
        if type(self)._path is Chain._path and type(self).sample is Chain.sample:
            raise TypeError(f"{type(self).__name__} must define step(self, state, rng)")
        return self.sample(2, start=state, rng=rng)[1]

    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        """The log density of a step from each row of ``x`` to the same row of ``y``.

        Define it, and a chain in one or two dimensions is analysed by quadrature. Mass that is
        missing from 1 stays at x.

        Parameters
        ----------
        x, y : ndarray of shape (n, dim)

        Returns
        -------
        ndarray of shape (n,)
            −∞ where the step cannot be made.
        """
        self._unknown("log_transition_density", "it gives only its steps")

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
        n = self._check_length(n)
        rng = np.random.default_rng(rng)
        if n == 0:
            return np.empty((0, self.dim))
        return self._path(self._first_state(start, rng), n, rng)

    def advance(self, states: ArrayLike, steps: int, rng: Seed = None) -> Floats:
        """Move each row of ``states`` on by ``steps``, independently of the others.

        Parameters
        ----------
        states : array of shape (n, dim)
        steps : int
        rng : seed, optional

        Returns
        -------
        ndarray of shape (n, dim)
        """
        points = as_points("states", states, self.dim)
        steps = check_count("steps", steps)
        if steps == 0 or len(points) == 0:
            return points.copy()
        return self._advance(points, steps, np.random.default_rng(rng))

    def law_after(self, state: ArrayLike, steps: int) -> "Law":
        """The law of the chain ``steps`` after it was at the point ``state``.

        Parameters
        ----------
        state : array of shape (dim,)
        steps : int

        Returns
        -------
        Law
        """
        from markovshift.laws.finite import FiniteLaw

        point = as_points("state", np.reshape(state, (1, -1)), self.dim)
        if check_count("steps", steps) == 0:
            return FiniteLaw([1.0], point, metric=self.metric)
        return self._law_after(point[0], int(steps))

    @cached_property
    def stationary(self) -> "Law":
        """The invariant law."""
        from markovshift.laws.sampled import SimulatedLaw

        if self._quadrature is not None:
            with suppress(AccuracyError):
                return self._quadrature.stationary()
        (path,), gap = self._pilot
        if doubts := sorted(gap.flags & {"too-short", "stuck", "runs-disagree"}):
            raise AccuracyError(
                f"the invariant law of {self!r} cannot be estimated: a path of {len(path):,} steps "
                f"is flagged {' and '.join(doubts)}. Define `stationary`, or pass a start"
            )
        return SimulatedLaw(self._draw_settled, self.dim, metric=self.metric)

    @cached_property
    def is_reversible(self) -> bool:
        """Whether the stationary chain looks the same backward in time."""
        return self._solved("is_reversible").is_reversible

    def pseudo_spectral_gap(self) -> Gap:
        """The maximum over k ≥ 1 of (1 − s_k²)/k, with its lag, interval and method.

        Returns
        -------
        Gap
        """
        return self._gap

    def absolute_spectral_gap(self) -> float:
        """One minus the spectral radius of P − Π.

        Returns
        -------
        float
        """
        return self._plain(
            "the absolute gap", self._spectrum("absolute_spectral_gap").absolute_gap()
        )

    def correlations(self, lags: ArrayLike) -> Floats:
        """s_k at each lag: the largest correlation between any g(X_0) and any g'(X_k).

        Parameters
        ----------
        lags : int or array of int

        Returns
        -------
        ndarray of the same shape
        """
        steps = [check_count("lags", lag) for lag in np.ravel(lags)]
        logs = [self._log_correlation(lag) if lag else 0.0 for lag in steps]
        return np.exp(np.reshape(logs, np.shape(lags)))

    def mixing_time(self) -> float:
        """The least t with d(t) ≤ 1/4; ``inf`` where the chain is not uniformly ergodic.

        Returns
        -------
        int or float
        """
        distance = cache(self._distance)
        soonest = _first_time(lambda t: distance(t).low <= _MIXED)
        latest = _first_time(lambda t: distance(t).high <= _MIXED)
        if soonest == latest:
            return latest
        if latest == math.inf and self._quadrature is not None:
            self._quadrature.distance(1)  # raises with its own reason, if it has one
        if (soonest, latest) == (0, math.inf):
            self._unknown("mixing_time")
        if latest > soonest * (1 + TOLERANCE):
            self._unknown("mixing_time", f"it lies between {soonest} and {latest}")
        return (soonest + latest) // 2

    def distance_to_stationarity(self, t: int) -> float:
        """d(t), the total variation distance after t steps from the worst start, or a bound.

        Parameters
        ----------
        t : int

        Returns
        -------
        float
        """
        return self._distance(check_count("t", t)).high

    def doeblin_constant(self, m: int = 1) -> float:
        """The largest ε such that P^m(x, ·) ≥ εν for every x and some law ν; 0 if there is none.

        Parameters
        ----------
        m : int

        Returns
        -------
        float
        """
        found = self._solved("doeblin_constant").doeblin_constant(check_count("m", m, 1))
        return self._plain("the Doeblin constant", found)

    def replace(self, **changes: Any) -> Self:
        """A new chain with some of the constructor's arguments changed.

        Parameters
        ----------
        **changes

        Returns
        -------
        Chain
        """
        arguments = {**self._arguments(), **changes}
        if lost := set(inspect.signature(type(self)).parameters) - set(arguments):
            raise TypeError(f"{self!r} must keep {sorted(lost)} as attributes to be made anew")
        return type(self)(**arguments)

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments, as far as attributes of the same names hold them."""
        names = inspect.signature(type(self)).parameters
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def _check_length(self, n: int) -> int:
        n = check_count("n", n)
        check_memory(f"a path of {n:,} steps", 8 * n * self.dim)
        return n

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        """n ≥ 1 states from ``first`` on."""
        path = np.empty((n, self.dim))
        path[0], step, dim = first, self.step, self.dim
        for t in range(1, n):
            state = step(path[t - 1].copy(), rng)
            if state is None or np.asarray(state).size != dim:
                raise ValueError(f"step must return {dim} number(s), got {state!r}")
            path[t] = state
        if not np.isfinite(path).all():
            check_finite(f"the path of {self!r}", path)
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        return np.array([self._path(state, steps + 1, rng)[-1] for state in states])

    def _law_after(self, state: Floats, steps: int) -> "Law":
        from markovshift.laws.sampled import SimulatedLaw

        if self._quadrature is not None:
            with suppress(AccuracyError):
                return self._quadrature.law_after(state, steps)

        def draw(n: int, rng: Generator) -> Floats:
            return self.advance(np.tile(state, (n, 1)), steps, rng)

        return SimulatedLaw(draw, self.dim, metric=self.metric)

    def _log_correlation(self, lag: int) -> float:
        """log s_k for k ≥ 1. The logarithm keeps both a tiny s_k and a tiny 1 − s_k accurate."""
        if type(self).correlations is not Chain.correlations:
            return log_or_minus_infinity(float(self.correlations(np.array([lag]))[0]))
        solved = self._spectrum("correlations")
        if lag > 1 and self.is_reversible:
            return lag * self._log_correlation(1)
        decay = self._plain(f"1 − s_k² at lag {lag}", solved.decay(lag))
        if decay < 0.5:
            return math.log1p(-decay) / 2
        return log_or_minus_infinity(self._plain(f"s_{lag}", solved.correlation(lag), 1e-7))

    def _decay(self, lag: int) -> float:
        """1 − s_k²."""
        return -math.expm1(2 * self._log_correlation(lag))

    def _distance(self, t: int) -> Distance:
        if self.finite is not None:
            high = self.finite.distance_to_stationarity(t)
            return Distance(high if len(self.finite.points) <= MOST_STATES else 0.0, high)
        if type(self).distance_to_stationarity is not Chain.distance_to_stationarity:
            return Distance(0.0, self.distance_to_stationarity(t))
        if self._quadrature is not None:
            with suppress(AccuracyError):
                (value, error), singular = self._quadrature.distance(t)
                return Distance(max(value - error, 0.0), min(value + error, 1.0), singular)
        return Distance(0.0, 1.0)

    def _first_state(self, start: Any, rng: Generator) -> Floats:
        if start is None:
            return draw_state(self.stationary, rng)
        state = draw_state(start, rng)
        if len(state) != self.dim:
            raise ValueError(
                f"start must be one state of {self.dim} coordinate(s), or a law of such states, "
                f"got {_brief(start)}"
            )
        return state

    @cached_property
    def _gap(self) -> Gap:
        own = type(self).correlations, type(self)._log_correlation
        try:
            if own == (Chain.correlations, Chain._log_correlation):
                return self._spectrum("the gap").gap(self.is_reversible)
            peak = search_lags(self._decay)
        except (NotImplementedError, AccuracyError):
            return self._pilot[1]
        return Gap(peak.value, peak.value, peak.high, peak.lag, "exact")

    @cached_property
    def _quadrature(self) -> "Discretisation | None":
        """None without a density, above two dimensions, or where no nodes resolve the kernel."""
        from markovshift.chains.line import Line
        from markovshift.chains.plane import Plane

        has_density = type(self).log_transition_density is not Chain.log_transition_density
        with suppress(NotImplementedError, AccuracyError):
            if has_density and self.dim <= 2:
                return (Line, Plane)[self.dim - 1](self._kernel())
        return None

    def _kernel(self) -> "Kernel":
        from markovshift.chains.kernel import Kernel, visited_states

        law, rng = self._known_law(), np.random.default_rng(0)
        if law is None:
            states = visited_states(repr(self), partial(self.sample, rng=rng), self._pilot_start)
        else:
            states = law.sample(1000, rng)
        return Kernel(repr(self), between(self.log_transition_density), self._advance, states, law)

    def _solved(self, member: str) -> "Discretisation":
        if self._quadrature is None:
            self._unknown(
                member,
                "a simulated path cannot show it, and quadrature needs a log_transition_density, "
                "in one or two dimensions, that its nodes can resolve",
            )
        return self._quadrature

    def _spectrum(self, member: str) -> "Levels":
        """Where gaps and correlations come from. A chain that knows good nodes offers them here."""
        return self._solved(member)

    def _plain(self, name: str, found: Estimate, negligible: float = 1e-200) -> float:
        """The value, if it is accurate enough to go without its error."""
        value, error = found
        if not error <= TOLERANCE * value + negligible:
            raise AccuracyError(
                f"quadrature gives {name} of {self!r} only as {value:.4g} ± {error:.2g}"
            )
        return value

    @property
    def _pilot_start(self) -> Any:
        if self.initial_state is None:
            raise TypeError(f"{type(self).__name__} must set initial_state, such as 0.0")
        return self.initial_state

    @cached_property
    def _pilot(self) -> tuple[list[Floats], Gap]:
        """Seeded runs past their burn-in, and their gap; made longer while the chain looks slow."""
        from markovshift.diagnostics.estimate import estimate_gap

        rng = np.random.default_rng(0)
        starts = [None] * _PILOT_RUNS if self._known_law() else [self._pilot_start]
        for length in _PILOT_LENGTHS:
            n = length // len(starts)
            runs = [self.sample(n, start=start, rng=rng)[n // 10 :] for start in starts]
            gap = estimate_gap(runs)
            if gap.value * length >= _PILOT_RELAXATIONS or "periodic" in gap.flags:
                break
        return runs, gap

    def _draw_settled(self, n: int, rng: Generator) -> Floats:
        """n states of a fresh path that starts on the pilot, as far apart as is affordable."""
        (path,), gap = self._pilot
        apart = 1 if "periodic" in gap.flags else math.ceil(3 * min(gap.relaxation_time, len(path)))
        stride = max(1, min(apart, _THINNING_STEPS // n))
        start = path[rng.integers(len(path))]
        return self.sample(apart + n * stride, start=start, rng=rng)[apart::stride]

    def _known_law(self) -> "Law | None":
        """The invariant law, if the subclass gives it."""
        from markovshift.laws.convert import as_law

        given = type(self).stationary is not Chain.stationary or "_given_stationary" in vars(self)
        return as_law(self.stationary) if given else None

    def _unknown(self, member: str, reason: str = "a simulated path cannot show it") -> NoReturn:
        raise NotImplementedError(
            f"{member} is not known for {self!r}: {reason}. If you know it, define it in a subclass"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or {"_pilot", "_quadrature"} & vars(self).keys():
            raise AttributeError(f"a chain is immutable: make a new one with another {name}")
        if isinstance(getattr(type(self), name, None), cached_property):
            vars(self)[f"_given_{name}"] = value  # tells a setting from a cached result
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Without the matrices of quadrature, which are large, and quick to make again."""
        return {name: value for name, value in vars(self).items() if name != "_quadrature"}

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a chain is immutable: {name} cannot be deleted")

    def __repr__(self) -> str:
        settings = self._arguments().items()
        shown = (f"{name}={_brief(value)}" for name, value in settings if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


def draw_state(start: Any, rng: Generator) -> Floats:
    """One state as a flat array: ``start`` itself, or a draw from it if it is a law."""
    if not (isinstance(start, int | float | str | list | tuple) or hasattr(start, "__array__")):
        from markovshift.laws.convert import as_law

        return as_law(start, "start").sample(1, rng)[0]
    return as_points("start", start).ravel()


def check_chain(name: str, chain: Any) -> Chain:
    """Return ``chain`` if it is one."""
    if not isinstance(chain, Chain):
        raise TypeError(f"{name} must be a chain, got {chain!r}; IID(law) makes one of a law")
    return chain


def log_or_minus_infinity(value: float) -> float:
    """The logarithm of a number that may be 0."""
    return math.log(value) if value > 0 else -math.inf


def _first_time(reached: Callable[[int], bool]) -> float:
    """The least t ≥ 0 from which ``reached`` holds."""
    low, high = -1, 0
    while not reached(high):
        if high > _NEVER:
            return math.inf
        low, high = high, max(1, 2 * high)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if reached(middle) else (middle, high)
    return high


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 16 else f"<array of shape {value.shape}>"
    if isinstance(value, partial):
        settings = (f"{name}={setting!r}" for name, setting in value.keywords.items())
        return f"{_brief(value.func)}({', '.join(settings)})"
    return getattr(value, "__name__", None) or repr(value)
