"""Initial centers by greedy k-means++ (Arthur and Vassilvitskii, 2007), or random rows."""

import math

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.csr import CsrMatrix
from .._backend.indexing import make_contiguous, make_slices, take
from .._backend.sparse import pad_rows
from .._data.dataset import ChunkedDataset
from .._kernels.sparse_dispatch import get_row_kernels
from .._kernels.structures import MAX_COLUMN_MAJOR_FEATURES, TRIAL_SEGMENT_SIZE
from .sampling import MAX_QUANTILE, draw_rows, draw_sample, extend_by_error, sample_or_load

MAX_UNSEGMENTED_ROWS = 4096
"""Above this, a draw finds its segment first, which avoids a cumulative sum over every row."""


def _choose_sample_size(n_clusters: int) -> int:
    return max(2**14, 128 * n_clusters)


def init_random(
    context: ExecutionContext, dataset: ChunkedDataset, n_clusters: int, rng: np.random.RandomState
) -> Array:
    """Return distinct rows, drawn by their weight."""
    generator = np.random.default_rng(rng.randint(2**31))
    if not dataset.is_weighted:
        return dataset.take_values(
            context, generator.choice(dataset.n_rows, n_clusters, replace=False)
        )
    (_, points, weights), _ = sample_or_load(context, dataset, _choose_sample_size(n_clusters), rng)
    n, probabilities = weights.shape[0], to_host(weights / context.xp.sum(weights))
    chosen = generator.choice(n, min(n, n_clusters), replace=False, p=probabilities)
    # Missing centers are filled with duplicates, which Lloyd's iteration relocates.
    return take(points.values, context.device.transfer(np.resize(chosen, n_clusters)))


def init_plusplus(
    context: ExecutionContext, dataset: ChunkedDataset, n_clusters: int, rng: np.random.RandomState
) -> Array:
    """Run k-means++, which makes a pass for each center, on a sample if the data is large."""
    size = _choose_sample_size(n_clusters)
    if dataset.n_rows <= 4 * size:
        points, weights = dataset.take(context, context.arange(dataset.n_rows))
        return kmeans_plusplus(context, points.values, weights, n_clusters, rng)
    draw = draw_sample(context, dataset, size, rng)
    _, points, weights = draw.sample
    centers = kmeans_plusplus(context, points.values, weights, n_clusters, rng)
    _, points, weights = extend_by_error(context, dataset, draw, centers, rng)
    return kmeans_plusplus(context, points.values, weights, n_clusters, rng)


def kmeans_plusplus(
    context: ExecutionContext,
    X: Array,
    weights: Array | None,
    n_clusters: int,
    rng: np.random.RandomState,
) -> Array:
    """Return the rows that `select_plusplus_rows` selects."""
    indices = select_plusplus_rows(context, X, weights, n_clusters, rng)
    return take(X, context.device.transfer(indices))


def select_plusplus_rows(
    context: ExecutionContext,
    X: Array,
    weights: Array | None,
    n_clusters: int,
    rng: np.random.RandomState,
    n_trials: int | None = None,
) -> Array:
    """Return host indices of centers: each the best of `n_trials` rows drawn by squared error.

    `rng` is read in the order in which scikit-learn reads it, so both select the same rows.
    """
    xp, kernels, (n, d) = context.xp, get_row_kernels(context, X), X.shape
    trials = draw_rows(context, n, weights, 1, rng)
    # Rows of zero weight pad the last segment.
    padding = -n % TRIAL_SEGMENT_SIZE
    padded_weights = context.full(n + padding, 0, xp.float64)
    padded_weights[:n] = 1.0 if weights is None else weights
    min_sq_distances = context.full(n + padding, xp.inf, xp.float64)
    size = TRIAL_SEGMENT_SIZE * max(8, context.tuning.trial_tile_work // (d + 16))
    if isinstance(X, CsrMatrix):  # Its transpose is built once, and few of its entries are read.
        size = n + padding
    row_slices, n_trials = make_slices(n + padding, size), n_trials or 2 + int(math.log(n_clusters))
    row_tiles = [X[row_slice, :] for row_slice in make_slices(n, size)]
    row_tiles[-1] = pad_rows(row_tiles[-1], padding)
    if d <= MAX_COLUMN_MAJOR_FEATURES and not isinstance(X, CsrMatrix):
        row_tiles = [make_contiguous(tile.T).T for tile in row_tiles]

    # Allocating these for each center would fault their pages in again.
    outputs = [context.empty((n_trials, tile.shape[0]), xp.float64) for tile in row_tiles]

    def evaluate_tile(index: int) -> Array:
        limits = min_sq_distances[row_slices[index]], padded_weights[row_slices[index]]
        return to_host(
            kernels.evaluate_trial_centers(candidates, row_tiles[index], *limits, outputs[index])
        )

    chosen, host_weights = [], to_host(padded_weights)
    for _ in context.show_progress(iter(range(n_clusters)), "k-means++", n_clusters):
        candidates = take(X, context.device.transfer(trials))
        tiles = list(context.map(evaluate_tile, range(len(row_tiles))))
        segment_sse = np.hstack(tiles) if tiles[1:] else tiles[0]
        # The first of equal trials wins, whatever the order of addition did to their last bits.
        totals = np.add.reduce(segment_sse, axis=1).tolist()
        limit = min(totals) * (1 + 2.0**-40)
        best = [total <= limit for total in totals].index(True)
        chosen.append(trials[best])
        for row_slice, sq_distances in zip(row_slices, outputs, strict=True):
            min_sq_distances[row_slice] = sq_distances[best, :]
        quantiles = np.minimum(rng.random_sample(n_trials), MAX_QUANTILE)
        trials = _find_trials(to_host(min_sq_distances), host_weights, segment_sse[best], quantiles)
    return np.asarray(chosen)


def _find_trials(
    sq_distances: Array, weights: Array, segment_sse: Array, quantiles: Array
) -> Array:
    """Return the rows at which the cumulative error passes `quantiles`. All are on the host."""
    if len(weights) <= MAX_UNSEGMENTED_ROWS:
        cumulative_sse = np.add.accumulate(sq_distances * weights)
        return cumulative_sse.searchsorted(quantiles * cumulative_sse[-1], "right") % len(weights)
    bounds = np.cumulative_sum(segment_sse, include_initial=True)
    targets, shape = quantiles * bounds[-1], (-1, TRIAL_SEGMENT_SIZE)
    segments = bounds[1:].searchsorted(targets, side="right") % len(segment_sse)
    errors = sq_distances.reshape(shape)[segments] * weights.reshape(shape)[segments]
    cumulative_sse = errors.cumsum(axis=1)
    targets = np.minimum(targets - bounds[segments], MAX_QUANTILE * cumulative_sse[:, -1])
    return TRIAL_SEGMENT_SIZE * segments + (cumulative_sse > targets[:, None]).argmax(axis=1)
