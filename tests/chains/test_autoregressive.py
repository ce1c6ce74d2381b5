import math

import mpmath
import numpy as np
import pytest
from scipy import linalg, signal, stats

from markovshift import AR1, VAR1, CopulaAR1

SHEAR = [[0.5, 4.0], [0.0, 0.5]]


def precise_decay(A, cov, lag):
    """1 − s_k² from the definition, in 60 digits."""
    with mpmath.workdps(60):
        d, A = len(A), mpmath.matrix(np.asarray(A).tolist())
        square = mpmath.matrix(np.kron(np.array(A.tolist()), np.array(A.tolist())).tolist())
        flat = mpmath.lu_solve(mpmath.eye(d * d) - square, np.ravel(cov).tolist())
        root = mpmath.cholesky(mpmath.matrix(np.reshape(list(flat), (d, d)).tolist()))
        return float(1 - max(mpmath.svd_r(root**-1 * A**lag * root, compute_uv=False)) ** 2)


@pytest.mark.parametrize("phi", [0.0, 0.9, -0.9, 1 - 1e-12, -1 + 1e-12, 1e-200])
def test_one_coefficient_gives_every_quantity(phi):
    with mpmath.workdps(40):
        expected = float(1 - mpmath.mpf(phi) ** 2)
    for chain in AR1(phi, dim=2), CopulaAR1(stats.pareto(1), phi), VAR1([[phi]]):
        gap = chain.pseudo_spectral_gap()
        assert (gap.value, gap.low, gap.high) == pytest.approx([expected] * 3, rel=1e-12, abs=0)
        assert (gap.lag, gap.method) == (1, "exact")
        assert chain.absolute_spectral_gap() == 1 - abs(phi)
        assert chain.correlations([0, 1, 3]) == pytest.approx(abs(phi) ** np.array([0, 1, 3]))
        assert chain.mixing_time() == (math.inf if phi else 1)
        assert chain.doeblin_constant(5) == (0 if phi else 1)
        assert chain.is_reversible


def test_ar1_is_the_filter_of_the_generators_noise():
    path = AR1(-0.8, mean=3, sd=2).sample(500, start=7.0, rng=1)[:, 0]
    shocks = np.append(4, 2 * 0.6 * np.random.default_rng(1).standard_normal(499))
    assert path == pytest.approx(3 + signal.lfilter([1], [1, 0.8], shocks))


def test_ar1_takes_a_mean_and_a_spread_for_each_coordinate():
    path = AR1(0.3, mean=[0, 50], sd=[1, 0.01], dim=2).sample(40_000, rng=0)
    assert path.std(axis=0) == pytest.approx([1, 0.01], rel=0.02)
    assert path.mean(axis=0) == pytest.approx([0, 50], abs=0.03)
    assert abs(np.corrcoef(path.T)[0, 1]) < 0.03


def test_ar1_leaps_any_number_of_steps():
    chain, steps = AR1(-(1 - 1e-12)), 10**12 + 1
    moved = chain.advance(np.full(20_000, 5.0), steps, rng=0)
    expected = stats.norm(-5 / math.e, math.sqrt(1 - math.exp(-2)))
    assert stats.kstest(moved[:, 0], expected.cdf).pvalue > 1e-3


def test_var1_reference_values():
    chain = VAR1(SHEAR)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.lag) == (pytest.approx(0.2212719445, abs=1e-10), 3)
    assert 1 - chain.correlations(1) ** 2 == pytest.approx(0.0204, abs=5e-5)
    assert not chain.is_reversible
    assert chain.absolute_spectral_gap() == 0.5


@pytest.mark.parametrize("seed", range(6))
def test_var1_agrees_with_a_search_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    A, root = rng.standard_normal((2, 3, 3))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    half = linalg.sqrtm(linalg.solve_discrete_lyapunov(A, root @ root.T))
    lags = np.arange(1, 200)
    s = [
        np.linalg.norm(np.linalg.solve(half, np.linalg.matrix_power(A, k) @ half), 2) for k in lags
    ]
    rates = (1 - np.square(s)) / lags
    chain = VAR1(A, root @ root.T)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.lag) == (pytest.approx(rates.max(), rel=1e-9), rates.argmax() + 1)
    assert chain.correlations(lags) == pytest.approx(s, rel=1e-7, abs=0)

    units = np.diag([1e-8, 1, 1e8])
    rescaled = VAR1(units @ A @ np.linalg.inv(units), units @ root @ root.T @ units)
    assert rescaled.pseudo_spectral_gap().value == pytest.approx(gap.value, rel=1e-9)


