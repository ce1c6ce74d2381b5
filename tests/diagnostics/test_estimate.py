"""Values and intervals, against chains whose gaps are known in closed form."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import markovshift as ms


def ar1(phi, n, seed=0):
    return ms.AR1(phi).sample(n, rng=seed)[:, 0]


def switches(chance, n, rng):
    """A two-state chain with γ = 1 − (1 − 2·chance)²."""
    return np.cumsum(rng.random(n) < chance) % 2


def assert_finds(gap, truth, rel=0.15):
    assert gap.reliable, str(gap)
    assert gap.value == pytest.approx(truth, rel=rel)
    assert 0 < gap.low <= gap.value <= gap.high <= 1


@pytest.mark.parametrize("phi", [0.0, 0.5, -0.9, 0.99])
def test_ar1(phi):
    gap = ms.estimate_gap(ar1(phi, 100_000))
    assert_finds(gap, 1 - phi**2, rel=0.1)
    assert (gap.lag, gap.method, gap.flags) == (1, "estimated", set())


def test_the_interval_covers_and_the_error_is_near_the_model_fits():
    paths = [ar1(0.9, 3000, seed) for seed in range(200)]
    gaps = [ms.estimate_gap(x) for x in paths]
    assert np.mean([gap.low <= 0.19 <= gap.high for gap in gaps]) >= 0.92
    assert np.mean([gap.reliable for gap in gaps]) >= 0.98
    ours = np.array([gap.value for gap in gaps]) - 0.19
    theirs = np.array([1 - np.polyfit(x[:-1], x[1:], 1)[0] ** 2 for x in paths]) - 0.19
    assert np.linalg.norm(ours) < 1.25 * np.linalg.norm(theirs)


def test_a_higher_level_widens_the_interval():
    narrow, wide = (ms.estimate_gap(ar1(0.9, 5000), level=level) for level in (0.5, 0.99))
    assert wide.low < narrow.low < narrow.value == wide.value < narrow.high < wide.high


@pytest.mark.parametrize(
    "change", [lambda x: x * 1e-17, lambda x: x * 1e17, lambda x: np.exp(9 * x), lambda x: x + 0.0]
)
@pytest.mark.parametrize("labels", [False, True])
def test_units_and_tails_do_not_matter(change, labels):
    x = ms.AR1(0.9, dim=2).sample(5000, rng=0)
    x = x[:, 0].round() if labels else x
    assert ms.estimate_gap(change(x)) == ms.estimate_gap(x)


def test_a_slow_size_under_a_random_sign(rng):
    x = np.abs(ar1(0.99, 200_000, seed=1)) * rng.choice([-1, 1], 200_000)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.02
    assert_finds(ms.estimate_gap(x), 1 - 0.99**4, rel=0.1)


def test_a_one_way_circle_is_not_made_reversible(rng):
    # Forward 0.9 and back 0.1 gives 0.27; its symmetrised counts would give 0.75.
    x = np.cumsum(rng.choice([1, -1], 50_000, p=[0.9, 0.1])) % 3
    assert_finds(ms.estimate_gap(x), 0.27, rel=0.05)


def test_a_later_lag_can_win(rng):
    gap = ms.estimate_gap(ms.VAR1([[0.5, 4], [0, 0.5]]).sample(100_000, rng=0))
    assert_finds(gap, 0.2212719445, rel=0.03)
    assert gap.lag == 3
    register = np.convolve(rng.integers(2, size=20_000), 2 ** np.arange(5), "valid")
    gap = ms.estimate_gap(register)
    assert_finds(gap, 1 / 5, rel=0.01)
    assert gap.lag == 5


def test_labels_give_the_count_matrix_of_the_rain_data(data):
    rain = pd.read_csv(data / "rain.csv", dtype={"rain": str})
    published = pd.read_csv(data / "rain_published_P.csv", index_col=0).to_numpy()
    gap = ms.estimate_gap(rain["rain"])
    assert_finds(gap, ms.FiniteChain(published).pseudo_spectral_gap().value, rel=0.01)
    assert ms.estimate_gap(rain["V1"]).value == pytest.approx(gap.value)


@pytest.mark.parametrize("as_text", [False, True])
def test_rare_states_do_not_hide_a_bottleneck(rng, as_text):
    x = rng.permutation(200)[100 * switches(0.005, 20_000, rng) + rng.zipf(1.5, 20_000) % 100]
    assert_finds(ms.estimate_gap(x.astype(str) if as_text else x), 1 - 0.99**2, rel=0.25)


def test_hundreds_of_states_are_kept_apart(rng):
    x = 300 * switches(0.02, 20_000, rng) + rng.integers(300, size=20_000)
    assert_finds(ms.estimate_gap(x, discrete=True), 1 - 0.96**2)


def test_two_clouds_far_apart(rng):
    x = 20 * switches(0.002, 100_000, rng) + rng.normal(size=100_000)
    gap = ms.estimate_gap(x)
    assert_finds(gap, 1 - 0.996**2, rel=0.2)
    assert gap.flags == set()  # the basis finds the step between them


def test_repeated_rows_and_heavy_tails():
    chain = ms.DoeblinChain(0.1, stats.cauchy())
    assert_finds(ms.estimate_gap(chain.sample(30_000, rng=0)), 0.19)


def test_a_few_long_stays_do_not_pass_for_a_slow_mode():
    chain = ms.DoeblinChain(0.05, stats.norm())
    values = [ms.estimate_gap(chain.sample(20_000, rng=seed)).value for seed in range(60)]
    assert min(values) > 0.65 * 0.0975


def test_nor_do_they_at_the_end_of_a_bounded_column():
    chain = ms.DoeblinChain(0.03, stats.uniform())
    assert all(ms.estimate_gap(chain.sample(30_000, rng=s)).high > 0.0591 for s in range(40))


@pytest.mark.parametrize("chain", [ms.DoeblinChain(0.03, stats.uniform()), ms.BetaChain(0)])
def test_the_interval_covers_on_short_runs_that_no_normal_score_fits(chain):
    truth = chain.pseudo_spectral_gap().value
    gaps = [ms.estimate_gap(chain.sample(3000, rng=seed)) for seed in range(100)]
    assert np.mean([gap.reliable and gap.low <= truth <= gap.high for gap in gaps]) >= 0.85


def test_labels_take_a_late_gap_from_the_count_matrix(rng):
    direction = 2 * switches(1 / 15, 50_000, rng) - 1
    x = np.cumsum(direction) % 15 + 15 * (direction > 0)
    gap, counted = ms.estimate_gap(x), ms.FiniteChain.fit(x).pseudo_spectral_gap()
    assert gap.lag == counted.lag > 1
    assert gap.value == pytest.approx(counted.value)


def test_the_slow_function_and_its_columns(rng):
    slow = ar1(0.95, 20_000, seed=1)
    noise = rng.normal(size=(20_000, 2))
    frame = pd.DataFrame({"noise": noise[:, 0], "fixed": 1.0, "slow": np.exp(slow), "copy": slow})
    gap = ms.estimate_gap(frame)
    assert_finds(gap, 1 - 0.95**2)
    assert np.corrcoef(gap.slow_function, slow)[0, 1] > 0.99
    assert (gap.slow_function.mean(), gap.slow_function.std()) == pytest.approx((0, 1), abs=1e-9)
    assert gap.columns["slow"] + gap.columns["copy"] > 0.99
    assert gap.effective_sample_size() == pytest.approx(20_000 * 0.05 / 1.95, rel=0.15)
    lags, values, low, high = gap.correlations
    assert np.all((low <= values) & (values <= high))
    np.testing.assert_allclose(values[:4], 0.95 ** lags[:4], atol=0.04)


def test_a_slow_difference_between_nearly_equal_columns():
    fast, slow = ar1(0.3, 20_000, seed=1), ar1(0.95, 20_000, seed=2)
    gap = ms.estimate_gap(np.column_stack([fast, fast + 1e-3 * slow]))
    assert_finds(gap, 1 - 0.95**2)
    assert gap.columns["x[0]"] == pytest.approx(0.5, abs=0.01)


def test_a_slow_direction_spread_over_many_columns(rng):
    x = rng.normal(size=(10_000, 120))
    x[:, 0] = ar1(0.95, 10_000, seed=1)
    assert_finds(ms.estimate_gap(x @ stats.ortho_group.rvs(120, random_state=0)), 0.0975, rel=0.25)


def test_many_fast_columns_do_not_look_slow(rng):
    assert_finds(ms.estimate_gap(rng.normal(size=(4, 100, 600)), chain_axis=0), 1, rel=0.1)


def test_labels_beside_numbers(rng):
    regime = np.array(["calm", "storm"])[switches(0.02, 20_000, rng)]
    gap = ms.estimate_gap(pd.DataFrame({"speed": ar1(0.3, 20_000), "regime": regime}))
    assert_finds(gap, 1 - 0.96**2)
    assert next(iter(gap.columns)) == gap.trace.name == "regime"


@pytest.mark.parametrize("steps", [2, 10])
def test_thousands_of_short_runs(steps):
    runs = list(ar1(0.9, 200_000).reshape(4000, 50)[:, :steps])
    gap = ms.estimate_gap(runs)
    assert gap.value == pytest.approx(0.19, rel=0.1)
    assert gap.low <= 0.19 <= gap.high
    assert gap.reliable == (steps == 2)  # which have no R-hat
    assert all("too brief to cover the law" in sentence for sentence in gap.advice.values())


def test_a_missing_value_makes_two_trajectories():
    first, second = ar1(0.9, 3000, seed=1), ar1(0.9, 2000, seed=2)
    holed = ms.estimate_gap(np.concatenate([first, [np.nan], second]))
    apart = ms.estimate_gap([first, second])
    assert (holed.value, holed.low, holed.high) == (apart.value, apart.low, apart.high)
    assert holed.trace.step[2999:3001].tolist() == [2999, 3001]


def test_copies_of_one_walker_do_not_narrow_the_interval():
    x = ar1(0.9, 4000)
    one, many = ms.estimate_gap(x), ms.estimate_gap(np.tile(x[:, None], 32), chain_axis=1)
    assert many.reliable
    assert many.high - many.low > 0.8 * (one.high - one.low)


def test_the_interval_covers_for_walkers_that_move_together():
    covered = []
    for seed in range(60):
        paths = ms.AR1(0.9, dim=9).sample(2000, rng=seed)
        gap = ms.estimate_gap(3 * paths[:, :1] + paths[:, 1:], chain_axis=1)
        covered.append(gap.low <= 0.19 <= gap.high)
    assert np.mean(covered) >= 0.85


def stretch_move(steps, rng, half=8, dim=3):
    """Goodman and Weare's ensemble sampler on a standard normal, laid out as emcee does."""
    walkers, chain = rng.normal(size=(2, half, dim)), []
    for _ in range(steps):
        for moving, others in (walkers, walkers[::-1]):
            stretch = (1 + rng.random((half, 1))) ** 2 / 2
            partners = others[rng.integers(half, size=half)]
            proposed = partners + stretch * (moving - partners)
            odds = stretch[:, 0] ** (dim - 1) * np.exp((moving**2 - proposed**2).sum(axis=1) / 2)
            np.copyto(moving, proposed, where=(rng.random(half) < odds)[:, None])
        chain.append(walkers.reshape(-1, dim).copy())
    return np.array(chain)


