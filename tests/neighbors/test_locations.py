import numpy as np
import pandas as pd
import pytest

from markovshift.neighbors import locations


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("hash_bits", [8, 62])
def test_equal_rows_merge_in_one_order_even_where_hashes_collide(monkeypatch, n_jobs, hash_bits):
    tag = locations._tag

    def coarse_tag(X, low, start, stop, tags):
        tag(X, max(low, 2 ** (62 - hash_bits) - 1), start, stop, tags)

    monkeypatch.setattr(locations, "_tag", coarse_tag)
    rng = np.random.default_rng(0)
    X, y = rng.integers(-20, 20, (70_000, 2)).astype(float), rng.normal(size=(70_000, 1))
    merged = locations.merge_rows(X, y, np.zeros(1), n_jobs)
    expected = pd.Series(y[:, 0]).groupby(list(X.T)).agg(["size", "sum"]).reset_index()
    np.testing.assert_allclose(merged[np.lexsort(merged.T[1::-1])], expected, atol=1e-12)
    shuffle = rng.permutation(len(X))
    assert np.array_equal(locations.merge_rows(X[shuffle], y[shuffle], np.zeros(1), 2), merged)


@pytest.mark.parametrize("offset", [0, 1e9, -1e15])
def test_on_the_line_the_locations_ascend_however_close_they_lie(offset):
    rng = np.random.default_rng(0)
    x = np.append(offset + rng.normal(size=60_000), [0.0, -0.0, 5e-324, -5e-324, 1e308])
    merged = locations.merge_rows(x[:, None], np.empty((len(x), 0)), np.empty(0), 3)
    assert np.array_equal(merged.T, np.unique(x, return_counts=True))
