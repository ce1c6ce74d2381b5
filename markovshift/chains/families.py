"""Classical finite chains, by their parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from markovshift._checks import Ints, check_count, check_number
from markovshift.chains.finite import FiniteChain
from markovshift.chains.finite_input import dense_if_small


def birth_death(n_states: int = 20, up: float = 0.3, down: float = 0.5) -> FiniteChain:
    """Steps up or down on 0, …, n_states − 1, and otherwise stays, as it does at a blocked end.

    It is reversible, with π_i ∝ (up/down)^i.

    Parameters
    ----------
    n_states
        At least 2.
    up, down
        The probabilities of the two moves.

    Returns
    -------
    FiniteChain

    References
    ----------
    Levin and Peres (2017), *Markov Chains and Mixing Times*, second edition.

    Examples
    --------
    >>> from markovshift.chains.families import birth_death
    >>> birth_death(3, up=0.2, down=0.4).stationary.probabilities * 7
    array([4., 2., 1.])
    """
    here = np.arange(_size("n_states", n_states, 2))
    up = check_number("up", up, 0, 1, "[]")
    down = check_number("down", down, 0, 1, "[]")
    if up + down > 1 + 1e-15:
        raise ValueError(f"up + down must be at most 1, got {up} + {down}")
    stay = 1 - (up + down) if up + down < 1 - 1e-15 else 0.0
    return _moving(
        (np.minimum(here + 1, here[-1]), up), (np.maximum(here - 1, 0), down), (here, stay)
    )


def ehrenfest(balls: int = 20, lazy: float = 0.5) -> FiniteChain:
    """The number of balls in one of two urns, when a random ball changes urn at each step.

    π is binomial, and for ``lazy`` ≥ 1/2 the absolute gap is 2(1 − lazy)/balls.

    Parameters
    ----------
    balls
        The number in both urns together.
    lazy
        The probability of staying put.

    Returns
    -------
    FiniteChain

    References
    ----------
    Kac (1947), Random walk and the theory of Brownian motion, *American Mathematical Monthly* 54.

    Examples
    --------
    >>> from markovshift.chains.families import ehrenfest
    >>> round(ehrenfest(10).absolute_spectral_gap(), 6)
    0.1
    """
    here = np.arange(_size("balls", balls, 1) + 1)
    lazy = check_number("lazy", lazy, 0, 1, "[)")
    leaving = (1 - lazy) * here / balls
    return _moving(
        ((here - 1) % len(here), leaving), ((here + 1) % len(here), leaving[::-1]), (here, lazy)
    )


def cycle(n_states: int = 20, forward: float = 0.5, lazy: float = 0.5) -> FiniteChain:
    """A walk round a ring.

    It is reversible for ``forward`` = 1/2, and takes about n_states² steps to mix in any case.

    Parameters
    ----------
    n_states
        At least 2.
    forward
        The share of the moves that go forward.
    lazy
        The probability of staying put.

    Returns
    -------
    FiniteChain

    References
    ----------
    Levin and Peres (2017), *Markov Chains and Mixing Times*, second edition.

    Examples
    --------
    >>> from markovshift.chains.families import cycle
    >>> cycle(20, forward=1).mixing_time()
    76
    """
    here = np.arange(_size("n_states", n_states, 2))
    forward = check_number("forward", forward, 0, 1, "[]")
    lazy = check_number("lazy", lazy, 0, 1, "[)")
    ahead, behind = np.roll(here, -1), np.roll(here, 1)
    return _moving(
        (ahead, (1 - lazy) * forward), (behind, (1 - lazy) * (1 - forward)), (here, lazy)
    )


def lifted_cycle(n_sites: int = 20, turn: float | None = None, lazy: float = 0.5) -> FiniteChain:
    """A walk round a ring that keeps its direction.

    Its points are (site, ±1). It mixes in about n_sites steps.

    Parameters
    ----------
    n_sites
        The length of the ring.
    turn
        The share of the moves that turn round, by default 1/n_sites. The others go on.
    lazy
        The probability of staying put.

    Returns
    -------
    FiniteChain

    References
    ----------
    Diaconis, Holmes and Neal (2000), Analysis of a nonreversible Markov chain sampler, *Annals of
    Applied Probability* 10.

    Examples
    --------
    >>> from markovshift.chains.families import lifted_cycle
    >>> lifted_cycle(2).states
    ((0, 1), (1, 1), (0, -1), (1, -1))
    """
    sites = np.arange(_size("n_sites", n_sites, 2))
    turn = 1 / len(sites) if turn is None else check_number("turn", turn, 0, 1)
    lazy = check_number("lazy", lazy, 0, 1, "[)")
    here = np.arange(2 * len(sites))
    onward = np.r_[np.roll(sites, -1), len(sites) + np.roll(sites, 1)]
    points = np.column_stack([np.tile(sites, 2), np.repeat([1, -1], len(sites))])
    return _moving(
        (onward, (1 - lazy) * (1 - turn)),
        (np.roll(here, len(sites)), (1 - lazy) * turn),
        (here, lazy),
        states=map(tuple, points.tolist()),
        points=points,
    )


def shift_register(bits: int = 5) -> FiniteChain:
    """The last ``bits`` tosses of a coin, as a number. Its gap is 1/bits, at lag ``bits``.

    Parameters
    ----------
    bits
        From 1 to 24.

    Returns
    -------
    FiniteChain

    References
    ----------
    Paulin (2015), Concentration inequalities for Markov chains by Marton couplings and spectral
    methods, *Electronic Journal of Probability* 20, defines the pseudo spectral gap.

    Examples
    --------
    >>> from markovshift.chains.families import shift_register
    >>> shift_register(4).pseudo_spectral_gap().lag
    4
    """
    bits = _size("bits", bits, 1, 24)
    shifted = 2 * np.arange(2**bits) % 2**bits
    return _moving((shifted, 0.5), (shifted + 1, 0.5))


def barbell(clique: int = 10, path: int = 0, lazy: float = 0.0) -> FiniteChain:
    """A walk on two complete graphs that are joined by a path.

    Parameters
    ----------
    clique
        The number of nodes in each complete graph.
    path
        The number of nodes between them.
    lazy
        The probability of staying put.

    Returns
    -------
    FiniteChain

    References
    ----------
    Levin and Peres (2017), *Markov Chains and Mixing Times*, second edition.

    Examples
    --------
    >>> from markovshift.chains.families import barbell
    >>> barbell(4, path=1).n_states
    9
    """
    import networkx as nx

    G = nx.barbell_graph(_size("clique", clique, 2, 1000), _size("path", path, 0, 10**6))
    ordered = nx.empty_graph(len(G))
    ordered.add_edges_from(G.edges)
    return FiniteChain.from_graph(ordered, lazy=lazy)


def _size(name: str, value: Any, least: int, most: int = 10**7) -> int:
    size = check_count(name, value, least)
    if size > most:
        raise ValueError(f"{name} must be at most {most:,}, got {size:,}")
    return size


def _moving(*moves: tuple[Ints, ArrayLike], **placement: Any) -> FiniteChain:
    """The chain that takes each state to each of its targets with these probabilities."""
    size = len(moves[0][0])
    columns = np.concatenate([targets for targets, _ in moves])
    probabilities = np.concatenate([np.broadcast_to(p, size) for _, p in moves])
    rows = np.tile(np.arange(size), len(moves))
    P = csr_array((probabilities, (rows, columns)), (size, size))
    return FiniteChain(dense_if_small(P), **placement)


FAMILIES: dict[str, Callable[..., FiniteChain]] = {
    "birth-death": birth_death,
    "ehrenfest": ehrenfest,
    "cycle": cycle,
    "lifted-cycle": lifted_cycle,
    "shift-register": shift_register,
    "barbell": barbell,
}
"""Each family by the ``kind`` that names it in a TOML file."""
