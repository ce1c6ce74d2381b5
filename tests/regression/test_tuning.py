import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.regression_designs import DESIGNS
from markovshift import AR1, BlockedKFold, FiniteChain, NadarayaWatsonRegressor
from markovshift import LocalKNeighborsRegressor as LocalKNN
from markovshift.regression import tuning

TUNED = [
    LocalKNN(),
    LocalKNN("constant"),
    LocalKNN("balance"),
    LocalKNN("density"),
    NadarayaWatsonRegressor(),
    NadarayaWatsonRegressor(empty="zero"),
]
GRID = np.linspace(-1.5, 1.5, 200)[:, None]


@pytest.fixture(params=TUNED, ids=repr)
def estimator(request):
    return clone(request.param)


def wave(X):
    return np.sin(2 * X[:, 0])


def noisy(rng, n=1500, dim=1):
    X = AR1(0.6, dim=dim).sample(n, rng=rng)
    return X, wave(X) + rng.normal(0, 0.5, n)


def risk(fit, f=wave, Q=GRID):
    return np.mean((fit.predict(Q) - f(Q)) ** 2)


def with_unlabelled(estimator, X, y, X_target):
    domain = np.repeat([1, -1], [len(X), len(X_target)])
    y = np.r_[y, np.full(len(X_target), np.nan)]
    return clone(estimator).fit(np.vstack([X, X_target]), y, sample_domain=domain)


def typical_count(fit, Q=GRID):
    return np.median(fit.neighborhoods(Q).count)


def test_the_risk_is_near_that_of_the_best_k_in_hindsight(estimator, rng):
    samples, Q = [noisy(rng) for _ in range(4)], rng.normal(size=(2000, 1))
    best = min(sum(risk(LocalKNN(k=k).fit(*s), Q=Q) for s in samples) for k in (16, 32, 64, 128))
    assert sum(risk(estimator.fit(*s), Q=Q) for s in samples) < 1.25 * best


@pytest.mark.parametrize(
    ("dim", "metric"), [(1, "euclidean"), (2, "chebyshev"), (3, "manhattan"), (3, "precomputed")]
)
def test_the_curve_is_the_blocked_cross_validation_error(dim, metric, rng):
    X, y = noisy(rng, 600, dim)
    X = cdist(X, X) if metric == "precomputed" else X
    validation = LocalKNN("constant", metric=metric).fit(X, y).validation_
    folds = BlockedKFold(10, margin=validation.margin)
    for row in validation.curves.iloc[[0, 3, 10]].itertuples():
        peer = KNeighborsRegressor(round(row.neighbors), metric=metric)
        error = np.mean((cross_val_predict(peer, X, y, cv=folds) - y) ** 2) / y.var()
        exact = dim == 1 or row.neighbors < 8
        assert row.loss == pytest.approx(error, rel=1e-9 if exact else 0.03)
    assert validation.curves.weight.sum() == pytest.approx(1)
    assert repr(validation).startswith("Validation(constant k, about")


@pytest.mark.parametrize(("dim", "decimals"), [(1, 15), (1, 1), (2, 15), (2, 1)])
def test_units_and_threads_change_nothing(estimator, dim, decimals, rng):
    X, y = noisy(rng, 700, dim)
    X, Q = X.round(decimals), rng.normal(1, 1, (100, dim)).round(decimals)
    expected = with_unlabelled(estimator.set_params(n_jobs=1), X, y, Q).predict(Q)
    threaded = with_unlabelled(estimator.set_params(n_jobs=3), X, y, Q).predict(Q)
    np.testing.assert_array_equal(threaded, expected)
    for x_unit, y_unit in ((1e-17, 1e200), (2.54, 1e-200), (1e17, -3.0)):
        fit = with_unlabelled(estimator, x_unit * X, y_unit * y, x_unit * Q)
        np.testing.assert_allclose(fit.predict(x_unit * Q) / y_unit, expected, atol=1e-12)


def test_offsets_change_nothing(rng):
    X, y = noisy(rng)
    moved = LocalKNN().fit(X + 273.15, y + 1e9).predict(GRID + 273.15) - 1e9
    np.testing.assert_allclose(moved, LocalKNN().fit(X, y).predict(GRID), atol=1e-6)


