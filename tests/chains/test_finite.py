import math
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from markovshift import FiniteChain, Notice
from markovshift.chains.families import barbell, birth_death, cycle, ehrenfest, lifted_cycle

A = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]])
WEATHER = FiniteChain(A, states=["sun", "cloud", "rain"], points=[0.3, 5, -1])


def test_rows_a_little_off_are_renormalised_in_silence(recwarn):
    chain = FiniteChain(A * (1 - 9e-6))
    np.testing.assert_allclose(chain.transition_matrix, A, rtol=1e-15)
    assert not recwarn


def test_the_credit_ratings(data, recwarn):
    chain = FiniteChain(pd.read_csv(data / "JLT.csv"))
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.flags, gap.reliable) == (1, {"transient-states"}, False)
    assert "0.01867" in str(gap)
    assert chain.absolute_spectral_gap() == pytest.approx(0.01867, abs=5e-6)
    assert chain.mixing_time() == 103
    assert chain.transient_states == tuple(range(7))
    with pytest.raises(ValueError, match=r"start is needed.*absorbing state 7"):
        chain.sample(5)
    assert chain.sample_states(5000, start=0, rng=0)[-1] == 7
    assert not recwarn


def test_a_printed_matrix_is_renormalised_with_a_notice(data):
    with pytest.warns(Notice, match=r"row '(2nd|3rd)' of P sums to (1.01|0.99)"):
        chain = FiniteChain(pd.read_csv(data / "blanden_mobility.csv", index_col=0))
    assert chain.states == chain.stationary.states == ("Bottom", "2nd", "3rd", "Top")
    np.testing.assert_allclose(chain.transition_matrix.sum(axis=1), 1, rtol=1e-15)


@pytest.mark.parametrize(
    ("P", "options", "message"),
    [
        ([[0.5, 0.47], [0.2, 0.8]], {"states": "ab"}, "row 'a' of P sums to 0.97"),
        (A.T, {}, "columns sum to 1"),
        (sparse.csc_array(A.T), {}, "columns sum to 1"),
        ([[0.5, 0.5], [0, 0]], {}, "absorbing state has a 1"),
        ([[1.2, -0.2], [0, 1]], {}, "row 0 has -0.2 in column 1"),
        ([[1, 0], [np.nan, 1]], {}, "row 1 has nan"),
        (sparse.csr_array([[1, 0], [np.inf, 1]]), {}, "row 1 has inf"),
        ([[0.5, 0.5]], {}, r"square.*\(1, 2\)"),
        ([], {}, "at least one state"),
        ([[1], [0.5, 0.5]], {}, "square matrix of probabilities"),
        (np.eye(2) + 0j, {}, "complex"),
        (np.broadcast_to(0.0, (5001, 5001)), {}, "at most 5,000: pass a scipy.sparse"),
        (A, {"states": "ab"}, "one label per row"),
        (A, {"states": "aba"}, "'a' occurs 2 times"),
        (A, {"points": [0, 1]}, "one row per state"),
        (A, {"points": [0, 1, -0.0]}, "states 0 and 2 are both at"),
        (A, {"metric": np.zeros((2, 2))}, "state numbers from 0 to 1"),
        (pd.DataFrame(A, list("abc"), list("abd")), {}, "same labels"),
    ],
)
def test_bad_input_is_named(P, options, message):
    with pytest.raises(ValueError, match=message):
        FiniteChain(P, **options)


def test_a_wrong_kind_of_object():
    with pytest.raises(TypeError, match="got str"):
        FiniteChain("P.csv")


@pytest.mark.parametrize("labels", [["c", "a", "b"], [10, 30, 20], [0, 1, 2]])
def test_a_frame_is_matched_by_label(labels):
    frame = pd.DataFrame(A.astype(np.float32), labels, labels).iloc[:, [2, 0, 1]]
    for same in frame, frame.rename(columns=str):
        chain = FiniteChain(same)
        assert chain.states == tuple(labels)
        np.testing.assert_array_equal(chain.transition_matrix, A)
    reordered = FiniteChain(frame, states=labels[::-1])
    np.testing.assert_array_equal(reordered.transition_matrix, A[::-1, ::-1])


def test_a_chain_is_immutable_and_pickles_without_its_caches():
    P = A.copy()
    chain = FiniteChain(P)
    P[0] = 0
    size = len(pickle.dumps(chain))
    gap, path = chain.pseudo_spectral_gap(), chain.sample(9, start=0, rng=1)
    assert len(pickle.dumps(chain)) == size
    copy = pickle.loads(pickle.dumps(chain))
    assert copy.pseudo_spectral_gap() == gap
    np.testing.assert_array_equal(copy.sample(9, start=0, rng=1), path)
    with pytest.raises(ValueError, match="read-only"):
        copy.transition_matrix[0, 0] = 1
    with pytest.raises(AttributeError, match="immutable"):
        chain.states = "abc"


