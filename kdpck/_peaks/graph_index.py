"""A `NeighborIndex` that estimates what a precomputed neighbor graph lacks for density peaks.

The graph is processed on the host, by SciPy's graph routines.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from .._backend import Array, ExecutionContext, to_host
from .._backend.segments import find_run_starts
from .._backend.sorting import argsort_stable
from .._data.distance_table import GraphTable, make_table_points
from .._data.points import Points
from .._search.knn import Neighbors
from .._search.precomputed import PrecomputedIndex, get_table_metric
from .._validation.distances import sort_graph
from .._validation.warn import warn_caller

MIN_RADIUS_FILL = 0.8
"""In a radius graph, the median row's farthest neighbor is at this fraction of the radius."""
RADIUS_TOLERANCE = 1.05
"""The ratio by which the radius of a graph may exceed its longest edge."""
COMPONENT_DISTANCE_RATIO = 10
"""Connected components are at least this multiple of the longest edge apart."""
MIN_RELIABLE_NEIGHBOR_COUNT = 10


class GraphIndex(PrecomputedIndex):
    """Its table has no diagonal, and a duplicate lists only the first of its equal rows."""

    def __init__(self, points: Points, horizons: Array, complete_radius: float) -> None:
        super().__init__(points)
        self.horizons = horizons
        """For each row, a lower bound on the distances that are not stored."""
        self.complete_radius = complete_radius
        """The length within which every pair is stored."""

    @staticmethod
    def from_points(context: ExecutionContext, points: Points) -> "GraphIndex":
        """Index the rows of a `GraphTable`."""
        table: Any = PrecomputedIndex(points).get_table(points)
        table, n = table.drop_diagonal(), table.shape[0]
        distances = table.distances.astype(np.float64, copy=False) * get_table_metric(points).scale
        table, longest = table._replace(distances=distances), float(distances.max(initial=0))
        _check_edges(table)
        counts, farthest = table.counts, np.zeros(n)
        farthest[counts > 0] = distances[table.indptr[1:][counts > 0] - 1]
        is_ragged = 2 * np.count_nonzero(counts == counts.max()) < n
        if is_ragged and np.median(farthest[counts > 0]) >= MIN_RADIUS_FILL * longest:
            horizons, radius = np.full(n, longest), RADIUS_TOLERANCE * longest
        else:
            horizons = np.where(farthest > 0, farthest, longest or 1.0)
            radius = float(horizons[counts < n - 1].min(initial=math.inf))
        table = _contract_duplicates(context, table)
        return GraphIndex(make_table_points(context, table, longest, 1.0), horizons, radius)

    @cached_property
    def _table(self) -> Any:
        return self.get_table(self.points)

    def count_neighbors(self) -> int:
        """Return the number of neighbors that at least half of the distinct rows have."""
        table = self._table
        counts, starts = table.counts, table.indptr[:-1]
        is_duplicate = (counts == 1) & (np.append(table.distances, 1)[starts] == 0)
        return int(np.quantile(counts[~is_duplicate], 0.5, method="higher"))

    def check_options(self, n_neighbors: int | None, variant: str) -> None:
        """Raise if the graph lacks what `KDPC` needs, and warn if it has very few neighbors."""
        if variant == "paper":
            raise ValueError(
                "variant='paper' needs the distance from each row to its peak, which a sparse "
                "graph lacks. Use variant='robust', or pass the dense distance matrix."
            )
        if self.complete_radius == math.inf:
            return
        count = self.count_neighbors()
        subject = f"Most rows of the precomputed graph X have at most {count} distinct neighbors"
        if n_neighbors is not None and n_neighbors > count:
            raise ValueError(
                f"{subject}, fewer than n_neighbors={n_neighbors}. Reduce n_neighbors, or build "
                "the graph with more."
            )
        if n_neighbors is None and count < min(MIN_RELIABLE_NEIGHBOR_COUNT, self.n_rows // 4):
            warn_caller(f"{subject}, which can split clusters. Build it with about 30 neighbors.")

    def check_cutoff(self, cutoff: float) -> None:
        """Raise if the graph lacks some pairs within `cutoff`."""
        if cutoff > self.complete_radius:
            raise ValueError(
                f"cutoff is {cutoff / self.complete_radius:.3g} times the distance up to which "
                "the precomputed graph X stores every pair, so the densest rows would be "
                "undercounted. Reduce cutoff, pass cutoff='auto', or build X with "
                "radius_neighbors_graph and a radius of at least cutoff."
            )

    def take_subset(self, context: ExecutionContext, indices: Array) -> Self:
        horizons = self.horizons[to_host(indices)]
        return type(self)(self.points.take(indices), horizons, self.complete_radius)

    def search(
        self, context: ExecutionContext, k: int, queries: Points | None = None, **options: Any
    ) -> Neighbors:
        """Without `queries`, return at most `count_neighbors` neighbors of each row.

        A row that has fewer is padded with itself, at its horizon.
        """
        if queries is not None:
            return super().search(context, k, queries, **options)
        distances, indices = self._table.take_leading(max(1, min(k, self.count_neighbors())))
        rows, slots = np.nonzero(distances == np.inf)
        previous = np.where(distances[rows] < np.inf, distances[rows], 0).max(axis=1, initial=0)
        distances[rows, slots], indices[rows, slots] = (
            np.maximum(self.horizons[rows], previous),
            rows,
        )
        return Neighbors(context.device.transfer(distances), context.device.transfer(indices))

    def iter_pairs[Result](
        self,
        context: ExecutionContext,
        queries: Points,
        radii: Array,
        reduce_func: Callable[[Array, Array, Array], Result],
    ) -> Iterator[Result]:
        yield from super().iter_pairs(context, queries, radii, reduce_func)
        if queries is self.points:
            rows = context.arange(self.n_rows)
            yield reduce_func(rows, rows, context.xp.zeros_like(radii))

    def find_nearest_ranked(
        self, context: ExecutionContext, limits: Array, ranks: Array, indices: Array | None = None
    ) -> Neighbors:
        """If `ranks` order all rows, and each is its row's limit, follow paths where needed."""
        rows = np.arange(self.n_rows) if indices is None else to_host(indices)
        host_ranks = to_host(ranks)
        if host_ranks.max() < self.n_rows - 1 or np.any(to_host(limits) != host_ranks[rows]):
            return super().find_nearest_ranked(context, limits, ranks, indices)
        distances, parents = _find_parents(self._table, host_ranks, self.horizons.max())
        return Neighbors(*(context.device.transfer(x[rows, None]) for x in (distances, parents)))

    def compute_sq_distances_to(
        self, context: ExecutionContext, indices: Array, labels: Array
    ) -> Array:
        """Return the stored distances, and in place of the others the lower bound."""
        table, targets = self._table, to_host(indices)[to_host(labels)]
        distances = np.where(targets == np.arange(self.n_rows), 0, self.horizons)
        entries = np.flatnonzero(table.indices == table.repeat_by_row(targets))
        distances[np.searchsorted(table.indptr, entries, "right") - 1] = table.distances[entries]
        return context.device.transfer(distances**2)


def complete_index(context: ExecutionContext, index: Any) -> Any:
    """Return a `GraphIndex` for the index of a precomputed graph, and any other as it is."""
    table = get_table_metric(index.points).table if isinstance(index, PrecomputedIndex) else None
    return GraphIndex.from_points(context, index.points) if isinstance(table, GraphTable) else index


def _check_edges(table: GraphTable) -> None:
    """Raise if `table`, which has no diagonal, cannot be a graph of neighbor distances."""
    n, distances = table.shape[0], table.distances
    if n > 1 and not len(distances):
        raise ValueError(
            "The precomputed graph X stores no distance between two rows. Build it with more "
            "neighbors or a larger radius."
        )
    if n <= 2:
        return
    if len(distances) < n * (n - 1) and distances.min() == distances.max() == 1:
        raise ValueError(
            "Every stored value of X is 1, so it is a connectivity graph, from which no "
            "density follows. Build it with mode='distance'."
        )
    # In one triangle, the first or the last row is empty.
    if not table.counts[[0, -1]].all():
        is_upper = table.indices > table.get_entry_rows()
        if is_upper.all() or not is_upper.any():
            raise ValueError(
                "The precomputed graph X stores only one triangle, so each row lacks some of its "
                "neighbors. Store each pair in both directions."
            )


def _reduce_edges(i: Array, j: Array, lengths: Array, n: int) -> csr_array:
    """Return the graph of the shortest edge from each `i` to each `j`."""
    keys = i.astype(np.int64) * n + j
    order = argsort_stable(keys)
    starts = find_run_starts(keys := keys[order])
    rows, columns = np.divmod(keys[starts], n)
    shortest = np.minimum.reduceat(lengths[order], starts)
    return csr_array((shortest, columns, np.searchsorted(rows, np.arange(n + 1))), (n, n))


def _contract_duplicates(context: ExecutionContext, table: GraphTable) -> GraphTable:
    """Move the edges of the rows that are connected at distance 0 to the first of them."""
    if table.distances.all():
        return table
    n, zeros = table.shape[0], table.filter_entries(table.distances == 0)
    components = connected_components(zeros.to_scipy(), directed=False)[1]
    first = np.unique(components, return_index=True)[1][components]
    i, j = table.repeat_by_row(first), first[table.indices]
    duplicates, is_outer = np.flatnonzero(first != np.arange(n)), i != j
    i, j = np.r_[i[is_outer], duplicates], np.r_[j[is_outer], first[duplicates]]
    graph = _reduce_edges(i, j, np.r_[table.distances[is_outer], np.zeros(len(duplicates))], n)
    table = GraphTable(graph.data, graph.indices, graph.indptr, n)
    sort_graph(context, table)
    return table


def _find_parents(table: GraphTable, ranks: Array, longest_edge: float) -> tuple[Array, Array]:
    """Return, for each row, the length of a path to a near row of lower rank, and that row.

    A row takes its nearest adjacent row of lower rank. The remaining rows are local optima. Two
    of them are adjacent in the next round if the rows that are nearest to them are adjacent.
    The optimum of each connected component then takes the row of rank 0.
    """
    n, graph, nodes = len(ranks), table.to_scipy(), np.arange(len(ranks))
    lengths, parents = np.full(n, np.inf), np.full(n, np.argmin(ranks))
    while graph.nnz:
        i, j = np.arange(len(nodes)).repeat(np.diff(graph.indptr)), graph.indices
        is_reversed = ranks[nodes][i] < ranks[nodes][j]
        sources, targets = np.where(is_reversed, j, i), np.where(is_reversed, i, j)
        shortest, nearest = np.full(len(nodes), np.inf), np.full(len(nodes), len(nodes))
        np.minimum.at(shortest, sources, graph.data)
        is_shortest = graph.data == shortest[sources]
        np.minimum.at(nearest, sources[is_shortest], targets[is_shortest])
        linked, optima = np.flatnonzero(shortest < np.inf), np.flatnonzero(shortest == np.inf)
        lengths[nodes[linked]], parents[nodes[linked]] = shortest[linked], nodes[nearest[linked]]
        offsets, _, cells = dijkstra(graph, False, optima, return_predecessors=True, min_only=True)
        cells = np.searchsorted(optima, cells)
        crossing = np.flatnonzero(cells[i] != cells[j])
        i, j, nodes = i[crossing], j[crossing], nodes[optima]
        path_lengths = offsets[i] + graph.data[crossing] + offsets[j]
        graph = _reduce_edges(cells[i], cells[j], path_lengths, len(nodes))
    longest_path = lengths[lengths < np.inf].max(initial=0)
    lengths[nodes] = max(2 * longest_path, COMPONENT_DISTANCE_RATIO * longest_edge)
    return lengths, parents
