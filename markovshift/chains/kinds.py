"""The chains that a TOML table can name as its ``kind``.

An entry is a constructor, whose parameters are the table's keys, and what some of those keys hold:
a ``"law"`` or a ``"chain"``, a list of ``"laws"`` or ``"chains"``, or a function, for which the
entry gives the built-in ones by name. A pair of those and ``"law"`` means either.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from markovshift._checks import check_number
from markovshift.chains.autoregressive import AR1, VAR1, CopulaAR1
from markovshift.chains.base import Chain
from markovshift.chains.beta import BetaChain
from markovshift.chains.composite import Embedded, Product
from markovshift.chains.doeblin import IID, DoeblinChain
from markovshift.chains.embeddings import EMBEDDINGS
from markovshift.chains.langevin import Langevin
from markovshift.chains.metropolis import Metropolis
from markovshift.chains.nonlinear import NonlinearAR
from markovshift.chains.shapes import POTENTIALS, SHAPES

Kind: TypeAlias = tuple[Callable[..., Any], dict[str, Any]]


def _gibbs(correlation: float) -> Chain:
    """Two standard normal coordinates, each drawn in turn given the other. That is linear."""
    r = check_number("correlation", correlation, -1, 1)
    v = 1 - r**2
    return VAR1([[0, r], [0, r**2]], [[v, r * v], [r * v, v * (1 + r**2)]])


CHAINS: dict[str, Kind] = {
    "ar1": (AR1, {}),
    "var1": (VAR1, {}),
    "copula-ar1": (CopulaAR1, {"marginal": "law"}),
    "iid": (IID, {"law": "law"}),
    "doeblin": (DoeblinChain, {"regeneration": "law", "residual": "chain"}),
    "beta": (BetaChain, {}),
    "metropolis": (Metropolis, {"law": "law"}),
    "nonlinear-ar": (NonlinearAR, {"mean": SHAPES, "scale": SHAPES, "noise": "law"}),
    "langevin": (Langevin, {"log_density": (POTENTIALS, "law"), "gradient": SHAPES}),
    "gibbs": (_gibbs, {}),
    "product": (lambda chains: Product(*chains), {"chains": "chains"}),
    "embedded": (
        lambda base, embed, one_to_one=None: Embedded(base, embed, one_to_one=one_to_one),
        {"base": "chain", "embed": EMBEDDINGS},
    ),
}


def finite_kinds() -> dict[str, Kind]:
    """The finite chains, whose algebra takes a while to import."""
    from markovshift.chains.families import FAMILIES
    from markovshift.chains.finite import FiniteChain

    def finite(matrix: Any, states: Any = None, points: Any = None) -> Chain:
        return FiniteChain(matrix, states=states, points=points)

    def graph(edges: Any, directed: bool = False, lazy: float = 0) -> Chain:
        return FiniteChain.from_graph(_graph(edges, directed), length="length", lazy=lazy)

    builders = {"finite": finite, "graph": graph, **FAMILIES}
    return {name: (build, {}) for name, build in builders.items()}


def _graph(edges: Any, directed: bool) -> Any:
    import networkx as nx

    if not isinstance(directed, bool):
        raise ValueError(f"directed must be true or false, got {directed!r}")
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    for row, edge in enumerate(edges if isinstance(edges, list) else [edges]):
        if not isinstance(edge, list | tuple) or not 2 <= len(edge) <= 4:
            raise ValueError(
                f"row {row} of edges must be [from, to] and then a weight and a length, both 1 "
                f"unless given; got {edge!r}"
            )
        start, end, weight, length = [*edge, 1, 1][:4]
        graph.add_edge(start, end, weight=weight, length=length)
    return graph
