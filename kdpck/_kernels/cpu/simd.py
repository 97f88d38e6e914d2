"""Explicit SIMD vectors for Numba.

Numba's auto-vectorizer keeps neither accumulators in registers nor lane masks
in integers. These types lower to LLVM's generic vectors, which it compiles for any CPU.

Arithmetic operators work lane by lane, and are never fused or reordered. A
comparison gives a mask: an integer with one bit for each lane. Offsets count
elements from the start of a C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..source_digest import compute_source_digest

_SOURCE_DIGEST = compute_source_digest("kdpck._kernels.cpu")

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()  # Unlike LLVM's, these obey NUMBA_ENABLE_AVX.

HAS_AVX2 = "+avx2" in _FEATURES
HAS_AVX512 = "+avx512bw" in _FEATURES  # The subset of AVX-512 that has int16 products.
VECTOR_SIZE = 16 if HAS_AVX512 else 8
"""The float32 lanes of one register, and the side of the square tile of `transpose`."""

_I32 = ir.IntType(32)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache on disk if that is allowed."""
    # Numba invalidates a cache entry only if the kernel's own file changes, not an imported
    # constant or function. It names the cache files after __qualname__.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package nor the home directory is writable.
        return numba.njit(**options)(function)


def jit_inline(function: Callable[..., Any], inline: bool = True) -> Any:
    """Compile a function that kernels call. It has no reference counts, so it cannot allocate."""
    return numba.njit(
        forceinline=inline,
        _nrt=False,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        error_model="numpy",
    )(function)


def jit_subroutine(function: Callable[..., Any]) -> Any:
    """Like `jit_inline`, without inlining, for a long function with several call sites."""
    return jit_inline(function, inline=False)


def jit_allocator(function: Callable[..., Any]) -> Any:
    """Like `jit_subroutine`, with the reference counts that an allocation needs."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")(function)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _overload_binary(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Overload `function` for two vectors. A `result` type of None means their own type."""

    @type_callable(function)
    def infer_type(context: Any) -> Any:
        return lambda a, b: (result or a) if isinstance(a, Vector) and a == b else None

    @lower_builtin(function, Vector, Vector)
    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)


def _make_comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        is_integer = isinstance(a.type.element, ir.IntType)
        flags = (builder.icmp_signed if is_integer else builder.fcmp_ordered)(symbol, a, b)
        bits = builder.bitcast(flags, ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return emit


def _make_selection(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def minimum(a: Any, b: Any) -> Any:
    """Return the smaller value in each lane. Only compiled code can call this."""


def maximum(a: Any, b: Any) -> Any:
    """Return the larger value in each lane. Only compiled code can call this."""


_overload_binary(operator.add, None, ir.IRBuilder.fadd)
_overload_binary(operator.sub, None, ir.IRBuilder.fsub)
_overload_binary(operator.mul, None, ir.IRBuilder.fmul)
_overload_binary(operator.truediv, None, ir.IRBuilder.fdiv)
_overload_binary(minimum, None, _make_selection("<"))
_overload_binary(maximum, None, _make_selection(">"))
_overload_binary(operator.lt, types.int64, _make_comparison("<"))
_overload_binary(operator.le, types.int64, _make_comparison("<="))
_overload_binary(operator.eq, types.int64, _make_comparison("=="))


def emit_call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _get_type_suffix(vector: Vector) -> str:
    letter = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"v{vector.lanes}{letter}{vector.dtype.bitwidth}"


def _emit_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, n: int
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(array_type.dtype), n)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _unpack_mask(builder: Any, mask: Any, lanes: int) -> Any:
    bits = builder.trunc(mask, ir.IntType(lanes))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(order))(order))


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in each of its `lanes`."""
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        undefined = context.get_value_type(vector)(ir.Undefined)
        first = builder.insert_element(undefined, args[0], _I32(0))
        return shuffle(builder, first, undefined, [0] * vector.lanes)

    return vector(vector.dtype, lanes), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Read `lanes` elements."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, args[0], args[1], vector.lanes)
        return builder.load(pointer, align=1)

    return vector(array, types.intp, lanes), emit


@intrinsic(prefer_literal=True)
def load_partial(_: Any, array: Any, offset: Any, lanes: Any, count: Any) -> Any:
    """Like `load`, but only the first `count` elements are read; the others are zero."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, args[0], args[1], vector.lanes)
        llvm_type, one = context.get_value_type(vector), args[3].type(1)
        result, zeros = cgutils.alloca_once(builder, llvm_type), llvm_type(None)
        is_full = builder.icmp_signed("==", args[3], one.type(vector.lanes))
        with builder.if_else(is_full) as (unmasked, masked):
            with unmasked:  # Masked loads are slow on some CPUs when they miss the cache.
                builder.store(builder.load(pointer, align=1), result)
            with masked:
                mask = builder.sub(builder.shl(one, args[3]), one)
                operands = [pointer, _I32(1), _unpack_mask(builder, mask, vector.lanes), zeros]
                name = f"llvm.masked.load.{_get_type_suffix(vector)}.p0"
                builder.store(emit_call(builder, name, llvm_type, operands), result)
        return builder.load(result)

    return vector(array, types.intp, lanes, types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line of an element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, args[0], args[1], 1)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, _I32(0), _I32(3), _I32(1)])

    return types.none(array, types.intp), emit


