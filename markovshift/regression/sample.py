"""Training rows, and the samples that balls are taken from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from markovshift._checks import Floats, Ints, check_finite
from markovshift.neighbors.index import Balls, build_index
from markovshift.neighbors.metrics import FiniteMetric, Metric, check_distances


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked training data, in time order."""

    X: Floats
    y: Floats
    """Of shape (n, p); NaN on the unlabelled rows."""
    labelled: np.ndarray
    in_target: Any
    """A boolean per row, like ``labelled``; None where no row's domain was given."""
    groups: Ints | None
    metric: Metric
    n_jobs: int | None

    @property
    def precomputed(self) -> bool:
        return self.metric == "precomputed"


def check_rows(X: Floats, metric: Metric) -> None:
    """An index sees only some of the rows, so its own errors would misnumber them."""
    check_finite("X", X)
    if isinstance(metric, FiniteMetric):
        metric.state_numbers("X", X)
    elif metric == "precomputed":
        check_distances("X", X)
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"X must be square for metric='precomputed', got shape {X.shape}")


class IndexedRows:
    """Some training rows under an index, queried by points as the user gives them."""

    def __init__(self, rows: Rows, chosen: np.ndarray) -> None:
        everything = chosen.all()
        self.columns = np.flatnonzero(chosen) if rows.precomputed and not everything else None
        self.index = build_index(
            self._queries(rows.X),
            rows.y,
            metric=rows.metric,
            n_jobs=rows.n_jobs,
            rows=None if everything else chosen,
        )
        self.size = self.index.n_rows
        self.dim = 1 if rows.precomputed else rows.X.shape[1]

    def within(self, Q: Floats, radius: Any) -> Balls:
        return self.index.within(self._queries(Q), radius)

    def profile(self, Q: Floats, radii: Floats) -> Balls:
        return self.index.profile(self._queries(Q), radii)

    def nearest(self, Q: Floats, k: Any, distinct: bool = False) -> Balls:
        return self.index.nearest(self._queries(Q), k, distinct=distinct)

    def balanced(self, Q: Floats, kappa: Any, beta: float) -> Balls:
        return self.index.balanced(self._queries(Q), kappa, beta)

    def _queries(self, Q: Floats) -> Floats:
        """A precomputed query holds a distance to every row, in this sample or not."""
        return Q if self.columns is None else Q.take(self.columns, axis=1)
