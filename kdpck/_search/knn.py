"""A k-nearest-neighbor query, and its search by brute force or in a k-d tree."""

from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import make_slices, put, take
from .._data.points import DistanceConverter, Points
from .._kernels import (
    INVALID_INDEX,
    LEAF_SIZE,
    KDTree,
    NeighborFilter,
    get_kernels,
)
from .kdtree import add_ranks, argsort_spatial, take_transposed


class Neighbors(NamedTuple):
    """Each query's neighbors, nearest first and with ties in row order."""

    distances: Array
    indices: Array


class KnnQuery(NamedTuple):
    """The arguments of `Index.search`, and its output arrays."""

    points: Points
    queries: Points | None
    rank_filter: tuple[Array, Array] | None
    converter: DistanceConverter
    result: Neighbors

    @property
    def query_points(self) -> Points:
        return self.queries or self.points

    def store(
        self,
        context: ExecutionContext,
        query_indices: Array | slice,
        sq_distances: Array,
        indices: Array,
    ) -> None:
        distances = self.converter.from_sq_distances(sq_distances)
        distances = context.xp.astype(distances, self.result.distances.dtype, copy=False)
        if isinstance(query_indices, slice):
            self.result.distances[query_indices, :] = distances
            self.result.indices[query_indices, :] = indices
        else:
            put(self.result.distances, query_indices, distances)
            put(self.result.indices, query_indices, indices)


def search_brute_force(context: ExecutionContext, query: KnnQuery) -> None:
    """Rank every row for each query."""
    xp, X, (m, k) = context.xp, query.points.values, query.result.indices.shape
    Q, n = query.query_points.values, X.shape[0]

    def search_tile(tile: slice) -> None:
        kernels = get_kernels(context, p=query.points.metric.p)
        flat = xp.reshape(kernels.compute_sq_distances(Q[tile, :], X), (-1,))
        if query.queries is None:
            flat[tile.start :: n + 1] = xp.inf
        sq_distances = xp.reshape(flat, (-1, n))
        if query.rank_filter is not None:
            limits, ranks = query.rank_filter
            sq_distances = xp.where(ranks < limits[tile][:, None], sq_distances, xp.inf)
        indices = kernels.select_top_k(sq_distances, k, False)
        sq_distances = xp.take_along_axis(sq_distances, indices, axis=1)
        if query.rank_filter is not None:
            indices = xp.where(sq_distances < xp.inf, indices, INVALID_INDEX)
        query.store(context, tile, sq_distances, indices)

    context.run(search_tile, context.make_tiles(m, 32 * n), "Neighbors")


def search_tree(
    context: ExecutionContext, query: KnnQuery, tree: KDTree, subset: Array | None
) -> None:
    """Search `tree` for the queries whose indices are in `subset`, or for all."""
    xp, Q, k = context.xp, query.query_points.values, query.result.indices.shape[1]
    if query.rank_filter is not None:
        tree = add_ranks(context, tree, query.rank_filter[1])

    def search_tile(query_indices: Array | slice, columns: Array) -> None:
        if tree.float32_arrays is not None:
            columns = xp.astype(columns, Q.dtype, copy=False)
        limits = query.rank_filter and take(query.rank_filter[0], query_indices)
        row_filter = NeighborFilter(query_indices if query.queries is None else None, limits)
        kernels = get_kernels(context, p=query.points.metric.p)
        neighbors = kernels.query_tree_knn(tree, columns, k, row_filter)
        query.store(context, query_indices, *neighbors)

    (m, d), tuning = Q.shape, context.tuning
    if query.queries is None and subset is None:
        order, columns = tree.ids[:m], tree.columns[:, :m]
    elif subset is None and not query.rank_filter and m * d <= tuning.max_unsorted_query_values:
        return search_tile(slice(0, m), Q.T)
    else:
        order = argsort_spatial(context, Q if subset is None else take(Q, subset))
        order = order if subset is None else take(subset, order)
        columns, m = take_transposed(context, Q, order), order.shape[0]
    # With less than one query for each leaf, a query costs several times as much.
    is_sparse = LEAF_SIZE * m <= tree.ids.shape[0]
    min_size = tuning.min_sparse_tree_tile_values // d if is_sparse else tuning.min_tree_tile_rows
    size = max(1, min_size, m // (tuning.tasks_per_thread * context.n_threads))
    size = min(size, tuning.max_tree_tile_work // (d * d) + 1)
    size = min(size, context.get_tile_rows(32 * k + 8 * d * d))
    tiles = make_slices(m, size + -size % LEAF_SIZE)
    context.run(lambda tile: search_tile(order[tile], columns[:, tile]), tiles, "Neighbors")