def test_each_response_counts_equally_whatever_its_unit(rng):
    X, y = noisy(rng)
    Y = np.column_stack([y, X[:, 0] + rng.normal(size=len(y)), np.full(len(y), 7.0)])
    expected = LocalKNN().fit(X, Y).predict(GRID)
    np.testing.assert_allclose(
        LocalKNN().fit(X, Y * [1, 1e9, 1]).predict(GRID), expected * [1, 1e9, 1]
    )
    assert np.mean((expected[:, 0] - wave(GRID)) ** 2) < 0.01
    np.testing.assert_array_equal(expected[:, 2], 7)


@pytest.mark.parametrize("wild", [1e4, -1e300])
def test_one_enormous_y_does_not_wreck_the_choice(estimator, wild, rng):
    X, y = noisy(rng)
    clean = risk(estimator.fit(X, y), Q=GRID[:100])
    y[np.argmin(np.abs(X[:, 0] - 1.8))] = wild
    assert risk(estimator.fit(X, y), Q=GRID[:100]) < 1.5 * clean


def test_repeated_rows_do_not_leak(estimator, rng):
    X, y = noisy(rng, 500)
    once = risk(estimator.fit(X, y))
    assert risk(estimator.fit(np.repeat(X, 10, axis=0), np.repeat(y, 10))) < 2 * once


def test_interleaved_trajectories_are_untangled_by_groups(rng):
    X, y = (np.repeat(a, 4, axis=0) for a in noisy(rng, 300))
    groups = np.repeat(["c", "a", "b"], 400)
    mixed = np.arange(1200).reshape(3, 400).T.ravel()
    expected = LocalKNN().fit(X, y, groups=groups)
    found = LocalKNN().fit(X[mixed], y[mixed], groups=groups[mixed])
    pd.testing.assert_frame_equal(found.validation_.curves, expected.validation_.curves)


def test_a_trajectory_is_never_validated_against_itself(rng):
    """Each of 60 subjects has its own level, which no other subject's rows can predict."""
    groups = np.tile(np.arange(60), 20)
    X = rng.normal(size=(60, 1))[groups] + rng.normal(0, 1e-3, (1200, 1))
    y = rng.normal(size=60)[groups] + rng.normal(0, 0.1, 1200)
    assert LocalKNN("constant").fit(X, y).k_ < 20
    assert LocalKNN("constant").fit(X, y, groups=groups).k_ > 100


def test_a_table_sorted_by_x_is_tuned_as_well_as_an_unsorted_one(estimator, rng):
    samples, Q = [noisy(rng) for _ in range(4)], rng.normal(size=(2000, 1))
    ordered = [(X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]) for X, y in samples]
    as_drawn, as_sorted = (sum(risk(estimator.fit(*s), Q=Q) for s in c) for c in (samples, ordered))
    assert as_sorted < 1.15 * as_drawn


def test_noise_with_memory_keeps_the_blocks_though_x_is_sorted():
    fit = LocalKNN().fit(np.arange(2000)[:, None], AR1(0.8).sample(2000, rng=0)[:, 0])
    assert fit.validation_.margin == 100


@pytest.mark.parametrize("labelled", [False, True])
def test_the_choice_follows_the_target(estimator, labelled, rng):
    def f(X):
        return np.sin(25 * X[:, 0]) * (X[:, 0] > 0)

    X = rng.uniform(-3, 3, (4000, 1))
    y = f(X) + rng.normal(0, 0.5, 4000)
    counts = []
    for side in (-1, 1):
        Q = side * rng.uniform(1, 2.5, (200, 1))
        y_target = f(Q) + rng.normal(0, 0.5, 200) if labelled else np.full(200, np.nan)
        estimator.fit(
            np.r_[X, Q], np.r_[y, y_target], sample_domain=np.repeat([1, -1], [4000, 200])
        )
        counts.append(typical_count(estimator, Q))
    assert counts[0] > 4 * counts[1]


