"""How two laws lie to each other: what they share, and where one ends before the other."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from markovshift._checks import EPS, Floats
from markovshift._estimate import Estimate
from markovshift.laws.base import Law
from markovshift.laws.scores import DEEPEST_SCORE, sobol, survey
from markovshift.laws.tails import Path, Tail, index, limit_of
from markovshift.laws.univariate import UnivariateLaw, merge_intervals
from markovshift.neighbors.metrics import Metric

_ROUNDING = 1e-9
_MOST_TURNS = 8
_FLAT = 1e-4  # an index this small is 0


class End(NamedTuple):
    """A place where ∫ q/p may diverge: the way there, and the tails of p and q along it."""

    path: Path
    source: Tail
    target: Tail
    spread: int
    """In how many directions the target's mass spreads out; −1 toward a point."""

    @property
    def place(self) -> str:
        where = self.path.origin if self.spread < 0 else self.path.direction
        if len(where) > 1:
            return f"the direction {where.round(3).tolist()}"
        return f"{round(where[0], 12) if self.spread < 0 else where[0] * math.inf:g}"


def same_law(first: Law, second: Law) -> bool:
    """Whether two objects are one law, to the last bit of their densities or of their points."""
    if first is second:
        return True
    if type(first) is not type(second) or first.simulated or first.n_scores != second.n_scores:
        return False
    with np.errstate(all="ignore"):
        if first.dim == 1 and first.has_density:
            path = first.ray(np.ones(1))
            offsets = np.outer([-1, 1], 1.7 ** np.arange(-8, 24)).reshape(-1, 1)
            x = path.origin + path.first * offsets
            ours, theirs = (np.array(law.log_density(x)) for law in (first, second))
            supports = np.array(first.intervals()), np.array(second.intervals())
            return np.array_equal(ours, theirs, equal_nan=True) and np.array_equal(*supports)
        scores = survey(first.n_scores, np.random.default_rng(0))[::8]
        ours, theirs = (
            law.from_scores(scores, np.random.default_rng(0)) for law in (first, second)
        )
    return np.array_equal(ours, theirs, equal_nan=True)


def paired_factors(first: Law, second: Law) -> list[tuple[Law, Law]]:
    """The independent factors of two laws side by side, if both split at the same places."""
    ours, theirs = first.factors(), second.factors()
    alike = len(ours) > 1 and [law.dim for law in ours] == [law.dim for law in theirs]
    return list(zip(ours, theirs, strict=True)) if alike else []


def whitened(law: Law, by: Law) -> tuple[Floats, Floats] | None:
    """A law's means and variances on axes where another is standard, if both are full Gaussians."""
    ours, theirs = law.gaussian(), by.gaussian()
    if not (ours and theirs and law.has_density and by.has_density):
        return None
    variances, axes = linalg.eigh(ours[1], theirs[1])
    means = (ours[0] - theirs[0]) @ axes
    variances[np.abs(variances - 1) < _ROUNDING] = 1.0
    return np.where(np.abs(means) < _ROUNDING, 0.0, means), variances


def lies_within(inner: Law, outer: Law) -> bool:
    """Whether one support is inside the other, for laws with densities."""
    ours, theirs = inner.intervals(), outer.intervals()
    if ours is None or theirs is None:
        x = inner.nodes(2**12, depth=1e-6).points
        return bool(np.all(np.array(outer.log_density(x)) > -np.inf))
    ours, theirs = merge_intervals(ours), merge_intervals(theirs)
    low, high = (theirs + 4 * EPS * np.abs(theirs) * [-1, 1]).T
    return bool(((low <= ours[:, :1]) & (ours[:, 1:] <= high)).any(axis=1).all())


def climb(
    f: Callable[[Floats], Floats], starts: Floats, step: float, rounds: int
) -> tuple[Floats, float]:
    """Where f is largest, and its value, by a random search from the best of (m, k) ``starts``."""
    rng = np.random.default_rng(0)
    values = f(starts)
    leaders, best = starts[np.argsort(values)[-4:]], np.sort(values)[-4:]
    for size in step * 0.6 ** np.arange(rounds):
        moves = size * rng.standard_normal((len(leaders), 16, starts.shape[1]))
        moves[:, 0] = 0
        trials = leaders[:, None] + moves
        values = f(np.vstack(trials)).reshape(len(leaders), -1)
        leaders, best = trials[np.arange(len(leaders)), values.argmax(axis=1)], values.max(axis=1)
    return leaders[best.argmax()], float(best.max())


