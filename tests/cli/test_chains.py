import io
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from markovshift import load_chain
from markovshift.chains.catalogue import catalogue, descriptions
from markovshift.tables.read import read_table


def test_list_has_a_line_for_each_chain_and_experiment(command):
    lines = [tuple(line.split(maxsplit=1)) for line in command("list").out.splitlines()]
    assert {*catalogue().items(), *descriptions("experiments").items()} <= set(lines)


@pytest.mark.parametrize(("name", "columns"), [("ar1-slow", ["x"]), ("circle", ["x1", "x2"])])
def test_simulate_writes_pythons_path_to_the_last_bit(command, name, columns):
    assert command(f"simulate {name} -n 1e2 --seed 3 -o path.csv") == (0, "", "")
    table = read_table("path.csv")
    assert table.columns == columns
    assert_array_equal(table.frame(columns), load_chain(name).sample(100, rng=3))


def test_an_unseeded_path_can_be_repeated(command):
    first = command("simulate ar1-fast -n 5")
    assert command(f"simulate ar1-fast -n 5 --seed {first.err.split()[1]}").out == first.out
    assert command("simulate ar1-fast -n 5").out != first.out


def test_start_and_parameters(command):
    done = command("simulate ar1-fast -n 2 --start -8 --set sd=1e-9 --set phi=0.25")
    assert pd.read_csv(io.StringIO(done.out))["x"].tolist() == pytest.approx([-8, -2])


def test_a_matrix_is_simulated_by_its_labels(command):
    Path("p.csv").write_text("from,dry,=wet\ndry,0,1\n=wet,1,0\n")
    assert command("simulate p.csv -n 3 --start dry").out == "state\ndry\n'=wet\ndry\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ar1-fast -n -1", "-n must be a whole number"),
        ("ar1-fast -n 2.5", "-n must be a whole number"),
        ("ar1-fast -n 1e12", "at most 200,000,000"),
        ("ar1-fast -n 5 --start low", "--start takes 1 number"),
        ("gone.toml -n 5", "gone.toml"),
    ],
)
def test_bad_input_is_one_message(command, line, message):
    assert message in command(f"simulate {line}").error
