"""Basins, the rows that descend from each density peak, and the borders between them.

A *level* is the logarithm of ρ, which is an inverse length. Multiplied by the intrinsic
dimension, a difference of levels is the logarithm of a ratio of probability densities.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.indexing import cdiv, flatnonzero, make_slices, take
from .._backend.parallel import compute_in_tiles, sort_values
from .._backend.segments import bincount, scatter_min, sum_by_key
from .._backend.sorting import argsort_stable
from .._search.knn import Neighbors
from .labels import propagate_labels
from .parents import Peaks, argsort_descending
from .weights import RowWeights

MAX_LOW_DIMENSION = 3.5
"""Above this intrinsic dimension, a neighborhood spans the density valley between clusters."""
COVERAGE_NEIGHBOR_COUNT = 10
"""The neighbors of each row that count as edges for `Borders.edge_count`."""
MAX_LOW_DIMENSION_LINKS = 20
"""In few dimensions, links to farther neighbors have little weight, and take most of the time."""
MIN_ISOLATED_SIZE = 3
ISOLATION_RATIO = 5
"""A group of `MIN_ISOLATED_SIZE` rows is a basin if δ is this multiple of its radius."""
ONE_SIDED_WEIGHT = 0.1
"""The relative weight of a link if only one of its rows lists the other."""
MAX_GROWTH_RATIO = 4
"""Log distances that grow this multiple of the median show near-duplicates, not a dimension."""


class Borders(NamedTuple):
    """Statistics of the links between pairs of clusters, with one entry for each pair."""

    weight: Array
    level_sum: Array
    """The links' levels, summed with their weights."""
    edge_count: Array
    saddle_depth: Array
    """The negated level of the densest link."""


class Clusters(NamedTuple):
    """Statistics of clusters, with one entry for each."""

    size: Array
    """The sum of the local weights, which also weight the levels and inverse dimensions."""
    total_weight: Array
    effective_size: Array
    level_sum: Array
    inverse_dimension_sum: Array
    peak_depth: Array
    """The negated level of the densest row."""


class BasinGraph(NamedTuple):
    """Basins, numbered from the densest peak down, and their borders."""

    peaks: Array
    clusters: Clusters
    pairs: Array
    """``lower * n_basins + higher`` for the two basins of each border, ascending."""
    borders: Borders


def find_peaks(
    context: ExecutionContext, graph: Neighbors, peaks: Peaks, weights: RowWeights, dimension: float
) -> Array:
    """Return a mask of the rows that start a basin."""
    distances, (n, k) = graph.distances, graph.distances.shape
    # Small basins are purer, and large ones are faster to merge; k grows with the row count.
    rank = round(k * k / 112 if dimension <= MAX_LOW_DIMENSION else k / 8)

    def find_in_tile(tile: slice) -> Array:
        delta = peaks.delta[tile]
        is_peak = (peaks.parent[tile] < 0) | (delta > distances[tile, min(max(rank, 1), k) - 1])
        is_peak |= delta / ISOLATION_RATIO > distances[tile, min(MIN_ISOLATED_SIZE - 1, k) - 1]
        return is_peak

    is_peak = compute_in_tiles(context, find_in_tile, n, 8 * k)
    if weights.relative is not None:
        parent_radius = take(distances[:, -1], peaks.parent % n)
        is_peak |= (weights.relative >= MIN_ISOLATED_SIZE) & (peaks.delta > parent_radius)
    return is_peak


