"""The squared error that each trial center of k-means++ would leave."""

from ..._backend import Array
from ..interface import Kernels
from ..structures import TRIAL_SEGMENT_SIZE


def evaluate_trial_centers(
    kernels: Kernels, centers: Array, X: Array, max_sq_distances: Array, weights: Array, out: Array
) -> Array:
    sq_distances = kernels.compute_sq_distances(centers, X)
    return cap_and_sum(kernels, sq_distances, max_sq_distances, weights, out)


def cap_and_sum(
    kernels: Kernels, sq_distances: Array, max_sq_distances: Array, weights: Array, out: Array
) -> Array:
    """Finish `evaluate_trial_centers`, given the `sq_distances` of the centers."""
    xp = kernels.context.xp
    out[: sq_distances.shape[0], :] = capped = xp.minimum(sq_distances, max_sq_distances)
    segments = xp.reshape(capped * weights, (capped.shape[0], -1, TRIAL_SEGMENT_SIZE))
    return xp.sum(segments, axis=2)
