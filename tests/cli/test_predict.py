import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from markovshift import LocalKNeighborsRegressor, LocalPolynomialRegressor, NadarayaWatsonRegressor

ADDED = ["prediction", "neighbors", "radius", "std", "low", "high"]
FILES = "train.csv", "new.csv"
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


@pytest.mark.parametrize(
    ("flags", "fit", "scale"),
    [
        ("", LocalPolynomialRegressor(), False),
        ("--no-scale", LocalPolynomialRegressor(metric="euclidean"), False),
        ("--estimator local-knn", LocalKNeighborsRegressor(), True),
        ("--estimator nadaraya-watson --no-scale", NadarayaWatsonRegressor(), False),
    ],
)
def test_it_is_the_python_estimator(command, frames, flags, fit, scale):
    train, new = (pd.read_csv(name, float_precision="round_trip") for name in FILES)
    spread = train[["a", "b"]].std(ddof=0) if scale else 1
    fit, Q = fit.fit(train[["a", "b"]] / spread, train["y"]), new[["a", "b"]] / spread
    done = command(f"{LINE} {flags} --level 0.8")
    found = table(done)
    assert list(found) == ["step", "a", "b", "y", *ADDED, "error"]
    expected = *fit.estimate(Q), fit.predict(Q, return_std=True)[1], *fit.predict_interval(Q, 0.8)
    assert_allclose(found[ADDED], np.column_stack(expected), rtol=1e-6)
    assert f"80% intervals cover {new.y.between(found.low, found.high).mean():.1%}" in done.err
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
    assert [row[5:] == [""] * 6 for row in found[1:]] == [False, True, True, False]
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
        (f"{LINE} --estimator knn", "--estimator must be"),
        (f"{LINE} --level 90", "--level must"),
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


def test_text_columns_are_categories(command, rng):
    means = {"north": 0.0, "south": 5.0, "=east": -3.0}
    train = pd.DataFrame({"site": rng.choice(list(means), 300), "a": rng.normal(size=300)})
    train["y"] = train.site.map(means) + train.a + rng.normal(0, 0.1, 300)
    train.to_csv("train.csv", index=False)
    Path("new.csv").write_text("a,site\n1,south\n0, north\n0,\n0,=east\n0,west\n")
    done = command(f"{LINE} --columns site,a")
    found = table(done)
    assert_allclose(found["prediction"][:4], [6, 0, np.nan, -3], atol=0.1)
    assert found["std"][4] > 10 * found["std"][1]
    assert "holds west, which the fit never saw" in done.err
    assert "holds text" in command(f"{LINE} --columns site,a --estimator local-knn").error


def test_a_changed_response_is_told_from_a_covariate_shift(command, frames):
    assert "probably changed" not in command(LINE).err
    frames[1].assign(y=frames[1].y + 0.3).to_csv("new.csv", index=False)
    assert "probably changed" in command(LINE).err


@pytest.mark.parametrize("kind", ["local-polynomial", "local-knn"])
def test_wild_responses_are_named_and_harm_nothing_away_from_them(command, kind, rng):
    x = rng.normal(size=2000)
    y = 3 + np.sin(2 * x) + rng.normal(0, 0.3, 2000)
    y[[100, 700, 1200, 1900]] *= 1000
    pd.DataFrame({"x": x, "y": y}).to_csv("train.csv", index=False)
    done = command(f"predict train.csv train.csv --y y --estimator {kind}")
    assert "line 102, line 702, line 1202, line 1902" in done.err
    away = np.abs(x[:, None] - x[[100, 700, 1200, 1900]]).min(axis=1) > 0.4
    assert np.median(np.abs(table(done)["prediction"] - 3 - np.sin(2 * x))[away]) < 0.06


def test_a_remote_response_that_may_be_real_is_named_and_kept(command, rng):
    y = np.r_[10, rng.random(99)]
    pd.DataFrame({"x": rng.normal(size=100), "y": y}).to_csv("train.csv", index=False)
    assert "kept as possibly real: line 2" in command("predict train.csv train.csv --y y").err


def test_weights_weight_the_fit(command, rng):
    heavy = rng.random(200) < 0.5
    rows = {"a": rng.normal(size=200), "w": 1 + 8 * heavy, "y": 1.0 * heavy}
    pd.DataFrame(rows).to_csv("train.csv", index=False)
    found = table(command("predict train.csv train.csv --y y --weights w"))
    assert len(found) == 200
    assert found["prediction"].median() == pytest.approx(0.9, abs=0.05)
