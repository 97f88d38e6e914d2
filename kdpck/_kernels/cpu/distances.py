"""Distances from direct differences, which do not cancel as matrix products do."""

import math
from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..portable import distances as portable
from ..portable.norms import FAST_ORDERS
from ..structures import DistanceEpilogue
from . import norms, simd
from .norms import Norm, add_approximate_term, add_term, combine, finish, get_norm
from .panels import allocate_aligned, allocate_panel, as_readonly, fill_panel, round_up
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, load, splat, store

EXACT_BLOCK_M = 4
"""Rows of `A` in a float64 tile. Independent sums hide the latency of adding in column order."""
BLOCK_M = 8
"""Rows of `A` in a tile of `compute_distances`, with an accumulator for each."""
BLOCK_K = 64
"""Features in one partial sum of `compute_distances`, which limits its rounding error."""
MIN_SIMD_FEATURES = 6
"""Features from which paired distances are vectorized."""
MIN_FLOAT32_ABS = 2.0**-26
"""The squared difference of distinct float32 values of this magnitude cannot underflow."""


def compute_sq_distances(kernels: Kernels, A: Array, B: Array) -> Array:
    m, (n, d) = len(A), B.shape
    out = np.empty((round_up(m, EXACT_BLOCK_M), round_up(n, VECTOR_SIZE)))
    scratch = np.arange(n), np.zeros(d, B.dtype), allocate_panel(d, VECTOR_SIZE, np.float64)
    _sq_distances_kernel(get_norm(kernels.p), as_readonly(A), as_readonly(B), scratch, out)
    return out[:m, :n]


@jit_inline
def _broadcast(A: Array, offset: int) -> Any:
    return splat(np.float64(get_item(A, offset)), VECTOR_SIZE)


@jit_inline
def _compute_exact_tile(norm: Norm, A: Array, start: int, panel: Array) -> Any:
    m, d = A.shape
    a0, a1 = start * d, min(start + 1, m - 1) * d
    a2, a3 = min(start + 2, m - 1) * d, min(start + 3, m - 1) * d
    s0 = s1 = s2 = s3 = splat(0.0, VECTOR_SIZE)
    for j in range(d):
        column = load(panel, j * VECTOR_SIZE, VECTOR_SIZE)
        s0 = add_term(norm, s0, _broadcast(A, a0 + j), column)
        s1 = add_term(norm, s1, _broadcast(A, a1 + j), column)
        s2 = add_term(norm, s2, _broadcast(A, a2 + j), column)
        s3 = add_term(norm, s3, _broadcast(A, a3 + j), column)
    return (
        finish(norm, s0, (panel, 0, A, A, a0, 1, d)),
        finish(norm, s1, (panel, 0, A, A, a1, 1, d)) if a1 > a0 else s1,
        finish(norm, s2, (panel, 0, A, A, a2, 1, d)) if a2 > a1 else s2,
        finish(norm, s3, (panel, 0, A, A, a3, 1, d)) if a3 > a2 else s3,
    )


@jit_kernel
def _sq_distances_kernel(
    norm: Norm, A: Array, B: Array, scratch: tuple[Array, ...], out: Array
) -> None:
    (indices, zeros, panel), n = scratch, out.shape[1]
    for b_start in range(0, n, VECTOR_SIZE):
        fill_panel(panel, np.intp(VECTOR_SIZE), B, indices, b_start, zeros, B.dtype.type(1))
        for a_start in range(0, A.shape[0], EXACT_BLOCK_M):
            offset = a_start * n + b_start
            for total in _compute_exact_tile(norm, A, a_start, panel):
                store(out, offset, total)
                offset += n


def compute_paired_sq_distances(kernels: Kernels, A: Array, i: Array, B: Array, j: Array) -> Array:
    out, d = np.empty(len(i)), VECTOR_SIZE if kernels.p in FAST_ORDERS else A.shape[1] + VECTOR_SIZE
    terms = allocate_aligned(d * VECTOR_SIZE + 1, np.float64)
    _paired_sq_distances_kernel(get_norm(kernels.p), *map(as_readonly, (A, i, B, j)), terms, out)
    return out


