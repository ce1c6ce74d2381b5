"""Many functions on the line, each as weights on the same Gauss–Legendre nodes.

Where a panel resolves a function, the weights are Gauss's (Nyström's method). Lobatto's rule tells
where it does not: at a kink, a jump, or a peak narrower than the nodes. That block is then
integrated by bisection, and its mass is shared among the nodes by polynomial interpolation. Where
that would give a negative weight, the mass goes to the nearest nodes instead, so as to keep its
mean, and as much of its variance as weights of at least 0 can.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import chebyshev, legendre

from markovshift._checks import EPS, Floats, Ints
from markovshift.laws.piecewise import Piecewise
from markovshift.laws.quadrature import log_of, log_sums

LogIntegrand: TypeAlias = Callable[[Ints, Floats], Floats]
"""Maps the numbers of m functions, and (m, q) or (1, q) points, to the (m, q) logs there."""

ORDER = 12
ROOTS, _WEIGHTS = legendre.leggauss(ORDER)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(ROOTS, ORDER - 1))
_LEAF_ROOTS, _LEAF_WEIGHTS = legendre.leggauss(18)  # finer than the rule that passed the piece
_LEAF_SLOPES = chebyshev.chebval(
    _LEAF_ROOTS, chebyshev.chebder(np.linalg.inv(chebyshev.chebvander(_LEAF_ROOTS, 17)))
)
_MOST_PIECES = 48  # of one function at a time; more is noise, which halving cannot cure
_MOST_HALVINGS = 64
_NEGLIGIBLE = -27.0  # the log of a block's share of its function, far below any tolerance
_BARYCENTRIC = 1 / (ROOTS[:, None] - ROOTS + np.eye(ORDER)).prod(axis=1)


def _probes() -> tuple[Floats, Floats]:
    """Points in [0, 1], with the weights of Gauss's rule and of its difference from Lobatto's.

    The ends stand just inside, on the right side of a jump. A point beside each shows the slope
    there, so that a peak cannot hide between an end and the first node.
    """
    top = legendre.Legendre.basis(ORDER)
    roots = np.r_[-1, top.deriv().roots(), 1]
    weights = 2 / (ORDER * (ORDER + 1) * top(roots) ** 2)
    points = np.r_[ROOTS, roots * (1 - 1e-11), -1 + 1e-6, 1 - 1e-6]
    rules = np.c_[np.r_[_WEIGHTS, np.zeros(ORDER + 3)], np.r_[_WEIGHTS, -weights, 0, 0]]
    order = np.argsort(points)
    return (points[order] + 1) / 2, rules[order] / 2


_PROBES, _RULES = _probes()


@dataclass(frozen=True, eq=False)
class Mesh:
    """Panels in rising order. There may be holes between them."""

    low: Floats
    high: Floats

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, kept: object) -> "Mesh":
        return Mesh(self.low[kept], self.high[kept])  # type: ignore[call-overload]

    @cached_property
    def nodes(self) -> Floats:
        return (self.low[:, None] + np.outer(self.high - self.low, (ROOTS + 1) / 2)).ravel()

    @cached_property
    def log_weights(self) -> Floats:
        return np.log(np.outer(self.high - self.low, _WEIGHTS / 2)).ravel()

    @property
    def edges(self) -> Floats:
        return np.union1d(self.low, self.high)

    def split(self, cuts: Floats) -> "Mesh":
        """The same panels, cut at points that lie within them."""
        cuts = np.setdiff1d(cuts, self.edges)
        return Mesh(np.sort(np.append(self.low, cuts)), np.sort(np.append(self.high, cuts)))

    def interpolant(self, values: Floats) -> Piecewise:
        """The polynomials through values at the nodes; −∞ on a panel that has such a value."""
        values, edges = values.reshape(-1, ORDER), self.edges
        whole = np.isfinite(values).all(axis=1)
        coefficients = np.zeros((ORDER, len(edges) - 1))
        coefficients[0] = -np.inf
        coefficients[:, np.searchsorted(edges, self.low[whole])] = _TO_CHEBYSHEV @ values[whole].T
        return Piecewise(edges, coefficients)

    @cached_property
    def neighbours(self) -> tuple[Ints, Floats]:
        """Each node's two neighbours and their distances, (2, n). At an end, its mirror image."""
        x, own = self.nodes, np.arange(len(self.nodes))
        places, gaps = (
            np.array([own - 1, own + 1]),
            np.array([-np.diff(x, prepend=0), np.diff(x, append=0)]),
        )
        apart = self.low[1:] > self.high[:-1]
        first, last = np.flatnonzero(np.r_[True, apart]), np.flatnonzero(np.r_[apart, True])
        for side, nodes, edges in (
            (0, first * ORDER, self.low[first]),
            (1, (last + 1) * ORDER - 1, self.high[last]),
        ):
            places[side, nodes], gaps[side, nodes] = nodes, 2 * (edges - x[nodes])
        return places, np.abs(gaps)


