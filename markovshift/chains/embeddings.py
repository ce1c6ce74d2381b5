"""The maps that a TOML file can name as ``embed``."""

from collections.abc import Callable

import numpy as np

from markovshift._checks import Floats, check_count, check_number


def circle(angles: Floats, radius: float = 1.0, dim: int = 2) -> Floats:
    """An angle's point on a circle about 0, in the first two of ``dim`` coordinates."""
    if angles.shape[1] != 1:
        raise ValueError(f"circle needs a chain of one coordinate, got {angles.shape[1]}")
    return pad(check_number("radius", radius, 0) * np.hstack([np.cos(angles), np.sin(angles)]), dim)


def pad(states: Floats, dim: int) -> Floats:
    """The states followed by zeros, up to ``dim`` coordinates: a face of a cube."""
    added = check_count("dim", dim, states.shape[1]) - states.shape[1]
    return np.pad(states, [(0, 0), (0, added)])


EMBEDDINGS: dict[str, Callable[..., Floats]] = {"circle": circle, "pad": pad}
