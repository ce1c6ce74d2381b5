"""The smooth functions of the columns' scores among which the slow one is sought, simplest first.

They are the best single score or square; the slowest columns; their squares and products, and a
cube; piecewise-linear functions of them; and all the columns.
"""

import numpy as np

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.canonical import Combinations, Layer
from markovshift.diagnostics.pairs import Blocks
from markovshift.diagnostics.runs import Runs
from markovshift.diagnostics.scores import FEW_COLUMNS, FEW_VISITS, Scores, distinct, standardised

MOST_COLUMNS = 512  # are combined by least squares, whose time grows as their square
ROWS_PER_COLUMN = 8  # with fewer, noise alone has a canonical correlation above 2/3
_QUADRATIC_COLUMNS = 5
_PLACES = 2**14  # at which a knot may stand
_KNOTS = {1: 11, 2: 9, 3: 8}  # per column, by the number of columns that get them


def as_they_are(column: Ints, start: int = 0) -> Layer:
    """The series from ``start`` on, which come from these columns."""
    return Layer(
        lambda z, out: np.copyto(out, z[start : start + len(out)]), column[:, None][:, [0, 0]]
    )


def smooth_basis(scores: Scores, runs: Runs, *, knots: bool = True) -> Combinations:
    """Functions of the slowest columns."""
    count = min(FEW_COLUMNS, max(_QUADRATIC_COLUMNS, len(runs) // ROWS_PER_COLUMN))
    series, column = scores.values[:count], scores.column[:count]
    few = range(min(len(series), _QUADRATIC_COLUMNS))
    factors = [(i, i) for i in few] + [(i, j) for i in few for j in range(i)]

    def products(z: Floats, out: Floats) -> None:
        for row, (i, j) in zip(out, factors, strict=False):
            np.multiply(z[i], z[j], out=row)
        # A sampler's slowest function grows faster in the tails than the score does.
        np.multiply(out[0], z[0], out=out[-1])

    layers = [as_they_are(column), Layer(products, column[np.array([*factors, (0, 0)])])]
    bent = [place for place in scores.orders if place < count][: len(_KNOTS)]
    # With few moves, knots would single out the longest stays and take them for modes.
    if knots and bent and np.count_nonzero(runs.moved) >= 10 * FEW_VISITS:
        layers.append(_hinges(scores, bent, runs))
    return Combinations(series[None], tuple(layers), len(series) + len(few), cheap=2)


def _hinges(scores: Scores, bent: list[int], runs: Runs) -> Layer:
    """Piecewise-linear functions of these series, each with one step."""
    placed = [_knots(scores.values[i], scores.orders[i], runs, _KNOTS[len(bent)]) for i in bent]

    def make(z: Floats, out: Floats) -> None:
        for i, (knots, barrier) in zip(bent, placed, strict=True):
            np.maximum.outer(knots, z[i], out=out[: len(knots)])
            out[len(knots)] = z[i] > barrier
            out = out[len(knots) + 1 :]

    sources = np.repeat(scores.column[bent], [len(knots) + 1 for knots, _ in placed])
    return Layer(make, np.column_stack([sources, sources]))


def _knots(series: Floats, order: Ints, runs: Runs, count: int) -> tuple[Floats, float]:
    """Knots that crowd where the chain seldom crosses, since a slow function is steep there.

    The steepest place of all gets a step, which fits between two modes.
    """
    n, now, later = len(series), series[:-1], series[1:]
    rises = ((later > now).view(np.int8) - (later < now)) * runs.joined
    opened = np.zeros(n, np.int8)  # a move crosses the levels from its lower end to its upper one
    opened[:-1] = rises
    opened[1:] -= rises
    steepness = np.arange(1, n, dtype=np.float32)
    steepness *= steepness[::-1] * distinct(series.take(order))
    steepness /= np.cumsum(opened.take(order[:-1]), dtype=np.int32) + np.float32(FEW_VISITS)
    group = -(-n // _PLACES)
    rise = np.cumsum(np.add.reduceat(steepness, np.arange(0, n - 1, group)), dtype=np.float64)
    places = group * np.searchsorted(rise, (np.arange(count) + 0.5) / count * rise[-1])
    return np.unique(series[order[places]]), series[order[steepness.argmax()]]


def linear_bases(scores: Scores, runs: Runs) -> list[Combinations]:
    """All the columns that the rows can support: as scores, and raw if some nearly coincide.

    Ranks would blur the difference between two such columns.
    """
    most = min(MOST_COLUMNS, len(runs) // ROWS_PER_COLUMN)
    series, column = scores.values[:most], scores.column[:most]
    versions = [(series, column)] * (len(series) > FEW_COLUMNS)
    numbers = column[[place for place in scores.orders if place < most]]
    if len(numbers) >= 2 and np.isfinite(runs.values).all():
        spread = np.linalg.eigvalsh(series @ series.T / len(runs))
        if ((spread > 1e-12) & (spread < 0.02)).any():
            raw = runs.values.T[numbers]
            versions.append((standardised(raw / np.abs(raw).max(axis=1, keepdims=True)), numbers))
    return [Combinations(rows[None], (as_they_are(made),)) for rows, made in versions]


def invariant_weights(basis: Combinations, blocks: Blocks) -> Floats:
    """Weights w on the rows under which no function of the basis drifts: Σ w(X_t)·Δg(X_t) = 0.

    They are the density of the invariant law against the rows' own (Wu and others, 2017).
    """
    total = basis.moments([blocks.pairs(1)])[0, 0].sum(axis=0)
    drift = total[1::2, ::2] - total[::2, ::2]
    drift[0] = total[0, ::2]  # in place of 0 = 0: the weights have mean 1
    weights = np.linalg.lstsq(drift, total[0, 0] * np.eye(len(drift))[0], rcond=1e-10)[0]
    return np.maximum(basis.evaluate(weights), 0)
