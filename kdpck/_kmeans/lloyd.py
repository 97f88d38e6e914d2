"""Lloyd's iteration: move each center to the mean of its rows until convergence."""

import math
from functools import reduce
from itertools import count
from operator import add
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.indexing import flatnonzero, put, take, take_first
from .._backend.sparse import to_dense
from .._backend.top_k import argsmallest
from .._data.dataset import Chunk, ChunkedDataset
from .._kernels.sparse_dispatch import get_row_kernels
from .._search import Points
from .._search.assign import make_row_tiles
from .sampling import find_nearest_centers
from .state import LloydState

MAX_REMOVABLE_SSE = 0.1
"""At convergence, moving a center to its mean removes at most this fraction of its SSE."""


class KMeansResult(NamedTuple):
    """Centers, and the assignment of each row to the nearest one."""

    centers: Array
    labels: Array
    """None unless the rows are in memory."""
    cluster_weight: Array
    """The weight of each cluster. Like `sse`, it is on the host."""
    sse: Array
    """The weighted squared error of each cluster's untrimmed rows."""
    inertia: float
    """The weighted squared error of all rows."""
    n_iter: int


class StoppingCriteria(NamedTuple):
    """The iteration also stops when the centers no longer move."""

    max_iter: int
    gain: float | None = None
    """Stop when the SSE of the untrimmed rows changes by at most this fraction."""
    shift: float = 0.0
    """Stop when the squared shifts of the centers sum to at most this."""
    check_means: bool = True
    """Whether `gain` and `shift` apply only once every center is near its cluster's mean."""
    removable_sse: float = 1.0
    """`check_means` also requires that the next update would remove at most this fraction of
    the total SSE."""


def lloyd(
    context: ExecutionContext,
    dataset: ChunkedDataset,
    centers: Array,
    stop: StoppingCriteria,
    radii: Array | None = None,
) -> KMeansResult:
    """Iterate from `centers`, which ``dataset.meta.max_abs`` must cover.

    Rows farther from their center than its entry in `radii` are excluded from its mean. A
    cluster stays empty only if there are fewer distinct rows than centers.
    """
    n_centers = centers.shape[0]
    state = LloydState(context, dataset, centers, radii)
    sse, shift, is_stationary = math.inf, math.inf, False
    for n_iter in context.show_progress(count(), "Lloyd's iteration"):
        while (relocated := relocate_empty_clusters(state)) is not None:
            state.move_to(relocated)
        has_converged = False
        if stop.gain is not None:
            previous_sse, sse = sse, float(state.sse[:n_centers].sum())
            has_converged = abs(previous_sse - sse) <= stop.gain * sse
        if n_iter == stop.max_iter or is_stationary:
            break
        is_within_tol = has_converged or shift <= stop.shift
        if is_within_tol and (not stop.check_means or _is_centered(state, stop)):
            break
        is_stationary = not np.count_nonzero(state.sq_shifts > state.sq_rounding_error)
        shift = state.move_to(state.means)
    return _make_result(state, n_iter)


def _is_centered(state: LloydState, stop: StoppingCriteria) -> bool:
    """Return whether every center is near its cluster's mean, on that cluster's own scale.

    One far row inflates the total SSE and the variance, to which the tolerances are relative.
    """
    n_centers = state.centers.shape[0]
    sq_shifts = state.sq_shifts * (state.sq_shifts > state.sq_rounding_error)
    removable_sse = sq_shifts * state.cluster_weight[:n_centers]
    sse = abs(state.sse[:n_centers])
    if removable_sse.sum() > stop.removable_sse * sse.sum():
        return False
    return bool((removable_sse <= MAX_REMOVABLE_SSE * sse).all())


def assign(context: ExecutionContext, dataset: ChunkedDataset, centers: Array) -> KMeansResult:
    """Assign the rows to `centers`, without moving those."""
    return _make_result(LloydState(context, dataset, centers, None), 0)


def compute_mean_variance(context: ExecutionContext, dataset: ChunkedDataset) -> float:
    """Return the mean of the columns' weighted variances, in one pass."""
    xp = context.xp
    by_chunk = dataset.map(context.without_progress, _compute_chunk_moments)
    if len(by_chunk) == 1:
        return max(0.0, float(by_chunk[0][1])) / (by_chunk[0].shape[0] - 2)
    moments = xp.stack(by_chunk)
    weights, variances, means = moments[:, 0], moments[:, 1], moments[:, 2:]
    fractions = weights / xp.sum(weights)
    offsets = means - take(means, xp.argmax(weights, keepdims=True))
    offsets -= xp.sum(fractions[:, None] * offsets, axis=0)
    variance = xp.sum(fractions * (variances + xp.sum(offsets**2, axis=1)))
    return max(0.0, float(variance)) / means.shape[1]


