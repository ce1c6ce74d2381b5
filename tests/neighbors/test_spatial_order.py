"""A poor order would give right answers slowly, so no test of the answers can see it."""

import numpy as np
import pytest

from markovshift.neighbors.spatial_order import spatial_order

ROWS = {
    "smooth": lambda rng, shape: rng.normal(size=shape),
    "tied": lambda rng, shape: rng.integers(0, 3, shape) * 1.0,
    "many scales": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.uniform(-99, 99, shape),
    "neighbouring floats": lambda rng, shape: 1 + rng.integers(0, 4, shape) * 2.0**-52,
}


def check_cell(rows):
    if len(rows) > 16:
        lower, upper = np.split(rows, [1 << (len(rows) - 1).bit_length() - 1])
        assert (lower.max(axis=0) <= upper.min(axis=0)).any()
        check_cell(lower)
        check_cell(upper)


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("n", [0, 1, 16, 17, 33, 1000, 70_001])
def test_a_plane_separates_the_halves_of_every_cell(kind, n, rng):
    rows = ROWS[kind](rng, (n, 3))
    order = spatial_order(rows, 3, n_jobs=1)
    np.testing.assert_array_equal(np.sort(order), np.arange(n))
    np.testing.assert_array_equal(spatial_order(rows, 3, n_jobs=3), order)
    check_cell(rows[order])
