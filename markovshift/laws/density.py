"""A law on the line from its density."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from markovshift._checks import Floats, check_number
from markovshift.laws.tabulated import DensityTable
from markovshift.laws.univariate import UnivariateLaw


class TabulatedLaw(UnivariateLaw):
    """The law of a `DensityTable`."""

    exact_tails = True

    def __init__(self, table: DensityTable) -> None:
        self.table, self.support = table, table.support

    def logpdf(self, x: ArrayLike) -> Floats:
        x = np.asarray(x, dtype=np.float64)
        logs = np.full(x.shape, -np.inf)
        inside = (x >= self.support[0]) & (x <= self.support[1]) & np.isfinite(x)
        logs[inside] = self.table.log_density(x[inside]) - self.table.log_total
        return logs

    def logcdf(self, x: ArrayLike) -> Floats:
        return _elementwise(partial(self.table.log_tail, side=-1), x)

    def logsf(self, x: ArrayLike) -> Floats:
        return _elementwise(partial(self.table.log_tail, side=1), x)

    def cdf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Floats:
        return np.exp(self.logsf(x))

    def ppf(self, p: ArrayLike) -> Floats:
        return _elementwise(self.table.quantiles, special.ndtri(p))

    def isf(self, p: ArrayLike) -> Floats:
        return _elementwise(self.table.quantiles, -special.ndtri(p))

    def from_scores(self, scores: Floats, rng: np.random.Generator) -> Floats:
        return _elementwise(self.table.quantiles, scores)

    def intervals(self) -> Floats:
        return self._intervals

    @cached_property
    def _intervals(self) -> Floats:
        return self.table.intervals()


class DensityLaw(TabulatedLaw):
    """A law on the line, from a density that is known up to a constant.

    Parameters
    ----------
    log_density : callable
        Maps points of shape (n, 1) to (n,) or (n, 1). It may have kinks and jumps, and is −∞ or
        NaN where the density is 0.
    support : pair of floats
        An interval that holds the law. Name it if the density has a pole at an end.

    Notes
    -----
    The modes are searched for on a grid with steps of 2% of the distance from 0 and from the ends
    of the support. A narrow spike on top of a wide density can slip through: use a `Mixture`.

    References
    ----------
    Olver, S. and Townsend, A. (2013). Fast inverse transform sampling in one and two dimensions.
    arXiv:1307.1223.

    Examples
    --------
    >>> law = ms.DensityLaw(lambda x: -np.abs(x - 3))
    >>> float(law.cdf(3).round(10)), round(law.ball_mass(3.0, 1.0), 10)
    (0.5, 0.6321205588)
    """

    def __init__(
        self,
        log_density: Callable[[Floats], ArrayLike],
        support: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        if not callable(log_density):
            raise TypeError(f"log_density must be a function, got {log_density!r}")
        if np.shape(support) != (2,):
            raise ValueError(f"support must be a pair (low, high), got {support!r}")
        low = check_number("the lower end of support", support[0], ends="[)")
        high = check_number("the upper end of support", support[1], low, ends="(]")
        self.function = log_density
        super().__init__(DensityTable(partial(_on_flat, log_density), (low, high)))

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", self.function)
        return f"DensityLaw({name}, support=({self.support[0]:g}, {self.support[1]:g}))"


def log_values(name: str, f: Callable[..., Any], *points: Floats) -> Floats:
    """A user's log density at (n, d) points, as (n,). What is not finite counts as density 0.

    Far out, formulas overflow by design, and outside the support they take logs of negatives.
    """
    n = len(points[0])
    if n == 0:
        return np.empty(0)
    with np.errstate(all="ignore"):
        values = np.asarray(f(*(x.copy() for x in points)), dtype=np.float64)
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must map points of shape (n, d) to shape (n,) or (n, 1), "
            f"but it mapped {points[0].shape} to {values.shape}"
        )
    return np.where(values < np.inf, values, -np.inf).ravel()


def _on_flat(log_density: Callable[[Floats], ArrayLike], x: Floats) -> Floats:
    return log_values("log_density", log_density, x[:, None])


def _elementwise(f: Callable[[Floats], Floats], x: ArrayLike) -> Floats:
    return f(np.asarray(x, dtype=np.float64).ravel()).reshape(np.shape(x))
