"""The ways in which users hold their runs, each stacked into one table. None is guessed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Ints
from markovshift.tables.clock import with_holes

Table: TypeAlias = NDArray[Any] | pd.DataFrame

_SPELLINGS = (
    "pass one run as an array of shape (steps, columns), several runs as a list of such arrays, "
    "or give chain_axis: 0 for (chains, steps, ...) and 1 for emcee's (steps, walkers, ...)"
)


def stack_runs(x: Any, chain_axis: int | None) -> tuple[Table, Ints]:
    """All runs in one table, and their lengths."""
    x = getattr(x, "posterior", x) if not isinstance(x, pd.DataFrame | pd.Series) else x
    if hasattr(x, "get_chain") and chain_axis is None:  # an emcee sampler or backend
        return _stack_array(x.get_chain(), 1)
    if hasattr(x, "dims") and hasattr(x, "coords"):
        _refuse_chain_axis(chain_axis, "an xarray object, whose dimensions have names")
        return _stack_xarray(x)
    if isinstance(x, pd.DataFrame | pd.Series) and chain_axis is None:
        return _stack_frame(pd.DataFrame(x))
    if hasattr(x, "__array__"):
        return _stack_array(x, chain_axis)
    if isinstance(x, str | bytes | Mapping | set | frozenset) or not isinstance(x, Iterable):
        raise TypeError(
            "x must be an array, a sequence, a Series, a DataFrame, a list of runs or an xarray "
            f"object, got {type(x).__name__}"
        )
    _refuse_chain_axis(chain_axis, "a list, whose items are the runs or the steps")
    return _stack_list(list(x))


def _refuse_chain_axis(chain_axis: int | None, what: str) -> None:
    if chain_axis is not None:
        raise ValueError(f"chain_axis={chain_axis!r} is for arrays, but x is {what}")


def _as_array(x: Any) -> NDArray[Any]:
    if isinstance(x, np.ma.MaskedArray):
        numbers = x.dtype.kind in "iuf"
        return np.ma.filled(x.astype(np.float64 if numbers else object), np.nan)
    array = np.asarray(x)
    if array.dtype.kind == "U" and (array == "nan").any():  # np.array(["a", np.nan]) spells it so
        return np.where(array == "nan", np.array(None), array)
    return array


def _stack_array(x: Any, chain_axis: int | None) -> tuple[Table, Ints]:
    if isinstance(x, pd.Categorical | pd.CategoricalIndex):
        return _stack_frame(pd.DataFrame({"x": x}))
    array = _as_array(x)
    if array.dtype.names and array.ndim == 1 and chain_axis is None:
        return _stack_frame(pd.DataFrame(array))
    if chain_axis is None:
        if array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] > len(array) > 0):
            raise ValueError(f"x has shape {array.shape}, which is ambiguous: {_SPELLINGS}")
        array = array[None]
    elif array.ndim < 2 or chain_axis not in range(-array.ndim, array.ndim):
        raise ValueError(
            f"chain_axis must be an axis of x other than time, got {chain_axis!r} "
            f"for shape {array.shape}"
        )
    else:
        array = np.moveaxis(array, chain_axis, 0)
    runs, steps, *rest = array.shape
    return array.reshape(runs * steps, int(np.prod(rest))), np.full(runs, steps)


def _stack_frame(frame: pd.DataFrame) -> tuple[Table, Ints]:
    """One run, or the long form of ArviZ or CmdStanPy, where two columns place each row."""
    places = ["chain__", "iter__"] if "chain__" in frame.columns else ["chain", "draw"]
    if set(places) <= set(frame.index.names):
        frame = frame.reset_index(places)
    if not set(places) <= set(frame.columns):
        return frame, np.array([len(frame)])
    if frame.duplicated(places).any():
        raise ValueError(
            f"several rows have the same {places[0]!r} and {places[1]!r}: pivot the table, so that "
            "each draw has one row and each variable one column"
        )
    frame = frame.sort_values(places)
    run = pd.factorize(frame[places[0]], use_na_sentinel=False)[0]
    skipped = np.zeros(len(frame), bool)
    if frame[places[1]].dtype.kind in "iuf" and (same := run[1:] == run[:-1]).any():
        steps = np.diff(frame[places[1]].to_numpy(np.float64))
        skipped[1:] = same & (steps > 1.5 * steps[same].min())
    lengths = np.bincount(run, 1 + skipped).astype(np.int64)
    return with_holes(frame.drop(columns=places), skipped), lengths


def _stack_xarray(x: Any) -> tuple[Table, Ints]:
    variables = dict(x.data_vars) if hasattr(x, "data_vars") else {x.name or "x": x}
    variables = {name: array for name, array in variables.items() if "draw" in array.dims}
    if not variables:
        raise ValueError(
            f"x must have the dimensions 'chain' and 'draw', got {tuple(x.dims)}; rename them"
        )
    runs, steps = x.sizes.get("chain", 1), x.sizes["draw"]
    frames = []
    for name, array in variables.items():
        array = array if "chain" in array.dims else array.expand_dims(chain=runs)
        array = array.transpose("chain", "draw", ...)
        axes = [array[dimension].to_numpy() for dimension in array.dims[2:]]
        cells = pd.MultiIndex.from_product(axes) if axes else [()]
        names = [f"{name}[{', '.join(map(str, cell))}]" if cell else name for cell in cells]
        frames.append(pd.DataFrame(array.to_numpy().reshape(-1, len(names)), columns=names))
    return pd.concat(frames, axis=1), np.full(runs, steps)


def _stack_list(items: list[Any]) -> tuple[Table, Ints]:
    kinds = set(map(type, items))
    if any(issubclass(kind, list | tuple | range) for kind in kinds):
        items = _runs_of_text(items)
    elif all(issubclass(kind, np.generic) or not hasattr(kind, "__array__") for kind in kinds):
        return _stack_frame(pd.DataFrame({"x": pd.Series(items, dtype=object)}))
    tables = [_as_table(item, number) for number, item in enumerate(items)]
    lengths = np.array([len(table) for table in tables])
    expected = _column_set(tables[0])
    for number, table in enumerate(tables):
        if _column_set(table) != expected:
            raise ValueError(
                f"runs of one chain must have the same columns, but run 0 has "
                f"{column_names(tables[0])} and run {number} has {column_names(table)}"
            )
    if all(isinstance(table, np.ndarray) and table.dtype.kind in "iuf" for table in tables):
        stacked = np.concatenate(tables)
        if np.ndim(items[0]) == 1 and lengths.min() == lengths.max() < len(lengths):
            _refuse_steps(stacked.reshape(len(lengths), lengths[0]))
        return stacked, lengths
    frames = [pd.DataFrame(table) for table in tables if len(table)] or [pd.DataFrame()]
    if tables[0].shape[1] == 1:
        frames = [frame.set_axis(column_names(tables[0]), axis=1) for frame in frames]
    joined = pd.concat(frames, ignore_index=True)
    return joined if isinstance(tables[0], pd.DataFrame) else joined.to_numpy(), lengths


def _refuse_steps(items: NDArray[Any]) -> None:
    """A sampler's loop appends one state per step. As runs, those would look well mixed."""
    if items.shape[1] < 2 or items.dtype.kind != "f":
        return
    ranks = pd.DataFrame(items).rank()
    scores = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()
    # Runs may be sorted by their starts, but a step still says more of its own run's next one.
    between = (scores[1:, 1:] * scores[:-1, 1:]).mean(axis=0)
    within = np.abs((scores[:, 1:] * scores[:, :-1]).mean(axis=0))
    if (between > within + 5 / np.sqrt(len(items))).any():
        raise ValueError(
            "x is a list of arrays, which means runs, but each follows on from the last as steps "
            "do: pass np.array(x) for the steps of one run, and add chain_axis=0 for runs"
        )


