"""The rates of convergence that the exponents imply, and the h and k that attain them.

Each rate r says that the risk is at most of order n^(−r), up to logarithms, over all β-Hölder
functions. With both samples it is at most of order 1/(n_P^r_source + n_Q^r_target).

==================  ===============  ================
estimator           source rate      target rate
==================  ===============  ================
Nadaraya–Watson     2β/(2β + α)      2β/(2β + d_Q)
constant k-NN       g/(g + 1)        r₀/(2r₀ + d)
local k-NN          g                r₀/(r₀ + d)
==================  ===============  ================

d_Q is the target's α against itself, and the k-NN rates are capped at 2β/(2β + d).
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import check_number
from markovshift.chains.base import Chain
from markovshift.errors import AccuracyError, Notice
from markovshift.laws.convert import as_law
from markovshift.risk.density_exponents import (
    density_faults,
    density_ratio_exponent,
    pseudo_moment_order,
)
from markovshift.risk.exponents import alpha
from markovshift.similarity.arguments import as_pair, check_sizes


class Rate(NamedTuple):
    """The risk falls as n^(−source) with source rows alone, and as n^(−target) with target rows.

    A rate is 0 where the theory promises no convergence, and NaN where it does not apply at all.
    ``caveats`` names each assumption that fails; without any, the rates are theorems.
    """

    source: float
    target: float
    caveats: tuple[str, ...]

    def order(self, n_source: int, n_target: int = 0) -> float:
        """1/(n_P^source + n_Q^target): the risk's order, without its constant and logarithms."""
        sizes = check_sizes(n_source, n_target)
        return 1 / sum(n**rate for n, rate in zip(sizes, self[:2], strict=True) if n)


class _Found(NamedTuple):
    """An exponent, or NaN and the reason."""

    value: float
    caveats: tuple[str, ...] = ()


def nadaraya_watson_rate(alpha: ArrayLike, beta: float = 1.0) -> Any:
    """2β/(2β + α)."""
    return 2 * beta / (2 * beta + np.asarray(alpha, dtype=np.float64))


def constant_knn_rate(g: ArrayLike, beta: float = 1.0, dim: int = 1) -> Any:
    """g/(g + 1), capped at 2β/(2β + d). For the target's rate, g is r₀/(r₀ + d)."""
    capped = np.minimum(g, 2 * beta / dim)
    return capped / (capped + 1)


def local_knn_rate(g: ArrayLike, beta: float = 1.0, dim: int = 1) -> Any:
    """g, capped at 2β/(2β + d). For the target's rate, g is r₀/(r₀ + d)."""
    return np.minimum(g, 2 * beta / (2 * beta + dim))


