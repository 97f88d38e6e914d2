"""The hierarchy of density peaks that ``variant="robust"`` builds."""

from typing import NamedTuple

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import make_contiguous, take
from .._backend.parallel import compute_in_tiles
from .._search import Index, NeighborIndex, Points
from .._search.knn import Neighbors
from .basins import MAX_LOW_DIMENSION, build_basin_graph, estimate_dimension
from .cluster_count import BorderTree, select_borders
from .density import compute_paper_cutoff, invert_mean_distances
from .duplicates import DistinctRows, RowGroups, build_graph, find_distinct_rows
from .merging import merge_basins
from .outliers import Neighborhoods, describe_neighborhoods
from .parents import Peaks, compute_density_ranks, find_nearest_denser
from .resolution import CoarseRows, group_by_grid, group_near_duplicates
from .weights import RowWeights, decompose_weights, weight_density

MIN_GRID_NEIGHBOR_COUNT = 8
"""The cells around a cell of a planar grid."""
MIN_COARSE_SCORE = 5
"""Tight groups are near-duplicates, not clusters, if they form clusters of this score."""


class PeakHierarchy(NamedTuple):
    """The decision graph of some rows, and the tree of borders between its peaks."""

    peaks: Peaks
    tree: BorderTree
    neighborhoods: Neighborhoods
    voters: Array | None
    """The neighbors that vote on each row's label, in high-dimensional data."""


def build_hierarchy(
    context: ExecutionContext,
    index: NeighborIndex,
    weights: Array | None = None,
    n_neighbors: int | None = None,
) -> PeakHierarchy:
    """Build the hierarchy of all rows in `index`, whose `weights` are positive."""
    distinct = find_distinct_rows(context, index, weights, n_neighbors)
    hierarchy = _build_resolved_hierarchy(context, distinct, n_neighbors)
    if distinct.groups is None:
        return hierarchy
    xp, (first_rows, inverse), peaks = context.xp, distinct.groups, hierarchy.peaks
    first = take(first_rows, inverse)
    is_first = first == context.arange(first.shape[0])
    parent = xp.where(peaks.parent < 0, -1, take(first_rows, peaks.parent % first_rows.shape[0]))
    delta = xp.where(is_first, take(peaks.delta, inverse), 0.0)
    parent = xp.where(is_first, take(parent, inverse), first)
    return _expand_groups(hierarchy, distinct.groups, delta, parent)


def estimate_n_clusters(
    context: ExecutionContext,
    points: Points,
    weights: Array | None = None,
    n_neighbors: int | None = None,
) -> int:
    """Return the number of clusters that `KDPC` finds in `points`, with positive `weights`."""
    return select_borders(
        build_hierarchy(context, Index(points), weights, n_neighbors).tree
    ).n_clusters


def _build_resolved_hierarchy(
    context: ExecutionContext, distinct: DistinctRows, n_neighbors: int | None
) -> PeakHierarchy:
    """Build the hierarchy of distinct rows, at the resolution of the data."""
    index, graph = distinct.index, distinct.graph
    if coarse := group_by_grid(context, index, graph):
        return _build_coarse_hierarchy(context, distinct, coarse, n_neighbors)
    decision_graph = _build_decision_graph(context, index, graph, distinct.weights)
    if coarse := group_near_duplicates(context, index, decision_graph.peaks):
        hierarchy = _build_coarse_hierarchy(context, distinct, coarse, n_neighbors)
        if coarse.is_certain or select_borders(hierarchy.tree).scores.max() > MIN_COARSE_SCORE:
            return hierarchy
    return _merge_peaks(context, decision_graph)


def _build_coarse_hierarchy(
    context: ExecutionContext, distinct: DistinctRows, coarse: CoarseRows, n_neighbors: int | None
) -> PeakHierarchy:
    """Build the hierarchy of groups, and give each row the density of its group."""
    graph = build_graph(context, coarse.index, n_neighbors)
    weights = coarse.groups.sum_weights(context, distinct.weights)
    decision_graph = _build_decision_graph(context, coarse.index, graph, weights)
    hierarchy = _merge_peaks(context, decision_graph)
    ranks = compute_density_ranks(take(hierarchy.peaks.density, coarse.groups.inverse), context)
    delta, parent = find_nearest_denser(
        context, distinct.index, distinct.graph, ranks, ranks.shape[0]
    )
    return _expand_groups(hierarchy, coarse.groups, delta, parent)


class _DecisionGraph(NamedTuple):
    peaks: Peaks
    mean_distance: Array
    weights: RowWeights
    dimension: float
    graph: Neighbors


def _build_decision_graph(
    context: ExecutionContext, index: NeighborIndex, graph: Neighbors, total_weights: Array | None
) -> _DecisionGraph:
    (n, k), dimension = graph.indices.shape, estimate_dimension(graph.distances)
    weights = decompose_weights(total_weights, graph)
    # Fewer heavy rows give as precise a density, and resolve narrower gaps.
    if (reduced_k := max(MIN_GRID_NEIGHBOR_COUNT, round(k / weights.multiplicity))) < k:
        k, graph = reduced_k, Neighbors(*(make_contiguous(x[:, :reduced_k]) for x in graph))
    xp, distances = context.xp, graph.distances
    inverse_distance = invert_mean_distances(
        compute_in_tiles(context, lambda tile: xp.mean(distances[tile, :], axis=1), n, 8 * k)
    )
    density = weight_density(inverse_distance, weights, k, dimension)
    ranks = compute_density_ranks(density, context)
    delta, parent = find_nearest_denser(context, index, graph, ranks, n)
    no_outliers = context.full(n, False, context.xp.bool)
    kth_distance = compute_in_tiles(context, lambda tile: distances[tile, -1:], n, 8 * k)
    peaks = Peaks(
        density, delta, parent, compute_paper_cutoff(kth_distance), no_outliers, parent[:0]
    )
    return _DecisionGraph(peaks, 1 / inverse_distance, weights, dimension, graph)


def _merge_peaks(context: ExecutionContext, decision_graph: _DecisionGraph) -> PeakHierarchy:
    peaks, mean_distance, weights, dimension, graph = decision_graph
    n, k = graph.indices.shape
    basins = build_basin_graph(context, graph, peaks, mean_distance, weights, dimension)
    tree = BorderTree(to_host(basins.peaks), merge_basins(context, basins), n, k, dimension)
    voters = None
    if dimension > MAX_LOW_DIMENSION:
        voters = context.xp.asarray(graph.indices[:, : (k + 1) // 2], copy=True)
    neighborhoods = describe_neighborhoods(
        context, graph, mean_distance, weights.relative, dimension
    )
    return PeakHierarchy(peaks, tree, neighborhoods, voters)


def _expand_groups(
    hierarchy: PeakHierarchy, groups: RowGroups, delta: Array, parent: Array
) -> PeakHierarchy:
    """Convert a hierarchy of `groups` to one of their rows, which have `delta` and `parent`."""
    (peaks, tree, neighborhoods, voters), (first_rows, inverse) = hierarchy, groups
    density, outliers = take(peaks.density, inverse), take(peaks.outliers, inverse)
    return PeakHierarchy(
        peaks._replace(density=density, delta=delta, parent=parent, outliers=outliers),
        tree._replace(peaks=to_host(first_rows)[tree.peaks]),
        neighborhoods._replace(table=take(neighborhoods.table, inverse)),
        None if voters is None else take(take(first_rows, voters), inverse),
    )
