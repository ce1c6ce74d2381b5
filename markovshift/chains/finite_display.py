"""A finite chain as a line of text, and as a table."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from markovshift._checks import Floats
from markovshift._display import html_table
from markovshift.chains.finite_states import listed
from markovshift.matrices.structure import Matrix, as_dense

if TYPE_CHECKING:
    from markovshift.chains.fitting import Fit

MOST_SHOWN = 12
_MOST_IN_LINE = 4


def as_text(P: Matrix, states: tuple[Hashable, ...], lag: int, fit: "Fit | None") -> str:
    if len(states) <= _MOST_IN_LINE:
        content = repr([[float(f"{p:.4g}") for p in row] for row in as_dense(P)])
    else:
        content = f"<{len(states):,} states>"
    content += f", states=[{listed(states)}]" * (states != tuple(range(len(states))))
    content += f", lag={lag}" * (lag > 1)
    return f"FiniteChain({content}){_origin(fit)}"


def as_html(P: Matrix, states: tuple[Hashable, ...], lag: int, fit: "Fit | None") -> str:
    shown, corner = states[:MOST_SHOWN], (slice(MOST_SHOWN),) * 2
    note, errors = "A row is the state left, and a column the state entered.", None
    if len(shown) < len(states):
        note += f" The first {len(shown)} states are shown."
    if fit is not None:
        note, errors = f"{note} ± is one standard error.", as_dense(fit.standard_errors[corner])
    cells = matrix_cells(as_dense(P[corner]), errors)
    caption = f"Chain of {len(states):,} states{_origin(fit)}" + f" at lag {lag:,}" * (lag > 1)
    rows = [(state, *row) for state, row in zip(shown, cells, strict=True)]
    return html_table(caption, rows, ("", *shown), [note])


def matrix_cells(P: Floats, errors: Floats | None) -> list[list[str]]:
    """The entries as text, each with its error if it has one."""
    return [
        [f"{p:.4g}" + (f" ± {error:.2g}" if error else "") for p, error in zip(*rows, strict=True)]
        for rows in zip(P, 0 * P if errors is None else errors, strict=True)
    ]


def _origin(fit: "Fit | None") -> str:
    return "" if fit is None else f" fitted to {fit.counts.sum():,.0f} transitions"
