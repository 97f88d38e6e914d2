"""Centers for the sample of a stream: from its density peaks, or from earlier centers."""

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import take
from .._search import Points, compute_center_sq_distances
from .local_search import Clustering, build_clustering
from .projection import reduce_dimensions, restore_centers
from .sample_index import assign_labels
from .sample_peaks import find_sample_peaks
from .sampling import WeightedSample, draw_rows, find_nearest_centers
from .seeds import pad_centers
from .split_merge import optimize_clustering

MIN_DENSITY_ROWS = 256
DENSITY_ROWS_PER_CLUSTER = 8
MIN_EXTRA_CANDIDATES = 4
FAR_EXPONENT = 4
"""Half of the extra candidates are drawn by this power of their squared error."""
MAX_SEEDING_ROUNDS, MAX_ROUNDS = 3, 5
"""The rounds of splits and merges: for the first batch, and once the stream shows a need."""


def seed_from_peaks(
    context: ExecutionContext, sample: WeightedSample, n_clusters: int, rng: np.random.RandomState
) -> Array:
    """Return centers from the density peaks of part of `sample`, and the rows far from those."""
    size = max(MIN_DENSITY_ROWS, DENSITY_ROWS_PER_CLUSTER * n_clusters)
    subsample = reduced = _reduce_sample(context, sample, n_clusters)
    if sample.n_rows > size:
        indices = draw_rows(context, sample.n_rows, None, size, rng)
        subsample = reduced.take(context.device.transfer(indices))
    peak_indices = find_sample_peaks(context, subsample, None, n_clusters * 3 // 2).centers
    labels = assign_labels(context, reduced.points, take(subsample.points.values, peak_indices))
    clustering = _optimize(context, reduced, labels, n_clusters, MAX_SEEDING_ROUNDS, rng)
    means = restore_centers(context, sample, clustering)
    return sample.points.means_to_centers(pad_centers(context, means, n_clusters))


def reoptimize(
    context: ExecutionContext,
    sample: WeightedSample,
    probabilities: Array,
    labels: Array,
    n_clusters: int,
    rng: np.random.RandomState,
) -> tuple[Array, Array, Array]:
    """Find at most `n_clusters` clusters that improve on `labels`.

    Returns, on the host, their float64 means, their weights, and the variances of the means,
    given the host `probabilities` with which the rows were sampled.
    """
    reduced = _reduce_sample(context, sample, n_clusters)
    clustering = _optimize(context, reduced, labels, n_clusters, MAX_ROUNDS, rng)
    means, labels = restore_centers(context, sample, clustering), clustering.labels
    sq_distances = to_host(
        compute_center_sq_distances(context, sample.points.values, means, labels)
    )
    labels, cluster_weight = to_host(labels), to_host(clustering.cluster_weight)
    fractions = to_host(sample.weights) / np.where(cluster_weight > 0, cluster_weight, 1.0)[labels]
    terms = (1 - probabilities) * fractions**2 * sq_distances
    variances = np.bincount(labels, terms, clustering.n_clusters)
    return to_host(means).astype(np.float64), cluster_weight, variances


def _reduce_sample(
    context: ExecutionContext, sample: WeightedSample, n_clusters: int
) -> WeightedSample:
    return sample._replace(points=reduce_dimensions(context, sample.points, n_clusters))


def _optimize(
    context: ExecutionContext,
    sample: WeightedSample,
    labels: Array,
    n_clusters: int,
    max_rounds: int,
    rng: np.random.RandomState,
) -> Clustering:
    """Add clusters at rows drawn by squared error, then merge and split to `n_clusters`."""
    xp, X, n_extra = context.xp, sample.points.values, max(MIN_EXTRA_CANDIDATES, n_clusters)
    start = build_clustering(context, sample, labels, int(xp.max(labels)) + 1)
    sq_distances = compute_center_sq_distances(context, X, start.centers, start.labels)
    # In many dimensions, a small cluster without a center has only a few times the usual error.
    ratios = sq_distances / (float(xp.max(sq_distances)) or 1.0)
    errors, far_errors = ratios * sample.weights, ratios**FAR_EXPONENT * sample.weights
    draw_weights = errors * xp.sum(far_errors) + far_errors * xp.sum(errors)
    drawn = _draw_distinct_rows(to_host(draw_weights), n_extra, rng)
    extra = sample.points.take(context.device.transfer(drawn))
    extra_labels, to_extra = find_nearest_centers(context, sample.points, extra)
    labels = xp.where(to_extra < sq_distances, extra_labels + start.n_clusters, start.labels)
    start = build_clustering(context, sample, labels, start.n_clusters + n_extra)
    return optimize_clustering(context, sample, start, n_clusters, max_rounds, rng)


def _draw_distinct_rows(weights: Array, size: int, rng: np.random.RandomState) -> Array:
    """Draw by host `weights` without replacement, so that a heavy row takes only one draw."""
    return np.argsort(-weights / (1 - rng.random_sample(len(weights))), stable=True)[:size]


def match_centers(context: ExecutionContext, new: Points, previous: Points) -> Array:
    """Return, on the host, a distinct index of `previous` for each of the `new` centers.

    Of the new centers that share a nearest previous one, the closest takes its index.
    """
    nearest, sq_distances = map(to_host, find_nearest_centers(context, new, previous))
    order = np.argsort(sq_distances, stable=True)
    taken, first = np.unique(nearest[order], return_index=True)
    indices = np.full(len(nearest), -1)
    indices[order[first]] = taken
    free = np.setdiff1d(np.arange(previous.values.shape[0]), taken)
    indices[indices < 0] = free[: len(nearest) - len(taken)]
    return indices
