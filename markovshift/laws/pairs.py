"""What two laws have in common that turns a question about them into simpler ones."""

import numpy as np
from scipy import linalg

from markovshift._checks import Floats
from markovshift.laws.base import Law
from markovshift.laws.gaussian import GaussianLaw, Normal
from markovshift.laws.product import ProductLaw
from markovshift.laws.univariate import UnivariateLaw, merge_intervals

_ROUNDING = 1e-9


def paired_factors(first: Law, second: Law) -> list[tuple[Law, Law]]:
    """The independent factors of two laws side by side, if both split at the same places."""
    ours, theirs = factors(first), factors(second)
    alike = len(ours) > 1 and [law.dim for law in ours] == [law.dim for law in theirs]
    return list(zip(ours, theirs, strict=True)) if alike else []


def whitened(law: Law, by: Law) -> tuple[Floats, Floats] | None:
    """A law's means and variances on axes where another is standard, if both are full Gaussians."""
    if not (isinstance(law, Normal | GaussianLaw) and isinstance(by, Normal | GaussianLaw)):
        return None
    if min(law.n_scores, by.n_scores) < law.dim:
        return None
    covariances = [[[each.sd**2]] if isinstance(each, Normal) else each.cov for each in (law, by)]
    variances, axes = linalg.eigh(*covariances)
    means = np.atleast_1d(np.subtract(law.mean, by.mean)) @ axes
    variances[np.abs(variances - 1) < _ROUNDING] = 1.0
    return np.where(np.abs(means) < _ROUNDING, 0.0, means), variances


def factors(law: Law) -> list[Law]:
    """The independent parts of a law, as far as it is known to split."""
    if isinstance(law, ProductLaw):
        return [factor for part in law.laws for factor in factors(part)]
    if isinstance(law, GaussianLaw) and law.independent:
        return [law.marginal(axis) for axis in range(law.dim)]
    return [law]


def lies_within(inner: UnivariateLaw, outer: UnivariateLaw) -> bool:
    """Whether one law's support is inside the other's."""
    ours, theirs = merge_intervals(inner.intervals()), merge_intervals(outer.intervals())
    return bool(((theirs[:, 0] <= ours[:, :1]) & (ours[:, 1:] <= theirs[:, 1])).any(axis=1).all())
