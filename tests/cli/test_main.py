import os
import subprocess
import sys

import numpy as np
import pytest

import markovshift
from markovshift.cli.main import COMMANDS
from markovshift.cli.terminal import print_json, print_table

PROGRAM = [sys.executable, "-m", "markovshift"]


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_each_help_has_an_example(command, name):
    done = command(f"{name} --help")
    assert done.status == 0
    assert f"    markovshift {name}" in done.out


def test_version(command):
    assert command("--version").out == f"markovshift {markovshift.__version__}\n"


def loaded_by(line, folder):
    script = (
        "import atexit, sys; from markovshift.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    words = [sys.executable, "-c", script, *line.split()]
    done = subprocess.run(words, capture_output=True, text=True, check=True, cwd=folder)
    return set(done.stderr.split())


def test_help_loads_no_numerical_library(tmp_path):
    assert not loaded_by("gap --help", tmp_path) & {"numpy", "pandas"}


def test_gap_of_a_file_loads_only_what_it_needs(tmp_path, rng):
    np.savetxt(tmp_path / "x.txt", rng.normal(size=300))
    unneeded = {"sklearn", "scipy.stats", "matplotlib", "xarray", "networkx"}
    assert not loaded_by("gap x.txt", tmp_path) & unneeded


@pytest.mark.parametrize("line", ["list", "simulate iid-normal -n 1e5 --seed 0"])
def test_a_closed_pipe_ends_quietly(line):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_console_without_greek_letters_still_gets_the_list():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*PROGRAM, "list"], capture_output=True, check=True, env=environment)
    assert rb"\u03c6" in done.stdout


def test_json_is_strict(capsys):
    print_json({"a": np.array([1.5, np.nan, np.inf]), "b": np.int64(2), "c": (-np.inf,)})
    compact = "".join(capsys.readouterr().out.split())
    assert compact == '{"a":[1.5,null,"Infinity"],"b":2,"c":["-Infinity"]}'


def test_a_table_shows_markup_and_control_characters(capsys):
    print_table(["name", "x"], [["[red]\x1b[2J\n\x9b", 0.123456]])
    assert capsys.readouterr().out.splitlines()[1] == r"[red]\x1b[2J\n\x9b  0.1235"


@pytest.mark.parametrize("line", ["gap \x1b[2J.csv", "gap x --\x1b[2J", "list \x1b[2J"])
def test_no_error_passes_an_escape_to_the_terminal(line):
    done = subprocess.run([*PROGRAM, *line.replace("[2J", "]0;x").split(" ")], capture_output=True)
    assert done.returncode == 2
    assert b"\x1b" not in done.stderr
