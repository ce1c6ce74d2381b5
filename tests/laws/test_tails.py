import math

import numpy as np
import pytest

from markovshift.laws.tails import limit_of

STEPS = np.arange(3.0, 8.0)


@pytest.mark.parametrize(
    "correction", [0 * STEPS, 0.3**STEPS, -(0.8**STEPS), 1 / STEPS, -2 / STEPS]
)
def test_power_and_logarithmic_corrections_are_taken_out(correction):
    found = limit_of(2 + correction, 1e-9)
    assert found.value == pytest.approx(2)
    assert abs(found.value - 2) <= found.error


@pytest.mark.parametrize("slopes", [STEPS, 2**STEPS])
def test_slopes_that_keep_rising_are_infinite(slopes):
    assert limit_of(slopes, 1e-9).value == math.inf


@pytest.mark.parametrize("slopes", [[1.0], [1.0, 2.0], [1.0, 2.0, 1.0, 2.0], [9.0, 8.0, 7.0, 6.0]])
def test_slopes_that_do_not_settle_give_nothing(slopes):
    assert limit_of(np.array(slopes), 1e-9).error >= 1


def test_a_limit_survives_the_rounding_that_follows_it():
    found = limit_of(np.array([2.99, 2.999999, 3.0, 3.0001, 3.008, 2.97, 2.96]), 1e-6)
    assert found == pytest.approx((3.0, 0.04))
