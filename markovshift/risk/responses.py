"""What makes a response Y = f(X) + σ(X)·ξ: functions of the state, and the noise ξ."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from markovshift._checks import Floats
from markovshift.chains.base import Chain
from markovshift.chains.doeblin import IID
from markovshift.laws.convert import as_law
from markovshift.laws.finite import FiniteLaw, check_same_places
from markovshift.neighbors.index import build_index
from markovshift.risk.expectation import expectation

Places: TypeAlias = dict[Hashable, tuple[float, ...]]


class StateTable:
    """A mapping from the states of finite chains, as a function of their points."""

    def __init__(self, name: str, values: Any, chains: Iterable[Chain]) -> None:
        table: dict[tuple[float, ...], float] = {}
        for chain in chains:
            if chain.finite is None:
                raise TypeError(f"{name} may be a mapping for finite chains only, got {chain!r}")
            for state, point in places(chain).items():
                if state not in values:
                    raise ValueError(f"{name} has no value for the state {state!r}")
                if table.setdefault(point, values[state]) != values[state]:
                    raise ValueError(
                        f"{name} gives two values to the point {list(point)}, where the state "
                        f"{state!r} and another one lie"
                    )
        self.name = name
        self.points = np.array(list(table))
        self.values = np.array(list(table.values()))

    def __call__(self, X: Floats) -> Floats:
        found = build_index(self.points, np.arange(len(self.points))).within(X, 0.0)
        if not found.count.all():
            raise ValueError(f"{self.name} has no state at {X[found.count.argmin()].tolist()}")
        return self.values[np.rint(found.mean[:, 0]).astype(np.int64)]

    def __repr__(self) -> str:
        return f"<values at {len(self.values):,} states>"


def as_function(name: str, f: Any, chains: Iterable[Chain]) -> Callable[[Floats], Any]:
    """A function of (n, d) points, from such a function or from a mapping of the states."""
    if hasattr(f, "keys"):
        return StateTable(name, f, chains)
    if not callable(f):
        raise TypeError(f"{name} must be a function of the state or a mapping, got {f!r}")
    return f


def places(chain: Chain) -> Places:
    """Where each state of a finite chain lies; nothing for any other chain."""
    if chain.finite is None:
        return {}
    points = list(map(tuple, chain.finite.points.tolist()))
    if isinstance(chain, IID) and getattr(chain.stationary, "states", None) is None:
        # The states of a discrete distribution are its values, not their positions in a table.
        return {point if chain.dim > 1 else point[0]: point for point in points}
    return dict(zip(chain.finite.states, points, strict=True))


def check_same_states(source: Chain, target: Chain) -> None:
    """`check_same_places` for chains, which need not have one invariant law."""
    tables = places(source), places(target)
    if all(tables):
        ours, theirs = (
            FiniteLaw(np.full(len(table), 1 / len(table)), list(table.values()), states=table)
            for table in tables
        )
        check_same_places(ours, theirs)


@dataclass(frozen=True)
class Noise:
    """A stationary chain on the line, moved to mean 0 and scaled to variance 1."""

    chain: Chain
    mean: float
    sd: float

    @classmethod
    def standardised(cls, noise: Any) -> "Noise":
        law = as_law(noise, "noise")
        if law.dim != 1:
            raise ValueError(f"noise must be a law on the line, got {law.dim} dimensions")
        centre = float(np.median(law.sample(1001, rng=0)))

        def moment(part: Callable[[Floats], Floats]) -> float:
            name = "the variance of the noise"
            return expectation(law, lambda x: part(x[:, 0] - centre), name, 0.01, 0).value

        square = moment(np.square)
        if not 0 < square < math.inf:
            raise ValueError(f"noise must have a finite variance above 0, but {law!r} has {square}")
        offset = moment(lambda x: x.clip(min=0)) - moment(lambda x: -x.clip(max=0))
        chain = noise if isinstance(noise, Chain) else IID(law)
        return cls(chain, centre + offset, math.sqrt(square - offset**2))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return (self.chain.sample(n, rng=rng)[:, 0] - self.mean) / self.sd

    @property
    def inflation(self) -> float:
        """The most by which dependence multiplies the variance of a weighted sum of its values."""
        gap = self.chain.pseudo_spectral_gap()
        return replace(gap, value=gap.low).variance_inflation