def test_the_matrix_is_dense_unless_given_sparse_or_large():
    assert sparse.issparse(FiniteChain(sparse.coo_matrix(A)).lazy().reversed().transition_matrix)
    assert isinstance(cycle(500, 0.7).reversed().transition_matrix, np.ndarray)
    assert sparse.issparse(cycle(2001).transition_matrix)


def test_classes_of_a_reducible_chain():
    P = [[0, 1, 0, 0], [1, 0, 0, 0], [1e-12, 0, 0.5, 0.5 - 1e-12], [0, 0, 0, 1]]
    chain = FiniteChain(P, states="abcd")
    assert chain.classes == ((("a", "b"), True), (("c",), False), (("d",), True))
    assert (chain.transient_states, chain.period) == (("c",), 2)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.flags) == (0, {"stuck", "periodic", "transient-states"})
    assert (chain.absolute_spectral_gap(), chain.mixing_time()) == (0, math.inf)
    with pytest.raises(ValueError, match=r"2 closed classes: \{'a', 'b'\}, \{'d'\}"):
        chain.sample(3)
    with pytest.raises(ValueError, match="irreducible"):
        chain.reversed()
    assert chain.sample_states(3, start="a").tolist() == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("chain", "period"),
    [(FiniteChain([[0, 1], [1, 0]]), 2), (cycle(6, 1, 0), 6), (cycle(6, 0.9, 0), 2)],
)
def test_periodic_chains(chain, period):
    gap = chain.pseudo_spectral_gap()
    assert (chain.period, gap.value, gap.flags) == (period, 0, {"periodic"})
    assert chain.correlations([1, 7]).tolist() == [1, 1]
    assert chain.lazy().pseudo_spectral_gap().value > 0


def test_reversal_and_its_relatives():
    pi = np.array([3, 3, 2]) / 8
    back = A.T * pi / pi[:, None]
    for made, expected in [
        (WEATHER.reversed(), back),
        (WEATHER.lazy(0.2), 0.2 * np.eye(3) + 0.8 * A),
        (WEATHER.reversibilized(), (A + back) / 2),
        (WEATHER.reversibilized("multiplicative"), A @ back),
    ]:
        np.testing.assert_allclose(made.transition_matrix, expected, atol=1e-15)
        assert made.states == WEATHER.states
        np.testing.assert_array_equal(made.points, WEATHER.points)
    assert WEATHER.reversibilized().is_reversible


@pytest.mark.parametrize(("n", "density"), [(4, 1), (30, 0.2), (200, 1)])
def test_a_path_has_the_matrix_as_its_frequencies(n, density, rng):
    weights = (0.2 + rng.random((n, n))) * (rng.random((n, n)) < density) + np.eye(n, k=1)
    weights[-1, 0] = 1
    P = weights / weights.sum(axis=1, keepdims=True)
    path = FiniteChain(P).sample_states(1_500_000, rng=rng)
    counts = np.bincount(path[:-1] * n + path[1:], minlength=n * n).reshape(n, n)
    assert not counts[P == 0].any()
    expected = counts.sum(axis=1, keepdims=True) * P
    assert stats.chisquare(counts[P > 0], expected[P > 0], ddof=n - 1).pvalue > 1e-4


@pytest.mark.parametrize("chain", [WEATHER, lifted_cycle(5), cycle(20_000)])
def test_points_and_labels_tell_one_path_which_a_longer_one_extends(chain):
    labels, points = chain.sample_states(300, rng=3), chain.sample(500, rng=3)
    numbers = [chain.states.index(label) for label in labels]
    np.testing.assert_array_equal(chain.points[numbers], points[:300])
    assert chain.sample(0).shape == (0, chain.dim)
    assert chain.sample_states(0).shape == (0,)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("rain", [0, 0, 1]),
        (0.1 + 0.2, [1, 0, 0]),
        (5, [0, 1, 0]),
        (np.array([-1.0]), [0, 0, 1]),
        ([0.2, 0.8, 0], [0.2, 0.8, 0]),
        ({"rain": 0.9, "sun": 0.1}, [0.1, 0, 0.9]),
        (pd.Series({"rain": 0.9, "sun": 0.1}), [0.1, 0, 0.9]),
        (stats.rv_discrete(values=([-1, 5], [0.3, 0.7])), [0, 0.7, 0.3]),
        (FiniteChain(A, states=["rain", "sun", "cloud"]), [3 / 8, 1 / 4, 3 / 8]),
        (None, [3 / 8, 3 / 8, 1 / 4]),
    ],
)
def test_every_way_to_start(start, expected):
    np.testing.assert_allclose(WEATHER.start_probabilities(start), expected)


