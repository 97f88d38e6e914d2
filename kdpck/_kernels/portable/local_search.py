"""The statistics of a labeled sample, and the costs of moving its rows and merging its clusters."""

import numpy as np

from ..._backend import Array
from ..._backend.indexing import flatnonzero, put, take
from ..._backend.segments import sort_into_groups
from ..._backend.top_k import argsmallest
from ..interface import Kernels
from .segment_sum import sum_columns

MIN_HARTIGAN_DIVISOR = 0.25
"""Bounds the gain of leaving a cluster, which keeps a cluster's last row in it."""
CHILD_OFFSET = 0.25
"""The position of a split's new center on the line from its parent to the drawn row."""


def compact_labels(kernels: Kernels, labels: Array, n_labels: int) -> tuple[Array, Array]:
    order, offsets = sort_into_groups(kernels.context, labels, n_labels)
    used = flatnonzero(offsets[1:] > offsets[:-1])
    labels = kernels.context.xp.searchsorted(used, labels) if used.shape[0] < n_labels else labels
    return labels, take(order, take(offsets, used))


def compute_cluster_statistics(
    kernels: Kernels, X: Array, weights: Array, labels: Array, anchors: Array
) -> tuple[Array, Array, Array]:
    xp, row_indices = kernels.context.xp, kernels.context.arange(X.shape[0])
    anchors = xp.astype(anchors, xp.float64)
    sums = kernels.accumulate_cluster_sums(X, row_indices, labels, weights, anchors)
    cluster_weight, residuals = sums[:, 0], sums[:, 2:]
    shifts = residuals / xp.where(cluster_weight > 0, cluster_weight, 1.0)[:, None]
    sse = xp.abs(sums[:, 1] - sum_columns(shifts * residuals)[:, 0])
    return xp.astype(anchors + shifts, X.dtype), cluster_weight, sse


def find_center_neighbors(kernels: Kernels, centers: Array, k: int) -> Array:
    own = kernels.context.arange(centers.shape[0])
    sq_distances = kernels.compute_sq_distances(centers, centers)
    return argsmallest(kernels.context.xp.where(own[:, None] == own, -1.0, sq_distances), k + 1)


def compute_candidate_sq_distances(
    kernels: Kernels, X: Array, row_indices: Array, centers: Array, candidates: Array
) -> Array:
    """Return the squared distance from each of ``X[row_indices]`` to its row of `candidates`."""
    xp = kernels.context.xp
    if xp is np:  # One column at a time stays in cache, and gathers each row only once.
        row_columns, center_columns = (
            np.ascontiguousarray(x.T, np.float64) for x in (take(X, row_indices), centers)
        )
        by_slot, total = np.ascontiguousarray(candidates.T), np.zeros(candidates.shape[::-1])
        for row_column, center_column in zip(row_columns, center_columns, strict=True):
            diff = center_column.take(by_slot)
            diff -= row_column
            diff *= diff
            total += diff
        return total.T
    repeated = xp.reshape(xp.broadcast_to(row_indices[:, None], candidates.shape), (-1,))
    flat = kernels.compute_paired_sq_distances(X, repeated, centers, xp.reshape(candidates, (-1,)))
    return xp.reshape(flat, candidates.shape)


def select_hartigan_labels(
    kernels: Kernels,
    X: Array,
    weights: Array,
    parity: int,
    labels: Array,
    centers: Array,
    cluster_weight: Array,
    neighbors: Array,
) -> Array:
    context, xp, n_candidates = kernels.context, kernels.context.xp, neighbors.shape[1]
    # An empty cluster has no mean to follow a row, which is the limit of a large weight.
    inverse_weight = take(1 / xp.where(cluster_weight > 0, cluster_weight, xp.inf), neighbors)
    inverse_weight[:, 0] *= -1
    new_labels = xp.asarray(labels, copy=True)

    def write_tile(tile: slice) -> None:
        rows = slice(2 * tile.start + parity, min(2 * tile.stop, X.shape[0]), 2)
        current, row_indices = labels[rows], context.arange(rows.start, rows.stop, 2)
        candidates = take(neighbors, current)
        costs = compute_candidate_sq_distances(kernels, X, row_indices, centers, candidates)
        divisors = take(inverse_weight, current)
        divisors *= weights[rows][:, None]
        divisors += 1
        own = divisors[:, 0]
        divisors[:, 0] = xp.where(own > MIN_HARTIGAN_DIVISOR, own, MIN_HARTIGAN_DIVISOR)
        costs /= divisors
        best = xp.argmin(costs, axis=1)
        new_labels[rows] = take(xp.reshape(neighbors, (-1,)), current * n_candidates + best)

    n_rows = (X.shape[0] + 1 - parity) // 2
    context.run(write_tile, context.make_tiles(n_rows, n_candidates * (64 + 2 * X.shape[1])))
    return labels if xp is np and np.array_equal(labels, new_labels) else new_labels