def roughness(values: Floats) -> Floats:
    """The last Chebyshev coefficients of weights at the nodes, (…, panels·ORDER) to (…, panels)."""
    heights = values.reshape(*values.shape[:-1], -1, ORDER) / _WEIGHTS
    return np.abs(heights @ _TO_CHEBYSHEV[-2:].T).sum(axis=-1)


def smoothed(mesh: Mesh, masses: Floats) -> Floats:
    """A log density at the nodes that is cubic on each panel, and gives it these masses' sum."""
    logs = (log_of(masses) - mesh.log_weights).reshape(-1, ORDER)
    least = np.where(logs > -np.inf, logs, np.inf).min(axis=1, keepdims=True)
    logs = np.maximum(logs, np.where(least < np.inf, least, 0.0))
    basis = legendre.legvander(ROOTS, 3) * np.sqrt(np.arange(4) + 0.5)
    logs = (logs * _WEIGHTS) @ basis @ basis.T
    totals = np.logaddexp.reduce(logs + mesh.log_weights.reshape(-1, ORDER), axis=1)
    return (logs + (log_of(masses.reshape(-1, ORDER).sum(axis=1)) - totals)[:, None]).ravel()


def dealias(matrix: Floats, mesh: Mesh, rows: Any) -> bool:
    """Spread each narrow peak that lands far from its start over the image of the start's cell.

    Otherwise some nodes would get the peaks of several starts and others of none, which reads as
    dependence, however fine the mesh. Return whether there was such a peak.
    """
    x, cells = mesh.nodes, np.exp(mesh.log_weights)
    reach, peak = np.repeat(mesh.high - mesh.low, ORDER) / ORDER, matrix.argmax(axis=1)
    before, after = (np.arange(len(x)) + np.array([[-3], [3]])).clip(0, len(x) - 1)
    slopes = np.abs(x[peak[after]] - x[peak[before]]) / (x[after] - x[before])
    spreads = np.minimum(
        np.maximum(reach[peak], slopes.clip(max=1) * reach), np.abs(x[peak] - x) / 3
    )
    found = False
    for i in np.flatnonzero(rows & (3 * spreads > reach[peak])):
        row, apart = matrix[i], np.abs(x - x[peak[i]]) / spreads[i]
        near = (apart <= 1) | (np.abs(np.arange(len(x)) - peak[i]) <= 1)
        # A peak as wide as the spread has 0.68 of its mass that near.
        sharpness = row[near].sum() / (row[near | (apart <= 5)].sum() + 1e-300)
        if sharpness > 0.7:
            moved = row * near * min((sharpness - 0.7) / 0.15, 1)
            z = (x - moved @ x / moved.sum()) / spreads[i]
            bump = cells * np.exp(-np.square(z.clip(-6, 6)) / 2) * (np.abs(z) < 5)
            row += moved.sum() * bump / bump.sum() - moved
            found = True
    return found


