"""The steps of a squared distance, for each norm order.

A kernel takes the result of `get_norm`, whose type selects the instructions. So one source
serves every order, and an order is compiled only when it is used.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..portable.norms import (
    BOX_BOUND_FACTOR,
    INNER_PRODUCT,
    MAX_POWER_EXPONENT,
    ROOT_SPLITTER,
    ROOT_TOLERANCE,
)
from . import simd
from .powers import get_lane_count, raise_to_fraction, raise_to_power
from .simd import VECTOR_SIZE, emit_call, get_item, jit_subroutine, load, select, splat

MAX_ORDER = 2.0**52
"""Every higher order gives the same float64 distances."""
MIN_SCALE = 2.0**-1000
"""Has a finite reciprocal. The square of any smaller difference is zero."""


class Manhattan(NamedTuple):
    p: float


class Chebyshev(NamedTuple):
    p: float


class InnerProduct(NamedTuple):
    p: float


class Minima(NamedTuple):
    """Not a norm: the sum of the smaller values, from which a scan estimates `Manhattan`."""

    p: float


class Minkowski(NamedTuple):
    whole: int
    """The integer part of the order."""
    fraction: float
    reciprocal: float
    limit: float
    """Differences are not rescaled if the largest is between this and its reciprocal."""


Norm = Manhattan | Chebyshev | InnerProduct | Minkowski | None
"""None is the Euclidean norm, which costs the least to dispatch."""


@lru_cache(64)
def get_norm(p: float) -> Norm:
    if p == 2:
        return None
    if p > MAX_ORDER:
        return Chebyshev(math.inf)
    if p in (1, INNER_PRODUCT):
        return Manhattan(1.0) if p == 1 else InnerProduct(INNER_PRODUCT)
    return Minkowski(math.floor(p), p % 1.0, 1 / p, 2.0 ** (MAX_POWER_EXPONENT / p))


def _get_class(norm: Any) -> type | None:
    return getattr(norm, "instance_class", None)


def _emit_llvm_call(builder: Any, name: str, *args: Any) -> Any:
    """Call an LLVM function whose arguments and result are vectors of one type."""
    vector = args[0].type
    bits = 64 if isinstance(vector.element, ir.DoubleType) else 32
    return emit_call(builder, f"llvm.{name}.v{vector.count}f{bits}", vector, list(args))


def _emit_term(builder: Any, kind: type | None, a: Any, b: Any) -> Any:
    if kind is InnerProduct:
        return builder.fmul(builder.fneg(a), b)
    if kind is Minima:
        return builder.select(builder.fcmp_ordered("<", a, b), a, b)
    diff = builder.fsub(a, b)
    return builder.fmul(diff, diff) if kind is None else _emit_llvm_call(builder, "fabs", diff)


def _emit_combination(builder: Any, kind: type | None, total: Any, term: Any) -> Any:
    if kind in (Chebyshev, Minkowski):
        return builder.select(builder.fcmp_ordered(">", total, term), total, term)
    return builder.fadd(total, term)


@intrinsic
def compute_term(_: Any, norm: Any, a: Any, b: Any) -> Any:
    """Return the term of one column, for `combine`."""
    kind = _get_class(norm)
    return a(norm, a, a), lambda _c, builder, _s, args: _emit_term(builder, kind, *args[1:])


@intrinsic
def combine(_: Any, norm: Any, total: Any, term: Any) -> Any:
    """Add a term to a total that starts at zero. `Minkowski` only finds the largest term."""
    kind, signature = _get_class(norm), total(norm, total, total)
    return signature, lambda _c, builder, _s, args: _emit_combination(builder, kind, *args[1:])


@intrinsic(prefer_literal=True)
def fold_lanes(_: Any, norm: Any, totals: Any, lanes: Any) -> Any:
    """Combine the halves of partial `totals`, until as many as `lanes` remain."""
    kind, result = _get_class(norm), simd.Vector(totals.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, half = args[1], totals.lanes // 2
        while half >= result.lanes:
            halves = (simd.shuffle(builder, total, total, [*range(i, i + half)]) for i in (0, half))
            total, half = _emit_combination(builder, kind, *halves), half // 2
        return total

    return result(norm, totals, lanes), emit


def _make_accumulator(allow_fma: bool) -> Any:
    @intrinsic
    def accumulate(_: Any, norm: Any, total: Any, a: Any, b: Any) -> Any:
        kind = _get_class(norm)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            total, a, b = args[1:]
            if not allow_fma or kind not in (None, InnerProduct):
                return _emit_combination(builder, kind, total, _emit_term(builder, kind, a, b))
            factors = (a, builder.fneg(b)) if kind else (builder.fsub(a, b),) * 2
            return _emit_llvm_call(builder, "fmuladd", *factors, total)

        return total(norm, total, total, total), emit

    return accumulate


add_term = _make_accumulator(allow_fma=False)
"""``add_term(norm, total, a, b)`` is ``combine(norm, total, compute_term(norm, a, b))``."""
add_approximate_term = _make_accumulator(allow_fma=True)
"""Like `add_term`, with a fused multiply-add where there is a product."""


@intrinsic
def is_euclidean(_: Any, norm: Any) -> Any:
    """Return a compile-time constant."""
    value = _get_class(norm) is None
    return types.boolean(norm), lambda context, *_: context.get_constant(types.boolean, value)


@intrinsic
def needs_second_pass(_: Any, norm: Any) -> Any:
    """Return, as a compile-time constant, whether `finish` reads the operands again."""
    value = _get_class(norm) is Minkowski
    return types.boolean(norm), lambda context, *_: context.get_constant(types.boolean, value)


@intrinsic
def finish(typing_context: Any, norm: Any, total: Any, operands: Any) -> Any:
    """Return the squared distances for the `total` of all columns.

    `operands` is ``(panel, lane, low, high, offset, stride, d)``: a float64 panel of `VECTOR_SIZE`
    lanes, the first lane of `total`, and the box whose column ``j`` is at ``offset + j * stride``.
    A row is a box whose corners are equal. For any other, the result is a lower bound.
    """
    kind = _get_class(norm)
    if kind is Minkowski:
        function = typing_context.resolve_value_type(_compute_minkowski)
        call = function.get_call_type(typing_context, (norm, total, operands), {})

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if kind is Minkowski:
            return context.get_function(function, call)(builder, args)
        return args[1] if kind in (None, InnerProduct) else builder.fmul(args[1], args[1])

    return total(norm, total, operands), emit


@jit_subroutine
def _compute_minkowski(norm: Minkowski, largest: Any, operands: tuple[Any, ...]) -> Any:
    """Follow `reduce_columns`, given the `largest` absolute differences."""
    (panel, lane, low, high, offset, stride, d), lanes = operands, get_lane_count(largest)
    zero, one = splat(0.0, lanes), splat(1.0, lanes)
    is_ordinary = (splat(1 / norm.limit, lanes) < largest) & (largest < splat(norm.limit, lanes))
    scale = select(is_ordinary, one, simd.maximum(largest, splat(MIN_SCALE, lanes)))
    factor, total, is_row = one / scale, zero, True
    for j in range(d):
        values, index = load(panel, j * VECTOR_SIZE + lane, lanes), offset + j * stride
        a, b = np.float64(get_item(low, index)), np.float64(get_item(high, index))
        diff = simd.maximum(simd.maximum(splat(a, lanes) - values, values - splat(b, lanes)), zero)
        total = total + raise_to_power(diff * factor, norm.whole, norm.fraction)
        is_row &= a == b
    root = raise_to_fraction(total, norm.reciprocal) * scale
    split = root * splat(ROOT_SPLITTER, lanes)
    root = split - (split - root)
    if not is_row:
        root = root * splat(BOX_BOUND_FACTOR, lanes)
    # The comparison is false for NaN, which an empty box gives.
    root = select(largest * splat(ROOT_TOLERANCE, lanes) < root, root, largest)
    return root * root