def test_whole_numbers_are_labels_where_the_labels_are_numbers():
    chain = FiniteChain(A, states=[1, 2, 7])
    assert chain.sample_states(1, start=2)[0] == 2
    assert chain.sample_states(1, start=np.array([2]))[0] == 7
    with pytest.raises(ValueError, match="one of the states 1, 2, 7, got 0"):
        chain.sample(1, start=0)


@pytest.mark.parametrize("states", [[1, 2, 7], [1.0, 2.0, 7.5]])
@pytest.mark.parametrize("start", [2.0, np.float64(2), np.array(2)])
def test_a_number_that_names_two_states_is_refused(states, start):
    chain = FiniteChain(A, states=states)
    with pytest.raises(ValueError, match="both the label of one state and the point of the state"):
        chain.sample(1, start=start)
    assert chain.sample_states(1, start={2: 1})[0] == 2
    assert chain.sample_states(1, start=[2])[0] == states[2]
    assert chain.replace(points=states).sample_states(1, start=start)[0] == 2


@pytest.mark.parametrize(
    ("start", "message"),
    [("rian", "did you mean 'rain'"), (0.4, "chain's points"), (stats.norm(), "law on the chain")],
)
def test_bad_starts(start, message):
    with pytest.raises(ValueError, match=message):
        WEATHER.sample(2, start=start)


def test_advancing_copies_and_the_law_after_some_steps():
    for steps in 2, 5:
        expected = np.linalg.matrix_power(A, steps)[1]
        np.testing.assert_allclose(WEATHER.law_after([5.0], steps).probabilities, expected)
        ends = WEATHER.advance(np.full(50_000, 5.0), steps, rng=0)
        np.testing.assert_allclose((ends == WEATHER.points.T).mean(axis=0), expected, atol=0.01)


@pytest.mark.parametrize("name", ["rain", "preproglucacon"])
def test_the_published_fits(data, name):
    published = pd.read_csv(data / f"{name}_published_P.csv", index_col=0, dtype={"from": str})
    chain = FiniteChain.fit(pd.read_csv(data / f"{name}.csv", dtype=str)[name])
    assert chain.states == tuple(published.index)
    np.testing.assert_allclose(chain.transition_matrix, published, atol=1e-7, rtol=0)


def test_a_fit_never_joins_runs_or_crosses_a_hole():
    for x in [np.array([10, 10, 10]), np.array([35, 35])], [10, 10, np.nan, 35, 35]:
        chain = FiniteChain.fit(x)
        assert chain.states == (10, 35)
        np.testing.assert_array_equal(chain.transition_matrix, np.eye(2))


def test_a_fit_invents_no_row():
    with pytest.raises(ValueError, match="too short: the state 2 is never left"):
        FiniteChain.fit([0, 1, 0, 1, 2])


def test_a_fit_is_reversible_only_when_asked():
    circling = FiniteChain.fit(list("abc" * 9))
    np.testing.assert_array_equal(circling.transition_matrix, np.roll(np.eye(3), 1, axis=1))
    assert not circling.is_reversible
    assert FiniteChain.fit(list("abc" * 9), reversible=True).is_reversible


def test_the_reversible_fit_maximises_the_likelihood():
    from scipy.optimize import minimize

    path = WEATHER.sample_states(40, rng=2)
    codes = np.unique(path, return_inverse=True)[1]

    def matrix(logs):
        flows = np.exp(logs.reshape(3, 3) + logs.reshape(3, 3).T)
        return flows / flows.sum(axis=1, keepdims=True)

    best = minimize(lambda logs: -np.log(matrix(logs)[codes[:-1], codes[1:]]).sum(), np.zeros(9))
    fitted = FiniteChain.fit(path, reversible=True)
    np.testing.assert_allclose(fitted.transition_matrix, matrix(best.x), atol=1e-5)


def test_a_walk_on_a_weighted_graph():
    G = nx.les_miserables_graph()
    G.add_edge("Valjean", "Valjean", weight=3)
    chain = FiniteChain.from_graph(G, length="weight", lazy=0.25)
    W = nx.to_numpy_array(G)
    expected = 0.25 * np.eye(len(G)) + 0.75 * W / W.sum(axis=1, keepdims=True)
    assert chain.states == tuple(G)
    np.testing.assert_allclose(chain.transition_matrix, expected, rtol=1e-14)
    np.testing.assert_allclose(chain.stationary.probabilities, W.sum(axis=1) / W.sum())
    np.testing.assert_array_equal(chain.metric.rows(range(len(G))), nx.floyd_warshall_numpy(G))
    assert chain.stationary.metric == chain.metric


