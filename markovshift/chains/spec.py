"""Chains and laws from TOML tables.

A chain's table has a ``kind`` and that constructor's arguments, or names another ``chain`` and
overrides some of its keys. A law's table has its name as ``law``, and its arguments. A table is
first expanded, so that it names no other file, and then built from the inside out.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from markovshift._checks import check_choice
from markovshift.chains.base import Chain, check_chain
from markovshift.chains.catalogue import chain_file, chain_table
from markovshift.chains.doeblin import IID
from markovshift.chains.importing import import_function, import_kind, is_reference
from markovshift.chains.kinds import CHAINS, Kind, finite_kinds
from markovshift.chains.law_kinds import LAWS, scipy_kind
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.tables.toml import check_arguments, check_depth, within

TomlTable = Mapping[str, Any]

_MAX_FILES = 1000  # ten files that each name the next one twice would already pass it


def load_chain(name_or_path: str | PathLike[str], **overrides: Any) -> Chain:
    """A chain from the catalogue, or from a TOML file.

    A file runs no code but that of the Python modules beside it.

    Parameters
    ----------
    name_or_path
        A name that ``markovshift list`` shows, or a path.
    **overrides
        Replace the file's keys. A dict is merged into a nested table, unless it names its own
        ``kind``, ``chain`` or ``law``. Chains, laws and functions may be given as objects.

    Returns
    -------
    Chain

    References
    ----------
    Preston-Werner and others, "TOML", version 1.0.0.

    Examples
    --------
    >>> ms.load_chain("ar1-slow", phi=0.999)
    AR1(phi=0.999, mean=0.0, sd=1.0, dim=1)
    """
    return chain_from_table({"chain": name_or_path, **overrides})


def chain_from_table(table: TomlTable, *, folder: Path | None = None) -> Chain:
    """Build the chain that a table describes. Files and modules are looked for in ``folder``."""
    check_depth([table])
    expanded = _expanded(table, folder, (), [])
    named = isinstance(table, Mapping) and "chain" in table
    with within(f"in {table['chain']}") if named else nullcontext():
        return _chain(expanded)


def law_from_table(table: TomlTable | str, *, folder: Path | None = None) -> Law:
    """Build the law that a table describes. A chain's table gives its invariant law."""
    check_depth([table])
    return _law(_expanded({"law": table} if isinstance(table, str) else table, folder, (), []))


@dataclass(frozen=True)
class _Reference:
    """A ``"module:name"``, and the folder of the file that holds it."""

    text: str
    folder: Path | None

    def __repr__(self) -> str:
        return repr(self.text)


def _expanded(value: Any, folder: Path | None, open_: tuple[Path, ...], read: list[Path]) -> Any:
    """The value with every ``chain`` file read in."""
    if is_reference(value):
        return _Reference(value, folder)
    if isinstance(value, list):
        return [_expanded(item, folder, open_, read) for item in value]
    if not isinstance(value, Mapping):
        return value
    table = {k: _expanded(item, folder, open_, read) for k, item in value.items() if k != "chain"}
    if "chain" not in value:
        return table
    if "kind" in table:
        raise ValueError("a table has either a kind or a chain, not both; embedded takes a base")
    read.append(file := chain_file(value["chain"], folder).resolve())
    if file in open_:
        raise ValueError(f"{file} names itself as its chain")
    if len(read) > _MAX_FILES:
        raise ValueError(f"a chain may be made of at most {_MAX_FILES:,} files")
    with within(file) if open_ else nullcontext():
        return _merged(_expanded(chain_table(file), file.parent, (*open_, file), read), table)


def _merged(table: TomlTable, overrides: TomlTable) -> dict[str, Any]:
    merged = dict(table)
    for dotted, value in overrides.items():
        key, _, rest = dotted.partition(".")
        change = {rest: value} if rest else value
        nested = isinstance(change, Mapping) and isinstance(merged.get(key), Mapping)
        partial_change = nested and not {"kind", "law", "name"} & change.keys()
        merged[key] = _merged(merged[key], change) if partial_change else change
    return merged


