import math

import numpy as np
import pytest
from scipy import linalg, stats

import markovshift as ms
from markovshift import AR1, VAR1, CopulaAR1, DoeblinChain, Embedded, FiniteChain, Product
from markovshift.chains.embeddings import circle

A = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.75, 0, 0.25]])
SHEAR = np.array([[0.5, 4], [0, 0.5]])
ANGLE = CopulaAR1(stats.uniform(0, 2 * np.pi), 0.5)


@pytest.mark.parametrize("phi", [0.1, 0.85, 0.87, 0.99])
def test_a_product_of_autoregressions_is_the_block_autoregression(phi):
    found = Product(VAR1(SHEAR), AR1(phi)).pseudo_spectral_gap()
    expected = VAR1(linalg.block_diag(SHEAR, phi)).pseudo_spectral_gap()
    assert (found.value, found.low, found.high) == pytest.approx([expected.value] * 3)
    assert (found.lag, found.method) == (expected.lag, "exact")


def test_a_product_of_finite_chains_is_the_kronecker_product():
    register = np.kron(np.ones((2, 1)), np.kron(np.eye(2), [[0.5, 0.5]]))
    chain = Product(FiniteChain(A), FiniteChain(register))
    matrix = FiniteChain(np.kron(A, register))
    found, expected = chain.pseudo_spectral_gap(), matrix.pseudo_spectral_gap()
    assert (found.value, found.lag) == (pytest.approx(expected.value), expected.lag)
    assert found.value < min(part.pseudo_spectral_gap().value for part in chain.chains)
    assert chain.mixing_time() == matrix.mixing_time()
    assert chain.distance_to_stationarity(2) == pytest.approx(matrix.distance_to_stationarity(2))
    assert chain.doeblin_constant(2) == pytest.approx(matrix.doeblin_constant(2))
    assert chain.absolute_spectral_gap() == pytest.approx(matrix.absolute_spectral_gap())
    assert chain.finite.points[5].tolist() == [1, 1]


def test_a_products_mixing_time_is_exact_or_refused():
    sticky = DoeblinChain(0.1, stats.uniform())
    both_redrawn = (1 - 0.9 ** np.arange(100)) ** 2
    assert Product(sticky, sticky).mixing_time() == np.argmax(both_redrawn >= 0.75)
    assert Product(sticky, ms.IID(stats.norm())).mixing_time() == sticky.mixing_time()
    assert Product(sticky, AR1(0.1)).mixing_time() == math.inf
    assert Product(sticky, FiniteChain([[0, 1], [1, 0]])).mixing_time() == math.inf
    with pytest.raises(NotImplementedError, match="between 1 and 2"):
        Product(ms.BetaChain(0), ms.BetaChain(0)).mixing_time()


def test_a_product_carries_the_uncertainty_of_its_slowest_factor():
    sampler = ms.Metropolis(stats.norm(), 1)
    assert Product(sampler, AR1(0.1)).pseudo_spectral_gap() == sampler.pseudo_spectral_gap()
    assert Product(sampler, AR1(0.9)).pseudo_spectral_gap() == AR1(0.9).pseudo_spectral_gap()

    # |X| has s_k = φ^(2k), which the product cannot know.
    gap = Product(Embedded(AR1(0.9), np.abs), VAR1(SHEAR)).pseudo_spectral_gap()
    truth = Product(AR1(0.81), VAR1(SHEAR)).pseudo_spectral_gap().value
    assert gap.low == gap.value < truth <= gap.high


@pytest.mark.parametrize(
    ("base", "embed"),
    [
        (ANGLE, circle),
        (ANGLE, lambda t: np.hstack([np.sin(t), np.sin(2 * t)]) * [1e-9, 1e9]),  # crosses itself
        (AR1(0.5), np.tanh),
        (AR1(0.5), lambda x: x**3),
        (AR1(0.5), np.exp),
        (CopulaAR1(stats.pareto(1), 0.5), lambda x: np.hstack([x**2, np.sin(x)])),
        (AR1(0.5, dim=2), lambda x: np.column_stack([x, np.sin(x).sum(axis=1)])),
        (AR1(0.5, dim=2), lambda x: x @ [[1, 1], [1, 1.001]]),
    ],
)
def test_a_one_to_one_map_keeps_everything(base, embed):
    chain = Embedded(base, embed)
    assert chain.pseudo_spectral_gap() == ms.Gap(0.75, 0.75, 0.75, 1, "exact")
    assert (chain.absolute_spectral_gap(), chain.mixing_time()) == (0.5, math.inf)
    for state in base.sample(5, rng=0):
        path = chain.sample(4, start=embed(state[None])[0], rng=1)
        assert path == pytest.approx(embed(base.sample(4, start=state, rng=1)), rel=1e-6)


