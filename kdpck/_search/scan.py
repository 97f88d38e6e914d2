"""Search by a scan of all rows, where the tree cannot prune and products give no bounds."""

from .._backend import Array, ExecutionContext
from .._backend.indexing import cdiv, make_slices
from .._backend.top_k import select_k_nearest
from .._kernels import Float32Transform, NeighborFilter, get_kernels
from .knn import KnnQuery

TILE_VALUES, MIN_TILE_ROWS, MAX_TILE_ROWS = 2**16, 64, 1024
"""A task's queries have this many values, so that they stay in cache, within these row counts."""
TILE_ALIGNMENT = 6
"""The queries in one register tile."""
MIN_PARALLEL_WORK = 2**23
"""Work, ``m * n * (d + 16)``, from which several threads scan."""
MIN_PART_ROWS_PER_NEIGHBOR = 256
"""Rows for each neighbor in a thread's part, which fills its own lists."""
MAX_DEFERRED_WORK = 2**25
"""Work up to which the portable scan takes less time than importing Numba."""


def search_scan(context: ExecutionContext, query: KnnQuery, transform: Float32Transform) -> None:
    """Compare each query with every row."""
    X, Q, (m, k) = query.points.values, query.query_points.values, query.result.indices.shape
    (n, d), (limits, ranks) = X.shape, query.rank_filter or (None, None)
    work = m * n * (d + 16)
    kernels = get_kernels(context, work <= MAX_DEFERRED_WORK, query.points.metric.p)

    def search_tile(tile: slice) -> None:
        skip = context.arange(tile.start, tile.stop) if query.queries is None else None
        allowed = NeighborFilter(skip, None if limits is None else limits[tile])
        query.store(context, tile, *kernels.scan_knn(transform, X, ranks, Q[tile, :], k, allowed))

    def search_part(rows: slice) -> tuple[Array, Array]:
        sq_distances, ids = kernels.scan_knn(transform, X[rows, :], None, Q, k, NeighborFilter())
        return sq_distances, ids + rows.start

    size = min(max(TILE_VALUES // d, MIN_TILE_ROWS), MAX_TILE_ROWS)
    size = min(size, context.get_tile_rows(96 * k + 16 * d))
    n_threads = context.n_threads if work >= MIN_PARALLEL_WORK else 1
    n_parts = min(n_threads, n // (MIN_PART_ROWS_PER_NEIGHBOR * k))
    if n_parts > 1 and m <= min(size, MIN_TILE_ROWS) and query.queries and ranks is None:
        # Few queries would each read all rows, so the threads split the rows instead.
        parts = zip(*context.map(search_part, make_slices(n, cdiv(n, n_parts))), strict=True)
        sq_distances, ids = (context.xp.concat(arrays, axis=1) for arrays in parts)
        query.store(context, slice(0, m), *select_k_nearest(sq_distances, ids, k))
        return
    size = cdiv(m, n_threads * cdiv(m, size * n_threads))
    context.run(search_tile, make_slices(m, size + -size % TILE_ALIGNMENT), "Neighbors")
