"""Build a k-d tree by median splits, one whole level at a time."""

from functools import partial
from typing import Any

from .._backend import Array, ExecutionContext
from .._backend.indexing import make_contiguous, make_slices, take
from .._kernels import INVALID_INDEX, LEAF_SIZE, KDTree, get_kernels


def argsort_spatial(context: ExecutionContext, X: Array) -> Array:
    """Order the rows so that each aligned run of ``LEAF_SIZE * 2**i`` is spatially compact.

    Equal rows stay in their original order.
    """
    n, d = X.shape
    n_levels = ((n - 1) // LEAF_SIZE).bit_length()
    order = context.arange(LEAF_SIZE << n_levels)
    order[n:] = n - 1
    X, kernels, tuning = make_contiguous(X), get_kernels(context), context.tuning

    def sort_subtree(tile: slice) -> None:
        subtree_order = argsort_spatial(context.single_threaded, take(X, order[tile]))
        order[tile] = take(order[tile], subtree_order)

    while n_levels:
        node_size = LEAF_SIZE << n_levels
        is_subtree = tuning.min_subtree_rows <= node_size <= n // tuning.min_subtree_count
        if is_subtree and node_size * d <= tuning.max_subtree_values < n * d:
            context.run(sort_subtree, make_slices(n, node_size))
            break
        tile_rows = context.get_tile_rows(48 * node_size + 128 * d) * node_size
        sort_nodes = partial(kernels.sort_nodes, X, order, node_size)
        context.run(sort_nodes, make_slices(n + -n % node_size, tile_rows))
        # One sort serves two levels, while enough remain to split along every feature.
        n_levels -= 2 if n_levels > d else 1
    return order[:n]


def take_transposed(context: ExecutionContext, X: Array, indices: Array) -> Array:
    """Return ``X[indices].T`` as a new float64 array."""
    columns = context.empty((X.shape[1], indices.shape[0]), context.xp.float64)

    def fill_tile(tile: slice) -> None:
        columns[:, tile] = take(X, indices[tile]).T

    context.run(fill_tile, context.make_tiles(indices.shape[0], 32 * X.shape[1]))
    return columns


def build_tree(context: ExecutionContext, X: Array) -> KDTree:
    """Index the rows of `X`. The tree holds its own copy of them."""
    xp, (n, d) = context.xp, X.shape
    if n * d < context.tuning.min_parallel_tree_values:
        context = context.single_threaded
    order = argsort_spatial(context, X)
    indices = xp.concat([order, xp.broadcast_to(order[-1:], (-n % LEAF_SIZE,))])
    columns = take_transposed(context, X, indices)
    indices[n:] = INVALID_INDEX
    reductions = [(columns, xp.minimum, xp.inf), (columns, xp.maximum, -xp.inf)]
    reductions.append((indices[None, :], xp.minimum, INVALID_INDEX))
    low, high, min_index = context.map(lambda args: _reduce_nodes(context, *args), reductions)
    tree = KDTree(columns, indices, low, high, min_index[:, 0])
    use_float32 = X.dtype == xp.float32 and get_kernels(context).filters_in_float32
    return tree.add_float32_arrays() if use_float32 else tree


def add_ranks(context: ExecutionContext, tree: KDTree, ranks: Array) -> KDTree:
    """Return `tree` with a rank for each row, for searches with a rank filter."""
    xp, is_padding = context.xp, tree.ids == INVALID_INDEX
    ranks = xp.where(is_padding, INVALID_INDEX, take(ranks, tree.ids % ranks.shape[0]))
    min_ranks = _reduce_nodes(context, ranks[None, :], xp.minimum, INVALID_INDEX)
    return tree._replace(ranks=ranks, min_rank=min_ranks[:, 0])


def _reduce_nodes(context: ExecutionContext, columns: Array, func: Any, identity: float) -> Array:
    """Reduce `columns`, (d, n) in tree order, over each node's rows, into (n_nodes, d)."""
    d, n_leaves = columns.shape[0], columns.shape[1] // LEAF_SIZE
    start = 1 << (n_leaves - 1).bit_length()  # The first node of a level.
    nodes = context.full((2 * start, d), identity, columns.dtype)
    for tile in context.make_tiles(n_leaves, 32 * d * LEAF_SIZE):
        values = columns[:, tile.start * LEAF_SIZE : tile.stop * LEAF_SIZE]
        for _ in range(LEAF_SIZE.bit_length() - 1):
            values = func(values[:, 0::2], values[:, 1::2])
        nodes[start + tile.start : start + tile.stop, :] = values.T
    while start > 1:
        left, right = nodes[start : 2 * start : 2, :], nodes[start + 1 : 2 * start : 2, :]
        nodes[start // 2 : start, :] = func(left, right)
        start //= 2
    return nodes
