"""The ways in which Python holds runs, each stacked into one array or one table.

Columns with names go the way of a file from there, so the same clocks and holes are found in both.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from markovshift._checks import Floats, Ints
from markovshift.tables.arrays import (
    as_array,
    as_frame,
    as_numbers,
    column_names,
    fits_floats,
    spread,
)
from markovshift.tables.columns import check_weights, run_numbers
from markovshift.tables.frames import dataset_table, frame_table, time_dimension
from markovshift.tables.programs import with_weights
from markovshift.tables.samples import Steps, chain_steps
from markovshift.tables.table import Role, Table, unique_names

Rows: TypeAlias = NDArray[Any] | pd.DataFrame

_SPELLINGS = (
    "pass one run as an array of shape (steps, columns), several runs as a list of such arrays, "
    "or give chain_axis: 0 for (chains, steps, ...) and 1 for emcee's (steps, walkers, ...)"
)
_EMPTY = "the trajectory is empty: it needs at least 2 steps"
_IN_MEMORY: dict[str, Any] = {"in_memory": True, "locate": "row {}".format}


class _Stack(NamedTuple):
    """All the rows, and the lengths of the runs that the layout tells apart."""

    rows: Rows | Table
    lengths: Ints
    all_variables: bool = False


def read_steps(x: Any, chain_axis: int | None, weights: Any = None) -> Steps:
    """The rows of any layout that ``estimate_gap`` takes, run after run."""
    rows, lengths, all_variables = _stack(x, chain_axis)
    if not len(rows):
        raise ValueError(_EMPTY)
    run = np.repeat(np.arange(len(lengths)), lengths)
    named = isinstance(weights, str)
    counts = None if weights is None or named else _stack_weights(weights, lengths, chain_axis)
    if isinstance(rows, np.ndarray) and not named and _has_no_empty_column(rows):
        if counts is not None:
            check_weights(counts, rows.shape[1], "row {}".format)
        return Steps(rows, run, np.zeros(len(run), bool), counts)
    if isinstance(rows, Table):
        table = rows
    else:
        frame = pd.DataFrame(rows)
        table = frame_table("x", frame.set_axis(state_names(rows), axis=1), **_IN_MEMORY)
        if all_variables or column_names(frame) is None:
            table = table.declare({n: "variable" for n in table.columns if n not in table.roles})
        table = replace(with_weights(table), parts=run)
    if counts is not None:
        header = [*table.written.values(), "weights"]
        name = unique_names(header, len(header))[-1]
        table = replace(table, cells=table.cells.assign(**{name: counts}), header=header)
        weights = name
    if weights is not None:
        table = table.declare(
            {weights if weights in table.cells else table.column(weights): "weight"}
        )
    return chain_steps([_in_order_of_draws(table)])


def _has_no_empty_column(rows: NDArray[Any]) -> bool:
    return fits_floats(rows) and rows.size > 0 and not np.isnan(rows[0]).any()


def state_names(rows: Rows) -> tuple[str, ...]:
    """The names as given, or x[0], x[1], … where there are none."""
    given = column_names(rows) if isinstance(rows, pd.DataFrame) else None
    width = rows.shape[1]
    return given or (("x",) if width == 1 else tuple(f"x[{j}]" for j in range(width)))


def _in_order_of_draws(table: Table) -> Table:
    """The long form of ArviZ or CmdStanPy, in which two columns place each row."""
    places = ["chain__", "iter__"] if "chain__" in table.cells else ["chain", "draw"]
    if not set(places) <= set(table.columns) or table.with_role("run"):
        return table
    keys = table.cells[places].assign(part=table.parts)[["part", *places]]
    if keys.duplicated().any():
        raise ValueError(
            f"several rows have the same {places[0]!r} and {places[1]!r}: pivot the table, so that "
            "each draw has one row and each variable one column"
        )
    roles: dict[str, Role] = {places[0]: "run", places[1]: "clock"}
    return table.take(keys.sort_values(list(keys)).index.to_numpy()).declare(roles)


def _stack_weights(weights: Any, lengths: Ints, chain_axis: int | None) -> Floats:
    """Weights are laid out as the rows are, or else given for all rows end to end."""
    if isinstance(weights, list | tuple) and weights and np.ndim(weights[0]):
        runs = [as_numbers("weights", run).values for run in weights]
    else:
        if {"chain", "draw"} == set(getattr(weights, "dims", ())):
            weights = weights.transpose("chain", "draw")
        array = as_numbers("weights", weights).values
        if array.shape in [(lengths.sum(),), (lengths.sum(), 1)]:
            return array.ravel()
        runs = list(array.T if chain_axis else array) if array.ndim == 2 else [array]
    if [run.shape for run in runs] != [(length,) for length in lengths]:
        raise ValueError(
            f"weights must have one entry per row: x has runs of {lengths[:5].tolist()} rows, and "
            f"weights has the shapes {[run.shape for run in runs[:5]]}"
        )
    return np.concatenate(runs)


def _stack(x: Any, chain_axis: int | None) -> _Stack:
    if not isinstance(x, pd.DataFrame | pd.Series | tuple):
        x = getattr(x, "posterior", x)
        if hasattr(x, "get_chain") and chain_axis is None:  # an emcee sampler or backend
            return _stack_array(x.get_chain(), 1)
        if hasattr(x, "dims") and hasattr(x, "coords"):
            _refuse_chain_axis(chain_axis, "an xarray object, whose dimensions have names")
            table = _xarray_table(x)
            return _Stack(table, np.bincount(run_numbers(table, table.with_role("run"))))
    if _has_fields(x):
        if (joined := _labelled(x)) is not None:
            return _stack(joined, chain_axis)
        return _stack_variables(dict(_variables(x)), chain_axis)
    if chain_axis is None and (frame := as_frame(x)) is not None:
        return _Stack(frame, np.array([len(frame)]))
    if hasattr(x, "__array__"):
        return _stack_array(x, chain_axis)
    if isinstance(x, str | bytes | set | frozenset) or not isinstance(x, Iterable):
        raise TypeError(
            "x must be an array, a sequence, a Series, a DataFrame, a dict of arrays, a list of "
            f"runs or an xarray object, got {type(x).__name__}"
        )
    _refuse_chain_axis(chain_axis, "a list, whose items are the runs or the steps")
    return _stack_list(list(x))


def _refuse_chain_axis(chain_axis: int | None, what: str) -> None:
    if chain_axis is not None:
        raise ValueError(f"chain_axis={chain_axis!r} is for arrays, but x is {what}")


def _stack_array(x: Any, chain_axis: int | None) -> _Stack:
    array = as_array(x)
    if chain_axis is None and (
        array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] > len(array) > 0)
    ):
        raise ValueError(f"x has shape {array.shape}, which is ambiguous: {_SPELLINGS}")
    runs, steps, *rest = (array := _runs_first("x", array, chain_axis)).shape
    return _Stack(array.reshape(runs * steps, int(np.prod(rest))), np.full(runs, steps))


def _runs_first(name: str, array: NDArray[Any], chain_axis: int | None) -> NDArray[Any]:
    if chain_axis is None:
        return array[None]
    if array.ndim < 2 or chain_axis not in range(-array.ndim, array.ndim):
        raise ValueError(
            f"chain_axis must be an axis of {name} other than time, got {chain_axis!r} "
            f"for shape {array.shape}"
        )
    return np.moveaxis(array, chain_axis, 0)


def _has_fields(x: Any) -> bool:
    if isinstance(x, Mapping):
        return not hasattr(x, "data_vars")
    return isinstance(x, tuple) and hasattr(x, "_asdict")


def _labelled(x: Any) -> Any:
    """Series, or xarray's arrays, as one object that keeps their clock; else None."""
    fields = dict(x if isinstance(x, Mapping) else x._asdict())
    if fields and all(isinstance(value, pd.Series) for value in fields.values()):
        return pd.DataFrame(fields)
    if fields and all(hasattr(value, "to_dataset") for value in fields.values()):
        import xarray as xr

        return xr.Dataset(fields)
    return None


