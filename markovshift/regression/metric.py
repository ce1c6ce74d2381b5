"""The directions in which f varies, and how fast: maps A that make |A(x − x′)| the distance.

The local fits take f to vary by s over a length of 1. A Matérn 5/2 process says the same, and has
a likelihood, which finds A from far fewer rows than a held-out loss does. The process is cut down
to a few centres, so that a step costs one pass over the rows. Each map that it
proposes is then judged on the folds.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import chdtrc

from markovshift._checks import Floats, Ints
from markovshift.neighbors.metrics import NORMS
from markovshift.regression.inputs import Rows
from markovshift.regression.screening import Units, spread_out

# These bound the work.
_CENTRES, _MORE_CENTRES = 96, 288
_CELLS = (16, 64, 256)  # into which one column or a pair is cut, in search of a missed pattern
_MOST_ROWS = 4096
_MOST_STEPS = 40
_MOST_DIRECTIONS = 4

FARTHEST = 1e12  # lengths, beyond which a power of the distance could overflow

_JITTER = 1e-8  # keeps the centres' covariance positive definite
_LOG_BOUND = 14.0  # on the logarithm of a scale or of s²/σ²
_SETTLED = 0.05  # a gain in log likelihood that no test could tell from none
_PRICE = 2.0  # in log likelihood, of a parameter: the test at 5% that it is 0
_CHOICE = 0.26  # E[Z²; Z² > 4]: the share of a parameter that this test spends on an idle one
_ROWS_PER_COLUMN, _ENOUGH_ROWS = 5, 50  # with fewer than both, some map fits y by chance
_FALSE_ALARM = 0.001  # the chance that independent noise shows a pattern
_FEW_COLUMNS = 16  # with more, that test lets an idle one through more often than not


class Map(NamedTuple):
    """A proposed metric."""

    name: str
    matrix: Floats  # (d, directions)
    signal: float  # s²/σ²
    cost: float  # minus the log likelihood
    n_parameters: int
    n_dropped: int = 0
    intricate: bool = False

    @property
    def price(self) -> float:
        return self.cost + self.unit_price * self.n_parameters

    @property
    def unit_price(self) -> float:
        """Among d idle columns, the best gains about log d by chance."""
        return _PRICE if len(self.matrix) <= _FEW_COLUMNS else math.log(len(self.matrix))


class Frame(NamedTuple):
    """Coordinates in which f varies by s over a length of 1, or the user's own space."""

    name: str
    signal: float  # s²/σ²
    units: Units | None = None
    matrix: Floats | None = None
    n_parameters: float = 0  # each dropped one counts a little: the choice fits the noise too
    intricate: bool = False  # whether f has more detail than a hundred centres can hold

    def place(self, X: Floats) -> Floats:
        """These points in the new coordinates."""
        if self.units is None or self.matrix is None:
            return X
        # Unlike a BLAS product, this rounds equal rows alike wherever they stand.
        Z = np.einsum("ia,ab->ib", (X - self.units.centre) / self.units.scale, self.matrix)
        return Z.clip(-FARTHEST, FARTHEST)


def propose_frames(rows: Rows, learn: bool) -> list[Frame]:
    """The rows' own metric in a new unit, or with ``learn`` the metrics that are worth a trial."""
    if rows.metric not in NORMS:
        return [Frame("given", 1.0)]
    centre, scale = Units.of(rows.X)
    learn &= rows.metric == "euclidean"
    own = np.where(np.ptp(rows.X, axis=0) > 0, scale, np.inf)  # a constant column has no unit
    units = Units(centre, own if learn else np.full(rows.dim, scale.max()))
    some = rows.take(spread_out(len(rows), _MOST_ROWS))
    X = (some.X - units.centre) / units.scale
    frames = []
    enough = len(rows) >= min(_ROWS_PER_COLUMN * (rows.sources[-1] + 1), _ENOUGH_ROWS)
    process = _Process(X, some.y, some.mass, np.eye(rows.dim))
    for found in _maps(process, rows.sources, learn and enough):
        matrix = found.matrix[:, found.matrix.any(axis=0)]
        if found.name == "oblique":
            matrix = matrix @ np.linalg.svd(X @ matrix, full_matrices=False)[2].T
        size = found.n_parameters + _CHOICE * found.n_dropped
        frames.append(Frame(found.name, found.signal, units, matrix, size, found.intricate))
    return frames


