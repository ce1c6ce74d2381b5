"""The shrunken copies of itself that a self-similar law is made of."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markovshift._checks import EPS, Floats

_WORDS = 4096  # copies of copies that are listed, so that one look-up gives several digits
_ROUNDING = 1e-12  # of the support's width: copies that are this close touch, or coincide


@dataclass(frozen=True, eq=False)
class Copies:
    """X has the law of ratio·X + offsets[J], where J = j with ``probabilities[j]``, above 0."""

    ratio: float
    offsets: Floats
    probabilities: Floats

    @cached_property
    def corner(self) -> Floats:
        """The lowest corner of the box that holds the support."""
        return self.offsets.min(axis=0) / (1 - self.ratio)

    @cached_property
    def shifts(self) -> Floats:
        """From that corner to the corner of each copy's box."""
        return self.offsets - self.offsets.min(axis=0)

    @cached_property
    def widths(self) -> Floats:
        """The sides of the box."""
        return self.shifts.max(axis=0) / (1 - self.ratio)

    @cached_property
    def separate(self) -> bool:
        """Whether the copies' boxes at most touch."""
        apart = np.abs(self.shifts[:, None] - self.shifts)
        clear = (apart >= (self.ratio - _ROUNDING) * self.widths) & (self.widths > 0)
        return bool(clear.any(axis=2).sum() == len(apart) * (len(apart) - 1))

    @cached_property
    def gapless(self) -> bool:
        """Whether the support is an interval of the line. The offsets are in order."""
        steps = np.diff(self.shifts[:, 0])
        return len(self.widths) == 1 and steps.max() <= (self.ratio + _ROUNDING) * self.widths[0]

    def tabulate(self, cells: int) -> tuple[Floats, Floats]:
        """On the line, a grid and the fixed point on it of F(x) = Σ p·F((x − offset) / ratio)."""
        cdf = np.linspace(0, 1, cells + 1)
        grid = cdf * self.widths[0]
        # The start fades to far less than a cell.
        for _ in range(math.ceil(1.5 * math.log(cells) / -math.log(self.ratio))):
            pairs = zip(self.probabilities, self.shifts, strict=True)
            cdf = np.sum([p * np.interp((grid - b) / self.ratio, grid, cdf) for p, b in pairs], 0)
        return self.corner + grid, cdf / cdf[-1]

    def levels_within(self, count: int) -> int:
        """How often the copies can be split before there are more than ``count``."""
        return int(math.log(count + 0.5) / math.log(len(self.offsets)))

    def nested(self, levels: int) -> tuple[Floats, Floats]:
        """The shifts and the log probabilities of the copies ``levels`` deep, in order."""
        shifts, logs = np.zeros((1, len(self.corner))), np.zeros(1)
        for _ in range(levels):
            shifts = (self.shifts[:, None] + self.ratio * shifts).reshape(-1, shifts.shape[1])
            logs = np.add.outer(np.log(self.probabilities), logs).ravel()
        return shifts, logs

    def deeper(self, levels: int) -> "Copies":
        """The same law, with the copies ``levels`` deep as its own."""
        ratio, (shifts, logs) = self.ratio**levels, self.nested(levels)
        return Copies(ratio, (1 - ratio) * self.corner + shifts, np.exp(logs))

    @cached_property
    def _words(self) -> tuple[float, Floats, Floats, Floats]:
        levels = max(1, self.levels_within(_WORDS))
        shifts, logs = self.nested(levels)
        weights = np.exp(logs).clip(np.finfo(np.float64).tiny)
        return self.ratio**levels, shifts, weights, np.r_[0.0, np.cumsum(weights[:-1])]

    def walk(self, u: Floats, rng: np.random.Generator | None = None) -> Floats:
        """From the corner to the points that have the mass u before them, in the copies' order.

        A float holds only so many choices of a copy, so ``rng`` makes the later ones, if given.
        """
        ratio, shifts, weights, before = self._words
        points = np.zeros((len(u), len(self.corner)))
        for step in range(math.ceil(math.log(EPS) / math.log(ratio))):
            if rng is not None and step >= 2:
                u = rng.random(len(u))
            word = np.searchsorted(before[1:], u)
            points += ratio**step * shifts[word]
            u = np.where(u < 1, (u - before[word]) / weights[word], 2.0).clip(max=2.0)
        return points

    def weights_in(self, other: "Copies") -> Floats | None:
        """The other law's probability for each of these copies; None unless it has them all."""
        apart = np.abs(self.offsets[:, None] - other.offsets).max(axis=2)
        alike = math.isclose(self.ratio, other.ratio, rel_tol=_ROUNDING)
        if not alike or apart.min(axis=1).max() > _ROUNDING * other.widths.max():
            return None
        return other.probabilities[apart.argmin(axis=1)]
