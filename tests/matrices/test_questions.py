"""Hitting times, committors, time scales and bottlenecks, against mpmath and closed forms."""

import itertools

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from markovshift import AccuracyError, FiniteChain, Notice
from markovshift.chains.families import barbell, birth_death, cycle, lifted_cycle, shift_register
from markovshift.matrices import analysis, elimination, irreducible, passage, spectrum

A = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]]
N = 20_000


def assert_close(found, expected, rtol=1e-9):
    np.testing.assert_allclose(found, np.array(expected, float), rtol=rtol, atol=0)


def walk(weights):
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def precise(P):
    """P in the working precision. The diagonal is what the other entries leave."""
    M = mp.matrix(P.tolist())
    for i in range(len(P)):
        M[i, i] += 1 - mp.fsum(M[i, :])
    return M


@mp.workdps(150)
def precise_passage(P, inside, goal=None):
    M = precise(P)
    system = mp.matrix([[(i == j) - M[i, j] for j in inside] for i in inside])
    return list(mp.lu_solve(system, [1 if goal is None else M[i, goal] for i in inside]))


@mp.workdps(150)
def precise_timescales(P):
    moduli = sorted(map(abs, mp.eig(precise(P), right=False)), reverse=True)
    return [-1 / mp.log(modulus) for modulus in moduli[1:]]


def nested(rng, links, reversible, size=2):
    """A row of clusters, each tied to those before it by one of the links."""
    cluster = np.repeat(np.arange(len(links) + 1), size)
    ties = np.r_[1, links][np.maximum.outer(cluster, cluster)]
    weights = rng.uniform(0.1, 1, ties.shape) * np.where(cluster[:, None] == cluster, 1, ties)
    return walk(weights + weights.T if reversible else weights)


def digraph(n, rng):
    ring = sparse.csr_array((np.ones(n), (np.arange(n), np.roll(np.arange(n), -1))))
    return ring + sparse.random_array((n, n), density=3 / n, rng=rng)


def linked(parts, links):
    weights = sparse.block_diag(parts, format="lil")
    for start, link in zip(np.cumsum([part.shape[0] for part in parts]), links, strict=False):
        weights[start - 1, start] = weights[start, start - 1] = link
    return sparse.csr_array(weights)


@pytest.fixture
def count_as_large(monkeypatch):
    def patch(factorised=True):
        monkeypatch.setattr(irreducible, "_LARGE_STATES", 100)
        monkeypatch.setattr(irreducible, "_SPARSE_STATES", 100)
        for module in analysis, elimination, passage, spectrum:
            monkeypatch.setattr(module, "MAX_DENSE_STATES", 100)
        if not factorised:
            monkeypatch.setattr(elimination, "_MOST_WORK", 0)

    return patch


def test_reference_hitting_times(data):
    assert_close(FiniteChain(A).hitting_times([2]), [4, 2, 0])
    years = FiniteChain(pd.read_csv(data / "JLT.csv")).hitting_times(7)
    assert years[[0, 6, 7]] == pytest.approx([80.0950, 14.0152, 0], abs=5e-5)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_what_may_never_be_reached(layout):
    P = [
        [1, 0, 0, 0, 0],
        [1e-30, 0.5, 0.5, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0, 0.5, 0.5, 0],
        [0, 0, 1, 0, 0],
    ]
    chain = FiniteChain(layout(P), states="abcde")
    assert chain.hitting_times("d").tolist() == [np.inf, np.inf, 1, 0, 2]
    assert_close(chain.hitting_times({"a", "d"}), [0, 3, 1, 0, 2])
    assert_close(chain.committor("e", "a"), [1, 2e-30, 0, 0, 0])
    table = chain.absorption_probabilities()
    assert (list(table.index), list(table.columns)) == (list("abcde"), ["a", "c"])
    assert_close(table, [[1, 0], [2e-30, 1], [0, 1], [0, 1], [0, 1]])


