"""The two kernels of `assign_approximate`: float32 or int16 products, fused with the argmin.

Both take the centers as they are, since preparing them costs less than one panel's products.
A *partial bound* is a lower bound on a squared distance, without the row's own norm term.
"""

import math
from typing import Any

import numpy as np

from ..._backend import Array
from ..structures import QUANTIZED_NORM, UNDERFLOW
from . import simd
from .panels import fill_panel
from .quantization import add_pair_products, pack_words, to_float32
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, load, select, splat, store

BLOCK_M = 4
"""Centers in a tile."""
BLOCK_N = 2 * VECTOR_SIZE
"""Rows in a panel. Two registers of them halve the loads for each product."""
CENTERS_PER_MEASUREMENT = 16
"""A float64 distance costs about as much as the float32 products with this many centers."""


@simd.jit_allocator
def _allocate_zeros(size: int, dtype: Any) -> Array:
    """Like `allocate_aligned`, for compiled code and a dtype of four bytes."""
    buffer = np.zeros(size + 16, dtype)
    offset = -np.intp(buffer.ctypes.data) % 64 // 4
    return buffer[offset : offset + size]


@jit_inline
def _splat_float32(value: Any) -> Any:
    return splat(np.float32(value), BLOCK_N)


def make_tile_product(accumulate: Any, lanes: int = BLOCK_N) -> Any:
    """Return a function that multiplies `BLOCK_M` rows of `A`, from `start` on, by a panel."""

    @jit_inline
    def multiply(A: Array, start: int, stride: int, length: int, panel: Array, initial: Any) -> Any:
        s0 = s1 = s2 = s3 = splat(initial, lanes)
        for j in range(length):
            column, offset = load(panel, j * lanes, lanes), start * stride + j
            s0 = accumulate(splat(get_item(A, offset), lanes), column, s0)
            s1 = accumulate(splat(get_item(A, offset + stride), lanes), column, s1)
            s2 = accumulate(splat(get_item(A, offset + 2 * stride), lanes), column, s2)
            s3 = accumulate(splat(get_item(A, offset + 3 * stride), lanes), column, s3)
        return s0, s1, s2, s3

    return multiply


_multiply_float32 = make_tile_product(simd.multiply_add)
_multiply_int16 = make_tile_product(add_pair_products)


@jit_inline
def _transform_row(
    X: Array, row: int, next_row: int, origin: Array, scale: float, out: Array, offset: int
) -> Any:
    """Store ``X[row] * scale - origin``, padded with zeros, and return its squared norm."""
    d, total, j = X.shape[1], _splat_float32(0), 0
    factor = origin.dtype.type(scale)
    while j + BLOCK_N <= d:
        simd.prefetch(X, next_row * d + j)
        values = load(X, row * d + j, BLOCK_N) * splat(factor, BLOCK_N)
        store(out, offset + j, values - load(origin, j, BLOCK_N))
        stored = load(out, offset + j, BLOCK_N)
        total, j = simd.multiply_add(stored, stored, total), j + BLOCK_N
    simd.prefetch(X, next_row * d + d - 1)
    tail = splat(np.float32(0), VECTOR_SIZE)
    while j < d:
        count = min(VECTOR_SIZE, d - j)
        last = simd.load_partial(X, row * d + j, VECTOR_SIZE, count) * splat(factor, VECTOR_SIZE)
        store(out, offset + j, last - simd.load_partial(origin, j, VECTOR_SIZE, count))
        last_stored = load(out, offset + j, VECTOR_SIZE)
        tail, j = simd.multiply_add(last_stored, last_stored, tail), j + VECTOR_SIZE
    return simd.sum_lanes(total) + simd.sum_lanes(tail)


@jit_inline
def _update_nearest(nearest: Any, bounds: Any, center: int) -> Any:
    """Merge the partial `bounds` of a center into the label, the smallest and the second."""
    label, best, second = nearest
    label = select(bounds < best, splat(np.int32(center), BLOCK_N), label)
    return label, simd.minimum(best, bounds), simd.minimum(second, simd.maximum(best, bounds))


@jit_inline
def _compute_bounds(
    best: Any, second: Any, sq_norms: Any, relative_error: float, upper_bound_factor: float
) -> Any:
    """Return the norm terms, an upper bound on the nearest squared distance, and the gap."""
    zero = _splat_float32(0)
    norm_terms = sq_norms * _splat_float32(1 - relative_error) - _splat_float32(UNDERFLOW)
    upper = best + norm_terms + norm_terms * _splat_float32(6 * relative_error)
    upper = simd.maximum(upper + _splat_float32(4 * UNDERFLOW), zero)
    upper = upper * _splat_float32(upper_bound_factor)
    return norm_terms, upper, simd.sqrt(simd.maximum(second + norm_terms, zero)) - simd.sqrt(upper)


