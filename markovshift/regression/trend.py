"""One fit over all the rows: a sum of simple parts, each as large as the likelihood finds it.

The parts are a line and a curve in each column, and a Gaussian process in each proposed metric.
A local fit learns nothing from distant rows, so it misses what these share across the whole range.
Each process is cut down to a few centres, which makes the sum a Bayesian linear regression. What
the centres leave out counts as error, so that beyond the data the error grows to the prior's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.spatial.distance import cdist

from markovshift._checks import EPS, Floats, Ints
from markovshift.regression.folds import Fold
from markovshift.regression.inputs import Rows
from markovshift.regression.metric import FARTHEST, Frame
from markovshift.regression.screening import Units

# These bound the work.
_CENTRES = 128  # of a rough process; a smooth one has half as many
_MORE_CENTRES = 512  # where the search for the metric found f intricate
_CURVE_CENTRES, _ALL_CURVE_CENTRES = 16, 256
_ROUNDS = 8

_RESOLVED = 1e-7  # of a process's variance: a row with less left over is no new centre
_QUIETEST = 1e-9  # the least noise, as a share of the variance of y
_LEVEL = 100.0  # the prior variance of the constant
_UNSEEN = 1e-3  # a part that is smaller, beside the variance of a mean of all rows, is dropped
_TOLL = 0.5  # degrees of freedom that a part must earn: a prior of 1/√sd on its size

Part = Callable[[Floats], tuple[Floats, Floats]]
"""From m points to their features (features, m), and the variance that these miss."""


class Guess(NamedTuple):
    """An estimate of f at some points. Each field has the shape (m, p)."""

    value: Floats
    variance: Floats  # in units of the noise's
    bias: Floats  # its expected square


class _Posterior(NamedTuple):
    """Of one response. With z the used features times ``root``, f has the mean ``slopes`` · z."""

    sizes: Floats  # each part's prior variance
    used: Ints
    root: Floats
    slopes: Floats

    def guess(self, features: Floats, missed: Floats) -> Floats:
        z = self.root @ features[self.used]
        return np.stack([self.slopes @ z, np.einsum("ai,ai->i", z, z), self.sizes @ missed])


class Trend:
    """Fitted on construction, to a y of about unit variance.

    ``noise`` is a first guess at each response's noise variance, and ``redundancy`` the number of
    rows that hold the information of one. ``held_out`` has the fit at each fold's test rows from
    its training rows, with the parts' sizes that all the rows gave.
    """

    def __init__(
        self,
        rows: Rows,
        frames: Sequence[Frame],
        noise: Floats,
        redundancy: float = 1,
        folds: Sequence[Fold] = (),
    ) -> None:
        self._parts = list(_parts(rows, frames, float(noise.mean())))
        found = [part(rows.X) for part in self._parts]
        owners = np.repeat(np.arange(len(found)), [len(features) for features, _ in found])
        features, missed = map(np.vstack, zip(*found, strict=True))
        del found
        root = np.sqrt(rows.mass)
        features *= root
        gram, ys = features @ features.T, rows.y.T * root
        regressions = [_Regression(features, owners, gram, y, redundancy) for y in ys]
        priors = [own.prior(start) for own, start in zip(regressions, noise, strict=True)]

        def fits(gram: Floats, sums: Floats) -> list[_Posterior]:
            pairs = zip(sums, priors, strict=True)
            return [regressions[0].posterior(gram, own, *prior) for own, prior in pairs]

        sums = ys @ features.T
        self._posteriors = fits(gram, sums)
        self.held_out = []
        for train, test in folds:
            out = features[:, ~train]
            own = fits(gram - out @ out.T, sums - ys[:, ~train] @ out.T)
            self.held_out.append(_guess(own, features[:, test] / root[test], missed[:, test]))

    def at(self, Q: Floats) -> Guess:
        """The fit at these points."""
        found = map(np.vstack, zip(*(part(Q) for part in self._parts), strict=True))
        return _guess(self._posteriors, *found)


class _Regression(NamedTuple):
    """Of one response on the features, both times the roots of the rows' weights."""

    features: Floats
    owners: Ints  # each feature's part
    gram: Floats
    y: Floats
    redundancy: float

    def posterior(self, gram: Floats, sums: Floats, sizes: Floats, noise: float) -> _Posterior:
        ratios = sizes[self.owners] / (noise * self.redundancy)
        used = np.flatnonzero(ratios * len(self.y) > _UNSEEN)
        scale = np.sqrt(ratios[used])
        precision = gram[used][:, used] * scale * scale[:, None]
        rounding = len(used) * EPS * np.max(self.gram.diagonal()[used] * ratios[used])
        precision[np.diag_indices(len(used))] += 1 + rounding
        factor = cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0] * scale
        return _Posterior(sizes, used, root, root @ sums[used])

    def prior(self, noise: float) -> tuple[Floats, float]:
        """The parts' variances and the noise's, by MacKay's fixed point for the likelihood."""
        y, sums, n_parts = self.y, self.features @ self.y, self.owners[-1] + 1
        sizes, noise = np.r_[_LEVEL, np.full(n_parts - 1, 1 / n_parts)], noise + _QUIETEST
        for _ in range(_ROUNDS):
            _, used, root, slopes = self.posterior(self.gram, sums, sizes, noise)
            owners, coefficients = self.owners[used], np.zeros(len(self.owners))
            coefficients[used] = slopes @ root
            left = np.einsum("ab,ab->b", root, root) * noise * self.redundancy / sizes[owners]
            freedom = np.bincount(owners, 1 - left, n_parts)
            sizes = np.bincount(self.owners, coefficients**2) / (freedom + _TOLL)
            sizes[0] = _LEVEL * max(1, noise * self.redundancy)
            squares = np.sum((y - coefficients @ self.features) ** 2)
            noise = squares / max(len(y) - freedom.sum(), 1) + _QUIETEST
        return sizes, noise


