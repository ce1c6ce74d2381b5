"""Every option that a refusal offers gets the file read."""

import gzip
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from markovshift.cli.main import app

N = 120
A, B = np.random.default_rng(0).normal(size=(2, N)).round(3)
DAYS = pd.date_range("2020-01-01", periods=N).strftime("%Y-%m-%d")
OPTION = re.compile(
    r"(?:pass|or) ((?:--[a-z-]+(?: (?:(?:'[^']*'|\"'\")+|(?!--|to |if )[^\s;,]+))? ?)+)"
)


def rows(pattern, **columns):
    frame = pd.DataFrame({"a": A, "b": B, "i": range(N), **columns}, dtype=object)
    return "".join(pattern.format(**row) + "\n" for row in frame.to_dict("records"))


def with_cell(cell, row=60):
    return "a,b\n" + rows("{a},{b}", b=[cell if i == row else b for i, b in enumerate(B)])


REFUSED = {
    "a word": with_cell("not read"),
    "a word with a quote": with_cell("n'a pas"),
    "a long word": with_cell("the instrument was away to be calibrated " * 2),
    "a word like an option": with_cell("--x"),
    "a word near the top": with_cell("err", 3),
    "a word near the end": with_cell("err", N - 2),
    "an infinity": with_cell("-inf"),
    "an overflow": with_cell("1e999"),
    "a code": "a,b\n" + rows("{a},{b}", b=np.where(A > 1, -200, B)),
    "a code with a comma": "a;b\n" + rows("{a};{b}", b=np.where(A > 1, -99.9, B)).replace(".", ","),
    "a footer": "a b\n" + rows("{a} {b}") + "Loop time of 1.2 on 4 procs\n\nTotal wall time\n",
    "a last row cut short": "#! FIELDS time a b\n" + rows("{i} {a} {b}") + "120 0.3",
    "a footer of two cells": "a;b\n" + rows("{a};{b}") + "Source;the office\n",
    "a long row near the top": "a,b\n1,2\n3,4,5,6\n" + rows("{a},{b}"),
    "too few names": "site,north\n" + rows("{a},{b},{a},{b}"),
    "one number or two": rows("{k},{m}", k=np.arange(N) * 7 % 9 + 1, m=np.arange(N) * 5 % 7 + 1),
    "an ambiguous mark": "a;b\n" + rows("{k},234;1", k=np.arange(N) * 7 % 9 + 1),
    "shuffled": "date,a\n" + rows("{d},{a}", d=DAYS[np.argsort(B)]),
    "stations": "date,the site,a\n" + rows("{d},{s},{a}", d=DAYS[:40].repeat(3), s=[*"xyz"] * 40),
    "weights": "a,weight\n" + rows("{a},{w}", w=np.arange(N) * 7 % 5 + 1),
    "unnamed weights": rows("{w} {a} {b}", w=np.random.default_rng(0).geometric(0.4, N)),
    "a counter that restarts": rows("{k} {a}", k=np.arange(N) % 40 + 1),
    "a rare state": "s\n" + rows("{s}", s=["six" if i == 60 else i * i % 5 for i in range(N)]),
    "a matrix": "0.9,0.1\n0.2,0.8\n",
    "a packed sparse matrix": gzip.compress(
        b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1\n2 1 1\n"
    ),
    "UTF-16 without a mark": ("a,b\n" + rows("{a},{b}")).encode("utf-16-le"),
    "big-endian UTF-16": ("a,b\n" + rows("{a},{b}")).encode("utf-16-be"),
}


def gap(*words):
    return CliRunner().invoke(app, ["gap", "t.txt", "--json", *words], catch_exceptions=False)


@pytest.mark.parametrize("kind", REFUSED)
def test_following_the_advice_reads_the_file(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = REFUSED[kind]
    Path("t.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    refusal = gap()
    assert refusal.exit_code == 2
    message = refusal.stderr.partition("error: ")[2]
    offers = OPTION.findall(message.strip())
    assert offers, message
    for offer in offers:
        followed = gap(*shlex.split(offer))
        assert followed.exit_code == 0, f"{message}\n{offer}\n{followed.stderr}"
        assert 0 <= json.loads(followed.stdout)["value"] <= 1
