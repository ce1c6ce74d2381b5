import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from markovshift.tables.arrays import as_numbers, by_group, group_codes

CELLS = {"a": [1, None, 3], "b": [0.5, 1.5, None]}
VALUES = np.array([[1, 0.5], [np.nan, 1.5], [3, np.nan]])
MASKED = np.ma.masked_equal(np.nan_to_num(VALUES, nan=-9), -9)


@pytest.mark.parametrize(
    "x",
    [
        pd.DataFrame(CELLS),
        pd.DataFrame(CELLS).convert_dtypes(),
        pl.DataFrame(CELLS),
        pl.LazyFrame(CELLS),
        pa.table(CELLS),
        pd.DataFrame(CELLS).to_records(index=False),
    ],
    ids=lambda x: type(x).__name__,
)
def test_frames_are_matched_by_name(x):
    assert as_numbers("X", x).names == ("a", "b")
    assert_array_equal(as_numbers("X", x, ["b", "a"]).values, VALUES[:, ::-1])
    with pytest.raises(ValueError, match=r"X must have the columns \['a', 'c'\]"):
        as_numbers("X", x, ["a", "c"])


@pytest.mark.parametrize(
    "x", [MASKED, list(MASKED), [[1, 0.5], [None, 1.5], [3, pd.NA]], pd.DataFrame(VALUES)]
)
def test_hidden_cells_are_missing_and_positions_count_without_names(x):
    values, names = as_numbers("X", x, ["b", "a"])
    assert_array_equal(values, VALUES)
    assert names is None


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_series_is_flat(series):
    assert_array_equal(as_numbers("y", series(CELLS["a"])).values, VALUES[:, 0])


@pytest.mark.parametrize("column", [["u", "v"], [1j, 2j], pd.date_range("2020", periods=2)])
def test_what_is_no_number_is_named(column):
    with pytest.raises(ValueError, match="column 'c' of X must be an array of numbers"):
        as_numbers("X", pd.DataFrame({"c": column}))


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_groups_are_numbered_by_first_appearance(kind):
    order, run = by_group(kind(["z", "a", "z"]), 3)
    assert (order.tolist(), run.tolist()) == ([0, 2, 1], [0, 0, 1])


@pytest.mark.parametrize(
    "groups",
    [[1, np.nan, 2], ["a", None, "b"], np.ma.masked_equal([1, 9, 2], 9), pl.Series([1, None, 2])],
)
def test_a_missing_group_is_refused(groups):
    with pytest.raises(ValueError, match="row 1 is missing"):
        group_codes(groups, 3)
