"""Chains composed of finite parts, as finite chains. ``None`` stands for too many states.

The matrix code is imported late, because a continuous chain has no use for its libraries.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from markovshift.chains.base import MOST_STATES
from markovshift.laws.base import Law
from markovshift.laws.finite import FiniteLaw

if TYPE_CHECKING:
    from markovshift.chains.finite import FiniteChain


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
    from markovshift.matrices.structure import as_dense

    try:
        fresh = residual.start_probabilities(regeneration)
    except ValueError as error:
        raise ValueError(f"regeneration must draw states of the residual chain: {error}") from None
    matrix = epsilon * fresh + (1 - epsilon) * as_dense(residual.transition_matrix)
    return type(residual)(
        matrix, states=residual.states, points=residual.points, metric=residual.metric
    )


def product_matrix(parts: Sequence["FiniteChain"]) -> "FiniteChain | None":
    """The Kronecker product, whose states are tuples of the parts' states."""
    from markovshift.chains.finite import FiniteChain
    from markovshift.matrices.structure import as_dense

    sizes = [len(part.points) for part in parts]
    if math.prod(sizes) > MOST_STATES:
        return None
    picks = np.indices(sizes).reshape(len(sizes), -1)
    return FiniteChain(
        reduce(np.kron, (as_dense(part.transition_matrix) for part in parts)),  # type: ignore[arg-type]
        states=list(itertools.product(*(part.states for part in parts))),
        points=np.hstack([part.points[pick] for part, pick in zip(parts, picks, strict=True)]),
    )