def _maps(process: "_Process", origins: Ints, learn: bool) -> Iterator[Map]:
    """One scale for all columns; then one for each; oblique directions; and finer scales."""
    start = Map("", np.eye(len(origins)) / math.sqrt(len(origins)), 1.0, np.inf, 0)
    yield (even := process.scaled("even", start, 0 * origins))
    if learn and len(origins) > 1:
        scaled = process.scaled("scaled", even, origins)
        scaled = process.under(scaled).scaled("scaled", scaled, origins)
        yield (pruned := process.under(scaled).without_idle(scaled, origins))
        for found in list(process.oblique(scaled, origins))[-1:]:
            # The folds' rows shaped the map, so they flatter one with many parameters.
            fair = len(origins) <= _FEW_COLUMNS or found.price < pruned.price
            if fair and found.matrix.any(axis=1).sum() > 1:
                yield found
        finer = process.finer(scaled, origins)
        if finer is not None and finer.price < pruned.price - _PRICE * len(origins):
            yield finer


@dataclass(frozen=True, eq=False)
class _Process:
    X: Floats
    y: Floats
    weights: Floats
    layout: Floats
    """The map under which the centres are spread."""
    n_centres: int = _CENTRES

    def under(self, found: Map) -> "_Process":
        return replace(self, layout=found.matrix)

    @cached_property
    def points(self) -> Floats:
        """The rows, then the centres, each drawn in proportion to its distance² from the others."""
        Z, rng = self.X @ self.layout, np.random.default_rng(0)
        chosen, squares = [0], np.full(len(Z), np.inf)
        for share in rng.random(self.n_centres - 1):
            squares = np.minimum(squares, cdist(Z[chosen[-1:]], Z, "sqeuclidean")[0])
            if (total := np.cumsum(squares))[-1] > 0:
                chosen.append(int(np.searchsorted(total, share * total[-1])))
        return np.vstack([self.X, self.X[chosen]])

    def scaled(self, name: str, start: Map, groups: Ints) -> Map:
        """The best diagonal map, with one scale for each group of columns."""

        def back(gradient: Floats, matrix: Floats) -> Floats:
            return np.bincount(groups, (gradient * matrix).diagonal()).astype(np.float64)

        logs = np.log(start.matrix.diagonal()[np.unique(groups, return_index=True)[1]])
        return self._climb(name, logs, start.signal, lambda v: np.diag(np.exp(v[groups])), back)

    def finer(self, found: Map, origins: Ints) -> Map | None:
        """A second search, since the first takes for noise any detail that it cannot see.

        It misses a quick wave, to which no gradient leads, and whatever lies between its centres.
        """
        process, first = self.under(found), found
        residuals = process.solve(found.matrix, found.signal).residuals
        alone = np.flatnonzero(np.bincount(origins)[origins] == 1)
        if (scales := _missed_scales(self.X, residuals, alone)).any():
            found = found._replace(matrix=np.maximum(found.matrix, np.diag(scales)))
            found = self.under(found).scaled("finer", found, origins)
            found = min(first, found, key=lambda own: own.cost)
            process = self.under(found)
        if intricate := process.left_out(found) > 1:
            process = replace(process, n_centres=_MORE_CENTRES)
            found = process.scaled("finer", found, origins)
        if found is first:
            return None
        return process.without_idle(found, origins)._replace(intricate=intricate)

    def left_out(self, found: Map) -> float:
        """The variance of f that the centres cannot hold, over the noise's."""
        fit = self.solve(found.matrix, found.signal)
        held = np.vdot(fit.basis.T, cho_solve((fit.factors[0], False), fit.basis.T))
        return float(found.signal - held / self.weights.sum())

    def oblique(self, start: Map, origins: Ints) -> Iterator[Map]:
        """Maps onto 1, 2, … directions, from the leading ones of the gradients, while they gain."""
        slopes = self.under(start).gradients(start)
        directions = np.linalg.svd(slopes, full_matrices=False)[2].T
        last, size = np.inf, np.linalg.norm(start.matrix, 2)
        for rank in range(1, min(_MOST_DIRECTIONS, directions.shape[1]) + 1):
            first = directions[:, :rank] * np.linalg.norm(
                start.matrix @ directions[:, :rank], axis=0
            )
            process = replace(self, layout=first)
            found = process._climb(
                "oblique",
                first.ravel() / size,
                start.signal,
                lambda v: size * v.reshape(len(origins), -1),
                lambda gradient, _: size * gradient.ravel(),
            )
            found = process.without_idle(found, origins)
            if found.price >= last:
                return
            yield found
            last = found.price

    def without_idle(self, found: Map, origins: Ints) -> Map:
        """Drop the columns that do not pay for their parameters, least first."""
        diagonal = found.name != "oblique"
        found = found._replace(cost=self.solve(found.matrix, found.signal).cost)
        sizes = np.bincount(origins, np.sum(found.matrix**2, axis=1))
        for column in np.argsort(sizes, kind="stable")[:-1]:
            matrix = found.matrix * (origins != column)[:, None]
            freed = 1 if diagonal else matrix[origins == column].size
            cost = self.solve(matrix, found.signal).cost
            if cost - found.cost < found.unit_price + (freed - 1):
                counts = found.n_parameters - freed, found.n_dropped + freed
                found = Map(found.name, matrix, found.signal, cost, *counts)
        return found

    def _climb(
        self,
        name: str,
        start: Floats,
        signal: float,
        matrix_of: Callable[[Floats], Floats],
        back: Callable[[Floats, Floats], Floats],
    ) -> Map:
        def cost(values: Floats) -> tuple[float, Floats]:
            values = values.clip(-_LOG_BOUND, _LOG_BOUND)
            matrix = matrix_of(values[1:])
            found = self.solve(matrix, math.exp(values[0]))
            by_signal, by_matrix = self._derivatives(found, matrix)
            return found.cost, np.r_[by_signal, back(by_matrix, matrix)]

        costs: list[float] = []

        def stop_when_settled(intermediate_result) -> None:  # type: ignore[no-untyped-def]
            costs.append(intermediate_result.fun)
            if len(costs) > 2 and costs[-3] - costs[-1] < 2 * _SETTLED:
                raise StopIteration

        best = minimize(
            cost,
            np.r_[math.log(signal), start],
            jac=True,
            method="L-BFGS-B",  # with bounds, its first step would leap to them
            callback=stop_when_settled,
            options={"maxfun": _MOST_STEPS},
        )
        values = best.x.clip(-_LOG_BOUND, _LOG_BOUND)
        return Map(name, matrix_of(values[1:]), math.exp(values[0]), best.fun, len(start))

    def solve(self, matrix: Floats, signal: float) -> "_Posterior":
        """The posterior of the centres' coefficients, with σ² at its most likely value."""
        n, Z = len(self.X), self.points @ (math.sqrt(3) * matrix)
        slope, K = _matern(cdist(Z, Z[n:]))
        root = np.sqrt(self.weights)[:, None]
        basis, y = np.multiply(K[:n], root, out=K[:n]), self.y * root
        prior = (K[n:] + _JITTER * np.eye(len(Z) - n)) / signal
        factors = _factorise(prior, basis)
        coefficients = cho_solve((factors[1], False), basis.T @ y)
        residuals = y - basis @ coefficients
        squares = np.sum(residuals**2, axis=0) + np.sum((factors[0] @ coefficients) ** 2, axis=0)
        noise = squares / n + _JITTER
        volume = np.log(factors[1].diagonal() / factors[0].diagonal()).sum()
        cost = float(n / 2 * np.log(noise).sum() + len(noise) * volume)
        return _Posterior(
            cost, signal, slope, basis, prior, factors, coefficients, residuals, noise
        )

    def _derivatives(self, found: "_Posterior", matrix: Floats) -> tuple[float, Floats]:
        """Of the cost, by log(s²/σ²) and by the map."""
        n, p = self.y.shape
        before, after = (cho_solve((f, False), p * np.eye(len(f))) for f in found.factors)
        pull = (found.coefficients / found.noise).T
        by_prior = (after - before + found.coefficients @ pull) / 2
        G = np.empty_like(found.slope)
        np.matmul(found.basis, after, out=G[:n])
        G[:n] -= np.dot(found.residuals, pull)
        G[:n] *= np.sqrt(self.weights)[:, None]
        G[n:] = by_prior / found.signal
        G *= found.slope
        X, Z = self.points, self.points @ matrix
        pushes = G.sum(axis=1)[:, None] * Z - G @ Z[n:]
        pushes[n:] += G.sum(axis=0)[:, None] * Z[n:] - G.T @ Z
        return -float(np.vdot(by_prior, found.prior)), -X.T @ pushes

    def gradients(self, found: Map) -> Floats:
        """Of the posterior mean of each response at each row, stacked."""
        n, posterior = len(self.X), self.solve(found.matrix, found.signal)
        pulls = (posterior.slope[:n] * column for column in posterior.coefficients.T)
        steps = [G @ self.points[n:] - G.sum(axis=1)[:, None] * self.X for G in pulls]
        return np.vstack(steps) @ found.matrix @ found.matrix.T


