"""How many steps apart two rows must be to count as independent: ⌈5/γ⌉, for little work.

The gap is estimated on a bounded number of rows and a small basis. A long record is viewed at
several strides, since a chain kept at every m-th step has the correlations s_m, s_2m, …: windows of
consecutive rows show a fast chain, and the whole record, thinned, shows a slow one.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, Ints, as_points
from markovshift.diagnostics.basis import smooth_basis
from markovshift.diagnostics.correlation import RANK_BIAS, Correlogram
from markovshift.diagnostics.evidence import significance
from markovshift.diagnostics.pairs import Blocks
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import column_scores
from markovshift.tables.arrays import by_group

_WINDOWS = 8
_WINDOW_ROWS = 1024
_STRIDE_RATIO = 31  # odd, so that no stride hides a chain that alternates
_SURELY_DEPENDENT = 6  # standard errors


def dependence_margin(X: ArrayLike, groups: ArrayLike | None = None) -> int:
    """⌈5/γ⌉ steps for the estimated gap γ, and at most the number of rows.

    Parameters
    ----------
    X
        Finite points, in time order within each trajectory.
    groups
        Each row's trajectory; by default there is one.
    """
    points = as_points("X", X)
    n = len(points)
    order, run = (None, None) if groups is None else by_group(groups, n)
    whole = -(-n // (_WINDOWS * _WINDOW_ROWS))
    strides = [_STRIDE_RATIO**i for i in range(8) if _STRIDE_RATIO**i < whole] + [whole]
    gap = 1.0
    for stride in strides:
        steps = _windows(n // max(stride, 1))
        rows = steps * stride
        values = points[rows if order is None else order[rows]]
        gap = min(gap, _gap_per_step(values, 0 * rows if run is None else run[rows], steps, stride))
    return max(1, n if gap * n <= 5 else math.ceil(5 / gap))


def _windows(n: int) -> Ints:
    if n <= _WINDOWS * _WINDOW_ROWS:
        return np.arange(n)
    starts = np.arange(_WINDOWS) * (n - _WINDOW_ROWS) // (_WINDOWS - 1)
    return (starts[:, None] + np.arange(_WINDOW_ROWS)).ravel()


def _gap_per_step(values: Floats, run: Ints, steps: Ints, stride: int) -> float:
    """The gap that rows ``stride`` steps apart imply; 1 where they show nothing."""
    columns = values.shape[1]
    runs = Runs(values, ("",) * columns, (None,) * columns, run, steps)
    if len(runs) < 3 or not runs.joined.any():
        return 1.0
    if not runs.moved.any():
        return 0.0
    basis = smooth_basis(column_scores(runs), runs, knots=False)
    correlogram = Correlogram([basis], Blocks(runs), 0.95)
    found, source = correlogram.estimate(), correlogram.source
    if stride > 1 and not (source.clear and significance(source.fit.held_out) > _SURELY_DEPENDENT):
        return 1.0
    # A short run overstates its gap, and so would get too narrow a margin.
    gap = max(0.0, found.value - RANK_BIAS / 2 / len(runs) * correlogram.own.value)
    return (1 - (1 - found.lag * gap) ** (1 / stride)) / found.lag
