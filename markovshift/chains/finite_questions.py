"""A finite chain's questions and answers in terms of its labels. ``matrices`` does the solving."""

import warnings
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from markovshift._checks import Floats, check_memory
from markovshift._display import html_table
from markovshift.chains.finite_states import chosen, listed, state_mask
from markovshift.errors import AccuracyError, Notice
from markovshift.matrices import passage
from markovshift.matrices.analysis import Analysis
from markovshift.matrices.cuts import sweep_cut
from markovshift.matrices.structure import Mask, Matrix

if TYPE_CHECKING:
    import pandas as pd

States: TypeAlias = Sequence[Hashable]


class Bottleneck(NamedTuple):
    """Two sets of states between which the chain seldom passes.

    Attributes
    ----------
    inside, outside
        The labels of the lighter set, and of the other. Transient states are in neither.
    mass
        The invariant mass of ``inside``, at most 1/2.
    conductance
        Φ, the probability that a stationary chain which is inside leaves in one step.
    gap
        1 − λ₂ of (P + P*)/2, which is P itself if that is reversible.
    low, high
        Cheeger's bounds on that gap, Φ²/2 and 2Φ.
    """

    inside: tuple[Hashable, ...]
    outside: tuple[Hashable, ...]
    mass: float
    conductance: float
    gap: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"bottleneck between {{{listed(self.inside)}}} and {{{listed(self.outside)}}}: "
            f"conductance {self.conductance:.4g}; "
            f"Cheeger's bounds {self.low:.4g} ≤ 1 − λ₂ = {self.gap:.4g} ≤ {self.high:.4g}"
        )

    def _repr_html_(self) -> str:
        rows = {
            "inside": listed(self.inside),
            "outside": listed(self.outside),
            "mass inside": self.mass,
            "conductance": self.conductance,
            "1 − λ₂": self.gap,
            "Cheeger's bounds on it": f"{self.low:.4g} to {self.high:.4g}",
        }
        return html_table("Bottleneck", rows.items())


def bottleneck(analysis: Analysis, states: States, log_masses: Floats) -> Bottleneck:
    recurrent = ~analysis.transient
    states = chosen(states, recurrent)
    if len(states) == 1:
        raise ValueError(f"the chain ends in the one state {states[0]!r}, which has no bottleneck")
    inside, conductance, gap = sweep_cut(analysis.closed_classes[0])
    sides = chosen(states, inside), chosen(states, ~inside)
    mass = float(np.exp(log_masses[recurrent][inside]).sum())
    return Bottleneck(*sides, mass, conductance, gap, conductance**2 / 2, 2 * conductance)


def hitting_times(P: Matrix, states: States, targets: Any) -> Floats:
    times, lost = passage.hitting_times(P, _set("targets", targets, states))
    if np.isinf(times[~lost]).any():
        message = "some hitting times are finite but beyond 1e308 steps, and are given as inf"
        warnings.warn(message, Notice, stacklevel=3)
    return times


def committor(P: Matrix, states: States, start: Any, end: Any) -> Floats:
    first, second = _set("start", start, states), _set("end", end, states)
    if shared := chosen(states, first & second):
        raise ValueError(f"start and end must share no state, but both hold {listed(shared)}")
    return passage.exit_probabilities(P, first | second, second[:, None].astype(np.float64))[:, 0]


def absorption(analysis: Analysis, states: States) -> "pd.DataFrame":
    import pandas as pd

    labels, closed = analysis.classes
    check_memory("the table of absorption probabilities", 32 * len(states) * int(closed.sum()))
    goals = 1.0 * (labels[:, None] == np.flatnonzero(closed))
    table = passage.exit_probabilities(analysis.P, closed[labels], goals)
    index = pd.Index(states, tupleize_cols=False)
    return pd.DataFrame(table, index, index[goals.argmax(axis=0)])


def gap_advice(analysis: Analysis, states: States) -> dict[str, str]:
    """What the structure of the chain says about its gap."""
    advice = {}
    if not analysis.has_one_closed_class:
        count = analysis.classes.closed.sum()
        advice["stuck"] = f"The chain never leaves any of its {count:,} closed classes."
    if analysis.period > 1:
        advice["periodic"] = f"The chain has period {analysis.period}; its lazy version mixes."
    if transient := chosen(states, analysis.transient):
        try:
            whole = f"whose absolute gap is {analysis.absolute_gap:.4g}"
        except AccuracyError:
            whole = "which may be slower"
        advice["transient-states"] = (
            f"The states {listed(transient)} are transient. The value describes only what "
            f"follows them, not the whole matrix, {whole}."
        )
    return advice


def _set(name: str, labels: Any, states: States) -> Mask:
    mask = state_mask(name, labels, states)
    if not mask.any():
        raise ValueError(f"{name} must hold at least one state")
    return mask