@dataclass(frozen=True, repr=False)
class Rates:
    """What `rates` returns. Each member is computed when it is first used."""

    source: Any
    target: Any
    beta: float
    metric: Any

    @property
    def alpha(self) -> float:
        """α, with ρ_h(π^P, π^Q) ≍ h^(−α)."""
        return self._alphas[0].value

    @property
    def target_dimension(self) -> float:
        """d_Q, with ρ_h(π^Q, π^Q) ≍ h^(−d_Q). Unbounded tails raise it above the dimension."""
        return self._alphas[1].value

    @property
    def density_ratio_exponent(self) -> float:
        """g, the supremum of those with ∫ q/p^g < ∞."""
        return self._densities[0].value

    @property
    def pseudo_moment_order(self) -> float:
        """r₀, the supremum of those with ∫ q^(d/(r₀ + d)) < ∞."""
        return self._densities[1].value

    @cached_property
    def nadaraya_watson(self) -> Rate:
        """The rates of Nadaraya–Watson with the uniform kernel, at `bandwidth`."""
        caveats = [caveat for found in self._alphas for caveat in found.caveats]
        exponents = [found.value for found in self._alphas]
        for i, (role, chain) in enumerate(self._roles):
            if math.isinf(exponents[i]):
                caveats.append(f"ρ is infinite for {role} rows alone, so they promise no rate")
            if isinstance(chain, Chain) and chain.pseudo_spectral_gap().high == 0:
                caveats.append(f"the {role} chain has no gap, which the bound needs")
        source, target = nadaraya_watson_rate(exponents, self.beta).tolist()
        return Rate(source, target, tuple(caveats))

    @cached_property
    def constant_knn(self) -> Rate:
        """The rates of k-NN with the constant `k`."""
        return Rate(*self._knn_rates(constant_knn_rate), self._knn_caveats)

    @cached_property
    def local_knn(self) -> Rate:
        """The rates of k-NN under the density rule, for any fixed κ."""
        return Rate(*self._knn_rates(local_knn_rate), self._knn_caveats)

    def bandwidth(self, n_source: int, n_target: int = 0) -> float:
        """The order of the best h, (n_P^((2β + d_Q)/(2β + α)) + n_Q)^(−1/(2β + d_Q)).

        Its constant is 1, whatever the unit of length; `ShiftModel.best_bandwidth` has one.
        """
        sizes = check_sizes(n_source, n_target)
        powers = [
            (n, 2 * self.beta + found.value) for n, found in zip(sizes, self._alphas, strict=True)
        ]
        usable = [(n, power) for n, power in powers if n and math.isfinite(power)]
        if not usable:
            raise ValueError(
                f"the theory gives no bandwidth: {'; '.join(self.nadaraya_watson.caveats)}"
            )
        last = usable[-1][1]
        return float(sum(n ** (last / power) for n, power in usable) ** (-1 / last))

    def k(self, n_source: int, n_target: int = 0, *, kappa: float = 1.0) -> tuple[int, int]:
        """The constant rule's k for each sample: ⌈κ·λ^(1 − r)·n^r⌉, λ = max(1, log(n_P + n_Q))."""
        sizes, scale = check_sizes(n_source, n_target), check_number("kappa", kappa, 0)
        log, ks = max(1.0, math.log(sum(sizes))), []
        for n, rate, (role, chain) in zip(
            sizes, self._knn_rates(constant_knn_rate), self._roles, strict=True
        ):
            if n and math.isnan(rate):
                law = as_law(chain)
                dim = getattr(law, "base", law).dim
                rate = float(constant_knn_rate(math.inf, self.beta, dim))
                message = (
                    f"the theory gives no k for the {role}'s rows; using that of no shift, d={dim}"
                )
                warnings.warn(message, Notice, stacklevel=2)
            ks.append(n and min(n, math.ceil(scale * log ** (1 - rate) * n**rate)))
        return ks[0], ks[1]

    @property
    def _roles(self) -> tuple[tuple[str, Any], ...]:
        return ("source", self.source), ("target", self.target)

    @cached_property
    def _alphas(self) -> list[_Found]:
        return [self._alpha(name, law) for name, law in (("α", self.source), ("d_Q", self.target))]

    def _alpha(self, name: str, law: Any) -> _Found:
        try:
            found = alpha(law, self.target, metric=self.metric)
        except AccuracyError as error:
            return _Found(math.nan, (f"{name} is unknown: {error}",))
        loose = found.method == "samples" or found.high > found.low + 0.1
        interval = f"{name} is an estimate, between {found.low:.2f} and {found.high:.2f}"
        return _Found(found.value, (interval,) if loose else ())

    @cached_property
    def _densities(self) -> list[_Found]:
        def attempt(exponent: Callable[..., float], *laws: Any) -> _Found:
            try:
                return _Found(exponent(*laws))
            except AccuracyError as error:
                return _Found(math.nan, (str(error),))
            except ValueError:
                return _Found(math.nan, ("the paper needs densities, and none is known here",))

        return [
            attempt(density_ratio_exponent, self.source, self.target),
            attempt(pseudo_moment_order, self.target),
        ]

    def _knn_rates(self, rate: Callable[..., Any]) -> tuple[float, float]:
        dim = as_law(self.target).dim
        exponents = [self.density_ratio_exponent, 1 / (1 + dim / self.pseudo_moment_order)]
        return tuple(rate(exponents, self.beta, dim).tolist())

    @cached_property
    def _knn_caveats(self) -> tuple[str, ...]:
        caveats = [caveat for found in self._densities for caveat in found.caveats]
        for role, chain in self._roles:
            caveats += [
                f"the {role} {fault}, which the paper excludes"
                for fault in density_faults(as_law(chain))
            ]
            if isinstance(chain, Chain) and chain.pseudo_spectral_gap().low < 1 - 1e-9:
                caveats.append(f"the {role}'s rows are dependent, and the paper's are not")
        return tuple(dict.fromkeys(caveats))

    def __repr__(self) -> str:
        named = {
            "Nadaraya–Watson": self.nadaraya_watson,
            "constant k-NN": self.constant_knn,
            "local k-NN": self.local_knn,
        }
        lines = [
            f"β = {self.beta:g}, α = {self.alpha:.3g}, d_Q = {self.target_dimension:.3g}, "
            f"g = {self.density_ratio_exponent:.3g}, r₀ = {self.pseudo_moment_order:.3g}",
            f"{'risk ≲ n^(−r)':<17} source  target",
            *(f"{name:<17} {rate.source:6.3f}  {rate.target:6.3f}" for name, rate in named.items()),
            *(f"Nadaraya–Watson: {caveat}." for caveat in self.nadaraya_watson.caveats),
            *(f"k-NN: {caveat}." for caveat in self._knn_caveats),
        ]
        return "\n".join(lines)


def rates(source: Any, target: Any, *, beta: float = 1, metric: Any = None) -> Rates:
    """The exponents of a shift, the rates that follow, and the theory's h and k.

    Parameters
    ----------
    source, target : law, chain, SciPy distribution or array of points
    beta : float
        The Hölder exponent of f, in (0, 1].
    metric : str, FiniteMetric or square array, optional

    Returns
    -------
    Rates
        Printing it gives a table, with each assumption that fails.

    Examples
    --------
    >>> import markovshift as ms; from scipy import stats
    >>> ms.rates(stats.pareto(1), stats.pareto(1)).local_knn.source
    0.5
    """
    as_pair(source, target)
    return Rates(source, target, check_number("beta", beta, 0, 1, "(]"), metric)
