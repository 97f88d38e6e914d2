"""The squared error that each trial center of k-means++ would leave."""

from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..structures import MAX_COLUMN_MAJOR_FEATURES, TRIAL_SEGMENT_SIZE
from . import simd
from .panels import as_readonly
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, load, load_partial, splat, store

BLOCK_N = 32
"""Rows in a panel, which is compared with its few centers one at a time."""
FLOAT32_MAX, FLOAT32_TINY, FLOAT32_EPSILON = 2.0**127, 2.0**-126, 2.0**-23


def evaluate_trial_centers(
    kernels: Kernels, centers: Array, X: Array, max_sq_distances: Array, weights: Array, out: Array
) -> Array:
    m, (n, d) = len(centers), X.shape
    sums = np.zeros((m, n // TRIAL_SEGMENT_SIZE))
    wide_centers, limits = np.array(centers, np.float64, order="C"), (max_sq_distances, weights)
    if d <= MAX_COLUMN_MAJOR_FEATURES:
        _column_major_kernel(wide_centers, as_readonly(X.T), *limits, out, sums)
    else:
        _row_major_kernel(wide_centers, as_readonly(centers), as_readonly(X), *limits, out, sums)
    return sums


@jit_kernel
def _column_major_kernel(
    centers: Array, columns: Array, max_sq_distances: Array, weights: Array, sq_distances: Array,
    sums: Array,
) -> None:  # fmt: skip
    (d, n), m = columns.shape, centers.shape[0]
    panel = np.empty(d * BLOCK_N)
    for start in range(0, n, BLOCK_N):
        for j in range(d):
            store(panel, j * BLOCK_N, load(columns, j * n + start, BLOCK_N))
        for i in range(m):
            # The prefetches are spread over the centers, so that they overlap the arithmetic.
            total, ahead = splat(0.0, BLOCK_N), start + 2 * BLOCK_N + i * BLOCK_N // m
            for j in range(d):
                simd.prefetch(columns, j * n + ahead)
                center = splat(get_item(centers, i * d + j), BLOCK_N)
                diff = center - load(panel, j * BLOCK_N, BLOCK_N)
                total = simd.multiply_add(diff, diff, total)
            total = simd.minimum(total, load(max_sq_distances, start, BLOCK_N))
            store(sq_distances, i * n + start, total)
            terms = total * load(weights, start, BLOCK_N)
            sums[np.uintp(i), np.uintp(start // TRIAL_SEGMENT_SIZE)] += simd.sum_lanes(terms)


@jit_inline
def _add_sq_diff(total: Any, center: Any, X: Array, offset: int, width: int) -> Any:
    diff = center - load_partial(X, offset, VECTOR_SIZE, width)
    return simd.multiply_add(diff, diff, total)


@jit_inline
def _add_sq_diffs(totals: Any, center: Any, X: Array, offset: int, width: int) -> Any:
    d = X.shape[1]
    return (
        _add_sq_diff(totals[0], center, X, offset, width),
        _add_sq_diff(totals[1], center, X, offset + d, width),
        _add_sq_diff(totals[2], center, X, offset + 2 * d, width),
        _add_sq_diff(totals[3], center, X, offset + 3 * d, width),
    )


@jit_inline
def _measure_block(centers: Array, index: int, X: Array, start: int, tile: Array) -> Any:
    """Return the squared distances of one center to a vector of rows, summed in their dtype."""
    d, zero = X.shape[1], splat(X.dtype.type(0), VECTOR_SIZE)
    n_whole = d - d % VECTOR_SIZE
    # Each center prefetches its share of the next block.
    next_offset = ((start + VECTOR_SIZE) + index * VECTOR_SIZE // centers.shape[0]) * d
    for first in range(0, VECTOR_SIZE, 4):
        totals, offset = (zero, zero, zero, zero), (start + first) * d
        for j in range(0, n_whole, VECTOR_SIZE):
            simd.prefetch(X, next_offset + j + (first // 4) * d)
            center = load(centers, index * d + j, VECTOR_SIZE)
            totals = _add_sq_diffs(totals, center, X, offset + j, VECTOR_SIZE)
        if n_whole < d:
            center = load_partial(centers, index * d + n_whole, VECTOR_SIZE, d - n_whole)
            totals = _add_sq_diffs(totals, center, X, offset + n_whole, d - n_whole)
        slot = first * VECTOR_SIZE
        for total in totals:
            store(tile, slot, total)
            slot += VECTOR_SIZE
    simd.transpose(tile, 0, VECTOR_SIZE)
    total = load(tile, 0, VECTOR_SIZE)
    for lane in range(1, VECTOR_SIZE):
        total = total + load(tile, lane * VECTOR_SIZE, VECTOR_SIZE)
    return simd.to_float64(total)


@jit_inline
def _measure_row(wide_centers: Array, index: int, X: Array, row: int) -> float:
    d, total = X.shape[1], splat(0.0, VECTOR_SIZE)
    for j in range(0, d, VECTOR_SIZE):
        width = min(VECTOR_SIZE, d - j)
        values = simd.to_float64(load_partial(X, row * d + j, VECTOR_SIZE, width))
        total = _add_sq_diff(total, values, wide_centers, index * d + j, width)
    return simd.sum_lanes(total)


@jit_kernel
def _row_major_kernel(
    wide_centers: Array, centers: Array, X: Array, max_sq_distances: Array, weights: Array,
    sq_distances: Array, sums: Array,
) -> None:  # fmt: skip
    """float32 sums give lower bounds. Only the pairs that may be under their cap use float64."""
    (n, d), m, tile = X.shape, centers.shape[0], np.empty(VECTOR_SIZE * VECTOR_SIZE, X.dtype)
    factor = splat(1 - (d / VECTOR_SIZE + 16) * FLOAT32_EPSILON, VECTOR_SIZE)
    underflow, overflow = splat(d * FLOAT32_TINY, VECTOR_SIZE), splat(FLOAT32_MAX, VECTOR_SIZE)
    for segment in range(n // TRIAL_SEGMENT_SIZE):
        first = segment * TRIAL_SEGMENT_SIZE
        for start in range(first, first + TRIAL_SEGMENT_SIZE, VECTOR_SIZE):
            caps = load(max_sq_distances, start, VECTOR_SIZE)
            for i in range(m):
                total = _measure_block(centers, i, X, start, tile)
                if X.itemsize == 8:
                    store(sq_distances, i * n + start, simd.minimum(total, caps))
                    continue
                store(sq_distances, i * n + start, caps)
                lanes = simd.minimum(total, overflow) * factor - underflow < caps
                while lanes:
                    row = start + simd.find_first_lane(lanes)
                    lanes &= lanes - 1
                    sq_distances[np.uintp(i), np.uintp(row)] = min(
                        _measure_row(wide_centers, i, X, row), get_item(max_sq_distances, row)
                    )
        for i in range(m):
            total = splat(0.0, VECTOR_SIZE)
            for start in range(first, first + TRIAL_SEGMENT_SIZE, VECTOR_SIZE):
                values = load(sq_distances, i * n + start, VECTOR_SIZE)
                total = total + values * load(weights, start, VECTOR_SIZE)
            sums[np.uintp(i), np.uintp(segment)] = simd.sum_lanes(total)
