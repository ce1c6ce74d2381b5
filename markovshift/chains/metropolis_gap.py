"""The spectral gap of random-walk Metropolis on the line.

With a Gaussian proposal q the kernel is reversible and has no negative spectrum, so

    γ* = inf over g of  ∬_{x<y} q(y − x) min(p(x), p(y)) (g(y) − g(x))²  /  Var g.

We take the infimum over piecewise-linear g, written as sums of ramps that climb from 0 to 1 across
one cell. Every entry of both quadratic forms is then a sum of positive terms, so a gap of 1e-20
between two far modes keeps its digits, and the cells may be wider or narrower than a step.

No bounded mesh sees two parts of the spectrum. Where p is unbounded the chain is stuck ever
longer, and the gap is 0. And a tail in which log p falls with slope λ lets the gap be at most
½ E (1 − e^{−λ|Z|/2})², Z being a proposed step: that is 0 for a tail heavier than exponential.
"""

import math

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.linalg import eigh
from scipy.special import erfcx

from markovshift._checks import Floats
from markovshift._compiled import kernel
from markovshift._estimate import Estimate
from markovshift.chains.densities import Curve, tail_slope
from markovshift.errors import AccuracyError
from markovshift.laws.univariate import UnivariateLaw

_CELLS = (150, 300, 600, 1200, 2400)
_SMALLEST = 1e-250  # a smaller gap rests on densities that underflow
_REACH = 38.0  # steps beyond which the proposal's density underflows


