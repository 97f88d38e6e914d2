"""Powers of float64 vectors. LLVM would call the C library once for each lane."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import simd
from .simd import jit_inline, multiply_add, splat

MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
ROUNDING_SHIFT = 1.5 * 2.0**MANTISSA_BITS
"""Adding this rounds a small float to an integer, which is then in the low bits."""
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SHIFT_BITS = int(np.float64(ROUNDING_SHIFT).view(np.int64))

LOG2_SERIES = tuple(2 / math.log(2) / (2 * i + 1) for i in reversed(range(10)))
"""log2(x) / s as a polynomial in s², where s = (x - 1) / (x + 1) is at most 0.172."""
EXP2_SERIES = tuple(math.log(2) ** i / math.factorial(i) for i in reversed(range(14)))
"""2 ** x as a polynomial, for x between -1/2 and 1/2."""


@intrinsic
def get_lane_count(_: Any, vector: Any) -> Any:
    """Return the lanes of a vector, as a compile-time constant."""
    lanes = vector.lanes
    return types.literal(lanes)(vector), lambda context, *_: context.get_constant(types.intp, lanes)


def _get_bits(builder: Any, vector: Any) -> tuple[Any, Any]:
    """Return the bits of a vector, and a function that makes integer constants like them."""
    integers = ir.VectorType(ir.IntType(64), vector.type.count)
    return builder.bitcast(vector, integers), lambda value: integers([value] * integers.count)


@intrinsic
def _split_exponent(_: Any, x: Any) -> Any:
    """Return a mantissa between √½ and √2, and the exponent plus `EXPONENT_BIAS` and the shift."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, constant = _get_bits(builder, args[0])
        bits = builder.add(bits, constant((EXPONENT_BIAS << MANTISSA_BITS) - _SQRT_HALF_BITS))
        mantissa = builder.and_(bits, constant((1 << MANTISSA_BITS) - 1))
        mantissa = builder.add(mantissa, constant(_SQRT_HALF_BITS))
        exponent = builder.add(builder.lshr(bits, constant(MANTISSA_BITS)), constant(_SHIFT_BITS))
        parts = [builder.bitcast(part, args[0].type) for part in (mantissa, exponent)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(x, 2)(x), emit


@intrinsic
def _make_power_of_two(_: Any, shifted: Any) -> Any:
    """Return 2 to the power of an integer, given that integer plus `ROUNDING_SHIFT`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, constant = _get_bits(builder, args[0])
        bits = builder.shl(builder.add(bits, constant(EXPONENT_BIAS)), constant(MANTISSA_BITS))
        return builder.bitcast(bits, args[0].type)

    return shifted(shifted), emit


@jit_inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Evaluate the odd and the even terms apart, which halves the latency."""
    lanes, square = get_lane_count(x), x * x
    odd, even = splat(coefficients[0], lanes), splat(coefficients[1], lanes)
    for i in range(2, len(coefficients), 2):
        odd = multiply_add(odd, square, splat(coefficients[i], lanes))
        even = multiply_add(even, square, splat(coefficients[i + 1], lanes))
    return multiply_add(odd, x, even)


@jit_inline
def raise_to_fraction(x: Any, fraction: float) -> Any:
    """Return ``x ** fraction`` for 0 < `fraction` < 1. An `x` of 0 counts as 2**-1023."""
    lanes = get_lane_count(x)
    one, shift = splat(1.0, lanes), splat(ROUNDING_SHIFT, lanes)
    mantissa, exponent = _split_exponent(x)
    exponent = exponent - splat(ROUNDING_SHIFT + EXPONENT_BIAS, lanes)
    ratio = (mantissa - one) / (mantissa + one)
    log2 = multiply_add(ratio, _evaluate_polynomial(LOG2_SERIES, ratio * ratio), exponent)
    log2 = log2 * splat(fraction, lanes)
    shifted = log2 + shift
    return _evaluate_polynomial(EXP2_SERIES, log2 - (shifted - shift)) * _make_power_of_two(shifted)


@jit_inline
def raise_to_power(x: Any, whole: int, fraction: float) -> Any:
    """Return ``x ** (whole + fraction)`` for `whole` ≥ 1. Small integer results are exact."""
    result = x if whole & 1 else splat(1.0, get_lane_count(x))
    if fraction == 0.5:
        result = result * simd.sqrt(x)
    elif fraction:
        result = result * raise_to_fraction(x, fraction)
    while whole > 1:
        x, whole = x * x, whole >> 1
        if whole & 1:
            result = result * x
    return result
