"""Silhouette coefficients (Rousseeuw, 1987), from distances or from cluster means."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.csr import CsrMatrix
from .._backend.indexing import put, take
from .._backend.sparse import to_dense
from .._backend.threads import limit_blas_threads
from .._data.points import DistanceConverter, Points
from .._search import compute_distance_matrix
from .local_search import compute_cluster_statistics
from .sampling import WeightedSample
from .silhouette_sums import SortedClusters, make_tile, split_sums, sum_by_cluster, sum_symmetric

MAX_CENTROID_VALUES = 2**23
"""Clusters times features, up to which squared distances are averaged through the means."""
MIN_PRODUCT_FEATURES = 192
"""Features from which float64 distances come from matrix products."""
FLOAT32_RANGE = 2.0**-30, 2.0**30
"""The largest absolute values for which sums of float32 distances stay in range."""


def compute_silhouettes(
    context: ExecutionContext, points: Points, converter: DistanceConverter, labels: Array
) -> Array:
    """Return the float64 coefficient of each row. `labels` are on the host, and have no gaps."""
    xp, clusters = context.xp, SortedClusters.from_labels(labels)
    # A coefficient is a ratio of distances, so the rows can keep their scale.
    converter = converter._replace(scale=1.0)
    n_values = len(clusters.sizes) * points.values.shape[1]
    if converter.metric.is_squared and n_values <= MAX_CENTROID_VALUES:
        return _compute_from_means(context, points.rescale(xp.float64, 1), converter, clusters)
    if not FLOAT32_RANGE[0] < points.max_abs < FLOAT32_RANGE[1]:
        points = points.rescale(xp.float64, 1)
    order = context.device.transfer(clusters.order)
    uses_blas = context.tuning.uses_host_blas and _prefers_products(context, points)
    with limit_blas_threads() if uses_blas else nullcontext():
        tile_context = replace(context, kernels="portable") if uses_blas else context
        sums = sum_symmetric(tile_context, points.take(order), converter, clusters)
    sizes = context.device.transfer(np.repeat(clusters.sizes, clusters.sizes))
    silhouettes = context.empty(len(labels), xp.float64)
    put(silhouettes, order, _compute_coefficients(*sums, xp.astype(sizes, xp.float64)))
    return silhouettes


def _prefers_products(context: ExecutionContext, points: Points) -> bool:
    """Return whether the portable matrix products beat a fused kernel's differences.

    They recompute the distances that cancel. Those are few, since a tile is mostly one cluster.
    """
    X = points.values
    is_wide = X.shape[1] >= MIN_PRODUCT_FEATURES and X.dtype == context.xp.float64
    return is_wide and points.metric.p == 2 and not isinstance(X, CsrMatrix)


def compute_precomputed_silhouettes(
    context: ExecutionContext, distances: Array, labels: Array
) -> Array:
    """Like `compute_silhouettes`, for a matrix of distances, which need not be symmetric."""
    xp, clusters = context.xp, SortedClusters.from_labels(labels)
    columns = make_tile(context, clusters, 0, len(labels))
    order = context.device.transfer(clusters.order)

    def sum_distances(rows: slice) -> Array:
        by_cluster = xp.take(distances[rows, :], order, axis=1)
        return sum_by_cluster(context, xp.astype(by_cluster, xp.float64, copy=False), columns, 1)

    return _reduce_cluster_sums(context, clusters, sum_distances, 24 * len(labels))


def _compute_from_means(
    context: ExecutionContext,
    points: Points,
    converter: DistanceConverter,
    clusters: SortedClusters,
) -> Array:
    """Sum the squared distances to a cluster as its size times that to its mean, plus its SSE."""
    xp, transfer, n = context.xp, context.device.transfer, len(clusters.labels)
    sample = WeightedSample(context.arange(n), points, context.full(n, 1, xp.float64))
    anchors = to_dense(take(points.values, transfer(clusters.order[clusters.indptr[:-1]])))
    means, sizes, sse = compute_cluster_statistics(
        context, sample, transfer(clusters.labels), anchors
    )
    centers, offsets = points._replace(values=means), sse * converter.from_length(1.0)

    def sum_distances(rows: slice) -> Array:
        tile = points._replace(values=points.values[rows, :])
        serial = context.single_threaded
        return (
            compute_distance_matrix(serial, tile, centers, converter, xp.float64) * sizes + offsets
        )

    return _reduce_cluster_sums(context, clusters, sum_distances, 40 * len(clusters.sizes) + 1024)


def _reduce_cluster_sums(
    context: ExecutionContext,
    clusters: SortedClusters,
    sum_distances: Callable[[slice], Array],
    row_bytes: int,
) -> Array:
    """Return the coefficients, given a function from rows to their sums for every cluster."""
    xp, labels = context.xp, context.device.transfer(clusters.labels)
    sizes = context.device.transfer(clusters.sizes.astype(np.float64))

    def compute_tile(rows: slice) -> Array:
        own_sums, nearest = split_sums(context, sum_distances(rows), labels[rows], sizes)
        return _compute_coefficients(own_sums, nearest, take(sizes, labels[rows]))

    tiles = context.make_tiles(labels.shape[0], row_bytes)
    return xp.concat(list(context.map(compute_tile, tiles)))


def _compute_coefficients(own_sums: Array, nearest: Array, sizes: Array) -> Array:
    """A row that is alone in its cluster, or at distance 0 from two clusters, has 0."""
    xp = get_namespace(own_sums)
    own = own_sums / xp.where(sizes > 1, sizes - 1, 1.0)
    larger = xp.maximum(own, nearest)
    return xp.where(sizes > 1, (nearest - own) / xp.where(larger > 0, larger, 1.0), 0.0)
