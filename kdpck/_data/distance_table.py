"""Precomputed distances from some rows to the training rows: all of them, or a neighbor graph.

Under ``metric="precomputed"`` the only column of `Points` is a row's index in its table.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.indexing import flatnonzero, take
from .._kernels import INVALID_INDEX, get_kernels
from .metric import Metric
from .points import Points

type RankFilter = tuple[Array, Array] | None
"""A limit for each row and a rank for each column, which must be below the limit."""


class DenseTable(NamedTuple):
    """A view of some rows and columns of a matrix. None selects all."""

    matrix: Array
    rows: Array | None = None
    columns: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        m, n = self.matrix.shape
        return (
            m if self.rows is None else self.rows.shape[0],
            n if self.columns is None else self.columns.shape[0],
        )

    def restrict(self, rows: Array | None, columns: Array | None) -> "DenseTable":
        """Select `rows` and `columns` of a whole table."""
        return DenseTable(self.matrix, rows, columns)

    def make_tiles(self, context: ExecutionContext, bytes_per_pair: int) -> list[slice]:
        return context.make_tiles(self.shape[0], bytes_per_pair * self.matrix.shape[1])

    def read_tile(self, tile: slice) -> Array:
        matrix = self.matrix
        values = matrix[tile, :] if self.rows is None else take(matrix, self.rows[tile])
        if self.columns is None:
            return values
        return get_namespace(values).take(values, self.columns, axis=1)

    def read_pairs(self, i: Array, j: Array) -> Array:
        i = i if self.rows is None else take(self.rows, i)
        j = j if self.columns is None else take(self.columns, j)
        flat = get_namespace(self.matrix).reshape(self.matrix, (-1,))
        return take(flat, i * self.matrix.shape[1] + j)

    def select_nearest(
        self, context: ExecutionContext, k: int, skip_diagonal: bool, rank_filter: RankFilter
    ) -> tuple[Array, Array]:
        """Return the `k` smallest entries of each row, and their columns. Ties go to the lower."""
        xp, shape = context.xp, (self.shape[0], k)
        distances, indices = context.empty(shape, xp.float64), context.empty(shape, xp.int64)

        def select_tile(tile: slice) -> None:
            values = self.read_tile(tile)
            if rank_filter is not None:
                values = xp.where(rank_filter[1] < rank_filter[0][tile][:, None], values, xp.inf)
            columns = get_kernels(context).select_top_k(values, k + skip_diagonal, False)
            assert columns is not None  # A table has no NaN.
            if skip_diagonal:
                is_own = columns[:, :k] == context.arange(tile.start, tile.stop)[:, None]
                is_shifted = xp.cumulative_sum(xp.astype(is_own, xp.int64), axis=1) > 0
                columns = xp.where(is_shifted, columns[:, 1:], columns[:, :k])
            nearest = xp.astype(xp.take_along_axis(values, columns, axis=1), xp.float64)
            distances[tile, :] = nearest
            indices[tile, :] = xp.where(nearest < xp.inf, columns, INVALID_INDEX)

        context.run(select_tile, self.make_tiles(context, 8 + 8 * bool(rank_filter)), "Neighbors")
        return distances, indices

    def find_pairs(
        self, context: ExecutionContext, tile: slice, radii: Array
    ) -> tuple[Array, Array, Array]:
        """Return the row, column and value of each entry in `tile` within its row's radius."""
        xp, values = context.xp, self.read_tile(tile)
        values = xp.astype(values, xp.float64, copy=False)
        entries = flatnonzero(xp.reshape(values <= radii[tile][:, None], (-1,)))
        i = entries // values.shape[1]
        distances = take(xp.reshape(values, (-1,)), entries)
        return i + tile.start, entries - i * values.shape[1], distances


