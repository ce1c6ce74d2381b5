import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from markovshift import LocalKNeighborsRegressor

ADDED = ["prediction", "neighbors", "radius"]
LINE = "predict train.csv new.csv --y y"


@pytest.fixture
def frames(command, rng):
    train = pd.DataFrame({"a": rng.normal(size=300), "b": rng.normal(scale=1000, size=300)})
    new = pd.DataFrame({"a": rng.normal(0.5, size=40), "b": rng.normal(scale=1000, size=40)})
    for frame, name in [(train, "train.csv"), (new, "new.csv")]:
        frame["y"] = np.sin(frame["a"]) + rng.normal(scale=0.1, size=len(frame))
        frame.to_csv(name, index_label="step")
    return train, new


def table(done, **dialect):
    assert done.status == 0, done.err
    return pd.read_csv(io.StringIO(done.out), **dialect)


@pytest.mark.parametrize("scale", [True, False])
def test_it_is_the_python_estimator_tuned_for_the_new_rows(command, frames, scale):
    train, new = frames
    X = pd.concat(frames)[["a", "b"]].to_numpy()
    X = X / train[["a", "b"]].std(ddof=0).to_numpy() if scale else X
    in_new = np.arange(340) >= 300
    y = np.append(train["y"], np.full(40, np.nan))
    fit = LocalKNeighborsRegressor().fit(X, y, sample_domain=1 - 2 * in_new, groups=in_new)
    done = command(LINE + ("" if scale else " --no-scale"))
    found = table(done)
    assert list(found) == ["step", "a", "b", "y", *ADDED, "error"]
    assert_allclose(found[ADDED], np.column_stack(fit.estimate(X[in_new])))
    assert_allclose(found["error"], found["prediction"] - new["y"], atol=1e-12)
    assert f"RMSE {np.sqrt(np.mean(found['error'] ** 2)):.6g} over 40 rows" in done.err
    assert "columns used: a, b " in done.err


def test_the_new_rows_responses_never_reach_the_fit(command, frames):
    before = table(command(LINE))
    frames[1][["b", "a"]].to_csv("new.csv", index=False, header=[" B", "A"])
    after = table(command(LINE))
    assert list(after) == [" B", "A", *ADDED]
    assert after[ADDED].equals(before[ADDED])


def test_rows_and_cells_come_back_as_they_were(command, frames):
    rows = [
        ["id", "a", "b", "note", "Prediction"],
        ["007", "0.50", "-1e2", 'said "no",\ntwice', "NA"],
        ["003", "NA", "5", " None ", ""],
        ["", "", "", "", ""],
        ["12345678901234567890", "-0.10", "1,200.0", "=1+1", "-3"],
    ]
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    found = list(csv.reader(io.StringIO(command(LINE).out)))
    rows[4][3] = "'=1+1"
    assert [row[:5] for row in found] == rows
    assert found[0][5:] == [f"{name}_2" for name in ADDED]
    assert [row[5:] == ["", "", ""] for row in found[1:]] == [False, True, True, False]
    assert found[1][6].isdigit()


@pytest.mark.parametrize("separator", ";,")
def test_the_output_is_written_in_the_new_files_dialect(command, frames, separator):
    clean = table(command(LINE))
    frames[1].to_csv("new.csv", index_label="step", sep=separator, decimal=",", encoding="utf-16")
    assert table(command(LINE), sep=separator, decimal=",").equals(clean)


def test_a_row_of_totals_is_kept_but_not_predicted(command, frames):
    with Path("new.csv").open("a") as file:
        file.write("Total,1,2,3\n")
    found = table(command(LINE))
    assert found["prediction"].isna().tolist() == [False] * 40 + [True]


def test_files_without_headers(command, frames):
    clean = table(command(LINE))
    frames[0].to_csv("train.csv", index=False, header=False)
    np.save("new.npy", frames[1][["a", "b"]])
    assert table(command("predict train.csv new.npy --y 3"))[ADDED].equals(clean[ADDED])


def test_labelled_target_rows_are_used(command, frames, rng):
    far = pd.DataFrame({"a": rng.normal(10, size=100), "b": 0, "y": 7.0})
    far.to_csv("far.csv", index=False)
    Path("new.csv").write_text("a,b\n10.1,0\n9.9,0\n")
    assert table(command(LINE))["prediction"].max() < 2
    assert_allclose(table(command(f"{LINE} --labelled far.csv"))["prediction"], 7, atol=0.1)


@pytest.mark.parametrize("name", ["new.csv", "sub/../train.csv", "soft.csv", "hard.csv", "far.csv"])
def test_an_input_is_never_overwritten(command, frames, name):
    Path("sub").mkdir()
    Path("soft.csv").symlink_to("new.csv")
    Path("hard.csv").hardlink_to("train.csv")
    Path("far.csv").write_text("a,b,y\n0.5,1,2\n")
    before = Path(name).read_bytes()
    assert "would overwrite the input" in command(f"{LINE} --labelled far.csv -o {name}").error
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict train.csv new.csv --y z", "no column 'z'; the columns are step, a, b, y"),
        (f"{LINE} --columns a,y", "'y' is the column to predict"),
        (f"{LINE} -o out.xlsx", "end the name in one of .csv"),
        ("predict train.csv gone.csv --y y", "gone.csv: No such file"),
        ("predict - - --y y", "only one input can be standard input"),
        ("predict train.csv short.csv --y y", "short.csv: there is no column 'b'"),
        ("predict train.csv short.csv --y y --columns a", "short.csv, line 3: 'high'"),
    ],
)
def test_bad_input_is_one_message(command, frames, line, message):
    Path("short.csv").write_text("a\n0.5\nhigh\n1.5\n2.5\n")
    assert message in command(line).error


def test_wind_power_is_predicted_better_than_by_25_neighbours(command, data):
    lines = (data / "wind.csv").read_text().splitlines(keepends=True)
    Path("train.csv").write_text("".join(lines[:12_001]))
    Path("new.csv").write_text("".join(lines[:1] + lines[20_001:32_001]))
    done = command("predict train.csv new.csv --y Y --columns V -o out.csv")
    found = pd.read_csv("out.csv")
    assert len(found) == 12_000
    assert np.sqrt(np.mean((found["prediction"] - found["Y"]) ** 2)) < 14.8
    assert done.out.startswith("RMSE 14.")
