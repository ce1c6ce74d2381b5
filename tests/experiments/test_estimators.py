"""Functions of n, unlabelled rows, importance weights and dependent noise."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import markovshift as ms
from markovshift.experiments.weights import estimated_weights


def run(spec):
    return ms.run(spec, n_jobs=1)


class Spy:
    """No scikit-learn estimator: it has the two methods and nothing else."""

    def fit(self, X, y, sample_weight=None):
        self.X, self.y, self.weights = X, y, sample_weight

    def predict(self, X):
        return np.zeros(len(X))


class DomainSpy(Spy):
    def fit(self, X, y, sample_domain, sample_weight=None):
        self.X, self.y, self.weights, self.domain = X, y, sample_weight, sample_domain


def fit_of(spec, estimator, **settings):
    """The one fitted estimator of a run."""
    seen = []
    spec |= {"n_source": 200, "sweep": {}, "repeats": 1, "estimators": {"e": estimator}, **settings}
    spec["measure"] = {"variables": [], "custom": {"kept": lambda t: seen.append(t.fitted) or 0}}
    assert run(spec).attrs["failed_cells"] == 0
    return seen[0]


@pytest.mark.parametrize(
    ("entry", "key", "expected"),
    [
        ({"kind": "nadaraya-watson", "bandwidth": lambda n: 30 / n}, "bandwidth", 0.1),
        ({"kind": "local-knn", "k": np.sqrt}, "k", 18),
        ({"kind": "local-knn", "k": {"source": math.isqrt, "target": math.isqrt}}, "k", (14, 10)),
        ({"kind": KNeighborsRegressor, "n_neighbors": lambda m: m / 100}, "n_neighbors", 3),
        (ms.NadarayaWatsonRegressor(lambda size: 30 / size), "bandwidth", 0.1),
        (make_pipeline(StandardScaler(), Ridge(lambda m: 1 / m)), "ridge__alpha", 1 / 300),
        (lambda n: KNeighborsRegressor(n // 10), "n_neighbors", 30),
        ({"kind": lambda n, by: Ridge(by * n), "by": 2}, "alpha", 600),
        (
            {"kind": GaussianProcessRegressor, "kernel": lambda n: RBF(n, "fixed")},
            "kernel",
            RBF(300, "fixed"),
        ),
        # These are the regressor's to call.
        ({"kind": GaussianProcessRegressor, "kernel": RBF(2, "fixed")}, "kernel", RBF(2, "fixed")),
        ({"kind": KNeighborsRegressor, "weights": np.ones_like}, "weights", np.ones_like),
        ({"kind": KNeighborsRegressor, "weights": "distance"}, "weights", "distance"),
        (TransformedTargetRegressor(func=np.sinh, inverse_func=np.arcsinh), "func", np.sinh),
    ],
)
def test_a_parameter_or_an_estimator_may_follow_n(spec, entry, key, expected):
    fitted = fit_of(spec, entry, n_target=100, n_unlabelled=7)
    assert fitted.get_params()[key] == expected


def test_functions_of_n_beside_a_spec(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import markovshift as ms\ndef h(n): return 9 / n\n"
        "def make(n, c=9): return ms.NadarayaWatsonRegressor(c / n)"
    )
    (tmp_path / "spec.toml").write_text(
        'source = "ar1-fast"\nmeasure.variables = "bandwidth"\n'
        'sweep = { n_source = [10, 30], "estimators.b.c" = [3] }\n'
        'estimators = { a = { kind = "nadaraya-watson", bandwidth = "mine:h" }, b = "mine:make" }'
    )
    assert run(tmp_path / "spec.toml").bandwidth.squeeze().values.tolist() == [
        [0.9, 0.3],
        [0.3, 0.1],
    ]


def test_unlabelled_rows_go_to_those_that_take_them_and_change_no_other_row(spec):
    without = fit_of(spec, Spy(), n_target=10)
    plain, aware = (fit_of(spec, spy, n_unlabelled=3000) for spy in (Spy(), DomainSpy()))
    for fitted in (plain, aware):
        np.testing.assert_array_equal(fitted.y[:210], without.y)
    assert len(plain.y) == 210
    assert np.isnan(aware.y[210:]).all()
    assert aware.domain.tolist() == [1] * 200 + [-1] * 3010
    assert (aware.X[210:].mean(), aware.X[210:].std()) == pytest.approx((1, 0.5), abs=0.05)


PLANE = stats.multivariate_normal([0, 0]), stats.multivariate_normal([1, 0], [[1, 0.5], [0.5, 1]])


@pytest.mark.parametrize(
    ("source", "target", "density"),
    [
        (stats.norm(), stats.norm(1, 0.5), "pdf"),
        (stats.expon(), stats.uniform(), "pdf"),
        (*PLANE, "pdf"),
        (stats.binom(9, 0.5), stats.binom(5, 0.3), "pmf"),
        (stats.poisson(3), stats.poisson(4), "pmf"),
    ],
)
@pytest.mark.parametrize("n_target", [0, 50])
def test_oracle_weights_are_the_ratio_of_the_laws(spec, source, target, density, n_target):
    table = {"kind": Spy, "weights": "oracle", "clip": 2}
    fitted = fit_of(spec, table, source=source, target=target, n_target=n_target)
    p, q = (getattr(law, density)(fitted.X).ravel() for law in (source, target))
    expected = q * (200 + n_target) / (200 * p + n_target * q)
    np.testing.assert_allclose(fitted.weights, np.minimum(expected, 2), rtol=1e-9)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (ms.AR1(0.5, dim=2), "circle"),
        (stats.norm(), stats.binom(3, 0.5)),
        (stats.binom(3, 0.5), stats.norm()),
        (stats.uniform(), stats.uniform(2)),
        (stats.binom(3, 0.5), stats.binom(3, 0.5, loc=0.5)),
    ],
)
def test_oracle_weights_for_a_singular_target_are_refused(spec, source, target):
    with pytest.raises(ValueError, match=r"estimators\.e: oracle weights.*singular"):
        fit_of(spec, {"kind": Spy, "weights": "oracle"}, source=source, target=target)


def test_weights_that_cannot_be_had_or_used_are_explained(spec):
    laws = {"source": stats.uniform(), "target": stats.uniform(0, 2)}
    with pytest.warns(ms.Notice, match="a share 0.5 of the target lies outside"):
        fit_of(dict(spec), {"kind": Spy, "weights": "oracle"}, **laws)
    with pytest.raises(ValueError, match="takes sample_weight"):
        fit_of(dict(spec), {"kind": KNeighborsRegressor, "weights": "oracle"})
    with pytest.raises(ValueError, match="set n_unlabelled"):
        fit_of(dict(spec), {"kind": Spy, "weights": "estimated"})
    spec["estimators"] = {"e": {"kind": Spy, "weights": "estimated"}}
    risk = run(spec | {"n_source": 9, "sweep": {"n_unlabelled": [0, 9]}}).risk
    assert risk.isnull().any("repeat").values.ravel().tolist() == [True, False]
    assert risk.why_nan.startswith("at n_unlabelled = 0: estimated weights need")


def test_weighting_takes_a_line_to_the_best_one_for_the_target(spec):
    """For x² under N(1, 0.5²), that line leaves 2σ⁴; the source's line leaves 1.1875."""
    lines = {
        "plain": LinearRegression(),
        "piped": make_pipeline(StandardScaler(), LinearRegression()),
        "searched": GridSearchCV(Ridge(), {"alpha": [1e-6]}, cv=2),
    }
    spec["estimators"] = {"none": LinearRegression()}
    spec["estimators"] |= {
        name: {"kind": line, "weights": "oracle"} for name, line in lines.items()
    }
    spec["estimators"]["estimated"] = {"kind": LinearRegression, "weights": "estimated"}
    spec.update(regression={"function": np.square}, sweep={}, repeats=1)
    risk = run(spec | {"n_source": 40_000, "n_unlabelled": 10_000}).risk.values.ravel()
    assert risk[:4] == pytest.approx([1.1875, *[0.125] * 3], rel=0.06)
    assert risk[4] - 0.125 < 0.02 * (risk[0] - 0.125)  # nearly all of the gain