def spectral_gap(law: UnivariateLaw, curve: Curve, step: float) -> tuple[float, float, float]:
    """γ*, and the two ends of its interval."""
    ceiling = min(_tail_gap(step * tail_slope(law, side)) for side in (-1, 1))
    if ceiling == 0 or law.poles:
        return 0.0, 0.0, 0.0
    mass = np.trapezoid(np.exp(curve.log_density), curve.x)
    if abs(mass - 1) > 0.01:
        raise AccuracyError(f"no mesh holds the density of {law!r}: it found a mass of {mass:.4g}")
    logs = [_log_gap_on(_mesh(curve, cells), curve, step) for cells in _CELLS[:2]]
    for cells in _CELLS[2:]:
        logs.append(_log_gap_on(_mesh(curve, cells), curve, step))
        if logs[-1] < math.log(_SMALLEST):
            return 0.0, 0.0, _SMALLEST
        if _extrapolate(logs[-3:], logs[-3]).error < 4e-3:
            break
    edges = _mesh(curve, cells // 4)
    inner = edges[(edges >= curve.halfway[0]) & (edges <= curve.halfway[1])]
    log, error = _extrapolate(logs[-3:], _log_gap_on(inner, curve, step))
    value, low, high = (
        min(math.exp(min(end, 0)), ceiling) for end in (log, log - error, log + error)
    )
    return value, low, high


def _extrapolate(values: list[float], shorter: float) -> Estimate:
    """The limit on cells of width h, h/2 and h/4. ``shorter`` has the first, and shorter tails."""
    coarse, middle, fine = values
    rough, best = middle + (middle - coarse) / 3, fine + (fine - middle) / 3
    error = 2 * abs(best - rough) + abs(fine - middle) / 10 + abs(shorter - coarse) / 2
    return Estimate(best, error + 1e-7)


def _tail_gap(slope: float) -> float:
    """½ E (1 − e^{−slope·|Z|/2})² for a standard normal Z; 1 where there is no tail."""
    if math.isnan(slope):
        return 1.0
    if slope < 1e-3:  # the closed form cancels
        return slope**2 / 8 * (1 - slope * math.sqrt(2 / math.pi) + 7 * slope**2 / 16)
    return float(1 - 2 * erfcx(slope / math.sqrt(8)) + erfcx(slope / math.sqrt(2))) / 2


def _mesh(curve: Curve, cells: int) -> Floats:
    """Edges that share out the changes of log p, the mass and the length."""
    density = np.exp(curve.log_density - curve.log_density.max())
    lengths = np.diff(curve.x)
    middle = (density[:-1] + density[1:]) / 2
    changes = np.minimum(np.abs(np.diff(curve.log_density)), 0.2)
    shares = [changes / max(changes.sum(), 10.0)]
    shares += [part / part.sum() for part in (lengths * middle**0.25, lengths * middle)]
    # Rejections peak at a mode or an end of the support, and the infimum may sit right there.
    shares.append(np.diff(curve.scores) / np.ptp(curve.scores) / 2)
    arc = np.append(0, np.cumsum(sum(shares)))
    return np.unique(np.interp(np.linspace(0, arc[-1], cells + 1), arc, curve.x))


def _log_gap_on(edges: Floats, curve: Curve, step: float) -> float:
    """The log of the two forms' least ratio, with the density held constant on each cell."""
    log_density = np.interp((edges[:-1] + edges[1:]) / 2, curve.x, curve.log_density)
    density, widths = np.exp(log_density - log_density.max()), np.diff(edges) / step
    density /= density @ widths
    energy = _energy(edges, density, step, _gauss_rule(5), _gauss_rule(16))
    if not np.diag(energy).all():
        return math.log(_SMALLEST) - 1
    scale = 1 / np.sqrt(np.diag(energy))
    energy, variance = (
        scale[:, None] * form * scale for form in (energy, _variance(density * widths))
    )
    # Ramps in a valley that the chain jumps over are all but equal, which the solver cannot bear.
    energy[np.diag_indices_from(energy)] += 1e-12
    top = [len(scale) - 1] * 2
    largest = eigh(variance, energy, lower=False, eigvals_only=True, subset_by_index=top)
    return -math.log(largest[0])


def _gauss_rule(size: int) -> Floats:
    """Nodes and weights on [0, 1], a row for each node."""
    nodes, weights = leggauss(size)
    return np.column_stack([nodes + 1, weights]) / 2


def _variance(masses: Floats) -> Floats:
    """The covariances of the ramps, in the upper triangle."""
    below = np.append(0, np.cumsum(masses)[:-1])
    above = np.append(np.cumsum(masses[::-1])[-2::-1], 0)
    variance = np.triu(np.outer(below + masses / 2, above + masses / 2))
    np.fill_diagonal(variance, below * above + (below + above) * masses / 3 + masses**2 / 12)
    return variance


@kernel
def _energy(edges: Floats, density: Floats, step: float, short: Floats, long: Floats) -> Floats:
    """The Dirichlet form of the ramps, in the upper triangle. Lengths are in steps.

    A move from cell c to cell d climbs a part u of ramp c, a part v of ramp d, and every ramp
    between them whole.
    """
    n = len(density)
    widths = (edges[1:] - edges[:-1]) / step
    energy = np.zeros((n, n))
    over, into, into_squared = np.zeros(n), np.zeros(n), np.zeros(n)  # from the cells before c
    for c in range(n):
        window = min(widths[c], 7.0)
        for z, weight in window * long:
            energy[c, c] += weight * _normal(z) * (z / widths[c]) ** 2 * (widths[c] - z)
        energy[c, c] = density[c] * energy[c, c] + over[c] + into_squared[c]
        beyond = beyond_u = 0.0  # from c to the cells after d
        for d in range(n - 1, c, -1):
            apart = (edges[d] - edges[c + 1]) / step
            flows = _flows(apart, widths[c], widths[d], short, long)
            one, u, v, uv, uu, vv = flows * min(density[c], density[d])
            energy[c, d] = over[d] + into[d] + beyond_u + uv
            energy[c, c] += uu
            over[d] += beyond
            into[d] += v
            into_squared[d] += vv
            beyond += one
            beyond_u += u
    return energy


@kernel
def _flows(apart: float, left: float, right: float, short: Floats, long: Floats) -> Floats:
    """∬ q·(1, u, v, uv, u², v²) over two cells of these widths, that far apart."""
    flows = np.zeros(6)
    if apart > _REACH:
        return flows
    window = math.sqrt(apart**2 + 36) - apart  # over which q falls by e^18
    near, far = min(left, window), min(right, window)
    rule = short if max(near, far) < window / 8 else long
    for i in range(len(rule)):
        for j in range(len(rule)):
            s, t = near * rule[i, 0], far * rule[j, 0]
            flow = near * rule[i, 1] * far * rule[j, 1] * _normal(apart + s + t)
            u, v = s / left, t / right
            for place, factor in enumerate((1.0, u, v, u * v, u * u, v * v)):
                flows[place] += flow * factor
    return flows


@kernel
def _normal(z: float) -> float:
    return math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
