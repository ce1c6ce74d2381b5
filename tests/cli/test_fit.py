from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from markovshift import FiniteChain


def test_the_rain(command, data):
    line = f"fit {data / 'rain.csv'} --columns rain"
    text, found = command(line).out, command(f"{line} --json").json
    for part in "0.6606 ± 0.02", "0.5009", "95% interval", "p = 0.0113", "reversibility":
        assert part in text
    assert found["counts"][0] == [362, 126, 60]
    assert (found["gap"]["method"], found["order_test"]["df"]) == ("estimated", 12)


@pytest.mark.parametrize(
    "states", [["dry", "wet", "a, b"], [0, 1, 2], [10, 2, 7], ["from", "é", "x"]]
)
def test_other_commands_read_the_matrix(states, command, rng):
    x = np.array(states)[rng.choice(3, 500, p=[0.6, 0.3, 0.1])]
    pd.DataFrame({"sky": x}).to_csv("x.csv", index=False)
    fitted = command("fit x.csv -o m.csv --json").json["gap"]["value"]
    assert fitted == pytest.approx(FiniteChain.fit(x).pseudo_spectral_gap().value)
    assert f"gap {fitted:.6g} at" in command("gap m.csv --matrix").out
    assert command("simulate m.csv -n 300 --seed 0 -o y.csv").status == 0
    assert set(pd.read_csv("y.csv").iloc[:, -1]) == set(states)


def test_histories_with_a_lag(command):
    runs = ["AABD", "ABBAAB", "BBD", "AXAABD", "BABAA"]
    rows = [(f"firm {i}", state) for i, run in enumerate(runs) for state in run]
    pd.DataFrame(rows, columns=["firm", "rating"]).to_csv("x.csv", index=False)
    found = command("fit x.csv --runs firm --absorbing D --unassigned X --lag 2 --json").json
    fit = FiniteChain.fit([list(run) for run in runs], lag=2, absorbing="D", unassigned="X")
    assert found["states"] == ["A", "B", "D"]
    assert found["steps_to_absorption"] == pytest.approx(2 * fit.hitting_times("D"))


def test_counts(command):
    Path("c.csv").write_text(",a,b\na,90,10\nb,20,80\n")
    assert command("fit c.csv --counts --json").json["standard_errors"][1] == pytest.approx(
        [0.04] * 2
    )
    assert "pass --counts" in command("fit c.csv").error
    assert "given alone" in command("fit c.csv --counts --runs a").error


def test_numbered_states_in_several_files_with_a_figure(command, rng):
    for name in "ab":
        np.savetxt(f"{name}.txt", rng.integers(-1, 15, 2000), "%d")
    done = command("fit a.txt b.txt --unassigned -1 --reversible --plot t.png")
    assert done.out.startswith("15 states")
    assert "too large to print" in done.out
    assert Path("t.png").stat().st_size > 1000


def test_the_input_is_not_overwritten(command):
    Path("x.csv").write_text(text := "s\na\nb\na\n")
    assert command("fit x.csv -o x.csv").error
    assert Path("x.csv").read_text() == text


def test_the_years_of_a_panel_are_never_part_of_the_state(command):
    runs = ["AAB", "ABBA", "BBA", "BABAA"]
    rows = [(f"f{i}", 2000 + t, state) for i, run in enumerate(runs) for t, state in enumerate(run)]
    pd.DataFrame(rows, columns=["firm", "year", "rating"]).to_csv("x.csv", index=False)
    assert command("fit x.csv --runs firm").out.startswith("2 states, 11 transitions")
    assert command("fit x.csv --runs firm --clock year --json").json["states"] == ["A", "B"]
