"""A stored cell is reused only if it would come out the same."""

import os
import sqlite3
import threading
from contextlib import closing

import h5py
import numpy as np
import pytest
import tomli_w
import xarray as xr

import markovshift as ms

pytestmark = pytest.mark.filterwarnings("ignore:the earlier result", "ignore:stored cells")

HEAD = """
import functools, importlib, os, pathlib
import numpy as np
import markovshift as ms

def read():
    return float(pathlib.Path("value.txt").read_text())

def is_later(trial):
    return trial.rng.bit_generator.seed_seq.spawn_key[-1] == 2
"""
FUNCTION = {"regression": {"function": "mine:f"}}
MEASURE = {"sweep": {"n_source": [100]}, "measure": {"variables": [], "custom": {"m": "mine:m"}}}
READERS = {
    "file": ("def f(X): return read() * X", FUNCTION),
    "environment": ("def f(X): return float(os.environ['VALUE']) * X", FUNCTION),
    "eval": ("A = read()\ndef f(X): return eval('A * X')", FUNCTION),
    "frompyfunc": (
        "A = read()\ng = np.frompyfunc(lambda x: A * x, 1, 1)\ndef f(X): return g(X).astype(float)",
        FUNCTION,
    ),
    "npz": ("Z = np.load('z.npz')\ndef f(X): return Z['a'] * X", FUNCTION),
    "late import": ("def f(X):\n import beside\n return beside.A * X", FUNCTION),
    "named import": ("def f(X): return importlib.import_module('beside').A * X", FUNCTION),
    "far tail": ("def f(X): return np.where(X > 3.4, read(), X)", FUNCTION),
    "sigma": ("def f(X): return read() + 0 * X", {"regression": {"sigma": "mine:f"}}),
    "chain": (
        "class C(ms.Chain):\n initial_state = 0.0\n"
        " def __init__(self, phi): self.phi = phi\n"
        " def step(self, x, rng): return self.phi * x + self.sd() * rng.normal()\n"
        " def sd(self): return float(os.environ['VALUE'])",
        {"source": {"kind": "mine:C"}, "source_start": 0.0},
    ),
    "estimator at one size": (
        "class E:\n def fit(self, X, y): self.c = y.mean() + read() * (len(y) == 300)\n"
        " def predict(self, X): return np.full(len(X), self.c)",
        {"estimators": {"e": {"kind": "mine:E"}}},
    ),
    "file in a later repeat": (
        "def m(trial): return trial.y.mean() + read() * (is_later(trial))",
        MEASURE,
    ),
    "environment in a later repeat": (
        "NAME = 'VALUE'\ndef m(trial):\n"
        " return trial.y.mean() + float(os.getenv(NAME)) * (is_later(trial))",
        MEASURE,
    ),
    "compiled reader in a later repeat": (
        "import h5py\nDATA = pathlib.Path(__file__).parent / 'data'\ndef m(trial):\n"
        " with h5py.File(f'{DATA}/site_{trial.y.ndim}.h5') as file:\n"
        "  return trial.y.mean() + file['a'][()] * is_later(trial)",
        MEASURE,
    ),
    "database in a later repeat": (
        "import contextlib, sqlite3\ndef m(trial, path):\n"
        " with contextlib.closing(sqlite3.connect(path)) as base:\n"
        "  (a,) = base.execute('PRAGMA user_version').fetchone()\n"
        " return trial.y.mean() + a * is_later(trial)",
        MEASURE
        | {"measure": {"variables": [], "custom": {"m": {"kind": "mine:m", "path": "base"}}}},
    ),
    "cached file in a later repeat": (
        "A = functools.cache(read)\nA()\n"
        "def m(trial): return trial.y.mean() + A() * is_later(trial)",
        MEASURE,
    ),
    "cached file at one start": (
        "once = functools.cache(read)\ndef f(X): return np.where(X > 20, once(), X)",
        FUNCTION
        | {
            "sweep": {"n_source": [100], "source_start": [0.0, 100.0]},
            "estimators": {"line": {"kind": "sklearn.linear_model:LinearRegression"}},
        },
    ),
    "gap at one setting": (
        "class C(ms.AR1):\n def pseudo_spectral_gap(self):\n"
        "  return ms.AR1(self.phi / read()).pseudo_spectral_gap()",
        {"source": {"kind": "mine:C"}, "measure": {"variables": ["risk", "gap_source"]}},
    ),
    "measurement": (
        "def m(trial): return read() * trial.y.mean()",
        MEASURE,
    ),
}


