"""The engine against a brute-force reading of each definition."""

import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import diags_array

from markovshift.neighbors.index import build_index
from markovshift.neighbors.metrics import NORMS, GraphMetric, MatrixMetric
from markovshift.neighbors.rank_search import new_workspace, sum_ranked

EPS = np.finfo(float).eps
ORDERS = {"euclidean": 2, "chebyshev": np.inf, "manhattan": 1}
KINDS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy": lambda rng, shape: rng.standard_cauchy(size=shape) ** 3,
    "tied": lambda rng, shape: rng.integers(0, 6, size=shape) * 1.0,
    "grid": lambda rng, shape: rng.integers(0, 30, size=shape) * 0.1,
    "repeated": lambda rng, shape: rng.normal(size=shape)[rng.integers(0, shape[0], shape[0]) // 7],
    "offset": lambda rng, shape: 1.7e9 + rng.normal(size=shape),
    "clustered": lambda rng, shape: (
        1e-3 * rng.normal(size=shape) + 50 * rng.integers(0, 3, (shape[0], 1))
    ),
}


class Brute:
    def __init__(self, D, y, magnitude=0.0):
        self.D, self.y, self.magnitude = D, y, magnitude
        self.sorted = np.sort(D, axis=1)

    @classmethod
    def under(cls, norm, X, y, Q):
        D = np.array([np.linalg.norm(X - q, ORDERS[norm], axis=1) for q in Q])
        return cls(D, y, np.abs(Q).max(axis=1))

    def check(self, balls, radius):
        radius = np.broadcast_to(radius, len(self.D))
        inside = (radius + 4 * EPS * (self.magnitude + radius))[:, None] >= self.D
        count = inside.sum(axis=1)
        np.testing.assert_allclose(balls.radius, radius, rtol=1e-14)
        np.testing.assert_array_equal(balls.count, count)
        mean = inside @ self.y / np.where(count, count, np.nan)[:, None]
        np.testing.assert_allclose(balls.mean, mean, atol=1e-12)

    def kth(self, k):
        return self.sorted[np.arange(len(self.D)), np.minimum(k, self.D.shape[1]) - 1]

    def balanced(self, kappa, beta):
        ranks = np.arange(1, self.D.shape[1] + 1)
        return self.kth(np.maximum(1, (ranks * self.sorted ** (2 * beta) <= kappa).sum(axis=1)))


