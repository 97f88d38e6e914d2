"""Merge basins across their strongest borders into a spanning tree."""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import flatnonzero, put, take, take_first
from .._backend.segments import bincount, scatter_min, sum_by_key
from .._backend.transfer import transfer_all
from .basins import BasinGraph, Borders, Clusters, encode_pairs, reduce_by_key
from .parents import argsort_descending, compute_density_ranks

LARGER_SIDE_EXPONENT = 0.4
"""A border's weight is divided by the smaller side's rows, and this power of the larger's."""
DENSITY_DROP_PENALTY = 2.5
"""The weight of the drop from the sparser side's mean level to the border's mean level."""
LOW_DIMENSION_BONUS = 3
"""The weight of the log dimension: random gaps weaken the borders along a curve."""
MAX_SCORED_DIMENSION = 3


class MergeTable(NamedTuple):
    """Merges on the host, from the weakest up. Undoing the first K - 1 leaves K clusters."""

    a: Array
    b: Array
    """Two adjacent basins, one on each side."""
    strength: Array
    border_weight: Array
    edge_count: Array
    depth: Array
    """The mean level of the two sides, less the level of the densest link between them."""
    dimension: Array
    """The larger intrinsic dimension of the two sides, up to `MAX_SCORED_DIMENSION`."""
    smaller_size: Array
    larger_size: Array
    min_total_weight: Array
    min_effective_size: Array


class _MergeState(NamedTuple):
    clusters: Clusters
    min_strength: Array
    """The strength of the weakest merge inside each cluster."""
    pairs: Array
    borders: Borders
    origin: Array
    """For each border, the weight rank of the heaviest border of two basins within it."""


def merge_basins(context: ExecutionContext, basins: BasinGraph) -> MergeTable:
    """Merge across the strongest border until one cluster is left.

    While clusters are many, a round merges many; the last few go one at a time.
    """
    xp, n_basins = context.xp, basins.peaks.shape[0]
    if n_basins == 1:
        return MergeTable(*np.empty((2, 0), np.int64), *np.empty((9, 0)))
    ranks = compute_density_ranks(xp.round(xp.log(basins.borders.weight) * 1e9))
    pairs_by_rank = xp.empty_like(basins.pairs)
    put(pairs_by_rank, ranks, basins.pairs)
    pairs_by_rank = to_host(pairs_by_rank)
    min_strength = context.full(n_basins, math.inf, xp.float64)
    state = _MergeState(basins.clusters, min_strength, basins.pairs, basins.borders, ranks)
    rounds = []
    while (n_clusters := state.min_strength.shape[0]) > 1:
        if n_clusters <= context.tuning.max_host_clusters:
            context = context.on_host
            state = transfer_all(context.device, state)
        merges, state = _merge_round(context, state)
        rounds.append(to_host(merges))
    origin, *columns = np.concatenate(rounds, axis=1)
    table = MergeTable(*np.divmod(pairs_by_rank[origin.astype(np.int64)], n_basins), *columns)
    order = np.argsort(-table.strength, stable=True)[::-1]
    return MergeTable(*(column[order] for column in table))


