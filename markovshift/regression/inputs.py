"""From what users pass to checked rows. Each error names the argument and the first bad row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, validate_data

from markovshift._checks import Floats, Ints, check_finite
from markovshift.neighbors.index import Index, build_index
from markovshift.neighbors.metrics import FiniteMetric, Metric, check_distances
from markovshift.neighbors.pages import fresh
from markovshift.tables.arrays import as_array, as_frame, as_numbers, group_codes

_MOST_REPEATS = 10  # on average; larger whole weights are sizes of populations, not tallies


@dataclass(frozen=True, eq=False)
class Rows:
    """The labelled rows of positive weight, in time order, in arrays that no one else holds."""

    X: Floats
    y: Floats
    """Of shape (n, p)."""
    metric: Metric
    n_jobs: int | None
    numbers: Ints | None = None
    """Each row's place among those given, if that is not its place here."""
    weights: Floats | None = None
    in_target: Any = None
    """A boolean per row; None where no row's domain was given."""
    groups: Ints | None = None
    target: Floats | None = None
    """The target's points, labelled or not."""
    origins: Ints | None = None
    """For each column of X, the user's column that it stands for: a category has several."""

    def __len__(self) -> int:
        return len(self.X)

    @property
    def precomputed(self) -> bool:
        return self.metric == "precomputed"

    @property
    def dim(self) -> int:
        return 1 if self.precomputed else self.X.shape[1]

    @property
    def places(self) -> Ints:
        return np.arange(len(self)) if self.numbers is None else self.numbers

    @property
    def sources(self) -> Ints:
        return np.arange(self.dim) if self.origins is None else self.origins

    @property
    def mass(self) -> Floats:
        """The weights, with mean 1."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows that a mask or a list of numbers picks."""
        if chosen.dtype == bool and chosen.all():
            return self
        fields = {
            name: getattr(self, name) for name in ("X", "y", "weights", "in_target", "groups")
        }
        taken = {name: v[chosen] for name, v in fields.items() if v is not None}
        return replace(self, numbers=self.places[chosen], **taken)

    def repeated(self) -> "Rows":
        """Weights that are tallies become copies, as scikit-learn means them: k counts those."""
        w = self.weights
        if w is None or w.min() != 1 or (w % 1).any() or w.mean() > _MOST_REPEATS:
            return self
        return replace(self, weights=None).take(np.repeat(np.arange(len(w)), w.astype(np.int64)))

    def index(self, chosen: np.ndarray | None = None) -> Index:
        """These rows or some of them, for queries in the form that the user gives."""
        columns = self.places[chosen].ravel() if self.precomputed else None
        options: dict[str, Any] = {"rows": chosen, "weights": self.weights, "columns": columns}
        return build_index(self.X, self.y, metric=self.metric, n_jobs=self.n_jobs, **options)


@dataclass(frozen=True)
class Categories:
    """The levels of a frame's categorical columns. Each level becomes a column of 0 and 1."""

    levels: dict[int, pd.Index]

    @classmethod
    def of(cls, X: Any) -> "Categories | None":
        frame = as_frame(X) if getattr(X, "ndim", 2) == 2 else None
        levels = {
            place: pd.Index(column.dropna().astype(object).unique()).sort_values(key=_spelling)
            for place, (_, column) in enumerate(() if frame is None else frame.items())
            if column.dtype.kind in "OSUT" and not _holds_numbers(column)
        }
        return cls(levels) if levels else None

    def origins(self, width: int) -> Ints:
        sizes = [len(self.levels[j]) if j in self.levels else 1 for j in range(width)]
        return np.repeat(np.arange(width), sizes)

    def encode(self, X: Any) -> Floats:
        """A level that the fit never saw has 0 in each column; a missing one has NaN."""
        frame = as_frame(X)
        parts = []
        for place, (name, column) in enumerate(
            (pd.DataFrame(X) if frame is None else frame).items()
        ):
            if place in self.levels:
                codes = self.levels[place].get_indexer(column.astype(object))
                flags = codes[:, None] == np.arange(len(self.levels[place]))
                parts.append(np.where(column.isna().to_numpy()[:, None], np.nan, flags))
            else:
                parts.append(as_numbers(f"column {name!r} of X", column).values)
        return np.column_stack(parts)


def _spelling(levels: pd.Index) -> pd.Index:
    return levels.map(str)