def test_estimated_weights_follow_the_ratio_in_any_units(rng):
    X, target = (law.rvs(4000, random_state=rng) for law in PLANE)
    found = estimated_weights(X, target, "euclidean")
    exact = PLANE[1].pdf(X) / PLANE[0].pdf(X)
    assert np.abs(found - exact).mean() < 0.3 * np.abs(1 - exact).mean()
    units = [2.0**20, 2.0**-10]
    np.testing.assert_allclose(estimated_weights(X * units, target * units, "euclidean"), found)


def test_a_few_target_rows_give_useful_weights_in_three_dimensions(rng):
    X, target = rng.normal(size=(5000, 3)), rng.normal([1, 0, 0], [0.6, 1, 1], (50, 3))
    exact = stats.norm(1, 0.6).pdf(X[:, 0]) / stats.norm.pdf(X[:, 0])
    found = estimated_weights(X, target, "euclidean")
    assert np.abs(found - exact).mean() < 0.6 * np.abs(1 - exact).mean()


@pytest.mark.parametrize("noise", [{"kind": "ar1", "phi": 0.99}, "ar1-slow", ms.AR1(0.99)])
def test_noise_may_be_a_chain(spec, noise):
    regression = {"function": np.zeros_like, "sigma": 1, "noise": noise}
    y = fit_of(spec, Spy(), regression=regression, n_source=20_000).y
    assert np.corrcoef(y[1:], y[:-1])[0, 1] == pytest.approx(0.99, abs=0.005)


def test_dependent_noise_is_drawn_and_not_averaged(spec):
    spec["regression"]["noise"] = {"kind": "ar1", "phi": 0.9}
    drawn = run(spec).risk
    spec["measure"]["average_noise"] = True
    assert run(spec).risk.equals(drawn)


@pytest.mark.parametrize(("degree", "power"), [(0, 1 / 3), (1, 1 / 5), (2, 1 / 7), ("auto", 1 / 7)])
def test_a_local_polynomial_gets_the_bandwidth_of_its_degree(spec, degree, power):
    table = {"kind": "local-polynomial", "degree": degree, "bandwidth": "theory"}
    laws = {"source": stats.uniform(), "target": stats.uniform()}
    fitted = fit_of(spec, table, regression={"beta": 3}, **laws)
    assert fitted.bandwidth == pytest.approx(200**-power, rel=0.01)


def test_an_unresolved_exponent_gives_no_rate_and_no_bandwidth(spec):
    """α is infinite here, and a path of any length would show a finite one."""

    class Walk(ms.Chain):
        initial_state = 0.0

        def step(self, x, rng):
            return rng.standard_normal(1)

    spec.update(source=Walk(), target=stats.norm(0, 1.3), sweep={}, n_source=50)
    spec["measure"]["variables"] = ["rate"]
    rate = run(spec).rate
    assert np.isnan(rate).all()
    assert "α is unknown" in rate.why_nan
    spec["estimators"]["nw"]["bandwidth"] = "theory"
    with pytest.raises(ValueError, match="the theory gives no bandwidth"):
        run(spec)
