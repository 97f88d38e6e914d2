"""K-means on a stream: running means, which a bounded sample of the rows can reassign.

A batch moves each center to the mean of all rows that it was ever assigned. Such steps cannot
move a center to another group of rows, so the centers are also optimized on the sample: while
the stream is short, and whenever its mean squared error rises.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.sparse import to_dense
from .._data.dataset import Chunk
from .._search import Points
from .._validation.parameters import make_random_state
from .lloyd import StoppingCriteria, lloyd
from .sampling import WeightedSample, find_nearest_centers
from .stream_optimization import needs_optimization, optimize_centers
from .stream_sample import load_sample, make_sampling_rule, sample_chunk, store_part
from .stream_state import Batch, StreamState, to_centers
from .stream_step import RowErrors, measure_rows, move_means

MIN_SAMPLE_SIZE = 2048
ROWS_PER_CLUSTER = 64
MAX_SAMPLE_GROWTH = 2
"""The stored sample is thinned to its nominal size when it exceeds this multiple of it."""
MAX_ERROR_DROP, MAX_OPTIMIZATIONS = math.sqrt(2), 8
"""If an optimization divides `rms_error` by more, a few heavy rows caused most of it, and hid the
others from the sampling rule. A weighted batch is then sampled and optimized again."""
MIN_PASS_GAIN = 2e-3
"""A pass has converged if relabeling after it removes at most this fraction of the SSE."""


class Update(NamedTuple):
    """The state after a batch, and the assignment of that batch to the new centers."""

    state: StreamState
    centers: Array
    labels: Array | None
    """None unless the rows are in memory, and were compared with the centers in all columns."""
    sse: float
    has_converged: bool


def choose_sample_size(n_clusters: int) -> int:
    return max(MIN_SAMPLE_SIZE, ROWS_PER_CLUSTER * n_clusters)


def start_stream(
    context: ExecutionContext,
    batch: Batch,
    sample: WeightedSample,
    centers: Array,
    sample_size: int,
    rng: np.random.RandomState,
) -> StreamState:
    """Return the state before the first `batch`, whose `sample` gave the initial `centers`."""
    meta, xp, centers = batch.dataset.meta, context.xp, to_dense(centers)
    sq_distances = find_nearest_centers(context, sample.points, meta._replace(values=centers))[1]
    mean_sq_error = float(xp.sum(sq_distances * sample.weights) / xp.sum(sample.weights))
    return StreamState(
        to_host(centers).astype(np.float64) / batch.scale,
        np.zeros(centers.shape[0]),
        meta.max_abs / batch.scale,
        [],
        sample_size,
        int(rng.randint(2**31)),
        n_optimized_rows=batch.dataset.n_rows,
        reference_error=math.sqrt(mean_sq_error) / batch.scale,
    )


def update_stream(
    context: ExecutionContext, state: StreamState, batch: Batch, can_reassign: bool
) -> Update:
    """Add `batch`, whose `max_abs` must cover that of the state."""
    dataset, scale, weight_scale = batch
    meta, previous_means = dataset.meta, state.means if scale == 1 else state.means * scale
    step = move_means(context, batch, previous_means, state.cluster_weight)
    centers, errors, sse = to_centers(context, meta, step.means), step.errors, step.sse
    total_weight = state.total_weight + float(np.add.reduce(step.added_weight))
    # Earlier rows are as far from their moved mean as before, plus its shift.
    earlier_errors = step.sq_shifts + (state.rms_error * scale) ** 2
    mean_sq_error = float((state.cluster_weight / total_weight) @ earlier_errors)
    mean_sq_error += sse * (weight_scale / total_weight)
    rms_error, n_rows = math.sqrt(mean_sq_error) / scale, state.n_rows + dataset.n_rows
    earlier = state
    state = state._replace(
        means=step.means if scale == 1 else step.means / scale,
        cluster_weight=state.cluster_weight + step.added_weight,
        total_weight=total_weight,
        max_abs=meta.max_abs / scale,
        n_rows=n_rows,
        reference_weight=min(state.reference_weight, total_weight / n_rows),
        rms_error=rms_error,
        reference_error=min(state.reference_error, rms_error),
    )
    state = _sample_batch(context, state, earlier, batch, centers, errors)
    has_converged = sse >= (1 - MIN_PASS_GAIN) * step.sse_before_relabeling
    for _ in range(MAX_OPTIMIZATIONS if can_reassign and needs_optimization(state) else 0):
        before, previous = state, to_centers(context, meta, previous_means)
        state = optimize_centers(context.without_progress, state, centers, previous, scale)
        if state.means is before.means:
            break
        centers, has_converged = to_centers(context, meta, state.means * scale), False
        errors, sse = measure_rows(context, dataset, centers)
        if not dataset.is_weighted or MAX_ERROR_DROP * state.rms_error >= before.rms_error:
            break
        state = _sample_batch(context, state, earlier, batch, centers, errors)
    if state.n_sampled_rows > MAX_SAMPLE_GROWTH * state.sample_size:
        state = _thin_sample(context, state, centers, scale)
    labels = errors.labels if errors and step.has_exact_labels else None
    return Update(state, centers.values, labels, sse, has_converged)


def fit_stream(
    context: ExecutionContext,
    start: StreamState,
    batch: Batch,
    can_reassign: bool,
    stop: StoppingCriteria,
) -> tuple[Update, int]:
    """Add the first `batch`, in more passes if one does not suffice. Also returns their count."""
    update, n_iter = update_stream(context, start, batch, can_reassign), 1
    if update.has_converged or stop.max_iter == 1:
        return update, n_iter
    centers = update.centers
    if stop.max_iter > 2:
        result = lloyd(context, batch.dataset, centers, stop._replace(max_iter=stop.max_iter - 2))
        centers, n_iter = result.centers, n_iter + result.n_iter
    start = start._replace(
        means=to_host(centers).astype(np.float64) / batch.scale, reference_error=math.inf
    )
    return update_stream(context, start, batch, can_reassign=False), n_iter + 1


def _sample_batch(
    context: ExecutionContext,
    state: StreamState,
    earlier: StreamState,
    batch: Batch,
    centers: Points,
    errors: RowErrors | None,
) -> StreamState:
    """Return `state`, which counts `batch`, with the `earlier` sample and rows of `batch`."""
    dataset, scale, weight_scale = batch
    rule = make_sampling_rule(
        state.sample_size * (weight_scale / state.total_weight),
        state.sample_size / state.n_rows,
        state.cluster_weight / state.total_weight,
        (state.rms_error * scale) ** 2,
        state.seed / 2**31,
    )
    offsets = [earlier.n_rows + offset for offset in dataset.offsets[:-1]]
    parts = dataset.map(context, sample_chunk, centers, errors, rule, chunk_args=offsets)
    parts = [store_part(part, scale, weight_scale) for part in parts if part[1].shape[0]]
    return state._replace(
        sample_parts=earlier.sample_parts + parts,
        n_sampled_rows=earlier.n_sampled_rows + sum([len(part[1]) for part in parts]),
    )


def _thin_sample(
    context: ExecutionContext, state: StreamState, centers: Points, scale: float
) -> StreamState:
    sample, probabilities = load_sample(context, state.sample_parts, centers, scale)
    errors = RowErrors(*find_nearest_centers(context, sample.points, centers))
    mean_sq_error = float(context.xp.sum(errors.sq_distances * sample.weights))
    phase = make_random_state(state.seed + state.n_rows).random_sample()
    fractions = state.cluster_weight / state.total_weight
    rates = state.sample_size, state.sample_size / sample.n_rows
    rule = make_sampling_rule(*rates, fractions, mean_sq_error, phase)
    part = sample_chunk(
        context,
        Chunk(sample.points, sample.weights),
        centers,
        errors,
        rule,
        0,
        context.device.transfer(probabilities),
    )
    parts = [store_part(part, scale, state.total_weight)]
    return state._replace(sample_parts=parts, n_sampled_rows=part[1].shape[0])
