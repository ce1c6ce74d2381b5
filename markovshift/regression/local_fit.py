"""The textbook estimator: least squares over a closed ball, read at its centre.

The normal equations about the query are solved wherever they are well conditioned. Elsewhere the
rows are first centred and whitened, and the fit is the least-squares solution that bends least and
then tilts least: rows on a line give the fit along that line, and rows at one point their mean.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from markovshift._checks import EPS, Floats, Ints, check_memory
from markovshift._compiled import thread_map
from markovshift.neighbors.index import Balls, Index
from markovshift.neighbors.metrics import SLACK
from markovshift.neighbors.moments import Terms, list_products
from markovshift.regression.belief import ROUNDING, Validation
from markovshift.regression.folds import in_time_order, make_folds
from markovshift.regression.inputs import Rows
from markovshift.regression.rules import Rule
from markovshift.regression.screening import Units, remote_responses, spread_out

_LEAST_PIVOT = 1e-5  # of its diagonal entry: the solution then keeps about ten digits
_FLAT = 1e3 * EPS  # a smaller share of a Gram matrix's trace is rounding
_TINY = 1e-250  # sums that are smaller have lost digits to underflow
_TILE_QUERIES, _TILE_ENTRIES = 1024, 2**18
_MOST_HELD = 1024  # in each fold, which is plenty to choose among three


class _Solution(NamedTuple):
    """For some queries, the vector a that makes the fit Σ w y aᵀz, and how z was formed."""

    rows: Ints
    coefficients: Floats
    gram: Floats
    options: dict[str, Any]


@dataclass(frozen=True)
class LocalFit:
    """A polynomial over the ball that a rule picks."""

    index: Index
    rule: Rule
    degree: int
    kernel: str

    def __post_init__(self) -> None:
        n_terms = (self.index.dim + 1) ** self.degree / max(1, self.degree)
        check_memory(f"a fit of degree {self.degree} in {self.index.dim} columns", 200 * n_terms**2)

    def balls(self, Q: Floats, n_jobs: int | None) -> Balls:
        self.index.n_jobs = n_jobs
        return self.rule.balls(self.index, Q)

    def estimate(self, Q: Floats, n_jobs: int | None) -> Balls:
        """The balls, with the fit in the place of their mean."""
        balls = self.balls(Q, n_jobs)
        self.index.n_jobs = 1  # the threads take a tile each

        def fit(tile: Ints) -> None:
            for rows, a, gram, _ in self._solve(Q[tile], balls.radius[tile], self.kernel):
                fitted = np.einsum("ija,ia->ij", gram[:, a.shape[1] :], a)
                balls.mean[tile[rows]] = self.index.centre + fitted

        if self.degree or self.kernel != "uniform":
            thread_map(fit, self._tiles(Q), n_jobs)
        return balls

    def variance(self, Q: Floats, noise: Index) -> Floats:
        """The fit's variance given the rows with the weights σ²."""
        radius, found = self.balls(Q, self.index.n_jobs).radius, np.empty(len(Q))
        for tile in self._tiles(Q):
            for rows, a, _, options in self._solve(Q[tile], radius[tile], self.kernel):
                own = tile[rows]
                options["kernel"] += "²"
                gram = _gram(noise, Q[own], radius[own], self.degree, **options)
                found[own] = np.einsum("ia,iab,ib->i", a, gram[:, : a.shape[1]], a)
        return found

    def _tiles(self, Q: Floats) -> list[Ints]:
        size = max(
            1, min(_TILE_QUERIES, _TILE_ENTRIES // len(_terms(self.index.dim, self.degree)) ** 2)
        )
        order = np.argsort(Q[:, 0], kind="stable")  # so that a tile's balls share their rows
        return [order[start : start + size] for start in range(0, len(Q), size)]

    def _solve(self, Q: Floats, radius: Floats, kernel: str) -> Iterator[_Solution]:
        gram = _gram(self.index, Q, radius, self.degree, kernel=kernel)
        a, sound = _intercept_row(gram[:, : gram.shape[2]])
        yield _Solution(np.flatnonzero(sound), a[sound], gram[sound], {"kernel": kernel})
        weightless = ~(gram[:, 0, 0] > 0) & (kernel != "uniform")
        if len(rows := np.flatnonzero(weightless)):  # all on the sphere, so they count alike
            for part in self._solve(Q[rows], radius[rows], "uniform"):
                yield part._replace(rows=rows[part.rows])
        if len(rows := np.flatnonzero(~sound & ~weightless)):
            yield _Solution(rows, *self._solve_whitened(Q[rows], radius[rows], kernel))

    def _solve_whitened(
        self, Q: Floats, radius: Floats, kernel: str
    ) -> tuple[Floats, Floats, dict[str, Any]]:
        dim = Q.shape[1]
        options: dict[str, Any] = {"kernel": kernel, "centres": Q}
        for _ in range(3):  # the mean; the mean again, without the query's rounding; the spread
            sums = _gram(self.index, Q, radius, 1, **options)[:, : 1 + dim]
            mean = sums[:, 0, 1:] / sums[:, :1, 0]
            options["centres"] = centres = options["centres"] + mean
        covariance = sums[:, 1:, 1:] / sums[:, :1, :1] - mean[:, :, None] * mean[:, None]
        options["frames"] = frames = _whitening(covariance, SLACK * np.abs(centres))
        gram = _gram(self.index, Q, radius, self.degree, **options)
        u = np.einsum("iab,ib->ia", frames, Q - centres)
        terms = _terms(dim, self.degree)
        z = np.column_stack([u[:, term].prod(axis=1) for term in terms])
        # Cross terms count twice in a symmetric matrix, whose norm no rotation changes.
        scale = np.sqrt([max(1, len(set(term))) for term in terms])
        mass = gram[:, :1, :1]
        unit = gram[:, : len(terms)] * scale * scale[:, None] / mass
        blur = np.einsum("iab,ib->i", np.abs(frames), SLACK * np.abs(centres))
        return _least_bending(unit, z * scale, 1 + dim, blur) * scale / mass[:, 0], gram, options


def validate_degrees(rows: Rows, rule: Rule, degrees: tuple[int, ...], kernel: str) -> Validation:
    """Score each degree over a given ball on the folds, and choose the lowest of the best."""
    rows = in_time_order(rows.take(~remote_responses(rows.y)))
    (folds, margin), units = make_folds(rows), Units.of(rows.y)
    errors, counts, weights = [], [], []
    for train, test in folds:
        index, test = rows.index(train), test[spread_out(len(test), _MOST_HELD)]
        fits = [
            LocalFit(index, rule, p, kernel).estimate(rows.X[test], rows.n_jobs) for p in degrees
        ]
        errors.append([units.square(fit.mean - rows.y[test]) for fit in fits])
        counts.append(fits[0].count)
        weights.append(rows.mass[test])
    loss = np.average(np.hstack(errors), 1, np.hstack(weights))
    chosen = int(np.argmax(loss <= loss.min() * (1 + _LEAST_PIVOT) + ROUNDING))
    curves = {
        "family": [f"degree {p}" for p in degrees],
        "parameter": astuple(rule)[0],
        "neighbors": np.median(np.hstack(counts)),
        "loss": loss,
        "weight": np.eye(len(degrees))[chosen],
    }
    return Validation(pd.DataFrame(curves), chosen, False, sum(map(len, counts)), margin)


def _terms(dim: int, degree: int) -> Terms:
    return tuple(t for q in range(degree + 1) for t in combinations_with_replacement(range(dim), q))


def _gram(index: Index, Q: Floats, radius: Floats, degree: int, **options: Any) -> Floats:
    products = list_products(_terms(index.dim, degree), len(index.centre))
    return index.moments(Q, radius[:, None], products, **options)[:, 0, products.gram]


def _intercept_row(gram: Floats) -> tuple[Floats, np.ndarray]:
    """The first row of each matrix's inverse, and whether it can be trusted."""
    size = gram.shape[1]
    work = np.zeros((size, size + 1, len(gram)))
    work[:, :size], work[0, size] = gram.transpose(1, 2, 0), 1
    sound = np.ones(len(gram), dtype=bool)
    with np.errstate(all="ignore"):
        for j in range(size):
            sound &= work[j, j] > _LEAST_PIVOT * gram[:, j, j] + _TINY
            row = work[j, j + 1 :] / work[j, j]
            work[:, j + 1 :] -= work[:, j, None] * row
            work[j, j + 1 :] = row
    return work[:, size].T, sound


def _whitening(covariance: Floats, rounding: Floats) -> Floats:
    """Maps that give the rows unit spread, and drop each direction in which they have none."""
    sd = np.sqrt(np.maximum(np.einsum("iaa->ia", covariance), 0))
    inverse = np.divide(1, sd, out=np.zeros_like(sd), where=sd > rounding)
    values, vectors = np.linalg.eigh(covariance * inverse[:, None] * inverse[:, :, None])
    blur = np.einsum("ia,iab->ib", rounding * inverse, np.abs(vectors))
    spread = np.sqrt(np.where(values > _FLAT * sd.shape[1] + blur**2, values, 0))
    return np.linalg.pinv((sd * (inverse > 0))[:, :, None] * vectors * spread[:, None], rtol=EPS)


def _least_bending(gram: Floats, z: Floats, n_linear: int, blur: Floats) -> Floats:
    """Solve Ga = z, using squares only for what the orthonormal linear terms cannot fit."""
    low, high = slice(n_linear), slice(n_linear, None)
    inverse = _pseudo_inverse(gram[:, low, low], np.full(len(gram), _LEAST_PIVOT))
    explained = inverse @ gram[:, low, high]
    rest = gram[:, high, high] - gram[:, high, low] @ explained
    floor = (_FLAT + blur**2) * np.einsum("iaa->i", gram)
    bend = _pseudo_inverse(rest, floor) @ (z[:, high, None] - explained.mT @ z[:, low, None])
    return np.hstack([inverse @ z[:, low, None] - explained @ bend, bend])[:, :, 0]


def _pseudo_inverse(matrices: Floats, floor: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    inverse = np.divide(1, values, out=np.zeros_like(values), where=values > floor[:, None])
    return (vectors * inverse[:, None]) @ vectors.mT
