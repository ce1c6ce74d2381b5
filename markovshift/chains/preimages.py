"""Running an embedding backward: from an image to the state behind it, and the search for folds.

Both start from a cloud of the base law's integration nodes, which reach far into its tails, and
finish by Gauss–Newton steps. A fold is two distinct states with the same image.
"""

from functools import cached_property
from typing import Any

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.laws.embedded import EmbeddedLaw

_NODES = 4096
_NEIGHBOURS = 6
_SAME_IMAGE = 1e-11  # in units of each coordinate's spread
_OTHER_STATE = 1e-3
_NEGLIGIBLE_MASS = 1e-7


class Preimages:
    """The states behind the points of an embedded law."""

    def __init__(self, law: EmbeddedLaw, atoms: Floats | None) -> None:
        """``atoms`` lists every state of a finite base, transient ones too."""
        from scipy.spatial import KDTree

        self.law, self.discrete = law, atoms is not None or _is_discrete(law)
        states, weights = law.base.nodes(_NODES) if atoms is None else (atoms, np.ones(len(atoms)))
        images = law.image(states)
        kept = np.isfinite(images).all(axis=1)
        self.states, self.images, self.weights = states[kept], images[kept], weights[kept]
        self.state_unit, self.image_unit = (
            _spread(a, self.weights) for a in (self.states, self.images)
        )
        self.tree = KDTree(self.images / self.image_unit)

    @cached_property
    def folded(self) -> bool:
        """Whether states of more than a negligible mass share their image with another."""
        rows, starts = self._starts(self.images)
        found, exact = self._solve(self.images[rows], starts)
        apart = np.abs(found - self.states[rows]) / (self.state_unit + np.abs(found) * 1e-6)
        other = exact & (apart.max(axis=1) > (0 if self.discrete else _OTHER_STATE))
        shared = self.weights[np.unique(rows[other])].sum()
        return bool(shared > _NEGLIGIBLE_MASS) or self._rounds()

    def _rounds(self) -> bool:
        """Whether most images ignore a nudge: rounding folds states too near to count as apart."""
        for axis in np.eye(self.states.shape[1]):
            continuous = np.unique(self.states @ axis).size > len(self.states) / 2
            nudged = self.law.image(self.states + self._nudges(self.states) * axis / 10)
            if continuous and self.weights @ (nudged == self.images).all(axis=1) > 0.5:
                return not self.discrete
        return False

    def states_behind(self, images: Floats) -> Floats:
        """A state for each image. One that was printed to six digits will do."""
        rows, starts = self._starts(images)
        found = self._solve(images[rows], starts, bounded=False)[0]
        misses = self._miss(found, images[rows]).reshape(len(images), -1)
        # The first start that is good enough is the nearest, and so the least likely to stray.
        best = np.maximum(misses, _SAME_IMAGE).argmin(axis=1)
        if (lost := misses.min(axis=1) > 1e-5).any():
            raise ValueError(f"no state is mapped by embed to {images[lost][0].tolist()}")
        return found[np.arange(len(images)) * misses.shape[1] + best]

    def _starts(self, images: Floats) -> tuple[Ints, Floats]:
        """For each image, repeated, the states of the nearest nodes."""
        count = min(_NEIGHBOURS, len(self.states))
        nearest = self.tree.query(images / self.image_unit, k=count)[1]
        return np.repeat(np.arange(len(images)), count), self.states[nearest.ravel()]

    def _miss(self, states: Floats, images: Floats) -> Floats:
        scale = self.image_unit + 1e-4 * np.abs(images)  # a large image is rounded more coarsely
        return np.nan_to_num(np.abs(self.law.image(states) - images) / scale, nan=np.inf).max(1)

    def _solve(self, images: Floats, states: Floats, bounded: bool = True) -> tuple[Floats, Any]:
        """Move each state toward its image; say which arrived. ``bounded`` keeps to the cloud."""
        states, misses = states.copy(), self._miss(states, images)
        box = (self.states.min(axis=0), self.states.max(axis=0)) if bounded else (None, None)
        rows = np.flatnonzero(misses > 0)
        for _ in range(0 if self.discrete else 40):
            if not rows.size:
                break
            moved = np.clip(states[rows] + self._newton_step(states[rows], images[rows]), *box)
            closer = self._miss(moved, images[rows])
            better = closer < misses[rows]
            rows = rows[better]
            states[rows], misses[rows] = moved[better], closer[better]
        arrived = misses <= _SAME_IMAGE
        if self.discrete:  # whose distinct images may crowd together near 0, as powers do
            apart = np.abs(self.law.image(states) - images).max(axis=1)
            arrived &= apart <= _SAME_IMAGE * np.abs(images).max(axis=1)
        return states, arrived

    def _nudges(self, states: Floats) -> Floats:
        return 1e-7 * self.state_unit + 1e-10 * np.abs(states)

    def _newton_step(self, states: Floats, images: Floats) -> Floats:
        here, nudges = self.law.image(states), self._nudges(states)
        columns = [
            self.law.image(states + nudges * axis) - here for axis in np.eye(states.shape[1])
        ]
        slopes = (
            np.nan_to_num(np.stack(columns, axis=2), posinf=0, neginf=0) / self.image_unit[:, None]
        )
        residual = np.nan_to_num((images - here) / self.image_unit)
        with np.errstate(all="ignore"):
            return nudges * (np.linalg.pinv(slopes, rtol=1e-7) @ residual[:, :, None])[:, :, 0]


def _is_discrete(law: EmbeddedLaw) -> bool:
    states = law.base.sample(64, rng=0)
    return law.base.atoms() is not None or bool((states == states.round()).all())


def _spread(points: Floats, weights: Floats) -> Floats:
    """Each coordinate's range over the central 90% of the mass, or failing that its whole range."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    whole = np.ptp(points, axis=0)
    return np.where(high > low, high - low, np.where(whole > 0, whole, 1.0))
