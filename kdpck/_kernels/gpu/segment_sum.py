"""Weighted sums over the rows of each group.

Rows are encoded as moves (see `GROUP_SHIFT`), which are sorted before they are summed. So the
shapes alone fix the summation order, and the sums are the same on every run.
"""

import triton
import triton.language as tl

from ..._backend import Array
from ..._backend.indexing import cdiv
from ..interface import Kernels
from ..structures import GROUP_SHIFT
from .language import load_strided
from .launch import Strided, launch, next_power_of_2

TILE_SIZE, MAX_BLOCK_N = 1024, 128
"""The elements and the maximum features in one program's tile."""
TARGET_PROGRAM_COUNT = 4096
"""Groups are split between programs until there are this many."""
MIN_SPLIT_SIZE = 2**16
"""Elements that a group must have on average for each further split."""

_GROUP_SHIFT = tl.constexpr(GROUP_SHIFT)
_SEARCH_FANOUT = tl.constexpr(128)
"""Elements compared in one step of `_search_sorted`."""


def accumulate_cluster_sums(
    kernels: Kernels, X: Array, indices: Array, groups: Array, weights: Array, anchors: Array
) -> Array:
    moves = groups << GROUP_SHIFT | kernels.context.arange(0, 2 * indices.shape[0], 2)
    return sum_moves(kernels, X, weights, moves, anchors, indices)


def sum_moves(
    kernels: Kernels,
    X: Array,
    weights: Array | None,
    moves: Array,
    anchors: Array,
    indices: Array | None = None,
) -> Array:
    """With `indices`, a move of row ``i`` has the values ``X[indices[i]]``."""
    context, xp, (n_groups, d) = kernels.context, kernels.context.xp, anchors.shape
    if not (m := moves.shape[0]):
        return context.full((n_groups, 2 + d), 0, xp.float64)
    n_splits = min(cdiv(TARGET_PROGRAM_COUNT, n_groups), cdiv(m * d, MIN_SPLIT_SIZE * n_groups))
    sums = context.empty((n_groups * n_splits, 2 + d), xp.float64)
    arrays = Strided(X), indices, weights, xp.sort(moves, stable=False), anchors, sums
    block_n = min(MAX_BLOCK_N, next_power_of_2(d))
    options = {"D": d, "BLOCK_M": TILE_SIZE // block_n, "BLOCK_N": block_n}
    launch(cluster_sums_kernel, (n_groups * n_splits,), *arrays, m, n_splits, **options)
    return sums if n_splits == 1 else xp.sum(xp.reshape(sums, (n_groups, -1, 2 + d)), axis=1)


@triton.jit
def _search_sorted(values: tl.tensor, m: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Return how many of the `m` ascending `values` are below `limit`."""
    low, step = tl.cast(0, tl.int64), tl.cast(1, tl.int64)
    while step * _SEARCH_FANOUT <= m:
        step *= _SEARCH_FANOUT
    while step > 0:
        slots = low + (tl.arange(0, _SEARCH_FANOUT) + 1) * step - 1
        low += step * tl.sum((tl.load(values + slots, slots < m, limit) < limit).to(tl.int32), 0)
        step //= _SEARCH_FANOUT
    return low


@triton.jit(do_not_specialize=["m", "n_splits"])
def cluster_sums_kernel(
    X: tl.tuple, indices: tl.tensor, weights: tl.tensor, moves: tl.tensor, anchors: tl.tensor,
    out: tl.tensor, m: tl.tensor, n_splits: tl.tensor,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    """Sum one split of one group's moves. No two programs write the same element."""
    program = tl.program_id(0).to(tl.int64)
    group, sums = program // n_splits, out + program * (2 + D)
    first = _search_sorted(moves, m, group << _GROUP_SHIFT) + program % n_splits * BLOCK_M
    stop = _search_sorted(moves, m, (group + 1) << _GROUP_SHIFT)
    sse = tl.zeros((BLOCK_M, BLOCK_N), tl.float64)
    for j in range(0, D, BLOCK_N):
        columns = j + tl.arange(0, BLOCK_N)
        anchor = tl.load(anchors + group * D + columns, columns < D, 0.0)[None, :]
        total_weight, start = tl.zeros((BLOCK_M, 1), tl.float64), first
        weighted_residuals = tl.zeros((BLOCK_M, BLOCK_N), tl.float64)
        while start < stop:
            slots = start + tl.arange(0, BLOCK_M)[:, None]
            mask = slots < stop
            move = tl.load(moves + slots, mask, 0)
            row = (move - (move >> _GROUP_SHIFT << _GROUP_SHIFT)) >> 1
            weight = tl.where(mask, 1 - 2 * (move & 1), 0).to(tl.float64)
            if weights is not None:
                weight *= tl.load(weights + row, mask, 0.0)
            if indices is not None:
                row = tl.load(indices + row, mask, 0)
            values = load_strided(X, row, columns[None, :], mask & (columns < D)[None, :])
            residuals = values.to(tl.float64) - anchor
            total_weight += weight
            weighted_residuals += weight * residuals
            sse += weight * residuals * residuals
            start += n_splits * BLOCK_M
        tl.store(sums, tl.sum(total_weight))
        tl.store(sums + 2 + columns, tl.sum(weighted_residuals, 0), columns < D)
    tl.store(sums + 1, tl.sum(sse))


def compute_group_statistics(
    kernels: Kernels, sums: Array, anchors: Array, centers: Array
) -> tuple[Array, Array]:
    """Fusion takes 1 launch, where the portable form takes 12."""
    context, (n_groups, d) = kernels.context, centers.shape
    means, table = (context.empty((n_groups, width), context.xp.float64) for width in (d, 3))
    arrays = sums, anchors, Strided(centers), means, table
    block_n = min(MAX_BLOCK_N, next_power_of_2(d))
    launch(group_statistics_kernel, (n_groups,), *arrays, D=d, BLOCK_N=block_n, num_warps=1)
    return means, table


@triton.jit
def group_statistics_kernel(
    sums: tl.tensor, anchors: tl.tensor, centers: tl.tuple, means: tl.tensor, table: tl.tensor,
    D: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    group = tl.program_id(0).to(tl.int64)
    row, sse_changes = sums + group * (2 + D), tl.zeros((BLOCK_N,), tl.float64)
    weight, sse = tl.load(row), tl.load(row + 1)
    for j in range(0, D, BLOCK_N):
        columns = j + tl.arange(0, BLOCK_N)
        mask = columns < D
        residuals = tl.load(row + 2 + columns, mask, 0.0)
        anchor = tl.load(anchors + group * D + columns, mask, 0.0)
        shift = load_strided(centers, group, columns, mask).to(tl.float64) - anchor
        sse_changes += shift * (weight * shift - 2 * residuals)
        mean = anchor + residuals / tl.where(weight > 0, weight, 1.0)
        tl.store(means + group * D + columns, mean, mask)
    tl.store(table + 3 * group, weight)
    tl.store(table + 3 * group + 1, sse)
    tl.store(table + 3 * group + 2, sse + tl.sum(sse_changes, 0))
