"""A chain whose dependence is that of another: a relabelled chain, or a front for several forms."""

from functools import cached_property

from markovshift.chains.base import Chain, Distance
from markovshift.gap import Gap


class ForwardingChain(Chain):
    """Takes its gaps, correlations, distances and reversibility from ``_twin``."""

    _twin: Chain

    @cached_property
    def is_reversible(self) -> bool:
        return self._twin.is_reversible

    def pseudo_spectral_gap(self) -> Gap:
        return self._twin.pseudo_spectral_gap()

    def absolute_spectral_gap(self) -> float:
        return self._twin.absolute_spectral_gap()

    def mixing_time(self) -> float:
        return self._twin.mixing_time()

    def doeblin_constant(self, m: int = 1) -> float:
        return self._twin.doeblin_constant(m)

    def _log_correlation(self, lag: int) -> float:
        return self._twin._log_correlation(lag)

    def _distance(self, t: int) -> Distance:
        return self._twin._distance(t)
