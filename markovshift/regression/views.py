"""Polynomial fits of every degree and reach at once, in one metric and at one resolution.

About a point, f is a polynomial of degree p plus a remainder. If f varies by s over lengths ℓ, its
Taylor coefficients have variances s²/(α! ℓ^{2|α|}), and the remainder at distance r has variance
s² (r/ℓ)^{2p+2}/(p+1)!. The N(r) rows within r share that remainder, so each gets the weight

    1 / (1 + N(r) · remainder(r) / σ²).

This is the balance rule made smooth: the ball is wide where the rows are few. The coefficients'
variances give a ridge, which keeps a fit tame beyond the data. A *candidate* is a pair (p, ℓ).

A *view* fits over a fixed number of nearest cells, each standing at the centroid of its rows.
The finest has a cell for each distinct row; coarser ones reach as far for the same work.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.neighbors.index import Index
from markovshift.neighbors.lanes import WIDTH, load, splat, square_root, store
from markovshift.neighbors.metrics import NORMS
from markovshift.neighbors.moments import Products, Terms, list_products
from markovshift.neighbors.tree import aligned_empty
from markovshift.regression.folds import Fold
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import Frame
from markovshift.regression.screening import label_rows

KN = {
    "share": 1.0,
    "cap": 1.0,
    "floor": 0.0,
    "terms": 40,
    "per": 24,
    "icpt": 1e6,
    "mix": 0.0,
    "corr": 0.9,
    "low": 0.03,
    "S": 12,
    "bend": 1.5,
    "soft": 2.0,
    "rho": 0.5,
    "tail": 1.0,
    "ridge": 1.0,
}
_SHELLS = 12
_COARSER = 8  # times fewer cells in the next view
_TILE = 512
_REACHABLE = 1e300


class Fits(NamedTuple):
    """Every candidate's fit at some points."""

    value: Floats  # (m, candidates, p)
    variance: Floats  # (m, candidates), in units of the noise's
    count: Floats  # type: ignore[assignment]  # (m, candidates): the rows, each by its weight
    radius: Floats  # (m, candidates): their root mean square distance

    @classmethod
    def joined(cls, parts: Sequence["Fits"], axis: int = 0) -> "Fits":
        return cls(*(np.concatenate(fields, axis) for fields in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class View:
    """Rows, in the coordinates of a metric and with y standardised, merged into cells."""

    rows: Rows
    cells: Ints
    degrees: tuple[int, ...]
    kernel: str
    frame: Frame

    @classmethod
    def finest(cls, rows: Rows, frame: Frame, degrees: tuple[int, ...], kernel: str) -> "View":
        """The view with a cell for each distinct row."""
        rows = replace(rows, X=frame.place(rows.X), n_jobs=1)
        cells = np.arange(len(rows)) if rows.precomputed else label_rows(rows.X)
        return cls(rows, cells, degrees if rows.metric in NORMS else (0,), kernel, frame)

    @property
    def name(self) -> str:
        return self.frame.name

    @property
    def signal(self) -> float:
        return self.frame.signal

    def with_coarser(self) -> Iterator["View"]:
        """This view, and coarser ones until a ball holds every cell."""
        yield (view := self)
        while (n_cells := view.cells.max() + 1) > self.size:
            centres = view.merge(np.ones(len(self.rows), dtype=bool)).X
            width, wanted = view.spacing[0], max(n_cells / _COARSER, self.size)
            while (labels := label_rows(np.round(centres / width))).max() >= wanted:
                width *= max(1.2, (labels.max() / wanted) ** (1 / self.rows.dim))
            yield (view := replace(self, cells=labels[view.cells]))

    @cached_property
    def terms(self) -> Terms:
        """The monomials that matter most, given the spread along each axis; the constant last."""
        if self.rows.metric not in NORMS:
            return ((),)
        spread = self.rows.X.std(axis=0)
        axes = np.argsort(-spread, kind="stable")
        spread = KN["rho"] * spread / max(spread.max(), 1e-300)
        size = {
            term: math.prod(spread[j] for j in term) / math.sqrt(_factorial(term))
            for degree in range(2, max(self.degrees) + 1)
            for term in combinations_with_replacement(sorted(axes[:8].tolist()), degree)
        }
        linear = [(j,) for j in axes[: KN["terms"] - 8].tolist() if max(self.degrees)]
        higher = [term for term in sorted(size, key=size.__getitem__)[::-1] if size[term] > 1e-4]
        return (*(linear + higher)[: KN["terms"] - 1], ())

    @cached_property
    def size(self) -> int:
        """The cells in a ball. Without coordinates no cells merge, so it holds them all."""
        return (
            max(256, KN["per"] * len(self.terms)) if self.rows.metric in NORMS else len(self.rows)
        )

    @cached_property
    def index(self) -> Index:
        return self.merge(np.ones(len(self.rows), dtype=bool)).index()

    @cached_property
    def spacing(self) -> tuple[float, float, float]:
        """A typical distance between cells; a large ball's radius, and its weight."""
        Q = self.rows.X[np.linspace(0, len(self.rows) - 1, 32).astype(np.int64)]
        radii = self._radii(self.index, Q)
        mass = self.index.mass(Q, self.index.within(Q, radii[:, -1]))
        near, far = np.median(radii[:, 1]) or 1.0, np.quantile(radii[:, -1], 0.75) or 1.0
        return float(near), float(far), float(np.median(mass))

    @cached_property
    def lengths(self) -> Floats:
        """ℓ for each degree: from the cells' spacing to where a whole ball has equal weights."""
        near, far, mass = self.spacing
        p = np.array(self.degrees)
        top = 2 * far * np.maximum(1, self.signal * mass * _remainder(p)) ** (1 / (2 * p + 2))
        return np.geomspace(np.minimum(near * (p + 1) / 2, KN["low"] * far), top, WIDTH, axis=1)

    def merge(self, chosen: np.ndarray) -> Rows:
        """A weighted row for each cell that holds some of the chosen rows."""
        rows = self.rows
        if rows.precomputed:
            return replace(rows, weights=rows.mass).take(chosen)
        weights = rows.mass * chosen
        mass = np.bincount(self.cells, weights)
        held = mass > 0

        def means(values: Floats) -> Floats:
            sums = np.column_stack([np.bincount(self.cells, weights * v) for v in values.T])
            return sums[held] / mass[held, None]

        X = means(rows.X) if rows.metric in NORMS else means(rows.X).round()
        return Rows(X, means(rows.y), rows.metric, 1, weights=mass[held])

    def fit(self, Q: Floats) -> Fits:
        """Every candidate at each point, given in the user's coordinates."""
        return self._fit(self.index, self.frame.place(Q))

    def held_out(self, fold: Fold) -> Fits:
        """Every candidate at a fold's test rows, from its training rows."""
        index = self.merge(fold.train).index()
        tiles = np.array_split(self.rows.X[fold.test], len(fold.test) // _TILE + 1)
        return Fits.joined([self._fit(index, tile) for tile in tiles])

    @cached_property
    def _products(self) -> Products:
        return list_products(self.terms, self.rows.y.shape[1])

    @cached_property
    def _systems(self) -> list[tuple[Ints, Floats, Terms]]:
        """For each degree: where its normal equations lie among the moments, and its ridges."""
        systems = []
        gram = self._products.gram
        for degree, lengths in zip(self.degrees, self.lengths, strict=True):
            kept = [i for i, term in enumerate(self.terms) if len(term) <= degree]
            terms = tuple(self.terms[i] for i in kept)
            capped = np.clip(lengths, KN["floor"], KN["cap"])
            powers = capped ** np.array([len(term) for term in terms])[:, None]
            ridge = (
                _precision(terms, KN["icpt"], KN["mix"], KN["corr"])[:, :, None]
                * powers
                * powers[:, None]
                / self.signal
                * KN["ridge"]
            )
            own = gram[np.ix_([*kept, *range(len(self.terms), len(gram))], kept)]
            systems.append((own, ridge, terms))
        return systems

    def _radii(self, index: Index, Q: Floats) -> Floats:
        """The nearest cell's distance, then even steps in log r from the second's to the last's."""
        most = self.size if self.rows.metric in NORMS else index.within(Q, _REACHABLE).count
        first, second, last = (
            np.minimum(index.nearest(Q, np.clip(most, 1, k)).radius, _REACHABLE)
            for k in (1, 2, self.size)
        )
        second = np.where(second > 0, second, last / self.size)
        with np.errstate(invalid="ignore"):
            steps = (
                np.nan_to_num(second / last)[:, None]
                ** np.linspace(1, 0, KN["S"] - 1)
                ** KN["bend"]
            )
        return np.column_stack([first, np.maximum(last[:, None] * steps, first[:, None])])

    def _weights(self, moments: Floats, radii: Floats, family: int) -> Floats:
        """Each shell's weight under each ℓ."""
        p = self.degrees[family]
        within = np.cumsum(moments[:, :, 0], axis=1)
        power = 2 * p + 2
        shared = (
            KN["share"] * self.signal * _remainder(p) * within * np.minimum(radii, 1e12) ** power
        )
        soft = KN["soft"] if KN["soft"] > 0 else p + 1
        return (
            1 + shared[:, :, None] ** (1 / soft) * self.lengths[family] ** (-power / soft)
        ) ** -(soft * KN["tail"])

    def _fit(self, index: Index, Q: Floats) -> Fits:
        radii = self._radii(index, Q)
        moments = index.moments(Q, radii, self._products, self.kernel)
        solved = np.empty((len(self.degrees), len(Q), 1 + len(index.centre), WIDTH))
        counts, squares = [], []
        for family, (gram, ridge, _) in enumerate(self._systems):
            weights = self._weights(moments, radii, family)
            _solve(moments, weights, gram, ridge, aligned_empty(*gram.shape), solved[family])
            counts.append((moments[:, None, :, 0] @ weights)[:, 0])
            squares.append(((moments[:, :, 0] * radii**2)[:, None] @ weights)[:, 0])
        found = solved.transpose(1, 0, 3, 2).reshape(len(Q), self.lengths.size, solved.shape[2])
        count = np.hstack(counts)
        return Fits(
            found[..., 1:] + index.centre, found[..., 0], count, np.sqrt(np.hstack(squares) / count)
        )


@lru_cache(64)
def _precision(terms: Terms, icpt: float, mix: float, corr: float) -> Floats:
    powers = np.array([np.bincount(t, minlength=1 + max(sum(terms, (0,)))) for t in terms])
    degree = powers.sum(axis=1)
    normal = np.array(
        [math.prod(range(q - 1, 0, -2)) * (1 - q % 2) for q in range(17)], dtype=float
    )
    scale = (-1.0) ** (degree // 2) / [_factorial(term) for term in terms]
    covariance = normal[powers + powers[:, None]].prod(axis=2) * scale * scale[:, None]
    total = degree + degree[:, None]
    covariance *= np.exp(mix * total * (total - 2) / 2)
    covariance = corr * covariance + (1 - corr) * np.diag(covariance.diagonal())
    covariance[-1, -1] += icpt
    return np.linalg.inv(covariance)


def _factorial(term: tuple[int, ...]) -> int:
    return math.prod(map(math.factorial, Counter(term).values()))


def _remainder(degree: int | Ints) -> Floats:
    return 1 / np.cumprod(np.arange(1.0, 9))[degree]


@kernel(_nrt=False)
def _solve(
    moments: Floats, weights: Floats, gram: Ints, ridge: Floats, factor: Floats, out: Floats
) -> None:
    """Cholesky's method, with an ℓ in each lane: the last term's variance, then its values."""
    n_rows, n_terms = gram.shape
    for i in range(len(moments)):
        for a in range(n_rows):
            for b in range(min(a + 1, n_terms)):
                entry = load(ridge, (a, b, 0)) if a < n_terms else splat(0.0)
                for shell in range(moments.shape[1]):
                    entry = entry + load(weights, (i, shell, 0)) * moments[i, shell, gram[a, b]]
                for k in range(b):
                    entry = entry - load(factor, (a, k, 0)) * load(factor, (b, k, 0))
                # The diagonal holds reciprocals.
                entry = 1.0 / square_root(entry) if a == b else entry * load(factor, (b, b, 0))
                store(factor, (a, b, 0), entry)
        last = n_terms - 1
        for a in range(last, n_rows):
            value = load(factor, (a, last, 0)) * load(factor, (last, last, 0))
            store(out, (i, a - last, 0), value)
