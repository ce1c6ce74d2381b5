import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from markovshift import FiniteChain
from markovshift.chains.families import barbell, cycle, lifted_cycle
from markovshift.plots import plot_chain, save_figure


@pytest.mark.parametrize(
    "chain", [FiniteChain([[1]]), FiniteChain(np.eye(3)), barbell(4, 1), lifted_cycle(6)]
)
def test_every_move_has_an_arrow(chain):
    ax = plot_chain(chain).axes[0]
    arrows = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    assert len(arrows) == np.count_nonzero(chain.transition_matrix)
    assert all(np.isfinite(text.get_position()).all() for text in ax.texts)


def test_labels_stay_text_and_a_near_certain_move_does_not_read_as_one(tmp_path):
    figure = Figure()
    chain = FiniteChain([[1 - 1e-6, 1e-6], [0.25, 0.75]], states=[r"$\bad$", "b"])
    assert plot_chain(chain, figure.subplots()) is figure
    save_figure(figure, tmp_path / "chain.png")
    texts = {text.get_text() for text in figure.axes[0].texts}
    assert texts == {r"\$\bad\$", "b", "1 − 1e-06", "1e-06", "0.25", "0.75"}


def test_a_large_chain_is_refused():
    with pytest.raises(ValueError, match="at most 60"):
        plot_chain(cycle(61))


def test_the_sides_of_the_bottleneck_have_two_colours():
    (ax,) = plot_chain(barbell(4)).axes
    colours = [patch.get_edgecolor() for patch in ax.patches[-15::2]]
    assert colours == [colours[0]] * 4 + [colours[-1]] * 4
    assert colours[0] != colours[-1]
    assert "conductance 0.0769" in ax.get_title()