def _compute_chunk_moments(context: ExecutionContext, chunk: Chunk) -> Array:
    """Return the total weight, the sum of the columns' variances, and the mean, in one vector.

    The moments are about the heaviest row, so that at most a factor of n cancels.
    """
    xp, X, weights = context.xp, chunk.points.values, chunk.weights
    heaviest = X[:1, :] if weights is None else take(X, xp.argmax(weights, keepdims=True))
    anchor = xp.astype(to_dense(heaviest), xp.float64)

    def sum_tile(row_slice: slice) -> Array:
        row_indices = context.arange(row_slice.start, row_slice.stop)
        groups = xp.zeros_like(row_indices)
        row_weights = (
            context.full(row_indices.shape, 1, xp.float64)
            if weights is None
            else weights[row_slice]
        )
        return context.retry(
            lambda context: get_row_kernels(context, X).accumulate_cluster_sums(
                X, row_indices, groups, row_weights, anchor
            )
        )

    sums = reduce(add, context.map(sum_tile, make_row_tiles(context, X.shape, 1)))[0, :]
    moments = sums / xp.where(sums[:1] > 0, sums[:1], 1.0)
    variance = moments[1:2] - xp.sum(moments[2:] ** 2)
    return xp.concat([sums[:1], variance, anchor[0, :] + moments[2:]])


def _make_result(state: LloydState, n_iter: int) -> KMeansResult:
    sse, inertia = state.sse[: state.centers.shape[0]], float(state.sse.sum())
    return KMeansResult(
        state.centers, state.get_labels(), state.get_cluster_weights(), sse, inertia, n_iter
    )


def relocate_empty_clusters(state: LloydState) -> Array | None:
    """Return the centers with those of empty clusters moved to the farthest rows, or None."""
    weights = state.get_cluster_weights()
    if np.count_nonzero(weights) == len(weights) or not (state.anchor_sse > 0).any():
        return None
    context, xp, empty = state.context, state.context.xp, flatnonzero(weights == 0)
    center_points = state.dataset.meta._replace(values=state.centers)
    by_chunk = state.dataset.map(
        context.without_progress,
        _find_farthest_in_chunk,
        center_points,
        empty.shape[0],
        state.sq_rounding_error,
    )
    sq_distances, values = (xp.concat(list(arrays)) for arrays in zip(*by_chunk, strict=True))
    if not sq_distances.shape[0]:
        return None
    row_indices = find_farthest_samples(context, sq_distances, empty.shape[0])
    centers = xp.asarray(state.centers, copy=True)
    put(centers, context.device.transfer(empty[: row_indices.shape[0]]), take(values, row_indices))
    return centers


def _find_farthest_in_chunk(
    context: ExecutionContext, chunk: Chunk, centers: Points, count: int, sq_rounding_error: float
) -> tuple[Array, Array]:
    _, sq_distances = find_nearest_centers(context, chunk.points, centers)
    is_eligible = sq_distances > sq_rounding_error
    if chunk.weights is not None:
        is_eligible &= chunk.weights > 0
    sq_distances = context.xp.where(is_eligible, sq_distances, 0.0)
    row_indices = find_farthest_samples(context, sq_distances, count)
    return take(sq_distances, row_indices), to_dense(take(chunk.points.values, row_indices))


def find_farthest_samples(context: ExecutionContext, sq_distances: Array, count: int) -> Array:
    """Return the first row with each of the `count` largest positive squared distances.

    Rows with equal distances are skipped, since they may be duplicates.
    """
    xp, n, k = context.xp, sq_distances.shape[0], count
    while True:
        row_indices = argsmallest(-sq_distances[None, :], min(k, n))[0, :]
        largest = take(sq_distances, row_indices)
        preceding = xpx.pad(largest[:-1], (1, 0), constant_values=xp.inf, xp=xp)
        distinct = row_indices[(largest < preceding) & (largest > 0)]
        if distinct.shape[0] >= count or k >= n or largest[-1] == 0:
            return take_first(distinct, count)
        k *= 32
