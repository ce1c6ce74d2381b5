"""The rates of convergence that the exponents imply, and the h and k that attain them.

Each rate r says that the risk is at most of order n^(−r), up to logarithms, over all β-Hölder
functions. With both samples it is at most of order 1/(n_P^r_source + n_Q^r_target).

A fit over balls of radius h has the risk h^(2β) + ρ_(h,n)/n, and its rate is the best balance of
the two terms. The effective ρ is at most ρ_h ≍ h^(−α), which gives 2β/(2β + α). With densities,
ρ_(h,n)/n is also at most of order (n·h^d)^(−s) for s = min(g, 1), which gives 2βs/(2β + sd)
even where ρ is infinite. The better of the two holds.

The rate of k-NN is g/(g + 1) with a constant k, and g with a local one, both capped at
2β/(2β + d). For the target's own rows, α is d_Q, its α against itself, and g is r₀/(r₀ + d).
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from markovshift._checks import check_count, check_number
from markovshift._display import html_table
from markovshift.chains.base import Chain
from markovshift.errors import AccuracyError, Notice
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.risk.density_exponents import (
    density_faults,
    density_ratio_exponent,
    pseudo_moment_order,
)
from markovshift.risk.exponents import alpha
from markovshift.similarity.arguments import as_pair, check_sizes
from markovshift.similarity.rho import effective_rho

_SAME = 2e-3  # two rates this close are one, but for the error of the exponents
_SIZES = (10**6, 10**8, 10**10)  # between which a rate with no formula is read off the bound
_SETTLED = 0.02  # by this much a logarithmic factor moves such a reading


class Rate(NamedTuple):
    """The risk falls as n^(−source) with source rows alone, and as n^(−target) with target rows.

    A rate is 0 where the theory promises no convergence, and NaN where it does not apply or an
    exponent is unresolved. ``caveats`` names each assumption that fails; without any, the rates
    are theorems. ``minimax`` says of each of the two whether any estimator could do better.
    """

    source: float
    target: float
    caveats: tuple[str, ...]
    minimax: tuple[str, str]

    def order(self, n_source: int, n_target: int = 0) -> float:
        """1/(n_P^source + n_Q^target): the risk's order, without its constant and logarithms."""
        sizes = check_sizes(n_source, n_target)
        return 1 / sum(n**rate for n, rate in zip(sizes, self[:2], strict=True) if n)


class _Found(NamedTuple):
    """An exponent, or NaN and the reason."""

    value: float
    caveats: tuple[str, ...] = ()
    doubt: float = 0.0
    """How much higher an exponent from samples may be."""


def nadaraya_watson_rate(alpha: ArrayLike, beta: float = 1.0) -> Any:
    """2β/(2β + α)."""
    return 2 * beta / (2 * beta + np.asarray(alpha, dtype=np.float64))


def effective_rate(g: ArrayLike, beta: float = 1.0, dim: int = 1) -> Any:
    """2βs/(2β + sd) with s = min(g, 1). For the target's rate, g is r₀/(r₀ + d)."""
    capped = np.minimum(g, 1.0)
    return 2 * beta * capped / (2 * beta + capped * dim)


def constant_knn_rate(g: ArrayLike, beta: float = 1.0, dim: int = 1) -> Any:
    """g/(g + 1), capped at 2β/(2β + d). For the target's rate, g is r₀/(r₀ + d)."""
    capped = np.minimum(g, 2 * min(beta, 1) / dim)
    return capped / (capped + 1)


def local_knn_rate(g: ArrayLike, beta: float = 1.0, dim: int = 1) -> Any:
    """g, capped at 2β/(2β + d). For the target's rate, g is r₀/(r₀ + d)."""
    return np.minimum(g, nadaraya_watson_rate(dim, min(beta, 1)))


def _rate_of_bound(source: Law, target: Law, beta: float, metric: Any) -> _Found:
    """The rate at which h^(2β) = ρ_(h,n)/n falls, for laws that have neither a finite α nor a g."""
    size = float(np.ptp(np.quantile(target.sample(501, rng=0), [0.25, 0.75], axis=0), 0).max())

    def balance(n: int) -> float:
        def excess(log_risk: float) -> float:
            h = (size or 1.0) * math.exp(log_risk / (2 * beta))
            return log_risk - math.log(effective_rho(source, target, h, n, metric=metric) / n)

        return brentq(excess, -math.log(2 * n), _SETTLED, xtol=_SETTLED)

    try:
        earlier, later = -np.diff([balance(n) for n in _SIZES]) / np.diff(np.log(_SIZES))
    except AccuracyError as error:
        return _Found(math.nan, (f"the effective ρ gives no rate: {error}",))
    if abs(later - earlier) > _SETTLED:
        return _Found(math.nan, (f"the bound falls at {earlier:.2f}, then at {later:.2f}",))
    if later < _SETTLED / 2:
        return _Found(0.0)
    return _Found(float(later), (f"the rate {later:.2f} is read off the bound at n = 1e8 to 1e10",))


