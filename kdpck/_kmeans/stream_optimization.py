"""When the centers of a stream are optimized on its sample, and which results are accepted."""

import math

import numpy as np

from .._backend import ExecutionContext
from .._search import Points
from .._validation.parameters import make_random_state
from .sampling import find_nearest_centers
from .stream_centers import match_centers, reoptimize
from .stream_sample import load_sample
from .stream_state import StreamState, to_centers

ROW_GROWTH = 4
"""Until they fill half of the sample, the rows grow by this factor between two optimizations."""
MAX_ERROR_GROWTH = 1.02
"""A rise of the root mean squared error by this factor starts an optimization."""
MAX_WEIGHT_GROWTH = 2
"""So does a rise of the mean weight by this factor, which can hide that of the error."""
MAX_SHIFT_VARIANCES = 2
"""A squared shift of up to this multiple of a sample mean's variance is sampling error."""


def needs_optimization(state: StreamState) -> bool:
    # Centers that were fitted to few rows are closer to those than to later rows.
    overfit = len(state.means) / state.n_optimized_rows
    if state.rms_error > (MAX_ERROR_GROWTH + overfit) * state.reference_error:
        return True
    if state.total_weight / state.n_rows > MAX_WEIGHT_GROWTH * state.reference_weight:
        return True
    if state.n_optimized_rows > state.sample_size / 2:
        return False
    return state.n_rows >= ROW_GROWTH * state.n_optimized_rows


def optimize_centers(
    context: ExecutionContext, state: StreamState, centers: Points, previous: Points, scale: float
) -> StreamState:
    """Optimize `centers` on the sample. They stay unless the gain exceeds its sampling error.

    New centers take the indices of the nearest `previous` ones, which preceded the last batch.
    """
    xp, n_clusters = context.xp, len(state.means)
    sample, probabilities = load_sample(context, state.sample_parts, centers, scale)
    labels, sq_distances = find_nearest_centers(context, sample.points, centers)
    previous_sse = float(xp.sum(sq_distances * sample.weights))
    rng = make_random_state(state.seed + state.n_rows)
    sample_means, sample_weight, variances = reoptimize(
        context, sample, probabilities, labels, n_clusters, rng
    )
    indices = match_centers(context, to_centers(context, centers, sample_means), previous)
    # A running mean is more precise than a mean of the sample that agrees with it.
    means = state.means * scale
    shifts = sample_means - means[indices]
    has_moved = np.vecdot(shifts, shifts) > MAX_SHIFT_VARIANCES * variances
    means[indices[has_moved]] = sample_means[has_moved]
    _, sq_distances = find_nearest_centers(
        context, sample.points, to_centers(context, centers, means)
    )
    # A mean with variance v is closer by v to the sample, and farther by v from other rows.
    overfit = 2 * float(sample_weight[has_moved] @ variances[has_moved])
    sse = float(xp.sum(sq_distances * sample.weights)) + overfit
    state = state._replace(
        n_optimized_rows=state.n_rows,
        reference_weight=state.total_weight / state.n_rows,
        reference_error=state.rms_error,
    )
    if sse >= previous_sse:
        return state
    cluster_weight, rms_error = np.zeros(n_clusters), math.sqrt(sse) / scale
    cluster_weight[indices] = sample_weight * state.total_weight
    return state._replace(
        means=means / scale,
        cluster_weight=cluster_weight,
        rms_error=rms_error,
        reference_error=rms_error,
    )
