import numpy as np
import pandas as pd
import pytest

from markovshift.errors import Notice
from markovshift.tables.order import row_order

HOURS = pd.date_range("2020-01-01", periods=400, freq="h")
KEPT = np.delete(np.arange(400), [7, 8, 300])


@pytest.fixture
def breaks(read):
    def breaks(columns, runs=None, variables=()):
        frame = pd.DataFrame(columns).assign(x=lambda frame: np.sin(frame.index))
        runs = np.zeros(len(frame), int) if runs is None else runs
        table = read(frame.to_csv(index=False))
        return np.flatnonzero(row_order(table, runs, variables).breaks).tolist()

    return breaks


CLOCKS = {
    "step": np.arange(400),
    "iteration": 10 * np.arange(400),
    "time": np.arange(400) / 10,
    "iso": HOURS,
    "day first": HOURS.strftime("%d/%m/%Y %H:%M"),
    "month first": HOURS.strftime("%m/%d/%Y %H:%M"),
    "date": HOURS.strftime("%Y%m%d%H%M"),
    "newest first": HOURS[::-1],
}


@pytest.mark.parametrize("name", CLOCKS)
def test_absent_rows_break_the_trajectory(breaks, name):
    assert breaks({name: CLOCKS[name]}) == []
    with pytest.warns(Notice, match=r"jumps before 2 of 397 rows \(first on line 9\)"):
        assert breaks({name: CLOCKS[name][KEPT]}) == [7, 298]


@pytest.mark.parametrize("name", ["step", "iso", "day first"])
def test_rows_out_of_order_are_refused(breaks, name):
    shuffled = {name: CLOCKS[name][np.random.default_rng(0).permutation(400)]}
    with pytest.raises(ValueError, match="not in time order"):
        breaks(shuffled)
    assert breaks(shuffled, variables=[name]) == []


@pytest.mark.parametrize("name", ["time", "when"])
def test_shuffled_times_of_day_are_refused_and_durations_are_not(breaks, name, rng):
    minutes = pd.date_range("2020-01-01 08:00", periods=400, freq="min").strftime("%H:%M")
    with pytest.raises(ValueError, match="not in time order"):
        breaks({name: minutes[rng.permutation(400)]})
    assert breaks({name: minutes[rng.normal(200, 20, 400).astype(int)]}) == []


def test_a_count_that_starts_again_joins_no_runs(breaks):
    steps = {"draw": np.tile(np.arange(50), 3)}
    with pytest.warns(Notice):
        assert breaks(steps) == [50, 100]
    assert breaks(steps, runs=np.repeat(range(3), 50)) == []


@pytest.mark.parametrize(
    "columns",
    [
        {"date": pd.bdate_range("2020-01-01", periods=400)},
        {"date": pd.date_range("2000-01-01", periods=240, freq="MS").strftime("%d/%m/%Y")},
        {"time": np.random.default_rng(0).exponential(size=400).cumsum()},
        {"time": np.random.default_rng(0).exponential(size=400)},
        {"": KEPT, "when": HOURS[:397]},
        {"birthday": np.random.default_rng(0).permutation(HOURS), "step": range(400)},
        {"time": np.random.default_rng(0).exponential(size=20).repeat(20)},
        {"date": pd.date_range("2020-01-01", periods=400).strftime("%Y%m%d")},
        {"date": HOURS.strftime("%Y-%m-%d"), "time": HOURS.strftime("%H:%M")},
    ],
)
def test_calendars_events_and_variables_named_like_time_make_no_hole(breaks, columns):
    assert breaks(columns) == []


def test_stamps_that_repeat_get_a_notice(breaks):
    with pytest.warns(Notice, match="--runs"):
        assert breaks({"time": HOURS.repeat(3)}) == []
