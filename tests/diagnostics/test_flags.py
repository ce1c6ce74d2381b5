import re

import numpy as np
import pandas as pd
import pytest

import markovshift as ms


def ar1(phi, n, seed=0):
    return ms.AR1(phi).sample(n, rng=seed)[:, 0]


def assert_flagged(gap, flag):
    assert flag in gap.flags, str(gap)
    assert not gap.reliable
    assert gap.low == 0
    assert gap.advice[flag] in str(gap)


def test_a_last_state_that_is_never_left():
    gap = ms.estimate_gap([0, 1, 0, 1, 2])
    assert gap.flags == {"too-short"}
    assert "enters state 2 and is never seen to go back" in gap.advice["too-short"]
    assert gap.low == 0 <= gap.value <= gap.high


@pytest.mark.parametrize(
    "x",
    [
        np.full(1000, 3.7),
        ["a"] * 10,
        np.ones((100, 3)),
        [np.zeros(500), np.ones(500)],
        [np.full(500, "a"), np.full(300, "b")],
    ],
)
def test_a_chain_that_never_moves_is_stuck(x):
    gap = ms.estimate_gap(x)
    assert_flagged(gap, "stuck")
    assert gap.value == gap.effective_sample_size() == 0


def test_one_frozen_run_or_stretch_is_stuck():
    runs = [ar1(0.5, 1000, seed) for seed in range(3)]
    gap = ms.estimate_gap([*runs, np.zeros(1000)])
    assert_flagged(gap, "stuck")
    assert "Run 3" in gap.advice["stuck"]
    x = ar1(0.5, 4000)
    x[3000:] = x[3000]
    assert "1,000 steps from step 3,000" in ms.estimate_gap(x).advice["stuck"]


def test_a_column_that_is_never_updated_is_stuck():
    runs = [pd.DataFrame({"a": ar1(0.5, 500, seed), "b": seed}) for seed in range(4)]
    assert "Column 'b'" in ms.estimate_gap(runs).advice["stuck"]


@pytest.mark.parametrize(
    "x", [[0, 1] * 500, [-1.5, 2.5] * 10, list("abc") * 100, np.arange(1000) % 7]
)
def test_a_strict_cycle_has_gap_zero(x):
    gap = ms.estimate_gap(x)
    assert (gap.value, gap.flags) == (0, {"periodic"})


def test_cycles_under_noise_are_periodic(rng):
    steps = np.arange(5000)
    assert_flagged(ms.estimate_gap(rng.exponential(size=5000) * (-1) ** steps), "periodic")
    assert_flagged(ms.estimate_gap(np.sin(0.3 * steps) + rng.normal(0, 0.5, 5000)), "periodic")


def test_a_random_walk_is_always_too_short(rng):
    for n in np.geomspace(3, 30_000, 60).astype(int):
        gap = ms.estimate_gap(np.cumsum(rng.normal(size=n)))
        assert_flagged(gap, "too-short")


def test_a_short_run_is_told_how_much_longer():
    advice = ms.estimate_gap(ar1(0.99, 1000)).advice["too-short"]
    steps = int(re.search(r"about ([\d,]+) steps", advice)[1].replace(",", ""))
    assert 2000 <= steps <= 20_000


def test_many_walks_from_one_point_are_too_short(rng):
    gap = ms.estimate_gap(np.cumsum(rng.normal(size=(300, 100)), axis=1), chain_axis=0)
    assert "forgotten how they started" in gap.advice["too-short"]


@pytest.mark.parametrize("length", [100, 300])
def test_one_visit_to_another_mode_is_too_short(length):
    x = ar1(0.5, 10_000)
    x[4950 : 4950 + length] += 10
    assert_flagged(ms.estimate_gap(x), "too-short")


def test_a_far_start_is_flagged_until_it_is_discarded():
    x = ar1(0.9, 10_000)
    x[:200] += np.linspace(30, 0, 200)
    assert_flagged(ms.estimate_gap(x), "too-short")
    assert ms.estimate_gap(x, discard=200).reliable