def _guess(posteriors: Sequence[_Posterior], features: Floats, missed: Floats) -> Guess:
    return Guess(*np.stack([fit.guess(features, missed) for fit in posteriors], axis=2))


def _parts(rows: Rows, frames: Sequence[Frame], noise: float) -> Iterator[Part]:
    yield _constant
    varies = np.ptp(rows.X, axis=0) > 0
    n_centres = min(_CURVE_CENTRES, _ALL_CURVE_CENTRES // (rows.sources[-1] + 1))
    for source in np.unique(rows.sources[varies]):
        columns = np.flatnonzero(rows.sources == source)
        place = partial(_standard, columns, Units.of(rows.X[:, columns]))
        Z = place(rows.X)
        margin = np.ptp(Z, axis=0)
        yield partial(_line, place, Z.min(axis=0) - margin, Z.max(axis=0) + margin)
        if len(columns) == 1 and min(n_centres, len(np.unique(Z))) > 2:
            yield _process(rows.X, place, _rough, n_centres)
    for i, frame in enumerate(frames):
        n_centres = _MORE_CENTRES if frame.intricate else _CENTRES
        # A wave on a slope needs a variance far above y's, which a few rounds would not reach.
        height = max(1, frame.signal * noise) if frame.intricate else 1
        yield _process(rows.X, frame.place, _rough, n_centres, height)
        if i >= len(frames) - 2:
            yield _process(rows.X, frame.place, _smooth, n_centres // 2)


def _constant(Q: Floats) -> tuple[Floats, Floats]:
    return np.ones((1, len(Q))), np.zeros(len(Q))


def _standard(columns: Ints, units: Units, Q: Floats) -> Floats:
    """A column in standard units, or a category's flags with a total variance of 1."""
    Z = (Q[:, columns] - units.centre) / np.linalg.norm(units.scale)
    return Z.clip(-FARTHEST, FARTHEST)


def _line(place: Callable, low: Floats, high: Floats, Q: Floats) -> tuple[Floats, Floats]:
    """A slope is followed past the rows for their range again. The rest counts as error."""
    Z = place(Q)
    kept = Z.clip(low, high)
    return kept.T, np.sum((Z - kept) ** 2, axis=1)


def _rough(squares: Floats) -> Floats:
    """Matérn 5/2, as in the search for the metric."""
    r = np.sqrt(3 * squares)
    return (1 + r + squares) * np.exp(-r)


def _smooth(squares: Floats) -> Floats:
    """Gaussian, with about the same width at half its height."""
    return np.exp(-0.3 * squares)


def _process(
    X: Floats, place: Callable, covariance: Callable, n_centres: int, height: float = 1
) -> Part:
    """Each centre is drawn in proportion to the variance that the earlier ones leave at a row."""
    Z = place(X)
    factor, left = np.empty((n_centres, len(Z))), np.ones(len(Z))
    chosen: list[int] = []
    for j, share in enumerate(np.random.default_rng(0).random(n_centres)):
        total = np.cumsum(left * (left > _RESOLVED))
        if total[-1] == 0:
            break
        chosen.append(i := int(np.searchsorted(total, share * total[-1])))
        column = covariance(cdist(Z[[i]], Z, "sqeuclidean")[0]) - factor[:j, i] @ factor[:j]
        factor[j] = column / math.sqrt(column[i])
        left -= factor[j] ** 2
    whiten = lapack.dtrtri(np.tril(factor[: len(chosen), chosen].T), lower=True)[0]
    return partial(_about_centres, place, covariance, Z[chosen], whiten, height)


def _about_centres(
    place: Callable, covariance: Callable, centres: Floats, whiten: Floats, height: float, Q: Floats
) -> tuple[Floats, Floats]:
    features = whiten @ covariance(cdist(centres, place(Q), "sqeuclidean"))
    missed = np.maximum(1 - np.einsum("ai,ai->i", features, features), 0)
    return math.sqrt(height) * features, height * missed