def check_every_query(index, Q, brute, rng):
    n = brute.D.shape[1]
    for k in (1, 5, 70, max(1, n // 2), n, n + 3, rng.integers(1, n + 1, len(Q))):
        brute.check(index.nearest(Q, k), brute.kth(k))
    typical = np.median(brute.kth(max(1, n // 10)))
    for radius in (0, 0.1, 1, typical, np.inf, brute.kth(rng.integers(1, n + 1, len(Q)))):
        brute.check(index.within(Q, radius), radius)
    ladder = np.sort(brute.sorted[:, rng.integers(0, n, 6)], axis=1)
    balls = index.profile(Q, ladder)
    for r in range(6):
        brute.check(type(balls)(*(field[:, r] for field in balls)), ladder[:, r])
    for beta in (0.25, 1, 4):
        for scale in (1e-3, 0.107, 31.3):
            kappa = scale * n * (typical or 1) ** (2 * beta) * np.pi / 3
            brute.check(index.balanced(Q, kappa, beta), brute.balanced(kappa, beta))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dim", [1, 2, 3, 7])
@pytest.mark.parametrize("norm", NORMS)
def test_every_query_agrees_with_brute_force(kind, dim, norm, rng):
    for n in (1, 2, 17, 300, 1500):
        X, Q = np.split(KINDS[kind](rng, (n + 60, dim)), [n])
        Q[:10] = X[rng.integers(0, n, 10)]
        y = rng.normal(size=(n, 2))
        check_every_query(build_index(X, y, metric=norm), Q, Brute.under(norm, X, y, Q), rng)


@pytest.mark.parametrize(
    ("n", "m", "dim", "kind"),
    [
        (3000, 1200, 2, "gaussian"),  # many runs of guesses, on several threads
        (100, 4500, 3, "repeated"),  # several parties of balls
        (150_000, 12, 2, "gaussian"),  # shells that must be narrowed
        (150_000, 12, 3, "clustered"),
        (100_000, 12, 1, "grid"),
        (4000, 70, 30, "gaussian"),  # tiles that scan
        (1000, 300, 30, "tied"),
    ],
)
def test_the_paths_for_large_work_agree_with_brute_force(n, m, dim, kind, rng):
    X, Q = np.split(KINDS[kind](rng, (n + m, dim)), [n])
    y = rng.normal(size=(n, 1))
    check_every_query(
        build_index(X, y, n_jobs=1 if m > 4000 else 3), Q, Brute.under("euclidean", X, y, Q), rng
    )


def test_many_responses_and_more_radii_than_walk_together(rng):
    X, Q = np.split(KINDS["gaussian"](rng, (2040, 3)), [2000])
    y = rng.normal(size=(2000, 9))
    index, brute = build_index(X, y), Brute.under("euclidean", X, y, Q)
    check_every_query(index, Q, brute, rng)
    radii = np.linspace(0, 4, 5000)
    balls = index.profile(Q, radii)
    for r in (0, 700, 4096, 4999):
        brute.check(type(balls)(*(field[:, r] for field in balls)), radii[r])


def test_counting_gives_up_on_ties_that_it_cannot_split(rng):
    X = rng.integers(0, 2, (180_000, 24)) * 1.0  # 29,000 rows share the median distance
    tree, Q = build_index(X, metric="manhattan")._search.tree, X[:1]
    work, sums, radii = new_workspace(tree), np.empty((1, 1)), np.empty(1)
    sum_ranked(tree, Q, np.ones(1), np.arange(1), np.array([9e4]), 0.0, 18e4, sums, radii, work)
    assert (radii[0], sums[0, 0]) == (12, (np.abs(X - Q).sum(axis=1) <= 12).sum())
    assert work.blocks_read[0] < 10 * len(tree.points)


def test_a_hundred_thousand_distinct_rows_tied_at_the_boundary(rng):
    X = np.column_stack([np.full(100_000, 5.0), rng.random(100_000)])
    balls = build_index(X, metric="chebyshev").nearest([[0.0, 0.0], [1.0, 0.5]], 3)
    assert balls.count.tolist() == [100_000] * 2
    assert balls.radius.tolist() == [5, 4]


@pytest.mark.parametrize("form", ["matrix", "graph", "precomputed"])
def test_looked_up_distances_agree_with_brute_force(form, rng):
    places = np.cumsum(rng.integers(1, 4, 90)) * 1.0
    matrix = np.abs(places[:, None] - places)
    states, asked = rng.integers(0, 90, 400), rng.integers(0, 90, 300)
    y = rng.normal(size=(400, 1))
    D = matrix[asked][:, states]
    if form == "precomputed":
        index, Q = build_index(matrix[states][:, states], y, metric=form), D
    else:
        path = diags_array(np.diff(places), offsets=1)
        metric = MatrixMetric(matrix) if form == "matrix" else GraphMetric(path)
        index, Q = build_index(states, y, metric=metric), asked
    check_every_query(index, Q, Brute(D, y), rng)
    third = np.sort(matrix[asked][:, np.unique(states)], axis=1)[:, 2]
    Brute(D, y).check(index.nearest(Q, 3, distinct=True), third)


def test_a_table_of_more_states_than_one_node_holds(rng):
    places, y = rng.normal(size=700), rng.normal(size=(700, 1))
    matrix = np.abs(places[:, None] - places)
    index = build_index(np.arange(700), y, metric=MatrixMetric(matrix))
    check_every_query(index, np.arange(40), Brute(matrix[:40], y), rng)


def test_an_unreachable_state_is_infinitely_far():
    metric = MatrixMetric([[0, 1, np.inf], [1, 0, np.inf], [np.inf, np.inf, 0]])
    balls = build_index([0, 1, 2], [1, 2, 6], metric=metric).nearest([0, 0], [2, 3])
    assert balls.radius.tolist() == [1, np.inf]
    assert balls.mean.ravel().tolist() == [1.5, 3]


@pytest.mark.parametrize("dim", [1, 3])
def test_the_kth_distinct_location(dim, rng):
    X, Q = KINDS["repeated"](rng, (2000, dim)), rng.normal(size=(50, dim))
    y = rng.normal(size=(2000, 1))
    index = build_index(X, y)
    locations = np.unique(X, axis=0)
    assert index.n_locations == len(locations)
    for k in (1, 9, 5000):
        radius = Brute.under("euclidean", locations, None, Q).kth(k)
        Brute.under("euclidean", X, y, Q).check(index.nearest(Q, k, distinct=True), radius)


@pytest.mark.parametrize("kind", ["gaussian", "grid", "repeated"])
@pytest.mark.parametrize("dim", [1, 2, 4])
def test_no_bit_depends_on_row_order_or_threads(kind, dim, rng):
    X, Q = np.split(KINDS[kind](rng, (73_000, dim)), [70_000])
    y = rng.normal(size=len(X))
    shuffle = rng.permutation(len(X))
    one, other = build_index(X, y, n_jobs=1), build_index(X[shuffle], y[shuffle], n_jobs=3)
    for ask in (
        lambda index: index.within(Q, 0.3),
        lambda index: index.nearest(Q, 200),
        lambda index: index.balanced(Q, 2.1, 1),
    ):
        np.testing.assert_equal(tuple(ask(one)), tuple(ask(other)))


@pytest.mark.parametrize("values", [3, 100])
def test_no_bit_depends_on_the_order_of_precomputed_rows_with_equal_y(values, rng):
    steps = np.abs(np.arange(300)[:, None] - np.arange(300))
    D = np.minimum(steps, 300 - steps) * 1.0  # on a cycle, no row's distances set it apart
    y = rng.choice(rng.normal(size=values), size=(300, 1))
    shuffle = rng.permutation(300)
    one = build_index(D, y, metric="precomputed")
    other = build_index(D[shuffle][:, shuffle], y[shuffle], metric="precomputed")
    for ask in (lambda index, Q: index.within(Q, 40), lambda index, Q: index.nearest(Q, 81)):
        Brute(D, y).check(ask(one, D), 40)
        np.testing.assert_equal(tuple(ask(one, D)), tuple(ask(other, D[:, shuffle])))


@pytest.mark.parametrize("dim", [1, 2])
def test_one_enormous_y_spoils_no_other_ball(dim, rng):
    X, y = rng.random((5000, dim)), rng.normal(size=5000)
    Q = X[np.linalg.norm(X - X[0], axis=1) > 0.2]
    clean = build_index(X, y)
    y[0] = 1e300
    spoiled = build_index(X, y)
    np.testing.assert_array_equal(spoiled.within(Q, 0.1).mean, clean.within(Q, 0.1).mean)
    np.testing.assert_array_equal(spoiled.nearest(Q, 99).mean, clean.nearest(Q, 99).mean)


@pytest.mark.parametrize("dim", [1, 2])
def test_an_offset_in_y_costs_only_the_last_rounding(dim, rng):
    X, y = rng.random((50_000, dim)), 1e9 + rng.normal(size=50_000)
    shifted, plain = (build_index(X, v).within(X[:200], 0.3).mean for v in (y, y - 1e9))
    np.testing.assert_allclose(shifted - 1e9, plain, rtol=0, atol=0.51 * np.spacing(1e9))


@pytest.mark.parametrize("dim", [1, 2])
def test_rounding_is_forgiven_on_a_decimal_grid(dim):
    X = np.zeros((100, dim))
    X[:, 0] = 0.1 * np.arange(100)
    assert (build_index(X).within(X[1:-1], 0.1).count == 3).all()


def test_the_balance_rule_forgives_a_squared_root():
    X = [[0, 0], [1, 1], [9, 9]]
    assert build_index(X).balanced([[0, 0]], kappa=4, beta=1).count.tolist() == [2]


@pytest.mark.parametrize("dim", [1, 3])
def test_memory_does_not_grow_with_the_ball(dim, rng):
    index, Q = build_index(rng.random((200_000, dim))), rng.random((2000, dim))
    peaks = []
    for radius, k in [(1e-9, 1), (1e-9, 1), (9.0, 200_000)]:
        tracemalloc.start()
        balls = index.within(Q, radius), index.nearest(Q, k)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert all((ball.count == 200_000).all() for ball in balls)
    assert peaks[2] < 2.5 * peaks[1]


def count_in_child(seed):
    X = np.random.default_rng(seed).random((50_000, 2))
    return int(build_index(X, n_jobs=2).nearest(X, 4).count.sum())


def test_it_works_after_a_fork():
    assert count_in_child(0) == 200_000
    child = multiprocessing.get_context("fork").Process(target=count_in_child, args=(1,))
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("dim", [1, 2])
def test_pickling_and_no_queries(dim, rng):
    X = rng.random((100, dim))
    index = pickle.loads(pickle.dumps(build_index(X, X[:, 0])))
    np.testing.assert_allclose(index.nearest(X, 1).mean[:, 0], X[:, 0])
    assert index.nearest(X[:0], 1).mean.shape == index.within(X[:0], 1).mean.shape == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: build_index([[0, 1], [np.nan, 2]]), "X must be finite, but row 1"),
        (lambda: build_index([0, 1], [1, 2, 3]), "y must have X's 2 rows"),
        (lambda: build_index([[0, 1], [1e200, 2]]), "row 1"),
        (lambda: build_index([[0, 1e-200], [0, 0]]), "rescale"),
        (lambda: build_index([0, 1]).within([0], -1), "radius must be at least 0, got -1"),
        (lambda: build_index([0, 1]).profile([0], [2, 1]), "ascending"),
        (lambda: build_index([0, 1], metric="euclidian"), "did you mean 'euclidean'"),
        (lambda: build_index([0, 2], metric=1 - np.eye(2)), "0 to 1, but row 1 holds 2"),
        (lambda: build_index([0], metric=np.ones((2, 2))), "distance 0 from itself"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
