"""How warm a start is: W = ‖dμ/dπ‖ in L^p(π), μ being the start's law and π the invariant one."""

import math
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from markovshift._checks import Floats
from markovshift.chains.base import Chain
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.pairs import ends, lies_within, paired_factors, whitened
from markovshift.laws.tails import below, index
from markovshift.risk.expectation import expectation
from markovshift.similarity.arguments import is_law

Warmth: TypeAlias = dict[float, float]
"""W for each p at which it is finite."""

STATIONARY: Warmth = {math.inf: 1.0}
_ORDERS = np.array([1.01, 1.03, 1.1, 1.25, 1.5, 2.0, 4.0, math.inf])


def warmth(name: str, chain: Chain, start: Any) -> Warmth:
    """The norms of a start, which is refused if none is finite or they cannot be computed."""
    if start is None:
        return STATIONARY
    logs: Floats | None = np.full(len(_ORDERS), np.inf)
    if (finite := chain.finite) is not None:
        logs = _finite(finite.start_probabilities(start), finite.log_stationary)
    elif is_law(start):
        logs = _log_norms(start := as_law(start, name), chain.stationary)
    if logs is None:
        raise ValueError(
            f"the density of {name} under {chain.stationary!r} cannot be computed; "
            "pass its norm as W=(source's, target's), with p"
        )
    found = {p: math.exp(log) for p, log in zip(_ORDERS.tolist(), logs, strict=True) if log < 700}
    if not found:
        raise ValueError(
            f"the risk bound does not hold from {name}={start!r}: a start needs a density under "
            "the invariant law that lies in L^p for some p > 1, which a single point of a "
            "continuous chain or a transient state lacks. Start from a law that has one"
        )
    return found


def _log_norms(start: Law, invariant: Law) -> Floats | None:
    if start is invariant:
        return np.zeros(len(_ORDERS))
    if moments := whitened(start, invariant):
        return _gaussian(*moments)
    if start.atoms() is not None and invariant.has_density:
        return np.full(len(_ORDERS), np.inf)
    if pairs := paired_factors(start, invariant):
        parts = [_log_norms(*pair) for pair in pairs]
        return None if any(part is None for part in parts) else np.sum(np.array(parts), axis=0)
    known = start.has_density and invariant.has_density and not start.simulated
    return _by_densities(start, invariant) if known else None


def _finite(start: Floats, log_invariant: Floats) -> Floats:
    held = start > 0
    if np.isinf(log_invariant[held]).any():
        return np.full(len(_ORDERS), np.inf)
    log_ratio, p = np.log(start[held]) - log_invariant[held], _ORDERS[:-1, None]
    norms = special.logsumexp((p - 1) * log_ratio, b=start[held], axis=1) / p[:, 0]
    return np.append(norms, log_ratio.max())


def _gaussian(m: Floats, v: Floats) -> Floats:
    """Independent normals of means m and variances v, against standard ones."""
    p = _ORDERS[:-1, None]
    room = p + (1 - p) * v
    with np.errstate(all="ignore"):
        logs = ((1 - p) * np.log(v) - np.log(room) + p * (p - 1) * m**2 / room) / (2 * p)
        top = np.where(m == 0, 0.0, m**2 / (2 * (1 - v))) - np.log(v) / 2
    norms = np.where(room > 0, logs, np.inf).sum(axis=1)
    return np.append(norms, np.where(v <= 1, top, np.inf).sum())


def _by_densities(start: Law, invariant: Law) -> Floats:
    """The tails say which norms are infinite, since nodes stop short of where that may show."""
    logs = np.full(len(_ORDERS), np.inf)
    if not lies_within(start, invariant):
        return logs
    places = list(ends(invariant, start))

    def log_ratio(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            ratio = np.array(start.log_density(x)) - np.array(invariant.log_density(x))
        # A node may round onto an edge of the support.
        return np.where(
            np.isnan(ratio) | (x[:, None] == start.box).any(axis=(1, 2)), -np.inf, ratio
        )

    def diverges(p: float) -> bool:
        """Whether ∫ start^p / invariant^(p − 1) does; for p = ∞, whether the ratio is unbounded."""
        powers, spreads = ((p - 1, p), 1) if p < math.inf else ((1, 1), 0)
        return any(
            below(
                index(
                    end.source.to_the(powers[0]), end.target.to_the(powers[1]), spreads * end.spread
                ),
                1,
            )
            is False
            for end in places
        )

    def power(order: float, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(order * log_ratio(x))

    near, far = (
        log_ratio(start.nodes(size, depth=depth).points).max()
        for size, depth in [(2**12, 1e-7), (2**17, 1e-100)]
    )
    if far <= near + 0.01 and not diverges(math.inf):
        logs[-1] = max(near, far) + abs(far - near)
        return logs
    for i, p in enumerate(_ORDERS[:-1]):
        if diverges(p):
            break
        try:
            mean, error = expectation(start, partial(power, p - 1), "W", 0.01, 0)
        except AccuracyError:
            break
        logs[i] = math.log(mean + error) / p
    return logs
