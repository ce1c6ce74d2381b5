"""Every form of both estimators against a brute-force reading of its definition."""

import math

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor

from markovshift import LocalKNeighborsRegressor, NadarayaWatsonRegressor, knn_density
from markovshift.neighbors.metrics import GraphMetric

N, M = 150, 40
SPACES = ["line", "tied line", "euclidean", "chebyshev", "manhattan", "precomputed", "matrix"]


class Problem:
    """Rows and queries, with their distances and each row's location worked out by SciPy."""

    def __init__(self, space, rng):
        self.y = rng.normal(size=(N, 2))
        self.domain = np.where(rng.random(N) < 0.3, -1, 1)
        if space in ("matrix", "graph"):
            graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(8, 9))
            table = nx.floyd_warshall_numpy(graph)
            self.metric = table if space == "matrix" else GraphMetric(nx.adjacency_matrix(graph))
            self.X, self.Q = rng.integers(50, size=(N, 1)), rng.integers(72, size=(M, 1))
            self.D = table[np.ix_(self.Q[:, 0], self.X[:, 0])]
        else:
            dim = 1 if "line" in space else 3
            self.X, self.Q = rng.normal(size=(N, dim)), 2 * rng.normal(size=(M, dim))
            if space != "line":
                self.X, self.Q = np.round(4 * self.X) / 4, np.round(4 * self.Q) / 4
                self.X[100:] = self.X[rng.integers(100, size=N - 100)]
            self.metric = "euclidean" if dim == 1 else space
            norm = {"chebyshev": space, "manhattan": "cityblock"}.get(space, "euclidean")
            self.D = cdist(self.Q, self.X, norm)
        self.location = np.unique(self.X, axis=0, return_inverse=True)[1].ravel()
        self.dim = self.X.shape[1]
        if space == "precomputed":
            self.X, self.Q, self.dim = cdist(self.X, self.X), self.D, 1

    def check(self, estimator, inside, radius):
        fit = estimator.set_params(metric=self.metric)
        fit.fit(self.X, self.y, sample_domain=self.domain)
        count = inside.sum(axis=1)
        np.testing.assert_array_equal(fit.neighborhoods(self.Q).count, count)
        np.testing.assert_allclose(fit.neighborhoods(self.Q).radius, radius, rtol=1e-14)
        expected = inside @ self.y / count[:, None]
        np.testing.assert_allclose(fit.predict(self.Q), expected, atol=1e-13)
        assert fit.validation_ is None

    def check_radii(self, estimator, radius_of, *parameters):
        """One parameter pools the rows; two are the source's and the target's."""
        samples = [self.domain > 0, self.domain < 0] if parameters[1:] else [self.domain != 0]
        inside, radii = np.zeros((M, N), dtype=bool), []
        for rows, parameter in zip(samples, parameters, strict=True):
            radius = np.array([radius_of(d[rows], rows, parameter) for d in self.D])
            inside |= rows & (radius[:, None] >= self.D)
            radii.append(radius)
        self.check(estimator, inside, np.max(radii, axis=0))

    def pilot(self, d, rows, ell):
        one_per_location = np.unique(self.location[rows], return_index=True)[1]
        radius = kth(d[one_per_location], rows, ell)
        return np.sum(d <= radius), radius


def kth(d, rows, k):
    return np.sort(d)[min(k, len(d)) - 1] if k else -1


@pytest.fixture(params=[*SPACES, "graph"])
def problem(request, rng):
    return Problem(request.param, rng)


@pytest.mark.parametrize("h", [0, 0.5, 2, math.inf])
def test_nadaraya_watson_grows_an_empty_ball_to_the_nearest_rows(problem, h):
    problem.check_radii(NadarayaWatsonRegressor(h), lambda d, rows, h: max(h, d.min()), h)


@pytest.mark.parametrize(("empty", "value"), [("zero", 0), ("nan", np.nan)])
def test_nadaraya_watson_on_an_empty_ball(problem, empty, value):
    fit = NadarayaWatsonRegressor(0.5, empty=empty, metric=problem.metric).fit(problem.X, problem.y)
    inside = problem.D <= 0.5
    assert not inside.any(axis=1).all()
    expected = [problem.y[row].mean(axis=0) if row.any() else [value] * 2 for row in inside]
    prediction, count, radius = fit.estimate(problem.Q)
    np.testing.assert_allclose(prediction, expected, atol=1e-13)
    np.testing.assert_array_equal(count, inside.sum(axis=1))
    np.testing.assert_array_equal(radius, 0.5)


@pytest.mark.parametrize("k", [1, 7, 10**30, (9, 2), (0, 3), (4, 1000)])
def test_constant_rule(problem, k):
    problem.check_radii(LocalKNeighborsRegressor(k=k), kth, *(k if np.ndim(k) else [k]))


