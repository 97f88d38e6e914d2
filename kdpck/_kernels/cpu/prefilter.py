"""Implements `Prefilter`: int8 products exclude most pairs, and differences bound the rest."""

from typing import Any

import numpy as np

from ..._backend import Array
from ..prefilter import PrefilterTile
from ..structures import UNDERFLOW, CandidateLists, Float32Transform
from . import int8, simd
from .candidates import NO_LISTS
from .int8 import BLOCK_M, BLOCK_N, allocate_encoded_rows, encode_rows, splat_float32
from .panels import NO_INDICES, as_readonly
from .simd import find_first_lane, get_item, jit_inline, jit_kernel, load, multiply_add, splat
from .top_k import Queues, allocate_queues, enqueue, merge_queue

__all__ = ["allocate_encoded_rows", "encode_rows", "select_candidates"]

BATCH_TILES = 16
"""Tiles whose remaining pairs are collected without branches, and then refined together."""
WIDE_LANES, NARROW_LANES = 32, 8
"""Columns in one step of a refinement. Independent sums hide the latency of an addition."""


def select_candidates(
    transform: Float32Transform,
    queries: PrefilterTile,
    lists: CandidateLists,
    rows: PrefilterTile,
    budgets: Array,
    reverse_lists: CandidateLists | None,
    rank_filter: tuple[Array, Array] | None,
) -> None:
    (m, length), dtype = lists.ids.shape, rows.values.dtype.type
    underflow = 0 if transform.exact else UNDERFLOW
    _prefilter_kernel(
        _flatten_tile(queries),
        _flatten_tile(rows),
        (dtype(transform.scale), np.float32(1 - transform.relative_error), np.float32(underflow)),
        (*lists[:2], *(reverse_lists or NO_LISTS)[:2], budgets),
        rank_filter or (NO_INDICES, NO_INDICES),
        allocate_queues(BLOCK_N + m, length, np.float32),
    )


def _flatten_tile(tile: PrefilterTile) -> tuple[Any, ...]:
    indices = NO_INDICES if tile.indices is None else tile.indices
    return as_readonly(tile.values), indices, *tile.encoded, tile.start, tile.stop


@jit_inline
def _sum_scaled_squares(Q: Array, i: int, X: Array, j: int, scale: Any) -> Any:
    """Return the squared distance of two rows, times ``scale**2``, or 0 if that overflows."""
    d, zero = X.shape[1], X.dtype.type(0)
    a, b, wide_stop = i * d, j * d, d - d % WIDE_LANES
    wide, narrow = splat(zero, WIDE_LANES), splat(zero, NARROW_LANES)
    for column in range(0, wide_stop, WIDE_LANES):
        diff = load(Q, a + column, WIDE_LANES) - load(X, b + column, WIDE_LANES)
        diff = diff * splat(scale, WIDE_LANES)
        wide = multiply_add(diff, diff, wide)
    for column in range(wide_stop, d, NARROW_LANES):
        count = min(NARROW_LANES, d - column)
        tail = simd.load_partial(Q, a + column, NARROW_LANES, count)
        tail = tail - simd.load_partial(X, b + column, NARROW_LANES, count)
        tail = tail * splat(scale, NARROW_LANES)
        narrow = multiply_add(tail, tail, narrow)
    total = np.float32(simd.sum_lanes(wide) + simd.sum_lanes(narrow))
    return total if total < np.inf else np.float32(0)


@jit_inline
def _charge_budget(budgets: Array, query: int, is_wasted: bool, threshold: Any) -> Any:
    """Count a wasted refinement, and return the query's threshold, or -∞ if it is abandoned."""
    budgets[np.uintp(query)] -= is_wasted
    return threshold if get_item(budgets, query) >= 0 else np.float32(-np.inf)