@jit_kernel
def assign_float32(
    X: Array, indices: Array, centers: Array, origin: Array, scale: float, relative_error: float,
    upper_bound_factor: float, labels: Array, bound_gaps: Array,
) -> None:  # fmt: skip
    """Fill `labels` and `bound_gaps`, which are padded to whole panels."""
    (n_centers, d), infinity = centers.shape, _splat_float32(np.inf)
    n_padded, width = n_centers + -n_centers % BLOCK_M, d + -d % VECTOR_SIZE
    points = _allocate_zeros(n_padded * width, np.float32)
    panel = _allocate_zeros(width * BLOCK_N, np.float32)
    terms, lane_labels = _allocate_zeros(n_padded, np.float32), _allocate_zeros(BLOCK_N, np.int32)
    for center in range(n_padded):
        terms[center] = np.inf
        if center < n_centers:
            sq_norm = _transform_row(centers, center, center, origin, scale, points, center * width)
            terms[center] = sq_norm * (1 - relative_error) - UNDERFLOW
    for start in range(0, indices.size, BLOCK_N):
        fill_panel(panel, np.intp(BLOCK_N), X, indices, start, origin, origin.dtype.type(scale))
        sq_norms = _splat_float32(0)
        for j in range(d):
            column = load(panel, j * BLOCK_N, BLOCK_N)
            sq_norms = simd.multiply_add(column, column, sq_norms)
        nearest = splat(np.int32(0), BLOCK_N), infinity, infinity
        for first in range(0, n_padded, BLOCK_M):
            center = first
            for dots in _multiply_float32(points, first, width, d, panel, np.float32(0)):
                term = splat(get_item(terms, center), BLOCK_N)
                bounds = simd.multiply_add(dots, _splat_float32(-2), term)
                nearest, center = _update_nearest(nearest, bounds, center), center + 1
        label, best, second = nearest
        gaps = _compute_bounds(best, second, sq_norms, relative_error, upper_bound_factor)[2]
        store(bound_gaps, start, simd.to_float64(gaps) * splat(1 / scale, BLOCK_N))
        store(lane_labels, 0, label)
        for lane in range(BLOCK_N):
            labels[np.uintp(start + lane)] = get_item(lane_labels, lane)


@jit_inline
def _quantize_vector(rows: Array, offset: int, n_words: int, factor: Any) -> Any:
    """Return words from `offset` on. Word ``j`` of a row holds columns j and j + `n_words`."""
    low, high = load(rows, offset, VECTOR_SIZE), load(rows, offset + n_words, VECTOR_SIZE)
    return pack_words(low * splat(factor, VECTOR_SIZE), high * splat(factor, VECTOR_SIZE))


@jit_inline
def _quantize_panel(rows: Array, width: int, n_words: int, factors: Array, panel: Array) -> None:
    for lane in range(0, BLOCK_N, VECTOR_SIZE):
        for j in range(0, n_words, VECTOR_SIZE):
            for i in range(VECTOR_SIZE):
                factor = get_item(factors, lane + i)
                words = _quantize_vector(rows, (lane + i) * width + j, n_words, factor)
                store(panel, (j + i) * BLOCK_N + lane, words)
            simd.transpose(panel, j * BLOCK_N + lane, BLOCK_N)


@simd.jit_subroutine
def _compute_sq_distance(X: Array, row: int, centers: Array, center: int) -> float:
    """Return a squared distance in float64, summed in no fixed order."""
    d, total = X.shape[1], splat(0.0, VECTOR_SIZE)
    for j in range(0, d, VECTOR_SIZE):
        count = min(VECTOR_SIZE, d - j)
        left = simd.load_partial(X, row * d + j, VECTOR_SIZE, count)
        right = simd.load_partial(centers, center * d + j, VECTOR_SIZE, count)
        diff = simd.to_float64(left) - simd.to_float64(right)
        total = simd.multiply_add(diff, diff, total)
    return simd.sum_lanes(total)