@pytest.mark.parametrize(
    ("base", "embed"),
    [
        (AR1(0.5), np.abs),
        (AR1(0.5), np.floor),
        (AR1(0.5), lambda x: np.minimum(x, 4)),
        (AR1(0.5, sd=0.7), circle),  # wraps one point in 140,000
        (AR1(0.5, mean=4), np.square),
        (AR1(0.5, dim=2), lambda x: x[:, 0]),
        (AR1(0.5, dim=2), lambda x: circle(x.sum(axis=1, keepdims=True), dim=3)),
        (DoeblinChain(0.5, stats.poisson(3)), lambda x: x % 5),
        (AR1(0.5), lambda x: x.round(3)),
        (AR1(0.5), lambda x: x.round(6)),
        (AR1(0.5, dim=2), lambda x: np.c_[x[:, 0], x[:, 1].round(4)]),
        (DoeblinChain(0.5, stats.binom(4, 0.5)), lambda x: circle(x * np.pi / 2)),  # to rounding
    ],
)
def test_a_fold_leaves_only_a_bound(base, embed):
    chain = Embedded(base, embed)
    gap = chain.pseudo_spectral_gap()
    assert (gap.low, gap.value, gap.high) == (0.75, 0.75, 1)
    for ask in chain.absolute_spectral_gap, chain.mixing_time, chain.doeblin_constant:
        with pytest.raises(NotImplementedError, match="not one-to-one"):
            ask()
    with pytest.raises(ValueError, match="not one-to-one"):
        chain.advance(chain.sample(1, rng=0), 1)


def test_the_user_can_say_whether_a_map_is_one_to_one():
    assert Embedded(AR1(0.5, sd=0.7), circle, one_to_one=True).pseudo_spectral_gap().high == 0.75
    assert Embedded(ANGLE, circle, one_to_one=False).pseudo_spectral_gap().high == 1


def test_an_embedded_finite_chain_is_finite():
    chain = Embedded(FiniteChain(A), circle)
    assert chain.finite.points == pytest.approx(circle(np.arange(3.0)[:, None]))
    assert chain.pseudo_spectral_gap().high == pytest.approx(0.58990294919945)
    assert Embedded(FiniteChain(A), lambda x: x > 0).pseudo_spectral_gap().high == 1
    assert Embedded(ms.load_chain("cycle"), np.exp).finite.points[1] == pytest.approx(np.e)


def test_a_start_is_on_the_image_or_behind_it():
    chain = Embedded(ANGLE, circle)
    assert chain.sample(1, start=np.pi)[0] == pytest.approx([-1, 0])
    assert np.hypot(*chain.sample(9, start=[0.707107, 0.707107]).T) == pytest.approx(1, abs=1e-6)
    assert chain.sample(9, start=[1, 0]).shape == (9, 2)
    with pytest.raises(ValueError, match=r"no state is mapped by embed to \[0.5, 0.5\]"):
        chain.sample(3, start=[0.5, 0.5])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="at least one chain"):
        Product()
    with pytest.raises(TypeError, match=r"IID\(law\)"):
        Product(AR1(0.5), stats.norm())
    with pytest.raises(ValueError, match="embed must map"):
        Embedded(AR1(0.5), lambda x: x.T)
    with pytest.raises(ValueError, match="the result of embed must be finite"):
        Embedded(AR1(0.5), lambda x: np.where(x > 0, x, np.nan)).sample(50, rng=0)


def test_a_folded_gap_prints_as_a_bound():
    line = str(Embedded(AR1(0.9), np.abs).pseudo_spectral_gap())
    assert "0.19 at lag 1 (a lower bound; at most 1)" in line
