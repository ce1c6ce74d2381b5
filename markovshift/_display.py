"""Results as small tables in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any


def html_table(
    caption: str,
    rows: Iterable[Sequence[Any]],
    header: Sequence[Any] = (),
    notes: Iterable[str] = (),
) -> str:
    """A table whose first column names the rows, with notes below. All text is escaped."""
    # A <caption> would be wrapped to the width of a narrow table.
    lines = [f"<p><b>{escape(caption)}</b></p>", "<table>"]
    if header:
        lines.append(f"<tr>{''.join(_cell('th', name) for name in header)}</tr>")
    for name, *values in rows:
        lines.append(f"<tr>{_cell('th', name)}{''.join(_cell('td', v) for v in values)}</tr>")
    return "\n".join([*lines, "</table>", *(_cell("p", note) for note in notes)])


def _cell(tag: str, value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return f"<{tag}>{escape(text)}</{tag}>"
