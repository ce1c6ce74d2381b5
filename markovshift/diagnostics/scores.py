"""The columns as normal scores, Φ⁻¹ of the rank, so that units and tails do not matter."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from markovshift._checks import Floats, Ints
from markovshift.diagnostics.runs import Runs

FEW_VISITS = 20  # a rate found from fewer has an error above a fifth
FEW_COLUMNS = 32  # are combined at every lag; more only where that has paid at lag 1
_MOST_LEVELS = 32  # indicators for a column of labels that stands beside other columns


class Scores(NamedTuple):
    """Series of shape (q, n), slowest first, and the user's column that each comes from.

    ``orders`` has, for each series of numbers, the rows from its least value to its largest.
    """

    values: Floats
    column: Ints
    orders: dict[int, Any]


def column_scores(runs: Runs) -> Scores:
    """Normal scores of the numbers and indicators of the labels, without constant columns."""
    varying = np.flatnonzero((runs.values != runs.values[0]).any(axis=0))
    numbers = [j for j in varying if runs.labels[j] is None]
    made = {j: standardised(indicators(runs.values[:, j])) for j in varying if runs.labels[j]}
    values, orders = ranked([runs.values[:, j] for j in numbers], len(runs))
    values = np.concatenate([values, *made.values()]) if made else values
    column = np.array(numbers + [j for j, rows in made.items() for _ in rows])
    if len(column) == 1:
        return Scores(values, column, dict(enumerate(orders)))
    slowest = np.argsort([-max(_persistence(v), _persistence(v * v)) for v in values], stable=True)
    by_place = {place: orders[i] for place, i in enumerate(slowest) if i < len(orders)}
    return Scores(values[slowest], column[slowest], by_place)


def ranked(series: Any, n: int, offset: float = 0.5) -> tuple[Floats, Any]:
    """Φ⁻¹ of (rank − offset)/(n + 1 − 2·offset), ties at their mean rank, and the sorting rows."""

    def score(ranks: Floats) -> Floats:
        ranks -= offset
        ranks /= n + 1 - 2 * offset
        return ndtri(ranks, out=ranks)

    @cache
    def untied() -> Floats:
        lower = score(np.arange(1.0, n // 2 + 1))
        return np.concatenate([lower, np.zeros(n % 2), -lower[::-1]])

    scores, orders = np.empty((len(series), n)), np.empty((len(series), n), np.int32)
    for values, out, kept in zip(series, scores, orders, strict=True):
        out[:] = values
        order, rises = _sorted(out)
        kept[:] = order
        if rises.all():
            out[order] = untied()
        else:
            edges = np.flatnonzero(np.concatenate([[True], rises, [True]]))
            out[order] = np.repeat(score((edges[:-1] + edges[1:] + 1) / 2), np.diff(edges))
    return scores, orders


def _sorted(values: Floats) -> tuple[Ints, Any]:
    """The rows by value, and whether each of those values but the first is a new one.

    Sorting keys whose last bits hold the row is three times faster than ``argsort``.
    """
    last_bits, bits = (1 << len(values).bit_length()) - 1, values.view(np.int64)
    order = (bits >> 63 & 2**63 - 1 ^ bits) & ~last_bits  # which grow as the values do
    order |= np.arange(len(values))
    order.sort()
    order &= last_bits
    ordered = values.take(order)
    if (ordered[1:] < ordered[:-1]).any():  # some differ in those bits alone
        order = order.take(np.argsort(ordered, stable=True))
        values.take(order, out=ordered, mode="clip")
    return order, distinct(ordered)


def standardised(values: Floats) -> Floats:
    """With mean 0 and variance 1 along the last axis, or 0 where it is constant."""
    centred = values - values.sum(axis=-1, keepdims=True) / values.shape[-1]
    spread = np.sqrt(np.vecdot(centred, centred) / values.shape[-1])[..., None]
    centred /= np.where(spread > 0, spread, 1)
    return centred


def indicators(codes: Floats) -> Floats:
    """Of a column's commonest labels."""
    counts = np.bincount(codes.astype(np.int64))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return 1.0 * (codes == commonest[: max(1, (counts[commonest] >= FEW_VISITS).sum()), None])


def distinct(ordered: Floats) -> Any:
    """Whether each value but the first differs from the one before."""
    return ordered[1:] != ordered[:-1]


def _persistence(values: Floats) -> float:
    """The size of the autocorrelation at lag 1."""
    centred = values - values.mean()
    return abs(centred[1:] @ centred[:-1]) / (centred @ centred + 1e-300)
