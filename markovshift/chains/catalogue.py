"""Finding a chain's file, by name or by path. Listing the named ones imports no NumPy."""

from difflib import get_close_matches
from importlib.resources import files
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any

from markovshift.tables.toml import parse_toml, read_text, within


def catalogue() -> dict[str, str]:
    """The name and the description of each built-in chain."""
    return descriptions("chains")


def builtin_files(sort: str) -> dict[str, Path]:
    """The files of the ``"chains"`` or the ``"experiments"`` that come with the package."""
    folder = Path(str(files(f"markovshift._builtin_{sort}")))
    return dict(sorted((file.stem, file) for file in folder.glob("*.toml")))


def descriptions(sort: str) -> dict[str, str]:
    """What each of `builtin_files` says of itself."""
    return {
        name: parse_toml(read_text(file))["description"]
        for name, file in builtin_files(sort).items()
    }


def chain_table(name_or_path: str | PathLike[str]) -> dict[str, Any]:
    """The table in a chain's file."""
    file = chain_file(name_or_path)
    with within(file):
        return parse_toml(read_text(file))


def chain_file(name_or_path: str | PathLike[str], folder: Path | None = None) -> Path:
    """The catalogue's file of that name, or else the file at that path from ``folder``."""
    if not isinstance(name_or_path, str | PathLike):
        raise TypeError(f"chain must be a name or a path, got {name_or_path!r}")
    builtin = builtin_files("chains")
    if isinstance(name_or_path, str) and name_or_path in builtin:
        return builtin[name_or_path]
    # Path.expanduser would raise for a user who does not exist.
    path = Path(folder or ".") / expanduser(name_or_path)  # noqa: PTH111
    if path.is_file():
        return path
    if path.suffix or not isinstance(name_or_path, str):
        raise FileNotFoundError(f"there is no chain file {str(path)!r}")
    nearest = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name_or_path, builtin, 1))
    raise ValueError(
        f"there is no chain {name_or_path!r}.{nearest} Give a TOML file or one of: "
        + ", ".join(builtin)
    )