def _missed_scales(X: Floats, residuals: Floats, columns: Ints) -> Floats:
    """Scales for the column or pair in whose cells the residuals' means differ most, if any do."""
    n, z = len(X), residuals / (np.sqrt(np.mean(residuals**2, axis=0)) + _JITTER)
    ranks = {j: np.searchsorted(np.sort(X[:, j]), X[:, j]) for j in columns}
    subsets = [*combinations(columns, 1), *combinations(columns[:_FEW_COLUMNS], 2)]
    best, scales = -np.inf, np.zeros(X.shape[1])
    for subset, n_cells in product(subsets, _CELLS):
        cuts = round(n_cells ** (1 / len(subset)))
        cells = sum(ranks[j] * cuts // n * cuts**i for i, j in enumerate(subset))
        counts = np.bincount(cells)
        squares = sum(np.sum(np.bincount(cells, v) ** 2 / np.maximum(counts, 1)) for v in z.T)
        freedom = np.count_nonzero(counts) * z.shape[1]
        rare = chdtrc(freedom, squares) * len(subsets) * len(_CELLS) < _FALSE_ALARM
        if rare and (gain := squares - 2 * freedom) > best:  # Akaike's criterion
            # A column spans about 4 standard units, and a length is two cells.
            best, scales = gain, np.isin(np.arange(len(scales)), subset) * cuts / 8
    return scales


def _matern(r: Floats) -> tuple[Floats, Floats]:
    """(1 + r)/eʳ and (1 + r + r²/3)/eʳ. New arrays would cost more than the arithmetic."""
    slope = np.negative(r)
    term = r * np.exp(slope, out=slope)
    slope += term
    r *= term
    r *= 1 / 3
    r += slope
    return slope, r


def _factorise(prior: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Cholesky's factors before and after the rows, with a ridge as large as the rounding."""
    gram = basis.T @ basis
    ridge = np.finfo(np.float64).eps * np.trace(gram) * np.eye(len(gram))
    try:
        return cholesky(prior + ridge), cholesky(prior + ridge + gram)
    except LinAlgError:  # rows that are nearly equal round alike, up to this bound
        ridge *= sum(basis.shape)
        return cholesky(prior + ridge), cholesky(prior + ridge + gram)


class _Posterior(NamedTuple):
    cost: float
    signal: float
    slope: Floats  # −6 times the kernel's derivative by r²
    basis: Floats
    prior: Floats
    factors: tuple[Floats, Floats]  # Cholesky's, of the precision before and after the rows
    coefficients: Floats
    residuals: Floats
    noise: Floats
