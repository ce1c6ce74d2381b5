"""Importance weights: the target's law over the training rows' law, at each training row.

The training law mixes the source's and the target's in proportion to the sample sizes, so with
source rows alone a weight is q(x)/p(x).
"""

import math
import warnings
from typing import Any

import numpy as np

from markovshift._checks import Floats
from markovshift.errors import DoesNotApply, Notice
from markovshift.laws.base import Law
from markovshift.laws.lattice import LatticeLaw
from markovshift.neighbors.index import build_index

_NEGLIGIBLE = 1e-9  # target mass outside the source, as from nodes that round onto an edge


def oracle_weights(X: Floats, source: Law, target: Law, sizes: tuple[int, int]) -> Floats:
    """From the two laws' densities, or from their atoms."""
    if not sizes[0]:
        return np.ones(len(X))
    log_q = _log_height(target, X)
    with np.errstate(all="ignore"):
        # Two densities that are infinite at one edge say nothing of their ratio there.
        ratio = np.nan_to_num(np.exp(_log_height(source, X) - log_q), nan=1.0, posinf=np.inf)
        return sum(sizes) / (sizes[0] * ratio + sizes[1])


def check_oracle(source: Law, target: Law, with_target_rows: bool) -> None:
    """Refuse oracle weights where the ratio of the laws does not exist, or is not known."""
    instead = 'weights = "estimated" needs no densities'
    for role, law in ("target", target), ("source", source):
        if law.simulated:
            raise DoesNotApply(
                f"oracle weights need densities, and the {role}'s law is known only by "
                f"simulation; {instead}"
            )
    if source.has_density and not target.has_density:
        raise DoesNotApply(
            "oracle weights do not exist for a singular target: it has no density with respect to "
            f"the source, so no weighting of source rows gives its law; {instead}"
        )
    if not (source.has_density == target.has_density and _has_height(source, target)):
        raise DoesNotApply(
            "oracle weights need two laws with densities, or two discrete ones; the target may be "
            f"singular to the source, as {source!r} has no known density; {instead}"
        )
    points, weights = target.nodes()
    outside = float(weights[_log_height(source, points) == -np.inf].sum())
    if outside > 1 - _NEGLIGIBLE:
        raise DoesNotApply(
            "oracle weights do not exist for a singular target: it lies wholly outside the "
            "source's support"
        )
    if outside > _NEGLIGIBLE and not with_target_rows:
        warnings.warn(
            f"a share {outside:.2g} of the target lies outside the source's support, where no "
            "oracle weight reaches",
            Notice,
            stacklevel=2,
        )


def _has_height(*laws: Law) -> bool:
    return all(
        law.has_density or law.atoms() is not None or isinstance(law, LatticeLaw) for law in laws
    )


def _log_height(law: Law, X: Floats) -> Floats:
    """The logarithm of the density, or else of the atom, at each point."""
    density = law.log_density(X)
    return law.ball_mass(X, 0.0, log=True) if density is None else density


def estimated_weights(X: Floats, unlabelled: Floats, metric: Any) -> Floats:
    """The ratio of target rows to training rows in a ball about each, scaled to a mean of 1.

    The ball grows until it holds a fixed share of either sample, so it is small wherever one of the
    two laws is dense. For m rows in the smaller sample, the share that is best for a Lipschitz
    ratio is of order m^(−d/(2 + d)).
    """
    samples, dim = (X, unlabelled), X.shape[1]
    if isinstance(metric, str):  # a column's unit must not decide who is near
        pooled = np.vstack(samples)
        spread = np.subtract(*np.quantile(pooled, [0.75, 0.25], axis=0))
        spread = np.where(spread > 0, spread, pooled.std(axis=0))
        unit = np.where(spread > 0, spread, 1.0)
        samples = X / unit, unlabelled / unit
    share = min(map(len, samples)) ** (-dim / (2 + dim))
    indexes = [build_index(rows, metric=metric, n_jobs=1) for rows in samples]
    radii = [
        index.nearest(samples[0], math.ceil(share * len(rows))).radius
        for index, rows in zip(indexes, samples, strict=True)
    ]
    own, targets = (index.within(samples[0], np.minimum(*radii)).count for index in indexes)
    ratio = targets / own
    # Rows that all lie far from the target are all equally useless.
    return ratio / ratio.mean() if ratio.any() else np.ones(len(X))