@jit_kernel
def _paired_sq_distances_kernel(
    norm: Norm, A: Array, a_indices: Array, B: Array, b_indices: Array, terms: Array, out: Array
) -> None:
    d, n = A.shape[1], out.size
    if d < MIN_SIMD_FEATURES and norms.is_euclidean(norm):
        for i in range(n):
            a, b, sq_distance = get_item(a_indices, i) * d, get_item(b_indices, i) * d, 0.0
            for j in range(d):
                diff = np.float64(get_item(A, a + j)) - np.float64(get_item(B, b + j))
                sq_distance += diff * diff
            out[i] = sq_distance
    else:
        measure_pairs(norm, A, a_indices, B, b_indices, n, terms, out)


@jit_inline
def measure_pairs(
    norm: Norm, A: Array, a_indices: Array, B: Array, b_indices: Array, n: int, terms: Array,
    out: Array,
) -> None:  # fmt: skip
    """Store the squared distances of the first `n` pairs in `out`.

    Terms are computed along rows and transposed, so that each pair is summed in one lane.
    `terms` holds a square tile of them, or all for a second pass, and ends with a zero.
    """
    d = A.shape[1]
    for start in range(0, n, VECTOR_SIZE):
        total, n_pairs = splat(0.0, VECTOR_SIZE), min(VECTOR_SIZE, n - start)
        for j in range(0, d, VECTOR_SIZE):
            width = min(VECTOR_SIZE, d - j)
            tile = j * VECTOR_SIZE if norms.needs_second_pass(norm) else 0
            for i in range(n_pairs):
                a, b = get_item(a_indices, start + i) * d, get_item(b_indices, start + i) * d
                left = simd.to_float64(simd.load_partial(A, a + j, VECTOR_SIZE, width))
                right = simd.to_float64(simd.load_partial(B, b + j, VECTOR_SIZE, width))
                simd.prefetch(B, get_item(b_indices, min(start + VECTOR_SIZE + i, n - 1)) * d + j)
                store(terms, tile + i * VECTOR_SIZE, norms.compute_term(norm, left, right))
            simd.transpose(terms, tile, VECTOR_SIZE)
            for i in range(width):
                total = combine(norm, total, load(terms, tile + i * VECTOR_SIZE, VECTOR_SIZE))
        total = finish(norm, total, (terms, 0, terms, terms, terms.size - 1, 0, d))
        simd.store_masked(out, start, total, (1 << n_pairs) - 1)


def compute_distances(
    kernels: Kernels, A: Array, B: Array, epilogue: DistanceEpilogue, out: Array
) -> None:
    """Compute in the dtype of the operands, or in float64 if float32 could underflow."""
    if kernels.p not in FAST_ORDERS:
        portable.compute_distances(kernels, A, B, epilogue, out)
        return
    (n, d), dtype, block_n = B.shape, B.dtype, simd.get_block_n(B.itemsize)
    # float32 is scaled to the top of its range, so that small differences do not underflow.
    scale = 2.0 ** min(50 - math.frexp(epilogue.max_abs)[1], 60) if dtype == np.float32 else 1
    factor = epilogue.factor / (scale if epilogue.take_sqrt else scale * scale)
    panels = allocate_aligned(round_up(n, block_n) * d + VECTOR_SIZE * block_n, dtype)
    sums = allocate_aligned(BLOCK_M * block_n, dtype)
    scratch = np.arange(n), np.zeros(d, dtype), panels, np.zeros(BLOCK_M * d, dtype), sums
    scalars = dtype.type(scale), dtype.type(factor), epilogue.take_sqrt
    pointer, stride = out[0, :1], out.strides[0] // out.itemsize
    operands = get_norm(kernels.p), as_readonly(A), as_readonly(B)
    if not _distances_kernel(*operands, scratch, scalars, pointer, stride):
        compute_distances(kernels, A.astype(np.float64), B.astype(np.float64), epilogue, out)


