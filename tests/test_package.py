"""What holds for the package as a whole."""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

import markovshift as ms

SOURCE = Path(ms.__file__).parent
LAYERS = [
    "cli", "plots", "experiments", "risk", "samples", "similarity", "regression", "chains",
    "diagnostics", "matrices", "gap", "laws", "neighbors", "tables",
]  # fmt: skip
PUBLIC = [getattr(p, name) for p in (ms, ms.plots) for name in p.__all__ if name != "plots"]


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_down_the_layout(layer):
    above = tuple(f"markovshift.{name}." for name in LAYERS[: LAYERS.index(layer)])
    upward = [
        (path.name, module)
        for path in [*SOURCE.glob(f"{layer}/*.py"), *SOURCE.glob(f"{layer}.py")]
        for module in imported_modules(path)
        if f"{module}.".startswith(above)
    ]
    assert upward == []


def test_no_files_import_each_other_even_inside_functions():
    files = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): path
        for path in SOURCE.rglob("*.py")
    }
    imports = nx.DiGraph(
        (name, other)
        for name, path in files.items()
        for imported in imported_modules(path)
        for other in (imported, imported.rpartition(".")[0])
        if other in files
    )
    assert [part for part in nx.strongly_connected_components(imports) if len(part) > 1] == []


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_every_public_name_has_a_full_docstring(thing):
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert sections["References"].strip()
    assert ">>> " in sections["Examples"]
    assert isinstance(thing, type) or sections["Returns"].strip()
    if isinstance(thing, type) and issubclass(thing, BaseException):
        return
    # A result, which no user builds, describes its fields as attributes.
    listed = sections.get("Parameters", sections.get("Attributes", ""))
    heads = " ".join(re.findall(r"(?m)^\S[^:\n]*", listed))
    names = {name for name in inspect.signature(thing).parameters if not name.startswith("_")}
    assert names <= set(re.findall(r"\w+", heads))


def test_importing_the_package_loads_no_heavy_library():
    loaded = python("import sys, markovshift; print(*sys.modules)").split()
    assert not {"numpy", "numba", "scipy", "sklearn", "pandas", "xarray"} & set(loaded)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "markovshift", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "markovshift"


def test_it_works_where_no_cache_can_be_written(copy):
    # Permissions do not stop root, but a file in the place of each cache folder does.
    for folder in [copy, *filter(Path.is_dir, copy.iterdir())]:
        (folder / "__pycache__").touch()
    nowhere = str(copy / "__init__.py" / "home")
    environment = {"PATH": os.environ["PATH"], "HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    code = (
        "import markovshift as ms\n"
        "fit = ms.NadarayaWatsonRegressor(1.0).fit([[0], [1], [5]], [1, 2, 9])\n"
        "print(ms.__file__, fit.predict([[0.5]]))"
    )
    assert python(code, cwd=copy.parent, env=environment) == f"{copy / '__init__.py'} [1.5]"


def test_a_cached_kernel_follows_an_edit_to_one_that_it_calls(copy):
    header = "from markovshift._compiled import inlined, kernel\n"
    (copy / "outer.py").write_text(
        f"{header}from markovshift.inner import value\n@kernel\ndef call(): return value()"
    )
    for value in ("1", "22"):
        (copy / "inner.py").write_text(f"{header}@inlined\ndef value(): return {value}")
        assert python("from markovshift.outer import call; print(call())", cwd=copy.parent) == value


@pytest.mark.parametrize("terminal", [True, False])
def test_compiling_is_announced_once_and_only_on_a_terminal(copy, terminal):
    (copy / "slow.py").write_text(
        "from markovshift._compiled import kernel\n@kernel\ndef double(x): return 2 * x"
    )
    code = (
        "import io, sys\n"
        f"sys.stderr = type('Screen', (io.StringIO,), dict(isatty=lambda _: {terminal}))()\n"
        "from markovshift.slow import double\n"
        "double(1), double(1.0)\n"
        "print(sys.stderr.getvalue().count('compiling'))"
    )
    assert [python(code, cwd=copy.parent) for _ in range(2)] == [str(int(terminal)), "0"]


def test_the_kernels_give_the_same_numbers_when_interpreted():
    code = """
import numpy as np, markovshift as ms
rng = np.random.default_rng(0)
for dim in (1, 3):
    X, y = rng.random((150, dim)).round(1), rng.random(150)
    fits = ms.NadarayaWatsonRegressor(0.3), ms.LocalKNeighborsRegressor("constant", k=5)
    for fit in fits:
        print(*fit.fit(X, y).predict(X[:5] + 0.01))
chain = ms.FiniteChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]])
print(chain.pseudo_spectral_gap().value, ms.estimate_gap(chain.sample(500, rng=0)).value)
print(ms.estimate_gap(ms.AR1(0.5).sample(500, rng=0)).value)
"""
    plain, compiled = (
        list(map(float, python(code, env=os.environ | {"NUMBA_DISABLE_JIT": off}).split()))
        for off in "10"
    )
    assert plain == pytest.approx(compiled, rel=1e-9)
