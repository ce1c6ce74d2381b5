"""A law in the plane from its log density on a lattice.

A spline gives the log density where it is known well. Beyond that, it goes on along each ray from
the centre in the form that fits it there: Gaussian, exponential or a power. The rate of a tail is
read as far out as one more step from the nodes is sound, since it settles only slowly.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from markovshift._checks import Floats, Ints
from markovshift.chains.kernel import Kernel
from markovshift.chains.lattice import Chart, Surface
from markovshift.chains.levels import Level
from markovshift.errors import AccuracyError
from markovshift.laws.base import Law, Masses
from markovshift.laws.tails import SLOW_BIAS, Tail
from markovshift.neighbors.metrics import Metric

_MOST_ERROR = 0.01  # in total variation; beyond it, simulation does as well
_TRUSTED = 0.05  # the largest error of log p that is still better than the fitted tail
_RAYS, _RUNGS = 360, 200
_WINDOW = np.linspace(0.5, 1, 24)  # the part of a ray on which its form is fitted
_EVERY = 5  # rays, of which one is followed beyond the nodes
_FURTHER = np.geomspace(0.5, 32, 19)
_FARTHEST = 100.0  # times the domain, where only the leading term of a light tail counts
_CELLS = 600  # on a side of the table from which points are drawn


class Balance(NamedTuple):
    """p(y) = ∫ p(x) k(x, y) dx, with a level for the integral."""

    kernel: Kernel
    level: Level

    def log_density(self, y: Floats) -> Floats:
        """NaN where the rim of the domain has a share in it."""
        level, logs = self.level, []
        for ends in np.array_split(y, 1 + len(y) * len(level.points) // 2**16):
            terms = self.kernel.between(level.points[None], ends[:, None]) + level.log_masses
            top = terms.max(axis=1, keepdims=True).clip(-1e300)
            shares = np.exp((terms - top).clip(-100))
            total, rim = shares.sum(axis=1), shares @ (level.depths[0] > 0.8)
            logs.append(np.where(rim < total / 100, top[:, 0] + np.log(total), np.nan))
        return np.concatenate(logs)


class PlaneLaw(Law):
    """``logs`` and their ``errors`` are functions of the chart's coordinates, given at ``u``.

    The ``balance`` of an invariant law tells more about its tails.
    """

    dim = 2

    def __init__(
        self,
        name: str,
        chart: Chart,
        walls: Floats,
        logs: Surface,
        errors: Surface,
        u: Floats,
        log_masses: Floats,
        balance: Balance | None,
    ) -> None:
        self.name, self.box = name, walls
        self._chart, self._logs, self._errors = chart, logs, errors
        masses, x = np.exp(log_masses), chart.points(u)[0]
        self.accuracy = float(masses @ errors(u))
        if not self.accuracy < _MOST_ERROR:
            raise AccuracyError(f"quadrature gives {name} only to {self.accuracy:.2g}")
        core = masses * (log_masses > log_masses.max() - 6)
        self._centre = core @ x / core.sum()
        self._root = np.linalg.cholesky(np.cov(x.T, aweights=core))
        self._span = np.array([u.min(axis=0), u.max(axis=0)])
        self._fit_tails(float(self._polar(x)[0].max()), balance)

    def _polar(self, x: Floats) -> tuple[Floats, Floats]:
        """The whitened distance from the centre, and the place among the rays."""
        z = (x - self._centre) @ np.linalg.inv(self._root).T
        return np.hypot(*z.T), np.arctan2(z[:, 1], z[:, 0]) % (2 * np.pi) * (_RAYS / 2 / np.pi)

    def _fit_tails(self, farthest: float, balance: Balance | None) -> None:
        """For each ray: its last sound point, log p and the error there, and how it falls on."""
        angles = 2 * np.pi * np.arange(_RAYS) / _RAYS
        rays = np.column_stack([np.cos(angles), np.sin(angles)]) @ self._root.T

        def on_rays(surface: Surface, r: Floats) -> Floats:
            x = (self._centre + r[..., None] * rays[:, None]).reshape(-1, 2)
            return surface(self._chart.coordinates(x)).reshape(_RAYS, -1)

        r = np.geomspace(0.5, farthest, _RUNGS)
        inside = self._chart.holds((self._centre + r[:, None] * rays[:, None]).reshape(-1, 2))
        sound = (on_rays(self._errors, r[None]) < _TRUSTED) & inside.reshape(_RAYS, -1)
        rung = _RUNGS - 1 - sound[:, ::-1].argmax(axis=1)
        last = np.where(sound.any(axis=1), r[rung], r[0])
        walled = ~inside.reshape(_RAYS, -1)[np.arange(_RAYS), (rung + 1).clip(max=_RUNGS - 1)]
        logs = on_rays(self._logs, last[:, None] * _WINDOW)
        shapes, terms, change = _fit_forms(logs)
        errors = on_rays(self._errors, last[:, None])[:, 0]
        self._rays = np.column_stack([last, logs[:, -1], errors, (3 * change).clip(1e-3, 1), terms])
        self._walled, self._tails = walled, _tails(shapes, terms, change, last)
        if balance is not None:
            self._follow(balance, rays[::_EVERY], last[::_EVERY])
            self._check_far_out(balance.kernel, rays[::_EVERY], _FARTHEST * last.max())

    def _follow(self, balance: Balance, rays: Floats, last: Floats) -> None:
        """Read each light tail again, where that is more accurate."""

        def along(r: Floats) -> Floats:
            x = self._centre + r[..., None] * rays[:, None]
            return balance.log_density(x.reshape(-1, 2)).reshape(r.shape)

        sound = np.isfinite(along(last[:, None] * _FURTHER)).cumprod(axis=1).sum(axis=1)
        last = last * _FURTHER[(sound - 1).clip(0)]
        logs = along(last[:, None] * _WINDOW)
        tails = _tails(*_fit_forms(np.nan_to_num(logs, neginf=0)), last)
        tails[~np.isfinite(logs).all(axis=1) | (tails[:, 0] == 0)] = np.nan
        followed = np.array([_between(tails, ray / _EVERY) for ray in range(_RAYS)])
        better = (followed[:, 2] < self._tails[:, 2]) & (self._tails[:, 0] > 0)
        self._tails[better] = followed[better]

    def _check_far_out(self, kernel: Kernel, rays: Floats, r: float) -> None:
        """Doubt a light tail if some far state leads there more cheaply, by a way not yet seen."""
        (shapes, rates, _), radii = self._tails[::_EVERY].T, r * np.linspace(0, 1.5, 31)[:, None]
        costs = np.where((shapes > 0) & ~self._walled[::_EVERY], rates * radii**shapes, np.inf)
        x = (self._centre + radii[..., None] * rays).reshape(-1, 2)
        held = self._chart.holds(x)
        steps = kernel.between(x[None, held], self._centre + r * rays[:, None])
        cheapest = (costs.ravel()[held] - steps).min(axis=1) / (rates * r**shapes)
        doubts = np.interp(
            np.arange(_RAYS) / _EVERY, range(len(rays)), 2 - 2 * cheapest.clip(0.5, 1)
        )
        self._tails[:, 2] = np.maximum(self._tails[:, 2], doubts)

    def _evaluate(self, x: Floats) -> tuple[Floats, Floats]:
        """log p and its error."""
        with np.errstate(all="ignore"):
            held = self._chart.holds(x) & (np.abs(x) < 1e100).all(axis=1)
            x = np.where(held[:, None], x, self._centre)
        u, (r, place) = self._chart.coordinates(x), self._polar(x)
        logs, errors = self._logs(u), self._errors(u)
        ray = place.astype(int) % _RAYS
        far = np.flatnonzero((r > self._rays[ray, 0]) & ~self._walled[ray])
        logs[far] = errors[far] = 0.0
        for step, weight in enumerate([1 - place[far] % 1, place[far] % 1]):
            own = self._rays[(ray[far] + step) % _RAYS]
            fall = (_terms(r[far] / own[:, 0]) * own[:, 4:]).sum(axis=1)
            logs[far] += weight * (own[:, 1] - fall)
            errors[far] += weight * (own[:, 2] + own[:, 3] * np.abs(fall))
        return np.where(held, logs, -np.inf), errors + self.accuracy

    def log_density(self, x: Floats) -> Floats:
        return self._evaluate(x)[0]

    def log_error(self, x: Floats) -> Floats:
        return self._evaluate(x)[1]

    def masses(self, x: Floats, h: Floats, metric: Metric, effort: int) -> Masses:
        found, inward = super().masses(x, h, metric, effort), self._centre - x
        shares = (h / (np.linalg.norm(inward, axis=1, keepdims=True) + 1e-300)).clip(max=1)
        nearest = x[:, None] + shares[..., None] * inward[:, None]
        errors = self.log_error(nearest.reshape(-1, 2)).reshape(1, *h.shape) / 3
        return found._replace(errors=np.vstack([found.errors, errors * (found.log > -np.inf)]))

    def tail(self, direction: Floats) -> Tail:
        corner = np.where(direction > 0, self.box[1], self.box[0])[direction != 0]
        if math.isfinite(end := float(corner @ direction[direction != 0])):
            return Tail(end=end)
        if np.isfinite(corner).any():  # the ray leaves through a wall
            return Tail(np.inf, np.inf)
        r, place = self._polar(self._centre + direction[None] * np.trace(self._root))
        shape, rate, error = _between(self._tails, place[0])
        return Tail(shape, rate * float(r[0] / np.trace(self._root)) ** shape, error=error)

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        """Rosenblatt's map: the first coordinate by its marginal, the second given the first."""
        edges, marginal, conditional = self._table
        first = np.interp(scores[:, 0], marginal, np.arange(_CELLS + 1))
        row = first.astype(int).clip(max=_CELLS - 1)
        own = scores[:, 1].clip(conditional[row, 1], conditional[row, -2])
        flat = (conditional + 100 * np.arange(_CELLS)[:, None]).ravel()
        second = np.interp(own + 100 * row, flat, np.arange(len(flat))) - row * (_CELLS + 1)
        u = edges[0] + np.column_stack([first, second]) * (edges[1] - edges[0]) / _CELLS
        reached = np.hypot(*scores.T) < 8
        return np.where(reached[:, None], self._chart.points(u)[0], np.nan)

    @cached_property
    def _table(self) -> tuple[Floats, Floats, Floats]:
        """The corners of a table, and the normal scores of its cells' edges."""
        limits = np.transpose([axis.span for axis in self._chart.axes])
        edges = (self._span + np.outer([-0.15, 0.15], np.ptp(self._span, axis=0))).clip(*limits)
        shares = (np.indices((_CELLS, _CELLS)).reshape(2, -1).T + 0.5) / _CELLS
        x, log_areas = self._chart.points(edges[0] + shares * (edges[1] - edges[0]))
        logs = (self.log_density(x) + log_areas).reshape(_CELLS, _CELLS)
        masses = np.exp((logs - logs.max()).clip(-300))
        return edges, _edge_scores(masses.sum(axis=1)[None])[0], _edge_scores(masses)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def _terms(t: Floats) -> Floats:
    return np.column_stack([t**2 - 1, t - 1, np.log(t)])


