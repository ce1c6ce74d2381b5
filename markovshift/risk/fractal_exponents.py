"""α between self-similar laws that share their copies, and between their images under one map.

A fixed share of each copy lies well inside it, where a ball of the copy's size meets no other. So
ρ at the radius ratio^k is of the order of Σ q(w)/p(w) over the words w of k copies, which is
(Σ q/p)^k. Under a mixture the largest p_i(w) counts. Grouping the words by how often they use each
copy, the minimax theorem gives the least over convex weights λ of Σ q / Π p_i^λ_i in its place.
"""

import math
from fractions import Fraction
from typing import TypeGuard

import numpy as np
from scipy import special

from markovshift._checks import Floats
from markovshift.laws.base import Law
from markovshift.laws.copies import Copies
from markovshift.laws.embedded import EmbeddedLaw

_POINTS = 4096  # of a fractal, at which a map is examined
_NEIGHBOURS = 8
_MOST_COPIES = 256  # that are compared pair by pair
_DISTORTION = 16  # a fold or a projection brings together points thousands of times further apart


def fractal_exponent(source: Law, target: Law) -> float | None:
    """α where a formula gives it."""
    if len(target.components()) > 1:
        return None
    parts, target = [law for law, _ in source.components()], target.components()[0][0]
    if target.copies and all(law.copies for law in parts):
        return _between([law.copies for law in parts], target.copies)
    images = [law for law in (*parts, target) if is_curved_fractal(law)]
    if len(images) <= len(parts) or not all(_same_map(law, images[-1]) for law in images):
        return None
    *sources, own = (law.base.copies for law in images)
    known = _between(sources, own)
    return known if known is not None and _keeps_distances(images[-1], sources) else None


def is_curved_fractal(law: Law) -> TypeGuard[EmbeddedLaw]:
    """Whether a law is the image of a self-similar one, and is not self-similar itself."""
    whole = law.components()[0][0] is law
    return isinstance(law, EmbeddedLaw) and whole and law.base.copies is not None


def _same_map(first: EmbeddedLaw, second: EmbeddedLaw) -> bool:
    """Whether two maps agree on the first law's base."""
    x = _listed(first.base.copies)[0]
    return first.base.dim == second.base.dim and np.array_equal(first.image(x), second.image(x))


def _between(sources: list[Copies], target: Copies) -> float | None:
    from scipy.optimize import minimize

    # Where one ratio is a power of the other, the copies may be shared a few levels down.
    levels = Fraction(math.log(target.ratio, sources[0].ratio)).limit_denominator(8)
    if levels != 1:
        ours, theirs = levels.numerator, levels.denominator
        deepest = min(source.levels_within(_MOST_COPIES) for source in sources)
        if not 0 < ours <= deepest or theirs > max(1, target.levels_within(_MOST_COPIES)):
            return None
        sources, target = [source.deeper(ours) for source in sources], target.deeper(theirs)
    shared = [p for source in sources if (p := target.weights_in(source)) is not None]
    whole = max(sources, key=lambda source: len(source.offsets))
    if not shared or any(source.weights_in(whole) is None for source in sources):
        return None
    if target.gapless and all(
        np.array_equal(s.probabilities, target.probabilities) for s in sources
    ):
        return 1.0  # against itself ρ counts the balls that cover the support, whatever overlaps
    if not whole.separate:
        return None
    log_p, log_q = np.log(shared), np.log(target.probabilities)
    least = minimize(
        lambda weights: special.logsumexp(log_q - weights @ log_p),
        np.full(len(shared), 1 / len(shared)),
        bounds=[(0, 1)] * len(shared),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    return float(least.fun) / -math.log(target.ratio)


def _keeps_distances(target: EmbeddedLaw, sources: list[Copies]) -> bool:
    """Whether the map leaves α as it is.

    It cannot raise α if it stretches no distance without bound. It cannot lower it if it keeps
    distances on some piece of the target, as every piece has the α of the whole.
    """
    from scipy.spatial import KDTree

    whole = max(sources, key=lambda source: len(source.offsets))
    starts, arms = _listed(whole)
    # Each start is a point of the fractal, and so is the end of its arm, at any power of the ratio.
    shorter = whole.ratio ** math.ceil(math.log(1e-3) / math.log(whole.ratio))
    images = target.image(starts)
    near, nearer = (
        np.linalg.norm(target.image(starts + share * arms) - images, axis=1).max() / share
        for share in (1.0, shorter)
    )
    if not (np.isfinite(images).all() and nearer < 1.1 * near):
        return False
    x = _listed(target.base.copies)[0]
    gaps, found = KDTree(images).query(target.image(x), _NEIGHBOURS)
    before = np.linalg.norm(starts[found] - x[:, None], axis=2).max(axis=1)
    stretch = near / np.linalg.norm(arms, axis=1).max()
    return bool(np.mean(stretch * before < _DISTORTION * gaps[:, -1]) > 0.1)


def _listed(copies: Copies) -> tuple[Floats, Floats]:
    """The fixed points within each small copy, and the way from each to the next."""
    levels = max(1, copies.levels_within(_POINTS) - 1)
    fixed = copies.ratio**levels * copies.shifts / (1 - copies.ratio)
    starts = copies.corner + copies.nested(levels)[0][:, None] + fixed
    arms = np.roll(starts, 1, axis=1) - starts
    return starts.reshape(-1, fixed.shape[1]), arms.reshape(-1, fixed.shape[1])
