"""Large sparse chains: closed forms at size, and the dense algebra on the same matrix."""

import math

import numpy as np
import pytest
from scipy import sparse

from markovshift import AccuracyError, FiniteChain
from markovshift.chains.families import birth_death, cycle, ehrenfest, lifted_cycle, shift_register
from markovshift.matrices import analysis, elimination, irreducible
from markovshift.matrices.projection import is_slow

N = 20_000


def close(value, rel=1e-9):
    return pytest.approx(value, rel=rel, abs=0)


def count_as_large(monkeypatch):
    monkeypatch.setattr(irreducible, "_LARGE_STATES", 200)
    for module in analysis, elimination:
        monkeypatch.setattr(module, "MAX_DENSE_STATES", 200)


def walk(weights):
    return sparse.csr_array(sparse.diags_array(1 / weights.sum(axis=1)) @ weights)


def ring(n):
    return sparse.csr_array((np.ones(n), (np.arange(n), np.roll(np.arange(n), -1))))


def grid(side):
    line = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    return sparse.csr_array(sparse.kronsum(line, line))


def jittered(weights, rng):
    weights = sparse.csr_array(weights)
    weights.data *= rng.uniform(0.5, 1.5, weights.nnz)
    return weights


def digraph(n, rng):
    return ring(n) + sparse.random_array((n, n), density=3 / n, rng=rng)


def joined(first, second, link):
    weights = sparse.block_diag([first, second], format="lil")
    weights[0, -1] = weights[-1, 0] = link
    return sparse.csr_array(weights)


@pytest.mark.parametrize(
    ("make", "gap", "lag"),
    [
        (lambda: cycle(N), math.sin(math.pi / N) ** 2 * (1 + math.cos(math.pi / N) ** 2), 1),
        (lambda: cycle(N, forward=1), math.sin(math.pi / N) ** 2, 1),
        (lambda: cycle(N + 1, lazy=0), math.sin(math.pi / (N + 1)) ** 2, 1),
        (lambda: birth_death(N, 0.1, 0.9), 1 - 0.36 * math.cos(math.pi / N) ** 2, 1),
        (lambda: birth_death(N, 0.49, 0.51), 1 - 0.9996 * math.cos(math.pi / N) ** 2, 1),
        (lambda: ehrenfest(N), (2 - 1 / N) / N, 1),
        (lambda: shift_register(14), 1 / 14, 14),
    ],
)
def test_closed_forms_with_no_dense_matrix(make, gap, lag, monkeypatch):
    chain = make()
    monkeypatch.setattr(sparse.csr_array, "toarray", lambda *_: pytest.fail("made dense"))
    found = chain.pseudo_spectral_gap()
    assert (found.low, found.value, found.high, found.lag) == (*[close(gap, 2e-11)] * 3, lag)


def test_a_tiny_gap_at_size():
    """Two rings of n states, joined by a link e: the gap is 2e/n, to a relative e·n."""
    half = walk(ring(5000) + ring(5000).T + 2 * sparse.eye_array(5000))
    chain = FiniteChain(joined(half, half, 1e-15))
    assert chain.absolute_spectral_gap() == close(2e-15 / 5000)


def test_the_lifted_cycle_against_its_fourier_modes():
    n = 1500
    gap = lifted_cycle(n).pseudo_spectral_gap()
    phases = np.exp(2j * np.pi * np.arange(1, n) / n)[:, None, None]
    onward = phases * np.diag([1, 0]) + phases.conj() * np.diag([0, 1])
    modes = (np.eye(2) + (1 - 1 / n) * onward + np.eye(2)[::-1] / n) / 2

    def rate(lag):
        norms = np.linalg.norm(np.linalg.matrix_power(modes, lag), 2, axis=(1, 2))
        return (1 - max(norms.max(), (1 - 1 / n) ** lag) ** 2) / lag

    assert gap.value == close(rate(gap.lag))
    assert max(map(rate, [*range(1, 3 * n, 150), gap.lag - 1, gap.lag + 1])) <= gap.value


