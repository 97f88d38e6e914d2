"""Stream the pairs of rows that lie within a radius, one tile at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

from .._backend import Array, ExecutionContext
from .._backend.indexing import flatnonzero, make_slices, take
from .._backend.products import compute_inner_products
from .._backend.threads import limit_blas_threads
from .._data.points import Points
from .._kernels import get_kernels
from .._kernels.sparse import Operand
from .._kernels.sparse_dispatch import get_sparse_kernels
from .._kernels.structures import PAIR_BYTES, ROW_BITS, DistanceEpilogue
from .index import Index
from .kdtree import argsort_spatial
from .precomputed import PrecomputedIndex
from .sparse import densify_few_queries, find_sparse_pairs, get_query_tile_rows, has_sparse_rows

MIN_PRODUCT_QUERIES, MIN_PRODUCT_WORK = 128, 2**23
"""Queries, and multiply-adds, from which float32 products repay converting the rows."""
MAX_PRODUCT_SLACK, MAX_LOOSE_FRACTION = 0.02, 0.1
"""Products are used if their error exceeds this part of the squared radius for few queries."""

type _Pairs = tuple[Array, ...]
"""Query indices, row indices and a value for each pair."""


def iter_radius_pairs[Result](
    context: ExecutionContext,
    index: Index | PrecomputedIndex,
    queries: Points,
    radii: Array,
    reduce_func: Callable[[Array, Array, Array], Result],
) -> Iterator[Result]:
    """Yield ``reduce_func(query_indices, row_indices, sq_distances)`` for tiles of pairs.

    Each pair within its query's radius occurs once, and so may a pair that exceeds it by a
    rounding error. Within a tile, a query's pairs are contiguous; over all tiles, they
    are in row order.
    """
    if isinstance(index, PrecomputedIndex):
        yield from index.iter_pairs(context, queries, radii, reduce_func)
        return
    queries = densify_few_queries(index.points, queries)
    tuning, (m, d) = context.tuning, queries.values.shape
    sq_radii, order = radii * radii * (1 + 2.0**-50), context.arange(m)
    size = tuning.radius_tile_rows or min(context.get_tile_rows(256 * d), 2 ** (62 - ROW_BITS))
    iter_pairs: Callable[[ExecutionContext, Index, Points, Array], Iterator[_Pairs]]
    if has_sparse_rows(index.points, queries):
        operand = get_sparse_kernels(context).prepare_operand(index.points.values)
        iter_pairs = partial(_iter_sparse_pairs, operand)
        size = get_query_tile_rows(context, m, index.n_rows)
    else:
        iter_pairs = _iter_tree_pairs if index.prefers_tree(context, m) else _iter_dense_pairs
    if iter_pairs is _iter_dense_pairs and tuning.dense_pair_bytes is None:
        size = min(size, math.isqrt(context.get_tile_rows(PAIR_BYTES)))
    uses_products = iter_pairs is _iter_dense_pairs and _prefers_products(index.points, queries)
    if uses_products:
        iter_pairs = _iter_product_pairs
    if iter_pairs is _iter_tree_pairs and tuning.sort_radius_queries:
        index.get_tree(context)  # Build it once, before the threads need it.
        order = argsort_spatial(context, queries.values)
        limit = min(tuning.max_radius_tree_tile_work // (d * d), tuning.max_radius_tree_tile_rows)
        size = max(size, min(m // (tuning.tasks_per_thread * context.n_threads), limit))

    def search_tile(tile: slice) -> list[Result]:
        query_indices = order[tile]
        tile_sq_radii, results = take(sq_radii, query_indices), []
        pairs = iter_pairs(context, index, queries.take(query_indices), tile_sq_radii)
        for i, j, sq_distances in context.iter_until_cancelled(pairs):
            mask = sq_distances <= take(tile_sq_radii, i)
            i, j, sq_distances = filter_pairs(mask, i, j, sq_distances)
            results.append(reduce_func(take(query_indices, i), j, sq_distances))
        return results

    with limit_blas_threads() if uses_products and tuning.uses_host_blas else nullcontext():
        for results in context.map(search_tile, make_slices(m, size), "Radius neighbors"):
            yield from results


def filter_pairs(mask: Array, *pairs: Array) -> _Pairs:
    """Return the entries of each vector where `mask` is true, without a copy if all are."""
    indices = flatnonzero(mask)
    return pairs if indices.shape == mask.shape else tuple(take(x, indices) for x in pairs)


def _iter_tree_pairs(
    context: ExecutionContext, index: Index, queries: Points, sq_radii: Array
) -> Iterator[_Pairs]:
    """Yield the pairs that the tree does not prune, with exact squared distances."""
    kernels, X = get_kernels(context, p=index.points.metric.p), index.points.values
    for codes in kernels.query_tree_radius(index.get_tree(context), queries.values, sq_radii):
        codes = context.xp.sort(codes, stable=False)
        i, j = codes >> ROW_BITS, codes & (2**ROW_BITS - 1)
        yield i, j, kernels.compute_paired_sq_distances(queries.values, i, X, j)


def _iter_sparse_pairs(
    operand: Operand, context: ExecutionContext, index: Index, queries: Points, sq_radii: Array
) -> Iterator[_Pairs]:
    yield find_sparse_pairs(context, operand, queries.values, sq_radii)


def _prefers_products(points: Points, queries: Points) -> bool:
    (m, d), n = queries.values.shape, points.values.shape[0]
    return points.metric.p == 2 and m >= MIN_PRODUCT_QUERIES and m * n * d >= MIN_PRODUCT_WORK


def _iter_product_pairs(
    context: ExecutionContext, index: Index, queries: Points, sq_radii: Array
) -> Iterator[_Pairs]:
    """Yield the pairs that float32 lower bounds do not exclude, with exact squared distances."""
    xp, X, Q, (m, d) = context.xp, index.points.values, queries.values, queries.values.shape
    transform = Points(X, max(index.points.max_abs, queries.max_abs)).make_transform(Q)
    # One more column adds a row's norm term within the product, which doubles the error.
    error, (A, norm_terms) = transform.relative_error, transform.project(Q)
    norm_terms = xp.astype(norm_terms, xp.float64) * (1 - error)
    radii = xp.sqrt(sq_radii)
    radii = xp.where(radii < 2.0**60 / transform.scale, radii, 2.0**60 / transform.scale)
    limits = (radii * transform.scale) ** 2 * (1 + 2.0**-20)
    is_loose = 8 * error * norm_terms > MAX_PRODUCT_SLACK * limits
    if int(xp.count_nonzero(is_loose)) > MAX_LOOSE_FRACTION * m:
        yield from _iter_dense_pairs(context, index, queries, sq_radii)
        return
    thresholds = xp.astype((norm_terms - limits) / 2, xp.float32)[:, None]
    A = xp.concat([A, xp.ones_like(thresholds)], axis=1)
    pair_bytes, kernels = context.tuning.dense_pair_bytes or PAIR_BYTES, get_kernels(context)
    for tile in context.make_tiles(X.shape[0], pair_bytes * m + 24 * d):
        (B, norm_terms), width = transform.project(X[tile, :]), tile.stop - tile.start
        B = xp.concat([B, norm_terms[:, None] * ((error - 1) / 2)], axis=1)
        flat = flatnonzero(xp.reshape(compute_inner_products(A, B) >= thresholds, (-1,)))
        i = flat // width
        j = flat - i * width + tile.start
        yield i, j, kernels.compute_paired_sq_distances(Q, i, X, j)


def _iter_dense_pairs(
    context: ExecutionContext, index: Index, queries: Points, sq_radii: Array
) -> Iterator[_Pairs]:
    """Yield the pairs that approximate distances do not exclude, with exact squared distances."""
    xp, kernels, X = context.xp, get_kernels(context, p=index.points.metric.p), index.points.values
    (m, d), finfo = queries.values.shape, xp.finfo(X.dtype)
    epilogue = DistanceEpilogue(True, 1.0, max(index.points.max_abs, queries.max_abs))
    limits = xp.sqrt(sq_radii) * (1 + (100 + d) * 2.0**-24) + float(finfo.smallest_normal)
    limits = xp.astype(xp.where(limits < float(finfo.max), limits, xp.inf), X.dtype)[:, None]
    pair_bytes = context.tuning.dense_pair_bytes or PAIR_BYTES
    for tile in context.make_tiles(X.shape[0], pair_bytes * m + 16 * d):
        B, width = X[tile, :], tile.stop - tile.start
        distances = context.empty((m, width), X.dtype)
        kernels.compute_distances(queries.values, B, epilogue, distances)
        flat = flatnonzero(xp.reshape(distances <= limits, (-1,)))
        i = flat // width
        j = flat - i * width
        yield i, j + tile.start, kernels.compute_paired_sq_distances(queries.values, i, B, j)
