import importlib
import subprocess
import sys
import threading
from functools import cached_property, partial

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

import markovshift
from markovshift.experiments.fingerprint import Fingerprints


def digest(*values):
    return Fingerprints()(*values)


def defined(source, name="f"):
    namespace = {"np": np}
    exec(source, namespace)
    return namespace[name]


EDITS = {
    "constant": "def f(x): return x * {}",
    "default": "def f(x, a={}): return x * a",
    "keyword default": "def f(x, *, a={}): return x * a",
    "global": "A = {}\ndef f(x): return x * A",
    "array": "A = np.zeros(5000); A[2500] = {}\ndef f(x): return x * A",
    "helper": "def g(x): return x * {}\ndef f(x): return g(x)",
    "helper of a comprehension": "def g(x): return x * {}\ndef f(x): return [g(v) for v in x]",
    "closure": "def make(a): return lambda x: a * x\nf = make({})",
    "recursion": "def g(x): return f(x - {})\ndef f(x): return g(x) if x > 0 else 0",
    "method": "class C:\n def __call__(self, x): return x * {}\nf = C()",
    "inherited method": "class B:\n def m(self): return {}\nclass C(B): pass\nf = C().m",
    "property": "class C:\n @property\n def a(self): return {}\nf = C()",
    "cached helper": "import functools\n@functools.cache\ndef g(): return {}\ndef f(x): return g()",
    "vectorised": "f = np.vectorize(lambda x: x * {})",
    "compiled": "import numba\n@numba.njit\ndef f(x): return x * {}",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C:\n a: int = {}\nf = C()",
    "table": "import pandas\nT = pandas.DataFrame(dict(a=[0, {}]))\ndef f(x): return T",
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_anywhere_in_a_function_is_seen_and_a_comment_is_not(source):
    first = digest(defined(source.format(2)))
    assert first == digest(defined("# a comment\n\n" + source.format(2)))
    assert first != digest(defined(source.format(3)))


def test_a_part_of_a_cycle_met_earlier_still_covers_the_rest():
    def digests(value):
        f = defined(f"def g(x): return f(x)\ndef f(x): return g(x) + {value}")
        fingerprint = Fingerprints()
        return fingerprint(f), fingerprint(f.__globals__["g"])

    assert digests(1)[1] != digests(2)[1]


def test_spellings_of_a_number_are_one_setting_but_not_to_scikit_learn():
    assert digest(1000) == digest(1e3) == digest(np.int32(1000)) != digest("1000")
    assert digest(1) != digest(True)
    forest = RandomForestRegressor
    assert digest(forest(max_features=1)) != digest(forest(max_features=1.0))


def test_library_functions_and_laws_are_told_apart():
    values = [np.sin, np.cos, np.mean, np.median, partial(np.power, 2), partial(np.power, 3)]
    values += [stats.norm(0, 1), stats.norm(0, 2), stats.cauchy(0, 1)]
    values += [stats.Normal(mu=0, sigma=1), stats.Normal(mu=0, sigma=2)]
    assert len({digest(value) for value in values}) == len(values)


def test_a_cache_is_ignored_but_the_same_attribute_set_by_a_constructor_is_not():
    class Lazy:
        @cached_property
        def law(self):
            return 1

    class Given(Lazy):
        def __init__(self, law):
            self.law = law

    used = Lazy()
    assert used.law == 1
    assert digest(used) == digest(Lazy())
    assert digest(Given(1)) != digest(Given(2))


def test_what_cannot_be_read_is_never_taken_for_the_same():
    lock = threading.Lock()
    assert digest(lock) != digest(lock)


def test_the_version_is_a_setting(monkeypatch):
    before = digest(1)
    monkeypatch.setattr(markovshift, "__version__", "99")
    assert digest(1) != before


def test_a_digest_is_the_same_in_another_process():
    script = (
        "import numpy as np, scipy.stats as stats, markovshift as ms\n"
        "from markovshift.experiments.fingerprint import Fingerprints\n"
        "np.random.default_rng().random(); stats.norm().rvs()\n"
        "print(Fingerprints()(lambda x: np.sin(x) in {'a', 'b', 'c'}, "
        "ms.CopulaAR1(stats.beta(2, 1), 0.5), ms.FiniteChain([[0.5, 0.5], [0.1, 0.9]])))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert first == second


def test_a_package_installed_again_under_one_version_is_a_new_setting(tmp_path, monkeypatch):
    def installed(place, factor):
        package = tmp_path / place / "site-packages" / "my_lab"
        package.mkdir(parents=True)
        (package / "__init__.py").write_text("def f(x):\n from .core import A\n return A * x")
        (package / "core.py").write_text(f"A = {factor}")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(package.parent)
            function = importlib.import_module("my_lab").f
            found = digest(function)
        del sys.modules["my_lab"]
        return found

    assert installed("a", 2) == installed("b", 2) != installed("c", 3)
