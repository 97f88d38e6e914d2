"""Replace each set of equal rows by one weighted row."""

import math
from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import flatnonzero, take
from .._backend.parallel import compute_in_tiles, sort_values
from .._backend.segments import bincount, scatter_min
from .._search import Index, NeighborIndex
from .._search.duplicates import find_first_duplicates
from .._search.knn import Neighbors
from .density import build_neighbor_graph
from .parents import find_roots

MAX_NEIGHBOR_COUNT = 28


class RowGroups(NamedTuple):
    """A partition of rows. The groups are in the order of their first rows."""

    first_rows: Array
    inverse: Array
    """The group of each row."""

    @staticmethod
    def from_first_rows(context: ExecutionContext, first: Array) -> "RowGroups":
        """Return the groups, given the first row of each row's group."""
        first_rows = flatnonzero(first == context.arange(first.shape[0]))
        return RowGroups(first_rows, context.xp.searchsorted(first_rows, first))

    def sum_weights(self, context: ExecutionContext, weights: Array | None) -> Array:
        totals = bincount(self.inverse, self.first_rows.shape[0], weights)
        return context.xp.astype(totals, context.xp.float64)


class DistinctRows(NamedTuple):
    """Rows of which no two are equal, with their neighbors."""

    index: NeighborIndex  # type: ignore[assignment]
    graph: Neighbors
    weights: Array | None
    groups: RowGroups | None
    """The rows that each distinct row replaces; None if there were no duplicates."""


def build_graph(
    context: ExecutionContext, index: NeighborIndex, n_neighbors: int | None
) -> Neighbors:
    """Return `n_neighbors` neighbors of each row; by default 2 log₂ n, within a limit."""
    default = min(MAX_NEIGHBOR_COUNT, round(2 * math.log2(index.n_rows)))
    return build_neighbor_graph(context, index, n_neighbors or default)


def find_distinct_rows(
    context: ExecutionContext, index: NeighborIndex, weights: Array | None, n_neighbors: int | None
) -> DistinctRows:
    """Merge equal rows, and search the neighbors of those that remain."""
    xp, first = context.xp, None
    if isinstance(index, Index) and _may_have_duplicates(context, index.points.values):
        first = context.device.transfer(find_first_duplicates(context, index.points.values))
    groups = None
    while True:
        if first is not None:
            merged = RowGroups.from_first_rows(context, first)
            if merged.first_rows.shape[0] < index.n_rows:
                index = index.take_subset(context, merged.first_rows)
                weights = merged.sum_weights(context, weights)
                groups = compose_groups(groups, merged)
        graph = build_graph(context, index, n_neighbors)
        is_duplicate = _find_duplicates(context, graph.distances)
        if index.n_rows == 1 or not xp.any(is_duplicate):
            return DistinctRows(index, graph, weights, groups)
        # The search finds what hashing did not. Ties are in row order, so a duplicate's first
        # neighbor is an earlier equal row. Differences too small to square can form a chain.
        rows = context.arange(index.n_rows)
        first = xp.where(is_duplicate, xp.minimum(rows, graph.indices[:, 0]), rows)
        # Under a precomputed distance, only the earlier of two rows may list the other.
        scatter_min(first, graph.indices[:, 0][is_duplicate], rows[is_duplicate])
        first = find_roots(first, first == rows)
        del graph


def _find_duplicates(context: ExecutionContext, distances: Array) -> Array:
    n, k = distances.shape
    return compute_in_tiles(context, lambda tile: distances[tile, 0] == 0, n, 8 * k)


def compose_groups(fine: RowGroups | None, coarse: RowGroups) -> RowGroups:
    """Return the partition of rows that results from grouping the `fine` groups by `coarse`."""
    if fine is None:
        return coarse
    return RowGroups(take(fine.first_rows, coarse.first_rows), take(coarse.inverse, fine.inverse))


def _may_have_duplicates(context: ExecutionContext, X: Array) -> bool:
    """Return False if two columns suffice to distinguish all rows."""
    xp = context.xp
    checksums = xp.astype(X[:, 0], xp.float64) + math.pi * xp.astype(X[:, -1], xp.float64)
    checksums = sort_values(context, checksums)
    return bool(xp.any(checksums[1:] == checksums[:-1]))