def test_an_ensembles_intervals_cover_the_decay_of_a_far_longer_run(rng):
    chain = stretch_move(24_000, rng)
    # By symmetry a coordinate is the slowest function; its autocorrelation gives the rate.
    near, far = (np.mean(chain[lag:] * chain[:-lag]) for lag in (10, 30))
    truth = 1 - (far / near) ** (2 / 20)
    gaps = [ms.estimate_gap(part, chain_axis=1) for part in np.split(chain, 16)]
    assert np.mean([gap.reliable and gap.low <= truth <= gap.high for gap in gaps]) >= 0.85


def test_weights_stand_for_repeated_rows(rng):
    x, counts = ms.AR1(0.5, dim=2).sample(3000, rng=0), rng.geometric(0.3, 3000)
    weighted, repeated = ms.estimate_gap(x, weights=counts), ms.estimate_gap(x.repeat(counts, 0))
    assert weighted == repeated
    assert weighted.n_steps == counts.sum()
    pd.testing.assert_frame_equal(weighted.summary, repeated.summary)


def test_an_estimate_compiles_nothing():
    code = (
        "import sys, numpy as np, markovshift as ms\n"
        "x = np.random.default_rng(0).normal(size=(9, 300, 40))\n"
        "for runs in (x, x[:, :9, 0] > 0): ms.estimate_gap(runs, chain_axis=0).summary\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("options", [{"level": 95}, {"level": 0}, {"discrete": "yes"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ms.estimate_gap([1, 2, 3], **options)


@pytest.mark.parametrize("seed", range(4))
def test_no_small_or_odd_input_gives_nan(seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        shape = rng.integers(1, 4), int(2 ** rng.uniform(1, 7)), rng.integers(1, 4)
        x = rng.choice([1e-300, 1, 1e300]) * rng.normal(size=shape).round(rng.choice([0, 9]))
        x = np.repeat(x, rng.integers(1, 4), axis=1)
        x[:, 2:][rng.random(x[:, 2:].shape) < rng.choice([0, 0.2])] = rng.choice([np.nan, np.inf])
        gap = ms.estimate_gap(x, chain_axis=0, discrete=rng.choice([None, False, True]))
        assert 0 <= gap.low <= gap.value <= gap.high <= 1
        assert np.isfinite(gap.slow_function).all()
        assert gap.n_steps >= 50 or not gap.reliable
        assert "nan" not in str(gap.to_dict()).lower()
