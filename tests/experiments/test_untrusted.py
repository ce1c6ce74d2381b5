"""A TOML file alone runs nothing, and any file gives a result or a clear error."""

import copy
import sys
import tomllib
import warnings

import numpy as np
import pytest
import tomli_w

import markovshift as ms
from markovshift.experiments.figure import read_figure
from markovshift.experiments.gather import Results
from markovshift.experiments.plan import Plan
from markovshift.experiments.spec import load_spec
from markovshift.experiments.sweep import with_setting
from markovshift.tables.toml import within

AR1 = {"kind": "ar1", "phi": 0.5}


def places(name, keys):
    """Every key that takes "module:name", with these keywords where it takes any."""
    embedded = {"kind": "embedded", "base": AR1}
    return [
        ("source", {"kind": name, **keys}),
        ("source", {"kind": "product", "chains": [{"kind": name, **keys}]}),
        ("source", {"kind": "iid", "law": {"law": name, **keys}}),
        ("source", {"kind": "iid", "law": name}),
        ("source", {**embedded, "embed": name}),
        ("source", {**embedded, "embed": {**keys, "name": name}}),
        ("source_start", {"kind": name, **keys}),
        ("regression.function", name),
        ("regression.function", {"kind": name, **keys}),
        ("regression.sigma", {"kind": name, **keys}),
        ("regression.noise", name),
        ("regression.noise", {"kind": name, **keys}),
        ("estimators.nw", name),
        ("estimators.nw", {"kind": name, **keys}),
        ("estimators.nw.bandwidth", name),
        ("estimators.nw.bandwidth", {"best_of": [name]}),
        ("measure.custom.own", name),
        ("measure.custom.own", {"kind": name, **keys}),
        ("sweep", {"n_source": [9], "target": [{"kind": name, **keys}]}),
    ]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("os:makedirs", {"name": "made"}),
        ("logging:FileHandler", {"filename": "made"}),
        ("numpy:save", {"file": "made", "arr": 1}),
        ("numpy:memmap", {"filename": "made", "mode": "w+", "shape": 1}),
        ("sklearn.datasets:get_data_home", {"data_home": "made"}),
        ("sklearn.pipeline:Pipeline", {"steps": [], "memory": "made"}),
        ("markovshift:run", {"name_or_path": "nothing", "out": "made"}),
        ("eager:Thing", {}),
        ("eager_package.part:Thing", {}),
        ("below.eager:Thing", {}),
    ],
)
def test_no_key_reaches_installed_code(spec, tmp_path, monkeypatch, name, keys):
    monkeypatch.chdir(tmp_path)
    spec["sweep"] = {"n_source": [9]}
    eager = "open('made', 'w').close()\nclass Thing: pass"
    for file in ("site/eager.py", "site/eager_package/__init__.py", "below/eager.py"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(eager)
    (tmp_path / "eager_package").mkdir()  # a bare folder of an installed package's name
    monkeypatch.syspath_prepend(tmp_path / "site")
    for key, value in places(name, keys):
        (tmp_path / "spec.toml").write_text(tomli_w.dumps(with_setting(spec, key, value)))
        with pytest.raises(ValueError, match=name):
            ms.run("spec.toml", n_jobs=1)
        if key == "source":
            (tmp_path / "chain.toml").write_text(tomli_w.dumps(value))
            with pytest.raises(ValueError, match=name):
                ms.load_chain("chain.toml")
    assert not list(tmp_path.glob("made*"))
    assert not {"eager", "eager_package", "below"} & sys.modules.keys()


def test_a_module_beside_the_file_opens_the_way_but_a_kind_is_still_checked(spec, tmp_path):
    (tmp_path / "mine.py").write_text("from os import makedirs\nfrom numpy import ravel")
    file = tmp_path / "spec.toml"
    file.write_text(tomli_w.dumps(with_setting(spec, "regression.function", "mine:ravel")))
    assert ms.run(file, n_jobs=1).risk.notnull().all()
    for key in ("source", "estimators.nw"):
        table = {"kind": "mine:makedirs", "name": str(tmp_path / "made")}
        file.write_text(tomli_w.dumps(with_setting(spec, key, table)))
        with pytest.raises(ValueError, match="class, so it was not called"):
            ms.run(file, n_jobs=1)
    assert not (tmp_path / "made").exists()


def test_what_can_only_compute_needs_no_module(spec, tmp_path):
    spec["source"] = {"kind": "markovshift:AR1"}
    spec["regression"] = {"function": "scipy.special:erf", "sigma": "numpy:abs"}
    spec["estimators"] = {
        "knn": {"kind": "sklearn.neighbors:KNeighborsRegressor", "n_neighbors": "math:isqrt"}
    }
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(spec))
    assert ms.run(tmp_path / "spec.toml", n_jobs=1).risk.notnull().all()


