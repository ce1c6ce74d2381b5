"""Sixteen floats as one numba value, so that kernels can say what runs in parallel.

LLVM lowers ``Lanes`` to whatever vector unit the machine has, and reorders nothing. Arithmetic
works lane by lane and broadcasts a number; a comparison gives an integer with one bit per lane,
which is 0 where the lane is NaN. Each operation also has a line of NumPy, which stands in for it
when kernels are interpreted.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from markovshift._compiled import INTERPRETED, inlined

WIDTH = 16
WIDE_VECTORS = bool(binding.get_host_cpu_features().get("avx512f"))

_LOOKAHEAD = 24  # rows in flight: enough to hide the wait for memory
_LANE_BITS = 1 << np.arange(WIDTH)
_SET_BITS = b"".join(bytes(i for i in range(8) if byte >> i & 1).ljust(8) for byte in range(256))
_BITS = ir.IntType(WIDTH)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


class Lanes(types.Type):
    """The numba type of WIDTH values of one precision."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


_lanes = Lanes(types.float64)
_singles = Lanes(types.float32)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        number = manager.lookup(numba_type.dtype).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(number, WIDTH))


class _PlainLanes(np.ndarray):
    """Lanes outside numba."""

    def __le__(self, other: Any) -> Any:
        return int(_LANE_BITS @ np.less_equal(np.asarray(self), np.asarray(other)))

    def __lt__(self, other: Any) -> Any:
        return int(_LANE_BITS @ np.less(np.asarray(self), np.asarray(other)))

    def __gt__(self, other: Any) -> Any:
        return int(_LANE_BITS @ np.greater(np.asarray(self), np.asarray(other)))

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other  # lanes are values


def _plain(values: Any) -> _PlainLanes:
    return np.full(WIDTH, values, np.result_type(values, 0.0)).view(_PlainLanes)


def _span(array: Any, index: tuple[int, ...]) -> Any:
    start = np.ravel_multi_index(index, array.shape)
    return array.reshape(-1)[start : start + WIDTH]


def _intrinsic(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate the code that emits an operation, given the operation in NumPy."""
    return lambda emitter: plain if INTERPRETED else extending.intrinsic(emitter)


def _shuffle(builder: Any, vector: Any, order: Any) -> Any:
    indices = ir.Constant(ir.VectorType(_INT32, len(order)), list(order))
    return builder.shuffle_vector(vector, vector, indices)


def _broadcast(builder: Any, value: Any, width: int = WIDTH) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return _shuffle(builder, first, [0] * width)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(sign, a, b), _BITS), _INT64)

    return emit


def _define(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Teach numba a binary ``function`` of lanes, or of lanes and a float."""
    pairs = {
        pair: result or kind
        for kind in (_lanes, _singles)
        for pair in [(kind, kind), (kind, kind.dtype), (kind.dtype, kind)]
    }

    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda a, b: pairs.get((a, b))

    for pair in pairs:

        @lower_builtin(function, *pair)
        def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *(_broadcast(builder, value) for value in values))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.le, _comparison("<="), types.int64)
_define(operator.lt, _comparison("<"), types.int64)
_define(operator.gt, _comparison(">"), types.int64)


@type_callable(operator.getitem)
def _type_lane(context: Any) -> Any:
    return lambda lanes, lane: types.float64 if lanes == _lanes else None


@lower_builtin(operator.getitem, _lanes, types.int64)
def _read_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, given its result's type and ``emit(builder, *values)``."""
    return result, lambda context, builder, signature, values: emit(builder, *values)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


@_intrinsic(lambda array, index: _plain(_span(array, index)))
def load(typing: Any, array: Any, index: Any) -> Any:
    """The WIDTH values of a C-contiguous array that start at the tuple ``index``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return Lanes(array.dtype)(array, index), emit


@_intrinsic(lambda array, index, lanes: np.copyto(_span(array, index), lanes))
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The reverse of ``load``. It rounds to the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(Lanes(array.dtype))
        rounded = values[2] if values[2].type == kind else builder.fptrunc(values[2], kind)
        builder.store(rounded, _address(context, builder, signature, values), align=4)

    return types.void(array, index, lanes), emit


@_intrinsic(lambda array, index: None)
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line of ``array[index]``, which need not be in bounds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, read, keep_close, data])

    return types.void(array, index), emit


@_intrinsic(_plain)
def splat(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    kind = _singles if value == types.float32 else _lanes
    return _operation(kind(kind.dtype), _broadcast)


@_intrinsic(lambda bits, chosen, other: _plain(np.where(bits & _LANE_BITS, chosen, other)))
def where(typing: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """``chosen`` in the lanes whose bit is set, and ``other`` in the rest."""

    def emit(builder: Any, bits: Any, chosen: Any, other: Any) -> Any:
        mask = builder.bitcast(builder.trunc(bits, _BITS), ir.VectorType(ir.IntType(1), WIDTH))
        return builder.select(mask, _broadcast(builder, chosen), _broadcast(builder, other))

    kind = _singles if _singles in (chosen, other) else _lanes
    return _operation(kind(types.int64, chosen, other), emit)


@_intrinsic(lambda a, b: where(a > b, a, b))
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and ``b`` where either is NaN."""
    return _operation(a(a, b), _larger)


