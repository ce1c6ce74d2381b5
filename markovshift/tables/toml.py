"""Reading a TOML file and checking its tables, for chains, laws and experiments alike."""

import inspect
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_MAX_DEPTH = 40  # far beyond any model, and well within Python's limit on recursion
_TOO_DEEP = f"tables and lists are nested too deeply; the limit is {_MAX_DEPTH} levels"


def read_text(file: Path) -> str:
    """The text of a TOML file, with or without a byte order mark."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"not a TOML file in UTF-8: {error}") from None


def parse_toml(text: str) -> dict[str, Any]:
    """The table that the text holds."""
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"not a TOML file: {error}") from None
    check_depth(table)
    return table


def check_depth(table: Any) -> None:
    """Refuse what no recursive reader could follow, such as a dict that holds itself."""
    level = [table]
    for _ in range(_MAX_DEPTH):
        inner = (item for v in level for item in (v.values() if isinstance(v, Mapping) else v))
        level = list({id(v): v for v in inner if isinstance(v, Mapping | list | tuple)}.values())
    if level:
        raise ValueError(_TOO_DEEP)


def check_keys(table: Iterable[Any], allowed: Iterable[str], owner: str = "") -> None:
    """Refuse a key that is not allowed, and name the nearest one that is."""
    from markovshift._checks import suggestion  # listing the built-in files needs no NumPy

    keys = list(allowed)
    for key in table:
        if key not in keys:
            listed, hint = ", ".join(keys) or "none", suggestion(key, keys)
            if owner:
                raise ValueError(f"{owner} has no key {key!r}, only {listed}{hint}")
            raise ValueError(f"unknown key {key!r}{hint or f'; the keys are {listed}'}")


def check_arguments(
    table: Mapping[str, Any], function: Callable[..., Any], owner: str = "", skip: int = 0
) -> None:
    """Check a table as the keywords of a call, in which ``skip`` other arguments come first."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [p for p in parameters[skip:] if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    keys = [parameter.name for parameter in named]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        check_keys(table, keys, owner)
    if missing := [p.name for p in named if p.default is p.empty and p.name not in table]:
        needs = f"{owner or 'it'} needs {' and '.join(missing)}"
        raise ValueError(f"{needs}; its keys are {', '.join(keys)}")


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put the place of a fault in front of its message."""
    try:
        yield
    except RecursionError:
        raise ValueError(f"{place}: {_TOO_DEEP}") from None
    except (ValueError, TypeError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{place}: {error}") from error