RICH = """
name = "rich"
seed = 1
repeats = 2
n_target = 5
n_unlabelled = 5
metric = "euclidean"
source_start = { law = "norm", loc = 1 }
source = { kind = "doeblin", epsilon = 0.5, regeneration = "norm", residual.chain = "ar1-fast" }
target = { kind = "iid", law = { law = "mixture", laws = ["norm", "norm"], weights = [1, 2] } }
transfer = { exponent = 1, epsilon = 0.5 }
[regression]
function = { kind = "holder", beta = 0.5, frequency = { power = 0.1 } }
sigma = 0.5
L = 9
noise = { kind = "ar1", phi = 0.5 }
[estimators]
nw = { kind = "nadaraya-watson", bandwidth = { best_of = [0.1, { scale = 1, power = -0.2 }] } }
knn = { kind = "local-knn", k = { source = 3, target = 2 } }
line = { kind = "sklearn.linear_model:Ridge", alpha = 1, weights = "estimated", clip = 5 }
[sweep]
n_source = [20, 40]
together.both = { labels = ["a", "b"], "source.epsilon" = [0.2, 0.4], "regression.sigma" = [1, 2] }
[measure]
variables = ["risk", "risk_at", "prediction_error", "gap_source_estimate", "transfer_bound"]
custom = { own = "numpy:sin" }
points = [0, 1]
horizon = [1, 2]
h = [0.5]
level = 0.9
nodes = 64
gap_steps = 10
[figure]
x = "n_source"
size = "one-column"
labels = { risk = "R" }
mark = { at = 1, over = "risk" }
panels = [{ y = "risk", select = { estimator = "nw" }, rate_over = "n_source", x = "both" }]
"""
ODD = [0, -1, 1e300, 2**63 - 1, 10**400, np.nan, np.inf, True, "", "\0", "theory", "a:b", "source"]
ODD += [[], [[]], [0, "x"], [{}], {}, {"kind": []}, {"chain": 1}, {"law": {}}, {"best_of": 1}]
ODD += [{"a." * 2000 + "a": [1]}, tomllib.loads("t = 2020-01-01")["t"], "norm", "ar1-fast"]


def paths(value, path=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*path, key)
        yield from paths(value[key], (*path, key))


def mutated(rng):
    table = tomllib.loads(RICH)
    every = list(paths(table))

    def pick():
        *way, key = every[rng.integers(len(every))]
        owner = table
        for step in way:
            owner = owner[step]
        return owner, key

    (owner, key), (other, name), how = pick(), pick(), rng.random()
    if how < 0.1:
        del owner[key]
    else:
        owner[key] = copy.deepcopy(other[name] if how < 0.3 else ODD[rng.integers(len(ODD))])
    text = tomli_w.dumps(table).encode()
    cut = rng.integers(len(text))
    return text if rng.random() < 0.9 else text[:cut] + rng.bytes(2) + text[cut + 1 :]


def check_loading(content, file):
    file.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore"), within(file):
            read_figure(Results(Plan(load_spec(file))).dataset(), {})
    except (ValueError, TypeError, OSError, ms.AccuracyError) as error:
        return str(error)
    return None


def test_a_damaged_spec_gives_a_plan_or_a_message(tmp_path):
    file, rng = tmp_path / "spec.toml", np.random.default_rng(0)
    assert check_loading(RICH.encode(), file) is None
    outcomes = [check_loading(mutated(rng), file) for _ in range(120)]
    assert 0 < outcomes.count(None) < 60
    assert "" not in outcomes


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 5000 + "]" * 5000, "[source" + ".a" * 900 + "]"], ids=["lists", "keys"]
)
def test_deep_nesting_is_one_message(tmp_path, text):
    assert "nested too deeply" in check_loading(text.encode(), tmp_path / "deep.toml")
