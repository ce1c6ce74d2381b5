"""An integration rule for fractals, which follows the integrand down to the scale of h.

Between two fractals, ρ is carried by a share of the target that shrinks as a power of h, and no
fixed rule finds it. So the target is cut into nested cells, its cylinders. Each level is resampled
in proportion to what its cells would contribute at a radius of their own scale, and the weights
undo that choice. Where the contributions are foreseen exactly, as for Cantor's set at h = 3^(−k),
the rule is exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from markovshift._checks import EPS, Floats, Ints
from markovshift.laws.base import Law
from markovshift.laws.copies import Copies
from markovshift.laws.quadrature import log_of, log_sums
from markovshift.similarity.integrand import Integrand

_CLEARANCE = 8  # a cell is judged by a ball this many times smaller, which misses its neighbours
_MOST_DESCENDANTS = 64
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Cylinders:
    """The target as the image, under ``place``, of the self-similar law of ``copies``."""

    integrand: Integrand
    copies: Copies
    place: Callable[[Floats], Floats]
    """Takes points measured from the copies' corner."""
    width: float

    @classmethod
    def of(cls, integrand: Integrand, target: Law) -> "Cylinders | None":
        """The target's own copies or, under a fractal source, the halvings of its quantiles."""
        if integrand.reads_x:  # a user's function may be 0 where a cell is judged
            return None
        if (own := target.copies) is not None:
            return cls(integrand, own, lambda points: own.corner + points, own.widths.max())
        rough = any(part.copies for law in integrand.laws for part, _ in law.components())
        if not (rough and 0 < target.n_scores <= 3 and target.bounded):
            return None
        corners = np.array(list(product([0.0, 0.5], repeat=target.n_scores)))
        cube = Copies(0.5, corners, np.full(len(corners), 1 / len(corners)))

        def place(u: Floats) -> Floats:
            scores = special.ndtri(u.clip(EPS**2, 1 - EPS))
            return target.from_scores(scores, np.random.default_rng(0))

        return cls(integrand, cube, place, np.ptp(target.nodes().points, axis=0).max())

    def rule(self, h: float, size: int, replicates: int) -> tuple[Floats, Floats]:
        """Independent rules of about ``size`` points, in a row; log weights of mean about 1."""
        copies, rng, ratio = self.copies, np.random.default_rng(size), self.copies.ratio
        ahead = min(self._levels_to(1 / _CLEARANCE), copies.levels_within(_MOST_DESCENDANTS))
        ahead = max(ahead, 1)
        depth = max(ahead, self._levels_to(max(h / self.width, EPS)))
        count = max(1, size // len(copies.offsets) ** ahead)
        # The cells of all replicates lie in one array. Each stands for ``picks`` equal draws.
        cells: Floats = np.zeros((replicates, len(copies.corner)))
        logs: Floats = np.zeros(replicates)
        owners, picks = np.arange(replicates), np.full(replicates, count)
        for level in range(depth - ahead):
            cells = (cells[:, None] + ratio**level * copies.shifts).reshape(-1, cells.shape[1])
            logs = np.add.outer(logs, np.log(copies.probabilities)).ravel()
            owners, radius = (
                owners.repeat(len(copies.shifts)),
                h / ratio ** (depth - ahead - level - 1),
            )
            promise = self._promise(cells + ratio ** (level + 1) * self._middle, radius)
            totals = log_sums(logs + promise, owners, replicates)[owners]
            picks = _resample(np.exp(logs + promise - totals), count, replicates, rng)
            logs = totals - promise + log_of(picks / count)
            kept = picks > 0
            cells, logs, owners, picks = cells[kept], logs[kept], owners[kept], picks[kept]
        shifts, shares = copies.nested(ahead)
        cells = cells.repeat(picks, axis=0).reshape(replicates, 1, count, -1)
        cells = (cells + ratio ** (depth - ahead) * shifts[:, None]).reshape(-1, cells.shape[-1])
        logs = (logs - np.log(picks)).repeat(picks).reshape(replicates, 1, count) + shares[:, None]
        # The cells are alike, so their points are spread evenly over one of them.
        u = (rng.random((replicates, 1)) + _GOLDEN * np.arange(logs[0].size)) % 1
        points = self.place(cells + ratio**depth * copies.walk(u.ravel(), rng))
        return points, logs.ravel() + math.log(logs[0].size)

    def _levels_to(self, share: float) -> int:
        return math.ceil(math.log(share) / math.log(self.copies.ratio) - 1e-9)

    @cached_property
    def _middle(self) -> Floats:
        """A point of the support that is far from its edges."""
        copies = self.copies
        levels = max(1, copies.levels_within(_MOST_DESCENDANTS**2))
        points = copies.nested(levels)[0] + copies.ratio**levels * copies.walk(np.zeros(1))
        return points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]

    def _promise(self, cells: Floats, radius: float) -> Floats:
        """The log integrand at these points. Any finite values would leave the rule unbiased."""
        x = self.place(cells)
        h = np.full(len(x), radius)
        logs = np.array([mass.log[:, 0] for mass in self.integrand.masses(x, h, 0)])
        values = self.integrand.at(x, h, logs)
        sound = np.isfinite(values)
        return np.where(sound, values, values[sound].max(initial=0))


def _resample(shares: Floats, count: int, replicates: int, rng: np.random.Generator) -> Ints:
    """How often each cell is drawn, with one draw from each of a replicate's ``count`` strata."""
    strata = np.arange(count * replicates) + rng.uniform(1e-6, 1 - 1e-6, count * replicates)
    return np.bincount(np.searchsorted(count * shares.cumsum(), strata), minlength=len(shares))