class Rules(NamedTuple):
    """An integration rule for each of m functions, with weights that sum to 1."""

    mesh: Mesh
    log_totals: Floats
    on_nodes: Floats
    """The weights of the blocks that the mesh resolves, (m, nodes)."""
    errors: Floats
    """What Gauss's rule alone would miss on each block, (m, panels)."""
    row: Ints
    """The function, the panel and the lower end of each piece of the other blocks."""
    panel: Ints
    start: Floats
    offsets: Floats
    """The points of each piece, from its lower end, and their weights."""
    weights: Floats

    def mean(self, g: Callable[[Ints, Floats], Floats]) -> Floats:
        """The mean under each function of ``g(rows, points)``."""
        rows = np.arange(len(self.log_totals))
        whole = (self.on_nodes * g(rows, self.mesh.nodes[None])).sum(axis=1)
        parts = (self.weights * g(self.row, self.start[:, None] + self.offsets)).sum(axis=1)
        return whole + np.bincount(self.row, parts, len(rows))

    def interpolated(self) -> Floats:
        """Weights on the nodes that integrate each panel's polynomials. Some may be negative.

        Lagrange's form keeps the digits of a step that is far narrower than the nodes.
        """
        nodes, weights = self.mesh.nodes.reshape(-1, ORDER), self.on_nodes.copy()
        unit = 2 / (self.mesh.high - self.mesh.low)
        for part in np.array_split(np.arange(len(self.row)), 1 + len(self.row) // 256):
            panel = self.panel[part]
            apart = (self.start[part] - nodes[panel].T)[..., None] + self.offsets[part]
            apart *= unit[panel, None]
            apart[apart == 0] = 1e-100
            sums = (self.weights[part] * apart.prod(axis=0) / apart).sum(axis=2).T * _BARYCENTRIC
            np.add.at(weights.reshape(-1, len(nodes), ORDER), (self.row[part], panel), sums)
        return weights

    def positive(self) -> Floats:
        """Weights of at least 0 on the nodes."""
        if not self.row.size:
            return self.on_nodes
        weights = self.interpolated().reshape(*self.errors.shape, ORDER)
        signed: Any = (weights < 0).any(axis=2)
        weights[signed] = 0.0
        weights, chosen = weights.reshape(self.on_nodes.shape), signed[self.row, self.panel]
        x, (places, gaps) = self.mesh.nodes, self.mesh.neighbours
        start, offsets, mass = self.start[chosen, None], self.offsets[chosen], self.weights[chosen]
        first = self.panel[chosen, None] * ORDER
        node = np.searchsorted(x[:-1] + np.diff(x) / 2, start + offsets).clip(
            first, first + ORDER - 1
        )
        apart = start - x[node] + offsets
        side, apart, base = (apart > 0) * 1, np.abs(apart), self.row[chosen, None] * len(x)

        def gathered(nodes: Ints, values: Floats) -> Floats:
            sums = np.bincount((base + nodes).ravel(), values.ravel(), weights.size)
            return sums.reshape(weights.shape).astype(np.float64, copy=False)

        moved = mass * apart / gaps[side, node]
        weights += gathered(node, mass - moved) + gathered(places[side, node], moved)
        # Sharing between two nodes adds variance, which a second difference takes back.
        excess = gathered(node, mass * apart * (gaps[side, node] - apart)) / gaps.sum(axis=0)
        taken = excess * ((places != np.arange(len(x))) / gaps)[:, None]
        with np.errstate(all="ignore"):
            room = np.fmin(weights / _from_neighbours(taken), 1.0)
        taken *= np.minimum(room[:, places[0]], room[:, places[1]])
        return (weights + taken.sum(axis=0) - _from_neighbours(taken)).clip(0)


def _from_neighbours(taken: Floats) -> Floats:
    """What each node gives, when each takes ``taken`` from its left and from its right."""
    return np.roll(taken[0], -1, axis=1) + np.roll(taken[1], 1, axis=1)


def integrate(log_f: LogIntegrand, mesh: Mesh, hints: Floats, rtol: float) -> Rules:
    """Rules for m functions, each to ``rtol`` of its integral over the mesh.

    ``hints``, (m, k), are points at which each function may have mass that no node sees.
    """
    m, panels = len(hints), len(mesh)
    rows, widths = np.arange(m), mesh.high - mesh.low
    hint_logs = log_f(rows, hints)
    node_logs = log_f(rows, mesh.nodes[None])
    probed, settled = _worth_probing(node_logs, mesh, hints), np.full(m, -np.inf)
    row, panel = np.nonzero(probed)
    low, high, leaves = mesh.low[panel], mesh.high[panel], []
    logs, gauss = np.empty((len(row), len(_PROBES))), _RULES[:, 0] > 0
    logs[:, gauss] = node_logs.reshape(m, panels, ORDER)[probed]
    logs[:, ~gauss] = log_f(row, low[:, None] + widths[panel, None] * _PROBES[~gauss])
    node_logs, first_errors = node_logs + mesh.log_weights, np.full((m, panels), -np.inf)
    for halvings in range(_MOST_HALVINGS + 1):
        value, error, top, noisy, peaked = _judge(logs, low, high)
        totals = np.logaddexp(settled, log_sums(value, row, m))
        inside = (hints[row] > low[:, None]) & (hints[row] < high[:, None])
        unseen = (inside & (hint_logs[row] > top[:, None] + 1)).any(axis=1)
        split = ((error > totals[row] + np.log(rtol)) & ~noisy) | peaked | unseen
        split &= (high - low > 64 * EPS * np.abs(high)) & (halvings < _MOST_HALVINGS)
        if halvings:
            split &= np.bincount(row, split)[row] <= _MOST_PIECES
            kept = ~split & (top > -np.inf)
            leaves.append((row[kept], panel[kept], low[kept], high[kept]))
        else:
            node_logs.reshape(m, panels, ORDER)[row[split], panel[split]] = -np.inf
            first_errors[probed] = np.where(unseen | peaked, np.nan, error)
        settled = np.logaddexp(settled, log_sums(value[~split], row[~split], m))
        row, panel, low, high, inside = (a[split] for a in (row, panel, low, high, inside))
        if not row.size:
            leaves.append((row, panel, low, high))
            break
        cut = np.where(inside.any(axis=1), hints[row, inside.argmax(axis=1)], low / 2 + high / 2)
        row, panel, low, high = (
            np.tile(row, 2),
            np.tile(panel, 2),
            np.append(low, cut),
            np.append(cut, high),
        )
        logs = log_f(row, low[:, None] + (high - low)[:, None] * _PROBES)
    row, panel, low, high = map(np.concatenate, zip(*leaves, strict=True))
    offsets, leaf_logs = _on_leaves(log_f, row, low, high)
    top = np.where(settled > -np.inf, settled, 0.0)
    on_nodes, weights = (
        np.exp(node_logs - top[:, None]),
        np.exp((leaf_logs - top[row, None]).clip(max=600)),
    )
    pieces = np.bincount(row * panels + panel, weights.sum(axis=1), m * panels).reshape(m, panels)
    sums = on_nodes.sum(axis=1) + pieces.sum(axis=1)
    unit = np.where(sums > 0, sums, 1.0)[:, None]
    errors = np.where(
        np.isnan(first_errors), pieces, np.exp((first_errors - top[:, None]).clip(max=0))
    )
    return Rules(
        mesh,
        top + log_of(sums),
        on_nodes / unit,
        errors,
        row,
        panel,
        low,
        offsets,
        weights / unit[row],
    )


def _worth_probing(logs: Floats, mesh: Mesh, hints: Floats) -> Any:
    """The blocks at or beside which a function has mass, a peak or a hint, (m, panels)."""
    m, panels = len(logs), len(mesh)
    masses = logs + mesh.log_weights
    marked = masses >= masses.max(axis=1, keepdims=True) + _NEGLIGIBLE
    marked[:, 1:-1] |= (logs[:, 1:-1] > logs[:, :-2]) & (logs[:, 1:-1] >= logs[:, 2:])
    probed = marked.reshape(m, panels, ORDER).any(axis=2)
    probed[:, 1:] |= marked[:, ORDER - 1 : -1 : ORDER]
    probed[:, :-1] |= marked[:, ORDER::ORDER]
    probed[:, 0] |= logs[:, 0] > logs[:, 1]
    probed[:, -1] |= logs[:, -1] > logs[:, -2]
    for side in "left", "right":
        probed[np.arange(m)[:, None], np.searchsorted(mesh.high[:-1], hints, side)] = True
    return probed


def _judge(logs: Floats, low: Floats, high: Floats) -> tuple[Any, ...]:
    """Each piece's log integral, log error and top; if that is rounding; if it hides a peak."""
    top, width = logs.max(axis=1), high - low
    shift = np.where(top > -np.inf, top, 0.0)
    value, error = np.abs(np.exp((logs - shift[:, None]).clip(-100)) @ _RULES).T
    grain = np.maximum(np.abs(low), np.abs(high)) / width
    noisy = error < 4 * EPS * (np.abs(shift) + grain)
    peaked = error > value / 20
    rough = logs[peaked]
    beside = np.maximum(rough[:, :-2], rough[:, 2:]), np.minimum(rough[:, :-2], rough[:, 2:])
    margin = 1e-8 + 1e-13 * np.abs(shift[peaked, None])
    peaked[peaked] = ((rough[:, 1:-1] > beside[0] + margin) & (beside[1] > -np.inf)).any(axis=1)
    scale = top + np.log(width)
    return scale + log_of(value), scale + log_of(error), top, noisy, peaked


def _on_leaves(log_f: LogIntegrand, row: Ints, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Each piece's points from its lower end, and their log weights.

    A point that rounding has moved is put back along the slope, since the drift of a narrow step
    far from 0 is no larger than that rounding.
    """
    half = (high - low)[:, None] / 2
    offsets = half * (_LEAF_ROOTS + 1)
    points = low[:, None] + offsets
    logs = log_f(row, points)
    with np.errstate(invalid="ignore", over="ignore"):
        change = (logs - logs[:, :1]) @ _LEAF_SLOPES * (offsets - (points - low[:, None])) / half
    return offsets, logs + np.where(np.abs(change) < 1e-2, change, 0) + log_of(half * _LEAF_WEIGHTS)
