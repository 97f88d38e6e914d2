"""Initial centers from the density peaks of a sample: the default variant of KDPC-K."""

import math
from collections.abc import Callable

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import take, take_first
from .._data.dataset import ChunkedDataset
from .._peaks.parents import Peaks, argsort_descending
from .local_search import Clustering, build_clustering
from .noise import (
    PeakCells,
    find_grouped_outliers,
    find_outliers,
    has_density_valleys,
    is_background_noise,
    needs_all_centers,
)
from .projection import reduce_dimensions, restore_centers
from .sample_index import assign_labels
from .sample_peaks import find_sample_peaks
from .sampling import WeightedSample, draw_sample, extend_by_error, sample_or_load
from .seeds import Seeds, compute_radii, map_parents_to_rows, pad_centers
from .split_merge import optimize_clustering

MIN_SAMPLE_SIZE = 2000
MIN_SAMPLE_VALUES = 2**14
"""The minimum of rows times columns: in few dimensions, sampling error is what remains."""
ROWS_PER_CLUSTER = 64
"""The size of the sample on which centers are optimized, for each cluster."""
DENSITY_ROWS_PER_CLUSTER = 4
"""The minimum size of its subsample for the decision graph, for each cluster."""

type ClusteringTest = Callable[[ExecutionContext, WeightedSample, Clustering, int], bool]


def init_from_peaks(
    context: ExecutionContext,
    dataset: ChunkedDataset,
    n_clusters: int,
    n_neighbors: int | None,
    trim: bool,
    max_rounds: int,
    rng: np.random.RandomState,
) -> Seeds:
    """Start from more density peaks than `n_clusters`, then merge and split their clusters."""
    size, density_size = _choose_sample_sizes(dataset, n_clusters, n_neighbors)
    sample, draw = sample_or_load(context, dataset, size, rng)
    # The row indices of `subsample` refer to `sample`, whose first rows never change.
    subsample = sample._replace(row_indices=context.arange(sample.n_rows))
    if sample.n_rows > 1.5 * density_size:
        subsample = draw_sample(context, sample.dataset, density_size, rng).sample
    peaks = find_sample_peaks(context, subsample, n_neighbors, n_clusters)
    context = context.without_progress

    peak_indices = take(subsample.row_indices, _select_peaks(peaks, n_clusters))
    if draw:
        leading_peaks = take(sample.points.values, take_first(peak_indices, n_clusters))
        sample = extend_by_error(context, dataset, draw, leading_peaks, rng)
    reduced = sample._replace(points=reduce_dimensions(context, sample.points, n_clusters))
    peak_rows = take(reduced.points.values, peak_indices)
    cells = PeakCells(peak_indices, assign_labels(context, reduced.points, peak_rows))

    def optimize(rows: WeightedSample, labels: Array) -> Clustering:
        start = build_clustering(context, rows, labels, peak_indices.shape[0])
        return optimize_clustering(context, rows, start, n_clusters, max_rounds, rng)

    def optimize_inliers(outlier_mask: Array, accept: ClusteringTest | None) -> Clustering | None:
        kept = context.device.transfer(np.flatnonzero(~outlier_mask))
        inliers = reduced.take(kept)
        result = optimize(inliers, take(cells.labels, kept))
        return result if accept is None or accept(context, inliers, result, n_clusters) else None

    clustering, denoised = optimize(reduced, cells.labels), None
    outliers = find_outliers(context, sample, subsample.row_indices, peaks, cells)
    is_grouped = find_grouped_outliers(context, clustering, outliers, allow_duplicates=not trim)
    if trim and is_grouped.any():
        denoised = optimize_inliers(outliers.mask, needs_all_centers)
    if denoised is None:
        outliers = outliers._replace(mask=outliers.mask & ~is_grouped)
        sse = float(context.xp.sum(clustering.sse))
        if trim or is_background_noise(context, sample.points.values, cells, outliers, sse):
            denoised = optimize_inliers(outliers.mask, None if trim else has_density_valleys)

    density = np.zeros(sample.n_rows)
    density[to_host(subsample.row_indices)] = to_host(peaks.density)
    sample_indices = take(sample.row_indices, subsample.row_indices)
    if denoised is not None:
        sample = sample.take(context.device.transfer(np.flatnonzero(~outliers.mask)))
        clustering, density = denoised, density[~outliers.mask]

    centers = restore_centers(context, sample, clustering)
    centers = sample.points.means_to_centers(pad_centers(context, centers, n_clusters))
    densest = take(sample.row_indices, _find_densest_rows(context, clustering, density))
    peaks = map_parents_to_rows(context, peaks, sample_indices)._replace(
        centers=pad_centers(context, densest, n_clusters),
        outliers=take(context.device.transfer(outliers.mask), subsample.row_indices),
    )
    radii = compute_radii(context, sample.points, centers) if trim else None
    return Seeds(centers, radii, sample_indices, peaks)


def _choose_sample_sizes(
    dataset: ChunkedDataset, n_clusters: int, n_neighbors: int | None
) -> tuple[int, int]:
    """Return the size of the sample, and that of its subsample for the decision graph."""
    # At √(nK) rows, comparing all pairs costs no more than one Lloyd iteration. Wide rows
    # get a smaller graph, since their projection makes the other stages cheaper.
    balanced = math.isqrt(dataset.n_rows * n_clusters)
    n_features = dataset.meta.values.shape[1]
    balanced_for_width = int(balanced / math.sqrt(1 + n_features / 64))
    minimum = max(MIN_SAMPLE_SIZE, 4 * (n_neighbors or 0))
    return (
        max(minimum, ROWS_PER_CLUSTER * n_clusters, balanced, MIN_SAMPLE_VALUES // n_features),
        max(minimum, DENSITY_ROWS_PER_CLUSTER * n_clusters, balanced_for_width),
    )


def _select_peaks(peaks: Peaks, n_clusters: int) -> Array:
    """Return the inliers of largest γ: two for each cluster, and up to four if K is small."""
    by_gamma = argsort_descending(peaks.density * peaks.delta)
    n_peaks = min(4 * n_clusters, 2 * n_clusters + 32)
    return take_first(by_gamma[~take(peaks.outliers, by_gamma)], n_peaks)


def _find_densest_rows(context: ExecutionContext, clustering: Clustering, density: Array) -> Array:
    """Return the index of each cluster's row of largest host `density`."""
    labels = to_host(clustering.labels)
    largest = np.zeros(clustering.n_clusters)
    np.maximum.at(largest, labels, density)
    candidates = np.flatnonzero(density == largest[labels])
    densest = np.full(clustering.n_clusters, len(labels) - 1)
    np.minimum.at(densest, labels[candidates], candidates)
    return context.device.transfer(densest)
