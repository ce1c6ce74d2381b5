import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import markovshift as ms
from markovshift.samples.report import coverage
from markovshift.samples.scaling import source_spread

WEATHER = ["temp", "hum", "windspeed", "hr"]


@pytest.fixture(scope="module")
def bike(data):
    return pd.read_csv(data / "bike_hour.csv")


@pytest.mark.parametrize("columns", [["temp"], ["temp", "hum"], WEATHER, ["season", *WEATHER]])
def test_summer_does_not_cover_winter(bike, columns):
    report = coverage(bike[bike.season == 3][columns], bike[bike.season == 1][columns])
    assert not report.covered
    assert report.verdict.startswith("The source does not cover the target")
    assert report.alpha is None


def test_the_verdict_names_the_column_and_the_worst_rows_are_the_coldest(bike):
    winter = bike[bike.season == 1][WEATHER]
    report = coverage(bike[bike.season == 3][WEATHER], winter[WEATHER[::-1]])
    assert report.culprit == "temp"
    assert "temp" in report.verdict
    assert winter.temp.iloc[report.worst_rows].max() <= winter.temp.quantile(0.05)


@pytest.mark.parametrize(
    ("source", "target", "columns"),
    [
        ("season == 3", "season == 1", ["hr", "workingday"]),
        ("yr == 0", "yr == 1 and season == 1", ["temp"]),
        ("yr == 0", "yr == 1 and season == 1", WEATHER),
        ("yr == 0 and season == 3", "yr == 1 and season == 3", WEATHER),
    ],
)
def test_bike_rows_that_are_covered(bike, source, target, columns):
    report = coverage(bike.query(source)[columns], bike.query(target)[columns])
    assert report.covered
    assert report.verdict.startswith("The source covers the target:")


@pytest.mark.parametrize("dim", [1, 3, 12])
@pytest.mark.parametrize("phi", [0.0, 0.9])
def test_a_chain_covers_another_run_of_itself_but_not_a_distant_one(dim, phi):
    X, other = (ms.AR1(phi, dim=dim).sample(2000, rng=seed) for seed in (0, 1))
    assert coverage(X, other).covered
    other[:400, 0] += 9
    report = coverage(X, other)
    assert report.verdict.startswith("The source does not cover part of the target")
    assert report.uncovered_share == pytest.approx(0.2, abs=0.04)
    assert report.worst_rows.max() < 400


def test_a_few_distant_rows_are_remarked_on(rng):
    report = coverage(rng.random(3000), np.r_[rng.random(990), np.full(10, 8.0)], scale=False)
    assert report.verdict.startswith("The source covers the target but for a few rows: 1.0%")
    assert report.verdict.endswith("the farthest is 7 away.")
    assert report.alpha is None


def test_a_hole_inside_the_source_is_found(rng):
    X = rng.uniform(-1, 1, (4000, 2))
    assert not coverage(X[np.hypot(*X.T) > 0.5], rng.uniform(-0.3, 0.3, (300, 2))).covered


def test_a_drifting_source_does_not_excuse_a_target_beyond_it():
    assert not coverage(np.arange(1000.0), np.arange(1100.0, 1400.0)).covered


def test_rounded_values_cover_what_lies_between_them_but_not_a_new_value(rng):
    assert coverage(rng.random(3000).round(1), rng.random(500)).covered
    target = rng.integers(6, size=500)
    report = coverage(rng.integers(5, size=500), target)
    assert report.uncovered_share == np.mean(target == 5)


def test_a_placeholder_value_does_not_hide_a_column(rng):
    source, target = rng.normal(size=(2, 2000, 2))
    source[7, 0] = -9999
    assert not coverage(source, target + np.array([7, 0])).covered


def test_the_curves_match_brute_force(rng):
    source, target = rng.normal(size=(400, 2)) * [1, 50], rng.normal(1, size=(150, 2))
    report = coverage(source, target)
    assert report.scale == pytest.approx(source.std(axis=0))
    apart = cdist(target / report.scale, source / report.scale)
    counts = (apart[..., None] <= report.h).sum(axis=1)
    assert report.rho == pytest.approx(400 * (1 / (1 + counts)).mean(axis=0))
    assert report.uncovered == pytest.approx((counts == 0).mean(axis=0))
    assert report.distance == pytest.approx(apart.min(axis=1))
    assert list(report.worst_rows) == list(np.argsort(-apart.min(axis=1))[:10])
    unscaled = coverage(source, target, [2.0, 1.0], scale=False)
    assert unscaled.rho == pytest.approx(ms.empirical_rho(source, target, [1.0, 2.0]))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_units_do_not_matter(rng, unit):
    source, target = rng.normal(size=(2, 300, 2))
    plain, scaled = coverage(source, target), coverage(source * [unit, 1], target * [unit, 1])
    assert scaled.rho == pytest.approx(plain.rho)
    assert scaled.verdict == plain.verdict


def test_gaps_respect_trajectories():
    runs = [ms.AR1(0.9).sample(3000, rng=seed) for seed in range(2)]
    interleaved, groups = np.hstack(runs).ravel(), np.tile([0, 1], 3000)
    report = coverage(interleaved, ms.AR1(0.5).sample(3000, rng=2), source_groups=groups)
    assert report.source_gap.value == pytest.approx(0.19, rel=0.2)
    assert report.target_gap.value == pytest.approx(0.75, rel=0.1)


def test_a_finite_metric_is_not_scaled(rng):
    metric = np.array([[0, 1, np.inf], [1, 0, np.inf], [np.inf, np.inf, 0]])
    report = coverage(rng.integers(2, size=200), np.arange(90) % 3, metric=metric)
    assert report.scale is None
    assert report.uncovered_share == pytest.approx(1 / 3)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["worst_distances"][0] is None


@pytest.mark.parametrize(
    ("source", "target", "covered"),
    [
        ([1.0], [2.0], False),
        (np.ones(50), np.ones(50), True),
        (np.zeros((50, 2)), np.zeros((1, 2)), True),
        ([1.0, 2.0, 3.0], [2.5], True),
        (np.eye(3, 5), 9 + np.eye(2, 5), False),
    ],
)
def test_tiny_and_constant_samples(source, target, covered):
    report = coverage(source, target)
    assert report.covered == covered
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["covered"] == covered


def test_frames_with_other_columns_are_refused():
    with pytest.raises(ValueError, match=r"columns \['a'\], got \['b'\]"):
        coverage(pd.DataFrame({"a": [1.0, 2]}), pd.DataFrame({"b": [1.0, 2]}))


def test_a_column_that_differs_by_rounding_only_is_constant():
    source = np.array([[0.3], [0.1 + 0.2]])
    assert source_spread(source, np.array([[0.3], [2.3]])) == pytest.approx([2.0])


@pytest.mark.parametrize("name", ["time", "chain", "draw"])
def test_a_covariate_is_state_whatever_it_is_called(name):
    source, target = (ms.AR1(0.8, dim=2).sample(1500, rng=seed).round() for seed in (0, 1))
    plain, named = (coverage(source, target, columns=[first, "b"]) for first in ("a", name))
    assert named.source_gap.value == plain.source_gap.value
