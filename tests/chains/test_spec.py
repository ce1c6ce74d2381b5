import pickle
import sys
import tomllib

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift.chains.importing import import_function
from markovshift.chains.spec import chain_from_table, law_from_table

DRIFT = """
import markovshift as ms

class Drift(ms.Chain):
    initial_state = 0.0

    def __init__(self, by):
        self.by = by

    def step(self, state, rng):
        return state + self.by

def double(x):
    return 2 * x
"""


def build(text, folder=None):
    return chain_from_table(tomllib.loads(text), folder=folder)


def test_nested_tables_build_the_same_chain_as_python():
    found = build("""
        kind = "product"
        [[chains]]
        kind = "doeblin"
        epsilon = 0.3
        regeneration = { law = "gamma", a = 2, scale = 3 }
        residual = { chain = "ar1-slow", sd = 2 }
        [[chains]]
        kind = "embedded"
        embed = "circle"
        base = { kind = "iid", law = "uniform" }
    """)
    expected = ms.Product(
        ms.DoeblinChain(0.3, stats.gamma(2, scale=3), ms.AR1(0.99, sd=2)),
        ms.Embedded(ms.IID(stats.uniform()), lambda t: np.hstack([np.cos(t), np.sin(t)])),
    )
    np.testing.assert_array_equal(found.sample(50, rng=0), expected.sample(50, rng=0))


@pytest.mark.parametrize(
    ("text", "x", "mass"),
    [
        ('law = "norm"\nloc = 1\nscale = 2', 1, stats.norm.cdf(0.25) * 2 - 1),
        ('law = "poisson"\nmu = 2', 0, np.exp(-2)),
        ('law = "finite"\nprobabilities = [0.3, 0.7]\npoints = [5, 9]', 9, 0.7),
        (
            'law = "mixture"\nlaws = ["uniform", {law = "expon", loc = 9}]\nweights = [1, 3]',
            0,
            1 / 8,
        ),
        ('law = "product"\nlaws = ["uniform", "uniform"]', [[0, 0]], np.pi / 16),
        ('law = "multivariate_normal"\nmean = [0, 0]\ncov = [[1, 0], [0, 1]]', [[0, 0]], 0.1175),
        ('chain = "exponential"', 0, 1 - np.exp(-0.5)),
    ],
)
def test_laws(text, x, mass):
    law = law_from_table(tomllib.loads(text))
    assert law.ball_mass(x, 0.5) == pytest.approx(mass, rel=1e-2)


def test_finite_kinds():
    chain = build('kind = "finite"\nmatrix = [[0.9, 0.1], [0.2, 0.8]]\nstates = ["dry", "wet"]')
    assert list(chain.states) == ["dry", "wet"]
    assert chain.absolute_spectral_gap() == pytest.approx(0.3)

    walk = build('kind = "graph"\nedges = [["a", "b"], ["b", "c", 3], ["c", "d", 1, 2.5]]')
    assert walk.stationary.probabilities == pytest.approx([0.1, 0.4, 0.4, 0.1])
    assert walk.metric.rows([0])[0] == pytest.approx([0, 1, 2, 4.5])


def test_overrides_merge_into_nested_tables_unless_they_name_a_kind():
    assert ms.load_chain("pareto", marginal={"scale": 2}).marginal.sf(4) == pytest.approx(1 / 8)
    assert ms.load_chain("pareto", **{"marginal.b": 1}).marginal.sf(4) == pytest.approx(1 / 4)
    assert ms.load_chain("pareto", marginal={"law": "expon"}).marginal.support[0] == 0
    assert ms.load_chain("pareto", marginal=stats.uniform()).marginal.support == (0, 1)
    assert ms.load_chain("circle", embed={"dim": 5}, base={"phi": 0}).dim == 5
    assert ms.load_chain("doeblin-restart", residual=None).is_reversible