@pytest.mark.parametrize("n", [1, 2, 3, 5, 11, 25])
def test_a_few_rows_are_enough(estimator, n, rng):
    X, y = noisy(rng, n, 2)
    for rows in (X, 0 * X, X.round()):
        for domain in (None, np.r_[np.ones(n - 1), -1]):
            found = estimator.fit(rows, y, sample_domain=domain, groups=np.arange(n) // 2)
            assert np.all(np.abs(found.predict(rows) - y.mean()) <= np.ptp(y))
    np.testing.assert_array_equal(with_unlabelled(estimator, X, 0 * y + 3, X + 1).predict(X), 3)


def test_without_noise_the_states_are_not_mixed(rng):
    X, f = rng.choice(8, (2000, 1), p=np.r_[[0.248] * 4, [0.002] * 4]), rng.normal(size=8)
    np.testing.assert_allclose(LocalKNN().fit(X, f[X[:, 0]]).predict(X), f[X[:, 0]], atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "manhattan", "precomputed"])
def test_every_metric_is_tuned_as_well_as_by_a_grid_search(metric, rng):
    peer = GridSearchCV(KNeighborsRegressor(metric=metric), {"n_neighbors": 2 ** np.arange(7)})
    errors = []
    for _ in range(3):
        (X, y), Q = noisy(rng, 400, 2), rng.normal(0.5, 0.5, (100, 2))
        truth, own = wave(Q), slice(None)
        if metric == "precomputed":
            X, Q, own = cdist(X, np.r_[X, Q]), cdist(Q, np.r_[X, Q]), slice(len(X))
        found = [
            with_unlabelled(clone(e).set_params(metric=metric), X, y, Q).predict(Q) for e in TUNED
        ]
        errors.append(
            np.mean((np.array([peer.fit(X[:, own], y).predict(Q[:, own]), *found]) - truth) ** 2, 1)
        )
    theirs, *ours = np.mean(errors, axis=0)
    assert max(ours) < 1.15 * theirs


def test_tuning_on_a_graph(estimator, rng):
    """The states are numbered at random, so only the graph says which are near."""
    place = rng.permutation(200)
    graph = nx.empty_graph(200)
    nx.add_cycle(graph, np.argsort(place).tolist())
    f, states = 2 + np.sin(2 * np.pi * place / 200), np.arange(200)[:, None]
    X = rng.integers(200, size=(1000, 1))
    on_graph = clone(estimator).set_params(metric=FiniteChain.from_graph(graph, lazy=0.5).metric)
    fit = with_unlabelled(on_graph, X, f[X[:, 0]] + rng.normal(size=1000), states)
    assert np.mean((fit.predict(states) - f) ** 2) < 0.03


