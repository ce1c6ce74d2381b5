"""A small finite chain, drawn as its graph."""

from typing import cast

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path
from scipy.spatial.distance import cdist, pdist

from markovshift._checks import Floats, Ints
from markovshift.chains.finite import FiniteChain
from markovshift.matrices.structure import as_dense
from markovshift.plots.style import COLORS, GREY, literal, styled

_MOST_STATES = 60
_MOST_NUMBERED_MOVES = 30
_ROOM_FOR_NUMBERS = 0.12  # the radius of states whose arrows are as long as two numbers
_BEND = 0.16
_SPOTS = [0.5, 0.4, 0.6, 0.3, 0.7, 0.2]  # where along an arrow its number may go


def plot_chain(chain: FiniteChain, ax: Axes | None = None, *, bottleneck: bool = True) -> Figure:
    """Draw a chain of up to 60 states, with an arrow per possible move.

    An arrow's width shows its probability, which is printed where there is room for it. A
    state's shade shows its invariant mass, and a transient state has a dashed outline. The two
    sides of the bottleneck have two colours, and the moves between them are dark.

    Parameters
    ----------
    chain
        A ``FiniteChain``.
    ax
        Where to draw; by default on a new figure.
    bottleneck
        Whether to show it, where the chain has one closed class of several states.

    Returns
    -------
    Figure

    References
    ----------
    Kamada and Kawai (1989), An algorithm for drawing general undirected graphs, *Information
    Processing Letters* 31.

    Examples
    --------
    >>> figure = ms.plots.plot_chain(ms.load_chain("barbell", clique=4))
    """
    if not isinstance(chain, FiniteChain):
        raise TypeError(f"chain must be a FiniteChain, got {type(chain).__name__}")
    if chain.n_states > _MOST_STATES:
        raise ValueError(
            f"chain has {chain.n_states:,} states, and at most {_MOST_STATES} can be drawn; "
            "to_graph() hands it to networkx"
        )
    ax = styled(ax)
    P = as_dense(chain.transition_matrix)
    places = _layout(P)
    radius = min(0.2, 0.26 * pdist(places).min(initial=1))
    numbered = int(np.count_nonzero(P)) <= _MOST_NUMBERED_MOVES and radius > _ROOM_FOR_NUMBERS
    taken = list(places)
    sides = _sides(ax, chain) if bottleneck else np.zeros(len(P), int)
    for i, j in np.argwhere(P):
        bend = _BEND if P[j, i] else _BEND / 4
        curve = _loop(places, P, i, radius) if i == j else _arc(places[i], places[j], radius, bend)
        _draw_move(ax, curve, P[i, j], numbered, "black" if sides[i] * sides[j] < 0 else GREY)
        if numbered:
            taken.append(_write_probability(ax, curve, P[i, j], [0.5] if i == j else _SPOTS, taken))
    _draw_states(ax, chain, places, radius, sides)
    low, high = places.min(axis=0) - 3 * radius, places.max(axis=0) + 3 * radius
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    return cast(Figure, ax.get_figure(root=True))


def _sides(ax: Axes, chain: FiniteChain) -> Ints:
    """−1 inside the bottleneck, 1 outside and 0 for neither. Its figures go under the graph."""
    closed = [members.states for members in chain.classes if members.closed]
    if len(closed) > 1 or len(closed[0]) == 1:
        return np.zeros(chain.n_states, int)
    cut = chain.bottleneck()
    caption = (
        f"conductance {cut.conductance:.3g};  Cheeger: "
        f"{cut.low:.3g} ≤ 1 − λ₂ = {cut.gap:.3g} ≤ {cut.high:.3g}"
    )
    ax.set_title(caption, y=0, va="top", pad=0, fontsize="small", color=GREY)
    return np.array([(state in cut.outside) - (state in cut.inside) for state in chain.states])


