"""Damaged files of every format give a result or a message that names the file."""

import gzip
import io
import os
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from markovshift.chains.catalogue import builtin_files
from markovshift.chains.spec import load_chain
from markovshift.cli.inputs import trajectories
from markovshift.experiments.spec import load_spec
from markovshift.tables.columns import choose_columns
from markovshift.tables.matrix import read_matrix
from markovshift.tables.samples import complete_sample

pytestmark = [
    pytest.mark.filterwarnings("ignore::markovshift.errors.Notice"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

TRIALS = int(os.environ.get("FUZZ_TRIALS", "25"))  # for each sample
A, B = np.random.default_rng(0).normal(size=(2, 30)).round(2)
HOURS = pd.date_range("1999-12-31 10:00", periods=30, freq="h")
FRAME = pd.DataFrame({"time": HOURS, "a": A, "state": np.where(B > 0, "up", "down")})


def rows(pattern):
    return "".join(
        pattern.format(i=i, t=t, a=a, b=b, w=i % 3 + 1, c=i // 15) + "\n"
        for i, (t, a, b) in enumerate(zip(HOURS, A, B, strict=True))
    )


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


TEXTS = {
    "plain": FRAME.to_csv(),
    "german": "Versuch 7\n\nDatum;a;b\n" + rows("{t:%d/%m/%y %H:%M};{a};{b}").replace(".", ","),
    "date parts": "y m d h a\n" + rows("{t:%Y %m %d %H} {a}"),
    "packed dates": "p,chain,a\n" + rows("{t:%Y%m%d%H},{c},{a}"),
    "weighted": "# weight minuslogpost a\n" + rows("{w} {b} {a}"),
    "grace": '@TYPE xy\n@ s0 legend "a"\n' + rows("{i} {a}"),
    "plumed": "#! FIELDS time a\n" + rows("{i} {a}"),
    "logger": '"TOA5","m"\n"TIMESTAMP","RECORD","a"\n"TS","RN","V"\n' + rows('"{t}",{i},{a}'),
    "stan": "# method = sample\n# num_warmup = 4\n# save_warmup = 1\nlp__,a\n" + rows("{b},{a}"),
    "matrix": ",x,y\nx,1/3,2/3\ny,0.5,0.5\n",
    "sparse": "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1\n2 1 1\n",
}
BINARIES = {
    "npy": saved(lambda file: np.save(file, np.column_stack([A, B]))),
    "parquet": FRAME.to_parquet(),
    "netcdf": bytes(xr.Dataset({"a": ("time", A)}, {"time": range(30)}).to_netcdf(engine="scipy")),
    "xlsx": saved(FRAME.to_excel),
    "gzip": gzip.compress(TEXTS["plain"].encode()),
}
WORDS = [
    *',;\t "#@&\n-',
    *["", "0", "-1", "1e308", "-1e308", "1e-320", "inf", "nan", "9" * 30, "1,5", "2/0", "NA", "é"],
    *["time", "chain", "weight", "31/02/99", "0001-01-01", "25:61", "true", "[]", "{}", '"a"'],
]


def mutated(text, rng):
    """The text with a few words replaced, or lines moved, repeated or cut off."""
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.7:
            parts = re.split(r"([\w.:/-]+)", text)
            old, new = parts[at := rng.integers(len(parts))], WORDS[rng.integers(len(WORDS))]
            parts[at] = new
            text = text.replace(old, new) if old and rng.random() < 0.2 else "".join(parts)
        else:
            lines = text.splitlines(keepends=True)
            start, stop, resume = rng.integers(len(lines) + 1, size=3)
            text = "".join(lines[:start] + lines[stop:resume])
    return text


def damaged(data, rng):
    found = np.frombuffer(data, np.uint8).copy()
    found[rng.integers(8, len(found), size=2)] = rng.integers(256, size=2)
    return found[: None if rng.random() < 0.8 else rng.integers(len(found))].tobytes()


USES = [
    lambda table: trajectories([table], [], None, False),
    lambda table: complete_sample(table, choose_columns(table, states=False), None, "left out"),
    read_matrix,
]


def refusal(work, *arguments):
    try:
        work(*arguments)
    except ValueError as error:
        return error
    return None


@pytest.mark.parametrize("kind", [*TEXTS, *BINARIES])
def test_a_damaged_table(read, kind):
    rng = np.random.default_rng(list(kind.encode()))
    for _ in range(TRIALS):
        content = mutated(TEXTS[kind], rng) if kind in TEXTS else damaged(BINARIES[kind], rng)
        tables = []
        errors = [refusal(lambda content=content, found=tables: found.append(read(content)))]
        errors += [refusal(use, table) for use in USES for table in tables]
        for error in filter(None, errors):
            assert "t.csv" in str(error), content
            # Only a format's own library may fail in a way that the reader did not foresee.
            assert not error.__cause__ or kind in (*BINARIES, "sparse"), content


@pytest.mark.parametrize("name", list(builtin_files("experiments"))[::3])
def test_a_damaged_spec(name, tmp_path):
    rng = np.random.default_rng(list(name.encode()))
    text = re.sub(r"(?m)^#.*\n", "", builtin_files("experiments")[name].read_text(encoding="utf-8"))
    for _ in range(TRIALS):
        (path := tmp_path / "s.toml").write_text(content := mutated(text, rng), encoding="utf-8")
        assert "s.toml" in str(refusal(load_spec, path) or path), content


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a parameter of 1e308 may overflow
@pytest.mark.parametrize("name", list(builtin_files("chains"))[::3])
def test_a_damaged_chain(name, tmp_path):
    rng = np.random.default_rng(list(name.encode()))
    text = re.sub(
        r"(?m)^(?:#|description).*\n", "", builtin_files("chains")[name].read_text("utf-8")
    )
    for _ in range(TRIALS):
        # Most damage to a key is caught by its name, so damage a value too.
        old = rng.choice(re.findall(r"(?<=[ \[])-?\d[\d.e-]*|\"[\w-]+\"", text))
        for content in (mutated(text, rng), text.replace(old, rng.choice(WORDS), 1)):
            (path := tmp_path / "c.toml").write_text(content, encoding="utf-8")
            assert re.search(r"c\.toml|chain", str(refusal(load_chain, path) or path)), content