def test_states_that_cannot_reach_each_other_are_never_pooled(estimator, rng):
    distances = np.where(np.arange(6) // 3 == np.arange(6)[:, None] // 3, 1 - np.eye(6), np.inf)
    X = rng.integers(6, size=(600, 1))
    y = 10 * (X[:, 0] // 3) + rng.normal(size=600)
    fit = with_unlabelled(clone(estimator).set_params(metric=distances), X, y, X[:50])
    np.testing.assert_allclose(fit.predict([[0], [5]]), [0, 10], atol=0.4)


@pytest.mark.parametrize(
    ("given", "rule", "tuned"),
    [
        ({"k": 5}, "constant", False),
        ({"kappa": 0.5}, "balance", False),
        ({"kappa": (0.5, 2.0)}, "density", False),
        ({"kappa": 0.5, "density_k": 4}, "density", False),
        ({"beta": 1.5}, "balance", True),
        ({"density_k": 4}, "density", True),
        ({"rule": "constant"}, "constant", True),
        ({"rule": "balance", "beta": 0.3}, "balance", True),
        ({"rule": "density"}, "density", True),
    ],
)
def test_what_is_given_is_kept_and_the_rest_is_chosen(given, rule, tuned, rng):
    X, y = noisy(rng, 400)
    domain = np.repeat([1, -1], 200)
    fit = LocalKNN(**given).fit(X, y, sample_domain=domain)
    assert (fit.rule_, fit.validation_ is not None, fit.needs_tuning()) == (rule, tuned, tuned)
    chosen = {name: getattr(fit, f"{name}_") for name in ("rule", "k", "kappa", "beta")}
    assert all(chosen[name] == given[name] for name in given.keys() & chosen.keys())
    assert fit.beta_ == 1 or "kappa" not in given
    again = LocalKNN(**given | {name: v for name, v in chosen.items() if v is not None})
    again.fit(X, y, sample_domain=domain)
    np.testing.assert_array_equal(again.neighborhoods(GRID), fit.neighborhoods(GRID))
    if given.keys() != {"beta"}:
        np.testing.assert_array_equal(again.predict(GRID), fit.predict(GRID))


def test_the_default_describes_its_central_rule_and_stays_within_y(rng):
    X, y = noisy(rng)
    fit, Q = LocalKNN().fit(X, y), 10 * GRID
    central = LocalKNN(fit.rule_, kappa=fit.kappa_, beta=fit.beta_).fit(X, y)
    assert fit.min_k_ == 1
    np.testing.assert_array_equal(fit.neighborhoods(Q), central.neighborhoods(Q))
    assert y.min() <= fit.predict(Q).min() < fit.predict(Q).max() <= y.max()


def test_a_flat_f_is_not_predicted_from_one_row_in_the_tail(rng):
    X = rng.exponential(size=(3000, 1))
    fit = LocalKNN().fit(X, rng.normal(size=3000))
    assert fit.neighborhoods([[20.0]]).count >= 100
    assert abs(fit.predict([[20.0]])) < 0.2


def test_a_rise_in_a_thin_tail_is_not_taken_for_flatness(rng):
    X = rng.normal(size=(4000, 1))
    y = 4 * np.maximum(X[:, 0] - 2.5, 0) + rng.normal(0, 0.5, 4000)
    assert LocalKNN().fit(X, y).predict([[3.0]]) == pytest.approx(2, abs=0.6)


def test_scoring_a_share_of_the_rows_loses_little(rng, monkeypatch):
    samples = [noisy(rng, 60_000) for _ in range(4)]
    whole = [risk(with_unlabelled(LocalKNN(), *sample, GRID)) for sample in samples]
    monkeypatch.setattr(tuning, "_MOST_HELD", 15_000)
    parts = [with_unlabelled(LocalKNN(), *sample, GRID) for sample in samples]
    assert parts[0].validation_.n_held_out == pytest.approx(15_000, rel=0.05)
    assert np.mean([risk(part) for part in parts]) < 1.5 * np.mean(whole) < 1e-3


def grid_searched(X, y, largest):
    grid = {"n_neighbors": 2 ** np.arange(2, largest)}
    return GridSearchCV(KNeighborsRegressor(), grid, scoring="neg_mean_squared_error").fit(X, y)


def test_the_default_beats_a_grid_search_under_a_shift(rng):
    design = DESIGNS["exponential 2 → 1"]
    samples, Q = [design.sample(rng) for _ in range(3)], design.target(2000, rng)
    peer = sum(risk(grid_searched(*sample, 8), design.f, Q) for sample in samples)
    assert sum(risk(LocalKNN().fit(*sample), design.f, Q) for sample in samples) < peer / 2


def real_errors(X, y, X_new, y_new):
    fits = grid_searched(X, y, 9), LocalKNN().fit(X, y), with_unlabelled(LocalKNN(), X, y, X_new)
    return [np.sqrt(np.mean((fit.predict(X_new) - y_new) ** 2)) for fit in fits]


def test_wind(data):
    wind = pd.read_csv(data / "wind.csv")
    X, y = wind[["V"]].to_numpy(), wind.Y.to_numpy()
    peer, *ours = real_errors(X[:12_000], y[:12_000], X[20_000:32_000], y[20_000:32_000])
    assert max(ours) < min(14.8, 1.02 * peer)


@pytest.mark.parametrize("scaled", [False, True])
def test_bike(scaled, data):
    bike = pd.read_csv(data / "bike_hour.csv").query("yr == 1 and mnth >= 4")
    X, y = bike[["temp", "hum", "hr"]].to_numpy(), bike.cnt.to_numpy()
    early = (bike.mnth < 10).to_numpy()
    X = X / X[early].std(axis=0) if scaled else X
    peer, *ours = real_errors(X[early], y[early], X[~early], y[~early])
    assert max(ours) < 1.02 * peer
