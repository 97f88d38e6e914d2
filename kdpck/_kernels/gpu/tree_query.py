"""Splitting the nodes of a `KDTree`, and querying it with one query for each thread.

The threads of a warp enter a node if any of them needs it, so that all read the same memory.
One integer replaces the stack: bit ``i`` of `backtrack_bits` says that the sibling of the node
``i`` levels up is still to be tested.

Consumer GPUs run float64 at 1/64 of the float32 rate. So float32 data is filtered in
float32, and float64 is used for near-ties and for the rows that pass. Lists hold squared
distances as their int64 bit patterns, which have the same order, and ids as int32.

A `view` is the tree's columns and box corners, a pointer to each query, the stride between
its columns, and the stride between the tree's columns, all of one floating-point type.
"""

import triton
import triton.language as tl

from ..._backend import Array
from ..._backend.indexing import cdiv
from ..interface import Kernels
from ..portable import tree_query as portable
from ..structures import INVALID_INDEX, LEAF_SIZE, UNDERFLOW, KDTree, NeighborFilter
from .language import any_true, get_block_indices, get_pointers, load_strided
from .launch import Strided, launch
from .top_k import INVALID_ID, WARP_SIZE, insert_sorted, make_empty_lists, precedes

ENCODE_BLOCK_M = 16
"""Pairs of leaves whose sort keys one program computes."""
DECODE_BLOCK_M = 1024
"""Sort keys that one program decodes."""
BATCH_SPAN_ROWS = 256
"""The queries of one warp span about this many rows of the tree, so that they share leaves."""
MAX_WARP_COUNT = 2**14
"""Beyond this many warps, each takes more queries even if they share no leaves."""

_LEAF_SIZE, _INVALID_INDEX = tl.constexpr(LEAF_SIZE), tl.constexpr(INVALID_INDEX)
_UNDERFLOW, _INFINITY_BITS = tl.constexpr(UNDERFLOW), tl.constexpr(0x7FF << 52)
_SAMPLE_SIZE = tl.constexpr(portable.SPLIT_SAMPLE_SIZE)


def sort_nodes(kernels: Kernels, X: Array, order: Array, node_size: int, tile: slice) -> None:
    """Fusion takes 4 launches, one of them a sort, where the portable form takes 28."""
    xp, indices = kernels.context.xp, order[tile.start : min(tile.stop, X.shape[0])]
    m, keys = indices.shape[0], kernels.context.empty(indices.shape, xp.int64)
    size_bits, node_bits = node_size.bit_length() - 1, cdiv(m, node_size).bit_length()
    arguments = Strided(X), indices, keys, m, size_bits, node_bits
    grid = (cdiv(m, ENCODE_BLOCK_M * 2 * LEAF_SIZE),)
    launch(encode_sort_keys_kernel, grid, *arguments, D=X.shape[1], BLOCK_M=ENCODE_BLOCK_M)
    keys, grid = xp.sort(keys, stable=False), (cdiv(m, DECODE_BLOCK_M),)
    launch(decode_sort_keys_kernel, grid, keys, indices, m, size_bits, BLOCK_M=DECODE_BLOCK_M)
    indices[...] = keys


