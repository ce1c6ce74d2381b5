"""A square lattice, laid on the plane by a map that suits a kernel.

Equal weights on a lattice (the trapezoid rule) integrate a smooth function to an error that falls
faster than any power of the spacing. So the map has to keep things smooth. It measures in widths
of a step, crowds the nodes toward a wall of the support, and spreads them out in heavy tails.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage, special

from markovshift._checks import Floats

REACH = 100
"""Cells of the coarsest lattice on each side of the centre."""


@dataclass(frozen=True)
class Axis:
    """A rising map from the lattice's coordinate u to z, which lies between two walls."""

    low: float
    high: float
    spacing: float
    """Of the coarsest lattice, which has its nodes at whole u."""
    straight: float
    """The distance beyond which the nodes spread out geometrically."""

    def __call__(self, u: Floats) -> tuple[Floats, Floats]:
        """z, and log dz/du."""
        scale, (low, high) = 1.5 * self.spacing, self._walls
        v = u * self.spacing / scale
        # Past a wall, the distance to it shrinks doubly exponentially.
        before, after = np.exp(np.minimum([low / scale - v, v - high / scale], 3.5))
        w = scale * (v - before + after)
        inner, outer = (low - w) / scale, (w - high) / scale
        near = scale * (np.logaddexp(0, -np.abs(inner)) - np.logaddexp(0, -np.abs(outer)))
        t = (w.clip(low, high) + near) / self.straight
        slope = special.log_expit(-inner) + special.log_expit(-outer) + np.log1p(before + after)
        slope += math.log(-math.expm1((low - high) / scale) * self.spacing)
        return self.straight * np.sinh(t), slope + self._log_stretch(t)

    def inverse(self, z: Floats) -> Floats:
        return np.interp(self._straightened(z), *self._table)

    def log_stretch(self, z: Floats) -> Floats:
        """The part of log dz/du that the tails cause."""
        return self._log_stretch(self._straightened(z) / self.straight)

    @cached_property
    def span(self) -> Floats:
        """The least and the largest u that are of use."""
        return (self._walls / self.spacing + [-5, 5]).clip(-REACH, REACH)

    @staticmethod
    def _log_stretch(t: Floats) -> Floats:
        return np.logaddexp(t, -t) - math.log(2)

    def _straightened(self, z: Any) -> Floats:
        return self.straight * np.arcsinh(np.divide(z, self.straight))

    @cached_property
    def _walls(self) -> Floats:
        return self._straightened([self.low, self.high])

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        u = np.linspace(self.span[0], self.span[1], 2**13)
        return self._straightened(self(u)[0]), u


@dataclass(frozen=True, eq=False)
class Chart:
    """x = centre + frame @ z, with each coordinate of z from its axis."""

    centre: Floats
    frame: Floats
    axes: tuple[Axis, ...]

    def points(self, u: Floats) -> tuple[Floats, Floats]:
        """The points of (m, 2) lattice coordinates, and the log of the area of a unit cell."""
        z, slopes = np.transpose(
            [axis(own) for axis, own in zip(self.axes, u.T, strict=True)], (1, 2, 0)
        )
        return self.centre + z @ self.frame.T, slopes.sum(axis=1) + np.linalg.slogdet(self.frame)[1]

    def whitened(self, x: Floats) -> Floats:
        return (x - self.centre) @ np.linalg.inv(self.frame).T

    def coordinates(self, x: Floats) -> Floats:
        """The inverse of `points`."""
        return np.column_stack(
            [a.inverse(z) for a, z in zip(self.axes, self.whitened(x).T, strict=True)]
        )

    def log_stretch(self, x: Floats) -> Floats:
        return np.sum(
            [a.log_stretch(z) for a, z in zip(self.axes, self.whitened(x).T, strict=True)], axis=0
        )

    def holds(self, x: Floats) -> Any:
        """Whether each point lies between the walls."""
        z, (low, high) = self.whitened(x), np.transpose([(a.low, a.high) for a in self.axes])
        return ((z >= low - 1e-12) & (z <= high + 1e-12)).all(axis=1)


class Surface:
    """A spline through values at some nodes of a lattice, which falls on beyond them."""

    def __init__(self, u: Floats, spacing: float, values: Floats, order: int) -> None:
        self._corner, self._spacing, self._order = u.min(axis=0) - 6 * spacing, spacing, order
        cells = np.rint((u - self._corner) / spacing).astype(int)
        table = np.full(cells.max(axis=0) + 7, np.nan)
        table[tuple(cells.T)] = values
        nearest = ndimage.distance_transform_edt(np.isnan(table), return_indices=True)[1]
        edge = table[tuple(nearest)]
        mirrored = ndimage.map_coordinates(
            edge, 2 * nearest - np.indices(table.shape), order=0, mode="nearest"
        )
        table = edge if order == 1 else np.minimum(2 * edge - mirrored, edge)
        self._table = ndimage.spline_filter(table, order, mode="mirror") if order > 1 else table

    def __call__(self, u: Floats) -> Floats:
        cells = ((u - self._corner) / self._spacing).clip(0, np.array(self._table.shape) - 1)
        return ndimage.map_coordinates(
            self._table, cells.T, order=self._order, mode="mirror", prefilter=False
        )
