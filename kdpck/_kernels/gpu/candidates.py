"""Candidate selection, which filters each tile of lower bounds while it is in registers."""

import triton
import triton.language as tl

from ..._backend import Array, ExecutionContext
from ..._backend.indexing import cdiv, make_slices
from ..._backend.top_k import argsmallest
from ..interface import Kernels
from ..structures import CandidateLists, Float32Transform
from . import products
from .language import any_true, get_block_indices
from .launch import launch, next_power_of_2
from .products import INFINITY, ROW_PADDING, find_min_id, load_packed, scan_bounds

MAX_LIST_LENGTH = 256
"""The maximum length of a list in registers."""
ENTRIES_PER_PROGRAM = 4096
"""List entries that one program holds, unless its tile would have fewer than `MIN_BLOCK_M` rows."""
MIN_BLOCK_M, MIN_SLOTS = 16, 32
TILE_OPTIONS = {"BLOCK_N": 64, "num_warps": 8}
TARGET_PROGRAM_COUNT = 256
"""The rows of `X` are split between programs until there are this many."""
MIN_ROWS_PER_ENTRY = 64
"""A split has at least this many rows for each list entry."""
INSERTIONS_PER_SCAN = 0.3
"""The expected number of rows that enter a list in one call of `scan_bounds`."""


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
    A, B = (products.pack_rows(kernels.context, transform, x) for x in (queries, X))
    _update_lists(kernels.context, A, lists, B, X.shape, start, rank_filter)
    if reverse_lists is not None:
        _update_lists(kernels.context, B, reverse_lists, A, queries.shape, lists.start, None)


def _update_lists(
    context: ExecutionContext,
    A: tuple[Array, ...],
    lists: CandidateLists,
    B: tuple[Array, ...],
    b_shape: tuple[int, int],
    start: int,
    rank_filter: tuple[Array, Array] | None,
) -> None:
    """Merge the packed rows `B` into the `lists` of the packed rows `A`."""
    xp, (n, d), length = context.xp, b_shape, lists.ids.shape[1]
    n_slots = max(MIN_SLOTS, next_power_of_2(length))
    block_m = max(MIN_BLOCK_M, ENTRIES_PER_PROGRAM // n_slots)
    options = products.get_feature_blocks(d) | TILE_OPTIONS
    options |= {"BLOCK_M": block_m, "N_SLOTS": n_slots}
    tile_size = max(1, context.get_tile_rows(96 * length) // ROW_PADDING) * ROW_PADDING
    for tile in make_slices(lists.ids.shape[0], tile_size):
        m = tile.stop - tile.start
        max_splits = min(n // (MIN_ROWS_PER_ENTRY * length), tile_size // m)
        n_splits = max(1, min(TARGET_PROGRAM_COUNT // cdiv(m, block_m), max_splits))
        bounds, ids = (context.empty((m, n_splits * length), t) for t in (xp.float32, xp.int64))
        filters = (None, None) if rank_filter is None else (rank_filter[0][tile], rank_filter[1])
        arrays = tuple(x[tile.start :] for x in A), B, *filters, bounds, ids
        scalars = m, n, start, length, INSERTIONS_PER_SCAN / length
        launch(candidates_kernel, (cdiv(m, block_m), n_splits), *arrays, *scalars, **options)
        bounds = xp.concat([lists.bounds[tile, :], bounds], axis=1)
        ids, best = xp.concat([lists.ids[tile, :], ids], axis=1), argsmallest(bounds, length)
        lists.ids[tile, :] = xp.take_along_axis(ids, best, axis=1)
        lists.bounds[tile, :] = xp.take_along_axis(bounds, best, axis=1)


@triton.jit(do_not_specialize=["m", "n", "first_id", "length"])
def candidates_kernel(
    A: tl.tuple, B: tl.tuple, rank_limits: tl.tensor, ranks: tl.tensor, out_bounds: tl.tensor,
    out_ids: tl.tensor, m: tl.tensor, n: tl.tensor, first_id: tl.tensor, length: tl.tensor,
    growth_rate: tl.tensor,
    PADDED_D: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    N_SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    """Write, unsorted, the smallest bounds in this program's split of the tiles of `B`.

    Insertions become rarer, so each scan covers `growth_rate` times the tiles before it.
    A scan in which two insertions fall in one lane is repeated with fewer tiles.
    """
    a, slots = get_block_indices(BLOCK_M), tl.arange(0, N_SLOTS)[None, :]
    mask, limit = a < m, None
    head, scale = load_packed(A[0], a, 0, PADDED_D, BLOCK_K), tl.load(A[1] + a)
    if rank_limits is not None:
        limit = tl.load(rank_limits + a, mask, 0)
    slot_mask = mask[:, None] & (slots < length)
    bounds = tl.where(slot_mask, INFINITY, -INFINITY)
    worst, ids = tl.max(bounds, 1), tl.zeros((BLOCK_M, N_SLOTS), tl.int32)
    start, stride = tl.program_id(1) * BLOCK_N, tl.num_programs(1) * BLOCK_N
    n_tiles = tl.cast(1, tl.int32)
    while start < n:
        stop = tl.minimum(start + n_tiles * stride, n)
        lane_bounds, lane_ids, min_other = scan_bounds(
            A[0], a, head, scale, B, limit, ranks, start, stop, stride, PADDED_D, BLOCK_K, BLOCK_N
        )
        if any_true(min_other < worst):
            n_tiles = tl.maximum(n_tiles // 4, 1)
        else:
            best = tl.min(lane_bounds, 1)
            while any_true(best < worst):
                # Each query's best bound in the scan replaces the worst in its list.
                row = find_min_id(lane_bounds, best, lane_ids)
                slot = find_min_id(bounds, worst, slots)
                insert_mask = slots == tl.where(best < worst, slot, -1)[:, None]
                bounds = tl.where(insert_mask, best[:, None], bounds)
                ids = tl.where(insert_mask, row[:, None], ids)
                lane_bounds = tl.where(lane_ids == row[:, None], INFINITY, lane_bounds)
                best, worst = tl.min(lane_bounds, 1), tl.max(bounds, 1)
            start = stop
            n_tiles = tl.minimum(2 * n_tiles, (growth_rate * (stop // stride)).to(tl.int32) + 1)
    bounds += tl.load(A[2] + a, mask, 0.0)[:, None]
    offsets = (a * tl.num_programs(1) + tl.program_id(1))[:, None] * length + slots
    tl.store(out_bounds + offsets, bounds, slot_mask)
    tl.store(out_ids + offsets, ids.to(tl.int64) + first_id, slot_mask)