@jit_kernel
def _prefilter_kernel(
    queries: tuple[Any, ...], rows: tuple[Any, ...], scalars: tuple[Any, ...],
    state: tuple[Array, ...], rank_filter: tuple[Array, Array], queues: Queues,
) -> None:  # fmt: skip
    """The reverse lists and the arrays in `rank_filter` are empty if they are not used.

    There is a queue for each lane of the panel, followed by one for each query.
    """
    Q, q_indices, q_words, q_steps, q_terms, q_start, q_stop = queries
    X, x_indices, x_words, x_steps, x_terms, x_start, x_stop = rows
    (bounds, ids, x_bounds, x_ids, budgets), (limits, ranks) = state, rank_filter
    (scale, factor, underflow), m = scalars, q_stop - q_start
    n_tiles, is_mirrored = (m + BLOCK_M - 1) // BLOCK_M, x_bounds.shape[0] > 0
    left = np.empty((n_tiles, q_words.shape[1], BLOCK_M), np.int32)
    int8.fill_left_operand(left, q_words, q_start, m)
    left_terms = np.empty((n_tiles * BLOCK_M, 3), np.float32)  # -2 × step, norm term, threshold
    for i in range(left_terms.shape[0]):
        left_terms[i, 0], left_terms[i, 1], left_terms[i, 2] = 0, np.inf, -np.inf
        if i < m:
            left_terms[i, 0], left_terms[i, 1] = -2 * q_steps[q_start + i], q_terms[q_start + i]
            left_terms[i, 2] = bounds[i, -1] if budgets[q_start + i] >= 0 else -np.inf
    x_thresholds = np.full(BLOCK_N, -np.inf, np.float32)
    coarse_bounds = np.empty(BATCH_TILES * BLOCK_M * BLOCK_N, np.float32)
    hits = np.empty(BATCH_TILES * BLOCK_M, np.int64)
    for panel in range(x_start // BLOCK_N, (x_stop + BLOCK_N - 1) // BLOCK_N):
        first = panel * BLOCK_N
        lane_start, lane_stop = max(x_start - first, 0), min(x_stop - first, BLOCK_N)
        is_inside = (1 << lane_stop) - (1 << lane_start)
        terms = simd.select(is_inside, load(x_terms, first, BLOCK_N), splat_float32(np.inf))
        steps = load(x_steps, first, BLOCK_N)
        for lane in range(lane_start, lane_stop if is_mirrored else 0):
            is_active = get_item(budgets, first + lane) >= 0
            x_thresholds[lane] = x_bounds[first + lane - x_start, -1] if is_active else -np.inf
        for batch in range(0, n_tiles, BATCH_TILES):
            n_hits = 0
            for tile in range(batch, min(batch + BATCH_TILES, n_tiles)):
                i = tile * BLOCK_M
                for products in int8.multiply_panel(left, tile, x_words, panel):
                    step = splat(get_item(left_terms, 3 * i), BLOCK_N)
                    values = multiply_add(products * steps, step, terms)
                    values = values + splat(get_item(left_terms, 3 * i + 1), BLOCK_N)
                    threshold = splat(get_item(left_terms, 3 * i + 2), BLOCK_N)
                    mask = values < simd.maximum(threshold, load(x_thresholds, 0, BLOCK_N))
                    simd.store(coarse_bounds, (i - batch * BLOCK_M) * BLOCK_N, values)
                    hits[np.uintp(n_hits)] = i << 32 | mask
                    n_hits += mask != 0
                    i += 1
            for hit in range(n_hits):
                i, mask = get_item(hits, hit) >> 32, get_item(hits, hit) & 0xFFFFFFFF
                query, threshold = q_start + i, get_item(left_terms, 3 * i + 2)
                while mask:
                    lane = find_first_lane(mask)
                    mask &= mask - 1
                    coarse = get_item(coarse_bounds, (i - batch * BLOCK_M) * BLOCK_N + lane)
                    row, x_threshold = first + lane, get_item(x_thresholds, lane)
                    if coarse >= max(threshold, x_threshold):
                        continue
                    if ranks.size and get_item(ranks, row - x_start) >= get_item(limits, i):
                        continue
                    a = get_item(q_indices, query) if q_indices.size else query
                    b = get_item(x_indices, row) if x_indices.size else row
                    bound = _sum_scaled_squares(Q, a, X, b, scale) * factor - underflow
                    if enqueue(queues, BLOCK_N + i, bound, row, bound < threshold):
                        threshold = merge_queue(bounds, ids, i, queues, BLOCK_N + i)
                    else:
                        is_wasted = (coarse < threshold) & (threshold <= bound)
                        threshold = _charge_budget(budgets, query, is_wasted, threshold)
                    if is_mirrored:
                        if enqueue(queues, lane, bound, query, bound < x_threshold):
                            x_threshold = merge_queue(x_bounds, x_ids, row - x_start, queues, lane)
                        else:
                            is_wasted = (coarse < x_threshold) & (x_threshold <= bound)
                            x_threshold = _charge_budget(budgets, row, is_wasted, x_threshold)
                        x_thresholds[np.uintp(lane)] = x_threshold
                left_terms[np.uintp(i), 2] = threshold
        for lane in range(lane_start, lane_stop if is_mirrored else 0):
            if get_item(queues[2], lane):
                merge_queue(x_bounds, x_ids, first + lane - x_start, queues, lane)
    for i in range(m):
        if get_item(queues[2], BLOCK_N + i):
            merge_queue(bounds, ids, i, queues, BLOCK_N + i)
