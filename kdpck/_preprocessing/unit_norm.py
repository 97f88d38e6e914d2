"""Scale rows to unit norm, for ``metric="cosine"``."""

import math
from dataclasses import dataclass
from typing import Any

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.csr import CsrMatrix
from .._backend.sparse import get_row_width
from .._data.dataset import Chunk, ChunkedDataset
from .._data.metric import Metric
from .._kernels import get_kernels
from .._kernels.sparse_dispatch import get_sparse_kernels

MIN_PAIRED_FEATURES = 2**14
"""A tile of rows this wide has too few to repay a transposition. The norms are the same."""


@dataclass(frozen=True)
class Cosine(Metric):
    """One minus the cosine of the angle: half the squared distance of unit-norm rows."""

    is_unit_norm = has_zero_marker = is_squared = True

    def transform_rows(self, context: ExecutionContext, X: Array, dtype: Any) -> Array:
        if isinstance(X, CsrMatrix):
            return normalize_sparse_rows(context, X, dtype)
        return normalize_rows(context, X, dtype)

    def inverse_transform_rows(self, context: ExecutionContext, X: Array) -> Array:
        return context.xp.asarray(X[:, :-1], copy=True)

    def from_length(self, length: Array) -> Array:
        return length * length / 2

    def to_length(self, distance: Array) -> Array:
        return (2 * distance) ** 0.5

    def from_sq_distances(self, sq_distances: Array, scale: float) -> Array:
        xp = get_namespace(sq_distances)
        # Rounded norms move a zero row off distance 1, and opposite rows beyond distance 2.
        sq_distances = xp.where(xp.abs(sq_distances - 2) < 2.0**-46, 2.0, sq_distances)
        return xp.where((sq_distances > 4) & (sq_distances < math.inf), 2.0, sq_distances / 2)

    def get_factor(self, scale: float) -> float | None:
        return 0.5

    def from_sse(self, sse: float) -> float:
        """Return the sum of cosine distances."""
        return sse / 2


def normalize_rows(context: ExecutionContext, X: Array, dtype: Any) -> Array:
    """Return unit-norm rows with one more column, which is 1 for a zero row and otherwise 0.

    A zero row is then at cosine distance 1 from every other row, and 0 from another zero row.
    """
    xp, kernels, (n, d) = context.xp, get_kernels(context), X.shape
    normalized, origin = context.empty((n, d + 1), dtype), context.full((1, d), 0, xp.float64)

    def normalize_tile(row_slice: slice) -> None:
        tile = xp.astype(X[row_slice, :], xp.float64)
        # This prevents overflow, and makes multiples of one row equal to the last bit.
        max_abs = xp.max(xp.abs(X[row_slice, :]), axis=1, keepdims=True)
        tile /= xp.where(max_abs > 0, max_abs, 1.0)
        if d < MIN_PAIRED_FEATURES:
            norms = xp.sqrt(kernels.compute_sq_distances(origin, tile)[0, :])
        else:
            rows = context.arange(tile.shape[0])
            norms = xp.sqrt(kernels.compute_paired_sq_distances(tile, rows, origin, rows * 0))
        tile /= xp.where(norms > 0, norms, 1.0)[:, None]
        normalized[row_slice, :d] = xp.astype(tile, dtype, copy=False)
        normalized[row_slice, d] = xp.astype(norms == 0, dtype)

    context.run(normalize_tile, context.make_tiles(n, 32 * d))
    return normalized


def normalize_sparse_rows(context: ExecutionContext, X: CsrMatrix, dtype: Any) -> CsrMatrix:
    """Return the values of `normalize_rows`, to the last bit. `X` must store no zeros."""
    xp, d, data = context.xp, X.shape[1], context.empty(X.data.shape, dtype)

    def normalize_tile(tile: slice) -> None:
        out = data[int(X.indptr[tile.start]) : int(X.indptr[tile.stop])]
        get_sparse_kernels(context).normalize_entries(X[tile, :], out)

    context.run(normalize_tile, context.make_tiles(X.shape[0], 32 * get_row_width(X)))
    is_zero = X.row_lengths == 0
    if not xp.any(is_zero):
        return CsrMatrix(data, X.indices, X.indptr, d + 1)
    indptr = X.indptr + xp.cumulative_sum(xp.astype(is_zero, xp.int64), include_initial=True)
    size = int(indptr[-1])
    marked = CsrMatrix(
        context.full(size, 1, dtype), context.full(size, d, X.indices.dtype), indptr, d + 1
    )
    is_value = marked.repeat_by_row(~is_zero)
    marked.data[is_value], marked.indices[is_value] = data, X.indices
    return marked


def exclude_zero_rows(context: ExecutionContext, dataset: ChunkedDataset) -> ChunkedDataset:
    """Give zero weight to the normalized rows that were zero, since they have no direction."""
    has_zero_rows = any(dataset.map(context, _has_zero_rows))
    return dataset.map_chunks(context, _clear_zero_row_weights) if has_zero_rows else dataset


def _has_zero_rows(context: ExecutionContext, chunk: Chunk) -> bool:
    return bool(context.xp.any(chunk.points.values[:, -1] > 0))


def _clear_zero_row_weights(context: ExecutionContext, chunk: Chunk) -> Chunk:
    is_nonzero = 1 - context.xp.astype(chunk.points.values[:, -1], context.xp.float64)
    return Chunk(chunk.points, is_nonzero if chunk.weights is None else chunk.weights * is_nonzero)
