from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist


@pytest.fixture
def samples(command, rng):
    source, target = rng.normal(size=(2, 400, 2)) * [1, 100]
    target[5], target[9] = np.nan, [50, 0]
    pd.DataFrame(source, columns=["a", "b"]).to_csv("source.csv")
    pd.DataFrame(target, columns=["A", "B"])[["B", "A"]].to_csv(
        "target.csv", index=False, na_rep="NA"
    )
    return source, np.delete(target, 5, axis=0)


@pytest.mark.parametrize("scale", [True, False])
def test_the_json_agrees_with_brute_force(command, samples, scale):
    source, target = samples
    found = command("shift source.csv target.csv --json" + ("" if scale else " --no-scale")).json
    unit = source.std(axis=0) if scale else 1
    nearest = cdist(target / unit, source / unit).min(axis=1)
    assert_allclose(found["uncovered"], [np.mean(nearest > h) for h in found["h"]])
    assert len(found["rho"]) == len(found["h"])
    assert found["columns"] == ["a", "b"]


def test_the_worst_row_is_named_by_its_line_and_the_verdict_comes_last(command, samples):
    done = command("shift source.csv target.csv --plot shift.png")
    assert done.out.split("worst covered")[1].splitlines()[1].startswith("line 11 ")
    assert done.out.splitlines()[-1].startswith("The source covers the target")
    assert "columns used: a, b " in done.err
    assert Path("shift.png").exists()
    assert command("shift source.csv target.csv --json").json["worst_rows"][0] == 9


def test_two_chains_get_their_exact_gaps_and_rho(command):
    Path("wide.toml").write_text('kind = "ar1"\nphi = 0.5\nsd = 2\n')
    found = command("shift ar1-fast wide.toml -n 2000 --json").json
    assert found["source_gap"]["value"] == pytest.approx(0.75)
    assert set(found["law_rho"]) == {"Infinity"}
    found = command("shift wide.toml ar1-fast --json").json
    assert_allclose(found["rho"][-6:], found["law_rho"][-6:], rtol=0.1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("source.csv ar1-fast", "two tables or two chains"),
        ("ar1-fast circle", "one space"),
        ("ar1-fast ar1-slow --columns x", "are for tables"),
        ("source.csv target.csv --columns 1", "target.csv: there is no column"),
    ],
)
def test_bad_input_is_one_message(command, samples, line, message):
    assert message in command(f"shift {line}").error


def test_summer_does_not_cover_winter(command, data):
    hours = pd.read_csv(data / "bike_hour.csv")
    hours[hours["season"] == 3].to_csv("summer.csv", index=False)
    hours[hours["season"] == 1].to_csv("winter.csv", index=False)
    found = command("shift summer.csv winter.csv --columns hr,temp,hum --json").json
    assert (found["covered"], found["culprit"]) == (False, "temp")


def test_a_column_of_text_is_refused_as_such(command):
    Path("a.csv").write_text("x,sky\n" + "1.5,sun\n0.5,rain\n" * 20)
    assert "only columns of numbers" in command("shift a.csv a.csv --columns sky").error


def test_finite_chains_whose_states_lie_in_other_places_are_refused(command):
    for name, states in [("a", ["dry", "wet"]), ("b", ["wet", "dry"])]:
        table = f'kind = "finite"\nmatrix = [[0.9, 0.1], [0.4, 0.6]]\nstates = {states}\n'
        Path(f"{name}.toml").write_text(table)
    assert "'dry'" in command("shift a.toml b.toml").error
