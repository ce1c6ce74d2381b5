"""Ball masses of independent coordinates.

Under the p-norm, X lies in B(x, h) when Σ |X_i − x_i|^p ≤ h^p. The terms are independent, and
each one's distribution function is a ball mass of its factor. So the mass is a convolution, which
is taken on a lattice; sharing each value between its two lattice points leaves an error of second
order, and a lattice three times as coarse measures it. The Chebyshev ball is just a product.
"""

from collections.abc import Sequence

import numpy as np

from markovshift._checks import Floats
from markovshift.laws.base import Law
from markovshift.laws.masses import ORDERS, SIGMAS, Masses, mix_masses, remaining_radius
from markovshift.laws.quadrature import log_of
from markovshift.neighbors.metrics import Metric, reach

_BLOCK = 2**18  # lattice points held at once
_HOPELESS = 99.0  # as the error of a logarithm
# The first cell starts like a root of t, so it takes Gauss rules in √t: a fine and a rough one.
_RULES = [np.polynomial.legendre.leggauss(size) for size in (7, 4)]
_FIRST_NODES = np.concatenate([((roots + 1) / 2) ** 2 for roots, _ in _RULES])
_FINE, _ROUGH = (weights * (roots + 1) / 2 for roots, weights in _RULES)


def split_columns(factors: Sequence[Law], x: Floats) -> list[Floats]:
    """Each factor's coordinates."""
    return np.split(x, np.cumsum([factor.dim for factor in factors])[:-1], axis=1)


