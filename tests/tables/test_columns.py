import numpy as np
import pandas as pd
import pytest

from markovshift.errors import Notice
from markovshift.tables.columns import choose_columns, run_column, same_columns
from markovshift.tables.samples import chain_steps, complete_sample

pytestmark = pytest.mark.filterwarnings("ignore::markovshift.errors.Notice")

N = 100
NOISE = np.random.default_rng(1).normal(size=N)
COUNT = np.arange(N)
UNEVEN = np.cumsum(np.abs(NOISE))
DAYS = pd.date_range("2024-01-01", periods=N)


def chain_runs(*given):
    steps = chain_steps(*given)
    return [run for _, run in steps.states.groupby(steps.runs)]


def chosen(read, name, values, states):
    text = pd.DataFrame({name: values, "z": NOISE}).to_csv(index=False)
    return choose_columns(read(text), states=states)


@pytest.mark.parametrize("states", [True, False])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Data.point", COUNT + 1),
        ("", COUNT + 500),
        ("Unnamed: 0", np.argsort(NOISE)),
        ("subject_id", np.argsort(NOISE) + 7),
        ("iteration", 10 * COUNT),
        ("draw", COUNT % 25),
        ("Time (s)", UNEVEN),
        ("t", UNEVEN[::-1]),
        ("date", 45000 + COUNT // 4),
        ("when", 1.7e9 + 60 * UNEVEN),
        ("when", 1_700_000_000_000 + 600 * COUNT),
        ("when", DAYS),
        ("when", DAYS.strftime("%d.%m.%Y %H:%M")),
        ("when", DAYS.strftime("%b %d, %Y")),
        ("when", [f"{i // 60}:{i % 60:02d}" for i in COUNT]),
        ("name", [f"row{i}" for i in COUNT]),
        ("energy__", NOISE),
        ("unused", np.full(N, np.nan)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_counters_and_time_stamps_are_left_out(read, name, values, states):
    with pytest.warns(Notice, match="left out"):
        assert chosen(read, name, values, states) == ["z"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", np.sort(NOISE)),
        ("x", np.linspace(0, 1, N)),
        ("x1", COUNT),
        ("T", UNEVEN),
        ("age", COUNT + 18),
        ("dose", 5 * COUNT),
        ("hr", COUNT % 24),
        ("time", np.abs(NOISE)),
        ("level", COUNT // 10),
        ("humid", np.argsort(NOISE)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_real_covariate_is_kept_even_where_it_rises(read, name, values):
    assert chosen(read, name, values, states=False) == [name, "z"]


def test_a_drifting_state_is_kept_and_an_even_clock_is_not(read):
    assert chosen(read, "x", UNEVEN, states=True) == ["x", "z"]
    assert chosen(read, "s", 0.1 * COUNT, states=True) == ["z"]


def test_a_counter_that_is_asked_for_or_alone_is_kept(read):
    table = read(pd.DataFrame({"step": COUNT, "y": NOISE}).to_csv(index=False))
    assert choose_columns(table, [" STEP", "2"], states=True) == ["step", "y"]
    assert choose_columns(table, states=False, response="y") == ["step"]


def test_an_unknown_or_repeated_name_is_explained(read):
    table = read("temp,hum,x,x,V,v\n1,2,3,4,5,6\n")
    with pytest.raises(ValueError, match=r"columns are temp, hum, .* did you mean 'temp'"):
        table.column("tmp")
    with pytest.raises(ValueError, match="more than one column is named 'x'"):
        table.column("x")
    assert table.numbers(table.column("v")).tolist() == [6]


def test_columns_are_matched_by_name_and_else_by_position(read):
    train = read("a,y,b\n1.5,2,3\n")
    assert same_columns(train, ["b", "a"], read("B,A\n1.5,2\n")) == ["B", "A"]
    assert same_columns(train, ["b"], read("1.5,2\n"), absent="y") == ["column 2"]
    assert same_columns(train, ["b"], read("1.5,2,3\n"), absent="y") == ["column 3"]
    with pytest.raises(ValueError, match="no column 'b'; the columns are a, c"):
        same_columns(train, ["a", "b"], read("a,c\n1.5,2\n"))


@pytest.mark.parametrize("chain", [COUNT // 25, COUNT % 4])
def test_a_chain_column_divides_the_runs(read, chain):
    draw = pd.Series(chain).groupby(chain).cumcount()
    table = read(pd.DataFrame({".chain": chain, ".draw": draw, "z": NOISE}).to_csv(index=False))
    runs = chain_runs([table], [], None, False)
    assert [run.to_dict("list") for run in runs] == [
        {"z": NOISE[chain == i].tolist()} for i in range(4)
    ]


def test_a_state_that_is_named_run_divides_nothing(read):
    table = read(pd.DataFrame({"run": NOISE > 0, "z": NOISE}).to_csv(index=False))
    assert run_column(table, None) is None


def test_labels_agree_between_files_where_one_sees_only_numbers(read):
    runs = chain_runs([read("r\n0\n\n0\n0\n"), read("r\n0\n6+\n6+\n0\n")], [], None, False)
    assert [set(run["r"].dropna()) for run in runs] == [{"0"}, {"0", "6+"}]


def test_labels_that_differ_only_in_case_are_pointed_out(read):
    with pytest.warns(Notice, match="'Sun' and 'sun' .* different states"):
        chain_runs([read("w\nsun\nfog\nSun\nfog\nsun\n")], [], None, False)


def test_a_missing_value_starts_a_new_piece(read):
    table = read("run,x\n1,0.5\n2,5.5\n1,NA\n2,6.5\n1,1.5\n")
    with pytest.warns(Notice, match=r"1 of 5 rows miss a value \(in x, first on line 4\)"):
        sample = complete_sample(table, ["x"], "run", "they are not used")
    assert sample.values.ravel().tolist() == [0.5, 1.5, 5.5, 6.5]
    assert (sample.rows.tolist(), sample.pieces.tolist()) == ([0, 4, 1, 3], [0, 1, 2, 2])


def test_a_samples_pieces_follow_its_clock(read, rng):
    def pieces(steps):
        table = read("step,x\n" + "".join(f"{step},{rng.normal()}\n" for step in steps))
        return complete_sample(table, ["x"], None, "they are not used").pieces.tolist()

    with pytest.warns(Notice, match="jumps"):
        assert pieces([*range(20), *range(30, 40)]) == [0] * 20 + [1] * 10
    with pytest.warns(Notice, match="not in time order"):
        assert pieces(rng.permutation(30)) == [0] * 30
