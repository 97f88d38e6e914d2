"""Sums of distances by cluster, from tiles of rows that are sorted by label."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.indexing import make_slices
from .._backend.segments import sum_runs
from .._backend.sorting import argsort_stable
from .._data.points import DistanceConverter, Points
from .._search import compute_distance_matrix


class SortedClusters(NamedTuple):
    """A labeling in which every label is used. The arrays are on the host."""

    labels: Array
    sizes: Array
    order: Array
    """The rows, cluster by cluster."""
    indptr: Array

    @staticmethod
    def from_labels(labels: Array) -> "SortedClusters":
        sizes = np.bincount(labels)
        indptr = np.cumulative_sum(sizes, include_initial=True)
        return SortedClusters(labels, sizes, argsort_stable(labels), indptr)


class Tile(NamedTuple):
    """Consecutive sorted rows: part of one cluster, or several whole clusters."""

    rows: slice
    first_label: int
    starts: Array
    """On the host, the first row of each cluster, relative to the tile."""
    groups: Array
    """Each row's label, less `first_label`."""
    sizes: Array
    """The row count of each of its clusters, in all tiles."""
    ends_cluster: bool


def split_sums(
    context: ExecutionContext, sums: Array, groups: Array, sizes: Array
) -> tuple[Array, Array]:
    """Return each row's sum for its own group, and its lowest mean for another."""
    xp = context.xp
    is_own = groups[:, None] == context.arange(sizes.shape[0])
    own_sums = xp.take_along_axis(sums, groups[:, None], axis=1)[:, 0]
    return own_sums, xp.min(xp.where(is_own, xp.inf, sums / sizes), axis=1)


def make_tile(context: ExecutionContext, clusters: SortedClusters, start: int, stop: int) -> Tile:
    labels = clusters.labels[clusters.order[start:stop]]
    first, end = int(labels[0]), int(labels[-1]) + 1
    return Tile(
        slice(start, stop),
        first,
        np.maximum(clusters.indptr[first:end] - start, 0),
        context.device.transfer(labels - first),
        context.device.transfer(clusters.sizes[first:end].astype(np.float64)),
        stop == clusters.indptr[end],
    )


def _make_tiles(context: ExecutionContext, clusters: SortedClusters) -> list[Tile]:
    size, indptr, tiles, label = context.tuning.silhouette_tile_rows, clusters.indptr, [], 0
    while label < len(clusters.sizes):
        start = int(indptr[label])
        label = max(label + 1, int(np.searchsorted(indptr, start + size, side="right")) - 1)
        for rows in make_slices(int(indptr[label]) - start, size):
            tiles.append(make_tile(context, clusters, start + rows.start, start + rows.stop))
    return tiles


def sum_by_cluster(context: ExecutionContext, distances: Array, tile: Tile, axis: int) -> Array:
    """Sum along `axis`, which runs over `tile`, into float64 with a column for each cluster."""
    xp, n_clusters = context.xp, len(tile.starts)
    if n_clusters == 1:
        return xp.astype(xp.sum(distances, axis=axis), xp.float64, copy=False)[:, None]
    return sum_runs(context, distances, tile.starts, tile.groups, axis)


class _MeanDistances:
    """Each row's lowest mean distance to the clusters of some tiles, which arrive in order."""

    def __init__(self, context: ExecutionContext, n_rows: int) -> None:
        self.xp = context.xp
        self.own_sums = context.full(n_rows, 0, self.xp.float64)
        self.nearest = context.full(n_rows, self.xp.inf, self.xp.float64)
        self._partial_means = context.full(n_rows, 0, self.xp.float64)

    def add_means(self, rows: slice, means: Array, source: Tile) -> None:
        """Add the rows' lowest means to the clusters of `source`, or its share of one mean."""
        self._partial_means[rows] += means
        if source.ends_cluster:
            self.lower_nearest(rows, self._partial_means[rows])
            self._partial_means[rows] = 0.0

    def lower_nearest(self, rows: slice, means: Array) -> None:
        self.nearest[rows] = self.xp.minimum(self.nearest[rows], means)


def sum_symmetric(
    context: ExecutionContext,
    points: Points,
    converter: DistanceConverter,
    clusters: SortedClusters,
) -> tuple[Array, Array]:
    """Return each sorted row's sum of distances in its cluster, and its lowest mean to another.

    Each pair of tiles is computed once. Memory is linear in the rows for any number of clusters.
    """
    tiles, n = _make_tiles(context, clusters), len(clusters.labels)
    totals = _MeanDistances(context, n)
    task = partial(_sum_strip, context.single_threaded, points, converter, tiles)
    for tile, (strip, later) in zip(tiles, context.map(task, range(len(tiles))), strict=True):
        totals.own_sums[tile.rows] += strip.own_sums
        totals.lower_nearest(tile.rows, strip.nearest)
        stop, cluster_stop = (
            tile.rows.stop,
            int(clusters.indptr[tile.first_label + len(tile.starts)]),
        )
        if stop < cluster_stop:
            totals.own_sums[stop:cluster_stop] += later[: cluster_stop - stop]
        if cluster_stop < n:
            totals.add_means(slice(cluster_stop, n), later[cluster_stop - stop :], tile)
    return totals.own_sums, totals.nearest


def _sum_strip(
    context: ExecutionContext,
    points: Points,
    converter: DistanceConverter,
    tiles: list[Tile],
    index: int,
) -> tuple[_MeanDistances, Array]:
    """Compare a tile with itself and all later tiles.

    Returns the totals of its rows, and a value for each later row: its sum of distances to the
    tile if it is in the same cluster, and otherwise its lowest mean.
    """
    xp, tile, X = context.xp, tiles[index], points.values
    queries, all_rows = points._replace(values=X[tile.rows, :]), slice(None)
    strip = _MeanDistances(context, tile.groups.shape[0])
    later = context.empty(X.shape[0] - tile.rows.stop, xp.float64)
    for other in context.iter_until_cancelled(tiles[index:]):
        others = queries if other is tile else points._replace(values=X[other.rows, :])
        # The strip's rows are the second operand, whose preparation is cached if they are sparse.
        distances = compute_distance_matrix(context, others, queries, converter, X.dtype)
        sums = sum_by_cluster(context, distances, other, 0)
        if other is tile:
            strip.own_sums, strip.nearest = split_sums(context, sums, tile.groups, tile.sizes)
            continue
        reverse_sums = sum_by_cluster(context, distances, tile, 1)
        rows = slice(other.rows.start - tile.rows.stop, other.rows.stop - tile.rows.stop)
        if other.first_label == tile.first_label:
            strip.own_sums += sums[:, 0]
            later[rows] = reverse_sums[:, 0]
        else:
            strip.add_means(all_rows, xp.min(sums / other.sizes, axis=1), other)
            later[rows] = xp.min(reverse_sums / tile.sizes, axis=1)
    return strip, later
