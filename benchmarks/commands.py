"""How soon the commands answer, and how fast a large file is read.

Run as ``python -m benchmarks.commands``.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import best_time, measure_process, publish, table
from markovshift import AR1
from markovshift.tables.columns import choose_columns
from markovshift.tables.read import read_table

SMALL_ROWS = 2_000
LARGE_ROWS = 1_000_000
COMMANDS = {
    "--help": 0.3,
    "predict --help": 0.3,
    "list": 2,
    "simulate ar1-slow -n 2000 --seed 0": 2,
    "gap ar1-slow": 2,
    "gap matrix.csv --matrix": 2,
    "gap source.csv": 2,
    "shift source.csv target.csv": 2,
    "predict source.csv target.csv --y y": 2,
}


def write_small_files(folder):
    for seed, name in enumerate(["source.csv", "target.csv"]):
        X = AR1(0.8, mean=seed / 2, dim=2).sample(SMALL_ROWS, rng=seed)
        y = np.sin(X).sum(axis=1) + np.random.default_rng(seed + 2).normal(size=SMALL_ROWS)
        pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(folder / name, index=False)
    (folder / "matrix.csv").write_text("0.5,0.5,0\n0,0.5,0.5\n0.75,0,0.25\n")


def start_up(folder):
    for command, goal in COMMANDS.items():

        def work(command=command):
            words = [sys.executable, "-m", "markovshift", *command.split()]
            subprocess.run(words, cwd=folder, capture_output=True, check=True)

        work()  # compiles
        seconds, _ = best_time(work, budget=3, repeats=5)
        yield {"command": f"`markovshift {command}`", "seconds": seconds, "goal": goal}


def reading(folder):
    values = np.random.default_rng(0).normal(size=(LARGE_ROWS, 5))
    plain = pd.DataFrame(values, columns=list("abcde")).to_csv(index=False)
    german = plain.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    files = {
        "commas": (plain, {}),
        "title, semicolons, decimal commas, CRLF": (
            f"Trial 7\r\n\r\n{german}",
            {"sep": ";", "decimal": ",", "skiprows": 2},
        ),
    }
    wide = values[:200_000].reshape(200, -1)
    files["200 rows of 5,000 columns"] = pd.DataFrame(wide).add_prefix("b").to_csv(index=False), {}
    path = folder / "large.csv"
    for name, (text, told) in files.items():
        path.write_bytes(text.encode())

        def ours():
            found = read_table(path)
            return found.frame(choose_columns(found, states=True))

        seconds, frame = best_time(ours, budget=3)
        assert np.array_equal(frame, wide if "columns" in name else values)
        peer, theirs = best_time(lambda told=told: pd.read_csv(path, **told), budget=3)
        assert np.allclose(theirs, frame, rtol=1e-12, atol=1e-15)
        _, megabytes = measure_process(
            "from markovshift.tables.read import read_table", f"read_table({str(path)!r})"
        )
        yield {
            "file": name,
            "MB": round(path.stat().st_size / 1e6),
            "seconds": seconds,
            "pandas, told the layout": peer,
            "peak memory, MB": round(megabytes),
        }


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_small_files(folder)
        publish(
            "commands",
            "Commands and files",
            "## Start-up",
            "Wall time of a whole new process, the best of a few once the kernels are compiled. "
            f"The tables have {SMALL_ROWS:,} rows and three columns.",
            table(list(start_up(folder))),
            "## A large file",
            f"{LARGE_ROWS:,} rows of five 17-digit numbers, each read back to the last bit. "
            "The reader works out the encoding and the layout, and then calls pandas' parser, "
            "so that parser alone is the floor.",
            table(list(reading(folder))),
        )


if __name__ == "__main__":
    main()
