"""Validate precomputed distances: a dense matrix, or a sparse neighbor graph."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._backend import Array, ExecutionContext, to_host
from .._backend.csr import is_cupy_sparse
from .._backend.indexing import make_slices
from .._backend.segment_sort import sort_segments
from .._data.distance_table import DenseTable, DistanceTable, GraphTable
from .arrays import (
    NonFiniteError,
    as_floats,
    check_points,
    check_shape,
    reject_dask,
    transfer_matrix,
)
from .sparse import is_sparse

ROUNDING_TOLERANCE = 1e-6
"""A negative value up to this fraction of the largest is a rounded 0, as in ``1 - cosine``."""
MAX_RELATIVE_DIAGONAL = 1e-2
"""A larger diagonal, relative to the largest value, is no rounding error."""
CACHED_TILE_SIZE = 2**16
"""Values that stay in cache between two reductions."""


class NonFiniteDistanceError(NonFiniteError):
    remedy = (
        "With metric='precomputed', use 0 on the diagonal and a large finite value for an unknown "
        "distance, or leave the pair out of a sparse graph."
    )


class Distances(NamedTuple):
    table: DistanceTable
    max_distance: float
    is_float32: bool

    @property
    def matrix(self) -> Any:
        return self.table.matrix if isinstance(self.table, DenseTable) else self.table.to_scipy()


def check_distances(context: ExecutionContext, X: Any, name: str = "X") -> Distances:
    """Validate distances from queries to training rows. A dense `X` is not copied."""
    reject_dask(X, name)
    if is_sparse(X):
        return _check_graph(context, X, name)
    matrix = transfer_matrix(context, as_floats(X, name))
    matrix, largest = _check_values(context, matrix, X, name)
    return Distances(DenseTable(matrix), largest, matrix.dtype == context.xp.float32)


def check_square_distances(context: ExecutionContext, X: Any) -> Distances:
    """Validate the distances among the training rows."""
    if not is_sparse(X) and getattr(X, "ndim", 2) == 1:
        raise ValueError(
            f"With metric='precomputed', X must be a square matrix; got shape {tuple(X.shape)}. "
            "Reshape your data: expand a result of pdist with scipy.spatial.distance.squareform."
        )
    table, largest, _ = distances = check_distances(context, X)
    m, n = table.shape
    if m != n:
        raise ValueError(
            f"With metric='precomputed', X must be the square matrix of distances among the "
            f"training rows; got shape {(m, n)}. For rows of features, pass another metric."
        )
    if isinstance(table, GraphTable):
        diagonal = table.to_scipy().diagonal()
    else:
        diagonal = to_host(table.read_pairs(context.arange(n), context.arange(n)))
        _check_zero_pattern(table.matrix)
    if diagonal[row := int(np.argmax(diagonal))] > MAX_RELATIVE_DIAGONAL * largest:
        raise ValueError(
            f"With metric='precomputed', the diagonal of X must be 0; got "
            f"X[{row}, {row}] = {diagonal[row]:g}. Convert similarities to distances, such as "
            "1 - X, and build a neighbor graph with mode='distance'."
        )
    return distances


def _check_values(
    context: ExecutionContext, values: Array, X: Any, name: str
) -> tuple[Array, float]:
    """Return the matrix `values` of `X` without negative rounding errors, and its maximum."""
    xp, (m, n) = context.xp, values.shape

    def compute_extrema(tile: slice) -> list[tuple[float, float]]:
        rows = values[tile, :]
        size = rows.shape[0] if context.device.on_gpu else CACHED_TILE_SIZE // n + 1
        blocks = (rows[block, :] for block in make_slices(rows.shape[0], size))
        return [(-float(xp.min(block)), float(xp.max(block))) for block in blocks]

    tiles = context.map(compute_extrema, context.make_tiles(m, n))
    deficit, largest = np.max([x for tile in tiles for x in tile] or [(0, 0)], axis=0).tolist()
    if not math.isfinite(deficit + largest):
        try:
            check_points(context, X, name)  # Raises with the row and column.
        except NonFiniteError as error:
            raise NonFiniteDistanceError(*error.args) from None
    if deficit > ROUNDING_TOLERANCE * max(largest, 0):
        raise ValueError(
            f"Negative values in data: with metric='precomputed', {name} must hold distances, but "
            f"its minimum is {-deficit:g}. Convert similarities to distances, such as 1 - {name}."
        )
    return xp.where(values > 0, values, 0.0) if deficit > 0 else values, largest


def _check_zero_pattern(matrix: Array) -> None:
    """Raise if the first or last row is at distance 0 from most rows that are not duplicates."""
    n = matrix.shape[0]
    for row, farthest in (0, -1), (n - 1, 0):
        values = to_host(matrix[row, :])
        if 2 * len(zeros := np.flatnonzero(values == 0)) <= n + 2:
            continue
        other = to_host(matrix[int(zeros[farthest]), :])
        if np.abs(other - values).max() > MAX_RELATIVE_DIAGONAL * max(values.max(), other.max()):
            raise ValueError(
                "With metric='precomputed', a 0 in a dense X means that two rows are equal, but "
                f"most entries of row {row} are 0, and not for duplicates. Pass a neighbor "
                "graph as a sparse matrix, and fill both triangles of a dense one."
            )


def _check_graph(context: ExecutionContext, X: Any, name: str) -> Distances:
    check_shape(X.shape, name)
    X = X.get() if is_cupy_sparse(X) else X
    if X.format in ("bsr", "dia"):
        raise TypeError(
            f"The sparse format {X.format!r} of {name} cannot tell a missing distance from a "
            "distance of 0. Build the graph in CSR format."
        )
    try:
        if X.format in ("csr", "csc"):
            X = type(X)((X.data, X.indices, X.indptr), X.shape)  # Without the cached flags.
            X.check_format()
        graph = X.tocsr()
    except ValueError as error:
        raise ValueError(
            f"{name} is not a valid sparse matrix: {error}. If an approximate index marks "
            "missing neighbors with -1, drop those entries."
        ) from error
    values = as_floats(graph.data[:, None], name) if graph.nnz else np.empty((0, 1))
    values, largest = _check_values(context.on_host, values, graph, name)
    table = GraphTable(values[:, 0].copy(), graph.indices.copy(), graph.indptr.copy(), X.shape[1])
    if graph.nnz != X.nnz or not sort_graph(context, table):
        raise ValueError(
            f"{name} stores a pair of rows more than once, and SciPy would add its distances. "
            "Keep one entry for each pair."
        )
    return Distances(table, largest, values.dtype == np.float32)


def sort_graph(context: ExecutionContext, table: GraphTable) -> bool:
    """Order each row by distance and column, in place. Returns False on a repeated column."""
    distances, indices, indptr, _ = table
    suspects = np.flatnonzero(distances[1:] <= distances[:-1]) + 1
    is_start = np.zeros(len(distances) + 1, bool)
    is_start[indptr] = True
    suspects = suspects[~is_start[suspects]]
    is_tied = distances[suspects] == distances[suspects - 1]
    if np.all(is_tied & (indices[suspects] > indices[suspects - 1])):
        return True
    graph = csr_array((distances, indices, indptr), table.shape).sorted_indices()
    distances[:], indices[:] = graph.data, graph.indices
    sort_segments(context, distances, indices, indptr)
    return bool(graph.has_canonical_format)
