from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from markovshift import AR1
from markovshift.diagnostics.runs import Runs, read_runs
from markovshift.errors import Notice


def transitions(x, **options):
    runs = read_runs(x, **options)
    return [(runs.state(t), runs.state(t + 1)) for t in np.flatnonzero(runs.joined)]


CUBE = np.arange(24.0).reshape(3, 4, 2)  # chains, draws, columns
DATASET = xr.Dataset(
    {"theta": (("draw", "side", "chain"), CUBE.transpose(1, 2, 0)), "fixed": ("side", [1, 2])},
    coords={"side": ["left", "right"]},
)
LONG = pd.DataFrame(
    {"chain": np.repeat(range(3), 4), "draw": np.tile(range(4), 3)}
    | {"a": CUBE[..., 0].ravel(), "b": CUBE[..., 1].ravel()}
)


@pytest.mark.parametrize(
    ("x", "chain_axis"),
    [
        (list(CUBE), None),
        (tuple(CUBE), None),
        (CUBE, 0),
        (CUBE.transpose(1, 0, 2), 1),
        (CUBE.transpose(1, 2, 0), -1),
        ([pd.DataFrame(run, columns=["a", "b"]) for run in CUBE], None),
        (xr.DataArray(CUBE, dims=["chain", "draw", "column"]), None),
        (DATASET, None),
        (xr.DataTree.from_dict({"posterior": DATASET}), None),
        (SimpleNamespace(posterior=DATASET), None),
        (SimpleNamespace(get_chain=lambda: CUBE.transpose(1, 0, 2)), None),
        (LONG.sample(frac=1, random_state=0), None),
        (LONG.set_index(["chain", "draw"]), None),
    ],
)
def test_every_layout_gives_the_same_runs(x, chain_axis):
    runs = read_runs(x, chain_axis=chain_axis)
    np.testing.assert_array_equal(runs.values, CUBE.reshape(12, 2))
    assert runs.edges.tolist() == [0, 4, 8, 12]


def test_columns_keep_their_names():
    assert read_runs(DATASET).names == ("theta[left]", "theta[right]")
    assert read_runs(CUBE[0]).names == ("x[0]", "x[1]")
    assert read_runs(pd.Series([1, 2], name="speed")).names == ("speed",)


def test_frames_are_matched_by_column_name():
    first = pd.DataFrame({"a": [1, 2], "b": [10, 20]})
    assert transitions([first, first[["b", "a"]]]) == [((1, 10), (2, 20))] * 2
    with pytest.raises(ValueError, match=r"run 1 has \['a', 'c'\]"):
        read_runs([first, first.rename(columns={"b": "c"})])


@pytest.mark.parametrize(
    "x",
    [
        [1, 2, None, 3, 4],
        [1, 2, float("nan"), 3, 4],
        np.ma.masked_equal([1, 2, 9, 3, 4], 9),
        pd.Series([1, 2, pd.NA, 3, 4], dtype="Int64"),
        pd.Series([1, 2, None, 3, 4], dtype="category"),
        [np.array([1, 2]), np.array([]), np.array([3, 4])],
    ],
)
def test_no_transition_crosses_a_hole(x):
    assert transitions(x) == [(1, 2), (3, 4)]


def test_labels_are_kept_and_shared_between_runs():
    runs = [pd.Series(["b", "c"], dtype="category"), pd.Series(["a", "b", None, "c"])]
    assert transitions(runs) == [("b", "c"), ("a", "b")]
    assert read_runs(runs).states() == ["a", "b", "c"]
    assert read_runs([True, False]).labels == ((False, True),)
    assert read_runs(np.array([7, 100, 7], dtype=np.float32)).states() == [7, 100]
    assert transitions([["a", "b", "a"], ["b", "b"]]) == [("a", "b"), ("b", "a"), ("b", "b")]


def test_discard_drops_the_start_of_each_run():
    assert transitions([np.arange(4), np.arange(10, 13)], discard=1) == [(1, 2), (2, 3), (11, 12)]


