"""Validate sample weights, and scale them so that their sums cannot overflow."""

import math
from typing import Any

from .._backend import Array, ExecutionContext, get_namespace
from .arrays import as_array, check_points


def check_weights(
    context: ExecutionContext, sample_weight: Any, n_samples: int
) -> tuple[Array | None, float]:
    """Return float64 weights of at most 1, and the power of two by which they were divided."""
    if sample_weight is None:
        return None, 1.0
    weights = as_array(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = get_namespace(weights).broadcast_to(weights, (n_samples,))
    check_weight_shape(weights.shape, n_samples)
    weights, max_weight = check_weight_values(context, weights)
    scale = get_weight_scale(max_weight)
    return weights / scale, scale


def check_weight_shape(shape: tuple[int, ...], n_samples: int) -> None:
    if tuple(shape) != (n_samples,):
        raise ValueError(
            f"sample_weight must have one weight for each of the {n_samples} rows; "
            f"got shape {tuple(shape)}."
        )


def check_weight_values(context: ExecutionContext, weights: Array) -> tuple[Array, float]:
    """Return a vector of weights as float64, and their maximum."""
    column, max_weight, _ = check_points(context, weights[:, None], "sample_weight")
    if context.xp.any(column < 0):
        raise ValueError("sample_weight contains negative values.")
    return context.xp.astype(column[:, 0], context.xp.float64), max_weight


def get_weight_scale(max_weight: float) -> float:
    if max_weight == 0:
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    return 2.0 ** min(math.frexp(max_weight)[1], 1023)
