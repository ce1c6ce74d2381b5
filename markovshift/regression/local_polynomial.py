"""Local polynomials: least squares over a closed ball, or an average of such fits, self-tuned."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from markovshift._checks import Floats, check_choice, check_count, check_number
from markovshift.errors import Notice
from markovshift.neighbors.metrics import NORMS, Metric
from markovshift.neighbors.moments import SHAPES
from markovshift.regression.base import BallRegressor
from markovshift.regression.belief import Validation
from markovshift.regression.error_bars import Fitted
from markovshift.regression.inputs import Categories, Rows, is_auto
from markovshift.regression.local_fit import LocalFit, validate_degrees
from markovshift.regression.rules import Bandwidth, Constant
from markovshift.regression.self_tuned import DEGREES, SelfTuned


class LocalPolynomialRegressor(BallRegressor):
    """A polynomial fitted by least squares about each point, and read at that point.

    Given nothing, it tunes the degree, the size of the ball from place to place, and the metric,
    and averages the result with a trend over all the rows.
    Given ``degree`` and either ``bandwidth`` or ``k``, it is the textbook estimator.

    Parameters
    ----------
    degree : {0, 1, 2, "auto"}
        The polynomial's degree. ``"auto"`` averages all three and the trend, or for a fixed
        ball chooses among them.
    bandwidth : float, optional
        The ball's radius, in the units of X. An empty ball grows to the nearest row.
    k : int, optional
        The ball reaches the k-th nearest row, ties included.
    kernel : {"uniform", "epanechnikov", "tricube"}
        A row's weight at a share u of the radius: 1, 1 − u² or (1 − u³)³.
    metric : str, square array or finite metric
        ``"auto"`` is learnt, or Euclidean if the ball is fixed. A learnt metric takes a frame's
        text and categorical columns. The others are as for :class:`NadarayaWatsonRegressor`;
        without coordinates the degree is 0.
    n_jobs : int
        Threads; -1 for all cores. No result depends on it.

    Attributes
    ----------
    degree_ : int
        The degree in use, or the one with the most weight in the average.
    relevance_ : array of shape (n_features_in_,) or None
        Where the metric was learnt, each column's share of the variation of the fit. An idle
        column has about 0.
    trend_share_ : float
        The trend's share in a prediction, on average over the responses; 0 if there is none.
    wild_rows_ : array of int
        The rows that a self-tuned fit left out, their responses being far beyond all others.
    validation_ : Validation or None
        The validation curves, where anything was tuned.

    References
    ----------
    Fan and Gijbels (1996), *Local Polynomial Modelling and Its Applications*.

    Examples
    --------
    >>> X = np.arange(6.0)[:, None]
    >>> fit = ms.LocalPolynomialRegressor(2, k=4).fit(X, X[:, 0] ** 2)
    >>> fit.predict([[2.5], [7.0]]).round(6)
    array([ 6.25, 49.  ])
    """

    def __init__(
        self,
        degree: int | str = "auto",
        *,
        bandwidth: float | None = None,
        k: int | None = None,
        kernel: str = "uniform",
        metric: Any = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.degree = degree
        self.bandwidth = bandwidth
        self.k = k
        self.kernel = kernel
        self.metric = metric
        self.n_jobs = n_jobs

    def needs_tuning(self) -> bool:
        """Whether ``fit`` has a parameter left to choose by validation."""
        return self._rule() is None or len(self._degrees()) > 1

    def check_parameters(self) -> None:
        """Raise what ``fit`` would for a bad parameter, without any data."""
        super().check_parameters()
        check_choice("kernel", self.kernel, SHAPES)
        self._rule()
        self._degrees()

    @property
    def relevance_(self) -> Floats | None:
        """Each column's share of the variation of the fit, where the metric was learnt."""
        check_is_fitted(self)
        learnt = isinstance(self._fitted, SelfTuned) and self._learns_metric()
        return self._fitted.relevance if learnt else None  # type: ignore[attr-defined]

    def _space(self) -> Metric:
        return "euclidean" if is_auto(self.metric) else super()._space()

    def _learns_metric(self) -> bool:
        return is_auto(self.metric) and self._rule() is None

    def _categories_of(self, X: Any) -> Categories | None:
        return Categories.of(X) if self._learns_metric() else None

    def _rule(self) -> Bandwidth | Constant | None:
        h, k = (None if is_auto(value) else value for value in (self.bandwidth, self.k))
        if h is not None and k is not None:
            raise ValueError(f"give bandwidth or k, not both; got bandwidth={h!r} and k={k!r}")
        if h is not None:
            return Bandwidth(check_number("bandwidth", h, 0, math.inf, "[]"), min_k=1)
        return None if k is None else Constant(check_count("k", k, 1))

    def _degrees(self) -> tuple[int, ...]:
        allowed = DEGREES if self._space() in NORMS else (0,)
        if is_auto(self.degree):
            return allowed
        if isinstance(self.degree, bool) or self.degree not in DEGREES:
            raise ValueError(f"degree must be 0, 1, 2 or 'auto', got {self.degree!r}")
        if self.degree not in allowed:
            raise ValueError(f"degree={self.degree} needs coordinates, which this metric lacks")
        return (int(self.degree),)

    def _fit(self, rows: Rows) -> Fitted:
        rule, degrees = self._rule(), self._degrees()
        self.wild_rows_, self.trend_share_ = np.empty(0, dtype=np.int64), 0.0
        self.validation_: Validation | None = None
        if rule is None:
            tuned = SelfTuned(rows, degrees, self.kernel, learn=self._learns_metric())
            self.degree_, self.validation_ = tuned.degree, tuned.validation
            self.wild_rows_, self.trend_share_ = tuned.wild_rows, float(tuned.trend_share.mean())
            if len(self.wild_rows_):
                warnings.warn(
                    f"y is far beyond all other values in rows {self.wild_rows_[:10].tolist()} "
                    f"({len(self.wild_rows_)} in all, see wild_rows_), so they are left out. "
                    "If they are real they move the mean, and std allows for that",
                    Notice,
                    stacklevel=3,
                )
            return tuned
        rows, self.degree_ = rows.repeated(), degrees[0]
        if len(degrees) > 1 and len(rows) > 1:
            self.validation_ = validate_degrees(rows, rule, degrees, self.kernel)
            self.degree_ = degrees[self.validation_.chosen]
        return LocalFit(rows.index(), rule, self.degree_, self.kernel)

    def _mean_and_variance(self, rows: Rows, noise: Floats, Q: Floats) -> tuple[Floats, Floats]:
        fit = self._fit(rows)
        assert isinstance(fit, LocalFit)
        variance = fit.variance(Q, replace(rows, weights=noise).index())
        return fit.estimate(Q, self.n_jobs).mean[:, 0], variance