def test_time_stamps_and_empty_columns_are_left_out():
    frame = pd.DataFrame({"t": pd.date_range("2020", periods=3), "v": [3, 1, 2], "note": None})
    with pytest.warns(Notice) as notices:
        assert read_runs(frame).names == ("v",)
    assert len(notices) == 2


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        ([[1, 2], [3, 4], [5, 6]], {}, ValueError, r"np.array\(x\)"),
        ([["a", "b"], ["a", "b"], ["b", "b"]], {}, ValueError, "rows or runs"),
        (np.zeros((4, 100)), {}, ValueError, "chain_axis"),
        (np.zeros((100, 4, 2)), {}, ValueError, "chain_axis"),
        (np.zeros((100, 4)), {"chain_axis": 2}, ValueError, "chain_axis must be"),
        ([np.zeros(5)], {"chain_axis": 0}, ValueError, "is for arrays"),
        (xr.DataArray(CUBE), {}, ValueError, "'chain' and 'draw'"),
        ([], {}, ValueError, "empty"),
        ([1.0], {}, ValueError, "no transition"),
        ([1, None, 2], {}, ValueError, "no transition"),
        ([1, 2, 3], {"discard": 2}, ValueError, "discard=2"),
        ([1, 2, 3], {"discard": -1}, ValueError, "discard must be"),
        ([0.5, "n/a", 0.7], {}, ValueError, "mixes numbers with text such as 'n/a'"),
        (np.array([1j, 2j]), {}, TypeError, "complex"),
        ("abab", {}, TypeError, "got str"),
        ({"a": [1, 2], "b": [1, 2, 3]}, {}, ValueError, r"'b' has \(1, 3\)"),
        (None, {}, TypeError, "got NoneType"),
    ],
)
def test_what_is_ambiguous_or_empty_is_refused(x, options, error, message):
    with pytest.raises(error, match=message):
        read_runs(x, **options)


@pytest.mark.parametrize("places", [("chain", "draw"), ("chain__", "iter__")])
@pytest.mark.parametrize("thin", [1, 10])
def test_a_draw_that_a_long_table_lacks_is_a_hole(places, thin):
    draws = thin * np.array([0, 1, 3, 4, 0, 1])
    frame = pd.DataFrame({places[0]: [1, 1, 1, 1, 2, 2], places[1]: draws, "x": range(6)})
    assert transitions(frame[::-1]) == [(0, 1), (2, 3), (4, 5)]
    with pytest.raises(ValueError, match="pivot"):
        read_runs(pd.concat([frame, frame]))


def test_states_appended_step_by_step_are_not_taken_for_runs():
    path = AR1(0.9, dim=3).sample(2000, rng=0)
    with pytest.raises(ValueError, match=r"np.array\(x\) for the steps"):
        read_runs(list(path))


@pytest.mark.parametrize("length", [2, 3, 20])
def test_short_runs_may_be_cut_from_one_or_sorted_by_their_starts(length):
    chain = AR1(0.6)
    cut = list(chain.sample(600 * length, rng=0).reshape(600, length))
    starts = np.linspace(-20, 20, 600)
    spread = [chain.sample(length, start=x, rng=i)[:, 0] for i, x in enumerate(starts)]
    for runs in (cut, spread):
        assert read_runs(runs).joined.sum() == 600 * (length - 1)


def test_a_nan_that_numpy_turned_into_text_is_missing():
    assert transitions(np.array(["a", "b", np.nan, "b", "c"])) == [("a", "b"), ("b", "c")]


def test_a_structured_array_is_a_table():
    assert read_runs(LONG[["a", "b"]].to_records(index=False)).names == ("a", "b")


