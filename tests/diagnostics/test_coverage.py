"""Chains whose slow function is easily missed, against truths that owe nothing to the package."""

import math
from functools import cache

import numpy as np
import pytest

import markovshift as ms
from benchmarks import gap_models as models
from benchmarks.gap_chains import hard_cases

CASES = hard_cases()


def estimates(model, n, repeats=10, **options):
    paths = (model.sample(n, np.random.default_rng([n, seed])) for seed in range(repeats))
    return [ms.estimate_gap(x, **options) for x in paths]


@cache
def of_case(name):
    model, n = CASES[name]
    return estimates(model, n, 3 if name == "tripling map" else 10)


def misses(gaps, truth):
    return np.mean([gap.reliable and not gap.low <= truth <= gap.high for gap in gaps])


def median(gaps):
    return np.median([gap.value for gap in gaps])


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("Metropolis, Laplace", 0.3273),
        ("Metropolis, exponential", 0.1995),
        ("ARCH", 0.7390),
        ("tripling map", 0.1999),
        ("two wells, short runs", 1 - (1 - 1 / 504.5) ** 2),
    ],
)
def test_the_truths_are_right_and_the_values_near_them(name, truth):
    assert CASES[name][0].gap() == pytest.approx(truth, rel=5e-4)
    assert median(of_case(name)) == pytest.approx(truth, rel=0.12)


@pytest.mark.parametrize("name", CASES)
def test_a_reliable_interval_seldom_misses(name):
    gaps = of_case(name)
    assert misses(gaps, CASES[name][0].gap()) <= 0.2
    assert all(gap.low == 0 for gap in gaps if not gap.reliable)


@pytest.mark.parametrize(
    "name",
    [
        "Metropolis, normal",
        "ARCH",
        "five successors",
        "dense, 70 states",
        "tripling map",
        "fifty equal columns",
    ],
)
def test_what_the_run_can_settle_is_not_flagged(name):
    assert np.mean([gap.reliable for gap in of_case(name)]) >= 0.8


def test_what_it_cannot_settle_is_named():
    assert all("unresolved" in gap.flags for gap in of_case("binary digits"))
    assert np.mean(["slow-tail" in gap.flags for gap in of_case("Metropolis, t(3)")]) >= 0.8


def test_a_long_run_tells_an_exponential_tail_from_a_power():
    gaps = estimates(CASES["Metropolis, Laplace"][0], 200_000, 4)
    assert sum(gap.reliable for gap in gaps) >= 3
    assert all(0.25 < gap.low < 0.3273 < gap.high for gap in gaps if gap.reliable)
    (gap,) = estimates(CASES["Metropolis, t(5)"][0], 200_000, 1)
    assert "ever more slowly further out" in gap.advice["slow-tail"]


def test_a_heavy_tail_is_found_beside_a_slower_column(rng):
    heavy = models.student(3, 2.5).sample(40_000, rng)
    gap = ms.estimate_gap(np.column_stack([models.linear([0.8] * 3).sample(40_000, rng), heavy]))
    assert "'x[3]'" in gap.advice["slow-tail"]


@pytest.mark.parametrize("name", ["five successors", "dense, 70 states"])
def test_integers_and_text_are_the_same_states(name, rng):
    model, n = CASES[name]
    x = model.sample(n, rng)
    numbers, text = ms.estimate_gap(x), ms.estimate_gap([f"{state:03}" for state in x])
    assert numbers == text


def test_the_worst_case_is_no_better_than_the_mean_of_two_time_scales():
    sizes = [gap.effective_sample_size() for gap in of_case("two time scales")]
    assert np.median(sizes) < 1.3 * 87


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n", [1_000, 3_000])
def test_a_slower_time_scale_must_be_ruled_out(sign, n):
    gaps = estimates(models.linear([0.9 * sign, 0.6 * sign], np.ones((2, 1))), n, 30)
    assert misses(gaps, 0.19) <= 0.15
    assert np.mean([gap.reliable for gap in gaps]) >= 0.8


def test_one_time_scale_keeps_its_narrow_interval():
    gaps = estimates(models.linear([0.75]), 3_000, 20)
    assert np.mean([gap.low > 0.8 * 0.4375 for gap in gaps]) >= 0.75


def test_a_power_tail_is_found_under_jumps_that_are_long_for_the_bulk():
    def inverse_gamma(x):
        return -5 * math.log(x) - 4 / x if x > 1e-9 else -math.inf

    assert misses(estimates(models.metropolis(inverse_gamma, 2, (0, 9), 0), 25_000, 20), 0) <= 0.15


def test_the_worst_case_is_no_better_than_the_mean_of_the_columns(rng):
    x = rng.normal(size=(20_000, 12)) + 0.15 * models.linear([0.99]).sample(20_000, rng)
    slow_share = 0.15**2 / (0.15**2 + 1 / 12)
    truth = 20_000 / (1 + slow_share * 2 * 0.99 / 0.01)
    assert ms.estimate_gap(x).effective_sample_size() < 1.3 * truth


def test_numbers_that_start_away_from_equilibrium_are_reweighted(rng):
    def energy(x):
        return 2 * (x * x - 1) ** 2 + 0.8 * x

    paths = [rng.uniform(-1.5, 1.5, 3000)]
    for _ in range(39):
        proposed = paths[-1] + 0.25 * rng.normal(size=3000)
        accepted = energy(proposed) - energy(paths[-1]) < rng.exponential(size=3000)
        paths.append(np.where(accepted, proposed, paths[-1]))
    truth = models.metropolis(lambda x: -energy(x), 0.25, (-2.2, 2.2)).gap()
    gap = ms.estimate_gap(np.array(paths), chain_axis=1)
    assert gap.value == pytest.approx(truth, rel=0.15)
    assert gap.low <= truth <= gap.high