def build_basin_graph(
    context: ExecutionContext,
    graph: Neighbors,
    peaks: Peaks,
    mean_distance: Array,
    weights: RowWeights,
    dimension: float,
) -> BasinGraph:
    """Split the rows into small basins, and aggregate the links between those.

    The links are the neighbors, and each peak's parent, which connects all basins.
    """
    xp, (n, k) = context.xp, graph.indices.shape
    link_count = k if dimension > MAX_LOW_DIMENSION else min(k, MAX_LOW_DIMENSION_LINKS)
    is_peak = find_peaks(context, graph, peaks, weights, dimension)
    peak_rows = flatnonzero(is_peak)
    peak_rows = take(peak_rows, argsort_descending(take(peaks.density, peak_rows)))
    basin, n_basins = propagate_labels(context, peaks.parent, peak_rows), peak_rows.shape[0]
    # Uncorrelated weights select peaks, but do not measure the depth of the valleys between them.
    density = 1 / mean_distance if weights.local is None else peaks.density
    max_log_density = xp.log(xp.max(density))

    def compute_table_rows(tile: slice) -> Array:
        level = xp.log(density[tile]) - max_log_density
        local = [] if weights.local is None else [weights.local[tile]]
        return xp.stack([mean_distance[tile], graph.distances[tile, -1], level, *local], axis=1)

    # One table, so that each end of a link costs one cache miss.
    table = compute_in_tiles(context, compute_table_rows, n, 8 * k)
    level = table[:, 2]

    def aggregate_links(
        pairs: Array, source: Array, targets: Array, lengths: Array, ranks: Array | None
    ) -> tuple[Array, ...]:
        """`source` holds rows of `table`; `ranks` are neighbor positions, or None for parents."""
        target = take(table, targets)
        source_ratio, target_ratio = lengths / source[:, 0], lengths / target[:, 0]
        weight = _compute_closeness(source_ratio, target_ratio)
        # A link that is longer than both neighborhood radii crosses a sparser region.
        excess = xp.minimum(source_ratio, target_ratio)
        depth = xp.log(xp.where(excess > 1, excess, 1.0)) - xp.minimum(source[:, 2], target[:, 2])
        if ranks is None:
            weight *= ONE_SIDED_WEIGHT
            link_level, is_edge = source[:, 2] - xp.log(source_ratio), xp.zeros_like(weight)
        else:
            weight = xp.where(lengths <= target[:, 1], weight, weight * ONE_SIDED_WEIGHT)
            link_level = (source[:, 2] + target[:, 2]) / 2
            is_edge = xp.astype(ranks < COVERAGE_NEIGHBOR_COUNT, xp.float64)
        if weights.local is not None:
            weight *= xp.sqrt(xp.minimum(source[:, 3], target[:, 3]))
        return reduce_by_key(pairs, [weight, weight * link_level, is_edge], [depth])

    by_basin = argsort_stable(basin, partial(sort_values, context))

    def aggregate_neighbors(tile: slice) -> tuple[Array, ...]:
        rows = by_basin[tile]
        others, row_basins = take(graph.indices, rows)[:, :link_count], take(basin, rows)
        other_basins = take(basin, others)
        flat_indices = flatnonzero(xp.reshape(other_basins != row_basins[:, None], (-1,)))
        sources = flat_indices // link_count
        ranks = flat_indices - sources * link_count
        lengths = take(xp.reshape(take(graph.distances, rows), (-1,)), sources * k + ranks)
        targets, target_basins = (
            take(xp.reshape(x, (-1,)), flat_indices) for x in (others, other_basins)
        )
        pairs = encode_pairs(take(row_basins, sources), target_basins, n_basins)
        return aggregate_links(pairs, take(take(table, rows), sources), targets, lengths, ranks)

    def find_distant(tile: slice) -> Array:
        return (peaks.delta[tile] > graph.distances[tile, link_count - 1]) & (
            peaks.parent[tile] >= 0
        )

    distant = flatnonzero(compute_in_tiles(context, find_distant, n, 8 * k))
    parents = take(peaks.parent, distant)
    pairs = encode_pairs(take(basin, distant), take(basin, parents), n_basins)
    # The tiles set the summation order, so they do not depend on n_jobs or working_memory.
    tile_rows = max(context.tuning.min_border_tile_rows, cdiv(n, context.tuning.max_border_tiles))
    tiles = [
        aggregate_links(pairs, take(table, distant), parents, take(peaks.delta, distant), None),
        *context.map(aggregate_neighbors, make_slices(n, tile_rows), "Borders"),
    ]
    pairs, *sums, depth = map(xp.concat, zip(*tiles, strict=True))
    pairs, *borders = reduce_by_key(pairs, sums, [depth])

    def sum_by_basin(values: Array | None) -> Array:
        return row_count if values is None else bincount(basin, n_basins, values)

    def sum_weighted(values: Array) -> Array:
        return sum_by_basin(values if weights.local is None else values * weights.local)

    row_count = xp.astype(bincount(basin, n_basins), xp.float64)
    inverse_dimensions = compute_in_tiles(
        context, lambda tile: _estimate_inverse_dimensions(graph.distances[tile, :]), n, 8 * k
    )
    clusters = Clusters(
        sum_by_basin(weights.local),
        sum_by_basin(weights.total),
        sum_by_basin(weights.get_effective_sizes()),
        sum_weighted(level),
        sum_weighted(inverse_dimensions),
        -take(table, peak_rows)[:, 2],
    )
    return BasinGraph(peak_rows, clusters, pairs, Borders(*borders))


