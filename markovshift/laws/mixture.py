"""Mixtures, such as the training law μ_n = (n_P π^P + n_Q π^Q) / n."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats
from markovshift.laws.adapters import as_parts
from markovshift.laws.base import Law, Masses, Nodes, as_probabilities, own_metric
from markovshift.laws.finite import choose
from markovshift.laws.masses import mix_masses
from markovshift.laws.tails import Tail, heaviest
from markovshift.laws.univariate import UnivariateLaw, invert_tail
from markovshift.neighbors.metrics import Metric


class Mixture(Law):
    """The law that draws from ``laws[i]`` with a probability in proportion to ``weights[i]``.

    Parameters
    ----------
    laws : sequence of laws, chains or SciPy distributions
        Of one dimension. Some may be singular or discrete.
    weights : array
        Probabilities or sample sizes. A law of weight 0 is left out.

    Notes
    -----
    A mixture of continuous laws on the line also has ``logpdf``, ``cdf``, ``ppf`` and the like.

    References
    ----------
    Pathak, Ma and Wainwright (2022), arXiv 2202.02837, bound the risk by ρ from the mixture of the
    source and the target, weighted by their sample sizes.

    Examples
    --------
    >>> from scipy import stats
    >>> law = ms.Mixture([stats.uniform(), ms.FiniteLaw([1.0], [0.5])], [900, 100])
    >>> round(law.ball_mass(0.5, 0.05), 6)
    0.19
    """

    laws: tuple[Law, ...]
    weights: Floats

    def __new__(cls, laws: Iterable[Any], weights: ArrayLike) -> "Mixture":
        parts = _flatten([as_parts(law, "each of laws") for law in laws], weights)
        continuous = all(isinstance(law, UnivariateLaw) for law in parts)
        self = super().__new__(UnivariateMixture if continuous else Mixture)
        self.laws, self.weights = tuple(parts), np.array(list(parts.values()))
        self.dim = self.laws[0].dim
        self.n_scores = 1 if continuous else 1 + max(law.n_scores for law in self.laws)
        self.simulated = any(law.simulated for law in self.laws)
        return self

    @cached_property
    def noise(self) -> float:
        return max(law.noise for law in self.laws)

    @cached_property
    def accuracy(self) -> float:
        return max(law.accuracy for law in self.laws)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.laws, self.weights

    @property
    def metric(self) -> Metric | None:  # type: ignore[override]
        return own_metric(self.laws)

    def components(self) -> list[tuple[Law, float]]:
        return list(zip(self.laws, self.weights.tolist(), strict=True))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        picks, points = choose(self.weights, rng.standard_normal(n)), np.empty((n, self.dim))
        for i, law in enumerate(self.laws):
            points[picks == i] = law.draw(int(np.sum(picks == i)), rng)
        return points

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        picks, points = choose(self.weights, scores[:, 0]), np.empty((len(scores), self.dim))
        for i, law in enumerate(self.laws):
            points[picks == i] = law.from_scores(scores[picks == i, 1 : 1 + law.n_scores], rng)
        return points

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        share = max(8, size // len(self.laws))
        return self._join([law.rule(share, rng, depth) for law in self.laws])

    def atoms(self) -> Nodes | None:
        tables = [atoms for law in self.laws if (atoms := law.atoms()) is not None]
        return self._join(tables) if len(tables) == len(self.laws) else None

    def _join(self, rules: list[Nodes]) -> Nodes:
        weights = [rule.weights * weight for rule, weight in zip(rules, self.weights, strict=True)]
        return Nodes(np.vstack([rule.points for rule in rules]), np.concatenate(weights))

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        parts = [law.masses(x, h, metric, effort) for law in self.laws]
        return mix_masses(parts, np.log(self.weights).tolist())

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        lower, upper = np.min([law.distance(x, metric) for law in self.laws], axis=0)
        return lower, upper

    def log_density(self, x: Floats) -> Floats | None:
        if not all(law.has_density for law in self.laws):
            return None
        logs = np.array([law.log_density(x) for law in self.laws])
        return np.logaddexp.reduce(logs + np.log(self.weights)[:, None])

    def tail(self, direction: Floats) -> Tail:
        return heaviest([law.tail(direction) for law in self.laws])

    def intervals(self) -> Any:
        parts = [intervals for law in self.laws if (intervals := law.intervals()) is not None]
        return np.vstack(parts) if len(parts) == len(self.laws) else None

    def landmarks(self) -> Floats:
        return np.concatenate([law.landmarks() for law in self.laws])

    def marginal(self, axis: int) -> Law | None:
        parts = [law.marginal(axis) for law in self.laws]
        return None if None in parts else Mixture(parts, self.weights)

    def __repr__(self) -> str:
        if len(self.laws) > 6:
            return f"Mixture(<{len(self.laws):,} laws>, dim={self.dim})"
        weights = ", ".join(f"{weight:.4g}" for weight in self.weights)
        return f"Mixture({list(self.laws)}, [{weights}])"


class UnivariateMixture(Mixture, UnivariateLaw):
    """What `Mixture` returns for continuous laws on the line."""

    laws: tuple[UnivariateLaw, ...]

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return min(law.support[0] for law in self.laws), max(law.support[1] for law in self.laws)

    def _log_mean(self, method: str, x: ArrayLike) -> Floats:
        logs = np.array([getattr(law, method)(x) + np.log(w) for law, w in self.components()])
        top = logs.max(axis=0)
        with np.errstate(invalid="ignore"):  # several times quicker than logaddexp
            return top + np.log(np.exp(np.fmax(logs - top, -100)).sum(axis=0))

    def log_density(self, x: Floats) -> Floats:
        return self.logpdf(x[:, 0])

    def logpdf(self, x: ArrayLike) -> Floats:
        return self._log_mean("logpdf", x)

    def logcdf(self, x: ArrayLike) -> Floats:
        return np.minimum(self._log_mean("logcdf", x), 0.0)

    def logsf(self, x: ArrayLike) -> Floats:
        return np.minimum(self._log_mean("logsf", x), 0.0)

    def cdf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logsf(x))

    def ppf(self, p: ArrayLike) -> Floats:
        return self._invert(self.logcdf, [law.ppf(p) for law in self.laws], p)

    def isf(self, p: ArrayLike) -> Floats:
        return self._invert(self.logsf, [law.isf(p) for law in self.laws], p)

    def _invert(self, log_tail: Any, quantiles: list[Floats], p: ArrayLike) -> Floats:
        """A mixture's quantile lies between those of its components."""
        low, high = np.min(quantiles, axis=0), np.max(quantiles, axis=0)
        root = invert_tail(log_tail, low, high, p)
        # No sign changes at p = 0 or 1, or where the components agree: the root is an end.
        end = np.where(np.less(p, 0.5) == (log_tail == self.logcdf), low, high)
        return np.where(np.isnan(root), end, root)

    from_scores = UnivariateLaw.from_scores

    def log_mass(self, x: Floats, h: Floats) -> Floats:
        return self.masses(x[:, None], h[:, None], "euclidean", 0).log[:, 0]


def _flatten(laws: list[list[tuple[Law, float]]], weights: ArrayLike) -> dict[Law, float]:
    """Each distinct component of positive weight, those of nested mixtures too."""
    shares = as_probabilities("weights", weights, normalize=True)
    if len(shares) != len(laws):
        raise ValueError(f"there are {len(laws)} laws but {len(shares)} weights")
    dims = sorted({law.dim for pieces in laws for law, _ in pieces})
    if len(dims) > 1:
        raise ValueError(f"the laws of a mixture must have one dimension, got {dims}")
    parts: dict[Law, float] = {}
    for pieces, share in zip(laws, shares, strict=True):
        for law, own in pieces:
            for part, weight in law.components() if share * own > 0 else ():
                parts[part] = parts.get(part, 0.0) + share * own * weight
    return parts
