"""The maps that a TOML file can name as ``embed``."""

from collections.abc import Callable

import numpy as np

from markovshift._checks import Floats, check_count, check_number

_MOST_COORDINATES = 10_000  # or a file could ask for more memory than there is


def circle(angles: Floats, radius: float = 1.0, dim: int = 2) -> Floats:
    """An angle's point on a circle about 0, in the first two of ``dim`` coordinates."""
    (angle,) = _coordinates("circle", angles, 1)
    return pad(_turned(angle, check_number("radius", radius, 0)), dim)


def helix(angles: Floats, radius: float = 1.0, pitch: float = 1.0, dim: int = 3) -> Floats:
    """The circle's point, raised by ``pitch`` for each turn."""
    (angle,) = _coordinates("helix", angles, 1)
    height = check_number("pitch", pitch) * angle / (2 * np.pi)
    return pad(np.c_[circle(angles, radius), height], dim)


def torus(angles: Floats, major: float = 2.0, minor: float = 1.0, dim: int = 3) -> Floats:
    """The first angle goes around the hole, and the second around the tube of radius ``minor``."""
    around, across = _coordinates("torus", angles, 2)
    out, up = _turned(across, check_number("minor", minor, 0)).T
    return pad(np.c_[_turned(around, check_number("major", major, 0) + out), up], dim)


def swiss_roll(states: Floats, dim: int = 3) -> Floats:
    """(t, y) goes to (t·cos t, y, t·sin t). The usual roll has t in [1.5π, 4.5π], y in [0, 21]."""
    angle, height = _coordinates("swiss_roll", states, 2)
    return pad(np.insert(_turned(angle, angle), 1, height, axis=1), dim)


def pad(states: Floats, dim: int) -> Floats:
    """The states followed by zeros, up to ``dim`` coordinates: a face of a cube."""
    added = check_count("dim", dim, states.shape[1]) - states.shape[1]
    check_number("dim", dim, 1, _MOST_COORDINATES, "[]")
    return np.pad(states, [(0, 0), (0, added)])


def _coordinates(name: str, states: Floats, count: int) -> Floats:
    if states.shape[1] != count:
        wanted = "one coordinate" if count == 1 else "two coordinates"
        raise ValueError(f"{name} needs a chain of {wanted}, got {states.shape[1]}")
    return states.T


def _turned(angle: Floats, radius: Floats | float) -> Floats:
    return np.c_[radius * np.cos(angle), radius * np.sin(angle)]


EMBEDDINGS: dict[str, Callable[..., Floats]] = {
    embed.__name__: embed for embed in (circle, helix, pad, swiss_roll, torus)
}