@dataclass(frozen=True, repr=False)
class Rates:
    """What `rates` returns. Each member is computed when it is first used."""

    source: Any
    target: Any
    beta: float
    metric: Any
    _known: dict[float, list[_Found]] = field(default_factory=dict, init=False, compare=False)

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
        """The rates of Nadaraya–Watson with the uniform kernel, which uses β up to 1."""
        return self.polynomial(0)

    @cached_property
    def local_polynomial(self) -> Rate:
        """The rates of a local polynomial of the least degree that uses all of β."""
        return self.polynomial(self._degree)

    def polynomial(self, degree: int) -> Rate:
        """The rates of a local polynomial at `bandwidth`. It uses β up to ``degree`` + 1."""
        beta = self._used(degree)
        found = self._ball_rates(beta)
        caveats = [caveat for each in found for caveat in each.caveats]
        for each, (role, chain) in zip(found, self._roles, strict=True):
            if each.value == 0:
                caveats.append(f"ρ is infinite for {role} rows alone, so they promise no rate")
            if isinstance(chain, Chain) and chain.pseudo_spectral_gap().high == 0:
                caveats.append(f"the {role} chain has no gap, which the bound needs")
        if beta > 1:
            caveats.append(
                "β above 1 assumes that each ball's rows fix the polynomial: a fixed share of its "
                "mass lies away from the zeros of any polynomial of that degree"
            )
        return self._rate([each.value for each in found], caveats)

    @cached_property
    def constant_knn(self) -> Rate:
        """The rates of k-NN with the constant `k`."""
        return self._rate(self._knn_rates(constant_knn_rate), self._knn_caveats)

    @cached_property
    def local_knn(self) -> Rate:
        """The rates of k-NN under the density rule, for any fixed κ."""
        return self._rate(self._knn_rates(local_knn_rate), self._knn_caveats)

    def bandwidth(self, n_source: int, n_target: int = 0, *, degree: int | None = None) -> float:
        """The order of the best h: n^(−r/(2β)) for one sample whose rate is r.

        It is for a local polynomial of this ``degree``: by default the least that uses all of β,
        which up to β = 1 is 0, Nadaraya–Watson. Its constant is 1, whatever the unit of length;
        `ShiftModel.best_bandwidth` has one.
        """
        sizes = check_sizes(n_source, n_target)
        degree = self._degree if degree is None else degree
        beta = self._used(degree)
        drawn = [
            (n, each.value) for n, each in zip(sizes, self._ball_rates(beta), strict=True) if n
        ]
        usable = [(n, 2 * beta / rate) for n, rate in drawn if rate > 0]
        if not usable or any(math.isnan(rate) for _, rate in drawn):
            reasons = "; ".join(self.polynomial(degree).caveats)
            raise ValueError(f"the theory gives no bandwidth: {reasons}")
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
        if math.isnan(found.value):
            return _Found(math.nan, (name + str(found).removeprefix("α"),))
        sampled = found.method == "samples"
        if not sampled and found.high <= found.low + 0.1:
            return _Found(found.value)
        interval = f"{name} is an estimate, between {found.low:.2f} and {found.high:.2f}"
        if sampled:
            return _Found(
                found.value, (f"{interval}; the rate takes the higher",), found.high - found.value
            )
        return _Found(found.value, (interval,))

    @property
    def _degree(self) -> int:
        return math.ceil(self.beta) - 1

    def _used(self, degree: int) -> float:
        return min(self.beta, check_count("degree", degree) + 1)

    def _ball_rates(self, beta: float) -> list[_Found]:
        if beta not in self._known:
            self._known[beta] = [self._ball_rate(side, beta) for side in (0, 1)]
        return self._known[beta]

    def _ball_rate(self, side: int, beta: float) -> _Found:
        """The better of the rates from α and from g, for the source's rows or the target's."""
        exponent = self._alphas[side]
        rate = float(nadaraya_watson_rate(exponent.value + exponent.doubt, beta))
        if exponent.value <= self._dim + _SAME:  # g could give no more
            return _Found(rate, exponent.caveats)
        effective = float(effective_rate(self._ratio_exponents[side], beta, self._dim))
        if not math.isnan(effective) and not rate >= effective - _SAME:
            return _Found(effective)
        if math.isinf(exponent.value) and math.isnan(effective):
            return _rate_of_bound(*as_pair(self._roles[side][1], self.target), beta, self.metric)
        return _Found(rate, exponent.caveats)

    def _rate(self, rates: Sequence[float], caveats: Sequence[str]) -> Rate:
        verdicts = self._minimax(0, rates[0]), self._minimax(1, rates[1])
        return Rate(rates[0], rates[1], tuple(dict.fromkeys(caveats)), verdicts)

    def _minimax(self, side: int, rate: float) -> str:
        """Whether this is the minimax rate from the source's rows, or from the target's."""

        def attains(exponent: float) -> bool:
            return abs(rate - nadaraya_watson_rate(exponent, self.beta)) <= _SAME

        if math.isnan(rate):
            return "not known"
        if attains(0):
            return "yes: no estimate of a mean beats 1/n"
        g, laws = self._ratio_exponents[side], as_pair(self._roles[side][1], self.target)
        if attains(self._dim) and not math.isnan(g):
            heavy = side == 1 and math.isfinite(self.pseudo_moment_order)
            return "yes, by Stone (1982)" + heavy * ", as r₀ ≥ 2β, the k-NN paper's threshold"
        exponent = self._alphas[side].value
        family = self._dim == 1 and self.beta <= 1 and 1 <= exponent < math.inf
        if attains(exponent) and family and all(law.bounded for law in laws):
            return "yes over the α-family, by Pathak, Ma and Wainwright (2022)"
        best = np.fmax(
            self._ball_rates(self.beta)[side].value, local_knn_rate(g, self.beta, self._dim)
        )
        if best > rate + _SAME:
            return f"no: another estimator reaches {best:.3f}"
        if side == 1 and self.pseudo_moment_order < 2 * self.beta <= 2:
            return "not known; below r₀ = 2β the k-NN paper rules out 2β/(2β + d) for any estimator"
        return "not known"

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

    @property
    def _dim(self) -> int:
        return as_law(self.target).dim

    @property
    def _ratio_exponents(self) -> tuple[float, float]:
        """g, and the target's g against itself."""
        return self.density_ratio_exponent, 1 / (1 + self._dim / self.pseudo_moment_order)

    def _knn_rates(self, rate: Callable[..., Any]) -> tuple[float, float]:
        return tuple(rate(self._ratio_exponents, self.beta, self._dim).tolist())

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
        return "\n".join(
            [
                self._headline(),
                f"{'risk ≲ n^(−r)':<17} {'rows':<6}  {'r':>5}  minimax?",
                *(
                    f"{name:<17} {role}  {r:5.3f}  {verdict}"
                    for name, role, r, verdict in self._rows()
                ),
                *self._notes(),
            ]
        )

    def _repr_html_(self) -> str:
        header = ["risk ≲ n^(−r)", "rows", "r", "minimax?"]
        return html_table(self._headline(), self._rows(), header, self._notes())

    def _headline(self) -> str:
        return (
            f"β = {self.beta:g}, α = {self.alpha:.3g}, d_Q = {self.target_dimension:.3g}, "
            f"g = {self.density_ratio_exponent:.3g}, r₀ = {self.pseudo_moment_order:.3g}"
        )

    def _rows(self) -> list[tuple[str, str, float, str]]:
        named = {
            **({"local polynomial": self.local_polynomial} if self._degree else {}),
            "Nadaraya–Watson": self.nadaraya_watson,
            "constant k-NN": self.constant_knn,
            "local k-NN": self.local_knn,
        }
        return [
            (name, role, (rate.source, rate.target)[side], rate.minimax[side])
            for name, rate in named.items()
            for side, role in enumerate(("source", "target"))
        ]

    def _notes(self) -> list[str]:
        name = "local polynomial" if self._degree else "Nadaraya–Watson"
        return [
            *(f"{name}: {caveat}." for caveat in self.local_polynomial.caveats),
            *(f"k-NN: {caveat}." for caveat in self._knn_caveats),
            *(["Nadaraya–Watson and k-NN use β up to 1 only."] if self._degree else []),
        ]