@triton.jit(do_not_specialize=["m", "size_bits", "node_bits"])
def encode_sort_keys_kernel(
    X: tl.tuple, order: tl.tensor, keys: tl.tensor, m: tl.tensor, size_bits: tl.tensor,
    node_bits: tl.tensor,
    D: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Give each entry an integer that sorts by node, then by value, then by index in the node."""
    offset = (get_block_indices(BLOCK_M) * 2 * _LEAF_SIZE)[:, None]
    node = tl.minimum(offset, m - 1) >> size_bits
    start = node << size_bits
    node_size = tl.minimum(m - start, tl.cast(1, tl.int64) << size_bits)
    sample = tl.load(order + (start + node_size * tl.arange(0, _SAMPLE_SIZE) // _SAMPLE_SIZE))
    widest, width = tl.zeros((BLOCK_M, 1), tl.int32), tl.zeros((BLOCK_M, 1), tl.float64)
    for j in range(D):
        values = tl.load(get_pointers(X, sample, j)).to(tl.float64)
        extent = tl.max(values, 1, keep_dims=True) - tl.min(values, 1, keep_dims=True)
        widest, width = tl.where(extent > width, j, widest), tl.maximum(width, extent)
    slots = offset + tl.arange(0, 2 * _LEAF_SIZE)[None, :]
    mask = slots < m
    values = load_strided(X, tl.load(order + slots, mask, 0), widest, mask).to(tl.float64)
    values -= tl.load(get_pointers(X, tl.load(order + start), widest)).to(tl.float64)
    key = values.to(tl.int64, bitcast=True)
    key = (key ^ (key >> 63 & 0x7FFFFFFFFFFFFFFF)) >> node_bits + 1 + size_bits << size_bits
    tl.store(keys + slots, key + (node << 63 - node_bits) + (slots - start), mask)


@triton.jit(do_not_specialize=["m", "size_bits"])
def decode_sort_keys_kernel(
    keys: tl.tensor, order: tl.tensor, m: tl.tensor, size_bits: tl.tensor, BLOCK_M: tl.constexpr
) -> None:
    """Replace each sorted key with the entry of `order` that it encodes."""
    slots, low_bits = get_block_indices(BLOCK_M), (tl.cast(1, tl.int64) << size_bits) - 1
    mask = slots < m
    indices = tl.load(order + (slots & ~low_bits | tl.load(keys + slots, mask, 0) & low_bits), mask)
    tl.debug_barrier()
    tl.store(keys + slots, indices, mask)


def query_tree_knn(
    kernels: Kernels, tree: KDTree, queries: Array, k: int, allowed: NeighborFilter
) -> tuple[Array, Array]:
    context, xp, (d, m), n = kernels.context, kernels.context.xp, queries.shape, tree.ids.shape[0]
    if n > INVALID_ID.value:
        return portable.query_tree_knn(kernels, tree, queries, k, allowed)
    out = context.empty((m, k), xp.float64), context.empty((m, k), xp.int64)
    batch_size = min(WARP_SIZE.value, 1 + max(BATCH_SPAN_ROWS * m // n, m // MAX_WARP_COUNT))
    exact_queries = Strided(xp.astype(queries, xp.float64, copy=False))
    filter_arrays = (tree.columns, tree.low, tree.high), exact_queries
    if tree.float32_arrays is not None and queries.dtype == xp.float32:
        filter_arrays = tree.float32_arrays, Strided(queries)
    arrays = tree[:7], exact_queries, *filter_arrays, *allowed, *out
    sizes = m, n, tree.low.shape[0] // 2, batch_size
    launch(knn_kernel, (cdiv(m, batch_size),), *arrays, *sizes, D=d, K=k, num_warps=1)
    return out


@triton.jit
def _load_id(pointers: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.load(pointers), INVALID_ID).to(tl.int32)


@triton.jit
def _compute_tie_range(bits: tl.tensor, dtype: tl.constexpr, D: tl.constexpr) -> tl.tuple:
    """Return the range in which a `dtype` sum of squares is a near-tie with the exact `bits`."""
    value = bits.to(tl.float64, bitcast=True).to(dtype)
    if dtype == tl.float64:
        return value, value
    else:
        error: tl.constexpr = (D + 8) * 2.0**-23
        return value * (1 - error) - _UNDERFLOW, value * (1 + error) + _UNDERFLOW


@triton.jit
def _compute_box_bound(view: tl.tuple, node: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Return each query's minimum squared distance to a node's box."""
    total = tl.zeros((WARP_SIZE,), view[1].dtype.element_ty)
    for j in tl.range(D, loop_unroll_factor=min(D, 8)):
        offset, x = node.to(tl.int64) * D + j, tl.load(view[3] + j * view[4])
        below, above = tl.load(view[1] + offset) - x, x - tl.load(view[2] + offset)
        diff = tl.where(below > 0, below, tl.where(above > 0, above, 0.0))
        total += diff * diff
    return total


@triton.jit
def _test_box(
    tree: tl.tuple, exact: tl.tuple, node: tl.tensor, bound: tl.tensor, kth: tl.tuple,
    rank_limit: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return whether each query needs a node. `kth` is its last entry's bits, id and tie range."""
    is_needed = bound < kth[2]
    if any_true(~is_needed & (bound <= kth[3])):
        bits = _compute_box_bound(exact, node, D).to(tl.int64, bitcast=True)
        is_needed = precedes(bits, _load_id(tree[4] + node), kth[0], kth[1])
    if tree[6] is not None:
        is_needed &= tl.load(tree[6] + node) < rank_limit
    return is_needed


@triton.jit
def _filter_leaf(
    view: tl.tuple, ranks: tl.tensor, start: tl.tensor, threshold: tl.tensor, rank_limit: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return a bit for each row of a leaf that might enter each query's list."""
    totals, hits = (), tl.zeros((WARP_SIZE,), tl.int32)
    for _ in tl.static_range(_LEAF_SIZE):
        totals += (tl.zeros((WARP_SIZE,), threshold.dtype),)  # type: ignore[assignment]
    for j in range(D):
        x, column, sums = tl.load(view[3] + j * view[4]), view[0] + j * view[5] + start, ()
        for i in tl.static_range(_LEAF_SIZE):
            diff = x - tl.load(column + i)
            sums += (totals[i] + diff * diff,)  # type: ignore[assignment]
        totals = sums
    for i in tl.static_range(_LEAF_SIZE):
        is_hit = totals[i] <= threshold
        if ranks is not None:
            is_hit &= tl.load(ranks + start + i) < rank_limit
        hits |= is_hit.to(tl.int32) << i
    return hits


@triton.jit
def _make_view(
    columns: tl.tensor, corners: tl.tuple, queries: tl.tuple, query: tl.tensor, n: tl.tensor
) -> tl.tuple:
    strides = tl.cast(queries[1], tl.int64), tl.cast(n, tl.int64)
    return columns, corners[0], corners[1], get_pointers(queries, 0, query), strides[0], strides[1]


@triton.jit(do_not_specialize=["m", "n_leaves", "batch_size"])
def knn_kernel(
    tree: tl.tuple, queries: tl.tuple, filter_tree: tl.tuple, filter_queries: tl.tuple,
    skip_ids: tl.tensor, rank_limits: tl.tensor, out_sq_distances: tl.tensor, out_ids: tl.tensor,
    m: tl.tensor, n: tl.tensor, n_leaves: tl.tensor, batch_size: tl.tensor,
    D: tl.constexpr, K: tl.constexpr,
) -> None:  # fmt: skip
    """Each program takes `batch_size` queries. Its other threads repeat the last of them."""
    start = tl.program_id(0).to(tl.int64) * batch_size
    thread = start + tl.arange(0, WARP_SIZE)
    query = tl.minimum(thread, tl.minimum(start + batch_size, m) - 1)
    skip_id, rank_limit = tl.full((WARP_SIZE,), INVALID_ID, tl.int32), query
    if skip_ids is not None:
        skip_id = _load_id(skip_ids + query)
    if rank_limits is not None:
        rank_limit = tl.load(rank_limits + query)
    exact = _make_view(tree[0], (tree[2], tree[3]), queries, query, n)
    filter_view = _make_view(
        filter_tree[0], (filter_tree[1], filter_tree[2]), filter_queries, query, n
    )
    dtype: tl.constexpr = filter_tree[0].dtype.element_ty
    keys, ids = make_empty_lists(_INFINITY_BITS, tl.int64, K)
    lower, upper = _compute_tie_range(keys[K - 1], dtype, D)

    node, backtrack_bits = tl.cast(1, tl.int32), tl.cast(0, tl.int32)
    while node > 0:
        has_entered = node < 0
        if node < n_leaves:
            kth = keys[K - 1], ids[K - 1], lower, upper
            left_bound = _compute_box_bound(filter_view, 2 * node, D)
            right_bound = _compute_box_bound(filter_view, 2 * node + 1, D)
            left = _test_box(tree, exact, 2 * node, left_bound, kth, rank_limit, D)
            right = _test_box(tree, exact, 2 * node + 1, right_bound, kth, rank_limit, D)
            # Duplicates are in id order, so a tie selects the left child.
            prefers_right = right_bound < left_bound
            if dtype != tl.float64:  # noqa: SIM102 - Only the outer test is a constant.
                if any_true(left & right & (left_bound == right_bound)):  # Possibly by underflow.
                    exact_left_bound = _compute_box_bound(exact, 2 * node, D)
                    prefers_right = _compute_box_bound(exact, 2 * node + 1, D) < exact_left_bound
            vote = tl.where(right & (~left | prefers_right), 1 << 16, tl.where(left, -1 << 16, 0))
            votes = tl.sum(vote + (left.to(tl.int32) << 8) + right.to(tl.int32), 0)
            has_entered = votes != 0
            if has_entered:
                node = 2 * node + (votes >> 16 > 0).to(tl.int32)
                needs_both = (votes & 0xFF != 0) & (votes & 0xFF00 != 0)
                backtrack_bits = 2 * backtrack_bits + needs_both.to(tl.int32)
        else:
            leaf_start = (node - n_leaves) * _LEAF_SIZE
            hits = _filter_leaf(filter_view, tree[5], leaf_start, upper, rank_limit, D)
            while any_true(hits > 0):
                # Each thread takes its own next row, whose index is the exponent of a float.
                lowest = tl.maximum(hits & -hits, 1).to(tl.float32).to(tl.int32, bitcast=True)
                index, total = leaf_start + (lowest >> 23) - 127, tl.zeros((WARP_SIZE,), tl.float64)
                for j in tl.range(D, loop_unroll_factor=min(D, 8)):
                    x = tl.load(exact[3] + j * exact[4])
                    diff = x - tl.load(exact[0] + j * exact[5] + index)
                    total += diff * diff
                row_id = _load_id(tree[1] + index)
                is_valid = (hits > 0) & (row_id != INVALID_ID) & (row_id != skip_id)
                key = tl.where(is_valid, total.to(tl.int64, bitcast=True), _INFINITY_BITS)
                keys, ids = insert_sorted(keys, ids, key, tl.where(is_valid, row_id, INVALID_ID), K)
                hits &= hits - 1
            lower, upper = _compute_tie_range(keys[K - 1], dtype, D)
        while ~has_entered & (backtrack_bits > 0):
            step = backtrack_bits & -backtrack_bits
            node, backtrack_bits = (node // step) ^ 1, (backtrack_bits // step) & -2
            bound, last = (
                _compute_box_bound(filter_view, node, D),
                (keys[K - 1], ids[K - 1], lower, upper),
            )
            has_entered = any_true(_test_box(tree, exact, node, bound, last, rank_limit, D))
        node = tl.where(has_entered, node, 0)

    for i in tl.static_range(K):
        offset, mask = query * K + i, thread == query
        tl.store(out_sq_distances + offset, keys[i].to(tl.float64, bitcast=True), mask)
        out_id = tl.where(ids[i] == INVALID_ID, _INVALID_INDEX, ids[i].to(tl.int64))
        tl.store(out_ids + offset, out_id, mask)
