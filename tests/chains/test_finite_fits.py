"""Fits, their errors and their posteriors, against closed forms, deeptime and simulation."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special, stats

from markovshift import FiniteChain, Notice, estimate_gap
from markovshift.diagnostics import counts
from markovshift.diagnostics.counts import CountMatrix
from markovshift.matrices import reversible

COUNTS = np.array([[30, 9, 2, 0], [4, 12, 7, 1], [5, 3, 20, 6], [0, 2, 5, 3]])
RATINGS = FiniteChain([[0.8, 0.18, 0.02], [0.2, 0.6, 0.2], [0, 0, 1]])


def test_the_rain(data):
    fit = FiniteChain.fit(pd.read_csv(data / "rain.csv")["rain"])
    assert fit.counts.tolist() == [[362, 126, 60], [136, 90, 68], [50, 79, 124]]
    assert fit.standard_errors[0, 0] == pytest.approx(np.sqrt(362 * 186 / 548**3))
    assert "0.6606 ± 0.02" in fit._repr_html_()


def test_a_fit_is_never_exact_but_its_matrix_is():
    fit = FiniteChain.fit("aabbabaabba")
    for chain in fit, pickle.loads(pickle.dumps(fit)), fit.replace(points=[3, 5]):
        gap = chain.pseudo_spectral_gap()
        assert (gap.method, gap.low, gap.high) == ("estimated", 0, pytest.approx(1, abs=0.01))
        assert "exact" not in str(gap)
    exact = FiniteChain(fit.transition_matrix)
    assert (exact.pseudo_spectral_gap().method, exact.counts) == ("exact", None)
    with pytest.raises(ValueError, match="only a fitted chain has a posterior"):
        exact.posterior(1)


def test_the_interval_is_close_to_that_of_estimate_gap_and_follows_its_level():
    x = FiniteChain([[0.9, 0.1], [0.3, 0.7]]).sample_states(20_000, rng=0)
    fit, theirs = FiniteChain.fit(x), estimate_gap(x)
    ours, narrow = fit.pseudo_spectral_gap(), fit.pseudo_spectral_gap(level=0.5)
    assert (ours.low, ours.high) == pytest.approx((theirs.low, theirs.high), abs=0.02)
    assert ours.low < narrow.low < ours.value < narrow.high < ours.high


@pytest.mark.parametrize("lag", [1, 3])
@pytest.mark.parametrize("dense", [0, 150])
def test_the_error_of_a_correlation_follows_from_its_slope(dense, lag, monkeypatch, rng):
    monkeypatch.setattr(counts, "DENSE", dense)
    size = 12
    ring = np.roll(np.eye(size), 1, axis=1)
    table = sparse.csr_array(ring + rng.random((size, size)) * (rng.random(ring.shape) < 3 / size))
    matrix = CountMatrix(table)
    value, f, g = matrix.top(lag)
    slopes = np.empty(table.nnz)
    for entry in range(table.nnz):
        moved = table.copy()
        moved.data[entry] += 1e-5
        slopes[entry] = (CountMatrix(moved).score(f, g, lag) - value) / 1e-5
    expected = np.sqrt(slopes**2 @ table.data)
    assert matrix.error(value, f, g, lag) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("lag", [1, 2, 7])
def test_counts_with_unassigned_steps_are_those_of_a_loop(lag, rng):
    runs = [rng.integers(-1, 4, n) for n in (200, 5, 90)]
    pairs = Counter(pair for run in runs for pair in zip(run, run[lag:], strict=False))
    theirs = np.array([[pairs[i, j] for j in range(4)] for i in range(4)])
    fit = FiniteChain.fit(runs, lag=lag, unassigned=-1)
    assert np.array_equal(fit.counts, theirs)
    again = FiniteChain.from_counts(theirs, lag=lag)
    assert np.array_equal(again.standard_errors, fit.standard_errors)
    assert np.array_equal(again.timescales(), fit.timescales())
    with pytest.warns(Notice, match="−1 was taken as a state"):
        assert FiniteChain.fit(runs).n_states == 5
    with pytest.warns(Notice, match="−1 was taken as a state"):
        FiniteChain.fit(np.minimum(runs[0], 1))


def histories(lengths, rng, cut):
    """Ratings 0, 1 and 2 from 0 on, as a panel. If ``cut``, nothing is recorded after default."""
    columns = [np.zeros((len(lengths), 1))]
    for _ in range(1, max(lengths)):
        columns.append(RATINGS.advance(columns[-1], 1, rng))
    panel = np.hstack(columns)
    unseen = np.arange(max(lengths)) >= np.c_[lengths]
    return np.where(unseen | cut & ((panel == 2).cumsum(axis=1) > 1), np.nan, panel)


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize(("shortest", "longest"), [(8, 8), (2, 9), (40, 40)])
def test_histories_that_are_lost_from_sight_bias_no_lag(shortest, longest, cut, rng):
    panel = histories(rng.integers(shortest, longest + 1, 400_000 // longest), rng, cut)
    fit = FiniteChain.fit(panel, chain_axis=0, lag=4, absorbing=2)
    misses = np.abs(fit.transition_matrix - np.linalg.matrix_power(RATINGS.transition_matrix, 4))
    assert (misses <= 3 * fit.standard_errors).all()
    assert misses.max() < 0.012


def test_absorbing_states_are_recognised_and_checked(rng):
    runs = [run[~np.isnan(run)] for run in histories([10] * 100, rng, cut=True)]
    with pytest.warns(Notice, match="2 ends every run"):
        fit = FiniteChain.fit(runs)
    assert fit.transition_matrix[2].tolist() == [0, 0, 1]
    assert fit.posterior(1, rng)[0].transition_matrix[2].tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="1 is given as absorbing, but it is left"):
        FiniteChain.fit(runs, absorbing=[1, 2])


@pytest.mark.parametrize("margins", [False, True])
def test_a_crosstab_needs_no_squaring(margins):
    table = pd.crosstab(pd.Series([*"NAABB"]), pd.Series([*"ABADA"]), margins=margins)
    fit = FiniteChain.from_counts(table, absorbing="D")
    assert fit.states == ("A", "B", "N", "D")
    assert fit.counts.tolist() == [[1, 1, 0, 0], [1, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]]


def test_trimming_keeps_the_largest_class():
    with pytest.warns(Notice, match="0, 9 was trimmed"):
        assert FiniteChain.fit([0, 1, 2, 1, 1, 2, 9], trim=True, reversible=True).states == (1, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FiniteChain.from_counts([[0.9, 0.1], [0.5, 0.5]]), "its rows are shares"),
        (lambda: FiniteChain.from_counts([[3, -1], [1, 1]]), "counts of at least 0"),
        (lambda: FiniteChain.from_counts([[0, 0], [0, 0]]), "no transition"),
        (lambda: FiniteChain.fit([0, 1, 0], lag=3), "no run has two states 3 steps apart"),
        (lambda: FiniteChain.fit(np.sin(np.arange(99))), "Bin or cluster them first"),
        (lambda: FiniteChain.fit([5, 5], unassigned=5), "every step is unassigned"),
        (lambda: FiniteChain.from_generator([[-1, 2], [1, -2]]), "pass the transpose"),
        (lambda: FiniteChain([[-1, 1], [1, -1]]), "use from_generator"),
    ],
)
def test_bad_data_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_rates(rng):
    chain = FiniteChain.from_generator([[-1, 1, 0], [0.5, -1.5, 1], [0, 2, -2]], dt=0.5)
    expected = [0.64315589, 0.29443228, 0.06241184]
    assert chain.transition_matrix[0] == pytest.approx(expected, abs=1e-8)
    rates = rng.exponential(size=(6, 6)) * (1 - np.eye(6))
    expected = linalg.expm(3 * (rates - np.diag(rates.sum(axis=1))))
    assert np.allclose(FiniteChain.from_generator(rates, 3).transition_matrix, expected, 1e-12, 0)
    stiff = FiniteChain.from_generator([[-1e-20, 1e-20], [1e9, -1e9]])
    assert stiff.stationary.probabilities[1] * 1e29 == pytest.approx(1)


def test_percentages_and_round_off():
    with pytest.warns(Notice, match="read as percentages"):
        assert FiniteChain([[90, 10], [30, 70]]).pseudo_spectral_gap().value == pytest.approx(0.64)
    for layout in np.array, sparse.csr_array:
        chain = FiniteChain(layout([[0.5, 0.5], [-2.8e-17, 1]]))
        assert chain.transient_states == (0,)


def metropolis_on_log_flows(flows, rng, walkers=1500):
    """The prior Π 1/x_ij is flat in the logarithms of the flows."""

    def matrices(logs):
        x = flows * np.exp(np.triu(logs) + np.triu(logs, 1).transpose(0, 2, 1))
        return x / x.sum(axis=2, keepdims=True)

    logs, scores = np.zeros((walkers, 4, 4)), np.full(walkers, -np.inf)
    for _ in range(400):
        tried = logs + rng.normal(size=logs.shape) * 0.7 / np.sqrt(COUNTS + COUNTS.T + 1)
        new = special.xlogy(COUNTS, matrices(tried)).sum(axis=(1, 2))
        taken = scores - new < rng.exponential(size=walkers)
        logs[taken], scores[taken] = tried[taken], new[taken]
    return matrices(logs)


@pytest.mark.parametrize("small", [250, 0])
def test_the_reversible_fit_and_posterior_match_plain_methods(small, monkeypatch, rng):
    monkeypatch.setattr(reversible, "_SMALL_STATES", small)
    fit = FiniteChain.from_counts(COUNTS, reversible=True)
    flows = both = COUNTS + COUNTS.T
    for _ in range(1000):  # the fixed point of Prinz and others (2011)
        ratios = COUNTS.sum(axis=1) / flows.sum(axis=1)
        flows = both / (ratios[:, None] + ratios)
    assert np.allclose(fit.transition_matrix, flows / flows.sum(axis=1)[:, None], 1e-10, 0)
    draws = fit.posterior(1500, rng)
    assert all(chain.is_reversible for chain in draws[:20])
    ours = np.array([chain.transition_matrix for chain in draws])
    theirs = metropolis_on_log_flows(flows, rng)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 0.2 * theirs.std(axis=0)).all()
    assert np.allclose(ours.std(axis=0), theirs.std(axis=0), 0.15, 0)


@pytest.mark.parametrize("is_reversible", [False, True])
def test_two_states_have_binomial_errors_and_beta_posteriors(is_reversible, rng):
    fit = FiniteChain.from_counts([[5, 2], [1, 9]], reversible=is_reversible)
    assert fit.standard_errors[:, 0] == pytest.approx(np.sqrt([10 / 7**3, 9 / 10**3]))
    draws = [chain.transition_matrix[0, 1] for chain in fit.posterior(1000, rng)]
    assert stats.kstest(draws, stats.beta(2, 5).cdf).pvalue > 1e-3


def test_reversible_errors_are_the_spread_of_refits(rng):
    fit = FiniteChain.from_counts(100 * COUNTS, reversible=True)
    tables = rng.multinomial(fit.counts.sum(axis=1), fit.transition_matrix, (400, 4))
    refits = [FiniteChain.from_counts(C, reversible=True).transition_matrix for C in tables]
    assert np.allclose(np.std(refits, axis=0), fit.standard_errors, 0.15, 0)


def test_a_table_in_a_notebook_is_small_and_its_labels_stay_text(rng):
    html = FiniteChain.fit([f"<i>{i}" for i in rng.integers(30, size=3000)])._repr_html_()
    assert "<i>" not in html
    assert "&lt;i&gt;0" in html
    assert html.count("<tr>") == 13


@pytest.mark.parametrize("labels", [[-128, -3, 127], [0, 1, 2], [5, 10**12, 2**60 + 1]])
def test_arrays_of_integers_give_what_lists_do(labels, rng):
    runs = [rng.choice(np.array(labels, np.int8 if labels[0] < 0 else int), n) for n in (300, 41)]
    fit, expected = FiniteChain.fit(runs), FiniteChain.fit([run.tolist() for run in runs])
    assert fit.states == expected.states == tuple(labels)
    assert np.array_equal(fit.counts, expected.counts)


def test_the_reversible_fit_and_posterior_match_deeptime(rng):
    deeptime = pytest.importorskip("deeptime.markov.tools.estimation")
    fit = FiniteChain.from_counts(COUNTS, reversible=True)
    theirs = deeptime.transition_matrix(1.0 * COUNTS, reversible=True, maxerr=1e-14)
    assert np.allclose(fit.transition_matrix, theirs, 1e-10, 0)
    ours = np.array([chain.transition_matrix for chain in fit.posterior(1000, rng)])
    theirs = deeptime.sample_tmatrix(1.0 * COUNTS, nsample=4000, nsteps=10, reversible=True)
    assert np.allclose(ours.std(axis=0), np.std(theirs, axis=0), 0.15, 0)


@pytest.mark.parametrize("is_reversible", [False, True])
def test_time_scale_intervals_hold_where_noise_makes_the_slowest(is_reversible, rng):
    chain, truth = FiniteChain(0.3 * np.eye(12) + 0.7 / 12), -1 / np.log(0.3)
    paths = (chain.sample_states(400, rng=rng) for _ in range(20))
    fits = [FiniteChain.fit(x, reversible=is_reversible) for x in paths]
    low, high = np.array([fit.timescale_intervals(1, n_draws=40)[0] for fit in fits]).T
    assert np.median([fit.timescales(1) for fit in fits]) > 1.3 * truth
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85


@pytest.mark.parametrize("member", ["timescales", "absolute_spectral_gap", "pseudo_spectral_gap"])
def test_draws_that_noise_has_biased_say_so(member, recwarn):
    clear = FiniteChain.from_counts([[900, 100], [200, 800]])
    x = FiniteChain(0.3 * np.eye(12) + 0.7 / 12).sample_states(400, rng=0)
    for fit, notices in (clear, 0), (FiniteChain.fit(x, reversible=True), 1):
        for draw in fit.posterior(30, rng=0) * 2:
            getattr(draw, member)()
        assert sum("quantiles are no interval" in str(w.message) for w in recwarn) == notices


def test_a_clear_time_scale_has_the_interval_of_the_delta_method():
    fit = FiniteChain.from_counts([[27_000, 3000], [6000, 24_000]], lag=3)
    error = np.sqrt(0.1 * 0.9 + 0.2 * 0.8) / 100
    expected = -3 / np.log(0.7 + 1.96 * error * np.array([-1, 1]))
    assert fit.timescale_intervals(n_draws=1000)[0] == pytest.approx(expected, rel=0.01)
    assert np.isinf(FiniteChain.fit([0, 1, 2] * 9).timescale_intervals()).all()


def test_a_panel_gives_the_counts_of_its_histories():
    histories = ["AABBD", "BAAB", "ABD", "BBAAA"] * 5
    rows = [(f"f{i}", 2000 + t, s) for i, h in enumerate(histories) for t, s in enumerate(h)]
    panel = pd.DataFrame(rows, columns=["firm", "year", "rating"])
    expected = [[20, 15, 0], [10, 10, 10], [0, 0, 0]]
    for frame in panel, panel.sort_values("year", kind="stable"):
        fit = FiniteChain.fit(frame, runs="firm", columns="rating", absorbing="D")
        assert fit.counts.tolist() == expected
    assert FiniteChain.fit(panel.groupby("firm").rating, absorbing="D").counts.tolist() == expected
    with pytest.raises(ValueError, match="'age' rises at every step"):
        FiniteChain.fit([pd.DataFrame({"age": [1, 2, 4], "rating": list("ABB")})] * 3)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_default_that_stays_on_the_books_does_not_bias_a_longer_lag(repeats, rng):
    paths = (RATINGS.sample_states(rng.integers(2, 12), start=0, rng=rng) for _ in range(3000))
    histories = [x[: np.sum(x < 2) + 1 + repeats] for x in paths]
    with pytest.warns(Notice, match="taken as absorbing"):
        fit = FiniteChain.fit(histories, lag=3)
    expected = np.linalg.matrix_power(RATINGS.transition_matrix, 3)
    assert fit.transition_matrix == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    ("size", "power", "steps"), [(50, 0, 200), (150, 1, 600), (100, 1.4, 2000)]
)
def test_moves_seen_once_do_not_make_independent_draws_slow(size, power, steps, rng):
    masses = 1 / np.arange(1, size + 1) ** power
    paths = rng.choice(size, (8, steps), p=masses / masses.sum())
    gaps = [FiniteChain.fit(x, trim=True).pseudo_spectral_gap() for x in paths]
    assert np.median([gap.value for gap in gaps]) < 0.7  # the fitted matrices are slow
    assert np.mean([gap.high == 1 for gap in gaps]) >= 0.75


def test_one_odd_excursion_leaves_a_slow_chain_its_interval():
    x = np.r_[FiniteChain([[0.99, 0.01], [0.01, 0.99]]).sample_states(20_000, rng=0), 2, 3, 4, 0]
    gap = FiniteChain.fit(x).pseudo_spectral_gap()
    assert 0.02 < gap.low < 1 - 0.98**2 < gap.high < 0.08
