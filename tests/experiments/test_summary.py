"""The layout of the table that `markovshift run` prints."""

import numpy as np
import pytest
import xarray as xr

from markovshift.experiments.summary import summary


def result(sizes=3, estimators=2, settings=1, **more):
    """The risk is 1/n for the first estimator, 2/n for the second, and so on."""
    n = xr.DataArray(10 * np.arange(1, sizes + 1), dims="n_source")
    factor = xr.DataArray(1.0 + np.arange(estimators), dims="estimator")
    noise = xr.DataArray(np.tile([0.5, 1.5], (settings, 1)), dims=("phi", "repeat"))
    coordinates = {"n_source": n, "estimator": list("abcdefg"[:estimators]), "phi": range(settings)}
    return xr.Dataset({"risk": 1 / n * noise * factor, **more}, coordinates)


def test_a_few_estimators_stand_side_by_side():
    table, notes = summary(result(estimators=4))
    assert list(table) == ["n_source", "phi", *(f"risk[{name}]" for name in "abcd")]
    assert table["risk[b]"].tolist() == pytest.approx([2 / 10, 2 / 20, 2 / 30])
    assert notes == []


def test_many_estimators_get_a_row_each():
    table, _ = summary(result(sizes=2, estimators=5))
    assert sorted(table) == ["estimator", "n_source", "phi", "risk"]
    assert table.query("n_source == 10").risk.tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])


def test_an_estimator_without_numbers_has_no_column_but_a_note():
    data = result(estimators=3)
    data["risk"] = data.risk.where(data.estimator != "b").assign_attrs(why_nan="it is a tree")
    table, notes = summary(data)
    assert list(table)[2:] == ["risk[a]", "risk[c]"]
    assert notes == ["No risk: it is a tree."]


@pytest.mark.parametrize(
    ("settings", "shown"),
    [(2, [10, 20, 30, 40, 50]), (8, [10, 30, 50]), (12, [10, 50]), (13, [50]), (30, [50])],
)
def test_a_long_table_keeps_the_ends_of_each_curve_and_says_what_is_left_out(settings, shown):
    table, notes = summary(result(5, settings=settings, other=xr.DataArray(1.0)))
    assert sorted(set(table.n_source)) == shown
    assert len(table) == min(24, settings * len(shown))
    hidden = 5 * settings - len(table)
    assert (f"{hidden} of {5 * settings} rows" in notes[0]) == (hidden > 0)
    assert notes[0].endswith("the variables other.")
