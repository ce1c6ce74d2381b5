import numpy as np
import pandas as pd
import pytest

from markovshift.neighbors import locations


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("hash_bits", [8, 64])
def test_equal_rows_merge_in_one_order_even_where_hashes_collide(monkeypatch, n_jobs, hash_bits):
    tag = locations._tag

    def coarse_tag(X, bits, start, stop, tags):
        tag(X, max(bits, 64 - hash_bits), start, stop, tags)

    monkeypatch.setattr(locations, "_tag", coarse_tag)
    rng = np.random.default_rng(0)
    X, y = rng.integers(-20, 20, (70_000, 2)).astype(float), rng.normal(size=(70_000, 1))
    merged = locations.merge_rows(X, y, np.zeros(1), n_jobs)
    expected = pd.Series(y[:, 0]).groupby(list(X.T)).agg(["size", "sum"]).reset_index()
    np.testing.assert_allclose(merged[np.lexsort(merged.T[1::-1])], expected, atol=1e-12)
    shuffle = rng.permutation(len(X))
    assert np.array_equal(locations.merge_rows(X[shuffle], y[shuffle], np.zeros(1), 2), merged)