@pytest.mark.parametrize(("factor", "noise"), [(2, 0.003), (-3, 0.08), (7, 0.002)])
def test_a_noisy_expanding_map_is_measured(factor, noise):
    model = models.expanding_map(factor, noise)
    for gap in estimates(model, 20_000, 2):
        assert gap.reliable
        assert gap.value == pytest.approx(model.gap(), rel=0.05)
        assert 0.8 * model.gap() < gap.low <= model.gap() * (1 + 1e-9) <= gap.high * (1 + 2e-9)


@pytest.mark.parametrize("base", [2, 3, 4])
def test_a_map_without_noise_is_unresolved_in_a_short_run_too(base):
    assert all("unresolved" in gap.flags for gap in estimates(models.digits(base), 4_000, 3))


def test_a_map_that_stretches_two_columns_together(rng):
    x, cat = [rng.random(2)], np.array([[2, 1], [1, 1]])
    for kick in 0.02 * rng.normal(size=(40_000, 2)):
        x.append((cat @ x[-1] + kick) % 1)
    waves = np.array([(i, j) for i in range(-9, 10) for j in range(1, 10)] + [(1, 0)])
    lengths = [(waves @ np.linalg.matrix_power(cat, k)) ** 2 for k in range(12)]
    variances = 0.02**2 * np.cumsum(np.sum(lengths, axis=2), axis=0).min(axis=1)
    truth = ((1 - np.exp(-4 * math.pi**2 * variances)) / np.arange(1, 13)).max()
    gap = ms.estimate_gap(np.array(x))
    assert gap.low <= truth <= gap.high


def test_a_slow_function_spread_thinly_over_a_thousand_columns(rng):
    x, direction = rng.normal(size=(5000, 1000)), rng.choice([-1, 1], 1000) / 1000**0.5
    x += (models.linear([0.95]).sample(5000, rng) - x @ direction[:, None]) * direction
    gap = ms.estimate_gap(x)
    assert gap.reliable
    assert gap.low <= 0.0975 <= gap.high < 0.17
    assert abs(np.corrcoef(gap.slow_function, x @ direction)[0, 1]) > 0.95


@pytest.mark.parametrize("view", [np.positive, np.exp])
def test_a_sampler_on_a_normal_law_has_no_slow_tail(view):
    """At this step the outer tenth seems slower than the gap, as a heavy tail does."""
    model = models.metropolis(lambda x: -x * x / 2, 1.2, (-7, 7))
    gaps = estimates(models.seen_through(model, lambda x, _: view(x)), 10_000, 20)
    assert sum(not gap.reliable for gap in gaps) <= 2
    assert misses(gaps, model.gap()) <= 0.15


def test_a_tail_whose_last_state_is_well_visited_is_not_extended():
    model = models.finite(models.ladder_weights(np.full(9, 0.3), np.full(9, 0.5)))
    gaps = estimates(model, 20_000)
    assert all(gap.reliable for gap in gaps)
    assert median(gaps) == pytest.approx(model.gap(), rel=0.05)


def test_several_columns_of_counts_are_numbers(rng):
    gap = ms.estimate_gap(rng.poisson(3, (5000, 3)))
    assert gap.reliable
    assert gap.low > 0.8
    assert gap.value > 0.95


@pytest.mark.parametrize("proposals", [(0.6, 0, 1), (0.85, 0, 1), (1, 0.7, 1), (0.85, 0, 4)])
def test_proposals_that_are_too_narrow_are_held_ever_longer(proposals):
    for gap in estimates(models.normal_proposals(*proposals), 15_000, 5):
        assert "held ever longer" in gap.advice["slow-tail"]
        assert gap.low == 0


def test_narrow_proposals_are_found_in_rounded_values(rng):
    x = models.normal_proposals(0.8).sample(15_000, rng).round(2)
    assert "held ever longer" in ms.estimate_gap(x).advice["slow-tail"]


def test_a_clipped_tail_is_no_sticky_state():
    model = models.seen_through(models.linear([0.9]), lambda x, _: x.clip(-2.6, 2.6))
    assert not any("held ever longer" in str(gap) for gap in estimates(model, 20_000))


def test_narrow_proposals_are_found_beside_columns_that_always_move(rng):
    x = [
        model.sample(15_000, rng) for model in (models.linear([0.5]), models.normal_proposals(0.8))
    ]
    assert "'x[1]' is held ever longer" in ms.estimate_gap(np.hstack(x)).advice["slow-tail"]


@pytest.mark.parametrize("proposals", [(2, 0.5, 1), (1.3, 0, 4)])
def test_wide_proposals_have_the_gap_of_their_stickiest_state(proposals):
    model = models.normal_proposals(*proposals)
    gaps = estimates(model, 15_000)
    assert all(gap.reliable for gap in gaps)
    assert misses(gaps, model.gap()) <= 0.2
    assert median(gaps) == pytest.approx(model.gap(), rel=0.15)


def test_stays_that_the_state_does_not_explain_are_flagged():
    gaps = estimates(models.noisy_likelihood(1.5), 15_000, 6)
    assert not any(gap.reliable for gap in gaps)
    assert any("keeps one value" in str(gap) for gap in gaps)


def test_independent_draws_have_a_narrow_interval():
    assert np.median([gap.low for gap in estimates(models.linear([0.0]), 1_000, 20)]) > 0.975