@pytest.mark.parametrize(
    "A",
    [
        [[1 - 1e-12, 0], [0, 0.5]],
        [[1 - 1e-12, 0.3], [0, 0.5]],
        [[1 - 1e-6, 1e-5], [0, 1 - 1e-6]],
        [[-1 + 1e-10, 0], [0.4, 0.2]],
        [[0.75 - 1e-12, 0.25], [0.25, 0.75 - 1e-12]],
        (1 - 1e-12) * np.array([[0.6, -0.8], [0.8, 0.6]]),
    ],
)
def test_a_tiny_var1_gap_is_right_or_inside_its_interval(A):
    gap = VAR1(A).pseudo_spectral_gap()
    expected = precise_decay(A, np.eye(2), gap.lag) / gap.lag
    assert gap.low * (1 - 1e-8) <= expected <= gap.high * (1 + 1e-8)
    assert gap.high < gap.low * 1.02
    assert all(precise_decay(A, np.eye(2), k) / k <= gap.high * (1 + 1e-8) for k in (1, 99, 10**6))


def test_var1_path_has_the_covariances_of_its_equation():
    A, cov = np.array([[0.5, 0.4], [-0.3, 0.6]]), [[2, 0.8], [0.8, 1]]
    path = VAR1(A, cov, mean=[10, -10]).sample(200_000, rng=0) - [10, -10]
    assert np.cov((path[1:] - path[:-1] @ A.T).T) == pytest.approx(np.array(cov), abs=0.03)
    assert np.cov(path.T) == pytest.approx(linalg.solve_discrete_lyapunov(A, cov), abs=0.05)


def test_ar2_in_companion_form_needs_two_steps_to_forget_anything():
    chain = VAR1([[0.5, 0.3], [1, 0]], [[1, 0], [0, 0]])
    path = chain.sample(20, rng=0)
    assert path[1:, 1] == pytest.approx(path[:-1, 0])
    assert chain.correlations(1) == pytest.approx(1)
    assert chain.pseudo_spectral_gap().lag >= 2


def test_nilpotent_var1_mixes_in_finite_time():
    chain = VAR1([[0, 1], [0, 0]])
    assert (chain.mixing_time(), chain.absolute_spectral_gap()) == (2, 1)
    assert [chain.doeblin_constant(m) for m in (1, 2)] == [0, 1]


def test_var1_is_reversible_where_it_is_symmetric_in_the_noises_metric():
    cov = np.array([[2.0, 1.0], [1.0, 3.0]])
    assert VAR1(0.1 * cov, cov).is_reversible
    assert not VAR1(np.diag([0.5, 0.2]), cov).is_reversible


@pytest.mark.parametrize(
    "law", [stats.expon(), stats.pareto(1), stats.cauchy(), stats.beta(0.3, 2)]
)
def test_copula_has_its_marginal_and_gaussian_ranks(law):
    path = CopulaAR1(law, -0.6).sample(40_000, rng=0)[:, 0]
    scores = stats.norm.ppf(law.cdf(path))
    assert stats.kstest(path[::10], law.cdf).pvalue > 1e-3
    assert np.corrcoef(scores[1:], scores[:-1])[0, 1] == pytest.approx(-0.6, abs=0.02)


@pytest.mark.parametrize(("law", "start"), [(stats.expon(), 200.0), (stats.pareto(1), 1e60)])
def test_copula_is_accurate_far_in_the_upper_tail(law, start):
    path = CopulaAR1(law, 1 - 1e-12).sample(5, start=start, rng=0)
    assert path == pytest.approx(start, rel=1e-3)
    assert len(np.unique(path)) == 5


def test_copula_leaves_the_end_of_its_support():
    path = CopulaAR1(stats.expon(), 0.5).sample(50, start=0, rng=0)[:, 0]
    assert path[0] == 0
    assert path[20:].min() > 1e-4


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: AR1(1), r"phi must be a number in \(-1, 1\), got 1"),
        (lambda: AR1(0.5, sd=0), "sd must be"),
        (lambda: AR1(0.5, mean=[1, 2]), "mean must be a number, or 1 of them"),
        (lambda: AR1(0.5, dim=0), "dim must be"),
        (lambda: VAR1([[1.0, 0], [0, 0.5]]), "spectral radius below 1.*got 1"),
        (lambda: VAR1([[0.5, 0.1]]), "A must be a square"),
        (lambda: VAR1(SHEAR, [[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: VAR1(SHEAR, [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: VAR1(SHEAR, np.eye(3)), r"cov must have shape \(2, 2\)"),
        (lambda: VAR1(SHEAR, [[1, 0], [0, 0]]), "full rank"),
        (lambda: CopulaAR1(stats.poisson(3), 0.5), "marginal must be a continuous law"),
        (lambda: CopulaAR1(stats.expon(), 0.5).sample(3, start=-1), r"support \[0, inf\], got -1"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
