"""Exact nearest neighbors, by the algorithm that the cost model selects."""

from typing import Any, Protocol

import numpy as np

from .._backend import Array, Device, ExecutionContext, to_host
from .._backend.csr import CsrMatrix
from .._backend.indexing import flatnonzero, take
from .._backend.memory import require_memory
from .._backend.transfer import transfer_all
from .._data.points import EUCLIDEAN_DISTANCES, DistanceConverter, Points
from .._kernels import INNER_PRODUCT, Float32Transform, KDTree, get_kernels
from . import cost_model
from .assign import compute_center_sq_distances
from .duplicates import find_first_duplicates, select_leading_duplicates
from .kdtree import build_tree
from .knn import KnnQuery, Neighbors, search_brute_force, search_tree
from .product_search import ProductIndex
from .scan import search_scan
from .sparse import densify_few_queries, has_sparse_rows, search_sparse

TRANSFORM_HEADROOM = 2**16
"""A transform also fits values this many times larger than those that it was made for."""


class NeighborIndex(Protocol):
    """The searches that density peaks need, in memory or on Dask. `indices` are ascending."""

    @property
    def n_rows(self) -> int: ...

    def search(self, context: ExecutionContext, k: int) -> Neighbors:
        """Find the `k` nearest other rows to each row."""

    def find_nearest_ranked(
        self, context: ExecutionContext, limits: Array, ranks: Array, indices: Array | None = None
    ) -> Neighbors:
        """Find, for all rows or those at `indices`, the nearest with a rank below its limit."""

    def compute_sq_distances_to(
        self, context: ExecutionContext, indices: Array, labels: Array
    ) -> Array:
        """Return the squared distance from each row ``i`` to row ``indices[labels[i]]``."""

    def take_subset(self, context: ExecutionContext, indices: Array) -> "NeighborIndex":
        """Return an index of the rows at `indices`, renumbered from 0."""

    def gather(self, context: ExecutionContext, indices: Array) -> Points:
        """Return the rows at `indices`, in memory."""