def _variables(x: Any, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """The arrays in a dict or a named tuple, and in those within it."""
    for key, value in (x if isinstance(x, Mapping) else x._asdict()).items():
        if _has_fields(value):
            yield from _variables(value, f"{prefix}{key}.")
        elif value is not None and (array := as_array(value)).size:
            yield f"{prefix}{key}", array


def _stack_variables(arrays: dict[str, NDArray[Any]], chain_axis: int | None) -> _Stack:
    """Variables of shape (chains, draws, ...) if they all can be, with fewer chains than draws."""
    if not arrays:
        raise ValueError(_EMPTY)
    heads = {array.shape[:2] for array in arrays.values()}
    if chain_axis is None and len(heads) == 1 and len(head := heads.pop()) == 2:
        chain_axis = 0 if head[0] < head[1] else None
        first = next(iter(arrays.values())).reshape(*head, -1)[..., 0]
        if _follow_on(first if chain_axis == 0 else first.T):
            raise ValueError(
                f"the arrays in x start with the shape {head}, and the shorter axis moves as time "
                "does: pass chain_axis=0 for (chains, draws, ...) or 1 for (draws, chains, ...). "
                "One run is {name: array[None] ...} with chain_axis=0"
            )
    arrays = {name: _runs_first(repr(name), array, chain_axis) for name, array in arrays.items()}
    shapes = {array.shape[:2]: name for name, array in arrays.items()}
    if len(shapes) > 1 or len(next(iter(shapes))) < 2:
        found = ", ".join(f"{name!r} has {shape}" for shape, name in shapes.items())
        raise ValueError(f"the variables in x must have the same (runs, steps), but {found}")
    ((runs, steps),) = shapes
    flat = {name: array.reshape(runs * steps, *array.shape[2:]) for name, array in arrays.items()}
    return _Stack(pd.DataFrame(spread(flat)), np.full(runs, steps), chain_axis is not None)


def _xarray_table(x: Any) -> Table:
    if not hasattr(x, "data_vars"):
        names = (name for name in (x.name, "x", "value") if name not in (None, *x.coords, *x.dims))
        x = x.to_dataset(name=next(names, "x value"))
    elif hasattr(x, "to_dataset"):  # a node of a tree
        x = x.to_dataset()
    if "draw" in x.coords and "draw" not in x.sizes and x["draw"].ndim == 1:  # as az.extract gives
        stacked = x["draw"].dims[0]
        many = isinstance(x.indexes.get(stacked), pd.MultiIndex)
        x = x.unstack(stacked).sortby("draw") if many else x.swap_dims({stacked: "draw"})
    time = time_dimension(x) or (next(iter(x.sizes)) if len(x.sizes) == 1 else None)
    if time is None:
        raise ValueError(
            f"x must have the dimensions 'chain' and 'draw', or 'time', got {tuple(x.sizes)}; "
            "rename them"
        )
    return dataset_table("x", x, time, **_IN_MEMORY)


def _stack_list(items: list[Any]) -> _Stack:
    kinds = set(map(type, items))
    if items and all(map(_has_fields, items)):
        if not any(array.ndim for _, array in _variables(items[0])):  # a record for each step
            return _stack(pd.DataFrame(items), None)
        stacks = [_stack(item, None) for item in items]
        frames = [pd.DataFrame(stack.rows) for stack in stacks]
        return _stack_list(frames)._replace(lengths=np.concatenate([s.lengths for s in stacks]))
    if any(issubclass(kind, list | tuple | range) for kind in kinds):
        items = _nested_runs(items)
    elif not any(_holds_rows(kind) for kind in kinds):
        return _Stack(pd.DataFrame(pd.Series(items, dtype=object)), np.array([len(items)]))
    tables = [_as_run(item, number) for number, item in enumerate(items)]
    lengths = np.array([len(table) for table in tables])
    expected = _column_set(tables[0])
    for number, table in enumerate(tables):
        if _column_set(table) != expected:
            raise ValueError(
                f"runs of one chain must have the same columns, but run 0 has "
                f"{list(state_names(tables[0]))} and run {number} has {list(state_names(table))}"
            )
    if all(isinstance(table, np.ndarray) and table.dtype.kind in "iuf" for table in tables):
        stacked = np.concatenate(tables)
        square = np.ndim(items[0]) == 1 and lengths.min() == lengths.max() < len(lengths)
        if square and _follow_on(stacked.reshape(len(lengths), lengths[0])):
            raise ValueError(
                "x is a list of arrays, which means runs, but each follows on from the last as "
                "steps do: pass np.array(x) for the steps of one run, and add chain_axis=0 for runs"
            )
        return _Stack(stacked, lengths)
    if all(isinstance(table, np.ndarray) for table in tables):
        return _Stack(np.concatenate(tables, dtype=object), lengths)
    frames = [pd.DataFrame(table) for table in tables if len(table)] or [pd.DataFrame()]
    if frames[0].shape[1] == 1:
        frames = [frame.set_axis(frames[0].columns, axis=1) for frame in frames]
    plain = all(isinstance(frame.index, pd.RangeIndex) for frame in frames)
    return _Stack(pd.concat(frames, ignore_index=plain), lengths)


def _holds_rows(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def _follow_on(items: NDArray[Any]) -> bool:
    """Whether what would be read as runs are steps. As runs, those would look well mixed."""
    if items.shape[1] < 2 or len(items) <= 25 or items.dtype.kind != "f":  # too few to tell
        return False
    ranks = pd.DataFrame(items).rank()
    scores = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()
    # Runs may be sorted by their starts, but a step still says more of its own run's next one.
    between = (scores[1:, 1:] * scores[:-1, 1:]).mean(axis=0)
    within = np.abs((scores[:, 1:] * scores[:, :-1]).mean(axis=0))
    return bool((between > within + 5 / np.sqrt(len(items))).any())


def _nested_runs(items: list[Any]) -> list[NDArray[Any]]:
    """Nested lists are runs only where they cannot be the rows of a table."""
    if all(isinstance(item, list | tuple | range) for item in items):
        runs = [np.fromiter(item, object, len(item)) for item in items]
        sizes = {len(run) for run in runs}
        kind = pd.api.types.infer_dtype(np.concatenate(runs))
        if (kind == "string" and len(runs) < max(sizes)) or (
            kind in ("string", "integer", "boolean") and len(sizes) > 1
        ):
            return runs
    raise ValueError(
        "x is a nested list, whose items could be rows or runs: pass np.array(x) for the rows "
        "of one run, or [np.array(run) for run in x] for several runs"
    )


def _as_run(item: Any, number: int) -> Rows:
    if hasattr(item, "dims") and hasattr(item, "coords"):
        if "chain" in item.dims:
            raise ValueError(f"run {number} has chains of its own: join them with xarray.concat")
        if item.dims and (hasattr(item, "data_vars") or item.dims[0] in item.coords):
            table = _xarray_table(item)
            places = [name for name, role in table.roles.items() if role != "variable"]
            return table.cells.set_index(places) if places else table.cells
    if (frame := as_frame(item)) is not None:
        return frame
    array = as_array(item)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"run {number} must have shape (steps,) or (steps, columns), got {array.shape}"
        )
    return array[:, None] if array.ndim == 1 else array


def _column_set(rows: Rows) -> object:
    """What must agree between runs. A lone column needs no name to be matched."""
    return sorted(state_names(rows)) if rows.shape[1] > 1 else rows.shape[1]