def encode_pairs(a: Array, b: Array, count: int) -> Array:
    """Return one integer for each unordered pair of numbers below `count`."""
    xp = get_namespace(a)
    return xp.minimum(a, b) * count + xp.maximum(a, b)


def reduce_by_key(keys: Array, summands: list[Array], minimands: list[Array]) -> tuple[Array, ...]:
    """Return the distinct keys, the sums of `summands` and the minima of `minimands` by key."""
    xp, (distinct_keys, *columns) = get_namespace(keys), sum_by_key(keys, *summands)
    if not keys.shape[0]:
        return keys, *summands, *minimands
    groups = xp.searchsorted(distinct_keys, keys)
    for values in minimands:
        columns.append(xp.zeros_like(distinct_keys, dtype=values.dtype) + xp.max(values))
        scatter_min(columns[-1], groups, values)
    return distinct_keys, *columns


def _compute_closeness(source_ratio: Array, target_ratio: Array) -> Array:
    """Return about ``exp(-2 * source_ratio * target_ratio)``, with a tail that stays positive."""
    xp = get_namespace(source_ratio)
    with np.errstate(over="ignore"):
        product = source_ratio * target_ratio
    return xp.exp(-50 * xp.log1p(xp.where(product < 1e7, product, 1e7) / 25))


def _estimate_inverse_dimensions(distances: Array) -> Array:
    """Return 1 / D at each row: the j-th neighbor distance grows as the D-th root of j."""
    xp, k = get_namespace(distances), distances.shape[1]
    near, far = distances[:, k // 3], distances[:, -1]
    expected = sum(1 / j for j in range(k // 3 + 1, k)) or 1.0
    is_valid = near > 0
    return (xp.log(xp.where(is_valid, far, 1.0)) - xp.log(xp.where(is_valid, near, 1.0))) / expected


def estimate_dimension(distances: Array) -> float:
    """Estimate the intrinsic dimension of the data from a sample of neighbor distances."""
    n, k = distances.shape
    sample = to_host(distances[:: cdiv(n, 4096), :])
    sample = sample[sample[:, k // 3] > 0]
    sample = np.log(np.where(sample > 0, sample, sample[:, k // 3, None]))
    row_growth = (sample[:, -1:] - sample).sum(axis=1)
    if len(sample) and (median := np.median(row_growth)) > 0:
        sample = sample[row_growth <= MAX_GROWTH_RATIO * median]
    sample = sample[:, k // 3 :]
    growth = (sample[:, -1:] - sample).sum() / max(1, len(sample))
    expected = sum(math.log(k / j) for j in range(k // 3 + 1, k))
    return max(1.0, float(expected / growth)) if growth > expected / 64 else 64.0