@pytest.mark.parametrize("change", [np.linspace(0, 0.6, 10_000), 0.4 * (np.arange(10_000) > 5500)])
def test_a_trend_or_a_shift_too_faint_for_r_hat_is_flagged(change):
    gap = ms.estimate_gap(ar1(0.5, 10_000) + change)
    assert gap.summary["r_hat"].item() < 1.1
    assert_flagged(gap, "too-short")


def test_a_skewed_column_whose_jumps_grow_with_it_has_no_slow_tail():
    assert sum(bool(ms.estimate_gap(np.exp(ar1(0.8, 3000, s) / 3)).flags) for s in range(20)) <= 1


def test_labels_that_never_repeat_are_too_short():
    assert_flagged(ms.estimate_gap([f"row {i}" for i in range(3000)]), "too-short")


def test_many_runs_from_one_far_start_are_told_to_discard_it(rng):
    x = ms.AR1(0.8, dim=50).sample(400, rng=rng) + 5 * 0.8 ** np.arange(400)[:, None]
    assert "Discard the start" in ms.estimate_gap(x, chain_axis=1).advice["slow-tail"]
    assert ms.estimate_gap(x, chain_axis=1, discard=30).reliable


@pytest.mark.parametrize(("shift", "scale"), [(0.5, 1), (20, 1), (0, 2)])
def test_runs_that_disagree(shift, scale):
    runs = [ar1(0.3, 1000, seed) for seed in range(4)]
    assert ms.estimate_gap(runs).flags == set()
    runs[2] = shift + scale * runs[2]
    assert_flagged(ms.estimate_gap(runs), "runs-disagree")


def test_absorbed_runs_have_transient_states(rng):
    ratings = np.where(rng.random((500, 20)) < 0.5, "A", "B")
    ratings[np.cumsum(rng.random((500, 20)) < 0.05, axis=1) > 0] = "D"
    gap = ms.estimate_gap(ratings, chain_axis=0)
    assert_flagged(gap, "transient-states")
    assert "'D'" in gap.advice["transient-states"]


def test_a_noisy_sensor_has_hidden_memory(rng):
    gap = ms.estimate_gap(ar1(0.99, 100_000, seed=1) + rng.normal(size=100_000))
    assert gap.flags == {"hidden-memory"}
    assert gap.reliable
    assert gap.low <= 0.0199 <= gap.high
    assert gap.value == pytest.approx(0.0199, rel=0.3)  # lag 1 alone gives 0.754


@pytest.mark.parametrize("season", [2, 7, 12])
def test_memory_at_a_season_alone_is_found(season):
    gap = ms.estimate_gap(ms.AR1(-0.8, dim=season).sample(3000, rng=0).ravel())
    assert gap.flags == {"hidden-memory"}
    assert gap.value == pytest.approx(1 - 0.8 ** (2 / season), rel=0.2)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=200),
        lambda rng: rng.poisson(3, size=1000),
        lambda rng: rng.random(5000) < 0.005,
        lambda rng: ms.AR1(0.99).sample(10_000, rng=rng),
        lambda rng: ms.AR1(0.5, dim=10).sample(1000, rng=rng),
        lambda rng: list(ms.AR1(0.9, dim=4).sample(1000, rng=rng).T),
        lambda rng: list(ms.AR1(0.3, dim=200).sample(100, rng=rng).T),
    ],
)
def test_healthy_runs_are_seldom_flagged(make, rng):
    assert sum(bool(ms.estimate_gap(make(rng)).flags) for _ in range(41)) <= 2


def test_one_year_of_air_density_holds_one_season(data):
    wind = pd.read_csv(data / "wind.csv")
    gap = ms.estimate_gap(wind[["V", "air.density"]])
    assert_flagged(gap, "too-short")
    assert next(iter(gap.columns)) == "air.density"


