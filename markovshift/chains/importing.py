"""Finding the function or class that a table names as ``"module:name"``.

Importing a module runs it, and a table chooses the arguments of what it names. So a TOML file is
data unless a Python module lies beside it. Of installed code it reaches only what can do nothing
but compute: elementwise functions, and the chains, laws and regressors of markovshift and
scikit-learn. Nothing else is even imported. A table built in Python may also name the modules that
its program has imported, and the user's own on ``sys.path``.
"""

import importlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from markovshift._checks import suggestion

_REFERENCE = re.compile(r"(?:[^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*")
_HARMLESS_MODULES = re.compile(
    r"math|numpy|scipy\.special|markovshift(\.[a-z]\w*)*|sklearn\.(?!conftest)[a-z]\w*"
)
_HARMLESS_FUNCTIONS = (np.sinc, np.round, np.zeros_like, np.ones_like)  # elementwise, yet no ufuncs
_late: ContextVar[tuple[ExitStack, list[Path]] | None] = ContextVar("late imports", default=None)


def is_reference(value: Any) -> bool:
    """Whether a value is written as ``"module:name"``."""
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def import_function(reference: str, folder: Path | None = None) -> Any:
    """A function from a module in ``folder``, or an elementwise one of NumPy, SciPy or ``math``.

    ``folder`` is that of the TOML file, or None for a table built in Python. A module there is
    read afresh on each call, with those beside it that it imports.
    """
    found, own = _imported(reference, folder)
    elementwise = isinstance(found, np.ufunc) or any(found is f for f in _HARMLESS_FUNCTIONS)
    if not (own or elementwise or reference.startswith("math:")):
        raise ValueError(f"{reference!r} is no elementwise function. {_advice(reference)}")
    return found


def import_kind(
    reference: str, folder: Path | None, what: str, accepts: Callable[[type], bool]
) -> Any:
    """A class that passes ``accepts``, or the user's own function that builds such objects."""
    found, own = _imported(reference, folder)
    if isinstance(found, type):
        allowed = accepts(found)
    else:
        code = getattr(found, "__code__", None)
        allowed = own and code is not None and not is_library(code.co_filename)
    if not allowed:
        raise ValueError(f"{reference!r} is not a {what} class, so it was not called")
    return found


def _imported(reference: str, folder: Path | None) -> tuple[Any, bool]:
    """What a reference names, and whether its module is the user's own."""
    if not is_reference(reference):
        raise ValueError(f'a function must be named as "module:function", got {reference!r}')
    module_name, name = reference.split(":")
    place, top = Path(folder or ".").resolve(), module_name.partition(".")[0]
    homes = (place / f"{top}.py", place / top / "__init__.py") if top != "markovshift" else ()
    with _fresh_imports(place) if any(map(Path.is_file, homes)) else nullcontext():
        file = _file_of(top)
        on_path = file is not None and top != "markovshift" and not is_library(str(file))
        own = file in homes or (folder is None and on_path)
        known = folder is None and module_name in sys.modules
        if not (own or known or _HARMLESS_MODULES.fullmatch(module_name)):
            absent = f"there is no {top}.py of your own in {place}"
            raise ValueError(f"cannot import {reference!r}: {absent}. {_advice(reference)}")
        try:
            found = getattr(module := importlib.import_module(module_name), name, None)
        except (Exception, SystemExit) as error:
            raise ValueError(
                f"cannot import {reference!r} from {place}: {type(error).__name__}: {error}"
            ) from error
    if not callable(found):
        raise ValueError(f"{module_name} has no function {name!r}{suggestion(name, dir(module))}")
    if file in homes:
        _allow_late_imports(place)
    return found, own


def _advice(reference: str) -> str:
    module, name = reference.split(":")
    return (
        "A table may not run installed code by itself. If you trust it, write "
        f'`from {module} import {name}` in a file mine.py beside the table, and give "mine:{name}"'
    )


def _file_of(top: str) -> Path | None:
    """The file that a top-level import would run. Finding it runs nothing."""
    if top in sys.modules:
        file = getattr(sys.modules[top], "__file__", None)
    else:
        spec = importlib.util.find_spec(top)
        file = spec.origin if spec is not None and spec.has_location else None
    return Path(file) if file else None


@cache
def is_library(file: str) -> bool:
    """Whether a file is the standard library's or an installed package's."""
    path = Path(file).resolve()
    standard = file.startswith("<frozen") or path.is_relative_to(
        Path(sysconfig.get_path("stdlib")).resolve()
    )
    return standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@contextmanager
def late_imports(
    folders: Iterable[Path] = (), modules: Iterable[ModuleType] = ()
) -> Iterator[list[Path]]:
    """Within the block, the user's functions find the modules beside them when they are called.

    It yields the folders that have been imported from so far. A worker passes those, and the
    ``modules`` that were sent to it, as it may not have their files.
    """
    with ExitStack() as stack:
        used: list[Path] = []
        stack.callback(_late.reset, _late.set((stack, used)))
        for folder in folders:
            _allow_late_imports(folder)
        sent = {module.__name__: module for module in modules}
        stack.enter_context(_set_aside({name.partition(".")[0] for name in sent}))
        sys.modules.update(sent)
        yield used


def _allow_late_imports(folder: Path) -> None:
    if (late := _late.get()) is not None and folder not in late[1]:
        late[0].enter_context(_fresh_imports(folder))
        late[1].append(folder)


@contextmanager
def _fresh_imports(folder: Path) -> Iterator[None]:
    """Import from the folder and leave no trace, so that cloudpickle sends the code itself."""
    packages = (file.parent.name for file in folder.glob("*/__init__.py"))
    names = {*(file.stem for file in folder.glob("*.py")), *packages}
    wrote = sys.dont_write_bytecode
    # Bytecode is dated to the second, and would hide a quick edit.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        with _set_aside(names - sys.stdlib_module_names - {"__main__", "markovshift"}):
            yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote


@contextmanager
def _set_aside(names: set[str]) -> Iterator[None]:
    """Hide the imported modules of these names, and afterwards put them back as they were."""

    def take_out() -> dict[str, Any]:
        own = [name for name in list(sys.modules) if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in own}

    hidden = take_out()
    try:
        yield
    finally:
        take_out()
        sys.modules.update(hidden)
