"""A digest of a setting's content, by which a finished cell is recognised.

An object is what pickle would rebuild it from, less its lazy caches. A function is its bytecode
and everything that the bytecode names: defaults, closures, globals and imported helpers. So an
edited helper changes the digest, and a comment, a moved line or a moved folder does not. Code of
an installed package is known by its name, and the package by its version and its source files.
"""

import copyreg
import dis
import hashlib
import importlib
import sys
import sysconfig
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted
from sklearn.base import BaseEstimator

_HEAP_TYPE = 1 << 9  # the flag of a class that a class statement made
_KNOWN_BY_VERSION = {"numba", "numpy", "pandas", "scipy", "sklearn", *sys.stdlib_module_names}
_CLASS_BOOKKEEPING = {
    "__dataclass_fields__",
    "__annotations__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


class Fingerprints:
    """Digests of objects, each worked out once, and the user's own modules met on the way."""

    def __init__(self) -> None:
        self.modules: set[ModuleType] = set()
        self._settings: dict[int, tuple[Any, str]] = {}
        self._known: dict[tuple[int, bool], tuple[Any, str]] = {}
        self._open: list[int] = []

    def __call__(self, *values: Any) -> str:
        """One digest of the values and of this package. 1000 and 1e3 are one setting."""
        return _hash(*_release("markovshift"), *map(self._setting, values))

    def _setting(self, value: Any) -> str:
        if id(value) in self._settings:
            return self._settings[id(value)][1]
        # The digest of a part on a cycle leaves out the rest, so it serves this walk only.
        self._known.clear()
        digest = self._digest(value, typed=False)
        if hasattr(value, "__dict__"):
            self._settings[id(value)] = (value, digest)
        return digest

    def _digest(self, value: Any, typed: bool) -> str:
        """``typed`` tells 1 from 1.0, as code may: scikit-learn's ``max_features`` does."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and value.is_integer() and not typed:
            value = int(value)
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) in self._open:
            return f"enclosing {self._open.index(id(value))}"
        if (id(value), typed) not in self._known:
            self._open.append(id(value))
            try:
                digest = _hash(*self._parts(value, typed))
            finally:
                self._open.pop()
            # Keeping the object keeps its id from being used again.
            self._known[id(value), typed] = (value, digest)
        return self._known[id(value), typed][1]

    def _parts(self, value: Any, typed: bool) -> list[str]:
        if type(value) is np.ndarray and value.dtype != object:
            content = hashlib.sha256(value.tobytes()).hexdigest()
            return [str(value.dtype), str(value.shape), content]
        if type(value) in (list, tuple):
            return [type(value).__name__, *(self._digest(item, typed) for item in value)]
        if type(value) in (set, frozenset):
            return ["set", *sorted(self._digest(item, typed) for item in value)]
        if type(value) is dict:
            return ["dict", *(self._digest(pair, typed) for pair in value.items())]
        is_code = isinstance(value, FunctionType | CodeType | type | BaseEstimator)
        return [self._digest(part, typed or is_code) for part in self._content(value)]

    def _content(self, value: Any) -> Any:
        """The objects that together say what ``value`` is."""
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            shape = (value.co_argcount, value.co_varnames, value.co_exceptiontable)
            return value.co_code, value.co_consts, value.co_names, shape
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if is_jitted(value):
            return "compiled", value.py_func
        if isinstance(value, staticmethod | classmethod):
            return type(value), value.__func__
        if isinstance(value, property):
            return property, value.fget
        if isinstance(value, cached_property):
            return cached_property, value.func
        if value is np.random.mtrand._rand:  # SciPy's laws hold it, and we never draw from it
            return ("global random state",)
        return _rebuilt_from(value)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        yield function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                yield cell.cell_contents
        home = sys.modules.get(function.__globals__.get("__name__", ""))
        if self._installed(home) and function.__globals__ is vars(home):
            # Two lambdas of one library function share a name.
            yield _release(function.__module__), function.__qualname__, function.__code__.co_code
            return
        yield function.__code__
        yield vars(function)
        names, imports = _names_in(function.__code__)
        yield [function.__globals__[name] for name in names if name in function.__globals__]
        for name in imports:
            with suppress(ImportError):
                yield importlib.import_module(name)

    def _class(self, kind: type) -> Any:
        home = sys.modules.get(kind.__module__)
        at_home = getattr(home, kind.__name__, None) is kind or not kind.__flags__ & _HEAP_TYPE
        if self._installed(home) and at_home:
            return _release(kind.__module__), kind.__qualname__
        members = {name: v for name, v in vars(kind).items() if name not in _CLASS_BOOKKEEPING}
        return kind.__qualname__, kind.__bases__, sorted(members.items())

    def _module(self, module: ModuleType) -> Any:
        if self._installed(module):
            return _release(module.__name__)
        return sorted(item for item in vars(module).items() if not item[0].startswith("__"))

    def _installed(self, module: ModuleType | None) -> bool:
        """Whether a module is a library's. Any other is noted as the user's own."""
        if module is None or module.__name__ == "__main__":
            return False
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
        if not place or module.__name__.partition(".")[0] == "markovshift" or _in_library(place):
            return True
        if sys.modules.get(module.__name__) is module:
            self.modules.add(module)
        return False


def _rebuilt_from(value: Any) -> Any:
    """What pickle would store of an object, without the caches that it fills as it is used."""
    kind = type(value)
    try:
        reduce = copyreg.dispatch_table.get(kind)
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except TypeError:  # what cannot be read is never taken for the same again
        return kind, dict(value) if isinstance(value, Mapping) else uuid.uuid4().hex
    if isinstance(recipe, str):
        module = getattr(value, "__module__", None) or kind.__module__
        return _release(module), recipe, getattr(value, "__wrapped__", None)
    build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if isinstance(state, dict):
        kept = [name for name in sorted(state, key=str) if not _is_cache(kind, str(name))]
        state = [(name, state[name]) for name in kept] or None
    return kind, build, arguments, state, list(items or ()), list(pairs or ())


def _is_cache(kind: type, name: str) -> bool:
    """A cached property is a cache unless a constructor sets it."""
    if not isinstance(getattr(kind, name, None), cached_property):
        return False
    methods = (vars(base).get(m) for base in kind.__mro__ for m in ("__init__", "__post_init__"))
    codes = [method.__code__ for method in methods if isinstance(method, FunctionType)]
    return not any(name in code.co_names + code.co_consts for code in codes)


def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The names that code and its inner functions look up, and the modules that they import."""
    names = list(code.co_names)
    imports = [op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME"]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more_names, more_imports = _names_in(inner)
            names, imports = names + more_names, imports + more_imports
    return names, [name for name in imports if name]


@cache
def _in_library(file: str) -> bool:
    path = Path(file).resolve()
    in_library = path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return in_library or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _release(module: str | None) -> tuple[str, ...]:
    """A clone, or a user's own package, is edited and installed again under the same version."""
    name = str(module).partition(".")[0]
    package = sys.modules.get(name)
    file = None if name in _KNOWN_BY_VERSION else getattr(package, "__file__", None)
    return str(module), str(getattr(package, "__version__", "")), _source(file) if file else ""


@cache
def _source(file: str) -> str:
    """A digest of a module's file, or of every module in its package."""
    path = Path(file)
    files = sorted(path.parent.rglob("*.py")) if path.stem == "__init__" else [path]
    return _hash(*(hashlib.sha256(own.read_bytes()).hexdigest() for own in files if own.is_file()))


def _hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
