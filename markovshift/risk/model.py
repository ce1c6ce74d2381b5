"""The model: two independent chains, one regression function, and the error of a fit.

Each chain is seen with responses Y = f(X) + σ(X)·ξ. A fit is judged under the target's invariant
law (its risk), or at the state that the target reaches a few steps on (its prediction error).
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Ints, Seed, as_points, check_count, check_number
from markovshift._estimate import Estimate
from markovshift.chains.base import Chain
from markovshift.chains.doeblin import IID
from markovshift.laws.base import Law, as_radii, own_metric
from markovshift.laws.convert import as_law
from markovshift.laws.functions import evaluate
from markovshift.laws.mixture import Mixture
from markovshift.neighbors.metrics import as_metric
from markovshift.risk.bounds import RiskBound, contribution, largest_variance
from markovshift.risk.expectation import Integrand, expectation, quick_expectation
from markovshift.risk.responses import Noise, as_function, check_same_states
from markovshift.similarity.arguments import (
    check_same_dim,
    check_sizes,
    checked_start,
    in_order_of,
    is_law,
    shaped,
)
from markovshift.similarity.rho import effective_rho, rho


class Sample(NamedTuple):
    """Source rows, then target rows. ``domain`` is 1 and −1: a regressor's ``sample_domain``."""

    X: Floats
    y: Floats
    domain: Ints