def _merge_round(context: ExecutionContext, state: _MergeState) -> tuple[Array, _MergeState]:
    """Return the origins and `MergeTable` statistics of some merges, and the state after them."""
    xp, (clusters, min_strength, pairs, borders, origin) = context.xp, state
    n = min_strength.shape[0]
    inverse_dimension = clusters.inverse_dimension_sum / clusters.size
    inverse_dimension = xp.where(inverse_dimension < 1, inverse_dimension, 1.0)
    inverse_dimension = xp.maximum(
        inverse_dimension, xp.full_like(min_strength, 1 / MAX_SCORED_DIMENSION)
    )
    mean_level = clusters.level_sum / clusters.size
    columns = xp.log(clusters.size), mean_level, clusters.peak_depth, xp.log(inverse_dimension)
    a = pairs // n
    b = pairs - a * n
    size_a, level_a, peak_a, log_inverse_a = (take(column, a) for column in columns)
    size_b, level_b, peak_b, log_inverse_b = (take(column, b) for column in columns)
    depth = (level_a + level_b) / 2 + borders.saddle_depth
    prominence = borders.saddle_depth - xp.maximum(peak_a, peak_b)
    drop = xp.minimum(level_a, level_b) - borders.level_sum / borders.weight
    log_inverse_dimension = xp.minimum(log_inverse_a, log_inverse_b)
    strength = xp.log(borders.weight) - xp.minimum(size_a, size_b)
    strength -= LARGER_SIDE_EXPONENT * xp.maximum(size_a, size_b)
    strength -= (
        DENSITY_DROP_PENALTY * drop
        + depth
        + prominence
        - LOW_DIMENSION_BONUS * log_inverse_dimension
    )
    small = xp.where(size_a < size_b, a, b)
    large = a + b - small
    best = _select_strongest_borders(context, small, large, strength, n)
    x, y = take(small, best), take(large, best)

    def take_minimum(column: Array) -> Array:
        return xp.minimum(take(column, x), take(column, y))

    # No merge may count as stronger than those that formed its sides.
    height = xp.minimum(take(strength, best), take_minimum(min_strength))
    merges = [
        xp.astype(take(origin, best), xp.float64),
        height,
        *(take(column, best) for column in (borders.weight, borders.edge_count, depth)),
        1 / take_minimum(inverse_dimension),
        take(clusters.size, x),
        take(clusters.size, y),
        take_minimum(clusters.total_weight),
        take_minimum(clusters.effective_size),
    ]

    target_cluster = context.arange(n)
    put(target_cluster, x, y)
    surviving = flatnonzero(target_cluster == context.arange(n))
    target_cluster, m = xp.searchsorted(surviving, target_cluster), surviving.shape[0]
    min_strength, peak_depth, absorbing = (
        take(min_strength, surviving),
        take(columns[2], surviving),
        take(target_cluster, x),
    )
    scatter_min(min_strength, absorbing, height)
    scatter_min(peak_depth, absorbing, take(clusters.peak_depth, x))
    clusters = Clusters._make([*sum_by_key(target_cluster, *clusters[:-1])[1:], peak_depth])
    a, b = take(target_cluster, a), take(target_cluster, b)
    outer = flatnonzero(a != b)
    pairs, *sums, saddle_depth, origin = (
        take(column, outer) for column in (encode_pairs(a, b, m), *borders, origin)
    )
    pairs, *statistics, origin = reduce_by_key(pairs, sums, [saddle_depth, origin])
    return xp.stack(merges), _MergeState(
        clusters, min_strength, pairs, Borders(*statistics), origin
    )


def _select_strongest_borders(
    context: ExecutionContext, small: Array, large: Array, strength: Array, n: int
) -> Array:
    """Choose a round's borders: each is the best of its smaller side, which it absorbs."""
    xp, count = context.xp, n * n // (2 * n + 1024)
    # Rounding first keeps the last bits of a sum from deciding between equals.
    strength = xp.round(strength * 1e9)
    if count <= 1:
        return xp.argmax(strength, keepdims=True)
    order = argsort_descending(strength)
    first = context.full(n, order.shape[0], xp.int64)
    for side in small, large:
        scatter_min(first, take(side, order), context.arange(order.shape[0]))
    positions = take_first(xp.sort(xp.unique_values(first)), count)
    borders = take(order, positions)
    chosen = borders[take(first, take(small, borders)) == positions]
    # A chain of merges could join two clusters through an outlier basin between them.
    absorbed = bincount(take(small, chosen), n)
    chosen = chosen[take(absorbed, take(large, chosen)) == 0]
    # In a chain of borders of decreasing strength, the rule above selects one in each round.
    if chosen.shape[0] >= count // 64:
        return chosen
    candidates = xp.stack([borders, take(small, borders), take(large, borders)], axis=1)
    return context.device.transfer(_select_disjoint(to_host(candidates)))


def _select_disjoint(borders: Array) -> Array:
    """Take, in order, the (border, side, side) rows that share no side with one already taken."""
    selected, merged_clusters = [], set[int]()
    for border, *sides in borders.tolist():
        if merged_clusters.isdisjoint(sides):
            selected.append(border)
            merged_clusters.update(sides)
    return np.array(selected)