def test_sets_of_states_are_checked():
    chain = FiniteChain(A, states=["sun", "cloud", "rain"])
    for ask, message in [
        (lambda: chain.hitting_times("rian"), "did you mean 'rain'"),
        (lambda: chain.hitting_times([]), "at least one state"),
        (lambda: chain.committor(["sun", "rain"], "rain"), "both hold 'rain'"),
        (lambda: FiniteChain(A).hitting_times(np.array([False, False, True])), "mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
    lifted = lifted_cycle(4)
    assert_close(lifted.hitting_times((0, 1)), lifted.hitting_times([(0, 1)]))


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize(
    "links", [(1e-3, 1e-7, 1e-12), (1e-16, 1e-16, 1e-16), (1e-5, 1e-20, 1e-50)]
)
def test_nearly_reducible_chains_against_mpmath(links, reversible, rng):
    P = nested(rng, links, reversible)
    for chain in FiniteChain(P), FiniteChain(sparse.csr_array(P)):
        assert_close(chain.hitting_times(7)[:7], precise_passage(P, range(7)), 1e-12)
        assert_close(chain.committor(0, 7)[1:7], precise_passage(P, range(1, 7), 7), 1e-12)
    assert_close(chain.timescales(), precise_timescales(P))
    P[0] = np.eye(8)[0]
    assert_close(FiniteChain(P).timescales(), precise_timescales(P))


def test_a_well_deeper_than_floats_reach():
    """The committor of a walk on a line is a share of the resistances, which are 9^depth."""
    depth = 400 - np.abs(np.arange(801) - 400)
    up = np.where(np.arange(801) < 400, 0.9, 0.1)
    up[400] = 0.25
    P = sparse.diags_array([up[:-1], 1 - up[1:]], offsets=[1, -1]).toarray()
    P[0, 0], P[-1, -1] = 0.1, 0.1
    resistances = np.cumprod([mp.mpf(1), *(mp.mpf(1 - p) / p for p in up[1:-1])])
    expected = np.r_[0, np.cumsum(resistances)] / resistances.sum()
    for chain in FiniteChain(P), FiniteChain(sparse.csr_array(P)):
        assert_close(chain.committor(0, 800), expected)
    with pytest.warns(Notice, match="beyond 1e308"):
        assert np.isinf(chain.hitting_times([0, 800])[depth > 0]).all()


def test_closed_forms_at_size():
    here, ring = np.arange(N), cycle(N)
    assert_close(ring.hitting_times(0), 2 * here * (N - here))
    assert_close(ring.committor(0, N - 1), here / (N - 1))
    halves = np.sin(np.pi * np.array([1, 1, 2, 2, 3]) / N) ** 2
    assert_close(ring.timescales(5), -1 / np.log1p(-halves))
    assert_close(cycle(N, forward=1).timescales(5), -2 / np.log1p(-halves))
    assert_close(cycle(N, lazy=0).timescales(5), [np.inf, *[-1 / np.log1p(-2 * halves[0])] * 4])
    crowded = -1 / np.log(0.6 * np.cos(np.pi * np.array([1, 1, 2, 2]) / N))
    assert_close(birth_death(N, 0.1, 0.9).timescales(4), crowded, 1e-11)
    cut = ring.bottleneck()
    assert len(cut.inside) == N // 2
    assert_close([cut.conductance, cut.gap], [1 / N, halves[0]])


def torus(rng):
    """Its slowest modes circle, and so are far from the eigenvalue 1."""
    drift = sparse.csr_array(cycle(40, forward=1, lazy=0.1).transition_matrix)
    weights = sparse.csr_array(sparse.kronsum(drift, 0.01 * cycle(8).transition_matrix))
    weights.data *= rng.uniform(0.9, 1.1, weights.nnz)
    return weights


def absorbed(weights):
    weights = sparse.lil_array(weights)
    weights[0] = np.eye(1, weights.shape[0])
    return sparse.csr_array(weights)


def grid(side):
    line = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    return sparse.csr_array(sparse.kronsum(line, line))


def undirected(weights):
    return weights + weights.T


LARGE = {
    "bipartite grid": lambda rng: grid(15),
    "absorbed grid": lambda rng: absorbed(grid(15)),
    "nearly bipartite": lambda rng: grid(15) + sparse.diags_array(1e-9 * np.eye(225)[5]),
    "digraph": lambda rng: digraph(220, rng),
    "graph": lambda rng: undirected(digraph(220, rng)),
    "absorbed digraph": lambda rng: absorbed(digraph(220, rng)),
    "torus": torus,
    "clusters": lambda rng: linked([digraph(80, rng) for _ in range(3)], [1e-2, 1e-5]),
    "nested": lambda rng: linked([digraph(60, rng) for _ in range(4)], [1e-3, 1e-14, 1e-40]),
    "nested, reversible": lambda rng: linked(
        [grid(8) + sparse.eye_array(64)] * 4, [1e-3, 1e-14, 1e-40]
    ),
}


@pytest.mark.parametrize(
    ("case", "factorised"),
    [
        *((case, True) for case in LARGE),
        *((case, False) for case in ("graph", "clusters", "bipartite grid", "absorbed digraph")),
    ],
)
def test_the_large_algorithms_agree_with_the_dense_ones(case, factorised, rng, count_as_large):
    P = sparse.csr_array(walk(LARGE[case](rng)))
    last = P.shape[0] - 1

    def answers(chain):
        return chain.timescales(3), chain.hitting_times(0), chain.committor(0, last)

    expected = answers(FiniteChain(P.toarray()))
    count_as_large(factorised)
    for found, dense in zip(answers(FiniteChain(P)), expected, strict=True):
        assert_close(found, dense, 1e-7)


def test_iteration_keeps_tiny_committors_or_refuses(rng, count_as_large):
    count_as_large(factorised=False)
    odds = 4.0 ** np.arange(150)
    queue = FiniteChain(sparse.csr_array(birth_death(150, 0.1, 0.4).transition_matrix))
    assert_close(queue.committor(0, 149), (odds - 1) / (odds[-1] - 1))
    apart = FiniteChain(walk(linked([digraph(80, rng) for _ in range(2)], [1e-20])))
    with pytest.raises(AccuracyError, match="out of reach"):
        apart.hitting_times(0)


def test_time_scales_of_every_structure():
    assert FiniteChain([[1]]).timescales().shape == (0,)
    assert FiniteChain(np.eye(3)).timescales().tolist() == [np.inf] * 2
    assert cycle(4, 1, 0).timescales(9).tolist() == [np.inf] * 3
    assert shift_register(5).timescales(3).tolist() == [0] * 3
    assert FiniteChain([[0.3, 0.7], [0.3, 0.7]]).timescales().tolist() == [0]
    assert_close(FiniteChain([[0.9, 0.1], [0.3, 0.7]], lag=5).timescales(), [-5 / np.log(0.6)])
    births = sparse.eye_array(N, k=1) * 0.5 + sparse.diags_array(np.r_[np.full(N - 1, 0.5), 1])
    assert_close(FiniteChain(births).timescales(2), [1 / np.log(2)] * 2)


@pytest.mark.parametrize("seed", range(20))
def test_random_reducible_chains_against_numpy(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((9, 9)) * (rng.random((9, 9)) < 0.2) + np.diag(rng.uniform(0.1, 1, 9))
    chain = FiniteChain(P := walk(weights))
    moduli = np.sort(np.abs(np.linalg.eigvals(P)))[-2::-1]
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(np.exp(-1 / chain.timescales()), moduli, atol=1e-7)
    limit = np.linalg.matrix_power(P, 2**20)
    ends = [limit[:, list(states)].sum(axis=1) for states, closed in chain.classes if closed]
    np.testing.assert_allclose(chain.absorption_probabilities(), np.transpose(ends), atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_the_bottleneck_against_every_cut(seed):
    rng = np.random.default_rng(seed)
    chain = FiniteChain(P := walk(rng.random((7, 7)) ** 6))
    masses, cut = chain.stationary.probabilities, chain.bottleneck()
    flows = masses[:, None] * P

    def conductance(inside):
        inside = np.isin(range(7), inside)
        return flows[inside][:, ~inside].sum() / min(masses[inside].sum(), masses[~inside].sum())

    values, vectors = np.linalg.eigh((flows + flows.T) / 2 / np.sqrt(np.outer(masses, masses)))
    order = np.argsort(vectors[:, -2] / np.sqrt(masses))
    assert_close(cut.conductance, min(conductance(order[:t]) for t in range(1, 7)))
    assert_close([cut.conductance, cut.gap], [conductance(cut.inside), 1 - values[-2]])
    assert sorted(cut.inside + cut.outside) == list(range(7))
    least = min(conductance(s) for t in (1, 2, 3) for s in itertools.combinations(range(7), t))
    assert cut.low <= cut.gap <= 2 * least * (1 + 1e-12) <= cut.high * (1 + 1e-11)
    assert cut.mass <= 0.5


def test_the_bottleneck_of_deep_wells_and_steep_slopes():
    energy = 150 * (np.linspace(-1.4, 1.4, 301) ** 2 - 1) ** 2
    up, down = (np.minimum(1, np.exp(sign * np.diff(energy))) / 3 for sign in (-1, 1))
    P = np.diag(up, 1) + np.diag(down, -1)
    cut = FiniteChain(P + np.diag(1 - P.sum(axis=1))).bottleneck()
    assert sorted(map(len, cut[:2])) == [150, 151]
    assert_close(cut.conductance, np.exp(-150) / 3 / np.exp(-energy[:150]).sum())
    steep = birth_death(1000, 0.1, 0.9).bottleneck()
    assert_close([steep.conductance, steep.gap], [0.8, 1 - 0.6 * np.cos(np.pi / 1000)])
    assert "conductance 0.04762" in str(barbell(5).bottleneck())
    with pytest.raises(ValueError, match="no bottleneck"):
        FiniteChain([[0.5, 0.5], [0, 1]]).bottleneck()


@pytest.mark.parametrize("reversible", [False, True])
def test_a_few_time_scales_of_a_dense_chain_include_their_copies(reversible, rng):
    weights = rng.random((110, 110))
    inner = walk(weights + weights.T if reversible else weights)
    P = np.kron(0.9 * np.eye(4) + 0.025, inner)
    moduli = np.sort(np.abs(np.linalg.eigvals(P)))[::-1]
    assert_close(FiniteChain(P).timescales(5), -1 / np.log(moduli[1:6]))


def test_a_fast_chain_is_iterated_to_the_same_answers(rng, monkeypatch):
    P = sparse.csr_array(walk(digraph(1200, rng)))

    def answers(chain):
        return chain.log_stationary, chain.hitting_times(0), chain.committor(0, 5)

    iterated = answers(FiniteChain(P))
    monkeypatch.setattr(passage, "_ALWAYS_FACTORISED", 2000)
    monkeypatch.setattr(elimination, "_by_steps", lambda P: None)
    assert_close(iterated, answers(FiniteChain(P)), 1e-11)


@pytest.mark.parametrize("seed", range(12))
def test_lags_ruled_out_by_rough_bounds_could_not_win(seed):
    rng = np.random.default_rng(seed)
    parts = [digraph(n, rng) for n in rng.integers(65, 90, 2)]
    weights = linked(parts, [1]).toarray() + 10 ** rng.uniform(-4, -1.5) * rng.random()
    P = walk(weights + np.diag(rng.exponential(seed % 3, len(weights))))
    root = np.sqrt(np.linalg.matrix_power(P, 2**16)[0])
    deviation, power, rates = root[:, None] * P / root - np.outer(root, root), np.eye(len(P)), []
    while max(rates, default=0) * len(rates) < 1:
        power = power @ deviation
        rates.append((1 - np.linalg.norm(power, 2) ** 2) / (len(rates) + 1))
    gap = FiniteChain(P).pseudo_spectral_gap()
    assert (gap.value, gap.lag) == (pytest.approx(max(rates), rel=1e-8), np.argmax(rates) + 1)
