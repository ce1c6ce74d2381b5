import numpy as np
import pandas as pd
import pytest

from markovshift import LocalKNeighborsRegressor, NadarayaWatsonRegressor, knn_density

X, Y = np.arange(6.0)[:, None], np.arange(6.0)
DOMAIN = np.array([1, 1, 1, 1, -1, -1])


def spoiled(array, row, value):
    copy = array.astype(float)
    copy[row] = value
    return copy


@pytest.mark.parametrize("kind", [NadarayaWatsonRegressor, LocalKNeighborsRegressor])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, [2, 4], np.nan)}, "X must be finite, but row 2 holds NaN"),
        ({"X": spoiled(X, 5, -np.inf)}, "X must be finite, but row 5 holds infinity"),
        ({"y": spoiled(Y, [3, 4], np.nan)}, "y must be finite, but row 3 holds NaN; only a target"),
        ({"y": spoiled(Y, 5, np.inf)}, "y must be finite, but row 5 holds infinity"),
        ({"y": np.c_[Y, spoiled(Y, 5, np.nan)]}, "row 5 holds NaN"),
        ({"y": spoiled(Y, 5, np.nan), "sample_domain": None}, "row 5 holds NaN"),
        ({"y": Y * np.nan, "sample_domain": -np.ones(6)}, "at least one row needs a response"),
        ({"y": Y[:4]}, "y has 4 rows but X has 6: row 4"),
        ({"sample_domain": [1] * 7}, "sample_domain has 7 rows but X has 6: row 6"),
        ({"sample_domain": spoiled(DOMAIN, 1, np.nan)}, "sample_domain must be finite, but row 1"),
        ({"sample_domain": DOMAIN < 0}, "got booleans"),
        ({"sample_domain": ["source"] * 6}, "sample_domain must hold numbers"),
        ({"groups": [0, 0]}, "groups has 2 rows but X has 6"),
        ({"groups": ["a", "a", None, "b", "b", "b"]}, "groups must label every row, but row 2"),
    ],
)
def test_bad_data_is_named_with_its_row(kind, change, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(**{"X": X, "y": Y, "sample_domain": DOMAIN, **change})


def test_a_bad_query_is_named_with_its_row():
    with pytest.raises(ValueError, match="X must be finite, but row 4"):
        NadarayaWatsonRegressor(1).fit(X, Y).predict(spoiled(X, 4, np.nan))


def test_rows_are_numbered_as_given_when_only_some_are_indexed():
    estimator = LocalKNeighborsRegressor(k=(1, 1), metric=1 - np.eye(5))
    with pytest.raises(ValueError, match="from 0 to 4, but row 5"):
        estimator.fit(X, Y, sample_domain=DOMAIN)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (NadarayaWatsonRegressor(-1), "bandwidth must be"),
        (NadarayaWatsonRegressor("silverman"), "bandwidth must be"),
        (NadarayaWatsonRegressor(empty="zeros"), "did you mean 'zero'"),
        (NadarayaWatsonRegressor(metric="cosine"), "metric must be one of"),
        (NadarayaWatsonRegressor(n_jobs=0), "n_jobs"),
        (LocalKNeighborsRegressor("balanced"), "did you mean 'balance'"),
        (LocalKNeighborsRegressor(k=0), "k must be a whole number of at least 1"),
        (LocalKNeighborsRegressor(k=2.5), "k must be a whole number"),
        (LocalKNeighborsRegressor(k=(0, 0)), "no neighbour"),
        (LocalKNeighborsRegressor(k=(1, 2, 3)), "source, target. pair"),
        (LocalKNeighborsRegressor(k=(1, "auto")), "k for the target"),
        (LocalKNeighborsRegressor(kappa=0), "kappa must be"),
        (LocalKNeighborsRegressor(beta=np.inf), "beta must be"),
        (LocalKNeighborsRegressor(k=3, kappa=1), "cannot take k=3, kappa=1"),
        (LocalKNeighborsRegressor(k=3, beta=1), "cannot take"),
        (LocalKNeighborsRegressor("constant", kappa=1), "cannot take"),
        (LocalKNeighborsRegressor("density", k=3), "cannot take"),
        (LocalKNeighborsRegressor("balance", density_k=3), "cannot take"),
        (LocalKNeighborsRegressor("balance", kappa=(1, 2)), "cannot take"),
        (LocalKNeighborsRegressor(kappa=1, density_k=(2, 3)), "kappa must be one"),
    ],
)
def test_bad_or_contradictory_parameters(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.check_parameters()
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y, sample_domain=DOMAIN)


def test_a_pair_needs_the_domains_but_not_both_samples():
    estimator = LocalKNeighborsRegressor(k=(2, 3))
    with pytest.raises(ValueError, match="needs sample_domain"):
        estimator.fit(X, Y)
    assert estimator.fit(X, Y, sample_domain=np.ones(6)).predict([[0]]) == [0.5]
    with pytest.raises(ValueError, match="no neighbour"):
        estimator.set_params(k=(0, 3)).fit(X, Y, sample_domain=np.ones(6))


def test_a_precomputed_matrix_must_be_square():
    with pytest.raises(ValueError, match="square"):
        NadarayaWatsonRegressor(1, metric="precomputed").fit(X, Y)
    with pytest.raises(ValueError, match="square"):
        knn_density(X, X.T, metric="precomputed")


def test_the_density_matches_frames_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(50, 2)) * [1, 9], columns=["a", "b"])
    np.testing.assert_array_equal(knn_density(frame, frame[["b", "a"]]), knn_density(frame, frame))
