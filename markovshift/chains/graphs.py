"""Walks on networkx graphs, and chains as graphs."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from markovshift._checks import Floats, Ints, check_number
from markovshift.matrices.structure import Matrix, row_shares
from markovshift.neighbors.metrics import GraphMetric

if TYPE_CHECKING:
    import networkx as nx


def read_graph(
    G: Any, weight: str | None, length: str | None
) -> tuple[csr_array, list[Hashable], GraphMetric]:
    """The walk's transition matrix, the nodes, and the shortest-path metric."""
    if not hasattr(G, "is_directed"):
        raise TypeError(f"G must be a networkx graph, got {type(G).__name__}")
    nodes, edges = list(G), list(G.edges(data=True))
    if not edges:
        raise ValueError("G must have at least one edge")
    if weight not in (None, "weight") and not any(weight in data for *_, data in edges):
        raise ValueError(f"no edge of G has the weight {weight!r}; they have {list(edges[0][2])}")
    number = {node: place for place, node in enumerate(nodes)}
    tails, heads = np.array([(number[u], number[v]) for u, v, _ in edges], np.int32).T
    weights = _attribute(edges, weight, 1.0)
    metric = _metric(len(nodes), tails, heads, _attribute(edges, length, None))
    if not G.is_directed():
        between = tails != heads  # a loop is one move, not two
        tails, heads = np.r_[tails, heads[between]], np.r_[heads, tails[between]]
        weights = np.r_[weights, weights[between]]
    P = csr_array((weights, (tails, heads)), shape=(len(nodes),) * 2)
    totals = P.sum(axis=1)
    if not totals.all():
        raise ValueError(
            f"node {nodes[np.argmin(totals)]!r} has no edge of positive weight to leave by: "
            "remove it, or give it a loop to make it absorbing"
        )
    return row_shares(P), nodes, metric


def write_graph(P: Matrix, states: Sequence[Hashable]) -> "nx.DiGraph":
    """A directed graph with an edge per possible move, whose ``weight`` is its probability."""
    import networkx as nx

    moves, G = csr_array(P).tocoo(), nx.DiGraph()
    G.add_nodes_from(states)
    G.add_weighted_edges_from(
        (states[i], states[j], p)
        for i, j, p in zip(moves.row, moves.col, moves.data.tolist(), strict=True)
    )
    return G


def _attribute(edges: list[Any], name: str | None, default: float | None) -> Floats:
    if name is None:
        return np.ones(len(edges))
    return np.array(
        [
            check_number(f"{name!r} of the edge {u, v}", data.get(name, default), 0, ends="[)")
            for u, v, data in edges
        ]
    )


def _metric(size: int, tails: Ints, heads: Ints, lengths: Floats) -> GraphMetric:
    """Of all the edges between two nodes, in either direction, the shortest counts."""
    order = np.argsort(lengths)
    order = order[tails[order] != heads[order]]
    low, high = np.minimum(tails, heads)[order], np.maximum(tails, heads)[order]
    firsts = np.unique(low.astype(np.int64) * size + high, return_index=True)[1]
    entries = lengths[order][firsts], (low[firsts], high[firsts])
    return GraphMetric(csr_array(entries, shape=(size, size)))