class ShiftModel:
    """Regression under covariate shift, with a Markov chain on each side.

    Parameters
    ----------
    source, target : Chain or law
        A law stands for independent draws from it.
    f : callable or mapping
        The regression function, from (n, d) to (n,); for finite chains, or a value per state.
    sigma : float, callable or mapping
        The noise's standard deviation.
    source_start, target_start : state or law, optional
        By default each chain starts from its invariant law.
    metric : str, FiniteMetric or square array, optional
        By default the chains' own, else Euclidean.
    noise : law or chain, optional
        The shape of ξ, by default normal. It is standardised to mean 0 and variance 1. A chain
        gives dependent noise: one stationary path for the source's rows, another for the target's.

    References
    ----------
    Pathak, R., Ma, C. and Wainwright, M. J. (2022). A new similarity measure for covariate shift
    with applications to nonparametric regression. *ICML*.

    Examples
    --------
    >>> import numpy as np, markovshift as ms
    >>> model = ms.ShiftModel(ms.AR1(0.9), ms.AR1(0.5, mean=1, sd=0.5), f=np.sin, sigma=0.5)
    >>> X, y, domain = model.sample(10_000, rng=0)
    >>> model.risk(ms.NadarayaWatsonRegressor(0.2).fit(X, y)) < 0.01
    True
    """

    def __init__(
        self,
        source: Any,
        target: Any,
        f: Any,
        sigma: Any,
        *,
        source_start: Any = None,
        target_start: Any = None,
        metric: Any = None,
        noise: Any = None,
    ) -> None:
        target = in_order_of(source, target)
        self.source, self.target = chains = _as_chain("source", source), _as_chain("target", target)
        check_same_dim(self.source.dim, self.target.dim)
        own = own_metric(chains) if metric is None else as_metric(metric)  # type: ignore[arg-type]
        self.metric = own or "euclidean"
        check_same_states(*chains)
        self.f = as_function("f", f, chains)
        varies = callable(sigma) or hasattr(sigma, "keys")
        self.sigma = as_function("sigma", sigma, chains) if varies else _at_least_0("sigma", sigma)
        self.source_start = checked_start(self.source, source_start)
        self.target_start = checked_start(self.target, target_start)
        self.noise = None if noise is None else Noise.standardised(noise)

    def truth(self, X: ArrayLike) -> Floats:
        """f at each row of ``X``.

        Parameters
        ----------
        X : array of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        return evaluate("f", self.f, as_points("X", X, self.source.dim))

    def variance(self, X: ArrayLike) -> Floats:
        """σ² at each row of ``X``.

        Parameters
        ----------
        X : array of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        points = as_points("X", X, self.source.dim)
        if not callable(self.sigma):
            return np.full(len(points), self.sigma**2)
        sd = evaluate("sigma", self.sigma, points)
        if (sd < 0).any():
            where = points[sd.argmin()].tolist()
            raise ValueError(f"sigma must be at least 0, but it is {sd.min():g} at {where}")
        return sd**2

    def sample(self, n_source: int, n_target: int = 0, rng: Seed = None) -> Sample:
        """A path of each chain with its responses, as ``(X, y, domain)``.

        Parameters
        ----------
        n_source, n_target : int
        rng : seed, optional

        Returns
        -------
        Sample
        """
        sizes, rng = check_sizes(n_source, n_target), np.random.default_rng(rng)
        X, y = zip(
            self.sample_source(sizes[0], rng), self.sample_target(sizes[1], rng), strict=True
        )
        return Sample(np.vstack(X), np.concatenate(y), np.repeat([1, -1], sizes))

    def sample_source(self, n: int, rng: Seed = None) -> tuple[Floats, Floats]:
        """The source's path and its responses, ``(X, y)``.

        Parameters
        ----------
        n : int
        rng : seed, optional

        Returns
        -------
        X, y : ndarray
        """
        return self._observe(self.source, self.source_start, n, np.random.default_rng(rng))

    def sample_target(self, n: int, rng: Seed = None) -> tuple[Floats, Floats]:
        """The target's path and its responses, ``(X, y)``.

        Parameters
        ----------
        n : int
        rng : seed, optional

        Returns
        -------
        X, y : ndarray
        """
        return self._observe(self.target, self.target_start, n, np.random.default_rng(rng))

    def risk(
        self, fitted: Any, *, rtol: float = 0.01, rng: Seed = 0, return_error: bool = False
    ) -> Any:
        """∫ (f̂ − f)² dπ^Q for any fitted regressor; ``inf`` where that diverges.

        It is exact for a finite target. Otherwise its error, which ``return_error`` adds, is
        below ``rtol`` times the value or `AccuracyError` is raised. A NaN prediction is an error.

        Parameters
        ----------
        fitted : regressor
        rtol : float
        rng : seed, optional
        return_error : bool

        Returns
        -------
        float, or the value and its error
        """
        found = expectation(self.target.stationary, self._error(fitted), "the risk", rtol, rng)
        return found if return_error else found.value

    def quick_risk(
        self, fitted: Any, *, size: int = 2048, rng: Seed = None, X_train: Any = None, **rows: Any
    ) -> float:
        """An unbiased estimate of `risk` from ``size`` jittered nodes, to average over repeats.

        With ``X_train`` (and its ``sample_domain``) the noise is averaged out too, which gives
        bias² + variance for those states. ``fitted`` is then one of this package's regressors
        with every parameter fixed, and need not have been fitted.

        Parameters
        ----------
        fitted : regressor
        size : int
        rng : seed, optional
        X_train : array of shape (n, d), optional
        sample_domain : array of shape (n,), optional

        Returns
        -------
        float
        """
        error = (
            self._error(fitted) if X_train is None else self._mean_error(fitted, X_train, **rows)
        )
        return quick_expectation(self.target.stationary, error, "the risk", size, rng)

    def prediction_error(
        self,
        fitted: Any,
        last_state: Any,
        horizon: ArrayLike,
        *,
        rtol: float = 0.01,
        rng: Seed = 0,
        return_error: bool = False,
    ) -> Any:
        """E (f̂ − f)² at the state that the target reaches ``horizon`` steps after ``last_state``.

        ``horizon`` is a whole number of at least 1, or an array of them. The rest is as in `risk`.

        Parameters
        ----------
        fitted : regressor
        last_state : state
        horizon : int or array of int
        rtol, rng, return_error

        Returns
        -------
        float, or an array shaped like ``horizon``
        """
        if last_state is None or is_law(last_state):
            raise ValueError(f"last_state must be a state of the target, got {last_state!r}")
        state, error = self.target.sample(1, start=last_state, rng=0)[0], self._error(fitted)
        laws = [self.target.law_after(state, steps) for steps in _horizons(horizon)]
        found = np.array([_prediction_mean(law, error, rtol, rng) for law in laws])
        value, spread = (shaped(column, horizon) for column in found.T)
        return Estimate(value, spread) if return_error else value

    def training_law(self, n_source: int, n_target: int = 0) -> Law:
        """μ_n, the two invariant laws mixed in proportion to the sample sizes.

        Parameters
        ----------
        n_source, n_target : int

        Returns
        -------
        Law
        """
        return Mixture([self.source, self.target], check_sizes(n_source, n_target))

    def rho(self, h: ArrayLike, n_source: int, n_target: int = 0, **options: Any) -> Any:
        """ρ_h(μ_n, π^Q). The options are those of `markovshift.rho`.

        Parameters
        ----------
        h : float or array
        n_source, n_target : int
        **options

        Returns
        -------
        float, or an array shaped like ``h``
        """
        law = self.training_law(n_source, n_target)
        return rho(law, self.target, h, metric=self.metric, **options)

    def effective_rho(self, h: ArrayLike, n_source: int, n_target: int = 0, **options: Any) -> Any:
        """ρ_{h,n}(μ_n, π^Q), which is always finite.

        Parameters
        ----------
        h : float or array
        n_source, n_target : int
        **options

        Returns
        -------
        float, or an array shaped like ``h``
        """
        law, n = self.training_law(n_source, n_target), n_source + n_target
        return effective_rho(law, self.target, h, n, metric=self.metric, **options)

    def exact_risk(self, h: ArrayLike, n_source: int, n_target: int = 0) -> Any:
        """The mean risk of Nadaraya–Watson, with 0 on an empty ball, for two finite chains.

        Parameters
        ----------
        h : float or array
        n_source, n_target : int

        Returns
        -------
        float, or an array shaped like ``h``
        """
        from markovshift.risk.exact import exact_risk

        source, target = self.source.finite, self.target.finite
        if source is None or target is None:
            raise ValueError(
                f"exact_risk needs finite chains, got {self.source!r} and {self.target!r}; "
                "average quick_risk over samples instead"
            )
        self._check_independent_noise("exact_risk")
        sizes = check_sizes(n_source, n_target)
        starts = {"source_start": self.source_start, "target_start": self.target_start}
        risk = partial(exact_risk, source, target, self.truth, self.variance, metric=self.metric)
        radii = as_radii(h).ravel().tolist()
        return shaped([risk(radius, *sizes, **starts) for radius in radii], h)

    def risk_bound(
        self,
        h: ArrayLike,
        n_source: int,
        n_target: int = 0,
        *,
        L: float,
        beta: float = 1,
        F: float,
        **known: Any,
    ) -> Any:
        """An upper bound on the mean risk of Nadaraya–Watson, with 0 on an empty ball.

        Parameters
        ----------
        h, n_source, n_target
            The bandwidth or an array of them, and the sample sizes.
        L, beta, F
            |f(x) − f(y)| ≤ L·d(x, y)^β and |f| ≤ F, which may be ``inf``. Values that f is seen
            to break are refused.
        sigma_max : float, optional
            The supremum of a varying σ; by default its largest value on a fine grid.
        W, p : pair of floats and float, optional
            The L^p norm of each start's density, where it cannot be computed.

        Returns
        -------
        float, or an array shaped like ``h``
        """
        bound = self._bound(n_source, n_target, L, beta, F, **known)
        return shaped(bound(as_radii(h).ravel()), h)

    def best_bandwidth(
        self, n_source: int, n_target: int = 0, *, L: float, beta: float = 1, F: float, **known: Any
    ) -> float:
        """The h that minimises `risk_bound`. The risk itself is often least at a smaller one.

        Parameters
        ----------
        n_source, n_target : int
        L, beta, F, **known
            As in `risk_bound`.

        Returns
        -------
        float
        """
        return self._bound(n_source, n_target, L, beta, F, **known).minimiser()

    def prediction_error_bound(
        self,
        h: ArrayLike,
        n_source: int,
        n_target: int,
        *,
        horizon: ArrayLike,
        L: float,
        beta: float = 1,
        F: float,
        **known: Any,
    ) -> Any:
        """`risk_bound` plus max(2σ², F²)·d(horizon), d being the target's distance to stationarity.

        It bounds the mean prediction error after the target's last training state. ``h`` and
        ``horizon`` broadcast, and F must be finite.

        Parameters
        ----------
        h : float or array
        n_source, n_target : int
        horizon : int or array of int
        L, beta, F, **known
            As in `risk_bound`.

        Returns
        -------
        float or ndarray
        """
        sizes = n_source, check_count("n_target", n_target, 1)
        bound = self._bound(*sizes, L, beta, _at_least_0("F", F), **known)
        radii, worst = as_radii(h), bound.worst_case()
        distance = [self.target.distance_to_stationarity(steps) for steps in _horizons(horizon)]
        total = bound(radii.ravel()).reshape(radii.shape) + worst * shaped(distance, horizon)
        return shaped(np.minimum(total, bound.bias(radii) + worst), total)

    def _observe(
        self, chain: Chain, start: Any, n: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        X = chain.sample(n, start=start, rng=rng)
        if len(X) == 0:
            return X, np.empty(0)
        noise = rng.standard_normal(len(X)) if self.noise is None else self.noise.draw(len(X), rng)
        return X, self.truth(X) + np.sqrt(self.variance(X)) * noise

    @property
    def _noise_inflation(self) -> float:
        return 1.0 if self.noise is None else self.noise.inflation

    def _check_independent_noise(self, purpose: str) -> None:
        if self.noise is not None and self._noise_inflation > 1:
            raise ValueError(
                f"{purpose} needs independent noise, but noise is {self.noise.chain!r}; "
                "fit to samples and average their quick_risk instead"
            )

    def _error(self, fitted: Any) -> Integrand:
        if not hasattr(fitted, "predict"):
            raise TypeError(f"fitted must be a fitted regressor, with predict, got {fitted!r}")

        def squared_error(X: Floats) -> Floats:
            with np.errstate(over="ignore"):
                return (evaluate("the prediction", fitted.predict, X) - self.truth(X)) ** 2

        return squared_error

    def _mean_error(
        self, regressor: Any, X_train: ArrayLike, sample_domain: Any = None
    ) -> Integrand:
        if not hasattr(regressor, "expected_error"):
            raise TypeError(f"X_train needs one of markovshift's regressors, got {regressor!r}")
        self._check_independent_noise("averaging the noise out")
        X = as_points("X_train", X_train, self.source.dim)
        rows = X, self.truth(X), self.variance(X)

        def error(X_new: Floats) -> Floats:
            truth = self.truth(X_new)
            return regressor.expected_error(*rows, X_new, truth, sample_domain=sample_domain)

        return lambda X_new: evaluate("the prediction's error", error, X_new)

    def _bound(
        self,
        n_source: int,
        n_target: int,
        L: float,
        beta: float,
        F: float,
        sigma_max: float | None = None,
        W: ArrayLike | None = None,
        p: float = math.inf,
    ) -> RiskBound:
        if W is not None and np.shape(W) != (2,):
            raise ValueError(f"W must be a pair, the source's and the target's, got {W!r}")
        sizes, norms = check_sizes(n_source, n_target), [None, None] if W is None else np.ravel(W)
        roles = [
            ("source_start", self.source, self.source_start, sizes[0], norms[0]),
            ("target_start", self.target, self.target_start, sizes[1], norms[1]),
        ]
        chains = tuple(contribution(*role, p) for role, n in zip(roles, sizes, strict=True) if n)
        if math.isinf(inflation := self._noise_inflation):
            raise ValueError("the risk bound needs noise whose gap is known to be above 0")
        variance = inflation * largest_variance(self.variance, chains, sigma_max)
        return RiskBound(
            chains, self.target.stationary, self.truth, variance, L, beta, F, self.metric
        )

    def __repr__(self) -> str:
        f, sigma = (getattr(value, "__name__", value) for value in (self.f, self.sigma))
        return f"ShiftModel({self.source!r}, {self.target!r}, f={f}, sigma={sigma})"


def _prediction_mean(law: Law, error: Integrand, rtol: float, rng: Seed) -> Estimate:
    """On the line `expectation` aims at a tenth of its tolerance, too dear for each horizon."""
    mean = partial(expectation, law, error, "the prediction error")
    if law.n_scores == 1 and not law.simulated:
        found = mean(10 * check_number("rtol", rtol, 0, math.inf, "(]"), rng)
        if not found.error > rtol * found.value:
            return found
    return mean(rtol, rng)


def _as_chain(name: str, chain: Any) -> Chain:
    return chain if isinstance(chain, Chain) else IID(as_law(chain, name))


def _at_least_0(name: str, value: Any) -> float:
    return check_number(name, value, 0, ends="[)")


def _horizons(horizon: ArrayLike) -> list[int]:
    return [check_count("horizon", steps, 1) for steps in np.ravel(horizon)]
