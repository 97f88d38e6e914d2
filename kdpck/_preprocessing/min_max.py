"""Min–max scaling of columns, for ``normalize=True``."""

from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import flatnonzero, take
from .._data.dataset import Chunk, ChunkedDataset
from .._data.points import Points
from .._validation.arrays import check_points

MAX_COLUMNWISE_FEATURES = 15
"""Up to this many columns, reducing each one separately is faster than reducing along axis 0."""


class MinMaxRange(NamedTuple):
    """Each column's minimum and maximum, in float64, on any device.

    The arithmetic is on halves, so that the widest range does not overflow.
    """

    low: Array
    high: Array

    @staticmethod
    def fit(context: ExecutionContext, dataset: ChunkedDataset) -> "MinMaxRange":
        """Measure the rows of positive weight."""
        xp, by_chunk = context.xp, dataset.map(context, _compute_extrema)
        extrema = xp.astype(xp.concat([tile for chunk in by_chunk for tile in chunk]), xp.float64)
        return MinMaxRange(xp.min(extrema, axis=0), xp.max(extrema, axis=0))

    def transform(self, context: ExecutionContext, X: Array) -> Points:
        """Map each range to [0, 1]. A column that was constant becomes 0, whatever it contains."""
        xp, (low, high) = context.xp, map(context.device.transfer, self)
        half_width = xp.where(high > low, high / 2 - low / 2, xp.inf)
        scaled = context.empty(X.shape, X.dtype)

        def scale_tile(row_slice: slice) -> None:
            halves = xp.astype(X[row_slice, :], xp.float64) / 2
            scaled[row_slice, :] = xp.astype((halves - low / 2) / half_width, X.dtype)

        context.run(scale_tile, context.make_tiles(X.shape[0], 32 * X.shape[1]))
        return check_points(context, scaled, "X, once normalised,")

    def inverse_transform(self, context: ExecutionContext, X: Array) -> Array:
        half = (self.high / 2 - self.low / 2) * X
        return context.xp.astype(self.low + half + half, X.dtype)


def _compute_extrema(context: ExecutionContext, chunk: Chunk) -> list[Array]:
    """Return the minimum and maximum of each column, for each tile of a chunk."""
    xp, X, weights = context.xp, chunk.points.values, chunk.weights
    if weights is not None and not xp.all(weights > 0):
        X = take(X, flatnonzero(weights > 0))

    def reduce_tile(row_slice: slice) -> Array:
        tile = X[row_slice, :]
        if X.shape[1] <= MAX_COLUMNWISE_FEATURES:
            columns = [tile[:, j] for j in range(X.shape[1])]
            return xp.stack([xp.stack([f(c) for c in columns]) for f in (xp.min, xp.max)])
        return xp.stack([xp.min(tile, axis=0), xp.max(tile, axis=0)])

    return list(context.map(reduce_tile, context.make_tiles(X.shape[0], 8 * X.shape[1])))
