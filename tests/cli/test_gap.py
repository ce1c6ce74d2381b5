import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from markovshift import AR1, estimate_gap

PATH = AR1(0.8).sample(3000, rng=0)[:, 0]
MATRIX = "from,a,b,c\na,.5,.5,0\nb,0,.5,.5\nc,.75,0,.25\n"


def test_a_named_chain_and_a_toml_file(command):
    found = command("gap ar1-slow --set phi=0.9 --json").json
    assert (found["value"], found["method"]) == (pytest.approx(0.19), "exact")
    Path("mine.toml").write_text('kind = "ar1"\nphi = 0.5\n')
    assert "gap 0.75 at lag 1" in command("gap mine.toml --plot s.svg").out
    assert Path("s.svg").stat().st_size > 0


def test_a_chain_also_gives_its_absolute_gap_mixing_time_and_reversibility(command):
    assert "absolute gap 0.5; mixing time infinite; reversible" in command("gap ar1-fast").out
    assert "absolute gap 1; mixing time 5; not reversible" in command("gap shift-register").out
    Path("p.csv").write_text("from,a,b\na,.9,.1\nb,0,1\n")
    assert command("gap p.csv --matrix").out.endswith("absolute gap 0.1; mixing time 14\n")


def test_a_matrix_needs_its_option(command):
    Path("p.csv").write_text(MATRIX)
    assert "p.csv looks like a transition matrix; pass --matrix" in command("gap p.csv").error
    assert command("gap p.csv --matrix --json").json["value"] == pytest.approx(0.58990294919945)


def test_a_matrix_whose_columns_come_in_another_order(command):
    pd.read_csv(io.StringIO(MATRIX))[["from", "c", "a", "b"]].to_csv("p.csv", index=False)
    assert command("gap p.csv --matrix --json").json["value"] == pytest.approx(0.58990294919945)


def test_a_faulty_matrix_is_refused_by_file_and_row(command):
    Path("p.csv").write_text(MATRIX.replace(".75", ".95"))
    message = command("gap p.csv --matrix").error
    assert all(part in message for part in ["p.csv", "'c'", "1.2"])


def test_a_file_gives_what_python_gives_and_names_its_columns(command):
    days = pd.date_range("2020-01-01", periods=len(PATH))
    pd.DataFrame({"day": days, "x": PATH}).to_csv("x.csv", sep=";", decimal=",")
    done = command("gap x.csv --discard 100 --json --plot gap.png")
    assert done.json["value"] == estimate_gap(PATH, discard=100).value
    assert "columns used: x " in done.err
    assert "column 1 (row counter), day (time stamp)" in done.err
    assert Path("gap.png").read_bytes().startswith(b"\x89PNG")


def test_a_blank_line_breaks_a_trajectory(command):
    done = command("gap - --json", stdin="x\n" + "0\n0\n\n1\n1\n\n" * 100)
    assert "stuck" in done.json["flags"]
    assert "the trajectory is broken there" in done.err


def test_runs_from_files_a_column_or_a_posterior_agree(command):
    runs = PATH.reshape(3, -1)
    for number, run in enumerate(runs):
        np.save(f"{number}.npy", run)
    pd.DataFrame({"site": np.repeat(list("abc"), 1000), "x": PATH}).to_csv("long.csv", index=False)
    posterior = xr.Dataset({"x": (("chain", "draw"), runs)}, {"draw": np.arange(1000)})
    posterior.to_netcdf("fit.nc", group="posterior", engine="h5netcdf")
    for inputs in ["0.npy 1.npy 2.npy", "long.csv --runs site", "fit.nc"]:
        assert command(f"gap {inputs} --json").json["value"] == estimate_gap(list(runs)).value


def test_a_rare_word_is_a_state_only_on_request(command, rng):
    states = rng.choice(["1", "2", "3+"], size=2000, p=[0.5, 0.48, 0.02])
    states[:20] = "1"
    Path("s.csv").write_text("\n".join(["size", *states]))
    assert "--labels" in command("gap s.csv").error
    assert command("gap s.csv --labels --json").json["value"] == estimate_gap(states).value


def test_names_reach_the_terminal_as_text(command):
    name = "[bold]$a$\x1b]0;x\x07"
    pd.DataFrame({name: PATH, "b[1,2]": PATH[::-1], "c": 0}).to_csv("x.csv", index=False)
    done = command("gap x.csv --columns 1,b[1,2] --plot x.png")
    assert r"columns used: [bold]$a$\x1b]0;x\x07, b[1,2] (" in done.err
    assert "\x1b" not in done.out + done.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ar1-slo", "did you mean 'ar1-slow'"),
        ("y.csv", "no file or built-in chain 'y.csv'"),
        (".", "is a folder"),
        ("x.csv ./x.csv", "the same file"),
        ("x.csv ar1-slow", "given alone"),
        ("x.csv --matrix", "is square"),
        ("x.csv --columns z", "x.csv: there is no column 'z'; the columns are x"),
        ("x.csv --discard 5000", "x.csv: discard=5000 leaves no transition"),
        ("x.csv --set phi=0.5", "--set"),
        ("x.csv --plot gap.bmp", ".png, .pdf, .svg"),
        ("x.csv --plot no/gap.png", "there is no folder"),
        ("x.csv --decimal dot", "--decimal must be one of 'point', 'comma'"),
        ("ar1-slow --set phi", "KEY=VALUE"),
        ("ar1-slow --set phi=2", "phi"),
    ],
)
def test_bad_input_is_one_message(command, line, message):
    pd.DataFrame({"x": PATH}).to_csv("x.csv", index=False)
    assert message in command(f"gap {line}").error


