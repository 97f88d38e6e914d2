"""Whether a sample's outliers are background noise, which receives no center.

The host holds vectors with one entry for each sampled row, and never the rows.
"""

from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import cdiv, take
from .._backend.sparse import to_dense
from .._kernels import get_kernels
from .._kernels.portable.local_search import compute_candidate_sq_distances
from .._peaks.parents import Peaks
from .._search import compute_center_sq_distances
from .local_search import Clustering
from .sampling import WeightedSample
from .split_merge import merge_clusters

MIN_GROUP_ROWS = 4
MIN_SEPARATION_RADII = 8
"""Outliers form a cluster if the nearest other center is this many RMS radii away."""
NOISE_DISTANCE_RATIO = 6
"""Noise is this many times as far from the nearest peak as the inliers' RMS distance."""
MIN_NOISE_ROWS = 8
HEAVY_TAIL_RATIO = 2.5
"""In a heavy tail, the far rows' mean squared distance exceeds this many times their median."""
MAX_NOISE_SSE_RATIO = 20
"""Far rows receive centers if that divides the SSE by more than this."""
MIN_SENTINEL_FRACTION = 0.25
"""A value is a sentinel if it is the most deviant entry in this fraction of the far rows."""
DOMINANT_COLUMN_FRACTION = 0.9
"""A column dominates a far row if it holds more than this fraction of its squared distance."""
BORDER_WIDTH = 0.2
"""The fraction of the distance from a border to a center that counts as the border."""
MAX_BORDER_WEIGHT = 0.08
"""Borders that cut through one mode hold at least 0.1 of the weight; valleys hold less."""
N_VALLEY_PROBES = 4096
MAX_WEIGHT_RATIO = 50
"""Beside a cluster this many times the median weight, other clusters pass for outliers."""


class PeakCells(NamedTuple):
    """The assignment of a sample's rows to their nearest density peaks."""

    peak_indices: Array
    labels: Array


class Outliers(NamedTuple):
    """Host vectors with an entry for each row of a sample."""

    mask: Array
    sq_distances: Array
    """To the nearest peak, which is never an outlier."""
    weights: Array


def find_outliers(
    context: ExecutionContext,
    sample: WeightedSample,
    graph_indices: Array,
    peaks: Peaks,
    cells: PeakCells,
) -> Outliers:
    """Extend `peaks.outliers`, which describes the rows `graph_indices`, to all of `sample`.

    Another row is an outlier if it lies more than the cutoff beyond its peak's inliers.
    """
    X, weights = sample.points.values, to_host(sample.weights)
    sq_distances = to_host(
        compute_center_sq_distances(context, X, take(X, cells.peak_indices), cells.labels)
    )
    graph_indices, labels, is_outlier = map(to_host, (graph_indices, cells.labels, peaks.outliers))
    distances, inliers = np.sqrt(sq_distances), graph_indices[~is_outlier]
    radii = np.zeros(cells.peak_indices.shape[0])
    np.maximum.at(radii, labels[inliers], distances[inliers])
    mask = distances > radii[labels] + peaks.cutoff
    mask[graph_indices] = is_outlier
    return Outliers(mask, sq_distances, weights)


def find_grouped_outliers(
    context: ExecutionContext, clustering: Clustering, outliers: Outliers, allow_duplicates: bool
) -> Array:
    """Mark the outliers in clusters that are mostly outliers, yet compact and isolated.

    Duplicates of one row count as such a cluster only if `allow_duplicates` is true.
    """
    mask, sq_distances, weights = outliers
    if clustering.n_clusters == 1 or not mask.any():
        return np.zeros_like(mask)
    labels, centers, n_clusters = (
        to_host(clustering.labels),
        clustering.centers,
        clustering.n_clusters,
    )
    sq_gaps = compute_center_sq_distances(context, centers, centers, clustering.neighbors[:, 1])
    is_isolated = to_host(
        sq_gaps * clustering.cluster_weight > MIN_SEPARATION_RADII**2 * clustering.sse
    )
    has_outlier_majority = np.bincount(labels, np.where(mask, weights, -weights), n_clusters) > 0
    is_group = np.bincount(labels, minlength=n_clusters) >= MIN_GROUP_ROWS
    if not allow_duplicates:
        # Duplicates have exactly equal distances, whereas their SSE can be rounding error.
        largest = np.zeros(n_clusters)
        np.maximum.at(largest, labels, sq_distances)
        is_group &= np.bincount(labels, sq_distances < largest[labels], n_clusters) > 0
    return mask & (is_isolated & has_outlier_majority & is_group)[labels]


