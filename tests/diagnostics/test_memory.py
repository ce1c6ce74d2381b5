import numpy as np
import pytest

import markovshift as ms
from markovshift.diagnostics.memory import dependence_margin


@pytest.mark.parametrize(
    ("phi", "n"), [(0, 4000), (0.9, 4000), (0, 10**6), (0.9, 10**6), (0.99, 10**5), (0.9999, 10**7)]
)
def test_the_margin_is_five_over_the_gap(phi, n):
    margin = dependence_margin(ms.AR1(phi).sample(n, rng=0))
    assert margin == pytest.approx(5 / (1 - phi**2), rel=0.3)


def test_a_slow_part_under_noise_sets_the_margin(rng):
    x = ms.AR1(0.999).sample(500_000, rng=1) + rng.normal(size=(500_000, 1))
    assert 1000 < dependence_margin(x) < 4000


def test_groups_may_be_interleaved():
    paths = ms.AR1(0.9, dim=500).sample(8, rng=0)
    names = np.array([f"unit {i}" for i in range(500)])
    margin = dependence_margin(paths.T.ravel(), np.repeat(names, 8))
    assert margin == dependence_margin(paths.ravel(), np.tile(names, 8))
    assert margin == pytest.approx(5 / 0.19, rel=0.15)
    assert dependence_margin(paths.ravel(), np.arange(4000)) == 5


def test_a_chain_that_never_forgets_takes_every_row():
    assert dependence_margin(np.zeros((300, 2))) == 300
    assert dependence_margin(np.arange(20_000) % 2) == 20_000
    assert dependence_margin(np.arange(1000.0)) == 1000


def test_any_finite_points_have_a_margin(rng):
    for n in [*range(12), 40, 100] * 10:
        x = rng.choice([1e-300, 1, 1e300]) * rng.normal(size=(n, rng.integers(1, 30))).round()
        assert 1 <= dependence_margin(x, rng.integers(2, size=n)) <= max(n, 1)
