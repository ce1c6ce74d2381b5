"""Chains composed of finite parts, as finite chains. ``None`` stands for too many states.

``FiniteChain`` is imported late, because a continuous chain has no use for its libraries.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from markovshift._checks import Floats
from markovshift.laws.base import Law
from markovshift.laws.finite import FiniteLaw

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain

MOST_STATES = 4096


def identity_matrix(law: FiniteLaw, metric: Any) -> "FiniteChain | None":
    """The chain that stays put on a law's points."""
    from markovshift.chains.finite import FiniteChain

    if len(law.points) > MOST_STATES:
        return None
    return FiniteChain(np.eye(len(law.points)), states=law.states, points=law.points, metric=metric)


def regenerating_matrix(
    epsilon: float, regeneration: Law, residual: "FiniteChain | None"
) -> "FiniteChain | None":
    """εν + (1 − ε)R."""
    if residual is None or len(residual.points) > MOST_STATES:
        return None
    matrix = epsilon * _on_states(regeneration, residual) + (1 - epsilon) * _dense(residual)
    return type(residual)(
        matrix, states=residual.states, points=residual.points, metric=residual.metric
    )


def product_matrix(parts: Sequence["FiniteChain"]) -> "FiniteChain | None":
    """The Kronecker product, whose states are tuples of the parts' states."""
    from markovshift.chains.finite import FiniteChain

    sizes = [len(part.points) for part in parts]
    if math.prod(sizes) > MOST_STATES:
        return None
    picks = np.indices(sizes).reshape(len(sizes), -1)
    return FiniteChain(
        reduce(np.kron, map(_dense, parts)),  # type: ignore[arg-type]
        states=list(itertools.product(*(part.states for part in parts))),
        points=np.hstack([part.points[pick] for part, pick in zip(parts, picks, strict=True)]),
    )


def _dense(chain: "FiniteChain") -> Floats:
    matrix: Any = chain.transition_matrix
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _on_states(law: Law, chain: "FiniteChain") -> Floats:
    """A law's probabilities on a chain's states: by label where it has labels, else by point."""
    labels = law.states if isinstance(law, FiniteLaw) else None
    if isinstance(law, FiniteLaw) and labels is not None and labels != tuple(range(len(labels))):
        return _by_key(labels, law.probabilities, list(chain.states))
    if isinstance(law, FiniteLaw) and np.array_equal(law.points, chain.points):
        return law.probabilities
    if (atoms := law.atoms()) is None:
        raise ValueError(f"regeneration must be a law on the residual chain's states, got {law!r}")
    keys, places = (list(map(tuple, points.tolist())) for points in (atoms.points, chain.points))
    return _by_key(keys, atoms.weights, places)


def _by_key(keys: Sequence[Any], weights: Floats, places: list[Any]) -> Floats:
    numbers: dict[Any, int | None] = {}
    for row, place in enumerate(places):
        numbers[place] = None if place in numbers else row
    probabilities = np.zeros(len(places))
    for key, weight in zip(keys, weights, strict=True):
        if (number := numbers.get(key)) is None:
            found = "is shared by several" if key in numbers else "is none"
            raise ValueError(f"regeneration draws {key!r}, which {found} of the residual's states")
        probabilities[number] += weight
    return probabilities