def _fit_forms(logs: Floats) -> tuple[Ints, Floats, Floats]:
    """For each row of log densities on `_WINDOW`: its shape, the coefficients of `_terms`, and the
    relative change of the leading one when only the nearer part is fitted."""
    t, rays = _WINDOW, np.arange(len(logs))
    falls, terms = logs[:, -1:] - logs, _terms(t)
    fits = np.zeros((3, 2, len(logs), 3))  # by form, over the whole window and its nearer part
    for form, columns in enumerate([[2], [1, 2], [0, 1]]):
        for part, rows in enumerate([slice(None), slice(16)]):
            design = np.column_stack([terms[rows][:, columns], np.ones(len(t[rows]))])
            fits[form, part][:, columns] = np.linalg.lstsq(design, falls[:, rows].T)[0][:-1].T
    # The slope grows as the distance to the power of shape − 1.
    slopes = np.diff(falls, axis=1).clip(1e-9)
    growth = np.log(slopes[:, -6:].mean(axis=1) / slopes[:, :6].mean(axis=1))
    shapes = np.rint(1 + growth / math.log(t[-4] / t[3])).clip(0, 2).astype(int)
    best, nearer = fits[shapes, :, rays].swapaxes(0, 1)
    lead = rays, 2 - shapes
    best[lead] = best[lead].clip(1e-3)
    return shapes, best, np.abs(nearer[lead] / best[lead] - 1)