def farthest(source: Law, target: Law, metric: Metric) -> tuple[float, float]:
    """Bounds on the largest distance of a target point from the source's support."""
    rng, largest = np.random.default_rng(0), np.zeros(2)

    def upper(scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            points = target.from_scores(scores.clip(-DEEPEST_SCORE, DEEPEST_SCORE), rng)
        found, usable = np.zeros((2, len(scores))), (np.abs(points) < 1e100).all(axis=1)
        if usable.any():
            found[:, usable] = source.distance(points[usable], metric)
        np.maximum(largest, found.max(axis=1), out=largest)
        return found[1]

    scores = survey(target.n_scores, rng)
    if (found := upper(scores)).any():
        climb(upper, scores[np.argsort(found)[-4:]], 2.0, 32)
    return float(largest[0]), float(largest[1])


def directions(dim: int) -> Floats:
    """Unit vectors along the axes, in the planes between them, and in general position."""
    if dim == 1:
        return np.array([[-1.0], [1.0]])
    general = special.ndtri(sobol(dim, 32, np.random.default_rng(0)))
    signs = np.array(list(product((-1, 0, 1), repeat=dim))) if dim <= 3 else np.sign(general)
    vectors = np.vstack([np.eye(dim), -np.eye(dim), signs[signs.any(axis=1)], general, -general])
    return np.unique(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), axis=0)


def end_along(source: Law, target: Law, direction: Floats) -> End:
    """The tails in one direction. Along an axis, mass may lie on a ridge that does not widen."""
    tails = source.tail(direction), target.tail(direction)
    return End(target.ray(direction), *tails, int(np.count_nonzero(direction)))


def ends(source: Law, target: Law, *, peaks: bool = False) -> Iterator[End]:
    """The target's tails; on the line also its edges, and the dips of the source's density."""
    for direction in directions(target.dim):
        if np.isinf(
            target.box[(direction > 0).astype(int), np.arange(target.dim)][direction != 0]
        ).all():
            yield end_along(source, target, direction)
    if not (isinstance(source, UnivariateLaw) and isinstance(target, UnivariateLaw)):
        return
    turns = _turns(source, target, -1) + (_turns(source, target, 1) if peaks else [])
    for low, high in merge_intervals(target.intervals()).tolist():
        inside = [(x, side) for x in turns if low < x < high for side in (-1, 1)]
        for point, side in [(low, -1), (high, 1), *inside]:
            if math.isfinite(point):
                path = Path.toward(point, side, min(float(np.ptp(target.quartiles)), high - low))
                yield End(path, source.along(path), target.along(path), -1)


def all_round(source: Law, target: Law) -> list[End]:
    """The tails in every direction, if both densities are known to stay positive all round."""
    if not (source.has_density and target.has_density):
        return []
    found = [end for end in ends(source, target) if end.spread > 0]
    whole = len(found) == len(directions(target.dim))
    return found if whole and all(p.shape < math.inf > q.shape for _, p, q, _ in found) else []


def index_at(end: End, source: Law, target: Law) -> Estimate:
    """The index from the two tails, or where they do not give it, from the two densities."""
    found = index(end.source, end.target, end.spread)
    if not math.isnan(found.value):
        return found
    log_t, (log_p, log_q) = end.path.rungs(source.log_density, target.log_density)
    far = end.path.points(np.exp(log_t[-1:]))
    for law, logs in (source, log_p), (target, log_q):
        if logs.size and law.log_error(far)[0] > max(1.0, abs(logs[-1]) / 2):
            return found  # a form that was fitted so loosely says no more than its tail did
    slopes = np.diff(log_p) / np.diff(log_q + end.spread * log_t)
    if slopes.size and slopes[-2:].max() < _FLAT:
        return Estimate(0.0)
    return limit_of(slopes, 10 * end.path.noise * max(1.0, np.abs(slopes).min(initial=np.inf)))


def _turns(law: UnivariateLaw, over: UnivariateLaw, sign: int) -> list[float]:
    """The sharpest peaks (``sign`` 1) or dips (−1) of a density, within the bulk of ``over``."""
    marks = np.unique(over.nodes(128, depth=1e-6).points)  # few, as quantiles may be slow
    grid = np.interp(np.arange(0, len(marks) - 1, 1 / 32), np.arange(len(marks)), marks)
    heights = np.nan_to_num(sign * law.logpdf(grid), posinf=1e300, neginf=-1e300)
    rise = np.minimum(heights[1:-1] - heights[:-2], heights[1:-1] - heights[2:])
    turns = []
    for i in np.argsort(-rise)[: min(_MOST_TURNS, np.sum(rise > 1e-9))]:
        near = grid[i : i + 3]
        for _ in range(16):
            zoomed = np.linspace(near[0], near[-1], 33)
            best = np.clip(np.argmax(sign * law.logpdf(zoomed)), 1, 31)
            near = zoomed[best - 1 : best + 2]
        turns.append(float(near[1]))
    return turns
