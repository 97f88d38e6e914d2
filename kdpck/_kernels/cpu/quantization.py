"""Products of int16 values, which have twice the peak rate of float32 ones on x86.

A *word* is an int32 that holds two adjacent columns.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import simd
from .simd import VECTOR_SIZE, emit_call, shuffle

_ROUNDING_OFFSET = 1.5 * 2.0**23
"""Adding this to a small float32 rounds it to an integer, which is then in the low bits."""
_X86_INSTRUCTIONS = {
    8: "llvm.x86.avx512.pmaddubs.w.512" if simd.HAS_AVX512 else "llvm.x86.avx2.pmadd.ub.sw",
    16: "llvm.x86.avx512.pmaddw.d.512" if simd.HAS_AVX512 else "llvm.x86.avx2.pmadd.wd",
}


def emit_x86_products(builder: Any, a: Any, b: Any, bits: int = 16) -> Any:
    """Sum adjacent products of the `bits`-wide integers in one or two registers of words."""
    operand_type = ir.VectorType(ir.IntType(bits), 32 * VECTOR_SIZE // bits)
    result_type, products = ir.VectorType(ir.IntType(2 * bits), operand_type.count // 2), []
    for start in range(0, a.type.count, VECTOR_SIZE):
        registers = [shuffle(builder, x, x, [*range(start, start + VECTOR_SIZE)]) for x in (a, b)]
        operands = [builder.bitcast(x, operand_type) for x in registers]
        result = emit_call(builder, _X86_INSTRUCTIONS[bits], result_type, operands)
        products.append(builder.bitcast(result, registers[0].type))
    return shuffle(builder, products[0], products[-1], [*range(a.type.count)])


def _emit_generic_products(builder: Any, a: Any, b: Any) -> Any:
    half_bits = a.type([16] * a.type.count)
    low = (builder.ashr(builder.shl(x, half_bits), half_bits) for x in (a, b))
    high = (builder.ashr(x, half_bits) for x in (a, b))
    return builder.add(builder.mul(*low), builder.mul(*high))


@intrinsic
def add_pair_products(_: Any, a: Any, b: Any, total: Any) -> Any:
    """Return ``total + a.low * b.low + a.high * b.high``, for the int16 halves of each word."""
    emit_products = emit_x86_products if simd.HAS_AVX2 else _emit_generic_products

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(args[2], emit_products(builder, *args[:2]))

    return total(total, total, total), emit


@intrinsic
def to_float32(_: Any, integers: Any) -> Any:
    llvm_type = ir.VectorType(ir.FloatType(), integers.lanes)
    signature = simd.Vector(types.float32, integers.lanes)(integers)
    return signature, lambda _c, builder, _s, args: builder.sitofp(args[0], llvm_type)


@intrinsic
def pack_words(_: Any, low: Any, high: Any) -> Any:
    """Round two vectors of float32 values, which must fit in int16, into one of words."""
    lanes = low.lanes
    words = ir.VectorType(ir.IntType(32), lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = args[0].type([_ROUNDING_OFFSET] * lanes)
        low, high = (builder.bitcast(builder.fadd(x, offset), words) for x in args)
        low = builder.and_(low, words([0xFFFF] * lanes))
        return builder.or_(low, builder.shl(high, words([16] * lanes)))

    return simd.Vector(types.int32, lanes)(low, high), emit
