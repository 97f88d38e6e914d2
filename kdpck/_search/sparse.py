"""Search among sparse rows: products give lower bounds, and merges rank the candidates."""

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from .._backend.indexing import cdiv, flatnonzero, make_slices, put, take
from .._backend.sparse import to_dense, to_sparse
from .._backend.top_k import select_k_nearest
from .._data.points import DistanceConverter, Points
from .._kernels import INVALID_INDEX
from .._kernels.sparse import Operand
from .._kernels.sparse_dispatch import get_sparse_kernels
from .knn import KnnQuery

EXTRA_CANDIDATES = 2
"""Candidates ranked beyond `k`. The bounds are tight, so only ties need them."""
PAIR_BYTES = 64
"""Bytes of temporary arrays for a pair that is a candidate."""
MIN_TILE_PAIRS = 2**16
"""Pairs from which the queries are split among threads."""


def has_sparse_rows(points: Points, queries: Points) -> bool:
    return isinstance(points.values, CsrMatrix) or isinstance(queries.values, CsrMatrix)


def densify_few_queries(points: Points, queries: Points) -> Points:
    """Make sparse `queries` dense if they then take no more memory than dense `points`."""
    X, Q = points.values, queries.values
    if isinstance(Q, CsrMatrix) and not isinstance(X, CsrMatrix) and Q.shape[0] <= X.shape[0]:
        return queries._replace(values=to_dense(Q))
    return queries


def get_query_tile_rows(context: ExecutionContext, m: int, n: int) -> int:
    """Return a query count whose bounds stay in cache, and whose candidates fit the budget."""
    size = min(context.get_tile_rows(8 * n), context.task_bytes // (PAIR_BYTES * n))
    return max(1, min(size, max(cdiv(m, context.n_threads), MIN_TILE_PAIRS // n)))


def search_sparse(context: ExecutionContext, query: KnnQuery) -> None:
    """Search for `query`, whose rows or queries may be dense, but not both."""
    xp, X, Q = context.xp, query.points.values, query.query_points.values
    (m, k), n = query.result.indices.shape, X.shape[0]
    operand = get_sparse_kernels(context).prepare_operand(X)

    def search_tile(tile: slice) -> None:
        queries, query_indices = to_sparse(Q[tile, :]), context.arange(tile.start, tile.stop)
        bounds, is_exact = get_sparse_kernels(context).compute_lower_bounds(queries, operand)
        if query.queries is None:
            own = context.arange(queries.shape[0]) * n + query_indices
            bounds = _put_flat(context, bounds, own, context.full(own.shape, xp.inf, xp.float64))
        if query.rank_filter is not None:
            limits, ranks = query.rank_filter
            bounds = xp.where(ranks < limits[tile][:, None], bounds, xp.inf)
        if is_exact:
            sq_distances, indices = _select_smallest(context, bounds, k)
        else:
            sq_distances, indices = _rank_candidates(context, queries, operand, bounds, k)
        indices = xp.where(sq_distances < xp.inf, indices, INVALID_INDEX)
        query.store(context, query_indices, sq_distances, indices)

    context.run(search_tile, make_slices(m, get_query_tile_rows(context, m, n)), "Neighbors")


def _put_flat(context: ExecutionContext, matrix: Array, slots: Array, values: Array) -> Array:
    flat = context.xp.reshape(matrix, (-1,))
    put(flat, slots, values)
    return context.xp.reshape(flat, matrix.shape)


def _select_smallest(context: ExecutionContext, values: Array, k: int) -> tuple[Array, Array]:
    indices = get_sparse_kernels(context).select_top_k(values, k, False)
    return context.xp.take_along_axis(values, indices, axis=1), indices


def _rank_candidates(
    context: ExecutionContext, queries: CsrMatrix, operand: Operand, bounds: Array, k: int
) -> tuple[Array, Array]:
    """Return the exact `k` nearest rows. An infinite entry of `bounds` excludes its pair."""
    xp, kernels, (m, n) = context.xp, get_sparse_kernels(context), bounds.shape
    X, length = operand.rows, min(n, k + EXTRA_CANDIDATES)
    listed, indices = _select_smallest(context, bounds, length)
    i, j = context.arange(m * length) // length, xp.reshape(indices, (-1,))
    sq_distances = xp.reshape(kernels.merge_rows(queries, i, X, j), (m, length))
    sq_distances = xp.where(listed < xp.inf, sq_distances, xp.inf)
    sq_distances, indices = select_k_nearest(sq_distances, indices, k)
    kth, unlisted_bound = sq_distances[:, -1], listed[:, -1]
    uncertified = flatnonzero((kth >= unlisted_bound) & (unlisted_bound < xp.inf))
    if length < n and uncertified.shape[0]:
        # Once every bound up to the k-th distance is exact, the smallest entries are the result.
        bounds = take(bounds, uncertified)
        pairs = flatnonzero(xp.reshape(bounds <= take(kth, uncertified)[:, None], (-1,)))
        i = pairs // n
        exact = kernels.merge_rows(queries, take(uncertified, i), X, pairs - i * n)
        nearest = _select_smallest(context, _put_flat(context, bounds, pairs, exact), k)
        put(sq_distances, uncertified, nearest[0])
        put(indices, uncertified, nearest[1])
    return sq_distances, indices


def find_sparse_pairs(
    context: ExecutionContext, operand: Operand, Q: Array, sq_radii: Array
) -> tuple[Array, Array, Array]:
    """Return the pairs whose lower bounds are within `sq_radii`, with exact squared distances."""
    xp, kernels, queries = context.xp, get_sparse_kernels(context), to_sparse(Q)
    bounds, is_exact = kernels.compute_lower_bounds(queries, operand)
    pairs = flatnonzero(xp.reshape(bounds <= sq_radii[:, None], (-1,)))
    i = pairs // bounds.shape[1]
    j = pairs - i * bounds.shape[1]
    if is_exact:
        return i, j, take(xp.reshape(bounds, (-1,)), pairs)
    return i, j, kernels.merge_rows(queries, i, operand.rows, j)


def fill_sparse_distances(
    context: ExecutionContext, A: Array, B: Array, converter: DistanceConverter, out: Array
) -> None:
    """Write the distance from each row of `A` to each row of `B`. One of them may be dense."""
    kernels, metric = get_sparse_kernels(context, allow_deferral=False), converter.metric
    operand, factor = kernels.prepare_operand(B), metric.get_factor(converter.scale)

    def fill_tile(tile: slice) -> None:
        sq_distances = kernels.estimate_sq_distances(to_sparse(A[tile, :]), operand)
        if factor is None:
            out[tile, :] = context.xp.astype(converter.from_sq_distances(sq_distances), out.dtype)
        else:
            kernels.write_distances(sq_distances, not metric.is_squared, factor, out[tile, :])

    context.run(fill_tile, make_slices(out.shape[0], get_query_tile_rows(context, *out.shape)))
