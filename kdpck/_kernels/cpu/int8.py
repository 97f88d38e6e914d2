"""Rows quantized to int8, whose products have four times the peak rate of float32 ones on x86.

A *word* is an int32 that holds four adjacent columns of one row. A row's *step* is the value of
one unit. x86 multiplies an unsigned by a signed word into two int16 sums, one for each *half* of
the word. So the left operand is offset by `MAX_CODE`, and the sums start from a *correction*
that cancels the offset. They may wrap around, provided that their final value fits in int16.
To ensure that, a row is a sequence of *chunks*, each one correction and up to `CHUNK_WORDS`
words, in which neither half has a norm above √32767.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._backend import Array
from ..._backend.indexing import cdiv
from ..prefilter import MAX_CODE, MAX_CODE_SQ_NORM, EncodedRows
from ..structures import UNDERFLOW, Float32Transform
from . import simd
from .panels import allocate_aligned, allocate_panel, as_readonly, fill_panel
from .quantization import emit_x86_products
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, load, maximum, multiply_add, splat

BLOCK_M, BLOCK_N = 4, 2 * VECTOR_SIZE
"""Left rows in a tile, and rows in a panel. The tile's sums take eight registers."""
CHUNK_WORDS = 32
MAX_HALF_NORM = math.sqrt(MAX_CODE_SQ_NORM) - math.sqrt(2 * CHUNK_WORDS) / 2 - 0.01
"""The norm of a chunk's half before rounding, which moves each value by at most 1/2."""
ERROR_RATIO = 1 / 72
"""The ratio of a row's quantization error to its norm for which the bounds are tightest."""

_WORDS, _FLOATS = simd.Vector(types.int32, BLOCK_N), simd.Vector(types.float32, BLOCK_N)
_LLVM_WORDS = ir.VectorType(ir.IntType(32), BLOCK_N)
_LLVM_HALVES = ir.VectorType(ir.IntType(16), 2 * BLOCK_N)


@intrinsic
def _add_byte_products(_: Any, unsigned: Any, signed: Any, halves: Any) -> Any:
    """Add to each int16 of `halves` the two products of the bytes at its position."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = emit_x86_products(builder, args[0], args[1], bits=8), args[2]
        total = builder.add(*(builder.bitcast(x, _LLVM_HALVES) for x in terms))
        return builder.bitcast(total, _LLVM_WORDS)

    return _WORDS(_WORDS, _WORDS, _WORDS), emit


@intrinsic
def _add_halves(_: Any, halves: Any, total: Any) -> Any:
    """Add both int16 of each word of `halves` to the float32 `total`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = emit_x86_products(builder, args[0], _LLVM_WORDS([0x10001] * BLOCK_N))
        return builder.fadd(builder.sitofp(sums, args[1].type), args[1])

    return _FLOATS(_WORDS, _FLOATS), emit


@intrinsic
def _round(_: Any, a: Any) -> Any:
    name = f"llvm.rint.v{BLOCK_N}f32"
    return a(a), lambda _c, builder, _s, args: simd.emit_call(builder, name, args[0].type, [*args])


@intrinsic
def _pack_fields(_: Any, fields: Any) -> Any:
    """Pack two or four vectors of whole numbers into words, each modulo its share of the bits."""
    bits = 32 // len(fields)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = _LLVM_WORDS([0] * BLOCK_N)
        for i in range(len(fields)):
            field = builder.fptosi(builder.extract_value(args[0], i), _LLVM_WORDS)
            field = builder.and_(field, _LLVM_WORDS([2**bits - 1] * BLOCK_N))
            words = builder.or_(words, builder.shl(field, _LLVM_WORDS([i * bits] * BLOCK_N)))
        return words

    return _WORDS(fields), emit


@jit_inline
def splat_float32(value: Any) -> Any:
    return splat(np.float32(value), BLOCK_N)


def allocate_encoded_rows(n: int, d: int) -> EncodedRows:
    n_panels, n_words = cdiv(n, BLOCK_N), cdiv(d, 4) + cdiv(d, 4 * CHUNK_WORDS)
    words = allocate_aligned(n_panels * n_words * BLOCK_N, np.int32)
    steps, norm_terms = np.empty((2, n_panels * BLOCK_N), np.float32)
    return EncodedRows(words.reshape(n_panels, n_words, BLOCK_N), steps, norm_terms)


