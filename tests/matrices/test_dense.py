"""Gaps of small and dense matrices, against the definitions in NumPy and in mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import sparse

from markovshift import AccuracyError, FiniteChain
from markovshift.chains.families import birth_death, cycle, lifted_cycle, shift_register


def close(value, rel=1e-9):
    return pytest.approx(float(value), rel=rel, abs=0)


def normalised(weights):
    return weights / weights.sum(axis=1, keepdims=True)


def random_matrix(rng, n, reversible=False):
    weights = rng.exponential(size=(n, n)) ** 3 * (rng.random((n, n)) < rng.uniform(0.5, 4) / n)
    weights += np.roll(np.diag(rng.uniform(0.2, 1, n)), 1, axis=1)
    weights[0, 0] += 0.5
    return normalised(weights + weights.T if reversible else weights)


def brute_force(P):
    """The gap and its lag by an SVD at every lag that could win."""
    values, vectors = np.linalg.eig(P.T)
    pi = np.abs(vectors[:, np.argmax(values.real)])
    root = np.sqrt(pi / pi.sum())
    step = root[:, None] * P / root - np.outer(root, root)
    power, rates = step, []
    while not rates or max(rates) * (len(rates) + 1) < 1:
        rates.append((1 - np.linalg.norm(power, 2) ** 2) / (len(rates) + 1))
        power = power @ step
    return max(rates), np.argmax(rates) + 1


class Precise:
    """The definitions in 150 digits. The diagonal is what the other entries leave."""

    def __init__(self, P):
        with mp.workdps(150):
            n, self.P = len(P), mp.matrix(P.tolist())
            for i in range(n):
                self.P[i, i] += 1 - sum(self.P[i, :])
            system = (mp.eye(n) - self.P).T
            system[0, :] = mp.ones(1, n)
            self.pi = mp.lu_solve(system, mp.eye(n)[:, 0])
            self.deviation = self.P - mp.ones(n, 1) * self.pi.T

    def rate(self, lag):
        with mp.workdps(150):
            root = mp.diag([mp.sqrt(p) for p in self.pi])
            power = root * self.deviation**lag * root**-1
            return float((1 - max(mp.eigsy(power * power.T, eigvals_only=True))) / lag)

    def absolute_gap(self):
        with mp.workdps(150):
            return float(1 - max(map(abs, mp.eig(self.deviation, right=False))))


def metastable(rng, link, reversible):
    """Three clusters, the third ten times more firmly tied than the others."""
    weights = rng.random((7, 7)) * link
    weights[5:] *= 10
    for cluster in slice(0, 2), slice(2, 5), slice(5, 7):
        weights[cluster, cluster] = rng.random(weights[cluster, cluster].shape) ** 2
    return normalised(weights + weights.T if reversible else weights)


A = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]]
B = [[0.2, 0.3, 0.5], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8]]


@pytest.mark.parametrize(
    ("P", "law", "gap"),
    [
        (A, [3 / 8, 3 / 8, 1 / 4], 0.58990294919945),
        (B, [1 / 9, 11 / 72, 53 / 72], 0.92959197690550),
    ],
)
def test_three_state_references(P, law, gap):
    chain = FiniteChain(P)
    np.testing.assert_allclose(chain.stationary.probabilities, law, rtol=1e-14)
    found = chain.pseudo_spectral_gap()
    assert found.low == found.value == found.high == close(gap, 1e-13)
    assert (found.lag, found.method, found.flags) == (1, "exact", set())


@pytest.mark.parametrize("bits", [1, 2, 5, 8])
def test_shift_register(bits):
    chain = shift_register(bits)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.lag) == (close(1 / bits), bits)
    assert chain.absolute_spectral_gap() == close(1)
    assert chain.mixing_time() == bits
    assert chain.correlations([bits - 1, bits]) == pytest.approx([1, 0], abs=1e-14)


@pytest.mark.parametrize(
    ("chain", "absolute", "pseudo", "time"),
    [
        (cycle(3, 0.9, lazy=0), 1 - math.sqrt(0.73), 0.27, 6),
        (cycle(20, 1.0), 1 - math.cos(math.pi / 20), math.sin(math.pi / 20) ** 2, 76),
        (FiniteChain([[0.01, 0.99], [0.99, 0.01]]), 0.02, 0.0396, 35),
    ],
)
def test_normal_references(chain, absolute, pseudo, time):
    assert chain.absolute_spectral_gap() == close(absolute, 1e-12)
    assert chain.pseudo_spectral_gap().value == close(pseudo, 1e-12)
    assert chain.mixing_time() == time


@pytest.mark.parametrize("n", [20, 110, 1000])
def test_steep_birth_death_even_beyond_floats(n):
    chain = birth_death(n, 0.1, 0.9)
    assert 1 - chain.absolute_spectral_gap() == close(0.6 * math.cos(math.pi / n), 1e-11)
    expected = math.log(8 / 9) - np.arange(n) * math.log(9)
    np.testing.assert_allclose(chain.log_stationary, expected, rtol=1e-13, atol=1e-13)


def test_tiny_gap_references():
    lopsided = FiniteChain([[1 - 1e-17, 1e-17], [2e-17, 1 - 2e-17]])
    np.testing.assert_allclose(lopsided.stationary.probabilities, [2 / 3, 1 / 3], rtol=1e-14)
    assert lopsided.absolute_spectral_gap() == close(3e-17, 1e-13)
    assert lopsided.mixing_time() == close(math.log(8 / 3) / 3e-17, 1e-12)
    e = 1e-6
    assert FiniteChain([[1 - e, e], [e, 1 - e]]).absolute_spectral_gap() == close(2e-6, 1e-13)
    three = FiniteChain([[1 - e, e, 0], [e, 0.5 - e, 0.5], [0, 0.5, 0.5]])
    assert three.absolute_spectral_gap() == close(1.49999925e-6, 1e-11)


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(seed):
    rng = np.random.default_rng(seed)
    n, reversible = int(rng.integers(3, 25)), seed % 4 == 0
    P = random_matrix(rng, n, reversible)
    chain = FiniteChain(P)
    gap, absolute = chain.pseudo_spectral_gap(), chain.absolute_spectral_gap()
    value, lag = brute_force(P)
    assert (gap.value, gap.lag) == (close(value), lag)
    assert absolute == close(1 - np.sort(np.abs(np.linalg.eigvals(P)))[-2], 1e-8)
    assert 1 / (2 * chain.mixing_time()) <= gap.value <= (1 - (1 - absolute) ** 2) * (1 + 1e-9)
    assert gap.value >= chain.doeblin_constant(3) / 3
    assert chain.is_reversible == reversible
    if reversible:
        assert gap.value == close(1 - (1 - absolute) ** 2)
    order = rng.permutation(n)
    for same in FiniteChain(sparse.coo_array(P[order][:, order])), chain.reversed():
        assert same.pseudo_spectral_gap().value == close(gap.value)


@pytest.mark.parametrize("seed", range(8))
def test_mixing_time_and_doeblin_constant_by_stepping(seed):
    P = random_matrix(np.random.default_rng(seed), 9)
    chain = FiniteChain(P)
    powers = [np.linalg.matrix_power(P, t) for t in range(400)]
    limit = np.linalg.matrix_power(P, 2**14)
    distances = np.array([np.abs(power - limit).sum(axis=1).max() / 2 for power in powers])
    assert chain.mixing_time() == np.argmax(distances <= 0.25)
    for t in 1, 7, 22:
        assert chain.distance_to_stationarity(t) == pytest.approx(distances[t], abs=1e-10)
        assert chain.doeblin_constant(t) == pytest.approx(powers[t].min(axis=0).sum())


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize(("n", "density"), [(150, 1.0), (200, 0.02), (330, 0.006)])
def test_the_iterative_paths_of_larger_matrices(reversible, n, density, rng):
    weights = rng.exponential(size=(n, n)) * (rng.random((n, n)) < density)
    weights += np.roll(np.eye(n), 1, axis=1)
    P = normalised(weights + weights.T if reversible else weights)
    chain = FiniteChain(P)
    value, lag = brute_force(P)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.lag) == (close(value), lag)
    assert chain.absolute_spectral_gap() == close(1 - np.sort(np.abs(np.linalg.eigvals(P)))[-2])


def test_a_lag_far_above_one():
    chain = lifted_cycle(60)
    value, lag = brute_force(chain.transition_matrix)
    gap = chain.pseudo_spectral_gap()
    assert lag > 50
    assert (gap.value, gap.lag, gap.high) == (close(value), lag, close(value))


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize("link", [1e-5, 1e-10, 1e-16, 1e-40])
def test_tiny_gaps_against_mpmath(link, reversible, rng):
    P = metastable(rng, link, reversible)
    chain, precise = FiniteChain(P), Precise(P)
    gap = chain.pseudo_spectral_gap()
    assert chain.is_reversible == reversible
    np.testing.assert_allclose(chain.stationary.probabilities, list(map(float, precise.pi)), 1e-13)
    assert chain.absolute_spectral_gap() == close(precise.absolute_gap(), 1e-11)
    assert gap.value == close(precise.rate(gap.lag), 2e-10)
    rivals = [1, 30, int(link**-0.5), gap.lag * 2, gap.lag // 2 + 1]
    assert max(map(precise.rate, rivals)) <= gap.value * (1 + 1e-9)
    assert gap.value <= gap.high <= gap.value * 1.001


@pytest.mark.parametrize("period", [2, 3])
def test_a_nearly_periodic_chain_against_mpmath(period, rng):
    phase = np.arange(6) % period
    weights = rng.random((6, 6)) * np.where((phase[:, None] + 1) % period == phase, 1, 1e-15)
    P = normalised(weights + weights.T if period == 2 else weights)
    chain = FiniteChain(P)
    with mp.workdps(150):
        exact = mp.matrix([[mp.mpf(p) / mp.fsum(row) for p in row] for row in P.tolist()])
    precise = Precise(exact)
    gap = chain.pseudo_spectral_gap()
    assert chain.absolute_spectral_gap() == close(precise.absolute_gap(), 1e-10)
    assert gap.value == close(precise.rate(gap.lag))
    assert gap.value == close(2 * precise.absolute_gap(), 1e-6)


def test_a_tiny_gap_of_a_larger_matrix_is_that_of_its_lumped_chain(rng):
    """Splitting each state at random into 30 adds eigenvalues 0 and keeps every s_k."""
    P = metastable(rng, 1e-16, False)
    shares = rng.dirichlet(np.ones(30))
    small, large = FiniteChain(P), FiniteChain(np.kron(P, np.tile(shares, (30, 1))))
    assert large.pseudo_spectral_gap().value == close(small.pseudo_spectral_gap().value)
    assert large.absolute_spectral_gap() == close(small.absolute_spectral_gap())


def queue_with_batches(n, up):
    """Two arrive at once or one leaves: steep, and not reversible."""
    weights = np.eye(n, k=2) * up + np.eye(n, k=-1) * 0.5
    return weights + np.diag(1 - weights.sum(axis=1))


def test_masses_over_100_orders_of_magnitude_without_reversibility():
    P = queue_with_batches(12, 1e-20)
    chain, precise = FiniteChain(P), Precise(P)
    assert precise.pi[11] < 1e-100
    np.testing.assert_allclose(chain.stationary.probabilities, list(map(float, precise.pi)), 1e-12)
    gap = chain.pseudo_spectral_gap()
    assert gap.value == close(max(map(precise.rate, range(1, 12))))


@pytest.mark.parametrize("n", [100, 400])
def test_masses_beyond_floats_without_reversibility(n):
    chain = FiniteChain(queue_with_batches(n, 1e-9)[::-1, ::-1])
    # What crosses each level upward must come back down.
    masses = [mp.mpf(1), mp.mpf(2e-9)]
    for level in range(2, n):
        masses.append(2e-9 * (masses[-2] + masses[-1] * (level < n - 1)))
    expected = [float(mp.log(mass / mp.fsum(masses))) for mass in masses]
    assert expected[-1] < -900
    np.testing.assert_allclose(chain.log_stationary[::-1], expected, rtol=1e-12, atol=1e-13)
    root = np.array(expected)[::-1] / 2
    step = chain.transition_matrix * np.exp(np.minimum(root[:, None] - root, 700))
    step -= np.outer(np.exp(root), np.exp(root))
    assert chain.correlations([1])[0] == close(np.linalg.norm(step, 2))


def test_a_tiny_current_is_not_reversible():
    P = birth_death(6).transition_matrix.copy()
    P[0, 5], P[5, 0] = 1e-200, 1e-200
    assert not FiniteChain(P).is_reversible
    P[5, 0] *= (5 / 3) ** 5
    assert FiniteChain(P).is_reversible
    assert not cycle(7, 0.5 + 1e-11).is_reversible


def test_eigenvalues_that_a_plain_solver_loses_are_recovered():
    P = queue_with_batches(70, 0.01)
    with mp.workdps(40):  # the characteristic polynomial of a Hessenberg matrix, by recurrence

        def determinant(x):
            minors = [mp.mpf(1)]
            for i in range(70):
                batch = P[i - 2, i] * 0.25 * minors[-3] if i >= 2 else 0
                minors.append((x - P[i, i]) * minors[-1] - batch)
            return minors[-1]

        radius = 1 - FiniteChain(P).absolute_spectral_gap()
        assert determinant(mp.mpf(radius) - 1e-9) * determinant(mp.mpf(radius) + 1e-9) < 0
        assert all(determinant(x) < 0 for x in mp.linspace(radius + 1e-9, 0.999, 200))


def test_an_ill_conditioned_absolute_gap_is_refused_but_the_pseudo_gap_is_not():
    chain = shift_register(7).lazy()
    with pytest.raises(AccuracyError, match="absolute spectral gap"):
        chain.absolute_spectral_gap()
    assert chain.pseudo_spectral_gap().value == close(brute_force(chain.transition_matrix)[0])


@pytest.mark.parametrize(("n", "up"), [(10, 0.5), (300, 0.5), (30, 0.1), (900, 0.1)])
def test_the_rate_of_absorption_in_gamblers_ruin(n, up):
    P = np.eye(n, k=1) * up + np.eye(n, k=-1) * (1 - up)
    P[-1, 0], P[0] = up, np.eye(n)[0]  # both ends lead to the one absorbing state
    expected = 1 - 2 * math.sqrt(up * (1 - up)) * math.cos(math.pi / n)
    assert FiniteChain(P).absolute_spectral_gap() == close(expected)


def test_a_tiny_rate_of_absorption(rng):
    P = metastable(rng, 1e-15, False)
    P[:2] = np.eye(7)[0]
    assert FiniteChain(P).absolute_spectral_gap() == close(Precise(P).absolute_gap())