def test_stans_files(command, data):
    paths = sorted(data.glob("logistic_output_*.csv"))
    runs = [pd.read_csv(path, comment="#")[["beta.1", "beta.2"]] for path in paths]
    found = command(f"gap {' '.join(map(str, paths))} --json").json
    assert found["value"] == pytest.approx(estimate_gap(runs).value)
    assert (set(found["columns"]), found["n_steps"]) == ({"beta.1", "beta.2"}, 400)


@pytest.mark.parametrize("name", ["rain", "preproglucacon"])
def test_published_matrices_lie_in_their_trajectories_intervals(command, data, name):
    exact = command(f"gap {data}/{name}_published_P.csv --matrix --json").json["value"]
    found = command(f"gap {data}/{name}.csv --columns {name} --json").json
    assert found["low"] < exact < found["high"]


@pytest.mark.parametrize("name", ["JLT.csv", "blanden_mobility.csv"])
def test_rounded_published_matrices(command, data, name):
    assert "--matrix" in command(f"gap {data / name}").error
    assert command(f"gap {data / name} --matrix --json").json["method"] == "exact"


def test_deleted_rows_count_as_missing_ones(command):
    holed = np.where(np.random.default_rng(1).random(len(PATH)) < 0.4, np.nan, PATH)
    pd.DataFrame({"x": holed}).dropna().to_csv("x.csv")
    found = command("gap x.csv --json").json
    assert found["value"] == pytest.approx(estimate_gap(holed).value)
    assert found["low"] < 1 - 0.8**2 < found["high"]


def test_rows_sorted_by_something_else_are_refused(command):
    pd.DataFrame({"step": range(len(PATH)), "x": PATH}).sort_values("x").to_csv("x.csv")
    assert "not in time order" in command("gap x.csv").error


DAYS = pd.date_range("2010-01-01", periods=len(PATH))


@pytest.mark.parametrize(
    "clock",
    [
        {"Year": DAYS.year, "Month": DAYS.month, "Day": DAYS.day},
        {"yr": (2010 + np.arange(len(PATH)) / 365.25).round(3)},
        {"time_since_start": np.random.default_rng(1).exponential(size=len(PATH)).cumsum()},
        {"when": DAYS.strftime("%Y-%m-%d %H:%M:%S CET")},
    ],
)
def test_time_in_any_form_is_no_state(command, clock):
    pd.DataFrame(clock | {"x": PATH}).to_csv("x.csv", index=False)
    assert command("gap x.csv --json").json["value"] == estimate_gap(PATH).value


def test_a_column_that_only_a_later_file_has_is_named(command):
    pd.DataFrame({"x": PATH}).to_csv("a.csv", index=False)
    pd.DataFrame({"x": -PATH, "extra": PATH}).to_csv("b.csv", index=False)
    assert "b.csv: left out extra, which a.csv lacks" in command("gap a.csv b.csv").err


def test_cmdstanpys_chain_column_divides_the_runs(command):
    pd.DataFrame({"chain__": np.repeat([1, 2, 3], 1000), "x": PATH}).to_csv("x.csv", index=False)
    assert "3,000 rows in 3 runs" in command("gap x.csv").err


@pytest.mark.parametrize(("code", "written"), [(-99.9, "-99,9"), (-99.9, "-99.9"), (9999, "9999")])
def test_a_code_for_missing_is_noticed_and_may_have_either_mark(command, code, written):
    frame = pd.DataFrame({"i": range(len(PATH)), "x": np.where(PATH > 2, code, PATH)})
    frame.to_csv("x.csv", sep=";", decimal=",", index=False)
    assert f"pass --missing {code}" in command("gap x.csv").err
    assert command(f"gap x.csv --missing {written} --json").json["n_steps"] == (PATH <= 2).sum()


def test_a_setting_needs_no_leading_zero(command):
    assert command("gap ar1-slow --set phi=-.5 --json").json["value"] == pytest.approx(0.75)


def test_files_joined_end_to_end_are_refused_at_the_second_header(command):
    Path("x.csv").write_text(2 * pd.DataFrame({"x": PATH}).to_csv(index=False))
    message = command("gap x.csv").error
    assert "line 3002" in message
    assert "header is repeated" in message


def test_the_worst_columns_are_printed_and_json_has_them_all(command, rng):
    frame = pd.DataFrame(rng.normal(size=(len(PATH), 8)), columns=list("abcdefgh")).assign(f=PATH)
    frame.to_csv("x.csv", index=False)
    lines = command("gap x.csv").out.splitlines()
    assert lines[1].startswith("slowest columns: f")
    assert "the worst 5 of 8 columns" in lines[2]
    assert lines[3].split() == ["mean", "sd", "mcse", "ess_bulk", "ess_tail", "r_hat"]
    assert (lines[4].split()[0], len(lines)) == ("f", 9)
    found = pd.DataFrame(command("gap x.csv --json").json["summary"]).T
    pd.testing.assert_frame_equal(found, estimate_gap(frame).summary)
