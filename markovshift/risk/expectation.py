"""The mean of a rough, unbounded function under a law: a squared error, above all.

A fitted regressor has thousands of jumps, which defeat quadrature. So the law's randomised rule is
applied several times over, ever finer, and the spread between the replicates is the error.

The rule reaches far into the tails, and there its largest values show how the function's quantile
grows as the mass u above it shrinks: as u^(−s). The mean is finite if s < 1, and then the part
beyond the last node is a Pareto integral. If s ≥ 1 it is infinite.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from markovshift._checks import Floats, Ints, Seed, check_number
from markovshift._estimate import Estimate
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law
from markovshift.laws.masses import SIGMAS
from markovshift.laws.quadrature import log_of

Integrand: TypeAlias = Callable[[Floats], Floats]
"""Maps (m, d) points to (m,) values of at least 0."""

_REPLICATES = 8
_SIZES = (2**11, 2**14, 2**16, 2**18, 2**20)
_DEPTHS = (1e-14, 1e-60)
_BATCH = 2**14  # points per call: a kernel method's memory grows with it
_FARTHEST = 1e37  # scikit-learn's trees take float32
_FAR_TAIL = 1e-8
_TOP_NODES = 32  # the fewest that pin a quantile down
_SLOPE_NOISE = 5e-4


class _Values(NamedTuple):
    """The nodes of all replicates, the largest value first."""

    values: Floats
    weights: Floats
    replicate: Ints
    lost: float
    """The mass of the nodes that lie too far out to be evaluated."""


def expectation(law: Law, g: Integrand, name: str, rtol: float, rng: Seed) -> Estimate:
    """The mean of g under ``law``, possibly infinite, to within ``rtol`` of itself."""
    rtol = check_number("rtol", rtol, 0, math.inf, "(]")
    if (atoms := law.atoms()) is not None:
        return Estimate(float(atoms.weights @ _in_batches(g, atoms.points)), 0.0)
    rng = np.random.default_rng(rng)
    # On a line the strata converge quickly, so a tenth of the tolerance costs little.
    on_line = law.n_scores == 1
    depth = _DEPTHS[0]
    for size in _SIZES if law.simulated else _SIZES[1:]:
        value, error, beyond = _mean(_evaluate(law, g, size, depth, rng), depth)
        if on_line and depth > _DEPTHS[1] and not beyond <= rtol * value / 100:
            depth = _DEPTHS[1]
            value, error, beyond = _mean(_evaluate(law, g, size, depth, rng), depth)
        error += beyond
        aim = rtol / 10 if on_line and size < _SIZES[2] else rtol
        if error == 0 or error <= aim * value:
            return Estimate(value, error)
        if size == _SIZES[-2] and not error <= 3 * aim * value:
            break  # four times the nodes would not close the gap
    if math.isinf(error):
        raise AccuracyError(
            f"{name} is at least {value:.3g}, and its tail is too heavy to tell if it is finite"
        )
    raise AccuracyError(
        f"{name} is about {value:.3g} ± {error:.2g}, short of rtol={rtol:g}: rare large values "
        "carry it, and it may be infinite. Pass a larger rtol to accept it"
    )


def quick_expectation(law: Law, g: Integrand, name: str, size: int, rng: Seed) -> float:
    """One unbiased pass of the rule; `expectation` takes over where the far tail matters."""
    rng = np.random.default_rng(rng)
    found = _evaluate(law, g, size, _DEPTHS[0], rng, replicates=1)
    terms = found.values * found.weights
    far = terms[np.cumsum(found.weights) <= _FAR_TAIL].sum() + found.lost * found.values[0]
    if far <= 0.01 * terms.sum() < math.inf:
        return float(terms.sum())
    return expectation(law, g, name, 0.05, rng).value


def _evaluate(
    law: Law, g: Integrand, size: int, depth: float, rng: Seed, replicates: int = _REPLICATES
) -> _Values:
    rules = [law.nodes(size, rng, depth=depth) for _ in range(replicates)]
    points = np.vstack([rule.points for rule in rules])
    weights = np.concatenate([rule.weights for rule in rules]) / replicates
    replicate = np.repeat(np.arange(replicates), [len(rule.weights) for rule in rules])
    values = np.full(len(points), np.inf)
    if law.has_density:
        # A node may round onto an edge of the support, where g need not be defined.
        points = points.clip(*np.nextafter(law.box, law.box[::-1]))
    sizes = np.abs(points).max(axis=1)
    near = sizes / 1e6 <= max(_FARTHEST / 1e6, sizes[weights.argmax()])
    values[near] = _in_batches(g, points[near])
    lost = np.isinf(values)
    values[lost] = values[~lost].max() if not lost.all() else np.inf
    order = np.argsort(-values, kind="stable")
    return _Values(values[order], weights[order], replicate[order], float(weights[lost].sum()))


def _in_batches(g: Integrand, points: Floats) -> Floats:
    batches = [g(points[start : start + _BATCH]) for start in range(0, len(points), _BATCH)]
    return np.concatenate(batches) if batches else np.empty(0)


def _mean(found: _Values, depth: float) -> tuple[float, float, float]:
    """The mean, its error from the replicates, and its error from the far tail."""
    values, weights, replicate, lost = found
    above = np.cumsum(weights) - weights / 2
    deepest = max(100 * depth, 100 * lost, above[min(_TOP_NODES, len(above) - 1)])
    excess, beyond = 0.0, lost * float(values[0]) if lost else 0.0
    if deepest <= _FAR_TAIL:
        masses = deepest ** np.array([1, 0.75, 0.5])
        quantiles = np.interp(np.log(masses), log_of(above), values)
        excess, beyond = _excess(masses, quantiles)
        values = np.minimum(values, quantiles[0])
    if math.isinf(excess) or math.isinf(values[0]):
        return math.inf, 0.0, 0.0
    means = _REPLICATES * np.bincount(replicate, weights * values)
    value = float(means.mean())
    spread = float((means / value).std(ddof=1)) * value if value else 0.0
    return value + excess, SIGMAS * spread / math.sqrt(_REPLICATES), beyond


def _excess(masses: Floats, quantiles: Floats) -> tuple[float, float]:
    """The mean excess over the first of three tail quantiles, and its error."""
    held = float(masses[0] * quantiles[0])
    if quantiles[2] == 0:
        return 0.0, held
    outer, inner = (-np.diff(np.log(quantiles)) / np.diff(np.log(masses))).tolist()
    # A slope that is still falling, as a lognormal's does, may yet end below 1.
    if outer - 6 * max(0.0, inner - outer - _SLOPE_NOISE) >= 1 - _SLOPE_NOISE:
        return math.inf, 0.0
    if outer >= 1 - _SLOPE_NOISE:
        return 0.0, math.inf
    excess = held * outer / (1 - outer)
    return excess, excess * min(1.0, abs(inner - outer) / (1 - outer))
