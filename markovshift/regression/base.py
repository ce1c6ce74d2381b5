"""What the two estimators share: all but the choice of the radius."""

from abc import ABCMeta, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from markovshift._checks import Floats
from markovshift._compiled import thread_count
from markovshift.neighbors.metrics import as_metric
from markovshift.regression.folds import check_length
from markovshift.regression.inputs import read_column, read_queries, read_rows
from markovshift.regression.local_mean import LocalMean, Neighborhoods, Prediction
from markovshift.regression.sample import Rows


class BallRegressor(RegressorMixin, BaseEstimator, metaclass=ABCMeta):
    """A scikit-learn regressor that predicts the mean of y over a closed ball."""

    __metadata_request__fit: ClassVar = {"sample_domain": True, "groups": True}

    metric: Any
    n_jobs: int | None

    @abstractmethod
    def needs_tuning(self) -> bool:
        """Whether ``fit`` has a parameter left to choose by validation."""

    def check_parameters(self) -> None:
        """Raise what ``fit`` would for a bad parameter, without any data."""
        as_metric(self.metric, precomputed=True)
        thread_count(self.n_jobs)

    @abstractmethod
    def _fit(self, rows: Rows) -> LocalMean:
        """Choose the rules, and set the attributes that describe them."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_domain: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Index the rows, and choose by validation every parameter that is ``"auto"``.

        Parameters
        ----------
        X : array of shape (n, d)
            The states, in time order. For a finite metric, (n, 1) state numbers; for
            ``"precomputed"``, the (n, n) distances between all rows, unlabelled ones included.
        y : array of shape (n,) or (n, p)
            The responses. NaN on a target row makes it unlabelled: it only guides the tuning.
        sample_domain : array of shape (n,), optional
            At least 0 for a source row, negative for a target row.
        groups : array of shape (n,), optional
            The trajectory that each row belongs to.
        """
        self.__dict__.pop("_local_mean", None)
        rows, self._flat = read_rows(self, X, y, sample_domain, groups)
        self._local_mean = self._fit(rows)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """The estimate of f at each row of ``X``: of shape (m,), or (m, p) as y was."""
        return self.estimate(X).prediction

    def neighborhoods(self, X: ArrayLike) -> Neighborhoods:
        """The count and the radius of the ball that is averaged at each row of ``X``.

        For two samples they are the total count and the larger radius; for an average of
        rules, the central rule's.
        """
        queries = self._queries(X)
        balls = self._local_mean.balls(queries)
        return Neighborhoods(balls.count, balls.radius)

    def estimate(self, X: ArrayLike) -> Prediction:
        """``predict`` and ``neighborhoods`` in one pass: ``prediction``, ``count``, ``radius``."""
        queries = self._queries(X)
        found = self._local_mean.estimate(queries)
        return found._replace(prediction=found.prediction[:, 0]) if self._flat else found

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² over the labelled rows, so that a search can pass unlabelled ones through."""
        from sklearn.metrics import r2_score

        prediction, observed = self.predict(X), np.asarray(y, dtype=np.float64)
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
        """The squared error with independent noise averaged out: bias² + (Σ σ²)/N².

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
        rows, _ = read_rows(model, X, read_column("truth", f, f.size), sample_domain, None)
        spread = np.full(len(f), variance) if np.ndim(variance) == 0 else variance
        moments = np.column_stack([f, read_column("variance", spread, len(f))])
        if moments[:, 1].min() < 0:
            raise ValueError(f"variance must be at least 0, got {moments[:, 1].min()}")
        count, mean, _ = model._fit(replace(rows, y=moments)).balls(read_queries(model, X_new))
        bias = mean[:, 0] - read_column("truth_new", truth_new, len(count))
        return bias**2 + mean[:, 1] / np.maximum(count, 1)

    def _queries(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        for sample in self._local_mean.samples:
            sample.index.n_jobs = self.n_jobs
        return read_queries(self, X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_local_mean")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        precomputed = isinstance(self.metric, str) and self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        return tags


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