def _tails(shapes: Ints, terms: Floats, change: Floats, last: Floats) -> Floats:
    """The shape, the rate and its error, a row for each ray."""
    rates = terms[np.arange(len(last)), 2 - shapes] / last**shapes
    # Two fits can agree by chance on one ray, but not on its neighbours too.
    change = np.max([np.roll(change, k) for k in (-1, 0, 1)], axis=0)
    return np.column_stack([shapes, rates, (SLOW_BIAS * change).clip(0.005, 1)])


def _between(tails: Floats, place: float) -> list[float]:
    """The tail at a place among evenly spread rays."""
    near, far = tails[[round(place) % len(tails), (2 * int(place) + 1 - round(place)) % len(tails)]]
    share = abs(place - round(place)) * (near[0] == far[0])
    rate = near[1] + share * (far[1] - near[1]) if share else near[1]
    return [float(near[0]), float(rate), float(max(near[2], far[2]) + abs(rate / near[1] - 1) / 2)]


def _edge_scores(masses: Floats) -> Floats:
    """Φ⁻¹ of each row's distribution function at the edges of its cells, from the nearer tail."""
    shares = masses / masses.sum(axis=1, keepdims=True)
    below = np.pad(np.cumsum(shares, axis=1), [(0, 0), (1, 0)])
    above = np.pad(np.cumsum(shares[:, ::-1], axis=1), [(0, 0), (1, 0)])[:, ::-1]
    return (np.sign(above - below) * special.ndtri(np.minimum(below, above))).clip(-40, 40)