def test_times_of_any_type_and_stans_columns_are_left_out_but_durations_are_numbers():
    days = pd.date_range("2020-01-01", periods=4)
    others = {"date": days.date, "period": days.to_period(), "since": days - days[0], "lp__": 1.0}
    with pytest.warns(Notice, match="left out"):
        runs = read_runs(pd.DataFrame(others | {"wait": pd.to_timedelta([3, 1, 2, 1], "min")}))
    assert (runs.names, runs.values.ravel().tolist()) == (("wait",), [180, 60, 120, 60])


def test_a_row_counts_as_many_steps_as_its_weight():
    assert transitions([5, 6, 7], weights=[2, 0, 1]) == [(5, 5), (5, 7)]
    runs, weights = [np.array([1, 2]), np.array([3])], [np.array([3, 1]), np.array([3])]
    assert transitions(runs, weights=weights, discard=1) == [(1, 1), (1, 2), (3, 3)]


N = 300
WALK = np.random.default_rng(0).normal(size=(2, N, 2))
KEPT = np.flatnonzero(np.random.default_rng(1).random(N) < 0.5)
SHUFFLE = np.random.default_rng(2).permutation(N)
State = namedtuple("State", ["position", "momentum"])


@pytest.mark.parametrize(
    ("x", "chain_axis"),
    [
        ({"a": WALK[..., 0], "b": WALK[..., 1], "none": np.empty((2, N, 0))}, None),
        ({"theta": WALK}, None),
        (State({"theta": WALK.swapaxes(0, 1)}, None), 1),
        ([State(run[:, 0], run[:, 1]) for run in WALK], None),
        ([pl.DataFrame(run, ["a", "b"]) for run in WALK], None),
        ([xr.Dataset({"v": (("time", "k"), run)}, {"time": np.arange(N)}) for run in WALK], None),
        (xr.DataArray(WALK, dims=["chain", "draw", "k"]).stack(sample=["chain", "draw"]), None),
        (
            xr.Dataset(
                {"v": (("chain", "draw", "k"), WALK), "w": (("draw", "z"), np.empty((N, 0)))}
            ),
            None,
        ),
        (
            pl.DataFrame(WALK.reshape(-1, 2), ["a", "b"])
            .with_columns(chain=np.repeat([0, 1], N), draw=np.tile(range(N), 2))
            .sample(fraction=1, shuffle=True, seed=0),
            None,
        ),
    ],
)
def test_samplers_objects_give_the_same_runs(x, chain_axis):
    runs = read_runs(x, chain_axis=chain_axis)
    np.testing.assert_array_equal(runs.values, WALK.reshape(-1, 2))
    assert runs.edges.tolist() == [0, N, 2 * N]


def test_variables_keep_their_names_and_a_doubtful_axis_is_refused():
    state = State({"mu": WALK[0, :, 0], "beta": WALK[0]}, WALK[1])
    assert read_runs(state).names[:3] == ("position.mu", "position.beta[0]", "position.beta[1]")
    assert read_runs({"beta": WALK[0]}).values.shape == (N, 2)
    many = AR1(0.9, dim=300).sample(100, rng=0)
    for x in (many, many.T):
        with pytest.raises(ValueError, match="chain_axis"):
            read_runs({"x": x})
    assert len(read_runs({"x": many.T}, chain_axis=0).edges) == 301


