import numpy as np
import pytest
from scipy import integrate, stats

from markovshift import BetaChain, Chain


def on_cells(a, size=1000):
    """The kernel from the middles of equal cells, and its invariant vector."""
    edges = np.linspace(0, 1, size + 1)
    starts = np.r_[0, (edges[1:] + edges[:-1]) / 2, 1]
    rows = np.diff(stats.beta.cdf(edges, 1 + a + starts[:, None], 1))
    invariant = rows[0]
    for _ in range(40):
        invariant = invariant @ rows[1:-1]
    return rows, invariant


@pytest.mark.parametrize(("a", "gap", "mean"), [(0, 0.969519, 0.613333), (2, 0.997794, 0.791004)])
def test_reference_values(a, gap, mean):
    chain = BetaChain(a)
    found = chain.pseudo_spectral_gap()
    assert (found.value, found.lag) == (pytest.approx(gap, abs=5e-7), 1)
    assert found.method == "quadrature"
    assert found.low < found.value < found.high < found.low + 1e-9
    assert integrate.quad(chain.stationary.sf, 0, 1)[0] == pytest.approx(mean, abs=5e-7)
    assert chain.sample(10**6, rng=0).mean() == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("a", [0, 0.3, 5, 200])
def test_stationary_law_is_invariant_down_to_its_tails(a):
    law = BetaChain(a).stationary
    for p in 1e-100, 1e-6, 0.5, 1 - 1e-6:
        y = float(law.ppf(p))
        moved = integrate.quad(
            lambda x, y=y: law.pdf(x) * y**x, 0, 1, epsabs=0, points=[1e-3, 0.03, 0.9, 0.99]
        )
        assert y ** (1 + a) * moved[0] == pytest.approx(p, rel=1e-6, abs=0)
        assert law.cdf(y) == pytest.approx(p, rel=1e-10, abs=0)
    assert law.sf(1 - 2**-45) == pytest.approx(2**-45 * law.pdf(1), rel=1e-9, abs=0)
    assert stats.kstest(law.sample(5000, rng=0)[:, 0], law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("a", [0, 2])
def test_distances_and_constants_agree_with_a_fine_grid(a):
    chain, (rows, invariant) = BetaChain(a), on_cells(a)
    after = rows
    for t in 1, 2, 3:
        worst = np.abs(after - invariant).sum(axis=1).max() / 2
        assert chain.distance_to_stationarity(t) == pytest.approx(worst, rel=1e-3)
        assert 1 - chain.doeblin_constant(t) == pytest.approx(1 - after.min(axis=0).sum(), rel=1e-3)
        after = after @ rows[1:-1]
    assert chain.doeblin_constant() >= (1 + a) / (2 + a)
    assert chain.mixing_time() == 1

    rows, invariant = on_cells(a, 300)
    second = np.sort(np.abs(np.linalg.eigvals(rows[1:-1])))[-2]
    assert chain.absolute_spectral_gap() == pytest.approx(1 - second, abs=1e-4)
    flux = invariant[:, None] * rows[1:-1]
    assert np.abs(flux - flux.T).sum() > 1e-3
    assert not chain.is_reversible


def test_a_tiny_correlation_keeps_its_digits():
    chain = BetaChain(0)
    early, late = chain.correlations([40, 41])
    assert late / early == pytest.approx(1 - chain.absolute_spectral_gap(), rel=1e-8)


def test_ball_masses_are_those_of_a_path():
    chain = BetaChain(1)
    inside = np.abs(chain.sample(400_000, rng=0) - [0.1, 0.5, 1.0]) <= 0.1
    masses = chain.stationary.ball_mass([0.1, 0.5, 1.0], 0.1)
    assert masses == pytest.approx(inside.mean(axis=0), rel=0.04)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"a must be a number in \[0, inf\), got -1"):
        BetaChain(-1)
    with pytest.raises(ValueError, match=r"\[0, 1\], got 2"):
        BetaChain(0).sample(3, start=2)


@pytest.mark.parametrize("a", [0, 1.5])
def test_the_general_discretiser_agrees(a):
    class Written(Chain):
        initial_state = 0.5

        def step(self, state, rng):
            return rng.beta(1 + a + state, 1)

        log_transition_density = staticmethod(BetaChain(a).log_transition_density)

    gap = Written().pseudo_spectral_gap()
    assert gap.low <= BetaChain(a).pseudo_spectral_gap().value <= gap.high < gap.low + 1e-7


def test_a_seeded_path_is_kept():
    path = BetaChain(0).sample(30, rng=0)[[0, 29], 0]
    assert path == pytest.approx([0.56203989, 0.88813193])