def _layout(P: Floats) -> Floats:
    """By distance in the graph; on a circle where that would give a line or a tangle."""
    graph = nx.from_numpy_array((P + P.T > 0) & ~np.eye(len(P), dtype=bool))
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(P)) - (len(P) % 2 == 0) / 2) / len(P)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    is_line_or_ring = max(degree for _, degree in graph.degree) <= 2
    if is_line_or_ring or nx.density(graph) > 0.6 or not nx.is_connected(graph):
        return circle
    rough = nx.spectral_layout(graph)
    start = {state: rough[state] + 0.05 * circle[state] for state in graph}
    spread = nx.kamada_kawai_layout(graph, pos=start)
    places = np.array([spread[state] for state in graph])
    places = places @ np.linalg.svd(places)[2].T  # the long way lies flat
    return places if pdist(places).min() > 0.3 * pdist(circle).min() else circle


def _arc(tail: Floats, head: Floats, radius: float, bend: float) -> Floats:
    """Cubic control points from rim to rim, bent to the left so that a return move stands apart."""
    along = head - tail
    middle = (tail + head) / 2 + bend * np.array([-along[1], along[0]])
    start, end = (end + radius * _unit(middle - end) for end in (tail, head))
    return np.array([start, (start + 2 * middle) / 3, (end + 2 * middle) / 3, end])


def _loop(places: Floats, P: Floats, state: int, radius: float) -> Floats:
    """Cubic control points of a loop, on the side farthest from the state's neighbours."""
    near = np.linalg.norm(places - places[state], axis=1) < 4.5 * radius
    linked = (near | (P[state] + P[:, state] > 0)) & (np.arange(len(P)) != state)
    taken = np.angle((places[linked] - places[state]) @ [1, 1j])
    angles = np.angle(places[state] @ [1, 1j]) + np.linspace(0, 2 * np.pi, 36, endpoint=False)
    crowding = np.exp(3 * np.cos(angles[:, None] - taken)).sum(axis=1).round(6)
    turns = angles[np.argmin(crowding)] + np.array([0.45, 0.5, -0.5, -0.45])
    reaches = radius * np.array([1, 2.9, 2.9, 1])[:, None]
    return places[state] + reaches * np.column_stack([np.cos(turns), np.sin(turns)])


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)


def _draw_move(ax: Axes, curve: Floats, probability: float, numbered: bool, color: str) -> None:
    path = Path(curve, [Path.MOVETO, *[Path.CURVE4] * 3])
    width, head = (0.5 + 1.8 * probability, 10) if numbered else (0.3 + 1.4 * probability, 5)
    ax.add_patch(
        FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=head, lw=width, color=color)
    )


def _write_probability(
    ax: Axes, curve: Floats, probability: float, spots: list[float], taken: list[Floats]
) -> Floats:
    """Write it at the first spot on the curve that is clear, or at the clearest. Return that."""
    t = np.array(spots)[:, None]
    options = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]) @ curve
    place = options[np.argmax(cdist(options, taken).min(axis=1).clip(max=0.2))]
    # A move that is not certain must not read as 1.
    text = f"1 − {1 - probability:.2g}" if 0.9995 <= probability < 1 else f"{probability:.3g}"
    box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
    ax.text(place[0], place[1], text, ha="center", va="center", fontsize=7.5, bbox=box)
    return place


def _draw_states(ax: Axes, chain: FiniteChain, places: Floats, radius: float, sides: Ints) -> None:
    unique = sum(members.closed for members in chain.classes) == 1
    masses = chain.stationary.probabilities if unique else np.zeros(chain.n_states)
    shades = 0.55 * masses / max(masses.max(), 1e-300)
    transient = set(chain.transient_states)
    names = [
        str(state).strip("()").replace(", ", ",") if isinstance(state, tuple) else str(state)
        for state in chain.states
    ]
    size = np.clip(62 * radius * min(1, 3.4 / max(map(len, names))), 4, 11)
    for i, (name, place, shade) in enumerate(zip(names, places, shades, strict=True)):
        outline, color = "--" if chain.states[i] in transient else "-", COLORS[int(sides[i] < 0)]
        ax.add_patch(Circle(place, radius, facecolor="white", edgecolor="none", zorder=2))
        ax.add_patch(Circle(place, radius, fc=(color, shade), ec=color, ls=outline, zorder=2))
        ax.text(place[0], place[1], literal(name), ha="center", va="center", fontsize=size)
