"""A law blurred by Gaussian noise.

Noise carries a point at the distance t from x into B(x, h) with a chance G(t) that falls with t.
Integrating by parts, the ball's mass is ∫ P(B(x, t))·|G′(t)| dt: one integral of the unblurred
law's own ball masses, whatever that law is. G′ is a Bessel function.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from markovshift._checks import Floats, check_number
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.gaussian import gaussian, log_bessel
from markovshift.laws.masses import SIGMAS, Masses
from markovshift.laws.mixture import Mixture
from markovshift.laws.quadrature import log_of
from markovshift.laws.tails import Tail
from markovshift.neighbors.metrics import Metric

_FEW_ATOMS = 64  # a mixture of this many Gaussian laws is no slower than the integral
_NODES = 24  # at the least effort
_BLOCK = 2**17  # radii held at once


class NoisyLaw(Law):
    """The law of X + sd·Z, for X from ``law`` and standard normal Z: a target near a manifold.

    Parameters
    ----------
    law : Law, chain, SciPy distribution or array of points
        A Gaussian law, a mixture or a few points give the Gaussian law or the `Mixture` that the
        result is.
    sd : float
        The noise's standard deviation in each coordinate. At 0 the result is ``law`` itself.

    References
    ----------
    Wang, Deb and Mukherjee (2025), arXiv 2507.00889, prove that the rate of regression on such a
    target changes where the bandwidth meets its width.

    Examples
    --------
    A ball wider than the noise sees a circle, and a narrower one sees the plane.

    >>> ring = ms.NoisyLaw(ms.SphereLaw(2), sd=0.01)
    >>> masses = ring.ball_mass([1, 0], [1e-4, 2e-4, 0.1, 0.2])[0]
    >>> np.log2(masses[1::2] / masses[::2]).round(1)
    array([2., 1.])
    """

    law: Law
    sd: float

    def __new__(cls, law: Any, sd: float) -> Any:
        base, sd = as_law(law), check_number("sd", sd, 0, ends="[)")
        if not isinstance(base.metric, str | None):
            raise ValueError(f"noise needs coordinates, but {base!r} has a finite metric")
        noise = sd**2 * np.eye(base.dim)
        if sd == 0:
            return base
        if moments := base.gaussian():
            return gaussian(moments[0], moments[1] + noise)
        if (atoms := base.atoms()) is not None and len(atoms.weights) <= _FEW_ATOMS:
            parts = [gaussian(point, noise) for point in atoms.points]
            return Mixture(parts, atoms.weights) if parts[1:] else parts[0]
        laws, weights = zip(*base.components(), strict=True)
        if laws != (base,):
            parts = [NoisyLaw(part, sd) for part in laws]
            return Mixture(parts, weights) if parts[1:] else parts[0]
        self = super().__new__(cls)
        self.law, self.sd, self.dim, self.metric = base, sd, base.dim, base.metric
        self.n_scores, self.simulated = base.n_scores + base.dim, base.simulated
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.law, self.sd

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return self.law.draw(n, rng) + self.sd * rng.standard_normal((n, self.dim))

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        own, noise = np.split(scores, [self.law.n_scores], axis=1)
        return self.law.from_scores(own, rng) + self.sd * noise

    def distance(self, x: Floats, metric: Metric) -> tuple[Floats, Floats]:
        return np.zeros(len(x)), np.zeros(len(x))

    def tail(self, direction: Floats) -> Tail:
        own = self.law.tail(direction)
        if self.law.bounded or (self.dim == 1 and (own.bounded or own.shape > 2)):
            return Tail(2.0, 0.5 / self.sd**2)
        return own if own.shape < 2 and not own.bounded else Tail()

    def log_density(self, x: Floats) -> Floats | None:
        if self.simulated:
            return None
        volume = self.dim / 2 * math.log(math.pi * self.sd**2) - math.lgamma(self.dim / 2 + 1)
        return self._per_volume(x, np.zeros((len(x), 1)), 1).log[:, 0] - volume

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        if metric != "euclidean" and self.dim > 1:
            return super().masses(x, h, metric, effort)
        log, errors, _ = self._per_volume(x, h, effort)
        return Masses(log + self.dim * log_of(h / self.sd), errors * (h > 0))

    def _per_volume(self, x: Floats, h: Floats, effort: int) -> Masses:
        """The masses over (h / sd)^dim, which have a limit at h = 0."""
        centres, radii = np.repeat(x, h.shape[1], axis=0), h.reshape(-1, 1)
        step = _BLOCK // (_NODES << effort)
        blocks = [
            self._integrate(centres[i : i + step], radii[i : i + step], effort)
            for i in range(0, max(h.size, 1), step)
        ]
        rows = max(len(errors) for _, errors in blocks)
        errors = np.hstack([np.pad(e, [(0, rows - len(e)), (0, 0)]) for _, e in blocks])
        return Masses(
            np.hstack([log for log, _ in blocks]).reshape(h.shape), errors.reshape(rows, *h.shape)
        )

    def _integrate(self, x: Floats, h: Floats, effort: int) -> tuple[Floats, Floats]:
        """The trapezoid rule in an angle, as the integrand vanishes at both ends of its range."""
        low, high = self._range(x, h, neglected=10.0 ** (-4 - effort))
        count = _NODES << effort
        angles = np.pi * np.arange(1, count) / count
        t = low + (high - low) * np.sin(angles / 2) ** 2
        inner, a, b = self.law.masses(x, t, "euclidean", effort), t / self.sd, h / self.sd
        terms = inner.log + np.log(a) - (a - b) ** 2 / 2 + log_bessel(self.dim / 2, a * b)
        terms += log_of((high - low) / self.sd * np.sin(angles) * np.pi / (2 * count))
        log = special.logsumexp(terms, axis=1)
        shares = np.exp(terms - np.where(log > -np.inf, log, 0.0)[:, None])
        # Every other node makes a rougher rule. No mass is a failure, as noise goes anywhere.
        rough = 1 - 2 * shares[:, 1::2].sum(axis=1)
        return log, np.vstack([(inner.errors * shares).sum(axis=2), rough / SIGMAS])

    def _range(self, x: Floats, h: Floats, neglected: float) -> tuple[Floats, Floats]:
        """The distances t beyond which no more than the share ``neglected`` of the mass lies."""
        nearest, found = (bound[:, None] for bound in self.law.distance(x, "euclidean"))
        depth = -2 * math.log(neglected)
        low = np.maximum(nearest, h - self.sd * (math.sqrt(self.dim) + math.sqrt(depth)))
        # One ball that holds some mass bounds the result from below, and G falls as a Gaussian.
        gap = np.maximum(found - h, 0.0)
        gap += self.sd**2 / (self.sd + gap)
        held = self.law.masses(x, h + gap, "euclidean", 0).log
        rarity = np.where(held > -np.inf, np.maximum(-2 * held, 0.0), depth)
        return low, h + np.sqrt(gap**2 + self.sd**2 * (depth + rarity))

    def __repr__(self) -> str:
        return f"NoisyLaw({self.law!r}, sd={self.sd:g})"
