import itertools

import networkx as nx
import numpy as np
import pytest
from scipy import stats

from markovshift import FiniteChain
from markovshift.chains.families import cycle
from markovshift.risk.exact import exact_risk

A = FiniteChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]])
B = FiniteChain([[0.2, 0.3, 0.5], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8]])


def f(x):
    return 2 ** x[:, 0]


def constant(x):
    return np.full(len(x), 0.25)


def growing(x):
    return 0.1 + x[:, 0] ** 2


def paths(chain, start, n):
    for path in itertools.product(range(chain.n_states), repeat=n):
        moves = chain.transition_matrix[path[:-1], path[1:]].prod() if n > 1 else 1
        yield chain.points[list(path)], (start[path[0]] * moves if n else 1)


def enumerated(source, target, starts, sizes, within):
    risk = 0
    for (first, p), (second, q) in itertools.product(*map(paths, (source, target), starts, sizes)):
        X = np.vstack([first, second])
        for x, mass in zip(target.points, target.stationary.probabilities, strict=True):
            ball = X[within(x[0], X[:, 0])]
            count = max(len(ball), 1)
            bias = f(ball).sum() / count - f(x[None])[0]
            risk += p * q * mass * (bias**2 + growing(ball).sum() / count**2)
    return risk


@pytest.mark.parametrize(("h", "risk"), [(0.5, 0.34373024966842), (1, 0.83061455661839)])
def test_the_reference_values(h, risk):
    assert exact_risk(A, B, f, constant, h, 5, 2) == pytest.approx(risk, rel=1e-12)


@pytest.mark.parametrize("sizes", [(0, 0), (1, 0), (0, 3), (4, 1), (3, 3)])
@pytest.mark.parametrize("h", [0, 0.7, 1.5])
def test_against_every_path_from_any_start(sizes, h, rng):
    source = FiniteChain(rng.dirichlet(np.ones(3), 3), points=[0, 0.5, 2])
    target = FiniteChain(rng.dirichlet(np.ones(3), 3), points=[0.5, 1.1, 3])
    starts = rng.dirichlet(np.ones(3)), np.array([0, 0, 1.0])
    found = exact_risk(
        source, target, f, growing, h, *sizes, source_start=starts[0], target_start=2
    )
    expected = enumerated(source, target, starts, sizes, lambda x, X: np.abs(X - x) <= h)
    assert found == pytest.approx(expected, rel=1e-12)


def test_a_graph_brings_its_own_metric():
    ring = FiniteChain.from_graph(nx.cycle_graph(4), lazy=0.3)
    uniform = np.full(4, 0.25)
    expected = enumerated(ring, ring, [uniform] * 2, (3, 1), lambda x, X: np.abs(X - x) != 2)
    assert exact_risk(ring, ring, f, growing, 1, 3, 1) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("n", [37, 10**4, 10**9, 10**12])
def test_independent_draws_by_the_binomial_law(n):
    """One state is so rare that its ball is often empty, however large n is."""
    rare = 3 / n
    source = FiniteChain([[1 - rare, rare]] * 2)
    target = FiniteChain([[0, 1], [0, 1]])
    counts = np.arange(60)
    chances = stats.binom(n, rare).pmf(counts)
    expected = 4 * chances[0] + 0.25 * (chances[1:] / counts[1:]).sum()
    assert exact_risk(source, target, f, constant, 0.5, n) == pytest.approx(expected, rel=1e-11)


def test_a_billion_steps_against_the_central_limit():
    """One ball holds everything: the risk is a variance, plus that of a mean, which is O(1/n)."""
    chain, n = cycle(20, 0.8), 10**9
    values = np.cos(chain.points[:, 0] * np.pi / 10)
    eigenvalue = 0.5 + 0.4 * np.exp(1j * np.pi / 10) + 0.1 * np.exp(-1j * np.pi / 10)
    of_the_mean = 0.5 * ((1 + eigenvalue) / (1 - eigenvalue)).real + 0.25
    risk = exact_risk(chain, chain, lambda x: values[x[:, 0].astype(int)], constant, 99, n)
    assert (risk - 0.5) * n == pytest.approx(of_the_mean, rel=1e-4)


def test_too_many_states_are_refused_at_once():
    with pytest.raises(ValueError, match="too long with 1,000 states"):
        exact_risk(cycle(1000), cycle(1000), f, constant, 1, 10**6)
