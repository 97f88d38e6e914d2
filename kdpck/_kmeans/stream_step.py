"""The two passes over a batch: sum its rows by nearest center, then label them by moved centers."""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.csr import CsrMatrix
from .._backend.indexing import flatnonzero, make_slices, put, take
from .._backend.products import compute_sq_norms
from .._backend.sparse import get_row_width
from .._data.dataset import Chunk, ChunkedDataset, InMemoryDataset
from .._kernels import AssignmentState
from .._search import Points, assign_to_centers, compute_center_sq_distances
from .local_search import compute_cluster_statistics
from .sampling import WeightedSample, find_nearest_centers
from .stream_columns import compress_columns, expand_means
from .stream_state import Batch, to_centers

SMALLEST_FLOAT = math.ulp(0.0)


class BatchSums(NamedTuple):
    """The statistics of the rows of each cluster, on the host."""

    cluster_weight: Array
    residuals: Array
    """The weighted sums of the rows less their centers."""
    sse: float
    """About the means of the clusters within each chunk."""


class RowErrors(NamedTuple):
    """The nearest center to each row of a batch in memory, and its squared distance."""

    labels: Array
    sq_distances: Array


class Step(NamedTuple):
    """The running means after a batch. Only `errors` is not on the host."""

    means: Array
    sq_shifts: Array
    added_weight: Array
    errors: RowErrors | None
    """None unless the rows are in memory."""
    sse: float
    sse_before_relabeling: float
    has_exact_labels: bool = True
    """False if the rounding of `compress_columns` could decide a tie."""


def move_means(
    context: ExecutionContext, batch: Batch, means: Array, cluster_weight: Array
) -> Step:
    """Add `batch` to the running `means`, which have its scale and the total `cluster_weight`."""
    dataset = batch.dataset
    is_sparse = isinstance(dataset, InMemoryDataset) and isinstance(dataset.meta.values, CsrMatrix)
    if not is_sparse or not (compressed := compress_columns(context, dataset.meta, means)):
        return _move_means(context, batch, means, cluster_weight)
    weights = dataset.parts[0].weights
    batch = batch._replace(dataset=InMemoryDataset.from_points(compressed.points, weights))
    step = _move_means(context, batch, compressed.means, cluster_weight)
    return step._replace(means=expand_means(compressed, step.means), has_exact_labels=False)


def _move_means(
    context: ExecutionContext, batch: Batch, previous_means: Array, cluster_weight: Array
) -> Step:
    dataset, meta = batch.dataset, batch.dataset.meta
    previous = to_centers(context, meta, previous_means).values
    sums, assignment = sum_batch(context, dataset, previous)
    batch_weight = float(np.add.reduce(sums.cluster_weight)) * batch.weight_scale
    if float(np.add.reduce(cluster_weight)) + batch_weight == math.inf:
        raise ValueError("The sum of sample_weight over all batches overflows. Scale it down.")
    added_weight = sums.cluster_weight * batch.weight_scale
    # A center differs from its running mean by rounding, or by normalization.
    shifts = to_host(previous) - previous_means
    shifts += sums.residuals / np.maximum(sums.cluster_weight, SMALLEST_FLOAT)[:, None]
    shifts *= (added_weight / np.maximum(cluster_weight + added_weight, SMALLEST_FLOAT))[:, None]
    means = previous_means + shifts
    centers = to_centers(context, meta, means)
    errors = assignment and relabel_rows(context, meta, assignment, previous, centers.values)
    sse = sum(dataset.map(context, _sum_errors, centers, errors))
    return Step(means, np.vecdot(shifts, shifts), added_weight, errors, sse, sums.sse)


def measure_rows(
    context: ExecutionContext, dataset: ChunkedDataset, centers: Points
) -> tuple[RowErrors | None, float]:
    """Return the errors of the rows if they are in memory, and their SSE."""
    errors = None
    if isinstance(dataset, InMemoryDataset):
        errors = RowErrors(*find_nearest_centers(context, dataset.meta, centers))
    return errors, sum(dataset.map(context, _sum_errors, centers, errors))


def sum_batch(
    context: ExecutionContext, dataset: ChunkedDataset, centers: Array
) -> tuple[BatchSums, AssignmentState | None]:
    """Assign and sum the rows. The assignment is returned if they are in memory."""
    is_in_memory, center_points = (
        isinstance(dataset, InMemoryDataset),
        dataset.meta._replace(values=centers),
    )
    table, assignment = dataset.map_reduce(context, _sum_chunk, None, center_points, is_in_memory)
    table = to_host(table)
    sums = BatchSums(table[:, 0], table[:, 2:], float(np.add.reduce(table[:, 1])))
    return sums, assignment if is_in_memory else None


def _sum_chunk(
    context: ExecutionContext, chunk: Chunk, centers: Points, keep_assignment: bool, _: object
) -> tuple[Array, AssignmentState | None]:
    xp, (n, d) = context.xp, chunk.points.values.shape
    points, bound_gaps = (
        centers._replace(values=chunk.points.values),
        context.full(n, 0, xp.float64),
    )
    labels = assign_to_centers(context, points, centers.values, bound_gaps)
    weights = context.full(n, 1, xp.float64) if chunk.weights is None else chunk.weights
    means, cluster_weight, sse = compute_cluster_statistics(
        context, WeightedSample(labels, points, weights), labels, centers.values
    )
    table = context.empty((means.shape[0], d + 2), xp.float64)
    table[:, 0], table[:, 1] = cluster_weight, sse
    table[:, 2:] = (means - centers.values) * cluster_weight[:, None]
    return table, AssignmentState(labels, bound_gaps) if keep_assignment else None


def relabel_rows(
    context: ExecutionContext,
    points: Points,
    assignment: AssignmentState,
    previous: Array,
    centers: Array,
) -> RowErrors:
    """Update an `assignment` to the `previous` centers, for the rows whose bounds have expired."""
    xp, (labels, bound_gaps) = context.xp, assignment
    shifts = xp.sqrt(compute_sq_norms(xp.astype(centers, xp.float64, copy=False) - previous))
    # A row's own center recedes, and another approaches, by at most its shift.
    stale = flatnonzero(bound_gaps <= take((shifts + xp.max(shifts)) * (1 + 1e-6), labels))
    if 2 * stale.shape[0] > labels.shape[0]:
        labels = assign_to_centers(context, points, centers)
    else:
        labels = xp.asarray(labels, copy=True)
        for tile in make_slices(
            stale.shape[0], context.task_bytes // (8 * get_row_width(points.values)) + 1
        ):
            put(labels, stale[tile], assign_to_centers(context, points.take(stale[tile]), centers))
    return RowErrors(labels, compute_center_sq_distances(context, points.values, centers, labels))


def _sum_errors(
    context: ExecutionContext, chunk: Chunk, centers: Points, errors: RowErrors | None
) -> float:
    """Return the SSE of a chunk. Missing `errors` are computed."""
    sq_distances = (errors or find_nearest_centers(context, chunk.points, centers))[1]
    weighted = sq_distances if chunk.weights is None else sq_distances * chunk.weights
    return float(context.xp.sum(weighted))
