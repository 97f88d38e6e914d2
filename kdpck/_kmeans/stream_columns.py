"""Running means in only the columns that a sparse batch uses.

The norm of a mean's other columns becomes one more column, which is zero in every row. That
preserves all distances between rows and means, and an update only scales those other columns.
"""

from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.csr import CsrMatrix
from .._backend.products import compute_sq_norms
from .._backend.sparse import find_used_columns, select_columns
from .._search import Points

MAX_USED_FRACTION = 0.5
"""A batch that uses a larger fraction of the columns keeps them all."""
MAX_FLOAT32_ABS = 2.0**100
"""The norm of a mean with larger values could overflow in float32."""


class CompressedColumns(NamedTuple):
    """A batch and the means, in the compressed columns. All but `points` are on the host."""

    points: Points
    means: Array
    columns: Array
    remainders: Array
    """The original means, with zeros in `columns`."""


def compress_columns(
    context: ExecutionContext, points: Points, means: Array
) -> CompressedColumns | None:
    """Return None if the sparse `points` should keep their columns."""
    # `means_to_centers` maps a zero mean to the first axis, so that column is always kept.
    columns = np.union1d(np.zeros(1, np.int32), to_host(find_used_columns(points.values)))
    is_near_overflow = (
        points.values.dtype == context.xp.float32 and points.max_abs > MAX_FLOAT32_ABS
    )
    if is_near_overflow or len(columns) > MAX_USED_FRACTION * means.shape[1]:
        return None
    X = select_columns(points.values, context.device.transfer(columns))
    remainders = means.copy()
    remainders[:, columns] = 0.0
    norms = np.sqrt(compute_sq_norms(remainders))
    X = CsrMatrix(X.data, X.indices, X.indptr, len(columns) + 1)
    points = points._replace(values=X, max_abs=max(points.max_abs, float(norms.max())))
    compressed_means = np.ascontiguousarray(np.column_stack([means[:, columns], norms]))
    return CompressedColumns(points, compressed_means, columns, remainders)


def expand_means(compressed: CompressedColumns, moved_means: Array) -> Array:
    """Return `moved_means` in the original columns. This overwrites ``compressed.remainders``."""
    norms, means = compressed.means[:, -1:], compressed.remainders
    means *= np.divide(moved_means[:, -1:], norms, out=np.ones_like(norms), where=norms > 0)
    means[:, compressed.columns] = moved_means[:, :-1]
    return means
