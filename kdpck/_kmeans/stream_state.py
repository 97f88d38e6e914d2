"""The state of K-means on a stream, and a batch of that stream."""

import math
from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._data.dataset import ChunkedDataset
from .._search import Points

type SamplePart = tuple[Array, Array, Array]
"""Rows, their weights, and the probabilities with which they were kept."""


class StreamState(NamedTuple):
    """What a model stores between batches: on the host, and without the scales of one call."""

    means: Array
    """float64, of the transformed rows; not normalized."""
    cluster_weight: Array
    max_abs: float
    sample_parts: list[SamplePart]
    sample_size: int
    """The nominal row count of the sample."""
    seed: int
    total_weight: float = 0.0
    n_rows: int = 0
    n_sampled_rows: int = 0
    n_optimized_rows: int = 0
    """The row count at the last optimization."""
    reference_weight: float = math.inf
    """The lowest mean weight of all rows since the last optimization."""
    rms_error: float = 0.0
    """The root of the weighted mean squared distance of all rows to their centers."""
    reference_error: float = math.inf
    """The lowest `rms_error` since the last optimization."""


class Batch(NamedTuple):
    """Rows that were multiplied by `scale`, and weights that were divided by `weight_scale`."""

    dataset: ChunkedDataset
    scale: float
    weight_scale: float


def to_centers(context: ExecutionContext, meta: Points, means: Array) -> Points:
    centers = meta.means_to_centers(context.device.transfer(means))
    return Points(context.xp.astype(centers, meta.values.dtype, copy=False), *meta[1:])
