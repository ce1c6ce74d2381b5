"""A digest of a setting's content, by which a finished cell is recognised.

An object is what pickle would rebuild it from, less its lazy caches. A function is its bytecode
and everything that the bytecode names: defaults, closures, globals and imported helpers. So an
edited helper changes the digest, and a comment, a moved line or a moved folder does not. Code of
an installed package is known by its name, and the package by its version and its source files.

No digest can see what code reads when it is called: a file, the environment, a string for ``eval``.
So the user's code is noted wherever it is met, and what it was seen to return can be added.
"""

import copyreg
import dis
import gc
import hashlib
import importlib
import os
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import scipy
from numba.extending import is_jitted
from numpy.lib.npyio import NpzFile
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from markovshift.chains.importing import is_library

_GLOBAL_RANDOM_STATE = check_random_state(None)
_HEAP_TYPE = 1 << 9  # the flag of a class that a class statement made
_KNOWN_BY_VERSION = {"numba", "numpy", "pandas", "scipy", "sklearn", *sys.stdlib_module_names}
_CLASS_BOOKKEEPING = {
    "__annotate__",
    "__annotate_func__",
    "__annotations_cache__",
    "__annotations__",
    "__classdictcell__",
    "__dataclass_fields__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


class _Setting(NamedTuple):
    digest: str
    code: frozenset[Any]
    texts: frozenset[str]


class Fingerprints:
    """Digests of objects, each worked out once, and what was met on the way."""

    def __init__(self) -> None:
        self.modules: set[ModuleType] = set()
        """The user's own modules that are imported."""
        self.unreadable: set[str] = set()
        """The types of the objects for which a digest had to be drawn at random."""
        self._settings: dict[int, tuple[Any, _Setting]] = {}
        self._observed: dict[int, tuple[Any, str]] = {}
        self._known: dict[tuple[int, bool], tuple[Any, str]] = {}
        self._open: list[int] = []
        self._code: set[Any] = set()
        self._texts: set[str] = set()

    def __call__(self, *values: Any) -> str:
        """One digest of the values and of this package. 1000 and 1e3 are one setting."""
        versions = [*_release("markovshift"), np.__version__, scipy.__version__]
        return _hash(*versions, *(self._setting(value).digest for value in values))

    def users_code(self, *values: Any) -> frozenset[Any]:
        """The functions, classes and packages in the values that may read anything when called."""
        return frozenset().union(*(self._setting(value).code for value in values))

    def texts(self, *values: Any) -> frozenset[str]:
        """The names, strings and paths in the values, some of which may say what the code reads."""
        return frozenset().union(*(self._setting(value).texts for value in values))

    def observe(self, value: Any, *probes: Callable[[], Any]) -> None:
        """If an object holds the user's code, make what the probes return a part of its digest."""
        if id(value) not in self._observed and self.users_code(value):
            self._observed[id(value)] = value, self(*map(_outcome, probes))
            self._settings.pop(id(value), None)

    def _setting(self, value: Any) -> _Setting:
        if id(value) in self._settings:
            return self._settings[id(value)][1]
        # The digest of a part on a cycle leaves out the rest, so it serves this walk only.
        self._known, self._code, self._texts = {}, set(), set()
        digest = self._digest(value, typed=False)
        found = _Setting(digest, frozenset(self._code), frozenset(self._texts))
        if hasattr(value, "__dict__"):
            self._settings[id(value)] = value, found
        return found

    def _digest(self, value: Any, typed: bool) -> str:
        """``typed`` tells 1 from 1.0, as code may: scikit-learn's ``max_features`` does."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and value.is_integer() and not typed:
            value = int(value)
        if isinstance(value, str | PurePath):
            self._texts.add(str(value))
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) in self._open:
            return f"enclosing {self._open.index(id(value))}"
        if (id(value), typed) not in self._known:
            self._open.append(id(value))
            try:
                digest = _hash(*self._parts(value, typed), *self._observed.get(id(value), ())[1:])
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
        # SciPy's laws hold the first, and we never draw from it. The second differs in every shell.
        if value is _GLOBAL_RANDOM_STATE or value is os.environ:
            return (type(value).__name__,)
        if isinstance(value, NpzFile) and value.zip is not None:
            return NpzFile, dict(value)
        if isinstance(value, np.ufunc) and (inner := python_function_of(value)):
            return np.frompyfunc, inner, value.nin, value.nout
        try:
            return self._rebuilt_from(value)
        except Exception:
            if isinstance(value, MappingProxyType):
                return type(value), dict(value)
            self.unreadable.add(type(value).__name__)
            return (uuid.uuid4().hex,)

    def _rebuilt_from(self, value: Any) -> Any:
        """What pickle would store of an object, without the caches that it fills as it is used."""
        kind = type(value)
        reduce = copyreg.dispatch_table.get(kind)
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            module = getattr(value, "__module__", None) or kind.__module__
            return self._package(module), recipe, getattr(value, "__wrapped__", None)
        build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        if isinstance(state, dict):
            names = sorted(state.keys() - {"__annotate__"}, key=str)
            kept = [name for name in names if not _is_cache(kind, str(name))]
            state = [(name, state[name]) for name in kept] or None
        return kind, build, arguments, state, list(items or ()), list(pairs or ())

    def _package(self, module: str | None) -> tuple[str, ...]:
        if (name := str(module).partition(".")[0]) not in {*_KNOWN_BY_VERSION, "markovshift"}:
            self._code.add(name)
        return _release(module)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        yield function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                yield cell.cell_contents
        home = sys.modules.get(function.__globals__.get("__name__", ""))
        if self._installed(home) and function.__globals__ is vars(home):
            # Two lambdas of one library function share a name.
            package = self._package(function.__module__)
            yield package, function.__qualname__, function.__code__.co_code
            return
        self._code.add(function.__code__)
        yield function.__code__
        yield vars(function)
        names, imports = _names_in(function.__code__)
        yield [function.__globals__[name] for name in names if name in function.__globals__]
        for name in imports:
            with suppress(Exception):  # the cells will report it, if they get so far
                yield importlib.import_module(name)

    def _class(self, kind: type) -> Any:
        home = sys.modules.get(kind.__module__)
        at_home = getattr(home, kind.__name__, None) is kind or not kind.__flags__ & _HEAP_TYPE
        if self._installed(home) and at_home:
            return self._package(kind.__module__), kind.__qualname__
        members = {name: v for name, v in vars(kind).items() if name not in _CLASS_BOOKKEEPING}
        return kind.__qualname__, kind.__bases__, sorted(members.items())

    def _module(self, module: ModuleType) -> Any:
        if self._installed(module):
            return self._package(module.__name__)
        return sorted(item for item in vars(module).items() if not item[0].startswith("__"))

    def _installed(self, module: ModuleType | None) -> bool:
        """Whether a module is a library's. Any other is noted as the user's own."""
        if module is None or module.__name__ == "__main__":
            return False
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
        if not place or module.__name__.partition(".")[0] == "markovshift" or is_library(place):
            return True
        if sys.modules.get(module.__name__) is module:
            self.modules.add(module)
        return False


def python_function_of(ufunc: np.ufunc) -> Any:
    """What ``np.frompyfunc`` wrapped, which only the garbage collector tells; else None."""
    wrapped = (item for item in gc.get_referents(ufunc) if callable(item))
    return next(wrapped, None) if ufunc.__name__.endswith("(vectorized)") else None


def _outcome(probe: Callable[[], Any]) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.asarray(probe(), dtype=np.float64)
        except (Exception, SystemExit) as error:
            return type(error).__name__


def _is_cache(kind: type, name: str) -> bool:
    """A cached property is a cache unless a constructor sets it."""
    if not isinstance(getattr(kind, name, None), cached_property):
        return False
    methods = (vars(base).get(m) for base in kind.__mro__ for m in ("__init__", "__post_init__"))
    codes = [method.__code__ for method in methods if isinstance(method, FunctionType)]
    return not any(name in code.co_names + code.co_consts for code in codes)


def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The names that code and its inner functions look up, and the modules that they import."""
    names, steps = list(code.co_names), dis.get_instructions(code)
    imports = [op.argval for op in steps if op.opname == "IMPORT_NAME" and op.argval]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more_names, more_imports = _names_in(inner)
            names, imports = names + more_names, imports + more_imports
    return names, imports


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
