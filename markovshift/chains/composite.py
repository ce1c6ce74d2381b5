"""Chains made of other chains: independent coordinates, and images under a map.

A product's s_k is the largest of its factors'. A one-to-one map keeps every s_k; any other map
leaves fewer functions of the state to correlate, so the gap can only rise.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Seed, check_finite
from markovshift.chains.base import Chain, Distance, check_chain, draw_state
from markovshift.chains.finite_parts import product_matrix
from markovshift.chains.forwarding import ForwardingChain
from markovshift.chains.preimages import Preimages
from markovshift.errors import Notice
from markovshift.gap import Gap, Method, search_lags
from markovshift.laws.base import Law
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.product import ProductLaw

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain

_BY_CERTAINTY: tuple[Method, ...] = ("exact", "quadrature", "estimated")


class Product(Chain):
    """Independent chains side by side, each giving its coordinates to the state.

    Parameters
    ----------
    *chains : Chain

    References
    ----------
    Witsenhausen, H. S. (1975). On sequences of pairs of dependent random variables. *SIAM Journal
    on Applied Mathematics* 28, 100–113.

    Examples
    --------
    >>> chain = ms.Product(ms.AR1(0.5), ms.AR1(0.25))
    >>> chain.dim, chain.pseudo_spectral_gap().value
    (2, 0.75)
    """

    def __init__(self, *chains: Chain) -> None:
        if not chains:
            raise ValueError("a product needs at least one chain")
        self.chains = tuple(check_chain("each of chains", chain) for chain in chains)
        self.dim = sum(chain.dim for chain in chains)
        if any(chain.metric is not None for chain in chains):
            message = "a product does not keep its factors' metrics: it measures between points"
            warnings.warn(message, Notice, stacklevel=2)

    @cached_property
    def stationary(self) -> Law:
        return ProductLaw(*self.chains)

    @cached_property
    def finite(self) -> "FiniteChain | None":
        parts = [chain.finite for chain in self.chains if chain.finite is not None]
        return product_matrix(parts) if len(parts) == len(self.chains) else None

    @cached_property
    def is_reversible(self) -> bool:
        return all(chain.is_reversible for chain in self.chains)

    def sample(self, n: int, *, start: Any = None, rng: Seed = None) -> Floats:
        if start is not None:
            return super().sample(n, start=start, rng=rng)
        n, rng = self._check_length(n), np.random.default_rng(rng)
        return np.hstack([chain.sample(n, rng=rng) for chain in self.chains])

    def absolute_spectral_gap(self) -> float:
        return min(chain.absolute_spectral_gap() for chain in self.chains)

    def doeblin_constant(self, m: int = 1) -> float:
        return math.prod(chain.doeblin_constant(m) for chain in self.chains)

    def mixing_time(self) -> float:
        if self.finite is not None:
            return self.finite.mixing_time()
        for chain in self.chains:
            with suppress(NotImplementedError):
                if chain.mixing_time() == math.inf:
                    return math.inf
        return super().mixing_time()

    def replace(self, *, chains: Any = None) -> "Product":  # type: ignore[override]
        return Product(*(self.chains if chains is None else chains))

    @cached_property
    def _gap(self) -> Gap:
        gaps = [chain.pseudo_spectral_gap() for chain in self.chains]
        value, low, high = np.min([(gap.value, gap.low, gap.high) for gap in gaps], axis=0).tolist()
        lag = 1
        if value > 0 and any(gap.lag > 1 for gap in gaps):
            value, low, high, lag = self._searched(gaps, high)
        # A factor that is surely faster than the product does not make its gap any less certain.
        slow = [gap for gap in gaps if lag > 1 or gap.low <= high]
        method = max((gap.method for gap in slow), key=_BY_CERTAINTY.index)
        advice = {flag: sentence for gap in gaps for flag, sentence in gap.advice.items()}
        return Gap(value, low, high, lag, method, advice)

    def _searched(self, gaps: list[Gap], high: float) -> tuple[float, float, float, int]:
        """Where a factor has no s_k, a bound stands in, and ``high`` stays the least gap."""
        decays = [_decay_or_bound(*pair) for pair in zip(self.chains, gaps, strict=True)]
        peak = search_lags(lambda lag: min(decay(lag) for decay in decays))
        if all(map(_has_correlations, self.chains)):
            high = min(high, peak.high * max(gap.high / gap.value for gap in gaps))
        low = peak.value * min(gap.low / gap.value for gap in gaps)
        return peak.value, low, max(high, peak.value), peak.lag

    def _log_correlation(self, lag: int) -> float:
        return max(chain._log_correlation(lag) for chain in self.chains)

    def _distance(self, t: int) -> Distance:
        if self.finite is not None:
            return super()._distance(t)
        lows, highs, singulars = np.transpose([chain._distance(t) for chain in self.chains])
        singular, high = _any_of(singulars), _any_of(highs)
        return Distance(min(max(float(lows.max()), singular), high), high, singular)

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        return np.hstack([chain._path(own, n, rng) for chain, own in self._split(first)])

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        return np.hstack([chain.advance(own, steps, rng) for chain, own in self._split(states)])

    def _law_after(self, state: Floats, steps: int) -> Law:
        return ProductLaw(*(chain.law_after(own, steps) for chain, own in self._split(state)))

    def _split(self, states: Floats) -> list[tuple[Chain, Floats]]:
        stops = np.cumsum([chain.dim for chain in self.chains])
        return list(zip(self.chains, np.split(states, stops[:-1], axis=-1), strict=True))

    def __repr__(self) -> str:
        return f"Product({', '.join(map(repr, self.chains))})"


class Embedded(ForwardingChain):
    """A chain seen through a map, as for a target on a curve or a face.

    Parameters
    ----------
    chain : Chain
        The chain that moves.
    embed : callable
        Maps its states, of shape (n, d), to points of shape (n, D).
    one_to_one : bool, optional
        Whether distinct states have distinct images. By default we search for two that do not.
        If there are any, the gap is only a lower bound, with ``high`` at 1.

    Notes
    -----
    A start is an embedded point, or where d ≠ D, a state of ``chain``. Only the latter will do
    for a map that is not one-to-one.

    References
    ----------
    Paulin, D. (2015). Concentration inequalities for Markov chains by Marton couplings and
    spectral methods. *Electronic Journal of Probability* 20, no. 79.

    Examples
    --------
    >>> parabola = ms.Embedded(ms.AR1(0.5), lambda t: np.hstack([t, t**2]))
    >>> parabola.dim, parabola.pseudo_spectral_gap().high
    (2, 0.75)
    """

    def __init__(
        self, chain: Chain, embed: Callable[[Floats], ArrayLike], *, one_to_one: bool | None = None
    ) -> None:
        self.chain, self.embed = check_chain("chain", chain), embed
        if one_to_one not in (None, True, False):
            raise ValueError(f"one_to_one must be True, False or None, got {one_to_one!r}")
        self.one_to_one = one_to_one
        self._law = EmbeddedLaw(chain, embed)
        self.dim = self._law.dim

    @cached_property
    def stationary(self) -> Law:
        return self._law

    @cached_property
    def finite(self) -> "FiniteChain | None":
        base = self.chain.finite
        if base is None or self._twin is not self.chain:
            return None
        points = self._image(base.points)
        return type(base)(base.transition_matrix, states=base.states, points=points)

    def sample(self, n: int, *, start: Any = None, rng: Seed = None) -> Floats:
        n, rng = self._check_length(n), np.random.default_rng(rng)
        if start is not None and not isinstance(start, str):
            start = draw_state(start, rng)
            if len(start) == self.dim or len(start) != self.chain.dim:
                return super().sample(n, start=start, rng=rng)
        return self._image(self.chain.sample(n, start=start, rng=rng))

    def _path(self, first: Floats, n: int, rng: Generator) -> Floats:
        path = self._image(self.chain._path(self._behind(first[None])[0], n, rng))
        path[0] = first
        return path

    def _advance(self, states: Floats, steps: int, rng: Generator) -> Floats:
        return self._image(self.chain.advance(self._behind(states), steps, rng))

    def _law_after(self, state: Floats, steps: int) -> Law:
        return EmbeddedLaw(self.chain.law_after(self._behind(state[None])[0], steps), self.embed)

    def _image(self, states: Floats) -> Floats:
        points = self._law.image(states)
        check_finite("the result of embed", points)
        return points

    def _behind(self, points: Floats) -> Floats:
        if self._twin is not self.chain:
            raise ValueError(
                f"embed is not one-to-one, so the point {points[0].tolist()} does not tell where "
                "the chain is; move the inner chain and embed its states"
            )
        distinct, places = np.unique(points, axis=0, return_inverse=True)
        return self._preimages.states_behind(distinct)[places.ravel()]

    @cached_property
    def _preimages(self) -> Preimages:
        base = self.chain.finite
        return Preimages(self._law, None if base is None else base.points)

    @cached_property
    def _twin(self) -> Chain:  # type: ignore[override]
        faithful = not self._preimages.folded if self.one_to_one is None else self.one_to_one
        return self.chain if faithful else _Folded(self.chain)


class _Folded(Chain):
    """What is left of a chain's dependence after a map that is not one-to-one: bounds."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain

    @cached_property
    def is_reversible(self) -> bool:
        return self.chain.is_reversible or self._unknown("is_reversible")

    def pseudo_spectral_gap(self) -> Gap:
        gap = self.chain.pseudo_spectral_gap()
        return Gap(gap.value, gap.low, 1.0, gap.lag, gap.method, gap.advice)

    def _distance(self, t: int) -> Distance:
        return Distance(0.0, self.chain._distance(t).high)

    def _unknown(self, member: str, reason: str = "") -> Any:
        raise NotImplementedError(
            f"{member} is not known: embed is not one-to-one, so {self.chain!r} only bounds it"
        )


def _any_of(chances: Floats) -> float:
    """The chance that one of some independent events happens."""
    with np.errstate(divide="ignore"):
        return abs(float(np.expm1(np.log1p(-chances).sum())))


def _has_correlations(chain: Chain) -> bool:
    try:
        chain._log_correlation(1)
    except (NotImplementedError, ArithmeticError):
        return False
    return True


def _decay_or_bound(chain: Chain, gap: Gap) -> Callable[[int], float]:
    """1 − s_k², or the least that the gap allows: s_(mk) ≤ s_k^m at the gap's lag k."""
    if _has_correlations(chain):
        return chain._decay
    log_square = math.log1p(-min(gap.lag * gap.value, 1 - 1e-16))
    return lambda lag: -math.expm1(lag // gap.lag * log_square)