@jit_inline
def _add_column(norm: Norm, total: Any, a_tile: Array, offset: int, column: Any) -> Any:
    value = splat(get_item(a_tile, offset), simd.get_static_block_n(a_tile))
    return add_approximate_term(norm, total, value, column)


@jit_inline
def _compute_partial_sums(norm: Norm, a_tile: Array, d: int, panel: Array, start: int) -> Any:
    block_n = simd.get_static_block_n(a_tile)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(a_tile.dtype.type(0), block_n)
    for j in range(start, min(start + BLOCK_K, d)):
        column = load(panel, j * block_n, block_n)
        s0 = _add_column(norm, s0, a_tile, j, column)
        s1 = _add_column(norm, s1, a_tile, j + d, column)
        s2 = _add_column(norm, s2, a_tile, j + 2 * d, column)
        s3 = _add_column(norm, s3, a_tile, j + 3 * d, column)
        s4 = _add_column(norm, s4, a_tile, j + 4 * d, column)
        s5 = _add_column(norm, s5, a_tile, j + 5 * d, column)
        s6 = _add_column(norm, s6, a_tile, j + 6 * d, column)
        s7 = _add_column(norm, s7, a_tile, j + 7 * d, column)
    return s0, s1, s2, s3, s4, s5, s6, s7


@jit_inline
def _can_underflow(X: Array, start: int, stop: int, scale: Any) -> bool:
    result, min_abs = False, X.dtype.type(MIN_FLOAT32_ABS) / scale
    for i in range(start, stop):
        result |= (abs(get_item(X, i)) < min_abs) & (get_item(X, i) != 0)
    return result


@jit_kernel
def _distances_kernel(
    norm: Norm, A: Array, B: Array, scratch: tuple[Array, ...], scalars: tuple[Any, ...],
    out: Array, stride: int,
) -> bool:  # fmt: skip
    """Fill `out`, which has a row `stride`. Returns False if float32 could underflow."""
    (indices, zeros, panels, a_tile, sums), (scale, factor, take_sqrt) = scratch, scalars
    (m, d), n = A.shape, B.shape[0]
    block_n, is_float32 = simd.get_static_block_n(A), A.itemsize == 4
    if is_float32 and _can_underflow(B, 0, B.size, scale):
        return False
    for b_start in range(0, n, block_n):
        fill_panel(panels[b_start * d :], np.intp(block_n), B, indices, b_start, zeros, scale)
    for a_start in range(0, m, BLOCK_M):
        n_rows = min(BLOCK_M, m - a_start)
        if is_float32 and _can_underflow(A, a_start * d, (a_start + n_rows) * d, scale):
            return False
        for i in range(n_rows * d):
            a_tile[np.uintp(i)] = get_item(A, a_start * d + i) * scale
        for b_start in range(0, n, block_n):
            panel, mask = panels[b_start * d :], (1 << min(block_n, n - b_start)) - 1
            for j in range(0, d, BLOCK_K):
                offset = 0
                for total in _compute_partial_sums(norm, a_tile, d, panel, j):
                    if j:
                        total = combine(norm, total, load(sums, offset, block_n))
                    store(sums, offset, total)
                    offset += block_n
            for i in range(n_rows):
                total = load(sums, i * block_n, block_n)
                if norms.is_euclidean(norm):
                    values = simd.sqrt(total) if take_sqrt else total
                else:
                    values = total if take_sqrt else total * total
                values = values * splat(factor, block_n)
                simd.store_masked(out, (a_start + i) * stride + b_start, values, mask)
    return True


@jit_inline
def compute_row_sq_distance(A: Array, a_row: int, B: Array, b_row: int) -> float:
    """Return the squared distance of one pair, for kernels that have too few to fill a vector."""
    d, total = A.shape[1], 0.0
    for j in range(d):
        diff = np.float64(get_item(A, a_row * d + j)) - get_item(B, b_row * d + j)
        total += diff * diff
    return total