def test_parallel_and_opposite_edges_add_their_weights_but_not_their_lengths():
    G = nx.MultiDiGraph()
    G.add_edges_from([(0, 1, {"km": 5}), (0, 1, {"km": 3}), (1, 0, {"km": 4})])
    G.add_edges_from([(0, 2, {"km": 0}), (2, 0, {"km": 9})])
    chain = FiniteChain.from_graph(G, length="km")
    np.testing.assert_allclose(chain.transition_matrix[0], [0, 2 / 3, 1 / 3])
    assert chain.metric.rows([1]).tolist() == [[3, 0, 3]]


def test_a_chain_survives_the_trip_through_its_graph():
    back = FiniteChain.from_graph(WEATHER.to_graph())
    assert back.states == WEATHER.states
    np.testing.assert_array_equal(back.transition_matrix, A)


@pytest.mark.parametrize(
    ("G", "options", "message"),
    [
        (nx.DiGraph([("a", "b")]), {}, "node 'b' has no edge"),
        (nx.Graph([(0, 1, {"weight": -1})]), {}, r"'weight' of the edge \(0, 1\).*got -1"),
        (nx.path_graph(3), {"weight": "wieght"}, "no edge of G has the weight 'wieght'"),
        (nx.path_graph(3), {"length": "km"}, "'km' of the edge"),
        (nx.path_graph(3), {"lazy": 1}, "lazy must be"),
    ],
)
def test_bad_graphs(G, options, message):
    with pytest.raises(ValueError, match=message):
        FiniteChain.from_graph(G, **options)


def lifted_gap(n):
    """Each Fourier mode of the lazy lifted cycle has two eigenvalues."""
    turn, angles = 1 / n, 2 * np.pi * np.arange(n) / n
    split = np.sqrt(turn**2 - ((1 - turn) * np.sin(angles)) ** 2 + 0j)
    moduli = np.abs(1 + (1 - turn) * np.cos(angles) + [split, -split]) / 2
    return 1 - np.sort(moduli, axis=None)[-2]


def test_the_families_have_their_known_laws_and_gaps():
    urns = ehrenfest(30)
    np.testing.assert_allclose(urns.stationary.probabilities, stats.binom(30, 0.5).pmf(range(31)))
    assert urns.absolute_spectral_gap() == pytest.approx(1 / 30)
    queue = birth_death(10, 0.3, 0.5)
    assert 1 - queue.absolute_spectral_gap() == pytest.approx(
        0.2 + 2 * math.sqrt(0.15) * math.cos(math.pi / 10)
    )
    plain, lifted = cycle(80), lifted_cycle(80)
    assert (plain.is_reversible, lifted.is_reversible) == (True, False)
    assert lifted.absolute_spectral_gap() == pytest.approx(lifted_gap(80))
    assert lifted.mixing_time() < plain.mixing_time()
    bell = barbell(5, 2)
    assert bell.states == tuple(range(12))
    assert bell.metric.rows([0])[0, -1] == 5
    with pytest.raises(ValueError, match=r"up \+ down"):
        birth_death(5, 0.6, 0.6)
    with pytest.raises(ValueError, match="n_states must be at most 10,000,000"):
        cycle(10**12)


def test_reprs_are_short():
    assert repr(FiniteChain([[0, 1], [1, 0]], states="ab")) == (
        "FiniteChain([[0.0, 1.0], [1.0, 0.0]], states=['a', 'b'])"
    )
    assert repr(cycle(3000)) == "FiniteChain(<3,000 states>)"


@pytest.mark.parametrize(
    "moves", [1, 2, 40]
)  # guessed walks meet the true one never, late, at once
def test_stretches_walked_side_by_side_make_one_path(moves, rng):
    P = sum(np.eye(40)[np.roll(range(40), k + 1)] * rng.random((40, 1)) for k in range(moves))
    chain = FiniteChain(P / P.sum(axis=1, keepdims=True))
    longest = chain.sample_states(5000, start=3, rng=1)
    assert (P[longest[:-1], longest[1:]] > 0).all()
    for n in 1, 2, 12, 13, 14, 25, 100, 4999:
        assert np.array_equal(chain.sample_states(n, start=3, rng=1), longest[:n])