def run_hartigan_steps(
    kernels: Kernels, X: Array, weights: Array, n_steps: int, labels: Array, centers: Array,
    cluster_weight: Array, sse: Array, neighbors: Array,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    was_idle = False
    for step in range(n_steps):
        previous = labels
        labels = kernels.select_hartigan_labels(
            X, weights, step % 2, labels, centers, cluster_weight, neighbors
        )
        if labels is not previous:
            centers, cluster_weight, sse = kernels.compute_cluster_statistics(
                X, weights, labels, centers
            )
        elif was_idle:
            break
        was_idle = labels is previous
    return labels, centers, cluster_weight, sse


def bisect_clusters(
    kernels: Kernels,
    X: Array,
    weights: Array,
    labels: Array,
    centers: Array,
    sse: Array,
    quantiles: Array,
) -> Array:
    context, xp = kernels.context, kernels.context.xp
    n_clusters, n_splits = centers.shape[0], quantiles.shape[0]
    parents = xp.sort(xp.argsort(-sse, stable=True)[:n_splits])
    sq_distances = _compute_member_sq_distances(kernels, X, centers, labels)
    drawn = _find_quantile_members(kernels, sq_distances * weights, labels, sse, parents, quantiles)
    children = (1 - CHILD_OFFSET) * take(centers, parents) + CHILD_OFFSET * take(X, drawn)

    child_of = context.arange(n_clusters)
    put(child_of, parents, context.arange(n_clusters, n_clusters + n_splits))
    child_labels = take(child_of, labels)
    to_child = _compute_member_sq_distances(
        kernels, X, xp.concat([centers, children]), child_labels
    )
    return xp.where(to_child < sq_distances, child_labels, labels)


def _compute_member_sq_distances(
    kernels: Kernels, X: Array, centers: Array, labels: Array
) -> Array:
    context, (n, d) = kernels.context, X.shape

    def compute_tile(tile: slice) -> Array:
        row_indices = context.arange(tile.start, tile.stop)
        return kernels.compute_paired_sq_distances(X, row_indices, centers, labels[tile])

    return context.xp.concat(list(context.map(compute_tile, context.make_tiles(n, 64 + 32 * d))))


def _find_quantile_members(
    kernels: Kernels, errors: Array, labels: Array, sse: Array, clusters: Array, quantiles: Array
) -> Array:
    """Return the row at which the cumulative `errors` of each of `clusters` pass its quantile."""
    # Fractions of each cluster's SSE share one cumulative sum without losing digits.
    xp = kernels.context.xp
    totals = xp.maximum(take(sse, labels), errors)
    order, offsets = sort_into_groups(kernels.context, labels, sse.shape[0])
    fractions = take(errors / xp.where(totals > 0, totals, 1.0), order)
    cumulative = xp.cumulative_sum(fractions, include_initial=True)
    low, high = (take(cumulative, take(offsets, clusters + side)) for side in (0, 1))
    targets = low + (high - low) * quantiles
    return take(order, xp.searchsorted(cumulative[1:-1], targets, side="right"))


def find_merge_targets(
    kernels: Kernels, centers: Array, cluster_weight: Array, neighbors: Array, n_merges: int
) -> Array:
    xp, weight, others = kernels.context.xp, cluster_weight[:, None], neighbors[:, 1:]
    own, other_weight = kernels.context.arange(centers.shape[0]), take(cluster_weight, others)
    costs = compute_candidate_sq_distances(kernels, centers, own, centers, others)
    total_weight = weight + other_weight
    costs *= weight * (other_weight / xp.where(total_weight > 0, total_weight, 1.0))
    # Several clusters can merge into one at about their separate costs only if it is heavier.
    is_heavier = xp.where(other_weight == weight, others < own[:, None], other_weight > weight)
    costs = xp.where(is_heavier, costs, xp.inf)
    partners = xp.take_along_axis(others, xp.argmin(costs, axis=1, keepdims=True), axis=1)
    partners, lowest_costs = partners[:, 0], xp.min(costs, axis=1)

    order = xp.argsort(lowest_costs, stable=True)
    is_selected = kernels.context.full(own.shape, False, xp.bool)
    put(is_selected, order, own < n_merges)
    is_selected &= (lowest_costs < xp.inf) & (own != take(partners, order[:1]))
    return xp.where(is_selected & ~take(is_selected, partners), partners, own)
