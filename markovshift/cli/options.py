"""The options that several commands share."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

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

# How to read a file: the type, the placeholder and the help for each field of ReadOptions.
_READING: dict[str, tuple[Any, str, str]] = {
    "separator": (str, "NAME", "Between cells: comma, semicolon, tab, pipe, space."),
    "decimal": (str, "NAME", "The decimal mark: point or comma."),
    "encoding": (str, "NAME", "The text's encoding, as cp1251."),
    "header": (int, "LINE", "The line of column names; 0 for none."),
    "skip": (int, "N", "Skip the first N lines."),
    "skip_last": (int, "N", "Skip the last N rows."),
    "sheet": (str, "NAME", "The sheet of a workbook."),
    "missing": (list[str], "TEXT", "A code for a missing value, as -999. May be repeated."),
    "keep": (list[str], "NUMBER", "A value that looks like such a code, but is data."),
    "clock": (str, "COLUMN", "The column that counts or times the rows, or none."),
    "weights": (str, "COLUMN", "The column that says how many steps a row stands for."),
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of the table reader. They reach it as its ``reading``."""

    @wraps(command)
    def with_reading(**given: Any) -> None:
        from markovshift.tables.options import ReadOptions

        said = {name: given.pop(name) for name in _READING}
        reading = ReadOptions(**{name: value for name, value in said.items() if value is not None})
        command(**given, reading=reading)

    parameters = [p for p in signature(command).parameters.values() if p.name != "reading"]
    for name, (kind, metavar, help) in _READING.items():
        flag = f"--{name}".replace("_", "-")
        option = Annotated[kind | None, _option(flag, metavar=metavar, help=help)]  # type: ignore[valid-type]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))
    with_reading.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_reading.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_reading


def split_names(given: Sequence[str] | None) -> list[str]:
    """Split at commas, but not inside brackets, as in ``beta[1,2]``."""
    parts = [part for text in given or () for part in re.split(r",(?![^\[(]*[\])])", text)]
    return [part.strip() for part in parts if part.strip()]


def column_names(given: Sequence[str] | None) -> list[str]:
    """The names that ``--columns`` lists."""
    if not (names := split_names(given)) and given:
        raise ValueError("--columns names no column; write it as --columns A,B")
    return names