def _holds_numbers(column: pd.Series) -> bool:
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    return pd.api.types.infer_dtype(column) in kinds


def _as_floats(name: str, values: Any, **options: Any) -> Floats:
    """scikit-learn's conversion, skipped where idle, as it would double a small fit's time."""
    if isinstance(values, np.ma.MaskedArray):
        values = as_array(values)
    if type(values) is np.ndarray and values.dtype == np.float64 and values.size:
        ndims = (2,) if options.get("ensure_2d", True) else (1, 2)
        if values.ndim in ndims:
            return np.ascontiguousarray(values)
    if isinstance(values, pd.DataFrame):  # its own errors name no column
        for label, column in values.items():
            as_numbers(f"column {label!r} of {name}", column)
    return check_array(
        values, dtype=np.float64, order="C", ensure_all_finite=False, input_name=name, **options
    )


def read_queries(estimator: Any, X: Any, categories: Categories | None) -> Floats:
    """New points, their columns put in the order of the fit where both have names."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    given = list(getattr(X, "columns", ()))
    if given != names and len(given) == len(names) and set(given) == set(names):
        X = X[names]
    if categories:  # whose columns must be in place before they are read
        validate_data(estimator, X, reset=False, skip_check_array=True)
    points = categories.encode(X) if categories else _as_floats("X", X, ensure_min_samples=0)
    check_finite("X", points)
    validate_data(estimator, X, reset=False, skip_check_array=True)
    return points


def read_rows(
    estimator: Any,
    metric: Metric,
    categories: Categories | None,
    X: Any,
    y: Any,
    sample_weight: Any,
    sample_domain: Any,
    groups: Any = None,
) -> tuple[Rows, bool]:
    """The training rows, and whether y was flat. Notes X's columns on the estimator."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    points = categories.encode(X) if categories else _as_floats("X", X, estimator=estimator)
    validate_data(estimator, X, skip_check_array=True)
    n = len(points)
    check_points(points, metric)
    given = _as_floats("y", y, ensure_2d=False, ensure_min_samples=0)
    check_length("y", given, n)
    responses = given.reshape(n, -1)
    in_target = None if sample_domain is None else _read_domain(sample_domain, n)
    weights = None if sample_weight is None else _read_weights(sample_weight, n)
    used = _labelled_rows(responses, in_target)
    if weights is not None and not (used := used & (weights > 0)).any():
        raise ValueError("sample_weight is zero on every labelled row; one must be positive")
    rows = Rows(
        points,
        responses,
        metric,
        estimator.n_jobs,
        weights=weights,
        in_target=in_target,
        groups=None if groups is None else group_codes(groups, n),
        target=points[in_target] if in_target is not None and in_target.any() else None,
        origins=categories.origins(estimator.n_features_in_) if categories else None,
    )
    own = replace(rows, X=_copy(points), y=_copy(responses)) if used.all() else rows.take(used)
    return own, given.ndim == 1


def _copy(values: Floats) -> Floats:
    own: Floats = fresh(values.shape)
    own[:] = values
    return own


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_points(X: Floats, metric: Metric) -> None:
    """An index sees only some of the rows, so its own errors would misnumber them."""
    check_finite("X", X)
    if isinstance(metric, FiniteMetric):
        metric.state_numbers("X", X)
    elif metric == "precomputed":
        check_distances("X", X)
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"X must be square for metric='precomputed', got shape {X.shape}")


def check_length(name: str, values: Any, n: int) -> None:
    if len(values) != n:
        raise ValueError(
            f"{name} has {len(values)} rows but X has {n}: row {min(len(values), n)} is the "
            "first without a partner"
        )


def read_column(name: str, values: Any, n: int, least: float = -np.inf) -> Floats:
    """A finite number for each of n rows, in a new array."""
    try:
        column = np.array(as_array(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if column.ndim != 1:
        raise ValueError(f"{name} must have shape ({n},), a value per row, got {column.shape}")
    check_length(name, column, n)
    check_finite(name, column)
    if (column < least).any():
        row = np.argmax(column < least)
        raise ValueError(f"{name} must be at least {least:g}, but row {row} holds {column[row]:g}")
    return column


def _read_weights(sample_weight: Any, n: int) -> Floats:
    given = np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight
    return read_column("sample_weight", given, n, least=0)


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