def is_background_noise(
    context: ExecutionContext, X: Array, cells: PeakCells, outliers: Outliers, optimized_sse: float
) -> bool:
    """Return whether many scattered far outliers of `X`, at one scale, cause most of the error.

    `optimized_sse` is the SSE of the sample when the outliers can receive centers.
    """
    mask, sq_distances, weights = outliers
    if 2 * weights[sq_distances == 0].sum() > weights.sum():
        return False  # Most rows are duplicates of a peak, and every other row would be far.
    errors = sq_distances * weights
    inlier_mean = errors[~mask].sum() / weights[~mask].sum()
    is_far = mask & (sq_distances > NOISE_DISTANCE_RATIO**2 * inlier_mean)
    far_error, total_error = errors[is_far].sum(), errors.sum()
    if 2 * far_error <= total_error or _count_effective_rows(weights[is_far]) < MIN_NOISE_ROWS:
        return False
    if total_error > MAX_NOISE_SSE_RATIO * optimized_sse:
        return False
    far_weights = weights[is_far]
    median = np.quantile(sq_distances[is_far], 0.5, weights=far_weights, method="inverted_cdf")
    if far_error / far_weights.sum() > HEAVY_TAIL_RATIO * median:
        return False
    return not _has_corrupt_entries(context, X, cells, np.flatnonzero(is_far))


def _count_effective_rows(weights: Array) -> int:
    """Return Kish's effective sample size, which is small if a few rows hold most of the weight."""
    fractions = weights / weights.sum()
    return round(1 / float(fractions @ fractions))


def _has_corrupt_entries(
    context: ExecutionContext, X: Array, cells: PeakCells, row_indices: Array
) -> bool:
    """Return whether most rows at the host `row_indices` are far because of single entries.

    Such rows share a sentinel value, or lie along the axes. Noise does neither.
    """
    xp, n_rows, indices = context.xp, len(row_indices), context.device.transfer(row_indices)
    peak_indices = take(cells.peak_indices, take(cells.labels, indices))

    def describe_tile(tile: slice) -> tuple[Array, ...]:
        far_rows = xp.astype(to_dense(take(X, indices[tile])), xp.float64)
        sq_diffs = (far_rows - to_dense(take(X, peak_indices[tile]))) ** 2
        columns = xp.argmax(sq_diffs, axis=1, keepdims=True)
        values = xp.take_along_axis(far_rows, columns, axis=1)
        is_on_axis = xp.max(sq_diffs, axis=1) > DOMINANT_COLUMN_FRACTION * xp.sum(sq_diffs, axis=1)
        return to_host(columns[:, 0]), to_host(values[:, 0]), to_host(is_on_axis)

    tiles = context.map(describe_tile, context.make_tiles(n_rows, 32 * X.shape[1]))
    axes, values, is_on_axis = map(np.concatenate, zip(*tiles, strict=True))
    _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    has_sentinel = counts[value_indices] >= max(MIN_GROUP_ROWS, MIN_SENTINEL_FRACTION * n_rows)
    # A column of much larger scale also dominates noise, so the most frequent one is ignored.
    is_on_axis = is_on_axis & (axes != np.bincount(axes[is_on_axis], minlength=1).argmax())
    return bool(2 * (has_sentinel | is_on_axis).sum() > n_rows)


def has_density_valleys(
    context: ExecutionContext, inliers: WeightedSample, clustering: Clustering, n_clusters: int
) -> bool:
    """Return whether `inliers` form `n_clusters` clusters with few rows at their borders.

    If they do not, some centers only subdivide a mode, and the outliers can have those.
    """
    if clustering.n_clusters < max(2, n_clusters):
        return False
    xp, centers, neighbors = context.xp, clustering.centers, clustering.neighbors
    cluster_weight = xp.sort(clustering.cluster_weight)
    if cluster_weight[-1] > MAX_WEIGHT_RATIO * cluster_weight[(n_clusters - 1) // 2]:
        return False
    probes = context.arange(0, inliers.n_rows, cdiv(inliers.n_rows, N_VALLEY_PROBES))
    labels, weights = take(clustering.labels, probes), take(inliers.weights, probes)
    kernels, candidates = get_kernels(context), take(neighbors, labels)
    to_rows = compute_candidate_sq_distances(
        kernels, inliers.points.values, probes, centers, candidates
    )
    between_centers = compute_candidate_sq_distances(kernels, centers, labels, centers, candidates)
    # This difference, over the centers' squared distance, is 0 at a border and 1 at a center.
    margins = to_rows[:, 1:] - to_rows[:, :1]
    at_border = xp.any(margins < BORDER_WIDTH * between_centers[:, 1:], axis=1)
    return bool(xp.sum(xp.where(at_border, weights, 0.0)) < MAX_BORDER_WEIGHT * xp.sum(weights))


def needs_all_centers(
    context: ExecutionContext, inliers: WeightedSample, clustering: Clustering, n_clusters: int
) -> bool:
    """Return whether the clusters are separated, and any merge adds more than the largest SSE.

    Among many clusters, `has_density_valleys` alone accepts one mode that has two centers.
    """
    if not has_density_valleys(context, inliers, clustering, n_clusters):
        return False
    xp, merged = context.xp, merge_clusters(context, inliers, clustering, n_clusters - 1)
    return bool(xp.sum(merged.sse) - xp.sum(clustering.sse) > xp.max(clustering.sse))
