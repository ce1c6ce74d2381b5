"""The named chains, and chains in TOML files. Listing them imports no numerical library."""

import tomllib
from difflib import get_close_matches
from importlib.resources import files
from importlib.resources.abc import Traversable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markovshift.chains.base import Chain


def load_chain(name_or_path: str | PathLike[str], **overrides: Any) -> "Chain":
    """A chain from the catalogue, or from a TOML file.

    Parameters
    ----------
    name_or_path
        A name that ``markovshift list`` shows, or a path.
    **overrides
        Replace the file's keys. A dict is merged into a nested table, unless it names its own
        ``kind``, ``chain`` or ``law``. Chains, laws and functions may be given as objects.

    Examples
    --------
    >>> load_chain("ar1-slow", phi=0.999)
    AR1(phi=0.999, mean=0.0, sd=1.0, dim=1)
    """
    from markovshift.chains.spec import chain_from_table

    return chain_from_table({"chain": name_or_path, **overrides})


def catalogue() -> dict[str, str]:
    """The name and the description of each built-in chain."""
    return {name: _read(file)["description"] for name, file in _builtin_files().items()}


def chain_table(name_or_path: str | PathLike[str]) -> dict[str, Any]:
    """The table in a chain's file."""
    return _read(chain_file(name_or_path))


def chain_file(name_or_path: str | PathLike[str], folder: Path | None = None) -> Traversable:
    """The catalogue's file of that name, or else the file at that path from ``folder``."""
    if not isinstance(name_or_path, str | PathLike):
        raise TypeError(f"chain must be a name or a path, got {name_or_path!r}")
    builtin = _builtin_files()
    if isinstance(name_or_path, str) and name_or_path in builtin:
        return builtin[name_or_path]
    path = Path(folder or ".") / Path(name_or_path).expanduser()
    if path.is_file():
        return path
    if path.suffix or not isinstance(name_or_path, str):
        raise FileNotFoundError(f"there is no chain file {str(path)!r}")
    nearest = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name_or_path, builtin, 1))
    raise ValueError(
        f"there is no chain {name_or_path!r}.{nearest} Give a TOML file or one of: "
        + ", ".join(builtin)
    )


def _builtin_files() -> dict[str, Traversable]:
    found = (f for f in files("markovshift._builtin_chains").iterdir() if f.name.endswith(".toml"))
    return dict(sorted((file.name.removesuffix(".toml"), file) for file in found))


def _read(file: Traversable) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} is not a TOML file in UTF-8: {error}") from None
