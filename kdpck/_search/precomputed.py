"""A `NeighborIndex` that looks its distances up in a table."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.indexing import arange_like, make_contiguous, take
from .._data.distance_table import DistanceTable, RankFilter, TableMetric
from .._data.points import EUCLIDEAN_DISTANCES, DistanceConverter, Points
from .._kernels.structures import PAIR_BYTES
from .index import Index
from .knn import Neighbors


class PrecomputedIndex:
    """Has the searches of `Index`, for `Points` of a `TableMetric`.

    Its rows select columns of the queries' table, which may be another one.
    """

    def __init__(self, points: Points) -> None:
        self.points = points

    @property
    def n_rows(self) -> int:
        return self.points.values.shape[0]

    @cached_property
    def _columns(self) -> Array | None:
        return _get_table_rows(self.points)

    def get_table(self, queries: Points) -> DistanceTable:
        """Return the distances from `queries` to the rows of this index."""
        return get_table_metric(queries).table.restrict(_get_table_rows(queries), self._columns)

    def search(
        self,
        context: ExecutionContext,
        k: int,
        queries: Points | None = None,
        *,
        rank_filter: RankFilter = None,
        dtype: Any = None,
        converter: DistanceConverter = EUCLIDEAN_DISTANCES,
    ) -> Neighbors:
        """See `Index.search`."""
        table = self.get_table(queries or self.points)
        distances, indices = table.select_nearest(context, k, queries is None, rank_filter)
        if (factor := get_table_metric(self.points).scale / converter.scale) != 1:
            distances = distances * factor
        distances = distances if dtype is None else context.xp.astype(distances, dtype, copy=False)
        return Neighbors(make_contiguous(distances), make_contiguous(indices))

    def iter_pairs[Result](
        self,
        context: ExecutionContext,
        queries: Points,
        radii: Array,
        reduce_func: Callable[[Array, Array, Array], Result],
    ) -> Iterator[Result]:
        """See `iter_radius_pairs`. All pairs of a query are in one tile."""
        table, scale = self.get_table(queries), get_table_metric(self.points).scale
        limits = radii * ((1 + 2.0**-50) / scale)

        def search_tile(tile: slice) -> Result:
            i, j, distances = table.find_pairs(context, tile, limits)
            return reduce_func(i, j, (distances if scale == 1 else distances * scale) ** 2)

        tiles = table.make_tiles(context, context.tuning.dense_pair_bytes or PAIR_BYTES)
        return context.map(search_tile, tiles, "Radius neighbors")

    def find_nearest_ranked(
        self, context: ExecutionContext, limits: Array, ranks: Array, indices: Array | None = None
    ) -> Neighbors:
        queries = self.points if indices is None else self.points.take(indices)
        return self.search(context, 1, queries, rank_filter=(limits, ranks))

    def compute_paired_sq_distances(self, context: ExecutionContext, i: Array, j: Array) -> Array:
        table: Any = self.get_table(self.points)
        distances = context.xp.astype(table.read_pairs(i, j), context.xp.float64)
        return (distances * get_table_metric(self.points).scale) ** 2

    def compute_sq_distances_to(
        self, context: ExecutionContext, indices: Array, labels: Array
    ) -> Array:
        rows = context.arange(self.n_rows)
        return self.compute_paired_sq_distances(context, rows, take(indices, labels))

    def find_nearest_earlier(self, context: ExecutionContext) -> Neighbors:
        """Find each row's nearest among the rows before it."""
        rows = context.arange(self.n_rows)
        return self.search(context, 1, self.points, rank_filter=(rows, rows))

    def take_subset(self, context: ExecutionContext, indices: Array) -> Self:
        return type(self)(self.points.take(indices))

    def gather(self, context: ExecutionContext, indices: Array) -> Points:
        return self.points.take(indices)


def make_index(points: Points) -> Any:
    """Return the in-memory index for the result of a `NeighborIndex.gather`."""
    return PrecomputedIndex(points) if isinstance(points.metric, TableMetric) else Index(points)


def get_table_metric(points: Points) -> TableMetric:
    assert isinstance(points.metric, TableMetric)
    return points.metric


def _get_table_rows(points: Points) -> Array | None:
    """Return the indices of `points` in their table, or None if they are all its rows."""
    rows, n = points.values[:, 0], get_table_metric(points).table.shape[0]
    is_whole = rows.shape[0] == n and get_namespace(rows).all(rows == arange_like(n, rows))
    return None if is_whole else rows
