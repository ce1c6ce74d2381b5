"""The regression functions that a spec can name. Each acts on the first coordinate."""

import math
from dataclasses import dataclass, fields

import numpy as np

from markovshift._checks import Floats, check_number

_OCTAVES = 28  # the finest is shorter than the spacing of the largest sample, 2e8 rows


@dataclass(frozen=True)
class NamedFunction:
    """offset + amplitude · shape(x₁), which knows its bound F and its Hölder constant L.

    L is for the exponent min(β, 1).
    """

    amplitude: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            low = -math.inf if field.name in ("amplitude", "offset") else 0
            number = check_number(field.name, getattr(self, field.name), low)
            object.__setattr__(self, field.name, number)

    def __call__(self, X: Floats) -> Floats:
        return self.offset + self.amplitude * self._shape(X[:, 0])

    @property
    def exponent(self) -> float:
        return min(getattr(self, "beta", 1.0), 1.0)

    @property
    def L(self) -> float:
        return abs(self.amplitude) * self._slope_and_height()[0]

    @property
    def F(self) -> float:
        swing = abs(self.amplitude) * self._slope_and_height()[1] if self.amplitude else 0.0
        return abs(self.offset) + swing

    def _shape(self, x: Floats) -> Floats:
        raise NotImplementedError

    def _slope_and_height(self) -> tuple[float, float]:
        raise NotImplementedError


class Linear(NamedFunction):
    """The shape is x."""

    def _shape(self, x: Floats) -> Floats:
        return x

    def _slope_and_height(self) -> tuple[float, float]:
        return 1.0, math.inf


@dataclass(frozen=True)
class Sine(NamedFunction):
    """The shape is sin(frequency · x)."""

    frequency: float = 1.0

    def _shape(self, x: Floats) -> Floats:
        return np.sin(self.frequency * x)

    def _slope_and_height(self) -> tuple[float, float]:
        return self.frequency, 1.0


@dataclass(frozen=True)
class Triangle(NamedFunction):
    """The shape is the distance from x to the nearest multiple of the period.

    With the period equal to the bandwidth it is least favourable to a local mean.
    """

    period: float = 1.0

    def _shape(self, x: Floats) -> Floats:
        return np.abs(x - self.period * np.round(x / self.period))

    def _slope_and_height(self) -> tuple[float, float]:
        return 1.0, self.period / 2


@dataclass(frozen=True)
class Holder(NamedFunction):
    """Weierstrass' shape Σ 2^(−jβ)·cos(2^j · frequency · x + j), of smoothness β and no more.

    It is as rough at every place and scale, so a fit of high enough degree has a bias of order h^β.
    At a whole β, a fit of degree β − 1 loses a logarithm.
    """

    beta: float = 1.0
    frequency: float = 1.0

    def _shape(self, x: Floats) -> Floats:
        terms = enumerate(self._heights)
        return sum(
            (a * np.cos(2.0**j * self.frequency * x + j) for j, a in terms), np.zeros(len(x))
        )

    @property
    def _heights(self) -> Floats:
        return 2.0 ** (-self.beta * np.arange(_OCTAVES))

    def _slope_and_height(self) -> tuple[float, float]:
        heights, beta = self._heights, self.beta
        if beta >= 1:
            return float(self.frequency * heights @ 2.0 ** np.arange(_OCTAVES)), float(
                heights.sum()
            )
        # At distance d, the terms slower than 2/d move by their slope, and the others by 2 at most.
        sums = 1 / (1 - 2 ** (beta - 1)) + 1 / (1 - 2**-beta)
        return 2 ** (1 - beta) * self.frequency**beta * sums, float(heights.sum())


FUNCTIONS = {"linear": Linear, "sine": Sine, "triangle": Triangle, "holder": Holder}
