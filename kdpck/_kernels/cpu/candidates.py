"""Candidate selection, which filters each tile of lower bounds while it is in registers."""

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..structures import CandidateLists, Float32Transform
from . import products
from .panels import NO_INDICES, as_readonly
from .products import BLOCK_M, BLOCK_N, Operands, splat_float32
from .simd import find_first_lane, get_item, jit_kernel, load, maximum, select, splat, store
from .top_k import Queues, allocate_queues, enqueue, merge_queue

NO_LISTS = np.empty((0, 1), np.float32), np.empty((0, 1), np.int64)


def select_candidates(
    kernels: Kernels,
    transform: Float32Transform,
    queries: Array,
    lists: CandidateLists,
    X: Array,
    start: int,
    reverse_lists: CandidateLists | None = None,
    rank_filter: tuple[Array, Array] | None = None,
) -> None:
    _candidates_kernel(
        products.make_operands(transform, transform.project(queries)),
        tuple(lists),
        (as_readonly(X), np.arange(len(X))),
        (*(reverse_lists or NO_LISTS)[:2], start),
        rank_filter or (NO_INDICES, NO_INDICES),
        allocate_queues(BLOCK_N + BLOCK_M + len(queries), lists.ids.shape[1], np.float32),
    )


@jit_kernel
def _candidates_kernel(
    operands: Operands, lists: tuple[Array, Array, int],
    samples: tuple[Array, Array], reverse_lists: tuple[Array, Array, int],
    rank_filter: tuple[Array, Array], queues: Queues,
) -> None:  # fmt: skip
    """The arrays in `reverse_lists` and `rank_filter` are empty if they are not used.

    There is a queue for each lane of the panel, followed by one for each query.
    """
    (bounds, ids, query_start), (x_bounds, x_ids, x_start) = lists, reverse_lists
    (X, indices), (limits, ranks), norm_terms = samples, rank_filter, operands[1]
    thresholds, x_thresholds = np.empty(norm_terms.size, np.float32), np.empty(BLOCK_N, np.float32)
    for i in range(thresholds.size):
        thresholds[i] = bounds[i, -1] if i < bounds.shape[0] else -np.inf
    tile, masks = np.empty(BLOCK_M * BLOCK_N, np.float32), np.empty(BLOCK_M, np.int64)
    for panel_start in range(0, indices.size, BLOCK_N):
        x_terms = products.load_panel(operands, X, indices, panel_start)
        mask = (1 << min(BLOCK_N, indices.size - panel_start)) - 1
        x_terms = select(mask, x_terms, splat_float32(np.inf))
        for lane in range(BLOCK_N):
            j = panel_start + lane
            x_thresholds[lane] = x_bounds[j, -1] if j < x_bounds.shape[0] else -np.inf
        for start in range(0, norm_terms.size, BLOCK_M):
            lane_thresholds, hits, row = load(x_thresholds, 0, BLOCK_N), 0, 0
            for dots in products.multiply_float32(operands[0], start, operands[2]):
                values = products.compute_partial_bounds(dots, norm_terms, start + row) + x_terms
                threshold = splat(get_item(thresholds, start + row), BLOCK_N)
                masks[row] = mask = values < maximum(threshold, lane_thresholds)
                store(tile, row * BLOCK_N, values)
                hits |= (mask != 0) << row
                row += 1  # noqa: SIM113 - enumerate would keep LLVM from unrolling.
            while hits:
                row = find_first_lane(hits)
                mask, i = get_item(masks, row), start + row
                hits &= hits - 1
                while mask:
                    lane = find_first_lane(mask)
                    mask &= mask - 1
                    bound, j = get_item(tile, row * BLOCK_N + lane), panel_start + lane
                    is_candidate = bound < get_item(thresholds, i)
                    if ranks.size:
                        is_candidate = is_candidate and get_item(ranks, j) < get_item(limits, i)
                    if enqueue(queues, BLOCK_N + i, bound, x_start + j, is_candidate):
                        thresholds[i] = merge_queue(bounds, ids, i, queues, BLOCK_N + i)
                    is_candidate = bound < get_item(x_thresholds, lane)
                    if enqueue(queues, lane, bound, query_start + i, is_candidate):
                        x_thresholds[lane] = merge_queue(x_bounds, x_ids, j, queues, lane)
        for lane in range(BLOCK_N):
            if get_item(queues[2], lane):
                merge_queue(x_bounds, x_ids, panel_start + lane, queues, lane)
    for i in range(bounds.shape[0]):
        if get_item(queues[2], BLOCK_N + i):
            merge_queue(bounds, ids, i, queues, BLOCK_N + i)
