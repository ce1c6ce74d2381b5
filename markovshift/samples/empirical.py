"""The similarity of two samples: n times the mean, over the target's rows, of 1/(1 + N(x)).

N(x) counts the n training rows in B(x, h), and one pass of the geometry engine gives it for every
h. Its error comes from leaving out one stretch of rows at a time, of either sample, so that it
includes the cost of dependence.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Ints, as_points, check_count
from markovshift.errors import Notice
from markovshift.laws.base import as_radii
from markovshift.neighbors.index import build_index
from markovshift.neighbors.metrics import Metric, as_metric
from markovshift.similarity.arguments import shaped
from markovshift.tables.arrays import Numbers, as_numbers, by_group

STRETCHES = 16
_CHUNK_CELLS = 2**22  # counts held at once
_WINDOWS = 512  # neighbours in time are left out for this many blocks of rows at most


class Profile(NamedTuple):
    """What the balls around the target's rows hold, for each of r radii.

    Attributes
    ----------
    rho
        The empirical similarity, (r,).
    uncovered
        The share of empty balls.
    saturation
        The mean of 1/(1 + N), each ball weighted by its part in ρ: near 0 where the sample
        resolves the radius, and 1 where ρ is merely n.
    without
        ρ without each stretch of the training rows, then without each of the target's: two
        arrays of shape (stretches, r).
    """

    rho: Floats
    uncovered: Floats
    saturation: Floats
    without: tuple[Floats, ...]


def empirical_rho(
    X_train: ArrayLike,
    X_target: ArrayLike | None,
    h: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    metric: Any = "euclidean",
    margin: int | None = None,
    return_error: bool = False,
    n_jobs: int | None = -1,
) -> Any:
    """The empirical similarity: n · mean of 1/(1 + N(x)) over the target's rows. At most n.

    Parameters
    ----------
    X_train
        The n training rows, in time order.
    X_target
        The target's rows, from another run than the training rows. ``None`` gives the training
        sample's own similarity, in which no row counts itself or its neighbours in time.
    h
        One radius or an array of them.
    groups
        The trajectory of each training row.
    metric
        A norm's name, or the metric of a finite space.
    margin
        How many steps on each side are neighbours in time; by default ⌈5/γ⌉, γ estimated.
        Rows are handled in 512 blocks, so up to n/512 more may be left out.
    return_error
        Also return the standard error, from leaving out stretches of rows.
    n_jobs
        Threads, as in scikit-learn.

    Returns
    -------
    float or ndarray shaped like ``h``
        With ``return_error``, a pair of them.

    References
    ----------
    Trottner, "Covariate shift in nonparametric regression with Markovian design",
    arXiv 2307.08517, for ρ_h. This form for samples is derived in the manual.

    Examples
    --------
    One ball holds two of the four rows and the other none, so ρ is 4·(1/3 + 1)/2.

    >>> round(ms.empirical_rho([0, 1, 2, 3], [0.5, 9], h=1), 4)
    2.6667
    """
    given = as_sample("X_train", X_train)
    train, radii, space = given.values, radii_of(h), as_metric(metric)
    if X_target is None:
        found = own_profile(train, radii, space, groups, margin, return_error, n_jobs)
    else:
        if margin is not None:
            raise ValueError(f"margin={margin!r} applies to a sample's own similarity only")
        target = as_sample("X_target", X_target, given).values
        train = train[by_group(groups, len(train))[0]] if groups is not None else train
        found = cross_profile(train, target, radii, space, return_error, n_jobs)
    places = np.searchsorted(radii, h)
    value = shaped(found.rho[places], h)
    return (value, shaped(jackknife_error(found.without)[places], h)) if return_error else value


def cross_profile(
    train: Floats,
    target: Floats,
    radii: Floats,
    metric: Metric,
    errors: bool = False,
    n_jobs: int | None = -1,
) -> Profile:
    """The profile of ``target``'s balls in ``train``, for ascending ``radii``."""
    marks = _stretch_marks(len(train), errors)
    index = build_index(train, marks, metric=metric, n_jobs=n_jobs)
    size = max(1, _CHUNK_CELLS // (len(radii) * (1 + marks.shape[1])))
    tally = _Tally(len(train), len(target), len(radii), errors)
    for start in range(0, len(target), size):
        tally.add(start, _counts(index.profile(target[start : start + size], radii)), _sizes(marks))
    return tally.profile(paired=False)


def own_profile(
    X: Floats,
    radii: Floats,
    metric: Metric,
    groups: ArrayLike | None = None,
    margin: int | None = None,
    errors: bool = False,
    n_jobs: int | None = -1,
) -> Profile:
    """The profile of a sample's balls in itself, without each row's neighbours in time."""
    order, run = by_group(groups, len(X))
    X = X[order]
    steps = _usable_margin(X, run) if margin is None else check_count("margin", margin)
    marks = _stretch_marks(len(X), errors)
    index, sizes = build_index(X, marks, metric=metric, n_jobs=n_jobs), _sizes(marks)
    tally = _Tally(len(X), len(X), len(radii), errors)
    for block, window in time_windows(run, steps, _WINDOWS):
        near = build_index(X[window], marks[window], metric=metric, n_jobs=n_jobs)
        counts = _counts(index.profile(X[block], radii)) - _counts(near.profile(X[block], radii))
        tally.add(block.start, counts, sizes - _sizes(marks[window]))
    return tally.profile(paired=True)


def counts_elsewhere(X: Floats, radius: float, metric: Metric) -> Floats:
    """How many rows of other stretches of time lie in each row's ball."""
    marks = _stretch_marks(len(X), errors=True)
    counts = _counts(build_index(X, marks, metric=metric).profile(X, np.array([radius])))
    return counts[np.arange(len(X)), 0, 1 + marks.argmin(axis=1)]


def time_windows(run: Ints, margin: int, blocks: int) -> Iterator[tuple[slice, slice]]:
    """Cut the rows into blocks; give each with the rows within ``margin`` steps of it."""
    edges = np.unique(np.arange(blocks + 1) * len(run) // blocks)
    first = np.maximum(edges[:-1] - margin, np.searchsorted(run, run[edges[:-1]]))
    last = np.minimum(edges[1:] + margin, np.searchsorted(run, run[edges[1:] - 1], side="right"))
    return zip(map(slice, edges[:-1], edges[1:]), map(slice, first, last), strict=True)


def jackknife_error(without: tuple[Floats, ...]) -> Floats:
    """The standard error of a statistic, from its values without each stretch of each sample."""
    if min(map(len, without)) < 2:
        raise ValueError("an error needs at least 2 rows in each sample, got 1")
    return np.sqrt(sum((len(values) - 1) * values.var(axis=0) for values in without))


def as_sample(name: str, X: ArrayLike, like: Numbers | None = None) -> Numbers:
    """At least one finite point, as (n, d). With ``like``, in the columns of that sample."""
    values, names = as_numbers(name, X, like and like.names, whose="the source's")
    points = as_points(name, values, like and like.values.shape[1])
    if len(points) == 0:
        raise ValueError(f"{name} must have at least one row, got none")
    return Numbers(points, names)


def radii_of(h: ArrayLike) -> Floats:
    """The distinct radii in ``h``, ascending."""
    radii = np.unique(as_radii(h))
    if len(radii) == 0:
        raise ValueError("h must hold at least one radius, got none")
    return radii


class _Tally:
    """Sums over the target's rows, kept by stretch."""

    def __init__(self, n: int, m: int, radii: int, errors: bool) -> None:
        self.n, self.m = n, m
        self.stretches = min(STRETCHES, m) if errors else 1
        self.rows = np.bincount(np.arange(m) * self.stretches // m)
        self.terms = np.zeros((self.stretches, radii, 1 + errors * min(STRETCHES, n)))
        self.squares, self.empty = np.zeros((2, radii))

    def add(self, start: int, counts: Floats, sizes: Floats) -> None:
        """``counts`` (rows, r, 1 + stretches) out of ``sizes`` rows: all, then less a stretch."""
        terms = 1 / (1 + counts * (self.n / np.maximum(sizes, 1)))
        stretch = np.arange(start, start + len(terms)) * self.stretches // self.m
        present, first = np.unique(stretch, return_index=True)
        for row, part in zip(present, np.split(terms, first[1:]), strict=True):
            self.terms[row] += part.sum(axis=0)
        self.squares += np.einsum("ij,ij->j", terms[..., 0], terms[..., 0])
        self.empty += np.count_nonzero(counts[..., 0] == 0, axis=0)

    def profile(self, paired: bool) -> Profile:
        """``paired``: the two samples are one, so a stretch leaves both at once."""
        total = self.terms.sum(axis=0)
        without: tuple[Floats, ...] = ()
        if self.terms.shape[2] > 1:
            rest = self.n * (total - self.terms) / np.maximum(self.m - self.rows, 1)[:, None, None]
            both = np.einsum("iji->ij", rest[..., 1:]) if paired else None
            without = (self.n * total[:, 1:].T / self.m, rest[..., 0]) if both is None else (both,)
        rho = self.n * (total[:, 0] / self.m)
        return Profile(rho, self.empty / self.m, self.squares / total[:, 0], without)


def _stretch_marks(n: int, errors: bool) -> Floats:
    """A column per stretch, 0 on its rows and 1 elsewhere: a ball's sum is its count without it."""
    if not errors:
        return np.empty((n, 0))
    stretches = min(STRETCHES, n)
    return (np.arange(n)[:, None] * stretches // n != np.arange(stretches)) * 1.0


def _sizes(marks: Floats) -> Floats:
    return np.append(len(marks), marks.sum(axis=0))


def _counts(balls: Any) -> Floats:
    count = balls.count[..., None]
    if balls.mean.size == 0:
        return count
    return np.concatenate([count, np.rint(count * np.nan_to_num(balls.mean))], axis=-1)


def _usable_margin(X: Floats, run: Ints) -> int:
    """⌈5/γ⌉, unless that would leave out most of the sample."""
    from markovshift.diagnostics.memory import dependence_margin

    margin, most = dependence_margin(X, run), len(X) // 4
    if margin > most and np.bincount(run).max() > most + 1:
        warnings.warn(
            f"the sample's {len(X):,} rows are too few for how slowly they move: only {most:,} "
            "steps on each side were left out, so its own similarity may be too low",
            Notice,
            stacklevel=4,
        )
    return min(margin, most)