def rates(source: Any, target: Any, *, beta: float = 1, metric: Any = None) -> Rates:
    """The exponents of a shift, the rates that follow, and the theory's h and k.

    Parameters
    ----------
    source, target : law, chain, SciPy distribution or array of points
    beta : float
        The Hölder exponent of f. Above 1, f has ⌈β⌉ − 1 derivatives, and only a local
        polynomial gains from them.
    metric : str, FiniteMetric or square array, optional

    Returns
    -------
    Rates
        Printing it gives a table, with each assumption that fails and whether each rate is known
        to be minimax.

    References
    ----------
    Trottner, "Covariate shift in nonparametric regression with Markovian design",
    arXiv 2307.08517.

    "Transfer learning under covariate shift: local k-nearest neighbours regression with
    heavy-tailed design", Theorems 9 and 11.

    Stone, "Optimal global rates of convergence for nonparametric regression", Annals of
    Statistics 10, 1982.

    Examples
    --------
    >>> from scipy import stats
    >>> round(ms.rates(stats.expon(), stats.expon(scale=2)).nadaraya_watson.source, 3)
    0.4
    >>> ms.rates(stats.pareto(1), stats.pareto(1)).local_knn.source
    0.5
    """
    as_pair(source, target)
    return Rates(source, target, check_number("beta", beta, 0), metric)
