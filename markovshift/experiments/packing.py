"""A job as bytes, for a worker that may lack the user's files."""

import dis
import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from numpy.lib.npyio import NpzFile

from markovshift import __version__
from markovshift.chains.base import Chain
from markovshift.chains.importing import is_library, late_imports
from markovshift.experiments.fingerprint import python_function_of
from markovshift.experiments.jobs import ONE_JOB, Job, perform
from markovshift.experiments.store import Cell
from markovshift.laws.base import Law

_KEPT = 8  # chains and laws in a worker: those of the last two points


def pack(job: Job, modules: list[ModuleType], folders: list[Path]) -> bytes:
    """The job, with the user's own modules and the folders that they come from."""
    with ONE_JOB, _sent_as_code(modules):
        sent = _JobPickler.dumps((modules, job))
    return pickle.dumps(([str(folder) for folder in folders], sent))


def perform_packed(payload: bytes, version: str) -> list[Cell]:
    """In a worker, do a job that `pack` has packed in this version of the package."""
    if version != __version__:
        raise ImportError(f"a worker has markovshift {__version__}, and this run has {version}")
    folders, sent = pickle.loads(payload)
    with ONE_JOB:
        modules, job = pickle.loads(sent)
        with late_imports(map(Path, folders), modules):
            return perform(job)


class _JobPickler(cloudpickle.Pickler):
    """Packs each chain and law apart, so that a worker knows it again."""

    apart = True

    @classmethod
    def dumps(cls, value: Any, apart: bool = True) -> bytes:
        packed = io.BytesIO()
        pickler = cls(packed)
        pickler.apart = apart
        pickler.dump(value)
        return packed.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if self.apart and isinstance(value, Chain | Law):
            return _kept, (self.dumps(value, apart=False),)
        if isinstance(value, NpzFile) and value.zip is not None:
            return _loaded, (_saved(value),)
        if isinstance(value, np.ufunc) and (inner := python_function_of(value)):
            return np.frompyfunc, (inner, value.nin, value.nout)
        if isinstance(value, FunctionType) and _finds_names_late(value.__code__):
            raise pickle.PicklingError(f"{value.__name__} looks up its globals only when it runs")
        return super().reducer_override(value)


@lru_cache(maxsize=_KEPT)
def _kept(packed: bytes) -> Any:
    """It remembers what it has worked out, which for a simulated law is millions of steps."""
    return pickle.loads(packed)


def _saved(archive: Any) -> bytes:
    content = io.BytesIO()
    np.savez(content, **archive)
    return content.getvalue()


def _loaded(content: bytes) -> Any:
    return np.load(io.BytesIO(content))


def _finds_names_late(code: CodeType) -> bool:
    """cloudpickle sends the globals that bytecode names, and not those in a string for ``eval``."""
    if is_library(code.co_filename):
        return False
    loaded = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return bool(loaded & {"eval", "exec", "globals"}) or any(map(_finds_names_late, inner))


@contextmanager
def _sent_as_code(modules: Iterable[ModuleType]) -> Iterator[None]:
    """A worker may lack the user's files, or hold an older import of them."""
    before = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in before]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
