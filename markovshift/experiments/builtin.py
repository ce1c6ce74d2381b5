"""The experiments that come with the package, each a plain spec."""

import tomllib
from importlib.resources import files
from pathlib import Path


def builtin_paths() -> dict[str, Path]:
    """Each built-in experiment's file, by name."""
    folder = Path(str(files("markovshift._builtin_experiments")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def builtin_experiments() -> dict[str, str]:
    """Each built-in experiment's description, by name."""
    return {
        name: tomllib.loads(path.read_text(encoding="utf-8"))["description"]
        for name, path in builtin_paths().items()
    }
