"""The base of every metric. `_preprocessing.metrics` lists them by name."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace
from .._kernels import INNER_PRODUCT


@dataclass(frozen=True)
class Metric:
    """A distance, as a row transform, a norm order and an increasing function of that norm.

    The *length* of a pair is the `p`-norm of the difference of its transformed rows, and its
    *squared distance* is the square of that, for every `p`. The searches and density peaks
    work with these two; only results are converted. This class is the plain norm.
    """

    name: str
    """The value of ``effective_metric_``."""
    p: float = 2.0

    is_unit_norm: ClassVar[bool] = False
    """Whether `transform_rows` maps to the unit sphere, where cluster centers must lie too."""
    has_zero_marker: ClassVar[bool] = False
    """Whether the last transformed column is 1 for a zero row, and otherwise 0."""
    is_squared: ClassVar[bool] = False
    """Whether a distance is proportional to the square of a length."""

    @property
    def params(self) -> dict[str, Any]:
        """The value of ``effective_metric_params_``."""
        return {}

    @property
    def has_centroids(self) -> bool:
        """Whether the mean of transformed rows minimizes their squared distances."""
        return self.p == 2

    @property
    def supports_sparse(self) -> bool:
        """Whether the features may be sparse."""
        return self.p == 2

    def transform_rows(self, context: ExecutionContext, X: Array, dtype: Any) -> Array:
        """Return the rows between which lengths are measured, in at least the precision `dtype`."""
        return X

    def inverse_transform_rows(self, context: ExecutionContext, X: Array) -> Array:
        """Map transformed rows back to the columns of the input."""
        return X

    def to_grid_coordinates(self, context: ExecutionContext, X: Array) -> Array:
        """Map transformed float64 rows to the columns in which a rounded input lies on a grid."""
        return X

    def estimate_grid_scales(self, sample: Array) -> Array:
        """Return the length of a unit of each column, for host rows in grid coordinates."""
        return np.ones(sample.shape[1])

    def snap_to_grid(
        self, context: ExecutionContext, X: Array, origin: Array, step: float
    ) -> Array:
        """Move each float64 row to the center of its cell, in a grid of `to_grid_coordinates`."""
        return context.xp.round((X - origin) / step) * step

    def from_length(self, length: Array) -> Array:
        return length

    def to_length(self, distance: Array) -> Array:
        return distance

    def from_sq_distances(self, sq_distances: Array, scale: float) -> Array:
        """Return the distances of rows that were multiplied by `scale`."""
        lengths = get_namespace(sq_distances).sqrt(sq_distances)
        return self.from_length(lengths if scale == 1 else lengths / scale)

    def get_factor(self, scale: float) -> float | None:
        """Return the ratio of a distance to a scaled length, or to its square if `is_squared`.

        None means that only `from_sq_distances` can convert.
        """
        return 1 / scale

    def from_sse(self, sse: float) -> float:
        """Return the inertia for a sum of squared distances."""
        return sse


@dataclass(frozen=True)
class Minkowski(Metric):
    """A norm whose order has no name of its own."""

    @property
    def params(self) -> dict[str, Any]:
        return {"p": self.p, "w": None}


@dataclass(frozen=True)
class SquaredEuclidean(Metric):
    """The square of the Euclidean distance."""

    is_squared = True

    def from_length(self, length: Array) -> Array:
        return length * length

    def to_length(self, distance: Array) -> Array:
        return distance**0.5

    def from_sq_distances(self, sq_distances: Array, scale: float) -> Array:
        return sq_distances if scale == 1 else sq_distances / scale / scale

    def get_factor(self, scale: float) -> float | None:
        return 1.0 if scale == 1 else None  # The square of a scale may not be a float.


@dataclass(frozen=True)
class InnerProduct(Metric):
    """Ranks by the largest inner product, and reports that. It has no lengths."""

    p: float = INNER_PRODUCT

    def from_sq_distances(self, sq_distances: Array, scale: float) -> Array:
        return 0.0 - (sq_distances if scale == 1 else sq_distances / scale / scale)


EUCLIDEAN = Metric("euclidean")
