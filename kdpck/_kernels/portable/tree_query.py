"""Splitting the nodes of a `KDTree`, and querying it with whole-array operations."""

from collections.abc import Iterator

from ..._backend import Array, get_namespace
from ..._backend.indexing import flatnonzero, make_contiguous, make_slices, put, take
from ..._backend.sorting import argsort_approximate
from ..._backend.top_k import argsmallest, select_k_nearest
from ..interface import Kernels
from ..structures import INVALID_INDEX, LEAF_SIZE, PAIR_BYTES, ROW_BITS, KDTree, NeighborFilter
from .norms import BOX_BOUND_FACTOR, FAST_ORDERS, reduce_columns

SPLIT_SAMPLE_SIZE = 16
"""Rows of a node that select its split column."""
COLUMN_BATCH_SIZE = 8
"""Features subtracted in one array call, for rows with more features than this."""
SPARE_BEAM_WIDTH = 4
"""Leaves in the first beam, beyond twice the number that `k` rows fill."""
BEAM_GROWTH = 4
"""The factor by which the beam of an uncertified query widens."""
RADIUS_FANOUT = 4
"""Descendants of a node that one step of a radius query tests."""


def sort_nodes(kernels: Kernels, X: Array, order: Array, node_size: int, tile: slice) -> None:
    xp, (n, d) = kernels.context.xp, X.shape
    if tile.stop - tile.start == node_size:
        tile = slice(tile.start, min(tile.stop, n))  # A single node needs no padding.
        node_size = tile.stop - tile.start
    row_indices = xp.reshape(order[tile], (-1, node_size))
    sample = take(X, row_indices[:, :: max(2, node_size // SPLIT_SAMPLE_SIZE)].T)
    widest = xp.argmax(xp.max(sample, axis=0) / 2 - xp.min(sample, axis=0) / 2, axis=1)
    values = take(xp.reshape(X, (-1,)), row_indices * d + widest[:, None])
    values = xp.astype(values, xp.float64, copy=False)
    if tile.stop > n:
        values[-1, n - tile.stop :] = xp.inf
    permutation = argsort_approximate(values)
    permutation += kernels.context.arange(0, tile.stop - tile.start, node_size)[:, None]
    order[tile] = take(order[tile], xp.reshape(permutation, (-1,)))


def _make_column_batches(d: int) -> list[slice]:
    return make_slices(d, 1 if d <= COLUMN_BATCH_SIZE else COLUMN_BATCH_SIZE)


def compute_box_lower_bounds(queries: Array, low: Array, high: Array, p: float = 2.0) -> Array:
    """Return the minimum squared distance from each query to each box.

    `queries` is (d, m), and the corners are (m or 1, n_boxes, d). The bound holds to the
    last bit: rounding is monotonic, except in powers, for which the bound is reduced.
    """
    xp = get_namespace(queries)
    low, high = (xp.permute_dims(corners, (2, 0, 1)) for corners in (low, high))

    def subtract_columns(batch: slice) -> Array:
        query = queries[batch, :][:, :, None]
        return query - xp.minimum(xp.maximum(query, low[batch, ...]), high[batch, ...])

    bounds = reduce_columns(subtract_columns, _make_column_batches(queries.shape[0]), p)
    if p in FAST_ORDERS:
        return bounds
    # A box of duplicates keeps their exact distance, so that its ids can break the tie.
    return xp.where(xp.all(low == high, axis=0), bounds, bounds * BOX_BOUND_FACTOR**2)


def query_tree_knn(
    kernels: Kernels, tree: KDTree, queries: Array, k: int, allowed: NeighborFilter
) -> tuple[Array, Array]:
    """Run a beam search, whose array shapes do not depend on the data.

    Each query keeps a fixed number of its nearest nodes on each level. Its result is certified
    if it precedes every pruned node; otherwise the search is repeated with a wider beam.
    """
    context, xp, (d, m) = kernels.context, kernels.context.xp, queries.shape
    queries = xp.astype(queries, xp.float64, copy=False)
    sq_distances, ids = context.empty((m, k), xp.float64), context.empty((m, k), xp.int64)
    pending, width = context.arange(m), SPARE_BEAM_WIDTH + 2 * (k // LEAF_SIZE + 1)
    while pending.shape[0]:
        is_uncertified = context.empty(pending.shape, xp.bool)
        for tile in context.make_tiles(pending.shape[0], width * (80 * LEAF_SIZE + 96 * d)):
            indices = pending[tile]
            batch, batch_filter = xp.take(queries, indices, axis=1), allowed.take(indices)
            leaves, pruned, pruned_ids = _select_leaves(kernels, tree, batch, width, batch_filter)
            nearest, nearest_ids = _scan_leaves(kernels, tree, batch, leaves, k, batch_filter)
            put(sq_distances, indices, nearest)
            put(ids, indices, nearest_ids)
            kth, kth_id = nearest[:, -1:], nearest_ids[:, -1:]
            is_tied = (pruned == kth) & (pruned_ids < kth_id) & (pruned < xp.inf)
            is_uncertified[tile] = xp.any((pruned < kth) | is_tied, axis=1)
        pending, width = pending[is_uncertified], width * BEAM_GROWTH
    return sq_distances, ids


def _select_leaves(
    kernels: Kernels, tree: KDTree, queries: Array, width: int, allowed: NeighborFilter
) -> tuple[Array, Array, Array]:
    """Return each query's leaves, and the minimum (bound, id) pruned on each level."""
    context = kernels.context
    xp, m, n_leaves = context.xp, queries.shape[1], tree.low.shape[0] // 2
    level_size = min(n_leaves, 1 << (width.bit_length() - 1))
    nodes = xp.broadcast_to(context.arange(level_size, 2 * level_size), (m, level_size))
    pruned = [context.full((m, 1), xp.inf, xp.float64)]
    pruned_ids = [context.full((m, 1), INVALID_INDEX, xp.int64)]
    while level_size < n_leaves:
        level_size *= 2
        nodes = xp.reshape(xp.stack([2 * nodes, 2 * nodes + 1], axis=2), (m, -1))
        corners = take(tree.low, nodes), take(tree.high, nodes)
        bounds = compute_box_lower_bounds(queries, *corners, kernels.p)
        if allowed.below is not None:
            bounds = xp.where(take(tree.min_rank, nodes) < allowed.below[:, None], bounds, xp.inf)
        if nodes.shape[1] > width:
            order = argsmallest(bounds, nodes.shape[1])
            nodes = xp.take_along_axis(nodes, order, axis=1)
            tail = xp.take_along_axis(bounds, order[:, width:], axis=1)
            tail_ids = take(tree.min_id, nodes[:, width:])
            tail_ids = xp.where(tail == tail[:, :1], tail_ids, INVALID_INDEX)
            pruned.append(tail[:, :1])
            pruned_ids.append(xp.min(tail_ids, axis=1, keepdims=True))
            # Duplicates are in id order, so a tie on the next level must select the left node.
            nodes = xp.sort(nodes[:, :width], axis=1)
    return nodes - n_leaves, xp.concat(pruned, axis=1), xp.concat(pruned_ids, axis=1)


def _scan_leaves(
    kernels: Kernels,
    tree: KDTree,
    queries: Array,
    leaves: Array,
    k: int,
    allowed: NeighborFilter,
) -> tuple[Array, Array]:
    context, xp, (d, m) = kernels.context, kernels.context.xp, queries.shape
    slots = xp.reshape(leaves[:, :, None] * LEAF_SIZE + context.arange(LEAF_SIZE), (m, -1))
    mask = slots < tree.ids.shape[0]
    slots = xp.where(mask, slots, 0)
    ids, flat_slots = take(tree.ids, slots), xp.reshape(slots, (-1,))
    mask &= ids != INVALID_INDEX
    if allowed.skip is not None:
        mask &= ids != allowed.skip[:, None]
    if allowed.below is not None:
        mask &= take(tree.ranks, slots) < allowed.below[:, None]

    def subtract_columns(batch: slice) -> Array:
        columns = xp.take(tree.columns[batch, :], flat_slots, axis=1)
        return queries[batch, :][:, :, None] - xp.reshape(columns, (-1, *slots.shape))

    sq_distances = reduce_columns(subtract_columns, _make_column_batches(d), kernels.p)
    sq_distances = xp.where(mask, sq_distances, xp.inf)
    return select_k_nearest(sq_distances, xp.where(mask, ids, INVALID_INDEX), k)


def query_tree_radius(
    kernels: Kernels, tree: KDTree, queries: Array, sq_radii: Array
) -> Iterator[Array]:
    """Expand a frontier of (query, node) pairs, and split it when it exceeds the budget."""
    context, xp, (n_nodes, d) = kernels.context, kernels.context.xp, tree.low.shape
    max_pairs = context.task_bytes // (RADIUS_FANOUT * max(LEAF_SIZE * PAIR_BYTES, 64 * d))
    query_ids, n_leaves = context.arange(sq_radii.shape[0]), n_nodes // 2
    stack = [(query_ids, xp.ones_like(query_ids), 1)]
    while stack:
        query_ids, nodes, level_size = stack.pop()
        if level_size == n_leaves:
            ids = take(xp.reshape(tree.ids, (-1, LEAF_SIZE)), nodes - n_leaves)
            yield ((query_ids[:, None] << ROW_BITS) + ids)[ids != INVALID_INDEX]
        elif nodes.shape[0] > max_pairs and (split := _find_split(query_ids)):
            halves = slice(split, None), slice(split)
            stack += [(query_ids[half], nodes[half], level_size) for half in halves]
        else:
            fanout = min(RADIUS_FANOUT, n_leaves // level_size)
            nodes = xp.reshape(nodes[:, None] * fanout + context.arange(fanout), (-1,))
            query_ids = take(query_ids, context.arange(nodes.shape[0]) // fanout)
            balls = take(queries, query_ids), take(sq_radii, query_ids)
            hits = _find_overlaps(tree, nodes, *balls, kernels.p)
            stack.append((take(query_ids, hits), take(nodes, hits), level_size * fanout))


def _find_split(query_ids: Array) -> int:
    """Return an index between two of the ascending `query_ids`, or 0 if all are equal."""
    middle = (query_ids[:1] + query_ids[-1:] + 1) // 2
    return int(get_namespace(query_ids).searchsorted(query_ids, middle)[0])


def _find_overlaps(tree: KDTree, nodes: Array, queries: Array, sq_radii: Array, p: float) -> Array:
    """Return each i for which the box of ``nodes[i]`` is within the radius of ``queries[i]``."""
    xp = get_namespace(nodes)
    diff = xp.maximum(take(tree.low, nodes) - queries, queries - take(tree.high, nodes))
    bounds = reduce_columns(lambda x: make_contiguous(xp.where(x > 0, x, 0.0).T), [diff], p)
    bounds = bounds if p in FAST_ORDERS else bounds * BOX_BOUND_FACTOR**2
    return flatnonzero((bounds <= sq_radii) & (bounds < xp.inf))