def _runs_of_text(items: list[Any]) -> list[NDArray[Any]]:
    """Nested lists are runs only where they hold text and cannot be the rows of a table."""
    if all(isinstance(item, list | tuple) for item in items):
        runs = [pd.Series(item, dtype=object).to_numpy() for item in items]
        sizes = {len(run) for run in runs}
        text = pd.api.types.infer_dtype(np.concatenate(runs)) == "string"
        if text and (len(sizes) > 1 or len(runs) < max(sizes)):
            return runs
    raise ValueError(
        "x is a nested list, whose items could be rows or runs: pass np.array(x) for the rows "
        "of one run, or [np.array(run) for run in x] for several runs"
    )


def _as_table(item: Any, number: int) -> Table:
    if isinstance(item, pd.DataFrame | pd.Series | pd.Categorical):
        return pd.DataFrame(item)
    array = _as_array(item)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"run {number} must have shape (steps,) or (steps, columns), got {array.shape}"
        )
    return array[:, None] if array.ndim == 1 else array


def column_names(table: Table) -> list[str]:
    """The names as given, or x[0], x[1], … where there are none."""
    given = table.columns.tolist() if isinstance(table, pd.DataFrame) else []
    if given != list(range(len(given))):
        return [str(name) for name in given]
    return ["x"] if table.shape[1] == 1 else [f"x[{j}]" for j in range(table.shape[1])]


def _column_set(table: Table) -> Sequence[str]:
    """What must agree between runs. A lone column needs no name to be matched."""
    return sorted(column_names(table)) if table.shape[1] > 1 else ["x"] * table.shape[1]