@simd.jit_subroutine
def _measure_candidates(
    X: Array, indices: Array, start: int, centers: Array, bounds: Array, tile_minima: Array,
    thresholds: Any, labels: Array, sq_distances: Array,
) -> Any:  # fmt: skip
    """Measure the centers whose partial `bounds` are at most `thresholds`, and label by those.

    `sq_distances` receives the smallest in each lane, followed by the second smallest.
    Returns the smallest partial bound of the other centers, and the number of pairs measured.
    """
    min_pruned = infinity = _splat_float32(np.inf)
    n_measured = 0
    store(sq_distances, 0, splat(np.inf, BLOCK_N))
    store(sq_distances, BLOCK_N, splat(np.inf, BLOCK_N))
    for first in range(0, centers.shape[0], BLOCK_M):
        tile_min = load(tile_minima, first // BLOCK_M * BLOCK_N, BLOCK_N)
        tile_mask = tile_min <= thresholds
        if not tile_mask:
            min_pruned = simd.minimum(min_pruned, tile_min)
            continue
        for center in range(first, min(first + BLOCK_M, centers.shape[0])):
            bound = load(bounds, center * BLOCK_N, BLOCK_N)
            mask = bound <= thresholds
            min_pruned = simd.minimum(min_pruned, select(mask, infinity, bound))
            n_measured += simd.count_lanes(mask)
            while mask:
                lane = simd.find_first_lane(mask)
                mask &= mask - 1
                row = get_item(indices, min(start + lane, indices.size - 1))
                sq_distance = _compute_sq_distance(X, row, centers, center)
                nearest, second = sq_distances[lane], sq_distances[BLOCK_N + lane]
                sq_distances[BLOCK_N + lane] = min(second, max(nearest, sq_distance))
                if sq_distance < nearest:
                    sq_distances[lane], labels[start + lane] = sq_distance, center
    return min_pruned, n_measured


@simd.jit_subroutine
def _store_bounds(
    words: Array, n_words: int, panel: Array, max_error: Any, steps: Array, slopes: Array,
    terms: Array, bounds: Array, tile_minima: Array,
) -> None:  # fmt: skip
    """Store the partial bounds of every center, and the minimum of each tile of centers.

    The argmin is a second pass, because its state does not fit in registers beside the products.
    """
    stride = n_words + -n_words % VECTOR_SIZE
    for tile in range(terms.size // BLOCK_M):
        center, tile_min = tile * BLOCK_M, _splat_float32(np.inf)
        for dots in _multiply_int16(words, center, stride, n_words, panel, max_error):
            slope, term = get_item(slopes, center), get_item(terms, center)
            products = to_float32(dots) * load(steps, 0, BLOCK_N)
            bound = simd.multiply_add(products, splat(slope, BLOCK_N), splat(term, BLOCK_N))
            store(bounds, center * BLOCK_N, bound)
            tile_min, center = simd.minimum(tile_min, bound), center + 1
        store(tile_minima, tile * BLOCK_N, tile_min)


@jit_inline
def _select_nearest(
    bounds: Array, tile_minima: Array, lane_labels: Array, best_tile: Array, labels: Array,
    start: int,
) -> Any:  # fmt: skip
    """Write the labels of a panel. Returns the smallest and the second smallest partial bound."""
    zero, infinity = splat(np.int32(0), BLOCK_N), _splat_float32(np.inf)
    nearest = zero, infinity, infinity
    for tile in range(tile_minima.size // BLOCK_N):
        nearest = _update_nearest(nearest, load(tile_minima, tile * BLOCK_N, BLOCK_N), tile)
    store(lane_labels, 0, nearest[0])
    for lane in range(BLOCK_N):
        labels[np.uintp(start + lane)] = first = BLOCK_M * get_item(lane_labels, lane)
        for i in range(BLOCK_M):
            best_tile[np.uintp(i * BLOCK_N + lane)] = get_item(bounds, (first + i) * BLOCK_N + lane)
    second, nearest = nearest[2], (zero, infinity, infinity)
    for i in range(BLOCK_M):
        nearest = _update_nearest(nearest, load(best_tile, i * BLOCK_N, BLOCK_N), i)
    store(lane_labels, 0, nearest[0])
    for lane in range(BLOCK_N):
        labels[np.uintp(start + lane)] += get_item(lane_labels, lane)
    return nearest[1], simd.minimum(second, nearest[2])


@jit_kernel
def assign_int16(
    X: Array, indices: Array, centers: Array, origin: Array, scale: float, relative_error: float,
    upper_bound_factor: float, labels: Array, bound_gaps: Array,
) -> int:  # fmt: skip
    """Like `assign_float32`. A row that int16 does not certify is measured to a few centers.

    Rounding moves a quantized row by at most √d / 2, and so a product by less than `max_error`.
    In the rows' units that error is proportional to the product of the two norms.
    Returns the number of rows assigned, which is not all if too many centers were measured.
    """
    n_centers, d = centers.shape
    n_padded, n_words = n_centers + -n_centers % BLOCK_M, (d + 1) // 2
    stride = n_words + -n_words % VECTOR_SIZE
    width, max_error = 2 * stride, np.int32(1.02 * math.sqrt(d) * QUANTIZED_NORM + d)
    rows = _allocate_zeros(BLOCK_N * width, np.float32)
    words = _allocate_zeros(n_padded * stride, np.int32)
    panel = _allocate_zeros(stride * BLOCK_N, np.int32)
    bounds = _allocate_zeros(n_padded * BLOCK_N, np.float32)
    tile_minima = _allocate_zeros(n_padded // BLOCK_M * BLOCK_N, np.float32)
    best_tile = _allocate_zeros(BLOCK_M * BLOCK_N, np.float32)
    lane_labels = _allocate_zeros(BLOCK_N, np.int32)
    terms, slopes = _allocate_zeros(n_padded, np.float32), _allocate_zeros(n_padded, np.float32)
    lane_values, sq_distances = _allocate_zeros(BLOCK_N, np.float32), np.empty(2 * BLOCK_N)
    for center in range(n_padded):
        terms[center] = np.inf
        if center < n_centers:
            sq_norm = _transform_row(centers, center, center, origin, scale, rows, np.intp(0))
            step = math.sqrt(max(sq_norm, UNDERFLOW)) / QUANTIZED_NORM
            terms[center], slopes[center] = sq_norm * (1 - relative_error) - UNDERFLOW, -2 * step
            for j in range(0, n_words, VECTOR_SIZE):
                vector = _quantize_vector(rows, j, n_words, np.float32(1 / step))
                store(words, center * stride + j, vector)
    n_measured = 0
    for start in range(0, indices.size, BLOCK_N):
        if n_measured > (start + 4 * BLOCK_N) * (2 + n_centers // CENTERS_PER_MEASUREMENT):
            return start
        for lane in range(BLOCK_N):
            row = get_item(indices, min(start + lane, indices.size - 1))
            next_row = get_item(indices, min(start + lane + BLOCK_N, indices.size - 1))
            sq_norm = _transform_row(X, row, next_row, origin, scale, rows, lane * width)
            lane_values[np.uintp(lane)] = sq_norm
        sq_norms = load(lane_values, 0, BLOCK_N)
        steps = simd.sqrt(simd.maximum(sq_norms, _splat_float32(UNDERFLOW)))
        steps = steps * _splat_float32(1 / QUANTIZED_NORM)
        store(lane_values, 0, _splat_float32(1) / steps)
        _quantize_panel(rows, width, n_words, lane_values, panel)
        store(lane_values, 0, steps)
        _store_bounds(
            words, n_words, panel, max_error, lane_values, slopes, terms, bounds, tile_minima
        )
        best, second = _select_nearest(bounds, tile_minima, lane_labels, best_tile, labels, start)
        for lane in range(BLOCK_N):
            lane_values[np.uintp(lane)] = get_item(slopes, get_item(labels, start + lane))
        best = best - load(lane_values, 0, BLOCK_N) * steps * _splat_float32(2 * max_error)
        norm_terms, upper, scaled_gaps = _compute_bounds(
            best, second, sq_norms, relative_error, upper_bound_factor
        )
        gaps, zero = simd.to_float64(scaled_gaps) * splat(1 / scale, BLOCK_N), _splat_float32(0)
        uncertified = scaled_gaps <= zero
        if uncertified:
            thresholds = select(uncertified, upper - norm_terms, _splat_float32(-np.inf))
            min_pruned, count = _measure_candidates(
                X, indices, start, centers, bounds, tile_minima, thresholds, labels, sq_distances
            )
            n_measured += count
            lower = simd.to_float64(simd.sqrt(simd.maximum(min_pruned + norm_terms, zero)))
            lower = simd.minimum(
                lower * splat(1 / scale, BLOCK_N), simd.sqrt(load(sq_distances, BLOCK_N, BLOCK_N))
            )
            # This covers the rounding and the underflow of either order of summation.
            distance = simd.sqrt(load(sq_distances, 0, BLOCK_N) + splat(2.0**-1000, BLOCK_N))
            error = (d + 10) * 2.0**-50
            lower = lower * splat(1 - error, BLOCK_N)
            gaps = select(uncertified, lower - distance * splat(1 + error, BLOCK_N), gaps)
        store(bound_gaps, start, gaps)
    return indices.size
