"""Polynomial fits of every degree and reach at once, in one metric and at one resolution.

About a point, f is a polynomial of degree p plus a remainder. If f varies by s over lengths ℓ, the
remainder at distance r has variance s² (r/ℓ)^{2p+2}/(p+1)!. The N(r) rows within r share it, so
each gets the weight

    1 / (1 + √(N(r) · remainder(r) / σ²))².

This is the balance rule made smooth: the ball is wide where the rows are few. The same s and ℓ
give the Taylor coefficients a prior, whose ridge keeps a fit tame beyond the data. A *candidate*
is a pair (p, ℓ).

A *view* fits over a fixed number of nearest cells, each standing at the centroid of its rows.
The finest has a cell for each distinct row; coarser ones reach farther for the same work.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import Floats, Ints
from markovshift._compiled import kernel
from markovshift.neighbors.index import Index
from markovshift.neighbors.lanes import WIDTH, load, splat, square_root, store
from markovshift.neighbors.metrics import NORMS
from markovshift.neighbors.moments import Products, Terms, list_products
from markovshift.neighbors.tree import aligned_empty
from markovshift.regression.folds import Fold
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import FARTHEST, Frame
from markovshift.regression.screening import label_rows

# These bound the work.
_MOST_TERMS = 28
_BENDING_AXES = 8  # the widest ones, which alone have terms beyond the linear
_CELLS_PER_TERM, _FEWEST_CELLS = 24, 256
_SHELLS = 12
_COARSER = 8  # times fewer cells in the next view
_TILE = 512

_TRUST = 0.9  # in the correlations that a smooth process gives its Taylor coefficients
_VAST = 1e6  # the prior variance of the constant term
_REACHABLE = 1e300


class Fits(NamedTuple):
    """Every candidate's fit at some points."""

    value: Floats  # (m, candidates, p)
    variance: Floats  # (m, candidates), in units of the noise's
    count: Floats  # type: ignore[assignment]  # (m, candidates): the rows, each by its weight
    radius: Floats  # (m, candidates): their root mean square distance

    @classmethod
    def joined(cls, parts: Sequence["Fits"], axis: int = 0) -> "Fits":
        """More points, or along axis 1 more candidates."""
        return cls(*(np.concatenate(fields, axis) for fields in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class View:
    """Rows, in the coordinates of a frame and with y standardised, merged into cells."""

    rows: Rows
    cells: Ints
    frame: Frame
    degrees: tuple[int, ...]
    terms: Terms
    kernel: str

    @classmethod
    def all(
        cls, rows: Rows, frame: Frame, degrees: tuple[int, ...], kernel: str
    ) -> Iterator["View"]:
        """The finest view, and coarser ones until a ball holds every cell."""
        rows = replace(rows, X=frame.place(rows.X), weights=rows.mass, n_jobs=1)
        cells = np.arange(len(rows)) if rows.precomputed else label_rows(rows.X)
        degrees = degrees if rows.metric in NORMS else (0,)
        yield (view := cls(rows, cells, frame, degrees, _terms(rows.X, max(degrees)), kernel))
        while (n_cells := view.cells.max() + 1) > view._size:
            centres, wanted = view._merge(True).X, max(n_cells / _COARSER, view._size)
            width = view._spacing[0]
            while (labels := label_rows(np.round(centres / width))).max() >= wanted:
                width *= max(1.2, (labels.max() / wanted) ** (1 / rows.dim))
            yield (view := replace(view, cells=labels[view.cells]))

    def candidates(self) -> pd.DataFrame:
        """What each candidate is."""
        degree = np.repeat(self.degrees, WIDTH)
        family = [f"degree {p}, {self.frame.name} metric" for p in degree]
        return pd.DataFrame(
            {"family": family, "degree": degree, "parameter": self._lengths.ravel()}
        )

    def fit(self, Q: Floats) -> Fits:
        """Every candidate at each point, given in the user's coordinates."""
        return self._fit(self._index, self.frame.place(Q))

    def held_out(self, fold: Fold) -> Fits:
        """Every candidate at a fold's test rows, from its training rows."""
        index = self._merge(fold.train).index()
        return Fits.joined([self._fit(index, tile) for tile in tiles(self.rows.X[fold.test])])

    @property
    def _size(self) -> int:
        """The cells in a ball. Without coordinates no cells merge, so it holds them all."""
        enough = max(_FEWEST_CELLS, _CELLS_PER_TERM * len(self.terms))
        return enough if self.rows.metric in NORMS else len(self.rows)

    @cached_property
    def _index(self) -> Index:
        return self._merge(True).index()

    @cached_property
    def _spacing(self) -> tuple[float, float, float]:
        """A typical distance between cells; a large ball's radius, and its weight."""
        Q = self.rows.X[np.linspace(0, len(self.rows) - 1, 32).astype(np.int64)]
        radii = self._radii(self._index, Q)
        mass = self._index.mass(Q, self._index.within(Q, radii[:, -1]))
        near, far = np.median(radii[:, 1]) or 1.0, np.quantile(radii[:, -1], 0.75) or 1.0
        return float(near), float(far), float(np.median(mass))

    @cached_property
    def _lengths(self) -> Floats:
        """ℓ for each degree: from the cells' spacing to where a whole ball has equal weights."""
        near, far, mass = self._spacing
        p = np.array(self.degrees)
        shared = np.maximum(1, self.frame.signal * mass * _remainder(p))
        top = 2 * far * shared ** (1 / (2 * p + 2))
        return np.geomspace(np.minimum(near * (p + 1) / 2, far / 32), top, WIDTH, axis=1)

    def _merge(self, chosen: np.ndarray | bool) -> Rows:
        """A weighted row for each cell that holds some of the chosen rows."""
        rows = self.rows
        weights = np.where(chosen, rows.weights, 0)  # type: ignore[arg-type]
        if rows.precomputed:
            return rows.take(weights > 0)
        mass = np.bincount(self.cells, weights).astype(np.float64, copy=False)
        held = mass > 0

        def means(values: Floats) -> Floats:
            sums = np.column_stack([np.bincount(self.cells, weights * v) for v in values.T])
            return sums[held] / mass[held, None]

        X = means(rows.X) if rows.metric in NORMS else means(rows.X).round()
        return Rows(X, means(rows.y), rows.metric, 1, weights=mass[held])

    @cached_property
    def _products(self) -> Products:
        return list_products(self.terms, self.rows.y.shape[1])

    @cached_property
    def _systems(self) -> list[tuple[Ints, Floats]]:
        """For each degree: where its normal equations lie among the moments, and its ridges."""
        systems, gram = [], self._products.gram
        for degree, lengths in zip(self.degrees, self._lengths, strict=True):
            kept = [i for i, term in enumerate(self.terms) if len(term) <= degree]
            terms = tuple(self.terms[i] for i in kept)
            # A wide ball says that f is near a polynomial, not that its coefficients are small.
            powers = np.minimum(lengths, 1) ** np.array([len(term) for term in terms])[:, None]
            ridge = _precision(terms)[:, :, None] * powers * powers[:, None] / self.frame.signal
            own = gram[np.ix_([*kept, *range(len(self.terms), len(gram))], kept)]
            systems.append((own, ridge))
        return systems

    def _radii(self, index: Index, Q: Floats) -> Floats:
        """The nearest cell's distance, then steps in log r from the second's to the last's."""
        most = self._size if self.rows.metric in NORMS else index.within(Q, _REACHABLE).count
        first, second, last = (
            np.minimum(index.nearest(Q, np.clip(most, 1, k)).radius, _REACHABLE)
            for k in (1, 2, self._size)
        )
        second = np.where(second > 0, second, last / self._size)
        share = np.divide(second, last, out=np.zeros(len(Q)), where=last > 0)
        steps = share[:, None] ** np.linspace(1, 0, _SHELLS - 1) ** 1.5  # finer where rows are many
        return np.column_stack([first, np.maximum(last[:, None] * steps, first[:, None])])

    def _fit(self, index: Index, Q: Floats) -> Fits:
        radii = self._radii(index, Q)
        moments = index.moments(Q, radii, self._products, self.kernel)
        mass, radii = moments[:, :, 0], np.minimum(radii, FARTHEST)
        solved = np.empty((len(self.degrees), len(Q), 1 + len(index.centre), WIDTH))
        sizes = []
        for p, lengths, (gram, ridge), out in zip(
            self.degrees, self._lengths, self._systems, solved, strict=True
        ):
            shared = np.sqrt(self.frame.signal * _remainder(p) * mass.cumsum(1)) * radii ** (p + 1)
            weights = 1 / (1 + shared[:, :, None] / lengths ** (p + 1)) ** 2
            _solve(moments, weights, gram, ridge, aligned_empty(*gram.shape), out)
            sizes.append(np.stack([mass, mass * radii**2], axis=1) @ weights)
        found = solved.transpose(1, 0, 3, 2).reshape(len(Q), self._lengths.size, solved.shape[2])
        # Where rounding broke a factorisation, the candidate knows nothing.
        found[~np.isfinite(found.sum(axis=2))] = np.r_[_VAST**2, 0 * index.centre]
        count, squares = np.concatenate(sizes, axis=2).swapaxes(0, 1)
        radius = np.sqrt(squares / np.maximum(count, 1 / _REACHABLE))
        return Fits(found[..., 1:] + index.centre, found[..., 0], count, radius)


def tiles(points: np.ndarray) -> list[np.ndarray]:
    """Runs of points short enough for all their moments to be held at once."""
    return np.array_split(points, len(points) // _TILE + 1)


def _terms(X: Floats, degree: int) -> Terms:
    """The monomials that matter most, given the spread along each axis; the constant last."""
    if degree == 0:
        return ((),)
    spread = X.std(axis=0)
    axes = np.argsort(-spread, kind="stable").tolist()
    spread /= 2 * spread.max() or 1  # a ball spans less than the rows do
    size = {
        term: math.prod(spread[j] for j in term) / math.sqrt(_factorial(term))
        for p in range(2, degree + 1)
        for term in combinations_with_replacement(sorted(axes[:_BENDING_AXES]), p)
    }
    linear = [(j,) for j in axes[: _MOST_TERMS - _BENDING_AXES]]
    higher = [term for term in sorted(size, key=size.__getitem__)[::-1] if size[term] > 1e-4]
    return (*(linear + higher)[: _MOST_TERMS - 1], ())


@lru_cache(64)
def _precision(terms: Terms) -> Floats:
    """Of the Taylor coefficients of a process with covariance exp(−r²/2), at any level."""
    powers = np.array([np.bincount(t, minlength=1 + max(sum(terms, (0,)))) for t in terms])
    orders = range(2 * powers.max() + 1)
    normal = np.array([math.prod(range(q - 1, 0, -2)) * (1 - q % 2) for q in orders])
    scale = (-1.0) ** (powers.sum(axis=1) // 2) / [_factorial(term) for term in terms]
    covariance = normal[powers + powers[:, None]].prod(axis=2) * scale * scale[:, None]
    covariance = _TRUST * covariance + (1 - _TRUST) * np.diag(covariance.diagonal())
    covariance[-1, -1] += _VAST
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