class Index:
    """A `NeighborIndex` in memory. It caches its tree, its layouts and its choice of algorithm."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self._tree: KDTree | None = None
        self._transform: Float32Transform | None = None
        self._products: ProductIndex | None = None
        self._is_tree_faster: bool | None = None

    @property
    def n_rows(self) -> int:
        return self.points.values.shape[0]

    def find_nearest_ranked(
        self, context: ExecutionContext, limits: Array, ranks: Array, indices: Array | None = None
    ) -> Neighbors:
        queries = self.points if indices is None else self.points.take(indices)
        return self.search(context, 1, queries, rank_filter=(limits, ranks))

    def compute_sq_distances_to(
        self, context: ExecutionContext, indices: Array, labels: Array
    ) -> Array:
        X = self.points.values
        return compute_center_sq_distances(
            context, X, take(X, indices), labels, self.points.metric.p
        )

    def compute_paired_sq_distances(self, context: ExecutionContext, i: Array, j: Array) -> Array:
        """Return the squared distance of each pair of dense rows."""
        X, p = self.points.values, self.points.metric.p
        return get_kernels(context, p=p).compute_paired_sq_distances(X, i, X, j)

    def take_subset(self, context: ExecutionContext, indices: Array) -> "Index":
        return Index(self.points.take(indices))

    def gather(self, context: ExecutionContext, indices: Array) -> Points:
        return self.points.take(indices)

    def to_device(self, device: Device) -> "Index":
        """Return this index on `device`, with its caches."""
        index = Index(self.points)
        vars(index).update({name: transfer_all(device, x) for name, x in vars(self).items()})
        if index.points.values is not self.points.values:
            index._products = None
        return index

    def search(
        self,
        context: ExecutionContext,
        k: int,
        queries: Points | None = None,
        *,
        rank_filter: tuple[Array, Array] | None = None,
        dtype: Any = None,
        converter: DistanceConverter = EUCLIDEAN_DISTANCES,
    ) -> Neighbors:
        """Find the `k` nearest rows to each query, or the `k` nearest other rows to each row.

        `rank_filter` holds a limit for each query and a rank for each row; a query skips the
        rows whose rank is at or above its limit. Distances are converted by `converter` and
        stored as `dtype`, by default float64.
        """
        xp, m = context.xp, (queries or self.points).values.shape[0]
        remedy = f"Reduce the number of neighbors ({k:,}), or pass fewer queries at a time."
        n_bytes = m * k * (12 if dtype == xp.float32 else 16)
        require_memory(context.device, n_bytes, f"{m:,} × {k:,} neighbors", remedy)
        distances = context.empty((m, k), xp.float64 if dtype is None else dtype)
        result = Neighbors(distances, context.empty((m, k), xp.int64))
        queries = queries and densify_few_queries(self.points, queries)
        query = KnnQuery(self.points, queries, rank_filter, converter, result)
        context.retry(lambda context: self._dispatch_search(context, query))
        if converter.metric.has_zero_marker:
            _search_zero_queries(context, query)
        return result

    def _dispatch_search(self, context: ExecutionContext, query: KnnQuery) -> None:
        X, (m, k) = self.points.values, query.result.indices.shape
        is_dense = not has_sparse_rows(query.points, query.query_points)
        if is_dense and cost_model.prefers_brute_force(context, X, m, k, self._tree is not None):
            search_brute_force(context, query)
        elif is_dense and self._prefers_tree_search(context, m):
            search_tree(context, query, self.get_tree(context), None)
        elif cost_model.prefers_deduplication(context, X, m, k):
            self._search_deduplicated(context, query)
        else:
            self._search_all_rows(context, query)

    def _search_all_rows(self, context: ExecutionContext, query: KnnQuery) -> None:
        """Search by a scan, or by products and then in the tree where they do not certify."""
        if self.points.metric.p != 2:
            search_scan(context, query, self._get_transform(query.queries))
            return
        if has_sparse_rows(query.points, query.query_points):
            search_sparse(context, query)
            return
        uncertified = self._get_products(context).search(context, query)
        if uncertified.shape[0]:
            search_tree(context, query, self.get_tree(context), uncertified)

    def _search_deduplicated(self, context: ExecutionContext, query: KnnQuery) -> None:
        """Search without the duplicates that lose every tie, and so are no query's neighbor."""
        xp, transfer, rank_filter = context.xp, context.device.transfer, query.rank_filter
        k, query_is_train = query.result.indices.shape[1], query.queries is None
        first = find_first_duplicates(context, self.points.values)
        host_ranks = rank_filter and to_host(rank_filter[1])
        host_leading = select_leading_duplicates(first, k + query_is_train, host_ranks)
        leading, n_leading = transfer(host_leading), len(host_leading)
        subset, result = self.take_subset(context, leading), query.result
        if query_is_train:
            result = Neighbors(*(context.empty((n_leading, k), x.dtype) for x in result))
        rank_filter = rank_filter and (rank_filter[0], take(rank_filter[1], leading))
        subquery = query._replace(points=subset.points, rank_filter=rank_filter, result=result)
        is_dense = not has_sparse_rows(query.points, query.query_points)
        if is_dense and subset.prefers_tree(context, result.indices.shape[0]):
            search_tree(context, subquery, subset.get_tree(context), None)
        else:
            subset._search_all_rows(context, subquery)
        source = np.arange(result.indices.shape[0])
        if query_is_train:  # A dropped row has the neighbors of its last leading duplicate.
            last = np.zeros_like(first)
            np.maximum.at(last, first[host_leading], source)
            source = last[first]
            source[host_leading] = np.arange(n_leading)
        for tile in context.make_tiles(len(source), 48 * k):
            distances, indices = (take(x, transfer(source[tile])) for x in result)
            indices = xp.where(indices < n_leading, take(leading, indices % n_leading), indices)
            query.result.distances[tile, :], query.result.indices[tile, :] = distances, indices

    def prepare(self, context: ExecutionContext) -> None:
        """Build the tree now, if a search of many queries would use it."""
        if self.prefers_tree(context, 2**31):
            self.get_tree(context)

    def get_tree(self, context: ExecutionContext) -> KDTree:
        if self._tree is None:
            self._tree = build_tree(context, self.points.values)
        return self._tree

    def _get_products(self, context: ExecutionContext) -> ProductIndex:
        if self._products is None:
            self._products = ProductIndex(context, self.points)
        return self._products

    def _prefers_tree_search(self, context: ExecutionContext, n_queries: int) -> bool:
        """Like `prefers_tree`, against the layouts that only a kNN search has."""
        return self.prefers_tree(context, n_queries) and not (
            cost_model.allows_layouts(context, self.points.values, n_queries, self.points.metric.p)
            and self._get_products(context).is_faster_than_tree(context)
        )

    def _get_transform(self, queries: Points | None) -> Float32Transform:
        """Return a transform whose range covers both the rows and `queries`."""
        X = self.points.values
        if queries and queries.max_abs > TRANSFORM_HEADROOM * self.points.max_abs:
            return Points(X, queries.max_abs).make_transform(X)
        if self._transform is None:
            self._transform = self.points.make_transform(X)
        return self._transform

    def prefers_tree(self, context: ExecutionContext, n_queries: int) -> bool:
        """Return whether `n_queries` are searched faster in the tree than by products or a scan."""
        X, p = self.points.values, self.points.metric.p
        if isinstance(X, CsrMatrix) or p == INNER_PRODUCT:
            return False
        if self._tree is None and not cost_model.amortizes_tree(context, X, n_queries, p):
            return False
        if self._is_tree_faster is None:
            self._is_tree_faster = cost_model.prefers_tree_over_products(context, X, p)
        return self._is_tree_faster


def _search_zero_queries(context: ExecutionContext, query: KnnQuery) -> None:
    """Under cosine, search again for the zero queries, whose ties the rounded norms break.

    The last column marks zero rows. In two copies of it, a zero query is at a squared distance
    of exactly 0 from a zero row, and exactly 2 from any other.
    """
    zero_indices = flatnonzero(query.query_points.values[:, -1] != 0)
    if zero_indices.shape[0]:

        def take_marker(points: Points) -> Points:
            return Points(context.xp.stack([points.values[:, -1]] * 2, axis=1), 1.0)

        points, queries = take_marker(query.points), query.queries and take_marker(query.queries)
        tree = build_tree(context, points.values)
        search_tree(context, query._replace(points=points, queries=queries), tree, zero_indices)
