"""Finding the function or class that a file names as ``"module:name"``."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from markovshift._checks import suggestion


def import_function(reference: str, folder: Path | None = None) -> Any:
    """Import ``"module:name"`` from ``folder`` (by default the current one), or as installed.

    A module in the folder is read afresh on each call, with those beside it that it imports.
    """
    module_name, _, name = str(reference).partition(":")
    if not all(word.isidentifier() for word in [*module_name.split("."), name]):
        raise ValueError(f'a function must be named as "module:function", got {reference!r}')
    place, top = Path(folder or ".").resolve(), module_name.partition(".")[0]
    local = (place / f"{top}.py").is_file() or ((place / top).is_dir() and top not in sys.modules)
    try:
        with _fresh_imports(place, top) if local else nullcontext():
            module = importlib.import_module(module_name)
    except Exception as error:
        raise ValueError(
            f"cannot import {reference!r} from {place}: {type(error).__name__}: {error}"
        ) from error
    if not callable(function := getattr(module, name, None)):
        raise ValueError(f"{module_name} has no function {name!r}{suggestion(name, dir(module))}")
    return function


@contextmanager
def _fresh_imports(folder: Path, top: str) -> Iterator[None]:
    """Import from the folder and leave no trace, so that cloudpickle sends the code itself."""
    names = {file.stem for file in folder.glob("*.py")} - sys.stdlib_module_names - {"__main__"}
    names.add(top)

    def take_out() -> dict[str, Any]:
        own = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in own}

    hidden, wrote = take_out(), sys.dont_write_bytecode
    # Bytecode is dated to the second, and would hide a quick edit.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote
        take_out()
        sys.modules.update(hidden)
