"""Laws with independent coordinates."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from markovshift._checks import Floats
from markovshift.laws.base import Law, Masses, Nodes
from markovshift.laws.convert import as_law
from markovshift.laws.convolution import product_masses, split_columns
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.masses import ORDERS
from markovshift.laws.tails import Tail
from markovshift.neighbors.metrics import Metric

_MAX_TABLE = 2**20  # atoms of a product of finite laws that are worth listing


class ProductLaw(Law):
    """The law of independent draws from ``laws``, side by side.

    Parameters
    ----------
    *laws : Law, chain, SciPy distribution or array of points
        Each gives as many coordinates as it has.

    References
    ----------
    W. Feller, *An Introduction to Probability Theory and Its Applications*, vol. 2, Wiley, 1971,
    chapter V, for the convolution that gives a ball's mass.

    Examples
    --------
    >>> from scipy import stats
    >>> square = ms.ProductLaw(stats.uniform(), stats.uniform())
    >>> square.ball_mass([[0.5, 0.5], [0, 0]], 0.25, metric="chebyshev")
    array([0.25  , 0.0625])
    """

    def __init__(self, *laws: Any) -> None:
        if not laws:
            raise ValueError("a product needs at least one law")
        self.laws: tuple[Law, ...] = ()
        for law in map(as_law, laws):
            self.laws += law.laws if isinstance(law, ProductLaw) else (law,)
        self.dim = sum(law.dim for law in self.laws)
        self.n_scores = sum(map(_scores_used, self.laws))
        self.simulated = any(law.simulated for law in self.laws)

    @cached_property
    def _table(self) -> FiniteLaw | None:
        """The same law, listed, where every factor is finite."""
        tables = [atoms for law in self.laws if (atoms := law.atoms()) is not None]
        sizes = [len(table.weights) for table in tables]
        if len(tables) < len(self.laws) or math.prod(sizes) > _MAX_TABLE:
            return None
        picks = list(zip(tables, np.indices(sizes).reshape(len(sizes), -1), strict=True))
        weights = np.prod([table.weights[pick] for table, pick in picks], axis=0)
        return FiniteLaw(weights, np.hstack([table.points[pick] for table, pick in picks]))

    @cached_property
    def accuracy(self) -> float:
        return sum(law.accuracy for law in self.laws)

    def atoms(self) -> Nodes | None:
        return self._table.atoms() if self._table else None

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return np.hstack([law.draw(n, rng) for law in self.laws])

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        return self.atoms() or super().rule(size, rng, depth)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        columns, start = [], 0
        for law in self.laws:
            used = _scores_used(law)
            own = scores[:, start : start + used] if used else np.zeros((len(scores), law.n_scores))
            columns.append(law.from_scores(own, rng))
            start += used
        return np.hstack(columns)

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        if self._table:
            return self._table.masses(x, h, metric, effort)
        return product_masses(self.laws, x, h, metric, effort)

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        columns = split_columns(self.laws, x)
        bounds = [law.distance(c, metric) for law, c in zip(self.laws, columns, strict=True)]
        lower, upper = np.linalg.norm(bounds, ORDERS[metric], axis=0)
        return lower, upper

    def log_density(self, x: Floats) -> Floats | None:
        if not all(law.has_density for law in self.laws):
            return None
        pairs = zip(self.laws, split_columns(self.laws, x), strict=True)
        return np.sum(np.array([law.log_density(columns) for law, columns in pairs]), axis=0)

    def tail(self, direction: Floats) -> Tail:
        """The ends add up, and so do the rates of the factors that fall fastest."""
        parts = zip(self.laws, split_columns(self.laws, direction[None]), strict=True)
        moving = [(law, u[0], float(np.linalg.norm(u))) for law, u in parts if u.any()]
        tails = [(law.tail(u / length), length) for law, u, length in moving]
        end = sum(tail.end * length for tail, length in tails)
        if end < math.inf or not self.has_density:
            return Tail(end=end)
        if any(tail.bounded for tail, _ in tails):
            return Tail(math.inf, math.inf)
        shape = float(np.max([tail.shape for tail, _ in tails]))
        rates = [tail.rate * length**shape for tail, length in tails if tail.shape == shape]
        rate = sum(rates) if math.isfinite(shape) else shape
        return Tail(shape, rate, error=max(tail.error for tail, _ in tails))

    def factors(self) -> list[Law]:
        return [factor for law in self.laws for factor in law.factors()]

    def marginal(self, axis: int) -> Law | None:
        law, own_axis = [(law, i) for law in self.laws for i in range(law.dim)][axis]
        return law.marginal(own_axis)

    def __repr__(self) -> str:
        return f"ProductLaw({', '.join(map(repr, self.laws))})"


def coordinates(law: Law) -> list[Law] | None:
    """The laws of the coordinates, where they are independent and have exact masses."""
    (law, _), *others = law.components()
    if others:
        return None
    if len(factors := law.factors()) > 1:
        parts = [[f] if f.intervals() is not None else coordinates(f) for f in factors]
        return None if None in parts else [factor for part in parts for factor in part or ()]
    atoms = law.atoms()
    single_point = atoms is not None and len(atoms.weights) == 1
    if single_point or law.dim == 1:
        marginals = [m for axis in range(law.dim) if (m := law.marginal(axis)) is not None]
        return marginals or None
    return None


def _scores_used(law: Law) -> int:
    """A constant coordinate would only dilute an integration rule."""
    atoms = law.atoms()
    return 0 if atoms is not None and len(atoms.weights) == 1 else law.n_scores
