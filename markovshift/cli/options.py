"""The options that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer


def _option(*names: str, metavar: str, help: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


Columns = Annotated[
    list[str] | None,
    _option("--columns", metavar="A,B", help="The columns to use, by name or by number from 1."),
]
Runs = Annotated[
    str | None, _option("--runs", metavar="COLUMN", help="The column that names each row's run.")
]
Output = Annotated[
    Path | None,
    _option("-o", "--output", metavar="FILE", help="Write CSV here, not to standard output."),
]
Plot = Annotated[Path | None, _option("--plot", metavar="FILE", help="Draw a .png, .pdf or .svg.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Scale = Annotated[
    bool, typer.Option("--scale/--no-scale", help="Divide each column by the source's spread.")
]
Settings = Annotated[
    list[str] | None,
    _option("--set", metavar="KEY=VALUE", help="Change a parameter of the chain. May be repeated."),
]

Separator = Annotated[
    str | None,
    _option(
        "--separator", metavar="NAME", help="Between cells: comma, semicolon, tab, pipe, space."
    ),
]
Decimal = Annotated[
    str | None, _option("--decimal", metavar="NAME", help="The decimal mark: point or comma.")
]
Header = Annotated[
    int | None, _option("--header", metavar="LINE", help="The line of column names; 0 for none.")
]
Sheet = Annotated[str | None, _option("--sheet", metavar="NAME", help="The sheet of a workbook.")]
Missing = Annotated[
    str | None, _option("--missing", metavar="TEXT", help="A code for a missing value, as -999.")
]


def column_names(given: Sequence[str] | None) -> list[str]:
    """Split at commas, but not inside brackets, as in ``beta[1,2]``."""
    parts = [part for text in given or () for part in re.split(r",(?![^\[(]*[\])])", text)]
    names = [part.strip() for part in parts if part.strip()]
    if given and not names:
        raise ValueError("--columns names no column; write it as --columns A,B")
    return names
