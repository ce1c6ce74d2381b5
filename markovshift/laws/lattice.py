"""SciPy's discrete distributions, which live on points one unit apart.

Only their probabilities are used. SciPy's own tails and quantiles may add up every term, which for
a wide or heavy-tailed law takes minutes or all the memory.
"""

from functools import cached_property

import numpy as np
from scipy import special

from markovshift._checks import EPS, Floats, Ints
from markovshift.laws.base import Law, Masses, Nodes, usable_nodes
from markovshift.laws.quadrature import log_integrals, log_rounding, roughness
from markovshift.laws.tails import Tail
from markovshift.laws.univariate import ScipyLaw
from markovshift.neighbors.metrics import Metric, reach

_LISTED = 2048  # atoms on each side of the mode that are taken one by one
_BLOCKS = np.unique(np.r_[0:_LISTED, np.round(_LISTED * 2 ** np.arange(0, 190, 1 / 32))])
"""Distances from the mode between which the probabilities are taken as equal, for quantiles."""


class LatticeLaw(Law):
    """A discrete SciPy distribution with more atoms, or smaller ones, than a table can hold."""

    dim = 1
    discrete = True

    def __init__(self, dist: object) -> None:
        self.adapter = ScipyLaw(dist)
        self.support = self.adapter.support

    def logpmf(self, x: Floats) -> Floats:
        """log P(X = x) at atoms."""
        return self.adapter.evaluate("logpmf", x)

    @cached_property
    def mode(self) -> float:
        """The likeliest atom that a search from the mean and the ends of the support finds."""
        ends = [end for end in self.support if np.isfinite(end)]
        best = ends[0] if ends else float(self.adapter.evaluate("ppf", 0.5))
        with np.errstate(all="ignore"):
            hint = np.round(self.adapter.dist.mean() - best)
        steps = np.r_[0, hint, _BLOCKS[1:_LISTED:64], _BLOCKS[_LISTED::8]]
        for _ in range(8):
            trials = best + np.r_[steps, -steps]
            logs = self.logpmf(trials)
            found = float(trials[np.argmax(np.where(logs <= 0, logs, -np.inf))])
            if found == best:
                break
            best = found
        return best

    @cached_property
    def width(self) -> float:
        """About how many atoms hold the bulk, as a power of 2."""
        return 2.0 ** np.round(-self.logpmf(np.array([self.mode]))[0] / np.log(2))

    @cached_property
    def accuracy(self) -> float:
        """A wide law's probabilities are differences of huge logarithms."""
        return roughness(self.logpmf(self.mode + np.arange(32.0))) if self.width > 1024 else 0.0

    @cached_property
    def noise(self) -> float:
        return max(EPS, self.accuracy / 4)

    def tail(self, direction: Floats) -> Tail:
        return Tail(end=float(direction[0]) * self.support[bool(direction[0] > 0)])

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return self.adapter.draw(n, rng)

    @cached_property
    def _blocks(self) -> tuple[Floats, Floats]:
        """The first atom of each block and the one after the last, and the blocks' masses."""
        low, high = self.support
        edges = np.unique((self.mode + np.r_[-_BLOCKS, _BLOCKS]).clip(low, high + 1))
        held = np.flatnonzero(self.logpmf(edges[:-1]) + np.log(np.diff(edges)) > -700)
        edges = edges[max(held[0] - 1, 0) : held[-1] + 3]
        return edges, np.exp(self._log_sums(edges[:-1], np.diff(edges), 1e-6))

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        (edges, masses), tail = self._blocks, special.ndtr(-np.abs(scores))
        rising = np.interp(tail, np.r_[0, np.cumsum(masses)] / masses.sum(), edges)
        falling = np.interp(tail, np.r_[0, np.cumsum(masses[::-1])] / masses.sum(), edges[::-1])
        places = np.floor(np.where(scores > 0, falling, rising) - self.mode)
        return (self.mode + places).clip(edges[0], edges[-1] - 1)

    def rule(self, size: int, rng: np.random.Generator, depth: float) -> Nodes:
        """One atom out of each block, and more where ``size`` allows."""
        edges, masses = self._blocks
        beyond = np.minimum(np.cumsum(masses), np.cumsum(masses[::-1])[::-1])
        kept = np.flatnonzero(beyond > depth / 1e6)
        lengths = np.diff(edges)[kept]
        counts = np.minimum(lengths, np.ceil(size * masses[kept])).astype(np.int64)
        block = np.repeat(np.arange(len(kept)), counts)
        shares = (
            np.arange(len(block)) - (np.cumsum(counts) - counts)[block] + rng.random(len(block))
        ) / counts[block]
        atoms = edges[kept][block] + np.floor(shares * lengths[block])
        return usable_nodes(atoms[:, None], np.exp(self.logpmf(atoms)) * (lengths / counts)[block])

    def listed(self) -> Floats:
        """The atoms nearest to the mode."""
        points = self.mode + np.arange(-_LISTED, _LISTED + 1.0)
        return points[(points >= self.support[0]) & (points <= self.support[1])]

    def intervals(self) -> Floats:
        """The listed atoms, and whatever lies beyond them as if it had no gaps."""
        points = self.listed()
        intervals = np.column_stack([points, points])
        intervals[0, 0], intervals[-1, 1] = self.support
        return intervals

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        nearest = np.clip(self.mode + np.round(x[:, 0] - self.mode), *self.support)
        gap = np.abs(x[:, 0] - nearest)
        return gap, gap

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        radii = np.minimum(reach(x, h, metric), h + 0.25)
        # Offsets from the nearest atom keep an h that is lost in x ± h.
        nearest = self.mode + np.round(x - self.mode) + np.zeros(h.shape)
        first = np.maximum(np.ceil(x - nearest - radii), self.support[0] - nearest)
        after = np.minimum(np.floor(x - nearest + radii), self.support[1] - nearest) + 1
        # A sum runs outwards from the atom nearest to the mode, so no peak lies between its nodes.
        cut = np.clip(self.mode - nearest, first, np.maximum(first, after))
        starts, counts = nearest + np.array([cut - 1, cut]), [first - cut, (after - cut).clip(0)]
        runs, which = np.unique((starts + 1j * np.array(counts)).ravel(), return_inverse=True)
        halves = self._log_sums(runs.real, runs.imag, 1e-11)[which].reshape(2, *h.shape)
        return Masses.exact(np.logaddexp(*halves))

    def _log_sums(self, starts: Floats, counts: Floats, rtol: float) -> Floats:
        """The log probability of so many atoms from each start on; downwards if negative."""
        steps, counts = np.sign(counts), np.abs(counts)
        logs, held = np.full(len(starts), -np.inf), np.flatnonzero(counts)

        def terms(offset: Floats, run: Ints) -> tuple[Floats, Floats]:
            atoms, which = np.unique(starts[held[run]] + steps[held[run]] * offset, False, True)
            values = self.logpmf(atoms)[which]
            return values, log_rounding(values, self.noise)

        found, errors = log_integrals(terms, np.zeros(len(held)), counts[held], rtol, discrete=True)
        with np.errstate(invalid="ignore"):
            rough = errors - found > np.log(1e3 * (rtol + log_rounding(found, self.noise)))
        logs[held] = np.where(rough, np.nan, found)
        return logs

    def __repr__(self) -> str:
        return repr(self.adapter)