class GraphTable(NamedTuple):
    """Compressed sparse rows on the host, each ordered by distance and then by column."""

    distances: Array
    indices: Array
    indptr: Array
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.n_columns

    @property
    def counts(self) -> Array:
        return np.diff(self.indptr)

    def repeat_by_row(self, values: Array) -> Array:
        return values.repeat(self.counts)

    def get_entry_rows(self) -> Array:
        return self.repeat_by_row(np.arange(self.shape[0], dtype=self.indices.dtype))

    def to_scipy(self) -> csr_array:
        return csr_array((self.distances, self.indices, self.indptr), self.shape)

    def filter_entries(self, mask: Array) -> "GraphTable":
        if mask.all():
            return self
        entries = np.flatnonzero(mask)
        indptr = np.searchsorted(entries, self.indptr)
        return GraphTable(self.distances[entries], self.indices[entries], indptr, self.n_columns)

    def drop_diagonal(self) -> "GraphTable":
        return self.filter_entries(self.indices != self.get_entry_rows())

    def restrict(self, rows: Array | None, columns: Array | None) -> "GraphTable":
        """Select `rows`, and distinct `columns`."""
        table = self
        if rows is not None:
            graph = self.to_scipy()[to_host(rows)]
            table = GraphTable(graph.data, graph.indices, graph.indptr, self.n_columns)
        if columns is None:
            return table
        renumbered = np.full(self.n_columns, -1, self.indices.dtype)
        renumbered[to_host(columns)] = np.arange(columns.shape[0])
        table = table._replace(indices=renumbered[table.indices], n_columns=columns.shape[0])
        return table.filter_entries(table.indices >= 0)

    def make_tiles(self, context: ExecutionContext, bytes_per_pair: int) -> list[slice]:
        row_bytes = bytes_per_pair * (len(self.indices) // max(1, self.shape[0]) + 1)
        return context.make_tiles(self.shape[0], row_bytes)

    def take_leading(self, k: int) -> tuple[Array, Array]:
        """Return each row's first `k` entries, padded with infinity and `INVALID_INDEX`."""
        m, counts = self.shape[0], self.counts
        if m and k <= counts.min() == counts.max():
            distances, indices = (x.reshape(m, -1)[:, :k] for x in (self.distances, self.indices))
            return distances.astype(np.float64), indices.astype(np.int64)
        is_stored = np.arange(k) < counts[:, None]
        entries = (self.indptr[:-1, None] + np.arange(k))[is_stored]
        distances, indices = np.full((m, k), np.inf), np.full((m, k), INVALID_INDEX)
        distances[is_stored], indices[is_stored] = self.distances[entries], self.indices[entries]
        return distances, indices

    def select_nearest(
        self, context: ExecutionContext, k: int, skip_diagonal: bool, rank_filter: RankFilter
    ) -> tuple[Array, Array]:
        """Like `DenseTable.select_nearest`. Without `rank_filter`, each row must have `k`."""
        table, first = self, 0
        if skip_diagonal and self._starts_with_diagonal():
            first = 1
        elif skip_diagonal:
            table = self.drop_diagonal()
        if rank_filter is not None:
            limits, ranks = map(to_host, rank_filter)
            table = table.filter_entries(ranks[table.indices] < table.repeat_by_row(limits))
        elif (counts := table.counts - first).min() < k:
            raise ValueError(
                f"{k} {'neighbor is' if k == 1 else 'neighbors are'} needed for each row, but row "
                f"{np.argmin(counts)} of the precomputed graph stores "
                f"{counts.min()}{' besides itself' * skip_diagonal}. "
                "Reduce the number of neighbors, or build the graph with more. Distances of 0 "
                "must be stored explicitly."
            )
        distances, indices = (x[:, first:] for x in table.take_leading(first + k))
        return context.device.transfer(distances), context.device.transfer(indices)

    def _starts_with_diagonal(self) -> bool:
        starts = self.indptr[:-1]
        return bool(self.counts.all() and (self.indices[starts] == np.arange(len(starts))).all())

    def find_pairs(
        self, context: ExecutionContext, tile: slice, radii: Array
    ) -> tuple[Array, Array, Array]:
        """Like `DenseTable.find_pairs`, with each row's entries in their stored order."""
        indptr = self.indptr[tile.start : tile.stop + 1]
        entries, counts = slice(indptr[0], indptr[-1]), np.diff(indptr)
        distances = self.distances[entries].astype(np.float64, copy=False)
        matches = np.flatnonzero(distances <= to_host(radii[tile]).repeat(counts))
        i = np.arange(tile.start, tile.stop).repeat(counts)[matches]
        pairs = i, self.indices[entries][matches].astype(np.int64), distances[matches]
        i, j, distances = map(context.device.transfer, pairs)
        return i, j, distances


type DistanceTable = DenseTable | GraphTable


@dataclass(frozen=True)
class Precomputed(Metric):
    """Distances that the caller gives in place of features."""

    has_centroids = supports_sparse = False


PRECOMPUTED = Precomputed("precomputed")


@dataclass(frozen=True, eq=False, kw_only=True)
class TableMetric(Precomputed):
    """The metric of `Points` that are the row indices of `table`."""

    table: DistanceTable
    scale: float
    """The power of two by which an entry is multiplied to give a length."""


def make_table_points(
    context: ExecutionContext, table: DistanceTable, max_distance: float, scale: float
) -> Points:
    """Return all rows of `table`."""
    metric = TableMetric(PRECOMPUTED.name, table=table, scale=scale)
    return Points(context.arange(table.shape[0])[:, None], max_distance * scale, metric)


def is_precomputed(metric: object) -> bool:
    """Return whether `metric`, which is a `Metric` or a parameter, is ``"precomputed"``."""
    name = metric.name if isinstance(metric, Metric) else metric
    return isinstance(name, str) and name == PRECOMPUTED.name