CASES = {
    "grid": lambda rng: jittered(grid(18) + 2 * sparse.eye_array(324), rng),
    "nearly bipartite grid": lambda rng: jittered(
        grid(18) + sparse.diags_array(np.eye(324)[5]), rng
    ),
    "one-way ring": lambda rng: jittered(ring(300) + sparse.eye_array(300), rng),
    "digraph": lambda rng: digraph(300, rng),
    "bottleneck": lambda rng: joined(digraph(150, rng), digraph(150, rng), 0.01),
}


@pytest.mark.parametrize(
    ("case", "factorised"),
    [*((case, True) for case in CASES), ("digraph", False), ("bottleneck", False), ("grid", False)],
)
def test_the_large_algorithms_agree_with_the_dense_ones(case, factorised, rng, monkeypatch):
    P = walk(CASES[case](rng))
    dense = FiniteChain(P)
    expected, absolute = dense.pseudo_spectral_gap(), dense.absolute_spectral_gap()
    count_as_large(monkeypatch)
    if not factorised:
        monkeypatch.setattr(elimination, "_MOST_WORK", 0)
    large = FiniteChain(P)
    gap = large.pseudo_spectral_gap()
    np.testing.assert_allclose(large.log_stationary, dense.log_stationary, atol=1e-9, rtol=0)
    assert gap.low == close(expected.value, 1e-4)
    assert gap.low * (1 - 1e-9) <= expected.value <= gap.high * (1 + 1e-9)
    assert large.absolute_spectral_gap() == close(absolute, 1e-6)
    assert large.correlations([30]) == pytest.approx(dense.correlations([30]), abs=1e-6)


@pytest.mark.parametrize("reversible", [True, False])
def test_what_iteration_cannot_resolve_is_refused(reversible, rng, monkeypatch):
    count_as_large(monkeypatch)
    monkeypatch.setattr(elimination, "_MOST_WORK", 0)
    weights = joined(digraph(200, rng), digraph(200, rng), 1e-16)
    chain = FiniteChain(walk(weights + weights.T if reversible else weights))
    with pytest.raises(AccuracyError, match="out of reach"):
        chain.pseudo_spectral_gap()


@pytest.mark.parametrize("factorised", [True, False])
def test_absorption_from_a_random_graph(factorised, rng, monkeypatch):
    if not factorised:
        monkeypatch.setattr(elimination, "_MOST_WORK", 0)
    P = walk(digraph(300, rng)).tolil()
    P[0] = np.eye(300)[0]
    expected = 1 - np.abs(np.linalg.eigvals(P.toarray()[1:, 1:])).max()
    assert FiniteChain(P).absolute_spectral_gap() == close(expected, 1e-8)


def test_a_lone_slow_mode_is_always_noticed():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        P = walk(joined(digraph(150, rng), digraph(150, rng), 0.01))
        assert is_slow(irreducible.Irreducible(P))
    assert not is_slow(irreducible.Irreducible(shift_register(9).transition_matrix))


def test_a_slow_chain_that_circles_goes_to_the_dense_methods_or_is_refused(monkeypatch):
    expected = lifted_cycle(151, lazy=0).pseudo_spectral_gap()
    monkeypatch.setattr(irreducible, "_LARGE_STATES", 200)
    assert lifted_cycle(151, lazy=0).pseudo_spectral_gap().value == close(expected.value)
    count_as_large(monkeypatch)
    with pytest.raises(AccuracyError, match="nearly periodic"):
        lifted_cycle(151, lazy=0).pseudo_spectral_gap()


def test_what_needs_every_start_is_bounded_or_refused():
    chain = shift_register(13)
    with pytest.raises(NotImplementedError, match="5,000 states; this chain has 8,192"):
        chain.mixing_time()
    assert chain.distance_to_stationarity(12) == 1
    assert chain.distance_to_stationarity(26) < 1e-6
    assert chain.doeblin_constant() == chain.doeblin_constant(5) == 0
    restarting = FiniteChain(
        0.9 * chain.transition_matrix
        + sparse.csr_array(np.full((8192, 1), 0.1)) @ sparse.eye_array(1, 8192)
    )
    assert restarting.doeblin_constant() == close(0.1)
    assert restarting.doeblin_constant(2) == close(0.19)
