"""Nadaraya–Watson with the uniform kernel: the mean of the Y whose X lies in B(x, h)."""

import math
from typing import Any

from markovshift._checks import check_choice, check_number
from markovshift.regression.base import BallRegressor
from markovshift.regression.belief import Validation
from markovshift.regression.inputs import Rows, is_auto
from markovshift.regression.ladder import BandwidthFamily
from markovshift.regression.rules import Bandwidth, LocalMean
from markovshift.regression.tuning import tune


class NadarayaWatsonRegressor(BallRegressor):
    """The mean of y over a closed ball of fixed radius, source and target rows pooled.

    Parameters
    ----------
    bandwidth : float or "auto"
        The radius h, in the units of X. ``"auto"`` chooses it by validation on blocks of time,
        aimed at the target rows if there are any.
    empty : {"nearest", "zero", "nan"}
        What an empty ball predicts: the mean at the nearest location, 0 (the estimator that the
        risk bounds are about) or NaN.
    metric : str, square array or finite metric
        ``"euclidean"``, ``"chebyshev"``, ``"manhattan"``, ``"precomputed"``, or the distances of
        a finite space, such as a graph chain's ``metric``; X then holds state numbers.
    n_jobs : int
        Threads; -1 for all cores. No result depends on it.

    Attributes
    ----------
    bandwidth_ : float
        The radius in use.
    validation_ : Validation or None
        The validation curve, where the bandwidth was tuned.

    References
    ----------
    Trottner, arXiv:2307.08517, for its risk under covariate shift with Markovian design.

    Examples
    --------
    >>> fit = NadarayaWatsonRegressor(1.0).fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> fit.predict([[0.5], [10]])
    array([0.5, 9. ])
    """

    def __init__(
        self,
        bandwidth: float | str = "auto",
        *,
        empty: str = "nearest",
        metric: Any = "euclidean",
        n_jobs: int | None = -1,
    ) -> None:
        self.bandwidth = bandwidth
        self.empty = empty
        self.metric = metric
        self.n_jobs = n_jobs

    def needs_tuning(self) -> bool:
        return is_auto(self.bandwidth)

    def check_parameters(self) -> None:
        super().check_parameters()
        check_choice("empty", self.empty, ("nearest", "zero", "nan"))
        if not self.needs_tuning():
            check_number("bandwidth", self.bandwidth, 0, math.inf, "[]")

    def _fit(self, rows: Rows) -> LocalMean:
        empty, rows = self.empty, rows.repeated()
        self.validation_: Validation | None = None
        h: Any = self.bandwidth
        if self.needs_tuning():
            rule, _, self.validation_ = tune(rows, [BandwidthFamily(may_be_empty=empty == "zero")])
            h = rule.h  # type: ignore[union-attr]
        self.bandwidth_ = float(h)
        return LocalMean(
            [rows.index()],
            [Bandwidth(self.bandwidth_, min_k=int(empty == "nearest"))],
            empty_value=0.0 if empty == "zero" else math.nan,
        )