@_intrinsic(lambda a, b: where(a < b, a, b))
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane, and ``b`` where either is NaN."""
    return _operation(a(a, b), _smaller)


@_intrinsic(lambda base, lanes: base + lanes * lanes)
def add_square(typing: Any, base: Any, lanes: Any) -> Any:
    """base + lanes², fused into one instruction where the machine has it."""

    return _operation(_lanes(base, lanes), lambda builder, a, b: _call(builder, "fmuladd", b, b, a))


@_intrinsic(lambda base, a, b: base + a * b)
def add_product(typing: Any, base: Any, a: Any, b: Any) -> Any:
    """base + a·b, fused likewise."""
    return _operation(
        base(base, a, b), lambda builder, base, a, b: _call(builder, "fmuladd", a, b, base)
    )


@_intrinsic(np.sqrt)
def square_root(typing: Any, lanes: Any) -> Any:
    """The square root in each lane."""
    return _operation(_lanes(lanes), lambda builder, a: _call(builder, "sqrt", a))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    vector = vectors[0].type
    kind = ir.FunctionType(vector, [vector] * len(vectors))
    name += f".v{WIDTH}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, vectors)


def _reduction(combine: Callable[..., Any], plain: np.ufunc) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            halves = (_shuffle(builder, vector, range(at, at + half)) for at in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _INT32(0))

    define = _intrinsic(lambda lanes: plain.reduce(np.asarray(lanes)))
    return define(lambda typing, lanes: _operation(lanes.dtype(lanes), emit))


total = _reduction(ir.IRBuilder.fadd, np.add)
lowest = _reduction(_smaller, np.fmin)
highest = _reduction(_larger, np.fmax)


@_intrinsic(lambda bits: int(bits & -bits).bit_length() - 1)
def first_bit(typing: Any, bits: Any) -> Any:
    """The lowest lane whose bit is set."""
    return _operation(
        types.int64(types.int64), lambda builder, bits: builder.cttz(bits, cgutils.true_bit)
    )


@_intrinsic(lambda bits: int(bits).bit_count())
def bit_count(typing: Any, bits: Any) -> Any:
    """How many lanes have their bit set."""
    return _operation(types.int64(types.int64), ir.IRBuilder.ctpop)


def _list_plainly(array: Any, size: int, first: int, bits: int) -> int:
    lanes = np.flatnonzero(bits & _LANE_BITS)
    array[size : size + len(lanes)] = first + lanes
    return size + len(lanes)


@_intrinsic(_list_plainly)
def list_lanes(typing: Any, array: Any, size: Any, first: Any, bits: Any) -> Any:
    """Append ``first`` + each chosen lane to a list of ``size`` uint32, and return its new size.

    It takes no branch, and may overwrite the next WIDTH places.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = context.make_array(array)(context, builder, values[0])
        size, first, bits = values[1:]
        table = context.insert_const_bytes(builder.module, _SET_BITS, name="set_bits")
        table = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
        eight = ir.VectorType(_INT32, 8)
        for half in (0, 8):
            byte = builder.and_(builder.lshr(bits, _INT64(half)), _INT64(255))
            lanes = builder.zext(builder.load(builder.gep(table, [byte]), align=1), eight)
            start = _broadcast(builder, builder.trunc(builder.add(first, _INT64(half)), _INT32), 8)
            end = builder.bitcast(builder.gep(places.data, [size]), eight.as_pointer())
            builder.store(builder.add(start, lanes), end, align=4)
            size = builder.add(size, builder.ctpop(byte))
        return size

    return types.int64(array, types.int64, types.int64, types.int64), emit


@inlined
def unsigned_range(start: int, stop: int) -> range:
    """numba checks every signed index for a negative one."""
    return range(np.uint64(start), np.uint64(stop))


@inlined
def fetch_ahead(table: Any, rows: Any, i: int) -> None:
    """In a loop that reads ``table[rows[i]]``, ask for a row that it will need shortly."""
    row = rows[min(i + _LOOKAHEAD, len(rows) - 1)]
    prefetch(table, (row, 0))
    prefetch(table, (row, table.shape[1] - 1))
