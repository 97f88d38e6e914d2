"""Packet traversal of a `KDTree`: a batch of queries, one in each lane, visits nodes together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..structures import INVALID_INDEX, LEAF_SIZE, PAIR_BYTES, ROW_BITS, KDTree, NeighborFilter
from . import simd
from .norms import Norm, add_term, finish, get_norm, needs_second_pass
from .panels import CACHE_LINE_BYTES, NO_INDICES, allocate_aligned, as_readonly
from .simd import (
    count_lanes,
    get_item,
    jit_inline,
    jit_kernel,
    load,
    make_opaque,
    select,
    splat,
    store,
)

LANES = simd.VECTOR_SIZE
HALF = LANES // 2
"""The float64 lanes of one register. A leaf is scanned for each half of a batch that needs it."""
HALF_MASK = (1 << HALF) - 1
BUCKET_LEAVES = 8
"""Leaves under a node whose boxes are tested in one step. Visiting the levels between costs
more, in dependent branches, than their order and pruning save."""
STACK_SIZE = 128
"""Nodes on the traversal stack. Each level adds at most two, and a bucket its leaves."""
LINE_SIZE = CACHE_LINE_BYTES // 8
"""float64 or int64 elements in a cache line."""
MAX_PREFETCH_FEATURES = 8
"""Columns of a leaf that are prefetched."""
MAX_BATCH_PAIRS = 2**17
"""Pairs in one batch of a radius query, unless a single query has more."""


@jit_inline
def _compute_box_bounds(norm: Norm, panel: Array, low: Array, high: Array, node: int) -> Any:
    d, total = low.shape[1], splat(0.0, LANES)
    for j in range(d):
        query = load(panel, j * LANES, LANES)
        clipped = simd.maximum(query, splat(get_item(low, node * d + j), LANES))
        clipped = simd.minimum(clipped, splat(get_item(high, node * d + j), LANES))
        total = add_term(norm, total, query, clipped)
    return finish(norm, total, (panel, 0, low, high, node * d, 1, d))


@jit_inline
def _broadcast(columns: Array, offset: int) -> Any:
    return splat(get_item(columns, offset), HALF)


@jit_inline
def _scan_leaf(
    norm: Norm, panel: Array, lane: int, columns: Array, start: int, thresholds: Any, out: Array
) -> int:
    """Store the squared distances of a leaf's rows to the `HALF` queries from `lane` on.

    Returns a mask of the rows that are within any of their `thresholds`.
    """
    (d, n), hits = columns.shape, 0
    for first_row in range(0, LEAF_SIZE, 8):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0, HALF)
        for j in range(d):
            query, i = load(panel, j * LANES + lane, HALF), j * n + start + first_row
            s0 = add_term(norm, s0, query, _broadcast(columns, i))
            s1 = add_term(norm, s1, query, _broadcast(columns, i + 1))
            s2 = add_term(norm, s2, query, _broadcast(columns, i + 2))
            s3 = add_term(norm, s3, query, _broadcast(columns, i + 3))
            s4 = add_term(norm, s4, query, _broadcast(columns, i + 4))
            s5 = add_term(norm, s5, query, _broadcast(columns, i + 5))
            s6 = add_term(norm, s6, query, _broadcast(columns, i + 6))
            s7 = add_term(norm, s7, query, _broadcast(columns, i + 7))
        row = first_row
        for total in (s0, s1, s2, s3, s4, s5, s6, s7):
            if needs_second_pass(norm) and not total * total <= thresholds:
                total = total * total  # The largest difference is a lower bound.
            else:
                total = finish(norm, total, (panel, lane, columns, columns, start + row, n, d))
            store(out, row * HALF, total)
            hits |= ((total <= thresholds) != 0) << row
            row += 1
    return hits


@jit_inline
def _prefetch_children(tree: tuple[Array, ...], left: int, n_leaves: int) -> None:
    """Prefetch the data under the node `left` and its sibling. Traversal is latency-bound."""
    columns, row_ids, low, high, first_id = tree[:5]
    d, n = columns.shape
    if left < n_leaves:
        simd.prefetch(first_id, 2 * left)
        for offset in range(2 * left * d, (2 * left + 4) * d + LINE_SIZE - 1, LINE_SIZE):
            simd.prefetch(low, offset)
            simd.prefetch(high, offset)
    else:
        start = (left - n_leaves) * LEAF_SIZE
        for offset in range(start, start + 2 * LEAF_SIZE, LINE_SIZE):
            simd.prefetch(row_ids, offset)
            for j in range(min(d, MAX_PREFETCH_FEATURES)):
                simd.prefetch(columns, j * n + offset)


@jit_inline
def _precedes(value: Any, row_id: Any, other: Any, other_id: Any) -> int:
    """Return a mask of the lanes in which (`value`, `row_id`) sorts before the other pair."""
    return (value < other) | ((value == other) & (row_id < other_id))


@jit_inline
def _insert_sorted(values: Array, ids: Array, k: int, lane: int, value: Any, row_id: Any) -> None:
    """Insert an entry into the `HALF` lists from `lane` on. An early exit would be slower."""
    carry, carry_id, source_lane = value, row_id, make_opaque(lane)
    for slot in range(k):
        source, target = slot * LANES + source_lane, slot * LANES + lane
        old, old_id = load(values, source, HALF), load(ids, source, HALF)
        shift_mask = _precedes(value, row_id, old, old_id)
        store(values, target, simd.minimum(carry, old))
        store(ids, target, select(shift_mask, carry_id, old_id))
        carry, carry_id = simd.maximum(old, value), select(shift_mask, old_id, row_id)


@jit_inline
def _merge_leaf(
    norm: Norm, tree: tuple[Array, ...], start: int, batch: tuple[Array, ...], k: int, lane: int,
    mask: int,
) -> None:  # fmt: skip
    """Merge the leaf at `start` into the lists that `mask` selects among `HALF` from `lane` on."""
    columns, row_ids, ranks = tree[0], tree[1], tree[5]
    panel, values, ids, filters, leaf_values = batch
    thresholds = select(mask, load(values, (k - 1) * LANES + lane, HALF), splat(-1.0, HALF))
    hits = _scan_leaf(norm, panel, lane, columns, start, thresholds, leaf_values)
    while hits:
        row = simd.find_first_lane(hits)
        hits &= hits - 1
        if get_item(row_ids, start + row) == INVALID_INDEX:
            break
        row_id = splat(get_item(row_ids, start + row), HALF)
        insert_mask = mask & ~(row_id == load(filters, lane, HALF))
        if ranks.size:
            rank = splat(get_item(ranks, start + row), HALF)
            insert_mask &= rank < load(filters, LANES + lane, HALF)
        value = select(insert_mask, load(leaf_values, row * HALF, HALF), splat(np.inf, HALF))
        row_id = select(insert_mask, row_id, splat(INVALID_INDEX, HALF))
        _insert_sorted(values, ids, k, lane, value, row_id)


def query_tree_knn(
    kernels: Kernels, tree: KDTree, queries: Array, k: int, allowed: NeighborFilter
) -> tuple[Array, Array]:
    d, m = queries.shape
    out = np.empty((m, k)), np.empty((m, k), np.int64)
    ranks = (NO_INDICES, NO_INDICES) if tree.ranks is None else tree[5:7]
    skip_ids = NO_INDICES if allowed.skip is None else np.array(allowed.skip, np.int64)
    limits = NO_INDICES if allowed.below is None else np.array(allowed.below, np.int64)
    scratch = allocate_aligned((d + 2 * k + 2 + LEAF_SIZE + STACK_SIZE) * LANES, np.float64)
    queries = as_readonly(queries.astype(np.float64, copy=False))
    _knn_kernel(get_norm(kernels.p), tree[:5] + ranks, queries, skip_ids, limits, scratch, out)
    return out


@jit_kernel
def _knn_kernel(
    norm: Norm, tree: tuple[Array, ...], queries: Array, skip_ids: Array, limits: Array,
    scratch: Array, out: tuple[Array, ...],
) -> None:  # fmt: skip
    """`skip_ids` and `limits` are the fields of a `NeighborFilter`, or empty."""
    (_, _, low, high, first_id, ranks, first_rank), (out_values, out_ids) = tree, out
    (d, m), k, n_leaves = queries.shape, out_ids.shape[1], low.shape[0] // 2
    panel, values = scratch[: d * LANES], scratch[d * LANES :]
    ids, leaf_values = values[k * LANES :].view(np.int64), values[(2 * k + 2) * LANES :]
    filters, stack_bounds = ids[k * LANES :], leaf_values[LEAF_SIZE * LANES :]
    batch, last = (panel, values, ids, filters, leaf_values), (k - 1) * LANES
    stack_nodes, stack_masks = np.empty(STACK_SIZE, np.int64), np.empty(STACK_SIZE, np.int64)
    for batch_start in range(0, m, LANES):
        batch_size = min(LANES, m - batch_start)
        for lane in range(batch_size):
            query = batch_start + lane
            for j in range(d):
                panel[np.uintp(j * LANES + lane)] = get_item(queries, j * m + query)
            filters[np.uintp(lane)] = get_item(skip_ids, query) if skip_ids.size else INVALID_INDEX
            limit = get_item(limits, query) if limits.size else INVALID_INDEX
            filters[np.uintp(LANES + lane)] = limit
        for slot in range(k):
            store(values, slot * LANES, splat(np.inf, LANES))
            store(ids, slot * LANES, splat(INVALID_INDEX, LANES))
        unvisited_mask = (1 << batch_size) - 1  # The queries that have not yet reached a leaf.
        stack_nodes[0], stack_masks[0], depth = 1, unvisited_mask, 1
        store(stack_bounds, 0, splat(0.0, LANES))
        while depth:
            depth -= 1
            node, mask = get_item(stack_nodes, depth), get_item(stack_masks, depth)
            bound, thresholds = load(stack_bounds, depth * LANES, LANES), load(values, last, LANES)
            node_id = splat(get_item(first_id, node), LANES)
            mask &= _precedes(bound, node_id, thresholds, load(ids, last, LANES))
            if ranks.size:
                mask &= splat(get_item(first_rank, node), LANES) < load(filters, LANES, LANES)
            if not mask:
                continue
            if node >= n_leaves:
                unvisited_mask &= ~mask
                while mask:
                    lane = simd.find_first_lane(mask) & HALF
                    start, half_mask = (node - n_leaves) * LEAF_SIZE, (mask >> lane) & HALF_MASK
                    _merge_leaf(norm, tree, start, batch, k, lane, half_mask)
                    mask &= ~(HALF_MASK << lane)
                continue
            if n_leaves <= BUCKET_LEAVES * node < 2 * n_leaves and not mask & unvisited_mask:
                # Duplicates are in id order, so the first leaf must be on top of the stack.
                for leaf in range(BUCKET_LEAVES * (node + 1) - 1, BUCKET_LEAVES * node - 1, -1):
                    bound = _compute_box_bounds(norm, panel, low, high, leaf)
                    stack_nodes[np.uintp(depth)], stack_masks[np.uintp(depth)] = leaf, mask
                    store(stack_bounds, depth * LANES, bound)
                    depth += (mask & (bound <= thresholds)) != 0
                continue
            near, far = 2 * node, 2 * node + 1
            _prefetch_children(tree, near, n_leaves)
            near_bound = _compute_box_bounds(norm, panel, low, high, near)
            far_bound = _compute_box_bounds(norm, panel, low, high, far)
            vote_mask = mask & unvisited_mask if mask & unvisited_mask else mask
            prefers_far_mask = vote_mask & (far_bound < near_bound)
            if count_lanes(prefers_far_mask) > count_lanes(vote_mask & (near_bound < far_bound)):
                near, far, near_bound, far_bound = far, near, far_bound, near_bound
                prefers_far_mask = vote_mask & (far_bound < near_bound)
            # A query that has reached no leaf cannot prune, so it must visit its own nearer
            # child first. Its visit to the other child is deferred.
            deferred_mask = prefers_far_mask & unvisited_mask
            for child, child_bound, child_mask in (
                (near, near_bound, deferred_mask),
                (far, far_bound, mask),
                (near, near_bound, mask & ~deferred_mask),
            ):
                stack_nodes[np.uintp(depth)], stack_masks[np.uintp(depth)] = child, child_mask
                store(stack_bounds, depth * LANES, child_bound)
                depth += (child_mask & (child_bound <= thresholds)) != 0
        for lane in range(batch_size):
            row = np.uintp(batch_start + lane)
            for slot in range(k):
                out_values[row, np.uintp(slot)] = get_item(values, slot * LANES + lane)
                out_ids[row, np.uintp(slot)] = get_item(ids, slot * LANES + lane)


def query_tree_radius(
    kernels: Kernels, tree: KDTree, queries: Array, sq_radii: Array
) -> Iterator[Array]:
    capacity = min(kernels.context.task_bytes // PAIR_BYTES, MAX_BATCH_PAIRS) + LEAF_SIZE
    scratch = allocate_aligned((queries.shape[1] + LEAF_SIZE + 1) * LANES, np.float64)
    queries, start, n_lanes = as_readonly(queries.astype(np.float64, copy=False)), 0, LANES
    while start < len(queries):
        codes = np.empty(capacity, np.int64)
        start, count = _radius_kernel(
            get_norm(kernels.p), tree[:4], queries, sq_radii, start, n_lanes, scratch, codes
        )
        if count >= 0:
            yield codes[:count]
        elif n_lanes > 1:
            n_lanes //= 2
        else:
            capacity *= 2


@jit_kernel
def _radius_kernel(
    norm: Norm, tree: tuple[Array, ...], queries: Array, sq_radii: Array, start: int,
    batch_size: int, scratch: Array, codes: Array,
) -> tuple[int, int]:  # fmt: skip
    """Process batches of queries from `start` on, until `codes` is half full.

    Returns the next query and the number of codes, which is -1 if the first batch overflows.
    """
    (columns, row_ids, low, high), (m, d) = tree, queries.shape
    n_leaves, n_committed = low.shape[0] // 2, 0
    panel, values, leaf_values = scratch, scratch[d * LANES :], scratch[(d + 1) * LANES :]
    while start < m and 2 * n_committed < codes.size:
        for lane in range(LANES):
            query, is_active = min(start + lane, m - 1), lane < batch_size and start + lane < m
            # A finite radius excludes the empty nodes.
            values[np.uintp(lane)] = min(get_item(sq_radii, query), 1e308) if is_active else -1.0
            for j in range(d):
                panel[np.uintp(j * LANES + lane)] = get_item(queries, query * d + j)
        thresholds, node, count = load(values, 0, LANES), 1, n_committed
        while node:
            node_mask = _compute_box_bounds(norm, panel, low, high, node) <= thresholds
            if node_mask and node < n_leaves:
                node *= 2
                continue
            leaf_start = (node - n_leaves) * LEAF_SIZE
            while node_mask:
                lane = simd.find_first_lane(node_mask) & HALF
                node_mask &= ~(HALF_MASK << lane)
                limits = load(values, lane, HALF)
                hits = _scan_leaf(norm, panel, lane, columns, leaf_start, limits, leaf_values)
                while hits:
                    row = simd.find_first_lane(hits)
                    hits &= hits - 1
                    row_id = get_item(row_ids, leaf_start + row)
                    value = load(leaf_values, row * HALF, HALF)
                    mask = value <= limits if row_id != INVALID_INDEX else 0
                    if count + count_lanes(mask) > codes.size:
                        return start, n_committed or -1
                    while mask:
                        query = start + lane + simd.find_first_lane(mask)
                        codes[np.uintp(count)] = (query << ROW_BITS) + row_id
                        mask &= mask - 1
                        count += 1
            node += 1  # Advance to the next sibling of this node or of an ancestor, or else to 0.
            node >>= simd.find_first_lane(node)
            node *= node > 1
        start, n_committed = start + batch_size, count
    return start, n_committed
