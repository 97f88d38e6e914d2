"""Outlier factors. A row is an outlier if its factor is above 1."""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.indexing import flatnonzero, put, take
from .._backend.parallel import compute_in_tiles, sort_values, take_in_tiles
from .._backend.segments import bincount
from .._data.metric import Metric
from .._search.knn import Neighbors
from .duplicates import MAX_NEIGHBOR_COUNT

MAX_LOG_DENSITY_DEFICIT = 4.1
"""Under 1% of a Gaussian's rows are this far below its median log density, in any dimension."""
NEAREST_NEIGHBOR_MARGIN = 0.7
"""The further deficit allowed to a new row, whose density is estimated from one distance."""
MAX_EXPONENT_RATIO = 8
_LOG_RADIUS_STEPS = 2**20
"""Medians are selected among log radii in this many steps per unit, in one integer sort."""


class Neighborhoods(NamedTuple):
    """What outlier factors need from the neighbor graph."""

    table: Array
    """(n, 2): each row's weighted mean neighbor distance, and its density's exponent."""
    neighbor_count: int
    dimension: float


def describe_neighborhoods(
    context: ExecutionContext,
    graph: Neighbors,
    mean_distance: Array,
    weights: Array | None,
    dimension: float,
) -> Neighborhoods:
    """Summarize the neighbors of distinct rows, whose `weights` have a median of 1."""
    xp, (n, k), radii = context.xp, graph.indices.shape, mean_distance
    if weights is not None:

        def compute_weighted_mean(tile: slice) -> Array:
            neighbor_weights = take(weights, graph.indices[tile, :])
            duplicate_weight = xp.where(weights[tile] > 1, weights[tile] - 1, 0.0)
            total = xp.sum(neighbor_weights, axis=1) + duplicate_weight
            return xp.sum(neighbor_weights / total[:, None] * graph.distances[tile, :], axis=1)

        radii = xp.concat(list(context.map(compute_weighted_mean, context.make_tiles(n, 32 * k))))

    def compute_table_rows(tile: slice) -> Array:
        # In D dimensions the mean neighbor distance is D / (D + 1) of the largest. A row off the
        # data's manifold is nearly equidistant from its neighbors, so its own D is much higher.
        spread = graph.distances[tile, -1] / mean_distance[tile] - 1
        min_spread = 1 / (2 * MAX_EXPONENT_RATIO * dimension)
        exponents = 1 / (2 * xp.where(spread > min_spread, spread, min_spread))
        exponents = xp.where(exponents > dimension, exponents, dimension)
        positive_radii = xp.where(radii[tile] > 0, radii[tile], mean_distance[tile])
        return xp.stack([positive_radii, exponents], axis=1)

    return Neighborhoods(compute_in_tiles(context, compute_table_rows, n, 8 * k), k, dimension)


def compute_outlier_factors(
    context: ExecutionContext,
    neighborhoods: Neighborhoods,
    labels: Array,
    is_distinct: Array,
    total_weights: Array | None,
) -> tuple[Array, Array]:
    """Return each row's outlier factor, and the distance from it at which new rows reach 1.

    The reference is the median radius of the distinct rows in the row's cluster. In a cluster of
    few distinct rows, it is the radius of the one that has most of the weight, if there is one.
    `total_weights` include the duplicates of each distinct row, and are None if all are 1.
    """
    xp, (table, k, dimension) = context.xp, neighborhoods
    radii, exponents = table[:, 0], table[:, 1]
    largest, n, rows = xp.max(radii), labels.shape[0], flatnonzero(is_distinct)
    log_radii = compute_in_tiles(
        context, lambda tile: xp.log(radii[tile] / largest + 1e-300), n, 64
    )

    def compute_keys(tile: slice) -> Array:
        steps = xp.astype(xp.round(-take(log_radii, rows[tile]) * _LOG_RADIUS_STEPS), xp.int64)
        return take(labels, rows[tile]) * 2**31 + steps

    keys = sort_values(context, compute_in_tiles(context, compute_keys, rows.shape[0], 64))
    bounds = xp.searchsorted(keys, context.arange(int(xp.max(labels)) + 2) * 2**31)
    middle = take(keys, ((bounds[:-1] + bounds[1:]) // 2) % keys.shape[0]) % 2**31
    log_median = xp.astype(middle, xp.float64) / -_LOG_RADIUS_STEPS
    if total_weights is not None:
        # In larger clusters, a heavy row's small radius would make all other rows outliers.
        is_small = bounds[1:] - bounds[:-1] <= MAX_NEIGHBOR_COUNT
        cluster_weights = bincount(labels, is_small.shape[0], total_weights)
        has_majority = total_weights > take(cluster_weights, labels) / 2
        majority_rows = flatnonzero(has_majority & take(is_small, labels))
        put(log_median, take(labels, majority_rows), take(log_radii, majority_rows))

    def compute_factors(tile: slice) -> Array:
        excess = log_radii[tile] - take(log_median, labels[tile])
        excess = xp.where(excess > 0, excess * exponents[tile] / dimension, excess)
        log_factors = excess - MAX_LOG_DENSITY_DEFICIT / dimension
        return xp.exp(xp.where(log_factors < 700, log_factors, 700.0))

    factors = compute_in_tiles(context, compute_factors, n, 64)
    if rows.shape[0] == 1:  # Constant data has no scale, so any other row is an outlier.
        return factors, xp.zeros_like(factors)
    # The mean distance to k neighbors is this multiple of the distance to the first.
    mean_to_first = float(np.mean(np.arange(1, k + 1) ** (1 / dimension)))
    ratio = math.exp((MAX_LOG_DENSITY_DEFICIT + NEAREST_NEIGHBOR_MARGIN) / dimension)
    noise_radii = xp.exp(log_median) * (ratio / mean_to_first) * largest
    return factors, take_in_tiles(context, noise_radii, labels)


def align_factors(factors: Array, is_outlier: Array) -> Array:
    """Clip `factors` so that they are above 1 exactly where `is_outlier` is true."""
    xp = get_namespace(factors)
    above = xp.where(factors > 1, factors, math.nextafter(1, 2))
    return xp.where(is_outlier, above, xp.where(factors < 1, factors, 1.0))


def compute_threshold_factors(density: Array, threshold: Array, is_outlier: Array) -> Array:
    """Return the factors of rows that are outliers for a kernel `density` below a `threshold`."""
    return align_factors((1 + threshold) / (1 + density), is_outlier)


def compute_query_factors(
    distances: Array, nearest_factors: Array, noise_radii: Array, metric: Metric
) -> Array:
    """Return the outlier factors of rows at `distances` from their nearest training rows."""
    xp = get_namespace(distances)
    floor = distances * 1e-300 + 5e-324  # A radius of 0 gives a large finite ratio.
    ratios = distances / xp.maximum(noise_radii, floor)
    ratios = align_factors(
        xp.sqrt(ratios) if metric.is_squared else ratios, distances > noise_radii
    )
    return xp.maximum(nearest_factors, ratios)
