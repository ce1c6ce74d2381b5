"""Gaussian autoregressions, and their images under a quantile function.

For a Gaussian pair the most correlated functions are linear. So with Σ the stationary covariance,
X' = m + A(X − m) + Z has s_k = ‖Σ^{-1/2} A^k Σ^{1/2}‖, which is |φ|^k for AR(1). After k steps
the law is Gaussian with the covariance C_k = Σ_{j<k} A^j C A^jᵀ, and 1 − s_k² is the least
eigenvalue of Σ^{-1/2} C_k Σ^{-1/2}. That sum has no subtraction, so a tiny gap keeps its digits.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import Floats, check_count, check_number
from markovshift._compiled import kernel
from markovshift.chains.base import Chain, Distance, log_or_minus_infinity
from markovshift.chains.pairs import at_points, broadcasts
from markovshift.chains.scores import normal_scores, quantiles_at_scores
from markovshift.gap import Gap, search_lags
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.covariance import check_covariance, check_square, is_singular, square_root
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.gaussian import Normal, gaussian
from markovshift.laws.scores import DEEPEST_SCORE, log_normal_density
from markovshift.laws.univariate import AtomlessLaw


class _Autoregression(Chain, ABC):
    """A far start stays far, so such a chain mixes uniformly only by forgetting it entirely."""

    _is_smooth = True

    @abstractmethod
    def _forgets(self, steps: int) -> bool:
        """Whether the state after that many steps is independent of the start."""

    def doeblin_constant(self, m: int = 1) -> float:
        return float(self._forgets(check_count("m", m, 1)))

    def _distance(self, t: int) -> Distance:
        return Distance(0.0, 0.0) if t and self._forgets(t) else Distance(1.0, 1.0, 1.0)


class _OneCoefficient(_Autoregression):
    """What follows from φ alone."""

    phi: float
    is_reversible = True

    def absolute_spectral_gap(self) -> float:
        return 1 - abs(self.phi)

    @cached_property
    def _gap(self) -> Gap:
        value = (1 - self.phi) * (1 + self.phi)
        return Gap(value, value, value, 1, "exact")

    def _log_correlation(self, lag: int) -> float:
        return lag * log_or_minus_infinity(abs(self.phi))

    def _forgets(self, steps: int) -> bool:
        return self.phi == 0

    def _coefficients(self, steps: int) -> tuple[float, float]:
        """φ^k and √(1 − φ^2k): the weights of the start and of the noise after k steps."""
        sign = -1 if self.phi < 0 and steps % 2 else 1
        return sign * abs(self.phi) ** steps, math.sqrt(self._decay(steps))


class AR1(_OneCoefficient):
    """X' = m + φ(X − m) + s√(1 − φ²)·Z, with the invariant law N(m, s²) and the gap 1 − φ².

    Parameters
    ----------
    phi : float
        The correlation of consecutive states, in (−1, 1).
    mean, sd : float or array
        Of the invariant law: a number, or one for each coordinate.
    dim : int
        The number of independent coordinates.

    References
    ----------
    Brockwell, P. J. and Davis, R. A. (1991). *Time Series: Theory and Methods*. Springer.

    Examples
    --------
    >>> ms.AR1(0.5).pseudo_spectral_gap().value
    0.75
    """

    def __init__(self, phi: float, mean: Any = 0.0, sd: Any = 1.0, dim: int = 1) -> None:
        self.phi = check_number("phi", phi, -1, 1)
        self.dim = check_count("dim", dim, 1)
        self._means = _per_coordinate("mean", mean, self.dim)
        self._sds = _per_coordinate("sd", sd, self.dim, low=0)
        self.mean = self._means if np.ndim(mean) else float(mean)
        self.sd = self._sds if np.ndim(sd) else float(sd)

    @cached_property
    def stationary(self) -> Law:
        if self.dim == 1:
            return Normal(self._means[0], self._sds[0])
        return gaussian(self._means, np.diag(self._sds**2))

    def moments_after(self, steps: int) -> tuple[Floats, Floats]:
        """A^k and C_k: after k steps from x the law is N(m + A^k(x − m), C_k)."""
        memory, spread = self._coefficients(steps)
        return memory * np.eye(self.dim), np.diag((spread * self._sds) ** 2)

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        path, spread = np.empty((n, self.dim)), self._coefficients(1)[1]
        path[0] = first
        for j in range(self.dim):
            _run_ar1(path[:, j], self.phi, self._means[j], spread * self._sds[j], rng)
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        memory, spread = self._coefficients(steps)
        noise = spread * self._sds * rng.standard_normal(states.shape)
        return self._means + memory * (states - self._means) + noise

    def _law_after(self, state: Floats, steps: int) -> Law:
        power, cov = self.moments_after(steps)
        return gaussian(self._means + power @ (state - self._means), cov)

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        memory, spread = self._coefficients(1)
        shocks = (y - self._means - memory * (x - self._means)) / (spread * self._sds)
        return log_normal_density(shocks) - np.log(spread * self._sds).sum()


class CopulaAR1(_OneCoefficient):
    """G⁻¹(Φ(X)) for a standard AR(1) X: any continuous law G, with the gap 1 − φ².

    Parameters
    ----------
    marginal : law
        The invariant law G, continuous and on the line.
    phi : float
        The correlation of consecutive normal scores, in (−1, 1).

    References
    ----------
    Chen, X. and Fan, Y. (2006). Estimation of copula-based semiparametric time series models.
    *Journal of Econometrics* 130, 307–335.

    Examples
    --------
    >>> from scipy import stats
    >>> ms.CopulaAR1(stats.pareto(3), phi=0.5).pseudo_spectral_gap().value
    0.75
    """

    def __init__(self, marginal: Any, phi: float) -> None:
        law = as_law(marginal, "marginal")
        if not isinstance(law, AtomlessLaw):
            raise ValueError(f"marginal must be a continuous law on the line, got {law!r}")
        self.marginal, self.dim = law, 1
        self.phi = check_number("phi", phi, -1, 1)
        self._scores = AR1(self.phi)

    @cached_property
    def stationary(self) -> Law:
        return self.marginal

    def sample(self, n: int, *, start: Any = None, rng: Any = None) -> Floats:
        if start is None:  # drawn as a score, since a state may round to the end of its support
            return quantiles_at_scores(self.marginal, self._scores.sample(n, rng=rng))
        return super().sample(n, start=start, rng=rng)

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        scores = self._scores.sample(n, start=self._inner_scores(first), rng=rng)
        path = quantiles_at_scores(self.marginal, scores)
        path[0] = first
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        scores = self._scores.advance(self._inner_scores(states), steps, rng)
        return quantiles_at_scores(self.marginal, scores)

    def _law_after(self, state: Floats, steps: int) -> Law:
        scores = self._scores.law_after(self._inner_scores(state), steps)
        return EmbeddedLaw(scores, partial(quantiles_at_scores, self.marginal))

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        if not self.marginal.has_density:
            self._unknown("log_transition_density", "its marginal has no density")
        start, end = (at_points(self._inner_scores, a.clip(*self.marginal.support)) for a in (x, y))
        logs = at_points(self.marginal.log_density, y)
        return logs + self._scores.log_transition_density(start, end) - log_normal_density(end)

    def _inner_scores(self, states: Floats) -> Floats:
        """Scores of states of the support. One on its very end is read as the nearest inside."""
        low, high = self.marginal.support
        outside = (states < low) | (states > high)
        if outside.any():
            raise ValueError(
                f"a state must lie in the marginal's support [{low:g}, {high:g}], "
                f"got {states[outside][0]:g}"
            )
        inside = np.clip(states, np.nextafter(low, high), np.nextafter(high, low))
        return normal_scores(self.marginal, inside).clip(-DEEPEST_SCORE, DEEPEST_SCORE)


class VAR1(_Autoregression):
    """X' = m + A(X − m) + Z with Z ~ N(0, C). It is not reversible in general.

    Parameters
    ----------
    A : array
        A square matrix whose eigenvalues lie inside the unit circle.
    cov : array, optional
        The noise's covariance C, by default the identity. It may be singular, as in the
        companion form of AR(p), if the noise reaches every direction in the end.
    mean : float or array, optional
        m, by default 0.

    References
    ----------
    Lütkepohl, H. (2005). *New Introduction to Multiple Time Series Analysis*. Springer.

    Examples
    --------
    >>> gap = ms.VAR1([[0.5, 4], [0, 0.5]]).pseudo_spectral_gap()
    >>> round(gap.value, 4), gap.lag
    (0.2213, 3)
    """

    def __init__(self, A: ArrayLike, cov: ArrayLike | None = None, mean: Any = None) -> None:
        self.A = check_square("A", A)
        self.dim = len(self.A)
        self._radius = float(np.abs(np.linalg.eigvals(self.A)).max())
        if self._radius >= 1:
            raise ValueError(
                f"A must have a spectral radius below 1, or there is no invariant law; "
                f"got {self._radius:.6g}"
            )
        self.cov = check_covariance(np.eye(self.dim) if cov is None else cov, self.dim)
        self.mean = _per_coordinate("mean", 0.0 if mean is None else mean, self.dim)
        self._noise_root = square_root(self.cov)
        self._doublings = _doublings(self.A, self.cov)
        self._variance = self._doublings[-1][1]
        if is_singular(self._variance):
            raise ValueError(
                f"A and cov must give a stationary covariance of full rank, got "
                f"{self._variance.tolist()}; use Embedded for a chain that lives in a subspace"
            )
        self._root = np.linalg.cholesky(self._variance)

    @cached_property
    def stationary(self) -> Law:
        return gaussian(self.mean, self._variance)

    @cached_property
    def is_reversible(self) -> bool:
        whitened = np.linalg.solve(self._root, (np.eye(self.dim) - self.A) @ self._root)
        return bool(np.abs(whitened - whitened.T).max() <= 1e-10 * np.abs(whitened).max())

    def absolute_spectral_gap(self) -> float:
        return 1.0 if self._forgets(self.dim) else 1 - self._radius

    @broadcasts
    def log_transition_density(self, x: Floats, y: Floats) -> Floats:
        if is_singular(self.cov):
            self._unknown("log_transition_density", "its noise has no density")
        whitening = np.linalg.inv(self._noise_root)
        shocks = (y - self.mean - (x - self.mean) @ self.A.T) @ whitening.T
        return log_normal_density(shocks) + np.linalg.slogdet(whitening)[1]

    def moments_after(self, steps: int) -> tuple[Floats, Floats]:
        """A^k and C_k: after k steps from x the law is N(m + A^k(x − m), C_k)."""
        if steps.bit_length() > len(self._doublings):
            return np.zeros_like(self.A), self._variance
        power, cov = np.eye(self.dim), np.zeros_like(self.A)
        for bit, (factor, added) in enumerate(self._doublings):
            if steps >> bit & 1:
                power, cov = factor @ power, factor @ cov @ factor.T + added
        return power, cov

    @cached_property
    def _gap(self) -> Gap:
        # Rounding moves the eigenvalues of a full matrix, which shows in a gap below about 1e-6.
        absolute = self.absolute_spectral_gap()
        full = np.tril(self.A, -1).any() and np.triu(self.A, 1).any()
        rounding = 1e-15 / absolute if full else 0.0
        value, lag, high = search_lags(self._decay, absolute_gap=absolute * (1 + rounding))
        error = rounding * value if rounding > 1e-9 else 0.0
        return Gap(value, max(value - error, 0.0), high + error, lag, "exact")

    def _log_correlation(self, lag: int) -> float:
        power, cov = self.moments_after(lag)
        correlation = np.linalg.norm(np.linalg.solve(self._root, power @ self._root), 2)
        if correlation < 0.5:
            return log_or_minus_infinity(float(correlation))
        whitened = np.linalg.solve(self._root, np.linalg.solve(self._root, cov).T)
        return math.log1p(-max(np.linalg.eigvalsh(whitened)[0], 0.0)) / 2

    def _forgets(self, steps: int) -> bool:
        """A nilpotent matrix vanishes by the power ``dim``; a later 0 is only underflow."""
        power = np.eye(self.dim)
        for _ in range(min(steps, self.dim)):
            power = self.A @ power
            if not power.any():
                return True
            power = np.ldexp(power, -np.frexp(np.abs(power).max())[1])
        return False

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        path = np.empty((n, self.dim))
        path[0] = first
        _run_var1(path, self.A, self.mean, self._noise_root, rng)
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        power, cov = self.moments_after(steps)
        noise = rng.standard_normal(states.shape) @ square_root(cov).T
        return self.mean + (states - self.mean) @ power.T + noise

    def _law_after(self, state: Floats, steps: int) -> Law:
        power, cov = self.moments_after(steps)
        return gaussian(self.mean + power @ (state - self.mean), cov)


def _per_coordinate(name: str, value: Any, dim: int, low: float = -math.inf) -> Floats:
    entries = list(value) if np.ndim(value) else [value] * dim
    if len(entries) != dim:
        raise ValueError(f"{name} must be a number, or {dim} of them (dim), got {value!r}")
    vector = np.array([check_number(name, entry, low) for entry in entries])
    vector.flags.writeable = False
    return vector


# Drawing the noise inside the loop hides the recursion's latency, and needs no second array.
@kernel
def _run_ar1(path: Floats, phi: float, mean: float, noise: float, rng: Generator) -> None:
    deviation = path[0] - mean
    for t in range(1, len(path)):
        deviation = phi * deviation + noise * rng.standard_normal()
        path[t] = mean + deviation


@kernel(fastmath={"reassoc", "contract"})
def _run_var1(path: Floats, A: Floats, mean: Floats, root: Floats, rng: Generator) -> None:
    d = len(mean)
    correlated = (root != np.diag(np.diag(root))).any()
    deviation, following, noise = path[0] - mean, np.empty(d), np.empty(d)
    for t in range(1, len(path)):
        for i in range(d):
            noise[i] = rng.standard_normal()
        for i in range(d):
            total = _row_times(root, i, noise) if correlated else root[i, i] * noise[i]
            following[i] = total + _row_times(A, i, deviation)
        for i in range(d):
            deviation[i] = following[i]
            path[t, i] = mean[i] + following[i]


@kernel(fastmath={"reassoc", "contract"}, inline="always")
def _row_times(matrix: Floats, row: int, vector: Floats) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += matrix[row, j] * vector[j]
    return total


def _doublings(A: Floats, cov: Floats) -> list[tuple[Floats, Floats]]:
    """A^k and C_k for k = 1, 2, 4, … until A^k vanishes, when C_k is Σ."""
    identity = np.eye(len(A))
    power, deficit = A, identity - A
    pairs = [(power, cov)]
    while power.any():
        with np.errstate(over="ignore", invalid="ignore"):
            cov = cov + power @ cov @ power.T
            # Squaring would double the error of an entry near 1 each time; I − A^k does not.
            deficit, squared = deficit @ (identity + power), power @ power
        if len(pairs) > 80 or not np.isfinite(cov).all():
            raise ValueError(f"A must be stable, but its powers do not fall to 0: {A.tolist()}")
        power = identity - deficit if np.abs(np.diag(squared)).max() > 0.5 else squared
        pairs.append((power, (cov + cov.T) / 2))
    return pairs