@pytest.fixture
def study(spec, tmp_path, monkeypatch):
    """Write a spec and its module, with the value that the module reads in each of its ways."""
    monkeypatch.chdir(tmp_path)

    def write(way, value, **more):
        code, changes = READERS[way]
        (tmp_path / "study" / "data").mkdir(parents=True, exist_ok=True)
        (tmp_path / "study" / "mine.py").write_text(HEAD + code)
        (tmp_path / "study" / "beside.py").write_text(f"A = {value}")
        (tmp_path / "value.txt").write_text(str(value))
        np.savez(tmp_path / "z.npz", a=value)
        with h5py.File(tmp_path / "study" / "data" / "site_1.h5", "w") as file:
            file["a"] = value
        with closing(sqlite3.connect(tmp_path / "base")) as base:
            base.execute(f"PRAGMA user_version = {value}")
        monkeypatch.setenv("VALUE", str(value))
        (tmp_path / "study" / "spec.toml").write_text(tomli_w.dumps(spec | changes | more))
        return tmp_path / "study" / "spec.toml"

    return write


@pytest.mark.parametrize("way", READERS)
def test_what_code_reads_when_it_is_called_is_a_setting(study, computed, way):
    first, _ = computed(study(way, 1))
    assert first.attrs["failed_cells"] == 0
    assert computed(study(way, 1))[1] == 0
    path = study(way, 7, repeats=5)
    changed, _ = computed(path)
    xr.testing.assert_equal(changed, ms.run(path, n_jobs=1))
    assert not changed.isel(repeat=slice(3)).equals(first)


def test_workers_get_the_same_numbers_from_such_code(study, spec):
    ways = ["eval", "frompyfunc", "npz", "late import", "named import"]
    path = study("file", 3)
    for number, way in enumerate(ways):
        (path.parent / f"way{number}.py").write_text(HEAD + READERS[way][0])
    sweep = {"regression.function": ["mine:f", *(f"way{i}:f" for i in range(len(ways)))]}
    path = study("file", 3, sweep=sweep, n_source=50, repeats=1)
    with pytest.warns(ms.Notice, match="in this process alone.*globals"):
        risk = ms.run(path, n_jobs=2).risk.values.ravel()
    assert risk == pytest.approx([risk[0]] * 6, rel=1e-12)


def test_a_measurement_that_never_repeats_costs_only_its_own_cells(spec, computed):
    spec["regression"]["function"] = lambda X: X
    spec["measure"]["custom"] = {"luck": lambda trial: int.from_bytes(os.urandom(6))}
    spec["measure"]["variables"] = ["risk", "fit_time"]
    computed(spec)
    with pytest.warns(ms.Notice, match="stored cells of luck were computed anew"):
        assert computed(spec)[1] == 12


def test_resuming_repeats_one_cell_of_each_task(spec, computed, tmp_path):
    log = str(tmp_path / "calls")

    def logged(trial):
        with open(log, "a") as file:  # noqa: PTH123
            file.write("x")
        return trial.y[0]

    spec["measure"]["custom"] = {"logged": logged}
    computed(spec)
    computed(spec)
    assert len((tmp_path / "calls").read_text()) == 12 + 4


def test_a_file_that_the_code_writes_is_no_setting(spec, computed, tmp_path):
    log = tmp_path / "calls.txt"
    log.write_text("calls: ")

    def counted(trial):
        log.write_text(log.read_text() + "|")
        return trial.y.mean()

    spec["measure"]["custom"] = {"m": counted}
    assert [computed(spec)[1] for _ in range(2)] == [24, 0]


def test_fresh_computes_every_cell_and_keeps_them(spec, computed):
    first, cells = computed(spec)
    again, recomputed = computed(spec, fresh=True)
    assert (recomputed, computed(spec)[1]) == (cells, 0)
    xr.testing.assert_identical(first, again)


def test_what_cannot_be_read_is_said(spec, computed):
    lock = threading.Lock()
    spec["regression"]["function"] = lambda X: X * (not lock.locked())
    with pytest.warns(ms.Notice, match="holds a lock.*computed anew in every run"):
        computed(spec)


def test_an_annotated_class_resumes(spec, computed, tmp_path):
    (tmp_path / "typed.py").write_text(
        "import abc, dataclasses, functools, typing\nimport numpy as np\nimport markovshift as ms\n"
        "class Pair(typing.NamedTuple):\n a: float\n b: float = 0.0\n"
        "@dataclasses.dataclass\nclass Slope(abc.ABC):\n a: float = 2.0\n"
        " def of(self, X: np.ndarray) -> np.ndarray: return Pair(self.a).a * X\n"
        "@functools.cache\ndef slope(a: float) -> Slope: return Slope(a)\n"
        "def f(X: np.ndarray) -> np.ndarray: return slope(2.0).of(X)\n"
        "class Walk(ms.Chain):\n initial_state: float = 0.0\n"
        " def __init__(self, phi: float) -> None: self.phi = phi\n"
        " def step(self, x: np.ndarray, rng) -> np.ndarray: return self.phi * x + rng.normal()\n"
    )
    spec.update(source={"kind": "typed:Walk"}, source_start=0, regression={"function": "typed:f"})
    (tmp_path / "typed.toml").write_text(tomli_w.dumps(spec))
    assert [computed(tmp_path / "typed.toml")[1] for _ in range(2)] == [12, 0]