DAYS = pd.date_range("2020-01-01", periods=N)
X = WALK[0, :, 0]
CLOCKED = {
    "draws": lambda rows: xr.DataArray(X, {"draw": 10 * np.arange(N)}).expand_dims("chain")[
        :, rows
    ],
    "time coordinate": lambda rows: xr.DataArray(X, {"time": DAYS})[rows],
    "dates": lambda rows: pd.Series(X, DAYS).iloc[rows],
    "periods": lambda rows: pd.Series(X, DAYS.to_period()).iloc[rows],
    "index": lambda rows: pd.Series(X).iloc[rows],
    "time": lambda rows: pd.DataFrame({"time": rows / 8, "x": X[rows]}),
    "text": lambda rows: pd.DataFrame({"on": DAYS[rows].strftime("%d/%m/%y"), "x": X[rows]}),
    "parts": lambda rows: {"y": 1990 + rows // 12, "m": rows % 12 + 1, "x": X[rows]},
    "polars": lambda rows: pl.DataFrame({"when": DAYS[rows].to_numpy(), "x": X[rows]}),
    "list": lambda rows: [pd.Series(X, DAYS).iloc[rows]],
}


@pytest.mark.filterwarnings("ignore::markovshift.errors.Notice")
@pytest.mark.parametrize("make", CLOCKED.values(), ids=CLOCKED)
def test_objects_get_the_checks_of_a_file(make):
    runs = read_runs(make(KEPT))
    np.testing.assert_array_equal(runs.values, X[KEPT, None])
    np.testing.assert_array_equal(runs.joined, np.diff(KEPT) == 1)
    with pytest.raises(ValueError, match="not in time order"):
        read_runs(make(SHUFFLE))


def test_a_record_with_its_newest_row_first_is_turned_round():
    with pytest.warns(Notice):
        assert transitions(pd.Series(list("dcba"), DAYS[[4, 3, 1, 0]])) == [("a", "b"), ("c", "d")]
    assert transitions(pd.Series(list("abc"))[::-1]) == [("c", "b"), ("b", "a")]


def test_the_rows_of_another_run_make_no_hole_in_an_index(rng):
    log = pd.DataFrame({"who": rng.integers(3, size=N), "x": X})
    assert read_runs([rows["x"] for _, rows in log.groupby("who")]).joined.sum() == N - 3


def test_weights_follow_every_layout(rng):
    counts = rng.integers(4, size=(2, N))
    frame = pd.DataFrame({"chain": np.repeat([0, 1], N), "draw": np.tile(range(N), 2)})
    frame = frame.assign(x=WALK[..., 0].ravel(), n=counts.ravel()).sample(frac=1, random_state=0)
    for x, options in [
        (WALK[..., 0], {"weights": counts, "chain_axis": 0}),
        (WALK[..., 0].T, {"weights": counts.T, "chain_axis": 1}),
        ({"x": WALK[..., 0]}, {"weights": counts}),
        (xr.DataArray(WALK[..., 0], dims=["chain", "draw"]), {"weights": counts}),
        (frame, {"weights": "n"}),
        (frame.drop(columns="n"), {"weights": frame["n"]}),
    ]:
        runs = read_runs(x, **options)
        np.testing.assert_array_equal(runs.values[:, 0], WALK[..., 0].repeat(counts.ravel()))
        assert runs.edges.tolist() == [0, counts[0].sum(), counts.sum()]


@pytest.mark.parametrize("weights", [[1, 2], [1, -1, 1], [1, 0.5, 1], [1, np.nan, 1], [1, 1e12, 1]])
def test_weights_that_count_no_steps_are_refused(weights):
    with pytest.raises(ValueError, match="weights must"):
        read_runs(np.arange(3.0), weights=weights)


def test_points_are_all_state_whatever_their_names():
    points = np.array([[0.0, 5], [1, 6], [2, 7], [3, np.nan], [4, 9], [5, 1]])
    runs = read_runs(Runs.from_points(points, list("ababab"), ["time", "chain"]))
    assert runs.names == ("time", "chain")
    assert runs.values[:, 0].tolist() == [0, 2, 4, 1, 5]
    assert runs.joined.tolist() == [True, True, False, False]


@pytest.mark.parametrize("make", [list, np.array, pd.Series, lambda x: [np.array(x, np.uint64)]])
def test_integers_beyond_floats_stay_apart(make):
    labels = [2**60 + 1, 2**60 + 2]
    assert read_runs(make(labels * 2)).states() == labels


def test_a_lone_sequence_of_labels_may_look_like_times():
    assert read_runs(["10:00", "11:00", "10:00"]).states() == ["10:00", "11:00"]
