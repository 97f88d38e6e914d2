"""A validated matrix, and the conversion of its squared distances to the user's metric."""

import math
from typing import Any, NamedTuple

from .._backend import Array, get_namespace
from .._backend.csr import CsrMatrix
from .._backend.indexing import take
from .._backend.sparse import cast_matrix
from .._kernels import Float32Transform
from .metric import EUCLIDEAN, Metric

MAX_ORIGIN_SAMPLE_SIZE = 64
MAX_SEARCH_RADIUS = 2.0**490
"""Exceeds every distance between scaled rows, and has a finite square."""
SPARSE_TRANSFORM = Float32Transform(None, 1.0)
"""Sparse rows are multiplied as they are, in float64, since an origin would fill them."""


class Points(NamedTuple):
    """A finite float32 or float64 matrix."""

    values: Array
    max_abs: float
    """An upper bound on the absolute values."""
    metric: Metric = EUCLIDEAN
    """The metric whose transform gave these rows, and whose norm order measures them."""

    def take(self, row_indices: Array) -> "Points":
        return self._replace(values=take(self.values, row_indices))

    def rescale(self, dtype: Any, scale: float) -> "Points":
        if scale == 1 and self.values.dtype == dtype:
            return self
        values = cast_matrix(self.values, dtype)
        values = values if scale == 1 else values * scale
        return Points(values, self.max_abs * scale, self.metric)

    def means_to_centers(self, means: Array) -> Array:
        """Return the centers that minimize the SSE of clusters with these `means`."""
        if not self.metric.is_unit_norm:
            return means
        xp = get_namespace(means)
        means64 = xp.astype(means, xp.float64, copy=False)
        norms = xp.sqrt(xp.sum(means64 * means64, axis=1))
        centers = means64 / xp.where(norms > 0, norms, 1.0)[:, None]
        # If the rows of a cluster sum to zero, every direction has the same SSE.
        centers[:, 0] = xp.where(norms > 0, centers[:, 0], 1.0)
        return xp.astype(centers, means.dtype, copy=False)

    def make_transform(self, sample: Array) -> Float32Transform:
        """Return a transform for these points whose origin is central in the rows of `sample`."""
        if isinstance(self.values, CsrMatrix):
            return SPARSE_TRANSFORM
        xp = get_namespace(sample)
        max_exponent = 100 if self.values.dtype == xp.float32 else 1000
        scale = 2.0 ** min(30 - math.frexp(self.max_abs)[1], max_exponent)
        # The interquartile mean is robust to outliers.
        step = math.ceil(sample.shape[0] / MAX_ORIGIN_SAMPLE_SIZE)
        ordered = xp.sort(sample[::step, :], axis=0, stable=False)
        n = ordered.shape[0]
        middle = ordered[n // 4 : n - n // 4, :] * scale
        return Float32Transform(xp.sum(middle, axis=0) / middle.shape[0], scale)


class DistanceConverter(NamedTuple):
    """Converts between the lengths of scaled `Points` and distances in the user's metric."""

    scale: float = 1.0
    """The power of two by which the rows were multiplied."""
    metric: Metric = EUCLIDEAN

    def from_sq_distances(self, sq_distances: Array) -> Array:
        return self.metric.from_sq_distances(sq_distances, self.scale)

    def from_length(self, length: Array) -> Array:
        return self.metric.from_length(length if self.scale == 1 else length / self.scale)

    def from_sse(self, sse: float) -> float:
        return self.metric.from_sse(sse / self.scale / self.scale)

    def to_length(self, distance: Array) -> Array:
        return self.metric.to_length(distance) * self.scale

    def to_search_radius(self, distance: float) -> float:
        """Like `to_length`, but capped so that the result can be squared."""
        return min(self.to_length(distance), MAX_SEARCH_RADIUS)


EUCLIDEAN_DISTANCES = DistanceConverter()