def encode_rows(
    transform: Float32Transform, X: Array, relative_error: float, out: EncodedRows, start: int
) -> None:
    """With ``a = â + e`` and any ``t > 0``, ``2 e·b ≤ |e|² / t + t |b|²`` and ``-2 e·f ≤ |e|² +
    |f|²``. So a row's norm term can absorb its share of the error of ``2 â·b̂``.
    """
    factors = 1 - relative_error - ERROR_RATIO - 2.0**-20, (1.01 + relative_error) / ERROR_RATIO + 1
    _encode_kernel(
        (as_readonly(X), np.arange(len(X)), transform.origin, X.dtype.type(transform.scale)),
        (*map(np.float32, factors), transform.exact),
        allocate_panel(X.shape[1] + 4, BLOCK_N, np.float32),
        (out.words[start // BLOCK_N :], out.steps[start:], out.norm_terms[start:]),
    )


@jit_inline
def _load_squares(panel: Array, column: int) -> Any:
    values = load(panel, column * BLOCK_N, BLOCK_N)
    return values * values


@jit_inline
def _compute_steps(panel: Array, width: int) -> Any:
    """Return the smallest steps at which the codes of a panel fit, and its squared norms."""
    sq_norms = max_square = splat_float32(0)
    max_half = splat_float32(UNDERFLOW)
    for start in range(0, width, 4 * CHUNK_WORDS):
        low = high = splat_float32(0)
        for j in range(start, min(start + 4 * CHUNK_WORDS, width), 4):
            s0, s1 = _load_squares(panel, j), _load_squares(panel, j + 1)
            s2, s3 = _load_squares(panel, j + 2), _load_squares(panel, j + 3)
            low, high = low + (s0 + s1), high + (s2 + s3)
            max_square = maximum(max_square, maximum(maximum(s0, s1), maximum(s2, s3)))
        sq_norms, max_half = sq_norms + (low + high), maximum(max_half, maximum(low, high))
    by_norm = max_half / splat_float32(MAX_HALF_NORM**2)
    return simd.sqrt(maximum(by_norm, max_square / splat_float32(MAX_CODE**2))), sq_norms


@jit_inline
def _quantize_column(panel: Array, column: int, steps: Any, scales: Any) -> Any:
    """Return the codes of a column, and their squared errors."""
    values = load(panel, column * BLOCK_N, BLOCK_N)
    codes = _round(values * scales)
    errors = values - codes * steps
    return codes, errors * errors


@jit_kernel
def _encode_kernel(
    source: tuple[Any, ...], terms: tuple[Any, ...], panel: Array, out: tuple[Array, ...]
) -> None:
    (X, indices, origin, scale), (norm_factor, error_factor, is_exact) = source, terms
    (words, all_steps, norm_terms), (n, d) = out, X.shape
    width, offset, zero = d + -d % 4, 0, splat_float32(0)
    for start in range(0, n, BLOCK_N):
        fill_panel(panel, np.intp(BLOCK_N), X, indices, start, origin, scale)
        for j in range(d, width):
            simd.store(panel, j * BLOCK_N, zero)
        steps, sq_norms = _compute_steps(panel, width)
        steps = splat_float32(1) if is_exact else steps
        scales, sq_errors = splat_float32(1) / steps, zero
        for chunk_start in range(0, width, 4 * CHUNK_WORDS):
            correction_offset, low, high = offset, zero, zero
            for j in range(chunk_start, min(chunk_start + 4 * CHUNK_WORDS, width), 4):
                c0, e0 = _quantize_column(panel, j, steps, scales)
                c1, e1 = _quantize_column(panel, j + 1, steps, scales)
                c2, e2 = _quantize_column(panel, j + 2, steps, scales)
                c3, e3 = _quantize_column(panel, j + 3, steps, scales)
                sq_errors = sq_errors + ((e0 + e1) + (e2 + e3))
                low, high, offset = low + (c0 + c1), high + (c2 + c3), offset + BLOCK_N
                simd.store(words, offset, _pack_fields((c0, c1, c2, c3)))
            correction = low * splat_float32(-MAX_CODE), high * splat_float32(-MAX_CODE)
            simd.store(words, correction_offset, _pack_fields(correction))
            offset += BLOCK_N
        if not is_exact:
            slack = multiply_add(
                sq_errors, splat_float32(error_factor), splat_float32(4 * UNDERFLOW)
            )
            sq_norms = sq_norms * splat_float32(norm_factor) - slack
        simd.store(all_steps, start, steps)
        simd.store(norm_terms, start, sq_norms)


@jit_inline
def fill_left_operand(left: Array, words: Array, start: int, count: int) -> None:
    """Copy `count` rows from `start` on as unsigned words, to (n_tiles, n_words, `BLOCK_M`)."""
    n_words = words.shape[1]
    for i in range(left.shape[0] * BLOCK_M):
        row = start + min(i, count - 1)
        source = row // BLOCK_N * n_words * BLOCK_N + row % BLOCK_N
        for j in range(n_words):
            word = get_item(words, source + j * BLOCK_N) ^ 0x80808080  # Adds 128 to each byte.
            target = np.uintp(i // BLOCK_M), np.uintp(j), np.uintp(i % BLOCK_M)
            left[target] = word - (128 - MAX_CODE) * 0x01010101


@jit_inline
def multiply_panel(left: Array, tile: int, words: Array, panel: int) -> Any:
    """Return the products of the codes of ``left[tile]`` and ``words[panel]``, as float32."""
    n_words = words.shape[1]
    a, b = tile * n_words * BLOCK_M, panel * n_words * BLOCK_N
    t0 = t1 = t2 = t3 = splat_float32(0)
    for start in range(0, n_words, CHUNK_WORDS + 1):
        s0 = s1 = s2 = s3 = load(words, b + start * BLOCK_N, BLOCK_N)
        for j in range(start + 1, min(start + 1 + CHUNK_WORDS, n_words)):
            signed, offset = load(words, b + j * BLOCK_N, BLOCK_N), a + j * BLOCK_M
            s0 = _add_byte_products(splat(get_item(left, offset), BLOCK_N), signed, s0)
            s1 = _add_byte_products(splat(get_item(left, offset + 1), BLOCK_N), signed, s1)
            s2 = _add_byte_products(splat(get_item(left, offset + 2), BLOCK_N), signed, s2)
            s3 = _add_byte_products(splat(get_item(left, offset + 3), BLOCK_N), signed, s3)
        t0, t1 = _add_halves(s0, t0), _add_halves(s1, t1)
        t2, t3 = _add_halves(s2, t2), _add_halves(s3, t3)
    return t0, t1, t2, t3