def test_a_file_finds_its_code_and_other_files_beside_itself(tmp_path):
    (tmp_path / "mine.py").write_text(DRIFT)
    (tmp_path / "drift.toml").write_text('kind = "mine:Drift"\nby = 1', encoding="utf-8-sig")
    (tmp_path / "fast.toml").write_text('chain = "drift.toml"\nby = 3')
    (tmp_path / "wide.toml").write_text(
        'kind = "embedded"\nembed = "mine:double"\nbase = { chain = "ar1-fast" }'
    )
    chain = pickle.loads(cloudpickle.dumps(ms.load_chain(tmp_path / "fast.toml")))
    assert chain.sample(3, start=0).tolist() == [[0], [3], [6]]
    wide = ms.load_chain(str(tmp_path / "wide.toml"))
    assert wide.sample(5, rng=0) == pytest.approx(ms.AR1(0.5, sd=2).sample(5, rng=0))


def test_an_edit_is_seen_and_folders_do_not_mix(tmp_path):
    for place, value in ("one", 1), ("one", 2), ("two", 3):
        folder = tmp_path / place
        folder.mkdir(exist_ok=True)
        (folder / "beside.py").write_text(f"VALUE = {value}")
        (folder / "mine.py").write_text("from beside import VALUE\ndef f(): return VALUE")
        assert import_function("mine:f", folder)() == value
    assert not {"mine", "beside"} & set(sys.modules)
    assert import_function("numpy:sin", tmp_path) is np.sin


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("phi = 0.5", "needs a kind or a chain"),
        ('law = "norm"', 'kind = "iid"'),
        ('kind = "ar"', "did you mean 'ar1'"),
        ('kind = "ar1"', "ar1 needs phi"),
        ('kind = "ar1"\nphi = 0.5\nmaen = 1', "no key 'maen'.*did you mean 'mean'"),
        ('kind = "ar1"\nphi = "0.5"', "phi must be a number"),
        ('kind = "ar1"\nchain = "beta"', "not both"),
        ('chain = "ar1-slw"', "Did you mean 'ar1-slow'"),
        ('chain = "circle"\nbase.phi = 2', "in circle: in base: phi must be"),
        ('chain = "circle"\nembed = "sphere"', "'circle', 'helix', 'pad'"),
        ('chain = "circle"\nembed = "nowhere:f"', "cannot import 'nowhere:f'"),
        ('chain = "circle"\nembed = "numpy:sine"', "numpy has no function 'sine'"),
        ('chain = "pareto"\nmarginal = "normal"', "did you mean 'norm'"),
        ('chain = "pareto"\nmarginal = "gamma"', "gamma needs a"),
        ('chain = "pareto"\nmarginal.shape = 1', "no key 'shape', only b, loc, scale"),
        ('chain = "pareto"\nmarginal.b = -1', r"valid scalar parameters, got pareto\(b=-1"),
        ('kind = "iid"\nlaw = [0.5, 0.5]', "a law must be a table"),
        ('kind = "graph"\nedges = [[1]]', "row 0 of edges"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(ValueError, match=message):
        build(text)


def test_a_bad_file_is_named(tmp_path):
    file = tmp_path / "chain.toml"
    with pytest.raises(FileNotFoundError, match="no chain file"):
        ms.load_chain(file)
    for text, message in ("kind = ar1", "not a TOML file"), ('chain = "chain.toml"', "itself"):
        file.write_text(text)
        with pytest.raises(ValueError, match=message):
            ms.load_chain(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 3000 + "]" * 3000, "nested too deeply"),
        ("a" + ".a" * 1500 + " = 1", "nested too deeply"),
        ('chain = "~no-such-user/chain.toml"', "no chain file"),
    ],
    ids=["lists", "keys", "home"],
)
def test_an_unreadable_file_is_one_message(tmp_path, text, message):
    (tmp_path / "odd.toml").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ms.load_chain(tmp_path / "odd.toml")


def test_files_that_multiply_are_refused(tmp_path):
    for i in range(40):
        part = f'{{ chain = "{i + 1}.toml" }}'
        (tmp_path / f"{i}.toml").write_text(f'kind = "product"\nchains = [{part}, {part}]')
    (tmp_path / "40.toml").write_text('kind = "ar1"\nphi = 0.5')
    with pytest.raises(ValueError, match="at most 1,000 files"):
        ms.load_chain(tmp_path / "0.toml")


def test_a_label_with_a_colon_stays_text():
    chain = build('kind = "finite"\nmatrix = [[0.5, 0.5], [1, 0]]\nstates = ["os:a", "os:b"]')
    assert list(chain.states) == ["os:a", "os:b"]
