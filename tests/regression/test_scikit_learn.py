import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from markovshift import (
    BlockedKFold,
    LocalKNeighborsRegressor,
    LocalPolynomialRegressor,
    NadarayaWatsonRegressor,
)

each = pytest.mark.parametrize(
    "kind", [NadarayaWatsonRegressor, LocalKNeighborsRegressor, LocalPolynomialRegressor]
)


@pytest.fixture
def shifted(rng):
    """300 source rows, then 100 unlabelled target rows, in six trajectories."""
    X = np.vstack([rng.normal(size=(300, 2)), rng.normal(1, 0.5, (100, 2))]) * [1, 100]
    y = np.r_[np.sin(2 * X[:300, 0]) + rng.normal(0, 0.1, 300), np.full(100, np.nan)]
    return X, y, {"sample_domain": np.repeat([1, -1], [300, 100]), "groups": np.arange(400) // 60}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        NadarayaWatsonRegressor(),
        LocalKNeighborsRegressor(),
        LocalKNeighborsRegressor("density"),
        LocalKNeighborsRegressor(k=3),
        LocalPolynomialRegressor(),
        LocalPolynomialRegressor(1, k=8),
        LocalKNeighborsRegressor(metric="precomputed"),
    ],
)
def test_check_estimator(estimator):
    statuses = [result["status"] for result in check_estimator(estimator, on_fail="raise")]
    assert statuses.count("passed") > 40


@each
def test_a_pipeline_scales_the_unlabelled_rows_too(kind, shifted):
    X, y, metadata = shifted
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), kind()).fit(X, y, **metadata)
    Z = StandardScaler().fit_transform(X)
    np.testing.assert_array_equal(pipeline.predict(X), kind().fit(Z, y, **metadata).predict(Z))
    assert pipeline[-1].validation_.aimed == (kind is not LocalPolynomialRegressor)


@pytest.mark.parametrize("routing", [True, False])
def test_a_grid_search_passes_unlabelled_rows_through(routing, shifted):
    X, y, metadata = shifted
    search = GridSearchCV(
        LocalKNeighborsRegressor(), {"k": [3, 200]}, cv=BlockedKFold(), error_score="raise"
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X / [1, 100], y, **metadata)
    assert search.best_params_ == {"k": 3}
    assert search.best_score_ > 0.7


@each
def test_columns_are_matched_by_name(kind, rng):
    frame = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
    fit = kind().fit(frame, frame.a)
    np.testing.assert_array_equal(fit.predict(frame[["b", "a"]]), fit.predict(frame))
    with pytest.raises(ValueError, match="feature names should match"):
        fit.predict(frame.rename(columns={"b": "c"}))


@each
def test_clone_and_pickle(kind, shifted):
    X, y, metadata = shifted
    fit = kind().fit(X, y, **metadata)
    for copy in (pickle.loads(pickle.dumps(fit)), clone(fit).fit(X, y, **metadata)):
        np.testing.assert_array_equal(copy.estimate(X), fit.estimate(X))


@each
def test_predictions_are_shaped_like_y(kind, rng):
    X = rng.normal(size=(30, 2))
    for y in (X[:, 0], X[:, :1], X):
        assert kind().fit(X, y).predict(X).shape == y.shape
        assert kind().fit(X, y).predict(X[:0]).shape == y[:0].shape


@each
def test_a_failed_fit_leaves_no_stale_model(kind):
    fit = kind().fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="row 1"):
        fit.fit([[0], [1]], [0, np.nan])
    with pytest.raises(NotFittedError):
        fit.predict([[0]])
