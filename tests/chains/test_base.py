"""A user's own chain, and what every built-in chain has in common."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import markovshift as ms
from markovshift.laws.finite import FiniteLaw


class Lazy(ms.Chain):
    """Stays with probability p, and else draws from N(0, 1): its gap is 1 − p²."""

    initial_state = 30.0

    def __init__(self, p):
        self.p = p

    def step(self, state, rng):
        return state if rng.random() < self.p else rng.standard_normal()


class Moves(ms.Chain):
    initial_state = 0.0

    def __init__(self, move):
        self.move = move

    def step(self, state, rng):
        return self.move(state, rng)


@pytest.fixture(scope="module")
def lazy():
    return Lazy(0.8)


def test_a_users_gap_and_law_are_estimated(lazy):
    gap = lazy.pseudo_spectral_gap()
    assert (gap.method, gap.reliable) == ("estimated", True)
    assert gap.low < 0.36 < gap.high
    assert gap.value == pytest.approx(0.36, abs=0.02)
    mass, error = ms.ball_mass(lazy, 1.0, 0.5, rtol=0.05, return_error=True)
    assert 0 < abs(mass - (stats.norm.cdf(1.5) - stats.norm.cdf(0.5))) < error


def test_a_users_chain_starts_in_its_law_and_not_at_its_initial_state(lazy):
    starts = [lazy.sample(1, rng=seed)[0, 0] for seed in range(300)]
    assert stats.kstest(starts, "norm").pvalue > 1e-3


def test_what_a_path_cannot_show_raises(lazy):
    for ask in (
        lazy.mixing_time,
        lazy.absolute_spectral_gap,
        lazy.doeblin_constant,
        lambda: lazy.is_reversible,
        lambda: lazy.correlations([1]),
    ):
        with pytest.raises(NotImplementedError, match=r"not known for Lazy\(p=0.8\)"):
            ask()
    assert lazy.distance_to_stationarity(100) == 1


def test_a_supplied_bound_is_not_taken_for_the_mixing_time():
    class Bounded(Lazy):
        def distance_to_stationarity(self, t):
            return self.p**t

    with pytest.raises(NotImplementedError, match="between 0 and 7"):
        Bounded(0.8).mixing_time()


def test_what_a_user_supplies_is_used():
    class Known(Lazy):
        initial_state = None
        stationary = stats.norm()

        def correlations(self, lags):
            return self.p ** np.asarray(lags)

    chain = Known(0.8)
    gap = chain.pseudo_spectral_gap()
    assert (gap.value, gap.method) == (pytest.approx(0.36), "exact")
    assert chain.sample(4, rng=0).shape == (4, 1)
    assert ms.Product(chain, ms.AR1(0.5)).pseudo_spectral_gap().value == pytest.approx(0.36)


def test_a_chain_that_never_settles_has_no_law(monkeypatch):
    monkeypatch.setattr("markovshift.chains.base._PILOT_LENGTHS", (20_000,))
    walk = Moves(lambda x, rng: x + rng.standard_normal())
    assert not walk.pseudo_spectral_gap().reliable
    with pytest.raises(ms.AccuracyError, match="pass a start"):
        walk.sample(5)
    assert walk.sample(5, start=3)[0] == 3


def test_a_step_that_works_in_place_leaves_the_path_alone():
    def count(state, rng):
        state += 1
        return state

    assert Moves(count).sample(3, start=0).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda x, rng: None, "step must return 1 number"),
        (lambda x, rng: [1, 2], "step must return 1 number"),
        (lambda x, rng: math.nan, "row 1 holds NaN"),
    ],
)
def test_a_bad_step_is_named(move, message):
    with pytest.raises(ValueError, match=message):
        Moves(move).sample(3, start=0)


def test_an_unfinished_subclass_says_what_it_lacks():
    with pytest.raises(TypeError, match="must set initial_state"):
        type("Empty", (ms.Chain,), {})().sample(3)
    with pytest.raises(TypeError, match="must define step"):
        type("Still", (ms.Chain,), {"initial_state": 0.0})().sample(3)


def parabola(x):
    return np.hstack([x, x**2])


BUILDERS = {
    "ar1": lambda: ms.AR1(-0.7, 1, 2),
    "var1": lambda: ms.VAR1([[0.5, 1], [0, -0.5]], mean=[1, 2]),
    "copula": lambda: ms.CopulaAR1(stats.expon(), 0.8),
    "iid": lambda: ms.IID(stats.gamma(2)),
    "sticky": lambda: ms.DoeblinChain(0.2, stats.uniform()),
    "balanced": lambda: ms.DoeblinChain(0.2, stats.norm(), ms.AR1(0.9)),
    "shifted": lambda: ms.DoeblinChain(0.2, stats.uniform(3), ms.AR1(0.9)),
    "beta": lambda: ms.BetaChain(0),
    "metropolis": lambda: ms.Metropolis(stats.logistic(), 2),
    "product": lambda: ms.Product(ms.AR1(0.9), ms.BetaChain(1)),
    "embedded": lambda: ms.Embedded(ms.AR1(0.9), parabola),
    "finite": lambda: ms.DoeblinChain(
        0.1, FiniteLaw([1.0], [7]), ms.FiniteChain([[0.2, 0.8], [0.6, 0.4]], points=[5, 7])
    ),
}


@pytest.fixture(params=BUILDERS)
def chain(request):
    return BUILDERS[request.param]()


def alike(first, second):
    tests = (
        stats.ks_2samp(a, b, method="asymp").pvalue for a, b in zip(first.T, second.T, strict=True)
    )
    return min(tests) > 1e-4


def test_paths_are_seeded_and_survive_pickling(chain):
    path = chain.sample(100, rng=5)
    assert (path.shape, path.dtype) == ((100, chain.dim), np.float64)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(chain)).sample(100, rng=5), path)
    np.testing.assert_array_equal(chain.replace().sample(100, rng=5), path)
    assert [len(chain.sample(n)) for n in (0, 1, 2)] == [0, 1, 2]
    with pytest.raises(AttributeError, match="immutable"):
        chain.dim = 3


def test_a_start_is_a_state_or_a_law(chain):
    state = chain.sample(1, rng=0)[0]
    for start in state, FiniteLaw([1.0], [state]):
        np.testing.assert_array_equal(chain.sample(60, start=start, rng=1)[0], state)
    with pytest.raises(ValueError, match="start"):
        chain.sample(3, start=[0.5] * 5)


def test_path_advance_and_law_after_agree(chain, rng):
    state = chain.sample(1, rng=rng)[0]
    advanced = chain.advance(np.tile(state, (3000, 1)), 2, rng)
    by_path = np.array([chain.sample(3, start=state, rng=rng)[-1] for _ in range(250)])
    assert alike(advanced, by_path)
    assert alike(advanced, chain.law_after(state, 2).sample(3000, rng))


def test_the_stationary_law_is_invariant(chain, rng):
    moved = chain.advance(chain.stationary.sample(4000, rng), 3, rng)
    assert alike(moved, chain.stationary.sample(4000, rng))
    assert alike(moved, chain.sample(100_000, rng=rng)[::50])


def test_replace_changes_one_argument():
    chain = ms.Metropolis(stats.norm(), 1).replace(step=2)
    assert repr(chain) == "Metropolis(law=Normal(mean=0, sd=1), step=2.0)"


def test_a_path_that_cannot_fit_in_memory_is_refused(chain):
    with pytest.raises(ValueError, match=r"1,000,000,000,000 steps would take .* limit"):
        chain.sample(10**12)
