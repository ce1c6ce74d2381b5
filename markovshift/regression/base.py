"""What the three estimators share: reading the rows, error bars and scikit-learn's protocol."""

from abc import ABCMeta, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from markovshift._checks import Floats, Ints, check_number
from markovshift._compiled import thread_count
from markovshift.neighbors.metrics import Metric, as_metric
from markovshift.regression.error_bars import ErrorBars, Fitted
from markovshift.regression.inputs import (
    Categories,
    Rows,
    check_length,
    read_column,
    read_queries,
    read_rows,
)
from markovshift.tables.arrays import as_numbers


class Neighborhoods(NamedTuple):
    """For each point, the number of rows used and the radius of their closed ball."""

    count: Ints  # type: ignore[assignment]
    radius: Floats


class Prediction(NamedTuple):
    """Predictions with their neighbourhoods."""

    prediction: Floats
    count: Ints  # type: ignore[assignment]
    radius: Floats


class Report(NamedTuple):
    """Predictions with their neighbourhoods and error bars."""

    prediction: Floats
    count: Ints  # type: ignore[assignment]
    radius: Floats
    std: Floats
    low: Floats
    high: Floats


class BallRegressor(RegressorMixin, BaseEstimator, metaclass=ABCMeta):
    """A scikit-learn regressor that fits y over a closed ball about each point."""

    __metadata_request__fit: ClassVar = {"sample_domain": True, "groups": True}

    metric: Any
    n_jobs: int | None

    @abstractmethod
    def needs_tuning(self) -> bool:
        """Whether ``fit`` has a parameter left to choose by validation."""

    def check_parameters(self) -> None:
        """Raise what ``fit`` would for a bad parameter, without any data."""
        self._space()
        thread_count(self.n_jobs)

    def _space(self) -> Metric:
        return as_metric(self.metric, precomputed=True)

    def _categories_of(self, X: Any) -> Categories | None:
        """A given metric says nothing of how far apart two categories are."""
        return None

    @abstractmethod
    def _fit(self, rows: Rows) -> Fitted:
        """Choose the rules, and set the attributes that describe them."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Index the rows, and choose by validation every parameter that is left open.

        Parameters
        ----------
        X : array of shape (n, d)
            The states, in time order. For a finite metric, (n, 1) state numbers; for
            ``"precomputed"``, the (n, n) distances between all rows, unlabelled ones included.
        y : array of shape (n,) or (n, p)
            The responses. NaN on a target row makes it unlabelled.
        sample_weight : array of shape (n,), optional
            Each row's weight in a fit and in the validation. A row of weight 0 is left out. k
            counts rows, but tallies (whole numbers from 1 up, 10 or less on average) are copies.
        sample_domain : array of shape (n,), optional
            At least 0 for a source row, negative for a target row.
        groups : array of shape (n,), optional
            The trajectory that each row belongs to.

        Returns
        -------
        self
        """
        self.__dict__.pop("_fitted", None)
        self.check_parameters()
        self._categories = self._categories_of(X)
        rows, self._flat = read_rows(
            self, self._space(), self._categories, X, y, sample_weight, sample_domain, groups
        )
        self._fitted = self._fit(rows)
        self._error_bars = ErrorBars(rows, self._fitted)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Estimate f.

        Parameters
        ----------
        X : array of shape (m, d)
            The points.
        return_std : bool
            Also return the root mean square error of each estimate, its bias included.

        Returns
        -------
        prediction : array of shape (m,), or (m, p) as y was
        std : array of the same shape
            Only with ``return_std``.
        """
        Q = self._queries(X)
        if return_std:
            balls, std, _ = self._error_bars.at(Q, None, self.n_jobs)
            return self._like_y(balls.mean), self._like_y(std)
        return self._like_y(self._fitted.estimate(Q, self.n_jobs).mean)

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[Floats, Floats]:
        """Bound a new response at each point.

        Parameters
        ----------
        X : array of shape (m, d)
            The points.
        level : float
            The chance that the response lies between the bounds.

        Returns
        -------
        low, high : arrays of shape (m,), or (m, p) as y was
        """
        found = self.report(X, level)
        return found.low, found.high

    def report(self, X: ArrayLike, level: float = 0.9) -> Report:
        """``estimate``, ``std`` and ``predict_interval`` in one pass.

        Parameters
        ----------
        X, level
            As for ``predict_interval``.

        Returns
        -------
        prediction, count, radius, std, low, high : arrays
        """
        Q, level = self._queries(X), check_number("level", level, 0, 1)
        (count, found, radius), std, ends = self._error_bars.at(Q, level, self.n_jobs)
        return Report(self._like_y(found), count, radius, *map(self._like_y, (std, *ends)))

    def neighborhoods(self, X: ArrayLike) -> Neighborhoods:
        """The ball that is used at each point.

        Parameters
        ----------
        X : array of shape (m, d)
            The points.

        Returns
        -------
        count, radius : arrays of shape (m,)
            For two samples, the total count and the larger radius. For an average of k-NN rules,
            the central rule's. For a self-tuned polynomial, the local fits' rows counted by their
            weights, and their root mean square distance in the learnt metric.
        """
        Q = self._queries(X)
        count, _, radius = self._fitted.balls(Q, self.n_jobs)
        return Neighborhoods(count, radius)

    def estimate(self, X: ArrayLike) -> Prediction:
        """``predict`` and ``neighborhoods`` in one pass.

        Parameters
        ----------
        X : array of shape (m, d)
            The points.

        Returns
        -------
        prediction, count, radius : arrays
        """
        Q = self._queries(X)
        count, found, radius = self._fitted.estimate(Q, self.n_jobs)
        return Prediction(self._like_y(found), count, radius)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² over the labelled rows, so that a search can pass unlabelled ones through.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.

        Returns
        -------
        float
        """
        from sklearn.metrics import r2_score

        prediction, observed = self.predict(X), as_numbers("y", y).values
        check_length("y", observed, len(prediction))
        labelled = ~np.isnan(observed.reshape(len(observed), -1)).all(axis=1)
        weight = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(r2_score(observed[labelled], prediction[labelled], sample_weight=weight))

    def expected_error(
        self,
        X: ArrayLike,
        truth: ArrayLike,
        variance: ArrayLike,
        X_new: ArrayLike,
        truth_new: ArrayLike,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> Floats:
        """The squared error with independent noise averaged out: bias² + Σ a²σ².

        Here a is each row's share in the estimate: 1/N in a mean of N rows.

        This needs no fit, and every parameter fixed, as a tuned one depends on the noise.

        Parameters
        ----------
        X, sample_domain
            The training rows, as for ``fit``.
        truth : array of shape (n,)
            f at the training rows.
        variance : float or array of shape (n,)
            The noise's variance there.
        X_new, truth_new : arrays of shape (m, d) and (m,)
            Where to measure the error, and f there.

        Returns
        -------
        array of shape (m,)
        """
        if self.needs_tuning():
            raise ValueError(f"expected_error needs every parameter fixed, but {self!r} tunes one")
        model, f = clone(self), np.asarray(truth, dtype=np.float64)
        values = read_column("truth", f, f.size)
        rows, _ = read_rows(model, self._space(), None, X, values, None, sample_domain)
        spread = np.full(len(f), variance) if np.ndim(variance) == 0 else variance
        noise = read_column("variance", spread, len(f))
        if noise.min() < 0:
            raise ValueError(f"variance must be at least 0, got {noise.min()}")
        Q = read_queries(model, X_new, None)
        mean, scatter = model._mean_and_variance(rows, noise, Q)
        return (mean - read_column("truth_new", truth_new, len(Q))) ** 2 + scatter

    def _mean_and_variance(self, rows: Rows, noise: Floats, Q: Floats) -> tuple[Floats, Floats]:
        both = replace(rows, y=np.column_stack([rows.y, noise]))
        count, mean, _ = self._fit(both).balls(Q, self.n_jobs)
        return mean[:, 0], mean[:, 1] / np.maximum(count, 1)

    def _queries(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return read_queries(self, X, self._categories)

    def _like_y(self, values: Floats) -> Floats:
        return values[:, 0] if self._flat else values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        precomputed = isinstance(self.metric, str) and self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        return tags
