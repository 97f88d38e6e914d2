"""A batched start for many clusters: k-means‖ (Bahmani et al., 2012), with Ward merges."""

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from .._backend.sparse import concat_rows
from .._data.dataset import ChunkedDataset
from .local_search import build_clustering
from .projection import reduce_dimensions, restore_centers
from .sampling import (
    WeightedSample,
    draw_quantiles,
    extend_by_error,
    find_nearest_centers,
    find_quantile_rows,
    sample_or_load,
)
from .seeds import pad_centers
from .split_merge import merge_clusters, split_clusters

MIN_SAMPLE_SIZE = 2**14
ROWS_PER_CLUSTER = 32
N_ROUNDS = 5
"""Each round draws ``n_clusters / 2`` candidates."""


def init_parallel(
    context: ExecutionContext, dataset: ChunkedDataset, n_clusters: int, rng: np.random.RandomState
) -> Array:
    """Draw candidates by squared error in a few rounds, and merge them into `n_clusters`."""
    size = max(MIN_SAMPLE_SIZE, ROWS_PER_CLUSTER * n_clusters)
    sample, draw = sample_or_load(context, dataset, size, rng)
    batch_size = n_clusters // 2 + 1
    if draw:
        candidates, _ = _draw_candidates(context, sample, batch_size, 2, rng)
        sample = extend_by_error(context, dataset, draw, candidates, rng)
    candidates, labels = _draw_candidates(context, sample, batch_size, N_ROUNDS, rng)
    context = context.without_progress
    rows = sample
    if isinstance(sample.points.values, CsrMatrix):
        rows = sample._replace(points=reduce_dimensions(context, sample.points, n_clusters))
    clustering = build_clustering(context, rows, labels, candidates.shape[0])
    clustering = split_clusters(context, rows, clustering, n_clusters, rng)
    centers = restore_centers(
        context, sample, merge_clusters(context, rows, clustering, n_clusters)
    )
    return sample.points.means_to_centers(pad_centers(context, centers, n_clusters))


def _draw_candidates(
    context: ExecutionContext,
    sample: WeightedSample,
    batch_size: int,
    n_rounds: int,
    rng: np.random.RandomState,
) -> tuple[Array, Array]:
    """Return the rows drawn in `n_rounds` batches, and the nearest of them to each row."""
    xp, batches, draw_weights = context.xp, [], sample.weights
    labels = context.full(sample.n_rows, 0, xp.int64)
    sq_distances = context.full(sample.n_rows, xp.inf, xp.float64)
    for round_index in context.show_progress(iter(range(n_rounds)), "k-means||", n_rounds):
        drawn = find_quantile_rows(context, draw_weights, draw_quantiles(batch_size, rng))
        batch = sample.points.take(drawn)
        batch_labels, to_batch = find_nearest_centers(context, sample.points, batch)
        labels = xp.where(to_batch < sq_distances, batch_labels + round_index * batch_size, labels)
        sq_distances = xp.minimum(sq_distances, to_batch)
        draw_weights = sq_distances * sample.weights
        batches.append(batch.values)
    return concat_rows(batches), labels