@intrinsic
def make_opaque(_: Any, offset: Any) -> Any:
    """Return `offset`, as a value that LLVM cannot relate to its argument.

    LLVM turns a load, a `select` and a store at one address into a masked store, which takes
    many times longer on AMD's AVX2. Loading from an opaque offset prevents that.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(function_type, "", "=r,0", args, side_effect=False)

    return types.intp(types.intp), emit


@intrinsic
def to_float64(_: Any, a: Any) -> Any:
    """Return a vector of floats as float64."""
    signature = Vector(types.float64, a.lanes)(a)
    return signature, lambda c, builder, _, args: _emit_cast(c, builder, args[0], a, types.float64)


@intrinsic
def get_item(_: Any, array: Any, offset: Any) -> Any:
    """Read one element, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.load(builder.gep(data, [args[1]]))

    return array.dtype(array, types.intp), emit


def _emit_cast(context: Any, builder: Any, value: Any, vector: Vector, dtype: Any) -> Any:
    if dtype == vector.dtype:
        return value
    convert = builder.fptrunc if dtype.bitwidth < vector.dtype.bitwidth else builder.fpext
    return convert(value, context.get_value_type(Vector(dtype, vector.lanes)))


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector, converting floats to the array's dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, args[0], args[1], vector.lanes)
        builder.store(_emit_cast(context, builder, args[2], vector, array.dtype), pointer, align=1)

    return types.none(array, types.intp, vector), emit


@intrinsic
def store_masked(_: Any, array: Any, offset: Any, vector: Any, mask: Any) -> Any:
    """Like `store`, for the lanes in `mask`. The other elements are not written."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, array, args[0], args[1], vector.lanes)
        value = _emit_cast(context, builder, args[2], vector, array.dtype)
        name = f"llvm.masked.store.{_get_type_suffix(Vector(array.dtype, vector.lanes))}.p0"
        is_full = builder.icmp_signed("==", args[3], args[3].type((1 << vector.lanes) - 1))
        with builder.if_else(is_full) as (unmasked, masked):
            with unmasked:  # A masked store is slow on AMD's AVX2, and a branch a lane on Arm.
                builder.store(value, pointer, align=1)
            with masked:
                flags = _unpack_mask(builder, args[3], vector.lanes)
                emit_call(builder, name, ir.VoidType(), [value, pointer, _I32(1), flags])

    return types.none(array, types.intp, vector, types.int64), emit


def get_block_n(itemsize: int) -> int:
    """Return the lane count for which eight accumulators fit in registers."""
    return max(VECTOR_SIZE, 128 // itemsize if HAS_AVX512 else 0)


@intrinsic
def get_static_block_n(_: Any, array: Any) -> Any:
    """Return `get_block_n` the dtype of `array`, as a compile-time constant."""
    lanes = get_block_n(array.dtype.bitwidth // 8)
    return types.literal(lanes)(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def select(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """Take the lanes of `a` whose bit is set in `mask`, and the others from `b`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_unpack_mask(builder, args[0], a.lanes), args[1], args[2])

    return a(types.int64, a, a), emit


def _make_llvm_emitter(name: str, vector: Vector) -> Callable[..., Any]:
    name = f"llvm.{name}.{_get_type_suffix(vector)}"
    return lambda _c, builder, _s, args: emit_call(builder, name, args[0].type, list(args))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, fused where the CPU can. Not for exact squared distances."""
    return a(a, a, a), _make_llvm_emitter("fmuladd", a)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    """Return the square root of each lane."""
    return a(a), _make_llvm_emitter("sqrt", a)


@intrinsic
def sum_lanes(_: Any, a: Any) -> Any:
    """Sum the lanes pairwise."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, half = args[0], a.lanes // 2
        while half:
            halves = (shuffle(builder, total, total, [*range(i, i + half)]) for i in (0, half))
            total, half = builder.fadd(*halves), half // 2
        return builder.extract_element(total, _I32(0))

    return a.dtype(a), emit


@intrinsic
def count_lanes(_: Any, mask: Any) -> Any:
    """Count the lanes in a mask."""
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def find_first_lane(_: Any, mask: Any) -> Any:
    """Return the lowest lane in a mask that is not empty."""
    signature = types.int64(types.int64)
    return signature, lambda _c, builder, _s, args: builder.cttz(args[0], cgutils.true_bit)


def _get_exchange_orders(distance: int) -> list[list[int]]:
    """Return the two shuffles that exchange blocks between rows that are `distance` apart.

    Below a distance of 4 they interleave within 128 bits, which is one instruction on any CPU.
    """
    n = VECTOR_SIZE
    if distance < 4:
        pattern = [0, n, 1, n + 1] if distance == 1 else [0, 1, n, n + 1]
        low, shift = [i - i % 4 + pattern[i % 4] for i in range(n)], 2
    else:
        low, shift = [i + n - distance if i & distance else i for i in range(n)], distance
    return [low, [lane + shift for lane in low]]


@intrinsic
def transpose(_: Any, array: Any, offset: Any, stride: Any) -> Any:
    """Transpose in place a square tile of `VECTOR_SIZE` rows that are `stride` elements apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, start, step = args
        starts = [builder.add(start, builder.mul(step, step.type(i))) for i in range(VECTOR_SIZE)]
        pointers = [_emit_pointer(context, builder, array, data, i, VECTOR_SIZE) for i in starts]
        rows = [builder.load(pointer, align=1) for pointer in pointers]
        for distance in (1 << level for level in range(VECTOR_SIZE.bit_length() - 1)):
            for i in (i for i in range(VECTOR_SIZE) if not i & distance):
                rows[i], rows[i + distance] = [
                    shuffle(builder, rows[i], rows[i + distance], order)
                    for order in _get_exchange_orders(distance)
                ]
        for i, pointer in enumerate(pointers):  # Interleaving swaps the middle two of four rows.
            builder.store(rows[i - i % 4 + (0, 2, 1, 3)[i % 4]], pointer, align=1)

    return types.none(array, types.intp, types.intp), emit
