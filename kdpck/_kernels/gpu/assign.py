"""The nearest center of each row, and the bounds that let Lloyd's iteration skip rows.

Atomic counters only allocate slots in lists, whose order does not affect any result.
"""

import triton
import triton.language as tl

from ..._backend import Array, to_host
from ..._backend.indexing import cdiv
from ..interface import Kernels
from ..structures import GROUP_SHIFT, UNDERFLOW, AssignmentState, Float32Transform, PreparedCenters
from . import products
from .language import any_true, exp2, get_block_indices, load_strided
from .launch import Strided, allocate_counter, launch, next_power_of_2
from .products import INFINITY, find_min_id, load_points, pack_tile, scan_bounds

TILE_OPTIONS = {"BLOCK_M": 128, "BLOCK_N": 32, "num_warps": 8}
MAX_DIFF_BLOCK_K = 32
"""Features in one step of a float32 distance to a candidate center."""
ROWS_PER_PROGRAM = 1024
"""The block size of the elementwise kernels."""

_EXACT_BLOCK_N = tl.constexpr(1024)
"""Centers in one step of a float64 argmin."""
_GROUP_SHIFT, _UNDERFLOW = tl.constexpr(GROUP_SHIFT), tl.constexpr(UNDERFLOW)


def prepare_centers(
    kernels: Kernels, transform: Float32Transform, centers: Array, basis: Array | None = None
) -> PreparedCenters:
    """Ignores `basis`: `assign_labels` computes full products on tensor cores."""
    transposed = kernels.context.empty(centers.shape[::-1], centers.dtype)
    packed = products.pack_rows(kernels.context, transform, centers, transposed)
    return PreparedCenters(centers, transform, (*packed, transposed))


def assign_labels(
    kernels: Kernels, X: Array, indices: Array, centers: PreparedCenters
) -> AssignmentState:
    context, xp, (n, d) = kernels.context, kernels.context.xp, centers.values.shape
    labels, bound_gaps = (context.empty(indices.shape, dtype) for dtype in (xp.int64, xp.float64))
    options = products.get_feature_blocks(d) | TILE_OPTIONS
    options |= {"D": d, "DIFF_BLOCK_K": min(MAX_DIFF_BLOCK_K, next_power_of_2(d))}

    def launch_tile(
        indices: Array, labels: Array, bound_gaps: Array, scratch: Array | None
    ) -> None:
        m, transform = indices.shape[0], products.encode_transform(centers.transform)
        inputs = Strided(X), indices, transform, scratch, Strided(centers.values), centers.packed
        grid = (cdiv(m, options["BLOCK_M"]),)
        launch(assign_kernel, grid, *inputs, labels, bound_gaps, m, n, **options)

    if options["PADDED_D"] == options["BLOCK_K"]:
        launch_tile(indices, labels, bound_gaps, None)
    else:
        for tile in context.make_tiles(indices.shape[0], 4 * d):
            shape = tile.stop - tile.start + products.ROW_PADDING, options["PADDED_D"]
            scratch = context.empty(shape, xp.float16)
            launch_tile(indices[tile], labels[tile], bound_gaps[tile], scratch)
    return AssignmentState(labels, bound_gaps)


