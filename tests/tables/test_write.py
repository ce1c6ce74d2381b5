import csv
import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from markovshift.errors import Notice
from markovshift.tables.write import write_table


def written(tmp_path, frame):
    write_table(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "-2+3", "-1-1"])
def test_a_formula_is_written_as_text(tmp_path, text, dtype):
    with pytest.warns(Notice, match="apostrophe"):
        rows = written(tmp_path, pd.DataFrame({text: pd.Series([text, "a"], dtype=dtype)}))
    assert rows == [[f"'{text}"], [f"'{text}"], ["a"]]


def test_numbers_and_ordinary_text_are_left_alone(tmp_path):
    cells = [
        "-1.5",
        "-1,5",
        "+3",
        "-1e-5",
        "-.5",
        "-inf",
        "-",
        "--",
        "-5%",
        "a=b",
        'a "b",\nc',
        "é",
    ]
    assert written(tmp_path, pd.DataFrame({"x": cells}))[1:] == [[cell] for cell in cells]


def test_floats_keep_their_last_bit(tmp_path, rng):
    values = rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)
    rows = written(tmp_path, pd.DataFrame({"x": values}))[1:]
    assert_array_equal(np.array(rows, dtype=float).ravel(), values)


def test_the_name_chooses_tabs_and_compression(tmp_path):
    write_table(pd.DataFrame({"a": [1], "b": [2]}), tmp_path / "out.tsv.gz")
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()) == b"a\tb\n1\t2\n"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    heard = []
    listener = threading.Thread(target=lambda: heard.append(pipe.read_text()), daemon=True)
    listener.start()
    write_table(pd.DataFrame({"a": [1]}), pipe)
    listener.join(10)
    assert heard == ["a\n1\n"]
    assert pipe.is_fifo()


def test_a_packed_file_records_its_own_name(tmp_path):
    write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.csv.gz")
    assert (tmp_path / "out.csv.gz").read_bytes()[10:18] == b"out.csv\0"