def test_four_healthy_stan_runs(data):
    paths = sorted(data.glob("logistic_output_*.csv"))
    gap = ms.estimate_gap([pd.read_csv(path, comment="#")[["beta.1", "beta.2"]] for path in paths])
    assert (gap.reliable, gap.n_steps) == (True, 400)
    assert gap.low > 0.4


def test_a_counter_is_named_and_no_longer_run_is_advised():
    gap = ms.estimate_gap(pd.DataFrame({"x": ar1(0.5, 2000), "n": np.cumsum(ar1(0.0, 2000) ** 2)}))
    assert_flagged(gap, "too-short")
    assert "Column 'n' never turns back" in str(gap)
    assert "times longer" not in str(gap)


def test_the_advised_length_allows_for_memory_that_outlasts_the_gap(data):
    gap = ms.estimate_gap(pd.read_csv(data / "wind.csv")["air.density"])
    lags, _, low, _ = gap.correlations
    largest_gap = 1 - low[-1] ** (2 / lags[-1])
    advised = re.search(r"about ([\d,]+) steps", gap.advice["too-short"])[1]
    assert int(advised.replace(",", "")) * largest_gap > 100


def test_one_long_stay_in_a_tail_contradicts_the_gap():
    x = ar1(0.5, 50_000)
    x[20_000:20_040] = 2.9 + np.abs(ar1(0.0, 40)) / 10
    gap = ms.estimate_gap(x)
    assert_flagged(gap, "too-short")
    assert "40 steps on end in one tail" in str(gap)


@pytest.mark.parametrize("runs", [1, 2, 4, 32, 200])
def test_a_rank_r_hat_above_its_limit_is_never_reliable(runs, rng):
    """Some halves are narrower, more skewed or elsewhere, by amounts around the limit."""
    high = 0
    for strength in np.linspace(0.3, 2, 12):
        x = rng.normal(size=(2 * runs, 100, 3))
        change = [lambda v, s: v * np.exp(-s), lambda v, s: v + s, lambda v, s: v + s * v**2]
        x[:runs, :, 1] = change[rng.integers(3)](x[:runs, :, 1], strength)
        gap = ms.estimate_gap(x.reshape(runs, 200, 3), chain_axis=0)
        if gap.summary["r_hat"].max() > 1.1:
            high += 1
            assert (gap.reliable, gap.low) == (False, 0)
    assert high >= 3


def funnel(runs, steps, rng):
    """HMC on Neal's centred funnel in ten dimensions, shape (steps, runs, 10)."""

    def energy_and_slope(q):
        v, x = q[:, :1], q[:, 1:]
        squares = (x * x).sum(axis=1, keepdims=True) * np.exp(-v) / 2
        return v * v / 18 + squares + 4.5 * v, np.hstack([v / 9 - squares + 4.5, x * np.exp(-v)])

    q, draws = rng.normal(size=(runs, 10)), []
    with np.errstate(all="ignore"):  # trajectories diverge in the neck
        for _ in range(steps):
            p, size = rng.normal(size=q.shape), rng.uniform(0.15, 0.45)
            new, (energy, slope) = q, energy_and_slope(q)
            start = energy[:, 0] + (p * p).sum(axis=1) / 2
            for _ in range(8):
                p = p - size / 2 * slope
                energy, slope = energy_and_slope(new := new + size * p)
                p = p - size / 2 * slope
            accepted = energy[:, 0] + (p * p).sum(axis=1) / 2 - start < rng.exponential(size=runs)
            draws.append(q := np.where(accepted[:, None], new, q))
    return np.array(draws)


def test_a_centred_funnel_is_not_reliable(rng):
    fits = np.split(funnel(32, 1200, rng), 8, axis=1)
    gaps = [ms.estimate_gap(fit, chain_axis=1, discard=200) for fit in fits]
    passed = [gap for gap in gaps if gap.reliable]
    assert len(passed) <= 1
    assert all(gap.summary["r_hat"].max() < 1.1 for gap in passed)