@triton.jit
def _assign_exact(
    X: tl.tuple, row: tl.tensor, transposed: tl.tensor, n: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """Return the first center with the minimum float64 squared distance to one row."""
    nearest, label = tl.cast(INFINITY, tl.float64), tl.cast(0, tl.int32)
    for start in range(0, n, _EXACT_BLOCK_N):
        centers = start + tl.arange(0, _EXACT_BLOCK_N)
        total = tl.where(centers < n, 0.0, INFINITY).to(tl.float64)
        for j in tl.range(D, loop_unroll_factor=4):
            column = tl.load(transposed + tl.cast(j, tl.int64) * n + centers, centers < n, 0.0)
            diff = load_strided(X, row, j, row >= 0).to(tl.float64) - column.to(tl.float64)
            total += diff * diff
        best = tl.min(total, 0)
        label = tl.where(best < nearest, tl.min(tl.where(total == best, centers, n), 0), label)
        nearest = tl.minimum(nearest, best)
    return label


@triton.jit(do_not_specialize=["m", "n"])
def assign_kernel(
    X: tl.tuple, indices: tl.tensor, transform: tl.tuple, scratch: tl.tensor, centers: tl.tuple,
    packed: tl.tuple, labels: tl.tensor, bound_gaps: tl.tensor, m: tl.tensor, n: tl.tensor,
    D: tl.constexpr, PADDED_D: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr, DIFF_BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """`scratch` holds rows longer than `BLOCK_K`. `packed` ends with the transposed centers."""
    a, error = get_block_indices(BLOCK_M), transform[2]
    mask = a < m
    rows = tl.load(indices + a, mask, 0)
    head, scale, norm_term = pack_tile(X, rows, mask, transform, scratch, a, D, PADDED_D, BLOCK_K)
    tl.debug_barrier()
    lane_bounds, lane_ids, min_other = scan_bounds(
        scratch, a, head, scale, packed, None, None, 0, n, BLOCK_N, PADDED_D, BLOCK_K, BLOCK_N
    )

    # Compute the float32 distance to each lane's center, while that could be the nearest.
    label, min_bound = tl.zeros((BLOCK_M,), tl.int32), tl.min(lane_bounds, 1)
    nearest = tl.full((BLOCK_M,), INFINITY, tl.float32)
    second, active = nearest, mask
    while any_true(active):
        center = find_min_id(lane_bounds, min_bound, lane_ids)
        squares = tl.zeros((BLOCK_M, DIFF_BLOCK_K), tl.float32)
        for j in range(0, D, DIFF_BLOCK_K):
            columns = j + tl.arange(0, DIFF_BLOCK_K)
            diff = load_points(X, rows, active, transform, columns, D)
            diff -= load_points(centers, center, active, transform, columns, D)
            squares += diff * diff
        sq_distance = tl.where(active, tl.sum(squares, 1), INFINITY)
        label = tl.where(sq_distance < nearest, center, label)
        second = tl.minimum(second, tl.maximum(nearest, sq_distance))
        nearest = tl.minimum(nearest, sq_distance)
        is_done = active[:, None] & (lane_ids == center[:, None])
        lane_bounds = tl.where(is_done, INFINITY, lane_bounds)
        min_bound = tl.min(lane_bounds, 1)
        active &= min_bound + norm_term < nearest * (1 + 4 * error)

    # The transform moved each point by at most 2⁻²⁴ of its norm, which its scale bounds.
    point_error = scale * (D**0.5 * 2.0**-21) + _UNDERFLOW**0.5
    second = tl.maximum(tl.minimum(second, tl.minimum(min_other, min_bound) + norm_term), 0.0)
    bound_gap = tl.sqrt(second) * (1 - error) - tl.sqrt(tl.where(mask, nearest, 0.0)) * (1 + error)
    bound_gap -= 2 * point_error
    tl.store(bound_gaps + a, bound_gap.to(tl.float64) * exp2(-transform[1]), mask)
    near_ties = tl.where(mask & (bound_gap <= 0), rows, -1)
    row = tl.max(near_ties, 0)
    while row >= 0:
        label = tl.where(near_ties == row, _assign_exact(X, row, packed[3], n, D), label)
        near_ties = tl.where(near_ties == row, -1, near_ties)
        row = tl.max(near_ties, 0)
    tl.store(labels + a, label, mask)


@triton.jit
def _allocate_slots(count: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return a distinct slot in a list that all programs share, for each entry in `mask`."""
    ones = mask.to(tl.int32)
    return tl.atomic_add(count, tl.sum(ones, 0), sem="relaxed") + tl.cumsum(ones, 0) - 1


def update_bounds(
    kernels: Kernels, state: AssignmentState, drift: Array
) -> tuple[AssignmentState, Array]:
    """Fusion takes 2 launches, where the portable form takes 5."""
    context, xp, m = kernels.context, kernels.context.xp, state.groups.shape[0]
    updated = AssignmentState(context.empty(m, xp.int64), context.empty(m, xp.float64))
    stale, count = context.empty(m, xp.int64), allocate_counter(context)
    arguments = state, drift, updated, stale, count, m
    launch(update_bounds_kernel, (cdiv(m, ROWS_PER_PROGRAM),), *arguments, BLOCK_M=ROWS_PER_PROGRAM)
    return updated, stale[: int(to_host(count)[0])]


@triton.jit(do_not_specialize=["m"])
def update_bounds_kernel(
    state: tl.tuple, drift: tl.tensor, updated: tl.tuple, stale: tl.tensor, count: tl.tensor,
    m: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    rows = get_block_indices(BLOCK_M)
    mask = rows < m
    groups = tl.load(state[0] + rows, mask, 0)
    bound_gaps = tl.load(state[1] + rows, mask, 0.0) - tl.load(drift + groups)
    tl.store(updated[0] + rows, groups, mask)
    tl.store(updated[1] + rows, bound_gaps, mask)
    is_stale = mask & (bound_gaps <= 0)
    tl.store(stale + _allocate_slots(count, is_stale), rows, is_stale)


def apply_reassignments(
    kernels: Kernels, state: AssignmentState, indices: Array, assigned: AssignmentState, offset: int
) -> Array:
    """Fusion takes 2 launches, where the portable form takes 14."""
    context, m = kernels.context, indices.shape[0]
    moves, count = context.empty(2 * m, context.xp.int64), allocate_counter(context)
    arguments = state, indices, assigned, moves, count, m, offset
    launch(reassign_kernel, (cdiv(m, ROWS_PER_PROGRAM),), *arguments, BLOCK_M=ROWS_PER_PROGRAM)
    return moves[: 2 * int(to_host(count)[0])]


@triton.jit(do_not_specialize=["m", "offset"])
def reassign_kernel(
    state: tl.tuple, indices: tl.tensor, assigned: tl.tuple, moves: tl.tensor, count: tl.tensor,
    m: tl.tensor, offset: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    slots = get_block_indices(BLOCK_M)
    mask = slots < m
    rows, new_groups = tl.load(indices + slots, mask, 0), tl.load(assigned[0] + slots, mask, 0)
    old_groups = tl.load(state[0] + rows, mask, 0)
    has_moved = old_groups != new_groups
    pair = moves + 2 * _allocate_slots(count, has_moved)
    tl.store(pair, old_groups << _GROUP_SHIFT | (rows + offset) << 1 | 1, has_moved)
    tl.store(pair + 1, new_groups << _GROUP_SHIFT | (rows + offset) << 1, has_moved)
    tl.debug_barrier()  # Another thread may still read the group that this one overwrites.
    tl.store(state[0] + rows, new_groups, has_moved)
    tl.store(state[1] + rows, tl.load(assigned[1] + slots, mask, 0.0), mask)