@pytest.mark.parametrize(("kappa", "beta"), [(0.01, 1), (7.3, 1), (21.1, 0.25), (301.7, 2)])
def test_balance_rule(problem, kappa, beta):
    def radius(d, rows, kappa):
        allowed = [k for k, r in enumerate(np.sort(d), 1) if k * r ** (2 * beta) <= kappa]
        return kth(d, rows, max(allowed, default=1))

    problem.check_radii(LocalKNeighborsRegressor(kappa=kappa, beta=beta), radius, kappa)


@pytest.mark.parametrize(
    ("kappa", "beta", "ell"),
    [(0.7, 1, None), (0.01, 0.5, 12), (1.3, 2, 1), (1e300, 1, 500), ((0.7, 1.9), 1, None)],
)
def test_density_rule(problem, kappa, beta, ell):
    lam, dim = math.log(N), problem.dim

    def radius(d, rows, kappa):
        count, R = problem.pilot(d, rows, ell or math.ceil(lam))
        if R == 0:
            return 0
        n, e = len(d), 2 * beta + dim
        density = count / (n * R**dim)
        k = math.ceil(kappa * lam ** (dim / e) * (n * density) ** (2 * beta / e))
        return kth(d, rows, max(k, math.ceil(lam)))

    estimator = LocalKNeighborsRegressor("density", kappa=kappa, beta=beta, density_k=ell)
    problem.check_radii(estimator, radius, *np.atleast_1d(kappa))


@pytest.mark.parametrize("ell", [None, 2, 1000])
def test_density_estimate(problem, ell):
    count, radius = np.transpose([problem.pilot(d, slice(None), ell or 6) for d in problem.D])
    expected = count / (N * radius**problem.dim)
    found = knn_density(problem.X, problem.Q, ell, metric=problem.metric)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_density_estimate_is_the_density_times_the_unit_ball(rng):
    X = rng.normal(size=50_000)
    assert knn_density(X, [0.0], 2000)[0] == pytest.approx(2 / math.sqrt(2 * math.pi), rel=0.06)
    assert knn_density(X, X[:1], 1, log=True)[0] == math.inf


def test_agreement_with_scikit_learn(rng):
    X, y, Q = rng.normal(size=(500, 2)), rng.normal(size=500), rng.uniform(-1, 1, (50, 2))
    for ours, peer in [
        (LocalKNeighborsRegressor(k=9), KNeighborsRegressor(9)),
        (NadarayaWatsonRegressor(0.5), RadiusNeighborsRegressor(0.5)),
    ]:
        np.testing.assert_allclose(ours.fit(X, y).predict(Q), peer.fit(X, y).predict(Q))


def test_unlabelled_rows_change_nothing_with_fixed_parameters(problem):
    estimator = LocalKNeighborsRegressor("density", kappa=0.5, metric=problem.metric)
    source = problem.domain > 0
    y = np.where(source[:, None], problem.y, np.nan)
    with_them = estimator.fit(problem.X, y, sample_domain=problem.domain).predict(problem.Q)
    columns = source if problem.X.shape[1] == N else slice(None)
    without = estimator.fit(problem.X[source][:, columns], y[source]).predict(problem.Q[:, columns])
    np.testing.assert_array_equal(with_them, without)


@pytest.mark.parametrize(
    "estimator",
    [
        NadarayaWatsonRegressor(0.3, empty="zero"),
        NadarayaWatsonRegressor(0.3),
        LocalKNeighborsRegressor(k=(3, 2)),
        LocalKNeighborsRegressor(kappa=0.5),
    ],
)
def test_expected_error_is_the_mean_over_the_noise(estimator, rng):
    X, Q = rng.normal(size=(40, 1)), np.linspace(-4, 4, 9)[:, None]
    domain, sd = np.repeat([1, -1], [30, 10]), rng.uniform(0.2, 1, 40)
    f, f_new = 1 + np.sin(X[:, 0]), 1 + np.sin(Q[:, 0])
    # The estimator is linear in y, so fitting the identity matrix gives its weights.
    weights = estimator.fit(X, np.eye(40), sample_domain=domain).predict(Q)
    expected = (weights @ f - f_new) ** 2 + weights**2 @ sd**2
    found = estimator.expected_error(X, f, sd**2, Q, f_new, sample_domain=domain)
    np.testing.assert_allclose(found, expected)


def test_expected_error_refuses_a_tuned_parameter():
    with pytest.raises(ValueError, match="every parameter fixed"):
        NadarayaWatsonRegressor().expected_error([[0], [1]], [0, 1], 1, [[0]], [0])