def product_masses(
    factors: Sequence[Law], x: Floats, h: Floats, metric: Metric, effort: int
) -> Masses:
    """The masses of balls under the product of ``factors``."""
    columns = split_columns(factors, x)
    if metric == "chebyshev" or len(factors) == 1:
        parts = [law.masses(c, h, metric, effort) for law, c in zip(factors, columns, strict=True)]
        errors = np.concatenate([part.errors for part in parts])
        return Masses(np.sum([part.log for part in parts], axis=0), errors, _unseen(parts))
    for i, factor in enumerate(factors):
        if factor.atoms() is not None:
            others = [*factors[:i], *factors[i + 1 :]]
            rest = np.hstack(columns[:i] + columns[i + 1 :])
            return _sum_over_atoms(factor, columns[i], others, rest, h, metric, effort)
    cells = 3 * (4 + len(factors)) * 2**effort
    centres, radii = np.repeat(x, h.shape[1], axis=0), h.ravel()
    step = max(1, _BLOCK // cells)
    blocks = [
        _convolve(factors, centres[i : i + step], radii[i : i + step], metric, cells, effort)
        for i in range(0, len(radii), step)
    ]
    log, errors, unseen = (np.concatenate(field, axis=-1) for field in zip(*blocks, strict=True))
    return Masses(log.reshape(h.shape), errors.reshape(-1, *h.shape), unseen.reshape(h.shape))


def _unseen(parts: Sequence[Masses]) -> Floats | float:
    """What a product could hold beyond its estimate."""
    if not any(np.any(part.unseen) for part in parts):
        return 0.0
    seen = [np.exp(part.log) for part in parts]
    most = [mass + part.unseen for mass, part in zip(seen, parts, strict=True)]
    return np.prod(most, axis=0) - np.prod(seen, axis=0)


def _sum_over_atoms(
    factor: Law,
    x: Floats,
    others: Sequence[Law],
    rest: Floats,
    h: Floats,
    metric: Metric,
    effort: int,
) -> Masses:
    """Each atom within reach leaves a smaller ball to the other factors."""
    points, weights = factor.rule(0, np.random.default_rng(0), 0)
    radii = reach(x, h, metric)
    log, errors, unseen = np.full(h.shape, -np.inf), np.zeros((1, *h.shape)), np.zeros(h.shape)
    for point, weight in zip(points, weights, strict=True):
        used = np.linalg.norm(x - point, ORDERS[metric], axis=1, keepdims=True)
        rows = np.flatnonzero((used <= radii).any(axis=1))
        if rows.size:
            left = remaining_radius(h[rows], used[rows], metric)
            part = product_masses(others, rest[rows], left, metric, effort)
            so_far = Masses(log[rows], errors[:, rows], unseen[rows])
            log_weight = np.where(used[rows] <= radii[rows], np.log(weight), -np.inf)
            mixed = mix_masses([so_far, part], [0.0, log_weight])
            log[rows], unseen[rows] = mixed.log, mixed.unseen
            errors[0, rows] = np.abs(mixed.errors).sum(axis=0)
    return Masses(log, errors, unseen)


def _convolve(
    factors: Sequence[Law], x: Floats, h: Floats, metric: Metric, cells: int, effort: int
) -> Masses:
    """The masses for one radius per centre, without the radii's axis."""
    power, columns = ORDERS[metric], split_columns(factors, x)
    gaps = [law.distance(c, metric)[0] for law, c in zip(factors, columns, strict=True)]
    with np.errstate(all="ignore"):
        # The lattice spans only what the distances to the supports leave, in units of h^p.
        starts = np.fmin(gaps / h, 1.0) ** power
    span = cells - 1.5  # which ends in the middle of a cell, on both lattices
    width = np.maximum(1 - starts.sum(axis=0), 0.0) / span
    grid = np.r_[_FIRST_NODES, np.arange(2, 2 * cells + 1) / 2]
    parts = [
        law.masses(
            c, h[:, None] * (start[:, None] + width[:, None] * grid) ** (1 / power), metric, effort
        )
        for law, c, start in zip(factors, columns, starts, strict=True)
    ]
    log, errors = _log_cdf_of_sum([part.log for part in parts], cells)
    # Where the sum underflows, the largest box inside the ball bounds it from below.
    side = len(_FIRST_NODES) + max(0, int(2 * span / len(factors)) - 2)
    box = np.sum([part.log[:, side] for part in parts], axis=0)
    lost = (log == -np.inf) & (box > -np.inf)
    log[lost], errors[:, lost] = box[lost], _HOPELESS
    widest = [
        Masses(
            part.log[:, -1],
            part.errors[:, :, side],
            (part.unseen + np.zeros(part.log.shape))[:, -1],
        )
        for part in parts
    ]
    errors = np.concatenate([errors, *(part.errors for part in widest)])
    return Masses(log, errors, _unseen(widest) + np.zeros(len(h)))


def _log_cdf_of_sum(log_cdfs: Sequence[Floats], cells: int) -> tuple[Floats, Floats]:
    """The log probability that the terms stay within the span, and two measures of its error."""
    scale, averages, rough = np.zeros(len(log_cdfs[0])), [], []
    for log_cdf in log_cdfs:
        top = log_cdf[:, -1:]
        scale += top[:, 0]
        cdf = np.exp(np.minimum(log_cdf - np.where(top > -np.inf, top, 0.0), 0.0))
        first, check, rest = np.split(cdf, [len(_FINE), len(_FIRST_NODES)], axis=1)
        edges, middles = rest[:, ::2], rest[:, 1::2]
        averages.append(np.c_[first @ _FINE, (edges[:, :-1] + 4 * middles + edges[:, 1:]) / 6])
        rough.append(np.c_[check @ _ROUGH, middles])
    thirds = [average.reshape(len(scale), -1, 3).mean(axis=2) for average in averages]
    fine = _log_lattice_cdf(averages, cells - 1)
    with np.errstate(invalid="ignore"):
        changes = fine - [_log_lattice_cdf(thirds, cells // 3), _log_lattice_cdf(rough, cells - 1)]
    changes = np.nan_to_num(changes).clip(-_HOPELESS, _HOPELESS)
    richardson = np.clip(changes[0] / 8, -0.1, 0.1)
    return scale + fine + richardson, changes * [[0.25], [1.0]] / SIGMAS


def _log_lattice_cdf(cdfs: Sequence[Floats], size: int) -> Floats:
    """The log probability that independent lattice variables sum to less than ``size``."""
    total = cdfs[0][:, :size].T.copy()
    *steps, last = (np.diff(cdf[:, :size].T, axis=0, prepend=0.0).clip(0) for cdf in cdfs[1:])
    for step in steps:
        total = np.array([np.einsum("km,km->m", step[: j + 1], total[j::-1]) for j in range(size)])
    return log_of(np.einsum("km,km->m", last, total[::-1]))
