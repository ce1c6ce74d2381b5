"""From what users pass to checked arrays. Each error names the argument and the first bad row."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from markovshift._checks import Floats, check_finite
from markovshift.neighbors.metrics import as_metric
from markovshift.regression.folds import check_length, group_codes
from markovshift.regression.sample import Rows, check_rows


def _as_floats(name: str, values: Any, **options: Any) -> Floats:
    """scikit-learn's conversion, skipped where idle, as it would double a small fit's time."""
    if type(values) is np.ndarray and values.dtype == np.float64 and values.size:
        ndims = (2,) if options.get("ensure_2d", True) else (1, 2)
        if values.ndim in ndims:
            return np.ascontiguousarray(values)
    return check_array(
        values, dtype=np.float64, order="C", ensure_all_finite=False, input_name=name, **options
    )


def read_queries(estimator: Any, X: Any) -> Floats:
    """New points, their columns put in the order of the fit where both have names."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    given = list(getattr(X, "columns", ()))
    if given != names and len(given) == len(names) and set(given) == set(names):
        X = X[names]
    points = _as_floats("X", X, ensure_min_samples=0)
    check_finite("X", points)
    validate_data(estimator, X, reset=False, skip_check_array=True)
    return points


def read_rows(estimator: Any, X: Any, y: Any, sample_domain: Any, groups: Any) -> tuple[Rows, bool]:
    """The training rows, and whether y was flat. Notes X's columns on the estimator."""
    estimator.check_parameters()
    metric = as_metric(estimator.metric, precomputed=True)
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    points = _as_floats("X", X, estimator=estimator)
    validate_data(estimator, X, skip_check_array=True)
    n = len(points)
    check_rows(points, metric)
    given = _as_floats("y", y, ensure_2d=False, ensure_min_samples=0)
    check_length("y", given, n)
    responses = given.reshape(n, -1)
    in_target = None if sample_domain is None else _read_domain(sample_domain, n)
    labelled = _labelled_rows(responses, in_target)
    codes = None if groups is None else group_codes(groups, n)
    rows = Rows(points, responses, labelled, in_target, codes, metric, estimator.n_jobs)
    return rows, given.ndim == 1


def read_column(name: str, values: Any, n: int) -> Floats:
    """A finite number for each of n rows."""
    try:
        column = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if column.ndim != 1:
        raise ValueError(f"{name} must have shape ({n},), a value per row, got {column.shape}")
    check_length(name, column, n)
    check_finite(name, column)
    return column


def _read_domain(sample_domain: Any, n: int) -> Any:
    if np.asarray(sample_domain).dtype == bool:
        raise ValueError(
            "sample_domain must be at least 0 on source rows and negative on target rows, "
            "got booleans; pass numpy.where(is_target, -1, 1)"
        )
    return read_column("sample_domain", sample_domain, n) < 0


def _labelled_rows(y: Floats, in_target: Any) -> Any:
    labelled = np.ones(len(y), dtype=bool)
    if in_target is not None:
        labelled = ~(in_target & np.isnan(y).all(axis=1))
    try:
        check_finite("y", y if labelled.all() else np.where(labelled[:, None], y, 0))
    except ValueError as error:
        raise ValueError(
            f"{error}; only a target row (sample_domain < 0) may be unlabelled, by a NaN in "
            "every column"
        ) from None
    if not labelled.any():
        raise ValueError("y is NaN on every row; at least one row needs a response")
    return labelled
