import numpy as np
import pytest
from matplotlib.figure import Figure

from markovshift import LocalKNeighborsRegressor, NadarayaWatsonRegressor
from markovshift.plots import plot_validation


@pytest.mark.parametrize("kind", [LocalKNeighborsRegressor, NadarayaWatsonRegressor])
def test_every_curve_and_the_choice_are_drawn(kind, rng):
    X = rng.normal(size=(300, 1))
    fit = kind().fit(X, X[:, 0] + rng.normal(size=300))
    given = Figure().subplots()
    assert plot_validation(fit, given) is given.figure
    *curves, marker = plot_validation(fit.validation_).axes[0].lines
    table = fit.validation_.curves
    np.testing.assert_array_equal(np.concatenate([c.get_ydata() for c in curves]), table.loss)
    assert marker.get_ydata() == [table.loss[fit.validation_.chosen]]
    assert given.get_ylim()[0] < marker.get_ydata()[0] < given.get_ylim()[1]


def test_a_fit_that_tuned_nothing_is_refused():
    with pytest.raises(ValueError, match="no validation curves"):
        plot_validation(NadarayaWatsonRegressor(1).fit([[0]], [0]))