def _chain(table: Any) -> Chain:
    if not isinstance(table, Mapping):
        return check_chain("what is not a table", table)
    arguments = {key: value for key, value in table.items() if key != "description"}
    if "kind" not in arguments:
        hint = '; for independent draws, kind = "iid"' if "law" in arguments else ""
        raise ValueError(f"a chain's table needs a kind or a chain, got {list(arguments)}{hint}")
    kind = arguments.pop("kind")
    if isinstance(kind, _Reference) or callable(kind):
        built = _users(kind, arguments)
        return IID(built) if isinstance(built, Law) else check_chain(f"what {kind!r} gave", built)
    kinds = CHAINS if isinstance(kind, str) and kind in CHAINS else CHAINS | finite_kinds()
    return _call(kind, kinds[check_choice("kind", kind, kinds)], arguments)


def _law(table: Any) -> Law:
    if isinstance(table, str | _Reference):
        table = {"law": table}
    if isinstance(table, list):
        raise ValueError('a law must be a table, as in { law = "finite", probabilities = […] }')
    if not isinstance(table, Mapping):
        return as_law(table)
    if "kind" in table:
        return as_law(_chain(table))
    arguments = dict(table)
    name = arguments.pop("law", None)
    if isinstance(name, _Reference):
        return as_law(_users(name, arguments))
    if not isinstance(name, str):
        raise ValueError(f'a law\'s table needs a name, as in law = "norm", got {dict(table)}')
    return as_law(_call(name, LAWS.get(name) or scipy_kind(name), arguments))


def _users(kind: Any, arguments: TomlTable) -> Any:
    """A chain or a law of the user's own class."""
    if isinstance(kind, _Reference):
        kind = import_kind(
            kind.text, kind.folder, "chain or law", lambda found: issubclass(found, Chain | Law)
        )
    return _call(kind.__name__, (kind, {}), arguments)


def _call(name: str, kind: Kind, arguments: TomlTable) -> Any:
    build, holds = kind
    check_arguments(arguments, build, name)
    built = {}
    for key, value in arguments.items():
        with within(f"in {key}"):
            plain = key not in holds or value is None
            built[key] = _as_written(value) if plain else _held(holds[key], value)
    return build(**built)


def _held(role: Any, value: Any) -> Any:
    """The object for a key that holds more than numbers and text."""
    if role in ("law", "chain"):
        return _law(value) if role == "law" else _chain(value)
    if role in ("laws", "chains"):
        if not isinstance(value, list | tuple):
            raise ValueError(f"a list of tables is needed, got {value!r}")
        return [_held(role.removesuffix("s"), item) for item in value]
    if not isinstance(role, tuple):
        return _function(role, value)
    named, otherwise = role
    name = value.get("name") if isinstance(value, Mapping) else value
    is_other = name is None or (isinstance(value, str) and value not in named)
    return _held(otherwise, value) if is_other else _function(named, value)


def _function(named: Mapping[str, Callable[..., Any]], value: Any) -> Any:
    """A name, ``"module:function"``, or a table of such a ``name`` and its keywords."""
    if not isinstance(value, str | _Reference | Mapping):
        return value
    keywords = dict(value) if isinstance(value, Mapping) else {"name": value}
    name = keywords.pop("name", None)
    if isinstance(name, _Reference):
        function = import_function(name.text, name.folder)
    else:
        function = named[check_choice('it (unless "module:function")', name, named)]
    if keywords or not isinstance(name, _Reference):
        check_arguments(keywords, function, function.__name__, skip=1)
    return partial(function, **_as_written(keywords)) if keywords else function


def _as_written(value: Any) -> Any:
    """Where no function is expected, ``"a:b"`` is text, such as a state's label."""
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, dict):
        return {key: _as_written(item) for key, item in value.items()}
    return value.text if isinstance(value, _Reference) else value
