import math

import numpy as np
import pytest
from scipy import stats

import markovshift as ms


@pytest.mark.parametrize("law", [stats.norm(), stats.expon(), stats.t(3), stats.gennorm(3)])
@pytest.mark.parametrize("phi", [0, 0.9])
def test_tails_that_go_on_beyond_the_samples_leave_alpha_unresolved(law, phi, rng):
    """Each of these has an α of at least 1.5 against itself, and a slope near 1."""
    chain = ms.CopulaAR1(law, phi)
    for _ in range(10):
        found = ms.alpha(chain.sample(10_000, rng=rng), chain.sample(4000, rng=rng))
        assert math.isnan(found.value)
        assert (found.low < 1.5, found.high) == (True, math.inf)
    assert "unresolved" in str(found)
    assert found.to_dict()["value"] is None


def test_a_much_narrower_target_is_resolved(rng):
    found = [ms.alpha(rng.normal(size=10_000), rng.normal(1, 0.3, 4000)) for _ in range(10)]
    assert [each.value for each in found] == pytest.approx(np.ones(10), abs=0.05)


def test_a_masked_value_is_not_used(rng):
    X = np.ma.masked_greater(rng.normal(size=200), 2)
    for ask in (lambda: ms.empirical_rho(X, [0.0], 1), lambda: ms.coverage([0.0, 1.0], X)):
        with pytest.raises(ValueError, match="holds NaN"):
            ask()
