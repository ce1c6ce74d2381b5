"""The extent of a law's support, found by search in the space of its normal scores."""

import numpy as np
from scipy import special

from markovshift._checks import Floats
from markovshift.laws.base import Law
from markovshift.laws.scores import DEEPEST_SCORE, sobol
from markovshift.neighbors.metrics import Metric


def _survey(law: Law, rng: np.random.Generator) -> Floats:
    """Scores that cover the bulk, the edges and the corners."""
    bulk = special.ndtri(sobol(law.n_scores, 2**12, rng))
    few = bulk[:512]
    return np.vstack([bulk, 3 * few, 12 * few, DEEPEST_SCORE * np.sign(few)]).clip(
        -DEEPEST_SCORE, DEEPEST_SCORE
    )


def is_bounded(law: Law) -> bool:
    """Whether the support is bounded. That of a simulated law is never known to be."""
    if law.simulated or law.atoms() is not None:
        return not law.simulated
    marginals = [law.marginal(axis) for axis in range(law.dim)]
    if all(marginals):
        return all(np.isfinite(marginal.intervals()).all() for marginal in marginals)  # type: ignore[union-attr, arg-type]
    rng = np.random.default_rng(0)
    scores = _survey(law, rng)
    points = law.from_scores(scores, rng)
    finite = np.isfinite(points).all(axis=1)
    depth = np.abs(scores[finite]).max(axis=1)
    inner, outer = points[finite][depth < 0.7 * depth.max()], points[finite]
    return bool((np.ptp(outer, axis=0) <= 1.01 * np.ptp(inner, axis=0)).all())


def farthest(source: Law, target: Law, metric: Metric) -> tuple[float, float]:
    """Bounds on the largest distance of a target point from the source's support."""
    rng = np.random.default_rng(0)

    def bounds(scores: Floats) -> Floats:
        points, found = target.from_scores(scores, rng), np.zeros((2, len(scores)))
        usable = (np.abs(points) < 1e100).all(axis=1)
        if usable.any():
            found[:, usable] = source.distance(points[usable], metric)
        return found

    scores = _survey(target, rng)
    found = bounds(scores)
    largest = found.max(axis=1)
    leaders = scores[np.argsort(found[1])[-4:]]
    for step in 2 * 0.6 ** np.arange(32 if largest[1] > 0 else 0):
        moves = step * rng.standard_normal((len(leaders), 16, target.n_scores))
        moves[:, 0] = 0
        trials = (leaders[:, None] + moves).clip(-DEEPEST_SCORE, DEEPEST_SCORE)
        found = bounds(np.vstack(trials)).reshape(2, len(leaders), -1)
        leaders = trials[np.arange(len(leaders)), found[1].argmax(axis=1)]
        largest = np.maximum(largest, found.max(axis=(1, 2)))
    return float(largest[0]), float(largest[1])
