import subprocess
import sys

CODE = """
import runpy, markovshift as ms
from numba.extending import is_jitted
from markovshift.neighbors import line, locations

def loaded():
    found = (value for module in (line, locations) for value in vars(module).values())
    return sum(len(kernel.signatures) for kernel in found if is_jitted(kernel))

runpy.run_module("markovshift.cli.precompile", run_name="__main__")
before = loaded()
estimators = {"a": ms.NadarayaWatsonRegressor(0.3), "b": ms.LocalKNeighborsRegressor(kappa=1)}
spec = {"source": ms.AR1(0.5), "n_source": 300, "repeats": 1, "estimators": estimators}
ms.run({**spec, "measure": {"variables": "risk"}}, n_jobs=1)
assert 0 < before == loaded(), (before, loaded())
"""


def test_it_compiles_what_a_fit_on_the_line_needs():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
